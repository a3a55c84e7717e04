"""The columns of a model's parameters: the slopes of its mean, or of its linear predictor."""

from __future__ import annotations

import operator
from contextlib import closing
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.trends import trend_of
from symfit_core.graph.node import INFINITY, ZERO, Node, symbol, walk
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective, spread
from symfit_core.problem.plan import Plan
from symfit_core.solvers.blocks import packed_grams
from symfit_core.solvers.threads import in_threads
from symfit_core.support.data import Array, Codes

_BLOCK_VALUES, _FEWEST_BLOCK_ROWS = 200_000, 1_000
# BLAS is slow on few columns, and slower still when threads call it at once.
_MOST_TILED_COLUMNS = 32


class Columns(NamedTuple):
    """Each free symbol's slope, those that are the same in all rows, and those of the mean."""

    slopes: dict[str, Node]
    intercepts: frozenset[str]
    of_mean: frozenset[str]
    # For a linear model, the response less what the mean is when all unknowns are 0.
    response: Node


@lru_cache(maxsize=32)
def columns_of(plan: Plan) -> Columns:
    """They are taken from the formula itself, so that no wide model is differentiated."""
    definition, names = plan.definition, list(plan.terms[0].free)
    statement, data = definition.statements[0], set(definition.columns[0])
    if not isinstance(definition, LikelihoodDefinition):
        found = definition.slopes(names)
        constant = {name for name in names if found[name].names.isdisjoint(data)}
        if definition.has_design:
            constant -= statement.levels.keys()
        elif plan.nonlinear:
            constant |= _behind_a_link(statement.mean, names, data)
        rest = ZERO
        if not plan.nonlinear and (plan.shape.fixed or not definition.has_design):
            rest = substitute(definition.stable_means, {symbol(name): ZERO for name in names})[0]
        return Columns(
            found, frozenset(constant), frozenset(names), definition.stable_responses[0] - rest
        )
    laws = definition.laws[0]
    forms = [law.trend.expression for law in laws if law.trend]
    forms += [node for law in laws for node in law.coordinates.values()]
    found, constant = {}, set()
    for name in names:
        slopes = [gradient(form, [name])[0] for form in forms if name in form.names] or [ZERO]
        # Behind a link there is a form in which the parameter is linear.
        found[name] = min(slopes, key=lambda slope: not slope.names.isdisjoint(names))
        if any(slope.names.isdisjoint(data) for slope in slopes):
            constant.add(name)
    for law in (law for law in laws if law.trend and law.support == (ZERO, INFINITY)):
        # A factor of a positive mean is an intercept of its logarithm.
        assert law.trend is not None
        factors = _factors(law.trend.expression)
        constant |= {
            f.value
            for f in factors
            if f.op == "symbol" and sum(f.value in g.names for g in factors) == 1
        }
    inside = {name for law in laws for name in trend_of(law, statement, plan.free).params}
    of_mean = frozenset(name for name in names if statement.family(name) in inside)
    return Columns(found, frozenset(constant), of_mean, ZERO)


def _factors(node: Node) -> list[Node]:
    return (
        [f for part in node.args for f in _factors(part)] if node.op in ("mul", "div") else [node]
    )


def _behind_a_link(mean: Node, names: list[str], data: set[str]) -> set[str]:
    """The parameters that only add a constant to what exp or expit is taken of."""
    links = [node for node in walk([mean]) if node.op in ("exp", "expit") and node.names & data]
    outside = {node.value for node in walk([mean], skip=links.__contains__) if node.op == "symbol"}
    return {
        name
        for name in set(names) - outside
        if all(gradient(link.args[0], [name])[0].op == "const" for link in links)
    }


class Design:
    """Sums of products of the unknowns' columns at theta, then the response, then a column of 1.

    Each column is less its `shift`, a typical value, so that centring it loses no digits.
    """

    def __init__(self, objective: Objective, theta: Array, threads: int | None) -> None:
        self.objective, self.theta, self.threads = objective, theta, threads
        self.columns, self.rows = columns_of(objective.plan), objective.dataset.rows[0]
        self.shift = np.zeros(len(theta) + 2)
        sample = self.rows.take(spread(self.rows.count, min(self.rows.count, 15)))
        typical = np.sort(self._block(sample, np.arange(sample.count))[:-1])[:, sample.count // 2]
        self.shift[:-1] = typical

    def _block(self, rows: Rows, order: Codes | slice) -> Array:
        unknowns = self.objective.unknowns_by_row(0, rows)
        values = {name: self.theta[i] for name, i in unknowns.items()} | rows.columns
        nodes = [*self.columns.slopes.values(), self.columns.response]
        found = evaluate(nodes, values | self.objective.fixed_values())
        places = [*map(unknowns.__getitem__, self.columns.slopes), np.array([-2])]
        block = (np.zeros if rows.codes else np.empty)((len(self.shift), rows.count))
        is_plain = isinstance(order, slice) and not rows.codes
        for name, column, place in zip([*self.columns.slopes, ""], found, places, strict=True):
            if is_plain:
                np.subtract(column, self.shift[place[0]], out=block[place[0]])
            elif name in rows.codes:
                block[place[order], np.arange(rows.count)] += np.broadcast_to(column, rows.count)[
                    order
                ]
            elif np.size(column) == rows.count > 1 and not isinstance(order, slice):
                column.take(order, out=block[place[0]], mode="clip")
            else:
                block[place[0]] = column
        block[-1] = 1
        if not is_plain:
            block -= self.shift[:, None]
        return block

    def weighted(self, rows: Rows, order: Codes | slice = slice(None)) -> Array:
        """The columns themselves, one to a row, times the roots of the weights."""
        block, roots = (
            self._block(rows, order),
            rows.root_weights() * np.sqrt(rows.columns.get(COUNTS, 1.0)),
        )
        if np.ndim(roots):
            block *= roots[order]
        return block

    def sums(
        self, rows: Rows, folds: Codes | None = None, count: int = 1, threads: int | None = None
    ) -> Array:
        """A matrix for each fold."""
        size, step = len(self.shift), max(_BLOCK_VALUES // len(self.shift), _FEWEST_BLOCK_ROWS)
        folds = np.zeros(rows.count, np.uint8) if folds is None else folds

        upper = np.triu_indices(min(size, _MOST_TILED_COLUMNS))

        @np.errstate(all="ignore")
        def of_chunk(work: tuple[int, Rows]) -> Array:
            (number, chunk), found = work, np.empty((count, size, size))
            own = folds[number * step :][:step]
            block = self.weighted(chunk, own.argsort(kind="stable") if count > 1 else slice(None))
            ends = (
                np.bincount(own, minlength=count).cumsum().tolist() if count > 1 else [chunk.count]
            )
            if size > _MOST_TILED_COLUMNS:
                for matrix, part in zip(found, np.split(block, ends[:-1], axis=1), strict=True):
                    np.matmul(part, part.T, out=matrix)
                return found
            found[:, *upper] = found[:, *upper[::-1]] = packed_grams(block, ends)
            return found

        chunks = enumerate(rows.chunks(step))
        with closing(in_threads(of_chunk, chunks, threads or self.threads)) as parts:
            return reduce(operator.iadd, parts)


def spreads(squares: Array, totals: Array) -> Array:
    """The unknowns' standard deviations, with divisor n, from the sums' diagonal and last row."""
    squares, means = squares[:-2] / totals[-1], totals[:-2] / totals[-1]
    return np.sqrt(np.where(squares - means**2 > 1e-14 * squares, squares - means**2, 0))
