"""The search for models with many levels: first a few levels together, then each on its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symfit_core.problem.dataset import Dataset
from symfit_core.problem.objective import Objective, spread
from symfit_core.search.explore import SAMPLE_ROWS, Explorer
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Codes

_LEVELS_TOGETHER = 6
# With more levels than this, only those that fit badly are searched on their own.
_MOST_LEVELS_ALL_SEARCHED = 30
# A level fits badly if its scale is above the typical one by so many times 1/sqrt(freedom),
_UNUSUAL_SCALE = 3
# or if its residuals' sum of squares is above this share of what its curve explains.
_MOST_UNEXPLAINED = 0.3
# A round is a joint fit of so many steps, and then a search at each level. Another round follows
# if some level has lowered its cost by this share, since the shared parameters may then move.
_JOINT_STEPS = 20
_MOST_ROUNDS = 3
_LARGE_GAIN = 0.1


class Levels:
    """Cuts an objective down to some levels of its blocks, in time that grows only with those."""

    def __init__(self, objective: Objective, bounds: Bounds | None) -> None:
        self.objective = objective
        self.layout = objective.layout
        unbounded: Array = np.full(self.layout.size, np.inf)
        self.lower, self.upper = (-unbounded, unbounded) if bounds is None else bounds
        families = self.layout.blocked_families
        # For each statement, the symbols of its blocked parameters, and its rows at each level.
        self.symbols = [
            [name for name in rows.codes if objective.plan.family(k, name) in families]
            for k, rows in enumerate(objective.dataset.rows)
        ]
        self.members: list[list[Codes]] = []
        for rows, names in zip(objective.dataset.rows, self.symbols, strict=True):
            codes = rows.codes[names[0]] if names else np.empty(0, np.intp)
            ends = np.cumsum(np.bincount(codes, minlength=self.layout.levels))
            self.members.append(np.split(np.argsort(codes, kind="stable"), ends[:-1]))

    def restricted(self, levels: Sequence[int], shared_rows: bool) -> tuple[Objective, Codes]:
        """The objective for some levels, and for each of its unknowns the original one.

        `shared_rows` keeps the statements that have no blocked parameter.
        """
        tables = []
        for rows, names, members in zip(
            self.objective.dataset.rows, self.symbols, self.members, strict=True
        ):
            if names or not shared_rows:
                parts = [members[level] for level in levels]
                rows = rows.take(np.concatenate(parts))
                codes = np.repeat(np.arange(len(levels)), [len(part) for part in parts])
                rows.codes.update(dict.fromkeys(names, codes))
            tables.append(rows)
        layout = self.layout
        labels = dict(layout.labels)
        for family in layout.blocked_families:
            labels[family] = [labels[family][level] for level in levels]
        part = Objective(self.objective.plan, Dataset(tables, labels), self.objective.constants)
        original = np.empty(part.layout.size, np.intp)
        for family, places in part.layout.places.items():
            blocked = family in layout.blocked_families
            original[places] = layout.places[family][list(levels) if blocked else slice(None)]
        return part, original

    def alone(self, level: int, theta: Array) -> tuple[Objective, Codes, Bounds]:
        """`restricted` to one level, with bounds that hold the shared parameters at theta."""
        part, original = self.restricted([level], shared_rows=False)
        is_shared = original >= self.layout.blocked
        lower = np.where(is_shared, theta[original], self.lower[original])
        upper = np.where(is_shared, theta[original], self.upper[original])
        return part, original, (lower, upper)

    def common_start(
        self, names: Sequence[str], base: Array, generator: np.random.Generator
    ) -> Array | None:
        """Search a few levels together, and give the others their median. None if that fails."""
        levels = self.layout.levels
        chosen = spread(levels, min(levels, _LEVELS_TOGETHER)).tolist()
        part, original = self.restricted(chosen, shared_rows=True)
        bounds = self.lower[original], self.upper[original]
        explorer = Explorer(part, bounds, generator, SAMPLE_ROWS)
        explorer.search(names, base[original])
        if not len(explorer.points):
            return None
        theta = base.copy()
        best = explorer.points[0]
        for family in self.layout.blocked_families:
            if family in names:
                found = np.sort(best[part.layout.places[family]])
                theta[self.layout.places[family]] = found[len(found) // 2]
        theta[original] = best
        return theta

    def refine(self, theta: Array, generator: np.random.Generator) -> Array:
        """Search again, with the shared parameters held, at each level that fits badly."""
        layout = self.layout
        names = [name for name in self.objective.plan.nonlinear if name in layout.blocked_families]
        if not names:
            return theta
        limits = self.lower, self.upper
        for _ in range(_MOST_ROUNDS):
            joint = Run(self.objective, theta, limits, project=True, iterations=_JOINT_STEPS)
            theta = joint.solve().theta.copy()
            gained = False
            for level in self._doubtful(joint):
                part, original, bounds = self.alone(level, theta)
                explorer = Explorer(part, bounds, generator, SAMPLE_ROWS)
                explorer.offer(theta[original][None])
                before = explorer.costs[0] if len(explorer.costs) else np.inf
                explorer.search(names, theta[original])
                if len(explorer.costs):
                    theta[original] = explorer.points[0]
                    after = explorer.costs[0]
                    gained |= bool(before - after > _LARGE_GAIN * part.cost_scale(after))
            if not gained or layout.blocked == layout.size:
                break
        return theta

    def _doubtful(self, joint: Run) -> list[int]:
        """The levels that fit badly, beside their own spread or the others, or are running off."""
        layout = self.layout
        if layout.levels <= _MOST_LEVELS_ALL_SEARCHED:
            return list(range(layout.levels))
        count, left, explained = self._sums_by_level(joint.theta)
        freedom = np.maximum(count - layout.block, 1)
        variance = left / freedom
        is_fine = variance <= np.median(variance) * (1 + _UNUSUAL_SCALE / np.sqrt(freedom)) ** 2
        is_fine &= left <= _MOST_UNEXPLAINED * explained
        errors = joint.unit_errors * np.sqrt(joint.cost_scale / self.objective.row_count)
        is_settled = layout.is_linear | (errors < abs(joint.theta))
        is_fine &= is_settled[: layout.blocked].reshape(layout.levels, -1).all(axis=1)
        return np.flatnonzero(~is_fine).tolist()

    def _sums_by_level(self, theta: Array) -> tuple[Array, Array, Array]:
        """Each level's number of rows, and its residual and its explained sum of squares."""
        objective = self.objective
        levels = self.layout.levels
        count, left, explained = np.zeros((3, levels))
        for k, names in enumerate(self.symbols):
            if not names:
                continue
            codes = objective.dataset.rows[k].codes[names[0]]
            _, fitted, residuals = objective.row_fit(k, theta)
            sizes = np.bincount(codes, minlength=levels)
            means = np.bincount(codes, fitted, levels) / np.maximum(sizes, 1)
            variance = objective.scales[k] ** 2
            count += sizes
            left += np.bincount(codes, residuals**2, levels) / variance
            explained += np.bincount(codes, (fitted - means[codes]) ** 2, levels) / variance
        return count, left, explained
