"""Ridge, lasso and elastic net against glmnet, scikit-learn and the conditions for a minimum."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import ElasticNetCV, Ridge

import symfit_core as sf
from symfit_core.estimators.folds import folds_of
from symfit_core.support.data import MOST_COPIED_ROWS
from tests.shared import cases
from tests.test_reference_cases import frame_of


def linear(rows=60, columns=6, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    y = 3 + x[:, :3] @ [2, -1, 0.5] + random.normal(size=rows)
    return x, y, {f"x{i}": column for i, column in enumerate(x.T)} | {"y": y}


def values(fit):
    return np.array(list(fit.params.values()))


@pytest.mark.parametrize(
    "case", cases("reference_cases.json", "id", lambda c: c["kind"] == "penalized")
)
def test_glmnet(case):
    for name, given_ in case["inputs"]["fits"].items():
        penalty = sf.ElasticNet(
            given_["lambda"], given_["l1_ratio"], standardize=given_["standardize"]
        )
        fit, expected = (
            sf.fit(case["model"], frame_of(case), penalty=penalty),
            case["expected"][name],
        )
        assert fit.params == pytest.approx(expected["params"], rel=1e-8, abs=0)
        assert fit.objective == pytest.approx(expected["objective"], rel=1e-10)


def assert_is_minimum(fit, pull, spread, l1_ratio, lower=-np.inf):
    """`pull` is minus the gradient of the loss; `spread` is 0 where there is no penalty."""
    theta, slack = values(fit), 2e-6 * (1 + abs(pull).max())
    rest, first = (
        pull - fit.strength * (1 - l1_ratio) * spread**2 * theta,
        fit.strength * l1_ratio * spread,
    )
    assert (rest <= np.where(theta < 0, -first, first) + slack).all()
    assert (rest >= np.where(theta > 0, first, -first) - slack)[theta > lower].all()


PENALTIES = dict(
    seed=st.integers(0, 10**6), power=st.floats(-4, 0.5), l1_ratio=st.sampled_from([0, 0.3, 1])
)
QUICK = settings(max_examples=40, deadline=None, derandomize=True)


@QUICK
@given(rows=st.integers(4, 40), positive=st.booleans(), **PENALTIES)
def test_optimality_of_linear_fits(rows, positive, seed, power, l1_ratio):
    x, y, data = linear(rows, 15, seed)
    data["x4"][:] = data["x0"]
    lower = np.append(-np.inf, np.full(15, 0 if positive else -np.inf))
    bounds = {f"x{i}": (0, None) for i in range(15)} if positive else None
    fit = sf.lm("y ~ .", data, penalty=sf.ElasticNet(10**power, l1_ratio), bounds=bounds)
    design = np.column_stack([np.ones(rows), x])
    assert_is_minimum(
        fit, (y - design @ values(fit)) @ design / rows, design.std(axis=0), l1_ratio, lower
    )


@QUICK
@given(**PENALTIES)
def test_optimality_of_a_logistic_regression(seed, power, l1_ratio):
    x, y, data = linear(40, 3, seed)
    data["y"], design = y > np.median(y), np.column_stack([np.ones(40), x])
    fit = sf.fit(
        "y ~ Bernoulli(expit(a + b*x0 + c*x1 + d*x2))",
        data,
        penalty=sf.ElasticNet(10**power, l1_ratio),
    )
    assert_is_minimum(
        fit, (data["y"] - expit(design @ values(fit))) @ design / 40, design.std(axis=0), l1_ratio
    )


@QUICK
@given(standardize=st.booleans(), **PENALTIES)
def test_optimality_of_a_curve(standardize, seed, power, l1_ratio):
    model, x = sf.Model("y ~ a*exp(-k*x) + b*x + c", params="a k b c"), np.linspace(0, 8, 30)
    data = {"x": x, "y": 5 * np.exp(-x) + np.random.default_rng(seed).normal(1, 0.2, 30)}
    fit = model.fit(data, penalty=sf.ElasticNet(10**power, l1_ratio, standardize=standardize))
    spread = (
        model.evaluate(data, model.fit(data).params, 1).jacobian.std(axis=0)
        if standardize
        else np.array([1, 1, 1, 0])
    )
    there = model.evaluate(data, fit.params, 1)
    assert_is_minimum(fit, (data["y"] - there.value) @ there.jacobian / 30, spread, l1_ratio)


def test_a_scale_is_not_penalised():
    data = linear()[2]
    fit = sf.fit("y ~ Normal(a + b*x0 + c*x5, s)", data, penalty=sf.Lasso(0.1))
    assert fit.penalized == ("b", "c")
    assert fit.params["s"] == pytest.approx(np.sqrt(np.mean(fit.residuals**2)), rel=1e-6)
    assert fit.loglik == pytest.approx(-30 * (np.log(2 * np.pi * fit.params["s"] ** 2) + 1))


@pytest.mark.parametrize("shape", [(200, 8), (30, 80)])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_cross_validation_is_scikit_learns(shape, l1_ratio):
    x, y, data = linear(*shape)
    fit = sf.lm("y ~ .", data, penalty=sf.ElasticNet("cv", l1_ratio, standardize=False, folds=5))
    fold = folds_of(np.arange(len(y)), 5, 0)
    splits = [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in range(5)]
    peer = ElasticNetCV(
        l1_ratio=l1_ratio, alphas=fit.path.strengths, cv=splits, tol=1e-12, max_iter=10**6
    ).fit(x, y)
    assert fit.path.error == pytest.approx(peer.mse_path_.mean(axis=1), rel=1e-6)
    assert fit.path.stderr == pytest.approx(peer.mse_path_.std(axis=1, ddof=1) / 5**0.5, rel=1e-5)
    assert values(fit) == pytest.approx([peer.intercept_, *peer.coef_], abs=1e-7)
    assert fit.strength == fit.path.best < fit.path.one_se
    assert not any(v[0] for name, v in fit.path.params.items() if name != "Intercept")


@pytest.mark.parametrize("shape", [(60, 6), (20, 50)])
def test_a_ridge_path_and_its_degrees_of_freedom(shape):
    x, y, data = linear(*shape)
    fit = sf.lm("y ~ .", data, penalty=sf.Ridge(standardize=False, rule="1se"))
    assert values(fit)[1:] == pytest.approx(Ridge(len(y) * fit.strength).fit(x, y).coef_, abs=1e-9)
    squares = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2
    assert fit.df == pytest.approx(1 + (squares / (squares + len(y) * fit.strength)).sum())
    assert fit.strength == fit.path.one_se


def test_the_general_route_cross_validates_as_the_linear_one():
    data, penalty = linear()[2], sf.Lasso([0.5, 0.1, 0.01], folds=4)
    plain = sf.fit("y ~ a + b*x0 + c*x1 + d*x5", data, penalty=penalty)
    normal = sf.fit("y ~ Normal(a + b*x0 + c*x1 + d*x5, 1)", data, penalty=penalty)
    assert normal.params == pytest.approx(plain.params, abs=1e-7)
    assert 2 * normal.path.error - np.log(2 * np.pi) == pytest.approx(plain.path.error, rel=1e-6)
    assert normal.df == plain.df


def test_two_thousand_columns():
    x, y, data = linear(100, 2_000)
    fit = sf.lm("y ~ .", pd.DataFrame(data), penalty=sf.Lasso(folds=3))
    design = np.column_stack([np.ones(100), x])
    assert_is_minimum(fit, (y - design @ values(fit)) @ design / 100, design.std(axis=0), 1)
    assert pickle.loads(pickle.dumps(fit)).predict(data).value == pytest.approx(
        design @ values(fit)
    )
    with pytest.raises(sf.ModelError, match="without a penalty"):
        sf.lm("y ~ .", data)


def test_units_offsets_and_weights_change_nothing():
    data, times = linear()[2], 1 + np.arange(60) % 3
    plain = sf.lm("y ~ .", {n: np.repeat(v, times) for n, v in data.items()}, penalty=sf.Lasso(0.1))
    moved = data | {"x0": 1e3 * data["x0"] + 1e11, "x1": 1e-9 * data["x1"]}
    for options in (dict(counts=times), dict(weights=1e6 * times)):
        fit = sf.lm("y ~ .", moved, penalty=sf.Lasso(0.1), **options)
        assert np.repeat(fit.fitted, times) == pytest.approx(plain.fitted, abs=1e-6)
        assert (fit.objective, fit.r2) == pytest.approx((plain.objective, plain.r2), rel=1e-7)


def test_a_factor_of_many_levels_is_its_dummies():
    data = linear(120)[2] | {"g": [f"g{i % 12:02}" for i in range(120)]}
    dummies = pd.get_dummies(pd.DataFrame(data)[["y", "x0", "g"]], drop_first=True, dtype=float)
    fit, expected = (
        sf.lm("y ~ x0 + g", data, penalty=sf.Lasso(0.05)),
        sf.lm("y ~ .", dummies, penalty=sf.Lasso(0.05)),
    )
    assert values(fit) == pytest.approx(values(expected), abs=1e-9)
    assert fit.predict(data).value == pytest.approx(expected.fitted)


@pytest.mark.parametrize("text", ["y ~ a[g] + b*x0", "y ~ Normal(a[g] + b*x0, s)"])
def test_an_intercept_for_each_level_is_exempt(text):
    data = linear()[2] | {"g": list("uvw") * 20}
    fit = sf.fit(text, data, penalty=sf.Lasso(100))
    assert fit.params["b"] == 0
    assert fit.params["a[v]"] == pytest.approx(data["y"][1::3].mean())


@pytest.mark.parametrize(
    "penalty", [sf.Lasso(0.1), sf.Ridge(0.1), sf.Ridge(0.1, standardize=False)]
)
def test_a_constant_column_gets_nothing(penalty):
    data = linear()[2]
    fit = sf.lm("y ~ .", data | {"c": np.full(60, 0.1)}, penalty=penalty)
    assert fit.params == pytest.approx(
        sf.lm("y ~ .", data, penalty=penalty).params | {"c": 0}, abs=1e-10
    )


def test_on_and_fixed():
    data = linear()[2]
    fit = sf.lm("y ~ x0 + x1 + x2", data, penalty=sf.Lasso(100, on="x2"), fixed={"x1": -1})
    expected = sf.lm("y ~ x0 + x1", data, fixed={"x1": -1})
    assert fit.params == pytest.approx(expected.params | {"x2": 0})
    assert sf.lm("y ~ x0", data, penalty=sf.Lasso(0)).stderr == sf.lm("y ~ x0", data).stderr


def test_no_ordinary_inference_is_offered():
    fit = sf.lm("y ~ .", linear()[2], penalty=sf.Lasso(0.3))
    assert "std. error" not in str(fit)
    assert "Exactly 0: x" in str(fit)
    for ask in (
        lambda: fit.stderr,
        lambda: fit.p_values,
        lambda: fit.aic,
        fit.confint,
        # Each of these has a fault of its own, whose cure would be of no use.
        lambda: fit.confint(level=2),
        lambda: fit.derive("typo"),
        lambda: fit.invert(1e9),
        lambda: fit.test("typo > 0"),
        lambda: fit.region("x0", "typo"),
        lambda: fit.predict(interval="confidence"),
        lambda: sf.compare(fit, fit),
    ):
        with pytest.raises(sf.ModelError, match="biased by design"):
            ask()


@pytest.mark.parametrize(
    ("settings_", "options", "message"),
    [
        (dict(strength=-1), {}, "strength=-1"),
        (dict(strength="auto"), {}, "'auto'"),
        (dict(l1_ratio=2), {}, "l1_ratio=2"),
        (dict(on="x9"), {}, "on names 'x9'"),
        (dict(on="Intercept"), {}, "no spread"),
        (dict(folds=61), {}, "60 rows, too few for 61 folds"),
        (dict(by=np.arange(60) % 3), {}, "3 groups"),
        ({}, dict(loss="huber"), "robust loss"),
    ],
)
def test_bad_settings_are_named(settings_, options, message):
    with pytest.raises((sf.ModelError, sf.DataError), match=message):
        sf.lm("y ~ x0 + x1", linear()[2], penalty=sf.ElasticNet(**settings_), **options)


@pytest.mark.parametrize(
    ("on", "options", "message"),
    [
        ("typo", {}, "on names 'typo'"),
        (None, dict(loss="huber"), "robust loss"),
        (None, dict(correlation=sf.AR1()), "AR.1. errors"),
    ],
)
def test_a_strength_of_zero_is_checked_like_any_other(on, options, message):
    with pytest.raises(sf.ModelError, match=message):
        sf.fit("y ~ a + b*x0", linear()[2], penalty=sf.Ridge(0, on=on), **options)


@pytest.mark.parametrize("strength", [0, 1])
def test_a_mixture_is_refused_before_its_data_are_read(strength):
    model = sf.Model(sf.Mixture("y ~ Normal(m, s)", k=2), "m s")
    with pytest.raises(sf.ModelError, match="combined with a mixture"):
        model.fit({"other": [1.0]}, penalty=sf.Ridge(strength))


def overwritten(text, rows, column):
    """A penalised fit, and the same fit with one of the user's columns changed afterwards."""
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, rows)
    data = {"x": x, "y": 1 + 2 * x + random.normal(size=rows), "w": 1 + x}
    own = {name: values.copy() for name, values in data.items()}
    fits = [sf.fit(text, one, weights="w", penalty=sf.Ridge(0.01)) for one in (own, data)]
    data[column] *= 3
    return fits


