"""The noise of a least-squares fit: from its residuals to independent, equal ones, and back."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
from symfit_core.problem.dataset import GAP, Rows
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array


class Noise:
    """That of one statement. Arrays have the rows along their last axis."""

    def __init__(self, optimum: LeastSquaresOptimum, k: int) -> None:
        rows: Rows = optimum.tables()[k]
        # A perfect fit still has the noise of its rounding.
        scale = optimum.noise_scales[k] or math.sqrt(optimum.rounding_variance)
        self.roots = np.full(rows.count, rows.root_weights() / scale)
        self.factor = None if rows.covariance is None else np.linalg.cholesky(rows.covariance)
        self.carried = None
        if optimum.phi is not None:
            self.carried = np.append(0, optimum.phi ** rows.columns[GAP][1:])

    def whitened(self, residuals: Array) -> Array:
        """Residuals, or any change in the responses, as independent values of variance 1."""
        if self.factor is not None:
            from scipy.linalg import solve_triangular

            return solve_triangular(self.factor, residuals.T, lower=True).T
        scaled = residuals * self.roots
        if self.carried is None:
            return scaled
        return (scaled - self.carried * np.roll(scaled, 1, -1)) / np.sqrt(1 - self.carried**2)

    def coloured(self, white: Array) -> Array:
        """The reverse. A row of weight 0 gets no noise."""
        if self.factor is not None:
            return white @ self.factor.T
        if self.carried is not None:
            from scipy.linalg import solve_banded

            bands = np.array([np.ones(len(self.roots)), -np.roll(self.carried, -1)])
            white = solve_banded((1, 0), bands, (white * np.sqrt(1 - self.carried**2)).T).T
        return white * self._deviations

    @cached_property
    def _deviations(self) -> Array:
        return np.divide(1, self.roots, where=self.roots > 0, out=np.zeros(len(self.roots)))
