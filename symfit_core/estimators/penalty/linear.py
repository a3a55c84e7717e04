"""Penalised linear least squares, from its sums alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from symfit_core.estimators.penalty.design import Design, spreads
from symfit_core.estimators.penalty.problem import Problem, in_units
from symfit_core.estimators.penalty.quadratic import Quadratic, Terms
from symfit_core.problem.penalties import ElasticNet
from symfit_core.search.local import Task
from symfit_core.solvers.threads import in_threads
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError

_MOST_FOLD_CELLS = 10_000_000
# A cost from sums of products is exact to this share of the variation of the responses,
_OF_VARIATION = 1e-6
# and to this share of their sum of squares.
_OF_SQUARES = 1e-24


class Linear(Problem):
    """One pass over the rows serves all strengths and all folds."""

    def __init__(self, task: Task, penalty: ElasticNet, folds: Codes | None) -> None:
        super().__init__(task, penalty, folds)
        size, (lower, upper) = task.objective.layout.size, task.limits
        self.design = design = Design(task.objective, np.zeros(size), task.options.threads)
        plain = np.ones(size, bool)
        plain[task.objective.layout.unknowns_of(list(task.objective.dataset.labels))] = False
        free = self.intercepts & plain & ~self.penalised & np.isinf(lower) & np.isinf(upper)
        # An intercept takes up the shifts of all the others.
        self.absorbs = np.flatnonzero(free & (design.shift[:-2] != 0))[:1]
        self.level = design.shift[self.absorbs]
        design.shift[self.absorbs if len(self.absorbs) else slice(None)] = 0
        self.parts: Array | None = None
        self.block: Array | None = None
        self.basis: Array | None = None
        if self.rows.count < size:
            self.block = design.weighted(self.rows)
            moments = np.einsum("ij,ij->i", self.block, self.block), self.block @ self.block[-1]
        else:
            together = self.count * size**2 <= _MOST_FOLD_CELLS
            self.parts = design.sums(self.rows, folds, self.count) if together else None
            self.sums = design.sums(self.rows)[0] if self.parts is None else self.parts.sum(axis=0)
            moments = self.sums.diagonal(), self.sums[-1]
        if not np.isfinite(moments[0]).all():
            self.rows.check_finite()
            raise DataError(
                "A term of the model is not finite in some row, or its square overflows."
            )
        self._set_terms(spreads(*moments), True)
        self.own_terms = self.terms
        if self.block is not None:
            if not penalty.l1_ratio:
                self.block = self._rotated(self.block)
            self.sums = self.block @ self.block.T

    def _rotated(self, block: Array) -> Array:
        """A ridge's estimates lie in the span of the rows, so as many columns as rows will do."""
        spread, _, lower, upper = self.terms
        turned = (spread > 0) & np.isinf(lower) & np.isinf(upper)
        left, values, right = np.linalg.svd(block[:-2][turned] / spread[turned, None], False)
        self.basis, self.turned = left.T / spread[turned], turned
        ones = np.ones(len(values))
        self.own_terms = Terms(
            np.append(spread[~turned], ones),
            0,
            np.append(lower[~turned], -math.inf * ones),
            np.append(upper[~turned], math.inf * ones),
        )
        return np.vstack([block[:-2][~turned], values[:, None] * right, block[-2:]])

    def _quadratic(self, sums: Array, count: Any) -> Quadratic:
        unit = 1 / (count * self.mean_weight * (self.rows.scale or 1) ** 2)
        return Quadratic(
            sums[:-2, :-2], sums[-2, :-2], np.zeros(len(sums) - 2), self.own_terms, unit
        )

    @cached_property
    def _all(self) -> Quadratic:
        return self._quadratic(self.sums, self.sizes.sum())

    def _users(self, points: Array) -> Array:
        """The user's unknowns, given those of the sums."""
        if self.basis is not None:
            own, points, kept = points, np.empty((len(points), len(self.turned))), -len(self.basis)
            points[:, ~self.turned], points[:, self.turned] = (
                own[:, :kept],
                own[:, kept:] @ self.basis,
            )
        return self._moved(points, 1)

    def _own(self, points: Array) -> Array:
        """The way back."""
        points = self._moved(points, -1)
        if self.basis is None:
            return points
        turned = points[:, self.turned] * self.terms.spread[self.turned] ** 2 @ self.basis.T
        return np.hstack([points[:, ~self.turned], turned])

    def _moved(self, points: Array, sign: int) -> Array:
        """From the unknowns of the shifted columns to the user's (1), or back (-1)."""
        points, shift = np.array(points), self.design.shift
        points[:, self.absorbs] += sign * (shift[-2] - points @ shift[:-2])[:, None] / self.level
        return points

    def _squares(self, sums: Array, points: Array) -> Array:
        used = np.flatnonzero(np.append(points.any(axis=0), True))
        vectors = np.column_stack([points, np.full(len(points), -1.0)])[:, used]
        squares = (vectors @ sums[np.ix_(used, used)] * vectors).sum(axis=1)
        return np.maximum(squares, 0) / (self.rows.scale or 1) ** 2

    @property
    def gains_by_path(self) -> bool:
        """On the way down, a lasso never holds many more columns than it ends with."""
        return self.terms.l1_ratio > 0

    def is_unchanged(self, theta: Array, cost: float, observed: Array, fitted: Array) -> bool:
        """Whether the residuals give the cost that the sums gave."""
        weights = self.rows.weights() / (self.rows.scale or 1) ** 2
        rss = float((weights * (observed - fitted) ** 2).sum())
        variation = rss + float((weights * (fitted - fitted.mean()) ** 2).sum())
        slack = _OF_VARIATION * variation + _OF_SQUARES * float((weights * fitted**2).sum())
        return abs(rss - cost) <= slack

    def reach(self) -> tuple[float, Array]:
        """At the fit of what is not penalised."""
        whole = self._all
        held = np.where(whole.lower == whole.upper, whole.lower, 0)
        return in_units(whole.pull - whole.matrix @ held, whole.matrix.diagonal(), whole.spread)

    def path(self, strengths: Array) -> Array:
        """Each begins from the last."""
        return self._users(self._all.path(strengths))

    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """The sums without a fold are those of all rows, less its own."""

        def without(fold: int) -> Array:
            if self.parts is not None:
                own = self.parts[fold]
            elif self.block is not None:
                own = (part := self.block[:, self.folds == fold]) @ part.T
            else:
                own = self.design.sums(
                    self.rows.take(np.flatnonzero(self.folds == fold)), threads=1
                )[0]
            others = self._quadratic(self.sums - own, self.sizes.sum() - self.sizes[fold])
            return self._squares(own, others.path(strengths)) / (
                self.sizes[fold] * self.mean_weight
            )

        # A ridge's time goes to LAPACK, which has threads of its own.
        is_long = len(self.sums) > 100 and self.terms.l1_ratio > 0
        return in_threads(without, range(self.count), self.task.options.threads if is_long else 1)

    def freedom(self, points: Array, strengths: Array) -> Array:
        """From the sums of all rows."""
        return self._all.freedom(self._own(points), strengths)

    def cost(self, theta: Array) -> float:
        """From the sums, with no pass."""
        return float(self._squares(self.sums, self._own(theta[None]))[0])
