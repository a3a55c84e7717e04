"""One kernel over many ranges of rows, each with uniforms of its own."""

from __future__ import annotations

from symfit_core.solvers.native import Doubles, Entry, Integers, invoke, offset


@Entry
def sum_windows(
    kernel: int,
    columns: Integers,
    count: int,
    ends: Integers,
    uniforms: Doubles,
    width: int,
    sums: Doubles,
    size: int,
) -> None:
    """Window i has two `ends`, `width` uniforms and `size` sums."""
    for i in range(count):
        own = offset(sums, i * size)
        invoke(
            kernel, offset(uniforms, i * width), columns, ends[2 * i], ends[2 * i + 1], own, own, 0
        )
