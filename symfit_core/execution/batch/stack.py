"""Curves along the last axis of arrays that broadcast together."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symfit_core.execution.batch.sources import (
    Source,
    as_arrays,
    as_floats,
    columns_of_levels,
    in_blocks,
    sample_places,
)
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.definition import Definition
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes, Foreign
from symfit_core.support.errors import DataError, listing


class Stack(Source):
    """All axes but the last are those of `shape`. `length` is the number of points in a curve."""

    def __init__(self, definition: Definition, columns: Mapping[str, Foreign]) -> None:
        labelled = columns_of_levels(definition)
        arrays = as_arrays(columns, labelled)
        self.responses = responses_among(definition, columns)
        shapes = {name: array.shape for name, array in arrays.items()}
        whole, by_curve = common_shape(shapes, self.responses)
        frames = {
            name: values
            for name, values in columns.items()
            if hasattr(values, "iloc") and values.ndim == 2
        }
        tables.check_alignment(frames)
        # The labels of the curves, if those are the rows of a pandas frame.
        self.index = next(iter(frames.values())).index if frames else None
        for name in labelled:
            # Labels that are unusable are an error, and not the failure of some curve.
            tables.factor(arrays[name].reshape(-1), name)
        super().__init__(arrays | {name: arrays[name][..., None] for name in by_curve}, labelled)
        self.shape = whole[:-1]
        self.length = whole[-1]
        self.groups = {}

    def blocks(self) -> Iterator[Codes]:
        """The curves in order."""
        return iter(in_blocks(np.arange(math.prod(self.shape)), self.length))

    def sample(self, names: Sequence[str]) -> dict[str, Array]:
        """Some columns at a few points: of one curve if all share them, or else of all curves."""
        shape = np.broadcast_shapes(*(self.columns[name].shape for name in names), (self.length,))
        places = np.unravel_index(sample_places(math.prod(shape)), shape)
        sample = {}
        for name in names:
            column = self.columns[name]
            is_masked = np.broadcast_to(np.ma.getmask(column), shape)[places]
            values = as_floats(np.broadcast_to(column, shape)[places])
            sample[name] = np.where(is_masked, math.nan, values)
        return sample

    def _aligned(self, values: Foreign) -> object:
        """A pandas column is read by the labels of a frame whose rows are the curves."""
        if self.index is None or not hasattr(values, "iloc") or values.index.equals(self.index):
            return values
        return values.loc[self.index]

    def _raw(self, name: str, curves: Codes) -> np.ndarray:
        array = self.columns[name]
        is_shared = math.prod(array.shape[:-1]) == 1 and name not in self.responses

        def chosen(values: np.ndarray) -> np.ndarray:
            if is_shared:
                return np.broadcast_to(values.reshape(-1), self.length)
            return self._rows_of(np.broadcast_to(values, (*self.shape, self.length)), curves)

        if np.ma.isMaskedArray(array):
            return np.ma.array(chosen(np.ma.getdata(array)), mask=chosen(np.ma.getmaskarray(array)))
        return chosen(array)

    def _rows_of(self, whole: np.ndarray, curves: Codes) -> np.ndarray:
        """Some curves of a whole stack: a view if that is possible, and never a copy of all."""
        if whole.ndim > 2 and not whole.flags.c_contiguous:
            return whole[np.unravel_index(curves, self.shape)]
        rows = whole.reshape(-1, self.length)
        first, last = curves[[0, -1]]
        return rows[first : last + 1] if last - first + 1 == len(curves) else rows[curves]


def responses_among(definition: Definition, columns: Mapping[str, object]) -> list[str]:
    """The columns that every curve has of its own. For a histogram, those are its counts."""
    names = [name for statement in definition.statements for name in statement.response.names]
    return [name for name in names if name in columns] or [COUNTS]


def common_shape(
    shapes: Mapping[str, tuple[int, ...]], responses: Sequence[str]
) -> tuple[tuple[int, ...], list[str]]:
    """The shape of a stack, and the options' columns that hold one value for each curve."""
    of_options = {
        name: shape
        for name, shape in shapes.items()
        if name.startswith("\0") and name not in responses
    }
    described = listing(f"{name.lstrip(chr(0))!r} has {shape}" for name, shape in shapes.items())
    mismatch = DataError(
        "The arrays must broadcast together, with the points of a curve along the last axis, "
        f"but {described}."
    )
    try:
        whole = np.broadcast_shapes(*(shapes[name] for name in shapes.keys() - of_options.keys()))
    except ValueError:
        raise mismatch from None
    if not whole or any(shapes.get(name, ())[-1:] != whole[-1:] for name in responses):
        raise mismatch
    if not whole[-1]:
        raise DataError(f"The curves have no points along the last axis: {described}.")
    by_curve = []
    for name, shape in of_options.items():
        if not _broadcasts_to(shape, whole):
            if shape != whole[:-1]:
                raise mismatch
            by_curve.append(name)
        elif shape == whole[:-1] and math.prod(shape) > 1:
            raise DataError(
                f"{name[1:]} has shape {shape}, which could mean a value for each curve or for "
                "each point. Add an axis: [..., None] for each curve, or [None, ...] for each "
                "point."
            )
    return whole, by_curve


def _broadcasts_to(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    sizes = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size in (1, full) for size, full in sizes)
