"""Expressions of the estimates get the repairs that models do."""

import mpmath
import numpy as np
import pytest
from scipy import special

import symfit_core as sf

EXPRESSIONS = [
    "exp(m**2/9)*(1 - erf(m/3))",
    "1 - erf(m/3)",
    "1 - exp(-m*1e-19)",
    "exp(m**2)*erfc(m)",
    "log(1 + exp(30*m))",
    "gamma(10*m + 2)/gamma(10*m)",
    "log(erfc(m))",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_errors_against_mpmath(expression):
    fit = sf.fit("y ~ m", {"y": [32.99, 33, 33.01]})
    with mpmath.workdps(120):
        function = lambda m: eval(expression, vars(mpmath) | {"m": m})
        value, slope = float(function(mpmath.mpf(33))), float(mpmath.diff(function, 33))
    found = fit.derive(expression)
    assert found.value == pytest.approx(value, rel=1e-9, abs=0)
    assert found.stderr == pytest.approx(abs(slope) * fit.stderr["m"], rel=1e-6, abs=0)
    assert fit.test(f"{expression} = 0").statistic == pytest.approx(value / found.stderr)
    propagated = sf.propagate(expression, {"m": 33.0}, sigma=[1e-6])
    assert propagated.value == pytest.approx(value, rel=1e-9, abs=0)


def test_the_fitted_curve_inside_a_repaired_expression():
    fit = sf.fit("y ~ a*x", {"x": [1, 2, 3], "y": [10.1, 19.9, 30]})
    found = fit.derive("exp(curve(3)^2)*erfc(curve(3))")
    assert found.value == pytest.approx(special.erfcx(3 * fit.params["a"]))


def test_curve_fit_keeps_its_answer_where_the_function_itself_overflows():
    x = np.linspace(0.5, 25, 40)
    curve = lambda x, a, k: a * np.exp((k * x) ** 2) * special.erfc(k * x)
    with np.errstate(all="ignore"):
        found, _ = sf.curve_fit(curve, x, 5 * special.erfcx(1.7 * x), p0=[1, 1])
    assert found == pytest.approx([5, 1.7])
