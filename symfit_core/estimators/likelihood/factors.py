"""The observed information as a dense matrix."""

from __future__ import annotations

from functools import partial

import numpy as np

from symfit_core.estimators.likelihood.information import hessian_along, score_at
from symfit_core.problem.covariance import Covariance, dense
from symfit_core.search.local import Task
from symfit_core.solvers.codes import LOOSE
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array


def observed_information(task: Task, here: Run) -> Array:
    """Minus the Hessian of the log-likelihood where a run has ended."""
    objective = task.objective
    if any(term.is_wide for term in objective.plan.terms):
        covariance = Covariance(here)
        factor = dense(covariance.factor())
        directions = dense(covariance.root())[:, here.held == LOOSE]
        inner = hessian_along(partial(score_at, task), here.theta, directions)
        outer = factor.T @ factor @ directions
        return np.asarray(outer @ inner @ outer.T)
    sums = Run(objective, here.theta).probe(threads=task.options.threads)
    return sums.triangle.symmetric()
