"""Several fits to the same data: information criteria, and the test of two nested ones."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from symfit_core.api.results.fit import Fit
from symfit_core.estimators.calibration import squared_t_of_ratio
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.hypotheses import Test, chi_square_test, f_test
from symfit_core.inference.resampling import with_plain_responses
from symfit_core.problem.dataset import COUNTS, SIGMA, WEIGHTS, Rows
from symfit_core.problem.sampling import CEILING, FLOOR, HIGH, LOW
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError, ModelError
from symfit_core.support.table import Table

_LONGEST_LABEL = 50
# Two fits' responses are the same if they agree to this share: one may have been converted.
_SAME_VALUES = 1e-12
# A fitted value and its residual add up to the response to this share.
_ROUNDING = 1e-9
# A fit's -2 log L is known to this much, plus the square of this times its size.
_GAIN_ERROR = 1e-6
# A model passes through another's fitted values if it misses by this share of that one's noise.
_MATCHED = 1e-3


class Comparison(Table):
    """A table of information criteria, whose `weight` is Akaike's.

    For two nested fits, `test` is the F test or the likelihood-ratio test of the smaller, and has
    the `statistic`, `p_value` and `df`. Otherwise those are NaN, and the printed table says why.
    """

    test: Test | None = None

    @property
    def statistic(self) -> float:
        """F, or twice the gain in log-likelihood."""
        return self.test.statistic if self.test else math.nan

    @property
    def p_value(self) -> float:
        """The chance of so large a gain, if the smaller model is right."""
        return self.test.p_value if self.test else math.nan

    @property
    def df(self) -> tuple[float, ...]:
        """The statistic's degrees of freedom."""
        return self.test.df if self.test else ()


def compare(*fits: Fit | Sequence[Fit], names: Iterable[str] | None = None) -> Comparison:
    """AIC, AICc and BIC of fits to the same data; for two nested ones, also their test.

    Normal errors of an estimated scale get the F test, and anything else the likelihood-ratio test.
    Fits to different rows, or to differently transformed responses, are a `DataError`.
    """
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits
    found = [fit for fit in given if isinstance(fit, Fit)]
    if not found or len(found) < len(given):
        raise ModelError("compare takes fits, as in sf.compare(first, second).")
    optima = [fit._optimum.restored for fit in found]
    labels = list(map(_label, optima) if names is None else names)
    if len(labels) != len(found):
        raise ModelError(f"names has {len(labels)} entries, for {len(found)} fits.")
    for place, optimum in enumerate(optima):
        if optimum.options.loss:
            raise ModelError(
                f"Fit {place} has a robust loss, and so no likelihood to compare. Use its .test."
            )
        if place:
            _check_same_data(optima[0], optimum, place)
    aic = [fit.aic for fit in found]
    with np.errstate(invalid="ignore"):
        gaps = np.subtract(aic, min(aic))
    odds = np.exp(-gaps / 2)
    columns = {
        "model": labels,
        "parameters": [optimum.parameter_count for optimum in optima],
        "loglik": [fit.loglik for fit in found],
        "aic": aic,
        "aicc": [fit.aicc for fit in found],
        "bic": [fit.bic for fit in found],
        "delta_aic": gaps.tolist(),
        "weight": (odds / odds.sum()).tolist(),
    }
    if len(optima) != 2:
        return Comparison(columns)
    try:
        test = _nested_test(*sorted(optima, key=lambda optimum: optimum.parameter_count))
    except _NoTestError as reason:
        return Comparison(columns, f"There is no test: {reason}")
    table = Comparison(columns, str(test))
    table.test = test
    return table


def _label(optimum: Optimum) -> str:
    text = "; ".join(optimum.definition.texts)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."


