"""The best maximum of a likelihood: from the start, from first guesses, or from a search."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

import numpy as np

from symfit_core.compiler.integrals import Integral
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.existence import is_vague
from symfit_core.estimators.likelihood.guesses import TrendFit, guess, is_guessable, values_at
from symfit_core.estimators.likelihood.margins import better_of, gain_to_leave_start
from symfit_core.estimators.likelihood.modes import with_best_modes
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.likelihood.thresholds import (
    ROUNDING_WIDTHS,
    bound_by_responses,
    maximum_from,
    softened,
)
from symfit_core.estimators.likelihood.trends import is_curved
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Rows
from symfit_core.problem.diagnosis import check_states
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import descend_from, explore, preferred
from symfit_core.search.tolerances import SOMEWHAT_BETTER
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError, listing

# The rows that a search sees, for each unit of effort.
_SEARCH_ROWS = 1_024
# A row that needs an integral of its own costs as much as a thousand others.
_INTEGRATED_SEARCH_ROWS = 128
# The effort of a search over all parameters, beside one that only fills the gaps of a guess.
_FULL_EFFORT = 3
# The maximum at one rounding width is within about that width of the true log-likelihood. So a fit
# has settled once a run below this width ends with a step of under so many standard errors.
_NARROW, _SETTLED = 2e-5, 1e-3
# A trend's own estimates that lie so many standard errors away belong to another maximum.
_ELSEWHERE = 10
# What to try, in turn, if the plain guess is outside what the family allows.
_FALLBACKS: tuple[TrendFit, ...] = "positive", "flat"


def best_maximum(task: Task, given: list[float]) -> tuple[Outcome, float | None]:
    """The maximum, and the cost of the one that it replaced if the start led elsewhere."""
    plan = plan_of(task.objective)
    bound_by_responses(task)
    start = np.array(given)
    if task.bounds is not None:
        lower, upper = task.bounds
        start = np.where(lower == upper, lower, start)
    best, abandoned = _maximise(task, start)
    best, abandoned = _unmirrored(task, start, best) or (best, abandoned)
    if best.run.status == NOT_FINITE:
        _check_rows(task, best.run.theta, "at any values tried")
        raise ConvergenceError(
            "The derivatives of the log-likelihood are not finite at any values tried. "
            "Give another start."
        )
    if plan.has_threshold and plan.switching and task.options.search is not False:
        best = with_best_modes(task, best)
    is_smooth_maximum = not (plan.definition.has_kink or best.on_corner or best.cause)
    if is_smooth_maximum and _may_have_equivalents(task, best.run.theta):
        best = preferred(task, best, given)
    return best, abandoned


def _may_have_equivalents(task: Task, theta: Array) -> bool:
    """Whether other values, such as a scale of the other sign, may give the same fit."""
    if not is_guessable(task) or is_curved(task):
        return True
    squared = plan_of(task.objective).squared
    return bool(squared and (theta[task.objective.layout.unknowns_of(squared)] < 0).any())


def climb(task: Task, theta: Array) -> Outcome:
    """The maximum in the basin of theta."""
    plan = plan_of(task.objective)
    if plan.definition.has_kink:
        return _close_in(task, theta)
    if plan.has_threshold:
        return maximum_from(task, theta)
    outcome = descend_from(task, theta)
    if not plan.definition.has_edge or outcome.is_sound or outcome.run.status == NOT_FINITE:
        return outcome
    inside = _close_in(task, theta)
    return inside if inside.converged and not outcome.converged else better_of(outcome, inside)


def _close_in(task: Task, theta: Array) -> Outcome:
    """Climb while corners and edges are sharpened by degrees, as Newton cannot land on one."""
    iterations = 0
    settled = False
    for width in ROUNDING_WIDTHS:
        task.objective.rounding_width = width
        run = task.run(theta, iterations=200)
        settled |= bool(width < _NARROW) and run.decrement < _SETTLED
        iterations += run.iterations
        earlier, theta = theta, run.theta
    task.objective.rounding_width = 0
    run = task.run(theta, iterations=0, orthogonal=True, tolerance=0)
    run.iterations = iterations
    runaway = None
    if plan_of(task.objective).definition.has_edge:
        # A parameter that shrinks tenfold with the barrier, to 1%, is on its way to an edge at 0.
        vanishing = abs(10 * theta - earlier) < 0.01 * abs(earlier)
        runaway = vanishing.astype(float) if vanishing.any() else None
    return Outcome(run, settled and run.status != NOT_FINITE, runaway)


def _explored(task: Task, names: list[str], base: Array, effort: int = 1) -> Outcome | None:
    """The best maximum that a search over some parameters finds. `base` gives the others."""
    plan = plan_of(task.objective)
    definition = plan.definition
    seed = task.options.seed
    generator = np.random.default_rng(None if seed is None else [seed, effort])
    task.objective.rounding_width = ROUNDING_WIDTHS[0] if definition.has_kink else 0
    base = np.nan_to_num(base, nan=1)
    rows = _INTEGRATED_SEARCH_ROWS if _integrates_each_row(task) else _SEARCH_ROWS

    def search(searched: Task) -> Outcome | None:
        return explore(searched, names, base, None, generator, rows * effort, effort)

    found = search(task)
    if not plan.has_threshold:
        if found and (definition.has_kink or (definition.has_edge and not found.is_sound)):
            return climb(task, found.run.theta)
        return found
    found = found and climb(task, found.run.theta)
    if found and (found.is_sound or found.on_corner):
        return found
    # Poles attract the search, and may crowd out a proper maximum. A barrier removes them.
    again = search(softened(task, np.full(len(base), np.nan)))
    if again is None:
        return found
    again = climb(task, again.run.theta)
    return again if again.converged else _best_of(found, again)


def _integrates_each_row(task: Task) -> bool:
    """Whether single responses need quadrature. Bins do too, but a search needs all of those."""
    return task.options.bins is None and any(
        not node.names.isdisjoint(term.columns)
        for term in plan_of(task.objective).terms
        for _, node in Integral.found_in([term.value])
    )


def from_guess(task: Task, start: Array) -> Outcome | None:
    """The maximum from a start whose gaps are guessed, or searched for where they cannot be."""
    if not np.isnan(start).any():
        return climb(task, start)
    filled = guess(task, start)
    places = task.objective.layout.places
    missing = [name for name in task.objective.plan.free if np.isnan(filled[places[name]]).any()]
    if missing:
        return _explored(task, missing, filled)
    outcome = climb(task, filled)
    for trend in _FALLBACKS:
        if outcome.run.status == NOT_FINITE:
            outcome = climb(task, np.nan_to_num(guess(task, start, trend), nan=1))
    return outcome


def _maximise(task: Task, start: Array) -> tuple[Outcome, float | None]:
    """Choose between the start's maximum and its rivals. Gives what `best_maximum` does."""
    search = task.options.search
    gaps = np.isnan(start)
    local = from_guess(task, start)
    if local is None or local.run.status == NOT_FINITE:
        for rows in task.objective.dataset.rows:
            rows.check_finite()
        if local is not None and search is not True and not gaps.any():
            _check_rows(task, local.run.theta, "at the start")
    if search is False and local is not None:
        return local, None
    best = _with_rivals(task, start, local)
    if local is None or gaps.all() or best is local:
        return best, None
    gain = local.run.cost - best.run.cost
    if local.is_sound and gain < gain_to_leave_start(task.options):
        return local, None
    return best, local.run.cost if gain > SOMEWHAT_BETTER else None


