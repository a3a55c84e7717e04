"""A fit's responses as functions of new rows: their means, and any distribution."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Y, integral
from symfit_core.compiler.states import readouts_in
from symfit_core.estimators.calibration import NormalErrors, normal_errors
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.families import FAMILIES, ROUNDING
from symfit_core.estimators.likelihood.law import Law, is_infinite
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.mixture.definition import WEIGHT
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, renamed, select, symbol, total
from symfit_core.graph.operations import call, evaluate, substitute
from symfit_core.inference.delta import errors_along, gradient_rows, reach_along
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import Rows, read_new
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.support import data as tables
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ModelError, listing, suggestion

if TYPE_CHECKING:
    from symfit_core.inference.quantities import Quantity

# The column of a quantity that a curve is compared with.
GIVEN = "\0given"
# The column of values at which a distribution function is taken.
AT = "\0at"


@dataclass(frozen=True)
class Part:
    """One component of a response's distribution, or all of it."""

    weight: Node
    mean: Node
    variance: Node = ZERO
    # P(response <= AT).
    below: Node = ZERO
    support: tuple[Node, Node] = (-INFINITY, INFINITY)
    discrete: bool = False
    normal: NormalErrors | None = None


@dataclass(frozen=True, eq=False)
class Curve:
    """One response of statement k, before any censoring or truncation."""

    result: Optimum
    name: str
    k: int
    response: Node
    parts: Sequence[Part]
    # For each symbol that is a parameter: the key of its rows' levels, and its place at each level.
    places: dict[str, tuple[str, Codes]]
    # The column of a binomial's trials. Without it, the mean is that of one trial.
    trials: str | None = None
    is_observed: bool = True

    @cached_property
    def mean(self) -> Node:
        """The mean of the response."""
        return total(part.weight * part.mean for part in self.parts)

    @cached_property
    def variance(self) -> Node:
        """The variance of a distribution."""
        if len(self.parts) == 1:
            return self.parts[0].variance
        return total(p.weight * (p.variance + (p.mean - self.mean) ** 2) for p in self.parts)

    @cached_property
    def below(self) -> Node:
        """The distribution function."""
        return total(part.weight * part.below for part in self.parts)

    @property
    def discrete(self) -> bool:
        """Whether the response is a count."""
        return any(part.discrete for part in self.parts)

    @cached_property
    def ends(self) -> tuple[Node, Node]:
        """What the mean lies between, as far as that holds no parameter."""
        lows, highs = (
            [end if end.names.isdisjoint(self.places) else side for end in ends]
            for ends, side in zip(
                zip(*(p.support for p in self.parts), strict=True),
                (-INFINITY, INFINITY),
                strict=True,
            )
        )
        low, high = lows[0], highs[0]
        for other_low, other_high in zip(lows[1:], highs[1:], strict=True):
            low = low if other_low is low else call("min", low, other_low)
            high = high if other_high is high else call("max", high, other_high)
        return low, high

    def component(self, j: int) -> Curve:
        """One component of a mixture, alone."""
        return replace(self, parts=[replace(self.parts[j], weight=ONE)])

    def link(self, value: Node) -> Node:
        """A scale on which the mean is unlimited, and on which its intervals are formed."""
        low, high = self.ends
        if is_infinite(low) and is_infinite(high):
            return value
        above = ZERO if is_infinite(low) else call("log", value - low)
        return above - (ZERO if is_infinite(high) else call("log", high - value))

    def rows(self, data: Any, options: Options = DEFAULTS) -> Rows:
        """The predictors in new data."""
        if self.trials is not None and self.trials not in tables.column_keys(data):
            data = tables.Overlay({self.trials: 1.0}, data)
        result = self.result
        return read_new(
            result.definition, self.k, data, options, result.dataset.labels, result.options.units
        )

    def originals(self) -> dict[str, Any]:
        """The predictors of the rows that were fitted, as the user gave them."""
        result = self.result
        return result.definition.originals(self.k, result.summable()[self.k], result.dataset.labels)

    def unknowns(self, rows: Rows) -> dict[str, Any]:
        """For each symbol that is a parameter, its place in the extended point, perhaps by row."""
        return {name: at[rows.codes.get(key, 0)] for name, (key, at) in self.places.items()}

    def at(self, nodes: Sequence[Node], rows: Rows, point: Array | None = None) -> Array:
        """Some expressions at each row."""
        result = self.result
        values = result.extended(result.point if point is None else point)
        used = frozenset[str]().union(*(node.names for node in nodes))
        inputs = rows.columns | {name: values[i] for name, i in self.unknowns(rows).items()}
        return result.definition.stored(
            nodes, {n: v for n, v in inputs.items() if n in used}, rows.count
        )

    def distribution(self, rows: Rows, values: Any, node: Node | None = None) -> Array:
        """The distribution function, or that of a part, of each row at a value."""
        return self.at([node or self.below], with_column(rows, AT, values))[0]

    def intervals(self, rows: Rows) -> tuple[Array, Array]:
        """For each row that was fitted, the interval (low, high] that its response lay in."""
        values = evaluate([self.response], rows.columns)[0]
        low, high = rows.columns.get(LOW, values), rows.columns.get(HIGH, values)
        return np.where(
            low == high, low - 1 if self.discrete else np.nextafter(low, -math.inf), low
        ), high

    def window(self, rows: Rows) -> tuple[Any, Any]:
        """The limits of truncation of the rows that were fitted."""
        low, high = evaluate(self.result.sampling[self.k].window, rows.columns)
        return low, high

    def with_errors(
        self,
        node: Node,
        rows: Rows,
        root: Any = None,
        given: Quantity | None = None,
        level: float | None = None,
    ) -> tuple[Array, Array]:
        """An expression at each row, and its standard error; at a `level`, its interval's reach.

        The symbol GIVEN stands for the quantity `given`. That is an input of the kernel, so a new
        one compiles nothing.
        """
        names = [*self.places, *[GIVEN] * (given is not None)]
        nodes, found, first = [node, *gradient(node, names)], np.empty((2, rows.count)), 0
        for chunk in rows.chunks():
            unknowns = list(self.unknowns(chunk).values())
            if given is None:
                value, *slopes = self.at(nodes, chunk)
            else:
                target, pulls = given.at_estimates
                value, *slopes, by_given = self.at(nodes, with_column(chunk, GIVEN, target))
                unknowns += (moving := pulls.nonzero()[0].tolist())
                slopes += [by_given * pulls[i] for i in moving]
            gradients = gradient_rows(slopes, unknowns, chunk.count, len(self.result.point))
            if level is None:
                errors = errors_along(self.result, gradients, root)
            else:
                errors = reach_along(self.result, gradients, level)
            found[:, first : first + chunk.count], first = (value, errors), first + chunk.count
        return found[0], found[1]


