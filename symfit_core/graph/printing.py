"""Nodes as infix text, for messages and for generated Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symfit_core.graph.node import Node, walk

# A piece of text, and how tightly it binds.
Piece = tuple[str, int]
PRODUCT = 5
ATOM = 9
_INFIX = {
    "or": (" | ", 1),
    "and": (" & ", 2),
    "lt": (" < ", 0),
    "le": (" <= ", 0),
    "eq": (" == ", 0),
    "add": (" + ", 4),
    "sub": (" - ", 4),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "pow": ("**", 7),
}
# Past this, a whole number is shorter with an exponent.
_LARGEST_PLAIN_INTEGER = 1e15
_SPELLING = {"abs": "Abs", "max": "Max", "min": "Min", "mod": "Mod", "heaviside": "Heaviside"}


def number(value: float) -> Piece:
    """A constant, with all of its digits."""
    is_plain = value.is_integer() and abs(value) < _LARGEST_PLAIN_INTEGER
    digits = str(int(value)) if is_plain else repr(value)
    return digits, ATOM if value >= 0 else PRODUCT


def enclosed(piece: Piece, tightness: int) -> str:
    """The text, in brackets if it binds less tightly than its place needs."""
    words, own = piece
    return words if own >= tightness else f"({words})"


def infix(op: str, args: Sequence[Piece]) -> Piece | None:
    """An operator with just the brackets that keep its grouping; None for a function."""
    if op == "neg":
        return "-" + enclosed(args[0], PRODUCT), PRODUCT
    if op not in _INFIX:
        return None
    sign, tightness = _INFIX[op]
    groups_from_left = op not in ("pow", "lt", "le", "eq")
    left = enclosed(args[0], tightness if groups_from_left else tightness + 1)
    return left + sign + enclosed(args[1], tightness + 1), tightness


def quoted(name: str) -> str:
    """A name as a formula would spell it."""
    name = name.replace("\0", "")
    plain = name.removesuffix("]").replace("[", "_", 1).replace(".", "_")
    return name if plain.isidentifier() else f"`{name}`"


def text(root: Node, longest: int = 400, spell: Callable[[str], str] = quoted) -> str:
    """The expression as a formula, with the middle of anything too long cut out."""
    pieces: dict[Node, Piece] = {}
    for node in walk([root]):
        words, tightness = _piece(node, [pieces[arg] for arg in node.args], spell)
        if len(words) > longest:
            words = f"{words[: longest // 2]} ... {words[-(longest // 3) :]}"
        pieces[node] = words, tightness
    return pieces[root][0]


def _piece(node: Node, args: list[Piece], spell: Callable[[str], str]) -> Piece:
    words = [arg[0] for arg in args]
    match node.op:
        case "const":
            return number(node.number)
        case "symbol":
            return spell(node.name), ATOM
        case "pi":
            return "pi", ATOM
        case "callout":
            return node.callout.text(node.args, words, spell)
        case "tuple":
            return f"({', '.join(words)})", ATOM
        case "distribution":
            return f"{node.family.name}({', '.join(words)})", ATOM
        case "density":
            return f"Density({words[0]}, support=({words[1]}, {words[2]}))", ATOM
        case "mul0":
            return infix("mul", args) or args[0]
        case "not":
            return "~" + enclosed(args[0], ATOM), ATOM - 1
        case "indicator":
            return f"({words[0]})", ATOM
        case "select" if words[1:] == ["1", "0"]:
            return f"({words[0]})", ATOM
        case "select":
            return f"Piecewise(({words[1]}, {words[0]}), ({words[2]}, True))", ATOM
    return infix(node.op, args) or (f"{_SPELLING.get(node.op, node.op)}({', '.join(words)})", ATOM)
