"""Limits of 0 * inf that no series reaches: x*log(top/x), x*(K/x)**b and exp(-b/x)/x at x = 0.

Each node is followed as `coefficient * z**power`, for each z at whose zero something diverges.
Where a vanishing factor meets a diverging one, the power of their product gives its value.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.graph.node import (
    INFINITY,
    NAN,
    ONE,
    ZERO,
    Node,
    const,
    factors_of,
    select,
    symbol,
    symbols_in,
    terms_of,
    walk,
    whole_number,
)
from symfit_core.graph.operations import OPERATIONS, call, evaluate, rebuild, substitute

# A condition, and the value of a node where it holds.
Limit = tuple[Node, Node]

_LOGARITHMS = ("log", "log1p", "atanh", "acosh")
_KEEPING_LOGARITHMS = {"add", "sub", "neg", "mul", "div", "pow", "sqrt", "abs", "min", "max"}
# How fast each function grows as its argument goes to -inf and to inf.
_RATES = {"exp": (-1, 1), "expm1": (0, 1), "sinh": (1, 1), "cosh": (1, 1), "erfc": (0, -math.inf)}
_VARIABLE = symbol("\0vanishing")
_INVERSE_LOG = symbol("\0inverse logarithm")
# It stands in for any exponent: positive, and unlike the numbers that people write.
_USUAL_EXPONENT = math.pi / 2
# L'Hopital's rule is applied at most so many times in a row.
_DEEPEST_ZERO = 2


def limits(
    nodes: list[Node], settled: Collection[tuple[Node, Node]], params: frozenset[str]
) -> dict[Node, list[Limit]]:
    """The limits of each product that has some; a later one overrides an earlier.

    `settled` holds the (node, z) pairs that a series covers. Powers of `params` alone are not
    followed: no estimate is exactly 0, and each limit costs time in every row.
    """
    products = [
        node
        for node in nodes
        if node.op in ("mul", "div") and not node.args[0].names.isdisjoint(node.args[1].names)
    ]
    found: dict[Node, list[Limit]] = defaultdict(list)
    for z in _vanishing(walk(products)):
        if z.names <= params:
            continue
        asymptotics = _Asymptotics(z)
        for node in products:
            if all(z.names <= arg.names for arg in node.args) and (node, z) not in settled:
                found[node] += asymptotics.limit_of_product(node)
    for node in products:
        found[node] = [*(found[node] or _times_logarithm(node)), *_times_exponential(node)]
    return found


def _vanishing(nodes: list[Node]) -> list[Node]:
    """The factors and symbols at whose zeros some of the nodes diverge."""
    pending = []
    found: dict[Node, None] = {}
    for node in nodes:
        if node.op in ("div", "besselk", "bessely", "gamma", "loggamma", "digamma"):
            pending.append(node.args[-1])
        elif node.op == "log" or (node.op == "pow" and (whole_number(node.args[1]) or 0) <= 0):
            pending.append(node.args[0])
    for node in pending:
        for factor, _ in factors_of(node):
            if factor.op in ("pow", "sqrt", "abs"):
                pending.append(factor.args[0])
            elif factor.names:
                found |= dict.fromkeys([factor, *map(symbol, symbols_in([factor]))])
    return list(found)


class _Leading(NamedTuple):
    """coefficient * z**power near z = 0; if `slow`, times a factor milder than any power."""

    coefficient: Node
    power: Node = ZERO
    slow: bool = False

    @property
    def names(self) -> frozenset[str]:
        return self.coefficient.names | self.power.names

    @property
    def usual_power(self) -> float:
        """The power if the exponents in it are positive, as they mostly are."""
        return float(evaluate([self.power], dict.fromkeys(self.power.names, _USUAL_EXPONENT))[0])


class _Asymptotics:
    """The leading terms of nodes as z goes to 0, by up to `depth` uses of L'Hopital's rule."""

    def __init__(self, z: Node, depth: int = _DEEPEST_ZERO) -> None:
        self.z = z
        self.depth = depth
        self.known = {z: _Leading(ONE, ONE)}
        # Each node at z = 0, as far as constants can be folded.
        self.at_zero = {z: ZERO}

    def limit_of_product(self, node: Node) -> Iterator[Limit]:
        """The product's value at z = 0, if it is 0 * inf there."""
        whole = self.leading(node)
        a, b = (self.known.get(arg) or _Leading(arg) for arg in node.args)
        b = b._replace(power=-b.power) if node.op == "div" else b
        if a.slow and b.slow and whole.power is ZERO:
            yield from self._limit_of_logarithms(node)
        if not (_conflict(a, b) or _conflict(b, a)):
            return
        power, coefficient = whole.power, whole.coefficient
        if power is ONE and not whole.slow:
            yield self.z.equals(0), coefficient * self.z
        else:
            rest = NAN if whole.slow else _finite_or_infinite(whole)
            yield self.z.equals(0), call("select", power > 0, _if_finite(coefficient, ZERO), rest)

    def _limit_of_logarithms(self, node: Node) -> Iterator[Limit]:
        """The limit of log(x)/(c + log(x)), as that of a rational function of w = -1/log(z)."""
        in_w = {self.z: ZERO}
        for log in walk([node], skip=lambda below: below not in self.known):
            inner = self.known.get(log.args[0]) if log.op == "log" else None
            if inner is not None and not inner.slow:
                in_w[log] = call("log", abs(inner.coefficient)) - inner.power / _INVERSE_LOG
        found = _Asymptotics(_INVERSE_LOG, depth=0).leading(substitute([node], in_w)[0])
        if found.usual_power >= 0 and not found.slow and _INVERSE_LOG.name not in found.names:
            vanishing = _if_finite(found.coefficient, ZERO)
            value = call("select", found.power > 0, vanishing, _finite_or_infinite(found))
            yield self.z.equals(0), value

    def leading(self, root: Node) -> _Leading:
        """The leading term of a node."""
        for node in walk([root], skip=lambda n: n in self.known or not self.z.names <= n.names):
            if any(arg in self.known for arg in node.args):
                self.known[node] = self._of_operation(node)
        return self.known.get(root) or _Leading(root)

    def _of_operation(self, node: Node) -> _Leading:
        args = [self.known.get(arg) or _Leading(arg) for arg in node.args]
        found = self._by_rule(node, args) or self._of_regular(node, args)
        if found.usual_power > 0:
            self.at_zero[node] = ZERO
        return found

    def _by_rule(self, node: Node, args: list[_Leading]) -> _Leading | None:
        """A node's leading term from its arguments' own; None if it needs no rule, or has none."""
        op = node.op
        a, b = args[0], args[-1]
        slow = a.slow or b.slow
        if op == "neg":
            return a._replace(coefficient=-a.coefficient)
        if not slow and all(arg.power is ZERO for arg in args):
            return None
        if op in ("mul", "mul0", "div"):
            power = a.power - b.power if op == "div" else a.power + b.power
            return _Leading(call(op, a.coefficient, b.coefficient), power, slow)
        if op in ("add", "sub"):
            return _of_sum(a, b if op == "add" else b._replace(coefficient=-b.coefficient))
        if op == "sqrt" or (op == "pow" and node.args[1] not in self.known):
            exponent = node.args[1] if op == "pow" else const(0.5)
            base = abs(a.coefficient) if a.slow else a.coefficient
            return _Leading(call("pow", base, exponent), a.power * exponent, a.slow)
        if op == "abs":
            # Its sign, beside that of z, depends on the side.
            return a._replace(coefficient=abs(a.coefficient), slow=True)
        if op == "log" or (op in ("log1p", "asinh", "lambertw") and a.usual_power < 0):
            return _Leading(ONE, slow=True)
        if op == "exp" and slow:
            return self._of_exponential(node.args[0])
        return _of_pole(node, b) if b.usual_power > 0 else None

    def _of_exponential(self, argument: Node) -> _Leading | None:
        """exp(a + b*log(u)) is a power of u."""
        for log in walk([argument], skip=lambda node: node not in self.known):
            if log.op == "log":
                line = substitute([argument], {log: _VARIABLE})[0]
                slope = gradient(line, [_VARIABLE.name])[0]
                if slope.names.isdisjoint(self.z.names | _VARIABLE.names):
                    level = substitute([line], {_VARIABLE: ZERO})[0]
                    return self.leading(call("exp", level) * log.args[0] ** slope)
        return None

    def _of_regular(self, node: Node, args: list[_Leading]) -> _Leading:
        """A node that can be computed at z = 0. If it is 0 there, its slope tells how fast."""
        limits = [self.at_zero.get(arg, arg) for arg in node.args]
        is_smooth = node.op in OPERATIONS and OPERATIONS[node.op].numeric is not None
        if not is_smooth or any(arg.slow or arg.usual_power < 0 for arg in args):
            return _Leading(node)
        cancels = node.op == "sub" and limits[0] is limits[1]
        self.at_zero[node] = ZERO if cancels else rebuild(node, limits)
        if self.at_zero[node] is not ZERO or not self.depth or node.op == "select":
            return _Leading(node)
        slope = gradient(substitute([node], {self.z: _VARIABLE})[0], [_VARIABLE.name])[0]
        found = _Asymptotics(_VARIABLE, self.depth - 1).leading(slope)
        power = found.power + 1
        size = substitute([found.coefficient], {_VARIABLE: ZERO})[0] / power
        if size is ZERO:
            return _Leading(node)
        return _Leading(call("select", power > 0, size, NAN), power, found.slow)


