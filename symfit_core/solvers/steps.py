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
    unknown,
)
from symfit_core.solvers.codes import AT_LOWER, AT_UPPER, DEPENDENT, FACTOR, HELD, LOOSE
from symfit_core.solvers.native import Doubles, compiled, offset
from symfit_core.solvers.state import Problem, Solver

# A column of unit length that lies this close to the span of the earlier ones is in that span.
RANK_TOLERANCE = 1e-13
# Exchanging many bounds at once is quick, but may cycle. After so many rounds each one must gain.
_BOLD_ROUNDS = 3


@compiled
def factorize(p: Problem, s: Solver, factor: Doubles, norms: Doubles, least_pivot: float) -> bool:
    """Turn the answer into the triangular factor of [J r], J scaled to unit columns.

    False means that the answer is not finite, or too ill-conditioned for normal equations.
    """
    width, answer, orthogonal = p.width, s.answer, s.request == FACTOR
    for i in range(p.size):
        norms[i] = 0.0 if orthogonal else math.sqrt(answer[i * width + place(p, i)])
    for i in range(p.size if orthogonal else 0):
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
        # A sum of squares may have underflowed although its product with r has not.
        lost = norms[i] < 1e-140 and answer[i * width + width - 1] != 0.0 and not orthogonal
        # Nearer the end of the range, a parameter's column would pass for zero.
        lost |= abs(s.trial[i]) > 1e280
        if lost or not norms[i] + abs(answer[i * width + width - 1]) < math.inf:
            return False
        if norms[i] < 1e-300:
            norms[i] = 0.0
        inverse[i] = 1.0 / norms[i] if norms[i] > 0.0 else 0.0
    inverse[p.size] = 1.0
    for i in range(p.size + 1):
        own, weight = place(p, i), 1.0 if orthogonal else inverse[i]
        for c in range(own, width):
            factor[i * width + c] = answer[i * width + c] * weight * inverse[unknown(p, i - own, c)]
        if weight == 0.0:
            factor[i * width + own] = EMPTY
    return orthogonal or cholesky(p, factor) > least_pivot


@compiled
def damping_weight(s: Solver, i: int) -> float:
    """How strongly the trust region restrains an unknown. Projected ones are not restrained."""
    if s.norms[i] == 0.0 or (s.projecting and s.linear[i]):
        return 0.0
    return s.scale[i] / s.norms[i]


@compiled
def solve(p: Problem, s: Solver, factor: Doubles, damping: float) -> None:
    """The damped step, with held unknowns at their given steps. Leaves its factor in `reduced`."""
    width, reduced, row, step, held = p.width, s.reduced, s.row, s.step, s.held
    for i in range(p.size):
        if held[i] == DEPENDENT:
            held[i] = LOOSE
    for i in range(p.size):
        own, target = place(p, i), factor[i * width + width - 1]
        for c in range(own, width - 1):
            j, entry = unknown(p, i - own, c), factor[i * width + c]
            if held[j]:
                target -= entry * step[j]
                entry = 0.0
            reduced[i * width + c] = entry
        reduced[i * width + width - 1] = target
    reduced[p.size * width + width - 1] = 0.0
    for i in range(p.size):
        own, current = place(p, i), offset(reduced, i * width)
        if damping > 0.0 and not held[i]:
            for c in range(own, width):
                row[c] = 0.0
            row[own] = math.sqrt(damping) * damping_weight(s, i)
            fold(p, reduced, row, i - own, own)
        if not held[i] and not abs(current[own]) > RANK_TOLERANCE:
            held[i], step[i] = DEPENDENT, 0.0
        if held[i]:
            for c in range(own, width):
                row[c], current[c] = current[c], 0.0
            fold(p, reduced, row, i - own, own + 1)
            current[own] = 1.0
        else:
            step[i] = current[width - 1]
    back_substitute(p, reduced, step)


@compiled
def _stop_at_bounds(p: Problem, s: Solver, norms: Doubles, base: Doubles, bold: bool) -> bool:
    """Hold the unknowns whose steps cross a bound: all, or those that cross first on the way from
    the last step that was within the bounds. That one is kept in `direction`."""
    step, within, shares, first, crossed = s.step, s.direction, s.spare, 1.0, False
    for i in range(p.size):
        value, shares[i] = base[i] + step[i] / norms[i], math.inf
        if s.held[i] == LOOSE and (value < s.lower[i] or value > s.upper[i]):
            edge = ((s.lower[i] if value < s.lower[i] else s.upper[i]) - base[i]) * norms[i]
            share = (edge - within[i]) / (step[i] - within[i])
            shares[i] = min(share, 1.0) if share > 0.0 and not bold else 0.0
            first, crossed = min(first, shares[i]), True
    for i in range(p.size):
        within[i] = within[i] + first * (step[i] - within[i]) if crossed else step[i]
        if shares[i] <= first:
            below = base[i] + step[i] / norms[i] < s.lower[i]
            s.held[i] = AT_LOWER if below else AT_UPPER
            step[i] = within[i] = ((s.lower[i] if below else s.upper[i]) - base[i]) * norms[i]
    return crossed


