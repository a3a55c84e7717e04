"""The observed information of a mixture of Gaussians in closed form, by Louis's method (1982).

It is the information of the complete data, less the variance of their score given each row.
"""

from __future__ import annotations

import numpy as np

from symfit_core.estimators.mixture.objective import posterior_of
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.support.data import Array

# A row with a responsibility above this has no missing information to speak of.
_CERTAIN = 1 - 1e-11
# Smaller responsibilities are dropped, since their products would be slow subnormal numbers.
_NEGLIGIBLE = 1e-30


def gaussian_information(setting: Setting, theta: Array, with_squares: bool, table: Rows) -> Array:
    """Two matrices for some rows: the information, and the sum of the scores' outer products.

    The second is complete only `with_squares`.
    """
    size = len(theta)
    normals = [_Normal(setting, j, theta) for j in range(setting.layout.k)]
    information, squares = np.zeros((2, size, size))
    for rows in setting.chunks(table):
        shares = posterior_of(setting, rows, theta, threads=1).responsibilities
        values = np.array(evaluate(setting.gaussian.responses, rows.columns))
        counts = rows.columns.get(COUNTS, np.ones(rows.count))
        doubtful = np.flatnonzero((shares.max(axis=0) < _CERTAIN) | with_squares)
        root_counts = np.sqrt(counts[doubtful])
        mean_scores = np.zeros((size, len(doubtful)))
        for normal, share in zip(normals, shares, strict=True):
            by_mean = normal.mean_scores(values)
            normal.add_moments(by_mean, share * counts)
            root_share = np.sqrt(np.where(share > _NEGLIGIBLE, share, 0)[doubtful])
            scores = normal.scores(by_mean[:, doubtful]) * (root_share * root_counts)
            information[np.ix_(normal.unknowns, normal.unknowns)] -= scores @ scores.T
            mean_scores[normal.unknowns] += scores * root_share
        squares += mean_scores @ mean_scores.T
    for normal in normals:
        information[np.ix_(normal.unknowns, normal.unknowns)] += normal.information()
    return np.array([information + squares, squares])


class _Normal:
    """The derivatives of the logarithm of one weighted Gaussian, by its distinct unknowns.

    They are first taken by its slots: the means, the entries of the covariance, and the weight.
    """

    def __init__(self, setting: Setting, j: int, theta: Array) -> None:
        size = len(setting.gaussian.means)
        slots = np.array(setting.unknowns(j))
        values = theta[slots]
        self.mean = values[:size, None]
        self.weight = values[-1]
        # The row and the column of each entry of the covariance.
        self.a, self.b = np.array(setting.gaussian.pairs).T
        _, covariance = setting.normal(j, theta)
        deviations = np.sqrt(covariance.diagonal())
        scales = np.outer(deviations, deviations)
        self.precision = np.linalg.inv(covariance / scales) / scales
        # How each slot moves with its unknown. An entry off the diagonal stands in two places.
        self.slopes = np.where(setting.powers[slots] == 2, 2 * values, 1)
        self.slopes[size:-1] *= np.where(self.a == self.b, 0.5, 1)
        self.unknowns = np.array(list(dict.fromkeys(slots.tolist())))
        # What adds up the slots of each unknown, if some have several.
        self.merge = None
        if len(self.unknowns) < len(slots):
            self.merge = 1.0 * (self.unknowns[:, None] == slots)
        # The weighted sums of 1, of `mean_scores` and of their outer products.
        self.rows = 0.0
        self.first = np.zeros(size)
        self.second = np.zeros((size, size))

    def _by_unknown(self, by_slot: Array) -> Array:
        by_slot *= self.slopes[:, None]
        return by_slot if self.merge is None else self.merge @ by_slot

    def mean_scores(self, values: Array) -> Array:
        """Each row's derivatives by the means."""
        return self.precision @ (values - self.mean)

    def add_moments(self, by_mean: Array, weights: Array) -> None:
        """Take some rows into the sums on which `information` rests."""
        self.rows += weights.sum()
        self.first += by_mean @ weights
        self.second += (by_mean * weights) @ by_mean.T

    def scores(self, by_mean: Array) -> Array:
        """Each row's derivatives by all of the unknowns, given those by the means."""
        by_spread = by_mean[self.a] * by_mean[self.b] - self.precision[self.a, self.b, None]
        by_weight = np.full(by_mean.shape[1], 1 / self.weight)
        return self._by_unknown(np.vstack([by_mean, by_spread, by_weight]))

    def information(self) -> Array:
        """The information that the rows would hold if their components were known."""
        a, b = self.a, self.b
        precision = self.precision
        means = slice(len(self.first))
        spreads = slice(len(self.first), -1)
        result = np.zeros((len(self.slopes), len(self.slopes)))
        result[means, means] = self.rows * precision
        result[means, spreads] = precision[:, a] * self.first[b] + precision[:, b] * self.first[a]
        result[spreads, means] = result[means, spreads].T
        excess = self.second - self.rows / 2 * precision
        orders = (a, b), (b, a)
        result[spreads, spreads] = sum(
            precision[np.ix_(u, x)] * excess[np.ix_(v, y)] for u, v in orders for x, y in orders
        )
        result[-1, -1] = self.rows / self.weight**2
        return self._by_unknown(self._by_unknown(result).T)
