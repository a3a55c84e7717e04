"""Many small fits of one model in compiled loops, each with columns and options of its own.

`solve_in_lockstep` keeps a few fits under way. A pass is vectorised along each curve, and the
steps of all are taken together, a fit to a lane. `solve_each` gives the rest to the trust region.
"""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.codes import (
    CONVERGED,
    DEPENDENT,
    DOUBTFUL,
    EXHAUSTED,
    FAST_CONTRACTION,
    NOT_FINITE,
    RUNNING,
    SHARPEST_MAXIMUM,
    SINGULAR_INFLATION,
    SUMS,
)
from symfit_core.solvers.layouts import Layout, laid_out, room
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
from symfit_core.solvers.passes import (
    KERNEL_COST,
    KERNEL_SCALE,
    LEADING_SUMS,
    gather_uniforms,
    pass_space,
)
from symfit_core.solvers.state import NEW, Problem, Solver, lay_out_solver

# The slots of `Record.ending`.
COST = 0
STATUS = 1
WANTED = 2  # the request whose kernel a fit that is still RUNNING was waiting for
ITERATIONS = 3
FINDINGS = 4
ACTIVE_BOUNDS = 5
_ENDING_SLOTS = 6

LANES = 16
# The verdicts of a lockstep's step, besides 0: the fit has converged, or it needs more damping.
ARRIVED = 1
AGAIN = 2
# A fit that takes more steps in lockstep is no ordinary one, and is left to the trust region.
_MOST_STEPS = 40
_IDLE = -1
_UNLIMITED_PASSES = 1 << 40
# The relative error of a fitted value, for `residual_check`.
_ROUNDING = 1e-15


@laid_out
class Record(Structure):
    """How one fit ended. At first `theta` is its start, and its status is RUNNING."""

    theta: Doubles = room(lambda size: size)
    # For residuals of variance 1.
    errors: Doubles = room(lambda size: size)
    ending: Doubles = room(lambda: _ENDING_SLOTS)


@struct
class Batch(Structure):
    """Column c of curve i is `i*steps[c]` bytes past `bases[c]`. Fit j is to curve `curves[j]`."""

    count: int
    curves: Integers
    # The number of unknowns, and of entries in the upper triangle of [J r]'s Gram matrix.
    size: int
    triangle: int
    columns: int
    bases: Integers
    steps: Integers
    # Fit j's own are so many doubles past those of fit j - 1: none, if all share them.
    constants: Doubles
    constants_step: int
    bounds: Doubles
    bounds_step: int
    records: Doubles
    # The trust region's step and pass, and the check of the residuals if it is wanted.
    advance: int
    sweep: int
    check: int
    # The lockstep's kernel, its columns for each of two `LaneState`s, and the `LaneNews`.
    step: int
    even: Integers
    odd: Integers
    news: Doubles
    # For each lane, its fit and its count of steps.
    lane_fits: Integers
    lane_steps: Integers
    # Whether a failed step may be damped. If not, the fit is left to the trust region.
    damps: int


# In the lockstep each number has a row with an entry for each lane. So entry i of a vector is at
# [i * LANES + lane].
_LANE_NUMBER = room(lambda: LANES)
_LANE_VECTOR = room(lambda size: size * LANES)


@laid_out
class LaneState(Structure):
    """What the lockstep's kernel stores. The next step reads it up to the verdict."""

    theta: Doubles = _LANE_VECTOR
    trial: Doubles = _LANE_VECTOR
    # The Gram matrix and the cost at theta.
    sums: Doubles = room(lambda triangle: triangle * LANES)
    cost: Doubles = _LANE_NUMBER
    # The damping and the predicted reduction of the step to the trial point.
    damping: Doubles = _LANE_NUMBER
    reduction: Doubles = _LANE_NUMBER
    verdict: Doubles = _LANE_NUMBER
    # The diagonals of the inverse of the curvature, and of the curvature.
    variances: Doubles = _LANE_VECTOR
    diagonal: Doubles = _LANE_VECTOR


@laid_out
class LaneNews(Structure):
    """What the lockstep's kernel reads after the state: a pass at the trial point, and bounds."""

    sums: Doubles = room(lambda triangle: (LEADING_SUMS + triangle) * LANES)
    lower: Doubles = _LANE_VECTOR
    upper: Doubles = _LANE_VECTOR


