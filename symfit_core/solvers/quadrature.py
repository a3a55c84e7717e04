"""Adaptive integration of a density that a kernel gives as its logarithm. Kernels call this.

The rule is Clenshaw and Curtis's, whose nodes reach the ends of a panel: with a knot at each
peak, no peak can hide between nodes, however narrow a step of the fit makes it.

Floats cannot come near enough to a strong pole, nor go far enough into a slow tail. There the
density is fitted by a power, whose integral is added in closed form or found to diverge.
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
# Narrower panels would take the sums into subnormal numbers, so the integral fails instead.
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
# A panel so many times wider than its neighbour could hide their common peak within its inset.
_MOST_GROWTH = 0.01 / _INSET
# Each stretch away from the centre is so many times the last, until one adds this share or less.
_WIDENING = 3.0
_NEGLIGIBLE_SHARE = 1e-18
# A stretch with more than this share of the last one's mass may lie in the tail of a power.
_SLOW_DECAY = 1e-3

# A power is fitted within this share of a pole's own size, where distances keep half their digits.
# Its nodes stay the second share away, which is a few units in the last place.
_NEAR_POLE = 2.0**-24
_ON_POLE = 2.0**-49
# It is fitted within this distance of a pole at 0, and beyond its reciprocal in a tail.
_NEAR_ZERO = 1e-30
# The fit has so many nodes, each this many times nearer to the pole or further into the tail.
_FITTED = 4
_RATIO = 4.0
_LOG_RATIO = math.log(_RATIO)
# One more node, deeper by this factor, tells a power from the flank of a narrow or a wide peak:
# its log-density must be within the slack of the power's.
_DEEPER = 1e90
_SLACK = 0.5
# A logarithm that bends more than this from node to node is not that of a power.
_MOST_MISFIT = 1e-2
# The same for a factor, relative to its slope. A factor such as log(y) bends more at any float.
_STRAIGHT = 1e-4
# Rounding errors in the values grow by up to this factor in the fit, and a misfit in its decay.
_AMPLIFICATION = 30.0
# A density is infinite at an end if its power there is below this.
_WEAKEST_POLE = -1e-3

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
    # The widths of the first panel that was added, and of the one next to where the next begins.
    first_width: float
    last_width: float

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
def _trend(values: Doubles) -> tuple[float, float, float, float]:
    """The a, b, c and d with which `values[j]` is a + b*j + c*j**2 + d/_RATIO**j, for j up to 3."""
    fall = 1 / _RATIO - 1
    d = (values[3] - values[0] - 3 * (values[2] - values[1])) / fall**3
    c = 0.5 * (values[2] - 2 * values[1] + values[0] - d * fall**2)
    return values[0] - d, values[1] - values[0] - d * fall - c, c, d


@compiled
def _factor_remainder(values: Doubles, decay: float, bend: float) -> float:
    """The integral over j > 0 of exp(-decay*j)*(1 + bend/_RATIO**j) times a factor.

    The factor has the `values` at j = 0, 1, 2 and 3. It is a power of the distance, as in a moment,
    or else a quadratic in its logarithm, as in a score. A divergent moment gets nothing more.
    """
    first = values[1] / values[0]
    last = values[3] / values[2]
    if first > 0.0 and last > 0.0:
        growth = math.log(last)
        if abs(growth - math.log(first)) < _STRAIGHT * abs(growth):
            return values[0] / (decay - growth) if decay - growth > _STRAIGHT else 0.0
    a, b, c, d = _trend(values)
    faster = decay + _LOG_RATIO
    return (a + (b + 2 * c / decay) / decay) / decay + (d + bend * (a + b / faster)) / faster


@compiled
def _add_remainder(q: _Integral, origin: float, reach: float, is_tail: bool) -> bool:
    """Add the integral from origin + reach to the origin, or for a tail to infinity.

    Gives False, and adds nothing, unless the density is a power of the distance from the origin
    there. If its integral diverges, the mass becomes NaN.
    """
    nodes = q.nodes
    values = q.values
    ratio = _RATIO if is_tail else 1 / _RATIO
    for j in range(_FITTED):
        nodes[j] = origin + reach * ratio**j
    deepest = abs(reach) * _DEEPER if is_tail else max(abs(reach) / _DEEPER, _ON_POLE * abs(origin))
    nodes[_FITTED] = origin + math.copysign(deepest, reach)
    uniforms = offset(q.args, _LEADING_ARGS + q.knots)
    invoke(q.kernel, uniforms, q.column, 0, _FITTED + 1, values, values, _STRIDE)
    noise = _AMPLIFICATION * _ROUNDING * (abs(values[0]) + abs(math.log(abs(reach))))
    noise += _NODE_ROUNDING * abs(origin / (nodes[_FITTED - 1] - origin))
    # From here on, the values are logarithms of the mass for each unit of log(distance).
    for j in range(_FITTED + 1):
        values[j] += math.log(abs(nodes[j] - origin))
    level, slope, curve, bend = _trend(values)
    decay = -slope
    misfit = abs(curve) + bend * bend
    depth = abs(math.log(deepest / abs(reach))) / _LOG_RATIO
    # A density that overflows at the deepest node says nothing against the power.
    has_levelled_off = _SLACK < abs(level - decay * depth - values[_FITTED]) < math.inf
    is_singular = is_tail or decay / _LOG_RATIO - 1 < _WEAKEST_POLE
    if has_levelled_off or not (is_singular and misfit < _MOST_MISFIT):
        return False
    if decay <= _AMPLIFICATION * misfit + _TOLERANCE:
        if misfit <= noise:
            q.sums[0] = math.nan
        return misfit <= noise
    unit = _LOG_RATIO * math.exp(level - q.top)
    mass = unit * (1 / decay + bend / (decay + _LOG_RATIO))
    if misfit > noise and mass * misfit / decay**2 > _TOLERANCE * max(q.estimate, q.sums[0]):
        return False
    q.sums[0] += mass
    for k in range(1, q.factors + 1):
        q.sums[k] += unit * _factor_remainder(offset(values, k * _STRIDE), decay, bend)
    return True


@compiled
def _past_pole(q: _Integral, end: float, other: float) -> float:
    """Add the part of a panel that lies next to a pole at its end, and give the panel's new end."""
    width = abs(other - end)
    if width > (_NEAR_POLE * abs(end) if end != 0.0 else _NEAR_ZERO):
        return end
    # With a power of 2, the nodes' distances from the end are exact.
    reach = math.copysign(2.0 ** (np.floor(math.log2(width)) - 1), other - end)
    has_room = abs(reach) / _RATIO ** (_FITTED - 1) >= _ON_POLE * abs(end)
    return end + reach if has_room and _add_remainder(q, end, reach, False) else end


