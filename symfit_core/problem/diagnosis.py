"""Saying why a model is not finite: the row, and the part of the expression that is to blame."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symfit_core.compiler.states import State, readouts_in
from symfit_core.graph.node import Node, symbols_in, walk
from symfit_core.graph.operations import evaluate, interpret, substitute
from symfit_core.problem.dataset import Rows
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.objective import Objective
from symfit_core.solvers.radau import MOST_STEPS
from symfit_core.solvers.trajectories import REACHED, TAKEN
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing


def check_finite(objective: Objective, theta: Array, where: str, cure: str) -> None:
    """Raise a DataError if the data, or the model at theta, are not finite in some row.

    For the message, `where` is a phrase that names theta, and `cure` a sentence of advice.
    """
    for rows in objective.dataset.rows:
        rows.check_finite()
    for k, table in enumerate(objective.dataset.rows):
        for rows in table.chunks():
            residuals = objective.row_fit(k, theta, rows).residuals
            bad = np.flatnonzero(~np.isfinite(residuals))
            if len(bad):
                raise _explain(objective, k, rows.take(bad[:1]), theta, where, cure)


def _explain(
    objective: Objective, k: int, row: Rows, theta: Array, where: str, cure: str
) -> DataError:
    """The error for one row of statement k, whose residual is not finite."""
    statement = objective.plan.definition.statements[k]
    values: dict[str, float] = {name: column[0] for name, column in row.columns.items()}
    values |= objective.fixed_values()
    values |= {n: theta[places[0]] for n, places in objective.unknowns_by_row(k, row).items()}
    root = substitute([statement.response], {})[0] - objective.plan.definition.means[k]
    known: dict[Node, float] = {}
    with np.errstate(all="ignore"):
        for node in walk([root]):
            known[node] = interpret(node, [known[arg] for arg in node.args], values)
    culprit = _culprit(root, known)
    # A Piecewise ends in a constant NaN, which a row reaches if no branch covers it.
    is_uncovered = bool(_not_finite_args(culprit, known))
    if is_uncovered:
        where = ""
        cure = "No branch covers this row: end the Piecewise with (value, True)."
    assert row.numbers is not None
    check_states(root, values, int(row.numbers[0]), where, cure)
    if culprit.names <= row.columns.keys() and not is_uncovered:
        where = ""
        cure = "No parameter can change that: correct or remove the row, or change the model."
    elif culprit.op == "exp":
        cure += " If a predictor is far from 0, subtract an origin, as in exp(-k*(t - 2000))."
    inputs = listing(f"{name} = {values[name]:.6g}" for name in symbols_in([culprit]))
    return DataError(
        f"The model is not finite{where}: in row {row.numbers[0]} (from 0), "
        f"{culprit} is {known[culprit]}, with {inputs}. {cure}"
    )


def _not_finite_args(node: Node, known: Mapping[Node, float]) -> list[Node]:
    """A node's arguments that are not finite. Of a choice, only the branch taken counts."""
    args = node.args
    if node.op == "select":
        test, if_true, if_false = args
        args = (if_true if known[test] else if_false,)
    return [arg for arg in args if not np.isfinite(known[arg])]


def _culprit(node: Node, known: Mapping[Node, float]) -> Node:
    """The innermost node that is not finite, short of a constant. `known` has all their values."""
    while (bad := _not_finite_args(node, known)) and bad[0].names:
        node = bad[0]
    if bad and node.op != "select":
        raise ModelError(f"The model holds a constant that is not a real number, in {node}.")
    return node


def check_states(root: Node, values: Mapping[str, float], row: int, where: str, cure: str) -> None:
    """Raise if differential equations have no solution at a row, and say how far they got."""
    for system, nodes in readouts_in([root]):
        args = evaluate(nodes, values)
        elapsed = args[0]
        now = values[system.time]
        if elapsed < 0:
            raise DataError(
                f"In row {row} (from 0), where {system.time} = {now:g}, the states are needed "
                f"{-elapsed:g} before the initial time. Remove the row, or give the ODE an earlier "
                "initial_time."
            )
        own = [State(system, i) for i in range(len(system.states))]
        if all(np.isfinite(state.evaluate(args)) for state in own):
            continue
        reached, taken = (State(system, code).evaluate(args) for code in (REACHED, TAKEN))
        states = listing(f"{one.name} = {one.evaluate([reached, *args[1:]]):.6g}" for one in own)
        inputs = listing(f"{name} = {values[name]:.6g}" for name in symbols_in(nodes[1:]))
        cause = (
            f"it took the limit of {MOST_STEPS:,} steps to get there"
            if taken > MOST_STEPS
            else "the solution blows up or is undefined there"
        )
        raise ConvergenceError(
            f"The differential equations cannot be solved{where}. With {inputs or 'no inputs'}, "
            f"the integration towards {system.time} = {now:.6g} (row {row}, from 0) stops at "
            f"{system.time} = {now - elapsed + reached:.6g}, where {states}: {cause}. {cure}"
        )


def doubts_about_states(objective: Objective) -> list[str]:
    """What in the data suggests that differential equations were meant otherwise."""
    return doubts_about_experiments(objective.plan.definition, objective.dataset)
