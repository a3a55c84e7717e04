"""From a profile t to a statistic that follows the t distribution, and back."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.data import Array
from symfit_core.inference.calibration import profile_t_of_scale
from symfit_core.inference.curves import curves_of
from symfit_core.inference.delta import gradient_rows
from symfit_core.inference.result import Result

# A smaller correlation is the error of the fit.
_UNCORRELATED = 1e-6


class Pivot:
    """That of a quantity with these slopes. The two differ only for the scale of normal errors.

    That scale's estimate is too small, and its exact interval lies higher than its profile's. Any
    other quantity shares the bias in proportion to its correlation with the scale.
    """

    def __init__(self, result: Result, slopes: Array) -> None:
        self.result, self.correlation = result, 0.0
        if result.calibration is not None and result.degrees > 0 and slopes.any():
            own, scale = slopes @ result.model_root, _scale_slopes(result) @ result.model_root
            with np.errstate(all="ignore"):
                found = float(own @ scale / (np.linalg.norm(own) * np.linalg.norm(scale)))
            self.correlation = found if abs(found) > _UNCORRELATED else 0.0

    def profile_t(self, statistic: float) -> float:
        """The signed profile t at which the statistic has a value."""
        if not self.correlation:
            return statistic
        sign, result = math.copysign(1, self.correlation), self.result
        exact = sign * profile_t_of_scale(sign * statistic, result.observations, result.degrees)
        share = min(abs(self.correlation), 1)
        return share * exact + (1 - share) * statistic

    def statistic(self, profile_t: float) -> float:
        """The statistic at a signed profile t."""
        if not self.correlation or not math.isfinite(profile_t):
            return profile_t
        from scipy.optimize import brentq

        def miss(stretched: float) -> float:
            return math.asinh(self.profile_t(math.sinh(stretched))) - math.asinh(profile_t)

        # The statistic may have any size, so it is sought on a logarithmic scale.
        if miss(-300) * miss(300) >= 0:
            return math.copysign(math.inf, profile_t)
        return math.sinh(brentq(miss, -300, 300))


def _scale_slopes(result: Result) -> Array:
    """The gradient of the sum over all rows of the logarithm of the scale."""
    if "scale slopes" not in result.memory:
        total = np.zeros(len(result.point))
        for curve in curves_of(result).values():
            normal = curve.parts[0].normal
            assert normal is not None
            nodes = gradient(normal.log_scale, list(curve.places))
            for rows in result.summable()[curve.k].chunks():
                unknowns, times = list(curve.unknowns(rows).values()), rows.multiplicities()
                slopes = gradient_rows(curve.at(nodes, rows), unknowns, rows.count, len(total))
                total += (np.ones(rows.count) if times is None else times) @ slopes
        result.memory["scale slopes"] = total
    return result.memory["scale slopes"]
