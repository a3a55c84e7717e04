"""The compiled loops that drive the solver where a return to Python would cost more than a pass."""

from __future__ import annotations

import math

from symfit_core.solvers.codes import CONVERGED, RUNNING, STALLED
from symfit_core.solvers.native import Doubles, Entry, compiled, invoke
from symfit_core.solvers.state import Problem, Solver


@compiled
def drive(p: Problem, s: Solver, advance: int, sweep: int, passes: int) -> None:
    """The loop itself."""
    if s.stage == 0:
        invoke(advance, p, s)
    for _ in range(passes):
        if s.status != RUNNING or p.parts[s.request] == 0 or p.stopped:
            break
        invoke(sweep, p, s, 0, p.rows, s.answer, s.scratch)
        s.passes += 1
        invoke(advance, p, s)


@Entry
def iterate(p: Problem, s: Solver, advance: int, sweep: int, passes: int) -> None:
    """Make up to so many passes. Stops early at the end, or for a kernel not yet compiled."""
    drive(p, s, advance, sweep, passes)


@Entry
def iterate_from_each(
    p: Problem, s: Solver, advance: int, sweep: int, points: Doubles, count: int
) -> None:
    """Run from each of several points, and overwrite it with the last iterate and its cost."""
    may_project, orthogonal = s.may_project, s.orthogonal
    for k in range(count):
        if p.stopped:
            return
        s.stage, s.orthogonal = 0, orthogonal
        s.may_project = s.projecting = may_project
        for i in range(p.size):
            s.memory[i] = points[k * (p.size + 1) + i]
        drive(p, s, advance, sweep, 10 + 8 * s.most_iterations)
        for i in range(p.size):
            points[k * (p.size + 1) + i] = s.memory[i]
        points[k * (p.size + 1) + p.size] = s.cost
        # A likelihood still rising after so long is climbing a spike, unless it is on a kink.
        arrived = s.status == CONVERGED or (s.status == STALLED and s.gain < 0.3)
        if p.likelihood and s.most_iterations >= 30 and not arrived:
            points[k * (p.size + 1) + p.size] = math.inf
