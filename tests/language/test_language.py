"""Formulas, sympy statements, symbolic derivatives and linearity."""

import numpy as np
import pytest
import sympy as sp

import symfit_core as sf

x, y, a, b, lam, xi, kappa = sp.symbols("x y a b lambda xi kappa")
MITSCHERLICH = lam + (xi - lam) * sp.exp(-kappa * x)


def value(expression, **columns):
    model = sf.Model(f"y ~ one*({expression})", "one")
    return model.evaluate({name: [v] for name, v in columns.items()}, {"one": 1}).value[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-x^2", -9),
        ("2^-x", 0.125),
        ("2**x**2", 512),
        ("12/x/2", 2),
        ("1 - x - 1", -3),
        ("-x*-x", 9),
        ("1e1 + .5 + 2.", 12.5),
        ("(1 < x <= 3) + (x != 3) + (1 < x < 2)", 1),
        ("(x > 1 & x < 2) + 2*(x < 1 | x == 3) + 4*~(x < 1)", 6),
        ("(x > 1 and x < 4)", 1),
        ("where(x > 1, 5, 6)", 5),
        ("Heaviside(x - 3) + Heaviside(x - 3, 1)", 1.5),
        ("log(8, 2) + np.exp(0)", 4),
        ("cos(pi*x)", -1),
        ("Mod(x, 2)", 1),
    ],
)
def test_precedence_and_spellings(expression, expected):
    assert value(expression, x=3) == pytest.approx(expected, rel=1e-15)


def test_every_uncalled_name_is_the_users_own():
    names = ["lambda", "gamma", "beta", "E", "I", "S", "N", "O", "Q", "pi", "Air.Flow", "µ", "if"]
    model = sf.Model(f"y ~ gamma(4)*({' + '.join(names)})*`dose (mg)`", names)
    assert model.predictors == ("dose (mg)",)
    assert model.evaluate({"dose (mg)": [2]}, dict.fromkeys(names, 1)).value[0] == 12 * len(names)


def test_pi_is_a_column_if_the_data_have_one():
    assert sf.fit("y ~ a*pi", {"pi": [1, 2], "y": [2, 4]}).params["a"] == pytest.approx(2)
    assert sf.fit("y ~ a*pi", {"y": [2, 4]}).params["a"] == pytest.approx(3 / np.pi)


@pytest.mark.parametrize(
    "statement", [sp.Eq(y, MITSCHERLICH), "y ~ lambda + (xi - lambda)*exp(-kappa*x)"]
)
def test_symbolic_derivatives(statement):
    model = sf.Model(statement, [lam, xi, kappa])
    assert (model.params, model.predictors) == (("lambda", "xi", "kappa"), ("x",))
    assert (
        (model.jacobian - sp.Matrix([MITSCHERLICH]).jacobian([lam, xi, kappa]))
        .expand()
        .is_zero_matrix
    )
    assert (model.hessian - sp.hessian(MITSCHERLICH, [lam, xi, kappa])).expand().is_zero_matrix


def test_symbols_count_by_name_whatever_their_assumptions():
    positive = sp.Symbol("a", positive=True)
    model = sf.Model(sp.Eq(y, positive**2 * x), [a])
    assert model.jacobian[0] == 2 * positive * x
    assert model.evaluate({x: [3]}, {a: 2}, order=1).jacobian[0, 0] == 12


def test_kinks_leave_no_delta_functions():
    model = sf.Model(sp.Eq(y, a * abs(x - b) + sp.Max(x, b)), [a, b])
    assert model.hessian == sp.Matrix([[0, sp.sign(b - x)], [sp.sign(b - x), 0]])


def test_sympy_levels_branches_and_special_functions():
    vm, state = sp.IndexedBase("Vm"), sp.Symbol("state")
    mean = vm[state] * sp.Piecewise((sf.expit(x), (x > 0) & (x < 2)), (sf.voigt(x, b, 1), True))
    model = sf.Model(sp.Eq(y, mean), [vm, b])
    assert (model.params, model.predictors) == (("Vm", "b"), ("x", "state"))
    found = model.evaluate({"x": [1, 3], "state": ["u", "v"]}, {"Vm[u]": 2, "Vm[v]": 5, "b": 0.5})
    expected = [2 * float(sf.expit(1)), 5 * float(sf.voigt(3, 0.5, 1))]
    np.testing.assert_allclose(found.value, expected, rtol=1e-13)
    assert model.jacobian[0].subs(x, 1) == sf.expit(sp.S.One)


@pytest.mark.parametrize(
    ("formula", "params", "linear"),
    [
        ("l + (xi - l)*exp(-k*x)", "l xi k", "l xi"),
        ("a + b*x + c*x**2 + d*x**3", "a b c d", "a b c d"),
        ("a*b*x", "a b", "a"),
        ("s*(a*x + b*x**2 + c)", "s a b c", "a b c"),
        ("a*b*x + b*c*x**2 + c*d*x**3 + d*e*x**4", "b d a c e", "a c e"),
        ("Piecewise((a + b*x, x <= t), (p, True))", "a b p t", "a b p"),
        ("a + b*(x > c)", "a b c", "a b"),
        ("a + b*(x > 2)", "a b", "a b"),
        ("Abs(a)*x + b", "a b", "b"),
        ("(a + x)**2 - a**2 + b", "a b", "a b"),
        ("(a + b*x)/(1 + c*x)", "a b c", "a b"),
        ("exp(a + b*x)", "a b", ""),
    ],
)
def test_linearity(formula, params, linear):
    linearity = sf.Model(f"y ~ {formula}", params).linearity
    assert linearity.linear == tuple(linear.split())
    assert linearity.nonlinear == tuple(p for p in params.split() if p not in linear.split())
    assert linearity.is_linear == (linear == params)
    assert all(f"  {name}: " in str(linearity) for name in params.split())


