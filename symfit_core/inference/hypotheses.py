"""Tests on one fit: of an expression, for lack of fit, and for goodness of fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.operations import evaluate
from symfit_core.inference.curves import curve_of
from symfit_core.inference.profile_ends import NEGLIGIBLE_T
from symfit_core.inference.profiles import Profile, surface_of, warn_of_better_optimum
from symfit_core.inference.quantiles import lower_tail
from symfit_core.inference.quantities import hypothesis_of
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.sampling import LOW
from symfit_core.support.data import Array, Codes, Symbolic
from symfit_core.support.errors import DataError, ModelError

# Pearson's statistic follows chi-square only if the cells expect about so many.
_LEAST_EXPECTED = 5
# Nor does it if most rows have a smaller variance than this.
_LEAST_VARIANCE = 0.5
# A design's transforms may differ in the last place for equal values, so they are rounded.
_DESIGN_DIGITS = 13


@dataclass(frozen=True, repr=False)
class Test:
    """A `statistic` and its `p_value`. `df` has its degrees of freedom: none, one or two."""

    __test__ = False

    name: str
    symbol: str
    statistic: float
    p_value: float
    df: tuple[float, ...] = ()

    def __repr__(self) -> str:
        freedom = " and ".join(f"{df:g}" for df in self.df)
        on = f" on {freedom} df" if freedom else ""
        return f"{self.name}: {self.symbol} = {self.statistic:.4g}{on}, P = {self.p_value:.3g}"


def f_test(name: str, extra: float, df_extra: float, rest: float, df_rest: float) -> Test:
    """The F test of an extra sum of squares against the residual one."""
    from scipy.special import fdtrc

    statistic = max(extra, 0) / df_extra / (rest / df_rest) if rest > 0 else math.inf
    p_value = float(fdtrc(df_extra, df_rest, statistic))
    return Test(name, "F", statistic, p_value, (df_extra, df_rest))


def chi_square_test(name: str, statistic: float, df: float) -> Test:
    """The test of a statistic by the upper tail of chi-square."""
    from scipy.special import chdtrc

    statistic = max(statistic, 0)
    return Test(name, "chi-square", statistic, float(chdtrc(df, statistic)), (df,))


def wald_statistics(optimum: Optimum) -> dict[str, float]:
    """Each estimate over the error that its test rests on; NaN if it has no ordinary one."""
    errors = optimum.errors_by_name(optimum.interval_errors)
    return {
        name: value / errors[name] if 0 < errors[name] < math.inf else math.nan
        for name, value in optimum.by_name(optimum.point, optimum.constants).items()
    }


def test(optimum: Optimum, hypothesis: str | Symbolic, method: str) -> Test:
    """See `Fit.test`."""
    if method not in ("wald", "profile"):
        raise ModelError(f"method={method!r} is not one of 'wald', 'profile'.")
    quantity, relation, value = hypothesis_of(optimum, hypothesis)
    if not quantity.moves:
        raise ModelError(f"The hypothesis {hypothesis} holds no parameter that was estimated.")
    if method == "profile":
        profile = Profile(surface_of(optimum), quantity)
        statistic = -profile.root_at(value)
        warn_of_better_optimum([profile])
        if quantity.stderr == math.inf and abs(statistic) < NEGLIGIBLE_T:
            # Any value would fit as well, so the data say nothing of this one.
            statistic = math.nan
    elif 0 < quantity.stderr < math.inf:
        statistic = (quantity.at_estimates[0] - value) / quantity.interval_error
    else:
        raise ModelError(
            f"The standard error of {quantity.name} is {quantity.stderr}, so it has no Wald test. "
            'See fit.notes, or use method="profile".'
        )
    degrees = quantity.degrees
    if relation.startswith("<"):
        p_value = lower_tail(statistic, degrees)
    elif relation.startswith(">"):
        p_value = lower_tail(-statistic, degrees)
    else:
        p_value = 2 * lower_tail(-abs(statistic), degrees)
    if degrees < math.inf:
        return Test(str(hypothesis), "t", statistic, float(p_value), (degrees,))
    return Test(str(hypothesis), "z", statistic, float(p_value))


def lack_of_fit(optimum: Optimum) -> Test:
    """See `Fit.lack_of_fit`."""
    optimum = optimum.as_least_squares(
        "The F test for lack of fit", "For counts there is goodness_of_fit."
    )
    if optimum.loss or not optimum.has_independent_rows:
        raise ModelError("The test for lack of fit needs independent errors, and no robust loss.")
    pure_error = 0.0
    cells = 0.0
    for k, rows in enumerate(optimum.rows_in_memory()):
        residuals = optimum.row_fits[k].residuals
        weights = np.full(rows.count, rows.weights() / optimum.objective.scales[k] ** 2)
        cell = _cells_of_replicates(optimum, k)
        totals = np.bincount(cell, weights)
        means = np.bincount(cell, weights * residuals) / np.where(totals > 0, totals, 1)
        pure_error += float(weights @ (residuals - means[cell]) ** 2)
        cells += int(np.count_nonzero(totals))
    if not optimum.observations > cells or not pure_error > 0:
        raise DataError(
            "The test for lack of fit needs replicates: rows with the same predictors, and "
            "responses that differ."
        )
    if not cells > optimum.rank:
        raise DataError(
            f"The model has {optimum.rank} parameters for {cells:g} distinct points, so it "
            "can lack nothing."
        )
    lack = optimum.outcome.run.cost - pure_error
    df_pure = optimum.observations - cells
    return f_test("lack of fit", lack, cells - optimum.rank, pure_error, df_pure)


def _cells_of_replicates(optimum: Optimum, k: int) -> Codes:
    """A number for each row of statement k, which rows with the same predictors share."""
    rows = optimum.dataset.rows[k]
    predictors = [rows.columns[name] for name in optimum.definition.statement_predictors[k]]
    if optimum.definition.has_design:
        predictors = [(one / (abs(one).max() or 1)).round(_DESIGN_DIGITS) for one in predictors]
    codes = [np.unique(one, return_inverse=True)[1] for one in predictors]
    cell = np.zeros(rows.count, np.intp)
    for one in (*codes, *rows.codes.values()):
        cell = np.unique(cell * (one.max() + 1) + one, return_inverse=True)[1]
    return cell


def goodness_of_fit(optimum: Optimum) -> Test:
    """See `Fit.goodness_of_fit`."""
    if any(curve.has_distribution for curve in optimum.curves.values()):
        return _test_of_distribution(curve_of(optimum, None, "a fit of its own"))
    if not optimum.scale_is_known:
        raise ModelError(
            "Chi-square tests a fit only if sigma is known: here the scale was estimated from "
            "the same residuals. Give sigma, or use lack_of_fit."
        )
    return _pearson(sum(optimum.sums_of_squares), optimum.residual_df)


def _test_of_distribution(curve: Curve) -> Test:
    """Pearson's test on the user's bins, on the histogram of counts, or on counts row by row."""
    optimum = curve.optimum
    rows = curve.fitted_rows()
    if optimum.options.bins is not None and not optimum.definition.predictors:
        low, high = curve.intervals(rows)
        return _histogram_test(curve, np.append(low, high[-1]), rows.columns[COUNTS])
    if not curve.discrete or LOW in rows.columns or optimum.options.truncation is not None:
        raise ModelError(
            "A distribution has a chi-square test only for bins, or for counts that are neither "
            "censored nor truncated. Use fit.diagnostics()."
        )
    counts = rows.columns.get(COUNTS, np.ones(rows.count))
    # The model need not be defined in a row of count 0.
    used = counts > 0
    if not optimum.definition.predictors:
        responses = evaluate([curve.response], rows.columns)[0]
        values, places = np.unique(responses[used], return_inverse=True)
        edges = np.array([-math.inf, *values[:-1], math.inf])
        return _histogram_test(curve, edges, np.bincount(places, counts[used]).astype(float))
    if np.median(curve.at([curve.variance], rows)[0][used]) < _LEAST_VARIANCE:
        raise DataError(
            "Most rows expect too few counts for a chi-square test. Group the rows, or use "
            "fit.diagnostics()."
        )
    residuals = optimum.pearson_residuals()[0][used]
    return _pearson(float(counts[used] @ residuals**2), optimum.residual_df)


def _pearson(statistic: float, freedom: float) -> Test:
    if not freedom > 0:
        raise DataError("No degrees of freedom are left for a test of fit. Add data, or bins.")
    return chi_square_test("goodness of fit", statistic, freedom)


def _histogram_test(curve: Curve, edges: Array, seen: Array) -> Test:
    """Pearson's test of the counts in bins. Neighbours are joined until each expects enough."""
    below = curve.distribution(Rows({}, len(edges)), edges)
    expected = np.diff(below) * seen.sum() / (below[-1] - below[0])
    starts = [0]
    gathered = 0.0
    left = expected.sum()
    for i, due in enumerate(expected.tolist(), 1):
        gathered += due
        left -= due
        if min(gathered, left) >= _LEAST_EXPECTED:
            starts.append(i)
            gathered = 0.0
    seen = np.add.reduceat(seen, starts)
    expected = np.add.reduceat(expected, starts)
    statistic = float(((seen - expected) ** 2 / expected).sum())
    return _pearson(statistic, len(starts) - 1 - curve.optimum.rank)
