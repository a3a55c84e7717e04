"""A mixture on rows in the partitions of a cluster."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import partial

from symfit_core.estimators.mixture.objective import (
    EMRun,
    MixtureObjective,
    Posterior,
    distinct_rows,
)
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.problem.dataset import Done, Rows
from symfit_core.problem.partitioned import unpacked
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array


class PartitionedMixture(MixtureObjective):
    """An objective whose passes go to the partitions. Its own `rows` are a sample of them."""

    answers_itself = True

    def __init__(self, setting: Setting, sample: Rows) -> None:
        super().__init__(setting, sample)
        self.sample = sample
        self.parcel = pickle.dumps(setting)

    def observations(self) -> float:
        """The number of observations in all partitions."""
        return self.sample.observations()

    def mapped(self, function: Callable[[Rows], Done]) -> list[Done]:
        """Apply a function to each partition."""
        return self.sample.mapped(function)

    def posterior(self, theta: Array, threads: int | None = None) -> Posterior:
        """The responsibilities and the log-density of the sample."""
        return MixtureObjective(self.setting, self.rows).posterior(theta, threads)

    def answer(self, run: Run) -> None:
        """Join each partition's sums, in the order of the partitions."""
        one_pass = partial(_sums, self.parcel, self.rounding_width, run.trial.copy())
        run.join(self.mapped(one_pass))


def _sums(parcel: bytes, rounding_width: float, trial: Array, rows: Rows) -> Answer:
    """One pass over one partition, on its worker. `parcel` is the pickled setting."""
    setting: Setting = unpacked(parcel)
    objective = MixtureObjective(setting, distinct_rows(setting, rows))
    objective.rounding_width = rounding_width
    return EMRun(objective, trial).probe(threads=1).copy()


def objective_of(setting: Setting, rows: Rows) -> MixtureObjective:
    """The objective on all of a fit's rows, wherever they are."""
    if rows.is_sample:
        return PartitionedMixture(setting, rows)
    return MixtureObjective(setting, distinct_rows(setting, rows))
