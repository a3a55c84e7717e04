"""The minimum of a quadratic plus an elastic net, within bounds.

Coordinate descent finds which unknowns are free, and gives exact zeros, but crawls when columns are
correlated. So whenever its sweeps have cost as much as a factorisation, Newton's method takes over.
"""

from __future__ import annotations

import math
from ctypes import Structure, addressof
from functools import partial

import numpy as np

from symfit_core.solvers.blocks import dot
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    address,
    compiled,
    offset,
    vectorized,
)
from symfit_core.solvers.threads import run_interruptibly
from symfit_core.support.data import Array

_MOST_SWEEPS = 100_000
# The descent ends when no unknown moves the fit by this share of the largest first pull, or when
# the squared moves are this share of the squared fit, and so are rounding errors.
_TOLERANCE = 1e-11
_SQUARED_ROUNDING = 1e-29
# It makes a singular step finite: such a step runs on until an unknown reaches 0.
_JITTER = 1e-13
# With more entries of the matrix, times strengths, a path may keep Ctrl-C waiting too long.
_MOST_UNATTENDED = 10_000
# In `_Net.free`, an unknown that has been taken out of the factor.
_DROPPED = -1

_VECTOR = room(lambda size: size)


@laid_out
class _Net(Structure):
    """One problem, and the state of its descent."""

    size: int
    matrix: Doubles
    lower: Doubles
    upper: Doubles
    tolerance: float
    # The penalty's weights on |x| and on x²/2, at strength 1.
    lasso_weights: Doubles
    ridge_weights: Doubles
    # Another thread sets this to break off the descent.
    stopped: int

    x: Doubles = _VECTOR
    # Minus the quadratic's gradient at x.
    pull: Doubles = _VECTOR
    # Those weights at the present strength.
    lasso: Doubles = _VECTOR
    ridge: Doubles = _VECTOR
    # For Newton's method: the unknowns that are free, their step and their Cholesky factor.
    free: Integers = _VECTOR
    step: Doubles = _VECTOR
    factor: Doubles = room(lambda size: size * size)


_LAYOUT = Layout(_Net, _Net)
_lay_out = _LAYOUT.assigner()


def elastic_path(
    matrix: Array,
    pull: Array,
    start: Array,
    bounds: tuple[Array, Array],
    weights: tuple[Array, Array],
    strengths: Array,
) -> Array:
    """The minimum at each strength, each found from the last; NaN where none was reached.

    The quadratic has the contiguous Hessian `matrix`, and the gradient `-pull` at the start. The
    penalty is the strength times contiguous `weights`: the first on each |x|, and the second on
    each x²/2.
    """
    diagonal = matrix.diagonal()
    reach = (abs(pull[diagonal > 0]) / np.sqrt(diagonal[diagonal > 0])).max(initial=0)
    net = _Net(size=len(start), matrix=address(matrix), tolerance=_TOLERANCE * reach)
    net.lower, net.upper = map(address, bounds)
    net.lasso_weights, net.ridge_weights = map(address, weights)
    places, length = _LAYOUT.places(net)
    memory = np.empty(length)
    memory[places["x"]] = start
    memory[places["pull"]] = pull
    strengths = np.array(strengths, float)
    found = np.empty((len(strengths), len(start)))
    arrays = address(memory), address(strengths), address(found)
    follow = partial(_follow.call, addressof(net), *arrays, len(strengths))
    if matrix.size * len(strengths) > _MOST_UNATTENDED:
        run_interruptibly(net, [follow])
    else:
        follow()
    return found


@vectorized
def _subtract(target: Doubles, row: Doubles, times: float, count: int) -> None:
    for i in range(count):
        target[i] -= times * row[i]


@compiled
def _move(net: _Net, j: int, value: float) -> None:
    _subtract(net.pull, offset(net.matrix, j * net.size), value - net.x[j], net.size)
    net.x[j] = value


@compiled
def _factorise(net: _Net, count: int) -> None:
    """Set the upper Cholesky factor for the free unknowns."""
    for a in range(count):
        if net.stopped:
            return
        j = net.free[a]
        row = offset(net.factor, a * count)
        for b in range(a, count):
            row[b] = net.matrix[j * net.size + net.free[b]]
        diagonal = row[a] + net.ridge[j]
        row[a] = diagonal * (1 + _JITTER)
        for b in range(a):
            above = offset(net.factor, b * count + a)
            _subtract(offset(row, a), above, above[0], count - a)
        row[a] = max(row[a], _JITTER * diagonal)
        scale = 1 / math.sqrt(row[a])
        for b in range(a, count):
            row[b] *= scale


