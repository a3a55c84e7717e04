"""Statements and their derivatives as sympy objects."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from scipy import special
from sympy.codegen import cfunctions

from symfit_core.graph.node import LARGEST_EXACT_INTEGER, Node, symbol, walk
from symfit_core.graph.operations import (
    OPERATIONS,
    SHORTHANDS,
    definition_of,
    evaluate,
    substitute,
)
from symfit_core.language.statement import Statement

# For some operations, the function that makes their sympy form from that of their arguments.
Builders = Mapping[str, Callable[..., sp.Expr]]

# So many decimal digits tell any two doubles apart. sympy's own 15 do not.
ALL_DIGITS = 17
# sympy works out every digit of these at a whole number, which takes too long past the limit.
_GROWING = {"pow", "exp2", "factorial", "gamma", "loggamma", "digamma", "trigamma", "polygamma"}
_LARGEST_EXACT_ARGUMENT = 1000


def expit(x: sp.Expr) -> sp.Expr:
    """The logistic function 1/(1 + exp(-x)), as a sympy expression."""
    return 1 / (1 + sp.exp(-x))


def logit(p: sp.Expr) -> sp.Expr:
    """The log-odds log(p/(1 - p)), as a sympy expression."""
    return sp.log(p / (1 - p))


class erfcx(sp.Function):
    """erfcx(z) = exp(z**2)*erfc(z) as one function, since those two factors soon overflow."""

    nargs = 1

    @staticmethod
    def _imp_(z: ArrayLike) -> ArrayLike:
        """What `lambdify` calls."""
        return special.erfcx(z)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """The derivative by its argument."""
        return 2 * self.args[0] * self - 2 / sp.sqrt(sp.pi)

    def _eval_is_extended_real(self) -> bool | None:
        return self.args[0].is_extended_real or None

    def _eval_rewrite_as_erfc(self, z: sp.Expr, **_: object) -> sp.Expr:
        return sp.exp(z**2) * sp.erfc(z)

    def _eval_evalf(self, precision: int) -> sp.Expr:
        (z,) = self.args
        if not (z.is_number and z.is_finite):
            return erfcx(z._evalf(precision), evaluate=False)
        digits = precision // 3
        # The exponential loses as many digits as z**2 has before its point.
        working = digits + 10 + 2 * len(str(int(abs(z))))
        return self._eval_rewrite_as_erfc(z.evalf(working)).evalf(working).evalf(digits)


class voigt(sp.Function):
    """voigt(x, sigma, gamma): the Voigt profile of unit area, as a sympy function.

    It is a Gaussian of standard deviation `sigma` convolved with a Lorentzian of half width
    `gamma`, like `scipy.special.voigt_profile`. The signs of the widths are ignored.
    """

    nargs = 3
    is_extended_real = True

    @staticmethod
    def _imp_(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike) -> ArrayLike:
        """What `lambdify` calls."""
        return special.voigt_profile(x, np.abs(sigma), np.abs(gamma))

    def _by_erfcx(self) -> sp.Expr:
        # Half the sum of two conjugates is the real part, in a form that sympy can differentiate.
        x = self.args[0]
        sigma, gamma = map(abs, self.args[1:])
        pair = [(gamma + sign * sp.I * x) / (sigma * sp.sqrt(2)) for sign in (1, -1)]
        return sum(erfcx(z) for z in pair) / (2 * sigma * sp.sqrt(2 * sp.pi))

    def _eval_rewrite_as_erfc(self, *args: sp.Expr, **_: object) -> sp.Expr:
        return voigt(*args, evaluate=False)._by_erfcx().rewrite(sp.erfc)

    def _eval_derivative(self, variable: sp.Symbol) -> sp.Expr:
        return self._by_erfcx().diff(variable)

    def _eval_evalf(self, precision: int) -> sp.Float | None:
        if self.free_symbols:
            return None
        digits = precision // 3
        return sp.re(self._by_erfcx().evalf(digits + 10)).evalf(digits)


# The operations that have no sympy function of the name in their table.
BUILDERS: Builders = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mul0": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "pi": lambda: sp.pi,
    "select": lambda condition, a, b: sp.Piecewise((a, condition), (b, True)),
    "indicator": lambda condition: sp.Piecewise((1, condition), (0, True)),
    "erfcx": erfcx,
    "besseli_scaled": lambda order, x: sp.exp(-abs(x)) * sp.besseli(order, x),
    "besselk_scaled": lambda order, x: sp.exp(x) * sp.besselk(order, x),
    "cbrt": lambda x: sp.sign(x) * abs(x) ** sp.Rational(1, 3),
    "expit": expit,
    "logit": logit,
    "voigt": voigt,
    **{op: sp.Function(op) for op in ("distribution", "density", "tuple")},
}


def to_sympy(root: Node, leaves: Mapping[str, sp.Expr], builders: Builders = BUILDERS) -> sp.Expr:
    """An expression as sympy. A symbol stands for its entry in `leaves`, or else for itself.

    An operation that sympy lacks is written out, or failing that becomes an undefined function.
    """

    def convert(node: Node, leaves: Mapping[str, sp.Expr]) -> sp.Expr:
        return to_sympy(node, leaves, builders)

    def converted(node: Node, args: list[sp.Expr]) -> sp.Expr:
        if node.op == "const":
            return _number(node.number)
        if node.op == "symbol":
            return leaves[node.name] if node.name in leaves else sp.Symbol(node.name)
        if node.op == "callout":
            return node.callout.to_sympy(args, convert)
        if node.op in _GROWING and not node.names and abs(args[-1]) > _LARGEST_EXACT_ARGUMENT:
            return sp.Float(evaluate(substitute([node], {}), {})[0])
        if node.op in builders:
            return builders[node.op](*args)
        entry = OPERATIONS.get(node.op) or SHORTHANDS[node.op]
        if entry.sympy:
            return (getattr(sp, entry.sympy, None) or getattr(cfunctions, entry.sympy))(*args)
        if node.op in SHORTHANDS:
            names = [f"argument {i}" for i in range(len(args))]
            expanded = SHORTHANDS[node.op].expand(*map(symbol, names))
            return convert(expanded, dict(zip(names, args, strict=True)))
        if OPERATIONS[node.op].definition is None:
            return sp.Function(node.op)(*args)
        body, inputs = definition_of(node)
        return convert(body, {name: args[i] for i, name in inputs.items()})

    known: dict[Node, sp.Expr] = {}
    for node in walk([root]):
        known[node] = converted(node, [known[arg] for arg in node.args])
    return known[root]


def _number(value: float) -> sp.Number:
    """An integer if it is whole, and otherwise a float that prints with the digits it needs."""
    if value.is_integer() and abs(value) < LARGEST_EXACT_INTEGER:
        return sp.Integer(value)
    return sp.Float(value) if float(f"{value:.15g}") == value else sp.Float(value, ALL_DIGITS)


def expression_of(root: Node, statement: Statement) -> sp.Expr:
    """A part of a statement as a sympy expression in plain symbols."""
    levels = {
        name: sp.IndexedBase(family)[sp.Symbol(column)]
        for name, (family, column) in statement.levels.items()
    }
    return to_sympy(root, levels)


def derivative_matrix(
    statement: Statement, params: Sequence[str], order: int, log_density: sp.Expr | None = None
) -> sp.Matrix:
    """The 1 x q Jacobian or the q x q Hessian of the mean, or of a distribution's log-density."""
    if log_density is not None:
        mean = log_density
    elif statement.original is None:
        mean = expression_of(statement.mean, statement)
    else:
        mean = statement.original.rhs
    symbols = {statement.family(name): name for name in statement.symbols(params)}
    return matrix_of(mean, [symbols.get(name, name) for name in params], order)


