"""Laws from a density that is given as an expression: the user's own, or one of sympy's."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.stabilize import stabilize
from symfit_core.estimators.likelihood.law import Frame, Law, is_infinite
from symfit_core.estimators.likelihood.logarithms import log_of
from symfit_core.estimators.likelihood.supports import (
    Anchors,
    Constraint,
    constraints_of,
    narrowest,
)
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    ZERO,
    Node,
    factors_of,
    select,
    terms_of,
    total,
    walk,
)
from symfit_core.graph.operations import call, solve, substitute

_MOST_KNOTS = 24


def density_law(density: Node, low: Node, high: Node, discrete: bool, normalised: bool) -> Law:
    """The law with a density in Y, on a support that may hold parameters."""
    has_moving_end = bool(low.names or high.names) and not discrete
    constraints: list[Constraint] = []
    # sympy's own densities are right on the supports that it gives.
    if has_moving_end or not normalised:
        density, constraints = constraints_of(density)
    log_density = _log_product(density, low is ZERO)
    law = Law(
        _within(stabilize(log_density), [one.holds for one in constraints]),
        support=(low, high),
        closed=True,
        discrete=discrete,
        hints=_hints(density, low, high),
    )
    if has_moving_end or constraints:
        law = replace(
            law,
            moving_ends=narrowest([(low, high), *(one.ends(one.roots) for one in constraints)]),
            cutoffs=(_cutoff(constraints, 1), _cutoff(constraints, -1)),
            frame=_frame(law, log_density, constraints),
        )
    if normalised:
        return law
    area = None if constraints else _closed_form(density, low, high)
    log_total = law.integral(-INFINITY, INFINITY) if area is None else stabilize(log_of(area))
    return replace(law, log_total=log_total)


def _cutoff(constraints: Sequence[Constraint], inwards: int) -> Node | None:
    """The root of a condition such as `y > m`, with the density on the given side of it."""
    for one in constraints:
        is_plain = one.is_condition and len(one.roots) == 1 and one.leading.op == "const"
        if is_plain and one.leading.value * inwards > 0:
            return one.roots[0]
    return None


def _within(log_density: Node, conditions: Sequence[Node]) -> Node:
    """A log-density that is minus infinity unless all the conditions hold."""
    if not conditions:
        return log_density
    return select(reduce(operator.and_, conditions), log_density, -math.inf)


def _frame(law: Law, log_density: Node, constraints: Sequence[Constraint]) -> Frame:
    """The law in a variable in which its ends stand still."""
    anchors, (low, high) = Anchors(law.support, constraints), law.support
    conditions = [one._replace(gap=anchors.moved(one.gap)).holds for one in constraints]
    intervals = [one.ends([*map(anchors.place_of, one.roots)]) for one in constraints]
    knots = dict.fromkeys(map(anchors.place_of, (*anchors.places, *law.hints[2:])))
    return Frame(
        anchors.origin,
        anchors.length,
        _within(stabilize(anchors.moved(log_density)), conditions) + call("log", anchors.length),
        narrowest([*intervals, (anchors.place_of(low), anchors.place_of(high))]),
        [ZERO, ONE, *knots],
    )


def _log_product(density: Node, positive: bool) -> Node:
    """The logarithm factor by factor, so that gamma functions and powers cannot overflow."""
    apart, rest = [], ONE
    for factor, n in factors_of(density):
        if factor.op == "gamma" or (factor is Y and positive):
            apart.append(n * (call("log", Y) if factor is Y else call("loggamma", *factor.args)))
        else:
            rest = rest * factor**n if n > 0 else rest / factor**-n
    return total(apart) + log_of(rest)


def _hints(density: Node, low: Node, high: Node) -> list[Node]:
    """Knots where a sum inside the density is 0: that is where its peaks and kinks are."""
    knots: dict[Node, None] = {}
    for node in walk([density]):
        if Y.names <= node.names and node.op in ("add", "sub", "lt", "le", "min", "max"):
            gap = node if node.op in ("add", "sub") else node.args[0] - node.args[1]
            plain = all(
                n.op in ("add", "sub", "mul", "div", "neg", "log", "symbol")
                for n in walk([gap], lambda n: not Y.names <= n.names)
            )
            if plain and (place := solve(gap, ZERO, Y.value)) is not None:
                knots[place] = None
    finite = [limit for limit in (low, high) if not is_infinite(limit)]
    places = list(knots)[:_MOST_KNOTS]
    centre = next(iter(finite + places), ZERO)
    return [centre, high - low if len(finite) == 2 else ONE, *places]


def _closed_form(density: Node, low: Node, high: Node) -> Node | None:
    """The area under a sum of constants, exponentials and Gaussians; None for anything else."""
    areas = []
    for sign, term in terms_of(density):
        factors = factors_of(term)
        varying = [(factor, n) for factor, n in factors if Y.names <= factor.names]
        if not varying:
            area: Node | None = high - low
        elif len(varying) > 1 or varying[0][1] != 1:
            area = None
        elif varying[0][0].op in ("add", "sub"):
            area = _closed_form(varying[0][0], low, high)
        else:
            area = (
                _exponential_area(varying[0][0].args[0], low, high)
                if varying[0][0].op == "exp"
                else None
            )
        if area is None:
            return None
        areas.append(
            sign * math.prod((f**n for f, n in factors if not Y.names <= f.names), start=area)
        )
    return total(areas)


def _exponential_area(exponent: Node, low: Node, high: Node) -> Node | None:
    def at(node: Node, limit: Node) -> Node:
        return substitute([node], {Y: limit})[0]

    def slope_of(node: Node) -> Node | None:
        slope = gradient(node, [Y.value])[0]
        switches = any(
            n.op in ("select", "floor", "mod") and Y.names <= n.names for n in walk([node])
        )
        return None if Y.names <= slope.names or switches else slope

    if (slope := slope_of(exponent)) is not None:
        if not (is_infinite(low) or is_infinite(high)):
            return call("exp", at(exponent, low)) * (
                (call("exp", slope * (high - low)) - 1) / slope
            )
        if is_infinite(low) and is_infinite(high):
            return None
        edge, decay = (high, slope) if is_infinite(low) else (low, -slope)
        return select(decay > 0, call("exp", at(exponent, edge)) / decay, math.nan)

    # Otherwise it must be -c*u**2, with u linear in Y and c positive whatever the parameters.
    factors = factors_of(exponent)
    varying = [(factor, n) for factor, n in factors if Y.names <= factor.names]
    steady = [(factor, n) for factor, n in factors if not Y.names <= factor.names]
    number = math.prod(f.value**n for f, n in steady if f.op == "const" and f.value)
    if (
        len(varying) != 1
        or varying[0][1] != 2
        or number >= 0
        or any(f.names and n % 2 for f, n in steady)
    ):
        return None
    if (slope := slope_of(varying[0][0])) is None:
        return None
    root = math.sqrt(-number) * abs(
        math.prod((f ** (n // 2) for f, n in steady if f.names), start=ONE)
    )
    turn = root * select(slope < 0, -1, 1) if slope.names else root * math.copysign(1, slope.value)
    a, b = (
        limit if is_infinite(limit) else turn * at(varying[0][0], limit) for limit in (low, high)
    )
    right, left = call("erfc", a) - call("erfc", b), call("erfc", -b) - call("erfc", -a)
    return call("select", a > 0, right, left) * (0.5 * math.sqrt(math.pi)) / (root * abs(slope))
