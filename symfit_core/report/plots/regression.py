"""The data against a predictor, with each group's fitted curve, its bands and the residuals."""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from symfit_core.estimators.curves import Curve
from symfit_core.graph.operations import evaluate
from symfit_core.inference.assumptions import normal_residuals
from symfit_core.inference.prediction import confidence_band, prediction_band
from symfit_core.problem.dataset import SIGMA, WEIGHTS, Rows
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.report.plots import canvas, grids
from symfit_core.report.plots.canvas import Entry
from symfit_core.report.plots.choices import Smoothing, overlay
from symfit_core.support.data import Array, Codes, Name, name_of

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_CURVES = 60
# More error bars, or labels of levels, than these would hide one another.
_MOST_ERROR_BARS = 200
_MOST_TICKS = 40
# Positive values get a log axis if the largest is so many times the least, and the median.
_LOG_SPAN = 100
_LOG_SKEW = 10
# A predictor's value in one row: a number, or the label of a level.
_Value = float | str
# The value of each predictor that is not along the axis.
_Where = dict[str, _Value]


class Regression:
    """One response against the predictor `x`.

    Other predictors form groups if they take few values. Otherwise they are held at their medians,
    and each point moves as its fitted value does.
    """

    def __init__(self, curve: Curve, x: Name | None, level: float) -> None:
        self.curve = curve
        self.level = level
        optimum = curve.optimum
        orders = optimum.definition.level_orders(curve.k, optimum.dataset.labels)
        self._ranks = {name: {v: i for i, v in enumerate(order)} for name, order in orders.items()}
        originals = {n: column for n, column in curve.originals().items() if n != curve.trials}
        # The predictor along the axis, and the numbers of the rows that are drawn.
        self.x, self.used = _choose_axis_and_rows(curve, originals, x)
        self.rows = curve.fitted_rows().take(self.used)
        self.columns = {name: column[self.used] for name, column in originals.items()}
        others = [name for name in self.columns if name != self.x]
        self.by = self._grouping(others)
        self.held: _Where = {
            name: float(np.median(self.columns[name])) for name in others if name not in self.by
        }
        # Each row's place along the axis. Levels stand at 0, 1, 2, ..., and have `names`.
        self.places = self.columns.get(self.x, np.full(self.rows.count, "", object))
        self.names: list[str] = []
        if self.places.dtype == object:
            self.names = sorted(set(self.places.tolist()), key=partial(self._rank, self.x))
            numbers = {name: float(i) for i, name in enumerate(self.names)}
            self.places = np.array([numbers[name] for name in self.places])
        self.is_logarithmic = not self.names and _spans_decades(self.places)
        self.is_weighted = not self.rows.columns.keys().isdisjoint([SIGMA, WEIGHTS])

    def _rank(self, name: str, value: _Value) -> _Value:
        """What a value is sorted by. Levels keep the order that the fit gave them."""
        return self._ranks[name][str(value)] if name in self._ranks else value

    def _grouping(self, others: list[str]) -> list[str]:
        """The predictors that form groups: all with levels, and others while groups stay few."""
        by = [name for name in others if self.columns[name].dtype == object]
        most = min(canvas.MOST_GROUPS, self.rows.count / 3)
        for name in others:
            if name not in by and len(self._groups([*by, name])) <= most:
                by.append(name)
        return by

    def _groups(self, names: list[str]) -> dict[tuple[_Value, ...], list[int]]:
        """The rows of each combination of some predictors' values, in order."""
        if not names:
            return {(): list(range(self.rows.count))}
        groups: dict[tuple[_Value, ...], list[int]] = {}
        for i, key in enumerate(zip(*(self.columns[name].tolist() for name in names), strict=True)):
            groups.setdefault(key, []).append(i)
        return dict(sorted(groups.items(), key=lambda item: [*map(self._rank, names, item[0])]))

    def _heights(self) -> Array:
        """The responses as they are drawn: per trial, and moved to the values that are held."""
        curve = self.curve
        trials = self.rows.columns[curve.trials] if curve.trials else 1.0
        values = evaluate([curve.response], self.rows.columns)[0] / trials
        if not self.held:
            return values
        low, high = curve.at(curve.ends, self.rows)
        if np.isfinite([low, high]).all():
            return values
        moved = curve.means(curve.rows(self.columns | self.held))
        fitted = curve.means(self.rows) / trials
        # A positive response is scaled, so that it stays positive.
        return values * moved / fitted if np.all(low == 0) else values + moved - fitted

    def draw(self, ax: Axes, below: Axes | None, smooth: Smoothing | None) -> None:
        """The main panel, and the residuals below it if there are axes for them."""
        groups = self._groups(self.by)
        are_many = len(groups) > canvas.MOST_GROUPS
        # Where each point is drawn, and in which colour.
        across = self.places.copy()
        tints = np.full(self.rows.count, canvas.INK)
        if len(groups) > 1:
            for i, members in enumerate(groups.values()):
                tints[members] = canvas.colour(i)
        if self.names:
            entries = self._means_by_level(ax, groups, across)
        elif len(groups) == 1 and self.curve.optimum.definition.has_components:
            tints[:] = [canvas.colour(j) for j in self.curve.optimum.component_labels()[self.used]]
            entries = self._components(ax, *groups)
        else:
            entries = self._lines(ax, groups)
        if are_many:
            entries = []
        heights = self._heights()
        self._error_bars(ax, across, heights, tints)
        entries += self._points(ax, across, heights, tints)
        canvas.keep_data_in_view(ax, heights)
        if smooth:
            together = are_many or not smooth.follows_points
            sets = self._groups([]).values() if together else groups.values()
            drawn = [overlay(ax, smooth, self.x, self.places[rows], heights[rows]) for rows in sets]
            entries.append(drawn[0] if len(drawn) == 1 else (drawn[0][0], "smooth"))
        by = ", ".join(self.by)
        canvas.legend(ax, entries, by if len(groups) > 1 and not are_many else None)
        self._label(
            ax, self.x if below is None else "", f"a curve for each {by}" if are_many else ""
        )
        if below is not None:
            self._residuals(below, across, tints)
            canvas.figure_of(below).align_ylabels([ax, below])

    def _where(self, key: tuple[_Value, ...]) -> _Where:
        return dict(zip(self.by, key, strict=True)) | self.held

    def _along(self, curve: Curve, places: Array, where: _Where) -> tuple[Array, Rows]:
        """A grid over the range of some places, as fine as the curve needs, and its rows."""

        def rows_at(grid: Array) -> Rows:
            return curve.rows({**where, self.x: grid})

        # A narrow feature is most likely at a row, or at the value of a parameter.
        hints = np.append(places, curve.optimum.point)
        grid = grids.along(
            lambda grid: curve.means(rows_at(grid)),
            places.min(),
            places.max(),
            hints,
            self.is_logarithmic,
        )
        return grid, rows_at(grid)

    def _lines(self, ax: Axes, groups: dict[tuple[_Value, ...], list[int]]) -> list[Entry]:
        """Each group's curve; with its confidence band, if the groups are few."""
        are_few = len(groups) <= canvas.MOST_GROUPS
        entries: list[Entry] = []
        bands: list[Entry] = []
        for i, (key, members) in enumerate(islice(groups.items(), _MOST_CURVES)):
            tint = canvas.colour(i)
            grid, rows = self._along(self.curve, self.places[members], self._where(key))
            band = confidence_band(self.curve, rows, self.level)
            if are_few and np.isfinite(band.stderr).any():
                area: Artist = ax.fill_between(
                    grid, band.lower, band.upper, color=tint, alpha=0.22, lw=0, zorder=1
                )
                bands = [(area, f"{self.level:.0%} confidence")]
                if len(groups) == 1:
                    bands += self._prediction_band(ax, grid, rows, tint)
            (line,) = ax.plot(grid, band.value, color=tint, lw=1.7 if are_few else 0.8, zorder=3)
            entries.append((line, _group_name(key) or "fit"))
        if bands and len(groups) > 1:
            # One grey patch stands for the bands of all colours.
            (patch,) = ax.fill([], [], color=canvas.FAINT, alpha=0.35, lw=0)
            bands = [(patch, bands[0][1])]
        return entries + bands

    def _prediction_band(self, ax: Axes, grid: Array, rows: Rows, tint: str) -> list[Entry]:
        """Its two edges, unless rows differ in their noise, or the response is only 0 or 1."""
        curve = self.curve
        if self.is_weighted or (curve.discrete and np.all(curve.at(curve.ends[1:], rows) == 1)):
            return []
        band = prediction_band(curve, rows, self.level)
        for end in (band.lower, band.upper):
            (edge,) = ax.plot(grid, end, color=tint, ls=(0, (4, 3)), lw=0.9, zorder=1)
        return [(edge, f"{self.level:.0%} prediction")]

    def _means_by_level(
        self, ax: Axes, groups: dict[tuple[_Value, ...], list[int]], across: Array
    ) -> list[Entry]:
        """Each level's mean and interval, with groups side by side. It moves `across` to match."""
        entries: list[Entry] = []
        for i, (key, members) in enumerate(groups.items()):
            shift = 0.6 * ((i + 0.5) / len(groups) - 0.5)
            jitter = np.random.default_rng(i).uniform(-0.12, 0.12, len(members))
            across[members] += shift + jitter / len(groups)
            places = np.unique(self.places[members])
            levels = [self.names[int(place)] for place in places]
            rows = self.curve.rows({**self._where(key), self.x: levels})
            band = confidence_band(self.curve, rows, self.level)
            bars = ax.errorbar(
                places + shift,
                band.value,
                np.abs(np.array([band.lower, band.upper]) - band.value),
                fmt="D",
                color=canvas.colour(i),
                mfc="white",
                ms=6,
                capsize=4,
                zorder=3,
            )
            name = _group_name(key)
            prefix = f"{name}: " if name else ""
            entries.append((bars, f"{prefix}mean, {self.level:.0%} interval"))
        return entries

    def _components(self, ax: Axes, key: tuple[_Value, ...]) -> list[Entry]:
        """The mean of each component of a mixture, with its confidence band."""
        entries: list[Entry] = []
        for j, part in enumerate(self.curve.parts):
            component = self.curve.component(j)
            tint = canvas.colour(j)
            grid, rows = self._along(component, self.places, self._where(key))
            band = confidence_band(component, rows, self.level)
            ax.fill_between(grid, band.lower, band.upper, color=tint, alpha=0.22, lw=0)
            (line,) = ax.plot(grid, band.value, color=tint, lw=1.7, zorder=3)
            weight = self.curve.at([part.weight], rows)[0, 0]
            entries.append((line, f"component {j} ({weight:.0%})"))
        return entries[: canvas.MOST_GROUPS]

    def _error_bars(self, ax: Axes, across: Array, heights: Array, tints: NDArray[np.str_]) -> None:
        sigma = self.rows.columns.get(SIGMA)
        if sigma is not None and self.rows.count <= _MOST_ERROR_BARS:
            ax.vlines(across, heights - sigma, heights + sigma, tints.tolist(), lw=0.8)

    def _points(
        self, ax: Axes, across: Array, heights: Array, tints: NDArray[np.str_]
    ) -> list[Entry]:
        """A dot for each row. Censored rows are hollow, and get an entry in the legend."""
        columns = self.rows.columns
        count = self.rows.count
        exact = columns[LOW] == columns[HIGH] if LOW in columns else np.ones(count, bool)
        canvas.dots(ax, across[exact], heights[exact], tints[exact], count)
        if exact.all():
            return []
        censored = across[~exact], heights[~exact], tints[~exact]
        return [(canvas.dots(ax, *censored, count, facecolors="none", linewidths=0.8), "censored")]

    def _label(self, ax: Axes, x: str, remark: str) -> None:
        curve = self.curve
        canvas.finish(ax, x, f"{curve.name} / {curve.trials}" if curve.trials else curve.name)
        remarks = [remark] if remark else []
        if self.held:
            held = ", ".join(f"{name} = {value:.4g}" for name, value in self.held.items())
            remarks.append(f"adjusted to {held}")
        ax.set_title(canvas.plain("; ".join(remarks)[:90]), fontsize="small", loc="left")
        if self.is_logarithmic:
            ax.set_xscale("log")
        if 0 < len(self.names) <= _MOST_TICKS:
            ax.set_xticks(range(len(self.names)), [canvas.plain(name) for name in self.names])
            ax.set_xlim(-0.6, len(self.names) - 0.4)

    def _residuals(self, ax: Axes, across: Array, tints: NDArray[np.str_]) -> None:
        """A distribution's quantile residuals; any other response's in its own units, if it can."""
        curve = self.curve
        fitted = curve.fitted_rows()
        if curve.has_distribution:
            name = "quantile\nresidual"
            values, rows = normal_residuals(curve)
            residuals = np.full(fitted.count, np.nan)
            residuals[rows] = values
        else:
            name = "weighted\nresidual" if self.is_weighted else "residual"
            residuals = curve.optimum.pearson_residuals()[curve.position] * (fitted.scale or 1)
        self._points(ax, across, residuals[self.used], tints)
        ax.axhline(0, color=canvas.FAINT, lw=0.8, zorder=1)
        reach = 1.1 * max(map(abs, ax.get_ylim()))
        ax.set_ylim(-reach, reach)
        canvas.finish(ax, self.x, name)