def with_column(rows: Rows, name: str, values: Any) -> Rows:
    """The same rows with one more column, which may be given as a single number."""
    return replace(rows, columns=rows.columns | {name: np.full(rows.count, values, float)})


def curves_of(result: Optimum) -> dict[str, Curve]:
    """Each response's curve."""
    if "curves" not in result.memory:
        found = _mixed(result) if isinstance(result, MixtureOptimum) else _single(result)
        # A result that held its own curves would be a cycle, and keep its rows until a collection.
        result.memory["curves"] = [
            {name: value for name, value in vars(curve).items() if value is not result}
            for curve in found
        ]
    return {fields["name"]: Curve(result, **fields) for fields in result.memory["curves"]}


def curve_of(result: Optimum, response: Any, hint: str = "response=") -> Curve:
    """The curve of a named response, or of the only one."""
    curves = curves_of(result) if response is None else named_curves(result)
    if response is None and len(curves) == 1:
        return next(iter(curves.values()))
    if (name := tables.name_of(response)) not in curves:
        problem = (
            "The fit has several responses."
            if response is None
            else f"The fit has no response {name!r}.{suggestion(name, curves)}"
        )
        raise ModelError(f"{problem} Name one of {listing(map(repr, curves))} with {hint}.")
    return curves[name]


