"""Iterative refinement of a linear fit, with the residuals and J'r in double-double."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.problem.covariance import Covariance
from symfit_core.problem.objective import Objective
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array

# Below this variance inflation, plain arithmetic is enough.
LEAST_INFLATION = 1e3


def refine(run: Run, objective: Objective, bounds: Bounds | None) -> None:
    """Correct the run's estimates and cost, if rounding may have cost them their tenth digit."""
    theta = run.theta
    if run.variance_inflation < LEAST_INFLATION or run.rank_deficiency:
        return
    noise = float(run.column_norms @ abs(theta)) + math.sqrt(run.variance_inflation * run.cost)
    doubt = run.unit_errors * (2.0**-52 * noise / math.sqrt(objective.row_count))
    if not np.any(doubt > 1e-13 * abs(theta)):
        return
    covariance, previous = Covariance(run), math.inf
    for _ in range(6):
        gradient, cost = _exact_sums(objective, theta)
        step = covariance.times(gradient)
        gain = float(step @ gradient)
        if not gain < previous / 4:
            break
        previous, run.cost = gain, max(cost - gain, 0.0)
        theta[:] = theta + step if bounds is None else np.clip(theta + step, *bounds)
        if np.all(abs(step) <= 1e-13 * abs(theta)):
            break


def _exact_sums(objective: Objective, theta: Array) -> tuple[Array, float]:
    """J'r, and r'r. The high parts are cut to a common grid, on which their sums are exact."""
    size = len(theta)
    high, low = np.zeros((2, size + 1))
    for k, table in enumerate(objective.dataset.rows):
        for rows in table.chunks():
            products = objective.stored(k, "exact_products", theta, rows)
            targets = [*objective.unknowns_by_row(k, rows).values(), np.array([size])]
            for unknowns, large, small in zip(targets, products[::2], products[1::2], strict=True):
                grid = 2.0 ** math.frexp(4 * rows.count * float(abs(large).max()))[1]
                cut = (large + grid) - grid
                places = np.broadcast_to(unknowns, cut.shape)
                exact = np.bincount(places, cut, size + 1)
                total = high + exact
                carried = (high - (total - (total - high))) + (exact - (total - high))
                high, low = (
                    total,
                    low + carried + np.bincount(places, (large - cut) + small, size + 1),
                )
    sums = high + low
    return sums[:-1], float(sums[-1])
