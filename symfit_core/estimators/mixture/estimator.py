"""Maximum likelihood for a mixture, by EM."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.curves import Response
from symfit_core.estimators.estimator import Estimator, Refit
from symfit_core.estimators.evaluation.values import Evaluation
from symfit_core.estimators.likelihood.estimator import MaximumLikelihood
from symfit_core.estimators.likelihood.observations import observe, refuse
from symfit_core.estimators.mixture import evaluation
from symfit_core.estimators.mixture.cost import MixtureCost
from symfit_core.estimators.mixture.definition import MixtureDefinition
from symfit_core.estimators.mixture.information import standing
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.objective import (
    EMRun,
    MixtureObjective,
    Setting,
    distinct_rows,
    objective_of,
)
from symfit_core.estimators.mixture.optimum import Candidate, MixtureOptimum, fingerprint
from symfit_core.estimators.mixture.regularity import (
    NoMaximumError,
    failure,
    flaw_of,
    overlooked,
    ties,
)
from symfit_core.estimators.mixture.responses import mixed_responses
from symfit_core.estimators.mixture.search import Search
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.options import Options
from symfit_core.problem.sampling import Sampling
from symfit_core.problem.traits import Trait
from symfit_core.support.data import Array, name_of
from symfit_core.support.data.kinds import Data
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing
from symfit_core.support.progress import counted

if TYPE_CHECKING:
    import sympy

# A maximum is clearly better if -2 log L is lower by this much.
_CLEARLY_BETTER = 0.5
# A discarded maximum is worth a warning if its BIC is lower by this much.
_FAR_BETTER = 10
# A refit makes one run, with the corners of log-densities rounded off over this width.
_REFIT_ROUNDING = 1e-2


class ExpectationMaximisation(Estimator):
    """EM from many starts, for each number of components that the statement allows."""

    definition: MixtureDefinition
    options = MaximumLikelihood.options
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
        best, tried, errors, discarded = None, [], [], []
        for k in counted(self.definition.counts, "mixtures", options.progress):
            try:
                layout = MixtureLayout(self.definition, k, dataset.labels)
                optimum = self.solve(*set_up(layout, dataset, options), dataset, options)
            except (NoMaximumError, ConvergenceError) as error:
                tried.append(Candidate(k, failure=getattr(error, "brief", "did not converge")))
                errors.append(error)
                discarded.append(getattr(error, "overlooked", None))
                continue
            bic = optimum.cost + optimum.rank * math.log(optimum.observations)
            if best is None or bic < min(one.bic for one in tried if not one.failure):
                best = optimum
            tried.append(Candidate(k, optimum.log_likelihood, optimum.rank, bic))
            discarded.append(optimum.overlooked)
        if best is None:
            raise DataError(*errors[0].args) if isinstance(errors[0], DataError) else errors[0]
        bar = min(one.bic for one in tried if not one.failure) - _FAR_BETTER
        better = min((one for one in discarded if one and one.bic < bar), default=None)
        return replace(best, overlooked=better, selection=tried)

    def _check(self, dataset: Dataset, options: Options) -> None:
        """Refuse what no number of components could be fitted to."""
        definition, sampling = self.definition, _sampling_of(dataset)
        if options.covariance == "expected":
            raise ModelError('A mixture has no expected information: use "observed" or "sandwich".')
        limits_vary = None in (sampling.floor, sampling.ceiling)
        if sampling.is_truncated and (definition.predictors or limits_vary):
            raise ModelError(
                "A mixture can be truncated or binned only if it has no predictors, "
                "and the limits are the same for all rows."
            )
        definition.check_size(dataset.labels)
        if definition.equations:
            fixed = options.fixed if isinstance(options.fixed, Mapping) else {}
            definition.check_sensitivities([*map(name_of, fixed)], 1)
        dataset.rows[0].check_finite()

    def solve(
        self, setting: Setting, given: Array, dataset: Dataset, options: Options
    ) -> MixtureOptimum:
        """The best regular maximum for one number of components."""
        layout, rows = setting.layout, dataset.rows[0]
        if (count := rows.observations()) < max(setting.fewest.sum(), 1):
            raise NoMaximumError(
                "too few rows",
                f"There are {count:g} rows, but a mixture of k={layout.k} has "
                f"{setting.fewest.sum():g} parameters{_too_few_values(setting, rows)}. "
                "Add data, or use fewer components.",
            )
        if (
            len(setting.definition.counts) > 1
            and not setting.lower[layout.weights].clip(0).sum()
            <= 1
            <= setting.upper[layout.weights].sum()
        ):
            raise NoMaximumError(
                "no weights within the bounds", "No weights within their bounds add up to 1."
            )
        occurred = distinct_rows(setting, rows)
        _check_possible(setting, rows, occurred)
        whole = MixtureObjective(setting, occurred)
        search = Search(whole, given, options)
        hinted = not np.isnan(given[setting.lower < setting.upper]).all()
        local = search.from_start() if hinted else None
        best, abandoned = local, None
        if not (options.search is False and (local or not np.isnan(given[: -layout.k]).any())):
            found = search.best(local)
            gain = math.inf if local is None or found is None else local.cost - found.cost
            if found is not None and gain > (1e-6 if options.search is True else _CLEARLY_BETTER):
                # Values that all components share say nothing of which maximum is meant.
                telling = hinted and not np.isnan(given[: -layout.k]).any()
                best, abandoned = found, gain / 2 if telling else None
        if best is None:
            raise failure(whole, search.flaws)
        if rows.is_sample:
            # The search has seen only a sample, and the rest is done where the rows are.
            whole = search.whole = objective_of(setting, rows)
            best = search.finished(EMRun(whole, best.theta, search.bounds, iterations=0).solve())
            if best is None:
                raise failure(whole, search.flaws)
        theta = layout.in_order(
            search.with_positive_signs(best.theta.copy()), setting.lower, setting.upper
        )
        cost = search.final_cost(best)
        found_standing = standing(whole, theta, options.threads)
        return MixtureOptimum(
            self,
            setting,
            dataset,
            options,
            theta,
            cost,
            best.iterations,
            found_standing,
            abandoned,
            ties(whole) if 2 * search.collapses >= search.tries > 0 else "",
            overlooked(whole, search.flaws),
            fingerprint(rows),
        )

    def refit(self, optimum: Optimum, dataset: Dataset, tolerance: float) -> Refit:
        """One run of EM from an optimum's estimates on other rows."""
        layout = MixtureLayout(self.definition, optimum.component_count, dataset.labels)
        setting, _ = set_up(layout, dataset, optimum.options.for_refits())
        objective = MixtureObjective(setting, distinct_rows(setting, dataset.rows[0]))
        objective.rounding_width = _REFIT_ROUNDING if setting.has_kink else 0.0
        # EM's last step understates the way that is left.
        bounds = setting.lower, setting.upper
        run = EMRun(objective, optimum.theta, bounds, tolerance=0.1 * tolerance).solve(threads=1)
        if flaw_of(run, patient=True):
            return Refit(np.full(layout.size, math.nan), False)
        return Refit(run.theta, not flaw_of(run))

    def responses(self, optimum: Optimum) -> list[Response]:
        """Each response, with a part for every component."""
        dataset = optimum.dataset
        layout = MixtureLayout(self.definition, optimum.component_count, dataset.labels)
        return mixed_responses(layout, _sampling_of(dataset), optimum.response_names)

    def cost(self, dataset: Dataset, options: Options) -> MixtureCost:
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


