"""A local fit, and the verdict on one that stopped without meeting its tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

import numpy as np

from symfit_core.problem.covariance import Covariance
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.search.breaks import neighbours
from symfit_core.search.head_start import ROWS_FOR_HEAD_START, HeadStart, gains_by_head_start
from symfit_core.search.tolerances import SAME_OPTIMUM, cost_noise, residual_noise
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.codes import CONVERGED, NOT_FINITE
from symfit_core.solvers.driver import MOST_ITERATIONS, Bounds, Run
from symfit_core.support.data import Array, Mask

# The most steps of a run that may never converge: on a kink the solver zigzags without end.
_PATIENCE = 150
# How often the obstructing unknowns are released, and how often more are held before each release.
_MOST_RELEASES = 8
_MOST_HOLDS = 30
# A release that gains less than this share of the cost's scale has gained nothing. Over the second
# half of the releases, the bar is that of SAME_OPTIMUM.
_NO_GAIN = 1e-9
# An unknown is at a bound within this share of its step, and on a kink within this of its error.
_AT_BOUND = 1e-4
_ON_KINK = 1e-3
# An unknown is running off if its next step is so many times its size. The effect of a linear
# one's step on the residuals must also be so many times that of the whole step.
_RUNAWAY_STEP = 3
_RUNAWAY_LINEAR_EFFECT = 30
# If no nonlinear unknown is running off by that test, those with so many times that effect are.
_RUNAWAY_EFFECT = 1e4
# A run has arrived if its next step is below so many standard errors. Finite differences are too
# rough to come as close as exact derivatives.
_ARRIVED = 1e-4
_ARRIVED_BY_DIFFERENCES = 1e-2
# The solver stops at 1e280, and may come to rest some way short of that.
END_OF_RANGE = 1e270


def beyond(theta: Array, size: float) -> Mask:
    """Which values are above a size or below its inverse, but not 0."""
    sizes = abs(theta)
    return (sizes > size) | ((sizes < 1 / size) & (sizes > 0))


@dataclass(slots=True)
class Outcome:
    """Where a local fit ended."""

    run: Run
    converged: bool
    # The direction in which the cost still falls towards a limit that no finite point reaches.
    runaway: Array | None = None
    # Whether a likelihood is greatest at the edge of the values that its family allows.
    on_edge: bool = False
    # Whether it failed only because an estimate would pass the range of floats.
    out_of_range: bool = False
    # Why a likelihood has no maximum, once that is known. It completes "it keeps rising as ...".
    cause: str | None = None
    # Whether an end of a likelihood's support rests on a response, or on the limit of a class.
    on_corner: bool = False
    # Until that corner has been examined: the fit in which the unknowns of the end were held.
    held_fit: tuple[Task, Outcome] | None = None

    @property
    def is_sound(self) -> bool:
        """Whether it is a proper optimum, at which the data determine every parameter."""
        return self.converged and self.runaway is None and not self.run.rank_deficiency


class _RunSettings(TypedDict, total=False):
    """The arguments of `Run` that a task passes on."""

    bounds: Bounds | None
    project: bool
    orthogonal: bool
    iterations: int
    tolerance: float
    thorough: bool


@dataclass(slots=True)
class Task:
    """An objective with the bounds and the options that every run on it shares."""

    objective: Objective
    bounds: Bounds | None
    options: Options

    def run(self, start: Sequence[float] | Array, **settings: Unpack[_RunSettings]) -> Run:
        """One run of the solver to its end, within the task's bounds unless others are given."""
        settings.setdefault("bounds", self.bounds)
        run = Run(self.objective, start, **settings)
        return run.solve(self.options.threads, self.options.progress)

    def local(
        self, start: Sequence[float] | Array, project: bool = False, near: bool = False
    ) -> Outcome:
        """The optimum in the basin of the start.

        project: put the linear unknowns at their best values from the first step on.
        near: the start is close to the optimum, so roughly integrated states would not help.
        """
        objective = self.objective
        if not objective.plan.nonlinear and objective.has_linear:
            # On many rows the normal equations get a first try, being four times as fast. The
            # solver turns to the orthogonal factorisation unless they are as accurate.
            is_small = objective.row_count < ROWS_FOR_HEAD_START
            run = self.run(start, project=True, orthogonal=is_small)
        else:
            patience = _PATIENCE if objective.plan.switching else MOST_ITERATIONS
            run = Run(objective, start, self.bounds, project=project, iterations=patience)
            if gains_by_head_start(objective) and not (near and objective.plan.has_states):
                HeadStart(objective, self.bounds, project=project).solve(run, start, self.options)
            else:
                run.solve(self.options.threads, self.options.progress)
        outcome = Outcome(run, True) if run.status == CONVERGED else self._settle(run)
        if outcome.run.active_bounds:
            outcome = self._without_idle_bounds(outcome)
        if outcome.converged and self._is_stopped_by_range(outcome.run):
            return replace(outcome, converged=False, out_of_range=True)
        return outcome

    @property
    def limits(self) -> Bounds:
        """The bounds, infinite if none were given."""
        infinite: Array = np.full(self.objective.layout.size, math.inf)
        return self.bounds or (-infinite, infinite)

    def holding(self, theta: Array, held: Mask) -> Task:
        """The same task with the `held` unknowns fixed at their values in theta."""
        lower, upper = self.limits
        return replace(self, bounds=(np.where(held, theta, lower), np.where(held, theta, upper)))

    def probe(self, theta: Array, bounds: Bounds | None = None) -> Answer:
        """One pass at theta, clipped to any bounds given here: the cost and its derivatives."""
        return Run(self.objective, theta, bounds).probe(threads=self.options.threads)

    def moved_to(self, objective: Objective, theta: Array) -> tuple[Task, Array]:
        """The task and a point for the same model under another order of the unknowns."""
        order = objective.layout.order_from(self.objective.layout, objective.plan.free)
        bounds = self.bounds and (self.bounds[0][order], self.bounds[1][order])
        return Task(objective, bounds, self.options), theta[order]

    def finished_at(self, run: Run, bounds: Bounds | None) -> Run:
        """The errors at the end of a run, under other bounds."""
        final = self.run(run.theta, bounds=bounds, iterations=0, tolerance=0)
        final.iterations = run.iterations
        return final

    def _is_stopped_by_range(self, run: Run) -> bool:
        """Whether an estimate is near the end of the floats, and the cost depends on its size.

        A time constant may run off to 1e280 and change nothing. The factor a of a*exp(-k*year) that
        ends there holds k away from its optimum.
        """
        theta = run.theta
        # Nearly every fit ends here, and Python looks at a few numbers faster than numpy.
        if all(1 / END_OF_RANGE <= abs(value) <= END_OF_RANGE for value in theta.tolist()):
            return False
        extreme = beyond(theta, END_OF_RANGE)
        if not extreme.any() or run.status == NOT_FINITE:
            return False
        lower, upper = self.limits
        extreme &= lower < upper
        # The extreme values are moved one decade towards 1, and the others fitted again.
        inwards = theta * np.where(extreme, np.where(abs(theta) > 1, 0.1, 10), 1)
        other = self.holding(inwards, extreme).run(inwards, project=True, iterations=_PATIENCE)
        return abs(other.cost - run.cost) > SAME_OPTIMUM * run.cost_scale + cost_noise(run)

    def _without_idle_bounds(self, outcome: Outcome) -> Outcome:
        """Lift the bounds of the unknowns that are undetermined without them, to report that."""
        lower, upper = self.limits
        fixed = lower == upper
        only_fixed = np.where(fixed, lower, -np.inf), np.where(fixed, upper, np.inf)
        free = self.finished_at(outcome.run, only_fixed)
        if free.status == NOT_FINITE or free.rank_deficiency <= outcome.run.rank_deficiency:
            return outcome
        idle = np.zeros(len(fixed), bool)
        idle[Covariance(free).undetermined(self.objective.layout.is_linear)] = True
        bounds = np.where(idle, -np.inf, lower), np.where(idle, np.inf, upper)
        final = self.finished_at(outcome.run, bounds)
        # Its last, negligible step may cross a bound that was lifted.
        np.clip(final.theta, lower, upper, out=final.theta)
        return replace(outcome, run=final) if self._has_arrived(final) else outcome

    @np.errstate(all="ignore")
    def _settle(self, run: Run) -> Outcome:
        """Tell rounding, kinks, edges and an optimum at infinity from a plain failure.

        The unknowns that obstruct the solver are held while the others converge, and then released.
        If that gains nothing, the point is an optimum.
        """
        iterations = 0
        for attempt in range(_MOST_RELEASES):
            iterations += run.iterations
            if run.status == NOT_FINITE or self._has_arrived(run):
                break
            if (held := self._with_obstacles_held(run)) is None:
                break
            rest, edges, runaway = held
            run = self.run(rest.theta, project=True, iterations=_PATIENCE)
            least_gain = _NO_GAIN if attempt < _MOST_RELEASES // 2 else SAME_OPTIMUM
            if run.cost > rest.cost - least_gain * rest.cost_scale:
                rest.iterations = iterations
                final = self.finished_at(rest, edges)
                return Outcome(final, True, runaway if runaway.any() else None)
        run.iterations = iterations
        return Outcome(run, self._has_arrived(run))

    def _with_obstacles_held(self, run: Run) -> tuple[Run, Bounds, Array] | None:
        """Hold ever more unknowns until the others converge; None if they never do.

        Gives that run, the bounds moved onto the unknowns that cannot quite reach them, and the
        step of the unknowns that are running off, with 0 for the others.
        """
        is_linear = self.objective.layout.is_linear
        lower, upper = self.limits
        held = lower == upper
        runaway = np.zeros(len(held))
        for _ in range(_MOST_HOLDS):
            theta = run.theta
            step = Covariance(run).full_step()
            # An infinite slope at a bound keeps the solver just short of it.
            at_lower = (step < 0) & (abs(theta - lower) < _AT_BOUND * abs(step))
            at_upper = (step > 0) & (abs(theta - upper) < _AT_BOUND * abs(step))
            lower = np.where(at_lower, theta, lower)
            upper = np.where(at_upper, theta, upper)
            new = (at_lower | at_upper | self._on_kinks(run)) & ~held
            if not new.any():
                running_off = self._running_off(run, step)
                runaway[running_off] = step[running_off]
                new = running_off & ~is_linear & ~held
            if not new.any():
                break
            held = held | new
            bounds = np.where(held, theta, lower), np.where(held, theta, upper)
            run = self.run(theta, bounds=bounds, project=True, iterations=_PATIENCE)
            if self._has_arrived(run):
                return run, (lower, upper), runaway
        return None

    def _running_off(self, run: Run, step: Array) -> Mask:
        """The unknowns whose undamped step is so long that they seem to be going to infinity."""
        is_linear = self.objective.layout.is_linear
        norms = run.column_norms
        # A linear parameter near 0 may have a long step and still be going nowhere.
        least_effect = _RUNAWAY_LINEAR_EFFECT * run.decrement * is_linear
        found = (abs(step) - _RUNAWAY_STEP * abs(run.theta)) * norms > least_effect
        if (found & ~is_linear).any():
            return found
        return abs(step) * norms > _RUNAWAY_EFFECT * run.decrement

    def _on_kinks(self, run: Run) -> Mask:
        """The unknowns that put a break on a row; all that move one, if that cannot be told."""
        plan = self.objective.plan
        theta = run.theta
        result = np.zeros(len(theta), bool)
        if plan.switching:
            places = self.objective.layout.unknowns_of(sorted(plan.switching))
            below, above = neighbours(self.objective, theta, plan.switching)
            error = run.unit_errors * math.sqrt(run.cost_scale / self.objective.row_count)
            is_clear = np.minimum(theta - below, above - theta) > _ON_KINK * error
            result[places] = ~is_clear[places]
        return result

    def _has_arrived(self, run: Run) -> bool:
        """Whether the step that remains is far below the errors, or below what can be computed."""
        objective = self.objective
        if run.status in (CONVERGED, NOT_FINITE):
            return run.status == CONVERGED
        is_exact = objective.plan.shape.derivatives == "analytic"
        errors = _ARRIVED if is_exact else _ARRIVED_BY_DIFFERENCES
        variance = 1 if objective.plan.is_likelihood else run.cost / objective.row_count
        return run.decrement <= max(errors * math.sqrt(variance), residual_noise(run))
