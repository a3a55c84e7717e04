"""The factors of a formula in R's notation: a column, or an expression such as `log(dose)`.

An expression becomes a checked syntax tree. It is never run as Python.
"""

from __future__ import annotations

import ast
import copy
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from symfit_core.language.statement import MOST_DEPTH, too_deep
from symfit_core.support.errors import ModelError, listing

NUMERIC = {"log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "abs", "sin", "cos"}
NUMERIC |= {"tan", "tanh", "floor", "ceiling", "minimum", "maximum", "pmin", "pmax", "ifelse"}
NUMERIC |= {"as.numeric", "asin", "acos", "atan", "sinh", "cosh", "sign", "round"}
# These make a factor of levels from their first argument.
CATEGORICAL = {"C", "factor", "as.factor", "relevel"}
# These make several columns.
BASES = {"poly", "bs", "cr", "cs", "cc"}
# These learn from the rows of a fit.
STATEFUL = BASES | {"center", "scale", "standardize"}
CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
CONTRASTS |= {f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")}
CONSTANTS = {"pi": math.pi, "np.pi": math.pi, "TRUE": True, "T": True, "FALSE": False, "F": False}
_FUNCTIONS = NUMERIC | CATEGORICAL | STATEFUL | CONTRASTS | {"I", "c"}
_KEYWORDS = {"True", "False", "None", "and", "or", "not"}
# Python's words bind as R's signs do.
_SIGNS = {"^": "**", "&": "and", "|": "or", "!": "not", "%%": "%", "%/%": "//"}
_SYNTAX = (
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.keyword, ast.Name, ast.Constant,
    ast.List, ast.Tuple, ast.Load, ast.boolop, ast.UAdd, ast.USub, ast.Not, ast.Invert,
    ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv,
    ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq,
)  # fmt: skip
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>\.?[^\W\d][\w.]*)
      | (?P<quoted>`[^`]+`)
      | (?P<text>'[^'\\]*'|"[^"\\]*")
      | (?P<sign>\*\*|//|[<>=!]=|%in%|%/%|%%|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """A number, a name, a quoted name, a text or a sign."""

    kind: str
    text: str


def tokens_of(formula: str) -> list[Token]:
    """The tokens of a formula."""
    return [Token(str(found.lastgroup), found[0]) for found in _TOKEN.finditer(formula)]


@dataclass(frozen=True)
class Factor:
    """`name` is what coefficients are called after. `columns` maps names in `tree` to columns."""

    name: str
    is_column: bool
    tree: ast.expr = field(compare=False)
    columns: Mapping[str, str] = field(compare=False)

    @property
    def is_condition(self) -> bool:
        """Whether it is an expression that is true or false."""
        return is_condition(self.tree)

    @property
    def declared_column(self) -> str | None:
        """The column that it declares to be one of levels, as `factor(x)` does."""
        tree = self.tree
        while is_categorical(tree):
            tree = tree.args[0]
        return None if tree is self.tree else self.columns.get(getattr(tree, "id", ""))

    @property
    def has_default_contrast(self) -> bool:
        """Whether it is just a column, or a column declared to be one of levels."""
        if not isinstance(self.tree, ast.Call):
            return self.is_column
        calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        return bool(self.declared_column) and all(len([*c.args, *c.keywords]) == 1 for c in calls)


def function_of(call: ast.Call) -> str:
    """The name of the function that is called."""
    return ast.unparse(call.func).removeprefix("np.")


def is_categorical(node: ast.expr) -> TypeGuard[ast.Call]:
    """Whether an expression makes a factor of its argument, as `factor(x)` does."""
    return isinstance(node, ast.Call) and function_of(node) in CATEGORICAL


def is_condition(node: ast.expr) -> bool:
    """Whether an expression is true or false, whatever its columns hold."""
    if isinstance(node, ast.Call) and function_of(node) == "I":
        return is_condition(node.args[0])
    return isinstance(node, ast.Compare | ast.BoolOp) or is_negation(node)


def is_negation(node: ast.expr) -> TypeGuard[ast.UnaryOp]:
    """Whether it is R's `!`, which binds less tightly than a comparison, or numpy's tight `~`."""
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert)


def column_factor(column: str) -> Factor:
    """A column as it is. Back-ticks keep it apart from the constant term."""
    name = f"`{column}`" if column in ("Intercept", "1") else column
    return Factor(name, True, ast.Name(name), {name: column})


def read_factor(tokens: Sequence[Token], columns: Collection[str]) -> Factor:
    """An expression. Raises unless it is arithmetic and known functions of columns."""
    written = "".join(token.text for token in tokens)
    words, used = _python_words(tokens, columns, written)
    try:
        tree = ast.parse(" ".join(words), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ModelError(f"Cannot read the term {written[:200]}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            if not node.id[1:].isdecimal():
                raise ModelError(f"Cannot read the term {written[:200]}.")
            node.id = tokens[int(node.id[1:])].text
    check(tree, written, used)
    if isinstance(tree, ast.Name) and used:
        return column_factor(used[tree.id])
    shown = tree
    if any(token.text in ("%%", "%/%") for token in tokens):
        _bind_remainders(tree)
        shown = _with_bracketed_dividends(tree)
    return Factor(_respelt(ast.unparse(shown), tokens), False, tree, used)


def _python_words(
    tokens: Sequence[Token], columns: Collection[str], written: str
) -> tuple[list[str], dict[str, str]]:
    """The tokens as Python, and the column behind each name that stands for one.

    Python would reject some names and respell others, so it is shown only their places, as `_3`.
    """
    words = []
    used = {}
    for place, (kind, text) in enumerate(tokens):
        following = tokens[place + 1].text if place + 1 < len(tokens) else ""
        is_own = kind == "name" and text in columns and following != "("
        if following == "=" or (text in _KEYWORDS and not is_own):
            words.append(text)
        elif kind in ("name", "quoted"):
            words.append(f"_{place}")
            if is_own or not (following == "(" or text in CONSTANTS or text in CONTRASTS):
                used[text] = text.strip("`")
        elif text == "#":
            raise _refusal(written, "'#'")
        else:
            words.append(_SIGNS.get(text, text))
    return words, used


def _remainders_of_products(tree: ast.expr) -> Iterator[tuple[ast.BinOp, ast.BinOp]]:
    """Each `%%` or `%/%` of a product or a ratio, with that operand. Inner ones come first."""
    for node in reversed(list(ast.walk(tree))):
        match node:
            case ast.BinOp(
                ast.BinOp(op=ast.Mult() | ast.Div()) as left, ast.Mod() | ast.FloorDiv()
            ):
                yield node, left


def _bind_remainders(tree: ast.expr) -> None:
    """Regroup `a*b %% c`, which Python reads from the left, as R's `a*(b %% c)`."""
    for node, product in _remainders_of_products(tree):
        # A product in brackets begins later than the whole.
        if product.col_offset == node.col_offset:
            node.right = ast.BinOp(product.right, node.op, node.right)
            node.left = product.left
            node.op = product.op


def _with_bracketed_dividends(tree: ast.expr) -> ast.expr:
    """A copy for printing, which keeps the brackets of `(a*b) %% c` that Python would not need."""
    tree = copy.deepcopy(tree)
    for node, product in _remainders_of_products(tree):
        node.left = ast.Name(f"({ast.unparse(product)})")
    return tree


def _respelt(code: str, tokens: Sequence[Token]) -> str:
    """Python's text for an expression, with R's signs where the user wrote those."""
    signs = {text for kind, text in tokens if kind == "sign" and text in _SIGNS}
    spellings = {}
    for sign in signs:
        word = "not " if sign == "!" else f" {_SIGNS[sign]} "
        spellings[word] = sign if sign in "^!" else f" {sign} "
    pattern = r"""`[^`]*`|'[^']*'|"[^"]*"|\bnot | (?:\*\*|and|or|%|//) """
    return re.sub(pattern, lambda found: spellings.get(found[0], found[0]), code)


def check(node: ast.AST, written: str, columns: Collection[str], depth: int = 0) -> None:
    """Refuse a tree that holds more than arithmetic and known functions."""
    if depth > MOST_DEPTH:
        raise too_deep()
    if not isinstance(node, _SYNTAX):
        raise _refusal(written, "this syntax")
    if isinstance(node, ast.Call):
        _check_call(node, written, columns)
    for child in ast.iter_child_nodes(node):
        check(child, written, columns, depth + 1)


def _check_call(call: ast.Call, written: str, columns: Collection[str]) -> None:
    name = function_of(call)
    if name == "offset":
        raise ModelError(
            f"sf.lm takes no {written}. Subtract it from the response, or make it a term and hold "
            "its coefficient at 1 with fixed=."
        )
    if name not in _FUNCTIONS:
        raise _refusal(written, f"the function {ast.unparse(call.func)!r}")
    if not all(word.arg for word in call.keywords) or not (call.args or name in CONTRASTS):
        raise _refusal(written, f"these arguments of {name}")
    if name not in NUMERIC:
        settings = [*call.args[1:], *call.keywords]
        if any(getattr(n, "id", "") in columns for one in settings for n in ast.walk(one)):
            raise _refusal(written, f"a name after the first argument of {name}")


def _refusal(written: str, what: str) -> ModelError:
    known = sorted(NUMERIC | CATEGORICAL | STATEFUL | {"I"})
    return ModelError(
        f"The term {written[:200]} uses {what}, which a formula cannot. Compute it as a column, "
        f"or use arithmetic and {listing(known, len(known))}."
    )
