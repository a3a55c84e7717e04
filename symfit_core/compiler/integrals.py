"""Integrals of a density as call-outs, whose derivatives are integrals again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from symfit_core.compiler.derivatives import gradient
from symfit_core.graph.callout import CallOut, Compiler, Link
from symfit_core.graph.node import INFINITY, ZERO, Node, Operand, symbol
from symfit_core.graph.operations import call, substitute
from symfit_core.graph.program import Program
from symfit_core.solvers import quadrature

# The variable of integration, and the response in every density.
Y = symbol("\0y")


class Integrand(NamedTuple):
    """A density, not necessarily normalised, as a function of Y and the `inputs`."""

    log_density: Node
    inputs: tuple[str, ...]
    # How many knots its integrals have among their arguments.
    knots: int
    discrete: bool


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
        factor, scores = self.factor, _scores(self.integrand)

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
        by_hints = [0] * (2 + self.integrand.knots)
        return [-self._by_limit(args, 0), self._by_limit(args, 1), *by_hints, *by_inputs]

    def _by_limit(self, args: Sequence[Node], place: int) -> Node:
        """The derivative by the limit at a place among the arguments, if that were the upper."""
        integrand, limit = self.integrand, args[place]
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
        log_density, inputs, knots, discrete = self.integrand
        factors = [one.factor for one in siblings if one.factor is not None]
        kernel = compiler(Program(inputs, (Y.name,), stored=(log_density, *factors)))
        return Link(
            quadrature.integrate.address,
            constants=(kernel.address, knots, len(inputs), len(factors), int(discrete)),
            places=[[None, *factors].index(one.factor) for one in siblings],
            work_space=quadrature.work_size(knots, len(inputs), len(factors)),
            referents=(kernel,),
        )


def integral(
    log_density: Node,
    limits: Sequence[Node],
    hints: Sequence[Node],
    discrete: bool,
    factor: Node | None = None,
) -> Node:
    """The logarithm of the mass between the limits; with a factor, that factor's mean there.

    `hints` are a centre, a spread, and then any knots. If the density is singular at a place
    that moves, the derivatives may diverge: change the variable so that it stands still.
    """
    inputs = tuple(sorted((log_density.names | (factor or ZERO).names) - Y.names))
    integrand = Integrand(log_density, inputs, len(hints) - 2, discrete)
    return Integral(integrand, factor).at([*limits, *hints, *map(symbol, inputs)])


@lru_cache(maxsize=64)
def _scores(integrand: Integrand) -> list[Node]:
    return gradient(integrand.log_density, integrand.inputs)
