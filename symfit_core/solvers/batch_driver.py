"""Python's side of the compiled loops over many fits of one model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from ctypes import addressof
from functools import lru_cache

import numpy as np

from symfit_core.solvers import batches
from symfit_core.solvers.batches import LANES, NEWS_LAYOUT, RECORD_LAYOUT, STATE_LAYOUT, Batch
from symfit_core.solvers.codes import CONVERGED, FACTOR, RESIDUALS, RUNNING, SUMS
from symfit_core.solvers.driver import Objective, Run
from symfit_core.solvers.native import WORD, Entry, address
from symfit_core.solvers.residual_check import looks_poor
from symfit_core.solvers.state import Problem
from symfit_core.solvers.sums import Kernel
from symfit_core.solvers.workload import call, most_work
from symfit_core.support.data import Array, Codes, Mask

# What is left after the last step is this share of the residuals' length.
TOLERANCE = 1e-8
# A fit that takes more steps than this is better left to the search of a single fit.
_MOST_ITERATIONS = 300
# A fit from a fair start takes about so many passes, by which a call's length is judged.
_USUAL_PASSES = 6


class Records:
    """How some fits ended. Each attribute is a view with a row for each fit.

    `errors` are for residuals of variance 1, `status` is one of `codes`, and `at_bound` counts the
    unknowns that ended at a bound. Indexing copies or overwrites the records of some fits.
    """

    def __init__(self, table: Array, places: Mapping[str, slice]) -> None:
        self._table = table
        self._places = places
        self.theta = table[:, places["theta"]]
        self.errors = table[:, places["errors"]]
        self._endings = endings = table[:, places["ending"]].T
        self.cost = endings[batches.COST]
        self.status = endings[batches.STATUS]
        self.iterations = endings[batches.ITERATIONS]
        self.at_bound = endings[batches.ACTIVE_BOUNDS]

    @classmethod
    def starting(cls, starts: Array) -> Records:
        """The records of fits that are yet to be made, one from each row of `starts`."""
        count, size = starts.shape
        places, length = RECORD_LAYOUT.places(Batch(size=size))
        records = cls(np.zeros((count, length)), places)
        records.theta[:] = starts
        records.cost[:] = math.inf
        return records

    def __getitem__(self, fits: Codes | Mask) -> Records:
        return Records(self._table[fits], self._places)

    def __setitem__(self, fits: Codes | Mask, other: Records) -> None:
        self._table[fits] = other._table

    @property
    def sound(self) -> Mask:
        """Which fits are at ordinary optima, where the data determine every parameter."""
        return self.status == CONVERGED

    @property
    def findings(self) -> Codes:
        """What `residual_check` found for each fit."""
        return self._endings[batches.FINDINGS].astype(np.intp)


class _BatchRun(Run):
    """A run whose memory a compiled loop uses for one fit after another."""

    __slots__ = ()

    def go_through(self, loop: Entry, problem: Problem, batch: Batch) -> None:
        batch.advance = self._advance.address
        batch.sweep = self._sweep.address
        passes = _USUAL_PASSES if self._state.most_iterations else 1
        work = batch.count * passes * most_work(self.objective.row_sum)
        call(loop, work, problem, addressof(self._state), addressof(batch))


class BatchSolver:
    """Fits of one objective's kernels to many curves of equal length.

    Each of `columns` stands for one of the objective's, and has a curve in each row if it is not
    shared. So may `constants`, and `bounds`, which holds all lower ones and then all upper ones.
    """

    def __init__(
        self,
        objective: Objective,
        columns: Sequence[Array],
        constants: Array,
        bounds: Array | None = None,
    ) -> None:
        self.objective = objective
        self.columns = columns
        self.constants = constants
        self.bounds = bounds
        self._bases = np.array([address(column) for column in columns])
        self._steps = np.array([_curve_step(column) for column in columns])
        # The compiled loops point this copy of the problem at one curve after another.
        self._problem = Problem.from_buffer_copy(objective.row_sum.struct)
        self._addresses = np.empty_like(self._bases)
        self._problem.addresses = address(self._addresses)

    def lockstep_kernel(self) -> Kernel | None:
        """The kernel that steps several fits at once, if this objective can have one."""
        return None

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
        """Fit some curves, each from its row of `starts`.

        constants: a row for each of these curves, in place of their own.
        check: also look at the residuals, for `Records.findings`.
        damps: whether the lockstep may damp a failed step. If not, the trust region takes over.
        one_step: take just one step, which is exact if the model is linear in what is free.
        """
        objective = self.objective
        records = Records.starting(starts)
        if not len(curves):
            return records
        batch, _alive = self._batch(curves, records, constants)
        batch.damps = damps
        if check:
            objective.prepare(RESIDUALS)
            batch.check = looks_poor.address
        objective.prepare(SUMS)
        infinite = np.full(self._problem.size, math.inf)
        limits = None if self.bounds is None else (-infinite, infinite)
        iterations = 0 if one_step else _MOST_ITERATIONS
        run = _BatchRun(objective, starts[0], limits, iterations=iterations, tolerance=tolerance)
        step = self.lockstep_kernel()
        if step is not None:
            self._in_lockstep(step, run, batch)
        while (left := records.status == RUNNING).any():
            for request in set(records._endings[batches.WANTED, left].tolist()):
                objective.prepare(int(request))
            run.restart(starts[0]).go_through(batches.solve_each, self._problem, batch)
        return records

    def costs(self, curves: Codes, points: Array) -> Array:
        """Each curve's cost at its point; infinite where the model has no value there."""
        records = Records.starting(points)
        if len(curves):
            batch, _alive = self._batch(curves, records, None)
            self.objective.prepare(SUMS)
            self.objective.prepare(FACTOR)
            run = _BatchRun(self.objective, points[0], iterations=0, tolerance=0, thorough=False)
            run.go_through(batches.solve_each, self._problem, batch)
        return records.cost

    def outputs(
        self, kernel: Kernel, curves: Codes, theta: Array, constants: Array | None = None
    ) -> Array:
        """What a kernel stores at each curve's row of `theta`: by output, by curve, by row."""
        rows = self._problem.rows
        stride = kernel.stride(rows)
        found = np.empty((len(curves), kernel.stored_count, stride))
        if len(curves):
            batch, _alive = self._batch(curves, Records.starting(theta), constants)
            uniforms = np.empty(self._problem.widest + 1)
            call(
                batches.store_each,
                len(curves) * most_work(self.objective.row_sum),
                self._problem,
                addressof(batch),
                kernel.address,
                address(found),
                found[0].size,
                stride,
                address(uniforms),
            )
        return found[:, :, :rows].swapaxes(0, 1)

    def _batch(
        self, curves: Codes, records: Records, constants: Array | None
    ) -> tuple[Batch, tuple[object, ...]]:
        """The structure for some fits, and the arrays that must be kept alive while it is used."""
        size = self._problem.size
        bounds = self.bounds
        if bounds is None:
            bounds = np.repeat([-math.inf, math.inf], size)
        if constants is None:
            constants = _of_curves(self.constants, curves)
        curves = np.ascontiguousarray(curves)
        constants = np.ascontiguousarray(constants)
        bounds = np.ascontiguousarray(_of_curves(bounds, curves))
        batch = Batch(
            count=len(curves),
            curves=address(curves),
            size=size,
            triangle=(size + 1) * (size + 2) // 2,
            columns=len(self.columns),
            bases=address(self._bases),
            steps=address(self._steps),
            constants=address(constants),
            constants_step=constants.shape[1] if constants.ndim > 1 else 0,
            bounds=address(bounds),
            bounds_step=bounds.shape[1] if bounds.ndim > 1 else 0,
            records=address(records._table),
        )
        return batch, (curves, constants, bounds, records)

    def _in_lockstep(self, step: Kernel, run: _BatchRun, batch: Batch) -> None:
        """Make the ordinary fits. A step reads one of two tables of state, and writes the other."""
        places, state_length = STATE_LAYOUT.places(batch)
        _, news_length = NEWS_LAYOUT.places(batch)
        assert step.stored_count * LANES == state_length
        # The two states, and then the news.
        memory = np.ones(2 * state_length + news_length)
        columns = address(memory) + _columns(state_length, places["verdict"].start, news_length)
        lanes = np.empty((2, LANES), np.int64)
        batch.step = step.address
        batch.even = address(columns[0])
        batch.odd = address(columns[1])
        batch.news = address(memory[2 * state_length :])
        batch.lane_fits = address(lanes[0])
        batch.lane_steps = address(lanes[1])
        run.go_through(batches.solve_in_lockstep, self._problem, batch)


@lru_cache(maxsize=64)
def _columns(state_length: int, read: int, news_length: int) -> Codes:
    """For each of the lockstep's two states, where in their memory the kernel's columns begin.

    The kernel reads the first `read` doubles of a state, and the news. The places are in bytes.
    """
    state = np.arange(0, read, LANES)
    news = 2 * state_length + np.arange(0, news_length, LANES)
    return WORD * np.array([np.append(first + state, news) for first in (0, state_length)])


def _curve_step(column: Array) -> int:
    """The bytes from one curve's values to the next one's: 0 if all curves share them."""
    return column.strides[0] if column.ndim > 1 else 0


def _of_curves(values: Array, curves: Codes) -> Array:
    """The rows for some curves, or the one row that all share."""
    return values[curves] if values.ndim > 1 else values
