"""A penalised objective: linear least squares from its sums alone, and any other by steps."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from symfit_core.data import Array, Codes
from symfit_core.errors import ConvergenceError, DataError, ModelError
from symfit_core.fitting import least_squares
from symfit_core.fitting.dataset import COUNTS, WEIGHTS
from symfit_core.fitting.local import Task
from symfit_core.fitting.objective import Objective
from symfit_core.language.statement import parameter_names
from symfit_core.likelihood import estimation
from symfit_core.likelihood.definition import LikelihoodDefinition
from symfit_core.likelihood.guesses import guess, is_curved
from symfit_core.penalty.design import Design, columns_of, spreads
from symfit_core.penalty.kinds import ElasticNet
from symfit_core.penalty.quadratic import Quadratic, Terms
from symfit_core.solvers.driver import Run, in_threads
from symfit_core.solvers.state import FACTOR, SUMS

_MOST_FOLD_CELLS = 10_000_000
_MOST_STEPS = 1_000
# A fold's last step goes untried if its squared length is below this. Newton's method, which a
# convex likelihood gets, then leaves about the square of that.
_CLOSE_FOR_A_SCORE = {True: 1e-6, False: 1e-12}


class Problem(ABC):
    """`sizes` has the observations of each fold `constant` lists the columns held at 0."""

    terms: Terms

    def __init__(self, task: Task, penalty: ElasticNet, folds: Codes | None) -> None:
        self.task, self.penalty, self.folds, self.rows = (
            task,
            penalty,
            folds,
            task.objective.dataset.rows[0],
        )
        self.count = 1 if folds is None else int(folds.max()) + 1
        times = self.rows.multiplicities()
        self.sizes = np.bincount(
            np.zeros(self.rows.count, np.intp) if folds is None else folds, times
        )
        # Relative weights are scaled to a mean of 1, so that their units do not matter.
        weights, self.mean_weight = self.rows.columns.get(WEIGHTS), 1.0
        if weights is not None:
            self.mean_weight = (weights * self.rows.columns.get(COUNTS, 1)).sum() / self.sizes.sum()
        self.penalised, self.intercepts = self._penalised()
        self.constant = np.empty(0, np.intp)

    def _penalised(self) -> tuple[Any, Any]:
        objective, on = self.task.objective, self.penalty.on
        layout, columns = objective.layout, columns_of(objective.plan)
        chosen, intercepts = np.zeros((2, layout.size), bool)
        for name in columns.slopes:
            places = layout.places[objective.plan.family(0, name)]
            intercepts[places] = name in columns.intercepts
            chosen[places] = (
                on is None and name in columns.of_mean and name not in columns.intercepts
            )
        if on is not None:
            names = [on] if isinstance(on, str) and on in layout.index else parameter_names(on)
            for _, unknowns, _ in layout.entries(dict.fromkeys(names), "on"):
                chosen[unknowns] = True
        lower, upper = self.task.limits
        if not (chosen := chosen & (lower < upper)).any():
            raise ModelError(
                "There is nothing to penalise: intercepts, scales, shapes and fixed parameters "
                "are exempt. Name the parameters with on=."
            )
        return chosen, intercepts

    def _set_terms(self, spread: Array, may_hold: bool) -> None:
        """A constant column is held at 0 if an intercept does its work, and is otherwise one."""
        lower, upper = (np.array(side) for side in self.task.limits)
        constant = self.penalised & (spread == 0) & self.penalty.standardize
        for i in np.flatnonzero(constant & self.intercepts).tolist():
            raise ModelError(
                f"{self.task.objective.layout.names[i]} acts alike on every row, so it has no "
                "spread to "
                "standardise by. Leave it out of on=, or pass standardize=False."
            )
        if may_hold and (self.intercepts & (lower < upper)).any():
            self.constant = np.flatnonzero(constant)
            lower[constant] = upper[constant] = np.clip(0, lower, upper)[constant]
        spread = np.where(self.penalised, spread if self.penalty.standardize else 1.0, 0.0)
        self.terms = Terms(spread, float(self.penalty.l1_ratio), lower, upper)

    @property
    def null_terms(self) -> Terms:
        """Those of the fit in which all that is penalised is 0, or as near as bounds allow."""
        spread, _, lower, upper = self.terms
        held = np.clip(0, lower, upper)
        return self.terms._replace(
            lower=np.where(spread > 0, held, lower), upper=np.where(spread > 0, held, upper)
        )

    @abstractmethod
    def reach(self) -> tuple[float, float]:
        """In terms of u, the greatest pull that a penalty must resist, and the total curvature."""

    @abstractmethod
    def path(self, strengths: Array) -> Array:
        """The minimum at each strength, from the greatest down, one to a row."""

    @abstractmethod
    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """Each fold's mean error under the fits without it. `points` are those of all rows."""

    @abstractmethod
    def freedom(self, points: Array, strengths: Array) -> Array:
        """The effective degrees of freedom of some minima."""

    @abstractmethod
    def cost(self, theta: Array) -> float:
        """The weighted sum of squares, or -2 log L."""