def _choose_axis_and_rows(
    curve: Curve, originals: dict[str, np.ndarray], x: Name | None
) -> tuple[str, Codes]:
    """The predictor along the axis, and the rows to draw.

    Unless `x` is one of the curve's predictors, it is the first numeric one with many values.
    """
    rows = curve.fitted_rows()
    times = rows.multiplicities()
    occurred = np.arange(rows.count) if times is None else np.flatnonzero(times > 0)
    sample = occurred[canvas.shown(len(occurred))]

    def merit(name: str) -> tuple[bool, int]:
        distinct = len(set(originals[name][sample].tolist()))
        return originals[name].dtype != object, min(distinct, 2 * canvas.MOST_GROUPS)

    is_given = x is not None and name_of(x) in originals
    chosen = name_of(x) if is_given else max(originals, key=merit, default="")
    if chosen not in originals or originals[chosen].dtype == object:
        return chosen, sample
    responses = evaluate([curve.response], rows.columns)[0]
    kept = canvas.shown_with_extremes(originals[chosen][occurred], responses[occurred])
    return chosen, occurred[kept]


def _spans_decades(places: Array) -> bool:
    """Whether positive values are spread about evenly in their logarithm, and widely."""
    largest = places.max()
    return bool(0 < _LOG_SPAN * places.min() < largest and largest > _LOG_SKEW * np.median(places))


def _group_name(key: tuple[_Value, ...]) -> str:
    return ", ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in key)
