"""A penalised objective: what is penalised, and by how much."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.penalty.columns import columns_of
from symfit_core.estimators.penalty.quadratic import Regularizer
from symfit_core.graph.operations import evaluate
from symfit_core.language.statement import Names
from symfit_core.problem.dataset import COUNTS, WEIGHTS, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import Layout, names_meant
from symfit_core.problem.penalties import ElasticNet
from symfit_core.search.local import Task
from symfit_core.support.data import Array, Codes, Mask
from symfit_core.support.errors import ModelError

# The same pass over the same rows gives a cost that differs by less than this share.
_SAME_COST = 1e-9


class NullFit(NamedTuple):
    """The cost where all that is penalised is 0, as a function of the standardised unknowns."""

    # The least strength at which a lasso keeps them all at 0.
    largest_gradient: float
    curvatures: Array

    @classmethod
    def standardized(cls, gradient: Array, curvatures: Array, spread: Array) -> NullFit:
        """From the derivatives by all the user's unknowns, and the `Regularizer`'s spread."""
        on = spread > 0
        largest = (abs(gradient[on]) / spread[on]).max(initial=0)
        return cls(largest, curvatures[on] / spread[on] ** 2)


class PenalizedProblem(ABC):
    """A task of one statement with a penalty, to be minimised at any strength.

    What is minimised is rss/(2n), or the mean of -log L, plus the strength times the penalty.
    `folds` has each row's fold, if the strength is to be cross-validated.
    """

    regularizer: Regularizer
    # Whether a path or its degrees of freedom take further passes over the rows.
    rereads_rows = True

    def __init__(self, task: Task, penalty: ElasticNet, folds: Codes | None) -> None:
        self.task = task
        self.penalty = penalty
        self.rows = task.objective.dataset.rows[0]
        self.folds = folds
        # The number of observations in each fold.
        self.fold_sizes = np.array([self.rows.observations()])
        if folds is not None:
            self.fold_sizes = np.bincount(folds, self.rows.multiplicities())
        self.observations = self.fold_sizes.sum()
        # Relative weights are scaled to a mean of 1, so that their units do not matter.
        self.mean_weight = 1.0
        if WEIGHTS in self.rows.columns:
            weights = self.rows.columns[WEIGHTS] * self.rows.columns.get(COUNTS, 1)
            self.mean_weight = weights.sum() / self.observations
        columns = columns_of(task.objective)
        self.is_intercept = self._unknowns_among(columns.intercepts)
        self.is_penalized = self._penalized(columns.of_mean - columns.intercepts)
        # The penalised unknowns that are held at 0, since their columns are constant.
        self.constant_columns = np.empty(0, np.intp)

    def _unknowns_among(self, symbols: frozenset[str]) -> Mask:
        """For each unknown, whether it belongs to one of some symbols of the term."""
        objective = self.task.objective
        found = np.zeros(objective.layout.size, bool)
        for name in objective.plan.terms[0].free:
            found[objective.layout.places[objective.plan.family(0, name)]] = name in symbols
        return found

    def _penalized(self, by_default: frozenset[str]) -> Mask:
        """For each unknown, whether the penalty acts on it."""
        layout = self.task.objective.layout
        if self.penalty.on is None:
            chosen = self._unknowns_among(by_default)
        else:
            chosen = np.zeros(layout.size, bool)
            chosen[unknowns_named(layout, self.penalty.on)] = True
        lower, upper = self.task.limits
        chosen &= lower < upper
        if not chosen.any():
            raise ModelError(
                "There is nothing to penalise: intercepts, scales, shapes and fixed parameters "
                "are exempt. Name the parameters with on=."
            )
        return chosen

    def _set_regularizer(self, deviations: Array, may_hold: bool) -> None:
        """Standardise by the columns' standard `deviations`.

        A constant column is held at 0 if an intercept does its work and `may_hold`. Otherwise it
        serves as an intercept itself, and goes free.
        """
        lower, upper = (np.array(side) for side in self.task.limits)
        is_constant = self.is_penalized & (deviations == 0) & self.penalty.standardize
        if len(intercepts := np.flatnonzero(is_constant & self.is_intercept)):
            name = self.task.objective.layout.names[intercepts[0]]
            raise ModelError(
                f"{name} acts alike on every row, so it has no spread to standardise by. "
                "Leave it out of on=, or pass standardize=False."
            )
        if may_hold and (self.is_intercept & (lower < upper)).any():
            self.constant_columns = np.flatnonzero(is_constant)
            lower[is_constant] = upper[is_constant] = np.clip(0, lower, upper)[is_constant]
        spread = np.where(self.is_penalized, deviations if self.penalty.standardize else 1.0, 0.0)
        self.regularizer = Regularizer(spread, float(self.penalty.l1_ratio), lower, upper)

    @property
    def gains_by_path(self) -> bool:
        """Whether one strength is reached sooner by way of greater ones."""
        return False

    def runaways(self, theta: Array) -> list[int]:
        """The exempt unknowns that matter to the fit, but could as well be far larger."""
        return []

    def is_unchanged(self, theta: Array, cost: float, means: Callable[[], Array]) -> bool:
        """Whether the rows still give a known cost at theta. `means` gives their means there."""
        return abs(self.cost(theta) - cost) <= _SAME_COST * abs(cost)

    @abstractmethod
    def null_fit(self) -> NullFit:
        """What decides the range of strengths that make a difference."""

    @abstractmethod
    def path(self, strengths: Array) -> Array:
        """The minimum at each strength, from the greatest down, one to a row."""

    @abstractmethod
    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """Each fold's mean error under the fits without it. `points` are the fits of all rows."""

    @abstractmethod
    def effective_df(self, points: Array, strengths: Array) -> Array:
        """The effective degrees of freedom of some minima."""

    @abstractmethod
    def cost(self, theta: Array) -> float:
        """The weighted sum of squares, or -2 log L."""


def unknowns_named(layout: Layout, on: Names) -> list[int]:
    """The unknowns that a penalty's `on` names. A factor's name stands for all its contrasts."""
    named = dict.fromkeys(names_meant(on, layout.index))
    return [i for _, unknowns, _ in layout.entries(named, "on") for i in unknowns]


def responses_in(definition: Definition, rows: Rows) -> Array:
    """The value of a model's only response in each row."""
    return evaluate(definition.stable_responses, rows.columns)[0]
