"""A penalised objective: what is penalised, and by how much."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from symfit_core.estimators.penalty.design import columns_of
from symfit_core.estimators.penalty.quadratic import Terms
from symfit_core.language.statement import parameter_names
from symfit_core.problem.dataset import COUNTS, WEIGHTS
from symfit_core.problem.layout import Layout
from symfit_core.problem.penalties import ElasticNet
from symfit_core.search.local import Task
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ModelError

# The same pass over the same rows gives a cost that differs by less than this share.
_SAME_COST = 1e-9


class Problem(ABC):
    """`sizes` has the observations of each fold, and `constant` lists the columns held at 0."""

    terms: Terms

    def __init__(self, task: Task, penalty: ElasticNet, folds: Codes | None) -> None:
        self.task, self.penalty, self.folds, self.rows = (
            task,
            penalty,
            folds,
            task.objective.dataset.rows[0],
        )
        self.count = 1 if folds is None else int(folds.max()) + 1
        times = self.rows.multiplicities()
        self.sizes = (
            np.array([self.rows.observations()]) if folds is None else np.bincount(folds, times)
        )
        # Relative weights are scaled to a mean of 1, so that their units do not matter.
        weights, self.mean_weight = self.rows.columns.get(WEIGHTS), 1.0
        if weights is not None:
            self.mean_weight = (weights * self.rows.columns.get(COUNTS, 1)).sum() / self.sizes.sum()
        self.penalised, self.intercepts = self._penalised()
        self.constant = np.empty(0, np.intp)

    def _penalised(self) -> tuple[Any, Any]:
        objective, on = self.task.objective, self.penalty.on
        layout, columns = objective.layout, columns_of(objective.plan)
        chosen, intercepts = np.zeros((2, layout.size), bool)
        for name in columns.slopes:
            places = layout.places[objective.plan.family(0, name)]
            intercepts[places] = name in columns.intercepts
            chosen[places] = (
                on is None and name in columns.of_mean and name not in columns.intercepts
            )
        if on is not None:
            chosen[unknowns_named(layout, on)] = True
        lower, upper = self.task.limits
        if not (chosen := chosen & (lower < upper)).any():
            raise ModelError(
                "There is nothing to penalise: intercepts, scales, shapes and fixed parameters "
                "are exempt. Name the parameters with on=."
            )
        return chosen, intercepts

    def _set_terms(self, spread: Array, may_hold: bool) -> None:
        """A constant column is held at 0 if an intercept does its work, and is otherwise one."""
        lower, upper = (np.array(side) for side in self.task.limits)
        constant = self.penalised & (spread == 0) & self.penalty.standardize
        for i in np.flatnonzero(constant & self.intercepts).tolist():
            raise ModelError(
                f"{self.task.objective.layout.names[i]} acts alike on every row, so it has no "
                "spread to "
                "standardise by. Leave it out of on=, or pass standardize=False."
            )
        if may_hold and (self.intercepts & (lower < upper)).any():
            self.constant = np.flatnonzero(constant)
            lower[constant] = upper[constant] = np.clip(0, lower, upper)[constant]
        spread = np.where(self.penalised, spread if self.penalty.standardize else 1.0, 0.0)
        self.terms = Terms(spread, float(self.penalty.l1_ratio), lower, upper)

    @property
    def null_terms(self) -> Terms:
        """Those of the fit in which all that is penalised is 0, or as near as bounds allow."""
        spread, _, lower, upper = self.terms
        held = np.clip(0, lower, upper)
        return self.terms._replace(
            lower=np.where(spread > 0, held, lower), upper=np.where(spread > 0, held, upper)
        )

    @property
    def gains_by_path(self) -> bool:
        """Whether one strength is reached sooner by way of greater ones."""
        return False

    def runaways(self, theta: Array) -> list[int]:
        """The exempt unknowns that matter to the fit, but could as well be far larger."""
        return []

    def is_unchanged(self, theta: Array, cost: float, observed: Array, fitted: Array) -> bool:
        """Whether the rows, with these responses and means at theta, still give a known cost."""
        return abs(self.cost(theta) - cost) <= _SAME_COST * abs(cost)

    @abstractmethod
    def reach(self) -> tuple[float, Array]:
        """In terms of u, the greatest pull that a penalty must resist, and each curvature."""

    @abstractmethod
    def path(self, strengths: Array) -> Array:
        """The minimum at each strength, from the greatest down, one to a row."""

    @abstractmethod
    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """Each fold's mean error under the fits without it. `points` are those of all rows."""

    @abstractmethod
    def freedom(self, points: Array, strengths: Array) -> Array:
        """The effective degrees of freedom of some minima."""

    @abstractmethod
    def cost(self, theta: Array) -> float:
        """The weighted sum of squares, or -2 log L."""


def unknowns_named(layout: Layout, on: Any) -> list[int]:
    """Those that a penalty's `on` names. The name of a factor stands for all its contrasts."""
    given = [on] if isinstance(on, str) and on in layout.index else parameter_names(on)
    names = [
        name
        for one in given
        for name in [name for name in layout.index if name.startswith(f"{one}[")] or [one]
    ]
    return [i for _, unknowns, _ in layout.entries(dict.fromkeys(names), "on") for i in unknowns]


def in_units(pull: Array, curvature: Array, spread: Array) -> tuple[float, Array]:
    """`Problem.reach`, given the pull and the curvature of each unknown."""
    on = spread > 0
    return (abs(pull[on]) / spread[on]).max(initial=0), curvature[on] / spread[on] ** 2
