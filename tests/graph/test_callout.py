"""A call-out that the package has never heard of works in every stage, from its one class."""

import ctypes
import json
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats

import symfit_core as sf
from symfit_core.api.saving.models import estimator_from, model_record
from symfit_core.compiler.integrals import Y, integral
from symfit_core.estimators.choice import estimator_for
from symfit_core.graph.callout import CallOut, Link, Saved
from symfit_core.graph.node import INFINITY, ONE, ZERO, symbol
from symfit_core.graph.operations import call, evaluate
from symfit_core.language.statement import Statement
from symfit_core.language.to_sympy import expression_of

DOUBLES = ctypes.POINTER(ctypes.c_double)


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3, DOUBLES, DOUBLES)
def solve_kepler(steps, rows, stride, args, out):
    for i in range(min(rows, stride)):
        mean, ecc = args[i], args[stride + i]
        z = mean
        for _ in range(steps):
            z -= (z - ecc * np.sin(z) - mean) / (1 - ecc * np.cos(z))
        out[i] = z


@dataclass(frozen=True)
class Kepler(CallOut):
    """The z at which z - ecc*sin(z) equals the mean anomaly."""

    steps: int
    name = routine = "kepler"

    def partials(self, args):
        z = self.at(args)
        slope = 1 - args[1] * call("cos", z)
        return 1 / slope, call("sin", z) / slope

    def link(self, siblings, compiler):
        return Link(ctypes.cast(solve_kepler, ctypes.c_void_p).value, (self.steps,), [0])

    def saved(self):
        return SavedKepler(self.steps)


@dataclass(frozen=True)
class SavedKepler(Saved):
    tag = "kepler"
    steps: int

    def restored(self, args):
        return Kepler(self.steps).at(args)


MEAN = symbol("a") * Kepler(8).at([symbol("x"), symbol("ecc")])
STATEMENT = Statement(symbol("y"), MEAN, {}, "y ~ a*kepler(x, ecc)")
X = np.linspace(0.2, 3, 21)


def anomaly(x, ecc):
    return mpmath.findroot(lambda z: z - ecc * mpmath.sin(z) - x, x)


def test_kernels_give_its_value_and_both_derivatives():
    definition = estimator_for([STATEMENT], ["a", "ecc"]).definition
    nodes = definition.derivatives(0, ["ecc"], 2, "analytic")
    found = definition.stored(list(nodes.values()), {"a": 2.0, "ecc": 0.4, "x": X}, len(X))
    for order, ours in enumerate(found):
        exact = [2 * float(mpmath.diff(lambda e, x=x: anomaly(x, e), 0.4, order)) for x in X]
        assert_allclose(ours, exact, rtol=1e-11)


def test_it_is_evaluated_outside_a_kernel_on_any_shapes():
    ecc = np.array([[0.1], [0.5]])
    found = evaluate([MEAN], {"a": 1.0, "x": X, "ecc": ecc})[0]
    assert_allclose(found, optimize.newton(lambda z: z - ecc * np.sin(z) - X, X + 0 * ecc))


def test_it_is_analysed_printed_and_saved():
    definition = estimator_for([STATEMENT], ["a", "ecc"]).definition
    assert definition.linearity().linear == ("a",)
    assert repr(MEAN) == "a*kepler(x, ecc)"
    assert expression_of(MEAN, STATEMENT) == sp.sympify("a*kepler(x, ecc)")
    record = json.loads(json.dumps(model_record(definition, False)))
    assert estimator_from(record).definition.statements[0].mean is MEAN


def test_an_integral_is_evaluated_outside_a_kernel():
    low = np.linspace(-2, 5, 19)
    node = integral(-0.5 * Y * Y, [symbol("low"), INFINITY], [ZERO, ONE], False)
    expected = stats.norm.logsf(low) + 0.5 * np.log(2 * np.pi)
    assert_allclose(evaluate([node], {"low": low})[0], expected, rtol=1e-11)


def test_a_state_is_saved_as_format_1_has_it():
    model = sf.Model(sf.ODE({"A": "-k*A"}, {"A": 1}, "t", "y ~ A"), "k")
    (state,) = [
        node for node in model_record(model._definition, False)["nodes"] if node[0] == "state"
    ]
    assert list(state[2]) == ["state", "origin", "states", "inputs", "time", "rates", "initial"]
    assert state[2]["origin"] == pytest.approx(0)
