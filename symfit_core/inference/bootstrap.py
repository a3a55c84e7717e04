"""The bootstrap: the spread of the estimates over versions of the data."""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np

from symfit_core.estimators.calibration import widening
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.quantiles import Interval, checked_level, critical
from symfit_core.inference.quantities import Quantity, parameter
from symfit_core.inference.resampling import Resampler, default_kind
from symfit_core.solvers.threads import in_threads
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Mask, Seed
from symfit_core.support.errors import ModelError, warn
from symfit_core.support.progress import Progress
from symfit_core.support.table import Table
from symfit_core.support.values import Values, frozen

DRAWS = 2_000
_FEWEST_DRAWS = 20
# The estimates of all draws are kept, in at most 1.6 GB.
_MOST_VALUES = 200_000_000
# The versions that are made at once have about so many rows in all.
_BATCH_ROWS = 50_000
# Refits in Python are slow, so their batches are short, for the progress bar's sake.
_MOST_COMPILED_BATCH = 2_000
_MOST_PYTHON_BATCH = 10
# Refits in Python gain from threads only if their rows are so many that a batch is shorter still.
_THREADED_PYTHON_BATCH = 5
# More failed refits than this share reach the tails from which a 95% interval is read.
_MOST_FAILED = 0.02
# Refits are one-sided if fewer than this share lie on one side of the estimate. Those within the
# margin, in standard deviations, count for neither side.
_ONE_SIDED = 0.01
_MARGIN = 1e-3


class Resampling(TypedDict, total=False):
    """The options of `Fit.bootstrap`, which `confint` passes on."""

    draws: int
    kind: str | None
    seed: Seed


class Bootstrap:
    """The refits of a bootstrap of some `kind`. `failed` counts those that did not converge."""

    def __init__(self, optimum: Optimum, kind: str, points: Array, failed: int) -> None:
        self._optimum = optimum
        # A refit's point in each column.
        self._points = points
        self.kind = kind
        self.failed = failed

    @cached_property
    def samples(self) -> dict[str, Array]:
        """Each parameter's estimates; NaN where a version of the data gave none."""
        extended = frozen(self._optimum.with_constants(self._points))
        return Values({name: extended[i] for name, i in self._optimum.index.items()})

    @cached_property
    def stderr(self) -> dict[str, float]:
        """The standard deviation of each parameter's estimates."""
        known = {name: values[~np.isnan(values)] for name, values in self.samples.items()}
        return Values(
            {n: float(v.std(ddof=1)) if len(v) > 1 else math.nan for n, v in known.items()}
        )

    def confint(self, level: float = 0.95) -> dict[str, Interval]:
        """Bias-corrected percentile intervals, widened for a small sample as t widens z."""
        level = checked_level(level)
        optimum = self._optimum
        return Values({n: self.interval(parameter(optimum, n), level) for n in optimum.index})

    def interval(self, quantity: Quantity, level: float) -> Interval:
        """The interval of any function of the parameters; NaN if most refits gave it no value."""
        from scipy.special import ndtr, ndtri

        if quantity.stderr == math.inf:
            return -math.inf, math.inf
        values = quantity.values(self._points)
        values = np.sort(values[~np.isnan(values)])
        estimate = float(quantity.values(self._optimum.point))
        if len(values) < self._points.shape[1] / 2:
            return math.nan, math.nan
        if self._moves_support(quantity) and _is_one_sided(values, estimate):
            warn(
                f"{quantity.name} is set by the most extreme row, so its refits all fall on "
                "one side and give no interval. Use its profile interval."
            )
            return math.nan, math.nan
        below = (values.searchsorted(estimate, "left") + values.searchsorted(estimate, "right")) / 2
        bias = ndtri((below + 0.5) / (len(values) + 1))
        reach = self._reach(level)
        ranks = ndtr(2 * bias + np.array([-reach, reach])) * (len(values) + 1) - 1
        low, high = np.interp(ranks, np.arange(len(values)), values).tolist()
        return low, high

    def _reach(self, level: float) -> float:
        """The normal deviate at which the ends are read from the refits."""
        optimum = self._optimum
        is_calibrated = optimum.calibration is not None
        degrees = (
            optimum.interval_df
            if self.kind == "parametric" or is_calibrated
            else optimum.residual_df
        )
        if self.kind == "case" or is_calibrated:
            # These draws have the variance of the divisor n.
            return critical(level, degrees) * widening(optimum.observations, degrees)
        return critical(level, degrees)

    def _moves_support(self, quantity: Quantity) -> bool:
        """Whether it holds a parameter that moves an end of a distribution's support."""
        families = {name.partition("[")[0] for name, i in quantity.places.items() if i >= 0}
        moving = self._optimum.definition.support_names
        return any(name.partition("[")[0] in families for name in moving)

    def __repr__(self) -> str:
        lower, upper = zip(*self.confint().values(), strict=True)
        columns = {
            "": list(self.stderr),
            "std. error": list(self.stderr.values()),
            "2.5%": lower,
            "97.5%": upper,
        }
        footer = f"{self._points.shape[1]:,} {self.kind} draws, {self.failed} failed"
        return repr(Table(columns, footer))


