"""Maximum likelihood: textbook values, densities, designs, and estimates that do not exist."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize, special, stats

import symfit_core as sf

RANDOM = np.random.default_rng


def test_textbook_values():
    tosses = sf.fit("y ~ Bernoulli(p)", {"y": [1] * 7 + [0] * 3})
    assert (tosses.params["p"], tosses.stderr["p"]) == pytest.approx((0.7, np.sqrt(0.021)))
    assert sf.fit("y ~ Binomial(10, p)", {"y": [7]}).stderr == pytest.approx(tosses.stderr)
    assert sf.fit("y ~ Bernoulli(p)", {"y": [1, 0]}, counts=[7, 3]).bic == pytest.approx(tosses.bic)
    with pytest.warns(sf.FitWarning, match="overdispersed"):
        counted = sf.fit("y ~ Poisson(m)", {"y": [10, 20, 50, 50, 100]})
    assert counted.params["m"] == pytest.approx(46)
    y = np.array([2.0, 4, 4, 5, 9])
    assert sf.fit("y ~ Normal(m, sqrt(v))", {"y": y}).params == pytest.approx(
        {"m": 4.8, "v": y.var()}
    )


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e8)])
@pytest.mark.parametrize(
    "family", ["Normal(m, s)", "m + s*StudentT(nu)", "Logistic(m, s)", "Gumbel(s, m)"]
)
def test_units_do_not_matter(family, unit, offset):
    y = RANDOM(0).standard_t(4, 100)
    plain, moved = (sf.fit(f"y ~ {family}", {"y": v}) for v in (y, y * unit + offset))
    assert (moved.params["s"], moved.stderr["m"]) == pytest.approx(
        (plain.params["s"] * unit, plain.stderr["m"] * unit), rel=1e-6, abs=0
    )


def logistic_data(rows, terms):
    design = np.column_stack([np.ones(rows), RANDOM(0).normal(size=(rows, terms - 1))])
    y = RANDOM(1).random(rows) < special.expit(design @ np.linspace(-0.5, 0.5, terms))
    line = " + ".join(f"b{i}*x{i}" for i in range(terms))
    return design, y, line, {"y": y, **{f"x{i}": design[:, i] for i in range(terms)}}


@pytest.mark.parametrize(("rows", "terms"), [(200, 3), (2000, 20), (150_000, 8)])
def test_logistic_regression_with_each_covariance(rows, terms):
    design, y, line, data = logistic_data(rows, terms)
    fit = sf.fit(f"y ~ Bernoulli(expit({line}))", data)
    p = special.expit(design @ list(fit.params.values()))
    bread = np.linalg.inv((design.T * p * (1 - p)) @ design)
    assert abs(bread @ design.T @ (y - p)).max() < 1e-9
    np.testing.assert_allclose(fit.cov, bread, atol=1e-7 * bread.max())
    np.testing.assert_allclose(fit.fitted, p)
    assert fit.deviance_residuals @ fit.deviance_residuals == pytest.approx(-2 * fit.loglik)
    assert np.array_equal(fit.deviance_residuals > 0, y)
    sandwich = bread @ (design.T * (y - p) ** 2) @ design @ bread
    robust = sf.fit(f"y ~ Bernoulli(expit({line}))", data, covariance="sandwich")
    np.testing.assert_allclose(robust.cov, sandwich, atol=1e-7 * bread.max())


@pytest.mark.parametrize("terms", [3, 15])
def test_observed_and_expected_information_differ_under_a_probit_link(terms):
    design, y, line, data = logistic_data(300, terms)
    formula = f"y ~ Bernoulli((1 + erf(({line})/sqrt(2)))/2)"
    observed, expected = (
        sf.fit(formula, data, covariance=kind) for kind in ("observed", "expected")
    )
    z = (2 * y - 1) * (design @ list(observed.params.values()))
    hazard = stats.norm.pdf(z) / stats.norm.cdf(z)
    for fit, weights in (
        (observed, hazard * (hazard + z)),
        (expected, hazard * stats.norm.pdf(z) / stats.norm.sf(z)),
    ):
        np.testing.assert_allclose(np.linalg.inv(fit.cov), (design.T * weights) @ design, atol=1e-5)


@pytest.mark.parametrize(
    "family", ["Poisson(exp(a + b*t))", "Gamma(k, exp(a + b*t)/k)", "Normal(a + b*t, s)"]
)
def test_a_time_stamp_as_a_predictor(family):
    t = np.arange(200.0)
    y = 1 + RANDOM(0).poisson(np.exp(2 + 0.01 * t))
    plain, late = (sf.fit(f"y ~ {family}", {"t": t + shift, "y": y}) for shift in (0, 1.7e9))
    assert late.params["b"] == pytest.approx(plain.params["b"], rel=1e-6)
    assert late.stderr["b"] == pytest.approx(plain.stderr["b"], rel=1e-4)


@pytest.mark.parametrize("start", [None, {"a": 30, "m": 1, "w": 0.2, "c": 1}])
@pytest.mark.parametrize("background", [0.05, 5])
@pytest.mark.filterwarnings("ignore:The fit left the basin")
def test_a_counted_peak(start, background):
    model, x = (
        sf.Model("y ~ Poisson(a*exp(-((x - m)/w)**2) + c)", "a m w c"),
        np.linspace(0, 100, 300),
    )
    values = {"a": 40, "m": 63, "w": 2, "c": background}
    fit = model.fit({"x": x, "y": model.simulate({"x": x}, values, seed=0)}, start=start)
    assert all(abs(fit.params[name] - v) < 4 * fit.stderr[name] for name, v in values.items())


def test_a_mean_or_a_probability_that_is_exactly_zero_in_some_rows():
    x, y = np.arange(6.0), np.array([0, 2, 3, 7, 8, 9])
    fit = sf.fit("y ~ Poisson(a*x)", {"x": x, "y": y})
    assert (fit.params["a"], fit.stderr["a"]) == pytest.approx((29 / 15, np.sqrt(29) / 15))
    for formula in ("y ~ Binomial(10, 1 - exp(-k*x))", "y ~ Poisson(a*x**b)"):
        full, without = (sf.fit(formula, {"x": x[i:], "y": y[i:]}) for i in (0, 1))
        assert (full.params, full.stderr) == (
            pytest.approx(without.params),
            pytest.approx(without.stderr),
        )


def test_levels_bounds_and_fixed_values():
    g = np.repeat(np.arange(300), 30)
    y = RANDOM(0).normal(g * 10.0, 1 + g % 7)
    fit = sf.fit(
        "y ~ Normal(m[g], s[g])", {"g": g, "y": y}, fixed={"m[1]": 9}, bounds={"s[6]": (0, 2)}
    )
    rows = y.reshape(300, 30)
    assert (fit.params["s[299]"], fit.stderr["m[299]"]) == pytest.approx(
        (rows[299].std(), rows[299].std() / np.sqrt(30))
    )
    assert fit.params["s[1]"] == pytest.approx(np.sqrt(np.mean((rows[1] - 9) ** 2)))
    assert fit.at_bound == ("s[6]",)


def test_a_change_point():
    y = RANDOM(0).poisson(np.repeat([2, 9], [70, 30]))
    fit = sf.fit("y ~ Poisson(a + b*(t > c))", {"t": range(100), "y": y})
    assert fit.params == pytest.approx(
        {"a": y[:70].mean(), "b": y[70:].mean() - y[:70].mean(), "c": 69.5}
    )


def test_supports_that_move():
    y = RANDOM(0).pareto(3, 50) + 2
    fit = sf.fit("y ~ Pareto(xm, a)", {"y": y})
    assert fit.params == pytest.approx({"xm": y.min(), "a": 1 / np.log(y / y.min()).mean()})
    assert (fit.at_bound, fit.stderr["a"]) == (
        ("xm",),
        pytest.approx(fit.params["a"] / np.sqrt(50)),
    )
    assert sf.fit("y ~ Uniform(a, b)", {"y": y}).params == pytest.approx(
        {"a": y.min(), "b": y.max()}
    )
    y = 100 + RANDOM(0).weibull(3, 500)
    shape, shift, scale = stats.weibull_min.fit(y, 3, loc=99.9, scale=1)
    assert sf.fit("y ~ t + Weibull(s, k)", {"y": y}).params == pytest.approx(
        {"t": shift, "s": scale, "k": shape}, rel=1e-3
    )


def peak_on_background(rows, unit=1):
    generator = RANDOM(0)
    x = np.concatenate([generator.normal(6, 0.25, rows // 5), generator.exponential(4, rows)])
    return x[x < 10] * unit


@pytest.mark.parametrize(("rows", "unit"), [(2000, 1), (2000, 1e-9), (100_000, 1e6)])
@pytest.mark.parametrize("peak", ["exp(-(x - m)**2/(2*w**2))", "1/(1 + ((x - m)/w)**2)**3"])
def test_a_density_is_normalised_in_closed_form_or_by_quadrature(peak, rows, unit):
    x = peak_on_background(rows, unit)
    expression = f"r*{peak} + exp(-x/tau)"
    fit = sf.fit(sf.Density("x", expression, support=(0, 10 * unit)), {"x": x})
    assert (fit.params["m"], fit.params["tau"]) == pytest.approx(
        (6 * unit, 4 * unit), rel=0.1, abs=0
    )
    assert fit.params["w"] > 0

    def loglik(p):
        def density(x):
            return eval(
                expression, {"exp": np.exp, "x": x, **dict(zip(fit.params, p, strict=True))}
            )

        area = integrate.quad(density, 0, 10 * unit, points=[6 * unit], epsabs=0, epsrel=1e-13)[0]
        return np.log(density(x) / area).sum()

    best = np.array(list(fit.params.values()))
    assert fit.loglik == pytest.approx(loglik(best), rel=1e-11)
    for row, error in zip(fit.cov, fit.stderr.values(), strict=True):
        drops = [fit.loglik - loglik(best + side * 0.02 * row / error) for side in (1, -1)]
        assert drops == pytest.approx([2e-4, 2e-4], rel=0.01)


x, a, b = sp.symbols("x a b")


@pytest.mark.parametrize(
    ("density", "family", "values"),
    [
        (
            sf.Density(x, sp.exp(-((x - a) ** 2) / (2 * b**2))),
            "Normal(a, b)",
            {"a": 1e3, "b": 1e-3},
        ),
        (sf.Density(x, 1 / (b**2 + (x - a) ** 2)), "Cauchy(a, b)", {"a": 1e3, "b": 1e-3}),
        (sf.Density(x, sp.exp(-a * x), (0, sp.oo)), "Exponential(a)", {"a": 1e6}),
        (
            sf.Density(x, x ** (a - 1) * sp.exp(-x / b), (0, None)),
            "Gamma(a, b)",
            {"a": 0.4, "b": 1e9},
        ),
        (
            sf.Density(x, x ** (a - 1) * (1 - x) ** (b - 1), (0, 1)),
            "Beta(a, b)",
            {"a": 0.6, "b": 3},
        ),
        (sf.Density("x", "x**(-b - 1)", ("a", None)), "Pareto(a, b)", {"a": 2, "b": 0.7}),
        (sf.Density("x", "1/cosh((x - a*z)/(2*b))**2"), "Logistic(a*z, b)", {"a": 3, "b": 0.5}),
    ],
)
def test_a_density_gives_the_fit_of_its_family(density, family, values):
    data = {"z": np.linspace(0, 3, 60)}
    data["x"] = sf.Model(f"x ~ {family}", list(values)).simulate(data, values, seed=0)
    for kind in ("observed", "expected"):
        ours, theirs = (
            sf.fit(statement, data, covariance=kind) for statement in (density, f"x ~ {family}")
        )
        assert ours.params == pytest.approx(theirs.params, rel=1e-7, abs=0)
        assert ours.stderr == pytest.approx(theirs.stderr, rel=1e-6, abs=0, nan_ok=True)
        assert ours.loglik == pytest.approx(theirs.loglik, rel=1e-9)


def test_draws_from_a_density():
    model = sf.Model(sf.Density("x", "1 + a*x**2", support=(-1, 1)), "a")
    drawn = model.simulate(3000, {"a": 3}, seed=0)
    assert stats.kstest(drawn, lambda x: (x + x**3 + 2) / 4).pvalue > 0.01
    assert not np.array_equal(model.simulate(5, {"a": 3}), model.simulate(5, {"a": 3}))


def test_a_density_without_a_finite_area():
    with pytest.raises(sf.DataError, match="finite area"):
        sf.fit(sf.Density("x", "1 + a**2*x**2"), {"x": [1, 2, 3]})


@pytest.mark.parametrize(
    "statement", ["x ~ Normal(m, s)", sf.Density("x", "2**-((x - m)/s/1.1774100225154747)**2")]
)
def test_a_coarse_histogram_is_fitted_by_its_bin_integrals(statement):
    edges = np.array([-1, 0.5, 2, 3, 6.0])
    heights = np.histogram(RANDOM(0).normal(1, 1.5, 5000), edges)[0]

    def cost(p):
        shares = np.diff(stats.norm.cdf(edges, *p))
        return -heights @ np.log(shares / shares.sum())

    best = optimize.minimize(
        cost, [1, 1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}
    )
    fit = sf.fit(statement, {}, bins=edges, counts=heights)
    assert (*fit.params.values(), fit.loglik) == pytest.approx((*best.x, -best.fun), rel=1e-6)


def test_delayed_entry_and_zero_truncation():
    entry, lives = RANDOM(0).uniform(0, 2, 100), RANDOM(1).exponential(2, 100)
    data = {"t": entry + np.minimum(lives, 3), "died": lives < 3, "entry": entry}
    fit = sf.fit("t ~ Exponential(r)", data, event="died", truncation=("entry", None))
    assert fit.params["r"] == pytest.approx(np.sum(lives < 3) / np.minimum(lives, 3).sum())
    m = sf.fit("y ~ Poisson(m)", {"y": [1, 1, 2, 1, 3]}, truncation=(1, None)).params["m"]
    assert m / -np.expm1(-m) == pytest.approx(1.6)


@pytest.mark.parametrize("limits", [np.array([1, 9]), np.array([1.0, 9.0], np.float32)])
def test_limits_of_truncation_in_an_array(limits, tmp_path):
    y, model = np.array([1.2, 1.5, 2, 2.5, 3, 4.5, 7]), sf.Model("y ~ Exponential(r)", "r")
    fit = model.fit({"y": y}, truncation=limits)
    r = fit.params["r"]
    assert 1 + 1 / r - 8 / np.expm1(8 * r) == pytest.approx(y.mean())
    fit.save(tmp_path / "fit.json")
    assert sf.load(tmp_path / "fit.json").params == fit.params
    assert sf.compare(fit, sf.fit("y ~ Gamma(k, s)", {"y": y}, truncation=(1, 9))).test is not None
    many = model.fit_many({"y": np.array([y, y])}, truncation=limits)
    assert many.params["r"] == pytest.approx([r, r])


STEPS = np.arange(8.0)


@pytest.mark.parametrize(
    ("formula", "y", "names", "cause"),
    [
        ("Bernoulli(expit(a + b*x))", STEPS > 3, "a b", "separation"),
        ("Bernoulli(expit(a + b*(x > 5)))", [0, 1, 0, 1, 1, 0, 1, 1], "b", "separation"),
        ("Bernoulli(p)", STEPS >= 0, "p", "0 or 1"),
        ("Poisson(m)", 0 * STEPS, "m", "all counts are 0"),
        ("Poisson(exp(a + b*(x > 4)))", [3, 1, 2, 4, 2, 0, 0, 0], "b", "all counts are 0"),
        ("Normal(m, s)", 0 * STEPS + 3, "s", "scale goes to 0"),
        ("Normal(a + b*x, s)", 0.1 + 0.3 * STEPS, "s", "scale goes to 0"),
        ("Laplace(m, s)", 0 * STEPS + 3, "s", "scale goes to 0"),
        ("NegativeBinomial(r, r/(r + m))", [3, 4, 3, 5, 4, 4, 3, 4], "r", "Poisson"),
        ("NegativeBinomial(r, p)", [3, 4, 3, 5, 4, 4, 3, 4], "r p", "Poisson"),
        ("m + s*StudentT(nu)", STEPS, "nu", "Normal"),
        ("Gamma(k, t)", 0 * STEPS + 3, "k t", "spread goes to 0"),
        ("Weibull(t, k)", 0 * STEPS + 3, "k", "spread goes to 0"),
    ],
)
def test_an_estimate_that_does_not_exist_is_named(formula, y, names, cause):
    with pytest.warns(sf.FitWarning, match=f"does not exist.*{cause}"):
        fit = sf.fit(f"y ~ {formula}", {"x": STEPS, "y": y})
    assert fit.unidentifiable == tuple(names.split())
    assert all((error == np.inf) == (name in names.split()) for name, error in fit.stderr.items())
    assert "does not exist" in str(fit)


def test_the_other_estimates_survive_one_that_does_not_exist():
    y = [3, 4, 3, 5, 4, 4, 3, 4]
    with pytest.warns(sf.FitWarning):
        fit = sf.fit("y ~ NegativeBinomial(r, r/(r + m))", {"y": y})
    assert (fit.params["m"], fit.stderr["m"]) == pytest.approx((3.75, np.sqrt(3.75 / 8)), rel=1e-5)
    with pytest.warns(sf.FitWarning, match=r"only a\*b = 3.75"):
        assert sf.fit("y ~ Poisson(a*b)", {"y": y}).unidentifiable == ("a", "b")


@pytest.mark.parametrize(
    ("statement", "y", "options", "error", "message"),
    [
        ("y ~ Poisson(m)", [1, 2.5, 3], {}, sf.DataError, "row 1 .*2.5.*whole numbers"),
        ("y ~ Gamma(k, t)", [1, 2, 0], {}, sf.DataError, "row 2 .*0 < y"),
        ("y ~ Binomial(x, p)", [1, 3, 1], {}, sf.DataError, "row 1 .*y <= x"),
        ("y ~ Bernoulli(p)", [1, 2, 2], {}, sf.DataError, "row 1"),
        ("y ~ Beta(a, b)", [0.1, 1, 0.5], {}, sf.DataError, "row 1"),
        ("y ~ Rayleigh(s)", [1, -1, 2], {}, sf.DataError, "row 1"),
        (sf.Density("y", "exp(-a*y)", (0, 2)), [1, 3, 1], {}, sf.DataError, "row 1"),
        ("y ~ Normal(m, s)", [1, np.nan, 2], {}, sf.DataError, "'y' is missing .*row 1"),
        ("y ~ Poisson(m)", [1, np.nan, 2], {}, sf.DataError, "'y' is missing .*row 1"),
        ("y ~ Normal(m, s)", [1, 5, 2], {"truncation": (0, 4)}, sf.DataError, "row 1 .*truncation"),
        ("y ~ Normal(m, s)", [1, 5, 2], {"event": [1, 2, 1]}, sf.DataError, "row 1 .*event is 2"),
        ("y ~ Normal(m, s)", [1, 5, 2], {"upper": [2, 4, 3]}, sf.DataError, "row 1 .*upper is 4"),
        ("y ~ Normal(m, s)", [1, 5, 2], {"start": {"m": 0, "s": -1}}, sf.DataError, "s is -1"),
        ("y ~ Normal(m, s)", [1, 5, 2], {"bins": [0, 1], "counts": "y"}, sf.DataError, "4 edges"),
        ("y ~ Normal(m, s)", [1, 5, 2], {"sigma": 1}, sf.ModelError, "only to least squares"),
        ("y ~ a*x", [1, 5, 2], {"event": [1, 1, 0]}, sf.ModelError, "needs a distribution"),
        (
            "y ~ Normal(m)",
            [1, 5, 2],
            {},
            sf.ModelError,
            "takes each of these once: mean, std|mean, std",
        ),
        ("y ~ Poison(m)", [1, 5, 2], {}, sf.ModelError, "Did you mean 'Poisson'"),
        ("y ~ exp(Normal(m, s))", [1, 5, 2], {}, sf.ModelError, "one distribution"),
        ("y ~ Binomial(n, p)", [1, 5, 2], {}, sf.ModelError, "number of trials"),
        (["y ~ Poisson(m)", "x ~ m"], [1, 5, 2], {}, sf.ModelError, "mix"),
    ],
)
def test_bad_input(statement, y, options, error, message):
    with pytest.raises(error, match=message):
        sf.fit(statement, {"x": [1, 2, 3], "y": y}, **options)


def test_linearity_summary_and_pickling():
    model = sf.Model("y ~ Normal(a + b*x, s*x**d)", "a b s d")
    assert model.linearity.arguments["mean"].is_linear
    assert model.linearity.arguments["standard deviation"].linear == ("s",)
    data = {"x": np.linspace(1, 5, 50)}
    data["y"] = model.simulate(data, {"a": 1, "b": 2, "s": 0.1, "d": 1}, seed=0)
    fit = model.fit(data, covariance="sandwich")
    assert "standard deviation: s*x**d" in str(fit)
    copy = pickle.loads(pickle.dumps(fit))
    assert (str(copy), copy.cov.tolist()) == (str(fit), fit.cov.tolist())


def test_simulating_a_mean_function():
    model, x = sf.Model("y ~ a*x", "a"), np.arange(1.0, 4001)
    noise = (model.simulate({"x": x}, {"a": 2}, seed=0, sigma="x") - 2 * x) / x
    assert stats.kstest(noise, "norm").pvalue > 0.01
    with pytest.raises(sf.ModelError, match="needs sigma"):
        model.simulate({"x": x}, {"a": 2})


def test_evaluate_counts_a_moving_limit_of_the_area():
    """The area is (9 - m)²/2, so the log-density's derivatives are 2/(9 - m) and 2/(9 - m)²."""
    found = sf.Model(sf.Density("y", "9 - y", ("m", 9)), "m").evaluate({"y": [5.0]}, {"m": 1}, 2)
    assert found.jacobian.item() == pytest.approx(2 / 8)
    assert found.hessian.item() == pytest.approx(2 / 64)
