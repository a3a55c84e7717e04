"""Fits in a loop: the last call's plan and memory are used again.

A fit of 100 rows takes the solver about 5 microseconds, and setting it up takes Python ten times
that. The shortcut runs the same solver on the same kernels, and so gives the same bits. It answers
only when there is nothing to remark on; anything else goes the whole way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence

from symfit_core.estimators.estimator import Quick
from symfit_core.estimators.least_squares.refinement import LEAST_INFLATION
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.diagnosis import doubts_about_states
from symfit_core.problem.options import Options
from symfit_core.problem.traits import FastPath
from symfit_core.search.head_start import ROWS_FOR_HEAD_START, HeadStart
from symfit_core.search.local import Outcome, Task
from symfit_core.solvers.codes import SINGULAR_INFLATION
from symfit_core.solvers.driver import Repeater, Run, Snapshot
from symfit_core.support.data import MOST_COPIED_ROWS, Array

_NO_DATA = Dataset([], {})
MakeOptimum = Callable[[Task, Outcome, list[float]], SolverOptimum]


def key_of(dataset: Dataset, options: Options) -> Hashable:
    """What calls must have in common to share a shortcut; None if this one can have none."""
    rows = dataset.rows[0]
    # A shortcut's objective is pointed at new columns, so the rows may hold nothing else.
    is_only_columns = rows.covariance is None and rows.multiplicities() is None
    if not is_only_columns or rows.count > MOST_COPIED_ROWS or options.search is True:
        return None
    if options.fixed is None and options.bounds is None:
        return rows.scale, options.derivatives, *rows.columns
    try:
        fixed = () if options.fixed is None else tuple(options.fixed.items())
        bounds = () if options.bounds is None else tuple(options.bounds.items())
        key = rows.scale, options.derivatives, *rows.columns, fixed, bounds
        hash(key)
    except (TypeError, AttributeError, ValueError):
        return None
    return key


class Shortcut(ABC):
    """One solver with its memory, which one thread at a time may use."""

    fast_path: FastPath

    def __init__(self, task: Task, optimum_at: MakeOptimum) -> None:
        self.plan = task.objective.plan
        self.layout = task.objective.layout
        self.bounds = task.bounds
        self._optimum_at = optimum_at
        self.objective = task.objective.copied()
        self.is_linear = self.objective.has_linear and not self.plan.nonlinear
        values = self.objective.fixed_values()
        # The place of each fixed parameter among the names, and its value.
        self.fixed = [
            (i, values[name]) for i, name in enumerate(self.layout.index) if name in values
        ]
        self.zeros = [0.0] * self.layout.size
        self.run = Run(
            self.objective,
            self.zeros,
            task.bounds,
            project=self.is_linear,
            orthogonal=self.is_linear,
        )
        self.repeater = Repeater(self.run)
        self.head_start = HeadStart(self.objective, task.bounds)
        # Views of the solver's memory, which each fit overwrites.
        self.theta = self.run.theta
        self.errors = self.run.unit_errors
        # A parameter between equal bounds has an error of its own kind.
        self.applies = task.bounds is None or not (task.bounds[0] == task.bounds[1]).any()

    def release(self) -> Shortcut:
        """Let go of the last data, which the model would otherwise keep alive."""
        self.objective.dataset = self.head_start.sample.dataset = _NO_DATA
        return self

    @abstractmethod
    def attempt(self, dataset: Dataset, options: Options) -> Quick | None:
        """The fit, if it turns out to be an ordinary one."""

    def _solve(self, start: Sequence[float] | Array, options: Options) -> bool:
        """Run the solver, and say whether it found a regular optimum inside the bounds."""
        run = self.run
        rows = self.objective.row_sum.rows
        has_states = self.plan.has_states
        if rows < ROWS_FOR_HEAD_START and not has_states:
            self.repeater.solve(start, rows)
        elif self.is_linear or (has_states and any(doubts_about_states(self.objective))):
            return False
        else:
            self.head_start.solve(run, start, options)
        return run.is_regular(LEAST_INFLATION if self.is_linear else SINGULAR_INFLATION)

    def _optimum(
        self, dataset: Dataset, options: Options, snapshot: Snapshot, start: list[float]
    ) -> SolverOptimum:
        """The whole optimum of an earlier call, from a snapshot of the solver at its end."""
        objective = self.objective.with_rows(dataset.rows)
        outcome = Outcome(Run.restored(objective, snapshot), True)
        return self._optimum_at(Task(objective, self.bounds, options), outcome, start)

    def _answer(self, deviation: float, whole: Callable[[], SolverOptimum]) -> Quick:
        """The last run's results, given the standard `deviation` of a residual."""
        theta = self.theta.tolist()
        errors = [deviation * error for error in self.errors.tolist()]
        for place, value in self.fixed:
            theta.insert(place, value)
            errors.insert(place, 0.0)
        return self.layout.index, theta, errors, whole
