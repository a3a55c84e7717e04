"""Graph nodes as lines of Python that numba compiles, and the helper functions that they call.

Users' names appear in the code only after they are cut down to plain ASCII identifiers, and as
string literals otherwise.
"""

from __future__ import annotations

import builtins
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from symfit_core.compiler import vector_math
from symfit_core.compiler.integrals import Integral, Integrand, Y
from symfit_core.graph.node import Node, symbol, walk, whole_number
from symfit_core.graph.operations import OPERATIONS, definition_of
from symfit_core.graph.printing import ATOM, Piece, enclosed, infix, number
from symfit_core.support.errors import ModelError

# An expression with more characters than this gets a line of its own.
_LONGEST_EXPRESSION = 56
_LONGEST_IDENTIFIER = 30
# The names that the generated functions use themselves.
_RESERVED = {"np", "i", "rows", "out", "params", "block", *keyword.kwlist, *dir(builtins)}
# How tightly Python's `not` binds, on the scale of `graph.printing`.
_LOOSEST = -1
# The functions of `vector_math` that are printed. The remainder's has a call in it anyway.
_VECTOR_FUNCTIONS = vector_math.FUNCTIONS.keys() - {"mod"}
# What those are made of beside the graph's operations: operators on bits, and multiply-adds.
_BIT_OPERATORS = {
    "bits_add": "+",
    "bits_sub": "-",
    "bits_and": "&",
    "bits_or": "|",
    "bits_xor": "^",
    "bits_shl": "<<",
    "bits_lshr": ">>",
}
_INSTRUCTIONS = {"mad", "fma", *_BIT_OPERATORS}
# All that this back end can print, apart from call-outs.
_OPERATIONS = {"const", "symbol", *OPERATIONS, "bits", "sign_bit", "unless", *_INSTRUCTIONS}
# scipy's Bessel functions of orders 0 and 1 are far faster than those of any order. For each of the
# latter: their names, and whether the order -1 changes the sign.
_LOW_ORDER_BESSELS = {
    "jv": ("j{}", True),
    "yv": ("y{}", True),
    "iv": ("i{}", False),
    "kv": ("k{}", False),
    "ive": ("i{}e", False),
    "kve": ("k{}e", False),
}


class Code(NamedTuple):
    """The assignments that come before a loop over rows and inside it, and an expression a root."""

    before: list[str]
    inside: list[str]
    results: list[str]


def has_operation(node: Node) -> bool:
    """Whether this back end can print a node. Of the call-outs, it has continuous integrals."""
    if node.op != "callout":
        return node.op in _OPERATIONS
    return any(own is node and not one.integrand.discrete for one, own in Integral.found_in([node]))


