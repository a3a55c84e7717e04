"""Estimates past the range of floats, which a predictor far from 0 causes.

If a*exp(-k*year) halves every year, a is 1e600. A fit that cannot go there ends at the edge of the
range, or at some poor optimum within it. Neither may pass for an answer.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from symfit_core.graph.node import ONE, ZERO, Node, symbol, walk
from symfit_core.graph.operations import call, evaluate, substitute
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import Objective
from symfit_core.search.local import Outcome, Task, beyond
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError

# A column is far from 0 if its values are so many times their own range.
_FAR = 5
# A factor of exp(50) is no longer a number that anyone means to estimate.
_LARGE_EXPONENT = 50
# The other origin must lower the cost by so many variances of a residual.
_FAR_BETTER = 10
# A suggested origin is rounded to a decimal place within the column's range over this number.
_ORIGIN_PRECISION = 5


class OutOfRangeError(ConvergenceError):
    """The optimum needs a factor that is too large or too small to be found."""


def range_advice(names: dict[int, str], theta: Array) -> str:
    """A sentence on the estimate that has grown out of reach, for a fit that failed; or none."""
    extreme = np.flatnonzero(beyond(theta, math.exp(2 * _LARGE_EXPONENT)))
    if not len(extreme):
        return ""
    i = int(extreme[0])
    return (
        f" {names[i]} has reached {theta[i]:.0e}, on its way to the end of double precision: "
        "subtract an origin from the predictor, as in exp(-k*(t - 2000)), or divide it by a "
        "typical value, as in (t/2000)**b."
    )


def check_origins(task: Task, outcome: Outcome, search: Callable[[Task], Outcome]) -> None:
    """Raise if a fit with no proper optimum only lacks an origin near its data.

    `search` gives the optimum of a task from no start.
    """
    objective = task.objective
    for (column, origin, moved), exponents in _far_columns(objective).items():
        tables = [_with_column(rows, column, moved) for rows in objective.dataset.rows]
        try:
            other = search(replace(task, objective=objective.with_rows(tables)))
        except (ConvergenceError, DataError):
            continue
        variance = other.run.cost_scale / objective.row_count
        # An estimate that has run to the edge may have come as near the optimum as one likes.
        margin = _FAR_BETTER * variance if outcome.converged else 0
        if not (other.is_sound and other.run.cost <= outcome.run.cost - margin):
            continue
        values = objective.fixed_values() | {column: origin}
        values |= {name: other.run.theta[at[0]] for name, at in objective.layout.places.items()}
        known = [exponent for exponent in exponents if exponent.names <= values.keys()]
        size = max(map(abs, evaluate(known, values)), default=0)
        if size > _LARGE_EXPONENT:
            cure = "divide it by a typical value" if moved.op == "div" else "subtract an origin"
            raise OutOfRangeError(
                f"The optimum needs a factor of about 1e{size / math.log(10):.0f} or its inverse, "
                "which is out of reach in double precision. The predictor is too far out, so "
                f"{cure}: write ({moved}) in place of {symbol(column)}."
            )


def _with_column(rows: Rows, column: str, expression: Node) -> Rows:
    """The rows with an expression of their columns in place of one, if they have that."""
    if column not in rows.columns:
        return rows
    return replace(rows, columns=rows.columns | {column: evaluate([expression], rows.columns)[0]})


def _far_columns(objective: Objective) -> dict[tuple[str, float, Node], list[Node]]:
    """The exponents that are 0 far from the data.

    Each key has their column, a round value of it near the data, and what to write in its place.
    """
    found = defaultdict(list)
    definition = objective.plan.definition
    for mean, rows in zip(definition.pooled_means, objective.dataset.rows, strict=True):
        for exponent in _exponents(mean):
            for column in sorted(exponent.names & rows.columns.keys()):
                x = symbol(column)
                low = float(rows.columns[column].min())
                high = float(rows.columns[column].max())
                if not low < high:
                    continue
                origin = round(low, -math.floor(math.log10((high - low) / _ORIGIN_PRECISION)))
                at_0, at_1 = (substitute([exponent], {x: at})[0] for at in (ZERO, ONE))
                if at_0 is ZERO and abs(low) > _FAR * (high - low):
                    moved = x - origin if origin > 0 else x + -origin
                    found[column, origin, moved].append(exponent)
                elif at_1 is ZERO and min(origin, low) > 0 and _is_far_in_logarithms(low, high):
                    found[column, origin, x / origin].append(exponent)
    return found


def _is_far_in_logarithms(low: float, high: float) -> bool:
    return abs(math.log(low)) > _FAR * math.log(high / low)


def _exponents(mean: Node) -> Iterator[Node]:
    """The u of each exp(u) in a mean, and of each power with a variable exponent written so."""
    for node in walk([mean]):
        if node.op in ("exp", "expm1"):
            yield node.args[0]
        elif node.op == "pow" and node.args[1].names:
            yield node.args[1] * call("log", abs(node.args[0]))
