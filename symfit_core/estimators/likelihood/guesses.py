"""First values for a family's parameters: from moments, and from least squares on its trend."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.compiler.derivatives import gradients
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.linearity import couplings
from symfit_core.compiler.sites import TARGET
from symfit_core.estimators.likelihood.definition import plan_of, squared_in
from symfit_core.estimators.likelihood.law import Law, Moments, Shift, is_infinite
from symfit_core.graph.node import ONE, ZERO, Node, symbol
from symfit_core.graph.operations import evaluate, solve, substitute
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import COUNTS, Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.objective import Objective, thinned
from symfit_core.problem.plan import Shape
from symfit_core.problem.sampling import LOW
from symfit_core.search.local import Task
from symfit_core.search.origins import OutOfRangeError
from symfit_core.search.policy import find_optimum
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError

_SAMPLE_ROWS = 20_000
_MOMENT_ROWS = 2_000
# What is added to the response when least squares fits a trend.
_OFFSET = "\0offset"


# Bad rows are named when the first pass meets them.
@np.errstate(all="ignore")
def guess(task: Task, start: Array, trend: str = "plain") -> Array:
    """Fill in the NaN of a start as far as the families allow.

    `trend` says how least squares is to treat one: "again" even if all its parameters are given,
    "positive" with its linear parameters above 0, and "flat" not at all.
    """
    objective, theta = task.objective, start.copy()
    definition, places = plan_of(objective).definition, objective.layout.places
    for k, rows in enumerate(thinned(objective.dataset, _MOMENT_ROWS)):
        statement, first = definition.statements[k], definition.laws[k][0]
        if first.shift is not None and first.moving_ends:
            _guess_shifted(task, k, first, first.shift, theta)
        elif not first.guesses and first.moving_ends:
            _guess_ends(objective, k, first, theta)
        for law in (law for law in definition.laws[k] if law.guesses):
            target, inside, bare, curved = trend_of(law, statement, objective.plan.free)
            values = evaluate([target], rows.columns)[0]
            moments = _moments(values, values, rows)
            wanted = trend != "flat" and (curved or (law.scale is not None and not inside <= bare))
            if wanted and (
                (trend == "again" and curved)
                or any(np.isnan(theta[places[n]]).any() for n in inside)
            ):
                whole = [pair for pair in _likely(law, moments) if pair[0].names <= bare & inside]
                _match(objective, k, whole, theta)
                residuals = _fit_trend(task, k, law, bare, theta, rows, trend == "positive")
                moments = moments if residuals is None else _moments(values, residuals, rows)
            _match(objective, k, _likely(law, moments), theta)
    return theta


def values_at(objective: Objective, k: int, rows: Rows, theta: Array) -> dict[str, Any]:
    """The value of each of a statement's symbols in some rows."""
    unknowns = objective.unknowns_by_row(k, rows)
    return rows.columns | objective.fixed_values() | {n: theta[i] for n, i in unknowns.items()}


def _occurring(rows: Rows) -> Rows:
    counts = rows.columns.get(COUNTS)
    return rows if counts is None or counts.all() else rows.take(np.flatnonzero(counts))


def _margin(objective: Objective, k: int, rows: Rows, residuals: Array, side: int) -> float:
    """How far beyond the nearest response an end of the support is first put.

    That is within the limits of truncation, since outside them the likelihood may be level.
    """
    moments, term = _moments(residuals, residuals, rows), plan_of(objective).terms[k]
    response, limit = evaluate([term.response, term.sampling.window[side]], rows.columns)
    room = float(np.min(abs(limit - response))) or math.inf
    return min(0.5 * moments.deviation, moments.quartile, 0.5 * room)


def _guess_shifted(task: Task, k: int, law: Law, shift: Shift, theta: Array) -> None:
    """Put the shift just clear of every row, and guess the rest from the distances to it."""
    objective, (base, location, scale, sign) = task.objective, shift
    rows = _occurring(objective.dataset.rows[k])
    response = evaluate([law.response], rows.columns)[0]

    def at(node: Node) -> Any:
        return evaluate([node], values_at(objective, k, rows, theta))[0]

    def offset_of(residuals: Array) -> float:
        inwards = sign * residuals
        margin = _margin(objective, k, rows, inwards, sign < 0)
        return sign * float(inwards.min() - margin)

    if np.isnan(at(location)).any():
        if location.op == "symbol" and not rows.codes:
            _match(objective, k, [(location, offset_of(response))], theta)
        else:
            trend = _shift_trend(law)
            unbounded = replace(task, bounds=None)
            residuals = _fit_trend(unbounded, k, trend, (), theta.copy(), rows, False)
            if residuals is not None:
                _fit_trend(task, k, trend, (), theta, rows, False, offset_of(residuals))
    distances = sign * (response - at(location))
    if not np.isfinite(distances).all():
        return
    moments, top = _moments(distances, distances, rows), base.support[1]
    typical = moments.median
    if top.op == "const" and not is_infinite(top):
        typical = (distances.max() + _margin(objective, k, rows, distances, sign > 0)) / top.value
    _match(objective, k, [(scale, typical)], theta)
    if not _has_features(base, plan_of(objective).definition.statements[k], objective):
        values = evaluate([(base.trend or (Y, Y))[1]], {Y.value: distances / at(scale)})[0]
        # The middle of a class may lie outside the support.
        values = np.where(np.isfinite(values), values, np.nanmin(values))
        _match(objective, k, _likely(base, _moments(values, values, rows)), theta)


