"""Maxima of a likelihood whose support ends at a threshold that is being estimated.

Beside an ordinary maximum there are four outcomes. The threshold may rest on the nearest response,
as an exponential's does, or on the limit of a class, where the likelihood has a corner. With a
shape below 1 the likelihood is unbounded at the nearest response. And for data that are skewed
the wrong way it rises for ever as the threshold recedes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.data import Array, Codes, Mask
from symfit_core.errors import DataError
from symfit_core.estimators.fitting.dataset import COUNTS, HIGH, LOW
from symfit_core.estimators.fitting.local import Outcome, Task
from symfit_core.estimators.fitting.objective import Objective, thinned
from symfit_core.estimators.fitting.optimum import refit
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.flatness import with_flat_directions
from symfit_core.estimators.likelihood.guesses import guess, values_at
from symfit_core.graph.operations import evaluate
from symfit_core.solvers.driver import Run
from symfit_core.solvers.state import CONVERGED, NOT_FINITE

# Distances from a threshold to the data, in standard deviations of the response: what counts as
# none, from where it may be receding, and where no sample could tell it from infinity.
_TOUCHING, _FAR, _INFINITE = 1e-6, 2.0, 1e3
_SOFTNESSES = np.geomspace(0.1, 1e-9, 9)
# Newton's method needs fewer steps than this wherever the maximum is an ordinary one.
_PATIENCE = 50
_SPREAD_ROWS = 2_000
_UNBOUNDED = "an end of the support nears a response, where the density is infinite"
_RECEDING = "an end of the support recedes from the data, towards a family without that end"


@dataclass(slots=True)
class NoMaximum(Outcome):
    """A point on the way to a limit, in which the `runaway` unknowns have no estimate."""

    cause: str = ""


class _End(NamedTuple):
    """One end of a statement's support. Distances are by row, in units of `spread`."""

    spread: float
    to_response: Array
    is_exact: Mask
    # To the nearest limit of the row's interval, or of its truncation.
    to_limit: Array
    # For each symbol that moves it, the unknown of each row.
    unknowns: dict[str, Codes]
    # A symbol that only shifts it, and that symbol's change for each unit of distance gained.
    lever: tuple[str, float] | None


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
    if run.state.status == CONVERGED:
        if not _touching(task.objective, run.theta, exact=False).any():
            return refit(task, run.theta)
    elif (receded := _recede(task, run)) is not None:
        return receded
    return _approach(task, theta)


def _spreads(objective: Objective) -> list[float]:
    """For each statement, a length on the scale of its response."""
    pairs = zip(objective.plan.summands, thinned(objective.dataset, _SPREAD_ROWS), strict=True)
    responses = [evaluate([summand.response], rows.columns)[0] for summand, rows in pairs]
    return [float(values.std() or abs(values).max() or 1) for values in responses]


def _ends(objective: Objective, theta: Array) -> Iterator[_End]:
    """The ends that are being estimated, as they lie at theta."""
    for k, (rows, spread) in enumerate(
        zip(objective.dataset.rows, _spreads(objective), strict=True)
    ):
        summand = objective.plan.summands[k]
        law, values = summand.laws[0], values_at(objective, k, rows, theta)
        ends = law.filled(law.moving_ends or ())
        response, *limits = evaluate([law.response, *summand.sampling.window], values)
        is_exact = np.ones(rows.count, bool)
        if LOW in rows.columns:
            is_exact = rows.columns[LOW] == rows.columns[HIGH]
            limits += [np.where(is_exact, math.inf, rows.columns[key]) for key in (LOW, HIGH)]
        unknowns = objective.unknowns_by_row(k, rows)
        unseen = np.where(rows.columns.get(COUNTS, 1) > 0, 0, math.inf)
        for end, other, outwards in zip(ends, ends[::-1], (-1, 1), strict=False):
            if not (
                names := sorted(end.names & unknowns.keys(), key=lambda n: (n in other.names, n))
            ):
                continue
            place = evaluate([end], values)[0]
            with np.errstate(invalid="ignore"):
                gaps = np.broadcast_arrays(response, *(abs(limit - place) for limit in limits))[1:]
            levers = [
                (name, outwards / slope.value)
                for name, slope in zip(names, gradient(end, names), strict=True)
                if slope.op == "const" and slope.value
            ]
            yield _End(
                spread,
                outwards * (place - response) / spread + unseen,
                is_exact,
                np.fmin.reduce(gaps) / spread,
                {name: np.broadcast_to(unknowns[name], rows.count) for name in names},
                levers[0] if levers else None,
            )


