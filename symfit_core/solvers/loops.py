"""The compiled loops that drive a solver where a return to Python would cost more than a pass."""

from __future__ import annotations

import math

from symfit_core.solvers.codes import CONVERGED, RUNNING, STALLED
from symfit_core.solvers.native import Doubles, Entry, compiled, invoke, offset
from symfit_core.solvers.state import NEW, Problem, Solver, lay_out_solver

# A run from one of many points gets so many passes, and so many more for each iteration.
_FIRST_PASSES = 10
_PASSES_AN_ITERATION = 8
# A likelihood that is still rising after so many iterations is climbing a spike.
_SPIKE_ITERATIONS = 30
# A run that stalls with a decrement below this many standard errors is resting on a kink.
_KINK_DECREMENT = 0.3


@compiled
def drive(p: Problem, s: Solver, advance: int, sweep: int, passes: int) -> None:
    """Alternate up to so many passes and steps. Stops at the end, or for a kernel not compiled."""
    if s.stage == NEW:
        invoke(advance, p, s)
    for _ in range(passes):
        if s.status != RUNNING or p.parts[s.request] == 0 or p.stopped:
            break
        invoke(sweep, p, s, 0, p.rows, s.answer, s.scratch)
        s.passes += 1
        invoke(advance, p, s)


@Entry
def iterate(p: Problem, s: Solver, advance: int, sweep: int, passes: int) -> None:
    """`drive`, for Python to call."""
    drive(p, s, advance, sweep, passes)


@Entry
def iterate_from_each(
    p: Problem, s: Solver, advance: int, sweep: int, points: Doubles, costs: Doubles, count: int
) -> None:
    """Run from each of several points, overwrite it with the last iterate, and store its cost."""
    may_project = s.may_project
    orthogonal = s.orthogonal
    lay_out_solver(s, s.memory, p)
    for k in range(count):
        if p.stopped:
            return
        point = offset(points, k * p.size)
        s.stage = NEW
        s.orthogonal = orthogonal
        s.may_project = s.projecting = may_project
        for i in range(p.size):
            s.theta[i] = point[i]
        drive(p, s, advance, sweep, _FIRST_PASSES + _PASSES_AN_ITERATION * s.most_iterations)
        for i in range(p.size):
            point[i] = s.theta[i]
        arrived = s.status == CONVERGED or (s.status == STALLED and s.decrement < _KINK_DECREMENT)
        on_spike = p.likelihood and s.most_iterations >= _SPIKE_ITERATIONS and not arrived
        costs[k] = math.inf if on_spike else s.cost
