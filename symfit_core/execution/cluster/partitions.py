"""Dask frames and arrays as a list of delayed tables, whose columns are paired row by row."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from symfit_core.support import data as tables
from symfit_core.support.data import Foreign
from symfit_core.support.data.pairing import check_shuffles, flattened, shuffles_in
from symfit_core.support.errors import DataError


def partitions_of(columns: dict[str, Foreign], is_one_frame: bool) -> list[Delayed]:
    """A delayed mapping of all columns for each partition. A single number goes into every one."""
    tables.check_alignment(
        {name: column for name, column in columns.items() if not hasattr(column, "npartitions")}
    )
    series = {}
    arrays = {}
    constants = {}
    for name, column in flattened(columns).items():
        values = column.data if tables.is_xarray(column) else column
        if hasattr(values, "npartitions") and not isinstance(values, da.Array):
            series[name] = values
        elif np.ndim(values):
            arrays[name] = values
        else:
            constants[name] = values
    if not series:
        return _zipped(_blocks_of_arrays(arrays), constants)
    if arrays:
        raise DataError(
            f"{next(iter(arrays)).lstrip(chr(0))!r} must be a column of the Dask data "
            "frame, so that its rows lie with the others'."
        )
    if is_one_frame or _share_a_shuffle(list(series.values())):
        return _of_one_frame(series, constants)
    return _zipped(_partitions_of_series(series), constants)


def _zipped(parts: Mapping[str, Sequence[Delayed]], constants: dict[str, object]) -> list[Delayed]:
    """The delayed tables, given each column's delayed parts."""
    return [
        dask.delayed(dict)(dict(zip(parts, pieces, strict=True)), **constants)
        for pieces in zip(*parts.values(), strict=True)
    ]


def _partitions_of_series(series: Mapping[str, Foreign]) -> dict[str, Sequence[Delayed]]:
    """The parts of separate columns. In one frame Dask would pair rows by label, not position."""
    if len({column.npartitions for column in series.values()}) > 1:
        raise DataError("The Dask columns differ in their partitions. Put them in one frame.")
    parts = {name: column.to_delayed() for name, column in series.items()}
    check_shuffles({name: pieces[0] for name, pieces in parts.items()})
    return parts


def _of_one_frame(series: Mapping[str, Foreign], constants: dict[str, object]) -> list[Delayed]:
    """The tables of columns that are kept in one frame, so that each partition is read once."""
    import dask.dataframe as dd

    numbered = [column.rename(str(i)) for i, column in enumerate(series.values())]
    frame = dd.concat(numbered, axis=1, ignore_unknown_divisions=True)
    as_table = partial(_as_table, list(series), constants)
    return [dask.delayed(as_table)(part) for part in frame.to_delayed()]


def _as_table(names: list[str], constants: dict[str, object], frame: Foreign) -> dict[str, object]:
    return {name: frame[str(i)] for i, name in enumerate(names)} | constants


def _share_a_shuffle(series: list[Foreign]) -> bool:
    """Whether columns come from one shuffled frame. Taken apart, each would be shuffled anew."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(*(column.expr for column in series)) and shuffles_in(series[0]))


def _blocks_of_arrays(columns: Mapping[str, Foreign]) -> dict[str, Sequence[Delayed]]:
    """The parts of arrays, lazy or not, all cut where the first lazy one is."""
    for column in columns.values():
        if np.ndim(column) > 1 and math.prod(np.shape(column)) != max(np.shape(column)):
            raise DataError(
                "On dask arrays, each column must have one value a row, and sigma cannot be a "
                "full covariance. For many curves, use fit_many."
            )
    lazy = {name: column for name, column in columns.items() if isinstance(column, da.Array)}
    check_shuffles(lazy)
    arrays = {}
    for name, column in columns.items():
        if name not in lazy:
            column = np.asanyarray(column)
        elif math.isnan(column.size):
            # The sizes are computed in place, and so on a copy of the user's array.
            column = column.map_blocks(np.asanyarray).compute_chunk_sizes()
        arrays[name] = column
    sizes = {name: array.size for name, array in arrays.items()}
    if len(set(sizes.values())) > 1:
        raise tables.unequal_lengths(sizes)
    chunks = arrays[next(iter(lazy))].reshape(-1).chunks
    return {
        name: da.asanyarray(array).reshape(-1).rechunk(chunks).to_delayed().ravel()
        for name, array in arrays.items()
    }
