"""A quick look at a sample of the residuals, to tell a plainly poor fit from a good one."""

from __future__ import annotations

import math
from ctypes import Structure

from symfit_core.solvers.codes import RESIDUALS
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_address,
    as_doubles,
    compiled,
    invoke,
    offset,
)
from symfit_core.solvers.passes import LEADING_SUMS, gather_uniforms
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

# The findings, as bits.
PATTERNED = 1  # the residuals follow a predictor
LARGE = 2  # and they are not small beside what the model explains
WEAK = 4  # the model explains little, or the sample has missed large residuals
FAINT = 8  # a peak or a wave has next to no amplitude
# In `Problem.linear`, the marks of amplitudes: of a feature with a place, and of a wave.
PLACED = 2
WAVE = 3

# The rows that are looked at in each segment, and the predictors by which they are sorted.
_SAMPLE = 128
_MOST_ORDERS = 3
# Each sampled row lies at one of so many places within its stretch of the segment.
_PLACES = 16
# The first gap of the Shell sort. Dividing by 3 gives Knuth's sequence.
_WIDEST_GAP = 40
# Residuals within this many rounding errors are those of an exact fit.
_EXACT_FIT = 8.0
# The correlation of neighbouring residuals is a pattern past so many standard errors, or past the
# strong value, and never below the slight one.
_PATTERN_ERRORS = 3.5
_STRONG_CORRELATION = 0.33
_SLIGHT_CORRELATION = 0.1
# A negative one, as of an aliased wave, must be past the strong value by so many standard errors.
_ALTERNATION_ERRORS = 2.0
# A weak model explains less than this share of what it leaves, or less than this multiple of what
# its parameters would explain of noise.
_LEAST_EXPLAINED = 0.4
_CHANCE_MULTIPLE = 6.0
# A pattern is large if the residuals' squares are more than this share of those explained.
_LARGE_SHARE = 0.01
# If all rows have this multiple of the sample's mean square, something lies between its rows.
_HIDDEN_MULTIPLE = 2.0
# A feature that has missed its place fits only noise: its amplitude is within 4 standard errors.
# A wave fits a side lobe, which holds less than this share of the cost.
_FAINT_CHI_SQUARE = 16.0
_SIDE_LOBE = 0.06

_SAMPLED = room(lambda: _SAMPLE)


@laid_out
class _Space(Structure):
    """The work space of the check."""

    uniforms: Doubles = room(lambda widest: widest)
    sums: Doubles = room(lambda: LEADING_SUMS)
    # The addresses of the columns that the kernel reads, and the sampled rows of long ones.
    columns: Integers = room(lambda widest: widest)
    sample: Doubles = room(lambda widest: widest * _SAMPLE)
    # The kernel's outputs, in its order: r, the fitted values and the plain residuals.
    weighted: Doubles = _SAMPLED
    fitted: Doubles = _SAMPLED
    plain: Doubles = _SAMPLED
    order: Integers = _SAMPLED


CHECK_LAYOUT = Layout(_Space, Problem)
_space = CHECK_LAYOUT.viewer()


@compiled
def _neighbour_products(keys: Doubles, r: Doubles, order: Integers, count: int) -> float:
    """The sum of r[i]*r[j] over rows that are neighbours when sorted by their keys."""
    gap = 0
    for i in range(count):
        order[i] = i
        if i > 0 and keys[i] < keys[i - 1]:
            gap = _WIDEST_GAP
    while gap:
        for i in range(gap, count):
            moved = order[i]
            while i >= gap and keys[order[i - gap]] > keys[moved]:
                order[i] = order[i - gap]
                i -= gap
            order[i] = moved
        gap //= 3
    products = 0.0
    for i in range(1, count):
        products += r[order[i]] * r[order[i - 1]]
    return products


@compiled
def _sampled(column: Doubles, length: int, sample: Doubles) -> Doubles:
    """A short column itself, or else `sample`, filled from it."""
    if length <= _SAMPLE:
        return column
    for i in range(_SAMPLE):
        # Uneven spacing, so that no period in the rows can hide.
        jitter = (5 * i * i + i) // 2 % _PLACES
        sample[i] = column[(_PLACES * i + jitter) * length // (_PLACES * _SAMPLE)]
    return sample


@compiled
def _has_faint_feature(p: Problem, s: Solver) -> bool:
    faint = False
    for i in range(p.blocked, p.size):
        if p.linear[i] >= PLACED:
            least = max(_FAINT_CHI_SQUARE / p.rows, _SIDE_LOBE if p.linear[i] == WAVE else 0.0)
            faint |= (s.theta[i] * s.norms[i]) ** 2 < least * s.cost
    return faint


@Entry
def looks_poor(p: Problem, s: Solver) -> None:
    """Set the solver's `findings` for the point at which it has ended."""
    space = _space(s.scratch, p)
    columns = space.columns
    weighted = space.weighted
    fitted = space.fitted
    rows = begins = 0
    squares = products = explained = left = 0.0
    for index in range(p.segment_count):
        segment = offset(p.segments, index * SEGMENT_FIELDS)
        part = gather_uniforms(p, segment, s.theta, space.uniforms)
        length = segment[END] - begins
        count = min(length, _SAMPLE)
        begins = segment[END]
        for c in range(part[COLUMNS]):
            column = offset(as_doubles(p.addresses[segment[ADDRESSES] + c]), segment[START])
            columns[c] = as_address(_sampled(column, length, offset(space.sample, c * _SAMPLE)))
        invoke(part[RESIDUALS], space.uniforms, columns, 0, count, space.sums, weighted, _SAMPLE)
        total = 0.0
        for i in range(count):
            total += fitted[i]
        for i in range(count):
            squares += weighted[i] * weighted[i]
            explained += (fitted[i] - total / count) ** 2
            left += space.plain[i] ** 2
        strongest = 0.0
        for c in range(min(part[PREDICTORS], _MOST_ORDERS)):
            found = _neighbour_products(as_doubles(columns[c]), weighted, space.order, count)
            strongest = found if c == 0 else max(strongest, found)
        rows += count
        products += strongest

    s.findings = 0
    if s.cost <= _EXACT_FIT * _EXACT_FIT * s.rounding**2:
        return
    correlation = products / squares
    significant = max(_SLIGHT_CORRELATION, _PATTERN_ERRORS / math.sqrt(rows))
    is_serial = correlation > min(_STRONG_CORRELATION, significant)
    alternates = correlation < -_STRONG_CORRELATION - _ALTERNATION_ERRORS / math.sqrt(rows)
    if is_serial or alternates:
        s.findings |= PATTERNED
        if left > _LARGE_SHARE * explained:
            s.findings |= LARGE
    explains_little = explained < max(_LEAST_EXPLAINED, _CHANCE_MULTIPLE * p.size / rows) * left
    hides_something = s.cost / p.rows > _HIDDEN_MULTIPLE * squares / rows and rows < p.rows
    if explains_little or hides_something:
        s.findings |= WEAK
    if _has_faint_feature(p, s):
        s.findings |= FAINT