def matrix_of(expression: sp.Expr, names: Sequence[str], order: int) -> sp.Matrix:
    """The first or second derivatives of an expression by the symbols of these names."""
    # Real stand-ins make |x| differentiable, and join symbols that differ only in assumptions.
    atoms = sorted(expression.atoms(sp.Indexed, sp.Symbol), key=sp.default_sort_key)
    real = {str(atom): sp.Dummy(real=True) for atom in atoms}
    back = {real[str(atom)]: atom for atom in atoms}
    expression = expression.xreplace({atom: real[str(atom)] for atom in atoms})

    def slope(entry: sp.Expr, name: str) -> sp.Expr:
        return _pointwise(entry.diff(real[name])) if name in real else sp.S.Zero

    rows = [[slope(expression, name) for name in names]]
    if order == 2:
        rows = [[slope(entry, name) for name in names] for entry in rows[0]]
    return sp.ImmutableMatrix(rows).xreplace(back)


def _pointwise(derivative: sp.Expr) -> sp.Expr:
    """Drop the terms that live only on a kink or a jump."""
    steps = (sp.sign, sp.floor, sp.ceiling)
    return derivative.replace(
        lambda e: (
            isinstance(e, sp.DiracDelta)
            or (isinstance(e, sp.Subs) and e.expr == 0)
            or (isinstance(e, sp.Derivative) and isinstance(e.expr, steps))
        ),
        lambda e: sp.S.Zero,
    )
