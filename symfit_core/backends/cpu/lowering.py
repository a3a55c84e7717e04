"""From the graph's operations to those of a vector unit.

On the way, each node is split into a uniform coefficient and a core that varies by row. The
coefficients are multiplied once, before the loop, and those of a sum once, after it.
"""

from __future__ import annotations

from dataclasses import replace

from symfit_core.compiler import vector_math
from symfit_core.graph.node import (
    ONE,
    Node,
    is_rational,
    make,
    rewrite,
    select,
    walk,
    whole_number,
)
from symfit_core.graph.operations import OPERATIONS, ROUNDINGS
from symfit_core.graph.program import Program

# Here one rounding error can change a branch, or step outside the domain: sqrt(R**2 - x**2).
_BRANCHING = {"lt", "le", "eq", "min", "max", *ROUNDINGS}
_BOUNDED_DOMAIN = {"sqrt", "pow", "pow1p", "log", "asin", "acos", "acosh"}
_SENSITIVE = _BRANCHING | _BOUNDED_DOMAIN
# A power of up to so many halves is a product with a square root.
_MOST_HALVES = 9


def lower(program: Program) -> Program:
    """An equivalent program in primitives, in which each sum is a coefficient times a core."""
    roots = [*program.summed, *program.stored]
    lowering = _Lowering(program, walk(roots))
    summed = tuple(make("mul", *lowering.forms[node]) for node in program.summed)
    return replace(program, summed=summed, stored=tuple(map(lowering.value, program.stored)))


def _takes_off_a_multiple(node: Node) -> bool:
    """Whether the node has the form x - p*floor(...)."""
    terms = [arg for arg in node.args if node.op in ("add", "sub")]
    products = [term.args[0] if term.op == "neg" else term for term in terms]
    return any(arg.op == "floor" for node in products if node.op == "mul" for arg in node.args)


class _Lowering:
    """Lowers nodes, given in the order of evaluation. `forms` has each coefficient and core."""

    def __init__(self, program: Program, nodes: list[Node]) -> None:
        self.columns = frozenset(program.columns)
        self.forms: dict[Node, tuple[Node, Node]] = {}
        # A fit cannot tell an exponent from its neighbour in the last place.
        self.fitting = bool(program.summed) and not program.exact
        sensitive = (node for node in nodes if node.op in _SENSITIVE and not is_rational(node))
        arguments = [arg for node in sensitive for arg in node.args]
        # A fused x - p*floor(x/p) is below 0 where the quotient has rounded up.
        arguments += [node for node in nodes if _takes_off_a_multiple(node)]
        exact = set(walk(arguments, skip=lambda node: not is_rational(node)))
        for node in nodes:
            varies = self.varies(node)
            may_relax = varies and not program.exact and node not in exact
            form = self._relaxed(node) if may_relax else None
            if form is None:
                value = self._strict(node)
                form = (ONE, value) if varies else (value, ONE)
            self.forms[node] = form

    def varies(self, node: Node) -> bool:
        return not node.names.isdisjoint(self.columns)

    def value(self, node: Node) -> Node:
        coefficient, core = self.forms[node]
        return coefficient * core

    def _relaxed(self, node: Node) -> tuple[Node, Node] | None:
        """The node with its coefficient pulled out, which changes its rounding; or None."""
        if not node.args:
            return None
        # Its arguments are c*a and d*b.
        c, a = self.forms[node.args[0]]
        d, b = self.forms[node.args[-1]]
        if node.op == "neg":
            return -c, a
        if node.op == "mul":
            return _signed(c * d, a * b)
        if node.op == "div":
            return _signed(c / d, a * (1 / b))
        if node.op == "pow" and whole_number(node.args[1]) == 2:
            return c * c, a * a
        if node.op in ("add", "sub"):
            d = d if node.op == "add" else -d
            if c is not ONE and (c is d or c is -d) and c.op != "const":
                return c, self._fused_sum(a, b if c is d else -b)
            return ONE, self._fused_sum(c * a, d * b)
        if node.op == "mul0" and a is not ONE and b is not ONE:
            # The guard needs the coefficient too: it may be what makes the product infinite.
            return c, select(a.equals(0), 0, a * (d * b))
        return None

    def _fused_sum(self, a: Node, b: Node) -> Node:
        """a + b, as a multiply-add if either is a product that varies."""
        for term, other in ((b, a), (a, b)):
            product = term.args[0] if term.op == "neg" else term
            if product.op == "mul" and self.varies(product):
                first, second = product.args
                return vector_math.mad(-first if term.op == "neg" else first, second, other)
        return a + b

    def _strict(self, node: Node) -> Node:
        """The node in primitives, with its operations in their given order."""
        args = [self.value(arg) for arg in node.args]
        if node.op in ("pow", "pow1p") and not is_rational(node):
            exponent = node.args[1]
            if exponent.op == "sub" and exponent.args[1] is ONE:
                above = make(node.op, node.args[0], exponent.args[0])
                if above in self.forms:
                    return vector_math.next_lower_power(node.op, self.value(above), *args)
            if node.op == "pow" and self.fitting and exponent.op != "const":
                return vector_math.quick_power(*args)
        return _primitive(node, args)


def _signed(coefficient: Node, core: Node) -> tuple[Node, Node]:
    """The form with any minus sign moved from the core into the coefficient."""
    return (-coefficient, core.args[0]) if core.op == "neg" else (coefficient, core)


def _primitive(node: Node, args: list[Node]) -> Node:
    """The node's operation in primitives, on arguments that are lowered already."""
    if node.op == "pow" and args[1].op == "const":
        if (n := whole_number(args[1])) is not None:
            return vector_math.whole_power(args[0], n)
        if (halves := whole_number(2 * args[1], _MOST_HALVES)) is not None:
            size = vector_math.whole_power(args[0], abs(halves) // 2) * make("sqrt", args[0])
            return size if halves > 0 else 1 / size
    if node.op in vector_math.FUNCTIONS:
        return vector_math.FUNCTIONS[node.op](*args)
    operation = OPERATIONS.get(node.op)
    if operation is None or operation.definition is None:
        return node.with_args(args)
    # Placeholders keep the rewriting to the nodes of the definition.
    inputs = [arg if arg.op == "const" else make("input", value=i) for i, arg in enumerate(args)]
    given = dict(zip(inputs, args, strict=True))

    def rule(inner: Node, inner_args: list[Node]) -> Node:
        return given[inner] if inner.op == "input" else _primitive(inner, inner_args)

    return rewrite([operation.definition(*inputs)], rule)[0]
