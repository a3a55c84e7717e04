"""Maximum likelihood for a mixture, by EM."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators import statistics
from symfit_core.estimators.curves import Response
from symfit_core.estimators.estimator import Estimator, Refit
from symfit_core.estimators.evaluation.values import Evaluation
from symfit_core.estimators.likelihood.estimator import MaximumLikelihood
from symfit_core.estimators.likelihood.margins import gain_to_leave_start
from symfit_core.estimators.likelihood.observations import observe, refuse
from symfit_core.estimators.mixture import evaluation
from symfit_core.estimators.mixture.cost import MixtureCost
from symfit_core.estimators.mixture.definition import MixtureDefinition, check_size
from symfit_core.estimators.mixture.fitted import SelectionRow
from symfit_core.estimators.mixture.information import identification_of
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.objective import (
    EMRun,
    MixtureObjective,
    distinct_rows,
)
from symfit_core.estimators.mixture.optimum import MixtureOptimum, fingerprint
from symfit_core.estimators.mixture.partitioned import objective_of
from symfit_core.estimators.mixture.regularity import (
    DiscardedRun,
    NoMaximumError,
    best_discarded_run,
    failure,
    flaw_of,
    ties,
)
from symfit_core.estimators.mixture.responses import mixed_responses
from symfit_core.estimators.mixture.search import Search
from symfit_core.estimators.mixture.setting import Setting, sampling_of, set_up
from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.layout import by_name
from symfit_core.problem.options import Options
from symfit_core.problem.traits import Trait
from symfit_core.support.data import Array
from symfit_core.support.data.kinds import Data
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing
from symfit_core.support.progress import counted

if TYPE_CHECKING:
    import sympy

# A discarded maximum is worth a warning if its BIC is lower by this much.
_FAR_BETTER = 10
# A refit makes one run, with the corners of log-densities rounded off over this width.
_REFIT_ROUNDING = 1e-2
# EM's last step understates the way that is left, so a refit stops at this share of its tolerance.
_REFIT_CAUTION = 0.1


class ExpectationMaximisation(Estimator):
    """EM from many starts, for each number of components that the statement allows."""

    definition: MixtureDefinition
    accepted_options = MaximumLikelihood.accepted_options
    refusal = MaximumLikelihood.refusal

    def traits(self, fixed: Collection[str]) -> frozenset[Trait]:
        """Every mixture is a likelihood with components."""
        return frozenset({Trait.LIKELIHOOD, Trait.COMPONENTS})

    def observe(self, data: Data, options: Options) -> Dataset:
        """Read the rows, with censored and binned responses as intervals."""
        return observe(self.definition, data, options)

    def estimate(self, dataset: Dataset, options: Options) -> MixtureOptimum:
        """The best regular maximum; among several numbers of components, that of lowest BIC."""
        self._check(dataset, options)
        best = None
        least_bic = math.inf
        tried: list[SelectionRow] = []
        errors: list[Exception] = []
        discarded: list[DiscardedRun | None] = []
        for k in counted(self.definition.counts, "mixtures", options.progress):
            layout = MixtureLayout(self.definition, k, dataset.labels)
            try:
                optimum = self.solve(*set_up(layout, dataset, options), dataset, options)
            except NoMaximumError as error:
                tried.append(SelectionRow(k, failure=error.brief))
                errors.append(DataError(*error.args))
                discarded.append(error.discarded_run)
            except ConvergenceError as error:
                tried.append(SelectionRow(k, failure="did not converge"))
                errors.append(error)
            else:
                bic = float(
                    statistics.bic(optimum.log_likelihood, optimum.rank, optimum.observations)
                )
                tried.append(SelectionRow(k, optimum.log_likelihood, optimum.rank, bic))
                discarded.append(optimum.discarded_run)
                if best is None or bic < least_bic:
                    best = optimum
                    least_bic = bic
        if best is None:
            raise errors[0]
        better = [one for one in discarded if one and one.bic < least_bic - _FAR_BETTER]
        return replace(best, discarded_run=min(better, default=None), selection=tried)

    def _check(self, dataset: Dataset, options: Options) -> None:
        """Refuse what no number of components could be fitted to."""
        definition = self.definition
        sampling = sampling_of(dataset)
        if options.covariance == "expected":
            raise ModelError('A mixture has no expected information: use "observed" or "sandwich".')
        limits_vary = None in (sampling.floor, sampling.ceiling)
        if sampling.is_truncated and (definition.predictors or limits_vary):
            raise ModelError(
                "A mixture can be truncated or binned only if it has no predictors, "
                "and the limits are the same for all rows."
            )
        if definition.gaussian is None:
            k = max(definition.counts)
            check_size(k, definition.size(k, dataset.labels))
        if definition.equations:
            definition.check_sensitivities(by_name(options.fixed, "fixed"), 1)
        dataset.rows[0].check_finite()

    def solve(
        self, setting: Setting, given: Array, dataset: Dataset, options: Options
    ) -> MixtureOptimum:
        """The best regular maximum for one number of components. `given` has NaN for its gaps."""
        rows = dataset.rows[0]
        _check_feasible(setting, rows)
        occurred = distinct_rows(setting, rows)
        _check_possible(setting, rows, occurred)
        search = Search(MixtureObjective(setting, occurred), given, options)
        best, abandoned = _best_run(search)
        if best is not None and rows.is_sample:
            # The search has seen only a sample, and the rest is done where the rows are.
            search.whole = objective_of(setting, rows)
            on_all_rows = EMRun(search.whole, best.theta, search.bounds, iterations=0)
            best = search.finished(on_all_rows.solve())
        whole = search.whole
        if best is None:
            raise failure(whole, search.flaws)
        theta = search.with_positive_signs(best.theta.copy())
        theta = setting.layout.in_order(theta, setting.lower, setting.upper)
        # This ends the rounding of kinks, and so must come before the other passes.
        cost = search.final_cost(best)
        return MixtureOptimum(
            self,
            setting,
            dataset,
            options,
            theta,
            cost,
            steps=best.iterations,
            identification=identification_of(whole, theta, options.threads),
            abandoned=abandoned,
            remark_on_ties=ties(whole) if search.mostly_collapsed else "",
            discarded_run=best_discarded_run(whole, search.flaws),
            digest=fingerprint(rows),
        )

    def refit(self, optimum: Optimum, dataset: Dataset, tolerance: float) -> Refit:
        """One run of EM from an optimum's estimates on other rows."""
        layout = MixtureLayout(self.definition, optimum.component_count, dataset.labels)
        setting, _ = set_up(layout, dataset, optimum.options.for_refits())
        objective = MixtureObjective(setting, distinct_rows(setting, dataset.rows[0]))
        objective.rounding_width = _REFIT_ROUNDING if setting.has_kink else 0.0
        bounds = setting.lower, setting.upper
        run = EMRun(objective, optimum.theta, bounds, tolerance=_REFIT_CAUTION * tolerance)
        run.solve(threads=1)
        if flaw_of(run, patient=True):
            return Refit(np.full(layout.size, math.nan), False)
        return Refit(run.theta, not flaw_of(run))

    def responses(self, optimum: Optimum) -> list[Response]:
        """Each response, with a part for every component."""
        dataset = optimum.dataset
        layout = MixtureLayout(self.definition, optimum.component_count, dataset.labels)
        return mixed_responses(layout, sampling_of(dataset), optimum.response_names)

    def make_cost(self, dataset: Dataset, options: Options) -> MixtureCost:
        """-2 log L, with its constants, for one number of components."""
        k, *others = self.definition.counts
        if others:
            raise ModelError(
                f"An objective needs one number of components, but k is {listing([k, *others])}. "
                f"Write the one that you mean, as in Mixture(..., k={others[0]})."
            )
        self._check(dataset, options)
        setting, start = set_up(MixtureLayout(self.definition, k, dataset.labels), dataset, options)
        rows = dataset.rows[0]
        if not rows.observations():
            raise DataError(f"There are no rows for {self.definition.responses[0]}.")
        occurred = distinct_rows(setting, rows)
        _check_possible(setting, rows, occurred)
        return MixtureCost(setting, occurred, start, options.threads)

    def evaluate(self, data: Data, options: Options, order: int) -> Evaluation:
        """Each row's log-density, and its derivatives, at the start in the options."""
        if options.derivatives != "analytic":
            raise ModelError("Finite differences are offered only for least squares.")
        return evaluation.evaluate(self.definition, data, options.start, order)

    def simulate(
        self, data: Data, options: Options, generator: np.random.Generator
    ) -> dict[str, Array]:
        """Draws from the mixture, at the start in the options."""
        return evaluation.simulate(self.definition, data, options.start, generator)

    def symbolic_derivatives(self, order: int) -> list[sympy.Matrix]:
        """The Jacobian (order 1) or the Hessian (order 2) of the log-density."""
        from symfit_core.estimators.mixture.symbolic import mixture_matrix

        return [mixture_matrix(self.definition, order)]


