"""Removable singularities: where a model is 0/0 or inf - inf, a Taylor series takes over.

No list of forms is kept. Each place where a denominator vanishes is expanded as a Laurent series,
and a node whose poles cancel gets its series as a branch. That covers `sin(k*x)/(k*x)`,
`(1 - exp(-k*t))/k`, equal rates, `coth(u) - 1/u` and their like, in value and in derivatives.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from fractions import Fraction
from functools import reduce

from symfit_core.compiler.limits import limits
from symfit_core.compiler.polynomials import Algebra, Monomial, constant, join
from symfit_core.compiler.series import Expander, Series
from symfit_core.graph.node import (
    NAN,
    ZERO,
    Node,
    factors_of,
    horner,
    is_rational,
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
# So many terms are enough to tell whether poles cancel at all.
_PROBE_LENGTH = 5
# These bound the time for a large model: the places in all, and the functions or names that are
# tried in one denominator.
_MOST_PLACES = 200
_MOST_TRIED = 4
# A series is summed as at most this many polynomials in one dimensionless variable.
_MOST_POLYNOMIALS = 4

# For a node, the condition and the value of each series that takes over, by a key for its region.
_Branches = dict[Hashable, tuple[Node, Node]]


def remove_singularities(root: Node, params: frozenset[str]) -> Node:
    """The expression with its limits filled in. `params` are known not to be columns."""
    nodes = walk([root])
    branches, expanded = _series_branches(nodes)
    at_zero = limits(nodes, expanded, params)
    repaired: dict[Node, Node] = {}

    def rule(node: Node, args: list[Node]) -> Node:
        result = rebuild(node, args)
        for limit in at_zero.get(node, ()):
            # A limit is made of the nodes below this one, which may have limits of their own.
            condition, value = substitute(limit, repaired)
            # A limit that is unknown, as for a power of a negative number, changes nothing.
            if value is not NAN:
                is_known = condition & value.equals(value) if value.names else condition
                result = select(is_known, value, result)
        for near, value in branches.get(node, {}).values():
            result = select(near, value, result)
        repaired[node] = result
        return result

    return rewrite([root], rule)[0]


def _series_branches(nodes: list[Node]) -> tuple[dict[Node, _Branches], set[tuple[Node, Node]]]:
    """The series of each node whose poles cancel, and the (node, zero) pairs that those cover."""
    under_function = set(walk(arg for node in nodes if _is_function(node) for arg in node.args))
    places = [place for place in dict.fromkeys(_places(nodes)) if place[1] in under_function]
    branches: dict[Node, _Branches] = defaultdict(dict)
    expanded = set()
    for zero, variable, point in places[:_MOST_PLACES]:
        _, probe = _cancelled_poles(nodes, zero, variable, point, _PROBE_LENGTH)
        if not probe:
            continue
        # The terms that cancellation used up, and those before the first, are needed in addition.
        length = _TERMS + _PROBE_LENGTH - min(series.known for series in probe.values())
        length += max(series.order for series in probe.values())
        algebra, found = _cancelled_poles(walk(probe), zero, variable, point, length)
        for node, series in found.items():
            expanded.add((node, zero))
            key, near = _nearness(algebra, series, variable - point)
            branches[node].setdefault(key, (near, _summed(algebra, series, variable - point)))
    return branches, expanded


def _is_function(node: Node) -> bool:
    return not (is_rational(node) or node.op == "select")


def _places(nodes: list[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """Where denominators vanish: (what is zero, a node to expand in, its value there)."""
    denominators = [node.args[1] for node in nodes if node.op == "div"]
    denominators += [
        node.args[0] for node in nodes if node.op == "pow" and (whole_number(node.args[1]) or 0) < 0
    ]
    pending = list(dict.fromkeys(denominators))
    seen = set()
    while pending:
        for factor, power in factors_of(pending.pop()):
            if power < 0 or not factor.names or factor in seen:
                continue
            seen.add(factor)
            yield factor, factor, ZERO
            functions = [node for node in walk([factor]) if node.args and _is_function(node)]
            for function in functions[:_MOST_TRIED]:
                if substitute([factor], {function.args[-1]: ZERO})[0] is ZERO:
                    pending.append(function.args[-1])
            if factor.op in ("add", "sub") and not functions:
                for name in symbols_in([factor])[:_MOST_TRIED]:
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
        is_finite = 0 <= series.order < series.known
        if singular and is_finite and series.transcendental and series.gauges:
            found[node] = series
    return algebra, found


def _nearness(algebra: Algebra, series: Series, s: Node) -> tuple[Hashable, Node]:
    """The condition under which the series is the better form, and a key for that region."""
    conditions: dict[object, tuple[float, Node]] = {}
    for coefficient, power in series.gauges:
        gauge = algebra.node(coefficient) * s**power
        powers: dict[object, Fraction] = defaultdict(Fraction)
        size = 1.0
        for factor, n in factors_of(gauge):
            if factor.op == "const":
                size *= abs(factor.number) ** (n / power)
            else:
                # a - b and b - a are near zero together.
                either_way = frozenset(factor.args) if factor.op == "sub" else factor
                powers[either_way] += Fraction(n, power)
        key = frozenset(powers.items())
        if key not in conditions or size > conditions[key][0]:
            conditions[key] = size, abs(gauge) < _REACH**power
    return frozenset(conditions), reduce(Node.__and__, (c for _, c in conditions.values()))


def _summed(algebra: Algebra, series: Series, s: Node) -> Node:
    """The series by Horner's rule, in a dimensionless variable if the coefficients allow one."""
    powers = range(series.order, min(series.known, series.order + _TERMS))
    coefficient, power = series.gauges[0]
    unit: Monomial = ()
    first, *others = coefficient
    if not others and all(n % power == 0 for _, n in first):
        unit = tuple((atom, n // power) for atom, n in first)
    for scale in (unit, ()):
        groups: dict[Monomial, list[float]] = defaultdict(lambda: [0.0] * len(powers))
        for j, k in enumerate(powers):
            for monomial, c in series.terms.get(k, {}).items():
                groups[join(monomial, scale, -j)][j] = c
        if len(groups) <= _MOST_POLYNOMIALS:
            break
    u = algebra.product(scale) * s
    parts = (algebra.product(monomial) * horner(cs, u) for monomial, cs in groups.items())
    return total(parts) * s**series.order
