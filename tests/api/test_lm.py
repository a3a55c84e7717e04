"""Wilkinson formulas, against a dense model matrix."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import symfit_core as sf


@pytest.fixture(scope="module")
def frame():
    generator, n = np.random.default_rng(0), 600
    columns = {"x": generator.normal(size=n), "dose (mg)": generator.uniform(1, 2, n)}
    columns |= {
        "sex": generator.choice(["F", "M"], n),
        "site": generator.choice(list("abcdefghijkl"), n),
    }
    columns |= {"batch": generator.integers(3, size=n), "w": generator.uniform(1, 3, n)}
    return pd.DataFrame(columns).assign(y=lambda d: 9 + d.x + generator.normal(size=n))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x",
        "y ~ 1",
        "y ~ x*w - 1",
        "y ~ x*sex",
        "y ~ 0 + sex + x:sex",
        "np.log(y) ~ I(x**2) + np.log(`dose (mg)`) + C(batch)",
        "y ~ poly(x, 3) + C(batch, contr.sum)",
        "y ~ site*x + sex",
        "y ~ site*sex",
        "y ~ site/x",
        "y ~ C(site, contr.sum) + bs(x, df=5)",
        "y ~ (x + w + sex)^2",
    ],
)
def test_against_the_model_matrix(frame, formula):
    y, design = formulaic.model_matrix(formula, frame)
    root = np.sqrt(frame.w.to_numpy())[:, None]
    estimates, (rss,), *_ = np.linalg.lstsq(root * design.to_numpy(), root * y.to_numpy())
    inverse = np.linalg.inv((root * design).T @ (root * design))
    errors = np.sqrt(np.diag(inverse) * rss / (len(y) - design.shape[1]))
    fit = sf.lm(formula, frame, weights="w")
    assert fit.params == pytest.approx(
        dict(zip(design.columns, estimates[:, 0], strict=True)), rel=1e-8
    )
    assert fit.stderr == pytest.approx(dict(zip(design.columns, errors, strict=True)), rel=1e-8)
    new = frame[:7].drop(columns="y")
    np.testing.assert_allclose(fit.model.evaluate(new, fit.params).value, fit.fitted[:7])


def test_a_dot_stands_for_the_other_columns(frame):
    assert list(sf.lm("y ~ .", frame[["x", "w", "y"]]).params) == ["Intercept", "x", "w"]


def test_options_apply(frame):
    fit = sf.lm("y ~ x + sex", frame, loss="huber", fixed={"x": 1})
    plain = sf.fit("y ~ a + x + b*m", frame.assign(m=frame.sex == "M"), loss="huber")
    assert fit.params["sex[T.M]"] == pytest.approx(plain.params["b"])


def test_aliased_terms_are_named(frame):
    with pytest.warns(sf.FitWarning, match="aliased: z"):
        fit = sf.lm("y ~ x + z + w", frame.assign(z=2 * frame.x))
    assert fit.stderr == pytest.approx(sf.lm("y ~ x + w", frame).stderr)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ X", sf.DataError, "no column 'X'. Did you mean 'x'"),
        ("y ~ log(x)", sf.DataError, r"log\(x\).* row \d"),
        ("y ~ text", sf.DataError, "numbers as text"),
        ("y ~ day", sf.DataError, "'day' holds dates"),
        ("sex ~ x", sf.DataError, "'sex' holds text"),
        ("y ~ x +", sf.ModelError, "Cannot read"),
        ("x + w", sf.ModelError, "response ~ terms"),
        ("y ~ x^w", sf.ModelError, r"write I\(x\^2\)"),
        ("y ~ x.cumsum()", sf.ModelError, "x.cumsum"),
        ("y ~ np.load('f')", sf.ModelError, "np.load"),
        ("y ~ I(x*9**9**9)", sf.DataError, "inf in row 0"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwxyz"), sf.ModelError, "at most"),
    ],
)
def test_bad_formulas(frame, formula, error, message):
    data = frame.assign(text=frame.x.astype(str), day=pd.Timestamp("2020"))
    with pytest.raises(error, match=message):
        sf.lm(formula, data)


def test_numbers_as_levels_and_as_numbers(frame):
    data = frame.assign(j=np.arange(600) % 12, id=2**60 + np.arange(600) % 2, one=1)
    assert len(sf.lm("y ~ C(j) + j:x", data).params) == 13
    assert len(sf.lm("y ~ C(id)", data).params) == 2
    fit = sf.lm("y ~ C(batch, Treatment(2))", data.astype({"batch": "category"}))
    assert fit.params["Intercept"] == pytest.approx(data.y[data.batch == 2].mean())


@pytest.mark.parametrize("formula", ["y ~ x", "log(y) ~ x + site"])
def test_the_model_of_a_fit_fits_again(frame, formula):
    fit = sf.lm(formula, frame, weights={formula.split()[0]: "w"})
    assert fit.model.fit(frame, weights="w").params == fit.params


def test_columns_that_would_pass_for_the_constant(frame):
    expected = list(sf.lm("y ~ x + w", frame).params.values())
    fit = sf.lm("y ~ x + Intercept", frame.assign(Intercept=frame.w))
    assert fit.params == dict(zip(["Intercept", "x", "`Intercept`"], expected, strict=True))
    fit = sf.lm("y ~ .", {"y": frame.y, 0: frame.x, 1: frame.w})
    assert fit.params == dict(zip(["Intercept", "0", "`1`"], expected, strict=True))
