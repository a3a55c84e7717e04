"""A few rows that stand exactly for many, in the weighted sum of any polynomial of low degree."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial import chebyshev

from symfit_core.support.data import Array, Codes


def condensed(table: Array, ends: Codes, targets: Array, degree: int) -> tuple[Array, Codes]:
    """Shorten long windows, by replacing each whole block of data within them with stand-ins.

    Args:
        table: Its first row is x, in order, and the others are weights.
        ends: The (first, last) column of each window, with `last` left out.
        targets: The x at which each window is split. Its polynomial may differ on the two sides.
        degree: The highest of the polynomials that are to be summed.

    Returns:
        The table with the stand-ins after it, and for each window five (first, last) ranges of
        that table whose sums add up to the window's.
    """
    count = table.shape[1]
    nodes = degree + 1
    # This balances the stand-ins in a window against the data left over at its ends.
    size = int(math.sqrt(np.diff(ends).mean() * nodes / 2))
    blocks = table[:, : count - count % size].reshape(len(table), -1, size)
    whole = np.hstack([table, _stand_ins(blocks, degree)])

    first, last = ends.T
    split = np.clip(table[0].searchsorted(targets), first, last)
    ranges = []
    # The data that no whole block covers lie between these places, taken in pairs.
    uncovered = [first]
    for start, stop in ((first, split), (split, last)):
        first_block = -(-start // size)
        last_block = stop // size
        has_blocks = first_block < last_block
        bounds = first_block, last_block
        ranges.append([count + block * nodes * has_blocks for block in bounds])
        uncovered += [np.where(has_blocks, block * size, split) for block in bounds]
    uncovered.append(last)
    ranges += [uncovered[i : i + 2] for i in range(0, len(uncovered), 2)]
    return whole, np.ascontiguousarray(np.transpose(ranges, (2, 0, 1)))


def _stand_ins(blocks: Array, degree: int) -> Array:
    """A table of each block's Chebyshev nodes, with weights that give it the block's moments."""
    x = blocks[0]
    weights = blocks[1:]
    nodes = degree + 1
    middle = (x[:, :1] + x[:, -1:]) / 2
    half = (x[:, -1:] - x[:, :1]) / 2
    place = np.clip((x - middle) / np.where(half > 0, half, 1), -1, 1)
    moments = np.empty((len(weights), len(x), nodes))
    # Chebyshev's recurrence, begun from T₀ = 1 and T₋₁ = x.
    polynomial = np.ones(place.shape)
    previous = place
    for k in range(nodes):
        moments[..., k] = np.einsum("wbi,bi->wb", weights, polynomial)
        polynomial, previous = 2 * place * polynomial - previous, polynomial
    points = chebyshev.chebpts1(nodes)
    # At these nodes the polynomials are orthogonal, so a product inverts their table.
    inverse = chebyshev.chebvander(points, degree) * np.append(1, [2] * degree) / nodes
    stand_ins = [middle + half * points, *np.einsum("wbk,mk->wbm", moments, inverse)]
    return np.reshape(stand_ins, (len(blocks), -1))
