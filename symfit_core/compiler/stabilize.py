"""Rewrites that keep a model's value and derivatives accurate wherever the model is finite."""

from __future__ import annotations

import math
from functools import lru_cache

from symfit_core.compiler.overflow import prevent_overflow
from symfit_core.compiler.singularities import remove_singularities
from symfit_core.graph.node import (
    ONE,
    ZERO,
    Node,
    factors_of,
    rewrite,
    select,
    terms_of,
    total,
    whole_number,
)
from symfit_core.graph.operations import call, rebuild


@lru_cache(maxsize=256)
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
    if op == "pow" and args[0].op == "abs" and (whole_number(args[1]) or 1) % 2 == 0:
        return args[0].args[0] ** args[1]
    if op == "div" and (ratio := _in_common_units(result)) is not None:
        return ratio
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


def _in_common_units(quotient: Node) -> Node | None:
    """x**n/(K**n + x**n) as (x/K)**n/(1 + (x/K)**n), which cannot overflow for the units alone."""
    terms = terms_of(quotient.args[1])
    parts = [
        [f for f, n in factors_of(part) if f.op == "pow" and n == 1]
        for part in (quotient.args[0], *(t for _, t in terms))
    ]
    if len(terms) < 2 or any(len(powers) != 1 for powers in parts):
        return None
    top, *below = (powers[0] for powers in parts)
    unit = next((power for power in below if power is not top), None)
    if unit is None or any(power.args[1] is not top.args[1] for power in below):
        return None
    scaled = {
        p: ONE if p is unit else (p.args[0] / unit.args[0]) ** p.args[1] for p in (top, *below)
    }
    above, *others = (
        _replacing_factor(part, power, scaled[power])
        for part, power in zip(
            (quotient.args[0], *(t for _, t in terms)), (top, *below), strict=True
        )
    )
    return above / total(sign * term for (sign, _), term in zip(terms, others, strict=True))


def _replacing_factor(product: Node, old: Node, new: Node) -> Node:
    return math.prod((f**n for f, n in factors_of(product) if (f, n) != (old, 1)), start=new)


def _over_one(node: Node) -> Node | None:
    """u, if the node is 1 + u."""
    if node.op == "add" and ONE in node.args:
        return node.args[1] if node.args[0] is ONE else node.args[0]
    if node.op == "sub" and node.args[0] is ONE:
        return -node.args[1]
    return None
