"""The minimum of a penalised objective: estimates and a measure of fit, but no errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np

from symfit_core.compiler.term import MOST_FUSED_UNKNOWNS
from symfit_core.estimators import statistics
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.notes import Note, dropped_rows
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.penalty.path import Path, path_of
from symfit_core.estimators.penalty.problem import PenalizedProblem, responses_in
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.layout import Layout
from symfit_core.problem.options import Options
from symfit_core.problem.penalties import ElasticNet
from symfit_core.support.caching import cached_property
from symfit_core.support.data import MOST_COPIED_ROWS, Array, changed_data
from symfit_core.support.errors import NoMemberError, listing

NO_ERRORS = (
    "A penalised fit is biased by design, so ordinary standard errors, tests, intervals and "
    "criteria do not hold for it. Judge it with sf.cross_validate."
)
# A wide model's mean is worked out for so many values at a time, but no fewer rows than this.
_CHUNK_VALUES = 2_000_000
_FEWEST_CHUNK_ROWS = 500


def refuse_errors(self: object, /, *arguments: object, **keywords: object) -> NoReturn:
    """Raise `NoMemberError`, since a penalised fit has no standard errors."""
    raise NoMemberError(NO_ERRORS)


class PenalizedOptimum(Optimum):
    """The estimates at one `strength`. Whatever rests on their errors raises `NoMemberError`."""

    def __init__(
        self,
        estimator: Estimator,
        dataset: Dataset,
        problem: PenalizedProblem,
        strength: float,
        estimates: Array,
        cross_validated: Path | None,
    ) -> None:
        self.estimator = estimator
        self.problem = problem
        rows = dataset.rows[0]
        # The problem has a copy of the rows that count, if some do not. Its cost then cannot show
        # that the user's columns have changed, so those are copied too.
        has_ignored_rows = problem.rows.count < rows.count
        self._dataset = dataset.with_rows([rows.copied()]) if has_ignored_rows else dataset
        self._is_copy = has_ignored_rows or rows.count <= MOST_COPIED_ROWS
        self.strength = strength
        # Adding 0 turns a lasso's -0.0 into 0.0.
        self.estimates = estimates + 0.0
        # The path on which the strength was chosen, if it was not given.
        self.cross_validated = cross_validated
        # The weighted sum of squares, or -2 log L. It must not wait until the data have changed.
        self.cost = problem.cost(estimates)

    errors = undetermined = null_direction = divergent = at_bound = property(refuse_errors)
    fixed_names = rank = iterations = limits = row_fits = restored = property(refuse_errors)
    sigmas = deviance = has_intercept = property(refuse_errors)
    unknowns_root = deviance_residuals = refuse_errors

    @cached_property
    def options(self) -> Options:
        """The options of the fit."""
        return self.problem.task.options

    @cached_property
    def penalty(self) -> ElasticNet:
        """The penalty as the user gave it."""
        return self.problem.penalty

    @cached_property
    def layout(self) -> Layout:
        """The names of the unknowns."""
        return self.problem.task.objective.layout

    @cached_property
    def dataset(self) -> Dataset:
        """All the rows, with those of weight 0 or count 0. They may since have changed."""
        return self._dataset

    @cached_property
    def constants(self) -> Sequence[float]:
        """The fixed parameters that are no unknowns."""
        return list(self.problem.task.objective.fixed_values().values())

    @property
    def theta(self) -> Array:
        """The estimates of the unknowns."""
        return self.estimates

    def means(self, rows: Rows) -> Array:
        """The response's mean at some rows."""
        (curve,) = self.curves.values()
        is_wide = self.definition.has_design or len(curve.places) > MOST_FUSED_UNKNOWNS
        if self.definition.is_likelihood or not is_wide:
            return curve.means(rows)
        # A wide model is not worth compiling.
        point = self.with_constants(self.theta)
        parts = [np.empty(0)]
        for chunk in rows.chunks(max(_CHUNK_VALUES // len(point), _FEWEST_CHUNK_ROWS)):
            values = {name: point[i] for name, i in curve.unknowns(chunk).items()} | chunk.columns
            parts.append(np.broadcast_to(evaluate([curve.mean], values)[0], chunk.count))
        return np.concatenate(parts)

    def verified_rows(self) -> list[Rows]:
        """The rows of its one statement. It is an error if they no longer give the fitted cost."""
        self._verify(lambda: self.means(self.dataset.rows[0]))
        return self.dataset.rows

    def verified_means(self) -> Array:
        """The mean at each of the `verified_rows`. The check shares this pass, if it needs one."""
        fitted = self.means(self.dataset.rows[0])
        self._verify(lambda: fitted)
        return fitted

    def _verify(self, means: Callable[[], Array]) -> None:
        """Raise if the rows have changed. Only those that were too many to copy can have."""
        if not (self._is_copy or self.problem.is_unchanged(self.theta, self.cost, means)):
            raise changed_data()

    def _verified_problem(self) -> PenalizedProblem:
        """The problem, for further work. If that will read the rows, they are verified first."""
        if self.problem.rereads_rows:
            self.verified_rows()
        return self.problem

    @cached_property
    def observations(self) -> float:
        """The number of observations: rows, times their counts, without those of weight 0."""
        return float(self.problem.observations)

    @cached_property
    def penalized(self) -> tuple[str, ...]:
        """The parameters that the penalty acts on."""
        return self.names_of(np.flatnonzero(self.problem.is_penalized))

    @cached_property
    def path(self) -> Path:
        """The fits at all strengths."""
        return self.cross_validated or path_of(self._verified_problem())

    @cached_property
    def effective_rank(self) -> float:
        """The effective degrees of freedom: the trace of the hat matrix."""
        problem = self._verified_problem()
        return float(problem.effective_df(self.theta[None], np.array([self.strength]))[0])

    @property
    def residual_df(self) -> float:
        """The observations, less the effective degrees of freedom."""
        return self.observations - self.effective_rank

    @cached_property
    def minimum(self) -> float:
        """What was minimised: rss/(2n), or the mean of -log L, plus the penalty."""
        mean_cost = self.cost / (2 * self.observations * self.problem.mean_weight)
        return mean_cost + self.strength * self.problem.regularizer.penalty(self.theta)

    @cached_property
    def sums_of_squares(self) -> list[float]:
        """The weighted sum of squares; NaN for a likelihood."""
        return [math.nan if self.definition.is_likelihood else self.cost]

    @cached_property
    def log_likelihood(self) -> float:
        """The log-likelihood, without the penalty; for least squares, that of normal errors."""
        if self.definition.is_likelihood:
            return -self.cost / 2
        rows = self.dataset.rows[0]
        if np.ndim(rows.root_weights()):
            self.verified_rows()
        normal = statistics.normal_log_likelihood(self.cost, self.observations, rows.scale)
        return float(normal + statistics.log_root_weights(rows))

    @property
    def observed(self) -> Array:
        """The response in each row."""
        return responses_in(self.definition, self.dataset.rows[0])

    @cached_property
    def r_squared(self) -> float:
        """R², as for a plain fit; NaN for a likelihood."""
        if self.definition.is_likelihood:
            return math.nan
        self.verified_rows()
        rows = self.problem.rows
        weights = rows.weights() / (rows.scale or 1) ** 2
        has_intercept = self.problem.task.objective.plan.has_intercept
        observed = responses_in(self.definition, rows)
        total = statistics.total_sum_of_squares(observed, weights, has_intercept)
        return float(statistics.r_squared(self.sums_of_squares[0], total))

    def warnings(self) -> Iterator[str]:
        """The texts of what a user must be told at once."""
        yield from doubts_about_experiments(self.definition, self.dataset)
        if runaways := self.problem.runaways(self.theta):
            yield (
                f"{listing(self.layout.names[i] for i in runaways)} ran off without limit, so the "
                "value is only where the fit stopped. Simplify the model, or set bounds."
            )

    def notes(self) -> Iterator[Note]:
        """The remarks in its summary."""
        constant = self.problem.constant_columns.tolist()
        if names := listing(self.layout.names[i] for i in constant):
            yield Note(f"The column of {names} is constant, so its coefficient is 0.")
        path = self.cross_validated
        if path is not None and path.best == path.strengths[-1]:
            yield Note("The least held-out error is at the weakest strength tried.")
        yield from dropped_rows(self.dataset)
        yield Note("No standard errors are given: a penalty biases the estimates.")
