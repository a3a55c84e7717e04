"""The functions that a model may call, under the names that people know them by."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from symfit_core.graph.node import CONDITIONS, NAN, ONE, ZERO, Node, const, make, whole_number
from symfit_core.graph.operations import OPERATIONS, SHORTHANDS, substitute
from symfit_core.language.distributions import ARGUMENTS
from symfit_core.language.statement import REAL_ONLY
from symfit_core.support.errors import ModelError, suggestion

MOST_POLYGAMMA_ORDER = 20
# Marks a state that is called with a time, until its `ODE` has been read.
STATE_AT = "state at"
TRUE = make("le", ZERO, ZERO)
FALSE = make("lt", ZERO, ZERO)
_COMPLEX = {"re", "real", "im", "imag", "arg", "angle", "phase", "conj", "conjugate", "complex"}

# Operations that users cannot call by name.
_INTERNAL = {"add", "sub", "mul", "div", "neg", "mul0", "select", "pi", "indicator"}
_INTERNAL |= {"voigt_wave", "besseli_scaled", "besselk_scaled", "callout"}
_INTERNAL |= {"pow1p", "log1p_size"}
_ARITY = {name: entry.arity for name, entry in (OPERATIONS | SHORTHANDS).items()}
_NAMES = {
    **{op: op for op in _ARITY.keys() - _INTERNAL - CONDITIONS},
    **{e.sympy: op for op, e in (OPERATIONS | SHORTHANDS).items() if e.sympy is not None},
    **{f"arc{op[1:]}": op for op in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **dict.fromkeys(("where", "ifelse"), "select"),
    **dict.fromkeys(("gammaln", "lgamma"), "loggamma"),
    "ln": "log",
    "power": "pow",
    "ceil": "ceiling",
    "maximum": "max",
    "minimum": "min",
    "pmax": "max",
    "pmin": "min",
    "voigt_profile": "voigt",
}
DEFAULT_LAST_ARGUMENT = {"heaviside": const(0.5), "lambertw": ZERO}


def as_number(node: Node) -> Node:
    """A condition used in arithmetic counts as 0 or 1."""
    return make("indicator", node) if node.op in CONDITIONS else node


def as_condition(node: Node) -> Node:
    """A number used as a condition is true where it is not 0."""
    return node if node.op in CONDITIONS else make("not", make("eq", node, ZERO))


def piecewise(branches: Sequence[tuple[Node, Node]]) -> Node:
    """The first value whose condition holds, and NaN where none does."""
    result = NAN
    for value, condition in reversed(branches):
        value = as_number(value)
        if condition is TRUE:
            result = value
        else:
            result = make("select", as_condition(condition), value, result)
    return result


def is_function(name: str) -> bool:
    """Whether `apply` knows the name."""
    return name in _NAMES or name in ("Gt", "Ge", "Ne", "Piecewise")


def apply(name: str, args: Sequence[Node]) -> Node:
    """The call of a function by a user's name for it, checked."""
    if name == STATE_AT:
        if len(args) != 2:
            raise ModelError(f"The state {args[0]} takes one argument, the time.")
        return make(STATE_AT, args[0], as_number(args[1]))
    if name in ("Gt", "Ge") and len(args) == 2:
        return apply("L" + name[1], args[::-1])
    if name == "Ne":
        return make("not", apply("Eq", args))
    op = _operation_named(name)
    conditions = _condition_count(op, len(args))
    args = [*map(as_condition, args[:conditions]), *map(as_number, args[conditions:])]
    if op in ("max", "min") and len(args) < 2:
        raise ModelError(
            f"{name} compares two or more values row by row. "
            "For the extreme of a whole column, write the number itself."
        )
    if op in ("max", "min", "and", "or") and args:
        return reduce(lambda a, b: make(op, a, b), args)
    if op == "log" and len(args) == 2:
        return make("div", make("log", args[0]), make("log", args[1]))
    if op in DEFAULT_LAST_ARGUMENT and len(args) == 1:
        args.append(DEFAULT_LAST_ARGUMENT[op])
    if len(args) != _ARITY[op]:
        raise ModelError(f"{name} takes {_ARITY[op]} argument(s), but was given {len(args)}.")
    if op == "polygamma":
        return _polygamma(*args)
    if op == "lambertw":
        args[1] = substitute(args[1:], {})[0]
        if args[1] not in (ZERO, -ONE):
            raise ModelError(f"The branch of {name} is {args[1]}; only 0 and -1 are real.")
    return make(op, *args)


def _condition_count(op: str, count: int) -> int:
    """How many of an operation's `count` arguments, from the first, are conditions."""
    if op in ("and", "or", "not"):
        return count
    return 1 if op == "select" else 0


def _operation_named(name: str) -> str:
    if name.lower() in _COMPLEX:
        raise ModelError(f"{name}(...) is a function of complex numbers. {REAL_ONLY}")
    if name not in _NAMES:
        raise ModelError(
            f"The function {name!r} is not one that a model can use."
            f"{suggestion(name, [*_NAMES, *ARGUMENTS])} "
            "The functions are listed in docs/models.md; a product needs its '*'."
        )
    return _NAMES[name]


def _polygamma(written_order: Node, x: Node) -> Node:
    order = whole_number(substitute([written_order], {})[0], MOST_POLYGAMMA_ORDER)
    if order is None or order < 0:
        raise ModelError(
            f"The order of polygamma is {written_order}; "
            f"it must be a whole number from 0 to {MOST_POLYGAMMA_ORDER}."
        )
    return make("polygamma", const(order), x) if order else make("digamma", x)