RECORD_LAYOUT = Layout(Record, Batch)
STATE_LAYOUT = Layout(LaneState, Batch)
NEWS_LAYOUT = Layout(LaneNews, Batch)
_record = RECORD_LAYOUT.viewer()
_record_length = RECORD_LAYOUT.measurer()
_lane_state = STATE_LAYOUT.viewer()
_lane_news = NEWS_LAYOUT.viewer()


@compiled
def _turn_to(p: Problem, batch: Batch, fit: int) -> None:
    """Point the problem at the columns and constants of one fit."""
    curve = batch.curves[fit]
    for c in range(batch.columns):
        p.addresses[c] = batch.bases[c] + curve * batch.steps[c]
    p.constants = offset(batch.constants, fit * batch.constants_step)


@compiled
def _record_of(batch: Batch, fit: int) -> Doubles:
    """Where a fit's record lies."""
    return offset(batch.records, fit * _record_length(batch))


@compiled
def _check(p: Problem, s: Solver, batch: Batch, ending: Doubles) -> None:
    """Record what the check of the residuals finds."""
    if p.likelihood:
        # A distribution's residuals are Pearson's, of variance 1.
        s.cost = float(p.rows)
    invoke(batch.check, p, s)
    ending[FINDINGS] = s.findings


@compiled
def _is_ordinary(p: Problem, s: Solver) -> bool:
    """Whether a run that has converged needs none of a single fit's further tests."""
    ordinary = s.rank_deficiency == 0 and s.variance_inflation < SINGULAR_INFLATION
    if p.likelihood:
        ordinary &= s.contraction < FAST_CONTRACTION and not s.from_rows
        for i in range(p.size):
            ordinary &= abs(s.theta[i]) * s.norms[i] < SHARPEST_MAXIMUM
    return ordinary


@Entry
def solve_each(p: Problem, s: Solver, batch: Batch) -> None:
    """Make each fit that is RUNNING. One that wants a kernel not yet compiled stays as it was."""
    may_project = s.may_project
    orthogonal = s.orthogonal
    lay_out_solver(s, s.memory, p)
    for fit in range(batch.count):
        record = _record(_record_of(batch, fit), batch)
        ending = record.ending
        if ending[STATUS] != RUNNING or p.stopped:
            continue
        _turn_to(p, batch, fit)
        s.stage = NEW
        s.orthogonal = orthogonal
        s.may_project = may_project
        s.projecting = False
        bounds = offset(batch.bounds, fit * batch.bounds_step)
        for i in range(p.size):
            s.theta[i] = record.theta[i]
            s.lower[i] = bounds[i]
            s.upper[i] = bounds[p.size + i]
        drive(p, s, batch.advance, batch.sweep, _UNLIMITED_PASSES)
        ending[COST] = s.cost
        ending[STATUS] = s.status
        ending[WANTED] = s.request
        ending[ITERATIONS] = s.iterations
        ending[ACTIVE_BOUNDS] = s.active_bounds
        if s.status == RUNNING:
            continue
        for i in range(p.size):
            lost = s.status == NOT_FINITE or s.held[i] == DEPENDENT
            record.theta[i] = math.nan if lost else s.theta[i]
            record.errors[i] = s.errors[i]
        if s.status == CONVERGED and not _is_ordinary(p, s):
            ending[STATUS] = DOUBTFUL
        elif s.status == CONVERGED and batch.check:
            _check(p, s, batch, ending)


@compiled
def _load(batch: Batch, fit: int, lane: int, state: LaneState, news: LaneNews) -> None:
    """Put a fit in a lane."""
    start = _record(_record_of(batch, fit), batch).theta
    bounds = offset(batch.bounds, fit * batch.bounds_step)
    for i in range(batch.size):
        low = news.lower[i * LANES + lane] = bounds[i]
        high = news.upper[i * LANES + lane] = bounds[batch.size + i]
        state.theta[i * LANES + lane] = state.trial[i * LANES + lane] = min(
            max(start[i], low), high
        )
    batch.lane_fits[lane] = fit
    batch.lane_steps[lane] = 0
    state.cost[lane] = state.reduction[lane] = math.inf
    state.damping[lane] = state.verdict[lane] = 0.0


