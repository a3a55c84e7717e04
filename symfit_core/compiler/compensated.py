"""Double-double arithmetic as a rewrite of the graph, for refining ill-conditioned fits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from symfit_core.compiler.vector_math import fma
from symfit_core.graph.node import ONE, ZERO, Node, select, walk, whole_number

# A value as the sum of a double and its rounding error.
Pair = tuple[Node, Node]


def compensate(roots: Sequence[Node]) -> list[Pair]:
    """Each root as high + low. Arithmetic is carried to about 32 digits, and functions to 16."""
    pairs: dict[Node, Pair] = {}
    for node in walk(roots):
        pairs[node] = _compensated(node, [pairs[arg] for arg in node.args])
    return [pairs[root] for root in roots]


def _compensated(node: Node, args: list[Pair]) -> Pair:
    """One operation on pairs."""
    if node.op == "neg":
        return _negated(args[0])
    if node.op == "add":
        return _add(*args)
    if node.op == "sub":
        return _add(args[0], _negated(args[1]))
    if node.op == "mul":
        return _multiply(*args)
    if node.op == "div":
        return _divide(*args)
    if node.op == "pow" and (n := whole_number(node.args[1])) is not None:
        power = reduce(_multiply, [args[0]] * abs(n), (ONE, ZERO))
        return power if n > 0 else _divide((ONE, ZERO), power)
    if node.op == "select":
        (condition, _), a, b = args
        return select(condition, a[0], b[0]), select(condition, a[1], b[1])
    return node.with_args(high for high, _ in args), ZERO


def _negated(a: Pair) -> Pair:
    return -a[0], -a[1]


def _renormalised(high: Node, low: Node) -> Pair:
    total = high + low
    return total, low - (total - high)


def _add(a: Pair, b: Pair) -> Pair:
    """By Knuth's two-sum."""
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
