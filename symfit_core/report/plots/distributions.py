"""A fitted distribution without predictors, beside the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.sampling import LOW
from symfit_core.report.plots import canvas, grids
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError

_MOST_WHOLE_NUMBERS, _MOST_BINS, _MOST_DIMENSIONS = 600, 200, 5


def single(ax: Any, curve: Curve) -> None:
    """The density over the histogram; for censored data, the survival curve."""
    optimum = curve.optimum
    rows = optimum.tables()[curve.k]
    counts, (low, high) = rows.columns.get(COUNTS, np.ones(rows.count)), curve.intervals(rows)
    floor, ceiling = curve.window(rows)
    if np.ndim(floor + ceiling):
        raise ModelError(
            "With limits that differ by row there is no one distribution to draw. Use "
            "plot_diagnostics."
        )
    window = float(floor), float(ceiling)
    if optimum.options.bins is not None:
        edges = np.asarray(optimum.options.bins, float)
        edges = (
            np.append(np.ceil(edges[:-1]) - 0.5, np.floor(edges[-1]) + 0.5)
            if curve.discrete
            else edges
        )
        _histogram(ax, curve, edges, counts, counts.sum(), window)
    elif LOW in rows.columns:
        _survival(ax, curve, low, high, counts, window)
    else:
        edges = _edges(curve, high, counts)
        if not curve.discrete:
            edges = _split_at_peaks(curve, edges, high, counts)
        _histogram(
            ax,
            curve,
            edges,
            np.histogram(high, edges, weights=counts)[0],
            counts.sum(),
            window,
        )


def _edges(curve: Curve, values: Array, counts: Array) -> Array:
    """Freedman and Diaconis's bins, or narrower ones for a narrow component. Far tails are cut."""
    first, low, high, last = np.quantile(
        values, [0.005, 0.25, 0.75, 0.995], weights=counts, method="inverted_cdf"
    )
    start, stop = (
        max(values.min(), first - (last - first) / 2),
        min(values.max(), last + (last - first) / 2),
    )
    width = 2 * ((high - low) or (stop - start) or 1) / counts.sum() ** (1 / 3)
    if len(curve.parts) > 1 and not curve.discrete:
        deviations = np.sqrt(curve.at([part.variance for part in curve.parts], Rows({}, 1))[:, 0])
        width = min([width, *(0.6 * deviations[deviations > 0])])
    width = max(min(width, (stop - start) / 10), (stop - start) / _MOST_BINS)
    # Rounded values need bins that hold equal numbers of them.
    step = 1.0 if curve.discrete else np.diff(np.unique(values)).min(initial=math.inf)
    if (stop - start) / 1000 < step < math.inf:
        width = step if curve.discrete and stop - start < 60 else step * max(round(width / step), 1)
        start = values[values >= start].min() - step / 2
    return start + width * np.arange(math.floor((stop - start) / width) + 2)


def _below(curve: Curve, values: Array) -> Array:
    return curve.distribution(Rows({}, len(values)), values)


def _spread_below(curve: Curve, values: Array) -> Array:
    """The distribution function of a continuous response, without its point masses."""
    rows, parts = (
        Rows({}, len(values)),
        [p for p in curve.parts if p.support[0] is not p.support[1]],
    )
    below: Array = np.sum([curve.distribution(rows, values, p.weight * p.below) for p in parts], 0)
    return below


def _split_at_peaks(curve: Curve, edges: Array, values: Array, counts: Array) -> Array:
    """A bin that holds a narrow peak of the fit becomes several of equal probability."""
    start, stop = np.clip(edges[[0, -1]], *curve.at(curve.ends, Rows({}, 1))[:, 0])
    fine = grids.cells(partial(_spread_below, curve), start, stop)
    below, found = _spread_below(curve, fine), [edges]
    density = np.diff(below) / np.diff(fine)
    totals = np.histogram(values, edges, weights=counts)[0]
    # Rounded values would fill narrow bins unevenly.
    distinct = np.histogram(np.unique(values), edges)[0]
    for i in range(1, len(edges) - 2):
        low, high = np.interp(edges[i : i + 2], fine, below)
        top = density[slice(*fine.searchsorted(edges[i : i + 2]))].max(initial=0)
        pieces = int(min(totals[i] / 25, distinct[i] / 10, 15))
        if pieces > 1 and top * (edges[i + 1] - edges[i]) > 1.5 * (high - low):
            found.append(np.interp(np.linspace(low, high, pieces + 1)[1:-1], below, fine))
    return np.unique(np.concatenate(found))