def _check_same_data(first: Optimum, other: Optimum, place: int) -> None:
    """Raise unless fit 0 and the fit at `place` are likelihoods of the same observations."""
    pair = f"Fits 0 and {place}"
    cure = "Likelihoods can be compared only on the same values."
    if _value_count(first) != _value_count(other):
        raise DataError(
            f"{pair} are to different data, of {first.observations:g} and "
            f"{other.observations:g} observations. "
            "Fit both to the same rows; with missing values, drop them first."
        )
    mine = first.curves
    theirs = other.curves
    if mine.keys() == theirs.keys():
        theirs = {name: theirs[name] for name in mine}
    for a, b in zip(mine.values(), theirs.values(), strict=False):
        if len(mine) != len(theirs) or not _has_same_values(a, b):
            if a.name != b.name:
                raise DataError(
                    f"{pair} have different responses or transforms, {a.name} and {b.name}. "
                    f"{cure} For log(y), fit y ~ LogNormal(...)."
                )
            raise DataError(
                f"{pair} are to different data: their values of {a.name} differ, or how they "
                f"are censored. {cure}"
            )
        if _measure(a) != _measure(b) and first.options.bins is None:
            raise ModelError(
                f"Of {pair.lower()}, one gives {a.name} probabilities and the other a "
                "density, which cannot be compared."
            )


def _value_count(optimum: Optimum) -> float:
    """How many numbers were observed. One row of a multivariate statement has several."""
    return optimum.observations * len(optimum.response_names) / len(optimum.dataset.rows)


def _measure(curve: Curve) -> str:
    """What a response's likelihood gives: probabilities, a density, or some of each."""
    if curve.discrete:
        return "probabilities"
    return "both" if any(part.is_point_mass for part in curve.parts) else "density"


def _has_same_values(a: Curve, b: Curve) -> bool:
    """Whether two responses were observed alike, in any order of the rows."""
    first = a.fitted_rows().columns
    second = b.fitted_rows().columns
    # Usually the columns are plainly the same, and no sorting is needed to tell.
    if (a.response, a.discrete) == (b.response, b.discrete) and all(
        np.array_equal(first.get(name, []), second.get(name, []))
        for name in {*a.response.names, LOW, HIGH, COUNTS, WEIGHTS}
    ):
        return True
    mine, theirs = map(_observed, (a, b))
    return mine.shape == theirs.shape and np.allclose(mine, theirs, rtol=_SAME_VALUES, atol=0)


def _observed(curve: Curve) -> Array:
    """The distinct intervals that a response was seen in, sorted: their ends, and their counts."""
    rows = curve.fitted_rows()
    low, high = curve.intervals(rows)
    times = rows.multiplicities()
    is_exact = high - low <= (1 if curve.discrete else abs(np.spacing(high)))
    # As a complex number, a pair of ends is sorted in one step.
    ends = np.where(is_exact, high, np.nan_to_num(low)) + 1j * np.nan_to_num(high)
    distinct, places = np.unique(ends, return_inverse=True)
    totals = np.bincount(places, times)
    return np.array([distinct.real, distinct.imag, totals])[:, totals > 0]


class _NoTestError(Exception):
    """Why two fits have no test."""


def _nested_test(small: Optimum, large: Optimum) -> Test:
    """The test of the fit with fewer parameters against the other."""
    extra = large.parameter_count - small.parameter_count
    gain = 2 * (large.log_likelihood - small.log_likelihood)
    if not extra:
        raise _NoTestError("with equal numbers of parameters, the models are not nested.")
    if _truncation_limits(small) != _truncation_limits(large):
        raise _NoTestError("the fits are truncated differently, so they are not nested.")
    if small.component_count != large.component_count:
        raise _NoTestError("between numbers of components the ratio is not chi-square. Use BIC.")
    if gain < -_GAIN_ERROR * (1 + _GAIN_ERROR * abs(small.log_likelihood)):
        raise _NoTestError("the larger model fits worse, so it does not contain the smaller.")
    if "sandwich" in (small.options.covariance, large.options.covariance):
        raise _NoTestError(
            "the ratio needs a distribution that is right. Use the larger fit's .test."
        )
    has_one_scale = large.interval_df != math.inf and len(large.dataset.rows) == 1
    if small.definition.is_likelihood or large.definition.is_likelihood:
        name = "likelihood ratio, if the models are nested"
        is_f = has_one_scale
    else:
        _check_nested_means(small, large)
        is_f = has_one_scale and not large.extras
        name = "extra sum of squares" if is_f else "likelihood ratio"
    if not is_f:
        return chi_square_test(name, gain, extra)
    if not large.interval_df > 0:
        raise _NoTestError("the larger model has no residual degrees of freedom.")
    if math.isnan(gain):
        raise _NoTestError("both models fit exactly.")
    # The extra sum of squares, in units of the residual variance.
    squares = squared_t_of_ratio(
        min(gain, sys.float_info.max), large.observations, large.interval_df
    )
    return f_test(name, squares, extra, large.interval_df, large.interval_df)


