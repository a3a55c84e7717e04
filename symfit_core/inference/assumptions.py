"""Residuals on a common scale, the influence of each row, and checks of what a fit assumes."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.delta import lower_tail
from symfit_core.inference.geometry import tangent_space
from symfit_core.inference.hypotheses import Test, chi_square_test
from symfit_core.problem.dataset import COUNTS
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError
from symfit_core.support.values import Values

_FEWEST_ROWS = 5
# scipy's P-value for Shapiro and Wilk's test holds up to here.
_MOST_SHAPIRO_ROWS = 5_000
_MOST_BASIS_CELLS = 5_000_000
_MOST_EXPANDED_ROWS = 10_000_000


class Diagnostics(Values):
    """Tests of "equal variance", "independence" and "normality". A small P is against one."""

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values()))


def _each_leverage(optimum: Optimum) -> list[Array]:
    """That of one observation, where a row stands for several."""
    counts = [
        optimum.dataset.rows[curve.k].columns.get(COUNTS, 1.0) for curve in optimum.curves.values()
    ]
    return [h / np.maximum(times, 1) for h, times in zip(optimum.leverage(), counts, strict=True)]


@np.errstate(all="ignore")
def standardized_residuals(optimum: Optimum) -> list[Array]:
    """See `Fit.standardized_residuals`."""
    pairs = zip(optimum.whitened_residuals(), _each_leverage(optimum), strict=True)
    return [np.where(h < 1 - 1e-10, scaled / np.sqrt(1 - h), math.nan) for scaled, h in pairs]


@np.errstate(all="ignore")
def cooks_distance(optimum: Optimum) -> list[Array]:
    """See `Fit.cooks_distance`."""
    size = optimum.rank
    if optimum.definition.is_likelihood:
        # Those of a spread or a shape do not move the mean.
        size = max(round(sum(np.nansum(h) for h in optimum.leverage())), 1)
    pairs = zip(standardized_residuals(optimum), _each_leverage(optimum), strict=True)
    return [r * r * h / (size * (1 - h)) for r, h in pairs]


def normal_residuals(curve: Curve) -> tuple[Array, Codes]:
    """Residuals that are standard normal if the model is right, and the rows that they are of.

    A distribution's are its quantile residuals, drawn at random within any count or interval
    (Dunn and Smyth, 1996).
    """
    from scipy.special import ndtri

    optimum = curve.optimum
    rows, place = optimum.tables()[curve.k], list(optimum.curves).index(curve.name)
    times = rows.multiplicities()
    if times is not None and times.sum() > _MOST_EXPANDED_ROWS:
        raise DataError(
            f"The counts add up to more than {_MOST_EXPANDED_ROWS:,}, which is too many residuals."
        )
    used = (
        np.arange(rows.count)
        if times is None
        else np.repeat(np.arange(rows.count), np.round(times).astype(np.intp))
    )
    if not optimum.definition.is_likelihood:
        if not optimum.freedom > 0:
            raise DataError("The fit has no residual degrees of freedom, and so nothing to check.")
        return standardized_residuals(optimum)[place][used], used
    low, high, floor, ceiling = (
        curve.distribution(rows, ends)[used]
        for ends in (*curve.intervals(rows), *curve.window(rows))
    )
    drawn = low + (high - low) * np.random.default_rng(optimum.options.seed).random(len(used))
    return ndtri(np.clip((drawn - floor) / (ceiling - floor), 1e-300, 1 - 1e-16)), used


def diagnostics(curve: Curve) -> Diagnostics:
    """See `Fit.diagnostics`."""
    optimum = curve.optimum
    residuals, used = normal_residuals(curve)
    known, place = np.isfinite(residuals), list(optimum.curves).index(curve.name)
    if np.count_nonzero(known) < _FEWEST_ROWS or not np.ptp(residuals[known]) > 0:
        raise DataError(
            f"The checks need at least {_FEWEST_ROWS} residuals, and some spread among them."
        )
    rows = optimum.dataset.rows[curve.k]
    fitted = curve.at([curve.mean], rows)[0][used]
    # The classical tests are on the residuals before their leverage is allowed for.
    plain = (
        residuals if optimum.definition.is_likelihood else optimum.whitened_residuals()[place][used]
    )
    tests = {"normality": _normality(residuals[known])}
    if COUNTS not in rows.columns:
        tests = {"independence": _independence(optimum, plain, used)} | tests
    if np.ptp(fitted) > 1e-12 * abs(fitted).max():
        tests = {"equal variance": _equal_variance(plain, fitted)} | tests
    return Diagnostics(tests)


def _equal_variance(residuals: Array, fitted: Array) -> Test:
    """Koenker's form of Breusch and Pagan's test, against a variance that changes with the mean."""
    with np.errstate(invalid="ignore"):
        statistic = len(fitted) * np.nan_to_num(np.corrcoef(residuals**2, fitted)[0, 1]) ** 2
    return chi_square_test("equal variance (Breusch-Pagan)", float(statistic), 1)


def _independence(optimum: Optimum, residuals: Array, used: Codes) -> Test:
    """Durbin and Watson's statistic in row order, beside its exact mean and variance."""
    count = len(residuals)
    basis = np.full((count, 1), count**-0.5)
    if (
        not optimum.definition.is_likelihood
        and len(optimum.dataset.rows) == 1
        and count * optimum.rank <= _MOST_BASIS_CELLS
    ):
        basis = tangent_space(optimum).basis[used]
    else:
        residuals = residuals - residuals.mean()
    steps, freedom = np.diff(basis, axis=0), count - basis.shape[1]
    twice = np.diff(steps, axis=0, prepend=0, append=0)
    first = 2 * (count - 1) - (steps**2).sum()
    second = 2 * (3 * count - 4) - 2 * (twice**2).sum() + ((steps.T @ steps) ** 2).sum()
    variance = 2 * (second - first**2 / freedom) / (freedom * (freedom + 2))
    statistic = float((np.diff(residuals) ** 2).sum() / (residuals @ residuals))
    z = (statistic - first / freedom) / math.sqrt(variance) if variance > 1e-12 else math.nan
    return Test(
        "independence (Durbin-Watson)", "d", statistic, 2 * float(lower_tail(-abs(z), math.inf))
    )


def _normality(residuals: Array) -> Test:
    from scipy import stats

    if len(residuals) > _MOST_SHAPIRO_ROWS:
        return chi_square_test(
            "normality (D'Agostino)", float(stats.normaltest(residuals).statistic), 2
        )
    statistic, p_value = stats.shapiro(residuals)
    return Test("normality (Shapiro-Wilk)", "W", float(statistic), float(p_value))
