"""Telling when a maximum-likelihood estimate does not exist, and why."""

from __future__ import annotations

from functools import partial

import numpy as np

from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.flatness import with_flat_directions
from symfit_core.estimators.likelihood.thresholds import RUNNING_OFF, NoMaximum, Resting
from symfit_core.graph.operations import evaluate
from symfit_core.problem.covariance import Covariance
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array, Mask

_COLLAPSE = "a scale goes to 0, since the model fits some rows exactly"


def ended_fast(run: Run) -> bool:
    """Whether a run ended as Newton's method does at an ordinary maximum."""
    if not run.contraction < 0.3 or run.iterations >= 15 or run.from_rows:
        return False
    # On a few numbers, a loop is quicker than numpy.
    for value, norm in zip(run.theta.tolist(), run.column_norms.tolist(), strict=True):
        if not abs(value) * norm < 1e11:
            return False
    return True


def is_vague(objective: Objective, run: Run) -> bool:
    """Whether a width or a rate is so poorly known that its feature may be only noise."""
    places = objective.layout.places
    errors, theta = run.unit_errors.tolist(), run.theta.tolist()
    return not all(
        errors[i] < 0.5 * abs(theta[i])
        for name in objective.plan.structure.scales
        for i in places[name].tolist()
    )


def examine(
    task: Task, definition: LikelihoodDefinition, outcome: Outcome
) -> tuple[Outcome, str | None]:
    """The outcome with its runaway unknowns marked, and the cause if the likelihood has no maximum.

    Newton's method ends fast at a true maximum. Towards a limit it only ever closes a fixed share
    of the gap, and the errors keep changing although the steps are negligible beside them.
    """
    if isinstance(outcome, NoMaximum):
        return outcome, outcome.cause
    if isinstance(outcome, Resting) and outcome.given is not None:
        rest, cause = examine(outcome.given[0], definition, outcome.given[1])
        return Resting(outcome.run, rest.converged, rest.runaway), cause
    run, theta = outcome.run, outcome.run.theta
    if outcome.is_sound and ended_fast(run):
        return outcome, None
    causes, shapes, cause = _signs(task, definition, theta)
    if cause is not None:
        return Outcome(run, True, (shapes | _followers(task, theta, shapes)).astype(float)), cause

    # With censoring the rows hold only a likeness of the information, whose step is too long.
    censored = any(sampling.censoring for sampling in task.objective.plan.shape.sampling)
    look = partial(task.run, iterations=0, tolerance=0, orthogonal=not censored)
    here = look(theta)
    step = Covariance(here).full_step()
    if not here.decrement < 1e-3:
        return outcome, None
    back = look(theta - 2 * step)
    if back.status == NOT_FINITE:
        back = look(theta - 0.2 * step)
    with np.errstate(all="ignore"):
        changing = abs(np.log(back.unit_errors / here.unit_errors)) > 0.05
    changing &= back.cost < np.inf
    if outcome.runaway is not None:
        changing |= outcome.runaway != 0
    if not changing.any():
        outcome.on_edge = definition.has_edge and look(theta + 1e3 * step).status == NOT_FINITE
        return outcome, causes[0] if causes and run.rank_deficiency else None
    here.iterations = run.iterations
    if not causes and _is_level(task, here, changing):
        level = Outcome(here, True)
        if (level := with_flat_directions(task, level) or level).run.rank_deficiency:
            return level, None
    cause = causes[0] if causes else RUNNING_OFF
    return Outcome(here, True, changing.astype(float)), cause


def _is_level(task: Task, run: Run, chosen: Mask) -> bool:
    """Whether the likelihood ignores some unknowns over many decades, as an overall factor."""
    costs = [
        Run(task.objective, np.where(chosen, factor, 1) * run.theta).probe().cost
        for factor in (1e-3, 1e3)
    ]
    return all(abs(cost - run.cost) < 1e-10 * run.cost_scale for cost in costs)


def _signs(
    task: Task, definition: LikelihoodDefinition, theta: Array
) -> tuple[list[str], Mask, str | None]:
    """The limits that some rows are near; the unknowns of a shape at its limit, and why."""
    objective, causes, certain = task.objective, [], None
    shapes = np.zeros(len(theta), bool)
    for k, table in enumerate(objective.dataset.rows):
        for rows in table.chunks():
            signs = iter(objective.stored(k, "warning_signs", theta, rows))
            for law in definition.laws[k]:
                size = abs(evaluate([law.response], rows.columns)[0]).max() or 1.0
                found = [(next(signs) < 1e-12 * size, _COLLAPSE, law.scale)]
                found += [(next(signs) > 0, cause, shape) for _, cause, shape in law.limits]
                for reached, cause, shape in (entry for entry in found if entry[0].any()):
                    unknowns = objective.unknowns_by_row(k, rows.take(np.flatnonzero(reached)))
                    causes += [cause] * (shape is None)
                    for name in unknowns.keys() & (() if shape is None else shape.names):
                        shapes[unknowns[name]], certain = True, cause
    return causes, shapes, certain


def _followers(task: Task, theta: Array, shapes: Mask) -> Mask:
    """The other unknowns that move when the shapes do, as Gamma's scale does with its shape."""
    lower, upper = task.limits
    here, there = (
        task.run(
            theta,
            bounds=(np.where(shapes, point, lower), np.where(shapes, point, upper)),
            iterations=100,
        )
        for point in (theta, theta / 4)
    )
    with np.errstate(invalid="ignore"):
        moved = abs(there.theta - here.theta) > np.maximum(here.unit_errors, 1e-12 * abs(theta))
    return moved & (there.cost < np.inf)
