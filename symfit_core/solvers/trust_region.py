"""Gauss-Newton in a trust region, as a function from the last answer to the next request.

The solver never touches a row. It asks for a pass (`request`, at `trial`) and is called again with
the `answer`, so one thread, many threads or Python may do the summing. Every test is relative to
the residuals or to the Jacobian's columns, so the units of data and parameters do not matter.

A plain run takes Gauss-Newton steps. Only when that is slow does it turn to the dearer means:
variable projection after a failed step, geodesic acceleration in a long valley, and Newton's
method when large residuals make the convergence linear.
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
from symfit_core.solvers.native import Entry, as_integers, compiled, offset
from symfit_core.solvers.state import Problem, Solver
from symfit_core.solvers.steps import (
    accelerate,
    bounded_step,
    factorize,
    more_damping,
    move,
    newton_model,
    restrained_length,
    unit_errors,
)

# What the solver is waiting for, and what it does next.
_NEW, _PROJECTION, _TRIAL, _HESSIAN, _BEND = range(5)
_WAIT, _JUDGE, _REJECT, _DAMP, _FINISH, _CONCLUDE, _PROJECT, _ASSESS, _NEWTON, _STEP = range(10)

_EPSILON = 2.0**-52
_FIRST_RADIUS = 100.0
_VALLEY_ITERATIONS = 10
# Past this variance inflation, errors from normal equations would have under 9 digits.
_MOST_INFLATION = 1e6
# Normal equations square the condition number. Below this pivot, the rows are factored instead.
_SMALLEST_PIVOT = 1e-9


@compiled
def begin(p: Problem, s: Solver) -> None:
    """Lay out the solver's memory, and bring the start within the bounds."""
    n, cells = p.size + 1, p.cells
    s.theta, s.lower, s.upper = s.memory, offset(s.memory, n), offset(s.memory, 2 * n)
    s.errors, s.norms = offset(s.memory, 3 * n), offset(s.memory, 4 * n)
    s.held, s.trial = as_integers(offset(s.memory, 5 * n)), offset(s.memory, 6 * n)
    s.direction, s.step = offset(s.memory, 7 * n), offset(s.memory, 8 * n)
    s.scale, s.probe_norms = offset(s.memory, 9 * n), offset(s.memory, 10 * n)
    s.spare, s.row = offset(s.memory, 11 * n), offset(s.memory, 12 * n)
    s.factor = offset(s.memory, 13 * n)
    s.reduced, s.model = offset(s.factor, cells), offset(s.factor, 2 * cells)
    s.probe, s.answer = offset(s.factor, 3 * cells), offset(s.factor, 4 * cells)
    s.scratch = offset(s.factor, 5 * cells)
    s.status, s.iterations, s.newton, s.strikes, s.leapt = RUNNING, 0, 0, 0, 0
    s.cost = s.level = s.gain = s.radius = math.inf
    s.damping = s.predicted = s.length = s.contraction = 0.0
    for i in range(p.size):
        if not s.bounded:
            s.lower[i], s.upper[i] = -math.inf, math.inf
        s.errors[i], s.norms[i], s.held[i] = math.nan, 0.0, LOOSE
        s.theta[i] = s.trial[i] = min(max(s.theta[i], s.lower[i]), s.upper[i])


@compiled
def _ask_for_trial(s: Solver) -> int:
    s.stage = _PROJECTION if s.projecting else _TRIAL
    s.request, s.repeats = FACTOR if s.orthogonal else SUMS, 0
    return _WAIT


