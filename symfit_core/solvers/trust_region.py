"""Gauss-Newton in a trust region, as a function from the last answer to the next request.

The solver never touches a row. It asks for a pass (`request`, at `trial`) and is called again with
the `answer`, so one thread, many threads or Python may do the summing. Every test is relative to
the residuals or to the Jacobian's columns, so the units of data and parameters do not matter.

A plain run takes Gauss-Newton steps. Only when that is slow does it turn to the dearer means:
variable projection after a failed step, geodesic acceleration in a long valley, and Newton's
method when large residuals make the convergence linear.

`advance` is the main loop. Each function that it calls does one action and gives the next one. The
tests that accept a step, resize the region and end the run are in `criteria`.
"""

from __future__ import annotations

import math

from symfit_core.solvers.codes import (
    ACCELERATION,
    CONVERGED,
    EXHAUSTED,
    FACTOR,
    LOOSE,
    NOT_FINITE,
    RUNNING,
    SECOND,
    STALLED,
    SUMS,
)
from symfit_core.solvers.criteria import (
    EPSILON,
    UNSEEN_REDUCTION,
    has_converged,
    is_acceptable,
    is_too_long,
    radius_after_failure,
    radius_after_success,
    rounding_error,
)
from symfit_core.solvers.native import Doubles, Entry, compiled
from symfit_core.solvers.state import COST, NEW, SCALE, Problem, Solver, lay_out_solver, tail
from symfit_core.solvers.steps import (
    accelerate,
    bounded_step,
    factor_hessian,
    factorize,
    more_damping,
    move,
    restrained_length,
    unit_errors,
)

# The stages after NEW: what the solver is waiting for.
_AWAITS_PROJECTION = 1  # the sums at a trial point whose linear unknowns are yet to be solved for
_AWAITS_TRIAL = 2  # the sums at a trial point
_AWAITS_HESSIAN = 3
_AWAITS_ACCELERATION = 4

# The actions of the main loop.
_WAIT = 0  # return to the caller, for a pass or for good
_JUDGE = 1  # accept or reject the trial point
_REJECT = 2
_RESTRAIN = 3  # propose the step if it lies in the trust region, or else damp it further
_STAY = 4  # end at the current point
_CONCLUDE = 5  # end at the trial point
# Each of these first solves for a step.
_PROJECT = 6  # move the trial point's linear unknowns
_ASSESS = 7  # choose how to go on from a point that has just been accepted
_NEWTON = 8  # end if Newton's step is negligible, or else restrain it
_RETRY = 9  # restrain it

# The first radius, in lengths of the residuals. It restrains only a wild step.
_FIRST_RADIUS = 100.0
# The share of a column's past norm that `scale` keeps in each step. Remembering it keeps a
# parameter from running off as its column fades. MINPACK keeps it all.
_NORM_MEMORY = 0.5
# After so many iterations, the run is taken to be following a curved valley.
_VALLEY_ITERATIONS = 10
# Past this variance inflation, errors from normal equations would have under 9 digits. A
# likelihood's may have two digits fewer, since its rows do not give the exact Hessian.
MOST_INFLATION = 1e6
_MOST_LIKELIHOOD_INFLATION = 1e8
# Normal equations square the condition number. Below this pivot, the rows are factored instead.
_SMALLEST_PIVOT = 1e-9

# Decrements, as shares of the length of the residuals. Below the first, steps that shrink slowly
# show large residuals. Below the second, a failed step does too. Below the third, projection has
# nothing left to give.
_NEAR = 0.1
_NEARER = 0.03
_CLOSE = 1e-3
# Below these, a run has converged although no step lowers the cost, or its steps stop shrinking.
_STATIONARY = 1e-6
_NOISY = 1e-8
# Ratios of one decrement to the last: convergence that is only linear, and none at all.
_SLOW_CONTRACTION = 0.15
_NO_CONTRACTION = 0.9
# The best ratio that is credited to Newton's method.
_NEWTON_CONTRACTION = 0.02
# In a valley, a step that lowers the cost by less than this share is crawling.
_CRAWL = 1e-3
# The last step goes untried, if it changes no nonlinear unknown by more than this share.
LONGEST_UNTRIED_STEP = 0.01
# A correction to the damping below this share of it would hardly change the step.
_LEAST_CORRECTION = 1e-3
# A prediction of 0 means that the point has not moved, so a real step predicts at least this.
_LEAST_PREDICTION = 1e-300

