"""Each family's log-density, score and Hessian against mpmath, and its tails, moments and draws."""

import numpy as np
import pytest
import sympy as sp
import sympy.stats
from scipy import optimize, stats

import symfit_core as sf
from tests import truth

POSITIVE = [1e-200, 1e-9, 0.3, 2, 40, 1e4, 1e30]
REAL = [-1e30, -300, -3, 0.1, 2, 45, 900, 1e30]
COUNTS = [0, 1, 7, 300, 1e6]
Z = "((x - a)/b)"
# The statement, its textbook log-density, parameters, responses, and scipy's version.
FAMILIES = {
    "Normal(a, b)": (f"-{Z}**2/2 - log(b*sqrt(2*pi))", (1.5, 2), REAL, stats.norm),
    "LogNormal(a, b)": (
        "-((log(x) - a)/b)**2/2 - log(x*b*sqrt(2*pi))",
        (0.5, 0.7),
        POSITIVE,
        lambda a, b: stats.lognorm(b, 0, np.exp(a)),
    ),
    "a + b*StudentT(c)": (
        f"loggamma((c + 1)/2) - loggamma(c/2) - log(b*sqrt(c*pi)) - (c + 1)/2*log(1 + {Z}**2/c)",
        (1.5, 2, 5),
        REAL,
        lambda a, b, c: stats.t(c, a, b),
    ),
    "Cauchy(a, b)": (f"-log(pi*b*(1 + {Z}**2))", (1.5, 2), REAL, stats.cauchy),
    "Laplace(a, b)": (f"-Abs({Z}) - log(2*b)", (1.5, 2), REAL, stats.laplace),
    "Logistic(a, b)": (f"-{Z} - 2*log(1 + exp(-{Z})) - log(b)", (1.5, 2), REAL, stats.logistic),
    "Gumbel(b, a)": (f"-{Z} - exp(-{Z}) - log(b)", (1.5, 2), REAL[1:], stats.gumbel_r),
    "Exponential(a)": ("log(a) - a*x", (0.5,), POSITIVE, lambda a: stats.expon(0, 1 / a)),
    "Gamma(a, b)": (
        "(a - 1)*log(x) - x/b - loggamma(a) - a*log(b)",
        (2.5, 1.5),
        POSITIVE,
        lambda a, b: stats.gamma(a, 0, b),
    ),
    "Weibull(a, b)": (
        "log(b/a) + (b - 1)*log(x/a) - (x/a)**b",
        (2.5, 1.5),
        POSITIVE,
        lambda a, b: stats.weibull_min(b, 0, a),
    ),
    "Beta(a, b)": (
        "(a - 1)*log(x) + (b - 1)*log(1 - x) - log(beta(a, b))",
        (0.7, 3.5),
        [1e-200, 1e-9, 0.3, 1 - 1e-12],
        stats.beta,
    ),
    "Pareto(a, b)": (
        "log(b) + b*log(a) - (b + 1)*log(x)",
        (1.5, 5),
        [1.6, 40, 1e200],
        lambda a, b: stats.pareto(b, 0, a),
    ),
    "Bernoulli(a)": ("x*log(a) + (1 - x)*log(1 - a)", (0.3,), [0, 1], stats.bernoulli),
    "Binomial(300, a)": (
        "log(binomial(300, x)) + x*log(a) + (300 - x)*log(1 - a)",
        (0.03,),
        COUNTS[:4],
        lambda a: stats.binom(300, a),
    ),
    "Poisson(a)": ("x*log(a) - a - loggamma(x + 1)", (6.5,), COUNTS, stats.poisson),
    "NegativeBinomial(a, b)": (
        "log(binomial(x + a - 1, x)) + a*log(b) + x*log(1 - b)",
        (2.5, 0.3),
        COUNTS,
        stats.nbinom,
    ),
    "Geometric(a)": ("log(a) + (x - 1)*log(1 - a)", (0.2,), COUNTS[1:], stats.geom),
    "Rayleigh(a)": ("log(x/a**2) - x**2/(2*a**2)", (2,), POSITIVE, lambda a: stats.rayleigh(0, a)),
    "Nakagami(a, b)": (
        "log(2) + a*log(a/b) - loggamma(a) + (2*a - 1)*log(x) - a*x**2/b",
        (1.5, 4),
        POSITIVE,
        lambda a, b: stats.nakagami(a, 0, np.sqrt(b)),
    ),
    "-Gumbel(b, -a)": (f"{Z} - exp({Z}) - log(b)", (1.5, 2), REAL[:-1], stats.gumbel_l),
}


def model_of(family):
    values = dict(zip("abc", FAMILIES[family][1], strict=False))
    return sf.Model(f"x ~ {family}", list(values)), values


def assert_matches(model, expression, values, responses, tolerance=1e-11):
    found = model.evaluate({"x": responses}, values, order=2)
    exact = truth.derivatives(expression, values, responses, digits=120)
    # A second derivative that is 0 is the difference of terms of order 1.
    floors = 1e-60, 1e-60, 1e-16
    for ours, right, floor in zip(
        (found.value, found.jacobian, found.hessian), exact, floors, strict=True
    ):
        for row, expected in zip(ours, right, strict=True):
            np.testing.assert_allclose(
                row, expected, tolerance, 1e-14 * np.max(abs(expected)) + floor
            )


