"""Noticing counts that vary far more than their distribution allows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from symfit_core.backends.cpu.jit import kernel_for
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.term import LikelihoodTerm, dispersion_terms
from symfit_core.estimators.notes import Overdispersion
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.graph.node import symbol
from symfit_core.graph.program import Program
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective
from symfit_core.solvers.answers import Triangle
from symfit_core.support.data import Array, Mask

# At three times the variance, a 95% interval covers 74%.
_GROSS = 3.0
# The chance of a warning for counts that follow their distribution.
_FALSE_ALARMS = 2e-5
# A gross and significant dispersion puts the kernel's own sum above this; see `_excess_spread`.
LEAST_EXCESS = 5.0
# With more parameters the residuals may be so shrunken that the kernel's sum misses it.
MOST_SCREENED = 12
_POISSON_SUMS = Program(
    (), ("residual", "variance"), tuple(dispersion_terms(symbol("residual"), symbol("variance")))
)
FOR_BINS = (
    "Either the distribution does not describe the histogram (see fit.plot()), or its heights are "
    "not counts of independent events. Choose another distribution, or fit weighted heights by "
    "least squares, with sigma."
)


class Dispersion(NamedTuple):
    """How much some counts vary. Each entry is a numpy scalar, or an array over many curves."""

    # Pearson's chi-square over its degrees of freedom.
    ratio: Array
    freedom: Array
    # The significance of a gross excess, as a normal deviate; 0 if the excess is not gross.
    deviate: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, sums: Array, used: Array | float) -> Dispersion:
        """From the sums of `dispersion_terms`, and the degrees of freedom that the fit has used.

        The tamer statistic is matched to a chi-square in three cumulants, and that to a normal by
        Wilson and Hilferty's cube root. Unlike the plain test, this holds for small counts too.
        """
        rows, pearson, statistic = sums[:3]
        freedom = rows - used
        mean, variance, third = sums[3:] * (freedom / rows)
        matched = 8 * variance * (variance / third) ** 2
        ratio = 1 + (statistic - mean) * np.sqrt(2 / variance / matched)
        spread = 2 / (9 * matched)
        deviate = (np.cbrt(ratio) - 1 + spread) / np.sqrt(spread)
        is_gross = (freedom >= 1) & (statistic > _GROSS * mean) & (mean > 0)
        return cls(pearson / freedom, freedom, np.where(is_gross, deviate, 0.0))


def is_significant(deviate: Array, fits: int = 1) -> Mask:
    """Whether a deviate is beyond what chance gives in any of so many fits."""
    return deviate > -NormalDist().inv_cdf(_FALSE_ALARMS / fits)


def may_be_overdispersed(factor: Triangle) -> bool:
    """Whether the sum in the spare corner of a run's stored factor calls for a closer look."""
    return factor.corner > LEAST_EXCESS


def dispersions(optimum: SolverOptimum) -> Iterator[tuple[int, Dispersion]]:
    """The number and the dispersion of each statement whose counts may be overdispersed."""
    objective = optimum.objective
    plan = plan_of(objective)
    for k, table in enumerate(objective.dataset.rows):
        if optimum.options.bins is not None:
            if not (plan.definition.statement_predictors[k] or table.codes):
                yield k, Dispersion.of(_sums_of_bins(objective, optimum.theta), optimum.rank + 1)
        elif _needs_a_pass(optimum, plan.terms[k]):
            parts = table.mapped(partial(_sums, objective.without_rows(), k, optimum.theta))
            used = optimum.rank * table.observations() / optimum.observations
            yield k, Dispersion.of(np.sum(parts, axis=0), used)


def _needs_a_pass(optimum: SolverOptimum, term: LikelihoodTerm) -> bool:
    """Whether overdispersion would spoil the errors, and the fit's own sums do not rule it out."""
    if not term.laws[0].overdispersion_cure or term.sampling.censoring:
        return False
    if optimum.options.covariance == "sandwich":
        return False
    run = optimum.outcome.run
    is_small = len(optimum.objective.plan.terms) == 1 and len(run.theta) <= MOST_SCREENED
    is_screened = is_small and not (run.from_rows or term.sampling.is_truncated)
    return not is_screened or may_be_overdispersed(run.factor)


def overdispersion(optimum: SolverOptimum) -> Iterator[str]:
    """A warning for each statement whose counts are grossly overdispersed."""
    for k, (ratio, freedom, deviate) in dispersions(optimum):
        if is_significant(deviate):
            law = plan_of(optimum.objective).terms[k].laws[0]
            is_binned = optimum.options.bins is not None
            subject = "The counts in the bins are" if is_binned else f"{law.response} is"
            yield (
                f"{subject} overdispersed: Pearson's chi-square is {ratio:.3g} times its "
                f"{freedom:.0f} degrees of freedom, {consequence(float(ratio))} "
                f"{_cure(optimum, k)}"
            )


def overdispersions(optimum: SolverOptimum) -> list[Overdispersion]:
    """The figures and the cure for each statement whose counts may be overdispersed."""
    return [
        Overdispersion(float(found.ratio), float(found.deviate), _cure(optimum, k))
        for k, found in dispersions(optimum)
    ]


def _cure(optimum: SolverOptimum, k: int) -> str:
    if optimum.options.bins is not None:
        return FOR_BINS
    return plan_of(optimum.objective).terms[k].laws[0].overdispersion_cure


def consequence(ratio: float) -> str:
    """The end of a sentence that gives a dispersion."""
    return f"so the standard errors may be about {math.sqrt(ratio):.2g} times too small."


def _sums(objective: Objective, k: int, theta: Array, table: Rows) -> Array:
    """The sums of `dispersion_terms` over some rows of statement k."""
    parts = (
        objective.sums_and_stored(k, LikelihoodTerm.dispersion, theta, rows)[0]
        for rows in table.chunks()
    )
    return sum(parts, np.zeros(len(_POISSON_SUMS.summed)))


def _sums_of_bins(objective: Objective, theta: Array) -> Array:
    """The sums of `dispersion_terms` for a histogram's heights, as Poisson counts given a total."""
    rows = objective.dataset.rows[0]
    counts = rows.columns[COUNTS]
    once = replace(rows, columns=rows.columns | {COUNTS: np.ones(rows.count)})
    expected = counts.sum() * np.exp(
        objective.stored(0, LikelihoodTerm.log_likelihoods, theta, once)[0]
    )
    possible = expected > 0
    columns = {"residual": (counts - expected)[possible], "variance": expected[possible]}
    return kernel_for(_POISSON_SUMS).by_name(columns, int(possible.sum()))[0]
