"""From a statement to the laws of its responses."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.linearity import couplings
from symfit_core.estimators.likelihood.densities import density_law
from symfit_core.estimators.likelihood.families import FAMILIES
from symfit_core.estimators.likelihood.law import Law, Trend, cholesky_row
from symfit_core.estimators.likelihood.shifts import shifted
from symfit_core.graph.node import ONE, ZERO, Node, rewrite, select, symbol, total, walk
from symfit_core.graph.operations import call, rebuild, substitute
from symfit_core.language.statement import Statement
from symfit_core.support.errors import ModelError

_X = symbol("\0variable")
# The Cholesky factor is written out on the graph, whose size grows as the cube of this.
MOST_SYMBOLIC_DIMENSIONS = 10


class Argument(NamedTuple):
    """An argument of a distribution, and what it is: "mean", "scale", "density" and so on."""

    role: str
    node: Node


class Distribution(NamedTuple):
    """The right-hand side of a statement, as laws whose log-densities add up to its own."""

    laws: list[Law]
    arguments: list[Argument]

    @property
    def written_density(self) -> Node | None:
        """The expression of a `Density`, in the user's symbols; None for a named distribution."""
        role, node = self.arguments[0]
        return node if role == "density" else None


def distribution_of(statement: Statement) -> Distribution:
    """Read a statement's distribution, or raise if its form is not one that can be fitted."""
    response, right = substitute([statement.response, statement.mean], {})
    if right.op == "density":
        return _written(response, right)
    node, location, scale, sign = _affine(right)
    name, args = node.family.name, node.args
    arguments = list(map(Argument, node.family.roles, args))
    if location is not ZERO:
        arguments.append(Argument("shift", location))
    if scale is not ONE:
        arguments.append(Argument("scale", scale))
    is_moved = len(arguments) > len(args) or sign < 0
    is_multivariate = name == "MultivariateNormal"
    if is_multivariate != (response.op == "tuple") or (is_multivariate and is_moved):
        raise ModelError("Write several responses as '(u, v) ~ MultivariateNormal(mu, Sigma)'.")
    if is_multivariate:
        covariance = [row.args for row in args[1].args]
        return Distribution(_conditionals(response.args, args[0].args, covariance), arguments)
    law = FAMILIES[name](*args) if name in FAMILIES else _from_sympy(name, args)
    if is_moved and law.discrete:
        raise ModelError(f"{name} counts, and cannot be shifted or scaled. Transform the response.")
    if is_moved:
        law = shifted(law, location, scale, sign)
    return Distribution([replace(law, response=response)], arguments)


def _written(response: Node, density: Node) -> Distribution:
    """The distribution of a `Density`, which is normalised here."""
    expression, low, high = density.args
    if any(node.op == "distribution" for node in walk(density.args)):
        raise ModelError(
            "A Density cannot hold a named distribution. Write its density out, or for a sum "
            "of distributions use sf.Mixture."
        )
    if not response.names.isdisjoint(low.names | high.names):
        raise ModelError(f"The support of a Density cannot hold its variable, {response}.")
    in_y = substitute([expression], {response: Y})[0]
    law = density_law(in_y, low, high, discrete=False, normalised=False)
    return Distribution([replace(law, response=response)], [Argument("density", expression)])


def _affine(right: Node) -> tuple[Node, Node, Node, int]:
    """X, m, s and the sign, where the right-hand side is m + s*X or m - s*X."""
    found = [node for node in walk([right]) if node.op == "distribution"]
    if not found:
        raise ModelError("The distribution is multiplied by 0. Give it a scale that is not 0.")
    outer = rewrite([right], lambda node, args: _X if node is found[0] else rebuild(node, args))[0]
    if len(found) > 1 or couplings([outer], [_X.name])[_X.name]:
        raise ModelError(
            "A statement holds one distribution, alone or as 'm + s*Distribution(...)'. For any "
            "other function of it, transform the response, or write the density with sf.Density."
        )
    scale = gradient(outer, [_X.name])[0]
    location = substitute([outer], {_X: ZERO})[0]
    if scale.op == "neg" or (scale.op == "const" and scale.number < 0):
        return found[0], location, -scale, -1
    return found[0], location, scale, 1


def _from_sympy(name: str, args: Sequence[Node]) -> Law:
    """The law of a distribution that has no family here, from the density that sympy gives."""
    from symfit_core.language.sympy_stats import conditions_of, density_of

    names, density, low, high, discrete = density_of(name)
    density, low, high = substitute([density, low, high], {})
    law = density_law(density, low, high, discrete=discrete, normalised=True)
    # A density that is written for positive arguments may be finite, and wrong, for others.
    barrier = total(select(condition, 0, math.nan) for condition in conditions_of(name, names))
    ends = substitute(law.support, dict(zip(map(symbol, names), args, strict=True)))
    coordinates = dict(zip(names, args, strict=True))
    return replace(
        law,
        log_density=law.log_density + barrier,
        coordinates=coordinates,
        support=(ends[0], ends[1]),
    )


def _conditionals(
    responses: Sequence[Node], means: Sequence[Node], covariance: Sequence[Sequence[Node]]
) -> list[Law]:
    """A multivariate normal as the normal law of each response given those before it."""
    if len(responses) > MOST_SYMBOLIC_DIMENSIONS:
        raise ModelError(
            f"MultivariateNormal has {len(responses)} responses, past the limit of "
            f"{MOST_SYMBOLIC_DIMENSIONS}. More are possible in sf.Mixture (with k=1 too), if the "
            "mean and the covariance are plain names that are neither fixed nor bounded."
        )
    laws: list[Law] = []
    root: list[list[Node]] = []
    scores: list[Node] = []
    for i, (response, mean) in enumerate(zip(responses, means, strict=True)):
        row, variance = cholesky_row(covariance[i], root, operator.truediv)
        centre = mean + total(weight * score for weight, score in zip(row, scores, strict=True))
        row.append(call("sqrt", variance))
        root.append(row)
        scores.append((response - centre) / row[i])
        guesses = [(mean, lambda m: m.mean), (covariance[i][i], lambda m: m.deviation**2)]
        guesses += [(entry, lambda m: 0.0) for entry in covariance[i][:i]]
        law = FAMILIES["Normal"](centre, row[i])
        laws.append(
            replace(law, response=response, guesses=guesses, trend=Trend(mean), deviance=None)
        )
    return laws
