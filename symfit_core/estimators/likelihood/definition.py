"""A model whose statements are distributions, and its plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symfit_core.compiler.integrals import Y
from symfit_core.compiler.linearity import Linearity, classify, couplings
from symfit_core.compiler.stabilize import stabilize
from symfit_core.estimators.calibration import scale_parameters
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.likelihood.law import Law
from symfit_core.estimators.likelihood.laws import Argument, Distribution, distribution_of
from symfit_core.estimators.likelihood.supports import constraints_of
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.graph.node import ONE, ZERO, Node, factors_of, symbol, terms_of, total, walk
from symfit_core.graph.operations import call, substitute
from symfit_core.graph.printing import text
from symfit_core.language.statement import Statement
from symfit_core.problem.constants import INVERSE_SCALE, ROUNDING_WIDTH
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.definition import Definition
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan, Shape
from symfit_core.problem.sampling import Sampling
from symfit_core.problem.traits import Trait
from symfit_core.support.caching import cached_property
from symfit_core.support.errors import ModelError


class LikelihoodPlan(Plan):
    """The terms of -2 log L for one shape of fit. No parameter can be projected out of them."""

    is_likelihood = True
    definition: LikelihoodDefinition

    terms: Sequence[LikelihoodTerm]

    def _term(self, k: int) -> LikelihoodTerm:
        columns = self.shape.columns[k]
        return LikelihoodTerm(
            laws=self.definition.stable_laws[k],
            sampling=self.shape.sampling[k] if self.shape.sampling else Sampling(),
            softened=self.shape.softened,
            free=tuple(self.definition.statements[k].symbols(self.free)),
            constants=(*self.shape.fixed, INVERSE_SCALE, ROUNDING_WIDTH),
            columns=columns,
            counts=symbol(COUNTS) if COUNTS in columns else ONE,
        )

    @cached_property
    def traits(self) -> frozenset[Trait]:
        """The traits that any plan has, and those that the distributions add."""
        definition = self.definition
        holds = {
            Trait.LIKELIHOOD: True,
            Trait.CORNER: definition.has_kink,
            Trait.VARYING_SUPPORT: bool(definition.support_names),
            Trait.MOVING_SUPPORT: not definition.support_names.isdisjoint(definition.params),
        }
        return super().traits | {trait for trait in holds if holds[trait]}

    @property
    def is_censored(self) -> bool:
        """Whether some responses are known only to lie in intervals."""
        return any(sampling.censoring for sampling in self.shape.sampling)

    @property
    def is_truncated(self) -> bool:
        """Whether some values of a response could not have been seen."""
        return any(sampling.is_truncated for sampling in self.shape.sampling)

    @cached_property
    def squared(self) -> list[str]:
        """The free parameters whose signs may be arbitrary, as in a sum of variances."""
        return sorted(squared_in(self.definition.pooled_means).intersection(self.free))

    @cached_property
    def mirroring(self) -> list[str]:
        """The free scales whose sign turns a density with a moving end into its mirror image."""
        found: set[str] = set()
        definition = self.definition
        for statement, one in zip(definition.statements, definition.distributions, strict=True):
            law = one.laws[0]
            if one.written_density is not None and law.moving_ends:
                found.update(map(statement.family, _scales_in(one.written_density, law.response)))
        return sorted(found.intersection(self.free))

    @cached_property
    def has_threshold(self) -> bool:
        """Whether a free parameter moves an end of some continuous support."""
        return any(
            not end.names.isdisjoint(term.free)
            for term in self.terms
            for law in term.laws
            for end in law.filled(law.moving_ends or ())
        )


class LikelihoodDefinition(Definition):
    """A model in which each statement gives the distribution of its response."""

    plan_type = LikelihoodPlan
    is_likelihood = True

    def __init__(self, statements: Sequence[Statement], params: Sequence[str]) -> None:
        super().__init__(statements, params)
        self.evaluated_columns = self.columns
        self.plain_sampling = (Sampling(),) * len(statements)
        for statement, distribution in zip(statements, self.distributions, strict=True):
            for role, node in distribution.arguments:
                names = set(map(statement.family, node.names))
                if role == "trials" and not names.isdisjoint(params):
                    raise ModelError(
                        f"The number of trials, {node}, holds a parameter. "
                        "It must be a number or a column."
                    )
            response = distribution.laws[0].response
            if response.op != "symbol" and distribution.written_density is not None:
                raise ModelError(f"The variable of a Density must be a column, not {response}.")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.statements, self.params)

    @cached_property
    def distributions(self) -> list[Distribution]:
        """The distribution of each statement."""
        return [distribution_of(statement) for statement in self.statements]

    @property
    def laws(self) -> list[list[Law]]:
        """For each statement, the laws whose log-densities add up to its own."""
        return [one.laws for one in self.distributions]

    @property
    def roles(self) -> list[list[Argument]]:
        """For each statement, its distribution's arguments and what they are."""
        return [one.arguments for one in self.distributions]

    @cached_property
    def stable_laws(self) -> list[list[Law]]:
        """The laws with the user's expressions as the kernels compute them."""
        return [
            [
                replace(law, coordinates={n: stabilize(c) for n, c in law.coordinates.items()})
                for law in laws
            ]
            for laws in self.laws
        ]

    @cached_property
    def is_familiar(self) -> bool:
        """Whether every law has first guesses of its own."""
        return all(law.guesses for laws in self.laws for law in laws)

    @cached_property
    def support_names(self) -> frozenset[str]:
        """The symbols that move an end of some support."""
        laws = (law for laws in self.laws for law in laws)
        return frozenset(name for law in laws for edge in law.support for name in edge.names)

    @cached_property
    def scale_names(self) -> frozenset[str]:
        """If all errors are normal, the parameters that are in their scale and in no mean."""
        return frozenset[str]().union(*scale_parameters(self.statements, self.laws))

    def details(self) -> list[str]:
        """The role of each argument, which shows how the summary has read a distribution."""
        roles = [pair for roles in self.roles for pair in roles]
        return [f"  {role}: {text(node, 70)}" for role, node in roles if role != "density"]

    @cached_property
    def has_edge(self) -> bool:
        """Whether the maximum may lie at the edge of what a family allows."""
        return any(law.barrier is not ZERO for laws in self.laws for law in laws)

    @cached_property
    def has_kink(self) -> bool:
        """Whether a log-density has a corner at its mode, as Laplace's does."""
        return any(ROUNDING.names <= law.log_density.names for laws in self.laws for law in laws)

    @cached_property
    def means(self) -> list[Node]:
        """For each statement, the expression whose structure the search analyses."""
        return [_shape_of(distribution) for distribution in self.distributions]

    def linearity(self) -> Linearity:
        """The linearity of all arguments together, and of each."""
        whole: list[Node] = []
        each = {}
        for k, (statement, roles) in enumerate(zip(self.statements, self.roles, strict=True)):
            for role, node in roles:
                nodes = [statement.pooled(entry) for entry in _entries([node])]
                used = {name for entry in nodes for name in entry.names}
                label = role if len(self.statements) == 1 else f"{role} of {self.responses[k]}"
                each[label] = classify(nodes, [name for name in self.params if name in used])
                whole += nodes
        return replace(classify(whole, self.params), arguments=each)

    def derivatives(
        self, k: int, names: list[str], order: int, scheme: str
    ) -> dict[tuple[int, ...], Node]:
        """A statement's log-density and its derivatives."""
        term = LikelihoodTerm(laws=self.stable_laws[k], free=tuple(names))
        if scheme != "analytic":
            raise ModelError("Finite differences are offered only for least squares.")
        value = term.value
        for law in self.laws[k]:
            if (outside := law.is_outside()) is not None:
                value = call("select", outside, float("-inf"), value)
        outputs: dict[tuple[int, ...], Node] = {(): value}
        if order > 0:
            first, second = term.exact_derivatives(order)
            outputs.update({(i,): slope for i, slope in enumerate(first)})
            outputs.update(second.items())
        return dict(zip(outputs, substitute(list(outputs.values()), {ROUNDING: ZERO}), strict=True))

    def is_canonical(self, shape: Shape) -> bool:
        """Whether the observed information is the expected one, as in logistic regression."""
        if any(sampling != Sampling() for sampling in shape.sampling):
            return False
        for statement, (law, *_) in zip(self.statements, self.laws, strict=True):
            free = [name for name in statement.symbols(self.params) if name not in shape.fixed]
            if not law.canonical or any(couplings(list(law.coordinates.values()), free).values()):
                return False
        return True