# A projection is skipped if it would add less than this share to the reduction in cost, and less
# than its square to the cost; or if it is within the cost's rounding error.
_IDLE_PROJECTION = 1e-3
_COST_ROUNDING = 1e-15
# A difference below this share of its terms has lost half of its digits.
_CANCELLATION = 1e-7


@compiled
def _copy(p: Problem, source: Doubles, target: Doubles) -> None:
    for i in range(p.size):
        target[i] = source[i]


@compiled
def begin(p: Problem, s: Solver) -> None:
    """Lay out the solver's memory, and bring the start within the bounds."""
    s.scratch = lay_out_solver(s, s.memory, p)
    s.status = RUNNING
    s.iterations = s.newton = s.setbacks = s.tried_last_step = 0
    s.cost = s.cost_scale = s.decrement = s.radius = math.inf
    s.damping = s.predicted = s.length = s.contraction = 0.0
    for i in range(p.size):
        if not s.bounded:
            s.lower[i] = -math.inf
            s.upper[i] = math.inf
        s.errors[i] = math.nan
        s.norms[i] = 0.0
        s.held[i] = LOOSE
        s.theta[i] = s.trial[i] = min(max(s.theta[i], s.lower[i]), s.upper[i])


@compiled
def _ask_for_trial(s: Solver) -> int:
    s.stage = _AWAITS_PROJECTION if s.projecting else _AWAITS_TRIAL
    s.request = FACTOR if s.orthogonal else SUMS
    s.solved_from_zero = False
    return _WAIT


@compiled
def _ask_for_hessian(p: Problem, s: Solver) -> int:
    s.newton = True
    s.stage = _AWAITS_HESSIAN
    s.request = SECOND
    _copy(p, s.theta, s.trial)
    return _WAIT


@compiled
def _start_projecting(p: Problem, s: Solver) -> bool:
    """Turn to variable projection at the current point, if that is allowed and still of use."""
    is_far = s.decrement > _CLOSE * math.sqrt(s.cost_scale)
    if s.projecting or not s.may_project or not is_far:
        return False
    s.projecting = True
    s.predicted = 0.0
    _copy(p, s.theta, s.trial)
    return True


@compiled
def _receive(p: Problem, s: Solver, cost: float) -> int:
    """Take in the sums at a trial point, and factor them."""
    if not abs(cost) < math.inf or (s.stage == _AWAITS_TRIAL and not is_acceptable(p, s, cost)):
        return _REJECT
    if factorize(p, s, _SMALLEST_PIVOT):
        return _PROJECT if s.stage == _AWAITS_PROJECTION else _JUDGE
    if s.request == FACTOR:
        return _REJECT
    s.request = FACTOR
    return _WAIT


@compiled
def _project(p: Problem, s: Solver, cost: float, predicted: float) -> int:
    """Put the linear unknowns of the trial point at their best values."""
    projected = cost - predicted
    if projected > s.cost * (1.0 + UNSEEN_REDUCTION) + _CANCELLATION * cost:
        return _REJECT
    idle = _IDLE_PROJECTION * min(s.cost - cost, _IDLE_PROJECTION * cost)
    if predicted <= idle or predicted <= _COST_ROUNDING * cost:
        return _JUDGE
    # A coefficient that falls by many orders is lost to cancellation: solve for it from 0.
    cancels = False
    for i in range(p.size):
        size = s.trial[i] * s.trial_norms[i]
        cancels |= abs(size + s.step[i]) < _CANCELLATION * abs(size)
    move(p, s, s.trial, s.trial_norms)
    if cancels and not s.solved_from_zero:
        s.solved_from_zero = True
        for i in range(p.size):
            if p.linear[i]:
                s.trial[i] = min(max(0.0, s.lower[i]), s.upper[i])
    elif s.most_iterations == 0 and not s.thorough and projected > _CANCELLATION * cost:
        # Only the projected cost was wanted, and that is known without another pass.
        _copy(p, s.trial, s.theta)
        s.cost = projected
        s.status = EXHAUSTED
    else:
        s.stage = _AWAITS_TRIAL
    return _WAIT


