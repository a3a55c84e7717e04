"""Maxima of a likelihood whose support ends at a threshold that is being estimated.

Beside an ordinary maximum there are four outcomes. The threshold may rest on the nearest response,
as an exponential's does, or on the limit of a class, where the likelihood has a corner. With a
shape below 1 the likelihood is unbounded at the nearest response. And for data that are skewed
the wrong way it rises for ever as the threshold recedes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from symfit_core.estimators.likelihood.corners import along_corner
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.ends import TOUCHING, End, ends_at
from symfit_core.estimators.likelihood.flatness import with_flat_directions
from symfit_core.estimators.likelihood.guesses import guess, occurring
from symfit_core.estimators.likelihood.law import LOWER
from symfit_core.estimators.likelihood.margins import better_of
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import descend_from
from symfit_core.solvers.codes import CONVERGED, NOT_FINITE
from symfit_core.solvers.driver import MOST_ITERATIONS, Bounds, Run
from symfit_core.support.data import Array, Mask
from symfit_core.support.errors import DataError

# Distances from a threshold to the data, in units of their spread. Within this it is just short.
_NEAR = 0.01
# Beyond this it may be receding.
_FAR = 1.5
# Here no sample could tell it from infinity. A profile that fails before the second shows nothing.
_INFINITE, _CONVINCING = 1e3, 30
# The barrier and the inward profile stop here, well within the distance that counts as none.
_BARRIER_REACH, _PROFILE_REACH = 1e-3 * TOUCHING, 1e-2 * TOUCHING
# The widths over which corners and edges are rounded off, in turn.
ROUNDING_WIDTHS = np.geomspace(0.1, 1e-9, 9)
# Newton's method needs fewer steps than this wherever the maximum is an ordinary one.
_PATIENCE = 50
# A fall in -2 log L that no bounded likelihood shows within a distance that counts as none.
_STILL_RISING = 0.05
# Along a profile: a rise in -2 log L that is no rounding error, and a total fall that is one.
_PASSED, _LEVEL = 1e-7, 1e-9
# In standard errors: the step that a point of a profile may lack, and a change that counts as one.
_ARRIVED, _MOVED = 1e-2, 0.1
# Why there is no maximum. Each completes "the likelihood keeps rising as ...".
RUNNING_OFF = "the parameters run off without limit"
_UNBOUNDED = "an end of the support nears a response, where the likelihood is unbounded"
_RECEDING = "an end of the support recedes from the data, towards a family without that end"


def bound_by_responses(task: Task) -> None:
    """Bound each parameter that is itself an end of the support by the nearest response."""
    objective = task.objective
    for k, term in enumerate(plan_of(objective).terms):
        law = term.laws[0]
        for side, end in enumerate(law.support):
            if end.op != "symbol" or end.name not in term.free:
                continue
            rows = occurring(objective.dataset.rows[k])
            # An end may cut into an interval, but not pass it.
            values = rows.columns.get(HIGH if side == LOWER else LOW, law.observed(rows.columns))
            unknowns = np.broadcast_to(objective.unknowns_by_row(k, rows)[end.name], values.shape)
            lower, upper = (limit.copy() for limit in task.limits)
            if side == LOWER:
                np.fmin.at(upper, unknowns, values)
            else:
                np.fmax.at(lower, unknowns, values)
            task.bounds = lower, upper
            if np.any(lower > upper):
                raise DataError(
                    f"The given value or bounds of {end} leave some responses outside the support."
                )


def maximum_from(task: Task, theta: Array) -> Outcome:
    """The maximum in the basin of theta, or the limit that stands in for it."""
    outcome = _ascend(task, theta)
    if not plan_of(task.objective).is_truncated or outcome.run.status == NOT_FINITE:
        return outcome
    # Beyond a truncation the likelihood may be level, and one long step may have strayed there.
    again = outcome.run.theta.copy()
    for i, before in enumerate(ends_at(task.objective, theta)):
        after = list(ends_at(task.objective, again))[i]
        if after.is_hidden() and (lever := after.lever()) is not None:
            back = before.distances.min() - after.distances.min()
            again[np.unique(lever.unknowns)] += lever.unit * back
    if np.array_equal(again, outcome.run.theta):
        return outcome
    return better_of(outcome, _ascend(task, again))


def _ascend(task: Task, theta: Array) -> Outcome:
    """Newton's method; where that finds no ordinary maximum, a profile or a barrier."""
    if not np.less(*task.limits).any():
        # Nothing can move, and beside a pole only the first derivatives may be finite.
        run = task.run(theta, iterations=0, orthogonal=True)
        return Outcome(run, run.status != NOT_FINITE)
    run = task.run(theta, iterations=_PATIENCE)
    if run.status == NOT_FINITE:
        return Outcome(run, False)
    if _is_regular(task, run):
        return descend_from(task, run.theta)
    receded = None if run.status == CONVERGED else _recede(task, run)
    return receded or _approach(task, theta)


