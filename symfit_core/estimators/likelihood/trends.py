"""A family's trend, such as its mean, as a least-squares problem whose fit is a first guess."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from symfit_core.compiler.linearity import couplings
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.law import Law, Trend
from symfit_core.estimators.likelihood.margins import TINY
from symfit_core.estimators.likelihood.supports import at_response
from symfit_core.graph.node import ZERO, Node
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import COUNTS, Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.means import MeanDefinition
from symfit_core.problem.objective import Objective, thinned
from symfit_core.problem.plan import Shape
from symfit_core.search.local import Task
from symfit_core.search.origins import OutOfRangeError
from symfit_core.search.policy import find_optimum
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError

# A trend is fitted to at most so many rows, unless it has levels.
_SAMPLE_ROWS = 20_000
# A column that a trend's target may hold, and that `fit_trend` fills with a constant.
OFFSET = "\0offset"


class TrendAnalysis(NamedTuple):
    """How the free parameters enter a law's trend."""

    # The function of the columns that the trend estimates.
    target: Node
    # The free parameters in the trend.
    params: frozenset[str]
    # The parameters that are whole arguments of the family, and so follow from moments.
    whole_arguments: frozenset[str]
    # Whether it is linear in the others neither as it stands nor through a link function.
    is_curved: bool


@lru_cache(maxsize=256)
def trend_of(law: Law, statement: Statement, free: tuple[str, ...]) -> TrendAnalysis:
    """Analyse the trend of one of a statement's laws. A law without one has the trend 0."""
    trend = law.trend or Trend(ZERO)
    expression = statement.pooled(trend.expression)
    whole = frozenset(statement.family(node.name) for node, _ in law.guesses if node.op == "symbol")
    params = expression.names.intersection(free)
    names = sorted(params - whole)
    forms = [expression, *map(statement.pooled, law.coordinates.values())]
    is_linear = any(
        form.names >= set(names) and not any(couplings([form], names).values()) for form in forms
    )
    return TrendAnalysis(at_response(trend.target, law.response), params, whole, not is_linear)


def laws_in(task: Task) -> Iterator[tuple[Law, Statement]]:
    """Each law of a likelihood, with its statement."""
    definition = plan_of(task.objective).definition
    for statement, laws in zip(definition.statements, definition.laws, strict=True):
        for law in laws:
            yield law, statement


def is_curved(task: Task) -> bool:
    """Whether some trend is linear neither as it stands nor through a link function."""
    free = task.objective.plan.free
    return any(trend_of(law, statement, free).is_curved for law, statement in laws_in(task))


@lru_cache(maxsize=64)
def trend_model(law: Law, statement: Statement, params: tuple[str, ...]) -> Definition:
    """The least-squares model of a law's trend."""
    assert law.trend is not None
    expression, target = law.trend
    levels = {name: level for name, level in statement.levels.items() if name in expression.names}
    mean = Statement(at_response(target, law.response), expression, levels, statement.text)
    return MeanDefinition([mean], [name for name in params if name in mean.names])


def fit_trend(
    task: Task,
    k: int,
    law: Law,
    theta: Array,
    sample: Rows,
    *,
    held: Collection[str] = (),
    positive: bool = False,
    offset: float = 0.0,
) -> Array | None:
    """Put the least-squares estimates of a trend of statement k into theta.

    Gives the residuals in the `sample`, or None if the fit fails. The `held` parameters keep their
    values in theta. With `positive`, the linear ones end above 0. `offset` is the value of OFFSET.
    """
    objective = task.objective
    definition = objective.plan.definition
    model = trend_model(law, definition.statements[k], definition.params)
    places = objective.layout.places
    fixed = objective.fixed_values()
    for name in model.params:
        if name in held and name in places and name not in model.families:
            fixed[name] = theta[places[name][0]]

    def narrowed(rows: Rows) -> Rows:
        """The rows with just the columns that the trend's model reads."""
        present = rows.columns | {OFFSET: np.full(rows.count, offset)}
        columns = {name: present[name] for name in (*model.columns[0], COUNTS) if name in present}
        codes = {name: rows.codes[name] for name in model.statements[0].levels}
        return Rows(columns, rows.count, codes)

    labels = {family: objective.dataset.labels[family] for family in model.families}
    tables = objective.dataset.rows if labels else thinned(objective.dataset, _SAMPLE_ROWS)
    rows = narrowed(tables[k])
    constant = tuple(name for name in model.params if name in fixed)
    plan = model.plan(Shape((tuple(rows.columns),), constant))
    squares = Objective(plan, Dataset([rows], labels), plan.constant_places.initial(fixed))
    order = squares.layout.order_from(objective.layout, plan.free)
    lower, upper = (limit[order] for limit in task.limits)
    if positive:
        lower = np.where(squares.layout.is_linear & (upper > 0), np.maximum(lower, 0), lower)
    least_squares = Task(squares, (lower, upper), task.options)
    try:
        outcome, _ = find_optimum(least_squares, theta[order].tolist())
    except OutOfRangeError:
        raise
    except (ConvergenceError, DataError):
        return None
    run = outcome.run
    found = run.theta.copy()
    if positive:
        # Off the bound, by enough to move the trend by a tenth of the residuals.
        nudges = 0.1 * math.sqrt(run.cost) / np.maximum(run.column_norms, TINY)
        found += np.where(found == 0, nudges, 0)
    theta[order] = found
    residuals = squares.row_fit(0, found, narrowed(sample)).residuals
    return residuals
