"""Accelerated EM, as a function from the last answer to the next trial point.

EM's own step is the score times the inverse of the complete data's information. It serves as the
first guess of a limited-memory BFGS method, which learns the missing information from the last few
steps (after Jamshidian and Jennrich, 1997). A step that would lower the likelihood is shortened, or
given up for EM's own. Only products of a score with a step are formed, so units do not matter.
"""

from __future__ import annotations

import math

from symfit_core.solvers.blocks import combine, dot
from symfit_core.solvers.codes import (
    COLLAPSED,
    CONVERGED,
    EMPTIED,
    EXHAUSTED,
    NOT_FINITE,
    RUNNING,
    STALLED,
)
from symfit_core.solvers.criteria import COST_NOISE, EPSILON
from symfit_core.solvers.gaussians import whiten
from symfit_core.solvers.maximisation import maximise
from symfit_core.solvers.native import Doubles, Entry, as_address, as_doubles, compiled, offset
from symfit_core.solvers.state import (
    COST,
    HISTORY,
    NEW,
    SCALE,
    SECANT_LAYOUT,
    MixtureProblem,
    MixtureSolver,
    as_problem,
    as_solver,
    component_rows,
    lay_out_mixture,
    tail,
)
from symfit_core.solvers.trust_region import begin

# The stages after NEW. A run that is resumed keeps its point and what it has learnt, though its
# rows may be others.
_WAITING = 1
RESUMED = 2

# Acceleration waits until EM has found its basin: until a step moves each row's score this little.
_CALM = 0.1
# Given responsibilities are imposed until then, or for so many steps.
_MOST_ASSIGNED_STEPS = 12
# A step is learnt from if the slope along it fell by this share, so that the curvature is positive.
_LEAST_CURVATURE = 1e-6
# Where the likelihood bends upwards, as beside a saddle, each step is so many times the last.
_BOOST = 3.0
# A quasi-Newton step must promise this share of what EM's own does.
_LEAST_PROMISE = 0.1

# A failed step is cut to this share. After so many failures, EM's own step is tried instead.
_BACKTRACK = 0.25
_MOST_SETBACKS = 2
# The shortest multiples of an accelerated step and of EM's own that are worth a pass.
_SHORTEST_ACCELERATED = 1e-9
_SHORTEST = 1e-10
# In standard errors: the decrement at which a run that cannot go on has converged, and the most
# that rounding may excuse.
_STATIONARY = 1e-4
_MOST_ROUNDING = 0.1
# A rise in cost within so many rounding errors may be no rise.
_ROUNDING_ERRORS = 8.0

# A component has collapsed if it is narrower than so many rounding errors of a parameter, or than
# this share of its first width. It has emptied if it has this share of the rows that it needs.
_NARROWEST = 1e3
_MOST_NARROWING = 1e-20
_FEWEST_SHARE = 0.05

# An accelerated step leaves a weight this share of its value, since one of 0 could never grow
# again. Likewise it stops short of a bound, such as a probability of 1, which EM can hardly leave.
_WEIGHT_KEPT = 0.2
_WAY_GONE = 0.9
_WAY_LEFT = 0.1
# The rounding errors of a weight, and the relative ones of a step that is meant to end on a bound.
_WEIGHT_ROUNDING = 1e-15
_BOUND_ROUNDING = 1e-12
# A step along a power of an unknown leaves this share of that power, which so stays positive.
_POWER_KEPT = 1e-4

_secant = SECANT_LAYOUT.viewer()
_secant_length = SECANT_LAYOUT.measurer()


@compiled
def _begin(p: MixtureProblem, s: MixtureSolver) -> None:
    begin(as_problem(p), as_solver(s))
    s.scratch = lay_out_mixture(s, s.memory, p)
    s.remembered = 0
    for i in range(p.size):
        s.scale[i] = 0.0


@compiled
def _in_history(p: MixtureProblem, s: MixtureSolver, number: int) -> Doubles:
    """Where the secant with this number lies."""
    return offset(s.history, number % HISTORY * _secant_length(p))


@compiled
def _remember(p: MixtureProblem, s: MixtureSolver) -> None:
    """Keep the step just made, with the changes in the score and in EM's step along it."""
    curvature = slope = 0.0
    for i in range(p.size):
        move = s.trial[i] - s.theta[i]
        curvature += move * (s.score[i] - s.trial_score[i])
        slope += move * s.score[i]
        # What was learnt no longer holds once a bound takes hold of an unknown, or lets it go.
        if s.bounded and not p.dimensions and (s.update[i] == 0.0) != (s.trial_update[i] == 0.0):
            s.remembered = 0
            return
    if curvature > _LEAST_CURVATURE * slope:
        secant = _secant(_in_history(p, s, s.remembered), p)
        for i in range(p.size):
            secant.move[i] = s.trial[i] - s.theta[i]
            secant.score_fall[i] = s.score[i] - s.trial_score[i]
            secant.update_fall[i] = s.update[i] - s.trial_update[i]
        secant.curvature[0] = curvature
        s.remembered += 1
        s.boost = 1.0
    elif slope > 0.0:
        s.boost = _BOOST * s.length


