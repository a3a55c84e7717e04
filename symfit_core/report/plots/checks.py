"""Pictures for judging a fit: its residuals, its profiles and its joint regions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference import regions
from symfit_core.inference.assumptions import cooks_distance, normal_residuals
from symfit_core.inference.profile_ends import profile_interval
from symfit_core.inference.profiles import Profile, surface_of, warn_of_better_optimum
from symfit_core.inference.quantiles import critical
from symfit_core.inference.quantities import parameters
from symfit_core.language.statement import Names
from symfit_core.report.plots import canvas
from symfit_core.report.plots.canvas import Entry
from symfit_core.support.data import Array, Codes, Name
from symfit_core.support.errors import ModelError
from symfit_core.support.progress import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PROFILES = 24
# However many residuals are left out of the normal plot, so many in each tail are shown.
_TAIL_POINTS = 100
# Only the largest of Cook's distances are drawn, and fewer still are labelled.
_MOST_DISTANCES = 2_000
_LABELLED_DISTANCES = 3
# The values at which a profile is traced on each side of the estimate.
_PROFILE_POINTS = 30


def diagnostics(curve: Curve) -> Figure:
    """See `Fit.plot_diagnostics`."""
    rows = curve.fitted_rows()
    residuals, used = normal_residuals(curve)
    used = used[np.isfinite(residuals)]
    residuals = residuals[np.isfinite(residuals)]
    numbers = np.arange(rows.count) if rows.numbers is None else rows.numbers
    name = "quantile residual" if curve.has_distribution else "standardised residual"
    drawn, (by_fit, by_normal, by_row, influence) = canvas.panels(4, 2, (3.9, 3.1))
    some = canvas.shown(len(used))
    _residuals(by_fit, curve.means(rows)[used[some]], residuals[some])
    canvas.finish(by_fit, f"fitted {curve.name}", name)
    _residuals(by_row, numbers[used[some]], residuals[some])
    canvas.finish(by_row, "row", name)
    _normal_quantiles(by_normal, residuals, some)
    canvas.finish(by_normal, "normal quantile", name)
    _distances(influence, numbers, cooks_distance(curve.optimum)[curve.position])
    canvas.finish(influence, "row", "Cook's distance")
    for ax in (by_row, influence):
        ax.locator_params("x", integer=True)
    return drawn


def _residuals(ax: Axes, places: Array | Codes, residuals: Array) -> None:
    canvas.dots(ax, places, residuals, canvas.colour(0))
    for height in (-2, 0, 2):
        ax.axhline(height, color=canvas.FAINT, lw=0.8, ls=":" if height else "-", zorder=1)


def _normal_quantiles(ax: Axes, residuals: Array, some: Codes) -> None:
    """The sorted residuals of the ranks `some`, and both tails, at Blom's plotting positions."""
    from scipy.special import ndtri

    count = len(residuals)
    lowest = np.arange(min(_TAIL_POINTS, count))
    ranks = np.unique(np.concatenate([some, lowest, count - 1 - lowest]))
    expected = ndtri((ranks + 0.625) / (count + 0.25))
    canvas.dots(ax, expected, np.sort(residuals)[ranks], canvas.colour(0), min(len(ranks), 500))
    ax.axline((0, 0), slope=1, color=canvas.FAINT, lw=0.8, zorder=1)


def _distances(ax: Axes, numbers: Codes, distances: Array) -> None:
    distances = np.nan_to_num(distances, posinf=0)
    largest = np.argsort(-distances)[:_MOST_DISTANCES]
    width = 1.5 if len(numbers) < 100 else 0.7
    ax.vlines(numbers[largest], 0, distances[largest], color=canvas.colour(0), lw=width)
    for i in largest[:_LABELLED_DISTANCES]:
        top = numbers[i], distances[i]
        ax.annotate(
            str(numbers[i]), top, (0, 2), textcoords="offset points", ha="center", fontsize="small"
        )
    ax.set_ylim(0, 1.12 * distances.max() or 1)


