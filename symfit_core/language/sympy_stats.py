"""The random variables of sympy.stats, and the densities of those without a family of their own."""

from __future__ import annotations

from typing import Any

import sympy as sp
import sympy.stats
from sympy.stats import crv_types, drv_types, frv_types

from symfit_core.graph.node import Node, make, walk
from symfit_core.language.distributions import ARGUMENTS, distribution
from symfit_core.language.from_sympy import Reader
from symfit_core.language.statement import Statement
from symfit_core.language.to_sympy import expression_of
from symfit_core.support.errors import ModelError

_VARIABLE = "\0y"


def _class_of(name: str) -> Any:
    if name == "BetaBinomial":
        # The other finite distributions have families of their own, or only whole arguments.
        return frv_types.BetaBinomialDistribution
    classes = (getattr(module, f"{name}Distribution", None) for module in (crv_types, drv_types))
    return (
        next((found for found in classes if getattr(found, "_argnames", ())), None)
        if hasattr(sympy.stats, name)
        else None
    )


def arguments_of(name: str) -> list[list[str]] | None:
    """The arguments of one of sympy's distributions on the real line or the integers."""
    found = _class_of(name)
    return None if found is None else [[word] for word in found._argnames]


def read_variable(variable: Any, reader: Reader) -> Node:
    """A random variable as a distribution node."""
    law = getattr(variable.pspace, "distribution", None)
    name, args = type(law).__name__.removesuffix("Distribution"), list(getattr(law, "args", ()))
    if name in ("Bernoulli", "Binomial") and args[-2:] == [1, 0]:
        args = args[:-2]
    if name == "Gumbel":
        # The law of minima is that of maxima, mirrored.
        beta, mu, minimum = args
        node = distribution(name, [reader.number(beta), reader.number(-mu if minimum else mu)], {})
        return make("neg", node) if minimum else node
    if name == "MultivariateNormal":
        mean, *rows = (
            make("tuple", *map(reader.number, row)) for row in [args[0], *args[1].tolist()]
        )
        return distribution(name, [mean, make("tuple", *rows)], {})
    known = None if name in ARGUMENTS else arguments_of(name)
    if name not in ARGUMENTS and known is None:
        raise ModelError(
            f"The distribution {name} has no density that can be fitted. Write one with sf.Density."
        )
    return distribution(name, [reader.number(arg) for arg in args], {}, known)


def density_of(name: str) -> tuple[list[str], Node, Node, Node, bool]:
    """A distribution's arguments, density and ends of support, and whether it is discrete."""
    found = _class_of(name)
    names = [f"\0argument {i}" for i in range(len(found._argnames))]
    discrete = found.__module__ != crv_types.__name__
    law = sp.Basic.__new__(found, *(sp.Symbol(name, real=True) for name in names))
    reader = Reader()
    try:
        density = _pdf(law, sp.Symbol(_VARIABLE, real=True))
        if hasattr(found, "pmf"):
            ends = law.low, law.high
        else:
            ends = (law.set.inf, law.set.sup) if discrete else law.set.args[:2] or (-sp.oo, sp.oo)
        return names, reader.number(density), *map(reader.number, ends), discrete  # type: ignore[return-value]
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelError(
            f"The density that sympy gives for {name} cannot be compiled. {error}"
        ) from None


def conditions_of(name: str, names: list[str]) -> list[Node]:
    """What sympy demands of a distribution's arguments, found by trying each as -1 and as 0."""
    found, result = _class_of(name), []
    for i, argument in enumerate(names):
        args = [sp.Integer(-1) if j == i else sp.Dummy() for j in range(len(names))]
        try:
            found.check(*args)
        except ValueError:
            result.append(Reader().number(sp.Symbol(argument)) > 0)
        except TypeError:
            continue
    return result


def log_density_of(statement: Statement) -> Any:
    """A statement's log-density as a textbook would write it."""
    y, right = (expression_of(side, statement) for side in (statement.response, statement.mean))
    if statement.mean.op == "density":
        density, low, high = right.args
        t = sp.Dummy(str(y))
        return sp.log(density) - sp.log(sp.Integral(density.xreplace({y: t}), (t, low, high)))
    (variable,) = right.atoms(sp.Function("distribution"))
    name = next(node.value.name for node in walk([statement.mean]) if node.op == "distribution")
    if name == "MultivariateNormal":
        means, rows = (arg.args for arg in variable.args)
        gap, covariance = (
            sp.Matrix(y.args) - sp.Matrix(means),
            sp.Matrix([row.args for row in rows]),
        )
        determinant = covariance.det()
        form = (gap.T * covariance.adjugate() * gap)[0] / determinant
        return -(form + sp.log(determinant) + len(gap) * sp.log(2 * sp.pi)) / 2
    standard = sp.Dummy()
    line = right.xreplace({variable: standard})
    scale = line.diff(standard)
    z = (y - line.xreplace({standard: 0})) / scale
    if name in ("Bernoulli", "Binomial"):
        n, p = (1, *variable.args)[-2:]
        return (
            (sp.log(sp.binomial(n, y)) if name == "Binomial" else 0)
            + y * sp.log(p)
            + (n - y) * sp.log(1 - p)
        )
    stand_ins = [sp.Dummy(positive=True) for _ in range(len(variable.args) + 1)]
    law = sp.Basic.__new__(_class_of(name), *stand_ins[1:], *[False] * (name == "Gumbel"))
    logarithm = sp.expand_log(sp.log(_pdf(law, stand_ins[0])), force=True)
    size = -scale if scale.could_extract_minus_sign() else scale
    return logarithm.xreplace(dict(zip(stand_ins, (z, *variable.args), strict=True))) - sp.log(size)


def _pdf(law: Any, x: Any) -> Any:
    density = law.pmf(x) if hasattr(law, "pmf") else law.pdf(x)
    if isinstance(density, sp.Piecewise) and [branch.expr for branch in density.args[1:]] == [0]:
        # Its condition only repeats the support.
        density = density.args[0].expr
    return density.rewrite(sp.beta, sp.gamma).rewrite(sp.binomial, sp.gamma)
