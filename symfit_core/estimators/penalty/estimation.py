"""A penalised fit from beginning to end: the path, and the choice of a strength on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.folds import folds_of, mean_and_error
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.penalty.general import General
from symfit_core.estimators.penalty.kinds import ElasticNet
from symfit_core.estimators.penalty.linear import Linear
from symfit_core.estimators.penalty.problem import Problem
from symfit_core.estimators.set_up import set_up
from symfit_core.graph.node import CONDITIONS, walk
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.options import Options
from symfit_core.search.local import Task
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, is_lazy
from symfit_core.support.errors import ConvergenceError, ModelError, listing, warn
from symfit_core.support.progress import Progress
from symfit_core.support.values import Values, frozen

_STRENGTHS = 100


@dataclass(frozen=True, repr=False, eq=False)
class Path:
    """The `params` at falling `strengths`. If these were cross-validated, there is also each one's
    held-out `error`, a mean square or a mean of -log L, with its `stderr` over the folds."""

    strengths: Array
    params: dict[str, Array]
    _freedom: Callable[[], Array]
    error: Array | None = None
    stderr: Array | None = None

    @cached_property
    def df(self) -> Array:
        """The effective degrees of freedom at each strength."""
        return frozen(self._freedom())

    def _place(self, rule: str) -> int:
        if self.error is None or self.stderr is None:
            raise ModelError('This path was not cross-validated. Fit with strength="cv".')
        error = np.where(
            np.isnan(self.error + next(iter(self.params.values()))), math.inf, self.error
        )
        if error[best := int(error.argmin())] == math.inf:
            raise ConvergenceError("At every strength, some fold has no fit or an impossible row.")
        return best if rule == "min" else int(np.argmax(error <= error[best] + self.stderr[best]))

    @property
    def best(self) -> float:
        """The strength with the least held-out error."""
        return float(self.strengths[self._place("min")])

    @property
    def one_se(self) -> float:
        """The greatest strength whose error is within one standard error of the least."""
        return float(self.strengths[self._place("1se")])

    def __repr__(self) -> str:
        return (
            f"Path({len(self.strengths)} strengths from {self.strengths[0]:.4g} to "
            f"{self.strengths[-1]:.4g})"
        )


def problem_of(estimator: Estimator, data: Any, options: Options) -> Problem:
    """The objective that the options describe."""
    definition, penalty = estimator.definition, options.penalty
    _check(definition, data, options)
    dataset = estimator.observe(data, options)
    estimator.check_responses(dataset)
    task, start = set_up(definition, dataset, options)
    rows, folds = dataset.rows[0], None
    if not definition.has_design and any(node.op in CONDITIONS for node in walk(definition.means)):
        # A comparison would hide a missing value from the sums, where it otherwise shows.
        rows.check_finite()
    if rows.covariance is not None:
        raise ModelError("A penalty cannot be combined with a full covariance in sigma.")
    if (size := task.objective.layout.size) > MOST_DENSE_UNKNOWNS:
        raise ModelError(
            f"A penalised fit has at most {MOST_DENSE_UNKNOWNS:,} parameters, not {size:,}."
        )
    if penalty.is_chosen:
        times = rows.multiplicities()
        used = np.arange(rows.count) if times is None else np.flatnonzero(times > 0)
        found = folds_of(
            used if rows.numbers is None else rows.numbers[used],
            penalty.folds,
            options.seed,
            data,
            penalty.by,
        )
        folds = np.zeros(rows.count, found.dtype)
        folds[used] = found
    return problem_on(estimator, task, start, folds)


def problem_on(
    estimator: Estimator, task: Task, start: list[float], folds: Codes | None
) -> Problem:
    """The same, for a task that has been set up."""
    plan, penalty = task.objective.plan, task.options.penalty
    if plan.nonlinear or plan.is_likelihood:
        return General(estimator, task, penalty, folds, start)
    return Linear(task, penalty, folds)


def _check(definition: Definition, data: Any, options: Options) -> None:
    if not isinstance(options.penalty, ElasticNet):
        raise ModelError(
            f"penalty={options.penalty!r} must be sf.Ridge(...), sf.Lasso(...) or "
            "sf.ElasticNet(...)."
        )
    likelihood = definition if isinstance(definition, LikelihoodDefinition) else None
    refused = {
        "a mixture": definition.is_likelihood and likelihood is None,
        "several statements": len(definition.statements) > 1,
        "a robust loss": options.loss,
        "AR(1) errors": options.correlation,
        "Dask partitions": is_lazy(data),
        "a density with a corner, such as Laplace's": likelihood and likelihood.has_kink,
    }
    for what in (what for what, used in refused.items() if used):
        raise ModelError(f"A penalty cannot be combined with {what}.")


def usual_strengths(problem: Problem) -> Array:
    """From one that leaves next to nothing, down to one that hardly matters."""
    (pull, curvature), l1_ratio = problem.reach(), problem.terms.l1_ratio
    is_wide = len(problem.penalised) >= problem.sizes.sum()
    # A ridge acts on the curvature, and so is free of the response's units.
    ridge = 1e3 * curvature.sum() / min(problem.penalised.sum(), problem.sizes.sum()) or 1.0
    # The weakest must spare even the smallest column.
    least = ridge if is_wide else 1e3 * curvature[curvature > 0].min(initial=ridge / 1e3)
    if not l1_ratio:
        return np.geomspace(ridge, least * (1e-6 if is_wide else 1e-10), _STRENGTHS)
    top = (1 + 1e-9) * pull / l1_ratio or 1.0
    bottom = top * (1e-2 if is_wide else 1e-4) * math.sqrt(least / ridge)
    if l1_ratio < 1:
        bottom = min(bottom, least * (1e-4 if is_wide else 1e-7) / (1 - l1_ratio))
    return np.geomspace(top, bottom, _STRENGTHS)


def path_of(problem: Problem) -> Path:
    """It is cross-validated if the problem has folds."""
    given = problem.penalty.strength
    strengths = (
        np.unique(np.array(given, float))[::-1] if np.ndim(given) else usual_strengths(problem)
    )
    points = problem.path(frozen(strengths))
    index = problem.task.objective.layout.index
    params = Values({name: frozen(points[:, i]) for name, i in index.items() if i >= 0})
    path = Path(strengths, params, partial(problem.freedom, points, strengths))
    if problem.folds is None:
        return path
    errors = []
    with Progress("folds", problem.count, problem.task.options.progress) as progress:
        for found in problem.held_out(strengths, points):
            errors.append(found)
            progress.reach(len(errors))
    error, stderr = map(frozen, mean_and_error(np.array(errors), problem.sizes))
    return replace(path, error=error, stderr=stderr)


def minimum_of(problem: Problem) -> tuple[float, Array, Path | None]:
    """The strength, the estimates, and the path if they came from one."""
    found = _minimum(problem)
    if isinstance(problem, General) and (lost := problem.runaways(found[1])):
        warn(
            f"{listing(map(problem.task.objective.layout.names.get, lost))} ran off without "
            "limit, so the "
            "value is only where the fit stopped. Simplify the model, or set bounds."
        )
    return found


def _minimum(problem: Problem) -> tuple[float, Array, Path | None]:
    if problem.penalty.is_chosen:
        path = path_of(problem)
        place = path._place(problem.penalty.rule)
        layout = problem.task.objective.layout
        theta = np.zeros(layout.size)
        theta[[layout.index[name] for name in path.params]] = [
            v[place] for v in path.params.values()
        ]
        return float(path.strengths[place]), theta, path
    strength = float(problem.penalty.strength)
    # On the way down, a lasso never holds many more columns than it ends with.
    way = (
        usual_strengths(problem)[::8]
        if isinstance(problem, Linear) and problem.terms.l1_ratio
        else np.empty(0)
    )
    theta = problem.path(np.append(way[way > strength], strength))[-1]
    if np.isnan(theta).any():
        raise ConvergenceError(
            f"The penalised fit reached no minimum at strength {strength:g}. Raise the strength, "
            "penalise more parameters with on=, or give a start."
        )
    return strength, theta, None
