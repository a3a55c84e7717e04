"""Maxima that Newton's method cannot simply land on: edges, corners and one peak among several."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import symfit_core as sf

RANDOM = np.random.default_rng
LEVELS = list("aaabbbccc")


@pytest.mark.parametrize("bounds", [None, {"p": (0, 1)}])
@pytest.mark.parametrize("first", [0, 20])
def test_a_level_whose_probability_is_zero_or_one(first, bounds):
    data = {"g": list("abc"), "k": [first, 7, 12]}
    with pytest.warns(sf.FitWarning, match=r"p\[a\].*0 or 1"):
        fit = sf.fit("k ~ Binomial(20, p[g])", data, bounds=bounds)
    p = np.array(data["k"]) / 20
    assert list(fit.params.values()) == pytest.approx(p, abs=1e-8)
    assert list(fit.stderr.values()) == pytest.approx([np.inf, *np.sqrt(p * (1 - p) / 20)[1:]])
    assert fit.loglik == pytest.approx(stats.binom.logpmf(data["k"], 20, p).sum())


def test_a_level_whose_counts_are_all_zero():
    y, means = [0, 0, 0, 2, 3, 5, 1, 4, 2], np.array([0, 10 / 3, 7 / 3])
    with pytest.warns(sf.FitWarning, match=r"a\[a\].*all counts are 0"):
        fit = sf.fit("y ~ Poisson(a[g])", {"g": LEVELS, "y": y})
    assert list(fit.stderr.values()) == pytest.approx([np.inf, *np.sqrt(means[1:] / 3)])
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, means.repeat(3)).sum())


@pytest.mark.parametrize(
    "law",
    [
        "Weibull(exp(a[g]), k)",
        "Weibull(a[g], k)",
        "Exponential(a[g])",
        "Exponential(exp(a[g]))",
        "LogNormal(a[g], s)",
        "Weibull(exp(a + b*other), k)",
    ],
)
def test_a_level_that_is_all_censored(law):
    data = {"g": LEVELS, "t": [5, 6, 7, 2, 3, 9, 4, 1, 8], "other": [0] * 3 + [1] * 6}
    with pytest.warns(sf.FitWarning, match="does not exist|do not determine"):
        fit = sf.fit(f"t ~ {law}", data, event=[0, 0, 0, 1, 1, 0, 1, 1, 1])
    assert fit.unidentifiable == (("a", "b") if "other" in law else ("a[a]",))


def test_a_line_of_means_that_touches_zero():
    x, y = np.arange(1.0, 9), np.array([0, 0, 0, 1, 3, 6, 7, 12])
    with pytest.warns(sf.FitWarning, match="on the edge"):
        fit = sf.fit("y ~ Poisson(a + b*x)", {"x": x, "y": y})
    assert "errors from the expected information" in str(fit)
    slope = y.sum() / (x - 1).sum()
    assert fit.params == pytest.approx({"a": -slope, "b": slope})
    assert fit.stderr["b"] == pytest.approx(slope / np.sqrt(y.sum()), rel=1e-4)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("seed", range(20))
def test_relative_risks_against_constrained_optimisation(seed):
    generator = RANDOM(seed)
    x = generator.uniform(0, 1, 100)
    y = generator.random(100) < np.exp(-2 + 1.9 * x)

    def cost(ends):
        return -stats.bernoulli.logpmf(y, np.exp(np.interp(x, [x.min(), x.max()], ends))).sum()

    best = optimize.minimize(cost, [-1, -1], bounds=[(-9, -1e-12)] * 2, tol=1e-13)
    fit = sf.fit("y ~ Bernoulli(exp(a + b*x))", {"x": x, "y": y})
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("seed", [6, 8, 9, 18])
def test_a_lapse_rate_needs_no_start(seed):
    x = np.linspace(0, 10, 10)
    data = {"x": x, "y": RANDOM(seed).binomial(30, 0.5 + 0.48 * special.expit(1.5 * (x - 5)))}
    model = sf.Model("y ~ Binomial(30, 0.5 + (0.5 - l)*expit(k*(x - m)))", "l k m")
    started = model.fit(data, start={"l": 0.02, "k": 1.5, "m": 5})
    assert model.fit(data).loglik == pytest.approx(started.loglik, abs=1e-5)


@pytest.mark.parametrize("origin", [0, 2020])
@pytest.mark.parametrize("seed", range(10))
def test_laplace_regression_against_linear_programming(seed, origin):
    generator = RANDOM(seed)
    x = generator.normal(size=100)
    y = 1 + 0.6 * x + generator.laplace(size=100)
    total = optimize.linprog(
        np.r_[0, 0, np.ones(200)],
        A_eq=np.c_[np.ones(100), x, np.eye(100), -np.eye(100)],
        b_eq=y,
        bounds=[(None, None)] * 2 + [(0, None)] * 200,
    ).fun
    fit = sf.fit("y ~ Laplace(a + b*x, s)", {"x": x + origin, "y": y})
    assert fit.params["s"] == pytest.approx(total / 100, rel=1e-6)


def test_a_density_with_a_corner_needs_no_start():
    y = RANDOM(0).triangular(2, 3.5, 7, 200)
    shape, low, span = stats.triang.fit(y, 0.3, loc=1.9, scale=5.2)
    fit = sf.fit("y ~ Triangular(a, b, c)", {"y": y})
    assert fit.loglik > stats.triang.logpdf(y, shape, low, span).sum() - 1e-3


@pytest.mark.parametrize("mean", [1e3, 1e4, 1e5])
def test_errors_in_a_curved_valley(mean):
    fit = sf.fit("y ~ Gamma(k, s)", {"y": mean + RANDOM(0).normal(size=200)})
    assert fit.stderr["k"] / fit.params["k"] == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_two_peaks_on_a_background_need_no_start(seed):
    generator = RANDOM(seed)
    background = 2.5 + generator.exponential(2, 1300)
    peaks = generator.normal(np.repeat([3.1, 3.69], [550, 150]), 0.03)
    density = "r*exp(-(x - m)**2/(2*w**2)) + q*exp(-(x - n)**2/(2*w**2)) + exp(-x/tau)"
    fit = sf.fit(
        sf.Density("x", density, (2.5, 4.5)), {"x": np.r_[peaks, background[background < 4.5]]}
    )
    assert sorted([fit.params["m"], fit.params["n"]]) == pytest.approx([3.1, 3.69], abs=0.015)


def test_a_covariance_written_in_square_brackets():
    u, v = RANDOM(0).normal(size=(2, 30))
    fit = sf.fit("(u, v) ~ MultivariateNormal([a, b], [[s, c], [c, t]])", {"u": u, "v": v})
    assert [fit.params[name] for name in "scct"] == pytest.approx(np.cov(u, v, ddof=0).ravel())


def test_a_background_rests_on_zero_where_some_rows_have_nothing_else():
    x = np.append(np.zeros(10), np.arange(1.0, 6))
    data = {"x": x, "y": np.append(np.zeros(10), [2, 3, 3, 4, 5])}
    fit = sf.fit("y ~ Poisson(a + b*x)", data, bounds={"a": (0, None)})
    assert fit.params == pytest.approx({"a": 0, "b": data["y"].sum() / x.sum()})
    assert fit.at_bound == ("a",)


@pytest.mark.parametrize(
    ("family", "edge", "y", "first", "second"),
    [
        # Each pair holds the derivatives of the log-probability of y, by hand.
        ("Poisson(p + p^2)", 0, 0, -1, -2),
        ("Poisson(p*exp(x))", 0, 0, -np.e, 0),
        ("Binomial(3, p)", 0, 0, -3, -3),
        ("Binomial(3, p)", 1, 3, 3, -3),
        ("Geometric(p)", 1, 1, 1, -1),
        ("NegativeBinomial(2, p)", 1, 0, 2, -2),
    ],
)
def test_derivatives_on_an_edge_of_the_family_are_its_one_sided_ones(
    family, edge, y, first, second
):
    model, data = sf.Model(f"y ~ {family}", "p"), {"x": [1.0], "y": [y]}
    found, objective = model.evaluate(data, {"p": edge}, 2), model.objective(data)
    assert [found.jacobian.item(), found.hessian.item()] == pytest.approx([first, second])
    assert objective.gradient([edge]).item() == pytest.approx(-2 * first)
    assert objective.hessian([edge]).item() == pytest.approx(-2 * second)
