"""The quantiles that turn a standard error into an interval."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.estimators.delta import errors_along
from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.numbers import number
from symfit_core.support.data import Array, Matrix
from symfit_core.support.errors import ModelError

Interval = tuple[float, float]


def checked_level(level: object) -> float:
    """A confidence level, or an error."""
    value = number(level, "level")
    if not 0 < value < 1:
        raise ModelError(f"level={level!r} must lie between 0 and 1, as 0.95 does for 95%.")
    return value


def critical(level: float, degrees: float) -> float:
    """How many standard errors a two-sided interval reaches. NaN without degrees of freedom."""
    return _upper_quantile((1 - checked_level(level)) / 2, degrees)


@lru_cache(maxsize=64)
def _upper_quantile(tail: float, degrees: float) -> float:
    from scipy.special import ndtri, stdtrit

    return -float(ndtri(tail) if degrees == math.inf else stdtrit(degrees, tail))


def joint_critical(level: float, dimensions: int, degrees: float) -> float:
    """The quantile of F. With infinite degrees of freedom, that is chi-square over its df."""
    from scipy.special import chdtri, fdtri

    if degrees == math.inf:
        return float(chdtri(dimensions, 1 - checked_level(level))) / dimensions
    return float(fdtri(dimensions, degrees, checked_level(level)))


def lower_tail(statistic: ArrayLike, degrees: Array | float) -> Array:
    """The distribution function of t; with infinite degrees of freedom, of z."""
    from scipy.special import ndtr, stdtr

    return ndtr(statistic) if np.all(degrees == math.inf) else stdtr(degrees, statistic)


def half_widths(optimum: Optimum, gradients: Matrix, level: float) -> Array:
    """Half the width of the Wald interval of some quantities, given a gradient in each row."""
    errors = errors_along(optimum, gradients, optimum.interval_root)
    if optimum.variance_function is None:
        return critical(level, optimum.interval_df) * errors
    from scipy.special import stdtrit

    return stdtrit(optimum.interval_df_along(gradients), (1 + level) / 2) * errors


def spread_of(optimum: Optimum, level: float | None) -> Callable[[Matrix], Array]:
    """What takes gradients to standard errors; or at a level, to half-widths of intervals."""
    if level is None:
        return partial(errors_along, optimum)
    return partial(half_widths, optimum, level=level)