@pytest.mark.parametrize("column", ["x", "y", "w"])
@pytest.mark.parametrize("text", ["y ~ a + b*x", "y ~ a*exp(b*x)"])
def test_rows_that_have_changed_are_never_used(text, column, tmp_path):
    intact, fit = overwritten(text, MOST_COPIED_ROWS + 1, column)
    for ask in (
        lambda: fit.fitted,
        lambda: fit.residuals,
        lambda: fit.r2,
        lambda: fit.loglik,
        fit.plot,
        lambda: fit.save(tmp_path / "fit.json", data=True),
    ):
        with pytest.raises(sf.DataError, match="changed"):
            ask()
    assert 0 < intact.r2 < 1
    assert (fit.n, fit.rss) == (intact.n, intact.rss)
    if "exp" in text:
        with pytest.raises(sf.DataError, match="changed"):
            _ = fit.df
    else:
        assert fit.df == intact.df


def test_a_few_rows_are_copied_and_so_cannot_change():
    intact, fit = overwritten("y ~ a + b*x", 50, "y")
    assert fit.r2 == intact.r2
    assert (fit.residuals == intact.residuals).all()


def test_missing_values():
    data = linear()[2]
    data["x1"][7] = np.nan
    with pytest.raises(sf.DataError, match=r"x1.*row 7"):
        sf.lm("y ~ .", data, penalty=sf.Lasso())
    fit = sf.lm("y ~ .", data, penalty=sf.Lasso(), missing="drop")
    assert fit.params == sf.lm("y ~ .", pd.DataFrame(data).dropna(), penalty=sf.Lasso()).params


