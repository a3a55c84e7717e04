"""Adaptive integration of a density that a kernel gives as its logarithm. Kernels call this.

The rule is Clenshaw and Curtis's, whose nodes reach the ends of a panel: with a knot at each
peak, no peak can hide between nodes, however narrow a step of the fit makes it.
"""

from __future__ import annotations

import math

import numpy as np

from symfit_core.solvers.native import (
    Doubles,
    Entry,
    as_address,
    as_integers,
    compiled,
    invoke,
    offset,
)

_ORDER = 32
_STRIDE = 48
_DEPTH = 1000
_MOST_PANELS = 30_000
_TOLERANCE = 1e-12
# A pole that needs narrower panels takes the sums into subnormal numbers. There they settle at once
# or never, so only enough panels are left for the way back.
_NARROWEST = 1e-280
# A log-density beyond this has few digits left, and is nearly always on its way to infinity.
_LARGEST_LOGARITHM = 1e12
# The running values at the head of the work space.
_TOP, _ESTIMATE, _PANELS, _POINTER, _NODES = range(5)


def _weights(order: int) -> np.ndarray:
    degrees = np.arange(order + 1)
    integrals = np.where(degrees % 2, 0, 1 / (1 - degrees**2 + (degrees == 1)))
    return np.linalg.solve(np.cos(np.outer(degrees, degrees) * np.pi / order), integrals)


