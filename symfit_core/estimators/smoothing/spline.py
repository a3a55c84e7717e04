"""The cubic smoothing spline, in scipy's B-splines."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.support.data import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# More knots would not change a curve that is smooth enough to be of use.
MOST_KNOTS = 400
# A knot that all but coincides with the last adds nothing, and costs digits. The least gap has an
# absolute part, and one relative to the knot's place.
_LEAST_GAP, _LEAST_RELATIVE_GAP = 1e-10, 1e-6
# An amount of smoothing, per unit of weight, at which fit and roughness are of like size.
_MIDDLING_AMOUNT = 1e-6
# The multiples of that which cross-validation tries: 20 to a decade, from a line to interpolation.
_MULTIPLES = np.geomspace(1e8, 1e-26, 681)
_MIDDLING_PLACE = 160
# Below these, an eigenvalue relative to the largest, a squared cosine, and a sum of squares
# relative to the explained one are rounding errors.
_LEAST_EIGENVALUE, _LEAST_SQUARED_COSINE, _LEAST_SQUARES = 1e-15, 1e-29, 1e-14
# Close to interpolation, GCV is a ratio of two zeros, and often least by chance. So this share of
# the rows must be left as residual degrees of freedom. The floor only keeps it from dividing by 0.
_LEAST_SHARE_LEFT, _LEAST_FREEDOM = 0.25, 1e-9
# Variances take a row of the basis for each target, and so are made in parts.
_TARGETS_AT_ONCE = 5_000


class Spline:
    """The cubic spline that minimises rss + `amount`·∫f''², for x sorted and running from 0 to 1.

    Without an amount, it is chosen by generalised cross-validation (GCV). In the basis of Demmler
    and Reinsch, both the fit and the roughness are sums of squares. So one decomposition gives the
    curve, its degrees of freedom and its errors at any amount.
    """

    def __init__(self, x: Array, y: Array, weights: Array, amount: float | None) -> None:
        from scipy.interpolate import BSpline

        self.weights = weights
        self._knots = _knots_for(x)
        self._middling = weights.sum() * _MIDDLING_AMOUNT
        design = BSpline.design_matrix(x, self._knots, 3)
        # Roots, and not their squares, keep the digits where knots are close.
        fit_root = _gram_root(design, weights)
        roughness_root = math.sqrt(self._middling) * _roughness_root(self._knots)
        size = len(fit_root)
        orthogonal, factor = np.linalg.qr(np.vstack([roughness_root, fit_root]))
        _, cosines, rotation = np.linalg.svd(orthogonal[-size:])
        # Each basis function's weighted sum of squares at the data, and its scaled ∫f''².
        self._fit = cosines**2
        self._fit[self._fit < _LEAST_SQUARED_COSINE] = 0
        self._roughness = ((orthogonal[:-size] @ rotation.T) ** 2).sum(axis=0)
        # Two of them are straight lines.
        self._roughness[self._roughness.argsort()[:2]] = 0
        # Their B-spline coefficients, one to a column, and their weighted products with y.
        self._basis = np.linalg.solve(factor, rotation.T)
        self._scores = self._basis.T @ (design.T @ (weights * y)) * (self._fit > 0)
        self.amount = self._best_amount(design, y) if amount is None else amount

    def _gains(self, amount: float) -> Array:
        """The factors that turn the scores into the coefficients of the basis functions."""
        whole = self._fit + amount / self._middling * self._roughness
        return np.divide(1, whole, where=self._fit > 0, out=np.zeros(len(whole)))

    def _coefficients(self, amount: float) -> Array:
        """The curve's B-spline coefficients."""
        return self._basis @ (self._gains(amount) * self._scores)

    def _best_amount(self, design: csr_array, y: Array) -> float:
        """The amount with the least GCV score."""
        amounts = self._middling * _MULTIPLES
        gains = np.array([self._gains(amount) for amount in amounts])
        # The sum of squares at a middling amount is exact, and the others follow from it.
        exact = self.weights @ (y - design @ self._coefficients(self._middling)) ** 2
        explained = (2 * gains - gains**2 * self._fit) @ self._scores**2
        squares = exact + explained[_MIDDLING_PLACE] - explained
        squares = np.maximum(squares, _LEAST_SQUARES * explained)
        df_resid = len(y) - gains @ self._fit
        usable = df_resid >= min(_LEAST_SHARE_LEFT * len(y), df_resid[0])
        scores = squares[usable] / np.maximum(df_resid[usable], _LEAST_FREEDOM) ** 2
        return float(amounts[usable][np.argmin(scores)])

    def traces(self) -> tuple[float, float]:
        """The traces of the smoother's matrix and of its square."""
        shares = self._gains(self.amount) * self._fit
        return float(shares.sum()), float(shares @ shares)

    def at(self, targets: Array, errors: bool = False) -> tuple[Array, Array]:
        """The value at each column of `targets`, and its variance for noise of variance 1.

        The variance is NaN unless `errors` asks for it.
        """
        [x] = targets
        variance = np.full(len(x), math.nan)
        if errors:
            root = self._basis * (self._gains(self.amount) * np.sqrt(self._fit))
            for first in range(0, len(x), _TARGETS_AT_ONCE):
                part = slice(first, first + _TARGETS_AT_ONCE)
                variance[part] = (self._natural(root, x[part]) ** 2).sum(axis=0)
        return self._natural(self._coefficients(self.amount), x), variance

    def _natural(self, coefficients: Array, x: Array) -> Array:
        """The splines with these coefficients at x. Beyond the data they go on as lines."""
        from scipy.interpolate import BSpline

        spline = BSpline(self._knots, coefficients, 3)
        inside = np.clip(x, 0, 1)
        return spline(inside).T + spline(inside, 1).T * (x - inside)


def _knots_for(x: Array) -> Array:
    """The knots of a cubic B-spline: the distinct x, or a choice of them, with fourfold ends."""
    knots = np.unique(x)
    if len(knots) > MOST_KNOTS:
        by_place = knots.searchsorted(np.linspace(0, 1, MOST_KNOTS // 4))
        by_rank = np.linspace(0, len(knots) - 1, 3 * MOST_KNOTS // 4).astype(int)
        knots = knots[np.union1d(by_place, by_rank)]
    inner = knots[1:-1]
    gaps = np.minimum(np.diff(knots)[:-1], 1 - inner)
    is_apart = gaps > _LEAST_GAP + _LEAST_RELATIVE_GAP * inner
    return np.concatenate([np.zeros(4), inner[is_apart], np.ones(4)])


def _gram_root(design: csr_array, weights: Array) -> Array:
    """A square R with RᵀR = BᵀWB, for the sparse design B."""
    gram = design.T @ design.multiply(weights[:, None])
    values, vectors = np.linalg.eigh(gram.toarray())
    values[values <= _LEAST_EIGENVALUE * values[-1]] = 0
    return np.sqrt(values)[:, None] * vectors.T


def _roughness_root(knots: Array) -> Array:
    """An R with |Rc|² = ∫f''², where f has the B-spline coefficients c."""
    from scipy.interpolate import BSpline

    # Two Gauss points integrate the square of a straight piece exactly.
    widths = np.diff(knots[3:-3])
    points = knots[3:-4] + widths * (0.5 + np.array([[-0.5], [0.5]]) / math.sqrt(3))
    second_derivatives = BSpline(knots, np.eye(len(knots) - 4), 3)(points.ravel(), 2)
    return second_derivatives * np.sqrt(np.tile(widths / 2, 2))[:, None]
