"""Terms without rows, such as a constraint or a prior, and the objective that includes them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array


class RowlessTerm(ABC):
    """A squared residual that depends on the unknowns alone.

    A `Term` is summed over the data by a kernel. This one is evaluated in Python, once a pass.
    """

    @abstractmethod
    def row(self, theta: Array) -> Array:
        """Its row of [J r]: the slopes of a fitted value by all unknowns, then target less fit."""


class AugmentedObjective(Objective):
    """Another objective, plus terms without rows.

    It shares the other's rows, kernels and constants, so it costs nothing to make. A term may span
    any unknowns, so the layout must have no blocks. `has_linear` says whether the terms too are
    linear in the plan's linear unknowns, so that the solver may still project those out.
    """

    answers_itself = True

    def __init__(
        self, base: Objective, terms: Sequence[RowlessTerm], has_linear: bool = False
    ) -> None:
        self.base = base
        self.rowless_terms = terms
        self.plan = base.plan
        self.prepare = base.prepare
        self.layout = base.layout
        self.dataset = base.dataset
        self.constants = base.constants
        self.row_sum = base.row_sum
        self.has_linear = has_linear and base.has_linear
        # The terms give no second derivatives.
        self.offers_hessian = False

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.base, self.rowless_terms, self.has_linear)

    @np.errstate(all="ignore")
    def answer(self, run: Run) -> None:
        """Pass over the rows, and add a row for each term."""
        run.pass_over(self.base)
        for term in self.rowless_terms:
            run.add_row(term.row(run.trial))

    @property
    def ordered(self) -> list[Rows]:
        """The rows as the kernels read them."""
        return self.base.ordered

    def whitened(self, k: int, values: Array) -> Array:
        """Values for a statement's rows, along the first axis, without any correlations."""
        return self.base.whitened(k, values)

    def log_determinant(self) -> float:
        """Half the logarithm of the determinant of the rows' correlations."""
        return self.base.log_determinant()

    def copied(self) -> Objective:
        """The same sum, with constants of its own."""
        return AugmentedObjective(self.base.copied(), self.rowless_terms, self.has_linear)

    def under(self, plan: Plan) -> Objective:
        """The same rows and terms under another plan, which keeps the order of the unknowns."""
        return AugmentedObjective(self.base.under(plan), self.rowless_terms, self.has_linear)
