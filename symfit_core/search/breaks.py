"""Scanning for the place of a jump or a kink, where the cost has a minimum between any two rows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from symfit_core.graph.operations import evaluate
from symfit_core.problem.objective import Objective
from symfit_core.search.levels import Levels
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Codes

# A scan tries every gap while the rows times the gaps stay below this; otherwise it closes in.
_MOST_WORK = 4_000_000
_FEWEST_TRIES = 48


def scan(objective: Objective, theta: Array, bounds: Bounds | None, names: list[str]) -> Array:
    """Move each of these parameters to its best gap between rows, until none gains."""
    layout, cost, theta = objective.layout, np.inf, theta.copy()
    own = [name for name in names if name in layout.blocked_families and layout.levels > 1]
    levels = Levels(objective, bounds) if own else None
    for _ in range(5 if len(layout.nonlinear) > 1 else 1):
        before = cost
        for name in (name for name in names if name not in own):
            for unknown in layout.places[name].tolist():
                theta = _scan_one(objective, theta, bounds, name, unknown)
        for level in range(layout.levels) if levels else ():
            assert levels is not None
            part, original, limits = levels.alone(level, theta)
            for name in own:
                theta[original] = _scan_one(
                    part, theta[original], limits, name, part.layout.places[name][0]
                )
        run = Run(
            objective,
            theta,
            within_gaps(objective, theta, bounds),
            project=True,
            iterations=40,
            thorough=False,
        )
        theta, cost = run.solve().theta.copy(), run.cost
        if not cost < before - 1e-9 * run.cost_scale:
            break
    return theta


def neighbours(objective: Objective, theta: Array, names: Iterable[str]) -> Bounds:
    """For each unknown of these parameters, the nearest values on either side that put its break
    on a row; infinite if there is none, and NaN for all other unknowns."""
    below, above = np.full((2, len(theta)), np.nan)
    for name in (name for name in names if name in objective.plan.structure.breaks):
        below[objective.layout.places[name]], above[objective.layout.places[name]] = -np.inf, np.inf
        values, unknowns = _crossings(objective, theta, name)
        left = values <= theta[unknowns]
        np.maximum.at(below, unknowns[left], values[left])
        np.minimum.at(above, unknowns[~left], values[~left])
    return below, above


def within_gaps(objective: Objective, theta: Array, bounds: Bounds | None) -> Bounds | None:
    """Bounds that also keep every jump between its two rows, where the cost is smooth."""
    if not objective.plan.structure.jumps:
        return bounds
    below, above = neighbours(objective, theta, objective.plan.structure.jumps)
    with np.errstate(invalid="ignore"):
        margin = np.nan_to_num(1e-9 * (above - below), posinf=0) + 2 * abs(np.spacing(theta))
    lower, upper = bounds or (-np.inf, np.inf)
    return np.fmax(lower, np.minimum(below + margin, theta)), np.fmin(
        upper, np.maximum(above - margin, theta)
    )


def _crossings(objective: Objective, theta: Array, name: str) -> tuple[Array, Codes]:
    """For each row, the value of a parameter that puts its break there, and that row's unknown."""
    crossings, owners = [], []
    for k, value in objective.plan.structure.breaks[name]:
        rows = objective.dataset.rows[k]
        places = {
            objective.plan.family(k, s): i for s, i in objective.unknowns_by_row(k, rows).items()
        }
        values: dict[str, Array | float] = {
            **rows.columns,
            **objective.fixed_values(),
            **{n: theta[i] for n, i in places.items()},
        }
        found, owner = np.broadcast_arrays(evaluate([value], values)[0], places[name])
        crossings.append(found[np.isfinite(found)])
        owners.append(owner[np.isfinite(found)])
    return np.concatenate(crossings), np.concatenate(owners)


def _scan_one(
    objective: Objective, theta: Array, bounds: Bounds | None, name: str, unknown: int
) -> Array:
    values, owners = _crossings(objective, theta, name)
    edges = np.unique(values[owners == unknown])
    candidates = (edges[:-1] + edges[1:]) / 2
    if bounds is not None:
        candidates = np.unique(np.clip(candidates, bounds[0][unknown], bounds[1][unknown]))

    def improved(values: Array, iterations: int) -> tuple[Array, Array]:
        points = np.tile(theta, (len(values), 1))
        points[:, unknown] = values
        run = Run(objective, theta, bounds, project=True, iterations=iterations, thorough=False)
        return run.solve_each(points)

    tries = max(_FEWEST_TRIES, _MOST_WORK // objective.row_count)
    while len(candidates) > tries:
        stride = -(-len(candidates) // tries)
        best = stride * int(np.argmin(improved(candidates[::stride], 0)[1]))
        candidates = candidates[max(best - 4 * stride, 0) : best + 4 * stride + 1]
    finalists = candidates[np.argsort(improved(candidates, 0)[1], kind="stable")[:6]]
    starts = np.append(finalists, theta[unknown])
    if name in objective.plan.structure.jumps:
        ends = []
        for point in improved(starts, 0)[0]:
            limits = within_gaps(objective, point, bounds)
            ends.append(
                Run(objective, point, limits, project=True, iterations=40, thorough=False).solve()
            )
        points, costs = (
            np.array([end.theta for end in ends]),
            np.array([end.cost for end in ends]),
        )
    else:
        points, costs = improved(starts, 40)
    # The present value comes last, so that on a tie a jump ends up in the middle of its gap.
    return points[np.argmax(costs <= costs.min() + 1e-9 * objective.level(costs.min()))]
