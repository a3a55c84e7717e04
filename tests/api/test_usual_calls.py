"""The usual calls skip most steps, and must give what the whole way gives."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf

RANDOM = np.random.default_rng(11)
X, S = np.linspace(1, 5, 25), RANDOM.uniform(0.05, 0.2, 25)
DATA = {"x": X, "y": 2 + 3 * X + RANDOM.normal(0, S), "s": S}
LINE = sf.Model("y ~ a + b*x", "a b")


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("given", ["s", "x", S, np.arange(1, 26), 0.3], ids=range(5))
@pytest.mark.parametrize("option", ["sigma", "weights"])
def test_a_sigma_or_weights_give_numpys_line(option, given, table):
    values = np.broadcast_to(DATA[given] if isinstance(given, str) else given, 25)
    roots, scaling = (1 / values, "unscaled") if option == "sigma" else (np.sqrt(values), True)
    line, cov = np.polyfit(X, DATA["y"], 1, w=roots, cov=scaling)
    for _ in range(2):
        fit = LINE.fit(table(DATA), **{option: given})
        assert_allclose([fit.params["b"], fit.params["a"]], line)
        assert_allclose(fit.cov[::-1, ::-1], cov)


@pytest.mark.parametrize("option", ["sigma", "weights"])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_an_impossible_value_is_refused(option, bad):
    with pytest.raises(sf.DataError, match=f"{option}'? is .* in row 4"):
        LINE.fit(DATA, **{option: np.where(np.arange(25) == 4, bad, S)})


def test_a_sigma_and_weights_are_not_both_taken():
    with pytest.raises(sf.ModelError, match="not both"):
        LINE.fit(DATA, sigma=S, weights=S)


@pytest.mark.parametrize("pair", [tuple, list])
def test_a_fit_keeps_none_of_the_callers_dicts(pair):
    fixed, bounds = {"a": 2.0}, {"b": pair([0.0, 9.0])}
    fits = [LINE.fit(DATA, fixed=fixed, bounds=bounds) for _ in range(2)]
    expected = LINE.fit(DATA, fixed={"a": 2.0}).confint(params="b")["b"]
    fixed["a"], bounds["b"] = 7.0, (0, 1)
    for fit in fits:
        assert_allclose(fit.confint(params="b")["b"], expected)
