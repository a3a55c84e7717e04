"""The summary for a notebook.

The model is MathML, which needs no script, and whose text is escaped as any other is.
"""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from symfit_core.language.markup import MATHML
from symfit_core.language.typesetting import typeset
from symfit_core.problem.definition import Definition
from symfit_core.report.equations import MOST_SHOWN_CHARACTERS, equation_of
from symfit_core.support.table import PLAIN, Table, as_html

_LONGEST_TEXT = 2_000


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
        # R's notation is shorter than the sum that it stands for.
        math = None
        if not definition.has_design:
            math = typeset(equation_of(definition, statement), MATHML, MOST_SHOWN_CHARACTERS)
        if definition.has_components or math is None:
            parts.append(f"<pre>{escape(text[:_LONGEST_TEXT])}</pre>")
        if math is not None:
            parts.append(f'<p><math displaystyle="true">{math}</math></p>')
    parts += [paragraph(details), as_html(estimates), paragraph(statistics)]
    parts += [*(table._repr_html_() for table in tables), *(paragraph([note]) for note in notes)]
    return f"<div {PLAIN}>{''.join(parts)}</div>"