@lru_cache(maxsize=64)
def _shift_trend(law: Law) -> Law:
    """A shifted law, with its shift as the trend."""
    assert law.shift is not None
    return replace(law, trend=(law.shift.location, Y + symbol(_OFFSET)))


def _guess_ends(objective: Objective, k: int, law: Law, theta: Array) -> None:
    """Put the written ends of a support just clear of every row."""
    rows = _occurring(objective.dataset.rows[k])
    values = evaluate([law.response], rows.columns)[0]
    below, above = (_margin(objective, k, rows, values, side) for side in (0, 1))
    # The lower end of positive data is often a scale, as in a power law.
    margins = -min(below, values.min() / 2) if values.min() > 0 else -below, above
    pairs = zip(law.cutoffs, law.support, margins, strict=True)
    ends = {end: step for cutoff, stated, step in pairs if (end := cutoff or stated).names}
    unknowns, known = objective.unknowns_by_row(k, rows), values_at(objective, k, rows, theta)
    missing = [n for n in unknowns if any(n in e.names for e in ends) and np.isnan(known[n]).any()]
    slopes = dict(zip(missing, zip(*gradients(list(ends), missing), strict=True), strict=False))
    shifts = [name for name, column in slopes.items() if all(s.op == "const" for s in column)]

    def outermost(places: Array, step: float) -> float:
        return float(np.nanmax(places) if step > 0 else np.nanmin(places))

    found: dict[str, Any] = {}
    if shifts:
        # Both ends may hold the same parameters, as a centre and a half-width.
        found = dict.fromkeys(missing, 0.0)
        wanted = [
            outermost(values + step - evaluate([end], known | found)[0], step)
            for end, step in ends.items()
        ]
        matrix = [[slope.value for slope in slopes[name]] for name in shifts]
        found |= dict(zip(shifts, np.linalg.pinv(matrix).T @ wanted, strict=True))
    elif len(missing) == len(ends) == 1:
        (name,), ((end, step),) = missing, ends.items()
        if (value := solve(end, symbol(TARGET), name)) is not None:
            on, beyond = (evaluate([value], known | {TARGET: values + s})[0] for s in (0, step))
            found[name] = outermost(beyond, np.nansum(np.sign(beyond - on)))
    for name, value in found.items():
        theta[unknowns[name]] = np.where(np.isnan(known[name]), value, known[name])
    if knots := inner_knots(law):
        places = np.quantile(values, np.linspace(0, 1, len(knots) + 2)[1:-1])
        _match(objective, k, list(zip(knots, places.tolist(), strict=True)), theta)


def inner_knots(law: Law) -> list[Node]:
    """The modes of one of sympy's families. The features of a Density are left to the search."""
    knots = law.filled(law.hints[2:]) if law.coordinates else []
    return [knot for knot in knots if knot not in (*law.support, *law.cutoffs)]


def _has_features(law: Law, statement: Statement, objective: Objective) -> bool:
    """Whether a law's trend is a curve in some column, which moments cannot describe."""
    if law.trend is None or not trend_of(law, statement, objective.plan.free)[3]:
        return False
    return not statement.pooled(law.trend[0]).names <= set(plan_of(objective).definition.params)


def is_guessable(task: Task) -> bool:
    """Whether the first guesses lead to the maximum, so that no blind search is needed."""
    definition = plan_of(task.objective).definition

    def has_guesses(law: Law, statement: Statement) -> bool:
        if law.shift is None or not law.moving_ends:
            return bool(law.guesses)
        parts = law.shift.base, _shift_trend(law)
        return bool(parts[0].guesses) and not any(
            _has_features(part, statement, task.objective) for part in parts
        )

    pairs = zip(definition.statements, definition.laws, strict=True)
    return all(has_guesses(law, statement) for statement, laws in pairs for law in laws)


