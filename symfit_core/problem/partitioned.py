"""An objective whose rows lie in partitions elsewhere. Only the solver's steps are taken here."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from symfit_core.problem.dataset import Dataset, Labels, Rows
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array


class PartitionedObjective(Objective):
    """Its dataset is a sample, which serves for whatever is no sum over all rows."""

    answers_itself = True

    def __init__(self, plan: Plan, dataset: Dataset, constants: Sequence[float]) -> None:
        super().__init__(plan, dataset, constants)
        self.row_sum.stand_for(dataset.rows[0].count_of_all())
        # Pickled once, so that a worker can tell by these bytes that it has the plan already.
        self.parcel = pickle.dumps((plan, dataset.labels))
        self.prepare = _nothing

    def under(self, plan: Plan) -> Objective:
        """The sum over the same partitions, under another plan."""
        return PartitionedObjective(plan, self.dataset, self.constants)

    def answer(self, run: Run) -> None:
        """Join each partition's sums, or its triangular factor, in the order of the partitions."""
        point = run.trial.copy(), run.direction.copy()
        one_pass = partial(_sums, self.parcel, list(self.constants), run.request, *point)
        run.join(self.dataset.rows[0].mapped(one_pass))


@lru_cache(maxsize=16)
def unpacked(parcel: bytes) -> Any:
    """What the client pickled. A worker keeps it, and with it the kernels that it has compiled."""
    return pickle.loads(parcel)


def _nothing(request: int) -> None:
    """Each worker compiles for itself."""


def _sums(
    parcel: bytes, constants: list[float], request: int, trial: Array, direction: Array, rows: Rows
) -> Answer:
    """One partition's answer to a request of the solver. It runs on a worker."""
    plan: Plan
    labels: Labels
    plan, labels = unpacked(parcel)
    run = Run(Objective(plan, Dataset([rows], labels), constants), trial)
    run.direction[:] = direction
    return run.probe(request, threads=1).copy()