@compiled
def _accept(p: Problem, s: Solver, cost: float) -> int:
    """Move to the trial point."""
    has_moved = s.predicted != 0.0
    scale = tail(p, s.answer)[SCALE]
    s.cost_scale = scale if p.likelihood else cost
    if has_moved:
        s.radius = radius_after_success(s, cost)
        s.iterations += 1
    elif s.radius == math.inf:
        s.radius = _FIRST_RADIUS * math.sqrt(s.cost_scale)
    s.cost = cost
    s.has_hessian = False
    s.from_rows = s.request == FACTOR
    # A likelihood asks for rows when its Hessian is indefinite, which the next one need not be.
    s.orthogonal |= s.request == FACTOR and not p.likelihood
    memory = 1.0 if s.minpack else _NORM_MEMORY
    for i in range(p.size):
        s.theta[i] = s.trial[i]
        s.norms[i] = s.trial_norms[i]
        s.scale[i] = max(s.norms[i], memory * s.scale[i]) if has_moved else s.norms[i]
    s.rounding = rounding_error(p, s, math.sqrt(scale))
    for i in range(p.cells):
        s.factor[i] = s.trial_factor[i]
    return _ASSESS


@compiled
def _reject(p: Problem, s: Solver, cost: float) -> int:
    """Shrink the trust region after a failed step, and choose what to try instead."""
    if s.cost == math.inf:
        s.status = NOT_FINITE
        return _WAIT
    if s.predicted == 0.0:
        # Projection failed even at the current point, so go on without it.
        s.projecting = s.may_project = False
        return _RETRY
    residual = math.sqrt(s.cost_scale)
    s.radius = radius_after_failure(p, s, cost)
    if s.predicted <= EPSILON * s.cost_scale or not 0.0 < s.radius < math.inf:
        s.status = CONVERGED if s.decrement <= _STATIONARY * residual else STALLED
        return _STAY
    if _start_projecting(p, s):
        return _ask_for_trial(s)
    if s.curved and not s.newton and s.decrement <= _NEARER * residual:
        return _ask_for_hessian(p, s)
    return _RETRY


@compiled
def _assess(p: Problem, s: Solver, predicted: float, decrement: float) -> int:
    """Decide how to go on from a new point, given its full Gauss-Newton step."""
    residual = math.sqrt(s.cost_scale)
    was_undamped = s.damping == 0.0 and s.predicted > 0.0
    contraction = decrement / s.decrement if was_undamped else 1.0
    is_linear_rate = was_undamped and min(contraction, s.contraction) > _SLOW_CONTRACTION
    s.decrement = decrement
    s.contraction = contraction if was_undamped else 0.0
    s.setbacks += was_undamped and contraction > _NO_CONTRACTION and decrement <= _CLOSE * residual

    is_scoring = p.likelihood != 0 and s.from_rows != 0
    # How fast Newton's steps have shrunk says nothing about what a Gauss-Newton step would leave.
    expected = 1.0 if s.newton or is_scoring else contraction
    is_noise = s.setbacks > 0 and decrement <= _NOISY * residual
    if has_converged(s, decrement, expected) or is_noise:
        if not is_scoring:
            return _finish_with_step(p, s, predicted)
        # A last step that is never tried might cross the edge of what the family allows.
        s.status = CONVERGED
        return _STAY
    if s.iterations >= s.most_iterations:
        s.status = EXHAUSTED
        return _STAY

    in_valley = s.iterations >= _VALLEY_ITERATIONS
    if in_valley and _start_projecting(p, s):
        return _ask_for_trial(s)
    is_slow = is_linear_rate and decrement < _NEAR * residual
    is_slow |= in_valley and s.predicted < _CRAWL * s.cost_scale
    is_slow |= s.iterations >= 2 * _VALLEY_ITERATIONS
    if s.curved and (s.newton or s.setbacks or is_slow):
        return _ask_for_hessian(p, s)
    return _RESTRAIN


