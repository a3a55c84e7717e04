"""Distributions as they are written. What they mean is in `estimators/likelihood/`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from symfit_core.graph.node import Family, Node, make
from symfit_core.language.statement import Expression, is_symbolic
from symfit_core.support.data import Name
from symfit_core.support.errors import ModelError, listing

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

    variable: Name
    expression: Expression
    support: tuple[Expression | None, Expression | None] = (None, None)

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


def _is_expression(part: object) -> bool:
    if isinstance(part, int):
        return abs(part) <= sys.float_info.max
    return isinstance(part, str | Real) or is_symbolic(part)


def distribution(
    name: str,
    args: Sequence[Node],
    keywords: Mapping[str, Node],
    known: list[list[str]] | None = None,
) -> Node:
    """A distribution's node. For a family of sympy's, `known` has what ARGUMENTS would."""
    arguments = known or ARGUMENTS[name]
    given = dict(enumerate(args))
    for keyword, node in keywords.items():
        place = next((i for i, words in enumerate(arguments) if keyword in words), None)
        # An unknown or a repeated keyword gets a place that no argument has.
        given[-1 if place is None or place in given else place] = node
    roles = tuple(words[0] for words in arguments)
    if sorted(given) != list(range(len(roles))):
        words = listing(next(word for word in words if " " not in word) for words in arguments)
        raise ModelError(f"{name} takes each of these once, in order or by keyword: {words}.")
    return make("distribution", *(given[i] for i in range(len(roles))), value=Family(name, roles))
