"""From the records of a block to what users see of each curve."""

from __future__ import annotations

import math
from operator import itemgetter
from typing import Any

import numpy as np

from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.dispersion import (
    LEAST_EXCESS,
    MOST_SCREENED,
    Dispersion,
    dispersions,
)
from symfit_core.estimators.likelihood.optimum import LikelihoodOptimum
from symfit_core.estimators.optimum import Optimum
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.estimators import Fitted
from symfit_core.support.data import Array

# The statistics that each curve keeps. "estimated" is the count in the information criteria.
STATISTICS = "n", "df_resid", "rss", "sigma", "r2", "loglik", "estimated", "iterations"
# And the ratio and the deviate of its `Dispersion`, both 0 if there was no cause to look.
DISPERSION = "dispersion", "dispersion_deviate"


@np.errstate(all="ignore")
def results_of(
    block: Block, fitted: Fitted, known: bool
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The estimates, their errors and the statistics, by name. `known` is whether sigma is."""
    records, plan, count = fitted.records, block.plan, block.observations()
    rank = len(plan.free) - records.at_bound
    found = {
        "n": count,
        "df_resid": count - rank,
        "estimated": rank,
        "iterations": records.iterations,
        **dict.fromkeys(DISPERSION, 0.0),
    }
    if plan.is_likelihood:
        variance: Any = 1.0
        found |= _of_likelihood(block, records.theta, rank)
    else:
        squares = records.cost * (1.0 if fitted.scale is None else fitted.scale**2)
        found |= {
            "rss": squares,
            "sigma": np.sqrt(squares / found["df_resid"]),
            "estimated": rank + (not known),
        }
        found |= _of_least_squares(block, records.cost, squares, known, fitted.scale)
        variance = 1.0 if known else squares / found["df_resid"]
        if fitted.variance is not None:
            variance, found["sigma"], found["loglik"] = fitted.variance, fitted.scale, math.nan
    deviation = np.sqrt(variance)
    values = {name: records.theta[:, i] for i, name in enumerate(plan.free)} | block.fixed
    errors = {name: records.errors[:, i] * deviation for i, name in enumerate(plan.free)}
    return values, errors | dict.fromkeys(block.fixed, 0.0), found


def _of_likelihood(block: Block, theta: Array, rank: Array) -> dict[str, Any]:
    engine, every = block.engine(), np.arange(block.count)
    loglik, squares, excess = engine.stored("summary_terms", every, theta).sum(axis=2)
    found = {"loglik": loglik, "rss": squares, "sigma": math.nan, "r2": math.nan}
    if plan_of(engine.objective).terms[0].laws[0].overdispersion_cure:
        suspects = every[(excess > LEAST_EXCESS) | (theta.shape[1] > MOST_SCREENED)]
        if len(suspects):
            sums = engine.stored("dispersion_by_row", suspects, theta[suspects]).sum(axis=2)
            dispersion, values = Dispersion.of(sums, rank[suspects]), np.zeros((2, block.count))
            values[:, suspects] = dispersion.ratio, dispersion.deviate
            found |= dict(zip(DISPERSION, values, strict=True))
    return found


def worst_dispersion(optimum: Optimum) -> dict[str, float]:
    """The `DISPERSION` of a curve that has had a whole fit."""
    pairs: list[tuple[float, float]] = []
    if isinstance(optimum, LikelihoodOptimum) and optimum.cautions:
        pairs = [(float(one.ratio), float(one.deviate)) for _, one in dispersions(optimum)]
    worst = max(pairs, key=itemgetter(1), default=(0.0, 0.0))
    return dict(zip(DISPERSION, worst, strict=True))


def _of_least_squares(
    block: Block, cost: Array, squares: Array, known: bool, robust_scale: Any
) -> dict[str, Any]:
    roots, count = block.rows().root_weights(), block.observations()
    whole = block.variation(block.plan.has_intercept)
    left = cost * (block.scale if robust_scale is None else robust_scale) ** 2
    loglik = (
        0.0
        if np.ndim(roots) == 0
        else (np.log(np.where(roots > 0, roots, 1)) * block.counts).sum(axis=-1)
    )
    if known:
        loglik = loglik - count * np.log(2 * math.pi * block.scale**2) / 2 - squares / 2
    else:
        loglik = loglik - count * (np.log(2 * math.pi * squares / count) + 1) / 2
    return {"r2": np.where(whole > 0, 1 - left / whole, math.nan), "loglik": loglik}