@compiled
def _drop(net: _Net, count: int, gone: int) -> None:
    """Take an unknown out of the factor, by rotating its row into those below."""
    row = offset(net.factor, gone * count)
    for a in range(gone + 1, count):
        target = offset(net.factor, a * count)
        length = math.hypot(target[a], row[a])
        cosine, sine = target[a] / length, row[a] / length
        for b in range(count - a):
            u, v = target[a + b], row[a + b]
            target[a + b], row[a + b] = cosine * u + sine * v, cosine * v - sine * u
    for a in range(count):
        row[a] = net.factor[a * count + gone] = 0.0
    row[gone] = 1.0
    net.free[gone] = _DROPPED


@compiled
def _newton_step(net: _Net, count: int) -> None:
    """Set the step to the minimum over the free unknowns, if none changed its sign."""
    step = net.step
    x = net.x
    for a in range(count):
        j = net.free[a]
        step[a] = 0.0
        if j != _DROPPED:
            step[a] = net.pull[j] - math.copysign(net.lasso[j], x[j]) - net.ridge[j] * x[j]
    for a in range(count):
        row = offset(net.factor, a * count + a)
        step[a] /= row[0]
        _subtract(offset(step, a + 1), offset(row, 1), step[a], count - a - 1)
    for a in range(count - 1, -1, -1):
        row = offset(net.factor, a * count + a)
        step[a] = (step[a] - dot(offset(row, 1), offset(step, a + 1), count - a - 1)) / row[0]


@compiled
def _newton(net: _Net, count: int) -> None:
    """Go to the minimum over the free unknowns, holding each that meets 0 or a bound on the way."""
    _factorise(net, count)
    step = net.step
    x = net.x
    for _ in range(count):
        if net.stopped:
            return
        _newton_step(net, count)
        # How much of the step can be taken, which unknown stops it, and at what value.
        share = 1.0
        gone = -1
        stop = 0.0
        for a in range(count - 1, -1, -1):
            j = net.free[a]
            if j != _DROPPED and step[a] != 0.0:
                end = net.upper[j] if step[a] > 0.0 else net.lower[j]
                if net.lasso[j] > 0.0 and end * x[j] < 0.0:
                    end = 0.0
                if (end - x[j]) / step[a] < share:
                    share = (end - x[j]) / step[a]
                    gone = a
                    stop = end
        for a in range(count):
            j = net.free[a]
            if j != _DROPPED:
                _move(net, j, stop if a == gone else x[j] + share * step[a])
        if gone < 0:
            return
        _drop(net, count, gone)


@compiled
def _descend(net: _Net) -> bool:
    """Move x to the minimum, and say whether it was reached."""
    size = net.size
    x = net.x
    # The multiplications since Newton's last turn.
    work = 0.0
    for _ in range(_MOST_SWEEPS):
        if net.stopped:
            break
        largest = length = 0.0
        count = 0
        for j in range(size):
            own = net.matrix[j * size + j]
            curvature = own + net.ridge[j]
            pull_at_zero = net.pull[j] + own * x[j]
            value = x[j] if curvature == 0.0 and net.lasso[j] == 0.0 else 0.0
            if curvature > 0.0 and abs(pull_at_zero) > net.lasso[j]:
                value = (pull_at_zero - math.copysign(net.lasso[j], pull_at_zero)) / curvature
            value = min(max(value, net.lower[j]), net.upper[j])
            if value != x[j]:
                largest = max(largest, curvature * (value - x[j]) ** 2)
                work += size
                _move(net, j, value)
            length += own * value * value
            inside = net.lower[j] < value < net.upper[j] and (value != 0.0 or net.lasso[j] == 0.0)
            if inside and curvature > 0.0:
                net.free[count] = j
                count += 1
        if not largest > net.tolerance**2 + _SQUARED_ROUNDING * length:
            return True
        if work > count**3 / 6:
            _newton(net, count)
            work = 0.0
    return False


@Entry
def _follow(net: _Net, memory: Doubles, strengths: Doubles, found: Doubles, count: int) -> None:
    """Set a row of `found` to the minimum at each of so many strengths."""
    _lay_out(net, memory, net)
    for i in range(count):
        for j in range(net.size):
            net.lasso[j] = net.lasso_weights[j] * strengths[i]
            net.ridge[j] = net.ridge_weights[j] * strengths[i]
        has_converged = _descend(net)
        for j in range(net.size):
            found[i * net.size + j] = net.x[j] if has_converged else math.nan
