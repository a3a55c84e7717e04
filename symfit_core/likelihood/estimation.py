"""A maximum-likelihood fit from beginning to end."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symfit_core.compiler.sites import Role
from symfit_core.data import Array
from symfit_core.errors import ConvergenceError, DataError, listing
from symfit_core.fitting.dataset import HIGH, LOW
from symfit_core.fitting.least_squares import set_up
from symfit_core.fitting.local import Outcome, Task
from symfit_core.fitting.optimum import explore, preferred, refit
from symfit_core.fitting.options import Options
from symfit_core.graph.operations import evaluate
from symfit_core.likelihood.definition import LikelihoodDefinition
from symfit_core.likelihood.existence import examine
from symfit_core.likelihood.guesses import guess, trend_of
from symfit_core.likelihood.observations import observe
from symfit_core.likelihood.solution import LikelihoodSolution
from symfit_core.solvers.state import NOT_FINITE

_SEARCH_ROWS = 1_024
# A maximum is clearly better if -2 log L is lower by this much.
_CLEARLY_BETTER = 0.5


def fit(definition: LikelihoodDefinition, data: Any, options: Options) -> LikelihoodSolution:
    """Estimate the parameters. The solution says whether that succeeded."""
    dataset, sampling = observe(definition, data, options)
    task, given = set_up(definition, dataset, options, sampling)
    _bound_moving_supports(task, definition)
    start = np.array(given)
    if task.bounds is not None:
        start = np.where(task.bounds[0] == task.bounds[1], task.bounds[0], start)
    best, abandoned = _maximise(task, definition, start)
    if best.run.state.status == NOT_FINITE:
        raise _not_finite(task, definition, best.run.theta, "at any values tried")
    if not all(law.guesses for laws in definition.laws for law in laws) or _is_curved(
        task, definition
    ):
        best = best if definition.has_kink else preferred(task, best, given)
    best, cause = examine(task, definition, best)
    return LikelihoodSolution(task.objective, best, given, abandoned, task=task, nonexistence=cause)


def _bound_moving_supports(task: Task, definition: LikelihoodDefinition) -> None:
    """A parameter that is an end of the support cannot pass the nearest response."""
    for k, (laws, rows) in enumerate(
        zip(definition.laws, task.objective.dataset.rows, strict=True)
    ):
        for side, edge in enumerate(laws[0].support):
            if edge.op == "symbol" and edge.value in task.objective.plan.summands[k].free:
                values = rows.columns.get(
                    (HIGH, LOW)[side], evaluate([laws[0].response], rows.columns)[0]
                )
                unknowns = np.broadcast_to(
                    task.objective.unknowns_by_row(k, rows)[edge.value], values.shape
                )
                lower, upper = task.bounds = task.limits[0].copy(), task.limits[1].copy()
                (np.maximum if side else np.minimum).at(lower if side else upper, unknowns, values)
                if np.any(lower > upper):
                    raise DataError(
                        f"The given value or bounds of {edge} leave some responses "
                        "outside the support."
                    )


def _is_curved(task: Task, definition: LikelihoodDefinition) -> bool:
    free = task.objective.plan.free
    pairs = zip(definition.statements, definition.laws, strict=True)
    return any(trend_of(law, statement, free)[3] for statement, laws in pairs for law in laws)


def _climb(task: Task, definition: LikelihoodDefinition, theta: Array) -> Outcome:
    """The maximum in the basin of theta."""
    if not definition.has_kink:
        return refit(task, theta)
    # Newton's method cannot land on a corner, so the corner is sharpened as the fit closes in.
    iterations = 0
    for width in (*np.logspace(-1, -9, 9), 0.0):
        task.objective.constants[-1] = width
        run = task.run(
            theta,
            iterations=100 if width else 0,
            orthogonal=not width,
            tolerance=1e-10 if width else 0,
        )
        if width:
            settled = run.state.gain < 1e-3
        theta, iterations = run.theta, iterations + run.state.iterations
    run.state.iterations = iterations
    return Outcome(run, settled and run.state.status != NOT_FINITE)


def _maximise(
    task: Task, definition: LikelihoodDefinition, start: Array
) -> tuple[Outcome, float | None]:
    """The maximum, and the cost of the one that it replaced if the start led elsewhere."""
    search, plan, places = task.options.search, task.objective.plan, task.objective.layout.places
    generator, complete = None, not np.isnan(start).any()

    def explored(names: list[str], base: Array, effort: int = 1) -> Outcome | None:
        nonlocal generator
        generator = generator or np.random.default_rng(task.options.seed)
        task.objective.constants[-1] = 0.1
        found = explore(
            task, names, np.nan_to_num(base, nan=1), None, generator, _SEARCH_ROWS * effort, effort
        )
        return found and (
            _climb(task, definition, found.run.theta) if definition.has_kink else found
        )

    def from_guess(theta: Array) -> Outcome | None:
        filled = theta if not np.isnan(theta).any() else guess(task, theta)
        if np.isnan(filled).any():
            return explored(
                [name for name in plan.free if np.isnan(filled[places[name]]).any()], filled
            )
        outcome = _climb(task, definition, filled)
        if outcome.run.state.status == NOT_FINITE and filled is not theta:
            outcome = _climb(task, definition, guess(task, theta, positive=True))
        return outcome

    local = from_guess(start)
    if local is not None and local.run.state.status == NOT_FINITE:
        for rows in task.objective.dataset.rows:
            rows.check_finite()
        if (
            complete
            and search is not True
            and (error := _not_finite(task, definition, local.run.theta, "at the start"))
            and isinstance(error, DataError)
        ):
            raise error
    if search is False and local is not None:
        return local, None

    familiar = all(law.guesses for laws in definition.laws for law in laws)
    hinted = any(not math.isnan(value) for value in start.tolist())
    doubt = (
        search is True
        or local is None
        or not local.is_sound
        or (not familiar and _is_vague(task, local))
    )
    rivals = []
    if hinted and doubt:
        rivals.append(from_guess(np.full(len(start), np.nan)))
    elif hinted and local is not None and _is_curved(task, definition):
        # Least squares on the trend knows a poor fit when it sees one.
        again = guess(task, local.run.theta, recheck=True)
        rivals.append(
            None
            if np.all(abs(again - local.run.theta) < 10 * local.run.vector("errors"))
            else _climb(task, definition, again)
        )
    best = _best([local, *rivals])
    if (
        best is None
        or best.run.state.status == NOT_FINITE
        or (doubt and not familiar)
        or (search is True and _is_curved(task, definition))
    ):
        for rows in task.objective.dataset.rows:
            rows.check_finite()
        best = _best([best, explored(list(plan.free), start, 3)])
    best = best or _climb(task, definition, np.nan_to_num(guess(task, start), nan=1))
    if local is None or not hinted or best is local:
        return best, None
    gain = local.run.state.cost - best.run.state.cost
    if local.is_sound and gain < (1e-6 if search is True else _CLEARLY_BETTER):
        return local, None
    return best, local.run.state.cost if gain > 1e-6 else None


def _best(outcomes: list[Outcome | None]) -> Outcome | None:
    """A proper maximum beats any spike on which the likelihood is unbounded."""
    found = [outcome for outcome in outcomes if outcome is not None]
    return min(
        found,
        key=lambda o: (not o.converged or o.runaway is not None, round(o.run.state.cost, 6)),
        default=None,
    )


def _is_vague(task: Task, outcome: Outcome) -> bool:
    """Whether a width or a rate is so poorly known that its feature may have been missed."""
    structure, run = task.objective.plan.structure, outcome.run
    names = [
        name
        for name in structure.sites
        if structure.roles(name) & {Role.RATE, Role.WIDTH, Role.BALANCE}
    ]
    unknowns = task.objective.layout.unknowns_of(names)
    return bool(np.any(~(run.vector("errors")[unknowns] < 0.3 * abs(run.theta[unknowns]))))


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
            roles = [(role, node) for role, node in definition.roles[k] if node.op != "tuple"]
            numbers = evaluate([node for _, node in roles], values | objective.fixed_values())
            shown = listing(
                f"the {role} {node} is {x:.6g}"
                for (role, node), x in zip(roles, numbers, strict=True)
            )
            assert row.numbers is not None
            return DataError(
                f"The log-likelihood is not finite {where}: in row {row.numbers[0]} (from 0), "
                f"{shown or 'the covariance is not positive definite'}. Check that the "
                "distribution allows such values, and that a density has a finite area; "
                "then give another start, or none."
            )
    return ConvergenceError(
        f"The derivatives of the log-likelihood are not finite {where}. Give another start."
    )
