"""Smoothers against R, statsmodels, scipy and scikit-learn; and cross-validation."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.interpolate import make_smoothing_spline
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from statsmodels.nonparametric.smoothers_lowess import lowess

import symfit_core as sf
from symfit_core.estimators.folds import folds_of
from tests.shared import cases
from tests.test_reference_cases import frame_of

METHODS = "loess", "kernel", "knn", "spline"


def wave(rows=200, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 6, rows)
    return {"x": x, "z": random.normal(size=rows), "y": np.sin(x) + random.normal(0, 0.2, rows)}


def reference(kind):
    return pytest.mark.parametrize(
        "case", cases("reference_cases.json", "id", lambda c: c["kind"] == kind)
    )


@reference("loess")
def test_loess_is_rs(case):
    inputs, expected = case["inputs"], case["expected"]
    fit = sf.smooth("dist ~ speed", frame_of(case), span=inputs["span"], degree=inputs["degree"])
    found = fit.predict({"speed": inputs["at"]})
    assert found.value == pytest.approx(expected["fit"], rel=1e-8)
    assert found.stderr == pytest.approx(expected["se_fit"], rel=1e-8)
    for name in ("df", "sigma", "rss"):
        assert getattr(fit, name) == pytest.approx(expected[name], rel=1e-8)


@reference("smoothing_spline")
def test_the_spline_is_rs(case):
    fit = sf.smooth("value ~ time", frame_of(case), "spline", strength=case["inputs"]["lambda"])
    assert fit.predict({"time": case["inputs"]["at"]}).value == pytest.approx(
        case["expected"]["fit"], rel=1e-9
    )
    for name in ("df", "rss", "gcv"):
        assert getattr(fit, name) == pytest.approx(case["expected"][name], rel=1e-9)


@reference("kernel")
def test_kernel_regression_is_rs(case):
    for degree, name in enumerate(["nadaraya_watson", "local_linear"]):
        fit = sf.smooth(
            "dist ~ speed",
            frame_of(case),
            "kernel",
            bandwidth=case["inputs"]["bandwidth"],
            degree=degree,
        )
        assert fit.predict({"speed": case["inputs"]["at"]}).value == pytest.approx(
            case["expected"][name], rel=1e-9
        )


@pytest.mark.parametrize("passes", [0, 3])
def test_lowess(passes):
    data = wave()
    data["y"][::20] += 5
    expected = lowess(data["y"], data["x"], frac=0.3, it=passes, return_sorted=False)
    assert sf.smooth("y ~ x", data, span=0.3, degree=1, robust=passes).fitted == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("names", ["x", "xz"])
def test_neighbours(names):
    data, new = wave(), wave(30, 1)
    old, at = (np.column_stack([d[n] / data[n].std() for n in names]) for d in (data, new))
    expected = KNeighborsRegressor(7).fit(old, data["y"]).predict(at)
    assert sf.smooth(f"y ~ {' + '.join(names)}", data, "knn", k=7).predict(
        new
    ).value == pytest.approx(expected)


def test_a_spline_through_tied_weighted_rows():
    data, weights = wave(), 1 + np.arange(200) % 3
    data["x"] = data["x"].round(1)
    x, places = np.unique(data["x"], return_inverse=True)
    totals = np.bincount(places, weights)
    expected = make_smoothing_spline(
        x, np.bincount(places, weights * data["y"]) / totals, totals, lam=0.5
    )
    assert sf.smooth(
        "y ~ x", data, "spline", strength=0.5, weights=weights
    ).fitted == pytest.approx(expected(data["x"]), abs=1e-9)


def test_a_local_quadratic_keeps_a_quadratic_surface():
    data = wave()
    data["y"] = data["x"] * data["z"] - data["z"] ** 2 + 3
    assert sf.smooth("y ~ x + z", data, span=0.3).fitted == pytest.approx(data["y"], abs=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("rows", "error"), [(200, 0.09), (60_000, 0.02)])
def test_the_chosen_smoothing_finds_the_curve(method, rows, error):
    data = wave(rows)
    assert np.std(sf.smooth("y ~ x", data, method).fitted - np.sin(data["x"])) < error


@pytest.mark.parametrize("method", METHODS)
def test_units_order_and_ties_change_nothing(method):
    data = wave()
    data["x"] = data["x"].round()
    moved = {"x": 1e-7 * data["x"][::-1] + 1e-5, "y": 1e9 * data["y"][::-1] + 1e12}
    plain, fit = (
        sf.smooth("y ~ x", data, method),
        pickle.loads(pickle.dumps(sf.smooth("y ~ x", moved, method))),
    )
    assert (fit.fitted[::-1] - 1e12) / 1e9 == pytest.approx(plain.fitted, abs=1e-6)
    assert np.std(plain.residuals) < 0.35


def test_interpolation_on_many_rows_is_close():
    data = wave(100_000)
    fit = sf.smooth("y ~ x", data, span=0.5)
    assert fit.fitted[:50] == pytest.approx(fit._at({"x": data["x"][:50]}, False)[0], abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ c", {}, "c is constant"),
        ("y ~ x", dict(span=-1), "span=-1"),
        ("y ~ x", dict(bandwidth=1), "set by span"),
        ("y ~ x", dict(method="knn", k=500), "k=500"),
        ("y ~ x", dict(method="spline", strength=-1), "strength=-1"),
        ("y ~ x + z", dict(method="spline"), "one predictor"),
        ("y ~ log(z)", {}, r"log\(z\)"),
        ("y ~ w", {}, "no column 'w'"),
    ],
)
def test_bad_smoothers_are_named(formula, options, message):
    with pytest.raises((sf.ModelError, sf.DataError), match=message):
        sf.smooth(formula, wave() | {"c": np.ones(200)}, **options)


def test_all_candidates_meet_the_same_folds():
    data = wave()
    candidates = {
        "line": "y ~ a + b*x",
        "lm": sf.lm("y ~ x", data),
        "sklearn": LinearRegression(),
        "tree": DecisionTreeRegressor(max_depth=2),
        "loess": sf.smooth("y ~ x", data),
        "lasso": sf.lm("y ~ poly(x, 8)", data, penalty=sf.Lasso()),
        "wave": sf.Model("y ~ a*sin(w*x)", params="a w"),
    }
    table = sf.cross_validate(candidates, data, 5, seed=3)
    mse, fold = dict(zip(table["model"], table["mse"], strict=True)), folds_of(np.arange(200), 5, 3)
    x, y = data["x"], data["y"]
    errors = [
        np.mean((np.polyval(np.polyfit(x[fold != f], y[fold != f], 1), x) - y)[fold == f] ** 2)
        for f in range(5)
    ]
    assert [mse["line"], mse["lm"], mse["sklearn"]] == pytest.approx([np.mean(errors)] * 3)
    assert table["stderr"][-1] == pytest.approx(np.std(errors, ddof=1) / 5**0.5)
    assert table["model"][0] == "wave"
    assert max(mse["loess"], mse["lasso"]) < mse["tree"] < mse["line"]


def test_groups_stay_whole():
    data = wave() | {"g": [f"g{i % 5}" for i in range(200)]}
    with pytest.warns(sf.FitWarning, match="did not see"):
        table = sf.cross_validate(
            ["y ~ a[g] + b*x", "y ~ a + b*x", LinearRegression()], data, 5, by="g"
        )
    assert table["model"][-1] == "y ~ a[g] + b*x"
    assert np.isnan(table["mse"]).tolist() == [False, False, True]


def test_what_cannot_be_cross_validated():
    data = wave(8) | {"p": np.arange(1.0, 9)}
    with pytest.raises(sf.DataError, match="8 rows, too few for 10 folds"):
        sf.cross_validate(["y ~ a + b*x"], data)
    with pytest.raises(sf.ModelError, match="cannot be compared"):
        sf.cross_validate(["p ~ a + b*x", "log(p) ~ a + b*x"], data, 4)
    with pytest.raises(sf.ModelError, match="response="):
        sf.cross_validate([LinearRegression()], data, 4)


def test_pictures():
    data = wave()
    fit, smoother = sf.lm("y ~ poly(x, 8)", data, penalty=sf.Lasso()), sf.smooth("y ~ x", data)
    figures = {
        "LOESS": sf.fit("y ~ a + b*x", data).plot(smooth=smoother),
        "Smoothing spline": fit.plot(smooth="spline"),
        "poly": fit.plot_path(),
        "least error": fit.plot_cv(),
        "observed = fitted": sf.smooth("y ~ x + z", data).plot(),
    }
    for word, figure in figures.items():
        assert any(word in text.get_text() for text in figure.axes[0].get_legend().get_texts())
        plt.close(figure)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_long_windows_are_summed_exactly(degree):
    data = wave(5_000)
    data["x"] = np.where(data["x"] < 1, 0.5, data["x"] ** 3)
    fit = sf.smooth("y ~ x", data, span=0.6, degree=degree)
    together, alone = fit.predict(), fit.predict({"x": data["x"][:20]})
    assert together.value[:20] == pytest.approx(alone.value, abs=1e-11)
    assert together.stderr[:20] == pytest.approx(alone.stderr, rel=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_one_distant_row_does_not_choose_the_smoothing(method):
    x = np.append(np.linspace(0, 1, 99), 10)
    truth = np.sin(6 * x) * (x < 2)
    y = truth + np.random.default_rng(0).normal(0, 0.05, 100)
    assert np.std((sf.smooth("y ~ x", {"x": x, "y": y}, method).fitted - truth)[:99]) < 0.03


def test_a_spline_over_eight_decades():
    x = np.geomspace(1e-4, 1e4, 100)
    data = {"x": x, "y": np.sin(np.log(x)) + np.random.default_rng(0).normal(0, 0.1, 100)}
    expected = make_smoothing_spline(x, data["y"], lam=1e-6)(x)
    assert sf.smooth("y ~ x", data, "spline", strength=1e-6).fitted == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("seed", range(12))
def test_loess_bridges_replicates(seed):
    x = np.repeat(np.arange(5.0), 10)
    fit = sf.smooth("y ~ x", {"x": x, "y": x + np.random.default_rng(seed).normal(0, 0.01, 50)})
    assert fit.predict({"x": [0.25, 2.5]}).value == pytest.approx([0.25, 2.5], abs=0.02)


def test_a_robust_smoother_has_the_right_sigma():
    data = wave(4_000)
    data["y"][::50] += 10
    assert sf.smooth("y ~ x", data, span=0.2, robust=True).sigma == pytest.approx(0.2, rel=0.04)


def test_a_lost_slope_gives_no_prediction():
    x = np.linspace(0, 10, 200)
    found = sf.smooth("y ~ x", {"x": x, "y": 2 * x}, "kernel", bandwidth=0.2).predict(
        {"x": [12, 50]}
    )
    assert found.value == pytest.approx([24, np.nan], nan_ok=True)


def test_cross_validation_keeps_a_tables_types_and_options():
    frame = pd.DataFrame(wave()).assign(g=pd.Categorical(np.arange(200) % 3, [2, 0, 1]), e=0.2)
    frame["y"] += frame.g.astype(int)
    frame.loc[5, "g"] = np.nan
    frame["h"] = frame.g.map({2: "a", 0: "b", 1: "c"}).astype(object)
    fits = {
        n: sf.lm(f"y ~ x + {n}", frame, penalty=sf.Lasso(0.2, on=n), missing="drop") for n in "gh"
    }
    fits |= {"plain": "y ~ a + b*x", "sigma": sf.fit("y ~ a + b*x", frame, sigma={"y": "e"})}
    table = sf.cross_validate(fits, frame, missing="drop")
    mse = dict(zip(table["model"], table["mse"], strict=True))
    assert (mse["g"], mse["plain"]) == pytest.approx((mse["h"], mse["sigma"]))


def test_cross_validation_takes_weights_that_a_symbol_names():
    data = wave(60) | {"w": np.linspace(0.1, 3, 60)}
    fit = sf.fit("y ~ a + b*x", data, weights=sympy.Symbol("w"))
    x, y, w = data["x"], data["y"], data["w"]
    folds = folds_of(np.arange(60), 3, 0)
    errors = []
    for test in (folds == fold for fold in range(3)):
        line = np.polyfit(x[~test], y[~test], 1, w=np.sqrt(w[~test]))
        errors.extend(np.polyval(line, x[test]) - y[test])
    assert sf.cross_validate(fit, data, 3)["mse"] == pytest.approx([np.mean(np.square(errors))])
