"""The search for the best optimum: many cheap tries on a sample, and more care for the best.

Linear parameters are projected out throughout. Features such as peaks are then drawn again one at
a time, which finds in a sum of k terms what joint draws would need exponentially many tries for.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from symfit_core.problem.dataset import CHUNK_ROWS, Rows
from symfit_core.problem.objective import Objective, spread
from symfit_core.search.draws import Sampler, response_of
from symfit_core.search.magnitudes import exchanged_rates
from symfit_core.search.tolerances import LEAST_GAIN, SAME_OPTIMUM, TIE
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Codes

SAMPLE_ROWS = 256
LARGE_SAMPLE_ROWS = 4096
# A sample has at least so many rows for each unknown.
_ROWS_AN_UNKNOWN = 8
# It also has up to so many each of the highest and the lowest responses in so many times its rows.
_EXTREME_RESPONSES = 6
_WIDER = 64

# A round screens so many draws, times its effort.
_DRAWS_A_PARAMETER = 48
_MOST_DRAWS = 400
# The promising draws then take a few steps, and the best of those go on to a rough optimum.
_FEW_STEPS = 6
_FINALISTS = 4
_MOST_STEPS = 60
_TOLERANCE = 1e-6
# After their few steps, tries within this share of the best cost are taken to be in its basin.
_SAME_BASIN = 0.01
# The costs of roughly integrated states are tied within this share.
_ROUGH_TIE = 1e-3
# The shares of the time that the successive fits of a differential equation take in.
_TIME_SHARES = 0.1, 0.2, 0.35, 0.6

_MOST_SWEEPS = 4
# Past so many features and unknowns every step is dear, and many quick sweeps do more than a
# careful one. A draw then gets very few steps, and all features some more after each sweep.
_MANY_FEATURES = 4
_MANY_UNKNOWNS = 15
_MOST_QUICK_SWEEPS = 12
_QUICK_STEPS = 4
_STEPS_AFTER_A_SWEEP = 20


def sample_of(objective: Objective, most: int) -> Objective:
    """The objective on about `most` rows, the extreme ones among them, sorted by a predictor."""
    most = max(most, _ROWS_AN_UNKNOWN * objective.layout.size)
    return objective.with_rows(
        [_sample(objective, k, most) for k in range(len(objective.dataset.rows))]
    )


def _sample(objective: Objective, k: int, most: int) -> Rows:
    rows = objective.dataset.rows[k]
    if rows.count > most:
        # The ends of a predictor decide where the model is defined. The ends of the response may
        # be all that a sample sees of a narrow peak.
        ends = [row for values in rows.columns.values() for row in _extreme_rows(values)]
        wider = spread(rows.count, min(rows.count, _WIDER * most))
        ranked = wider[np.argsort(response_of(objective, k, rows.take(wider)))]
        ranks = np.unique(np.geomspace(1, len(wider) / most, _EXTREME_RESPONSES).astype(np.intp))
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
    """A search on a sample of so many rows of an objective.

    `points` has a row of unknowns for each of the best distinct optima so far, the best first, and
    `costs` their costs on the sample. A method draws the parameters in `names`, and begins the
    others as in `base`. `effort` multiplies the number of its draws.
    """

    def __init__(
        self, whole: Objective, bounds: Bounds | None, generator: np.random.Generator, rows: int
    ) -> None:
        self.objective = sample_of(whole, rows)
        if whole.plan.has_states:
            self.objective = self.objective.reshaped(rough=True)
        self.bounds = bounds
        self.random = generator
        self.sampler = Sampler(self.objective, whole, bounds, generator)
        self.features = whole.plan.structure.groups
        has_many = len(self.features) > _MANY_FEATURES and whole.layout.size > _MANY_UNKNOWNS
        self.is_large = has_many and whole.has_linear
        self.points: Array = np.empty((0, whole.layout.size))
        self.costs: Array = np.empty(0)

    def search(self, names: Collection[str], base: Array, effort: float = 1.0) -> None:
        """Look for the best values of some parameters."""
        plan = self.objective.plan
        features = [[name for name in feature if name in names] for feature in self.features]
        features = [feature for feature in features if feature]
        if self.is_large:
            self._build_up(features, base, effort)
            is_settled = bool(len(self.points))
        else:
            is_settled = self._try(names, base, effort)
        # A likelihood has no residuals to show that a feature was missed.
        is_blind = plan.is_likelihood and len(features) > 1
        if not is_settled or effort != 1 or is_blind or self._looks_poor():
            if plan.has_states:
                self._advance_in_time(names, base, effort)
            if len(features) > 1:
                self._sweep(features, len(names), effort)
            elif len(names) > 2:
                self._sweep([list(names)], len(names), effort)
        if plan.has_states and len(self.points):
            self._put_faster_first(names)

    def _sweep(self, features: list[list[str]], drawn: int, effort: float) -> None:
        """Draw each feature afresh in turn, while that helps. `drawn` counts all their names."""
        if not len(self.points):
            return
        for _ in range(_MOST_QUICK_SWEEPS if self.is_large else _MOST_SWEEPS):
            before = self.costs[0]
            for feature in features:
                self._try(feature, self.points[0], effort, attend=len(feature) < drawn)
            if self.is_large:
                self.offer(self.points[:1], _STEPS_AFTER_A_SWEEP)
            if self.costs[0] > before - LEAST_GAIN * self.objective.cost_scale(self.costs[0]):
                break
            if self.is_large and not self._looks_poor():
                break

    def _put_faster_first(self, names: Collection[str]) -> None:
        """Let a state that feeds another be the faster of the two, if that fits equally well.

        Their rates may trade places, as those of absorption and elimination can.
        """
        best = self.points[0]
        for name, value in exchanged_rates(self.objective, best, names):
            places = self.objective.layout.places[name]
            base = self.points[0].copy()
            lower, upper = (np.full(len(base), end) for end in self.bounds or (-math.inf, math.inf))
            base[places] = lower[places] = upper[places] = np.clip(value, lower, upper)[places]
            held = Explorer(self.objective, (lower, upper), self.random, SAMPLE_ROWS)
            held._try([other for other in names if other != name], base, effort=0.3)
            points, costs = self.improve(held.points[:1], _MOST_STEPS // 2)
            highest = self.costs[0] + _ROUGH_TIE * self.objective.cost_scale(self.costs[0])
            if len(costs) and costs[0] <= highest:
                self.points = points
                self.costs = costs

    def _advance_in_time(self, names: Collection[str], base: Array, effort: float) -> None:
        """Fit ever more of the time: a wrong cycle, or a blow-up, does little harm at first."""
        objective = self.objective
        points = self.points[:0]
        for share in _TIME_SHARES:
            tables = []
            for readouts, rows in zip(objective.plan.states, objective.dataset.rows, strict=True):
                if readouts and rows.count:
                    times = rows.columns[readouts[0].system.time]
                    rows = rows.take(np.flatnonzero(times <= np.quantile(times, share)))
                tables.append(rows)
            # With hardly more rows than unknowns, any draw would fit.
            if sum(rows.count for rows in tables) > 1.5 * objective.layout.size:
                early = Explorer(objective.with_rows(tables), self.bounds, self.random, SAMPLE_ROWS)
                early.offer(points)
                early._try(names, base, effort / 2)
                points = early.points
        self.offer(points)

    def _build_up(self, features: list[list[str]], base: Array, effort: float) -> None:
        """Add the features one at a time, each where the others leave most unexplained."""
        layout = self.objective.layout
        shaped_by = self.objective.plan.shaped_by
        bounds = self.bounds
        lower, upper = bounds or (-math.inf, math.inf)
        earlier = self.points
        absent = {name for feature in features for name in feature}
        # Any finite point will do to begin with.
        self._try(absent, base, effort=0.1)
        # The amplitudes of the features that are still absent are held at 0.
        silent = layout.is_linear
        for feature in features:
            if not len(self.points):
                break
            # Until it is drawn, this feature adds nothing to what the others explain.
            theta = np.where(silent, 0, self.points[0])
            absent -= set(feature)
            amplitudes = [name for name, by in shaped_by.items() if by and by <= absent]
            silent = np.zeros(layout.size, bool)
            silent[layout.unknowns_of(amplitudes)] = True
            self.bounds = np.where(silent, 0, lower), np.where(silent, 0, upper)
            self.points = self.points[:0]
            self.costs = self.costs[:0]
            self._try(feature, theta, effort, attend=True)
        self.bounds = bounds
        self.offer(np.concatenate([self.points[:1], earlier]), _MOST_STEPS // 2)

    def _try(
        self, names: Collection[str], base: Array, effort: float, attend: bool = False
    ) -> bool:
        """One round of draws. True if a third of its tries agree on the best optimum.

        With `attend`, the draws favour what the fit at `base` leaves unexplained.
        """
        if attend and (self.sampler.theta is None or not np.array_equal(self.sampler.theta, base)):
            self.sampler.attend_to(base)
        count = int(effort * min(_DRAWS_A_PARAMETER * len(names), _MOST_DRAWS))
        points, _ = self.improve(self._drawn_points(names, base, count), 0)
        if self.is_large:
            self.offer(points[: math.ceil(2 * effort)], _QUICK_STEPS)
            return False
        # From 7 tries for one parameter to 22 for six or more.
        tries = int(math.sqrt(effort) * (4 + 3 * min(len(names), 6)))
        points, costs = self.improve(points[_promising(len(points), tries)], _FEW_STEPS)
        self.offer(points[:_FINALISTS])
        if len(costs) < _FINALISTS or not len(self.costs):
            return False
        best = self.costs[0]
        return bool(costs[len(costs) // 3] <= best + _SAME_BASIN * self.objective.cost_scale(best))

    def _drawn_points(self, names: Collection[str], base: Array, count: int) -> Array:
        """`count` rows of unknowns: the named ones drawn, the linear ones 0, the rest as given."""
        layout = self.objective.layout
        others = {
            name: base[layout.places[name][0]]
            for name in self.objective.plan.nonlinear
            if name not in names
        }
        values = self.sampler.draw(count, names, others)
        points = np.zeros((count, len(base))) + np.where(layout.is_linear, 0, base)
        for name in names:
            points[:, layout.places[name]] = np.reshape(values[name], (-1, 1))
        return points

    def _looks_poor(self) -> bool:
        """Whether `residual_check` finds anything at the best point."""
        run = Run(self.objective, self.points[0], self.bounds, iterations=0)
        return bool(run.solve().looks_poor())

    def improve(self, points: Array, steps: int) -> tuple[Array, Array]:
        """So many steps from each point. Gives the finite ends, the best first, and their costs."""
        run = Run(
            self.objective,
            np.zeros(points.shape[1]),
            self.bounds,
            project=True,
            iterations=steps,
            tolerance=_TOLERANCE,
            thorough=False,
        )
        points, costs = run.solve_each(points)
        order = _ranking(costs, self.objective)
        return points[order], costs[order]

    def offer(self, points: Array, steps: int = _MOST_STEPS) -> None:
        """Take some points to their optima, and keep the best distinct ones."""
        points, costs = self.improve(points, steps)
        points = np.concatenate([self.points, points])
        costs = np.concatenate([self.costs, costs])
        order = _ranking(costs, self.objective)
        ranked = costs[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = ranked[1:] > ranked[:-1] + SAME_OPTIMUM * self.objective.cost_scale(
            ranked[:-1]
        )
        kept = order[is_new][:_FINALISTS]
        self.points = points[kept]
        self.costs = costs[kept]


@lru_cache(maxsize=256)
def _promising(count: int, tries: int) -> Codes:
    """The ranks to go on with: the best, then some spaced out, since the best share one basin."""
    spaced = np.geomspace(1, max(count / 2, 1), 2 * tries).astype(np.intp)
    ranks = np.union1d(np.arange(tries // 2), spaced)
    return ranks[ranks < count]


def _ranking(costs: Array, objective: Objective) -> Codes:
    """The places of the finite costs, lowest first.

    Among ties with the best the earlier stays ahead: it began nearer, whereas a later one may have
    leapt to an alias.
    """
    order = costs.argsort(kind="stable")[: np.count_nonzero(costs < math.inf)]
    if len(order):
        best = costs[order[0]]
        order[: np.count_nonzero(costs <= best + TIE * objective.cost_scale(best))].sort()
    return order
