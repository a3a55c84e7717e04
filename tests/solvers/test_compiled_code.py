"""Each compiled routine against a closed form, and the means by which they are declared.

`tests.installations` also runs this file alone with the oldest numba, so it needs only pytest.
"""

from __future__ import annotations

import math
from ctypes import Structure, addressof

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.solvers.answers import Answer, Arrow
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import Doubles, Entry, Integers, address, as_address, struct

X = np.linspace(0, 4, 40)
DECAY = {"x": X, "y": 3 * np.exp(-0.7 * X)}
NOISE = np.random.default_rng(0).normal(size=400)


@struct
class Sizes(Structure):
    rows: int
    unused: float
    width: int


@laid_out
class Space(Structure):
    flag: int
    matrix: Doubles = room(lambda rows, width: rows * width)
    single: Integers = room(lambda: 1)


@laid_out
class LongerSpace(Space):
    extra: Doubles = room(lambda width: 3 + 2 * width)


LAYOUT = Layout(LongerSpace, Sizes)
assign, measure, view = LAYOUT.assigner(), LAYOUT.measurer(), LAYOUT.viewer()


def test_python_and_compiled_code_agree_on_a_layout():
    def fill(sizes: Sizes, space: LongerSpace, memory: Doubles) -> int:
        space.flag = as_address(assign(space, memory, sizes))
        view(memory, sizes).extra[2] = 7.0
        return measure(sizes)

    # The cache of compiled code is outdated only by changes in the package.
    fill.__code__ = fill.__code__.replace(co_filename="<uncached>")
    entry = Entry(fill)
    for rows, width in np.random.default_rng(1).integers(0, 50, (20, 2)).tolist():
        sizes, space = Sizes(rows=rows, width=width), LongerSpace()
        places, length = LAYOUT.places(sizes)
        assert length == rows * width + 4 + 2 * width == LAYOUT.length(rows=rows, width=width)
        memory = np.zeros(length)
        assert entry.call(addressof(sizes), addressof(space), address(memory)) == length
        assert space.flag == address(memory) + memory.nbytes
        for name in ("matrix", "single", "extra"):
            assert getattr(space, name) == address(memory) + 8 * places[name].start
        assert np.flatnonzero(memory).tolist() == [rows * width + 3]


@pytest.mark.parametrize(("blocks", "block", "border"), [(0, 0, 4), (3, 2, 2), (4, 1, 0)])
def test_a_stored_triangle_gives_back_its_matrix(blocks, block, border):
    blocked = blocks * block
    size = blocked + border
    pattern = np.ones((size + 1, size + 1))
    pattern[:blocked, :blocked] = np.kron(np.eye(blocks), np.ones((block, block)))
    whole = np.triu(pattern * NOISE[: pattern.size].reshape(pattern.shape))
    shape = Arrow(size, blocked, block, block + border + 1)
    answer = Answer(np.full((size + 1) * shape.width + 2, np.nan), shape)
    answer.fill(whole, 2.0, 3.0)
    triangle, upper = answer.triangle, whole[:-1, :-1]
    np.testing.assert_array_equal(triangle.unpacked() @ np.eye(size), upper)
    np.testing.assert_array_equal(triangle.symmetric(), upper + np.triu(upper, 1).T)
    np.testing.assert_array_equal(triangle.right_side, whole[:-1, -1])
    assert (triangle.corner, answer.cost) == (whole[-1, -1], 3.0)


@pytest.mark.parametrize("rows", [40, 200_000])
def test_the_trust_region(rows):
    x = np.linspace(0, 4, rows)
    fit = sf.fit("y ~ a*exp(-k*x)", {"x": x, "y": 3 * np.exp(-0.7 * x)})
    assert dict(fit.params) == pytest.approx({"a": 3, "k": 0.7}, rel=1e-9)


def test_the_lockstep():
    heights = np.arange(1.0, 21)
    curves = {"x": X, "y": np.outer(heights, DECAY["y"])}
    fits = sf.Model("y ~ a*exp(-k*x)", "a k").fit_many(curves)
    np.testing.assert_allclose(fits.params["a"], 3 * heights, rtol=1e-7)


def test_em():
    low, high = NOISE[:300], 50 + 2 * NOISE[300:]
    fit = sf.fit(sf.Mixture("y ~ Normal(m, s)", k=2), {"y": np.append(low, high)})
    assert sorted([fit.params["m[0]"], fit.params["m[1]"]]) == pytest.approx(
        [low.mean(), high.mean()]
    )


def test_the_integrator():
    fit = sf.fit(sf.ODE({"A": "-k*A"}, {"A": "a"}, "x", "y ~ A"), DECAY)
    assert dict(fit.params) == pytest.approx({"a": 3, "k": 0.7}, rel=1e-7)


def test_coordinate_descent():
    x = np.array([1.0, -1, 1, -1])
    z = np.array([1.0, 1, -1, -1])
    data = {"x": x, "z": z, "y": 5 + 2 * x + 0.1 * z}
    fit = sf.fit("y ~ c + a*x + b*z", data, penalty=sf.Lasso(0.5))
    # With orthonormal columns, the lasso is a soft threshold.
    assert dict(fit.params) == pytest.approx({"c": 5, "a": 1.5, "b": 0})


def test_an_objective_in_a_users_compiled_loop():
    from numba import njit

    objective = sf.Model("y ~ a*exp(-k*x)", "a k").objective(DECAY)
    theta = np.array([2.0, 0.5])
    jitted = objective.jitted
    assert njit(lambda theta: jitted(theta))(theta) == objective(theta)
    assert math.isfinite(objective(theta))
