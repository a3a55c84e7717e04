"""Small, ordinary inputs that defeat popular libraries."""

import math
import warnings

import numpy as np
import pytest

import symfit_core as sf
from tests.shared import cases


@pytest.mark.parametrize("case", cases("hard_cases.json", "id"))
def test_hard_case(case):
    expected, types = case["expected"], case.get("dtype", {})
    data = {k: np.array(v, float).astype(types.get(k, float)) for k, v in case["data"].items()}
    options = {name: case.get(name) for name in ("start", "bounds")}
    if "error_mentions" in expected:
        with pytest.raises(sf.DataError, match=expected["error_mentions"]):
            sf.fit(case["model"], data, **options)
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", sf.FitWarning)
        fit = sf.fit(case["model"], data, **options)

    zero = 1e-12 * abs(fit.fitted).max()
    assert fit.rss == pytest.approx(expected["rss"], rel=1e-6, abs=zero**2)
    assert fit.unidentifiable == tuple(expected.get("unidentifiable", ()))
    assert fit.at_bound == tuple(expected.get("at_bound", ()))
    assert caught or not fit.unidentifiable
    assert all(fit.stderr[name] == math.inf for name in fit.unidentifiable)
    for name, value in expected.get("params", {}).items():
        assert fit.params[name] == pytest.approx(value, rel=1e-6, abs=0 if value else zero)
        error = math.nan if expected["stderr"][name] is None else expected["stderr"][name]
        assert fit.stderr[name] == pytest.approx(error, 1e-4, 0 if error else zero, nan_ok=True)
