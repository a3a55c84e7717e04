"""Expressions as typeset mathematics, in the user's own grouping."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symfit_core.graph import printing
from symfit_core.graph.node import NAN, Node, walk
from symfit_core.language.functions import DEFAULT_LAST_ARGUMENT, STATE_AT
from symfit_core.language.markup import GREEK, STANDARD_FUNCTIONS, Markup

# How tightly each operator binds.
_TIGHTNESS = {"or": 1, "and": 2, "lt": 3, "le": 3, "eq": 3, "add": 4, "sub": 4, "mul": 5}
_PRODUCT = 5
_FRACTION = 6
_CALL = 8
_ATOM = 9
# These enclose their arguments, which so need no brackets; and how tightly the whole binds.
_ENCLOSING = {
    "div": _FRACTION,
    "derivative": _FRACTION,
    "sqrt": _CALL,
    "sum": _PRODUCT,
    "distributed": 0,
}
_ENCLOSING |= dict.fromkeys(("abs", "floor", "ceiling", "indicator"), _ATOM)
_LOGARITHM_BASES = {"log2": "2", "log10": "10"}


class _Piece(NamedTuple):
    markup: str
    tightness: int
    # The rows of a `select`, or the entries of a `tuple`, which an enclosing one takes over.
    parts: tuple[str, ...] = ()
    # Whether it begins with a minus sign.
    is_signed: bool = False


def typeset(root: Node, markup: Markup, longest: int) -> str | None:
    """The expression in a notation; None if that would take more characters than `longest`."""
    nodes = walk([root])
    typesetter = _Typesetter(markup)
    last_user = {arg: node for node in nodes for arg in node.args}
    pieces: dict[Node, _Piece] = {}
    for node in nodes:
        pieces[node] = typesetter.piece(node, [pieces[arg] for arg in node.args])
        if len(pieces[node].markup) > longest:
            return None
        # All the beginnings of a long sum would take memory as the square of its length.
        for arg in {arg for arg in node.args if last_user[arg] is node}:
            del pieces[arg]
    return pieces[root].markup


class _Typesetter:
    def __init__(self, markup: Markup) -> None:
        self.markup = markup

    def piece(self, node: Node, args: list[_Piece]) -> _Piece:
        """A node, given the pieces of its arguments."""
        op = node.op
        markup = self.markup
        inner = [arg.markup for arg in args]
        if op == "const":
            return self._number(node.number)
        if op in ("symbol", "pi"):
            return _Piece(self._name(node.name if op == "symbol" else op), _ATOM)
        if op in _TIGHTNESS:
            return self._infix(op, *args)
        if op in _ENCLOSING:
            return _Piece(markup(op, *inner), _ENCLOSING[op])
        if op in ("neg", "not"):
            return _Piece(markup(op, self._within(args[0], _PRODUCT)), _PRODUCT, is_signed=True)
        if op == "pow":
            return _Piece(markup(op, self._within(args[0], _ATOM), inner[1]), _CALL)
        if op == "select":
            return self._cases(node, args)
        if op == "tuple":
            return self._tuple(node, args)
        return self._call(node, inner)

    def _infix(self, op: str, left: _Piece, right: _Piece) -> _Piece:
        tightness = _TIGHTNESS[op]
        needed = tightness + 1 if op == "sub" else tightness
        if right.is_signed and op in ("add", "sub", "mul"):
            needed = _ATOM
        whole = self.markup(op, self._within(left, tightness), self._within(right, needed))
        return _Piece(whole, tightness, is_signed=left.is_signed and left.tightness >= tightness)

    def _within(self, piece: _Piece, tightness: int) -> str:
        """The piece, in brackets if it binds less tightly than its place needs."""
        is_tight = piece.tightness >= tightness
        return piece.markup if is_tight else self.markup("brackets", piece.markup)

    def _number(self, value: float) -> _Piece:
        markup = self.markup
        if math.isnan(value):
            return _Piece(markup.text("NaN"), _ATOM)
        digits, _, exponent = printing.number(abs(value))[0].partition("e")
        size = markup("infinity") if math.isinf(value) else markup("number", digits)
        if exponent:
            power = markup("pow", markup("number", "10"), self._number(float(exponent)).markup)
            size = power if digits == "1" else markup("mul", size, power)
        if value < 0:
            return _Piece(markup("neg", size), _PRODUCT, is_signed=True)
        return _Piece(size, _PRODUCT if exponent else _ATOM)

    def _name(self, name: str) -> str:
        """Greek names as letters; a level, or the digits after one letter, as a subscript."""
        base = name
        indices: list[str] = []
        if name.endswith("]") and "[" in name[1:]:
            base, _, index = name[:-1].partition("[")
            indices = index.split(",") if ", " not in index else [index]
        stem = base.rstrip("0123456789")
        if stem != base and (len(stem) == 1 or stem in GREEK):
            indices.insert(0, base[len(stem) :])
            base = stem
        letter = self.markup.identifier(GREEK.get(base, base))
        if not indices:
            return letter
        subscript = self.markup("comma").join(map(self._index, indices))
        return self.markup("subscript", letter, subscript)

    def _index(self, index: str) -> str:
        if index.isascii() and index.isdecimal():
            return self.markup("number", index)
        return self.markup.identifier(index)

    def _call(self, node: Node, args: list[str]) -> _Piece:
        """A name with its arguments in brackets."""
        markup = self.markup
        if node.op in DEFAULT_LAST_ARGUMENT and node.args[-1] is DEFAULT_LAST_ARGUMENT[node.op]:
            args = args[:-1]
        if node.op == "callout":
            name = self._name(node.callout.name)
            args = [args[i] for i in node.callout.shown(node.args)]
        elif node.op == STATE_AT:
            name, *args = args
        elif node.op == "distribution":
            if node.family.name == "PointMass":
                name = markup.identifier(GREEK["delta"])
                return _Piece(markup("subscript", name, args[0]), _CALL)
            name = markup.identifier(node.family.name)
        elif node.op == "density":
            name = markup.identifier("Density")
            args = [args[0], self._listed(args[1:])]
        elif node.op in _LOGARITHM_BASES:
            base = markup("number", _LOGARITHM_BASES[node.op])
            name = markup("subscript", markup("standard function", "log"), base)
        elif node.op == "gamma":
            name = markup.identifier(GREEK["Gamma"])
        else:
            name = markup(
                "standard function" if node.op in STANDARD_FUNCTIONS else "function", node.op
            )
        if not args:
            return _Piece(name, _ATOM)
        return _Piece(markup("applied", name, self._listed(args)), _CALL)

    def _listed(self, items: Iterable[str]) -> str:
        return self.markup("brackets", self.markup("comma").join(items))

    def _row(self, cells: Iterable[str]) -> str:
        markup = self.markup
        return markup("row", markup("between cells").join(markup("cell", cell) for cell in cells))

    def _table(self, construct: str, rows: Sequence[str]) -> str:
        return self.markup(construct, self.markup("between rows").join(rows))

    def _cases(self, node: Node, args: list[_Piece]) -> _Piece:
        """A chain of selections as one list of cases."""
        condition, value, otherwise = args
        when = self.markup("applied", self.markup.text("if "), condition.markup)
        rows = [self._row([value.markup, when])]
        if node.args[2].op == "select":
            rows += otherwise.parts
        elif node.args[2] is not NAN:
            rows.append(self._row([otherwise.markup, self.markup.text("otherwise")]))
        return _Piece(self._table("cases", rows), _TIGHTNESS["add"], tuple(rows))

    def _tuple(self, node: Node, args: list[_Piece]) -> _Piece:
        """A vector, or a matrix if its entries are vectors."""
        if all(arg.op == "tuple" for arg in node.args):
            return _Piece(self._table("matrix", [self._row(arg.parts) for arg in args]), _ATOM)
        entries = tuple(arg.markup for arg in args)
        return _Piece(self._listed(entries), _ATOM, entries)
