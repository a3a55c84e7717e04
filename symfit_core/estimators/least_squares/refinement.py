"""Iterative refinement of a linear fit, with the residuals and J'r in double-double."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.problem.covariance import Covariance
from symfit_core.problem.objective import Objective
from symfit_core.solvers.criteria import EPSILON
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array

# Below this variance inflation, plain arithmetic is enough.
LEAST_INFLATION = 1e3
# Estimates are refined until rounding can have changed them by less than this share.
_ACCURACY = 1e-13
# Each step gains several digits, or else none.
_MOST_STEPS = 6


def refine(run: Run, objective: Objective, bounds: Bounds | None) -> None:
    """Correct the run's estimates and cost, if rounding may have cost them digits."""
    theta = run.theta
    if run.variance_inflation < LEAST_INFLATION or run.rank_deficiency:
        return
    noise = float(run.column_norms @ abs(theta)) + math.sqrt(run.variance_inflation * run.cost)
    doubt = run.unit_errors * (EPSILON * noise / math.sqrt(objective.row_count))
    if not np.any(doubt > _ACCURACY * abs(theta)):
        return
    covariance = Covariance(run)
    previous = math.inf
    for _ in range(_MOST_STEPS):
        gradient, cost = _exact_sums(objective, theta)
        step = covariance.times(gradient)
        reduction = float(step @ gradient)
        if not reduction < previous / 4:
            break
        previous = reduction
        run.cost = max(cost - reduction, 0.0)
        theta[:] = theta + step if bounds is None else np.clip(theta + step, *bounds)
        if np.all(abs(step) <= _ACCURACY * abs(theta)):
            break


def _exact_sums(objective: Objective, theta: Array) -> tuple[Array, float]:
    """J'r, and r'r. The high parts are cut to a common grid, on which their sums are exact."""
    size = len(theta)
    high, low = np.zeros((2, size + 1))
    for k, table in enumerate(objective.dataset.rows):
        for rows in table.chunks():
            products = objective.stored(k, SquaresTerm.exact_products, theta, rows)
            targets = [*objective.unknowns_by_row(k, rows).values(), np.array([size])]
            for unknowns, large, small in zip(targets, products[::2], products[1::2], strict=True):
                grid = 2.0 ** math.frexp(4 * rows.count * float(abs(large).max()))[1]
                cut = (large + grid) - grid
                places = np.broadcast_to(unknowns, cut.shape)
                exact = np.bincount(places, cut, size + 1)
                total = high + exact
                # Knuth's two-sum: what rounding has dropped from the total.
                carried = (high - (total - (total - high))) + (exact - (total - high))
                high = total
                low = low + carried + np.bincount(places, (large - cut) + small, size + 1)
    sums = high + low
    return sums[:-1], float(sums[-1])
