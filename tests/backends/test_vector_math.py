"""The vector functions against mpmath, in units of the last place."""

import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symfit_core.backends.cpu.jit import Kernel, kernel_for
from symfit_core.graph.node import make, symbol
from symfit_core.graph.operations import evaluate
from symfit_core.graph.program import Program

MOST_ULP = 4
NAMES = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()
EDGES = [0.0, 1, 2, 0.5, 3, np.inf, np.nan, 5e-324, 1e-310, 2.3e-308, 1.7e308, 709.78, 710.4, 745]
EDGES = np.array(EDGES + [-value for value in EDGES[1:]])


def node_of(name):
    return make(name, *map(symbol, "xy" if name in ("pow", "atan2", "max", "min") else "x"))


def vector(name, x, y=None, lanes=None):
    program = Program((), ("x", "y"), stored=(node_of(name),))
    kernel = Kernel(program, lanes) if lanes else kernel_for(program)
    return kernel.by_name({"x": x, "y": x if y is None else y}, len(x))[1][0]


def worst_ulp(name, found, *arguments):
    worst = 0
    with mp.workprec(1300):
        for value, *point in zip(found, *arguments, strict=True):
            exact = getattr(mp, {"pow": "power"}.get(name, name))(*map(mp.mpf, point))
            if isinstance(exact, mp.mpc):
                assert np.isnan(value), point
            elif abs(exact) > np.finfo(float).max:
                assert value == float(mp.sign(exact)) * np.inf, point
            else:
                assert np.isfinite(value), point
                worst = max(worst, abs(value - exact) / np.spacing(abs(float(exact))))
    return worst


@pytest.mark.parametrize("name", NAMES)
def test_over_the_whole_range(name):
    generator = np.random.default_rng(0)
    sizes = 10 ** generator.uniform(
        -320, 308 if name[0] in "alt" or name in ("sin", "cos") else 3, 200
    )
    near_one = 1 + generator.normal(size=100) * 10 ** generator.uniform(-15, 0, 100)
    quarter_turns = np.pi / 2 * generator.integers(1, 10**9, 50) * (name in ("sin", "cos", "tan"))
    x = np.concatenate(
        [
            sizes,
            near_one,
            quarter_turns,
            generator.uniform(0, 3, 300),
            generator.uniform(0, 750, 100),
        ]
    )
    x *= generator.choice([-1, 1], len(x))
    assert worst_ulp(name, vector(name, x), x) <= MOST_ULP


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(NAMES), st.floats(-800, 800).filter(lambda x: abs(x) not in (0, 1)))
def test_at_arbitrary_points(name, x):
    assert worst_ulp(name, vector(name, np.array([x])), [x]) <= MOST_ULP


@pytest.mark.parametrize("name", ["erf", "erfc", "erfcx"])
def test_error_functions_over_the_whole_range(name):
    random = np.random.default_rng(0)
    x = np.concatenate(
        [random.uniform(-7, 27.3, 400), random.normal(size=400), np.geomspace(1e-300, 1e3, 50)]
    )
    with mp.workdps(40):
        exact = {"erfcx": lambda t: mp.erfc(t) * mp.exp(t * t)}.get(name) or getattr(mp, name)
        expected = np.array([float(exact(mp.mpf(t))) for t in x])
    # The long polynomial of erfc and erfcx costs a little more than the others do.
    assert (abs(vector(name, x) - expected) / np.spacing(abs(expected))).max() <= 6
    ends = np.array([0, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(vector(name, ends), evaluate([node_of(name)], {"x": ends})[0], 1e-15)


def test_power_and_angle():
    generator = np.random.default_rng(1)
    x = np.concatenate([10 ** generator.uniform(-300, 300, 300), generator.uniform(0.5, 2, 700)])
    y = generator.uniform(-740, 709, len(x)) / np.log(x)
    assert worst_ulp("pow", vector("pow", x, y), x, y) <= MOST_ULP
    x, y = generator.normal(size=(2, 500))
    assert worst_ulp("atan2", vector("atan2", x, y), x, y) <= MOST_ULP


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("name", [*NAMES, "erf", "erfcx", "pow", "atan2", "max", "min"])
def test_special_values_at_every_width(name, lanes):
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    expected = evaluate([node_of(name)], {"x": x, "y": y})[0]
    np.testing.assert_allclose(vector(name, x, y, lanes), expected, rtol=1e-14, atol=1e-323)


def test_on_a_processor_without_wide_vectors_or_fused_multiplication():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "whole_range or power"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
