"""Maximum likelihood for one distribution a response."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.curves import Response
from symfit_core.estimators.estimator import COMMON_OPTIONS, Refit
from symfit_core.estimators.evaluation.simulation import draws
from symfit_core.estimators.evaluation.values import inputs_at
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.dispersion import overdispersion
from symfit_core.estimators.likelihood.existence import examine
from symfit_core.estimators.likelihood.flatness import may_be_flat, with_flat_directions
from symfit_core.estimators.likelihood.maximum import best_maximum, climb
from symfit_core.estimators.likelihood.observations import check_support, observe
from symfit_core.estimators.likelihood.optimum import LikelihoodOptimum
from symfit_core.estimators.likelihood.responses import distributed_responses
from symfit_core.estimators.likelihood.shortcut import LikelihoodShortcut
from symfit_core.estimators.likelihood.thresholds import bound_by_responses
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.solver_estimator import SolverEstimator, abandoned_cost_on_all_rows
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.problem.cost import ObjectiveCost
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.free import FreeParameters
from symfit_core.problem.options import DEFAULTS, Options, OptionSet
from symfit_core.search.local import Outcome, Task
from symfit_core.support.data import Array
from symfit_core.support.data.kinds import Data

if TYPE_CHECKING:
    import sympy


class MaximumLikelihood(SolverEstimator):
    """Newton's method on -2 log L, from first guesses or from a search."""

    definition: LikelihoodDefinition
    accepted_options = OptionSet(
        *COMMON_OPTIONS, "event", "censoring", "upper", "truncation", "bins", "covariance"
    )
    refusal = (
        "{} applies only to least squares. In a distribution, write the spread as an argument, "
        "and repeated rows as counts."
    )
    shortcut_type = LikelihoodShortcut

    def observe(self, data: Data, options: Options) -> Dataset:
        """Read the rows, with censored and binned responses as intervals."""
        return observe(self.definition, data, options)

    def check_responses(self, dataset: Dataset) -> None:
        """Raise for a response outside the support of its distribution."""
        check_support(self.definition, dataset)

    def solve(self, task: Task, start: list[float]) -> LikelihoodOptimum:
        """The best maximum that the start, the first guesses and any search lead to."""
        outcome, abandoned_cost = best_maximum(task, start)
        return self._examined(task, outcome, start, abandoned_cost)

    def _continued(self, on_sample: SolverOptimum, task: Task) -> LikelihoodOptimum:
        outcome = climb(task, on_sample.theta)
        abandoned_cost = abandoned_cost_on_all_rows(on_sample, outcome)
        return self._examined(task, outcome, on_sample.start, abandoned_cost)

    def optimum_at(self, task: Task, outcome: Outcome, start: list[float]) -> LikelihoodOptimum:
        """The end of a local fit as an optimum, with no further examination."""
        return LikelihoodOptimum(self, task, outcome, start)

    def _examined(
        self, task: Task, outcome: Outcome, start: list[float], abandoned_cost: float | None
    ) -> LikelihoodOptimum:
        """A maximum with what is amiss there: limits, flat directions and overdispersion."""
        outcome = examine(task, outcome)
        optimum = LikelihoodOptimum(self, task, outcome, start, abandoned_cost, outcome.cause)
        if not outcome.converged:
            return optimum
        if outcome.runaway is None and not (optimum.is_sharp or outcome.on_corner):
            errors = optimum.errors
            if task.options.covariance == "sandwich":
                errors = np.sqrt((optimum.model_root**2).sum(axis=1))
            if may_be_flat(outcome.run, errors) and (flat := with_flat_directions(task, outcome)):
                optimum = replace(optimum, outcome=flat)
        optimum.cautions.extend(overdispersion(optimum))
        return optimum

    def refit(self, optimum: Optimum, dataset: Dataset, tolerance: float) -> Refit:
        """Climb from an optimum's estimates on other rows, which may move an end of the support."""
        task, _ = set_up(self.definition, dataset, optimum.options.for_refits())
        bound_by_responses(task)
        outcome = climb(task, optimum.theta)
        return Refit(outcome.run.theta, outcome.converged)

    def responses(self, optimum: Optimum) -> list[Response]:
        """Each response with its distribution."""
        return distributed_responses(self.definition, optimum)

    def make_cost(self, dataset: Dataset, options: Options) -> ObjectiveCost:
        """-2 log L, with its constants."""
        task, _ = set_up(self.definition, dataset, options, to_fit=False)
        bound_by_responses(task)
        parameters = FreeParameters.of(task.objective, task.limits, options.start)
        return ObjectiveCost(task.objective, parameters, options.threads)

    def simulate(
        self, data: Data, options: Options, generator: np.random.Generator
    ) -> dict[str, Array]:
        """Draws from each distribution, at the start in the options."""
        drawn: dict[str, Array] = {}
        _, statements = inputs_at(self.definition, data, options.start, DEFAULTS)
        for k, (rows, inputs, _) in enumerate(statements):
            rows.check_finite()
            drawn |= draws(self.definition, k, inputs, rows.count, generator)
        return drawn

    def symbolic_derivatives(self, order: int) -> list[sympy.Matrix]:
        """The Jacobian (order 1) or the Hessian (order 2) of each statement's log-density."""
        from symfit_core.estimators.likelihood.symbolic import symbolic_log_density
        from symfit_core.language.to_sympy import derivative_matrix

        definition = self.definition
        return [
            derivative_matrix(
                statement, definition.params, order, symbolic_log_density(definition, k)
            )
            for k, statement in enumerate(definition.statements)
        ]
