"""Expressions in names that are known already, such as those of a fit's parameters."""

from __future__ import annotations

import numbers
import re
from collections.abc import Collection

from symfit_core.graph.node import Node, const
from symfit_core.graph.printing import text
from symfit_core.language.formula import Parser
from symfit_core.language.functions import as_number
from symfit_core.language.statement import is_symbolic
from symfit_core.support.errors import ModelError, listing, suggestion


class ExpressionParser(Parser):
    """A name such as `Vm[treated]` or `x:sex[T.M]` needs no back-ticks here."""

    def __init__(self, formula: str, names: Collection[str]) -> None:
        odd = [name for name in names if not name.isidentifier() and name in formula]
        longest_first = sorted(odd, key=len, reverse=True)
        spelt = "|".join(map(re.escape, longest_first)) or "(?!)"
        # Such a name, bare or in any kind of quotes, is put in back-ticks.
        pattern = rf"""`([^`]+)`|(?<![\w.])({spelt})(?!\w)|'([^']+)'|\"([^"]+)\""""
        quoted = re.sub(pattern, lambda found: f"`{found[found.lastindex or 0]}`", formula)
        super().__init__(quoted, names)

    def _named(self, name: str, quoted: bool) -> Node:
        if self.token[:2] == ("sign", "["):
            whole = name + self.formula[self.token.position :].partition("]")[0] + "]"
            raise ModelError(
                f"There is no {whole!r}.{suggestion(whole, self.user_names)} The names are "
                f"{listing(self.user_names)}."
            )
        return super()._named(name, quoted)


def expression_of(
    expression: object, names: Collection[str], parser: Parser | None = None
) -> tuple[Node, str]:
    """A formula, a sympy expression or a number as a node, and its text."""
    if isinstance(expression, str):
        parser = parser or ExpressionParser(expression, names)
        node = as_number(parser.expression())
        parser.finish()
        return node, " ".join(expression.split())
    if is_symbolic(expression):
        import sympy as sp

        from symfit_core.language.from_sympy import Reader

        entries = {e: sp.Symbol(str(e).replace(", ", ",")) for e in expression.atoms(sp.Indexed)}
        node = Reader().number(expression.xreplace(entries))
    elif isinstance(expression, numbers.Real):
        node = const(float(expression))
    else:
        raise ModelError(
            f"Expected a formula or a sympy expression, not a {type(expression).__name__}."
        )
    return node, text(node, spell=str)
