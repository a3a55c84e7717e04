"""One pass over a range of rows: call the kernels, and put their sums in their places."""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.arrow import fold, place
from symfit_core.solvers.blocks import TILE_SPACE, combine, dot, tile_block
from symfit_core.solvers.codes import ACCELERATION, FACTOR, SECOND, SUMS
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_integers,
    compiled,
    fetch_and_increment,
    invoke,
    offset,
    struct,
)
from symfit_core.solvers.state import (
    ADDRESSES,
    COST,
    END,
    FREE,
    INTEGRATES,
    LAYERS,
    PAIRS,
    PART,
    PART_FIELDS,
    SCALE,
    SEGMENT_FIELDS,
    SOURCES,
    START,
    TAIL_SLOTS,
    UNIFORMS,
    WIDE,
    Problem,
    Solver,
    tail,
)

# A kernel's sums begin with these. What was requested follows.
KERNEL_COST = 0
KERNEL_SCALE = 1
KERNEL_CHECK = 2  # the total of its columns, which exposes NaN even where the model would hide it
LEADING_SUMS = 3
# A kernel cannot be stopped, so one that integrates in each row gets so few at a time.
_INTEGRATED_ROWS_AT_ONCE = 64
# A column whose sum of squares lies outside this range is first multiplied or divided by the unit.
_FEWEST_SQUARES = 1e-280
_MOST_SQUARES = 1e280
_LARGE_UNIT = 1e150
_SMALL_UNIT = 1e-150
# A column whose sum of squares is still below this counts as 0.
_NO_SQUARES = 1e-290


@laid_out
class PassSpace(Structure):
    """The work space of one thread in a pass."""

    # A kernel's uniforms, which for ACCELERATION end with the direction.
    uniforms: Doubles = room(lambda widest: 2 * widest)
    sums: Doubles = room(lambda widest: LEADING_SUMS + (widest + 1) * (widest + 1))
    tile: Doubles = room(lambda: TILE_SPACE)
    # A row on its way into the factor.
    row: Doubles = room(lambda width: width)
    # For each layer, `stride` entries of each column of [J r].
    block: Doubles = room(lambda layers, widest, stride: layers * (widest + 1) * stride)


PASS_LAYOUT = Layout(PassSpace, Problem)
pass_space = PASS_LAYOUT.viewer()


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
    """Add to the entry of two sources, of which `p.size` stands for r. A constant has none."""
    if i >= 0 and j >= 0:
        answer[min(i, j) * p.width + place(p, max(i, j))] += value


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
        squares = dot(column, column, count)
        unit = 1.0
        if squares < _FEWEST_SQUARES or squares > _MOST_SQUARES:
            unit = _SMALL_UNIT if squares > 1.0 else _LARGE_UNIT
            combine(column, unit, block, 0.0, count)
            squares = dot(column, column, count)
        if squares < _NO_SQUARES or p.stopped:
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


@compiled
def _scatter(
    p: Problem, request: int, part: Integers, sources: Integers, values: Doubles, answer: Doubles
) -> None:
    """Add a kernel's sums to the answer. Each belongs to two of its slots, or to one and to r."""
    free = part[FREE]
    pairs = as_integers(part[PAIRS])
    if request == SECOND:
        count = pairs[0]
    elif request == ACCELERATION:
        count = free
    else:
        count = (free + 1) * (free + 2) // 2
    i = j = 0
    for k in range(count):
        if request == SECOND:
            i, j = pairs[2 * k + 1], pairs[2 * k + 2]
        elif request == ACCELERATION:
            i, j = k, free
        a = sources[i] if i < free else p.size
        b = sources[j] if j < free else p.size
        # Two slots can be one unknown, and then their product counts on both sides.
        add_entry(p, answer, a, b, values[k] * (2.0 if a == b and i != j else 1.0))
        # SUMS come as a packed upper triangle.
        j += 1
        if j > free:
            i = j = i + 1


@compiled
def next_run(p: Problem, first: int, last: int) -> tuple[Integers, int, int]:
    """The segment of row `first`, and the range of its columns from there towards `last`."""
    index = 0
    above = p.segment_count - 1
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
    """Answer the solver's request for the rows from `first` up to `last`."""
    request = s.request
    space = pass_space(scratch, p)
    uniforms = space.uniforms
    sums = space.sums
    values = offset(sums, LEADING_SUMS)
    totals = tail(p, answer)
    for i in range(p.cells):
        answer[i] = 0.0

    while first < last and not p.stopped:
        segment, start, stop = next_run(p, first, last)
        part = gather_uniforms(p, segment, s.trial, uniforms)
        if part[INTEGRATES]:
            stop = min(stop, start + _INTEGRATED_ROWS_AT_ONCE)
        first += stop - start
        free = part[FREE]
        sources = offset(p.sources, segment[SOURCES])
        columns = offset(p.addresses, segment[ADDRESSES])
        if request == ACCELERATION:
            for j in range(free):
                uniforms[part[UNIFORMS] + j] = s.direction[sources[j]] if sources[j] >= 0 else 0.0

        # A kernel that stores its rows of [J r] gets a block of them at a time.
        layers = 0
        if request == FACTOR or (request == SUMS and part[WIDE] != 0):
            layers = part[LAYERS]
            for k in range((free + 1) * (free + 2) // 2):
                values[k] = 0.0
        while start < stop and not p.stopped:
            end = min(stop, start + p.stride) if layers else stop
            invoke(part[request], uniforms, columns, start, end, sums, space.block, p.stride)
            totals[COST] += sums[KERNEL_COST] + 0.0 * sums[KERNEL_CHECK]
            totals[SCALE] += sums[KERNEL_SCALE]
            for layer in range(layers):
                rows = offset(space.block, layer * (free + 1) * p.stride)
                if request == FACTOR:
                    _fold_block(p, rows, end - start, free, sources, space.row, answer)
                else:
                    tile_block(rows, p.stride, end - start, free + 1, space.tile, values)
            start = end
        if request != FACTOR:
            _scatter(p, request, part, sources, values, answer)


@struct
class Chunks(Structure):
    """A pass that is cut into chunks of equal length, which threads take in turn."""

    sweep: int
    chunk_rows: int
    count: int
    # An answer for each chunk.
    answers: Doubles
    # The number of the next chunk to be taken.
    counter: Integers


@Entry
def sweep_chunks(p: Problem, s: Solver, chunks: Chunks, scratch: Doubles) -> None:
    """Take chunks and answer them, until none is left."""
    for _ in range(chunks.count):
        chunk = fetch_and_increment(chunks.counter)
        if chunk >= chunks.count:
            break
        first = chunk * chunks.chunk_rows
        answer = offset(chunks.answers, chunk * p.cells)
        invoke(chunks.sweep, p, s, first, min(p.rows, first + chunks.chunk_rows), answer, scratch)


@Entry
def merge(p: Problem, s: Solver, answers: Doubles, count: int) -> None:
    """Join some answers in their order, so that the number of threads changes no bit."""
    for i in range(p.cells):
        s.answer[i] = answers[i]
    # Sums add up. Factors are rotated into one, and only their tails add up.
    first_sum = p.cells - TAIL_SLOTS if s.request == FACTOR else 0
    for chunk in range(1, count):
        answer = offset(answers, chunk * p.cells)
        for i in range(first_sum, p.cells):
            s.answer[i] += answer[i]
        if s.request == FACTOR:
            for i in range(p.size + 1):
                own = place(p, i)
                fold(p, s.answer, offset(answer, i * p.width), i - own, own)
