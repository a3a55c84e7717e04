"""Statements that could be fitted as something else are refused, and their neighbours are not."""

import dask.array
import dask.dataframe
import numpy as np
import pytest
import sympy as sp
import sympy.stats
from sklearn.linear_model import LinearRegression
from sympy.physics import units

import symfit_core as sf

x, y, a, b, w = sp.symbols("x y a b w")


@pytest.fixture(scope="module")
def data():
    generator, dose = np.random.default_rng(4), np.geomspace(0.2, 20, 36)
    columns = {"x": dose, "y": 5 / (1 + (dose / 3) ** 2) + generator.normal(1, 0.02, 36)}
    columns |= {"z": generator.uniform(1, 2, 36), "plot": np.arange(36) % 4}
    return columns | {"wet": np.arange(36) % 2 == 0, "shaded": np.arange(36) % 3 == 0}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + b*x + (1|plot)",
        "y ~ (x|plot) + a",
        "y ~ a + (wet|shaded)",
        "y ~ a + (1 + x | plot)",
        "y ~ a + (x||plot)",
        "y ~ a*x | plot",
        "y ~ a + b*(x|plot)",
        "y ~ Normal(a + (1|plot), s)",
        "y | wet ~ a*x",
        sf.ODE({"A": "-(k + (1|plot))*A"}, {"A": 1}, "x", "y ~ A"),
    ],
)
def test_random_effects(data, formula):
    with pytest.raises(sf.ModelError, match=r"(?i)random effects"):
        sf.fit(formula, data)


@pytest.mark.parametrize(
    "statement",
    [
        "y ~ a*(x & z)",
        "y ~ a*x & 2",
        "y ~ a*(~x)",
        "y ~ a*x*(b & (x > 1))",
        sp.Eq(y, sp.Piecewise((a, x & (x > 1)), (b, True))),
    ],
)
def test_numbers_are_not_conditions(data, statement):
    with pytest.raises(sf.ModelError, match=r"condition|true or false"):
        sf.fit(statement, data)


def test_boolean_columns_are_conditions(data):
    fit = sf.fit("y ~ a*(wet | shaded) + b*(~wet & (x > 2))", data)
    columns = [data["wet"] | data["shaded"], ~data["wet"] & (data["x"] > 2)]
    expected = np.linalg.lstsq(np.transpose(columns) * 1.0, data["y"])[0]
    assert list(fit.params.values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("statement", "cure"),
    [
        ("y ~ a*e**(-k*x)", "exp"),
        ("y ~ a/(1 + e^x)", "exp"),
        ("y ~ a*(1/e)^(k*x)", "exp"),
        ("y ~ e^a*x^b", "exp"),
        ("y ~ a + log(x, e)", "np.e"),
        ("y ~ Gamma(k, e^(a + b*x))", "exp"),
        (sp.Eq(y, a * sp.Symbol("e") ** -x), "exp"),
        (sf.ODE({"A": "-e^(-x)*k*A"}, {"A": 6}, "x", "y ~ A"), "exp"),
        (sf.Mixture("y ~ a*e^(-x)", k=2), "exp"),
        (sf.Density("y", "e^(-y/a)", (0, None)), "exp"),
        ("y ~ a*exp^(-x)", r"exp\(\.\.\.\)"),
        ("y ~ a*Log[x]", r"log\(\.\.\.\)"),
        ("y ~ a*sin(2*π*x)", "write pi"),
        ("y ~ Piecewise((a, x < 1), (b, TRUE))", "write True"),
        ("y ~ a*(x < Inf)", "np.inf"),
    ],
)
def test_constants_and_functions_are_not_fitted_unasked(data, statement, cure):
    with pytest.raises(sf.ModelError, match=f"would be fitted.*{cure}"):
        sf.fit(statement, data)


@pytest.mark.parametrize(
    "right", ["d/(1 + (x/e)^b)", "d*e^b/(e^b + x^b)", "d/(1 + exp(b*(log(x) - log(e))))"]
)
def test_e_as_an_effective_dose(data, right):
    assert abs(sf.fit(f"y ~ c + {right}", data).params["e"]) == pytest.approx(3, rel=0.02)


def test_e_when_it_is_asked_for():
    table = {"x": np.arange(6.0), "y": 2 * 1.5 ** np.arange(6.0)}
    assert sf.fit("y ~ a*e^x", table, params="a e").params["e"] == pytest.approx(1.5)
    assert sf.fit("y ~ a*e^x", table, start={"e": 2}).params["e"] == pytest.approx(1.5)
    assert sf.fit("y ~ a*e^x", table | {"e": 1.5}).params == pytest.approx({"a": 2})


@pytest.mark.parametrize(
    "right",
    [
        sp.im(sp.sqrt(a - x)) + b,
        sp.re(sp.sqrt(a - x)),
        sp.im(sp.log(a * x)),
        sp.re(a) * x + sp.im(a),
        sp.re((1 + sp.I * a * x) ** b),
        sp.arg(a + sp.I * x),
        sp.conjugate(sp.asin(a * x)),
        sp.Abs(1 / (1 + sp.I * a * x)),
        sp.Symbol("a", imaginary=True) ** 2 * x,
    ],
)
def test_complex_numbers(data, right):
    with pytest.raises(sf.ModelError, match="real numbers"):
        sf.fit(sp.Eq(y, right, evaluate=False), data)


