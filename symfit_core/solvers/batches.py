"""Many small fits of one model in compiled loops, each with columns and options of its own.

`solve_in_lockstep` keeps a few fits under way. A pass is vectorised along each curve, and the
steps of all are taken together, a fit to a lane. `solve_each` gives the rest to the shared solver.
"""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.codes import (
    CONVERGED,
    DEPENDENT,
    DOUBTFUL,
    EXHAUSTED,
    NOT_FINITE,
    RUNNING,
    SUMS,
)
from symfit_core.solvers.loops import drive
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_doubles,
    compiled,
    invoke,
    offset,
    struct,
)
from symfit_core.solvers.passes import gather_uniforms
from symfit_core.solvers.state import Problem, Solver

# A fit's record: its estimates, their errors for residuals of variance 1, and then these.
COST, STATUS, WANTED, ITERATIONS, FINDINGS, BOUNDED, RECORD_FIELDS = range(7)

LANES = 16
# The lockstep's state is a table with a column for each lane. Its rows are the point, the trial
# point, the sums at the point, and three scalars: the cost, the damping and the squared step.
# A step reads it, then the new sums and the bounds. It writes the state, a verdict, the variances
# and the diagonal of the sums.
STATE_SCALARS = 3
ARRIVED, AGAIN = 1, 2
_MOST_STEPS = 40


@struct
class Batch(Structure):
    """Column c of curve i is `i*steps[c]` bytes past `bases[c]`. Fit j is to curve `curves[j]`."""

    count: int
    curves: Integers
    columns: int
    bases: Integers
    steps: Integers
    # Fit j's own are so many doubles past those of fit j - 1: none, if all share them.
    constants: Doubles
    constants_step: int
    bounds: Doubles
    bounds_step: int
    # They hold the starts at first. A fit is made only while its status is RUNNING.
    records: Doubles
    advance: int
    sweep: int
    # The check of the residuals, if it is wanted.
    check: int
    # The lockstep's kernel, its columns for each of two states, and the table of what is new.
    step: int
    even: Integers
    odd: Integers
    news: Doubles
    # For each lane, its fit and its count of steps.
    lanes: Integers
    # Whether a failed step may be damped. If not, it is left to the shared solver.
    damps: int


@compiled
def _turn_to(p: Problem, batch: Batch, fit: int) -> None:
    curve = batch.curves[fit]
    for c in range(batch.columns):
        p.addresses[c] = batch.bases[c] + curve * batch.steps[c]
    p.constants = offset(batch.constants, fit * batch.constants_step)


@compiled
def _record(p: Problem, batch: Batch, fit: int) -> Doubles:
    return offset(batch.records, fit * (2 * p.size + RECORD_FIELDS))


@compiled
def _check(p: Problem, s: Solver, batch: Batch, ending: Doubles) -> None:
    if batch.check:
        # A distribution's residuals are Pearson's, of variance 1.
        s.cost = float(p.rows) if p.likelihood else s.cost
        invoke(batch.check, p, s)
        ending[FINDINGS] = s.findings


@Entry
def solve_each(p: Problem, s: Solver, batch: Batch) -> None:
    """Make each fit. One that wants a kernel which is not yet compiled is left as it was."""
    size, may_project, orthogonal = p.size, s.may_project, s.orthogonal
    for fit in range(batch.count):
        record = _record(p, batch, fit)
        ending, bounds = offset(record, 2 * size), offset(batch.bounds, fit * batch.bounds_step)
        if ending[STATUS] != RUNNING or p.stopped:
            continue
        _turn_to(p, batch, fit)
        s.stage, s.orthogonal, s.may_project, s.projecting = 0, orthogonal, may_project, 0
        for i in range(size):
            s.memory[i], s.memory[size + 1 + i] = record[i], bounds[i]
            s.memory[2 * size + 2 + i] = bounds[size + i]
        drive(p, s, batch.advance, batch.sweep, 1 << 40)
        ending[COST], ending[STATUS], ending[WANTED] = s.cost, s.status, s.request
        ending[ITERATIONS], ending[BOUNDED] = s.iterations, s.at_bound
        ordinary = s.dependent == 0 and s.inflation < 1e20
        ordinary &= not p.likelihood or (s.contraction < 0.3 and not s.from_rows)
        for i in range(0 if s.status == RUNNING else size):
            lost = s.status == NOT_FINITE or s.held[i] == DEPENDENT
            record[i], record[size + i] = math.nan if lost else s.theta[i], s.errors[i]
            ordinary &= not p.likelihood or abs(s.theta[i]) * s.norms[i] < 1e11
        if s.status == CONVERGED and ordinary:
            _check(p, s, batch, ending)
        elif s.status == CONVERGED:
            ending[STATUS] = DOUBTFUL


