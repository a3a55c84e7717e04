"""Integrals of a density as graph nodes, whose derivatives are integrals again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.graph.node import INFINITY, ZERO, Node, Operand, make, symbol
from symfit_core.graph.operations import call, substitute
from symfit_core.graph.program import Program

# The variable of integration, and the response in every density.
Y = symbol("\0y")


class Integrand(NamedTuple):
    """A density, not necessarily normalised, as a function of Y and the `inputs`."""

    log_density: Node
    inputs: tuple[str, ...]
    knots: int
    discrete: bool

    def program(self, factors: Sequence[Node]) -> Program:
        """What the quadrature evaluates at its nodes."""
        return Program(self.inputs, (Y.value,), stored=(self.log_density, *factors))

    def partials(self, f: Node) -> list[Operand]:
        """The derivatives of one of its integrals by each argument."""
        factor, scores = f.value[1], _scores(self)

        def mean(h: Node) -> Node:
            return h if h.op == "const" else make("integral", *f.args, value=(self, h))

        if factor is None:
            slopes = [mean(score) for score in scores]
        else:
            pairs = zip(gradient(factor, self.inputs), scores, strict=True)
            slopes = [mean(slope + factor * score) - f * mean(score) for slope, score in pairs]
        by_limits = -self._by_limit(f, f.args[0]), self._by_limit(f, f.args[1])
        return [*by_limits, *[0] * (2 + self.knots), *slopes]

    def _by_limit(self, f: Node, limit: Node) -> Node:
        """The derivative of one of its integrals by an upper limit, by Leibniz's rule."""
        if self.discrete or not limit.names:
            return ZERO
        factor = f.value[1]
        values = dict(zip(map(symbol, self.inputs), f.args[4 + self.knots :], strict=True))
        slope = gradient(self.log_density, [Y.value])[0]
        log_density, slope, height = substitute(
            [self.log_density, slope, factor or ZERO], values | {Y: limit}
        )
        share = call("exp", log_density - make("integral", *f.args, value=(self, None)))
        # A limit at which the density is singular is an end of the support, which stands still.
        is_regular = abs(log_density + slope + height) < INFINITY
        return call("select", is_regular, share if factor is None else share * (height - f), 0)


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
    return make("integral", *limits, *hints, *map(symbol, inputs), value=(integrand, factor))


@lru_cache(maxsize=64)
def _scores(integrand: Integrand) -> list[Node]:
    return gradient(integrand.log_density, integrand.inputs)
