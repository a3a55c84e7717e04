"""A quick look at a sample of the residuals, to tell a plainly poor fit from a good one."""

from __future__ import annotations

import math

from symfit_core.solvers.codes import RESIDUALS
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
)
from symfit_core.solvers.passes import gather_uniforms
from symfit_core.solvers.state import (
    ADDRESSES,
    COLUMNS,
    END,
    PREDICTORS,
    SEGMENT_FIELDS,
    START,
    Problem,
    Solver,
)

SAMPLE = 128
_MOST_ORDERS = 3
# The findings, as bits.
PATTERNED, LARGE, WEAK, FAINT = 1, 2, 4, 8
# In `Solver.linear`, the marks of amplitudes: of a feature with a place, and of a wave.
PLACED, WAVE = 2, 3


@compiled
def _neighbour_products(keys: Doubles, r: Doubles, order: Integers, count: int) -> float:
    """The sum of r[i]*r[j] over rows that are neighbours when sorted by their keys."""
    gap = 0
    for i in range(count):
        order[i] = i
        if i > 0 and keys[i] < keys[i - 1]:
            gap = 40
    while gap:
        for i in range(gap, count):
            moved = order[i]
            while i >= gap and keys[order[i - gap]] > keys[moved]:
                order[i], i = order[i - gap], i - gap
            order[i] = moved
        gap //= 3
    products = 0.0
    for i in range(1, count):
        products += r[order[i]] * r[order[i - 1]]
    return products


@Entry
def looks_poor(p: Problem, s: Solver) -> None:
    """Find whether the residuals follow a predictor, or the model explains next to nothing."""
    uniforms, sums = s.scratch, offset(s.scratch, 2 * p.widest)
    pointers = as_integers(offset(sums, 2))
    stored = offset(sums, 2 + p.widest)
    order, sample = as_integers(offset(stored, 3 * SAMPLE)), offset(stored, 4 * SAMPLE)
    rows, begins = 0, 0
    squares = products = explained = left = 0.0
    for index in range(p.segment_count):
        segment = offset(p.segments, index * SEGMENT_FIELDS)
        part = gather_uniforms(p, segment, s.theta, uniforms)
        length = segment[END] - begins
        count, begins = min(length, SAMPLE), segment[END]
        for c in range(part[COLUMNS]):
            column = offset(as_doubles(p.addresses[segment[ADDRESSES] + c]), segment[START])
            if count < length:
                for i in range(count):
                    # Uneven spacing, so that no period in the rows can hide.
                    sample[c * SAMPLE + i] = column[
                        (16 * i + (5 * i * i + i) // 2 % 16) * length // (16 * SAMPLE)
                    ]
                column = offset(sample, c * SAMPLE)
            pointers[c] = as_address(column)
        invoke(part[RESIDUALS], uniforms, pointers, 0, count, sums, stored, SAMPLE)
        mean = 0.0
        for i in range(count):
            mean += stored[SAMPLE + i]
        for i in range(count):
            squares += stored[i] * stored[i]
            explained += (stored[SAMPLE + i] - mean / count) ** 2
            left += stored[2 * SAMPLE + i] ** 2
        strongest = 0.0
        for c in range(min(part[PREDICTORS], _MOST_ORDERS)):
            found = _neighbour_products(as_doubles(pointers[c]), stored, order, count)
            strongest = found if c == 0 else max(strongest, found)
        rows, products = rows + count, products + strongest

    s.findings = 0
    if s.cost <= 64.0 * s.rounding**2:
        return
    serial = products / squares > min(0.33, max(0.1, 3.5 / math.sqrt(rows)))
    alternating = products / squares < -0.33 - 2.0 / math.sqrt(rows)
    weak = explained < max(0.4, 6.0 * p.size / rows) * left
    # Something large lies between the sampled rows.
    hidden = s.cost / p.rows > 2.0 * squares / rows and rows < p.rows
    # A feature that has missed its place fits only noise, and a wave only a side lobe.
    faint = False
    for i in range(p.blocked, p.size):
        if s.linear[i] >= PLACED:
            least = max(16.0 / p.rows, 0.06 if s.linear[i] == WAVE else 0.0)
            faint |= (s.theta[i] * s.norms[i]) ** 2 < least * s.cost
    patterned = serial or alternating
    large = patterned and left > 0.01 * explained
    s.findings = PATTERNED * patterned + LARGE * large + WEAK * (weak or hidden) + FAINT * faint
