"""First values for a family's parameters: from moments, and from least squares on its trend."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np

from symfit_core.compiler.integrals import Y
from symfit_core.compiler.linearity import couplings
from symfit_core.compiler.sites import TARGET
from symfit_core.data import Array
from symfit_core.errors import ConvergenceError, DataError
from symfit_core.estimators.fitting.dataset import COUNTS, Dataset, Rows
from symfit_core.estimators.fitting.definition import Definition
from symfit_core.estimators.fitting.local import Task
from symfit_core.estimators.fitting.objective import Objective, thinned
from symfit_core.estimators.fitting.optimum import find_optimum
from symfit_core.estimators.fitting.plan import Shape
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.law import Law, Moments
from symfit_core.graph.node import ONE, ZERO, Node, symbol
from symfit_core.graph.operations import evaluate, solve, substitute
from symfit_core.language.statement import Statement

_SAMPLE_ROWS = 20_000
_MOMENT_ROWS = 2_000


# Bad rows are named when the first pass meets them.
@np.errstate(all="ignore")
def guess(task: Task, start: Array, trend: str = "plain") -> Array:
    """Fill in the NaN of a start as far as the families allow.

    `trend` says how least squares is to treat one: "again" even if all its parameters are given,
    "positive" with its linear parameters above 0, and "flat" not at all.
    """
    objective, theta = task.objective, start.copy()
    definition, places = objective.plan.definition, objective.layout.places
    assert isinstance(definition, LikelihoodDefinition)
    for k, rows in enumerate(thinned(objective.dataset, _MOMENT_ROWS)):
        statement = definition.statements[k]
        for law in (law for law in definition.laws[k] if law.guesses):
            target, inside, bare, curved = trend_of(law, statement, objective.plan.free)
            values = evaluate([target], rows.columns)[0]
            moments = _moments(values, values, rows)
            wanted = trend != "flat" and (curved or (law.scale is not None and not inside <= bare))
            if wanted and (
                (trend == "again" and curved)
                or any(np.isnan(theta[places[n]]).any() for n in inside)
            ):
                _match(
                    objective,
                    k,
                    [pair for pair in law.guesses if pair[0].names <= bare & inside],
                    moments,
                    theta,
                )
                residuals = _fit_trend(task, k, law, bare, theta, rows, trend == "positive")
                moments = moments if residuals is None else _moments(values, residuals, rows)
            _match(objective, k, law.guesses, moments, theta)
    return theta


def is_curved(task: Task) -> bool:
    """Whether some trend is linear neither in itself nor through a link."""
    definition, free = task.objective.plan.definition, task.objective.plan.free
    assert isinstance(definition, LikelihoodDefinition)
    pairs = zip(definition.statements, definition.laws, strict=True)
    return any(trend_of(law, statement, free)[3] for statement, laws in pairs for law in laws)


@lru_cache(maxsize=256)
def trend_of(
    law: Law, statement: Statement, free: tuple[str, ...]
) -> tuple[Node, frozenset[str], frozenset[str], bool]:
    """What the trend estimates, its parameters, those that are whole arguments, and whether it is
    curved."""
    trend, target = law.trend or (ZERO, Y)
    trend = statement.pooled(trend)
    bare = frozenset(statement.family(node.value) for node, _ in law.guesses if node.op == "symbol")
    inside = trend.names.intersection(free)
    names = sorted(inside - bare)
    forms = [trend, *(statement.pooled(node) for node in law.coordinates.values())]
    curved = not any(
        form.names >= set(names) and not any(couplings([form], names).values()) for form in forms
    )
    return substitute([target], {Y: law.response})[0], inside, bare, curved


def _moments(values: Array, residuals: Array, rows: Rows) -> Moments:
    """The location is that of the values, and the spread that of the residuals."""
    if (counts := rows.columns.get(COUNTS)) is not None:
        # So many evenly spaced observations stand for them all.
        order = np.argsort(values)
        reached = np.cumsum(counts[order])
        chosen = order[reached.searchsorted((np.arange(1000) + 0.5) * (reached[-1] / 1000))]
        values, residuals = values[chosen], residuals[chosen]
    count, ranked = len(values), np.sort(values)
    spread = ranked if residuals is values else np.sort(residuals)
    mean, centred = float(ranked.sum()) / count, spread - spread.sum() / count
    deviation = math.sqrt(centred @ centred / count) or 1e-14 * abs(mean) or 1e-14
    quartile = float(spread[3 * count // 4] - spread[count // 4]) / 2 or deviation
    return Moments(mean, deviation, float(ranked[count // 2]), quartile, float(ranked[0]))


def _match(
    objective: Objective,
    k: int,
    guesses: Collection[tuple[Node, Callable[[Moments], float]]],
    moments: Moments,
    theta: Array,
) -> None:
    """Make each expression equal its likely value, by its constant term if it has one."""
    layout, statement = objective.layout, objective.plan.definition.statements[k]
    columns = objective.dataset.rows[k].columns
    for expression, likely in guesses:
        gaps = np.isnan(theta)
        flags = gaps.tolist()
        missing = [
            n for n, places in layout.places.items() if any(map(flags.__getitem__, places.tolist()))
        ]
        recipe = _recipe(expression, statement, tuple(missing))
        if recipe is None:
            continue
        name, value, others = recipe
        known = {**objective.fixed_values(), TARGET: likely(moments)}
        for n in value.names - known.keys():
            known[n] = (
                theta[layout.places[n][0]]
                if n in layout.places
                else abs(columns[n][:_MOMENT_ROWS]).mean()
            )
        found = float(evaluate([value], known)[0])
        filled = theta.copy()
        for other, number in (*others.items(), (name, found if math.isfinite(found) else 1.0)):
            filled[layout.places[other]] = number
        np.copyto(theta, filled, where=gaps)


@lru_cache(maxsize=1024)
def _recipe(
    expression: Node, statement: Statement, missing: tuple[str, ...]
) -> tuple[str, Node, dict[str, float]] | None:
    expression = statement.pooled(expression)
    names = [name for name in missing if name in expression.names]
    for plain in (ZERO, ONE):
        options = []
        for name in names:
            others = [other for other in names if other != name]
            reduced = substitute([expression], {symbol(other): plain for other in others})[0]
            if (
                name in reduced.names
                and (value := solve(reduced, symbol(TARGET), name)) is not None
            ):
                options.append((name, value, dict.fromkeys(others, plain.value)))
        if options:
            return min(options, key=lambda option: len(option[1].names))
    return None


@lru_cache(maxsize=64)
def trend_model(law: Law, statement: Statement, params: tuple[str, ...]) -> Definition:
    """The least-squares model of a law's trend."""
    assert law.trend is not None
    trend, target = law.trend[0], substitute([law.trend[1]], {Y: law.response})[0]
    levels = {name: level for name, level in statement.levels.items() if name in trend.names}
    mean = Statement(target, trend, levels, statement.text)
    return Definition([mean], [name for name in params if name in mean.names])


