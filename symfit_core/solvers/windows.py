"""One kernel over many ranges of rows, each with uniforms of its own."""

from __future__ import annotations

import numpy as np

from symfit_core.solvers.native import Doubles, Entry, Integers, address, invoke, offset
from symfit_core.solvers.sums import Kernel
from symfit_core.support.data import Array, Codes


def sum_windows(kernel: Kernel, table: Array, ends: Codes, uniforms: Array, sums: Array) -> None:
    """Fill each row of `sums` with the kernel's sums over a range of the table.

    The table has a row for each of the kernel's columns. The other arrays are contiguous, and have
    a row for each window: its first row and its last + 1, and its uniforms.
    """
    columns = np.array([address(column) for column in table])
    _sum_windows.call(
        kernel.address,
        address(columns),
        len(ends),
        address(ends),
        address(uniforms),
        uniforms.shape[1],
        address(sums),
        sums.shape[1],
    )


@Entry
def _sum_windows(
    kernel: int,
    columns: Integers,
    count: int,
    ends: Integers,
    uniforms: Doubles,
    uniform_count: int,
    sums: Doubles,
    sum_count: int,
) -> None:
    for i in range(count):
        own = offset(sums, i * sum_count)
        first, last = ends[2 * i], ends[2 * i + 1]
        invoke(kernel, offset(uniforms, i * uniform_count), columns, first, last, own, own, 0)
