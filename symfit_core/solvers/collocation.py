"""One step of a system of differential equations, by Radau collocation at eight points.

The rates are computed at all eight points at once, a point to a lane. While the system is not stiff
the collocation equations are iterated as they stand, which is an explicit method. When that fails
they get Newton's method.

The polynomial of a step is the solution between its ends. Its error is told by the kink that it
makes with the step before, and is of order 9; at the ends the order is 15.
"""

from __future__ import annotations

import math

from symfit_core.solvers.native import compiled, offset
from symfit_core.solvers.octets import (
    fused,
    load,
    minus,
    plus,
    spread,
    store,
    times,
    total,
    transformed,
)
from symfit_core.solvers.radau import (
    POINTS,
    STEP_END,
    STEP_INVERSE,
    STEP_START,
    Equations,
    Stages,
    Trajectory,
    coefficients_of,
    evaluate,
    record_length,
    starts_of,
    tableau_at,
)
from symfit_core.solvers.stiff import form_matrices, invert_matrices, precondition

# The error that a component may have is relative to its size, but below this share of its peak a
# value may be the small difference of large terms.
_SHALLOW = 1e-4
# A state that cannot cross 0 is followed further down. Below this share of its peak, the floor is
# so many times its own size, down to the deepest share.
_DWINDLED = 1e-7
_FLOOR_MULTIPLE = 1e3
_DEEPEST = 1e-30
# If it reaches 0 in a finite time, steps fall below this share of the time. Below this share of its
# peak it then counts as spent, and its singular sensitivities get a floor of so many peaks.
_SHORT_STEP = 1e-6
_SPENT = 1e-10
_SPENT_FLOOR = 1e4
# The relative error of the time, with a margin; and the least error that is allowed for.
_TIME_ROUNDING = 1e-13
_LEAST_ERROR = 1e-290
# After a state's birth has shortened so many steps, its error is ignored.
_MOST_DOUBTS = 6

# The last step's polynomial predicts a step up to so many times as long.
_LONGEST_EXTRAPOLATION = 3.5
_MOST_TURNS = 24
# The weights are renewed after this turn, when the components' sizes have settled.
_SETTLED_TURN = 3
# In allowed errors: the iteration ends at this correction, or if its rate promises this much left.
_LAST_CORRECTION = 0.03
_LEFT_OVER = 0.02
# It has stalled if two turns have not halved the correction.
_STALL = 0.5
# Large rates that nearly cancel leave noise, which no iteration removes: up to so many allowed
# errors for each unit of stiffness, and so many in all. A kink within so many noises is no error.
_NOISE_BY_STIFFNESS = 1e-4
_MOST_NOISE = 300.0
_NOISE_MARGIN = 3.0
# In a chain of states each turn gives birth to one more, so a stall is forgiven for a turn for
# each state and so many besides.
_SPARE_TURNS = 5

# The first step is this share of the system's shortest time.
_FIRST_SHARE = 0.3
# If it has none, the step is this share of the time and at least so long; steps soon grow.
_BLIND_SHARE = 1e-3
_BLIND_LENGTH = 1e-20
# No collocation point lies on the start, so a rate such as 1/sqrt(t) can be integrated from so
# short a step.
_SINGULAR_LENGTH = 1e-60
# Over all switches, a trajectory may take this multiple of the steps allowed between two.
_MOST_STRETCHES = 10
_MOST_ATTEMPTS = 200
# A step below this share of the time is lost in its rounding.
_SHORTEST_STEP = 1e-14
# A step is stretched by up to this factor to reach a switch.
_STRETCH = 1.05

# The largest error of a step's polynomial, over the step times the kink at its start.
_KINK = 0.01
# The next step is this share of the one that would just meet the tolerance, within these factors of
# the last. After one without any error to speak of, it leaps.
_SAFETY = 0.85
_MOST_GROWTH = 3.0
_MOST_SHRINKAGE = 0.1
_NO_ERROR = 1e-9
_LEAP = 10.0
# A step is cut to this share if Newton's method fails. After so many attempts, cuts are deeper.
_NEWTON_SHRINKAGE = 0.4
_GENTLE_ATTEMPTS = 2
# After more turns than these, Newton's step does not grow, and the plain iteration gives way to it.
_SLOW_NEWTON_TURNS = 12
_SLOW_PLAIN_TURNS = 16


