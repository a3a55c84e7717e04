"""Joint confidence regions of two parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.profiles import Profile, surface_of, warn_of_better_optimum
from symfit_core.inference.quantiles import joint_critical
from symfit_core.inference.quantities import Quantity, parameter
from symfit_core.problem.covariance import dense, root_of
from symfit_core.support.data import Array, name_of
from symfit_core.support.errors import ModelError
from symfit_core.support.progress import counted

_SLICES = 80
# An open region is followed for so many times the reach of the ellipse.
_OPEN_REACH = 12


@dataclass(frozen=True)
class Region:
    """`boundary` goes once round the region, with the two parameters of `names` in its columns.

    If the region is not `closed`, the boundary is cut off where it runs away.
    """

    names: tuple[str, str]
    level: float
    boundary: Array
    closed: bool = True

    def contains(self, first: Any, second: Any) -> Any:
        """Whether a pair of values lies within the boundary; for arrays, whether each does."""
        if np.ndim(first) or np.ndim(second):
            return np.vectorize(self.contains, [bool])(first, second)
        (x, y), (u, v) = self.boundary[:-1].T, self.boundary[1:].T
        crossing = (x > first) != (u > first)
        heights = y[crossing] + (first - x[crossing]) * (v - y)[crossing] / (u - x)[crossing]
        return bool(np.count_nonzero(heights > second) % 2)


def region(optimum: Optimum, first: Any, second: Any, level: float, method: str) -> Region:
    """See `Fit.region`."""
    if method not in ("profile", "wald"):
        raise ModelError(f"method={method!r} is not one of 'profile', 'wald'.")
    pair = [parameter(optimum, name_of(name)) for name in (first, second)]
    names, radius = (
        (pair[0].name, pair[1].name),
        math.sqrt(2 * joint_critical(level, 2, optimum.degrees)),
    )
    for one in pair:
        if not one.stderr > 0 or (one.stderr == math.inf):
            raise ModelError(f"{one.name} has no ordinary standard error, and so no joint region.")
    places, errors = (
        [optimum.index[name] for name in names],
        np.array([one.interval_error for one in pair]),
    )
    rows = dense(optimum.interval_root[places]) / errors[:, None]
    if abs(rows[0] @ rows[1]) > 1 - 1e-14:
        raise ModelError(f"{names[0]} fixes {names[1]}, so their region is a line. Use confint.")
    if method == "profile" and optimum.options.covariance == "sandwich":
        raise ModelError('With sandwich errors there is only the ellipse: use method="wald".')
    if method == "profile":
        return Region(names, level, *_contour(optimum, pair[0], pair[1], radius))
    angles = np.linspace(0, 2 * math.pi, 4 * _SLICES + 1)
    circle = radius * np.array([np.cos(angles), np.sin(angles)])
    return Region(
        names, level, optimum.point[places] + errors * (root_of(rows @ rows.T) @ circle).T
    )


def _contour(
    optimum: Optimum, first: Quantity, second: Quantity, radius: float
) -> tuple[Array, bool]:
    """Slices across the first parameter follow a curved region, as rays would not."""
    surface, i, j = surface_of(optimum), optimum.index[first.name], optimum.index[second.name]
    along = Profile(surface, first, {})
    ends = np.array([along.end(side, radius) for side in (-1, 1)])
    closed = bool(np.isfinite(ends).all())
    ends = np.where(
        np.isfinite(ends), ends, along.value + np.sign(ends) * _OPEN_REACH * radius * along.error
    )
    # The slices crowd towards the tips, where the boundary turns.
    reach = np.sin(np.linspace(-1, 1, _SLICES + 1) * math.pi / 2)
    values = along.value + abs(reach) * (np.where(reach < 0, *ends) - along.value)
    roots, points = along.trace(values)
    below, above, profiles = [], [], [along]
    for value, root, point in counted(
        zip(values, roots, points, strict=True), "slices", optimum.options.progress
    ):
        if not abs(root) < math.inf:
            continue
        profiles.append(across := Profile(surface, second, {i: value}, (root * root, point)))
        left = math.sqrt(max(radius**2 - root**2, 0))
        low, high = (across.end(side, left) if left > 1e-2 else point[j] for side in (-1, 1))
        closed &= math.isfinite(high - low)
        cut = _OPEN_REACH * radius * second.stderr
        below.append((value, low if low > -math.inf else point[j] - cut))
        above.append((value, high if high < math.inf else point[j] + cut))
    warn_of_better_optimum(profiles)
    return np.array([*below, *above[::-1], below[0]]), closed
