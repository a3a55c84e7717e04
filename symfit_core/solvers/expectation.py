"""A mixture's pass: the E-step and the M-step's sums, a cache-sized block of rows at a time.

Kernels are those of one component, so a mixture compiles no more for a larger number of them.
"""

from __future__ import annotations

import math

from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_address,
    as_doubles,
    as_integers,
    compiled,
    invoke,
    offset,
    vectorized,
)
from symfit_core.solvers.passes import TILE_SPACE, add_entry, combine, next_run, tile_block
from symfit_core.solvers.state import (
    ADDRESSES,
    COMPONENT_FIELDS,
    DENSITY,
    FIRST,
    HOIST,
    INPUTS,
    MOMENTS,
    SLOTS,
    SOURCES,
    STORED_LAYERS,
    MixtureProblem,
    MixtureSolver,
    as_problem,
)

# Besides one row for each component, a block has a spare one and these.
_TOP, _TOTAL, _SCALE, _LOG_DENSITY, _ROWS = range(5)
# With more sums than this, it pays to leave out the rows whose responsibility is lost in rounding.
_MANY_SUMS, _NEGLIGIBLE = 30, 1e-15


def scratch_size(p: MixtureProblem, columns: int, stored: int) -> int:
    """How many doubles one thread needs, if a component's kernel stores so many rows."""
    block = (p.count + 1 + _ROWS + columns + 3 + stored) * p.stride
    return block + p.count * (p.uniforms + p.sums) + p.sums + 2 * columns + 6 + TILE_SPACE


@vectorized
def _raise_to(top: Doubles, values: Doubles, count: int) -> None:
    for i in range(count):
        top[i] = values[i] if values[i] > top[i] else top[i]


@vectorized
def _fill(values: Doubles, value: float, count: int) -> None:
    for i in range(count):
        values[i] = value


@compiled
def _gather(p: MixtureProblem, s: MixtureSolver, sources: Integers, uniforms: Doubles) -> None:
    for j in range(p.count):
        record, own = offset(p.components, j * COMPONENT_FIELDS), offset(uniforms, j * p.uniforms)
        for i in range(record[INPUTS]):
            source = sources[record[FIRST] + i]
            own[i] = s.trial[source] if source >= 0 else p.constants[-1 - source]
        invoke(record[HOIST], own, sources, 0, 1, offset(own, record[INPUTS]), own, 0)


@compiled
def _normalise(
    p: MixtureProblem, block: Doubles, columns: Integers, count: int, sums: Doubles
) -> None:
    """From log-densities in rows 1 to k, to densities over the largest in rows 0 to k - 1."""
    extra, pair = offset(block, (p.count + 1) * p.stride), offset(columns, p.columns)
    top, total = offset(extra, _TOP * p.stride), offset(extra, _TOTAL * p.stride)
    _fill(top, -math.inf, count)
    _fill(total, 0.0, count)
    for j in range(p.count):
        _raise_to(top, offset(block, (j + 1) * p.stride), count)
    pair[1] = as_address(top)
    for j in range(p.count):
        relative = offset(block, j * p.stride)
        pair[0] = as_address(offset(relative, p.stride))
        invoke(p.relative, sums, pair, 0, count, sums, relative, p.stride)
        combine(total, 1.0, relative, 1.0, count)
    pair[0] = as_address(total)
    invoke(p.normalise, sums, columns, 0, count, sums, offset(extra, _SCALE * p.stride), p.stride)


@compiled
def _impose(
    p: MixtureProblem, assigned: Doubles, block: Doubles, count: int, sums: Doubles
) -> None:
    """The same from given responsibilities, with the cost of the components' separate fits."""
    cost = rows = 0.0
    for j in range(p.count):
        for i in range(count):
            density = block[(j + 1) * p.stride + i]
            share = 0.0 if density == -math.inf else assigned[j * p.rows + i]
            block[j * p.stride + i] = share
            cost -= 2.0 * share * density if share > 0.0 else 0.0
            rows += share
    _fill(offset(block, (p.count + 1 + _SCALE) * p.stride), 1.0, count)
    sums[0], sums[1] = cost, rows


@compiled
def _keep(p: MixtureProblem, block: Doubles, count: int, kept: Doubles) -> None:
    extra = offset(block, (p.count + 1) * p.stride)
    for j in range(p.count):
        for i in range(count):
            kept[j * p.rows + i] = block[j * p.stride + i] / extra[_TOTAL * p.stride + i]
    for i in range(count):
        kept[p.count * p.rows + i] = extra[_LOG_DENSITY * p.stride + i]


