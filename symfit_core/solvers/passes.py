"""One pass over a range of rows: call the kernels, and put their sums in their places."""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.arrow import fold, place
from symfit_core.solvers.codes import ACCELERATION, FACTOR, SECOND, SUMS
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_integers,
    compiled,
    invoke,
    offset,
    struct,
    take_ticket,
    vectorized,
)
from symfit_core.solvers.state import (
    ADDRESSES,
    END,
    FREE,
    INTEGRATES,
    LAYERS,
    PAIRS,
    PART,
    PART_FIELDS,
    SEGMENT_FIELDS,
    SOURCES,
    START,
    UNIFORMS,
    WIDE,
    Problem,
    Solver,
)

# A kernel's sums begin with the cost, the response's sum of squares, and the total of its columns,
# which exposes NaN in the data even where the model would hide it.
LEADING_SUMS = 3
TILE_SPACE = 9
_INTEGRATED_ROWS_AT_ONCE = 64


def scratch_size(widest: int, layers: int, stride: int, width: int) -> int:
    """How many doubles one thread needs for a pass."""
    return 3 * widest + (widest + 2) ** 2 + TILE_SPACE + width + layers * (widest + 4) * stride


@compiled
def gather_uniforms(p: Problem, segment: Integers, point: Doubles, uniforms: Doubles) -> Integers:
    """Collect the values that a segment's kernels read, and give the record of its part."""
    part = offset(p.parts, segment[PART] * PART_FIELDS)
    for j in range(part[UNIFORMS]):
        source = p.sources[segment[SOURCES] + j]
        uniforms[j] = point[source] if source >= 0 else p.constants[-1 - source]
    return part


@compiled
def add_entry(p: Problem, answer: Doubles, i: int, j: int, value: float) -> None:
    """Add to the entry of two unknowns. A constant has none."""
    if i >= 0 and j >= 0:
        answer[min(i, j) * p.width + place(p, max(i, j))] += value


@vectorized
def dot(a: Doubles, b: Doubles, count: int) -> float:
    """The inner product."""
    result = 0.0
    for i in range(count):
        result += a[i] * b[i]
    return result


@vectorized
def combine(a: Doubles, keep: float, b: Doubles, take: float, count: int) -> None:
    """Replace a by keep*a + take*b."""
    for i in range(count):
        a[i] = keep * a[i] + take * b[i]


@compiled
def _fold_block(
    p: Problem,
    block: Doubles,
    count: int,
    free: int,
    sources: Integers,
    row: Doubles,
    answer: Doubles,
) -> None:
    """Orthogonalise a block of [J r] by modified Gram-Schmidt, and fold its factor in."""
    first = 0
    for j in range(free):
        if 0 <= sources[j] < p.blocked:
            first = sources[j] - place(p, sources[j])
    for j in range(free + 1):
        column = offset(block, j * p.stride)
        squares, unit = dot(column, column, count), 1.0
        if squares < 1e-280 or squares > 1e280:
            unit = 1e-150 if squares > 1.0 else 1e150
            combine(column, unit, block, 0.0, count)
            squares = dot(column, column, count)
        if squares < 1e-290 or p.stopped:
            continue
        length = math.sqrt(squares)
        for c in range(p.width):
            row[c] = 0.0
        for k in range(j, free + 1):
            entry = length / unit
            if k > j:
                other = offset(block, k * p.stride)
                entry = dot(column, other, count) / length
                combine(other, 1.0, column, -entry / length, count)
            source = sources[k] if k < free else p.size
            if source >= 0:
                row[place(p, source)] += entry
        fold(p, answer, row, first, 0)


@vectorized
def _tile(a: Doubles, b: Doubles, stride: int, count: int, products: Doubles) -> None:
    """Three rows times three others: with these, as many sums as there are registers."""
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
    for i in range(count):
        a0, a1, a2 = a[i], a[stride + i], a[2 * stride + i]
        b0, b1, b2 = b[i], b[stride + i], b[2 * stride + i]
        s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
        s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
        s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
    products[0], products[1], products[2], products[3], products[4] = s00, s01, s02, s10, s11
    products[5], products[6], products[7], products[8] = s12, s20, s21, s22


