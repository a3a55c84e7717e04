"""Levels, several responses, correlated errors and robust losses."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import symfit_core as sf


def grouped(levels, rows=12, seed=0):
    generator = np.random.default_rng(seed)
    g = generator.permutation(np.repeat(np.arange(levels), rows))
    x = generator.uniform(0, 5, len(g))
    amplitude, rate = generator.uniform(2, 4, levels), generator.uniform(0.4, 1.2, levels)
    y = amplitude[g] * np.exp(-rate[g] * x) + 1 + generator.normal(0, 0.02, len(g))
    return pd.DataFrame({"g": g, "h": generator.choice(["u", "v", "w"], len(g)), "x": x, "y": y})


def assert_is_the_dense_optimum(fit, data):
    jacobian = fit.model.evaluate(data, fit.params, order=1).jacobian
    assert abs(np.linalg.lstsq(jacobian, fit.residuals)[0]).max() < 1e-9
    cov = fit.sigma**2 * np.linalg.inv(jacobian.T @ jacobian)
    np.testing.assert_allclose(fit.cov, cov, rtol=1e-6, atol=1e-9 * cov.max())
    np.testing.assert_allclose(list(fit.stderr.values()), np.sqrt(np.diag(cov)), rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    ["a[g]*exp(-k[g]*x) + c", "a[g]*exp(-k*x) + c[h]", "a[g]*exp(-k[g]*x) + c[g]", "a[g] + b[h]*x"],
)
@pytest.mark.parametrize("levels", [1, 3, 40])
def test_blocks_give_what_a_dense_matrix_would(formula, levels):
    data = grouped(levels, rows=30)
    assert_is_the_dense_optimum(sf.fit(f"y ~ {formula}", data), data)


def test_blocks_with_the_orthogonal_factorisation():
    data = grouped(20)
    fit, shifted = (
        sf.fit("y ~ a[g] + b[g]*t + c*x**2", data.assign(t=data.x + s)) for s in (0, 1e6)
    )
    for name in ("b[7]", "c"):
        assert (shifted.params[name], shifted.stderr[name]) == pytest.approx(
            (fit.params[name], fit.stderr[name])
        )


def test_two_thousand_levels_need_no_dense_matrix():
    data = grouped(2000, rows=20)
    tracemalloc.start()
    fit = sf.fit("y ~ a[g]*exp(-k[g]*x) + c", data, start={"k": 1})
    alone = sf.fit("y ~ a*exp(-k*x) + c", data[data.g == 1234], fixed={"c": fit.params["c"]})
    assert fit.params["k[1234]"] == pytest.approx(alone.params["k"], rel=1e-7)
    assert (len(fit.stderr), fit.sigma) == (4001, pytest.approx(0.02, rel=0.02))
    assert tracemalloc.get_traced_memory()[1] < 4001**2 * 8 / 5
    tracemalloc.stop()


@pytest.mark.parametrize("levels", [4, 50])
def test_each_level_finds_its_own_peak(levels):
    generator = np.random.default_rng(0)
    g, x = np.repeat(np.arange(levels), 80), np.tile(np.linspace(0, 100, 80), levels)
    places = generator.uniform(10, 90, levels)
    y = 5 * np.exp(-(((x - places[g]) / 3) ** 2)) + generator.normal(1, 0.1, len(x))
    fit = sf.fit("y ~ a[g]*exp(-((x - m[g])/w)**2) + c", {"g": g, "x": x, "y": y})
    np.testing.assert_allclose([fit.params[f"m[{i}]"] for i in range(levels)], places, atol=0.2)
    assert fit.params["w"] == pytest.approx(3, rel=0.03)


def test_options_name_a_family_or_one_level():
    data = grouped(3)
    bounds = {"k": (0, None), "k[1]": (2, 3)}
    fit = sf.fit(
        "y ~ a[g]*exp(-k[g]*x) + c", data, fixed={"a[2]": 3}, bounds=bounds, start={"k": 1}
    )
    assert list(fit.params) == ["a[0]", "a[1]", "a[2]", "k[0]", "k[1]", "k[2]", "c"]
    assert (fit.params["a[2]"], fit.stderr["a[2]"], fit.at_bound, fit.df_resid) == (
        3,
        0,
        ("k[1]",),
        31,
    )


def test_a_level_with_too_few_rows_spoils_only_itself():
    data = grouped(5)
    with pytest.warns(sf.FitWarning, match=r"a\[9\], k\[9\]"):
        fit = sf.fit("y ~ a[g]*exp(-k[g]*x) + c", pd.concat([data, data[:1].assign(g=9)]))
    without = sf.fit("y ~ a[g]*exp(-k[g]*x) + c", data)
    assert fit.unidentifiable == ("a[9]", "k[9]")
    assert {name: fit.stderr[name] for name in without.stderr} == pytest.approx(without.stderr)


def test_one_family_indexed_by_two_columns():
    data = {"home": list("abcabc"), "away": list("bcacab"), "y": [1, 2, -3.1, 3, -1.2, -1.9]}
    fit = sf.fit("y ~ s[home] - s[away]", data, fixed={"s[c]": 0})
    design = np.array(
        [[(h == t) - (a == t) for t in "ab"] for h, a in zip("abcabc", "bcacab", strict=True)]
    )
    np.testing.assert_allclose(list(fit.params.values())[:2], np.linalg.lstsq(design, data["y"])[0])


def two_tables(unit=1):
    generator, t, s = np.random.default_rng(0), np.linspace(0, 5, 20), np.linspace(0, 8, 45)
    first = {"t": t, "u": 3 * np.exp(-0.7 * t) + generator.normal(0, 0.02, 20)}
    return [first, {"t": s, "v": unit * (2 - 2 * np.exp(-0.7 * s) + generator.normal(0, 0.2, 45))}]


SHARED = ["u ~ a*exp(-k*t)", "v ~ b*(1 - exp(-k*t))"]


def test_responses_get_their_own_scales_by_maximum_likelihood():
    first, second = two_tables()

    def deviance(p):
        u, v = (
            first["u"] - p[0] * np.exp(-p[1] * first["t"]),
            second["v"] - p[2] * (1 - np.exp(-p[1] * second["t"])),
        )
        return sum(len(r) * (np.log(2 * np.pi * np.mean(r**2)) + 1) for r in (u, v))

    best = optimize.minimize(
        deviance, [3, 0.7, 2], method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-13}
    )
    fit, other = sf.fit(SHARED, [first, second]), sf.fit(SHARED, two_tables(1e9))
    np.testing.assert_allclose(list(fit.params.values()), best.x, rtol=1e-6)
    assert (fit.loglik, fit.aic) == pytest.approx((-best.fun / 2, best.fun + 10))
    assert (other.params["k"], other.stderr["k"]) == pytest.approx(
        (fit.params["k"], fit.stderr["k"])
    )
    assert other.sigma["v"] == pytest.approx(1e9 * fit.sigma["v"])
    assert [len(fit.residuals[name]) for name in "uv"] == [20, 45]


def test_responses_that_share_nothing_are_separate_fits():
    tables, formulas = two_tables(), ["u ~ a*exp(-k*t)", "v ~ b*(1 - exp(-r*t))"]
    fit, (u, v) = sf.fit(formulas, tables), map(sf.fit, formulas, tables)
    assert fit.params == pytest.approx(u.params | v.params)
    assert fit.stderr == pytest.approx(u.stderr | v.stderr)
    assert fit.loglik == pytest.approx(u.loglik + v.loglik)


def test_responses_with_known_sigmas_are_one_stacked_fit():
    first, second = two_tables()
    stacked = {
        "t": np.r_[first["t"], second["t"]],
        "y": np.r_[first["u"], second["v"]],
        "i": np.arange(65) < 20,
    }
    expected = sf.fit(
        "y ~ i*a*exp(-k*t) + (1 - i)*b*(1 - exp(-k*t))",
        stacked,
        sigma=np.where(stacked["i"], 0.02, 0.2),
    )
    fit = sf.fit(SHARED, [first, second], sigma={"u": 0.02, "v": np.full(45, 0.2)})
    for name in ("params", "stderr", "rss", "aic"):
        assert getattr(fit, name) == pytest.approx(getattr(expected, name))


@pytest.mark.parametrize("gaps", [[], [7, 8, 30]])
@pytest.mark.parametrize("formula", ["y ~ a*exp(-k*t)", "y ~ a[g]*exp(-k*t)"])
def test_ar1_is_exact_maximum_likelihood(gaps, formula):
    t, correlation = np.arange(60.0), lambda phi: linalg.toeplitz(phi ** np.arange(60))
    y = 5 * np.exp(-0.05 * t) + 0.1 * np.linalg.cholesky(correlation(0.6)) @ np.random.default_rng(
        0
    ).normal(size=60)
    y[gaps] = np.nan
    kept, data = ~np.isnan(y), {"t": t, "y": y, "g": t // 7 % 2}
    fit = sf.fit(formula, data, correlation=sf.AR1(), missing="drop")
    phi, n = fit.params["ar1.phi"], kept.sum()

    def at(phi):
        return sf.fit(formula, data, sigma=fit.sigma**2 * correlation(phi), missing="drop")

    assert fit.loglik == pytest.approx(
        stats.multivariate_normal.logpdf(
            fit.residuals, cov=fit.sigma**2 * correlation(phi)[kept][:, kept]
        )
    )
    assert at(phi + 1e-4).loglik < fit.loglik > at(phi - 1e-4).loglik
    assert fit.params["k"] == pytest.approx(at(phi).params["k"])
    assert fit.stderr["k"] == pytest.approx(at(phi).stderr["k"] * np.sqrt(n / fit.df_resid))


PSI = {
    "huber": lambda u: np.clip(u, -1.345, 1.345),
    "tukey": lambda u: u * np.maximum(1 - (u / 4.685) ** 2, 0) ** 2,
    "cauchy": lambda u: u / (1 + (u / 2.385) ** 2),
    "soft_l1": lambda u: u / np.sqrt(1 + (u / 1.287) ** 2),
}


@pytest.mark.parametrize("scale", [None, 0.08])
@pytest.mark.parametrize("loss", PSI)
def test_robust_losses_solve_their_estimating_equations(loss, scale):
    x = np.linspace(0, 10, 60)
    y = 3 * np.exp(-(((x - 4) / 1.5) ** 2)) + np.random.default_rng(0).normal(1, 0.05, 60)
    # Least squares would put the peak on the largest of these.
    y[[5, 48, 49]] += [-4, 90, 20]
    fit = sf.fit("y ~ a*exp(-((x - m)/w)**2) + c", {"x": x, "y": y}, loss=loss, loss_scale=scale)
    assert fit.params == pytest.approx({"a": 3, "m": 4, "w": 1.5, "c": 1}, rel=0.03)
    assert fit.sigma == pytest.approx(scale or np.median(abs(fit.residuals)) / 0.6745, rel=1e-8)
    jacobian = fit.model.evaluate({"x": x}, fit.params, order=1).jacobian
    assert abs(PSI[loss](fit.residuals / fit.sigma) @ jacobian).max() < 1e-6
    assert 0.005 < fit.stderr["m"] < 0.02


def test_a_robust_fit_of_data_that_are_mostly_exact():
    x = np.arange(12.0)
    fit = sf.fit("y ~ a + b*x", {"x": x, "y": 1 + 2 * x + 30 * (x == 4)}, loss="tukey")
    assert fit.params == pytest.approx({"a": 1, "b": 2})


def test_correlated_errors_with_several_parameters_a_level():
    data, formula = grouped(4, rows=20), "y ~ a[g]*exp(-k[g]*x) + c"
    options = {"bounds": {"k": (0, 5)}, "fixed": {"a[1]": 3}}
    plain = sf.fit(formula, data, sigma=0.1, **options)
    dense = sf.fit(formula, data, sigma=0.01 * np.eye(80), **options)
    assert (dense.params, dense.stderr) == (
        pytest.approx(plain.params),
        pytest.approx(plain.stderr),
    )
    assert sf.fit(formula, data, correlation=sf.AR1()).loglik > sf.fit(formula, data).loglik


def test_a_robust_fit_that_ends_on_a_kink():
    y = [1.02, 1.97, 2.92, 4.04, 5.14, 5.0, 4.82, 5.06, 4.93, 5.15, 4.95, 5.11, 4.83]
    fit = sf.fit("y ~ a + b*Min(x, c)", {"x": range(13), "y": y}, loss="huber")
    assert fit.params["c"] == pytest.approx(4, abs=1e-4)


@pytest.mark.parametrize("options", [{"loss": "tukey"}, {"correlation": sf.AR1()}])
def test_a_jump_with_other_errors(options):
    y = np.repeat([1, 3], 20) + np.random.default_rng(0).normal(0, 0.1, 40)
    fit = sf.fit("y ~ a + b*(x > c)", {"x": range(40), "y": y}, **options)
    assert (fit.params["c"], fit.at_bound, fit.unidentifiable) == (19.5, (), ())
    assert np.isnan(fit.stderr["c"])
