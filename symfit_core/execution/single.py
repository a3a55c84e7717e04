"""One fit to one table, in memory or on a cluster."""

from __future__ import annotations

import sys
from collections.abc import Callable

from symfit_core.estimators.estimator import Estimator, Quick
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.penalty.estimation import fit_with_penalty
from symfit_core.problem.options import Options
from symfit_core.problem.premises import upheld
from symfit_core.support.data import is_lazy
from symfit_core.support.data.kinds import Data


def checked_options(
    estimator: Estimator, data: Data, options: Options, tell: Callable[[str], None]
) -> Options:
    """Options that the estimator accepts, with the bounds that the model's assumptions imply.

    The data and the options must be in plain numbers. `tell` gets the text of each warning.
    """
    estimator.check(options)
    if estimator.definition.premises:
        return upheld(estimator.definition, data, options, tell)
    return options


def fit_once(estimator: Estimator, data: Data, options: Options) -> Optimum | Quick:
    """The optimum under checked options. The caller must check its `failure` and `warnings`."""
    if options.penalty is not None:
        return fit_with_penalty(estimator, data, options, options.penalty)
    if "dask" in sys.modules and is_lazy(data):
        from symfit_core.execution.cluster.estimation import fit_on_cluster

        return fit_on_cluster(estimator, data, options)
    return estimator.fit(data, options)
