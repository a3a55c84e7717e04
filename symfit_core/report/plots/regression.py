"""The data against a predictor, with each group's fitted curve, its bands and the residuals."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.graph.operations import evaluate
from symfit_core.inference.assumptions import normal_residuals
from symfit_core.inference.prediction import confidence_band, prediction_band
from symfit_core.problem.dataset import SIGMA, WEIGHTS
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.report.plots import canvas, grids
from symfit_core.report.plots.choices import Smoothing, overlay
from symfit_core.support.data import Array, name_of

_MOST_CURVES = 60
# Positive values that span so many decades, about evenly in their logarithm, get a log axis.
_LOG_SPAN = 100
# An artist and its text in the legend.
Entry = tuple[Any, str]


class Regression:
    """Other predictors form groups if they take few values.

    Otherwise they are held at their medians, and each point moves as its fitted value does.
    """

    def __init__(self, curve: Curve, x: Any, level: float) -> None:
        self.curve, self.level, optimum = curve, level, curve.optimum
        self.rows = optimum.tables()[curve.k]
        times = self.rows.multiplicities()
        used = np.arange(self.rows.count) if times is None else np.flatnonzero(times > 0)
        originals = {n: column for n, column in curve.originals().items() if n != curve.trials}
        self.labels = [name for name, column in originals.items() if column.dtype == object]
        orders = optimum.definition.level_orders(curve.k, optimum.dataset.labels)
        self.orders = {
            name: {label: i for i, label in enumerate(order)} for name, order in orders.items()
        }
        self.used = used[canvas.shown(len(used))]
        distinct = {
            name: len(set(column[self.used].tolist())) for name, column in originals.items()
        }
        best = max(
            originals,
            key=lambda name: (name not in self.labels, min(distinct[name], 2 * canvas.MOST_GROUPS)),
            default="",
        )
        self.x = name_of(x) if x is not None and name_of(x) in originals else best
        if self.x in originals and self.x not in self.labels:
            responses = evaluate([curve.response], self.rows.columns)[0]
            self.used = used[canvas.shown_with_extremes(originals[self.x][used], responses[used])]
        self.rows = self.rows.take(self.used)
        self.columns = {name: column[self.used] for name, column in originals.items()}
        others = [name for name in self.columns if name != self.x]
        self.by = [name for name in others if name in self.labels]
        for name in (name for name in others if name not in self.labels):
            if len(self._groups([*self.by, name])) <= min(canvas.MOST_GROUPS, self.rows.count / 3):
                self.by.append(name)
        self.held = {
            name: float(np.median(self.columns[name])) for name in others if name not in self.by
        }
        self.trials = self.rows.columns[curve.trials] if curve.trials else 1.0
        # Levels along the axis stand at 0, 1, 2, ...
        column = self.columns.get(self.x, np.full(self.rows.count, "", object))
        self.names = (
            sorted(set(column.tolist()), key=partial(self._rank, self.x))
            if column.dtype == object
            else None
        )
        numbers = {name: float(i) for i, name in enumerate(self.names or ())}
        self.places = places = np.array([*map(numbers.get, column)]) if numbers else column
        self.is_logarithmic = (
            not numbers and 0 < _LOG_SPAN * places.min() < places.max() > 10 * np.median(places)
        )

    def _rank(self, name: str, value: Any) -> Any:
        """Levels keep the order that the fit gave them."""
        return self.orders[name][value] if name in self.orders else value

    def _groups(self, names: list[str]) -> dict[tuple[Any, ...], list[int]]:
        groups: dict[tuple[Any, ...], list[int]] = {}
        if not names:
            return {(): list(range(self.rows.count))}
        keys = zip(*(self.columns[name].tolist() for name in names), strict=True)
        for i, key in enumerate(keys):
            groups.setdefault(key, []).append(i)
        return dict(sorted(groups.items(), key=lambda item: [*map(self._rank, names, item[0])]))

    def _heights(self) -> Array:
        """The responses as they are drawn."""
        curve = self.curve
        values = evaluate([curve.response], self.rows.columns)[0] / self.trials
        if not self.held:
            return values
        moved = curve.at([curve.mean], curve.rows(self.columns | self.held))[0]
        fitted, (low, high) = (
            curve.at([curve.mean], self.rows)[0] / self.trials,
            curve.at(curve.ends, self.rows),
        )
        if np.isfinite([low, high]).all():
            return values
        # A positive response is scaled, so that it stays positive.
        return values * moved / fitted if np.all(low == 0) else values + moved - fitted

    def draw(self, ax: Any, below: Any, smooth: Smoothing | None) -> None:
        """The main panel, and the residuals below it if there are axes for them."""
        optimum, groups = self.curve.optimum, self._groups(self.by)
        many, tints = len(groups) > canvas.MOST_GROUPS, np.full(self.rows.count, canvas.INK)
        across, entries, bands = self.places.copy(), list[Entry](), list[Entry]()
        for i, (key, members) in enumerate(groups.items()):
            where, tint = dict(zip(self.by, key, strict=True)) | self.held, canvas.colour(i)
            tints[members] = tint if len(groups) > 1 else canvas.INK
            name = ", ".join(map(_short, key))
            if self.names is not None:
                shift = 0.6 * ((i + 0.5) / len(groups) - 0.5)
                across[members] += shift + np.random.default_rng(i).uniform(
                    -0.12, 0.12, len(members)
                ) / len(groups)
                artist = self._means(ax, np.unique(self.places[members]), shift, where, tint)
                entries.append(
                    (artist, f"{name}{': ' * bool(name)}mean, {self.level:.0%} interval")
                )
            elif isinstance(optimum, MixtureOptimum) and len(groups) == 1:
                tints[:] = [canvas.colour(j) for j in optimum.component_labels()[self.used]]
                entries = self._components(ax, members, where)
            elif i < _MOST_CURVES:
                artist, bands = self._line(ax, members, where, tint, len(groups))
                entries.append((artist, name or "fit"))
        entries = [] if many else entries + bands
        entries += self._points(ax, across, self._heights(), tints)
        canvas.keep_data_in_view(ax, self._heights())
        if smooth:
            drawn = [
                overlay(ax, smooth, self.x, self.places[members], self._heights()[members])
                for members in (
                    [slice(None)] if many or not smooth.follows_points else groups.values()
                )
            ]
            entries.append((drawn[0][0], drawn[0][1] if len(drawn) == 1 else "smooth"))
        canvas.legend(ax, entries, ", ".join(self.by) if len(groups) > 1 and not many else None)
        self._label(
            ax, "" if below is not None else self.x, f"a curve for each {', '.join(self.by)}" * many
        )
        if below is not None:
            self._below(below, across, tints)
            below.figure.align_ylabels([ax, below])

    def _grid(self, curve: Curve, members: list[int], where: dict[str, Any]) -> Array:
        def mean(grid: Array) -> Array:
            values: Array = curve.at([curve.mean], curve.rows(where | {self.x: grid}))[0]
            return values

        places = self.places[members]
        hints = np.append(places, curve.optimum.point)
        return grids.along(mean, places.min(), places.max(), hints, self.is_logarithmic)

    def _points(
        self, ax: Any, across: Array, heights: Array, tints: Any, bars: bool = True
    ) -> list[Entry]:
        """Censored rows are hollow."""
        columns, count = self.rows.columns, self.rows.count
        if bars and SIGMA in columns and count <= 200:
            ax.vlines(across, heights - columns[SIGMA], heights + columns[SIGMA], tints, lw=0.8)
        exact = columns[LOW] == columns[HIGH] if LOW in columns else np.ones(count, bool)
        canvas.dots(ax, across[exact], heights[exact], tints[exact], count)
        if exact.all():
            return []
        hollow = canvas.dots(
            ax,
            across[~exact],
            heights[~exact],
            tints[~exact],
            count,
            facecolors="none",
            linewidths=0.8,
        )
        return [(hollow, "censored")]

    def _label(self, ax: Any, x: str, remark: str) -> None:
        curve, names = self.curve, self.names
        canvas.finish(ax, x, curve.name + f" / {curve.trials}" * bool(curve.trials))
        held = ", ".join(f"{name} = {value:.4g}" for name, value in self.held.items())
        title = "; ".join(filter(None, [remark, held and f"adjusted to {held}"]))
        ax.set_title(canvas.plain(title[:90]), fontsize="small", loc="left")
        if self.is_logarithmic:
            ax.set_xscale("log")
        if names is not None and len(names) <= 40:
            ax.set_xticks(range(len(names)), [canvas.plain(name) for name in names])
            ax.set_xlim(-0.6, len(names) - 0.4)

    def _below(self, ax: Any, across: Array, tints: Any) -> None:
        self._points(ax, across, self._residuals(), tints, bars=False)
        ax.axhline(0, color=canvas.FAINT, lw=0.8, zorder=1)
        reach = 1.1 * max(map(abs, ax.get_ylim()))
        ax.set_ylim(-reach, reach)
        weighted = not self.rows.columns.keys().isdisjoint([SIGMA, WEIGHTS])
        kind = (
            "quantile\n" if self.curve.optimum.definition.is_likelihood else "weighted\n" * weighted
        )
        canvas.finish(ax, self.x, f"{kind}residual")

    def _residuals(self) -> Array:
        curve, optimum = self.curve, self.curve.optimum
        if not optimum.definition.is_likelihood:
            return optimum.pearson_residuals()[curve.k][self.used] * (
                optimum.dataset.rows[curve.k].scale or 1
            )
        values, rows = normal_residuals(curve)
        found = np.full(optimum.dataset.rows[curve.k].count, np.nan)
        found[rows] = values
        return found[self.used]

    def _line(
        self, ax: Any, members: list[int], where: dict[str, Any], tint: str, groups: int
    ) -> tuple[Any, list[Entry]]:
        curve, bands = self.curve, []
        grid = self._grid(curve, members, where)
        rows = curve.rows(where | {self.x: grid})
        fitted = confidence_band(curve, rows, self.level)
        if groups <= canvas.MOST_GROUPS and np.isfinite(fitted.stderr).any():
            area = ax.fill_between(
                grid, fitted.lower, fitted.upper, color=tint, alpha=0.22, lw=0, zorder=1
            )
            bands.append((area, f"{self.level:.0%} confidence"))
        even = self.rows.columns.keys().isdisjoint([SIGMA, WEIGHTS])
        binary = curve.discrete and np.all(curve.at(curve.ends[1:], rows) == 1)
        if groups == 1 and bands and even and not binary:
            new = prediction_band(curve, rows, self.level)
            for end in (new.lower, new.upper):
                (edge,) = ax.plot(grid, end, color=tint, ls=(0, (4, 3)), lw=0.9, zorder=1)
            bands.append((edge, f"{self.level:.0%} prediction"))
        (line,) = ax.plot(
            grid,
            fitted.value,
            color=tint,
            lw=1.7 if groups <= canvas.MOST_GROUPS else 0.8,
            zorder=3,
        )
        if groups > 1 and bands:
            bands = [(ax.fill([], [], color=canvas.FAINT, alpha=0.35, lw=0)[0], bands[0][1])]
        return line, bands

    def _means(self, ax: Any, places: Array, shift: float, where: dict[str, Any], tint: str) -> Any:
        assert self.names is not None
        rows = self.curve.rows(where | {self.x: [self.names[int(place)] for place in places]})
        fitted = confidence_band(self.curve, rows, self.level)
        reach = np.abs(np.array([fitted.lower, fitted.upper]) - fitted.value)
        return ax.errorbar(
            places + shift,
            fitted.value,
            reach,
            fmt="D",
            color=tint,
            mfc="white",
            ms=6,
            capsize=4,
            zorder=3,
        )

    def _components(self, ax: Any, members: list[int], where: dict[str, Any]) -> list[Entry]:
        curve, entries = self.curve, []
        for j, part in enumerate(curve.parts):
            grid = self._grid(curve.component(j), members, where)
            rows = curve.rows(where | {self.x: grid})
            fitted = confidence_band(curve.component(j), rows, self.level)
            ax.fill_between(
                grid, fitted.lower, fitted.upper, color=canvas.colour(j), alpha=0.22, lw=0
            )
            (line,) = ax.plot(grid, fitted.value, color=canvas.colour(j), lw=1.7, zorder=3)
            entries.append((line, f"component {j} ({curve.at([part.weight], rows)[0, 0]:.0%})"))
        return entries[: canvas.MOST_GROUPS]


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
