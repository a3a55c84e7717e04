"""How long a compiled call will take, and so whether it is cut into chunks or made interruptible.

Work is counted in units of about a third of a nanosecond.
"""

from __future__ import annotations

import zlib
from ctypes import addressof
from functools import partial

import numpy as np

from symfit_core.solvers.native import Entry, address
from symfit_core.solvers.passes import Chunks, merge, sweep_chunks
from symfit_core.solvers.state import Problem, Solver
from symfit_core.solvers.sums import RowSum
from symfit_core.solvers.threads import (
    raise_if_cancelled,
    run_interruptibly,
    run_shared,
    threads_for,
)
from symfit_core.support.data import Array

# The work of a row, besides one for each unknown.
ROW_WORK = 5
# From here on a pass outlasts the waking of a thread.
THREADED_WORK = 600_000
# Python hears Ctrl-C only between compiled calls, so none does more work than this on the calling
# thread. That is about ten milliseconds.
SHORT_WORK = 30_000_000
# A chunk outlasts the handling of its answer. Their number is limited, and so is their memory.
_CHUNK_WORK = 100_000
_MOST_CHUNKS = 256
_MOST_CHUNK_CELLS = 2_000_000
# A chunk is made of whole turns of the widest kernel's loop.
_CHUNK_MULTIPLE = 16
# An integration at unlucky values takes so many times the usual steps.
_UNLUCKY_STEPS = 8


def pass_work(problem: Problem) -> int:
    """The usual work of a pass. It depends on the problem alone, not on what has been compiled."""
    return problem.rows * (min(problem.widest, problem.size) + ROW_WORK) + problem.extra_work


def step_work(problem: Problem) -> int:
    """The work of a factorisation."""
    return problem.cells * problem.width


def unlucky_integration(problem: Problem) -> int:
    """The work of a pass's differential equations, with their sensitivities, at unlucky values."""
    return _UNLUCKY_STEPS * problem.widest * problem.extra_work


def most_work(row_sum: RowSum) -> int:
    """A cautious measure of a pass and a step, by which a call is judged to be short or long."""
    problem = row_sum.struct
    widest = problem.widest
    # The products of a row's slopes are formed eight at a time.
    row = ROW_WORK + widest + widest * widest // 8
    work = row_sum.rows * row + row_sum.kernel_work() + step_work(problem)
    return work + unlucky_integration(problem) if problem.extra_work else work


def call(entry: Entry, work: int, problem: Problem, *arguments: int) -> None:
    """Call a compiled function of a problem, in a way that Ctrl-C can stop if it may be long."""
    if work <= SHORT_WORK:
        raise_if_cancelled()
        entry.call(addressof(problem), *arguments)
    else:
        own = type(problem).from_buffer_copy(problem)
        run_interruptibly(own, [partial(entry.call, addressof(own), *arguments)])


def chunks_of(rows: int, work: int, cells: int) -> tuple[int, int]:
    """The rows in a chunk and the number of chunks, for a pass whose answer has so many cells."""
    wanted = max(1, min(work // _CHUNK_WORK, _MOST_CHUNKS, _MOST_CHUNK_CELLS // cells))
    chunk_rows = -(-rows // (_CHUNK_MULTIPLE * wanted)) * _CHUNK_MULTIPLE
    return chunk_rows, -(-rows // chunk_rows)


def merge_answers(problem: Problem, solver: Solver, answers: Array) -> None:
    """Join the answers in the rows of a table into the solver's own."""
    work = len(answers) * step_work(problem)
    call(merge, work, problem, addressof(solver), address(answers), len(answers))


class ChunkedPass:
    """A solver's pass, whose chunks are shared among threads. It can be made again and again.

    The chunks depend on the problem alone, so the number of threads changes no bit of the answer.
    """

    def __init__(self, row_sum: RowSum, solver: Solver, sweep: Entry, threads: int | None) -> None:
        self._row_sum = row_sum
        self._solver = solver
        problem = row_sum.struct
        chunk_rows, count = chunks_of(problem.rows, pass_work(problem), problem.cells)
        self._answers = np.empty((count, problem.cells))
        self._counter = np.zeros(1, np.int64)
        self._chunks = Chunks(
            sweep=sweep.address,
            chunk_rows=chunk_rows,
            count=count,
            answers=address(self._answers),
            counter=address(self._counter),
        )
        self._threads = threads_for(threads) if count > 1 else 1
        self._spaces = [np.empty(row_sum.scratch_size) for _ in range(min(self._threads, count))]
        # A copy, since it is left stopped if the pass is broken off.
        self._problem = type(problem).from_buffer_copy(problem)
        shared = addressof(self._problem), addressof(solver), addressof(self._chunks)
        self._calls = [partial(sweep_chunks.call, *shared, address(one)) for one in self._spaces]

    def answer(self) -> int:
        """Answer the solver's present request. Gives a checksum of the answers of all chunks."""
        self._counter[0] = 0
        if most_work(self._row_sum) > SHORT_WORK:
            run_interruptibly(self._problem, self._calls, self._threads)
        else:
            run_shared(self._calls, self._threads)
        checksum = zlib.crc32(self._answers.data)
        merge_answers(self._row_sum.struct, self._solver, self._answers)
        return checksum
