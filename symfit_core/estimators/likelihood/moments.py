"""The method of moments: summaries of the responses, and parameters that reproduce them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from symfit_core.compiler.sites import TARGET
from symfit_core.estimators.likelihood.definition import squared_in
from symfit_core.estimators.likelihood.law import Law, Moments
from symfit_core.graph.node import ONE, ZERO, Node, symbol
from symfit_core.graph.operations import evaluate, solve, substitute
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective
from symfit_core.problem.sampling import LOW
from symfit_core.support.data import Array

# So many rows give moments to a few percent, which is all that a first guess needs.
MOMENT_ROWS = 2_000
# Rows with counts are represented by so many evenly spaced observations.
_REPRESENTATIVES = 1000
# A deviation of this share of the mean is only rounding.
_NO_SPREAD = 1e-14


def moments_of(values: Array, rows: Rows, residuals: Array | None = None) -> Moments:
    """The location of some values, one a row, and their spread or else that of their residuals."""
    if (counts := rows.columns.get(COUNTS)) is not None:
        order = np.argsort(values)
        reached = np.cumsum(counts[order])
        levels = (np.arange(_REPRESENTATIVES) + 0.5) * (reached[-1] / _REPRESENTATIVES)
        chosen = order[reached.searchsorted(levels)]
        values = values[chosen]
        residuals = None if residuals is None else residuals[chosen]
    count = len(values)
    ranked = np.sort(values)
    spread = ranked if residuals is None else np.sort(residuals)
    mean = float(ranked.sum()) / count
    centred = spread - spread.sum() / count
    deviation = math.sqrt(centred @ centred / count)
    if deviation <= _NO_SPREAD * abs(mean) and LOW in rows.columns:
        # Rows on either side of one limit have the same value, and yet some spread.
        deviation = abs(mean) or 1.0
    deviation = deviation or _NO_SPREAD * abs(mean) or _NO_SPREAD
    quartile = float(spread[3 * count // 4] - spread[count // 4]) / 2 or deviation
    return Moments(mean, deviation, float(ranked[count // 2]), quartile, float(ranked[0]))


def likely_values(law: Law, moments: Moments) -> list[tuple[Node, float]]:
    """Each expression that a law can guess, with its value for these moments."""
    # Python's own floats raise an error where numpy's overflow.
    moments = Moments(*np.array(moments))
    return [(expression, likely(moments)) for expression, likely in law.guesses]


def fill_to_match(
    objective: Objective, k: int, targets: Iterable[tuple[Node, float]], theta: Array
) -> None:
    """Fill NaN in theta so that each expression of statement k has about its target value.

    That is done by the expression's constant term, if it has one.
    """
    places = objective.layout.places
    statement = objective.plan.definition.statements[k]
    columns = objective.dataset.rows[k].columns

    def typical(name: str) -> float:
        if name in places:
            return theta[places[name][0]]
        return abs(columns[name][:MOMENT_ROWS]).mean()

    for expression, target in targets:
        gaps = np.isnan(theta)
        # On a few numbers, lists are quicker than numpy.
        is_gap = gaps.tolist().__getitem__
        missing = tuple(name for name, own in places.items() if any(map(is_gap, own.tolist())))
        recipe = _recipe(expression, statement, missing)
        if recipe is None:
            continue
        known = {**objective.fixed_values(), TARGET: target}
        filled = theta.copy()
        for name, value in recipe.items():
            for other in value.names - known.keys():
                known[other] = typical(other)
            found = float(evaluate([value], known)[0]) if value.names else value.number
            filled[places[name]] = found if math.isfinite(found) else 1.0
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
        # The parameters that can reach the target alone, while the others have the plain value.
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
