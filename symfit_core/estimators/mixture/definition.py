"""A mixture with its parameters declared: its components, and what is compiled for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from symfit_core.compiler.linearity import Linearity
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.law import Law
from symfit_core.graph.node import ZERO, Node, const, whole_number
from symfit_core.graph.operations import substitute
from symfit_core.language.mixture import MixtureStatement
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import Labels
from symfit_core.problem.definition import Definition
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.support.caching import cached_property
from symfit_core.support.errors import ModelError, listing, suggestion

WEIGHT = "weight"


class Component(LikelihoodDefinition):
    """One component as a model of its own. It may have no parameter at all."""

    needs_parameters = False

    @property
    def slots(self) -> list[str]:
        """Its symbols that are parameters."""
        return self.statements[0].symbols(self.params)

    @property
    def atom(self) -> Node | None:
        """Where all its mass lies, if it is a point mass."""
        low, high = self.laws[0][0].support
        return low if low is high else None


class Gaussian(NamedTuple):
    """A normal component whose arguments are plain parameters, so that its M-step is closed."""

    responses: tuple[Node, ...]
    means: tuple[str, ...]
    # The variances if it is diagonal, and otherwise the upper triangle by rows.
    spreads: tuple[str, ...]
    diagonal: bool
    # The parameters that are standard deviations.
    roots: frozenset[str]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The two responses of each of the spreads."""
        size = len(self.means)
        return [(a, b) for a in range(size) for b in range(a, a + 1 if self.diagonal else size)]


class MixtureDefinition(Definition):
    """`counts` are the numbers of components to choose among."""

    is_likelihood, needs_parameters = True, False
    has_components = True

    def __init__(self, statements: Sequence[Statement], params: Sequence[str]) -> None:
        statement = statements[0]
        if len(statements) > 1 or not isinstance(statement, MixtureStatement):
            raise ModelError("A Mixture must be the only statement of its model.")
        params = [name for name in params if name != WEIGHT or name in statement.names]
        params += [name for name in statement.implied if name not in params]
        if WEIGHT in params:
            raise ModelError(f"In a Mixture, {WEIGHT!r} names the weights. Rename the parameter.")
        super().__init__(statements, params)
        self.statement, self.counts = statement, statement.counts
        self.evaluated_columns = self.columns
        self.has_copies = len(statement.components) == 1
        for name in statement.shared:
            if name not in params:
                raise ModelError(
                    f"shared names {name!r}, which is not a parameter.{suggestion(name, params)} "
                    f"The parameters are {listing(params)}."
                )
        # The parameters of which each component has its own.
        self.own = [n for n in statement.names if n in params and n not in statement.shared]
        self.own *= self.has_copies
        if self.has_copies and not self.own and self.counts != (1,):
            raise ModelError(
                "The copies would all be the same, since they have no parameter that is not shared."
            )
        self.programs: dict[Any, Any] = {}
        self.gaussian = _gaussian(statement, params) if self.has_copies else None
        if self.gaussian is None:
            self._check_measures()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.statements, self.params)

    @cached_property
    def assumed_bounds(self) -> dict[str, tuple[float, float]]:
        """A Gaussian's variances are positive anyway, and bounds would cost its closed M-step."""
        bounds = super().assumed_bounds
        if (gaussian := self.gaussian) is None:
            return bounds
        pairs = zip(gaussian.spreads, gaussian.pairs, strict=True)
        variances = {name for name, (row, column) in pairs if row == column}
        return {n: pair for n, pair in bounds.items() if n not in variances or pair[1] == 0}

    @cached_property
    def distinct_components(self) -> list[Component]:
        """The components as they were written: just one, if the others are its copies."""
        return [
            Component([one], [name for name in self.params if name in one.names])
            for one in self.statement.components
        ]

    def check_size(self, labels: Labels) -> None:
        """Refuse a mixture whose largest k has too many parameters, before any k is fitted."""
        k = max(self.counts)
        size = k + sum(
            len(labels.get(name, [name])) * (k if name in self.own else 1) for name in self.params
        )
        if size > MOST_DENSE_UNKNOWNS and self.gaussian is None:
            raise ModelError(
                f"With k={k}, the mixture has {size:,} parameters, past the limit of "
                f"{MOST_DENSE_UNKNOWNS:,}. Use fewer components or levels, or share parameters."
            )

    def components(self, k: int) -> list[Component]:
        """All k components."""
        return self.distinct_components * (k if self.has_copies else 1)

    @cached_property
    def laws(self) -> list[list[Law]]:
        """For each response, a law that stands for the values which any component can take."""
        if self.gaussian is not None:
            return [[Law(ZERO, response=response) for response in self.gaussian.responses]]
        firsts = [one.laws[0][0] for one in self.distinct_components]
        low, high = (
            pick(
                law.support[side].value if law.support[side].op == "const" else end
                for law in firsts
            )
            for side, pick, end in ((0, min, -math.inf), (1, max, math.inf))
        )
        discrete = any(law.discrete for law in firsts)
        if not discrete and any(one.atom is const(low) for one in self.distinct_components):
            # An interval (low, high] leaves out its lower end, where a point mass would be lost.
            low = math.nextafter(low, -math.inf)
        support = const(low), const(high)
        return [
            [
                Law(ZERO, response=law.response, support=support, closed=True, discrete=discrete)
                for law in self.distinct_components[0].laws[0]
            ]
        ]

    def _check_measures(self) -> None:
        spread = [one for one in self.distinct_components if one.atom is None]
        if len({one.laws[0][0].discrete for one in spread}) > 1:
            raise ModelError(
                "The Mixture has both counts and continuous components, whose probabilities and "
                "densities cannot be compared. Only a point mass, as in 'y ~ 0', may join either."
            )

    def linearity(self) -> Linearity:
        """The linearity of each component's arguments. The mixture itself is linear in none."""
        each = {
            role + f" of component {j}" * (not self.has_copies): part
            for j, one in enumerate(self.distinct_components)
            for role, part in one.linearity().arguments.items()
        }
        reasons = dict.fromkeys(self.params, "nonlinear, since it is part of a mixture")
        return replace(Linearity((), self.params, reasons), arguments=each)


