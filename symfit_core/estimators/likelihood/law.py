"""A distribution with its arguments filled in, and the probabilities of intervals under it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from numpy.typing import ArrayLike

from symfit_core.compiler.integrals import Break, Y, integral
from symfit_core.estimators.likelihood.logarithms import log_one_minus_exp
from symfit_core.estimators.likelihood.supports import at_response, narrowest, standardised
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    ZERO,
    Node,
    Operand,
    node_of,
    rewrite,
    select,
    symbol,
    total,
)
from symfit_core.graph.operations import call, evaluate, rebuild, substitute
from symfit_core.support.data import Array

# The kinds of interval in which a response may have been observed.
EXACT = "exact"
CLOSED = "closed"
OPEN_ABOVE = "open above"
OPEN_BELOW = "open below"
# The places of the lower and the upper end in a pair such as `support`.
LOWER, UPPER = 0, 1
# The coordinates of a named family.
A, B, C = symbol("\0a"), symbol("\0b"), symbol("\0c")
# A shape beyond this has as good as reached its limit.
HUGE_SHAPE = 1e6


class Moments(NamedTuple):
    """Summaries of the responses, from which first guesses are made."""

    mean: float
    deviation: float
    median: float
    # Half the distance between the quartiles.
    quartile: float
    least: float


class Trend(NamedTuple):
    """An expression in the user's symbols, and the function of Y to which it can be fitted."""

    expression: Node
    target: Node = Y


class Limit(NamedTuple):
    """A sign that a fit has run into a limit of the family, where there is no maximum."""

    # A condition in the coordinates and Y.
    condition: Node
    # It completes "the likelihood keeps rising as ...".
    cause: str
    # The argument that runs off. Without one, the condition only hints at a limit.
    shape: Node | None = None


class Edge(NamedTuple):
    """Where a coordinate is infinite but the likelihood is not, as at a Poisson mean of 0.

    The chain rule has 0 times infinity there, so derivatives are taken of another expression.
    """

    # A condition in the coordinates.
    condition: Node
    # The log-probability of the one response that can occur there, in the user's symbols.
    log_density: Node


