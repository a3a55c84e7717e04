"""Truncated Laurent series of graph nodes about one point, with symbolic coefficients."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.polynomials import (
    Algebra,
    Monomial,
    Polynomial,
    constant,
    join,
    plus,
    times,
)
from symfit_core.graph.node import ONE, Node, symbol, walk, whole_number
from symfit_core.graph.operations import call, substitute

_ANALYTIC = {
    *("exp", "expm1", "log1p", "sin", "cos", "tan", "asin", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "atanh", "erf", "erfc", "besselj", "besseli"),
}
# A higher whole power is expanded as an exponential, which takes fewer products.
_LARGEST_MULTIPLIED_POWER = 8
# A sum such as 1 + x**2 has no more nodes than this.
_SHORT_SUM = 6


class NoSeriesError(ArithmeticError):
    """The node has a branch point, a kink or an essential singularity here."""


@dataclass(frozen=True)
class Series:
    """The sum of terms[k] * s**k, right for powers below `known`.

    Each of the `gauges` is a dimensionless (coefficient, power of s) that must be small for the
    truncated sum to be accurate.
    """

    terms: dict[int, Polynomial]
    known: int
    gauges: tuple[tuple[Polynomial, int], ...] = ()
    transcendental: bool = False

    @property
    def order(self) -> int:
        """The lowest power present: negative at a pole, positive at a zero."""
        return min(self.terms, default=self.known)


class Expander:
    """Series arithmetic, carried to a fixed number of terms."""

    def __init__(self, algebra: Algebra, length: int) -> None:
        self.algebra = algebra
        self.length = length

    def fixed(self, value: Polynomial) -> Series:
        """A value that does not depend on s."""
        return Series({0: value} if value else {}, self.length)

    def apply(self, node: Node, args: list[Series]) -> Series:
        """The series of a node from those of its arguments."""
        op = node.op
        a, b = args[0], args[-1]
        if op == "neg":
            return self._add(self.fixed({}), a, -1)
        if op in ("add", "sub"):
            return self._add(a, b, 1 if op == "add" else -1)
        if op in ("mul", "div"):
            return self._multiply(a, b if op == "mul" else self._reciprocal(b))
        n = whole_number(node.args[1], _LARGEST_MULTIPLIED_POWER) if op == "pow" else None
        if n is not None:
            factor = a if n > 0 else self._reciprocal(a)
            return reduce(self._multiply, [factor] * abs(n), self.fixed(constant(1)))
        if op == "log":
            return self._log(a)
        if op in ("pow", "sqrt"):
            return self._power(a, b if op == "pow" else self.fixed(constant(0.5)))
        # A Bessel function of a fractional order has a branch point.
        if op in _ANALYTIC and all(whole_number(order) is not None for order in node.args[:-1]):
            return self._function(op, node.args[:-1], b)
        raise NoSeriesError

    def _add(self, a: Series, b: Series, scale: float = 1.0) -> Series:
        terms = {k: plus(a.terms.get(k, {}), b.terms.get(k, {}), scale) for k in a.terms | b.terms}
        return self._merged(terms, min(a.known, b.known), a, b)

    def _multiply(self, a: Series, b: Series) -> Series:
        known = min(a.known + b.order, b.known + a.order, self.length)
        terms: dict[int, Polynomial] = {}
        for i, p in a.terms.items():
            for j, q in b.terms.items():
                if i + j < known:
                    terms[i + j] = plus(terms.get(i + j, {}), times(p, q))
        return self._merged(terms, known, a, b)

    @staticmethod
    def _merged(terms: dict[int, Polynomial], known: int, a: Series, b: Series) -> Series:
        kept = {k: p for k, p in terms.items() if p and k < known}
        gauges = a.gauges + tuple(gauge for gauge in b.gauges if gauge not in a.gauges)
        return Series(kept, known, gauges, a.transcendental or b.transcendental)

    def _compose(self, coefficients: list[Polynomial], small: Series) -> Series:
        """The sum of coefficients[j] * small**j, where small vanishes at s = 0."""
        small = replace(small, gauges=(*small.gauges, *_new_gauges(small)))
        result = self.fixed(coefficients[0])
        power = small
        for coefficient in coefficients[1:]:
            result = self._add(result, self._multiply(self.fixed(coefficient), power))
            if not power.terms:
                break
            power = self._multiply(power, small)
        return result

    def _normalised(self, a: Series) -> tuple[Polynomial, Series]:
        """1/c and d, where a = c * s**order * (1 + d)."""
        if not a.terms:
            raise NoSeriesError
        inverse = self.algebra.inverse(a.terms[a.order])
        rest = {k - a.order: times(p, inverse) for k, p in a.terms.items() if k > a.order}
        return inverse, replace(a, terms=rest, known=a.known - a.order)

    def _reciprocal(self, a: Series) -> Series:
        inverse, rest = self._normalised(a)
        geometric = self._compose([constant((-1) ** j) for j in range(self.length)], rest)
        return self._multiply(Series({-a.order: inverse}, self.length), geometric)

    def _log1p(self, small: Series) -> Series:
        coefficients = [
            constant(0),
            *(constant((-1) ** (j + 1) / j) for j in range(1, self.length)),
        ]
        return replace(self._compose(coefficients, small), transcendental=True)

    def _log(self, a: Series) -> Series:
        if a.order != 0:
            raise NoSeriesError
        leading = self.algebra.atom(call("log", self.algebra.node(a.terms[0])))
        return self._add(self.fixed(leading), self._log1p(self._normalised(a)[1]))

    def _power(self, base: Series, exponent: Series) -> Series:
        logarithm = self._log(base)
        if exponent.order < 0:
            return self._function("exp", (), self._multiply(exponent, logarithm))
        # Taken out as a power, the leading term cancels against the same power elsewhere.
        at_zero = [self.algebra.node(series.terms.get(0, {})) for series in (base, exponent)]
        leading = self.fixed(self.algebra.atom(call("pow", *at_zero)))
        rest = _tail(self._multiply(exponent, logarithm))
        return self._multiply(leading, self._function("exp", (), rest))

    def _function(self, op: str, fixed_args: tuple[Node, ...], a: Series) -> Series:
        """An analytic function of a series, by Taylor's theorem."""
        if a.order < 0 or a.known < 1:
            raise NoSeriesError
        at_zero = self.algebra.node(a.terms.get(0, {}))
        x = symbol("x")
        derivative = call(op, *fixed_args, x)
        coefficients = []
        for j in range(self.length):
            value = substitute([derivative], {x: at_zero})[0]
            if value.op == "const" and not math.isfinite(value.number):
                raise NoSeriesError
            coefficients.append(plus({}, self.algebra.polynomial(value), 1 / math.factorial(j)))
            # Multiplied out around sums such as 1 + x**2, each derivative is only a little longer.
            plain = Algebra(keep=lambda node: ONE in node.args and len(walk([node])) <= _SHORT_SUM)
            derivative = plain.node(plain.polynomial(gradient(derivative, ["x"])[0]))
        return replace(self._compose(coefficients, _tail(a)), transcendental=True)


def _new_gauges(small: Series) -> list[tuple[Polynomial, int]]:
    """What keeps a series small. In a*s + b*s**2, the first term alone says nothing of the second.

    A later term is left out if it is the product of an earlier one and a gauge.
    """
    found: list[tuple[Polynomial, int]] = []
    covered: set[tuple[Monomial, int]] = set()
    for k, coefficient in sorted(small.terms.items()):
        if not found or any((monomial, k) not in covered for monomial in coefficient):
            found.append((coefficient, k))
        for gauge, power in (*small.gauges, *found):
            covered |= {(join(m, n), k + power) for m in coefficient for n in gauge}
            # A series in even powers steps by the square of its gauge.
            covered |= {(join(m, n, 2), k + 2 * power) for m in coefficient for n in gauge}
    return found


def _tail(a: Series) -> Series:
    """The terms that vanish at s = 0."""
    return replace(a, terms={k: p for k, p in a.terms.items() if k > 0})
