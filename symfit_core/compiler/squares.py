"""The term of least squares: a weighted residual, squared or under a robust loss."""

from __future__ import annotations

from dataclasses import dataclass

from symfit_core.compiler.compensated import compensate
from symfit_core.compiler.derivatives import hessian, second_along
from symfit_core.compiler.differences import slopes
from symfit_core.compiler.losses import LOSSES, Loss
from symfit_core.compiler.term import CostParts, Term
from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, select, symbol, total
from symfit_core.graph.operations import call
from symfit_core.graph.program import Program
from symfit_core.solvers import codes
from symfit_core.support.caching import cached_property

# Newton's method is not worth compiling more second derivatives than this.
MOST_SECOND_DERIVATIVES = 400
# Nearer to 0, every loss is the square to the last bit, and its root would lose its slope.
_TINY_RESIDUAL = 1e-100


@dataclass(frozen=True, eq=False, kw_only=True)
class SquaresTerm(Term):
    """The cost `counts * loss(residual)`, where the residual is already weighted."""

    residual: Node
    # The condition that a row does not count. Its residual is then 0, even if the model is NaN.
    is_ignored: Node | None = None
    # What the response was multiplied by in the residual.
    root_weight: Node
    # The two sides of the statement, which serve only for reports.
    observed: Node
    fitted: Node
    # A name in `LOSSES`, or None for the square.
    loss: str | None = None
    derivatives: str = "analytic"

    @property
    def response(self) -> Node:
        """The left-hand side of its statement."""
        return self.observed

    @property
    def layers(self) -> int:
        """An observation makes one row of [J r]."""
        return 1

    @cached_property
    def _loss(self) -> Loss:
        r = self.residual
        return LOSSES[self.loss](r) if self.loss else Loss(r * r, ONE, ONE)

    @cached_property
    def _slopes(self) -> list[Node]:
        return slopes(self.residual, self.free, self.derivatives)

    @cached_property
    def _row(self) -> list[Node]:
        """The row of [J r] whose Gram matrix is the curvature and the gradient."""
        root = call("sqrt", self.counts * self._loss.weight)
        return [*(root * -slope for slope in self._slopes), root * self.residual]

    def cost_parts(self) -> CostParts:
        """One row's cost, times its count. It has no constant."""
        return CostParts(self.counts * self._loss.cost, ZERO)

    def cost_gradient(self) -> list[Node]:
        """The derivative of one row's cost by each of the `free` symbols."""
        psi = 2 * self.counts * self._loss.weight * self.residual
        return [psi * slope for slope in self._slopes]

    def cost_root(self) -> Node:
        """The root of one row's cost, with the sign of its residual."""
        root = self.residual
        if self.loss:
            size = call("sqrt", self._loss.cost)
            root = select(abs(root) < _TINY_RESIDUAL, root, select(root < 0, -size, size))
        return call("sqrt", self.counts) * root

    def _program(
        self, summed: list[Node], stored: list[Node], extra: tuple[str, ...] = ()
    ) -> Program:
        """A program whose sums begin as the solver expects.

        They are the cost; the squared weighted response, which sizes its rounding error; and the
        sum of the columns, which shows a missing or a changed value.
        """
        cost = self.counts * self._loss.cost if self.loss else self._row[-1] * self._row[-1]
        size = self.root_weight * self.response
        if self.is_ignored is not None and self.response.op != "symbol":
            size = select(self.is_ignored, 0, size)
        leading = [cost, self.counts * size * size, total(map(symbol, self.columns))]
        return Program(self.uniforms + extra, self.columns, (*leading, *summed), tuple(stored))

    def sums(self) -> Program:
        """The cost, and the upper triangle of the Gram matrix of [J r]."""
        return self._program([a * b for i, a in enumerate(self._row) for b in self._row[i:]], [])

    def rows(self) -> Program:
        """The cost, and [J r] stored."""
        return self._program([], self._row)

    def answering(self, request: int) -> Program:
        """The program for one of the solver's requests, those for second derivatives included."""
        if request == codes.SECOND:
            return self.second()
        if request == codes.ACCELERATION:
            return self.acceleration()
        if request == codes.RESIDUALS:
            # The solver sums the fitted values too, to judge how much the model explains.
            weighted, fitted, plain = self.residuals().stored
            stand_in = self._finite_if_ignored(self.response, ZERO)
            return self.storing([weighted, self._finite_if_ignored(fitted, stand_in), plain])
        return super().answering(request)

    def _finite_if_ignored(self, node: Node, stand_in: Node) -> Node:
        """The node, with a stand-in for its value in the ignored rows where it is not finite."""
        if self.is_ignored is None:
            return node
        return select(self.is_ignored & ~(abs(node) < INFINITY), stand_in, node)

    @cached_property
    def second_order(self) -> dict[tuple[int, int], Node]:
        """What half the Hessian has beyond the Gram matrix; nothing if there is too much of it."""
        loss = self._loss
        first = self._slopes
        psi = self.counts * loss.weight * self.residual
        entries = {pair: psi * entry for pair, entry in hessian(first, self.free).items()}
        if self.loss and len(first) ** 2 <= 2 * MOST_SECOND_DERIVATIVES:
            excess = self.counts * (loss.curve - loss.weight)
            for i, a in enumerate(first):
                for j, b in enumerate(first[i:], i):
                    entries[i, j] = entries.get((i, j), ZERO) + excess * a * b
        return entries if len(entries) <= MOST_SECOND_DERIVATIVES else {}

    def second(self) -> Program:
        """The sums of `second_order`."""
        return self._program(list(self.second_order.values()), [])

    def acceleration(self) -> Program:
        """For geodesic acceleration: J' times the second derivative along a direction.

        The direction follows the other uniforms.
        """
        direction = {name: symbol(f"\0along {name}") for name in self.free}
        along = self.counts * self._loss.weight * second_along(self.residual, direction)
        extra = tuple(node.name for node in direction.values())
        return self._program([slope * along for slope in self._slopes], [], extra)

    @cached_property
    def mean_hessian(self) -> dict[tuple[int, int], Node]:
        """The non-zero second derivatives of the mean (i <= j), weighted as the residual is."""
        root = call("sqrt", self.counts)
        return {pair: root * -entry for pair, entry in hessian(self._slopes, self.free).items()}

    def second_rows(self) -> Program:
        """For each row, the weighted slopes of the mean and then `mean_hessian`."""
        return self.storing([*self._row[:-1], *self.mean_hessian.values()])

    def residuals(self) -> Program:
        """For each row, the weighted residual, the fitted value and the plain residual.

        An ignored row has 0 for a plain residual that is not finite, which weighted sums can take.
        """
        weighted = call("sqrt", self.counts * self._loss.weight) * self.residual
        plain = self._finite_if_ignored(self.response - self.fitted, ZERO)
        return self.storing([weighted, self.fitted, plain])

    def exact_products(self) -> Program:
        """For each row, [J r] times r in double-double: high and low parts in turn."""
        pairs = compensate([entry * self._row[-1] for entry in self._row])
        stored = tuple(part for pair in pairs for part in pair)
        return Program(self.uniforms, self.columns, stored=stored, exact=True)
