"""A mixture with its parameters declared: its components, and what is compiled for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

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
from symfit_core.problem.sampling import Sampling
from symfit_core.support.caching import cached_property
from symfit_core.support.errors import ModelError, listing, suggestion

if TYPE_CHECKING:
    from symfit_core.estimators.mixture.programs import Programs

WEIGHT = "weight"


class ComponentDefinition(LikelihoodDefinition):
    """One component as a model of its own. It may have no parameter at all."""

    needs_parameters = False

    @property
    def law(self) -> Law:
        """The law of its first response."""
        return self.laws[0][0]

    def family(self, name: str) -> str:
        """The parameter behind one of its symbols, which may name a level."""
        return self.statements[0].family(name)

    def parameters_among(self, arguments: Sequence[tuple[Node, float]]) -> list[tuple[str, float]]:
        """Of some arguments with a number each, those that are bare parameters, by name."""
        return [
            (self.family(node.name), number)
            for node, number in arguments
            if node.op == "symbol" and node.name in self.slots
        ]

    @property
    def slots(self) -> list[str]:
        """The symbols in its statement that are parameters, in the order of its kernels' inputs."""
        return self.statements[0].symbols(self.params)

    @property
    def atom(self) -> Node | None:
        """Where all its mass lies, if it is a point mass."""
        low, high = self.law.support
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
    """A model whose one statement is a mixture. `counts` are the values of k to choose among."""

    is_likelihood = True
    needs_parameters = False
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
        self.statement = statement
        self.counts = statement.counts
        self.evaluated_columns = self.columns
        self.has_copies = len(statement.components) == 1
        for name in statement.shared:
            if name not in params:
                raise ModelError(
                    f"shared names {name!r}, which is not a parameter.{suggestion(name, params)} "
                    f"The parameters are {listing(params)}."
                )
        # The parameters of which each component has its own.
        self.own: list[str] = []
        if self.has_copies:
            self.own = [n for n in statement.names if n in params and n not in statement.shared]
        if self.has_copies and not self.own and self.counts != (1,):
            raise ModelError(
                "The copies would all be the same, since they have no parameter that is not shared."
            )
        # What `programs_of` has compiled, by its arguments.
        self.programs: dict[tuple[tuple[str, ...], Sampling, bool], Programs] = {}
        self.gaussian = _gaussian(statement, params) if self.has_copies else None
        if self.gaussian is None:
            self._check_measures()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.statements, self.params)

    @cached_property
    def assumed_bounds(self) -> dict[str, tuple[float, float]]:
        """The bounds from sympy's assumptions, except that a Gaussian's variances are positive.

        They stay so anyway, and bounds would rule out the closed M-step.
        """
        bounds = super().assumed_bounds
        if (gaussian := self.gaussian) is None:
            return bounds
        pairs = zip(gaussian.spreads, gaussian.pairs, strict=True)
        variances = {name for name, (row, column) in pairs if row == column}
        return {n: pair for n, pair in bounds.items() if n not in variances or pair[1] == 0}

    @cached_property
    def distinct_components(self) -> list[ComponentDefinition]:
        """The components as they were written: just one, if the others are its copies."""
        return [
            ComponentDefinition([one], [name for name in self.params if name in one.names])
            for one in self.statement.components
        ]

    def size(self, k: int, labels: Labels) -> int:
        """How many unknowns k components have, their weights among them."""
        return k + sum(
            len(labels.get(name, [name])) * (k if name in self.own else 1) for name in self.params
        )

    def components(self, k: int) -> list[ComponentDefinition]:
        """All k components."""
        return self.distinct_components * (k if self.has_copies else 1)

    @cached_property
    def laws(self) -> list[list[Law]]:
        """For each response, a law that stands for the values which any component can take."""
        if self.gaussian is not None:
            return [[Law(ZERO, response=response) for response in self.gaussian.responses]]
        firsts = [one.law for one in self.distinct_components]
        lows, highs = zip(*(law.constant_support for law in firsts), strict=True)
        low, high = min(lows), max(highs)
        discrete = any(law.discrete for law in firsts)
        if not discrete and any(one.atom is const(low) for one in self.distinct_components):
            # An interval (low, high] leaves out its lower end, where a point mass would be lost.
            low = math.nextafter(low, -math.inf)
        union = Law(ZERO, support=(const(low), const(high)), closed=True, discrete=discrete)
        return [
            [replace(union, response=law.response) for law in self.distinct_components[0].laws[0]]
        ]

    @property
    def law(self) -> Law:
        """The first of `laws`: the response, and the values that the mixture allows it."""
        return self.laws[0][0]

    def _check_measures(self) -> None:
        """Refuse a mixture of probabilities and densities."""
        spread = [one for one in self.distinct_components if one.atom is None]
        if len({one.law.discrete for one in spread}) > 1:
            raise ModelError(
                "The Mixture has both counts and continuous components, whose probabilities and "
                "densities cannot be compared. Only a point mass, as in 'y ~ 0', may join either."
            )

    def linearity(self) -> Linearity:
        """The linearity of each component's arguments. The mixture itself is linear in none."""
        each = {
            role if self.has_copies else f"{role} of component {j}": part
            for j, one in enumerate(self.distinct_components)
            for role, part in one.linearity().arguments.items()
        }
        reasons = dict.fromkeys(self.params, "nonlinear, since it is part of a mixture")
        return replace(Linearity((), self.params, reasons), arguments=each)


