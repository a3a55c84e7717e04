"""A mixture's pass: the E-step and the M-step's sums, a cache-sized block of rows at a time.

Kernels are those of one component, so a mixture compiles no more for a larger number of them.
"""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.blocks import TILE_SPACE, combine, tile_block
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import (
    WORD,
    Doubles,
    Entry,
    Integers,
    as_address,
    as_doubles,
    compiled,
    invoke,
    offset,
    vectorized,
)
from symfit_core.solvers.passes import KERNEL_COST, KERNEL_SCALE, LEADING_SUMS, add_entry, next_run
from symfit_core.solvers.state import (
    ADDRESSES,
    COMPONENT_FIELDS,
    COST,
    DENSITY,
    FIRST,
    HOIST,
    INPUTS,
    MOMENTS,
    SCALE,
    SLOTS,
    SOURCES,
    STORED_LAYERS,
    MixtureProblem,
    MixtureSolver,
    as_problem,
    component_rows,
    tail,
)

# With more sums than this, it pays to leave out the rows whose responsibility is lost in rounding,
# unless more than this share of the rows would have to be copied.
_MANY_SUMS = 30
_NEGLIGIBLE = 1e-15
_MOST_PACKED_SHARE = 0.6
# After the data's columns, a kernel may read so many that the pass has computed.
_COMPUTED = 2

_COLUMN = room(lambda stride: stride)
_ADDRESSES = room(lambda most_columns: most_columns + _COMPUTED)


@laid_out
class _Space(Structure):
    """The work space of one thread. A column has an entry for each row of the block."""

    # Each component's sums over the segment, and one kernel's over the block.
    totals: Doubles = room(lambda count, sums: count * sums)
    sums: Doubles = room(lambda sums: sums + LEADING_SUMS)
    tile: Doubles = room(lambda: TILE_SPACE)
    uniforms: Doubles = room(lambda count, uniforms: count * uniforms)
    columns: Integers = _ADDRESSES
    # Component j's log-density goes into column j + 1, and its density over `top` into column j.
    densities: Doubles = room(lambda count, stride: (count + 1) * stride)
    # The largest log-density, and the sum of the densities over it.
    top: Doubles = _COLUMN
    total: Doubles = _COLUMN
    # The outputs of the kernel `normalise`, in its order. The first turns a density over `top`
    # into a responsibility times the row's count.
    scale: Doubles = _COLUMN
    log_density: Doubles = _COLUMN
    # The rows that a component has a share in: their numbers, and copies of their columns.
    kept_rows: Integers = _COLUMN
    packed_columns: Integers = _ADDRESSES
    packed: Doubles = room(lambda most_columns, stride: (most_columns + _COMPUTED) * stride)
    # The outputs of a kernel `moments` that stores its rows.
    stored: Doubles = room(lambda stored, stride: stored * stride)


PASS_LAYOUT = Layout(_Space, MixtureProblem)
_space = PASS_LAYOUT.viewer()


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
    """Collect each component's inputs in a segment, and append what follows from them alone."""
    for j in range(p.count):
        record = offset(p.components, j * COMPONENT_FIELDS)
        own = offset(uniforms, j * p.uniforms)
        for i in range(record[INPUTS]):
            source = sources[record[FIRST] + i]
            own[i] = s.trial[source] if source >= 0 else p.constants[-1 - source]
        invoke(record[HOIST], own, sources, 0, 1, offset(own, record[INPUTS]), own, 0)


@compiled
def _normalise(p: MixtureProblem, space: _Space, count: int) -> None:
    """The E-step: from log-densities to relative densities and their scale, with the cost."""
    top = space.top
    total = space.total
    sums = space.sums
    _fill(top, -math.inf, count)
    _fill(total, 0.0, count)
    for j in range(p.count):
        _raise_to(top, offset(space.densities, (j + 1) * p.stride), count)
    computed = offset(space.columns, p.columns)
    computed[1] = as_address(top)
    for j in range(p.count):
        relative = offset(space.densities, j * p.stride)
        computed[0] = as_address(offset(relative, p.stride))
        invoke(p.relative, sums, computed, 0, count, sums, relative, p.stride)
        combine(total, 1.0, relative, 1.0, count)
    computed[0] = as_address(total)
    invoke(p.normalise, sums, space.columns, 0, count, sums, space.scale, p.stride)


@compiled
def _impose(p: MixtureProblem, assigned: Doubles, space: _Space, count: int) -> None:
    """In place of the E-step, take given responsibilities, with the cost of the separate fits."""
    densities = space.densities
    cost = rows = 0.0
    for j in range(p.count):
        for i in range(count):
            density = densities[(j + 1) * p.stride + i]
            share = 0.0 if density == -math.inf else assigned[j * p.rows + i]
            densities[j * p.stride + i] = share
            cost -= 2.0 * share * density if share > 0.0 else 0.0
            rows += share
    _fill(space.scale, 1.0, count)
    space.sums[KERNEL_COST] = cost
    space.sums[KERNEL_SCALE] = rows


