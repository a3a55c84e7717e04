"""First values for a family's parameters: from moments, trends and the ends of the support."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal

import numpy as np

from symfit_core.compiler.derivatives import gradients
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.sites import TARGET
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.law import LOWER, UPPER, Law, Trend, is_infinite
from symfit_core.estimators.likelihood.moments import (
    MOMENT_ROWS,
    fill_to_match,
    likely_values,
    moments_of,
)
from symfit_core.estimators.likelihood.trends import OFFSET, fit_trend, laws_in, trend_of
from symfit_core.graph.node import Node, symbol
from symfit_core.graph.operations import evaluate, solve
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective, thinned
from symfit_core.search.local import Task
from symfit_core.support.data import Array

# How least squares treats a trend: "plain" if some of its parameters are missing, "again" even if
# all are given, "positive" with its linear parameters above 0, and "flat" not at all.
TrendFit = Literal["plain", "again", "positive", "flat"]


# Bad rows are named when the first pass meets them.
@np.errstate(all="ignore")
def guess(task: Task, start: Array, trend: TrendFit = "plain") -> Array:
    """A copy of a start whose NaN are filled in, as far as the families allow."""
    objective = task.objective
    theta = start.copy()
    laws = plan_of(objective).definition.laws
    for k, sample in enumerate(thinned(objective.dataset, MOMENT_ROWS)):
        first = laws[k][0]
        if first.shift is not None and first.moving_ends:
            _guess_shifted(task, k, first, theta)
        elif not first.guesses and first.moving_ends:
            _guess_ends(objective, k, first, theta)
        for law in laws[k]:
            if law.guesses:
                _guess_arguments(task, k, law, sample, trend, theta)
    return theta


def _guess_arguments(
    task: Task, k: int, law: Law, sample: Rows, how: TrendFit, theta: Array
) -> None:
    """Match a family's arguments to the moments, which are taken about its trend if need be."""
    objective = task.objective
    plan = objective.plan
    target, params, whole, is_curved = trend_of(law, plan.definition.statements[k], plan.free)
    values = evaluate([target], sample.columns)[0]
    moments = moments_of(values, sample)
    # A linear trend is left to Newton's method, unless a scale depends on its residuals.
    needs_fit = how != "flat" and (is_curved or (law.scale is not None and not params <= whole))
    if needs_fit and not (how == "again" and is_curved):
        needs_fit = any(np.isnan(theta[objective.layout.places[name]]).any() for name in params)
    if needs_fit:
        held = [pair for pair in likely_values(law, moments) if pair[0].names <= whole & params]
        fill_to_match(objective, k, held, theta)
        residuals = fit_trend(task, k, law, theta, sample, held=whole, positive=how == "positive")
        if residuals is not None:
            moments = moments_of(values, sample, residuals)
    fill_to_match(objective, k, likely_values(law, moments), theta)


def values_at(objective: Objective, k: int, rows: Rows, theta: Array) -> dict[str, Array | float]:
    """The value of each symbol of statement k in some rows."""
    unknowns = {name: theta[i] for name, i in objective.unknowns_by_row(k, rows).items()}
    return {**rows.columns, **objective.fixed_values(), **unknowns}


def occurring(rows: Rows) -> Rows:
    """The rows whose count is not 0."""
    counts = rows.columns.get(COUNTS)
    return rows if counts is None or counts.all() else rows.take(np.flatnonzero(counts))


def _margin(objective: Objective, k: int, rows: Rows, residuals: Array, side: int) -> float:
    """How far beyond the nearest response an end of the support is first put.

    That is within the limits of truncation, since outside them the likelihood may be level.
    """
    moments = moments_of(residuals, rows)
    term = plan_of(objective).terms[k]
    response, limit = evaluate([term.response, term.sampling.window[side]], rows.columns)
    room = float(np.min(abs(limit - response))) or math.inf
    return min(0.5 * moments.deviation, moments.quartile, 0.5 * room)


def _guess_shifted(task: Task, k: int, law: Law, theta: Array) -> None:
    """Put the shift just clear of every row, and guess the rest from the distances to it."""
    assert law.shift is not None
    base, location, scale, sign = law.shift
    objective = task.objective
    rows = occurring(objective.dataset.rows[k])
    response = law.observed(rows.columns)
    near_side, far_side = (LOWER, UPPER) if sign > 0 else (UPPER, LOWER)

    def at(node: Node) -> Array:
        return evaluate([node], values_at(objective, k, rows, theta))[0]

    def offset_of(residuals: Array) -> float:
        """The constant that puts a trend with these residuals just outside them all."""
        inwards = sign * residuals
        return sign * float(inwards.min() - _margin(objective, k, rows, inwards, near_side))

    if np.isnan(at(location)).any():
        if location.op == "symbol" and not rows.codes:
            fill_to_match(objective, k, [(location, offset_of(response))], theta)
        else:
            trend = _shift_trend(law)
            residuals = fit_trend(replace(task, bounds=None), k, trend, theta.copy(), rows)
            if residuals is not None:
                fit_trend(task, k, trend, theta, rows, offset=offset_of(residuals))
    distances = sign * (response - at(location))
    if not np.isfinite(distances).all():
        return
    top = base.support[UPPER]
    if top.op == "const" and not is_infinite(top):
        typical = (distances.max() + _margin(objective, k, rows, distances, far_side)) / top.number
    else:
        typical = moments_of(distances, rows).median
    fill_to_match(objective, k, [(scale, typical)], theta)
    if not _has_features(base, objective.plan.definition.statements[k], objective):
        target = base.trend.target if base.trend else Y
        values = evaluate([target], {Y.name: distances / at(scale)})[0]
        # The middle of a class may lie outside the support.
        values = np.where(np.isfinite(values), values, np.nanmin(values))
        fill_to_match(objective, k, likely_values(base, moments_of(values, rows)), theta)