def test_what_sympy_writes_for_real_symbols(data):
    for right, expected in [
        (sp.Abs(a * sp.exp(b / (1 + x))), 2 * np.exp(0.5 / (1 + data["x"]))),
        (a * sp.real_root(b - x, 3), 2 * np.cbrt(0.5 - data["x"])),
        (sp.conjugate(a * sp.sin(b * x)), 2 * np.sin(0.5 * data["x"])),
    ]:
        found = sf.Model(sp.Eq(y, right), [a, b]).evaluate(data, {"a": 2, "b": 0.5}).value
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "statement",
    [
        "y ~ a + b*x*y",
        "log(y) ~ a + b*y",
        "y/x ~ a*x + b*y",
        "y ~ a[y]*x",
        "y ~ Normal(a*x, s*y)",
        "(y, z) ~ MultivariateNormal([a, b*y], S)",
        ["z ~ a*x", "y ~ b*z"],
        sp.Eq(y, a * x / (b + y)),
        sympy.stats.Normal("y", a * y, b),
        sf.Mixture(["y ~ Normal(m, s)", "y ~ a*y + x"]),
        sf.ODE({"A": "-k*y"}, {"A": 6}, "x", "y ~ A"),
        sf.ODE({"A": "-k*A"}, {"A": "y"}, "x", "y ~ A"),
    ],
)
def test_a_response_on_the_right(data, statement):
    with pytest.raises(sf.ModelError, match=r"response .* is on the right"):
        sf.fit(statement, data)


def test_what_a_response_may_share_with_the_right(data):
    fit = sf.fit("y/x ~ a + b*x", data)
    assert fit.params["b"] == pytest.approx(np.polyfit(data["x"], data["y"] / data["x"], 1)[0])
    counts = {"dead": [1, 4, 2], "alive": [9, 6, 8]}
    assert sf.fit("dead ~ Binomial(dead + alive, p)", counts).params["p"] == pytest.approx(7 / 30)
    decay = sf.ODE({"y": "-k*y"}, {"y": 8}, "t", "y ~ y")
    assert sf.fit(decay, {"t": [1, 2, 3], "y": [4, 2, 1]}).params["k"] == pytest.approx(np.log(2))


def test_two_like_variables_are_not_one_doubled(data):
    pair = sympy.stats.Normal("u", a, b) + sympy.stats.Normal("v", a, b)
    for statement in ("y ~ Normal(a, b) + Normal(a, b)", sp.Eq(y, pair)):
        with pytest.raises(sf.ModelError, match="one distribution"):
            sf.fit(statement, data)


@pytest.mark.parametrize(
    "right",
    [
        a * x * units.meter,
        a * sp.exp(-x / (3 * units.hour)),
        a + units.kilo * x,
        a * x + 2 * units.kg,
        a * x / units.speed_of_light**2,
        a * x * units.length,
    ],
)
def test_units_in_an_expression(data, right):
    with pytest.raises(sf.ModelError):
        sf.fit(sp.Eq(y, right), data)


@pytest.mark.parametrize("right", ["a*E^(-b*x)", "a*ℯ^x", "a + b*((x > 1) == T)"])  # noqa: RUF001
def test_other_spellings_of_constants(data, right):
    with pytest.raises(sf.ModelError, match="would be fitted as a parameter"):
        sf.fit(f"y ~ {right}", data)


@pytest.mark.parametrize("formula", ["y ~ x + y", "log(y) ~ y", "y ~ log(y)"])
def test_a_smoother_refuses_its_response_on_the_right(data, formula):
    with pytest.raises(sf.ModelError, match="right-hand side"):
        sf.smooth(formula, data)


@pytest.mark.parametrize("container", [dict, dask.dataframe.from_dict])
def test_conditions_are_checked_in_every_partition(container):
    row = np.arange(40)

    def partitioned(herd):
        columns = {"y": np.sin(row) + (row >= 20), "wet": row % 8 == 0, "herd": herd}
        if container is dict:
            return {name: dask.array.from_array(values, 10) for name, values in columns.items()}
        return container(columns, npartitions=4)

    assert sf.fit("y ~ a + b*(wet | herd)", partitioned(row // 20)).params["b"] > 0.5
    with pytest.raises(sf.ModelError, match=r"'herd' is joined .* holds 2"):
        sf.fit("y ~ a + b*(wet | herd)", partitioned(row // 15))


def test_a_regressor_is_not_given_the_response(data):
    for others, response in (([], "y"), (["y ~ a + b*x"], None)):
        with pytest.raises(sf.ModelError, match="given the answer"):
            sf.cross_validate(
                [LinearRegression(), *others], data, response=response, predictors="x y"
            )