def test_linearity_gives_its_reasons():
    assert "-a*x*exp(-k*x) holds a, k" in str(sf.Model("y ~ a*exp(-k*x)", "a k").linearity)
    assert "changes branch" in str(sf.Model("y ~ a*(x > c)", "a c").linearity)


@pytest.mark.parametrize(
    ("statement", "params", "message"),
    [
        ("y ~ a*zeta(x)", "a", "'zeta'"),
        (sp.Eq(y, a * sp.zeta(x)), "a", "'zeta'"),
        (sp.Eq(y, a * sp.Function("f")(x)), "a", "'f'"),
        (sp.Eq(y, a * sp.Integral(x, (x, 0, 1))), "a", "'Integral'"),
        (sp.Eq(y, a * sp.I * x), "a", "not a real number"),
        ("y ~ a*expp(x)", "a", "Did you mean 'exp'"),
        ("y ~ a*exp(x, 2)", "a", "exp takes 1"),
        ("y ~ polygamma(a, x)", "a", "order of polygamma"),
        ("y ~ besselj(a, x)", "a", "order of besselj"),
        ("y ~ 2a", "a", "a product needs"),
        ("y ~ a*(x", "a", "the end"),
        ("y = a*x", "a", "response ~ expression"),
        ("y ~ a*x[0]", "a", "takes the name of the column"),
        ("y ~ a*x", "a b", "'b' does not appear"),
        ("y ~ a*x", "a a", "twice"),
        ("y ~ x", "", "sf.lm"),
        ("y/a ~ b*x", "a b", "holds the parameter 'a'"),
        ("y ~ a[g] + a*x", "a", "both alone and as"),
        (a * x, "a", "sympy Eq"),
        (lambda x, a: a * x, "a", "not function"),
    ],
)
def test_a_wrong_statement_is_named(statement, params, message):
    with pytest.raises(sf.ModelError, match=message):
        sf.Model(statement, params)


@pytest.mark.parametrize(
    "text", ["__import__('os').mkdir('{}')", "a*open('{}', 'w')", "[open('{}', 'w') for a in x]"]
)
def test_a_formula_is_never_run(text, tmp_path):
    formula = "y ~ " + text.format(tmp_path / "made")
    for fit in (sf.fit, sf.lm):
        with pytest.raises(sf.ModelError):
            fit(formula, {"x": [1, 2], "y": [1, 2]})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "formula",
    [
        "(" * 5000 + "a" + ")" * 5000,
        "-" * 5000 + "a",
        "a" + "**x" * 5000,
        "a" + "+x" * 40_000,
        "a" + " + x" * 1_000_000,
    ],
    ids=["brackets", "signs", "powers", "operations", "characters"],
)
def test_limits(formula):
    with pytest.raises(sf.ModelError, match="limit"):
        sf.Model(f"y ~ {formula}", "a")


def test_the_limit_on_depth_holds_for_sympy():
    nested = x
    for _ in range(120):
        nested = sp.sin(nested, evaluate=False)
    with pytest.raises(sf.ModelError, match="limit"):
        sf.Model(sp.Eq(y, a * nested, evaluate=False), [a])


def test_a_long_sum_and_a_tower_of_numbers_are_no_trouble():
    assert value(" + ".join(["x"] * 3000), x=2) == 6000
    assert value("1/9**9**9**9", x=2) == 0
    assert sf.Model("y ~ a + 2**-5000", "a").jacobian[0] == 1


def test_inferred_parameters_are_never_a_silent_guess():
    data = {"Time": [1, 2, 3], "k": [0, 0, 0], "y": [1, 2, 3.1]}
    with pytest.raises(sf.ModelError, match="'time' would be a parameter.*'Time'"):
        sf.fit("y ~ a*time", data)
    with pytest.raises(sf.ModelError, match="sf.lm"):
        sf.fit("y ~ Time", data)
    assert "parameters: k; columns: Time" in str(sf.fit("y ~ k*Time", data, start={"k": 1}))


def test_numpys_names_mean_what_they_do_in_numpy():
    assert value("np.sinc(x) + np.pi*np.e", x=0.3) == pytest.approx(np.sinc(0.3) + np.pi * np.e)
    assert value("~x > 1", x=0.5) == 1
    for formula in ("y ~ a*x/max(x)", "y ~ a*np.tau"):
        with pytest.raises(sf.ModelError):
            sf.Model(formula, "a")


def test_what_sympy_adds_or_shares_is_read():
    logistic_map, dummy = a, sp.Dummy("d")
    for _ in range(25):
        logistic_map = logistic_map + b * logistic_map * (1 - logistic_map / x)
    grown = sf.Model(sp.Eq(y, logistic_map, evaluate=False), [a, b])
    assert grown.evaluate({"x": [9]}, {"a": 4, "b": 0.9}).value[0] == pytest.approx(9)
    model = sf.Model(sp.Eq(y, abs(dummy * sp.exp(-b * x))), [dummy, b])
    assert model.evaluate({"x": [1]}, {dummy: -2, b: 1}).value[0] == pytest.approx(2 / np.e)
