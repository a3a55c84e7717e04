"""The cubic smoothing spline, in scipy's B-splines."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.support.data import Array

# More knots would not change a curve that is smooth enough to be of use.
MOST_KNOTS = 400
_NEAREST_KNOTS = 1e-10


class Spline:
    """`x` is sorted and runs from 0 to 1. `amount` multiplies the integral of f''².

    In the basis of Demmler and Reinsch, both the fit and the roughness are sums of squares. So one
    decomposition gives the curve, its degrees of freedom and its errors at any amount.
    """

    def __init__(self, x: Array, y: Array, weights: Array, amount: float | None) -> None:
        from scipy.interpolate import BSpline

        knots = np.unique(x)
        if len(knots) > MOST_KNOTS:
            even = knots.searchsorted(np.linspace(0, 1, MOST_KNOTS // 4))
            knots = knots[
                np.union1d(even, np.linspace(0, len(knots) - 1, 3 * MOST_KNOTS // 4).astype(int))
            ]
        # A knot that all but coincides with the last adds nothing, and costs digits.
        gaps = np.diff(knots)
        apart = np.minimum(gaps[:-1], 1 - knots[1:-1]) > _NEAREST_KNOTS + 1e-6 * knots[1:-1]
        inner = knots[1:-1][apart]
        self.knots = np.concatenate([np.zeros(4), inner, np.ones(4)])
        design, size = BSpline.design_matrix(x, self.knots, 3), len(inner) + 4
        values, vectors = np.linalg.eigh((design.T @ design.multiply(weights[:, None])).toarray())
        # Two Gauss points integrate the square of a straight piece exactly.
        left, widths = self.knots[3:-4], np.diff(self.knots[3:-3])
        points = left + widths * (0.5 + np.array([[-0.5], [0.5]]) / math.sqrt(3))
        bends = (
            BSpline(self.knots, np.eye(size), 3)(points.ravel(), 2)
            * np.sqrt(np.tile(widths / 2, 2))[:, None]
        )
        self.unit = weights.sum() * 1e-6
        # Roots, and not their squares, keep the digits where knots are close.
        roots = np.sqrt(values * (values > 1e-15 * values[-1]))[:, None] * vectors.T
        basis, factor = np.linalg.qr(np.vstack([math.sqrt(self.unit) * bends, roots]))
        _, cosines, turn = np.linalg.svd(basis[-size:])
        self.fit, self.roughness = cosines**2, ((basis[:-size] @ turn.T) ** 2).sum(axis=0)
        self.roughness[self.roughness.argsort()[:2]] = 0
        self.fit[self.fit < 1e-29] = 0
        self.basis = np.linalg.solve(factor, turn.T)
        self.scores = self.basis.T @ (design.T @ (weights * y)) * (self.fit > 0)
        self.amount = self._chosen(design, y, weights) if amount is None else amount

    def _gains(self, amount: float) -> Array:
        whole = self.fit + amount / self.unit * self.roughness
        return np.divide(1, whole, where=self.fit > 0, out=np.zeros(len(whole)))

    def _chosen(self, design: Array, y: Array, weights: Array) -> float:
        """By generalised cross-validation."""
        amounts = self.unit * np.geomspace(1e8, 1e-26, 681)
        gains = np.array([self._gains(amount) for amount in amounts])
        # The sum of squares at a middling amount is exact, and the others follow from it.
        middle = weights @ (y - design @ (self.basis @ (self._gains(self.unit) * self.scores))) ** 2
        explained = (2 * gains - gains**2 * self.fit) @ self.scores**2
        squares = np.maximum(middle + explained[160] - explained, 1e-14 * explained)
        left = len(y) - gains @ self.fit
        # Close to interpolation the criterion is a ratio of two zeros, and often least by chance.
        usable = left >= min(0.25 * len(y), left[0])
        return float(
            amounts[usable][np.argmin(squares[usable] / np.maximum(left[usable], 1e-9) ** 2)]
        )

    def freedom(self) -> tuple[float, float]:
        """The traces of the smoother and of its square."""
        shares = self._gains(self.amount) * self.fit
        return float(shares.sum()), float(shares @ shares)

    def at(self, at: Array, errors: bool = False) -> Array:
        """The value at each target, NaN, and if asked the variance for noise of variance 1."""
        from scipy.interpolate import BSpline

        gains, x, found = self._gains(self.amount), at[0], np.full((3, at.shape[1]), math.nan)
        inside = np.clip(x, 0, 1)

        def straight(coefficients: Array, part: slice) -> Array:
            """Beyond the data a natural spline goes on as a line."""
            spline = BSpline(self.knots, coefficients, 3)
            return spline(inside[part]).T + spline(inside[part], 1).T * (x - inside)[part]

        found[0] = straight(self.basis @ (gains * self.scores), slice(None))
        if errors and len(x):
            root = self.basis * (gains * np.sqrt(self.fit))
            for first in range(0, len(x), 5_000):
                part = slice(first, first + 5_000)
                found[2, part] = (straight(root, part) ** 2).sum(axis=0)
        return found
