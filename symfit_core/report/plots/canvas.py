"""What all pictures share: figures, colours and labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symfit_core.problem.objective import spread
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import require

# Okabe and Ito's colours, which readers who are colour-blind can tell apart.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#000000"
INK, FAINT = "#222222", "#999999"
MOST_GROUPS = len(_COLOURS)
_MOST_POINTS, _STRIPS = 20_000, 400
# A curve that strays so many times the data's range from them has a pole, not a peak.
_POLE = 20


def colour(i: int) -> str:
    """That of a group."""
    return _COLOURS[i % len(_COLOURS)]


def figure(width: float, height: float, layout: str | None = "constrained") -> Any:
    """An empty figure, known to pyplot so that `show` shows it."""
    return require("matplotlib.pyplot", "plot").figure(figsize=(width, height), layout=layout)


def panels(
    count: int, most_columns: int, size: tuple[float, float] = (3.3, 2.8)
) -> tuple[Any, list[Any]]:
    """A figure with so many axes in a grid."""
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    drawn = figure(size[0] * columns, size[1] * rows)
    return drawn, [drawn.add_subplot(rows, columns, i + 1) for i in range(count)]


def plain(text: Any) -> str:
    """A user's text, in which matplotlib must not take a dollar sign for mathematics."""
    return str(text).replace("$", r"\$")


def finish(ax: Any, x: str = "", y: str = "") -> None:
    """Name the axes, and remove the frame."""
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Any, entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """A legend of (artist, text) pairs."""
    if entries:
        handles, texts = [artist for artist, _ in entries], [plain(text) for _, text in entries]
        ax.legend(
            handles,
            texts,
            title=title and plain(title),
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            alignment="left",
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


def keep_data_in_view(ax: Any, heights: Array) -> None:
    """Cut off a curve that runs to a pole, which would flatten all the rest."""
    low, high = np.nanmin(heights), np.nanmax(heights)
    span, drawn = high - low, [line.get_ydata() for line in ax.lines if line.get_linestyle() == "-"]
    if any(np.any(abs(np.asarray(y) - (low + high) / 2) > _POLE * span) for y in drawn) and span:
        ax.set_ylim(np.clip(ax.get_ylim(), low - span / 2, high + span / 2))


def dots(ax: Any, x: Any, y: Any, tint: Any, count: int | None = None, **style: Any) -> Any:
    """Points that grow smaller and fainter as they grow more."""
    count = count or len(x) or 1
    size, alpha = np.clip(250 / count**0.5, 2, 22), np.clip(25 / count**0.5, 0.15, 0.9)
    settings = {
        "s": size,
        "alpha": alpha,
        "linewidths": 0,
        "rasterized": count > 2_000,
        "zorder": 2,
    }
    if isinstance(tint, np.ndarray) and tint.dtype.kind == "U":
        # matplotlib reads names one at a time, and draws one colour far faster than many.
        names, codes = np.unique(tint, return_inverse=True)
        tint = (
            names[0]
            if len(names) == 1
            else require("matplotlib.colors", "plot").to_rgba_array(names)[codes]
        )
    return ax.scatter(x, y, color=tint, **settings | style)
