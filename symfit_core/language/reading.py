"""From whatever a user passed as a statement to its normal form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from symfit_core.graph.node import Node, const, make, symbol
from symfit_core.graph.printing import text
from symfit_core.language.distributions import Density
from symfit_core.language.formula import Parser, parse_statement
from symfit_core.language.misreadings import check_responses
from symfit_core.language.mixture import Mixture, mixture_of
from symfit_core.language.ode import ODE, Observed, with_states
from symfit_core.language.statement import Findings, Statement, statement_of
from symfit_core.support.errors import ModelError


def several(statement: Any) -> tuple[Any, ...]:
    """One statement or a list of them, as a tuple."""
    statements: list[Any] = []
    for one in statement if isinstance(statement, list | tuple) and statement else [statement]:
        if isinstance(one, ODE):
            statements += [Observed(one, inner) for inner in several(one.observe)]
        elif isinstance(one, str | Density | Mixture | Observed) or hasattr(
            type(one), "is_Relational"
        ):
            statements.append(one)
        else:
            raise ModelError(
                "A statement is a formula such as 'y ~ a*x', a sympy Eq(y, a*x), a distribution "
                f"or a list of these, not {type(one).__name__}."
            )
    return tuple(statements)


def read_all(
    statements: Sequence[Any],
    pi_is_a_name: bool,
    premises: frozenset[tuple[str, str]] = frozenset(),
) -> list[Statement]:
    """The statements of one model, each checked against the responses of all.

    `premises` are those of the declared parameters, which each statement takes on.
    """
    found = [read(one, pi_is_a_name) for one in statements]
    check_responses(found)
    if premises:
        return [replace(one, premises=one.premises | premises) for one in found]
    return found


@lru_cache(maxsize=256)
def read(statement: Any, pi_is_a_name: bool) -> Statement:
    """One statement. sympy is imported only if it is one of sympy's."""
    user_names = ["pi"] * pi_is_a_name
    if isinstance(statement, str):
        return parse_statement(statement, user_names)
    if isinstance(statement, Observed):
        return _observed(statement.ode, statement.statement, user_names)
    if isinstance(statement, Mixture):
        return mixture_of(
            statement, [read(one, pi_is_a_name) for one in several(statement.components)]
        )
    if not isinstance(statement, Density):
        from symfit_core.language.from_sympy import read_statement

        return read_statement(statement)
    findings = Findings()
    low, high = statement.support
    parts = (
        statement.expression,
        -math.inf if low is None else low,
        math.inf if high is None else high,
    )
    variable = symbol(str(statement.variable))
    density = make("density", *(_expression(part, user_names, findings) for part in parts))
    if not variable.names <= density.args[0].names and low is high is None:
        raise ModelError(f"The density {density.args[0]} does not hold its variable, {variable}.")
    if (
        all(end.op == "const" for end in density.args[1:])
        and not density.args[1].value < density.args[2].value
    ):
        raise ModelError(
            f"support is {statement.support}, but must be (low, high) with low < high."
        )
    return statement_of(variable, density, findings, f"{variable} ~ {text(density)}")


def _observed(ode: ODE, statement: Any, user_names: list[str]) -> Statement:
    if isinstance(statement, Mixture):
        inner = [_observed(ode, one, user_names) for one in several(statement.components)]
        return mixture_of(statement, inner)
    findings = Findings()
    written = [*(part for _, part in (*ode.rates, *ode.initial)), ode.initial_time]
    parts = [_expression(ode.marked(part), user_names, findings) for part in written]
    return with_states(ode, read(ode.marked(statement), bool(user_names)), parts, findings)


def _expression(part: Any, user_names: list[str], findings: Findings) -> Node:
    if isinstance(part, str):
        parser = Parser(part, user_names, findings)
        node = parser.term(parser.expression())
        parser.finish()
        return node
    if not hasattr(type(part), "is_Relational"):
        return const(part)
    from symfit_core.language.from_sympy import Reader

    return Reader(findings).number(part)
