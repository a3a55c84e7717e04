"""The propagation of uncertainty, against closed forms."""

import math

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symfit_core as sf
from tests.samples import ENZYME, PUROMYCIN

VALUES = {"a": 6.0, "b": 3.0}
COV = [[0.04, 0.006], [0.006, 0.01]]


@pytest.mark.parametrize(
    ("expression", "value", "variance"),
    [
        ("a + b", 9, 0.04 + 0.01 + 0.012),
        ("a*b", 18, 18**2 * (0.04 / 36 + 0.01 / 9 + 0.012 / 18)),
        (sp.Symbol("a") / sp.Symbol("b"), 2, 4 * (0.04 / 36 + 0.01 / 9 - 0.012 / 18)),
    ],
)
def test_closed_forms(expression, value, variance):
    labelled = pd.DataFrame(np.flip(COV), list("ba"), list("ba"))
    for cov in (COV, labelled, {"a": 0.04, "b": 0.01, ("a", "b"): 0.006}):
        found = sf.propagate(expression, VALUES, cov)
        assert (found.value, found.stderr**2) == pytest.approx((value, variance))
        assert sum(found.budget.values()) == pytest.approx(variance)
    assert found.confint() == pytest.approx(value + 1.959964 * variance**0.5 * np.array([-1, 1]))


def test_a_mean_of_n_with_a_common_error():
    names = [f"x{i}" for i in range(400)]
    mean = f"({' + '.join(names)})/400"
    found = sf.propagate(
        mean, dict.fromkeys(names, 5), sigma=2, systematic=np.full((400, 400), 0.09)
    )
    assert (found.statistical, found.systematic, found.stderr) == pytest.approx(
        (0.1, 0.3, 0.1**0.5)
    )
    assert "systematic 0.3" in repr(found)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_linear_maps(seed):
    random = np.random.default_rng(seed)
    matrix, root, symbols = (
        random.normal(size=(2, 3)),
        random.normal(size=(3, 3)),
        sp.symbols("u v w"),
    )
    found = sf.propagate(
        sp.Matrix(matrix) * sp.Matrix(symbols), dict.fromkeys(symbols, 1), root @ root.T
    )
    assert found.cov == pytest.approx(matrix @ root @ root.T @ matrix.T)
    assert found.jacobian == pytest.approx(matrix) and found[1].stderr == found.stderr[1]


def test_a_budget():
    found = sf.propagate({"area": "a*b"}, VALUES, sigma={"a": 0.2, "b": 0.05})["area"]
    assert found.budget == pytest.approx({"a": 0.36, "b": 0.09})
    assert found.sensitivity == {"a": 3, "b": 6}


def test_higher_orders():
    with pytest.warns(sf.FitWarning, match="misleads"):
        assert sf.propagate("x**2", {"x": 0}, [4]).stderr == 0
    found = sf.propagate("x**2", {"x": 1}, [4], method="second_order")
    assert (found.value, found.stderr**2) == pytest.approx((5, 4 * 4 + 2 * 16))
    found = sf.propagate("exp(x)", {"x": 0}, sigma=0.5, method="monte_carlo")
    assert found.value == pytest.approx(math.exp(0.125), rel=0.005)
    assert found.stderr**2 == pytest.approx(math.expm1(0.25) * math.exp(0.25), rel=0.02)
    assert found.confint() == pytest.approx(np.exp([-0.98, 0.98]), rel=0.01)
    with pytest.warns(sf.FitWarning, match="long tails"):
        sf.propagate("1/x", {"x": 1}, sigma=1, method="monte_carlo")
    with pytest.warns(sf.FitWarning, match="undefined"):
        sf.propagate("sqrt(x)", {"x": 1}, sigma=1)


def test_a_fit_brings_its_covariance():
    fit = sf.fit(ENZYME, PUROMYCIN)
    assert sf.propagate("Vm/K", fit).stderr == pytest.approx(fit.derive("Vm/K").stderr)


@pytest.mark.parametrize(
    ("cov", "words"),
    [
        ([[1, 2], [2, 1]], "correlation beyond 1"),
        ([[1, 0.5], [0, 1]], "other side of the diagonal"),
        ([[-1, 0], [0, 1]], "entry for a is -1"),
        ([[1, np.nan], [np.nan, 1]], "finite"),
        (np.eye(3), "2 x 2"),
        ([[1, 0], [0]], "equal length"),
        ({"c": 1}, "not in values"),
    ],
)
def test_what_is_no_covariance(cov, words):
    with pytest.raises(sf.DataError, match=words):
        sf.propagate("a + b", VALUES, cov)


def test_correlations_that_contradict_one_another():
    with pytest.raises(sf.DataError, match="positive semi-definite"):
        sf.propagate("a", VALUES | {"c": 1}, 1.9 * np.eye(3) - 0.9)
