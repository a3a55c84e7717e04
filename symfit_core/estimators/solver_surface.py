"""Conditional fits by the trust-region solver.

An unknown is held by equal bounds. A derived quantity is held by one further row, whose target is
moved by the method of multipliers.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.surface import MOST_ROUNDS, Conditional, Constraint, Surface
from symfit_core.problem.objective import Objective
from symfit_core.problem.rowless import AugmentedObjective, RowlessTerm
from symfit_core.search.local import Task
from symfit_core.solvers.codes import CONVERGED
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes

if TYPE_CHECKING:
    from symfit_core.estimators.solver_optimum import SolverOptimum

# The step at which a fit stops. Its cost is then within 1e-14 of its own size.
_TOLERANCE = 1e-7
_MOST_PINNED_STEPS = 200
_MOST_CONSTRAINED_STEPS = 60
# Looking for other valleys takes a profile along each nonlinear unknown.
_MOST_FORKING_UNKNOWNS = 6
# An unknown with such a relative error is loose.
_LOOSE = 0.25
# A point so many standard errors from the estimates is far.
_FAR = 4
# The row that holds a quantity has a residual of 1 at this share of the quantity's scale.
_SLACK = 0.03
# The quantity is held once it misses by this share of its error, or by two roundings of its value.
_HELD = 1e-5
_ROUNDING = 4e-16
# A round that leaves more than the first share of its miss gets a stiffer row next. One that leaves
# more than the second has stalled.
_SLOW = 0.2
_STALLED = 0.7


@dataclass(eq=False)
class _Pull(RowlessTerm):
    """A row that pulls a quantity towards a target. `order` has each unknown's place in `point`."""

    quantity: Constraint
    point: Array
    order: Codes
    target: float
    weight: float = 1.0

    def quantity_at(self, theta: Array) -> tuple[float, Array]:
        """Move `point` to theta, and give the quantity there with its slopes by theta."""
        self.point[self.order] = theta
        value, slopes = self.quantity.with_gradient(self.point)
        return value, slopes[self.order]

    def row(self, theta: Array) -> Array:
        """The weighted slopes and miss."""
        value, slopes = self.quantity_at(theta)
        return self.weight * np.concatenate([slopes, [self.target - value]])


