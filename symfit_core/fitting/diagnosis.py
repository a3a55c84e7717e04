"""Saying why a model is not finite: the row, and the part of the expression that is to blame."""

from __future__ import annotations

from typing import Any

import numpy as np

from symfit_core.data import Array
from symfit_core.errors import DataError, ModelError, listing
from symfit_core.fitting.dataset import Rows
from symfit_core.fitting.objective import Objective
from symfit_core.graph.node import Node, symbols_in, walk
from symfit_core.graph.operations import interpret, substitute


def check_finite(objective: Objective, theta: Array, where: str, cure: str) -> None:
    """Raise a DataError if the data, or the model at theta, are not finite in some row."""
    for rows in objective.dataset.rows:
        rows.check_finite()
    for k, table in enumerate(objective.dataset.rows):
        for rows in table.chunks():
            bad = np.flatnonzero(~np.isfinite(objective.stored(k, "residuals", theta, rows)[2]))
            if len(bad):
                raise _explain(objective, k, rows.take(bad[:1]), theta, where, cure)


def _explain(
    objective: Objective, k: int, row: Rows, theta: Array, where: str, cure: str
) -> DataError:
    statement = objective.plan.definition.statements[k]
    values: dict[str, Any] = {name: column[0] for name, column in row.columns.items()}
    values |= objective.fixed_values()
    values |= {n: theta[places[0]] for n, places in objective.unknowns_by_row(k, row).items()}
    root = substitute([statement.response], {})[0] - objective.plan.definition.means[k]
    known: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk([root]):
            known[node] = interpret(node, [known[arg] for arg in node.args], values)
    culprit = root
    while True:
        args = culprit.args
        if culprit.op == "select":
            args = (args[1] if known[args[0]] else args[2],)
        bad = [arg for arg in args if not np.isfinite(known[arg])]
        if not bad:
            break
        if not bad[0].names:
            if culprit.op != "select":
                raise ModelError(
                    f"The model holds a constant that is not a real number, in {culprit}."
                )
            where, cure = "", "No branch covers this row: end the Piecewise with (value, True)."
            break
        culprit = bad[0]
    if culprit.names <= row.columns.keys() and "Piecewise" not in cure:
        where, cure = (
            "",
            "No parameter can change that: correct or remove the row, or change the model.",
        )
    inputs = listing(f"{name} = {values[name]:.6g}" for name in symbols_in([culprit]))
    assert row.numbers is not None
    return DataError(
        f"The model is not finite{where}: in row {row.numbers[0]} (from 0), "
        f"{culprit} is {known[culprit]}, with {inputs}. {cure}"
    )
