"""From a start, or none, to the optimum: when to search, and what to believe afterwards.

A `start` has a value for each unknown, and NaN where the user gave none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import overload

import numpy as np

from symfit_core.problem.diagnosis import check_finite
from symfit_core.problem.plan import Plan
from symfit_core.search.breaks import scan, within_gaps
from symfit_core.search.equivalents import Equivalents, may_have_strayed
from symfit_core.search.explore import LARGE_SAMPLE_ROWS, SAMPLE_ROWS, Explorer, sample_of
from symfit_core.search.levels import Levels
from symfit_core.search.local import Outcome, Task
from symfit_core.search.origins import check_origins
from symfit_core.search.tolerances import CLEARLY_BETTER, SAME_OPTIMUM, TIE, cost_noise
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.solvers.driver import Run
from symfit_core.solvers.residual_check import PATTERNED, WEAK
from symfit_core.support.data import Array, Codes, Mask
from symfit_core.support.errors import ConvergenceError

# With more rows, the cost is smooth enough in the place of a kink for the solver alone.
_MOST_ROWS_FOR_KINK_SCAN = 5_000
# A second search takes so many times the draws of the first.
_SECOND_EFFORT = 3
# The finalists of a search are ranked on so many rows, by short, rough fits.
_FINAL_ROWS = 4 * LARGE_SAMPLE_ROWS
_FINAL_STEPS = 15
_FINAL_TOLERANCE = 1e-5
# Two points are taken for equivalent if their costs agree on so many rows.
_EQUIVALENCE_ROWS = 4 * SAMPLE_ROWS


def find_optimum(task: Task, start: list[float]) -> tuple[Outcome, Outcome | None]:
    """The optimum, and the local one that it replaced if the start led elsewhere."""
    outcome, abandoned = _find_optimum(task, start)
    plan = task.objective.plan
    if not (outcome.is_sound or plan.is_likelihood or task.options.search is False):
        no_start = [math.nan] * len(start)
        check_origins(task, outcome, lambda moved: _find_optimum(moved, no_start)[0])
    return outcome, abandoned


def _find_optimum(task: Task, start: list[float]) -> tuple[Outcome, Outcome | None]:
    plan = task.objective.plan
    search = task.options.search
    if not plan.nonlinear:
        outcome = task.local([0.0] * len(start))
        _require_finite(task, outcome)
        return outcome, None

    is_complete = not math.isnan(sum(start))
    filled = start if is_complete else [0.0 if math.isnan(value) else value for value in start]
    missing = [] if is_complete else _without_start(task, start)
    if missing:
        local = _search(task, missing, np.array(filled), None)
        if len(missing) == len(plan.nonlinear):
            return preferred(task, local, start), None
    else:
        local = _from_start(task, filled, project=not is_complete)

    if search is False or (search == "auto" and local.is_sound and not looks_poor(local.run, plan)):
        return preferred(task, local, start), None
    found = _search(task, list(plan.nonlinear), np.array(filled), local)
    if not _replaces(task, found, local):
        return preferred(task, local, start), None
    return preferred(task, found, start), local if _gains(found, local, TIE) else None


def _without_start(task: Task, start: list[float]) -> list[str]:
    """The nonlinear parameters that have neither a start nor equal bounds, at some level."""
    unknown = np.isnan(start)
    if task.bounds is not None:
        lower, upper = task.bounds
        unknown &= lower != upper
    places = task.objective.layout.places
    return [name for name in task.objective.plan.nonlinear if unknown[places[name]].any()]


def _from_start(task: Task, start: list[float], project: bool) -> Outcome:
    """The local fit from the user's start, with a scan for any jump."""
    outcome = task.local(start, project=project)
    if outcome.run.status == NOT_FINITE:
        if task.options.search is not True:
            cure = "Choose another start, or leave it out and one will be found."
            check_finite(task.objective, outcome.run.theta, " at the start", cure)
    elif task.objective.plan.has_jumps:
        return _scanned(task, outcome.run.theta)
    return outcome


def _gains(found: Outcome, local: Outcome, share: float) -> bool:
    """Whether a search has lowered the cost by more than a share of its scale, beyond rounding."""
    return local.run.cost - found.run.cost > share * found.run.cost_scale + cost_noise(found.run)


