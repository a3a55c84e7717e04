"""Python's side of a solver: setting it up, compiling kernels on demand, and driving it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import addressof
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from symfit_core.solvers import passes, trust_region
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.codes import FACTOR, RESIDUALS, RUNNING, SUMS
from symfit_core.solvers.layouts import Layout
from symfit_core.solvers.loops import iterate, iterate_from_each
from symfit_core.solvers.native import address
from symfit_core.solvers.residual_check import looks_poor
from symfit_core.solvers.results import Results
from symfit_core.solvers.state import LAST_RESULT, SOLVER_LAYOUT, Solver
from symfit_core.solvers.sums import RowSum
from symfit_core.solvers.threads import raise_if_cancelled
from symfit_core.solvers.workload import (
    ROW_WORK,
    SHORT_WORK,
    THREADED_WORK,
    ChunkedPass,
    call,
    merge_answers,
    most_work,
    pass_work,
    step_work,
)
from symfit_core.support.data import Array
from symfit_core.support.progress import Progress

# The lower and the upper bound of each unknown.
Bounds = tuple[Array, Array]
# The bytes of a run's structure, and a copy of the part of its memory that holds results.
Snapshot = tuple[bytes, Array]

MOST_ITERATIONS = 1_000
# The last step is this share of the residuals' length, far below any standard error.
TOLERANCE = 1e-10
# A loop of long passes comes back to Python after so many, for the progress bar.
_LONG_PASSES_AT_ONCE = 20


class Objective(Protocol):
    """A sum over rows that a solver can minimise."""

    @property
    def row_sum(self) -> RowSum:
        """Its shape, kernels and rows."""

    # Whether some unknowns are linear, and whether second derivatives may be asked for.
    has_linear: bool
    offers_hessian: bool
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


class Run(Results):
    """One run of the trust-region method. `solve` takes it from the start to an end.

    project: put the linear unknowns at their best values from the first step on.
    orthogonal: factor the rows by QR, without first trying the normal equations.
    iterations: the most steps. With 0, the start is only evaluated.
    tolerance: stop when the next step would move the fitted values by this share of the residuals.
    thorough: use second derivatives where they help, and work out the errors at the end.
    minpack: step as MINPACK does, and so end in the basin that scipy's users would.
    """

    __slots__ = ("_last_pass", "_settings", "objective")
    # The method: its state and the layout of that, its step and its pass.
    _state_type = Solver
    _layout: Layout[Solver] = SOLVER_LAYOUT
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
        self._shape = row_sum.shape
        self._places, length = self._layout.places(row_sum.struct)
        self._memory = np.empty(length + row_sum.scratch_size)
        self.theta = self._vector("theta")
        self.theta[:] = start
        self._state = state = self._state_type()
        if bounds is not None:
            self.lower[:], self.upper[:] = bounds
            state.bounded = True
        state.memory = address(self._memory)
        state.most_iterations = iterations
        state.tolerance = tolerance
        state.may_project = objective.has_linear and not minpack
        state.projecting = objective.has_linear and project
        state.orthogonal = orthogonal
        state.curved = objective.offers_hessian and thorough
        state.thorough = thorough
        state.minpack = minpack
        self._settings = bytes(state)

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
        return Answer(self._array("answer"), self._shape)

    def pass_over(self, objective: Objective, threads: int | None = None) -> None:
        """Answer the request with the sums of its objective, or of one with the same rows."""
        if objective.answers_itself:
            objective.answer(self)
        else:
            self._answer_in_chunks(self._chunked(threads))

    def add_row(self, row: Array) -> None:
        """Add one row of [J r] to the answer that `pass_over` has made."""
        self._answer().add_row(row, self.request == FACTOR)

    def give_factor(self, factor: Array, scale: float, cost: float) -> None:
        """Answer a request for SUMS or FACTOR with the arguments of `Answer.fill`."""
        self._state.request = FACTOR
        self._answer().fill(factor, scale, cost)

    def join(self, answers: list[Answer]) -> None:
        """Answer the request with the answers for the parts of the rows, in their order."""
        merge_answers(self.objective.row_sum.struct, self._state, Answer.stacked(answers))

    def _chunked(self, threads: int | None) -> ChunkedPass:
        return ChunkedPass(self.objective.row_sum, self._state, self._sweep, threads)

    def _answer_in_chunks(self, chunked: ChunkedPass) -> None:
        checksum = chunked.answer()
        if self.request in (SUMS, FACTOR):
            self._last_pass = _Fingerprint(self.request, self.trial.copy(), checksum)

    # Solving.

    def solve(self, threads: int | None = None, progress: bool = False) -> Self:
        """Iterate to the end, with up to so many threads for a long pass, and a bar if wanted."""
        objective = self.objective
        state = self._state
        problem = objective.row_sum.struct
        in_python = objective.answers_itself or pass_work(problem) >= THREADED_WORK
        most = 0 if in_python else SHORT_WORK // most_work(objective.row_sum)
        method = addressof(state), self._advance.address, self._sweep.address
        raise_if_cancelled()
        iterate.call(addressof(problem), *method, most)
        if state.status != RUNNING:
            return self
        with Progress("steps", None, progress) as bar:
            if objective.answers_itself:
                self._drive(partial(objective.answer, self), bar)
            elif in_python:
                self._drive(partial(self._answer_in_chunks, self._chunked(threads)), bar)
            else:
                self._resume_compiled_loop(method, bar)
        return self

    def _drive(self, make_pass: Callable[[], None], bar: Progress) -> None:
        """Alternate passes and steps from Python, to the end."""
        while self._state.status == RUNNING:
            raise_if_cancelled()
            self.objective.prepare(self._state.request)
            make_pass()
            self._step()
            bar.reach(self._state.iterations)

    def _step(self) -> None:
        """Have the solver take in the answer, and make its next request."""
        self._state.passes += 1
        problem = self.objective.row_sum.struct
        call(self._advance, step_work(problem), problem, addressof(self._state))

    def _resume_compiled_loop(self, method: tuple[int, int, int], bar: Progress) -> None:
        """Go on to the end, compiling the kernels for which the loop stops."""
        row_sum = self.objective.row_sum
        while self._state.status == RUNNING:
            raise_if_cancelled()
            self.objective.prepare(self._state.request)
            effort = most_work(row_sum)
            most = SHORT_WORK // effort or _LONG_PASSES_AT_ONCE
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
            self._array("answer")[:] = np.nan
        return self._answer()

    def solve_each(self, points: Array) -> tuple[Array, Array]:
        """Iterate from each row of `points`: the last iterates, and their costs."""
        row_sum = self.objective.row_sum
        self.objective.prepare(SUMS)
        self.objective.prepare(FACTOR)
        points = np.array(points, float, order="C")
        costs = np.empty(len(points))
        effort = most_work(row_sum) * (1 + self._state.most_iterations)
        at_once = SHORT_WORK // effort or max(len(points), 1)
        method = addressof(self._state), self._advance.address, self._sweep.address
        for first in range(0, len(points), at_once):
            some = points[first : first + at_once]
            arrays = address(some), address(costs[first:])
            call(iterate_from_each, effort, row_sum.struct, *method, *arrays, len(some))
        return points, costs

    def restart(self, start: Sequence[float] | Array, project: bool = True) -> Self:
        """Begin again with the same settings, or without projecting at first."""
        memoryview(self._state).cast("B")[:] = self._settings
        self.theta[:] = start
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
        return bytes(self._state), self._memory[: self._places[LAST_RESULT].stop].copy()

    @classmethod
    def restored(cls, objective: Objective, snapshot: Snapshot) -> Self:
        """A run whose results can be read, but which cannot go on."""
        run = cls.__new__(cls)
        settings, run._memory = snapshot
        run.objective = objective
        run._shape = objective.row_sum.shape
        run._places, _ = cls._layout.places(objective.row_sum.struct)
        run.theta = run._vector("theta")
        run._last_pass = None
        run._state = cls._state_type.from_buffer_copy(settings)
        return run

    def shrink(self) -> None:
        """Give back the work space. The results stay readable."""
        self._memory = self._memory[: self._places[LAST_RESULT].stop].copy()
        self.theta = self._vector("theta")

    def data_are_unchanged(self) -> bool:
        """Repeat the last pass, if it was over many rows, and compare the sums of every chunk."""
        if self._last_pass is None:
            return True
        again = type(self)(self.objective, self._last_pass.point)
        again.probe(self._last_pass.request)
        repeated = again._last_pass
        return repeated is not None and repeated.checksum == self._last_pass.checksum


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
        self._most_rows = (THREADED_WORK - 1) // (problem.size + ROW_WORK)
        method = addressof(state), run._advance.address, run._sweep.address
        self._iterate = partial(iterate.call, addressof(problem), *method)
        self._rows = 0
        self._passes = 0

    def solve(self, start: Sequence[float] | Array, rows: int) -> None:
        """Begin again, and iterate to the end. The objective now has so many rows."""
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
