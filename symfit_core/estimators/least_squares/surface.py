"""Conditional least-squares fits: plain or robust, or with scales and phi estimated anew."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.calibration import squared_t_of_ratio
from symfit_core.estimators.least_squares.nuisance import estimate_jointly
from symfit_core.estimators.solver_surface import SolverSurface
from symfit_core.estimators.surface import Conditional, Constraint, Surface
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import descend_from
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum

# At 1 itself, AR(1) errors have no likelihood.
_LARGEST_PHI = 1 - 1e-9


def least_squares_surface(optimum: LeastSquaresOptimum) -> Surface:
    """The surface of the sum of squares; or of -2 log L, if scales or AR(1) are estimated too."""
    tables = optimum.dataset.rows
    unknown_scales = []
    if len(tables) > 1 and not optimum.loss:
        unknown_scales = [k for k, rows in enumerate(tables) if rows.scale is None]
    if unknown_scales or optimum.extras:
        return _JointSurface(optimum, unknown_scales)
    return _SquaresSurface(optimum)


class _SquaresSurface(SolverSurface):
    """The rise in the sum of squares, or in a robust loss, over the variance of a residual."""

    least_runaway_scale = 0.0

    def __init__(self, optimum: LeastSquaresOptimum) -> None:
        objective = optimum.objective
        if optimum.loss:
            objective = objective.reshaped(loss=optimum.loss)
        super().__init__(optimum, objective, is_plain=True)
        # A perfect fit still has the noise of its rounding.
        self.cost_unit = max(
            optimum.residual_variance * optimum.loss_curvature, optimum.rounding_variance
        )

    def may_be_arbitrary(self, i: int) -> bool:
        """A parameter of a term that has vanished is arbitrary, however exact the fit."""
        return i in self.forking

    def _descend(self, task: Task, theta: Array, pins: Mapping[int, float]) -> Array:
        return descend_from(task, theta).run.theta


class _JointSurface(SolverSurface):
    """The normal likelihood, with the responses' scales and phi at their best for each fit."""

    least_runaway_scale = 0.0

    def __init__(self, optimum: LeastSquaresOptimum, unknown_scales: list[int]) -> None:
        super().__init__(optimum, optimum.objective.copied(), is_plain=False)
        self._unknown_scales = unknown_scales
        self.cost_unit = max(
            optimum.outcome.run.cost / optimum.residual_df, optimum.rounding_variance
        )
        # The place of phi in the point, if it has one.
        self._phi_place = len(optimum.theta)
        if optimum.extras:
            self.lower = np.append(self.lower, -_LARGEST_PHI)
            self.upper = np.append(self.upper, _LARGEST_PHI)

    @cached_property
    def _least_cost(self) -> float:
        return -2 * self.optimum.log_likelihood

    def _descend(self, task: Task, theta: Array, pins: Mapping[int, float]) -> Array | None:
        if not Run(task.objective, theta).probe().cost < math.inf:
            return None
        phi = pins.get(self._phi_place)
        return estimate_jointly(task, theta, self._unknown_scales, phi).run.theta

    def _conditional(self, task: Task, theta: Array, point: Array) -> Conditional:
        optimum = self.optimum
        if optimum.extras:
            point = np.append(point, task.objective.phi)
        run = task.run(theta, bounds=(theta, theta), iterations=0)
        if not run.cost < math.inf:
            return math.inf, point
        there = optimum.estimator.optimum_at(task, Outcome(run, True), [])
        ratio = -2 * there.log_likelihood - self._least_cost
        return squared_t_of_ratio(ratio, optimum.observations, optimum.interval_df), point

    def constrained(
        self, quantity: Constraint, value: float, scale: float, start: Array
    ) -> Conditional:
        """The best fit with a quantity at a value. The solver cannot pull on phi."""
        if self._phi_place in quantity.places.values():
            raise ModelError('An expression of ar1.phi has no profile interval: use method="wald".')
        return super().constrained(quantity, value, scale, start)