@compiled
def _project(p: Problem, s: Solver, cost: float, predicted: float) -> int:
    """Put the linear unknowns of the trial point at their best values."""
    if cost - predicted > s.cost * (1.0 + 1e-6) + 1e-7 * cost:
        return _REJECT
    if predicted <= 1e-3 * min(s.cost - cost, 1e-3 * cost) or predicted <= 1e-15 * cost:
        return _JUDGE
    # A coefficient that falls by many orders is lost to cancellation: solve for it from 0.
    again = False
    for i in range(p.size):
        size = s.trial[i] * s.probe_norms[i]
        again |= abs(size + s.step[i]) < 1e-7 * abs(size) and s.repeats == 0
    move(p, s, s.trial, s.probe_norms)
    if again:
        s.repeats = 1
        for i in range(p.size):
            if s.linear[i]:
                s.trial[i] = min(max(0.0, s.lower[i]), s.upper[i])
    elif s.most_iterations == 0 and not s.thorough and cost - predicted > 1e-7 * cost:
        for i in range(p.size):
            s.theta[i] = s.trial[i]
        s.cost, s.status = cost - predicted, EXHAUSTED
    else:
        s.stage = _TRIAL
    return _WAIT


@compiled
def _is_acceptable(p: Problem, s: Solver, cost: float) -> bool:
    if s.cost - cost > 1e-4 * s.predicted:
        return True
    # This close, the fall in cost is lost in rounding, and the length of the next step judges.
    blur = 2.0 * math.sqrt(s.level) * s.rounding if p.inexactness else 0.0
    close = s.gain**2 <= 1e-6 * s.level + blur and s.damping == 0.0 and s.strikes < 3
    noise = 1e-6 * s.level + 1e-13 * abs(s.cost) + blur
    return (close or s.predicted == 0.0) and cost <= s.cost + noise


@compiled
def _classic_radius(s: Solver, cost: float) -> float:
    """The next radius by the rules of Moré (1978), whose steps scipy's users are used to."""
    fall, radius = s.cost - cost, min(s.radius, s.length) if s.iterations == 0 else s.radius
    if fall > 0.25 * s.predicted:
        return 2.0 * s.length if s.damping == 0.0 or fall >= 0.75 * s.predicted else radius
    slope = s.predicted - s.damping * s.length**2
    share = 0.5 if fall >= 0.0 else slope / (2.0 * slope - fall)
    return (share if share > 0.1 and cost < 100.0 * s.cost else 0.1) * min(radius, 10.0 * s.length)


@compiled
def _accept(p: Problem, s: Solver, cost: float) -> None:
    fresh = s.predicted == 0.0
    s.level = s.answer[p.cells - 2] if p.likelihood else cost
    if not fresh:
        ratio = (s.cost - cost) / s.predicted
        if s.classic and s.predicted > 1e-6 * s.level:
            s.radius = _classic_radius(s, cost)
        elif ratio > 0.75 or s.predicted < 1e-9 * s.level:
            s.radius = max(s.radius, 3.0 * s.length)
        elif ratio < 0.25:
            s.radius = 0.5 * s.length
        s.iterations += 1
    elif s.radius == math.inf:
        s.radius = _FIRST_RADIUS * math.sqrt(s.level)
    s.cost, s.has_hessian = cost, 0
    response = s.rounding = math.sqrt(s.answer[p.cells - 2])
    # A likelihood asks for rows when its Hessian is indefinite, which the next one need not be.
    s.orthogonal |= s.request == FACTOR and not p.likelihood
    s.from_rows = s.request == FACTOR
    for i in range(p.size):
        s.theta[i], s.norms[i] = s.trial[i], s.probe_norms[i]
        # Remembering a column's past length keeps its parameter from running off as it fades.
        s.scale[i] = (
            s.norms[i] if fresh else max(s.norms[i], (1.0 if s.classic else 0.5) * s.scale[i])
        )
        s.rounding += s.norms[i] * abs(s.theta[i])
    # Beside a pole, rounding a parameter changes everything, and that is no sign of an optimum.
    s.rounding = _EPSILON * (s.rounding if _EPSILON * s.rounding < 1e-2 * response else response)
    s.rounding += 0.3 * p.inexactness * response
    for i in range(p.cells):
        s.factor[i] = s.probe[i]


@compiled
def _has_converged(s: Solver, gain: float, contraction: float) -> bool:
    """Whether what would be left after the full step is negligible beside the residuals."""
    limit = s.tolerance * math.sqrt(s.level)
    return gain <= max(limit, 0.5 * s.rounding) or (
        gain <= 1e3 * limit and gain * contraction <= limit
    )


