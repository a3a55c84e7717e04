"""Inverse prediction: the value of a predictor at which the curve reaches a response."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.calibration import widening
from symfit_core.estimators.curves import GIVEN, Curve
from symfit_core.graph.node import Node, const, symbol
from symfit_core.inference.estimates import Estimate, Interval, interval_of
from symfit_core.inference.prediction import noise_options, prediction_band
from symfit_core.inference.quantiles import critical, spread_of
from symfit_core.inference.quantities import Quantity, curve_at, quantity_of, slope_at
from symfit_core.problem.layout import interval_of as pair_of
from symfit_core.problem.options import DEFAULTS
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, label_of, name_of
from symfit_core.support.errors import DataError, ModelError, listing, warn

_X = "\0x"
_GRID = 1_001
# Beyond the data, a root is looked for at distances that grow up to so many times their range.
_BEYOND = np.geomspace(1e-3, 1e6, 400)
# A curve in log(x) goes on changing on the way to 0, so it is also followed by these ratios.
_TOWARDS_ZERO = np.geomspace(0.9, 1e-14, 60)
# Shares of the way from a guess to the end of its bracket: even ones, then ever closer ones.
_CLOSING = np.append(np.linspace(1, 1 / 32, 32), np.geomspace(1 / 64, 1e-12, 32))
# The scale by which a gap is held at 0 is at most so many times its error at the estimates.
_MOST_GAP_ERRORS = 3
# A band is followed for these multiples of the root's error.
_OUTWARD = np.append(0, np.geomspace(0.1, 1e12, 300))
_EVEN = np.linspace(0, 1, _GRID)


def invert(
    curve: Curve,
    y: Any,
    x: Any,
    new: bool,
    within: Any,
    at: Mapping[Any, Any] | None,
    sigma: Any,
    weights: Any,
) -> Estimate:
    """See `Fit.invert`."""
    units = curve.optimum.options.units
    problem = _Inversion(curve, units.plain(curve.name, y), x, new, at or {}, sigma, weights)
    root = problem.root(units.plain(problem.x, within))
    if _is_far_outside(root, problem.seen):
        warn(
            f"The root {problem.x} = {root:.6g} lies far outside the data, in which {problem.x} "
            f"goes from {problem.seen.min():.6g} to {problem.seen.max():.6g}. It holds only if the "
            "model does that far out, which its error does not allow for. Check the value to "
            "invert and its units, or add data there."
        )
    stderr = problem.error(root)
    return Estimate(problem.x, root, stderr, partial(problem.interval, root, stderr))


def _is_far_outside(root: float, seen: Array) -> bool:
    """Whether it is further from the data than they are wide; for a dilution series, by ratios."""
    low, high = float(seen.min()), float(seen.max())
    if 0 < root < low and np.median(seen) - low < (high - low) / 10:
        return low / root > high / low
    return max(low - root, root - high) > high - low


class _Inversion:
    """The gap is the curve less the response. Its error allows for that of both."""

    def __init__(
        self,
        curve: Curve,
        y: Any,
        x: Any,
        new: bool,
        at: Mapping[Any, Any],
        sigma: Any,
        weights: Any,
    ) -> None:
        self.curve, self.new, optimum = curve, new, curve.optimum
        originals, self.at = curve.originals(), {name_of(name): value for name, value in at.items()}
        numeric = [
            n
            for n, c in originals.items()
            if not isinstance(c[0], str) and n != curve.trials and n not in self.at
        ]
        self.x = numeric[0] if x is None and len(numeric) == 1 else name_of(x)
        if self.x not in numeric:
            raise ModelError(
                f"x={x!r} must name a numeric predictor: "
                f"{listing(map(repr, numeric)) or 'there is none'}."
            )
        if others := [name for name in originals if name not in (*self.at, self.x, curve.trials)]:
            raise ModelError(
                f"The curve also depends on {listing(others)}: say where with "
                f"at={{{others[0]!r}: ...}}."
            )
        self.seen, self.response = originals[self.x].astype(float), quantity_of(optimum, y)
        if not math.isfinite(self.response.at_estimates[0]):
            raise ModelError(f"The response to invert, {self.response.name}, is not finite.")
        self.options = DEFAULTS
        if new and not optimum.definition.is_likelihood:
            self.options = noise_options(curve, self.at, sigma, weights)

    def _rows(self, xs: Array) -> Any:
        return self.curve.rows({**self.at, self.x: xs}, self.options)

    def gap(self, xs: Array) -> Array:
        return self.curve.at([self.curve.mean], self._rows(xs))[0] - self.response.at_estimates[0]

    def _gap_and_error(self, xs: Array, linked: bool, level: float | None) -> tuple[Array, Array]:
        rows, link = self._rows(xs), self.curve.link if linked else lambda node: node
        node, optimum = link(self.curve.mean) - link(symbol(GIVEN)), self.curve.optimum
        gap, error = self.curve.with_spread(
            node, rows, spread_of(optimum, level), self.response.at_estimates
        )
        if not self.new:
            return gap, error
        deviation = self.curve.deviations(rows)
        if level is not None:
            deviation = deviation * critical(level, optimum.degrees)
            if optimum.calibration is not None:
                deviation = deviation * widening(optimum.observations, optimum.degrees)
        return gap, np.hypot(error, deviation)

    def error(self, root: float, level: float | None = None) -> float:
        """The root's standard error; at a `level`, the reach of Wald's interval."""
        if not (slope := self.slope(root)):
            return math.inf
        return float(self._gap_and_error(np.array([root]), False, level)[1][0]) / abs(slope)

    @cached_property
    def _point(self) -> dict[str, Node | str]:
        originals = self.curve.originals()
        return {
            name: label_of(value)
            if name not in originals or isinstance(originals[name][0], str)
            else const(self.curve.optimum.options.units.plain(name, value))
            for name, value in self.at.items()
            if name in originals
        }

    def slope(self, x: float) -> float:
        if not self.curve.optimum.definition.has_design:
            return float(
                self.curve.at(gradient(self.curve.mean, [self.x]), self._rows(np.array([x])))[0, 0]
            )
        places: dict[str, int] = {}
        node = slope_at(self.curve, self.x, {**self._point, self.x: const(x)}, places)
        return float(
            Quantity(self.curve.optimum, node, "", places).values(self.curve.optimum.point)
        )

    def _beyond(self, side: int) -> Array:
        low, high = self.seen.min(), self.seen.max()
        end = high if side > 0 else low
        distances = ((high - low) or 1) * _BEYOND
        if side * end < 0:
            distances = np.union1d(distances, abs(end) * (1 - _TOWARDS_ZERO))
        return end + side * distances

    def _spanning(self, low: float, high: float) -> Array:
        """A grid that is fine where the data are, however they are spaced."""
        ranked = np.sort(self.seen)
        inside = np.interp(_EVEN * (len(ranked) - 1), np.arange(len(ranked)), ranked)
        even = ranked[0] + _EVEN * (ranked[-1] - ranked[0])
        grid = np.concatenate([inside, even, [low, high]])
        if (low, high) != (ranked[0], ranked[-1]):
            within = np.linspace(low, high, _GRID) if math.isfinite(high - low) else np.empty(0)
            grid = np.concatenate([grid, self._beyond(-1), self._beyond(1), within])
        grid = np.unique(grid[(grid >= low) & (grid <= high) & np.isfinite(grid)])
        # Points that only rounding tells apart would each count as a root.
        return grid[
            np.diff(grid, prepend=-math.inf) > 1e-13 * abs(grid) + 1e-15 * np.ptp(self.seen)
        ]

    def root(self, within: Any) -> float:
        """The one root: within the given range, or else that of the data, or else beyond it."""
        ends = float(self.seen.min()), float(self.seen.max())
        grid = self._spanning(*(ends if within is None else pair_of("within", within, self.x)))
        gaps = self._tolerantly(self.gap, grid)
        roots = [root for root in islice(self._crossings(grid, gaps), 20) if not math.isnan(root)]
        for side in (-1, 1) if within is None and not roots else ():
            # Past a pole or a gap, the curve is another branch than the one that was fitted.
            outward = np.append(ends[side > 0], self._beyond(side))
            values = self._tolerantly(self.gap, outward)
            defined = np.logical_and.accumulate(np.isfinite(values))
            roots += takewhile(
                math.isfinite, islice(self._crossings(outward[defined], values[defined]), 20)
            )
        name, wanted = self.curve.name, self.response.at_estimates[0]
        if not roots:
            shown = gaps[np.isfinite(gaps)] + wanted if np.isfinite(gaps).any() else gaps
            trials = self.curve.trials
            counts = f" That is a probability; for a count, pass at={{{trials!r}: ...}}."
            place = "the data" if within is None else f"within={within!r}"
            raise DataError(
                f"The curve never reaches {name} = {wanted:.6g}, so there is no root. Over {place} "
                f"it goes from {shown.min():.6g} to {shown.max():.6g}."
                + counts
                * (trials is not None and trials not in self.at)
            )
        if np.ptp(roots) > 1e-9 * np.ptp(self.seen):
            raise DataError(
                f"The curve reaches {name} = {wanted:.6g} at several values of {self.x}: "
                f"{listing((f'{root:.6g}' for root in sorted(roots)), 6)}. Choose one with "
                "within=(low, high)."
            )
        return roots[0]

    def _tolerantly(self, function: Callable[[Array], Array], grid: Array) -> Array:
        """A function on a grid; NaN beyond the data if a design, such as a spline, ends there."""
        try:
            return function(grid)
        except DataError:
            inside, values = (
                (grid >= self.seen.min()) & (grid <= self.seen.max()),
                np.full(len(grid), math.nan),
            )
            values[inside] = function(grid[inside])
            return values

    def _crossings(self, grid: Array, gaps: Array) -> Iterator[float]:
        """The roots in the grid's order, and NaN for a pole."""
        signs, near = np.sign(gaps), (grid >= self.seen.min()) & (grid <= self.seen.max())
        # Far from the data, a curve that only tends to the response meets it by rounding.
        touches = (signs == 0) & near
        places = np.flatnonzero((abs(signs) == 1) | touches)
        following = np.append(places[1:], places[-1:])
        met = touches[places] | (signs[places] * signs[following] < 0)
        for i, j in zip(places[met], following[met], strict=True):
            if touches[i]:
                yield float(grid[i])
            else:
                root = _crossing(self.gap, grid[i], grid[j])
                small = abs(self.gap(np.array([root]))[0]) <= max(abs(gaps[i]), abs(gaps[j]))
                yield root if small else math.nan

    def _outside(self, level: float, xs: Array) -> Array:
        """Positive where the band leaves out the response."""
        optimum = self.curve.optimum
        if self.new and optimum.definition.is_likelihood:
            found, y = (
                prediction_band(self.curve, self._rows(xs), level),
                self.response.at_estimates[0],
            )
            assert found.lower is not None and found.upper is not None
            return np.maximum(found.lower - y, y - found.upper) - 0.5 * self.curve.discrete
        with np.errstate(invalid="ignore"):
            gap, reach = self._gap_and_error(xs, linked=True, level=level)
            return abs(gap) - reach

    def interval(
        self,
        root: float,
        error: float,
        level: float,
        method: str | None,
        resampling: Mapping[str, Any],
    ) -> Interval:
        """By default, where the band crosses the response."""
        optimum = self.curve.optimum
        if method == "wald":
            return root - (half := self.error(root, level)), root + half
        if method not in (None, "band") and (self.new or optimum.definition.has_design):
            raise ModelError(
                f'This inverse prediction has the methods "band" and "wald", not {method!r}.'
            )
        if method not in (None, "band"):
            places = dict(self.response.places)
            node = (
                curve_at(self.curve, {**self._point, self.x: symbol(_X)}, places)
                - self.response.node
            )
            quantity = _Root(optimum, node, self.x, places, root)
            quantity.landmarks = np.quantile(self.seen, np.linspace(0, 1, 9)).tolist()
            return interval_of(quantity, level, method, resampling)
        if math.isnan(error):
            return math.nan, math.nan
        ends, outside = [], partial(self._outside, level)
        step = error if 0 < error < math.inf else 1e-9 * (np.ptp(self.seen) or 1)
        for side in (-1, 1):
            grid = root + side * step * _OUTWARD
            values = self._tolerantly(outside, grid)
            beyond = np.flatnonzero(~(values[1:] <= 0))
            if not len(beyond):
                ends.append(side * math.inf)
            else:
                ends.append(
                    _crossing(partial(self._tolerantly, outside), *grid[beyond[0] : beyond[0] + 2])
                )
        return ends[0], ends[1]


