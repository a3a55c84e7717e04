"""`fit_many` for each way in which curves are held."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.api.results.fits import Fits
from symfit_core.estimators.estimator import Estimator
from symfit_core.execution.batch.estimation import fit_all
from symfit_core.execution.batch.groups import Groups
from symfit_core.execution.batch.job import Job
from symfit_core.execution.batch.labelled import unlabelled
from symfit_core.execution.batch.outputs import Status
from symfit_core.execution.batch.result import BatchResult
from symfit_core.execution.batch.sources import Source
from symfit_core.execution.batch.stack import Stack
from symfit_core.execution.gathering import gathered
from symfit_core.execution.single import fit_once
from symfit_core.language.statement import parameter_names
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.options import Options
from symfit_core.problem.read_rows import read
from symfit_core.support import data as tables
from symfit_core.support.data import Data, Name
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, warn

if TYPE_CHECKING:
    from symfit_core.api.model import Model


def fit_many(
    model: Model,
    estimator: Estimator,
    data: Data,
    by: Name | Sequence[Name] | None,
    dim: str | None,
    options: Options,
) -> Fits:
    """`Model.fit_many`, given the model's estimator, and data and checked options without units."""
    definition = estimator.definition
    columns, options = gathered(definition, data, options)
    relabel = None
    if by is None:
        columns, options, relabel = unlabelled(definition, columns, options, dim)
    if tables.is_lazy(columns):
        if by is not None:
            raise ModelError(
                "by= needs a table in memory. With Dask, apply fit_many to each partition, "
                "after set_index on that column."
            )
        from symfit_core.execution.cluster.stacks import fit_chunks

        result = fit_chunks(estimator, columns, options)
    elif by is not None:
        if not (names := [by] if isinstance(by, str) else parameter_names(by)):
            raise ModelError(f"by={by!r} names no column. Name those that tell the curves apart.")
        keys = tables.columns(data, names)
        groups = Groups(definition, columns, keys, drop=options.missing == "drop")
        result = _fit_in_memory(estimator, groups, options)
    elif isinstance(data, Mapping | np.ndarray) or tables.is_xarray(data):
        result = _fit_in_memory(estimator, Stack(definition, columns), options)
    else:
        raise DataError(
            "A data frame holds its curves one below another: name the column that tells "
            "them apart, with by=."
        )
    _refuse_if_all_invalid(result)
    for text in (result.overdispersion(), result.failures()):
        if text is not None:
            warn(text)
    return Fits(model, result, relabel)


def _refuse_if_all_invalid(result: BatchResult) -> None:
    """Bounds or fixed values that suit no curve at all are an error, which a single fit raises."""
    status = result.outputs.status
    if len(status) and (status == Status.INVALID_DATA).all():
        with suppress(DataError, ConvergenceError):
            fit_once(result.estimator, *result.single(0))


def _fit_in_memory(estimator: Estimator, source: Source, options: Options) -> BatchResult:
    job = Job(estimator, source, options)
    definition = estimator.definition
    if definition.equations and job.count:
        # The first curve stands for all. If it cannot be read, it will get a status of its own.
        with suppress(DataError):
            for text in doubts_about_experiments(definition, read(definition, *job.single(0))):
                warn(text)
    return fit_all(job)
