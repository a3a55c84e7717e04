"""Laws from a density that is given as an expression: the user's own, or one of sympy's."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from symfit_core.compiler.integrals import Y
from symfit_core.compiler.stabilize import stabilize
from symfit_core.estimators.likelihood.areas import area_under
from symfit_core.estimators.likelihood.knots import breaks_of, plain_knots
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
    total,
)
from symfit_core.graph.operations import call


def density_law(density: Node, low: Node, high: Node, *, discrete: bool, normalised: bool) -> Law:
    """The law with a density in Y, on a support that may hold parameters."""
    has_moving_end = bool(low.names or high.names) and not discrete
    constraints: list[Constraint] = []
    # sympy's own densities are right on the supports that it gives.
    if has_moving_end or not normalised:
        density, constraints = constraints_of(density)
    log_density = _log_product(density, is_positive=low is ZERO)
    law = Law(
        _within(stabilize(log_density), [one.holds for one in constraints]),
        support=(low, high),
        closed=True,
        discrete=discrete,
        hints=_hints(plain_knots(density), low, high),
    )
    if not normalised:
        knots, unplaced = breaks_of(density, law.knots)
        law = replace(law, hints=[*law.hints[:2], *knots], unplaced=tuple(unplaced))
    if has_moving_end or constraints:
        law = replace(
            law,
            moving_ends=narrowest([(low, high), *(one.ends(one.roots) for one in constraints)]),
            cutoffs=(_cutoff(constraints, 1), _cutoff(constraints, -1)),
            frame=_frame(law, log_density, constraints),
        )
    if normalised:
        return law
    area = None if constraints else area_under(density, low, high)
    log_total = law.integral(-INFINITY, INFINITY) if area is None else stabilize(log_of(area))
    return replace(law, log_total=log_total)


def _cutoff(constraints: Sequence[Constraint], inwards: int) -> Node | None:
    """The root of a condition such as `y > m`. The density lies above (1) or below (-1) it."""
    for one in constraints:
        is_plain = one.is_condition and len(one.roots) == 1 and one.leading.op == "const"
        if is_plain and one.leading.number * inwards > 0:
            return one.roots[0]
    return None


def _within(log_density: Node, conditions: Sequence[Node]) -> Node:
    """A log-density that is minus infinity unless all the conditions hold."""
    if not conditions:
        return log_density
    return select(reduce(operator.and_, conditions), log_density, -math.inf)


def _frame(law: Law, log_density: Node, constraints: Sequence[Constraint]) -> Frame:
    """The law in a variable in which its ends stand still."""
    anchors = Anchors(law.support, constraints)
    low, high = law.support
    conditions = [one._replace(gap=anchors.moved(one.gap)).holds for one in constraints]
    intervals = [one.ends([*map(anchors.place_of, one.roots)]) for one in constraints]
    knots = dict.fromkeys(map(anchors.place_of, (*anchors.places, *law.knots)))
    return Frame(
        anchors.origin,
        anchors.length,
        _within(stabilize(anchors.moved(log_density)), conditions) + call("log", anchors.length),
        narrowest([*intervals, (anchors.place_of(low), anchors.place_of(high))]),
        [ZERO, ONE, *knots],
    )


def _log_product(density: Node, is_positive: bool) -> Node:
    """The logarithm factor by factor, so that gamma functions and powers cannot overflow.

    `is_positive` says that Y is, so that its own powers may be taken apart too.
    """
    apart = []
    rest = ONE
    for factor, n in factors_of(density):
        if factor.op == "gamma":
            apart.append(n * call("loggamma", *factor.args))
        elif factor is Y and is_positive:
            apart.append(n * call("log", Y))
        else:
            rest = rest * factor**n if n > 0 else rest / factor**-n
    return total(apart) + log_of(rest)


def _hints(knots: Sequence[Node], low: Node, high: Node) -> list[Node]:
    """A centre, a spread and the knots, as `Law.hints` has them."""
    finite = [limit for limit in (low, high) if not is_infinite(limit)]
    centre = next(iter([*finite, *knots]), ZERO)
    spread = high - low if len(finite) == 2 else ONE
    return [centre, spread, *knots]
