"""A fitted linear model as sympy, in the user's columns and not in those of its design."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import sympy as sp

from symfit_core.estimators.linear.coding import COLUMN, Coder
from symfit_core.estimators.linear.design import Design
from symfit_core.estimators.linear.transforms import TRUTHS
from symfit_core.graph.node import ONE, ZERO, Node, const, make, symbol
from symfit_core.language import factors
from symfit_core.language.factors import Factor, function_of
from symfit_core.language.functions import apply, as_number
from symfit_core.language.with_estimates import by_level, estimate, with_estimates
from symfit_core.support.data import Foreign, label_of, level_key
from symfit_core.support.errors import NoMemberError

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_ARITHMETIC |= {ast.Mod: "mod"}
_RELATIONS = {ast.Lt: "Lt", ast.LtE: "Le", ast.Gt: "Gt", ast.GtE: "Ge", ast.Eq: "Eq"}
_RELATIONS |= {ast.NotEq: "Ne"}
# The arguments of R's functions that may be given by name, in their order.
_KEYWORDS = "x", "base", "digits", "test", "yes", "no"

# A label for each of some factors of levels.
_Cell = tuple[str, ...]


class _Piece(NamedTuple):
    """A factor of one of the design's columns, with the suffix that picks one of its own."""

    factor: Factor
    suffix: str


def design_expression(
    design: Design, params: Mapping[str, float], cells: Mapping[str, Sequence[str]]
) -> sp.Expr:
    """The sum of the coefficients times their columns. `cells` has the levels of per-level ones."""
    if design.coder is not None:
        return _coded_expression(design.coder, params, cells)
    # The terms are products of the user's own columns.
    terms = design.terms
    names = frozenset[str]().union(*(term.names for term in terms.values()))
    columns = {name: sp.Symbol(name.removeprefix(COLUMN)) for name in names}
    products = {name: with_estimates(term, columns) for name, term in terms.items()}
    return sp.Add(*(estimate(params.get(name, 0.0)) * one for name, one in products.items()))


def _coded_expression(
    coder: Coder, params: Mapping[str, float], cells: Mapping[str, Sequence[str]]
) -> sp.Expr:
    """A design's mean, with the coefficients of each term gathered into a table by level."""
    if not coder.is_r:
        _check_same_meaning(coder)
    tables: dict[tuple[sp.Expr, tuple[Factor, ...]], dict[_Cell, float]] = {}
    levels: dict[Factor, dict[str, None]] = defaultdict(dict)
    for column in coder.names:
        pieces = _pieces(coder, column)
        coded = [piece for piece in pieces if coder.contrasts(piece.factor) is not None]
        numeric = [_numbers(coder, *piece) for piece in pieces if piece not in coded]
        key = sp.Mul(*numeric), tuple(piece.factor for piece in coded)
        table = tables.setdefault(key, defaultdict(float))
        for coefficient, codings in _coefficients(coder, column, coded, params, cells):
            for piece, coding in zip(coded, codings, strict=True):
                levels[piece.factor] |= dict.fromkeys(coding)
            for entries in itertools.product(*(coding.items() for coding in codings)):
                cell = tuple(label for label, _ in entries)
                table[cell] += coefficient * math.prod(weight for _, weight in entries)

    def tabulated(among: Sequence[Factor], table: Mapping[_Cell, float]) -> sp.Expr:
        if not among or not any(table.values()):
            return estimate(table[()]) if table.get(()) else sp.S.Zero
        rows: dict[str, dict[_Cell, float]] = {label: {} for label in levels[among[0]]}
        for (label, *rest), value in table.items():
            rows[label][tuple(rest)] = value
        return _by_level(coder, among[0], {n: tabulated(among[1:], row) for n, row in rows.items()})

    return sp.Add(*(tabulated(among, one) * product for (product, among), one in tables.items()))


