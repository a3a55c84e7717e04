"""Supports that move with a parameter, against scipy's maximum and its observed information."""

import numpy as np
import pytest
from scipy import optimize, stats

import symfit_core as sf

RANDOM = np.random.default_rng
Z = "(1 + k*(y - m)/s)"
PARETO_TAIL = sf.Density("y", "(1 + k*(y - 20)/s)**(-1/k - 1)", (20, None))
# For each family: its statement, its true values, and scipy's distribution with its arguments.
FAMILIES = {
    "gamma": ("y ~ m + Gamma(k, s)", {"k": 2.6, "m": 31, "s": 4}, lambda *p: (stats.gamma, p)),
    "weibull": (
        "y ~ m - Weibull(s, k)",
        {"k": 2.4, "m": -7, "s": 3},
        lambda *p: (stats.weibull_max, p),
    ),
    "log-normal": (
        "y ~ m + s*LogNormal(0, k)",
        {"k": 0.6, "m": 5, "s": 2},
        lambda *p: (stats.lognorm, p),
    ),
    "exponential": ("y ~ m + Exponential(1/s)", {"m": 8, "s": 3}, lambda *p: (stats.expon, p)),
    "pareto": ("y ~ Pareto(m, k)", {"k": 5, "m": 6}, lambda k, m: (stats.pareto, (k, 0, m))),
    "uniform": ("y ~ Uniform(m, m + s)", {"m": 3, "s": 9}, lambda *p: (stats.uniform, p)),
    "beta": (
        "y ~ m + s*Beta(k, q)",
        {"k": 2.5, "q": 3, "m": 40, "s": 6},
        lambda *p: (stats.beta, p),
    ),
    "pareto tail": (
        PARETO_TAIL,
        {"k": -0.42, "s": 7},
        lambda k, s: (stats.genpareto, (k, 20, s)),
    ),
    "extremes": (
        sf.Density("y", f"where({Z} > 0, {Z}**(-1/k - 1)*exp(-{Z}**(-1/k))/s, 0)"),
        {"k": -0.25, "m": 90, "s": 8},
        lambda k, m, s: (stats.genextreme, (-k, m, s)),
    ),
    "semicircle": (
        sf.Density("y", "sqrt(s**2 - (y - m)**2)"),
        {"m": 4, "s": 2},
        lambda *p: (stats.semicircular, p),
    ),
}


def sample(family, rows=400):
    _, truth, peer = FAMILIES[family]
    distribution, arguments = peer(*truth.values())
    return distribution.rvs(*arguments, size=rows, random_state=RANDOM(11))


def check(family, fit, loglik):
    """The estimates are a maximum of scipy's likelihood, and the errors are its curvature's."""
    _, truth, peer = FAMILIES[family]
    point, errors = (np.array([found[n] for n in truth]) for found in (fit.params, fit.stderr))

    def at(values):
        with np.errstate(all="ignore"):
            return np.nan_to_num(loglik(*peer(*values)), nan=-1e300, neginf=-1e300)

    best = optimize.minimize(
        lambda p: -at(p), list(truth.values()), method="Nelder-Mead", options={"maxfev": 250}
    )
    assert fit.loglik == pytest.approx(at(point), abs=1e-7)
    assert fit.loglik > -best.fun - 1e-7
    steps = 3e-4 * np.diag(errors)
    curvature = [
        [
            at(point + a - b) + at(point - a + b) - at(point + a + b) - at(point - a - b)
            for a in steps
        ]
        for b in steps
    ]
    expected = 6e-4 * errors * np.sqrt(np.linalg.inv(curvature).diagonal())
    assert errors == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("family", "truncated"),
    [
        *((family, False) for family in FAMILIES),
        *((family, True) for family in ("gamma", "weibull", "exponential", "uniform")),
    ],
)
def test_an_end_inside_a_class(family, truncated):
    y = sample(family)
    width = np.ptp(y) / 11
    edges = np.linspace(y.min() - 0.4 * width, y.max() + 0.4 * width, 13)
    counts = np.histogram(y, edges)[0]

    def loglik(distribution, arguments):
        masses = np.diff(distribution.cdf(edges, *arguments))
        return counts[counts > 0] @ np.log(masses[counts > 0] / (masses.sum() if truncated else 1))

    statement = FAMILIES[family][0]
    if truncated:
        fit = sf.fit(statement, {}, bins=edges, counts=counts)
    else:
        fit = sf.fit(statement, {"y": edges[:-1], "top": edges[1:]}, upper="top", counts=counts)
    check(family, fit, loglik)


@pytest.mark.parametrize("family", ["pareto tail", "extremes", "beta"])
def test_exact_responses(family):
    y = sample(family, 200)
    fit = sf.fit(FAMILIES[family][0], {"y": y})
    check(family, fit, lambda distribution, arguments: distribution.logpdf(y, *arguments).sum())


