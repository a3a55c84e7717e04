"""One row's share of -2 log L, and the program for each kind of pass over it.

The sums hold the exact Hessian, for Newton's method. Where that is not positive definite the
solver asks for rows instead, whose Gram matrix is the Fisher information: a scoring step.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symfit_core.compiler.derivatives import gradient, hessian
from symfit_core.compiler.integrals import Y, with_jumps
from symfit_core.compiler.term import CostParts, Term
from symfit_core.estimators.likelihood.chain_rule import LawLikelihood, ratio_or_zero
from symfit_core.estimators.likelihood.law import (
    Law,
    Trend,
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
)
from symfit_core.graph.operations import call
from symfit_core.graph.program import Program
from symfit_core.problem.sampling import LIMITS, Sampling
from symfit_core.support.caching import cached_property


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


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodTerm(Term):
    """`-2 * counts * log L`, less the terms that hold no parameter."""

    # Their log-densities add up to that of an observation.
    laws: Sequence[Law]
    sampling: Sampling = Sampling()  # noqa: RUF009
    # Whether moving ends of the support are kept off the responses, by the rounding width.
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
    def _parts(self) -> list[LawLikelihood]:
        return [LawLikelihood(law, self.sampling, self.free, self.softened) for law in self.laws]

    @cached_property
    def value(self) -> Node:
        """The log-likelihood of one observation."""
        return total(part.value for part in self._parts)

    @cached_property
    def score(self) -> list[Node]:
        """The gradient of one observation's log-likelihood by the `free` symbols."""
        gradients = [part.gradient for part in self._parts]
        return [total(entries) for entries in zip(*gradients, strict=True)]

    @cached_property
    def exact_score(self) -> list[Node]:
        """The same gradient, right also on edges of the family that no fit comes to rest on."""
        gradients = [part.exact_gradient for part in self._parts]
        return [total(entries) for entries in zip(*gradients, strict=True)]

    def hessian(self, times: Node = ONE) -> dict[tuple[int, int], Node]:
        """The second derivatives of one observation's log-likelihood (i <= j), times a factor."""
        parts = [part.hessian(times) for part in self._parts]
        return {pair: total(part[pair] for part in parts) for pair in parts[0]}

    @cached_property
    def layer_rows(self) -> list[list[Node]]:
        """An observation's rows of [J r]."""
        if self.sampling.information == "outer":
            return [[*self.score, ONE]]
        return [row for part in self._parts for row in part.rows()] or [[*self.score, ONE]]

    def _counted(self, node: Node) -> Node:
        """An expression times the row's count. A count of 0 gives 0, however unlikely the row."""
        return node if self.counts is ONE else call("mul0", self.counts, node)

    def exact_derivatives(self, order: int) -> tuple[list[Node], dict[tuple[int, int], Node]]:
        """The gradient of `value`, and with order 2 its Hessian (i <= j), for users to read.

        `score` and `hessian` serve a fit, and omit what an area gains at a moving kink or limit.
        `hessian` also omits the rows on an edge of their family.
        """
        exact = with_jumps(self.value, self.free, order)
        if exact is self.value and not any(part.reaches_edges for part in self._parts):
            return self.score, self.hessian() if order > 1 else {}
        slopes = self.exact_score if exact is self.value else gradient(exact, self.free)
        return slopes, hessian(slopes, self.free) if order > 1 else {}

    def cost_parts(self) -> CostParts:
        """-2 log L of one row, times its count."""
        varying: list[Node] = []
        constant: list[Node] = []
        for sign, term in terms_of(self.value):
            side = constant if term.names.isdisjoint(self.free) else varying
            side.append(sign * term)
        return CostParts(-2 * self._counted(total(varying)), -2 * self._counted(total(constant)))

    def cost_gradient(self) -> list[Node]:
        """The derivative of one row's cost by each of the `free` symbols."""
        return [-2 * self._counted(slope) for slope in self.exact_score]

    def _program(self, summed: Sequence[Node], stored: Sequence[Node]) -> Program:
        """A solver's pass: the cost, the count, a sum that bad data make NaN, and the rest."""
        checked = total(symbol(name) for name in self.columns if name not in LIMITS)
        if self.counts is ONE and not self.sampling.censoring:
            for law in self.laws:
                if (outside := law.is_outside(self.uniforms)) is not None:
                    checked += select(outside, NAN, 0)
        leading = self.cost_parts().varying, self.counts, checked
        return Program(self.uniforms, self.columns, (*leading, *summed), tuple(stored))

    def sums(self) -> Program:
        """The cost, and the upper triangle of [-Hessian score], whose spare corner holds a sum."""
        second = self.hessian(-ONE)
        size = len(self.free)
        entries = []
        for i in range(size):
            entries += [*(second[i, j] for j in range(i, size)), self.score[i]]
        return self._program([*map(self._counted, entries), self._excess_spread()], [])

    def _dispersion_terms(self) -> list[Node]:
        """The row's `dispersion_terms`, times its count."""
        mean, variance = self.moments[0]
        _, most = self.laws[0].support
        # A count that is certain says nothing, and a single trial cannot be overdispersed.
        is_telling = variance > 0
        if most is not INFINITY:
            is_telling &= most > 1
        terms = dispersion_terms(self.response - mean, variance)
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
        entries = [entry for row in self.layer_rows for entry in row]
        if self.counts is not ONE:
            entries = [call("mul0", call("sqrt", self.counts), entry) for entry in entries]
        return self._program([], entries)

    def log_likelihoods(self) -> Program:
        """For each row, its log-likelihood with all constants, times its count."""
        return self.storing([self._counted(self.value)])

    @cached_property
    def moments(self) -> list[tuple[Node, Node]]:
        """For each law, the response's mean and variance, within any truncation."""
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
            stored += [ratio_or_zero(residual, call("sqrt", variance)), mean, residual]
        return self.storing(stored)

    def deviances(self) -> Program:
        """For each row, its squared deviance residual, and a number with the sign of its root."""
        law = self.laws[0]
        trend = law.trend or Trend(Y)
        return self.storing(law.filled([law.deviance or NAN, trend.target - trend.expression]))

    def warning_signs(self) -> Program:
        """For each law and row: its scale, then each limit as 0 or 1."""
        stored = []
        for law in self.laws:
            scale = INFINITY if law.scale is None else law.scale
            stored += law.filled([scale, *(select(one.condition, 1, 0) for one in law.limits)])
        return self.storing(stored)