def _whole_numbers(curve: Curve, low: float, high: float) -> Array:
    """All in the range; or if those are too many, the ones that give the probabilities' outline."""
    if high - low < _MOST_WHOLE_NUMBERS:
        return np.arange(math.ceil(low), math.floor(high) + 1.0)

    def mass(values: Array) -> Array:
        return _below(curve, np.round(values)) - _below(curve, np.round(values) - 1)

    rows = curve.optimum.tables()[curve.k]
    observed = curve.intervals(rows)[1][canvas.shown(rows.count)]
    return np.unique(np.round(grids.along(mass, low, high, observed)))


def _histogram(
    ax: Any, curve: Curve, edges: Array, heights: Array, total: float, window: tuple[float, float]
) -> None:
    bars = ax.stairs(heights / (total * np.diff(edges)), edges, fill=True, color="#D5D5D5")
    if curve.discrete:
        places = _whole_numbers(curve, edges[0] + 0.5, edges[-1] - 0.5)
        lows, highs = places - 1, places
    else:
        start, stop = np.clip(edges[[0, -1]], *curve.at(curve.ends, Rows({}, 1))[:, 0])
        grid = grids.cells(
            partial(_spread_below, curve), max(start, window[0]), min(stop, window[1])
        )
        lows, highs, places = grid[:-1], grid[1:], (grid[:-1] + grid[1:]) / 2
    rows, entries = Rows({}, len(places)), [(bars, "data")]
    seen = np.diff(curve.distribution(Rows({}, 2), window))[0]
    style = {"marker": "o", "ms": 3.5} if curve.discrete and len(places) < 80 else {}

    def density(node: Any) -> Array:
        return (curve.distribution(rows, highs, node) - curve.distribution(rows, lows, node)) / (
            seen * (highs - lows)
        )

    spread = [
        (j, part)
        for j, part in enumerate(curve.parts)
        if curve.discrete or part.support[0] is not part.support[1]
    ]
    parts = [density(part.weight * part.below) for _, part in spread]
    for (j, _), values in zip(spread if len(curve.parts) > 1 else [], parts, strict=False):
        weight = curve.optimum.theta[j - len(curve.parts)]
        entries.append(
            (
                ax.plot(places, values, color=canvas.colour(j), lw=1.5, ls="--", zorder=3)[0],
                f"component {j} ({weight:.0%})",
            )
        )
    (line,) = ax.plot(
        places,
        sum(parts),
        color=canvas.INK if len(parts) > 1 else canvas.colour(0),
        lw=1.4,
        **style,
    )
    canvas.legend(ax, [entries[0], (line, "fit"), *entries[1 : 1 + canvas.MOST_GROUPS]])
    canvas.finish(ax, curve.name, "probability" if curve.discrete else "density")
    # Only a density that rises without end, at the edge of its support, is cut off.
    fitted = np.pad(np.sum(parts, axis=0), 1, constant_values=0 if curve.discrete else np.inf)
    peaks = fitted[1:-1][(fitted[1:-1] >= fitted[:-2]) & (fitted[1:-1] >= fitted[2:])]
    top = max(2 * (heights / (total * np.diff(edges))).max(), 1.05 * peaks.max(initial=0))
    ax.set_ylim(0, min(ax.get_ylim()[1], top))
    if curve.discrete:
        ax.xaxis.get_major_locator().set_params(integer=True)


