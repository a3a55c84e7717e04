"""One step of a system of differential equations, by Radau collocation at eight points.

The rates are computed at all eight points at once, a point to a lane. While the system is not stiff
the collocation equations are iterated as they stand, which is an explicit method. When that fails
they get Newton's method, with the Jacobian of the states alone: each sensitivity has the same one.

The polynomial of a step is the solution between its ends. Its error is told by the kink that it
makes with the step before, and is of order 9; at the ends the order is 15.
"""

from __future__ import annotations

import math
from ctypes import Structure
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from symfit_core.solvers.native import (
    Doubles,
    Integers,
    as_address,
    compiled,
    invoke,
    offset,
    struct,
)
from symfit_core.solvers.octets import (
    fused,
    imaginaries,
    load,
    minus,
    over,
    plus,
    reals,
    spread,
    store,
    swapped,
    times,
    total,
    transformed,
)

POINTS = 8
TOLERANCE, MOST_STEPS = 1e-9, 100_000
# A search meets wild values, and only has to tell basins apart.
ROUGH_TOLERANCE, MOST_ROUGH_STEPS = 1e-5, 600
# The largest error of a step's polynomial, over the step times the kink at its start.
_KINK = 0.01
# Below this share of its peak, a value may be the small difference of large terms.
_SHALLOW = 1e-4
_MOST_DOUBTS = 6

# Where the parts of `tableau` begin: four matrices, then single octets.
_INTEGRAL, _POWERS, _FORWARD, _BACKWARD, _NODES = range(0, 320, 64)
_FIRST_SLOPE, _LAST_SLOPE, _EIGENVALUES, _UNIT, _CONJUGATE = range(_NODES + 8, _NODES + 48, 8)
# A step's record: its end, its start and one over its length. Then eight coefficients for each
# component, and then each component at the start.
STEP_END, STEP_START, STEP_INVERSE, STEP_HEAD = range(4)


@cache
def tableau() -> NDArray[np.float64]:
    """The method's constants, in the order of their offsets."""
    series = np.append(np.zeros(POINTS - 1), [-1, 1])
    x = np.sort(legendre.legroots(series).real)
    x -= legendre.legval(x, series) / legendre.legval(x, legendre.legder(series))
    nodes, basis = (x + 1) / 2, np.linalg.inv(legendre.legvander(x, POINTS - 1))
    integral = legendre.legval(x, legendre.legint(basis, lbnd=-1)).T / 2
    slopes = legendre.legval([-1, 1], basis @ np.linalg.inv(integral)).T
    # Within a step, y = y0 + theta*Q(2*theta - 1).
    powers = np.linalg.inv(np.vander(x, increasing=True)) / nodes
    values, vectors = np.linalg.eig(integral)
    half = values.imag > 0
    forward, backward, values = np.linalg.inv(vectors)[half], 2 * vectors[:, half], values[half]
    forward = np.vstack([forward.real, forward.imag])
    backward = np.hstack([backward.real, -backward.imag])
    matrices = (matrix.T.ravel() for matrix in (integral, powers, forward, backward))
    signs = np.repeat([1, 0, 1, -1], 4)
    return np.concatenate([*matrices, nodes, *slopes, values.real, values.imag, signs])


@struct
class Equations(Structure):
    """A system with some of its sensitivities. Each direction has a component for each state.

    The kernels take the inputs and then `Trajectory.inside` as uniforms, and the time and the
    components as columns.
    """

    number: int
    states: int
    size: int
    inputs: int
    tolerance: float
    # The most steps between two switches.
    most_steps: int
    # The components at the start, then each direction's natural size beside that of the states.
    initial: int
    rates: int
    jacobian: int
    # The next switch of the rates, a time before it, and the components after this switch; or 0.
    switch: int
    # Whether the rates change with the time itself, other than by switches.
    forced: int
    # The outputs of `jacobian`, as row*states + column.
    entry_count: int
    entries: Integers
    # Which states cannot cross 0, and so keep their relative accuracy as they dwindle.
    positive: Integers
    tableau: Doubles


@struct
class Trajectory(Structure):
    """The solution for one set of inputs, as far as it has been needed."""

    number: int
    # The steps that are kept: how many, the room for them, and the one that was last used.
    count: int
    capacity: int
    cursor: int
    taken: int
    allowed: int
    failed: int
    stiff: int
    # Whether the last step can be extrapolated; and how often a state's birth has shortened one.
    smooth: int
    doubts: int
    time: float
    length: float
    knot: float
    uniforms: Doubles
    values: Doubles
    slopes: Doubles
    peaks: Doubles
    naturals: Doubles
    steps: Doubles


