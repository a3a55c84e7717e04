"""Tests on one fit: of an expression, for lack of fit, and for goodness of fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.graph.operations import evaluate
from symfit_core.inference.curves import curve_of
from symfit_core.inference.delta import lower_tail
from symfit_core.inference.geometry import least_squares
from symfit_core.inference.profiles import Profile, surface_of, warn_of_better_optimum
from symfit_core.inference.quantities import hypothesis_of
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.sampling import LOW
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError, ModelError

# Pearson's statistic follows chi-square only if the cells expect about so many.
_LEAST_EXPECTED = 5
# A profile t below this is the error of the fits.
_FLAT = 1e-3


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
        freedom = f" on {' and '.join(f'{df:g}' for df in self.df)} df" * bool(self.df)
        return f"{self.name}: {self.symbol} = {self.statistic:.4g}{freedom}, P = {self.p_value:.3g}"


def f_test(name: str, extra: float, df_extra: float, rest: float, df_rest: float) -> Test:
    """That of an extra sum of squares against the rest."""
    from scipy.special import fdtrc

    statistic = max(extra, 0) / df_extra / (rest / df_rest) if rest > 0 else math.inf
    return Test(
        name, "F", statistic, float(fdtrc(df_extra, df_rest, statistic)), (df_extra, df_rest)
    )


def chi_square_test(name: str, statistic: float, df: float) -> Test:
    """The upper tail of chi-square."""
    from scipy.special import chdtrc

    return Test(name, "chi-square", max(statistic, 0), float(chdtrc(df, max(statistic, 0))), (df,))


def test(optimum: Optimum, hypothesis: Any, method: str) -> Test:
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
        if quantity.stderr == math.inf and abs(statistic) < _FLAT:
            # Any value would fit as well, so the data say nothing of this one.
            statistic = math.nan
    elif 0 < quantity.stderr < math.inf:
        statistic = (quantity.at_estimates[0] - value) / quantity.interval_error
    else:
        raise ModelError(
            f"The standard error of {quantity.name} is {quantity.stderr}, so it has no Wald test. "
            'See fit.notes, or use method="profile".'
        )
    side = {"<": statistic, ">": -statistic}.get(relation[0])
    degrees = quantity.degrees
    tail = 2 * lower_tail(-abs(statistic), degrees) if side is None else lower_tail(side, degrees)
    finite = degrees < math.inf
    return Test(
        str(hypothesis), "t" if finite else "z", statistic, float(tail), (degrees,) * finite
    )


def lack_of_fit(optimum: Optimum) -> Test:
    """See `Fit.lack_of_fit`."""
    optimum = least_squares(
        optimum, "The F test for lack of fit", "For counts there is goodness_of_fit."
    )
    if optimum.options.loss or bool(optimum.extras) or optimum.objective.answers_itself:
        raise ModelError("The test for lack of fit needs independent errors, and no robust loss.")
    pure = cells = 0.0
    for curve, (_, _, residuals), scale in zip(
        optimum.curves.values(), optimum.by_row, optimum.objective.scales, strict=True
    ):
        rows = optimum.dataset.rows[curve.k]
        weights = np.full(
            rows.count, (rows.root_weights() / scale) ** 2 * rows.columns.get(COUNTS, 1)
        )
        cell = np.zeros(rows.count, np.intp)
        column: Any
        for column in (
            *(rows.columns[n] for n in optimum.definition.statement_predictors[curve.k]),
            *rows.codes.values(),
        ):
            # A design's transforms may differ in the last place for equal values.
            column = (
                np.round(column / (abs(column).max() or 1), 13)
                if optimum.definition.has_design
                else column
            )
            cell = np.unique(
                cell * rows.count + np.unique(column, return_inverse=True)[1], return_inverse=True
            )[1]
        totals = np.bincount(cell, weights)
        means = np.bincount(cell, weights * residuals) / np.where(totals > 0, totals, 1)
        pure, cells = (
            pure + float(weights @ (residuals - means[cell]) ** 2),
            cells + np.count_nonzero(totals),
        )
    if not optimum.observations > cells or not pure > 0:
        raise DataError(
            "The test for lack of fit needs replicates: rows with the same predictors, and "
            "responses that differ."
        )
    if not cells > optimum.rank:
        raise DataError(
            f"The model has {optimum.rank} parameters for {cells:g} distinct points, so it "
            "can lack nothing."
        )
    lack = optimum.outcome.run.cost - pure
    return f_test("lack of fit", lack, cells - optimum.rank, pure, optimum.observations - cells)


def goodness_of_fit(optimum: Optimum) -> Test:
    """See `Fit.goodness_of_fit`."""
    if not optimum.definition.is_likelihood:
        assert isinstance(optimum, SolverOptimum)
        if not optimum.scale_is_known:
            raise ModelError(
                "Chi-square tests a fit only if sigma is known: here the scale was estimated from "
                "the same residuals. Give sigma, or use lack_of_fit."
            )
        return _pearson(sum(optimum.sums_of_squares), optimum.freedom)
    curve = curve_of(optimum, None, "a fit of its own")
    rows = optimum.tables()[0]
    if optimum.options.bins is not None and not optimum.definition.predictors:
        low, high = curve.intervals(rows)
        return _histogram_test(curve, np.append(low, high[-1]), rows.columns[COUNTS])
    if not curve.discrete or LOW in rows.columns or optimum.options.truncation is not None:
        raise ModelError(
            "A distribution has a chi-square test only for bins, or for counts that are neither "
            "censored nor truncated. Use fit.diagnostics()."
        )
    counts = rows.columns.get(COUNTS, np.ones(rows.count))
    if not optimum.definition.predictors:
        values, places = np.unique(evaluate([curve.response], rows.columns)[0], return_inverse=True)
        return _histogram_test(
            curve, np.array([-math.inf, *values[:-1], math.inf]), np.bincount(places, counts)
        )
    if np.median(curve.at([curve.variance], rows)[0]) < 0.5:
        raise DataError(
            "Most rows expect too few counts for a chi-square test. Group the rows, or use "
            "fit.diagnostics()."
        )
    return _pearson(float(counts @ optimum.pearson_residuals()[0] ** 2), optimum.freedom)


def _pearson(statistic: float, freedom: float) -> Test:
    if not freedom > 0:
        raise DataError("No degrees of freedom are left for a test of fit. Add data, or bins.")
    return chi_square_test("goodness of fit", statistic, freedom)


def _histogram_test(curve: Curve, edges: Array, seen: Any) -> Test:
    """Neighbouring cells are joined until each expects enough."""
    below = curve.distribution(Rows({}, len(edges)), edges)
    expected, starts, waiting = np.diff(below) * seen.sum() / (below[-1] - below[0]), [0], 0.0
    left = expected.sum()
    for i, due in enumerate(expected.tolist(), 1):
        waiting, left = waiting + due, left - due
        if min(waiting, left) >= _LEAST_EXPECTED:
            starts, waiting = [*starts, i], 0.0
    seen, expected = np.add.reduceat(seen, starts), np.add.reduceat(expected, starts)
    return _pearson(
        float(((seen - expected) ** 2 / expected).sum()), len(starts) - 1 - curve.optimum.rank
    )