def _crossing(function: Callable[[Array], Array], near: float, far: float) -> float:
    """Where a function first takes the other sign, or stops being defined."""
    guess = 0.5
    for _ in range(10):
        grid = near + (far - near) * np.concatenate(
            [guess * (1 - _CLOSING), guess + (1 - guess) * _CLOSING[::-1]]
        )
        grid[0], grid[-1] = near, far
        values = function(grid)
        changed = (((values > 0) != (values[0] > 0)) | np.isnan(values)).nonzero()[0]
        if not len(changed) or not (i := changed[0]):
            break
        (near, far), (a, b) = grid[i - 1 : i + 1].tolist(), values[i - 1 : i + 1].tolist()
        if abs(far - near) <= 1e-15 * abs(far):
            break
        guess = a / (a - b) if math.isfinite(a - b) else 0.5
    return float(near + far) / 2


class _Root(Quantity):
    """The root of an expression in _X, as a function of the parameters."""

    is_explicit = False

    def __init__(
        self, optimum: Any, gap: Node, name: str, places: Mapping[str, int], root: float
    ) -> None:
        super().__init__(optimum, gap, name, places)
        self.root = root
        self.slopes = gradient(gap, [_X, *self.places])

    @property
    def is_linear(self) -> bool:
        return False

    def condition(self, value: float, scale: float, point: Array) -> tuple[Quantity, float, float]:
        """The gap there is 0. That is smooth in the parameters even where the root runs off."""
        gap = _Gap(self, value)
        # Far out, the slopes of a curve that saturates promise much more than it can change by.
        return gap, 0.0, min(gap.error_at(point) or math.inf, _MOST_GAP_ERRORS * self._gap_error)

    @cached_property
    def _gap_error(self) -> float:
        return _Gap(self, self.root).error_at(self.optimum.point) or 1.0

    @np.errstate(all="ignore")
    def values(self, points: Array) -> Any:
        """Where there is no root it has run off, and is infinite on the side that is downhill."""
        x = np.full(points.shape[1:], self.root)
        gap, slope = self.evaluate([self.node, self.slopes[0]], points, **{_X: x})
        lost = -gap / slope * math.inf
        for _ in range(60):
            gap, slope = self.evaluate([self.node, self.slopes[0]], points, **{_X: x})
            step = gap / slope
            for _ in range(30):
                worse = ~(abs(self.evaluate([self.node], points, **{_X: x - step})[0]) <= abs(gap))
                if not np.any(worse & (abs(step) > 1e-13 * abs(x))):
                    break
                step = np.where(worse, step / 2, step)
            x = x - step
            if not np.any(abs(gap / slope) > 1e-12 * (abs(x) + abs(self.root))):
                break
        return np.where(abs(gap / slope) <= 1e-7 * (abs(x) + abs(self.root)), x, lost)[()]

    @np.errstate(all="ignore")
    def with_gradient(self, point: Array) -> tuple[float, Array]:
        x = self.values(point)
        by_x, *slopes = self.evaluate(self.slopes, point, **{_X: x})
        return float(x), self._spread(slopes) / -by_x


class _Gap(Quantity):
    """The expression of a root, at a given value of _X."""

    def __init__(self, root: _Root, x: float) -> None:
        super().__init__(root.optimum, root.node, root.name, root.places)
        self.x, self._slopes = np.float64(x), root.slopes[1:]

    def evaluate(self, nodes: Sequence[Node], points: Array, **others: Any) -> list[Any]:
        return super().evaluate(nodes, points, **{_X: self.x})
