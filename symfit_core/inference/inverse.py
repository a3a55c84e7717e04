"""Inverse prediction: the value of a predictor at which the curve reaches a response."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, takewhile

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.calibration import widening
from symfit_core.estimators.curves import GIVEN, Curve
from symfit_core.graph.node import Node, const, symbol
from symfit_core.inference.bootstrap import Resampling
from symfit_core.inference.estimates import Estimate, interval_of
from symfit_core.inference.implicit import Root, X
from symfit_core.inference.prediction import noise_options, prediction_band
from symfit_core.inference.quantiles import Interval, critical, spread_of
from symfit_core.inference.quantities import (
    Quantity,
    curve_at,
    numeric_predictors,
    quantity_of,
    slope_at,
)
from symfit_core.language.statement import Expression
from symfit_core.problem.dataset import Rows
from symfit_core.problem.layout import interval_of as pair_of
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, ByName, Mask, Name, Number, PerRow, label_of, name_of
from symfit_core.support.errors import DataError, ModelError, listing, warn

# A root is looked for at so many even values, and at as many quantiles of the data.
_GRID = 1_001
_EVEN = np.linspace(0, 1, _GRID)
# Beyond the data, it is looked for at distances that grow up to so many times their range.
_BEYOND = np.geomspace(1e-3, 1e6, 400)
# A curve in log(x) goes on changing on the way to 0, so it is also followed by these ratios.
_TOWARDS_ZERO = np.geomspace(0.9, 1e-14, 60)
# So many crossings suffice to tell the user that there are several.
_MOST_CROSSINGS = 20
# Roots within this share of the data's range are one.
_SAME_ROOT = 1e-9
# Values of the predictor are distinct beyond the first share of their size, plus the second of the
# data's range.
_DISTINCT = 1e-13
_ROUNDING = 1e-15
# Shares of the way from a guess to the end of its bracket: even ones, then ever closer ones.
_CLOSING = np.append(np.linspace(1, 1 / 32, 32), np.geomspace(1 / 64, 1e-12, 32))
_MOST_REFINEMENTS = 10
# A band is followed for these multiples of the root's error.
_OUTWARD = np.append(0, np.geomspace(0.1, 1e12, 300))


def invert(
    curve: Curve,
    y: Expression,
    x: Name | None,
    new: bool,
    within: tuple[Number | None, Number | None] | None,
    at: ByName[object] | None,
    sigma: PerRow | None,
    weights: PerRow | None,
) -> Estimate:
    """See `Fit.invert`."""
    units = curve.optimum.options.units
    others = {name_of(name): value for name, value in (at or {}).items()}
    problem = _Inversion(curve, units.plain(curve.name, y), x, others)
    if new:
        problem.noise = noise_options(curve, others, sigma, weights)
    root = problem.root(units.plain(problem.x, within))
    if _is_far_outside(root, problem.seen):
        warn(
            f"The root {problem.x} = {root:.6g} lies far outside the data, in which {problem.x} "
            f"goes from {problem.low:.6g} to {problem.high:.6g}. It holds only if the "
            "model does that far out, which its error does not allow for. Check the value to "
            "invert and its units, or add data there."
        )
    stderr = problem.error(root)
    return Estimate(problem.x, root, stderr, partial(problem.interval, root, stderr))


def _is_far_outside(root: float, seen: Array) -> bool:
    """Whether it is further from the data than they are wide; for a dilution series, by ratios."""
    low = float(seen.min())
    high = float(seen.max())
    if 0 < root < low and np.median(seen) - low < (high - low) / 10:
        return low / root > high / low
    return max(low - root, root - high) > high - low


class _Inversion:
    """The equation curve(x) = y, with any other predictors `at` given values.

    The gap is the curve less y. Its error allows for that of both.
    """

    # If y is a new observation, the options that say how noisy it is.
    noise: Options | None = None

    def __init__(self, curve: Curve, y: Expression, x: Name | None, at: dict[str, object]) -> None:
        self.curve = curve
        self.optimum = curve.optimum
        self.at = at
        originals = curve.originals()
        numeric = [name for name in numeric_predictors(curve, originals) if name not in at]
        self.x = numeric[0] if x is None and len(numeric) == 1 else name_of(x)
        if self.x not in numeric:
            raise ModelError(
                f"x={x!r} must name a numeric predictor: "
                f"{listing(map(repr, numeric)) or 'there is none'}."
            )
        if others := [name for name in originals if name not in (*at, self.x, curve.trials)]:
            raise ModelError(
                f"The curve also depends on {listing(others)}: say where with "
                f"at={{{others[0]!r}: ...}}."
            )
        # The values of x in the data, and their range.
        self.seen = originals[self.x].astype(float)
        self.low = float(self.seen.min())
        self.high = float(self.seen.max())
        self.y = quantity_of(self.optimum, y)
        if not math.isfinite(self.y.value):
            raise ModelError(f"The response to invert, {self.y.name}, is not finite.")

    def _rows(self, xs: Array) -> Rows:
        return self.curve.rows({**self.at, self.x: xs}, self.noise or DEFAULTS)

    def _gap(self, xs: Array) -> Array:
        return self.curve.means(self._rows(xs)) - self.y.value

    def _gap_and_error(self, gap: Node, xs: Array, level: float | None) -> tuple[Array, Array]:
        """A form of the gap and its standard error; or at a level, its interval's half-width."""
        optimum = self.optimum
        rows = self._rows(xs)
        spread = spread_of(optimum, level)
        value, error = self.curve.with_spread(gap, rows, spread, self.y.at_estimates)
        if self.noise is None:
            return value, error
        deviation = self.curve.deviations(rows)
        if level is not None:
            deviation = deviation * critical(level, optimum.interval_df)
            if optimum.calibration is not None:
                deviation = deviation * widening(optimum.observations, optimum.interval_df)
        return value, np.hypot(error, deviation)

    def error(self, root: float, level: float | None = None) -> float:
        """The root's standard error; or at a level, the half-width of Wald's interval."""
        slope = self._slope(root)
        if not slope:
            return math.inf
        _, error = self._gap_and_error(self.curve.mean - symbol(GIVEN), np.array([root]), level)
        return float(error[0]) / abs(slope)

    @cached_property
    def _other_predictors(self) -> dict[str, Node | str]:
        """The values `at`, as labels and as constants in the fit's units."""
        originals = self.curve.originals()
        units = self.optimum.options.units
        return {
            name: label_of(value)
            if isinstance(originals[name][0], str)
            else const(units.plain(name, value))
            for name, value in self.at.items()
            if name in originals
        }

    def _slope(self, x: float) -> float:
        curve = self.curve
        if not self.optimum.definition.has_design:
            return float(curve.at(gradient(curve.mean, [self.x]), self._rows(np.array([x])))[0, 0])
        places: dict[str, int] = {}
        node = slope_at(curve, self.x, {**self._other_predictors, self.x: const(x)}, places)
        return float(Quantity(self.optimum, node, "", places).values(self.optimum.point))

    def _is_among_data(self, grid: Array) -> Mask:
        return (grid >= self.low) & (grid <= self.high)

    def _beyond(self, side: int) -> Array:
        """A grid that leads away from the data, below them (-1) or above (1)."""
        end = self.high if side > 0 else self.low
        distances = ((self.high - self.low) or 1) * _BEYOND
        if side * end < 0:
            distances = np.union1d(distances, abs(end) * (1 - _TOWARDS_ZERO))
        return end + side * distances

    def _spanning(self, low: float, high: float) -> Array:
        """A grid over a range, which is fine where the data are, however they are spaced."""
        ranked = np.sort(self.seen)
        width = self.high - self.low
        quantiles = np.interp(_EVEN * (len(ranked) - 1), np.arange(len(ranked)), ranked)
        parts = [quantiles, self.low + _EVEN * width, np.array([low, high])]
        if (low, high) != (self.low, self.high):
            parts += [self._beyond(-1), self._beyond(1)]
            if math.isfinite(high - low):
                parts.append(np.linspace(low, high, _GRID))
        grid = np.concatenate(parts)
        grid = np.unique(grid[(grid >= low) & (grid <= high) & np.isfinite(grid)])
        # Points that only rounding tells apart would each count as a root.
        return grid[np.diff(grid, prepend=-math.inf) > _DISTINCT * abs(grid) + _ROUNDING * width]

    def root(self, within: Iterable[object] | None) -> float:
        """The one root: within the given range, or else that of the data, or else beyond it."""
        ends = (self.low, self.high) if within is None else pair_of("within", within, self.x)
        grid = self._spanning(*ends)
        gaps = self._where_defined(self._gap, grid)
        roots = [root for root in self._crossings(grid, gaps) if not math.isnan(root)]
        if within is None and not roots:
            roots = [*self._roots_beyond(-1), *self._roots_beyond(1)]
        if not roots:
            raise self._no_root(gaps, "the data" if within is None else f"within={within!r}")
        if np.ptp(roots) > _SAME_ROOT * (self.high - self.low):
            raise DataError(
                f"The curve reaches {self.curve.name} = {self.y.value:.6g} at several values of "
                f"{self.x}: {listing((f'{root:.6g}' for root in sorted(roots)), 6)}. Choose one "
                "with within=(low, high)."
            )
        return roots[0]

    def _roots_beyond(self, side: int) -> Iterator[float]:
        """The roots before any pole or gap. Past one, the curve is another branch."""
        grid = np.append(self.high if side > 0 else self.low, self._beyond(side))
        gaps = self._where_defined(self._gap, grid)
        is_connected = np.logical_and.accumulate(np.isfinite(gaps))
        return takewhile(math.isfinite, self._crossings(grid[is_connected], gaps[is_connected]))

    def _no_root(self, gaps: Array, searched: str) -> DataError:
        is_finite = np.isfinite(gaps)
        means = gaps[is_finite] + self.y.value if is_finite.any() else gaps
        message = (
            f"The curve never reaches {self.curve.name} = {self.y.value:.6g}, so there is no root. "
            f"Over {searched} it goes from {means.min():.6g} to {means.max():.6g}."
        )
        trials = self.curve.trials
        if trials is not None and trials not in self.at:
            message += f" That is a probability; for a count, pass at={{{trials!r}: ...}}."
        return DataError(message)

    def _where_defined(self, function: Callable[[Array], Array], grid: Array) -> Array:
        """A function on a grid; NaN beyond the data if a design, such as a spline, ends there."""
        try:
            return function(grid)
        except DataError:
            inside = self._is_among_data(grid)
            values = np.full(len(grid), math.nan)
            values[inside] = function(grid[inside])
            return values

    def _crossings(self, grid: Array, gaps: Array) -> Iterator[float]:
        """The first few roots in the grid's order, and NaN for a pole."""
        signs = np.sign(gaps)
        # Far from the data, a curve that only tends to the response meets it by rounding.
        touches = (signs == 0) & self._is_among_data(grid)
        places = np.flatnonzero((abs(signs) == 1) | touches)
        following = np.append(places[1:], places[-1:])
        met = touches[places] | (signs[places] * signs[following] < 0)
        for i, j in islice(zip(places[met], following[met], strict=True), _MOST_CROSSINGS):
            if touches[i]:
                yield float(grid[i])
            else:
                root = _crossing(self._gap, grid[i], grid[j])
                is_small = abs(self._gap(np.array([root]))[0]) <= max(abs(gaps[i]), abs(gaps[j]))
                yield root if is_small else math.nan

    def interval(
        self, root: float, error: float, level: float, method: str | None, resampling: Resampling
    ) -> Interval:
        """The interval of a root with this error. By default, where the band crosses y."""
        if method == "wald":
            half = self.error(root, level)
            return root - half, root + half
        if method in (None, "band"):
            return self._band_end(root, error, level, -1), self._band_end(root, error, level, 1)
        if self.noise is not None or self.optimum.definition.has_design:
            raise ModelError(
                f'This inverse prediction has the methods "band" and "wald", not {method!r}.'
            )
        places = dict(self.y.places)
        mean = curve_at(self.curve, {**self._other_predictors, self.x: symbol(X)}, places)
        quantity = Root(self.optimum, mean - self.y.node, self.x, places, root)
        quantity.landmarks = np.quantile(self.seen, np.linspace(0, 1, 9)).tolist()
        return interval_of(quantity, level, method, resampling)

    def _band_end(self, root: float, error: float, level: float, side: int) -> float:
        """Where the band first leaves out y, below the root (-1) or above it (1)."""
        if math.isnan(error):
            return math.nan
        step = error if 0 < error < math.inf else _SAME_ROOT * ((self.high - self.low) or 1)
        grid = root + side * step * _OUTWARD
        outside = partial(self._where_defined, partial(self._outside_band, level))
        beyond = np.flatnonzero(~(outside(grid)[1:] <= 0))
        if not len(beyond):
            return side * math.inf
        return _crossing(outside, grid[beyond[0]], grid[beyond[0] + 1])

    def _outside_band(self, level: float, xs: Array) -> Array:
        """How far y lies outside the band; negative within it."""
        curve = self.curve
        if self.noise is not None and curve.has_distribution:
            band = prediction_band(curve, self._rows(xs), level)
            distance = np.maximum(band.lower - self.y.value, self.y.value - band.upper)
            return distance - 0.5 if curve.discrete else distance
        linked_gap = curve.link(curve.mean) - curve.link(symbol(GIVEN))
        with np.errstate(invalid="ignore"):
            gap, half = self._gap_and_error(linked_gap, xs, level)
            return abs(gap) - half


def _crossing(function: Callable[[Array], Array], near: float, far: float) -> float:
    """Where a function first takes the other sign, or stops being defined, from `near` to `far`.

    A call costs about the same for many values as for one. So each round takes a whole grid, which
    is finest about the secant's guess.
    """
    guess = 0.5
    for _ in range(_MOST_REFINEMENTS):
        shares = np.concatenate([guess * (1 - _CLOSING), guess + (1 - guess) * _CLOSING[::-1]])
        grid = near + (far - near) * shares
        grid[[0, -1]] = near, far
        values = function(grid)
        has_changed = ((values > 0) != (values[0] > 0)) | np.isnan(values)
        first = int(has_changed.argmax())
        if not first:
            break
        near, far = grid[first - 1 : first + 1].tolist()
        before, after = values[first - 1 : first + 1].tolist()
        if abs(far - near) <= _ROUNDING * abs(far):
            break
        guess = before / (before - after) if math.isfinite(before - after) else 0.5
    return float(near + far) / 2
