"""Every repair against mpmath: the value and both derivatives, in kernels and in exported code."""

import re

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special, stats

import symfit_core as sf
from tests import precision
from tests.repairs import FAMILIES

TOLERANCES = [2e-13, 1e-12, 1e-10]
AT_ZERO = """
    a*x*log(c/x); a*x*(log(c) - log(x)); a*log(c/x)*x; -a*x*log(x/c); x*log(x)**2*a;
    x*(a - c*log(x)); a*x**b*log(x); a*x*log10(c/x); a*x*log(1/x); a*x*log(1 + c/x);
    a*x*log1p(c/x); a*x*sqrt(log(c/x)); a*x*log(c/x)**b; a*x*(-log(x))**c; a*(x/c)*log(c/x);
    a*sqrt(x)*log(c*x); a*x**2*log(c/x); a*sin(b*x)*log(x); a*(1 - exp(-b*x))*log(c/x);
    a*x*log(log(c/x)); a*x*log(c/x**2); a*x*log(c/sqrt(x)); a*x*log((c/x)**b);
    a*x*log(x/(c + x)); a*x*log((c - x)/x); a*x*logit(x/c); a*x/(c + x)*log(x);
    a*x*exp(-b*x)*log(c/x); a*log(x)*exp(-b*x)*x; a*x*(1 - log(x)/log(c)); a*x*log(x)/log(c);
    a*log(x)/(c/x); a*log(x)*log(1 - x/c); a*(1 - cos(b*x))*log(x);
    a*(exp(-b*x) - exp(-c*x))*log(x); a*x*asinh(c/x); a*x*acosh(c/x); a*x*besselk(0, b*x);
    a*x*besselk(1, b*x); a*(b*x)**2*besselk(2, b*x); a*x*bessely(0, b*x);
    a*x**1.5*bessely(1.5, b*x); a*x*(c/x)**b; a*x*x**(-b); a*x/x**b; a*x**c/x; a*x/sqrt(c*x);
    a*x**2/(c*x); a*x*(1 + c/x); a*x*(1 - (c/x)**b); a*x*((c/x)**b - 1)/b;
    a*x*(1 + (c/x)**2)**0.25; a*x*sqrt(1 + (c/x)**2); a*x*sqrt(1 + c/x);
    a*x*(1 + (c/x)**b)**(-1/b); a*(c/x)**b/(1 + (c/x)**b); a*(1 + c/x)/(1 + b/x); a*x**x;
    a*x**(b*x); a*(c/x)**(b*x); a*(c/x)**x; a*exp(b*x*log(c/x)); a*x*exp(c - b*log(x));
    a*x*10**(c - b*log10(x)); a*(x/b)**c/x*exp(-(x/b)**c); a*x**c*x**(-b);
    a*(1 - exp(-c*x))/x**b; a*(1 - exp(-x**c))/x; a*x**b*sin(c*x)/x; a*erf(c*x)/sqrt(x);
    a*tanh(c*sqrt(x))/sqrt(x); a*exp(-c/x)*log(x); a*exp(-c/x)/x**b; a*exp(-(c/x)**b)/x;
    a*(c/x)**(b + 1)*exp(-(c/x)**b); a*exp(-c*x**(-b))*x**(-b - 1);
    a*exp(-(x - c)**2/(b*x))/sqrt(x**3); a*exp(-c**2/(4*b*x))/sqrt(4*b*x); a*erfc(c/sqrt(x))/x;
    a*exp(-log(x/c)**2/b)/x; a*sqrt(x)*exp(-c/x) - erfc(c/sqrt(x));
    a*exp(c/b)*erfc((c + x)/sqrt(4*b*x)); a*exp(c*b + b*b*x)*erfc(c/(2*sqrt(x)) + b*sqrt(x));
    a*(exp(-b/x) + exp(-c/x))*exp(x)/(1 + exp(x)); a*x*log(c/x) + b*x;
    a*x*log(c/x)*exp(b*x)*erfc(x); a*x*Abs(log(c/x)); a*Abs(x)*log(Abs(x)/c);
    a*x*log(Abs(x*c)); a*x*gamma(b*x); a*x*digamma(b*x); a*x*loggamma(b*x); a*x*cot(b*x);
    a*x**c*coth(b*x); a*x*log(sin(b*x)); a*x*log(1 - exp(-b*x)); a*x*log(tanh(b*x));
    a*x*Max(log(c/x), 0); a*x*Min(c/x, 5); a*x/(x + c*sqrt(x)); a*x*(c/x + b)**2*x;
    a*(x + b*x**2)*log(c/x); a*x*log(c/(x + b*x**2)); a*x*LambertW(c/x);
    a*x*log(c/x)/(1 + b*x); x*(b + a*log(c/x) - x); a*x**3/(exp(c/x) - 1);
    a/x**5/(exp(c/x) - 1); a*(c/x)**2*exp(c/x)/(exp(c/x) - 1)**2; a*(c/x)**2/sinh(c/x)**2;
    a*(c/x)**2*exp(c/x)/(1 + exp(c/x))**2; a/x*exp(-c/x)/(1 + b*exp(-c/x));
    a*c/x*(x/b)**c/(1 + (x/b)**c)**2; a*(c/x)/cosh(c/x);
    a*sqrt(c/x)*besseli(1, 2*sqrt(c*x)/b)*exp(-(x + c)/b); a*x**(900*b)*exp(900*b*(1 - x/c));
    a*(900*b)**(900*b)*x**(900*b - 1)*exp(-c*x)/gamma(900*b); a*(1 + (x/c)**(-b))**(-c);
    a*x/(c**b + x**b)**(1/b); ((c/x)**b + (a/x)**c)**(-a); (x**(-b) + c**(-b))**(-1/b)
"""