@pytest.mark.parametrize(
    "text", ["n ~ Poisson(w*a*exp(p*x))", "n ~ Poisson(w*exp(a + p*x))", "n ~ w*exp(a + p*x)"]
)
def test_a_baseline_rate_is_an_intercept(text):
    x, w = np.linspace(-1, 1, 50), 1 + np.arange(50) % 4
    data = {"x": x, "w": w, "n": np.random.default_rng(0).poisson(5 * w * np.exp(0.3 * x))}
    assert sf.fit(text, data, penalty=sf.Lasso(0.1)).penalized == ("p",)


@pytest.mark.parametrize("kind", [sf.Ridge, sf.Lasso])
def test_the_path_reaches_columns_of_any_size(kind):
    data = linear()[2]
    fit = sf.lm("y ~ x0 + x1", data | {"x0": 1e6 * data["x0"]}, penalty=kind(standardize=False))
    assert fit.params["x1"] < -0.5


def test_an_exempt_parameter_that_runs_off_is_named():
    x, _, data = linear()
    data["y"] = x[:, 0] > 0
    with pytest.warns(sf.FitWarning, match="b ran off"):
        sf.fit("y ~ Bernoulli(expit(b*x0 + c*x1))", data, penalty=sf.Lasso(0.1, on="c"))