def _survival(
    ax: Any, curve: Curve, low: Array, high: Array, counts: Array, window: tuple[float, float]
) -> None:
    """Turnbull's estimate, which under right-censoring is Kaplan and Meier's."""
    places = np.unique(high)
    first, last = places.searchsorted(low, "right"), places.searchsorted(high, "right")
    mass = np.full(len(places), 1 / len(places))
    for _ in range(2000):
        reached = np.append(0, np.cumsum(mass))
        shares = counts / np.maximum(reached[last] - reached[first], 1e-300) / counts.sum()
        pull = np.cumsum(
            np.bincount(first, shares, len(places) + 1) - np.bincount(last, shares, len(places) + 1)
        )
        before, mass = mass, mass * pull[:-1]
        if abs(np.cumsum(mass - before)).max() < 1e-6:
            break
    ends = np.concatenate([low, high])
    ends = ends[np.isfinite(ends)]
    start = max(ends.min() - 0.1 * np.ptp(ends), curve.at(curve.ends, Rows({}, 1))[0, 0], window[0])
    grid = grids.along(partial(_below, curve), start, ends.max(), ends[canvas.shown(len(ends))])
    steps = np.clip(np.append(start, places), start, ends.max())
    levels = 1 - np.append(0, np.cumsum(np.where(np.isfinite(places), mass, 0)))
    (data,) = ax.step(steps, levels, where="post", color=canvas.INK, lw=1)
    floor, ceiling = curve.distribution(Rows({}, 2), window)
    fitted = (ceiling - _below(curve, grid)) / (ceiling - floor)
    (line,) = ax.plot(grid, fitted, color=canvas.colour(0), lw=1.7)
    canvas.legend(ax, [(data, "data, allowing for censoring"), (line, "fit")])
    canvas.finish(ax, curve.name, "share above")
    ax.set_ylim(0, 1.03)


def pairs(curves: Sequence[Curve]) -> Any:
    """Each pair of responses, with the ellipse that holds 95% of each component."""
    optimum, size = curves[0].optimum, min(len(curves), _MOST_DIMENSIONS)
    rows, statement = optimum.tables()[0], optimum.definition.statements[0]
    used = canvas.shown(rows.count)
    values = [
        column[used] for column in evaluate([curve.response for curve in curves], rows.columns)
    ]
    if isinstance(optimum, MixtureOptimum):
        labels, statements = (
            optimum.component_labels()[used],
            optimum.definition.statement.components,
        )
        named = optimum.component_values()
    else:
        labels, statements = np.zeros(len(used), np.intp), (statement,)
        named = [optimum.named(optimum.point, optimum.constants)]
    normals = []
    for one, known in zip(statements * (len(named) // len(statements)), named, strict=True):
        centre, grid = substitute([one.mean], {})[0].args
        normals.append(
            (
                np.array(evaluate(centre.args, known)),
                np.array([evaluate(row.args, known) for row in grid.args]),
            )
        )
    side = 4.8 if size == 2 else 2.5 * (size - 1)
    drawn = canvas.figure(side * 1.1, side)
    axes = drawn.subplots(size - 1, size - 1, sharex="col", sharey="row", squeeze=False)
    angles, entries = np.linspace(0, 2 * math.pi, 120), {}
    circle = math.sqrt(-2 * math.log(0.05)) * np.array([np.cos(angles), np.sin(angles)])
    for (row, a), ax in np.ndenumerate(axes):
        ax.set_visible(a <= row)
        pair = [a, row + 1]
        for j, (means, covariance) in enumerate(normals if a <= row else ()):
            canvas.dots(
                ax,
                values[a][labels == j],
                values[row + 1][labels == j],
                canvas.colour(j),
                len(used) * (size - 1),
            )
            outline = (
                means[pair, None] + np.linalg.cholesky(covariance[np.ix_(pair, pair)]) @ circle
            )
            weight = (
                f"component {j} ({optimum.theta[j - len(normals)]:.0%})"
                if isinstance(optimum, MixtureOptimum)
                else "95% of the fit"
            )
            entries[j] = ax.plot(*outline, color=canvas.colour(j), lw=1.3)[0], weight
        canvas.finish(ax, curves[a].name * (row == size - 2), curves[row + 1].name * (a == 0))
    if size == 2:
        canvas.legend(axes[0, 0], list(entries.values())[: canvas.MOST_GROUPS])
    else:
        drawn.legend(
            *zip(*list(entries.values())[: canvas.MOST_GROUPS], strict=True),
            loc="upper right",
            frameon=False,
        )
    return drawn
