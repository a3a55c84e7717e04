"""Mixtures as they are written. How they are fitted is in `estimators/mixture/`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self, SupportsIndex, TypeAlias, get_args

from symfit_core.graph.node import ZERO, Family, Node, const, make, renamed, symbol, total
from symfit_core.language.distributions import distribution
from symfit_core.language.multivariate import matrix
from symfit_core.language.statement import Names, Statement, parameter_names
from symfit_core.support.errors import ModelError, listing

if TYPE_CHECKING:
    from symfit_core.language.reading import Stated

Structure: TypeAlias = Literal["full", "diagonal", "tied", "spherical"]

MOST_COMPONENTS = 500
# The parameter that a component written as a mean function gets for its noise.
NOISE = "sigma"
_STRUCTURES = get_args(Structure)


@dataclass(frozen=True, init=False)
class Mixture:
    """A statement: each row comes from one of several distributions, with unknown weights.

    `Mixture(component, k=3)` has k copies, each with its own parameters `mu[0]`, `mu[1]`, ...,
    except those named in `shared`. With `k=range(1, 8)` the number with the lowest BIC is chosen.

    `Mixture([first, second])` has different components. Their parameters keep their names, so one
    that appears in both is shared. `"y ~ 0"` is a point mass, as in zero inflation.

    For `MultivariateNormal(mu, Sigma)`, `covariance` may be "diagonal", "spherical" (one variance
    for all responses) or "tied" (one matrix for all components).
    """

    components: tuple[Stated, ...]
    k: tuple[int, ...]
    shared: tuple[str, ...]
    covariance: Structure

    def __init__(
        self,
        components: Stated | Sequence[Stated],
        k: SupportsIndex | Collection[SupportsIndex] | None = None,
        shared: Names = (),
        covariance: Structure = "full",
    ) -> None:
        if isinstance(components, list | tuple):
            listed = tuple(components)
            counts = _counts(len(listed) if k is None else k)
        else:
            listed = (components,)
            counts = _counts(k)
        if not listed or any(isinstance(one, Mixture | list | tuple) for one in listed):
            raise ModelError("A Mixture takes one statement, or a plain list of statements.")
        if len(listed) > 1 and counts != (len(listed),):
            raise ModelError(f"k={k!r}, but {len(listed)} components are listed: omit k.")
        if covariance not in _STRUCTURES:
            raise ModelError(
                f"covariance={covariance!r} is not one of {listing(map(repr, _STRUCTURES))}."
            )
        self.__dict__.update(
            components=listed, k=counts, shared=parameter_names(shared), covariance=covariance
        )


def _counts(k: SupportsIndex | Collection[SupportsIndex] | None) -> tuple[int, ...]:
    """The numbers of components to choose among, in rising order."""
    # One more than the limit is enough to tell that a range is too long.
    given = k[: MOST_COMPONENTS + 1] if isinstance(k, range) else k
    listed = given if isinstance(given, Collection) else [given or 0]
    try:
        counts = sorted({*map(operator.index, listed)})
    except TypeError:
        counts = []
    if not counts or not 1 <= counts[0] <= counts[-1] <= MOST_COMPONENTS:
        raise ModelError(
            f"k={k!r} must be the number of components, from 1 to {MOST_COMPONENTS}, "
            "or several to choose among, as in k=range(1, 8)."
        )
    return tuple(counts)


@dataclass(frozen=True, eq=False)
class MixtureStatement(Statement):
    """The normal form of a mixture. Its `mean` is a tuple of the components' right-hand sides."""

    components: tuple[Statement, ...] = ()
    shared: tuple[str, ...] = ()
    # Parameters that the user did not write.
    implied: tuple[str, ...] = ()
    # The numbers of components to choose among.
    counts: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        """The names on the components' right-hand sides, in order of appearance."""
        return list(dict.fromkeys(name for one in self.components for name in one.names))

    @property
    def parts(self) -> tuple[Statement, ...]:
        """Its components, as they were written."""
        return self.components

    def rewritten(self, change: Callable[[Node], Node]) -> Self:
        """A copy with a change made to each right-hand side."""
        components = tuple(one.rewritten(change) for one in self.components)
        return replace(self, mean=change(self.mean), components=components)

    def written(self, params: Collection[str]) -> Node:
        """The weighted sum of the components, which are counted from 0 as in a fit."""
        if len(self.components) > 1:
            return total(symbol(f"weight[{j}]") * mean for j, mean in enumerate(self.mean.args))
        (component,) = self.components
        own = [name for name in component.symbols(params) if self.family(name) not in self.shared]
        indexed = {name: f"{name[:-1]},j]" if name.endswith("]") else f"{name}[j]" for name in own}
        term = symbol("weight[j]") * renamed(component.mean, indexed)
        count = const(self.counts[0]) if len(self.counts) == 1 else symbol("components")
        return make("sum", symbol("j").equals(0), count - 1, term)


