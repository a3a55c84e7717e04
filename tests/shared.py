"""Readers for the reference data in ../shared, which is kept outside the project."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def load(name):
    return json.loads((SHARED / name).read_text())


def cases(name, key, keep=lambda case: True):
    """Test parameters from a file, or one that skips (in CI, fails) if the folder is absent."""
    if not SHARED.is_dir():
        reason = f"the reference data are not at {SHARED}"
        if os.environ.get("CI") == "true":
            raise FileNotFoundError(reason)
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    found = load(name)
    found = found["cases"] if isinstance(found, dict) else found
    return [pytest.param(case, id=case[key]) for case in found if keep(case)]


def nist_data(problem):
    table = np.loadtxt(SHARED / "nist" / problem["file"], skiprows=problem["first_data_line"] - 1)
    return dict(zip(problem["columns"], table.T.copy(), strict=True))


def digits(found, expected):
    """The fewest correct digits among the expected values; where one is 0, correct decimals."""
    if not isinstance(expected, dict):
        found, expected = {"": found}, {"": expected}
    errors = [abs(found[name] - value) / (abs(value) or 1) for name, value in expected.items()]
    return -math.log10(max(*errors, 1e-16)) if not any(map(math.isnan, errors)) else -math.inf
