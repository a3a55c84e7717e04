"""Adaptive integration of a density that a kernel gives as its logarithm. Kernels call this.

The rule is Clenshaw and Curtis's, whose nodes reach the ends of a panel: with a knot at each
peak, no peak can hide between nodes, however narrow a step of the fit makes it.
"""

from __future__ import annotations

import math
from ctypes import Structure

import numpy as np

from symfit_core.solvers.layouts import Layout, laid_out, room, words_in
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_address,
    compiled,
    invoke,
    offset,
    viewer,
)
from symfit_core.support.data import Array

_ORDER = 32
# The room for a value at each of a panel's nodes, in whole turns of a kernel's loop.
_STRIDE = 48
# The most halvings of a panel, and the most panels for one integral.
_DEPTH = 1000
_MOST_PANELS = 30_000
_TOLERANCE = 1e-12
# A pole that needs narrower panels takes the sums into subnormal numbers. There they settle at once
# or never, so only enough panels are left for the way back.
_NARROWEST = 1e-280
# A log-density beyond this has few digits left, and is nearly always on its way to infinity.
_LARGEST_LOGARITHM = 1e12
# In place of minus infinity, which could not be subtracted from itself.
_NO_LOGARITHM = -1e300
# A node may round onto a pole at the edge. Beyond this, an infinite density means an infinite area.
_FAR_OUT = 1e60
# Relative errors that no halving can remove: of a node, and of a logarithm or a panel's width.
_NODE_ROUNDING = 1e-16
_ROUNDING = 1e-15
# Where a density may be infinite or undefined, a node stays this share of its panel from the end,
# and this share of the end's own size: just over half a unit in the last place.
_INSET = 1e-10
_HALF_ULP = 1.2e-16
# Each stretch away from the centre is so many times the last, until one adds this share or less.
_WIDENING = 3.0
_NEGLIGIBLE_SHARE = 1e-18

# A row's arguments begin with these. Its knots follow, and then the kernel's uniforms.
_LOW = 0
_HIGH = 1
_CENTRE = 2
_SPREAD = 3
_LEADING_ARGS = 4


def _weights(order: int) -> Array:
    """The weights of the Clenshaw-Curtis rule on the interval from 0 to 1."""
    degrees = np.arange(order + 1)
    integrals = np.where(degrees % 2, 0, 1 / (1 - degrees**2 + (degrees == 1)))
    return np.linalg.solve(np.cos(np.outer(degrees, degrees) * np.pi / order), integrals)