def _finite_or_infinite(term: _Leading) -> Node:
    """The limit of a term whose power is not positive."""
    return term.coefficient * call("select", term.power.equals(0), 1, INFINITY)


def _of_pole(node: Node, argument: _Leading) -> _Leading | None:
    """A special function whose argument goes to 0; None if it is finite there."""
    is_bessel = node.op in ("besselk", "bessely")
    if node.op == "loggamma" or (is_bessel and node.args[0] is ZERO):
        return _Leading(ONE, slow=True)
    if node.op in ("gamma", "digamma"):
        order = 1.0
        size = ONE if node.op == "gamma" else -ONE
    elif is_bessel and node.args[0].op == "const" and node.args[0].number > 0:
        order = node.args[0].number
        size = call("gamma", order) * 2**order * (0.5 if node.op == "besselk" else -1 / math.pi)
    else:
        return None
    size /= call("pow", argument.coefficient, order)
    return _Leading(size, -order * argument.power, argument.slow)


def _conflict(small: _Leading, large: _Leading) -> bool:
    """Whether the first may be 0 where the second is infinite."""
    if small.power is ZERO or not (large.slow or large.power is not ZERO):
        return False
    return _may_be(small, 1) and (large.slow or _may_be(large, -1))


def _may_be(term: _Leading, sign: int) -> bool:
    """Whether the term's power may have this sign."""
    # A bare exponent is free to take either sign; the lower power of a sum is taken as usual.
    is_free = term.power.names and not any(node.op == "min" for node in walk([term.power]))
    return bool(is_free) or sign * term.usual_power > 0


