"""The linear algebra of a step: factor the sums, then solve with damping and within bounds."""

from __future__ import annotations

import math

from symfit_core.solvers.arrow import (
    EMPTY,
    back_substitute,
    cholesky,
    fold,
    forward_substitute,
    invert,
    place,
    right_side,
    unknown,
)
from symfit_core.solvers.codes import AT_LOWER, AT_UPPER, DEPENDENT, FACTOR, HELD, LOOSE
from symfit_core.solvers.native import Doubles, compiled, offset
from symfit_core.solvers.state import Problem, Solver

# A column of unit length that lies this close to the span of the earlier ones is in that span.
RANK_TOLERANCE = 1e-13
# Below this pivot, a scaled Hessian is not positive definite beyond its rounding errors.
_SMALLEST_HESSIAN_PIVOT = 1e-13
# Outside this range of a column's norm, its square may have underflowed or overflowed.
_SMALLEST_SQUARED_NORM = 1e-140
_LARGEST_SQUARED_NORM = 1e140
# A smaller norm counts as 0, since its reciprocal could overflow.
_SMALLEST_NORM = 1e-300
# Nearer the end of the range of doubles, a parameter's column would pass for zero.
_LARGEST_PARAMETER = 1e280
# Exchanging many bounds at once is quick, but may cycle. After so many rounds each one must gain.
_BOLD_ROUNDS = 3
# A step that ends on a bound keeps its length until the damping pulls it off. Newton's correction
# cannot see that, so the damping gains this multiple of itself, and at least so much.
_DAMPING_RISE = 4.0
_FIRST_DAMPING = 1e-8
# A geodesic acceleration beyond this share of the step is no small correction, and is left out.
_MOST_ACCELERATION = 0.75
# An infinite slope at a bound keeps the solver a rounding error short of it: this relative one.
_BOUND_ROUNDING = 1e-14


@compiled
def factorize(p: Problem, s: Solver, least_pivot: float) -> bool:
    """Turn the answer into `trial_factor`, the factor of [J r] with unit columns, and their norms.

    False means that the answer is not finite, or too ill-conditioned for normal equations.
    """
    width = p.width
    answer = s.answer
    factor = s.trial_factor
    norms = s.trial_norms
    orthogonal = s.request == FACTOR
    for i in range(p.size):
        norms[i] = 0.0 if orthogonal else math.sqrt(answer[i * width + place(p, i)])
    if orthogonal:
        for i in range(p.size):
            own = place(p, i)
            for c in range(own, width - 1):
                j = unknown(p, i - own, c)
                norms[j] = math.hypot(norms[j], answer[i * width + c])

    inverse = s.spare
    for i in range(p.size):
        if p.likelihood and s.lower[i] == s.upper[i]:
            # The Hessian need not be positive in an unknown that cannot move.
            norms[i] = inverse[i] = 0.0
            continue
        slope = right_side(p, answer, i)
        # A sum of squares may have underflowed although its product with r has not.
        underflowed = norms[i] < _SMALLEST_SQUARED_NORM and slope != 0.0 and not orthogonal
        is_finite = norms[i] + abs(slope) < math.inf
        if underflowed or not is_finite or abs(s.trial[i]) > _LARGEST_PARAMETER:
            return False
        if norms[i] < _SMALLEST_NORM:
            norms[i] = 0.0
        inverse[i] = 1.0 / norms[i] if norms[i] > 0.0 else 0.0
    inverse[p.size] = 1.0

    for i in range(p.size + 1):
        own = place(p, i)
        weight = 1.0 if orthogonal else inverse[i]
        for c in range(own, width):
            factor[i * width + c] = answer[i * width + c] * weight * inverse[unknown(p, i - own, c)]
        if weight == 0.0:
            factor[i * width + own] = EMPTY
    return orthogonal or cholesky(p, factor) > least_pivot


@compiled
def _damping_weight(p: Problem, s: Solver, i: int) -> float:
    """How strongly the trust region restrains an unknown. Projected ones are not restrained."""
    if s.norms[i] == 0.0 or (s.projecting and p.linear[i]):
        return 0.0
    return s.scale[i] / s.norms[i]


