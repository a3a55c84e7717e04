"""Starts, fixed values and bounds that may differ from curve to curve."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from symfit_core.estimators.statistics import Numbers
from symfit_core.execution.batch.sources import Source
from symfit_core.problem.layout import by_name, ends_of
from symfit_core.problem.options import Options
from symfit_core.support.data import ByName, Codes, Mask


def of_curves(values: Numbers, curves: Codes | int) -> Numbers:
    """Some curves' entries of an array, or the number that all curves share."""
    return values[curves] if isinstance(values, np.ndarray) else values


@dataclass(frozen=True)
class ParameterOptions:
    """Each field maps a parameter to one number for all curves, or to an array with one for each.

    A start is NaN for a curve that has none. `lower` and `upper` have the same names.
    """

    start: dict[str, Numbers] = field(default_factory=dict)
    fixed: dict[str, Numbers] = field(default_factory=dict)
    lower: dict[str, Numbers] = field(default_factory=dict)
    upper: dict[str, Numbers] = field(default_factory=dict)

    @classmethod
    def read(cls, options: Options, source: Source) -> ParameterOptions:
        """Read the user's values, in the order of a source's curves. The names are not checked."""

        def entries(given: ByName[object] | None, option: str) -> dict[str, Numbers]:
            return {
                name: source.per_curve(value, f"{option}[{name!r}]")
                for name, value in by_name(given, option).items()
                if value is not None
            }

        found = cls(entries(options.start, "start"), entries(options.fixed, "fixed"))
        for name, pair in by_name(options.bounds, "bounds").items():
            low, high = ends_of(f"bounds[{name!r}]", pair)
            found.lower[name] = source.per_curve(low, f"The lower bound of {name}")
            found.upper[name] = source.per_curve(high, f"The upper bound of {name}")
        return found

    def some(self, curves: Codes | int) -> ParameterOptions:
        """The values for some of the curves."""

        def chosen(entries: dict[str, Numbers]) -> dict[str, Numbers]:
            return {name: of_curves(values, curves) for name, values in entries.items()}

        return ParameterOptions(*map(chosen, (self.start, self.fixed, self.lower, self.upper)))

    def for_single_fit(self, curve: int, options: Options) -> Options:
        """The options with one curve's own start, fixed values and bounds."""
        own = self.some(curve)
        start = {name: value for name, value in own.start.items() if not math.isnan(value)}
        bounds = {name: (own.lower[name], own.upper[name]) for name in own.lower}
        return options._replace(start=start or None, fixed=own.fixed or None, bounds=bounds or None)

    def incomplete(self, count: int) -> Mask:
        """Which of `count` curves have NaN for a bound or a fixed value."""
        found = np.zeros(count, bool)
        for entries in (self.fixed, self.lower, self.upper):
            for values in entries.values():
                found |= np.isnan(values)
        return found

    def infeasible(self, count: int) -> Mask:
        """Which of `count` curves have some parameter that no finite value would suit."""
        found = np.zeros(count, bool)
        for name in self.lower.keys() | self.fixed.keys():
            low = np.maximum(self.lower.get(name, -math.inf), self.fixed.get(name, -math.inf))
            high = np.minimum(self.upper.get(name, math.inf), self.fixed.get(name, math.inf))
            found |= (low > high) | (low == math.inf) | (high == -math.inf)
        return found

    def pinned(self, count: int) -> Mask:
        """Which of `count` curves have a parameter between equal bounds."""
        found = np.zeros(count, bool)
        for name, low in self.lower.items():
            found |= low == self.upper[name]
        return found
