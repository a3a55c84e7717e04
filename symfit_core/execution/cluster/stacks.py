"""`fit_many` on dask arrays: each chunk of curves is fitted where it lies."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np

from symfit_core.execution.batch.estimation import fit_all
from symfit_core.execution.batch.job import Job, responses_among, source_of
from symfit_core.execution.batch.outputs import Outputs
from symfit_core.execution.batch.sources import common_shape, for_each_curve
from symfit_core.problem.options import Options
from symfit_core.solvers.threads import Delegated, Team
from symfit_core.support.data.pairing import check_shuffles
from symfit_core.support.errors import DataError

if TYPE_CHECKING:
    from symfit_core.api.model import Model


def fit_chunks(
    model: Model, columns: dict[str, Any], options: Options
) -> tuple[Outputs, tuple[int, ...], dict[str, Any], Callable[[int], tuple[Any, Options]]]:
    """The outputs of all chunks in one, their shape, no groups, and what fetches a single curve."""
    if any(
        (not isinstance(c, da.Array) and hasattr(c, "to_delayed"))
        or math.isnan(sum(getattr(c, "shape", ())))
        for c in columns.values()
    ):
        raise DataError(
            "fit_many takes dask arrays of known shape. For a data frame, apply it to each "
            "partition with by=."
        )
    check_shuffles({name: c for name, c in columns.items() if isinstance(c, da.Array)})
    responses = responses_among(model._definition, columns)
    columns = {
        name: c if isinstance(c, da.Array) else np.asanyarray(c) for name, c in columns.items()
    }
    whole, by_curve = common_shape({name: c.shape for name, c in columns.items()}, responses)
    columns = {
        n: c[..., None] if n in by_curve else c[(None,) * (len(whole) - c.ndim)]
        for n, c in columns.items()
    }
    shape, lead = (
        whole[:-1],
        max((c for c in columns.values() if isinstance(c, da.Array)), key=lambda c: c.size),
    )
    # A curve must lie in one chunk. If that makes chunks larger, Dask narrows them in turn.
    chunks = da.broadcast_to(lead, whole)
    chunks = chunks if len(chunks.chunks[-1]) == 1 else chunks.rechunk((*["auto"] * len(shape), -1))
    delayed = {
        name: c.rechunk(
            [own if size > 1 else -1 for size, own in zip(c.shape, chunks.chunks, strict=True)]
        ).to_delayed()
        for name, c in columns.items()
        if isinstance(c, da.Array)
    }
    edges, places, tasks = [np.cumsum([0, *sizes]) for sizes in chunks.chunks[:-1]], [], []
    team = Team()
    for index in np.ndindex(*chunks.numblocks[:-1]):
        places.append(
            where := tuple(slice(e[i], e[i + 1]) for e, i in zip(edges, index, strict=True))
        )
        own = {
            name: delayed[name][(*np.minimum(index, np.subtract(delayed[name].shape[:-1], 1)), 0)]
            if name in delayed
            else _part(c, where)
            for name, c in columns.items()
        }
        fit_chunk = partial(_fit_chunk, model, _options_of(options, shape, where))
        tasks.append(dask.delayed(Delegated(team, fit_chunk), name="fit_many")(own))
    with team:
        parts = dask.compute(*tasks)
    outputs, numbers = (
        Outputs.empty(math.prod(shape), ()),
        np.arange(math.prod(shape)).reshape(shape),
    )
    for where, part in zip(places, parts, strict=True):
        curves = np.ravel(numbers[where])
        outputs.put(curves, (part.params, part.stderr, part.statistics))
        outputs.status[curves] = part.status
        outputs.examples = {
            s: (int(curves[i]), text) for s, (i, text) in part.examples.items()
        } | outputs.examples
    return outputs, shape, {}, partial(_one_curve, model, columns, options, shape)


def _part(column: Any, where: tuple[slice, ...]) -> Any:
    return column[
        tuple(
            part if size > 1 else slice(None)
            for size, part in zip(column.shape, where, strict=False)
        )
    ]


def _options_of(options: Options, shape: tuple[int, ...], where: tuple[slice, ...]) -> Options:
    """Those of some curves. Dask runs the chunks side by side, so each takes one thread."""

    def own(value: Any, what: str) -> Any:
        return for_each_curve(value, shape, what)[where] if np.ndim(value) else value

    return options.with_each_value(own)._replace(progress=False, threads=options.threads or 1)


def _job(model: Model, options: Options, columns: dict[str, Any]) -> Job:
    return Job(
        model._definition, source_of(model._definition, columns, columns, None, options), options
    )


def _fit_chunk(model: Model, options: Options, columns: dict[str, Any]) -> Outputs:
    return fit_all(model, _job(model, options, columns))


def _one_curve(
    model: Model, columns: dict[str, Any], options: Options, shape: tuple[int, ...], curve: int
) -> tuple[Any, Options]:
    where = tuple(slice(i, i + 1) for i in np.unravel_index(curve, shape))
    (own,) = dask.compute({name: _part(column, where) for name, column in columns.items()})
    return _job(model, _options_of(options, shape, where), own).single(0)
