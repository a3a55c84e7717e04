"""What the compiled loops make of a block: by least squares, a robust loss, or a likelihood.

Each says which curves it has fitted. The others get a fit of their own.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symfit_core.estimators.least_squares.nuisance import NORMAL_MEDIAN
from symfit_core.estimators.least_squares.robust import huber_variance, loss_moments, stages_of
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.trends import trend_model, trend_of
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.conventions import settle
from symfit_core.execution.batch.search import BatchSearch
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.options import Options
from symfit_core.search.policy import merits_search
from symfit_core.solvers.batch_driver import Records
from symfit_core.solvers.residual_check import FAINT, PATTERNED, WEAK
from symfit_core.support.data import Array, Mask

_MOST_ROUNDS = 60


class Fitted(NamedTuple):
    """A robust fit has a `scale`, and a `variance` that multiplies the unit covariance."""

    records: Records
    accepted: Mask
    variance: Any = None
    scale: Any = None


def estimate(block: Block, options: Options, borrowed: Array | None = None) -> Fitted:
    """The fits of a block. `borrowed` are another curve's estimates, to stand in for a start."""
    if block.definition.is_likelihood:
        return _likelihood(block, options, borrowed)
    return (_robust if options.loss else _least_squares)(block, options, borrowed)


def _filled(block: Block, borrowed: Array | None) -> Array:
    starts = block.starts()
    return starts if borrowed is None else np.where(np.isnan(starts), borrowed, starts)


def _least_squares(block: Block, options: Options, borrowed: Array | None) -> Fitted:
    if borrowed is None:
        search = BatchSearch(block, options.search, options.seed)
        accepted = search.run()
        return Fitted(search.records, settle(block, search.records, accepted))
    search, every = BatchSearch(block, False, 0), np.arange(block.count)
    nonlinear = np.where(search.nonlinear, np.tile(borrowed, (block.count, 1)), math.nan)
    starts = search.completed(every, nonlinear)
    records = search.engine.solve(every, starts, check=True)
    accepted = records.sound & ~merits_search(records.findings, records.at_bound, block.plan)
    # An optimum that was not found from the user's start must not replace one that was.
    accepted &= np.isnan(search.starts[:, search.nonlinear]).any(axis=1) & (
        options.search is not True
    )
    return Fitted(records, settle(block, records, accepted))


def _likelihood(block: Block, options: Options, borrowed: Array | None) -> Fitted:
    definition, plan, engine = block.definition, block.plan, block.engine()
    assert isinstance(definition, LikelihoodDefinition)
    law, statement = definition.laws[0][0], definition.statements[0]
    _, inside, bare, curved = trend_of(law, statement, plan.free)
    curved &= definition.is_familiar
    starts = _filled(block, borrowed)
    records, checks = Records.starting(starts), curved and options.search is not False
    given = np.flatnonzero(~np.isnan(starts).any(axis=1))
    records[given] = engine.solve(
        given,
        starts[given],
        check=checks,
        damps=options.search is not False or borrowed is not None,
    )
    accepted = (
        records.sound
        & (records.findings <= PATTERNED)
        & (options.search is not True or (definition.is_familiar and not curved))
    )
    if not definition.is_familiar and options.search is not False:
        # A width or a rate that is so poorly known may describe only noise.
        scales = [plan.free.index(name) for name in plan.structure.scales]
        accepted &= (records.errors[:, scales] < 0.5 * abs(records.theta[:, scales])).all(axis=1)
    outside = [name not in inside - bare for name in plan.free]
    doubtful = np.flatnonzero(~accepted & ~np.isnan(starts[:, outside]).any(axis=1))
    if options.search is False:
        doubtful = np.setdiff1d(doubtful, given)
    if curved and len(doubtful):
        # Least squares on the trend knows how to search.
        model, some = trend_model(law, statement, definition.params), block.some(doubtful)
        held = {name: starts[doubtful, i] for i, name in enumerate(plan.free) if outside[i]}
        columns = {
            name: some.columns[name] for name in (*model.columns[0], COUNTS) if name in some.columns
        }
        trend = replace(some, definition=model, columns=columns, fixed=some.fixed | held)
        search = BatchSearch(trend, options.search or "auto", options.seed)
        found, points = search.run(), starts[doubtful]
        found = settle(trend, search.records, found)
        points[:, [plan.free.index(name) for name in trend.plan.free]] = search.records.theta
        doubtful, again = doubtful[found], engine.solve(doubtful[found], points[found])
        keeps = records.sound[doubtful] & (records.cost[doubtful] < again.cost + 0.5)
        records[doubtful[~keeps]] = again[~keeps]
        accepted[doubtful] = again.sound
    return Fitted(
        records,
        settle(block, records, accepted) if curved or not definition.is_familiar else accepted,
    )


