"""From whatever a user passed as a statement to its normal form."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

from symfit_core.graph.node import Node, const, make, symbol
from symfit_core.graph.printing import text
from symfit_core.language.distributions import Density
from symfit_core.language.formula import Parser, parse_statement
from symfit_core.language.misreadings import check_responses
from symfit_core.language.mixture import Mixture, mixture_of
from symfit_core.language.ode import ODE, Observed, with_states
from symfit_core.language.statement import (
    Expression,
    Findings,
    Statement,
    is_symbolic,
    statement_of,
)
from symfit_core.support.data import Symbolic
from symfit_core.support.errors import ModelError

# A statement as a user writes it: a formula, a sympy equation or random variable, or one of ours.
Stated: TypeAlias = str | Symbolic | Density | Mixture | ODE
# What has one normal form. An `ODE` has one for each statement that observes it.
Single: TypeAlias = str | Symbolic | Density | Mixture | Observed


def several(statement: object) -> tuple[Single, ...]:
    """One statement or a list of them, as a tuple of single ones."""
    statements: list[Single] = []
    for one in statement if isinstance(statement, list | tuple) and statement else [statement]:
        if isinstance(one, ODE):
            statements += [Observed(one, inner) for inner in several(one.observe)]
        elif isinstance(one, str | Density | Mixture | Observed) or is_symbolic(one):
            statements.append(one)
        else:
            raise ModelError(
                "A statement is a formula such as 'y ~ a*x', a sympy Eq(y, a*x), a distribution "
                f"or a list of these, not {type(one).__name__}."
            )
    return tuple(statements)


def read_all(
    statements: Sequence[Single],
    pi_is_a_name: bool,
    premises: frozenset[tuple[str, str]] = frozenset(),
) -> list[Statement]:
    """The statements of one model, each checked against the responses of all.

    `premises` come with the declared parameters, and each statement takes them on.
    """
    found = [read(one, pi_is_a_name) for one in statements]
    check_responses(found)
    if premises:
        return [replace(one, premises=one.premises | premises) for one in found]
    return found


@lru_cache(maxsize=256)
def read(statement: Single, pi_is_a_name: bool) -> Statement:
    """One statement. sympy is imported only if it is one of sympy's."""
    if isinstance(statement, str):
        return parse_statement(statement, _user_names(pi_is_a_name))
    if isinstance(statement, Observed):
        return _observed(statement.ode, statement.statement, pi_is_a_name)
    if isinstance(statement, Mixture):
        components = [read(one, pi_is_a_name) for one in several(statement.components)]
        return mixture_of(statement, components)
    if isinstance(statement, Density):
        return _density(statement, pi_is_a_name)
    from symfit_core.language.from_sympy import read_statement

    return read_statement(statement)


def _user_names(pi_is_a_name: bool) -> list[str]:
    return ["pi"] if pi_is_a_name else []


def _density(statement: Density, pi_is_a_name: bool) -> Statement:
    findings = Findings()
    low, high = statement.support
    limits = [-math.inf if low is None else low, math.inf if high is None else high]
    expression = _expression(statement.expression, pi_is_a_name, findings)
    start, end = (_expression(limit, pi_is_a_name, findings) for limit in limits)
    variable = symbol(str(statement.variable))
    if variable.name not in expression.names and low is high is None:
        raise ModelError(f"The density {expression} does not hold its variable, {variable}.")
    if start.op == end.op == "const" and not start.number < end.number:
        raise ModelError(
            f"support is {statement.support}, but must be (low, high) with low < high."
        )
    density = make("density", expression, start, end)
    return statement_of(variable, density, findings, f"{variable} ~ {text(density)}")


def _observed(ode: ODE, statement: Single, pi_is_a_name: bool) -> Statement:
    if isinstance(statement, Mixture):
        inner = [_observed(ode, one, pi_is_a_name) for one in several(statement.components)]
        return mixture_of(statement, inner)
    findings = Findings()
    written = [*(part for _, part in (*ode.rates, *ode.initial)), ode.initial_time]
    parts = [_expression(ode.marked(part), pi_is_a_name, findings) for part in written]
    return with_states(ode, read(ode.marked(statement), pi_is_a_name), parts, findings)


def _expression(part: Expression, pi_is_a_name: bool, findings: Findings) -> Node:
    if isinstance(part, str):
        parser = Parser(part, _user_names(pi_is_a_name), findings)
        node = parser.term(parser.expression())
        parser.finish()
        return node
    if isinstance(part, numbers.Real) and not is_symbolic(part):
        return const(float(part))
    from symfit_core.language.from_sympy import Reader

    return Reader(findings).number(part)
