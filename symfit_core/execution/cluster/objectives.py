"""Objectives whose passes are made on the workers. Only the steps are taken on the client."""

from __future__ import annotations

import pickle
from functools import partial
from typing import Any

from symfit_core.estimators.mixture.objective import EMRun, MixtureObjective, Setting, distinct_rows
from symfit_core.execution.cluster.partitions import SampleRows, unpacked
from symfit_core.problem.dataset import Dataset, Labels, Rows
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array


class ClusterObjective(Objective):
    """Its dataset is the sample, which serves for whatever is no sum over all rows."""

    answers_itself = True

    def __init__(self, plan: Plan, dataset: Dataset, constants: Any) -> None:
        super().__init__(plan, dataset, constants)
        self.row_sum.stand_for(self.sample.all_rows)
        self.parcel = pickle.dumps((plan, dataset.labels))
        self.prepare = _nothing

    @property
    def sample(self) -> SampleRows:
        """The rows at hand, which know where the others are."""
        rows = self.dataset.rows[0]
        assert isinstance(rows, SampleRows)
        return rows

    def with_rows(self, rows: list[Rows]) -> Objective:
        """The same sum over rows in memory."""
        return Objective(self.plan, Dataset(rows, self.dataset.labels), self.constants)

    def reshaped(self, **changes: Any) -> Objective:
        """The same data under another shape of fit."""
        plan = self.plan.definition.plan(self.plan.shape._replace(**changes))
        return ClusterObjective(plan, self.dataset, self.constants)

    def copied(self) -> Objective:
        """The same sum, with constants of its own."""
        return self.reshaped()

    def answer(self, run: Run) -> None:
        """Each partition's sums, or its triangular factor, joined in their order."""
        point = run.trial.copy(), run.direction.copy()
        run.join(
            self.sample.mapped(
                partial(_sums, self.parcel, list(self.constants), run.request, *point)
            )
        )


def _nothing(request: int) -> None:
    """Each worker compiles for itself."""


def _sums(
    parcel: bytes, constants: list[float], request: int, trial: Array, direction: Array, rows: Rows
) -> Answer:
    plan: Plan
    labels: Labels
    plan, labels = unpacked(parcel)
    run = Run(Objective(plan, Dataset([rows], labels), constants), trial)
    run.direction[:] = direction
    return run.probe(request, threads=1).copy()


class ClusterMixture(MixtureObjective):
    """The same for EM."""

    answers_itself = True

    def __init__(self, setting: Setting, sample: SampleRows) -> None:
        super().__init__(setting, sample)
        self.sample, self.parcel = sample, pickle.dumps(setting)

    def observations(self) -> float:
        """Those of all partitions."""
        return self.sample.observations()

    def mapped(self, function: Any) -> list[Any]:
        """A function of each partition."""
        return self.sample.mapped(function)

    def answer(self, run: Run) -> None:
        """Each partition's sums, joined in their order."""
        run.join(self.mapped(partial(_moments, self.parcel, self.constants[-1], run.trial.copy())))


def _moments(parcel: bytes, rounding: float, trial: Array, rows: Rows) -> Answer:
    setting: Setting = unpacked(parcel)
    objective = MixtureObjective(setting, distinct_rows(setting, rows))
    objective.constants[-1] = rounding
    return EMRun(objective, trial).probe(threads=1).copy()
