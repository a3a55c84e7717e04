"""The bootstrap: the spread of the estimates over versions of the data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symfit_core.estimators.calibration import widening
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.delta import checked_level, critical
from symfit_core.inference.quantities import Quantity, parameter
from symfit_core.inference.resampling import Resampler, default_kind
from symfit_core.solvers.threads import in_threads
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError, warn
from symfit_core.support.progress import Progress
from symfit_core.support.table import Table
from symfit_core.support.values import Values, frozen

DRAWS = 2_000
_FEWEST_DRAWS, _MOST_VALUES = 20, 200_000_000
# The versions that are made at once have about so many rows in all.
_BATCH_ROWS = 50_000


class Bootstrap:
    """The refits of a bootstrap of some `kind`. `failed` counts those that did not converge."""

    def __init__(self, optimum: Optimum, kind: str, points: Array, failed: int) -> None:
        self._result, self.kind, self._points, self.failed = optimum, kind, points, failed

    @cached_property
    def samples(self) -> dict[str, Array]:
        """Each parameter's estimates; NaN where a version of the data gave none."""
        extended = frozen(self._result.extended(self._points))
        return Values({name: extended[i] for name, i in self._result.index.items()})

    @cached_property
    def stderr(self) -> dict[str, float]:
        """The standard deviation of each parameter's estimates."""
        known = {name: values[~np.isnan(values)] for name, values in self.samples.items()}
        return Values(
            {n: float(v.std(ddof=1)) if len(v) > 1 else math.nan for n, v in known.items()}
        )

    def confint(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Bias-corrected percentile intervals, widened for a small sample as t widens z."""
        names, level = self._result.index, checked_level(level)
        return Values({name: self.interval(parameter(self._result, name), level) for name in names})

    def interval(self, quantity: Quantity, level: float) -> tuple[float, float]:
        """The interval of any function of the parameters."""
        from scipy.special import ndtr, ndtri

        if quantity.stderr == math.inf:
            return -math.inf, math.inf
        optimum, values = self._result, quantity.values(self._points)
        values, estimate = np.sort(values[~np.isnan(values)]), quantity.values(optimum.point)
        if len(values) < self._points.shape[1] / 2:
            return math.nan, math.nan
        if self._ends_support(quantity):
            margin = 1e-3 * values.std()
            if min(np.mean(values < estimate - margin), np.mean(values > estimate + margin)) < 0.01:
                warn(
                    f"{quantity.name} is set by the most extreme row, so its refits all fall on "
                    "one side and give no interval. Use its profile interval."
                )
                return math.nan, math.nan
        below = (values.searchsorted(estimate, "left") + values.searchsorted(estimate, "right")) / 2
        bias = ndtri((below + 0.5) / (len(values) + 1))
        degrees = optimum.degrees
        if self.kind != "parametric" and optimum.calibration is None:
            degrees = optimum.freedom
        reach = critical(level, degrees)
        # These draws have the variance of the divisor n.
        if self.kind == "case" or optimum.calibration is not None:
            reach *= widening(optimum.observations, degrees)
        places = ndtr(2 * bias + np.array([-reach, reach])) * (len(values) + 1) - 1
        low, high = np.interp(places, np.arange(len(values)), values).tolist()
        return low, high

    def _ends_support(self, quantity: Quantity) -> bool:
        """Whether it holds a parameter that moves an end of a distribution's support."""
        definition = self._result.definition
        names = {n.split("[")[0] for n, i in quantity.places.items() if i >= 0}
        if not isinstance(definition, LikelihoodDefinition):
            return False
        return any(name.split("[")[0] in names for name in definition.support_names)

    def __repr__(self) -> str:
        lower, upper = zip(*self.confint().values(), strict=True)
        columns = {
            "": list(self.stderr),
            "std. error": list(self.stderr.values()),
            "2.5%": lower,
            "97.5%": upper,
        }
        return repr(
            Table(columns, f"{self._points.shape[1]:,} {self.kind} draws, {self.failed} failed")
        )


def bootstrap(
    optimum: Optimum, draws: int = DRAWS, kind: str | None = None, seed: Any = 0
) -> Bootstrap:
    """See `Fit.bootstrap`."""
    optimum = optimum.with_rows
    if not len(optimum.point):
        raise ModelError("Every parameter is fixed, so there is nothing to estimate again.")
    most = _MOST_VALUES // len(optimum.point)
    if not isinstance(draws, int | np.integer) or not _FEWEST_DRAWS <= draws <= most:
        raise ModelError(
            f"draws={draws!r} must be a whole number from {_FEWEST_DRAWS} to {most:,}."
        )
    if not optimum.freedom > 0:
        raise ModelError(
            "The fit has no residual degrees of freedom, so there is nothing to resample."
        )
    kind = default_kind(optimum) if kind is None else kind
    resampler, options = Resampler(optimum, kind), optimum.options
    compiled = resampler.objective is not None
    size = max(
        min(_BATCH_ROWS // sum(rows.count for rows in resampler.tables), 2_000 if compiled else 10),
        1,
    )
    counts = [min(size, draws - first) for first in range(0, draws, size)]

    def batch(work: tuple[int, np.random.Generator]) -> tuple[Array, Array]:
        return resampler.fits(resampler.versions(*work))

    points, failed, done = np.empty((len(optimum.point), draws)), 0, 0
    work = zip(counts, np.random.default_rng(seed).spawn(len(counts)), strict=True)
    with Progress("refits", draws, options.progress) as progress:
        for found, converged in in_threads(
            batch, work, options.threads if compiled or size < 5 else 1
        ):
            points[:, done : done + len(found)], done = found.T, done + len(found)
            failed += len(found) - int(converged.sum())
            progress.reach(done)
    if failed > 0.02 * draws:
        warn(
            f"{failed:,} of {draws:,} bootstrap refits reached no optimum, so the ends of the "
            "intervals are unreliable. Those that ran off count where they stopped. "
            "Prefer profile intervals here."
        )
    return Bootstrap(optimum, kind, points, failed)