def _sampling_of(dataset: Dataset) -> Sampling:
    return dataset.sampling[0] if dataset.sampling else Sampling()


def set_up(layout: MixtureLayout, dataset: Dataset, options: Options) -> tuple[Setting, Array]:
    """The setting that the options describe, and the start with NaN for its gaps."""
    fixed = np.array(layout.values(options.fixed, "fixed"))
    lower, upper = layout.bounds(options.bounds, {})
    for i in np.flatnonzero((fixed < lower) | (fixed > upper)).tolist():
        raise ModelError(f"{layout.names[i]} is fixed at {fixed[i]}, outside its bounds.")
    lower, upper = np.fmax(lower, fixed), np.fmin(upper, fixed)
    definition = layout.definition
    ceiling = np.zeros(layout.size, bool)
    for one in definition.distinct_components if definition.gaussian is None else ():
        family = one.statements[0].family
        for name in (n for edge in one.laws[0][0].support for n in edge.names & set(one.slots)):
            if (lower < upper)[layout.grid[family(name)]].any():
                raise ModelError(
                    f"{family(name)} moves an end of the support of '{one.texts[0]}', where a "
                    "mixture's likelihood jumps. Fix it, or write a number in its place."
                )
        for node, value in one.laws[0][0].ceilings:
            if node.op == "symbol" and node.value in one.slots:
                places = layout.places[family(node.value)]
                places = places[(lower[places] < value) & (upper[places] > value)]
                ceiling[places], upper[places] = True, value
    start = np.array(layout.values(options.start, "start"))
    setting = Setting(layout, _sampling_of(dataset), lower, upper, ceiling)
    return setting, np.where(lower == upper, lower, start)


def _too_few_values(setting: Setting, rows: Rows) -> str:
    distinct = np.unique(np.array(list(rows.columns.values())), axis=1).shape[1]
    return f", and k is above the {distinct} distinct values" * (0 < distinct < setting.layout.k)


def _check_possible(setting: Setting, rows: Rows, occurred: Rows) -> None:
    """Raise for the first row that no component can produce. `occurred` are the distinct rows."""
    if setting.is_closed or all(
        setting.possible(part, setting.lower).any(axis=0).all() for part in occurred.chunks()
    ):
        return
    response = setting.definition.laws[0][0].response
    allowed = dict.fromkeys(
        one.laws[0][0].describe_support() for one in setting.definition.distinct_components
    )
    refuse(
        rows,
        np.asarray(~setting.possible(rows, setting.lower).any(axis=0)),
        f"{response} is {{}}, but the components allow only {' or '.join(allowed)}. "
        "Correct the value, or choose other components",
        evaluate([response], rows.columns)[0],
    )