class LocationScale(NamedTuple):
    """The two arguments of a family that is closed under shifts and positive factors."""

    location: Node
    scale: Node
    # The law of the same family with another location and scale.
    with_arguments: Callable[[Node, Node], Law]
    # Whether it is closed under negative factors too.
    is_symmetric: bool = True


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
    location_scale: LocationScale | None = None
    closed: bool = False
    discrete: bool = False
    # log P(<= Y) and log P(> Y), if they have closed forms.
    tails: tuple[Node, Node] | None = None
    # For quadrature: a centre, a spread, and any places of narrow features.
    hints: Sequence[Node] = (ZERO, ONE)
    # The kinks and steps that have no knot, since their places cannot be solved for.
    unplaced: tuple[Break, ...] = ()
    # The logarithm of the total mass of `log_density`.
    log_total: Node = ZERO
    # The lower triangle of the Fisher information in the coordinates, or of an approximation.
    information: Sequence[Sequence[Node | float]] | None = None
    information_is_exact: bool = True
    # Whether the Hessian in the coordinates does not depend on the response.
    canonical: bool = False
    mean: Node | None = None
    variance: Node | None = None
    # The squared deviance residual, as R's glm defines it.
    deviance: Node | None = None
    trend: Trend | None = None
    # Expressions in the user's symbols, and their likely values given the target's moments.
    guesses: Sequence[tuple[Node, Callable[[Moments], float]]] = ()
    limits: Sequence[Limit] = ()
    # The argument that is in the units of the residuals, if there is one.
    scale: Node | None = None
    # The logarithm of the distance to an edge of the family at which the likelihood is finite.
    barrier: Node = ZERO
    edges: Sequence[Edge] = ()
    # For counts whose mean sets their variance: what to do if they vary far more.
    overdispersion_cure: str = ""
    # Draws, given a generator and the values of the coordinates and then of `extra`.
    draw: Callable[..., ArrayLike] | None = None
    extra: Sequence[Node] = ()
    # Arguments in which EM steps best along a power other than the first.
    powers: Sequence[tuple[Node, float]] = ()
    # Arguments that may run off, and the values at which a mixture takes them to have done so.
    ceilings: Sequence[tuple[Node, float]] = ()

    def filled(self, roots: Sequence[Node]) -> list[Node]:
        """Expressions of the law, in the user's own symbols."""
        values = {symbol(name): node for name, node in self.coordinates.items()}
        values[Y] = self.response

        def rule(node: Node, args: list[Node]) -> Node:
            if node.op == "exp" and args[0].op == "log":
                return args[0].args[0]
            return values.get(node) or rebuild(node, args)

        return rewrite(roots, rule)

    def observed(self, columns: Mapping[str, Array]) -> Array:
        """The value of the response, which may be an expression, in each row of some columns."""
        return evaluate([self.response], columns)[0]

    def is_outside(self, unknown: Collection[str] = ()) -> Node | None:
        """The condition that the response is impossible, as far as it holds no unknown."""
        y = self.response
        low, high = self.support
        conditions = [~call("floor", y).equals(y)] if self.discrete else []
        if low is not -INFINITY and low.names.isdisjoint(unknown):
            conditions.append(y < low if self.closed else y <= low)
        if high is not INFINITY and high.names.isdisjoint(unknown):
            conditions.append(y > high if self.closed else y >= high)
        return any_of(conditions)

    def describe_support(self) -> str:
        """The possible values, in words."""
        low, high = self.support
        sign = "<=" if self.closed else "<"
        left = "" if low is -INFINITY else f"{low} {sign} "
        right = "" if high is INFINITY else f" {sign} {high}"
        values = "whole numbers" if self.discrete else "values"
        return f"{values} with {left}{self.response}{right}"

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
            larger = select(left, below_high, above_low)
            smaller = select(left, below_low, above_high)
            result = larger + log_one_minus_exp(smaller - larger)
        if OPEN_BELOW in kinds:
            result = select(low.equals(-math.inf), below_high, result)
        if OPEN_ABOVE in kinds:
            upper_tail = select(low.equals(-math.inf), 0, above_low)
            result = select(high.equals(math.inf), upper_tail, result)
        return result

    def _tails_at(self, place: Node) -> tuple[Node, Node]:
        """The two tails at a place that may lie beyond a moving end."""
        assert self.tails is not None
        below, above = substitute(self.tails, {Y: place})
        low, high = self.ends
        if low.names and self.moving_ends:
            below = select(place <= low, -math.inf, below)
            above = select(place <= low, 0, above)
        if high.names and self.moving_ends:
            below = select(place >= high, 0, below)
            above = select(place >= high, -math.inf, above)
        return below, above

    @property
    def ends(self) -> tuple[Node, Node]:
        """The lower and the upper end of the density: in the coordinates, if they can move."""
        return self.moving_ends or self.support

    @property
    def constant_support(self) -> tuple[float, float]:
        """The ends of the support as numbers; infinite where an end holds a symbol."""
        low, high = self.support
        return (
            low.number if low.op == "const" else -math.inf,
            high.number if high.op == "const" else math.inf,
        )

    @property
    def knots(self) -> Sequence[Node]:
        """The places of the density's peaks and kinks, as far as they are known."""
        return self.hints[2:]

    def integral(self, low: Node, high: Node, factor: Node | None = None) -> Node:
        """The logarithm of the unnormalised mass between limits, or the mean of a factor there."""
        if self.frame is None:
            limits = self.clipped(low, high)
            return integral(
                self.log_density, limits, self.hints, self.discrete, factor, self.unplaced
            )
        origin, length, log_density, ends, hints = self.frame
        window = standardised(low, origin, length), standardised(high, origin, length)
        factor = factor and at_response(factor, origin + length * Y)
        # In the frame's variable, whatever moves the frame moves every break.
        movers = origin.names | length.names
        unplaced = tuple(one._replace(movers=one.movers | movers) for one in self.unplaced)
        return integral(log_density, narrowest([ends, window]), hints, False, factor, unplaced)

    def clipped(self, low: Operand, high: Operand) -> tuple[Node, Node]:
        """Limits for `integral`, cut to the support."""
        ends = self.ends[0] - float(self.discrete), self.ends[1]
        return narrowest([ends, (node_of(low), node_of(high))])


def named(*coordinates: Node) -> dict[str, Node]:
    """The `coordinates` of a law in which A, B and C stand for these."""
    return {coordinate.name: node for coordinate, node in zip((A, B, C), coordinates, strict=False)}


def is_infinite(limit: Node) -> bool:
    """Whether an end of a support is no limit at all."""
    return limit.op == "const" and math.isinf(limit.number)


def any_of(conditions: Sequence[Node | None]) -> Node | None:
    """The condition that at least one of these holds; None if there are none."""
    present = [condition for condition in conditions if condition is not None]
    return reduce(operator.or_, present) if present else None


def cholesky_row(
    entries: Sequence[Node], root: Sequence[Sequence[Node]], divide: Callable[[Node, Node], Node]
) -> tuple[list[Node], Node]:
    """A matrix's next row of Cholesky's factor: the part before the diagonal, and the pivot.

    `entries` is the matrix's row up to the diagonal, and `root` holds the factor's earlier rows.
    """
    row: list[Node] = []
    for entry, earlier in zip(entries, root, strict=False):
        explained = total(u * v for u, v in zip(row, earlier, strict=False))
        row.append(divide(entry - explained, earlier[-1]))
    return row, entries[len(root)] - total(u * u for u in row)
