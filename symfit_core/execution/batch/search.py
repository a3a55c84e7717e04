"""The search for a better optimum, for many curves at once.

All curves try the same values, drawn from the predictors alone, so that no curve's result rests
on another's response.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from symfit_core.execution.batch.block import Block, are_complete
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import spread
from symfit_core.search.draws import Sampler
from symfit_core.search.policy import merits_search
from symfit_core.search.tolerances import CLEARLY_BETTER, LEAST_GAIN, SAME_OPTIMUM, TIE
from symfit_core.solvers.batch_driver import Records
from symfit_core.solvers.residual_check import FAINT, PATTERNED, WAVE, WEAK
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask, Seed

# A round screens this many draws for each unknown, times its effort.
_DRAWS_A_PARAMETER = 24
# It then fits from this many of the best, plus its effort.
_TRIES = 2
# The effort of the last round, for the curves that are still in doubt.
_MORE_EFFORT = 5
# Draws are screened on this many points of a long curve, and with more effort on twice as many.
_SCREENED_ROWS = 128
# The most pairs of a curve and a draw in one call, which keeps the memory flat.
_SCREENED_AT_ONCE = 40_000
_MOST_SWEEPS = 3
# With so much of the variation left, another feature in the data may be the larger one.
_LEFT_BY_A_FEATURE = 0.1


class BatchSearch:
    """Least squares on a block, from its starts or none. `search` and `seed` are a fit's options.

    Its methods take `curves` as places in the block, and `points` with a row of unknowns for each.
    """

    def __init__(
        self, block: Block, search: Literal["auto"] | bool = False, seed: Seed = 0
    ) -> None:
        self.block = block
        self.plan = block.plan
        self.engine = block.engine()
        self.search = search
        self.random = np.random.default_rng(seed)
        self.starts = block.starts()
        # Which unknowns are nonlinear, and which curves have a start for all of those.
        self.nonlinear = np.array([name in self.plan.nonlinear for name in self.plan.free], bool)
        self.has_start = are_complete(self.starts[:, self.nonlinear])
        # Which curves' best optimum is that of their start, or has been reached twice.
        self.confirmed = np.zeros(block.count, bool)

    @cached_property
    def records(self) -> Records:
        """The best fits so far."""
        return Records.starting(self.starts)

    def run(self) -> Mask:
        """Fit what can be fitted here, and say which curves those are."""
        self._fit_from_starts()
        records = self.records
        if not self.plan.nonlinear or (self.search is False and self.has_start.all()):
            return records.sound
        accepted_blank = np.zeros(self.block.count, bool)
        if self._can_search:
            self._search()
            if self._has_one_feature:
                # A curve without the feature leaves noise, in which there is nothing more to find.
                accepted_blank = records.findings & PATTERNED == 0
        elif self.search is True:
            return np.zeros(self.block.count, bool)
        suspects = self._suspects()
        accepted = records.sound
        accepted[suspects] &= self._convincing(suspects) | accepted_blank[suspects]
        return accepted

    def _fit_from_starts(self) -> None:
        curves = np.flatnonzero(self.has_start)
        checks = self.search is not False and bool(self.plan.nonlinear)
        starts = self.completed(curves, self.starts[curves])
        found = self.engine.solve(curves, starts, check=checks, damps=checks)
        if self.has_start.all():
            self.records = found
        else:
            self.records[curves] = found
        self.confirmed[curves] = found.sound

    def _search(self) -> None:
        """Draw what the starts lack, and then all nonlinear unknowns where a fit looks poor."""
        unstarted = np.flatnonzero(~self.has_start)
        self._try(unstarted, known=self.starts)
        suspects = np.empty(0, np.intp)
        if self.search is not False:
            suspects = self.block.curves if self.search is True else self._suspects()
        # A curve with no start at all has just had this round.
        self._try(suspects[~np.isnan(self.starts[suspects][:, self.nonlinear]).all(axis=1)])
        self._sweep(np.union1d(suspects, unstarted))
        self._try(suspects[~self._convincing(suspects)], effort=_MORE_EFFORT)

    @property
    def _can_search(self) -> bool:
        """A frequency needs each curve's own periodogram, and a break a scan."""
        waves = WAVE in self.plan.amplitude_marks.values() or self.plan.structure.phases
        return self.engine.has_lockstep and not (waves or self.plan.switching)

    @property
    def _has_one_feature(self) -> bool:
        return len(self.plan.structure.groups) < 2

    def _suspects(self) -> Codes:
        """The curves whose best fit so far is unsound, or merits a search."""
        records = self.records
        looks_poor = merits_search(records.findings, records.at_bound, self.plan)
        return np.flatnonzero(~records.sound | looks_poor)

    def _convincing(self, curves: Codes) -> Mask:
        """Which fits are confirmed, and leave no pattern that another optimum could mend."""
        records = self.records
        findings = records.findings[curves]
        is_close = findings & PATTERNED == 0
        if self._has_one_feature:
            # If the feature explains nearly all, the model may just be inexact.
            some = self.block.some(curves)
            rss = records.cost[curves] * some.scale**2
            is_close |= rss < _LEFT_BY_A_FEATURE * some.total_sum_of_squares(about_mean=True)
        is_strong = findings & (WEAK | FAINT) == 0
        return records.sound[curves] & self.confirmed[curves] & is_strong & is_close

    def completed(self, curves: Codes, points: Array) -> Array:
        """The points, with the linear unknowns solved for where one of them is NaN."""
        lacking = np.flatnonzero(~are_complete(points))
        if not len(lacking):
            return points
        if not self.plan.nonlinear:
            return np.nan_to_num(points, nan=0.0)
        points = points.copy()
        points[lacking], _ = self.projected(self.block, curves[lacking], points[lacking])
        return points

    def projected(self, block: Block, curves: Codes, points: Array) -> tuple[Array, Array]:
        """The points with their best linear unknowns, and the costs there.

        `block` is the search's own, or the same curves at fewer points.
        """
        nonlinear = self.nonlinear
        points = np.array(points)
        if (bounds := self.engine.bounds) is not None:
            lower, upper = np.split(bounds[curves] if bounds.ndim > 1 else bounds, 2, axis=-1)
            points = np.clip(points, lower, upper)
        if nonlinear.all():
            return points, block.engine().costs(curves, points)
        # With the nonlinear unknowns as constants, one step solves for the others.
        linear = block.holding(dict.fromkeys(self.plan.nonlinear, 0.0))
        engine = linear.engine()
        if engine.constants.ndim > 1:
            constants = engine.constants[curves]
        else:
            constants = np.tile(engine.constants, (len(curves), 1))
        places = [linear.plan.shape.fixed.index(name) for name in self.plan.nonlinear]
        constants[:, places] = points[:, nonlinear]
        zeros = np.zeros((len(curves), len(linear.plan.free)))
        found = engine.solve(curves, zeros, constants=constants, one_step=engine.has_lockstep)
        points[:, ~nonlinear] = np.nan_to_num(found.theta)
        return points, found.cost

    def _draws(self, count: int, random: np.random.Generator) -> Array:
        """`count` points with values for the nonlinear unknowns, and NaN for the others."""
        sample = self.block.sample
        size = len(next(iter(sample.values()), [0]))
        columns = {name: sample.get(name, np.ones(size)) for name in self.block.columns}
        finite = np.flatnonzero(np.isfinite(list(columns.values())).all(axis=0))
        drawn = np.full((count, len(self.nonlinear)), math.nan)
        if not len(finite):
            return drawn
        order = np.argsort(next(iter(columns.values()))[finite])
        objective = self.engine.objective.with_rows([Rows(columns, size).take(finite[order])])
        widest = None
        if self.engine.bounds is not None:
            lower, upper = np.split(np.atleast_2d(self.engine.bounds), 2, axis=1)
            widest = lower.min(axis=0), upper.max(axis=0)
        values = Sampler(objective, objective, widest, random).draw(count, self.plan.nonlinear, {})
        drawn[:, self.nonlinear] = np.transpose([values[name] for name in self.plan.nonlinear])
        return drawn

    def _try(self, curves: Codes, known: Array | None = None, effort: int = 1) -> None:
        """One round: screen draws, and fit from the best few.

        `known` has a row for each curve of the block. Only its NaN are drawn.
        """
        # Each round has its own draws, whichever curves needed the rounds before it.
        (random,) = self.random.spawn(1)
        if not len(curves):
            return
        unknowns = len(self.plan.nonlinear)
        if known is not None:
            unknowns = int(np.isnan(known[curves][:, self.nonlinear]).sum(axis=1).max())
        draws = self._draws(effort * _DRAWS_A_PARAMETER * unknowns, random)
        thinned = self._thinned(_SCREENED_ROWS if effort == 1 else 2 * _SCREENED_ROWS)
        # The very best draws share one basin, so later tries are spaced out: 0, 1, 3, 6, ...
        ranks = np.minimum(np.arange(_TRIES + effort).cumsum(), len(draws) - 1)
        for some in np.array_split(curves, math.ceil(len(curves) * len(draws) / _SCREENED_AT_ONCE)):
            points = np.tile(draws, (len(some), 1, 1))
            if known is not None:
                own = known[some, None]
                np.copyto(points, own, where=~np.isnan(own) & self.nonlinear)
            pairs = points.reshape(-1, draws.shape[1])
            points, costs = self.projected(thinned, np.repeat(some, len(draws)), pairs)
            order = np.argsort(costs.reshape(len(some), -1), axis=1)
            firsts = len(draws) * np.arange(len(some))
            for rank in ranks:
                self._offer(some, points[firsts + order[:, rank]])

    def _thinned(self, length: int) -> Block:
        """The block at `length` evenly spread points, if its curves are long."""
        block = self.block
        if block.length <= 2 * _SCREENED_ROWS:
            return block
        kept = spread(block.length, length)
        columns = {
            name: np.ascontiguousarray(column[..., kept]) for name, column in block.columns.items()
        }
        return replace(block, columns=columns)

    def _offer(self, curves: Codes, points: Array) -> None:
        """Fit from the points. Keep each optimum that is better, and note one that is the same."""
        records = self.records
        found = self.engine.solve(curves, points, check=True)
        cost = records.cost[curves]
        was_sound = records.sound[curves]
        margin = np.where(found.sound & ~was_sound, -TIE, TIE)
        if self.search is not True:
            # An optimum that the user's start led to gives way only to a clearly better one.
            freedom = max(self.block.length - points.shape[1], 1)
            margin[self.has_start[curves] & was_sound] = CLEARLY_BETTER / freedom
        with np.errstate(invalid="ignore"):
            better = found.cost * (1 + margin) < cost
            same = found.sound & (abs(found.cost - cost) <= SAME_OPTIMUM * cost)
        self.confirmed[curves] = same | (self.confirmed[curves] & ~better)
        records[curves[better]] = found[better]

    def _sweep(self, curves: Codes) -> None:
        """Draw one feature at a time afresh, for as long as that helps."""
        if self._has_one_feature:
            return
        records = self.records
        for _ in range(_MOST_SWEEPS):
            before = records.cost[curves]
            for group in self.plan.structure.groups:
                known = records.theta.copy()
                known[:, self.block.places(group)] = math.nan
                self._try(curves, known)
            curves = curves[records.cost[curves] < before * (1 - LEAST_GAIN)]