def _replaces(task: Task, found: Outcome, local: Outcome) -> bool:
    """Whether the result of a search is to be taken in place of that of the start."""
    if local.is_sound:
        if not (found.converged or found.out_of_range):
            return False
        freedom = max(task.objective.row_count - task.objective.layout.size, 1)
        if _gains(found, local, CLEARLY_BETTER / freedom):
            return True
        return task.options.search is True and _gains(found, local, TIE)
    is_as_good = found.run.cost <= local.run.cost + TIE * found.run.cost_scale
    is_sounder = found.is_sound or (found.converged and not local.converged)
    return _gains(found, local, TIE) or (is_as_good and is_sounder)


def looks_poor(run: Run, plan: Plan) -> bool:
    """Whether the residuals at the end of a run make a search worth its time."""
    return merits_search(run.looks_poor(), run.active_bounds, plan)


@overload
def merits_search(findings: int, at_bound: int, plan: Plan) -> bool: ...
@overload
def merits_search(findings: Codes, at_bound: Array, plan: Plan) -> Mask: ...
def merits_search(findings: int | Codes, at_bound: int | Array, plan: Plan) -> bool | Mask:
    """Whether to search, given the `residual_check` and the active bounds of one fit or of many."""
    # A phase or a place may have a better optimum at the far end of its bounds.
    return (findings > PATTERNED) | ((findings + at_bound > 0) & plan.has_many_optima)


def _require_finite(task: Task, outcome: Outcome, where: str = "", cure: str = "") -> None:
    """Raise with the cause if the cost has no value. `where` and `cure` go into the message."""
    if outcome.run.status == NOT_FINITE:
        check_finite(task.objective, outcome.run.theta, where, cure)
        raise ConvergenceError(
            f"The sum of squares or its derivatives overflow{where}. "
            "Express the data in units that bring their size within 1e-100 to 1e100."
        )


def _search(task: Task, names: list[str], base: Array, local: Outcome | None) -> Outcome:
    """The best optimum over all values of the named parameters. The others begin as in `base`.

    `local` is the fit from the user's start, if there was one.
    """
    objective = task.objective
    for rows in objective.dataset.rows:
        rows.check_finite()
    generator = np.random.default_rng(task.options.seed)
    if objective.layout.levels > 1:
        best = _search_by_level(task, names, base, local, generator)
    else:
        best = _search_jointly(task, names, base, local, generator)
    if best is None:
        best = task.local(np.where(base == 0, 1.0, base))
    _require_finite(task, best, " at any values tried", "Check the model, or give a start.")
    return best


def _search_by_level(
    task: Task, names: list[str], base: Array, local: Outcome | None, generator: np.random.Generator
) -> Outcome | None:
    """Refine level by level, from the local fit and from a search of a few levels together."""
    levels = Levels(task.objective, task.bounds)
    starts = [local.run.theta] if local is not None and local.converged else []
    if (common := levels.common_start(names, base, generator)) is not None:
        starts.append(common)
    outcomes = [_finish(task, levels.refine(theta, generator)) for theta in starts]
    return min(outcomes, key=lambda outcome: outcome.run.cost, default=None)


def _search_jointly(
    task: Task, names: list[str], base: Array, local: Outcome | None, generator: np.random.Generator
) -> Outcome | None:
    """One search, and a larger one if the result of that looks poor."""
    known = None if local is None or local.run.status == NOT_FINITE else local.run.theta
    best = explore(task, names, base, known, generator, SAMPLE_ROWS, 1)
    if best is None:
        return explore(task, names, base, known, generator, LARGE_SAMPLE_ROWS, _SECOND_EFFORT)
    if not best.is_sound or best.run.looks_poor() & WEAK:
        rows = LARGE_SAMPLE_ROWS
    elif local is None and looks_poor(best.run, task.objective.plan):
        rows = SAMPLE_ROWS
    else:
        # With a start, a pattern alone earns no more effort: the model may just be inexact.
        return best
    again = explore(task, names, base, best.run.theta, generator, rows, _SECOND_EFFORT)
    return again if again is not None and _improves(again, best) else best


def _improves(new: Outcome, old: Outcome) -> bool:
    """Whether a new optimum has a lower cost. In a tie, it must be the only sound one."""
    margin = TIE if new.is_sound and not old.is_sound else -TIE
    return new.run.cost < old.run.cost + margin * new.run.cost_scale


