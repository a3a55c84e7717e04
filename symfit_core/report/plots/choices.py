"""Pictures for choosing a model: penalised fits and their paths, and smoothers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.api.smooth import Smooth, smooth
from symfit_core.report.plots import canvas, grids
from symfit_core.support.data import Array, name_of
from symfit_core.support.errors import ModelError, listing

if TYPE_CHECKING:
    from symfit_core.api.results.penalized import PenalizedFit


def _axes(ax: Any) -> Any:
    return canvas.figure(6.4, 4.2).add_subplot() if ax is None else ax


def overlay(ax: Any, given: Any, name: str, x: Array, y: Array) -> tuple[Any, str]:
    """Draw a smoother, or one of a named method through the points. Gives its legend entry."""
    if not isinstance(given, Smooth):
        given, name = smooth("y ~ x", {"x": x, "y": y}, "loess" if given is True else given), "x"
    if given._definition.predictors != (name,):
        raise ModelError(
            f"The smoother is of {listing(given._definition.predictors)}, but the plot is "
            f"along {name}."
        )

    def curve(grid: Array) -> Array:
        values: Array = given._at({name: grid}, False)[0]
        return values

    grid = grids.along(curve, x.min(), x.max(), x[canvas.shown_with_extremes(x, y)])
    (line,) = ax.plot(grid, curve(grid), "--", color=canvas.colour(1), lw=1.5)
    return line, given.title


def plain_fit(
    fit: Any, response: str, columns: dict[str, Any], observed: Array, x: Any, other: Any, ax: Any
) -> Any:
    """A fit that has no bands."""
    if x is not None and name_of(x) not in columns:
        raise ModelError(f"x={x!r} is not a predictor. They are {listing(columns)}.")
    ax = _axes(ax)
    name = name_of(x) if x is not None else next(iter(columns)) if len(columns) == 1 else None
    across = fit.fitted if name is None or columns[name].dtype == object else columns[name]
    rows = canvas.shown_with_extremes(across, observed)
    canvas.dots(ax, across[rows], observed[rows], canvas.INK)
    ends, label = (across.min(), across.max()), getattr(fit, "title", "fit")
    if across is fit.fitted:
        name, entries = (
            f"fitted {response}",
            [(ax.plot(ends, ends, color=canvas.colour(0))[0], "observed = fitted")],
        )
    elif len(columns) == 1:
        hints = np.append(across[rows], list(getattr(fit, "params", {}).values()))
        grid = grids.along(lambda places: fit.predict({name: places}).value, *ends, hints)
        entries = [
            (ax.plot(grid, fit.predict({name: grid}).value, color=canvas.colour(0))[0], label)
        ]
        canvas.keep_data_in_view(ax, observed)
    else:
        entries = [(canvas.dots(ax, across[rows], fit.fitted[rows], canvas.colour(0)), label)]
    canvas.legend(
        ax, [*entries, overlay(ax, other, str(name), across, observed)] if other else entries
    )
    canvas.finish(ax, str(name), response)
    return ax.figure


def _along_strengths(ax: Any, y: str) -> None:
    ax.set_xscale("log")
    canvas.finish(ax, "strength", y)


def path(fit: PenalizedFit, ax: Any) -> Any:
    """Those that are largest at the fit's own strength are named."""
    ax, found, problem = _axes(ax), fit.path, fit._problem
    index, spread = problem.task.objective.layout.index, problem.terms.spread
    sizes = {name: found.params[name] * spread[index[name]] for name in fit.penalized}
    ranked = sorted(
        sizes, key=lambda n: (-abs(fit.params[n] * spread[index[n]]), -np.nanmax(abs(sizes[n])))
    )
    named, entries = ranked[: canvas.MOST_GROUPS - 2], []
    if rest := [sizes[name] for name in ranked[len(named) :] if sizes[name].any()]:
        lines = ax.plot(found.strengths, np.transpose(rest), color=canvas.FAINT, lw=0.6)
        entries.append((lines[0], f"{len(rest)} more"))
    entries[:0] = [
        (ax.plot(found.strengths, sizes[name], color=canvas.colour(i))[0], name)
        for i, name in enumerate(named)
    ]
    canvas.legend(ax, [*entries, (ax.axvline(fit.strength, color=canvas.INK, ls=":"), "the fit")])
    ax.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
    _along_strengths(ax, "standardised " * problem.penalty.standardize + "coefficient")
    return ax.figure


def validation(fit: PenalizedFit, ax: Any) -> Any:
    """The band is one standard error wide on each side."""
    found = fit.path
    marks = (found.best, "least error", ":"), (found.one_se, "within one standard error", "--")
    ax, error, width = _axes(ax), np.asarray(found.error), np.asarray(found.stderr)
    ax.fill_between(
        found.strengths, error - width, error + width, color=canvas.colour(0), alpha=0.2, lw=0
    )
    ax.plot(found.strengths, error, color=canvas.colour(0))
    # A weak penalty can predict so wildly as to flatten all the rest.
    ceiling = 1.5 * max(error[0] + width[0] - np.nanmin(error), 0) + np.nanmin(error)
    if np.nanmax(error + width) > ceiling > np.nanmin(error):
        floor = np.nanmin((error - width)[error < ceiling])
        ax.set_ylim(floor - 0.05 * (ceiling - floor), ceiling)
    canvas.legend(
        ax, [(ax.axvline(at, color=canvas.INK, ls=style, lw=1), name) for at, name, style in marks]
    )
    _along_strengths(
        ax,
        "held-out "
        + ("mean of -log L" if fit.model._definition.is_likelihood else "mean squared error"),
    )
    return ax.figure
