"""The formulas of saved fits whose notation is formulaic's, in which a factor is Python.

There `2:x` scales a term, `y^2` on the left is `y`, and a sum of conditions is their "or". So
formulaic's parser gives the terms. Their factors are checked and interpreted, and never run.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection
from functools import reduce

import numpy as np

from symfit_core.estimators.linear.transforms import OPERATORS, Evaluator, transform
from symfit_core.language import factors
from symfit_core.language.factors import Factor, function_of
from symfit_core.language.formula import MOST_CHARACTERS
from symfit_core.language.wilkinson import MOST_TERMS, Formula
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Foreign
from symfit_core.support.errors import ModelError, require

_QUOTED = re.compile(r"`[^`]*`")
_ONE_FACTOR = re.compile(r"%in%|`[^`]*`|\{[^}]*\}|[\w.]+\((?:[^()]|\([^()]*\))*\)|[\w.]+")
# formulaic takes m^n steps over a sum of m terms to the power n. This many take about a minute.
_MOST_STEPS = 10**7
# Where a formula's structure is unclear, this many operators cannot make too many terms.
_FEW_OPERATORS = 12


def parse(text: str, columns: tuple[str, ...]) -> Formula:
    """The formula, with `.` standing for all other columns. A term may hold a plain number."""
    formulaic = require("formulaic", "lm")
    if len(text) > MOST_CHARACTERS or _may_explode(text.replace("~", "+"), len(columns)):
        raise ModelError(f"The formula has more than {MOST_TERMS:,} terms.")
    try:
        parsed = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
        [left], right = (
            [tuple(_factor(one, columns) for one in term.factors) for term in side]
            for side in (parsed.lhs, parsed.rhs)
        )
    except (formulaic.errors.FormulaicError, SyntaxError):
        raise ModelError(f"Cannot read the formula {text[:200]!r}.") from None
    product = reduce(lambda a, b: ast.BinOp(a, ast.Mult(), b), [one.tree for one in left])
    read = {name: column for one in left for name, column in one.columns.items()}
    found = tuple(dict.fromkeys(one for term in right for one in term if one.columns))
    variables = dict.fromkeys(name for one in found for name in one.columns.values())
    response = Factor(str(parsed.lhs[0]), False, product, read)
    return Formula(response, tuple(right), found, tuple(read.values()), tuple(variables))


def state_key(call: str) -> str:
    """One spelling of a transform's call. formulaic's own has identifiers for quoted names."""
    code = _QUOTED.sub(lambda found: re.sub(r"\W|^(?=\d)", "_", found[0][1:-1]), call)
    return ast.unparse(_Respelling({}, ()).visit(_tree(code)))


def _tree(code: str) -> ast.expr:
    try:
        return ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ModelError(f"Cannot read the term {code[:200]}.") from None


def _may_explode(text: str, column_count: int) -> bool:
    """Whether a formula could have too many terms, told without multiplying it out."""

    def stand_in(found: re.Match[str]) -> str:
        if found[0].isdecimal():
            return found[0]
        return {".": "dot", "%in%": "/"}.get(found[0], "x")

    # With a letter for each factor, the formula can be read as Python.
    code = _ONE_FACTOR.sub(stand_in, text).replace("^", "**").replace(":", "@")
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        return len(re.findall(r"[+*@]", code)) > _FEW_OPERATORS or bool(re.search(r"\d\d", code))
    # The number of terms under each node, from the leaves up.
    counts: dict[ast.AST, int] = {}
    for node in reversed(list(ast.walk(tree))):
        sizes = [counts[part] for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        if not isinstance(node, ast.BinOp):
            counts[node] = sum(sizes) or (column_count if getattr(node, "id", "") == "dot" else 1)
        elif isinstance(node.op, ast.Pow):
            order = max(int(getattr(part, "value", 1)) for part in ast.walk(node.right))
            if order * math.log(max(sizes[0], 2)) > math.log(_MOST_STEPS):
                return True
            counts[node] = sum(math.comb(sizes[0], k + 1) for k in range(order))
        elif isinstance(node.op, ast.Mult):
            counts[node] = sum(sizes) + math.prod(sizes)
        elif isinstance(node.op, ast.MatMult):
            counts[node] = math.prod(sizes)
        else:
            counts[node] = sum(sizes)
        # The count is rough: it takes in the response among the columns, and terms that repeat.
        if counts[node] > 2 * MOST_TERMS:
            return True
    return False


def _factor(found: Foreign, columns: Collection[str]) -> Factor:
    """One of formulaic's factors, under formulaic's name for it."""
    name = found.expr
    if found.eval_method.value == "lookup":
        return Factor(name, True, ast.Name(name), {name: name})
    quoted = _QUOTED.findall(name)
    code = _QUOTED.sub(lambda match: f"_quoted_{quoted.index(match[0])}", name)
    respelling = _Respelling({f"_quoted_{i}": text for i, text in enumerate(quoted)}, columns)
    tree = respelling.visit(_tree(code))
    factors.check(tree, name, respelling.used)
    return Factor(name, False, tree, respelling.used)


class _Respelling(ast.NodeTransformer):
    """Gives Python's tree the form that `factors.read_factor` gives, and notes its columns."""

    def __init__(self, quoted: dict[str, str], columns: Collection[str]) -> None:
        self.quoted = quoted
        self.columns = columns
        self.used: dict[str, str] = {}

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.Name:
        name = ast.unparse(node)
        name = self.quoted.get(name, name)
        if name in self.columns or not (name in factors.CONSTANTS or name in factors.CONTRASTS):
            self.used[name] = name.strip("`")
        return ast.Name(name)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.Call:
        first = [word.value for word in node.keywords if word.arg == "data"]
        args = [self.visit(arg) for arg in (*first, *node.args)]
        keywords = [self.visit(word) for word in node.keywords if word.arg != "data"]
        return ast.Call(ast.Name(ast.unparse(node.func)), args, keywords)


