"""A model's value and derivatives at given parameters, row by row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.problem import dataset as datasets
from symfit_core.problem.dataset import Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import Layout
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.support.data import Array


@dataclass(frozen=True)
class Evaluation:
    """`value` (n), `jacobian` (n x q) and `hessian` (n x q x q), as far as they were asked for.

    `params` names the q columns. The rows of several statements follow one another.
    """

    params: tuple[str, ...]
    value: Array
    jacobian: Array | None = None
    hessian: Array | None = None


def evaluate(
    definition: Definition, data: Any, values: Any, order: int, derivatives: str = "analytic"
) -> Evaluation:
    """See `Model.evaluate`."""
    layout, statements = inputs_at(definition, data, values, DEFAULTS, definition.evaluated_columns)
    size = len(layout.index)
    # Where each unknown is shown. One that a design leaves out goes to a spare last column.
    shown = np.full(layout.size, size)
    shown[list(layout.index.values())] = np.arange(size)
    parts = []
    for k, (rows, inputs, unknowns) in enumerate(statements):
        entries = definition.remembered_derivatives(k, order, derivatives)
        stored = definition.stored(list(entries.values()), inputs, rows.count)
        np.copyto(stored, np.nan, where=rows.lacking(definition.evaluated_columns[k]))
        if not layout.labels and len(unknowns) == size and order < 2:
            parts.append([stored[0], stored[1:].T][: order + 1])
            continue
        arrays = [
            np.zeros((*[size + bool(layout.absent)] * n, rows.count)) for n in range(order + 1)
        ]
        every = np.arange(rows.count) if layout.labels else slice(None)
        for slots, entry in zip(entries, stored, strict=True):
            for turn in {slots, slots[::-1]}:
                arrays[len(slots)][*(shown[unknowns[i]] for i in turn), every] += entry
        parts.append([array[*[slice(size)] * n].T for n, array in enumerate(arrays)])
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Evaluation(tuple(layout.index), *joined)


def inputs_at(
    definition: Definition,
    data: Any,
    values: Any,
    options: Options,
    columns: Sequence[Sequence[str]] = (),
) -> tuple[Layout, list[tuple[Rows, dict[str, Any], list[Any]]]]:
    """For each statement: its rows, the value of each symbol, and its parameters' unknowns."""
    dataset = datasets.read(definition, data, options, columns or definition.statement_predictors)
    plan = definition.plan(definition.shape)
    layout = plan.layout_for(dataset.labels)
    theta, statements = layout.point(values), []
    for statement, rows in zip(definition.statements, dataset.rows, strict=True):
        places = {
            n: layout.places[statement.family(n)] for n in statement.symbols(definition.params)
        }
        unknowns = {n: p[rows.codes[n]] if n in rows.codes else p[0] for n, p in places.items()}
        inputs = rows.columns | {name: theta[i] for name, i in unknowns.items()}
        statements.append((rows, inputs, list(unknowns.values())))
    return layout, statements
