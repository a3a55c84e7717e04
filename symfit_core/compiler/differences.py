"""Finite differences, as graph nodes, so that they run on the same kernels as exact derivatives."""

from __future__ import annotations

from collections.abc import Sequence

from symfit_core.compiler.derivatives import gradient
from symfit_core.graph.node import Node, select, symbol
from symfit_core.graph.operations import substitute

SCHEMES = ("analytic", "forward", "central")
# The relative steps that balance truncation against rounding.
_STEPS = {"forward": 2.0**-26, "central": 2.0 ** (-52 / 3)}


def slopes(root: Node, names: Sequence[str], scheme: str) -> list[Node]:
    """The derivative by each name, exact or by differences."""
    if scheme == "analytic":
        return gradient(root, names)
    result = []
    for value in map(symbol, names):
        step = _STEPS[scheme] * select(value.equals(0), 1, abs(value))
        high, low = value + step, value - step if scheme == "central" else value
        above, below = (substitute([root], {value: point})[0] for point in (high, low))
        result.append((above - below) / (high - low))
    return result
