"""Finite differences, as graph nodes, so that they run on the same kernels as exact derivatives."""

from __future__ import annotations

from collections.abc import Sequence

from symfit_core.compiler.derivatives import gradient
from symfit_core.graph.node import Node, select, symbol
from symfit_core.graph.operations import substitute

SCHEMES = ("analytic", "forward", "central")
# The relative steps that balance truncation against rounding.
_STEPS = {"forward": 2.0**-26, "central": 2.0 ** (-52 / 3)}
# A linear parameter starts at 0, which says nothing of its unit. Any step is exact for it, so it
# takes one that the other terms cannot swamp.
_LINEAR_SIZE = 2.0**400


def slopes(root: Node, names: Sequence[str], scheme: str) -> list[Node]:
    """The derivative by each name, exact or by differences."""
    if scheme == "analytic":
        return gradient(root, names)
    result = []
    for value, exact in zip(map(symbol, names), gradient(root, names), strict=True):
        size_at_zero = 1 if value.names <= exact.names else _LINEAR_SIZE
        step = _STEPS[scheme] * select(value.equals(0), size_at_zero, abs(value))
        high = value + step
        low = value - step if scheme == "central" else value
        above, below = (substitute([root], {value: point})[0] for point in (high, low))
        result.append((above - below) / (high - low))
    return result
