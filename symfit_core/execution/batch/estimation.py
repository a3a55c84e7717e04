"""`fit_many` from beginning to end.

Threads give blocks to the compiled loops. A curve that those leave gets a whole fit of its own,
whose estimates the other curves that are left then try as their start.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.trends import trend_of
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.estimators import estimate
from symfit_core.execution.batch.job import Job
from symfit_core.execution.batch.outputs import (
    FAILED,
    FLAT,
    INVALID,
    MISSING,
    SHORT,
    UNDETERMINED,
    Outputs,
)
from symfit_core.execution.batch.statistics import STATISTICS, results_of, worst_dispersion
from symfit_core.problem.dataset import COUNTS, SIGMA, WEIGHTS
from symfit_core.solvers.threads import in_threads
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ConvergenceError, DataError
from symfit_core.support.progress import Progress

if TYPE_CHECKING:
    from symfit_core.api.model import Model

# A try in the compiled loops costs about this share of a whole fit, for each curve.
_CHEAPER = 100
Left = list[tuple[Codes, Block | None]]


def fit_all(model: Model, job: Job) -> Outputs:
    """Fit every curve."""
    names = job.definition.params if job.definition.plain_columns and job.is_compiled else ()
    outputs, done = Outputs.empty(job.count, names), 0
    batch = _Batch(model, job, outputs)
    with Progress("curves", job.count, job.options.progress) as progress:
        for count, left in in_threads(
            batch.compiled, job.source.blocks(), job.options.threads if job.is_compiled else 1
        ):
            done += count - sum(len(curves) for curves, _ in left)
            for curves, block in left:
                for finished in batch.one_by_one(curves, block):
                    progress.reach(done := done + finished)
            progress.reach(done)
    outputs.close()
    return outputs


class _Batch:
    def __init__(self, model: Model, job: Job, outputs: Outputs) -> None:
        self.model, self.job, self.outputs = model, job, outputs
        self.borrowed: Array | None = None

    def compiled(self, curves: Codes) -> tuple[int, Left]:
        """Fit what the compiled loops can of a block. Gives its size, and what is left."""
        count, faults = len(curves), self.job.faults[curves]
        if faults.any():
            self.outputs.status[curves[faults > 0]], curves = (
                faults[faults > 0],
                curves[faults == 0],
            )
        if not self.job.is_compiled or not len(curves):
            return count, [(curves, None)]
        with np.errstate(all="ignore"):
            parts = self._complete(curves, self.job.block(curves))
            left = [self._attempt(*self._usable(some, block)) for some, block in parts]
        return count, [(some, block) for some, block in left if len(some)]

    def _complete(self, curves: Codes, block: Block) -> Iterator[tuple[Codes, Block]]:
        """The curves without their missing rows, by what is left of their length."""
        gapped = [c for c in block.columns.values() if np.isnan(c.sum())]
        if not gapped:
            yield curves, block
            return
        present = np.ones((block.count, block.length), bool)
        for column in gapped:
            present &= ~np.isnan(column)
        lengths = present.sum(axis=1)
        lengths = (
            lengths
            if self.job.options.missing == "drop"
            else np.where(lengths < block.length, 0, lengths)
        )
        self.outputs.status[curves[lengths == 0]] = MISSING
        for length in np.unique(lengths[lengths > 0]).tolist():
            some = block.some(chosen := np.flatnonzero(lengths == length))
            if length < block.length:
                kept = present[chosen]
                some = replace(
                    some,
                    columns={
                        n: np.broadcast_to(c, kept.shape)[kept].reshape(-1, length)
                        for n, c in some.columns.items()
                    },
                )
            yield curves[chosen], some

    def _usable(self, curves: Codes, block: Block) -> tuple[Codes, Block]:
        """Set aside the curves that no fit could make anything of."""
        status, plan = np.zeros(block.count, np.int8), block.plan
        known = plan.is_likelihood or (
            self.job.options.sigma is not None and not self.job.options.loss
        )
        if block.length and _is_curved(block):
            for name in block.definition.statements[0].response.names:
                values = block.columns[name]
                ends = np.flatnonzero(values[:, 0] == values[:, -1])
                status[ends[np.ptp(values[ends], axis=1) == 0]] = FLAT
        status[block.observations() < max(len(plan.free) + (not known), 1)] = SHORT
        for name, values in block.columns.items():
            least = values.min(initial=1) if name in (SIGMA, WEIGHTS, COUNTS) else 1
            if not (np.isfinite(values.sum()) and least > 0):
                wrong = np.isinf(values) | (
                    values <= 0 if name == SIGMA else (values < 0) & (name in (WEIGHTS, COUNTS))
                )
                status[np.broadcast_to(wrong.any(axis=-1), block.count)] = INVALID
        if not status.any():
            return curves, block
        self.outputs.status[curves[status > 0]] = status[status > 0]
        return curves[status == 0], block.some(np.flatnonzero(status == 0))

    @np.errstate(all="ignore")
    def _attempt(
        self, curves: Codes, block: Block, borrowed: Array | None = None
    ) -> tuple[Codes, Block]:
        if not len(curves):
            return curves, block
        options = self.job.options
        fitted = estimate(block, options, borrowed)
        accepted = fitted.accepted
        for name in block.lower.keys() & block.upper.keys():
            # A parameter between equal bounds has an error of its own kind.
            accepted = accepted & (block.lower[name] < block.upper[name])
        for i in (
            block.plan.free.index(name)
            for name in block.plan.structure.scales
            if block.plan.is_likelihood
        ):
            # A rate or a width that has run off may have no estimate at all.
            accepted = accepted & ~(
                fitted.records.errors[:, i] > 100 * abs(fitted.records.theta[:, i])
            )
        if options.loss and WEIGHTS in block.columns:
            accepted = accepted & (block.columns[WEIGHTS].min(axis=-1) > 0)
        if accepted.any():
            chosen: Any = slice(None) if accepted.all() else np.flatnonzero(accepted)
            places: Any = curves[chosen]
            if places[-1] - places[0] + 1 == len(places):
                places = slice(places[0], places[-1] + 1)
            self.outputs.put(
                places,
                results_of(block, fitted, options.sigma is not None and not options.loss),
                chosen,
            )
        return curves[~accepted], block.some(np.flatnonzero(~accepted))

    def one_by_one(self, curves: Codes, block: Block | None) -> Iterator[int]:
        """Fit the curves that are left, telling as it goes how many are done."""
        first, due = 0, 0
        while first < len(curves):
            if (
                block is not None
                and self.borrowed is not None
                and first >= due
                and len(curves) > first + 1
            ):
                count = len(curves) - first
                curves, block = self._attempt(
                    curves[first:], block.some(np.arange(first, len(curves))), self.borrowed
                )
                # After a try that helps few, the next waits until whole fits have cost as much.
                first, due = 0, 1 + (len(curves) > 0.9 * count) * (10 + len(curves) // _CHEAPER)
                yield count - len(curves)
                continue
            values = self._alone(int(curves[first]))
            if values is not None and block is not None:
                self.borrowed = np.array([values[name] for name in block.plan.free])
            first += 1
            yield 1

    def _alone(self, curve: int) -> dict[str, float] | None:
        data, options = self.job.single(curve)
        try:
            fit = self.model._fitted(data, options, lambda text: None)
            if fit.unidentifiable or not (fit.df_resid > 0 or fit._optimum.scale_is_known):
                self.outputs.fail(
                    curve, UNDETERMINED if fit.unidentifiable else SHORT, fit.notes[0]
                )
                return None
            found = {name: getattr(fit, name) for name in STATISTICS if name != "estimated"}
        except ConvergenceError as error:
            self.outputs.fail(curve, FAILED, str(error))
        except DataError as error:
            numbers = [values for values in data.values() if values.dtype.kind == "f"]
            gaps: Any = np.isnan(numbers).any(axis=0)
            missing = (gaps.all() and len(gaps)) or (gaps.any() and options.missing == "raise")
            short = np.count_nonzero(~gaps) <= len(self.job.definition.params) - len(self.job.fixed)
            self.outputs.fail(
                curve, MISSING if missing else SHORT if short else INVALID, str(error)
            )
        else:
            found |= {
                "estimated": fit._optimum.estimated,
                "sigma": math.nan if isinstance(fit.sigma, dict) else fit.sigma,
            }
            self.outputs.put(
                curve, (fit.params, fit.stderr, found | worst_dispersion(fit._optimum))
            )
            return fit.params
        return None


def _is_curved(block: Block) -> bool:
    """Whether the mean has a shape, of which a constant response would say nothing."""
    definition, plan = block.definition, block.plan
    if not isinstance(definition, LikelihoodDefinition):
        return bool(plan.nonlinear)
    return (
        definition.is_familiar
        and trend_of(definition.laws[0][0], definition.statements[0], plan.free).is_curved
    )
