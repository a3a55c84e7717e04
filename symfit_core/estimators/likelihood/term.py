"""One row's share of -2 log L, and the program for each kind of pass over it.

The sums hold the exact Hessian, for Newton's method. Where that is not positive definite the
solver asks for rows instead, whose Gram matrix is the Fisher information: a scoring step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from symfit_core.compiler.derivatives import gradient, hessian
from symfit_core.compiler.integrals import Y
from symfit_core.compiler.term import CostParts, Term
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.likelihood.law import (
    CLOSED,
    EXACT,
    OPEN_ABOVE,
    OPEN_BELOW,
    Law,
    is_infinite,
)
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
from symfit_core.graph.program import Program
from symfit_core.problem.constants import INVERSE_SCALE
from symfit_core.problem.sampling import HIGH, LIMITS, LOW, Sampling
from symfit_core.support.caching import cached_property


class _LawShare:
    """One law's log-likelihood and its derivatives, by the chain rule through the coordinates."""

    def __init__(self, law: Law, sampling: Sampling, free: Sequence[str], softened: bool) -> None:
        self.law, self.sampling, self.free = law, sampling, free
        # The ends of the support that are softened, each with the direction in which the rest lies.
        self.soft_ends = [
            (end, inwards)
            for end, inwards in zip(law.ends, (1, -1), strict=True)
            if softened and not law.filled([end])[0].names.isdisjoint(free)
        ]
        self.inner = self._observed() - self._seen()
        for end, inwards in self.soft_ends:
            # Within its reach, this barrier adds 1 to the power with which the density vanishes.
            reach = ROUNDING * ROUNDING / symbol(INVERSE_SCALE)
            self.inner -= self._if_exact(call("log1p", reach / (inwards * (Y - end))))
        if law.barrier is not ZERO:
            self.inner += select(ROUNDING > 0, ROUNDING * law.barrier, 0)
        direct = {name: symbol(name) for name in free if name in self.inner.names}
        moving = {
            name: node for name, node in law.coordinates.items() if not node.names.isdisjoint(free)
        }
        self.names, self.outer = list(moving | direct), list((moving | direct).values())
        self.slopes = [gradient(node, free) for node in self.outer]
        # A coordinate such as log(a*x) is infinite in some rows, where its score is 0.
        self.risky = [
            any(n.op == "log" and not n.names <= set(free) for n in walk([c])) for c in self.outer
        ]

    def _observed(self) -> Node:
        law, kinds = self.law, self.sampling.censoring
        density = law.log_density - law.log_total
        low, high = symbol(LOW), symbol(HIGH)
        if not kinds - {EXACT}:
            return density
        mass = law.log_mass(self._rounded(low), self._rounded(high), kinds)
        return select(low.equals(high), density, mass) if EXACT in kinds else mass

    def _rounded(self, limit: Node) -> Node:
        """A limit cut to the support smoothly, so that an end can pass it without a corner."""
        width = ROUNDING / symbol(INVERSE_SCALE)
        for end, inwards in self.soft_ends if not is_infinite(limit) else ():
            depth = inwards * (limit - end)
            inside = 0.5 * (depth + call("sqrt", depth * depth + width * width))
            limit = select(abs(depth) < INFINITY, end + inwards * inside, limit)
        return limit

    def _if_exact(self, node: Node) -> Node:
        """A term that only the rows with an exact response have."""
        if not self.sampling.censoring - {EXACT}:
            return node
        is_exact = symbol(LOW).equals(symbol(HIGH))
        return select(is_exact, node, 0) if EXACT in self.sampling.censoring else ZERO

    def _seen(self) -> Node:
        if not self.sampling.is_truncated:
            return ZERO
        floor, ceiling = self.sampling[1:3]
        kinds = {CLOSED} if floor != -math.inf and ceiling != math.inf else set()
        kinds |= {OPEN_BELOW} if floor in (None, -math.inf) and ceiling != math.inf else set()
        kinds |= {OPEN_ABOVE} if ceiling in (None, math.inf) else set()
        low, high = map(self._rounded, self.sampling.window)
        return self.law.log_mass(low, high, kinds)

    def _times(self, a: int, weight: Node, slope: Node) -> Node:
        return (
            call("mul0", weight, slope) if self.risky[a] and slope.op != "const" else weight * slope
        )

    @cached_property
    def value(self) -> Node:
        """The log-likelihood. It is NaN where a support that moves has left the response behind."""
        value, response = self.law.filled([self.inner, Y])
        low, high = self.law.support
        for edge, inside in ((low, response >= low), (high, response <= high)):
            if not edge.names.isdisjoint(self.free):
                value = value + self._if_exact(select(inside, 0, NAN))
        if self.law.tails is not None and self.sampling.censoring - {EXACT}:
            # A density is NaN for a negative scale or shape, but a tail's formula may not be.
            logarithms = [one for one in self.law.coordinates.values() if one.op == "log"]
            (spread,) = self.law.filled([self.law.hints[1]])
            for positive in dict.fromkeys([spread, *(one.args[0] for one in logarithms)]):
                value = value + call("select", positive < 0, NAN, 0)
        return value

    @cached_property
    def scores(self) -> list[Node]:
        return self.law.filled(gradient(self.inner, self.names))

    @cached_property
    def gradient(self) -> list[Node]:
        return self._carried(self.scores)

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
        size, result = len(self.names), {}
        halfway = [
            self._carried([times * inner.get((min(a, b), max(a, b)), ZERO) for a in range(size)])
            for b in range(size)
        ]
        bends = [hessian(slopes, self.free) for slopes in self.slopes]
        for i in range(len(self.free)):
            for j in range(i, len(self.free)):
                result[i, j] = total(
                    self._times(a, halfway[a][i], self.slopes[a][j])
                    + self._times(a, times * self.scores[a], bends[a].get((i, j), ZERO))
                    for a in range(size)
                )
        return result

    def _information(self) -> list[list[Node]] | None:
        law, known = self.law, self.law.information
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
        if self.sampling.censoring - {EXACT}:
            # An interval that is almost certain to hold the response says almost nothing.
            doubt = call("min", call("max", -self._observed(), 1e-300), 1)
            weight = select(symbol(LOW).equals(symbol(HIGH)), 1, doubt)
        return [law.filled([weight * known[a][b] for b in places if b <= a]) for a in places]

    def rows(self) -> list[list[Node]]:
        """Rows of [J r] with J'J the information and J'r the score. Without one: [score 1]."""
        information = self._information()
        if information is None:
            return [[*self.gradient, ONE]]
        root: list[list[Node]] = []
        residuals: list[Node] = []
        for a, entries in enumerate(information):
            row: list[Node] = []
            for b in range(a):
                row.append(
                    _ratio(
                        entries[b] - total(u * v for u, v in zip(row, root[b], strict=False)),
                        root[b][b],
                    )
                )
            explained = total(u * r for u, r in zip(row, residuals, strict=True))
            row.append(call("sqrt", call("max", entries[a] - total(u * u for u in row), 0)))
            root.append(row)
            residuals.append(_ratio(self.scores[a] - explained, row[a]))
        return [
            [*self._carried([row[b] if b < len(row) else ZERO for row in root]), residual]
            for b, residual in enumerate(residuals)
        ]


