"""The small-sample calibration of a likelihood whose errors are normal, with an estimated scale.

Maximum likelihood divides a variance by n, and takes it as known. Least squares divides by n - p,
and uses t and F. Intervals and tests here do the same, and so are those of least squares wherever
the two fits are the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from symfit_core.estimators.curves import NormalErrors
from symfit_core.estimators.likelihood.families import FAMILIES
from symfit_core.graph.node import ONE, ZERO, factors_of
from symfit_core.support.data import Matrix

if TYPE_CHECKING:
    from symfit_core.estimators.likelihood.law import Law
    from symfit_core.language.statement import Statement

# Nodes are interned, so a family is known by its log-density, however it was written.
_NORMAL, _LOG_NORMAL = (FAMILIES[name](ZERO, ONE).log_density for name in ("Normal", "LogNormal"))
# The exponential of more would overflow.
_LARGEST_EXPONENT = 700
# A smaller probability has no finite quantile.
_LEAST_TAIL = 1e-300


class Calibration(NamedTuple):
    """The `degrees` of freedom of t and F, and a `root` of the covariance that goes with them."""

    degrees: float
    root: Matrix


def normal_errors(law: Law) -> NormalErrors | None:
    """The location and scale of a `Normal` or a `LogNormal`; None for any other law."""
    if law.log_density is not _NORMAL and law.log_density is not _LOG_NORMAL:
        return None
    location, log_scale = law.coordinates.values()
    return NormalErrors(location, log_scale, law.log_density is _LOG_NORMAL)


def scale_parameters(
    statements: Sequence[Statement], laws: Sequence[Sequence[Law]]
) -> list[set[str]]:
    """For each statement, the names that are in its scale and in no mean.

    The list is empty unless all laws are normal.
    """
    if not all(normal_errors(law) for some in laws for law in some):
        return []
    means = set[str]()
    scales = []
    for statement, some in zip(statements, laws, strict=True):
        means |= {
            statement.family(n) for law in some if law.trend for n in law.trend.expression.names
        }
        scales.append({statement.family(n) for law in some if law.scale for n in law.scale.names})
    return [names - means for names in scales]


def is_scaled_as_a_whole(law: Law, params: Sequence[str], own: set[str]) -> bool:
    """Whether the parameters `own` multiply the scale of all rows alike, as in least squares."""
    pending = [law.scale] if law.scale else []
    while pending:
        for factor, _ in factors_of(pending.pop()):
            if factor.names <= set(params) or factor.names.isdisjoint(own):
                continue
            if factor.op != "sqrt":
                return False
            pending.append(factor.args[0])
    return True


def widening(observations: float, degrees: float) -> float:
    """The factor that takes a standard deviation from the divisor n to the degrees of freedom."""
    return math.sqrt(observations / degrees) if degrees > 0 else math.nan


def squared_t_of_ratio(ratio: float, observations: float, degrees: float) -> float:
    """The t² that a rise in -2 log L amounts to, for normal errors of an estimated scale.

    That rise is n log(ratio of the sums of squares), so this is the F statistic times its first df.
    """
    if ratio == math.inf:
        return math.inf
    return degrees * math.expm1(min(ratio / observations, _LARGEST_EXPONENT))


@lru_cache(maxsize=64)
def profile_t_of_scale(t: float, observations: float, degrees: float) -> float:
    """The profile t of a constant scale at its exact quantile, given that quantile as a t.

    The scale's estimate is biased and skewed, so unlike a mean's its profile t does not follow the
    t distribution. But n (estimate / scale)² is chi-square, and the profile is a function of it.
    """
    from scipy.special import gammainccinv, gammaincinv, stdtr

    tail = max(float(stdtr(degrees, -abs(t))), _LEAST_TAIL)
    half_quantile = (gammaincinv if t > 0 else gammainccinv)(degrees / 2, tail)
    # The square of the estimate over the scale.
    ratio = 2 * float(half_quantile) / observations
    rise = max(ratio - 1 - math.log(ratio), 0) if ratio else _LARGEST_EXPONENT
    return math.copysign(math.sqrt(squared_t_of_ratio(rise, 1, degrees)), 1 - ratio)
