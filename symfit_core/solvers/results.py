"""What callers may read of a solver's private state."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symfit_core.solvers.answers import Arrow, Triangle
from symfit_core.solvers.codes import CONVERGED, SINGULAR_INFLATION
from symfit_core.solvers.state import Solver
from symfit_core.support.data import Array, Codes


class Results:
    """The settings and results of a run, by name.

    The arrays that it gives are views of the run's memory, which its next `solve` overwrites.
    """

    __slots__ = ("_memory", "_places", "_shape", "_state", "theta")
    _state: Solver
    _memory: Array
    # Where each of the state's arrays lies in the memory.
    _places: Mapping[str, slice]
    _shape: Arrow
    # The current point.
    theta: Array

    def _array(self, name: str) -> Array:
        return self._memory[self._places[name]]

    def _vector(self, name: str) -> Array:
        """The entries of an array that belong to the unknowns."""
        start = self._places[name].start
        return self._memory[start : start + self._shape.size]

    # The settings.

    @property
    def lower(self) -> Array:
        """The lower bounds. A run that was given bounds may get others here before a restart."""
        return self._vector("lower")

    @property
    def upper(self) -> Array:
        """The upper bounds, like `lower`."""
        return self._vector("upper")

    @property
    def is_bounded(self) -> bool:
        """Whether the run was given bounds."""
        return self._state.bounded != 0

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        """The lower and the upper bounds, if any were given."""
        return (self.lower, self.upper) if self._state.bounded else None

    @property
    def tolerance(self) -> float:
        """The relative length of the step at which the run stops."""
        return self._state.tolerance

    # The results.

    @property
    def status(self) -> int:
        """One of the statuses in `codes`."""
        return self._state.status

    @status.setter
    def status(self, status: int) -> None:
        self._state.status = status

    def is_regular(self, most_inflation: float = SINGULAR_INFLATION) -> bool:
        """Whether it converged inside the bounds, at full rank, and below a variance inflation."""
        state = self._state
        return (
            state.status == CONVERGED
            and not (state.rank_deficiency or state.active_bounds)
            and state.variance_inflation < most_inflation
        )

    @property
    def cost(self) -> float:
        """The sum of squares at `theta`, or -2 log L. A caller that moves `theta` sets it."""
        return self._state.cost

    @cost.setter
    def cost(self, cost: float) -> None:
        self._state.cost = cost

    @property
    def cost_scale(self) -> float:
        """What a change in cost is measured against: the cost, or a likelihood's observations."""
        return self._state.cost_scale

    @property
    def iterations(self) -> int:
        """The number of accepted steps. A caller may add those of the runs that led here."""
        return self._state.iterations

    @iterations.setter
    def iterations(self, count: int) -> None:
        self._state.iterations = count

    @property
    def passes(self) -> int:
        """The number of passes over the rows."""
        return self._state.passes

    @property
    def decrement(self) -> float:
        """The Newton decrement: the root of the reduction in cost that a full step predicts."""
        return self._state.decrement

    @property
    def contraction(self) -> float:
        """The ratio of the last decrement to the one before; 0 after a damped step."""
        return self._state.contraction

    @property
    def rounding(self) -> float:
        """How far rounding the response and the parameters moves the vector of residuals."""
        return self._state.rounding

    @property
    def variance_inflation(self) -> float:
        """The largest ratio of an unknown's variance to what it would be with the others known."""
        return self._state.variance_inflation

    @property
    def active_bounds(self) -> int:
        """How many unknowns ended at a bound."""
        return self._state.active_bounds

    @property
    def rank_deficiency(self) -> int:
        """How many unknowns the data do not determine."""
        return self._state.rank_deficiency

    @property
    def from_rows(self) -> bool:
        """Whether `factor` is from QR of the rows. For a likelihood it is then no Hessian's."""
        return self._state.from_rows != 0

    @from_rows.setter
    def from_rows(self, value: bool) -> None:
        self._state.from_rows = value

    @property
    def unit_errors(self) -> Array:
        """The standard errors for residuals of variance 1; NaN for an unknown that is held."""
        return self._vector("errors")

    @property
    def column_norms(self) -> Array:
        """The length of each column of the Jacobian at `theta`."""
        return self._vector("norms")

    @property
    def held(self) -> Codes:
        """For each unknown, LOOSE or the reason in `codes` for which it is held."""
        return self._vector("held").view(np.int64)

    @property
    def factor(self) -> Triangle:
        """The triangular factor of [J r] at `theta`, with J scaled to columns of length 1."""
        return Triangle(self._array("factor"), self._shape)

    @property
    def inverse_factor(self) -> Triangle:
        """The inverse of that factor, given the held unknowns, at the end of a thorough run."""
        return Triangle(self._array("inverse"), self._shape)