def mixture_of(mixture: Mixture, written: Sequence[Statement]) -> MixtureStatement:
    """The normal form of a mixture, given those of its components."""
    if len({one.response for one in written}) > 1:
        raise ModelError(
            "The components of a Mixture must describe the same response, "
            f"not {listing(dict.fromkeys(one.response for one in written))}."
        )
    if len({one.mean for one in written}) < len(written):
        raise ModelError(
            "Two components are the same, parameters and all. "
            "Give them other names, or ask for copies with Mixture(component, k=2)."
        )
    components = [_structured(_as_distribution(one), mixture.covariance) for one in written]
    entries = {name: names for one in components for name, names in one.entries.items()}
    shared = [entry for name in mixture.shared for entry in entries.get(name, [name])]
    if mixture.covariance == "tied":
        shared += sorted(components[0].mean.args[1].names)
    has_noise = any(one.mean.names and not one.is_distribution for one in written)
    return MixtureStatement(
        response=written[0].response,
        mean=make("tuple", *(one.mean for one in components)),
        levels={name: level for one in components for name, level in one.levels.items()},
        text=_described(mixture, written),
        entries=entries,
        equations=tuple(line for one in written for line in one.equations),
        components=tuple(components),
        shared=tuple(shared),
        implied=(NOISE,) if has_noise else (),
        counts=mixture.k,
        premises=frozenset().union(*(one.premises for one in written)),
        sympy_symbols={name: own for one in written for name, own in one.sympy_symbols.items()},
    )


def _described(mixture: Mixture, written: Sequence[Statement]) -> str:
    if len(written) > 1:
        return f"mixture of {' and '.join(one.text for one in written)}"
    text = f"mixture of copies of {written[0].text}"
    if mixture.shared:
        text += f", sharing {listing(mixture.shared)}"
    if mixture.covariance != "full":
        text += f", {mixture.covariance} covariance"
    return text


def _as_distribution(statement: Statement) -> Statement:
    """A number is a point mass, and a mean function has normal noise."""
    if statement.is_distribution:
        return statement
    if not statement.mean.names:
        point = make("distribution", statement.mean, value=Family("PointMass", ("value",)))
        return replace(statement, mean=point)
    if NOISE in statement.names:
        raise ModelError(
            f"The component '{statement.text}' is a mean function, whose noise would be called "
            f"{NOISE!r}, but that name is taken. Write it as Normal(mean, s)."
        )
    return replace(statement, mean=distribution("Normal", [statement.mean, symbol(NOISE)], {}))


def _structured(statement: Statement, structure: Structure) -> Statement:
    """A multivariate normal whose bare covariance has only the entries of a structure."""
    if structure == "full":
        return statement
    grid = statement.mean.args[-1]
    name = next((n for n, names in statement.entries.items() if set(names) == grid.names), None)
    if name is None:
        raise ModelError(
            f"covariance={structure!r} needs '(u, v) ~ MultivariateNormal(mu, Sigma)' with a plain "
            "name for the covariance. To tie another parameter, name it in shared=."
        )
    if structure == "tied":
        return statement
    size = len(grid.args)
    variances = [
        row.args[i] if structure == "diagonal" else symbol(name) for i, row in enumerate(grid.args)
    ]
    covariance = matrix(
        [variances[i] if i == j else ZERO for j in range(size)] for i in range(size)
    )
    names = list(dict.fromkeys(variance.name for variance in variances))
    mean = statement.mean.with_args([statement.mean.args[0], covariance])
    return replace(statement, mean=mean, entries={**statement.entries, name: names})
