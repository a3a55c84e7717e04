"""Conditional maxima of a mixture.

EM's steps cannot keep to a condition, so scipy's SLSQP takes them, on EM's score.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.mixture.information import free_directions
from symfit_core.estimators.surface import MOST_ROUNDS, Conditional, Constraint, Surface
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    from symfit_core.estimators.mixture.optimum import MixtureOptimum

# SLSQP's matrices are dense, and each of its steps costs the cube of their size.
_MOST_UNKNOWNS = 400
_MOST_STEPS = 200
# SLSQP needs a finite cost, even where the mixture has none.
_INVALID = 1e6
# A condition is met within so many standard errors.
_MET = 1e-6
# A quantity whose error has shrunk to this share is held again, on the smaller scale.
_FLATTENED = 0.01
# At a point: what must be 0, in standard errors, and its slopes.
_Condition = Callable[[Array], tuple[Array | float, Array]]


class MixtureSurface(Surface):
    """Steps are along `directions`, whose columns are about one standard error long."""

    optimum: MixtureOptimum

    def __init__(self, optimum: MixtureOptimum) -> None:
        super().__init__(optimum)
        if len(optimum.theta) > _MOST_UNKNOWNS or np.isnan(optimum.model_root).any():
            raise ModelError(
                f"Profiles of a mixture need errors, and at most {_MOST_UNKNOWNS} "
                f'parameters; this one has {len(optimum.theta):,}. Use method="wald".'
            )
        weights = optimum.layout.weights
        self.lower[weights] = np.maximum(self.lower[weights], 0)
        self.upper[weights] = np.minimum(self.upper[weights], 1)
        self.objective = optimum.verified_objective()
        self.least_cost = self.objective.cost_and_score(optimum.theta, optimum.options.threads)[0]
        self.directions = np.hstack([optimum.model_root, _directions_without_errors(optimum)])

    def pinned(self, pins: Mapping[int, float], start: Array) -> Conditional:
        """The best fit with some unknowns at given values."""
        places = list(pins)
        errors = np.linalg.norm(self.directions[places], axis=1)
        slopes = np.eye(len(start))[places] / errors[:, None]
        target = start.copy()
        target[places] = list(pins.values())
        return self._solve(lambda point: (slopes @ (point - target), slopes), start)

    def constrained(
        self, quantity: Constraint, value: float, scale: float, start: Array
    ) -> Conditional:
        """The best fit with a quantity at a value, which lies about `scale` from its estimate."""

        def condition(point: Array) -> tuple[float, Array]:
            found, slopes = quantity.with_gradient(point)
            return (found - value) / scale, slopes / scale

        for _ in range(MOST_ROUNDS):
            excess, start = self._solve(condition, start)
            # Where the quantity has flattened, a small miss is a long way in the parameters.
            local_scale = quantity.error_at(start)
            if not 0 < local_scale < _FLATTENED * scale or excess == math.inf:
                break
            scale = local_scale
        return excess, start

    def _solve(self, condition: _Condition, start: Array) -> Conditional:
        from scipy.optimize import minimize

        optimum = self.optimum
        directions = self.directions
        start = np.clip(start, optimum.setting.lower, optimum.setting.upper)

        def half_excess(step: Array) -> tuple[float, Array]:
            point = start + directions @ step
            cost, score = self.objective.cost_and_score(point, optimum.options.threads)
            if not (cost < math.inf and point[optimum.layout.weights].min() > 0):
                return _INVALID, 0 * step
            return (cost - self.least_cost) / 2, -score @ directions

        equality = {
            "type": "eq",
            "fun": lambda step: condition(start + directions @ step)[0],
            "jac": lambda step: condition(start + directions @ step)[1] @ directions,
        }
        found = minimize(
            half_excess,
            np.zeros(directions.shape[1]),
            method="SLSQP",
            jac=True,
            constraints=[equality, *self._bounds_on_steps(start)],
            options={"ftol": 1e-10 + 1e-14 * abs(self.least_cost), "maxiter": _MOST_STEPS},
        )
        point = start + directions @ found.x
        is_met = found.fun < _INVALID and np.all(np.abs(condition(point)[0]) < _MET)
        return 2 * found.fun if is_met else math.inf, point

    def _bounds_on_steps(self, start: Array) -> list[dict[str, object]]:
        """The finite bounds as one inequality for SLSQP, in standard errors; or none."""
        lower = self.optimum.setting.lower
        upper = self.optimum.setting.upper
        is_free = np.tile(lower < upper, 2)
        edges = np.concatenate([lower, -upper])
        kept = is_free & np.isfinite(edges)
        if not kept.any():
            return []
        edges = edges[kept]
        sides = np.vstack([np.eye(len(start)), -np.eye(len(start))])[kept]
        slopes = sides @ self.directions
        errors = np.linalg.norm(slopes, axis=1) + np.finfo(float).tiny

        def room(step: Array) -> Array:
            return (sides @ (start + self.directions @ step) - edges) / errors

        return [{"type": "ineq", "fun": room, "jac": lambda step: slopes / errors[:, None]}]


def _directions_without_errors(optimum: MixtureOptimum) -> Array:
    """A direction for each unknown that has no finite error, so that a profile frees it."""
    setting = optimum.setting
    errors = optimum.errors
    free = free_directions(setting, setting.lower == setting.upper)
    freed = free[:, abs(free).T @ ~np.isfinite(errors) > 0]
    guesses = 0.1 * abs(optimum.theta) + 0.01
    sizes = np.where(np.isfinite(errors), np.fmin(errors, guesses), guesses)
    return freed * (abs(freed) * sizes[:, None]).max(axis=0)
