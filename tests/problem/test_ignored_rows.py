"""A row of weight 0 or count 0 has no effect, even where the model is not defined."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import symfit_core as sf

X = np.append(0.02, np.linspace(0.5, 3, 24))
Y = np.append(0, 1.4 * np.log(X[1:] - 0.2) + np.random.default_rng(0).normal(0, 0.02, 24))
DATA = {"x": X, "y": Y}
REST = {"x": X[1:], "y": Y[1:]}
KEPT = np.append(0.0, np.ones(24))
MODEL = sf.Model("y ~ a*log(x - b)", "a b")
TRUTH, COVARIANCE = curve_fit(
    lambda x, a, b: a * np.log(x - b), X[1:], Y[1:], [1.4, 0.2], xtol=1e-14, ftol=1e-14
)
each_option = pytest.mark.parametrize("option", ["weights", "counts"])


@each_option
@pytest.mark.parametrize("start", [None, {"a": 1, "b": 0.3}])
def test_a_fit_is_scipys_without_the_row(option, start):
    fit = MODEL.fit(DATA, start=start, **{option: KEPT})
    assert_allclose(list(fit.params.values()), TRUTH, rtol=1e-7)
    assert_allclose(list(fit.stderr.values()), np.sqrt(COVARIANCE.diagonal()), rtol=1e-5)
    assert_allclose(fit.r2, 1 - fit.rss / (24 * Y[1:].var()))
    assert np.isnan([fit.fitted[0], fit.residuals[0]]).all()


@each_option
@pytest.mark.parametrize("loss", [None, "huber", "tukey"])
def test_every_way_in_agrees_with_the_fit_without_the_row(option, loss):
    expected = MODEL.fit(REST, loss=loss)
    fit = MODEL.fit(DATA, loss=loss, **{option: KEPT})
    assert_allclose(list(fit.params.values()), list(expected.params.values()), rtol=1e-7)
    assert_allclose(list(fit.stderr.values()), list(expected.stderr.values()), rtol=1e-6)
    many = MODEL.fit_many({"x": X, "y": np.array([Y, Y])}, loss=loss, **{option: KEPT})
    assert_allclose(many.params["b"], expected.params["b"], rtol=1e-5)

    robust = {"loss": loss, "loss_scale": 0.02} if loss else {}
    objective = MODEL.objective(DATA, **robust, **{option: KEPT})
    without = MODEL.objective(REST, **robust)
    at = [1.39, 0.21]
    assert_allclose(objective(at), without(at))
    assert_allclose(objective.gradient(at), without.gradient(at))
    assert_allclose(objective.hessian(at), without.hessian(at))
    assert_allclose(objective.residuals(at), [0, *without.residuals(at)])
    assert_allclose(objective.jacobian(at), [[0, 0], *without.jacobian(at)])


@pytest.mark.parametrize("kind", ["case", "residual", "parametric"])
def test_the_bootstrap_has_about_the_asymptotic_errors(kind):
    spread = MODEL.fit(DATA, weights=KEPT).bootstrap(200, kind=kind, seed=0).stderr
    assert_allclose(list(spread.values()), np.sqrt(COVARIANCE.diagonal()), rtol=0.5)


def test_a_row_that_the_bootstrap_has_not_drawn_sets_no_limit():
    x = np.append(0.19, X[1:])
    data = {"x": x, "y": np.append(1.4 * np.log(0.01), Y[1:])}
    samples = MODEL.fit(data, counts=np.ones(25)).bootstrap(200, kind="case", seed=0).samples
    assert np.mean(np.asarray(samples["b"]) > x[0]) > 0.1


def test_a_response_that_is_not_finite_in_the_row():
    y = np.append(0, np.exp(Y[1:]))
    fit = sf.fit("log(y) ~ a + b*x", {"x": X, "y": y}, weights=KEPT)
    assert_allclose([fit.params["b"], fit.params["a"]], np.polyfit(X[1:], Y[1:], 1))
