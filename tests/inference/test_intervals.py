"""Profile, Wald and bootstrap intervals and joint regions, against refits and closed forms."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import symfit_core as sf
from symfit_core.inference.resampling import Resampler
from symfit_core.problem.dataset import COUNTS
from tests.samples import BOD, DEMAND, ENZYME, PUROMYCIN, decay

DATA = decay()
CURVE = "y ~ a[g]*exp(-k*x) + c"
CORRELATED = 0.15**2 * 0.4 ** abs(np.subtract.outer(range(60), range(60)))
TWO = {"y": np.random.default_rng(0).normal(np.repeat([0, 3.5], 100))}
FITS = {
    "levels": (CURVE, DATA, {}),
    "weights": (CURVE, DATA, {"weights": "w", "fixed": {"c": 1}}),
    "sigma": (CURVE, DATA, {"sigma": 0.15}),
    "covariance": (CURVE, DATA, {"sigma": CORRELATED}),
    "ar1": (CURVE, DATA, {"correlation": sf.AR1()}),
    "responses": ([CURVE, "z ~ b*exp(-k*x)"], DATA, {}),
    "kink": ("y ~ c + k*Max(b - x, 0)", DATA, {}),
    "poisson": ("n ~ Poisson(a*exp(-k*x) + c)", decay(400), {}),
    "censored": ("life ~ Weibull(a, k)", DATA, {"event": DATA["life"] < 4}),
    "laplace": ("y ~ Laplace(a[g]*exp(-k*x) + 1, s)", DATA, {}),
    "mixture": (sf.Mixture("y ~ Normal(mu, k)", 2, shared="k"), TWO, {}),
    "gammas": (sf.Mixture("y ~ Gamma(k, s)", 2, shared="k"), {"y": np.exp(TWO["y"])}, {}),
}


def fitted(name, **more):
    statement, data, options = FITS[name]
    return sf.fit(statement, data, **options | more)


def profile_t(fit, other):
    """The size of the profile t, from the likelihoods of two whole fits."""
    gain = 2 * (fit.loglik - other.loglik)
    known = math.isnan(fit.r2) or fit._optimum.scale_is_known
    return math.sqrt(gain if known else fit.df_resid * math.expm1(gain / fit.n)), known


@pytest.mark.parametrize("name", FITS)
def test_a_fit_held_at_either_end_is_just_significantly_worse(name):
    fit = fitted(name)
    intervals, fixed = fit.confint(0.9), FITS[name][2].get("fixed", {})
    for parameter in list(fit.params.keys() - {"ar1.phi", *fixed}):
        for end in intervals[parameter]:
            start = {n: v for n, v in fit.params.items() if n != parameter}
            held = fitted(name, fixed=fixed | {parameter: end}, start=start, search=False)
            size, known = profile_t(fit, held)
            assert size == pytest.approx(
                (stats.norm if known else stats.t(fit.df_resid)).ppf(0.95), rel=2e-5
            )
    assert all(intervals[parameter] == (value, value) for parameter, value in fixed.items())


@pytest.mark.parametrize("name", FITS)
def test_profiles_follow_a_transformation(name):
    fit = fitted(name)
    low, high = fit.confint(params="k")["k"]
    assert fit.derive("log(2)/k").confint() == pytest.approx(
        (math.log(2) / high, math.log(2) / low), rel=2e-5
    )
    assert fit.test(f"k = {low}", "profile").p_value == pytest.approx(0.05, rel=1e-4)
    assert fit.test(f"k**2 < {high**2}", "profile").p_value == pytest.approx(0.025, rel=1e-3)


def test_a_derived_profile_is_that_of_the_model_rewritten_in_it():
    rewritten = sf.fit("rate ~ e*K*conc/(K + conc)", PUROMYCIN).confint()["e"]
    assert sf.fit(ENZYME, PUROMYCIN).derive("Vm/K").confint() == pytest.approx(rewritten, rel=1e-7)
    rewritten = sf.fit("y ~ m*(1 - exp(-k*t))/(1 - exp(-9*k))", BOD).confint()["m"]
    assert sf.fit(DEMAND, BOD).derive("curve(9)").confint() == pytest.approx(rewritten, rel=1e-7)
    rewritten = sf.fit(
        "y ~ a*(1 + (r - 1)*b)*exp(-k*x) + c", DATA | {"b": DATA["g"] == "b"}
    ).confint()["r"]
    assert fitted("levels").derive("a[b]/a[a]").confint() == pytest.approx(rewritten, rel=1e-7)


def test_the_profile_of_phi_is_that_of_the_exact_likelihood():
    fit = sf.fit("y ~ a + b*x", DATA, correlation=sf.AR1())
    for phi in fit.confint()["ar1.phi"]:
        root = np.linalg.cholesky(phi ** abs(np.subtract.outer(range(60), range(60))))
        white = np.linalg.solve(root, np.column_stack([np.ones(60), DATA["x"], DATA["y"]]))
        squares = np.linalg.lstsq(white[:, :2], white[:, 2])[1][0]
        loglik = -30 * (math.log(2 * math.pi * squares / 60) + 1) - np.log(root.diagonal()).sum()
        assert 58 * math.expm1(2 * (fit.loglik - loglik) / 60) == pytest.approx(
            stats.t.ppf(0.975, 58) ** 2
        )


def test_open_ends_are_infinite_or_the_bound():
    low, high = sf.fit(DEMAND, BOD).confint(0.99)["A"]
    assert 0 < low < 19 and high == math.inf
    assert sf.fit(DEMAND, BOD, bounds={"A": (0, 25)}).confint()["A"][1] == 25
    assert sf.fit(DEMAND, BOD, bounds={"A": (0, 25)}).derive("2*A").confint()[1] == pytest.approx(
        50, rel=1e-4
    )
    # A profile frees a parameter from its bound.
    fit = sf.fit(ENZYME, PUROMYCIN, bounds={"K": (0.07, None)})
    low, high = fit.confint()["K"]
    assert low == 0.07 < high < 0.1 and math.isnan(fit.confint(method="wald")["K"][0])


def test_separation_leaves_one_end():
    data = {"x": [-2, -1, -0.5, 0.5, 1, 2], "y": [0, 0, 0, 1, 1, 1]}
    with pytest.warns(sf.FitWarning):
        low, high = sf.fit("y ~ Bernoulli(expit(b*x))", data).confint()["b"]
    assert high == math.inf
    assert 2 * np.log1p(np.exp(-low * np.abs(data["x"]))).sum() == pytest.approx(
        stats.chi2.ppf(0.95, 1)
    )


def test_what_the_data_determine_has_an_error_though_its_parts_have_none():
    with pytest.warns(sf.FitWarning):
        fit = sf.fit("rate ~ a*b*conc/(K + conc)", PUROMYCIN)
    plain = sf.fit(ENZYME, PUROMYCIN)
    assert fit.derive("a*b").stderr == pytest.approx(plain.stderr["Vm"])
    assert fit.derive("a*b").confint() == pytest.approx(plain.confint()["Vm"])
    assert fit.predict({"conc": [0.3]}).stderr == pytest.approx(
        plain.predict({"conc": [0.3]}).stderr
    )
    assert fit.derive("a + b").stderr == math.inf
    assert math.inf in map(abs, fit.confint()["a"])


def test_a_better_optimum_is_reported():
    x = np.linspace(0, 10, 40)
    y = 0.6 * np.sin(2 * x) + np.random.default_rng(1).normal(0, 1, 40)
    fit = sf.fit("y ~ a*sin(w*x)", {"x": x, "y": y}, start={"a": 0.1, "w": 2.45}, search=False)
    with pytest.warns(sf.FitWarning, match="better optimum"):
        fit.confint()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(-30, 30), st.integers(-30, 30))
def test_intervals_do_not_depend_on_units(x_power, y_power):
    a, b = 10.0**x_power, 10.0**y_power
    plain, fit = sf.fit(DEMAND, BOD), sf.fit(DEMAND, {"t": a * BOD["t"], "y": b * BOD["y"]})
    assert np.divide(fit.confint()["A"], b) == pytest.approx(plain.confint()["A"], rel=1e-7)
    assert np.multiply(fit.derive("A*k").confint(), a / b) == pytest.approx(
        plain.derive("A*k").confint(), rel=1e-6
    )
    assert np.divide(fit.invert(12 * b).confint(), a) == pytest.approx(
        plain.invert(12).confint(), rel=1e-7
    )
    assert fit.curvature().intrinsic == pytest.approx(plain.curvature().intrinsic)


def test_robust_and_sandwich_profiles_agree_with_their_errors_on_many_rows():
    data = decay(4000)
    for fit in (
        sf.fit(CURVE, data, loss="huber"),
        sf.fit("n ~ Poisson(exp(a - k*x))", data | {"n": 5 * data["n"]}, covariance="sandwich"),
    ):
        assert np.diff(fit.confint()["k"]) == pytest.approx(
            np.diff(fit.confint(method="wald")["k"]), rel=0.01
        )


def test_regions():
    fit = sf.fit(DEMAND, BOD)
    limit = 2 * stats.f.ppf(0.8, 2, 4)
    exact, ellipse = fit.region("A", sp.Symbol("k"), 0.8), fit.region("A", "k", 0.8, "wald")
    squares = [((BOD["y"] - a * (1 - np.exp(-k * BOD["t"]))) ** 2).sum() for a, k in exact.boundary]
    assert (np.array(squares) - fit.rss) / fit.sigma**2 == pytest.approx(limit, rel=1e-4)
    steps = ellipse.boundary - list(fit.params.values())
    assert np.einsum("ij,ij->i", steps @ np.linalg.inv(fit.cov), steps) == pytest.approx(limit)
    assert exact.closed and exact.contains(30, 0.2) and not ellipse.contains(30, 0.2)
    assert not fit.region("A", "k").closed
    line = sf.fit("y ~ a + b*x + c*w", DATA)
    steps = line.region("a", "b").boundary - list(line.params.values())[:2]
    forms = np.einsum("ij,ij->i", steps @ np.linalg.inv(line.cov[:2, :2]), steps)
    assert forms == pytest.approx(2 * stats.f.ppf(0.95, 2, 57), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, None) for name in FITS if name not in ("kink", "laplace")),
        *((name, "parametric") for name in ("weights", "ar1", "poisson", "mixture")),
        *((name, "case") for name in ("levels", "responses")),
    ],
)
def test_the_bootstrap_finds_the_errors_again(name, kind):
    fit = fitted(name)
    found = fit.bootstrap(150, kind)
    assert found.failed <= 3
    for parameter, error in fit.stderr.items():
        assert stats.iqr(found.samples[parameter], scale="normal") == pytest.approx(error, rel=0.5)
        low, high = found.confint()[parameter]
        assert low <= fit.params[parameter] <= high


@pytest.mark.parametrize(
    "name", ["levels", "weights", "responses", "poisson", "laplace", "mixture"]
)
def test_a_case_refit_is_the_fit_with_those_counts(name):
    fit = fitted(name)
    resampler = Resampler(fit._optimum, "case")
    versions = resampler.versions(2, np.random.default_rng(0))
    counts = {
        response: own[COUNTS][1]
        for response, own in zip(
            "yz" if len(versions) > 1 else FITS[name][1], versions, strict=False
        )
    }
    again = fitted(name, counts=counts if len(counts) > 1 else versions[0][COUNTS][1])
    assert resampler.fits(versions)[0][1] == pytest.approx(again._optimum.point, rel=1e-4)


def test_bootstrap_refits_are_fits():
    x = DATA["x"]
    fit = sf.fit("log(y) ~ a + b*x", DATA)
    found = fit.bootstrap(20_000, "parametric")
    assert found.confint()["b"] == pytest.approx(fit.confint()["b"], rel=0.01)
    assert found.samples["b"].std() == pytest.approx(fit.sigma / (x.std() * 60**0.5), rel=0.02)
    means = sf.fit("y ~ m", DATA).bootstrap(20_000, "case").samples["m"]
    assert (means.mean(), means.std()) == pytest.approx(
        (DATA["y"].mean(), DATA["y"].std() / 60**0.5), rel=0.02
    )
    robust = sf.fit(CURVE, DATA, loss="huber")
    assert robust.bootstrap(60).stderr["k"] == pytest.approx(robust.stderr["k"], rel=0.4)


def test_the_bootstrap_is_seeded_and_ignores_threads():
    one, two = (sf.fit(ENZYME, PUROMYCIN, threads=count) for count in (1, 2))
    assert one.confint(method="bootstrap", draws=5000) == two.bootstrap(5000).confint()
    assert one.confint(method="bootstrap", seed=1) != one.confint(method="bootstrap")
    low, high = one.confint(method="bootstrap")["K"]
    assert one.derive("1/K").confint(method="bootstrap") == pytest.approx(
        (1 / high, 1 / low), rel=1e-3
    )
    assert pickle.loads(pickle.dumps(one)).confint() == one.confint()


def test_a_jump_has_a_profile_interval():
    x = np.arange(40.0)
    y = 2.0 * (x > 17.5) + np.random.default_rng(0).normal(0, 0.2, 40)
    fit = sf.fit("y ~ a + b*(x > c)", {"x": x, "y": y})
    assert fit.confint()["c"] == pytest.approx((17, 18))


def test_a_normal_spread_has_its_closed_form():
    fit = sf.fit("y ~ Normal(m, s)", BOD)
    ends = np.sqrt(fit.rss / stats.chi2.ppf([0.975, 0.025], 5))
    assert fit.confint()["s"] == pytest.approx(ends, rel=1e-8)
    assert "should not be trusted for s" in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda: fitted("levels").confint(95), "level=95"),
        (lambda: fitted("levels").confint(method="exact"), "'exact'"),
        (lambda: fitted("levels").confint(draws=10), "only to method"),
        (lambda: fitted("levels").confint(params="kk"), "Did you mean 'k'"),
        (lambda: fitted("levels").bootstrap(3), "draws=3"),
        (lambda: fitted("ar1").bootstrap(kind="case"), "correlated"),
        (lambda: fitted("poisson").bootstrap(kind="residual"), "no additive residuals"),
        (lambda: fitted("censored").bootstrap(kind="parametric"), "censored"),
        (lambda: fitted("weights").region("c", "k"), "no ordinary standard error"),
        (lambda: fitted("mixture").region("weight[0]", "weight[1]"), "a line"),
    ],
)
def test_wrong_questions(ask, words):
    with pytest.raises(sf.ModelError, match=words):
        ask()


@pytest.mark.parametrize("kind", ["case", "parametric"])
def test_refits_move_the_ends_of_a_support(kind):
    values = np.random.default_rng(0).uniform(2, 5, 40)
    fit = sf.fit("u ~ Uniform(a, b)", {"u": values})
    if kind == "parametric":
        # The least of n uniform values is a Beta(1, n) share of the range.
        least = stats.beta(1, 40, values.min(), np.ptp(values))
    else:
        chances = -np.diff((np.arange(40, -1, -1) / 40) ** 40)
        least = stats.rv_discrete(values=(np.sort(values), chances))
    found = fit.bootstrap(400, kind).samples["a"]
    assert found.mean() == pytest.approx(least.mean(), abs=3 * least.std() / 400**0.5)
    assert least.mean() - values.min() > 6 * least.std() / 400**0.5
