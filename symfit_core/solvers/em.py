"""Accelerated EM, as a function from the last answer to the next trial point.

EM's own step is the score times the inverse of the complete data's information. It serves as the
first guess of a limited-memory BFGS method, which learns the missing information from the last few
steps (after Jamshidian and Jennrich, 1997). A step that would lower the likelihood is shortened, or
given up for EM's own. Only products of a score with a step are formed, so units do not matter.
"""

from __future__ import annotations

import math

from symfit_core.solvers.codes import (
    COLLAPSED,
    CONVERGED,
    EMPTIED,
    EXHAUSTED,
    NOT_FINITE,
    RUNNING,
    STALLED,
)
from symfit_core.solvers.gaussians import whiten
from symfit_core.solvers.maximisation import maximise
from symfit_core.solvers.native import Entry, as_address, as_doubles, compiled, offset
from symfit_core.solvers.passes import combine, dot
from symfit_core.solvers.state import MixtureProblem, MixtureSolver, as_problem, as_solver
from symfit_core.solvers.trust_region import begin

# A run that is resumed keeps its point and what it has learnt, though its rows may be others.
_NEW, _WAITING, RESUMED = range(3)
_MEMORY = 20
_EPSILON = 2.0**-52
# Acceleration waits until EM has found its basin: until a step moves each row's score this little.
_CALM = 0.1
_MOST_ASSIGNED_STEPS = 12


def memory_size(p: MixtureProblem) -> int:
    """How many doubles a run needs besides those of a pass."""
    history = _MEMORY * (3 * p.size + 2)
    return 6 * p.size + history + p.count * p.uniforms + 3 * p.dimensions**2


@compiled
def _begin(p: MixtureProblem, s: MixtureSolver) -> None:
    begin(as_problem(p), as_solver(s))
    n = p.size
    s.score, s.update, s.next_score = s.scratch, offset(s.scratch, n), offset(s.scratch, 2 * n)
    s.next_update, s.heading = offset(s.scratch, 3 * n), offset(s.scratch, 4 * n)
    s.rows, s.history = offset(s.scratch, 5 * n), offset(s.scratch, 6 * n)
    s.whitening = offset(s.history, _MEMORY * (3 * n + 2))
    s.square = offset(s.whitening, p.count * p.uniforms)
    s.scratch = offset(s.square, 3 * p.dimensions**2)
    s.remembered = 0
    for i in range(n):
        s.scale[i] = 0.0


@compiled
def _remember(p: MixtureProblem, s: MixtureSolver) -> None:
    """Keep the step just made, with the changes in the score and in EM's step along it."""
    n, curvature, slope = p.size, 0.0, 0.0
    for i in range(n):
        move = s.trial[i] - s.theta[i]
        curvature += move * (s.score[i] - s.next_score[i])
        slope += move * s.score[i]
        # What was learnt with an unknown on the other side of a bound's grip no longer holds.
        if s.bounded and (s.update[i] == 0.0) != (s.next_update[i] == 0.0) and p.dimensions == 0:
            s.remembered, slope = 0, math.nan
    if curvature > 1e-6 * slope:
        entry = offset(s.history, s.remembered % _MEMORY * (3 * n + 2))
        for i in range(n):
            entry[i] = s.trial[i] - s.theta[i]
            entry[n + i] = s.score[i] - s.next_score[i]
            entry[2 * n + i] = s.update[i] - s.next_update[i]
        entry[3 * n] = curvature
        s.remembered, s.boost = s.remembered + 1, 1.0
    elif slope > 0.0:
        # The likelihood bends upwards, as beside a saddle: take longer strides.
        s.boost = 3.0 * s.length


