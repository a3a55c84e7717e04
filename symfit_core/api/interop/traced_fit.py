"""A local least-squares fit of a traced function, with as little Python around it as can be."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from symfit_core.api.interop.tracing import COLUMN, PARAMETER, Step, Tape, expression_of
from symfit_core.compiler.squares import SquaresTerm
from symfit_core.graph.node import const, symbol
from symfit_core.language.functions import as_number
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import SIGMA, Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.means import MeanDefinition
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.problem.plan import Shape
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.search.head_start import ROWS_FOR_HEAD_START, HeadStart
from symfit_core.solvers.codes import CONVERGED, SINGULAR_INFLATION
from symfit_core.solvers.driver import Bounds, Repeater, Run
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError

_OPTIONS = Options(search=False, progress=False)
# Two ways of computing the residuals may differ by so many times the solver's estimate of rounding.
ROUNDING_MARGIN = 1e3


class _Form:
    """The fitters for all traces that have the same steps.

    A number is compiled in until it is seen to change, as a global or a closure's value may. From
    then on it is an input of the kernels, so a loop over its values compiles only twice.
    """

    def __init__(self, steps: tuple[Step, ...], result: int) -> None:
        self.steps = steps
        self.result = result
        self.count = steps.count(PARAMETER)
        # The numbers of the first trace, and the places of those that have since changed.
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
            varying = tuple([i for i, (a, b) in pairs if a != b or i in varying])
            self.varying = varying
        key = varying, weighted, bounded
        # While one thread has a fitter, another finds none and makes its own.
        fitter = self.fitters.pop(key, None)
        return key, fitter or Fitter(self._definition(varying), self.count, weighted, bounded)

    def _definition(self, varying: tuple[int, ...]) -> Definition:
        """The model of the trace. Its varying numbers are parameters, which a fitter fixes."""
        parameters = [symbol(f"p{i}") for i in range(self.count)]
        numbers = [
            symbol(f"n{i}") if i in varying else const(v) for i, v in enumerate(self.numbers or ())
        ]
        columns = [symbol(f"x{i}") for i in range(self.steps.count(COLUMN))]
        mean = as_number(expression_of(self.steps, parameters, numbers, columns)[self.result])
        if not all(node.names <= mean.names for node in parameters):
            raise DataError("A parameter has no effect.")
        names = [node.name for node in parameters]
        names += [f"n{i}" for i in varying if f"n{i}" in mean.names]
        return MeanDefinition([Statement(symbol("y"), mean, {}, "f")], names)


form_of = lru_cache(maxsize=256)(_Form)


class Fitter:
    """One solver with its memory, which one thread at a time may use.

    A fit that succeeds sets the attributes below.
    """

    estimates: Array
    # For residuals of variance 1, and with no regard to the bounds.
    covariance: Array
    # The sum of squares, and how far rounding alone may move its root.
    cost: float
    noise: float
    # The number of passes over the rows.
    passes: int

    def __init__(self, definition: Definition, count: int, weighted: bool, bounded: bool) -> None:
        fixed = definition.params[count:]
        names = definition.columns[0]
        # The places on a tape of the numbers and the columns that the kernels read.
        self.numbers = [int(name[1:]) for name in fixed]
        self.places = [int(name[1:]) for name in names[:-1]]
        self.names = (*names, SIGMA) if weighted else names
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
        objective = self.plain
        solver = self.usual
        columns = [*map(tape.columns.__getitem__, self.places), y]
        if sigma is not None:
            columns.append(sigma if sigma.ndim == 1 else np.sqrt(abs(sigma.diagonal())))
        named = {}
        shape = y.shape
        for name, column in zip(self.names, columns):  # noqa: B905
            shaped = column if column.shape == shape else np.broadcast_to(column, shape)
            named[name] = np.ascontiguousarray(shaped, float)
        rows = Rows(named, len(y), {})
        for place, i in enumerate(self.numbers):
            objective.constants[place] = tape.numbers[i]
        dataset = Dataset([rows], {})
        objective.swap_columns(dataset)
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
        self.passes = run.passes
        self.cost = run.cost
        self.noise = ROUNDING_MARGIN * run.rounding
        self.estimates = solver.theta.copy()
        self.objective = objective
        if run.active_bounds:
            # scipy's covariance is that of all parameters, as if none were held.
            solver = _Solver(Run(objective, solver.theta, iterations=0, tolerance=0).solve())
            run = solver.run
        if run.rank_deficiency or not run.variance_inflation < SINGULAR_INFLATION:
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
        return self.objective.row_fit(0, self.estimates, rows).fitted

    def jacobian(self) -> Array:
        """The Jacobian of the whitened residuals at the estimates."""
        return self.objective.whitened(
            0, self.objective.stored(0, SquaresTerm.rows, self.estimates)[:-1].T
        )

    def release(self) -> None:
        """Let go of the user's arrays."""
        self.objective = self.plain
        self.plain.dataset = self.nothing


class _Solver:
    """A run with its arrays at hand, since making a view of one would slow a small fit."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.theta = run.theta
        self.lower = run.lower
        self.upper = run.upper
        self.inverse = run.inverse_factor.square
        self.norms = run.column_norms[:, None]
        # Room for the root of the covariance, of which only the upper triangle is written.
        size = len(run.theta)
        self.root = np.zeros((size, size))
        self.triangle = np.tri(size, dtype=bool).T.copy()