@compiled
def _solve(p: Problem, s: Solver, factor: Doubles, damping: float) -> None:
    """Set the damped step, with held unknowns at their given steps, and its factor `reduced`."""
    width = p.width
    reduced = s.reduced
    row = s.row
    step = s.step
    held = s.held
    for i in range(p.size):
        if held[i] == DEPENDENT:
            held[i] = LOOSE
    # The columns of the held unknowns move to the right-hand side.
    for i in range(p.size):
        own = place(p, i)
        target = right_side(p, factor, i)
        for c in range(own, width - 1):
            j = unknown(p, i - own, c)
            entry = factor[i * width + c]
            if held[j]:
                target -= entry * step[j]
                entry = 0.0
            reduced[i * width + c] = entry
        reduced[i * width + width - 1] = target
    reduced[p.size * width + width - 1] = 0.0
    # The damping is rotated in, and the rows of the held unknowns into those below.
    for i in range(p.size):
        own = place(p, i)
        current = offset(reduced, i * width)
        if damping > 0.0 and not held[i]:
            for c in range(own, width):
                row[c] = 0.0
            row[own] = math.sqrt(damping) * _damping_weight(p, s, i)
            fold(p, reduced, row, i - own, own)
        if not held[i] and not abs(current[own]) > RANK_TOLERANCE:
            held[i] = DEPENDENT
            step[i] = 0.0
        if held[i]:
            for c in range(own, width):
                row[c] = current[c]
                current[c] = 0.0
            fold(p, reduced, row, i - own, own + 1)
            current[own] = 1.0
        else:
            step[i] = current[width - 1]
    back_substitute(p, reduced, step)


@compiled
def _stop_at_bounds(p: Problem, s: Solver, norms: Doubles, base: Doubles, bold: bool) -> bool:
    """Hold unknowns whose steps cross a bound, and say whether there were any.

    If `bold`, all are held. If not, only those that cross first on the way from the last step that
    was within the bounds, which is kept in `direction`.
    """
    step = s.step
    within = s.direction
    shares = s.spare
    first = 1.0
    crossed = False
    for i in range(p.size):
        value = base[i] + step[i] / norms[i]
        shares[i] = math.inf
        if s.held[i] == LOOSE and (value < s.lower[i] or value > s.upper[i]):
            bound = s.lower[i] if value < s.lower[i] else s.upper[i]
            share = ((bound - base[i]) * norms[i] - within[i]) / (step[i] - within[i])
            shares[i] = min(share, 1.0) if share > 0.0 and not bold else 0.0
            first = min(first, shares[i])
            crossed = True
    for i in range(p.size):
        within[i] = within[i] + first * (step[i] - within[i]) if crossed else step[i]
        if shares[i] <= first:
            below = base[i] + step[i] / norms[i] < s.lower[i]
            bound = s.lower[i] if below else s.upper[i]
            s.held[i] = AT_LOWER if below else AT_UPPER
            step[i] = within[i] = (bound - base[i]) * norms[i]
    return crossed


@compiled
def _predict(p: Problem, s: Solver, factor: Doubles, damping: float) -> tuple[float, float, float]:
    """The step's predicted reduction, its squared effect on the fit, and the damping's penalty.

    Under bounds it also leaves in `spare` the downhill slopes of the damped model after the step.
    """
    width = p.width
    step = s.step
    slope = s.spare
    predicted = squares = penalty = 0.0
    if s.bounded:
        for i in range(p.size):
            slope[i] = -damping * _damping_weight(p, s, i) ** 2 * step[i]
            penalty -= slope[i] * step[i]
    for i in range(p.size):
        own = place(p, i)
        target = right_side(p, factor, i)
        change = 0.0
        for c in range(own, width - 1):
            change += factor[i * width + c] * step[unknown(p, i - own, c)]
        predicted += change * (2.0 * target - change)
        squares += change * change
        if s.bounded:
            for c in range(own, width - 1):
                slope[unknown(p, i - own, c)] += factor[i * width + c] * (target - change)
    return predicted, squares, penalty


@compiled
def bounded_step(
    p: Problem, s: Solver, damping: float, from_trial: bool, only_linear: bool
) -> tuple[float, float]:
    """Set the best step within the bounds, by an active-set method.

    The step leads from `theta`, or from the trial point. Gives its predicted reduction in cost, and
    how far it moves the fitted values.
    """
    base = s.trial if from_trial else s.theta
    norms = s.trial_norms if from_trial else s.norms
    factor = s.hessian if s.has_hessian else s.factor
    if from_trial:
        factor = s.trial_factor
    held = s.held
    slope = s.spare
    for i in range(p.size):
        s.step[i] = 0.0
        if norms[i] == 0.0 or s.lower[i] == s.upper[i] or (only_linear and not p.linear[i]):
            held[i] = HELD
        elif base[i] <= s.lower[i]:
            held[i] = AT_LOWER
        else:
            held[i] = AT_UPPER if base[i] >= s.upper[i] else LOOSE
    rounds = 0
    best = -math.inf
    while True:
        _solve(p, s, factor, damping)
        if p.stopped:
            return 0.0, 0.0
        if s.bounded and _stop_at_bounds(p, s, norms, base, rounds < _BOLD_ROUNDS):
            continue
        predicted, squares, penalty = _predict(p, s, factor, damping)
        released = False
        if s.bounded and (rounds < _BOLD_ROUNDS or predicted - penalty > best):
            for i in range(p.size):
                inwards = AT_LOWER if slope[i] > 0.0 else AT_UPPER
                if held[i] == inwards and abs(slope[i]) > 0.0:
                    held[i] = LOOSE
                    released = True
        if not released:
            return predicted, math.sqrt(squares)
        rounds += 1
        best = predicted - penalty