@compiled
def _aim(p: MixtureProblem, s: MixtureSolver) -> float:
    """Set the heading by the two-loop recursion, and give its product with the score."""
    n, left, oldest = p.size, s.spare, max(s.remembered - _MEMORY, 0)
    for i in range(n):
        left[i], s.heading[i] = s.score[i], s.update[i]
    for age in range(s.remembered - 1, oldest - 1, -1):
        entry = offset(s.history, age % _MEMORY * (3 * n + 2))
        share = entry[3 * n + 1] = dot(entry, left, n) / entry[3 * n]
        combine(left, 1.0, offset(entry, n), -share, n)
        combine(s.heading, 1.0, offset(entry, 2 * n), -share, n)
    for age in range(oldest, s.remembered):
        entry = offset(s.history, age % _MEMORY * (3 * n + 2))
        share = entry[3 * n + 1] - dot(offset(entry, n), s.heading, n) / entry[3 * n]
        combine(s.heading, 1.0, entry, share, n)
    return dot(s.heading, s.score, n)


@compiled
def _fall_back(p: MixtureProblem, s: MixtureSolver) -> None:
    s.accelerated, s.remembered, s.length, s.boost = 0, 0, 1.0, 1.0
    for i in range(p.size):
        s.heading[i] = s.update[i]


@compiled
def _is_degenerate(p: MixtureProblem, s: MixtureSolver) -> bool:
    """Whether a component has lost its rows, or has narrowed until rounding decides its density."""
    s.rounding = 0.0
    for i in range(p.size):
        s.scale[i] = s.scale[i] or s.norms[i] / math.sqrt(s.level)
        blur = _EPSILON * s.norms[i] * abs(s.theta[i])
        s.rounding += blur
        if max(1e3 * blur, 1e-20 * s.norms[i] / s.scale[i]) > math.sqrt(s.level) and s.norms[i] > 0:
            s.status = COLLAPSED
    for j in range(p.count):
        s.rows[j] = s.answer[p.cells - 2 - p.count + j]
        if s.rows[j] < 0.05 * p.fewest[j]:
            s.status, s.culprit = EMPTIED, j
    return s.status != RUNNING


@compiled
def _accept(p: MixtureProblem, s: MixtureSolver, cost: float) -> None:
    """Move to the trial point, and either end there or choose the next heading."""
    s.level = s.answer[p.cells - 2]
    if s.cost < math.inf:
        s.iterations += 1
        if s.gain < _CALM * math.sqrt(s.level) or s.remembered:
            _remember(p, s)
    for i in range(p.size):
        s.theta[i], s.norms[i] = s.trial[i], s.probe_norms[i]
        s.score[i], s.update[i] = s.next_score[i], s.next_update[i]
    s.cost, s.strikes = cost, 0
    if _is_degenerate(p, s):
        return
    plain, promised = dot(s.score, s.update, p.size), _aim(p, s)
    s.accelerated, s.length = s.remembered > 0 or s.boost > 1.0, s.boost
    if not promised > 0.1 * plain:
        _fall_back(p, s)
    s.gain = math.sqrt(s.level * max(abs(plain), promised))
    if as_address(s.assigned):
        if (
            p.dimensions
            or s.gain < _CALM * math.sqrt(s.level)
            or s.iterations >= _MOST_ASSIGNED_STEPS
        ):
            _release(p, s)
    elif s.gain <= max(s.tolerance * math.sqrt(s.level), min(s.rounding, 0.1)):
        s.status = CONVERGED
    elif s.iterations >= s.most_iterations:
        s.status = EXHAUSTED


@compiled
def _release(p: MixtureProblem, s: MixtureSolver) -> None:
    """Leave the imposed responsibilities behind."""
    _fall_back(p, s)
    s.assigned, s.cost, s.gain, s.iterations = as_doubles(0), math.inf, math.inf, 0
    for i in range(0 if p.dimensions else p.size - p.count):
        s.heading[i] = 0.0


@compiled
def _reject(p: MixtureProblem, s: MixtureSolver) -> None:
    s.strikes, s.boost = s.strikes + 1, 1.0
    if s.cost == math.inf:
        s.status = NOT_FINITE
    elif s.accelerated and s.strikes > 2:
        _fall_back(p, s)
    elif s.length > 1e-10:
        s.length *= 0.25
    elif as_address(s.assigned):
        _release(p, s)
    else:
        s.status = CONVERGED if s.gain < 1e-4 else STALLED


