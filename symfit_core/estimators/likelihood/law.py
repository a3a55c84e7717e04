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
from symfit_core.estimators.likelihood.supports import narrowest, standardised
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    ZERO,
    Node,
    Operand,
    const,
    node_of,
    rewrite,
    select,
    symbol,
)
from symfit_core.graph.operations import call, rebuild, substitute

# How an interval may end, as found in the data.
OPEN_ABOVE, OPEN_BELOW, CLOSED, EXACT = "open above", "open below", "closed", "exact"
# The coordinates of a named family.
A, B, C = symbol("\0a"), symbol("\0b"), symbol("\0c")
# A shape beyond this has as good as reached its limit.
HUGE_SHAPE = 1e6


class Moments(NamedTuple):
    """What the first guesses are made from."""

    mean: float
    deviation: float
    median: float
    # Half the distance between the quartiles.
    quartile: float
    least: float


class Frame(NamedTuple):
    """A law in u = (response - origin)/length, in which the ends of its support stand still."""

    origin: Node
    length: Node
    # The rest are in u, for which Y stands.
    log_density: Node
    ends: tuple[Node, Node]
    hints: Sequence[Node]


class Shift(NamedTuple):
    """The response is location + sign*scale*X, in the user's symbols, and X has the law `base`."""

    base: Law
    location: Node
    scale: Node
    sign: int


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
    # Where the density of a continuous law really ends, in the coordinates, if that can move.
    moving_ends: tuple[Node, Node] | None = None
    # For each side, an end in the user's symbols that only a condition in the density sets.
    cutoffs: tuple[Node | None, Node | None] = (None, None)
    frame: Frame | None = None
    shift: Shift | None = None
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
    # For counts whose mean sets their variance: what to do if they vary far more.
    overdispersion_cure: str = ""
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
            return self.integral(low, high) - self.log_total
        below_low, above_low = self._tails_at(low)
        below_high, above_high = self._tails_at(high)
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

    def _tails_at(self, place: Node) -> tuple[Node, Node]:
        """The two tails at a place that may lie beyond a moving end."""
        assert self.tails is not None
        below, above = substitute(self.tails, {Y: place})
        low, high = self.ends
        if low.names and self.moving_ends:
            below, above = select(place <= low, -math.inf, below), select(place <= low, 0, above)
        if high.names and self.moving_ends:
            below, above = select(place >= high, 0, below), select(place >= high, -math.inf, above)
        return below, above

    @property
    def ends(self) -> tuple[Node, Node]:
        """Where the density ends."""
        return self.moving_ends or self.support

    def integral(self, low: Node, high: Node, factor: Node | None = None) -> Node:
        """The logarithm of the unnormalised mass between limits, or the mean of a factor there."""
        if self.frame is None:
            limits = self.clipped(low, high)
            return integral(self.log_density, limits, self.hints, self.discrete, factor)
        origin, length, log_density, ends, hints = self.frame
        limits = narrowest(
            [ends, (standardised(low, origin, length), standardised(high, origin, length))]
        )
        factor = factor and substitute([factor], {Y: origin + length * Y})[0]
        return integral(log_density, limits, hints, False, factor)

    def clipped(self, low: Operand, high: Operand) -> tuple[Node, Node]:
        """Limits for `integral`, cut to the support."""
        ends = self.ends[0] - float(self.discrete), self.ends[1]
        return narrowest([ends, (node_of(low), node_of(high))])


def named(*coordinates: Node) -> dict[str, Node]:
    """The `coordinates` of a law in which A, B and C stand for these."""
    return {name.value: node for name, node in zip((A, B, C), coordinates, strict=False)}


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

    def end(node: Node) -> Node:
        return const(sign * node.value) if is_infinite(node) else shift + factor * node

    low, high = [edge(node) for node in law.support][::sign]
    first, last = [end(node) for node in law.ends][::sign]
    inner = law.frame or Frame(ZERO, ONE, law.log_density, law.ends, law.hints)
    frame = Frame(
        shift + factor * inner.origin,
        call("exp", log_scale) * inner.length,
        substitute([inner.log_density], {Y: sign * Y})[0],
        inner.ends if sign > 0 else (-inner.ends[1], -inner.ends[0]),
        [sign * inner.hints[0], inner.hints[1], *(sign * knot for knot in inner.hints[2:])],
    )
    below, above = [moved(tail) for tail in law.tails or (Y, Y)][::sign]
    knots = [shift + factor * knot for knot in law.hints[2:]]
    return replace(
        Law(moved(law.log_density) - log_scale, closed=law.closed, extra=law.extra),
        coordinates={**law.coordinates, shift.value: location, log_scale.value: log_of(scale)},
        support=(low, high),
        moving_ends=None if is_infinite(low) and is_infinite(high) else (first, last),
        frame=frame,
        shift=Shift(law, location, scale, sign),
        tails=(below, above) if law.tails else None,
        hints=(shift + factor * law.hints[0], abs(factor) * law.hints[1], *knots),
        log_total=law.log_total,
        mean=law.mean and shift + factor * law.mean,
        variance=law.variance and factor * factor * law.variance,
        draw=law.draw and draw,
    )