def _check_same_meaning(coder: Coder) -> None:
    """Refuse what means something else in formulaic's notation, which older saved fits have.

    There a number scales its term, `+` of two truths is their "or", `~` works on the bits of whole
    numbers, and a function of one argument ignores any further ones.
    """
    for factor in (factor for term in coder.formula.terms for factor in term):
        nodes = list(ast.walk(factor.tree))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        differs = any(isinstance(node, ast.Add | ast.Invert) for node in nodes)
        differs |= any(function_of(call) in ("log", "round") and call.args[1:] for call in calls)
        if differs or not (factor.columns or factor.name == "1"):
            raise NoMemberError(
                f"The fit was saved in formulaic's notation, in which its term {factor.name} has "
                "no expression. Fit it again with sf.lm."
            )


def _pieces(coder: Coder, column: str) -> list[_Piece]:
    """The factors in a column's name, such as `x:sex[T.M]`. The intercept has none."""
    by_name = {factor.name: factor for factor in coder.formula.factors}
    names = "|".join(re.escape(name) for name in sorted(by_name, key=len, reverse=True))
    pattern = re.compile(rf"({names})(\[.*?\])?(?::(?={names})|\Z)", re.DOTALL)
    if column == "Intercept":
        return []
    return [_Piece(by_name[name], suffix) for name, suffix in pattern.findall(column)]


def _coefficients(
    coder: Coder,
    column: str,
    coded: Sequence[_Piece],
    params: Mapping[str, float],
    cells: Mapping[str, Sequence[str]],
) -> Iterator[tuple[float, list[dict[str, float]]]]:
    """Each coefficient of a column, with its weight at each level of each factor.

    A column that stands for many levels has a coefficient for each. An aliased one counts as 0.
    """
    codings = [_coding(coder, *piece) for piece in coded]
    if not coder.key(column):
        yield params.get(column, 0.0), codings
    for cell in cells.get(column, ()):
        labels = coder.labels(column, cell)
        own = [labels.get(_column_of(piece.factor)) for piece in coded]
        pairs = zip(own, codings, strict=True)
        chosen = [coding if label is None else {label: 1.0} for label, coding in pairs]
        yield params.get(coder.name(column, cell) or "", 0.0), chosen


def _column_of(factor: Factor) -> str:
    """The column behind a factor that may have many levels; nothing for any other."""
    return factor.columns[factor.name] if factor.is_column else factor.declared_column or ""


def _coding(coder: Coder, factor: Factor, suffix: str) -> dict[str, float]:
    """The value, at each level, of one column of a factor's contrasts."""
    state = coder.contrasts(factor)
    labels = [level if isinstance(level, str) else label_of(level) for level in state.levels]
    if _column_of(factor) in coder.references:
        # The second level only stands in for all the others.
        del labels[1:]
    for is_reduced in (True, False):
        spelling = state.contrasts.get_factor_format(state.levels, is_reduced)
        for field, values in state.get_coding_matrix(is_reduced).items():
            # The one contrast of a truth has no suffix.
            if spelling.format(name="", field=field) == (suffix or "[T.True]"):
                return dict(zip(labels, values.tolist(), strict=False))
    raise _no_expression(factor)


def _by_level(coder: Coder, factor: Factor, values: Mapping[str, sp.Expr]) -> sp.Expr:
    """A value for each level of a factor."""
    tree = factor.tree
    while isinstance(tree, ast.Call) and function_of(tree) in (*factors.CATEGORICAL, "I"):
        tree = tree.args[0]
    reader = _TreeReader(coder, factor)
    level = with_estimates(as_number(reader.node(tree)), reader.leaves)
    if factor.name in coder.truths or factors.is_condition(tree):
        false, true = (values.get(label, sp.S.Zero) for label in TRUTHS)
        return false + (true - false) * level
    return by_level.of(level, values)


def _numbers(coder: Coder, factor: Factor, suffix: str) -> sp.Expr:
    """A numeric factor, or one column of its polynomials."""
    reader = _TreeReader(coder, factor)
    tree = factor.tree
    if isinstance(tree, ast.Call) and function_of(tree) == "poly":
        node = reader.polynomial(tree, int(suffix.strip("[]") or 0))
    else:
        node = as_number(reader.node(tree))
    return with_estimates(node, reader.leaves)


def _no_expression(factor: Factor) -> NoMemberError:
    return NoMemberError(
        f"The term {factor.name} has no closed form here, so the fit has no expression. "
        "fit.predict gives its values."
    )


