"""Profiles: the best fit at each value of a quantity, and the values at which it is too poor."""

from __future__ import annotations

import math
from bisect import bisect, insort
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.calibration import widening
from symfit_core.estimators.delta import errors_along
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.surface import Surface
from symfit_core.inference.pivots import Pivot
from symfit_core.inference.poles import approach_to_pole
from symfit_core.inference.quantities import Quantity, one_unknown
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError, listing, warn

# A profile that is low and level so many times its scale away has no end. Much further out, the
# parameters of a limiting model cancel, and rounding would raise the profile.
_FARTHEST = 1e3
# Nor has one that is level at this share of its estimate, on the way to a 0 that it cannot pass.
_VANISHED = 1e-5
# Without a standard error the scale is only a guess.
FARTHEST_WITHOUT_ERROR = 1e9
_MOST_STEPS, _MOST_RESTARTS, _MOST_HUMPS = 150, 6, 3
# The root is superlinear, so the step after one that came this close needs no fit of its own.
_CLOSE = 1e-6
# On a smooth profile a short step misses by about the product of the last two misses.
_CONVERGED, _SHORT = 1e-7, 1e-4
_BETTER = -1e-3
# A fit up to so many times the critical value is taken to be in the valley.
_NEAR = 1.3
# One past so many times may instead have been led astray.
_DOUBTFUL = 2
# A profile within this share of the critical value from Wald's line hides nothing between its fits.
_STRAIGHT = 0.25
# Any other is also fitted at these multiples of Wald's half-width, where fits are quick.
_SURVEY = np.arange(1, 8) / 5
# Other valleys are looked for from up to so many of those half-widths away.
_OUTPOST_REACH = 10
# On the way through 0, a profile is fitted at this share of the distance to it.
_BEFORE_ZERO = 1 - 1e-3
# A slope that has changed by so many powers of 10 has a square near or past the end of the floats.
_NEAR_OVERFLOW, _OVERFLOW = 100, 150
# A hump must stand out by so much from the error of the fits. It is then closed in on by halves.
_HUMP, _HUMP_HALVINGS = 1e-4, 10


class Stop(NamedTuple):
    """A fit on the profile. `root` is the square root of its excess, the profile t."""

    distance: float
    root: float
    point: Array


_DISTANCE = attrgetter("distance")


def surface_of(optimum: Optimum) -> Surface:
    """The conditional fits of an optimum, once it is certain that its rows allow them."""
    optimum = optimum.with_rows
    optimum.summable()
    if not optimum.degrees > 0:
        raise ModelError("The fit has no residual degrees of freedom, and so no profiles.")
    return optimum.surface()