def _best_run(search: Search) -> tuple[EMRun | None, float | None]:
    """The start's maximum or a better one, and then the log-likelihood that was gained by that."""
    setting, given = search.setting, search.given
    has_start = not np.isnan(given[setting.lower < setting.upper]).all()
    # Values that all components share say nothing of which maximum is meant.
    is_complete = not np.isnan(given[setting.layout.arguments]).any()
    local = search.from_start() if has_start else None
    if search.options.search is False and (local or is_complete):
        return local, None
    found = search.best(local)
    if found is None:
        return local, None
    gain = math.inf if local is None else local.cost - found.cost
    if gain > gain_to_leave_start(search.options):
        return found, gain / 2 if has_start and is_complete else None
    return local, None


def _check_feasible(setting: Setting, rows: Rows) -> None:
    """Raise if this number of components has too few rows, or no weights within their bounds."""
    k = setting.layout.k
    count = rows.observations()
    if count < max(setting.fewest.sum(), 1):
        distinct = np.unique(np.array(list(rows.columns.values())), axis=1).shape[1]
        few_values = f", and k is above the {distinct} distinct values" if 0 < distinct < k else ""
        raise NoMaximumError(
            "too few rows",
            f"There are {count:g} rows, but a mixture of k={k} has "
            f"{setting.fewest.sum():g} parameters{few_values}. Add data, or use fewer components.",
        )
    least = setting.lower[setting.layout.weights].clip(0).sum()
    most = setting.upper[setting.layout.weights].sum()
    # With a single k, the layout raises a fuller error.
    if len(setting.definition.counts) > 1 and not least <= 1 <= most:
        raise NoMaximumError(
            "no weights within the bounds", "No weights within their bounds add up to 1."
        )


def _check_possible(setting: Setting, rows: Rows, occurred: Rows) -> None:
    """Raise for the first row that no component can produce. `occurred` are the distinct rows."""
    if setting.is_closed:
        return
    if not any(setting.impossible(part, setting.lower).any() for part in occurred.chunks()):
        return
    definition = setting.definition
    allowed = dict.fromkeys(one.law.describe_support() for one in definition.distinct_components)
    message = (
        f"{definition.law.response} is {{}}, but the components allow only {' or '.join(allowed)}. "
        "Correct the value, or choose other components"
    )
    values = definition.law.observed(rows.columns)
    refuse(rows, setting.impossible(rows, setting.lower), message, values)
