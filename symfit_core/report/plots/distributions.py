"""A fitted distribution without predictors, beside the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.estimators.curves import Curve, Part
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.sampling import LOW
from symfit_core.report.plots import canvas, grids
from symfit_core.report.plots.canvas import Entry
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BINS = 200
# Of more whole numbers than this, only the outline of their probabilities is drawn.
_MOST_WHOLE_NUMBERS = 600
# Fewer counts than these get a bin each, and a marker each.
_MOST_SINGLE_BINS = 60
_MOST_MARKERS = 80
# Values whose least gap is more than this share of their range have been rounded.
_ROUNDED = 1e-3
# A bin is split into at most so many pieces, each with about so many rows and distinct values.
_MOST_PIECES = 15
_PIECE_ROWS = 25
_PIECE_VALUES = 10
# It is split if the density within it peaks at so many times its mean.
_PEAKED = 1.5
# Turnbull's estimate is iterated until its distribution function moves by less than this.
_SETTLED = 1e-6
_MOST_ITERATIONS = 2_000
_MOST_DIMENSIONS = 5
# The limits of truncation, which are infinite if there is none.
_Window = tuple[float, float]


def single(ax: Axes, curve: Curve) -> None:
    """The density over the histogram; for censored data, the survival curve."""
    rows = curve.fitted_rows()
    floor, ceiling = curve.window(rows)
    if np.ndim(floor + ceiling):
        raise ModelError(
            "With limits that differ by row there is no one distribution to draw. Use "
            "plot_diagnostics."
        )
    window = float(floor), float(ceiling)
    counts = rows.columns.get(COUNTS, np.ones(rows.count))
    low, high = curve.intervals(rows)
    bins = curve.optimum.options.bins
    if bins is not None:
        edges = np.asarray(bins, float)
        if curve.discrete:
            edges = np.append(np.ceil(edges[:-1]) - 0.5, np.floor(edges[-1]) + 0.5)
        _histogram(ax, curve, edges, counts / counts.sum(), window)
    elif LOW in rows.columns:
        _survival(ax, curve, low, high, counts, window)
    else:
        edges = _edges(curve, high, counts)
        if not curve.discrete:
            edges = _split_at_peaks(curve, edges, high, counts)
        shares = np.histogram(high, edges, weights=counts)[0] / counts.sum()
        _histogram(ax, curve, edges, shares, window)


def _below(curve: Curve, values: ArrayLike, part: Part | None = None) -> Array:
    """The distribution function at some values, or one part's weighted share of it."""
    node = None if part is None else part.weight * part.below
    return curve.distribution(Rows({}, np.size(values)), values, node)


def _continuous_below(curve: Curve, values: Array) -> Array:
    """The distribution function of a continuous response, without its point masses."""
    return np.sum([_below(curve, values, p) for p in curve.parts if not p.is_point_mass], axis=0)


def _support(curve: Curve) -> Array:
    return curve.at(curve.ends, Rows({}, 1))[:, 0]


def _edges(curve: Curve, values: Array, counts: Array) -> Array:
    """Freedman and Diaconis's bins, or narrower ones for a narrow component. Far tails are cut."""
    first, low, high, last = np.quantile(
        values, [0.005, 0.25, 0.75, 0.995], weights=counts, method="inverted_cdf"
    )
    start = max(values.min(), first - (last - first) / 2)
    stop = min(values.max(), last + (last - first) / 2)
    span = stop - start
    width = 2 * ((high - low) or span or 1) / counts.sum() ** (1 / 3)
    if len(curve.parts) > 1 and not curve.discrete:
        deviations = np.sqrt(curve.at([part.variance for part in curve.parts], Rows({}, 1))[:, 0])
        width = min([width, *(0.6 * deviations[deviations > 0])])
    width = max(min(width, span / 10), span / _MOST_BINS)
    # Rounded values need bins that hold equal numbers of them.
    step = 1.0 if curve.discrete else np.diff(np.unique(values)).min(initial=math.inf)
    if _ROUNDED * span < step < math.inf:
        is_single = curve.discrete and span < _MOST_SINGLE_BINS
        width = step if is_single else step * max(round(width / step), 1)
        start = values[values >= start].min() - step / 2
    return start + width * np.arange(math.floor((stop - start) / width) + 2)


