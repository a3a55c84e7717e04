"""A local fit, and the verdict on one that stopped without meeting its tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symfit_core.problem.covariance import Covariance
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.search.breaks import neighbours
from symfit_core.search.head_start import ROWS_FOR_HEAD_START, HeadStart, gains_by_head_start
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.codes import CONVERGED, NOT_FINITE
from symfit_core.solvers.driver import MOST_ITERATIONS, Bounds, Run
from symfit_core.support.data import Array, Mask

_PATIENCE = 150
_MOST_RELEASES = 8
_MOST_HOLDS = 30
# The solver stops at 1e280, and may come to rest some way short of that.
END_OF_RANGE = 1e270


def beyond(theta: Array, size: float) -> NDArray[np.bool_]:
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


@dataclass(slots=True)
class Task:
    """An objective with what every run on it shares."""

    objective: Objective
    bounds: Bounds | None
    options: Options

    def run(self, start: Sequence[float] | Array, **settings: Any) -> Run:
        """One run of the solver."""
        settings.setdefault("bounds", self.bounds)
        run = Run(self.objective, start, **settings)
        return run.solve(self.options.threads, self.options.progress)

    def local(
        self, start: Sequence[float] | Array, project: bool = False, near: bool = False
    ) -> Outcome:
        """The optimum in the basin of the start. `near` says that it is about there already."""
        objective = self.objective
        if not objective.plan.nonlinear and objective.has_linear:
            # On many rows the normal equations get a first try, being four times as fast. The
            # solver turns to the orthogonal factorisation unless they are as accurate.
            run = self.run(
                start, project=True, orthogonal=objective.row_count < ROWS_FOR_HEAD_START
            )
        else:
            # On a kink the solver zigzags without end, so there it is stopped sooner.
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
        inwards = theta * np.where(extreme, np.where(abs(theta) > 1, 0.1, 10), 1)
        other = self.holding(inwards, extreme).run(inwards, project=True, iterations=_PATIENCE)
        rounding = 8 * run.rounding * (8 * run.rounding + math.sqrt(run.cost_scale))
        return abs(other.cost - run.cost) > 1e-6 * run.cost_scale + rounding

    def _without_idle_bounds(self, outcome: Outcome) -> Outcome:
        """A parameter that others could stand in for is undetermined, even on a bound."""
        lower, upper = self.limits
        fixed = lower == upper
        free = self.finished_at(
            outcome.run, (np.where(fixed, lower, -np.inf), np.where(fixed, upper, np.inf))
        )
        if free.status == NOT_FINITE or free.rank_deficiency <= outcome.run.rank_deficiency:
            return outcome
        idle = np.zeros(len(fixed), bool)
        idle[Covariance(free).undetermined(self.objective.layout.is_linear)] = True
        bounds = np.where(idle, -np.inf, lower), np.where(idle, np.inf, upper)
        final = self.finished_at(outcome.run, bounds)
        return replace(outcome, run=final) if self._has_arrived(final) else outcome

    @np.errstate(all="ignore")
    def _settle(self, run: Run) -> Outcome:
        """Tell rounding, kinks, edges and an optimum at infinity from a plain failure.

        The unknowns that obstruct the solver are held while the others converge, and then released.
        If that gains nothing, the point is an optimum.
        """
        iterations, runaway = 0, np.zeros(len(run.theta))
        for attempt in range(_MOST_RELEASES):
            iterations += run.iterations
            if run.status == NOT_FINITE or self._has_arrived(run):
                break
            rest, edges = self._with_obstacles_held(run, runaway)
            if rest is None:
                break
            run = self.run(rest.theta, project=True, iterations=_PATIENCE)
            slack = 1e-9 if attempt < _MOST_RELEASES // 2 else 1e-6
            if run.cost > rest.cost - slack * rest.cost_scale:
                rest.iterations = iterations
                return Outcome(
                    self.finished_at(rest, edges), True, runaway if runaway.any() else None
                )
        run.iterations = iterations
        return Outcome(run, self._has_arrived(run))

    def _with_obstacles_held(self, run: Run, runaway: Array) -> tuple[Run | None, Bounds]:
        """A converged run, and bounds moved onto the unknowns that cannot quite reach them.

        `runaway` is set to the step of the unknowns that are running off.
        """
        layout, (lower, upper) = self.objective.layout, self.limits
        held, runaway[:] = lower == upper, 0
        for _ in range(_MOST_HOLDS):
            theta = run.theta
            step, norms = Covariance(run).full_step(), run.column_norms
            # An infinite slope at a bound keeps the solver just short of it.
            low, high = (abs(theta - limit) < 1e-4 * abs(step) for limit in (lower, upper))
            low, high = low & (step < 0), high & (step > 0)
            lower, upper = np.where(low, theta, lower), np.where(high, theta, upper)
            new = (low | high | self._on_kinks(run)) & ~held
            if not new.any():
                # A linear parameter near 0 may have a long step and still be going nowhere.
                wild = (abs(step) - 3 * abs(theta)) * norms > 30 * run.decrement * layout.is_linear
                if not (wild & ~layout.is_linear).any():
                    wild = abs(step) * norms > 1e4 * run.decrement
                runaway[wild], new = step[wild], wild & ~layout.is_linear & ~held
            if not new.any():
                break
            held = held | new
            bounds = np.where(held, theta, lower), np.where(held, theta, upper)
            run = self.run(theta, bounds=bounds, project=True, iterations=_PATIENCE)
            if self._has_arrived(run):
                return run, (lower, upper)
        return None, (lower, upper)

    def _on_kinks(self, run: Run) -> NDArray[np.bool_]:
        """The unknowns that put a break on a row; all that move one, if that cannot be told."""
        plan, theta = self.objective.plan, run.theta
        result = np.zeros(len(theta), bool)
        if plan.switching:
            places = self.objective.layout.unknowns_of(sorted(plan.switching))
            below, above = neighbours(self.objective, theta, plan.switching)
            error = run.unit_errors * math.sqrt(run.cost_scale / self.objective.row_count)
            result[places] = ~(np.minimum(theta - below, above - theta) > 1e-3 * error)[places]
        return result

    def _has_arrived(self, run: Run) -> bool:
        """Whether the step that remains is far below the errors, or below what can be computed."""
        objective = self.objective
        if run.status in (CONVERGED, NOT_FINITE):
            return run.status == CONVERGED
        # Finite differences are too rough to come any closer.
        fraction = 1e-4 if objective.plan.shape.derivatives == "analytic" else 1e-2
        variance = 1 if objective.plan.is_likelihood else run.cost / objective.row_count
        return run.decrement <= max(fraction * math.sqrt(variance), 8 * run.rounding)
