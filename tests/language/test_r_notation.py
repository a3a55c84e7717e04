"""`sf.lm` against R 4.6.1's `lm`, and against designs that are written out column by column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symfit_core as sf

ROW = np.arange(1, 61)


@pytest.fixture(scope="module")
def frame():
    columns = {"x": 2 + np.sin(ROW), "z": 2 + np.cos(3 * ROW), "wet": ROW % 4 == 0, "k": ROW % 3}
    columns |= {"site": [f"s{i % 12:02}" for i in ROW], "height": np.sqrt(ROW % 12)}
    return pd.DataFrame(columns | {"y": 5 + np.sin(ROW**2) + np.sin(ROW) + ROW % 4})


# For each formula, R's rank, its residual sum of squares, and its last estimate and error.
FROM_R = {
    "y ~ 0 + wet": (2, 87.70321307, 4.785851162, 0.317503214),
    "y ~ x:wet": (3, 64.17332363, 0.305972647, 0.2298849692),
    "y ~ factor(k)*wet": (6, 78.77910948, 2.167998491, 0.8820800864),
    "y ~ I(-x^2 + 1) + I(2^z)": (3, 107.2204016, -0.04268198311, 0.08715671062),
    "y^2 ~ log(x, 2)": (2, 18652.48499, 16.7155878, 4.221594486),
    "y - x ~ z": (2, 109.9979622, -0.1111548008, 0.2603206798),
    "wet ~ x": (2, 11.21604093, -0.03369604526, 0.08040940437),
    "y ~ I(x > 2 & !wet)": (2, 86.560402, 2.02891241, 0.3219321793),
    "y ~ I((x > 2) + (z > 2))": (2, 130.1422331, 0.7003472601, 0.2648013173),
    "y ~ (x > 2):z": (3, 114.9271138, 0.1983449602, 0.2799187218),
    "y ~ x %in% factor(k)": (4, 107.9719435, 1.054306576, 0.2794033224),
    "y ~ (x + z + wet - 1)^2": (7, 53.77667547, 0.7323524095, 0.4463343545),
    "y ~ relevel(factor(k), ref='1')": (3, 145.7270998, 0.1026552646, 0.505629883),
    "y ~ poly(x, 2, raw=TRUE)": (3, 106.1589835, 0.7270887406, 0.5009150544),
    "y ~ height + site": (12, 36.92347728, -0.5760998586, 0.5422570159),
    "y ~ site + height + x": (13, 23.81237223, 0.9301402886, 0.182844209),
    "y ~ factor(k) + wet + site": (12, 36.92347728, 0.9357047672, 0.7844687936),
    "y ~ x*height + x*site": (24, 18.59835812, 0.8126916826, 0.7511819824),
    "y ~ I(x > 9) + z": (2, 145.4935245, -0.110912303, 0.2993906148),
}


@pytest.mark.filterwarnings("ignore:Left out as aliased")
@pytest.mark.parametrize("formula", FROM_R)
def test_against_r(frame, formula, tmp_path):
    fit = sf.lm(formula, frame)
    last = list(fit.params)[-1]
    found = len(fit.params), fit.rss, fit.params[last], fit.stderr[last]
    assert found == pytest.approx(FROM_R[formula], rel=1e-8)
    assert fit.df_resid == 60 - len(fit.params)
    fit.save(tmp_path / "fit.json")
    for one in (fit, sf.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(one.predict(frame[7:8]).value, fit.fitted[7:8], atol=1e-12)


@pytest.mark.parametrize(
    "name", ["Dose µM", "it's", "a ~ b", "a:b", "lambda", "log", "2nd", '5" #1', "ﬁt", "x.y"]
)
def test_any_quoted_name(frame, name):
    formula = "log(`{0}`) ~ poly(`{1}`, 2) + I(`{0}2`^2)"
    plain = sf.lm(formula.format("y", "x"), frame.assign(y2=frame.z))
    data = {name: frame.y, name + "2": frame.z, name + " ": frame.x}
    fit = sf.lm(formula.format(name, name + " "), data)
    assert list(fit.params.values()) == list(plain.params.values())
    assert f"I(`{name}2`^2)" in fit.params


@pytest.mark.parametrize("holder", [list, lambda v: pd.array(v, "boolean"), pl.Series, pa.array])
def test_booleans_in_any_container(frame, holder):
    data = {"y": frame.y.to_numpy(), "wet": holder([None, *frame.wet.tolist()[1:]])}
    means = frame[1:].groupby("wet").y.mean()
    fit = sf.lm("y ~ 0 + wet", data, missing="drop")
    assert fit.params == pytest.approx({"wet[False]": means[False], "wet[True]": means[True]})
    fit = sf.lm("y ~ wet", data, missing="drop")
    assert fit.params["wet"] == pytest.approx(means[True] - means[False])
    assert fit.predict({"wet": [True]}).value == pytest.approx([means[True]])
    assert fit.predict({"wet": [0, 1]}).value == pytest.approx(means.tolist())


@pytest.mark.parametrize(
    "term", ["I(x > 2)", "factor(x > 2)", "I((x > 2)*z)", "ifelse(x > 2, z, 0)"]
)
def test_a_condition_on_a_missing_value_is_missing(frame, term):
    found = sf.lm(f"y ~ {term}", frame).predict({"x": [np.nan, 3], "z": 1.0}).value
    assert np.isnan(found).tolist() == [True, False]


@pytest.mark.parametrize("rows", [5, 60])
def test_a_missing_level_predicts_nan(frame, rows):
    fit = sf.lm("y ~ 0 + site + x", frame[frame.index % 12 < rows])
    assert np.isnan(fit.predict({"site": [None, "s02"], "x": 1}).value).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:Left out as aliased")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), levels=st.sampled_from([4, 14]))
def test_each_column_that_adds_nothing_is_left_out(seed, levels):
    generator, n = np.random.default_rng(seed), 2 * levels + 2
    g = np.r_[np.arange(levels), generator.integers(levels, size=n - levels)]
    x, y, trait = *generator.normal(size=(2, n)), generator.normal(size=levels)[g]
    dummies = {f"C(g)[T.{level}]": 1.0 * (g == level) for level in range(1, levels)}
    columns = {"Intercept": np.ones(n), "trait": trait, **dummies, "x": x}
    columns |= {f"{name}:x": dummy * x for name, dummy in dummies.items()}
    kept = {}
    for name, column in columns.items():
        if np.linalg.matrix_rank(np.transpose([*kept.values(), column]), 1e-9) > len(kept):
            kept[name] = column
    expected = np.linalg.lstsq(np.transpose([*kept.values()]), y)[0]
    fit = sf.lm("y ~ trait + C(g)*x", {"g": g, "x": x, "y": y, "trait": trait})
    assert fit.params == pytest.approx(dict(zip(kept, expected, strict=True)), rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"loss": "huber"}, {"weights": "z"}, {"correlation": sf.AR1()}, {"fixed": {"z": 1}}],
)
def test_aliased_terms_with_options(frame, options):
    with pytest.warns(sf.FitWarning, match=r"aliased: I\(x \+ 1\)"):
        fit = sf.lm("y ~ x + I(x + 1) + z", frame, **options)
    assert fit.stderr == pytest.approx(sf.lm("y ~ x + z", frame, **options).stderr)
    assert "aliased" in str(fit)


def test_more_columns_than_rows(frame):
    copies = " + ".join(f"I({i}*x)" for i in range(2, 9))
    with pytest.warns(sf.FitWarning, match="aliased"):
        assert sf.lm(f"y ~ x + {copies}", frame[:5]).df_resid == 3
    with pytest.raises(sf.DataError, match="3 rows but 4"):
        sf.lm("y ~ x*z", frame[:3])


@pytest.mark.filterwarnings("error")
def test_a_fixed_value_settles_an_alias(frame):
    fit = sf.lm("y ~ x + I(2*x)", frame, fixed={"x": 1})
    assert fit.params["I(2 * x)"] == pytest.approx((np.polyfit(frame.x, frame.y, 1)[0] - 1) / 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (1|site)", "Random effects"),
        ("y ~ x | site", "Random effects"),
        ("y ~ I(x & z)", "take conditions"),
        ("log(y) ~ x*y", "also among the terms"),
        ("y ~ x + offset(z)", "fixed="),
        ("y ~ poly(x, z)", "after the first argument"),
        ("y ~ sqrt(x, z)", "wrong arguments"),
    ],
)
def test_refusals(frame, formula, message):
    with pytest.raises(sf.ModelError, match=message):
        sf.lm(formula, frame)


def test_cross_validation_refits_the_same_terms(frame):
    fits = {"boolean": sf.lm("y ~ 0 + wet", frame), "levels": sf.lm("y ~ factor(wet)", frame)}
    first, second = sf.cross_validate(fits, frame)["mse"]
    assert first == pytest.approx(second)


@pytest.mark.parametrize(
    "term", ["as.numeric(factor(k))", "as.numeric(site)", "relevel(factor(k), ref=2)"]
)
def test_a_level_is_not_confused_with_its_place(frame, term):
    with pytest.raises(sf.ModelError, match="as in R, the place"):
        sf.lm(f"y ~ {term}", frame)


def test_a_factor_of_a_factor_keeps_its_labels(frame):
    names = list(sf.lm("y ~ relevel(factor(k), ref='1')", frame).params)
    assert [name.rpartition("[")[2] for name in names[1:]] == ["T.0]", "T.2]"]


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(x // 0.5)", lambda d: np.floor(2 * d.x)),
        ("I(wet == 'True')", lambda d: 1.0 * d.wet),
        ("as.numeric(wet)", lambda d: 1.0 * d.wet),
        ("asin(sqrt(x/4))", lambda d: np.arcsin(np.sqrt(d.x / 4))),
        ("round(x, 1)", lambda d: d.x.round(1)),
        ("sign(x - 2)", lambda d: np.sign(d.x - 2)),
    ],
)
def test_terms_against_their_columns(frame, term, column):
    expected = np.polyfit(column(frame), frame.y, 1)[::-1]
    assert list(sf.lm(f"y ~ {term}", frame).params.values()) == pytest.approx(expected)


def test_two_factors_of_very_many_levels_are_named():
    row = np.arange(20_000)
    data = {"y": np.sin(row), "g": row % 4001, "h": row % 5003}
    with pytest.raises(sf.ModelError, match="g has 4,001, h has 5,003"):
        sf.lm("y ~ factor(g)*factor(h)", data)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x*z - (x + 1)", ["z", "x:z"]),
        ("z - (x - 1)", ["Intercept", "z"]),
        ("z - (x + 0)", ["Intercept", "z"]),
        ("z - (x) - 1", ["z"]),
    ],
)
def test_an_intercept_in_subtracted_brackets(frame, right, names):
    assert list(sf.lm(f"y ~ {right}", frame).params) == names


def test_braces_around_the_response(frame):
    assert sf.lm("{y + z} ~ x", frame).params == sf.lm("I(y + z) ~ x", frame).params


@pytest.mark.parametrize("origin", [273.15, 1e5, 1.7e9])
@pytest.mark.parametrize(
    ("right", "reduced"),
    [
        ("t + z + x", "t + x"),
        ("site + t + z", "site + t"),
        ("t*x + z*x", "t*x"),
        ("site/(t + z)", "site/t"),
    ],
)
def test_a_column_that_differs_from_another_by_a_large_origin(frame, origin, right, reduced):
    data = frame.assign(t=origin + 0.11 * frame.z)
    with pytest.warns(sf.FitWarning, match="aliased"):
        fit = sf.lm(f"y ~ {right}", data)
    expected = sf.lm(f"y ~ {reduced}", data)
    assert fit.params == pytest.approx(expected.params, rel=1e-4)
    assert fit.df_resid == expected.df_resid


def test_a_penalty_of_strength_0_leaves_out_aliased_terms(frame):
    with pytest.warns(sf.FitWarning, match="aliased"):
        fit = sf.lm("y ~ x + I(2*x)", frame, penalty=sf.Ridge(0))
    assert fit.params == pytest.approx(sf.lm("y ~ x", frame).params)


def test_a_dot_that_could_only_mean_the_index(frame):
    indexed = frame.set_index("x")[["y"]]
    assert sf.lm("y ~ 1", indexed).params == pytest.approx({"Intercept": frame.y.mean()})
    with pytest.raises(sf.ModelError, match="Name them: x"):
        sf.lm("y ~ .", indexed)


@pytest.mark.parametrize(
    "term", ["relevel(g, ref='b ')", "factor(g, levels=c('b ', 'a'))", "I(g != 'b ')"]
)
def test_a_level_in_a_formula_is_spelt_as_in_the_data(frame, term):
    fit = sf.lm(f"y ~ {term}", frame.assign(g=np.where(frame.wet, "b ", "a")))
    assert fit.params["Intercept"] == pytest.approx(frame.y[frame.wet].mean())
