"""The ends of a profile interval: the values at which the best fit first becomes too poor.

An end is found by secants on the profile t, which is nearly straight. A step may leap over values
that are rejected, into another piece of the confidence set, so a way that gives cause is then
searched for those. A profile that bends may also go on in another valley.
"""

from __future__ import annotations

import math
from bisect import bisect, insort
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from symfit_core.estimators.surface import Surface
from symfit_core.inference.poles import approach_to_pole
from symfit_core.inference.profiles import Profile, Stop
from symfit_core.inference.quantiles import Interval
from symfit_core.inference.quantities import one_unknown
from symfit_core.support.data import Array

_MOST_STEPS = 150
_MOST_RESTARTS = 6
# A difference in the profile t below this is the error of the fits.
NEGLIGIBLE_T = 1e-3
# The secant is superlinear, so the step after one that came this close needs no fit of its own.
_CLOSE = 1e-6
# On a smooth profile, a step below the first share of the distance misses by about the product of
# the last two misses. It needs no fit if that is below the second number.
_SHORT = 1e-4
_CONVERGED = 1e-7
# A fit up to so many times the critical value is taken to be in the valley.
_NEAR = 1.3
# One past so many times may instead have been led astray.
_DOUBTFUL = 2
# A level profile has no end at this share of its estimate, on the way to a 0 that it cannot pass.
_VANISHED = 1e-5
# A profile within this share of the critical value from Wald's line hides nothing between its fits.
_STRAIGHT = 0.25
# Any other is also fitted at these multiples of Wald's half-width, where fits are quick.
_SURVEY = np.arange(1, 8) / 5
# Other valleys are looked for from up to so many of those half-widths away.
_FAR_REACH = 10
# On the way through 0, a profile is fitted at this share of the distance to it.
_BEFORE_ZERO = 1 - 1e-3
# A slope that has changed by so many powers of 10 has a square near, or past, the largest float.
_NEAR_OVERFLOW = 100
_OVERFLOW = 150
# A hump must stand out by so much from the error of the fits. It is then closed in on by halves.
_HUMP = 1e-4
_HUMP_HALVINGS = 10
_MOST_HUMPS = 3
# A bracket below this share of its distance holds a jump of the profile, and not a root. An unknown
# is held exactly, an inverse prediction less so, and any other quantity least.
_UNKNOWN_RESOLUTION = 1e-11
_INVERSE_RESOLUTION = 1e-8
_DERIVED_RESOLUTION = 1e-6
# Nor can a bracket be narrower than a few roundings of the estimate.
_ROUNDING = 1e-15
# A fit that is rejected at this share of the error shows that the estimate is itself the edge.
_AT_ONCE = 1e-12
# A quantity that is not held exactly has its edge at 0 if it is within this share of its error.
_ZERO_EDGE = 1e-9

_DISTANCE = attrgetter("distance")


def profile_interval(profile: Profile, critical: float) -> Interval:
    """The values on either side at which the test statistic first reaches a critical value.

    An end that it never reaches is the bound, or infinite.
    """
    return _end(profile, -1, critical), _end(profile, 1, critical)


def _end(profile: Profile, side: int, critical: float) -> float:
    pivot = profile.pivot
    end = _Search(profile, pivot.profile_t(side * critical)).end()
    # Beyond 0 a scale that is squared grows again, and so has the limit of its other side.
    has_passed_zero = pivot.sample and side * profile.value <= 0 < side * end
    if has_passed_zero and profile.unknown in profile.surface.squared:
        return _Search(profile, -pivot.profile_t(-side * critical)).end()
    return end


@dataclass(slots=True)
class _Bracket:
    """The distances between which an end lies.

    A fit far outside may have left the valley, so it counts as outside only until one from nearer
    disagrees. `leap` is the length of the step that led to it.
    """

    inside: Stop
    outside: float = math.inf
    leap: float = 0.0
    # How many steps in a row have failed to halve the miss.
    stalls: int = 0

    @property
    def width(self) -> float:
        return self.outside - self.inside.distance

    def next_distance(self, secant: float) -> float:
        """The secant's distance, if that is safe. It is NaN if there is no secant."""
        inside = self.inside.distance
        if self.outside == math.inf:
            longest = inside * min(2.0 + self.stalls, 8)
            return secant if inside < secant < longest else longest
        # The rejected fit is made again from nearer, if the secant contradicts it.
        if secant > self.outside and self.leap > (3 if self.stalls < 4 else 30) * self.width:
            return self.outside
        if self.stalls > 1 or not inside < secant < self.outside:
            return inside + self.width / 2
        return secant


