"""Curves of one length with their options: what the compiled loops fit in one call."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symfit_core.estimators.statistics import Numbers, total_sum_of_squares
from symfit_core.execution.batch.engine import Engine
from symfit_core.execution.batch.parameters import ParameterOptions, of_curves
from symfit_core.graph.operations import evaluate
from symfit_core.problem.constants import INVERSE_SCALE
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan, Shape
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask


def are_complete(points: Array) -> Mask:
    """Which rows of a matrix have no NaN."""
    return ~np.any(np.isnan(points), axis=1)


@dataclass(frozen=True)
class Block:
    """`count` curves for a model of one statement.

    A column has one row for each curve, or is a single vector that all curves share.
    """

    definition: Definition
    count: int
    columns: dict[str, Array]
    given: ParameterOptions = field(default_factory=ParameterOptions)
    # What the residuals are divided by: one number, or one for each curve.
    scale: Numbers = 1.0
    loss: str | None = None
    derivatives: str = "analytic"
    # Some values of the predictors, the same for every block, from which the search draws.
    sample: dict[str, Array] = field(default_factory=dict)

    @property
    def length(self) -> int:
        """The number of points in a curve."""
        return next(iter(self.columns.values())).shape[-1]

    @property
    def curves(self) -> Codes:
        """The numbers of all its curves, from 0."""
        return np.arange(self.count)

    @cached_property
    def plan(self) -> Plan:
        """The model as compiled for these columns, fixed parameters and loss."""
        fixed = self.definition.constants_among(self.given.fixed)
        sampling = self.definition.plain_sampling
        shape = Shape((tuple(self.columns),), fixed, self.derivatives, self.loss, sampling=sampling)
        if not self.definition.is_likelihood and self.rows().has_positive_weights():
            shape = shape._replace(positive_weights=True)
        return self.definition.plan(shape)

    def places(self, names: Sequence[str]) -> list[int]:
        """The places of some free parameters among the unknowns."""
        return [self.plan.free.index(name) for name in names]

    def starts(self, default: Array | None = None) -> Array:
        """A row of unknowns for each curve: the user's start, or else the default, or else NaN."""
        starts = self._by_curve([self.given.start.get(name, math.nan) for name in self.plan.free])
        return starts if default is None else np.where(np.isnan(starts), default, starts)

    def engine(self) -> Engine:
        """The compiled loops on these curves."""
        plan = self.plan
        values = self.given.fixed | {INVERSE_SCALE: 1 / self.scale}
        constants = self._table([values.get(name, 0.0) for name in plan.constant_places.by_term[0]])
        # The loops take the kernels of the first curve's objective, and point them at the others.
        first = {name: np.atleast_2d(column)[0] for name, column in self.columns.items()}
        dataset = Dataset([Rows(first, self.length)], {})
        objective = Objective(plan, dataset, np.atleast_2d(constants)[0].tolist())
        return Engine(objective, list(self.columns.values()), constants, self._bounds())

    def _bounds(self) -> Array | None:
        """The lower bounds of all unknowns followed by the upper ones; None if there are none."""
        free = self.plan.free
        if self.given.lower.keys().isdisjoint(free):
            return None
        lower = [self.given.lower.get(name, -math.inf) for name in free]
        upper = [self.given.upper.get(name, math.inf) for name in free]
        bounds = self._table(lower + upper)
        return None if bounds.ndim == 1 and np.isinf(bounds).all() else bounds

    def _by_curve(self, entries: Sequence[Numbers]) -> Array:
        """A matrix with a row for each curve, and a column for each entry."""
        table = np.empty((self.count, len(entries)))
        for i, entry in enumerate(entries):
            table[:, i] = entry
        return table

    def _table(self, entries: Sequence[Numbers]) -> Array:
        """The entries by curve, or as a single vector if all curves share them."""
        if any(np.ndim(entry) for entry in entries):
            return self._by_curve(entries)
        return np.array(entries, float)

    def some(self, curves: Codes) -> Block:
        """The block of some of its curves, which may repeat."""
        columns = {
            name: column[curves] if column.ndim > 1 else column
            for name, column in self.columns.items()
        }
        given = self.given.some(curves)
        scale = of_curves(self.scale, curves)
        return replace(self, count=len(curves), columns=columns, given=given, scale=scale)

    def holding(self, values: Mapping[str, Numbers]) -> Block:
        """The same curves with further parameters fixed."""
        return replace(self, given=replace(self.given, fixed={**self.given.fixed, **values}))

    def rows(self) -> Rows:
        """The columns as `Rows`, whose weights and multiplicities then come by curve and point."""
        return Rows(self.columns, self.length)

    def total_sum_of_squares(self, about_mean: bool) -> Array:
        """Each curve's weighted sum of squares of the response, about its mean or about 0."""
        response = evaluate([self.plan.terms[0].response], self.columns)[0]
        return total_sum_of_squares(response, self.rows().weights(), about_mean)

    def observations(self) -> Array:
        """The number of observations in each curve."""
        times = self.rows().multiplicities()
        return np.full(self.count, float(self.length) if times is None else times.sum(axis=-1))
