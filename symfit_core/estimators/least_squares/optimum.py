"""A finished least-squares fit, and the statistics that follow from it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.problem.dataset import COUNTS, GAP, SIGMA, WEIGHTS, Rows
from symfit_core.problem.objective import Objective
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array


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

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether it is plain linear least squares."""
        plan, tables, (lower, upper) = self.objective.plan, self.dataset.rows, self.limits
        joint = plan.shape.lag or (len(tables) > 1 and any(rows.scale is None for rows in tables))
        bounded = np.isfinite([lower, upper])[:, lower < upper].any()
        curved = plan.nonlinear or self.loss
        return not (joint or bounded or curved or len(self.undetermined))

    @property
    def noise_scales(self) -> list[float]:
        """For each statement, the deviation of a residual of weight 1, as the errors take it."""
        pairs = zip(self.dataset.rows, self.objective.scales, strict=True)
        return [
            scale if self.loss else rows.scale or scale * math.sqrt(self.multiplier)
            for rows, scale in pairs
        ]

    @property
    def scale_is_known(self) -> bool:
        """Whether the errors rest on the user's sigma alone."""
        return self.loss is None and all(
            rows.scale is not None for rows in self.objective.dataset.rows
        )

    @cached_property
    def multiplier(self) -> float:
        """What multiplies the unit covariance."""
        if self.objective.dataset.rows[0].scale is not None and self.scale_is_known:
            return 1.0
        if not self.freedom > 0:
            return math.nan
        return self.outcome.run.cost / self.freedom if self.variance is None else self.variance

    @property
    def rounding_variance(self) -> float:
        """The variance of a residual that rounding alone could make. It is never 0."""
        return max((8 * self.outcome.run.rounding) ** 2, 1e-300)

    def plain_errors(self) -> Array:
        """The errors, before the undetermined unknowns are marked."""
        errors: Array = self.outcome.run.unit_errors * math.sqrt(self.multiplier)
        return errors

    def unknowns_root(self) -> Any:
        """A root of the covariance of the unknowns."""
        return self.covariance.root() * math.sqrt(self.multiplier)

    @property
    def response_names(self) -> list[str]:
        """One name for each entry of `by_row`."""
        return self.objective.plan.definition.responses

    @property
    def deviance(self) -> float:
        """For least squares, the sum of squares."""
        return sum(self.sums_of_squares)

    def pearson_residuals(self) -> list[Array]:
        """The residuals times their root weights, or over their sigmas."""
        pairs = zip(self.by_row, self.tables(), strict=True)
        return [stored[2] * rows.root_weights() / (rows.scale or 1) for stored, rows in pairs]

    def deviance_residuals(self) -> list[Array]:
        """For least squares, the same as Pearson's."""
        return self.pearson_residuals()

    @cached_property
    def by_row(self) -> list[Array]:
        """For each statement: its weighted residuals, fitted values and plain residuals."""
        return self._stored_rows()

    @cached_property
    def sums_of_squares(self) -> list[float]:
        """Each statement's weighted sum of squares: chi-square where sigma is known."""
        objective, tables = self.objective, self.objective.dataset.rows
        cost = self.outcome.run.cost
        costs = [cost] if len(tables) == 1 else [float(rows[0] @ rows[0]) for rows in self.by_row]
        if correlated := [k for k, rows in enumerate(tables) if rows.covariance is not None]:
            # Only their total is known, and only the total is used.
            left = cost - sum(c for k, c in enumerate(costs) if k not in correlated)
            for k in correlated:
                costs[k] = left / len(correlated)
        units = [
            1.0 if rows.scale and not self.loss else s
            for rows, s in zip(tables, objective.scales, strict=True)
        ]
        return [cost * unit * unit for cost, unit in zip(costs, units, strict=True)]

    @property
    def sigmas(self) -> list[float]:
        """Each statement's estimate of the standard deviation of a residual of weight 1."""
        objective, tables = self.objective, self.objective.dataset.rows
        if self.loss:
            return objective.scales
        if objective.plan.shape.lag:
            return [
                math.sqrt(s / rows.count)
                for s, rows in zip(self.sums_of_squares, tables, strict=True)
            ]
        if len(tables) > 1:
            return objective.scales
        return [math.sqrt(self.sums_of_squares[0] / self.freedom) if self.freedom > 0 else math.nan]

    @cached_property
    def log_likelihood(self) -> float:
        """For normal errors, at the maximum over any scale that was estimated."""
        if self.loss:
            return math.nan
        objective = self.objective
        total = -objective.log_determinant()
        if any(rows.columns.keys() & {SIGMA, WEIGHTS} for rows in self.dataset.rows):
            total += sum(
                part for table in self.summable() for part in table.mapped(_log_root_weights)
            )
        for rows, squares in zip(objective.dataset.rows, self.sums_of_squares, strict=True):
            n = rows.observations()
            if objective.plan.shape.lag:
                total -= float(np.log1p(-(objective.phi ** (2 * rows.columns[GAP][1:]))).sum()) / 2
            if rows.scale is not None:
                total -= n * math.log(2 * math.pi * rows.scale**2) / 2 + squares / 2
            else:
                total -= n * (math.log(2 * math.pi * squares / n) + 1) / 2 if squares else -math.inf
        return total

    @property
    def estimated(self) -> int:
        """How many quantities the information criteria count: scales and phi too."""
        scales = sum(rows.scale is None for rows in self.objective.dataset.rows)
        return self.rank + scales + bool(self.objective.plan.shape.lag)

    @cached_property
    def explained(self) -> float:
        """R²: one minus the weighted sum of squares over that about each response's mean."""
        left = whole = 0.0
        for k, table in enumerate(self.summable()):
            parts = table.mapped(partial(_moments, self.objective.without_rows(), k, self.theta))
            sizes, means, squares, residuals = np.concatenate(parts).T
            whole += float(squares.sum() + sizes @ (means - sizes @ means / sizes.sum()) ** 2)
            left += float(residuals.sum())
        return 1 - left / whole if whole > 0 else math.nan


def _moments(objective: Objective, k: int, theta: Array, table: Rows) -> Array:
    """Each chunk's weight, its mean, and its sums of squares about that and about the fit."""
    moments = []
    for rows in table.chunks():
        _, fitted, residuals = objective.stored(k, "residuals", theta, rows)
        weights = np.full(
            rows.count,
            rows.weights() / objective.scales[k] ** 2,
        )
        response, weight = fitted + residuals, weights.sum()
        mean = (
            (weights * response).sum() / weight if weight and objective.plan.has_intercept else 0.0
        )
        moments.append(
            (weight, mean, (weights * (response - mean) ** 2).sum(), (weights * residuals**2).sum())
        )
    return np.reshape(moments, (-1, 4))


def _log_root_weights(table: Rows) -> float:
    total = 0.0
    for rows in table.chunks():
        roots = rows.root_weights()
        total += float(np.sum(np.log(np.where(roots > 0, roots, 1)) * rows.columns.get(COUNTS, 1)))
    return total