@compiled
def _weigh(e: Equations, path: Trajectory, w: Stages) -> bool:
    """Set one over the error that each component may have. True if one leaves 0 in this step."""
    born = False
    is_followed = path.length > _SHORT_STEP * path.time
    # The time itself is rounded, which matters to a component that has just left 0 at a kink.
    blur = _TIME_ROUNDING * path.time / path.length
    for i in range(e.states):
        floor = _SHALLOW
        state_size = 0.0
        for direction in range(e.size // e.states):
            c = direction * e.states + i
            peak = path.peaks[c]
            size = max(abs(path.values[c]), abs(w.points[POINTS * (c + 2) - 1]))
            if direction == 0:
                if is_followed and e.positive[i] and size < _DWINDLED * peak:
                    floor = max(_FLOOR_MULTIPLE * size / peak, _DEEPEST)
                is_spent = e.positive[i] and not is_followed and size < _SPENT * peak
                size = state_size = max(size, floor * peak)
                if is_spent:
                    floor = _SPENT_FLOOR
            else:
                size = max(max(size, floor * peak), state_size * path.naturals[direction])
            moved = abs(w.increments[POINTS * (c + 1) - 1])
            w.weights[c] = 1.0 / (e.tolerance * size + blur * moved + _LEAST_ERROR)
            if peak == 0.0 and size > 0.0:
                born = True
                if path.doubts >= _MOST_DOUBTS:
                    w.weights[c] = 0.0
    return born


@compiled
def _predict(e: Equations, path: Trajectory, w: Stages, length: float) -> None:
    """Set the points of a step by extrapolating the last step's polynomial, if that can be done."""
    nodes = load(tableau_at(e.tableau, e).nodes, 0)
    store(w.points, 0, fused(nodes, spread(length), spread(path.time)))
    last = offset(path.steps, (path.count - 1) * record_length(e))
    ratio = length * last[STEP_INVERSE] if path.smooth else math.inf
    theta = fused(nodes, spread(ratio), spread(1.0))
    x = fused(nodes, spread(2 * ratio), spread(1.0))
    for c in range(e.size):
        increment = spread(0.0)
        if ratio < _LONGEST_EXTRAPOLATION:
            coefficients = coefficients_of(last, c)
            for k in range(POINTS):
                increment = fused(increment, x, spread(coefficients[POINTS - 1 - k]))
            gone = starts_of(e, last)[c] - path.values[c]
            increment = fused(increment, theta, spread(gone))
        store(w.increments, c, increment)
        store(w.points, c + 1, plus(increment, spread(path.values[c])))


@compiled
def _solve(e: Equations, path: Trajectory, w: Stages, length: float) -> int:
    """Iterate the collocation equations: the number of turns, or 0 if they do not converge."""
    _predict(e, path, w, length)
    w.stiffness = w.noise = 0.0
    if path.stiff:
        w.stiffness = form_matrices(e, path, w, length)
        invert_matrices(e, w.inverse)
    integral = tableau_at(e.tableau, e).integral
    born = True
    # The sizes of the last two corrections.
    before = earlier = math.inf
    for turn in range(1, _MOST_TURNS + 1):
        evaluate(e.rates, path, w, w.rates)
        for c in range(e.size):
            reached = times(transformed(integral, offset(w.rates, POINTS * c)), spread(length))
            store(w.residuals, c, minus(reached, load(w.increments, c)))
        if path.stiff:
            precondition(e, w)
        for c in range(e.size):
            increment = plus(load(w.increments, c), load(w.residuals, c))
            store(w.increments, c, increment)
            store(w.points, c + 1, plus(increment, spread(path.values[c])))
        if born or turn == _SETTLED_TURN:
            born = _weigh(e, path, w)
        squares = spread(0.0)
        for c in range(e.size):
            change = times(load(w.residuals, c), spread(w.weights[c]))
            squares = fused(change, change, squares)
        norm = math.sqrt(total(squares) / POINTS)
        is_foreseen = norm < 1.0 and norm * norm < _LEFT_OVER * (before - norm)
        if norm < _LAST_CORRECTION or (turn >= _SETTLED_TURN and is_foreseen):
            return turn
        if not norm < math.inf:
            break
        if turn > _SETTLED_TURN and norm > _STALL * earlier:
            if norm < min(max(1.0, _NOISE_BY_STIFFNESS * w.stiffness), _MOST_NOISE):
                w.noise = norm
                return turn
            if not born or turn > e.states + _SPARE_TURNS:
                break
        before, earlier = norm, before
    return 0


@compiled
def _set_points_to_start(e: Equations, path: Trajectory, w: Stages) -> None:
    store(w.points, 0, spread(path.time))
    for c in range(e.size):
        store(w.points, c + 1, spread(path.values[c]))


@compiled
def restart(e: Equations, path: Trajectory, w: Stages) -> None:
    """Take up the rates that hold from now on, at the start or at a switch, and choose a step."""
    _set_points_to_start(e, path, w)
    if e.switch != 0:
        evaluate(e.switch, path, w, w.rates)
        path.knot = w.rates[0]
        path.uniforms[e.inputs] = w.rates[POINTS]
        if path.time > 0.0:
            for c in range(e.size):
                path.values[c] = w.rates[POINTS * (c + 2)]
            _set_points_to_start(e, path, w)
    evaluate(e.rates, path, w, w.rates)
    pace = form_matrices(e, path, w, 1.0)
    is_singular = False
    for c in range(e.size):
        path.slopes[c] = w.rates[POINTS * c]
        is_singular |= not abs(path.slopes[c]) < math.inf
        if c < e.states and path.peaks[c] > 0.0:
            pace = max(pace, abs(path.slopes[c]) / path.peaks[c])
    if is_singular:
        path.length = max(_SINGULAR_LENGTH, _TIME_ROUNDING * path.time)
    elif 0.0 < pace < math.inf:
        path.length = _FIRST_SHARE / pace
    else:
        path.length = max(_BLIND_LENGTH, _BLIND_SHARE * path.time)
    path.smooth = False
    path.doubts = 0
    path.allowed = min(path.taken + e.most_steps, _MOST_STRETCHES * e.most_steps)


@compiled
def _record(e: Equations, path: Trajectory, w: Stages, length: float, end: float) -> None:
    """Keep the step's polynomial, and move the trajectory on to its end."""
    tableau = tableau_at(e.tableau, e)
    step = offset(path.steps, path.count * record_length(e))
    step[STEP_END] = end
    step[STEP_START] = path.time
    step[STEP_INVERSE] = 1.0 / length
    last_slope = load(tableau.last_slope, 0)
    born = False
    for c in range(e.size):
        powers = transformed(tableau.powers, offset(w.increments, POINTS * c))
        store(coefficients_of(step, c), 0, powers)
        starts_of(e, step)[c] = path.values[c]
        path.slopes[c] = total(times(last_slope, load(w.increments, c))) * step[STEP_INVERSE]
        path.values[c] = w.points[POINTS * (c + 2) - 1]
        born |= path.peaks[c] == 0.0 and path.values[c] != 0.0
        path.peaks[c] = max(path.peaks[c], abs(path.values[c]))
    path.count += 1
    path.time = end
    path.smooth = True
    if not born:
        path.doubts = 0


@compiled
def _error(e: Equations, path: Trajectory, w: Stages, length: float) -> float:
    """The error of the step that has been solved for, as a multiple of what is allowed."""
    first_slope = load(tableau_at(e.tableau, e).first_slope, 0)
    squares = 0.0
    for c in range(e.size):
        if abs(path.slopes[c]) < math.inf:
            kink = length * path.slopes[c] - total(times(first_slope, load(w.increments, c)))
            squares += (kink * w.weights[c]) ** 2
    return _KINK * math.sqrt(squares) / max(1.0, _NOISE_MARGIN * w.noise)


@compiled
def take_step(e: Equations, path: Trajectory, w: Stages) -> None:
    """Add a step to a trajectory that has room for one, or mark it as failed."""
    for attempt in range(_MOST_ATTEMPTS):
        if path.time >= path.knot:
            restart(e, path, w)
        path.taken += 1
        if path.taken > path.allowed or not path.length > _SHORTEST_STEP * path.time:
            break
        # A longer step could pass over a pulse.
        wanted = min(path.length, path.time) if e.forced and path.time > 0.0 else path.length
        end = path.knot if path.time + _STRETCH * wanted > path.knot else path.time + wanted
        length = end - path.time
        is_gentle = attempt < _GENTLE_ATTEMPTS
        turns = _solve(e, path, w, length)
        if turns == 0:
            if path.stiff:
                path.length = (_NEWTON_SHRINKAGE if is_gentle else _MOST_SHRINKAGE) * length
                path.smooth = False
            path.stiff = True
            continue
        error = _error(e, path, w, length)
        factor = _SAFETY / math.sqrt(math.sqrt(math.sqrt(error)))
        if error <= 1.0:
            _record(e, path, w, length, end)
            was_hard = attempt > 0 or (path.stiff and turns > _SLOW_NEWTON_TURNS)
            factor = min(factor, 1.0 if was_hard else _MOST_GROWTH)
            path.length = length * (_LEAP if error < _NO_ERROR and attempt == 0 else factor)
            path.stiff = w.stiffness > 1.0 if path.stiff else turns > _SLOW_PLAIN_TURNS
            return
        # A state that leaves 0 like a high or a broken power has the same relative error in any
        # step. That is harmless in a step far shorter than the system's own times.
        path.doubts += w.stiffness < 1.0
        path.length = length * (
            factor if factor > _MOST_SHRINKAGE and is_gentle else _MOST_SHRINKAGE
        )
    path.failed = True
