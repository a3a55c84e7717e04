"""Maxima of a likelihood whose support ends at a threshold that is being estimated.

Beside an ordinary maximum there are four outcomes. The threshold may rest on the nearest response,
as an exponential's does, or on the limit of a class, where the likelihood has a corner. With a
shape below 1 the likelihood is unbounded at the nearest response. And for data that are skewed
the wrong way it rises for ever as the threshold recedes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from symfit_core.estimators.likelihood.corners import along_corner
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.ends import TOUCHING, End, ends_at
from symfit_core.estimators.likelihood.flatness import with_flat_directions
from symfit_core.estimators.likelihood.guesses import guess
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import refit
from symfit_core.solvers.codes import CONVERGED, NOT_FINITE
from symfit_core.solvers.driver import MOST_ITERATIONS, Bounds, Run
from symfit_core.support.data import Array, Mask
from symfit_core.support.errors import DataError

# Distances from a threshold to the data, in units of their spread: up to where it is just short of
# them, from where it may be receding, and where no sample could tell it from infinity.
_NEAR, _FAR, _INFINITE = 0.01, 1.5, 1e3
_SOFTNESSES = np.geomspace(0.1, 1e-9, 9)
# Newton's method needs fewer steps than this wherever the maximum is an ordinary one.
_PATIENCE = 50
# A fall in -2 log L that no bounded likelihood shows within a distance that counts as none.
_STILL_RISING = 0.05
RUNNING_OFF = "the parameters run off without limit"
_UNBOUNDED = "an end of the support nears a response, where the likelihood is unbounded"
_RECEDING = "an end of the support recedes from the data, towards a family without that end"


@dataclass(slots=True)
class NoMaximum(Outcome):
    """A point on the way to a limit, in which the `runaway` unknowns have no estimate."""

    cause: str = ""


@dataclass(slots=True)
class Resting(Outcome):
    """A maximum at which an end of the support rests on a response, or on the limit of a class."""

    # The same point, as the maximum of a task in which the unknowns of that end are held.
    given: tuple[Task, Outcome] | None = None


def bound_by_responses(task: Task, definition: LikelihoodDefinition) -> None:
    """A parameter that is an end of the support cannot pass the nearest response."""
    objective = task.objective
    for k, (laws, rows) in enumerate(zip(definition.laws, objective.dataset.rows, strict=True)):
        for side, edge in enumerate(laws[0].support):
            if edge.op != "symbol" or edge.value not in objective.plan.terms[k].free:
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
    outcome = _ascend(task, theta)
    is_truncated = any(one.is_truncated for one in task.objective.plan.shape.sampling)
    if not is_truncated or outcome.run.status == NOT_FINITE:
        return outcome
    # Beyond a truncation the likelihood may be level, and one long step may have strayed there.
    again = outcome.run.theta.copy()
    for i, before in enumerate(ends_at(task.objective, theta)):
        after = list(ends_at(task.objective, again))[i]
        if after.is_hidden() and (lever := after.lever()) is not None:
            again[np.unique(lever[0])] += lever[1] * (
                before.distances.min() - after.distances.min()
            )
    if np.array_equal(again, outcome.run.theta):
        return outcome
    other = _ascend(task, again)
    is_better = other.converged and other.run.cost < outcome.run.cost - 1e-6
    return other if is_better else outcome


def _ascend(task: Task, theta: Array) -> Outcome:
    if not np.less(*task.limits).any():
        # Nothing can move, and beside a pole only the first derivatives may be finite.
        run = task.run(theta, iterations=0, orthogonal=True)
        return Outcome(run, run.status != NOT_FINITE)
    run = task.run(theta, iterations=_PATIENCE)
    if run.status == NOT_FINITE:
        return Outcome(run, False)
    if _is_regular(task, run):
        return refit(task, run.theta)
    receded = None if run.status == CONVERGED else _recede(task, run)
    return receded or _approach(task, theta)


def _is_regular(task: Task, run: Run) -> bool:
    """Whether a run has converged, and not merely met the vast curvature beside a corner."""
    if run.status != CONVERGED:
        return False
    sampling = task.objective.plan.shape.sampling
    has_limits = any(one.censoring or one.is_truncated for one in sampling)
    if run.active_bounds and _normals(task, run.theta, End.on_pole).any():
        return False
    return not (has_limits and _normals(task, run.theta, End.on_limit).any())


def _normals(task: Task, theta: Array, chosen: Callable[[End], Mask]) -> Array:
    """The gradients of the ends in their chosen rows, by the unknowns that are not held."""
    found = [end.normals(chosen(end)) for end in ends_at(task.objective, theta)]
    return np.concatenate(found) * np.less(*task.limits)


def with_held(task: Task, theta: Array, held: Mask) -> Task:
    """The task with some unknowns fixed at their values in theta."""
    lower, upper = task.limits
    return replace(task, bounds=(np.where(held, theta, lower), np.where(held, theta, upper)))


def _released(task: Task, run: Run, held: Mask) -> Bounds:
    """The bounds under which a run ended, with the task's own for the unknowns that were held."""
    (lower, upper), (low, high) = task.limits, run.bounds or task.limits
    return np.where(held, lower, low), np.where(held, upper, high)