@compiled
def _start_projecting(p: Problem, s: Solver) -> bool:
    if s.projecting or not s.may_project:
        return False
    s.projecting, s.predicted = 1, 0.0
    for i in range(p.size):
        s.trial[i] = s.theta[i]
    return True


@compiled
def _receive(p: Problem, s: Solver) -> int:
    """Take in the sums at a trial point."""
    cost = s.answer[p.cells - 1]
    if not abs(cost) < math.inf or (s.stage == _TRIAL and not _is_acceptable(p, s, cost)):
        return _REJECT
    if not factorize(p, s, s.probe, s.probe_norms, _SMALLEST_PIVOT):
        if s.request == FACTOR:
            return _REJECT
        s.request = FACTOR
        return _WAIT
    return _PROJECT if s.stage == _PROJECTION else _JUDGE


@compiled
def _ask_for_hessian(p: Problem, s: Solver) -> int:
    s.newton, s.stage, s.request = 1, _HESSIAN, SECOND
    for i in range(p.size):
        s.trial[i] = s.theta[i]
    return _WAIT


@compiled
def _reject(p: Problem, s: Solver) -> int:
    residual = math.sqrt(s.level)
    if s.cost == math.inf:
        s.status = NOT_FINITE
        return _WAIT
    if s.predicted == 0.0:
        # Projection failed even at the current point, so go on without it.
        s.projecting, s.may_project = 0, 0
        return _STEP
    # A point whose derivatives are not finite is rejected, however low its cost.
    is_classic = (
        s.classic
        and s.predicted > 1e-6 * s.level
        and not _is_acceptable(p, s, s.answer[p.cells - 1])
    )
    s.radius = (
        _classic_radius(s, s.answer[p.cells - 1]) if is_classic else 0.3 * min(s.radius, s.length)
    )
    if s.predicted <= _EPSILON * s.level or not 0.0 < s.radius < math.inf:
        s.status = CONVERGED if s.gain <= 1e-6 * residual else STALLED
        return _FINISH
    if s.gain > 1e-3 * residual and _start_projecting(p, s):
        return _ask_for_trial(s)
    if s.curved and not s.newton and s.gain <= 0.03 * residual:
        return _ask_for_hessian(p, s)
    return _STEP


@compiled
def _assess(p: Problem, s: Solver, predicted: float, gain: float) -> int:
    """Decide how to go on from a new point, given its full Gauss-Newton step."""
    residual, undamped = math.sqrt(s.level), s.damping == 0.0 and s.predicted > 0.0
    contraction = gain / s.gain if undamped else 1.0
    slow = undamped and min(contraction, s.contraction) > 0.15 and gain < 0.1 * residual
    s.gain, s.contraction = gain, contraction if undamped else 0.0
    s.strikes += undamped and contraction > 0.9 and gain <= 1e-3 * residual
    # How fast Newton's steps have shrunk says nothing about what a Gauss-Newton step would leave.
    scoring = p.likelihood != 0 and s.from_rows != 0
    if _has_converged(s, gain, 1.0 if s.newton or scoring else contraction) or (
        s.strikes > 0 and gain <= 1e-8 * residual
    ):
        if scoring:
            # A last step that is never tried might cross the edge of what the family allows.
            s.status = CONVERGED
            return _FINISH
        return _finish_with_step(p, s, predicted)
    if s.iterations >= s.most_iterations:
        s.status = EXHAUSTED
        return _FINISH
    long = s.iterations >= _VALLEY_ITERATIONS
    if long and gain > 1e-3 * residual and _start_projecting(p, s):
        return _ask_for_trial(s)
    crawling = s.iterations >= 2 * _VALLEY_ITERATIONS or (long and s.predicted < 1e-3 * s.level)
    if s.curved and (s.newton or slow or s.strikes or crawling):
        return _ask_for_hessian(p, s)
    return _DAMP


