"""A pass that gives the total of a `RowSum`, or its residuals, to users' own solvers.

It keeps no state. The caller brings all the memory, so any number of threads may call it at once,
from Python or from compiled code. Its argument theta holds only the free unknowns, in any order.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import Structure, addressof
from functools import partial
from typing import NamedTuple

import numpy as np

from symfit_core.solvers.blocks import combine
from symfit_core.solvers.driver import Bounds
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    address,
    as_address,
    as_integers,
    compiled,
    fetch_and_increment,
    invoke,
    offset,
    struct,
)
from symfit_core.solvers.passes import gather_uniforms, next_run
from symfit_core.solvers.state import FREE, PART, SOURCES, UNIFORMS, Problem, as_problem
from symfit_core.solvers.sums import STRIDE, Kernel, RowSum
from symfit_core.solvers.threads import run_interruptibly, run_shared, threads_for
from symfit_core.solvers.workload import SHORT_WORK, THREADED_WORK, chunks_of, unlucky_integration
from symfit_core.support.data import Array, Codes

# The kinds of pass. An answer is one number and then an array. These kernels sum:
VALUE = 0  # the value, which is the number
GRADIENT = 1  # the value, then its derivative by each of the part's unknowns
HESSIAN = 2  # the change in those derivatives along a direction, which follows the other uniforms
# And these store for each row:
RESIDUALS = 3  # the residual
JACOBIAN = 4  # its derivative by each of the part's unknowns; the array has a row for each

# A kernel states what a row may cost at worst. Unless it integrates, a row seldom costs more.
_MOST_USUAL_ROW_WORK = 64
# A solver sets up its threads once for all passes. Here each pass must pay for that.
_THREADED_WORK = 2 * THREADED_WORK
# So many doubles are not worth the time that it takes to copy an answer out from among them.
_MOST_KEPT_SCRATCH = 100
# ctypes passes a `bytes` several times as fast as it finds the address of an array.
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)


class CFunction(NamedTuple):
    """`void function(void *subject, double *theta, double *memory)`, with its first argument.

    The memory is zeroed, apart from its first place. Afterwards it begins with the value, which is
    followed by the gradient if that is wanted.
    """

    function: int
    subject: int
    doubles: int


@struct
class Request(Structure):
    """One kind of pass. Its memory holds the answers of the chunks, a counter and the scratch."""

    problem: int
    kind: int
    # For each part: its kernel, and where the addresses of that kernel's columns are.
    kernels: Integers
    columns: Integers
    # The length of theta.
    size: int
    # For each unknown: its place in theta, or -1 if it is held at its lower bound; and its bounds.
    places: Integers
    lower: Doubles
    upper: Doubles
    # The part of the value that the kernels leave out, since it holds no unknown.
    constant: float
    # For each row its place in the answer, or null if the rows keep their order.
    row_order: Integers
    # The length of an answer, and the distance between those of two chunks: 0 if they share one.
    cells: int
    spacing: int
    chunks: int
    chunk_rows: int
    # A kernel cannot be stopped, so it gets no more rows than this at a time.
    rows_at_once: int
    stopped: int
    # The dimensions of the scratch: the unknowns, and the most uniforms and outputs of a kernel.
    unknowns: int
    most_uniforms: int
    most_outputs: int


@laid_out
class Scratch(Structure):
    """The work space of one thread."""

    point: Doubles = room(lambda unknowns: unknowns)
    uniforms: Doubles = room(lambda most_uniforms: most_uniforms)
    outputs: Doubles = room(lambda most_outputs: most_outputs)


_SCRATCH_LAYOUT = Layout(Scratch, Request)
_scratch_in = _SCRATCH_LAYOUT.viewer()


@compiled
def _fill_point(p: Problem, r: Request, theta: Doubles, point: Doubles) -> bool:
    """Give every unknown its value. False if one is outside its bounds, or NaN."""
    is_allowed = True
    for i in range(p.size):
        point[i] = theta[r.places[i]] if r.places[i] >= 0 else r.lower[i]
        is_allowed &= r.lower[i] <= point[i] <= r.upper[i]
    return is_allowed


@compiled
def _scatter(r: Request, sources: Integers, count: int, sums: Doubles, vector: Doubles) -> None:
    """Add the sums for a part's unknowns to a vector in the order of theta."""
    for j in range(count):
        place = r.places[sources[j]]
        if place >= 0:
            vector[place] += sums[j]


