"""A local least-squares fit of a traced function, with as little Python around it as can be."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.api.interop.tracing import COLUMN, PARAMETER, Tape, expression_of
from symfit_core.graph.node import const, symbol
from symfit_core.language.functions import as_number
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import SIGMA, Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.problem.plan import Shape
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.search.head_start import ROWS_FOR_HEAD_START, HeadStart
from symfit_core.solvers.codes import CONVERGED
from symfit_core.solvers.driver import Bounds, Repeater, Run
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError

_OPTIONS = Options(search=False, progress=False)


class _Form:
    """All traces with the same steps.

    A number is compiled in until it is seen to change, as a global or a closure's value may. From
    then on it is an input of the kernels, so a loop over its values compiles only twice.
    """

    def __init__(self, steps: tuple[Any, ...], result: int) -> None:
        self.steps, self.result, self.count = steps, result, steps.count(PARAMETER)
        self.numbers: list[float] | None = None
        self.varying: tuple[int, ...] = ()
        self.fitters: dict[Hashable, Fitter] = {}

    def take(self, numbers: list[float], weighted: bool, bounded: bool) -> tuple[Hashable, Fitter]:
        """A fitter for these numbers, and the key under which to put it back."""
        if self.numbers is None:
            self.numbers = numbers
        varying = self.varying
        if numbers != self.numbers:
            pairs = enumerate(zip(numbers, self.numbers, strict=True))
            self.varying = varying = tuple([i for i, (a, b) in pairs if a != b or i in varying])
        key = varying, weighted, bounded
        # While one thread has a fitter, another finds none and makes its own.
        fitter = self.fitters.pop(key, None)
        return key, fitter or Fitter(self._definition(varying), self.count, weighted, bounded)

    def _definition(self, varying: tuple[int, ...]) -> Definition:
        parameters = [symbol(f"p{i}") for i in range(self.count)]
        numbers = [
            symbol(f"n{i}") if i in varying else const(v) for i, v in enumerate(self.numbers or ())
        ]
        columns = [symbol(f"x{i}") for i in range(self.steps.count(COLUMN))]
        mean = as_number(expression_of(self.steps, parameters, numbers, columns)[self.result])
        if not all(node.names <= mean.names for node in parameters):
            raise DataError("A parameter has no effect.")
        names = [node.value for node in parameters] + [
            f"n{i}" for i in varying if f"n{i}" in mean.names
        ]
        return Definition([Statement(symbol("y"), mean, {}, "f")], names)


form_of = lru_cache(maxsize=256)(_Form)


class Fitter:
    """One solver with its memory, which one thread at a time may use.

    After a fit that succeeded, `covariance` is for residuals of variance 1, and ignores the bounds.
    """

    def __init__(self, definition: Definition, count: int, weighted: bool, bounded: bool) -> None:
        fixed, names = definition.params[count:], definition.columns[0]
        self.numbers = [int(name[1:]) for name in fixed]
        self.places = [int(name[1:]) for name in names[:-1]]
        self.names = (*names, *[SIGMA] * weighted)
        self.plan = definition.plan(Shape((self.names,), fixed))
        self.nothing = Dataset([Rows({name: np.empty(0) for name in self.names}, 0)], {})
        constants = self.plan.constant_places.initial(dict.fromkeys(fixed, 0.0))
        self.plain = Objective(self.plan, self.nothing, constants)
        limits = (np.zeros(count), np.zeros(count)) if bounded else None
        self.usual = _Solver(Run(self.plain, np.zeros(count), limits, minpack=True))
        self.repeater = Repeater(self.usual.run)

    def fit(
        self, tape: Tape, y: Array, sigma: Array | None, start: list[float], bounds: Bounds | None
    ) -> bool:
        """Look for the optimum in the basin of the start. False if it is not a regular one."""
        objective, solver = self.plain, self.usual
        columns = [*map(tape.columns.__getitem__, self.places), y]
        if sigma is not None:
            columns.append(sigma if sigma.ndim == 1 else np.sqrt(abs(sigma.diagonal())))
        named, shape = {}, y.shape
        for name, column in zip(self.names, columns):  # noqa: B905
            shaped = column if column.shape == shape else np.broadcast_to(column, shape)
            named[name] = np.ascontiguousarray(shaped, float)
        rows = Rows(named, len(y), {})
        for place, i in enumerate(self.numbers):
            objective.constants[place] = tape.numbers[i]
        objective.repoint(dataset := Dataset([rows], {}))
        if bounds is not None:
            solver.lower[:], solver.upper[:] = bounds
        if sigma is not None and sigma.ndim == 2:
            rows.covariance = sigma
            objective = WhitenedObjective(self.plan, dataset, objective.constants)
            solver = _Solver(Run(objective, start, bounds, minpack=True).solve())
        elif len(y) >= ROWS_FOR_HEAD_START:
            HeadStart(objective, bounds, minpack=True).solve(solver.run, start, _OPTIONS)
        else:
            self.repeater.solve(start, len(y))
        run = solver.run
        if run.status != CONVERGED:
            return False
        self.passes, self.cost, self.noise = run.passes, run.cost, 1e3 * run.rounding
        self.estimates, self.objective = solver.theta.copy(), objective
        if run.active_bounds:
            solver = _Solver(Run(objective, solver.theta, iterations=0, tolerance=0).solve())
            run = solver.run
        if run.rank_deficiency or not run.variance_inflation < 1e20:
            return False
        root = np.divide(solver.inverse, solver.norms, solver.root, where=solver.triangle)
        self.covariance = root.dot(root.T)
        return True

    def whitened(self, residuals: Array) -> Array:
        """Residuals as the fit weighs them."""
        sigma = self.objective.dataset.rows[0].columns.get(SIGMA)
        return residuals if sigma is None else self.objective.whitened(0, residuals / sigma)

    def fitted(self, places: Codes) -> Array:
        """The expression at the estimates, in some rows."""
        rows = self.objective.dataset.rows[0].take(places)
        return self.objective.stored(0, "residuals", self.estimates, rows)[1]

    def jacobian(self) -> Array:
        """That of the whitened values, at the estimates."""
        return self.objective.whitened(0, self.objective.stored(0, "rows", self.estimates)[:-1].T)

    def release(self) -> None:
        """Let go of the user's arrays."""
        self.objective, self.plain.dataset = self.plain, self.nothing


class _Solver:
    """A run, with views of its memory."""

    def __init__(self, run: Run) -> None:
        self.run, self.theta, size = run, run.theta, len(run.theta)
        self.lower, self.upper = run.lower, run.upper
        self.inverse = run.inverse_factor.square
        self.norms, self.root = run.column_norms[:, None], np.zeros((size, size))
        self.triangle = np.tri(size, dtype=bool).T.copy()
