"""Where a density that is given as an expression ends, and a frame in which its ends stand still.

The generalised Pareto density `(1 + xi*y/s)**(-1/xi - 1)` ends where its base reaches 0, although
no one writes that into its support. Nor can it be differentiated under the integral sign there:
the derivatives of a density near a moving end need not be integrable.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.linearity import switching
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    ZERO,
    Node,
    factors_of,
    select,
    terms_of,
    walk,
)
from symfit_core.graph.operations import call, solve, substitute


class Constraint(NamedTuple):
    """The density is 0 unless `gap`, which is linear or quadratic in Y, is positive."""

    gap: Node
    # The coefficient of the highest power of Y.
    leading: Node
    # The values of Y at which the gap is 0.
    roots: tuple[Node, ...]
    # A power is defined for any base while its exponent is whole. This is 0 then, and otherwise 1.
    weight: Node = ONE
    # Whether it was written as a condition, and not implied by a power.
    is_condition: bool = False

    @property
    def holds(self) -> Node:
        """The condition that Y satisfies the constraint."""
        return self.gap > 0 if self.weight is ONE else (self.gap > 0) | self.weight.equals(0)

    def ends(self, roots: Sequence[Node]) -> tuple[Node, Node]:
        """The interval that it allows, given its roots in the units wanted."""
        falls = self.weight * self.leading < 0
        has_low = falls if len(roots) == 2 else self.weight * self.leading > 0
        low = call("select", has_low, roots[0], -INFINITY)
        high = call("select", falls, roots[-1], INFINITY)
        return low, high


def constraints_of(density: Node) -> tuple[Node, list[Constraint]]:
    """The density where it is not 0, and the constraints whose roots hold symbols."""
    found: dict[tuple[Node, ...], Constraint] = {}

    def record(gaps: Sequence[Node], weight: Node = ONE, is_condition: bool = False) -> bool:
        """Keep the gaps that make constraints, and say whether all do."""
        constraints = [one for gap in gaps if (one := _constraint(gap, weight)) is not None]
        for constraint in constraints:
            found.setdefault(constraint.roots, constraint._replace(is_condition=is_condition))
        return len(constraints) == len(gaps)

    pending = [density]
    replacements = {}
    while pending:
        for factor, power in factors_of(pending.pop()):
            base = factor.args[0] if _needs_positive_base(factor) else factor
            gaps, inner = _switched(base)
            if gaps and power > 0 and record(gaps, is_condition=True):
                replacements[base] = inner
                pending.append(inner)
            elif base is not factor and factor.op != "log":
                record([base])
    # Conditions may be nested, and each round removes one layer.
    for _ in replacements:
        density = substitute([density], replacements)[0]
    # What stands in a branch says nothing about the values of Y in the other.
    for node in walk([density], skip=lambda node: node.op == "select"):
        if _needs_positive_base(node):
            exponent = node.args[-1]
            may_be_whole = node.op == "pow" and exponent.op == "symbol"
            weight = select(call("floor", exponent).equals(exponent), 0, 1) if may_be_whole else ONE
            record(node.args[:1], weight)
    return density, list(found.values())


def _needs_positive_base(node: Node) -> bool:
    if node.op == "pow":
        exponent = node.args[1]
        return not (exponent.op == "const" and exponent.number.is_integer())
    return node.op in ("sqrt", "log")


def _switched(node: Node) -> tuple[list[Node], Node]:
    """If a node is 0 unless some gaps are positive: those gaps, and its value where they are."""
    if node.op == "max" and ZERO in node.args:
        gap = node.args[1] if node.args[0] is ZERO else node.args[0]
        return [gap], gap
    if node.op == "select":
        condition, if_true, if_false = node.args
        # Heaviside's function has a further branch for its value at 0.
        is_step = if_true is ONE and if_false.op == "select" and if_false.args[1] is ZERO
        is_step = is_step and if_false.args[0].args == condition.args[::-1]
        if if_false is ZERO or is_step:
            return list(_gaps(condition, True)), if_true
        if if_true is ZERO:
            return list(_gaps(condition, False)), if_false
    return [], node


def _gaps(condition: Node, truth: bool) -> Iterator[Node]:
    """What must be positive for a condition to have a truth value; 0 where that cannot be said."""
    if condition.op in ("lt", "le"):
        smaller, larger = condition.args if truth else condition.args[::-1]
        yield larger - smaller
    elif condition.op == "not":
        yield from _gaps(condition.args[0], not truth)
    elif condition.op == ("and" if truth else "or"):
        for part in condition.args:
            yield from _gaps(part, truth)
    else:
        yield ZERO


def _constraint(gap: Node, weight: Node = ONE) -> Constraint | None:
    """The constraint that a gap is positive, if its roots can be found and can move."""
    if not Y.names < gap.names or switching([gap], [Y.name]):
        return None
    slope = gradient(gap, [Y.name])[0]
    if not Y.names <= slope.names:
        root = solve(gap, ZERO, Y.name) or -at_response(gap, ZERO) / slope
        return Constraint(gap, slope, (root,), weight) if root.names else None
    leading = 0.5 * gradient(slope, [Y.name])[0]
    # A sum of squares, as in Student's density, is written without a minus sign.
    has_difference = any(sign < 0 for sign, _ in terms_of(gap))
    is_product = sum(Y.names <= factor.names for factor, _ in factors_of(gap)) > 1
    if Y.names <= leading.names or leading is ZERO or not (has_difference or is_product):
        return None
    vertex = -at_response(slope, ZERO) / (2 * leading)
    reach = call("sqrt", abs(at_response(gap, vertex) / leading))
    roots = vertex - reach, vertex + reach
    return Constraint(gap, leading, roots, weight) if reach.names else None


def at_response(node: Node, place: Node) -> Node:
    """An expression in Y, with another in the place of Y."""
    return substitute([node], {Y: place})[0]


def narrowest(intervals: Sequence[tuple[Node, Node]]) -> tuple[Node, Node]:
    """The intersection of some intervals. A tie gives its derivative to the earlier one."""
    low, high = intervals[0]
    for other_low, other_high in intervals[1:]:
        if low is -INFINITY:
            low = other_low
        elif other_low is not -INFINITY:
            low = call("select", other_low > low, other_low, low)
        if high is INFINITY:
            high = other_high
        elif other_high is not INFINITY:
            high = call("select", other_high < high, other_high, high)
    return low, high


class Anchors:
    """The change of variable y = origin + length*u that holds up to two moving ends in place."""

    def __init__(self, stated: tuple[Node, Node], constraints: Sequence[Constraint]) -> None:
        self.quadratic = next((one for one in constraints if len(one.roots) == 2), None)
        moving = [end for end in stated if end.names]
        moving += [one.roots[0] for one in constraints]
        self.origin, *others = self.quadratic.roots if self.quadratic else dict.fromkeys(moving)
        # The value of u at each end that is held.
        self.places = {self.origin: ZERO}
        if others:
            span = others[0] - self.origin
            is_ordered = self.quadratic or (self.origin, others[0]) == stated
            self.length = span if is_ordered else abs(span)
            self.places[others[0]] = ONE if is_ordered else select(span < 0, -1, 1)
        else:
            # In units of the gap, an end that is far away costs no digits.
            self.length = 1 / abs(constraints[0].leading) if constraints else ONE

    def place_of(self, value: Node) -> Node:
        """The value of u that corresponds to a value of Y."""
        return self.places.get(value) or standardised(value, self.origin, self.length)

    def moved(self, node: Node) -> Node:
        """An expression with Y standing for u, in which nothing cancels near an end."""
        replacements = {Y: self.origin + self.length * Y}
        for part in walk([node]):
            found = _constraint(part) if part.op in ("add", "sub") else None
            if found and len(found.roots) == 1 and found.roots[0] in self.places:
                replacements[part] = found.leading * self.length * (Y - self.places[found.roots[0]])
        if quadratic := self.quadratic:
            peak = at_response(quadratic.gap, 0.5 * (quadratic.roots[0] + quadratic.roots[1]))
            has_roots = peak * quadratic.leading < 0
            shape = select(has_roots, 4 * Y * (1 - Y), 1 + (2 * Y - 1) ** 2)
            replacements[quadratic.gap] = peak * shape
        return substitute([node], replacements)[0]


def standardised(value: Node, origin: Node, length: Node) -> Node:
    """(value - origin)/length, whose derivatives are 0 if the value is infinite."""
    if value.op == "const" and math.isinf(value.number):
        return value
    return call("select", abs(value) < INFINITY, (value - origin) / length, value)
