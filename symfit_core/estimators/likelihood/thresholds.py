"""Maxima of a likelihood whose support ends at a threshold that is being estimated.

Beside an ordinary maximum there are four outcomes. The threshold may rest on the nearest response,
as an exponential's does, or on the limit of a class, where the likelihood has a corner. With a
shape below 1 the likelihood is unbounded at the nearest response. And for data that are skewed
the wrong way it rises for ever as the threshold recedes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from symfit_core.data import Array, Mask
from symfit_core.errors import DataError
from symfit_core.estimators.fitting.dataset import COUNTS, HIGH, LOW
from symfit_core.estimators.fitting.layout import MOST_DENSE_UNKNOWNS
from symfit_core.estimators.fitting.local import Outcome, Task
from symfit_core.estimators.fitting.optimum import refit
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.ends import TOUCHING, End, ends_at
from symfit_core.estimators.likelihood.factors import observed_information, with_factor
from symfit_core.estimators.likelihood.flatness import with_flat_directions
from symfit_core.estimators.likelihood.guesses import guess
from symfit_core.graph.operations import evaluate
from symfit_core.solvers.driver import Run
from symfit_core.solvers.state import CONVERGED, LOOSE, NOT_FINITE

# Distances from a threshold to the data, in units of their spread: from where it may be receding,
# and where no sample could tell it from infinity.
_FAR, _INFINITE = 1.5, 1e3
_SOFTNESSES = np.geomspace(0.1, 1e-9, 9)
# Newton's method needs fewer steps than this wherever the maximum is an ordinary one.
_PATIENCE = 50
# How much more curvature stands across a corner than along it, for the errors.
_STIFFNESS = 1e9
_UNBOUNDED = "an end of the support nears a response, where the density is infinite"
_RECEDING = "an end of the support recedes from the data, towards a family without that end"


@dataclass(slots=True)
class NoMaximum(Outcome):
    """A point on the way to a limit, in which the `runaway` unknowns have no estimate."""

    cause: str = ""


@dataclass(slots=True)
class Resting(Outcome):
    """A maximum at which an end of the support rests on a response, or on the limit of a class."""


def bound_by_responses(task: Task, definition: LikelihoodDefinition) -> None:
    """A parameter that is an end of the support cannot pass the nearest response."""
    objective = task.objective
    for k, (laws, rows) in enumerate(zip(definition.laws, objective.dataset.rows, strict=True)):
        for side, edge in enumerate(laws[0].support):
            if edge.op != "symbol" or edge.value not in objective.plan.summands[k].free:
                continue
            values = rows.columns.get(
                (HIGH, LOW)[side], evaluate([laws[0].response], rows.columns)[0]
            )
            if COUNTS in rows.columns:
                values = np.where(rows.columns[COUNTS] > 0, values, (math.inf, -math.inf)[side])
            unknowns = np.broadcast_to(objective.unknowns_by_row(k, rows)[edge.value], values.shape)
            lower, upper = task.bounds = task.limits[0].copy(), task.limits[1].copy()
            (np.fmax if side else np.fmin).at(lower if side else upper, unknowns, values)
            if np.any(lower > upper):
                raise DataError(
                    f"The given value or bounds of {edge} leave some responses outside the support."
                )


def maximum_from(task: Task, theta: Array) -> Outcome:
    """The maximum in the basin of theta, or the limit that stands in for it."""
    run = task.run(theta, iterations=_PATIENCE)
    if run.state.status == NOT_FINITE:
        return Outcome(run, False)
    if _is_regular(task, run):
        return refit(task, run.theta)
    receded = None if run.state.status == CONVERGED else _recede(task, run)
    return receded or _approach(task, theta)


def _is_regular(task: Task, run: Run) -> bool:
    """Whether a run has converged, and not merely met the vast curvature beside a corner."""
    if run.state.status != CONVERGED:
        return False
    sampling = task.objective.plan.shape.sampling
    has_limits = any(one.censoring or one.is_truncated for one in sampling)
    return not (has_limits and _normals(task, run.theta, End.on_limit).any())


def _normals(task: Task, theta: Array, chosen: Callable[[End], Mask]) -> Array:
    """The gradients of the ends in their chosen rows, by the unknowns that are not held."""
    found = [end.normals(chosen(end)) for end in ends_at(task.objective, theta)]
    return np.concatenate(found) * np.less(*task.limits)


def _with_held(task: Task, theta: Array, held: Mask) -> Task:
    lower, upper = task.limits
    return replace(task, bounds=(np.where(held, theta, lower), np.where(held, theta, upper)))


def _cost(task: Task, theta: Array) -> float:
    cost = float(Run(task.objective, theta, task.bounds).probe(threads=task.options.threads)[-1])
    return cost if math.isfinite(cost) else math.inf


def _approach(task: Task, theta: Array) -> Outcome:
    """Follow the maximum of a softened likelihood as it is sharpened: an interior-point method."""
    spreads = {end.k: end.spread for end in ends_at(task.objective, theta)}
    soft = replace(task, objective=task.objective.reshaped(softened=True))
    soft.objective.set_scales([spreads.get(k, 1) for k in range(len(soft.objective.dataset.rows))])
    path, iterations = [], 0
    for softness in _SOFTNESSES:
        soft.objective.constants[-1] = softness
        run = soft.run(theta, iterations=2 * _PATIENCE)
        if run.state.status == NOT_FINITE:
            break
        theta, iterations = run.theta, iterations + run.state.iterations
        path.append(run)
        if _normals(task, theta, lambda end: end.on_response(1e-3 * TOUCHING)).any():
            break

    if path and _normals(task, theta, End.on_pole).any():
        touching = _normals(task, theta, End.on_response).any(axis=0)
        # The other estimates are best where the barrier has just ceased to hold many rows.
        burdens = np.array([max(run.state.cost - _cost(task, run.theta), 1) for run in path])
        theta = path[int(np.argmax(burdens <= 2 * burdens.min()))].theta
        held = _with_held(task, theta, touching).local(theta)
        final = task.finished_at(held.run, task.bounds)
        return NoMaximum(final, held.converged, touching.astype(float), cause=_UNBOUNDED)

    run = task.run(theta, iterations=_PATIENCE)
    if _is_regular(task, run):
        return refit(task, run.theta)
    normals = _normals(task, theta, lambda end: end.on_limit() | end.on_response())
    if not normals.any():
        return _recede(task, run) or refit(task, run.theta)
    outcome = _rest(task, theta, normals)
    outcome.run.state.iterations += iterations
    return outcome


def _rest(task: Task, theta: Array, normals: Array) -> Outcome:
    """The maximum on a corner with these normals, and the errors given that it stays there.

    An unknown that the corner determines has no standard error, just as on a bound. Where the
    corner determines only a sum, as of a shift and a scale, its terms keep theirs.
    """
    involved, (lower, upper) = normals.any(axis=0), task.limits
    held = _with_held(task, theta, involved).local(theta)
    theta = held.run.theta
    final = task.finished_at(held.run, (np.where(involved, theta, lower), upper))
    sizes = np.where(involved, np.linalg.norm(normals, axis=0), 1)
    projector = np.linalg.pinv(normals / sizes) @ (normals / sizes)
    pinned = projector.diagonal() > 1 - 1e-9
    if held.converged and (involved & ~pinned).any() and len(theta) <= MOST_DENSE_UNKNOWNS:
        bounds = np.where(pinned, theta, lower), upper
        loose = (final.vector("held") == LOOSE) | (involved & ~pinned)
        information = observed_information(task, task.finished_at(held.run, bounds))
        information = np.where(np.outer(loose, loose), information, np.eye(len(theta)))
        stiffness = _STIFFNESS * (abs(information.diagonal()) / sizes**2)[involved & ~pinned].min()
        information += stiffness * projector * np.outer(sizes, sizes)
        with suppress(np.linalg.LinAlgError):
            final = with_factor(final, np.linalg.cholesky(information).T, bounds)
            # This factor is the observed information's own, which needs no second look.
            final.state.from_rows = 0
    return Resting(final, held.converged, held.runaway)


def _recede(task: Task, run: Run) -> Outcome | None:
    """Profile a distant threshold outwards. None if there is none, or if that leads nowhere.

    The valley is too narrow and too curved for the solver, which could only crawl along it.
    """
    lower, upper = task.limits
    distance, unknown, unit = _FAR, None, 0.0
    for end in ends_at(task.objective, run.theta):
        if (lever := end.lever()) is not None:
            nearest = np.full(len(lower), math.inf)
            np.minimum.at(nearest, lever[0], end.distances)
            is_free = (lower if lever[1] < 0 else -upper) == -math.inf
            nearest[np.isinf(nearest) | ~is_free] = 0
            if nearest.max() > distance:
                distance, unknown, unit = nearest.max(), int(nearest.argmax()), lever[1]
    if unknown is None:
        return None
    held = np.arange(len(lower)) == unknown
    path = [_with_held(task, run.theta, held).run(run.theta, iterations=_PATIENCE)]
    while distance < _INFINITE or len(path) < 2:
        last = path[-1]
        place = last.theta[unknown] + unit * distance
        starts = [np.where(held, place, point) for point in _predictions(task, path, held, place)]
        start = min(starts, key=lambda point: _cost(task, point))
        run = _with_held(task, start, held).run(start, iterations=4 * _PATIENCE)
        if not run.state.gain < 1e-2:
            break
        if run.state.cost > last.state.cost + 1e-7:
            # The maximum has been passed.
            outcome = task.local(last.theta)
            return outcome if outcome.converged else None
        path.append(run)
        distance *= 2
    if len(path) < 2 or distance < 0.03 * _INFINITE:
        return None
    before, last = path[-2:]
    moving = held | (abs(last.theta - before.theta) > last.vector("errors"))
    final = task.finished_at(last, task.bounds)
    final.state.iterations = sum(run.state.iterations for run in path)
    if path[0].state.cost - last.state.cost < 1e-9 and (
        flat := with_flat_directions(task, Outcome(final, True))
    ):
        return flat
    return NoMaximum(final, True, moving.astype(float), cause=_RECEDING)


def _predictions(task: Task, path: list[Run], held: Mask, place: float) -> Iterator[Array]:
    """Where the other unknowns may be when the threshold is twice as far away."""
    last = path[-1].theta
    yield last
    fresh = guess(task, np.where(held, place, math.nan))
    yield np.where(np.isnan(fresh), last, fresh)
    if len(path) > 1:
        # Some unknowns go as a power of the distance, and some as its logarithm.
        before = path[-2].theta
        ratios = np.divide(last, before, out=np.ones(len(last)), where=last * before > 0)
        yield last * ratios
        yield 2 * last - before
