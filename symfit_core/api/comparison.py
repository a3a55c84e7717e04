"""Several fits to the same data: information criteria, and the test of two nested ones."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.inference.hypotheses import Test, chi_square_test, f_test
from symfit_core.inference.resampling import Resampler
from symfit_core.problem.dataset import COUNTS, SIGMA, WEIGHTS
from symfit_core.problem.sampling import CEILING, FLOOR, HIGH, LOW
from symfit_core.support.errors import ConvergenceError, DataError, ModelError
from symfit_core.support.table import Table

if TYPE_CHECKING:
    from symfit_core.api.results.fit import Fit

_CRITERIA = "aic", "aicc", "bic"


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


def compare(*fits: Fit, names: Any = None) -> Comparison:
    """AIC, AICc and BIC of fits to the same data; for two nested ones, also their test.

    Normal errors of an estimated scale get the F test, and anything else the likelihood-ratio test.
    Fits to different rows, or to differently transformed responses, are a `DataError`.
    """
    found: list[Any] = list(
        fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits
    )
    if not found or not all(hasattr(type(fit), "_optimum") for fit in found):
        raise ModelError("compare takes fits, as in sf.compare(first, second).")
    results: list[Optimum] = [fit._optimum.with_rows for fit in found]
    labels = (
        [_shortened("; ".join(r.definition.texts)) for r in results]
        if names is None
        else list(names)
    )
    if len(labels) != len(found):
        raise ModelError(f"names has {len(labels)} entries, for {len(found)} fits.")
    for place, optimum in enumerate(results):
        if optimum.options.loss:
            raise ModelError(
                f"Fit {place} has a robust loss, and so no likelihood to compare. Use its .test."
            )
        if place:
            _check_same_data(results[0], optimum, place)
    columns: dict[str, Any] = {
        "model": labels,
        "parameters": [r.estimated for r in results],
        "loglik": [f.loglik for f in found],
    }
    columns |= {name: [getattr(fit, name) for fit in found] for name in _CRITERIA}
    with np.errstate(invalid="ignore"):
        gaps = np.subtract(columns["aic"], min(columns["aic"]))
    columns |= {
        "delta_aic": gaps.tolist(),
        "weight": (np.exp(-gaps / 2) / np.exp(-gaps / 2).sum()).tolist(),
    }
    verdict = _nested_test(*sorted(results, key=lambda r: r.estimated)) if len(results) == 2 else ""
    table = Comparison(columns, str(verdict))
    table.test = verdict if isinstance(verdict, Test) else None
    return table


def _shortened(text: str) -> str:
    return text if len(text) <= 50 else f"{text[:47]}..."


def _observed(curve: Curve) -> np.ndarray:
    """The distinct intervals that a response was seen in, and how often, in any row order."""
    rows = curve.optimum.tables()[curve.k]
    (low, high), times = curve.intervals(rows), rows.multiplicities()
    times = np.ones(rows.count) if times is None else times
    exact = high - low <= (1 if curve.discrete else abs(np.spacing(high)))
    keys, places = np.unique(
        np.where(exact, high, np.nan_to_num(low)) + 1j * np.nan_to_num(high), return_inverse=True
    )
    totals = np.bincount(places, times)
    return np.array([keys.real, keys.imag, totals])[:, totals > 0]


def _has_same_rows(a: Curve, b: Curve) -> bool:
    """Whether the responses are plainly the same, so that no sorting is needed to tell."""
    first, second = (curve.optimum.tables()[curve.k].columns for curve in (a, b))
    names = {*a.response.names, LOW, HIGH, COUNTS, WEIGHTS}
    return (a.response, a.discrete) == (b.response, b.discrete) and all(
        np.array_equal(first.get(name, []), second.get(name, [])) for name in names
    )


def _check_same_data(first: Optimum, other: Optimum, place: int) -> None:
    mine, theirs = first.curves, other.curves
    pair, cure = f"Fits 0 and {place}", "Likelihoods can be compared only on the same values."
    if first.observations * len(mine) / len(first.dataset.rows) != other.observations * len(
        theirs
    ) / len(other.dataset.rows):
        raise DataError(
            f"{pair} are to different data, of {first.observations:g} and "
            f"{other.observations:g} observations. "
            "Fit both to the same rows; with missing values, drop them first."
        )
    order = list(mine) if mine.keys() == theirs.keys() else list(theirs)
    for a, b in zip(mine.values(), map(theirs.__getitem__, order), strict=False):
        u, v = (np.empty(0),) * 2 if _has_same_rows(a, b) else (_observed(a), _observed(b))
        if (
            len(mine) != len(theirs)
            or u.shape != v.shape
            or not np.allclose(u, v, rtol=1e-12, atol=0)
        ):
            if a.name != b.name:
                raise DataError(
                    f"{pair} have different responses or transforms, {a.name} and {b.name}. "
                    f"{cure} For log(y), fit y ~ LogNormal(...)."
                )
            raise DataError(
                f"{pair} are to different data: their values of {a.name} differ, or how they "
                f"are censored. {cure}"
            )
        atoms = [
            any(part.support[0] is part.support[1] for part in curve.parts) and not curve.discrete
            for curve in (a, b)
        ]
        if (a.discrete, atoms[0]) != (b.discrete, atoms[1]) and first.options.bins is None:
            raise ModelError(
                f"Of {pair.lower()}, one gives {a.name} probabilities and the other a "
                "density, which cannot be compared."
            )


def _windows(optimum: Optimum) -> list[float]:
    """The distinct limits of truncation."""
    given = [float(end) for end in optimum.options.window if isinstance(end, Real)]
    limits = [rows.columns.get(end, ()) for rows in optimum.tables() for end in (FLOOR, CEILING)]
    return [end for end in np.unique(np.hstack([given, *limits])).tolist() if math.isfinite(end)]


def _nested_test(small: Optimum, large: Optimum) -> Test | str:
    extra = large.estimated - small.estimated
    gain = 2 * (large.log_likelihood - small.log_likelihood)
    if not extra:
        return "There is no test: with equal numbers of parameters, the models are not nested."
    if _windows(small) != _windows(large):
        return "There is no test: the fits are truncated differently, so they are not nested."
    sizes = [r.layout.k if isinstance(r, MixtureOptimum) else 1 for r in (small, large)]
    if sizes[0] != sizes[1]:
        return (
            "There is no test: between numbers of components the ratio is not chi-square. Use BIC."
        )
    if gain < -1e-6 * (1 + 1e-6 * abs(small.log_likelihood)):
        return "There is no test: the larger model fits worse, so it does not contain the smaller."
    if "sandwich" in (small.options.covariance, large.options.covariance):
        return (
            "There is no test: the ratio needs a distribution that is right. Use the larger "
            "fit's .test."
        )
    if (
        not (isinstance(small, SolverOptimum) and isinstance(large, SolverOptimum))
        or small.definition.is_likelihood
        or large.definition.is_likelihood
    ):
        name = "likelihood ratio, if the models are nested"
        if large.degrees == math.inf or len(large.dataset.rows) > 1:
            return chi_square_test(name, gain, extra)
        return _f_test(name, large, gain, extra)
    if not _same_weights(small, large):
        return "There is no test: the fits weight their rows differently."
    if large.freedom > 0 and not _contains(large, small):
        return (
            "There is no test: the larger model cannot match the smaller, so they are not nested."
        )
    if large.scale_is_known or len(large.dataset.rows) > 1 or bool(large.extras):
        return chi_square_test("likelihood ratio", gain, extra)
    return _f_test("extra sum of squares", large, gain, extra)


def _f_test(name: str, large: Optimum, gain: float, extra: float) -> Test | str:
    """For normal errors, twice the gain in log-likelihood is n log(ratio of sums of squares)."""
    if not large.degrees > 0:
        return "There is no test: the larger model has no residual degrees of freedom."
    if math.isnan(gain):
        return "There is no test: both models fit exactly."
    return f_test(name, math.expm1(min(gain / large.observations, 700)), extra, 1.0, large.degrees)


def _same_weights(first: SolverOptimum, second: SolverOptimum) -> bool:
    for a, b in zip(first.dataset.rows, second.dataset.rows, strict=False):
        weighted = not {SIGMA, WEIGHTS}.isdisjoint([*a.columns, *b.columns]) and a.count == b.count
        u, v = (np.sort(np.atleast_1d(r.root_weights() / (r.scale or 1)))[::-1] for r in (a, b))
        unit = 1 if a.scale else u[0] / v[0]
        if (a.scale is None) != (b.scale is None) or not np.allclose(
            u if weighted else u[0], unit * (v if weighted else v[0])
        ):
            return False
    return not first.extras or bool(second.extras)


def _contains(large: SolverOptimum, small: SolverOptimum) -> bool:
    """Whether the larger model can pass through the smaller one's fitted values."""
    resampler, pairs = (
        Resampler(large, "residual", check=False),
        zip(large.by_row, small.by_row, strict=False),
    )
    for statement, rows, (mine, theirs) in zip(
        resampler.definition.statements, resampler.tables, pairs, strict=False
    ):
        values = mine[1] + mine[2]
        if len(values) != theirs.shape[1] or not np.allclose(
            values, theirs[1] + theirs[2], 1e-9, 1e-9 * abs(values).max()
        ):
            # With the rows in another order, there is no telling.
            return True
        rows.columns[statement.response.value] = np.array(theirs[1])
    dataset = replace(large.dataset, rows=resampler.tables)
    options = large.options._replace(
        search="auto", start=None, correlation=None, sigma=None, progress=False
    )
    for rows in dataset.rows:
        rows.scale, rows.covariance = 1.0, None
    start = {name: large.theta[i] for name, i in large.layout.index.items() if i >= 0}
    try:
        left = resampler.estimator.estimate(dataset, options._replace(start=start)).by_row
    except (ConvergenceError, DataError):
        return True
    return all(
        abs(found[2]).max()
        <= 1e-3 * math.sqrt(np.mean(theirs[2] ** 2)) + 1e-9 * abs(theirs[1]).max()
        for found, theirs in zip(left, small.by_row, strict=False)
    )
