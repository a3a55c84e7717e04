"""Python's side of a solver: its settings and results, kernels on demand, threads and Ctrl-C.

The state of a run is private. Callers set it up with `Run`, and read it through `Run`'s properties.
"""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Callable, Sequence
from ctypes import addressof
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from symfit_core.solvers import passes, trust_region
from symfit_core.solvers.answers import Answer, Triangle
from symfit_core.solvers.codes import CONVERGED, FACTOR, RESIDUALS, RUNNING, SUMS
from symfit_core.solvers.loops import iterate, iterate_from_each
from symfit_core.solvers.native import Entry, address
from symfit_core.solvers.passes import Shift, merge, work
from symfit_core.solvers.residual_check import looks_poor
from symfit_core.solvers.state import MATRICES, VECTORS, Problem, Solver
from symfit_core.solvers.sums import RowSum
from symfit_core.solvers.threads import attend, heed, share, threads_for
from symfit_core.support.data import Array, Codes
from symfit_core.support.progress import Progress

Bounds = tuple[Array, Array]
# The bytes of a run's structure, and a copy of its memory without the work space.
Snapshot = tuple[bytes, Array]

MOST_ITERATIONS = 1_000
TOLERANCE = 1e-10
# Work is counted as rows times (unknowns + 5). From here on a pass outlasts the waking of a thread.
THREADED_WORK = 600_000
_CHUNK_WORK = 100_000
_MOST_CHUNKS = 256
_MOST_CHUNK_CELLS = 2_000_000
# Python hears Ctrl-C only between compiled calls, so none does more work than this unattended.
# That is about ten milliseconds.
SHORT_WORK = 30_000_000
# Attended passes come back this often, for the progress bar.
_ATTENDED_PASSES = 20


class Objective(Protocol):
    """A sum over rows that a solver can minimise."""

    @property
    def row_sum(self) -> RowSum:
        """Its shape, kernels and rows."""

    # Whether some unknowns are linear, and whether second derivatives may be asked for.
    has_linear: bool
    curved: bool
    # Whether `answer` does the passes, in Python, in place of the kernels.
    answers_itself: bool

    def prepare(self, request: int) -> None:
        """Compile the kernels for a kind of pass."""

    def answer(self, run: Run) -> None:
        """Do the pass for `run.request` at `run.trial`, and give it to the run."""


class _Fingerprint(NamedTuple):
    """A pass over many rows, with a checksum of the sums of all its chunks."""

    request: int
    point: Array
    checksum: int


