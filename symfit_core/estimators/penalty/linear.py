"""Penalised linear least squares, from its Gram matrix alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from symfit_core.estimators.penalty.cross_products import (
    ONES,
    RESPONSE,
    UNKNOWNS,
    CrossProducts,
    deviations,
)
from symfit_core.estimators.penalty.problem import NullFit, PenalizedProblem, responses_in
from symfit_core.estimators.penalty.quadratic import Quadratic, Regularizer
from symfit_core.problem.penalties import ElasticNet
from symfit_core.search.local import Task
from symfit_core.solvers.threads import in_threads
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError

# The folds' Gram matrices are kept together only if they have at most so many entries in all.
_MOST_FOLD_CELLS = 10_000_000
# With more columns than this, a fold takes long enough to be worth a thread.
_MOST_UNTHREADED_COLUMNS = 100
# A cost from sums of products is exact to this share of the variation of the responses,
_OF_VARIATION = 1e-6
# and to this share of their sum of squares.
_OF_SQUARES = 1e-24


class LinearProblem(PenalizedProblem):
    """One pass over the rows serves all strengths and all folds.

    It solves in *working* unknowns. Those belong to the shifted columns, and for a ridge with more
    columns than rows to a basis of the rows' span.
    """

    rereads_rows = False

    def __init__(self, task: Task, penalty: ElasticNet, folds: Codes | None) -> None:
        super().__init__(task, penalty, folds)
        size = task.objective.layout.size
        self._products = CrossProducts(task.objective, np.zeros(size), task.options.threads)
        self._choose_intercept()
        # Each fold's Gram matrix, if there is room for all of them.
        self._fold_grams: Array | None = None
        # The weighted columns themselves, if they are smaller than their Gram matrix.
        self._block: Array | None = None
        # The user's `_rotated` unknowns for a unit of each working one, if some were rotated.
        self._basis: Array | None = None
        if self.rows.count < size:
            block = self._products.weighted(self.rows)
            self._standardize(np.einsum("ij,ij->i", block, block), block @ block[ONES])
            self._block = block if penalty.l1_ratio else self._in_span_of_rows(block)
            self._gram = self._block @ self._block.T
            return
        if len(self.fold_sizes) * size**2 <= _MOST_FOLD_CELLS:
            self._fold_grams = self._products.by_fold(self.rows, folds, len(self.fold_sizes))
            self._gram = self._fold_grams.sum(axis=0)
        else:
            self._gram = self._products.of_all(self.rows)
        self._standardize(self._gram.diagonal(), self._gram[ONES])

    def _choose_intercept(self) -> None:
        """Let a free intercept take up the shifts of the others. Without one, none is shifted."""
        objective = self.task.objective
        lower, upper = self.task.limits
        shift = self._products.shift
        is_free = self.is_intercept & ~self.is_penalized & np.isinf(lower) & np.isinf(upper)
        is_free[objective.layout.unknowns_of(list(objective.dataset.labels))] = False
        # Its unknown and the value of its column, each in an array that is empty if there is none.
        self._intercept = np.flatnonzero(is_free & (shift[UNKNOWNS] != 0))[:1]
        self._intercept_column = shift[self._intercept]
        if len(self._intercept):
            shift[self._intercept] = 0
        else:
            shift[:] = 0

    def _standardize(self, squares: Array, totals: Array) -> None:
        """Set the regularizer, given the columns' sums of squares and their plain sums."""
        if not np.isfinite(squares).all():
            self.rows.check_finite()
            raise DataError(
                "A term of the model is not finite in some row, or its square overflows."
            )
        self._set_regularizer(deviations(squares, totals), may_hold=True)
        self._working_regularizer = self.regularizer

    def _in_span_of_rows(self, block: Array) -> Array:
        """A ridge's estimates lie in the span of the rows, so as many columns as rows will do."""
        spread, _, lower, upper = self.regularizer
        self._rotated = rotated = (spread > 0) & np.isinf(lower) & np.isinf(upper)
        standardized = block[UNKNOWNS][rotated] / spread[rotated, None]
        left, values, right = np.linalg.svd(standardized, full_matrices=False)
        self._basis = left.T / spread[rotated]
        ones = np.ones(len(values))
        self._working_regularizer = Regularizer(
            spread=np.append(spread[~rotated], ones),
            l1_ratio=0,
            lower=np.append(lower[~rotated], -math.inf * ones),
            upper=np.append(upper[~rotated], math.inf * ones),
        )
        return np.vstack([block[UNKNOWNS][~rotated], values[:, None] * right, block[RESPONSE:]])

    def _quadratic(self, gram: Array, observations: float) -> Quadratic:
        factor = 1 / (observations * self.mean_weight * (self.rows.scale or 1) ** 2)
        matrix = gram[UNKNOWNS, UNKNOWNS]
        origin = np.zeros(len(matrix))
        return Quadratic(
            matrix, gram[RESPONSE, UNKNOWNS], origin, self._working_regularizer, factor
        )

    @cached_property
    def _of_all_rows(self) -> Quadratic:
        return self._quadratic(self._gram, self.observations)

    def _to_users(self, working: Array) -> Array:
        """The user's unknowns for some working ones, a point to a row."""
        if self._basis is None:
            return self._with_intercept_moved(working, 1)
        first_rotated = -len(self._basis)
        points = np.empty((len(working), len(self._rotated)))
        points[:, ~self._rotated] = working[:, :first_rotated]
        points[:, self._rotated] = working[:, first_rotated:] @ self._basis
        return self._with_intercept_moved(points, 1)

    def _to_working(self, points: Array) -> Array:
        """The reverse of `_to_users`."""
        points = self._with_intercept_moved(points, -1)
        if self._basis is None:
            return points
        spread = self.regularizer.spread[self._rotated]
        rotated = points[:, self._rotated] * spread**2 @ self._basis.T
        return np.hstack([points[:, ~self._rotated], rotated])

    def _with_intercept_moved(self, points: Array, sign: int) -> Array:
        """From the unknowns of the shifted columns to the user's (sign 1), or back (-1)."""
        shift = self._products.shift
        points = np.array(points)
        offsets = shift[RESPONSE] - points @ shift[UNKNOWNS]
        points[:, self._intercept] += sign * offsets[:, None] / self._intercept_column
        return points

    def _sums_of_squares(self, gram: Array, working: Array) -> Array:
        """The weighted rss at each of some points, on the rows that made a Gram matrix."""
        used = np.flatnonzero(np.append(working.any(axis=0), True))
        vectors = np.column_stack([working, np.full(len(working), -1.0)])[:, used]
        squares = (vectors @ gram[np.ix_(used, used)] * vectors).sum(axis=1)
        return np.maximum(squares, 0) / (self.rows.scale or 1) ** 2

    def _gram_of_fold(self, fold: int) -> Array:
        if self._fold_grams is not None:
            return self._fold_grams[fold]
        if self._block is not None:
            own = self._block[:, self.folds == fold]
            return own @ own.T
        rows = self.rows.take(np.flatnonzero(self.folds == fold))
        return self._products.of_all(rows, threads=1)

    @property
    def gains_by_path(self) -> bool:
        """On the way down, a lasso never holds many more columns than it ends with."""
        return self.regularizer.l1_ratio > 0

    def is_unchanged(self, theta: Array, cost: float, means: Callable[[], Array]) -> bool:
        """Whether the residuals give the cost that the Gram matrix gave."""
        observed = responses_in(self.task.objective.plan.definition, self.rows)
        fitted = means()
        weights = self.rows.weights() / (self.rows.scale or 1) ** 2
        rss = float((weights * (observed - fitted) ** 2).sum())
        variation = rss + float((weights * (fitted - fitted.mean()) ** 2).sum())
        slack = _OF_VARIATION * variation + _OF_SQUARES * float((weights * fitted**2).sum())
        return abs(rss - cost) <= slack

    def null_fit(self) -> NullFit:
        """The derivatives at the fit of what is not penalised."""
        whole = self._of_all_rows
        held = np.where(whole.lower == whole.upper, whole.lower, 0)
        gradient = whole.matrix @ held - whole.descent
        return NullFit.standardized(gradient, whole.matrix.diagonal(), whole.spread)

    def path(self, strengths: Array) -> Array:
        """The minimum at each strength, each begun from the last."""
        return self._to_users(self._of_all_rows.path(strengths))

    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """Each fold's errors. The Gram matrix without it is that of all rows, less its own."""

        def errors_of(fold: int) -> Array:
            own = self._gram_of_fold(fold)
            size = self.fold_sizes[fold]
            others = self._quadratic(self._gram - own, self.observations - size)
            return self._sums_of_squares(own, others.path(strengths)) / (size * self.mean_weight)

        # A ridge's time goes to LAPACK, which has threads of its own.
        is_long = len(self._gram) > _MOST_UNTHREADED_COLUMNS and self.regularizer.l1_ratio > 0
        threads = self.task.options.threads if is_long else 1
        return in_threads(errors_of, range(len(self.fold_sizes)), threads)

    def effective_df(self, points: Array, strengths: Array) -> Array:
        """The trace of the hat matrix at each minimum."""
        return self._of_all_rows.effective_df(self._to_working(points), strengths)

    def cost(self, theta: Array) -> float:
        """The weighted sum of squares, from the Gram matrix and so with no pass."""
        return float(self._sums_of_squares(self._gram, self._to_working(theta[None]))[0])
