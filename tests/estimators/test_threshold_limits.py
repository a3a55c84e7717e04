"""Thresholds with mirror images, redundant parameters, few rows, or a shape that runs off."""

import math

import numpy as np
import pytest
from scipy import stats

import symfit_core as sf

GEV = sf.Model(
    sf.Density(
        "y", "(1 + xi*(y - m)/s)**(-1/xi - 1)*exp(-(1 + xi*(y - m)/s)**(-1/xi))", (None, None)
    ),
    params="m s xi",
)


@pytest.mark.parametrize("seed", [2, 10, 12])
def test_an_extreme_value_density_is_not_mirrored(seed):
    y = stats.genextreme.rvs(-0.05, 30, 5, size=60, random_state=np.random.default_rng(seed))
    shape, location, scale = stats.genextreme.fit(y, -0.05, loc=30, scale=5)
    fit = GEV.fit({"y": y})
    assert list(fit.params.values()) == pytest.approx([location, scale, -shape], abs=1e-3)


def test_a_start_may_ask_for_the_mirror_image():
    y = -stats.genextreme.rvs(-0.2, 30, 5, size=200, random_state=0)
    shape, location, scale = stats.genextreme.fit(-y, -0.2, loc=30, scale=5)
    fit = GEV.fit({"y": y}, start={"m": -30, "s": -5, "xi": 0.1})
    assert list(fit.params.values()) == pytest.approx([-location, -scale, -shape], abs=1e-3)


@pytest.mark.parametrize(
    ("statement", "combined", "distances"),
    [
        ("y ~ Pareto(a*b, k)", np.multiply, lambda y: np.log(y / y.min())),
        ("y ~ Pareto(a + b, k)", np.add, lambda y: np.log(y / y.min())),
        ("y ~ a + b + Exponential(k)", np.add, lambda y: y - y.min()),
    ],
)
def test_redundant_parameters_of_a_resting_end_are_named(statement, combined, distances):
    y = 3 + 3 * np.random.default_rng(0).pareto(2, 150)
    with pytest.warns(sf.FitWarning, match="do not determine a, b"):
        fit = sf.fit(statement, {"y": y})
    rate = 1 / distances(y).mean()
    assert combined(fit.params["a"], fit.params["b"]) == pytest.approx(y.min())
    assert fit.stderr["a"] == fit.stderr["b"] == math.inf
    assert (fit.params["k"], fit.stderr["k"]) == pytest.approx((rate, rate / 150**0.5), rel=1e-5)


def test_the_end_is_held_just_short_of_a_pole_in_a_small_sample():
    # The volumes of 31 black cherry trees, from R's data set `trees`.
    y = [10.3, 10.3, 10.2, 16.4, 18.8, 19.7, 15.6, 18.2, 22.6, 19.9, 24.2, 21, 21.4, 21.3, 19.1]
    y += [22.2, 33.8, 27.4, 25.7, 24.9, 34.5, 31.7, 36.3, 38.3, 42.6, 55.4, 55.7, 58.3]
    y += [51.5, 51, 77]
    with pytest.warns(sf.FitWarning, match="estimate of m does not exist"):
        fit = sf.fit("y ~ m + Gamma(k, s)", {"y": y})
    assert 10 < fit.params["m"] < 10.2
    assert fit.params["k"] == pytest.approx(stats.gamma.fit(y, floc=fit.params["m"])[0], rel=1e-4)


def test_a_log_normal_that_turns_into_a_power_law_has_no_estimate():
    edges, heights = np.linspace(4.01411575, 259.65474291, 9), [187, 7, 2, 1, 1, 0, 1, 1]
    with pytest.warns(sf.FitWarning, match="run off"):
        fit = sf.fit("y ~ m + s*LogNormal(0, k)", {}, bins=edges, counts=heights)
    assert fit.stderr["s"] == fit.stderr["k"] == math.inf


@pytest.mark.parametrize(("seed", "count"), [(4, 25), (11, 60), (12, 25)])
def test_a_triangle_has_its_mode_on_the_best_response(seed, count):
    y = stats.triang(0.3, 2, 7).rvs(count, random_state=seed)
    margins = np.geomspace(1e-6, 2, 30)
    a, b, c = np.ix_(y.min() - margins, y.max() + margins, y)
    best = sum(stats.triang.logpdf(value, (c - a) / (b - a), a, b - a) for value in y).max()
    assert best - 1e-6 < sf.fit("y ~ Triangular(a, b, c)", {"y": y}).loglik < best + 0.1


def test_censoring_the_tail_of_a_triangle_hardly_changes_the_error_of_its_mode():
    y, model = stats.triang(0.3, 2, 7).rvs(90, random_state=4), "y ~ Triangular(a, b, c)"
    whole = sf.fit(model, {"y": y})
    censored = sf.fit(model, {"y": np.minimum(y, 7), "seen": y < 7}, event="seen")
    assert censored.stderr["c"] == pytest.approx(whole.stderr["c"], rel=0.2)


def test_a_density_with_a_very_steep_pole_is_still_integrated():
    y = np.random.default_rng(0).gamma(0.05, 1, 500)
    shape, _, scale = stats.gamma.fit(y, floc=0)
    density = sf.Density("y", "y**(k - 1)*exp(-y/s)", (0, None))
    fit = sf.fit(density, {"y": y}, start={"k": 0.2, "s": 1})
    assert (fit.params["k"], fit.params["s"]) == pytest.approx((shape, scale), rel=1e-6)
