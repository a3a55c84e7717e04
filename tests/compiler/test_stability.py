"""Models that are finite where their naive derivatives, or their naive values, are not."""

import numpy as np
import pytest
import sympy as sp

import symfit_core as sf
from tests import truth

NEAR_ZERO = [0, 1e-17, -1e-9, 1e-5, 0.003, 0.03, 0.05, 0.07, 0.3, 2]
TIMES = [0, 0.1, 1, 5, 20]
SMALL = [0, 1e-13, -1e-7, 1e-3, 0.02]


def check(expression, values, x, tolerances=(1e-12, 1e-10, 1e-8), nudge=1e-40):
    found = sf.Model(f"y ~ {expression}", list(values)).evaluate({"x": x}, values, order=2)
    exact = truth.derivatives(expression, values, x, nudge, digits=300)
    for ours, right, tolerance in zip(
        (found.value, found.jacobian, found.hessian), exact, tolerances, strict=False
    ):
        truth.assert_close(ours, right, tolerance)


@pytest.mark.parametrize(
    "expression",
    [
        "a*sin(k*x)/(k*x)",
        "a*sin(k*x)/x",
        "a*(sin(k*x)/(k*x))**2",
        "a*sin(k*x)**2/x**2",
        "a*(1 - cos(k*x))/(k*x)**2",
        "a*(2*besselj(1, k*x)/(k*x))**2",
        "a*tanh(k*x)/x",
        "a*x/(exp(x/k) - 1)",
        "a*x/(1 - exp(-x/k))",
        "a*x**3/(exp(x/k) - 1)",
        "a*log(1 + k*x)/x",
        "a*(coth(k*x) - 1/(k*x))",
        "a*(exp(-k*x) - 1 + k*x)/(k*x)**2",
        "a*sin(5*k*x)/sin(k*x)",
        "a*(sqrt(1 + k*x) - 1)/x",
        "a*erf(k*x)/x",
        "a*atan(k*x)/x",
    ],
)
def test_removable_singularity_in_the_data(expression):
    check(expression, {"a": 2.0, "k": 1.1}, NEAR_ZERO)


def test_a_third_order_singularity():
    check(
        "a*(sin(k*x) - k*x*cos(k*x))/(k*x)**3", {"a": 2, "k": 1.1}, NEAR_ZERO, (1e-11, 1e-10, 1e-8)
    )


@pytest.mark.parametrize("k", SMALL)
@pytest.mark.parametrize(
    "expression",
    [
        "a*(1 - exp(-k*x))/k",
        "a/k - a/k*exp(-k*x)",
        "a*x/k - a/k**2*(1 - exp(-k*x))",
        "a*((x + 1)**k - 1)/k",
        "a*(1 + k*x)**(-1/k)",
        "a*sinh(k*x)/k",
    ],
)
def test_removable_singularity_in_a_parameter(expression, k):
    check(expression, {"a": 2.0, "k": k}, TIMES)


@pytest.mark.parametrize("gap", SMALL)
@pytest.mark.parametrize(
    "expression",
    [
        "p/(p - q)*(exp(-q*x) - exp(-p*x))",
        "1 + (p*exp(-q*x) - q*exp(-p*x))/(q - p)",
        "(exp(-x/p) - exp(-x/q))/(p - q)",
        "(exp(-x/p) - exp(-x/q))/(1/p - 1/q)",
        "exp(-p*x)/(q - p) + exp(-q*x)/(p - q)",
    ],
)
def test_equal_rates(expression, gap):
    check(expression, {"p": 0.75, "q": 0.75 + gap}, TIMES)


def test_singularity_at_a_location():
    check("a*sin(k*(x - m))/(x - m)", {"a": 2, "k": 3, "m": 1}, [0, 1, 1 + 1e-9, 1.01, 3])
    check("a*(x + m)/(1 - exp(-(x + m)/k))", {"a": 0.1, "k": 10, "m": 40}, [-60, -40, -39.9, 0])


@pytest.mark.parametrize(
    ("expression", "limit"),
    [
        ("a*x**b", 0),
        ("a*x**b/(c**b + x**b)", 0),
        ("a/(1 + (x/c)**b)", 2),
        ("a/(1 + (c/x)**b)", 0),
        ("a/(1 + exp((c - log(x))/b))", 0),
        ("a*exp(-(x/c)**b)", 2),
        ("a*sqrt(b*c*x)", 0),
        ("a*(1 - exp(-c*x))**b", 0),
        ("a*exp(-b*c/x)", 0),
        ("a*exp(-b*c/x)/x**2", 0),
        ("a*exp(-(log(x) - c)**2/b**2)/x", 0),
        ("a*c*x*log(b*x)", 0),
    ],
)
@pytest.mark.parametrize("b", [0.6, 1.0, 2.5])
def test_at_x_equal_to_zero(expression, limit, b):
    values = {"a": 2.0, "b": b, "c": 1.5} if "c" in expression else {"a": 2.0, "b": b}
    found = sf.Model(f"y ~ {expression}", list(values)).evaluate({"x": [0.0]}, values, order=2)
    assert found.value[0] == limit
    assert found.jacobian[0].tolist() == [limit / 2] + [0] * (len(values) - 1)
    assert not found.hessian.any()
    check(expression, values, [0.01, 1, 7], nudge=0)


