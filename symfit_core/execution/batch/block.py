"""Curves of one length with their options, and the engines that fit them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symfit_core.execution.batch.engine import Engine
from symfit_core.graph.operations import evaluate
from symfit_core.problem.constants import INVERSE_SCALE
from symfit_core.problem.dataset import COUNTS, Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan, Shape
from symfit_core.support.data import Array, Codes


@dataclass(frozen=True)
class Block:
    """A column has a curve in each row, or is one row for all. So is an option a number for all.

    The options are by parameter. A start is NaN for a curve that has none.
    """

    definition: Definition
    count: int
    columns: dict[str, Array]
    start: dict[str, Any]
    fixed: dict[str, Any]
    lower: dict[str, Any]
    upper: dict[str, Any]
    # What each residual is divided by.
    scale: Any = 1.0
    loss: str | None = None
    derivatives: str = "analytic"
    # Some values of the predictors, the same for every block, from which the search draws.
    sample: dict[str, Array] = field(default_factory=dict)

    @property
    def length(self) -> int:
        """The points of a curve."""
        return next(iter(self.columns.values())).shape[-1]

    @property
    def plan(self) -> Plan:
        """Its kernels."""
        fixed = tuple(name for name in self.definition.params if name in self.fixed)
        sampling = self.definition.plain_sampling
        return self.definition.plan(
            Shape((tuple(self.columns),), fixed, self.derivatives, self.loss, sampling=sampling)
        )

    def table(
        self, values: dict[Any, Any], names: Any, default: float, rows: bool = False
    ) -> Array:
        """Options side by side. One row serves all curves if it can, unless `rows` is set."""
        entries = [values.get(name, default) for name in names]
        if not rows and not any(np.ndim(entry) for entry in entries):
            return np.array(entries, float)
        result = np.empty((self.count, len(entries)))
        for i, entry in enumerate(entries):
            result[:, i] = entry
        return result

    def starts(self) -> Array:
        """Each curve's start, in the order of the unknowns."""
        return self.table(self.start, self.plan.free, math.nan, rows=True)

    def engine(self) -> Engine:
        """The compiled loops on these curves."""
        plan = self.plan
        values = self.fixed | {INVERSE_SCALE: 1 / self.scale}
        constants = self.table(values, plan.constant_places.of_term(0), 0.0)
        first = Rows(
            {name: c[0] if c.ndim > 1 else c for name, c in self.columns.items()}, self.length
        )
        objective = Objective(plan, Dataset([first], {}), np.atleast_2d(constants)[0].tolist())
        limits = {
            (side, n): v
            for side, values in enumerate((self.lower, self.upper))
            for n, v in values.items()
        }
        everywhere: dict[Any, Any] = {
            (side, name): end
            for side, end in enumerate((-math.inf, math.inf))
            for name in plan.free
        }
        bounds = (
            self.table(everywhere | limits, everywhere, 0.0)
            if limits.keys() & everywhere.keys()
            else None
        )
        return Engine(objective, list(self.columns.values()), constants, bounds)

    def some(self, curves: Codes) -> Block:
        """Those of some curves, which may repeat."""

        def chosen(values: dict[str, Any], rank: int) -> dict[str, Any]:
            return {
                name: value[curves] if np.ndim(value) > rank else value
                for name, value in values.items()
            }

        options: dict[str, Any] = {
            key: chosen(getattr(self, key), 0) for key in ("start", "fixed", "lower", "upper")
        }
        scale = self.scale[curves] if np.ndim(self.scale) else self.scale
        return replace(
            self, count=len(curves), columns=chosen(self.columns, 1), scale=scale, **options
        )

    def rows(self) -> Rows:
        """All columns together, for what works row by row."""
        return Rows(self.columns, self.length)

    def variation(self, about_mean: bool) -> Array:
        """Each response's weighted sum of squares."""
        response = evaluate([self.plan.terms[0].response], self.columns)[0]
        weights = self.rows().weights()
        is_even, weights = np.ndim(weights) == 0, np.broadcast_to(weights, response.shape)
        if about_mean and is_even:
            response = response - np.einsum("ij->i", response)[:, None] / self.length
        elif about_mean:
            response = (
                response - (np.einsum("ij,ij->i", weights, response) / weights.sum(axis=1))[:, None]
            )
        return np.einsum("ij,ij->i", response if is_even else weights * response, response)

    def multiplicities(self) -> Any:
        """How many observations each row stands for."""
        found = self.rows().multiplicities()
        return 1.0 if found is None else found

    def observations(self) -> Array:
        """Those of each curve."""
        times = self.multiplicities()
        return np.full(self.count, times.sum(axis=-1) if np.ndim(times) else float(self.length))

    @property
    def counts(self) -> Any:
        """How many times each row occurred."""
        return self.columns.get(COUNTS, 1.0)