@lru_cache(maxsize=64)
def _shift_trend(law: Law) -> Law:
    """A shifted law, with its shift as the trend."""
    assert law.shift is not None
    return replace(law, trend=Trend(law.shift.location, Y + symbol(OFFSET)))


def _guess_ends(objective: Objective, k: int, law: Law, theta: Array) -> None:
    """Put the written ends of a support just clear of every row, and any modes at quantiles."""
    rows = occurring(objective.dataset.rows[k])
    responses = law.observed(rows.columns)
    below, above = (_margin(objective, k, rows, responses, side) for side in (LOWER, UPPER))
    if responses.min() > 0:
        # The lower end of positive data is often a scale, as in a power law.
        below = min(below, responses.min() / 2)
    ends = [cutoff or stated for cutoff, stated in zip(law.cutoffs, law.support, strict=True)]
    margins = {end: margin for end, margin in zip(ends, (-below, above), strict=True) if end.names}
    unknowns = objective.unknowns_by_row(k, rows)
    known = values_at(objective, k, rows, theta)
    in_ends = {name for end in margins for name in end.names}
    missing = [name for name in unknowns if name in in_ends and np.isnan(known[name]).any()]
    for name, value in _clearing(responses, margins, missing, known).items():
        theta[unknowns[name]] = np.where(np.isnan(known[name]), value, known[name])
    if knots := inner_knots(law):
        places = np.quantile(responses, np.linspace(0, 1, len(knots) + 2)[1:-1])
        fill_to_match(objective, k, zip(knots, places.tolist(), strict=True), theta)


def _clearing(
    responses: Array,
    margins: Mapping[Node, float],
    missing: Sequence[str],
    known: dict[str, Array | float],
) -> dict[str, float]:
    """Values of the missing symbols that put each end beyond all responses by its signed margin."""

    def outermost(places: Array, direction: float) -> float:
        return float(np.nanmax(places) if direction > 0 else np.nanmin(places))

    by_symbol = zip(*gradients(list(margins), missing), strict=True)
    slopes = dict(zip(missing, by_symbol, strict=False))
    shifts = [name for name, column in slopes.items() if all(s.op == "const" for s in column)]
    if shifts:
        # Both ends may hold the same parameters, as a centre and a half-width.
        zeros = dict.fromkeys(missing, 0.0)
        wanted = [
            outermost(responses + margin - evaluate([end], known | zeros)[0], margin)
            for end, margin in margins.items()
        ]
        matrix = [[slope.number for slope in slopes[name]] for name in shifts]
        return zeros | dict(zip(shifts, np.linalg.pinv(matrix).T @ wanted, strict=True))
    if len(missing) != 1 or len(margins) != 1:
        return {}
    ((end, margin),) = margins.items()
    inverse = solve(end, symbol(TARGET), missing[0])
    if inverse is None:
        return {}
    on, beyond = (evaluate([inverse], known | {TARGET: responses + m})[0] for m in (0, margin))
    return {missing[0]: outermost(beyond, np.nansum(np.sign(beyond - on)))}


def inner_knots(law: Law) -> list[Node]:
    """The modes of one of sympy's families. The features of a Density are left to the search."""
    knots = law.filled(law.knots) if law.coordinates else []
    return [knot for knot in knots if knot not in (*law.support, *law.cutoffs)]


def _has_features(law: Law, statement: Statement, objective: Objective) -> bool:
    """Whether a law's trend is a curve in some column, which moments cannot describe."""
    plan = objective.plan
    if law.trend is None or not trend_of(law, statement, plan.free).is_curved:
        return False
    return not statement.pooled(law.trend.expression).names <= set(plan.definition.params)


def is_guessable(task: Task) -> bool:
    """Whether the first guesses lead to the maximum, so that no blind search is needed."""

    def has_guesses(law: Law, statement: Statement) -> bool:
        if law.shift is None or not law.moving_ends:
            return bool(law.guesses)
        parts = law.shift.base, _shift_trend(law)
        is_plain = not any(_has_features(part, statement, task.objective) for part in parts)
        return is_plain and bool(law.shift.base.guesses)

    return all(has_guesses(law, statement) for law, statement in laws_in(task))