# Just inside the ends, where a density may be infinite.
_PLACES = np.clip((1 - np.cos(np.arange(_ORDER + 1) * np.pi / _ORDER)) / 2, 1e-10, 1 - 1e-10)
_FINE, _COARSE = _weights(_ORDER), np.insert(_weights(_ORDER // 2), range(1, _ORDER // 2 + 1), 0)


def work_size(knots: int, inputs: int, factors: int) -> int:
    """How many doubles `integrate` needs in `out`, after its results."""
    one_row = (4 + knots + inputs) + (1 + factors)
    return one_row + _NODES + (factors + 2) * _STRIDE + _DEPTH


@compiled
def _panel(
    kernel: int, inputs: Doubles, factors: int, count: int, out: Doubles, work: Doubles
) -> None:
    """Put the density at the nodes in place of its logarithm, over the largest value so far."""
    values = offset(work, _NODES + _STRIDE)
    invoke(kernel, inputs, offset(work, _POINTER), 0, count, work, values, _STRIDE)
    top = work[_TOP]
    for j in range(count):
        # A node may round onto a pole at the edge. Far out, infinity means an infinite area.
        if values[j] == math.inf:
            values[j] = -math.inf if abs(work[_NODES + j]) < 1e60 else math.nan
        top = max(top, values[j])
    shrink = math.exp(work[_TOP] - top) if top < _LARGEST_LOGARITHM else math.nan
    work[_TOP], work[_ESTIMATE], work[_PANELS] = top, work[_ESTIMATE] * shrink, work[_PANELS] + 1
    for k in range(factors + 1):
        out[k] *= shrink
    for j in range(count):
        values[j] = math.exp(values[j] - top)


@compiled
def _accumulate(factors: int, count: int, out: Doubles, masses: Doubles) -> float:
    added = 0.0
    for j in range(count):
        if masses[j] != 0.0:
            added += masses[j]
            for k in range(1, factors + 1):
                out[k] += masses[j] * masses[k * _STRIDE + j]
    out[0] += added
    return added


@compiled
def _stretch(
    kernel: int, inputs: Doubles, factors: int, a: float, b: float, out: Doubles, work: Doubles
) -> float:
    """Add the integral between a and b, halving as needed, and give its share of the total."""
    nodes, values = offset(work, _NODES), offset(work, _NODES + _STRIDE)
    ends, depth, share = offset(values, (factors + 1) * _STRIDE), 1, 0.0
    ends[0] = b
    while depth > 0 and work[_PANELS] < _MOST_PANELS and out[0] == out[0]:
        b = ends[depth - 1]
        # Rounding must not put a node on an end, where a density may be undefined.
        least, most = min(a, b) + 1.2e-16 * abs(min(a, b)), max(a, b) - 1.2e-16 * abs(max(a, b))
        for j in range(_ORDER + 1):
            nodes[j] = min(max(a + (b - a) * _PLACES[j], least), most)
        _panel(kernel, inputs, factors, _ORDER + 1, out, work)
        width, error, inner = abs(b - a), 0.0, 0.0
        blur = 1e-16 * abs(a) * abs(values[1] - values[_ORDER - 1])
        for j in range(_ORDER + 1):
            error += width * (_FINE[j] - _COARSE[j]) * values[j]
            values[j] *= width * _FINE[j]
            inner += values[j] if 0 < j < _ORDER else 0.0
        work[_ESTIMATE] = max(work[_ESTIMATE], inner)
        # No halving can remove the rounding errors of a large logarithm, or those of the nodes.
        tolerance = _TOLERANCE + 1e-15 * abs(work[_TOP])
        rough = abs(error) > tolerance * max(work[_ESTIMATE], out[0]) + blur
        if width < _NARROWEST:
            work[_PANELS] = max(work[_PANELS], _MOST_PANELS - 2.0 * _DEPTH)
        if rough and depth < _DEPTH and width > 1e-15 * abs(a):
            ends[depth], depth = 0.5 * a + 0.5 * b, depth + 1
        else:
            share += _accumulate(factors, _ORDER + 1, out, values) / out[0]
            a, depth = b, depth - 1
    return share


@compiled
def _integrate_row(
    kernel: int, knots: int, factors: int, discrete: int, args: Doubles, out: Doubles, work: Doubles
) -> None:
    """The logarithm of the mass between two limits, then the mean of each of the kernel's factors.

    `args` holds the limits, a centre and a spread, the knots, and the kernel's uniforms. A
    discrete density is summed over the whole numbers above the lower limit, up to the upper.
    """
    low, high, inputs = args[0], args[1], offset(args, 4 + knots)
    work[_TOP], work[_ESTIMATE], work[_PANELS] = -1e300, 0.0, 0.0
    as_integers(work)[_POINTER] = as_address(offset(work, _NODES))
    for k in range(factors + 1):
        out[k] = 0.0
    if discrete:
        low, high = np.floor(low) + 1.0, np.floor(high) + 1.0
    centre = min(max(np.floor(args[2]) if discrete else args[2], low), high)
    for side in range(2 if low < high else 0):
        direction, end = (1.0, high) if side == 0 else (-1.0, low)
        a, width = centre, float(_ORDER) if discrete else args[3]
        while a != end:
            b, ahead = a + direction * min(width, abs(end - a)), False
            b = end if width >= abs(end - a) else b
            for k in range(knots):
                if direction * (args[4 + k] - a) > 0.0:
                    b, ahead = args[4 + k] if direction * (args[4 + k] - b) < 0.0 else b, True
            if not abs(b) < math.inf or work[_PANELS] >= _MOST_PANELS or out[0] != out[0]:
                out[0] = math.nan
                return
            if discrete:
                count = int(abs(b - a))
                for j in range(count):
                    work[_NODES + j] = min(a, b) + j
                _panel(kernel, inputs, factors, count, out, work)
                share = _accumulate(factors, count, out, offset(work, _NODES + _STRIDE)) / out[0]
            else:
                share, width = _stretch(kernel, inputs, factors, a, b, out, work), 3.0 * width
            if share < 1e-18 and not ahead and (discrete or abs(end) == math.inf):
                break
            a = b
    for k in range(1, factors + 1):
        out[k] = out[k] / out[0] if out[0] != 0.0 else 0.0
    out[0] = work[_TOP] + math.log(out[0]) if work[_PANELS] < _MOST_PANELS else math.nan


@Entry
def integrate(
    kernel: int,
    knots: int,
    inputs: int,
    factors: int,
    discrete: int,
    rows: int,
    stride: int,
    args: Doubles,
    out: Doubles,
) -> None:
    """`_integrate_row` for each of a few rows, whose arguments and results lie `stride` apart."""
    arg_count = 4 + knots + inputs
    row_args = offset(out, (1 + factors) * stride)
    row_out = offset(row_args, arg_count)
    work = offset(row_out, 1 + factors)
    for row in range(stride):
        if row < rows:
            for j in range(arg_count):
                row_args[j] = args[j * stride + row]
            _integrate_row(kernel, knots, factors, discrete, row_args, row_out, work)
        for k in range(1 + factors):
            out[k * stride + row] = row_out[k] if row < rows else math.nan
