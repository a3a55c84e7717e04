"""A fit to rows in Dask partitions: found on a sample, and finished on all of them."""

from __future__ import annotations

import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solver_estimator import no_sum_over_rows
from symfit_core.execution.cluster.partitions import survey
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.support.data import is_xarray
from symfit_core.support.data.kinds import Data
from symfit_core.support.errors import ModelError


def fit_on_cluster(estimator: Estimator, data: Data, options: Options) -> Optimum:
    """Survey the partitions, and give the estimator the sample that stands for them."""
    _refuse_what_is_no_sum(estimator.definition, options)
    return estimator.estimate(*survey(estimator, data, options))


def _refuse_what_is_no_sum(definition: Definition, options: Options) -> None:
    if options.correlation is not None:
        raise no_sum_over_rows("correlation=AR1()", "Fit in memory.")
    is_matrix = np.ndim(options.sigma) > 1 and min(np.shape(options.sigma)) > 1
    if is_matrix and not is_xarray(options.sigma):
        raise no_sum_over_rows(
            "A full covariance in sigma", "Give a standard deviation for each row."
        )
    if options.loss and options.sigma is None and options.loss_scale is None:
        raise no_sum_over_rows(
            f"The estimated scale of loss={options.loss!r}", "Give loss_scale, or sigma."
        )
    if options.bins is not None:
        raise ModelError("bins describes a histogram, which is small: compute the counts first.")
    if len(definition.statements) > 1:
        raise ModelError("On Dask partitions, a fit takes one statement, not several.")
