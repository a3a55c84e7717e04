"""An estimate near or past the range of floats: the optimum, or an error with the cure."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import symfit_core as sf

U = np.linspace(-1, 1, 30)
# Each model in a predictor far from 0, and the same curves in U, with a start.
MODELS = {
    "a*exp(-b*x) + c": (lambda p: p[0] * np.exp(-p[1] * U) + p[2], [2, 1.5, 3]),
    "c/(1 + a*exp(-b*x))": (lambda p: p[0] / (1 + np.exp(-p[1] * (U - p[2]))), [5, 4, 0.1]),
    "c*exp(-a*b**x)": (lambda p: p[0] * np.exp(-np.exp(-p[1] * (U - p[2]))), [5, 3, -0.1]),
}


def sample(formula, sign):
    curve, truth = MODELS[formula]
    truth = np.array(truth) * [1, sign, 1]
    y = curve(truth) + np.random.default_rng(3).normal(0, 0.03, len(U))
    return y, 2 * least_squares(lambda p: curve(p) - y, truth, xtol=1e-15, ftol=1e-15).cost


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("formula", MODELS)
@pytest.mark.parametrize(("centre", "reach"), [(1990, 2), (60_000, 40), (1.7e9, 7200)])
def test_past_the_range_the_error_gives_an_origin_that_works(formula, sign, centre, reach):
    y, best = sample(formula, sign)
    data = {"x": centre + reach * U, "y": y}
    with pytest.raises(sf.ConvergenceError, match=r"write \(x - \d+\) in place of x") as caught:
        sf.fit(f"y ~ {formula}", data)
    origin = float(str(caught.value).split("(x - ")[1].split(")")[0])
    assert sf.fit(f"y ~ {formula}", data | {"x": data["x"] - origin}).rss == pytest.approx(best)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("formula", MODELS)
def test_near_the_end_of_the_range_no_fit_is_wrong(formula, sign):
    y, best = sample(formula, sign)
    for exponent in (100, 330, 355, 400, 630, 660, 700, 720):
        x = 2000 + U * 2000 * MODELS[formula][1][1] / exponent
        try:
            assert sf.fit(f"y ~ {formula}", {"x": x, "y": y}).rss == pytest.approx(best)
        except sf.ConvergenceError as error:
            assert exponent > 100 and "an origin" in str(error)


def test_without_a_search_the_edge_is_no_optimum():
    y, _ = sample("c/(1 + a*exp(-b*x))", 1)
    start = {"c": 5, "a": 1e278, "b": 0.32}
    with pytest.raises(sf.ConvergenceError, match="an origin"):
        sf.fit("y ~ c/(1 + a*exp(-b*x))", {"x": 2000 + 8 * U, "y": y}, start=start, search=False)


def test_a_steep_power_in_small_units():
    x = 1e-9 * np.exp(U / 15)
    y = 1 - np.exp(-((x / 1e-9) ** 45)) + np.random.default_rng(0).normal(0, 0.01, len(x))
    with pytest.raises(sf.ConvergenceError, match=r"write \(x/9.\d*e-10\)"):
        sf.fit("y ~ 1 - exp(-a*x**b)", {"x": x, "y": y})


def test_a_rate_that_changes_nothing_is_only_undetermined():
    data = {"x": 2000 + 5 * U, "y": 3 + 0.01 * (-1) ** np.arange(len(U))}
    with pytest.warns(sf.FitWarning, match="do not determine"):
        fit = sf.fit("y ~ c + a*d*exp(-0.001*x)", data)
    assert fit.fitted == pytest.approx(3, abs=0.01)