def plan_of(objective: Objective) -> LikelihoodPlan:
    """The plan of a likelihood's objective, with its own type."""
    plan = objective.plan
    assert isinstance(plan, LikelihoodPlan)
    return plan


def squared_in(roots: Sequence[Node]) -> set[str]:
    """The symbols that are factors of a square."""
    return {
        factor.name
        for node in walk(roots)
        for factor, power in factors_of(node)
        if factor.op == "symbol" and power == 2
    }


def _shape_of(distribution: Distribution) -> Node:
    """What stands for a mean function: the sum of a family's arguments, or else the density."""
    law = distribution.laws[0]
    if (density := distribution.written_density) is not None:
        # A condition that only ends the support is no break for the search to place.
        in_y = substitute([density], {law.response: Y})[0]
        inner, _ = constraints_of(in_y)
        return density if inner is in_y else law.filled([inner])[0]
    if law.guesses:
        return total(_entries([node for _, node in distribution.arguments]))
    return law.filled([law.log_density])[0]


def _scales_in(density: Node, variable: Node) -> set[str]:
    """The symbols s in products that hold (variable - location)/s."""
    found = set()
    for factors in map(factors_of, walk([density])):
        sums = (factor for factor, power in factors if power == 1 and factor.op in ("add", "sub"))
        if any(term is variable for factor in sums for _, term in terms_of(factor)):
            found |= {f.name for f, power in factors if f.op == "symbol" and power == -1}
    return found


def _entries(nodes: Sequence[Node]) -> list[Node]:
    """The numbers in some arguments, which may be vectors or matrices."""
    inside = [arg for node in walk(nodes) if node.op == "tuple" for arg in node.args]
    return [node for node in dict.fromkeys([*nodes, *inside]) if node.op != "tuple"]
