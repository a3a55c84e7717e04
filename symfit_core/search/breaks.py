"""Scanning for the place of a jump or a kink, where the cost has a minimum between any two rows."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from symfit_core.graph.operations import evaluate
from symfit_core.problem.objective import Objective
from symfit_core.search.levels import Levels
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Codes

# A scan tries every gap while the rows times the gaps stay below this. Otherwise it closes in: it
# tries at least so many evenly spaced gaps, and keeps those within so many strides of the best.
_MOST_WORK = 4_000_000
_FEWEST_TRIES = 48
_STRIDES_KEPT = 4
# So many of the best gaps get a local fit, of at most so many steps.
_FINALISTS = 6
_STEPS = 40
_MOST_ROUNDS = 5
# Neighbouring gaps differ little, so only costs within this share of their scale count as tied.
_TIE = 1e-9
# A jump stays this share of its gap away from the rows on either side.
_CLEARANCE = 1e-9


def scan(objective: Objective, theta: Array, bounds: Bounds | None, names: list[str]) -> Array:
    """Move each of the named parameters to its best gap between rows, until none gains."""
    layout = objective.layout
    theta = theta.copy()
    by_level = [name for name in names if name in layout.blocked_families and layout.levels > 1]
    shared = [name for name in names if name not in by_level]
    levels = Levels(objective, bounds) if by_level else None
    before = math.inf
    for _ in range(_MOST_ROUNDS if len(layout.nonlinear) > 1 else 1):
        for name in shared:
            for unknown in layout.places[name].tolist():
                theta = _scan_one(objective, theta, bounds, name, unknown)
        if levels is not None:
            for level in range(layout.levels):
                part, original, limits = levels.alone(level, theta)
                for name in by_level:
                    unknown = part.layout.places[name][0]
                    theta[original] = _scan_one(part, theta[original], limits, name, unknown)
        run = _fit_within_gaps(objective, theta, bounds)
        theta = run.theta.copy()
        if not run.cost < before - _TIE * run.cost_scale:
            break
        before = run.cost
    return theta


def neighbours(objective: Objective, theta: Array, names: Iterable[str]) -> Bounds:
    """The nearest values below and above theta at which the named parameters' breaks meet a row.

    They are infinite where there is no such row, and NaN for the unknowns of other parameters.
    """
    below, above = np.full((2, len(theta)), np.nan)
    for name in names:
        if name not in objective.plan.structure.breaks:
            continue
        below[objective.layout.places[name]] = -np.inf
        above[objective.layout.places[name]] = np.inf
        values, unknowns = _crossings(objective, theta, name)
        is_below = values <= theta[unknowns]
        np.maximum.at(below, unknowns[is_below], values[is_below])
        np.minimum.at(above, unknowns[~is_below], values[~is_below])
    return below, above


def within_gaps(objective: Objective, theta: Array, bounds: Bounds | None) -> Bounds | None:
    """Bounds that also keep every jump between its two rows, where the cost is smooth."""
    if not objective.plan.structure.jumps:
        return bounds
    below, above = neighbours(objective, theta, objective.plan.structure.jumps)
    with np.errstate(invalid="ignore"):
        margin = np.nan_to_num(_CLEARANCE * (above - below), posinf=0) + 2 * abs(np.spacing(theta))
    lower, upper = bounds or (-np.inf, np.inf)
    return (
        np.fmax(lower, np.minimum(below + margin, theta)),
        np.fmin(upper, np.maximum(above - margin, theta)),
    )


def _fit_within_gaps(objective: Objective, theta: Array, bounds: Bounds | None) -> Run:
    limits = within_gaps(objective, theta, bounds)
    return Run(objective, theta, limits, project=True, iterations=_STEPS, thorough=False).solve()


def _crossings(objective: Objective, theta: Array, name: str) -> tuple[Array, Codes]:
    """For each row, the value of a parameter that puts its break there, and that row's unknown."""
    crossings = []
    owners = []
    for k, crossing in objective.plan.structure.breaks[name]:
        rows = objective.dataset.rows[k]
        unknowns = {
            objective.plan.family(k, symbol): places
            for symbol, places in objective.unknowns_by_row(k, rows).items()
        }
        estimates = {family: theta[places] for family, places in unknowns.items()}
        values: dict[str, Array | float] = {**rows.columns, **objective.fixed_values(), **estimates}
        found, owner = np.broadcast_arrays(evaluate([crossing], values)[0], unknowns[name])
        finite = np.isfinite(found)
        crossings.append(found[finite])
        owners.append(owner[finite])
    return np.concatenate(crossings), np.concatenate(owners)


def _scan_one(
    objective: Objective, theta: Array, bounds: Bounds | None, name: str, unknown: int
) -> Array:
    """The best point that is found by moving one unknown of a parameter through all gaps."""

    def fitted(places: Array, steps: int = 0) -> tuple[Array, Array]:
        """The points and the costs after so many steps from each place of the break."""
        points = np.tile(theta, (len(places), 1))
        points[:, unknown] = places
        run = Run(objective, theta, bounds, project=True, iterations=steps, thorough=False)
        return run.solve_each(points)

    crossings, owners = _crossings(objective, theta, name)
    edges = np.unique(crossings[owners == unknown])
    middles = (edges[:-1] + edges[1:]) / 2
    if bounds is not None:
        lower, upper = bounds
        middles = np.unique(np.clip(middles, lower[unknown], upper[unknown]))
    tries = max(_FEWEST_TRIES, _MOST_WORK // objective.row_count)
    while len(middles) > tries:
        stride = math.ceil(len(middles) / tries)
        _, costs = fitted(middles[::stride])
        best = stride * int(np.argmin(costs))
        reach = _STRIDES_KEPT * stride
        middles = middles[max(best - reach, 0) : best + reach + 1]
    _, costs = fitted(middles)
    # The present value comes last, so that on a tie a jump ends up in the middle of its gap.
    finalists = np.append(middles[np.argsort(costs, kind="stable")[:_FINALISTS]], theta[unknown])
    if name in objective.plan.structure.jumps:
        starts, _ = fitted(finalists)
        runs = [_fit_within_gaps(objective, start, bounds) for start in starts]
        points = np.array([run.theta for run in runs])
        costs = np.array([run.cost for run in runs])
    else:
        points, costs = fitted(finalists, _STEPS)
    return points[np.argmax(costs <= costs.min() + _TIE * objective.cost_scale(costs.min()))]