@pytest.mark.parametrize("name", FAMILIES)
def test_over_the_whole_range(name):
    family, tried = FAMILIES[name], 0
    for *where, errors in precision.errors(
        family.formulas, family.formulas[0], family.points(12, 0), least_size=family.least_size
    ):
        assert np.all(errors <= TOLERANCES), (where, errors)
        tried += 1
    assert tried >= 6 * len(family.formulas)


@pytest.mark.parametrize("formula", [formula.strip() for formula in AT_ZERO.split(";")])
def test_zero_times_infinity(formula):
    known = {"a": 2.0, "b": 0.6, "c": 1.5}
    values = {name: known[name] for name in re.findall(r"\b[abc]\b", formula)}
    model = sf.Model(f"y ~ {formula}", list(values))
    kernel = model.evaluate({"x": [0.0]}, values, order=2)
    near = 1e-30 if re.search(r"(exp|h)\(c/x|erfc", formula) else 1e-60
    value, first, second = precision.exact(formula, values, near, 0, 200)
    for found in (
        (kernel.value[0], kernel.jacobian[0], kernel.hessian[0]),
        precision.exported(model)(values, 0.0),
    ):
        for ours, right in zip(found, (value, first[:-1], second[:-1, :-1]), strict=True):
            np.testing.assert_allclose(ours, right, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        "x*log(c/x)/x**2",
        "x*(c/x)**1.5",
        "x*exp(c/x)/sqrt(x)",
        "c*x/Abs(x)",
        "x*(1/x**2 + log(c*x))",
    ],
)
def test_no_limit_is_made_up(formula):
    value = sf.Model(f"y ~ {formula}", "c").evaluate({"x": [0.0]}, {"c": 1.5}).value
    assert not np.isfinite(value[0])


@pytest.mark.parametrize("formula", ["(c - x)*log(1 - x/c)", "(1 - x**2/4)*log(2 - x)*c"])
def test_zero_times_a_logarithm_at_the_far_end(formula):
    assert sf.Model(f"y ~ {formula}", "c").evaluate({"x": [2.0]}, {"c": 2}).value[0] == 0


@pytest.mark.parametrize(
    ("formula", "limit", "slope"),
    [
        ("log(x)/(c + log(x))", 1, 0),
        ("(2 + c*log(x))/(1 - log(3*x))", -1.5, -1),
        ("log10(x/c)/log(x**c)", 1 / 1.5 / np.log(10), -1 / 1.5**2 / np.log(10)),
        ("c*log(x)/(1 + log(x)**2)", 0, 0),
        ("c*log(x)**2/(x + log(c/x)**2)", 1.5, 1),
    ],
)
def test_a_ratio_of_logarithms_at_zero(formula, limit, slope):
    found = sf.Model(f"y ~ {formula}", "c").evaluate({"x": [0.0]}, [1.5], order=1)
    np.testing.assert_allclose([found.value[0], found.jacobian[0, 0]], [limit, slope], atol=1e-15)


