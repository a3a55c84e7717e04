"""From a profile t to a statistic that follows the t distribution, and back."""

from __future__ import annotations

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from symfit_core.estimators.calibration import profile_t_of_scale, squared_t_of_ratio
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.variance_function import normal_slopes
from symfit_core.inference.quantities import Quantity
from symfit_core.support.data import Array

# A smaller correlation is the error of the fit.
_UNCORRELATED = 1e-6
# A statistic is sought within the hyperbolic sine of this, about 1e130.
_WIDEST = 300
# Each takes a pass over the rows, and serves all profiles of its optimum.
_SCALE_DIRECTIONS: WeakKeyDictionary[Optimum, Array] = WeakKeyDictionary()


class _Sample(NamedTuple):
    """One quantity's entries in `Samples`."""

    observations: float
    degrees: float
    inflation: float
    correlation: float


class Pivot:
    """The map between the profile t of a quantity with these slopes, and its test statistic.

    The two differ only for normal errors. The estimate of their scale is too small, and its exact
    interval lies higher than its profile's. Any other quantity shares the bias in proportion to its
    correlation with the scale. Under a variance function, each also has a `sample` of its own.
    """

    def __init__(self, optimum: Optimum, slopes: Array | None) -> None:
        self.optimum = optimum
        self.sample = None
        if optimum.calibration is not None and slopes is not None and optimum.interval_df > 0:
            self.sample = _sample_of(optimum, slopes)

    def profile_t(self, statistic: float) -> float:
        """The signed profile t at which the statistic has a value."""
        if self.sample is None:
            return statistic
        observations, degrees, inflation, correlation = self.sample
        if abs(correlation) > _UNCORRELATED:
            sign = math.copysign(1, correlation)
            share = min(abs(correlation), 1)
            exact = sign * profile_t_of_scale(sign * statistic, observations, degrees)
            statistic = share * exact + (1 - share) * statistic
        # Twice the loss in log-likelihood is the same for the quantity's sample as for the whole.
        ratio = observations * math.log1p(statistic * statistic * inflation / observations)
        excess = squared_t_of_ratio(ratio, self.optimum.observations, self.optimum.interval_df)
        return math.copysign(math.sqrt(excess), statistic)

    def statistic(self, profile_t: float) -> float:
        """The statistic at a signed profile t."""
        if self.sample is None or not math.isfinite(profile_t):
            return profile_t
        from scipy.optimize import brentq

        def miss(stretched: float) -> float:
            return math.asinh(self.profile_t(math.sinh(stretched))) - math.asinh(profile_t)

        # The statistic may have any size, so it is sought on a logarithmic scale.
        if miss(-_WIDEST) * miss(_WIDEST) >= 0:
            return math.copysign(math.inf, profile_t)
        return math.sinh(brentq(miss, -_WIDEST, _WIDEST))


def _sample_of(optimum: Optimum, slopes: Array) -> _Sample | None:
    """A quantity's sample; None if that is all rows, and it has nothing to do with their scale."""
    observations = optimum.observations
    degrees = optimum.interval_df
    if (function := optimum.variance_function) is not None:
        found = function.samples(slopes[None], observations, degrees)
        return _Sample(*(float(column[0]) for column in found))
    own = slopes @ optimum.model_root
    correlation = float(own @ _scale_direction(optimum)) / (math.sqrt(own @ own) or math.inf)
    if not abs(correlation) > _UNCORRELATED:
        return None
    return _Sample(observations, degrees, observations / degrees, correlation)


def _scale_direction(optimum: Optimum) -> Array:
    """The unit vector along which the mean logarithm of the scale grows, in units of the errors."""
    direction = _SCALE_DIRECTIONS.get(optimum)
    if direction is None:
        slopes = _scale_slopes(optimum) @ optimum.model_root
        direction = _SCALE_DIRECTIONS[optimum] = slopes / (math.hypot(*slopes) or math.inf)
    return direction


def _scale_slopes(optimum: Optimum) -> Array:
    """The gradient of the logarithm of the scale, summed over the rows if it differs among them."""
    curve, *others = optimum.curves.values()
    normal = curve.parts[0].normal
    assert normal is not None
    if not others and normal.log_scale.names <= optimum.index.keys():
        # A constant scale needs no kernel, and no pass over the rows.
        return Quantity(optimum, normal.log_scale, "", optimum.index).at_estimates[1]
    parts = [counts @ scales for counts, _, scales in normal_slopes(optimum, optimum.point)]
    return np.sum(parts, axis=0)
