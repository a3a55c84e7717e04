"""A row of weight 0 or count 0 has no effect on a penalised fit, whatever the model is there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf

REST = {"x": np.arange(1.0, 7), "y": np.array([3.0, 8, 12, 13, 17, 18])}
KEPT = np.append(0.0, np.ones(6))


def with_row_at(x):
    return {"x": np.append(x, REST["x"]), "y": np.append(0, REST["y"])}


@pytest.mark.parametrize("penalty", [sf.Ridge(0.01), sf.Lasso([1, 0.1, 0.01], folds=3)])
@pytest.mark.parametrize(
    ("text", "option", "x"),
    [
        ("y ~ Poisson(a + b*log(x))", "counts", 0),
        ("y ~ Poisson(exp(a + b*log(x)))", "counts", -1),
        ("y ~ a*x**b", "weights", -1),
        ("y ~ a + b*log(x)", "weights", 0),
        ("log(y) ~ a + b*x", "counts", 0),
    ],
)
def test_a_fit_is_that_without_the_row(text, option, x, penalty):
    fit = sf.fit(text, with_row_at(x), penalty=penalty, **{option: KEPT})
    expected = sf.fit(text, REST, penalty=penalty)
    assert_allclose(list(fit.params.values()), list(expected.params.values()), rtol=1e-7)
    for name in ("strength", "n", "df", "rss", "r2", "loglik", "objective"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-7, err_msg=name)
    assert_allclose(fit.residuals[1:], expected.residuals, atol=1e-6)
    if penalty.is_chosen:
        assert_allclose(fit.path.error, expected.path.error, rtol=1e-6)


def test_a_saved_fit_keeps_the_row_and_its_path(tmp_path):
    fit = sf.fit("y ~ a + b*log(x)", with_row_at(-1), weights=KEPT, penalty=sf.Ridge(0.01))
    fit.save(tmp_path / "fit.json", data=True)
    loaded = sf.load(tmp_path / "fit.json")
    assert np.isnan(loaded.fitted).tolist() == (KEPT == 0).tolist()
    assert_allclose(loaded.path.params["b"], fit.path.params["b"])


def test_a_missing_value_in_the_row_is_still_refused():
    with pytest.raises(sf.DataError, match="row 0"):
        sf.fit("y ~ a + b*x", with_row_at(np.nan), weights=KEPT, penalty=sf.Ridge(0.01))