@compiled
def _finish(
    p: Problem, s: Solver, batch: Batch, lane: int, state: LaneState, news: LaneNews
) -> None:
    """Take the last step untried, and write the record of the lane's fit."""
    fit = batch.lane_fits[lane]
    record = _record(_record_of(batch, fit), batch)
    cost = state.cost[lane] - state.reduction[lane]
    s.cost = cost if p.likelihood else max(cost, 0.0)
    s.rounding = _ROUNDING * math.sqrt(news.sums[KERNEL_SCALE * LANES + lane])
    active_bounds = 0
    sharpest = 0.0
    for i in range(p.size):
        variance = state.variances[i * LANES + lane]
        record.theta[i] = s.theta[i] = state.trial[i * LANES + lane]
        record.errors[i] = math.sqrt(variance) or math.nan
        s.norms[i] = math.sqrt(abs(state.diagonal[i * LANES + lane]))
        active_bounds += variance == 0.0
        sharpest = max(sharpest, abs(s.theta[i]) * s.norms[i])
    ending = record.ending
    ending[COST] = s.cost
    ending[STATUS] = DOUBTFUL if p.likelihood and sharpest > SHARPEST_MAXIMUM else CONVERGED
    ending[ITERATIONS] = batch.lane_steps[lane] - 1
    ending[ACTIVE_BOUNDS] = active_bounds
    if batch.check:
        _turn_to(p, batch, fit)
        _check(p, s, batch, ending)


@compiled
def _goes_on(
    p: Problem, s: Solver, batch: Batch, lane: int, state: LaneState, news: LaneNews
) -> bool:
    """Whether a lane's fit takes another step. If not, it is recorded or left as it was."""
    verdict = state.verdict[lane]
    if verdict == ARRIVED or (s.most_iterations == 0 and verdict != AGAIN):
        _finish(p, s, batch, lane, state, news)
        return False
    if s.most_iterations == 0:
        ending = _record(_record_of(batch, batch.lane_fits[lane]), batch).ending
        ending[COST] = math.inf
        ending[STATUS] = EXHAUSTED
        return False
    needs_damping = verdict == AGAIN or state.damping[lane] > 0.0
    if needs_damping and not batch.damps:
        return False
    return state.cost[lane] != math.inf and batch.lane_steps[lane] <= _MOST_STEPS


@Entry
def solve_in_lockstep(p: Problem, s: Solver, batch: Batch) -> None:
    """Make each ordinary fit, and leave the rest. With no iterations, make one step of each."""
    invoke(batch.advance, p, s)
    space = pass_space(s.scratch, p)
    uniforms = space.uniforms
    sums = space.sums
    news = _lane_news(batch.news, batch)
    lane_sums = news.sums
    fits = batch.lane_fits
    steps = batch.lane_steps
    columns = batch.even
    others = batch.odd
    for lane in range(LANES):
        fits[lane] = _IDLE
    waiting = 0
    busy = True
    while busy and not p.stopped:
        busy = False
        state = _lane_state(as_doubles(columns[0]), batch)
        for lane in range(LANES):
            if fits[lane] != _IDLE and not _goes_on(p, s, batch, lane, state, news):
                fits[lane] = _IDLE
            if fits[lane] == _IDLE:
                if waiting == batch.count:
                    continue
                _load(batch, waiting, lane, state, news)
                waiting += 1
            busy = True
            steps[lane] += 1
            if state.verdict[lane] == AGAIN:
                # There was no step to try, so the next one gets more damping.
                lane_sums[KERNEL_COST * LANES + lane] = math.nan
                continue
            _turn_to(p, batch, fits[lane])
            for i in range(p.size):
                s.trial[i] = state.trial[i * LANES + lane]
            gather_uniforms(p, p.segments, s.trial, uniforms)
            invoke(p.parts[SUMS], uniforms, p.addresses, 0, p.rows, sums, sums, 0)
            for i in range(LEADING_SUMS + batch.triangle):
                lane_sums[i * LANES + lane] = sums[i]
        uniforms[0] = s.tolerance
        invoke(batch.step, uniforms, columns, 0, LANES, sums, as_doubles(others[0]), LANES)
        columns, others = others, columns


@Entry
def store_each(
    p: Problem,
    batch: Batch,
    kernel: int,
    stored: Doubles,
    length: int,
    stride: int,
    uniforms: Doubles,
) -> None:
    """Run a kernel at each fit's estimates. Each fit has `length` doubles for what it stores."""
    for fit in range(batch.count):
        if p.stopped:
            return
        _turn_to(p, batch, fit)
        gather_uniforms(p, p.segments, _record(_record_of(batch, fit), batch).theta, uniforms)
        own = offset(stored, fit * length)
        invoke(kernel, uniforms, p.addresses, 0, p.rows, uniforms, own, stride)
