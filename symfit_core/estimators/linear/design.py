"""The definition behind `sf.lm`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np

from symfit_core.estimators.least_squares.estimator import LeastSquares
from symfit_core.estimators.linear.coding import COLUMN, Coder
from symfit_core.graph.node import Node, symbol, total
from symfit_core.language.statement import Level, Statement
from symfit_core.problem.dataset import Labels, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.means import MeanDefinition
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Data
from symfit_core.support.errors import ModelError, listing

# All before the first tilde that is not in back-ticks.
_LEFT_SIDE = re.compile(r"(?:`[^`]*`|[^~])*")


class Design(MeanDefinition):
    """A sum of coefficients times columns, and the recipe for those columns.

    `terms` maps each coefficient to its column, also for the `aliased` ones, which are left out.
    `variables` and `left` are the user's columns on the two sides. Without a `coder`, the terms are
    products of those.
    """

    has_design = True
    most_parameters = MOST_DENSE_UNKNOWNS

    def __init__(
        self,
        formula: str,
        response: Node,
        terms: Mapping[str, Node],
        variables: Sequence[str],
        left: Sequence[str],
        coder: Coder | None = None,
        aliased: Sequence[str] = (),
    ) -> None:
        self.terms = terms
        self.variables = tuple(variables)
        self.left = left
        self.coder = coder
        self.aliased = tuple(aliased)
        self._left_out = frozenset(aliased)
        kept = {name: column for name, column in terms.items() if name not in self._left_out}
        if not kept:
            raise ModelError(f"The formula {formula!r} has no terms.")
        keys = {name: coder.key(name) for name in kept} if coder else {}
        levels = {name: Level(name, COLUMN + repr(key)) for name, key in keys.items() if key}
        mean = total(
            symbol(levels[n].name if n in levels else n) * column for n, column in kept.items()
        )
        statement = Statement(
            response, mean, {level.name: level for level in levels.values()}, formula
        )
        super().__init__([statement], list(kept))
        self.responses = [_LEFT_SIDE.findall(formula)[0].strip()]
        self.plain_columns = ()
        self.estimator = LeastSquares(self)
        if aliased:
            self.remarks = [
                f"Left out as aliased: {listing(aliased)}. In these data, each is a combination "
                "of earlier terms, whose coefficients take up its effect."
            ]

    def without(self, aliased: Sequence[str]) -> Design:
        """The same design, with some coefficients left out."""
        [formula] = self.texts
        response = self.statements[0].response
        return Design(formula, response, self.terms, self.variables, self.left, self.coder, aliased)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The user's columns on the right."""
        return self.variables

    @property
    def response_columns(self) -> Sequence[str]:
        """The user's columns on the left."""
        return self.left

    def observed(self, data: Data) -> Array:
        """The response in each row of a table."""
        if self.coder is None:
            return super().observed(data)
        return self.coder.observed(self.coder.frame(tables.columns(data, self.left)))

    def slopes(self, names: list[str]) -> dict[str, Node]:
        """Each coefficient's column."""
        return {name: self.terms[self.statements[0].family(name)] for name in names}

    def originals(self, k: int, rows: Rows, labels: Labels) -> dict[str, np.ndarray]:
        """The predictors of some rows as the user gave them."""
        if self.coder is None:
            return {name: rows.columns[COLUMN + name] for name in self.variables}
        kept = slice(None) if rows.numbers is None else rows.numbers
        return {name: self.coder.originals[name][kept] for name in self.variables}

    def level_orders(self, k: int, labels: Labels) -> Labels:
        """The levels of each factor, in order."""
        return self.coder.orders if self.coder else {}

    def level_name(self, family: str, label: str) -> str | None:
        """formulaic's name for a coefficient at one level."""
        assert self.coder is not None
        name = self.coder.name(family, label)
        return None if name in self._left_out else name

    def prepare(self, data: Data) -> Data:
        """The design's columns, in front of the user's, unless they are there already."""
        own, _ = tables.layers(data)
        if own.keys() >= set(self.columns[0]):
            return data
        raw = tables.columns(data, self.variables)
        # The response is there for a fit, and may be absent for an evaluation.
        if tables.column_keys(data).keys() >= set(self.left):
            raw |= tables.columns(data, self.left)
        if self.coder is not None:
            return tables.Overlay(self.coder.table(raw), data)
        return tables.Overlay({COLUMN + name: values for name, values in raw.items()}, data)


def is_design(definition: Definition) -> TypeGuard[Design]:
    """The trait `has_design`, in a form that a type checker can follow."""
    return definition.has_design
