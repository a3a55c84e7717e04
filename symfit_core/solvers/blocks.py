"""Vector loops over blocks of rows that fit in the first-level cache."""

from __future__ import annotations

import numpy as np

from symfit_core.solvers.native import Doubles, Entry, address, compiled, offset, vectorized
from symfit_core.support.data import Array

# A tile of a Gram matrix is 3 by 3.
TILE_SPACE = 9
_GRAM_ROWS_AT_ONCE = 256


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


@vectorized
def _tile(a: Doubles, b: Doubles, stride: int, count: int, products: Doubles) -> None:
    """Three vectors times three others: with these, as many sums as there are registers."""
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
    for i in range(count):
        a0, a1, a2 = a[i], a[stride + i], a[2 * stride + i]
        b0, b1, b2 = b[i], b[stride + i], b[2 * stride + i]
        s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
        s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
        s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
    products[0], products[1], products[2] = s00, s01, s02
    products[3], products[4], products[5] = s10, s11, s12
    products[6], products[7], products[8] = s20, s21, s22


@compiled
def tile_block(
    block: Doubles, stride: int, count: int, size: int, space: Doubles, gram: Doubles
) -> None:
    """Add the Gram matrix of `size` vectors, at least three, to a packed upper triangle."""
    for top in range(0, size, 3):
        for left in range(top, size, 3):
            # The last tile overlaps the one before it, so as not to read past the block.
            first, second = min(top, size - 3), min(left, size - 3)
            a, b = offset(block, first * stride), offset(block, second * stride)
            _tile(a, b, stride, count, space)
            for k in range(TILE_SPACE):
                i, j = first + k // 3, second + k % 3
                if top <= i <= j and left <= j:
                    gram[i * size - i * (i + 1) // 2 + j] += space[k]


@Entry
def _add_gram(
    block: Doubles, stride: int, first: int, last: int, size: int, space: Doubles, gram: Doubles
) -> None:
    for start in range(first, last, _GRAM_ROWS_AT_ONCE):
        count = min(last - start, _GRAM_ROWS_AT_ONCE)
        tile_block(offset(block, start), stride, count, size, space, gram)


def packed_grams(block: Array, ends: list[int]) -> Array:
    """For each stretch of a contiguous block, the upper triangle of its Gram matrix, row by row.

    The block has a row for each of at least three variables. The stretches end at `ends`.
    """
    size, stride = block.shape
    grams = np.zeros((len(ends), size * (size + 1) // 2))
    space = np.empty(TILE_SPACE)
    for gram, first, last in zip(grams, [0, *ends], ends, strict=False):
        _add_gram.call(address(block), stride, first, last, size, address(space), address(gram))
    return grams
