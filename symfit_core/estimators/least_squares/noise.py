"""The noise of a least-squares fit: from its residuals to independent, equal ones, and back."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.problem.dataset import GAP
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array

if TYPE_CHECKING:
    from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum


class Noise:
    """The noise in the rows of statement k. Arrays have the rows along their last axis."""

    def __init__(self, optimum: LeastSquaresOptimum, k: int) -> None:
        self._optimum = optimum
        rows = optimum.rows_in_memory()[k]
        _, fitted, self._residuals = optimum.row_fits[k]
        # A row of weight 0 may lie where the model is not defined, but needs a finite response.
        self._fitted = np.where(np.isfinite(fitted), fitted, 0)
        # A perfect fit still has the noise of its rounding.
        scale = optimum.noise_scales[k] or math.sqrt(optimum.rounding_variance)
        self._root_weights = np.full(rows.count, rows.root_weights() / scale)
        self._cholesky = None if rows.covariance is None else np.linalg.cholesky(rows.covariance)
        # Under AR(1) errors, each row's correlation with the one before.
        self._carried = None
        if GAP in rows.columns:
            self._carried = np.append(0, optimum.objective.phi ** rows.columns[GAP][1:])

    def whitened_residuals(self) -> Array:
        """The fit's residuals as independent values of variance 1."""
        if self._cholesky is not None:
            from scipy.linalg import solve_triangular

            return solve_triangular(self._cholesky, self._residuals, lower=True)
        scaled = self._residuals * self._root_weights
        if self._carried is None:
            return scaled
        return (scaled - self._carried * np.roll(scaled, 1)) / np.sqrt(1 - self._carried**2)

    def simulated(self, count: int, generator: np.random.Generator) -> list[Array]:
        """`count` new sets of the response, with normal noise."""
        return self._responses(generator.standard_normal((count, len(self._fitted))))

    def resampled(self, count: int, generator: np.random.Generator) -> list[Array]:
        """`count` new sets of the response, with noise drawn from the residuals."""
        chosen = generator.integers(len(self._pool), size=(count, len(self._fitted)))
        return self._responses(self._pool.take(chosen))

    @cached_property
    def _pool(self) -> Array:
        """The residuals to draw from: centred, and as large as the errors that they estimate."""
        white = self.whitened_residuals()[self._root_weights > 0]
        inflation = math.sqrt(self._optimum.observations / self._optimum.residual_df)
        return (white - white.mean()) * inflation

    def _responses(self, white: Array) -> list[Array]:
        values = self._coloured(white)
        values += self._fitted
        return [values]

    def _coloured(self, white: Array) -> Array:
        """Independent values of variance 1 as noise of the fit. A row of weight 0 gets none.

        The values may be overwritten, since a fresh array would cost more than the arithmetic.
        """
        if self._cholesky is not None:
            return white @ self._cholesky.T
        if self._carried is not None:
            from scipy.linalg import solve_banded

            bands = np.array([np.ones(len(self._carried)), -np.roll(self._carried, -1)])
            innovations = white * np.sqrt(1 - self._carried**2)
            white = solve_banded((1, 0), bands, innovations.T).T
        white *= self._deviations
        return white

    @cached_property
    def _deviations(self) -> Array:
        roots = self._root_weights
        return np.divide(1, roots, where=roots > 0, out=np.zeros(len(roots)))