def _of_sum(a: _Leading, b: _Leading) -> _Leading | None:
    """The term of the lower power. None if the sum is an ordinary number, or its terms cancel."""
    gap = ZERO if a.power is b.power else a.power - b.power
    if not gap.names and gap is not ZERO:
        lower, higher = (a, b) if gap.number < 0 else (b, a)
        if lower.power is ZERO and not lower.slow:
            return None
        return lower._replace(coefficient=_if_finite(higher.coefficient, lower.coefficient))
    power = a.power if gap is ZERO else call("min", a.power, b.power)
    if a.slow or b.slow:
        return _Leading(_if_finite(a.coefficient * b.coefficient, ONE), power, slow=True)
    both = a.coefficient + b.coefficient
    if gap is ZERO:
        return None if both is ZERO or a.coefficient is -b.coefficient else _Leading(both, power)
    if power.names and ZERO in (a.power, b.power) and _Leading(ONE, power).usual_power == 0:
        return None
    coefficient = select(gap < 0, a.coefficient, select(gap > 0, b.coefficient, both))
    return _Leading(_if_finite(both, coefficient), power)


def _if_finite(neglected: Node, value: Node) -> Node:
    """The value if a neglected coefficient is finite, and otherwise NaN, as for exp(1/z)."""
    return call("select", abs(neglected) < INFINITY, value, NAN)


