"""M-estimation on a block of curves, each with a scale of its own."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.estimators.least_squares.nuisance import NORMAL_MEDIAN, extrapolated
from symfit_core.estimators.least_squares.robust import huber_variance, loss_moments, stages_of
from symfit_core.estimators.statistics import Numbers, r_squared
from symfit_core.execution.batch.block import Block, are_complete
from symfit_core.execution.batch.conventions import settle
from symfit_core.execution.batch.engine import Engine
from symfit_core.execution.batch.estimator import BatchEstimator, BlockFit, by_parameter
from symfit_core.execution.batch.outputs import CurveEstimates, CurveStatistics
from symfit_core.execution.batch.search import BatchSearch
from symfit_core.problem.dataset import WEIGHTS
from symfit_core.problem.options import Options
from symfit_core.problem.traits import BASIC_OPTIONS, FastPath, Trait
from symfit_core.solvers.batch_driver import TOLERANCE, Records
from symfit_core.solvers.codes import EXHAUSTED
from symfit_core.solvers.residual_check import FAINT, PATTERNED, WEAK
from symfit_core.support.data import Array, Codes, Mask

# A curve whose scale has not come to rest by then is left to a single fit.
_MOST_ROUNDS = 60


class BatchRobust(BatchEstimator):
    """A robust loss. Its median of the residuals is unweighted, so it takes no counts."""

    fast_path = FastPath(
        options=(*BASIC_OPTIONS, "sigma", "weights", "derivatives", "loss", "loss_scale"),
        traits=(Trait.WIDE, Trait.STATES, Trait.SWITCHES),
    )

    @classmethod
    def takes_options(cls, options: Options) -> bool:
        """Whether there is a loss, and nothing that it does not handle."""
        return options.loss is not None and super().takes_options(options)

    @property
    def scale_is_known(self) -> bool:
        """Never: even under a given scale, the errors rest on the residuals."""
        return False

    @property
    def is_curved(self) -> bool:
        """Whether any parameter is nonlinear."""
        return bool(self.plan.nonlinear)

    def fit(self, block: Block, borrowed: Array | None) -> BlockFit:
        """Fit from the start if there is one, and otherwise from least squares."""
        options = self.options
        theta, has_start = self._starts(block, borrowed)
        scale = block.scale
        for loss in stages_of(options.loss):
            robust = replace(block, loss=loss)
            if options.sigma is None and options.loss_scale is None:
                records, scale = _with_estimated_scales(robust, theta)
            else:
                records = robust.engine().solve(block.curves, theta)
            theta = records.theta
        accepted = records.sound & (records.at_bound == 0)
        if self.is_curved:
            if options.search is not False:
                is_own_start = has_start & (borrowed is None)
                accepted &= _looks_right(replace(robust, scale=scale), theta, is_own_start)
                accepted &= options.search is not True
            accepted = _already_conventional(block, theta, accepted)
        if WEIGHTS in block.columns:
            # The median has counted the rows of weight 0.
            accepted &= block.columns[WEIGHTS].min(axis=-1) > 0
        return self._with_errors(replace(block, scale=scale), records, accepted)

    def _starts(self, block: Block, borrowed: Array | None) -> tuple[Array, Mask]:
        """Where each curve begins, and whether that is a start and not a least-squares fit."""
        search = BatchSearch(block)
        starts = block.starts(borrowed)
        has_start = are_complete(starts[:, search.nonlinear]) & self.is_curved
        starts[has_start] = search.completed(np.flatnonzero(has_start), starts[has_start])
        if not has_start.all():
            others = block.some(np.flatnonzero(~has_start))
            plain = BatchSearch(others, self.options.search, self.options.seed)
            plain.run()
            settle(others, plain.records, plain.records.sound)
            starts[~has_start] = plain.records.theta
        return starts, has_start

    def _with_errors(self, block: Block, records: Records, accepted: Mask) -> BlockFit:
        """The fits with the errors of least squares at their estimates, by Huber's formula."""
        engine = block.engine()
        plain = engine.solve(block.curves, records.theta, one_step=True)
        records.errors[:] = plain.errors
        residuals = _residuals(engine, block.curves, records.theta) * block.rows().root_weights()
        scaled = residuals / np.reshape(block.scale, (-1, 1))
        rank = len(block.plan.free)
        variance, _ = huber_variance(loss_moments(str(self.options.loss), scaled, 1.0), rank)
        observations = block.observations()
        rss = (residuals**2).sum(axis=1)
        statistics = CurveStatistics(
            n=observations,
            df_resid=observations - rank,
            rss=rss,
            sigma=block.scale,
            r2=r_squared(rss, block.total_sum_of_squares(block.plan.has_intercept)),
            loglik=math.nan,
            iterations=records.iterations,
            estimated=rank + 1,
        )
        estimates = CurveEstimates(*by_parameter(block, records, np.sqrt(variance)), statistics)
        return BlockFit(accepted & plain.sound & (plain.at_bound == 0), estimates)


