"""`fit.expression`, lambdified, is `fit.predict`, for every kind of model and fit."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import sympy.stats
from numpy.testing import assert_allclose

import symfit_core as sf
from symfit_core.estimators.likelihood.families import FAMILIES
from symfit_core.graph.operations import SHORTHANDS
from tests.api.test_saved_formulas import FOLDER, table

RANDOM = np.random.default_rng(4)
N = 120
X = RANDOM.uniform(0.5, 3, N)
GROUP = np.array(["low", "high dose", "it's"] * (N // 3))
DATA = {
    "x": X,
    "z": RANDOM.normal(size=N),
    "dose (mg)": X**2,
    "g": GROUP,
    "batch": RANDOM.integers(1, 4, N),
    "site": np.array([f"T.{i}" for i in np.arange(N) // 8]),
    "fed": RANDOM.random(N) < 0.5,
    "trials": RANDOM.integers(5, 9, N),
    "y": 3 * np.exp(-0.7 * X) + 0.4 * (GROUP == "low") + 1 + RANDOM.normal(0, 0.05, N),
    "count": RANDOM.negative_binomial(6, 6 / (6 + np.exp(X / 2))) % 5 + 1,
    "share": RANDOM.beta(2 * X, 3),
    "t": RANDOM.weibull(2, N) * X + 0.01,
    "two": np.where(RANDOM.random(N) < 0.4, 1 + X, 9 - X) + RANDOM.normal(0, 0.2, N),
}


def values_of(expression, data):
    symbols = sorted(expression.free_symbols, key=str)
    # numpy computes the branches that are not taken too.
    with np.errstate(invalid="ignore"):
        return sp.lambdify(symbols, expression)(*(data[str(one)] for one in symbols))


def check(fit, data=DATA, rtol=1e-12):
    """Compare with `predict`, and give the expression."""
    predictions, expressions = fit.predict(data), fit.expression
    if not isinstance(expressions, dict):
        predictions, expressions = {"": predictions}, {"": expressions}
    assert expressions.keys() == predictions.keys()
    for name, expression in expressions.items():
        assert set(map(str, expression.free_symbols)) <= set(fit.model.predictors)
        expected = predictions[name].value
        found = values_of(expression, data)
        assert_allclose(found, expected, rtol=rtol, atol=rtol * np.abs(expected).max())
    return fit.expression


@pytest.mark.parametrize(
    ("statement", "options"),
    [
        ("y ~ a*exp(-k*x) + c", {}),
        ("y ~ a*exp(-k*x) + c", {"fixed": {"c": 1}, "correlation": sf.AR1()}),
        ("log(y) ~ a + b*`dose (mg)`", {"loss": "huber"}),
        ("y ~ a*exp(-k[batch]*x) + c[g]", {}),
        ("y ~ a + b[g]*(x > c[fed])", {"fixed": {"c": 1.5}}),
        ("y ~ a[site] + b*(x > 1)*sqrt(x - 1)", {}),
        ("y ~ a + b*x + c[g]*z", {"penalty": sf.Lasso(0.02)}),
        ("count ~ Poisson(exp(a + b*x + c*z))", {"penalty": sf.Ridge(0.1)}),
        (["y ~ a*exp(-k*x) + c", "t ~ b*x^k"], {}),
        ("count ~ Binomial(trials, expit(a + b*x))", {}),
        ("t ~ Weibull(a*x, b)", {"truncation": (0, 50)}),
        ("y ~ a + b*x + s*StudentT(5)", {}),
        ("y ~ a + b*x - s*Gumbel(1, 0)", {}),
        ("(y, t) ~ MultivariateNormal([a + b*x, c*x], Sigma)", {}),
        (sf.Mixture("two ~ a + b*x", k=2), {}),
        (sf.Mixture("two ~ a[g] + b*x", k=2, shared="sigma"), {}),
        (sf.Mixture("(two, y) ~ MultivariateNormal(mu, Sigma)", k=2), {}),
        (sf.Mixture(["two ~ Normal(a + b*x, s)", "two ~ Laplace(c + d*x, r)"]), {}),
        (sf.Mixture("two ~ Normal(m, s)", k=2), {"truncation": (1.2, 9)}),
        ("t ~ Rayleigh(s)", {}),
        (sf.Density("t", "t^a*exp(-t/b)", (0, None)), {}),
    ],
    ids=str,
)
def test_it_is_what_predict_gives(statement, options, tmp_path):
    fit = sf.fit(statement, DATA, **options)
    expression = check(fit)
    fit.save(tmp_path / "fit.json")
    assert sf.load(tmp_path / "fit.json").expression == expression
    assert pickle.loads(pickle.dumps(expression)) == expression


FAMILY_STATEMENTS = [
    "y ~ Normal(a*x, b)",
    "y ~ LogNormal(a*x, b)",
    "y ~ a*x + b*StudentT(4)",
    "y ~ Cauchy(a*x, b)",
    "y ~ Laplace(a*x, b)",
    "y ~ Logistic(a*x, b)",
    "y ~ Gumbel(b, a*x)",
    "t ~ Exponential(a*x^b)",
    "t ~ Gamma(b, a*x/b)",
    "t ~ Weibull(a*x, b)",
    "share ~ Beta(a*x, b)",
    "y ~ Pareto(0.9, 2*a*x + b)",
    "fed ~ Bernoulli(a*x/(b + x))",
    "count ~ Binomial(trials, a*x/(b + x))",
    "count ~ Poisson(a*x^b)",
    "count ~ NegativeBinomial(b, a/x/2)",
    "count ~ Geometric(a/x/(1 + b))",
]


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("statement", FAMILY_STATEMENTS)
def test_the_mean_of_each_family(statement):
    expression = check(sf.fit(statement, DATA, fixed={"b": 1.3}))
    assert not expression.has(sp.log, sp.Integral)


def test_every_family_is_among_those():
    named = {name for name in FAMILIES if any(f"{name}(" in one for one in FAMILY_STATEMENTS)}
    assert named == FAMILIES.keys() - {"PointMass"}


def test_a_point_mass_counts_in_a_mixture():
    data = DATA | {"count": RANDOM.poisson(2 * X) * DATA["fed"]}
    check(sf.fit(sf.Mixture(["count ~ 0", "count ~ Poisson(a*x)"]), data))


@pytest.mark.parametrize(
    "statement", ["t ~ Rayleigh(s*x)", sf.Density("t", "t*exp(-(t/(b*x))^c)", (0, None))], ids=str
)
def test_a_mean_without_a_closed_form_is_an_integral(statement):
    fit = sf.fit(statement, DATA)
    assert fit.expression.has(sp.Integral)
    expected = fit.predict({"x": [1.5]}).value[0]
    assert values_of(fit.expression, {"x": 1.5}) == pytest.approx(expected, rel=1e-8)


def test_every_function_that_sympy_lacks_or_spells_otherwise():
    unary = [name for name, one in SHORTHANDS.items() if one.arity == 1 and name != "indicator"]
    beyond_one = {"asec", "acsc", "acoth"}
    calls = [f"{name}({'4/x' if name in beyond_one else 'x/4'})" for name in unary]
    calls += ["voigt(x, 1, 0.3)", "hypot(x, z)", "Heaviside(z)", "Mod(z, x)", "erfcx(x)", "pi*x"]
    calls += ["Max(x, z, 1)", "besselk(1, x)", "Piecewise((z, (x < 1) | (z > 0)), (x, True))"]
    check(sf.fit(f"y ~ a*({' + '.join(calls)})", DATA))


@pytest.mark.parametrize(
    ("statement", "start"),
    [
        ("y ~ c + a*exp(-k*(t - 1.7e9))", {"a": 3, "k": 0.7, "c": 1}),
        ("y ~ c + a*exp(-(t - m)^2/w)", {"a": 3, "m": 1.7e9, "w": 2, "c": 1}),
        ("y ~ c + a*expit(u - 0.7*year)", {"a": 9, "u": 1400, "c": 1}),
    ],
)
def test_sympy_does_not_multiply_out_a_large_offset(statement, start):
    data = {"t": 1.7e9 + X, "year": 2000 + X, "y": DATA["y"] - 0.4 * (GROUP == "low")}
    fit = sf.fit(statement, data, start=start, fixed={"c": 1})
    expression = check(fit, data)
    (time,) = expression.free_symbols
    at = data[time.name][0]
    assert float(expression.subs(time, at)) == pytest.approx(fit.fitted[0], rel=1e-11)
    slope = expression.diff(time).subs(time, at)
    assert float(slope) == pytest.approx(fit.derive(f"slope({float(at)!r})").value, rel=1e-9)


@pytest.mark.parametrize(
    ("mean", "values"),
    [
        ("1/(1 + (m/x)^n)", {"m": 330, "n": 130.4}),
        ("1/(1 + (x/m)^150)", {"m": 330}),
        ("1/(1 + (x/z)^150)", {}),
        ("1/(1 + (m[g]/x)^n[g])", {"m": 330, "n": 130.4}),
        ("expit(n*log(x/m))", {"m": 330, "n": 130.4}),
        ("exp(n*log(x) - n*log(z))", {"n": 130.4}),
        ("exp(m[g] - n*x)", {"m": 990, "n": 3}),
        ("exp(n[g]*(x - m))", {"m": 330, "n": 3}),
        ("sin(n*(x + 1.7e12 - m[g]))", {"m": 1.7e12, "n": 0.1}),
        ("erfcx(n*x)", {"n": 0.1}),
        ("voigt(x, 5, n)", {"n": 20}),
    ],
)
def test_sympy_pulls_out_no_number_that_overflows(mean, values):
    data = {"x": np.arange(320.0, 340), "z": np.full(20, 330.0), "g": ["u", "v"] * 10}
    fit = sf.fit(f"y ~ a*{mean}", data | {"y": np.ones(20)}, fixed=values)
    expression = check(fit, data).subs({"g": sp.Symbol("u"), "z": 330})
    x = sp.Symbol("x")
    assert_allclose(sp.lambdify(x, expression, "numpy")(data["x"][::2]), fit.fitted[::2], 1e-11)
    assert float(expression.subs(x, 320)) == pytest.approx(fit.fitted[0], rel=1e-11)
    step = 2.0**-10
    ends = fit.predict({"x": [330 - step, 330 + step], "z": 330, "g": "u"}).value
    slope = sp.lambdify(x, expression.diff(x), "numpy")(330.0)
    assert slope == pytest.approx((ends[1] - ends[0]) / (2 * step), rel=1e-5)
    assert "Grouped" not in sp.latex(expression)


def test_a_moderate_power_can_still_be_integrated():
    expression = sf.fit("y ~ a*(x/2)^n", DATA, fixed={"a": 1, "n": 5.5}).expression
    assert float(sp.integrate(expression, ("x", 0, 2))) == pytest.approx(2 / 6.5)


def test_a_symbol_picks_any_level():
    labels = ["N", "E", "beta", "lambda", "1-2", "x", "g"]
    fit = sf.fit("y ~ a[g]", {"g": labels * 2, "y": np.arange(14.0)})
    for label in labels:
        level = sp.Dummy(label) if label == "g" else sp.Symbol(label)
        assert float(fit.expression.subs("g", level)) == fit.params[f"a[{label}]"]


def test_columns_named_like_functions_can_be_renamed():
    fit = sf.fit("y ~ a[by_level]*exp(-k*exp)", {"exp": X, "by_level": GROUP, "y": DATA["y"]})
    renamed = {"exp": sp.Dummy(), "by_level": sp.Dummy()}
    curve = sp.lambdify(list(renamed.values()), fit.expression.subs(renamed))
    assert_allclose(curve(X, GROUP), fit.fitted)


def test_the_estimates_have_all_their_digits():
    fit = sf.fit("y ~ a*x", DATA)
    assert values_of(fit.expression, {"x": 1.0}) == fit.params["a"]
    assert float(sp.sympify(str(fit.expression)).subs("x", 1)) == fit.params["a"]


def test_it_is_in_the_users_own_symbols():
    x, y, k = sp.symbols("x y k", positive=True)
    g, a = sp.Symbol("g", real=True), sp.IndexedBase("a")
    fit = sf.fit(sp.Eq(y, a[g] * sp.exp(-k * x)), DATA)
    assert check(fit).free_symbols == {x, g}
    expected = fit.predict({"x": 2, "g": ["low", "high dose"]}).value
    for level, value in zip(["low", sp.Symbol("high dose")], expected, strict=True):
        assert float(fit.expression.subs({x: 2, g: level})) == pytest.approx(value, rel=1e-14)
    variable = sympy.stats.Poisson("count", k * x)
    assert check(sf.fit(variable, DATA)).free_symbols == {x}
    assert check(sf.fit(sf.Mixture([sp.Eq(y, k * x)]), DATA)).free_symbols == {x}


def test_levels_are_taken_as_predict_takes_them():
    fit = sf.fit("y ~ a[g] + b[batch]*x", DATA)
    frame = pd.DataFrame(DATA).astype({"g": "category", "batch": float})
    assert_allclose(values_of(fit.expression, frame), fit.fitted, rtol=1e-13)
    assert np.isnan(values_of(fit.expression, {"g": "other", "batch": 1, "x": 1}))
    assert float(fit.expression.subs({"g": "low", "batch": 2, "x": 0})) == fit.params["a[low]"]
    assert f"{fit.params['a[low]']:.3f}" in str(sp.N(fit.expression, 4))
    assert r"\text{high dose}" in sp.latex(fit.expression)


def test_a_column_named_like_one_of_its_levels():
    data = DATA | {"A": np.where(DATA["fed"], "A", "B")}
    expression = check(sf.fit("y ~ a[A]*x", data), data)
    assert pickle.loads(pickle.dumps(expression)) == expression == expression.doit()


def test_columns_with_units_are_plain_numbers():
    units = pytest.importorskip("astropy.units")
    fit = sf.fit("y ~ a*exp(-k*x) + c", {"x": X * units.hour, "y": DATA["y"] * units.mg})
    check(fit)


def test_a_label_is_never_code():
    labels = np.where(DATA["fed"], "') + (1/0) + ('", "\\")
    check(sf.fit("y ~ a[g]*x", DATA | {"g": labels}), DATA | {"g": labels})


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize(
    "terms",
    [
        "x*z + `dose (mg)`",
        "log2(`dose (mg)`) + factor(batch) + fed",
        "0 + g*x + fed:z",
        "g:factor(batch) + I(x > 2 & !fed)*z",
        "C(g, contr.sum)*x + C(batch, contr.poly) + relevel(factor(trials), ref='6')",
        "site*x + g",
        "0 + site:fed",
        "poly(x, 3) + poly(z, 2, raw=TRUE):g",
        "scale(x)*center(z) + standardize(trials^2)",
        "ifelse(g == 'low', x, z) + round(trials/2) + I(trials %/% 3) + log(x, base=3)",
        "factor(x > 1) + factor(floor(x)) + pmax(z, 1) + I(2*x) + x",
    ],
)
def test_a_linear_model_is_in_the_users_columns(terms, tmp_path):
    fit = sf.lm(f"log(y) ~ {terms}", DATA)
    expression = check(fit)
    fit.save(tmp_path / "fit.json")
    assert sf.load(tmp_path / "fit.json").expression == expression


def test_a_penalised_linear_model():
    check(sf.lm("y ~ g*x + z + site", DATA, penalty=sf.Lasso(0.01)))


def test_one_of_many_fits():
    for fits in (
        sf.Model("y ~ a*exp(-k*x)", "a k").fit_many(DATA, by="g"),
        sf.Model("count ~ Poisson(a*x)", "a").fit_many(DATA, by="g"),
    ):
        assert check(fits[0]) != check(fits[1])


def test_what_has_no_closed_form_says_so():
    ode = sf.load(Path(__file__).parents[1] / "saved" / "v1" / "ode.json")
    for fit, words in ((ode, "differential"), (sf.lm("y ~ bs(x, df=4)", DATA), r"bs\(x")):
        assert not hasattr(fit, "expression")
        with pytest.raises(sf.ModelError, match=f"{words}.*fit.predict"):
            _ = fit.expression


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_fit_saved_in_formulaics_notation_is_right_or_refused(path):
    fit = sf.load(path)
    if path.stem in ("booleans", "scaled"):
        with pytest.raises(sf.ModelError, match="formulaic's notation"):
            _ = fit.expression
    else:
        check(fit, table())
