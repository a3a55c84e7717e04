"""Cross-validation of fits whose columns have physical units."""

import astropy.units as u
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf

T = np.linspace(1, 9, 24)
V = 2 + 3 * T + np.random.default_rng(3).normal(0, 0.1, 24)
LINE = "v ~ p + r*t"


def test_a_fits_options_keep_their_meaning_in_other_units():
    fit = sf.fit(LINE, {"t": T * u.s, "v": V * u.V}, fixed={"p": 2000 * u.mV})
    plain = sf.fit(LINE, {"t": T, "v": V}, fixed={"p": 2})
    other = {"t": 1e3 * T * u.ms, "v": 1e3 * V * u.mV}
    expected = sf.cross_validate([plain, LINE], {"t": T, "v": V})["mse"]
    assert_allclose(sf.cross_validate([fit, LINE], other)["mse"], expected)
    with pytest.raises(sf.DataError, match="fitted with 't' in ms"):
        sf.cross_validate([fit, sf.fit(LINE, other)], other)


def test_the_columns_of_a_response_get_one_unit():
    statement, blank = "v - w ~ p + r*t", np.cos(T)
    found = sf.cross_validate(
        statement, {"t": list(T * u.s), "v": V * u.V, "w": 1e3 * blank * u.mV}
    )
    assert_allclose(found["mse"], sf.cross_validate(statement, {"t": T, "v": V, "w": blank})["mse"])
