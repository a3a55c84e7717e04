"""Fits in a loop: the last call's plan and memory are used again.

A fit of 100 rows takes the solver about 5 microseconds, and setting it up takes Python ten times
that. The shortcut runs the same solver on the same kernels, and so gives the same bits. It answers
only when there is nothing to remark on; anything else goes the whole way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from symfit_core.estimators.least_squares.refinement import LEAST_INFLATION
from symfit_core.estimators.solved import SolverOptimum
from symfit_core.problem.dataset import COUNTS, WEIGHTS, Dataset
from symfit_core.problem.definition import Definition
from symfit_core.problem.diagnosis import doubts_about_states
from symfit_core.problem.options import Options
from symfit_core.search.equivalents import may_have_strayed
from symfit_core.search.head_start import ROWS_FOR_HEAD_START, HeadStart
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import merits_search
from symfit_core.solvers.driver import Repeater, Run, Snapshot
from symfit_core.support.data import MOST_COPIED_ROWS, Array

_MOST_SHORTCUTS = 16
_NO_DATA = Dataset([], {})
# The names, estimates and errors, and what makes the whole optimum when it is needed.
Quick = tuple[Iterable[str], list[float], list[float], Callable[[], SolverOptimum]]


def key_of(dataset: Dataset, options: Options) -> Hashable:
    """What calls must have in common to share a shortcut; None if this one can have none."""
    rows = dataset.rows[0]
    if (
        len(dataset.rows) > 1
        or dataset.labels
        or rows.count > MOST_COPIED_ROWS
        or rows.covariance is not None
        or options.loss
        or options.correlation
        or options.search is True
        or COUNTS in rows.columns
        or (WEIGHTS in rows.columns and rows.multiplicities() is not None)
    ):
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


class Shortcut:
    """One solver with its memory, which one thread at a time may use."""

    solution_type = SolverOptimum

    def __init__(self, task: Task) -> None:
        self.plan, self.layout, self.bounds = (
            task.objective.plan,
            task.objective.layout,
            task.bounds,
        )
        self.objective = task.objective.with_rows(task.objective.dataset.rows)
        self.is_linear = not (self.plan.nonlinear or self.plan.is_likelihood)
        values = self.objective.fixed_values()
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
        self.repeater, self.head_start = Repeater(self.run), HeadStart(self.objective, task.bounds)
        self._point_to = self.objective.point_to if self.plan.has_states else self.objective.repoint
        self.theta, self.errors = self.run.theta, self.run.unit_errors
        # A parameter between equal bounds has an error of its own kind, and a jump needs a scan.
        pinned = task.bounds is not None and bool((task.bounds[0] == task.bounds[1]).any())
        self.applies = not pinned and not self.plan.has_jumps

    def release(self) -> Shortcut:
        """Let go of the last data, which the model would otherwise keep alive."""
        self.objective.dataset = self.head_start.sample.dataset = _NO_DATA
        return self

    def attempt(self, dataset: Dataset, options: Options) -> Quick | None:
        """The fit, if it turns out to be an ordinary one."""
        rows, start = dataset.rows[0], self.layout.values(options.start, "start")
        freedom = rows.count - len(start)
        if not self.applies or freedom <= 0 or (math.isnan(sum(start)) and not self.is_linear):
            return None
        self._point_to(dataset)
        if not self._solve(self.zeros if self.is_linear else start, options):
            return None
        if not self.is_linear:
            # No estimate is at a bound, so without a finding there is nothing to weigh.
            findings = options.search and self.run.looks_poor()
            if findings and merits_search(findings, 0, self.plan):
                return None
            if may_have_strayed(self.plan, start, self.theta.tolist(), self.layout.index):
                return None
        deviation = 1.0 if rows.scale else math.sqrt(self.run.cost / freedom)
        whole = partial(self._optimum, dataset, options, self.run.snapshot(), start)
        return self._answer(deviation, whole)

    def _solve(self, start: Sequence[float] | Array, options: Options) -> bool:
        """Run the solver, and say whether it found a regular optimum inside the bounds."""
        run = self.run
        rows, has_states = self.objective.row_sum.rows, self.plan.has_states
        if rows < ROWS_FOR_HEAD_START and not has_states:
            self.repeater.solve(start, rows)
        elif self.is_linear or (has_states and any(doubts_about_states(self.objective))):
            return False
        else:
            self.head_start.solve(run, start, options)
        return run.is_regular(LEAST_INFLATION if self.is_linear else 1e20)

    def _optimum(
        self, dataset: Dataset, options: Options, snapshot: Snapshot, start: list[float]
    ) -> SolverOptimum:
        objective = self.objective.with_rows(dataset.rows)
        outcome = Outcome(Run.restored(objective, snapshot), True)
        return self.solution_type(Task(objective, self.bounds, options), outcome, start)

    def _answer(self, deviation: float, whole: Callable[[], SolverOptimum]) -> Quick:
        theta, errors = self.theta.tolist(), [deviation * error for error in self.errors.tolist()]
        for place, value in self.fixed:
            theta.insert(place, value)
            errors.insert(place, 0.0)
        return self.layout.index, theta, errors, whole


def try_shortcut(
    definition: Definition, key: Hashable, dataset: Dataset, options: Options
) -> Quick | None:
    """The fit by the shortcut that an earlier call has left, if there is one and it applies."""
    # While one thread has a shortcut, another finds none and makes its own.
    if (shortcut := definition.shortcuts.pop(key, None)) is None:
        return None
    quick: Quick | None = shortcut.attempt(dataset, options)
    definition.shortcuts[key] = shortcut.release()
    return quick


def leave_shortcut(kind: type[Shortcut], key: Hashable, task: Task) -> None:
    """Make a shortcut for the next call like this one."""
    shortcuts = task.objective.plan.definition.shortcuts
    if key is not None and key not in shortcuts:
        if len(shortcuts) >= _MOST_SHORTCUTS:
            shortcuts.clear()
        shortcuts[key] = kind(task).release()