class Run:
    """One run of the trust-region method. `solve` takes it from the start to an end.

    The arrays that it gives are views of its memory, which the next `solve` overwrites.

    project: put the linear unknowns at their best values from the first step on.
    orthogonal: factor the rows by QR, without first trying the normal equations.
    iterations: the most steps. With 0, the start is only evaluated.
    tolerance: stop when the next step would move the fitted values by this share of the residuals.
    thorough: use second derivatives where they help, and work out the errors at the end.
    minpack: step as MINPACK does, and so end in the basin that scipy's users would.
    """

    __slots__ = ("_last_pass", "_memory", "_settings", "_size", "_state", "objective")
    # The method: its state, its step and its pass.
    _state_type = Solver
    _advance = trust_region.advance
    _sweep = passes.sweep

    def __init__(
        self,
        objective: Objective,
        start: Sequence[float] | Array,
        bounds: Bounds | None = None,
        *,
        project: bool = False,
        orthogonal: bool = False,
        iterations: int = MOST_ITERATIONS,
        tolerance: float = TOLERANCE,
        thorough: bool = True,
        minpack: bool = False,
    ) -> None:
        self.objective = objective
        self._last_pass: _Fingerprint | None = None
        row_sum = objective.row_sum
        self._size = size = row_sum.shape.size
        cells = row_sum.struct.cells
        doubles = len(VECTORS) * (size + 1) + len(MATRICES) * cells + row_sum.scratch_size
        self._memory = memory = np.empty(doubles)
        memory[:size] = start
        if bounds is not None:
            self.lower[:], self.upper[:] = bounds
        self._state = self._state_type(
            address(memory),
            row_sum.struct.linear,
            iterations,
            bounds is not None,
            objective.has_linear and not minpack,
            project and objective.has_linear,
            orthogonal,
            thorough and objective.curved,
            thorough,
            tolerance,
            minpack,
        )
        self._settings = bytes(self._state)

    def _vector(self, name: str) -> Array:
        first = _VECTOR_PLACES[name] * (self._size + 1)
        return self._memory[first : first + self._size]

    def _matrix(self, name: str) -> Array:
        cells = self.objective.row_sum.struct.cells
        first = len(VECTORS) * (self._size + 1) + MATRICES.index(name) * cells
        return self._memory[first : first + cells]

    # The settings.

    @property
    def lower(self) -> Array:
        """The lower bounds. A run that was given bounds may get others here before a restart."""
        return self._vector("lower")

    @property
    def upper(self) -> Array:
        """The upper bounds, like `lower`."""
        return self._vector("upper")

    @property
    def is_bounded(self) -> bool:
        """Whether the run was given bounds."""
        return self._state.bounded != 0

    @property
    def bounds(self) -> Bounds | None:
        """The lower and the upper bounds, if any were given."""
        return (self.lower, self.upper) if self._state.bounded else None

    @property
    def tolerance(self) -> float:
        """The relative length of the step at which the run stops."""
        return self._state.tolerance

    # The results.

    @property
    def theta(self) -> Array:
        """The current point."""
        return self._memory[: self._size]

    @property
    def status(self) -> int:
        """One of the statuses in `codes`."""
        return self._state.status

    @status.setter
    def status(self, status: int) -> None:
        self._state.status = status

    def is_regular(self, most_inflation: float) -> bool:
        """Whether it converged inside the bounds, at full rank, and below a variance inflation."""
        state = self._state
        return (
            state.status == CONVERGED
            and not (state.dependent or state.at_bound)
            and state.inflation < most_inflation
        )

    @property
    def cost(self) -> float:
        """The sum of squares at `theta`, or -2 log L. A caller that moves `theta` sets it."""
        return self._state.cost

    @cost.setter
    def cost(self, cost: float) -> None:
        self._state.cost = cost

    @property
    def cost_scale(self) -> float:
        """What a change in cost is measured against: the cost, or a likelihood's observations."""
        return self._state.level

    @property
    def iterations(self) -> int:
        """The number of accepted steps. A caller may add those of the runs that led here."""
        return self._state.iterations

    @iterations.setter
    def iterations(self, count: int) -> None:
        self._state.iterations = count

    @property
    def passes(self) -> int:
        """The number of passes over the rows."""
        return self._state.passes

    @property
    def decrement(self) -> float:
        """The Newton decrement: the root of the reduction in cost that a full step predicts."""
        return self._state.gain

    @property
    def contraction(self) -> float:
        """The ratio of the last decrement to the one before; 0 after a damped step."""
        return self._state.contraction

    @property
    def rounding(self) -> float:
        """How far rounding the response and the parameters moves the vector of residuals."""
        return self._state.rounding

    @property
    def variance_inflation(self) -> float:
        """The largest ratio of an unknown's variance to what it would be with the others known."""
        return self._state.inflation

    @property
    def active_bounds(self) -> int:
        """How many unknowns ended at a bound."""
        return self._state.at_bound

    @property
    def rank_deficiency(self) -> int:
        """How many unknowns the data do not determine."""
        return self._state.dependent

    @property
    def from_rows(self) -> bool:
        """Whether `factor` is from QR of the rows. For a likelihood it is then no Hessian's."""
        return self._state.from_rows != 0

    @from_rows.setter
    def from_rows(self, value: bool) -> None:
        self._state.from_rows = value

    @property
    def unit_errors(self) -> Array:
        """The standard errors for residuals of variance 1; NaN for an unknown that is held."""
        return self._vector("errors")

    @property
    def column_norms(self) -> Array:
        """The length of each column of the Jacobian at `theta`."""
        return self._vector("norms")

    @property
    def held(self) -> Codes:
        """For each unknown, LOOSE or the reason in `codes` for which it is held."""
        return self._vector("held").view(np.int64)

    @property
    def factor(self) -> Triangle:
        """The triangular factor of [J r] at `theta`, with J scaled to columns of length 1."""
        return Triangle(self._matrix("factor"), self.objective.row_sum.shape)

    @property
    def inverse_factor(self) -> Triangle:
        """The inverse of that factor, given the held unknowns, at the end of a thorough run."""
        return Triangle(self._matrix("model"), self.objective.row_sum.shape)

    # For an objective that answers itself.

    @property
    def request(self) -> int:
        """The kind of pass that the run is waiting for; see `codes`."""
        return self._state.request

    @property
    def trial(self) -> Array:
        """The point at which the pass is wanted."""
        return self._vector("trial")

    @property
    def direction(self) -> Array:
        """The step along which a request for ACCELERATION differentiates."""
        return self._vector("direction")

    def _answer(self) -> Answer:
        return Answer(self._matrix("answer"), self.objective.row_sum.shape)

    def pass_over(self, objective: Objective, threads: int | None = None) -> None:
        """Answer the request with the sums of its objective, or of one with the same rows."""
        if objective.answers_itself:
            objective.answer(self)
        else:
            self._in_chunks(threads).sweep()

    def add_row(self, row: Array) -> None:
        """Add one row of [J r] to the answer that `pass_over` has made."""
        self._answer().add_row(row, self.request == FACTOR)

    def give_factor(self, factor: Array, scale: float, cost: float) -> None:
        """Answer a request for SUMS or FACTOR with the arguments of `Answer.fill`."""
        self._state.request = FACTOR
        self._answer().fill(factor, scale, cost)

    def join(self, answers: list[Answer]) -> None:
        """Answer the request with the answers for the parts of the rows, in their order."""
        table = Answer.stacked(answers)
        self._merge(Shift(chunks=len(table), answers=address(table)))

    # Solving.

    def solve(self, threads: int | None = None, progress: bool = False) -> Self:
        """Iterate to the end."""
        objective, state = self.objective, self._state
        problem = objective.row_sum.struct
        in_python = objective.answers_itself or _work(problem) >= THREADED_WORK
        most = 0 if in_python else SHORT_WORK // most_work(objective.row_sum)
        method = addressof(state), self._advance.address, self._sweep.address
        heed()
        iterate.call(addressof(problem), *method, most)
        if state.status != RUNNING:
            return self
        with Progress("steps", None, progress) as bar:
            if objective.answers_itself:
                self._drive(partial(objective.answer, self), bar)
            elif in_python:
                self._drive(self._in_chunks(threads).sweep, bar)
            else:
                self._resume_compiled_loop(method, bar)
        return self

    def _drive(self, make_pass: Callable[[], None], bar: Progress) -> None:
        """Alternate passes and steps from Python, to the end."""
        while self._state.status == RUNNING:
            heed()
            self.objective.prepare(self._state.request)
            make_pass()
            self._step()
            bar.reach(self._state.iterations)

    def _step(self) -> None:
        """Have the solver take in the answer, and make its next request."""
        self._state.passes += 1
        problem = self.objective.row_sum.struct
        call(self._advance, _step_work(problem), problem, addressof(self._state))

    def _resume_compiled_loop(self, method: tuple[int, int, int], bar: Progress) -> None:
        """Go on to the end, compiling the kernels for which the loop stops."""
        row_sum = self.objective.row_sum
        while self._state.status == RUNNING:
            heed()
            self.objective.prepare(self._state.request)
            effort = most_work(row_sum)
            most = SHORT_WORK // effort or _ATTENDED_PASSES
            call(iterate, effort, row_sum.struct, *method, most)
            bar.reach(self._state.iterations)

    def _begin(self) -> None:
        """Have the solver make its first request."""
        self._advance.call(addressof(self.objective.row_sum.struct), addressof(self._state))

    def probe(self, request: int = SUMS, threads: int | None = None) -> Answer:
        """Make one pass at the start, in place of solving. All is NaN if the start is invalid."""
        self._begin()
        self._state.request = request
        if self._state.status == RUNNING:
            self.objective.prepare(request)
            self.pass_over(self.objective, threads)
        else:
            self._matrix("answer")[:] = np.nan
        return self._answer()

    def solve_each(self, points: Array) -> tuple[Array, Array]:
        """Iterate from each row of `points`: the last iterates, and their costs."""
        row_sum = self.objective.row_sum
        self.objective.prepare(SUMS)
        self.objective.prepare(FACTOR)
        table = np.empty((len(points), self._size + 1))
        table[:, :-1] = points
        effort = most_work(row_sum) * (1 + self._state.most_iterations)
        batch = SHORT_WORK // effort or max(len(table), 1)
        method = addressof(self._state), self._advance.address, self._sweep.address
        for first in range(0, len(table), batch):
            rows = table[first : first + batch]
            call(iterate_from_each, effort, row_sum.struct, *method, address(rows), len(rows))
        return table[:, :-1], table[:, -1]

    def restart(self, start: Sequence[float] | Array, project: bool = True) -> Self:
        """Begin again with the same settings, or without projecting at first."""
        memoryview(self._state).cast("B")[:] = self._settings
        self._memory[: self._size] = start
        if not project:
            self._state.projecting = 0
        return self

    def with_factor(self, factor: Array, bounds: Bounds | None) -> Run:
        """A run at the same point, whose errors and rank are those of an upper triangular factor.

        The factor's product with its transpose stands for J'J, and the gradient is taken as 0.
        """
        run = Run(self.objective, self.theta, bounds, iterations=0, tolerance=0, orthogonal=True)
        run._state.may_project = run._state.curved = False
        run._begin()
        while run.status == RUNNING:
            run.give_factor(np.pad(factor, (0, 1)), self.cost_scale, self.cost)
            run._step()
        run.iterations = self.iterations
        return run

    def looks_poor(self) -> int:
        """The findings of `residual_check` at the end: signs that a better optimum exists."""
        problem = self.objective.row_sum.struct
        if problem.likelihood:
            return 0
        self.objective.prepare(RESIDUALS)
        looks_poor.call(addressof(problem), addressof(self._state))
        return self._state.findings

    # Keeping the results.

    def snapshot(self) -> Snapshot:
        """A copy of the results, without the work space."""
        return bytes(self._state), self._memory[: -self.objective.row_sum.scratch_size].copy()

    @classmethod
    def restored(cls, objective: Objective, snapshot: Snapshot) -> Self:
        """A run whose results can be read, but which cannot go on."""
        run = cls.__new__(cls)
        settings, run._memory = snapshot
        run.objective = objective
        run._size = objective.row_sum.shape.size
        run._last_pass = None
        run._state = cls._state_type.from_buffer_copy(settings)
        return run

    def shrink(self) -> None:
        """Give back the work space. The results stay readable."""
        _, self._memory = self.snapshot()

    def data_are_unchanged(self) -> bool:
        """Repeat the last pass, if it was over many rows, and compare the sums of every chunk."""
        if self._last_pass is None:
            return True
        again = type(self)(self.objective, self._last_pass.point)
        again.probe(self._last_pass.request)
        repeated = again._last_pass
        return repeated is not None and repeated.checksum == self._last_pass.checksum

    def _in_chunks(self, threads: int | None) -> _ChunkedPass:
        return _ChunkedPass(self, threads)

    def _merge(self, shift: Shift) -> None:
        problem = self.objective.row_sum.struct
        effort = shift.chunks * _step_work(problem)
        call(merge, effort, problem, addressof(self._state), addressof(shift))


