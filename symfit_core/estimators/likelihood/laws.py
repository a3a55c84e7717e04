"""From a statement to the laws of its responses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.linearity import couplings
from symfit_core.estimators.likelihood.densities import density_law
from symfit_core.estimators.likelihood.families import FAMILIES
from symfit_core.estimators.likelihood.law import Law, shifted
from symfit_core.graph.node import ONE, ZERO, Node, rewrite, select, symbol, total, walk
from symfit_core.graph.operations import call, rebuild, substitute
from symfit_core.language.statement import Statement
from symfit_core.support.errors import ModelError

# For each family that a shift and a scale leave in the family: the places of those two arguments.
_LOCATED = {"Normal": (0, 1), "Cauchy": (0, 1), "Laplace": (0, 1), "Logistic": (0, 1)}
_LOCATED |= {"Gumbel": (1, 0), "StudentT": (1, 2)}
_X = symbol("\0variable")
MOST_SYMBOLIC_DIMENSIONS = 10


def laws_of(statement: Statement) -> tuple[list[Law], list[tuple[str, Node]]]:
    """The laws whose log-densities add up to the statement's, and the role of each argument."""
    response, right = substitute([statement.response, statement.mean], {})
    if right.op == "density":
        expression, low, high = right.args
        if any(node.op == "distribution" for node in walk(right.args)):
            raise ModelError(
                "A Density cannot hold a named distribution. Write its density out, or for a sum "
                "of distributions use sf.Mixture."
            )
        if not response.names.isdisjoint(low.names | high.names):
            raise ModelError(f"The support of a Density cannot hold its variable, {response}.")
        law = density_law(substitute([expression], {response: Y})[0], low, high, False, False)
        return [replace(law, response=response)], [("density", expression)]
    node, location, scale, sign = _affine(right)
    name, args = node.value.name, list(node.args)
    roles = list(zip(node.value.roles, args, strict=True))
    roles += [
        (role, v)
        for role, v, plain in (("shift", location, ZERO), ("scale", scale, ONE))
        if v is not plain
    ]
    moved = len(roles) > len(args) or sign < 0
    if (name == "MultivariateNormal") != (response.op == "tuple") or (
        moved and response.op == "tuple"
    ):
        raise ModelError("Write several responses as '(u, v) ~ MultivariateNormal(mu, Sigma)'.")
    if name == "MultivariateNormal":
        return _conditionals(response.args, args[0].args, [row.args for row in args[1].args]), roles
    if name in _LOCATED and (sign > 0 or name != "Gumbel"):
        args += [ZERO, ONE] * (name == "StudentT")
        i, j = _LOCATED[name]
        args[i], args[j], moved = location + sign * scale * args[i], scale * args[j], False
    law = FAMILIES[name](*args) if name in FAMILIES else _from_sympy(name, args)
    if moved and law.discrete:
        raise ModelError(f"{name} counts, and cannot be shifted or scaled. Transform the response.")
    return [
        replace(shifted(law, location, scale, sign) if moved else law, response=response)
    ], roles


def _affine(right: Node) -> tuple[Node, Node, Node, int]:
    """X, m, s and the sign, where the right-hand side is m + s*X or m - s*X."""
    found = [node for node in walk([right]) if node.op == "distribution"]
    if not found:
        raise ModelError("The distribution is multiplied by 0. Give it a scale that is not 0.")
    outer = rewrite([right], lambda node, args: _X if node is found[0] else rebuild(node, args))[0]
    if len(found) > 1 or couplings([outer], [_X.value])[_X.value]:
        raise ModelError(
            "A statement holds one distribution, alone or as 'm + s*Distribution(...)'. For any "
            "other function of it, transform the response, or write the density with sf.Density."
        )
    scale = gradient(outer, [_X.value])[0]
    negative = scale.op == "neg" or (scale.op == "const" and scale.value < 0)
    return (
        found[0],
        substitute([outer], {_X: ZERO})[0],
        -scale if negative else scale,
        -1 if negative else 1,
    )


def _from_sympy(name: str, args: Sequence[Node]) -> Law:
    from symfit_core.language.sympy_stats import conditions_of, density_of

    names, density, low, high, discrete = density_of(name)
    density, low, high = substitute([density, low, high], {})
    law = density_law(density, low, high, discrete, True)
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
        row: list[Node] = []
        for j in range(i):
            row.append(
                (covariance[i][j] - total(a * b for a, b in zip(row, root[j], strict=False)))
                / root[j][j]
            )
        centre = mean + total(weight * score for weight, score in zip(row, scores, strict=True))
        row.append(call("sqrt", covariance[i][i] - total(weight * weight for weight in row)))
        root.append(row)
        scores.append((response - centre) / row[i])
        guesses = [(mean, lambda m: m.mean), (covariance[i][i], lambda m: m.deviation**2)]
        guesses += [(entry, lambda m: 0.0) for entry in covariance[i][:i]]
        law = FAMILIES["Normal"](centre, row[i])
        laws.append(
            replace(law, response=response, guesses=guesses, trend=(mean, Y), deviance=None)
        )
    return laws
