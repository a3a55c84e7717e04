"""A model whose statements are mean functions, and its sums of squares."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence, Set
from functools import reduce

from symfit_core.compiler.linearity import couplings, largest_linear_set
from symfit_core.compiler.squares import SquaresTerm
from symfit_core.graph.node import ONE, Node, renamed, select, symbol
from symfit_core.graph.operations import call
from symfit_core.problem.constants import INVERSE_SCALE, PHI
from symfit_core.problem.dataset import COUNTS, GAP, PREVIOUS, SIGMA, WEIGHTS
from symfit_core.problem.definition import Definition
from symfit_core.problem.plan import Plan


class SquaresPlan(Plan):
    """Each statement's term is its weighted residual, squared or under a robust loss."""

    is_likelihood = False
    terms: Sequence[SquaresTerm]

    def _linear_parameters(self) -> Mapping[str, Set[str]]:
        coupled = couplings(self.definition.pooled_means, self.free)
        return {name: coupled[name] for name in largest_linear_set(coupled)}

    def _term(self, k: int) -> SquaresTerm:
        shape = self.shape
        columns = shape.columns[k]
        statement = self.definition.statements[k]
        fitted = self.definition.stable_means[k]
        observed = self.definition.stable_responses[k]
        root_weight = _root_weight(columns)
        residual = root_weight * (observed - fitted)
        free = tuple(statement.symbols(self.free))
        constants = (*shape.fixed, INVERSE_SCALE)
        if shape.lag:
            earlier = {name: PREVIOUS + name for name in (*columns, *statement.levels)}
            residual = _innovation(residual, renamed(residual, earlier), has_gaps=shape.lag > 1)
            free += tuple(PREVIOUS + name for name in statement.levels)
            constants += (PHI,)
        is_ignored = None if shape.positive_weights else _is_ignored(columns)
        return SquaresTerm(
            residual=residual if is_ignored is None else select(is_ignored, 0, residual),
            is_ignored=is_ignored,
            root_weight=root_weight,
            observed=observed,
            fitted=fitted,
            loss=shape.loss,
            derivatives=shape.derivatives,
            free=free,
            constants=constants,
            columns=columns,
            counts=symbol(COUNTS) if COUNTS in columns else ONE,
        )


class MeanDefinition(Definition):
    """Each response is its right-hand side plus an error of mean 0."""

    plan_type = SquaresPlan
    is_likelihood = False


def _root_weight(columns: Collection[str]) -> Node:
    """What a residual is multiplied by, given the columns that the rows have."""
    root_weight = symbol(INVERSE_SCALE)
    if SIGMA in columns:
        root_weight /= symbol(SIGMA)
    if WEIGHTS in columns:
        root_weight *= call("sqrt", symbol(WEIGHTS))
    return root_weight


def _is_ignored(columns: Collection[str]) -> Node | None:
    """The condition that a row has a weight or a count of 0; None if the rows have neither."""
    zeros = [symbol(name).equals(0) for name in (WEIGHTS, COUNTS) if name in columns]
    return reduce(operator.or_, zeros) if zeros else None


def _innovation(residual: Node, previous: Node, has_gaps: bool) -> Node:
    """What is new in an AR(1) residual, scaled to the variance of the residual itself."""
    gap = symbol(GAP)
    carried = call("pow", symbol(PHI), gap) if has_gaps else symbol(PHI)
    fresh = (residual - carried * previous) / call("sqrt", (1 - carried) * (1 + carried))
    return select(gap.equals(0), residual, fresh)
