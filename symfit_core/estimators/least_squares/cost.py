"""The cost of least squares, for `Model.objective`: plain, robust, or with a full covariance."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable

import numpy as np

from symfit_core.compiler.derivatives import gradient, hessian
from symfit_core.problem.cost import ObjectiveCost
from symfit_core.problem.free import FreeParameters
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.search.local import Task
from symfit_core.solvers.totals import CFunction
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, _DOUBLES, _DOUBLES)


class CorrelatedCost(ObjectiveCost):
    """With a full covariance the cost is no sum over rows: it comes from whitened residuals."""

    objective: WhitenedObjective

    def _by_statement(self, change: Callable[[int, Array], Array], values: Array) -> list[Array]:
        """A function of each statement's number, and of its rows of some values."""
        ends = np.cumsum([rows.count for rows in self.objective.dataset.rows])
        return [change(k, part) for k, part in enumerate(np.split(values, ends[:-1]))]

    def residuals(self, theta: Array) -> Array:
        """The residuals without their correlations; infinite where they are not defined."""
        plain = super().residuals(theta)
        residuals = np.concatenate(self._by_statement(self.objective.whitened, plain))
        residuals[np.isnan(residuals)] = math.inf
        return residuals

    def jacobian(self, theta: Array) -> Array:
        """The derivatives of the residuals, one row for each."""
        return np.concatenate(self._by_statement(self.objective.whitened, super().jacobian(theta)))

    @np.errstate(over="ignore")
    def value(self, theta: Array) -> float:
        """The generalised sum of squares."""
        residuals = self.residuals(theta)
        return float(residuals @ residuals)

    @np.errstate(all="ignore")
    def value_and_gradient(self, theta: Array) -> Array:
        """The value, followed by the gradient."""
        residuals = self.residuals(theta)
        value = residuals @ residuals
        if value == math.inf:
            return np.append(value, np.full(self.size, math.nan))
        return np.append(value, 2 * residuals @ self.jacobian(theta))

    @np.errstate(all="ignore")
    def _second_derivatives(self, theta: Array) -> Array:
        """2 J'J, and each row's second derivatives times the cost's derivative by its residual."""
        objective, point = self.objective, self.parameters.point(theta)
        jacobian = self.jacobian(theta)
        # The entries of a level that is held go to a spare last row and column.
        matrix = np.pad(2 * jacobian.T @ jacobian, (0, 1))
        pulls = self._by_statement(objective.solved, 2 * super().residuals(theta))
        for k, rows in enumerate(objective.dataset.rows):
            free = self._terms[k].free
            entries = hessian(gradient(self._roots[k], free), free)
            inputs = objective.inputs(k, point, rows)
            curvatures = self.definition.stored(list(entries.values()), inputs, rows.count)
            places = [
                np.broadcast_to(self.parameters.places[unknowns], rows.count)
                for unknowns in objective.unknowns_by_row(k, rows).values()
            ]
            for (i, j), curvature in zip(entries, curvatures, strict=True):
                for a, b in {(i, j), (j, i)}:
                    np.add.at(matrix, (places[a], places[b]), pulls[k] * curvature)
        return matrix[:-1, :-1]

    def c_function(self, order: int) -> CFunction:
        """A call back into Python, which takes the interpreter's lock."""
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        return CFunction(address or 0, order, 1 + self.size)

    @cached_property
    def _callback(self) -> ctypes._CFunctionType:
        return _CALLBACK(self._answer)

    def _answer(
        self,
        order: int,
        theta: ctypes._Pointer[ctypes.c_double],
        memory: ctypes._Pointer[ctypes.c_double],
    ) -> None:
        point = np.array(theta[: self.size])
        found = self.value_and_gradient(point) if order else [self.value(point)]
        np.ctypeslib.as_array(memory, (len(found),))[:] = found


def squares_cost(task: Task) -> ObjectiveCost:
    """The cost of a task that `set_up` has made, with its loss or its covariance."""
    objective = task.objective
    options = task.options
    tables = objective.dataset.rows
    if options.correlation is not None:
        raise ModelError(
            "With AR(1) errors a fit also estimates phi, by a likelihood that is no sum of "
            "squares. For a known phi, pass as sigma the covariance s**2 * phi**abs(i - j)."
        )
    parameters = FreeParameters.of(objective, task.limits, options.start)
    if any(rows.covariance is not None for rows in tables):
        whitened = WhitenedObjective(objective.plan, objective.dataset, objective.constants)
        return CorrelatedCost(whitened, parameters, options.threads)
    if options.loss:
        if any(rows.scale is None for rows in tables):
            raise ModelError(
                f"loss={options.loss!r} needs a known scale here, since a fit estimates it between "
                "its steps. Give sigma, or loss_scale: that of a fit is fit.sigma."
            )
        objective = objective.reshaped(loss=options.loss)
    return ObjectiveCost(objective, parameters, options.threads)