@compiled
def _finish_with_step(p: Problem, s: Solver, predicted: float) -> int:
    move(p, s, s.theta, s.norms)
    # Where the model is flat, a step that promises next to nothing may still be a leap.
    leaps = False
    for i in range(p.size):
        leaps |= not s.linear[i] and abs(s.trial[i] - s.theta[i]) > 0.01 * abs(s.theta[i])
    if leaps and not s.leapt and s.iterations < s.most_iterations:
        s.leapt = 1
        return _DAMP
    s.status, s.predicted = CONVERGED, predicted
    return _FINISH if leaps else _CONCLUDE


@compiled
def _propose(p: Problem, s: Solver, predicted: float) -> int:
    """Ask for the point that the step leads to, or first for the bend in the way there."""
    s.predicted = max(predicted, 1e-300)
    if s.curved and s.damping > 0.0 and not s.has_hessian and s.iterations >= _VALLEY_ITERATIONS:
        for i in range(p.size):
            s.trial[i] = s.theta[i]
            s.direction[i] = s.step[i] / s.norms[i] if s.norms[i] > 0.0 else 0.0
        s.stage, s.request = _BEND, ACCELERATION
        return _WAIT
    move(p, s, s.theta, s.norms)
    return _ask_for_trial(s)


@compiled
def _conclude(p: Problem, s: Solver) -> int:
    """Work out the errors, unless the point must first be factored more accurately."""
    if s.thorough:
        unit_errors(p, s)
        if s.inflation > _MOST_INFLATION * (100.0 if p.likelihood else 1.0) and not s.orthogonal:
            s.status, s.orthogonal, s.predicted, s.gain = RUNNING, 1, 0.0, math.inf
            s.cost, s.stage, s.request = math.inf, _TRIAL, FACTOR
            return _WAIT
    s.cost = s.cost - s.predicted if p.likelihood else max(s.cost - s.predicted, 0.0)
    s.level = s.level if p.likelihood else s.cost
    for i in range(p.size):
        s.theta[i] = s.trial[i]
    return _WAIT


@Entry
def advance(p: Problem, s: Solver) -> None:
    """Take in the answer to the last request, and make the next one or set the status."""
    if s.stage == _NEW:
        begin(p, s)
        action = _ask_for_trial(s)
    elif s.stage == _BEND:
        accelerate(p, s)
        move(p, s, s.theta, s.norms)
        action = _ask_for_trial(s)
    elif s.stage == _HESSIAN:
        s.has_hessian, action = newton_model(p, s), _NEWTON
    else:
        action = _receive(p, s)
    cost, predicted, gain, damping = s.answer[p.cells - 1], 0.0, 0.0, 0.0
    while action != _WAIT and not p.stopped:
        if action >= _PROJECT:
            # These actions each begin with a step; one call site keeps the compilation short.
            factor, norms, base = s.model if s.has_hessian else s.factor, s.norms, s.theta
            if action == _PROJECT:
                factor, norms, base = s.probe, s.probe_norms, s.trial
            predicted, gain = bounded_step(p, s, factor, norms, base, damping, action == _PROJECT)
        if action == _PROJECT:
            action = _project(p, s, cost, predicted)
        elif action == _JUDGE and _is_acceptable(p, s, cost):
            _accept(p, s, cost)
            action = _ASSESS
        elif action == _JUDGE or action == _REJECT:
            action = _reject(p, s)
        elif action == _ASSESS:
            action = _assess(p, s, predicted, gain)
        elif (
            action == _NEWTON
            and s.has_hessian
            and _has_converged(s, gain, max(s.contraction or 1.0, 0.02))
        ):
            action = _finish_with_step(p, s, predicted)
        elif action == _FINISH:
            s.predicted, action = 0.0, _CONCLUDE
            for i in range(p.size):
                s.trial[i] = s.theta[i]
        elif action == _CONCLUDE:
            action = _conclude(p, s)
        else:
            s.damping, s.length = damping, restrained_length(p, s, s.step)
            extra = more_damping(p, s) if s.length > (1.1 if s.classic else 1.2) * s.radius else 0.0
            if 1e-3 * damping < extra < math.inf:
                damping, action = damping + extra, _STEP
            else:
                action = _propose(p, s, predicted)
