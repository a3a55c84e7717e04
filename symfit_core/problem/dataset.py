"""The rows that a fit uses: its statements' columns, weights and levels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate
from symfit_core.problem.sampling import LIMITS, Sampling
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes, Mask

# Columns that come from options. No name in a statement begins like these.
SIGMA = "\0sigma"
WEIGHTS = "\0weights"
COUNTS = "\0counts"
EVENT = "\0event"
UPPER = "\0upper"
# With AR(1) errors: each row's distance from the last, and the prefix of the last row's values.
GAP = "\0gap"
PREVIOUS = "\0previous "
# Before the name of a column of levels: NaN in the new rows in which the level is missing.
NO_LEVEL = "\0\0\0"
# So many rows of a few columns stay in the cache.
CHUNK_ROWS = 16_384

Done = TypeVar("Done")
# The levels of each per-level parameter, or of each column of levels, in order.
Labels = Mapping[str, Sequence[str]]


@dataclass(slots=True)
class Rows:
    """One statement's data. `codes` gives, for each per-level symbol, the level of each row."""

    columns: dict[str, Array]
    count: int
    codes: dict[str, Codes] = field(default_factory=dict)
    # The standard deviation of a weighted residual, if it is known.
    scale: float | None = None
    covariance: Array | None = None
    # The user's numbers for the rows, if some were dropped.
    numbers: Codes | None = None
    dropped: int = 0
    # Whether they only stand for rows that are elsewhere.
    is_sample = False

    def take(self, places: Codes) -> Rows:
        """The rows at some places, without any covariance matrix."""
        return Rows(
            {name: values.take(places) for name, values in self.columns.items()},
            len(places),
            {name: codes.take(places) for name, codes in self.codes.items()},
            self.scale,
            numbers=places if self.numbers is None else self.numbers.take(places),
        )

    def copied(self) -> Rows:
        """The same rows in arrays of their own. Reading leaves long columns in the user's."""
        columns = {name: values.copy() for name, values in self.columns.items()}
        codes = {name: values.copy() for name, values in self.codes.items()}
        return replace(self, columns=columns, codes=codes)

    def chunks(self, size: int = CHUNK_ROWS) -> Iterator[Rows]:
        """The rows a few at a time, so that what is computed for each takes little memory."""
        for first in range(0, self.count, size):
            part = slice(first, min(first + size, self.count))
            yield Rows(
                {name: values[part] for name, values in self.columns.items()},
                part.stop - first,
                {name: codes[part] for name, codes in self.codes.items()},
                self.scale,
                numbers=np.arange(first, part.stop) if self.numbers is None else self.numbers[part],
            )

    def evaluated(self, node: Node) -> Array:
        """A function of the columns, as a column of its own even if it is constant."""
        (values,) = evaluate([node], self.columns)
        return np.ascontiguousarray(np.broadcast_to(values, self.count), float)

    def mapped(self, function: Callable[[Rows], Done]) -> list[Done]:
        """A function of each part of the rows. In memory there is one part; on a cluster, many."""
        return [function(self)]

    def count_of_all(self) -> int:
        """How many rows there are in all parts. Only for a sample is that more than `count`."""
        return self.count

    def root_weights(self) -> Array | float:
        """What each residual is multiplied by, apart from counts and the scale."""
        if SIGMA in self.columns:
            return 1 / self.columns[SIGMA]
        return np.sqrt(self.columns[WEIGHTS]) if WEIGHTS in self.columns else 1.0

    def weights(self) -> Array | float:
        """What each squared residual is multiplied by, apart from the scale."""
        return self.root_weights() ** 2 * self.columns.get(COUNTS, 1.0)

    def multiplicities(self) -> Array | None:
        """How many observations each row stands for; None if it is one for all."""
        counts, weights = self.columns.get(COUNTS), self.columns.get(WEIGHTS)
        if weights is None or weights.min() > 0:
            return counts
        return np.where(weights > 0, 1.0 if counts is None else counts, 0.0)

    def has_positive_weights(self) -> bool:
        """Whether there are weights or counts, and none is 0. A sample cannot tell."""
        given = [self.columns[key] for key in (WEIGHTS, COUNTS) if key in self.columns]
        return bool(given) and not self.is_sample and all(one.min(initial=1) > 0 for one in given)

    def observations(self) -> float:
        """The rows times their counts, without those of weight 0."""
        times = self.multiplicities()
        return self.count if times is None else float(times.sum())

    def lacking(self, names: Iterable[str]) -> Mask:
        """The rows that lack a level, or any of some columns. A comparison would hide those."""
        gaps = np.zeros(self.count, bool)
        for name in (*names, *(name for name in self.columns if name.startswith(NO_LEVEL))):
            gaps |= np.isnan(self.columns[name])
        return gaps

    def check_finite(self) -> None:
        """Raise for a value that is missing or infinite."""
        named = {
            name.lstrip("\0"): values for name, values in self.columns.items() if name not in LIMITS
        }
        tables.check_finite(named, self.numbers)


@dataclass(slots=True)
class Dataset:
    """The rows of every statement, and the levels of every per-level parameter."""

    rows: list[Rows]
    labels: Labels
    # How each distribution's responses were observed; empty if all are exact and unlimited.
    sampling: tuple[Sampling, ...] = ()

    def with_rows(self, rows: list[Rows]) -> Dataset:
        """Other rows with the same levels, which were observed in the same way."""
        return Dataset(rows, self.labels, self.sampling)
