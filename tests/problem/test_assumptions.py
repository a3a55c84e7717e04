"""A parameter's sympy assumptions are bounds, in every way of fitting."""

import runpy

import dask.array
import numpy as np
import pytest
import scipy.optimize
import sympy as sp
import sympy.stats

import symfit_core as sf

x, y, t, a = sp.symbols("x y t a")
rise = sp.Symbol("b", positive=True)
LINE = sp.Eq(y, a + rise * x)
X = np.linspace(0, 4, 24)
FALLING = {"x": X, "y": 5 - X + 0.1 * np.cos(7 * X), "g": np.arange(24) % 2}
# With its slope held at 0, a line is the mean.
FLAT = pytest.approx({"a": FALLING["y"].mean(), "b": 0}, abs=1e-7)


@pytest.mark.parametrize("assumption", ["positive", "nonnegative", "negative", "nonpositive"])
@pytest.mark.parametrize("sign", [1, -1])
def test_against_bounded_least_squares(assumption, sign):
    data, b = FALLING | {"x": sign * X}, sp.Symbol("b", **{assumption: True})
    low, high = (0, np.inf) if b.is_nonnegative else (-np.inf, 0)
    expected = scipy.optimize.lsq_linear(
        np.c_[X**0, data["x"]], data["y"], ([-np.inf, low], [np.inf, high]), method="bvls"
    )
    for _ in range(2):
        found = sf.fit(sp.Eq(y, a + b * x), data).params
        assert [found["a"], found["b"]] == pytest.approx(expected.x, abs=1e-9)


def test_every_estimator():
    assert sf.fit(LINE, FALLING, penalty=sf.Lasso(0.01, on="b")).params == FLAT
    assert sf.fit(LINE, FALLING, loss="huber").params["b"] == 0
    assert (
        sf.fit(LINE, {n: dask.array.from_array(v, 12) for n, v in FALLING.items()}).params == FLAT
    )
    normal = sympy.stats.Normal("y", LINE.rhs, sp.Symbol("s", positive=True))
    assert sf.fit(normal, FALLING, fixed={"s": 1}).params["b"] == 0
    assert sf.fit(sf.Mixture(LINE, k=1), FALLING).params["b[0]"] == 0
    assert sf.fit(sf.ODE({"A": rise}, {"A": a}, "x", "y ~ A"), FALLING).params == FLAT
    assert sf.fit(sf.Density(y, sp.exp(rise * y), (0, 9)), FALLING).params["b"] == 0


def test_many_curves():
    model, data = sf.Model(LINE, "a b"), {"x": X, "y": [FALLING["y"], -FALLING["y"]]}
    slope = -np.polyfit(X, FALLING["y"], 1)[0]
    fits = model.fit_many(data)
    assert fits.params["b"] == pytest.approx([0, slope])
    assert fits[0].params == FLAT
    fits = model.fit_many(data, bounds={"b": ([-3, -3], [3, 0.5])})
    assert fits.params["b"] == pytest.approx([0, 0.5])
    with pytest.raises(sf.ModelError, match="cannot be negative"):
        model.fit_many(data, start={"b": [1, -1]})


def test_levels_and_the_users_bounds():
    slopes = sp.IndexedBase("b", positive=True)[sp.Symbol("g")]
    fit = sf.fit(sp.Eq(y, a + slopes * x), FALLING, bounds={"b[1]": (-9, 9)})
    assert min(fit.params["b[0]"], fit.params["b[1]"]) == 0
    assert sf.fit(LINE, FALLING, bounds={rise: (-5, None)}).params == FLAT
    assert sf.fit(LINE, FALLING, bounds={"b": (0.25, 1)}).params["b"] == 0.25


@pytest.mark.parametrize(
    "options", [{"start": {"b": -1}}, {"fixed": {rise: -0.5}}, {"bounds": {"b": (-2, -1)}}]
)
def test_contradictions(options):
    with pytest.raises(sf.ModelError, match="sympy assumptions"):
        sf.fit(LINE, FALLING, **options)


def test_a_loaded_model_keeps_them(tmp_path):
    sf.fit(LINE, FALLING | {"x": -X}).save(tmp_path / "fit.json")
    assert sf.load(tmp_path / "fit.json").model.fit(FALLING).params == FLAT


def test_an_exported_model_keeps_them(tmp_path):
    sf.Model(LINE, "a b").export(tmp_path / "line.py")
    fit = runpy.run_path(str(tmp_path / "line.py"))["fit"]
    assert fit(FALLING, {"a": 1, "b": 1}).params == FLAT


def test_a_positive_deviation_leaves_a_mixture_as_it_was():
    data = {"y": np.r_[np.cos(np.arange(40)), 6 + np.sin(np.arange(60))]}
    normal = sympy.stats.Normal("y", sp.Symbol("m"), sp.Symbol("s", positive=True))
    plain = sf.fit(sf.Mixture("y ~ Normal(m, s)", k=2), data)
    assert sf.fit(sf.Mixture(normal, k=2), data).params == plain.params


def test_an_integer_must_be_fixed():
    power = sp.Eq(y, a * x ** sp.Symbol("n", integer=True))
    for fixed in (None, {"n": 1.5}):
        with pytest.raises(sf.ModelError, match="integer"):
            sf.fit(power, FALLING, fixed=fixed)
    assert sf.fit(power, {"x": X, "y": 3 * X**2}, fixed={"n": 2}).params["a"] == pytest.approx(3)


@pytest.mark.filterwarnings("error")
def test_columns_that_break_their_assumptions():
    time, signal = sp.symbols("x y", positive=True)
    statement = sp.Eq(signal, a * abs(time))
    # Neither a 0 nor a response below 0 can have been simplified wrongly.
    assert sf.fit(statement, {"x": X, "y": -X}).params["a"] == pytest.approx(-1)
    with pytest.warns(sf.FitWarning, match="'x' holds -1"):
        sf.fit(statement, {"x": X - 1, "y": abs(X - 1)})
    with pytest.warns(sf.FitWarning, match="integer"):
        sf.fit(sp.Eq(y, a * sp.floor(sp.Symbol("x", integer=True))), FALLING)


@pytest.mark.parametrize("line", ["y ~ a + b*x", sp.Eq(y, a + sp.Symbol("b") * x)])
def test_symbols_that_are_only_in_params(line):
    assert sf.fit(line, FALLING, params="a b").params["b"] < 0
    assert sf.fit(line, FALLING, params=[a, rise]).params == FLAT
    assert sf.Model(line, ["a", rise]).fit(FALLING).params == FLAT
    assert sf.Regressor(line, params=[a, rise]).fit(X[:, None], FALLING["y"]).params_ == FLAT
    assert sf.Model(line, [a, "b"]).fit(FALLING).params["b"] < 0


def test_levels_and_components_that_are_only_in_params():
    slopes = sp.IndexedBase("b", positive=True)
    for declared in (slopes, slopes[sp.Symbol("g")]):
        found = sf.fit("y ~ a + b[g]*x", FALLING, params=[a, declared]).params
        assert [found["b[0]"], found["b[1]"]] == pytest.approx([0, 0], abs=1e-7)
    mixture = sf.Mixture("y ~ Normal(a + b*x, s)", k=1)
    found = sf.fit(mixture, FALLING, params=[a, rise, "s"]).params
    assert min(value for name, value in found.items() if name.startswith("b")) >= 0
