"""A call of `fit_many`: its curves, its options, and the choice of how to fit them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.statistics import Numbers
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.estimator import BatchEstimator
from symfit_core.execution.batch.least_squares import BatchLeastSquares
from symfit_core.execution.batch.likelihood import BatchLikelihood
from symfit_core.execution.batch.outputs import Status
from symfit_core.execution.batch.parameters import ParameterOptions
from symfit_core.execution.batch.robust import BatchRobust
from symfit_core.execution.batch.sources import Columns, Source
from symfit_core.problem.dataset import COUNTS, SIGMA, WEIGHTS
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes

_BATCH_ESTIMATORS: tuple[type[BatchEstimator], ...] = (
    BatchLeastSquares,
    BatchRobust,
    BatchLikelihood,
)


class Job:
    """Curves to be fitted under checked options, which refer to their columns by name.

    `batch_estimator` is None unless one declares all of the job's options and traits. Every curve
    then gets a single fit. `faults` has the status of each curve whose own options are unusable.
    """

    def __init__(self, estimator: Estimator, source: Source, options: Options) -> None:
        self.estimator = estimator
        self.definition = estimator.definition
        self.source = source
        self.options = options
        self.count = math.prod(source.shape)
        self.given = ParameterOptions.read(options, source)
        # The result keeps this. A method would bring the job along, which cannot be pickled.
        self.single = partial(_single, source, self.given, options)
        self.faults = np.zeros(self.count, np.int8)
        self.faults[self.given.infeasible(self.count)] = Status.INVALID_DATA
        self.faults[self.given.incomplete(self.count)] = Status.MISSING_VALUES
        self.batch_estimator = self._choose_estimator()

    def _choose_estimator(self) -> BatchEstimator | None:
        if self.given.fixed.keys() >= set(self.definition.params):
            # The compiled loops need an unknown to step in.
            return None
        # The traits take a plan, which is not worth making for options that no estimator takes.
        for kind in _BATCH_ESTIMATORS:
            if not kind.takes_options(self.options):
                continue
            if kind.takes_traits(self.estimator.traits(self.given.fixed)):
                return kind(self._stand_in_objective(), self.options)
        return None

    def _stand_in_objective(self) -> Objective:
        """Set up a single fit to rows of ones, which refuses what is wrong for every curve."""

        def shared(entries: Mapping[str, Numbers]) -> dict[str, Numbers]:
            return {name: 0.0 if np.ndim(values) else values for name, values in entries.items()}

        table = dict.fromkeys(self._column_names, np.ones(len(self.definition.params) + 1))
        options = self.options._replace(
            start=shared(self.given.start),
            fixed=shared(self.given.fixed),
            bounds=dict.fromkeys(self.given.lower),
            counts=None,
        )
        task, _ = set_up(self.definition, self.estimator.observe(table, options), options)
        return task.objective

    @property
    def _column_names(self) -> list[str]:
        """The columns that the kernels read, in their order."""
        weighting = [key for key in (SIGMA, WEIGHTS, COUNTS) if key in self.source.columns]
        return [*self.definition.columns[0], *weighting]

    @cached_property
    def _sample(self) -> dict[str, Array]:
        return self.source.sample(self.definition.statement_predictors[0])

    def block(self, curves: Codes) -> Block:
        """Some curves of one length, for the batch estimator."""
        options = self.options
        taken = self.source.take(curves)
        columns = {name: taken[name] for name in self._column_names}
        length = next(iter(columns.values())).shape[-1]
        for key, value in ((WEIGHTS, options.weights), (COUNTS, options.counts)):
            if value is not None and key not in columns:
                columns[key] = np.full(length, value, float)
        has_one_sigma = options.sigma is not None and SIGMA not in columns
        scale = options.sigma if has_one_sigma else options.loss_scale
        return Block(
            self.definition,
            len(curves),
            columns,
            self.given.some(curves),
            scale=float(np.asarray(scale or 1)),
            derivatives=options.derivatives,
            sample=self._sample,
        )


def _single(
    source: Source, given: ParameterOptions, options: Options, curve: int
) -> tuple[Columns, Options]:
    """The data and the options of a single fit to one curve."""
    return source.table(curve), given.for_single_fit(curve, options)._replace(progress=False)
