"""Under an estimated variance function, each quantity has degrees of freedom of its own."""

import numpy as np
import pytest
from scipy import stats

import symfit_core as sf

RANDOM = np.random.default_rng(5)
FEW, MANY = RANDOM.normal(3, 4, 5), RANDOM.normal(1, 0.7, 17)
DATA = {"y": np.append(FEW, MANY), "g": ["few"] * 5 + ["many"] * 17}
GROUPS = "y ~ Normal(m[g], s[g])"


@pytest.mark.parametrize("unit", [1e-9, 1, 1e7])
@pytest.mark.parametrize(("group", "values"), [("few", FEW), ("many", MANY)])
def test_a_group_with_its_own_scale_is_a_sample_of_its_own(group, values, unit):
    fit, values = sf.fit(GROUPS, DATA | {"y": DATA["y"] * unit}), values * unit
    student, mean = stats.ttest_1samp(values, 0), f"m[{group}]"
    expected = pytest.approx(tuple(student.confidence_interval()), rel=1e-5, abs=0)
    for method in ("profile", "wald"):
        assert fit.confint(method=method)[mean] == expected
        found = fit.test(f"{mean} = 0", method)
        assert (found.p_value, *found.df) == pytest.approx((student.pvalue, student.df), rel=1e-4)
    band = fit.predict({"g": [group]}, "confidence")
    assert (*band.lower, *band.upper) == expected
    assert fit.p_values[mean] == pytest.approx(student.pvalue, rel=1e-5)
    assert fit.stderr[mean] == pytest.approx(values.std() / len(values) ** 0.5, rel=1e-6, abs=0)
    scale = np.sqrt(values.var() * len(values) / stats.chi2.ppf([0.975, 0.025], student.df))
    assert fit.confint()[f"s[{group}]"] == pytest.approx(scale, rel=1e-5, abs=0)


def test_two_groups_get_nearly_welchs_test():
    welch = stats.ttest_ind(FEW, MANY, equal_var=False)
    found = sf.fit(GROUPS, DATA).test("m[few] = m[many]")
    assert found.statistic == pytest.approx(welch.statistic)
    assert found.df[0] == pytest.approx(welch.df, rel=0.01)


def test_statements_with_their_own_scales_do_not_pool_their_degrees():
    x = np.arange(5.0)
    data = {"x": x, "u": 2 * x + FEW / 9, "v": MANY}
    fit = sf.fit(["u ~ Normal(a + b*x, s)", "v ~ Normal(m, t)"], data)
    alone = sf.fit("u ~ a + b*x", {"x": x, "u": data["u"]})
    for method in ("profile", "wald"):
        assert fit.confint(method=method)["b"] == pytest.approx(alone.confint()["b"], rel=1e-5)
    for method in ("band", "wald", "profile"):
        found = fit.invert(5, "x", response="u").confint(method=method)
        assert found == pytest.approx(alone.invert(5).confint(method=method), rel=1e-4)


def test_counts_are_repeated_rows():
    x = np.linspace(1, 5, 9)
    y, times = x + np.random.default_rng(1).normal(0, 0.2 * x), np.arange(9) % 3 + 1
    statement = "y ~ Normal(a + b*x, s*x^p)"
    counted = sf.fit(statement, {"x": x, "y": y}, counts=times)
    repeated = sf.fit(statement, {"x": x.repeat(times), "y": y.repeat(times)})
    assert counted.p_values == pytest.approx(repeated.p_values, rel=1e-4, abs=0)


def coverage(statement, data, truth, method, names):
    model, hits = sf.Model(statement, list(truth)), []
    for seed in range(500):
        rows = data | {"y": model.simulate(data, truth, seed)}
        ends = model.fit(rows, start=truth, search=False).confint(method=method, params=names)
        hits.append([low <= truth[name] <= high for name, (low, high) in ends.items()])
    return np.mean(hits, axis=0)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_coverage_of_a_mean_whose_weights_are_estimated():
    data, truth = {"x": np.linspace(1, 9, 12)}, {"a": 2, "b": 1, "s": 0.1, "p": 1}
    found = coverage("y ~ Normal(a + b*x, s*x^p)", data, truth, "wald", "a b")
    # The simulation has an error of 0.01.
    assert found == pytest.approx([0.95] * 2, abs=0.035)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_coverage_of_a_scale_beside_a_known_one():
    data = {"x": np.linspace(1, 9, 12), "known": np.tile([0.5, 1, 2], 4)}
    truth = {"a": 2, "b": 1, "s": 1.5}
    found = coverage("y ~ Normal(a + b*x, sqrt(known^2 + s^2))", data, truth, "profile", "s")
    assert found == pytest.approx([0.95], abs=0.03)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_a_squared_scale_that_may_be_zero_has_one_limit_for_both_signs():
    fit = sf.fit("y ~ Normal(m, sqrt(1 + s^2))", {"y": MANY})
    low, high = fit.confint()["s"]
    assert low == pytest.approx(-high, rel=1e-5)


@pytest.mark.parametrize("rows", [False, True])
def test_a_saved_fit_keeps_the_degrees_of_each_quantity(rows, tmp_path):
    fit = sf.fit(GROUPS, DATA)
    fit.save(tmp_path / "fit.json", data=rows)
    loaded, method = sf.load(tmp_path / "fit.json"), "profile" if rows else "wald"
    assert loaded.p_values == pytest.approx(fit.p_values, rel=1e-9, abs=0)
    found, expected = (one.derive("m[few] - m[many]") for one in (loaded, fit))
    assert found.confint(method=method) == pytest.approx(expected.confint(method=method), rel=1e-5)
