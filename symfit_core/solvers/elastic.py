"""The minimum of a quadratic plus an elastic net, within bounds.

Coordinate descent finds which unknowns are free, and gives exact zeros, but crawls when columns are
correlated. So whenever its sweeps have cost as much as a factorisation, Newton's method takes over.
"""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    compiled,
    offset,
    struct,
    vectorized,
)
from symfit_core.solvers.passes import dot

_MOST_SWEEPS = 100_000
# It makes a singular step finite: such a step runs on until an unknown reaches 0.
_JITTER = 1e-13


@struct
class Net(Structure):
    """`pull` is minus the quadratic's gradient at x. `first` weighs |x|, and `second` x²/2."""

    size: int
    matrix: Doubles
    x: Doubles
    pull: Doubles
    first: Doubles
    second: Doubles
    lower: Doubles
    upper: Doubles
    step: Doubles
    factor: Doubles
    free: Integers
    tolerance: float
    converged: int
    # Another thread sets this to break off the descent.
    stopped: int


@vectorized
def _subtract(target: Doubles, row: Doubles, times: float, count: int) -> None:
    for i in range(count):
        target[i] -= times * row[i]


@compiled
def _move(net: Net, j: int, value: float) -> None:
    _subtract(net.pull, offset(net.matrix, j * net.size), value - net.x[j], net.size)
    net.x[j] = value


@compiled
def _factorise(net: Net, count: int) -> None:
    """The upper Cholesky factor for the free unknowns."""
    for a in range(count):
        row, j = offset(net.factor, a * count), net.free[a]
        for b in range(a, count):
            row[b] = net.matrix[j * net.size + net.free[b]]
        diagonal = row[a] + net.second[j]
        row[a] = diagonal * (1 + _JITTER)
        for b in range(0 if net.stopped else a):
            above = offset(net.factor, b * count + a)
            _subtract(offset(row, a), above, above[0], count - a)
        row[a] = max(row[a], _JITTER * diagonal)
        scale = 1 / math.sqrt(row[a])
        for b in range(a, count):
            row[b] *= scale


@compiled
def _drop(net: Net, count: int, gone: int) -> None:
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
    row[gone], net.free[gone] = 1.0, -1


@compiled
def _newton(net: Net, count: int) -> None:
    """Go to the minimum over the free unknowns, holding each that meets 0 or a bound on the way."""
    _factorise(net, count)
    step, x = net.step, net.x
    for _ in range(count):
        for a in range(count):
            j, step[a] = net.free[a], 0.0
            if j >= 0:
                step[a] = net.pull[j] - math.copysign(net.first[j], x[j]) - net.second[j] * x[j]
        for a in range(count):
            row = offset(net.factor, a * count + a)
            step[a] /= row[0]
            _subtract(offset(step, a + 1), offset(row, 1), step[a], count - a - 1)
        share, gone, stop = 1.0, -1, 0.0
        for a in range(count - 1, -1, -1):
            row, j = offset(net.factor, a * count + a), net.free[a]
            step[a] = (step[a] - dot(offset(row, 1), offset(step, a + 1), count - a - 1)) / row[0]
            if j >= 0 and step[a] != 0.0:
                end = net.upper[j] if step[a] > 0.0 else net.lower[j]
                end = 0.0 if net.first[j] > 0.0 and end * x[j] < 0.0 else end
                if (end - x[j]) / step[a] < share:
                    share, gone, stop = (end - x[j]) / step[a], a, end
        for a in range(count):
            moved = net.free[a]
            if moved >= 0:
                _move(net, moved, stop if a == gone else x[moved] + share * step[a])
        if gone < 0 or net.stopped:
            return
        _drop(net, count, gone)


@Entry
def descend(net: Net) -> None:
    """Move x to the minimum."""
    size, x, work = net.size, net.x, 0.0
    for _ in range(_MOST_SWEEPS):
        if net.stopped:
            break
        largest, length, count = 0.0, 0.0, 0
        for j in range(size):
            own = net.matrix[j * size + j]
            whole, free = own + net.second[j], net.pull[j] + own * x[j]
            value = x[j] if whole == 0.0 and net.first[j] == 0.0 else 0.0
            if whole > 0.0 and abs(free) > net.first[j]:
                value = (free - math.copysign(net.first[j], free)) / whole
            value = min(max(value, net.lower[j]), net.upper[j])
            if value != x[j]:
                largest, work = max(largest, whole * (value - x[j]) ** 2), work + size
                _move(net, j, value)
            length += own * value * value
            inside = net.lower[j] < value < net.upper[j] and (value != 0.0 or net.first[j] == 0.0)
            if inside and whole > 0.0:
                net.free[count], count = j, count + 1
        if not largest > net.tolerance**2 + 1e-29 * length:
            net.converged = 1
            return
        if work > count**3 / 6:
            _newton(net, count)
            work = 0.0
    net.converged = 0
