"""A fit's responses as functions of new rows: their means, and any distribution.

An estimator describes each response as expressions in the parameters and the columns. Predictions,
inverse predictions, quantile residuals and pictures need nothing more of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.delta import errors_along, gradient_rows
from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, total
from symfit_core.graph.operations import call, evaluate
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.problem.read_rows import read_new
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Data, Matrix, Overlay, column_keys

if TYPE_CHECKING:
    from symfit_core.estimators.optimum import Optimum

# The column of a quantity that a curve is compared with.
GIVEN = "\0given"
# The column of values at which a distribution function is taken.
AT = "\0at"
# For each symbol that is a parameter: the key of its rows' levels, and its place at each level.
Places = dict[str, tuple[str, Codes]]


class NormalErrors(NamedTuple):
    """The mean and the log of the standard deviation of a response, or of its logarithm."""

    location: Node
    log_scale: Node
    is_logarithmic: bool


@dataclass(frozen=True)
class Part:
    """One component of a response's distribution, or all of it."""

    weight: Node
    mean: Node
    variance: Node = ZERO
    # The distribution function, P(response <= AT).
    below: Node = ZERO
    support: tuple[Node, Node] = (-INFINITY, INFINITY)
    discrete: bool = False
    normal: NormalErrors | None = None

    @property
    def is_point_mass(self) -> bool:
        """Whether all its probability lies at one value."""
        return self.support[0] is self.support[1]


