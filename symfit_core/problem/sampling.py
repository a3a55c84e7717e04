"""How the responses of a distribution were observed: exactly, in intervals, or within limits."""

from __future__ import annotations

import math
from typing import NamedTuple

from symfit_core.graph.node import Node, node_of, symbol

# The columns of the interval (LOW, HIGH] in which a response lies.
LOW = "\0low"
HIGH = "\0high"
# The columns of the limits outside which a response is never seen.
FLOOR = "\0lower truncation"
CEILING = "\0upper truncation"
LIMITS = LOW, HIGH, FLOOR, CEILING


class Sampling(NamedTuple):
    """How one statement's responses were observed. The default is exactly, and without limits."""

    # Which sorts of interval occur; none if all responses are exact.
    censoring: frozenset[str] = frozenset()
    # The limits of truncation: None for a column.
    floor: float | None = -math.inf
    ceiling: float | None = math.inf
    # Which information the rows of [J r] hold: "scoring", "expected" or "outer" products of scores.
    information: str = "scoring"

    @property
    def window(self) -> tuple[Node, Node]:
        """The lower and the upper limit of truncation."""
        floor = symbol(FLOOR) if self.floor is None else node_of(self.floor)
        ceiling = symbol(CEILING) if self.ceiling is None else node_of(self.ceiling)
        return floor, ceiling

    @property
    def is_truncated(self) -> bool:
        """Whether some values could not have been seen."""
        return (self.floor, self.ceiling) != (-math.inf, math.inf)