@compiled
def _store(r: Request, first: int, count: int, values: Doubles, row: Doubles) -> None:
    """Add the values of some rows of data to a row of the answer."""
    if as_address(r.row_order):
        for i in range(count):
            row[r.row_order[first + i]] += values[i]
    else:
        combine(offset(row, first), 1.0, values, 1.0, count)


@compiled
def _add_rows(
    p: Problem, r: Request, first: int, last: int, answer: Doubles, scratch: Scratch
) -> None:
    """Add rows first to last to an answer."""
    array = offset(answer, 1)
    uniforms = scratch.uniforms
    outputs = scratch.outputs
    while first < last and not r.stopped:
        segment, start, stop = next_run(p, first, min(last, first + r.rows_at_once))
        part = gather_uniforms(p, segment, scratch.point, uniforms)
        kernel = r.kernels[segment[PART]]
        columns = r.columns[segment[PART]]
        sources = offset(p.sources, segment[SOURCES])
        if r.kind != HESSIAN:
            invoke(kernel, uniforms, columns, start, stop, outputs, outputs, STRIDE)
        if r.kind == VALUE or r.kind == GRADIENT:
            answer[0] += outputs[0]
        if r.kind == GRADIENT:
            _scatter(r, sources, part[FREE], offset(outputs, 1), array)
        if r.kind == RESIDUALS:
            _store(r, first, stop - start, outputs, array)
        for i in range(part[FREE] if r.kind == JACOBIAN or r.kind == HESSIAN else 0):
            place = r.places[sources[i]]
            if place < 0 or r.stopped:
                continue
            if r.kind == JACOBIAN:
                slopes = offset(outputs, i * STRIDE)
                _store(r, first, stop - start, slopes, offset(array, place * p.rows))
            else:
                # With a call for each row of the Hessian, its kernel is about the gradient's size.
                for j in range(part[FREE]):
                    uniforms[part[UNIFORMS] + j] = 1.0 if j == i else 0.0
                invoke(kernel, uniforms, columns, start, stop, outputs, outputs, STRIDE)
                _scatter(r, sources, part[FREE], outputs, offset(array, place * r.size))
        first += stop - start


@compiled
def _counter(r: Request, memory: Doubles) -> Doubles:
    """Where the answers end."""
    return offset(memory, (r.chunks - 1) * r.spacing + r.cells)


@compiled
def _take_chunks(r: Request, theta: Doubles, memory: Doubles, space: Doubles) -> bool:
    """Answer chunks until none is left. False if theta is not allowed."""
    p = as_problem(r.problem)
    scratch = _scratch_in(space, r)
    if not _fill_point(p, r, theta, scratch.point):
        return False
    counter = as_integers(_counter(r, memory))
    chunk = fetch_and_increment(counter)
    while chunk < r.chunks:
        first = chunk * r.chunk_rows
        answer = offset(memory, chunk * r.spacing)
        answer[0] = 0.0
        _add_rows(p, r, first, min(p.rows, first + r.chunk_rows), answer, scratch)
        chunk = fetch_and_increment(counter)
    return True


@Entry
def assist(r: Request, theta: Doubles, memory: Doubles, scratch: Doubles) -> None:
    """Answer chunks beside other threads, ahead of `evaluate`."""
    _take_chunks(r, theta, memory, scratch)


@Entry
def evaluate(r: Request, theta: Doubles, memory: Doubles) -> None:
    """Answer the chunks that are left, and add all to the first, in their order.

    If theta is not allowed or the value not finite, the number is infinite and the array NaN.
    """
    is_allowed = _take_chunks(r, theta, memory, offset(_counter(r, memory), 1))
    for chunk in range(1, r.chunks if r.spacing else 0):
        combine(memory, 1.0, offset(memory, chunk * r.spacing), 1.0, r.cells)
    memory[0] += r.constant
    if not (is_allowed and math.isfinite(memory[0])):
        memory[0] = math.inf
        for i in range(1, r.cells):
            memory[i] = math.nan


