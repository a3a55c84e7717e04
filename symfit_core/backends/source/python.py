"""The second back end: the graph as readable numba functions, in a module that stands alone.

Users' names appear in the code only after they are cut down to plain ASCII identifiers, and as
string literals otherwise.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from typing import Protocol

from symfit_core.compiler.derivatives import gradient, hessian
from symfit_core.graph.node import ZERO, Node, symbols_in, walk, whole_number
from symfit_core.graph.operations import OPERATIONS, definition_of
from symfit_core.graph.printing import ATOM, Piece, enclosed, infix
from symfit_core.language.statement import Statement

_DECORATOR = '@njit(error_model="numpy")'
_LONGEST_EXPRESSION = 56
_WORDS = {"and": " and ", "or": " or "}


class Exportable(Protocol):
    """What the generated module needs of a model. The sequences have an entry a statement."""

    @property
    def params(self) -> Sequence[str]:
        """The parameters, in their order."""

    @property
    def assumed_bounds(self) -> Mapping[str, tuple[float, float]]:
        """The limits that sympy's assumptions set on parameters."""

    @property
    def statements(self) -> Sequence[Statement]:
        """The statements as they were written."""

    @property
    def stable_means(self) -> Sequence[Node]:
        """Their right sides, with all repairs made."""

    @property
    def stable_responses(self) -> Sequence[Node]:
        """Their left sides, likewise."""

    @property
    def columns(self) -> Sequence[Sequence[str]]:
        """The numeric columns that each reads."""


def module_source(definition: Exportable) -> str:
    """The text of the module."""
    printer, functions, entries = _Printer(), [], []
    for k, statement in enumerate(definition.statements):
        suffix = f"_{k}" * (len(definition.statements) > 1)
        mean, names = definition.stable_means[k], statement.symbols(definition.params)
        first = gradient(mean, names)
        second = {
            f"out[i, {a}, {b}]" + f" = out[i, {b}, {a}]" * (a != b): entry
            for (a, b), entry in hessian(first, names).items()
        }
        outputs = {
            "_residual": {"out[i]": definition.stable_responses[k] - mean},
            "_jacobian": {
                f"out[i, {j}]": slope for j, slope in enumerate(first) if slope is not ZERO
            },
            "_hessian": second,
        }
        columns = definition.columns[k]
        for name, targets in outputs.items():
            functions.append(printer.loop(name + suffix, names, columns, statement.levels, targets))
        slots = [tuple(statement.levels.get(name, (name, None))) for name in names]
        entries.append(
            f"    {{\n"
            f'        "text": {statement.text!a},\n'
            f'        "parameters": {slots!a},\n'
            f'        "columns": {list(columns)!a},\n'
            f'        "kernels": [{", ".join(name + suffix for name in outputs)}],\n'
            f"    }},\n"
        )
    bounds = ", ".join(
        f"{name!a}: ({_number(low)}, {_number(high)})"
        for name, (low, high) in definition.assumed_bounds.items()
    )
    tables = f"PARAMS = {list(definition.params)!a}\nBOUNDS = {{{bounds}}}\n"
    tables += f"STATEMENTS = [\n{''.join(entries)}]"
    template = resources.files(__package__).joinpath("module_template.txt").read_text("ascii")
    return template.replace(
        "$MODEL", "\n\n\n".join([*printer.helpers.values(), *functions, tables])
    )


def _number(value: float) -> str:
    return re.sub("inf|nan", r"np.\g<0>", repr(float(value)))


def _identifiers(names: Sequence[str]) -> dict[str, str]:
    result: dict[str, str] = {}
    taken = {"np", "njit", "i", "out", *keyword.kwlist, *dir(builtins)}
    for name in names:
        word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:30]
        word = word if word[:1].isalpha() else f"v{word}"
        while word in taken or f"{word}_rows" in taken or re.fullmatch(r"t\d+", word):
            word += "_"
        taken |= {word, f"{word}_rows"}
        result[name] = word
    return result


