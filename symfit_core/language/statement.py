"""The normal form of a statement, however it was written."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symfit_core.errors import ModelError
from symfit_core.graph.node import Node, symbols_in, walk

MOST_NODES = 20_000
MOST_DEPTH = 100
MOST_PARAMETERS = 1_000


class Level(NamedTuple):
    """A parameter with one value for each level of a column: `Vm[state]`."""

    family: str
    column: str

    @property
    def name(self) -> str:
        """Its symbol in the graph."""
        return f"{self.family}[{self.column}]"


@dataclass(frozen=True, eq=False)
class Statement:
    """`response ~ mean`, in the user's own grouping."""

    response: Node
    mean: Node
    levels: Mapping[str, Level]
    text: str
    # What a sympy user passed, so that derivatives come back in their own symbols.
    original: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        size = len(walk([self.response, self.mean]))
        if size > MOST_NODES:
            raise too_large()

    def family(self, name: str) -> str:
        """The name by which users know a symbol."""
        return self.levels[name].family if name in self.levels else name

    @property
    def names(self) -> list[str]:
        """The names on the right-hand side, in order of appearance."""
        return list(dict.fromkeys(self.family(name) for name in symbols_in([self.mean])))

    def symbols(self, params: Collection[str]) -> list[str]:
        """The symbols on the right-hand side that stand for these parameters, in their order."""
        place = {name: i for i, name in enumerate(params)}
        used = [name for name in symbols_in([self.mean]) if self.family(name) in place]
        return sorted(used, key=lambda name: place[self.family(name)])


def too_large() -> ModelError:
    """The refusal of an expression with too many operations."""
    return ModelError(
        f"The statement has more than the limit of {MOST_NODES:,} distinct operations. "
        "Use per-level parameters or sf.lm for many like terms."
    )


def too_deep() -> ModelError:
    """The refusal of an expression that is nested too deeply."""
    return ModelError(
        f"The statement is nested deeper than the limit of {MOST_DEPTH} levels. "
        "Compute the parts that hold no parameter as columns."
    )