_PLACES = np.clip((1 - np.cos(np.arange(_ORDER + 1) * np.pi / _ORDER)) / 2, _INSET, 1 - _INSET)
_FINE = _weights(_ORDER)
# The rule on every other node, whose difference from the fine one estimates the error.
_COARSE = np.insert(_weights(_ORDER // 2), range(1, _ORDER // 2 + 1), 0)


@laid_out
class _Integral(Structure):
    """The integral for one row, while it is being taken. Its arrays follow it."""

    # The kernel gives the log-density, and then each factor whose mean is wanted.
    kernel: int
    knots: int
    inputs: int
    factors: int
    discrete: int
    # The largest log-density so far. All masses are in units of its exponential.
    top: float
    # The largest mass of any panel, even of one that was then halved.
    estimate: float
    panels: int

    args: Doubles = room(lambda knots, inputs: _LEADING_ARGS + knots + inputs)
    # The mass so far, and the integral of each factor.
    sums: Doubles = room(lambda factors: 1 + factors)
    # The kernel's one column: the address of the nodes.
    column: Integers = room(lambda: 1)
    nodes: Doubles = room(lambda: _STRIDE)
    values: Doubles = room(lambda factors: (1 + factors) * _STRIDE)
    # The far ends of the panels that are yet to be done.
    ends: Doubles = room(lambda: _DEPTH)


_LAYOUT = Layout(_Integral, _Integral)
_HEAD = words_in(_Integral)
_lay_out = _LAYOUT.assigner()
_as_integral = viewer(_Integral)


def work_size(knots: int, inputs: int, factors: int) -> int:
    """How many doubles `integrate` needs in `out`, after its results."""
    return _HEAD + _LAYOUT.length(knots=knots, inputs=inputs, factors=factors)


@compiled
def _panel(q: _Integral, count: int) -> None:
    """Set the values at the nodes: the density in units of the largest so far, and the factors."""
    values = q.values
    uniforms = offset(q.args, _LEADING_ARGS + q.knots)
    invoke(q.kernel, uniforms, q.column, 0, count, values, values, _STRIDE)
    top = q.top
    for j in range(count):
        if values[j] == math.inf:
            values[j] = -math.inf if abs(q.nodes[j]) < _FAR_OUT else math.nan
        top = max(top, values[j])
    shrink = math.exp(q.top - top) if top < _LARGEST_LOGARITHM else math.nan
    q.top = top
    q.estimate *= shrink
    q.panels += 1
    for k in range(q.factors + 1):
        q.sums[k] *= shrink
    for j in range(count):
        values[j] = math.exp(values[j] - top)


@compiled
def _accumulate(q: _Integral, count: int) -> float:
    """Add the masses at the nodes to the sums, and give their share of the mass so far."""
    masses = q.values
    sums = q.sums
    factors = q.factors
    added = 0.0
    for j in range(count):
        if masses[j] != 0.0:
            added += masses[j]
            for k in range(1, factors + 1):
                sums[k] += masses[j] * masses[k * _STRIDE + j]
    sums[0] += added
    return added / sums[0]


@compiled
def _stretch(q: _Integral, a: float, b: float) -> float:
    """Add the integral between a and b, halving as needed, and give its share of the total."""
    nodes = q.nodes
    values = q.values
    ends = q.ends
    ends[0] = b
    depth = 1
    share = 0.0
    while depth > 0 and q.panels < _MOST_PANELS and not math.isnan(q.sums[0]):
        b = ends[depth - 1]
        least = min(a, b) + _HALF_ULP * abs(min(a, b))
        most = max(a, b) - _HALF_ULP * abs(max(a, b))
        for j in range(_ORDER + 1):
            nodes[j] = min(max(a + (b - a) * _PLACES[j], least), most)
        _panel(q, _ORDER + 1)
        width = abs(b - a)
        blur = _NODE_ROUNDING * abs(a) * abs(values[1] - values[_ORDER - 1])
        error = inner = 0.0
        for j in range(_ORDER + 1):
            error += width * (_FINE[j] - _COARSE[j]) * values[j]
            values[j] *= width * _FINE[j]
            inner += values[j] if 0 < j < _ORDER else 0.0
        q.estimate = max(q.estimate, inner)
        tolerance = _TOLERANCE + _ROUNDING * abs(q.top)
        is_rough = abs(error) > tolerance * max(q.estimate, q.sums[0]) + blur
        if width < _NARROWEST:
            q.panels = max(q.panels, _MOST_PANELS - 2 * _DEPTH)
        if is_rough and depth < _DEPTH and width > _ROUNDING * abs(a):
            ends[depth] = 0.5 * a + 0.5 * b
            depth += 1
        else:
            share += _accumulate(q, _ORDER + 1)
            a = b
            depth -= 1
    return share


@compiled
def _outwards(q: _Integral, a: float, end: float, direction: float) -> bool:
    """Add the integral from a to an end, in stretches that stop at each knot. False if it fails."""
    width = float(_ORDER) if q.discrete else q.args[_SPREAD]
    while a != end:
        b = end if width >= abs(end - a) else a + direction * min(width, abs(end - a))
        has_knot_ahead = False
        for k in range(q.knots):
            knot = q.args[_LEADING_ARGS + k]
            if direction * (knot - a) > 0.0:
                has_knot_ahead = True
                if direction * (knot - b) < 0.0:
                    b = knot
        if not abs(b) < math.inf or q.panels >= _MOST_PANELS or math.isnan(q.sums[0]):
            return False
        if q.discrete:
            count = int(abs(b - a))
            for j in range(count):
                q.nodes[j] = min(a, b) + j
            _panel(q, count)
            share = _accumulate(q, count)
        else:
            share = _stretch(q, a, b)
            width *= _WIDENING
        is_tail = not has_knot_ahead and (q.discrete or abs(end) == math.inf)
        if is_tail and share < _NEGLIGIBLE_SHARE:
            break
        a = b
    return True


@compiled
def _integrate_row(q: _Integral) -> None:
    """Leave in `sums` the logarithm of the mass between the limits, then each factor's mean.

    A discrete density is summed over the whole numbers above the lower limit, up to the upper.
    """
    low = q.args[_LOW]
    high = q.args[_HIGH]
    centre = q.args[_CENTRE]
    if q.discrete:
        low = np.floor(low) + 1.0
        high = np.floor(high) + 1.0
        centre = np.floor(centre)
    centre = min(max(centre, low), high)
    q.top = _NO_LOGARITHM
    q.estimate = 0.0
    q.panels = 0
    sums = q.sums
    for k in range(q.factors + 1):
        sums[k] = 0.0
    if low < high:
        for side in range(2):
            if not _outwards(q, centre, low if side else high, -1.0 if side else 1.0):
                sums[0] = math.nan
                return
    for k in range(1, q.factors + 1):
        sums[k] = sums[k] / sums[0] if sums[0] != 0.0 else 0.0
    sums[0] = q.top + math.log(sums[0]) if q.panels < _MOST_PANELS else math.nan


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
    work = offset(out, (1 + factors) * stride)
    q = _as_integral(work)
    q.kernel = kernel
    q.knots = knots
    q.inputs = inputs
    q.factors = factors
    q.discrete = discrete
    _lay_out(q, offset(work, _HEAD), q)
    q.column[0] = as_address(q.nodes)
    for row in range(stride):
        if row < rows:
            for j in range(_LEADING_ARGS + knots + inputs):
                q.args[j] = args[j * stride + row]
            _integrate_row(q)
        for k in range(1 + factors):
            out[k * stride + row] = q.sums[k] if row < rows else math.nan
