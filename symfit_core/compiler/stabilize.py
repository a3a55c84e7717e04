"""Rewrites that keep a model's value and derivatives accurate wherever the model is finite."""

from __future__ import annotations

import math
from functools import lru_cache

from symfit_core.compiler.cancellation import avoid_cancellation, by_tails
from symfit_core.compiler.overflow import prevent_overflow
from symfit_core.compiler.singularities import remove_singularities
from symfit_core.graph.node import (
    ONE,
    SUMS,
    ZERO,
    Node,
    factors_of,
    rational_leaves,
    rewrite,
    select,
    terms_of,
    total,
    walk,
    whole_number,
)
from symfit_core.graph.operations import ROUNDINGS, call, rebuild, substitute, with_leaves

_ARITHMETIC = {"symbol", "const", "add", "sub", "neg", "mul", "div"}
_PASSING_ERRORS = ("add", "sub", "neg", "mul", "div", "pow")
# A fit's exp(y*log(x)) is within this of a whole x**y below 1e15.
_ERROR_OF_A_POWER = 2.0**-46
# This outweighs any other term of a sum, and yet its cube is finite.
_SATURATED = 1e100


@lru_cache(maxsize=256)
def stabilize(root: Node, params: frozenset[str] = frozenset()) -> Node:
    """The numerically safe form of an expression whose shorthands are expanded.

    `params` names those of its symbols that are known not to be columns.
    """
    return with_all_digits(with_limits(root, params))


def repaired(root: Node) -> Node:
    """`stabilize` for an expression of parameters alone. Plain arithmetic is left as it is."""
    if all(node.op in _ARITHMETIC for node in walk([root])):
        return root
    return stabilize(root, root.names)


def with_limits(root: Node, params: frozenset[str] = frozenset()) -> Node:
    """The first half of `stabilize`: values at the points where the expression has none."""
    root = rewrite([root], _switch_off)[0]
    root = rewrite([root], _with_exact_powers)[0]
    # Limits would hide the common factor of exp(u)/t - exp(u)*erf(v)/t, and the branches that
    # several sigmoids need would hide a series.
    return remove_singularities(by_tails(root, 1), params)


def with_all_digits(root: Node) -> Node:
    """The second half: no cancellation and no overflow. Powers may become exponentials."""
    root = rewrite([root], _plainer_powers)[0]
    return prevent_overflow(avoid_cancellation(root))


def _switch_off(node: Node, args: list[Node]) -> Node:
    """A factor such as `(x > 0)` is a branch: where it is 0, so is the product."""
    result = rebuild(node, args)
    if result.op not in ("mul", "div"):
        return result
    factors = result.args if result.op == "mul" else result.args[:1]
    for i, arg in enumerate(factors):
        if arg.op == "select" and ZERO in arg.args[1:]:
            condition, *arms = arg.args
            before, after = result.args[:i], result.args[i + 1 :]
            arms = [ZERO if arm is ZERO else call(result.op, *before, arm, *after) for arm in arms]
            return select(condition, *arms)
        if _is_switch(arg):
            return select(arg.equals(0), 0, result)
    return result


def _is_switch(node: Node) -> bool:
    """Whether the node takes only a few constant values, as `1 - (x > c)` does."""
    pending = [node]
    chooses = False
    while pending:
        node = pending.pop()
        if node.op == "select":
            chooses = True
            pending += node.args[1:]
        elif node.op in SUMS:
            pending += node.args
        elif node.op != "const":
            return False
    return chooses


def _with_exact_powers(node: Node, args: list[Node]) -> Node:
    """Below a jump, log10(1000) must be 3 and cbrt(64) must be 4, not a rounding error less."""
    if node.op in ("lt", "le", "eq", *ROUNDINGS):
        whole = {}
        for inner in walk(args, skip=lambda below: below.op not in _PASSING_ERRORS):
            is_power = inner.op == "pow" and whole_number(inner.args[1]) is None
            if is_power or (inner.op == "div" and inner.args[0].op == "log"):
                nearest = call("floor", inner + 0.5)
                is_whole = abs(inner - nearest) < _ERROR_OF_A_POWER * abs(inner)
                whole[inner] = select(is_whole, nearest, inner)
        args = substitute(args, whole) if whole else args
    return rebuild(node, args)


def _plainer_powers(node: Node, args: list[Node]) -> Node:
    """Drop the `abs` under an even power, and keep a quotient of powers in range."""
    result = rebuild(node, args)
    if result.op == "pow":
        base, exponent = result.args
        if base.op == "abs" and (whole_number(exponent) or 1) % 2 == 0:
            return base.args[0] ** exponent
    if result.op != "div":
        return result
    return _saturating(_in_common_units(result) or result)


def _saturating(quotient: Node) -> Node:
    """(a + b*u)/(1 + u) for a power u, which is held back before it can make inf/inf."""
    if quotient.op != "div" or len(terms_of(quotient.args[1])) < 2:
        return quotient
    inner = list({leaf for leaf in rational_leaves(quotient.args[1]) if leaf.args})
    if len(inner) != 1:
        return quotient
    power = inner[0]
    if power.op != "pow" or not power.args[1].names:
        return quotient
    if not all(_is_linear_in(power, part) for part in quotient.args):
        return quotient
    return with_leaves(quotient, {power: select(power > _SATURATED, _SATURATED, power)})


def _is_linear_in(unknown: Node, node: Node) -> bool:
    """Whether some terms of a sum are multiples of the unknown, and the rest do not hold it."""
    powers = [
        [(f, n) for f, n in factors_of(term) if unknown in rational_leaves(f)]
        for _, term in terms_of(node)
    ]
    return any(powers) and all(found in ([], [(unknown, 1)]) for found in powers)


def _in_common_units(quotient: Node) -> Node | None:
    """x**n/(K**n + x**n) as (x/K)**n/(1 + (x/K)**n), which cannot overflow for the units alone."""
    terms = terms_of(quotient.args[1])
    products = [quotient.args[0], *(term for _, term in terms)]
    found = [[f for f, n in factors_of(one) if f.op == "pow" and n == 1] for one in products]
    if len(terms) < 2 or any(len(powers) != 1 for powers in found):
        return None
    powers = [power for (power,) in found]
    exponent = powers[0].args[1]
    unit = next((power for power in powers if power is not powers[0]), None)
    if unit is None or any(power.args[1] is not exponent for power in powers):
        return None
    scaled = {power: (power.args[0] / unit.args[0]) ** exponent for power in powers} | {unit: ONE}
    above, *below = (
        _replacing_factor(product, power, scaled[power])
        for product, power in zip(products, powers, strict=True)
    )
    return above / total(sign * term for (sign, _), term in zip(terms, below, strict=True))


def _replacing_factor(product: Node, old: Node, new: Node) -> Node:
    return math.prod((f**n for f, n in factors_of(product) if (f, n) != (old, 1)), start=new)