@struct
class Stages(Structure):
    """Work space. All but `columns` and `weights` hold octets."""

    columns: Integers
    weights: Doubles
    # The times, then the components, at the collocation points.
    points: Doubles
    rates: Doubles
    increments: Doubles
    residuals: Doubles
    solved: Doubles
    jacobian: Doubles
    inverse: Doubles
    # The step times the size of the Jacobian, and the noise at which the iteration stalled.
    stiffness: float
    noise: float


def work_size(states: int, size: int) -> int:
    """How many doubles `lay_out` takes."""
    return 2 * (size + 2) + POINTS * (6 * (size + 2) + 2 * states * states)


@compiled
def lay_out(e: Equations, w: Stages) -> None:
    """Share out the memory that begins at `w.weights`, after `w.columns`."""
    room = POINTS * (e.size + 2)
    w.points = offset(w.weights, e.size + 2)
    w.rates = offset(w.points, room)
    w.increments, w.residuals = offset(w.rates, 2 * room), offset(w.rates, 3 * room)
    w.solved, w.jacobian = offset(w.rates, 4 * room), offset(w.rates, 5 * room)
    w.inverse = offset(w.jacobian, POINTS * e.states * e.states)
    for i in range(e.size + 1):
        w.columns[i] = as_address(offset(w.points, POINTS * i))


@compiled
def _call(kernel: int, path: Trajectory, w: Stages, stored: Doubles) -> None:
    invoke(kernel, path.uniforms, w.columns, 0, POINTS, stored, stored, POINTS)


@compiled
def _stiffness(e: Equations, path: Trajectory, w: Stages, length: float) -> float:
    """Form I - length*eigenvalue*J for the tableau's eigenvalues, with J in the step's middle.

    Gives the step times a size of J that does not depend on the states' units.
    """
    n, size = e.states, 0.0
    _call(e.jacobian, path, w, w.jacobian)
    for k in range(n * n):
        store(w.inverse, k, spread(0.0))
    for k in range(e.entry_count):
        entry = w.jacobian[POINTS * k + 3]
        if abs(entry) < math.inf:
            eigenvalues = load(offset(e.tableau, _EIGENVALUES), 0)
            store(w.inverse, e.entries[k], times(spread(-length * entry), eigenvalues))
    for k in range(e.entry_count):
        mirrored = e.entries[k] % n * n + e.entries[k] // n
        size = max(size, abs(w.inverse[POINTS * e.entries[k]] * w.inverse[POINTS * mirrored]))
    for i in range(n):
        unit = load(offset(e.tableau, _UNIT), 0)
        store(w.inverse, i * n + i, plus(load(w.inverse, i * n + i), unit))
    return math.sqrt(size) / abs(e.tableau[_EIGENVALUES])


@compiled
def _invert(e: Equations, matrix: Doubles) -> None:
    """Four complex matrices in place. Pivots need no search, as the eigenvalues are not real."""
    n, conjugate = e.states, load(offset(e.tableau, _CONJUGATE), 0)
    for k in range(n):
        pivot_row = offset(matrix, POINTS * k * n)
        pivot = load(pivot_row, k)
        squares = times(pivot, pivot)
        factor = over(times(pivot, conjugate), plus(squares, swapped(squares)))
        real, imaginary = reals(factor), times(imaginaries(factor), conjugate)
        for j in range(n):
            entry = load(pivot_row, j)
            store(pivot_row, j, minus(times(real, entry), times(imaginary, swapped(entry))))
        store(pivot_row, k, factor)
        for i in range(n):
            row = offset(matrix, POINTS * i * n)
            if i != k and row[POINTS * k] != 0.0:
                factor = load(row, k)
                real, imaginary = reals(factor), times(imaginaries(factor), conjugate)
                store(row, k, spread(0.0))
                for j in range(n):
                    entry = load(pivot_row, j)
                    rest = fused(imaginary, swapped(entry), load(row, j))
                    store(row, j, minus(rest, times(real, entry)))