def _split_at_peaks(curve: Curve, edges: Array, values: Array, counts: Array) -> Array:
    """A bin that holds a narrow peak of the fit becomes several of equal probability."""
    start, stop = np.clip(edges[[0, -1]], *_support(curve))
    fine = grids.cells(partial(_continuous_below, curve), start, stop)
    below = _continuous_below(curve, fine)
    density = np.diff(below) / np.diff(fine)
    totals = np.histogram(values, edges, weights=counts)[0]
    # Rounded values would fill narrow bins unevenly.
    distinct = np.histogram(np.unique(values), edges)[0]
    found = [edges]
    for i in range(1, len(edges) - 2):
        low, high = np.interp(edges[i : i + 2], fine, below)
        top = density[slice(*fine.searchsorted(edges[i : i + 2]))].max(initial=0)
        pieces = int(min(totals[i] / _PIECE_ROWS, distinct[i] / _PIECE_VALUES, _MOST_PIECES))
        if pieces > 1 and top * (edges[i + 1] - edges[i]) > _PEAKED * (high - low):
            found.append(np.interp(np.linspace(low, high, pieces + 1)[1:-1], below, fine))
    return np.unique(np.concatenate(found))


def _whole_numbers(curve: Curve, low: float, high: float) -> Array:
    """All in the range; or if those are too many, the ones that give the probabilities' outline."""
    if high - low < _MOST_WHOLE_NUMBERS:
        return np.arange(math.ceil(low), math.floor(high) + 1.0)

    def mass(values: Array) -> Array:
        return _below(curve, np.round(values)) - _below(curve, np.round(values) - 1)

    rows = curve.fitted_rows()
    observed = curve.intervals(rows)[1][canvas.shown(rows.count)]
    return np.unique(np.round(grids.along(mass, low, high, observed)))


def _densities(curve: Curve, edges: Array, window: _Window) -> tuple[Array, dict[int, Array]]:
    """Places across a histogram, and the weighted density there of each component that has one."""
    if curve.discrete:
        places = highs = _whole_numbers(curve, edges[0] + 0.5, edges[-1] - 0.5)
        lows = places - 1
    else:
        start, stop = np.clip(edges[[0, -1]], *_support(curve))
        below = partial(_continuous_below, curve)
        grid = grids.cells(below, max(start, window[0]), min(stop, window[1]))
        lows = grid[:-1]
        highs = grid[1:]
        places = (lows + highs) / 2
    (seen,) = np.diff(_below(curve, window))
    return places, {
        j: (_below(curve, highs, part) - _below(curve, lows, part)) / (seen * (highs - lows))
        for j, part in enumerate(curve.parts)
        if curve.discrete or not part.is_point_mass
    }


def _component_label(optimum: Optimum, j: int) -> str:
    return f"component {j} ({optimum.component_weights[j]:.0%})"


def _histogram(ax: Axes, curve: Curve, edges: Array, shares: Array, window: _Window) -> None:
    """Bars for the share of the data in each bin, under the fitted density and its components."""
    heights = shares / np.diff(edges)
    bars = ax.stairs(heights, edges, fill=True, color="#D5D5D5")
    places, densities = _densities(curve, edges, window)
    components: list[Entry] = []
    if len(curve.parts) > 1:
        for j, density in densities.items():
            (line,) = ax.plot(places, density, color=canvas.colour(j), lw=1.5, ls="--", zorder=3)
            components.append((line, _component_label(curve.optimum, j)))
    whole = np.sum(list(densities.values()), axis=0)
    tint = canvas.INK if len(densities) > 1 else canvas.colour(0)
    marker = "o" if curve.discrete and len(places) < _MOST_MARKERS else ""
    (line,) = ax.plot(places, whole, color=tint, lw=1.4, marker=marker, ms=3.5)
    canvas.legend(ax, [(bars, "data"), (line, "fit"), *components[: canvas.MOST_GROUPS]])
    canvas.finish(ax, curve.name, "probability" if curve.discrete else "density")
    # Only a density that rises without end, at the edge of its support, is cut off.
    padded = np.pad(whole, 1, constant_values=0 if curve.discrete else np.inf)
    peaks = whole[(whole >= padded[:-2]) & (whole >= padded[2:])]
    top = max(2 * heights.max(), 1.05 * peaks.max(initial=0))
    ax.set_ylim(0, min(ax.get_ylim()[1], top))
    if curve.discrete:
        ax.locator_params("x", integer=True)


