"""LOESS, kernel regression and nearest neighbours: one weighted local polynomial fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.backends.cpu.jit import Kernel, kernel_for
from symfit_core.estimators.smoothing.condensing import condensed
from symfit_core.graph.node import Node, mul, select, symbol, total
from symfit_core.graph.operations import call
from symfit_core.graph.program import Program
from symfit_core.problem.objective import spread
from symfit_core.solvers.threads import in_threads
from symfit_core.solvers.windows import sum_windows
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# So many bandwidths out, a Gaussian weight is lost in rounding.
_GAUSSIAN_REACH = 8.6
# Past so many pairs of a target and a row, a smooth curve is interpolated between exact points.
_MOST_PAIRS, _FEWEST_KNOTS = 1e9, 1_000
# One task for a thread weighs so many pairs. A window costs as much as so many rows beside its own,
# and a step in a k-d tree as much as so many pairs.
_PAIRS_AT_ONCE, _COST_OF_WINDOW, _COST_OF_NEIGHBOUR = 1e6, 50, 10
_TARGETS_AT_ONCE = 500
# Condensing pays for windows of so many rows, if together they pass over the data so many times.
_LONG_WINDOW, _MANY_PASSES = 1_500, 100
# A pivot below this share of its diagonal entry is rounding, and its term cannot be estimated.
_SMALLEST_PIVOT = 1e-11
# A radius is widened by these relative and absolute amounts, so that rows that tie for the last
# place all count, whatever their order and their rounding.
_TIE_SHARE, _TIE_DISTANCE = 1e-9, 1e-13
# Cross-validation tries about so many amounts of smoothing, on at most so many rows.
_CANDIDATES, _MOST_VALIDATED_ROWS = 20, 5_000
# A row so many times as far from its neighbours as 95% of rows are cannot be predicted from them.
_ISOLATION = 10
# A row whose leverage is this close to 1 is fitted by itself alone.
_LEAST_UNEXPLAINED = 1e-7
# Cleveland's bisquare weight falls to 0 at so many median absolute residuals. Residuals below
# this share of the response are rounding, which must not make outliers in an exact fit.
_BISQUARE_REACH, _ROUNDING = 6, 1e-12
# An outlier keeps this weight, so that a window of nothing but outliers still has a value.
_LEAST_WEIGHT = 1e-14


def _monomials(dimensions: int, degree: int) -> list[tuple[int, ...]]:
    """All monomials up to a degree, lowest first, each as the coordinates that it multiplies."""
    return [
        m for d in range(degree + 1) for m in combinations_with_replacement(range(dimensions), d)
    ]


def _nearness(method: str, offsets: list[Node]) -> Node:
    """A row's weight by its distance from the target. `offsets` are in units of the radius."""
    squares = total(one * one for one in offsets)
    if method == "kernel":
        # Relative to the nearest row's, so that not all of them can underflow.
        return call("exp", (symbol("least") - squares) / 2)
    if method == "knn":
        return select(squares <= 1, 1, 0)
    # On a line, a window holds no row beyond the radius.
    is_line = len(offsets) == 1
    inside = 1 - squares * (abs(offsets[0]) if is_line else call("sqrt", squares))
    tricube = inside * inside * inside
    return tricube if is_line else select(inside > 0, tricube, 0)


@lru_cache(maxsize=32)
def _kernel(method: str, dimensions: int, degree: int, errors: bool) -> Kernel:
    """The kernel that sums one window's normal equations.

    Its sums are the weighted monomials up to twice the degree, and then those up to the degree
    times the response. With `errors`, the first follow again with the nearness squared.
    """
    targets = [f"at{i}" for i in range(dimensions)]
    predictors = [f"x{i}" for i in range(dimensions)]
    offsets = [
        (symbol(x) - symbol(at)) * symbol("inverse")
        for x, at in zip(predictors, targets, strict=True)
    ]
    nearness = _nearness(method, offsets)
    weight = nearness * symbol("w")

    def moments(first: Node, most: int) -> list[Node]:
        return [reduce(mul, [offsets[i] for i in m], first) for m in _monomials(dimensions, most)]

    summed = moments(weight, 2 * degree) + moments(nearness * symbol("wy"), degree)
    if errors:
        summed += moments(weight * nearness, 2 * degree)
    uniforms = (*targets, "inverse", "least")
    return kernel_for(Program(uniforms, (*predictors, "w", "wy"), tuple(summed)))


def _first_row_of_inverse(matrix: Array, is_far: Mask | bool) -> Array:
    """Solve many symmetric systems for the first unit vector, by LDLᵀ in place.

    The last axis runs over the systems. A term that tied rows cannot support drops out. But where
    a target `is_far` outside the data it is rounding that loses the term, and the answer is NaN.
    """
    size = len(matrix)
    diagonal = matrix[range(size), range(size)]
    row = np.zeros(diagonal.shape)
    row[0] = 1
    for i in range(size):
        inverse = np.where(matrix[i, i] > _SMALLEST_PIVOT * diagonal[i], 1 / matrix[i, i], 0)
        inverse[(inverse == 0) & is_far] = math.nan
        ratios = matrix[i, i + 1 :] * inverse
        matrix[i + 1 :, i + 1 :] -= ratios[:, None] * matrix[i, i + 1 :]
        matrix[i, i + 1 :] = ratios
        row[i + 1 :] -= ratios * row[i]
        row[i] *= inverse
    for i in reversed(range(size)):
        row[i] -= (matrix[i, i + 1 :] * row[i + 1 :]).sum(axis=0)
    return row


