"""A term of an objective: what one statement adds to the cost, as a function of one row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symfit_core.graph.node import ONE, Node
from symfit_core.graph.program import Program
from symfit_core.solvers import codes
from symfit_core.support.caching import cached_property

# Past this many unknowns, the sums no longer fit in one kernel's registers. A block of the
# Jacobian is stored instead, and summed in tiles.
MOST_FUSED_UNKNOWNS = 12
# The method of a term's own class that makes one of its programs, such as `SquaresTerm.rows`.
TermProgram = Callable[..., Program]


class CostParts(NamedTuple):
    """One row's whole cost: the part that holds unknowns, and the rest."""

    varying: Node
    constant: Node


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    """One row's share of the cost, and a program for each kind of pass over the rows.

    The solver sees every term as rows of [J r]: a Jacobian beside a residual, whose Gram matrix
    holds the curvature and the gradient. Each program reads the symbols `free` and then
    `constants` as uniforms, and `columns` row by row.
    """

    free: tuple[str, ...]
    constants: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    # How many times the row occurred.
    counts: Node = ONE

    @property
    def uniforms(self) -> tuple[str, ...]:
        """The symbols that have one value for a whole run of rows."""
        return self.free + self.constants

    @property
    def is_wide(self) -> bool:
        """Whether its sums are formed from stored rows, since it has too many unknowns to fuse."""
        return len(self.free) > MOST_FUSED_UNKNOWNS

    @property
    @abstractmethod
    def response(self) -> Node:
        """The left-hand side of its statement; the first, if there are several."""

    @property
    @abstractmethod
    def layers(self) -> int:
        """How many rows of [J r] one observation makes."""

    @abstractmethod
    def cost_parts(self) -> CostParts:
        """One row's cost, times its count."""

    @abstractmethod
    def cost_gradient(self) -> list[Node]:
        """The derivative of one row's cost by each of the `free` symbols."""

    def cost_root(self) -> Node | None:
        """The residual whose square is one row's cost; None if the cost is no square."""
        return None

    @abstractmethod
    def sums(self) -> Program:
        """The program that sums the cost, and the upper triangle of [curvature gradient]."""

    @abstractmethod
    def rows(self) -> Program:
        """The program that sums the cost, and stores each layer of [J r]."""

    @abstractmethod
    def residuals(self) -> Program:
        """The program that stores each response's scaled residual, mean and plain residual."""

    def answering(self, request: int) -> Program:
        """The program for one of the solver's requests."""
        programs = {
            codes.SUMS: self.rows if self.is_wide else self.sums,
            codes.FACTOR: self.rows,
            codes.RESIDUALS: self.residuals,
        }
        return programs[request]()

    @property
    def second_order(self) -> Mapping[tuple[int, int], Node]:
        """What half the Hessian has beyond the curvature in `sums`, by pair of unknowns."""
        return {}

    @cached_property
    def mean_hessian(self) -> dict[tuple[int, int], Node]:
        """The second derivatives of its mean, by pair of unknowns; none if it has no residual."""
        return {}

    def storing(self, nodes: Sequence[Node]) -> Program:
        """A program on the term's inputs that stores some expressions for each row."""
        return Program(self.uniforms, self.columns, stored=tuple(nodes))
