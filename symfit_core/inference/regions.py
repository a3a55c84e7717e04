"""Joint confidence regions of two parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.profile_ends import profile_interval
from symfit_core.inference.profiles import Profile, surface_of, warn_of_better_optimum
from symfit_core.inference.quantiles import joint_critical
from symfit_core.inference.quantities import Quantity, parameter
from symfit_core.problem.covariance import dense, root_of
from symfit_core.support.data import Array, Mask, Name, name_of
from symfit_core.support.errors import ModelError
from symfit_core.support.progress import counted

_SLICES = 80
# An open region is followed for so many times the reach of the ellipse.
_OPEN_REACH = 12
# A slice with less of the profile t left than this is a tip of the region, and one point.
_TIP = 1e-2
# Estimates with a correlation beyond this fix one another, to rounding.
_COLLINEAR = 1 - 1e-14


@dataclass(frozen=True)
class Region:
    """`boundary` goes once round the region, with the two parameters of `names` in its columns.

    If the region is not `closed`, the boundary is cut off where it runs away.
    """

    names: tuple[str, str]
    level: float
    boundary: Array
    closed: bool = True

    def contains(self, first: ArrayLike, second: ArrayLike) -> bool | Mask:
        """Whether a pair of values lies within the boundary; for arrays, whether each does."""
        if np.ndim(first) or np.ndim(second):
            return np.vectorize(self.contains, [bool])(first, second)
        # A point is inside if an odd number of the boundary's edges pass above it.
        x, y = self.boundary[:-1].T
        u, v = self.boundary[1:].T
        crossing = (x > first) != (u > first)
        heights = y[crossing] + (first - x[crossing]) * (v - y)[crossing] / (u - x)[crossing]
        return bool(np.count_nonzero(heights > second) % 2)


def region(optimum: Optimum, first: Name, second: Name, level: float, method: str) -> Region:
    """See `Fit.region`."""
    if method not in ("profile", "wald"):
        raise ModelError(f"method={method!r} is not one of 'profile', 'wald'.")
    names = name_of(first), name_of(second)
    pair = [parameter(optimum, name) for name in names]
    radius = math.sqrt(2 * joint_critical(level, 2, optimum.interval_df))
    for one in pair:
        if not 0 < one.stderr < math.inf:
            raise ModelError(f"{one.name} has no ordinary standard error, and so no joint region.")
    places = [optimum.index[name] for name in names]
    errors = np.array([one.interval_error for one in pair])
    rows = dense(optimum.interval_root[places]) / errors[:, None]
    correlations = rows @ rows.T
    if abs(correlations[0, 1]) > _COLLINEAR:
        raise ModelError(f"{names[0]} fixes {names[1]}, so their region is a line. Use confint.")
    if method == "wald":
        angles = np.linspace(0, 2 * math.pi, 4 * _SLICES + 1)
        circle = radius * np.array([np.cos(angles), np.sin(angles)])
        ellipse = errors * (root_of(correlations) @ circle).T
        return Region(names, level, optimum.point[places] + ellipse)
    if optimum.options.covariance == "sandwich":
        raise ModelError('With sandwich errors there is only the ellipse: use method="wald".')
    return Region(names, level, *_contour(optimum, pair[0], pair[1], radius))


def _contour(
    optimum: Optimum, first: Quantity, second: Quantity, radius: float
) -> tuple[Array, bool]:
    """The boundary at which the joint profile t is `radius`, and whether it is closed.

    It is found in slices across the first parameter. Those follow a curved region, as rays from
    the estimate would not.
    """
    surface = surface_of(optimum)
    along = Profile(surface, first, {})
    ends = np.array(profile_interval(along, radius))
    closed = bool(np.isfinite(ends).all())
    cut_ends = along.value + np.sign(ends) * _OPEN_REACH * radius * along.error
    ends = np.where(np.isfinite(ends), ends, cut_ends)
    # The slices crowd towards the tips, where the boundary turns.
    shares = np.sin(np.linspace(-1, 1, _SLICES + 1) * math.pi / 2)
    values = along.value + abs(shares) * (np.where(shares < 0, *ends) - along.value)
    slices = zip(values, *along.trace(values), strict=True)
    cut = _OPEN_REACH * radius * second.stderr
    below = []
    above = []
    profiles = [along]
    for value, root, point in counted(slices, "slices", optimum.options.progress):
        if not abs(root) < math.inf:
            continue
        across = Profile(surface, second, {optimum.index[first.name]: value}, (root * root, point))
        profiles.append(across)
        left = math.sqrt(max(radius**2 - root**2, 0))
        middle = across.value
        low, high = profile_interval(across, left) if left > _TIP else (middle, middle)
        closed &= math.isfinite(high - low)
        below.append((value, low if low > -math.inf else middle - cut))
        above.append((value, high if high < math.inf else middle + cut))
    warn_of_better_optimum(profiles)
    return np.array([*below, *above[::-1], below[0]]), closed