@compiled
def _aim(p: MixtureProblem, s: MixtureSolver) -> float:
    """Set the heading by the two-loop recursion, and give its product with the score."""
    n = p.size
    left = s.spare
    oldest = max(s.remembered - HISTORY, 0)
    for i in range(n):
        left[i] = s.score[i]
        s.heading[i] = s.update[i]
    for number in range(s.remembered - 1, oldest - 1, -1):
        secant = _secant(_in_history(p, s, number), p)
        share = secant.coefficient[0] = dot(secant.move, left, n) / secant.curvature[0]
        combine(left, 1.0, secant.score_fall, -share, n)
        combine(s.heading, 1.0, secant.update_fall, -share, n)
    for number in range(oldest, s.remembered):
        secant = _secant(_in_history(p, s, number), p)
        share = secant.coefficient[0] - dot(secant.score_fall, s.heading, n) / secant.curvature[0]
        combine(s.heading, 1.0, secant.move, share, n)
    return dot(s.heading, s.score, n)


@compiled
def _fall_back(p: MixtureProblem, s: MixtureSolver) -> None:
    """Forget the history, and take EM's own step."""
    s.accelerated = False
    s.remembered = 0
    s.length = s.boost = 1.0
    for i in range(p.size):
        s.heading[i] = s.update[i]


@compiled
def _is_degenerate(p: MixtureProblem, s: MixtureSolver) -> bool:
    """Whether a component has lost its rows, or has narrowed until rounding decides its density."""
    root_observations = math.sqrt(s.cost_scale)
    s.rounding = 0.0
    for i in range(p.size):
        # `scale` keeps the first norm for one observation: one over the first width.
        s.scale[i] = s.scale[i] or s.norms[i] / root_observations
        blur = EPSILON * s.norms[i] * abs(s.theta[i])
        s.rounding += blur
        sharpness = max(_NARROWEST * blur, _MOST_NARROWING * s.norms[i] / s.scale[i])
        if sharpness > root_observations and s.norms[i] > 0:
            s.status = COLLAPSED
    rows = component_rows(p, s.answer)
    for j in range(p.count):
        if rows[j] < _FEWEST_SHARE * p.fewest[j]:
            s.status = EMPTIED
    return s.status != RUNNING


@compiled
def _accept(p: MixtureProblem, s: MixtureSolver, cost: float) -> None:
    """Move to the trial point, and either end there or choose the next heading."""
    s.cost_scale = tail(as_problem(p), s.answer)[SCALE]
    root_observations = math.sqrt(s.cost_scale)
    if s.cost < math.inf:
        s.iterations += 1
        if s.decrement < _CALM * root_observations or s.remembered:
            _remember(p, s)
    for i in range(p.size):
        s.theta[i] = s.trial[i]
        s.norms[i] = s.trial_norms[i]
        s.score[i] = s.trial_score[i]
        s.update[i] = s.trial_update[i]
    s.cost = cost
    s.setbacks = 0
    if _is_degenerate(p, s):
        return

    plain = dot(s.score, s.update, p.size)
    promised = _aim(p, s)
    s.accelerated = s.remembered > 0 or s.boost > 1.0
    s.length = s.boost
    if not promised > _LEAST_PROMISE * plain:
        _fall_back(p, s)
    s.decrement = math.sqrt(s.cost_scale * max(abs(plain), promised))
    if as_address(s.assigned):
        is_calm = s.decrement < _CALM * root_observations
        if p.dimensions or is_calm or s.iterations >= _MOST_ASSIGNED_STEPS:
            _release(p, s)
    elif s.decrement <= max(s.tolerance * root_observations, min(s.rounding, _MOST_ROUNDING)):
        s.status = CONVERGED
    elif s.iterations >= s.most_iterations:
        s.status = EXHAUSTED


@compiled
def _release(p: MixtureProblem, s: MixtureSolver) -> None:
    """Leave the imposed responsibilities behind."""
    _fall_back(p, s)
    s.assigned = as_doubles(0)
    s.cost = s.decrement = math.inf
    s.iterations = 0
    if not p.dimensions:
        # The next point is accepted untested, so only the weights take their closed step.
        for i in range(p.size - p.count):
            s.heading[i] = 0.0


