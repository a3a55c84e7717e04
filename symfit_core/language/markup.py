"""How LaTeX and MathML spell the parts of a formula. Users' names stay text in both."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Mapping
from string import Template
from typing import NamedTuple

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
# Omicron and the final sigma have no name in LaTeX.
_GREEK_LETTERS = [chr(code) for code in range(0x3B1, 0x3CA) if code not in (0x3BF, 0x3C2)]
GREEK = dict(zip(_GREEK_NAMES.split(), _GREEK_LETTERS, strict=True))
# Nor have the capitals that look like Latin ones.
_GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
GREEK |= {name: GREEK[name.lower()].upper() for name in _GREEK_CAPITALS.split()}
_LATEX_GREEK = {letter: f"\\{name}" for name, letter in GREEK.items()} | {"\N{MICRO SIGN}": r"\mu"}
# The functions that LaTeX has a command for.
STANDARD_FUNCTIONS = {"exp", "log", "min", "max", "sin", "cos", "tan", "cot", "sec", "csc"}
STANDARD_FUNCTIONS |= {"sinh", "cosh", "tanh", "coth"}

# LaTeX and MathJax disagree about escapes within \text, so these characters stand outside it.
_LATEX_SPECIALS = {
    **{character: f"\\{character}" for character in "_%$#&{}"},
    **{character: f"{{{character}}}" for character in "<>|"},
    **{letter: f"{{{command}}}" for letter, command in _LATEX_GREEK.items()},
    "\\": r"{\backslash}",
    "~": r"{\sim}",
    "^": r"{{}^{\wedge}}",
}
_LATEX_SPECIAL = re.compile(f"([{re.escape(''.join(_LATEX_SPECIALS))}])")


class Markup(NamedTuple):
    """A notation. `text` and `identifier` escape what they are given."""

    text: Callable[[str], str]
    identifier: Callable[[str], str]
    # The markup of each construct, in which $a, $b and $c stand for its parts.
    templates: Mapping[str, str]

    def __call__(self, construct: str, *parts: str) -> str:
        """A construct, filled with the markup of its parts."""
        return Template(self.templates[construct]).substitute(dict(zip("abc", parts, strict=False)))


def latex_text(text: str) -> str:
    """Any text, for LaTeX's math mode."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    runs = filter(None, _LATEX_SPECIAL.split(printable))
    return "".join(_LATEX_SPECIALS.get(run) or rf"\text{{{run}}}" for run in runs)


def _latex_identifier(name: str) -> str:
    if len(name) == 1 and name.isascii() and name.isalpha():
        return name
    return _LATEX_GREEK.get(name) or latex_text(name)


# Each construct in LaTeX and in MathML.
_TEMPLATES = {
    "or": (r"$a \lor $b", "<mrow>$a<mo>&or;</mo>$b</mrow>"),
    "and": (r"$a \land $b", "<mrow>$a<mo>&and;</mo>$b</mrow>"),
    "not": (r"\lnot $a", "<mrow><mo>&not;</mo>$a</mrow>"),
    "lt": ("$a < $b", "<mrow>$a<mo>&lt;</mo>$b</mrow>"),
    "le": (r"$a \le $b", "<mrow>$a<mo>&le;</mo>$b</mrow>"),
    "eq": ("$a = $b", "<mrow>$a<mo>=</mo>$b</mrow>"),
    "add": ("$a + $b", "<mrow>$a<mo>+</mo>$b</mrow>"),
    "sub": ("$a - $b", "<mrow>$a<mo>&minus;</mo>$b</mrow>"),
    "neg": ("-$a", "<mrow><mo>&minus;</mo>$a</mrow>"),
    "mul": (r"$a \cdot $b", "<mrow>$a<mo>&middot;</mo>$b</mrow>"),
    "div": (r"\frac{$a}{$b}", "<mfrac>$a$b</mfrac>"),
    "derivative": (
        r"\frac{\mathrm{d}$a}{\mathrm{d}$b}",
        "<mfrac><mrow><mo>d</mo>$a</mrow><mrow><mo>d</mo>$b</mrow></mfrac>",
    ),
    "pow": ("$a^{$b}", "<msup>$a$b</msup>"),
    "sqrt": (r"\sqrt{$a}", "<msqrt>$a</msqrt>"),
    "abs": (r"\left|$a\right|", "<mrow><mo>|</mo>$a<mo>|</mo></mrow>"),
    "floor": (r"\left\lfloor $a\right\rfloor", "<mrow><mo>&lfloor;</mo>$a<mo>&rfloor;</mo></mrow>"),
    "ceiling": (r"\left\lceil $a\right\rceil", "<mrow><mo>&lceil;</mo>$a<mo>&rceil;</mo></mrow>"),
    "indicator": (r"\left[$a\right]", "<mrow><mo>[</mo>$a<mo>]</mo></mrow>"),
    "brackets": (r"\left($a\right)", "<mrow><mo>(</mo>$a<mo>)</mo></mrow>"),
    "number": ("$a", "<mn>$a</mn>"),
    "infinity": (r"\infty", "<mn>&infin;</mn>"),
    "subscript": ("${a}_{$b}", "<msub>$a$b</msub>"),
    "function": (r"\operatorname{$a}", "<mi>$a</mi>"),
    "standard function": (r"\$a", "<mi>$a</mi>"),
    "applied": ("$a$b", "<mrow>$a$b</mrow>"),
    "comma": (", ", "<mo>,</mo>"),
    "sum": (r"\sum_{$a}^{$b} $c", "<mrow><munderover><mo>&sum;</mo>$a$b</munderover>$c</mrow>"),
    "cases": (r"\begin{cases} $a \end{cases}", "<mrow><mo>{</mo><mtable>$a</mtable></mrow>"),
    "matrix": (
        r"\begin{pmatrix} $a \end{pmatrix}",
        "<mrow><mo>(</mo><mtable>$a</mtable><mo>)</mo></mrow>",
    ),
    "cell": ("$a", "<mtd>$a</mtd>"),
    "between cells": (" & ", ""),
    "row": ("$a", "<mtr>$a</mtr>"),
    "between rows": (r" \\ ", ""),
    "distributed": (r"$a \sim $b", "<mrow>$a<mo>&sim;</mo>$b</mrow>"),
}
LATEX = Markup(latex_text, _latex_identifier, {key: pair[0] for key, pair in _TEMPLATES.items()})
MATHML = Markup(
    lambda text: f"<mtext>{html.escape(text)}</mtext>",
    lambda name: f"<mi>{html.escape(name)}</mi>",
    {key: pair[1] for key, pair in _TEMPLATES.items()},
)
