"""From a start, or none, to the optimum: when to search, and what to believe afterwards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symfit_core.problem.diagnosis import check_finite
from symfit_core.problem.plan import Plan
from symfit_core.search.breaks import scan, within_gaps
from symfit_core.search.equivalents import Equivalents, may_have_strayed
from symfit_core.search.explore import LARGE_SAMPLE_ROWS, SAMPLE_ROWS, Explorer, sample_of
from symfit_core.search.levels import Levels
from symfit_core.search.local import Outcome, Task
from symfit_core.search.origins import check_origins
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.solvers.driver import Run
from symfit_core.solvers.residual_check import PATTERNED, WEAK
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError

# An optimum is clearly better if it lowers the cost by this many variances of a residual.
CLEARLY_BETTER = 0.5
_MOST_ROWS_FOR_KINK_SCAN = 5_000


def find_optimum(task: Task, start: list[float]) -> tuple[Outcome, Outcome | None]:
    """The optimum, and the local one that it replaced if the start led elsewhere."""
    outcome, abandoned = _find_optimum(task, start)
    plan = task.objective.plan
    if not (outcome.is_sound or plan.is_likelihood or task.options.search is False):
        missing = [math.nan] * len(start)
        check_origins(task, outcome, lambda moved: _find_optimum(moved, missing)[0])
    return outcome, abandoned


def _find_optimum(task: Task, start: list[float]) -> tuple[Outcome, Outcome | None]:
    objective, search = task.objective, task.options.search
    plan, layout = objective.plan, objective.layout
    complete = not math.isnan(sum(start))
    filled = start if complete else [0.0 if math.isnan(value) else value for value in start]
    if not plan.nonlinear:
        outcome = task.local([0.0] * layout.size)
        _require_finite(task, outcome, "", "")
        return outcome, None

    missing = []
    if not complete:
        unknown = np.isnan(start)
        if task.bounds is not None:
            unknown &= task.bounds[0] != task.bounds[1]
        missing = [name for name in plan.nonlinear if unknown[layout.places[name]].any()]
    if missing:
        local = _search(task, missing, np.array(filled), None)
        if len(missing) == len(plan.nonlinear):
            return preferred(task, local, start), None
    else:
        local = task.local(filled, project=not complete)
        if local.run.status == NOT_FINITE and search is not True:
            cure = "Choose another start, or leave it out and one will be found."
            check_finite(objective, local.run.theta, " at the start", cure)
        if plan.has_jumps and local.run.status != NOT_FINITE:
            local = _scanned(task, local.run.theta)

    sound = local.is_sound
    if search is False or (search == "auto" and sound and not looks_poor(local.run, plan)):
        return preferred(task, local, start), None
    found = _search(task, list(plan.nonlinear), np.array(filled), local)
    cost, better = local.run.cost, found.run.cost
    level, rounding = found.run.cost_scale, _cost_noise(found)
    clearly = (
        cost - better
        > CLEARLY_BETTER * level / max(objective.row_count - layout.size, 1) + rounding
    )
    somewhat, as_good = cost - better > 1e-7 * level + rounding, better <= cost + 1e-7 * level
    if sound:
        is_optimum = found.converged or found.out_of_range
        wins = is_optimum and (clearly or (somewhat and search is True))
    else:
        wins = (
            somewhat
            or (found.is_sound and as_good)
            or (found.converged and not local.converged and as_good)
        )
    if not wins:
        return preferred(task, local, start), None
    return preferred(task, found, start), local if somewhat else None


def looks_poor(run: Run, plan: Plan) -> bool:
    """Whether the residuals make a search worth its time."""
    return bool(merits_search(run.looks_poor(), run.active_bounds, plan))


def merits_search(findings: Any, at_bound: Any, plan: Plan) -> Any:
    """The same, given the findings of one fit or of many."""
    # A phase or a place may have a better optimum at the far end of its bounds.
    return (findings > PATTERNED) | ((findings + at_bound > 0) & plan.has_many_optima)


def _cost_noise(outcome: Outcome) -> float:
    """How much rounding may change the cost."""
    run = outcome.run
    return 8 * run.rounding * (8 * run.rounding + math.sqrt(run.cost_scale))


def _require_finite(task: Task, outcome: Outcome, where: str, cure: str) -> None:
    if outcome.run.status == NOT_FINITE:
        check_finite(task.objective, outcome.run.theta, where, cure)
        raise ConvergenceError(
            f"The sum of squares or its derivatives overflow{where}. "
            "Express the data in units that bring their size within 1e-100 to 1e100."
        )


def _search(task: Task, names: list[str], base: Array, local: Outcome | None) -> Outcome:
    """The best optimum over all values of `names`."""
    objective = task.objective
    for rows in objective.dataset.rows:
        rows.check_finite()
    generator = np.random.default_rng(task.options.seed)
    known = None if local is None or local.run.status == NOT_FINITE else local.run.theta
    if objective.layout.levels > 1:
        levels = Levels(objective, task.bounds)
        starts = [known] if local is not None and local.converged else []
        if (common := levels.common_start(names, base, generator)) is not None:
            starts.append(common)
        outcomes = [
            _finish(task, levels.refine(theta, generator)) for theta in starts if theta is not None
        ]
        best = min(outcomes, key=lambda outcome: outcome.run.cost, default=None)
    else:
        best = explore(task, names, base, known, generator, SAMPLE_ROWS, 1)
        findings = WEAK if best is None or not best.is_sound else best.run.looks_poor()
        # A start that led to a sound optimum has earned less effort: the model may just be inexact.
        if findings & WEAK or (
            local is None and best is not None and looks_poor(best.run, objective.plan)
        ):
            known = known if best is None else best.run.theta
            size = LARGE_SAMPLE_ROWS if findings & WEAK else SAMPLE_ROWS
            again = explore(task, names, base, known, generator, size, 3)
            if best is None or (again is not None and _improves(again, best)):
                best = again
    if best is None:
        best = task.local(np.where(base == 0, 1.0, base))
    _require_finite(task, best, " at any values tried", "Check the model, or give a start.")
    return best


def _improves(new: Outcome, old: Outcome) -> bool:
    margin = 1e-7 if new.is_sound and not old.is_sound else -1e-7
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
    """One search on a sample of so many rows, finished on all of them."""
    objective = task.objective
    explorer = Explorer(objective, task.bounds, generator, rows)
    if known is not None:
        explorer.offer(known[None])
    explorer.search(names, base, effort)
    points = explorer.points
    if not len(points):
        return None
    if len(points) > 1 and explorer.objective.row_count < objective.row_count:
        # A small sample can rank the finalists wrongly.
        larger = (
            sample_of(objective, 4 * LARGE_SAMPLE_ROWS)
            if objective.row_count > 4 * LARGE_SAMPLE_ROWS
            else objective
        )
        run = Run(
            larger,
            points[0],
            task.bounds,
            project=True,
            iterations=15,
            tolerance=1e-5,
            thorough=False,
        )
        points, costs = run.solve_each(
            points[
                explorer.costs <= explorer.costs[0] + explorer.objective.level(explorer.costs[0])
            ]
        )
        points = points[[int(np.argmax(costs <= costs.min() + 1e-7 * larger.level(costs.min())))]]
    return _finish(task, points[0])


def refit(task: Task, theta: Array) -> Outcome:
    """A local fit from near the optimum, with a scan if the model has a jump."""
    plan = task.objective.plan
    if plan.has_jumps:
        return _scanned(task, theta)
    return task.local(theta, near=True)


def _finish(task: Task, theta: Array) -> Outcome:
    """From the best point of a search to the optimum on all the rows."""
    plan = task.objective.plan
    if plan.switching and (
        plan.structure.jumps or task.objective.row_count <= _MOST_ROWS_FOR_KINK_SCAN
    ):
        return _scanned(task, theta)
    return task.local(theta, project=True)


def _scanned(task: Task, theta: Array) -> Outcome:
    structure = task.objective.plan.structure
    small = task.objective.row_count <= _MOST_ROWS_FOR_KINK_SCAN
    names = [name for name in structure.breaks if small or name in structure.jumps]
    if not task.objective.answers_itself:
        theta = scan(task.objective, theta, task.bounds, names)
    outcome = replace(task, bounds=within_gaps(task.objective, theta, task.bounds)).local(
        theta, project=True
    )
    if structure.jumps and outcome.run.status != NOT_FINITE:
        # The other errors are conditional on the jumps, which the gaps' own bounds must not hide.
        lower, upper = (limit.copy() for limit in task.limits)
        jumps = task.objective.layout.unknowns_of(structure.jumps)
        jumps = jumps[lower[jumps] < upper[jumps]]
        lower[jumps], upper[jumps] = outcome.run.theta[jumps], np.inf
        outcome.run = task.finished_at(outcome.run, (lower, upper))
    return outcome


def preferred(task: Task, outcome: Outcome, start: Sequence[float]) -> Outcome:
    """The equivalent optimum that the user would expect."""
    objective, theta = task.objective, outcome.run.theta
    if not outcome.converged:
        return outcome
    if not objective.dataset.labels:
        if not may_have_strayed(objective.plan, start, theta.tolist(), objective.layout.index):
            return outcome
        objective = (
            objective.thinned(4 * SAMPLE_ROWS)
            if objective.row_count > 4 * SAMPLE_ROWS
            else objective
        )
    elif (
        not objective.plan.structure.like_terms
        and not objective.plan.structure.phases
        and (theta * np.nan_to_num(start, nan=1) > 0).all()
    ):
        return outcome
    moved = Equivalents(objective, theta, np.array(start), task.bounds).preferred()
    if moved is None:
        return outcome
    other = task.local(moved, project=True)
    if (
        not other.converged
        or other.run.cost > outcome.run.cost + 1e-6 * outcome.run.cost_scale + _cost_noise(other)
    ):
        return outcome
    other.run.iterations += outcome.run.iterations
    return other
