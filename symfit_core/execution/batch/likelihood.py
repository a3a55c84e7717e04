"""Maximum likelihood on a block of curves."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from symfit_core.estimators.likelihood.definition import LikelihoodPlan, plan_of
from symfit_core.estimators.likelihood.dispersion import LEAST_EXCESS, MOST_SCREENED, Dispersion
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.likelihood.trends import trend_model, trend_of
from symfit_core.execution.batch.block import Block, are_complete
from symfit_core.execution.batch.conventions import settle
from symfit_core.execution.batch.engine import Engine
from symfit_core.execution.batch.estimator import BatchEstimator, BlockFit, by_parameter
from symfit_core.execution.batch.outputs import CurveEstimates, CurveStatistics
from symfit_core.execution.batch.search import BatchSearch
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.problem.traits import BASIC_OPTIONS, FastPath, Trait
from symfit_core.search.tolerances import CLEARLY_BETTER, VAGUE_ERROR
from symfit_core.solvers.batch_driver import Records
from symfit_core.solvers.residual_check import PATTERNED
from symfit_core.support.data import Array, Codes, Mask

# A rate or a width whose error is so many times its size has run off, and may have no estimate.
_RUNAWAY_ERROR = 100


class BatchLikelihood(BatchEstimator):
    """A smooth likelihood of exact responses. Only a curved trend is searched for here."""

    fast_path = FastPath(
        options=(*BASIC_OPTIONS, "counts"),
        traits=(Trait.LIKELIHOOD, Trait.STATES, Trait.VARYING_SUPPORT),
    )
    plan: LikelihoodPlan

    def __init__(self, objective: Objective, options: Options) -> None:
        self.plan = plan_of(objective)
        self.options = options
        definition = self.plan.definition
        self._law = definition.laws[0][0]
        trend = trend_of(self._law, definition.statements[0], self.plan.free)
        self._is_curved = definition.is_familiar and trend.is_curved
        in_trend = trend.params - trend.whole_arguments
        # The unknowns that least squares on the trend does not estimate.
        self._others = [name for name in self.plan.free if name not in in_trend]

    @classmethod
    def takes_traits(cls, traits: frozenset[Trait]) -> bool:
        """Whether the model is a likelihood, with nothing that it does not handle."""
        return Trait.LIKELIHOOD in traits and super().takes_traits(traits)

    @property
    def scale_is_known(self) -> bool:
        """Always: any scale is among the parameters."""
        return True

    @property
    def is_curved(self) -> bool:
        """Whether a familiar family has a trend that is linear neither itself nor by a link."""
        return self._is_curved

    def fit(self, block: Block, borrowed: Array | None) -> BlockFit:
        """Climb from each whole start. Where that is doubtful, begin again from the trend."""
        search = self.options.search
        engine = block.engine()
        starts = block.starts(borrowed)
        has_start = are_complete(starts)
        records = Records.starting(starts)
        records[has_start] = engine.solve(
            np.flatnonzero(has_start),
            starts[has_start],
            check=self.is_curved and search is not False,
            damps=search is not False or borrowed is not None,
        )
        accepted = self._needs_no_search(block, records)
        if self.is_curved:
            doubtful = ~accepted & are_complete(starts[:, block.places(self._others)])
            if search is False:
                doubtful &= ~has_start
            if doubtful.any():
                curves, points = self._fit_trends(block, np.flatnonzero(doubtful), starts)
                again = engine.solve(curves, points)
                keeps = records.sound[curves] & (records.cost[curves] < again.cost + CLEARLY_BETTER)
                records[curves[~keeps]] = again[~keeps]
                accepted[curves] = again.sound
        if self.is_curved or not self.plan.definition.is_familiar:
            accepted = settle(block, records, accepted)
        scales = block.places(self.plan.structure.scales)
        has_run_off = records.errors[:, scales] > _RUNAWAY_ERROR * abs(records.theta[:, scales])
        return BlockFit(
            accepted & ~has_run_off.any(axis=1), self._estimates(block, engine, records)
        )

    def _needs_no_search(self, block: Block, records: Records) -> Mask:
        """Which of the maxima that the starts led to can stand as they are."""
        is_familiar = self.plan.definition.is_familiar
        if self.options.search is True and (self.is_curved or not is_familiar):
            return np.zeros(block.count, bool)
        accepted = records.sound & (records.findings <= PATTERNED)
        if not is_familiar and self.options.search is not False:
            scales = block.places(self.plan.structure.scales)
            is_clear = records.errors[:, scales] < VAGUE_ERROR * abs(records.theta[:, scales])
            accepted &= is_clear.all(axis=1)
        return accepted

    def _fit_trends(self, block: Block, curves: Codes, starts: Array) -> tuple[Codes, Array]:
        """Search by least squares on the trend: the curves for which that works, and new starts."""
        definition = self.plan.definition
        model = trend_model(self._law, definition.statements[0], definition.params)
        points = starts[curves]
        held = dict(zip(self._others, points[:, block.places(self._others)].T, strict=True))
        some = block.some(curves).holding(held)
        names = [name for name in (*model.columns[0], COUNTS) if name in some.columns]
        trend = replace(
            some, definition=model, columns={name: some.columns[name] for name in names}
        )
        search = BatchSearch(trend, self.options.search or "auto", self.options.seed)
        found = search.run()
        found = settle(trend, search.records, found)
        points[:, block.places(trend.plan.free)] = search.records.theta
        return curves[found], points[found]

    def _estimates(self, block: Block, engine: Engine, records: Records) -> CurveEstimates:
        theta = records.theta
        observations = block.observations()
        rank = len(block.plan.free) - records.at_bound
        loglik, rss, excess = engine.stored(LikelihoodTerm.summary_terms, block.curves, theta).sum(
            axis=2
        )
        ratios, deviates = np.zeros((2, block.count))
        cure = self._law.overdispersion_cure
        suspects = np.flatnonzero((excess > LEAST_EXCESS) | (theta.shape[1] > MOST_SCREENED))
        if cure and len(suspects):
            sums = engine.stored(LikelihoodTerm.dispersion_by_row, suspects, theta[suspects]).sum(
                axis=2
            )
            dispersion = Dispersion.of(sums, rank[suspects])
            ratios[suspects] = dispersion.ratio
            deviates[suspects] = dispersion.deviate
        statistics = CurveStatistics(
            n=observations,
            df_resid=observations - rank,
            rss=rss,
            sigma=math.nan,
            r2=math.nan,
            loglik=loglik,
            iterations=records.iterations,
            estimated=rank,
            dispersion=ratios,
            dispersion_deviate=deviates,
        )
        return CurveEstimates(
            *by_parameter(block, records, 1.0), statistics, [cure] if cure else []
        )
