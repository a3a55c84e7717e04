"""Where to evaluate a curve, so that straight lines between the points show all of it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symfit_core.support.data import Array, Codes, Mask

# A grid keeps so many even points, and so many in all. So many random ones look for features.
_EVEN_POINTS, _MOST_POINTS, _PROBES = 300, 20_000, 2048
# Refinement stops at so many points, before they are thinned.
_MOST_EVALUATIONS = 10 * _MOST_POINTS
# The error that a line may have, as a share of the curve's height: well below a pixel.
_TOLERANCE = 5e-4
# A jump or a pole is never resolved. This many halvings make it vertical at any zoom.
_MOST_HALVINGS = 24
# The middle of a steep flank is on the chord, though its quarters are not. So an interval that
# rises by so many tolerances is halved in any case.
_STEEP = 100
# Variation below this share of a curve's size is rounding, and no feature.
_ROUNDING = 1e-10
# A curve that strays so many times its usual range has a pole, not a peak.
POLE = 20


def along(
    curve: Callable[[Array], Array], low: float, high: float, hints: Array, log: bool = False
) -> Array:
    """A grid that follows every peak, dip, step and wave.

    `hints` are places where a feature may hide from even points: the rows, and the estimates.
    """
    if log:
        ends = np.log([low, high])
        found = along(lambda u: curve(np.exp(u)), ends[0], ends[1], np.log(hints[hints > 0]))
        return np.clip(np.exp(found), low, high)
    even = np.linspace(low, high, _EVEN_POINTS)
    # Uneven probes cannot all fall on one phase of a wave.
    probes = np.random.default_rng(0).uniform(low, high, _PROBES)
    x = np.unique([*even, *probes, *hints[(low < hints) & (hints < high)]])
    x, y = _refined(curve, x)
    return x[_needed(x, y, np.isin(x, even))]


def _height(y: Array) -> float:
    """The range of the finite values."""
    finite = y[np.isfinite(y)]
    return float(max(np.ptp(finite), _ROUNDING * abs(finite).max())) if len(finite) else 0.0


@np.errstate(all="ignore")
def _refined(curve: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """Halve each interval whose middle is off its chord, or in which the curve ends."""
    y = np.array(curve(x), float)
    tolerance = _TOLERANCE * _height(y)
    # The intervals still to be halved, by their left ends.
    pending = np.arange(len(x) - 1)
    for _ in range(_MOST_HALVINGS):
        if not len(pending) or len(x) > _MOST_EVALUATIONS:
            break
        middles = (x[pending] + x[pending + 1]) / 2
        left, right = y[pending], y[pending + 1]
        values = curve(middles)
        is_off = abs(values - (left + right) / 2) > tolerance
        is_off |= abs(right - left) > _STEEP * tolerance
        is_off |= np.isfinite(left) != np.isfinite(right)
        x = np.insert(x, pending + 1, middles)
        y = np.insert(y, pending + 1, values)
        first_halves = (pending + np.arange(len(pending)))[is_off]
        pending = np.union1d(first_halves, first_halves + 1)
    x, places = np.unique(x, return_index=True)
    return x, y[places]


@np.errstate(all="ignore")
def _needed(x: Array, y: Array, kept: Mask) -> Codes:
    """The points to draw, by Douglas and Peucker's thinning.

    To those that are `kept`, the worst point of each line is added until all lines are good.
    """
    finite = np.isfinite(y)
    ends = finite[1:] != finite[:-1]
    kept = kept | np.append(ends, False) | np.append(False, ends)
    # Beside a pole, the height is that of the even points.
    tolerance = _TOLERANCE * min(_height(y), POLE * _height(y[kept]) or np.inf)
    while np.count_nonzero(kept) < _MOST_POINTS:
        errors = np.nan_to_num(abs(y - np.interp(x, x[kept], y[kept]))) * ~kept
        worst = np.maximum.reduceat(errors, np.flatnonzero(kept))[np.cumsum(kept) - 1]
        added = (errors == worst) & (errors > tolerance)
        if not added.any():
            break
        kept = kept | added
    return np.flatnonzero(kept)


def cells(distribution: Callable[[Array], Array], low: float, high: float) -> Array:
    """The edges of cells within which a density is nearly straight.

    They are found from its cumulative `distribution`, so that no mass can hide between them.
    """
    edges = np.linspace(low, high, 2 * _EVEN_POINTS)
    below = distribution(edges)
    for _ in range(_MOST_HALVINGS // 2):
        middles = (edges[1:] + edges[:-1]) / 2
        density = np.diff(below) / np.diff(edges)
        share = (middles[1:-1] - middles[:-2]) / (middles[2:] - middles[:-2])
        chord = density[:-2] + share * (density[2:] - density[:-2])
        is_bent = abs(density[1:-1] - chord) > 4 * _TOLERANCE * _height(np.append(density, 0))
        is_near_bend = np.convolve(is_bent, [1, 1, 1]) > 0
        split = np.flatnonzero(is_near_bend & (edges[:-1] < middles) & (middles < edges[1:]))
        if not len(split) or len(edges) > _MOST_POINTS:
            break
        below = np.insert(below, split + 1, distribution(middles[split]))
        edges = np.insert(edges, split + 1, middles[split])
    return edges
