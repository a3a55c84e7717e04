"""Interned expression nodes: equal expressions are one object, so shared work is done once."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from symfit_core.graph.callout import CallOut

_INTERNED: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


class Family(NamedTuple):
    """What a `distribution` node is: the family's name, and the role of each argument."""

    name: str
    roles: tuple[str, ...]


class Node:
    """An operation on other nodes, a `const` or a `symbol`.

    The arithmetic operators fold constants and identities but never regroup: `t - 2000` stays a
    difference, because the user's grouping is often what keeps a model accurate.
    """

    __slots__ = (
        "__weakref__",
        "args",
        "bits",
        "callout",
        "family",
        "name",
        "names",
        "number",
        "op",
        "value",
    )
    op: str
    args: tuple[Node, ...]
    # The names of all the symbols in it.
    names: frozenset[str]
    # What tells it from other nodes with the same operation and arguments; as a rule None.
    value: Hashable
    # The value under its own type. Each of these exists only on the nodes of one operation.
    number: float  # const
    name: str  # symbol
    callout: CallOut  # callout
    family: Family  # distribution
    bits: int  # bits, a constant of the vector functions

    def __reduce__(self) -> tuple[object, ...]:
        # A flat list, since pickle would recurse once for each term of a long sum.
        nodes = walk([self])
        place = {node: i for i, node in enumerate(nodes)}
        return _restore, ([(n.op, [place[a] for a in n.args], n.value) for n in nodes],)

    def __repr__(self) -> str:
        from symfit_core.graph.printing import text

        return text(self)

    def __add__(self, other: Operand) -> Node:
        return add(self, node_of(other))

    def __radd__(self, other: float) -> Node:
        return add(const(other), self)

    def __sub__(self, other: Operand) -> Node:
        return sub(self, node_of(other))

    def __rsub__(self, other: float) -> Node:
        return sub(const(other), self)

    def __mul__(self, other: Operand) -> Node:
        return mul(self, node_of(other))

    def __rmul__(self, other: float) -> Node:
        return mul(const(other), self)

    def __truediv__(self, other: Operand) -> Node:
        return div(self, node_of(other))

    def __rtruediv__(self, other: float) -> Node:
        return div(const(other), self)

    def __pow__(self, other: Operand) -> Node:
        return power(self, node_of(other))

    def __neg__(self) -> Node:
        return neg(self)

    def __abs__(self) -> Node:
        return const(abs(self.number)) if self.op == "const" else make("abs", self)

    def __lt__(self, other: Operand) -> Node:
        return make("lt", self, node_of(other))

    def __le__(self, other: Operand) -> Node:
        return make("le", self, node_of(other))

    def __gt__(self, other: Operand) -> Node:
        return make("lt", node_of(other), self)

    def __ge__(self, other: Operand) -> Node:
        return make("le", node_of(other), self)

    def __and__(self, other: Node) -> Node:
        return make("and", self, other)

    def __or__(self, other: Node) -> Node:
        return make("or", self, other)

    def __invert__(self) -> Node:
        return make("not", self)

    def with_args(self, args: Iterable[Node]) -> Node:
        """This operation on other arguments, with nothing folded."""
        return make(self.op, *args, value=self.value)

    def equals(self, other: Operand) -> Node:
        """The condition that two values are equal. (`==` compares the nodes themselves.)"""
        return make("eq", self, node_of(other))


# A whole power up to this is a product. Each squaring doubles the error, so higher ones are not.
_LARGEST_MULTIPLIED_POWER = 64
# Up to this, every whole number is a double.
LARGEST_EXACT_INTEGER = 2**53
Operand = Node | float
CONDITIONS = frozenset({"lt", "le", "eq", "and", "or", "not"})
SUMS = frozenset({"add", "sub", "neg"})


def make(op: str, *args: Node, value: Any = None) -> Node:
    """The node for `op` on `args`, exactly as given. The type of `value` depends on `op`."""
    # NaN equals nothing, so a number is looked up by its bits.
    key = (op, args, value.hex() if op == "const" else value)
    node = _INTERNED.get(key)
    if node is None:
        node = Node()
        node.op = op
        node.args = args
        node.value = value
        names = frozenset[str]()
        if op == "const":
            node.number = value
        elif op == "symbol":
            node.name = value
            names = frozenset([value])
        elif op == "callout":
            node.callout = value
        elif op == "distribution":
            node.family = value
        elif op == "bits":
            node.bits = value
        for arg in args:
            # Nodes share one set wherever they can.
            if not arg.names <= names:
                names = arg.names if names <= arg.names else names | arg.names
        node.names = names
        node = _INTERNED.setdefault(key, node)
    return node


def _restore(records: list[tuple[str, list[int], Hashable]]) -> Node:
    nodes: list[Node] = []
    for op, places, value in records:
        nodes.append(make(op, *(nodes[i] for i in places), value=value))
    return nodes[-1]


def const(value: float) -> Node:
    """A number. Minus zero becomes zero."""
    return make("const", value=float(value) + 0.0)


def symbol(name: str) -> Node:
    """A parameter or a column; each kernel says which."""
    return make("symbol", value=name)


def node_of(operand: Operand) -> Node:
    """A node as it is, or a number as a node."""
    return operand if isinstance(operand, Node) else const(operand)


ZERO = const(0)
ONE = const(1)
NAN = const(math.nan)
INFINITY = const(math.inf)


