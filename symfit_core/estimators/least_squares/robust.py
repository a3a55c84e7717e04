"""M-estimation: starts that outliers have not spoilt, and errors as R's rlm gives them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symfit_core.compiler.losses import LOSSES
from symfit_core.estimators.least_squares.nuisance import estimate_jointly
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


def fit_robustly(
    plain: Task, start: list[float], ordinary: Array, unknown_scales: Sequence[int]
) -> tuple[Task, Outcome]:
    """The M-estimate, given the least-squares one."""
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
        sample = (
            plain
            if plain.objective.dataset.labels
            else replace(plain, objective=plain.objective.thinned(LARGE_SAMPLE_ROWS))
        )
        starts = [_best_start(sample, starts, loss, unknown_scales)]
    return _descend(plain, starts[0], loss, unknown_scales)


def stages_of(loss: str | None) -> tuple[str | None, ...]:
    """The losses to fit in turn: one that is not convex needs Huber's estimate to start from."""
    return ("huber", loss) if loss in ("tukey", "cauchy") else (loss,)


def _descend(
    plain: Task,
    theta: Array,
    loss: str | None,
    unknown_scales: Sequence[int],
    tolerance: float = 1e-10,
) -> tuple[Task, Outcome]:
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
    return ends[int(np.argmax(costs <= costs.min() * (1 + 1e-3)))][1].run.theta


def _without_spikes(objective: Objective) -> Objective:
    """The objective without the rows that stand out most from their neighbours."""
    objective = objective if objective.dataset.labels else objective.thinned(LARGE_SAMPLE_ROWS)
    tables = []
    for k, rows in enumerate(objective.dataset.rows):
        order = np.lexsort([next(iter(rows.columns.values())), *rows.codes.values()])
        response, reach = response_of(objective, k, rows)[order], 2 if rows.count < 40 else 4
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(response, reach, "reflect"), 2 * reach + 1
        )
        distance = abs(response - np.median(windows, axis=1))
        spare = max(rows.count - 2 * objective.layout.size, 0)
        kept = np.argsort(distance, kind="stable")[: rows.count - min(rows.count // 4, spare)]
        tables.append(rows.take(np.sort(order[kept])))
    return objective.with_rows(tables)


def sandwich_variance(objective: Objective, theta: Array, rank: int) -> tuple[float, float]:
    """`huber_variance` of a fit."""
    parts = [
        found
        for k, table in enumerate(objective.dataset.rows)
        for found in table.mapped(partial(_moments_of, objective.without_rows(), k, theta))
    ]
    variance, bend = huber_variance(np.sum(parts, axis=0), rank)
    return float(variance), float(bend)


def _moments_of(objective: Objective, k: int, theta: Array, rows: Rows) -> Array:
    residuals = objective.stored(k, "residuals", theta, rows)[2] * rows.root_weights()
    times = rows.multiplicities()
    return loss_moments(
        str(objective.plan.shape.loss),
        residuals / objective.scales[k],
        1.0 if times is None else times,
    )


def loss_moments(name: str, residuals: Array, counts: Any) -> Array:
    """The sums along the last axis that the errors need, of residuals in units of their scale."""
    loss = LOSSES[name](symbol("r"))
    weight, curve = evaluate([loss.weight, loss.curve], {"r": residuals})
    terms = np.ones(residuals.shape), curve, curve * curve, (weight * residuals) ** 2
    return np.array([(term * counts).sum(axis=-1) for term in terms])


@np.errstate(all="ignore")
def huber_variance(moments: Array, rank: int) -> tuple[Any, Any]:
    """What multiplies (J'J)^-1 for residuals in units of their scale (Huber, 1981, section 7.6).

    The second result is the loss's mean curvature, beside that of a square.
    """
    n, bends, squares, pulls = moments
    mean = bends / n
    correction = 1 + rank * ((squares - n * mean**2) / (n - 1)) / (n * mean**2)
    return pulls / (n - rank) * (correction / mean) ** 2, mean
