"""Digits that a sum would lose: 1 - erf(x), b - sqrt(b**2 - d), and 1 + u in a log or a power."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from symfit_core.graph.node import (
    ONE,
    ZERO,
    Node,
    const,
    factors_of,
    radicand,
    rational_leaves,
    rewrite,
    select,
    terms_of,
    total,
    whole_number,
    whole_sums,
)
from symfit_core.graph.operations import alternating_sign, call, rebuild, sign

# Below this, (1 + u)**n loses less than three digits to the rounding of its base.
_HARMLESS_EXPONENT = 1000
# Past exp(40), an added 1 changes no bit.
_LOG_OF_HUGE = 40
# Whether a sum can vanish is tried for both limits of each sigmoid, so each doubles the work.
_MOST_SIGMOIDS = 4
# The beginnings of a longer sum are not searched one by one, which would take quadratic time.
_LONGEST_PARTIAL_SUM = 16
# A number within this factor of 1 joins a sigmoid's weight. Powers of others might overflow.
_ORDINARY_FACTOR = 1e4
# Past this size of x, erf(x) is nearer to a limit than to 0, and is written by its tail.
_TAIL = 0.5
_EXPONENTIALS = ("exp", "expm1", "sinh", "cosh")


def avoid_cancellation(root: Node) -> Node:
    """The expression rewritten with expm1, log1p, pow1p, erfc and conjugates."""
    return by_tails(rewrite([root], lambda node, args: _near_one(rebuild(node, args)))[0])


def by_tails(root: Node, most: int = _MOST_SIGMOIDS) -> Node:
    """The expression with sums of up to `most` sigmoids written by their tails."""
    saturating: set[Node] = set()
    used_whole = whole_sums(root)

    def rule(node: Node, args: list[Node]) -> Node:
        result = rebuild(node, args)
        if _sigmoid(node, 1) or _sigmoid(node, -1) or not saturating.isdisjoint(node.args):
            saturating.add(node)
            is_sum = result.op in ("add", "sub")
            if is_sum and (node in used_whole or len(terms_of(result)) <= _LONGEST_PARTIAL_SUM):
                return _with_tails(result, most)
        return result

    return rewrite([root], rule)[0]


def _near_one(node: Node) -> Node:
    """One operation in a form that keeps the digits of a small value beside 1."""
    op, args = node.op, node.args
    if op in ("add", "sub"):
        one = ONE if op == "sub" else -ONE
        for power, other in (args, args[::-1]):
            if power.op == "exp" and other is one:
                is_subtracted = op == "sub" and power is args[1]
                return -call("expm1", *power.args) if is_subtracted else call("expm1", *power.args)
        return _with_conjugate(node)
    if op == "log1p":
        return _log_beside_one(args[0], node)
    if op in ("log", "pow") and (excess := _over_one(args[0])) is not None:
        if op == "log":
            return _log_beside_one(excess, call("log1p", excess))
        if whole_number(args[1]) is None:
            return _power_near_one(node, excess)
    return node


def _power_near_one(power: Node, excess: Node) -> Node:
    """(1 + excess)**n, whose base would lose as many digits as n has."""
    n = power.args[1]
    grows = any(leaf.op in _EXPONENTIALS for leaf in rational_leaves(excess))
    if not grows and n.op == "const" and abs(n.number) < _HARMLESS_EXPONENT:
        return power
    if not (grows or _is_steep_power(excess)):
        return call("pow1p", excess, n)
    # The base may overflow where its power does not. If negative, it has a power for a whole n.
    size = call("exp", n * _log_beside_one(excess, call("log1p_size", excess)))
    return size if excess.op == "exp" else select(excess < -1, alternating_sign(n), 1) * size


def _is_steep_power(node: Node) -> bool:
    """Whether a product has no minus sign, and holds a power whose exponent can take any size."""
    factors = [factor for factor, _ in factors_of(node)]
    has_minus = any(factor.op == "const" and factor.number < 0 for factor in factors)
    return not has_minus and any(factor.op == "pow" and factor.args[1].names for factor in factors)


def _log_beside_one(excess: Node, plain: Node) -> Node:
    """log(1 + excess) where the excess is a power that may overflow, as in a broken power law."""
    if not _is_steep_power(excess):
        return plain
    logarithm = total(
        n * (f.args[1] * call("log", f.args[0]) if f.op == "pow" else call("log", f))
        for f, n in factors_of(excess)
    )
    return select(logarithm > _LOG_OF_HUGE, logarithm, plain)


def _with_conjugate(node: Node) -> Node:
    """sqrt(b**2 + d) - b as d/(sqrt(b**2 + d) + b): the smaller root of a quadratic."""
    terms = terms_of(node)
    for i, (side, root) in enumerate(terms):
        if (inner := radicand(root)) is None:
            continue
        b = total(-side * plus_or_minus * term for plus_or_minus, term in _without(terms, i))
        parts = terms_of(inner)
        for j, (plus_or_minus, part) in enumerate(parts):
            if plus_or_minus > 0 and _is_square_of(part, b):
                d = total(s * term for s, term in _without(parts, j))
                return select(root < 2 * b, side * d / (root + b), node)
    return node


def _without(terms: list[tuple[int, Node]], place: int) -> list[tuple[int, Node]]:
    return terms[:place] + terms[place + 1 :]


def _is_square_of(square: Node, base: Node) -> bool:
    is_product = square.op == "mul" and square.args[0] is square.args[1]
    is_power = square.op == "pow" and whole_number(square.args[1]) == 2
    if not (is_product or is_power):
        return square.op == base.op == "const" and square.number == base.number * base.number
    return Counter(terms_of(square.args[0])) in (Counter(terms_of(base)), Counter(terms_of(-base)))


def _over_one(node: Node) -> Node | None:
    """u, if the node is 1 + u."""
    if node.op == "add" and ONE in node.args:
        return node.args[1] if node.args[0] is ONE else node.args[0]
    if node.op == "sub" and node.args[0] is ONE:
        return -node.args[1]
    return None


class _Sigmoid(NamedTuple):
    """offset + weight*function(argument), where the function goes from -1 to 1."""

    offset: float
    weight: float
    function: str = ""
    argument: Node = ZERO


def _sigmoid(factor: Node, power: int) -> _Sigmoid | None:
    """factor**power as a sigmoid, if it is one."""
    if power == 1 and factor.op in ("erf", "tanh"):
        return _Sigmoid(0, 1, factor.op, factor.args[0])
    if power == 1 and factor.op == "erfc":
        return _Sigmoid(1, -1, "erf", factor.args[0])
    if power == -1 and (excess := _over_one(factor)) is not None and excess.op == "exp":
        return _Sigmoid(0.5, -0.5, "tanh", 0.5 * excess.args[0])
    return None


_Factors = frozenset[tuple[Node, int]]


def _split(term: Node, number: float) -> tuple[_Factors, _Sigmoid]:
    """number*term as its other factors times a sigmoid, a sign or a constant."""
    powers: Counter[Node] = Counter()
    for factor, n in factors_of(term):
        if factor.op == "const" and 1 / _ORDINARY_FACTOR < abs(factor.number) < _ORDINARY_FACTOR:
            number *= factor.number**n
        else:
            powers[factor] += n
    found = _take_sigmoid(powers)
    scaled = found._replace(offset=number * found.offset, weight=number * found.weight)
    return frozenset(powers.items()), scaled


def _take_sigmoid(powers: Counter[Node]) -> _Sigmoid:
    """Remove a product's first sigmoid, or else its first sign, and give it. Without one, 1."""
    for factor, n in powers.items():
        if sigmoid := _sigmoid(factor, n):
            del powers[factor]
            return sigmoid
    for factor, n in powers.items():
        if n == 1 and factor.op == "select" and factor is sign(factor.args[0].args[-1]):
            del powers[factor]
            return _Sigmoid(0, 1, "sign", factor.args[0].args[-1])
        if factor.op == "abs" and abs(n) == 1 and powers[factor.args[0]] == -n:
            del powers[factor], powers[factor.args[0]]
            return _Sigmoid(0, 1, "sign", factor.args[0])
    return _Sigmoid(1, 0)


