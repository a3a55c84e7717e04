"""The Python side of the compiled loops over many fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from ctypes import addressof
from typing import Any

import numpy as np

from symfit_core.compiler.lockstep import step_program
from symfit_core.graph.program import PADDING
from symfit_core.problem.objective import Objective
from symfit_core.solvers import batches
from symfit_core.solvers.batches import LANES, RECORD_FIELDS, STATE_SCALARS, Batch
from symfit_core.solvers.driver import Run, call, most_work
from symfit_core.solvers.native import Entry, address
from symfit_core.solvers.residual_check import looks_poor
from symfit_core.solvers.state import CONVERGED, FACTOR, RESIDUALS, RUNNING, SUMS, Problem
from symfit_core.support.data import Array, Codes, Mask

# What is left after the last step is this share of the residuals' length.
TOLERANCE = 1e-8
# A fit from a fair start takes about so many passes, by which a call's length is judged.
_USUAL_PASSES = 6


class Records:
    """How some fits ended, a fit to a row of `table`."""

    def __init__(self, table: Array) -> None:
        size = (table.shape[1] - RECORD_FIELDS) // 2
        self.table, self.theta, self.errors = table, table[:, :size], table[:, size : 2 * size]
        endings = table[:, 2 * size :].T
        self.cost, self.status, self.wanted = (
            endings[batches.COST],
            endings[batches.STATUS],
            endings[batches.WANTED],
        )
        self.iterations, self.at_bound = endings[batches.ITERATIONS], endings[batches.BOUNDED]
        self._findings = endings[batches.FINDINGS]

    @classmethod
    def starting(cls, starts: Array) -> Records:
        """Fits that are yet to be made."""
        records = cls(np.zeros((len(starts), 2 * starts.shape[1] + RECORD_FIELDS)))
        records.theta[:], records.cost[:] = starts, math.inf
        return records

    @property
    def sound(self) -> Mask:
        """Which are ordinary optima, at which the data determine every parameter."""
        return self.status == CONVERGED

    @property
    def findings(self) -> Codes:
        """What the check of the residuals found."""
        return self._findings.astype(np.intp)


class Engine:
    """An objective's kernels on many curves.

    Each of `columns` stands for one of the objective's, and has a curve in each row if it is not
    shared. So may `constants`, and `bounds`, which holds all lower ones and then all upper ones.
    """

    def __init__(
        self,
        objective: Objective,
        columns: Sequence[Array],
        constants: Array | None = None,
        bounds: Array | None = None,
    ) -> None:
        self.objective, self.columns, self.bounds = objective, columns, bounds
        self.constants = np.array(objective.constants) if constants is None else constants
        steps = [column.strides[0] * (column.ndim > 1) for column in columns]
        self._tables = np.array([list(map(address, columns)), steps, steps])
        self._problem = Problem.from_buffer_copy(objective.problem)
        self._problem.addresses = address(self._tables[2])

    def _batch(self, curves: Codes, records: Records, constants: Array | None) -> tuple[Batch, Any]:
        """The structure, and the arrays that must outlive it."""
        size = self._problem.size
        bounds = np.repeat([-math.inf, math.inf], size) if self.bounds is None else self.bounds
        if constants is None:
            constants = self.constants[curves] if self.constants.ndim > 1 else self.constants
        kept = [
            np.ascontiguousarray(a)
            for a in (curves, constants, bounds[curves] if bounds.ndim > 1 else bounds)
        ]
        places = map(address, (self._tables[0], self._tables[1]))
        shared = [
            item
            for array in kept[1:]
            for item in (address(array), array.shape[-1] * (array.ndim > 1))
        ]
        batch = Batch(
            len(curves),
            address(kept[0]),
            len(self.columns),
            *places,
            *shared,
            address(records.table),
            Run.advance.address,
            Run.sweep.address,
        )
        return batch, kept

    def solve(
        self,
        curves: Codes,
        starts: Array,
        *,
        constants: Array | None = None,
        tolerance: float = TOLERANCE,
        check: bool = False,
        damps: bool = True,
        one_step: bool = False,
    ) -> Records:
        """Fit some curves, each from its start. `check` also looks at the residuals.

        `one_step` takes just one, which is exact if the model is linear in what is free.
        """
        objective, records = self.objective, Records.starting(starts)
        if not len(curves):
            return records
        batch, _kept = self._batch(curves, records, constants)
        if check:
            objective.prepare(RESIDUALS)
            batch.check = looks_poor.address
        objective.prepare(SUMS)
        infinite = np.full(self._problem.size, math.inf)
        limits = None if self.bounds is None else (-infinite, infinite)
        run = Run(
            objective, starts[0], limits, iterations=0 if one_step else 300, tolerance=tolerance
        )
        if self.has_lockstep:
            batch.damps = damps
            self._in_lockstep(run, batch)
        wanted = {SUMS}
        while (left := records.status == RUNNING).any():
            for request in wanted:
                objective.prepare(request)
            self._call(batches.solve_each, run.restart(starts[0]), batch)
            wanted = set(records.wanted[left].astype(int).tolist())
        return records

    def costs(self, curves: Codes, points: Array) -> Array:
        """Each curve's cost at its point; infinite where the model has no value there."""
        records = Records.starting(points)
        if len(curves):
            batch, _kept = self._batch(curves, records, None)
            self.objective.prepare(SUMS)
            self.objective.prepare(FACTOR)
            run = Run(self.objective, points[0], iterations=0, tolerance=0, thorough=False)
            self._call(batches.solve_each, run, batch)
        return records.cost

    @property
    def has_lockstep(self) -> bool:
        """Whether the sums come from one quick, exact kernel, in the order of the unknowns."""
        objective = self.objective
        return len(objective.plan.terms) == 1 and not (
            objective.dataset.labels or objective.plan.terms[0].is_wide or objective.plan.has_states
        )

    def _in_lockstep(self, run: Run, batch: Batch) -> None:
        plan, size = self.objective.plan, self._problem.size
        program = step_program(size, plan.is_likelihood, self.bounds is not None)
        rows, state = len(program.stored), 2 * size + (size + 1) * (size + 2) // 2 + STATE_SCALARS
        memory = np.ones((2 * rows + len(program.columns) - state, LANES))
        pointers = address(memory) + 8 * LANES * np.arange(len(memory))
        even, odd = (
            np.append(pointers[first : first + state], pointers[2 * rows :]) for first in (0, rows)
        )
        lanes = np.empty(2 * LANES, np.int64)
        batch.step, batch.even, batch.odd = (
            plan.definition.kernel(program).address,
            address(even),
            address(odd),
        )
        batch.news, batch.lanes = int(pointers[2 * rows]), address(lanes)
        self._call(batches.solve_in_lockstep, run, batch)

    def _call(self, loop: Entry, run: Run, batch: Batch) -> None:
        passes = _USUAL_PASSES if run.state.most_iterations else 1
        work = batch.count * passes * most_work(self.objective)
        call(loop, work, self._problem, addressof(run.state), addressof(batch))

    def stored(
        self, program: str, curves: Codes, theta: Array, constants: Array | None = None
    ) -> Array:
        """What one of the term's programs stores, by output, then by fit, then by row."""
        kernel, rows = self.objective.plan.by_row(0, program), self._problem.rows
        stride, records = -(-rows // PADDING) * PADDING, Records.starting(theta)
        found, uniforms = (
            np.empty((len(curves), len(kernel.program.stored), stride)),
            np.empty(self._problem.widest + 1),
        )
        if len(curves):
            batch, _kept = self._batch(curves, records, constants)
            call(
                batches.store_each,
                len(curves) * most_work(self.objective),
                self._problem,
                addressof(batch),
                kernel.address,
                address(found),
                found[0].size,
                stride,
                address(uniforms),
            )
        return found[:, :, :rows].swapaxes(0, 1)
