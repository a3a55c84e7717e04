"""A model's equations, for LaTeX and for a notebook's summary."""

from __future__ import annotations

from symfit_core.estimators.linear.coding import COLUMN
from symfit_core.graph.node import Node, make, renamed
from symfit_core.language import ode
from symfit_core.language.markup import LATEX, latex_text
from symfit_core.language.statement import Statement
from symfit_core.language.typesetting import typeset
from symfit_core.problem.definition import Definition
from symfit_core.support.errors import ModelError

# Shared parts can make a statement immense once it is written out.
MOST_CHARACTERS = 1_000_000
# A longer equation cannot be read, and keeps a notebook's renderer busy.
MOST_SHOWN_CHARACTERS = 20_000


def equation_of(definition: Definition, statement: Statement) -> Node:
    """A statement as one node for `typeset`."""
    right = ode.with_calls(statement.written(definition.params), statement)
    equation = make("distributed" if statement.is_distribution else "eq", statement.response, right)
    if not definition.has_design:
        return equation
    # A coefficient has the name of its column, so it becomes a beta with that name below.
    names = {name: name.lstrip(COLUMN) for name in equation.names}
    names |= {n: f"beta[{statement.family(n)}]" for n in statement.symbols(definition.params)}
    return renamed(equation, names)


def latex(definition: Definition) -> str:
    """The statements and any differential equations, a line each, for LaTeX's math mode."""
    lines = [_line(equation_of(definition, one)) for one in definition.statements]
    systems = [part for one in definition.statements for part in one.parts if part.equations]
    lines += dict.fromkeys(line for one in systems for line in _system_lines(one))
    if len(lines) == 1:
        return lines[0]
    return "\\begin{aligned}\n" + " \\\\\n".join(f"& {line}" for line in lines) + "\n\\end{aligned}"


def notebook_latex(definition: Definition) -> str | None:
    """`latex` as a notebook takes it; None if it is too long to show."""
    try:
        code = latex(definition)
    except ModelError:
        return None
    return rf"$\displaystyle {code}$" if len(code) <= MOST_SHOWN_CHARACTERS else None


def _system_lines(statement: Statement) -> list[str]:
    equations = ode.written_equations(statement)
    if equations is None:
        return [latex_text(text) for text in statement.equations]
    return [_line(equation) for equation in equations]


def _line(equation: Node) -> str:
    line = typeset(equation, LATEX, MOST_CHARACTERS)
    if line is None:
        raise ModelError(
            f"Written out, the model's LaTeX would pass the limit of {MOST_CHARACTERS:,} "
            "characters. Typeset its parts as smaller models."
        )
    return line
