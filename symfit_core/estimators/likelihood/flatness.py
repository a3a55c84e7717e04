"""Maxima with a flat direction that the solver has not seen.

It finds those in which the rows of the Fisher information are dependent. But with censoring or
truncation those rows are only approximate, and on a curved ridge the last Hessian is singular
only up to the last gradient. Either way the errors come out finite, and mean nothing.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from symfit_core.estimators.likelihood.information import observed_information
from symfit_core.problem.covariance import Covariance, dense
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.search.local import Outcome, Task
from symfit_core.solvers.codes import DEPENDENT, LOOSE, NOT_FINITE
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array, Mask

# A pivot of the observed information counts as 0 at this share of the pivot of the rows.
_FLAT = 1e-6
# Scaled pivots of the rows: below the first they are dependent but for the errors of quadrature,
# and up to the second the Hessian's own pivot is lost in rounding.
_DEPENDENT, _RESOLVED = 1e-14, 1e-9
# An error this many times its estimate, allowing for collinearity, merits a closer look.
_SUSPICIOUS = 1e3
# So does one this many times what the rows lead one to expect.
_OVERSTATED = 30
# An estimate within so many of its own errors of 0 may be one that changes nothing.
_NEAR_ZERO = 1e-5
# A step of one error that costs so many times more or less than 1 shows no quadratic.
_FAR_FROM_ONE = 100
# A change in the cost, as a share of its scale, that is only rounding.
_UNCHANGED = 1e-10


def may_be_flat(run: Run, errors: Array) -> bool:
    """Whether some observed error is as large as only a flat direction usually makes it."""
    if run.from_rows and np.any(errors > _OVERSTATED * run.unit_errors):
        return True
    limit = max(_SUSPICIOUS / math.sqrt(run.variance_inflation or 1), 1)
    for error, value in zip(errors.tolist(), run.theta.tolist(), strict=True):
        if limit * abs(value) < error < math.inf:
            return True
    return False


def with_flat_directions(task: Task, outcome: Outcome) -> Outcome | None:
    """The outcome with a factor that is singular where the likelihood is flat; None if nowhere."""
    run = outcome.run
    theta = run.theta
    here = task.run(theta, bounds=run.bounds, iterations=0, tolerance=0, orthogonal=True)
    if here.status == NOT_FINITE or len(theta) > MOST_DENSE_UNKNOWNS:
        return None
    loose = np.isin(here.held, (LOOSE, DEPENDENT))
    root = dense(Covariance(here).factor())
    information = observed_information(task, here)
    idle = _idle(task, here, loose)
    with np.errstate(all="ignore"):
        factor, flat = _singular_factor(information, root, loose & ~idle)
    if idle.any() or flat.sum() > here.rank_deficiency:
        here = here.with_factor(factor, run.bounds)
    if here.status == NOT_FINITE or here.rank_deficiency <= run.rank_deficiency:
        return None
    here.iterations = run.iterations
    return replace(outcome, run=here)


def leaves_cost(task: Task, run: Run, point: Array) -> bool:
    """Whether the cost at another point is that at the end of a run, but for rounding."""
    return abs(task.probe(point).cost - run.cost) < _UNCHANGED * run.cost_scale


def _idle(task: Task, here: Run, loose: Mask) -> Mask:
    """The unknowns that change nothing, so that their derivatives are only rounding errors."""
    theta = here.theta
    norms = here.column_norms
    idle = np.zeros(len(theta), bool)
    for i in np.flatnonzero(loose & (norms > 0) & (abs(theta) * norms < _NEAR_ZERO)).tolist():
        axis = np.arange(len(theta)) == i
        # An estimate that merely lies near 0 costs about 1 for a step of its error.
        rise = task.probe(theta + axis / norms[i]).cost - here.cost
        is_quadratic = 1 / _FAR_FROM_ONE < rise < _FAR_FROM_ONE
        idle[i] = not is_quadratic and leaves_cost(task, here, theta + 0.5 * theta[i] * axis)
    return idle


def _singular_factor(information: Array, root: Array, loose: Mask) -> tuple[Array, Mask]:
    """Cholesky's factor of the loose unknowns, with a row of zeros for each flat direction.

    `root` is the factor of the solver's rows, against whose pivots those here are judged.
    """
    factor = np.zeros(information.shape)
    flat = np.zeros(len(loose), bool)
    information = np.where(np.outer(loose, loose), information, 0)
    for i in np.flatnonzero(loose).tolist():
        row = information[i, i:] - factor[:i, i] @ factor[:i, i:]
        expected = root[i, i] ** 2
        squares = root[:, i] @ root[:, i]
        if expected <= _DEPENDENT * squares:
            flat[i] = row[0] <= _FLAT * abs(information[i, i])
        elif expected > _RESOLVED * squares:
            flat[i] = abs(row[0]) <= _FLAT * expected
        if not flat[i]:
            factor[i, i:] = row / math.sqrt(row[0]) if row[0] > 0 else root[i, i:]
    return factor, flat