@compiled
def _finish_with_step(p: Problem, s: Solver, predicted: float) -> int:
    """End the run with a step that is negligible in the fitted values, without trying it."""
    move(p, s, s.theta, s.norms)
    # Where the model is flat, a step that promises next to nothing may still be a leap.
    leaps = False
    for i in range(p.size):
        change = abs(s.trial[i] - s.theta[i])
        leaps |= not p.linear[i] and change > LONGEST_UNTRIED_STEP * abs(s.theta[i])
    if leaps and not s.tried_last_step and s.iterations < s.most_iterations:
        s.tried_last_step = True
        return _RESTRAIN
    s.status = CONVERGED
    s.predicted = predicted
    return _STAY if leaps else _CONCLUDE


@compiled
def _assess_newton(p: Problem, s: Solver, predicted: float, decrement: float) -> int:
    """End the run if the Hessian is positive definite and Newton's step is negligible."""
    expected = max(s.contraction or 1.0, _NEWTON_CONTRACTION)
    if s.has_hessian and has_converged(s, decrement, expected):
        return _finish_with_step(p, s, predicted)
    return _RESTRAIN


@compiled
def _restrain(p: Problem, s: Solver, damping: float, predicted: float) -> tuple[int, float]:
    """The next action and damping: propose the step, or damp it further if it is too long."""
    s.damping = damping
    s.length = restrained_length(p, s, s.step)
    if is_too_long(s):
        correction = more_damping(p, s)
        if _LEAST_CORRECTION * damping < correction < math.inf:
            return _RETRY, damping + correction
    s.predicted = max(predicted, _LEAST_PREDICTION)
    if s.curved and damping > 0.0 and not s.has_hessian and s.iterations >= _VALLEY_ITERATIONS:
        for i in range(p.size):
            s.trial[i] = s.theta[i]
            s.direction[i] = s.step[i] / s.norms[i] if s.norms[i] > 0.0 else 0.0
        s.stage = _AWAITS_ACCELERATION
        s.request = ACCELERATION
        return _WAIT, damping
    move(p, s, s.theta, s.norms)
    return _ask_for_trial(s), damping


@compiled
def _conclude(p: Problem, s: Solver) -> int:
    """End at the trial point with its errors, unless it must first be factored more accurately."""
    if s.thorough:
        unit_errors(p, s)
        most = _MOST_LIKELIHOOD_INFLATION if p.likelihood else MOST_INFLATION
        if s.variance_inflation > most and not s.orthogonal:
            s.status = RUNNING
            s.orthogonal = True
            s.predicted = 0.0
            s.cost = s.decrement = math.inf
            s.stage = _AWAITS_TRIAL
            s.request = FACTOR
            return _WAIT
    s.cost -= s.predicted
    if not p.likelihood:
        s.cost = s.cost_scale = max(s.cost, 0.0)
    _copy(p, s.trial, s.theta)
    return _WAIT


@Entry
def advance(p: Problem, s: Solver) -> None:
    """Take in the answer to the last request, and make the next one or set the status."""
    if s.stage == NEW:
        begin(p, s)
        _ask_for_trial(s)
        return
    if s.stage == _AWAITS_ACCELERATION:
        accelerate(p, s)
        move(p, s, s.theta, s.norms)
        _ask_for_trial(s)
        return

    cost = tail(p, s.answer)[COST]
    if s.stage == _AWAITS_HESSIAN:
        s.has_hessian = factor_hessian(p, s)
        action = _NEWTON
    else:
        action = _receive(p, s, cost)
    predicted = decrement = damping = 0.0
    while action != _WAIT and not p.stopped:
        # Each long function has one call site, which keeps the compilation short.
        if action >= _PROJECT:
            is_projection = action == _PROJECT
            predicted, decrement = bounded_step(p, s, damping, is_projection, is_projection)
        if action == _PROJECT:
            action = _project(p, s, cost, predicted)
        elif action == _JUDGE:
            action = _accept(p, s, cost) if is_acceptable(p, s, cost) else _REJECT
        elif action == _REJECT:
            action = _reject(p, s, cost)
        elif action == _ASSESS:
            action = _assess(p, s, predicted, decrement)
        elif action == _NEWTON:
            action = _assess_newton(p, s, predicted, decrement)
        elif action == _RESTRAIN or action == _RETRY:
            action, damping = _restrain(p, s, damping, predicted)
        elif action == _STAY:
            s.predicted = 0.0
            _copy(p, s.theta, s.trial)
            action = _CONCLUDE
        else:
            action = _conclude(p, s)
