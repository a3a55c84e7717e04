"""LOESS, kernel regression and nearest neighbours: one weighted local polynomial fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from symfit_core.backends.cpu.jit import Kernel, kernel_for
from symfit_core.estimators.smoothing.condensing import condensed
from symfit_core.graph.node import Node, mul, select, symbol, total
from symfit_core.graph.operations import call
from symfit_core.graph.program import Program
from symfit_core.problem.objective import spread
from symfit_core.solvers.native import address
from symfit_core.solvers.threads import in_threads
from symfit_core.solvers.windows import sum_windows
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array

# So many bandwidths out, a Gaussian weight is lost in rounding.
_GAUSSIAN_REACH = 8.6
# Past so many pairs of a target and a row, a smooth curve is interpolated between exact points.
_MOST_PAIRS, _FEWEST_KNOTS = 1e9, 1_000
_PAIRS_AT_ONCE, _MOST_VALIDATED_ROWS, _CANDIDATES = 1e6, 5_000, 20
_TARGETS_AT_ONCE = 500
_SMALLEST_PIVOT = 1e-11
_LONG_WINDOW = 1_500


def _monomials(dimensions: int, degree: int) -> list[tuple[int, ...]]:
    return [
        m for d in range(degree + 1) for m in combinations_with_replacement(range(dimensions), d)
    ]


@lru_cache(maxsize=32)
def _kernel(method: str, dimensions: int, degree: int, squared: bool) -> Kernel:
    """It sums the weights times each monomial up to twice the degree; then, with the response, up
    to the degree; then, if asked, the first sums again with the distance's weight squared."""
    u = [(symbol(f"x{i}") - symbol(f"at{i}")) * symbol("inverse") for i in range(dimensions)]
    squares = total(one * one for one in u)
    if method == "loess":
        inside = 1 - squares * (abs(u[0]) if dimensions == 1 else call("sqrt", squares))
        near = inside * inside * inside
        near = near if dimensions == 1 else select(inside > 0, near, 0)
    else:
        near = (
            call("exp", (symbol("least") - squares) / 2)
            if method == "kernel"
            else select(squares <= 1, 1, 0)
        )
    weight = near * symbol("w")

    def moments(first: Node, most: int) -> list[Node]:
        return [reduce(mul, [u[i] for i in m], first) for m in _monomials(dimensions, most)]

    summed = moments(weight, 2 * degree) + moments(near * symbol("wy"), degree)
    summed += moments(weight * near, 2 * degree) if squared else []
    uniforms = (*(f"at{i}" for i in range(dimensions)), "inverse", "least")
    return kernel_for(
        Program(uniforms, (*(f"x{i}" for i in range(dimensions)), "w", "wy"), tuple(summed))
    )