@compiled
def move(p: Problem, s: Solver, base: Doubles, norms: Doubles) -> None:
    """Set the trial point a step away from the base."""
    for i in range(p.size):
        value = base[i] + s.step[i] / norms[i] if norms[i] > 0.0 else base[i]
        if s.held[i] == AT_LOWER or value < s.lower[i]:
            value = s.lower[i]
        elif s.held[i] == AT_UPPER or value > s.upper[i]:
            value = s.upper[i]
        s.trial[i] = value


@compiled
def restrained_length(p: Problem, s: Solver, step: Doubles) -> float:
    """The length of a step as the trust region measures it."""
    squares = 0.0
    for i in range(p.size):
        squares += (_damping_weight(p, s, i) * step[i]) ** 2
    return math.sqrt(squares)


@compiled
def more_damping(p: Problem, s: Solver) -> float:
    """Newton's correction to the damping that brings the step to the radius (Moré, 1978)."""
    for i in range(p.size):
        if s.held[i] and s.step[i] != 0.0:
            return max(_DAMPING_RISE * s.damping, _FIRST_DAMPING)
        s.spare[i] = 0.0 if s.held[i] else _damping_weight(p, s, i) ** 2 * s.step[i] / s.length
    squares = forward_substitute(p, s.reduced, s.spare)
    return (s.length / s.radius - 1.0) / squares


@compiled
def accelerate(p: Problem, s: Solver) -> None:
    """Bend the step along a valley by its geodesic acceleration (Transtrum and Sethna, 2012)."""
    acceleration = s.spare
    for i in range(p.size):
        acceleration[i] = 0.0 if s.held[i] else -right_side(p, s.answer, i) / s.norms[i]
    forward_substitute(p, s.reduced, acceleration)
    for i in range(p.size):
        if s.held[i]:
            acceleration[i] = 0.0
    back_substitute(p, s.reduced, acceleration)
    if restrained_length(p, s, acceleration) <= _MOST_ACCELERATION * s.length:
        for i in range(p.size):
            s.step[i] += 0.5 * acceleration[i]


@compiled
def factor_hessian(p: Problem, s: Solver) -> bool:
    """Factor J'J plus the answer to SECOND into `hessian`. False unless positive definite."""
    width = p.width
    hessian = s.hessian
    factor = s.factor
    for i in range(p.size):
        # Second derivatives go as this norm squared. Had they overflowed, the step would be 0.
        if not s.held[i] and not _SMALLEST_SQUARED_NORM < s.norms[i] < _LARGEST_SQUARED_NORM:
            return False
        own = place(p, i)
        for c in range(own, width):
            j = unknown(p, i - own, c)
            # Unknowns that are held anyway must not spoil the definiteness.
            if j < p.size and not s.held[i] and not s.held[j]:
                hessian[i * width + c] = s.answer[i * width + c] / s.norms[i] / s.norms[j]
            else:
                hessian[i * width + c] = 0.0
    for i in range(p.size):
        if p.stopped:
            return False
        own = place(p, i)
        if s.held[i]:
            hessian[i * width + own] += 1.0
        for c in range(own, width - 1):
            target = offset(hessian, unknown(p, i - own, c) * width)
            for d in range(c, width):
                target[d] += factor[i * width + c] * factor[i * width + d]
    return cholesky(p, hessian) > _SMALLEST_HESSIAN_PIVOT


@compiled
def unit_errors(p: Problem, s: Solver) -> None:
    """Set `inverse` and the errors for residuals of variance 1, given the unknowns at bounds."""
    width = p.width
    for i in range(p.size):
        s.step[i] = 0.0
        slack = _BOUND_ROUNDING * abs(s.trial[i])
        if s.lower[i] == s.upper[i]:
            s.held[i] = HELD
        elif s.trial[i] - s.lower[i] <= slack:
            s.held[i] = AT_LOWER
        else:
            s.held[i] = AT_UPPER if s.upper[i] - s.trial[i] <= slack else LOOSE
    _solve(p, s, s.factor, 0.0)
    for i in range(p.size):
        own = place(p, i)
        for c in range(own + 1, width - 1):
            if s.held[unknown(p, i - own, c)]:
                s.reduced[i * width + c] = 0.0
    invert(p, s.reduced, s.inverse)
    s.variance_inflation = 0.0
    s.active_bounds = s.rank_deficiency = 0
    for i in range(p.size):
        squares = 0.0
        for c in range(width - 1):
            squares += s.inverse[i * width + c] ** 2
        s.errors[i] = math.nan if s.held[i] else math.sqrt(squares) / s.norms[i]
        s.variance_inflation = max(s.variance_inflation, squares)
        s.active_bounds += s.held[i] == AT_LOWER or s.held[i] == AT_UPPER
        s.rank_deficiency += s.held[i] == DEPENDENT
