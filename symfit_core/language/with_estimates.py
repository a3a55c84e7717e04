"""sympy expressions that have estimates in place of parameters, and still evaluate accurately."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sympy.printing.latex import LatexPrinter
from sympy.printing.printer import Printer

from symfit_core.graph.node import Node
from symfit_core.language.markup import latex_text
from symfit_core.language.to_sympy import ALL_DIGITS, BUILDERS, Builders, to_sympy
from symfit_core.support.data import Array, labelled, places_among

# sympy splits exp(c + u) into exp(c)*exp(u). Past this c, a product of a few could overflow.
_LARGEST_SPLIT_EXPONENT = 100
# sympy splits (u*v)**n into u**n * v**n. Up to this n, neither overflows at any plausible size.
_LARGEST_SPLIT_POWER = 4
# sympy multiplies out k*(t - c). Past this c, the difference could lose as many digits.
_LARGEST_MULTIPLIED_OFFSET = 10_000


class Label(sp.AtomicExpr):
    """The label of a level. It prints as a string literal, so it never becomes code."""

    __slots__ = ("column", "text")
    text: str
    # The name of the column that has this level.
    column: str
    is_commutative = True

    def __new__(cls, text: str, column: str) -> Label:
        """The label with this text."""
        label = super().__new__(cls)
        label.text = text
        label.column = column
        return label

    def __getnewargs__(self) -> tuple[str, str]:
        return self.text, self.column

    def _hashable_content(self) -> tuple[str, str]:
        return self.text, self.column

    def _sympystr(self, printer: Printer) -> str:
        return repr(self.text)

    _sympyrepr = _pythoncode = _numpycode = _scipycode = _mpmathcode = _lambdacode = _sympystr


class by_level(sp.Function):
    """by_level(column, label, value, label, value, ...): the value for the column's level.

    `subs` takes a level as a number, or as a symbol of its name. A lambdified one takes a column as
    `predict` does, and gives NaN for a level that it does not have.
    """

    is_extended_real = True

    @classmethod
    def of(cls, column: sp.Expr, values: Mapping[str, sp.Expr]) -> sp.Expr:
        """The function of a column, given the value for each label."""
        name = str(column)
        pairs = ((Label(label, name), value) for label, value in values.items())
        return cls(column, *(part for pair in pairs for part in pair))

    @classmethod
    def eval(cls, column: sp.Expr, *pairs: sp.Expr) -> sp.Expr | None:
        """The value, once the column has been replaced by one of the levels."""
        if column.is_Symbol and str(column) == pairs[0].column:
            # The column may be named like one of its levels, which a Dummy then picks.
            return None
        level: float | str
        if column.is_Number:
            level = int(column) if column.is_Integer else float(column)
        elif column.is_Symbol:
            level = column.name
        elif column in (sp.true, sp.false):
            level = str(column)
        else:
            return None
        (place,) = places_among([level], [label.text for label in pairs[::2]])
        if place >= 0:
            return pairs[2 * place + 1]
        return None if column.is_Symbol else sp.nan

    @staticmethod
    def _imp_(column: ArrayLike, *pairs: ArrayLike) -> Array:
        """What `lambdify` calls."""
        known = [str(label) for label in pairs[::2]]
        levels, codes = labelled(column if np.ndim(column) == 1 else np.ravel(column), "", known)
        places = np.array([*places_among(levels, known), -1])[codes].reshape(np.shape(column))
        values = pairs[1::2]
        if any(np.ndim(value) for value in values):
            return np.select([places == i for i in range(len(known))], values, math.nan)
        return np.array([*values, math.nan], float)[places]

    def _eval_evalf(self, precision: int) -> sp.Expr:
        column, *pairs = self.args
        pairs[1::2] = [value._evalf(precision) for value in pairs[1::2]]
        return by_level(column, *pairs)

    def _latex(self, printer: LatexPrinter, exp: str | None = None) -> str:
        column, *pairs = self.args
        cases = r" \\ ".join(
            f"{printer.doprint(value)} & {printer.doprint(column)} = {latex_text(label.text)}"
            for label, value in zip(pairs[::2], pairs[1::2], strict=True)
        )
        whole = rf"\begin{{cases}} {cases} \end{{cases}}"
        return whole if exp is None else rf"\left({whole}\right)^{{{exp}}}"


class Grouped(sp.UnevaluatedExpr):
    """A sum or product that sympy may not take apart, until it is a number or `doit` is called."""

    is_commutative = True

    def __new__(cls, inner: sp.Expr, **_: object) -> sp.Expr:
        """The wrapped expression, or the number that it is."""
        return inner if inner.is_number else super().__new__(cls, inner)

    def _eval_is_extended_real(self) -> bool | None:
        return self.args[0].is_extended_real

    def _eval_derivative(self, variable: sp.Symbol) -> sp.Expr:
        return self.args[0].diff(variable)

    def _eval_evalf(self, precision: int) -> sp.Expr:
        return Grouped(self.args[0]._evalf(precision))


def estimate(value: float) -> sp.Float:
    """A float that keeps all of its digits when it is printed or lambdified."""
    return sp.Float(value, ALL_DIGITS)


def with_estimates(root: Node, leaves: Mapping[str, sp.Expr]) -> sp.Expr:
    """`to_sympy` for leaves that hold numbers, which sympy would rearrange to their harm."""
    return to_sympy(root, leaves, _CAREFUL_BUILDERS)


def _grouped(expression: sp.Expr, largest: float) -> sp.Expr:
    """The expression, kept whole if it is a sum with a constant term past a size."""
    is_large = expression.is_Add and any(
        offset.is_Number and offset.is_finite and abs(offset) > largest
        for term in expression.args
        for offset in _at_each_level(term)
    )
    return Grouped(expression) if is_large else expression


def _at_each_level(term: sp.Expr) -> list[sp.Expr]:
    """The values of a multiple of `by_level`. Any other term is its own one value."""
    coefficient, rest = term.as_coeff_Mul()
    return [coefficient * value for value in rest.args[2::2]] if rest.func is by_level else [term]


def _is_low(power: sp.Expr) -> bool:
    return bool(power.is_Number and power.is_finite and abs(power) <= _LARGEST_SPLIT_POWER)


def _exp(exponent: sp.Expr) -> sp.Expr:
    """An exponential that sympy does not split into factors which could overflow."""
    # sympy makes exp(n*log(u)) a power of u.
    has_high_power = any(
        factor.func is sp.log and not _is_low(term / factor)
        for term in sp.Add.make_args(exponent)
        for factor in sp.Mul.make_args(term)
    )
    # Picking a level may leave any constant term.
    if has_high_power or exponent.has(by_level):
        return sp.exp(Grouped(exponent))
    return sp.exp(_grouped(exponent, _LARGEST_SPLIT_EXPONENT))


def _power(base: sp.Expr, power: sp.Expr) -> sp.Expr:
    """A power that sympy does not split into factors which could overflow."""
    if not base.is_Mul or _is_low(power):
        return base**power
    coefficient, rest = base.as_coeff_Mul()
    if power.is_Number and not rest.is_Mul:
        exponent = abs(power * sp.log(abs(coefficient)))
        if exponent.is_finite and exponent <= _LARGEST_SPLIT_EXPONENT:
            return base**power
    return Grouped(base) ** power


def _product(combine: Callable[[sp.Expr, sp.Expr], sp.Expr], a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """A product or a quotient. Where a factor such as `(x > c)` is 0, so is the whole."""
    if _is_switch(a):
        (value, condition), otherwise = a.args
        return sp.Piecewise((_product(combine, value, b), condition), otherwise)
    if _is_switch(b) and combine is operator.mul:
        return _product(combine, b, a)
    return combine(_grouped(a, _LARGEST_MULTIPLIED_OFFSET), _grouped(b, _LARGEST_MULTIPLIED_OFFSET))


def _is_switch(factor: sp.Expr) -> bool:
    return factor.is_Piecewise and factor.args[1:] == ((0, True),)


_CAREFUL_BUILDERS: Builders = {
    **BUILDERS,
    "mul": partial(_product, operator.mul),
    "div": partial(_product, operator.truediv),
    "pow": _power,
    "exp": _exp,
    "expit": lambda x: 1 / (1 + _exp(-x)),
}
