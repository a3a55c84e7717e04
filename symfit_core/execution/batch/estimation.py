"""`fit_many` from beginning to end.

Threads give blocks to the compiled loops. A curve that those leave gets a single fit, whose
estimates the other curves that are left then try as their start.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.estimator import whole_optimum
from symfit_core.estimators.notes import Overdispersion
from symfit_core.estimators.optimum import Optimum
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.estimator import BatchEstimator
from symfit_core.execution.batch.job import Job
from symfit_core.execution.batch.outputs import CurveEstimates, CurveStatistics, Outputs, Status
from symfit_core.execution.batch.result import BatchResult
from symfit_core.execution.batch.screening import faults, without_gaps
from symfit_core.execution.batch.sources import Columns
from symfit_core.execution.single import fit_once
from symfit_core.solvers.threads import in_threads
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ConvergenceError, DataError
from symfit_core.support.progress import Progress

# A try from borrowed estimates has helped few if it leaves more than this share of the curves.
_LEFT_BY_A_POOR_TRY = 0.9
# A try costs about as much as so many single fits, and one more for each so many curves.
_FITS_PER_TRY = 10
_CURVES_PER_FIT = 100
_NO_OVERDISPERSION = Overdispersion(0.0, 0.0, "")


def fit_all(job: Job) -> BatchResult:
    """Fit every curve, or give it a status that says why not."""
    estimator = job.batch_estimator
    outputs = Outputs(job.count, () if estimator is None else job.definition.params)
    with Progress("curves", job.count, job.options.progress) as progress:
        done = int(np.count_nonzero(job.faults))
        steps = (
            _one_by_one(job, outputs)
            if estimator is None
            else _BlockFitter(job, estimator, outputs).fit_all()
        )
        with closing(steps):
            for finished in steps:
                done += finished
                progress.reach(done)
    faulty = np.flatnonzero(job.faults)
    outputs.status[faulty] = job.faults[faulty]
    outputs.close()
    return BatchResult(job.estimator, outputs, job.source.shape, job.source.groups, job.single)


def _usable_blocks(job: Job) -> Iterator[Codes]:
    """The curves whose options are usable, in blocks of one length."""
    for curves in job.source.blocks():
        if len(usable := curves[job.faults[curves] == Status.OK]):
            yield usable


def _one_by_one(job: Job, outputs: Outputs) -> Generator[int, None, None]:
    """Give each curve a single fit, and yield 1 after each."""
    for curves in _usable_blocks(job):
        for curve in curves.tolist():
            _fit_alone(job, curve, outputs)
            yield 1


class _Left(NamedTuple):
    """Curves that the compiled loops have not fitted: their numbers in the job, and their data."""

    curves: Codes
    block: Block

    def some(self, places: Codes) -> _Left:
        return _Left(self.curves[places], self.block.some(places))


class _BlockFitter:
    """Fits a job in the compiled loops as far as they go, and the rest by single fits."""

    def __init__(self, job: Job, estimator: BatchEstimator, outputs: Outputs) -> None:
        self.job = job
        self.estimator = estimator
        self.outputs = outputs
        # The unknowns of the latest single fit that succeeded.
        self.borrowed: Array | None = None

    def fit_all(self) -> Generator[int, None, None]:
        """Fit all blocks, and yield the number of curves that each step has finished."""
        blocks = _usable_blocks(self.job)
        for count, parts in in_threads(self._fit_block, blocks, self.job.options.threads):
            yield count - sum(len(left.curves) for left in parts)
            for left in parts:
                yield from self._finish(left)

    @np.errstate(all="ignore")
    def _fit_block(self, curves: Codes) -> tuple[int, list[_Left]]:
        """One thread's task. Gives the number of its curves, and those that it has left."""
        status = self.outputs.status
        # A curve keeps this status if it is in none of the blocks without gaps.
        status[curves] = Status.MISSING_VALUES
        parts = []
        drop = self.job.options.missing == "drop"
        for places, block in without_gaps(self.job.block(curves), drop):
            left = _Left(curves[places], block)
            status[left.curves] = found = faults(block, self.estimator)
            if found.any():
                left = left.some(np.flatnonzero(found == Status.OK))
            if len(left.curves):
                parts.append(self._attempt(left))
        return len(curves), parts

    @np.errstate(all="ignore")
    def _attempt(self, left: _Left, borrowed: Array | None = None) -> _Left:
        """Enter the fits that the batch estimator accepts, and give the other curves."""
        curves, block = left
        accepted, estimates = self.estimator.fit(block, borrowed)
        # A parameter between equal bounds has an error of its own kind.
        accepted = accepted & ~block.given.pinned(block.count)
        if not accepted.all():
            chosen = np.flatnonzero(accepted)
            self.outputs.put(curves[chosen], estimates, chosen)
        elif curves[-1] - curves[0] + 1 == len(curves):
            self.outputs.put(slice(curves[0], curves[-1] + 1), estimates)
        else:
            self.outputs.put(curves, estimates)
        return left.some(np.flatnonzero(~accepted))

    def _finish(self, left: _Left) -> Iterator[int]:
        """Alternate between single fits and tries from their estimates, until no curve is left."""
        # The first `done` curves have had single fits, and the next try is due after `due` of them.
        done = due = 0
        while remaining := len(left.curves) - done:
            if self.borrowed is not None and done >= due and remaining > 1:
                left = self._attempt(left.some(np.arange(done, done + remaining)), self.borrowed)
                done = 0
                due = 1
                if len(left.curves) > _LEFT_BY_A_POOR_TRY * remaining:
                    # The next try waits until single fits have cost as much as this one.
                    due += _FITS_PER_TRY + len(left.curves) // _CURVES_PER_FIT
                yield remaining - len(left.curves)
            else:
                if found := _fit_alone(self.job, int(left.curves[done]), self.outputs):
                    self.borrowed = np.array([found.params[name] for name in left.block.plan.free])
                done += 1
                yield 1


