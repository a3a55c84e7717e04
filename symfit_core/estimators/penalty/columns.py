"""The column of each parameter: the slope of the mean by it, or that of the linear predictor."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.likelihood.definition import LikelihoodPlan, plan_of
from symfit_core.estimators.likelihood.trends import trend_of
from symfit_core.graph.node import INFINITY, ZERO, Node, symbol, walk
from symfit_core.graph.operations import substitute
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan


class Columns(NamedTuple):
    """The columns of a model's design matrix, as expressions."""

    # The column of each free symbol.
    slopes: dict[str, Node]
    # The symbols whose columns are the same in all rows.
    intercepts: frozenset[str]
    # The symbols of the mean, as against those of a scale or a shape.
    of_mean: frozenset[str]
    # For a linear model, the response less what the mean is when all unknowns are 0.
    response: Node


def columns_of(objective: Objective) -> Columns:
    """The columns of an objective of one statement."""
    if objective.plan.is_likelihood:
        return _of_likelihood(plan_of(objective))
    return _of_mean(objective.plan)


@lru_cache(maxsize=32)
def _of_mean(plan: Plan) -> Columns:
    definition = plan.definition
    statement = definition.statements[0]
    names = list(plan.terms[0].free)
    data = set(definition.columns[0])
    # A design knows its slopes, so that no wide model is differentiated.
    slopes = definition.slopes(names)
    intercepts = {name for name in names if slopes[name].names.isdisjoint(data)}
    if definition.has_design:
        intercepts -= statement.levels.keys()
    elif plan.nonlinear:
        intercepts |= _behind_a_link(statement.mean, names, data)
    offset = ZERO
    if not plan.nonlinear and (plan.shape.fixed or not definition.has_design):
        offset = substitute(definition.stable_means, {symbol(name): ZERO for name in names})[0]
    response = definition.stable_responses[0] - offset
    return Columns(slopes, frozenset(intercepts), frozenset(names), response)


@lru_cache(maxsize=32)
def _of_likelihood(plan: LikelihoodPlan) -> Columns:
    statement = plan.definition.statements[0]
    laws = plan.definition.laws[0]
    names = list(plan.terms[0].free)
    data = set(plan.definition.columns[0])
    forms = [law.trend.expression for law in laws if law.trend]
    forms += [node for law in laws for node in law.coordinates.values()]
    slopes = {}
    intercepts = set()
    for name in names:
        found = [gradient(form, [name])[0] for form in forms if name in form.names] or [ZERO]
        # Behind a link there is a form in which the parameter is linear.
        slopes[name] = min(found, key=lambda slope: not slope.names.isdisjoint(names))
        if any(slope.names.isdisjoint(data) for slope in found):
            intercepts.add(name)
    for law in laws:
        if law.trend and law.support == (ZERO, INFINITY):
            # A factor of a positive mean is an intercept of its logarithm.
            intercepts |= _lone_factors(law.trend.expression)
    in_trends = {name for law in laws for name in trend_of(law, statement, plan.free).params}
    of_mean = frozenset(name for name in names if statement.family(name) in in_trends)
    return Columns(slopes, frozenset(intercepts), of_mean, ZERO)


def _lone_factors(product: Node) -> set[str]:
    """The symbols that multiply or divide an expression, and appear nowhere else in it."""
    factors = _factors(product)
    symbols = {factor.name for factor in factors if factor.op == "symbol"}
    return {name for name in symbols if sum(name in factor.names for factor in factors) == 1}


def _factors(node: Node) -> list[Node]:
    if node.op not in ("mul", "div"):
        return [node]
    return [factor for part in node.args for factor in _factors(part)]


def _behind_a_link(mean: Node, names: list[str], data: set[str]) -> set[str]:
    """The parameters that only add a constant to what exp or expit is taken of."""
    links = [node for node in walk([mean]) if node.op in ("exp", "expit") and node.names & data]
    outside = {node.name for node in walk([mean], skip=links.__contains__) if node.op == "symbol"}
    return {
        name
        for name in set(names) - outside
        if all(gradient(link.args[0], [name])[0].op == "const" for link in links)
    }
