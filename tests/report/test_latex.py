"""The LaTeX of a model."""

import re
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser

import symfit_core as sf


def plain(model):
    """Its lines, with less markup."""
    code = re.sub(
        r"\\left|\\right|\\(begin|end)\{aligned\}|(?m:^& )|(?m: \\\\$)", "", model.latex()
    )
    return re.sub(r"\\(?:text|mathrm)\{(.*?)\}", r"\1", code).strip().splitlines()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("y ~ a*exp(-lambda*x)", r"y = a \cdot \exp(-\lambda \cdot x)"),
        ("log10(y) ~ a[g]*x1/(b + x1)", r"\log_{10}(y) = \frac{a_{g} \cdot x_{1}}{b + x_{1}}"),
        ("y ~ a - (b - x) + -x*b", r"y = a - (b - x) + (-x \cdot b)"),
        ("y ~ (-a)^2 - a^2 + (a*x)^(1 + x)", r"y = (-a)^{2} - a^{2} + (a \cdot x)^{1 + x}"),
        ("y ~ a*2.5e-9^x", r"y = a \cdot (2.5 \cdot 10^{-9})^{x}"),
        ("y ~ a*(x > 1 & (x < 2 | z == 0))", r"y = a \cdot [1 < x \land (x < 2 \lor z = 0)]"),
        (
            "y ~ Piecewise((a, x < 1), (sqrt(x), x <= pi), (0, True))",
            r"y = \begin{cases} a & if x < 1 \\ \sqrt{x} & if x \le \pi "
            r"\\ 0 & otherwise \end{cases}",
        ),
        ("y ~ Poisson(a*Abs(x))", r"y \sim Poisson(a \cdot |x|)"),
        (sf.Density("y", "exp(-a*y)", (0, None)), r"y \sim Density(\exp(-a \cdot y), (0, \infty))"),
        (
            sf.Mixture("y ~ a*x", k=3),
            r"y \sim \sum_{j = 0}^{2} weight_{j} \cdot Normal(a_{j} \cdot x, \sigma_{j})",
        ),
        (
            sf.Mixture(["y ~ 0", "y ~ Poisson(a)"]),
            r"y \sim weight_{0} \cdot \delta_{0} + weight_{1} \cdot Poisson(a)",
        ),
        (sp.Eq(sp.Symbol("y"), sp.sympify("a*gamma(x)")), r"y = a \cdot \Gamma(x)"),
    ],
    ids=str,
)
def test_a_statement(statement, expected):
    assert plain(sf.Model(statement, "a")) == [expected]


def test_several_statements_and_a_matrix():
    lines = plain(sf.Model(["y ~ Normal(a, 1)", "(u, v) ~ MultivariateNormal([a, 0], S)"], "a S"))
    assert lines == [
        r"y \sim Normal(a, 1)",
        r"(u, v) \sim MultivariateNormal((a, 0), "
        r"\begin{pmatrix} S_{u, u} & S_{u, v} \\ S_{u, v} & S_{v, v} \end{pmatrix})",
    ]


@pytest.mark.parametrize("origin", [0, 1900, "lag"])
def test_differential_equations_are_in_their_own_time(origin):
    rates = {"A": "-k*A*sin(pi*t)", "B": "k*A"}
    ode = sf.ODE(rates, {"A": "dose", "B": 0}, "t", ["y ~ A", "z ~ B/B(2000)"], origin)
    assert plain(sf.Model(ode, ["k", "lag"] if origin == "lag" else "k"))[:5] == [
        "y = A(t)",
        r"z = \frac{B(t)}{B(2000)}",
        r"\frac{dA}{dt} = -k \cdot A \cdot \sin(\pi \cdot t)",
        r"\frac{dB}{dt} = k \cdot A",
        f"A({origin}) = dose",
    ]


def test_a_loaded_model_and_a_linear_one():
    loaded = sf.load(Path(__file__).parents[1] / "saved" / "v1" / "ode.json").model
    assert plain(loaded)[1] == r"\frac{dA}{dx} = R \cdot [x < 1] - k \cdot A"
    data = {"x": np.arange(6.0), "g": list("ababab"), "y": [1, 3, 2, 6, 4, 9]}
    assert plain(sf.lm("y ~ x + g", data).model) == [
        r"y = \beta_{Intercept} + \beta_{x} \cdot x + \beta_{g[T.b]} \cdot g_{T.b}"
    ]


def test_a_name_stays_text():
    model = sf.Model(r"`a_b 5% $\x` ~ k", "k")
    assert model.latex() == r"\text{a}\_\text{b 5}\%\text{ }\${\backslash}\text{x} = k"
    assert model._repr_latex_() == rf"$\displaystyle {model.latex()}$"


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text(" \n\\{}$%_^&#~<[],ax1", min_size=1, max_size=8).filter(str.strip))
def test_no_name_brings_a_command_or_breaks_the_code(name):
    code = sf.Model(f"y ~ k*`{name}`^2", "k").latex()
    assert set(re.findall(r"\\([a-z]+)", code)) <= {"text", "cdot", "backslash", "sim", "wedge"}
    assert not re.search(r"(?<!\\)[$%&#]", code)
    # matplotlib's subset of LaTeX lacks the ampersand.
    MathTextParser("path").parse(f"${code}$".replace(r"\&", "+"))


def test_a_model_too_long_to_show():
    long = sf.Model("y ~ " + " + ".join(f"a*x{i}" for i in range(2000)), "a")
    assert long.latex().count("+") == 1999 and long._repr_latex_() is None
    nested = sp.Symbol("x")
    for _ in range(20):
        nested = sp.atan2(nested, sp.sin(nested, evaluate=False), evaluate=False)
    with pytest.raises(sf.ModelError, match="limit of 1,000,000"):
        sf.Model(sp.Eq(sp.Symbol("y"), sp.Symbol("a") * nested, evaluate=False), "a").latex()


def test_a_default_argument_is_not_shown():
    assert "," not in sf.Model("y ~ a*Heaviside(x - c) + LambertW(x)", params="a c").latex()
    code = sf.Model("y ~ a*Heaviside(x, 1) + LambertW(x, -1)", params="a").latex()
    assert code.count(",") == 2
