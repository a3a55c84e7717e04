"""Integrals of a density as graph nodes, whose derivatives are integrals again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.program import Program
from symfit_core.graph.node import ZERO, Node, Operand, make, symbol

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
        return [*[0] * (len(f.args) - len(slopes)), *slopes]


def integral(
    log_density: Node,
    limits: Sequence[Node],
    hints: Sequence[Node],
    discrete: bool,
    factor: Node | None = None,
) -> Node:
    """The logarithm of the mass between the limits; with a factor, that factor's mean there.

    The limits must hold no parameter. `hints` are a centre, a spread, and then any knots.
    """
    inputs = tuple(sorted((log_density.names | (factor or ZERO).names) - Y.names))
    integrand = Integrand(log_density, inputs, len(hints) - 2, discrete)
    return make("integral", *limits, *hints, *map(symbol, inputs), value=(integrand, factor))


@lru_cache(maxsize=64)
def _scores(integrand: Integrand) -> list[Node]:
    return gradient(integrand.log_density, integrand.inputs)
