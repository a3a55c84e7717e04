"""A local least-squares fit of a traced function, with as little Python around it as can be."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from symfit_core.data import Array
from symfit_core.errors import DataError, ModelError
from symfit_core.fitting.dataset import SIGMA, Dataset, Rows
from symfit_core.fitting.definition import Definition
from symfit_core.fitting.head_start import ROWS_FOR_HEAD_START, HeadStart
from symfit_core.fitting.objective import Objective
from symfit_core.fitting.options import Options
from symfit_core.fitting.plan import Shape
from symfit_core.fitting.whitening import WhitenedObjective
from symfit_core.graph.node import const, symbol
from symfit_core.interop.tracing import COLUMN, Tape, UntraceableError, expression_of
from symfit_core.language.functions import as_number
from symfit_core.language.statement import Statement
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.solvers.state import CONVERGED

_OPTIONS = Options(search=False, progress=False)


class Found(NamedTuple):
    """A regular optimum. The covariance is for residuals of variance 1, and ignores the bounds."""

    estimates: Array
    covariance: Array
    cost: float
    # How far rounding may change the length of the residuals.
    noise: float
    passes: int
    whitened: Callable[[Array], Array]
    jacobian: Callable[[], Array]


class _Form:
    """All traces with the same steps.

    A number is compiled in until it is seen to change, as a global or a closure's value may. From
    then on it is an input of the kernels, so a loop over its values compiles only twice.
    """

    def __init__(self, steps: tuple[Any, ...], result: int, count: int) -> None:
        self.steps, self.result, self.count = steps, result, count
        self.numbers: list[float] | None = None
        self.varying: list[int] = []
        self.fitters: dict[Hashable, _Fitter] = {}

    def key_for(self, numbers: list[float]) -> tuple[int, ...]:
        """The places of the numbers that vary, now that these have been seen."""
        if self.numbers is None:
            self.numbers = numbers
        if numbers == self.numbers:
            return tuple(self.varying)
        pairs = enumerate(zip(numbers, self.numbers, strict=True))
        self.varying = varying = [i for i, (a, b) in pairs if a != b or i in self.varying]
        return tuple(varying)

    def definition(self, varying: tuple[int, ...]) -> Definition:
        parameters = [symbol(f"p{i}") for i in range(self.count)]
        numbers = [
            symbol(f"n{i}") if i in varying else const(v) for i, v in enumerate(self.numbers or ())
        ]
        columns = [symbol(f"x{i}") for i in range(self.steps.count(COLUMN))]
        mean = as_number(expression_of(self.steps, parameters, numbers, columns)[self.result])
        names = [node.value for node in parameters] + [
            f"n{i}" for i in varying if f"n{i}" in mean.names
        ]
        return Definition([Statement(symbol("y"), mean, {}, "f")], names)


_form = lru_cache(maxsize=256)(_Form)


class _Fitter:
    """One solver with its memory, which one thread at a time may use."""

    def __init__(self, definition: Definition, count: int, weighted: bool, bounded: bool) -> None:
        fixed, names = definition.params[count:], definition.columns[0]
        self.numbers = [int(name[1:]) for name in fixed]
        self.columns = [(name, int(name[1:])) for name in names[:-1]]
        self.plan = definition.plan(Shape(((*names, *[SIGMA] * weighted),), fixed))
        nothing = Dataset([Rows({n: np.empty(0) for n in self.plan.shape.columns[0]}, 0)], {})
        self.objective = Objective(self.plan, nothing, [0.0] * len(fixed) + [1.0, 0.0])
        self.run = Run(
            self.objective,
            np.zeros(count),
            (np.zeros(count),) * 2 if bounded else None,
            classic=True,
        )
        self.lower, self.upper = self.run.vector("lower"), self.run.vector("upper")
        self.triangle = np.triu(np.ones((count, count)))

    def fit(
        self, tape: Tape, y: Array, sigma: Array | None, start: list[float], bounds: Bounds | None
    ) -> Found | None:
        objective, run, columns = self.objective, self.run, {}
        for name, i in self.columns:
            column = tape.columns[i]
            columns[name] = np.ascontiguousarray(
                column if column.shape == y.shape else np.broadcast_to(column, y.shape), float
            )
        rows = Rows(columns, len(y))
        columns["y"] = np.ascontiguousarray(y)
        if sigma is not None:
            rows.covariance = sigma if sigma.ndim == 2 else None
            columns[SIGMA] = np.ascontiguousarray(
                sigma if sigma.ndim == 1 else np.sqrt(abs(sigma.diagonal()))
            )
        for place, i in enumerate(self.numbers):
            objective.constants[place] = tape.numbers[i]
        objective.point_to(dataset := Dataset([rows], {}))
        if bounds is not None:
            self.lower[:], self.upper[:] = bounds
        if rows.covariance is not None:
            objective = WhitenedObjective(self.plan, dataset, objective.constants)
            run = Run(objective, start, bounds, classic=True).solve()
        elif len(y) >= ROWS_FOR_HEAD_START:
            HeadStart(objective, bounds, classic=True).solve(run, start, _OPTIONS)
        else:
            run.restart(start).solve()
        if run.state.status != CONVERGED:
            return None
        passes = run.state.passes
        if run.state.at_bound:
            run = Run(objective, run.theta, iterations=0, tolerance=0).solve()
        if run.state.dependent or not run.state.inflation < 1e20:
            return None
        return self._found(run, objective, rows, passes)

    def _found(self, run: Run, objective: Objective, rows: Rows, passes: int) -> Found:
        theta, size, constants = run.theta.copy(), len(self.triangle), objective.constants[:]
        inverse = run.matrix("model")[: size * (size + 1)].reshape(size, -1)[:, :-1]
        root = np.where(self.triangle, inverse, 0) / run.vector("norms")[:, None]

        def uncorrelated(values: Array) -> Array:
            return (
                objective.whitened(0, values)
                if isinstance(objective, WhitenedObjective)
                else values
            )

        def whitened(residuals: Array) -> Array:
            return (
                uncorrelated(residuals / rows.columns[SIGMA])
                if SIGMA in rows.columns
                else residuals
            )

        def jacobian() -> Array:
            own = Objective(self.plan, Dataset([rows], {}), constants)
            return uncorrelated(own.stored(0, "rows", theta)[:-1].T)

        noise = 1e3 * run.state.rounding
        return Found(theta, root @ root.T, run.state.cost, noise, passes, whitened, jacobian)


def fit_traced(
    tape: Tape,
    result: int,
    y: Array,
    sigma: Array | None,
    start: list[float],
    bounds: Bounds | None,
) -> Found | None:
    """The optimum in the basin of the start; None if it is not a regular one."""
    if len(y) == 1 and tape.columns and sigma is None:
        y = np.full(tape.columns[0].shape[-1], y[0])
    if len(y) <= len(start):
        return None
    form = _form(tuple(tape.steps), result, len(start))
    key = form.key_for(tape.numbers), sigma is not None, bounds is not None
    try:
        # While one thread has a fitter, another finds none and makes its own.
        fitter = form.fitters.pop(key, None) or _Fitter(
            form.definition(key[0]), len(start), *key[1:]
        )
    except ModelError as error:
        if "does not appear" in str(error):
            return None
        raise UntraceableError(str(error)) from None
    try:
        return fitter.fit(tape, y, sigma, start, bounds) if math.isfinite(sum(start)) else None
    except DataError:
        return None
    finally:
        # The user's arrays must not outlive the call.
        fitter.objective.release()
        form.fitters[key] = fitter