def _is_one_sided(values: Array, estimate: float) -> bool:
    margin = _MARGIN * values.std()
    shares = np.mean(values < estimate - margin), np.mean(values > estimate + margin)
    return bool(min(shares) < _ONE_SIDED)


def bootstrap(
    optimum: Optimum, draws: int = DRAWS, kind: str | None = None, seed: Seed = 0
) -> Bootstrap:
    """See `Fit.bootstrap`. Each batch has a generator of its own, so threads change no draw."""
    optimum = optimum.restored
    _check(optimum, draws)
    kind = default_kind(optimum) if kind is None else kind
    resampler = Resampler(optimum, kind)
    rows = sum(table.count for table in optimum.dataset.rows)
    most = _MOST_COMPILED_BATCH if resampler.is_compiled else _MOST_PYTHON_BATCH
    size = max(min(_BATCH_ROWS // rows, most), 1)
    is_threaded = resampler.is_compiled or size < _THREADED_PYTHON_BATCH
    threads = optimum.options.threads if is_threaded else 1
    counts = [min(size, draws - first) for first in range(0, draws, size)]
    batches = zip(counts, np.random.default_rng(seed).spawn(len(counts)), strict=True)

    def refit(batch: tuple[int, np.random.Generator]) -> tuple[Array, Mask]:
        return resampler.fits(resampler.versions(*batch))

    points = np.empty((len(optimum.point), draws))
    failed = done = 0
    with Progress("refits", draws, optimum.options.progress) as progress:
        for found, converged in in_threads(refit, batches, threads):
            points[:, done : done + len(found)] = found.T
            done += len(found)
            failed += len(found) - int(converged.sum())
            progress.reach(done)
    if failed > _MOST_FAILED * draws:
        warn(
            f"{failed:,} of {draws:,} bootstrap refits reached no optimum, so the ends of the "
            "intervals are unreliable. Those that ran off count where they stopped. "
            "Prefer profile intervals here."
        )
    return Bootstrap(optimum, kind, points, failed)


def _check(optimum: Optimum, draws: int) -> None:
    if not len(optimum.point):
        raise ModelError("Every parameter is fixed, so there is nothing to estimate again.")
    most = _MOST_VALUES // len(optimum.point)
    if not isinstance(draws, int | np.integer) or not _FEWEST_DRAWS <= draws <= most:
        raise ModelError(
            f"draws={draws!r} must be a whole number from {_FEWEST_DRAWS} to {most:,}."
        )
    if not optimum.residual_df > 0:
        raise ModelError(
            "The fit has no residual degrees of freedom, so there is nothing to resample."
        )
