"""`fit_many` on dask arrays: each chunk of curves is fitted where it lies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial

import dask
import dask.array as da
import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.execution.batch.estimation import fit_all
from symfit_core.execution.batch.job import Job
from symfit_core.execution.batch.outputs import Outputs
from symfit_core.execution.batch.result import BatchResult
from symfit_core.execution.batch.sources import Columns, for_each_curve
from symfit_core.execution.batch.stack import Stack, common_shape, responses_among
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.solvers.threads import Delegated, TaskGroup
from symfit_core.support.data import Foreign
from symfit_core.support.data.pairing import check_shuffles
from symfit_core.support.errors import DataError

# A box of curves: a slice for each axis but the last.
_Box = tuple[slice, ...]


def fit_chunks(estimator: Estimator, columns: dict[str, Foreign], options: Options) -> BatchResult:
    """Fit a stack of which some columns are dask arrays, and join the outputs of its chunks."""
    columns, whole = _with_all_axes(estimator.definition, columns)
    shape = whole[:-1]
    boxes = []
    tasks = []
    with TaskGroup() as team:
        for box, chunk in _chunks(columns, whole):
            fit_chunk = partial(_fit_chunk, estimator, _options_of(options, shape, box))
            tasks.append(dask.delayed(Delegated(team, fit_chunk), name="fit_many")(chunk))
            boxes.append(box)
        parts = dask.compute(*tasks)
    outputs = Outputs(math.prod(shape))
    numbers = np.arange(outputs.count).reshape(shape)
    for box, part in zip(boxes, parts, strict=True):
        outputs.merge(np.ravel(numbers[box]), part)
    single = partial(_one_curve, estimator, columns, options, shape)
    return BatchResult(estimator, outputs, shape, {}, single)


def _with_all_axes(
    definition: Definition, columns: Mapping[str, Foreign]
) -> tuple[dict[str, Foreign], tuple[int, ...]]:
    """The columns as arrays with an axis, if only of length 1, for each in the stack's shape."""
    for column in columns.values():
        is_frame = hasattr(column, "to_delayed") and not isinstance(column, da.Array)
        if is_frame or math.isnan(sum(getattr(column, "shape", ()))):
            raise DataError(
                "fit_many takes dask arrays of known shape. For a data frame, apply it to each "
                "partition with by=."
            )
    lazy = _lazy(columns)
    check_shuffles(lazy)
    arrays = {
        name: lazy[name] if name in lazy else np.asanyarray(columns[name]) for name in columns
    }
    shapes = {name: array.shape for name, array in arrays.items()}
    whole, by_curve = common_shape(shapes, responses_among(definition, columns))
    for name, array in arrays.items():
        missing_axes = (None,) * (len(whole) - array.ndim)
        arrays[name] = array[..., None] if name in by_curve else array[missing_axes]
    return arrays, whole


def _lazy(columns: Mapping[str, Foreign]) -> dict[str, da.Array]:
    return {name: column for name, column in columns.items() if isinstance(column, da.Array)}


def _chunks(
    columns: Mapping[str, Foreign], whole: tuple[int, ...]
) -> Iterator[tuple[_Box, dict[str, Foreign]]]:
    """The box and the columns, some delayed, of each chunk of the largest lazy column."""
    lazy = _lazy(columns)
    grid = da.broadcast_to(max(lazy.values(), key=lambda array: array.size), whole)
    if len(grid.chunks[-1]) > 1:
        # A curve must lie in one chunk. If that makes chunks larger, Dask narrows them in turn.
        grid = grid.rechunk((*["auto"] * (len(whole) - 1), -1))
    delayed = {}
    for name, array in lazy.items():
        axes = zip(array.shape, grid.chunks, strict=True)
        delayed[name] = array.rechunk(
            [cuts if size > 1 else -1 for size, cuts in axes]
        ).to_delayed()
    edges = [np.cumsum([0, *sizes]) for sizes in grid.chunks[:-1]]
    for index in np.ndindex(*grid.numblocks[:-1]):
        box = tuple(slice(ends[i], ends[i + 1]) for ends, i in zip(edges, index, strict=True))
        chunk = {}
        for name, column in columns.items():
            if name in delayed:
                chunk[name] = np.broadcast_to(delayed[name], grid.numblocks)[(*index, 0)]
            else:
                chunk[name] = _within(column, box)
        yield box, chunk


def _within(column: Foreign, box: _Box) -> Foreign:
    """A column's values for a box of curves. An axis of length 1 serves all of them."""
    axes = zip(column.shape, box, strict=False)
    return column[tuple(part if size > 1 else slice(None) for size, part in axes)]


def _options_of(options: Options, shape: tuple[int, ...], box: _Box) -> Options:
    """The options for a box of curves. Dask runs chunks side by side, so each takes one thread."""

    def own(value: Foreign, what: str) -> object:
        return for_each_curve(value, shape, what)[box] if np.ndim(value) else value

    return options.with_each_value(own)._replace(progress=False, threads=options.threads or 1)


def _fit_chunk(estimator: Estimator, options: Options, columns: Columns) -> Outputs:
    return fit_all(Job(estimator, Stack(estimator.definition, columns), options)).outputs


def _one_curve(
    estimator: Estimator,
    columns: Mapping[str, Foreign],
    options: Options,
    shape: tuple[int, ...],
    curve: int,
) -> tuple[Columns, Options]:
    """Fetch the data and the options of a single fit to one curve."""
    box = tuple(slice(i, i + 1) for i in np.unravel_index(curve, shape))
    (own,) = dask.compute({name: _within(column, box) for name, column in columns.items()})
    source = Stack(estimator.definition, own)
    return Job(estimator, source, _options_of(options, shape, box)).single(0)
