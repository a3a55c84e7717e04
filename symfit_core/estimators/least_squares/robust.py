"""M-estimation: starts that outliers have not spoilt, and errors as R's rlm gives them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from symfit_core.compiler.losses import LOSSES
from symfit_core.estimators.least_squares.nuisance import AT_REST, estimate_jointly
from symfit_core.graph.node import symbol
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import Objective
from symfit_core.search.draws import response_of
from symfit_core.search.explore import LARGE_SAMPLE_ROWS
from symfit_core.search.local import Outcome, Task
from symfit_core.search.policy import find_optimum
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError

# How closely a scale must settle in a fit that only leads to the next.
_ROUGH = 0.02
# Costs that differ by less than this share belong to one optimum, and the earlier start wins.
_SAME_COST = 1e-3
# A spike is judged against so many rows on each side of it: fewer on a short curve.
_REACH = 4
_SHORT_REACH = 2
_SHORT_ROWS = 40
# The share of the rows that are set aside as spikes.
_SPIKE_SHARE = 0.25


def fit_robustly(
    plain: Task, start: list[float], ordinary: Array, unknown_scales: Sequence[int]
) -> tuple[Task, Outcome]:
    """The M-estimate and the task that it solves, given the `ordinary` least-squares estimates."""
    loss = plain.options.loss
    starts = [ordinary]
    if plain.objective.plan.nonlinear:
        if not math.isnan(sum(start)):
            starts.insert(0, np.array(start))
        if plain.options.search is not False:
            with suppress(ConvergenceError):
                cleaned = replace(plain, objective=_without_spikes(plain.objective))
                starts.append(find_optimum(cleaned, start)[0].run.theta)
    if len(starts) > 1:
        sample = replace(plain, objective=_sample_of(plain.objective))
        starts = [_best_start(sample, starts, loss, unknown_scales)]
    return _descend(plain, starts[0], loss, unknown_scales)


def _sample_of(objective: Objective) -> Objective:
    """A sample of the rows that is enough to choose a start; all, if it might miss a level."""
    return objective if objective.dataset.labels else objective.thinned(LARGE_SAMPLE_ROWS)


def stages_of(loss: str | None) -> tuple[str | None, ...]:
    """The losses to fit in turn: one that is not convex needs Huber's estimate to start from."""
    return ("huber", loss) if loss in ("tukey", "cauchy") else (loss,)


def _descend(
    plain: Task,
    theta: Array,
    loss: str | None,
    unknown_scales: Sequence[int],
    tolerance: float = AT_REST,
) -> tuple[Task, Outcome]:
    """A local fit under each stage of a loss: the task of the last, and where it ended."""
    for name in stages_of(loss):
        task = replace(plain, objective=plain.objective.reshaped(loss=name))
        outcome = estimate_jointly(
            task, theta, unknown_scales, tolerance=tolerance if name == loss else _ROUGH
        )
        theta = outcome.run.theta
    return task, outcome


def _best_start(
    plain: Task, starts: list[Array], loss: str | None, unknown_scales: Sequence[int]
) -> Array:
    """The end that suits the bulk of the rows best, on the smallest scales found.

    Each solves the estimating equations. A bounded loss judges among them, since under Huber's a
    peak may gain more by moving onto one wild row than by fitting all the others.
    """
    ends = [_descend(plain, theta, loss, unknown_scales, _ROUGH) for theta in starts]
    task = replace(plain, objective=plain.objective.reshaped(loss="tukey"))
    task.objective.set_scales(np.array([end.objective.scales for end, _ in ends]).min(axis=0))
    costs = np.array([Run(task.objective, outcome.run.theta).probe().cost for _, outcome in ends])
    costs = np.nan_to_num(costs, nan=np.inf)
    return ends[int(np.argmax(costs <= costs.min() * (1 + _SAME_COST)))][1].run.theta


def _without_spikes(objective: Objective) -> Objective:
    """The objective without the rows that stand out most from their neighbours."""
    objective = _sample_of(objective)
    tables = []
    for k, rows in enumerate(objective.dataset.rows):
        order = np.lexsort([next(iter(rows.columns.values())), *rows.codes.values()])
        response = response_of(objective, k, rows)[order]
        reach = _SHORT_REACH if rows.count < _SHORT_ROWS else _REACH
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(response, reach, "reflect"), 2 * reach + 1
        )
        distance = abs(response - np.median(windows, axis=1))
        spare = max(rows.count - 2 * objective.layout.size, 0)
        spikes = min(int(_SPIKE_SHARE * rows.count), spare)
        kept = np.argsort(distance, kind="stable")[: rows.count - spikes]
        tables.append(rows.take(np.sort(order[kept])))
    return objective.with_rows(tables)


def sandwich_variance(objective: Objective, theta: Array, rank: int) -> tuple[float, float]:
    """`huber_variance` from all the rows of a fit, wherever they are."""
    parts = [
        found
        for k, table in enumerate(objective.dataset.rows)
        for found in table.mapped(partial(_moments_of, objective.without_rows(), k, theta))
    ]
    variance, curvature = huber_variance(np.sum(parts, axis=0), rank)
    return float(variance), float(curvature)


def _moments_of(objective: Objective, k: int, theta: Array, rows: Rows) -> Array:
    residuals = objective.row_fit(k, theta, rows).residuals * rows.root_weights()
    times = rows.multiplicities()
    return loss_moments(
        str(objective.plan.shape.loss),
        residuals / objective.scales[k],
        1.0 if times is None else times,
    )


def loss_moments(name: str, residuals: Array, counts: Array | float) -> Array:
    """The sums along the last axis that the errors need, of residuals in units of their scale."""
    loss = LOSSES[name](symbol("r"))
    weight, curve = evaluate([loss.weight, loss.curve], {"r": residuals})
    terms = np.ones(residuals.shape), curve, curve * curve, (weight * residuals) ** 2
    return np.array([(term * counts).sum(axis=-1) for term in terms])


@np.errstate(all="ignore")
def huber_variance(moments: Array, rank: int) -> tuple[Array, Array]:
    """What multiplies (J'J)^-1 for residuals in units of their scale (Huber, 1981, section 7.6).

    The second result is the loss's mean curvature, beside that of a square.
    """
    n, curvatures, squares, psi_squares = moments
    mean = curvatures / n
    correction = 1 + rank * ((squares - n * mean**2) / (n - 1)) / (n * mean**2)
    return psi_squares / (n - rank) * (correction / mean) ** 2, mean