@compiled
def tile_block(
    block: Doubles, stride: int, count: int, size: int, space: Doubles, gram: Doubles
) -> None:
    """Add the Gram matrix of a block of three rows or more to a packed triangle, tile by tile."""
    for top in range(0, size, 3):
        for left in range(top, size, 3):
            # The last tile overlaps the one before it, so as not to read past the block.
            first, second = min(top, size - 3), min(left, size - 3)
            _tile(
                offset(block, first * stride), offset(block, second * stride), stride, count, space
            )
            for k in range(9):
                i, j = first + k // 3, second + k % 3
                if top <= i <= j and left <= j:
                    gram[i * size - i * (i + 1) // 2 + j] += space[k]


@compiled
def next_run(p: Problem, first: int, last: int) -> tuple[Integers, int, int]:
    """The segment that holds a row, and the range of its columns from there towards the last."""
    index, above = 0, p.segment_count - 1
    while index < above:
        middle = (index + above) // 2
        if p.segments[middle * SEGMENT_FIELDS + END] <= first:
            index = middle + 1
        else:
            above = middle
    segment = offset(p.segments, index * SEGMENT_FIELDS)
    begins = p.segments[(index - 1) * SEGMENT_FIELDS + END] if index else 0
    start = segment[START] + first - begins
    return segment, start, start + min(last, segment[END]) - first


@Entry
def sweep(p: Problem, s: Solver, first: int, last: int, answer: Doubles, scratch: Doubles) -> None:
    """Answer the solver's request for rows first to last."""
    request = s.request
    for i in range(p.cells):
        answer[i] = 0.0
    uniforms, sums = scratch, offset(scratch, 2 * p.widest)
    space = offset(sums, (p.widest + 2) ** 2)
    row, block = offset(space, TILE_SPACE), offset(space, TILE_SPACE + p.width)
    values = offset(sums, LEADING_SUMS)

    while first < last and not p.stopped:
        segment, start, stop = next_run(p, first, last)
        part = gather_uniforms(p, segment, s.trial, uniforms)
        if part[INTEGRATES]:
            # A kernel cannot be stopped, so one that integrates in each row gets few at a time.
            stop = min(stop, start + _INTEGRATED_ROWS_AT_ONCE)
        first += stop - start
        free, sources = part[FREE], offset(p.sources, segment[SOURCES])
        columns = offset(p.addresses, segment[ADDRESSES])
        if request == ACCELERATION:
            for j in range(free):
                uniforms[part[UNIFORMS] + j] = s.direction[sources[j]] if sources[j] >= 0 else 0.0

        blockwise = request == FACTOR or (request == SUMS and part[WIDE] != 0)
        if blockwise:
            for k in range((free + 1) * (free + 2) // 2):
                values[k] = 0.0
        while start < stop and not p.stopped:
            end = min(stop, start + p.stride) if blockwise else stop
            invoke(part[request], uniforms, columns, start, end, sums, block, p.stride)
            answer[p.cells - 1] += sums[0] + 0.0 * sums[2]
            answer[p.cells - 2] += sums[1]
            for layer in range(part[LAYERS] if blockwise else 0):
                rows = offset(block, layer * (free + 1) * p.stride)
                if request == FACTOR:
                    _fold_block(p, rows, end - start, free, sources, row, answer)
                else:
                    tile_block(rows, p.stride, end - start, free + 1, space, values)
            start = end

        if request != FACTOR:
            pairs = as_integers(part[PAIRS])
            i = j = 0
            for k in range(
                pairs[0]
                if request == SECOND
                else free
                if request == ACCELERATION
                else (free + 1) * (free + 2) // 2
            ):
                if request == SECOND:
                    i, j = pairs[2 * k + 1], pairs[2 * k + 2]
                elif request == ACCELERATION:
                    i, j = k, free
                a, b = sources[i] if i < free else p.size, sources[j] if j < free else p.size
                # Two slots can be one unknown, and then their product counts on both sides.
                add_entry(p, answer, a, b, values[k] * (2.0 if a == b and i != j else 1.0))
                i, j = (i, j + 1) if j < free else (i + 1, i + 1)


@struct
class Shift(Structure):
    """A pass cut into fixed chunks, which threads take in turn."""

    sweep: int
    chunk_rows: int
    chunks: int
    answers: Doubles
    counter: Integers


@Entry
def work(p: Problem, s: Solver, shift: Shift, scratch: Doubles) -> None:
    """Take chunks until none is left."""
    for _ in range(shift.chunks):
        chunk = take_ticket(shift.counter)
        if chunk >= shift.chunks:
            break
        first = chunk * shift.chunk_rows
        answer = offset(shift.answers, chunk * p.cells)
        invoke(shift.sweep, p, s, first, min(p.rows, first + shift.chunk_rows), answer, scratch)


@Entry
def merge(p: Problem, s: Solver, shift: Shift) -> None:
    """Join the chunks' answers in their order, so that the thread count changes no bit."""
    for i in range(p.cells):
        s.answer[i] = shift.answers[i]
    for chunk in range(1, shift.chunks):
        answer = offset(shift.answers, chunk * p.cells)
        for i in range(p.cells - 2 if s.request == FACTOR else 0, p.cells):
            s.answer[i] += answer[i]
        for i in range(p.size + 1 if s.request == FACTOR else 0):
            own = place(p, i)
            fold(p, s.answer, offset(answer, i * p.width), i - own, own)


@Entry
def add_gram(block: Doubles, stride: int, count: int, size: int, space: Doubles) -> None:
    """Add the Gram matrix of a long block to the packed triangle that follows a tile's space."""
    for first in range(0, count, 256):
        some = min(count - first, 256)
        tile_block(offset(block, first), stride, some, size, space, offset(space, TILE_SPACE))
