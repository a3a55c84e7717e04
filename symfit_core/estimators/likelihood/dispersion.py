"""Noticing counts that vary far more than their distribution allows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from symfit_core.data import Array
from symfit_core.estimators.fitting.dataset import COUNTS, Rows
from symfit_core.estimators.fitting.objective import Objective
from symfit_core.estimators.likelihood.summand import dispersion_terms
from symfit_core.graph.node import symbol
from symfit_core.graph.operations import evaluate
from symfit_core.inference.solution import Solution

# At three times the variance, a 95% interval covers 74%.
_GROSS = 3.0
# The normal deviate that well-specified data exceed once in 50,000 fits.
_SIGNIFICANT = 4.1
# A gross and significant dispersion puts the kernel's own sum above this; see `_excess_spread`.
_LEAST_EXCESS = 5.0
# With more parameters the residuals may be so shrunken that the kernel's sum misses it.
_MOST_SCREENED = 12
_FOR_BINS = (
    "Either the distribution does not describe the histogram (see fit.plot()), or its heights are "
    "not counts of independent events. Choose another distribution, or fit weighted heights by "
    "least squares, with sigma."
)


def may_be_overdispersed(factor: Array) -> bool:
    """Whether the sum in the spare corner of a run's stored factor calls for a closer look."""
    return factor.item(-3) > _LEAST_EXCESS


def overdispersion(solution: Solution) -> Iterator[str]:
    """A warning for each statement whose counts are grossly overdispersed."""
    objective, run = solution.objective, solution.outcome.run
    summands = objective.plan.summands
    for k, (summand, table) in enumerate(zip(summands, objective.dataset.rows, strict=True)):
        if solution.options.bins is not None:
            if objective.plan.definition.statement_predictors[k] or table.codes:
                continue
            sums, cure = _sums_of_bins(objective, solution.theta), _FOR_BINS
            subject, used = "The counts in the bins are", solution.rank + 1.0
        else:
            cure = summand.laws[0].overdispersion_cure
            if not cure or summand.sampling.censoring or solution.options.covariance == "sandwich":
                continue
            is_screened = len(summands) == 1 and len(run.theta) <= _MOST_SCREENED
            is_screened &= not (run.state.from_rows or summand.sampling.is_truncated)
            if is_screened and not may_be_overdispersed(run.matrix("factor")):
                continue
            parts = table.mapped(partial(_sums, objective.without_rows(), k, solution.theta))
            sums, subject = np.sum(parts, axis=0), f"{summand.response} is"
            used = solution.rank * table.observations() / solution.observations
        rows, pearson, *moments = sums.tolist()
        if rows - used >= 1 and _is_gross(1 - used / rows, *moments):
            dispersion = pearson / (rows - used)
            yield (
                f"{subject} overdispersed: Pearson's chi-square is {dispersion:.3g} times its "
                f"{rows - used:.0f} degrees of freedom, so the standard errors may be about "
                f"{math.sqrt(dispersion):.2g} times too small. {cure}"
            )


def _sums(objective: Objective, k: int, theta: Array, table: Rows) -> Array:
    return sum(
        (objective.by_row(k, "dispersion", theta, rows)[0] for rows in table.chunks()), np.zeros(6)
    )


def _sums_of_bins(objective: Objective, theta: Array) -> Array:
    """Given their total, which costs a degree of freedom, the heights are Poisson counts."""
    rows = objective.dataset.rows[0]
    counts = rows.columns[COUNTS]
    once = replace(rows, columns=rows.columns | {COUNTS: np.ones(rows.count)})
    expected = counts.sum() * np.exp(objective.stored(0, "log_likelihoods", theta, once)[0])
    possible = expected > 0
    terms = evaluate(
        dispersion_terms(symbol("residual"), symbol("variance")),
        {"residual": (counts - expected)[possible], "variance": expected[possible]},
    )
    return np.sum(np.broadcast_arrays(*terms), axis=1)


def _is_gross(share: float, statistic: float, mean: float, variance: float, third: float) -> bool:
    """Judge a statistic by its cumulants, of which the fit leaves only a share.

    It is matched to a chi-square in three moments, and that to a normal by Wilson and Hilferty's
    cube root. Unlike the plain chi-square test, this holds for small counts too.
    """
    mean, variance, third = share * mean, share * variance, share * third
    if not statistic > _GROSS * mean > 0:
        return False
    freedom = 8 * variance * (variance / third) ** 2
    ratio = 1 + (statistic - mean) * math.sqrt(2 / variance / freedom)
    spread = 2 / (9 * freedom)
    return bool(ratio ** (1 / 3) - 1 + spread > _SIGNIFICANT * math.sqrt(spread))
