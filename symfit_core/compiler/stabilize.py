"""Rewrites that keep a model's value and derivatives accurate wherever the model is finite."""

from __future__ import annotations

from symfit_core.compiler.overflow import prevent_overflow
from symfit_core.compiler.singularities import remove_singularities
from symfit_core.graph.node import (
    ONE,
    ZERO,
    Node,
    factors_of,
    rewrite,
    select,
    whole_number,
)
from symfit_core.graph.operations import call, rebuild


def stabilize(root: Node) -> Node:
    """The numerically safe form of an expression whose shorthands are expanded."""
    root = rewrite([root], _switch_off)[0]
    root = remove_singularities(root)
    root = rewrite([root], _avoid_cancellation)[0]
    return prevent_overflow(root)


def _switch_off(node: Node, args: list[Node]) -> Node:
    """A factor such as `(x > 0)` is a branch: where it is 0, so is the product."""
    result = rebuild(node, args)
    if result.op not in ("mul", "div"):
        return result
    for i, arg in enumerate(result.args[: 2 if result.op == "mul" else 1]):
        if arg.op == "select" and ZERO in arg.args[1:]:
            arms = [
                ZERO
                if arm is ZERO
                else call(result.op, *result.args[:i], arm, *result.args[i + 1 :])
                for arm in arg.args[1:]
            ]
            return select(arg.args[0], *arms)
        if _is_switch(arg):
            return select(arg.equals(0), 0, result)
    return result


def _is_switch(node: Node) -> bool:
    """Whether the node takes only a few constant values, as `1 - (x > c)` does."""
    pending, chooses = [node], False
    while pending:
        node = pending.pop()
        if node.op == "select":
            chooses = True
            pending += node.args[1:]
        elif node.op in ("add", "sub", "neg"):
            pending += node.args
        elif node.op != "const":
            return False
    return chooses


def _avoid_cancellation(node: Node, args: list[Node]) -> Node:
    result = rebuild(node, args)
    op, args = result.op, list(result.args)
    if op == "sub" and ONE in args:
        other, sign = (args[0], 1) if args[1] is ONE else (args[1], -1)
        if other.op == "exp":
            return sign * call("expm1", other.args[0])
        if other.op == "erf":
            return -sign * call("erfc", other.args[0])
    if (excess := _over_one(result)) is not None and excess.op == "erf":
        return call("erfc", -excess.args[0])
    if op in ("log", "pow") and (excess := _over_one(args[0])) is not None:
        if op == "log":
            return call("log1p", excess)
        exponential = any(factor.op == "exp" for factor, _ in factors_of(excess))
        if exponential and whole_number(args[1]) is None:
            return call("exp", args[1] * call("log1p", excess))
    return result


def _over_one(node: Node) -> Node | None:
    """u, if the node is 1 + u."""
    if node.op == "add" and ONE in node.args:
        return node.args[1] if node.args[0] is ONE else node.args[0]
    if node.op == "sub" and node.args[0] is ONE:
        return -node.args[1]
    return None
