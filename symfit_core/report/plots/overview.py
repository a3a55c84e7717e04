"""The picture that suits a fit: curves through data, or a distribution over its histogram."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from symfit_core.estimators.curves import Curve
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.quantiles import checked_level
from symfit_core.report.plots import canvas, distributions
from symfit_core.report.plots.choices import Smoothing
from symfit_core.report.plots.regression import Regression
from symfit_core.support.data import Name, name_of
from symfit_core.support.errors import ModelError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_COLUMNS = 3


def overview(
    optimum: Optimum, x: Name | None, level: float, smooth: Smoothing | None, ax: Axes | None
) -> Figure:
    """See `Fit.plot`."""
    curves = list(optimum.curves.values())
    level = checked_level(level)
    predictors = [name for name in optimum.definition.predictors if name != curves[0].trials]
    if x is not None and name_of(x) not in predictors:
        raise ModelError(f"x={x!r} is not a predictor. They are {listing(predictors) or 'none'}.")
    if ax is not None and len(curves) > 1:
        raise ModelError("A fit of several responses needs a figure of its own: leave out ax.")
    if smooth and not predictors:
        raise ModelError("A smoother needs a predictor to follow, and this fit has none.")
    if curves[0].has_distribution and not optimum.definition.predictors:
        return _distributions(curves, ax)
    regressions = [Regression(curve, x, level) for curve in curves]
    if ax is None:
        return _with_residuals(regressions, smooth)
    regressions[0].draw(ax, None, smooth)
    return canvas.figure_of(ax)


def _distributions(curves: list[Curve], ax: Axes | None) -> Figure:
    if len(curves) > 1 and len(curves[0].optimum.dataset.rows) == 1:
        return distributions.pairs(curves)
    axes = canvas.panels(len(curves), _MOST_COLUMNS, (6, 4))[1] if ax is None else [ax]
    for curve, panel in zip(curves, axes, strict=True):
        distributions.single(panel, curve)
    return canvas.figure_of(axes[0])


def _with_residuals(regressions: list[Regression], smooth: Smoothing | None) -> Figure:
    """A figure with a main panel for each response, above a panel of its residuals."""
    rows = math.ceil(len(regressions) / _MOST_COLUMNS)
    columns = min(len(regressions), _MOST_COLUMNS)
    if len(regressions) == 1:
        # Finding the margins would take as long as all the rest.
        drawn = canvas.figure(6.4, 5.2, layout=None)
        drawn.subplots_adjust(0.15, 0.1, 0.97, 0.94, hspace=0.08)
    else:
        drawn = canvas.figure(4.8 * columns, 5.2 * rows)
    grid = drawn.add_gridspec(rows, columns)
    for i, regression in enumerate(regressions):
        cell = grid[i].subgridspec(2, 1, height_ratios=[3, 1])
        main, below = cell.subplots(sharex=True, squeeze=False)[:, 0]
        regression.draw(main, below, smooth)
    return drawn