class _Search:
    """The search for where a signed profile t reaches a target. `path` has the accepted fits."""

    def __init__(self, profile: Profile, target: float) -> None:
        self.profile = profile
        self.surface = profile.surface
        self.side = 1 if target > 0 else -1
        self.critical = abs(target)
        self.limit = profile.limits[self.side > 0]
        self.path = [profile.origin]
        # Whether the quantity is an expression, which may have poles.
        self.is_derived = profile.unknown is None and profile.quantity.is_explicit

    def end(self) -> float:
        """Follow the profile, and go on afresh for as long as the way proves to be wrong."""
        profile = self.profile
        if profile.unknown is None and not profile.seeds and self.surface.needs_detours:
            profile.seeds = profile.valued(self._detours())
        barrier = None
        for _ in range(_MOST_RESTARTS):
            end = self.follow(barrier)
            if not self._is_suspect():
                break
            barrier = self._barrier(barrier or 0.0)
            if barrier is not None:
                del self.path[bisect(self.path, barrier, key=_DISTANCE) :]
            elif end == self.limit or not self._changes_valley():
                break
        last = self.path[-1]
        is_far = last.distance > _FAR_REACH * self.critical * profile.error
        if is_far and self.surface.decades_moved(last.point) > _OVERFLOW:
            return self._past_floats(end)
        return end

    def follow(self, barrier: float | None = None) -> float:
        """An end, by secants from the last fit of `path`, to which accepted fits are added.

        `barrier` is the distance of a rejected fit, if one is known.
        """
        profile = self.profile
        critical = self.critical
        room = abs(self.limit - profile.value)
        # The last fit that was in the valley. One far outside steers nothing.
        last = self.path[-1]
        heading = None if last.distance else self.side * profile.heading
        if barrier is None:
            bracket = _Bracket(last)
            distance = 1.2 * last.distance or self._first_step()
        else:
            bracket = _Bracket(last, barrier, leap=math.inf)
            distance = (last.distance + barrier) / 2
        if (self.is_derived and self._meets_pole(last)) or not room > 0:
            return self.limit
        for _ in range(_MOST_STEPS):
            inside = bracket.inside
            distance = min(distance, room)
            stop = profile.stop_at(self.side, distance, inside, heading, _DOUBTFUL * critical)
            has_halved = abs(stop.root - critical) < 0.5 * abs(last.root - critical)
            bracket.stalls = 0 if has_halved else bracket.stalls + 1
            secant = math.nan
            if stop.root < _NEAR * critical:
                secant = self._secant(last, stop)
                if self._has_converged(last, stop, secant, has_halved):
                    return self._accept(last, stop, secant)
                heading = stop.heading_from(inside)
                last = stop
            if stop.root >= critical:
                bracket.outside = stop.distance
                bracket.leap = stop.distance - inside.distance
                if bracket.stalls > 1:
                    # A heading that leads to the same poor fit again and again has come from it.
                    heading = None
            elif (open_end := self._advance(bracket, stop, room)) is not None:
                return open_end
            if not self._is_closed(bracket):
                distance = bracket.next_distance(secant)
            elif bracket.leap <= bracket.width:
                return self._edge(bracket)
            else:
                distance = bracket.outside
        return self.limit

    def _first_step(self) -> float:
        """Wald's half-width, corrected for the skewness that the other end has shown."""
        wald = self.critical * self.profile.error
        correction = self.side * self.profile.skew * self.critical
        return wald / (1 - correction) if abs(correction) < _STRAIGHT else wald

    def _secant(self, last: Stop, stop: Stop) -> float:
        """The distance at which the line through two fits is critical; NaN unless it rises."""
        rise = stop.root - last.root
        run = stop.distance - last.distance
        if not rise * run > 0:
            return math.nan
        return stop.distance + (self.critical - stop.root) * run / rise

    def _has_converged(self, last: Stop, stop: Stop, secant: float, has_halved: bool) -> bool:
        miss = abs(stop.root - self.critical)
        if miss < _CLOSE:
            return True
        if not (self.surface.is_plain and has_halved):
            return False
        is_short = abs(secant - stop.distance) < _SHORT * stop.distance
        return is_short and miss * abs(last.root - self.critical) < _CONVERGED

    def _accept(self, last: Stop, stop: Stop, secant: float) -> float:
        """The end, once the secants have converged."""
        profile = self.profile
        self.path.append(stop)
        if self.surface.is_plain:
            profile.skew = self.side * (1 / self.critical - profile.error / stop.distance)
        is_shrinking = abs(secant - stop.distance) < abs(stop.distance - last.distance)
        return profile.value + self.side * (secant if is_shrinking else stop.distance)

    def _advance(self, bracket: _Bracket, stop: Stop, room: float) -> float | None:
        """Move the bracket to an accepted fit; or if it shows an open end, give that."""
        value = self.profile.value
        self.path.append(stop)
        is_far = stop.distance >= max(self.profile.farthest, 1.5 * bracket.inside.distance)
        is_level = stop.root < bracket.inside.root + NEGLIGIBLE_T
        if stop.distance >= room or (is_far and is_level):
            return self.limit
        if self.is_derived and self._meets_pole(stop):
            return self.limit
        # A quantity that vanishes as parameters run off would be bisected for ever.
        is_near_zero = 0 < -self.side * value - stop.distance < _VANISHED * abs(value)
        if self.is_derived and is_level and is_near_zero and bracket.outside < math.inf:
            return 0.0
        bracket.inside = stop
        if stop.distance >= bracket.outside:
            bracket.outside = math.inf
        return None

    def _is_closed(self, bracket: _Bracket) -> bool:
        """Whether a bracket is so narrow that it holds a jump of the profile, and not a root."""
        profile = self.profile
        outside = bracket.outside
        if outside == math.inf:
            return False
        if profile.unknown is not None:
            resolution = _UNKNOWN_RESOLUTION * outside
        elif self.is_derived:
            local_error = profile.quantity.error_at(bracket.inside.point)
            resolution = _DERIVED_RESOLUTION * min(outside, local_error or outside)
        else:
            resolution = _INVERSE_RESOLUTION * outside
        resolution += _ROUNDING * abs(profile.value)
        return bracket.width < resolution or outside < _AT_ONCE * profile.error

    def _edge(self, bracket: _Bracket) -> float:
        """An end at which the profile jumps: the edge of what the model allows."""
        profile = self.profile
        inside = bracket.inside
        edge = profile.value + self.side * inside.distance
        if self.surface.decades_moved(inside.point) > _NEAR_OVERFLOW:
            return self._past_floats(edge)
        if self.is_derived:
            edge = float(profile.quantity.values(inside.point))
        slack = 10 * bracket.width
        if profile.unknown is None:
            slack += _ZERO_EDGE * profile.error
        return 0.0 if abs(edge) <= slack else edge

    def _past_floats(self, end: float) -> float:
        """The floats end there, but the model does not. It goes on to the bound, or to 0."""
        return 0.0 if self.side * end < 0 < self.side * self.limit else self.limit

    def _meets_pole(self, stop: Stop) -> bool:
        """Whether accepted fits lead from a stop to where the quantity is infinite."""
        quantity = self.profile.quantity
        surface = self.surface
        # Near a pole the slopes grow.
        error = quantity.error_at(stop.point)
        if not error or (stop.distance and error < 2 * self.profile.error):
            return False
        root = surface.optimum.model_root
        slopes = quantity.with_gradient(stop.point)[1]
        step = self.side * self.critical * root @ (slopes @ root / error)

        def points(shares: Array) -> Array:
            return np.clip(stop.point + shares[:, None] * step, surface.lower, surface.upper)

        def is_accepted(point: Array) -> bool:
            excess, _ = surface.pinned({i: point[i] for i in quantity.unknowns}, point)
            return self.profile.root_of(excess) < self.critical

        share = approach_to_pole(lambda shares: self.side * quantity.values(points(shares).T))
        if share is None:
            return False
        return all(map(is_accepted, points(share * np.array([1, 0.75, 0.5, 0.25]))))

    @property
    def _before_zero(self) -> float:
        """The distance at which the quantity is nearly 0; negative if that is on the other side."""
        return -self.side * self.profile.value * _BEFORE_ZERO

    def _is_suspect(self) -> bool:
        """Whether anything suggests that the way may hide rejected values, or another valley."""
        passes_zero = 0 < self._before_zero < self.path[-1].distance
        return passes_zero or self._bends() or self.surface.is_loose

    def _bends(self) -> bool:
        """Whether the path leaves Wald's line, as it does if it ends below the critical value."""
        if self.path[-1].root < self.critical - NEGLIGIBLE_T:
            return True
        gaps = [abs(stop.root - stop.distance / self.profile.error) for stop in self.path]
        return max(gaps) > _STRAIGHT * self.critical

    def _barrier(self, clear: float) -> float | None:
        """The distance of a rejected value among the accepted fits of `path`, if one is found.

        Up to the distance `clear`, the way has been searched before.
        """
        profile = self.profile
        # A rate, a width or a scale has its mirror image or a pole beyond 0. At 0 itself a model
        # may lose a parameter, and so fit worse than on either side.
        distances = [self._before_zero]
        if self.surface.is_plain and self._bends():
            distances += (_SURVEY * self.critical * profile.error).tolist()
            distances += [self.side * (one - profile.value) for one in profile.quantity.landmarks]
        for distance in sorted(distances):
            if self._is_rejected(distance, clear):
                return distance
        humps = [
            (before.distance, after.distance)
            for before, top, after in zip(self.path, self.path[1:], self.path[2:], strict=False)
            if top.root >= before.root and top.root > after.root + _HUMP
        ]
        for low, high in humps[:_MOST_HUMPS]:
            for _ in range(_HUMP_HALVINGS):
                between = [stop for stop in self.path if low <= stop.distance <= high]
                highest = 1 + int(np.argmax([stop.root for stop in between[1:-1]]))
                low, top, high = map(_DISTANCE, between[highest - 1 : highest + 2])
                for distance in ((low + top) / 2, (top + high) / 2):
                    if self._is_rejected(distance, clear):
                        return distance
        return None

    def _is_rejected(self, distance: float, clear: float) -> bool:
        """Fit at a distance within the path and beyond `clear`. An accepted fit joins the path."""
        path = self.path
        i = bisect(path, distance, key=_DISTANCE)
        if not clear < distance < path[-1].distance or distance == path[i - 1].distance:
            return False
        heading = path[i].heading_from(path[i - 1])
        stop = self.profile.stop_at(self.side, distance, path[i - 1], heading, self.critical)
        if stop.root < self.critical:
            insort(path, stop, key=_DISTANCE)
        return stop.root > self.critical + _CLOSE

    def _changes_valley(self) -> bool:
        """Whether a start from elsewhere fits better at the end of `path`. That fit replaces it."""
        last = self.path[-1]
        is_covered = self.profile.pins or list(self.surface.forking) == [self.profile.unknown]
        if is_covered or not last.distance or not (self.surface.is_loose or self._bends()):
            return False
        for point in _far_points(self.surface, self.critical):
            stop = self.profile.stop_at(self.side, last.distance, last._replace(point=point), None)
            if stop.root < last.root - NEGLIGIBLE_T:
                self.path[-1] = stop
                return True
        return False

    def _detours(self) -> list[Array]:
        """Accepted fits in which several unknowns have changed their signs.

        One may have passed through infinity as another passed through 0, where no fit can follow.
        """
        points = _far_points(self.surface, self.critical)
        return [point for point in points if np.count_nonzero(point * self.profile.centre < 0) > 1]


def _far_points(surface: Surface, critical: float) -> list[Array]:
    """Accepted fits that are far out along each unknown by which a profile may fork."""
    if critical in surface.far_points:
        return surface.far_points[critical]
    found = surface.far_points[critical] = []
    for i in surface.forking:
        profile = Profile(surface, one_unknown(surface.optimum, i, ""))
        for side in (-1, 1):
            search = _Search(profile, side * critical)
            search.follow()
            # An open end is a degenerate fit, and a poor start.
            reach = _FAR_REACH * critical * profile.error
            is_reached = search.path[-1].root > critical - NEGLIGIBLE_T
            if profile.quantity.stderr == math.inf and is_reached:
                reach = math.inf
            found += [stop.point for stop in search.path[1:] if stop.distance < reach][-1:]
    return found
