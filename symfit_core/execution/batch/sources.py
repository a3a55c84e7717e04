"""Where curves come from: a stack of arrays, or the groups of a long table.

Both hand out blocks of curves of one length, converted to float64 only then.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symfit_core.problem.objective import spread
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes
from symfit_core.support.data.pairing import flattened
from symfit_core.support.errors import DataError, ModelError, listing

# Below the first size Python's share of a block tells, and the second keeps memory flat.
_FEWEST_VALUES, _MOST_VALUES, _MOST_CURVES = 100_000, 500_000, 16_384
_SAMPLE_ROWS = 256


class Source(ABC):
    """Curves are numbered in the flat order of `shape`. `labelled` columns hold levels."""

    shape: tuple[int, ...]
    # For the groups of a table: each grouping column's value for each curve.
    groups: Mapping[str, Any]

    def __init__(self, columns: Mapping[str, Any], labelled: Sequence[str]) -> None:
        self.columns, self.labelled = dict(columns), labelled

    @abstractmethod
    def blocks(self) -> Iterator[Codes]:
        """The curves, in blocks of equal length."""

    @abstractmethod
    def _raw(self, name: str, curves: Codes) -> Any:
        """A column with a curve in each row, or a single row that they share."""

    @abstractmethod
    def sample(self, names: Sequence[str]) -> dict[str, Array]:
        """Some columns at a few points, spread over all curves."""

    def take(self, curves: Codes) -> dict[str, Array]:
        """The numeric columns of a block, each contiguous."""
        return {
            name: _floats(self._raw(name, curves))
            for name in self.columns
            if name not in self.labelled
        }

    def table(self, curve: int) -> dict[str, Any]:
        """One curve's data."""
        curves = np.array([curve])
        found = self.take(curves) | {name: self._raw(name, curves) for name in self.labelled}
        return {name: values.reshape(-1) for name, values in found.items()}

    def each(self, value: Any, what: str) -> Any:
        """An option's number, or its numbers as one for each curve."""
        if value is None or not (np.ndim(value) or isinstance(value, Mapping)):
            return value
        return for_each_curve(value, self.shape, what, self._aligned).reshape(-1)

    @abstractmethod
    def _aligned(self, value: Any) -> Any:
        """An option's values in the order of the curves."""


def for_each_curve(
    value: Any, shape: tuple[int, ...], what: str, aligned: Callable[[Any], Any] = np.asanyarray
) -> Array:
    """An option's numbers in the shape of the curves, with NaN where they are masked."""
    try:
        values = _floats(np.asanyarray(aligned(value)))
        return np.broadcast_to(values[..., 0] if values.shape == (*shape, 1) else values, shape)
    except (TypeError, ValueError, KeyError):
        raise ModelError(
            f"{what} must be a number, or have one for each of the curves, whose shape is {shape}."
        ) from None


def _few(count: int) -> Codes:
    return spread(count, min(count, _SAMPLE_ROWS))


