"""The best maximum of a likelihood: from the start, from first guesses, or from a search."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from symfit_core.compiler.integrals import Integral
from symfit_core.estimators.likelihood.definition import (
    LikelihoodDefinition,
    plan_of,
)
from symfit_core.estimators.likelihood.existence import is_vague
from symfit_core.estimators.likelihood.guesses import guess, is_curved, is_guessable
from symfit_core.estimators.likelihood.modes import with_best_modes
from symfit_core.estimators.likelihood.thresholds import (
    NoMaximum,
    Resting,
    bound_by_responses,
    maximum_from,
    softened,
)
from symfit_core.graph.operations import evaluate
from symfit_core.problem.diagnosis import check_states
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import explore, preferred, refit
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError, listing

_SEARCH_ROWS = 1_024
# A row that needs an integral of its own costs as much as a thousand others.
_INTEGRATED_SEARCH_ROWS = 128
_WIDEST_CORNER = 0.1
# A maximum is clearly better if -2 log L is lower by this much.
_CLEARLY_BETTER = 0.5


def best_maximum(
    task: Task, definition: LikelihoodDefinition, given: list[float]
) -> tuple[Outcome, float | None]:
    """The maximum, and the cost of the one that it replaced if the start led elsewhere."""
    bound_by_responses(task, definition)
    start = np.array(given)
    if task.bounds is not None:
        start = np.where(task.bounds[0] == task.bounds[1], task.bounds[0], start)
    best, abandoned = _maximise(task, definition, start)
    best, abandoned = _unmirrored(task, definition, start, best) or (best, abandoned)
    if best.run.status == NOT_FINITE:
        raise _not_finite(task, definition, best.run.theta, "at any values tried")
    plan, unknowns = plan_of(task.objective), task.objective.layout.unknowns_of
    if plan.has_threshold and plan.switching and task.options.search is not False:
        best = with_best_modes(task, best)
    has_equivalents = not is_guessable(task) or is_curved(task)
    if plan.squared and (best.run.theta[unknowns(plan.squared)] < 0).any():
        has_equivalents = True
    if has_equivalents and not (definition.has_kink or isinstance(best, NoMaximum | Resting)):
        best = preferred(task, best, given)
    return best, abandoned


def climb(task: Task, definition: LikelihoodDefinition, theta: Array) -> Outcome:
    """The maximum in the basin of theta."""
    if definition.has_kink:
        return _close_in(task, definition, theta)
    if plan_of(task.objective).has_threshold:
        return maximum_from(task, theta)
    outcome = refit(task, theta)
    if not definition.has_edge or outcome.is_sound or outcome.run.status == NOT_FINITE:
        return outcome
    inside = _close_in(task, definition, theta)
    better = not outcome.converged or inside.run.cost < outcome.run.cost - 1e-6
    return inside if inside.converged and better else outcome


def _close_in(task: Task, definition: LikelihoodDefinition, theta: Array) -> Outcome:
    """Newton's method cannot land on a corner or an edge, so those are sharpened by degrees."""
    iterations, settled = 0, False
    for width in np.geomspace(_WIDEST_CORNER, 1e-9, 9):
        task.objective.rounding_width = width
        run = task.run(theta, iterations=200)
        # The maximum at one width is within about that width of the true log-likelihood.
        settled |= bool(width < 2e-5) and run.decrement < 1e-3
        earlier, theta, iterations = theta, run.theta, iterations + run.iterations
    task.objective.rounding_width = 0
    run = task.run(theta, iterations=0, orthogonal=True, tolerance=0)
    run.iterations = iterations
    # A parameter that shrinks in step with the barrier is on its way to an edge at 0.
    vanishing = (abs(10 * theta - earlier) < 0.01 * abs(earlier)) & definition.has_edge
    runaway = vanishing.astype(float) if vanishing.any() else None
    return Outcome(run, settled and run.status != NOT_FINITE, runaway)


def _explored(
    task: Task, definition: LikelihoodDefinition, names: list[str], base: Array, effort: int = 1
) -> Outcome | None:
    """The best maximum that a search over some parameters finds."""
    generator = np.random.default_rng(
        seed if (seed := task.options.seed) is None else [seed, effort]
    )
    task.objective.rounding_width = _WIDEST_CORNER * definition.has_kink
    base = np.nan_to_num(base, nan=1)
    rows = _INTEGRATED_SEARCH_ROWS if _integrates_each_row(task) else _SEARCH_ROWS
    found = explore(task, names, base, None, generator, rows * effort, effort)
    if plan_of(task.objective).has_threshold:
        found = found and climb(task, definition, found.run.theta)
        if found and (found.is_sound or isinstance(found, Resting)):
            return found
        # Poles attract the search, and may crowd out a proper maximum. A barrier removes them.
        soft = softened(task, np.full(len(base), np.nan))
        if again := explore(soft, names, base, None, generator, rows * effort, effort):
            again = climb(task, definition, again.run.theta)
            return again if again.converged else _best([found, again])
    elif found and (definition.has_kink or (definition.has_edge and not found.is_sound)):
        return climb(task, definition, found.run.theta)
    return found


def _integrates_each_row(task: Task) -> bool:
    """Whether single responses need quadrature. Bins do too, but a search needs all of those."""
    return task.options.bins is None and any(
        not node.names.isdisjoint(term.columns)
        for term in plan_of(task.objective).terms
        for _, node in Integral.found_in([term.value])
    )


