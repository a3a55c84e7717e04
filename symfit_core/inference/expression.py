"""The fitted mean as sympy, with the estimates in place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import sympy as sp

from symfit_core.estimators.curves import Curve, Part
from symfit_core.estimators.likelihood.families import FAMILIES
from symfit_core.estimators.likelihood.laws import distribution_of
from symfit_core.estimators.linear.design import is_design
from symfit_core.estimators.linear.symbolic import design_expression
from symfit_core.graph.node import Node, renamed, rewrite, symbol, walk
from symfit_core.graph.operations import evaluate
from symfit_core.language.from_sympy import Reader
from symfit_core.language.statement import Statement
from symfit_core.language.to_sympy import to_sympy
from symfit_core.language.with_estimates import by_level, estimate, with_estimates
from symfit_core.support.errors import NoMemberError


def fitted_expression(curve: Curve, params: Mapping[str, float]) -> sp.Expr:
    """A response's mean in the user's columns. `params` are the estimates, as the fit names them.

    A curve's own nodes have been rewritten for the kernels. So wherever the mean has a closed form,
    it is taken from the statement.
    """
    optimum = curve.optimum
    statement = optimum.definition.statements[curve.k]
    if statement.equations:
        raise NoMemberError(
            "The solution of differential equations has no closed form, so the fit has no "
            "expression. fit.predict gives its values, and fit.model.latex() the equations."
        )
    if is_design(optimum.definition):
        return design_expression(optimum.definition, params, optimum.dataset.labels)

    point = optimum.with_constants(optimum.point)
    leaves = dict(statement.sympy_symbols)
    numbers: dict[str, float] = {}
    for name, (written_name, places) in curve.places.items():
        if level := statement.levels.get(written_name):
            labels = optimum.dataset.labels[level.family]
            values = dict(zip(labels, map(estimate, point[places]), strict=True))
            column = statement.sympy_symbols.get(level.column, sp.Symbol(level.column))
            leaves[name] = by_level.of(column, values)
        else:
            numbers[name] = point[places[0]]
            leaves[name] = estimate(numbers[name])

    def computed(node: Node) -> sp.Expr:
        """One of the curve's own nodes. With no column in it, our quadrature gives its number."""
        if node.names and node.names <= numbers.keys():
            return estimate(evaluate([node], numbers)[0])
        return with_estimates(node, leaves)

    terms = []
    for j, part in enumerate(curve.parts):
        # A mixture's components may be copies of one.
        mean = _written_mean(statement.parts[j % len(statement.parts)], curve.response)
        if mean is None:
            expression = computed(part.mean)
        else:
            expression = with_estimates(renamed(mean, _own_names(curve, part)), leaves)
        terms.append(computed(part.weight) * expression)
    return sp.Add(*terms)


def _own_names(curve: Curve, part: Part) -> dict[str, str]:
    """The symbol that each written parameter has in one component of a curve."""
    used = part.mean.names | part.below.names
    return {written: name for name, (written, _) in curve.places.items() if name in used}


def _written_mean(statement: Statement, response: Node) -> Node | None:
    """The mean of a response in the user's own expressions; None if it is an integral."""
    if not statement.is_distribution:
        return statement.mean
    if statement.response.op == "tuple":
        means = statement.mean.args[0].args
        return means[statement.response.args.index(response)]
    families = [node.family.name for node in walk([statement.mean]) if node.op == "distribution"]
    if not families or families[0] not in FAMILIES:
        return None
    outline, hidden = _outline(statement.mean)
    (law,), _ = distribution_of(replace(statement, mean=outline))
    if law.mean is None:
        return None
    (mean,) = law.filled([law.mean])
    if law.discrete and any(node.op == "log" for node in walk([mean])):
        # A probability has gone through its log-odds and back.
        mean = Reader().number(sp.cancel(to_sympy(mean, {})))
    return rewrite([mean], lambda node, args: hidden.get(node) or node.with_args(args))[0]


def _outline(right: Node) -> tuple[Node, dict[Node, Node]]:
    """`m + s*Family(u, v)` with a symbol for each of m, s, u and v; and what the symbols hide.

    A law would otherwise rewrite those expressions into its coordinates.
    """
    hidden: dict[Node, Node] = {}

    def hide(node: Node) -> Node:
        if node.op == "const":
            return node
        stand_in = symbol(f"hidden {len(hidden)}")
        hidden[stand_in] = node
        return stand_in

    outlines: dict[Node, Node] = {}
    for node in walk([right]):
        if node.op == "distribution" or not outlines.keys().isdisjoint(node.args):
            outlines[node] = node.with_args([outlines.get(arg) or hide(arg) for arg in node.args])
    return outlines[right], hidden