def _is_regular(task: Task, run: Run) -> bool:
    """Whether a run has converged, and not merely met the vast curvature beside a corner."""
    if run.status != CONVERGED:
        return False
    plan = plan_of(task.objective)
    has_limits = plan.is_censored or plan.is_truncated
    if run.active_bounds and _normals(task, run.theta, End.on_pole).any():
        return False
    return not (has_limits and _normals(task, run.theta, End.on_limit).any())


def _normals(task: Task, theta: Array, chosen: Callable[[End], Mask]) -> Array:
    """The gradients of the ends in their chosen rows, by the unknowns that are not held."""
    found = [end.normals(chosen(end)) for end in ends_at(task.objective, theta)]
    return np.concatenate(found) * np.less(*task.limits)


def _involved(normals: Array) -> Mask:
    """The unknowns that move an end with these gradients."""
    return np.abs(normals).sum(axis=0) > 0


def _refitted_holding(task: Task, theta: Array, held: Mask, iterations: int = _PATIENCE) -> Run:
    """A point of a profile: the run from theta in which the `held` unknowns stay where they are."""
    return task.holding(theta, held).run(theta, iterations=iterations)


def _passed_maximum(task: Task, nearest: Run) -> Outcome | None:
    """The ordinary maximum beside a profile's best point, if Newton's method reaches it."""
    outcome = task.local(nearest.theta)
    return outcome if outcome.converged else None


def _released(task: Task, run: Run, held: Mask) -> Bounds:
    """The bounds under which a run ended, with the task's own for the unknowns that were held."""
    lower, upper = task.limits
    low, high = run.bounds or task.limits
    return np.where(held, lower, low), np.where(held, upper, high)


def _cost(task: Task, theta: Array) -> float:
    """The cost at theta, within the bounds; infinite where the likelihood is not defined."""
    cost = task.probe(theta, task.bounds).cost
    return cost if math.isfinite(cost) else math.inf


def softened(task: Task, theta: Array) -> Task:
    """The task with its ends kept off the responses, and rounded at the limits of classes."""
    spreads = {end.k: end.spread for end in ends_at(task.objective, theta)}
    objective = task.objective.reshaped(softened=True)
    objective.set_scales([spreads.get(k, 1) for k in range(len(objective.dataset.rows))])
    objective.rounding_width = ROUNDING_WIDTHS[0]
    return replace(task, objective=objective)


def _approach(task: Task, theta: Array) -> Outcome:
    """Follow the maximum of a softened likelihood as it is sharpened: an interior-point method."""
    soft = softened(task, theta)
    path: list[Run] = []
    point = theta
    iterations = 0
    for width in ROUNDING_WIDTHS:
        soft.objective.rounding_width = width
        run = soft.run(point, iterations=2 * _PATIENCE)
        if run.status == NOT_FINITE:
            break
        point = run.theta
        iterations += run.iterations
        # While it is rounded, an end may leave a class behind that is not empty.
        if _cost(task, point) == math.inf:
            continue
        theta = point
        path.append(run)
        if _normals(task, theta, partial(End.on_response, reach=_BARRIER_REACH)).any():
            break

    run = task.run(theta, iterations=_PATIENCE)
    if _is_regular(task, run):
        return descend_from(task, run.theta)
    normals = _normals(task, theta, End.on_corner)
    if not normals.any():
        return _recede(task, run) or _advance(task, run, path) or _continued(task, run)
    outcome = _rest(task, theta, normals)
    if path and _normals(task, outcome.run.theta, End.on_pole).any():
        outcome = _short_of_pole(task, path, _involved(_normals(task, theta, End.on_response)))
    outcome.run.iterations += iterations
    return outcome


