"""The manual's recipes for the numbers of R's glm, against statsmodels, which shares them."""

import numpy as np
import pytest
import statsmodels.api as sm

import symfit_core as sf

X = np.linspace(0, 2, 25)
DESIGN = sm.add_constant(X)


def test_standardized_residuals_are_pearsons():
    y = np.random.default_rng(0).poisson(np.exp(1 + X))
    fit = sf.fit("y ~ Poisson(exp(a + b*x))", {"x": X, "y": y})
    peer = sm.GLM(y, DESIGN, sm.families.Poisson()).fit(tol=1e-12)
    influence = peer.get_influence(observed=False)
    assert fit.standardized_residuals == pytest.approx(influence.resid_studentized, rel=1e-6)
    assert fit.cooks_distance == pytest.approx(influence.cooks_distance[0], rel=1e-6)
    by_deviance = peer.resid_deviance / np.sqrt(1 - influence.hat_matrix_diag)
    assert fit.deviance_residuals / np.sqrt(1 - fit.leverage) == pytest.approx(by_deviance)


def test_gamma_errors_differ_by_the_pearson_dispersion():
    y = np.random.default_rng(1).gamma(4, np.exp(1 + X) / 4)
    fit = sf.fit("y ~ Gamma(k, exp(a + b*x)/k)", {"x": X, "y": y}, covariance="expected")
    peer = sm.GLM(y, DESIGN, sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-12)
    factor = np.sqrt((fit.pearson_residuals**2).sum() / (fit.n - 2))
    assert [factor * fit.stderr[name] for name in "ab"] == pytest.approx(peer.bse, rel=1e-6)
    influence = peer.get_influence(observed=False)
    assert fit.leverage == pytest.approx(influence.hat_matrix_diag, rel=1e-6)
    assert fit.standardized_residuals / factor == pytest.approx(influence.resid_studentized, 1e-5)
    assert fit.deviance == pytest.approx(peer.deviance)