@dataclass(frozen=True, eq=False)
class Local:
    """`x` has a predictor in each row, and is sorted by the first. `amount` is a number of
    neighbours, or a bandwidth."""

    method: str
    x: Array
    y: Array
    weights: Array
    degree: int
    amount: float
    threads: int | None

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.x.T)

    def _distances(self, at: Array, rank: int) -> Array:
        """From each target to the row that is so many nearest."""
        if len(at) > 1:
            # The tree's own threads would go on after Ctrl-C, in memory that has been freed.
            tree, size = self._tree, 1 + min(_TARGETS_AT_ONCE, int(_PAIRS_AT_ONCE / (10 * rank)))
            parts = (at.T[first : first + size] for first in range(0, at.shape[1], size))
            found = in_threads(lambda part: tree.query(part, [rank])[0][:, 0], parts, self.threads)
            return np.concatenate(list(found))
        # On a line the nearest rows are a run, which moves on when a target passes its middle.
        x = self.x[0]
        first = ((x[: len(x) - rank] + x[rank:]) / 2).searchsorted(at[0])
        return np.maximum(at[0] - x[first], x[first + rank - 1] - at[0])

    def _windows(self, at: Array) -> tuple[Any, Array]:
        """The rows that can matter to each target, and its uniforms."""
        if self.method == "kernel":
            nearest, radius = self._distances(at, 1), np.full(at.shape[1], self.amount)
            reach, least = (
                np.hypot(nearest, _GAUSSIAN_REACH * self.amount),
                (nearest / self.amount) ** 2,
            )
        else:
            # Rows that tie for the last place all count, whatever their order and their rounding.
            radius = self._distances(at, int(self.amount)) * (1 + 1e-9) + 1e-13
            reach, least = radius, 0 * radius
        ends = self.x[0].searchsorted(at[0] - reach), self.x[0].searchsorted(at[0] + reach, "right")
        return np.column_stack(ends), np.column_stack([*at, 1 / radius, least])

    def _sums(self, ends: Any, uniforms: Array, squared: bool) -> Array:
        table, length = (
            np.array([*self.x, self.weights, self.weights * self.y]),
            np.diff(ends).mean(),
        )
        is_long = length > _LONG_WINDOW and length * len(ends) > 100 * len(self.y)
        if not (is_long and self.method == "loess" and len(self.x) == 1):
            return self._passes(table, ends, uniforms, squared)
        # On each side of its target, a tricube weight is a polynomial of degree 9.
        table, pieces = condensed(table, ends, uniforms[:, 0], 9 * (1 + squared) + 2 * self.degree)
        sums = self._passes(
            table, pieces.reshape(-1, 2), uniforms.repeat(pieces.shape[1], 0), squared
        )
        return np.einsum("tps->st", sums.T.reshape(*pieces.shape[:2], -1))

    def _passes(self, table: Array, ends: Any, uniforms: Array, squared: bool) -> Array:
        kernel = _kernel(self.method, len(self.x), self.degree, squared)
        columns = np.array([address(column) for column in table])
        sums, work = (
            np.empty((len(ends), len(kernel.program.summed))),
            np.cumsum(np.diff(ends) + 50),
        )
        cuts = np.unique([0, *work.searchsorted(np.arange(0, work[-1], _PAIRS_AT_ONCE)), len(ends)])

        def part(i: int) -> None:
            first, count = cuts[i], int(cuts[i + 1] - cuts[i])
            sum_windows.call(
                kernel.address, address(columns), count, address(ends[first:]),
                address(uniforms[first:]), uniforms.shape[1], address(sums[first:]), sums.shape[1],
            )  # fmt: skip

        list(in_threads(part, range(len(cuts) - 1), self.threads if len(cuts) > 2 else 1))
        return sums.T

    @np.errstate(all="ignore")
    def _solved(self, sums: Array, squared: bool, far: Any = False) -> Array:
        terms, products = (
            _monomials(len(self.x), self.degree),
            _monomials(len(self.x), 2 * self.degree),
        )
        places = np.array([[products.index(tuple(sorted(a + b))) for b in terms] for a in terms])
        matrix, size = sums[places], len(terms)
        diagonal, row = sums[places.diagonal()], np.zeros((size, sums.shape[1]))
        row[0] = 1
        for i in range(size):
            # Tied rows cannot support a term, which then drops out.
            inverse = np.where(matrix[i, i] > _SMALLEST_PIVOT * diagonal[i], 1 / matrix[i, i], 0)
            # Far outside the data it is rounding that loses a term, and then there is no answer.
            inverse[(inverse == 0) & far] = math.nan
            ratios = matrix[i, i + 1 :] * inverse
            matrix[i + 1 :, i + 1 :] -= ratios[:, None] * matrix[i, i + 1 :]
            row[i + 1 :] -= ratios * row[i]
            matrix[i, i + 1 :], row[i] = ratios, row[i] * inverse
        for i in reversed(range(size)):
            row[i] -= (matrix[i, i + 1 :] * row[i + 1 :]).sum(axis=0)
        value = (row * sums[len(products) :][:size]).sum(axis=0)
        squares = sums[len(products) + size :][places] if squared else None
        variance = (
            row[0] * math.nan if squares is None else np.einsum("it,ijt,jt->t", row, squares, row)
        )
        return np.array([value, row[0], variance])

    def at(self, at: Array, errors: bool = False) -> Array:
        """For each target: the value, the say in it of a row there of weight 1, and, if asked, its
        variance for noise of variance 1."""
        if not at.size:
            return np.empty((3, 0))
        places: Any = slice(None)
        if len(at) == 1:
            distinct, places = np.unique(at[0], return_inverse=True)
            at = distinct[None]
        ends, uniforms = self._windows(at)
        knots = max(int(_MOST_PAIRS / np.diff(ends).mean()), _FEWEST_KNOTS)
        if len(at) > 1 or 2 * knots > at.size:
            far = len(at) == 1 and abs(at[0] - 0.5) > 1
            return self._solved(self._sums(ends, uniforms, errors), errors, far)[:, places]
        even = at[0].searchsorted(np.linspace(at[0, 0], at[0, -1], knots // 2))
        chosen = np.union1d(even, np.linspace(0, at.size - 1, knots // 2).astype(np.intp))
        found = self._solved(self._sums(ends[chosen], uniforms[chosen], errors), errors)
        return np.array([np.interp(at[0], at[0, chosen], values)[places] for values in found])

    def _amounts(self) -> Array:
        """Those worth trying, the smoothest first."""
        count, terms = len(self.y), len(_monomials(len(self.x), self.degree))
        distinct, firsts = np.unique(self.x[0], return_index=True)
        if self.method == "kernel":
            width = float(np.ptp(self.x, axis=1).max())
            least = 0.25 * width / count ** (1 / len(self.x))
            if len(self.x) == 1:
                least = min(least, float(np.quantile(np.diff(distinct), 0.25)))
            return np.geomspace(width, least, max(_CANDIDATES, int(2 * math.log(width / least))))
        fewest = 2.0 if self.method == "knn" else 2 * terms + 2
        if self.method == "loess" and len(self.x) == 1:
            # Replicates predict one another, but say nothing of the curve between them.
            edges, run = np.append(firsts, count), min(terms + 1, len(firsts))
            fewest = max(fewest, float(np.median(edges[run:] - edges[:-run])))
        return np.unique(np.geomspace(min(fewest, count), count, _CANDIDATES).round())[::-1]

    def chosen(self) -> Local:
        """The one with the least error in predicting each row from the others."""
        rows = spread(len(self.y), min(len(self.y), _MOST_VALIDATED_ROWS))
        # A row far from all others cannot be predicted, and must not decide for them.
        gaps, worst = self._distances(self.x[:, rows], 3), np.ptp(self.y) ** 2
        rows = rows[gaps <= (10 * np.quantile(gaps, 0.95, method="lower") or math.inf)]

        @np.errstate(all="ignore")
        def error(amount: float) -> float:
            value, own, _ = replace(self, amount=amount).at(self.x[:, rows])
            left = 1 - own * self.weights[rows]
            squares = np.where(left > 1e-7, ((self.y[rows] - value) / left) ** 2, worst)
            return float(self.weights[rows] @ np.fmin(squares, worst))

        return replace(self, amount=min(self._amounts().tolist(), key=error))

    def resistant(self, passes: int) -> Local:
        """With Cleveland's bisquare weights, which leave outliers next to no say."""
        found = self
        for _ in range(passes):
            sizes = abs(self.y - found.at(self.x)[0])
            limit = 6 * np.median(sizes) + 1e-12 * abs(self.y).max() + 1e-300
            weights = np.maximum((1 - np.minimum(sizes / limit, 1) ** 2) ** 2, 1e-14)
            found = replace(self, weights=self.weights * weights)
        return found
