"""Where a density in Y has peaks, kinks and steps: the knots at which its integrals are split."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Break, Y
from symfit_core.compiler.linearity import switching
from symfit_core.estimators.likelihood.logarithms import log_of
from symfit_core.estimators.likelihood.supports import at_response
from symfit_core.graph.node import INFINITY, NAN, ONE, ZERO, Node, factors_of, walk, whole_number
from symfit_core.graph.operations import ROUNDINGS, call, solve, substitute

# Quadrature splits its range at each knot, and so takes only so many.
_MOST_KNOTS = 24
# The operations through which a peak is solved for.
_PLAIN = frozenset({"add", "sub", "mul", "div", "neg", "log", "symbol"})
# Monotone functions and their inverses, beside those that `solve` knows.
_INVERSE_OF = {
    "expm1": "log1p",
    "atan": "tan",
    "asin": "sin",
    "acos": "cos",
    "sinh": "asinh",
    "asinh": "sinh",
    "tanh": "atanh",
    "atanh": "tanh",
    "acosh": "cosh",
}


class Breaks(NamedTuple):
    """A density's kinks and steps: the places that are known, and those that have none."""

    knots: list[Node]
    unplaced: list[Break]


def plain_knots(density: Node) -> list[Node]:
    """The values of Y at which a simple sum inside the density is 0, as at peaks and kinks."""
    places = []
    for node in _varying(density):
        if node.op in ("add", "sub"):
            places.append(_plain_root(node))
        elif node.op in ("lt", "le", "min", "max"):
            places.append(_plain_root(node.args[0] - node.args[1]))
    return [place for place in dict.fromkeys(places) if place is not None][:_MOST_KNOTS]


def breaks_of(density: Node, known: Sequence[Node]) -> Breaks:
    """The `known` knots, then those of all other kinks, steps and peaks that can be found."""
    knots = dict.fromkeys(known)
    unplaced = []
    for node, sides, is_step in _switches(density):
        places = _crossings(*sides) if sides else None
        if places is None or len(knots.keys() | places) > _MOST_KNOTS:
            unplaced.append(Break(node, node.names - Y.names, is_step))
        else:
            knots |= dict.fromkeys(places)
    for node in _varying(density):
        # A peak lies where a squared sum is 0, as in exp(-(sqrt(y) - m)**2).
        if _is_square(node):
            for factor, power in factors_of(node.args[0]):
                if power > 0 and factor.op in ("add", "sub") and Y.name in factor.names:
                    knots |= dict.fromkeys(_crossings(factor, ZERO) or ())
    return Breaks(list(knots)[:_MOST_KNOTS], unplaced)


def _is_square(node: Node) -> bool:
    if node.op == "pow":
        return whole_number(node.args[1]) == 2
    return node.op == "mul" and node.args[0] is node.args[1]


def _varying(root: Node) -> list[Node]:
    """The nodes that hold Y."""
    return walk([root], skip=lambda node: Y.name not in node.names)


def _plain_root(gap: Node) -> Node | None:
    is_plain = all(node.op in _PLAIN for node in _varying(gap))
    return solve(gap, ZERO, Y.name) if is_plain else None


def _switches(density: Node) -> Iterator[tuple[Node, tuple[Node, ...], bool]]:
    """Each node that changes branch, the two sides that are equal there, and whether it may jump.

    A rounding has no sides, since it jumps at any number of places.
    """
    for node in _varying(density):
        if node.op in ("min", "max"):
            yield node, node.args, False
        elif node.op == "abs":
            yield node, (node.args[0], ZERO), False
        elif node.op in ROUNDINGS:
            yield node, (), True
        elif node.op == "select":
            condition, *branches = node.args
            # A choice between the two sides of its own comparison is their minimum or maximum.
            is_step = set(branches) != set(condition.args)
            for part in _varying(condition):
                if part.op in ("lt", "le"):
                    yield part, part.args, is_step