def _continued(task: Task, run: Run) -> Outcome:
    """Let the solver go on. If it uses up its steps on level ground, some shape is running off."""
    outcome = descend_from(task, run.theta)
    theta = outcome.run.theta
    moving = abs(theta - run.theta) > _MOVED * outcome.run.unit_errors
    if outcome.is_sound and outcome.run.iterations >= MOST_ITERATIONS and moving.any():
        return Outcome(outcome.run, True, moving.astype(float), cause=RUNNING_OFF)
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
    held = _ascend(task.holding(theta, touching), theta)
    final = task.finished_at(held.run, _released(task, held.run, touching))
    runaway = touching if held.runaway is None else touching | (held.runaway != 0)
    return Outcome(final, held.converged, runaway.astype(float), cause=_UNBOUNDED)


def _rest(task: Task, theta: Array, normals: Array) -> Outcome:
    """The maximum on a corner with these normals, and the errors given that it stays there."""
    involved = _involved(normals)
    narrowed = task.holding(theta, involved)
    held = _ascend(narrowed, theta)
    theta = held.run.theta
    lower, upper = _released(task, held.run, involved)
    final = task.finished_at(held.run, (np.where(involved, theta, lower), upper))
    if held.converged and len(theta) <= MOST_DENSE_UNKNOWNS:
        final = along_corner(task, final, normals, (lower, upper))
    return Outcome(final, held.converged, held.runaway, on_corner=True, held_fit=(narrowed, held))


def _levers(task: Task, theta: Array) -> tuple[Array, Array]:
    """For each unknown that shifts an end: the least distance, and the change that adds 1 to it."""
    distances = np.full(len(theta), math.inf)
    units = np.zeros(len(theta))
    for end in ends_at(task.objective, theta):
        if (lever := end.lever()) is not None:
            own = np.full(len(theta), math.inf)
            np.minimum.at(own, lever.unknowns, end.distances)
            units = np.where(own < distances, lever.unit, units)
            distances = np.minimum(own, distances)
    return distances, units * np.less(*task.limits)


def _advance(task: Task, run: Run, path: list[Run]) -> Outcome | None:
    """Profile a near threshold inwards. None if there is none, or if that leads nowhere.

    A log-normal's likelihood grows without limit only as its shape does, which hides the pole.
    """
    distances, units = _levers(task, run.theta)
    unknown = int(np.argmin(np.where(units != 0, distances, math.inf)))
    distance = distances[unknown]
    held = np.arange(len(units)) == unknown
    if not (units[unknown] and 0 < distance < _FAR and path):
        return None
    last = _refitted_holding(task, run.theta, held)
    while distance > _PROFILE_REACH:
        # Each step leaves a quarter of the distance.
        start = np.clip(last.theta - held * 0.75 * distance * units[unknown], *task.limits)
        distance /= 4
        run = _refitted_holding(task, start, held)
        if not run.cost < last.cost:
            return _passed_maximum(task, last)
        if distance < TOUCHING and last.cost - run.cost > _STILL_RISING:
            return _short_of_pole(task, path, held)
        last = run
    normals = _normals(task, last.theta, End.on_response)
    return _rest(task, last.theta, normals) if normals.any() else None


def _recede(task: Task, run: Run) -> Outcome | None:
    """Profile a distant threshold outwards. None if there is none, or if that leads nowhere.

    The valley is too narrow and too curved for the solver, which could only crawl along it.
    """
    lower, upper = task.limits
    distances, units = _levers(task, run.theta)
    may_recede = (units != 0) & (np.where(units < 0, lower, -upper) == -math.inf)
    distances = np.where(may_recede, distances, 0)
    unknown = int(np.argmax(distances))
    distance = distances[unknown]
    if not distance > _FAR:
        return None
    held = np.arange(len(units)) == unknown
    path = [_refitted_holding(task, run.theta, held)]
    while distance < _INFINITE or len(path) < 2:
        last = path[-1]
        place = last.theta[unknown] + units[unknown] * distance
        starts = [np.where(held, place, point) for point in _predictions(task, path, held, place)]
        start = min(starts, key=lambda point: _cost(task, point))
        run = _refitted_holding(task, start, held, 4 * _PATIENCE)
        if not run.decrement < _ARRIVED:
            break
        if run.cost > last.cost + _PASSED:
            return _passed_maximum(task, last)
        path.append(run)
        distance *= 2
    if len(path) < 2 or distance < _CONVINCING:
        return None
    before, last = path[-2:]
    moving = held | (abs(last.theta - before.theta) > _MOVED * last.unit_errors)
    final = task.finished_at(last, task.bounds)
    final.iterations = sum(run.iterations for run in path)
    is_level = path[0].cost - last.cost < _LEVEL
    if is_level and (flat := with_flat_directions(task, Outcome(final, True))):
        return flat
    return Outcome(final, True, moving.astype(float), cause=_RECEDING)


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