class _TreeReader:
    """A factor's syntax as nodes. `leaves` has what stands for its comparisons of text."""

    def __init__(self, coder: Coder, factor: Factor) -> None:
        self.coder = coder
        self.factor = factor
        self.leaves: dict[str, sp.Expr] = {}

    def node(self, tree: ast.expr) -> Node:
        """A number or a condition."""
        match tree:
            case ast.Constant(int() | float() as value):
                return const(value)
            case ast.Name(name) if name in self.factor.columns:
                return symbol(self.factor.columns[name])
            case ast.Name(name) if name in factors.CONSTANTS:
                return const(factors.CONSTANTS[name])
            case ast.BinOp(left, ast.FloorDiv(), right):
                return make("floor", self._number(left) / self._number(right))
            case ast.BinOp(left, op, right):
                return make(_ARITHMETIC[type(op)], self._number(left), self._number(right))
            case ast.BoolOp(op, values):
                return apply(type(op).__name__, [self.node(value) for value in values])
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return apply("Not", [self.node(operand)])
            case ast.UnaryOp(op, operand):
                return -self._number(operand) if isinstance(op, ast.USub) else self.node(operand)
            case ast.Compare(left, ops, others):
                triples = zip([left, *others], ops, others, strict=False)
                return reduce(Node.__and__, (self._compared(*triple) for triple in triples))
            case ast.Call():
                return self._call(tree)
        raise _no_expression(self.factor)

    def polynomial(self, call: ast.Call, field: int) -> Node:
        """A column of `poly`: a plain power, or by the recurrence that the fit's rows gave."""
        x = self._number(call.args[0])
        learnt = self._learnt(call)
        if not learnt:
            return x ** (field + 1)
        centres, norms = learnt["alpha"], learnt["norms2"]
        before, current = ZERO, ONE
        for k in range(field):
            ratio = norms[k] / norms[k - 1] if k else 0
            before, current = current, (x - centres[k]) * current - ratio * before
        return current / math.sqrt(norms[field])

    def _learnt(self, call: ast.Call) -> Mapping[str, Foreign]:
        """What one of formulaic's transforms has learnt from the fit's rows."""
        return self.coder.state.get(ast.unparse(call), {})

    def _number(self, tree: ast.expr) -> Node:
        return as_number(self.node(tree))

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Node:
        match left, right:
            case (ast.Name(name), ast.Constant(str(text))) | (
                ast.Constant(str(text)),
                ast.Name(name),
            ):
                column = self.factor.columns.get(name, name)
                if column not in self.coder.orders:
                    raise _no_expression(self.factor)
                labels = map(label_of, self.coder.orders[column])
                equal = {one: sp.Integer(level_key(one) == level_key(text)) for one in labels}
                leaf = symbol(f"\0{len(self.leaves)}")
                self.leaves[leaf.name] = by_level.of(sp.Symbol(column), equal)
                return apply(_RELATIONS[type(op)], [leaf, ONE])
        return apply(_RELATIONS[type(op)], [self.node(left), self.node(right)])

    def _call(self, call: ast.Call) -> Node:
        name = function_of(call)
        if name in ("I", "as.numeric"):
            return self.node(call.args[0])
        if name in factors.STATEFUL - factors.BASES:
            learnt = self._learnt(call)
            centred = self._number(call.args[0]) - float(learnt["center"] or 0)
            return centred / float(learnt["scale"] or 1)
        if name not in factors.NUMERIC:
            raise _no_expression(self.factor)
        named = sorted(call.keywords, key=lambda word: _KEYWORDS.index(str(word.arg)))
        args = [self.node(tree) for tree in (*call.args, *(word.value for word in named))]
        return _rounded(*map(as_number, args)) if name == "round" else apply(name, args)


def _rounded(x: Node, digits: Node = ZERO) -> Node:
    """Rounding to so many decimals, with a tie going to the even neighbour."""
    unit = const(10) ** digits
    scaled = x * unit
    is_tie_above_even = make("mod", scaled, const(2)).equals(0.5)
    return (make("floor", scaled + 0.5) - as_number(is_tie_above_even)) / unit
