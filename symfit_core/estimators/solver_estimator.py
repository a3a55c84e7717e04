"""What the estimators share whose objectives go to the trust-region solver."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np

from symfit_core.estimators.estimator import Estimator, Quick
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.shortcut import Shortcut, key_of
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.problem.partitioned import PartitionedObjective
from symfit_core.problem.traits import Trait
from symfit_core.search.local import Outcome, Task
from symfit_core.support.data.kinds import Data

# A loop over fixed values or bounds would otherwise leave a shortcut for each.
_MOST_SHORTCUTS = 16


class SolverEstimator(Estimator):
    """An estimator that solves a `Task`. A fit like the last may take a shortcut."""

    shortcut_type: type[Shortcut]

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self._shortcuts: dict[Hashable, Shortcut] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_shortcuts": {}}

    @abstractmethod
    def solve(self, task: Task, start: list[float]) -> SolverOptimum:
        """The optimum of a task on rows in memory. The start has NaN where none is given."""

    @abstractmethod
    def _continued(self, on_sample: SolverOptimum, task: Task) -> SolverOptimum:
        """The optimum of a task on all partitions, given that on a sample of their rows."""

    @abstractmethod
    def optimum_at(self, task: Task, outcome: Outcome, start: list[float]) -> SolverOptimum:
        """The end of a local fit as an optimum, with no further examination."""

    def as_solver_estimator(self) -> SolverEstimator:
        """This estimator, since it solves tasks."""
        return self

    def traits(self, fixed: Collection[str]) -> frozenset[Trait]:
        """The traits of the model's plan for exact, unweighted rows."""
        definition = self.definition
        constant = definition.constants_among(fixed)
        shape = definition.shape._replace(fixed=constant, sampling=definition.plain_sampling)
        return definition.plan(shape).traits

    def fit(self, data: Data, options: Options) -> SolverOptimum | Quick:
        """Fit by the shortcut that an earlier call has left, or else the whole way."""
        dataset = self.observe(data, options)
        fast_path = self.shortcut_type.fast_path
        key = key_of(dataset, options) if fast_path.takes_options(options) else None
        # While one thread has a shortcut, another finds none and makes its own.
        if (shortcut := self._shortcuts.pop(key, None)) is not None:
            quick = shortcut.attempt(dataset, options)
            self._shortcuts[key] = shortcut.release()
            if quick is not None:
                return quick
        self.check_responses(dataset)
        task, start = set_up(self.definition, dataset, options)
        if shortcut is None and key is not None and fast_path.takes_traits(task.objective.traits):
            if len(self._shortcuts) >= _MOST_SHORTCUTS:
                self._shortcuts.clear()
            self._shortcuts[key] = self.shortcut_type(task, self.optimum_at).release()
        optimum = self.solve(task, start)
        optimum.outcome.run.shrink()
        return optimum

    def estimate(self, dataset: Dataset, options: Options) -> SolverOptimum:
        """Find the optimum. For rows in partitions, the search sees only their sample."""
        sample = dataset.rows[0]
        if not sample.is_sample:
            return self.solve(*set_up(self.definition, dataset, options))
        in_memory = dataset.with_rows([sample.take(np.arange(sample.count))])
        task, start = set_up(self.definition, in_memory, options)
        objective = task.objective
        on_sample = self.solve(task, start)
        sample.scale = in_memory.rows[0].scale
        whole = PartitionedObjective(objective.plan, dataset, objective.constants)
        optimum = self._continued(on_sample, replace(task, objective=whole))
        optimum.outcome.run.shrink()
        return optimum


def abandoned_cost_on_all_rows(on_sample: SolverOptimum, outcome: Outcome) -> float | None:
    """The cost that the start would have led to on all rows, going by a sample of them."""
    if on_sample.abandoned_cost is None:
        return None
    small = on_sample.outcome.run
    large = outcome.run
    excess = on_sample.abandoned_cost - small.cost
    return large.cost + excess * large.cost_scale / (small.cost_scale or 1)
