"""The search for the best regular maximum: many short runs on a sample, and more care for the best.

A mixture's likelihood is often unbounded, so a run counts only if it ends at a regular maximum.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

import numpy as np

from symfit_core.estimators.likelihood.trends import trend_of
from symfit_core.estimators.mixture.alone import alone, pooled
from symfit_core.estimators.mixture.objective import EMRun, MixtureObjective
from symfit_core.estimators.mixture.regularity import Flaw, flaw_of, twins
from symfit_core.estimators.mixture.starts import Starts, standardised
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import spread
from symfit_core.problem.options import Options
from symfit_core.solvers.codes import COLLAPSED, CONVERGED, EXHAUSTED, RUNNING
from symfit_core.solvers.threads import in_threads
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ConvergenceError, DataError

MOST_ITERATIONS = 3_000
_TOLERANCE, _ROUGH_TOLERANCE, _SHORT_TOLERANCE = 1e-9, 1e-5, 1e-3
_SAMPLE_ROWS = 2_000
_FINALISTS = 3
# A kink is rounded off by the first of these widths in the search, and then by each in turn.
_ROUNDINGS = np.geomspace(0.1, 1e-7, 7)
# Work is rows times the problem's measure of a row. Past this a short run is worth a thread.
_THREADED_WORK = 20_000
_SHORT_RUN_WORK = 600_000
_DEAR_WORK = 50_000
_LARGER_WORK = 2_000_000


class Search:
    """One fit's search. `flaws` tells how its failed runs ended."""

    def __init__(self, whole: MixtureObjective, given: Array, options: Options) -> None:
        self.whole, self.setting, self.options, self.given = whole, whole.setting, options, given
        setting, definition, layout = self.setting, self.setting.definition, self.setting.layout
        self.random = np.random.default_rng(options.seed)
        self.flaws: list[Flaw] = []
        self.tries = self.collapses = 0
        self.effort = 4 if options.search is True else 1
        limited = np.isfinite(setting.lower) | np.isfinite(setting.upper)
        self.bounds = (setting.lower, setting.upper) if limited.any() else None
        own = layout.unknowns_by_component
        self.alike = definition.has_copies and all(
            np.array_equal(limit[mine], limit[own[0]])
            for limit in self.bounds or ()
            for mine in own
        )
        components = [] if setting.is_closed else definition.distinct_components
        self.is_curved = any(
            not one.is_familiar or trend_of(one.laws[0][0], one.statements[0], one.params).is_curved
            for one in components
            if one.params
        )
        # A component that differs from the rest is often a small one.
        self.size = max(
            _SAMPLE_ROWS * (1 if self.alike else 3), layout.size * (30 if whole.rows.codes else 5)
        )
        self.sample = self._sampled(self.size)
        self.base = self._valid(pooled(self.sample, given, options))
        if setting.is_closed and not np.isnan(given[: -layout.k]).all():
            # What is missing comes from the data, and must not be blamed on the start.
            moments = pooled(self.sample, np.full(layout.size, math.nan), options)
            if setting.is_positive(moments) and not setting.is_positive(self.base):
                raise DataError(
                    "In start, a spread is not positive, or a covariance not positive "
                    "definite. Correct it, or leave it out."
                )

    def _valid(self, theta: Array) -> Array:
        return self.setting.layout.balanced(theta, self.setting.lower, self.setting.upper)

    def _sampled(self, size: int, certain: Codes | None = None) -> MixtureObjective:
        """About so many rows. If some are certain to be in it, the rest get their weights."""
        whole = self.whole
        if whole.rows.count <= 2 * size:
            result = whole
        elif certain is None:
            result = MixtureObjective(self.setting, whole.rows.take(self._drawn(size)))
        else:
            drawn = np.setdiff1d(self._drawn(size), certain, assume_unique=True)
            rows = whole.rows.take(np.append(drawn, certain))
            counts = rows.columns.get(COUNTS, np.ones(rows.count))
            counts[: len(drawn)] *= (whole.rows.count - len(certain)) / len(drawn)
            result = MixtureObjective(
                self.setting, replace(rows, columns=rows.columns | {COUNTS: counts})
            )
        result.rounding_width = _ROUNDINGS[0] * self.setting.has_kink
        return result

    def _drawn(self, size: int) -> Codes:
        edges = np.linspace(0, self.whole.rows.count, size + 1).astype(np.intp)
        return self.random.integers(edges[:-1], edges[1:])

    def from_start(self) -> EMRun | None:
        """The regular maximum that the user's start leads to, if it leads to one."""
        run = self._run(self._sampled(10 * self.size), self.base, 200, _SHORT_TOLERANCE)
        if run.objective is not self.whole and not self._goes_on(run):
            run = self._run(self.whole, self.base, 0, 0)
        return self.finished(run)

    def best(self, known: EMRun | None) -> EMRun | None:
        """The best regular maximum that is found. It may be one that is known already."""
        if self.setting.layout.k == 1:
            start = self._seeded(self.whole, self.base, np.ones((1, self.whole.rows.count)), 100)
            return self.finished(start)
        finalists = self._explored(self.sample)
        if not finalists and self.sample is not self.whole:
            # A small sample may hold too little of a component.
            self.sample = self._sampled(10 * self.size)
            finalists = self._explored(self.sample)
        if finalists and self.sample is self.whole:
            finalists = self._improved(self.whole, finalists)
        elif finalists:
            finalists = self._on_more_rows(finalists)
        if finalists and known is not None:
            same = self._run(finalists[0].objective, known.theta, 150, _ROUGH_TOLERANCE)
            if self._goes_on(same) and _is_known(same, finalists[:1], 1e-7):
                return known
        return next(filter(None, map(self.finished, finalists)), None)

    def _explored(self, objective: MixtureObjective) -> list[EMRun]:
        """The best distinct maxima from fresh starts. Drawing stops once most starts agree."""
        starts, found = self._starts(objective), list[EMRun]()
        frugal = self._is_frugal(objective)
        for batch in range(2 if frugal else 4 * self.effort):
            shares = list(starts.batch(self.alike, frugal and batch == 0))
            bases = [
                self._fitted_apart(objective, one) if self.is_curved and i % 3 == 0 else self.base
                for i, one in enumerate(shares)
            ]
            runs = self._short_runs(objective, bases, shares)
            found = self._regular(objective, found + runs)
            self.tries += len(runs)
            self.collapses += sum(run.status == COLLAPSED for run in runs)
            agree = (
                sum(abs(run.cost - found[0].cost) < _margin(run, 3e-4) for run in runs)
                if found
                else 0
            )
            if batch + 1 >= self.effort and agree > len(shares) * (0.6 if batch == 0 else 0.2):
                break
        return found

    def _on_more_rows(self, finalists: list[EMRun]) -> list[EMRun]:
        """Rank on a larger sample, with the rows that are worst explained: perhaps a cluster."""
        log_density = np.concatenate(
            [
                MixtureObjective(self.setting, rows).posterior(
                    finalists[0].theta, self.options.threads
                )[-1]
                for rows in self.whole.rows.chunks(4_000_000 // (self.setting.layout.k + 1) // 8)
            ]
        )
        count = self.size // 8
        worst = np.argpartition(np.nan_to_num(log_density, copy=False, nan=-math.inf), count)[
            :count
        ]
        del log_density
        affordable = min(
            self.whole.rows.count // 8, _LARGER_WORK // (self.whole.row_sum.row_work + 30)
        )
        larger = self._sampled(max(2 * self.size, affordable), worst)
        for run in finalists:
            run.resume(larger, 5, _SHORT_TOLERANCE).solve(self.options.threads)
        found = self._regular(larger, finalists, wanted=2) or self._explored(larger)
        return self._improved(larger, found)

    def _improved(self, objective: MixtureObjective, found: list[EMRun]) -> list[EMRun]:
        """Move one component at a time, for as long as that leads to a better maximum."""
        starts, setting = self._starts(objective), self.setting
        law, rows = setting.definition.laws[0][0], objective.rows
        bumps = len(starts.points) == 1 and not (
            law.discrete or rows.codes or setting.sampling.censoring
        )
        movable = [j for j, slots in enumerate(setting.slots) if slots]
        for _ in range(2 * setting.layout.k if found else 0):
            best = found[0]
            posterior = objective.posterior(best.theta, self.options.threads)
            shares = list(
                starts.moves(posterior, movable, self.alike, bumps, self._is_frugal(objective))
            )
            bases = [
                self._fitted_apart(objective, one) if self.is_curved else self.base
                for one in shares
            ]
            runs = self._short_runs(objective, bases, shares)
            close = [run for run in runs if run.cost < best.cost + _margin(best, 1e-2)]
            found = self._regular(objective, found + close)
            if found[0].cost > best.cost - _margin(best, 1e-4):
                break
        return found

    def _is_frugal(self, objective: MixtureObjective) -> bool:
        """Whether runs are so dear that the unlikely ones are left out."""
        return self.effort == 1 and objective.row_count * objective.row_sum.row_work > _DEAR_WORK

    def _starts(self, objective: MixtureObjective) -> Starts:
        definition, rows = self.setting.definition, objective.rows
        points = evaluate([law.response for law in definition.laws[0]], rows.columns)
        responses, predictors = len(points), definition.statement_predictors[0]
        for j, one in enumerate(definition.distinct_components if definition.predictors else []):
            if (law := one.laws[0][0]).trend and len(one.laws[0]) == 1 and one.predictors:
                values = self.setting.inputs(j, rows, self.base)
                trend, target = evaluate(law.filled(law.trend), values)
                points = [np.where(np.isfinite(target - trend), target - trend, 0)]
                break
        placed = standardised(
            np.array(points + [rows.columns[name] for name in predictors]), objective.counts
        )
        return Starts(placed, responses, objective.counts, self.setting.fewest, self.random)

    def _fitted_apart(self, objective: MixtureObjective, shares: Array) -> Array:
        """Where a component's own likelihood has several maxima, its own search finds the start."""
        theta = self.base.copy()
        for j, own in enumerate(self.setting.layout.unknowns_by_component):
            rows: Rows = objective.rows.take(np.flatnonzero(shares[j] > 0.5))
            try:
                theta[own[:-1]] = alone(self.setting, j, rows, self.given, self.options, False)[
                    own[:-1]
                ]
            except (DataError, ConvergenceError):
                continue
        return theta

    def _run(
        self, objective: MixtureObjective, theta: Array, iterations: int, tolerance: float
    ) -> EMRun:
        run = EMRun(objective, theta, self.bounds, iterations=iterations, tolerance=tolerance)
        run.solve(self.options.threads)
        return run

    def _seeded(
        self, objective: MixtureObjective, base: Array, shares: Array, iterations: int
    ) -> EMRun:
        run = EMRun(objective, base, self.bounds, iterations=iterations, tolerance=_SHORT_TOLERANCE)
        return run.solve_from(shares * objective.counts)

    def _short_runs(
        self, objective: MixtureObjective, bases: list[Array], shares: list[Array]
    ) -> list[EMRun]:
        work = objective.row_count * objective.row_sum.row_work
        iterations = min(max(_SHORT_RUN_WORK // work, 10), 60)
        threads = self.options.threads if work > _THREADED_WORK else 1

        def seeded(start: tuple[Array, Array]) -> EMRun:
            return self._seeded(objective, *start, iterations)

        return list(in_threads(seeded, zip(bases, shares, strict=True), threads))

    def _goes_on(self, run: EMRun) -> bool:
        if run.status in (CONVERGED, EXHAUSTED, RUNNING):
            return True
        self.flaws += filter(None, [flaw_of(run)])
        return False

    def _regular(
        self, objective: MixtureObjective, runs: Iterable[EMRun], wanted: int = _FINALISTS
    ) -> list[EMRun]:
        """Take the most promising runs to their ends: the best distinct ones that are regular."""
        found: list[EMRun] = []
        for run in sorted(filter(self._goes_on, runs), key=lambda run: run.cost):
            if len(found) >= wanted or (found and run.cost > found[0].cost + _margin(run, 0.03)):
                break
            if run.status == CONVERGED and _is_known(run, found, 1e-5):
                continue
            if run.tolerance > _ROUGH_TOLERANCE:
                run.resume(objective, 150, _ROUGH_TOLERANCE).solve(self.options.threads)
            if not self._goes_on(run) or _is_known(run, found, 1e-6):
                continue
            if flaw := flaw_of(run, patient=True):
                self.flaws.append(flaw)
            else:
                found.append(run)
        return sorted(found, key=lambda run: run.cost)

    def finished(self, run: EMRun) -> EMRun | None:
        """The maximum itself on all rows, if it is regular."""
        settled = False
        for width in _ROUNDINGS if self.setting.has_kink else [0.0]:
            if not self._goes_on(run):
                return None
            self.whole.rounding_width = width
            run.resume(self.whole, 200 if width else MOST_ITERATIONS, _TOLERANCE)
            run.solve(self.options.threads, self.options.progress)
            # The maximum at one width is within about that width of the true log-likelihood.
            settled |= 0 < width < 2e-4 and run.decrement < 1e-2
            if settled and run.cost < math.inf:
                run.status = CONVERGED
        self.whole.rounding_width = _ROUNDINGS[0] * self.setting.has_kink
        if flaw := flaw_of(run) or twins(self.sample, run):
            self.flaws.append(flaw)
            return None
        return run

    def with_positive_signs(self, theta: Array) -> Array:
        """The same mixture with fewer negative values: a width that is squared has no sign."""
        setting = self.setting
        flippable = (theta < 0) & (-theta <= setting.upper) & ~(self.given < 0) & self.is_curved
        if not flippable.any():
            return theta
        sample = MixtureObjective(setting, self.whole.rows.take(spread(self.whole.rows.count, 256)))
        density = sample.posterior(theta)[-1]
        for own in setting.layout.unknowns_by_component:
            places = own[flippable[own]].tolist()
            for chosen in (*combinations(places, 1), *combinations(places[:8], 2)):
                other = theta.copy()
                other[list(chosen)] = abs(theta[list(chosen)])
                if np.allclose(sample.posterior(other)[-1], density, rtol=1e-9, atol=1e-9):
                    theta = other
        return theta

    def final_cost(self, run: EMRun) -> float:
        """-2 log L at the end of a run, with no kink rounded off."""
        self.whole.rounding_width = 0
        return EMRun(self.whole, run.theta).probe().cost if self.setting.has_kink else run.cost


def _margin(run: EMRun, share: float) -> float:
    """So much of the cost an observation."""
    return share * run.cost_scale


def _is_known(run: EMRun, found: list[EMRun], share: float) -> bool:
    return any(abs(run.cost - other.cost) < _margin(run, share) for other in found)
