"""The normal form of a statement, however it was written."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias, TypeGuard

from symfit_core.graph.node import Node, renamed, symbol, symbols_in, walk
from symfit_core.language.multivariate import with_entries
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Name, Number, Symbolic, name_of
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    import sympy

# A formula, a sympy expression or a number.
Expression: TypeAlias = str | Symbolic | Number
# Some names or symbols, or one string of names.
Names: TypeAlias = Name | Collection[Name]

MOST_NODES = 20_000
MOST_DEPTH = 100
MOST_PARAMETERS = 1_000
# Every node lists the names below it, so a long sum takes memory as the square of their number.
MOST_NAMES = 3_000
# What a statement may take for granted about a name. The first three are sympy's assumptions; the
# last is that a column which stands bare beside `&`, `|` or `~` is true or false.
PREMISES = NONNEGATIVE, NONPOSITIVE, INTEGER, CONDITION = (
    "nonnegative", "nonpositive", "integer", "condition",
)  # fmt: skip

REAL_ONLY = (
    "Models are computed in real numbers: write the real and the imaginary part out, as "
    "sympy.expand_complex does for symbols with real=True or positive=True."
)


class Level(NamedTuple):
    """A parameter with one value for each level of a column: `Vm[state]`."""

    family: str
    column: str

    @property
    def name(self) -> str:
        """Its symbol in the graph."""
        return f"{self.family}[{self.column}]"


@dataclass(frozen=True, eq=False)
class Statement:
    """`response ~ mean`, in the user's own grouping."""

    response: Node
    mean: Node
    # Its per-level parameters, by the names of their symbols.
    levels: Mapping[str, Level]
    text: str
    # What a sympy user passed, so that derivatives come back in their own symbols.
    original: sympy.Basic | None = field(default=None, repr=False)
    # Parameters that stand for a vector or a matrix, and the names of their entries.
    entries: Mapping[str, list[str]] = field(default_factory=dict)
    # The differential equations behind its states, as text.
    equations: tuple[str, ...] = ()
    # Pairs of a name and one of PREMISES.
    premises: frozenset[tuple[str, str]] = field(default=frozenset(), kw_only=True)
    # The sympy symbol behind each name that came from one.
    sympy_symbols: Mapping[str, sympy.Expr] = field(default_factory=dict, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if len(walk([self.response, self.mean])) > MOST_NODES:
            raise too_large()

    @cached_property
    def is_distribution(self) -> bool:
        """Whether it states a distribution, and not just a mean."""
        return any(node.op in ("distribution", "density") for node in walk([self.mean]))

    @property
    def parts(self) -> tuple[Statement, ...]:
        """The plain statements that it is made of: just itself, unless it is a mixture."""
        return (self,)

    def rewritten(self, change: Callable[[Node], Node]) -> Self:
        """A copy with a change made to its right-hand side."""
        return replace(self, mean=change(self.mean))

    def written(self, params: Collection[str]) -> Node:
        """The right-hand side as it is typeset."""
        return self.mean

    def pooled(self, node: Node) -> Node:
        """A part of the statement, with each per-level parameter as one symbol."""
        return renamed(node, {name: level.family for name, level in self.levels.items()})

    def family(self, name: str) -> str:
        """The name by which users know a symbol."""
        return self.levels[name].family if name in self.levels else name

    @cached_property
    def _symbols(self) -> list[str]:
        return symbols_in([self.mean])

    @property
    def names(self) -> list[str]:
        """The names on the right-hand side, in order of appearance."""
        own = self.response.names if self.mean.op == "density" else ()
        return list(dict.fromkeys(self.family(n) for n in self._symbols if n not in own))

    def symbols(self, params: Collection[str]) -> list[str]:
        """The symbols on the right-hand side that stand for these parameters, in their order."""
        place = {name: i for i, name in enumerate(params)}
        used = [name for name in self._symbols if self.family(name) in place]
        return sorted(used, key=lambda name: place[self.family(name)])


@dataclass
class Findings:
    """What reading a statement's expressions brings to light, apart from their nodes."""

    levels: dict[str, Level] = field(default_factory=dict)
    premises: set[tuple[str, str]] = field(default_factory=set)
    distributions: set[Node] = field(default_factory=set)
    sympy_symbols: dict[str, sympy.Expr] = field(default_factory=dict)

    def level(self, family: str, column: str) -> Node:
        """The symbol of a per-level parameter."""
        level = Level(family, column)
        self.levels[level.name] = level
        return symbol(level.name)

    def variable(self, node: Node) -> Node:
        """The node of a new random variable. Equal nodes are one, but two variables are not."""
        if node in self.distributions:
            raise ModelError(f"{node} appears twice, but a statement holds one distribution.")
        self.distributions.add(node)
        return node


def statement_of(
    response: Node, right: Node, findings: Findings, text: str, original: sympy.Basic | None = None
) -> Statement:
    """A statement, with the entries of a multivariate normal spelt out."""
    entries: dict[str, list[str]] = {}
    is_multivariate = right.op == "distribution" and right.family.name == "MultivariateNormal"
    if is_multivariate and response.op == "tuple":
        if any(one.op != "symbol" for one in response.args):
            raise ModelError("The responses of a MultivariateNormal must be plain columns.")
        right, entries = with_entries(right, [one.name for one in response.args])
    elif any(node.op == "tuple" for node in walk([response, right])):
        raise ModelError(
            "Values in brackets, with commas, belong only in "
            "'(u, v) ~ MultivariateNormal(mu, Sigma)'."
        )
    return Statement(
        response,
        right,
        findings.levels,
        text,
        original,
        entries,
        premises=frozenset(findings.premises),
        sympy_symbols=findings.sympy_symbols,
    )


def is_symbolic(value: object) -> TypeGuard[sympy.Basic]:
    """Whether something is one of sympy's objects, told without importing sympy."""
    return hasattr(type(value), "is_Relational")


def parameter_names(params: object) -> tuple[str, ...]:
    """Names from symbols, from strings, or from one string of them."""
    if isinstance(params, str):
        return tuple(
            name.strip("`") for name in re.findall(r"`[^`]+`|(?:\[[^\]]*\]|[^\s,])+", params)
        )
    return tuple(name_of(getattr(param, "base", None) or param) for param in _listed(params))


def parameter_assumptions(params: object) -> frozenset[tuple[str, str]]:
    """The premises that come with any sympy symbols among the declared parameters."""
    if isinstance(params, str):
        return frozenset()
    pairs = zip(parameter_names(params), _listed(params), strict=True)
    symbols = [(name, param) for name, param in pairs if is_symbolic(param)]
    return frozenset(pair for name, param in symbols for pair in assumptions_of(name, param))


def _listed(params: object) -> Collection[object]:
    if isinstance(params, set | frozenset):
        return sorted(params, key=str)
    if isinstance(params, Collection):
        return params
    return [] if params is None else [params]


def assumptions_of(name: str, sympy_symbol: sympy.Basic) -> set[tuple[str, str]]:
    """A sympy symbol's assumptions, as premises about a name."""
    if sympy_symbol.is_extended_real is False:
        raise ModelError(f"The symbol {name} is not real, by its assumptions. {REAL_ONLY}")
    holds = {
        NONNEGATIVE: sympy_symbol.is_negative is False,
        NONPOSITIVE: sympy_symbol.is_positive is False,
        INTEGER: sympy_symbol.is_integer,
    }
    return {(name, premise) for premise in holds if holds[premise]}


def too_large() -> ModelError:
    """The refusal of an expression with too many operations."""
    return ModelError(
        f"The statement has more than the limit of {MOST_NODES:,} distinct operations. "
        "Use per-level parameters or sf.lm for many like terms."
    )


def check_name_count(count: int) -> None:
    """Refuse an expression with too many distinct names, before its graph is built."""
    if count > MOST_NAMES:
        raise ModelError(
            f"The statement has more than the limit of {MOST_NAMES:,} names, of which "
            f"{MOST_PARAMETERS:,} may be parameters. Use per-level parameters or sf.lm for many "
            "like terms."
        )


def too_deep() -> ModelError:
    """The refusal of an expression that is nested too deeply."""
    return ModelError(
        f"The statement is nested deeper than the limit of {MOST_DEPTH} levels. "
        "Compute the parts that hold no parameter as columns."
    )