def _gaussian(statement: MixtureStatement, params: Sequence[str]) -> Gaussian | None:
    response, right = substitute([statement.response, statement.components[0].mean], {})
    name = right.value.name if right.op == "distribution" else None
    responses: tuple[Node, ...]
    if name == "Normal" and response.op != "tuple":
        responses, means, grid = (response,), right.args[:1], [[right.args[1] ** 2]]
    elif name == "MultivariateNormal" and response.op == "tuple":
        responses, means = response.args, right.args[0].args
        grid = [list(row.args) for row in right.args[1].args]
    else:
        return None
    diagonal = all(entry is ZERO for i, row in enumerate(grid) for entry in row[:i])
    entries = [e for i, row in enumerate(grid) for e in (row[i : i + 1] if diagonal else row[i:])]
    squared = [diagonal and e.op == "pow" and whole_number(e.args[1]) == 2 for e in entries]
    bases = [e.args[0] if square else e for e, square in zip(entries, squared, strict=True)]
    if any(node.op != "symbol" or node.value not in params for node in (*means, *bases)):
        return None
    centres, spreads = (tuple(node.value for node in nodes) for nodes in (means, bases))
    tied = {name in statement.shared for name in spreads}
    separate = len({*centres, *spreads}) == len(means) + len(set(entries) if diagonal else entries)
    if not separate or set(centres) & set(statement.shared) or (len(tied) > 1 and not diagonal):
        return None
    roots = frozenset(name for name, square in zip(spreads, squared, strict=True) if square)
    return Gaussian(responses, centres, spreads, diagonal, roots)