@compiled
def _stretch(q: _Integral, start: float, stop: float) -> float:
    """Add the integral between two places, halving as needed, and give its share of the total."""
    nodes = q.nodes
    values = q.values
    ends = q.ends
    a = start
    ends[0] = stop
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
        is_rough |= a == start and width > _MOST_GROWTH * q.last_width
        if not (is_rough and width > _ROUNDING * abs(a)):
            if q.first_width == math.inf:
                q.first_width = width
            q.last_width = width
            share += _accumulate(q, _ORDER + 1)
            a = b
            depth -= 1
            continue
        near = _past_pole(q, a, b) if a == start else a
        far = _past_pole(q, b, near) if b == stop else b
        if near != a or far != b:
            a = near
            ends[depth - 1] = far
        elif depth < _DEPTH and width > _NARROWEST:
            ends[depth] = 0.5 * a + 0.5 * b
            depth += 1
        else:
            q.sums[0] = math.nan
    return share


@compiled
def _ends_tail(q: _Integral, b: float, direction: float, share: float, last_share: float) -> bool:
    """Whether a tail is done at b, given the shares of its last stretches. It may add the rest."""
    is_negligible = share < _NEGLIGIBLE_SHARE
    is_slow = not q.discrete and share > _SLOW_DECAY * last_share and direction * b > 0.0
    # Where the mass is negligible, the moments of a slow tail need not be.
    if is_slow and (is_negligible or abs(b) * _NEAR_ZERO > 1.0):
        return _add_remainder(q, 0.0, b, True) or is_negligible
    return is_negligible


@compiled
def _outwards(q: _Integral, a: float, end: float, direction: float) -> bool:
    """Add the integral from a to an end, in stretches that stop at each knot. False if it fails."""
    width = float(_ORDER) if q.discrete else q.args[_SPREAD]
    share = 1.0
    while a != end:
        last_share = share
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
        if is_tail and _ends_tail(q, b, direction, share, last_share):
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
    q.first_width = math.inf
    sums = q.sums
    for k in range(q.factors + 1):
        sums[k] = 0.0
    if low < high:
        for side in range(2):
            q.last_width = q.first_width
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
