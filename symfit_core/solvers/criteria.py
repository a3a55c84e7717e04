"""The trust-region method's tests: to accept a step, to resize the region, and to stop."""

from __future__ import annotations

import math

from symfit_core.solvers.native import compiled
from symfit_core.solvers.state import Problem, Solver

EPSILON = 2.0**-52
# The relative error of a cost that is summed over many rows.
COST_NOISE = 1e-13
# A reduction below this share of the cost's scale may be lost in the rounding of the residuals.
UNSEEN_REDUCTION = 1e-6
# Below this share, a step's actual reduction is all noise, and does not shrink the region.
_MEANINGLESS_REDUCTION = 1e-9
# After so many steps that failed to shrink, only a reduction in cost gets a step accepted.
_MOST_SETBACKS = 3

# Ratios of the actual reduction to the predicted one, as in Moré (1978): the least for a step to
# be accepted, and those below and above which the region shrinks and grows.
_SUFFICIENT = 1e-4
_POOR = 0.25
_GOOD = 0.75
# The next radius, in lengths of a step that was good, poor or rejected.
_GROWTH = 3.0
_SHRINKAGE = 0.5
_RETREAT = 0.3
# A step may be so many radii long, which saves iterations on the damping.
_SLACK = 1.2
_MINPACK_SLACK = 1.1
# MINPACK's own: its growth, and its deepest cut. That is taken if the cost has risen so many times,
# and is of a radius of at most so many steps.
_MINPACK_GROWTH = 2.0
_MINPACK_CUT = 0.1
_MINPACK_BLOW_UP = 100.0
_MINPACK_REACH = 10.0

# The rate of convergence is trusted only for a decrement within this factor of its limit.
FORESIGHT = 1e3
# Rounding that seems to move the residuals by more than this share of the response is a pole's.
_MOST_ROUNDING = 1e-2
# An inexact model's usual error, as a share of its tolerance.
_USUAL_INEXACTNESS = 0.3


@compiled
def rounding_error(p: Problem, s: Solver, response: float) -> float:
    """How far rounding moves the residuals at `theta`, given the length of the response."""
    size = response
    for i in range(p.size):
        size += s.norms[i] * abs(s.theta[i])
    # Beside a pole, rounding a parameter changes everything, and that is no sign of an optimum.
    if not EPSILON * size < _MOST_ROUNDING * response:
        size = response
    return EPSILON * size + _USUAL_INEXACTNESS * p.inexactness * response


@compiled
def is_acceptable(p: Problem, s: Solver, cost: float) -> bool:
    """Whether to move to a trial point of this cost."""
    if s.cost - cost > _SUFFICIENT * s.predicted:
        return True
    # Close to the optimum the reduction is lost in rounding, and the next step's length judges.
    blur = 2.0 * math.sqrt(s.cost_scale) * s.rounding if p.inexactness else 0.0
    unseen = UNSEEN_REDUCTION * s.cost_scale
    is_close = s.decrement**2 <= unseen + blur and s.damping == 0.0 and s.setbacks < _MOST_SETBACKS
    noise = unseen + COST_NOISE * abs(s.cost) + blur
    return (is_close or s.predicted == 0.0) and cost <= s.cost + noise


@compiled
def has_converged(s: Solver, decrement: float, contraction: float) -> bool:
    """Whether what would be left after the full step is negligible beside the residuals."""
    limit = s.tolerance * math.sqrt(s.cost_scale)
    if decrement <= max(limit, 0.5 * s.rounding):
        return True
    return decrement <= FORESIGHT * limit and decrement * contraction <= limit


@compiled
def is_too_long(s: Solver) -> bool:
    """Whether the step leaves the trust region."""
    return s.length > (_MINPACK_SLACK if s.minpack else _SLACK) * s.radius


@compiled
def _minpack_radius(s: Solver, cost: float) -> float:
    """The next radius by the rules of Moré (1978), with the constants of MINPACK."""
    reduction = s.cost - cost
    radius = min(s.radius, s.length) if s.iterations == 0 else s.radius
    if reduction > _POOR * s.predicted:
        grows = s.damping == 0.0 or reduction >= _GOOD * s.predicted
        return _MINPACK_GROWTH * s.length if grows else radius
    # The minimum of a parabola along the step, at most half of the way.
    slope = s.predicted - s.damping * s.length**2
    share = 0.5 if reduction >= 0.0 else slope / (2.0 * slope - reduction)
    if not (share > _MINPACK_CUT and cost < _MINPACK_BLOW_UP * s.cost):
        share = _MINPACK_CUT
    return share * min(radius, _MINPACK_REACH * s.length)


@compiled
def radius_after_success(s: Solver, cost: float) -> float:
    """The radius for the step after one that was accepted at this cost."""
    if s.minpack and s.predicted > UNSEEN_REDUCTION * s.cost_scale:
        return _minpack_radius(s, cost)
    ratio = (s.cost - cost) / s.predicted
    if ratio > _GOOD or s.predicted < _MEANINGLESS_REDUCTION * s.cost_scale:
        return max(s.radius, _GROWTH * s.length)
    return _SHRINKAGE * s.length if ratio < _POOR else s.radius


@compiled
def radius_after_failure(p: Problem, s: Solver, cost: float) -> float:
    """The radius for the step after one that was rejected at this cost."""
    # A point whose derivatives are not finite is rejected however low its cost, and MINPACK's
    # rules would then let the region grow.
    is_seen = s.predicted > UNSEEN_REDUCTION * s.cost_scale
    if s.minpack and is_seen and not is_acceptable(p, s, cost):
        return _minpack_radius(s, cost)
    return _RETREAT * min(s.radius, s.length)