@dataclass(frozen=True, eq=False)
class Local:
    """A smoother that fits a polynomial to the rows near each target.

    `x` and all targets have a row for each predictor, and the data are sorted by the first. A
    single predictor runs from 0 to 1. `amount` is the bandwidth for the method "kernel", and the
    number of neighbours for "loess" and "knn".
    """

    method: str
    x: Array
    y: Array
    weights: Array
    degree: int
    threads: int | None
    amount: float = math.nan

    def trained(self, amount: float | None, passes: int) -> Local:
        """This smoother at an amount, or else at the best one, after some robust passes."""
        if amount is None:
            amount = self._best_amount()
            if passes:
                # Outliers would choose the smoothing, were they not first set aside.
                amount = replace(self, amount=amount)._resistant(passes)._best_amount()
        return replace(self, amount=amount)._resistant(passes)

    def at(self, targets: Array, errors: bool = False) -> tuple[Array, Array]:
        """The value at each column of `targets`, and its variance for noise of variance 1.

        The variance is NaN unless `errors` asks for it.
        """
        value, _, variance = self._fits(targets, errors)
        return value, variance

    def traces(self) -> tuple[float, float]:
        """The traces of the smoother's matrix and of its square."""
        _, leverage, variance = self._fits(self.x, errors=True)
        return float(self.weights @ leverage), float(self.weights @ variance)

    def _fits(self, targets: Array, errors: bool) -> Array:
        """Three rows: each target's value, the leverage of a unit weight, and the variance."""
        if not targets.size:
            return np.empty((3, 0))
        if len(targets) > 1:
            return self._solved(self._sums(*self._windows(targets), errors), errors)
        x, places = np.unique(targets[0], return_inverse=True)
        ends, uniforms = self._windows(x[None])
        knots = max(int(_MOST_PAIRS / np.diff(ends).mean()), _FEWEST_KNOTS)
        if 2 * knots > len(x):
            is_far = abs(x - 0.5) > 1
            return self._solved(self._sums(ends, uniforms, errors), errors, is_far)[:, places]
        by_place = x.searchsorted(np.linspace(x[0], x[-1], knots // 2))
        by_rank = np.linspace(0, len(x) - 1, knots // 2).astype(np.intp)
        exact = np.union1d(by_place, by_rank)
        found = self._solved(self._sums(ends[exact], uniforms[exact], errors), errors)
        return np.array([np.interp(x, x[exact], values)[places] for values in found])

    @cached_property
    def _tree(self) -> KDTree:
        from scipy.spatial import KDTree

        return KDTree(self.x.T)

    def _distances(self, targets: Array, rank: int) -> Array:
        """The distance from each target to its nearest row of that rank, counted from 1."""
        if len(targets) > 1:
            # The tree's own threads would go on after Ctrl-C, in memory that has been freed.
            tree = self._tree
            size = 1 + min(_TARGETS_AT_ONCE, int(_PAIRS_AT_ONCE / (_COST_OF_NEIGHBOUR * rank)))
            parts = (targets.T[first : first + size] for first in range(0, targets.shape[1], size))
            found = in_threads(lambda part: tree.query(part, [rank])[0][:, 0], parts, self.threads)
            return np.concatenate(list(found))
        # On a line the nearest rows are a run, which moves on when a target passes its middle.
        [x] = self.x
        [at] = targets
        first = ((x[: len(x) - rank] + x[rank:]) / 2).searchsorted(at)
        return np.maximum(at - x[first], x[first + rank - 1] - at)

    def _windows(self, targets: Array) -> tuple[Codes, Array]:
        """For each target, the (first, last) of the rows that can matter, and its uniforms."""
        if self.method == "kernel":
            nearest = self._distances(targets, 1)
            radius = np.full(len(nearest), self.amount)
            reach = np.hypot(nearest, _GAUSSIAN_REACH * self.amount)
            least = (nearest / self.amount) ** 2
        else:
            radius = self._distances(targets, int(self.amount)) * (1 + _TIE_SHARE) + _TIE_DISTANCE
            reach = radius
            least = np.zeros(len(radius))
        first = self.x[0].searchsorted(targets[0] - reach)
        last = self.x[0].searchsorted(targets[0] + reach, "right")
        return np.column_stack([first, last]), np.column_stack([*targets, 1 / radius, least])

    def _sums(self, ends: Codes, uniforms: Array, errors: bool) -> Array:
        """The sums of `_kernel`, with a column for each window. Long windows are condensed."""
        table = np.array([*self.x, self.weights, self.weights * self.y])
        length = np.diff(ends).mean()
        is_long = length > _LONG_WINDOW and length * len(ends) > _MANY_PASSES * len(self.y)
        if not (is_long and self.method == "loess" and len(self.x) == 1):
            return self._run_kernel(table, ends, uniforms, errors)
        # On each side of its target, a tricube weight is a polynomial of degree 9.
        degree = (18 if errors else 9) + 2 * self.degree
        table, ranges = condensed(table, ends, uniforms[:, 0], degree)
        uniforms = uniforms.repeat(ranges.shape[1], 0)
        sums = self._run_kernel(table, ranges.reshape(-1, 2), uniforms, errors)
        return np.einsum("tps->st", sums.T.reshape(*ranges.shape[:2], -1))

    def _run_kernel(self, table: Array, ends: Codes, uniforms: Array, errors: bool) -> Array:
        """The kernel's sums over ranges of a table, shared among threads in parts of like cost."""
        kernel = _kernel(self.method, len(self.x), self.degree, errors)
        sums = np.empty((len(ends), len(kernel.program.summed)))
        work = np.cumsum(np.diff(ends) + _COST_OF_WINDOW)
        cuts = np.unique([0, *work.searchsorted(np.arange(0, work[-1], _PAIRS_AT_ONCE)), len(ends)])

        def part(i: int) -> None:
            some = slice(cuts[i], cuts[i + 1])
            sum_windows(kernel, table, ends[some], uniforms[some], sums[some])

        list(in_threads(part, range(len(cuts) - 1), self.threads if len(cuts) > 2 else 1))
        return sums.T

    @np.errstate(all="ignore")
    def _solved(self, sums: Array, errors: bool, is_far: Mask | bool = False) -> Array:
        """The three rows of `_fits`, from each window's sums. The value is the constant term."""
        terms = _monomials(len(self.x), self.degree)
        products = _monomials(len(self.x), 2 * self.degree)
        places = np.array([[products.index(tuple(sorted(a + b))) for b in terms] for a in terms])
        moments, right_sides, squared = np.split(sums, [len(products), len(products) + len(terms)])
        row = _first_row_of_inverse(moments[places], is_far)
        value = (row * right_sides).sum(axis=0)
        if errors:
            variance = np.einsum("it,ijt,jt->t", row, squared[places], row)
        else:
            variance = np.full(len(value), math.nan)
        return np.array([value, row[0], variance])

    def _amounts(self) -> Array:
        """The amounts that cross-validation tries, the smoothest first."""
        dimensions, count = self.x.shape
        distinct, firsts = np.unique(self.x[0], return_index=True)
        if self.method == "kernel":
            # From the whole range down to a quarter of the rows' spacing, or its lower quartile.
            width = float(np.ptp(self.x, axis=1).max())
            least = 0.25 * width / count ** (1 / dimensions)
            if dimensions == 1:
                least = min(least, float(np.quantile(np.diff(distinct), 0.25)))
            return np.geomspace(width, least, max(_CANDIDATES, int(2 * math.log(width / least))))
        terms = len(_monomials(dimensions, self.degree))
        fewest = 2.0 if self.method == "knn" else 2 * terms + 2
        if self.method == "loess" and dimensions == 1:
            # Replicates predict one another, but say nothing of the curve between them.
            edges = np.append(firsts, count)
            run = min(terms + 1, len(firsts))
            fewest = max(fewest, float(np.median(edges[run:] - edges[:-run])))
        return np.unique(np.geomspace(min(fewest, count), count, _CANDIDATES).round())[::-1]

    def _best_amount(self) -> float:
        """The amount with the least error in predicting each row from the others."""
        rows = spread(len(self.y), min(len(self.y), _MOST_VALIDATED_ROWS))
        gaps = self._distances(self.x[:, rows], 3)
        if usual_gap := np.quantile(gaps, 0.95, method="lower"):
            rows = rows[gaps <= _ISOLATION * usual_gap]
        worst = np.ptp(self.y) ** 2

        @np.errstate(all="ignore")
        def error(amount: float) -> float:
            value, leverage, _ = replace(self, amount=amount)._fits(self.x[:, rows], False)
            unexplained = 1 - leverage * self.weights[rows]
            held_out = (self.y[rows] - value) / unexplained
            squares = np.where(unexplained > _LEAST_UNEXPLAINED, held_out**2, worst)
            return float(self.weights[rows] @ np.fmin(squares, worst))

        return min(self._amounts().tolist(), key=error)

    def _resistant(self, passes: int) -> Local:
        """This smoother with Cleveland's bisquare weights, which leave outliers next to no say."""
        if not passes:
            return self
        floor = _ROUNDING * abs(self.y).max() + np.finfo(float).tiny
        found = self
        for _ in range(passes):
            sizes = abs(self.y - found.at(self.x)[0])
            limit = _BISQUARE_REACH * np.median(sizes) + floor
            bisquare = (1 - np.minimum(sizes / limit, 1) ** 2) ** 2
            found = replace(self, weights=self.weights * np.maximum(bisquare, _LEAST_WEIGHT))
        return found