@compiled
def _store_posterior(p: MixtureProblem, space: _Space, count: int, posterior: Doubles) -> None:
    densities = space.densities
    total = space.total
    log_density = space.log_density
    for j in range(p.count):
        for i in range(count):
            posterior[j * p.rows + i] = densities[j * p.stride + i] / total[i]
    for i in range(count):
        posterior[p.count * p.rows + i] = log_density[i]


@compiled
def _pack(p: MixtureProblem, space: _Space, relative: Doubles, count: int) -> int:
    """Copy the rows that a component has a share in, and give their number.

    If they are too many for the copying to pay, it copies nothing and gives `count`.
    """
    kept_rows = space.kept_rows
    kept = 0
    for i in range(count):
        kept_rows[kept] = i
        kept += relative[i] > _NEGLIGIBLE
    if kept / count > _MOST_PACKED_SHARE:
        return count
    for c in range(p.columns + _COMPUTED):
        source = as_doubles(space.columns[c])
        target = offset(space.packed, c * p.stride)
        space.packed_columns[c] = as_address(target)
        for i in range(kept):
            target[i] = source[kept_rows[i]]
    return kept


@compiled
def _add_moments(p: MixtureProblem, j: int, uniforms: Doubles, space: _Space, count: int) -> None:
    """Add the block to the totals of component j, weighted by its responsibilities."""
    record = offset(p.components, j * COMPONENT_FIELDS)
    totals = offset(space.totals, j * p.sums)
    relative = offset(space.densities, j * p.stride)
    space.columns[p.columns] = as_address(relative)
    space.columns[p.columns + 1] = as_address(space.scale)
    kept = _pack(p, space, relative, count) if p.sums > _MANY_SUMS else count
    if kept == 0:
        return
    columns = space.packed_columns if kept < count else space.columns
    _fill(space.sums, 0.0, p.sums)
    invoke(record[MOMENTS], uniforms, columns, 0, kept, space.sums, space.stored, p.stride)
    combine(totals, 1.0, space.sums, 1.0, p.sums)
    # A Gaussian's rows begin with the root of the responsibility, so their products hold its sum.
    size = p.dimensions + 1 if p.dimensions else record[SLOTS] + 1
    gram = totals if p.dimensions else offset(totals, 1)
    for layer in range(record[STORED_LAYERS]):
        rows = offset(space.stored, layer * size * p.stride)
        tile_block(rows, p.stride, kept, size, space.tile, gram)


@compiled
def _scatter(p: MixtureProblem, sources: Integers, totals: Doubles, answer: Doubles) -> None:
    """Add each component's sums to the answer: moments as they are, or [information score]."""
    for j in range(p.count):
        record = offset(p.components, j * COMPONENT_FIELDS)
        own = offset(totals, j * p.sums)
        component_rows(p, answer)[j] += own[0]
        if p.dimensions:
            combine(offset(answer, j * p.sums), 1.0, own, 1.0, p.sums)
            continue
        slots = record[SLOTS]
        unknowns = offset(sources, record[FIRST])
        at = 0
        for a in range(slots):
            for b in range(a, slots + 1):
                at += 1
                other = unknowns[b] if b < slots else p.size
                add_entry(as_problem(p), answer, unknowns[a], other, own[at])


@Entry
def sweep(
    p: MixtureProblem, s: MixtureSolver, first: int, last: int, answer: Doubles, scratch: Doubles
) -> None:
    """The cost and the M-step's sums for the rows from `first` up to `last`."""
    space = _space(scratch, p)
    columns = space.columns
    sums = space.sums
    uniforms = s.whitening if p.dimensions else space.uniforms
    ending = tail(as_problem(p), answer)
    _fill(answer, 0.0, p.cells)
    while first < last:
        segment, start, stop = next_run(as_problem(p), first, last)
        sources = offset(p.sources, segment[SOURCES])
        if not p.dimensions:
            _gather(p, s, sources, uniforms)
        _fill(space.totals, 0.0, p.count * p.sums)
        for row in range(start, stop, p.stride):
            if p.stopped:
                return
            count = min(stop - row, p.stride)
            for c in range(p.columns):
                columns[c] = p.addresses[segment[ADDRESSES] + c] + WORD * row
            for j in range(p.count):
                kernel = p.components[j * COMPONENT_FIELDS + DENSITY]
                own = offset(uniforms, j * p.uniforms)
                log_densities = offset(space.densities, (j + 1) * p.stride)
                invoke(kernel, own, columns, 0, count, sums, log_densities, p.stride)
            if as_address(s.assigned):
                _impose(p, offset(s.assigned, first), space, count)
            else:
                _normalise(p, space, count)
            ending[COST] += sums[KERNEL_COST]
            ending[SCALE] += sums[KERNEL_SCALE]
            if as_address(s.posterior):
                _store_posterior(p, space, count, offset(s.posterior, first))
            else:
                for j in range(p.count):
                    _add_moments(p, j, offset(uniforms, j * p.uniforms), space, count)
            first += count
        _scatter(p, sources, space.totals, answer)
