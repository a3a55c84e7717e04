"""The area under a written density and its derivatives: at poles, in slow tails and at breaks."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symfit_core as sf

BETA = "y^(a - 1)*(1 - y)^(b - 1)", (0, 1)
GAMMA = "y^(a - 1)*exp(-b*y)", (0, None)
LOMAX = "(b + y)^(-a)", (0, None)


def objective_of(expression, support, y):
    return sf.Model(sf.Density("y", expression, support), "a b").objective({"y": [y]})


def check(objective, log_density, at, tolerance):
    """Compare with -2 log L of one response, and with mpmath's derivatives of that."""

    def exact(*orders):
        return -2 * float(mp.diff(log_density, at, orders))

    assert_allclose(objective(at), exact(0, 0), rtol=tolerance)
    gradient = np.array([exact(1, 0), exact(0, 1)])
    assert_allclose(objective.gradient(at), gradient, atol=tolerance * abs(gradient).max())
    hessian = np.array([[exact(2, 0), exact(1, 1)], [exact(1, 1), exact(0, 2)]])
    assert_allclose(objective.hessian(at), hessian, atol=tolerance * abs(hessian).max())


def log_beta(a, b):
    return (a - 1) * mp.log(0.25) + (b - 1) * mp.log(0.75) - mp.log(mp.beta(a, b))


def log_gamma(a, b):
    return a * mp.log(b) - b - mp.loggamma(a)


@pytest.mark.parametrize("at", [(2, 0.5), (2, 0.3), (2, 0.05), (0.01, 0.01), (30, 0.001)])
def test_poles_at_both_ends(at):
    check(objective_of(*BETA, 0.25), log_beta, at, 1e-6)


@pytest.mark.parametrize("at", [(0.3, 2), (0.02, 1), (0.001, 1e-6)])
def test_a_pole_at_zero(at):
    check(objective_of(*GAMMA, 1), log_gamma, at, 1e-7)


def test_a_pole_far_from_zero():
    objective = objective_of("(y - 1000)^(a - 1)*exp(-b*(y - 1000))", (1000, None), 1001)
    check(objective, log_gamma, (0.1, 2), 1e-5)


def test_a_pole_whose_distance_is_rounded():
    objective = objective_of("(y/3)^(a - 1)*(1 - y/3)^(b - 1)", (0, 3), 0.75)
    check(objective, lambda a, b: log_beta(a, b) - mp.log(3), (2, 0.1), 1e-4)


@pytest.mark.parametrize("at", [(1.001, 2), (1.05, 1), (1.5, 1e4), (3, 1)])
def test_a_slow_tail(at):
    def log_lomax(a, b):
        return mp.log(a - 1) + (a - 1) * mp.log(b) - a * mp.log(b + 1)

    check(objective_of(*LOMAX, 1), log_lomax, at, 1e-7)


@pytest.mark.parametrize(
    ("density", "points"),
    [
        (BETA, [(2, 0), (2, -0.5), (2, -3), (0, 2), (-0.5, 2)]),
        (GAMMA, [(0, 1), (-0.5, 1), (-20, 1), (0.5, 0)]),
        (LOMAX, [(1, 1), (0.9, 1), (-1, 1)]),
    ],
)
def test_a_divergent_area(density, points):
    objective = objective_of(*density, 0.25)
    assert [objective(at) for at in points] == [np.inf] * len(points)


def test_the_flank_of_a_narrow_peak_is_no_pole():
    objective = objective_of("1/((y - a)^2 + b^2)", (None, None), 3)
    for at in (1, 1e-11), (0, 1e-50):
        assert_allclose(objective(at), -2 * stats.cauchy(*at).logpdf(3), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e-12, 1e-15])
def test_both_sides_of_a_peak_count_in_any_units(unit):
    objective = objective_of("exp(-abs(y - a)/b)", (None, None), 0)
    assert_allclose(objective([3 * unit, unit]), -2 * stats.laplace(3 * unit, unit).logpdf(0))


