"""The Python side of a run: memory, kernels on demand, threads and Ctrl-C."""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Sequence
from ctypes import addressof
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from symfit_core.solvers import passes, state, trust_region
from symfit_core.solvers.loops import iterate, iterate_from_each
from symfit_core.solvers.native import Entry, address
from symfit_core.solvers.passes import Shift, merge, work
from symfit_core.solvers.residual_check import looks_poor
from symfit_core.solvers.state import MATRICES, RESIDUALS, RUNNING, VECTORS, Problem, Solver
from symfit_core.solvers.threads import attend, heed, share, threads_for
from symfit_core.support.progress import Progress

Array = NDArray[np.float64]
Bounds = tuple[Array, Array]

MOST_ITERATIONS = 1_000
TOLERANCE = 1e-10
# Work is counted as rows times (unknowns + 5). From here on a pass outlasts the waking of a thread.
_THREADED_WORK = 600_000
_CHUNK_WORK = 100_000
_MOST_CHUNKS = 256
_MOST_CHUNK_CELLS = 2_000_000
# Python hears Ctrl-C only between compiled calls, so none does more work than this unattended.
# That is about ten milliseconds.
_SHORT_WORK = 30_000_000
# Attended passes come back this often, for the progress bar.
_ATTENDED_PASSES = 20


class Objective(Protocol):
    """A sum over rows that the solver can minimise."""

    @property
    def problem(self) -> Problem:
        """What compiled code sees of it."""

    # The address of the flags that mark the linear unknowns, or those of none.
    linear_flags: int
    has_linear: bool
    curved: bool
    scratch_size: int
    # Whether `answer` does the passes, in Python, in place of the kernels.
    answers_itself: bool

    def prepare(self, request: int) -> None:
        """Compile the kernels for a kind of pass."""

    def kernel_work(self) -> int:
        """The most that the kernels which are compiled so far may spend on a pass."""

    def answer(self, run: Run) -> None:
        """Do the pass that the run asks for."""