def profiles(optimum: Optimum, params: Names | None, level: float) -> Figure:
    """See `Fit.plot_profiles`."""
    quantities = [one for one in parameters(optimum, params) if one.moves]
    count = len(quantities)
    if not 0 < count <= _MOST_PROFILES:
        raise ModelError(
            f"There are {count} free parameters. Choose 1 to {_MOST_PROFILES} with params=."
        )
    surface = surface_of(optimum)
    drawn, axes = canvas.panels(count, 2 if count in (1, 2, 4) else 4)
    traced = [Profile(surface, one) for one in quantities]
    label = "|profile z|" if optimum.interval_df == math.inf else "|profile t|"
    for i, profile in enumerate(counted(traced, "profiles", optimum.options.progress)):
        entries = _profile(axes[i], profile, level)
        cell = axes[i].get_subplotspec()
        canvas.finish(axes[i], profile.quantity.name, label if cell and cell.is_first_col() else "")
    artists, texts = zip(*entries, strict=True)
    drawn.legend(
        artists, texts, loc="outside upper center", ncols=3, frameon=False, fontsize="small"
    )
    warn_of_better_optimum(traced)
    return drawn


def _profile(ax: Axes, profile: Profile, level: float) -> list[Entry]:
    """One profile to a little past its interval, beside the lines that Wald's interval assumes."""
    centre = profile.value
    error = profile.quantity.interval_error
    reach = critical(level, profile.quantity.degrees)
    ends = np.array(profile_interval(profile, reach))
    is_closed = np.isfinite(ends)
    widths = abs(ends - centre)
    # An open side is shown for three times the width of any other, or of Wald's interval.
    wald_width = reach * error if error < math.inf else 0
    usual = max([wald_width, *widths[is_closed]]) or abs(centre) or 1
    widths = np.where(is_closed, widths, 3 * usual)
    low, high = np.clip(centre + 1.3 * widths * [-1, 1], *profile.limits)
    sides = np.linspace(low, centre, _PROFILE_POINTS), np.linspace(centre, high, _PROFILE_POINTS)
    values = np.unique(np.concatenate([*sides, ends[is_closed]]))
    roots = abs(profile.trace(values)[0])
    (line,) = ax.plot(values, roots, color=canvas.colour(0), lw=1.7, zorder=3)
    entries: list[Entry] = [(line, "profile")]
    top = 1.4 * reach
    if 0 < error < math.inf:
        corners = centre + error * top * np.array([-1, 0, 1])
        (wald,) = ax.plot(corners, [top, 0, top], color=canvas.colour(1), ls="--", lw=1.1)
        entries.append((wald, "Wald"))
    entries.append((ax.axhline(reach, color=canvas.FAINT, lw=0.8), f"{level:.0%}"))
    ax.vlines(ends[is_closed], 0, reach, color=canvas.FAINT, lw=0.8, ls=":")
    ax.set_ylim(0, top)
    return entries


def region(optimum: Optimum, first: Name, second: Name, level: float, ax: Axes | None) -> Figure:
    """See `Fit.plot_region`."""
    ellipse = regions.region(optimum, first, second, level, "wald")
    if ax is None:
        _, (ax,) = canvas.panels(1, 1, (5.4, 4.4))
    entries: list[Entry] = []
    if optimum.options.covariance != "sandwich":
        exact = regions.region(optimum, first, second, level, "profile")
        tint = canvas.colour(0)
        (area,) = ax.fill(*exact.boundary.T, facecolor=tint + "38", edgecolor=tint, lw=1.5)
        remark = "" if exact.closed else ", which is open"
        entries.append((area, f"{level:.0%} region{remark}"))
        if not exact.closed:
            _frame(ax, ellipse.boundary)
    (outline,) = ax.plot(*ellipse.boundary.T, color=canvas.colour(1), ls="--", lw=1.2)
    centre = optimum.point[[optimum.index[name] for name in ellipse.names]]
    (cross,) = ax.plot(*centre, "+", color=canvas.INK, ms=9)
    canvas.legend(ax, [*entries, (outline, "Wald ellipse"), (cross, "estimate")])
    canvas.finish(ax, *ellipse.names)
    return canvas.figure_of(ax)


def _frame(ax: Axes, ellipse: Array) -> None:
    """Set limits near the ellipse, so that an open region leaves the picture before its cut."""

    def limits(places: Array, low: float, high: float) -> Array:
        middle = places.mean()
        reach = 3 * np.ptp(places)
        wanted = min(low, middle - reach / 5), max(high, middle + reach / 5)
        return np.clip(wanted, middle - reach, middle + reach)

    ax.set_xlim(*limits(ellipse[:, 0], *ax.get_xlim()))
    ax.set_ylim(*limits(ellipse[:, 1], *ax.get_ylim()))
