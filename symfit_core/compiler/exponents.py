"""Sums of large logarithms, with what cancels taken out on paper.

In `exp(u)*erfc(v)` the exponent is u - v**2. For an exponentially modified Gaussian with a short
tail, both terms may be 1e14 and their difference 1: subtracted as numbers, they leave no digit.
So the terms are multiplied out, and what remains is gathered into squares again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce

from symfit_core.compiler.polynomials import (
    ROUNDING,
    Algebra,
    Monomial,
    Polynomial,
    constant,
    join,
    plus,
    times,
)
from symfit_core.graph.node import (
    ZERO,
    Node,
    factors_of,
    horner,
    is_rational,
    radicand,
    rational_leaves,
    select,
    terms_of,
    total,
    walk,
)
from symfit_core.graph.operations import call, with_leaves
from symfit_core.graph.special import stirling_coefficients

# From here on, five terms of Stirling's series give all digits.
LARGE_GAMMA = 30
# The work doubles with each of these.
_MOST_CHOICES = 6
_MOST_GAMMAS = 6
# A coefficient within a few roundings of a number of 12 digits is taken to be that number.
_FEW_ROUNDINGS = 4e-15


@lru_cache(maxsize=64)
def without_cancellation(root: Node) -> Node:
    """The sum in a form whose terms are no larger than they need be."""
    terms = [sign * term for sign, term in terms_of(root)]
    gammas = [term for term in terms if _log_gamma(term)]
    if len(gammas) <= _MOST_GAMMAS and (paired := _paired(gammas)) is not total(gammas):
        rest = total(term for term in terms if term not in gammas)
        return (_in_each_branch(rest, _MOST_CHOICES) or rest) + paired
    return _in_each_branch(root, _MOST_CHOICES) or root


def _hides_arithmetic(node: Node) -> bool:
    """Whether the node is a choice with a sum or a product in some arm, however deep."""
    choices = walk([node], skip=lambda below: below.op != "select")
    return any(is_rational(arm) for choice in choices for arm in choice.args[1:])


def _in_each_branch(root: Node, choices: int) -> Node | None:
    """The sum regrouped under each outcome of up to `choices` conditions; None if none gains."""
    branches = [leaf for leaf in rational_leaves(root) if _hides_arithmetic(leaf)]
    if not (branches and choices):
        return _regrouped(root)
    condition = branches[0].args[0]
    alike = [branch for branch in branches if branch.args[0] is condition]
    arms = [with_leaves(root, {one: one.args[side] for one in alike}) for side in (1, 2)]
    first, second = (_in_each_branch(arm, choices - 1) for arm in arms)
    return select(condition, first or arms[0], second or arms[1]) if first or second else None


def _is_offset(node: Node) -> bool:
    return all(not term.args for _, term in terms_of(node))


def _regrouped(root: Node) -> Node | None:
    """The shorter of two expansions. One keeps differences such as t - t0, which are exact."""
    terms = [sign * term for sign, term in terms_of(root)]
    if len(terms) < 2:
        return None
    found: list[tuple[int, Node]] = []
    for keep in (_is_offset, lambda node: False):
        with suppress(ArithmeticError):
            found += _Expansion(root, keep).regrouped(terms)
    return min(found, key=lambda pair: pair[0])[1] if found else None


class _Expansion:
    """Polynomials in a sum's leaves, in which a square root is a half power of its factors."""

    def __init__(self, root: Node, keep: Callable[[Node], bool]) -> None:
        radicands = filter(None, map(radicand, rational_leaves(root)))
        # A half power of a factor is right only if the factor is positive.
        self.positive = list(
            dict.fromkeys(f for node in radicands for f, n in factors_of(node) if n % 2 and f.names)
        )
        self.algebra = Algebra()
        self.keep = keep
        self.known: dict[Node, Polynomial] = {}

    def regrouped(self, terms: list[Node]) -> Iterator[tuple[int, Node]]:
        """If some of the terms cancel: the number of terms that remain, and their sum."""
        expanded = [self._expanded(term) for term in terms]
        whole = reduce(plus, expanded)
        reduced = {m for part in expanded for m, c in part.items() if abs(whole.get(m, 0)) < abs(c)}
        # A square whose parts lie in several terms cancels where its base is 0.
        for _, parts in self._squares(whole):
            if not any(parts.keys() <= part.keys() for part in expanded):
                reduced |= parts.keys()
        cancels = [any(m in reduced for m in part if m) for part in expanded]
        if not any(cancels):
            return
        written = [term for term, does in zip(terms, cancels, strict=True) if does]
        rest = [term for term, does in zip(terms, cancels, strict=True) if not does]
        pieces = [piece for piece, _ in self._squares(reduce(plus, map(self._expanded, written)))]
        conditions = [factor > 0 for factor in self.positive]
        if len(pieces) > 1:
            # What is left may cancel in its turn, for other values than the terms as written do.
            conditions.append(total(map(abs, pieces)) < total(map(abs, written)))
        better = total(pieces)
        if conditions:
            better = select(reduce(Node.__and__, conditions), better, total(written))
        yield len(pieces) + len(rest), total([*rest, better])

    def _expanded(self, term: Node) -> Polynomial:
        return self._without_even_abs(self._polynomial(term))

    def _polynomial(self, node: Node) -> Polynomial:
        if node not in self.known:
            self.known[node] = self._multiplied_out(node)
        return self.known[node]

    def _multiplied_out(self, node: Node) -> Polynomial:
        if (inner := radicand(node)) is not None:
            return self._root(inner)
        is_sum = node.op in ("add", "sub")
        if not is_rational(node) or (is_sum and (node in self.positive or self.keep(node))):
            return self._atom(node)
        if is_sum:
            first, second = map(self._polynomial, node.args)
            return plus(first, second, 1 if node.op == "add" else -1)
        return reduce(times, (self._power(factor, n) for factor, n in factors_of(node)))

    def _atom(self, node: Node) -> Polynomial:
        """One unknown serves both a - b and b - a."""
        if node.op == "sub" and node not in self.positive:
            turned = node.args[1] - node.args[0]
            if turned in self.algebra.atoms:
                return plus({}, self.algebra.atom(turned), -1)
        return self.algebra.atom(node)

    def _power(self, base: Node, n: int) -> Polynomial:
        factor = self._polynomial(base)
        if n < 0:
            factor = self.algebra.inverse(factor if len(factor) == 1 else self._atom(base))
        return reduce(times, [factor] * abs(n), constant(1))

    def _root(self, product: Node) -> Polynomial:
        """The square root of a product, as one monomial."""
        monomial: Monomial = ()
        number = 1.0
        for factor, n in factors_of(product):
            if factor.op == "const":
                number *= factor.number**n
            else:
                (atom,) = self.algebra.atom(factor if n % 2 else abs(factor))
                monomial = join(monomial, atom, n / 2)
        if not number > 0:
            raise ArithmeticError
        return {monomial: math.sqrt(number)}

    def _without_even_abs(self, polynomial: Polynomial) -> Polynomial:
        """The polynomial with each even power of |u| as that of u."""
        result: Polynomial = {}
        for monomial, c in polynomial.items():
            term = constant(c)
            for place, n in monomial:
                atom = self.algebra.atoms[place]
                is_even = atom.op == "abs" and n % 2 == 0
                plain: Polynomial = {((place, n),): 1.0}
                term = times(term, self._power(atom.args[0], int(n)) if is_even else plain)
            result = plus(result, term)
        return result

    def _squares(self, polynomial: Polynomial) -> list[tuple[Node, Polynomial]]:
        """A polynomial's terms and their expansions, with x**2 - 2*x*m + m**2 as (x - m)**2."""
        for pivot, c in polynomial.items():
            base = constant(1)
            for monomial, cross in polynomial.items():
                ratio = join(monomial, pivot, -1)
                weight = cross / (2 * c)
                square = polynomial.get(join(pivot, ratio, 2), 0)
                if ratio and math.isclose(square, c * weight * weight, rel_tol=ROUNDING):
                    base[ratio] = _tidy(weight)
            parts = times({pivot: c}, times(base, base))
            rest = plus(polynomial, parts, -1)
            if len(base) > 1 and len(rest) < len(polynomial):
                return [(self._square(pivot, c, base), parts), *self._squares(rest)]
        return [(self.algebra.node({m: c}), {m: c}) for m, c in polynomial.items()]

    def _square(self, pivot: Monomial, c: float, base: Polynomial) -> Node:
        """c * pivot * base**2, with the base's denominators taken out of the square."""
        lowest: dict[int, float] = {}
        for place, n in (pair for ratio in base for pair in ratio if pair[1] < 0):
            lowest[place] = min(n, lowest.get(place, 0))
        common = tuple(sorted(lowest.items()))
        inner = self.algebra.node({join(m, common, -1): w for m, w in base.items()})
        return self.algebra.node({join(pivot, common, 2): c}) * inner**2


