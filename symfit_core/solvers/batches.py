"""Many small fits of one model in one compiled loop, each with some columns of its own."""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.loops import drive
from symfit_core.solvers.native import Doubles, Entry, Integers, offset, struct
from symfit_core.solvers.state import DEPENDENT, NOT_FINITE, RUNNING, Problem, Solver

# A fit's record: its estimates, their errors for residuals of variance 1, and then these.
COST, STATUS, WANTED, RECORD_FIELDS = range(4)


@struct
class Batch(Structure):
    """Column c of fit i begins `steps[c]` bytes after that of fit i - 1, at first at `bases[c]`."""

    advance: int
    sweep: int
    count: int
    columns: int
    bases: Integers
    steps: Integers
    # They hold the starts at first. A fit is made only while its status is RUNNING.
    records: Doubles


@Entry
def solve_batch(p: Problem, s: Solver, batch: Batch) -> None:
    """Make each fit. One that wants a kernel which is not yet compiled is left as it was."""
    size, may_project, orthogonal = p.size, s.may_project, s.orthogonal
    for fit in range(batch.count):
        record = offset(batch.records, fit * (2 * size + RECORD_FIELDS))
        ending = offset(record, 2 * size)
        if ending[STATUS] != RUNNING:
            continue
        for c in range(batch.columns):
            p.addresses[c] = batch.bases[c] + fit * batch.steps[c]
        s.stage, s.orthogonal, s.may_project, s.projecting = 0, orthogonal, may_project, 0
        for i in range(size):
            s.memory[i] = record[i]
        drive(p, s, batch.advance, batch.sweep, 1 << 40)
        ending[COST], ending[STATUS], ending[WANTED] = s.cost, s.status, s.request
        for i in range(0 if s.status == RUNNING else size):
            lost = s.status == NOT_FINITE or s.held[i] == DEPENDENT
            record[i], record[size + i] = math.nan if lost else s.theta[i], s.errors[i]
