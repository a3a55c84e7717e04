"""A few rows that stand exactly for many, in the weighted sum of any polynomial of low degree."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from symfit_core.support.data import Array


def condensed(table: Array, ends: Any, targets: Array, degree: int) -> tuple[Array, Any]:
    """The table with stand-ins after it, and for each window five ranges that add up to it.

    The table's first row is x, in order, and the others are weights. A block of its columns gets
    stand-ins at Chebyshev's nodes. They serve where the block lies wholly on one side of a target.
    """
    count, nodes = table.shape[1], degree + 1
    size = int(math.sqrt(np.diff(ends).mean() * nodes / 2))
    blocks = table[:, : count - count % size].reshape(len(table), -1, size)
    low, high = blocks[0, :, :1], blocks[0, :, -1:]
    middle, half = (low + high) / 2, (high - low) / 2
    place = np.clip((blocks[0] - middle) / np.where(half > 0, half, 1), -1, 1)
    moments, now, before = np.empty((len(table) - 1, len(low), nodes)), np.ones(place.shape), place
    for k in range(nodes):
        moments[..., k] = np.einsum("wbi,bi->wb", blocks[1:], now)
        now, before = 2 * place * now - before, now
    points = chebyshev.chebpts1(nodes)
    # At these nodes the polynomials are orthogonal, so a product inverts their table.
    inverse = chebyshev.chebvander(points, degree) * np.append(1, [2] * degree) / nodes
    stand_ins = [middle + half * points, *np.einsum("wbk,mk->wbm", moments, inverse)]

    first, last = ends.T
    split = np.clip(table[0].searchsorted(targets), first, last)
    pieces, raw = [], [first]
    for start, stop in ((first, split), (split, last)):
        a, b = -(-start // size), stop // size
        pieces.append((count + a * nodes * (a < b), count + b * nodes * (a < b)))
        raw += [np.where(a < b, a * size, split), np.where(a < b, b * size, split)]
    pieces += zip(raw[::2], [*raw[1::2], last], strict=True)
    whole = np.hstack([table, np.reshape(stand_ins, (len(table), -1))])
    return whole, np.ascontiguousarray(np.transpose(pieces, (2, 0, 1)))