def _in_u(pull: Array, curvature: Array, spread: Array) -> tuple[float, float]:
    on = spread > 0
    return (abs(pull[on]) / spread[on]).max(initial=0), (curvature[on] / spread[on] ** 2).sum()


class Linear(Problem):
    """One pass over the rows serves all strengths and all folds."""

    def __init__(self, task: Task, penalty: ElasticNet, folds: Codes | None) -> None:
        super().__init__(task, penalty, folds)
        size, (lower, upper) = task.objective.layout.size, task.limits
        self.design = design = Design(task.objective, np.zeros(size), task.options.threads)
        plain = np.ones(size, bool)
        plain[task.objective.layout.unknowns_of(list(task.objective.dataset.labels))] = False
        free = self.intercepts & plain & ~self.penalised & np.isinf(lower) & np.isinf(upper)
        # An intercept takes up the shifts of all the others.
        self.absorbs = np.flatnonzero(free & (design.shift[:-2] != 0))[:1]
        self.level = design.shift[self.absorbs]
        design.shift[self.absorbs if len(self.absorbs) else slice(None)] = 0
        self.parts: Array | None = None
        self.block: Array | None = None
        self.basis: Array | None = None
        if self.rows.count < size:
            self.block = design.weighted(self.rows, np.arange(self.rows.count))
            moments = np.einsum("ij,ij->i", self.block, self.block), self.block @ self.block[-1]
        else:
            together = self.count * size**2 <= _MOST_FOLD_CELLS
            self.parts = design.sums(self.rows, folds, self.count) if together else None
            self.sums = design.sums(self.rows)[0] if self.parts is None else self.parts.sum(axis=0)
            moments = self.sums.diagonal(), self.sums[-1]
        if not np.isfinite(moments[0]).all():
            self.rows.check_finite()
            raise DataError(
                "A term of the model is not finite in some row, or its square overflows."
            )
        self._set_terms(spreads(*moments), True)
        self.own_terms = self.terms
        if self.block is not None:
            if not penalty.l1_ratio:
                self.block = self._rotated(self.block)
            self.sums = self.block @ self.block.T

    def _rotated(self, block: Array) -> Array:
        """A ridge's estimates lie in the span of the rows, so as many columns as rows will do."""
        spread, _, lower, upper = self.terms
        turned = (spread > 0) & np.isinf(lower) & np.isinf(upper)
        left, values, right = np.linalg.svd(block[:-2][turned] / spread[turned, None], False)
        self.basis, self.turned = left.T / spread[turned], turned
        ones = np.ones(len(values))
        self.own_terms = Terms(
            np.append(spread[~turned], ones),
            0,
            np.append(lower[~turned], -math.inf * ones),
            np.append(upper[~turned], math.inf * ones),
        )
        return np.vstack([block[:-2][~turned], values[:, None] * right, block[-2:]])

    def _quadratic(self, sums: Array, count: float) -> Quadratic:
        unit = 1 / (count * self.mean_weight * (self.rows.scale or 1) ** 2)
        return Quadratic(
            sums[:-2, :-2], sums[-2, :-2], np.zeros(len(sums) - 2), self.own_terms, unit
        )

    @cached_property
    def _all(self) -> Quadratic:
        return self._quadratic(self.sums, self.sizes.sum())

    def _users(self, points: Array) -> Array:
        """The user's unknowns, given those of the sums."""
        if self.basis is not None:
            own, points, kept = points, np.empty((len(points), len(self.turned))), -len(self.basis)
            points[:, ~self.turned], points[:, self.turned] = (
                own[:, :kept],
                own[:, kept:] @ self.basis,
            )
        return self._moved(points, 1)

    def _own(self, points: Array) -> Array:
        """The way back."""
        points = self._moved(points, -1)
        if self.basis is None:
            return points
        turned = points[:, self.turned] * self.terms.spread[self.turned] ** 2 @ self.basis.T
        return np.hstack([points[:, ~self.turned], turned])

    def _moved(self, points: Array, sign: int) -> Array:
        """From the unknowns of the shifted columns to the user's (1), or back (-1)."""
        points, shift = np.array(points), self.design.shift
        points[:, self.absorbs] += sign * (shift[-2] - points @ shift[:-2])[:, None] / self.level
        return points

    def _squares(self, sums: Array, points: Array) -> Array:
        used = np.flatnonzero(np.append(points.any(axis=0), True))
        vectors = np.column_stack([points, np.full(len(points), -1.0)])[:, used]
        squares = (vectors @ sums[np.ix_(used, used)] * vectors).sum(axis=1)
        return np.maximum(squares, 0) / (self.rows.scale or 1) ** 2

    def reach(self) -> tuple[float, float]:
        """At the fit of what is not penalised."""
        whole = self._all
        held = np.where(whole.lower == whole.upper, whole.lower, 0)
        return _in_u(whole.pull - whole.matrix @ held, whole.matrix.diagonal(), whole.spread)

    def path(self, strengths: Array) -> Array:
        """Each begins from the last."""
        return self._users(self._all.path(strengths))

    def held_out(self, strengths: Array, points: Array) -> Iterator[Array]:
        """The sums without a fold are those of all rows, less its own."""

        def without(fold: int) -> Array:
            if self.parts is not None:
                own = self.parts[fold]
            elif self.block is not None:
                own = (part := self.block[:, self.folds == fold]) @ part.T
            else:
                own = self.design.sums(
                    self.rows.take(np.flatnonzero(self.folds == fold)), threads=1
                )[0]
            others = self._quadratic(self.sums - own, self.sizes.sum() - self.sizes[fold])
            return self._squares(own, others.path(strengths)) / (
                self.sizes[fold] * self.mean_weight
            )

        # A ridge's time goes to LAPACK, which has threads of its own.
        is_long = len(self.sums) > 100 and self.terms.l1_ratio > 0
        return in_threads(without, range(self.count), self.task.options.threads if is_long else 1)

    def freedom(self, points: Array, strengths: Array) -> Array:
        """From the sums of all rows."""
        return self._all.freedom(self._own(points), strengths)

    def cost(self, theta: Array) -> float:
        """From the sums, with no pass."""
        return float(self._squares(self.sums, self._own(theta[None]))[0])


