"""A fit to rows in Dask partitions: found on a sample, and finished on all of them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from symfit_core.estimators.least_squares import estimation as least_squares
from symfit_core.estimators.least_squares.robust import sandwich_variance
from symfit_core.estimators.likelihood import estimation
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.term import Sampling
from symfit_core.estimators.mixture.definition import MixtureDefinition
from symfit_core.estimators.mixture.estimation import fit_dataset
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solved import SolverOptimum
from symfit_core.execution.cluster.objectives import ClusterObjective
from symfit_core.execution.cluster.partitions import SampleRows, survey
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.search.local import Outcome, Task
from symfit_core.support.data import is_xarray
from symfit_core.support.errors import ModelError


def fit(definition: Definition, data: Any, options: Options) -> Optimum:
    """Estimate the parameters. The optimum says whether that succeeded."""
    _refuse_what_is_no_sum(definition, options)
    dataset, sampling, options = survey(definition, data, options)
    if isinstance(definition, MixtureDefinition):
        return fit_dataset(definition, dataset, sampling, options)
    sample = dataset.rows[0]
    assert isinstance(sample, SampleRows)
    sampling = sampling or (Sampling(),) * definition.is_likelihood
    plain = Dataset([sample.take(np.arange(sample.count))], dataset.labels)
    task, start = least_squares.set_up(definition, plain, options, sampling)
    if task.objective.plan.has_jumps:
        raise _refusal("The place of a jump", "Fix it, or fit in memory.")
    first = (
        estimation.solve(task, definition, start)
        if isinstance(definition, LikelihoodDefinition)
        else least_squares.solve(task, start)
    )
    sample.scale, theta = plain.rows[0].scale, first.theta
    whole = Task(
        ClusterObjective(task.objective.plan, dataset, task.objective.constants),
        task.bounds,
        options,
    )
    if isinstance(definition, LikelihoodDefinition):
        outcome = estimation.climb(whole, definition, theta)
        return estimation.finish(whole, definition, outcome, start, _abandoned(first, outcome))
    if not options.loss:
        outcome = whole.local(theta)
        return SolverOptimum(whole, outcome, start, _abandoned(first, outcome))
    robust = replace(whole, objective=whole.objective.reshaped(loss=options.loss))
    outcome = robust.local(theta)
    errors = whole.finished_at(outcome.run, outcome.run.bounds)
    optimum = SolverOptimum(whole, replace(outcome, run=errors), start, loss=options.loss)
    optimum.variance, optimum.bend = sandwich_variance(robust.objective, errors.theta, optimum.rank)
    return optimum


def _abandoned(first: SolverOptimum, outcome: Outcome) -> float | None:
    """The cost that the start would have led to on all rows, going by the sample."""
    if first.abandoned_cost is None:
        return None
    small, large = first.outcome.run, outcome.run
    return large.cost + (first.abandoned_cost - small.cost) * large.cost_scale / (
        small.cost_scale or 1
    )


def _refusal(what: str, cure: str) -> ModelError:
    return ModelError(
        f"{what} is no sum over rows, and so cannot be fitted on Dask partitions. {cure}"
    )


def _refuse_what_is_no_sum(definition: Definition, options: Options) -> None:
    if options.correlation is not None:
        raise _refusal("correlation=AR1()", "Fit in memory.")
    is_matrix = np.ndim(options.sigma) > 1 and min(np.shape(options.sigma)) > 1
    if is_matrix and not is_xarray(options.sigma):
        raise _refusal("A full covariance in sigma", "Give a standard deviation for each row.")
    if options.loss and options.sigma is None and options.loss_scale is None:
        raise _refusal(
            f"The estimated scale of loss={options.loss!r}", "Give loss_scale, or sigma."
        )
    if options.bins is not None:
        raise ModelError("bins describes a histogram, which is small: compute the counts first.")
    if len(definition.statements) > 1:
        raise ModelError("On Dask partitions, a fit takes one statement, not several.")
