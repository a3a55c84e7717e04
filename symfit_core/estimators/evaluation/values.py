"""A model's value and derivatives at given parameters, row by row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.problem import read_rows
from symfit_core.problem.dataset import Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import Layout
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.support.data import Array, ByName, Codes, Data, Number


@dataclass(frozen=True)
class Evaluation:
    """`value` (n), `jacobian` (n x q) and `hessian` (n x q x q), as far as they were asked for.

    `params` names the q columns. The rows of several statements follow one another.
    """

    params: tuple[str, ...]
    value: Array
    jacobian: Array | None = None
    hessian: Array | None = None


# A point as users give it: by name, or as a sequence in the order of the parameters.
Values = ByName[ArrayLike | Number] | ArrayLike | None


class StatementInputs(NamedTuple):
    """What one statement's expressions read at some parameters."""

    rows: Rows
    # The value of each symbol: one number, or one for each row.
    inputs: dict[str, Array | float]
    # For each of the statement's parameters: its unknown, or one for each row.
    unknowns: list[Codes]


def evaluate(
    definition: Definition, data: Data, values: Values, order: int, derivatives: str = "analytic"
) -> Evaluation:
    """Each row's mean or log-density, with its derivatives up to an order of 0, 1 or 2."""
    layout, statements = inputs_at(definition, data, values, DEFAULTS, definition.evaluated_columns)
    parts = []
    for k, (rows, inputs, unknowns) in enumerate(statements):
        entries = definition.remembered_derivatives(k, order, derivatives)
        stored = definition.stored(list(entries.values()), inputs, rows.count)
        np.copyto(stored, np.nan, where=rows.lacking(definition.evaluated_columns[k]))
        if not layout.labels and len(unknowns) == len(layout.index) and order < 2:
            # The kernel's own rows are the answer, and need no copy.
            parts.append([stored[0], stored[1:].T][: order + 1])
        else:
            parts.append(_scattered(layout, unknowns, entries, stored, order))
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Evaluation(tuple(layout.index), *joined)


def _scattered(
    layout: Layout,
    unknowns: list[Codes],
    keys: Iterable[tuple[int, ...]],
    stored: Array,
    order: int,
) -> list[Array]:
    """The value, Jacobian and Hessian by all parameters, from the derivatives by a statement's own.

    Each key lists the statement's parameters by which a row of `stored` was differentiated.
    """
    size = len(layout.index)
    count = stored.shape[1]
    # Where each unknown is shown. One that a design leaves out goes to a spare last column.
    shown = np.full(layout.size, size)
    shown[list(layout.index.values())] = np.arange(size)
    width = size + 1 if layout.absent else size
    arrays = [np.zeros((width,) * n + (count,)) for n in range(order + 1)]
    every = np.arange(count) if layout.labels else slice(None)
    for key, entry in zip(keys, stored, strict=True):
        for ordering in {key, key[::-1]}:
            arrays[len(key)][*(shown[unknowns[i]] for i in ordering), every] += entry
    return [array[(slice(size),) * n].T for n, array in enumerate(arrays)]


def inputs_at(
    definition: Definition,
    data: Data,
    values: Values,
    options: Options,
    columns: Sequence[Sequence[str]] = (),
) -> tuple[Layout, list[StatementInputs]]:
    """Read a point, and each statement's `columns` (by default its predictors) from the data."""
    dataset = read_rows.read(definition, data, options, columns or definition.statement_predictors)
    layout = definition.plan(definition.shape).layout_for(dataset.labels)
    theta = layout.point(values)
    statements = []
    for statement, rows in zip(definition.statements, dataset.rows, strict=True):
        unknowns = {
            name: layout.places[statement.family(name)][rows.codes.get(name, 0)]
            for name in statement.symbols(definition.params)
        }
        inputs: dict[str, Array | float] = {name: theta[i] for name, i in unknowns.items()}
        statements.append(StatementInputs(rows, rows.columns | inputs, list(unknowns.values())))
    return layout, statements