def explore(
    task: Task,
    names: list[str],
    base: Array,
    known: Array | None,
    generator: np.random.Generator,
    rows: int,
    effort: float,
) -> Outcome | None:
    """One search on a sample of so many rows, finished on all of them; None if nothing is finite.

    The named parameters are drawn, and the others begin as in `base`. A `known` point competes
    with the draws, whose number `effort` multiplies.
    """
    explorer = Explorer(task.objective, task.bounds, generator, rows)
    if known is not None:
        explorer.offer(known[None])
    explorer.search(names, base, effort)
    if not len(explorer.points):
        return None
    if len(explorer.points) > 1 and explorer.objective.row_count < task.objective.row_count:
        return _finish(task, _best_finalist(task, explorer))
    return _finish(task, explorer.points[0])


def _best_finalist(task: Task, explorer: Explorer) -> Array:
    """Rank the best points of a search on more rows, since a small sample can rank them wrongly."""
    objective = task.objective
    if objective.row_count > _FINAL_ROWS:
        objective = sample_of(objective, _FINAL_ROWS)
    lowest = explorer.costs[0]
    finalists = explorer.points[explorer.costs <= lowest + explorer.objective.cost_scale(lowest)]
    run = Run(
        objective,
        finalists[0],
        task.bounds,
        project=True,
        iterations=_FINAL_STEPS,
        tolerance=_FINAL_TOLERANCE,
        thorough=False,
    )
    points, costs = run.solve_each(finalists)
    return points[np.argmax(costs <= costs.min() + TIE * objective.cost_scale(costs.min()))]


def descend_from(task: Task, theta: Array) -> Outcome:
    """A local fit from near the optimum, with a scan if the model has a jump."""
    if task.objective.plan.has_jumps:
        return _scanned(task, theta)
    return task.local(theta, near=True)


def _finish(task: Task, theta: Array) -> Outcome:
    """From the best point of a search to the optimum on all the rows."""
    plan = task.objective.plan
    if plan.has_jumps or (plan.switching and task.objective.row_count <= _MOST_ROWS_FOR_KINK_SCAN):
        return _scanned(task, theta)
    return task.local(theta, project=True)


def _scanned(task: Task, theta: Array) -> Outcome:
    """A scan for the places of the breaks, then a local fit with each jump kept in its gap."""
    objective = task.objective
    structure = objective.plan.structure
    if not objective.answers_itself:
        scans_kinks = objective.row_count <= _MOST_ROWS_FOR_KINK_SCAN
        names = [name for name in structure.breaks if scans_kinks or name in structure.jumps]
        theta = scan(objective, theta, task.bounds, names)
    confined = replace(task, bounds=within_gaps(objective, theta, task.bounds))
    outcome = confined.local(theta, project=True)
    if structure.jumps and outcome.run.status != NOT_FINITE:
        # The other errors are conditional on the jumps, which the gaps' own bounds must not hide.
        lower, upper = (limit.copy() for limit in task.limits)
        jumps = objective.layout.unknowns_of(structure.jumps)
        jumps = jumps[lower[jumps] < upper[jumps]]
        lower[jumps] = outcome.run.theta[jumps]
        upper[jumps] = np.inf
        outcome.run = task.finished_at(outcome.run, (lower, upper))
    return outcome


def preferred(task: Task, outcome: Outcome, start: Sequence[float]) -> Outcome:
    """The equivalent optimum that the user would expect; see `equivalents`."""
    objective = task.objective
    run = outcome.run
    if not (outcome.converged and _may_prefer_another(task, run.theta, start)):
        return outcome
    if not objective.dataset.labels and objective.row_count > _EQUIVALENCE_ROWS:
        objective = objective.thinned(_EQUIVALENCE_ROWS)
    moved = Equivalents(objective, run.theta, np.array(start), task.bounds).preferred()
    if moved is None:
        return outcome
    other = task.local(moved, project=True)
    highest = run.cost + SAME_OPTIMUM * run.cost_scale + cost_noise(other.run)
    if not other.converged or other.run.cost > highest:
        return outcome
    other.run.iterations += run.iterations
    return other


def _may_prefer_another(task: Task, theta: Array, start: Sequence[float]) -> bool:
    """A quick test that spares most fits the look for equivalent optima."""
    objective = task.objective
    if not objective.dataset.labels:
        return may_have_strayed(objective.plan, start, theta.tolist(), objective.layout.index)
    structure = objective.plan.structure
    if structure.like_terms or structure.phases:
        return True
    return not (theta * np.where(np.isnan(start), 1, start) > 0).all()
