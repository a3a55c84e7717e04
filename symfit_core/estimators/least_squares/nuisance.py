"""Scales and the AR(1) coefficient: the kernels' constants that are estimated between fits."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, GAP, Rows
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import refit
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError

_MOST_ROUNDS = 200
# The median of |r| for normal r, rounded as in R's MASS.
NORMAL_MEDIAN = 0.6745
# A secant goes at most four rounds ahead, and never all the way back to the last.
_SECANT_WEIGHTS = -4, 0.7
_LARGEST_PHI = 1 - 1e-12


def estimate_jointly(
    task: Task,
    theta: Array,
    unknown_scales: Sequence[int],
    phi: float | None = None,
    tolerance: float = 1e-10,
) -> Outcome:
    """Alternate between the parameters and the constants until both are at rest. `phi` holds it."""
    objective, iterations = task.objective, 0
    if not (unknown_scales or objective.plan.shape.lag):
        return refit(task, theta)
    blur = objective.row_sum.inexactness
    floors = [
        max(1e-15, blur) * spread_of_response(objective, k, centred=False) for k in unknown_scales
    ]
    point = _update(objective, theta, unknown_scales, floors, phi)
    previous: tuple[Array, Array] | None = None
    for _ in range(_MOST_ROUNDS):
        scales = objective.scales
        for k, logarithm in zip(unknown_scales, point.tolist(), strict=False):
            scales[k] = math.exp(logarithm)
        objective.set_scales(scales)
        objective.phi = math.tanh(point[-1])
        outcome = refit(task, theta)
        run, theta = outcome.run, outcome.run.theta
        iterations = run.iterations = iterations + run.iterations
        if (not outcome.converged and previous is not None) or run.cost == math.inf:
            return outcome
        target = _update(objective, theta, unknown_scales, floors, phi)
        change = target - point
        size = abs(change).max()
        if size < max(tolerance, 100 * blur) or (
            previous is not None and abs(previous[1]).max() <= size < 1e-6
        ):
            return outcome
        point = target if previous is None else extrapolated(target, change, *previous)
        previous = target, change
    # Residuals at the level of rounding have no steady scale, and need none.
    outcome.converged &= bool(np.any(np.exp(target[:-1]) < 1e4 * np.array(floors)))
    return outcome


def extrapolated(target: Array, change: Array, last_target: Array, last_change: Array) -> Array:
    """The next constants of an alternation, by the secant through its last two rounds.

    A round's `target` suits its residuals, and is `change` away from the constants that it used.
    The secant turns linear convergence into superlinear. Each row of the arrays is one fit.
    """
    difference = change - last_change
    squares = (difference * difference).sum(axis=-1, keepdims=True)
    weight = (change * difference).sum(axis=-1, keepdims=True) / (squares + (squares == 0))
    return target - weight.clip(*_SECANT_WEIGHTS) * (target - last_target)


def with_corrected_scales(task: Task, outcome: Outcome, unknown_scales: list[int]) -> Outcome:
    """Take the errors with each response's variance corrected for its share of the parameters.

    Responses that share no parameter then get the errors of separate fits.
    """
    objective = task.objective
    theta, tables = outcome.run.theta, objective.dataset.rows
    information = np.zeros((len(tables), len(theta)))
    for k, rows in enumerate(tables):
        slopes = objective.stored(k, "rows", theta)
        for unknowns, slope in zip(
            objective.unknowns_by_row(k, rows).values(), slopes, strict=False
        ):
            information[k] += np.bincount(
                np.broadcast_to(unknowns, slope.shape), slope**2, len(theta)
            )
    used = ~np.isnan(outcome.run.unit_errors)
    shares = (information[:, used] / information[:, used].sum(axis=0)).sum(axis=1)
    scales = objective.scales
    for k in unknown_scales:
        count = tables[k].observations()
        if count - shares[k] < 0.5:
            raise DataError(
                f"The {count:g} rows of {objective.plan.definition.responses[k]} are fitted "
                "exactly, so its scale cannot be estimated. "
                "Give its sigma, as in sigma={'name': 0.1}."
            )
        scales[k] *= math.sqrt(count / (count - shares[k]))
    objective.set_scales(scales)
    errors = task.finished_at(outcome.run, outcome.run.bounds)
    return replace(outcome, run=errors)


def spread_of_response(objective: Objective, k: int, centred: bool = True) -> float:
    """A positive size of a weighted response, in its own units."""
    rows = objective.dataset.rows[k]
    rows.check_finite()
    response = evaluate([objective.plan.terms[k].response], rows.columns)[0]
    for values in (response - response.mean() * centred, response):
        if 0 < (size := math.sqrt(np.mean((values * rows.root_weights()) ** 2))) < math.inf:
            return size
    return 1.0


def weighted_residuals(objective: Objective, k: int, theta: Array) -> Array:
    """A statement's residuals times their root weights."""
    residuals: Array = objective.stored(k, "residuals", theta)[2]
    return residuals * objective.dataset.rows[k].root_weights()


