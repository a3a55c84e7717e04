"""Whether saved rows, estimates and a model belong together, by how far the rows lie from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from symfit_core.api.saving.schema import require
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.linear.design import is_design
from symfit_core.estimators.optimum import Optimum
from symfit_core.support.errors import ModelError

# Another processor may round otherwise, or take other steps along a trajectory.
# A misfit may differ by these shares of itself, and of the length of the response.
_OF_MISFIT = 1e-3
_OF_RESPONSE = 1e-7


def misfits(optimum: Optimum) -> list[float]:
    """The length of each response's weighted residuals; NaN for one that has no mean."""
    return [_lengths(curve)[0] for curve in optimum.curves.values()]


def check_misfits(optimum: Optimum, stated: Sequence[float]) -> None:
    """Raise a ValueError unless the rows lie as far from the model as when they were saved."""
    curves = optimum.curves.values()
    require(len(stated) == len(curves), "misfits", "must have one for each response")
    for curve, before in zip(curves, stated, strict=True):
        now, size = _lengths(curve)
        slack = _OF_RESPONSE * size if size < math.inf else 0
        agrees = np.isclose(now, before, _OF_MISFIT, slack, equal_nan=True)
        require(agrees, f"the rows of {curve.name}", "are not those that led to the estimates")


def check_originals(optimum: Optimum) -> None:
    """Raise a ValueError unless a design's columns are what its recipe makes of the user's."""
    definition = optimum.definition
    coder = definition.coder if is_design(definition) else None
    # A formula in Python's notation tells booleans from numbers, which its originals do not.
    if coder is not None and coder.is_r:
        (curve,) = optimum.curves.values()
        saved = curve.fitted_rows()
        made = curve.rows(curve.originals())
        for name, values in made.columns.items():
            expected = saved.columns[name]
            is_close = abs(values - expected) <= _OF_RESPONSE * abs(expected).max()
            require(is_close.all(), "originals", "do not give the columns of the design")
        for name, codes in made.codes.items():
            require((codes == saved.codes[name]).all(), "originals", "have other levels")


@np.errstate(all="ignore")
def _lengths(curve: Curve) -> tuple[float, float]:
    """The Euclidean lengths of the weighted residuals, and of the weighted response."""
    rows = curve.fitted_rows()
    with suppress(ModelError):
        response, mean = curve.at([curve.response, curve.mean], rows)
        roots = rows.weights() ** 0.5
        misfit = np.hypot.reduce(abs(roots * (response - mean)))
        return float(misfit), float(np.hypot.reduce(abs(roots * response)))
    return math.nan, math.nan
