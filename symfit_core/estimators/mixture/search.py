"""The search for the best regular maximum: many short runs on a sample, and more care for the best.

A mixture's likelihood is often unbounded, so a run counts only if it ends at a regular maximum.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from symfit_core.estimators.likelihood.trends import trend_of
from symfit_core.estimators.mixture.alone import alone, pooled
from symfit_core.estimators.mixture.objective import EMRun, MixtureObjective
from symfit_core.estimators.mixture.regularity import Flaw, flaw_of, twins
from symfit_core.estimators.mixture.setting import Setting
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
# A short run only ranks its start, a rough one tells maxima apart, and a final one is the answer.
_SHORT_TOLERANCE, _ROUGH_TOLERANCE, _FINAL_TOLERANCE = 1e-3, 1e-5, 1e-9
_ROUGH_ITERATIONS = 150
# The rows of the first sample, if the components are alike.
_SAMPLE_ROWS = 2_000
# How many distinct maxima are kept, in case the best turns out not to be regular.
_FINALISTS = 3
# A kink is rounded off by the first of these widths in the search, and then by each in turn.
_ROUNDINGS = np.geomspace(0.1, 1e-7, 7)
# The maximum at one width is within about that width of the true log-likelihood. So a run has
# settled once it ends below this width with a step of under so many standard errors.
_NARROW, _SETTLED = 2e-4, 1e-2

# Differences in -2 log L, for each observation. A short run within this of the best agrees with it.
_AGREEING = 3e-4
# A run from a fresh start, or from a moved component, that is further behind will not catch up.
_HOPELESS, _HOPELESS_MOVE = 0.03, 0.01
# A round of moves that gains less is the last.
_LEAST_GAIN = 1e-4
# Runs this close are at one maximum: after short runs, after rough ones, and beside the start's.
_SAME_SHORT, _SAME_ROUGH, _SAME_AS_START = 1e-5, 1e-6, 1e-7
# Drawing stops when this share of the first batch of starts agrees, or that of a later batch.
_FIRST_QUORUM, _LATER_QUORUM = 0.6, 0.2

# Work is rows times the problem's measure of a row. Past this a short run is worth a thread.
_THREADED_WORK = 20_000
# The work of all the steps of a short run, which are between these numbers.
_SHORT_RUN_WORK, _SHORT_ITERATIONS = 600_000, (10, 60)
# With more work in a pass, the unlikely starts are left out.
_COSTLY_WORK = 50_000
# The work of a pass over the larger sample, in which a row costs this much beside its sums.
_LARGER_WORK, _ROW_OVERHEAD = 2_000_000, 30
# The posterior of all rows is formed in chunks of so many numbers.
_POSTERIOR_CELLS = 500_000

# A change of signs is void if it leaves the log-densities of so many rows the same to this much.
_COMPARED_ROWS, _SAME = 256, 1e-9
# The most signs of a component that are also tried in pairs.
_MOST_PAIRED = 8


class Search:
    """One fit's search, from the start `given` with NaN for its gaps. `flaws` are its failures."""

    def __init__(self, whole: MixtureObjective, given: Array, options: Options) -> None:
        self.whole = whole
        self.setting = setting = whole.setting
        self.given = given
        self.options = options
        layout = setting.layout
        self.random = np.random.default_rng(options.seed)
        self.flaws: list[Flaw] = []
        self.tries = self.collapses = 0
        self.effort = 4 if options.search is True else 1
        self.bounds = (setting.lower, setting.upper) if setting.is_bounded.any() else None
        self.alike = _are_interchangeable(setting)
        self.is_curved = _has_curved_component(setting)
        # The rows of the first sample. A component that differs from the rest is often a small one.
        for_components = _SAMPLE_ROWS if self.alike else 3 * _SAMPLE_ROWS
        for_unknowns = layout.size * (30 if whole.rows.codes else 5)
        self.size = max(for_components, for_unknowns)
        self.sample = self._sampled(self.size)
        # Where the first M-step of each run begins.
        self.base = layout.balanced(
            pooled(self.sample, given, options), setting.lower, setting.upper
        )
        if setting.is_closed and not np.isnan(given[layout.arguments]).all():
            # What is missing comes from the data, and must not be blamed on the start.
            moments = pooled(self.sample, np.full(layout.size, math.nan), options)
            if setting.is_positive(moments) and not setting.is_positive(self.base):
                raise DataError(
                    "In start, a spread is not positive, or a covariance not positive "
                    "definite. Correct it, or leave it out."
                )

    @property
    def mostly_collapsed(self) -> bool:
        """Whether at least half of the runs from fresh starts collapsed."""
        return 2 * self.collapses >= self.tries > 0

    def _sampled(self, size: int, certain: Codes | None = None) -> MixtureObjective:
        """A sample of about `size` rows. Beside the `certain` ones, the rest get larger counts."""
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
        result.rounding_width = _ROUNDINGS[0] if self.setting.has_kink else 0
        return result

    def _drawn(self, size: int) -> Codes:
        """One random row from each of `size` equal stretches."""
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
            same = self._run(
                finalists[0].objective, known.theta, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE
            )
            if self._goes_on(same) and _is_known(same, finalists[:1], _SAME_AS_START):
                return known
        return next(filter(None, map(self.finished, finalists)), None)

    def _explored(self, objective: MixtureObjective) -> list[EMRun]:
        """The best distinct maxima from fresh starts. Drawing stops once most starts agree."""
        starts = self._starts(objective)
        found: list[EMRun] = []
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
            agreeing = sum(_is_known(run, found[:1], _AGREEING) for run in runs)
            quorum = _FIRST_QUORUM if batch == 0 else _LATER_QUORUM
            if batch + 1 >= self.effort and agreeing > quorum * len(runs):
                break
        return found

    def _on_more_rows(self, finalists: list[EMRun]) -> list[EMRun]:
        """Rank on a larger sample, with the rows that are worst explained: perhaps a cluster."""
        worst = self._least_likely(finalists[0].theta, self.size // 8)
        row_work = self.whole.row_sum.row_work + _ROW_OVERHEAD
        affordable = min(self.whole.rows.count // 8, _LARGER_WORK // row_work)
        larger = self._sampled(max(2 * self.size, affordable), worst)
        for run in finalists:
            run.resume(larger, 5, _SHORT_TOLERANCE).solve(self.options.threads)
        found = self._regular(larger, finalists, wanted=2) or self._explored(larger)
        return self._improved(larger, found)

    def _least_likely(self, theta: Array, count: int) -> Codes:
        """The `count` rows of lowest density among all."""
        chunks = self.whole.rows.chunks(_POSTERIOR_CELLS // (self.setting.layout.k + 1))
        objectives = (MixtureObjective(self.setting, rows) for rows in chunks)
        threads = self.options.threads
        log_density = np.concatenate([o.posterior(theta, threads).log_density for o in objectives])
        np.nan_to_num(log_density, copy=False, nan=-math.inf)
        return np.argpartition(log_density, count)[:count]

    def _improved(self, objective: MixtureObjective, found: list[EMRun]) -> list[EMRun]:
        """Move one component at a time, for as long as that leads to a better maximum."""
        if not found:
            return found
        setting = self.setting
        starts = self._starts(objective)
        frugal = self._is_frugal(objective)
        is_continuous = not (setting.definition.law.discrete or setting.sampling.censoring)
        bumps = is_continuous and len(starts.points) == 1 and not objective.rows.codes
        movable = [j for j, slots in enumerate(setting.slots) if slots]
        for _ in range(2 * setting.layout.k):
            best = found[0]
            posterior = objective.posterior(best.theta, self.options.threads)
            shares = list(starts.moves(posterior, movable, self.alike, bumps, frugal))
            bases = [
                self._fitted_apart(objective, one) if self.is_curved else self.base
                for one in shares
            ]
            runs = self._short_runs(objective, bases, shares)
            close = [run for run in runs if run.cost < best.cost + _margin(best, _HOPELESS_MOVE)]
            found = self._regular(objective, found + close)
            if found[0].cost > best.cost - _margin(best, _LEAST_GAIN):
                break
        return found

    def _is_frugal(self, objective: MixtureObjective) -> bool:
        """Whether runs are so costly that the unlikely ones are left out."""
        return self.effort == 1 and objective.row_count * objective.row_sum.row_work > _COSTLY_WORK

    def _starts(self, objective: MixtureObjective) -> Starts:
        """The source of starts on a sample."""
        definition = self.setting.definition
        rows = objective.rows
        residuals = self._residuals(rows) if definition.predictors else None
        points = list(objective.responses) if residuals is None else [residuals]
        points += [rows.columns[name] for name in definition.statement_predictors[0]]
        placed = standardised(np.array(points), objective.counts)
        responses = len(definition.laws[0])
        return Starts(placed, responses, objective.counts, self.setting.fewest, self.random)

    def _residuals(self, rows: Rows) -> Array | None:
        """The residuals about the first component that is a regression, at the base point."""
        for j, component in enumerate(self.setting.definition.distinct_components):
            law = component.law
            if law.trend and len(component.laws[0]) == 1 and component.predictors:
                values = self.setting.inputs(j, rows, self.base)
                trend, target = evaluate(law.filled(law.trend), values)
                return np.where(np.isfinite(target - trend), target - trend, 0)
        return None

    def _fitted_apart(self, objective: MixtureObjective, shares: Array) -> Array:
        """A point at which each component is guessed from its own rows, by a search if need be."""
        theta = self.base.copy()
        for j, unknowns in enumerate(self.setting.layout.unknowns_by_component):
            arguments = unknowns[:-1]
            rows = objective.rows.take(np.flatnonzero(shares[j] > 0.5))
            with suppress(DataError, ConvergenceError):
                fitted = alone(self.setting, j, rows, self.given, self.options, climb=False)
                theta[arguments] = fitted[arguments]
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
        """A run that begins with an M-step on the responsibilities `shares`."""
        run = EMRun(objective, base, self.bounds, iterations=iterations, tolerance=_SHORT_TOLERANCE)
        return run.solve_from(shares * objective.counts)

    def _short_runs(
        self, objective: MixtureObjective, bases: list[Array], shares: list[Array]
    ) -> list[EMRun]:
        """A few steps from each start, on threads if that pays."""
        work = objective.row_count * objective.row_sum.row_work
        least, most = _SHORT_ITERATIONS
        iterations = min(max(_SHORT_RUN_WORK // work, least), most)
        threads = self.options.threads if work > _THREADED_WORK else 1

        def seeded(start: tuple[Array, Array]) -> EMRun:
            return self._seeded(objective, *start, iterations)

        return list(in_threads(seeded, zip(bases, shares, strict=True), threads))

    def _goes_on(self, run: EMRun) -> bool:
        """Whether a run has not broken down. If it has, its flaw is noted."""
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
            is_hopeless = found and run.cost > found[0].cost + _margin(run, _HOPELESS)
            if len(found) >= wanted or is_hopeless:
                break
            if run.status == CONVERGED and _is_known(run, found, _SAME_SHORT):
                continue
            if run.tolerance > _ROUGH_TOLERANCE:
                run.resume(objective, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE).solve(
                    self.options.threads
                )
            if not self._goes_on(run) or _is_known(run, found, _SAME_ROUGH):
                continue
            if flaw := flaw_of(run, patient=True):
                self.flaws.append(flaw)
            else:
                found.append(run)
        return sorted(found, key=lambda run: run.cost)

    def finished(self, run: EMRun) -> EMRun | None:
        """Take a run to its maximum on all rows; None if that is not regular."""
        settled = False
        for width in _ROUNDINGS if self.setting.has_kink else [0.0]:
            if not self._goes_on(run):
                return None
            self.whole.rounding_width = width
            run.resume(self.whole, 200 if width else MOST_ITERATIONS, _FINAL_TOLERANCE)
            run.solve(self.options.threads, self.options.progress)
            settled |= 0 < width < _NARROW and run.decrement < _SETTLED
            if settled and run.cost < math.inf:
                run.status = CONVERGED
        self.whole.rounding_width = _ROUNDINGS[0] if self.setting.has_kink else 0
        if flaw := flaw_of(run) or twins(self.sample, run):
            self.flaws.append(flaw)
            return None
        return run

    def with_positive_signs(self, theta: Array) -> Array:
        """An equivalent point with fewer negative values: a width that is squared has no sign."""
        setting = self.setting
        flippable = (theta < 0) & (-theta <= setting.upper) & ~(self.given < 0)
        if not (self.is_curved and flippable.any()):
            return theta
        rows = self.whole.rows
        sample = MixtureObjective(setting, rows.take(spread(rows.count, _COMPARED_ROWS)))
        density = sample.posterior(theta).log_density
        for own in setting.layout.unknowns_by_component:
            places = own[flippable[own]].tolist()
            # Signs may also cancel in pairs, as those of a sine's amplitude and frequency do.
            for chosen in (*combinations(places, 1), *combinations(places[:_MOST_PAIRED], 2)):
                other = theta.copy()
                other[list(chosen)] = abs(theta[list(chosen)])
                if np.allclose(sample.posterior(other).log_density, density, _SAME, _SAME):
                    theta = other
        return theta

    def final_cost(self, run: EMRun) -> float:
        """-2 log L at the end of a run, with no kink rounded off."""
        self.whole.rounding_width = 0
        return EMRun(self.whole, run.theta).probe().cost if self.setting.has_kink else run.cost


def _are_interchangeable(setting: Setting) -> bool:
    """Whether the components are copies with the same bounds."""
    first, *others = setting.layout.unknowns_by_component
    return setting.definition.has_copies and all(
        np.array_equal(limit[unknowns], limit[first])
        for limit in (setting.lower, setting.upper)
        for unknowns in others
    )


def _has_curved_component(setting: Setting) -> bool:
    """Whether some component's own likelihood may have several maxima."""
    return not setting.is_closed and any(
        not one.is_familiar or trend_of(one.law, one.statements[0], one.params).is_curved
        for one in setting.definition.distinct_components
        if one.params
    )


def _margin(run: EMRun, each: float) -> float:
    """A difference in -2 log L of so much for each of a run's observations."""
    return each * run.cost_scale


def _is_known(run: EMRun, found: list[EMRun], each: float) -> bool:
    """Whether a run's cost is that of one already found, to so much for each observation."""
    return any(abs(run.cost - other.cost) < _margin(run, each) for other in found)