def _turnbull(low: Array, high: Array, counts: Array) -> tuple[Array, Array]:
    """The places and masses of the likeliest distribution for responses in (low, high].

    This is Turnbull's estimate, by EM. Under right-censoring it is Kaplan and Meier's.
    """
    places = np.unique(high)
    first = places.searchsorted(low, "right")
    last = places.searchsorted(high, "right")
    size = len(places)
    mass = np.full(size, 1 / size)
    for _ in range(_MOST_ITERATIONS):
        reached = np.append(0, np.cumsum(mass))
        within = np.maximum(reached[last] - reached[first], np.finfo(float).tiny)
        shares = counts / counts.sum() / within
        changes = np.bincount(first, shares, size + 1) - np.bincount(last, shares, size + 1)
        before = mass
        mass = mass * np.cumsum(changes)[:-1]
        if abs(np.cumsum(mass - before)).max() < _SETTLED:
            break
    return places, mass


def _survival(
    ax: Axes, curve: Curve, low: Array, high: Array, counts: Array, window: _Window
) -> None:
    """The share of responses above each value: in the censored data, and by the fit."""
    places, mass = _turnbull(low, high, counts)
    ends = np.concatenate([low, high])
    ends = ends[np.isfinite(ends)]
    start = max(ends.min() - 0.1 * np.ptp(ends), _support(curve)[0], window[0])
    steps = np.clip(np.append(start, places), start, ends.max())
    levels = 1 - np.append(0, np.cumsum(np.where(np.isfinite(places), mass, 0)))
    (data,) = ax.step(steps, levels, where="post", color=canvas.INK, lw=1)
    grid = grids.along(partial(_below, curve), start, ends.max(), ends[canvas.shown(len(ends))])
    floor, ceiling = _below(curve, window)
    fitted = (ceiling - _below(curve, grid)) / (ceiling - floor)
    (line,) = ax.plot(grid, fitted, color=canvas.colour(0), lw=1.7)
    canvas.legend(ax, [(data, "data, allowing for censoring"), (line, "fit")])
    canvas.finish(ax, curve.name, "share above")
    ax.set_ylim(0, 1.03)


def _normals(optimum: Optimum) -> list[tuple[Array, Array]]:
    """The mean vector and the covariance of each component of a multivariate normal fit."""
    written = optimum.definition.statements[0].parts
    normals = []
    for j, values in enumerate(optimum.component_values()):
        # A mixture's components may be copies of one.
        means, grid = substitute([written[j % len(written)].mean], {})[0].args
        covariance = np.array([evaluate(row.args, values) for row in grid.args])
        normals.append((np.array(evaluate(means.args, values)), covariance))
    return normals


def pairs(curves: Sequence[Curve]) -> Figure:
    """Each pair of responses, with the ellipse that holds 95% of each component."""
    optimum = curves[0].optimum
    rows = curves[0].fitted_rows()
    used = canvas.shown(rows.count)
    values = np.array([evaluate([curve.response], rows.columns)[0][used] for curve in curves])
    labels = optimum.component_labels()[used]
    normals = _normals(optimum)
    count = min(len(curves), _MOST_DIMENSIONS) - 1
    side = 4.8 if count == 1 else 2.5 * count
    drawn = canvas.figure(side * 1.1, side)
    axes = drawn.subplots(count, count, sharex="col", sharey="row", squeeze=False)
    angles = np.linspace(0, 2 * math.pi, 120)
    circle = math.sqrt(-2 * math.log(0.05)) * np.array([np.cos(angles), np.sin(angles)])
    lines = {}
    for (row, column), ax in np.ndenumerate(axes):
        if column > row:
            ax.set_visible(False)
            continue
        pair = [column, row + 1]
        for j, (means, covariance) in enumerate(normals):
            x, y = values[pair][:, labels == j]
            canvas.dots(ax, x, y, canvas.colour(j), len(used) * count)
            root = np.linalg.cholesky(covariance[np.ix_(pair, pair)])
            outline = means[pair, None] + root @ circle
            (lines[j],) = ax.plot(*outline, color=canvas.colour(j), lw=1.3)
        x_name = curves[column].name if row == count - 1 else ""
        canvas.finish(ax, x_name, curves[row + 1].name if column == 0 else "")
    entries = [(lines[0], "95% of the fit")]
    if optimum.definition.has_components:
        entries = [(lines[j], _component_label(optimum, j)) for j in lines][: canvas.MOST_GROUPS]
    if count == 1:
        canvas.legend(axes[0, 0], entries)
    else:
        drawn.legend(*zip(*entries, strict=True), loc="upper right", frameon=False)
    return drawn