def _cost(task: Task, theta: Array) -> float:
    cost = Run(task.objective, theta, task.bounds).probe(threads=task.options.threads).cost
    return cost if math.isfinite(cost) else math.inf


def softened(task: Task, theta: Array) -> Task:
    """The task with its ends kept off the responses, and rounded at the limits of classes."""
    spreads = {end.k: end.spread for end in ends_at(task.objective, theta)}
    objective = task.objective.reshaped(softened=True)
    objective.set_scales([spreads.get(k, 1) for k in range(len(objective.dataset.rows))])
    objective.rounding_width = _SOFTNESSES[0]
    return replace(task, objective=objective)


def _approach(task: Task, theta: Array) -> Outcome:
    """Follow the maximum of a softened likelihood as it is sharpened: an interior-point method."""
    soft = softened(task, theta)
    path, point, iterations = [], theta, 0
    for softness in _SOFTNESSES:
        soft.objective.rounding_width = softness
        run = soft.run(point, iterations=2 * _PATIENCE)
        if run.status == NOT_FINITE:
            break
        point, iterations = run.theta, iterations + run.iterations
        # While it is rounded, an end may leave a class behind that is not empty.
        if _cost(task, point) == math.inf:
            continue
        theta = point
        path.append(run)
        if _normals(task, theta, lambda end: end.on_response(1e-3 * TOUCHING)).any():
            break

    run = task.run(theta, iterations=_PATIENCE)
    if _is_regular(task, run):
        return refit(task, run.theta)
    normals = _normals(task, theta, End.on_corner)
    if not normals.any():
        return _recede(task, run) or _advance(task, run, path) or _crawl(task, run)
    outcome = _rest(task, theta, normals)
    if path and _normals(task, outcome.run.theta, End.on_pole).any():
        outcome = _short_of_pole(
            task, path, np.abs(_normals(task, theta, End.on_response)).sum(axis=0) > 0
        )
    outcome.run.iterations += iterations
    return outcome


def _crawl(task: Task, run: Run) -> Outcome:
    """Let the solver go on. If it uses up its steps on level ground, some shape is running off."""
    outcome = refit(task, run.theta)
    theta = outcome.run.theta
    moving = abs(theta - run.theta) > 0.1 * outcome.run.unit_errors
    if outcome.is_sound and outcome.run.iterations >= MOST_ITERATIONS and moving.any():
        return NoMaximum(outcome.run, True, moving.astype(float), cause=RUNNING_OFF)
    return outcome


def _short_of_pole(task: Task, path: list[Run], touching: Mask) -> Outcome:
    """The other estimates, with the end held where the barrier has just let go of most rows.

    Any nearer, and the one row at the pole would drag the shape down.
    """
    # In a small sample the first barriers hold the end so far off that they too burden few rows.
    is_near = partial(End.on_response, reach=_NEAR)
    path = [run for run in path if _normals(task, run.theta, is_near).any()] or path[-1:]
    burdens = np.array([max(run.cost - _cost(task, run.theta), 1) for run in path])
    theta = path[int(np.argmax(burdens <= 2 * burdens.min()))].theta
    held = _ascend(with_held(task, theta, touching), theta)
    final = task.finished_at(held.run, _released(task, held.run, touching))
    runaway = touching if held.runaway is None else touching | (held.runaway != 0)
    return NoMaximum(final, held.converged, runaway.astype(float), cause=_UNBOUNDED)