def is_curved(task: Task) -> bool:
    """Whether some trend is linear neither in itself nor through a link."""
    definition, free = plan_of(task.objective).definition, task.objective.plan.free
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
    deviation = math.sqrt(centred @ centred / count)
    if deviation <= 1e-14 * abs(mean) and LOW in rows.columns:
        # Rows on either side of one limit have the same value, and yet some spread.
        deviation = abs(mean) or 1.0
    deviation = deviation or 1e-14 * abs(mean) or 1e-14
    quartile = float(spread[3 * count // 4] - spread[count // 4]) / 2 or deviation
    return Moments(mean, deviation, float(ranked[count // 2]), quartile, float(ranked[0]))


def _likely(law: Law, moments: Moments) -> list[tuple[Node, float]]:
    # Python's own floats raise an error where numpy's overflow.
    moments = Moments(*np.array(moments))
    return [(expression, likely(moments)) for expression, likely in law.guesses]


def _match(
    objective: Objective, k: int, guesses: Collection[tuple[Node, float]], theta: Array
) -> None:
    """Make each expression equal its likely value, by its constant term if it has one."""
    layout, statement = objective.layout, plan_of(objective).definition.statements[k]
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
        known = {**objective.fixed_values(), TARGET: likely}
        filled = theta.copy()
        for name, value in recipe.items():
            for n in value.names - known.keys():
                known[n] = (
                    theta[layout.places[n][0]]
                    if n in layout.places
                    else abs(columns[n][:_MOMENT_ROWS]).mean()
                )
            found = float(evaluate([value], known)[0]) if value.names else value.value
            filled[layout.places[name]] = found if math.isfinite(found) else 1.0
        np.copyto(theta, filled, where=gaps)


@lru_cache(maxsize=1024)
def _recipe(
    expression: Node, statement: Statement, missing: tuple[str, ...]
) -> dict[str, Node] | None:
    """Values of the missing parameters at which an expression is about equal to TARGET."""
    expression = statement.pooled(expression)
    names = [name for name in missing if name in expression.names]
    squared = squared_in([expression])
    for plain in (ZERO, ONE):
        alone = {}
        for name in names:
            others = {symbol(other): plain for other in names if other != name}
            reduced = substitute([expression], others)[0]
            if name in reduced.names and (value := solve(reduced, symbol(TARGET), name)):
                alone[name] = value
        if alone:
            chosen = min(alone, key=lambda name: len(alone[name].names))
            # At 0 a square is stationary, and the solver could never leave it.
            shares = {name: 0.5 * alone[name] for name in squared & alone.keys() if plain is ZERO}
            return dict.fromkeys(names, plain) | shares | {chosen: alone[chosen]}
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
    task: Task,
    k: int,
    law: Law,
    bare: Collection[str],
    theta: Array,
    sample: Rows,
    positive: bool,
    offset: float = 0.0,
) -> Array | None:
    """Put the trend's least-squares estimates into theta, and give its residuals on the sample."""
    objective, definition = task.objective, plan_of(task.objective).definition
    model = trend_model(law, definition.statements[k], definition.params)
    places, fixed = objective.layout.places, objective.fixed_values()
    fixed |= {
        n: theta[places[n][0]]
        for n in model.params
        if n in bare and n in places and n not in model.families
    }
    constant = tuple(name for name in model.params if name in fixed)

    def narrowed(rows: Rows) -> Rows:
        present = rows.columns | {_OFFSET: np.full(rows.count, offset)}
        columns = {name: present[name] for name in (*model.columns[0], COUNTS) if name in present}
        return Rows(
            columns, rows.count, {name: rows.codes[name] for name in model.statements[0].levels}
        )

    labels = {family: objective.dataset.labels[family] for family in model.families}
    rows = narrowed(
        objective.dataset.rows[k] if labels else thinned(objective.dataset, _SAMPLE_ROWS)[k]
    )
    plan = model.plan(Shape((tuple(rows.columns),), constant))
    squares = Objective(plan, Dataset([rows], labels), plan.constant_places.initial(fixed))
    order = squares.layout.order_from(objective.layout, plan.free)
    lower, upper = (limit[order] for limit in task.limits)
    if positive:
        lower = np.where(squares.layout.is_linear & (upper > 0), np.maximum(lower, 0), lower)
    try:
        outcome, _ = find_optimum(
            Task(squares, (lower, upper), task.options), theta[order].tolist()
        )
    except OutOfRangeError:
        raise
    except (ConvergenceError, DataError):
        return None
    found = outcome.run.theta.copy()
    if positive:
        found += np.where(
            found == 0,
            0.1 * math.sqrt(outcome.run.cost) / np.maximum(outcome.run.column_norms, 1e-300),
            0,
        )
    theta[order] = found
    residuals: Array = squares.stored(0, "residuals", found, narrowed(sample))[2]
    return residuals