_VECTOR_PLACES = {name: i for i, name in enumerate(VECTORS)}


def _work(problem: Problem) -> int:
    return problem.rows * (min(problem.widest, problem.size) + 5) + problem.extra_work


def _step_work(problem: Problem) -> int:
    """The work of a factorisation."""
    return problem.cells * problem.width


def most_work(row_sum: RowSum) -> int:
    """A cautious measure of a pass and a step, by which a call is judged to be short or long."""
    problem = row_sum.struct
    row = 5 + problem.widest * (problem.widest + 8) // 8
    # An integration at unlucky values takes far more steps than usual, for each sensitivity.
    integration = 8 * problem.widest * problem.extra_work
    return problem.rows * row + integration + row_sum.kernel_work() + _step_work(problem)


def call(entry: Entry, work: int, problem: Problem, *arguments: int) -> None:
    """Call a compiled function of a problem, in a way that Ctrl-C can stop if it may be long."""
    if work <= SHORT_WORK:
        heed()
        entry.call(addressof(problem), *arguments)
    else:
        own = type(problem).from_buffer_copy(problem)
        attend(own, [partial(entry.call, addressof(own), *arguments)])


class Repeater:
    """A run for one small problem after another, with all that Python can work out beforehand."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._state = state = run._state
        self._theta = run.theta
        self._bytes = memoryview(state).cast("B")
        self._settings = bytes(state)
        problem = run.objective.row_sum.struct
        # Past this, passes are cut into chunks, and must be so for the same bits.
        self._most_rows = (THREADED_WORK - 1) // (problem.size + 5)
        method = addressof(state), run._advance.address, run._sweep.address
        self._iterate = partial(iterate.call, addressof(problem), *method)
        self._rows = 0
        self._passes = 0

    def solve(self, start: Sequence[float] | Array, rows: int) -> None:
        """Begin again, and iterate to the end."""
        self._bytes[:] = self._settings
        self._theta[:] = start
        if rows != self._rows:
            passes = SHORT_WORK // most_work(self._run.objective.row_sum)
            self._rows = rows
            self._passes = passes if rows <= self._most_rows else 0
        self._iterate(self._passes)
        if self._state.status == RUNNING:
            # It may compile a kernel, and so learn more about the work.
            self._rows = 0
            self._run.solve()


def chunks_of(rows: int, work: int, cells: int) -> tuple[int, int]:
    """The rows in a chunk and the number of chunks, for a pass whose answer has so many cells."""
    chunks = max(1, min(work // _CHUNK_WORK, _MOST_CHUNKS, _MOST_CHUNK_CELLS // cells))
    chunk_rows = -(-rows // (16 * chunks)) * 16
    return chunk_rows, -(-rows // chunk_rows)


class _ChunkedPass:
    """A pass whose chunks are shared among threads. The chunks depend on the problem alone."""

    def __init__(self, run: Run, threads: int | None) -> None:
        self.run = run
        problem = run.objective.row_sum.struct
        cells = problem.cells
        chunk_rows, chunks = chunks_of(problem.rows, _work(problem), cells)
        self.answers, self.counter = np.empty(chunks * cells), array("q", [0])
        self.shift = Shift(
            run._sweep.address,
            chunk_rows,
            chunks,
            address(self.answers),
            self.counter.buffer_info()[0],
        )
        self.threads = threads_for(threads) if chunks > 1 else 1
        self.scratches = [
            np.empty(run.objective.row_sum.scratch_size) for _ in range(min(self.threads, chunks))
        ]
        self.problem = type(problem).from_buffer_copy(problem)
        shared = addressof(self.problem), addressof(run._state), addressof(self.shift)
        self.calls = [partial(work.call, *shared, address(one)) for one in self.scratches]

    def sweep(self) -> None:
        run = self.run
        self.counter[0] = 0
        if most_work(run.objective.row_sum) > SHORT_WORK:
            attend(self.problem, self.calls, self.threads)
        else:
            share(self.calls, self.threads)
        if run.request in (SUMS, FACTOR):
            checksum = zlib.crc32(self.answers.data)
            run._last_pass = _Fingerprint(run.request, run.trial.copy(), checksum)
        run._merge(self.shift)