def test_an_unknown_limit_leaves_a_finite_value_alone():
    x = np.array([-2.0, 0.0])
    found = sf.Model("y ~ x*(c*x)**b", "b c").evaluate({"x": x}, [0.4, -3])
    np.testing.assert_allclose(found.value, x * (-3 * x) ** 0.4)


@pytest.mark.parametrize(
    "formula", ["(1 - c*exp(-x))**n", "(1 + c*x**k)**n", "(c*x)**n*exp(-x)", "(1 + c*x)**n*exp(x)"]
)
@pytest.mark.parametrize("n", [2, 3, -3, 2.5])
def test_the_sign_of_a_power(formula, n):
    values, x = {"c": 2.5, "k": 3.0, "n": n}, np.linspace(-2.1, 2, 9)
    names = [name for name in values if name in formula]
    found = sf.Model(f"y ~ {formula}", names).evaluate({"x": x}, [values[k] for k in names])
    with np.errstate(invalid="ignore"):
        right = eval(formula, {"exp": np.exp, "x": x, **values})
    np.testing.assert_allclose(found.value, right, rtol=1e-13)


def test_a_reactant_runs_out_at_an_arrhenius_rate():
    ode = sf.ODE({"A": "-A**n*exp(1 - E/2)"}, {"A": 4}, "t", "y ~ A")
    found = sf.Model(ode, "n E").evaluate({"t": [1, 3, 7]}, [0.5, 2], order=1)
    np.testing.assert_allclose(found.value, [2.25, 0.25, 0], atol=1e-7)
    np.testing.assert_allclose(found.jacobian[:, 1], [0.75, 0.75, 0], atol=1e-6)


def test_a_long_sum_beside_a_special_function():
    orders, x = np.arange(1, 400), np.array([0.3, 2.0])
    series = " + ".join(f"x**2/{n}" for n in orders)
    found = sf.Model(f"y ~ erfc(a*x) + {series}", "a").evaluate({"x": x}, [0.7]).value
    np.testing.assert_allclose(found, special.erfc(0.7 * x) + x**2 * np.sum(1 / orders))


def test_a_sharp_break_is_fitted_without_a_start():
    x = np.geomspace(1, 1e4, 80)
    logs = np.c_[np.ones(80), np.log(x), 0.005 * np.logaddexp(0, np.log(x / 30) / 0.005)]
    y = np.exp(logs @ [1, -1, -1.5] + np.random.default_rng(0).normal(0, 0.02, 80))
    formula = "log(y) ~ log(A*x**a*(1 + (x/30)**(1/d))**(c*d))"
    fit = sf.fit(formula, {"x": x, "y": y}, fixed={"d": 0.005})
    assert fit.rss == pytest.approx(np.linalg.lstsq(logs, np.log(y))[1][0], rel=1e-9)


@pytest.mark.parametrize("p", [1.0, 3.0])
@pytest.mark.parametrize("factor", ["1", "exp(z)"])
def test_a_whole_power_of_a_base_that_is_not_positive(p, factor):
    x = np.arange(5.0)
    model = sf.Model(f"y ~ (1 - p)**x*{factor}", "p")
    found = model.evaluate({"x": x, "z": 0 * x}, [p], order=2)
    powers = [np.polynomial.Polynomial([1, -1]) ** int(n) for n in x]
    for order, ours in enumerate((found.value, found.jacobian[:, 0], found.hessian[:, 0, 0])):
        np.testing.assert_allclose(ours, [one.deriv(order)(p) for one in powers], atol=1e-13)


def test_a_gompertz_rate_through_zero_is_fitted_without_a_start():
    n = np.linspace(0, 900, 13)
    rate = -0.4 * special.xlogy(n, n / 1200) + np.random.default_rng(0).normal(0, 1, 13)
    slopes = np.linalg.lstsq(np.c_[n, -special.xlogy(n, n)], rate)[0]
    for formula in ("r*n*log(K/n)", "r*n*(log(K) - log(n))", "-r*log(n/K)*n"):
        fit = sf.fit(f"rate ~ {formula}", {"n": n, "rate": rate})
        right = [slopes[1], np.exp(slopes[0] / slopes[1])]
        np.testing.assert_allclose([fit.params["r"], fit.params["K"]], right, rtol=1e-7)


