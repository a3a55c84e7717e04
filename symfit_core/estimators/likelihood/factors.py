"""The observed information as a dense matrix, and a run that ends on a factor of our own making."""

from __future__ import annotations

from functools import partial

import numpy as np

from symfit_core.estimators.likelihood.information import hessian_along, score_at
from symfit_core.problem.covariance import Covariance, dense
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Task
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.solvers.state import LOOSE, Problem
from symfit_core.support.data import Array, Codes


def observed_information(task: Task, here: Run) -> Array:
    """Minus the Hessian of the log-likelihood where a run has ended."""
    objective, problem = task.objective, task.objective.problem
    if any(term.is_wide for term in objective.plan.terms):
        covariance = Covariance(here)
        factor = dense(covariance.factor())
        directions = dense(covariance.root())[:, here.vector("held") == LOOSE]
        inner = hessian_along(partial(score_at, task), here.theta, directions)
        outer = factor.T @ factor @ directions
        return np.asarray(outer @ inner @ outer.T)
    sums = Run(objective, here.theta).probe(threads=task.options.threads)
    cells, entries = _stored_places(problem)
    upper = np.zeros((problem.size, problem.size))
    upper[entries] = sums[cells]
    return upper + np.triu(upper, 1).T


def with_factor(here: Run, factor: Array, bounds: Bounds | None) -> Run:
    """A run at the same point, whose errors and rank are those of an upper triangular factor."""
    objective = here.objective
    assert isinstance(objective, Objective)
    stored = np.zeros(objective.problem.cells)
    cells, entries = _stored_places(objective.problem)
    stored[cells], stored[-2:] = factor[entries], (here.state.level, here.state.cost)
    given = _GivenAnswer(objective, stored)
    run = Run(given, here.theta, bounds, iterations=0, tolerance=0, orthogonal=True).solve()
    run.objective, run.state.iterations = objective, here.state.iterations
    return run


def _stored_places(problem: Problem) -> tuple[Codes, tuple[Codes, Codes]]:
    """The cells of a stored block-arrow triangle, and the row and column that each stands for."""
    row, place = np.indices((problem.size, problem.width - 1))
    in_block = place < problem.block
    first = row - row % max(problem.block, 1)
    column = np.where(in_block, first + place, place - problem.block + problem.blocked)
    kept = (column >= row) & ((row < problem.blocked) | ~in_block)
    return (row * problem.width + place)[kept], (row[kept], column[kept])


class _GivenAnswer:
    """An objective whose one pass has been done already."""

    answers_itself, has_linear, curved = True, False, False

    def __init__(self, objective: Objective, stored: Array) -> None:
        self.problem, self.linear_flags = objective.problem, objective.linear_flags
        self.scratch_size, self.stored = objective.scratch_size, stored

    def prepare(self, request: int) -> None:
        """There is nothing to compile."""

    def kernel_work(self) -> int:
        """There are no kernels."""
        return 0

    def answer(self, run: Run) -> None:
        """Hand over the stored factor."""
        run.matrix("answer")[:] = self.stored
