"""A distribution with its arguments filled in, and the probabilities of intervals under it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

from symfit_core.compiler.integrals import Y, integral
from symfit_core.estimators.likelihood.logarithms import log_of, log_one_minus_exp
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    ZERO,
    Node,
    Operand,
    const,
    rewrite,
    select,
    symbol,
)
from symfit_core.graph.operations import call, rebuild, substitute

# How an interval may end, as found in the data.
OPEN_ABOVE, OPEN_BELOW, CLOSED, EXACT = "open above", "open below", "closed", "exact"


class Moments(NamedTuple):
    """What the first guesses are made from."""

    mean: float
    deviation: float
    median: float
    # Half the distance between the quartiles.
    quartile: float
    least: float


@dataclass(frozen=True, eq=False)
class Law:
    """The distribution of one response.

    Its expressions are in Y and in a few `coordinates`, such as the logarithm of a scale, chosen so
    that nothing cancels in them. The chain rule leads from there to the user's parameters.
    """

    log_density: Node
    coordinates: Mapping[str, Node] = field(default_factory=dict)
    response: Node = Y
    # In the user's symbols. A response may equal an end only if `closed` says so.
    support: tuple[Node, Node] = (-INFINITY, INFINITY)
    closed: bool = False
    discrete: bool = False
    # log P(<= Y) and log P(> Y), if they have closed forms.
    tails: tuple[Node, Node] | None = None
    # For quadrature: a centre, a spread, and any places of narrow features.
    hints: Sequence[Node] = (ZERO, ONE)
    # The logarithm of the total mass of `log_density`.
    log_total: Node = ZERO
    # The lower triangle of the Fisher information in the coordinates; it may be a mere likeness.
    information: Sequence[Sequence[Node | float]] | None = None
    information_is_exact: bool = True
    # Whether the Hessian in the coordinates does not depend on the response.
    canonical: bool = False
    mean: Node | None = None
    variance: Node | None = None
    # The squared deviance residual, as R's glm defines it.
    deviance: Node | None = None
    # An expression in the user's symbols, and the function of Y that it roughly equals.
    trend: tuple[Node, Node] | None = None
    # Expressions in the user's symbols, and their likely values given the moments of that function.
    guesses: Sequence[tuple[Node, Callable[[Moments], float]]] = ()
    # Conditions under which the fit has run into a limit of the family, and their descriptions.
    # The last item is the shape that runs off there, or None if that must be found out.
    limits: Sequence[tuple[Node, str, Node | None]] = ()
    scale: Node | None = None
    # The logarithm of the distance to an edge of the family at which the likelihood is finite.
    barrier: Node = ZERO
    # Draws, given a generator and the values of the coordinates and then of `extra`.
    draw: Callable[..., Any] | None = None
    extra: Sequence[Node] = ()
    # Arguments in which EM steps best along a power other than the first.
    powers: Sequence[tuple[Node, float]] = ()
    # Arguments that may run off, and the values at which a mixture takes them to have done so.
    ceilings: Sequence[tuple[Node, float]] = ()

    def filled(self, roots: Sequence[Node]) -> list[Node]:
        """Expressions of the law, in the user's own symbols."""
        values = {symbol(name): node for name, node in self.coordinates.items()} | {
            Y: self.response
        }

        def rule(node: Node, args: list[Node]) -> Node:
            if node.op == "exp" and args[0].op == "log":
                return args[0].args[0]
            return values.get(node) or rebuild(node, args)

        return rewrite(roots, rule)

    def is_outside(self, unknown: Collection[str] = ()) -> Node | None:
        """The condition that the response is impossible, as far as it holds no unknown."""
        y, (low, high) = self.response, self.support
        conditions = [~call("floor", y).equals(y)] * self.discrete
        if low is not -INFINITY and low.names.isdisjoint(unknown):
            conditions.append(y < low if self.closed else y <= low)
        if high is not INFINITY and high.names.isdisjoint(unknown):
            conditions.append(y > high if self.closed else y >= high)
        return reduce(operator.or_, conditions) if conditions else None

    def describe_support(self) -> str:
        """The possible values, in words."""
        (low, high), sign = self.support, "<=" if self.closed else "<"
        left, right = (
            f"{low} {sign} " * (low is not -INFINITY),
            f" {sign} {high}" * (high is not INFINITY),
        )
        return f"{'whole numbers' if self.discrete else 'values'} with {left}{self.response}{right}"

    def log_mass(self, low: Node, high: Node, kinds: Collection[str]) -> Node:
        """log P(low < response <= high). `kinds` says which sorts of interval occur."""
        if self.tails is None:
            low, high = self.clipped(low, high)
            return (
                integral(self.log_density, (low, high), self.hints, self.discrete) - self.log_total
            )
        below_low, above_low = substitute(self.tails, {Y: low})
        below_high, above_high = substitute(self.tails, {Y: high})
        result = ZERO
        if CLOSED in kinds:
            # The difference is taken in the tail in which it does not cancel.
            left = below_high < above_low
            larger, smaller = (
                select(left, below_high, above_low),
                select(left, below_low, above_high),
            )
            result = larger + log_one_minus_exp(smaller - larger)
        if OPEN_BELOW in kinds:
            result = select(low.equals(-math.inf), below_high, result)
        if OPEN_ABOVE in kinds:
            result = select(
                high.equals(math.inf), select(low.equals(-math.inf), 0, above_low), result
            )
        return result

    def clipped(self, low: Operand, high: Operand) -> tuple[Node, Node]:
        """Limits for `integral`, cut to the support."""
        return call("max", low, self.support[0] - float(self.discrete)), call(
            "min", high, self.support[1]
        )


def is_infinite(limit: Node) -> bool:
    """Whether an end of a support is no limit at all."""
    return limit.op == "const" and math.isinf(limit.value)


def shifted(law: Law, location: Node, scale: Node, sign: int) -> Law:
    """The law of location + sign*scale*X."""
    shift, log_scale = symbol("\0shift"), symbol("\0log scale")
    factor = sign * call("exp", log_scale)

    def moved(node: Node) -> Node:
        return substitute([node], {Y: (Y - shift) / factor})[0]

    def edge(node: Node) -> Node:
        return const(sign * node.value) if is_infinite(node) else location + sign * scale * node

    def draw(generator: Any, *values: Any) -> Any:
        assert law.draw is not None
        *own, m, s = values[: len(law.coordinates) + 2]
        return m + sign * math.e**s * law.draw(generator, *own, *values[len(own) + 2 :])

    low, high = [edge(node) for node in law.support][::sign]
    below, above = [moved(tail) for tail in law.tails or (Y, Y)][::sign]
    knots = [shift + factor * knot for knot in law.hints[2:]]
    return replace(
        Law(moved(law.log_density) - log_scale, closed=law.closed, extra=law.extra),
        coordinates={**law.coordinates, shift.value: location, log_scale.value: log_of(scale)},
        support=(low, high),
        tails=(below, above) if law.tails else None,
        hints=(shift + factor * law.hints[0], abs(factor) * law.hints[1], *knots),
        log_total=law.log_total,
        mean=law.mean and shift + factor * law.mean,
        variance=law.variance and factor * factor * law.variance,
        draw=law.draw and draw,
    )