def test_a_fit_with_a_strong_pole():
    y = stats.beta(2, 0.1).rvs(300, random_state=0)
    y = y[y < 1 - 1e-9]
    fit = sf.fit(sf.Density("y", *BETA), {"y": y})
    expected = stats.beta.fit(y, floc=0, fscale=1)[:2]
    assert_allclose([fit.params["a"], fit.params["b"]], expected, rtol=1e-5)


def test_a_mean_that_barely_exists():
    y = stats.lomax(1.1).rvs(50, random_state=0)
    fit = sf.fit(sf.Density("y", *LOMAX), {"y": y}, fixed={"a": 2.1})
    assert_allclose(fit.fitted, fit.params["b"] / 0.1, rtol=1e-7)


@pytest.mark.parametrize(
    ("condition", "length"),
    [
        ("abs(y - 3) < a", lambda a: 2 * a),
        ("(y - 3)^2 < a", lambda a: 2 * mp.sqrt(a)),
        ("(y - 3)^4 < a", lambda a: 2 * mp.root(a, 4)),
        ("abs(abs(y - 5) - 2) < a", lambda a: 4 * a),
        ("exp(-y/a) > 0.05", lambda a: a * mp.log(20)),
        ("y^2 > a", lambda a: 12 - mp.sqrt(a)),
        ("(y^2 > a - 2) & (y < 7)", lambda a: 7),
        ("1/(y^2 - a) > 0.1", lambda a: mp.sqrt(a + 10) - mp.sqrt(a)),
        ("tanh(y/a) < 0.99", lambda a: a * mp.atanh(0.99)),
        ("y*(8 - y) > a", lambda a: 2 * mp.sqrt(16 - a)),
        ("a*y > 3 - y", lambda a: 12 - 3 / (1 + a)),
        ("exp(-y/a) < 0.5*exp(-y/4)", lambda a: 12 - mp.log(2) / (1 / a - 0.25)),
        ("log(y)*(3 - log(y)) > a", lambda a: 12 - mp.exp(1.5 - mp.sqrt(2.25 - a))),
    ],
)
def test_a_step_that_moves(condition, length):
    objective = objective_of(f"1 + b*({condition})", (0, 12), 3)
    check(objective, lambda a, b: mp.log((1 + b) / (12 + b * length(a))), (1.2345, 2), 1e-8)


@pytest.mark.parametrize("expression", ["Max(exp(-y/a), b)", "where(y < -a*log(b), exp(-y/a), b)"])
def test_a_kink_that_moves(expression):
    def log_density(a, b):
        return -1 / a - mp.log(a * (1 - b) + b * (12 + a * mp.log(b)))

    check(objective_of(expression, (0, 12), 1), log_density, (2.345, 0.2), 1e-8)


def test_a_narrow_peak_in_a_function_of_the_variable():
    objective = objective_of("1 + 30/b*exp(-(sqrt(y) - a)^2/(2*b^2))", (0, 100), 5)
    assert_allclose(objective([6, 0.003]), 2 * np.log(100 + 360 * np.sqrt(2 * np.pi)))


def test_a_step_without_a_place_has_a_value_but_no_gradient():
    density = sf.Density("y", "1 + b*(sin(y) > a)", (0, 3))
    objective = sf.Model(density, "a b").objective({"y": [0.1]})
    area = 3 + 2 * (np.pi - 2 * np.arcsin(0.5))
    assert_allclose(objective([0.5, 2]), 2 * np.log(area))
    with pytest.raises(sf.ModelError, match=r"step at .*sin\(y\).* depends on a .* fix a"):
        objective.gradient([0.5, 2])
    held = sf.Model(density, "a b").objective({"y": [0.1]}, fixed={"a": 0.5})
    assert_allclose(held.gradient([2]), (area - 3) / area)


def test_a_kink_without_a_place_has_a_gradient_but_no_hessian():
    objective = objective_of("Max(sin(y), a) + b", (0, np.pi), 0.1)
    area = np.sqrt(3) + np.pi / 6 + np.pi
    expected = 2 * np.array([np.pi / 3, np.pi]) / area - 2 / 1.5
    assert_allclose(objective.gradient([0.5, 1]), expected, rtol=1e-5)
    with pytest.raises(sf.ModelError, match="kink"):
        objective.hessian([0.5, 1])
