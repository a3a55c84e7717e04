"""Integrals of a density as call-outs, whose derivatives are integrals again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.linearity import switching
from symfit_core.graph.callout import CallOut, Compiler, Link
from symfit_core.graph.node import INFINITY, ZERO, Node, Operand, renamed, rewrite, symbol, total
from symfit_core.graph.operations import call, substitute
from symfit_core.graph.program import Program
from symfit_core.solvers import quadrature
from symfit_core.support.errors import ModelError, listing

if TYPE_CHECKING:
    import sympy

    from symfit_core.graph.callout import ToSympy

# The variable of integration, and the response in every density.
Y = symbol("\0y")
# An integrand's two sides are read this far from a knot, relative to the knot: past its rounding.
_BESIDE_KNOT = 1e-13
_BESIDE_ZERO = 1e-200


class Break(NamedTuple):
    """A kink or a step in a density, at a place that cannot be solved for."""

    # The part of the density that changes branch there.
    switch: Node
    # The symbols that move it.
    movers: frozenset[str]
    is_step: bool


class Integrand(NamedTuple):
    """A density, not necessarily normalised, as a function of Y and the `inputs`."""

    log_density: Node
    inputs: tuple[str, ...]
    # How many knots its integrals have among their arguments.
    knots: int
    discrete: bool
    unplaced: tuple[Break, ...] = ()
    # Whether derivatives count what jumps at a moving knot or limit: see `with_jumps`.
    jumps: bool = False


@dataclass(frozen=True)
class Integral(CallOut):
    """The logarithm of a density's mass between two limits; with a `factor`, its mean there.

    The arguments are the two limits, a centre, a spread, the knots, and the integrand's inputs.
    """

    integrand: Integrand
    factor: Node | None = None

    @property
    def name(self) -> str:
        """The name under which it is printed."""
        return "integral"

    @property
    def routine(self) -> Integrand:
        """One quadrature gives the mass and the means of any number of factors."""
        return self.integrand

    def partials(self, args: Sequence[Node]) -> list[Operand]:
        """By the limits, Leibniz's rule; by the inputs, means that hold the density's score."""
        factor = self.factor
        scores = _scores(self.integrand)

        def mean(h: Node) -> Node:
            return h if h.op == "const" else Integral(self.integrand, h).at(args)

        if factor is None:
            by_inputs = [mean(score) for score in scores]
        else:
            slopes = gradient(factor, self.integrand.inputs)
            by_inputs = [
                mean(slope + factor * score) - self.at(args) * mean(score)
                for slope, score in zip(slopes, scores, strict=True)
            ]
        low, high = args[:2]
        if self.integrand.jumps:
            # Where a density is 0 at its limit, its product with a score need not be.
            low, high = low + _BESIDE_KNOT * abs(low), high - _BESIDE_KNOT * abs(high)
        by_limits = -self._by_limit(args, low), self._by_limit(args, high)
        knots = args[4 : 4 + self.integrand.knots]
        by_knots = [self._by_knot(args, knot, knots) for knot in knots]
        return [*by_limits, 0, 0, *by_knots, *by_inputs]

    def _by_knot(self, args: Sequence[Node], knot: Node, knots: Sequence[Node]) -> Node:
        """The derivative by a knot, as the upper limit of one piece and the lower of the next."""
        if not self.integrand.jumps:
            return ZERO
        step = _BESIDE_KNOT * abs(knot) + _BESIDE_ZERO
        jump = self._by_limit(args, knot - step) - self._by_limit(args, knot + step)
        sharing = total(call("select", abs(other - knot) < step, 1, 0) for other in knots)
        return call("select", (args[0] < knot - step) & (knot + step < args[1]), jump / sharing, 0)

    def _by_limit(self, args: Sequence[Node], limit: Node) -> Node:
        """The derivative by a limit, if that were the upper."""
        integrand = self.integrand
        if integrand.discrete or not limit.names:
            return ZERO
        values = dict(zip(map(symbol, integrand.inputs), args[4 + integrand.knots :], strict=True))
        slope = gradient(integrand.log_density, [Y.name])[0]
        log_density, slope, height = substitute(
            [integrand.log_density, slope, self.factor or ZERO], values | {Y: limit}
        )
        derivative = call("exp", log_density - Integral(integrand).at(args))
        if self.factor is not None:
            derivative = derivative * (height - self.at(args))
        # A limit at which the density is singular is an end of the support, which stands still.
        is_regular = abs(log_density + slope + height) < INFINITY
        return call("select", is_regular, derivative, 0)

    def link(self, siblings: Sequence[Self], compiler: Compiler) -> Link:
        """The quadrature, with a kernel that gives the log-density and the factors at its nodes."""
        log_density, inputs, knots, discrete, *_ = self.integrand
        factors = [one.factor for one in siblings if one.factor is not None]
        kernel = compiler(Program(inputs, (Y.name,), stored=(log_density, *factors)))
        return Link(
            quadrature.integrate.address,
            constants=(kernel.address, knots, len(inputs), len(factors), int(discrete)),
            places=[[None, *factors].index(one.factor) for one in siblings],
            work_space=quadrature.work_size(knots, len(inputs), len(factors)),
            referents=(kernel,),
        )

    def to_sympy(self, args: Sequence[sympy.Expr], convert: ToSympy) -> sympy.Expr:
        """The unevaluated integrals, or the sums for a discrete density."""
        import sympy

        log_density, inputs, knots, discrete, *_ = self.integrand
        y = sympy.Dummy("y", real=True)
        leaves = dict(zip(inputs, args[4 + knots :], strict=True)) | {Y.name: y}
        density = convert(call("exp", log_density), leaves)
        low, high = args[:2]

        def over_all(term: sympy.Expr) -> sympy.Expr:
            if discrete:
                return sympy.Sum(term, (y, sympy.floor(low) + 1, sympy.floor(high)))
            return sympy.Integral(term, (y, low, high))

        if self.factor is None:
            return sympy.log(over_all(density))
        return over_all(convert(self.factor, leaves) * density) / over_all(density)


def integral(
    log_density: Node,
    limits: Sequence[Node],
    hints: Sequence[Node],
    discrete: bool,
    factor: Node | None = None,
    unplaced: tuple[Break, ...] = (),
) -> Node:
    """The logarithm of the mass between the limits; with a factor, that factor's mean there.

    `hints` are a centre, a spread, and then any knots. If the density is singular at a place
    that moves, the derivatives may diverge: change the variable so that it stands still.
    """
    inputs = tuple(sorted((log_density.names | (factor or ZERO).names) - Y.names))
    integrand = Integrand(log_density, inputs, len(hints) - 2, discrete, unplaced)
    return Integral(integrand, factor).at([*limits, *hints, *map(symbol, inputs)])


def with_jumps(root: Node, free: Sequence[str], order: int) -> Node:
    """The same expression, with derivatives by `free` that are exact at kinks, steps and limits.

    A fit leaves these jumps out: the responses' own log-densities lack that curvature too, since it
    lies in single points, and only so do the two add up to the information.

    Raises a ModelError if derivatives of this `order` need the place of a break that has none.
    """
    for one, node in Integral.found_in([root]):
        _check_breaks(one.integrand, node.args, free, order)

    def rule(node: Node, args: list[Node]) -> Node:
        return changed[node].at(args) if node in changed else node.with_args(args)

    def may_jump(integrand: Integrand, limits: Sequence[Node]) -> bool:
        has_kink = integrand.knots and switching([integrand.log_density], [Y.name])
        return bool(has_kink) or any(not limit.names.isdisjoint(free) for limit in limits)

    changed = {
        node: Integral(one.integrand._replace(jumps=True), one.factor)
        for one, node in Integral.found_in([root])
        if may_jump(one.integrand, node.args[:2])
    }
    return rewrite([root], rule)[0]


def _check_breaks(
    integrand: Integrand, args: Sequence[Node], free: Sequence[str], order: int
) -> None:
    """Raise if a free symbol moves a step that has no knot, or for order 2 such a kink."""
    inputs = dict(zip(integrand.inputs, args[4 + integrand.knots :], strict=True))
    for switch, movers, is_step in integrand.unplaced:
        moving = {name for mover in movers & inputs.keys() for name in inputs[mover].names}
        names = [name for name in free if name in moving]
        if names and (is_step or order > 1):
            kind, lacking = ("step", "derivatives") if is_step else ("kink", "second derivatives")
            raise ModelError(
                f"The Density has a {kind} at {renamed(switch, {Y.name: 'y'})}, where y is its "
                f"variable. The place depends on {listing(names)} and cannot be solved for, so the "
                f"area has no exact {lacking}. Make the place a parameter, as in "
                f"where(y < m, ..., ...), fix {listing(names)}, or use a method without {lacking}."
            )


@lru_cache(maxsize=64)
def _scores(integrand: Integrand) -> list[Node]:
    return gradient(integrand.log_density, integrand.inputs)