class PythonEvaluator(Evaluator):
    """Evaluates as formulaic's Python would, in which booleans and integers keep their types."""

    def _numbers(self, node: ast.expr) -> Foreign:
        value = self._value(node)
        return value if hasattr(value, "iloc") else np.asarray(value)[()]

    def _value(self, node: ast.expr) -> Foreign:
        if isinstance(node, ast.Constant):
            return node.value
        if factors.is_negation(node):
            operand = self._numbers(node.operand)
            # A file holds a boolean column as floats.
            return 1 - operand if operand.dtype.kind == "f" else ~operand
        return super()._value(node)

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Array:
        pd = require("pandas", "lm")

        sides = [self._value(left), self._value(right)]
        if any(side is None for side in sides):
            return np.full(len(self.frame), isinstance(op, ast.NotEq))
        is_text = any(tables.holds_labels(side) for side in sides)
        a, b = (np.asarray(side, object) if is_text else self._floats(side) for side in sides)
        gaps = pd.isna(a) | pd.isna(b)
        truths = OPERATORS[type(op)](np.where(gaps, 0, a), np.where(gaps, 0, b))
        return np.where(gaps, np.nan, truths) if gaps.any() else truths

    def _call(self, call: ast.Call) -> Foreign:
        name = function_of(call)
        if name in factors.NUMERIC:
            function = getattr(np, name)
            # numpy would write its result to any further argument.
            return function(*map(self._numbers, call.args[: function.nin]))
        if name in factors.STATEFUL:
            args, keywords = self._settings(call)
            values = self._floats(self._value(call.args[0]))
            state = self.state.setdefault(ast.unparse(call), {})
            return transform(name)(values, *args, _state=state, **keywords)
        return super()._call(call)

    def _categorical(
        self, name: str, of: ast.expr, args: list[object], keywords: dict[str, Foreign]
    ) -> Foreign:
        pd = require("pandas", "lm")

        return transform(name)(pd.Series(self._value(of)), *args, **keywords)