def literal(value: float) -> str:
    """A float as Python, with all of its digits."""
    return re.sub("inf|nan", r"np.\g<0>", repr(float(value)))


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct identifier for each name, which stays distinct with "_rows" after it."""
    words: dict[str, str] = {}
    taken = set(_RESERVED)
    for name in names:
        word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_IDENTIFIER]
        if not word[:1].isalpha():
            word = f"v{word}"
        while word in taken or f"{word}_rows" in taken or re.fullmatch(r"t\d+", word):
            word += "_"
        taken |= {word, f"{word}_rows"}
        words[name] = word
    return words


def function(decorator: str, header: str, summary: str, body: Iterable[str]) -> str:
    """The text of a function, from its name and arguments, its docstring (if any) and its lines."""
    docstring = [f'"""{summary}"""'] if summary else []
    return "\n    ".join([f"@{decorator}\ndef {header}:", *docstring, *body])


def tuple_of(items: Sequence[str]) -> str:
    """A tuple of expressions as Python."""
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


class Printer:
    """Prints expressions, and collects what they need in the module around them.

    `helpers` holds the text of each function that they call, and `templates` the names of the fixed
    parts of the module that those rest on.
    """

    def __init__(self) -> None:
        self.helpers: list[str] = []
        self.templates: set[str] = set()
        self._names: dict[Hashable, str] = {}

    def code(
        self,
        roots: Sequence[Node],
        words: Mapping[str, str],
        by_row: Collection[str] = (),
        vector: bool = False,
    ) -> Code:
        """The lines that compute the roots, given the Python for each symbol.

        Whatever holds none of the symbols `by_row` is computed before the loop. With `vector`,
        elementary functions take forms that the processor can apply to several rows at once.
        """
        nodes = walk(roots)
        if lacking := [node for node in nodes if not has_operation(node)]:
            raise ModelError(
                f"{lacking[0]} cannot be exported, since it needs a routine of symfit_core. "
                "Use Model.evaluate for the model's values."
            )
        varying = {node for node in nodes if not node.names.isdisjoint(by_row)}
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        hoisted = {arg for node in varying for arg in node.args}.union(roots if by_row else ())
        hoisted -= varying
        code = Code([], [], [])

        def named(node: Node, expression: str) -> str:
            name = f"t{len(code.before) + len(code.inside)}"
            (code.inside if node in varying else code.before).append(f"{name} = {expression}")
            return name

        integrals = _integrals(roots)
        pieces: dict[Node, Piece] = {}
        for node in nodes:
            args = [pieces[arg] for arg in node.args]
            if node.op == "symbol":
                pieces[node] = words[node.name], ATOM
            elif node.op != "callout":
                pieces[node] = self._piece(node, args, vector and (node in varying or not by_row))
            elif node not in pieces:
                integrand, outputs = integrals[node]
                array = named(node, self._quadrature(integrand, outputs, args))
                pieces |= {one: (f"{array}[{i}]", ATOM) for i, one in enumerate(outputs.values())}
            text = pieces[node][0]
            is_shared = uses[node] > 1 or node in hoisted
            is_simple = not node.args or text.removeprefix("-").isidentifier()
            if not is_simple and (is_shared or len(text) > _LONGEST_EXPRESSION):
                pieces[node] = named(node, text), ATOM
        code.results.extend(pieces[root][0] for root in roots)
        return code

    def formula(
        self,
        name: str,
        words: Mapping[str, str],
        results: Sequence[Node],
        summary: str = "",
        vector: bool = False,
        constants: Collection[str] = (),
    ) -> str:
        """A function of some symbols that returns the results, and is compiled into its callers.

        The symbols among the `constants` are no arguments, but names in the module.
        """
        known = {**words, **{name: name for name in constants}}
        lines, _, expressions = self.code(results, known, vector=vector)
        header = f"{name}({', '.join(words.values())})"
        body = [*lines, f"return {', '.join(expressions)}"]
        return function("_helper(inline=True)", header, summary, body)

    def _piece(self, node: Node, args: list[Piece], vector: bool) -> Piece:
        """The expression for one node, given those for its arguments."""
        op = node.op
        if op == "const":
            return literal(node.number), number(node.number)[1]
        if op == "bits":
            return f"np.uint64({node.bits:#x})", ATOM
        if op == "pow" and (exponent := whole_number(node.args[1])) is not None:
            if exponent > 0:
                return infix("pow", [args[0], (str(exponent), ATOM)]) or args[0]
            if vector:
                return f"(1/{enclosed(args[0], ATOM)}**{-exponent})", ATOM
        if vector and op in _VECTOR_FUNCTIONS:
            return _call(self._vector_function(op, len(args)), args)
        return _operator(op, args) or self._function_call(node, args, vector)

    def _function_call(self, node: Node, args: list[Piece], vector: bool) -> Piece:
        """A call of numpy's function, of scipy's, or of a helper that holds a definition."""
        if node.op == "sign_bit":
            return _call("np.signbit", args)
        if node.op in _INSTRUCTIONS:
            return self._instruction(node, args)
        path = OPERATIONS[node.op].numeric
        if path is None:
            body, inputs = definition_of(node)
            vector = vector and any(inner.op in _VECTOR_FUNCTIONS for inner in walk([body]))
            name = self._helper(node.op, list(inputs.values()), body, vector)
            return _call(name, [args[i] for i in inputs])
        library, _, name = path.rpartition(".")
        if library == "numpy":
            return _call(f"np.{name}", args)
        order = whole_number(node.args[0], most=1)
        if vector and name in _LOW_ORDER_BESSELS and order is not None:
            pattern, is_odd = _LOW_ORDER_BESSELS[name]
            value = self._special(pattern.format(abs(order)), args[1:])
            return (f"(-{value[0]})", ATOM) if is_odd and order < 0 else value
        return self._special(name, args)

    def _instruction(self, node: Node, args: Sequence[Piece]) -> Piece:
        """A multiply-add, or an operation on the bits of doubles."""
        self.templates.add("fma" if node.op == "fma" else "instructions")
        if node.op not in _BIT_OPERATORS:
            return _call(f"_{node.op}", args)
        left, right = (
            text if arg.op == "bits" else f"_bits({text})"
            for arg, (text, _) in zip(node.args, args, strict=True)
        )
        return f"_double({left} {_BIT_OPERATORS[node.op]} {right})", ATOM

    def _special(self, name: str, args: Sequence[Piece]) -> Piece:
        """A call of a function of scipy.special."""
        if name not in self._names:
            self._names[name] = f"_scipy_{name}"
            self.templates.add("special")
            self.helpers.append(f'_scipy_{name} = _special("{name}", {len(args)})')
        return _call(self._names[name], args)

    def _vector_function(self, op: str, arity: int) -> str:
        """The name of the helper that computes an elementary function without the C library."""
        inputs = ["x", "y"][:arity]
        # A fit cannot tell an exponent from its neighbour in the last place.
        expand = vector_math.quick_power if op == "pow" else vector_math.FUNCTIONS[op]
        summary = f"{op} for the fit's loops, which the C library would keep to a row at a time."
        return self._helper(op, inputs, expand(*map(symbol, inputs)), False, summary)

    def _helper(
        self, stem: str, inputs: Sequence[str], body: Node, vector: bool, summary: str = ""
    ) -> str:
        """The name of a function that computes the body. It is printed when first asked for."""
        key = body, tuple(inputs), vector
        if key not in self._names:
            name = self._names[key] = self._new_name(stem)
            words = {word: word for word in inputs}
            self.helpers.append(self.formula(name, words, [body], summary, vector))
        return self._names[key]

    def _new_name(self, stem: str) -> str:
        """A name that no helper has yet."""
        numbered = (f"_{stem}_{i}" for i in itertools.count(1))
        taken = set(self._names.values())
        return next(name for name in itertools.chain([f"_{stem}"], numbered) if name not in taken)

    def _quadrature(
        self, integrand: Integrand, outputs: Mapping[Node | None, Node], args: Sequence[Piece]
    ) -> str:
        """The call that gives an array of integrals: the logarithm of the mass, then some means."""
        values = (integrand.log_density, *(factor for factor in outputs if factor is not None))
        if values not in self._names:
            name = self._names[values] = self._new_name("integrand")
            words = identifiers([Y.name, *integrand.inputs])
            lines, _, results = self.code(values, words)
            header = f"{name}({', '.join(words.values())})"
            body = [*lines, f"return {tuple_of(results)}"]
            self.templates.add("quadrature")
            self.helpers.append(function("_helper()", header, "", body))
        texts = [text for text, _ in args]
        hints = len(texts) - len(integrand.inputs)
        arguments = f"{len(values)}, {tuple_of(texts[:hints])}, {tuple_of(texts[hints:])}"
        return f"_integrate({self._names[values]}, {arguments})"


def _integrals(roots: Sequence[Node]) -> dict[Node, tuple[Integrand, dict[Node | None, Node]]]:
    """For each integral, its integrand, and by their factors all that one quadrature gives with it.

    The first of those is the mass itself, which has no factor.
    """
    calls: dict[Hashable, dict[Node | None, Node]] = {}
    found = {}
    for integral, node in Integral.found_in(roots):
        mass = Integral(integral.integrand).at(node.args)
        outputs = calls.setdefault(mass, {None: mass})
        outputs[integral.factor] = node
        found[node] = integral.integrand, outputs
    return found


def _call(name: str, args: Sequence[Piece]) -> Piece:
    return f"{name}({', '.join(text for text, _ in args)})", ATOM


def _operator(op: str, args: Sequence[Piece]) -> Piece | None:
    """An operator or a choice between two values; None for any other operation."""
    if op == "select":
        return _call("_where", args)
    if op == "unless":
        # The C library would keep the loop from running on vectors. It is wanted only for angles
        # past 1e12, at which the fit then has no value.
        return _call("_where", [args[0], ("np.nan", ATOM), args[1]])
    if op == "not":
        return f"not {enclosed(args[0], ATOM)}", _LOOSEST
    return infix(op, args)