def dispersion_terms(residual: Node, variance: Node) -> list[Node]:
    """For a count: 1, its term of Pearson's statistic, a tamer term, and that one's cumulants.

    The tamer term divides by the variance plus 1, so that one rare event does not swamp the sum.
    The first three cumulants are those for a Poisson count, which exceed a binomial's.
    """
    weight, square = 1 / (variance + 1), residual * residual
    share = variance * weight
    return [
        ONE,
        square / variance,
        square * weight,
        share,
        share * (2 * share + weight),
        share * (8 * share * share + 22 * share * weight + weight * weight),
    ]


def _ratio(a: Node, b: Node) -> Node:
    return a if a is ZERO else call("select", b.equals(0), 0, a / b)


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodTerm(Term):
    """`-2 * counts * log L`, less the terms that hold no parameter."""

    laws: Sequence[Law]
    sampling: Sampling = Sampling()  # noqa: RUF009
    softened: bool = False

    @property
    def response(self) -> Node:
        """The left-hand side; the first, if there are several."""
        return self.laws[0].response

    @property
    def layers(self) -> int:
        """How many rows of [J r] an observation makes."""
        return len(self.layer_rows)

    @cached_property
    def _shares(self) -> list[_LawShare]:
        return [_LawShare(law, self.sampling, self.free, self.softened) for law in self.laws]

    @cached_property
    def value(self) -> Node:
        """The log-likelihood of one observation."""
        return total(term.value for term in self._shares)

    @cached_property
    def score(self) -> list[Node]:
        """Its gradient."""
        return [
            total(entries)
            for entries in zip(*(term.gradient for term in self._shares), strict=True)
        ]

    def hessian(self, times: Node = ONE) -> dict[tuple[int, int], Node]:
        """Its second derivatives (i <= j)."""
        parts = [term.hessian(times) for term in self._shares]
        return {pair: total(part[pair] for part in parts) for pair in parts[0]}

    @cached_property
    def layer_rows(self) -> list[list[Node]]:
        """An observation's rows of [J r]."""
        if self.sampling.information == "outer":
            return [[*self.score, ONE]]
        return [row for term in self._shares for row in term.rows()] or [[*self.score, ONE]]

    def _counted(self, node: Node, power: float = 1) -> Node:
        """A row that never occurred has no effect, however unlikely it is."""
        return (
            node
            if self.counts is ONE
            else call("mul0", self.counts if power == 1 else call("sqrt", self.counts), node)
        )

    def cost_parts(self) -> CostParts:
        """-2 log L of one row, times its count."""
        varying: list[Node] = []
        constant: list[Node] = []
        for sign, term in terms_of(self.value):
            (constant if term.names.isdisjoint(self.free) else varying).append(sign * term)
        return CostParts(-2 * self._counted(total(varying)), -2 * self._counted(total(constant)))

    def cost_gradient(self) -> list[Node]:
        """The derivative of one row's cost by each of the `free` symbols."""
        return [-2 * self._counted(slope) for slope in self.score]

    def _program(self, summed: Sequence[Node], stored: Sequence[Node]) -> Program:
        checked = total(symbol(name) for name in self.columns if name not in LIMITS)
        for law in self.laws if self.counts is ONE and not self.sampling.censoring else ():
            if (outside := law.is_outside(self.uniforms)) is not None:
                checked = checked + select(outside, NAN, 0)
        leading = self.cost_parts().varying, self.counts, checked
        return Program(self.uniforms, self.columns, (*leading, *summed), tuple(stored))

    def sums(self) -> Program:
        """The cost, and the upper triangle of [-Hessian score], whose spare corner holds a sum."""
        second, size, entries = self.hessian(-ONE), len(self.free), []
        for i in range(size):
            entries += [*(second[i, j] for j in range(i, size)), self.score[i]]
        return self._program([*map(self._counted, entries), self._excess_spread()], [])

    def _dispersion_terms(self) -> list[Node]:
        """A single trial cannot be overdispersed, and a count that is certain says nothing."""
        law, (mean, variance) = self.laws[0], self.moments[0]
        terms = dispersion_terms(law.response - mean, variance)
        is_telling = (
            (variance > 0) if law.support[1] is INFINITY else (variance > 0) & (law.support[1] > 1)
        )
        return [self._counted(select(is_telling, term, 0)) for term in terms]

    def _excess_spread(self) -> Node:
        """A sum that is negative for well-specified counts, which then need no further pass."""
        if not self.laws[0].overdispersion_cure or self.sampling != Sampling():
            return ZERO
        mean, variance = self.moments[0]
        return self._counted(((self.response - mean) ** 2 - 2 * variance) / (variance + 1))

    def dispersion(self) -> Program:
        """The sums of `dispersion_terms`."""
        return Program(self.uniforms, self.columns, tuple(self._dispersion_terms()))

    def dispersion_by_row(self) -> Program:
        """For each row, its `dispersion_terms`."""
        return self.storing(self._dispersion_terms())

    def summary_terms(self) -> Program:
        """For each row: its log-likelihood, its squared residuals and its `_excess_spread`."""
        pairs = zip(self.laws, self.moments, strict=True)
        squares = total((law.response - mean) ** 2 for law, (mean, _) in pairs)
        return self.storing([*map(self._counted, (self.value, squares)), self._excess_spread()])

    def rows(self) -> Program:
        """The cost, and each layer of [J r] stored."""
        return self._program(
            [], [self._counted(entry, 0.5) for row in self.layer_rows for entry in row]
        )

    def log_likelihoods(self) -> Program:
        """For each row, all of its log-likelihood."""
        return self.storing([self._counted(self.value)])

    @cached_property
    def moments(self) -> list[tuple[Node, Node]]:
        """For each law, the mean and the variance of what can be seen of it."""
        found = []
        for law in self.laws:
            mean, variance = law.mean, law.variance
            if mean is None or variance is None or self.sampling.is_truncated:
                mean, square = (law.integral(*self.sampling.window, h) for h in (Y, Y * Y))
                variance = square - mean * mean
            mean, variance = law.filled([mean, variance])
            found.append((mean, variance))
        return found

    def residuals(self) -> Program:
        """For each law and row: the Pearson residual, the mean and the plain residual."""
        stored = []
        for law, (mean, variance) in zip(self.laws, self.moments, strict=True):
            residual = law.response - mean
            stored += [_ratio(residual, call("sqrt", variance)), mean, residual]
        return self.storing(stored)

    def deviances(self) -> Program:
        """For each row, its squared deviance residual, and a number with the sign of its root."""
        law = self.laws[0]
        return self.storing(
            law.filled([law.deviance or NAN, (law.trend or (Y, Y))[1] - (law.trend or (Y, Y))[0]])
        )

    def warning_signs(self) -> Program:
        """For each law and row: its scale, then each limit as 0 or 1."""
        stored = []
        for law in self.laws:
            scale = INFINITY if law.scale is None else law.scale
            stored += law.filled([scale, *(select(sign, 1, 0) for sign, *_ in law.limits)])
        return self.storing(stored)
