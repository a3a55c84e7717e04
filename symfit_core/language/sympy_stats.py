"""The random variables of sympy.stats, and the densities of those without a family of their own."""

from __future__ import annotations

from typing import NamedTuple

import sympy as sp
import sympy.stats
from sympy.stats import crv_types, drv_types, frv_types

from symfit_core.graph.node import Node, make, walk
from symfit_core.language.distributions import ARGUMENTS, distribution
from symfit_core.language.from_sympy import Reader
from symfit_core.language.multivariate import matrix
from symfit_core.language.statement import Statement
from symfit_core.language.to_sympy import expression_of
from symfit_core.support.errors import ModelError

_VARIABLE = "\0y"


class SympyDensity(NamedTuple):
    """A family's density and the ends of its support, in the symbols of its `arguments`."""

    arguments: list[str]
    density: Node
    low: Node
    high: Node
    discrete: bool


def _class_of(name: str) -> type[sp.Basic]:
    """sympy's class for a family. Raises a LookupError unless it has a density that we can read."""
    if name == "BetaBinomial":
        # The other finite distributions have families of their own, or only whole arguments.
        return frv_types.BetaBinomialDistribution
    for module in (crv_types, drv_types):
        found = getattr(module, f"{name}Distribution", sp.Basic)
        if getattr(found, "_argnames", ()) and hasattr(sympy.stats, name):
            return found
    raise LookupError(name)


def arguments_of(name: str) -> list[list[str]] | None:
    """The arguments of one of sympy's distributions on the real line or the integers."""
    try:
        return [[word] for word in _class_of(name)._argnames]
    except LookupError:
        return None


def read_variable(variable: sp.Expr, reader: Reader) -> Node:
    """A random variable as a distribution node."""
    law = getattr(variable.pspace, "distribution", None)
    name = type(law).__name__.removesuffix("Distribution")
    args = list(getattr(law, "args", ()))
    if name in ("Bernoulli", "Binomial") and args[-2:] == [1, 0]:
        # sympy adds the values of a success and of a failure.
        args = args[:-2]
    if name == "Gumbel":
        # The law of minima is that of maxima, mirrored.
        beta, mu, minimum = args
        node = distribution(name, [reader.number(beta), reader.number(-mu if minimum else mu)], {})
        return make("neg", node) if minimum else node
    if name == "MultivariateNormal":
        mean = make("tuple", *map(reader.number, args[0]))
        covariance = matrix(map(reader.number, row) for row in args[1].tolist())
        return distribution(name, [mean, covariance], {})
    known = None if name in ARGUMENTS else arguments_of(name)
    if name not in ARGUMENTS and known is None:
        raise ModelError(
            f"The distribution {name} has no density that can be fitted. Write one with sf.Density."
        )
    return distribution(name, [reader.number(arg) for arg in args], {}, known)


def density_of(name: str) -> SympyDensity:
    """The density of one of sympy's families."""
    found = _class_of(name)
    names = [f"\0argument {i}" for i in range(len(found._argnames))]
    discrete = found.__module__ != crv_types.__name__
    law = sp.Basic.__new__(found, *(sp.Symbol(name, real=True) for name in names))
    reader = Reader()
    try:
        density = _pdf(law, sp.Symbol(_VARIABLE, real=True))
        if hasattr(found, "pmf"):
            low, high = law.low, law.high
        elif discrete:
            low, high = law.set.inf, law.set.sup
        else:
            low, high = law.set.args[:2] or (-sp.oo, sp.oo)
        return SympyDensity(
            names, reader.number(density), reader.number(low), reader.number(high), discrete
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelError(
            f"The density that sympy gives for {name} cannot be compiled. {error}"
        ) from None


def conditions_of(name: str, names: list[str]) -> list[Node]:
    """What sympy demands of a distribution's arguments, found by trying each as -1."""
    found = _class_of(name)
    result = []
    for i, argument in enumerate(names):
        args = [sp.Integer(-1) if j == i else sp.Dummy() for j in range(len(names))]
        try:
            found.check(*args)
        except ValueError:
            result.append(Reader().number(sp.Symbol(argument)) > 0)
        except TypeError:
            continue
    return result


def log_density_of(statement: Statement) -> sp.Expr:
    """A statement's log-density as a textbook would write it."""
    y, right = (expression_of(side, statement) for side in (statement.response, statement.mean))
    if statement.mean.op == "density":
        density, low, high = right.args
        t = sp.Dummy(str(y))
        return sp.log(density) - sp.log(sp.Integral(density.xreplace({y: t}), (t, low, high)))
    (variable,) = right.atoms(sp.Function("distribution"))
    name = next(node.family.name for node in walk([statement.mean]) if node.op == "distribution")
    if name == "MultivariateNormal":
        return _multivariate_normal(y, *variable.args)
    standard = sp.Dummy()
    line = right.xreplace({variable: standard})
    scale = line.diff(standard)
    z = (y - line.xreplace({standard: 0})) / scale
    if name in ("Bernoulli", "Binomial"):
        n, p = variable.args if name == "Binomial" else (1, *variable.args)
        ways = sp.log(sp.binomial(n, y)) if name == "Binomial" else 0
        return ways + y * sp.log(p) + (n - y) * sp.log(1 - p)
    stand_ins = [sp.Dummy(positive=True) for _ in range(len(variable.args) + 1)]
    # Gumbel's law has a last argument that asks for minima.
    arguments = [*stand_ins[1:], False] if name == "Gumbel" else stand_ins[1:]
    law = sp.Basic.__new__(_class_of(name), *arguments)
    logarithm = sp.expand_log(sp.log(_pdf(law, stand_ins[0])), force=True)
    size = -scale if scale.could_extract_minus_sign() else scale
    return logarithm.xreplace(dict(zip(stand_ins, (z, *variable.args), strict=True))) - sp.log(size)


def _multivariate_normal(y: sp.Expr, means: sp.Expr, rows: sp.Expr) -> sp.Expr:
    """The log-density, given tuples of the responses, the means and the covariance's rows."""
    gap = sp.Matrix(y.args) - sp.Matrix(means.args)
    covariance = sp.Matrix([row.args for row in rows.args])
    determinant = covariance.det()
    form = (gap.T * covariance.adjugate() * gap)[0] / determinant
    return -(form + sp.log(determinant) + len(gap) * sp.log(2 * sp.pi)) / 2


def _pdf(law: sp.Basic, x: sp.Symbol) -> sp.Expr:
    density = law.pmf(x) if hasattr(law, "pmf") else law.pdf(x)
    if isinstance(density, sp.Piecewise) and [branch.expr for branch in density.args[1:]] == [0]:
        # Its condition only repeats the support.
        density = density.args[0].expr
    return density.rewrite(sp.beta, sp.gamma).rewrite(sp.binomial, sp.gamma)
