"""Laurent polynomials in opaque nodes: just enough algebra to see what cancels."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from symfit_core.graph.node import ONE, Node, const, factors_of, total, walk, whole_number
from symfit_core.graph.operations import rebuild

# (atom, power) pairs in the order of the atoms.
Monomial = tuple[tuple[int, float], ...]
Polynomial = dict[Monomial, float]

MOST_TERMS = 200
# Before like terms are gathered, a product may have this many.
_MOST_PRODUCTS = 10 * MOST_TERMS
# Coefficients that agree to this share differ only by the rounding of their expansions.
ROUNDING = 1e-13


class TooManyTermsError(ArithmeticError):
    """An expansion outgrew what is worth its time."""


def constant(value: float) -> Polynomial:
    """A number as a polynomial."""
    return {(): value} if value else {}


def plus(a: Polynomial, b: Polynomial, scale: float = 1.0) -> Polynomial:
    """a + scale*b. Coefficients that agree to rounding cancel."""
    return _accumulate(dict(a), ((monomial, scale * c) for monomial, c in b.items()))


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    """a * b."""
    if len(a) * len(b) > _MOST_PRODUCTS:
        raise TooManyTermsError
    return _accumulate({}, ((join(m, n), c * d) for m, c in a.items() for n, d in b.items()))


def join(a: Monomial, b: Monomial, power: float = 1) -> Monomial:
    """a * b**power."""
    powers = dict(a)
    for atom, n in b:
        powers[atom] = powers.get(atom, 0) + n * power
    return tuple(sorted(pair for pair in powers.items() if pair[1]))


def _accumulate(result: Polynomial, terms: Iterable[tuple[Monomial, float]]) -> Polynomial:
    for monomial, c in terms:
        value = result.get(monomial, 0.0) + c
        if abs(value) > ROUNDING * abs(c):
            result[monomial] = value
        elif c:
            result.pop(monomial, None)
    if len(result) > MOST_TERMS:
        raise TooManyTermsError
    return result


class Algebra:
    """Converts between nodes and polynomials. Sums that `keep` accepts are not multiplied out."""

    def __init__(self, keep: Callable[[Node], bool] = lambda node: False) -> None:
        self.atoms: list[Node] = []
        self._places: dict[Node, int] = {}
        self._known: dict[Node, Polynomial] = {}
        self._keep = keep

    def atom(self, node: Node) -> Polynomial:
        """The node as a single unknown."""
        if node.op == "const":
            return constant(node.number)
        if node not in self._places:
            self._places[node] = len(self.atoms)
            self.atoms.append(node)
        return {((self._places[node], 1),): 1.0}

    def inverse(self, a: Polynomial) -> Polynomial:
        """1 / a."""
        if len(a) != 1:
            a = self.atom(self.node(a))
        if not a:
            raise ZeroDivisionError
        ((monomial, c),) = a.items()
        return {join((), monomial, -1): 1 / c}

    def polynomial(self, root: Node) -> Polynomial:
        """Multiply a node out."""
        for node in walk([root], skip=self._settled):
            args = [self._known[arg] for arg in node.args]
            if node.op == "neg":
                result = plus({}, args[0], -1)
            elif node.op in ("add", "sub"):
                result = plus(args[0], args[1], 1 if node.op == "add" else -1)
            elif node.op in ("mul", "mul0"):
                result = times(*args)
            elif node.op == "div":
                result = times(args[0], self._power(node.args[1], -1))
            elif node.op == "pow" and whole_number(node.args[1]) is not None:
                result = self._power(node, 1)
            else:
                result = self.atom(rebuild(node, list(map(self.node, args))))
            self._known[node] = result
        return self._known[root]

    def _power(self, node: Node, sign: int) -> Polynomial:
        """A product or its inverse, factor by factor, so that a denominator is never expanded."""
        result = constant(1)
        for base, n in factors_of(node):
            factor = self.polynomial(base) if n * sign > 0 else self.inverse(self.polynomial(base))
            if abs(n) > MOST_TERMS:
                raise TooManyTermsError
            for _ in range(abs(n)):
                result = times(result, factor)
        return result

    def _settled(self, node: Node) -> bool:
        """Whether a node's polynomial is known. One that is not taken apart becomes an atom."""
        if node not in self._known:
            is_kept_sum = node.op in ("add", "sub") and self._keep(node)
            if is_kept_sum or not node.args or node.op == "select":
                self._known[node] = self.atom(node)
        return node in self._known

    def product(self, monomial: Monomial) -> Node:
        """A monomial as a node."""
        above = below = ONE
        for place, n in monomial:
            factor = self.atoms[place] ** abs(n)
            if n > 0:
                above *= factor
            else:
                below *= factor
        return above / below

    def node(self, a: Polynomial) -> Node:
        """A polynomial as a node; equal polynomials give the same node."""
        return total(const(a[monomial]) * self.product(monomial) for monomial in sorted(a))
