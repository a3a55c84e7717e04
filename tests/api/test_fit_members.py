"""The correlations of a fit's estimates, and a per-level parameter as one array."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symfit_core as sf

X = np.linspace(1, 5, 30)
GROUPS = np.array(["low", "high", "mid"] * 10)
Y = 2 + 3 * X + (GROUPS == "high") + np.random.default_rng(2).normal(0, 0.3, 30)
DATA = {"x": X, "g": GROUPS, "y": Y}


def correlations(covariance):
    sizes = np.sqrt(np.diag(covariance))
    return covariance / np.outer(sizes, sizes)


@pytest.mark.parametrize("unit", [1, 1e-40, 1e40])
def test_correlations_against_statsmodels(unit, tmp_path):
    expected = correlations(
        smf.ols("y ~ 0 + g + x", pd.DataFrame(DATA)).fit().cov_params().to_numpy()
    )
    fit = sf.fit("y ~ a[g] + b*x", DATA | {"x": X * unit, "y": Y / unit})
    assert list(fit.params) == ["a[high]", "a[low]", "a[mid]", "b"]
    fit.save(tmp_path / "fit.json")
    for one in (fit, sf.load(tmp_path / "fit.json")):
        assert_allclose(one.corr, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("statement", "options"),
    [
        ("y ~ a + b*x^c", {"correlation": sf.AR1()}),
        ("y ~ Gamma(k, (a + b*x)/k)", {"covariance": "sandwich"}),
        (sf.Mixture("y ~ Normal(m, s)", k=2), {}),
    ],
)
def test_correlations_are_those_of_the_covariance(statement, options):
    fit = sf.fit(statement, DATA, **options)
    assert_allclose(fit.corr, correlations(fit.cov), atol=1e-10)


def test_a_parameter_without_an_ordinary_error_has_no_correlation():
    fit = sf.fit("y ~ a + b*x + c*x^2", DATA, fixed={"b": 3})
    assert np.isnan(fit.corr[1]).all() and np.isnan(fit.corr[:, 1]).all()
    assert -1 < fit.corr[0, 2] < 0
    with pytest.raises(sf.ModelError):
        _ = sf.fit("y ~ a + b*x", DATA, penalty=sf.Ridge(0.1)).corr


def test_the_levels_of_a_parameter_as_one_array():
    fit = sf.fit("y ~ a[g] + ab*x", DATA)
    names = ["a[high]", "a[low]", "a[mid]"]
    for values in (fit.params, fit.stderr, fit.confint()):
        assert_array_equal(values["a"], [values[name] for name in names])
    assert_array_equal(fit.params[sp.IndexedBase("a")], fit.params["a"])
    assert "a" not in fit.params
    with pytest.raises(KeyError):
        fit.params["b"]


def test_interactions_are_not_among_the_levels_of_a_factor():
    fit = sf.lm("y ~ g*late", DATA | {"late": np.where(X > 3, "yes", "no")})
    assert_array_equal(fit.params["g"], [fit.params["g[T.low]"], fit.params["g[T.mid]"]])