class Total:
    """One kind of pass over a sum, with a kernel for each part. Each answer is in new memory.

    `columns` are those that each kernel reads, with their rows in the order of the sum's own.
    `places` has each unknown's place in theta, or -1 for one that is held at its lower bound. The
    caller sees to it that every theta is a float64 vector of the right length.
    """

    def __init__(
        self,
        row_sum: RowSum,
        kind: int,
        kernels: Sequence[Kernel],
        columns: Sequence[Sequence[Array]],
        places: Codes,
        bounds: Bounds,
        *,
        constant: float = 0.0,
        row_order: Codes | None = None,
        threads: int | None = None,
    ) -> None:
        problem = row_sum.struct
        addresses = np.array([kernel.address for kernel in kernels], np.int64)
        tables = [np.array([*map(address, own)], np.int64) for own in columns]
        by_part = np.array([*map(address, tables)], np.int64)
        # Within these, a number is also finite.
        lower, upper = (np.nan_to_num(side) for side in bounds)
        self._referents = [row_sum, kernels, addresses, columns, tables, by_part]
        self._referents += [places, lower, upper, row_order]
        self._threads = threads
        self._request = request = Request(
            problem=addressof(problem),
            kind=kind,
            kernels=address(addresses),
            columns=address(by_part),
            size=np.count_nonzero(places >= 0),
            places=address(places),
            lower=address(lower),
            upper=address(upper),
            constant=constant,
            row_order=0 if row_order is None else address(row_order),
        )
        usual, most = _work(problem, kind, kernels)
        _set_sizes(request, problem, usual, kernels)
        self._is_long = most > SHORT_WORK
        self._is_direct = not self._is_long and (usual < _THREADED_WORK or request.chunks == 1)
        self._cells = request.cells
        _, self._scratch_size = _SCRATCH_LAYOUT.places(request)
        answers = (request.chunks - 1) * request.spacing + request.cells
        self._doubles = answers + 1 + self._scratch_size
        self._address = addressof(request)
        self._evaluate = _PROTOTYPE(evaluate.address)
        self._new_memory = ctypes.c_double * self._doubles
        self.c_function = CFunction(evaluate.address, self._address, self._doubles)

    def value(self, theta: Array) -> float:
        """The answer's number, in less time than `answer` takes."""
        if not self._is_direct:
            return self.answer(theta).item(0)
        memory = self._new_memory()
        self._evaluate(self._address, theta.tobytes(), memory)
        value: float = memory[0]
        return value

    def answer(self, theta: Array) -> Array:
        """The number, followed by the array."""
        memory = np.zeros(self._doubles)
        if not self._is_direct:
            theta = theta.copy()
            self._take_in_threads(theta, memory)
        self._evaluate(self._address, theta.tobytes(), address(memory))
        answer = memory[: self._cells]
        # A view of a small part would keep all the memory alive.
        return answer.copy() if self._doubles > 2 * self._cells + _MOST_KEPT_SCRATCH else answer

    def _take_in_threads(self, theta: Array, memory: Array) -> None:
        """Answer all chunks, in a way that Ctrl-C can stop."""
        request = Request.from_buffer_copy(self._request)
        threads = threads_for(self._threads)
        scratches = [np.empty(self._scratch_size) for _ in range(min(threads, request.chunks))]
        shared = addressof(request), address(theta), address(memory)
        calls = [partial(assist.call, *shared, address(scratch)) for scratch in scratches]
        if self._is_long:
            run_interruptibly(request, calls, threads)
        else:
            run_shared(calls, threads)


def _set_sizes(request: Request, problem: Problem, work: int, kernels: Sequence[Kernel]) -> None:
    """Set the sizes of a request's answer, chunks and scratch."""
    size, rows = request.size, problem.rows
    lengths = {VALUE: 0, GRADIENT: size, HESSIAN: size**2, RESIDUALS: rows, JACOBIAN: size * rows}
    request.cells = 1 + lengths[request.kind]
    request.rows_at_once = 1 + SHORT_WORK // (1 + max(kernel.row_work for kernel in kernels))
    request.unknowns = problem.size
    request.most_uniforms = max(kernel.uniform_count for kernel in kernels)
    if request.kind in (RESIDUALS, JACOBIAN):
        request.rows_at_once = min(request.rows_at_once, STRIDE)
        request.most_outputs = STRIDE * max(kernel.stored_count for kernel in kernels)
    else:
        request.spacing = request.cells
        request.most_outputs = 1 + problem.widest
    request.chunk_rows, request.chunks = chunks_of(rows, work, max(request.spacing, 1))


def _work(problem: Problem, kind: int, kernels: Sequence[Kernel]) -> tuple[int, int]:
    """The work of a pass as a rule, which threads can share, and at worst."""
    row = max(kernel.row_work for kernel in kernels)
    call = max(kernel.call_work for kernel in kernels)
    integrates = any(kernel.integrates for kernel in kernels)
    usual_row = row if integrates else min(row, _MOST_USUAL_ROW_WORK)
    calls = problem.widest if kind == HESSIAN else 1
    usual = problem.rows * (1 + usual_row) + problem.extra_work
    most = problem.rows * (1 + row) + problem.segment_count * call + unlucky_integration(problem)
    return calls * usual, calls * most
