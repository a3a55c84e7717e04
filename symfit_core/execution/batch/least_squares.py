"""Least squares on a block of curves."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.estimators.statistics import (
    log_root_weights,
    normal_log_likelihood,
    r_squared,
    residual_sigma,
)
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.conventions import settle
from symfit_core.execution.batch.estimator import BatchEstimator, BlockFit, by_parameter
from symfit_core.execution.batch.outputs import CurveEstimates, CurveStatistics
from symfit_core.execution.batch.search import BatchSearch
from symfit_core.problem.traits import BASIC_OPTIONS, FastPath, Trait
from symfit_core.search.policy import merits_search
from symfit_core.solvers.batch_driver import Records
from symfit_core.support.data import Array, Mask


class BatchLeastSquares(BatchEstimator):
    """Independent errors, with or without a start."""

    fast_path = FastPath(
        options=(*BASIC_OPTIONS, "sigma", "weights", "counts", "derivatives"),
        traits=(Trait.WIDE, Trait.STATES, Trait.SWITCHES),
    )

    @property
    def scale_is_known(self) -> bool:
        """Whether the user gave sigma."""
        return self.options.sigma is not None

    @property
    def is_curved(self) -> bool:
        """Whether any parameter is nonlinear."""
        return bool(self.plan.nonlinear)

    def fit(self, block: Block, borrowed: Array | None) -> BlockFit:
        """Fit from the starts and by a search, or else from the borrowed values alone."""
        if borrowed is None:
            search = BatchSearch(block, self.options.search, self.options.seed)
            accepted = search.run()
            records = search.records
        else:
            records, accepted = self._from_borrowed(block, borrowed)
        accepted = settle(block, records, accepted)
        return BlockFit(accepted, self._estimates(block, records))

    def _from_borrowed(self, block: Block, borrowed: Array) -> tuple[Records, Mask]:
        """The fits from another curve's nonlinear unknowns, and which of them look right."""
        search = BatchSearch(block)
        points = np.tile(np.where(search.nonlinear, borrowed, math.nan), (block.count, 1))
        starts = search.completed(block.curves, points)
        records = search.engine.solve(block.curves, starts, check=True)
        accepted = records.sound & ~merits_search(records.findings, records.at_bound, block.plan)
        # An optimum that was not found from the user's start must not replace one that was.
        accepted &= ~search.has_start
        return records, accepted & (self.options.search is not True)

    def _estimates(self, block: Block, records: Records) -> CurveEstimates:
        known = self.scale_is_known
        observations = block.observations()
        rank = len(block.plan.free) - records.at_bound
        freedom = observations - rank
        rss = records.cost
        sigma = residual_sigma(rss, freedom)
        loglik = normal_log_likelihood(rss, observations, block.scale if known else None)
        statistics = CurveStatistics(
            n=observations,
            df_resid=freedom,
            rss=rss,
            sigma=sigma,
            r2=r_squared(
                rss * block.scale**2, block.total_sum_of_squares(block.plan.has_intercept)
            ),
            loglik=loglik + log_root_weights(block.rows()),
            iterations=records.iterations,
            estimated=rank if known else rank + 1,
        )
        return CurveEstimates(*by_parameter(block, records, 1.0 if known else sigma), statistics)