def robust_scale(residuals: Array, rows: Rows) -> float:
    """The median absolute residual, as an estimate of a normal standard deviation."""
    sizes, times = abs(residuals), rows.multiplicities()
    if times is None:
        sizes.partition(half := len(sizes) // 2)
        below = sizes[half] if len(sizes) % 2 else sizes[:half].max()
        return float(below + sizes[half]) / 2 / NORMAL_MEDIAN
    order = np.argsort(sizes)
    reached = np.cumsum(times[order])
    middle = [np.searchsorted(reached, reached[-1] / 2, side) for side in ("left", "right")]
    return float(sizes[order[middle]].mean()) / NORMAL_MEDIAN


def _update(
    objective: Objective,
    theta: Array,
    unknown: Sequence[int],
    floors: list[float],
    phi: float | None,
) -> Array:
    """The logarithms of the unknown scales, then atanh(phi), that suit the residuals at theta."""
    shape, tables = objective.plan.shape, objective.dataset.rows
    residuals = [weighted_residuals(objective, k, theta) for k in range(len(tables))]
    if shape.lag:
        series = [_Series(r, rows) for r, rows in zip(residuals, tables, strict=True)]
        phi = _best_phi(series) if phi is None else phi
        scales = [math.sqrt(max(series[k].squares(phi).real, 0) / tables[k].count) for k in unknown]
    elif shape.loss:
        scales = [robust_scale(residuals[k], tables[k]) for k in unknown]
    else:
        scales = [
            math.sqrt(
                (residuals[k] ** 2 * tables[k].columns.get(COUNTS, 1)).sum()
                / tables[k].observations()
            )
            for k in unknown
        ]
    return np.append(np.log(np.maximum(scales, floors)), math.atanh(phi or 0))


class _Series:
    """What the AR(1) likelihood needs of the residuals, for each distance between rows."""

    def __init__(self, residuals: Array, rows: Rows) -> None:
        gaps = rows.columns[GAP][1:].astype(np.intp)
        now, before = residuals[1:], residuals[:-1]
        counts = np.bincount(gaps)
        kinds = np.flatnonzero(counts)
        sums = [np.bincount(gaps, v) for v in (now * now, now * before, before * before)]
        # Plain numbers, since there is seldom more than one kind of gap.
        self.kinds = list(
            zip(kinds.tolist(), *(v[kinds].tolist() for v in (counts, *sums)), strict=True)
        )
        self.rows, self.first = rows.count, float(residuals[0]) ** 2

    def squares(self, phi: complex) -> complex:
        total: complex = self.first
        for gap, _, now, across, before in self.kinds:
            carried = _power(phi, gap)
            total += (now - carried * (2 * across - carried * before)) / (1 - carried * carried)
        return total

    def deviance(self, phi: complex) -> complex:
        total = self.rows * cmath.log(self.squares(phi))
        for gap, count, *_ in self.kinds:
            total += count * cmath.log(1 - _power(phi, 2 * gap))
        return total


def _power(phi: complex, n: int) -> complex:
    # Python's own takes a high power through the angle, which loses the complex step.
    return complex(phi.real**n, n * phi.real ** (n - 1) * phi.imag)


def _best_phi(series: list[_Series]) -> float:
    """The root of the slope of the deviance, which a complex step gives exactly."""
    series = [one for one in series if one.squares(0).real > 0]
    ends, slopes = [-_LARGEST_PHI, _LARGEST_PHI], [-math.inf, math.inf]
    phi, last = 0.0, None
    for turn in range(60 if series else 0):
        slope = sum([one.deviance(complex(phi, 1e-30)) for one in series]).imag
        side = int(slope > 0)
        # Halving the end that has stayed twice keeps false position from stalling.
        slopes[1 - side] /= 2 if side == last else 1
        ends[side], slopes[side], last = phi, slope, side
        rise = slopes[1] - slopes[0]
        phi = ends[0] + (ends[1] - ends[0]) * (
            -slopes[0] / rise if turn > 2 and 0 < rise < math.inf else 0.5
        )
        if abs(phi - ends[side]) < 1e-14:
            break
    return phi
