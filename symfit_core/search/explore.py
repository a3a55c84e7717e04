"""The search for the best optimum: many cheap tries on a sample, and more care for the best.

Linear parameters are projected out throughout. Features such as peaks are then drawn again one at
a time, which finds in a sum of k terms what joint draws would need exponentially many tries for.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.problem.dataset import CHUNK_ROWS, Rows
from symfit_core.problem.objective import Objective, spread
from symfit_core.search.draws import Sampler, response_of
from symfit_core.search.magnitudes import exchanged_rates
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Codes

SAMPLE_ROWS = 256
LARGE_SAMPLE_ROWS = 4096
_DRAWS_A_PARAMETER = 48
_MOST_DRAWS = 400
_MOST_SWEEPS = 4
_ROUGH_TIE = 1e-3


def sample_of(objective: Objective, most: int) -> Objective:
    """Some rows, the extreme ones among them, sorted by the first predictor."""
    most = max(most, 8 * objective.layout.size)
    return objective.with_rows(
        [_sample(objective, k, most) for k in range(len(objective.dataset.rows))]
    )


def _sample(objective: Objective, k: int, most: int) -> Rows:
    rows = objective.dataset.rows[k]
    if rows.count > most:
        # The ends of a predictor decide where the model is defined. The ends of the response may
        # be all that a sample sees of a narrow peak.
        ends = [row for values in rows.columns.values() for row in _extreme_rows(values)]
        wider = spread(rows.count, min(rows.count, 64 * most))
        ranked = wider[np.argsort(response_of(objective, k, rows.take(wider)))]
        ranks = np.unique(np.geomspace(1, len(wider) / most, 6).astype(np.intp))
        rows = rows.take(
            np.unique([*spread(rows.count, most), *ends, *ranked[ranks], *ranked[-ranks]])
        )
    return rows.take(np.argsort(next(iter(rows.columns.values())), kind="stable"))


def _extreme_rows(values: Array) -> list[int]:
    """Where the least and the greatest value are. argmin alone would copy a read-only column."""
    starts = np.arange(0, len(values), CHUNK_ROWS)
    low = starts[np.minimum.reduceat(values, starts).argmin()]
    high = starts[np.maximum.reduceat(values, starts).argmax()]
    return [
        low + values[low : low + CHUNK_ROWS].argmin(),
        high + values[high : high + CHUNK_ROWS].argmax(),
    ]


class Explorer:
    """A search on one sample. `points` are the best distinct optima so far, the best first."""

    def __init__(
        self, whole: Objective, bounds: Bounds | None, generator: np.random.Generator, rows: int
    ) -> None:
        self.objective, self.bounds, self.random = sample_of(whole, rows), bounds, generator
        if whole.plan.has_states:
            self.objective = self.objective.reshaped(rough=True)
        self.sampler = Sampler(self.objective, whole, bounds, generator)
        self.groups = whole.plan.structure.groups
        # With many features every step is dear, and many quick sweeps do more than a careful one.
        self.is_large = len(self.groups) > 4 and whole.layout.size > 15 and whole.has_linear
        self.points, self.costs = np.empty((0, whole.layout.size)), np.empty(0)

    def search(self, names: Collection[str], base: Array, effort: float = 1.0) -> None:
        """Look for the best values of `names`. The others begin as in `base`."""
        self._search(names, base, effort)
        if self.objective.plan.has_states and len(self.points):
            self._put_faster_first(names)

    def _put_faster_first(self, names: Collection[str]) -> None:
        """Where one state feeds another their rates may trade places, as absorption's and
        elimination's can. If that fits equally well, the first is to be the faster."""
        best, cost, bounds = self.points[:1], self.costs[:1], self.bounds
        for name, value in exchanged_rates(self.objective, best[0], names):
            places, base = self.objective.layout.places[name], best[0].copy()
            lower, upper = (np.full(len(base), end) for end in bounds or (-math.inf, math.inf))
            base[places] = lower[places] = upper[places] = np.clip(value, lower, upper)[places]
            other = Explorer(self.objective, (lower, upper), self.random, SAMPLE_ROWS)
            other._try([n for n in names if n != name], base, 0.3)
            points, costs = self.improve(other.points[:1], 30)
            if len(costs) and costs[0] <= cost[0] + _ROUGH_TIE * self.objective.level(cost[0]):
                self.points, self.costs = best, cost = points, costs

    def _search(self, names: Collection[str], base: Array, effort: float) -> None:
        groups = [g for group in self.groups if (g := [name for name in group if name in names])]
        if self.is_large:
            self._build_up(groups, base, effort)
        settled = bool(len(self.points)) if self.is_large else self._try(names, base, effort)
        # A likelihood has no residuals to show that a feature was missed.
        blind = self.objective.plan.is_likelihood and len(groups) > 1
        if settled and effort == 1 and not (blind or self._looks_poor()):
            return
        if self.objective.plan.has_states:
            self._advance_in_time(names, base, effort)
        if len(groups) < 2:
            groups = [list(names)] * (len(names) > 2)
        for _ in range(_MOST_SWEEPS * (1 + 2 * self.is_large) if groups else 0):
            before = self.costs[0] if len(self.costs) else math.inf
            for group in groups:
                if len(self.points):
                    self._try(group, self.points[0], effort, attend=len(group) < len(names))
            if not len(self.costs):
                break
            if self.is_large:
                self.offer(self.points[:1], 20)
            if self.costs[0] > before - 1e-3 * self.objective.level(self.costs[0]) or (
                self.is_large and not self._looks_poor()
            ):
                break

    def _advance_in_time(self, names: Collection[str], base: Array, effort: float) -> None:
        """Fit ever more of the time: a wrong cycle, or a blow-up, does little harm at first."""
        objective, points = self.objective, self.points[:0]
        pairs = list(zip(objective.plan.states, objective.dataset.rows, strict=True))
        for share in (0.1, 0.2, 0.35, 0.6):
            tables = []
            for readouts, rows in pairs:
                if readouts and rows.count:
                    times = rows.columns[readouts[0].system.time]
                    rows = rows.take(np.flatnonzero(times <= np.quantile(times, share)))
                tables.append(rows)
            if sum(rows.count for rows in tables) > 1.5 * objective.layout.size:
                early = Explorer(objective.with_rows(tables), self.bounds, self.random, SAMPLE_ROWS)
                early.offer(points)
                early._try(names, base, effort / 2)
                points = early.points
        self.offer(points)

    def _build_up(self, groups: list[list[str]], base: Array, effort: float) -> None:
        """Add the features one at a time, each where the others leave most unexplained."""
        layout, shaped_by = self.objective.layout, self.objective.plan.shaped_by
        bounds, earlier = self.bounds, self.points
        lower, upper = bounds or (-math.inf, math.inf)
        absent = {name for group in groups for name in group}
        self._try(absent, base, 0.1)
        silent = layout.is_linear
        for group in groups if len(self.points) else ():
            absent -= set(group)
            newly, silent = silent, np.zeros(layout.size, bool)
            silent[
                layout.unknowns_of([name for name, by in shaped_by.items() if by and by <= absent])
            ] = True
            self.bounds = np.where(silent, 0, lower), np.where(silent, 0, upper)
            if len(self.points):
                # Until it is drawn, this feature adds nothing to what the others explain.
                theta = self.points[0].copy()
                theta[newly] = 0
                self.points, self.costs = self.points[:0], self.costs[:0]
                self._try(group, theta, effort, attend=True)
        self.bounds = bounds
        self.offer(np.concatenate([self.points[:1], earlier]), 30)

    def _try(
        self, names: Collection[str], base: Array, effort: float, attend: bool = False
    ) -> bool:
        """Draw some parameters afresh. True if a third of the tries agree on the best optimum."""
        places = self.objective.layout.places
        count = int(effort * min(_DRAWS_A_PARAMETER * len(names), _MOST_DRAWS))
        others: Mapping[str, Any] = {
            name: base[places[name][0]]
            for name in self.objective.plan.nonlinear
            if name not in names
        }
        if attend and (self.sampler.theta is None or not np.array_equal(self.sampler.theta, base)):
            self.sampler.attend_to(base)
        values = self.sampler.draw(count, names, others)
        points = np.zeros((count, len(base))) + np.where(self.objective.layout.is_linear, 0, base)
        for name in names:
            points[:, places[name]] = values[name][:, None]
        points, _ = self.improve(points, 0)
        if self.is_large:
            self.offer(points[: math.ceil(2 * effort)], 4)
            return False
        tries = int(math.sqrt(effort) * (4 + 3 * min(len(names), 6)))
        points, costs = self.improve(points[_promising(len(points), tries)], 6)
        self.offer(points[:4])
        return (
            len(costs) > 3
            and len(self.costs) > 0
            and bool(
                costs[len(costs) // 3] <= self.costs[0] + 0.01 * self.objective.level(self.costs[0])
            )
        )

    def _looks_poor(self) -> bool:
        return bool(
            Run(self.objective, self.points[0], self.bounds, iterations=0).solve().looks_poor()
        )

    def improve(self, points: Array, iterations: int) -> tuple[Array, Array]:
        """A few steps from each point: those that are finite, the best first, and their costs."""
        run = Run(
            self.objective,
            np.zeros(points.shape[1]),
            self.bounds,
            project=True,
            iterations=iterations,
            tolerance=1e-6,
            thorough=False,
        )
        points, costs = run.solve_each(points)
        order = _ranking(costs, self.objective)
        return points[order], costs[order]

    def offer(self, points: Array, iterations: int = 60) -> None:
        """Take some points to their optima, and keep the best distinct ones."""
        points, costs = self.improve(points, iterations)
        points, costs = np.concatenate([self.points, points]), np.concatenate([self.costs, costs])
        order = _ranking(costs, self.objective)
        ranked = costs[order]
        distinct = np.concatenate(
            [
                order[:1],
                order[1:][ranked[1:] > ranked[:-1] + 1e-6 * self.objective.level(ranked[:-1])],
            ]
        )[:4]
        self.points, self.costs = points[distinct], costs[distinct]


@lru_cache(maxsize=256)
def _promising(count: int, tries: int) -> Codes:
    """The ranks to go on with: the best, then some spaced out, since the best share one basin."""
    spaced = np.geomspace(1, max(count / 2, 1), 2 * tries).astype(np.intp)
    ranks = np.union1d(np.arange(tries // 2), spaced)
    return ranks[ranks < count]


def _ranking(costs: Array, objective: Objective) -> Any:
    """The places of the finite costs, lowest first.

    Among ties with the best the earlier stays ahead: it began nearer, whereas a later one may have
    leapt to an alias.
    """
    order = costs.argsort(kind="stable")[: np.count_nonzero(costs < math.inf)]
    if len(order):
        best = costs[order[0]]
        order[: np.count_nonzero(costs <= best + 1e-7 * objective.level(best))].sort()
    return order