def _truncation_limits(optimum: Optimum) -> list[float]:
    """The distinct finite limits of truncation, sorted."""
    given = [float(end) for end in optimum.options.window if isinstance(end, Real)]
    limits = [
        rows.columns.get(end, ()) for rows in optimum.rows_in_memory() for end in (FLOOR, CEILING)
    ]
    return [end for end in np.unique(np.hstack([given, *limits])).tolist() if math.isfinite(end)]


def _check_nested_means(small: Optimum, large: Optimum) -> None:
    """Raise unless one least-squares fit is a special case of another, as far as can be told."""
    has_same_weights = all(map(_has_same_weights, small.dataset.rows, large.dataset.rows))
    if not (has_same_weights and small.extras.keys() <= large.extras.keys()):
        raise _NoTestError("the fits weight their rows differently.")
    if large.residual_df > 0 and not _contains(large, small):
        raise _NoTestError("the larger model cannot match the smaller, so they are not nested.")


def _has_same_weights(a: Rows, b: Rows) -> bool:
    """Whether two tables weight their rows alike, in any order, and up to an estimated scale."""
    if (a.scale is None) != (b.scale is None):
        return False
    mine, theirs = (
        np.sort(np.atleast_1d(rows.root_weights() / (rows.scale or 1)))[::-1] for rows in (a, b)
    )
    unit = 1 if a.scale else mine[0] / theirs[0]
    if {SIGMA, WEIGHTS}.isdisjoint([*a.columns, *b.columns]) or a.count != b.count:
        return np.allclose(mine[0], unit * theirs[0])
    return np.allclose(mine, unit * theirs)


def _contains(large: Optimum, small: Optimum) -> bool:
    """Whether the larger model can pass through the smaller one's fitted values.

    Where that cannot be told, as with the rows in another order, it is taken that it can.
    """
    estimator, tables = with_plain_responses(large)
    for k, (_, fitted, residuals) in enumerate(small.row_fits[: len(tables)]):
        responses = large.row_fits[k].fitted + large.row_fits[k].residuals
        slack = _ROUNDING * abs(responses).max()
        if len(responses) != len(fitted):
            return True
        if not np.allclose(responses, fitted + residuals, _ROUNDING, slack):
            return True
        tables[k].columns[estimator.definition.statements[k].response.name] = np.array(fitted)
    for rows in tables:
        rows.scale = 1.0
        rows.covariance = None
    start = {name: large.theta[i] for name, i in large.layout.index.items() if i >= 0}
    options = large.options._replace(
        search="auto", start=start, correlation=None, sigma=None, progress=False
    )
    try:
        matched = estimator.estimate(large.dataset.with_rows(tables), options).row_fits
    except (ConvergenceError, DataError):
        return True
    for (_, _, misses), (_, fitted, residuals) in zip(matched, small.row_fits, strict=False):
        allowed = _MATCHED * math.sqrt(np.mean(residuals**2)) + _ROUNDING * abs(fitted).max()
        if not abs(misses).max() <= allowed:
            return False
    return True