@pytest.mark.parametrize("family", ["gamma", "log-normal"])
def test_censoring_before_the_threshold(family):
    y = sample(family, 150)
    stop = RANDOM(2).uniform(y.min() - y.std(), y.max(), len(y))
    seen = y <= stop

    def loglik(distribution, arguments):
        exact = distribution.logpdf(y[seen], *arguments).sum()
        return exact + distribution.logsf(stop[~seen], *arguments).sum()

    check(family, sf.fit(FAMILIES[family][0], {"y": np.minimum(y, stop)}, event=seen), loglik)


@pytest.mark.parametrize("unit", [1e-7, 1e9])
def test_units_do_not_matter(unit):
    y = sample("gamma")
    plain, scaled = (sf.fit("y ~ m + Gamma(k, s)", {"y": values}) for values in (y, y * unit))
    assert scaled.params["k"] == pytest.approx(plain.params["k"], rel=1e-7)
    assert scaled.stderr["m"] == pytest.approx(plain.stderr["m"] * unit, rel=1e-6, abs=0)


def test_a_threshold_on_the_limit_of_a_class():
    counts, lows = np.array([90, 30, 14, 6, 3]), np.arange(5.0)
    data = {"y": lows + 2, "top": lows + 3}
    fit = sf.fit("y ~ m + Exponential(1/s)", data, upper="top", counts=counts)
    # From the first class on, the classes are geometric.
    assert fit.params == pytest.approx({"m": 2, "s": 1 / np.log1p(counts.sum() / (counts @ lows))})
    assert fit.at_bound == ("m",)


def test_a_frontier_against_linear_programming():
    x = RANDOM(0).uniform(0, 9, 80)
    y = 4 - 2 * x + RANDOM(1).exponential(0.5, 80)
    line = optimize.linprog([-1, -x.mean()], np.c_[np.ones(80), x], y, bounds=(None, None)).x
    fit = sf.fit("y ~ a + b*x + Exponential(r)", {"x": x, "y": y})
    rate = 1 / np.mean(y - line[0] - line[1] * x)
    assert list(fit.params.values()) == pytest.approx([*line, rate], rel=1e-6)
    assert (fit.at_bound, fit.stderr["r"]) == (("a", "b"), pytest.approx(rate / np.sqrt(80)))


def test_a_corner_that_fixes_only_a_sum():
    y = 3 + 2 * RANDOM(4).pareto(2, 300)
    fit = sf.fit("y ~ m + Pareto(s, k)", {"y": y})
    lomax = sf.fit(sf.Density("y", "(1 + y/s)**(-k - 1)", (0, None)), {"y": y - y.min()})
    for name in "sk":
        assert fit.params[name] == pytest.approx(lomax.params[name], rel=2e-3)
        assert fit.stderr[name] == pytest.approx(lomax.stderr[name], rel=5e-3)


def test_a_condition_ends_a_density():
    y = sample("exponential")
    fit = sf.fit(sf.Density("y", "(y > m)*exp(-y/s)", (0, None)), {"y": y})
    assert fit.params == pytest.approx({"m": y.min(), "s": y.mean() - y.min()}, rel=1e-6)
    assert fit.at_bound == ("m",)


def test_a_whole_power_ends_nothing():
    y = sample("gamma")
    fit = sf.fit(sf.Density("y", "exp(-((y - m)/s)**k)"), {"y": y}, fixed={"k": 2})
    assert fit.params["m"] == pytest.approx(y.mean())


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_pole_is_named_and_the_shape_survives(rows):
    y = 12 + RANDOM(3).gamma(0.55, 2, rows)
    with pytest.warns(sf.FitWarning, match="estimate of m does not exist.*unbounded"):
        fit = sf.fit("y ~ m + Gamma(k, s)", {"y": y})
    shape = stats.gamma.fit(y, floc=12)[0]
    assert fit.params["k"] == pytest.approx(shape, abs=fit.stderr["k"])
    assert fit.params["m"] == pytest.approx(12, abs=1e-2)


@pytest.mark.parametrize(
    ("statement", "limit"),
    [("y ~ m + Gamma(k, s)", stats.norm), ("y ~ m + Weibull(s, k)", stats.gumbel_l)],
)
def test_a_receding_threshold_is_named(statement, limit):
    y = 80 - RANDOM(5).gamma(1.1, 3, 60)
    with pytest.warns(sf.FitWarning, match="does not exist.*recedes"):
        fit = sf.fit(statement, {"y": y})
    assert set(fit.unidentifiable) == {"m", "k", "s"}
    assert fit.loglik == pytest.approx(limit.logpdf(y, *limit.fit(y)).sum(), abs=0.05)


def test_draws_stay_within_an_implied_end():
    y = sf.Model(PARETO_TAIL, "k s").simulate(500, {"k": -0.5, "s": 1}, seed=0)
    assert stats.kstest(y, stats.genpareto(-0.5, 20, 1).cdf).pvalue > 0.01
    assert y.max() < 22
