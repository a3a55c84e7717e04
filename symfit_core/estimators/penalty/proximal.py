"""A penalised curve or likelihood, by proximal Newton steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.guesses import guess
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.likelihood.trends import is_curved
from symfit_core.estimators.penalty.cross_products import ONES, CrossProducts, deviations
from symfit_core.estimators.penalty.problem import NullFit, PenalizedProblem
from symfit_core.estimators.penalty.quadratic import Quadratic, Regularizer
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
# A descent ends, with its last step untried, when that step's squared length is below this share
# of the cost's scale. A fold's score needs less; and least for a convex likelihood, since Newton's
# method leaves about the square of its last step.
_TOLERANCE = 1e-18
_FOLD_TOLERANCE = 1e-12
_CONVEX_FOLD_TOLERANCE = 1e-6
# Rounding hides the reduction from a step that is shorter than these shares of the cost's scale,
# and of the squared length of theta.
_HIDDEN_BY_COST = 1e-14
_HIDDEN_BY_THETA = 1e-30
# Two values that differ by less than this share are the same to rounding.
_SAME_VALUE = 1e-12
# The damping falls if a step brings the first share of its predicted reduction, and rises if it
# brings less than the second.
_GOOD_STEP = 0.6
_POOR_STEP = 0.25
_DAMPING_FACTOR = 4
_FIRST_DAMPING = 1e-3
_LEAST_DAMPING = 1e-8
_MOST_DAMPING = 1e15
# A Hessian counts as positive definite if it is so with this much added to its diagonal.
_RELATIVE_JITTER = 1e-10
_LEAST_JITTER = 1e-300
# An unknown has run off if this multiple of it raises the cost by less than this share,
_FAR_LARGER = 1e3
_NO_RISE = 1e-8
# and yet this multiple of it raises the cost by at least this share.
_NEXT_TO_NOTHING = 1e-30
_CLEAR_RISE = 1e-4


class ProximalProblem(PenalizedProblem):
    """Each step minimises the penalty plus the quadratic of a plain fit's pass over the rows.

    The steps are damped as Levenberg and Marquardt's. `given` is the user's start, with NaN for
    its gaps.
    """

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
        gram = CrossProducts(task.objective, self.start, task.options.threads).of_all(self.rows)
        self._set_regularizer(deviations(gram.diagonal(), gram[ONES]), may_hold=self.is_convex)

    def _first_point(self, estimator: SolverEstimator, start: Array) -> Array:
        """The null fit's guess if that must lead to the minimum; otherwise the plain fit."""
        task = self.task
        if self.is_convex:
            null = np.clip(guess(task, np.where(self.is_penalized, 0, start)), *task.limits)
            self.is_convex = bool(self._probe(task.objective, null).cost < math.inf)
            if self.is_convex:
                return null
        return estimator.solve(task, start.tolist()).theta.copy()

    def _probe(self, objective: Objective, theta: Array, request: int = SUMS) -> Answer:
        """One pass over the rows, as a mean over the observations."""
        found = Run(objective, theta).probe(request, self.task.options.threads)
        weight = objective.dataset.rows[0].observations() * self.mean_weight
        return found.divided(weight if request == SUMS else weight**0.5)

    @np.errstate(all="ignore")
    def _curvature(self, objective: Objective, theta: Array, sums: Answer) -> tuple[Array, Array]:
        """A curvature matrix with no negative eigenvalue, and minus the gradient."""
        upper = sums.triangle.augmented()
        matrix = (upper + np.triu(upper, 1).T)[:-1, :-1]
        descent = upper[:-1, -1]
        if not objective.plan.is_likelihood:
            return matrix, descent
        with suppress(np.linalg.LinAlgError):
            jitter = _RELATIVE_JITTER * abs(matrix.diagonal()) + _LEAST_JITTER
            np.linalg.cholesky(matrix + np.diag(jitter))
            return matrix, descent
        # The Fisher information takes the place of an indefinite Hessian.
        root = self._probe(objective, theta, FACTOR).triangle.augmented()[:, :-1]
        return root.T @ root, descent

    @np.errstate(all="ignore")
    def _minimum(
        self,
        objective: Objective,
        strength: float,
        theta: Array,
        regularizer: Regularizer,
        tolerance: float = _TOLERANCE,
    ) -> tuple[Array, float]:
        """The minimum in the basin of theta and its value; NaN and infinity if there is none."""
        theta = np.clip(theta, regularizer.lower, regularizer.upper)
        damping = 0.0
        diagonal = np.zeros(len(theta))
        sums = self._probe(objective, theta)
        for _ in range(_MOST_STEPS if sums.is_finite else 0):
            matrix, descent = self._curvature(objective, theta, sums)
            penalty = strength * regularizer.penalty(theta)
            value = sums.cost / 2 + penalty
            cost_scale = 1.0 if objective.plan.is_likelihood else value
            # Marquardt's scaling, which forgets a large curvature only by degrees.
            diagonal = np.maximum(0.5 * diagonal, matrix.diagonal())
            damped = matrix + np.diag(damping * diagonal)
            trial = Quadratic(damped, descent, theta, regularizer).path(np.array([strength]))[0]
            step = trial - theta
            ridge = strength * (1 - regularizer.l1_ratio) * ((regularizer.spread * step) ** 2).sum()
            length = (1 + damping) * (step @ damped @ step) + ridge
            if length <= tolerance * cost_scale:
                return trial, value

            trial_sums = self._probe(objective, trial)
            trial_penalty = strength * regularizer.penalty(trial)
            reduction = -math.inf
            if trial_sums.is_finite:
                reduction = value - trial_sums.cost / 2 - trial_penalty
            hidden = _HIDDEN_BY_THETA * (diagonal @ theta**2)
            if not reduction > 0:
                hidden += _HIDDEN_BY_COST * cost_scale
            if length <= hidden:
                is_no_worse = reduction > -_SAME_VALUE * cost_scale
                return (trial if is_no_worse else theta), value

            predicted = descent @ step - step @ matrix @ step / 2 + penalty - trial_penalty
            if reduction > 0:
                theta = trial
                sums = trial_sums
            damping = _next_damping(damping, reduction, predicted)
            if damping > _MOST_DAMPING:
                break
        return np.full(len(theta), math.nan), math.inf

    @cached_property
    def _null(self) -> Array:
        """The fit in which all that is penalised is 0, or as near as its bounds allow."""
        return self._minimum(self.task.objective, 0, self.start, self.regularizer.held_at_zero())[0]

    def null_fit(self) -> NullFit:
        """Going by the quadratic at the null fit, or for a curved model at the plain one."""
        objective = self.task.objective
        theta = self._null if self.is_convex else self.start
        if np.isnan(theta).any():
            raise ConvergenceError("The fit without its penalised parameters has no optimum.")
        matrix, descent = self._curvature(objective, theta, self._probe(objective, theta))
        gradient = -(descent + matrix @ (theta * self.is_penalized))
        return NullFit.standardized(gradient, matrix.diagonal(), self.regularizer.spread)

    def path(self, strengths: Array) -> Array:
        """A curved model is also followed up from its plain fit, and the lower minimum is kept."""
        objective = self.task.objective
        points = np.full((len(strengths), len(self.start)), math.nan)
        values = np.full(len(strengths), math.inf)
        falling = list(range(len(strengths)))
        if self.is_convex:
            sweeps = [(self.start, falling)]
        else:
            sweeps = [(self.start, falling[::-1]), (self._null, falling)]
        for theta, order in sweeps:
            for i in order:
                found, value = self._minimum(objective, strengths[i], theta, self.regularizer)
                if value + _SAME_VALUE * abs(value) < values[i]:
                    points[i] = found
                    values[i] = value
                if values[i] < math.inf:
                    theta = points[i]
        return points

    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """Each fold's errors. Its fits begin from those of all rows, and so stay in their basin."""
        tolerance = _CONVEX_FOLD_TOLERANCE if self.is_convex else _FOLD_TOLERANCE
        for fold, size in enumerate(self.fold_sizes):
            others = self._on_rows(np.flatnonzero(self.folds != fold))
            own = self._on_rows(np.flatnonzero(self.folds == fold))
            costs = []
            offset = np.zeros(points.shape[1])
            for strength, point in zip(strengths, points, strict=True):
                found, _ = self._minimum(
                    others, strength, point + offset, self.regularizer, tolerance
                )
                costs.append(self._cost(own, found))
                if self.is_convex:
                    # A fold will differ from all rows much as it did at this strength.
                    offset = np.nan_to_num(found - point)
            yield np.array(costs) / (size * (2 if own.plan.is_likelihood else self.mean_weight))

    def _on_rows(self, chosen: Codes) -> Objective:
        return self.task.objective.with_rows([self.rows.take(chosen)])

    def effective_df(self, points: Array, strengths: Array) -> Array:
        """The effective degrees of freedom of the quadratic at each minimum."""
        objective = self.task.objective
        found = np.full(len(points), math.nan)
        for i in np.flatnonzero(~np.isnan(points).any(axis=1)).tolist():
            theta = points[i]
            matrix, descent = self._curvature(objective, theta, self._probe(objective, theta))
            quadratic = Quadratic(matrix, descent, theta, self.regularizer)
            found[i] = quadratic.effective_df(points[[i]], strengths[[i]])[0]
        return found

    def _cost(self, objective: Objective, theta: Array) -> float:
        if objective.plan.is_likelihood:
            return -2 * float(objective.stored(0, LikelihoodTerm.log_likelihoods, theta)[0].sum())
        return Run(objective, theta).probe(SUMS, self.task.options.threads).cost

    def cost(self, theta: Array) -> float:
        """The weighted sum of squares, or -2 log L, by a pass over the rows."""
        return self._cost(self.task.objective, theta)

    def runaways(self, theta: Array) -> list[int]:
        """The exempt unknowns that matter to the fit, but could as well be far larger."""
        _, _, lower, upper = self.regularizer
        cost = self.cost(theta)
        cost_scale = self.task.objective.cost_scale(cost) or 1

        def rise(i: int, factor: float) -> float:
            moved = theta.copy()
            moved[i] = np.clip(factor * theta[i], lower[i], upper[i])
            return (self.cost(moved) - cost) / cost_scale if moved[i] != theta[i] else math.nan

        return [
            i
            for i in np.flatnonzero(~self.is_penalized & (lower < upper)).tolist()
            if rise(i, _FAR_LARGER) < _NO_RISE and not rise(i, _NEXT_TO_NOTHING) < _CLEAR_RISE
        ]


def _next_damping(damping: float, reduction: float, predicted: float) -> float:
    """The damping after a step, by how much of its predicted reduction it brought."""
    if reduction > _GOOD_STEP * predicted > 0:
        return damping / _DAMPING_FACTOR if damping > _LEAST_DAMPING else 0.0
    if reduction > max(_POOR_STEP * predicted, 0):
        return damping
    return max(_DAMPING_FACTOR * damping, _FIRST_DAMPING)
