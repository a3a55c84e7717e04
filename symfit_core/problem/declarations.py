"""Whether some names can be the parameters of some statements."""

from __future__ import annotations

from collections.abc import Sequence

from symfit_core.compiler.states import readouts_in
from symfit_core.graph.node import walk
from symfit_core.language.statement import Statement
from symfit_core.support.errors import ModelError, listing, suggestion

# An error quotes so many characters of the statements.
_MOST_QUOTED = 200


def check_declarations(statements: Sequence[Statement], params: Sequence[str], most: int) -> None:
    """Raise for the first thing amiss with a list of parameters, of which `most` are allowed."""
    quoted = "; ".join(statement.text for statement in statements)[:_MOST_QUOTED]
    if not params:
        raise ModelError(
            f"The statement '{quoted}' has no parameters: write them out, as in 'y ~ a + b*x'. "
            "For R's notation, in which 'y ~ x' implies them, use sf.lm."
        )
    if len(params) > most:
        raise ModelError(
            f"The model has {len(params):,} parameters, past the limit of {most:,}. "
            "Use per-level parameters, as in a[group]."
        )
    if len(set(params)) < len(params):
        repeated = {name for name in params if params.count(name) > 1}
        raise ModelError(f"params lists {listing(repeated)} twice.")
    for statement in statements:
        _check_places(statement, set(params))
    used = {name for statement in statements for name in statement.names}
    for name in params:
        if name not in used:
            raise ModelError(
                f"The parameter {name!r} does not appear in '{quoted}'.{suggestion(name, used)}"
            )
    _check_levels(statements, params)


def _check_places(statement: Statement, params: set[str]) -> None:
    """Refuse a parameter where only a column or a number can stand."""
    response = statement.response
    if inside := sorted(params.intersection(map(statement.family, response.names))):
        raise ModelError(
            f"The response {response} holds the parameter {inside[0]!r}. "
            "Solve the statement for a column, so that all parameters are on the right."
        )
    for readout in readouts_in([statement.mean]):
        if readout.system.time in params:
            raise ModelError(
                f"The time {readout.system.time!r} would be a parameter, but must be a column of "
                "the data."
            )
    for node in walk([statement.mean]):
        if not node.op.startswith("bessel"):
            continue
        order = node.args[0]
        if params.intersection(map(statement.family, order.names)):
            raise ModelError(
                f"The order of {node.op} is {order}, which holds a parameter. "
                "There is no derivative by the order: write a number or a column there."
            )
    if not response.names:
        raise ModelError(f"The response {response} must name a column of the data.")


def _check_levels(statements: Sequence[Statement], params: Sequence[str]) -> None:
    """Each `a[g]` must be a parameter indexed by a column, and `a` must not appear alone."""
    plain = {name for one in statements for name in one.mean.names - one.levels.keys()}
    for level in (level for one in statements for level in one.levels.values()):
        if level.family not in params or level.column in params:
            raise ModelError(
                f"In {level.name}, {level.family!r} must be a parameter and {level.column!r} a "
                f"column, but the parameters are {listing(params)}."
            )
        if level.family in plain:
            raise ModelError(
                f"{level.family!r} appears both alone and as {level.name}. Rename one of them."
            )
