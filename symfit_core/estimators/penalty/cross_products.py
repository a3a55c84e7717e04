"""The weighted Gram matrix of a model's columns, for all rows or for each fold, in one pass."""

from __future__ import annotations

import operator
from contextlib import closing
from functools import reduce

import numpy as np

from symfit_core.estimators.penalty.columns import columns_of
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective, spread
from symfit_core.solvers.blocks import packed_grams
from symfit_core.solvers.threads import in_threads
from symfit_core.support.data import Array, Codes

# The places of the columns: those of the unknowns, then the response, then a column of 1.
UNKNOWNS = slice(None, -2)
RESPONSE = -2
ONES = -1

# A block of so many values stays in the cache, but has no fewer rows than this.
_BLOCK_VALUES = 200_000
_FEWEST_BLOCK_ROWS = 1_000
# BLAS is slow on few columns, and slower still when threads call it at once.
_MOST_TILED_COLUMNS = 32
# A column's typical value is its median in so many rows.
_TYPICAL_ROWS = 15
# A variance below this share of the mean square is a rounding error.
_LEAST_VARIANCE = 1e-14


class CrossProducts:
    """The sums of the products of the columns, which a curved model has at `theta`.

    Each column is less its `shift`, a typical value, so that centring it loses no digits.
    """

    def __init__(self, objective: Objective, theta: Array, threads: int | None) -> None:
        self.objective = objective
        self.theta = theta
        self.threads = threads
        self.columns = columns_of(objective)
        self.shift = np.zeros(len(theta) + 2)
        rows = objective.dataset.rows[0]
        sample = rows.take(spread(rows.count, min(rows.count, _TYPICAL_ROWS)))
        self.shift[:ONES] = np.sort(self._block(sample, None)[:ONES])[:, sample.count // 2]

    def _block(self, rows: Rows, order: Codes | None) -> Array:
        """The shifted columns, one to a row of the result, with their entries in any `order`."""
        unknowns = self.objective.unknowns_by_row(0, rows)
        inputs = {name: self.theta[i] for name, i in unknowns.items()} | rows.columns
        nodes = [*self.columns.slopes.values(), self.columns.response]
        *slopes, response = evaluate(nodes, inputs | self.objective.fixed_values())
        # A per-level column is 0 outside the rows of its level.
        allocate = np.zeros if rows.codes else np.empty
        block = allocate((len(self.shift), rows.count))
        block[ONES] = 1
        plain = {RESPONSE: response}
        for name, slope in zip(self.columns.slopes, slopes, strict=True):
            if name in rows.codes:
                chosen = slice(None) if order is None else order
                entries = np.broadcast_to(slope, rows.count)[chosen]
                block[unknowns[name][chosen], np.arange(rows.count)] += entries
            else:
                plain[unknowns[name][0]] = slope
        if order is None and not rows.codes:
            for place, column in plain.items():
                np.subtract(column, self.shift[place], out=block[place])
            return block
        for place, column in plain.items():
            if order is not None and np.size(column) == rows.count > 1:
                column.take(order, out=block[place], mode="clip")
            else:
                block[place] = column
        block -= self.shift[:, None]
        return block

    def weighted(self, rows: Rows, order: Codes | None = None) -> Array:
        """The shifted columns, one to a row of the result, times the roots of the weights."""
        block = self._block(rows, order)
        roots = rows.root_weights() * np.sqrt(rows.columns.get(COUNTS, 1.0))
        if np.ndim(roots):
            block *= roots if order is None else roots[order]
        return block

    def of_all(self, rows: Rows, threads: int | None = None) -> Array:
        """The Gram matrix of some rows."""
        return self.by_fold(rows, None, 1, threads)[0]

    def by_fold(
        self, rows: Rows, folds: Codes | None, count: int, threads: int | None = None
    ) -> Array:
        """A Gram matrix for each of `count` folds, given each row's fold if there are several."""
        step = max(_BLOCK_VALUES // len(self.shift), _FEWEST_BLOCK_ROWS)
        upper = np.triu_indices(min(len(self.shift), _MOST_TILED_COLUMNS))

        @np.errstate(all="ignore")
        def of_chunk(work: tuple[int, Rows]) -> Array:
            number, chunk = work
            if folds is None or count == 1:
                return _grams(self.weighted(chunk), [chunk.count], upper)
            own = folds[number * step : (number + 1) * step]
            ends = np.bincount(own, minlength=count).cumsum().tolist()
            return _grams(self.weighted(chunk, own.argsort(kind="stable")), ends, upper)

        chunks = enumerate(rows.chunks(step))
        with closing(in_threads(of_chunk, chunks, threads or self.threads)) as parts:
            return reduce(operator.iadd, parts)


def _grams(block: Array, ends: list[int], upper: tuple[Codes, Codes]) -> Array:
    """The Gram matrix of each stretch of a block. `upper` indexes a narrow one's triangle."""
    grams = np.empty((len(ends), len(block), len(block)))
    if len(block) > _MOST_TILED_COLUMNS:
        for gram, part in zip(grams, np.split(block, ends[:-1], axis=1), strict=True):
            np.matmul(part, part.T, out=gram)
    else:
        i, j = upper
        grams[:, i, j] = grams[:, j, i] = packed_grams(block, ends)
    return grams


def deviations(squares: Array, totals: Array) -> Array:
    """The standard deviation of each unknown's column, with divisor n.

    `squares` is the diagonal of the Gram matrix, and `totals` its row for the column of 1.
    """
    mean_squares = squares[UNKNOWNS] / totals[ONES]
    variances = mean_squares - (totals[UNKNOWNS] / totals[ONES]) ** 2
    return np.sqrt(np.where(variances > _LEAST_VARIANCE * mean_squares, variances, 0))
