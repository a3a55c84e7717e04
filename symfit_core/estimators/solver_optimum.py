"""An optimum that the trust-region solver found, read from the end of its run."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators import health
from symfit_core.estimators.notes import Note
from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.covariance import Covariance, irregular
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.sampling import Sampling
from symfit_core.search.breaks import neighbours
from symfit_core.solvers.codes import AT_LOWER, AT_UPPER, DEPENDENT, HELD, LOOSE, SINGULAR_INFLATION
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, changed_data

if TYPE_CHECKING:
    from symfit_core.estimators.solver_estimator import SolverEstimator
    from symfit_core.problem.layout import Layout
    from symfit_core.problem.objective import Objective, RowFit
    from symfit_core.problem.options import Options
    from symfit_core.search.local import Outcome, Task
    from symfit_core.solvers.driver import Bounds

_NONE = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class SolverOptimum(Optimum):
    """`outcome.run` holds the estimates, and their errors for residuals of variance 1."""

    estimator: SolverEstimator
    task: Task
    outcome: Outcome
    start: list[float]
    # The cost at the optimum that the start led to, if a better one replaced it.
    abandoned_cost: float | None = None
    # Why a likelihood has no maximum, if it has none.
    nonexistence: str | None = None
    # What the estimator found amiss in the fit, each as the text of a warning.
    cautions: list[str] = field(default_factory=list)

    @property
    def objective(self) -> Objective:
        """What was minimised; for a robust fit, without its loss."""
        return self.task.objective

    @property
    def options(self) -> Options:
        """The options of the fit."""
        return self.task.options

    @property
    def limits(self) -> Bounds:
        """The bounds of the unknowns."""
        return self.task.limits

    @property
    def layout(self) -> Layout:
        """The names of the unknowns."""
        return self.task.objective.layout

    @property
    def dataset(self) -> Dataset:
        """The rows, which may since have changed."""
        return self.task.objective.dataset

    @property
    def theta(self) -> Array:
        """The estimates of the unknowns."""
        return self.outcome.run.theta

    @property
    def constants(self) -> Sequence[float]:
        """The fixed parameters that are no unknowns."""
        objective = self.task.objective
        return objective.constants[: len(objective.plan.shape.fixed)]

    @property
    def sampling(self) -> tuple[Sampling, ...]:
        """For each statement of a likelihood, how its responses were observed."""
        return self.objective.plan.shape.sampling

    @property
    def iterations(self) -> int:
        """How many steps the solver took on the whole data."""
        return self.outcome.run.iterations

    def notes(self) -> Iterator[Note]:
        """The remarks on it, the most serious first."""
        return health.notes(self)

    def warnings(self) -> Iterator[str]:
        """The texts of the urgent notes."""
        if not health.is_unremarkable(self):
            yield from (note.text for note in self.notes() if note.urgent)

    @property
    def converged(self) -> bool:
        """Whether the solver arrived. If not, the estimates are only its last iterate."""
        return self.outcome.converged

    def failure(self) -> str | None:
        """Why this is no optimum after all, if it is none."""
        return health.failure(self)

    @abstractmethod
    def describe_cost(self, other: float) -> str:
        """A worse cost in the words of this estimator, beside that of the optimum."""

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance for residuals of variance 1."""
        return Covariance(self.outcome.run)

    @cached_property
    def jumps(self) -> Codes:
        """The unknowns that place a jump within the data."""
        if not self.objective.plan.switching:
            return _NONE
        return np.setdiff1d(self._movable_jumps, self._idle_jumps)

    @cached_property
    def _movable_jumps(self) -> Codes:
        plan = self.objective.plan
        found = self.layout.unknowns_of(plan.structure.jumps if plan.switching else ())
        return found[self.outcome.run.held[found] != HELD]

    @cached_property
    def _idle_jumps(self) -> Codes:
        """The jumps that have all rows on one side."""
        found = self._movable_jumps
        if not len(found):
            return _NONE
        below, above = neighbours(self.objective, self.theta, self.objective.plan.structure.jumps)
        return found[np.isinf(above - below)[found]]

    @cached_property
    def undetermined(self) -> Codes:
        """The unknowns that the data do not determine."""
        run = self.outcome.run
        runaway = self.outcome.runaway
        if (
            not run.rank_deficiency
            and runaway is None
            and run.variance_inflation < SINGULAR_INFLATION
        ):
            return self._idle_jumps if self.objective.plan.switching else _NONE
        found = self.covariance.undetermined(self.objective.layout.is_linear)
        found = found if runaway is None else np.union1d(found, np.flatnonzero(runaway))
        return np.setdiff1d(np.union1d(found, self._idle_jumps), self.jumps)

    @property
    def at_bound(self) -> Codes:
        """The unknowns that ended at a bound."""
        if not self.outcome.run.active_bounds:
            return _NONE
        held = self.outcome.run.held
        return np.setdiff1d(
            np.flatnonzero((held == AT_LOWER) | (held == AT_UPPER)), self._movable_jumps
        )

    @property
    def fixed_names(self) -> list[str]:
        """The parameters that the user held."""
        held = self.outcome.run.held
        return [name for name, i in self.objective.layout.index.items() if i < 0 or held[i] == HELD]

    @cached_property
    def rank(self) -> int:
        """How many parameters the data were used to estimate."""
        run = self.outcome.run
        if not (run.is_bounded or run.rank_deficiency):
            return self.objective.layout.size
        counted = run.held == LOOSE
        counted[self.jumps] = True
        return int(np.count_nonzero(counted))

    @cached_property
    def observations(self) -> float:
        """The number of observations: rows, times their counts, without those of weight 0."""
        return sum([rows.observations() for rows in self.objective.dataset.rows])

    @abstractmethod
    def plain_errors(self) -> Array:
        """The standard errors of the unknowns, before the undetermined ones are marked."""

    @cached_property
    def null_direction(self) -> Array | None:
        """A change in the unknowns that leaves the fit as it is."""
        dependent = self.covariance.held == DEPENDENT
        if not dependent.any():
            return None
        return self.covariance.flat_direction(irregular(dependent)) / self.covariance.norms

    @property
    def divergent(self) -> Codes:
        """The undetermined unknowns that no null direction explains, such as one that ran off."""
        found = self.undetermined
        if self.null_direction is None or self.outcome.runaway is not None:
            return found
        return found[self.null_direction[found] == 0]

    @cached_property
    def errors(self) -> Array:
        """The standard errors of the unknowns."""
        run = self.outcome.run
        errors = self.plain_errors()
        if run.is_bounded:
            errors[run.held == HELD] = 0
        if len(self.undetermined) or len(self.jumps):
            errors[self.undetermined] = math.inf
            errors[self.jumps] = math.nan
        return errors

    def verified_rows(self) -> list[Rows]:
        """Each statement's rows, once it is certain that they are still those that were fitted."""
        if not self.outcome.run.data_are_unchanged():
            raise changed_data()
        return self.objective.dataset.rows

    @cached_property
    def row_fits(self) -> list[RowFit]:
        """For each response, its fitted values and residuals."""
        statements = range(len(self.rows_in_memory()))
        return [fit for k in statements for fit in self.objective.row_fits(k, self.theta)]

    @property
    def has_intercept(self) -> bool:
        """False only for a linear model without a constant term, whose R² is taken about 0."""
        return self.objective.plan.has_intercept
