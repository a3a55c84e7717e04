"""A finished maximum-likelihood fit, and the statistics that follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symfit_core.compiler.term import TermProgram
from symfit_core.estimators import calibration
from symfit_core.estimators.calibration import Calibration
from symfit_core.estimators.likelihood.definition import (
    LikelihoodDefinition,
    LikelihoodPlan,
    plan_of,
)
from symfit_core.estimators.likelihood.dispersion import overdispersions
from symfit_core.estimators.likelihood.information import Uncertainty, uncertainty_of
from symfit_core.estimators.likelihood.law import EXACT
from symfit_core.estimators.likelihood.responses import method_of, redrawn
from symfit_core.estimators.likelihood.surface import LikelihoodSurface
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.notes import Overdispersion
from symfit_core.estimators.optimum import Simulator
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.estimators.variance_function import VarianceFunction, variance_function_of
from symfit_core.problem.covariance import dense
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective
from symfit_core.solvers.codes import HELD, LOOSE
from symfit_core.support.caching import cached_property
from symfit_core.support.data import MOST_COPIED_ROWS, Array, Matrix
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    from symfit_core.estimators.likelihood.estimator import MaximumLikelihood

# A scale of 0 is moved to this, whose square is still a float.
_NEAR_ZERO = 1e-100
# A row's share of a total, from what a program has stored for it and from its count.
_Share = Callable[[Array, Array | float], Array]


class _Scales(NamedTuple):
    """The parameters that are in the scale of normal errors, and in no mean.

    `further` counts those after each statement's first, and `degrees` are what the fit has left.
    """

    names: set[str]
    unknowns: list[int]
    further: int
    degrees: float


@dataclass(frozen=True, eq=False)
class LikelihoodOptimum(SolverOptimum):
    """Any scale is a parameter. Tests are z tests, unless normal errors have a `calibration`."""

    estimator: MaximumLikelihood

    def __post_init__(self) -> None:
        # The errors may take passes over the data, which must not wait until those have changed.
        if self.outcome.converged:
            _ = self.errors

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_information"
        }

    @property
    def definition(self) -> LikelihoodDefinition:
        """The model."""
        return self.estimator.definition

    @property
    def plan(self) -> LikelihoodPlan:
        """The terms of what was maximised."""
        return plan_of(self.objective)

    def describe_cost(self, other: float) -> str:
        """A worse -2 log L in words, beside that of the optimum."""
        loss = (other - self.outcome.run.cost) / 2
        return f"a log-likelihood {loss:.4g} below the one that a search found"

    def overdispersions(self) -> list[Overdispersion]:
        """The figures behind any warning of overdispersion."""
        return overdispersions(self) if self.cautions else []

    @property
    def is_sharp(self) -> bool:
        """Whether the maximum is a corner or an edge, and so has no observed information."""
        return self.definition.has_kink or self.outcome.on_edge

    @property
    def information(self) -> str:
        """Where the errors come from: the "observed" or "expected" information, or a "sandwich"."""
        kind = self.options.covariance
        by_scoring = self.outcome.runaway is not None and self.outcome.run.from_rows
        is_expected = by_scoring and not self.definition.is_canonical(self.plan.shape)
        return "expected" if kind == "observed" and (self.is_sharp or is_expected) else kind

    @cached_property
    def _information(self) -> Uncertainty:
        if not self.outcome.converged:
            return Uncertainty.of(self.outcome.run)
        return self._covariance_by(self.options.covariance)

    def _covariance_by(self, kind: str) -> Uncertainty:
        runaway = self.outcome.runaway
        lost = np.empty(0, np.intp) if runaway is None else np.flatnonzero(runaway)
        return uncertainty_of(self.task, self.outcome.run, lost, kind, self.is_sharp)

    def unknowns_root(self) -> Matrix:
        """A root of the covariance of the unknowns."""
        return self._information.root()

    @cached_property
    def model_root(self) -> Matrix:
        """The root that the likelihood itself gives, even if the errors are the sandwich's."""
        if self.options.covariance == "sandwich":
            return self._covariance_by("observed").root()
        return self.root

    @cached_property
    def _scales(self) -> _Scales | None:
        """The parameters of the scale of normal errors; None if none of them is estimated.

        Responses that are all grouped have no residuals, and so nothing like least squares.
        """
        if any(one.censoring and EXACT not in one.censoring for one in self.sampling):
            return None
        definition = self.definition
        held = self.outcome.run.held.tolist()
        free = set(self.plan.free)
        names = [
            some & free
            for some in calibration.scale_parameters(definition.statements, definition.laws)
        ]
        places = [self.layout.unknowns_of(sorted(some)).tolist() for some in names]
        own = [found for some in places if (found := {i for i in some if held[i] != HELD})]
        if not own:
            return None
        unknowns = sorted(set[int]().union(*own))
        count = sum(held[i] == LOOSE for i in unknowns)
        responses = max(map(len, definition.laws))
        # A statement's first scale is that of least squares. Any further one is estimated from the
        # same residuals, and costs a degree of freedom as a parameter of the mean does.
        further = max(count - len(own), 0) if responses == 1 else 0
        degrees = self.observations - (self.rank - count) / responses - further
        return _Scales(set[str]().union(*names), unknowns, further, degrees)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The degrees of freedom and the root for intervals, if a normal scale is estimated."""
        if (scales := self._scales) is None:
            return None
        if self._uneven_scale is not None:
            _, widening_matrix = self._uneven_scale
            return Calibration(scales.degrees, widening_matrix @ dense(self.root))
        as_least_squares = not scales.further and self._is_least_squares(scales.names)
        root = self._covariance_by("expected").root() if as_least_squares else self.root
        widening = calibration.widening(self.observations, scales.degrees)
        return Calibration(scales.degrees, root * widening)

    @cached_property
    def variance_function(self) -> VarianceFunction | None:
        """How the estimated scale of normal errors varies; None if it is a single factor."""
        return self._uneven_scale and self._uneven_scale[0]

    @cached_property
    def _uneven_scale(self) -> tuple[VarianceFunction, Array] | None:
        """The variance function, and the matrix that turns `root` into the root for intervals."""
        scales = self._scales
        if scales is None or not (scales.degrees > 0 and self.outcome.converged):
            return None
        is_one_factor = len(scales.unknowns) == 1 and self._is_scaled_by(scales.names)
        if is_one_factor or max(map(len, self.definition.laws)) > 1:
            return None
        is_free = self.outcome.run.held == LOOSE
        is_free[scales.unknowns] = True
        point = self.point.copy()
        # At 0, a scale that is squared has no slope to show which rows it bears on.
        point[scales.unknowns] += _NEAR_ZERO * (point[scales.unknowns] == 0)
        return variance_function_of(self, point, is_free)

    def _is_scaled_by(self, names: set[str]) -> bool:
        """Whether some parameters multiply the scale of all rows alike."""
        params = self.definition.params
        return all(
            calibration.is_scaled_as_a_whole(law, params, names)
            for laws in self.definition.laws
            for law in laws
        )

    def _is_least_squares(self, scales: set[str]) -> bool:
        """Whether the errors of least squares apply, which leave out the mean's second derivatives.

        They take a pass over the rows. Many rows may have changed by then, and have no need of it.
        """
        definition = self.definition
        means = set(self.plan.free) - scales
        return (
            self.outcome.converged
            and self.options.covariance == "observed"
            and not (self.plan.is_censored or self.plan.is_truncated)
            and not any(
                rows.is_sample or rows.count > MOST_COPIED_ROWS for rows in self.dataset.rows
            )
            and self._is_scaled_by(scales)
            and all(
                means.isdisjoint(map(statement.family, law.scale.names if law.scale else ()))
                for statement, laws in zip(definition.statements, definition.laws, strict=True)
                for law in laws
            )
        )

    def plain_errors(self) -> Array:
        """The errors, before the undetermined unknowns are marked."""
        errors = self._information.errors.copy()
        run = self.outcome.run
        if run.is_bounded or run.rank_deficiency:
            errors[(run.held != LOOSE) & (run.held != HELD)] = math.nan
        return errors

    def _total(self, program: TermProgram, share: _Share) -> float:
        """The sum over all rows, wherever they are, of a share of what a program stores."""
        light = self.objective.without_rows()
        return sum(
            part
            for k, table in enumerate(self.verified_rows())
            for part in table.mapped(partial(_total, light, k, self.theta, program, share))
        )

    @cached_property
    def log_likelihood(self) -> float:
        """The log-likelihood, with all its constants."""
        return self._total(LikelihoodTerm.log_likelihoods, lambda stored, counts: stored[0])

    @cached_property
    def sums_of_squares(self) -> list[float]:
        """The sum of the squared differences between the responses and their means."""
        return [self._total(LikelihoodTerm.residuals, _squared_residuals)]

    @property
    def response_names(self) -> list[str]:
        """One name for each law: a multivariate statement has several."""
        pairs = zip(self.definition.responses, self.definition.laws, strict=True)
        return [
            name if len(laws) == 1 else str(law.response) for name, laws in pairs for law in laws
        ]

    @property
    def has_deviance(self) -> bool:
        """Whether every law has a saturated model to compare with."""
        if self.plan.is_censored or self.plan.is_truncated:
            return False
        return all(law.deviance is not None for laws in self.definition.laws for law in laws)

    @cached_property
    def deviance(self) -> float:
        """The residual deviance as R's glm gives it; NaN where there is no saturated model."""
        if not self.has_deviance:
            return math.nan
        return self._total(LikelihoodTerm.deviances, _deviances)

    def deviance_residuals(self) -> list[Array]:
        """The signed roots of the rows' deviances."""
        if not self.has_deviance:
            raise ModelError(
                "There are no deviance residuals for this distribution, or with censoring or "
                "truncation. Use pearson_residuals."
            )
        stored = [
            self.objective.stored(k, LikelihoodTerm.deviances, self.theta)
            for k in range(len(self.rows_in_memory()))
        ]
        return [np.copysign(np.sqrt(np.maximum(squares, 0)), side) for squares, side in stored]

    @property
    def method(self) -> str:
        """How the responses were observed, and where the errors come from."""
        return method_of("Maximum likelihood", self, self.information)

    def surface(self) -> LikelihoodSurface:
        """The conditional maxima on which profiles rest."""
        return LikelihoodSurface(self)

    def simulator(self, k: int) -> Simulator:
        """What draws from the fitted distribution of statement k."""
        return partial(redrawn, self.definition, self, k)

    @property
    def single_run_objective(self) -> Objective | None:
        """The objective, unless the maximum is reached by rounding off a corner or an edge."""
        return None if self.is_sharp else self.objective


def _counted(values: Array, counts: Array | float) -> Array:
    """Each row's values times its count. A count of 0 gives 0, even for NaN or infinity."""
    return counts * np.where(counts, values, 0) if np.ndim(counts) else values


def _squared_residuals(stored: Array, counts: Array | float) -> Array:
    return _counted(stored[2::3] ** 2, counts)


def _deviances(stored: Array, counts: Array | float) -> Array:
    return _counted(stored[0], counts)


def _total(
    objective: Objective,
    k: int,
    theta: Array,
    program: TermProgram,
    share: _Share,
    table: Rows,
) -> float:
    """The sum of the shares of some rows of statement k."""
    parts = (
        share(objective.stored(k, program, theta, rows), rows.columns.get(COUNTS, 1.0))
        for rows in table.chunks()
    )
    return sum(float(np.sum(part)) for part in parts)
