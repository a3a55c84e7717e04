"""`fit_many` for each way in which curves are held."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.api.results.fits import Fits
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.dispersion import FOR_BINS, consequence, is_significant
from symfit_core.execution.batch.estimation import fit_all
from symfit_core.execution.batch.job import Job, gathered, source_of
from symfit_core.execution.batch.labelled import unlabelled
from symfit_core.execution.batch.statistics import DISPERSION
from symfit_core.problem.dataset import read
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.options import Options
from symfit_core.support.data import is_lazy
from symfit_core.support.errors import DataError, ModelError, warn

if TYPE_CHECKING:
    from symfit_core.api.model import Model


def fit_many(model: Model, data: Any, by: Any, dim: str | None, options: Options) -> Fits:
    """See `Model.fit_many`."""
    fits = _fitted(model, data, by, dim, options)
    if isinstance(model._definition, LikelihoodDefinition):
        _warn_of_overdispersion(fits, model._definition, options)
    return fits


def _warn_of_overdispersion(fits: Fits, definition: LikelihoodDefinition, options: Options) -> None:
    """Among many curves some look overdispersed by chance, so the worst must be beyond that."""
    ratios, deviates = (fits._outputs.statistics[name] for name in DISPERSION)
    curves = np.flatnonzero(is_significant(deviates))
    if not len(curves) or not is_significant(deviates[curves].max(), len(fits)):
        return
    typical, worst = float(np.median(ratios[curves])), int(curves[np.argmax(ratios[curves])])
    cures = dict.fromkeys(filter(None, (laws[0].overdispersion_cure for laws in definition.laws)))
    cure = " ".join(cures) if options.bins is None else FOR_BINS
    warn(
        f"{len(curves):,} of {len(fits):,} curves are overdispersed (worst: curve "
        f"{fits._name(worst)}). Their median Pearson chi-square is {typical:.3g} times its degrees "
        f"of freedom, {consequence(typical)} {cure}"
    )


def _fitted(model: Model, data: Any, by: Any, dim: str | None, options: Options) -> Fits:
    definition = model._definition
    columns, options = gathered(definition, data, options)
    columns, options, wrap = (
        unlabelled(definition, columns, options, dim) if by is None else (columns, options, None)
    )
    if is_lazy(columns):
        if by is not None:
            raise ModelError(
                "by= needs a table in memory. With Dask, apply fit_many to each partition, "
                "after set_index on that column."
            )
        from symfit_core.execution.cluster.stacks import fit_chunks

        return Fits(model, *fit_chunks(model, columns, options), wrap)
    job = Job(definition, source_of(definition, data, columns, by, options), options)
    if definition.equations and job.count:
        # A curve that cannot be read gets a status of its own.
        with suppress(DataError):
            for text in doubts_about_experiments(definition, read(definition, *job.single(0))):
                warn(text)
    return Fits(
        model,
        fit_all(model, job),
        job.source.shape,
        job.source.groups,
        job.single,
        wrap,
    )
