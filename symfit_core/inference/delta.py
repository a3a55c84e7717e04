"""The delta method, and the quantiles that turn a standard error into an interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.numbers import number
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError


def checked_level(level: Any) -> float:
    """A confidence level, or an error."""
    if not 0 < (value := number(level, "level")) < 1:
        raise ModelError(f"level={level!r} must lie between 0 and 1, as 0.95 does for 95%.")
    return value


def critical(level: Any, degrees: float) -> float:
    """How many standard errors a two-sided interval reaches. NaN without degrees of freedom."""
    return _upper_quantile((1 - checked_level(level)) / 2, degrees)


@lru_cache(maxsize=64)
def _upper_quantile(tail: float, degrees: float) -> float:
    from scipy.special import ndtri, stdtrit

    return -float(ndtri(tail) if degrees == math.inf else stdtrit(degrees, tail))


def joint_critical(level: Any, dimensions: int, degrees: float) -> float:
    """The quantile of F, which for a known scale is that of chi-square over its df."""
    from scipy.special import chdtri, fdtri

    if degrees == math.inf:
        return float(chdtri(dimensions, 1 - checked_level(level))) / dimensions
    return float(fdtri(dimensions, degrees, checked_level(level)))


def lower_tail(statistic: Any, degrees: Any) -> Any:
    """The distribution function of t, or of z."""
    from scipy.special import ndtr, stdtr

    return ndtr(statistic) if np.all(degrees == math.inf) else stdtr(degrees, statistic)


def gradient_rows(slopes: Any, unknowns: Sequence[Any], count: int, size: int) -> Any:
    """A gradient in each row, sparse if the unknowns differ by row. Constants are left out."""
    pairs = [(slope, i) for slope, i in zip(slopes, unknowns, strict=True) if _is_free(i)]
    if not any(np.ndim(i) for _, i in pairs):
        matrix = np.zeros((size, count))
        for slope, i in pairs:
            matrix[i] += slope
        return matrix.T
    from scipy.sparse import csr_array

    entries, columns = (
        np.concatenate([np.broadcast_to(p[side], count) for p in pairs]) for side in (0, 1)
    )
    return csr_array((entries, (np.tile(np.arange(count), len(pairs)), columns)), (count, size))


def _is_free(unknown: Any) -> bool:
    return bool((unknown >= 0).all() if isinstance(unknown, np.ndarray) else unknown >= 0)


def reach_along(result: Optimum, gradients: Any, level: float) -> Array:
    """How far Wald's intervals reach, given a gradient in each row."""
    errors = errors_along(result, gradients, result.interval_root)
    if result.variance_function is None:
        return critical(level, result.degrees) * errors
    from scipy.special import stdtrit

    return stdtrit(result.degrees_along(gradients), (1 + level) / 2) * errors


@np.errstate(all="ignore")
def errors_along(result: Optimum, gradients: Any, root: Any = None) -> Array:
    """The standard errors of some quantities, given a gradient in each row.

    A quantity that the data determine has a finite error even if its parameters have none. One that
    rests only on parameters at their bounds, or on the place of a jump, has NaN.
    """
    spread = gradients @ (result.root if root is None else root)
    errors: Array = np.sqrt((spread * spread).sum(axis=1))
    own = result.point_errors
    if np.isfinite(own).all():
        return errors
    sizes, lost = abs(gradients), np.zeros(len(own))
    errors[(errors == 0) & (sizes @ np.isnan(own) > 0)] = math.nan
    lost[result.lost] = 1
    moves = sizes @ lost > 0
    if result.flat is not None:
        flat = np.pad(result.flat, (0, len(own) - len(result.flat)))
        moves |= abs(gradients @ flat) > 1e-6 * (sizes @ (abs(flat) * np.isinf(own))) + 1e-300
        moves &= sizes @ np.isinf(own) > 0
    errors[moves] = math.inf
    return errors
