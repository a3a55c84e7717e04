"""Pictures for judging a fit: its residuals, its profiles and its joint regions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference import regions
from symfit_core.inference.assumptions import cooks_distance, normal_residuals
from symfit_core.inference.profiles import Profile, surface_of, warn_of_better_optimum
from symfit_core.inference.quantiles import critical
from symfit_core.inference.quantities import parameters
from symfit_core.report.plots import canvas
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError
from symfit_core.support.progress import counted

_MOST_PROFILES = 24


def diagnostics(curve: Curve) -> Any:
    """See `Fit.plot_diagnostics`."""
    from scipy.special import ndtri

    optimum = curve.optimum
    rows, (residuals, used) = optimum.tables()[curve.k], normal_residuals(curve)
    used, residuals = used[np.isfinite(residuals)], residuals[np.isfinite(residuals)]
    numbers = np.arange(rows.count) if rows.numbers is None else rows.numbers
    name = "quantile residual" if optimum.definition.is_likelihood else "standardised residual"
    drawn, (by_fit, by_normal, by_row, influence) = canvas.panels(4, 2, (3.9, 3.1))
    some, tint = canvas.shown(len(used)), canvas.colour(0)
    for ax, places, label in (
        (by_fit, curve.at([curve.mean], rows)[0], f"fitted {curve.name}"),
        (by_row, numbers, "row"),
    ):
        canvas.dots(ax, places[used[some]], residuals[some], tint)
        for height in (-2, 0, 2):
            ax.axhline(height, color=canvas.FAINT, lw=0.8, ls=":" if height else "-", zorder=1)
        canvas.finish(ax, label, name)
    ranks = np.unique(
        [*some, *range(min(100, len(used))), *range(max(len(used) - 100, 0), len(used))]
    )
    expected = ndtri((ranks + 0.625) / (len(used) + 0.25))
    canvas.dots(by_normal, expected, np.sort(residuals)[ranks], tint, min(len(ranks), 500))
    by_normal.axline((0, 0), slope=1, color=canvas.FAINT, lw=0.8, zorder=1)
    canvas.finish(by_normal, "normal quantile", name)
    distances = np.nan_to_num(
        cooks_distance(optimum)[list(optimum.curves).index(curve.name)], posinf=0
    )
    largest = np.argsort(-distances)[:2_000]
    influence.vlines(
        numbers[largest], 0, distances[largest], color=tint, lw=1.5 if rows.count < 100 else 0.7
    )
    for i in largest[:3]:
        influence.annotate(
            numbers[i],
            (numbers[i], distances[i]),
            (0, 2),
            textcoords="offset points",
            ha="center",
            fontsize="small",
        )
    influence.set_ylim(0, 1.12 * distances.max() or 1)
    canvas.finish(influence, "row", "Cook's distance")
    for ax in (by_row, influence):
        ax.locator_params("x", integer=True)
    return drawn


def profiles(optimum: Optimum, params: Any, level: float) -> Any:
    """See `Fit.plot_profiles`."""
    quantities = [one for one in parameters(optimum, params) if one.moves]
    if not 0 < len(quantities) <= _MOST_PROFILES:
        raise ModelError(
            f"There are {len(quantities)} free parameters. Choose 1 to {_MOST_PROFILES} with "
            "params=."
        )
    surface = surface_of(optimum)
    drawn, axes = canvas.panels(
        len(quantities), 4 if len(quantities) > 4 or len(quantities) == 3 else 2
    )
    traced = [Profile(surface, one) for one in quantities]
    for profile, ax in zip(
        counted(traced, "profiles", optimum.options.progress), axes, strict=True
    ):
        centre, error = profile.value, profile.quantity.interval_error
        reach = critical(level, profile.quantity.degrees)
        ends = np.array([profile.end(side, reach) for side in (-1, 1)])
        widths = abs(ends - centre)
        usual = (
            max([reach * error if error < math.inf else 0, *widths[np.isfinite(widths)]])
            or abs(centre)
            or 1
        )
        low, high = np.clip(
            centre + 1.3 * np.where(np.isfinite(widths), widths, 3 * usual) * [-1, 1],
            *profile.limits,
        )
        values = np.unique(
            [
                *np.linspace(low, centre, 30),
                *np.linspace(centre, high, 30),
                *ends[np.isfinite(ends)],
            ]
        )
        roots = abs(profile.trace(values)[0])
        entries = [(ax.plot(values, roots, color=canvas.colour(0), lw=1.7, zorder=3)[0], "profile")]
        if 0 < error < math.inf:
            top = 1.4 * reach
            entries.append(
                (
                    ax.plot(
                        centre + error * top * np.array([-1, 0, 1]),
                        [top, 0, top],
                        color=canvas.colour(1),
                        ls="--",
                        lw=1.1,
                    )[0],
                    "Wald",
                )
            )
        entries.append((ax.axhline(reach, color=canvas.FAINT, lw=0.8), f"{level:.0%}"))
        ax.vlines(ends[np.isfinite(ends)], 0, reach, color=canvas.FAINT, lw=0.8, ls=":")
        ax.set_ylim(0, 1.4 * reach)
        cell = ax.get_subplotspec()
        pivot = "z" if optimum.degrees == math.inf else "t"
        label = f"|profile {pivot}|" if cell and cell.is_first_col() else ""
        canvas.finish(ax, profile.quantity.name, label)
    drawn.legend(
        *zip(*entries, strict=True),
        loc="outside upper center",
        ncols=3,
        frameon=False,
        fontsize="small",
    )
    warn_of_better_optimum(traced)
    return drawn


def region(optimum: Optimum, first: Any, second: Any, level: float, ax: Any) -> Any:
    """See `Fit.plot_region`."""
    ellipse = regions.region(optimum, first, second, level, "wald")
    ax, entries = canvas.panels(1, 1, (5.4, 4.4))[1][0] if ax is None else ax, []
    if optimum.options.covariance != "sandwich":
        exact = regions.region(optimum, first, second, level, "profile")
        (area,) = ax.fill(
            *exact.boundary.T, facecolor=canvas.colour(0) + "38", edgecolor=canvas.colour(0), lw=1.5
        )
        entries.append((area, f"{level:.0%} region" + ", which is open" * (not exact.closed)))
        if not exact.closed:
            _frame(ax, ellipse.boundary)
    entries.append(
        (ax.plot(*ellipse.boundary.T, color=canvas.colour(1), ls="--", lw=1.2)[0], "Wald ellipse")
    )
    centre = optimum.point[[optimum.index[name] for name in ellipse.names]]
    entries.append((ax.plot(*centre, "+", color=canvas.INK, ms=9)[0], "estimate"))
    canvas.legend(ax, entries)
    canvas.finish(ax, *ellipse.names)
    return ax.figure


def _frame(ax: Any, ellipse: Array) -> None:
    """Limits near the ellipse, so that an open region leaves the picture before it is cut off."""
    sides = (ax.get_xlim(), ax.set_xlim), (ax.get_ylim(), ax.set_ylim)
    for places, ((low, high), limits) in zip(ellipse.T, sides, strict=True):
        middle, reach = places.mean(), 3 * np.ptp(places)
        wanted = min(low, middle - reach / 5), max(high, middle + reach / 5)
        limits(*np.clip(wanted, middle - reach, middle + reach))