@compiled
def _precondition(e: Equations, w: Stages) -> None:
    """Turn the residuals of the collocation equations into Newton's corrections."""
    n, conjugate = e.states, load(offset(e.tableau, _CONJUGATE), 0)
    forward, backward = offset(e.tableau, _FORWARD), offset(e.tableau, _BACKWARD)
    for c in range(e.size):
        store(w.rates, c, transformed(forward, offset(w.residuals, POINTS * c)))
    for direction in range(e.size // n):
        for i in range(n):
            real, imaginary = spread(0.0), spread(0.0)
            for j in range(n):
                entry, value = (
                    offset(w.inverse, POINTS * (i * n + j)),
                    load(w.rates, direction * n + j),
                )
                real = fused(reals(load(entry, 0)), value, real)
                imaginary = fused(imaginaries(load(entry, 0)), value, imaginary)
            store(w.solved, direction * n + i, minus(real, times(conjugate, swapped(imaginary))))
    for c in range(e.size):
        store(w.residuals, c, transformed(backward, offset(w.solved, POINTS * c)))


@compiled
def _weigh(e: Equations, path: Trajectory, w: Stages) -> bool:
    """One over the error that each component may have. True if one is leaving 0 in this step."""
    n, born = e.states, False
    # A state that reaches 0 in a finite time cannot be followed all the way down, and its
    # sensitivities are singular there.
    deep = path.length > 1e-6 * path.time
    # The time itself is rounded, which matters to a component that has just left 0 at a kink.
    blur = 1e-13 * path.time / path.length
    for i in range(n):
        depth, scale = _SHALLOW, 0.0
        for direction in range(e.size // n):
            c = direction * n + i
            size = max(abs(path.values[c]), abs(w.points[POINTS * (c + 2) - 1]))
            if direction == 0:
                if deep and e.positive[i] and size < 1e-7 * path.peaks[c]:
                    depth = max(1e3 * size / path.peaks[c], 1e-30)
                spent = e.positive[i] and not deep and size < 1e-10 * path.peaks[c]
                size = scale = max(size, depth * path.peaks[c])
                depth = 1e4 if spent else depth
            else:
                size = max(max(size, depth * path.peaks[c]), scale * path.naturals[direction])
            moved = abs(w.increments[POINTS * (c + 1) - 1])
            w.weights[c] = 1.0 / (e.tolerance * size + blur * moved + 1e-290)
            if path.peaks[c] == 0.0 and size > 0.0:
                born = True
                if path.doubts >= _MOST_DOUBTS:
                    w.weights[c] = 0.0
    return born


@compiled
def _predict(e: Equations, path: Trajectory, w: Stages, length: float) -> None:
    """Begin from the last step's polynomial."""
    nodes = load(offset(e.tableau, _NODES), 0)
    store(w.points, 0, fused(nodes, spread(length), spread(path.time)))
    last = offset(path.steps, (path.count - 1) * (STEP_HEAD + (POINTS + 1) * e.size))
    ratio = length * last[STEP_INVERSE] if path.smooth else math.inf
    theta, x = (
        fused(nodes, spread(ratio), spread(1.0)),
        fused(nodes, spread(2 * ratio), spread(1.0)),
    )
    for c in range(e.size):
        increment = spread(0.0)
        if ratio < 3.5:
            for k in range(POINTS):
                increment = fused(increment, x, spread(last[STEP_HEAD + POINTS * (c + 1) - 1 - k]))
            gone = last[STEP_HEAD + POINTS * e.size + c] - path.values[c]
            increment = fused(increment, theta, spread(gone))
        store(w.increments, c, increment)
        store(w.points, c + 1, plus(increment, spread(path.values[c])))


@compiled
def _solve(e: Equations, path: Trajectory, w: Stages, length: float) -> int:
    """Iterate the collocation equations: the number of turns, or 0 if they do not converge."""
    _predict(e, path, w, length)
    w.stiffness = w.noise = 0.0
    if path.stiff:
        w.stiffness = _stiffness(e, path, w, length)
        _invert(e, w.inverse)
    integral, born, before, earlier = offset(e.tableau, _INTEGRAL), True, math.inf, math.inf
    for turn in range(1, 25):
        _call(e.rates, path, w, w.rates)
        for c in range(e.size):
            reached = times(transformed(integral, offset(w.rates, POINTS * c)), spread(length))
            store(w.residuals, c, minus(reached, load(w.increments, c)))
        if path.stiff:
            _precondition(e, w)
        for c in range(e.size):
            increment = plus(load(w.increments, c), load(w.residuals, c))
            store(w.increments, c, increment)
            store(w.points, c + 1, plus(increment, spread(path.values[c])))
        if born or turn == 3:
            born = _weigh(e, path, w)
        squares = spread(0.0)
        for c in range(e.size):
            change = times(load(w.residuals, c), spread(w.weights[c]))
            squares = fused(change, change, squares)
        norm = math.sqrt(total(squares) / POINTS)
        if norm < 0.03 or (turn > 2 and norm < 1.0 and norm * norm < 0.02 * (before - norm)):
            return turn
        if not norm < math.inf:
            break
        if turn > 3 and norm > 0.5 * earlier:
            # Large rates that nearly cancel leave noise, which no iteration removes.
            if norm < min(max(1.0, 1e-4 * w.stiffness), 300.0):
                w.noise = norm
                return turn
            if not born or turn > e.states + 5:
                break
        before, earlier = norm, before
    return 0


@compiled
def restart(e: Equations, path: Trajectory, w: Stages) -> None:
    """Take up the rates that hold from now on, at the start or at a switch."""
    for turn in range(2):
        store(w.points, 0, spread(path.time))
        for c in range(e.size):
            store(w.points, c + 1, spread(path.values[c]))
        if turn == 0 and e.switch != 0:
            _call(e.switch, path, w, w.rates)
            path.knot, path.uniforms[e.inputs] = w.rates[0], w.rates[POINTS]
            for c in range(e.size if path.time > 0.0 else 0):
                path.values[c] = w.rates[POINTS * (c + 2)]
    _call(e.rates, path, w, w.rates)
    pace = _stiffness(e, path, w, 1.0)
    is_singular = False
    for c in range(e.size):
        path.slopes[c] = w.rates[POINTS * c]
        is_singular |= not abs(path.slopes[c]) < math.inf
        if c < e.states and path.peaks[c] > 0.0:
            pace = max(pace, abs(path.slopes[c]) / path.peaks[c])
    # Nothing else says what a short time is, and steps soon grow.
    path.length = 0.3 / pace if 0.0 < pace < math.inf else max(1e-20, 1e-3 * path.time)
    if is_singular:
        # No collocation point lies on the start, so a rate such as 1/sqrt(t) can be integrated.
        path.length = max(1e-60, 1e-13 * path.time)
    path.smooth = path.doubts = 0
    path.allowed = min(path.taken + e.most_steps, 10 * e.most_steps)


@compiled
def _record(e: Equations, path: Trajectory, w: Stages, length: float, end: float) -> None:
    step = offset(path.steps, path.count * (STEP_HEAD + (POINTS + 1) * e.size))
    step[STEP_END], step[STEP_START], step[STEP_INVERSE] = end, path.time, 1.0 / length
    last_slope, born = load(offset(e.tableau, _LAST_SLOPE), 0), False
    for c in range(e.size):
        powers = transformed(offset(e.tableau, _POWERS), offset(w.increments, POINTS * c))
        store(offset(step, STEP_HEAD), c, powers)
        step[STEP_HEAD + POINTS * e.size + c] = path.values[c]
        path.slopes[c] = total(times(last_slope, load(w.increments, c))) * step[STEP_INVERSE]
        path.values[c] = w.points[POINTS * (c + 2) - 1]
        born |= path.peaks[c] == 0.0 and path.values[c] != 0.0
        path.peaks[c] = max(path.peaks[c], abs(path.values[c]))
    path.count, path.time, path.smooth = path.count + 1, end, 1
    path.doubts = path.doubts if born else 0


@compiled
def take_step(e: Equations, path: Trajectory, w: Stages) -> None:
    """Add a step to a trajectory that has room for one, or mark it as failed."""
    first_slope = load(offset(e.tableau, _FIRST_SLOPE), 0)
    for attempt in range(200):
        if path.time >= path.knot:
            restart(e, path, w)
        path.taken += 1
        if path.taken > path.allowed or not path.length > 1e-14 * path.time:
            break
        # A longer step could pass over a pulse.
        wanted = min(path.length, path.time) if e.forced and path.time > 0.0 else path.length
        end = path.knot if path.time + 1.05 * wanted > path.knot else path.time + wanted
        length = end - path.time
        turns = _solve(e, path, w, length)
        if turns == 0:
            if path.stiff:
                path.length, path.smooth = (0.4 if attempt < 2 else 0.1) * length, 0
            path.stiff = 1
            continue
        error = 0.0
        for c in range(e.size):
            kink = length * path.slopes[c] - total(times(first_slope, load(w.increments, c)))
            error += (kink * w.weights[c]) ** 2 if abs(path.slopes[c]) < math.inf else 0.0
        error = _KINK * math.sqrt(error) / max(1.0, 3.0 * w.noise)
        factor = 0.85 / math.sqrt(math.sqrt(math.sqrt(error)))
        if error <= 1.0:
            _record(e, path, w, length, end)
            most = 1.0 if attempt > 0 or (path.stiff and turns > 12) else 3.0
            path.length = length * (10.0 if error < 1e-9 and attempt == 0 else min(factor, most))
            path.stiff = w.stiffness > 1.0 if path.stiff else turns > 16
            return
        # A state that leaves 0 like a high or a broken power has the same relative error in any
        # step. That is harmless in a step far shorter than the system's own times.
        path.doubts += w.stiffness < 1.0
        path.length = length * (factor if factor > 0.1 and attempt < 2 else 0.1)
    path.failed = 1