def emg(x, area, m, s, t):
    v = (s / t - (x - m) / s) / np.sqrt(2)
    with np.errstate(all="ignore"):
        early = np.exp(-0.5 * ((x - m) / s) ** 2) * special.erfcx(v)
        late = np.exp(0.5 * (s / t) ** 2 - (x - m) / t) * special.erfc(v)
    return area / (2 * t) * np.where(v > 0, early, late)


def sympy_emg(x, area, m, s, t):
    tail = 1 - sp.erf((s / t - (x - m) / s) / sp.sqrt(2))
    return area / (2 * t) * sp.exp(s**2 / (2 * t**2) - (x - m) / t) * tail


@pytest.mark.parametrize("change", [lambda e: e, sp.expand, sp.simplify])
def test_an_emg_as_sympy_rearranges_it(change):
    y, x, *params = sp.symbols("y x area m s t")
    model = sf.Model(sp.Eq(y, change(sympy_emg(x, *params))), params)
    places = np.linspace(-30, 50, 17)
    for t in (20, 1e-2, 1e-8):
        found = model.evaluate({"x": places}, [3, 7, 9, t]).value
        np.testing.assert_allclose(found, emg(places, 3, 7, 9, t), rtol=1e-12)


@pytest.mark.parametrize(("tail", "seed"), [(4, 0), (6, 1), (30, 2)])
def test_the_search_does_not_fit_rounding_noise(tail, seed):
    x, truth = np.linspace(-40, 120, 81), (500, 10, 12, tail)
    y = emg(x, *truth) + np.random.default_rng(seed).normal(0, 0.05, len(x))
    best = optimize.least_squares(lambda p: emg(x, *p) - y, truth, xtol=1e-14, ftol=1e-14)
    formula = "area/(2*t)*exp(s**2/(2*t**2) - (x - m)/t)*(1 + erf(((x - m)/s - s/t)/sqrt(2)))"
    fit = sf.fit(f"y ~ {formula}", {"x": x, "y": y})
    assert fit.rss == pytest.approx(2 * best.cost, rel=1e-7)


def test_an_emg_at_a_time_stamp():
    formula = "exp(0.5*(s/t)**2 - (x - m)/t)*erfc((s/t - (x - m)/s)/sqrt(2))/(2*t)"
    elapsed = np.arange(-8, 8) / 4
    model = sf.Model(f"y ~ {formula}", "m s t")
    found = model.evaluate({"x": 1.7e9 + elapsed}, [1.7e9, 0.7, 1e-5]).value
    np.testing.assert_allclose(found, emg(elapsed, 1, 0, 0.7, 1e-5), rtol=1e-13)


def test_an_emg_as_a_density():
    y = stats.exponnorm.rvs(2, 400, 40, size=300, random_state=0)
    formula = "exp(k*(m - y) + (k*s)**2/2)*erfc((m + k*s**2 - y)/(sqrt(2)*s))"
    fit = sf.fit(sf.Density("y", formula, (-np.inf, np.inf)), {"y": y}, progress=False)
    best = stats.exponnorm.logpdf(y, *stats.exponnorm.fit(y)).sum()
    assert fit.loglik == pytest.approx(best, abs=1e-4)


def test_numba_compiles_the_repairs():
    formula = "exp(k*k*x)*(1 - erf(k*sqrt(x))) + x*log(k/x) + besselk(0, k + x)/besselk(1, k + x)"
    model, module = sf.Model(f"y ~ {formula}", "k"), {}
    exec(model.source(), module)
    x = np.array([0, 1e-3, 5, 1e9])
    right = special.erfcx(3 * np.sqrt(x)) - special.xlogy(x, x / 3)
    right += special.k0e(3 + x) / special.k1e(3 + x)
    np.testing.assert_allclose(-module["residual"]([3], {"x": x, "y": 0 * x}), right, rtol=1e-13)