@compiled
def _reject(p: MixtureProblem, s: MixtureSolver) -> None:
    """Shorten a failed step, give it up for EM's own, or end the run."""
    s.setbacks += 1
    s.boost = 1.0
    if s.cost == math.inf:
        s.status = NOT_FINITE
    elif s.accelerated and s.setbacks > _MOST_SETBACKS:
        _fall_back(p, s)
    elif s.length > _SHORTEST:
        s.length *= _BACKTRACK
    elif as_address(s.assigned):
        _release(p, s)
    else:
        s.status = CONVERGED if s.decrement < _STATIONARY else STALLED


@compiled
def _moved(p: MixtureProblem, s: MixtureSolver, i: int) -> float:
    """Where the step takes an unknown."""
    here = s.theta[i]
    low = s.lower[i]
    high = s.upper[i]
    change = s.length * s.heading[i]
    if change == 0.0:
        return here
    value = here + change
    if i < p.size - p.count and not p.dimensions:
        power = p.powers[i]
        margin = _BOUND_ROUNDING * here
        if power != 1.0 and here > 0.0 and low + margin < value < high - margin:
            value = here * max(1.0 + power * change / here, _POWER_KEPT) ** (1.0 / power)
        if s.accelerated:
            low = _WAY_GONE * low + _WAY_LEFT * here
            high = _WAY_GONE * high + _WAY_LEFT * here
    return min(max(value, low), high)


@compiled
def _balance(p: MixtureProblem, s: MixtureSolver) -> None:
    """Make the trial weights add up to 1, since a total above that passes for a higher likelihood.

    A weight on a bound stays there. Moved off it by rounding, it would promise a gain for ever.
    """
    total = 0.0
    room = 1.0
    for i in range(p.size - p.count, p.size):
        if s.lower[i] < s.trial[i] < s.upper[i]:
            total += s.trial[i]
        else:
            room -= s.trial[i]
    for i in range(p.size - p.count, p.size):
        if s.lower[i] < s.trial[i] < s.upper[i]:
            s.trial[i] = min(max(room * s.trial[i] / total, s.lower[i]), s.upper[i])


@compiled
def _propose(p: MixtureProblem, s: MixtureSolver) -> None:
    """Set the trial point, shortening the step until the weights and covariances are valid."""
    first_weight = p.size - p.count
    while s.status == RUNNING:
        for i in range(first_weight, p.size):
            low = max(s.lower[i], _WEIGHT_KEPT * s.theta[i] if s.accelerated else 0.0)
            distance = (low if s.heading[i] < 0.0 else s.upper[i]) - s.theta[i]
            if s.length * abs(s.heading[i]) > abs(distance) + _WEIGHT_ROUNDING:
                s.length = abs(distance / s.heading[i])
        if not p.dimensions:
            for i in range(p.size):
                # The rest must keep pace with a reciprocal, which cannot pass 0.
                if p.powers[i] < 0.0 and s.length * s.heading[i] > _WAY_GONE * s.theta[i] > 0.0:
                    s.length = _WAY_GONE * s.theta[i] / s.heading[i]
        for i in range(p.size):
            s.trial[i] = _moved(p, s, i)
        _balance(p, s)
        if s.accelerated and s.length < _SHORTEST_ACCELERATED:
            _fall_back(p, s)
        elif not p.dimensions or whiten(p, s):
            return
        elif s.accelerated:
            s.length *= 0.5
        else:
            s.status = COLLAPSED


@compiled
def _judge(p: MixtureProblem, s: MixtureSolver) -> None:
    """Accept or reject the trial point, or end the run if its sums give no M-step."""
    cost = tail(as_problem(p), s.answer)[COST]
    rise = cost - s.cost
    # So small a rise may be rounding, and the slopes at the step's two ends judge instead.
    noise = COST_NOISE * (abs(s.cost) + s.cost_scale) + _ROUNDING_ERRORS * s.rounding
    fails = not (abs(cost) < math.inf and (s.cost == math.inf or rise <= noise))
    if not fails and not maximise(p, s):
        fails = True
        if not (s.accelerated and s.cost < math.inf):
            s.status = COLLAPSED
            for j in range(p.count):
                if not component_rows(p, s.answer)[j] > 0.0:
                    s.status = EMPTIED
            return
    if not fails and rise > 0.0:
        fails = dot(s.score, s.heading, p.size) + dot(s.trial_score, s.heading, p.size) < 0
    if fails:
        _reject(p, s)
    else:
        _accept(p, s, cost)


@Entry
def advance(p: MixtureProblem, s: MixtureSolver) -> None:
    """Take in the answer at the trial point, and set the next one or the status."""
    if s.stage == _WAITING:
        _judge(p, s)
        _propose(p, s)
        return
    if s.stage == NEW:
        _begin(p, s)
    s.stage = _WAITING
    s.status = RUNNING
    s.cost = math.inf
    s.boost = 1.0
    for i in range(p.size):
        s.trial[i] = s.theta[i]
    if p.dimensions and not whiten(p, s):
        s.status = COLLAPSED
