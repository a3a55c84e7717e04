"""Refusals of statements that could be fitted, but hardly as their writer meant them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from symfit_core.graph.node import Node, factors_of, symbol, symbols_in, walk
from symfit_core.language.statement import Statement
from symfit_core.support.errors import ModelError, listing

_FUNCTIONS = {"exp", "log", "ln", "log2", "log10", "sqrt", "sin", "cos", "tan", "abs"}
_EULER = {"e", "E", "\N{SCRIPT SMALL E}"}
_PI = {"π", "pi", "Pi", "PI"}
# How other languages spell some constants, and how a formula does.
_SPELLINGS = {
    **dict.fromkeys(("inf", "Inf", "oo"), "np.inf"),
    **dict.fromkeys(("true", "TRUE", "T"), "True"),
    **dict.fromkeys(("false", "FALSE", "F"), "False"),
}


def check_responses(statements: Sequence[Statement]) -> None:
    """Refuse a response on a right-hand side, where it would count as an exact predictor."""
    sides = dict.fromkeys(statement.response for statement in statements)
    responses = [one for side in sides for one in (side.args if side.op == "tuple" else [side])]
    for statement in statements:
        predictors = {name for part in statement.parts for name in _predictors(part)}
        for response in responses:
            # In `y/x ~ a + b*x`, y is still left to be the response.
            if response.names and response.names <= predictors:
                raise _response_on_right(response, statement)


def _predictors(statement: Statement) -> set[str]:
    """The names on the right, except any that a distribution may share with its response."""
    mean = statement.mean
    if mean.op == "density":
        # It is written in its variable.
        return set()
    operands = [mean]
    if mean.op == "distribution" and mean.family.name in ("Binomial", "BetaBinomial"):
        # The trials are often counted as successes plus failures.
        operands = list(mean.args[1:])
    return {*symbols_in(operands), *(level.column for level in statement.levels.values())}


def _response_on_right(response: Node, statement: Statement) -> ModelError:
    place = f"on the right-hand side of '{statement.text}'"
    if statement.equations:
        place += ", or in its equations"
        cure = "Write the state in its place; an initial value can be a parameter."
    elif response is statement.response and not statement.is_distribution:
        cure = "Solve the equation for the response, or write a rate of change with sf.ODE."
    else:
        cure = "Write the expression for its mean in its place."
    return ModelError(
        f"The response {response} is {place}, where its "
        f"measured values, noise and all, would count as a predictor. {cure} If the measured "
        "values are meant, copy the column under another name."
    )


def check_inferred(
    statements: Sequence[Statement], params: Sequence[str], named: Collection[str]
) -> None:
    """Refuse a constant or a function that would be fitted only because no column has its name.

    `params` are all the would-be parameters, and `named` those that the user has named in options.
    """
    for name in params:
        is_suspect = name in _EULER | _PI or name in _SPELLINGS or name.lower() in _FUNCTIONS
        if is_suspect and name not in named and (cure := _cure(name, statements, params)):
            raise ModelError(
                f"{name!r} would be fitted as a parameter. {cure} If it is a parameter, confirm "
                f"that with params='{listing(params, len(params))}'."
            )


def _cure(name: str, statements: Sequence[Statement], params: Sequence[str]) -> str | None:
    """What to write in place of a name, if it is used as the constant or function would be."""
    nodes = _nodes(statements)
    own = symbol(name)
    users = [node for node in nodes if own in node.args]
    if name in _EULER:
        fitted = {level for s in statements for level in s.levels} | set(params)
        if _is_eulers_number(own, users, nodes, fitted):
            return f"For Euler's number, write exp(u) in place of {name}^u, or np.e."
    elif name in _PI:
        angles = [n.args[0] for n in nodes if n.op in ("sin", "cos", "tan", "sqrt")]
        multiples = [n for n in users if n.op == "mul" and not all(a.names for a in n.args)]
        if multiples or any(factor is own for n in angles for factor, _ in factors_of(n)):
            return "For the constant, write pi in a formula, or sympy.pi."
    elif name in _SPELLINGS:
        if _SPELLINGS[name] == "np.inf":
            is_constant = all(n.op in ("lt", "le", "min", "max", "density", "neg") for n in users)
        else:
            is_constant = all(node.op == "eq" for node in users)
        if users and is_constant:
            return f"For the constant, write {_SPELLINGS[name]}."
    else:
        return f"For the function, write {name.lower()}(...), with round brackets."
    return None


def _is_eulers_number(e: Node, users: list[Node], nodes: list[Node], fitted: set[str]) -> bool:
    """Whether e is the base of a logarithm or an exponential, and not a dose or an eccentricity."""
    for node in nodes:
        is_ratio_of_logs = node.op == "div" and all(arg.op == "log" for arg in node.args)
        if is_ratio_of_logs and node.args[1].args[0] is e:
            return True
    exponents = [node.args[1] for node in users if node.op == "pow" and node.args[0] is e]
    of_inverse = [node.args[1] for node in nodes if node.op == "pow" and node.args[0] is 1 / e]
    if any(not exponent.names <= fitted for exponent in exponents + of_inverse):
        return True
    # In a Hill curve, x^b/(e^b + x^b), another base has the same exponent.
    shared = {node.args[1] for node in nodes if node.op == "pow" and node.args[0] is not e}
    return len(exponents) == len(users) and any(u.names and u not in shared for u in exponents)


def _nodes(statements: Sequence[Statement]) -> list[Node]:
    """All that is on the right-hand sides, with what their call-outs hold, such as rates."""
    nodes = walk([statement.mean for statement in statements])
    held = [part for node in nodes if node.op == "callout" for part in node.callout.expressions()]
    return [node for node in nodes if node.op != "callout"] + walk(held)