def _tidy(number: float) -> float:
    """A number without the rounding errors of its expansion, which x - 1*m would magnify."""
    short = float(f"{number:.12g}")
    return short if math.isclose(short, number, rel_tol=_FEW_ROUNDINGS) else number


def _log_gamma(term: Node) -> tuple[int, Node] | None:
    """The sign and argument of a term that is a loggamma, at least for large arguments."""
    sign, term = (-1, term.args[0]) if term.op == "neg" else (1, term)
    if term.op == "select" and term.args[1].op == "loggamma":
        is_large = term.args[0] is (term.args[1].args[0] > LARGE_GAMMA)
        term = term.args[1] if is_large else term
    return (sign, term.args[0]) if term.op == "loggamma" else None


def _paired(terms: list[Node]) -> Node:
    """A sum of loggammas, in which those of large and like arguments are subtracted on paper."""
    if len(terms) < 2:
        return total(terms)
    first, *others = terms
    unpaired = _paired(others)
    result = total(terms) if unpaired is total(others) else first + unpaired
    sign, a = _log_gamma(first) or (0, ZERO)
    for i, other in enumerate(others):
        other_sign, b = _log_gamma(other) or (0, ZERO)
        if other_sign != sign and not a.names.isdisjoint(b.names):
            algebra = Algebra()
            with suppress(ArithmeticError):
                gap = algebra.node(algebra.polynomial(a - b))
                alike = (b > 2 * LARGE_GAMMA) & (abs(gap) < 0.5 * b)
                ratio = (b - 0.5) * call("log1p", gap / b) + gap * (call("log", a) - 1)
                ratio += _stirling_series(a) - _stirling_series(b)
                result = select(alike, sign * ratio + _paired(others[:i] + others[i + 1 :]), result)
    return result


def _stirling_series(x: Node) -> Node:
    return horner(stirling_coefficients(5), (1 / x) ** 2) / x
