"""Profiles: the best fit at each value of a quantity, and how much worse it is than the optimum."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.calibration import widening
from symfit_core.estimators.delta import errors_along
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.surface import NEGLIGIBLE_EXCESS, Conditional, Surface
from symfit_core.inference.pivots import Pivot
from symfit_core.inference.quantities import Quantity
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError, listing, warn

# A profile that is low and level so many times its scale away has no end. Much further out, the
# parameters of a limiting model cancel, and rounding would raise the profile.
_FARTHEST = 1e3
# Without a standard error, the scale is guessed to be this share of the estimate. That may be far
# too small, so the profile is followed further.
GUESSED_ERROR = 1e-3
FARTHEST_WITHOUT_ERROR = 1e9
# Starts off a plateau lie so many standard errors along each of the quantity's parameters.
_PLATEAU_STEPS = -3, 3, -10, 10
# A single value is reached in steps of one standard error, or in so many longer ones.
_MOST_STEPS_TO_VALUE = 12


class Stop(NamedTuple):
    """A fit on the profile, at a `distance` from the estimate. `root` is its unsigned profile t."""

    distance: float
    root: float
    point: Array

    def heading_from(self, other: Stop) -> Array:
        """The change in the point for a unit of distance, on the way from another stop."""
        return (self.point - other.point) / (self.distance - other.distance)


def surface_of(optimum: Optimum) -> Surface:
    """The conditional fits of an optimum, once it is certain that its rows allow them."""
    optimum = optimum.restored
    optimum.verified_rows()
    if not optimum.interval_df > 0:
        raise ModelError("The fit has no residual degrees of freedom, and so no profiles.")
    return optimum.surface()


class Profile:
    """The profile of one quantity. A `side` is -1 below its estimate, and 1 above.

    Within a joint region, `pins` has the unknowns that are held throughout, and `centre` is the
    best fit under them.
    """

    def __init__(
        self,
        surface: Surface,
        quantity: Quantity,
        pins: Mapping[int, float] | None = None,
        centre: Conditional | None = None,
    ) -> None:
        optimum = surface.optimum
        self.surface = surface
        self.quantity = quantity
        self.pins = pins or {}
        self.unknown = quantity.unknown
        self._centre_excess, self.centre = centre or (0.0, optimum.point)
        if self.unknown is None:
            self.value, gradient = quantity.at_estimates
            self.limits = -math.inf, math.inf
        else:
            if centre is None and quantity.stderr == math.inf:
                self.centre = surface.drawn_in(self.unknown)
            self.value = float(self.centre[self.unknown])
            self.limits = float(surface.lower[self.unknown]), float(surface.upper[self.unknown])
            gradient = np.zeros(len(self.centre))
            gradient[self.unknown] = 1
        self._scaling, self.heading = self._linear_approximation(gradient)
        self.pivot = Pivot(optimum, gradient if pins is None else None)
        # The scale on which the profile t rises by 1, and the distance past which it has no end.
        self.error, self.farthest = self._scales()
        # Further starts, each after the quantity's value there.
        self.seeds = [] if gradient.any() else self._seeds_off_plateau()
        # How far the last end that was found lay from Wald's, as a coefficient of t squared.
        self.skew = 0.0
        # The point of a fit that was better than the optimum, if any was.
        self.better: Array | None = None

    def _linear_approximation(self, gradient: Array) -> tuple[float, Array]:
        """What scales the excess, and how the point moves for a unit of the quantity.

        Under sandwich errors the excess is scaled to agree with them near the optimum.
        """
        optimum = self.surface.optimum
        stated = self.quantity.stderr
        if self.pins or not 0 < stated < math.inf:
            return 1.0, np.zeros(len(gradient))
        root = optimum.model_root
        own = stated
        if root is not optimum.root:
            own = float(errors_along(optimum, gradient[None], root)[0])
        return (own / stated) ** 2, root @ (gradient @ root / own) / own

    def _scales(self) -> tuple[float, float]:
        optimum = self.surface.optimum
        error = self.quantity.stderr
        size = abs(self.value)
        if error == math.inf:
            size += self.surface.least_runaway_scale
        if optimum.calibration is not None:
            error *= widening(optimum.observations, optimum.interval_df)
        if 0 < error < math.inf:
            return error, _FARTHEST * (error + size)
        error = GUESSED_ERROR * abs(self.value) or GUESSED_ERROR
        return error, FARTHEST_WITHOUT_ERROR * (error + size)

    def _seeds_off_plateau(self) -> list[tuple[float, Array]]:
        """Starts for a quantity with no slope at the estimates, where a constraint has no pull."""
        root = self.surface.optimum.model_root
        rows = [root[i] for i in self.quantity.unknowns if root[i].any()]
        directions = [row / np.linalg.norm(row) for row in rows]
        return self.valued(
            [self.centre + steps * root @ one for steps in _PLATEAU_STEPS for one in directions]
        )

    def valued(self, points: list[Array]) -> list[tuple[float, Array]]:
        """Each point after the quantity's value there."""
        return [(float(self.quantity.values(point)), point) for point in points]

    @property
    def origin(self) -> Stop:
        """Where the profile begins: the fit itself, at distance 0 and with a profile t of 0."""
        return Stop(0.0, 0.0, self.centre)

    def stop_at(
        self,
        side: int,
        distance: float,
        near: Stop,
        heading: Array | None,
        doubtful: float = math.inf,
    ) -> Stop:
        """The fit at a distance from the estimate, reached from one nearby along a heading.

        The heading may overshoot, so a fit whose root reaches `doubtful` is tried without it too.
        """
        value = min(max(self.value + side * distance, self.limits[0]), self.limits[1])
        starts = [near.point]
        if heading is not None:
            starts.insert(0, near.point + heading * (distance - near.distance))
        if self.seeds:
            starts += [point for there, point in self.seeds if side * (there - self.value) > 0][:1]
        least = root = math.inf
        best = near.point
        for start in chain(starts, self._off_bounds(near.point)):
            if self.unknown is None:
                condition = self.quantity.condition(value, max(self.error, distance / 2), start)
                excess, point = self.surface.constrained(*condition, start)
            else:
                excess, point = self.surface.pinned({**self.pins, self.unknown: value}, start)
            if excess < least:
                least = excess
                best = point
                root = self.root_of(excess)
            if root < doubtful:
                break
        if least < -NEGLIGIBLE_EXCESS:
            self.better = best
        return Stop(distance, root, best)

    def _off_bounds(self, point: Array) -> Iterator[Array]:
        """The point with the estimates in place of its entries on bounds, if it has any.

        A fit may end on a bound from which none can begin, such as a probability of 1.
        """
        surface = self.surface
        estimates = surface.optimum.point
        is_on_bound = (point == surface.lower) | (point == surface.upper)
        if (is_on_bound & (point != estimates)).any():
            yield np.where(is_on_bound, estimates, point)

    def root_of(self, excess: float) -> float:
        """The unsigned profile t of a fit with some excess."""
        return math.sqrt(max(excess - self._centre_excess, 0) * self._scaling)

    def trace(self, values: Array) -> tuple[Array, Array]:
        """The signed profile t at increasing values, and the fits there, one in each row."""
        roots = np.zeros(len(values))
        points = np.tile(self.centre, (len(values), 1))
        for side in (-1, 1):
            near = self.origin
            heading = side * self.heading
            for i in np.flatnonzero(side * (values - self.value) > 0)[::side].tolist():
                stop = self.stop_at(side, abs(float(values[i]) - self.value), near, heading)
                roots[i] = side * stop.root
                points[i] = stop.point
                if stop.root < math.inf and stop.distance > near.distance:
                    heading = stop.heading_from(near)
                    near = stop
        return np.array([self.pivot.statistic(root) for root in roots.tolist()]), points

    def root_at(self, value: float) -> float:
        """The signed profile t at one value, reached in steps so that it keeps to the valley."""
        if not self.limits[0] <= value <= self.limits[1]:
            return math.copysign(math.inf, value - self.value)
        side = 1 if value > self.value else -1
        steps = min(math.ceil(abs(value - self.value) / self.error), _MOST_STEPS_TO_VALUE)
        roots = self.trace(np.linspace(self.value, value, steps + 1)[::side])[0]
        return float(roots[-1 if side > 0 else 0])


def warn_of_better_optimum(profiles: list[Profile]) -> None:
    """Say so, once, if a profile came upon a better fit than the one that it began from."""
    for profile in profiles:
        if profile.better is None:
            continue
        optimum = profile.surface.optimum
        values = optimum.by_name(profile.better, optimum.constants)
        start = listing((f"{name!r}: {value:.6g}" for name, value in values.items()), 30)
        warn(
            f"Profiling {profile.quantity.name} found a better optimum than the fit's, so the fit "
            f"and its intervals are not to be trusted. Fit again with start={{{start}}}."
        )
        return
