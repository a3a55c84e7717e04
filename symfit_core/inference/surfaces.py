"""The objective about its optimum: how much worse the best fit is that meets some condition."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.compiler.linearity import couplings
from symfit_core.estimators.least_squares.nuisance import estimate_jointly
from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
from symfit_core.estimators.likelihood.definition import LikelihoodPlan
from symfit_core.estimators.likelihood.law import Law
from symfit_core.estimators.likelihood.maximum import climb
from symfit_core.estimators.likelihood.optimum import LikelihoodOptimum
from symfit_core.estimators.mixture.information import free_directions
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.inference.quantities import Quantity
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import refit
from symfit_core.solvers.codes import CONVERGED
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError

# The cost is then within 1e-14 of its own size.
_TOLERANCE = 1e-7
# A quantity is held by one further row, whose residual is 1 at this share of the quantity's scale.
_SLACK = 0.03
_MOST_ROUNDS = 30
_MOST_MIXTURE_UNKNOWNS, _MOST_FORKING_UNKNOWNS = 400, 6
# An unknown with such a relative error is loose, and a point so many errors away is far.
_LOOSE, _FAR = 0.25, 4
# An estimate that ran off is multiplied by this, up to so many times, while the excess is level.
_DRAW, _MOST_DRAWS, _LEVEL = 1e-3, 10, 1e-3
Found = tuple[float, Array]


class Surface(ABC):
    """The excess is on the scale of t squared: infinite where the condition cannot be met."""

    # Whether each fit is one run of the solver, and so quick.
    is_plain = False

    def __init__(self, result: Optimum) -> None:
        self.result = result
        self.bounds = lower, upper = result.limits
        self.lower, self.upper = lower.copy(), upper.copy()
        if result.phi is not None:
            edge = 1 - 1e-9
            self.lower, self.upper = np.append(self.lower, -edge), np.append(self.upper, edge)
        # For each critical value, points at the far ends of the region that is accepted.
        self.outposts: dict[float, list[Array]] = {}

    @property
    def forking(self) -> Sequence[int]:
        """The unknowns along which a profile may have several valleys, if it is quick to look."""
        return ()

    @property
    def is_loose(self) -> bool:
        """Whether one of those is so uncertain that a profile may fork without bending first."""
        return False

    @property
    def needs_detours(self) -> bool:
        """Whether linear unknowns may run off and return, with no projection to follow them."""
        return self.result.definition.is_likelihood and self.is_loose

    @property
    def squared(self) -> Sequence[int]:
        """The unknowns of a likelihood that are squared, as in a sum of variances."""
        return ()

    def drawn_in(self, i: int) -> Array:
        """A fit as good as the best, with an unknown that has run off brought back towards 0.

        From as far out as a fit may stop, the end of its profile would be lost in rounding.
        """
        point = self.result.point
        for _ in range(_MOST_DRAWS):
            if not self.lower[i] < (value := _DRAW * float(point[i])) < self.upper[i]:
                return point
            excess, nearer = self.pinned({i: value}, point)
            if not abs(excess) < _LEVEL:
                return point
            point = nearer
        # It has not run off, but makes no difference anywhere.
        return self.result.point

    def decades_moved(self, point: Array) -> float:
        """By how many powers of 10 any slope of the model has changed at a point."""
        return 0.0

    @abstractmethod
    def pinned(self, pins: Mapping[int, float], start: Array) -> Found:
        """The least excess with some unknowns at given values, and the point that has it."""

    @abstractmethod
    def constrained(self, quantity: Quantity, value: float, scale: float, start: Array) -> Found:
        """The same with a quantity at a value. `scale` is about its distance from the estimate."""


def surface_of(result: Optimum) -> Surface:
    """A surface with a solver of its own."""
    result = result.with_rows
    result.summable()
    if not result.degrees > 0:
        raise ModelError("The fit has no residual degrees of freedom, and so no profiles.")
    if isinstance(result, MixtureOptimum):
        return _MixtureSurface(result)
    assert isinstance(result, SolverOptimum)
    return _SumSurface(result)


class _SumSurface(Surface):
    """Least squares, robust losses and likelihoods, by the shared solver."""

    result: SolverOptimum

    def __init__(self, result: SolverOptimum) -> None:
        super().__init__(result)
        objective, plan, tables = result.objective, result.objective.plan, result.dataset.rows
        several = len(tables) > 1 and not (plan.is_likelihood or result.options.loss)
        self.scales = [k for k, rows in enumerate(tables) if rows.scale is None and several]
        # With scales or phi to estimate anew, it is the likelihood that is profiled.
        self.is_joint = bool(self.scales or plan.shape.lag)
        if result.options.loss:
            objective = objective.reshaped(loss=result.options.loss)
        self.has_kink = isinstance(result, LikelihoodOptimum) and result.is_sharp
        objective = objective.copied() if self.is_joint or self.has_kink else objective
        self.task = Task(objective, self.bounds, result.options._replace(progress=False))
        self.is_plain = not (self.is_joint or self.has_kink or plan.switching)
        # A perfect fit still has the noise of its rounding.
        self.unit = 1.0
        self.rounding_variance = 0.0
        if isinstance(result, LeastSquaresOptimum):
            self.rounding_variance = result.rounding_variance
            self.unit = max(result.multiplier * result.loss_curvature, result.rounding_variance)

    @cached_property
    def forking(self) -> Sequence[int]:
        size = len(self.result.theta)
        is_free = self.lower[:size] < self.upper[:size]
        nonlinear = (is_free & ~self.task.objective.layout.is_linear).nonzero()[0].tolist()
        return nonlinear if self.is_plain and len(nonlinear) <= _MOST_FORKING_UNKNOWNS else []

    @property
    def squared(self) -> Sequence[int]:
        plan = self.result.objective.plan
        names = plan.squared if isinstance(plan, LikelihoodPlan) else []
        return self.result.layout.unknowns_of(names).tolist() if names else []

    @cached_property
    def is_loose(self) -> bool:
        result = self.result
        loose = set((result.errors > _LOOSE * abs(result.theta)).nonzero()[0].tolist())
        loose = loose and loose.intersection(self.forking)
        if not loose or not isinstance(result, LikelihoodOptimum):
            return bool(loose)
        # No unknown of a likelihood counts as linear, but an intercept near 0 suggests no fork.
        definition = result.definition
        curved = {
            statement.family(name)
            for statement, laws in zip(definition.statements, definition.laws, strict=True)
            for law in laws
            for name in _curved_symbols(law)
        }
        free = sorted(curved.intersection(result.objective.plan.free))
        return bool(free) and not loose.isdisjoint(result.layout.unknowns_of(free).tolist())

    @cached_property
    def _least(self) -> float:
        if self.is_joint:
            return -2 * self.result.log_likelihood
        if self.result.options.loss or self.has_kink:
            return Run(self.task.objective, self.result.theta).probe().cost
        return self.result.outcome.run.cost

    @cached_property
    def _run(self) -> tuple[Run, Array, Array]:
        run = Run(
            self.task.objective,
            self.result.theta,
            self.task.bounds,
            project=True,
            iterations=200,
            tolerance=_TOLERANCE,
            thorough=False,
        )
        return run, run.lower, run.upper

    def _excess(self, cost: float) -> float:
        if not cost < math.inf:
            return math.inf
        if not self.is_joint and self.result.calibration is None:
            return (cost - self._least) / self.unit
        # This is the F statistic for a single response, and so has the right size in small samples.
        result = self.result
        return result.degrees * math.expm1(min((cost - self._least) / result.observations, 700))

    def decades_moved(self, point: Array) -> float:
        theta = self.result.theta
        there, here = (
            self.task.run(one, iterations=0, thorough=False).column_norms.copy()
            for one in (point[: len(theta)], theta)
        )
        both = (there > 0) & (here > 0)
        return float(abs(np.log10(there[both]) - np.log10(here[both])).max(initial=0))

    def _descend(self, task: Task, theta: Array, phi: float | None = None) -> Outcome:
        if self.is_joint:
            return estimate_jointly(task, theta, self.scales, phi)
        if isinstance(self.result, LikelihoodOptimum):
            return climb(task, self.result.definition, theta)
        return refit(task, theta)

    def _found(self, task: Task, theta: Array, order: Any = slice(None)) -> Found:
        """The excess at a point of a task, whose constants are at their best for it."""
        run = task.run(theta, bounds=(theta, theta), iterations=0)
        cost, point = run.cost, np.empty(len(theta))
        if self.is_joint and cost < math.inf:
            cost = (
                -2 * self.result.estimator.optimum_at(task, Outcome(run, True), []).log_likelihood
            )
        point[order] = theta
        return self._excess(cost), np.append(
            point, task.objective.phi if self.result.phi is not None else []
        )

    def pinned(self, pins: Mapping[int, float], start: Array) -> Found:
        size = len(self.result.theta)
        if self.is_plain:
            run, lower, upper = self._run
            for i, value in pins.items():
                lower[i] = upper[i] = value
            run.restart(start, project=False).solve(self.task.options.threads)
            for i in pins:
                lower[i], upper[i] = self.lower[i], self.upper[i]
            if run.status == CONVERGED or run.cost == math.inf:
                return self._excess(run.cost), run.theta.copy()
            start = run.theta.copy()
        lower, upper, start = self.lower.copy(), self.upper.copy(), start.copy()
        lower[list(pins)] = upper[list(pins)] = start[list(pins)] = list(pins.values())
        task = replace(self.task, bounds=(lower[:size], upper[:size]))
        if self.is_joint and not Run(task.objective, start[:size]).probe().cost < math.inf:
            return math.inf, start
        return self._found(self.task, self._descend(task, start[:size], pins.get(size)).run.theta)

    @cached_property
    def _dense(self) -> tuple[Task, Any]:
        """The task without blocks, which a row across several levels would not fit into."""
        task, size = self.task, len(self.result.theta)
        if not task.objective.layout.blocked:
            return task, np.arange(size)
        task, order = task.moved_to(task.objective.reshaped(dense=True), np.arange(float(size)))
        return task, order.astype(np.intp)

    def constrained(self, quantity: Quantity, value: float, scale: float, start: Array) -> Found:
        (task, order), size = self._dense, len(self.result.theta)
        if size in quantity.places.values():
            raise ModelError('An expression of ar1.phi has no profile interval: use method="wald".')
        cost_unit = (
            max(
                self.result.outcome.run.cost / self.result.freedom,
                self.rounding_variance,
            )
            if self.is_joint
            else self.unit
        )
        tied = _Tied(task.objective, quantity, start, order)
        # Projection takes further passes, but follows a valley along which the linear unknowns run
        # off and cancel.
        is_far = (abs(start - self.result.point) > _FAR * self.result.point_errors).any()
        if task.objective.has_linear and (is_far or self.is_loose):
            tied.has_linear = quantity.is_linear_in(order[task.objective.layout.is_linear])
        theta, task, before, stalls = start[order], replace(task, objective=tied), math.inf, 0
        tied.target = value
        for _ in range(_MOST_ROUNDS):
            tied.weight = math.sqrt(cost_unit) / (_SLACK * scale)
            if self.is_joint and not Run(tied, theta).probe().cost < math.inf:
                break
            if self.is_plain:
                theta = task.run(
                    theta, project=True, iterations=60, tolerance=_TOLERANCE, thorough=False
                ).theta
            else:
                theta = self._descend(task, theta).run.theta
            missing = value - tied.quantity_at(theta)[0]
            # Where the quantity has flattened, a small miss is a long way in the parameters.
            local = min(quantity.error_at(tied.point) or scale, scale)
            if abs(missing) < 1e-5 * local + 4e-16 * abs(value):
                excess, point = self._found(self._dense[0], theta, order)
                pull = 2 * (tied.target - value + missing) * tied.weight**2 / cost_unit
                return excess + pull * missing, point
            stalls = 0 if abs(missing) < 0.7 * before else stalls + 1
            if stalls > 1 or math.isnan(missing):
                break
            if abs(missing) > 0.2 * before or local < scale / 4:
                scale, tied.target = max(min(local, scale / 4), scale / 100), value
            else:
                # The method of multipliers: aim further by what the other rows have pulled back.
                tied.target += missing
            before = abs(missing)
        return math.inf, start


@lru_cache(maxsize=64)
def _curved_symbols(law: Law) -> list[str]:
    """Those in which some argument of a law is not linear, even with all others held."""
    nodes = list(law.coordinates.values()) or [law.log_density]
    names = sorted(frozenset[str]().union(*(node.names for node in nodes)))
    return [name for name, others in couplings(nodes, names).items() if name in others]


class _Tied(Objective):
    """An objective with one more row, which pulls a quantity towards a target."""

    answers_itself = True

    def __init__(self, base: Objective, quantity: Quantity, point: Array, order: Any) -> None:
        self.__dict__.update(base.__dict__)
        self.base, self.quantity, self.point, self.order = base, quantity, point.copy(), order
        self.weight, self.target, self.curved, self.has_linear = 1.0, 0.0, False, False

    def quantity_at(self, theta: Array) -> tuple[float, Array]:
        self.point[self.order] = theta
        value, slopes = self.quantity.with_gradient(self.point)
        return value, slopes[self.order]

    def with_rows(self, rows: Any) -> Objective:
        return self.base.with_rows(rows)

    @np.errstate(all="ignore")
    def answer(self, run: Run) -> None:
        run.pass_over(self.base)
        value, slopes = self.quantity_at(run.trial)
        run.add_row(self.weight * np.append(slopes, self.target - value))


class _MixtureSurface(Surface):
    """EM's steps cannot keep to a condition, so scipy's SLSQP does, in units of the errors."""

    result: MixtureOptimum

    def __init__(self, result: MixtureOptimum) -> None:
        super().__init__(result)
        if len(result.theta) > _MOST_MIXTURE_UNKNOWNS or np.isnan(result.model_root).any():
            raise ModelError(
                f"Profiles of a mixture need errors, and at most {_MOST_MIXTURE_UNKNOWNS} "
                f'parameters; this one has {len(result.theta):,}. Use method="wald".'
            )
        weights, setting = result.layout.weights, result.setting
        self.lower[weights], self.upper[weights] = (
            np.maximum(self.lower[weights], 0),
            np.minimum(self.upper[weights], 1),
        )
        self.objective = result.objective()
        self.least = self.objective.cost_and_score(result.theta, result.options.threads)[0]
        # Whatever has no error gets a direction of its own, so that a profile frees it.
        free = free_directions(setting, setting.lower == setting.upper)
        freed = free[:, abs(free).T @ ~np.isfinite(result.errors) > 0]
        sizes = np.where(
            result.errors > 0, np.fmin(result.errors, 0.1 * abs(result.theta) + 1e-2), 0
        )
        sizes = np.where(np.isfinite(result.errors), sizes, 0.1 * abs(result.theta) + 1e-2)
        self.directions = np.hstack(
            [result.model_root, freed * (abs(freed) * sizes[:, None]).max(axis=0)]
        )

    def _solve(self, condition: Any, start: Array) -> Found:
        from scipy.optimize import minimize

        directions, threads = self.directions, self.result.options.threads
        lower, upper = self.result.setting.lower, self.result.setting.upper
        limited = np.flatnonzero((np.isfinite(lower) | np.isfinite(upper)) & (lower < upper))
        edges = np.concatenate([lower[limited], -upper[limited]])
        sides = np.vstack([np.eye(len(start))[limited], -np.eye(len(start))[limited]])[
            np.isfinite(edges)
        ]
        edges, start = edges[np.isfinite(edges)], np.clip(start, lower, upper)

        def half_excess(step: Array) -> tuple[float, Array]:
            point = start + directions @ step
            cost, score = self.objective.cost_and_score(point, threads)
            valid = cost < math.inf and point[self.result.layout.weights].min() > 0
            return ((cost - self.least) / 2, -score @ directions) if valid else (1e6, 0 * step)

        constraints: list[Any] = [
            {
                "type": "eq",
                "fun": lambda step: condition(start + directions @ step)[0],
                "jac": lambda step: condition(start + directions @ step)[1] @ directions,
            }
        ]
        if len(edges):
            reach = np.linalg.norm(sides @ directions, axis=1)[:, None] + 1e-300
            constraints.append(
                {
                    "type": "ineq",
                    "fun": lambda step: (sides @ (start + directions @ step) - edges) / reach[:, 0],
                    "jac": lambda step: sides @ directions / reach,
                }
            )
        settings = {"ftol": 1e-10 + 1e-14 * abs(self.least), "maxiter": 200}
        found = minimize(
            half_excess,
            np.zeros(directions.shape[1]),
            method="SLSQP",
            jac=True,
            constraints=constraints,
            options=settings,
        )
        point = start + directions @ found.x
        met = found.fun < 1e6 and np.all(abs(condition(point)[0]) < 1e-6)
        return 2 * found.fun if met else math.inf, point

    def pinned(self, pins: Mapping[int, float], start: Array) -> Found:
        places = list(pins)
        slopes = (
            np.eye(len(start))[places] / np.linalg.norm(self.directions[places], axis=1)[:, None]
        )
        target = start.copy()
        target[places] = list(pins.values())
        return self._solve(lambda point: (slopes @ (point - target), slopes), start)

    def constrained(self, quantity: Quantity, value: float, scale: float, start: Array) -> Found:
        def condition(point: Array) -> tuple[float, Array]:
            found, slopes = quantity.with_gradient(point)
            return (found - value) / scale, slopes / scale

        for _ in range(_MOST_ROUNDS):
            excess, start = self._solve(condition, start)
            # Where the quantity has flattened, a small miss is a long way in the parameters.
            if not 0 < (local := quantity.error_at(start)) < scale / 100 or excess == math.inf:
                break
            scale = local
        return excess, start