class Profile:
    """That of a quantity.

    Within a joint region, `pins` has the unknowns that are held throughout, if any, and `centre`
    the excess and the point of the best fit under them.
    """

    def __init__(
        self,
        surface: Surface,
        quantity: Quantity,
        pins: Mapping[int, float] | None = None,
        centre: tuple[float, Array] | None = None,
    ) -> None:
        optimum = surface.optimum
        self.surface, self.quantity, self.pins = surface, quantity, pins or {}
        self.floor, self.centre = centre or (0.0, optimum.point)
        self.unknown = i = quantity.unknown
        self._is_derived = i is None and quantity.is_explicit
        self.better: Array | None = None
        if i is not None and centre is None and quantity.stderr == math.inf:
            self.centre = surface.drawn_in(i)
        if i is None:
            (self.value, gradient), self.limits = quantity.at_estimates, (-math.inf, math.inf)
        else:
            self.value, self.limits = (
                float(self.centre[i]),
                (float(surface.lower[i]), float(surface.upper[i])),
            )
            gradient = np.zeros(len(self.centre))
            gradient[i] = 1
        root, self.error = optimum.model_root, quantity.stderr
        self.scaling, self.heading = 1.0, np.zeros(len(gradient))
        if 0 < self.error < math.inf and not self.pins:
            own = (
                self.error
                if root is optimum.root
                else float(errors_along(optimum, gradient[None], root)[0])
            )
            # Under sandwich errors the excess is scaled to agree with them near the optimum.
            self.scaling, self.heading = (
                (own / self.error) ** 2,
                root @ (gradient @ root / own) / own,
            )
        self.pivot = Pivot(optimum, gradient if pins is None else None)
        self.seeds = self._seeds() if i is None and not gradient.any() else []
        # An estimate that ran off says nothing of the scale on which its profile rises.
        self._size = abs(self.value) + (self.error == math.inf and optimum.definition.is_likelihood)
        self._farthest, self._skew = _FARTHEST, 0.0
        if optimum.calibration is not None:
            self.error *= widening(optimum.observations, optimum.degrees)
        if not 0 < self.error < math.inf:
            self.error, self._farthest = 1e-3 * abs(self.value) or 1e-3, FARTHEST_WITHOUT_ERROR

    def _seeds(self) -> list[tuple[float, Array]]:
        """Values and points away from a plateau, on which a constraint would have no pull."""
        root = self.surface.optimum.model_root
        rows = [root[i] for i in self.quantity.places.values() if i >= 0 and root[i].any()]
        points = [
            self.centre + reach * root @ (row / np.linalg.norm(row))
            for reach in (-3, 3, -10, 10)
            for row in rows
        ]
        return [(float(self.quantity.values(point)), point) for point in points]

    def _detours(self, critical: float) -> list[tuple[float, Array]]:
        """Values and points of accepted fits in which several unknowns have changed their signs.

        One may have passed through infinity as another passed through 0, where no fit can follow.
        """
        points = _outposts(self.surface, critical)
        beyond = [point for point in points if np.count_nonzero(point * self.centre < 0) > 1]
        return [(float(self.quantity.values(point)), point) for point in beyond]

    def _stop(
        self,
        side: int,
        distance: float,
        near: Stop,
        heading: Array | None,
        doubtful: float = math.inf,
    ) -> Stop:
        """The fit at a distance from the estimate, reached from one nearby.

        The heading may overshoot, so a fit whose root reaches `doubtful` is tried without it too.
        """
        value = min(max(self.value + side * distance, self.limits[0]), self.limits[1])
        starts = [near.point]
        if heading is not None:
            starts.insert(0, near.point + heading * (distance - near.distance))
        if self.seeds:
            starts += [point for there, point in self.seeds if side * (there - self.value) > 0][:1]
        excess, point, root = math.inf, near.point, math.inf
        for start in starts:
            if self.unknown is None:
                condition = self.quantity.condition(value, max(self.error, distance / 2), start)
                found = self.surface.constrained(*condition, start)
            else:
                found = self.surface.pinned({**self.pins, self.unknown: value}, start)
            if found[0] < excess:
                (excess, point), root = found, self._root(found[0])
            if root < doubtful:
                break
        if excess < _BETTER:
            self.better = point
        return Stop(distance, root, point)

    def _root(self, excess: float) -> float:
        return math.sqrt(max(excess - self.floor, 0) * self.scaling)

    def end(self, side: int, critical: float) -> float:
        """Where the profile t first reaches a critical value, below (-1) or above (1).

        An end that it never reaches is the bound, or infinite. A step may leap over values that are
        rejected, into another piece of the confidence set, so the way is then searched for those.
        A profile that bends may also go on in another valley.
        """
        end = self._end_at(self.pivot.profile_t(side * critical))
        # Beyond 0 a scale that is squared grows again, and so has the limit of its other side.
        has_passed_zero = self.pivot.sample and side * self.value <= 0 < side * end
        if has_passed_zero and self.unknown in self.surface.squared:
            return self._end_at(-self.pivot.profile_t(-side * critical))
        return end

    def _end_at(self, target: float) -> float:
        side, critical = (1 if target > 0 else -1), abs(target)
        path, barrier = [Stop(0.0, 0.0, self.centre)], None
        if self.unknown is None and not self.seeds and self.surface.needs_detours:
            self.seeds = self._detours(critical)
        for _ in range(_MOST_RESTARTS):
            end = self._follow(side, critical, path, barrier)
            if not self._is_suspect(side, critical, path):
                break
            barrier = self._barrier(side, critical, path, barrier or 0.0)
            if barrier is not None:
                del path[bisect(path, barrier, key=_DISTANCE) :]
            elif end == self.limits[side > 0] or not self._changes_valley(side, critical, path):
                break
        is_far = path[-1].distance > _OUTPOST_REACH * critical * self.error
        if is_far and self.surface.decades_moved(path[-1].point) > _OVERFLOW:
            return self._past_floats(side, end)
        return end

    def _is_suspect(self, side: int, critical: float, path: list[Stop]) -> bool:
        """Whether anything suggests that the way may hide rejected values, or another valley."""
        passes_zero = 0 < -side * self.value * _BEFORE_ZERO < path[-1].distance
        return passes_zero or self._bends(critical, path) or self.surface.is_loose

    def _follow(self, side: int, critical: float, path: list[Stop], barrier: float | None) -> float:
        """An end, by secants from the last fit of `path`, to which accepted fits are added.

        A fit far outside may have left the valley, so it steers nothing, and counts as outside only
        until one from nearer disagrees. `barrier` is the distance of such a fit, if one is known.
        """
        limit = self.limits[side > 0]
        room, farthest = abs(limit - self.value), self._farthest * (self.error + self._size)
        inside = last = path[-1]
        stalls, outside, leap = 0, math.inf, 0.0
        heading = None if inside.distance else side * self.heading
        distance = 1.2 * inside.distance or self._first_step(side, critical)
        if barrier is not None:
            distance, outside, leap = (inside.distance + barrier) / 2, barrier, math.inf
        if self._is_derived and self._meets_pole(side, critical, inside):
            return limit
        for _ in range(_MOST_STEPS if room > 0 else 0):
            stop = self._stop(side, min(distance, room), inside, heading, _DOUBTFUL * critical)
            step, miss, distance = (
                stop.distance - inside.distance,
                abs(stop.root - critical),
                math.nan,
            )
            last_miss = abs(last.root - critical)
            stalls = 0 if miss < 0.5 * last_miss else stalls + 1
            if stop.root < _NEAR * critical:
                rise, run = stop.root - last.root, stop.distance - last.distance
                if rise * run > 0:
                    distance = stop.distance + (critical - stop.root) * run / rise
                left = abs(distance - stop.distance)
                is_short = self.surface.is_plain and left < _SHORT * stop.distance and not stalls
                if miss < _CLOSE or (is_short and miss * last_miss < _CONVERGED):
                    path.append(stop)
                    if self.surface.is_plain:
                        self._skew = side * (1 / critical - self.error / stop.distance)
                    return self.value + side * (distance if left < abs(run) else stop.distance)
                heading, last = (stop.point - inside.point) / step, stop
            if stop.root >= critical:
                outside, leap = stop.distance, step
                # A heading that leads to the same poor fit again and again has come from it.
                heading = heading if stalls < 2 else None
            else:
                path.append(stop)
                is_far = stop.distance >= max(farthest, 1.5 * inside.distance)
                is_level = stop.root < inside.root + 1e-3
                if stop.distance >= room or (is_far and is_level):
                    break
                if self._is_derived and self._meets_pole(side, critical, stop):
                    break
                # A quantity that vanishes as parameters run off would be bisected for ever.
                is_near_zero = 0 < -side * self.value - stop.distance < _VANISHED * abs(self.value)
                if self._is_derived and is_level and is_near_zero and outside < math.inf:
                    return 0.0
                inside, outside = stop, math.inf if stop.distance >= outside else outside
            width = outside - inside.distance
            if outside == math.inf:
                longest = stop.distance * min(2.0 + stalls, 8)
                distance = distance if stop.distance < distance < longest else longest
            elif (
                width < self._resolution(inside, outside) + 1e-15 * abs(self.value)
                or outside < 1e-12 * self.error
            ):
                if leap <= width:
                    return self._edge(side, inside, width)
                distance = outside
            elif distance > outside and leap > (3 if stalls < 4 else 30) * width:
                distance = outside
            elif stalls > 1 or not inside.distance < distance < outside:
                distance = inside.distance + width / 2
        return limit

    def _first_step(self, side: int, critical: float) -> float:
        """Wald's half-width, corrected for the skewness that the other end has shown."""
        wald = critical * self.error
        return (
            wald / (1 - side * self._skew * critical)
            if abs(self._skew) * critical < _STRAIGHT
            else wald
        )

    def _barrier(self, side: int, critical: float, path: list[Stop], clear: float) -> float | None:
        """The distance of a rejected value among the accepted fits of `path`, if one is found.

        Up to the distance `clear`, the way has been searched before.
        """

        def is_rejected(distance: float) -> bool:
            i = bisect(path, distance, key=_DISTANCE)
            if not clear < distance < path[-1].distance or distance == path[i - 1].distance:
                return False
            near, far = path[i - 1], path[i]
            heading = (far.point - near.point) / (far.distance - near.distance)
            stop = self._stop(side, distance, near, heading, critical)
            if stop.root < critical:
                insort(path, stop, key=_DISTANCE)
            return stop.root > critical + _CLOSE

        # A rate, a width or a scale has its mirror image or a pole beyond 0. At 0 itself a model
        # may lose a parameter, and so fit worse than on either side.
        distances = [-side * self.value * _BEFORE_ZERO]
        if self.surface.is_plain and self._bends(critical, path):
            distances += (_SURVEY * critical * self.error).tolist()
            distances += [side * (value - self.value) for value in self.quantity.landmarks]
        for distance in filter(is_rejected, sorted(distances)):
            return distance
        humps = [
            (before.distance, after.distance)
            for before, top, after in zip(path, path[1:], path[2:], strict=False)
            if top.root >= before.root and top.root > after.root + _HUMP
        ]
        for low, high in humps[:_MOST_HUMPS]:
            for _ in range(_HUMP_HALVINGS):
                between = [stop for stop in path if low <= stop.distance <= high]
                i = max(range(1, len(between) - 1), key=[stop.root for stop in between].__getitem__)
                low, top, high = map(_DISTANCE, between[i - 1 : i + 2])
                for distance in filter(is_rejected, ((low + top) / 2, (top + high) / 2)):
                    return distance
        return None

    def _bends(self, critical: float, path: list[Stop]) -> bool:
        """Whether it leaves Wald's line, as it does if it ends without reaching the limit."""
        gaps = [abs(stop.root - stop.distance / self.error) for stop in path]
        return path[-1].root < critical + _BETTER or max(gaps) > _STRAIGHT * critical

    def _changes_valley(self, side: int, critical: float, path: list[Stop]) -> bool:
        """Whether a start from elsewhere fits better at the end of `path`. That fit replaces it."""
        last = path[-1]
        is_covered = self.pins or list(self.surface.forking) == [self.unknown]
        if is_covered or not last.distance:
            return False
        if not (self.surface.is_loose or self._bends(critical, path)):
            return False
        for point in _outposts(self.surface, critical):
            stop = self._stop(side, last.distance, last._replace(point=point), None)
            if stop.root < last.root + _BETTER:
                path[-1] = stop
                return True
        return False

    def _meets_pole(self, side: int, critical: float, stop: Stop) -> bool:
        """Whether accepted fits lead from a stop to where the quantity is infinite."""
        quantity, surface = self.quantity, self.surface
        # Near a pole the slopes grow.
        error = quantity.error_at(stop.point)
        if not error or (stop.distance and error < 2 * self.error):
            return False
        root = surface.optimum.model_root
        step = side * critical * root @ (quantity.with_gradient(stop.point)[1] @ root / error)

        def points(shares: Array) -> Array:
            return np.clip(stop.point + shares[:, None] * step, surface.lower, surface.upper)

        share = approach_to_pole(lambda shares: side * quantity.values(points(shares).T))
        own = [i for i in quantity.places.values() if i >= 0]
        return share is not None and all(
            self._root(surface.pinned({i: point[i] for i in own}, point)[0]) < critical
            for point in points(share * np.array([1, 0.75, 0.5, 0.25]))
        )

    def _resolution(self, inside: Stop, distance: float) -> float:
        """The width below which a bracket holds a jump of the profile, and not a root."""
        if self.unknown is not None:
            return 1e-11 * distance
        if not self.quantity.is_explicit:
            return 1e-8 * distance
        return 1e-6 * min(distance, self.quantity.error_at(inside.point) or distance)

    def _edge(self, side: int, inside: Stop, width: float) -> float:
        """An end at which the profile jumps: the edge of what the model allows."""
        edge = self.value + side * inside.distance
        if self.surface.decades_moved(inside.point) > _NEAR_OVERFLOW:
            return self._past_floats(side, edge)
        if self._is_derived:
            edge = float(self.quantity.values(inside.point))
        return 0.0 if abs(edge) <= 10 * width + 1e-9 * self.error * (self.unknown is None) else edge

    def _past_floats(self, side: int, end: float) -> float:
        """The floats end there, but the model does not. It goes on to the bound, or to 0."""
        limit = self.limits[side > 0]
        return 0.0 if side * end < 0 < side * limit else limit

    def trace(self, values: Array) -> tuple[Array, Array]:
        """The signed profile t at increasing values, and the fits there, one in each row."""
        roots, points = np.zeros(len(values)), np.tile(self.centre, (len(values), 1))
        for side in (-1, 1):
            near, heading = Stop(0.0, 0.0, self.centre), side * self.heading
            for i in np.flatnonzero(side * (values - self.value) > 0)[::side].tolist():
                stop = self._stop(side, abs(float(values[i]) - self.value), near, heading)
                roots[i], points[i] = side * stop.root, stop.point
                if stop.root < math.inf and stop.distance > near.distance:
                    heading, near = (
                        (stop.point - near.point) / (stop.distance - near.distance),
                        stop,
                    )
        return np.array([self.pivot.statistic(root) for root in roots.tolist()]), points

    def root_at(self, value: float) -> float:
        """The signed profile t at one value, reached in steps so that it keeps to the valley."""
        if not self.limits[0] <= value <= self.limits[1]:
            return math.copysign(math.inf, value - self.value)
        side, steps = (
            1 if value > self.value else -1,
            min(math.ceil(abs(value - self.value) / self.error), 12),
        )
        roots = self.trace(np.linspace(self.value, value, steps + 1)[::side])[0]
        return float(roots[-1 if side > 0 else 0])


