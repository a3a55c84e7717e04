"""One law's log-likelihood of a row as it was observed, and its derivatives by the parameters.

They are taken in the law's few coordinates, and carried to the parameters by the chain rule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from symfit_core.compiler.derivatives import gradient, hessian
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.stabilize import stabilize
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.likelihood.law import (
    CLOSED,
    EXACT,
    OPEN_ABOVE,
    OPEN_BELOW,
    Law,
    cholesky_row,
    is_infinite,
)
from symfit_core.estimators.likelihood.margins import TINY
from symfit_core.graph.node import (
    INFINITY,
    NAN,
    ONE,
    ZERO,
    Node,
    select,
    symbol,
    terms_of,
    total,
    walk,
)
from symfit_core.graph.operations import call
from symfit_core.problem.constants import INVERSE_SCALE
from symfit_core.problem.sampling import HIGH, LOW, Sampling
from symfit_core.support.caching import cached_property

# A softened end is rounded over a width in units of the responses' spread.
_INVERSE_SPREAD = symbol(INVERSE_SCALE)
_IS_EXACT = symbol(LOW).equals(symbol(HIGH))


class LawLikelihood:
    """The log-likelihood `value` of a row under one law, with its derivatives by `free`."""

    def __init__(self, law: Law, sampling: Sampling, free: Sequence[str], softened: bool) -> None:
        self.law = law
        self.sampling = sampling
        self.free = free
        self.has_intervals = bool(sampling.censoring - {EXACT})
        # The ends of the support that are softened, each with the direction in which the rest lies.
        self.soft_ends = [
            (end, inwards)
            for end, inwards in zip(law.ends, (1, -1), strict=True)
            if softened and not law.filled([end])[0].names.isdisjoint(free)
        ]
        # The log-likelihood in the coordinates.
        self.inner = self._log_observed() - self._log_visible()
        for end, inwards in self.soft_ends:
            # Within its reach, this barrier adds 1 to the power with which the density vanishes.
            reach = ROUNDING * ROUNDING / _INVERSE_SPREAD
            self.inner -= self._if_exact(call("log1p", reach / (inwards * (Y - end))))
        if law.barrier is not ZERO:
            self.inner += select(ROUNDING > 0, ROUNDING * law.barrier, 0)
        direct = {name: symbol(name) for name in free if name in self.inner.names}
        moving = {
            name: node for name, node in law.coordinates.items() if not node.names.isdisjoint(free)
        }
        # The variables of `inner` that move, each as an expression in the parameters.
        variables = moving | direct
        self.names = list(variables)
        self.slopes = [gradient(node, free) for node in variables.values()]
        # A coordinate such as log(a*x) is infinite in some rows, where its score is 0.
        self.may_be_infinite = [
            any(part.op == "log" and not part.names <= set(free) for part in walk([node]))
            for node in variables.values()
        ]

    def _log_observed(self) -> Node:
        """The log-density of an exact response, or the log-probability of its interval."""
        density = self.law.log_density - self.law.log_total
        if not self.has_intervals:
            return density
        kinds = self.sampling.censoring
        low, high = symbol(LOW), symbol(HIGH)
        mass = self.law.log_mass(self._rounded(low), self._rounded(high), kinds)
        return select(_IS_EXACT, density, mass) if EXACT in kinds else mass

    def _rounded(self, limit: Node) -> Node:
        """A limit cut to the support smoothly, so that an end can pass it without a corner."""
        if is_infinite(limit):
            return limit
        width = ROUNDING / _INVERSE_SPREAD
        for end, inwards in self.soft_ends:
            depth = inwards * (limit - end)
            inside = 0.5 * (depth + call("sqrt", depth * depth + width * width))
            limit = select(abs(depth) < INFINITY, end + inwards * inside, limit)
        return limit

    def _if_exact(self, node: Node) -> Node:
        """A term that only the rows with an exact response have."""
        if not self.has_intervals:
            return node
        return select(_IS_EXACT, node, 0) if EXACT in self.sampling.censoring else ZERO

    def _log_visible(self) -> Node:
        """The log-probability of a response within the limits of truncation."""
        if not self.sampling.is_truncated:
            return ZERO
        # A limit of None is a column, which may be infinite in some rows.
        floor, ceiling = self.sampling.floor, self.sampling.ceiling
        occurs = {
            CLOSED: floor != -math.inf and ceiling != math.inf,
            OPEN_BELOW: floor in (None, -math.inf) and ceiling != math.inf,
            OPEN_ABOVE: ceiling in (None, math.inf),
        }
        low, high = map(self._rounded, self.sampling.window)
        return self.law.log_mass(low, high, [kind for kind in occurs if occurs[kind]])

    def _times(self, a: int, weight: Node, slope: Node) -> Node:
        """A weight times a derivative of variable a; 0 for a weight of 0 and an infinite slope."""
        if self.may_be_infinite[a] and slope.op != "const":
            return call("mul0", weight, slope)
        return weight * slope

    @cached_property
    def value(self) -> Node:
        """The log-likelihood. It is NaN where a support that moves has left the response behind."""
        value, response = self.law.filled([self.inner, Y])
        low, high = self.law.support
        for edge, inside in ((low, response >= low), (high, response <= high)):
            if not edge.names.isdisjoint(self.free):
                value = value + self._if_exact(select(inside, 0, NAN))
        if self.law.tails is not None and self.has_intervals:
            # A density is NaN for a negative scale or shape, but a tail's formula may not be.
            logarithms = [one for one in self.law.coordinates.values() if one.op == "log"]
            (spread,) = self.law.filled([self.law.hints[1]])
            for positive in dict.fromkeys([spread, *(one.args[0] for one in logarithms)]):
                value = value + call("select", positive < 0, NAN, 0)
        return value

    @cached_property
    def scores(self) -> list[Node]:
        """The gradient by the variables in `names`."""
        return self.law.filled(gradient(self.inner, self.names))

    @cached_property
    def gradient(self) -> list[Node]:
        """The gradient by the `free` symbols, as a fit needs it.

        A fit may come to rest with some rows on an edge of the family, but not with all. So the
        edge of a*exp(b*x), which would cost a second exponential, is left out.
        """
        if any(not names <= set(self.free) for names in self._names_in_logarithms):
            return self.exact_gradient
        return self._carried(self.scores)

    @cached_property
    def _names_in_logarithms(self) -> list[frozenset[str]]:
        """The symbols of each logarithm by which free parameters can bring a row to an edge."""
        coordinates = self.law.coordinates.values() if self.law.edges else ()
        logarithms = [term for one in coordinates for _, term in terms_of(one) if term.op == "log"]
        return [one.names for one in logarithms if not one.names.isdisjoint(self.free)]

    @property
    def reaches_edges(self) -> bool:
        """Whether the free parameters can bring a row to an edge of the family."""
        return bool(self._names_in_logarithms)

    @cached_property
    def exact_gradient(self) -> list[Node]:
        """The gradient by the `free` symbols, also on the edges of the family."""
        slopes = self._carried(self.scores)
        for edge in self.law.edges if self.reaches_edges else ():
            (is_there,) = self.law.filled([edge.condition])
            there = gradient(stabilize(edge.log_density, frozenset(self.free)), self.free)
            slopes = [
                select(is_there, self._if_exact(on_edge), inside)
                for on_edge, inside in zip(there, slopes, strict=True)
            ]
        return slopes

    def _carried(self, weights: Sequence[Node]) -> list[Node]:
        """A row in the coordinates, as a row in the parameters."""
        return [
            total(self._times(a, weight, self.slopes[a][i]) for a, weight in enumerate(weights))
            for i in range(len(self.free))
        ]

    def hessian(self, times: Node) -> dict[tuple[int, int], Node]:
        """The second derivatives, times a weight that is put where it costs least."""
        entries = hessian(gradient(self.inner, self.names), self.names)
        inner = dict(zip(entries, self.law.filled(list(entries.values())), strict=True))
        size = len(self.names)
        halfway = [
            self._carried([times * inner.get((min(a, b), max(a, b)), ZERO) for a in range(size)])
            for b in range(size)
        ]
        curvatures = [hessian(slopes, self.free) for slopes in self.slopes]
        result = {}
        for i in range(len(self.free)):
            for j in range(i, len(self.free)):
                result[i, j] = total(
                    self._times(a, halfway[a][i], self.slopes[a][j])
                    + self._times(a, times * self.scores[a], curvatures[a].get((i, j), ZERO))
                    for a in range(size)
                )
        return result

    def _information(self) -> list[list[Node]] | None:
        """The lower triangle of the Fisher information in the variables; None if it is unknown."""
        law = self.law
        known = law.information
        plain = law.information_is_exact and not self.sampling.is_truncated
        if self.sampling.information == "expected" and not (known and plain):
            scores = gradient(law.log_density, self.names)

            def mean(factor: Node) -> Node:
                return law.integral(*self.sampling.window, factor)

            return [
                law.filled([mean(s * t) - mean(s) * mean(t) for t in scores[: a + 1]])
                for a, s in enumerate(scores)
            ]
        if known is None or not set(self.names) <= set(law.coordinates):
            return None
        places = [list(law.coordinates).index(name) for name in self.names]
        weight = ONE
        if self.has_intervals:
            # An interval that is almost certain to hold the response says almost nothing.
            doubt = call("min", call("max", -self._log_observed(), TINY), 1)
            weight = select(_IS_EXACT, 1, doubt)
        return [law.filled([weight * known[a][b] for b in places if b <= a]) for a in places]

    def rows(self) -> list[list[Node]]:
        """Rows of [J r] with J'J the information and J'r the score. Without one: [score 1]."""
        information = self._information()
        if information is None:
            return [[*self.gradient, ONE]]
        root: list[list[Node]] = []
        residuals: list[Node] = []
        for entries, score in zip(information, self.scores, strict=True):
            row, pivot = cholesky_row(entries, root, ratio_or_zero)
            explained = total(u * r for u, r in zip(row, residuals, strict=True))
            diagonal = call("sqrt", call("max", pivot, 0))
            root.append([*row, diagonal])
            residuals.append(ratio_or_zero(score - explained, diagonal))
        return [
            [*self._carried([row[b] if b < len(row) else ZERO for row in root]), residual]
            for b, residual in enumerate(residuals)
        ]


def ratio_or_zero(a: Node, b: Node) -> Node:
    """a/b, and 0 where b is 0."""
    return a if a is ZERO else call("select", b.equals(0), 0, a / b)
