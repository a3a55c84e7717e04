"""A penalised curve or likelihood, by steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.guesses import guess
from symfit_core.estimators.likelihood.trends import is_curved
from symfit_core.estimators.penalty.design import Design, spreads
from symfit_core.estimators.penalty.problem import Problem, in_units
from symfit_core.estimators.penalty.quadratic import Quadratic, Terms
from symfit_core.estimators.solver_estimator import SolverEstimator
from symfit_core.problem.objective import Objective
from symfit_core.problem.penalties import ElasticNet
from symfit_core.search.local import Task
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.codes import FACTOR, SUMS
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ConvergenceError

_MOST_STEPS = 1_000
# A fold's last step goes untried if its squared length is below this. Newton's method, which a
# convex likelihood gets, then leaves about the square of that.
_CLOSE_FOR_A_SCORE = {True: 1e-6, False: 1e-12}


class General(Problem):
    """Proximal Newton steps, damped as Levenberg and Marquardt's, on the sums of a plain fit."""

    def __init__(
        self,
        estimator: SolverEstimator,
        task: Task,
        penalty: ElasticNet,
        folds: Codes | None,
        given: list[float],
    ) -> None:
        start = np.array(given)
        if task.objective.layout.blocked:
            task, start = task.moved_to(task.objective.reshaped(dense=True), start)
        super().__init__(task, penalty, folds)
        self.rows.check_finite()
        self.is_convex = (
            task.objective.plan.is_likelihood
            and plan_of(task.objective).definition.is_familiar
            and not is_curved(task)
        )
        self.start = self._first_point(estimator, start)
        design = Design(task.objective, self.start, task.options.threads)
        sums = design.sums(self.rows)[0]
        self._set_terms(spreads(sums.diagonal(), sums[-1]), self.is_convex)

    def _first_point(self, estimator: SolverEstimator, start: Array) -> Array:
        """The null fit's guess if that must lead to the minimum; otherwise the plain fit."""
        task = self.task
        if self.is_convex:
            null = np.clip(guess(task, np.where(self.penalised, 0, start)), *task.limits)
            self.is_convex = bool(self._value(task.objective, null) < math.inf)
            if self.is_convex:
                return null
        return estimator.solve(task, start.tolist()).theta.copy()

    def _probe(self, objective: Objective, theta: Array, request: int = SUMS) -> Answer:
        found = Run(objective, theta).probe(request, self.task.options.threads)
        weight = objective.dataset.rows[0].observations() * self.mean_weight
        return found.divided(weight if request == SUMS else weight**0.5)

    def _value(self, objective: Objective, theta: Array) -> float:
        return self._probe(objective, theta).cost / 2

    @np.errstate(all="ignore")
    def _curvature(self, objective: Objective, theta: Array, sums: Answer) -> tuple[Array, Array]:
        """A matrix without negative curvature, and minus the gradient."""
        upper = sums.triangle.augmented()
        matrix = (upper + np.triu(upper, 1).T)[:-1, :-1]
        if objective.plan.is_likelihood:
            with suppress(np.linalg.LinAlgError):
                np.linalg.cholesky(matrix + np.diag(1e-10 * abs(matrix.diagonal()) + 1e-300))
                return matrix, upper[:-1, -1]
            root = self._probe(objective, theta, FACTOR).triangle.augmented()[:, :-1]
            matrix = root.T @ root
        return matrix, upper[:-1, -1]

    @np.errstate(all="ignore")
    def _minimum(
        self,
        objective: Objective,
        strength: float,
        theta: Array,
        terms: Terms,
        close: float = 1e-18,
    ) -> tuple[Array, float]:
        """The minimum in the basin of theta and its value; NaN and infinity if there is none."""
        theta, damping, sizes = np.clip(theta, terms.lower, terms.upper), 0.0, np.zeros(len(theta))
        sums = self._probe(objective, theta)
        for _ in range(_MOST_STEPS if sums.is_finite else 0):
            (matrix, pull), penalty = (
                self._curvature(objective, theta, sums),
                strength * terms.penalty(theta),
            )
            value, sizes = sums.cost / 2 + penalty, np.maximum(0.5 * sizes, matrix.diagonal())
            damped = matrix + np.diag(damping * sizes)
            trial = Quadratic(damped, pull, theta, terms).path(np.array([strength]))[0]
            step, level = trial - theta, 1.0 if objective.plan.is_likelihood else value
            length = (1 + damping) * (step @ damped @ step) + strength * (1 - terms.l1_ratio) * (
                (terms.spread * step) ** 2
            ).sum()
            if length <= close * level:
                return trial, value
            new, after = self._probe(objective, trial), strength * terms.penalty(trial)
            fall = value - new.cost / 2 - after if new.is_finite else -math.inf
            # This close, the fall is lost in rounding.
            if length <= (0 if fall > 0 else 1e-14) * level + 1e-30 * (sizes @ theta**2):
                return (trial if fall > -1e-12 * level else theta), value
            promised = pull @ step - step @ matrix @ step / 2 + penalty - after
            if fall > 0:
                theta, sums = trial, new
            if fall > 0.6 * promised > 0:
                damping = damping / 4 * (damping > 1e-8)
            elif not fall > max(0.25 * promised, 0):
                damping = max(4 * damping, 1e-3)
            if damping > 1e15:
                break
        return np.full(len(theta), math.nan), math.inf

    @cached_property
    def _null(self) -> Array:
        return self._minimum(self.task.objective, 0, self.start, self.null_terms)[0]

    def reach(self) -> tuple[float, Array]:
        """Going by the quadratic at the null fit, or for a curved model at the plain one."""
        objective = self.task.objective
        theta = self._null if self.is_convex else self.start
        if np.isnan(theta).any():
            raise ConvergenceError("The fit without its penalised parameters has no optimum.")
        matrix, pull = self._curvature(objective, theta, self._probe(objective, theta))
        return in_units(
            pull + matrix @ (theta * self.penalised), matrix.diagonal(), self.terms.spread
        )

    def path(self, strengths: Array) -> Array:
        """A curved model is also followed up from its plain fit, and the lower minimum is kept."""
        points, values = (
            np.full((len(strengths), len(self.start)), math.nan),
            np.full(len(strengths), math.inf),
        )
        order = list(range(len(strengths)))
        ways = (
            [(self.start, order)]
            if self.is_convex
            else [(self.start, order[::-1]), (self._null, order)]
        )
        for theta, places in ways:
            for i in places:
                found, value = self._minimum(self.task.objective, strengths[i], theta, self.terms)
                if value + 1e-12 * abs(value) < values[i]:
                    points[i], values[i] = found, value
                theta = points[i] if values[i] < math.inf else theta
        return points

    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """Each fit begins from that of all rows, and so stays in its basin."""
        for fold in range(self.count):
            others, own = (
                self.task.objective.with_rows([self.rows.take(np.flatnonzero(chosen))])
                for chosen in (self.folds != fold, self.folds == fold)
            )
            fits, apart = [], np.zeros(points.shape[1])
            for strength, point in zip(strengths, points, strict=True):
                # A fold differs from all rows much as it did at the last strength.
                start = point + apart * self.is_convex
                found = self._minimum(
                    others, strength, start, self.terms, _CLOSE_FOR_A_SCORE[self.is_convex]
                )[0]
                fits.append(found)
                apart = np.nan_to_num(found - point)
            share = self.sizes[fold] * (2 if own.plan.is_likelihood else self.mean_weight)
            yield np.array([self._cost(own, theta) for theta in fits]) / share

    def freedom(self, points: Array, strengths: Array) -> Array:
        """Those of the quadratic at each minimum."""
        objective, found = self.task.objective, np.full(len(points), math.nan)
        for i in np.flatnonzero(~np.isnan(points).any(axis=1)).tolist():
            sums = self._curvature(objective, points[i], self._probe(objective, points[i]))
            found[i] = Quadratic(*sums, points[i], self.terms).freedom(points[[i]], strengths[[i]])[
                0
            ]
        return found

    def _cost(self, objective: Objective, theta: Array) -> float:
        if objective.plan.is_likelihood:
            return -2 * float(objective.stored(0, "log_likelihoods", theta)[0].sum())
        return Run(objective, theta).probe(SUMS, self.task.options.threads).cost

    def cost(self, theta: Array) -> float:
        """By a pass over the rows."""
        return self._cost(self.task.objective, theta)

    def runaways(self, theta: Array) -> list[int]:
        """The exempt unknowns that matter to the fit, but could as well be far larger."""
        cost, exempt = (
            self.cost(theta),
            np.flatnonzero(~self.penalised & (self.terms.lower < self.terms.upper)),
        )
        level = self.task.objective.level(cost)

        def rise(i: int, factor: float) -> float:
            moved = theta.copy()
            moved[i] = np.clip(factor * theta[i], self.terms.lower[i], self.terms.upper[i])
            return (self.cost(moved) - cost) / (level or 1) if moved[i] != theta[i] else math.nan

        return [i for i in exempt.tolist() if rise(i, 1e3) < 1e-8 and not rise(i, 1e-30) < 1e-4]