class Run:
    """One solver and its memory. `solve` takes it from the start to an end."""

    __slots__ = ("_last_pass", "_memory", "_settings", "_size", "objective", "state")
    # The method: its state, its step and its pass.
    state_type, advance, sweep = Solver, trust_region.advance, passes.sweep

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
        classic: bool = False,
    ) -> None:
        self.objective = objective
        self._last_pass: tuple[int, Array, int] | None = None
        self._size = size = objective.problem.size
        cells = objective.problem.cells
        doubles = len(VECTORS) * (size + 1) + len(MATRICES) * cells + objective.scratch_size
        self._memory = memory = np.empty(doubles)
        memory[:size] = start
        if bounds is not None:
            self.vector("lower")[:], self.vector("upper")[:] = bounds
        self.state = self.state_type(
            address(memory),
            objective.linear_flags,
            iterations,
            bounds is not None,
            objective.has_linear and not classic,
            project and objective.has_linear,
            orthogonal,
            thorough and objective.curved,
            thorough,
            tolerance,
            classic,
        )
        self._settings = bytes(self.state)

    def vector(self, name: str) -> NDArray[Any]:
        """One of the solver's vectors, as a view."""
        first = _VECTOR_PLACES[name] * (self._size + 1)
        view = self._memory[first : first + self._size]
        return view.view(np.int64) if name == "held" else view

    def matrix(self, name: str) -> Array:
        """One of the solver's matrices in its stored form, then its cost, as a flat view."""
        cells = self.objective.problem.cells
        first = len(VECTORS) * (self._size + 1) + MATRICES.index(name) * cells
        return self._memory[first : first + cells]

    @property
    def theta(self) -> Array:
        """The current point."""
        return self._memory[: self._size]

    @property
    def bounds(self) -> Bounds | None:
        """The bounds under which it ran."""
        return (self.vector("lower"), self.vector("upper")) if self.state.bounded else None

    def solve(self, threads: int | None = None, progress: bool = False) -> Self:
        """Iterate to the end."""
        objective, s = self.objective, self.state
        problem, solver = addressof(objective.problem), addressof(s)
        in_python = objective.answers_itself or _work(objective.problem) >= _THREADED_WORK
        most = 0 if in_python else _SHORT_WORK // most_work(objective)
        method = solver, self.advance.address, self.sweep.address
        heed()
        iterate.call(problem, *method, most)
        if s.status != RUNNING:
            return self
        crew = _Crew(self, threads) if in_python and not objective.answers_itself else None
        with Progress("steps", None, progress) as bar:
            while s.status == RUNNING:
                heed()
                objective.prepare(s.request)
                if in_python:
                    crew.sweep() if crew else objective.answer(self)
                    s.passes += 1
                    call(self.advance, _step_work(objective.problem), objective.problem, solver)
                else:
                    effort = most_work(objective)
                    most = _SHORT_WORK // effort or _ATTENDED_PASSES
                    call(iterate, effort, objective.problem, *method, most)
                bar.reach(s.iterations)
        return self

    def probe(self, request: int = state.SUMS, threads: int | None = None) -> Array:
        """One pass at the start, in place of solving: the stored matrix, then the cost."""
        objective = self.objective
        self.advance.call(addressof(objective.problem), addressof(self.state))
        self.state.request = request
        if self.state.status != RUNNING:
            return np.full(objective.problem.cells, np.nan)
        objective.prepare(request)
        self.pass_over(objective, threads)
        return self.matrix("answer")

    def pass_over(self, objective: Objective, threads: int | None = None) -> None:
        """Answer the present request with the sums of its objective, or of one with its rows."""
        objective.answer(self) if objective.answers_itself else _Crew(self, threads).sweep()

    def join(self, answers: Sequence[Array]) -> None:
        """Answer the present request with the answers for the parts of the rows."""
        table = np.array(answers)
        shift = Shift(chunks=len(table), answers=address(table))
        _merge(self, shift)

    def solve_each(self, points: Array) -> tuple[Array, Array]:
        """Iterate from each row of `points`: the last iterates, and their costs."""
        objective = self.objective
        objective.prepare(state.SUMS)
        objective.prepare(state.FACTOR)
        table = np.empty((len(points), self._size + 1))
        table[:, :-1] = points
        effort = most_work(objective) * (1 + self.state.most_iterations)
        batch = _SHORT_WORK // effort or max(len(table), 1)
        method = addressof(self.state), self.advance.address, self.sweep.address
        for first in range(0, len(table), batch):
            rows = table[first : first + batch]
            call(iterate_from_each, effort, objective.problem, *method, address(rows), len(rows))
        return table[:, :-1], table[:, -1]

    def looks_poor(self) -> int:
        """What, if anything, in the residuals at the end suggests that a better optimum exists."""
        if self.objective.problem.likelihood:
            return 0
        self.objective.prepare(RESIDUALS)
        looks_poor.call(addressof(self.objective.problem), addressof(self.state))
        return self.state.findings

    def restart(self, start: Sequence[float] | Array, project: bool = True) -> Run:
        """Begin again with the same settings, or without projecting at first."""
        memoryview(self.state).cast("B")[:] = self._settings
        self._memory[: self._size] = start
        if not project:
            self.state.projecting = 0
        return self

    def snapshot(self) -> tuple[bytes, Array]:
        """The results, without the work space."""
        return bytes(self.state), self._memory[: -self.objective.scratch_size].copy()

    @classmethod
    def restored(cls, objective: Objective, snapshot: tuple[bytes, Array]) -> Run:
        """A run whose results can be read, but which cannot go on."""
        run = cls.__new__(cls)
        run.objective, run._size, run._last_pass = objective, objective.problem.size, None
        run.state, run._memory = cls.state_type.from_buffer_copy(snapshot[0]), snapshot[1]
        return run

    def shrink(self) -> None:
        """Give back the work space. The results stay readable."""
        self._memory = self.snapshot()[1]

    def data_are_unchanged(self) -> bool:
        """Repeat the last pass, if it was over many rows, and compare the sums of every chunk."""
        if self._last_pass is None:
            return True
        request, point, digest = self._last_pass
        again = type(self)(self.objective, point)
        again.probe(request)
        return again._last_pass is not None and again._last_pass[2] == digest