def _crossings(left: Node, right: Node) -> list[Node] | None:
    """The values of Y at which two sides may be equal, each NaN where it does not exist."""
    if (place := _plain_root(left - right)) is not None:
        return [place]
    places = _roots(left - right, ZERO)
    if places is None and right is not ZERO:
        # Products of exponentials and powers meet where their logarithms do.
        places = _roots(_log_size(left) - _log_size(right), ZERO)
    # The sides may also pass each other at a pole.
    quotients = (node for node in _varying(left - right) if node.op == "div")
    poles = _all_roots([(node.args[1], ZERO) for node in quotients])
    if places is None or poles is None:
        return None
    places += poles
    # The choice keeps the derivatives of a place that does not exist out of the sums.
    guarded = [call("select", abs(place) < INFINITY, place, NAN) for place in places]
    return [place for place in guarded if place is not NAN]


def _log_size(product: Node) -> Node:
    """log|product|, with its exponentials taken out."""
    result = ZERO
    for factor, power in factors_of(product):
        result += power * log_of(factor if Y.name in factor.names else abs(factor))
    return result


def _roots(node: Node, target: Node) -> list[Node] | None:
    """All values of Y at which a node equals the target, and perhaps others; None if not known."""
    if node is Y:
        return [target]
    if Y.name not in node.names:
        return []
    holders = [arg for arg in node.args if Y.name in arg.names]
    if node.op in ("min", "max", "select"):
        return _all_roots([(branch, target) for branch in node.args[-2:]])
    if node.op == "mul" and target is ZERO:
        return _all_roots([(factor, ZERO) for factor in holders])
    if len(set(holders)) == 1 and (values := _inverses(node, holders[0], target)) is not None:
        return _all_roots([(holders[0], value) for value in values])
    return _polynomial_roots(node - target) or _roots_in_shared_part(node, target)


def _all_roots(equations: Sequence[tuple[Node, Node]]) -> list[Node] | None:
    """The roots of several equations together; None if those of any are not known."""
    found = []
    for node, target in equations:
        if (roots := _roots(node, target)) is None:
            return None
        found += roots
    return found


def _inverses(node: Node, inner: Node, target: Node) -> list[Node] | None:
    """The values of its argument `inner` at which one operation gives the target."""
    if node.op in _INVERSE_OF:
        return [call(_INVERSE_OF[node.op], target)]
    if node.op == "abs":
        return [target, -target]
    if node.op == "cosh":
        return _both_signs(target, 1, lambda t: call("acosh", t))
    if _is_square(node):
        return _both_signs(target, 0, lambda t: call("sqrt", t))
    if node.op == "pow" and Y.name not in node.args[1].names:
        exponent = node.args[1]
        whole = whole_number(exponent)
        if exponent.op != "const" or (whole is not None and whole % 2 == 0):
            return _both_signs(target, 0, lambda t: call("pow", t, 1 / exponent))
    value = solve(node.with_args(Y if arg is inner else arg for arg in node.args), target, Y.name)
    return None if value is None else [value]


def _both_signs(target: Node, least: float, inverse: Callable[[Node], Node]) -> list[Node]:
    """The two arguments at which an even function gives the target, if that is above its least."""
    if not target.names and target.number == least:
        return [ZERO]
    size = call("select", target > least, inverse(target), NAN)
    return [size, -size]


def _polynomial_roots(gap: Node) -> list[Node] | None:
    """The roots of a gap that is linear or quadratic in Y; None for any other."""
    if switching([gap], [Y.name]):
        return None
    slope = gradient(gap, [Y.name])[0]
    leading = 0.5 * gradient(slope, [Y.name])[0]
    if Y.name in leading.names:
        return None
    c = at_response(gap, ZERO)
    b = at_response(slope, ZERO)
    if leading is ZERO:
        return [-c / b]
    # In this form nothing cancels, and the first root survives a leading coefficient of 0.
    root = _both_signs(b * b - 4 * leading * c, 0, lambda t: call("sqrt", t))[0]
    q = -0.5 * (b + call("select", b < 0, -ONE, ONE) * root)
    return [c / q, q / leading]


def _roots_in_shared_part(node: Node, target: Node) -> list[Node] | None:
    """The roots of a node that is linear or quadratic in one function of Y, such as log(y)."""
    for part in _varying(node):
        if part is Y or part is node or Y.name in substitute([node], {part: ONE})[0].names:
            continue
        if values := _polynomial_roots(substitute([node], {part: Y})[0] - target):
            return _all_roots([(part, value) for value in values])
    return None
