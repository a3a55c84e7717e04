"""`curve_fit` keeps the columns of a shuffled Dask frame paired."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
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