@dataclass(frozen=True, eq=False, kw_only=True)
class Response:
    """One response of statement k, before any censoring or truncation."""

    name: str
    k: int
    # The left-hand side, as an expression in the columns.
    response: Node
    parts: Sequence[Part]
    places: Places
    # Whether the parts have a variance and a distribution function. If not, the response is its
    # mean plus noise, whose size is in the optimum's `noise_scales`.
    has_distribution: bool = False
    # The column of a binomial's trials. Without it, the mean is that of one trial.
    trials: str | None = None
    # False for a state of a differential equation, which has no noise.
    is_observed: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Response):
    """A response at the estimates of an optimum, which can be evaluated at any rows."""

    optimum: Optimum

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
        """The distribution function, P(response <= AT)."""
        return total(part.weight * part.below for part in self.parts)

    @property
    def discrete(self) -> bool:
        """Whether the response is a count."""
        return any(part.discrete for part in self.parts)

    @cached_property
    def ends(self) -> tuple[Node, Node]:
        """The limits of the mean. An end of the support that holds a parameter sets no limit."""
        return self._outermost(0, "min", -INFINITY), self._outermost(1, "max", INFINITY)

    def _outermost(self, side: int, operation: str, unlimited: Node) -> Node:
        ends = [part.support[side] for part in self.parts]
        ends = [end if end.names.isdisjoint(self.places) else unlimited for end in ends]
        return reduce(lambda a, b: a if a is b else call(operation, a, b), ends)

    @property
    def position(self) -> int:
        """Its place in the optimum's lists that have an entry for each response."""
        return self.optimum.response_names.index(self.name)

    def component(self, j: int) -> Curve:
        """One component of a mixture, alone."""
        return replace(self, parts=[replace(self.parts[j], weight=ONE)])

    def link(self, value: Node) -> Node:
        """A mean on the scale on which it is unlimited: itself, its logarithm or its log-odds."""
        low, high = self.ends
        if low is -INFINITY and high is INFINITY:
            return value
        above = ZERO if low is -INFINITY else call("log", value - low)
        below = ZERO if high is INFINITY else call("log", high - value)
        return above - below

    def rows(self, data: Data, options: Options = DEFAULTS) -> Rows:
        """Read the predictors in new data, and any sigma or weights that the options name."""
        if self.trials is not None and self.trials not in column_keys(data):
            data = Overlay({self.trials: 1.0}, data)
        optimum = self.optimum
        labels = optimum.dataset.labels
        return read_new(optimum.definition, self.k, data, options, labels, optimum.options.units)

    def fitted_rows(self) -> Rows:
        """The rows that were fitted. It is an error if they are not at hand."""
        return self.optimum.rows_in_memory()[self.k]

    def originals(self) -> dict[str, np.ndarray]:
        """The predictors of the rows that were fitted, as the user gave them: numbers or labels."""
        optimum = self.optimum
        rows = optimum.verified_rows()[self.k]
        return optimum.definition.originals(self.k, rows, optimum.dataset.labels)

    def unknowns(self, rows: Rows) -> dict[str, Codes]:
        """Each parameter symbol's place in the point with its constants, perhaps by row."""
        return {name: at[rows.codes.get(key, 0)] for name, (key, at) in self.places.items()}

    def inputs(self, rows: Rows, point: Array | None = None) -> dict[str, Array]:
        """The value of each symbol: the columns, and the parameters at a point or the estimates."""
        optimum = self.optimum
        values = optimum.with_constants(optimum.point if point is None else point)
        return rows.columns | {name: values[i] for name, i in self.unknowns(rows).items()}

    def at(self, nodes: Sequence[Node], rows: Rows, point: Array | None = None) -> Array:
        """The values of some expressions, by expression and then by row."""
        used = frozenset[str]().union(*(node.names for node in nodes))
        inputs = {name: value for name, value in self.inputs(rows, point).items() if name in used}
        return self.optimum.definition.stored(nodes, inputs, rows.count)

    def means(self, rows: Rows) -> Array:
        """The mean at each row."""
        return self.at([self.mean], rows)[0]

    def deviations(self, rows: Rows) -> Array | float:
        """The standard deviation of a new observation at each row."""
        if self.has_distribution:
            return np.sqrt(self.at([self.variance], rows)[0])
        with np.errstate(divide="ignore"):
            return (rows.scale or self.optimum.noise_scales[self.k]) / rows.root_weights()

    def distribution(self, rows: Rows, values: ArrayLike, node: Node | None = None) -> Array:
        """Each row's distribution function at a value; or another expression in AT, if given."""
        return self.at([node or self.below], with_column(rows, AT, values))[0]

    def intervals(self, rows: Rows) -> tuple[Array, Array]:
        """For each row that was fitted, the interval (low, high] that its response lay in."""
        values = evaluate([self.response], rows.columns)[0]
        low = rows.columns.get(LOW, values)
        high = rows.columns.get(HIGH, values)
        just_below = low - 1 if self.discrete else np.nextafter(low, -math.inf)
        return np.where(low == high, just_below, low), high

    def window(self, rows: Rows) -> tuple[Array, Array]:
        """The limits of truncation of the rows that were fitted. Each may be a single number."""
        low, high = evaluate(self.optimum.sampling[self.k].window, rows.columns)
        return low, high

    def with_errors(
        self, node: Node, rows: Rows, root: Matrix | None = None
    ) -> tuple[Array, Array]:
        """An expression at each row, and its standard error under a root of the covariance."""
        return self.with_spread(node, rows, partial(errors_along, self.optimum, root=root))

    def with_spread(
        self,
        node: Node,
        rows: Rows,
        spread: Callable[[Matrix], Array],
        given: tuple[float, Array] | None = None,
    ) -> tuple[Array, Array]:
        """An expression at each row, and what `spread` makes of its gradients by the point.

        The symbol GIVEN stands for a quantity whose value and gradient are `given`. That is an
        input of the kernel, so a new one compiles nothing.
        """
        names = list(self.places) if given is None else [*self.places, GIVEN]
        nodes = [node, *gradient(node, names)]
        found = np.empty((2, rows.count))
        first = 0
        for chunk in rows.chunks():
            unknowns: list[int | Codes] = list(self.unknowns(chunk).values())
            if given is None:
                value, *slopes = self.at(nodes, chunk)
            else:
                target, target_slopes = given
                value, *slopes, by_given = self.at(nodes, with_column(chunk, GIVEN, target))
                for i in target_slopes.nonzero()[0].tolist():
                    unknowns.append(i)
                    slopes.append(by_given * target_slopes[i])
            gradients = gradient_rows(slopes, unknowns, chunk.count, len(self.optimum.point))
            found[:, first : first + chunk.count] = value, spread(gradients)
            first += chunk.count
        return found[0], found[1]

    def leverage(self) -> Array:
        """For each fitted row of a distribution, the variance of its mean over its own."""
        rows = self.fitted_rows()
        errors = self.with_errors(self.mean, rows, self.optimum.model_root)[1]
        variances = self.at([self.variance], rows)[0]
        with np.errstate(invalid="ignore", divide="ignore"):
            share = rows.columns.get(COUNTS, 1.0) * errors**2 / variances
        # A row whose mean rests on an estimate that does not exist has none.
        return np.where(np.isfinite(share), share, math.nan)


def with_column(rows: Rows, name: str, values: ArrayLike) -> Rows:
    """The same rows with one more column, which may be given as a single number."""
    return replace(rows, columns=rows.columns | {name: np.full(rows.count, values, float)})


def places_in(optimum: Optimum, k: int) -> Places:
    """Where the parameters of statement k lie in an optimum's point with its constants."""
    definition = optimum.definition
    layout = optimum.layout
    statement = definition.statements[k]
    places = {}
    for name in statement.symbols(definition.params):
        family = statement.family(name)
        is_free = family in layout.places
        places[name] = name, layout.places[family] if is_free else np.array([layout.index[family]])
    return places


def mean_responses(optimum: Optimum) -> list[Response]:
    """The responses of a model whose statements are mean functions."""
    definition = optimum.definition
    return [
        Response(
            name=name,
            k=k,
            response=definition.stable_responses[k],
            parts=[Part(ONE, definition.stable_means[k])],
            places=places_in(optimum, k),
        )
        for k, name in enumerate(optimum.response_names)
    ]