@pytest.mark.parametrize("statement", ["y ~ a + b*x", "y ~ Poisson(exp(a + b*x))"])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_nothing_that_rests_on_errors_is_answered(statement, is_loaded, tmp_path):
    x = np.linspace(0, 1, 30)
    fit = sf.fit(statement, {"x": x, "y": np.round(3 + 9 * x)}, penalty=sf.Ridge(0.1))
    if is_loaded:
        fit.save(tmp_path / "fit.json", data=True)
        fit = sf.load(tmp_path / "fit.json")
    values = "stderr cov corr p_values aic aicc bic adj_r2 sigma leverage cooks_distance at_bound"
    for name in values.split():
        with pytest.raises(AttributeError, match="biased by design"):
            getattr(fit, name)
    questions = {
        "confint": (),
        "bootstrap": (),
        "region": ("a", "b"),
        "derive": ("a + b",),
        "invert": (6,),
        "test": ("b > 0",),
        "lack_of_fit": (),
        "goodness_of_fit": (),
        "diagnostics": (),
        "curvature": (),
    }
    for name, arguments in questions.items():
        with pytest.raises(sf.ModelError, match="biased by design"):
            getattr(fit, name)(*arguments)


def test_a_cross_validated_fit_with_a_fixed_parameter_can_be_loaded(tmp_path):
    x = np.linspace(0, 1, 30)
    data = {"x": x, "y": np.sin(3 * x)}
    fit = sf.fit("y ~ a + b*x + c*x^2", data, penalty=sf.Ridge([0.1, 1]), fixed={"c": -3})
    fit.save(tmp_path / "fit.json")
    loaded = sf.load(tmp_path / "fit.json")
    assert loaded.params == fit.params
    assert list(loaded.path.params) == ["a", "b"]
