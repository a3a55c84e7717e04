"""The summary for a notebook. The model is MathML, which needs no script, and whose text is escaped
as any other is."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from symfit_core.graph.node import Node, walk
from symfit_core.graph.printing import number
from symfit_core.language.mixture import MixtureStatement
from symfit_core.problem.definition import Definition
from symfit_core.support.table import PLAIN, Table, as_html

_MOST_NODES, _LONGEST = 300, 20_000
_GREEK = dict(
    zip(
        [
            "alpha",
            "beta",
            "gamma",
            "delta",
            "epsilon",
            "zeta",
            "eta",
            "theta",
            "iota",
            "kappa",
            "lambda",
            "mu",
            "nu",
            "xi",
            "pi",
            "rho",
            "sigma",
            "tau",
            "upsilon",
            "phi",
            "chi",
            "psi",
            "omega",
        ],
        (chr(code) for code in range(0x3B1, 0x3CA) if code not in (0x3BF, 0x3C2)),
        strict=True,
    )
)
_GREEK |= {name.title(): letter.upper() for name, letter in _GREEK.items()}
# Each operator's sign, and how tightly it binds.
_SIGNS = {
    "or": ("&or;", 1),
    "and": ("&and;", 2),
    "lt": ("&lt;", 3),
    "le": ("&le;", 3),
    "eq": ("=", 3),
}
_SIGNS |= {"add": ("+", 4), "sub": ("&minus;", 4), "mul": ("&middot;", 5)}
_FRACTION, _ATOM = 6, 9
Piece = tuple[str, int]


def page(
    method: str,
    definition: Definition,
    details: Sequence[str],
    estimates: Sequence[Sequence[str]],
    statistics: Sequence[str],
    tables: Sequence[Table],
    notes: Sequence[str],
) -> str:
    """The parts of a summary as HTML."""

    def paragraph(lines: Sequence[str]) -> str:
        text = "<br>".join(escape(line.strip()) for line in lines)
        return f'<p style="white-space:pre-wrap">{text}</p>'

    parts = [f"<p><b>{escape(method)}</b></p>"]
    for statement, text in zip(definition.statements, definition.texts, strict=True):
        parts += [paragraph([text])] * isinstance(statement, MixtureStatement)
        for one in statement.components if isinstance(statement, MixtureStatement) else [statement]:
            formula = (
                None
                if definition.has_design
                else typeset(one.response, one.mean, one.is_distribution)
            )
            parts.append(formula or f"<pre>{escape(one.text[:2000])}</pre>")
    parts += [paragraph(details), as_html(estimates), paragraph(statistics)]
    parts += [*(table._repr_html_() for table in tables), *(paragraph([note]) for note in notes)]
    return f"<div {PLAIN}>{''.join(parts)}</div>"


def typeset(response: Node, right: Node, is_distribution: bool) -> str | None:
    """A statement as MathML; None if it is too long to read."""
    nodes, pieces = walk([response, right]), dict[Node, Piece]()
    for node in nodes if len(nodes) <= _MOST_NODES else ():
        pieces[node] = _piece(node, [pieces[arg] for arg in node.args])
        if len(pieces[node][0]) > _LONGEST:
            return None
    if not pieces:
        return None
    sign = "&sim;" if is_distribution else "="
    body = f"{pieces[response][0]}<mo>{sign}</mo>{pieces[right][0]}"
    return f'<p><math displaystyle="true"><mrow>{body}</mrow></math></p>'


def _bracketed(markup: str, left: str = "(", right: str = ")") -> str:
    return f"<mrow><mo>{left}</mo>{markup}<mo>{right}</mo></mrow>"


def _within(piece: Piece, tightness: int) -> str:
    return piece[0] if piece[1] >= tightness else _bracketed(piece[0])


def _name(name: str) -> str:
    """Greek names as letters; a level, or trailing digits, as a subscript."""
    base, _, index = name.removesuffix("]").partition("[") if name.endswith("]") else (name, "", "")
    stem = base.rstrip("0123456789")
    if stem != base and (len(stem) == 1 or stem in _GREEK):
        base, index = stem, ",".join(filter(None, [base[len(stem) :], index]))
    letter = f"<mi>{escape(_GREEK.get(base, base))}</mi>"
    return f"<msub>{letter}<mtext>{escape(index)}</mtext></msub>" if index else letter


def _piece(node: Node, args: list[Piece]) -> Piece:
    listed = "<mo>,</mo>".join(markup for markup, _ in args)
    match node.op:
        case "callout":
            name = _name(node.callout.name)
            shown = "<mo>,</mo>".join(args[i][0] for i in node.callout.shown(node.args))
            return f"<mrow>{name}{_bracketed(shown)}</mrow>" if shown else name, _ATOM
        case "const":
            digits = number(abs(node.value))[0].replace("inf", "&infin;")
            return (
                (f"<mn>{digits}</mn>", _ATOM)
                if node.value >= 0
                else (f"<mrow><mo>&minus;</mo><mn>{digits}</mn></mrow>", 5)
            )
        case "symbol" | "pi":
            return _name(node.value or "pi"), _ATOM
        case "div":
            return f"<mfrac>{args[0][0]}{args[1][0]}</mfrac>", _FRACTION
        case "pow":
            return f"<msup>{_within(args[0], _ATOM)}{args[1][0]}</msup>", _ATOM - 1
        case "neg" | "not":
            sign = "&minus;" if node.op == "neg" else "&not;"
            return f"<mrow><mo>{sign}</mo>{_within(args[0], 5)}</mrow>", 5
        case "sqrt":
            return f"<msqrt>{listed}</msqrt>", _ATOM - 1
        case "abs":
            return _bracketed(listed, "|", "|"), _ATOM
        case "indicator":
            return _bracketed(listed, "[", "]"), _ATOM
        case "tuple":
            return _bracketed(listed), _ATOM
        case "distribution" if node.value.name == "PointMass":
            return args[0]
        case "select":
            rows = (
                (args[1][0], f"<mtext>if&nbsp;</mtext>{args[0][0]}"),
                (args[2][0], "<mtext>otherwise</mtext>"),
            )
            cases = "".join(
                f"<mtr><mtd>{value}</mtd><mtd>{when}</mtd></mtr>" for value, when in rows
            )
            return _bracketed(f"<mtable>{cases}</mtable>", "{", ""), _FRACTION
    if node.op in _SIGNS:
        sign, tightness = _SIGNS[node.op]
        right = _within(args[1], tightness + (node.op == "sub" or node.args[1].op == "neg"))
        return f"<mrow>{_within(args[0], tightness)}<mo>{sign}</mo>{right}</mrow>", tightness
    name = node.value.name if node.op == "distribution" else node.op
    return f"<mrow><mi>{name}</mi>{_bracketed(listed)}</mrow>", _ATOM - 1