@compiled
def bounded_step(
    p: Problem,
    s: Solver,
    factor: Doubles,
    norms: Doubles,
    base: Doubles,
    damping: float,
    projection: bool,
) -> tuple[float, float]:
    """The best step within the bounds, by exchanging active ones.

    Gives the fall in cost that it promises, and how far it moves the fitted values.
    """
    width, step, held, slope = p.width, s.step, s.held, s.spare
    for i in range(p.size):
        step[i], held[i] = 0.0, LOOSE
        if norms[i] == 0.0 or s.lower[i] == s.upper[i] or (projection and not s.linear[i]):
            held[i] = HELD
        elif base[i] <= s.lower[i] or base[i] >= s.upper[i]:
            held[i] = AT_LOWER if base[i] <= s.lower[i] else AT_UPPER
    rounds, best = 0, -math.inf
    while True:
        solve(p, s, factor, damping)
        if p.stopped:
            return 0.0, 0.0
        if s.bounded and _stop_at_bounds(p, s, norms, base, rounds < _BOLD_ROUNDS):
            continue
        predicted = squares = penalty = 0.0
        for i in range(p.size if s.bounded else 0):
            slope[i] = -damping * damping_weight(s, i) ** 2 * step[i]
            penalty -= slope[i] * step[i]
        for i in range(p.size):
            own, change, target = place(p, i), 0.0, factor[i * width + width - 1]
            for c in range(own, width - 1):
                change += factor[i * width + c] * step[unknown(p, i - own, c)]
            predicted += change * (2.0 * target - change)
            squares += change * change
            for c in range(own, width - 1 if s.bounded else 0):
                slope[unknown(p, i - own, c)] += factor[i * width + c] * (target - change)
        gained, released = rounds < _BOLD_ROUNDS or predicted - penalty > best, False
        for i in range(p.size if s.bounded and gained else 0):
            if (held[i] == AT_LOWER and slope[i] > 0.0) or (held[i] == AT_UPPER and slope[i] < 0.0):
                held[i], released = LOOSE, True
        if not released:
            return predicted, math.sqrt(squares)
        rounds, best = rounds + 1, predicted - penalty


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
        squares += (damping_weight(s, i) * step[i]) ** 2
    return math.sqrt(squares)


@compiled
def more_damping(p: Problem, s: Solver) -> float:
    """Newton's correction to the damping that brings the step to the radius (Moré, 1978)."""
    for i in range(p.size):
        if s.held[i] and s.step[i] != 0.0:
            # A step that ends on a bound keeps its length until the damping pulls it off.
            return max(4.0 * s.damping, 1e-8)
        s.spare[i] = 0.0 if s.held[i] else damping_weight(s, i) ** 2 * s.step[i] / s.length
    squares = forward_substitute(p, s.reduced, s.spare)
    return (s.length / s.radius - 1.0) / squares


@compiled
def accelerate(p: Problem, s: Solver) -> None:
    """Bend the step to follow a curved valley (Transtrum and Sethna, 2012)."""
    bend = s.spare
    for i in range(p.size):
        bend[i] = 0.0 if s.held[i] else -s.answer[(i + 1) * p.width - 1] / s.norms[i]
    forward_substitute(p, s.reduced, bend)
    for i in range(p.size):
        if s.held[i]:
            bend[i] = 0.0
    back_substitute(p, s.reduced, bend)
    if restrained_length(p, s, bend) <= 0.75 * s.length:
        for i in range(p.size):
            s.step[i] += 0.5 * bend[i]


@compiled
def newton_model(p: Problem, s: Solver) -> bool:
    """Factor the full Hessian into `model`. False if it is not positive definite."""
    width, model, factor = p.width, s.model, s.factor
    for i in range(p.size):
        # Second derivatives go as this norm squared. Had they overflowed, the step would be 0.
        if not s.held[i] and not 1e-140 < s.norms[i] < 1e140:
            return False
        own = place(p, i)
        for c in range(own, width):
            j = unknown(p, i - own, c)
            # Unknowns that are held anyway must not spoil the definiteness.
            counts = j < p.size and not s.held[i] and not s.held[j]
            model[i * width + c] = (
                s.answer[i * width + c] / s.norms[i] / s.norms[j] if counts else 0.0
            )
    for i in range(p.size):
        own = place(p, i)
        if s.held[i]:
            model[i * width + own] += 1.0
        for c in range(own, 0 if p.stopped else width - 1):
            target = offset(model, unknown(p, i - own, c) * width)
            for d in range(c, width):
                target[d] += factor[i * width + c] * factor[i * width + d]
    return cholesky(p, model) > 1e-13


@compiled
def unit_errors(p: Problem, s: Solver) -> None:
    """The standard errors for residuals of variance 1, given the unknowns at their bounds.

    Leaves the inverse factor in `model`.
    """
    width = p.width
    for i in range(p.size):
        s.step[i], s.held[i] = 0.0, LOOSE
        if s.lower[i] == s.upper[i]:
            s.held[i] = HELD
        # An infinite slope at a bound keeps the solver a rounding error short of it.
        elif s.trial[i] - s.lower[i] <= 1e-14 * abs(s.trial[i]):
            s.held[i] = AT_LOWER
        elif s.upper[i] - s.trial[i] <= 1e-14 * abs(s.trial[i]):
            s.held[i] = AT_UPPER
    solve(p, s, s.factor, 0.0)
    for i in range(p.size):
        own = place(p, i)
        for c in range(own + 1, width - 1):
            if s.held[unknown(p, i - own, c)]:
                s.reduced[i * width + c] = 0.0
    invert(p, s.reduced, s.model)
    s.inflation, s.at_bound, s.dependent = 0.0, 0, 0
    for i in range(p.size):
        squares = 0.0
        for c in range(width - 1):
            squares += s.model[i * width + c] ** 2
        s.errors[i] = math.nan if s.held[i] else math.sqrt(squares) / s.norms[i]
        s.inflation = max(s.inflation, squares)
        s.at_bound += s.held[i] == AT_LOWER or s.held[i] == AT_UPPER
        s.dependent += s.held[i] == DEPENDENT
