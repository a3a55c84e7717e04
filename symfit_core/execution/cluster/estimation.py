"""A fit to rows in Dask partitions: found on a sample, and finished on all of them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.optimum import Optimum
from symfit_core.execution.cluster.partitions import partitions_of
from symfit_core.execution.cluster.survey import survey
from symfit_core.execution.gathering import gathered
from symfit_core.problem.layout import by_name
from symfit_core.problem.options import Options
from symfit_core.problem.traits import FastPath, Trait
from symfit_core.support.data import Data, Foreign, is_lazy, is_xarray
from symfit_core.support.errors import ModelError

# A cluster has no general path to fall back on, so whatever is not listed here is refused.
_ON_PARTITIONS = FastPath(
    options=(
        *("fixed", "bounds", "missing", "search", "derivatives", "covariance"),
        *("sigma", "weights", "counts", "loss", "loss_scale"),
        *("event", "censoring", "upper", "truncation"),
    ),
    traits=(
        *(Trait.LEVELS, Trait.WIDE, Trait.STATES, Trait.SWITCHES),
        *(Trait.LIKELIHOOD, Trait.CORNER, Trait.VARYING_SUPPORT, Trait.MOVING_SUPPORT),
        Trait.COMPONENTS,
    ),
)
_NO_SUM = "is no sum over rows, and so cannot be fitted on Dask partitions."
_REFUSALS: dict[str | Trait, str] = {
    "correlation": f"correlation=AR1() {_NO_SUM} Fit in memory.",
    "bins": "bins describes a histogram, which is small: compute the counts first.",
    Trait.SEVERAL_TERMS: "On Dask partitions, a fit takes one statement, not several.",
    Trait.JUMPS: f"The place of a jump {_NO_SUM} Fix it, or fit in memory.",
}


def fit_on_cluster(estimator: Estimator, data: Data, options: Options) -> Optimum:
    """Survey the partitions, and give the estimator the sample that stands for them."""
    _check_options(options)
    is_one_frame = not (isinstance(data, Mapping) or any(map(is_lazy, (*options, *options.window))))
    columns, options = gathered(estimator.definition, data, options)
    traits = estimator.traits(by_name(options.fixed, "fixed"))
    if refused := _ON_PARTITIONS.refused_traits(traits):
        raise _refusal(refused[0], f"A model with {refused[0].name.lower().replace('_', ' ')}")
    dataset = survey(estimator, partitions_of(columns, is_one_frame), options)
    return estimator.estimate(dataset, options)


def _check_options(options: Options) -> None:
    """Refuse the options that are not handled, and those values of the others that are no sums."""
    if refused := _ON_PARTITIONS.refused_options(options):
        raise _refusal(refused[0], f"The option {refused[0]}")
    sigma: Foreign = options.sigma
    if np.ndim(sigma) > 1 and min(np.shape(sigma)) > 1 and not is_xarray(sigma):
        raise ModelError(
            f"A full covariance in sigma {_NO_SUM} Give a standard deviation for each row."
        )
    if options.loss and sigma is None and options.loss_scale is None:
        raise ModelError(
            f"The estimated scale of loss={options.loss!r} {_NO_SUM} Give loss_scale, or sigma."
        )


def _refusal(cause: str | Trait, subject: str) -> ModelError:
    general = f"{subject} cannot be used on Dask partitions. Fit in memory."
    return ModelError(_REFUSALS.get(cause, general))
