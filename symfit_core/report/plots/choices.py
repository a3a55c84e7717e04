"""Pictures for choosing a model: penalised fits and their paths, and smoothers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from symfit_core.estimators.penalty.path import Path
from symfit_core.inference.prediction import Prediction
from symfit_core.report.plots import canvas, grids
from symfit_core.report.plots.canvas import Entry
from symfit_core.support.data import Array, Data, Name, name_of
from symfit_core.support.errors import ModelError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A plot of held-out errors reaches this many times as far above the least as the simplest fit's.
_HEADROOM = 1.5


class Smoothing(NamedTuple):
    """A smoother that is to be drawn over a fit.

    `through(name, x, y)` gives its curve along the predictor of that name, and its title. If it
    `follows_points`, the curve is made from those x and y, and each group can have its own.
    """

    through: Callable[[str, Array, Array], tuple[Callable[[Array], Array], str]]
    follows_points: bool


class DrawableFit(Protocol):
    """A fit that can be drawn without bands."""

    @property
    def fitted(self) -> Array:
        """The mean at each row."""

    def predict(self, data: Data, /) -> Prediction:
        """The mean at new rows."""


def _axes(ax: Axes | None) -> Axes:
    return canvas.figure(6.4, 4.2).add_subplot() if ax is None else ax


def overlay(ax: Axes, smoothing: Smoothing, name: str, x: Array, y: Array) -> Entry:
    """Draw a smoother over some points, along the predictor `name`."""
    curve, title = smoothing.through(name, x, y)
    grid = grids.along(curve, x.min(), x.max(), x[canvas.shown_with_extremes(x, y)])
    [line] = ax.plot(grid, curve(grid), "--", color=canvas.colour(1), lw=1.5)
    return line, title


def plain_fit(
    fit: DrawableFit,
    response: str,
    columns: Mapping[str, Array],
    observed: Array,
    x: Name | None,
    ax: Axes | None,
    *,
    title: str = "fit",
    hints: Iterable[float] = (),
    smoothing: Smoothing | None = None,
) -> Figure:
    """Draw the data and a fit without bands: along a predictor, or else against the fitted values.

    `columns` are the predictors, of which `x` chooses one. `hints` are places along it at which
    the curve may have a narrow feature.
    """
    if x is not None and name_of(x) not in columns:
        raise ModelError(f"x={x!r} is not a predictor. They are {listing(columns)}.")
    if x is None and len(columns) == 1:
        [x] = columns
    ax = _axes(ax)
    is_along = x is not None and columns[name_of(x)].dtype != object
    name = name_of(x) if is_along else f"fitted {response}"
    across = columns[name] if is_along else fit.fitted
    rows = canvas.shown_with_extremes(across, observed)
    canvas.dots(ax, across[rows], observed[rows], canvas.INK)
    ends = across.min(), across.max()
    tint = canvas.colour(0)
    entries: list[Entry] = []
    if not is_along:
        entries.append((ax.plot(ends, ends, color=tint)[0], "observed = fitted"))
    elif len(columns) > 1:
        entries.append((canvas.dots(ax, across[rows], fit.fitted[rows], tint), title))
    else:

        def curve(places: Array) -> Array:
            return fit.predict({name: places}).value

        grid = grids.along(curve, *ends, np.append(across[rows], list(hints)))
        entries.append((ax.plot(grid, curve(grid), color=tint)[0], title))
        canvas.keep_data_in_view(ax, observed)
    if smoothing is not None:
        entries.append(overlay(ax, smoothing, name, across, observed))
    canvas.legend(ax, entries)
    canvas.finish(ax, name, response)
    return canvas.figure_of(ax)


def _along_strengths(ax: Axes, y: str) -> Figure:
    ax.set_xscale("log")
    canvas.finish(ax, "strength", y)
    return canvas.figure_of(ax)


def path(
    found: Path,
    strength: float,
    params: Mapping[str, float],
    spreads: Mapping[str, float],
    is_standardised: bool,
    ax: Axes | None,
) -> Figure:
    """Draw each penalised parameter, times its entry in `spreads`, against the strength.

    The fit's own `strength` is marked, and the largest of its `params` are named.
    """
    ax = _axes(ax)
    sizes = {name: found.params[name] * spread for name, spread in spreads.items()}
    ranked = sorted(sizes, key=lambda n: (-abs(params[n] * spreads[n]), -np.nanmax(abs(sizes[n]))))
    named = ranked[: canvas.MOST_GROUPS - 2]
    # The unnamed ones are drawn first, to lie beneath the others.
    unnamed: list[Entry] = []
    if rest := [sizes[name] for name in ranked[len(named) :] if sizes[name].any()]:
        lines = ax.plot(found.strengths, np.transpose(rest), color=canvas.FAINT, lw=0.6)
        unnamed.append((lines[0], f"{len(rest)} more"))
    entries = [
        (ax.plot(found.strengths, sizes[name], color=canvas.colour(i))[0], name)
        for i, name in enumerate(named)
    ]
    mark = ax.axvline(strength, color=canvas.INK, ls=":")
    canvas.legend(ax, [*entries, *unnamed, (mark, "the fit")], is_outside=True)
    return _along_strengths(ax, "standardised coefficient" if is_standardised else "coefficient")


def validation(found: Path, is_likelihood: bool, ax: Axes | None) -> Figure:
    """Draw the held-out error against the strength, with a band of one standard error."""
    marks = (found.best, "least error", ":"), (found.one_se, "within one standard error", "--")
    ax = _axes(ax)
    error = np.asarray(found.error)
    low, high = error - found.stderr, error + found.stderr
    ax.fill_between(found.strengths, low, high, color=canvas.colour(0), alpha=0.2, lw=0)
    ax.plot(found.strengths, error, color=canvas.colour(0))
    # A weak penalty can predict so wildly as to flatten all the rest.
    least = np.nanmin(error)
    ceiling = least + _HEADROOM * max(high[0] - least, 0)
    if np.nanmax(high) > ceiling > least:
        floor = np.nanmin(low[error < ceiling])
        ax.set_ylim(floor - 0.05 * (ceiling - floor), ceiling)
    canvas.legend(
        ax, [(ax.axvline(at, color=canvas.INK, ls=style, lw=1), name) for at, name, style in marks]
    )
    measure = "mean of -log L" if is_likelihood else "mean squared error"
    return _along_strengths(ax, f"held-out {measure}")