def _floats(values: Any) -> Array:
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), math.nan)
    return np.require(values, np.float64, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _numbers(values: Any, name: str) -> Any:
    """An array of numbers, without converting or copying one that is that already."""
    try:
        array = values if np.ma.isMaskedArray(values) else np.asarray(tables.unwrapped(values))
    except ValueError:
        raise DataError(
            f"The curves in {name!r} differ in length. Put them in one long table, and pass by=."
        ) from None
    if array.dtype.kind in "biuf" and not tables.is_categorical(values):
        return array
    return tables.numeric(values if array.ndim == 1 else array.reshape(-1), name).reshape(
        array.shape
    )


def _spans(count: int, length: int) -> Iterator[tuple[int, int]]:
    """The ends of equal blocks. They do not depend on the threads, and so neither do results."""
    values = count * max(length, 1)
    shared = min(2 ** math.ceil(math.log2(max(values / _FEWEST_VALUES, 1))), 8)
    blocks = min(max(shared, -(-values // _MOST_VALUES), -(-count // _MOST_CURVES)), count)
    return ((count * i // blocks, count * (i + 1) // blocks) for i in range(blocks))


def common_shape(
    shapes: Mapping[str, tuple[int, ...]], responses: Sequence[str]
) -> tuple[tuple[int, ...], list[str]]:
    """The shape of a stack, and the options' columns that hold one value for each curve."""
    own = {name: shape for name, shape in shapes.items() if not name.startswith("\0")}
    described = listing(f"{name.lstrip(chr(0))!r} has {shape}" for name, shape in shapes.items())
    mismatch = DataError(
        "The arrays must broadcast together, with the points of a curve along the last axis, "
        f"but {described}."
    )
    try:
        whole = np.broadcast_shapes(*own.values())
    except ValueError:
        raise mismatch from None
    if not whole or any(shapes[name][-1:] != whole[-1:] for name in responses):
        raise mismatch
    if not whole[-1]:
        raise DataError(f"The curves have no points along the last axis: {described}.")
    by_curve = []
    for name in shapes.keys() - own.keys():
        shape = shapes[name]
        fits = len(shape) <= len(whole) and all(
            a in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False)
        )
        if shape == whole[:-1] and fits and math.prod(shape) > 1:
            raise DataError(
                f"{name[1:]} has shape {shape}, which could mean a value for each curve or "
                "for each "
                "point. Add an axis: [..., None] for each curve, or [None, ...] for each point."
            )
        if not fits and shape != whole[:-1]:
            raise mismatch
        by_curve += [name] * (not fits)
    return whole, by_curve


class Stack(Source):
    """Arrays that broadcast together, with the points of a curve along the last axis."""

    def __init__(
        self, columns: Mapping[str, Any], labelled: Sequence[str], responses: Sequence[str]
    ) -> None:
        arrays = {n: np.asarray(v) if n in labelled else _numbers(v, n) for n, v in columns.items()}
        whole, by_curve = common_shape(
            {name: array.shape for name, array in arrays.items()}, responses
        )
        frames = [v for v in columns.values() if hasattr(v, "iloc") and v.ndim == 2]
        tables.check_alignment({n: v for n, v in columns.items() if any(v is f for f in frames)})
        self.index = frames[0].index if frames else None
        for name in labelled:
            tables.factor(arrays[name].reshape(-1), name)
        super().__init__(arrays | {name: arrays[name][..., None] for name in by_curve}, labelled)
        self.shape, self.length, self.groups, self.responses = whole[:-1], whole[-1], {}, responses

    def blocks(self) -> Iterator[Codes]:
        """The curves in order."""
        return (np.arange(*span) for span in _spans(math.prod(self.shape), self.length))

    def sample(self, names: Sequence[str]) -> dict[str, Array]:
        """Those that all curves share are taken as they are."""
        shape = np.broadcast_shapes(*(self.columns[name].shape for name in names), (self.length,))
        places = np.unravel_index(_few(math.prod(shape)), shape)
        found = {name: self.columns[name] for name in names}
        return {
            name: np.where(
                np.broadcast_to(np.ma.getmask(c), shape)[places],
                math.nan,
                _floats(np.broadcast_to(c, shape)[places]),
            )
            for name, c in found.items()
        }

    def _aligned(self, value: Any) -> Any:
        """A pandas column is read by the labels of a frame whose rows are the curves."""
        labelled = hasattr(value, "iloc") and self.index is not None
        return value.loc[self.index] if labelled and not value.index.equals(self.index) else value

    def _raw(self, name: str, curves: Codes) -> Any:
        array = self.columns[name]
        shared = math.prod(array.shape[:-1]) == 1 and name not in self.responses

        def chosen(values: Any) -> Any:
            if shared:
                return np.broadcast_to(values.reshape(-1), self.length)
            whole = np.broadcast_to(values, (*self.shape, self.length))
            if (whole.flags.c_contiguous or whole.ndim <= 2) and self.length:
                flat, (first, last) = whole.reshape(-1, self.length), curves[[0, -1]]
                return flat[first : last + 1] if last - first + 1 == len(curves) else flat[curves]
            return whole[None][(np.zeros_like(curves), *np.unravel_index(curves, self.shape))]

        if np.ma.isMaskedArray(array):
            return np.ma.array(chosen(array.data), mask=chosen(np.ma.getmaskarray(array)))
        return chosen(array)


class Groups(Source):
    """The rows of a table that agree in the `by` columns, in the order of those columns' levels."""

    def __init__(
        self, columns: Mapping[str, Any], labelled: Sequence[str], by: Mapping[str, Any], drop: bool
    ) -> None:
        long = flattened({**columns, **by})
        columns, by = {name: long[name] for name in columns}, {name: long[name] for name in by}
        tables.check_alignment(long)
        arrays = {n: np.asarray(v) if n in labelled else _numbers(v, n) for n, v in columns.items()}
        keys = [_keys(values, name, drop) for name, values in by.items()]
        sizes = {name: array.size for name, array in arrays.items() if array.ndim} | dict(
            zip(by, (len(k) for k, _ in keys), strict=True)
        )
        if len(set(sizes.values())) > 1:
            raise tables.unequal_lengths(sizes)
        rows = len(keys[0][0])
        for name in set(labelled) - by.keys():
            tables.factor(columns[name], name)
        super().__init__(
            {n: a.reshape(-1) if a.ndim else np.broadcast_to(a, rows) for n, a in arrays.items()},
            labelled,
        )
        present = np.logical_and.reduce([known for _, known in keys])
        ranked = [key for key, _ in keys]
        self.order = None
        if len(keys) > 1 or not (np.all(present) and (ranked[0][1:] >= ranked[0][:-1]).all()):
            self.order = np.lexsort(ranked[::-1])
            self.order = (
                self.order
                if np.all(present)
                else self.order[np.broadcast_to(present, rows)[self.order]]
            )
            ranked = [key[self.order] for key in ranked]
        changes = np.flatnonzero(np.logical_or.reduce([key[1:] != key[:-1] for key in ranked])) + 1
        self.starts = np.append(0, changes)[: len(ranked[0]) and None]
        self.lengths, self.shape = np.diff(self.starts, append=len(ranked[0])), self.starts.shape
        firsts = self.starts if self.order is None else self.order[self.starts]
        self.groups = {name: _group_names(values, firsts) for name, values in by.items()}

    def blocks(self) -> Iterator[Codes]:
        """The curves of each length."""
        order = np.argsort(self.lengths, kind="stable")
        for same in (
            np.split(order, np.flatnonzero(np.diff(self.lengths[order])) + 1) if len(order) else ()
        ):
            yield from (same[a:b] for a, b in _spans(len(same), int(self.lengths[same[0]])))

    def sample(self, names: Sequence[str]) -> dict[str, Array]:
        """In the order of the groups."""
        places = _few(int(self.lengths.sum()))
        return {
            n: _floats(self.columns[n][places if self.order is None else self.order[places]])
            for n in names
        }

    def _raw(self, name: str, curves: Codes) -> Any:
        rows = self.starts[curves, None] + np.arange(self.lengths[curves[0]])
        return self.columns[name][rows if self.order is None else self.order[rows]]

    def _aligned(self, value: Any) -> Any:
        """A mapping or a pandas column is read by its groups."""
        if not hasattr(value, "keys"):
            return value
        spelt = {group_key(key): entry for key, entry in value.items()}
        return [spelt[group_key(key)] for key in keys_of(self.groups)]


def _group_names(values: Any, rows: Codes) -> Any:
    """A grouping column in some rows. Text is spelt as its level is."""
    found = np.asarray(tables.unwrapped(values)).reshape(-1)[rows]
    if found.dtype.kind in "OU":
        found[:] = [tables.label_of(one) if isinstance(one, str) else one for one in found]
    return found


def group_key(group: Any) -> Any:
    """What all spellings of a group share. With several columns, a group is a tuple."""
    return tuple(map(group_key, group)) if isinstance(group, tuple) else tables.level_key(group)


def keys_of(groups: Mapping[str, Any]) -> list[Any]:
    """Each curve's group: a value, or a tuple of them for several columns."""
    columns = [
        values.tolist() if values.dtype.kind != "M" else list(values) for values in groups.values()
    ]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _keys(values: Any, name: str, drop: bool) -> tuple[Any, Any]:
    """Numbers that sort as a column's levels do, and which rows have one."""
    array = tables.unwrapped(values)
    if type(array) is np.ndarray and array.ndim == 1 and array.dtype.kind in "iu":
        codes, known = array, np.ones(len(array), bool)
    else:
        codes = tables.factor(values, name)[1]
        known = codes >= 0
    if not (drop or known.all()):
        raise tables.missing_value(name, math.nan, np.flatnonzero(~known))
    # Narrow keys get numpy's radix sort.
    narrow = len(codes) and int(codes.max()) - int(codes.min()) < 2**16
    return (codes - codes.min()).astype(np.uint16) if narrow else codes, known