@pytest.mark.parametrize("family", FAMILIES)
def test_derivatives_far_into_the_tails(family):
    model, values = model_of(family)
    expression, _, responses, _ = FAMILIES[family]
    assert_matches(model, expression, values, responses)
    point = {sp.Symbol(name): sp.Float(v) for name, v in {**values, "x": responses[1]}.items()}
    expected = model.evaluate({"x": responses[1:2]}, values, order=1).jacobian
    np.testing.assert_allclose(np.array(model.jacobian.subs(point).evalf(), float), expected, 1e-9)


@pytest.mark.parametrize(
    ("family", "expression", "values", "responses"),
    [
        ("Bernoulli(expit(a))", "x*a - log(1 + exp(a))", {"a": 100}, [0, 1]),
        ("Bernoulli(exp(a)/(1 + exp(a)))", "x*a - log(1 + exp(a))", {"a": -100}, [0, 1]),
        ("Bernoulli((1 + erf(a))/2)", "log(erfc((1 - 2*x)*a)/2)", {"a": 40}, [0]),
        ("Bernoulli(1 - exp(-exp(a)))", "log(1 - exp(-exp(a)))", {"a": -40}, [1]),
        ("Bernoulli(1 - exp(-exp(a)))", "-exp(a)", {"a": 10}, [0]),
        ("Poisson(exp(a))", "x*a - exp(a) - loggamma(x + 1)", {"a": -800}, [0, 3]),
        ("Gamma(a, b)", FAMILIES["Gamma(a, b)"][0], {"a": 1e6, "b": 1e-6}, [0.99, 1.002]),
        (
            "NegativeBinomial(a, a/(a + exp(b)))",
            "log(binomial(x + a - 1, x)) + x*b + a*log(a) - (a + x)*log(a + exp(b))",
            {"a": 1e5, "b": 1},
            [0, 9],
        ),
    ],
)
def test_links_and_large_shapes(family, expression, values, responses):
    assert_matches(sf.Model(f"x ~ {family}", list(values)), expression, values, responses, 1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_follow_the_distribution_and_fit_back(family):
    (model, values), law = model_of(family), FAMILIES[family][3]
    x = model.simulate(2000, values, seed=1)
    quantiles = law(*values.values()).ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    np.testing.assert_allclose(
        (x[:, None] <= quantiles).mean(0), law(*values.values()).cdf(quantiles), atol=0.04
    )
    assert np.array_equal(x, model.simulate(2000, values, seed=1))

    fit = model.fit({"x": x})
    frozen = law(*fit.params.values())
    assert fit.loglik == pytest.approx(
        getattr(frozen, "logpmf" if hasattr(frozen, "pmf") else "logpdf")(x).sum()
    )
    assert all(not abs(fit.params[name] - v) > 4 * fit.stderr[name] for name, v in values.items())
    if "Cauchy" not in family:
        np.testing.assert_allclose(
            fit.pearson_residuals, (x - frozen.mean()) / frozen.std(), 1e-7, 1e-9
        )
    for kind in ("expected", "sandwich"):
        assert model.fit({"x": x}, covariance=kind).stderr == pytest.approx(
            fit.stderr, rel=0.15, nan_ok=True
        )


@pytest.mark.parametrize("kind", ["right", "left", "interval", "truncated"])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name[:4] not in ("Bern", "Pare")])
def test_censoring_and_truncation_against_scipy(family, kind):
    (model, values), law = model_of(family), FAMILIES[family][3]
    x, true = model.simulate(150, values, seed=2), law(*values.values())
    low, high = true.ppf([0.25, 0.85])
    discrete = hasattr(true, "pmf")
    upper = x + (np.arange(150) % 3) * (1 if discrete else 0.2 * (high - low))
    x = x[(low <= x) & (x <= high)] if kind == "truncated" else x

    def loglik(p):
        frozen = law(*p)
        density = frozen.logpmf if discrete else frozen.logpdf
        if kind == "right":
            return np.where(x <= high, density(x), frozen.logsf(high)).sum()
        if kind == "left":
            return np.where(x >= low, density(x), frozen.logcdf(low - discrete)).sum()
        if kind == "interval":
            return np.log(
                np.where(
                    upper > x, frozen.cdf(upper) - frozen.cdf(x - discrete), np.exp(density(x))
                )
            ).sum()
        return density(x).sum() - len(x) * np.log(frozen.cdf(high) - frozen.cdf(low - discrete))

    data, options = {
        "right": (np.minimum(x, high), {"event": x <= high}),
        "left": (np.maximum(x, low), {"event": x >= low, "censoring": "left"}),
        "interval": (x, {"upper": upper}),
        "truncated": (x, {"truncation": (low, high), "fixed": dict(list(values.items())[1:])}),
    }[kind]
    fit = model.fit(
        {"x": data},
        **options | ({"fixed": {"c": 5, **options.get("fixed", {})}} if "c" in values else {}),
    )
    best, errors = np.array(list(fit.params.values())), np.diag(list(fit.stderr.values()))
    assert fit.loglik == pytest.approx(loglik(best), rel=1e-9)
    if "Laplace" not in family:
        # A hundredth of a standard error along each row of the covariance costs what it should.
        for row, error in zip(fit.cov, errors.diagonal(), strict=True):
            if error:
                drops = [fit.loglik - loglik(best + side * 0.01 * row / error) for side in (1, -1)]
                assert drops == pytest.approx([5e-5, 5e-5], rel=0.05)