def named_curves(result: Optimum) -> dict[str, Curve]:
    """The responses, and the states of differential equations that share no name with one."""
    found = {}
    for curve in reversed(curves_of(result).values()) if result.definition.equations else ():
        for readout in reversed(readouts_in([curve.mean])):
            for i, name in enumerate(readout.system.states):
                parts = [Part(ONE, readout.state(i))]
                found[name] = replace(curve, name=name, parts=parts, is_observed=False)
    return found | curves_of(result)


def _single(result: Optimum) -> Iterator[Curve]:
    definition, layout, names = result.definition, result.layout, iter(result.response_names)
    for k, statement in enumerate(definition.statements):
        places = {
            name: (
                name,
                layout.places[family]
                if family in layout.places
                else np.array([layout.index[family]]),
            )
            for name in statement.symbols(definition.params)
            for family in [statement.family(name)]
        }
        if not isinstance(definition, LikelihoodDefinition):
            parts = [Part(ONE, definition.stable_means[k])]
            yield Curve(result, next(names), k, definition.stable_responses[k], parts, places)
            continue
        for law in _marginals(statement) or definition.stable_laws[k]:
            yield Curve(result, next(names), k, law.response, [_part(law)], places, _trials([law]))


def _mixed(result: MixtureOptimum) -> Iterator[Curve]:
    definition, grid, sampling = result.definition, result.layout.grid, result.setting.sampling
    written = [
        _marginals(statement) or definition.distinct_components[i].stable_laws[0]
        for i, statement in enumerate(definition.statement.components)
    ]
    components = written * (result.layout.k // len(written))
    for name, laws in zip(result.response_names, zip(*components, strict=True), strict=True):
        parts, places = [], dict[str, tuple[str, Codes]]()
        for j, law in enumerate(laws):
            part = replace(_part(law), weight=symbol(WEIGHT + "\0"))
            if sampling.is_truncated:
                # The weights were shares of what could be seen.
                low, high = (
                    substitute([part.below], {symbol(AT): end})[0] for end in sampling.window
                )
                part = replace(part, weight=part.weight / (high - low))
            nodes = part.weight, part.mean, part.variance, part.below, *part.support
            family = definition.statement.family
            own = {
                n: f"{n}\0{j}"
                for node in nodes
                for n in sorted(node.names)
                if family(n) in definition.params or n == WEIGHT + "\0"
            }
            places |= {new: (old, grid[family(old).rstrip("\0")][:, j]) for old, new in own.items()}
            weight, mean, variance, below, low, high = (renamed(node, own) for node in nodes)
            parts.append(Part(weight, mean, variance, below, (low, high), part.discrete))
        if sampling.is_truncated:
            parts = [
                replace(part, weight=part.weight / total(p.weight for p in parts)) for part in parts
            ]
        yield Curve(result, name, 0, laws[0].response, parts, places, _trials(laws))


def _trials(laws: Sequence[Law]) -> str | None:
    ends = (law.support[1] for law in laws if law.discrete and law.support[1].op == "symbol")
    return next((end.value for end in ends), None)


@lru_cache(maxsize=64)
def _marginals(statement: Statement) -> list[Law]:
    """The law of each response of a multivariate normal; nothing for any other statement."""
    if statement.response.op != "tuple":
        return []
    means, covariance = substitute([statement.mean], {})[0].args
    return [
        replace(
            FAMILIES["Normal"](mean, call("sqrt", covariance.args[i].args[i])), response=response
        )
        for i, (response, mean) in enumerate(zip(statement.response.args, means.args, strict=True))
    ]


@lru_cache(maxsize=256)
def _part(law: Law) -> Part:
    at, (low, high) = call("floor", symbol(AT)) if law.discrete else symbol(AT), law.support
    if law.tails is None:
        logarithm = (
            integral(law.log_density, law.clipped(-math.inf, at), law.hints, law.discrete)
            - law.log_total
        )
    else:
        logarithm = substitute(law.tails[:1], {Y: at})[0]
    below = call("min", call("exp", law.filled([logarithm])[0]), 1)
    below = select(at >= high, 1, select(at < low if law.discrete else at <= low, 0, below))
    ((mean, variance),) = LikelihoodTerm(laws=[law], free=()).moments
    mean, variance, below = substitute([mean, variance, below], {ROUNDING: ZERO})
    return Part(ONE, mean, variance, below, law.support, law.discrete, normal_errors(law))
