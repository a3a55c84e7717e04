"""Scanning for the place of a jump or a kink, where the cost has a minimum between any two rows."""

from __future__ import annotations

import numpy as np

from symfit_core.data import Array
from symfit_core.fitting.objective import Objective
from symfit_core.graph.operations import evaluate
from symfit_core.solvers.driver import Bounds, Run

# A scan tries every gap while the rows times the gaps stay below this; otherwise it closes in.
_MOST_WORK = 4_000_000
_FEWEST_TRIES = 48


def scan(objective: Objective, theta: Array, bounds: Bounds | None, names: list[str]) -> Array:
    """Move each of these parameters to its best gap between rows, until none gains."""
    places = [(name, int(i)) for name in names for i in objective.layout.places[name]]
    cost = np.inf
    for _ in range(5 if len(places) > 1 or len(objective.plan.nonlinear) > 1 else 1):
        before = cost
        for name, unknown in places:
            theta, cost = _scan_one(objective, theta, bounds, name, unknown)
        if not cost < before * (1 - 1e-9):
            break
    return theta


def divides_rows(objective: Objective, theta: Array, name: str, unknown: int) -> bool:
    """Whether a break has rows on both sides, as far as that can be told."""
    if name not in objective.plan.structure.breaks:
        return True
    edges = _crossings(objective, theta, name, unknown)
    return bool(len(edges) and edges[0] <= theta[unknown] <= edges[-1])


def _crossings(objective: Objective, theta: Array, name: str, unknown: int) -> Array:
    """The values of an unknown that put its break on a row, in order."""
    crossings = []
    for k, value in objective.plan.structure.breaks[name]:
        rows = objective.dataset.rows[k]
        values = {**rows.columns, **objective.fixed_values()}
        mine = np.ones(1, bool)
        for symbol, unknowns in objective.unknowns_by_row(k, rows).items():
            family = objective.plan.family(k, symbol)
            values.setdefault(family, theta[unknowns])
            if family == name:
                mine = unknowns == unknown
        found = evaluate([value], values)[0]
        crossings.append(found[np.isfinite(found) & mine])
    return np.unique(np.concatenate(crossings))


def _scan_one(
    objective: Objective, theta: Array, bounds: Bounds | None, name: str, unknown: int
) -> tuple[Array, float]:
    edges = _crossings(objective, theta, name, unknown)
    candidates = (edges[:-1] + edges[1:]) / 2
    if bounds is not None:
        candidates = np.unique(np.clip(candidates, bounds[0][unknown], bounds[1][unknown]))

    def improved(values: Array, iterations: int) -> tuple[Array, Array]:
        points = np.tile(theta, (len(values), 1))
        points[:, unknown] = values
        run = Run(objective, theta, bounds, project=True, iterations=iterations, thorough=False)
        return run.solve_each(points)

    tries = max(_FEWEST_TRIES, _MOST_WORK // objective.problem.rows)
    while len(candidates) > tries:
        stride = -(-len(candidates) // tries)
        best = stride * int(np.argmin(improved(candidates[::stride], 0)[1]))
        candidates = candidates[max(best - 4 * stride, 0) : best + 4 * stride + 1]
    finalists = candidates[np.argsort(improved(candidates, 0)[1], kind="stable")[:6]]
    points, costs = improved(np.append(finalists, theta[unknown]), 40)
    # The present value comes last, so that on a tie a jump ends up in the middle of its gap.
    best = int(np.argmax(costs <= costs.min() * (1 + 1e-9)))
    return points[best], float(costs[best])
