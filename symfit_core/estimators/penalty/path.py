"""The fits along falling strengths of a penalty, and their held-out errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from symfit_core.estimators.folds import mean_and_error
from symfit_core.estimators.penalty.problem import Problem
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, ModelError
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

    def place_by(self, rule: str) -> int:
        """The place of the strength that the rule "min" or "1se" chooses."""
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
        return float(self.strengths[self.place_by("min")])

    @property
    def one_se(self) -> float:
        """The greatest strength whose error is within one standard error of the least."""
        return float(self.strengths[self.place_by("1se")])

    def __repr__(self) -> str:
        return (
            f"Path({len(self.strengths)} strengths from {self.strengths[0]:.4g} to "
            f"{self.strengths[-1]:.4g})"
        )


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
    given = problem.penalty.strengths
    strengths = given if problem.penalty.is_chosen and len(given) else usual_strengths(problem)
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
