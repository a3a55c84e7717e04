"""Scales and the AR(1) coefficient: the kernels' constants that are estimated between fits."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, GAP, Rows
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import descend_from
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError

_MOST_ROUNDS = 200
# The median of |r| for normal r, rounded as in R's MASS.
NORMAL_MEDIAN = 0.6745
# A secant goes at most four rounds ahead, and never all the way back to the last.
_SECANT_WEIGHTS = -4, 0.7
# Nearer to 1, the variance of an innovation would be lost in rounding.
_LARGEST_PHI = 1 - 1e-12
# The constants are at rest when their logarithms change by less than this,
AT_REST = 1e-10
# or by less than this many times the error with which the model is integrated,
_INEXACTNESS_MARGIN = 100
# or when a change below this has stopped shrinking.
_STALLED = 1e-6
# No scale is taken to be smaller than this share of the response: its rounding error.
_LEAST_RELATIVE_SCALE = 1e-15
# A scale within this factor of that floor is made of rounding errors.
_NEAR_FLOOR = 1e4
# A response with fewer residual degrees of freedom than this is fitted exactly.
_LEAST_FREEDOM = 0.5
# The search for phi: it begins with bisections, and ends at a step that rounding would make.
_MOST_PHI_STEPS = 60
_BISECTIONS = 3
_PHI_TOLERANCE = 1e-14
# A complex step has no error of cancellation, so it can be too small to have one of truncation.
_COMPLEX_STEP = 1e-30


def estimate_jointly(
    task: Task,
    theta: Array,
    unknown_scales: Sequence[int],
    phi: float | None = None,
    tolerance: float = AT_REST,
) -> Outcome:
    """Alternate between the parameters and the constants until both are at rest.

    `unknown_scales` numbers the statements whose scales are estimated. The coefficient of any AR(1)
    errors is estimated too, unless `phi` is given. The objective is left with the last constants.
    """
    objective = task.objective
    if not (unknown_scales or objective.plan.shape.lag):
        return descend_from(task, theta)
    inexactness = objective.row_sum.inexactness
    least = max(_LEAST_RELATIVE_SCALE, inexactness)
    floors = [least * spread_of_response(objective, k, centred=False) for k in unknown_scales]
    tolerance = max(tolerance, _INEXACTNESS_MARGIN * inexactness)
    iterations = 0
    point = _best_constants(objective, theta, unknown_scales, floors, phi)
    previous: tuple[Array, Array] | None = None
    for _ in range(_MOST_ROUNDS):
        scales = objective.scales
        for k, logarithm in zip(unknown_scales, point.tolist(), strict=False):
            scales[k] = math.exp(logarithm)
        objective.set_scales(scales)
        objective.phi = math.tanh(point[-1])
        outcome = descend_from(task, theta)
        run = outcome.run
        theta = run.theta
        iterations += run.iterations
        run.iterations = iterations
        if (not outcome.converged and previous is not None) or run.cost == math.inf:
            return outcome
        target = _best_constants(objective, theta, unknown_scales, floors, phi)
        change = target - point
        size = abs(change).max()
        has_stalled = previous is not None and abs(previous[1]).max() <= size < _STALLED
        if size < tolerance or has_stalled:
            return outcome
        point = target if previous is None else extrapolated(target, change, *previous)
        previous = target, change
    # Residuals at the level of rounding have no steady scale, and need none.
    outcome.converged &= bool(np.any(np.exp(target[:-1]) < _NEAR_FLOOR * np.array(floors)))
    return outcome


def extrapolated(target: Array, change: Array, last_target: Array, last_change: Array) -> Array:
    """The next constants of an alternation, by the secant through its last two rounds.

    A round's `target` suits its residuals, and is `change` away from the constants that it used.
    The secant turns linear convergence into superlinear. Each row of the arrays is one fit.
    """
    difference = change - last_change
    squares = (difference * difference).sum(axis=-1, keepdims=True)
    weight = (change * difference).sum(axis=-1, keepdims=True) / (squares + (squares == 0))
    least, most = _SECANT_WEIGHTS
    return target - np.minimum(np.maximum(weight, least), most) * (target - last_target)


def with_corrected_scales(task: Task, outcome: Outcome, unknown_scales: list[int]) -> Outcome:
    """Take the errors with each response's variance corrected for its share of the parameters.

    Responses that share no parameter then get the errors of separate fits.
    """
    objective = task.objective
    tables = objective.dataset.rows
    shares = _shares_of_parameters(objective, outcome.run)
    scales = objective.scales
    for k in unknown_scales:
        count = tables[k].observations()
        if count - shares[k] < _LEAST_FREEDOM:
            raise DataError(
                f"The {count:g} rows of {objective.plan.definition.responses[k]} are fitted "
                "exactly, so its scale cannot be estimated. "
                "Give its sigma, as in sigma={'name': 0.1}."
            )
        scales[k] *= math.sqrt(count / (count - shares[k]))
    objective.set_scales(scales)
    errors = task.finished_at(outcome.run, outcome.run.bounds)
    return replace(outcome, run=errors)


def _shares_of_parameters(objective: Objective, run: Run) -> Array:
    """For each statement, the sum over the unknowns of its share in their information."""
    size = len(run.theta)
    information = np.zeros((len(objective.dataset.rows), size))
    for k, rows in enumerate(objective.dataset.rows):
        *slopes, _ = objective.stored(k, SquaresTerm.rows, run.theta)
        unknowns = objective.unknowns_by_row(k, rows).values()
        for places, slope in zip(unknowns, slopes, strict=True):
            information[k] += np.bincount(np.broadcast_to(places, slope.shape), slope**2, size)
    information = information[:, ~np.isnan(run.unit_errors)]
    return (information / information.sum(axis=0)).sum(axis=1)


def spread_of_response(objective: Objective, k: int, centred: bool = True) -> float:
    """The root mean square of a weighted response, about its mean or else about 0; never 0."""
    rows = objective.dataset.rows[k]
    rows.check_finite()
    response = evaluate([objective.plan.terms[k].response], rows.columns)[0]
    centre = response.mean() if centred else 0.0
    for values in (response - centre, response):
        size = math.sqrt(np.mean((values * rows.root_weights()) ** 2))
        if 0 < size < math.inf:
            return size
    return 1.0


def weighted_residuals(objective: Objective, k: int, theta: Array) -> Array:
    """A statement's residuals times their root weights."""
    residuals = objective.row_fit(k, theta).residuals
    return residuals * objective.dataset.rows[k].root_weights()