def add(a: Node, b: Node) -> Node:
    """a + b."""
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    if a.op == b.op == "const":
        return const(a.number + b.number)
    if b.op == "neg":
        return sub(a, b.args[0])
    return sub(b, a.args[0]) if a.op == "neg" else make("add", a, b)


def sub(a: Node, b: Node) -> Node:
    """a - b."""
    if a is ZERO or b is ZERO:
        return neg(b) if a is ZERO else a
    if a.op == b.op == "const":
        return const(a.number - b.number)
    return add(a, b.args[0]) if b.op == "neg" else make("sub", a, b)


def neg(a: Node) -> Node:
    """-a."""
    if a.op == "const":
        return const(-a.number)
    return a.args[0] if a.op == "neg" else make("neg", a)


def mul(a: Node, b: Node) -> Node:
    """a * b. Signs move outwards, where they cancel or merge with a sum."""
    if a is ZERO or b is ZERO:
        return ZERO
    if b.op == "const":
        a, b = b, a
    if a.op == "const":
        if b.op == "const":
            return const(a.number * b.number)
        if abs(a.number) == 1:
            return b if a.number > 0 else neg(b)
    if a.op == "neg":
        return neg(mul(a.args[0], b))
    return neg(mul(a, b.args[0])) if b.op == "neg" else make("mul", a, b)


def div(a: Node, b: Node) -> Node:
    """a / b."""
    if b is ONE or (a is ZERO and b is not ZERO):
        return a
    if a.op == b.op == "const" and b is not ZERO:
        return const(a.number / b.number)
    if a.op == "neg":
        return neg(div(a.args[0], b))
    return neg(div(a, b.args[0])) if b.op == "neg" else make("div", a, b)


def power(a: Node, b: Node) -> Node:
    """a ** b."""
    if b is ZERO or a is ONE:
        return ONE
    return a if b is ONE else make("pow", a, b)


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    """One of two values. The one not chosen has no effect, even if it is NaN."""
    a, b = node_of(if_true), node_of(if_false)
    return a if a is b else make("select", condition, a, b)


def total(terms: Iterable[Node]) -> Node:
    """The sum of the terms, from left to right."""
    return sum(terms, ZERO)


def horner(coefficients: Sequence[Operand], x: Node) -> Node:
    """The polynomial with these coefficients, the constant first."""
    result = ZERO
    for coefficient in reversed(coefficients):
        result = result * x + coefficient
    return result


def walk(roots: Iterable[Node], skip: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node below the roots once, arguments first, leaving out whatever `skip` accepts."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            if skip is None or not skip(node):
                stack.append((node, True))
                stack.extend((arg, False) for arg in reversed(node.args))
    return order


def rewrite(roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """Rebuild from the leaves up: `rule` gets each node with its rewritten arguments."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = rule(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def symbols_in(roots: Iterable[Node]) -> list[str]:
    """The names in the expressions, in order of first appearance."""
    return [node.name for node in walk(roots) if node.op == "symbol"]


def terms_of(node: Node) -> list[tuple[int, Node]]:
    """A sum as (sign, term) pairs."""
    terms = []
    stack = [(1, node)]
    while stack:
        sign, node = stack.pop()
        if node.op in ("add", "sub"):
            first, second = node.args
            stack += [(sign if node.op == "add" else -sign, second), (sign, first)]
        elif node.op == "neg":
            stack.append((-sign, node.args[0]))
        else:
            terms.append((sign, node))
    return terms


def whole_sums(root: Node) -> set[Node]:
    """The sums below the root that are more than a part of a longer sum."""
    used = (arg for node in walk([root]) if node.op not in SUMS for arg in node.args)
    return {node for node in (root, *used) if node.op in SUMS}


def factors_of(node: Node) -> list[tuple[Node, int]]:
    """A product as (factor, whole power) pairs."""
    factors = []
    stack = [(node, 1)]
    while stack:
        node, n = stack.pop()
        if node.op in ("mul", "div"):
            stack += [(node.args[1], n if node.op == "mul" else -n), (node.args[0], n)]
        elif node.op == "neg":
            stack += [(const(-1), n), (node.args[0], n)]
        elif node.op == "pow" and (exponent := whole_number(node.args[1])) is not None:
            stack.append((node.args[0], n * exponent))
        else:
            factors.append((node, n))
    return factors


def is_rational(node: Node) -> bool:
    """Whether the operation is a sum, a product, a quotient or a small whole power."""
    if node.op == "pow":
        return whole_number(node.args[1]) is not None
    return node.op in ("add", "sub", "neg", "mul", "div")


def rational_leaves(root: Node) -> list[Node]:
    """The nodes that the root is a rational function of."""
    inner = walk([root], skip=lambda node: not is_rational(node))
    below = [arg for node in inner for arg in node.args]
    return [node for node in (root, *below) if not is_rational(node)]


def radicand(node: Node) -> Node | None:
    """u, if the node is the square root of u."""
    is_root = node.op == "sqrt" or (node.op == "pow" and node.args[1].value == 0.5)
    return node.args[0] if is_root else None


def whole_number(node: Node, most: int = _LARGEST_MULTIPLIED_POWER) -> int | None:
    """The value of a whole constant of at most this size; None for anything else."""
    if node.op == "const" and abs(node.number) <= most and node.number.is_integer():
        return int(node.number)
    return None


def renamed(root: Node, names: Mapping[str, str]) -> Node:
    """The expression with some symbols renamed, and nothing folded."""

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op == "symbol":
            return symbol(names.get(node.name, node.name))
        return node.with_args(args)

    return rewrite([root], rule)[0]