class SolverSurface(Surface):
    """`objective` is what the fits minimise. `is_plain` says that one run of the solver does it."""

    optimum: SolverOptimum
    # The rise in cost that is an excess of 1.
    cost_unit = 1.0

    def __init__(self, optimum: SolverOptimum, objective: Objective, is_plain: bool) -> None:
        super().__init__(optimum)
        options = optimum.options._replace(progress=False)
        self.task = Task(objective, (self.lower, self.upper), options)
        self.is_plain = is_plain and not objective.plan.switching

    @abstractmethod
    def _descend(self, task: Task, theta: Array, pins: Mapping[int, float]) -> Array | None:
        """The unknowns after a thorough local fit; None if it cannot begin at theta.

        The task's bounds hold any pinned unknowns already.
        """

    @cached_property
    def _least_cost(self) -> float:
        if self.task.objective is self.optimum.objective:
            return self.optimum.outcome.run.cost
        return Run(self.task.objective, self.optimum.theta).probe().cost

    def _excess(self, cost: float) -> float:
        return (cost - self._least_cost) / self.cost_unit if cost < math.inf else math.inf

    def _conditional(self, task: Task, theta: Array, point: Array) -> Conditional:
        """The result of a fit that ended at theta, which is `point` in the optimum's order."""
        return self._excess(task.run(theta, bounds=(theta, theta), iterations=0).cost), point

    @cached_property
    def forking(self) -> Sequence[int]:
        """The free unknowns that are not linear, if they are few and fits are quick."""
        lower, upper = self.task.limits
        is_nonlinear = (lower < upper) & ~self.task.objective.layout.is_linear
        found = is_nonlinear.nonzero()[0].tolist()
        return found if self.is_plain and len(found) <= _MOST_FORKING_UNKNOWNS else []

    @cached_property
    def _loose_unknowns(self) -> set[int]:
        optimum = self.optimum
        loose = set((optimum.errors > _LOOSE * abs(optimum.theta)).nonzero()[0].tolist())
        return loose.intersection(self.forking) if loose else loose

    @property
    def is_loose(self) -> bool:
        """Whether a `forking` unknown has a large relative error."""
        return bool(self._loose_unknowns)

    def decades_moved(self, point: Array) -> float:
        """By how many powers of 10 the length of any column of the Jacobian has changed."""
        theta = self.optimum.theta
        there, here = (
            self.task.run(one, iterations=0, thorough=False).column_norms.copy()
            for one in (point[: len(theta)], theta)
        )
        both = (there > 0) & (here > 0)
        return float(abs(np.log10(there[both]) - np.log10(here[both])).max(initial=0))

    @cached_property
    def _reusable_run(self) -> tuple[Run, Array, Array]:
        """One run for all plain pinned fits, with the bounds that it reads."""
        run = Run(
            self.task.objective,
            self.optimum.theta,
            self.task.bounds,
            project=True,
            iterations=_MOST_PINNED_STEPS,
            tolerance=_TOLERANCE,
            thorough=False,
        )
        return run, run.lower, run.upper

    def pinned(self, pins: Mapping[int, float], start: Array) -> Conditional:
        """The best fit with some entries of the point at given values."""
        if self.is_plain:
            run, lower, upper = self._reusable_run
            for i, value in pins.items():
                lower[i] = upper[i] = value
            run.restart(start, project=False).solve(self.task.options.threads)
            for i in pins:
                lower[i] = self.lower[i]
                upper[i] = self.upper[i]
            cost = run.cost
            if run.status == CONVERGED or cost == math.inf:
                return self._excess(cost), run.theta.copy()
            start = run.theta
        lower, upper, start = (values.copy() for values in (self.lower, self.upper, start))
        for i, value in pins.items():
            lower[i] = upper[i] = start[i] = value
        size = len(self.optimum.theta)
        task = replace(self.task, bounds=(lower[:size], upper[:size]))
        theta = self._descend(task, start[:size], pins)
        if theta is None:
            return math.inf, start
        return self._conditional(self.task, theta, theta.copy())

    @cached_property
    def _dense(self) -> tuple[Task, Codes]:
        """The task without blocks, which a row across several levels would not fit into.

        With it comes the place of each of its unknowns in the optimum's point.
        """
        task = self.task
        places = np.arange(len(self.optimum.theta))
        if not task.objective.layout.blocked:
            return task, places
        task, order = task.moved_to(task.objective.reshaped(dense=True), places.astype(float))
        return task, order.astype(np.intp)

    def constrained(
        self, quantity: Constraint, value: float, scale: float, start: Array
    ) -> Conditional:
        """The best fit with a quantity at a value, which lies about `scale` from its estimate."""
        dense_task, order = self._dense
        pull = _Pull(quantity, start.copy(), order, value)
        objective = dense_task.objective
        pulled = AugmentedObjective(objective, [pull], self._should_project(objective, pull))
        task = replace(dense_task, objective=pulled)
        theta = start[order]
        last_miss = math.inf
        stalls = 0
        for _ in range(MOST_ROUNDS):
            pull.weight = math.sqrt(self.cost_unit) / (_SLACK * scale)
            found = self._pulled_descent(task, theta)
            if found is None:
                break
            theta = found
            miss = value - pull.quantity_at(theta)[0]
            # Where the quantity has flattened, a small miss is a long way in the parameters.
            local_scale = min(quantity.error_at(pull.point) or scale, scale)
            if abs(miss) < _HELD * local_scale + _ROUNDING * abs(value):
                excess, point = self._conditional(dense_task, theta, pull.point[: len(theta)])
                multiplier = 2 * (pull.target - value + miss) * pull.weight**2 / self.cost_unit
                return excess + multiplier * miss, point
            stalls = 0 if abs(miss) < _STALLED * last_miss else stalls + 1
            if stalls > 1 or math.isnan(miss):
                break
            if abs(miss) > _SLOW * last_miss or local_scale < scale / 4:
                scale = max(min(local_scale, scale / 4), scale / 100)
                pull.target = value
            else:
                # The method of multipliers: aim further by what the other rows have pulled back.
                pull.target += miss
            last_miss = abs(miss)
        return math.inf, start

    def _should_project(self, objective: Objective, pull: _Pull) -> bool:
        """Whether variable projection is possible with the further row, and worth its passes.

        It follows a valley along which the linear unknowns run off and cancel.
        """
        if not objective.has_linear:
            return False
        optimum = self.optimum
        is_far = (abs(pull.point - optimum.point) > _FAR * optimum.point_errors).any()
        if not (is_far or self.is_loose):
            return False
        return pull.quantity.is_linear_in(pull.order[objective.layout.is_linear])

    def _pulled_descent(self, task: Task, theta: Array) -> Array | None:
        if not self.is_plain:
            return self._descend(task, theta, {})
        steps = _MOST_CONSTRAINED_STEPS
        run = task.run(theta, project=True, iterations=steps, tolerance=_TOLERANCE, thorough=False)
        return run.theta
