"""From a model, its rows and the options of a fit to the task that the solver gets."""

from __future__ import annotations

import numpy as np

from symfit_core.problem.dataset import COUNTS, Dataset
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import by_name
from symfit_core.problem.numbers import finite
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.problem.plan import Shape
from symfit_core.search.local import Task
from symfit_core.support.errors import DataError, ModelError, listing


def set_up(
    definition: Definition, dataset: Dataset, options: Options, to_fit: bool = True
) -> tuple[Task, list[float]]:
    """The objective and bounds that the options describe, and the start with NaN for its gaps.

    Unless it is `to_fit`, there may be fewer rows than parameters.
    """
    fixed: dict[str, object] = {}
    constants: dict[str, float] = {}
    if options.fixed is not None:
        fixed = by_name(options.fixed, "fixed")
        for name in definition.constants_among(fixed):
            constants[name] = finite(fixed[name], f"fixed[{name!r}]")
    constant = tuple(constants)
    if definition.equations and options.derivatives == "analytic":
        definition.check_sensitivities(constant, 1)
    columns = tuple([tuple(rows.columns) for rows in dataset.rows])
    sampling = dataset.sampling or definition.plain_sampling
    positive = not definition.is_likelihood and all(r.has_positive_weights() for r in dataset.rows)
    plan = definition.plan(
        Shape(columns, constant, options.derivatives, sampling=sampling, positive_weights=positive)
    )
    if options.loss:
        for rows in dataset.rows:
            if rows.covariance is not None:
                raise ModelError("A robust loss cannot be combined with a full covariance matrix.")
            rows.scale = rows.scale or options.loss_scale
    scales = [rows.scale or 1.0 for rows in dataset.rows]
    objective = Objective(plan, dataset, plan.constant_places.initial(constants, scales))

    layout = objective.layout
    bounds = None
    free = layout.size
    if options.bounds is not None or len(fixed) > len(constant) or layout.absent:
        bounds = layout.bounds(options.bounds, fixed)
        free = int(np.count_nonzero(bounds[0] != bounds[1]))
    if options.correlation is not None:
        free += 1
    # A penalty makes up for rows that are lacking.
    _check_rows(definition, dataset, free if to_fit and not options.penalty else 1, positive)
    return Task(objective, bounds, options), layout.values(options.start, "start")


def _check_rows(definition: Definition, dataset: Dataset, free: int, positive: bool) -> None:
    """Raise for too few observations. If all weights are `positive`, they need no second look."""
    counts = [
        rows.count if positive and COUNTS not in rows.columns else rows.observations()
        for rows in dataset.rows
    ]
    # Counts below 1 are fractions of observations, but each row still pins down a parameter.
    if sum(counts) < free or not all(counts):
        dropped = sum(rows.dropped for rows in dataset.rows)
        after = f" (after {dropped} with missing values were dropped)" if dropped else ""
        empty = [
            name for name, count in zip(definition.responses, counts, strict=True) if not count
        ]
        raise DataError(
            f"There are no rows for {listing(empty)}{after}, so the parameters cannot be estimated."
            if empty
            else f"There are {sum(counts):g} rows{after} but {free} parameters to estimate. "
            "Add data, fix some parameters, or use a smaller model."
        )
