"""Least squares: plain, robust, or with correlated errors."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from symfit_core.estimators.estimator import COMMON_OPTIONS, Refit
from symfit_core.estimators.evaluation.values import inputs_at
from symfit_core.estimators.least_squares.cost import squares_cost
from symfit_core.estimators.least_squares.nuisance import (
    estimate_jointly,
    spread_of_response,
    with_corrected_scales,
)
from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
from symfit_core.estimators.least_squares.refinement import refine
from symfit_core.estimators.least_squares.robust import fit_robustly, sandwich_variance
from symfit_core.estimators.least_squares.shortcut import LeastSquaresShortcut
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.solver_estimator import SolverEstimator, abandoned_cost_on_all_rows
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.problem.cost import Cost
from symfit_core.problem.dataset import GAP, Dataset, Rows
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import BY_PARAMETER, Options, OptionSet
from symfit_core.problem.read_rows import read
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import find_optimum
from symfit_core.solvers.codes import NOT_FINITE
from symfit_core.support.data import Array
from symfit_core.support.data.kinds import Data
from symfit_core.support.errors import ConvergenceError, ModelError


class LeastSquares(SolverEstimator):
    """The search sees plain, independent residuals. Losses and correlations come in after it."""

    accepted_options = OptionSet(
        *COMMON_OPTIONS, "sigma", "weights", "correlation", "loss", "loss_scale", "derivatives"
    )
    refusal = "{} needs a distribution, as in 'y ~ Normal(a + b*x, s)'."
    options_read_with_rows = OptionSet(*BY_PARAMETER, "counts", "sigma", "weights")
    shortcut_type = LeastSquaresShortcut
    resampling = "residual"

    def observe(self, data: Data, options: Options) -> Dataset:
        """Read the rows, with their sigmas, weights and counts."""
        return read(self.definition, data, options)

    def optimum_at(self, task: Task, outcome: Outcome, start: list[float]) -> LeastSquaresOptimum:
        """The end of a local fit as an optimum, with no further examination."""
        return LeastSquaresOptimum(self, task, outcome, start)

    def solve(self, task: Task, start: list[float]) -> LeastSquaresOptimum:
        """The best optimum that the start and any search lead to, with its scales and phi."""
        objective = task.objective
        tables = objective.dataset.rows
        # One scale of plain squares cancels from the estimates, and so can wait.
        unknown_scales = []
        if len(tables) > 1 or task.options.loss:
            unknown_scales = [k for k, rows in enumerate(tables) if rows.scale is None]
        if len(tables) > 1:
            objective.set_scales(
                [rows.scale or spread_of_response(objective, k) for k, rows in enumerate(tables)]
            )

        outcome, abandoned = find_optimum(task, start)
        if outcome.run.status == NOT_FINITE:
            raise ConvergenceError(
                "The sum of squares or its derivatives are not finite at the start. "
                "Choose another start, or leave it out and one will be found."
            )
        if task.options.loss:
            robust, outcome = fit_robustly(task, start, outcome.run.theta, unknown_scales)
            objective.set_scales(robust.objective.scales)
            return self._robust_optimum(task, robust.objective, outcome, start)

        abandoned_cost = abandoned.run.cost if abandoned else None
        theta = outcome.run.theta
        if (correlated := _with_correlations(objective, task.options)) is not None:
            task, theta = task.moved_to(correlated, theta)
        if correlated is not None or unknown_scales:
            outcome = estimate_jointly(task, theta, unknown_scales)
        elif not objective.plan.nonlinear and objective.offers_hessian:
            refine(outcome.run, objective, task.bounds)
        if not unknown_scales:
            return LeastSquaresOptimum(self, task, outcome, start, abandoned_cost)
        outcome = with_corrected_scales(task, outcome, unknown_scales)
        return LeastSquaresOptimum(self, task, outcome, start, abandoned_cost, variance=1.0)

    def _continued(self, on_sample: SolverOptimum, task: Task) -> LeastSquaresOptimum:
        if task.options.loss:
            robust = replace(task, objective=task.objective.reshaped(loss=task.options.loss))
            outcome = robust.local(on_sample.theta)
            return self._robust_optimum(task, robust.objective, outcome, on_sample.start)
        outcome = task.local(on_sample.theta)
        abandoned_cost = abandoned_cost_on_all_rows(on_sample, outcome)
        return LeastSquaresOptimum(self, task, outcome, on_sample.start, abandoned_cost)

    def _robust_optimum(
        self, plain: Task, robust: Objective, outcome: Outcome, start: list[float]
    ) -> LeastSquaresOptimum:
        """An M-estimate, whose errors are those of the plain task, scaled by Huber's formula."""
        run = plain.finished_at(outcome.run, outcome.run.bounds)
        optimum = self.optimum_at(plain, Outcome(run, outcome.converged, outcome.runaway), start)
        variance, curvature = sandwich_variance(robust, run.theta, optimum.rank)
        return replace(
            optimum, loss=plain.options.loss, variance=variance, loss_curvature=curvature
        )

    def refit(self, optimum: Optimum, dataset: Dataset, tolerance: float) -> Refit:
        """Descend from an optimum's estimates on other rows, with scales and phi estimated anew."""
        options = optimum.options.for_refits()
        if options.loss and options.sigma is None:
            # A robust fit has left its scale in the rows.
            dataset = dataset.with_rows([replace(rows, scale=None) for rows in dataset.rows])
        task, _ = set_up(self.definition, dataset, options)
        order = task.objective.layout.order_from(optimum.layout, task.objective.plan.free)
        found = self.solve(task, optimum.theta[order].tolist())
        return Refit(found.point, found.converged)

    def make_cost(self, dataset: Dataset, options: Options) -> Cost:
        """The weighted sum of squares, or of a loss. A scale that is not given is taken as 1."""
        task, _ = set_up(self.definition, dataset, options, to_fit=False)
        return squares_cost(task)

    def simulate(
        self, data: Data, options: Options, generator: np.random.Generator
    ) -> dict[str, Array]:
        """Each mean at the start in the options, plus normal noise of their sigma."""
        definition = self.definition
        drawn = {}
        _, statements = inputs_at(definition, data, options.start, Options(sigma=options.sigma))
        for k, (rows, inputs, _) in enumerate(statements):
            response = definition.responses[k]
            mean = definition.stored([definition.stable_means[k]], inputs, rows.count)[0]
            mean[rows.lacking(definition.statement_predictors[k])] = math.nan
            drawn[response] = mean + _noise(rows, response, generator)
        return drawn


def _with_correlations(objective: Objective, options: Options) -> Objective | None:
    """The objective with AR(1) errors or a full covariance; None if the rows are independent."""
    tables = objective.dataset.rows
    if options.correlation is not None:
        has_gaps = any(rows.columns[GAP].max() > 1 for rows in tables)
        return objective.reshaped(lag=2 if has_gaps else 1)
    if options.sigma is not None and any(rows.covariance is not None for rows in tables):
        plan = objective.plan.definition.plan(objective.plan.shape._replace(dense=True))
        return WhitenedObjective(plan, objective.dataset, objective.constants)
    return None


def _noise(rows: Rows, response: str, generator: np.random.Generator) -> Array:
    """Normal errors with the standard deviations, or the covariance, of some rows."""
    if rows.scale is None:
        raise ModelError(f"sigma has no entry for {response}.")
    white = generator.standard_normal(rows.count)
    if rows.covariance is None:
        return white * rows.scale / rows.root_weights()
    return np.linalg.cholesky(rows.covariance) @ white
