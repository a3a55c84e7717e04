"""Residuals on a common scale, the influence of each row, and checks of what a fit assumes."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.geometry import tangent_space
from symfit_core.inference.hypotheses import Test, chi_square_test
from symfit_core.inference.quantiles import lower_tail
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError, ModelError
from symfit_core.support.values import Values

_FEWEST_ROWS = 5
# scipy's P-value for Shapiro and Wilk's test holds up to here.
_MOST_SHAPIRO_ROWS = 5_000
# Past this size of the tangent space's basis, Durbin and Watson's test allows only for the mean.
_MOST_BASIS_CELLS = 5_000_000
# A row with a count gets a residual for each time that it occurred.
_MOST_EXPANDED_ROWS = 10_000_000
# A row with more leverage is fitted exactly, and has no standardised residual.
_FULL_LEVERAGE = 1 - 1e-10
# A relative spread, or a variance of Durbin and Watson's statistic, below this is rounding.
_ROUNDING = 1e-12
# The probabilities nearest to 0 and 1 that have finite normal quantiles.
_EXTREME_LEVELS = 1e-300, 1 - 1e-16


class Diagnostics(Values):
    """Tests of "equal variance", "independence" and "normality". A small P is against one."""

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values()))


def _leverage_of_one(optimum: Optimum) -> list[Array]:
    """For each response, the leverage of a single observation in each row."""
    tables = optimum.dataset.rows
    counts = [tables[curve.k].columns.get(COUNTS, 1.0) for curve in optimum.curves.values()]
    return [h / np.maximum(times, 1) for h, times in zip(optimum.leverage(), counts, strict=True)]


@np.errstate(all="ignore")
def standardized_residuals(optimum: Optimum) -> list[Array]:
    """See `Fit.standardized_residuals`."""
    pairs = zip(optimum.whitened_residuals(), _leverage_of_one(optimum), strict=True)
    return [np.where(h < _FULL_LEVERAGE, white / np.sqrt(1 - h), math.nan) for white, h in pairs]


@np.errstate(all="ignore")
def cooks_distance(optimum: Optimum) -> list[Array]:
    """See `Fit.cooks_distance`."""
    size = optimum.rank
    if any(curve.has_distribution for curve in optimum.curves.values()):
        # The parameters of a spread or a shape do not move the mean, and have no leverage.
        size = max(round(sum(np.nansum(h) for h in optimum.leverage())), 1)
    pairs = zip(standardized_residuals(optimum), _leverage_of_one(optimum), strict=True)
    return [r * r * h / (size * (1 - h)) for r, h in pairs]


def normal_residuals(curve: Curve) -> tuple[Array, Codes]:
    """Residuals that are standard normal if the model is right, and the row of each.

    A distribution's are its quantile residuals, drawn at random within any count or interval
    (Dunn and Smyth, 1996). Any other response's are its standardised residuals.
    """
    from scipy.special import ndtri

    optimum = curve.optimum
    rows = curve.fitted_rows()
    used = _row_of_each_observation(rows)
    if not curve.has_distribution:
        if not optimum.residual_df > 0:
            raise DataError("The fit has no residual degrees of freedom, and so nothing to check.")
        return standardized_residuals(optimum)[curve.position][used], used
    low, high = (curve.distribution(rows, ends)[used] for ends in curve.intervals(rows))
    floor, ceiling = (curve.distribution(rows, ends)[used] for ends in curve.window(rows))
    drawn = low + (high - low) * np.random.default_rng(optimum.options.seed).random(len(used))
    return ndtri(np.clip((drawn - floor) / (ceiling - floor), *_EXTREME_LEVELS)), used


def _row_of_each_observation(rows: Rows) -> Codes:
    times = rows.multiplicities()
    if times is None:
        return np.arange(rows.count)
    if times.sum() > _MOST_EXPANDED_ROWS:
        raise DataError(
            f"The counts add up to more than {_MOST_EXPANDED_ROWS:,}, which is too many residuals."
        )
    return np.repeat(np.arange(rows.count), np.round(times).astype(np.intp))


def diagnostics(curve: Curve) -> Diagnostics:
    """See `Fit.diagnostics`."""
    optimum = curve.optimum
    residuals, used = normal_residuals(curve)
    known = residuals[np.isfinite(residuals)]
    if len(known) < _FEWEST_ROWS or not np.ptp(known) > 0:
        raise DataError(
            f"The checks need at least {_FEWEST_ROWS} residuals, and some spread among them."
        )
    rows = optimum.dataset.rows[curve.k]
    fitted = curve.means(rows)[used]
    if not curve.has_distribution:
        # The classical tests are on the residuals before their leverage is allowed for.
        residuals = optimum.whitened_residuals()[curve.position][used]
    tests = {}
    if np.ptp(fitted) > _ROUNDING * abs(fitted).max():
        tests["equal variance"] = _equal_variance(residuals, fitted)
    if COUNTS not in rows.columns:
        tests["independence"] = _independence(optimum, residuals, used)
    tests["normality"] = _normality(known)
    return Diagnostics(tests)


def _equal_variance(residuals: Array, fitted: Array) -> Test:
    """Koenker's form of Breusch and Pagan's test, against a variance that changes with the mean."""
    with np.errstate(invalid="ignore"):
        statistic = len(fitted) * np.nan_to_num(np.corrcoef(residuals**2, fitted)[0, 1]) ** 2
    return chi_square_test("equal variance (Breusch-Pagan)", float(statistic), 1)


def _independence(optimum: Optimum, residuals: Array, used: Codes) -> Test:
    """Durbin and Watson's statistic in row order, beside its exact mean and variance."""
    count = len(residuals)
    basis = None
    if len(optimum.dataset.rows) == 1 and count * optimum.rank <= _MOST_BASIS_CELLS:
        # Only least squares has a tangent space.
        with suppress(ModelError):
            basis = tangent_space(optimum).basis[used]
    if basis is None:
        basis = np.full((count, 1), count**-0.5)
        residuals = residuals - residuals.mean()
    freedom = count - basis.shape[1]
    steps = np.diff(basis, axis=0)
    second_steps = np.diff(steps, axis=0, prepend=0, append=0)
    # The traces of MA and of its square: M projects on the residuals, and A takes differences.
    trace = 2 * (count - 1) - (steps**2).sum()
    square = 2 * (3 * count - 4) - 2 * (second_steps**2).sum() + ((steps.T @ steps) ** 2).sum()
    variance = 2 * (square - trace**2 / freedom) / (freedom * (freedom + 2))
    statistic = float((np.diff(residuals) ** 2).sum() / (residuals @ residuals))
    z = (statistic - trace / freedom) / math.sqrt(variance) if variance > _ROUNDING else math.nan
    p_value = 2 * float(lower_tail(-abs(z), math.inf))
    return Test("independence (Durbin-Watson)", "d", statistic, p_value)


def _normality(residuals: Array) -> Test:
    from scipy import stats

    if len(residuals) > _MOST_SHAPIRO_ROWS:
        omnibus = float(stats.normaltest(residuals).statistic)
        return chi_square_test("normality (D'Agostino)", omnibus, 2)
    statistic, p_value = stats.shapiro(residuals)
    return Test("normality (Shapiro-Wilk)", "W", float(statistic), float(p_value))
