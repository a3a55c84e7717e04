"""Whether Wald's intervals can be trusted, in words for the summary."""

from __future__ import annotations

import sys

import numpy as np

from symfit_core.estimators.calibration import scale_parameters
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.inference.estimates import intervals
from symfit_core.inference.geometry import ACCEPTABLE, curvature
from symfit_core.inference.quantities import parameter
from symfit_core.support.errors import DataError, ModelError, listing

_CURE = "Use fit.confint(), whose profile intervals allow for it."
# A summary must be quick, so larger fits are judged on a sample or not at all.
_MOST_UNKNOWNS, _SAMPLE_ROWS, _MOST_PROFILE_WORK = 30, 5_000, 300_000
# Ratkowsky's guide for a skewness that shows, and the share by which a limit may be off.
_SKEWED, _OFF = 0.25, 0.3


def verdict(optimum: Optimum) -> str | None:
    """Why the errors mislead, if they do."""
    if optimum.recorded_verdict is not None:
        return optimum.recorded_verdict or None
    regular = np.isfinite(optimum.errors).any() and not len(optimum.undetermined)
    if (
        not regular
        or len(optimum.theta) > _MOST_UNKNOWNS
        or (isinstance(optimum, SolverOptimum) and not optimum.outcome.converged)
    ):
        return None
    try:
        return _by_profiles(optimum) if optimum.definition.is_likelihood else _by_curvature(optimum)
    except (DataError, ModelError, np.linalg.LinAlgError):
        return None


def _by_curvature(optimum: Optimum) -> str | None:
    found = curvature(optimum, most_rows=sys.maxsize if optimum.dataset.labels else _SAMPLE_ROWS)
    effects, intrinsic = found.parameter_effects / found.critical, found.intrinsic / found.critical
    skewed = [name for name, value in found.skewness.items() if abs(value) > _SKEWED]
    # A mild bend in the joint region need not show in any one parameter's interval.
    if not (intrinsic > ACCEPTABLE or effects > (ACCEPTABLE if skewed else 1)):
        return None
    return (
        "Wald intervals and the P-values above should not be trusted: the model is far from linear "
        f"within its errors. Its parameter-effects curvature is {effects:.2g} times the critical "
        f"value and its intrinsic curvature {intrinsic:.2g} times, where {ACCEPTABLE} is "
        "acceptable." + f" Skewed: {listing(skewed)}." * bool(skewed) + f" {_CURE}"
    )


def _by_profiles(optimum: Optimum) -> str | None:
    rows = sum(table.count for table in optimum.dataset.rows)
    slow = 1 if isinstance(optimum, SolverOptimum) else 10
    if (rows + 300) * len(optimum.theta) ** 2 * slow > _MOST_PROFILE_WORK:
        return None
    definition, scales = optimum.definition, set[str]()
    if optimum.calibration is not None and isinstance(definition, LikelihoodDefinition):
        scales = scales.union(*scale_parameters(definition.statements, definition.laws))
    quantities = [
        parameter(optimum, name)
        for name, i in optimum.index.items()
        if i >= 0 and optimum.errors[i] > 0
    ]
    exact, plain = (
        np.array(intervals(optimum, quantities, 0.95, way, {}, quiet=True))
        for way in ("profile", "wald")
    )
    # The scale of normal errors is always skewed, so it is named only in a really small sample.
    allowed = [[_OFF * (1 + (one.name.partition("[")[0] in scales))] for one in quantities]
    off = (abs(exact - plain) > np.diff(plain) / 2 * allowed).any(axis=1)
    if not off.any():
        return None
    names = listing(one.name for one, bad in zip(quantities, off, strict=True) if bad)
    return (
        f"Wald intervals and the P-values above should not be trusted for {names}: the "
        f"log-likelihood is far from a parabola. {_CURE}"
    )