_VECTOR_PLACES = {name: i for i, name in enumerate(VECTORS)}


def _work(problem: Problem) -> int:
    return problem.rows * (min(problem.widest, problem.size) + 5) + problem.extra_work


def _step_work(problem: Problem) -> int:
    """That of a factorisation."""
    return problem.cells * problem.width


def most_work(objective: Objective) -> int:
    """A cautious measure of a pass and a step, by which a call is judged to be short or long."""
    problem = objective.problem
    row = 5 + problem.widest * (problem.widest + 8) // 8
    # An integration at unlucky values takes far more steps than usual, for each sensitivity.
    integration = 8 * problem.widest * problem.extra_work
    return problem.rows * row + integration + objective.kernel_work() + _step_work(problem)


def call(entry: Entry, work: int, problem: Problem, *arguments: int) -> None:
    """Call a compiled function of a problem, in a way that Ctrl-C can stop if it may be long."""
    if work <= _SHORT_WORK:
        heed()
        entry.call(addressof(problem), *arguments)
    else:
        own = type(problem).from_buffer_copy(problem)
        attend(own, [partial(entry.call, addressof(own), *arguments)])


def _merge(run: Run, shift: Shift) -> None:
    problem = run.objective.problem
    call(merge, shift.chunks * _step_work(problem), problem, addressof(run.state), addressof(shift))


class Repeater:
    """A run for one small problem after another, with all that Python can work out beforehand."""

    def __init__(self, run: Run) -> None:
        self.run, self.state, self.theta = run, run.state, run.theta
        self._bytes, self._settings = memoryview(run.state).cast("B"), bytes(run.state)
        # Past this, passes are cut into chunks, and must be so for the same bits.
        self._most_rows = (_THREADED_WORK - 1) // (run.objective.problem.size + 5)
        addresses = addressof(run.objective.problem), addressof(run.state)
        self._iterate = partial(iterate.call, *addresses, run.advance.address, run.sweep.address)
        self._rows = self._passes = 0

    def solve(self, start: Sequence[float] | Array, rows: int) -> None:
        """Begin again, and iterate to the end."""
        self._bytes[:], self.theta[:] = self._settings, start
        if rows != self._rows:
            passes = _SHORT_WORK // most_work(self.run.objective)
            self._rows, self._passes = rows, passes * (rows <= self._most_rows)
        self._iterate(self._passes)
        if self.state.status == RUNNING:
            # It may compile a kernel, and so learn more about the work.
            self._rows = 0
            self.run.solve()


class _Crew:
    """Threads that share the chunks of a pass. The chunks depend on the problem alone."""

    def __init__(self, run: Run, threads: int | None) -> None:
        self.run, problem = run, run.objective.problem
        cells = problem.cells
        chunks = max(
            1, min(_work(problem) // _CHUNK_WORK, _MOST_CHUNKS, _MOST_CHUNK_CELLS // cells)
        )
        chunk_rows = -(-problem.rows // (16 * chunks)) * 16
        chunks = -(-problem.rows // chunk_rows)
        self.answers, self.counter = np.empty(chunks * cells), array("q", [0])
        self.shift = Shift(
            run.sweep.address,
            chunk_rows,
            chunks,
            address(self.answers),
            self.counter.buffer_info()[0],
        )
        self.threads = threads_for(threads) if chunks > 1 else 1
        self.scratches = [
            np.empty(run.objective.scratch_size) for _ in range(min(self.threads, chunks))
        ]
        self.problem = type(problem).from_buffer_copy(problem)
        shared = addressof(self.problem), addressof(run.state), addressof(self.shift)
        self.calls = [partial(work.call, *shared, address(one)) for one in self.scratches]

    def sweep(self) -> None:
        self.counter[0] = 0
        if most_work(self.run.objective) > _SHORT_WORK:
            attend(self.problem, self.calls, self.threads)
        else:
            share(self.calls, self.threads)
        if (request := self.run.state.request) in (state.SUMS, state.FACTOR):
            self.run._last_pass = (
                request,
                self.run.vector("trial").copy(),
                zlib.crc32(self.answers.data),
            )
        _merge(self.run, self.shift)
