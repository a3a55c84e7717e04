"""A least-squares fit from beginning to end."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from symfit_core.estimators.least_squares.nuisance import estimate_jointly, spread_of_response
from symfit_core.estimators.least_squares.refinement import refine
from symfit_core.estimators.least_squares.robust import fit_robustly, sandwich_variance
from symfit_core.estimators.least_squares.shortcut import (
    Quick,
    Shortcut,
    key_of,
    leave_shortcut,
    try_shortcut,
)
from symfit_core.estimators.solved import SolverOptimum
from symfit_core.problem import dataset as datasets
from symfit_core.problem.dataset import GAP, Dataset
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import finite
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.problem.plan import Shape
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import find_optimum
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.support.data import name_of
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing


def fit(definition: Definition, data: Any, options: Options) -> SolverOptimum | Quick:
    """Estimate the parameters. The optimum says whether that succeeded."""
    dataset = datasets.read(definition, data, options)
    key = key_of(dataset, options)
    if (quick := try_shortcut(definition, key, dataset, options)) is not None:
        return quick
    task, start = set_up(definition, dataset, options)
    leave_shortcut(Shortcut, key, task)
    return solve(task, start)


def solve(task: Task, start: list[float]) -> SolverOptimum:
    """The fit of a task that `set_up` has made."""
    options, dataset, definition = (
        task.options,
        task.objective.dataset,
        task.objective.plan.definition,
    )
    objective, tables = task.objective, dataset.rows
    several = len(tables) > 1
    unknown_scales = (
        [k for k, rows in enumerate(tables) if rows.scale is None]
        if several or options.loss
        else []
    )
    if several:
        objective.set_scales(
            [rows.scale or spread_of_response(objective, k) for k, rows in enumerate(tables)]
        )

    outcome, abandoned = find_optimum(task, start)
    if outcome.run.status == NOT_FINITE:
        raise ConvergenceError(
            "The sum of squares or its derivatives are not finite at the start. "
            "Choose another start, or leave it out and one will be found."
        )
    optimum = SolverOptimum(task, outcome, start, abandoned.run.cost if abandoned else None)
    if options.loss:
        return _robust(task, optimum, unknown_scales)
    theta = outcome.run.theta
    if options.correlation is not None:
        gaps = any(rows.columns[GAP].max() > 1 for rows in tables)
        task, theta = task.moved_to(objective.reshaped(lag=1 + gaps), theta)
    elif options.sigma is not None and any(rows.covariance is not None for rows in tables):
        plan = definition.plan(objective.plan.shape._replace(dense=True))
        task, theta = task.moved_to(WhitenedObjective(plan, dataset, objective.constants), theta)
    elif not unknown_scales:
        if not objective.plan.nonlinear and objective.curved:
            refine(outcome.run, objective, task.bounds)
        return optimum
    optimum.task = task
    optimum.outcome = estimate_jointly(task, theta, unknown_scales)
    if unknown_scales:
        _correct_scales(task, optimum, unknown_scales)
    return optimum


def set_up(
    definition: Definition, dataset: Dataset, options: Options, sampling: tuple[Any, ...] = ()
) -> tuple[Task, list[float]]:
    """The objective and bounds that the options describe, and the start with NaN for its gaps."""
    fixed: dict[str, float] = {}
    constant: tuple[str, ...] = ()
    if options.fixed is not None:
        if not hasattr(options.fixed, "items"):
            raise ModelError(f"fixed is {options.fixed!r}, but must map names to values.")
        fixed = {name_of(k): finite(v, f"fixed[{name_of(k)!r}]") for k, v in options.fixed.items()}
        constant = tuple(
            n for n in definition.params if n in fixed and n not in definition.families
        )
    if definition.equations and options.derivatives == "analytic":
        definition.check_sensitivities(constant, 1)
    columns = tuple([tuple(rows.columns) for rows in dataset.rows])
    plan = definition.plan(Shape(columns, constant, options.derivatives, sampling=sampling))
    if options.loss:
        for rows in dataset.rows:
            if rows.covariance is not None:
                raise ModelError("A robust loss cannot be combined with a full covariance matrix.")
            rows.scale = rows.scale or options.loss_scale
    inverse_scales = [1 / (rows.scale or 1.0) for rows in dataset.rows]
    objective = Objective(plan, dataset, [*map(fixed.__getitem__, constant), *inverse_scales, 0.0])
    layout, bounds = objective.layout, None
    free = layout.size
    if options.bounds is not None or len(fixed) > len(constant) or layout.absent:
        bounds = layout.bounds(options.bounds, fixed)
        free = int(np.count_nonzero(bounds[0] != bounds[1]))
    # A penalty makes up for rows that are lacking.
    _check_rows(
        definition, dataset, 1 if options.penalty else free + (options.correlation is not None)
    )
    return Task(objective, bounds, options), layout.values(options.start, "start")


def _check_rows(definition: Definition, dataset: Dataset, free: int) -> None:
    counts = [rows.observations() for rows in dataset.rows]
    # Counts below 1 are fractions of observations, but each row still pins down a parameter.
    if sum(counts) < free or not all(counts):
        dropped = sum(rows.dropped for rows in dataset.rows)
        after = f" (after {dropped} with missing values were dropped)" if dropped else ""
        empty = [
            name for name, count in zip(definition.responses, counts, strict=True) if not count
        ]
        raise DataError(
            f"There are no rows for {listing(empty)}{after}, so the parameters cannot be estimated."
            if empty
            else f"There are {sum(counts):g} rows{after} but {free} parameters to estimate. "
            "Add data, fix some parameters, or use a smaller model."
        )


def _robust(plain: Task, optimum: SolverOptimum, unknown_scales: list[int]) -> SolverOptimum:
    task, outcome = fit_robustly(plain, optimum.start, optimum.outcome.run.theta, unknown_scales)
    plain.objective.set_scales(task.objective.scales)
    errors = plain.finished_at(outcome.run, outcome.run.bounds)
    optimum.outcome, optimum.abandoned_cost = (
        Outcome(errors, outcome.converged, outcome.runaway),
        None,
    )
    optimum.loss = plain.options.loss
    optimum.variance, optimum.bend = sandwich_variance(task.objective, errors.theta, optimum.rank)
    return optimum


def _correct_scales(task: Task, optimum: SolverOptimum, unknown_scales: list[int]) -> None:
    """Take the errors with each response's variance corrected for its share of the parameters.

    Responses that share no parameter then get the errors of separate fits.
    """
    objective, outcome = task.objective, optimum.outcome
    theta, tables = outcome.run.theta, objective.dataset.rows
    information = np.zeros((len(tables), len(theta)))
    for k, rows in enumerate(tables):
        slopes = objective.stored(k, "rows", theta)
        for unknowns, slope in zip(
            objective.unknowns_by_row(k, rows).values(), slopes, strict=False
        ):
            information[k] += np.bincount(
                np.broadcast_to(unknowns, slope.shape), slope**2, len(theta)
            )
    used = ~np.isnan(outcome.run.unit_errors)
    shares = (information[:, used] / information[:, used].sum(axis=0)).sum(axis=1)
    scales = objective.scales
    for k in unknown_scales:
        count = tables[k].observations()
        if count - shares[k] < 0.5:
            raise DataError(
                f"The {count:g} rows of {objective.plan.definition.responses[k]} are fitted "
                "exactly, so its scale cannot be estimated. "
                "Give its sigma, as in sigma={'name': 0.1}."
            )
        scales[k] *= math.sqrt(count / (count - shares[k]))
    objective.set_scales(scales)
    errors = task.finished_at(outcome.run, outcome.run.bounds)
    optimum.outcome, optimum.variance = replace(outcome, run=errors), 1.0
