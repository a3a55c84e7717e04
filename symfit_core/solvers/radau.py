"""Radau collocation at eight points: its constants, and the structures that the integrator uses.

In compiled code `e` is always the equations, `path` a trajectory and `w` the work space.
"""

from __future__ import annotations

from ctypes import Structure
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import Doubles, Integers, compiled, invoke, offset, struct
from symfit_core.support.data import Array

POINTS = 8
# The relative error of a solution, and the most steps between two switches of the rates.
TOLERANCE = 1e-9
MOST_STEPS = 100_000
# A search meets wild values, and only has to tell basins apart.
ROUGH_TOLERANCE = 1e-5
MOST_ROUGH_STEPS = 600


@struct
class Equations(Structure):
    """A system with some of its sensitivities. Each direction has a component for each state.

    The kernels take `Trajectory.uniforms`, and the time and the components as columns.
    """

    # What tells its trajectories from those of other systems.
    number: int
    # How many states, components and inputs it has.
    states: int
    size: int
    inputs: int
    tolerance: float
    most_steps: int
    # The kernel of the components at the start, and then of each direction's natural size beside
    # that of the states.
    initial: int
    rates: int
    jacobian: int
    # The kernel of the next switch of the rates, a time before it, and the components after this
    # switch; or 0.
    switch: int
    # Whether the rates change with the time itself, other than by switches.
    forced: int
    # The outputs of `jacobian`, as row*states + column.
    entry_count: int
    entries: Integers
    # Which states cannot cross 0, and so keep their relative accuracy as they dwindle.
    positive: Integers
    tableau: Doubles


_OCTET = room(lambda: POINTS)
_MATRIX = room(lambda: POINTS * POINTS)


@laid_out
class Tableau(Structure):
    """The method's constants, for a step from 0 to 1. Matrices are stored by columns."""

    # From the rates at the points to the increments there.
    integral: Doubles = _MATRIX
    # From the increments to the coefficients of Q, where y = y0 + theta*Q(2*theta - 1).
    powers: Doubles = _MATRIX
    # To and from the eigenvectors of `integral`, one of each conjugate pair.
    forward: Doubles = _MATRIX
    backward: Doubles = _MATRIX
    nodes: Doubles = _OCTET
    # From the increments to the slopes at the step's ends.
    first_slope: Doubles = _OCTET
    last_slope: Doubles = _OCTET
    # Four complex numbers each: the eigenvalues, 1, and the signs that conjugate.
    eigenvalues: Doubles = _OCTET
    unit: Doubles = _OCTET
    conjugate: Doubles = _OCTET


_TABLEAU_LAYOUT = Layout(Tableau, Equations)
tableau_at = _TABLEAU_LAYOUT.viewer()