def _rest(task: Task, theta: Array, normals: Array) -> Outcome:
    """The maximum on a corner with these normals, and the errors given that it stays there."""
    involved = np.abs(normals).sum(axis=0) > 0
    narrowed = with_held(task, theta, involved)
    held = _ascend(narrowed, theta)
    theta, (lower, upper) = held.run.theta, _released(task, held.run, involved)
    final = task.finished_at(held.run, (np.where(involved, theta, lower), upper))
    if held.converged and len(theta) <= MOST_DENSE_UNKNOWNS:
        final = along_corner(task, final, normals, (lower, upper))
    return Resting(final, held.converged, held.runaway, given=(narrowed, held))


def _levers(task: Task, theta: Array) -> tuple[Array, Array]:
    """For each unknown that shifts an end: the least distance, and the change that adds 1 to it."""
    distances, units = np.full(len(theta), math.inf), np.zeros(len(theta))
    for end in ends_at(task.objective, theta):
        if (lever := end.lever()) is not None:
            own = np.full(len(theta), math.inf)
            np.minimum.at(own, lever[0], end.distances)
            units = np.where(own < distances, lever[1], units)
            distances = np.minimum(own, distances)
    return distances, units * np.less(*task.limits)


def _advance(task: Task, run: Run, path: list[Run]) -> Outcome | None:
    """Profile a near threshold inwards. None if there is none, or if that leads nowhere.

    A log-normal's likelihood grows without limit only as its shape does, which hides the pole.
    """
    distances, units = _levers(task, run.theta)
    unknown = int(np.argmin(np.where(units != 0, distances, math.inf)))
    distance, held = distances[unknown], np.arange(len(units)) == unknown
    if not (units[unknown] and 0 < distance < _FAR and path):
        return None
    last = with_held(task, run.theta, held).run(run.theta, iterations=_PATIENCE)
    while distance > 1e-2 * TOUCHING:
        start = np.clip(last.theta - held * 0.75 * distance * units[unknown], *task.limits)
        run = with_held(task, start, held).run(start, iterations=_PATIENCE)
        if not run.cost < last.cost:
            # The maximum has been passed.
            outcome = task.local(last.theta)
            return outcome if outcome.converged else None
        gain, last, distance = last.cost - run.cost, run, distance / 4
        if distance < TOUCHING and gain > _STILL_RISING:
            return _short_of_pole(task, path, held)
    normals = _normals(task, last.theta, End.on_response)
    return _rest(task, last.theta, normals) if normals.any() else None


def _recede(task: Task, run: Run) -> Outcome | None:
    """Profile a distant threshold outwards. None if there is none, or if that leads nowhere.

    The valley is too narrow and too curved for the solver, which could only crawl along it.
    """
    lower, upper = task.limits
    distances, units = _levers(task, run.theta)
    is_free = np.where(units < 0, lower, -upper) == -math.inf
    unknown = int(np.argmax(distances := np.where(is_free & (units != 0), distances, 0)))
    distance, unit, held = distances[unknown], units[unknown], np.arange(len(lower)) == unknown
    if not distance > _FAR:
        return None
    path = [with_held(task, run.theta, held).run(run.theta, iterations=_PATIENCE)]
    while distance < _INFINITE or len(path) < 2:
        last = path[-1]
        place = last.theta[unknown] + unit * distance
        starts = [np.where(held, place, point) for point in _predictions(task, path, held, place)]
        start = min(starts, key=lambda point: _cost(task, point))
        run = with_held(task, start, held).run(start, iterations=4 * _PATIENCE)
        if not run.decrement < 1e-2:
            break
        if run.cost > last.cost + 1e-7:
            # The maximum has been passed.
            outcome = task.local(last.theta)
            return outcome if outcome.converged else None
        path.append(run)
        distance *= 2
    if len(path) < 2 or distance < 0.03 * _INFINITE:
        return None
    before, last = path[-2:]
    moving = held | (abs(last.theta - before.theta) > 0.1 * last.unit_errors)
    final = task.finished_at(last, task.bounds)
    final.iterations = sum(run.iterations for run in path)
    if path[0].cost - last.cost < 1e-9 and (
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
