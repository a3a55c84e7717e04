"""The picture that suits a fit: curves through data, or a distribution over its histogram."""

from __future__ import annotations

from typing import Any

from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.quantiles import checked_level
from symfit_core.report.plots import canvas, distributions
from symfit_core.report.plots.choices import Smoothing
from symfit_core.report.plots.regression import Regression
from symfit_core.support.data import name_of
from symfit_core.support.errors import ModelError, listing


def overview(optimum: Optimum, x: Any, level: float, smooth: Smoothing | None, ax: Any) -> Any:
    """See `Fit.plot`."""
    curves, level = list(optimum.curves.values()), checked_level(level)
    predictors = [name for name in optimum.definition.predictors if name != curves[0].trials]
    if x is not None and name_of(x) not in predictors:
        raise ModelError(f"x={x!r} is not a predictor. They are {listing(predictors) or 'none'}.")
    if ax is not None and len(curves) > 1:
        raise ModelError("A fit of several responses needs a figure of its own: leave out ax.")
    if smooth and not predictors:
        raise ModelError("A smoother needs a predictor to follow, and this fit has none.")
    if optimum.definition.is_likelihood and not optimum.definition.predictors:
        if len(curves) > len(optimum.dataset.rows) == 1:
            return distributions.pairs(curves)
        drawn, axes = (ax.figure, [ax]) if ax is not None else canvas.panels(len(curves), 3, (6, 4))
        for curve, panel in zip(curves, axes, strict=True):
            distributions.single(panel, curve)
        return drawn
    if ax is not None:
        Regression(curves[0], x, level).draw(ax, None, smooth)
        return ax.figure
    if len(curves) == 1:
        # Finding the margins would take as long as all the rest.
        drawn = canvas.figure(6.4, 5.2, layout=None)
        drawn.subplots_adjust(0.15, 0.1, 0.97, 0.94, hspace=0.08)
    else:
        drawn = canvas.figure(4.8 * min(len(curves), 3), 5.2 * -(-len(curves) // 3))
    grid = drawn.add_gridspec(-(-len(curves) // 3), min(len(curves), 3))
    for i, curve in enumerate(curves):
        cell = grid[i].subgridspec(2, 1, height_ratios=[3, 1])
        main, below = cell.subplots(sharex=True, squeeze=False)[:, 0]
        Regression(curve, x, level).draw(main, below, smooth)
    return drawn
