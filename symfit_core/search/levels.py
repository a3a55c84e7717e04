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
_MOST_LEVELS_ALL_SEARCHED = 30


class Levels:
    """Cuts an objective down to some of its blocks, in time that grows only with those."""

    def __init__(self, objective: Objective, bounds: Bounds | None) -> None:
        self.objective, self.layout = objective, objective.layout
        unbounded: Array = np.full(self.layout.size, np.inf)
        self.lower, self.upper = (-unbounded, unbounded) if bounds is None else bounds
        families = self.layout.blocked_families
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
        """The objective for some levels, and for each of its unknowns the original one."""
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
        layout, labels = self.layout, dict(self.layout.labels)
        for family in layout.blocked_families:
            labels[family] = [labels[family][level] for level in levels]
        part = Objective(self.objective.plan, Dataset(tables, labels), self.objective.constants)
        original = np.empty(part.layout.size, np.intp)
        for family, places in part.layout.places.items():
            blocked = family in layout.blocked_families
            original[places] = layout.places[family][list(levels) if blocked else slice(None)]
        return part, original

    def alone(self, level: int, theta: Array) -> tuple[Objective, Codes, Bounds]:
        """The same for one level, with bounds that hold the shared parameters at theta."""
        part, original = self.restricted([level], shared_rows=False)
        here, shared = theta[original], original >= self.layout.blocked
        lower, upper = (
            np.where(shared, here, limit[original]) for limit in (self.lower, self.upper)
        )
        return part, original, (lower, upper)

    def common_start(
        self, names: Sequence[str], base: Array, generator: np.random.Generator
    ) -> Array | None:
        """Search a few levels together, and give the others their typical values."""
        levels = self.layout.levels
        chosen = spread(levels, min(levels, _LEVELS_TOGETHER)).tolist()
        part, original = self.restricted(chosen, shared_rows=True)
        bounds = self.lower[original], self.upper[original]
        explorer = Explorer(part, bounds, generator, SAMPLE_ROWS)
        explorer.search(names, base[original])
        if not len(explorer.points):
            return None
        theta, best = base.copy(), explorer.points[0]
        for family in self.layout.blocked_families:
            if family in names:
                found = np.sort(best[part.layout.places[family]])
                theta[self.layout.places[family]] = found[len(found) // 2]
        theta[original] = best
        return theta

    def refine(self, theta: Array, generator: np.random.Generator) -> Array:
        """Search again, with the shared parameters held, at each level that fits badly."""
        names = [
            name for name in self.objective.plan.nonlinear if name in self.layout.blocked_families
        ]
        for _ in range(3 if names else 0):
            joint = Run(
                self.objective,
                theta,
                (self.lower, self.upper),
                project=True,
                iterations=20,
            )
            theta, gained = joint.solve().theta.copy(), False
            for level in self._doubtful(joint):
                part, original, bounds = self.alone(level, theta)
                here, explorer = theta[original], Explorer(part, bounds, generator, SAMPLE_ROWS)
                explorer.offer(here[None])
                before = explorer.costs[0] if len(explorer.costs) else np.inf
                explorer.search(names, here)
                if len(explorer.costs):
                    theta[original] = explorer.points[0]
                    gained |= bool(before - explorer.costs[0] > 0.1 * part.level(explorer.costs[0]))
            if not gained or self.layout.blocked == self.layout.size:
                break
        return theta

    def _doubtful(self, joint: Run) -> list[int]:
        """The levels that fit badly, beside their own spread or the others, or are running off."""
        levels, theta = self.layout.levels, joint.theta
        if levels <= _MOST_LEVELS_ALL_SEARCHED:
            return list(range(levels))
        count, left, explained = np.zeros((3, levels))
        for k, (rows, names) in enumerate(
            zip(self.objective.dataset.rows, self.symbols, strict=True)
        ):
            if names:
                codes = rows.codes[names[0]]
                _, fitted, residuals = self.objective.stored(k, "residuals", theta)
                sizes = np.bincount(codes, minlength=levels)
                centred = (
                    fitted - (np.bincount(codes, fitted, levels) / np.maximum(sizes, 1))[codes]
                )
                count += sizes
                left += np.bincount(codes, residuals**2, levels) / self.objective.scales[k] ** 2
                explained += np.bincount(codes, centred**2, levels) / self.objective.scales[k] ** 2
        freedom = np.maximum(count - self.layout.block, 1)
        variance = left / freedom
        fine = variance <= np.median(variance) * (1 + 3 / np.sqrt(freedom)) ** 2
        errors = joint.unit_errors * np.sqrt(joint.cost_scale / self.objective.row_count)
        settled = self.layout.is_linear | (errors < abs(theta))
        fine &= settled[: self.layout.blocked].reshape(levels, -1).all(axis=1)
        result: list[int] = np.flatnonzero(~(fine & (left <= 0.3 * explained))).tolist()
        return result
