"""Normal errors by maximum likelihood have the intervals and tests of least squares."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import symfit_core as sf

X = np.linspace(0.5, 8, 11)
GROUP = np.array(list("uvuvuvuvuvu"))
Y = 7 * X / (1.8 + X) + np.random.default_rng(11).normal(0, 0.25, len(X))
DATA = {"x": X, "y": Y, "g": GROUP}
MEAN = "top*x/(half + x)"
NEW = {"x": [0.7, 4.0, 9.0], "g": ["u", "v", "u"]}


def answers(fit, half="half", **noise):
    """Every interval and test that concerns the mean."""
    found = []
    for method in ("profile", "wald"):
        found += fit.confint(0.9, method, params=half)[half]
        found += fit.derive("top/" + half).confint(method=method)
        found.append(fit.test(f"{half} > 1.5", method).p_value)
        found += fit.region("top", half, method=method).boundary.max(axis=0).tolist()
    found += [fit.p_values["top"] * 1e9, fit.p_values[half] * 1e3]
    at = {"g": "u"} if "[" in half else None
    for method in ("band", "wald", "profile"):
        found += fit.invert(4.5, at=at).confint(method=method)
    for method in ("band", "wald") if not noise else ():
        found += fit.invert(4.5, new=True, at=at).confint(method=method)
    for band in (fit.predict(NEW, "confidence"), fit.predict(NEW, "prediction", **noise)):
        found += [*band.lower, *band.upper]
    for systematic in (None, {"top": 0.01}):
        found += sf.propagate(f"top + {half}", fit, systematic=systematic).confint()
    return found


@pytest.mark.parametrize(
    "statement",
    [f"Normal({MEAN}, s)", f"{MEAN} + exp(u)*Normal(0, 1)", f"Normal({MEAN}, sqrt(v))"],
)
def test_a_constant_scale_answers_as_least_squares_does(statement):
    expected = answers(sf.fit(f"y ~ {MEAN}", DATA))
    assert answers(sf.fit(f"y ~ {statement}", DATA)) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("scale", ["s*sqrt(x)", "sqrt(v*x)"])
def test_a_known_variance_function_answers_as_weights_do(scale):
    noise = {"weights": 1 / np.array(NEW["x"])}
    expected = answers(sf.fit(f"y ~ {MEAN}", DATA, weights=1 / X), **noise)
    found = answers(sf.fit(f"y ~ Normal({MEAN}, {scale})", DATA), sigma=None)
    assert found == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("options", [{}, {"counts": np.arange(11) % 2 + 1}])
def test_levels_and_counts(options):
    mean = "top*x/(half[g] + x)"
    expected = answers(sf.fit(f"y ~ {mean}", DATA, **options), "half[u]")
    found = answers(sf.fit(f"y ~ Normal({mean}, s)", DATA, **options), "half[u]")
    assert found == pytest.approx(expected, rel=2e-5)


def test_estimates_and_errors_stay_those_of_maximum_likelihood():
    fit, line = sf.fit("y ~ Normal(a + b*x, s)", DATA), stats.linregress(X, Y)
    error = line.stderr * math.sqrt(9 / 11)
    assert fit.params["s"] == pytest.approx(math.sqrt(fit.rss / 11))
    assert [fit.stderr["b"], fit.derive("2*b").stderr / 2] == pytest.approx([error] * 2)
    assert fit.predict({"x": [X.mean()]}, "confidence").stderr == pytest.approx(
        fit.params["s"] / math.sqrt(11)
    )
    assert fit.p_values["b"] == pytest.approx(line.pvalue)
    assert fit.test("b = 0").df == (9,)


@pytest.mark.parametrize("level", [0.2, 0.95, 0.999])
def test_the_scale_has_its_chi_square_interval(level):
    fit = sf.fit(f"y ~ Normal({MEAN}, s)", DATA)
    low, high = np.sqrt(fit.rss / stats.chi2.ppf([(1 + level) / 2, (1 - level) / 2], 9))
    assert fit.confint(level)["s"] == pytest.approx((low, high), rel=1e-5)
    assert fit.derive("1/s^2").confint(level) == pytest.approx((high**-2, low**-2), rel=1e-5)
    assert fit.test("s < 0.4", "profile").p_value == pytest.approx(
        stats.chi2.cdf(fit.rss / 0.16, 9), rel=1e-5
    )


def test_a_log_normal_is_least_squares_on_the_logarithm():
    fit, plain = sf.fit("y ~ LogNormal(a + b/x, s)", DATA), sf.fit("log(y) ~ a + b/x", DATA)
    assert fit.confint()["b"] == pytest.approx(plain.confint()["b"], rel=1e-5)
    band, expected = fit.predict(NEW, "prediction"), plain.predict(NEW, "prediction")
    assert np.log([band.lower, band.upper]) == pytest.approx(
        np.array([expected.lower, expected.upper])
    )


@pytest.mark.parametrize(("scale", "fixed"), [("0.3", None), ("s", {"s": 0.3})])
def test_a_known_scale_keeps_z(scale, fixed):
    fit = sf.fit(f"y ~ Normal(a + b*x, {scale})", DATA, fixed=fixed)
    expected = sf.fit("y ~ a + b*x", DATA, sigma=0.3).confint()["b"]
    assert fit.confint()["b"] == pytest.approx(expected, rel=1e-6)
    assert fit.test("b = 0").symbol == "z"


def test_the_mean_of_a_multivariate_normal_has_students_interval():
    data = {"u": Y, "v": X + np.sin(7 * X)}
    fit = sf.fit("(u, v) ~ MultivariateNormal([m, n], [[p, r], [r, q]])", data)
    expected = tuple(stats.ttest_1samp(Y, 0).confidence_interval())
    for method in ("profile", "wald"):
        assert fit.confint(method=method, params="m")["m"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("forms", ["Normal({}, s);Normal({}, s)", "{};Normal({}, s)"])
def test_nested_fits_get_the_f_test(forms):
    means = MEAN, MEAN + " + c + d*x"
    expected = sf.compare(*(sf.fit(f"y ~ {mean}", DATA) for mean in means))
    pairs = zip(forms.split(";"), means, strict=True)
    found = sf.compare(*(sf.fit("y ~ " + form.format(mean), DATA) for form, mean in pairs))
    assert (found.p_value, *found.df) == pytest.approx((expected.p_value, 2, 7), rel=1e-5)


@pytest.mark.parametrize("kind", ["case", "parametric"])
def test_the_bootstrap_is_as_wide_as_that_of_least_squares(kind):
    found, expected = (
        sf.fit(statement, DATA).bootstrap(4000, kind).confint(0.8)["b"]
        for statement in ("y ~ Normal(a + b/x, s)", "y ~ a + b/x")
    )
    assert np.ptp(found) == pytest.approx(np.ptp(expected), rel=0.06)


def test_a_copy_is_calibrated_too(tmp_path):
    fit = sf.fit(f"y ~ Normal({MEAN}, s)", DATA)
    fit.save(tmp_path / "whole.json", data=True)
    fit.save(tmp_path / "bare.json")
    unasked = pickle.dumps(sf.fit(f"y ~ Normal({MEAN}, s)", DATA))
    for copy in (pickle.loads(unasked), sf.load(tmp_path / "whole.json")):
        assert answers(copy) == pytest.approx(answers(fit), rel=1e-5)
    assert sf.load(tmp_path / "bare.json").p_values == pytest.approx(fit.p_values, abs=0)


def test_the_summary_shows_the_t_of_least_squares():
    shown = str(sf.fit("y ~ Normal(a + b*x, s)", DATA))
    line = stats.linregress(X, Y)
    assert "P(>|t|)" in shown
    assert f" {line.slope / line.stderr:.3g} " in shown


def test_coverage_with_a_variance_function():
    x, random = np.linspace(1, 6, 12), np.random.default_rng(0)
    model, hits = sf.Model("y ~ Normal(a + b*x, s*exp(g*x))", "a b s g"), []
    truth = {"a": 1.0, "b": 2.0, "s": 0.2, "g": 0.3}
    for _ in range(800):
        y = random.normal(1 + 2 * x, 0.2 * np.exp(0.3 * x))
        ends = model.fit({"x": x, "y": y}, start=truth, search=False).confint(params="b g")
        hits.append([low < truth[name] < high for name, (low, high) in ends.items()])
    # It is approximate, and the simulation has an error of 0.009. Plain z intervals cover 0.89.
    assert np.mean(hits, axis=0) == pytest.approx([0.95] * 2, abs=0.039)
