"""From a profile t to a statistic that follows the t distribution, and back."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

import numpy as np

from symfit_core.estimators.calibration import profile_t_of_scale
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.variance_function import Samples, normal_slopes
from symfit_core.inference.quantities import Quantity
from symfit_core.support.data import Array

# A smaller correlation is the error of the fit.
_UNCORRELATED = 1e-6
# Each takes a pass over the rows, and serves all profiles of its optimum.
_SCALE_DIRECTIONS: WeakKeyDictionary[Optimum, Array] = WeakKeyDictionary()


class Pivot:
    """That of a quantity with these slopes. The two differ only for normal errors.

    The estimate of their scale is too small, and its exact interval lies higher than its profile's.
    Any other quantity shares the bias in proportion to its correlation with the scale. Under a
    variance function, each quantity also has a `sample` of its own.
    """

    def __init__(self, optimum: Optimum, slopes: Array | None) -> None:
        self.optimum, self.sample = optimum, None
        if optimum.calibration is not None and slopes is not None and optimum.degrees > 0:
            self.sample = _sample_of(optimum, slopes)

    def profile_t(self, statistic: float) -> float:
        """The signed profile t at which the statistic has a value."""
        if self.sample is None:
            return statistic
        observations, degrees, inflation, correlation = self.sample
        if abs(correlation) > _UNCORRELATED:
            sign, share = math.copysign(1, correlation), min(abs(correlation), 1)
            exact = sign * profile_t_of_scale(sign * statistic, observations, degrees)
            statistic = share * exact + (1 - share) * statistic
        # Twice the loss in log-likelihood is the same for the quantity's sample as for the whole.
        loss = observations * math.log1p(statistic * statistic * inflation / observations)
        excess = self.optimum.degrees * math.expm1(min(loss / self.optimum.observations, 700))
        return math.copysign(math.sqrt(excess), statistic)

    def statistic(self, profile_t: float) -> float:
        """The statistic at a signed profile t."""
        if self.sample is None or not math.isfinite(profile_t):
            return profile_t
        from scipy.optimize import brentq

        def miss(stretched: float) -> float:
            return math.asinh(self.profile_t(math.sinh(stretched))) - math.asinh(profile_t)

        # The statistic may have any size, so it is sought on a logarithmic scale.
        if miss(-300) * miss(300) >= 0:
            return math.copysign(math.inf, profile_t)
        return math.sinh(brentq(miss, -300, 300))


def _sample_of(optimum: Optimum, slopes: Array) -> Samples | None:
    """None if it is the whole, and the quantity has nothing to do with its scale."""
    observations, degrees = optimum.observations, optimum.degrees
    if (function := optimum.variance_function) is not None:
        found = function.samples(slopes[None], observations, degrees)
        return Samples(*(float(column[0]) for column in found))
    own, scale = slopes @ optimum.model_root, _scale_direction(optimum)
    correlation = float(own @ scale) / (math.sqrt(own @ own) or math.inf)
    if not abs(correlation) > _UNCORRELATED:
        return None
    return Samples(observations, degrees, observations / degrees, correlation)


def _scale_direction(optimum: Optimum) -> Array:
    """That in which the mean logarithm of the scale grows, in units of the errors."""
    if optimum not in _SCALE_DIRECTIONS:
        direction = _scale_slopes(optimum) @ optimum.model_root
        _SCALE_DIRECTIONS[optimum] = direction / (math.hypot(*direction) or math.inf)
    return _SCALE_DIRECTIONS[optimum]


def _scale_slopes(optimum: Optimum) -> Array:
    curve, *others = optimum.curves.values()
    normal = curve.parts[0].normal
    assert normal is not None
    if not others and normal.log_scale.names <= optimum.index.keys():
        # A constant scale needs no kernel, and no pass over the rows.
        return Quantity(optimum, normal.log_scale, "", optimum.index).at_estimates[1]
    parts = [counts @ scales for counts, _, scales in normal_slopes(optimum, optimum.point)]
    return np.sum(parts, axis=0)
