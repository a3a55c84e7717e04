"""Where curves come from. A source hands out blocks of them, converted to float64 only then."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from symfit_core.estimators.statistics import Numbers
from symfit_core.problem.definition import Definition
from symfit_core.problem.numbers import number
from symfit_core.problem.objective import spread
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes, Foreign
from symfit_core.support.errors import DataError, ModelError

# Arrays of numbers or of labels, by name.
Columns = Mapping[str, np.ndarray]

# In a block of fewer values than this, Python's share of the time tells.
_FEWEST_VALUES = 100_000
# Above that size, a batch is cut into up to so many blocks for the sake of threads.
_BLOCKS_FOR_THREADS = 8
# These limits on a block keep the memory flat.
_MOST_VALUES = 500_000
_MOST_CURVES = 16_384
_SAMPLE_ROWS = 256


class Source(ABC):
    """Curves, numbered in the flat order of `shape`. The `labelled` columns hold levels."""

    shape: tuple[int, ...]
    # For the groups of a table: each grouping column's value for each curve.
    groups: Columns

    def __init__(self, columns: Columns, labelled: Sequence[str]) -> None:
        self.columns = columns
        self.labelled = labelled

    @abstractmethod
    def blocks(self) -> Iterator[Codes]:
        """The numbers of all curves, in blocks of curves of equal length."""

    @abstractmethod
    def sample(self, names: Sequence[str]) -> dict[str, Array]:
        """Some columns at a few points, spread over all curves."""

    @abstractmethod
    def _raw(self, name: str, curves: Codes) -> np.ndarray:
        """An unconverted column with a curve in each row, or a single vector that they share."""

    @abstractmethod
    def _aligned(self, values: Foreign) -> object:
        """An option's values in the order of the curves, if they have labels of their own."""

    def take(self, curves: Codes) -> dict[str, Array]:
        """The numeric columns of a block, each contiguous."""
        names = [name for name in self.columns if name not in self.labelled]
        return {name: as_floats(self._raw(name, curves)) for name in names}

    def table(self, curve: int) -> Columns:
        """All columns of one curve."""
        curves = np.array([curve])
        found = self.take(curves) | {name: self._raw(name, curves) for name in self.labelled}
        return {name: values.reshape(-1) for name, values in found.items()}

    def per_curve(self, value: Foreign, what: str) -> Numbers:
        """An option's value as a number, or as a vector with an entry for each curve."""
        if np.ndim(value) or isinstance(value, Mapping):
            return for_each_curve(value, self.shape, what, self._aligned).reshape(-1)
        return number(value, what)


def columns_of_levels(definition: Definition) -> list[str]:
    """The columns that a model reads only for their levels, and never as numbers."""
    levels = {level.column for one in definition.statements for level in one.levels.values()}
    return sorted(levels.difference(*definition.columns))


def for_each_curve(
    value: object,
    shape: tuple[int, ...],
    what: str,
    aligned: Callable[[Foreign], object] = np.asanyarray,
) -> Array:
    """An option's numbers in the shape of the curves, with NaN where they are masked."""
    try:
        values = as_floats(np.asanyarray(aligned(value)))
        return np.broadcast_to(values[..., 0] if values.shape == (*shape, 1) else values, shape)
    except (TypeError, ValueError, KeyError):
        raise ModelError(
            f"{what} must be a number, or have one for each of the curves, whose shape is {shape}."
        ) from None


def sample_places(count: int) -> Codes:
    """The few of `count` points that make a source's sample."""
    return spread(count, min(count, _SAMPLE_ROWS))


def as_floats(values: np.ndarray) -> Array:
    """An array as the kernels read it, with NaN where it is masked."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), math.nan)
    return np.require(values, np.float64, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def as_arrays(columns: Mapping[str, Foreign], labelled: Sequence[str]) -> dict[str, np.ndarray]:
    """The user's columns as arrays. One that holds numbers is neither converted nor copied."""
    return {
        name: np.asarray(values) if name in labelled else _as_numbers(values, name)
        for name, values in columns.items()
    }


def _as_numbers(values: Foreign, name: str) -> np.ndarray:
    try:
        array = values if np.ma.isMaskedArray(values) else np.asarray(tables.unwrapped(values))
    except ValueError:
        raise DataError(
            f"The curves in {name!r} differ in length. Put them in one long table, and pass by=."
        ) from None
    if array.dtype.kind in "biuf" and not tables.is_categorical(values):
        return array
    vector = values if array.ndim == 1 else array.reshape(-1)
    return tables.numeric(vector, name).reshape(array.shape)


def in_blocks(curves: Codes, length: int) -> list[Codes]:
    """Curves of one length in equal blocks. These do not depend on the threads, nor do results."""
    values = len(curves) * max(length, 1)
    for_threads = 2 ** math.ceil(math.log2(max(values / _FEWEST_VALUES, 1)))
    for_memory = math.ceil(max(values / _MOST_VALUES, len(curves) / _MOST_CURVES))
    count = min(max(min(for_threads, _BLOCKS_FOR_THREADS), for_memory), len(curves))
    return [curves[len(curves) * i // count : len(curves) * (i + 1) // count] for i in range(count)]
