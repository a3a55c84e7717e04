"""A quadratic with a penalty: all of a linear problem, and one step of any other."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from symfit_core.solvers.elastic import elastic_path
from symfit_core.support.data import Array, Codes

# A column that others explain but for this share is theirs, as far as sums of squares can tell.
_DEPENDENT = 1e-14
_STRENGTHS_FOR_SPECTRUM = 4
# Above this rank a spectrum comes from the Gram matrix, if no two scales differ by this ratio.
_MOST_RANK_FOR_SVD, _MOST_UNEVEN = 100, 10


class Terms(NamedTuple):
    """The penalty is on `spread*theta`, so a spread of 0 exempts an unknown."""

    spread: Array
    l1_ratio: float
    lower: Array
    upper: Array

    def penalty(self, theta: Array) -> float:
        """At strength 1."""
        u = self.spread * theta
        return float(self.l1_ratio * abs(u).sum() + (1 - self.l1_ratio) / 2 * (u @ u))


class Quadratic:
    """`unit` times d'(matrix)d/2 - pull'd, for d = theta - origin.

    Unknowns without a penalty or a bound are eliminated, which for an intercept is centring.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, matrix: Array, pull: Array, origin: Array, terms: Terms, unit: float = 1
    ) -> None:
        inner = (terms.spread == 0) & np.isinf(terms.lower) & np.isinf(terms.upper)
        self.origin, self.inner, self.outer = origin, np.flatnonzero(inner), np.flatnonzero(~inner)
        self.spread, self.lower, self.upper = (
            values[self.outer] for values in (terms.spread, terms.lower, terms.upper)
        )
        self.l1_ratio, rows = terms.l1_ratio, matrix[self.inner]
        sizes = np.sqrt(matrix.diagonal()[self.inner])
        sizes = np.outer(*[np.divide(1, sizes, where=sizes > 0, out=np.zeros(len(sizes)))] * 2)
        values, vectors = np.linalg.eigh(rows[:, self.inner] * sizes)
        kept = values > _DEPENDENT * values.max(initial=0)
        inverse = (vectors[:, kept] / values[kept]) @ vectors[:, kept].T * sizes
        self.inner_rank, across = int(kept.sum()), rows[:, self.outer]
        self.follows, self.alone = inverse @ across, inverse @ pull[self.inner]
        first = len(self.inner)
        is_last = bool(len(self.outer)) and self.outer[0] == first
        block = matrix[first:, first:] if is_last else matrix[np.ix_(self.outer, self.outer)]
        self.matrix = np.dot(across.T, -self.follows)
        self.matrix += block
        self.pull = pull[self.outer] - self.alone @ across
        lost = np.flatnonzero(self.matrix.diagonal() <= _DEPENDENT * block.diagonal())
        self.matrix *= unit
        self.pull *= unit
        self.matrix[lost] = self.matrix[:, lost] = self.pull[lost] = 0

    def _whole(self, outer: Array) -> Array:
        """All unknowns, a point to a row."""
        points = np.empty((len(outer), len(self.origin)))
        steps = self.alone - (outer - self.origin[self.outer]) @ self.follows.T
        points[:, self.outer], points[:, self.inner] = outer, self.origin[self.inner] + steps
        return points

    def path(self, strengths: Array) -> Array:
        """The minimum at each strength, each from the last; NaN where none was reached."""
        plain = np.isinf(self.lower).all() and np.isinf(self.upper).all()
        if plain and not self.l1_ratio and len(strengths) >= _STRENGTHS_FOR_SPECTRUM:
            return self._whole(self._ridge(strengths))
        start, bounds = self.origin[self.outer], (self.lower, self.upper)
        weights = self.l1_ratio * self.spread, (1 - self.l1_ratio) * self.spread**2
        return self._whole(elastic_path(self.matrix, self.pull, start, bounds, weights, strengths))

    def _spectrum(self, chosen: Codes) -> tuple[Array, Array]:
        """The eigenvalues that are not 0, and their vectors, for some unknowns in terms of u."""
        from scipy.linalg.lapack import dpstrf

        sizes = np.sqrt(self.matrix.diagonal()[chosen])
        sizes[sizes == 0] = 1
        # With more columns than rows, a pivoted factor is short, and quick to decompose.
        factor, order, rank, _ = dpstrf(
            self.matrix[np.ix_(chosen, chosen)] / np.outer(sizes, sizes)
        )
        root = np.empty((rank, len(chosen)))
        root[:, order - 1] = np.triu(factor[:rank])
        scales = sizes / self.spread[chosen]
        root *= scales
        is_large = rank > max(len(chosen) / 2, _MOST_RANK_FOR_SVD)
        if is_large and scales.max() < _MOST_UNEVEN * scales.min():
            # This is several times as fast, but would lose a column that is small beside the rest.
            values, vectors = np.linalg.eigh(root.T @ root)
            return np.maximum(values[-rank:], 0), vectors.T[-rank:]
        _, values, vectors = np.linalg.svd(root, full_matrices=False)
        return values**2, vectors

    def _ridge(self, strengths: Array) -> Array:
        values, vectors = self._spectrum(np.arange(len(self.outer)))
        pull = self.pull + self.matrix @ self.origin[self.outer]
        return (
            vectors @ (pull / self.spread) / (values + strengths[:, None]) @ vectors / self.spread
        )

    def freedom(self, points: Array, strengths: Array) -> Array:
        """The effective degrees of freedom: the trace of the hat matrix of what is not held."""
        found, last, values = [], None, np.empty(0)
        for x, strength in zip(points[:, self.outer], strengths, strict=True):
            free = (self.lower < x) & (x < self.upper) & (self.matrix.diagonal() > 0)
            chosen = np.flatnonzero(free & (self.spread > 0) & ((x != 0) | (self.l1_ratio == 0)))
            shrunk = float(len(chosen))
            if self.l1_ratio < 1 and len(chosen):
                if last is None or not np.array_equal(chosen, last):
                    last, values = chosen, self._spectrum(chosen)[0]
                shrunk = float((values / (values + strength * (1 - self.l1_ratio))).sum())
            found.append(shrunk + self.inner_rank + np.count_nonzero(free & (self.spread == 0)))
        return np.where(np.isnan(points).any(axis=1), math.nan, found)
