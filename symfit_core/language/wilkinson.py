"""Reading R's formula notation through formulaic, which would run any factor as Python."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from symfit_core.errors import ModelError, listing, require
from symfit_core.language.formula import MOST_CHARACTERS

_NUMERIC = {"log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "abs"}
_NUMERIC |= {"sin", "cos", "tan", "tanh", "minimum", "maximum"}
_TRANSFORMS = {"I", "C", "poly", "bs", "cr", "cs", "cc", "center", "scale", "standardize"}
_CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
_CONTRASTS |= {f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")}
_CALLABLE = _NUMERIC | {f"np.{name}" for name in _NUMERIC} | _TRANSFORMS | _CONTRASTS
_VALUES = _CONTRASTS | {"pi", "np.pi"}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv)
_MOST_TERMS = 3_000


def context() -> dict[str, Any]:
    """The functions that a factor may call, beyond formulaic's own."""
    import numpy as np

    return {name: getattr(np, name) for name in (*_NUMERIC, "pi")}


@lru_cache(maxsize=128)
def parse(text: str, columns: tuple[str, ...]) -> Any:
    """The formula, with `.` standing for all other columns."""
    formulaic = require("formulaic", "lm")
    if not isinstance(text, str) or len(text) > MOST_CHARACTERS or _may_explode(text, columns):
        raise ModelError(
            f"sf.lm takes a formula string of at most {MOST_CHARACTERS:,} characters "
            f"and {_MOST_TERMS:,} terms."
        )
    try:
        formula = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
    except (formulaic.errors.FormulaicError, SyntaxError, RecursionError) as error:
        raise ModelError(f"Cannot read the formula: {_plain(error)}") from None
    sides: list[Any] = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or len(sides[0]) != 1:
        raise ModelError(f"The formula {text!r} must read 'response ~ terms', with one response.")
    # formulaic would take these columns for the constant.
    names = {factor.expr for factor in factors(formula)}
    dotted = re.search(r"(?<![\w.])\.(?![\w.])", text)
    if clash := ({"Intercept"} & names) | ({"0", "1"} & set(columns) if dotted else set()):
        raise ModelError(f"A column called {min(clash)!r} cannot be a term. Rename it.")
    return formula


def _may_explode(text: str, columns: tuple[str, ...]) -> bool:
    """Whether crossing could multiply the terms past the limit, without multiplying them out."""
    bare = re.sub(r"`[^`]*`|\{[^}]*\}|[\w.]+\((?:[^()]|\([^()]*\))*\)|[^\W\d][\w.]*", "x", text)
    bare = re.sub(r"(?<!\d)\.(?!\d)", "dot", bare.partition("~")[2]).replace("^", "**")
    try:
        tree = ast.parse(bare.replace(":", "@").replace("%x%", "@").strip(), mode="eval")
    except (SyntaxError, RecursionError, MemoryError):
        return len(re.findall(r"[+*:^]", bare)) > 12
    terms: dict[ast.AST, int] = {}
    for node in reversed(list(ast.walk(tree.body))):
        sizes = [
            terms[child] for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)
        ]
        op = type(getattr(node, "op", None))
        if op is ast.Pow:
            order = min(int(getattr(node.right, "value", 1)), sizes[0], 20)  # type: ignore[attr-defined]
            terms[node] = sum(math.comb(sizes[0], k + 1) for k in range(order))
        elif op in (ast.Mult, ast.MatMult):
            terms[node] = math.prod(sizes) + (sum(sizes) if op is ast.Mult else 0)
        else:
            terms[node] = sum(sizes) or (len(columns) if getattr(node, "id", "") == "dot" else 1)
        if terms[node] > _MOST_TERMS + 100:
            return True
    return False


def _plain(error: Exception) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", str(error))


def factors(formula: Any) -> list[Any]:
    """The distinct factors of both sides, the constant aside."""
    found = (factor for term in (*formula.lhs, *formula.rhs) for factor in term.factors)
    return [factor for factor in dict.fromkeys(found) if factor.eval_method.value != "literal"]


def variables(factor: Any, columns: Collection[str]) -> list[str]:
    """The columns that a factor reads. Raises unless it is plain arithmetic on them."""
    if factor.eval_method.value == "lookup":
        return [factor.expr]
    quoted = re.findall(r"`([^`]*)`", factor.expr)
    if quoted and re.search(r"['\"\\#]", re.sub(r"'\w*'|\"\w*\"", "", factor.expr)):
        raise _refusal(factor, "quotes beside back-ticks")
    code = re.sub(r"`([^`]*)`", lambda match: f"_quoted_{quoted.index(match[1])}", factor.expr)
    try:
        names = list(_names(ast.parse(code.strip(), mode="eval").body, factor, columns))
    except (SyntaxError, RecursionError, MemoryError):
        raise _refusal(factor, "this syntax") from None
    aliases = {f"_quoted_{i}": name for i, name in enumerate(quoted)}
    return [aliases.get(name, name) for name in names]


def _names(node: ast.expr, factor: Any, columns: Collection[str]) -> Iterator[str]:
    if isinstance(node, ast.Name) and (node.id in columns or node.id not in _VALUES):
        yield node.id
        return
    children: list[ast.expr] = []
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name not in _CALLABLE or not all(word.arg for word in node.keywords):
            raise _refusal(factor, f"the function {name!r}")
        if name in columns:
            raise _refusal(factor, f"the function {name!r}, which a column of that name hides")
        for argument in (*node.args, *(word.value for word in node.keywords)):
            items = argument.elts if isinstance(argument, ast.List | ast.Tuple) else [argument]
            children += [item for item in items if not _is_setting(item)]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, _OPERATORS):
        children = [node.left, node.right]
        if isinstance(node.op, ast.Pow) and not any(
            isinstance(n, ast.Name) for n in ast.walk(node)
        ):
            raise _refusal(factor, "a power of plain numbers")
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        raise _refusal(factor, "^ (write a power as **)")
    elif isinstance(node, ast.UnaryOp):
        children = [node.operand]
    elif isinstance(node, ast.Compare):
        children = [side for side in (node.left, *node.comparators) if not _is_setting(side)]
    elif not (
        isinstance(getattr(node, "value", None), int | float) or ast.unparse(node) in _VALUES
    ):
        raise _refusal(factor, repr(ast.unparse(node)))
    for child in children:
        yield from _names(child, factor, columns)


def _is_setting(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant)


def _refusal(factor: Any, what: str) -> ModelError:
    return ModelError(
        f"The term {factor.expr} uses {what}, which a formula cannot. Compute it as a column, "
        f"or use arithmetic and {listing(sorted(_NUMERIC | _TRANSFORMS), 30)}."
    )
