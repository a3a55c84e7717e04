"""Flat directions, overdispersion and malformed densities."""

import numpy as np
import pytest
from scipy import special, stats

import symfit_core as sf

RANDOM = np.random.default_rng
X = np.linspace(-1, 1, 60)
COUNTS = "y ~ Poisson(exp(a + b*x))"


@pytest.mark.parametrize("covariance", ["observed", "sandwich"])
def test_a_probit_with_a_free_scale(covariance):
    above = RANDOM(0).random(60) < special.ndtr(0.3 + X)
    data = {"x": X, "y": np.where(above, 0, -np.inf), "top": np.where(above, np.inf, 0)}
    probit = sf.fit("y ~ Normal(a + b*x, 1)", data, upper="top")
    with pytest.warns(sf.FitWarning, match="do not determine a, b, s"):
        fit = sf.fit("y ~ Normal(a + b*x, s)", data, upper="top", covariance=covariance)
    assert fit.loglik == pytest.approx(probit.loglik)
    assert fit.aic == pytest.approx(probit.aic)
    assert fit.params["b"] / fit.params["s"] == pytest.approx(probit.params["b"])


def test_too_few_bins():
    with pytest.warns(sf.FitWarning, match="do not determine k, s"):
        fit = sf.fit("y ~ Gamma(k, s)", {}, bins=[1, 3, 4], counts=[14, 6])
    assert fit.loglik == pytest.approx(14 * np.log(0.7) + 6 * np.log(0.3))


def test_a_flat_level_leaves_the_others_their_errors():
    y = RANDOM(1).normal(5, 2, 30)
    data = {
        "g": ["seen"] * 30 + ["split"] * 8,
        "y": np.r_[y, [1] * 5, [-np.inf] * 3],
        "top": np.r_[y, [np.inf] * 5, [1] * 3],
    }
    with pytest.warns(sf.FitWarning, match="do not determine"):
        fit = sf.fit("y ~ Normal(m[g], s[g])", data, upper="top")
    assert set(fit.unidentifiable) == {"m[split]", "s[split]"}
    assert fit.stderr["m[seen]"] == pytest.approx(y.std() / np.sqrt(30))


@pytest.mark.parametrize("density", ["c*exp(-(y - m)**2/(2*s**2))", "c*y**m*exp(-y/s)"])
def test_an_overall_factor(density):
    with pytest.warns(sf.FitWarning, match="do not determine c"):
        fit = sf.fit(sf.Density("y", density, (0, None)), {"y": RANDOM(2).gamma(9, 1, 80)})
    assert fit.unidentifiable == ("c",)


def test_a_sum_of_variances():
    y = RANDOM(3).normal(0, np.hypot(1, 4 * X))
    with pytest.warns(sf.FitWarning, match="do not determine s, t"):
        sf.fit("y ~ Normal(0, sqrt(s**2 + t**2))", {"y": y})
    fit = sf.fit("y ~ Normal(0, sqrt(s**2 + (t*x)**2))", {"x": X, "y": y})
    assert fit.loglik > stats.norm.logpdf(y, 0, np.hypot(1, 4 * X)).sum()
    assert min(fit.params.values()) > 0


def test_overdispersion_is_reported_on_every_fit():
    model, generator = sf.Model(COUNTS, "a b"), RANDOM(4)
    y = generator.negative_binomial(2, 2 / (2 + np.exp(3 + X)))
    for _ in range(3):
        model.fit({"x": X, "y": generator.poisson(np.exp(3 + X))})
        with pytest.warns(sf.FitWarning, match="overdispersed.*NegativeBinomial") as said:
            fit = model.fit({"x": X, "y": y})
    pearson = np.sum((y - fit.fitted) ** 2 / fit.fitted) / 58
    assert f"{pearson:.3g} times its 58 degrees" in str(said[0].message)
    # The cures raise no warning.
    model.fit({"x": X, "y": y}, covariance="sandwich")
    sf.fit("y ~ NegativeBinomial(r, r/(r + exp(a + b*x)))", {"x": X, "y": y})


def test_overdispersed_proportions_tables_and_histograms():
    generator = RANDOM(5)
    data = {"y": generator.binomial(25, generator.beta(2, 2, 60))}
    with pytest.warns(sf.FitWarning, match="overdispersed.*BetaBinomial"):
        sf.fit("y ~ Binomial(25, p)", data)
    assert sf.fit("y ~ BetaBinomial(25, c*p, c*(1 - p))", data).params["c"] < 10
    with pytest.warns(sf.FitWarning, match="overdispersed"):
        sf.fit("y ~ Poisson(m)", {"y": [0, 1, 2, 5, 12]}, counts=[60, 20, 10, 8, 5])
    heights, edges = np.histogram(generator.normal(size=2000), 30)
    sf.fit("y ~ Normal(m, s)", {}, bins=edges, counts=heights)
    with pytest.warns(sf.FitWarning, match="bins are overdispersed"):
        sf.fit("y ~ Normal(m, s)", {}, bins=edges, counts=9 * heights)


@pytest.mark.filterwarnings("ignore:.*does not exist")
@pytest.mark.parametrize("mean", [0.1, 1, 300])
def test_well_specified_counts_raise_no_warning(mean):
    generator, model = RANDOM(6), sf.Model("y ~ Binomial(n, expit(a + b*x))", "a b")
    for _ in range(100):
        fit = sf.fit(COUNTS, {"x": X, "y": generator.poisson(mean * np.exp(2 * X))})
        assert not any("dispersed" in note for note in fit.notes)
    # However wrong the model, single trials cannot be overdispersed.
    assert model.fit({"x": X, "n": np.ones(60), "y": np.r_[1, X[1:] > 0.8]}).n == 60


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (lambda: sf.Density(("x", "y"), "exp(-x*y/a)"), "one name"),
        (lambda: sf.Density("y", lambda y: y), "formula string"),
        (lambda: sf.Density("y", "exp(-y/a)", ((0, 1), (0, 1))), "each end"),
        (lambda: sf.Density("y", "exp(-y/a)", (0, "2*y")), "cannot hold its variable"),
        (lambda: sf.Density("y", "y*Normal(a, 1)"), "named distribution"),
        (lambda: "y ~ a + 0*Normal(0, s)", "multiplied by 0"),
        (lambda: "(y, y) ~ MultivariateNormal(m, S)", "must differ"),
        (lambda: "(x, y) ~ MultivariateNormal([[a], b], S)", "2 means"),
    ],
)
def test_a_malformed_distribution_is_refused(statement, words):
    with pytest.raises(sf.ModelError, match=words):
        sf.fit(statement(), {"x": X, "y": X + 2})