def _residuals(engine: Engine, curves: Codes, theta: Array) -> Array:
    """The response minus the mean, with a row for each of some curves."""
    _, _, residuals = engine.stored(SquaresTerm.residuals, curves, theta)
    return residuals


def _looks_right(robust: Block, theta: Array, is_own_start: Mask) -> Mask:
    """Which fits have residuals that give no cause for a search."""
    findings = robust.engine().solve(robust.curves, theta, check=True).findings
    # Outliers make any fit look weak, but only a poor one leaves a pattern as well.
    is_poor = (findings & FAINT != 0) | ((findings & WEAK != 0) & (findings & PATTERNED != 0))
    has_slight_pattern_at_most = findings & ~WEAK <= PATTERNED
    return ~is_poor & (is_own_start | has_slight_pattern_at_most)


def _already_conventional(block: Block, theta: Array, accepted: Mask) -> Mask:
    """The accepted fits that need no move to an equivalent optimum, as least squares shows."""
    squares = block.engine().solve(block.curves, theta)
    before = squares.theta.copy()
    accepted = settle(block, squares, accepted & squares.sound)
    return accepted & (squares.theta == before).all(axis=1)


def _with_estimated_scales(block: Block, starts: Array) -> tuple[Records, Numbers]:
    """Alternate between the unknowns and each curve's scale, until both are at rest."""
    engine = block.engine()
    records = Records.starting(starts)
    constants = np.tile(engine.constants, (block.count, 1))
    place = block.plan.constant_places.inverse_scales[0]
    root_weights = np.broadcast_to(block.rows().root_weights(), (block.count, block.length))

    def log_scales(curves: Codes) -> Array:
        """As `nuisance.robust_scale` has them. On many short rows, sorting is the fastest way."""
        sizes = abs(_residuals(engine, curves, records.theta[curves]) * root_weights[curves])
        sizes.sort(axis=1)
        medians = (sizes[:, (block.length - 1) // 2] + sizes[:, block.length // 2]) / 2
        return np.log(medians / NORMAL_MEDIAN)

    active = block.curves
    point = log_scales(active)
    previous: tuple[Array, Array] | None = None
    for _ in range(_MOST_ROUNDS):
        constants[active, place] = np.exp(-point[active])
        found = engine.solve(active, records.theta[active], constants=constants[active])
        found.iterations += records.iterations[active]
        records[active] = found
        target = log_scales(active)
        change = target - point[active]
        moving = (abs(change) > TOLERANCE) & found.sound
        active = active[moving]
        if not len(active):
            break
        latest = target[moving, None], change[moving, None]
        if previous is None:
            point[active] = target[moving]
        else:
            point[active] = extrapolated(*latest, previous[0][moving], previous[1][moving])[:, 0]
        previous = latest
    records.status[active] = EXHAUSTED
    records.status[~np.isfinite(point)] = EXHAUSTED
    return records, np.exp(np.nan_to_num(point, posinf=0, neginf=0))