@cache
def tableau() -> Array:
    """The memory of the one `Tableau`."""
    series = np.append(np.zeros(POINTS - 1), [-1, 1])
    x = np.sort(legendre.legroots(series).real)
    x -= legendre.legval(x, series) / legendre.legval(x, legendre.legder(series))
    nodes = (x + 1) / 2
    basis = np.linalg.inv(legendre.legvander(x, POINTS - 1))
    integral = legendre.legval(x, legendre.legint(basis, lbnd=-1)).T / 2
    first_slope, last_slope = legendre.legval([-1, 1], basis @ np.linalg.inv(integral)).T
    values, vectors = np.linalg.eig(integral)
    half = values.imag > 0
    forward = np.linalg.inv(vectors)[half]
    backward = 2 * vectors[:, half]
    arrays = {
        "integral": integral,
        "powers": np.linalg.inv(np.vander(x, increasing=True)) / nodes,
        "forward": np.vstack([forward.real, forward.imag]),
        "backward": np.hstack([backward.real, -backward.imag]),
        "nodes": nodes,
        "first_slope": first_slope,
        "last_slope": last_slope,
        "eigenvalues": np.append(values[half].real, values[half].imag),
        "unit": np.repeat([1, 0], POINTS // 2),
        "conjugate": np.repeat([1, -1], POINTS // 2),
    }
    places, _ = _TABLEAU_LAYOUT.places(Equations())
    return np.concatenate([arrays[name].ravel(order="F") for name in places])


_COMPONENTS = room(lambda size: size)


@laid_out
class Trajectory(Structure):
    """The solution for one set of inputs, as far as it has been needed."""

    # The number of its equations.
    number: int
    # The steps that are kept: where, how many, the room for them, and the one that was last used.
    steps: Doubles
    count: int
    capacity: int
    cursor: int
    # How many steps have been tried, and how many may be before the next switch.
    taken: int
    allowed: int
    failed: int
    stiff: int
    # Whether the last step can be extrapolated; and how often a state's birth has shortened one.
    smooth: int
    doubts: int
    # How far it has come, the length of the next step, and the time of the next switch.
    time: float
    length: float
    knot: float

    # The inputs, and then a time that lies between the last switch and the next.
    uniforms: Doubles = room(lambda inputs: inputs + 1)
    # Each component and its slope at `time`, and its largest size so far.
    values: Doubles = _COMPONENTS
    slopes: Doubles = _COMPONENTS
    peaks: Doubles = _COMPONENTS
    # Each direction's natural size beside that of the states.
    naturals: Doubles = _COMPONENTS


TRAJECTORY_LAYOUT = Layout(Trajectory, Equations)

# The record of a step begins with these. Then come eight coefficients for each component, and then
# each component at the start.
STEP_END = 0
STEP_START = 1
STEP_INVERSE = 2  # one over its length
_STEP_HEAD = 3


@compiled
def record_length(e: Equations) -> int:
    """The length of the record of a step."""
    return _STEP_HEAD + (POINTS + 1) * e.size


@compiled
def coefficients_of(step: Doubles, c: int) -> Doubles:
    """A component's polynomial in the record of a step, from the constant term upwards."""
    return offset(step, _STEP_HEAD + POINTS * c)


@compiled
def starts_of(e: Equations, step: Doubles) -> Doubles:
    """The components at the start of a step."""
    return offset(step, _STEP_HEAD + POINTS * e.size)


# An octet for each component, and for the time and one more output.
_OCTETS = room(lambda size: POINTS * (size + 2))
_SQUARE_OF_OCTETS = room(lambda states: POINTS * states * states)


@laid_out
class Stages(Structure):
    """The work space of a step. An octet holds a value for each collocation point."""

    # The step times the size of the Jacobian, and the noise at which the iteration stalled.
    stiffness: float
    noise: float

    # The kernels' columns: the address of each octet of `points`.
    columns: Integers = room(lambda size: size + 1)
    # One over the error that each component may have.
    weights: Doubles = _COMPONENTS
    # The times, then the components.
    points: Doubles = _OCTETS
    # The outputs of any kernel but `jacobian`. Those of `initial` are up to twice the components.
    rates: Doubles = room(lambda size: 2 * POINTS * (size + 2))
    # The components less their values at the start of the step, and the corrections to those.
    increments: Doubles = _OCTETS
    residuals: Doubles = _OCTETS
    # For Newton's method: the corrections in the eigenvectors, the Jacobian's entries, and the
    # inverse of the iteration's matrix for each eigenvalue.
    solved: Doubles = _OCTETS
    jacobian: Doubles = _SQUARE_OF_OCTETS
    inverse: Doubles = _SQUARE_OF_OCTETS


STAGES_LAYOUT = Layout(Stages, Equations)


@compiled
def evaluate(kernel: int, path: Trajectory, w: Stages, stored: Doubles) -> None:
    """Run one of the equations' kernels at the eight points."""
    invoke(kernel, path.uniforms, w.columns, 0, POINTS, stored, stored, POINTS)
