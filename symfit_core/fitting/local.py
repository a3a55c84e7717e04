"""A local fit, and the verdict on one that stopped without meeting its tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.data import Array
from symfit_core.fitting.head_start import ROWS_FOR_HEAD_START, HeadStart
from symfit_core.fitting.objective import Objective
from symfit_core.fitting.options import Options
from symfit_core.inference.covariance import Covariance
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.solvers.state import CONVERGED, EXHAUSTED, NOT_FINITE


@dataclass(slots=True)
class Outcome:
    """Where a local fit ended."""

    run: Run
    converged: bool
    # The direction in which the cost still falls towards a limit that no finite point reaches.
    runaway: Array | None = None

    @property
    def is_sound(self) -> bool:
        """Whether it is a proper optimum, at which the data determine every parameter."""
        return self.converged and self.runaway is None and not self.run.state.dependent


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

    def errors_at(self, theta: Array) -> Run:
        """The factor and the errors at a point, without moving from it."""
        return self.run(theta, iterations=0, tolerance=0)

    def local(self, start: Sequence[float] | Array, project: bool = False) -> Outcome:
        """The optimum in the basin of the start."""
        objective, problem = self.objective, self.objective.problem
        if not objective.plan.nonlinear and objective.has_linear:
            # On many rows the normal equations get a first try, being four times as fast. The
            # solver turns to the orthogonal factorisation unless they are as accurate.
            run = self.run(start, project=True, orthogonal=problem.rows < ROWS_FOR_HEAD_START)
        elif problem.rows >= ROWS_FOR_HEAD_START and not objective.dataset.labels:
            run = Run(objective, start, self.bounds, project=project)
            HeadStart(objective, self.bounds, project).solve(run, start, self.options)
        else:
            run = Run(objective, start, self.bounds, project=project)
            run.solve(self.options.threads, self.options.progress)
        return Outcome(run, True) if run.state.status == CONVERGED else self._settle(run)

    def _settle(self, run: Run) -> Outcome:
        """Tell rounding, a kink and an optimum at infinity from a plain failure."""
        if run.state.status == NOT_FINITE:
            return Outcome(run, False)
        if self._is_within_rounding(run):
            return Outcome(run, True)
        layout, theta = self.objective.layout, run.theta
        step = Covariance(run).full_step()
        wild = abs(step) > 3 * abs(theta)
        kinks = np.zeros(layout.size, bool)
        kinks[layout.unknowns_of(sorted(self.objective.plan.switching))] = True
        for held, runaway in ((kinks, None), (wild & ~layout.is_linear, np.where(wild, step, 0))):
            if not held.any() or (run.state.status == EXHAUSTED and not self._is_flat(run)):
                continue
            lower, upper = self.bounds or (-math.inf, math.inf)
            bounds = np.where(held, theta, lower), np.where(held, theta, upper)
            rest = self.run(theta, bounds=bounds, project=True)
            if rest.state.status == CONVERGED or self._is_within_rounding(rest):
                if rest.state.cost < run.state.cost * (1 - 1e-9):
                    # The others were not done yet, so the held ones get another turn.
                    return self.local(rest.theta)
                final = self.errors_at(rest.theta)
                final.state.iterations = run.state.iterations
                return Outcome(final, True, runaway)
        return Outcome(run, False)

    def _is_flat(self, run: Run) -> bool:
        return self.run(run.theta, iterations=50).state.cost > run.state.cost * (1 - 1e-8)

    def _is_within_rounding(self, run: Run) -> bool:
        """Whether the step that remains is far below the errors, or below what can be computed."""
        state, objective = run.state, self.objective
        if state.status == NOT_FINITE:
            return False
        # Finite differences are too rough to come any closer.
        fraction = 1e-4 if objective.curved else 1e-2
        deviation = math.sqrt(state.cost / objective.problem.rows)
        return state.gain <= max(fraction * deviation, 8 * state.rounding)
