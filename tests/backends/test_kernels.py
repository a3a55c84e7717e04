"""Values and derivatives of random expressions, and the sums that the solver gets."""

import re

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symfit_core as sf
from symfit_core.backends.cpu.jit import Kernel
from symfit_core.backends.cpu.lowering import lower
from symfit_core.graph.node import walk
from symfit_core.problem.plan import Shape
from tests import truth

VALUES = {"a": 0.7311, "b": 1.3719, "c": 0.4127}
X = np.array([0.3137, 0.9231, 1.7713])

# Each form keeps its argument in its domain.
FORMS = [
    *(f"({{}} {sign} {{}})" for sign in "+-*+-*"),
    *(f"{name}({{}})" for name in ("sin", "cos", "atan", "tanh", "erf", "erfc", "asinh", "expit")),
    "({} / (1 + ({})**2))",
    "exp(-({})**2)",
    "log(2 + sin({}))",
    "sqrt(1 + ({})**2)",
    "(1.5 + cos({}))**tanh({})",
    "({})**3",
    "Max({}, {} + 0.01)",
    "Abs({} - 0.123)",
    "({} > 0.777)*{}",
    "Piecewise(({}, x < 1), ({}, True))",
    "loggamma(2 + sin({}))",
    "LambertW(1 + ({})**2)",
    "besselj(1, {})",
]
expressions = st.recursive(
    st.sampled_from(["a", "b", "c", "x", "(a*x)", "(x - c)", "(x/b)", "2", "0.25"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=10,
)


def term_of(formula, params):
    return sf.Model(formula, params)._definition.plan(Shape((("x", "y"),))).terms[0]


@settings(derandomize=True, max_examples=120, deadline=None)
@given(expressions, expressions)
def test_random_expressions_against_mpmath(first, second):
    expression = f"{first}*{second} + a*b*c*x"
    model = sf.Model(f"y ~ {expression}", "a b c")
    found = model.evaluate({"x": X}, VALUES, order=2)
    value, jacobian, hessian = truth.derivatives(expression, VALUES, X, digits=30)
    for ours, exact in ((found.value, value), (found.jacobian, jacobian), (found.hessian, hessian)):
        np.testing.assert_allclose(ours, exact, rtol=1e-10, atol=1e-11 * abs(exact).max())

    y = np.array([0.5, -1.0, 2.0])
    inputs = {**VALUES, "x": X, "y": y, "\0inverse scale": 1.0}
    term = term_of(f"y ~ {expression}", "a b c")
    rows = np.column_stack([jacobian, y - value])
    gram = (rows.T @ rows)[np.triu_indices(4)]
    sums = Kernel(term.sums()).by_name(inputs, 3)[0][3:]
    np.testing.assert_allclose(sums, gram, rtol=1e-10, atol=1e-11 * abs(gram).max())
    second_order = -np.einsum("i,ijk->jk", y - value, hessian)
    ours = np.zeros((3, 3))
    ours[*zip(*term.second_order, strict=True)] = Kernel(term.second()).by_name(inputs, 3)[0][3:]
    np.testing.assert_allclose(ours, np.triu(second_order), atol=1e-10 * abs(second_order).max())


@pytest.mark.parametrize(
    "expression",
    [
        *(f"{name}(a*x*c)" for name in "asin acos atanh logit tan cot sec csc sinc".split()),
        *(f"{name}(a - b*x)" for name in "sinh cosh sech csch coth expm1 erfcx gamma".split()),
        *(f"{name}(a - b*x)" for name in "digamma trigamma factorial acot".split()),
        *(f"{name}(a + b*x)" for name in "acosh log1p log10 log2 cbrt loggamma asec".split()),
        *(f"{name}(a - x)*b" for name in "sign Heaviside floor ceiling".split()),
        *(f"bessel{kind}({order}, a*x + b)" for kind in "jyik" for order in (0, 2.5)),
        "polygamma(3, a - b*x)",
        "polygamma(1, 1000*a*x)",
        "erfcx(20*a*x)",
        "LambertW(-a*x/4)",
        "LambertW(-a*x/4, -1)",
        "LambertW(a*10**(90*x))",
        "atan2(a - x, x - b)",
        "hypot(a, b*x)",
        "Min(a*x, b, 2*c + x/9)",
        "voigt(x - a, b, c)",
        "voigt(9*x - a, b, c/1000)",
        "voigt(x - a, b/100, c)",
        "voigt(40*x - a, b, c)",
    ],
)
def test_every_function_against_mpmath(expression):
    values = {
        name: value for name, value in VALUES.items() if name in re.findall(r"\w+", expression)
    }
    model = sf.Model(f"y ~ {expression}", list(values))
    found = model.evaluate({"x": X}, values, order=2)
    value, jacobian, hessian = truth.derivatives(expression, values, X)
    truth.assert_close(found.value, value, 1e-13)
    truth.assert_close(found.jacobian, jacobian, 1e-11)
    truth.assert_close(found.hessian, hessian, 1e-9)

    point = {sp.Symbol(name): sp.Float(v, 30) for name, v in {**values, "x": X[1]}.items()}
    symbolic = np.array(model.jacobian.subs(point).evalf(30), complex).real
    np.testing.assert_allclose(symbolic[0], jacobian[1], rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_every_row_count_from_1_to_70(lanes):
    term = term_of("y ~ a*exp(-b*x) + c*log(x) + d", "a b c d")
    sums, rows = Kernel(term.sums(), lanes), Kernel(term.rows(), lanes)
    x, y = np.random.default_rng(0).uniform(0.5, 2, (2, 70))
    decay = np.exp(-2 * x)
    expected = np.array(
        [decay, -3 * x * decay, np.log(x), x**0, y - 3 * decay - 0.5 * np.log(x) - 1]
    )
    for n in range(1, 71):
        # What lies beyond the last row must not be read into the result.
        columns = {"x": np.append(x[:n], [np.nan] * 16), "y": np.append(y[:n], [np.inf] * 16)}
        inputs = {"a": 3, "b": 2, "c": 0.5, "d": 1, "\0inverse scale": 1, **columns}
        gram = (expected[:, :n] @ expected[:, :n].T)[np.triu_indices(5)]
        np.testing.assert_allclose(sums.by_name(inputs, n)[0][3:], gram, rtol=1e-12, atol=1e-14)
        np.testing.assert_allclose(rows.by_name(inputs, n)[1], expected[:, :n], rtol=1e-12)


def test_every_row_count_through_a_fit():
    x, y = np.random.default_rng(0).uniform(0.5, 2, (2, 70))
    model = sf.Model("y ~ a*x", "a")
    for n in range(1, 71):
        fit = model.fit({"x": x[:n], "y": y[:n]}, sigma=1)
        assert fit.params["a"] == pytest.approx(x[:n] @ y[:n] / (x[:n] @ x[:n]), rel=1e-13)


def test_the_loop_of_a_gaussian_holds_no_division_and_one_exponential():
    program = lower(term_of("y ~ a*exp(-(x - m)**2/(2*w**2)) + c", "a m w c").sums())
    loop = [node.op for node in walk(program.summed) if node.names & {"x", "y"}]
    assert "div" not in loop
    assert loop.count("bits_lshr") == 1
    assert len(loop) <= 66


def test_evaluate_shapes_and_levels():
    model = sf.Model("y ~ a[g]*exp(-k*x)", "a k")
    data = {"x": [1.0, 2.0, 3.0], "g": ["v", "u", "v"]}
    found = model.evaluate(data, {"a[u]": 2, "a[v]": 3, "a[w]": 9, "k": 0.5}, order=2)
    decay = np.exp(-0.5 * np.array(data["x"]))
    assert found.params == ("a[u]", "a[v]", "k")
    np.testing.assert_allclose(found.value, [3, 2, 3] * decay)
    np.testing.assert_allclose(
        found.jacobian, np.array([[0, 1, -3], [1, 0, -4], [0, 1, -9]]) * decay[:, None]
    )
    np.testing.assert_allclose(
        found.hessian[1], np.array([[0, 0, -2], [0, 0, 0], [-2, 0, 8]]) * decay[1]
    )
    assert model.evaluate(data, {"a": 1, "k": 1}).jacobian is None


def test_compare_derivatives():
    model = sf.Model("y ~ a*exp(-k*x)", "a k")
    table = sf.compare_derivatives(model, {"x": np.linspace(0, 5, 50)}, {"a": 2, "k": 0.7})
    assert 1e-10 < table.errors["forward"]["k"] < 1e-6
    assert 0 < table.errors["central"]["k"] < 1e-9
    assert all(word in str(table) for word in ("analytic", "forward", "central"))