def _fit_alone(job: Job, curve: int, outputs: Outputs) -> CurveEstimates | None:
    """Give a curve a single fit, and enter the result. It is None if the fit has failed."""
    data, options = job.single(curve)
    try:
        optimum = whole_optimum(fit_once(job.estimator, data, options))
        if reason := optimum.failure():
            outputs.fail(curve, Status.NOT_CONVERGED, reason)
        elif len(optimum.undetermined):
            outputs.fail(curve, Status.UNDETERMINED, next(optimum.notes()).text)
        elif not (optimum.residual_df > 0 or optimum.scale_is_known):
            outputs.fail(curve, Status.TOO_FEW_ROWS, next(optimum.notes()).text)
        else:
            estimates = _estimates_of(optimum)
            outputs.put(curve, estimates)
            return estimates
    except ConvergenceError as error:
        outputs.fail(curve, Status.NOT_CONVERGED, str(error))
    except DataError as error:
        outputs.fail(curve, _status_of_refused(job, data), str(error))
    return None


def _estimates_of(optimum: Optimum) -> CurveEstimates:
    overdispersions = optimum.overdispersions()
    worst = max(overdispersions, key=lambda one: one.deviate, default=_NO_OVERDISPERSION)
    sigmas = optimum.sigmas
    statistics = CurveStatistics(
        n=optimum.observations,
        df_resid=optimum.residual_df,
        rss=sum(optimum.sums_of_squares),
        sigma=sigmas[0] if len(sigmas) == 1 else math.nan,
        r2=optimum.r_squared,
        loglik=optimum.log_likelihood,
        iterations=optimum.iterations,
        estimated=optimum.parameter_count,
        dispersion=worst.ratio,
        dispersion_deviate=worst.deviate,
    )
    return CurveEstimates(
        optimum.by_name(optimum.point, optimum.constants),
        optimum.errors_by_name(optimum.point_errors),
        statistics,
        [one.cure for one in overdispersions],
    )


def _status_of_refused(job: Job, data: Columns) -> Status:
    """Why a single fit has refused a curve's data."""
    numbers = [values for values in data.values() if values.dtype.kind == "f"]
    gaps = np.isnan(np.array(numbers)).any(axis=0)
    complete = np.count_nonzero(~gaps)
    if gaps.any() and (job.options.missing == "raise" or not complete):
        return Status.MISSING_VALUES
    if complete <= len(job.definition.params) - len(job.given.fixed):
        return Status.TOO_FEW_ROWS
    return Status.INVALID_DATA
