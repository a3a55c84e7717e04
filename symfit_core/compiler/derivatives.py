"""Forward differentiation of the graph, with structural zeros and no 0 * inf.

A model can be finite where a step of the chain rule is not: `sqrt(d*t)` at t = 0, or
`1/(1 + exp(u))` once the exponential overflows. The derivative there is 0, so the products in
which that can happen are guarded, and only those.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from symfit_core.graph.node import (
    ONE,
    ZERO,
    Node,
    make,
    node_of,
    select,
    walk,
    whole_number,
)
from symfit_core.graph.operations import OPERATIONS

Key = TypeVar("Key", bound=Hashable)

# Finite values with an infinite slope, at the edge of the domain.
_STEEP = {"sqrt", "pow", "pow1p", "asin", "acos", "acosh", "lambertw", "mul0"}
# Finite values, with a slope of 0, from an infinite argument.
_SATURATING = {"div", "pow", "exp", "expm1", "atan", "tanh", "erf", "erfc", "min", "max", "mul0"}
_SATURATING |= {"erfcx", "pow1p"}
# Infinite values from ordinary data.
_EXPLOSIVE = {"exp", "expm1", "sinh", "cosh", "log", "gamma", "besseli", "besselk", "bessely"}
_EXPLOSIVE |= {"log1p", "pow1p"}


def tangents(
    roots: Sequence[Node], seeds: Mapping[str, Mapping[Key, Node]]
) -> list[dict[Key, Node]]:
    """For each root, its non-zero derivatives along some directions, under their keys.

    `seeds` has, for each symbol that moves, its own derivative along each direction.
    """
    moving = frozenset(seeds)
    found: dict[Node, dict[Key, Node]] = {}
    unbounded: set[Node] = set()
    for node in walk(roots):
        if _explodes(node, moving) or not unbounded.isdisjoint(node.args):
            unbounded.add(node)
        if node.op == "symbol":
            found[node] = dict(seeds.get(node.name, {}))
        elif node.op == "select":
            condition = node.args[0]
            yes, no = (found[arm] for arm in node.args[1:])
            found[node] = {
                key: select(condition, yes.get(key, ZERO), no.get(key, ZERO)) for key in yes | no
            }
        elif node.names.isdisjoint(moving) or OPERATIONS[node.op].partials is None:
            found[node] = {}
        else:
            found[node] = _chain_rule(node, found, unbounded)
    return [found[root] for root in roots]


def _explodes(node: Node, moving: frozenset[str]) -> bool:
    """Whether some row of data can make the node infinite although its arguments are finite."""
    if node.op == "div":
        return not node.args[1].names <= moving
    if node.op == "log1p_size":
        # It stands in for a power, whose base of 0 needs no column.
        return True
    has_pole = node.op in _EXPLOSIVE or (node.op == "pow" and not _is_monomial(node))
    return has_pole and not node.names <= moving


def _is_monomial(power: Node) -> bool:
    return (whole_number(power.args[1]) or 0) > 0


def _shares_its_base(node: Node) -> bool:
    return node.op in ("pow", "pow1p") and not node.args[0].names.isdisjoint(node.args[1].names)


def _chain_rule(
    node: Node, found: Mapping[Node, dict[Key, Node]], unbounded: set[Node]
) -> dict[Key, Node]:
    """A node's tangents from its arguments' own. `unbounded` nodes may be infinite in some row."""
    partials = OPERATIONS[node.op].partials
    assert partials is not None
    guarded = not (node.op == "pow" and _is_monomial(node))
    result: dict[Key, Node] = {}
    for i, (arg, operand) in enumerate(zip(node.args, partials(node, *node.args), strict=True)):
        partial = node_of(operand)
        if partial is ONE and not result:
            result = dict(found[arg])
            continue
        # The slope of 0**u by u is infinite at u = 0, where an exponent such as b*x stands still.
        steep = guarded and node.op in _STEEP and (i == 0 or _shares_its_base(node))
        flat = guarded and node.op in _SATURATING and (arg in unbounded or node.op == "mul0")
        flat = flat and not (node.op in ("div", "mul0") and i == 0)
        for key, tangent in found[arg].items():
            term = _guarded_product(partial, tangent, steep, flat)
            result[key] = result.get(key, ZERO) + term
    return {key: tangent for key, tangent in result.items() if tangent is not ZERO}


def _guarded_product(partial: Node, tangent: Node, steep: bool, flat: bool) -> Node:
    """partial * tangent, where a `steep` partial may be infinite, and a `flat` one may be 0."""
    plain = partial * tangent
    if plain is ZERO or tangent.op == "const" or not (steep or flat):
        return plain
    if steep and flat:
        return select(tangent.equals(0), 0, make("mul0", partial, tangent))
    return make("mul0", tangent, partial) if steep else make("mul0", partial, tangent)


def gradients(roots: Sequence[Node], names: Sequence[str]) -> list[list[Node]]:
    """For each root, its derivative by each name."""
    return [list(row) for row in _gradients(tuple(roots), tuple(names))]


@lru_cache(maxsize=256)
def _gradients(roots: tuple[Node, ...], names: tuple[str, ...]) -> list[list[Node]]:
    found = tangents(roots, {name: {name: ONE} for name in names})
    return [[entries.get(name, ZERO) for name in names] for entries in found]


def gradient(root: Node, names: Sequence[str]) -> list[Node]:
    """The derivative by each name."""
    return gradients([root], names)[0]


def hessian(first: Sequence[Node], names: Sequence[str]) -> dict[tuple[int, int], Node]:
    """The non-zero second derivatives (i <= j), from the gradient."""
    found = tangents(first, {name: {j: ONE} for j, name in enumerate(names)})
    return {
        (i, j): entry
        for i, entries in enumerate(found)
        for j, entry in sorted(entries.items(), key=lambda item: item[0])
        if j >= i and entry is not ZERO
    }


def second_along(root: Node, direction: Mapping[str, Node]) -> Node:
    """The second derivative along one direction, at the cost of two passes over the graph."""
    seeds = {name: {0: component} for name, component in direction.items()}
    for _ in range(2):
        root = tangents([root], seeds)[0].get(0, ZERO)
    return root