def check_size(k: int, size: int) -> None:
    """Refuse too many unknowns for an M-step that is not closed, whose matrix is dense."""
    if size > MOST_DENSE_UNKNOWNS:
        raise ModelError(
            f"With k={k}, the mixture has {size:,} parameters, past the limit of "
            f"{MOST_DENSE_UNKNOWNS:,}. Use fewer components or levels, or share parameters."
        )


def _gaussian(statement: MixtureStatement, params: Sequence[str]) -> Gaussian | None:
    """The one written component as a `Gaussian`; None if its M-step has no closed form."""
    response, right = substitute([statement.response, statement.components[0].mean], {})
    name = right.family.name if right.op == "distribution" else None
    responses: tuple[Node, ...]
    if name == "Normal" and response.op != "tuple":
        responses = (response,)
        means = right.args[:1]
        covariance = [[right.args[1] ** 2]]
    elif name == "MultivariateNormal" and response.op == "tuple":
        responses = response.args
        means = right.args[0].args
        covariance = [list(row.args) for row in right.args[1].args]
    else:
        return None
    diagonal = all(entry is ZERO for i, row in enumerate(covariance) for entry in row[:i])
    if diagonal:
        entries = [row[i] for i, row in enumerate(covariance)]
        bases = [_square_root(entry) or entry for entry in entries]
    else:
        entries = bases = [entry for i, row in enumerate(covariance) for entry in row[i:]]
    if any(node.op != "symbol" or node.name not in params for node in (*means, *bases)):
        return None
    centres = tuple(node.name for node in means)
    spreads = tuple(node.name for node in bases)
    # Variances may repeat, as in a spherical covariance. No other parameter may stand twice.
    distinct_entries = len(set(entries)) if diagonal else len(entries)
    is_separate = len({*centres, *spreads}) == len(means) + distinct_entries
    is_partly_tied = not diagonal and len({name in statement.shared for name in spreads}) > 1
    if not is_separate or is_partly_tied or not set(centres).isdisjoint(statement.shared):
        return None
    pairs = zip(bases, entries, strict=True)
    roots = frozenset(base.name for base, entry in pairs if base is not entry)
    return Gaussian(responses, centres, spreads, diagonal, roots)


def _square_root(node: Node) -> Node | None:
    """u, if the node is u**2."""
    return node.args[0] if node.op == "pow" and whole_number(node.args[1]) == 2 else None
