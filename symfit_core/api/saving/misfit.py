"""Whether saved rows, estimates and a model belong together, by how far the rows lie from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from symfit_core.api.saving.schema import require
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.linear.design import Design
from symfit_core.estimators.linear.transforms import Evaluator
from symfit_core.estimators.optimum import Optimum
from symfit_core.support.errors import ModelError

# Another processor may round otherwise, or take other steps along a trajectory.
_OF_MISFIT, _OF_RESPONSE = 1e-3, 1e-7


def misfits(result: Optimum) -> list[float]:
    """The length of each response's weighted residuals; NaN for one that has no mean."""
    return [_lengths(curve)[0] for curve in result.curves.values()]


def check_misfits(result: Optimum, stated: Sequence[float]) -> None:
    """Raise a ValueError unless the rows lie as far from the model as when they were saved."""
    curves = result.curves.values()
    require(len(stated) == len(curves), "misfits", "must have one for each response")
    for curve, before in zip(curves, stated, strict=True):
        now, size = _lengths(curve)
        slack = _OF_RESPONSE * size if size < math.inf else 0
        agrees = np.isclose(now, before, _OF_MISFIT, slack, equal_nan=True)
        require(agrees, f"the rows of {curve.name}", "are not those that led to the estimates")


def check_originals(result: Optimum) -> None:
    """Raise a ValueError unless a design's columns are what its recipe makes of the user's."""
    coder = result.definition.coder if isinstance(result.definition, Design) else None
    # A formula in Python's notation tells booleans from numbers, which its originals do not.
    if coder is not None and coder.evaluator is Evaluator:
        (curve,) = result.curves.values()
        saved, made = result.tables()[0], curve.rows(curve.originals())
        for name, values in made.columns.items():
            expected = saved.columns[name]
            is_close = abs(values - expected) <= _OF_RESPONSE * abs(expected).max()
            require(is_close.all(), "originals", "do not give the columns of the design")
        for name, codes in made.codes.items():
            require((codes == saved.codes[name]).all(), "originals", "have other levels")


@np.errstate(all="ignore")
def _lengths(curve: Curve) -> tuple[float, float]:
    """Those of the weighted residuals, and of the weighted response."""
    rows = curve.optimum.tables()[curve.k]
    with suppress(ModelError):
        (response, mean), roots = (
            curve.at([curve.response, curve.mean], rows),
            rows.weights() ** 0.5,
        )
        residuals, values = roots * (response - mean), roots * response
        return float(np.hypot.reduce(abs(residuals))), float(np.hypot.reduce(abs(values)))
    return math.nan, math.nan