def _unmirrored(task: Task, start: Array, found: Outcome) -> tuple[Outcome, float | None] | None:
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
    best, abandoned = _maximise(positive, start)
    return (best, abandoned) if best.is_sound or (best.converged and not found.is_sound) else None


def _with_rivals(task: Task, start: Array, local: Outcome | None) -> Outcome:
    """The best of the start's maximum and of those that are worth looking for beside it."""
    insists = task.options.search is True
    guessable = is_guessable(task)
    has_start = not np.isnan(start).all()
    is_doubtful = (
        insists
        or local is None
        or not local.is_sound
        or (not guessable and is_vague(task.objective, local.run))
    )
    best = local
    if has_start and is_doubtful:
        best = _best_of(local, from_guess(task, np.full(len(start), np.nan)))
    elif has_start and local is not None and is_curved(task):
        # Least squares on the trend knows a poor fit when it sees one.
        again = guess(task, local.run.theta, "again")
        if not np.all(abs(again - local.run.theta) < _ELSEWHERE * local.run.unit_errors):
            best = _best_of(local, climb(task, again))
    # A start and a search that end at one proper maximum confirm each other.
    is_confirmed = has_start and not insists and local and best is local and local.is_sound
    plan = plan_of(task.objective)
    if (
        best is None
        or best.run.status == NOT_FINITE
        or (is_doubtful and not guessable and not is_confirmed)
        or ((insists or not best.converged) and not plan.definition.is_familiar)
        or ((insists or not best.is_sound) and is_curved(task))
    ):
        best = _best_of(best, _explored(task, list(plan.free), start, _FULL_EFFORT))
    return best or climb(task, np.nan_to_num(guess(task, start), nan=1))


def _best_of(*outcomes: Outcome | None) -> Outcome | None:
    """The best outcome, the earliest among equals. A proper maximum beats any unbounded spike."""

    def rank(outcome: Outcome) -> tuple[bool, bool, float]:
        is_maximum = outcome.converged and outcome.runaway is None
        is_known_limit = outcome.converged and outcome.cause is not None
        # Costs that agree to six decimals are those of one maximum.
        return not is_maximum, not is_known_limit, round(outcome.run.cost, 6)

    return min(filter(None, outcomes), key=rank, default=None)


def _check_rows(task: Task, theta: Array, where: str) -> None:
    """Raise for the first row whose log-likelihood is not finite. `where` describes theta."""
    objective = task.objective
    for k, table in enumerate(objective.dataset.rows):
        table.check_finite()
        for rows in table.chunks():
            (values,) = objective.stored(k, LikelihoodTerm.log_likelihoods, theta, rows)
            if len(bad := np.flatnonzero(~np.isfinite(values))):
                _refuse_row(objective, k, rows.take(bad[:1]), theta, where)


def _refuse_row(objective: Objective, k: int, row: Rows, theta: Array, where: str) -> NoReturn:
    """Raise an error that gives the distribution's arguments in one row of statement k."""
    assert row.numbers is not None
    number = int(row.numbers[0])
    definition = plan_of(objective).definition
    values = {name: np.ravel(v)[0] for name, v in values_at(objective, k, row, theta).items()}
    check_states(definition.means[k], values, number, f" {where}", "Give another start.")
    arguments = [argument for argument in definition.roles[k] if argument.node.op != "tuple"]
    numbers = evaluate([argument.node for argument in arguments], values)
    shown = listing(
        f"{node} is {x:.6g}" if role == str(node) else f"the {role} {node} is {x:.6g}"
        for (role, node), x in zip(arguments, numbers, strict=True)
    )
    raise DataError(
        f"The log-likelihood is not finite {where}: in row {number} (from 0), "
        f"{shown or 'the covariance is not positive definite'}. Check that the "
        "distribution allows such values, and that a density has a finite area; "
        "then give another start, or none."
    )
