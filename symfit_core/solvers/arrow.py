"""Triangular factors of block-arrow matrices. A dense matrix is one with no blocks.

The unknowns come as equal blocks (one for each level), then a border (the shared parameters),
then the right-hand side. Row i is stored in `width` places: the columns of its own block, those
of the border, and the right-hand side. Work and memory are therefore linear in the blocks.
"""

from __future__ import annotations

import math

from symfit_core.solvers.native import Doubles, compiled, offset
from symfit_core.solvers.state import Problem

# On the diagonal, this marks a row and a column of zeros.
EMPTY = -math.inf
# Outside this range of a length, the squares that it came from may have underflowed or overflowed.
_SHORTEST = 1e-150
_LONGEST = 1e150
# In a matrix with a unit diagonal, a smaller pivot is nothing but rounding error.
_NO_PIVOT = 1e-15


@compiled
def place(p: Problem, i: int) -> int:
    """The place in a stored row of the column of unknown i."""
    return i % p.block if i < p.blocked else i - p.blocked + p.block


@compiled
def unknown(p: Problem, first: int, c: int) -> int:
    """The unknown at place c, in a row whose block begins with unknown `first`."""
    return first + c if c < p.block else c - p.block + p.blocked


@compiled
def right_side(p: Problem, matrix: Doubles, i: int) -> float:
    """The right-hand side's entry in row i."""
    return matrix[(i + 1) * p.width - 1]


@compiled
def fold(p: Problem, factor: Doubles, row: Doubles, first: int, start: int) -> None:
    """Rotate a row into a triangular factor, by Givens rotations.

    The row's block begins with unknown `first`, and the row is 0 before place `start`.
    """
    if p.stopped:
        return
    width = p.width
    for c in range(start, width):
        b = row[c]
        if b != 0.0:
            target = offset(factor, unknown(p, first, c) * width)
            a = target[c]
            length = math.sqrt(a * a + b * b)
            if not _SHORTEST < length < _LONGEST:
                length = math.hypot(a, b)
            cosine, sine = a / length, b / length
            target[c] = length
            for d in range(c + 1, width):
                a, b = target[d], row[d]
                target[d], row[d] = cosine * a + sine * b, cosine * b - sine * a


@compiled
def cholesky(p: Problem, matrix: Doubles) -> float:
    """Factor in place, and give the smallest pivot. Rows marked EMPTY are passed over."""
    width = p.width
    smallest = 1.0
    for i in range(p.size):
        own = place(p, i)
        row = offset(matrix, i * width)
        pivot = row[own]
        if pivot == EMPTY:
            row[own] = 0.0
            continue
        if p.stopped or not pivot > _NO_PIVOT:
            return 0.0
        smallest = min(smallest, pivot)
        scale = 1.0 / math.sqrt(pivot)
        for c in range(own, width):
            row[c] *= scale
        for c in range(own + 1, width - 1):
            below = offset(matrix, unknown(p, i - own, c) * width)
            weight = row[c]
            for d in range(c, width):
                below[d] -= weight * row[d]
    return smallest


@compiled
def back_substitute(p: Problem, factor: Doubles, x: Doubles) -> None:
    """Solve R x = b in place."""
    width = p.width
    for k in range(p.size):
        i = p.size - 1 - k
        own = place(p, i)
        row = offset(factor, i * width)
        value = x[i]
        for c in range(own + 1, width - 1):
            value -= row[c] * x[unknown(p, i - own, c)]
        x[i] = value / row[own]


@compiled
def forward_substitute(p: Problem, factor: Doubles, x: Doubles) -> float:
    """Solve R' x = b in place, and give the squared length of x."""
    width = p.width
    squares = 0.0
    for i in range(p.size):
        own = place(p, i)
        row = offset(factor, i * width)
        value = x[i] = x[i] / row[own]
        squares += value * value
        for c in range(own + 1, width - 1):
            x[unknown(p, i - own, c)] -= row[c] * value
    return squares


@compiled
def invert(p: Problem, factor: Doubles, inverse: Doubles) -> None:
    """The inverse of a triangular factor, which has the same pattern."""
    width = p.width
    for k in range(p.size):
        i = p.size - 1 - k
        own = place(p, i)
        row = offset(factor, i * width)
        result = offset(inverse, i * width)
        scale = 1.0 / row[own]
        for c in range(width):
            result[c] = scale if c == own else 0.0
        if p.stopped:
            return
        for c in range(own + 1, width - 1):
            below = offset(inverse, unknown(p, i - own, c) * width)
            weight = row[c] * scale
            for d in range(c, width - 1):
                result[d] -= weight * below[d]
