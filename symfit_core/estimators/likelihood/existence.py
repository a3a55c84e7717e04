"""Telling when a maximum-likelihood estimate does not exist, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.flatness import leaves_cost, with_flat_directions
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.likelihood.thresholds import RUNNING_OFF
from symfit_core.graph.node import Node
from symfit_core.problem.covariance import Covariance
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.tolerances import VAGUE_ERROR
from symfit_core.solvers.codes import FAST_CONTRACTION, NOT_FINITE, SHARPEST_MAXIMUM
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array, Mask

_COLLAPSE = "a scale goes to 0, since the model fits some rows exactly"
# A scale of this share of the responses, or a change of this share of an estimate, is rounding.
_ROUNDING = 1e-12
# Newton's method reaches an ordinary maximum in fewer steps than this.
_FEW_ITERATIONS = 15
# A fit whose next step is longer than so many standard errors has simply not converged.
_ARRIVED = 1e-3
# An error whose logarithm changes by this much within two negligible steps is heading for a limit.
_CHANGING = 0.05
# A maximum is on an edge of the family if so many of its negligible steps lead outside.
_STEPS_TO_EDGE = 1e3


class _Signs(NamedTuple):
    """What the families' own limits say about a point."""

    # The causes of the limits that some rows are near, which may or may not keep the fit moving.
    hints: list[str]
    # The unknowns of the shapes that have reached their limits, and the cause if there are any.
    shapes: Mask
    cause: str | None


def ended_fast(run: Run) -> bool:
    """Whether a run ended as Newton's method does at an ordinary maximum."""
    if not run.contraction < FAST_CONTRACTION or run.iterations >= _FEW_ITERATIONS or run.from_rows:
        return False
    # On a few numbers, a loop is quicker than numpy.
    for value, norm in zip(run.theta.tolist(), run.column_norms.tolist(), strict=True):
        if not abs(value) * norm < SHARPEST_MAXIMUM:
            return False
    return True


def is_vague(objective: Objective, run: Run) -> bool:
    """Whether a width or a rate is so poorly known that its feature may be only noise."""
    places = objective.layout.places
    errors = run.unit_errors.tolist()
    theta = run.theta.tolist()
    return not all(
        errors[i] < VAGUE_ERROR * abs(theta[i])
        for name in objective.plan.structure.scales
        for i in places[name].tolist()
    )


def examine(task: Task, outcome: Outcome) -> Outcome:
    """The outcome with its runaway unknowns and their cause, if the likelihood has no maximum."""
    if outcome.cause is not None:
        return outcome
    if outcome.held_fit is not None:
        held = examine(*outcome.held_fit)
        return Outcome(outcome.run, held.converged, held.runaway, cause=held.cause, on_corner=True)
    run = outcome.run
    if outcome.is_sound and ended_fast(run):
        return outcome
    signs = _signs(task.objective, run.theta)
    if signs.cause is not None:
        runaway = signs.shapes | _followers(task, run.theta, signs.shapes)
        return Outcome(run, True, runaway.astype(float), cause=signs.cause)
    return _examine_slow_end(task, outcome, signs.hints[0] if signs.hints else None)


def _examine_slow_end(task: Task, outcome: Outcome, hint: str | None) -> Outcome:
    """Tell a limit at infinity from a maximum. `hint` is the likely cause of such a limit.

    Newton's method ends fast at a true maximum. Towards a limit it only ever closes a fixed share
    of the gap, and the errors keep changing although the steps are negligible beside them.
    """
    plan = plan_of(task.objective)
    run = outcome.run
    theta = run.theta
    # With censoring the rows only approximate the information, and their step is too long.
    evaluated = partial(task.run, iterations=0, tolerance=0, orthogonal=not plan.is_censored)
    here = evaluated(theta)
    step = Covariance(here).full_step()
    if not here.decrement < _ARRIVED:
        return outcome
    back = evaluated(theta - 2 * step)
    if back.status == NOT_FINITE:
        back = evaluated(theta - 0.2 * step)
    with np.errstate(all="ignore"):
        changing = abs(np.log(back.unit_errors / here.unit_errors)) > _CHANGING
    changing &= back.cost < np.inf
    if outcome.runaway is not None:
        changing |= outcome.runaway != 0
    if not changing.any():
        beyond = theta + _STEPS_TO_EDGE * step
        on_edge = plan.definition.has_edge and evaluated(beyond).status == NOT_FINITE
        return replace(outcome, on_edge=on_edge, cause=hint if run.rank_deficiency else None)
    here.iterations = run.iterations
    if hint is None and _is_level(task, here, changing):
        level = Outcome(here, True)
        level = with_flat_directions(task, level) or level
        if level.run.rank_deficiency:
            return level
    return Outcome(here, True, changing.astype(float), cause=hint or RUNNING_OFF)


def _is_level(task: Task, run: Run, chosen: Mask) -> bool:
    """Whether the likelihood ignores some unknowns over six decades, like an overall factor."""
    points = (np.where(chosen, factor, 1) * run.theta for factor in (1e-3, 1e3))
    return all(leaves_cost(task, run, point) for point in points)


def _signs(objective: Objective, theta: Array) -> _Signs:
    """Look at each row for the limits that its family names."""
    hints = []
    shapes = np.zeros(len(theta), bool)
    cause = None
    for k, table in enumerate(objective.dataset.rows):
        for rows in table.chunks():
            for why, shape, reached in _limits_reached(objective, k, rows, theta):
                if shape is None:
                    hints.append(why)
                    continue
                unknowns = objective.unknowns_by_row(k, rows.take(np.flatnonzero(reached)))
                for name in unknowns.keys() & shape.names:
                    shapes[unknowns[name]] = True
                    cause = why
    return _Signs(hints, shapes, cause)


def _limits_reached(
    objective: Objective, k: int, rows: Rows, theta: Array
) -> Iterator[tuple[str, Node | None, Mask]]:
    """The cause and the shape of each limit that some rows have reached, and those rows."""
    stored = iter(objective.stored(k, LikelihoodTerm.warning_signs, theta, rows))
    for law in plan_of(objective).definition.laws[k]:
        size = abs(law.observed(rows.columns)).max() or 1.0
        if (collapsed := next(stored) < _ROUNDING * size).any():
            yield _COLLAPSE, law.scale, collapsed
        for limit in law.limits:
            if (reached := next(stored) > 0).any():
                yield limit.cause, limit.shape, reached


def _followers(task: Task, theta: Array, shapes: Mask) -> Mask:
    """The other unknowns that move when the shapes do, as Gamma's scale does with its shape."""
    here, there = (
        task.holding(point, shapes).run(theta, iterations=100) for point in (theta, theta / 4)
    )
    with np.errstate(invalid="ignore"):
        moved = abs(there.theta - here.theta) > np.maximum(here.unit_errors, _ROUNDING * abs(theta))
    return moved & (there.cost < np.inf)
