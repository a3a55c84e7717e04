"""Double-double arithmetic as a rewrite of the graph, for refining ill-conditioned fits."""

from __future__ import annotations

from collections.abc import Sequence

from symfit_core.compiler.vector_math import fma
from symfit_core.graph.node import ONE, ZERO, Node, make, select, walk, whole_number

Pair = tuple[Node, Node]


def compensate(roots: Sequence[Node]) -> list[Pair]:
    """Each root as high + low. Arithmetic is carried to about 32 digits, and functions to 16."""
    pairs: dict[Node, Pair] = {}
    for node in walk(roots):
        args = [pairs[arg] for arg in node.args]
        if node.op in ("add", "sub", "neg"):
            other = args[-1] if node.op == "add" else (-args[-1][0], -args[-1][1])
            pairs[node] = other if node.op == "neg" else _add(args[0], other)
        elif node.op == "mul":
            pairs[node] = _multiply(*args)
        elif node.op == "div":
            pairs[node] = _divide(*args)
        elif node.op == "pow" and (n := whole_number(node.args[1])) is not None:
            result: Pair = ONE, ZERO
            for _ in range(abs(n)):
                result = _multiply(result, args[0])
            pairs[node] = result if n > 0 else _divide((ONE, ZERO), result)
        elif node.op == "select":
            pairs[node] = tuple(select(args[0][0], a, b) for a, b in zip(*args[1:], strict=True))  # type: ignore[assignment]
        else:
            pairs[node] = make(node.op, *(high for high, _ in args), value=node.value), ZERO
    return [pairs[root] for root in roots]


def _renormalised(high: Node, low: Node) -> Pair:
    total = high + low
    return total, low - (total - high)


def _add(a: Pair, b: Pair) -> Pair:
    total = a[0] + b[0]
    part = total - a[0]
    return _renormalised(total, ((a[0] - (total - part)) + (b[0] - part)) + (a[1] + b[1]))


def _multiply(a: Pair, b: Pair) -> Pair:
    product = a[0] * b[0]
    return _renormalised(product, fma(a[0], b[0], -product) + (a[0] * b[1] + a[1] * b[0]))


def _divide(a: Pair, b: Pair) -> Pair:
    quotient = a[0] / b[0]
    remainder = fma(-quotient, b[0], a[0]) + (a[1] - quotient * b[1])
    return _renormalised(quotient, remainder / b[0])
