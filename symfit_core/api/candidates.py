"""A fit or a smoother as cross-validation sees it: a recipe that can be followed on other rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.support import data as tables
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Data, Foreign, Mask
from symfit_core.support.data.units import Units
from symfit_core.support.errors import FitWarning, ModelError


@dataclass(frozen=True)
class Candidate:
    """`predict(rows, options, new)` fits one table, and gives the mean at the rows of another.

    The `options` are plain numbers in the `units`, which the columns must therefore be given.
    `doubts` are the warnings about the data that the user has yet to see.
    """

    title: str
    definition: Definition
    options: Options
    predict: Callable[[Data, Options, Data], Array]
    units: Units
    doubts: Sequence[str] = ()

    @cached_property
    def columns(self) -> list[str]:
        """The columns that it reads, those that its options name included."""
        options = self.options
        by_row = [options.sigma, options.weights, options.penalty and options.penalty.by]
        named = [tables.name_of(option) for option in by_row if tables.is_name(option)]
        return [*self.definition.predictors, *self.definition.response_columns, *named]

    def ignored(self, table: Data, count: int) -> Mask:
        """Which of a table's `count` rows have a weight of 0."""
        weights = tables.named_or_given(table, self.options.weights)
        # `held_out` reports weights of the wrong length.
        if weights is None or np.shape(weights) != (count,):
            return np.zeros(count, bool)
        return tables.numeric(weights, "weights") == 0

    def held_out(
        self, table: Mapping[str, Foreign], count: int, train: Codes, test: Codes
    ) -> Array:
        """The mean at the `test` rows of a table of `count` rows, from a fit to `train`."""

        def for_training(option: Foreign) -> Foreign:
            """An option's values for those rows: along both axes if it is a covariance."""
            if option is None or not np.ndim(option):
                return option
            if len(option) != count:
                raise ModelError(
                    f"{self.title} has options for {len(option)} rows, but the data have "
                    f"{count}. Name a column."
                )
            return np.asarray(option)[np.ix_(*[train] * np.ndim(option))]

        penalty = self.options.penalty
        options = self.options._replace(
            sigma=for_training(self.options.sigma),
            weights=for_training(self.options.weights),
            penalty=penalty and replace(penalty, by=for_training(penalty.by)),
        )
        # With no other columns, a formula's dot stands for the same ones as it did.
        rows = {name: _taken(table[name], train) for name in self.columns}
        new = {name: _taken(table[name], test) for name in self.columns}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            return self.predict(rows, options, new)


def _taken(column: Foreign, rows: Codes) -> Foreign:
    """Some rows of a column, by position, in the same kind of container."""
    return column.take(rows) if hasattr(column, "take") else column[rows]