def robust_scale(residuals: Array, rows: Rows) -> float:
    """The median absolute residual, as an estimate of a normal standard deviation."""
    sizes = abs(residuals)
    times = rows.multiplicities()
    if times is None:
        half = len(sizes) // 2
        sizes.partition(half)
        below = sizes[half] if len(sizes) % 2 else sizes[:half].max()
        return float(below + sizes[half]) / 2 / NORMAL_MEDIAN
    order = np.argsort(sizes)
    reached = np.cumsum(times[order])
    middle = [np.searchsorted(reached, reached[-1] / 2, side) for side in ("left", "right")]
    return float(sizes[order[middle]].mean()) / NORMAL_MEDIAN


def _best_constants(
    objective: Objective,
    theta: Array,
    unknown: Sequence[int],
    floors: list[float],
    phi: float | None,
) -> Array:
    """The logarithms of the unknown scales, then atanh(phi), that suit the residuals at theta."""
    shape = objective.plan.shape
    tables = objective.dataset.rows
    residuals = [weighted_residuals(objective, k, theta) for k in range(len(tables))]
    if shape.lag:
        series = [_Series(r, rows) for r, rows in zip(residuals, tables, strict=True)]
        phi = _best_phi(series) if phi is None else phi
        scales = [math.sqrt(max(series[k].squares(phi).real, 0) / tables[k].count) for k in unknown]
    elif shape.loss:
        scales = [robust_scale(residuals[k], tables[k]) for k in unknown]
    else:
        scales = [_root_mean_square(residuals[k], tables[k]) for k in unknown]
    return np.append(np.log(np.maximum(scales, floors)), math.atanh(phi or 0))


def _root_mean_square(residuals: Array, rows: Rows) -> float:
    return math.sqrt((residuals**2 * rows.columns.get(COUNTS, 1)).sum() / rows.observations())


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
        self.rows = rows.count
        self.first = float(residuals[0]) ** 2

    def squares(self, phi: complex) -> complex:
        """The sum of the squared innovations, each scaled to the variance of a residual."""
        total: complex = self.first
        for gap, _, now, across, before in self.kinds:
            carried = _power(phi, gap)
            total += (now - carried * (2 * across - carried * before)) / (1 - carried * carried)
        return total

    def deviance(self, phi: complex) -> complex:
        """-2 log L at the best scale, apart from a constant."""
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
    if not series:
        return 0.0
    # The Illinois method: false position within a bracket, and the slopes at its two ends.
    ends = [-_LARGEST_PHI, _LARGEST_PHI]
    slopes = [-math.inf, math.inf]
    phi = 0.0
    last_side = None
    for step in range(_MOST_PHI_STEPS):
        slope = sum([one.deviance(complex(phi, _COMPLEX_STEP)) for one in series]).imag
        side = int(slope > 0)
        if side == last_side:
            slopes[1 - side] /= 2
        last_side = side
        ends[side] = phi
        slopes[side] = slope
        rise = slopes[1] - slopes[0]
        share = -slopes[0] / rise if step >= _BISECTIONS and 0 < rise < math.inf else 0.5
        phi = ends[0] + (ends[1] - ends[0]) * share
        if abs(phi - ends[side]) < _PHI_TOLERANCE:
            break
    return phi
