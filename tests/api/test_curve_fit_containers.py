"""`curve_fit` on columns as frames hold them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import symfit_core as sf


def test_columns_of_a_shuffled_frame():
    random = np.random.default_rng(4)
    x, sigma = random.uniform(1, 2, (2, 900))
    table = pd.DataFrame({"x": x, "y": 3 * x + random.normal(0, sigma), "dy": sigma})
    frame = dd.from_pandas(table.assign(key=np.arange(900) % 17), 5).shuffle("key")
    expected = np.polyfit(x, table.y, 1, w=1 / sigma)
    for _ in range(4):
        found, _ = sf.curve_fit(lambda x, b, a: a + b * x, frame.x, frame.y, sigma=frame.dy)
        assert_allclose(found, expected)


@pytest.mark.parametrize("hold", [np.asarray, pd.Series, pl.Series, xr.DataArray])
@pytest.mark.parametrize("rows", [20, 30_000])
def test_single_precision_columns(hold, rows):
    x = np.linspace(0.5, 9, rows, dtype=np.float32)
    y = (7 * x / (2 + x) + 1e-3 * np.sin(40 * x)).astype(np.float32)
    curve = lambda x, top, half: top * x / (half + x)
    expected = sf.fit("y ~ top*x/(half + x)", {"x": x, "y": y})
    found, covariance = sf.curve_fit(curve, hold(x), hold(y), (1, 1))
    assert_allclose(found, list(expected.params.values()), 1e-7)
    assert_allclose(covariance, expected.cov, 1e-4)
