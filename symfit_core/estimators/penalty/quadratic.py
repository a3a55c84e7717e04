"""A quadratic with a penalty: all of a linear problem, and one step of any other."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from symfit_core.solvers.elastic import elastic_path
from symfit_core.support.data import Array, Codes

# A column that others explain but for this share is theirs, as far as sums of squares can tell.
_DEPENDENT = 1e-14
# For so many strengths of a ridge, one decomposition is quicker than a descent for each.
_STRENGTHS_FOR_SPECTRUM = 4
# Above this rank a spectrum comes from the Gram matrix, if no two scales differ by this ratio.
_MOST_RANK_FOR_SVD = 100
_MOST_UNEVEN = 10


class Regularizer(NamedTuple):
    """An elastic net on u = spread*theta, with bounds. A spread of 0 exempts an unknown."""

    spread: Array
    l1_ratio: float
    lower: Array
    upper: Array

    def penalty(self, theta: Array) -> float:
        """Its value at strength 1."""
        u = self.spread * theta
        return float(self.l1_ratio * abs(u).sum() + (1 - self.l1_ratio) / 2 * (u @ u))

    def held_at_zero(self) -> Regularizer:
        """With bounds that hold all that is penalised at 0, or as near as these bounds allow."""
        held = np.clip(0, self.lower, self.upper)
        return self._replace(
            lower=np.where(self.spread > 0, held, self.lower),
            upper=np.where(self.spread > 0, held, self.upper),
        )


class Quadratic:
    """`factor` times (d'(matrix)d/2 - descent'd), for d = theta - origin, plus a penalty.

    The `inner` unknowns, which have no penalty or bound, are eliminated; for an intercept that is
    centring. The members are those of the Schur complement, in the `outer` unknowns that remain.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        matrix: Array,
        descent: Array,
        origin: Array,
        regularizer: Regularizer,
        factor: float = 1,
    ) -> None:
        spread, self.l1_ratio, lower, upper = regularizer
        is_inner = (spread == 0) & np.isinf(lower) & np.isinf(upper)
        self.origin = origin
        self.inner = np.flatnonzero(is_inner)
        self.outer = np.flatnonzero(~is_inner)
        self.spread = spread[self.outer]
        self.lower = lower[self.outer]
        self.upper = upper[self.outer]

        inner_rows = matrix[self.inner]
        inverse, self.inner_rank = _pseudo_inverse(inner_rows[:, self.inner])
        across = inner_rows[:, self.outer]
        # The best inner step is `_inner_step`, less `_coupling` times the outer step.
        self._inner_step = inverse @ descent[self.inner]
        self._coupling = inverse @ across

        first = len(self.inner)
        if len(self.outer) and self.outer[0] == first:
            block = matrix[first:, first:]  # A view spares a copy of a large matrix.
        else:
            block = matrix[np.ix_(self.outer, self.outer)]
        self.matrix = np.dot(across.T, -self._coupling)
        self.matrix += block
        self.descent = descent[self.outer] - self._inner_step @ across
        dependent = np.flatnonzero(self.matrix.diagonal() <= _DEPENDENT * block.diagonal())
        self.matrix *= factor
        self.descent *= factor
        self.matrix[dependent] = self.matrix[:, dependent] = self.descent[dependent] = 0

    def _whole(self, outer: Array) -> Array:
        """All unknowns for some outer ones, a point to a row."""
        points = np.empty((len(outer), len(self.origin)))
        steps = self._inner_step - (outer - self.origin[self.outer]) @ self._coupling.T
        points[:, self.outer] = outer
        points[:, self.inner] = self.origin[self.inner] + steps
        return points

    def path(self, strengths: Array) -> Array:
        """The minimum at each strength, each from the last; NaN where none was reached."""
        plain = np.isinf(self.lower).all() and np.isinf(self.upper).all()
        if plain and not self.l1_ratio and len(strengths) >= _STRENGTHS_FOR_SPECTRUM:
            return self._whole(self._ridge(strengths))
        start = self.origin[self.outer]
        bounds = self.lower, self.upper
        weights = self.l1_ratio * self.spread, (1 - self.l1_ratio) * self.spread**2
        return self._whole(
            elastic_path(self.matrix, self.descent, start, bounds, weights, strengths)
        )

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
        """The minima of a ridge without bounds, all from one decomposition."""
        values, vectors = self._spectrum(np.arange(len(self.outer)))
        descent = self.descent + self.matrix @ self.origin[self.outer]
        return (
            vectors
            @ (descent / self.spread)
            / (values + strengths[:, None])
            @ vectors
            / self.spread
        )

    def effective_df(self, points: Array, strengths: Array) -> Array:
        """The effective degrees of freedom: the trace of the hat matrix of what is not held."""
        found = []
        last = None
        values = np.empty(0)
        for x, strength in zip(points[:, self.outer], strengths, strict=True):
            free = (self.lower < x) & (x < self.upper) & (self.matrix.diagonal() > 0)
            chosen = np.flatnonzero(free & (self.spread > 0) & ((x != 0) | (self.l1_ratio == 0)))
            shrunk = float(len(chosen))
            if self.l1_ratio < 1 and len(chosen):
                if last is None or not np.array_equal(chosen, last):
                    last = chosen
                    values = self._spectrum(chosen)[0]
                shrunk = float((values / (values + strength * (1 - self.l1_ratio))).sum())
            found.append(shrunk + self.inner_rank + np.count_nonzero(free & (self.spread == 0)))
        return np.where(np.isnan(points).any(axis=1), math.nan, found)


def _pseudo_inverse(matrix: Array) -> tuple[Array, int]:
    """A generalised inverse of a Gram matrix, and its rank, whatever the units of its columns."""
    norms = np.sqrt(matrix.diagonal())
    inverse_norms = np.divide(1, norms, where=norms > 0, out=np.zeros(len(norms)))
    scaling = np.outer(inverse_norms, inverse_norms)
    values, vectors = np.linalg.eigh(matrix * scaling)
    kept = values > _DEPENDENT * values.max(initial=0)
    return (vectors[:, kept] / values[kept]) @ vectors[:, kept].T * scaling, int(kept.sum())
