"""From the records of a block to what users see of each curve."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symfit_core.data import Array
from symfit_core.estimators.batch.block import Block
from symfit_core.estimators.batch.estimators import Fitted

# The statistics that each curve keeps. "estimated" is the count in the information criteria.
STATISTICS = "n", "df_resid", "rss", "sigma", "r2", "loglik", "estimated", "iterations"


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
    }
    if plan.is_likelihood:
        variance: Any = 1.0
        found |= _of_likelihood(block, records.theta)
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


def _of_likelihood(block: Block, theta: Array) -> dict[str, Any]:
    engine, every = block.engine(), np.arange(block.count)
    residuals = engine.stored("residuals", every, theta)[2::3]
    return {
        "loglik": engine.stored("log_likelihoods", every, theta)[0].sum(axis=1),
        "rss": (residuals**2 * block.counts).sum(axis=(0, 2)),
        "sigma": math.nan,
        "r2": math.nan,
    }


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
