"""Profile intervals of poorly determined fits, against profiles that need no solver."""

import math
from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize, stats

import symfit_core as sf

pytestmark = pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")


def least_rss(columns, y):
    matrix = np.column_stack(np.broadcast_arrays(*columns))
    return float(((y - matrix @ np.linalg.lstsq(matrix, y)[0]) ** 2).sum())


def first_rejected(fit, rss_at, grid):
    """Where the profile first crosses its limit along a grid; None if it never does."""
    limit = fit.rss * (1 + stats.t.ppf(0.975, fit.df_resid) ** 2 / fit.df_resid)
    for near, far in pairwise(grid):
        if rss_at(far) > limit:
            return optimize.brentq(lambda value: rss_at(value) - limit, near, far, xtol=1e-14)
    return None


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
@pytest.mark.parametrize("seed", range(6))
def test_a_step_does_not_leap_into_another_piece(seed, unit):
    """Far beyond the poles at -x, the curve is nearly the same straight line again."""
    x = unit * np.linspace(1, 8, 7)
    y = 40 * x / (150 * unit + x) + np.random.default_rng(seed).normal(0, 0.04, 7)
    fit = sf.fit("y ~ top*x/(half + x)", {"x": x, "y": y})
    half = fit.params["half"]
    ends = [
        first_rejected(fit, lambda k: least_rss([x / (k + x)], y), half * ratios)
        for ratios in (np.geomspace(1, 1e-4, 400), np.geomspace(1, 1e6, 100))
    ]
    expected = sorted([ends[0], ends[1] or math.copysign(math.inf, half)])
    assert fit.confint()["half"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_a_width_stays_apart_from_its_mirror_image(seed):
    x = np.linspace(0, 3, 7)
    y = 5 * np.exp(-((x / 25) ** 2)) + np.random.default_rng(seed).normal(0, 0.05, 7)
    fit = sf.fit("y ~ h*exp(-(x/w)^2)", {"x": x, "y": y})
    grid = np.geomspace(min(abs(fit.params["w"]), 1e4), 0.5, 300)
    low = first_rejected(fit, lambda w: least_rss([np.exp(-((x / w) ** 2))], y), grid)
    assert min(np.abs(fit.confint()["w"])) == pytest.approx(low, rel=1e-5)


X = np.linspace(0, 8, 10)
Y = 4 * np.exp(-0.5 * X) + 2 + np.random.default_rng(3).normal(0, 0.15, 10)


@pytest.mark.parametrize("bits", range(5))
def test_an_open_end_does_not_hang_on_the_last_bit(bits):
    y = Y * (1 + bits * 2.0**-52)
    fit = sf.fit("y ~ a*exp(-k*x) + c", {"x": X, "y": y})
    level = fit.params["c"] + 0.5 * fit.stderr["c"]

    def rss_at(root):
        def at_rate(k):
            return least_rss([np.exp(-k * X) - math.exp(-k * root)], y - level)

        return optimize.minimize_scalar(at_rate, bounds=(0.05, 2), method="bounded").fun

    root = fit.invert(level)
    expected = first_rejected(fit, rss_at, np.linspace(root.value, 1, 20)), math.inf
    assert root.confint(method="profile") == pytest.approx(expected, rel=1e-4)
    assert fit.derive(f"log(a/({level} - c))/k").confint() == pytest.approx(expected, rel=1e-4)
    assert root.confint(method="bootstrap", draws=200)[1] == math.inf


@pytest.mark.parametrize("x", [4.0, 13.0])
def test_a_profile_goes_on_where_the_linear_parameters_run_off(x):
    """The data are nearly straight, so the rate passes through 0 and the rest through infinity."""
    y = 6 * np.exp(-0.04 * X) + np.random.default_rng(1).normal(0, 0.1, 10)
    fit = sf.fit("y ~ a*exp(-k*x) + c", {"x": X, "y": y})
    assert np.prod(fit.confint()["k"]) < 0

    def rss_at(level):
        def at_rate(k):
            return least_rss([np.expm1(-k * (X - x))], y - level)

        return optimize.minimize_scalar(at_rate, bounds=(-0.6, 0.7), method="bounded").fun

    mean = fit.derive(f"curve({x})")
    steps = mean.stderr * np.linspace(0, 10, 30)
    expected = [first_rejected(fit, rss_at, mean.value + side * steps) for side in (-1, 1)]
    assert mean.confint() == pytest.approx(expected, rel=1e-4)


def test_a_ratio_has_fiellers_interval():
    fit = sf.fit("y ~ a + b*x", {"x": X, "y": 1 + 0.02 * X + Y - 4 * np.exp(-0.5 * X)})
    assert np.prod(fit.confint()["b"]) < 0
    expected = fit.invert(0).confint()
    assert np.isinf(expected).sum() == 1
    assert fit.invert(0).confint(method="profile") == pytest.approx(expected, rel=1e-5)
    assert fit.derive("-a/b").confint() == pytest.approx(expected, rel=1e-5)


def test_a_removable_singularity_is_no_pole():
    t = np.linspace(0.3, 8, 10)
    y = 10 * (np.exp(-0.3 * t) - np.exp(-1.2 * t)) + np.random.default_rng(2).normal(0, 0.4, 10)
    fit = sf.fit("y ~ A*ka/(ka - ke)*(exp(-ke*t) - exp(-ka*t))", {"t": t, "y": y})
    # The peak is latest where the two rates are equal, and the curve is t*exp(-t/peak).
    latest = first_rejected(fit, lambda peak: least_rss([t * np.exp(-t / peak)], y), [2, 3])
    assert fit.derive("log(ka/ke)/(ka - ke)").confint()[1] == pytest.approx(latest, rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_median_dose_has_one_interval_however_it_is_asked_for(seed):
    x = np.linspace(0.3, 8, 10)
    dead = np.random.default_rng(seed).binomial(6, 1 / (1 + np.exp(1 - 0.15 * x)))
    fit = sf.fit("dead ~ Binomial(6, expit(a + b*x))", {"x": x, "dead": dead})
    expected = fit.invert(3).confint(method="profile")
    assert fit.derive("-a/b").confint() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("level", [0.0, 7.5])
def test_a_perfect_fit_answers_or_refuses(level):
    data = {"x": X, "y": np.full(10, level)}
    fit = sf.fit("y ~ c + a*exp(-x*k)", data)
    assert fit.confint()["k"] == (-math.inf, math.inf)
    for method in ("profile", "wald"):
        found = fit.derive("curve(2)").confint(method=method)
        assert found == pytest.approx((level, level), abs=1e-9)
    assert sf.fit("y ~ c", data).bootstrap(20).confint()["c"] == pytest.approx((level, level))
    assert not np.isinf([fit.standardized_residuals, fit.cooks_distance]).any()
    assert not sf.compare(sf.fit("y ~ c", data), sf.fit("y ~ c + b*x", data)).p_value < 0.5


def test_a_fit_with_nothing_to_spare_or_to_estimate_refuses():
    fit = sf.fit("y ~ a*exp(-k*x)", {"x": [1, 2], "y": [3, 1]})
    assert np.isnan(fit.confint()["k"]).all()
    with pytest.raises(sf.ModelError, match="degrees of freedom"):
        fit.test("k = 1", method="profile")
    fit = sf.fit("y ~ a*x", {"x": X, "y": Y}, fixed={"a": 1})
    assert fit.derive(["a", "2*a"]).value.tolist() == [1, 2]
    with pytest.raises(sf.ModelError, match="fixed"):
        fit.bootstrap()


LINE = np.linspace(1, 10, 12)


@pytest.mark.parametrize("form", ["{}", "Normal({}, s)"])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
def test_parameters_that_ran_off_have_a_near_end(form, unit):
    """The data bend upwards, so the best saturating curve is a straight line."""
    x, y = unit * LINE, 3 * LINE + 0.01 * LINE**2 + np.random.default_rng(7).normal(0, 0.6, 12)
    data, options = {"x": x, "y": y}, {"bounds": {"half": (0, None)}}
    plain = sf.fit("y ~ top*x/(half + x)", data, **options)
    fit = sf.fit("y ~ " + form.format("top*x/(half + x)"), data, **options)
    assert fit.stderr["half"] == math.inf
    grid = unit * np.geomspace(1e6, 1, 60)
    low = first_rejected(plain, lambda half: least_rss([x / (half + x)], y), grid)
    assert fit.confint()["half"] == pytest.approx((low, math.inf), rel=1e-4)

    def rss_at(slope):
        def at_bend(bend):
            return ((y - slope * x / (1 + bend * LINE)) ** 2).sum()

        return min(at_bend(0), optimize.minimize_scalar(at_bend, bounds=(0, 0.1)).fun)

    slope = fit.derive("top/half")
    ways = [slope.value * np.linspace(1, 1 + side, 50) for side in (-0.5, 0.5)]
    expected = [first_rejected(plain, rss_at, way) for way in ways]
    assert slope.confint() == pytest.approx(expected, rel=1e-4)


def test_a_likelihood_goes_on_where_a_linear_parameter_passes_through_infinity():
    y = 2 * LINE + np.random.default_rng(3).normal(0, 0.3, 12)
    data, mean = {"x": LINE, "y": y}, "a*(1 - exp(-k*x))"
    plain, fit = sf.fit(f"y ~ {mean}", data), sf.fit(f"y ~ Normal({mean}, s)", data)
    assert np.prod(fit.confint()["k"]) < 0

    def rss_at(slope):
        def at_rate(k):
            return ((y + slope * np.expm1(-k * LINE) / k) ** 2).sum()

        return optimize.minimize_scalar(at_rate, bounds=(-0.2, 0.3), options={"xatol": 1e-9}).fun

    slope = fit.derive("a*k")
    ways = [slope.value * np.linspace(1, 1 + side, 50) for side in (-0.3, 0.3)]
    expected = [first_rejected(plain, rss_at, way) for way in ways]
    assert slope.confint() == pytest.approx(expected, rel=1e-4)


def test_a_limit_that_fits_leaves_an_end_open_though_the_floats_run_out():
    """As the midpoint and the top run off, the logistic curve becomes an exponential."""
    x = np.linspace(0.3, 8, 10)
    y = 5 / (1 + np.exp(4 - x)) + np.random.default_rng(4).normal(0, 0.8, 10)
    fit = sf.fit("y ~ top/(1 + exp((middle - x)/w))", {"x": x, "y": y})
    assert first_rejected(fit, lambda w: least_rss([np.exp(x / w)], y), [0, 4]) is None
    assert fit.confint()["middle"][1] == math.inf
    assert fit.derive("middle + 2*w").confint()[1] == math.inf
