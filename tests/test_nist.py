"""NIST's Statistical Reference Datasets, at default settings."""

import re
import warnings

import numpy as np
import pytest

import symfit_core as sf
from tests.shared import cases, digits, nist_data

NONLINEAR = cases("nist/problems.json", "name", lambda case: case["kind"] == "nonlinear")
LINEAR = cases("nist/problems.json", "name", lambda case: case["kind"] == "linear")
# These have constants that hold only in the original units.
NEEDS_X_UNITS = {"ENSO"}
NEEDS_Y_UNITS = {"Roszman1", "Nelson"}


def reaches(fit, rss):
    # Lanczos1's residuals are rounding errors, which double precision gives to 2 or 3 digits.
    return fit.rss == pytest.approx(
        rss, rel=1e-2 if rss < 1e-20 * np.sum(fit.fitted**2) else 1e-8, abs=0
    )


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("problem", NONLINEAR)
def test_nonlinear_from_the_given_starts(problem, start):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit left the basin")
        fit = sf.fit(problem["model"], nist_data(problem), start=problem[start])
    assert digits(fit.params, problem["certified"]) >= 8
    assert digits(fit.stderr, problem["certified_sd"]) >= (
        2 if problem["name"] == "Lanczos1" else 6
    )


@pytest.mark.parametrize("problem", NONLINEAR)
def test_nonlinear_without_a_start(problem):
    assert reaches(sf.fit(problem["model"], nist_data(problem)), problem["certified_rss"])


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-7, 3e9), (4e5, 1e-12)])
@pytest.mark.parametrize("problem", NONLINEAR)
def test_nonlinear_in_other_units_names_and_order(problem, x_unit, y_unit):
    x_unit = 1 if problem["name"] in NEEDS_X_UNITS else x_unit
    y_unit = 1 if problem["name"] in NEEDS_Y_UNITS else y_unit
    order = np.random.default_rng(1).permutation(problem["n"])
    data = {k: v[order] * (y_unit if k == "y" else x_unit) for k, v in nist_data(problem).items()}
    formula = re.sub(r"b(\d)", lambda match: "zwvutsrqpo"[int(match[1])], problem["model"])
    assert reaches(sf.fit(formula, data), problem["certified_rss"] * y_unit**2)


@pytest.mark.parametrize("problem", LINEAR)
def test_linear(problem):
    fit = sf.fit(problem["model"], nist_data(problem))
    assert digits(fit.params, problem["certified"]) >= 12
    assert digits(fit.stderr, problem["certified_sd"]) >= (7 if problem["name"] == "Filip" else 9)


@pytest.mark.parametrize("scheme", ["forward", "central"])
@pytest.mark.parametrize("problem", NONLINEAR)
def test_finite_differences_reach_the_same_optimum(problem, scheme):
    fit = sf.fit(problem["model"], nist_data(problem), start=problem["start2"], derivatives=scheme)
    assert digits(fit.params, problem["certified"]) >= 4