class General(Problem):
    """Proximal Newton steps, damped as Levenberg and Marquardt's, on the sums of a plain fit."""

    def __init__(
        self, task: Task, penalty: ElasticNet, folds: Codes | None, given: list[float]
    ) -> None:
        start = np.array(given)
        if task.objective.layout.blocked:
            task, start = task.moved_to(task.objective.reshaped(dense=True), start)
        super().__init__(task, penalty, folds)
        self.rows.check_finite()
        definition = task.objective.plan.definition
        self.is_convex = (
            isinstance(definition, LikelihoodDefinition)
            and definition.is_familiar
            and not is_curved(task)
        )
        self.start = self._first_point(start)
        design = Design(task.objective, self.start, task.options.threads)
        sums = design.sums(self.rows)[0]
        self._set_terms(spreads(sums.diagonal(), sums[-1]), self.is_convex)

    def _first_point(self, start: Array) -> Array:
        """The null fit's guess if that must lead to the minimum; otherwise the plain fit."""
        task, definition = self.task, self.task.objective.plan.definition
        if self.is_convex:
            null = np.clip(guess(task, np.where(self.penalised, 0, start)), *task.limits)
            self.is_convex = bool(self._value(task.objective, null) < math.inf)
            if self.is_convex:
                return null
        if isinstance(definition, LikelihoodDefinition):
            return estimation.solve(task, definition, start.tolist()).theta.copy()
        return least_squares.solve(task, start.tolist()).theta.copy()

    def _probe(self, objective: Objective, theta: Array, request: int = SUMS) -> Array:
        found = Run(objective, theta).probe(request, self.task.options.threads)
        return found / (objective.dataset.rows[0].observations() * self.mean_weight) ** (
            1 if request == SUMS else 0.5
        )

    def _value(self, objective: Objective, theta: Array) -> float:
        return float(self._probe(objective, theta)[-1]) / 2

    def _curvature(self, objective: Objective, theta: Array, sums: Array) -> tuple[Array, Array]:
        """A matrix without negative curvature, and minus the gradient."""
        upper = np.triu(sums[:-2].reshape(len(theta) + 1, -1))
        matrix = (upper + np.triu(upper, 1).T)[:-1, :-1]
        if objective.plan.is_likelihood:
            with suppress(np.linalg.LinAlgError):
                np.linalg.cholesky(matrix + np.diag(1e-10 * abs(matrix.diagonal()) + 1e-300))
                return matrix, upper[:-1, -1]
            root = np.triu(self._probe(objective, theta, FACTOR)[:-2].reshape(upper.shape))[:, :-1]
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
        for _ in range(_MOST_STEPS if np.isfinite(sums).all() else 0):
            (matrix, pull), penalty = (
                self._curvature(objective, theta, sums),
                strength * terms.penalty(theta),
            )
            value, sizes = sums[-1] / 2 + penalty, np.maximum(0.5 * sizes, matrix.diagonal())
            damped = matrix + np.diag(damping * sizes)
            trial = Quadratic(damped, pull, theta, terms).path(np.array([strength]))[0]
            step, level = trial - theta, 1.0 if objective.plan.is_likelihood else value
            length = (1 + damping) * (step @ damped @ step) + strength * (1 - terms.l1_ratio) * (
                (terms.spread * step) ** 2
            ).sum()
            if length <= close * level:
                return trial, value
            new, after = self._probe(objective, trial), strength * terms.penalty(trial)
            fall = value - new[-1] / 2 - after if np.isfinite(new).all() else -math.inf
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

    def reach(self) -> tuple[float, float]:
        """Going by the quadratic at the null fit, or for a curved model at the plain one."""
        objective = self.task.objective
        theta = self._null if self.is_convex else self.start
        if np.isnan(theta).any():
            raise ConvergenceError("The fit without its penalised parameters has no optimum.")
        matrix, pull = self._curvature(objective, theta, self._probe(objective, theta))
        return _in_u(pull + matrix @ (theta * self.penalised), matrix.diagonal(), self.terms.spread)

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
                if value < values[i] - 1e-12 * abs(value):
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
        return float(Run(objective, theta).probe(SUMS, self.task.options.threads)[-1])

    def cost(self, theta: Array) -> float:
        """By a pass over the rows."""
        return self._cost(self.task.objective, theta)