def test_sympy_variables_are_the_same_statements():
    x, y, a, b, s, nu = sp.symbols("x y a b s nu")
    data = {"x": np.linspace(0, 2, 80)}
    for statement, formula, values in [
        (
            sympy.stats.Poisson("y", sp.exp(a + b * x)),
            "Poisson(lamda=exp(a + b*x))",
            {"a": 1, "b": 1},
        ),
        (sympy.stats.Binomial("y", 9, sf.expit(a * x)), "Binomial(p=expit(a*x), n=9)", {"a": 1}),
        (sympy.stats.Gumbel("y", b, a, minimum=True), "-Gumbel(b, -a)", {"a": 1, "b": 1}),
        (sympy.stats.Maxwell("y", a + x), "Maxwell(a + x)", {"a": 1}),
        (
            sp.Eq(y, a * x + s * sympy.stats.StudentT("e", nu), evaluate=False),
            "a*x + s*StudentT(nu)",
            {"a": 1, "s": 1, "nu": 2},
        ),
    ]:
        data["y"] = sf.Model(f"y ~ {formula}", list(values)).simulate(data, values, seed=0)
        assert sf.fit(statement, data).params == pytest.approx(
            sf.fit(f"y ~ {formula}", data).params
        )


@pytest.mark.parametrize("size", [2, 4])
def test_multivariate_normal(size):
    names, generator = "uvwz"[:size], np.random.default_rng(0)
    x = generator.normal(size=(200, size)) @ generator.normal(size=(size, size)) + 100
    fit = sf.fit(
        f"({', '.join(names)}) ~ MultivariateNormal(mu, Sigma)", dict(zip(names, x.T, strict=True))
    )
    cov = np.cov(x.T, bias=True)
    assert list(fit.params.values()) == pytest.approx([*x.mean(0), *cov[np.triu_indices(size)]])
    assert fit.stderr["mu[v]"] == pytest.approx(np.sqrt(cov[1, 1] / 200))
    assert fit.stderr["Sigma[u,v]"] == pytest.approx(
        np.sqrt((cov[0, 0] * cov[1, 1] + cov[0, 1] ** 2) / 200), rel=1e-5
    )
    assert fit.loglik == pytest.approx(stats.multivariate_normal(x.mean(0), cov).logpdf(x).sum())
    drawn = fit.model.simulate(20_000, fit.params, seed=0)
    np.testing.assert_allclose(np.cov(list(drawn.values())), cov, atol=0.05 * cov.max())


@pytest.mark.parametrize("rows", [20, 21, 200])
def test_laplace_regression_is_least_absolute_deviations(rows):
    generator = np.random.default_rng(rows)
    x = generator.uniform(0, 5, rows)
    y, design = 1 + 2 * x + generator.laplace(size=rows), np.column_stack([x**0, x])
    fit = sf.fit("y ~ Laplace(a + b*x, s)", {"x": x, "y": y})
    dual = optimize.linprog(-y, A_eq=design.T, b_eq=[0, 0], bounds=(-1, 1))
    assert fit.params["s"] == pytest.approx(-dual.fun / rows, rel=1e-8)
    errors = fit.params["s"] * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert [fit.stderr["a"], fit.stderr["b"]] == pytest.approx(errors)


def test_beta_binomial_against_scipy():
    generator = np.random.default_rng(0)
    n = generator.integers(5, 300, 200)
    data = {"n": n, "y": generator.binomial(n, generator.beta(2, 5, 200))}
    fit = sf.fit("y ~ BetaBinomial(n, a, b)", data)
    best = optimize.minimize(
        lambda p: -stats.betabinom.logpmf(data["y"], n, *np.exp(p)).sum(), [1, 1]
    )
    assert list(fit.params.values()) == pytest.approx(np.exp(best.x), rel=1e-4)
    assert fit.loglik == pytest.approx(-best.fun)
    assert fit.fitted == pytest.approx(stats.betabinom.mean(n, *fit.params.values()))
    variable = sympy.stats.BetaBinomial("y", *sp.symbols("n a b"))
    assert sf.fit(variable, data).params == pytest.approx(fit.params)
    drawn = fit.model.simulate(data, fit.params, seed=0)
    assert np.all((drawn >= 0) & (drawn <= n))
    assert np.mean(drawn / n) == pytest.approx(2 / 7, abs=0.05)