def _outposts(surface: Surface, critical: float) -> list[Array]:
    """Accepted fits that are far out along each unknown by which a profile may fork."""
    if critical not in surface.far_points:
        found = surface.far_points[critical] = []
        for i in surface.forking:
            profile = Profile(surface, one_unknown(surface.optimum, i, ""))
            for side in (-1, 1):
                path = [Stop(0.0, 0.0, profile.centre)]
                profile._follow(side, critical, path, None)
                # An open end is a degenerate fit, and a poor start.
                reach = _OUTPOST_REACH * critical * profile.error
                if profile.quantity.stderr == math.inf and path[-1].root > critical + _BETTER:
                    reach = math.inf
                found += [stop.point for stop in path[1:] if stop.distance < reach][-1:]
    return surface.far_points[critical]


def warn_of_better_optimum(profiles: list[Profile]) -> None:
    """Say so if a profile came upon a better fit than the one that it began from."""
    for profile in (profile for profile in profiles if profile.better is not None):
        assert profile.better is not None
        optimum = profile.surface.optimum
        values = optimum.named(profile.better, optimum.constants)
        start = listing((f"{name!r}: {value:.6g}" for name, value in values.items()), 30)
        warn(
            f"Profiling {profile.quantity.name} found a better optimum than the fit's, so the fit "
            f"and its intervals are not to be trusted. Fit again with start={{{start}}}."
        )
        return
