"""Distributions as they are written in a statement. What they mean is in `likelihood/`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from symfit_core.graph.node import Family, Node, make, symbol
from symfit_core.support.errors import ModelError, listing

MOST_DIMENSIONS = 40

# For each argument: what it is, then the other keywords that it answers to.
_ROLES = {
    "Normal": "mean|mu|loc, standard deviation|std|sd|sigma|scale",
    "LogNormal": "mean of the logarithm|mean|mu, deviation of the logarithm|std|sd|sigma",
    "StudentT": "degrees of freedom|nu|df",
    "Cauchy": "location|x0|loc, scale|gamma",
    "Laplace": "location|mu|loc, scale|b",
    "Logistic": "location|mu|loc, scale|s",
    "Exponential": "rate",
    "Gamma": "shape|k, scale|theta",
    "Weibull": "scale|alpha, shape|beta",
    "Beta": "first shape|alpha, second shape|beta",
    "Gumbel": "scale|beta, location|mu|loc",
    "Pareto": "minimum|xm|scale, shape|alpha",
    "Bernoulli": "probability|p",
    "Binomial": "trials|n, probability|p",
    "Poisson": "mean|lamda|lambda|rate|mu",
    "NegativeBinomial": "successes|r, probability|p",
    "Geometric": "probability|p",
    "MultivariateNormal": "mean|mu, covariance|sigma|Sigma|cov",
}
ARGUMENTS = {
    name: [argument.split("|") for argument in roles.split(", ")] for name, roles in _ROLES.items()
}


@dataclass(frozen=True)
class Density:
    """A statement: `variable` has a density proportional to `expression` on `support`.

    The expression is a sympy one or a formula string, and need not integrate to 1: it is normalised
    at every step of a fit. It may hold other columns. An end of the support is a number, an
    expression, or None for no limit.
    """

    variable: Any
    expression: Any
    support: tuple[Any, Any] = (None, None)

    def __post_init__(self) -> None:
        if not (isinstance(self.variable, str) or getattr(self.variable, "is_Symbol", False)):
            raise ModelError(
                f"The variable of a Density is {self.variable!r}, but must be one name or symbol. "
                "Write a joint density as a list of statements: the density of one variable, and "
                "that of each other given those before it."
            )
        if not _is_expression(self.expression):
            raise ModelError(
                f"The expression of a Density is {self.expression!r}, but must be a formula string "
                "or a sympy expression, such as 'exp(-x/tau)'."
            )
        is_array = getattr(self.support, "ndim", 0) == 1
        ends = tuple(self.support) if is_array or isinstance(self.support, tuple | list) else ()
        if len(ends) != 2 or not all(end is None or _is_expression(end) for end in ends):
            raise ModelError(
                f"support is {self.support!r}, but must be (low, high), where each end is a "
                "number, an expression or None."
            )
        object.__setattr__(self, "support", ends)


def _is_expression(part: Any) -> bool:
    if isinstance(part, int):
        return abs(part) <= sys.float_info.max
    return isinstance(part, str | Real) or hasattr(type(part), "is_Relational")


def distribution(
    name: str, args: Sequence[Node], keywords: Mapping[str, Node], known: Any = None
) -> Node:
    """A distribution's node, with its arguments in order. `known` lists those of one of sympy's."""
    arguments = known or ARGUMENTS[name]
    given = dict(enumerate(args))
    for keyword, node in keywords.items():
        place = next((i for i, words in enumerate(arguments) if keyword in words), None)
        given[-1 if place is None or place in given else place] = node
    roles = tuple(words[0] for words in arguments)
    if sorted(given) != list(range(len(roles))):
        words = listing(words[" " in words[0]] for words in arguments)
        raise ModelError(f"{name} takes each of these once, in order or by keyword: {words}.")
    return make("distribution", *(given[i] for i in range(len(roles))), value=Family(name, roles))


def with_entries(node: Node, responses: Sequence[str]) -> tuple[Node, dict[str, list[str]]]:
    """A multivariate normal with a bare `mu` or `Sigma` spelt out, and the new names."""
    size, entries = len(responses), {}
    if size > MOST_DIMENSIONS:
        raise ModelError(
            f"MultivariateNormal has {size} responses, past the limit of {MOST_DIMENSIONS}."
        )
    if len(set(responses)) < size:
        raise ModelError(f"The responses of MultivariateNormal must differ: {listing(responses)}.")
    mean, covariance = node.args
    if mean.op == "symbol":
        names = entries[mean.value] = [f"{mean.value}[{u}]" for u in responses]
        mean = make("tuple", *map(symbol, names))
    if covariance.op == "symbol":
        grid = [
            [
                f"{covariance.value}[{responses[min(i, j)]},{responses[max(i, j)]}]"
                for j in range(size)
            ]
            for i in range(size)
        ]
        entries[covariance.value] = [name for i, row in enumerate(grid) for name in row[i:]]
        covariance = make("tuple", *(make("tuple", *map(symbol, row)) for row in grid))
    vectors = [mean, covariance, *covariance.args]
    numbers = [entry for vector in (mean, *covariance.args) for entry in vector.args]
    if any(vector.op != "tuple" or len(vector.args) != size for vector in vectors) or any(
        entry.op == "tuple" for entry in numbers
    ):
        raise ModelError(
            f"For {size} responses, MultivariateNormal takes a name or {size} means in brackets, "
            f"then a name or {size} such rows of the covariance."
        )
    if any(
        covariance.args[i].args[j] is not covariance.args[j].args[i]
        for i in range(size)
        for j in range(i)
    ):
        raise ModelError("The covariance of a MultivariateNormal must be written symmetrically.")
    return make("distribution", mean, covariance, value=node.value), entries