def from_guess(task: Task, definition: LikelihoodDefinition, start: Array) -> Outcome | None:
    """The maximum from a start whose gaps are guessed, or searched for where they cannot be."""
    filled = guess(task, start) if np.isnan(start).any() else start
    places = task.objective.layout.places
    if missing := [
        name for name in task.objective.plan.free if np.isnan(filled[places[name]]).any()
    ]:
        return _explored(task, definition, missing, filled)
    outcome = climb(task, definition, filled)
    for trend in ("positive", "flat"):
        if outcome.run.status == NOT_FINITE and filled is not start:
            outcome = climb(task, definition, np.nan_to_num(guess(task, start, trend), nan=1))
    return outcome


def _maximise(
    task: Task, definition: LikelihoodDefinition, start: Array
) -> tuple[Outcome, float | None]:
    """The maximum, and the cost of the one that it replaced if the start led elsewhere."""
    search, gaps = task.options.search, np.isnan(start)
    local = from_guess(task, definition, start)
    if local is None or local.run.status == NOT_FINITE:
        for rows in task.objective.dataset.rows:
            rows.check_finite()
        if local is not None and search is not True and not gaps.any():
            error = _not_finite(task, definition, local.run.theta, "at the start")
            if isinstance(error, DataError):
                raise error
    if search is False and local is not None:
        return local, None
    best = _with_rivals(task, definition, start, local)
    if local is None or gaps.all() or best is local:
        return best, None
    gain = local.run.cost - best.run.cost
    if local.is_sound and gain < (1e-6 if search is True else _CLEARLY_BETTER):
        return local, None
    return best, local.run.cost if gain > 1e-6 else None


def _unmirrored(
    task: Task, definition: LikelihoodDefinition, start: Array, found: Outcome
) -> tuple[Outcome, float | None] | None:
    """A proper maximum with positive scales, to replace one with a negative scale.

    Without its factor 1/s, a density in (y - m)/s also has a mirror image. That may fit a little
    better, but it is another family than the one meant, unless a start or a bound asks for it.
    """
    if not (names := plan_of(task.objective).mirroring):
        return None
    lower, upper = task.limits
    scales = np.isin(np.arange(len(start)), task.objective.layout.unknowns_of(names))
    scales &= (upper > 0) & ~(start < 0)
    if not (found.run.theta[scales] < 0).any():
        return None
    positive = replace(task, bounds=(np.where(scales, np.maximum(lower, 0), lower), upper))
    best, abandoned = _maximise(positive, definition, start)
    return (best, abandoned) if best.is_sound or (best.converged and not found.is_sound) else None


def _with_rivals(
    task: Task, definition: LikelihoodDefinition, start: Array, local: Outcome | None
) -> Outcome:
    """The best of the first maximum and of those that are worth looking for beside it."""
    insists, familiar = task.options.search is True, is_guessable(task)
    best, hinted = local, not np.isnan(start).all()
    doubtful = (
        insists
        or local is None
        or not local.is_sound
        or (not familiar and is_vague(task.objective, local.run))
    )
    if hinted and doubtful:
        best = _best([local, from_guess(task, definition, np.full(len(start), np.nan))])
    elif hinted and local is not None and is_curved(task):
        # Least squares on the trend knows a poor fit when it sees one.
        again = guess(task, local.run.theta, "again")
        if not np.all(abs(again - local.run.theta) < 10 * local.run.unit_errors):
            best = _best([local, climb(task, definition, again)])
    # A start and a search that end at one proper maximum confirm each other.
    confirmed = hinted and best is local and local is not None and local.is_sound and not insists
    if (
        best is None
        or best.run.status == NOT_FINITE
        or (doubtful and not familiar and not confirmed)
        or ((insists or not best.converged) and not definition.is_familiar)
        or ((insists or not best.is_sound) and is_curved(task))
    ):
        best = _best([best, _explored(task, definition, list(task.objective.plan.free), start, 3)])
    return best or climb(task, definition, np.nan_to_num(guess(task, start), nan=1))


def _best(outcomes: list[Outcome | None]) -> Outcome | None:
    """A proper maximum beats any spike on which the likelihood is unbounded."""
    found = [outcome for outcome in outcomes if outcome is not None]
    return min(
        found,
        key=lambda o: (
            not o.converged or o.runaway is not None,
            not (o.converged and isinstance(o, NoMaximum)),
            round(o.run.cost, 6),
        ),
        default=None,
    )


def _not_finite(
    task: Task, definition: LikelihoodDefinition, theta: Array, where: str
) -> Exception:
    objective = task.objective
    for k, table in enumerate(objective.dataset.rows):
        table.check_finite()
        for rows in table.chunks():
            bad = np.flatnonzero(
                ~np.isfinite(objective.stored(k, "log_likelihoods", theta, rows)[0])
            )
            if not len(bad):
                continue
            row = rows.take(bad[:1])
            values: dict[str, Any] = {name: column[0] for name, column in row.columns.items()}
            values |= {name: theta[i[0]] for name, i in objective.unknowns_by_row(k, row).items()}
            assert row.numbers is not None
            values |= objective.fixed_values()
            check_states(
                definition.means[k], values, int(row.numbers[0]), f" {where}", "Give another start."
            )
            roles = [(role, node) for role, node in definition.roles[k] if node.op != "tuple"]
            numbers = evaluate([node for _, node in roles], values)
            shown = listing(
                f"{node} is {x:.6g}" if role == str(node) else f"the {role} {node} is {x:.6g}"
                for (role, node), x in zip(roles, numbers, strict=True)
            )
            return DataError(
                f"The log-likelihood is not finite {where}: in row {row.numbers[0]} (from 0), "
                f"{shown or 'the covariance is not positive definite'}. Check that the "
                "distribution allows such values, and that a density has a finite area; "
                "then give another start, or none."
            )
    return ConvergenceError(
        f"The derivatives of the log-likelihood are not finite {where}. Give another start."
    )