@compiled
def _packed(p: MixtureProblem, columns: Integers, count: int, room: Doubles) -> int:
    """Copy the rows that a component has a share in, and their columns after the given ones.

    Gives their number, or -1 if they are too many for the copying to pay.
    """
    relative, places, kept = as_doubles(columns[p.columns]), as_integers(room), 0
    for i in range(count):
        places[kept] = i
        kept += relative[i] > _NEGLIGIBLE
    if 5 * kept > 3 * count:
        return -1
    for c in range(p.columns + 2):
        source, target = as_doubles(columns[c]), offset(room, (c + 1) * p.stride)
        columns[p.columns + 2 + c] = as_address(target)
        for i in range(kept):
            target[i] = source[places[i]]
    return kept


@compiled
def _add_moments(
    p: MixtureProblem,
    j: int,
    uniforms: Doubles,
    columns: Integers,
    block: Doubles,
    count: int,
    sums: Doubles,
    total: Doubles,
) -> None:
    record, room = (
        offset(p.components, j * COMPONENT_FIELDS),
        offset(block, (p.count + 1 + _ROWS) * p.stride),
    )
    stored = offset(room, (p.columns + 3) * p.stride)
    columns[p.columns] = as_address(offset(block, j * p.stride))
    columns[p.columns + 1] = as_address(offset(block, (p.count + 1 + _SCALE) * p.stride))
    kept = _packed(p, columns, count, room) if p.sums > _MANY_SUMS else -1
    if kept == 0:
        return
    if kept > 0:
        columns, count = offset(columns, p.columns + 2), kept
    _fill(sums, 0.0, p.sums)
    invoke(record[MOMENTS], uniforms, columns, 0, count, sums, stored, p.stride)
    combine(total, 1.0, sums, 1.0, p.sums)
    # A Gaussian's rows begin with the root of the responsibility, so their products hold its sum.
    size = p.dimensions + 1 if p.dimensions else record[SLOTS] + 1
    for layer in range(record[STORED_LAYERS]):
        rows, gram = (
            offset(stored, layer * size * p.stride),
            offset(total, 0 if p.dimensions else 1),
        )
        tile_block(rows, p.stride, count, size, offset(sums, p.sums + 2), gram)


@compiled
def _place(p: MixtureProblem, sources: Integers, totals: Doubles, answer: Doubles) -> None:
    """Add each component's sums to the answer: moments as they are, or [information score]."""
    for j in range(p.count):
        record, own = offset(p.components, j * COMPONENT_FIELDS), offset(totals, j * p.sums)
        answer[p.cells - 2 - p.count + j] += own[0]
        if p.dimensions:
            combine(offset(answer, j * p.sums), 1.0, own, 1.0, p.sums)
            continue
        slots, mine, at = record[SLOTS], offset(sources, record[FIRST]), 0
        for a in range(slots):
            for b in range(a, slots + 1):
                at += 1
                add_entry(as_problem(p), answer, mine[a], mine[b] if b < slots else p.size, own[at])


@Entry
def sweep(
    p: MixtureProblem, s: MixtureSolver, first: int, last: int, answer: Doubles, scratch: Doubles
) -> None:
    """The cost and the M-step's sums for rows first to last."""
    _fill(answer, 0.0, p.cells)
    totals, sums = scratch, offset(scratch, p.count * p.sums)
    columns = as_integers(offset(sums, p.sums + 2 + TILE_SPACE))
    own_uniforms = as_doubles(offset(columns, 2 * (p.columns + 2)))
    uniforms = s.whitening if p.dimensions else own_uniforms
    block = offset(own_uniforms, p.count * p.uniforms)
    while first < last:
        segment, start, stop = next_run(as_problem(p), first, last)
        sources = offset(p.sources, segment[SOURCES])
        if not p.dimensions:
            _gather(p, s, sources, uniforms)
        _fill(totals, 0.0, p.count * p.sums)
        for row in range(start, stop, p.stride):
            if p.stopped:
                return
            count = min(stop - row, p.stride)
            for c in range(p.columns):
                columns[c] = p.addresses[segment[ADDRESSES] + c] + 8 * row
            for j in range(p.count):
                kernel, own = p.components[j * COMPONENT_FIELDS + DENSITY], j * p.uniforms
                densities = offset(block, (j + 1) * p.stride)
                invoke(kernel, offset(uniforms, own), columns, 0, count, sums, densities, p.stride)
            if as_address(s.assigned):
                _impose(p, offset(s.assigned, first), block, count, sums)
            else:
                _normalise(p, block, columns, count, sums)
            answer[p.cells - 1] += sums[0]
            answer[p.cells - 2] += sums[1]
            if as_address(s.kept):
                _keep(p, block, count, offset(s.kept, first))
            for j in range(0 if as_address(s.kept) else p.count):
                mine, total = offset(uniforms, j * p.uniforms), offset(totals, j * p.sums)
                _add_moments(p, j, mine, columns, block, count, sums, total)
            first += count
        _place(p, sources, totals, answer)
