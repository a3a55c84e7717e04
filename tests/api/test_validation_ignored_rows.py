"""Cross-validation leaves out the rows to which all candidates give a weight of 0."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf

DATA = {
    "x": np.arange(7.0),
    "y": np.array([0.0, 3, 8, 12, 13, 17, 18]),
    "w": np.append(0.0, np.ones(6)),
}
REST = {name: values[1:] for name, values in DATA.items()}


@pytest.mark.parametrize("weights", ["w", DATA["w"].tolist()])
@pytest.mark.parametrize("penalty", [None, sf.Ridge(0.01)])
def test_the_score_is_that_without_the_row(weights, penalty):
    text = "y ~ a + b*log(x)"
    found = sf.cross_validate(sf.fit(text, DATA, weights=weights, penalty=penalty), DATA, 3)
    expected = sf.cross_validate(sf.fit(text, REST, penalty=penalty), REST, 3)
    assert_allclose([found["mse"], found["stderr"]], [expected["mse"], expected["stderr"]])


def test_a_row_stays_if_any_candidate_counts_it():
    line = "y ~ a + b*x"
    both = sf.cross_validate({"all": line, "some": sf.fit(line, DATA, weights="w")}, DATA, 3)
    alone = sf.cross_validate(line, DATA, 3)
    assert_allclose(both["mse"][list(both["model"]).index("all")], alone["mse"])