def _touching(objective: Objective, theta: Array, exact: bool, reach: float = _TOUCHING) -> Mask:
    """The unknowns that move an end which is on an exact response, or else on a limit."""
    found = np.zeros(len(theta), bool)
    sampling = objective.plan.shape.sampling
    if exact or any(one.censoring or one.is_truncated for one in sampling):
        for end in _ends(objective, theta):
            rows = end.is_exact & (end.to_response < reach) if exact else end.to_limit < reach
            for unknowns in end.unknowns.values():
                found[unknowns[rows]] = True
    return found


def _with_held(task: Task, theta: Array, held: Mask) -> Task:
    lower, upper = task.limits
    return replace(task, bounds=(np.where(held, theta, lower), np.where(held, theta, upper)))


def _cost(task: Task, theta: Array) -> float:
    cost = float(Run(task.objective, theta, task.bounds).probe(threads=task.options.threads)[-1])
    return cost if math.isfinite(cost) else math.inf


def _approach(task: Task, theta: Array) -> Outcome:
    """Follow the maximum of a softened likelihood as it is sharpened: an interior-point method."""
    objective = task.objective
    soft = replace(task, objective=objective.reshaped(softened=True))
    soft.objective.set_scales(_spreads(objective))
    points, costs, burdens, iterations = [], [], [], 0
    for softness in _SOFTNESSES:
        soft.objective.constants[-1] = softness
        run = soft.run(theta, iterations=2 * _PATIENCE)
        if run.state.status == NOT_FINITE:
            break
        theta, iterations = run.theta, iterations + run.state.iterations
        points.append(theta)
        costs.append(_cost(task, theta))
        burdens.append(run.state.cost - costs[-1])
        if _touching(objective, theta, exact=True, reach=1e-3 * _TOUCHING).any():
            break

    on_response = _touching(objective, theta, exact=True)
    # Towards a pole each stage gains as much as the last. Towards a finite value, a tenth of it.
    gains = -np.diff(costs[-3:]) if max(costs[-3:], default=0) < math.inf else []
    if on_response.any() and len(gains) == 2 and gains[1] > max(0.3 * gains[0], 1e-3):
        # The other estimates are best where the barrier has just ceased to hold many rows.
        theta = points[int(np.argmax(np.array(burdens) <= 2 * max(min(burdens), 1)))]
        held = _with_held(task, theta, on_response).local(theta)
        final = task.finished_at(held.run, task.bounds)
        return NoMaximum(final, held.converged, on_response.astype(float), cause=_UNBOUNDED)

    resting = _touching(objective, theta, exact=False)
    if not resting.any():
        run = task.run(theta, iterations=_PATIENCE)
        if run.state.status == CONVERGED:
            return refit(task, run.theta)
        if not on_response.any():
            return _recede(task, run) or refit(task, run.theta)
    resting |= on_response
    held = _with_held(task, theta, resting).local(theta)
    held.run.state.iterations += iterations
    # On a corner there is no standard error, just as on a bound.
    lower, upper = task.limits
    final = task.finished_at(held.run, (np.where(resting, theta, lower), upper))
    return replace(held, run=final)


def _recede(task: Task, run: Run) -> Outcome | None:
    """Profile a distant threshold outwards. None if there is none, or if that leads nowhere.

    The valley is too narrow and too curved for the solver, which could only crawl along it.
    """
    lower, upper = task.limits
    distance, unknown, unit = _FAR, None, 0.0
    for end in _ends(task.objective, run.theta):
        if end.lever is not None:
            nearest = np.full(len(lower), math.inf)
            np.minimum.at(nearest, end.unknowns[end.lever[0]], end.to_response)
            is_free = (lower if end.lever[1] < 0 else -upper) == -math.inf
            nearest[np.isinf(nearest) | ~is_free] = 0
            if nearest.max() > distance:
                distance, unknown = nearest.max(), int(nearest.argmax())
                unit = end.lever[1] * end.spread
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
