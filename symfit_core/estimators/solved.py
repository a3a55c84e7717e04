"""A finished fit in the solver's terms, and the statistics that follow from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.estimators import health
from symfit_core.estimators.optimum import Note, Optimum
from symfit_core.problem.covariance import Covariance, irregular
from symfit_core.problem.dataset import COUNTS, GAP, SIGMA, WEIGHTS, Dataset, Rows
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.search.breaks import neighbours
from symfit_core.solvers.codes import AT_LOWER, AT_UPPER, DEPENDENT, HELD, LOOSE
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, changed_data

if TYPE_CHECKING:
    from symfit_core.problem.definition import Definition
    from symfit_core.problem.layout import Layout
    from symfit_core.problem.objective import Objective
    from symfit_core.problem.options import Options
    from symfit_core.search.local import Outcome, Task
    from symfit_core.solvers.driver import Bounds

_NONE = np.empty(0, np.intp)


@dataclass
class SolverOptimum(Optimum):
    """`outcome.run` holds the estimates, and their errors for residuals of variance 1."""

    task: Task
    outcome: Outcome
    start: list[float]
    # The cost at the optimum that the start led to, if a better one replaced it.
    abandoned_cost: float | None = None
    loss: str | None = None
    # What multiplies the unit covariance, if it is not the plain estimate.
    variance: float | None = None
    # How sharply a robust loss bends on average, beside a square.
    bend: float = 1.0
    # Why a likelihood has no maximum, if it has none.
    nonexistence: str | None = None
    # What the estimator found amiss in the fit, each as the text of a warning.
    cautions: Sequence[str] = ()

    @property
    def objective(self) -> Objective:
        """What was minimised; for a robust fit, without its loss."""
        return self.task.objective

    @property
    def options(self) -> Options:
        """The options of the fit."""
        return self.task.options

    @property
    def limits(self) -> Bounds:
        """The bounds of the unknowns."""
        return self.task.limits

    @property
    def definition(self) -> Definition:
        """The model."""
        return self.objective.plan.definition

    @property
    def layout(self) -> Layout:
        """The names of the unknowns."""
        return self.objective.layout

    @property
    def dataset(self) -> Dataset:
        """The rows, which may since have changed."""
        return self.objective.dataset

    @property
    def theta(self) -> Array:
        """The estimates of the unknowns."""
        return self.outcome.run.theta

    @property
    def constants(self) -> Sequence[float]:
        """The fixed parameters that are no unknowns."""
        return self.objective.constants[: len(self.objective.plan.shape.fixed)]

    @property
    def phi(self) -> float | None:
        """The coefficient of AR(1) errors, if the fit has them."""
        return self.objective.constants[-1] if self.objective.plan.shape.lag else None

    @property
    def sampling(self) -> tuple[Any, ...]:
        """For each statement of a likelihood, how its responses were observed."""
        return self.objective.plan.shape.sampling

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether it is plain linear least squares."""
        plan, tables, (lower, upper) = self.objective.plan, self.dataset.rows, self.limits
        joint = plan.shape.lag or (len(tables) > 1 and any(rows.scale is None for rows in tables))
        bounded = np.isfinite([lower, upper])[:, lower < upper].any()
        curved = plan.is_likelihood or plan.nonlinear or self.loss
        return not (joint or bounded or curved or len(self.undetermined))

    @property
    def noise_scales(self) -> list[float]:
        """For each statement, the deviation of a residual of weight 1, as the errors take it."""
        if self.definition.is_likelihood:
            return []
        pairs = zip(self.dataset.rows, self.objective.scales, strict=True)
        return [
            scale if self.loss else rows.scale or scale * math.sqrt(self.multiplier)
            for rows, scale in pairs
        ]

    @property
    def iterations(self) -> int:
        """How many steps the solver took on the whole data."""
        return self.outcome.run.iterations

    def notes(self) -> Iterator[Note]:
        """The remarks on it, the most serious first."""
        return health.notes(self)

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance for residuals of variance 1."""
        return Covariance(self.outcome.run)

    @cached_property
    def jumps(self) -> Codes:
        """The unknowns that place a jump within the data."""
        if not self.objective.plan.switching:
            return _NONE
        return np.setdiff1d(self._movable_jumps, self._idle_jumps)

    @cached_property
    def _movable_jumps(self) -> Codes:
        plan, layout = self.objective.plan, self.objective.layout
        found = layout.unknowns_of(plan.structure.jumps if plan.switching else ())
        return found[self.outcome.run.held[found] != HELD]

    @cached_property
    def _idle_jumps(self) -> Codes:
        """The jumps that have all rows on one side."""
        if not len(found := self._movable_jumps):
            return _NONE
        below, above = neighbours(self.objective, self.theta, self.objective.plan.structure.jumps)
        return found[np.isinf(above - below)[found]]

    @cached_property
    def undetermined(self) -> Codes:
        """The unknowns that the data do not determine."""
        run, runaway = self.outcome.run, self.outcome.runaway
        if not run.rank_deficiency and runaway is None and run.variance_inflation < 1e20:
            return self._idle_jumps if self.objective.plan.switching else _NONE
        found = self.covariance.undetermined(self.objective.layout.is_linear)
        found = found if runaway is None else np.union1d(found, np.flatnonzero(runaway))
        return np.setdiff1d(np.union1d(found, self._idle_jumps), self.jumps)

    @property
    def at_bound(self) -> Codes:
        """The unknowns that ended at a bound."""
        if not self.outcome.run.active_bounds:
            return _NONE
        held = self.outcome.run.held
        return np.setdiff1d(
            np.flatnonzero((held == AT_LOWER) | (held == AT_UPPER)), self._movable_jumps
        )

    @property
    def fixed_names(self) -> list[str]:
        """The parameters that the user held."""
        held = self.outcome.run.held
        return [name for name, i in self.objective.layout.index.items() if i < 0 or held[i] == HELD]

    @cached_property
    def rank(self) -> int:
        """How many parameters the data were used to estimate."""
        run = self.outcome.run
        if not (run.is_bounded or run.rank_deficiency):
            return self.objective.layout.size
        counted = run.held == LOOSE
        counted[self.jumps] = True
        return int(np.count_nonzero(counted))

    @cached_property
    def observations(self) -> float:
        """The number of observations: rows, times their counts, without those of weight 0."""
        return sum([rows.observations() for rows in self.objective.dataset.rows])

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

    @cached_property
    def flat(self) -> Array | None:
        """A change in the unknowns that leaves the fit as it is."""
        dependent = self.covariance.held == DEPENDENT
        if not dependent.any():
            return None
        return self.covariance.flat_direction(irregular(dependent)) / self.covariance.norms

    @property
    def lost(self) -> Codes:
        """The undetermined unknowns that `flat` does not account for."""
        found = self.undetermined
        return (
            found
            if self.flat is None or self.outcome.runaway is not None
            else found[self.flat[found] == 0]
        )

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
    def errors(self) -> Array:
        """The standard errors of the unknowns."""
        run = self.outcome.run
        errors = self.plain_errors()
        if run.is_bounded:
            errors[run.held == HELD] = 0
        if len(self.undetermined) or len(self.jumps):
            errors[self.undetermined], errors[self.jumps] = math.inf, math.nan
        return errors

    def summable(self) -> list[Rows]:
        """Each statement's rows, once it is certain that they are still those that were fitted."""
        if not self.outcome.run.data_are_unchanged():
            raise changed_data()
        return self.objective.dataset.rows

    @cached_property
    def by_row(self) -> list[Array]:
        """For each statement: its weighted residuals, fitted values and plain residuals."""
        return self._stored_rows()

    def _stored_rows(self) -> list[Array]:
        theta = self.theta
        return [self.objective.stored(k, "residuals", theta) for k in range(len(self.tables()))]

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
        total = -objective.log_determinant() if isinstance(objective, WhitenedObjective) else 0.0
        if any(rows.columns.keys() & {SIGMA, WEIGHTS} for rows in self.dataset.rows):
            total += sum(
                part for table in self.summable() for part in table.mapped(_log_root_weights)
            )
        for rows, squares in zip(objective.dataset.rows, self.sums_of_squares, strict=True):
            n = rows.observations()
            if objective.plan.shape.lag:
                total -= (
                    float(np.log1p(-(objective.constants[-1] ** (2 * rows.columns[GAP][1:]))).sum())
                    / 2
                )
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

    @property
    def has_intercept(self) -> bool:
        """False only for a linear model without a constant term, whose R² is taken about 0."""
        return self.objective.plan.has_intercept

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
