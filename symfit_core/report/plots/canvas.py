"""What all pictures share: figures, colours and labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.problem.objective import spread
from symfit_core.report.plots.grids import POLE
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import require

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
    from matplotlib.container import Container
    from matplotlib.figure import Figure

# An artist and its text in the legend.
Entry: TypeAlias = "tuple[Artist | Container, str]"

# Okabe and Ito's colours, which readers who are colour-blind can tell apart.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#000000"
INK, FAINT = "#222222", "#999999"
MOST_GROUPS = len(_COLOURS)
# More points than this only hide one another. Of the rest, the extremes of so many strips are kept.
_MOST_POINTS, _STRIPS = 20_000, 400
# More points than this make a vector file slow to open, and are drawn as an image.
_MOST_VECTOR_POINTS = 2_000


def colour(i: int) -> str:
    """The colour of group i. The colours repeat after `MOST_GROUPS`."""
    return _COLOURS[i % len(_COLOURS)]


def figure(
    width: float, height: float, layout: Literal["constrained"] | None = "constrained"
) -> Figure:
    """An empty figure of so many inches, known to pyplot so that `show` shows it."""
    return require("matplotlib.pyplot", "plot").figure(figsize=(width, height), layout=layout)


def panels(
    count: int, most_columns: int, size: tuple[float, float] = (3.3, 2.8)
) -> tuple[Figure, list[Axes]]:
    """A figure with a grid of `count` axes, each of a `size` in inches."""
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    drawn = figure(size[0] * columns, size[1] * rows)
    return drawn, [drawn.add_subplot(rows, columns, i + 1) for i in range(count)]


def figure_of(ax: Axes) -> Figure:
    """The whole figure that holds some axes."""
    return ax.figure.figure


def plain(text: object) -> str:
    """A user's text, escaped so that matplotlib does not take a dollar sign for mathematics."""
    return str(text).replace("$", r"\$")


def finish(ax: Axes, x: str = "", y: str = "") -> None:
    """Name the axes, and remove the frame."""
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.spines[["top", "right"]].set_visible(False)


def legend(
    ax: Axes, entries: Sequence[Entry], title: str | None = None, is_outside: bool = False
) -> None:
    """Add a legend within the axes or to their right, unless it would be empty."""
    if entries:
        ax.legend(
            [artist for artist, _ in entries],
            [plain(text) for _, text in entries],
            title=title and plain(title),
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            alignment="left",
            loc="upper left" if is_outside else None,
            bbox_to_anchor=(1, 1) if is_outside else None,
        )


def shown(count: int) -> Codes:
    """The rows to draw: all, unless they would only hide one another."""
    return np.arange(count) if count <= _MOST_POINTS else spread(count, _MOST_POINTS)


def shown_with_extremes(x: Array, y: Array) -> Codes:
    """`shown`, and the least and greatest y in each strip of x: a narrow peak has few rows."""
    some = shown(len(x))
    if len(some) == len(x):
        return some
    strips = np.quantile(x[some], np.linspace(0, 1, _STRIPS + 1)[1:-1]).searchsorted(x)
    for extreme, start in ((np.fmax, -np.inf), (np.fmin, np.inf)):
        ends = np.full(_STRIPS, start)
        extreme.at(ends, strips, y)
        rows = np.flatnonzero(y == ends[strips])
        some = np.union1d(some, rows[np.unique(strips[rows], return_index=True)[1]])
    return some


def keep_data_in_view(ax: Axes, heights: Array) -> None:
    """Cut off a curve that runs to a pole, which would flatten all the rest."""
    low, high = np.nanmin(heights), np.nanmax(heights)
    span = high - low
    curves = (np.asarray(line.get_ydata()) for line in ax.lines if line.get_linestyle() == "-")
    if span and any(np.any(abs(y - (low + high) / 2) > POLE * span) for y in curves):
        ax.set_ylim(*np.clip(ax.get_ylim(), low - span / 2, high + span / 2))


def dots(
    ax: Axes, x: Array | Codes, y: Array, tint: ArrayLike, count: int | None = None, **style: Any
) -> PathCollection:
    """Draw points, which grow smaller and fainter as their `count` grows; by default that of x.

    `tint` is one colour, or one for each point. `style` goes to matplotlib's `scatter`.
    """
    count = count or len(x) or 1
    settings = {
        "s": np.clip(250 / count**0.5, 2, 22),
        "alpha": np.clip(25 / count**0.5, 0.15, 0.9),
        "linewidths": 0,
        "rasterized": count > _MOST_VECTOR_POINTS,
        "zorder": 2,
    }
    if isinstance(tint, np.ndarray) and tint.dtype.kind == "U":
        # matplotlib reads names one at a time, and draws one colour far faster than many.
        names, codes = np.unique(tint, return_inverse=True)
        colours = require("matplotlib.colors", "plot")
        tint = names[0] if len(names) == 1 else colours.to_rgba_array(names)[codes]
    return ax.scatter(x, y, color=tint, **settings | style)