def _times_logarithm(node: Node) -> list[Limit]:
    """A factor may vanish with a logarithm's argument in another form: (K - x)*log(1 - x/K)."""

    def hides(inner: Node) -> bool:
        return inner.op not in _KEEPING_LOGARITHMS and inner.op not in _LOGARITHMS

    if node.op != "mul":
        return []
    found = []
    for mine, other in (node.args, node.args[::-1]):
        for log in walk([mine], skip=hides):
            if log.op in _LOGARITHMS and not log.names.isdisjoint(other.names):
                found.append((other.equals(0) & abs(log).equals(INFINITY), ZERO))
    return found


def _times_exponential(node: Node) -> Iterator[Limit]:
    """An exponential of a pole falls faster than any power rises."""
    sides = [factors_of(node.args[0]), factors_of(node.args[1])]
    if node.op == "div":
        sides[1] = [(factor, -n) for factor, n in sides[1]]
    rates: dict[tuple[Node, float], float] = defaultdict(float)
    for factor, n in sides[0] + sides[1]:
        for argument, end, rate in _growth(factor):
            rates[argument, end] += n * rate
    for (argument, end), rate in rates.items():
        diverges = [any(_diverges_with(argument, *pair) for pair in side) for side in sides]
        holds = [any(u is argument for f, _ in side for u, _, _ in _growth(f)) for side in sides]
        if rate < 0 and ((diverges[0] and holds[1]) or (diverges[1] and holds[0])):
            yield argument.equals(end), ZERO


def _growth(factor: Node) -> list[tuple[Node, float, float]]:
    """(u, an end of its range, r), where the factor goes as exp(r*|u|) towards that end."""
    if factor.op in ("add", "sub"):
        terms = [f for _, term in terms_of(factor) for f, n in factors_of(term) if n == 1]
        return [(f.args[0], math.inf, 1.0) for f in terms if f.op == "exp"][:1]
    rates = _RATES.get(factor.op, ())
    return [(factor.args[0], *pair) for pair in zip((-math.inf, math.inf), rates, strict=False)]


def _diverges_with(argument: Node, factor: Node, power: int) -> bool:
    """Whether factor**power may be infinite just where an exponential's argument is."""
    base = factor.args[0] if factor.op in ("pow", "sqrt", "log") else factor
    return (power < 0 or factor.op in ("pow", "log")) and _diverges_at_zero(argument, base)


def _diverges_at_zero(argument: Node, base: Node) -> bool:
    """Whether the argument has a pole in the base, or the square of its logarithm."""
    roots = set(_roots(base))
    for node in walk([argument]):
        inner = []
        if node.op == "div":
            inner = [node.args[1]]
        elif node.op == "pow" and whole_number(node.args[1]) == 2:
            inner = [below.args[0] for below in walk(node.args[:1]) if below.op == "log"]
        elif node.op == "pow" and (whole_number(node.args[1]) or 0) <= 0:
            inner = [node.args[0]]
        if any(not roots.isdisjoint(_roots(part)) for part in inner):
            return True
    return False


def _roots(node: Node) -> Iterator[Node]:
    """The factors of a product, and those of the bases of its powers."""
    for factor, _ in factors_of(node):
        if factor.op in ("pow", "sqrt"):
            yield from _roots(factor.args[0])
        elif factor.names:
            yield factor
