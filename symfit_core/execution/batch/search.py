"""The search for a better optimum, for many curves at once.

All curves try the same values, drawn from the predictors alone, so that no curve's result rests
on another's response.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from symfit_core.execution.batch.block import Block
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import spread
from symfit_core.search.draws import Sampler
from symfit_core.search.policy import CLEARLY_BETTER, merits_search
from symfit_core.solvers.batch_driver import Records
from symfit_core.solvers.residual_check import FAINT, PATTERNED, WAVE, WEAK
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask

_DRAWS_A_PARAMETER, _TRIES, _MORE_EFFORT = 24, 2, 5
_SCREENED_ROWS = 128
_JOBS_AT_ONCE = 40_000
_MOST_SWEEPS = 3
# With so much of the variation left, another feature in the data may be the larger one.
_LEFT_BY_A_FEATURE = 0.1


class BatchSearch:
    """Least squares on a block, from its starts or none."""

    def __init__(self, block: Block, search: Any, seed: Any) -> None:
        self.block, self.plan, self.engine, self.search = block, block.plan, block.engine(), search
        self.random = np.random.default_rng(seed)
        self.starts, self.nonlinear = (
            block.starts(),
            np.array([name in self.plan.nonlinear for name in self.plan.free], bool),
        )
        self.confirmed = np.zeros(block.count, bool)

    @cached_property
    def records(self) -> Records:
        """The best fits so far."""
        return Records.starting(self.starts)

    def run(self) -> Mask:
        """Fit what can be fitted here, and say which curves those are."""
        plan, starts = self.plan, self.starts
        hinted = ~np.isnan(starts[:, self.nonlinear]).any(axis=1)
        given = np.flatnonzero(hinted)
        checks = self.search is not False and bool(plan.nonlinear)
        found = self.engine.solve(
            given, self.completed(given, starts[given]), check=checks, damps=checks
        )
        if hinted.all():
            self.records = found
        else:
            self.records[given] = found
        records = self.records
        self.confirmed[given] = found.sound
        if not plan.nonlinear or (self.search is False and hinted.all()):
            return records.sound
        if self._can_search:
            self._try(np.flatnonzero(~hinted), starts, 1)
            again = self._suspects(self.search is True) if checks else given[:0]
            self._try(again[~np.isnan(starts[again][:, self.nonlinear]).all(axis=1)], None, 1)
            self._sweep(np.union1d(again, np.flatnonzero(~hinted)))
            self._try(again[~self._convincing(again)], None, _MORE_EFFORT)
        suspects, accepted = self._suspects(False), records.sound
        # A curve without a feature leaves noise, in which there is nothing more to find.
        blank = (
            (records.findings & PATTERNED == 0)
            & self._can_search
            & (len(plan.structure.groups) < 2)
        )
        accepted[suspects] &= self._convincing(suspects) | blank[suspects]
        return accepted & (self.search is not True or self._can_search)

    @property
    def _can_search(self) -> bool:
        """A frequency needs each curve's own periodogram, and a break a scan."""
        waves = WAVE in self.plan.amplitude_marks.values() or self.plan.structure.phases
        return self.engine.has_lockstep and not (waves or self.plan.switching)

    def _suspects(self, all_of_them: bool) -> Codes:
        records = self.records
        return np.flatnonzero(
            ~records.sound
            | merits_search(records.findings, records.at_bound, self.plan)
            | all_of_them
        )

    def _convincing(self, curves: Codes) -> Mask:
        """A fit that two ways led to may just be inexact, if no other feature could mend it."""
        findings, some = self.records.findings[curves], self.block.some(curves)
        alone = len(self.plan.structure.groups) < 2
        explains = alone and self.records.cost[
            curves
        ] * some.scale**2 < _LEFT_BY_A_FEATURE * some.variation(True)
        sound = self.records.sound[curves] & self.confirmed[curves]
        return sound & (findings & (WEAK | FAINT) == 0) & ((findings & PATTERNED == 0) | explains)

    def completed(self, curves: Codes, points: Array) -> Array:
        """The points, with the linear unknowns solved for where one of them is NaN."""
        lacking = np.flatnonzero(np.isnan(points).any(axis=1))
        if not len(lacking) or not self.plan.nonlinear:
            return np.nan_to_num(points, nan=0.0) if len(lacking) else points
        points = points.copy()
        points[lacking] = self.projected(self.block, curves[lacking], points[lacking])[0]
        return points

    def projected(self, block: Block, curves: Codes, points: Array) -> tuple[Array, Array]:
        """The points with their best linear unknowns, and the costs there."""
        free, nonlinear = self.plan.free, self.nonlinear
        result = np.array(points)
        if self.engine.bounds is not None:
            bounds = (
                self.engine.bounds[curves] if self.engine.bounds.ndim > 1 else self.engine.bounds
            )
            result = np.clip(result, bounds[..., : len(free)], bounds[..., len(free) :])
        if nonlinear.all():
            return result, block.engine().costs(curves, result)
        inner = replace(block, fixed=block.fixed | dict.fromkeys(self.plan.nonlinear, 0.0))
        engine = inner.engine()
        constants = (
            engine.constants[curves]
            if engine.constants.ndim > 1
            else np.tile(engine.constants, (len(curves), 1))
        )
        constants[:, [inner.plan.shape.fixed.index(name) for name in self.plan.nonlinear]] = result[
            :, nonlinear
        ]
        zeros = np.zeros((len(curves), len(free) - len(self.plan.nonlinear)))
        found = engine.solve(curves, zeros, constants=constants, one_step=engine.has_lockstep)
        result[:, ~nonlinear] = np.nan_to_num(found.theta)
        return result, found.cost

    def _draws(self, count: int) -> Array:
        """Values of the nonlinear unknowns, a draw to a row."""
        block, objective = self.block, self.engine.objective
        count_of_rows = len(next(iter(block.sample.values()), [0]))
        columns = {name: block.sample.get(name, np.ones(count_of_rows)) for name in block.columns}
        rows = Rows(columns, count_of_rows)
        rows = rows.take(np.flatnonzero(np.isfinite(list(columns.values())).all(axis=0)))
        drawn = np.full((count, len(self.nonlinear)), math.nan)
        if rows.count:
            sample, bounds = (
                objective.with_rows([rows.take(np.argsort(next(iter(rows.columns.values()))))]),
                self.engine.bounds,
            )
            lower, upper = (
                (None, None) if bounds is None else np.split(np.atleast_2d(bounds), 2, axis=1)
            )
            limits = (
                None if lower is None or upper is None else (lower.min(axis=0), upper.max(axis=0))
            )
            values = Sampler(sample, sample, limits, self.random).draw(
                count, self.plan.nonlinear, {}
            )
            drawn[:, self.nonlinear] = np.transpose([values[name] for name in self.plan.nonlinear])
        return drawn

    def _try(self, curves: Codes, known: Array | None, effort: int) -> None:
        """Screen draws for the unknowns that are not known, and fit from the best few."""
        # Each round has its own draws, whichever curves needed the rounds before it.
        random, (self.random,) = self.random, self.random.spawn(1)
        if not len(curves):
            self.random = random
            return
        names = (
            len(self.plan.nonlinear)
            if known is None
            else np.isnan(known[curves][:, self.nonlinear]).sum(axis=1).max()
        )
        draws, self.random = self._draws(effort * _DRAWS_A_PARAMETER * int(names)), random
        block, tries = self.block, _TRIES + effort
        if block.length > 2 * _SCREENED_ROWS:
            thin = spread(block.length, _SCREENED_ROWS * (1 + (effort > 1)))
            block = replace(
                block,
                columns={
                    name: np.ascontiguousarray(c[..., thin]) for name, c in block.columns.items()
                },
            )
        for some in np.array_split(curves, -(-len(curves) * len(draws) // _JOBS_AT_ONCE)):
            points = np.tile(draws, (len(some), 1, 1))
            if known is not None:
                np.copyto(
                    points, known[some, None], where=~np.isnan(known[some, None]) & self.nonlinear
                )
            points, costs = self.projected(
                block, np.repeat(some, len(draws)), points.reshape(-1, points.shape[2])
            )
            # The very best draws share one basin, so later tries are spaced out.
            ranks = np.minimum(np.arange(tries) * (np.arange(tries) + 1) // 2, len(draws) - 1)
            best = (
                np.argsort(costs.reshape(len(some), -1), axis=1)[:, ranks]
                + len(draws) * np.arange(len(some))[:, None]
            )
            for chosen in best.T:
                self._offer(some, points[chosen])

    def _offer(self, curves: Codes, points: Array) -> None:
        """Keep each new optimum that is better, and note when one repeats the best."""
        records, found = self.records, self.engine.solve(curves, points, check=True)
        cost, sound = records.cost[curves], records.sound[curves]
        freedom = max(self.block.length - points.shape[1], 1)
        # An optimum that the user's start led to gives way only to a clearly better one.
        own = ~np.isnan(self.starts[curves][:, self.nonlinear]).any(axis=1) & (
            self.search is not True
        )
        margin = np.where(
            own & sound, CLEARLY_BETTER / freedom, np.where(found.sound & ~sound, -1e-7, 1e-7)
        )
        with np.errstate(invalid="ignore"):
            better = found.cost * (1 + margin) < cost
            same = found.sound & (abs(found.cost - cost) <= 1e-6 * cost)
        self.confirmed[curves] = np.where(better & ~same, False, self.confirmed[curves] | same)
        records[curves[better]] = found[better]

    def _sweep(self, curves: Codes) -> None:
        """Draw one feature at a time afresh, for as long as that helps."""
        groups, records = self.plan.structure.groups, self.records
        for _ in range(_MOST_SWEEPS if len(groups) > 1 else 0):
            before = records.cost[curves]
            for group in groups:
                known = records.theta.copy()
                known[:, [self.plan.free.index(name) for name in group]] = math.nan
                self._try(curves, known, 1)
            curves = curves[records.cost[curves] < before * (1 - 1e-3)]
