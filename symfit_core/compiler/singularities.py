"""Removable singularities: where a model is 0/0 or inf - inf, a Taylor series takes over.

No list of forms is kept. Each place where a denominator vanishes is expanded as a Laurent series,
and a node whose poles cancel gets its series as a branch. That covers `sin(k*x)/(k*x)`,
`(1 - exp(-k*t))/k`, equal rates, `coth(u) - 1/u` and their like, in value and in derivatives.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce

from symfit_core.compiler.polynomials import Algebra, Monomial, constant, join
from symfit_core.compiler.series import Expander, Series
from symfit_core.graph.node import (
    ZERO,
    Node,
    factors_of,
    horner,
    rewrite,
    select,
    symbol,
    symbols_in,
    total,
    walk,
    whole_number,
)
from symfit_core.graph.operations import rebuild, solve, substitute

# The closed form loses 1/_REACH in accuracy for each order of cancellation, and the series
# _REACH**_TERMS; these values leave second derivatives with about 10 digits either way.
_REACH = 1 / 16
_TERMS = 11
_PROBE_LENGTH = 5
_MOST_PLACES = 200


def remove_singularities(root: Node) -> Node:
    """The same function, with its limits filled in."""
    nodes = walk([root])
    under_function = set(walk(arg for node in nodes if _is_function(node) for arg in node.args))
    branches: dict[Node, dict[frozenset[object], tuple[Node, Node]]] = defaultdict(dict)
    places = [place for place in dict.fromkeys(_places(nodes)) if place[1] in under_function]
    for zero, variable, point in places[:_MOST_PLACES]:
        probe = _cancelled_poles(nodes, zero, variable, point, _PROBE_LENGTH)[1]
        if probe:
            length = _TERMS + _PROBE_LENGTH - min(series.known for series in probe.values())
            length += max(series.order for series in probe.values())
            algebra, found = _cancelled_poles(walk(probe), zero, variable, point, length)
            for node, series in found.items():
                key, near = _nearness(algebra, series, variable - point)
                branches[node].setdefault(key, (near, _summed(algebra, series, variable - point)))

    def rule(node: Node, args: list[Node]) -> Node:
        result = rebuild(node, args)
        for near, value in branches.get(node, {}).values():
            result = select(near, value, result)
        for vanishes in _vanishing_conditions(node):
            result = select(vanishes, 0, result)
        return result

    return rewrite([root], rule)[0]


def _is_function(node: Node) -> bool:
    if node.op == "pow":
        return whole_number(node.args[1]) is None
    return node.op not in ("add", "sub", "mul", "div", "neg", "select")


def _places(nodes: list[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """Where denominators vanish: (what is zero, a node to expand in, its value there)."""
    denominators = [node.args[1] for node in nodes if node.op == "div"]
    denominators += [
        node.args[0] for node in nodes if node.op == "pow" and (whole_number(node.args[1]) or 0) < 0
    ]
    pending, seen = list(dict.fromkeys(denominators)), set()
    while pending:
        for factor, power in factors_of(pending.pop()):
            if power < 0 or not factor.names or factor in seen:
                continue
            seen.add(factor)
            yield factor, factor, ZERO
            functions = [node for node in walk([factor]) if node.args and _is_function(node)]
            for function in functions[:4]:
                if substitute([factor], {function.args[-1]: ZERO})[0] is ZERO:
                    pending.append(function.args[-1])
            if factor.op in ("add", "sub") and not functions:
                for name in symbols_in([factor])[:4]:
                    if (point := solve(factor, ZERO, name)) is not None:
                        yield factor, symbol(name), point


def _cancelled_poles(
    nodes: list[Node], zero: Node, variable: Node, point: Node, length: int
) -> tuple[Algebra, dict[Node, Series]]:
    """Expand about variable = point, and give the nodes that are finite only by cancellation."""
    # Sums that play no part in the cancellation keep the user's grouping.
    algebra = Algebra(keep=lambda node: not node.names <= zero.names)
    expander = Expander(algebra, length)
    known: dict[Node, Series | None] = {}
    found = {}
    for node in nodes:
        moving = [known[arg] for arg in node.args if arg in known]
        if node is not variable and not moving:
            continue
        known[node] = None
        if any(series is None for series in moving):
            continue
        try:
            if node is variable:
                terms = {0: algebra.polynomial(point), 1: constant(1)}
                known[node] = Series({k: p for k, p in terms.items() if p}, length)
                continue
            args = [known.get(arg) or expander.fixed(algebra.polynomial(arg)) for arg in node.args]
            known[node] = series = expander.apply(node, args)
        except ArithmeticError:
            continue
        singular = any(arg.order < 0 for arg in args) or (node.op == "div" and args[1].order > 0)
        if (
            singular
            and series.transcendental
            and series.gauges
            and 0 <= series.order < series.known
        ):
            found[node] = series
    return algebra, found


def _nearness(algebra: Algebra, series: Series, s: Node) -> tuple[frozenset[object], Node]:
    """The condition under which the series is the better form, and a key for that region."""
    conditions: dict[object, tuple[float, Node]] = {}
    for coefficient, power in series.gauges:
        gauge = algebra.node(coefficient) * s**power
        powers: dict[object, Fraction] = defaultdict(Fraction)
        size = 1.0
        for factor, n in factors_of(gauge):
            if factor.op == "const":
                size *= abs(factor.value) ** (n / power)
            else:
                # a - b and b - a are near zero together.
                either_way = frozenset(factor.args) if factor.op == "sub" else factor
                powers[either_way] += Fraction(n, power)
        key = frozenset(powers.items())
        if key not in conditions or size > conditions[key][0]:
            conditions[key] = size, abs(gauge) < _REACH**power
    return frozenset(conditions), reduce(lambda a, b: a & b, (c for _, c in conditions.values()))


def _summed(algebra: Algebra, series: Series, s: Node) -> Node:
    """The series by Horner's rule, in a dimensionless variable if the coefficients allow one."""
    powers = range(series.order, min(series.known, series.order + _TERMS))
    coefficient, power = series.gauges[0]
    unit: Monomial = ()
    if len(coefficient) == 1 and all(n % power == 0 for _, n in next(iter(coefficient))):
        unit = tuple((atom, n // power) for atom, n in next(iter(coefficient)))
    for scale in (unit, ()):
        groups: dict[Monomial, list[float]] = defaultdict(lambda: [0.0] * len(powers))
        for j, k in enumerate(powers):
            for monomial, c in series.terms.get(k, {}).items():
                groups[join(monomial, scale, -j)][j] = c
        if len(groups) <= 4:
            break
    u = algebra.product(scale) * s
    parts = (algebra.product(monomial) * horner(cs, u) for monomial, cs in groups.items())
    return total(parts) * s**series.order


def _vanishing_conditions(node: Node) -> Iterator[Node]:
    """Limits of 0 * inf that no series reaches: x*log(x), and exp(-b/x)/x, at x = 0."""
    if node.op not in ("mul", "div"):
        return
    sides = [factors_of(node.args[0]), factors_of(node.args[1])]
    if node.op == "div":
        sides[1] = [(factor, -n) for factor, n in sides[1]]
    for mine, others in (sides, sides[::-1]):
        for factor, n in mine:
            if n < 0 or factor.op not in ("log", "exp"):
                continue
            argument = factor.args[0]
            for other, m in others:
                base = other.args[0] if other.op in ("pow", "sqrt") else other
                if (
                    factor.op == "log"
                    and m > 0
                    and base.names
                    and (base, 1) in factors_of(argument)
                ):
                    yield other.equals(0)
                may_diverge = factor.op == "exp" and (m < 0 or other.op == "pow")
                if may_diverge and _diverges_at_zero(argument, base):
                    yield argument.equals(float("-inf"))


def _diverges_at_zero(argument: Node, base: Node) -> bool:
    """Whether the argument has a pole in the base, or the square of its logarithm."""
    roots = {factor for factor, n in factors_of(base) if factor.names and n > 0}
    for node in walk([argument]):
        inner = []
        if node.op == "div":
            inner = [node.args[1]]
        elif node.op == "pow" and whole_number(node.args[1]) == 2:
            inner = [below.args[0] for below in walk(node.args[:1]) if below.op == "log"]
        if any(factor in roots for part in inner for factor, _ in factors_of(part)):
            return True
    return False
