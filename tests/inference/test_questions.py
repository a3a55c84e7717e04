"""Predictions, derived quantities, tests, geometry and checks, against statsmodels and sympy."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import sympy as sp
from scipy import optimize, stats
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import durbin_watson

import symfit_core as sf
from tests.samples import BOD, DEMAND, ENZYME, PUROMYCIN, decay

DATA = decay()
FRAME = pd.DataFrame(DATA)
NEW = pd.DataFrame({"x": [0.5, 2, 7], "g": ["b", "a", "b"], "w": [1, 2, 0.5], "trials": 12})
CURVE = "y ~ a[g]*exp(-k*x) + c"


@pytest.mark.parametrize("formula", ["y ~ x*w", "y ~ g*x + I(x**2)", "y ~ g + x + np.log(x)"])
def test_linear_models_against_statsmodels(formula):
    fit, peer = sf.lm(formula, FRAME, weights="w"), smf.wls(formula, FRAME, weights=FRAME.w).fit()
    expected = peer.get_prediction(NEW, weights=NEW.w).summary_frame(0.1)
    mean, new = (fit.predict(NEW, kind, 0.9) for kind in ("confidence", "prediction"))
    found = mean.value, mean.stderr, mean.lower, mean.upper, new.lower, new.upper
    assert np.transpose(found) == pytest.approx(expected.to_numpy())
    assert np.array(list(fit.confint().values())) == pytest.approx(
        peer.conf_int().loc[list(fit.params)].to_numpy()
    )
    influence = sm.OLS(peer.model.wendog, peer.model.wexog).fit().get_influence()
    assert fit.leverage == pytest.approx(influence.hat_matrix_diag)
    assert fit.standardized_residuals == pytest.approx(influence.resid_studentized_internal)
    assert fit.cooks_distance == pytest.approx(influence.cooks_distance[0])
    assert fit.predict().value == pytest.approx(fit.fitted)
    assert fit.curvature().intrinsic == fit.curvature().max_parameter_effects == 0


def test_questions_to_a_design():
    fit = sf.lm("y ~ g*x + np.log(x)", FRAME)
    exact = fit.derive("x + g[T.b]:x + np.log(x)/2")
    found = fit.derive("slope(x=2, g=b)")
    assert (found.value, found.stderr) == pytest.approx((exact.value, exact.stderr), rel=1e-9)
    root = fit.invert(2.5, "x", at={"g": "b"})
    assert fit.predict({"x": root.value, "g": "b"}).value == pytest.approx(2.5)
    assert fit.predict({"x": root.confint()[0], "g": "b"}, "confidence").lower == pytest.approx(2.5)


def test_many_levels_need_no_dense_covariance():
    random = np.random.default_rng(0)
    data = {"g": np.repeat(np.arange(5000), 4), "x": random.normal(size=20_000)}
    data["y"] = data["x"] + random.normal(size=20_000)
    fit = sf.fit("y ~ a[g] + b*x", data)
    centred = data["x"] - np.repeat(data["x"].reshape(-1, 4).mean(axis=1), 4)
    assert fit.leverage == pytest.approx(0.25 + centred**2 / (centred @ centred))
    assert fit.predict().stderr == pytest.approx(fit.sigma * np.sqrt(fit.leverage))
    assert fit.predict({"g": [7], "x": [0]}).stderr == pytest.approx(fit.stderr["a[7]"])


@pytest.mark.parametrize(
    ("statement", "formula", "family", "size"),
    [
        ("n ~ Poisson(exp(a + b*x))", "n ~ x", sm.families.Poisson(), 1),
        (
            "hit ~ Binomial(trials, expit(a + b*x))",
            "hit + I(trials - hit) ~ x",
            sm.families.Binomial(),
            12,
        ),
    ],
)
def test_generalised_linear_models_against_statsmodels(statement, formula, family, size):
    fit, peer = sf.fit(statement, FRAME), smf.glm(formula, FRAME, family=family).fit(tol=1e-13)
    mean = fit.predict(NEW, "confidence")
    expected = size * peer.get_prediction(NEW).summary_frame().to_numpy()
    assert np.transpose([mean.value, mean.stderr, mean.lower, mean.upper]) == pytest.approx(
        expected
    )
    assert fit.predict({"x": NEW.x}).value == pytest.approx(mean.value / size)
    influence = peer.get_influence()
    assert fit.leverage == pytest.approx(influence.hat_matrix_diag)
    assert fit.cooks_distance == pytest.approx(influence.cooks_distance[0])
    assert fit.goodness_of_fit().statistic == pytest.approx(peer.pearson_chi2)


def test_fiellers_interval_for_a_median_dose():
    fit = sf.fit("hit ~ Binomial(trials, expit(a + b*x))", DATA)
    (a, b), cov, z = fit.params.values(), fit.cov, stats.norm.ppf(0.975)
    roots = np.roots(
        np.array([b * b, 2 * a * b, a * a])
        - z * z * np.array([cov[1, 1], 2 * cov[0, 1], cov[0, 0]])
    )
    dose = fit.invert(0.5)
    assert (dose.value, dose.stderr) == pytest.approx((-a / b, fit.derive("-a/b").stderr))
    assert dose.confint() == pytest.approx(sorted(roots))
    assert dose.confint(method="profile") == pytest.approx(fit.derive("-a/b").confint(), rel=1e-6)
    assert dose.confint(method="bootstrap") == pytest.approx(
        fit.derive("-a/b").confint(method="bootstrap")
    )


@pytest.mark.parametrize(
    ("statement", "truth"),
    [
        ("y ~ Gamma(k, s)", stats.gamma(3, scale=2)),
        ("y ~ Weibull(s, k)", stats.weibull_min(1.5, scale=1e-6)),
        ("y ~ Poisson(m)", stats.poisson(7)),
        ("y ~ NegativeBinomial(r, p)", stats.nbinom(5, 0.3)),
        (sf.Density("y", "exp(-(y - m)**2/s)"), stats.norm(1e3, 2)),
        (sf.Mixture("y ~ Normal(m, s)", 2), stats.dgamma(9)),
    ],
)
def test_new_observations_of_a_distribution(statement, truth):
    y = truth.rvs(20_000, random_state=0)
    fit = sf.fit(statement, {"y": y})
    found = fit.predict({}, "prediction", 0.8)
    assert (found.lower[0], found.upper[0]) == pytest.approx(
        truth.ppf([0.1, 0.9]), abs=0.06 * y.std()
    )
    assert (
        abs(found.value[0] - y.mean())
        < found.stderr[0]
        == pytest.approx(y.std() / 20_000**0.5, rel=0.03)
    )


def test_a_normal_likelihood_predicts_nearly_as_least_squares_does():
    exact = sf.fit("y ~ a + b*x", DATA).predict(NEW, "prediction")
    found = sf.fit("y ~ Normal(a + b*x, s)", DATA).predict(NEW, "prediction")
    assert found.upper - found.lower == pytest.approx(exact.upper - exact.lower, rel=0.025)


def test_the_noise_of_new_rows():
    fit = sf.fit(CURVE, DATA, sigma=0.1 * DATA["w"])
    with pytest.raises(sf.DataError, match="pass sigma="):
        fit.predict(NEW, "prediction")
    found = fit.predict(NEW, "prediction", sigma=[1, 2, 3])
    assert found.upper - found.value == pytest.approx(
        stats.norm.ppf(0.975) * np.hypot([1, 2, 3], found.stderr)
    )
    both = sf.fit([CURVE, "z ~ b*exp(-k*x)"], DATA)
    found = both.predict(NEW, "prediction")["z"]
    assert found.upper - found.value == pytest.approx(
        stats.t.ppf(0.975, 115) * np.hypot(both.sigma["z"], found.stderr)
    )
    assert (
        both.derive("z(2)").value
        == both.derive("curve(z, x=2)").value
        == pytest.approx(found.value[1])
    )


def test_missing_and_unseen_rows():
    fit = sf.fit("y ~ a[g] + b*(x > 2)", DATA)
    assert np.isnan(fit.predict({"x": [1, np.nan], "g": "a"}).value).tolist() == [False, True]
    assert len(fit.predict({"x": [], "g": []}, "confidence").lower) == 0
    with pytest.raises(sf.DataError, match="level 'c'"):
        fit.predict({"x": [1], "g": ["c"]})


def test_the_curve_and_its_slope_in_expressions():
    fit = sf.fit(CURVE, DATA)
    a, g, k, x = sp.IndexedBase("a"), sp.Symbol("b"), *sp.symbols("k x")
    by_hand = fit.derive([(a[g] * sp.exp(-k * x)).diff(x).subs(x, 2), "(a[b] - a[a])*exp(-1)"])
    found = fit.derive({"s": "slope(x=2, g='b')", "d": "curve(x=1/k, g=b) - y(1/k, g=a)"})
    assert found.value == pytest.approx(by_hand.value)
    assert found.cov == pytest.approx(by_hand.cov)
    assert found["s"].stderr == pytest.approx(math.sqrt(found.cov[0, 0]))


def test_one_and_two_sided_tests():
    fit = sf.fit(ENZYME, PUROMYCIN)
    t = (fit.params["Vm"] - 200) / fit.stderr["Vm"]
    for hypothesis, p in {
        "Vm > 200": stats.t.sf(t, 10),
        "Vm <= 200": stats.t.cdf(t, 10),
        "Vm = 200": 2 * stats.t.sf(t, 10),
        sp.Ne(sp.Symbol("Vm"), 200): 2 * stats.t.sf(t, 10),
        sp.Symbol("Vm") > 200: stats.t.sf(t, 10),
    }.items():
        assert (fit.test(hypothesis).statistic, fit.test(hypothesis).p_value) == pytest.approx(
            (t, p)
        )
    assert fit.test("200 < Vm").p_value == pytest.approx(stats.t.sf(t, 10))


def test_inverse_prediction():
    fit = sf.fit(ENZYME, PUROMYCIN)
    half = fit.invert("Vm/2", "conc")
    assert (half.value, half.stderr) == pytest.approx((fit.params["K"], fit.stderr["K"]))
    assert half.confint(method="profile") == pytest.approx(fit.confint()["K"], rel=1e-6)
    assert fit.invert(205).value > 1.1 and fit.invert(205).confint()[1] == math.inf
    with pytest.raises(sf.DataError, match="never reaches rate = 300"):
        fit.invert(300)
    with pytest.raises(sf.DataError, match="never reaches"):
        sf.fit(DEMAND, BOD).invert("A")
    peak = sf.fit("y ~ a + b*(x - m)**2", DATA)
    with pytest.raises(sf.DataError, match="several values of x.*within"):
        peak.invert("a + b/4")
    assert peak.invert("a + b/4", within=(None, peak.params["m"])).value == pytest.approx(
        peak.params["m"] - 0.5
    )
    with pytest.raises(sf.ModelError, match="at={'g'"):
        sf.fit(CURVE, DATA).invert(2)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"sigma": 0.02 * (np.eye(60) + 0.3)}])
def test_geometry_against_the_whole_array(options):
    fit = sf.fit("y ~ a[g]*exp(-k[g]*x) + c", DATA, **options)
    found, at = fit.curvature(), fit.model.evaluate(DATA, fit.params, order=2)
    covariance = options.get(
        "sigma", np.diag(fit.sigma**2 / (DATA["w"] if options else np.ones(60)))
    )
    white = np.linalg.inv(np.linalg.cholesky(covariance))
    jacobian, second = white @ at.jacobian, np.einsum("mi,iab->mab", white, at.hessian)
    hat = jacobian @ fit.cov @ jacobian.T
    assert fit.leverage == pytest.approx(hat.diagonal()) == fit.tangent_space().leverage
    assert fit.tangent_space().project(DATA["z"]) == pytest.approx(hat @ DATA["z"])
    bias = -fit.cov @ jacobian.T @ np.einsum("ab,iab->i", fit.cov, second) / 2
    assert list(found.bias.values()) == pytest.approx(bias)
    third = -3 * np.einsum("ja,jb,jc,ia,ibc->j", fit.cov, fit.cov, fit.cov, jacobian, second)
    assert list(found.skewness.values()) == pytest.approx(third / fit.cov.diagonal() ** 1.5)
    root, random = np.linalg.cholesky(fit.cov), np.random.default_rng(0)
    for projection, rms, most in (
        (hat, found.parameter_effects, found.max_parameter_effects),
        (np.eye(60) - hat, found.intrinsic, found.max_intrinsic),
    ):
        faces = 5**0.5 * np.einsum("mi,iab->mab", projection, root.T @ second @ root)

        def size(d, faces=faces):
            return np.linalg.norm(np.einsum("mab,...a,...b->...m", faces, d, d), axis=-1) / (
                d * d
            ).sum(-1)

        directions = random.normal(size=(20_000, 5))
        assert np.sqrt(np.mean(size(directions) ** 2)) == pytest.approx(rms, rel=0.02)
        assert -optimize.minimize(
            lambda d: -size(d), directions[size(directions).argmax()]
        ).fun == pytest.approx(most, rel=1e-5)


def test_bias_and_skewness_are_those_of_the_estimates():
    fit = sf.fit(ENZYME, PUROMYCIN)
    found, draws = fit.curvature(), fit.bootstrap(200_000, "parametric").samples["K"]
    assert draws.mean() - fit.params["K"] == pytest.approx(found.bias["K"], rel=0.1)
    assert stats.skew(draws) == pytest.approx(found.skewness["K"], rel=0.1)


def test_curvature_of_many_rows_keeps_no_array_of_them():
    fit = sf.fit("y ~ a*exp(-k*x) + c", decay(300_000))
    fit.curvature()
    tracemalloc.start()
    fit.curvature()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 300_000 * 2


def test_the_summary_says_when_wald_intervals_mislead():
    assert "should not be trusted" in str(sf.fit(DEMAND, BOD))
    assert "trusted" not in str(sf.fit(ENZYME, PUROMYCIN)) + str(
        sf.fit("n ~ Poisson(exp(a + b*x))", DATA)
    )


def test_comparisons():
    small, large = (sf.fit(f"n ~ Poisson(exp({line}))", DATA) for line in ("a + b*x", "a[g] + b*x"))
    table = sf.compare(large, small)
    assert table.statistic == pytest.approx(small.deviance - large.deviance)
    assert table.p_value == pytest.approx(stats.chi2.sf(table.statistic, 1))
    assert table["aicc"] == pytest.approx([large.aic + 24 / 56, small.aic + 12 / 57])
    assert sum(table["weight"]) == pytest.approx(1) and table.to_frame().shape == (2, 8)
    line, curve = sf.fit("y ~ a + b*x", DATA), sf.fit("y ~ a[g]*exp(-k*x)", DATA)
    assert math.isnan(sf.compare(line, curve).p_value) and "not nested" in repr(
        sf.compare(line, curve)
    )
    assert sf.compare(line, sf.fit("y ~ a + b*x**p", DATA)).p_value < 1e-6
    assert sf.compare(line, sf.lm("y ~ g*x", FRAME[::-1])).df == (2, 56)
    known = [sf.fit(CURVE, DATA, sigma=0.15, fixed=fixed) for fixed in ({"k": 0.5}, None)]
    assert sf.compare(*known).statistic == pytest.approx(known[0].rss - known[1].rss)
    assert sf.compare(line, sf.fit("y ~ Normal(a + b*x, s)", DATA), curve)["delta_aic"][
        0
    ] == pytest.approx(line.aic - curve.aic)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: sf.fit("n ~ a*x", FRAME[1:]), "different data"),
        (lambda: sf.fit("n ~ a*x", FRAME.assign(n=FRAME.n + 1)), "different data"),
        (lambda: sf.fit("log(n + 1) ~ a*x", DATA), "transforms"),
        (lambda: sf.fit("n ~ Poisson(a)", DATA), "probabilities"),
        (lambda: sf.fit("n ~ a*x", DATA, loss="huber"), "robust"),
    ],
)
def test_what_cannot_be_compared(other, words):
    with pytest.raises(ValueError, match=words):
        sf.compare(sf.fit("n ~ a + b*x", DATA), other())


def test_lack_of_fit_is_the_test_against_a_mean_for_each_point():
    for options in ({}, {"weights": np.arange(1, 13)}):
        fit = sf.fit(ENZYME, PUROMYCIN, **options)
        table = sf.compare(fit, sf.fit("rate ~ m[conc]", PUROMYCIN, **options))
        found = fit.lack_of_fit()
        assert (found.statistic, found.p_value, *found.df) == pytest.approx(
            (table.statistic, table.p_value, 4, 6)
        )
    with pytest.raises(sf.DataError, match="replicates"):
        sf.fit(DEMAND, BOD).lack_of_fit()


def test_goodness_of_fit():
    fit = sf.fit(CURVE, DATA, sigma=0.15)
    assert fit.goodness_of_fit().p_value == pytest.approx(stats.chi2.sf(fit.rss, 56))
    with pytest.raises(sf.ModelError, match="sigma is known"):
        sf.fit(CURVE, DATA).goodness_of_fit()
    heights, edges = np.histogram(np.random.default_rng(0).normal(size=2000), 8, (-2, 2))
    fit = sf.fit("y ~ Normal(m, s)", {}, bins=edges, counts=heights)
    shares = np.diff(stats.norm.cdf(edges, *fit.params.values()))
    expected = stats.chisquare(heights, shares / shares.sum() * heights.sum(), ddof=2)
    assert fit.goodness_of_fit().p_value == pytest.approx(expected.pvalue)
    counts = {"n": np.random.default_rng(0).poisson(np.repeat([2, 9], 300))}
    assert sf.fit("n ~ Poisson(m)", counts).goodness_of_fit().p_value < 1e-9
    assert sf.fit(sf.Mixture("n ~ Poisson(m)", 2), counts).goodness_of_fit().p_value > 0.01


def test_checks_of_assumptions():
    fit = sf.fit("y ~ a + b*x", DATA)
    found = fit.diagnostics()
    assert found["equal variance"].p_value == pytest.approx(
        het_breuschpagan(fit.residuals, sm.add_constant(fit.fitted))[1]
    )
    assert found["independence"].statistic == pytest.approx(durbin_watson(fit.residuals))
    assert found["normality"].p_value == pytest.approx(
        stats.shapiro(fit.standardized_residuals).pvalue
    )
    noise = np.random.default_rng(0).normal(size=(40_000, 60))
    noise -= fit.tangent_space().project(noise.T).T
    simulated = durbin_watson(noise, 1)
    z = (found["independence"].statistic - simulated.mean()) / simulated.std()
    assert stats.norm.isf(found["independence"].p_value / 2) == pytest.approx(abs(z), rel=0.01)
    assert min(test.p_value for test in sf.fit(CURVE, DATA).diagnostics().values()) > 0.01
    assert sf.fit("life ~ Exponential(r)", DATA).diagnostics()["normality"].p_value < 0.5
    right = sf.fit("n ~ Poisson(a[g]*exp(-k*x) + c)", decay(2000)).diagnostics()
    assert min(test.p_value for test in right.values()) > 0.01


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda fit: fit.derive("a[c]"), "no 'a\\[c\\]'"),
        (lambda fit: fit.derive("k*x"), "is a column"),
        (lambda fit: fit.derive("kk"), "Did you mean 'k'"),
        (lambda fit: fit.derive("curve(x=1, h=2)"), "not a predictor"),
        (lambda fit: fit.derive("log(-k)"), "nan at the estimates"),
        (lambda fit: fit.test("k"), "compares two things"),
        (lambda fit: fit.test("1 > 0"), "no parameter"),
        (lambda fit: fit.predict(NEW, "both"), "'both'"),
        (lambda fit: sf.fit("n ~ Poisson(m)", DATA).curvature(), "no meaning"),
    ],
)
def test_wrong_questions(ask, words):
    with pytest.raises(sf.ModelError, match=words):
        ask(sf.fit(CURVE, DATA))
