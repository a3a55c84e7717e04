"""Whether Wald's intervals can be trusted, in words for the summary."""

from __future__ import annotations

import sys
from itertools import compress

import numpy as np

from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.estimates import intervals
from symfit_core.inference.geometry import ACCEPTABLE, curvature
from symfit_core.inference.quantities import parameter
from symfit_core.support.errors import DataError, ModelError, listing

_CURE = "Use fit.confint(), whose profile intervals allow for it."
# A summary must be quick, so larger fits are judged on a sample or not at all.
_MOST_UNKNOWNS = 30
_SAMPLE_ROWS = 5_000
# The work of profiles is the rows times the square of the unknowns. A fit's overhead is worth so
# many rows, and a mixture's fits are so many times as slow.
_MOST_PROFILE_WORK = 300_000
_OVERHEAD_ROWS = 300
_MIXTURE_SLOWNESS = 10
# Ratkowsky's guide for a skewness that shows.
_SKEWED = 0.25
# The share of its half-width by which an end of Wald's interval may be off.
_OFF = 0.3


def verdict(optimum: Optimum) -> str | None:
    """Why the errors mislead, if they do."""
    if optimum.recorded_verdict is not None:
        return optimum.recorded_verdict or None
    is_regular = np.isfinite(optimum.errors).any() and not len(optimum.undetermined)
    if not (is_regular and optimum.converged) or len(optimum.theta) > _MOST_UNKNOWNS:
        return None
    judge = _by_profiles if optimum.definition.is_likelihood else _by_curvature
    try:
        return judge(optimum)
    except (DataError, ModelError, np.linalg.LinAlgError):
        return None


def _by_curvature(optimum: Optimum) -> str | None:
    # A sample of the rows might lack a level.
    found = curvature(optimum, most_rows=sys.maxsize if optimum.dataset.labels else _SAMPLE_ROWS)
    effects = found.parameter_effects / found.critical
    intrinsic = found.intrinsic / found.critical
    skewed = [name for name, value in found.skewness.items() if abs(value) > _SKEWED]
    # A mild bend in the joint region need not show in any one parameter's interval.
    if not (intrinsic > ACCEPTABLE or effects > (ACCEPTABLE if skewed else 1)):
        return None
    which = f" Skewed: {listing(skewed)}." if skewed else ""
    return (
        "Wald intervals and the P-values above should not be trusted: the model is far from linear "
        f"within its errors. Its parameter-effects curvature is {effects:.2g} times the critical "
        f"value and its intrinsic curvature {intrinsic:.2g} times, where {ACCEPTABLE} is "
        f"acceptable.{which} {_CURE}"
    )


def _by_profiles(optimum: Optimum) -> str | None:
    definition = optimum.definition
    rows = sum(table.count for table in optimum.dataset.rows)
    work = (rows + _OVERHEAD_ROWS) * len(optimum.theta) ** 2
    if definition.has_components:
        work *= _MIXTURE_SLOWNESS
    if work > _MOST_PROFILE_WORK:
        return None
    names = [name for name, i in optimum.index.items() if i >= 0 and optimum.point_errors[i] > 0]
    quantities = [parameter(optimum, name) for name in names]
    exact, wald = (
        np.array(intervals(optimum, quantities, 0.95, method, {}, quiet=True))
        for method in ("profile", "wald")
    )
    # The scale of normal errors is always skewed, so it is named only in a really small sample.
    scales = () if optimum.calibration is None else definition.scale_names
    allowed = [[2 * _OFF if name.partition("[")[0] in scales else _OFF] for name in names]
    is_off = (abs(exact - wald) > np.diff(wald) / 2 * allowed).any(axis=1)
    if not is_off.any():
        return None
    return (
        "Wald intervals and the P-values above should not be trusted for "
        f"{listing(compress(names, is_off))}: the log-likelihood is far from a parabola. {_CURE}"
    )
