"""Profiles of quantities that are skewed, flat in places, or have a pole."""

import math

import numpy as np
import pytest
from scipy import stats

import symfit_core as sf

X = np.linspace(0, 10, 12)
Y = [6.1, 4.3, 3.5, 2.6, 2.1, 1.9, 1.4, 1.5, 1.2, 1.3, 1.0, 1.15]
DOSES = {"x": [0, 1, 2, 3, 4], "s": [0, 0, 4, 5, 4]}


@pytest.fixture(scope="module")
def decay():
    return sf.fit("y ~ a*exp(-k*x) + d", {"x": X, "y": Y})


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("1/(d - 1)", lambda low, high: (1 / (high - 1), math.inf)),
        ("log(d - 1)", lambda low, high: (-math.inf, math.log(high - 1))),
        ("sqrt(d - 1)", lambda low, high: (0, math.sqrt(high - 1))),
        ("(d - 1)**2", lambda low, high: (0, (high - 1) ** 2)),
        ("Max(d, 1.1)", lambda low, high: (1.1, high)),
        ("Min(d, 1)", lambda low, high: (low, 1)),
        ("exp(60*d)", lambda low, high: (math.exp(60 * low), math.exp(60 * high))),
    ],
)
def test_a_function_of_a_parameter_has_the_image_of_its_interval(decay, text, image):
    expected = image(*decay.confint()["d"])
    assert decay.derive(text).confint() == pytest.approx(expected, rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("power", [1, 5, -5])
def test_a_skewed_function_of_several_parameters(power):
    fit = sf.fit("s ~ Binomial(5, expit(a + b*x))", DOSES)
    shifted = sf.fit("s ~ Binomial(5, expit(a + b*(x + 1)))", DOSES)
    expected = sorted(np.exp(power * np.array(shifted.confint()["a"])))
    assert fit.derive(f"exp({power}*(a - b))").confint() == pytest.approx(expected, rel=1e-3)


def test_a_plateau_of_several_parameters(decay):
    low, high = decay.derive("a + d").confint()
    level = (decay.derive("a + d").value + high) / 2
    assert decay.derive(f"Max(a + d, {level})").confint() == pytest.approx((level, high), rel=1e-5)
    assert low < level


@pytest.mark.parametrize(
    ("text", "plain"), [("1/(d - 1) = 6", "d = 7/6"), ("Max(d, 1.1) = 1.15", "d = 1.15")]
)
def test_a_profile_test_does_not_depend_on_how_it_is_put(decay, text, plain):
    found, expected = (decay.test(one, method="profile").p_value for one in (text, plain))
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_root_that_may_not_exist_has_an_open_end(decay):
    low, high = decay.invert(1.1, "x").confint(method="profile")
    assert 7 < low < 9
    assert high == math.inf


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("mean", ["m[{}]", "exp(m[{}])"])
def test_the_rate_of_a_group_without_counts(mean):
    data = {"g": list("aaabbb"), "n": [0, 0, 0, 3, 5, 4]}
    fit = sf.fit(f"n ~ Poisson({mean.format('g')})", data)
    expected = 0, stats.chi2.ppf(0.95, 1) / 6
    assert fit.derive(mean.format("a")).confint() == pytest.approx(expected, abs=1e-6)
    assert np.isfinite(fit.cooks_distance[3:]).all()


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_separated_classes_have_open_bands_and_no_leverage():
    data = {"x": np.repeat(np.linspace(0.5, 10, 10), 3), "s": np.repeat([0, 1], 15)}
    fit = sf.fit("s ~ Bernoulli(expit(a + k*x))", data)
    band = fit.predict({"x": [0.5, 5, 6, 10]}, interval="confidence")
    assert (band.lower == 0).all()
    assert (band.upper == 1).all()
    assert not np.isinf(fit.leverage).any()
    assert fit.plot_diagnostics() is not None


def test_propagation_from_a_fit_keeps_its_degrees_of_freedom():
    fit = sf.fit("y ~ a + b*x", {"x": [1, 2, 3, 4, 5, 6], "y": [2.1, 1.2, 3.0, 1.9, 3.4, 2.6]})
    assert sf.propagate("b", fit).confint() == pytest.approx(fit.confint()["b"])
    drawn = sf.propagate("b", fit, method="monte_carlo").confint()
    assert drawn == pytest.approx(fit.confint()["b"], abs=0.01)


def test_inversion_undoes_prediction_on_the_grid():
    fit = sf.fit("y ~ a + b*x", {"x": X, "y": Y})
    for x in np.linspace(0, 10, 101):
        assert fit.invert(fit.predict({"x": [x]}).value[0]).value == pytest.approx(x, abs=1e-9)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_thresholds_by_level_have_no_bootstrap_interval():
    t = 0.3 * (1 + np.random.default_rng(0).pareto(2, 60))
    fit = sf.fit("t ~ Pareto(a[g], k)", {"t": t, "g": ["u", "v"] * 30})
    with pytest.warns(sf.FitWarning, match="most extreme row"):
        assert np.isnan(fit.bootstrap(50).confint()["a[u]"]).all()


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("kind", ["case", "parametric"])
def test_a_threshold_has_no_bootstrap_interval(kind):
    fit = sf.fit("t ~ Pareto(a, k)", {"t": 0.3 * (1 + np.random.default_rng(0).pareto(2, 30))})
    with pytest.warns(sf.FitWarning, match="most extreme row"):
        found = fit.bootstrap(50, kind=kind).confint()
    assert np.isnan(found["a"]).all()
    assert found["k"][0] < fit.params["k"] < found["k"][1]


def test_a_region_takes_arrays(decay):
    inside = decay.region("a", "k").contains([decay.params["a"], 9], decay.params["k"])
    assert inside.tolist() == [True, False]


def test_fits_that_are_truncated_differently_have_no_ratio_test():
    data = {"t": 1 + np.random.default_rng(0).exponential(2, 50)}
    fits = sf.fit("t ~ Exponential(r)", data), sf.fit("t ~ Gamma(k, s)", data, truncation=(1, None))
    assert sf.compare(*fits).test is None


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("bounds", [None, {"p": (0, 1)}])
def test_a_level_on_its_edge_leaves_the_intervals_of_others_alone(bounds):
    counts = {"a": 0, "b": 4, "c": 10}
    data = {"y": list(counts.values()), "g": list(counts)}
    intervals = sf.fit("y ~ Binomial(10, p[g])", data, bounds=bounds).confint()
    for level, count in counts.items():
        ends = [end for end in intervals[f"p[{level}]"] if 1e-9 < end < 1 - 1e-9]
        drops = stats.binom.logpmf(count, 10, count / 10) - stats.binom.logpmf(count, 10, ends)
        assert list(2 * drops) == pytest.approx([stats.chi2.ppf(0.95, 1)] * (1 + (count == 4)))