@compiled
def _moved(p: MixtureProblem, s: MixtureSolver, i: int) -> float:
    """Where the step takes an unknown."""
    here, change, power = s.theta[i], s.length * s.heading[i], p.powers[i]
    low, high, value = s.lower[i], s.upper[i], here + change
    if i < p.size - p.count and not p.dimensions:
        if power != 1.0 and here > 0.0 and low + 1e-12 * here < value < high - 1e-12 * here:
            value = here * max(1.0 + power * change / here, 1e-4) ** (1.0 / power)
        if s.accelerated:
            # On an edge such as a probability of 1, EM could hardly leave again.
            low, high = 0.9 * low + 0.1 * here, 0.9 * high + 0.1 * here
    return here if change == 0.0 else min(max(value, low), high)


@compiled
def _propose(p: MixtureProblem, s: MixtureSolver) -> None:
    """Set the trial point, shortening the step until the weights and covariances are valid."""
    while s.status == RUNNING:
        for i in range(p.size - p.count, p.size):
            # A weight of 0 could never grow again, so only EM's own step may come near it.
            low = max(s.lower[i], 0.2 * s.theta[i] if s.accelerated else 0.0)
            room = (low if s.heading[i] < 0.0 else s.upper[i]) - s.theta[i]
            if s.length * abs(s.heading[i]) > abs(room) + 1e-15:
                s.length = abs(room / s.heading[i])
        for i in range(0 if p.dimensions else p.size):
            # The rest must keep pace with a reciprocal, which cannot pass 0.
            if p.powers[i] < 0.0 and s.length * s.heading[i] > 0.9 * s.theta[i] > 0.0:
                s.length = 0.9 * s.theta[i] / s.heading[i]
        total = 0.0
        for i in range(p.size):
            s.trial[i] = _moved(p, s, i)
            total += s.trial[i] if i >= p.size - p.count else 0.0
        for i in range(p.size - p.count, p.size):
            # Rounding must not add up: a total above 1 would pass for a higher likelihood.
            s.trial[i] = min(max(s.trial[i] / total, s.lower[i]), s.upper[i])
        if s.accelerated and s.length < 1e-9:
            _fall_back(p, s)
        elif not p.dimensions or whiten(p, s):
            return
        elif s.accelerated:
            s.length *= 0.5
        else:
            s.status = COLLAPSED


@Entry
def advance(p: MixtureProblem, s: MixtureSolver) -> None:
    """Take in the answer at the trial point, and set the next one or the status."""
    if s.stage != _WAITING:
        if s.stage == _NEW:
            _begin(p, s)
        s.stage, s.status, s.cost, s.boost = _WAITING, RUNNING, math.inf, 1.0
        for i in range(p.size):
            s.trial[i] = s.theta[i]
        if p.dimensions and not whiten(p, s):
            s.status = COLLAPSED
        return
    cost = s.answer[p.cells - 1]
    rise = cost - s.cost
    # So small a rise may be rounding, and the slopes at the step's two ends judge instead.
    noise = 1e-13 * (abs(s.cost) + s.level) + 8.0 * s.rounding
    if not (abs(cost) < math.inf and (s.cost == math.inf or rise <= noise)):
        _reject(p, s)
    elif not maximise(p, s):
        if s.accelerated and s.cost < math.inf:
            _reject(p, s)
        else:
            s.status = COLLAPSED
            for j in range(p.count):
                if not s.answer[p.cells - 2 - p.count + j] > 0.0:
                    s.status, s.culprit = EMPTIED, j
    elif rise > 0.0 and dot(s.score, s.heading, p.size) + dot(s.next_score, s.heading, p.size) < 0:
        _reject(p, s)
    else:
        _accept(p, s, cost)
    _propose(p, s)