def _robust(block: Block, options: Options, borrowed: Array | None) -> Fitted:
    """From the start if there is one, and otherwise from least squares."""
    every, search = np.arange(block.count), BatchSearch(block, False, 0)
    starts = _filled(block, borrowed)
    hinted = ~np.isnan(starts[:, search.nonlinear]).any(axis=1) & bool(block.plan.nonlinear)
    starts[hinted] = search.completed(every[hinted], starts[hinted])
    if not hinted.all():
        plain = BatchSearch(block.some(every[~hinted]), options.search, options.seed)
        found = plain.run()
        settle(plain.block, plain.records, found | plain.records.sound)
        starts[~hinted] = plain.records.theta
    known = options.sigma is not None or options.loss_scale is not None
    for loss in stages_of(options.loss):
        robust = replace(block, loss=loss)
        records, scale = _at_rest(robust, starts, known)
        starts = records.theta
    robust = replace(robust, scale=scale)
    accepted = records.sound
    if block.plan.nonlinear and options.search is not False:
        findings = robust.engine().solve(every, starts, check=True).findings
        # Outliers make any fit look weak, but only a poor one leaves a pattern as well.
        accepted &= (
            (findings & FAINT == 0)
            & (findings & (PATTERNED | WEAK) != PATTERNED | WEAK)
            & (options.search is not True)
        )
        accepted &= hinted & (borrowed is None) | (findings & ~WEAK <= PATTERNED)
    accepted = _as_conventional(block, records, accepted) if block.plan.nonlinear else accepted
    plain_block = replace(block, scale=scale)
    engine = plain_block.engine()
    there = engine.solve(every, records.theta, one_step=True)
    residuals = (
        engine.stored("residuals", every, records.theta)[2]
        * block.rows().root_weights()
        / np.reshape(scale, (-1, 1))
    )
    moments = loss_moments(str(options.loss), residuals, block.multiplicities())
    records.errors[:], records.cost[:] = there.errors, (residuals**2 * block.counts).sum(axis=1)
    accepted &= there.sound & (records.at_bound + there.at_bound == 0)
    return Fitted(records, accepted, huber_variance(moments, records.theta.shape[1])[0], scale)


def _as_conventional(block: Block, records: Records, accepted: Mask) -> Mask:
    """The fits that need no move to an equivalent optimum, as least squares from them shows."""
    squares = block.engine().solve(np.arange(block.count), records.theta)
    before = squares.theta.copy()
    accepted = settle(block, squares, accepted & squares.sound)
    return accepted & (squares.theta == before).all(axis=1)


def _at_rest(block: Block, starts: Array, known: bool) -> tuple[Records, Any]:
    """Alternate between the parameters and the scale, with a secant on the scale's logarithm."""
    engine, active = block.engine(), np.arange(block.count)
    if known:
        return engine.solve(active, starts), block.scale
    constants, records = (
        np.array(np.broadcast_to(engine.constants, (block.count, engine.constants.shape[-1]))),
        Records.starting(starts),
    )
    roots = np.broadcast_to(block.rows().root_weights(), (block.count, block.length))

    def update(curves: Any) -> Array:
        sizes = abs(engine.stored("residuals", curves, records.theta[curves])[2] * roots[curves])
        sizes.sort(axis=1)
        return np.log(
            (sizes[:, (block.length - 1) // 2] + sizes[:, block.length // 2]) / (2 * NORMAL_MEDIAN)
        )

    with np.errstate(all="ignore"):
        point, previous = update(active), np.full((2, block.count), math.nan)
        for _ in range(_MOST_ROUNDS):
            constants[active, block.plan.constant_places.inverse_scales[0]] = np.exp(-point[active])
            steps = records.iterations[active]
            records[active] = engine.solve(
                active, records.theta[active], constants=constants[active]
            )
            records.iterations[active] += steps
            target = update(active)
            change = target - point[active]
            weight = np.nan_to_num(np.clip(change / (change - previous[1, active]), -4, 0.7))
            moving = (abs(change) > 1e-8) & records.sound[active]
            point[active[moving]] = (target - weight * np.nan_to_num(target - previous[0, active]))[
                moving
            ]
            previous[:, active], active = (target, change), active[moving]
            if not len(active):
                break
        records.status[active] = records.status[~np.isfinite(point)] = math.nan
        return records, np.exp(np.nan_to_num(point, posinf=0, neginf=0))