def _fit_trend(
    task: Task, k: int, law: Law, bare: Collection[str], theta: Array, sample: Rows, positive: bool
) -> Array | None:
    """Put the trend's least-squares estimates into theta, and give its residuals on the sample."""
    objective, definition = task.objective, task.objective.plan.definition
    model = trend_model(law, definition.statements[k], definition.params)
    places, fixed = objective.layout.places, objective.fixed_values()
    fixed |= {
        n: theta[places[n][0]]
        for n in model.params
        if n in bare and n in places and n not in model.families
    }
    constant = tuple(name for name in model.params if name in fixed)

    def narrowed(rows: Rows) -> Rows:
        columns = {
            name: rows.columns[name] for name in (*model.columns[0], COUNTS) if name in rows.columns
        }
        return Rows(
            columns, rows.count, {name: rows.codes[name] for name in model.statements[0].levels}
        )

    labels = {family: objective.dataset.labels[family] for family in model.families}
    rows = narrowed(
        objective.dataset.rows[k] if labels else thinned(objective.dataset, _SAMPLE_ROWS)[k]
    )
    plan = model.plan(Shape((tuple(rows.columns),), constant))
    squares = Objective(
        plan, Dataset([rows], labels), [*map(fixed.__getitem__, constant), 1.0, 0.0]
    )
    order = squares.layout.order_from(objective.layout, plan.free)
    lower, upper = (limit[order] for limit in task.limits)
    if positive:
        lower = np.where(squares.layout.is_linear & (upper > 0), np.maximum(lower, 0), lower)
    try:
        outcome, _ = find_optimum(
            Task(squares, (lower, upper), task.options), theta[order].tolist()
        )
    except (ConvergenceError, DataError):
        return None
    found = outcome.run.theta.copy()
    if positive:
        found += np.where(
            found == 0,
            0.1
            * math.sqrt(outcome.run.state.cost)
            / np.maximum(outcome.run.vector("norms"), 1e-300),
            0,
        )
    theta[order] = found
    residuals: Array = squares.stored(0, "residuals", found, narrowed(sample))[2]
    return residuals