def _with_tails(node: Node, most: int) -> Node:
    """A sum in which sigmoids that cancel at one end are written by their tails."""
    groups: dict[_Factors, list[tuple[Node, _Sigmoid]]] = defaultdict(list)
    for plus_or_minus, term in terms_of(node):
        factors, sigmoid = _split(term, plus_or_minus)
        groups[factors].append((plus_or_minus * term, sigmoid))
    terms = []
    changed = False
    for factors, members in groups.items():
        tails = _tails([sigmoid for _, sigmoid in members], most) if len(members) > 1 else None
        if tails is None:
            terms += [term for term, _ in members]
            continue
        # In the user's order, so that the same statement always gives the same bits.
        ordered = dict.fromkeys(f for f, _ in factors_of(members[0][0]))
        powers = dict(factors)
        above = math.prod((f ** powers[f] for f in ordered if powers.get(f, 0) > 0), start=ONE)
        below = math.prod((f ** -powers[f] for f in ordered if powers.get(f, 0) < 0), start=ONE)
        terms.append(above / below * tails)
        changed = True
    return total(terms) if changed else node


def _tails(parts: list[_Sigmoid], most: int) -> Node | None:
    """The sum of the parts, if it can be 0 in a limit."""
    offset = sum(part.offset for part in parts)
    moving = [part for part in parts if part.function]
    functions = {part.function for part in moving}
    if functions <= {"sign"} or sum(part.function != "sign" for part in moving) > most:
        return None
    if len(moving) == 1:
        _, weight, function, x = moving[0]
        if not offset:
            return weight * call(function, x)
        if abs(offset) != abs(weight):
            return None
        x = -x if offset == weight else x
        return offset * (call("erfc", x) if function == "erf" else 2 / (1 + call("exp", 2 * x)))
    ends = itertools.product(*((part.weight, -part.weight) for part in moving))
    if "tanh" in functions or all(offset + sum(end) for end in ends):
        return None
    limit = const(offset)
    middles = tails = ZERO
    for _, weight, function, x in moving:
        if function == "sign":
            limit += weight * sign(x)
            continue
        side = select(x > _TAIL, 1, select(x < -_TAIL, -1, 0))
        limit += weight * side
        middles += weight * select(side.equals(0), call("erf", x), 0)
        # Not a multiple of `side`, or an enclosing sum would join limit and tail again.
        towards = select(x < -_TAIL, weight, select(x > _TAIL, -weight, 0))
        tails += towards * call("erfc", select(x < 0, -x, x))
    return limit + middles + tails
