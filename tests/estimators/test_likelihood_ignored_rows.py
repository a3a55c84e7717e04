"""A row of count 0 adds nothing to a likelihood's statistics, even where its mean is undefined."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf

MODEL = sf.Model("y ~ Poisson(a + b*log(x))", "a b")
REST = {"x": np.arange(1.0, 7), "y": np.array([3.0, 8, 12, 13, 17, 18])}


@pytest.mark.parametrize("x", [0, -1])
def test_the_statistics_are_those_without_the_row(x):
    data = {"x": np.append(x, REST["x"]), "y": np.append(0, REST["y"])}
    counts = np.array([0, 1, 2, 1, 1, 3, 1])
    fit = MODEL.fit(data, counts=counts)
    expected = MODEL.fit({name: np.repeat(values, counts[1:]) for name, values in REST.items()})
    assert_allclose([fit.rss, fit.deviance], [expected.rss, expected.deviance])
    assert_allclose(fit.goodness_of_fit().p_value, expected.goodness_of_fit().p_value)
    many = MODEL.fit_many(data | {"y": np.stack([data["y"]] * 2)}, counts=counts)
    assert_allclose(many.rss, expected.rss, rtol=1e-6)


def test_a_mixture_on_a_logarithm_is_that_on_its_column_without_the_row():
    random = np.random.default_rng(0)
    x = random.uniform(1, 9, 200)
    y = np.where(random.random(200) < 0.5, 2 + 3 * np.log(x), 12 - np.log(x))
    y += random.normal(0, 0.3, 200)
    expected = sf.fit(sf.Mixture("y ~ a + b*u", k=2), {"u": np.log(x), "y": y})
    data = {"x": np.append(0, x), "y": np.append(1, y)}
    fit = sf.fit(sf.Mixture("y ~ a + b*log(x)", k=2), data, counts=np.arange(201) > 0)
    assert_allclose([fit.loglik, fit.rss], [expected.loglik, expected.rss], rtol=1e-6)
