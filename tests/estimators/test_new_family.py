"""The recipe for a new family in docs/architecture.md: two entries are all that it takes."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symfit_core as sf
from symfit_core.compiler.integrals import Y
from symfit_core.estimators.likelihood.families import FAMILIES
from symfit_core.estimators.likelihood.law import A, Law, Trend, named
from symfit_core.estimators.likelihood.logarithms import log_of
from symfit_core.graph.node import INFINITY, ZERO
from symfit_core.graph.operations import call
from symfit_core.language.distributions import ARGUMENTS

STATEMENT = "y ~ HalfNormal(s)"
SAMPLE = abs(np.random.default_rng(0).normal(0, 2, 400))


def half_normal(sigma):
    z = Y * call("exp", -A)
    return Law(
        0.5 * math.log(2 / math.pi) - A - 0.5 * z * z,
        named(log_of(sigma)),
        support=(ZERO, INFINITY),
        hints=(ZERO, call("exp", A)),
        trend=Trend(sigma),
        guesses=[(sigma, lambda m: m.mean)],
    )


@pytest.fixture(autouse=True)
def with_half_normal(monkeypatch):
    monkeypatch.setitem(ARGUMENTS, "HalfNormal", [["scale", "sigma"]])
    monkeypatch.setitem(FAMILIES, "HalfNormal", half_normal)


def test_estimate_and_error_are_the_closed_forms():
    fit = sf.fit(STATEMENT, {"y": SAMPLE})
    scale = np.sqrt(np.mean(SAMPLE**2))
    assert fit.params["s"] == pytest.approx(scale, rel=1e-9)
    assert fit.stderr["s"] == pytest.approx(scale / np.sqrt(2 * len(SAMPLE)), rel=1e-8)
    assert fit.loglik == pytest.approx(stats.halfnorm(0, scale).logpdf(SAMPLE).sum())


def test_censoring_and_draws_need_no_closed_forms():
    seen, y = SAMPLE < 2, np.minimum(SAMPLE, 2)
    fit = sf.fit(STATEMENT, {"y": y}, event=seen)
    _, scale = stats.halfnorm.fit(stats.CensoredData.right_censored(y, ~seen), floc=0)
    assert fit.params["s"] == pytest.approx(scale, rel=1e-3)
    drawn = fit.model.simulate(500, {"s": 2}, seed=0)
    assert stats.kstest(drawn, stats.halfnorm(0, 2).cdf).pvalue > 0.01


def test_symbolic_derivatives_need_no_density_of_sympy():
    y, s = sp.symbols("y s")
    assert sp.simplify(sf.Model(STATEMENT, ["s"]).jacobian[0] - (y**2 / s**3 - 1 / s)) == 0
    mixture = sf.Model(sf.Mixture(STATEMENT, k=2), ["s"])
    values = {"s[0]": 1.0, "s[1]": 3.0, "weight[0]": 0.4, "weight[1]": 0.6}
    symbolic = mixture.jacobian.subs({sp.Symbol(n): v for n, v in (values | {"y": 1.5}).items()})
    numeric = mixture.evaluate({"y": [1.5]}, values, order=1).jacobian
    assert np.array(symbolic, float) == pytest.approx(numeric)
