"""A finished least-squares fit, and the statistics that follow from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from symfit_core.estimators import statistics
from symfit_core.estimators.least_squares.noise import Noise
from symfit_core.estimators.least_squares.surface import least_squares_surface
from symfit_core.estimators.least_squares.tangents import hat_diagonal
from symfit_core.estimators.optimum import Extra, Simulator
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.estimators.surface import Surface
from symfit_core.problem.constants import PHI_NAME
from symfit_core.problem.dataset import COUNTS, GAP, SIGMA, WEIGHTS, Rows
from symfit_core.problem.objective import Objective
from symfit_core.search.tolerances import residual_noise
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Matrix

# The variance of an exact fit to zeros, which must still be safe to divide by.
_LEAST_VARIANCE = 1e-300


@dataclass(frozen=True, eq=False)
class LeastSquaresOptimum(SolverOptimum):
    """The scale of the errors is known, or estimated from the residuals."""

    loss: str | None = None
    # What multiplies the unit covariance, if it is not the plain estimate.
    variance: float | None = None
    # The mean second derivative of a robust loss, relative to that of a square.
    loss_curvature: float = 1.0

    def describe_cost(self, other: float) -> str:
        """A worse sum of squares in words, beside that of the optimum."""
        return f"a sum of squares of {other:.6g}; a search found {self.outcome.run.cost:.6g}"

    @property
    def phi(self) -> float | None:
        """The coefficient of AR(1) errors, if the fit has them."""
        return self.objective.phi if self.objective.plan.shape.lag else None

    @property
    def extras(self) -> Mapping[str, Extra]:
        """The coefficient of AR(1) errors with its large-sample error, if the fit has them."""
        if (phi := self.phi) is None:
            return {}
        return {PHI_NAME: Extra(phi, math.sqrt((1 - phi**2) / self.observations))}

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether it is plain linear least squares, with no bounds and a single scale."""
        tables = self.dataset.rows
        lower, upper = self.limits
        has_several_scales = len(tables) > 1 and any(rows.scale is None for rows in tables)
        is_bounded = np.isfinite([lower, upper])[:, lower < upper].any()
        is_curved = self.objective.plan.nonlinear or self.loss
        if self.phi is not None or has_several_scales or is_bounded or is_curved:
            return False
        return not len(self.undetermined)

    @property
    def noise_scales(self) -> list[float]:
        """For each statement, the deviation of a residual of weight 1, as the errors take it."""
        if self.loss:
            return self.objective.scales
        pairs = zip(self.dataset.rows, self.objective.scales, strict=True)
        return [rows.scale or scale * math.sqrt(self.residual_variance) for rows, scale in pairs]

    @property
    def scale_is_known(self) -> bool:
        """Whether the errors rest on the user's sigma alone."""
        return self.loss is None and all(rows.scale is not None for rows in self.dataset.rows)

    @cached_property
    def residual_variance(self) -> float:
        """The variance of a scaled residual, which multiplies the unit covariance."""
        if self.dataset.rows[0].scale is not None and self.scale_is_known:
            return 1.0
        if not self.residual_df > 0:
            return math.nan
        return self.outcome.run.cost / self.residual_df if self.variance is None else self.variance

    @property
    def rounding_variance(self) -> float:
        """The variance of a residual that rounding alone could make. It is never 0."""
        return max(residual_noise(self.outcome.run) ** 2, _LEAST_VARIANCE)

    def plain_errors(self) -> Array:
        """The standard errors of the unknowns, before the undetermined ones are marked."""
        return self.outcome.run.unit_errors * math.sqrt(self.residual_variance)

    def unknowns_root(self) -> Matrix:
        """A root of the covariance of the unknowns."""
        return self.covariance.root() * math.sqrt(self.residual_variance)

    @property
    def deviance(self) -> float:
        """The sum of squares of all statements."""
        return sum(self.sums_of_squares)

    def pearson_residuals(self) -> list[Array]:
        """The residuals times their root weights, or over their sigmas."""
        return [
            fit.residuals * rows.root_weights() / (rows.scale or 1)
            for fit, rows in zip(self.row_fits, self.rows_in_memory(), strict=True)
        ]

    def deviance_residuals(self) -> list[Array]:
        """For least squares, these are Pearson's residuals."""
        return self.pearson_residuals()

    @cached_property
    def sums_of_squares(self) -> list[float]:
        """Each statement's weighted sum of squares: chi-square where sigma is known."""
        tables = self.dataset.rows
        total = self.outcome.run.cost
        costs = [total]
        if len(tables) > 1:
            costs = [float(fit.scaled_residuals @ fit.scaled_residuals) for fit in self.row_fits]
        if correlated := [k for k, rows in enumerate(tables) if rows.covariance is not None]:
            # Only their total is known, and only the total is used.
            left = total - sum(cost for k, cost in enumerate(costs) if k not in correlated)
            for k in correlated:
                costs[k] = left / len(correlated)
        # The kernels have divided by each scale. One that was estimated is multiplied back in.
        return [
            cost if rows.scale and not self.loss else cost * scale * scale
            for cost, rows, scale in zip(costs, tables, self.objective.scales, strict=True)
        ]

    @property
    def sigmas(self) -> list[float]:
        """Each statement's estimate of the standard deviation of a residual of weight 1."""
        tables = self.dataset.rows
        if self.phi is not None:
            pairs = zip(self.sums_of_squares, tables, strict=True)
            return [float(statistics.residual_sigma(rss, rows.count)) for rss, rows in pairs]
        if self.loss or len(tables) > 1:
            return self.objective.scales
        return [float(statistics.residual_sigma(self.sums_of_squares[0], self.residual_df))]

    @cached_property
    def log_likelihood(self) -> float:
        """For normal errors, at the maximum over any scale that was estimated."""
        if self.loss:
            return math.nan
        total = -self.objective.log_determinant()
        if any(rows.columns.keys() & {SIGMA, WEIGHTS} for rows in self.dataset.rows):
            total += sum(sum(table.mapped(_log_root_weights)) for table in self.verified_rows())
        for rows, rss in zip(self.dataset.rows, self.sums_of_squares, strict=True):
            if self.phi is not None:
                carried = self.phi ** rows.columns[GAP][1:]
                total -= float(np.log1p(-carried * carried).sum()) / 2
            total += float(statistics.normal_log_likelihood(rss, rows.observations(), rows.scale))
        return total

    @property
    def parameter_count(self) -> int:
        """How many quantities the information criteria count: scales and phi too."""
        scales = sum(rows.scale is None for rows in self.dataset.rows)
        return self.rank + scales + (self.phi is not None)

    @cached_property
    def r_squared(self) -> float:
        """R²: one minus the weighted sum of squares over that about each response's mean."""
        objective = self.objective.without_rows()
        rss = 0.0
        total = 0.0
        for k, table in enumerate(self.verified_rows()):
            parts = table.mapped(partial(_chunk_sums, objective, k, self.theta))
            weights, means, within, left = np.array([one for part in parts for one in part]).T
            between = statistics.total_sum_of_squares(means, weights, self.has_intercept)
            total += float(within.sum() + between)
            rss += float(left.sum())
        return float(statistics.r_squared(rss, total))

    @property
    def method(self) -> str:
        """Linear or not, robust or not, and what is known of the noise."""
        plan = self.objective.plan
        columns = {name for rows in self.dataset.rows for name in rows.columns}
        features = {
            "known sigma": self.scale_is_known and not plan.shape.dense,
            "a known covariance": plan.shape.dense,
            "weights": WEIGHTS in columns,
            "counts": COUNTS in columns,
            "AR(1) errors": self.phi is not None,
            f"{plan.shape.derivatives} differences": plan.shape.derivatives != "analytic",
        }
        linearity = "Nonlinear" if plan.nonlinear else "Linear"
        kind = f"robust fit ({self.loss} loss)" if self.loss else "least squares"
        present = " and ".join(name for name, applies in features.items() if applies)
        return f"{linearity} {kind} with {present}" if present else f"{linearity} {kind}"

    def as_least_squares(self, question: str, instead: str) -> LeastSquaresOptimum:
        """This optimum, which can answer any question about least squares."""
        return self

    def surface(self) -> Surface:
        """The conditional fits on which profiles rest."""
        return least_squares_surface(self)

    def simulator(self, k: int) -> Simulator:
        """What adds normal noise to the fitted values of statement k."""
        return Noise(self, k).simulated

    @property
    def single_run_objective(self) -> Objective | None:
        """Its objective, unless a scale or phi is estimated between runs."""
        has_several_scales = len(self.dataset.rows) > 1 and not self.scale_is_known
        return None if has_several_scales or self.loss or self.extras else self.objective

    def whitened_residuals(self) -> list[Array]:
        """For each statement, its residuals as independent values of variance 1."""
        return [Noise(self, k).whitened_residuals() for k in range(len(self.dataset.rows))]

    def leverage(self) -> list[Array]:
        """For each statement, the diagonal of the hat matrix."""
        return hat_diagonal(self)


class _ChunkSums(NamedTuple):
    """What R² needs of some rows: the sums of squares are about their mean, and about the fit."""

    weight: float
    mean: float
    variation: float
    rss: float


def _chunk_sums(objective: Objective, k: int, theta: Array, table: Rows) -> list[_ChunkSums]:
    """The sums of statement k's rows, a chunk at a time so that little memory is needed."""
    found = []
    for rows in table.chunks():
        _, fitted, residuals = objective.row_fit(k, theta, rows)
        weights = np.full(rows.count, rows.weights() / objective.scales[k] ** 2)
        responses = fitted + residuals
        # A row of weight 0 may lie where the model is not defined.
        responses[weights == 0] = 0
        weight = float(weights.sum())
        mean = float((weights * responses).sum()) / weight if weight else 0.0
        about_mean = statistics.total_sum_of_squares(responses - mean, weights, about_mean=False)
        about_fit = statistics.total_sum_of_squares(residuals, weights, about_mean=False)
        found.append(_ChunkSums(weight, mean, float(about_mean), float(about_fit)))
    return found


def _log_root_weights(table: Rows) -> float:
    return sum(float(statistics.log_root_weights(rows)) for rows in table.chunks())