@pytest.mark.parametrize(
    "expression",
    [
        "1/(1 + exp(-k*(x - m)))",
        "exp(k*(x - m))/(1 + exp(k*(x - m)))",
        "exp(k*(x - m))/(1 + exp(k*(x - m)))**2",
        "exp(k*x)/(exp(k*x) + exp(m*x/2 + 1))",
        "log(1 + exp(k*(x - m)))",
        "log(exp(k*x) + exp(m))",
        "log(cosh(k*(x - m)))",
        "(1 + exp(k*(x - m)))**(-m/900)",
        "(m + exp(k*x))**(-1/900)",
        "exp(-exp(k*(x - m)))",
        "(exp(k*x) - 1)/(exp(k*x) + m)",
        "sinh(k*x)/cosh(k*x + m)",
        "1/cosh(k*(x - m))**2",
        "exp(k*x)*erfc(k*x/30 + m)",
        "exp(k*x)*(1 - erf(k*x/30 + m))",
        "m*exp(k*x)*exp(-k*x - k)",
    ],
)
def test_overflow(expression):
    x = [-2000, -400, -3, 0, 1, 2.5, 400] + [2000] * ("exp(-exp" not in expression)
    check(expression, {"k": 1.25, "m": 1.0}, x[: 6 if "exp(-exp" in expression else None], nudge=0)


def test_a_gompertz_curve_far_in_its_tail():
    found = sf.Model("y ~ exp(-exp(k*x))", "k").evaluate({"x": [2000.0]}, {"k": 1}, order=2)
    assert (found.value[0], found.jacobian[0, 0], found.hessian[0, 0, 0]) == (0, 0, 0)


@pytest.mark.parametrize(
    "expression",
    [
        "Piecewise((a*sqrt(x - m), x > m), (0, True))",
        "(x > m)*a*sqrt(x - m)",
        "a*Heaviside(x - m)*(x - m)**0.5",
        "(1 - (x <= m))*sqrt(x - m)*a",
        "a*sqrt(x - m)*(x > m)",
        "a*sqrt(Max(x - m, 0))",
    ],
)
def test_nan_in_a_branch_not_taken(expression):
    found = sf.Model(f"y ~ {expression}", "a m").evaluate(
        {"x": [0, 5.0]}, {"a": 3, "m": 1}, order=2
    )
    assert found.value.tolist() == [0, 6]
    assert found.jacobian.tolist() == [[0, 0], [2, -0.75]]
    assert not found.hessian[0].any()


def test_the_edge_of_a_domain_is_not_rounded_away():
    radii = np.random.default_rng(0).uniform(1, 2, 50)
    model = sf.Model("y ~ sqrt(R**2 - x**2) + sqrt(1 - (x/R)**2)", "R")
    assert all(model.evaluate({"x": [r]}, {"R": r}).value[0] == 0 for r in radii)


t, y, a, c = sp.symbols("t y a c")


@pytest.mark.parametrize(
    ("formula", "expression", "origin", "rate"),
    [
        ("a*exp(-0.5*(t - 2000))", a * sp.exp(-0.5 * (t - 2000)), 2000, 0.5),
        ("a*exp(-(t - 1.7e9)/60)", a * sp.exp(-(t - 1.7e9) / 60), 1.7e9, 1 / 60),
        ("a*exp(-(t - 1700000000)/60)", a * sp.exp(-(t - 1700000000) / 60), 1.7e9, 1 / 60),
        ("a*sqrt(exp(-(t - 2000.0)))", a * sp.sqrt(sp.exp(-(t - 2000.0))), 2000, 0.5),
        ("a/exp(0.5*(t - 2000))", a / sp.exp(0.5 * (t - 2000)), 2000, 0.5),
    ],
)
def test_numeric_offsets(formula, expression, origin, rate):
    elapsed = np.arange(8.0) * 3
    for statement, tolerance in ((f"y ~ {formula}", 1e-14), (sp.Eq(y, expression), 1e-13)):
        found = sf.Model(statement, "a").evaluate({"t": origin + elapsed}, {"a": 2}, order=1)
        np.testing.assert_allclose(found.jacobian[:, 0], np.exp(-rate * elapsed), rtol=tolerance)


def test_an_offset_inside_a_sympy_logistic_and_with_a_parameter():
    times = 1.7e9 + np.arange(-50.0, 50, 7)
    logistic = sf.Model(sp.Eq(y, a / (1 + sp.exp(-0.1 * (t - 1.7e9)))), [a])
    expected = 1 / (1 + np.exp(-0.1 * (times - 1.7e9)))
    np.testing.assert_allclose(
        logistic.evaluate({"t": times}, {"a": 1}).value, expected, rtol=1e-13
    )
    shifted = sf.Model(sp.Eq(y, sp.tanh((t - c) / 60)), [c])
    expected = np.tanh((times - 1.7e9) / 60)
    np.testing.assert_allclose(
        shifted.evaluate({"t": times}, {"c": 1.7e9}).value, expected, rtol=1e-13
    )


@pytest.mark.parametrize(
    ("expression", "values", "x"),
    [
        ("x**h/(K**h + x**h)", {"K": 1e-9, "h": 40}, [1e-9, 1.1e-9]),
        ("x**h/(K**h + x**h)", {"K": 1e8, "h": 40}, [1e8, 0.9e8]),
        ("exp(-k*x)*besseli(0, k*x)", {"k": 1.2}, [0.5, 2000]),
        ("besseli(1, k*x)/besseli(0, k*x)", {"k": 1.2}, [0.5, 2000]),
        ("LambertW(a*exp(k*x))", {"a": 0.5, "k": 1.2}, [1, 240, 260, 2000]),
        ("gamma(a + x)/gamma(b + x)", {"a": 0.5, "b": 1.2}, [1, 200]),
        ("a**x*exp(-a)/gamma(x + 1)", {"a": 180}, [0, 20, 200]),
        ("Abs(x - b)**2", {"b": 3}, [3, 4]),
    ],
)
def test_large_factors_that_cancel(expression, values, x):
    check(expression, values, x, (1e-11, 1e-9, 1e-8), nudge=0)
