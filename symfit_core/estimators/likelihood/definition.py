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
from symfit_core.estimators.likelihood.laws import laws_of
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
    """No parameter of a likelihood can be projected out."""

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
        """Those of any plan, and what the distributions add."""
        definition = self.definition
        holds = {
            Trait.LIKELIHOOD: True,
            Trait.CORNER: definition.has_kink,
            Trait.VARYING_SUPPORT: bool(definition.support_names),
            Trait.MOVING_SUPPORT: not definition.support_names.isdisjoint(definition.params),
        }
        return super().traits | {trait for trait in holds if holds[trait]}

    @cached_property
    def squared(self) -> list[str]:
        """The free parameters whose signs may be arbitrary, as in a sum of variances."""
        return sorted(squared_in(self.definition.pooled_means).intersection(self.free))

    @cached_property
    def mirroring(self) -> list[str]:
        """The free scales whose sign turns a density with a moving end into its mirror image."""
        definition, found = self.definition, set[str]()
        for statement, (law, *_), roles in zip(
            definition.statements, definition.laws, definition.roles, strict=True
        ):
            if roles[0][0] == "density" and law.moving_ends:
                found |= set(map(statement.family, _scales_in(roles[0][1], law.response)))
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
    """Its "means" are what the search looks at: the arguments, or an unfamiliar density."""

    plan_type, is_likelihood = LikelihoodPlan, True

    def __init__(self, statements: Sequence[Statement], params: Sequence[str]) -> None:
        super().__init__(statements, params)
        self.evaluated_columns = self.columns
        self.plain_sampling = (Sampling(),) * len(statements)
        for statement, laws, roles in zip(statements, self.laws, self.roles, strict=True):
            for role, node in roles:
                if role == "trials" and {statement.family(name) for name in node.names} & set(
                    params
                ):
                    raise ModelError(
                        f"The number of trials, {node}, holds a parameter. "
                        "It must be a number or a column."
                    )
            if laws[0].response.op != "symbol" and roles[0][0] == "density":
                raise ModelError(
                    f"The variable of a Density must be a column, not {laws[0].response}."
                )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.statements, self.params)

    @cached_property
    def _read(self) -> list[tuple[list[Law], list[tuple[str, Node]]]]:
        return [laws_of(statement) for statement in self.statements]

    @property
    def laws(self) -> list[list[Law]]:
        """For each statement, the laws whose log-densities add up to its own."""
        return [laws for laws, _ in self._read]

    @property
    def roles(self) -> list[list[tuple[str, Node]]]:
        """For each statement, its distribution's arguments and what they are."""
        return [roles for _, roles in self._read]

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
        """For each statement, an expression that shows how its parameters meet the data."""
        result = []
        for laws, roles in self._read:
            if roles[0][0] == "density":
                # A condition that only ends the support is no break for the search to place.
                written = substitute([roles[0][1]], {laws[0].response: Y})[0]
                inner = constraints_of(written)[0]
                result += [roles[0][1]] if inner is written else laws[0].filled([inner])
            elif laws[0].guesses:
                result.append(total(_entries([node for _, node in roles])))
            else:
                result += laws[0].filled([laws[0].log_density])
        return result

    def linearity(self) -> Linearity:
        """The linearity of all arguments together, and of each."""
        whole: list[Node] = []
        each = {}
        for k, (statement, roles) in enumerate(zip(self.statements, self.roles, strict=True)):
            for role, node in roles:
                nodes = [statement.pooled(entry) for entry in _entries([node])]
                names = [
                    name for name in self.params if any(name in entry.names for entry in nodes)
                ]
                label = role if len(self.statements) == 1 else f"{role} of {self.responses[k]}"
                each[label], whole = classify(nodes, names), whole + nodes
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
        outputs.update({(i,): slope for i, slope in enumerate(term.score if order else ())})
        outputs.update(term.hessian().items() if order > 1 else ())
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
        factor.value
        for node in walk(roots)
        for factor, power in factors_of(node)
        if factor.op == "symbol" and power == 2
    }


def _scales_in(density: Node, variable: Node) -> set[str]:
    """The symbols s in products that hold (variable - location)/s."""
    found = set()
    for factors in map(factors_of, walk([density])):
        sums = (factor for factor, power in factors if power == 1 and factor.op in ("add", "sub"))
        if any(term is variable for factor in sums for _, term in terms_of(factor)):
            found |= {f.value for f, power in factors if f.op == "symbol" and power == -1}
    return found


def _entries(nodes: Sequence[Node]) -> list[Node]:
    """The numbers in some arguments, which may be vectors or matrices."""
    inside = [arg for node in walk(nodes) if node.op == "tuple" for arg in node.args]
    return [node for node in dict.fromkeys([*nodes, *inside]) if node.op != "tuple"]
