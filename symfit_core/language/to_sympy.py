"""Statements and their derivatives as sympy objects."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from sympy.codegen import cfunctions

from symfit_core.graph.node import Node, walk
from symfit_core.graph.operations import OPERATIONS, SHORTHANDS, evaluate, substitute
from symfit_core.language.statement import Statement


def expit(x: Any) -> Any:
    """The logistic function 1/(1 + exp(-x)), as a sympy expression."""
    return 1 / (1 + sp.exp(-x))


def logit(p: Any) -> Any:
    """The log-odds log(p/(1 - p)), as a sympy expression."""
    return sp.log(p / (1 - p))


class voigt(sp.Function):
    """voigt(x, sigma, gamma): the Voigt profile of unit area, as a sympy function.

    It is a Gaussian of standard deviation `sigma` convolved with a Lorentzian of half width
    `gamma`, like `scipy.special.voigt_profile`. The signs of the widths are ignored.
    """

    nargs = 3
    is_extended_real = True

    def _eval_rewrite_as_erfc(self, x: Any, sigma: Any, gamma: Any, **_: Any) -> Any:
        # Half the sum of two conjugates is the real part, in a form that sympy can differentiate.
        sigma, gamma = abs(sigma), abs(gamma)
        pair = [(gamma + sign * sp.I * x) / (sigma * sp.sqrt(2)) for sign in (1, -1)]
        return sum(sp.exp(z**2) * sp.erfc(z) for z in pair) / (2 * sigma * sp.sqrt(2 * sp.pi))

    def _eval_derivative(self, variable: Any) -> Any:
        return self._eval_rewrite_as_erfc(*self.args).diff(variable)

    def _eval_evalf(self, precision: int) -> Any:
        if not self.free_symbols:
            digits = precision // 3
            return sp.re(self._eval_rewrite_as_erfc(*self.args).evalf(digits + 10)).evalf(digits)
        return None


_BUILDERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "pi": lambda: sp.pi,
    "select": lambda condition, a, b: sp.Piecewise((a, condition), (b, True)),
    "indicator": lambda condition: sp.Piecewise((1, condition), (0, True)),
    "erfcx": lambda x: sp.exp(x**2) * sp.erfc(x),
    "cbrt": lambda x: sp.sign(x) * abs(x) ** sp.Rational(1, 3),
    "expit": expit,
    "logit": logit,
    "voigt": voigt,
}


_GROWING = {"pow", "exp2", "factorial", "gamma", "loggamma", "digamma", "trigamma", "polygamma"}


def _builder(op: str) -> Callable[..., Any]:
    if op in _BUILDERS:
        return _BUILDERS[op]
    name = str((OPERATIONS.get(op) or SHORTHANDS[op]).sympy)
    builder: Callable[..., Any] = getattr(sp, name, None) or getattr(cfunctions, name)
    return builder


def expression_of(root: Node, statement: Statement) -> Any:
    """A part of a statement as a sympy expression in plain symbols."""
    known: dict[Node, Any] = {}
    for node in walk([root]):
        args = [known[arg] for arg in node.args]
        if node.op == "const":
            whole = node.value.is_integer() and abs(node.value) < 2**53
            known[node] = sp.Integer(node.value) if whole else sp.Float(node.value)
        elif node.op in _GROWING and not node.names and abs(args[-1]) > 1000:
            # sympy would work out every digit.
            known[node] = sp.Float(evaluate(substitute([node], {}), {})[0])
        elif node.op in ("distribution", "density", "tuple"):
            known[node] = sp.Function(node.op)(*args)
        elif node.op == "callout":
            known[node] = node.callout.to_sympy(args)
        elif node.op != "symbol":
            known[node] = _builder(node.op)(*args)
        elif level := statement.levels.get(node.value):
            known[node] = sp.IndexedBase(level.family)[sp.Symbol(level.column)]
        else:
            known[node] = sp.Symbol(node.value)
    return known[root]


def derivative_matrix(statement: Statement, params: Sequence[str], order: int) -> Any:
    """The 1 x q Jacobian or the q x q Hessian of the mean or log-density, in the user's symbols."""
    if statement.is_distribution:
        from symfit_core.language.sympy_stats import log_density_of

        mean = log_density_of(statement)
    elif statement.original is None:
        mean = expression_of(statement.mean, statement)
    else:
        mean = statement.original.rhs
    symbols = {statement.family(name): name for name in statement.symbols(params)}
    return matrix_of(mean, [symbols.get(name, name) for name in params], order)


def matrix_of(expression: Any, names: Sequence[str], order: int) -> Any:
    """The first or second derivatives of an expression by the symbols of these names."""
    # Real stand-ins make |x| differentiable, and join symbols that differ only in assumptions.
    atoms = sorted(expression.atoms(sp.Indexed, sp.Symbol), key=sp.default_sort_key)
    real = {str(atom): sp.Dummy(real=True) for atom in atoms}
    back = {real[str(atom)]: atom for atom in atoms}
    expression = expression.xreplace({atom: real[str(atom)] for atom in atoms})

    def slope(entry: Any, name: str) -> Any:
        return _pointwise(entry.diff(real[name])) if name in real else sp.S.Zero

    rows = [[slope(expression, name) for name in names]]
    if order == 2:
        rows = [[slope(entry, name) for name in names] for entry in rows[0]]
    return sp.ImmutableMatrix(rows).xreplace(back)


def _pointwise(derivative: Any) -> Any:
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
