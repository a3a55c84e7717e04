"""The fits along falling strengths of a penalty, and their held-out errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.folds import mean_and_error
from symfit_core.estimators.penalty.problem import PenalizedProblem
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, ModelError
from symfit_core.support.progress import Progress
from symfit_core.support.values import Values, frozen

_STRENGTHS = 100
# A ridge this many times as strong as the curvature leaves next to nothing.
_OVERWHELMING = 1e3
# The first strength of a lasso lies just past the one at which rounding decides what is 0.
_PAST_ROUNDING = 1 + 1e-9


class _Weakest(NamedTuple):
    """Where a path ends, as a share of the strength that would remove its smallest column."""

    lasso: float
    ridge: float
    ridge_in_net: float


_WEAKEST = _Weakest(lasso=1e-4, ridge=1e-10, ridge_in_net=1e-7)
# With as many unknowns as rows, a weak penalty would only interpolate.
_WEAKEST_IF_WIDE = _Weakest(lasso=1e-2, ridge=1e-6, ridge_in_net=1e-4)


@dataclass(frozen=True, repr=False, eq=False)
class Path:
    """The `params` at falling `strengths`.

    If these were cross-validated, there is also each one's held-out `error`, a mean square or a
    mean of -log L, with its `stderr` over the folds.
    """

    strengths: Array
    params: dict[str, Array]
    _find_df: Callable[[], Array]
    error: Array | None = None
    stderr: Array | None = None

    @cached_property
    def df(self) -> Array:
        """The effective degrees of freedom at each strength."""
        return frozen(self._find_df())

    def place_by(self, rule: str) -> int:
        """The place of the strength that the rule "min" or "1se" chooses."""
        if self.error is None or self.stderr is None:
            raise ModelError('This path was not cross-validated. Fit with strength="cv".')
        has_no_fit = np.isnan(self.error + next(iter(self.params.values())))
        error = np.where(has_no_fit, math.inf, self.error)
        best = int(error.argmin())
        if error[best] == math.inf:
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


def usual_strengths(problem: PenalizedProblem) -> Array:
    """Strengths from one that leaves next to nothing, down to one that hardly matters."""
    largest_gradient, curvatures = problem.null_fit()
    l1_ratio = problem.regularizer.l1_ratio
    is_wide = len(problem.is_penalized) >= problem.observations
    weakest = _WEAKEST_IF_WIDE if is_wide else _WEAKEST
    # A ridge acts on the curvature, and so is free of the response's units.
    rank = min(problem.is_penalized.sum(), problem.observations)
    ridge = _OVERWHELMING * curvatures.sum() / rank or 1.0
    # The weakest must spare even the smallest column.
    least = ridge
    if not is_wide:
        least = _OVERWHELMING * curvatures[curvatures > 0].min(initial=ridge / _OVERWHELMING)
    if not l1_ratio:
        return np.geomspace(ridge, least * weakest.ridge, _STRENGTHS)
    top = _PAST_ROUNDING * largest_gradient / l1_ratio or 1.0
    bottom = top * weakest.lasso * math.sqrt(least / ridge)
    if l1_ratio < 1:
        bottom = min(bottom, least * weakest.ridge_in_net / (1 - l1_ratio))
    return np.geomspace(top, bottom, _STRENGTHS)


def path_of(problem: PenalizedProblem) -> Path:
    """The fits at the given or the usual strengths, cross-validated if the problem has folds."""
    given = problem.penalty.strengths
    strengths = given if problem.penalty.is_chosen and len(given) else usual_strengths(problem)
    points = problem.path(frozen(strengths))
    index = problem.task.objective.layout.index
    params = Values({name: frozen(points[:, i]) for name, i in index.items() if i >= 0})
    path = Path(strengths, params, partial(problem.effective_df, points, strengths))
    if problem.folds is None:
        return path
    errors = []
    with Progress("folds", len(problem.fold_sizes), problem.task.options.progress) as progress:
        for found in problem.held_out(strengths, points):
            errors.append(found)
            progress.reach(len(errors))
    error, stderr = map(frozen, mean_and_error(np.array(errors), problem.fold_sizes))
    return replace(path, error=error, stderr=stderr)