@compiled
def _load(
    p: Problem, batch: Batch, fit: int, state: Doubles, limits: Doubles, scalars: int
) -> None:
    """Put a fit in the lane at which `state` and `limits` point."""
    record, bounds = _record(p, batch, fit), offset(batch.bounds, fit * batch.bounds_step)
    for i in range(p.size):
        low, high = bounds[i], bounds[p.size + i]
        limits[i * LANES], limits[(p.size + i) * LANES] = low, high
        state[i * LANES] = state[(p.size + i) * LANES] = min(max(record[i], low), high)
    state[scalars * LANES], state[(scalars + 1) * LANES] = math.inf, 0.0
    state[(scalars + 2) * LANES] = math.inf


@compiled
def _finish(
    p: Problem, s: Solver, batch: Batch, fit: int, state: Doubles, scalars: int, response: float
) -> None:
    """Take the last step untried, and write the fit's record."""
    size, record = p.size, _record(p, batch, fit)
    ending, variances = offset(record, 2 * size), offset(state, (scalars + 4) * LANES)
    s.cost, bounded, sharpest = state[scalars * LANES] - state[(scalars + 2) * LANES], 0, 0.0
    s.cost, s.rounding = s.cost if p.likelihood else max(s.cost, 0.0), 1e-15 * math.sqrt(response)
    for i in range(size):
        record[i] = s.theta[i] = state[(size + i) * LANES]
        s.norms[i] = math.sqrt(abs(variances[(size + i) * LANES]))
        record[size + i] = math.sqrt(variances[i * LANES]) or math.nan
        bounded += variances[i * LANES] == 0.0
        sharpest = max(sharpest, abs(record[i]) * s.norms[i])
    ending[COST], ending[BOUNDED] = s.cost, bounded
    ending[STATUS] = DOUBTFUL if p.likelihood and sharpest > 1e11 else CONVERGED
    if batch.check:
        _turn_to(p, batch, fit)
        _check(p, s, batch, ending)


@Entry
def solve_in_lockstep(p: Problem, s: Solver, batch: Batch) -> None:
    """Make each ordinary fit, and leave the rest. With no iterations, make one step of each."""
    invoke(batch.advance, p, s)
    size, lanes = p.size, batch.lanes
    count = (size + 1) * (size + 2) // 2
    scalars, uniforms, sums = 2 * size + count, s.scratch, offset(s.scratch, 2 * p.widest)
    limits, columns, others = offset(batch.news, (3 + count) * LANES), batch.even, batch.odd
    waiting, busy = 0, True
    for lane in range(LANES):
        lanes[lane] = -1
    while busy and not p.stopped:
        state, busy = as_doubles(columns[0]), False
        for lane in range(LANES):
            own, news, fit = offset(state, lane), offset(batch.news, lane), lanes[lane]
            verdict = own[(scalars + 3) * LANES] if fit >= 0 else 0.0
            if fit >= 0:
                ending, steps = offset(_record(p, batch, fit), 2 * size), lanes[LANES + lane]
                if verdict == ARRIVED or (s.most_iterations == 0 and verdict != AGAIN):
                    _finish(p, s, batch, fit, own, scalars, news[LANES])
                    ending[ITERATIONS], fit = steps - 1, -1
                elif s.most_iterations == 0:
                    ending[COST], ending[STATUS], fit = math.inf, EXHAUSTED, -1
                elif (
                    own[scalars * LANES] == math.inf
                    or steps > _MOST_STEPS
                    or (not batch.damps and (verdict == AGAIN or own[(scalars + 1) * LANES] > 0.0))
                ):
                    fit = -1
            if fit < 0 and waiting < batch.count:
                fit, waiting, lanes[LANES + lane], verdict = waiting, waiting + 1, 0, 0.0
                _load(p, batch, fit, own, offset(limits, lane), scalars)
            lanes[lane] = fit
            if fit < 0:
                continue
            busy, lanes[LANES + lane] = True, lanes[LANES + lane] + 1
            if verdict == AGAIN:
                # There was no step to try, so the next one gets more damping.
                news[0] = math.nan
                continue
            _turn_to(p, batch, fit)
            for i in range(size):
                s.trial[i] = own[(size + i) * LANES]
            gather_uniforms(p, p.segments, s.trial, uniforms)
            invoke(p.parts[SUMS], uniforms, p.addresses, 0, p.rows, sums, sums, 0)
            for i in range(3 + count):
                news[i * LANES] = sums[i]
        uniforms[0] = s.tolerance
        invoke(batch.step, uniforms, columns, 0, LANES, sums, as_doubles(others[0]), LANES)
        columns, others = others, columns


@Entry
def store_each(
    p: Problem,
    batch: Batch,
    kernel: int,
    stored: Doubles,
    room: int,
    stride: int,
    uniforms: Doubles,
) -> None:
    """Run a kernel at each fit's estimates. Each has so much room for what it stores."""
    for fit in range(batch.count):
        if p.stopped:
            return
        _turn_to(p, batch, fit)
        gather_uniforms(p, p.segments, _record(p, batch, fit), uniforms)
        invoke(
            kernel, uniforms, p.addresses, 0, p.rows, uniforms, offset(stored, fit * room), stride
        )