class _Printer:
    def __init__(self) -> None:
        self.helpers: dict[object, str] = {}
        self._helper_names: dict[object, str] = {}

    def loop(
        self,
        function: str,
        params: Sequence[str],
        columns: Sequence[str],
        levels: Collection[str],
        targets: Mapping[str, Node],
    ) -> str:
        """A function that fills `out` for every row."""
        words, by_row = _identifiers([*params, *columns]), {*columns, *levels}
        used = symbols_in(targets.values())
        before, inside, results = self._assignments(list(targets.values()), words, by_row)
        inside[:0] = [
            f"{words[name]} = {words[name]}_rows[i]"
            for name in words
            if name in by_row and name in used
        ]
        inside += [f"{target} = {result}" for target, result in zip(targets, results, strict=True)]
        arguments = [word + "_rows" * (name in by_row) for name, word in words.items()]
        lines = [
            *before,
            "for i in range(len(out)):",
            *(f"    {line}" for line in inside or ["pass"]),
        ]
        return "\n    ".join(
            [f"{_DECORATOR}\ndef {function}({', '.join(arguments)}, out):", *lines]
        )

    def _assignments(
        self, roots: list[Node], words: Mapping[str, str], by_row: Collection[str]
    ) -> tuple[list[str], list[str], list[str]]:
        """The lines before the loop, those inside it, and the expression of each root."""
        nodes = walk(roots)
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        hoisted = {arg for n in nodes if not n.names.isdisjoint(by_row) for arg in n.args}
        pieces: dict[Node, Piece] = {}
        before: list[str] = []
        inside: list[str] = []
        for node in nodes:
            piece = self._piece(node, [pieces[arg] for arg in node.args], words)
            uniform = node.names.isdisjoint(by_row)
            simple = not node.args or (node.op == "neg" and pieces[node.args[0]][0].isidentifier())
            if not simple and (
                uses[node] > 1
                or len(piece[0]) > _LONGEST_EXPRESSION
                or (uniform and node in hoisted)
            ):
                name = f"t{len(before) + len(inside)}"
                (before if uniform else inside).append(f"{name} = {piece[0]}")
                piece = name, ATOM
            pieces[node] = piece
        return before, inside, [pieces[root][0] for root in roots]

    def _piece(self, node: Node, args: list[Piece], words: Mapping[str, str]) -> Piece:
        op = node.op
        if op == "symbol":
            return words[node.value], ATOM
        if op == "const":
            return _number(node.value), 5 if node.value < 0 else ATOM
        if op == "select":
            return f"{enclosed(args[1], 1)} if {args[0][0]} else {enclosed(args[2], 1)}", -1
        if op in _WORDS:
            return _WORDS[op].join(enclosed(arg, 1) for arg in args), 0
        if op == "not":
            return f"not {enclosed(args[0], 1)}", 0
        if op == "pow" and (whole_number(node.args[1]) or 0) > 0:
            args[1] = str(whole_number(node.args[1])), ATOM
        if (piece := infix(op, args)) is not None:
            return piece
        texts, path = [arg[0] for arg in args], OPERATIONS[op].numeric
        if path is None:
            name, varying = self._defined(node)
            return f"{name}({', '.join(texts[i] for i in varying)})", ATOM
        library, _, name = path.rpartition(".")
        if library == "numpy":
            return f"np.{name}({', '.join(texts)})", ATOM
        self.helpers[path] = f'_{name} = _special("{name}", {len(args)})'
        return f"_{name}({', '.join(texts)}, 0)", ATOM

    def _defined(self, node: Node) -> tuple[str, list[int]]:
        """The name of a helper function for a defined operation, and which arguments it takes."""
        body, inputs = definition_of(node)
        if body not in self._helper_names:
            count = sum(name.startswith(f"_{node.op}") for name in self._helper_names.values())
            name = self._helper_names[body] = f"_{node.op}{f'_{count}' * bool(count)}"
            lines, _, (result,) = self._assignments([body], {w: w for w in inputs.values()}, ())
            header = f"{_DECORATOR}\ndef {name}({', '.join(inputs.values())}):"
            self.helpers[body] = "\n    ".join([header, *lines, f"return {result}"])
        return self._helper_names[body], list(inputs)
