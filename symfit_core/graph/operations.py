"""The one table of what each operation is: its value, its derivatives and its sympy name."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.graph import node as nodes
from symfit_core.graph import special
from symfit_core.graph.node import (
    CONDITIONS,
    ONE,
    ZERO,
    Node,
    Operand,
    const,
    is_rational,
    make,
    node_of,
    rewrite,
    select,
    walk,
)

Partials = Callable[..., Sequence[Operand]]


@dataclass(frozen=True)
class Operation:
    """A primitive of the graph.

    `partials(f, *args)` gives the derivative by each argument, where `f` is the node itself.
    `numeric` is the import path of the array function that computes it. An operation without one
    has a `definition` in simpler operations, which every back end expands. `sympy` is the name of
    the same function there.
    """

    arity: int
    numeric: str | None
    partials: Partials | None = None
    sympy: str | None = None
    definition: Callable[..., Node] | None = None


def call(op: str, *operands: Operand) -> Node:
    """Apply an operation, folding constants."""
    args = [node_of(operand) for operand in operands]
    if op in _ARITHMETIC and not (op == "pow" and args[0].op == args[1].op == "const"):
        return _ARITHMETIC[op](*args)
    if op in SHORTHANDS:
        return SHORTHANDS[op].expand(*args)
    if op == "select" and not args[0].names:
        return args[1] if evaluate(args[:1], {})[0] else args[2]
    node = select(*args) if op == "select" else make(op, *args)
    if node.names or op in CONDITIONS:
        return node
    return const(evaluate([node], {})[0])


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The node's operation on other arguments, with constants folded."""
    if node.value is not None or node.op in ("tuple", "density"):
        return node.with_args(args)
    return call(node.op, *args)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Replace nodes and fold what becomes constant. With none, this expands the shorthands."""
    return rewrite(roots, lambda node, args: replacements.get(node) or rebuild(node, args))


def with_leaves(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Replace some of a node's `rational_leaves`, but not where they stand inside functions."""
    new = dict(replacements)
    for node in walk([root], skip=lambda node: not is_rational(node)):
        new[node] = rebuild(node, [new.get(arg, arg) for arg in node.args])
    return new.get(root, root)


def evaluate(roots: Sequence[Node], values: Mapping[str, ArrayLike]) -> list[Any]:
    """Interpret the graph with numpy: slow beside a kernel, but with nothing to compile.

    Each result is a number or an array, as its inputs are, of floats or of truths.
    """
    known: dict[Node, ArrayLike] = {}
    with np.errstate(all="ignore"):
        for node in _ordered(tuple(roots)):
            known[node] = interpret(node, [known[arg] for arg in node.args], values)
    return [known[root] for root in roots]


_ordered = lru_cache(maxsize=512)(walk)


def interpret(node: Node, args: Sequence[ArrayLike], values: Mapping[str, ArrayLike]) -> Any:
    """The value of one node, given those of its arguments."""
    if not args:
        return node.number if node.op == "const" else values[node.name]
    if node.op == "callout":
        return node.callout.evaluate(args)
    operation = OPERATIONS[node.op]
    if operation.numeric is not None:
        return _resolve(operation.numeric)(*args)
    body, inputs = definition_of(node)
    return evaluate([body], {name: args[i] for i, name in inputs.items()})[0]


@lru_cache(maxsize=512)
def definition_of(node: Node) -> tuple[Node, dict[int, str]]:
    """A defined operation as an expression, and the symbol for each argument that varies."""
    inputs = {i: "abcdef"[i] for i, arg in enumerate(node.args) if arg.op != "const"}
    args = [nodes.symbol(inputs[i]) if i in inputs else arg for i, arg in enumerate(node.args)]
    definition = OPERATIONS[node.op].definition
    assert definition is not None
    return definition(*args), inputs


def solve(node: Node, target: Node, name: str) -> Node | None:
    """The value of a symbol at which the node equals the target, if it can be isolated."""
    while node.op != "symbol":
        holders = [i for i, arg in enumerate(node.args) if name in arg.names]
        if len(holders) != 1 or node.op not in _INVERSES:
            return None
        (i,) = holders
        target = _INVERSES[node.op](target, node.args[i - 1], i)
        node = node.args[i]
    return target


def _root(target: Node, exponent: Node) -> Node:
    return sign(target) * call("pow", abs(target), 1 / exponent)


# Each gives argument i from the result t and the other argument.
_INVERSES: dict[str, Callable[[Node, Node, int], Node]] = {
    "add": lambda t, other, i: t - other,
    "sub": lambda t, other, i: other - t if i else t + other,
    "neg": lambda t, other, i: -t,
    "mul": lambda t, other, i: t / other,
    "div": lambda t, other, i: other / t if i else t * other,
    "pow": lambda t, other, i: call("log", abs(t)) / call("log", other) if i else _root(t, other),
    "sqrt": lambda t, other, i: t * t,
    **dict.fromkeys(("abs", "min", "max"), lambda t, other, i: t),
    "exp": lambda t, other, i: call("log", abs(t)),
    "log": lambda t, other, i: call("exp", t),
    "log1p": lambda t, other, i: call("expm1", t),
}
_resolve = cache(pkgutil.resolve_name)
_ARITHMETIC: dict[str, Callable[..., Node]] = {
    "add": nodes.add,
    "sub": nodes.sub,
    "mul": nodes.mul,
    "div": nodes.div,
    "neg": nodes.neg,
    "pow": nodes.power,
}
# These jump wherever an argument passes one of many evenly spaced values.
ROUNDINGS = frozenset({"floor", "mod"})
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def sign(x: Node) -> Node:
    """-1, 0 or 1; NaN stays NaN."""
    return select(x > 0, 1, select(x < 0, -1, x))


def alternating_sign(n: Node) -> Node:
    """(-1)**n, which is NaN unless n is whole."""
    is_whole, is_even = (call("floor", part).equals(part) for part in (n, 0.5 * n))
    return call("select", is_whole, call("select", is_even, 1, -1), math.nan)


def _heaviside(x: Node, at_zero: Operand = 0.5) -> Node:
    return select(x > 0, 1, select(x < 0, 0, select(x.equals(0), at_zero, math.nan)))


def _max_partials(a: Node, b: Node) -> tuple[Node, Node]:
    """The derivatives of max(a, b) by a and by b. A tie is split, as a central difference would."""
    first = select(a > b, 1, select(a < b, 0, 0.5))
    return first, 1 - first


def _power_partials(f: Node, a: Node, b: Node) -> tuple[Node, Node]:
    # 0**b does not change with b, though the logarithm is infinite.
    return b * call("pow", a, b - 1), call("mul0", f, call("log", a))


def _pow1p(u: Node, n: Node) -> Node:
    return select(abs(u) < 0.5, call("exp", n * call("log1p", u)), call("pow", 1 + u, n))


def _log1p_size(u: Node) -> Node:
    return call("log1p", select(u < -1, -2 - u, u))


def _pow1p_partials(f: Node, u: Node, n: Node) -> tuple[Node, Node]:
    return call("mul0", n, call("pow1p", u, n - 1)), call("mul0", f, call("log1p", u))


def _mod_partials(f: Node, a: Node, b: Node) -> tuple[Operand, Node]:
    # The quotient that goes with this remainder: a/b itself may round up to the next whole number.
    return 1, -call("floor", (a - f) / b + 0.5)


def _bessel(op: str, below: float, above: float) -> Operation:
    """A Bessel function whose slope has these multiples of the next lower and higher orders."""

    def partials(f: Node, order: Node, x: Node) -> tuple[Operand, Node]:
        return 0, below * call(op, order - 1, x) + above * call(op, order + 1, x)

    return Operation(2, f"scipy.special.{op[-1]}v", partials, op)


def _scaled_bessel_partials(f: Node, order: Node, x: Node) -> tuple[Operand, Node]:
    beside = call("besseli_scaled", order - 1, x) + call("besseli_scaled", order + 1, x)
    return 0, 0.5 * beside - select(x < 0, -f, f)


def _scaled_besselk_partials(f: Node, order: Node, x: Node) -> tuple[Operand, Node]:
    beside = call("besselk_scaled", order - 1, x) + call("besselk_scaled", order + 1, x)
    return 0, f - 0.5 * beside


def _voigt_partials(f: Node, *args: Node) -> tuple[Operand, ...]:
    # The profile solves the heat equation in sigma and Laplace's equation in gamma.
    order, imaginary, x, sigma, gamma = args
    turned = call("voigt_wave", order + 1, 1 - imaginary, x, sigma, gamma)
    return (
        0,
        0,
        call("voigt_wave", order + 1, imaginary, x, sigma, gamma),
        sigma * call("voigt_wave", order + 2, imaginary, x, sigma, gamma),
        turned if imaginary is ONE else -turned,
    )


def _unary(name: str, numeric: str, slope: Callable[[Node, Node], Operand]) -> dict[str, Operation]:
    """The entry of a function that sympy has by the same name. `slope(f, x)` is its derivative."""
    return {name: Operation(1, numeric, lambda f, x: (slope(f, x),), name)}


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, "numpy.add", lambda f, a, b: (1, 1)),
    "sub": Operation(2, "numpy.subtract", lambda f, a, b: (1, -1)),
    "neg": Operation(1, "numpy.negative", lambda f, a: (-1,)),
    "mul": Operation(2, "numpy.multiply", lambda f, a, b: (b, a)),
    "div": Operation(2, "numpy.divide", lambda f, a, b: (1 / b, -(f / b))),
    "pow": Operation(2, "numpy.power", _power_partials),
    # (1 + u)**n without the rounding of its base, which n would magnify.
    "pow1p": Operation(2, None, _pow1p_partials, definition=_pow1p),
    # A product that is 0 wherever its first factor is, even if the second is infinite.
    "mul0": Operation(
        2, None, lambda f, a, b: (b, a), definition=lambda a, b: select(a.equals(0), 0, a * b)
    ),
    "lt": Operation(2, "numpy.less", sympy="Lt"),
    "le": Operation(2, "numpy.less_equal", sympy="Le"),
    "eq": Operation(2, "numpy.equal", sympy="Eq"),
    "and": Operation(2, "numpy.logical_and", sympy="And"),
    "or": Operation(2, "numpy.logical_or", sympy="Or"),
    "not": Operation(1, "numpy.logical_not", sympy="Not"),
    "select": Operation(3, "numpy.where"),
    "abs": Operation(1, "numpy.abs", lambda f, x: (sign(x),), "Abs"),
    "max": Operation(2, "numpy.maximum", lambda f, a, b: _max_partials(a, b), "Max"),
    "min": Operation(2, "numpy.minimum", lambda f, a, b: _max_partials(b, a), "Min"),
    **_unary("floor", "numpy.floor", lambda f, x: 0),
    "mod": Operation(2, "numpy.mod", _mod_partials, "Mod"),
    **_unary("sqrt", "numpy.sqrt", lambda f, x: 0.5 / f),
    **_unary("exp", "numpy.exp", lambda f, x: f),
    **_unary("expm1", "numpy.expm1", lambda f, x: call("exp", x)),
    **_unary("log", "numpy.log", lambda f, x: 1 / x),
    **_unary("log1p", "numpy.log1p", lambda f, x: 1 / (1 + x)),
    # log|1 + u|, for the powers of a base that may be negative.
    "log1p_size": Operation(1, None, lambda f, u: (1 / (1 + u),), definition=_log1p_size),
    **_unary("sin", "numpy.sin", lambda f, x: call("cos", x)),
    **_unary("cos", "numpy.cos", lambda f, x: -call("sin", x)),
    **_unary("tan", "numpy.tan", lambda f, x: 1 + f * f),
    **_unary("asin", "numpy.arcsin", lambda f, x: 1 / call("sqrt", (1 - x) * (1 + x))),
    **_unary("acos", "numpy.arccos", lambda f, x: -1 / call("sqrt", (1 - x) * (1 + x))),
    **_unary("atan", "numpy.arctan", lambda f, x: 1 / (1 + x * x)),
    "atan2": Operation(
        2, "numpy.arctan2", lambda f, y, x: (x / (x * x + y * y), -y / (x * x + y * y)), "atan2"
    ),
    **_unary("sinh", "numpy.sinh", lambda f, x: call("cosh", x)),
    **_unary("cosh", "numpy.cosh", lambda f, x: call("sinh", x)),
    **_unary("tanh", "numpy.tanh", lambda f, x: (1 / call("cosh", x)) ** 2),
    **_unary("asinh", "numpy.arcsinh", lambda f, x: 1 / call("sqrt", x * x + 1)),
    **_unary("acosh", "numpy.arccosh", lambda f, x: 1 / call("sqrt", (x - 1) * (x + 1))),
    **_unary("atanh", "numpy.arctanh", lambda f, x: 1 / ((1 - x) * (1 + x))),
    **_unary("erf", "scipy.special.erf", lambda f, x: _ERF_SLOPE * call("exp", -(x * x))),
    **_unary("erfc", "scipy.special.erfc", lambda f, x: -_ERF_SLOPE * call("exp", -(x * x))),
    "erfcx": Operation(1, "scipy.special.erfcx", lambda f, x: (special.erfcx_slope(f, x),)),
    **_unary("gamma", "scipy.special.gamma", lambda f, x: f * call("digamma", x)),
    **_unary("loggamma", "scipy.special.gammaln", lambda f, x: call("digamma", x)),
    **_unary("digamma", "scipy.special.psi", lambda f, x: call("polygamma", 1, x)),
    "polygamma": Operation(
        2, None, lambda f, n, x: (0, call("polygamma", n + 1, x)), "polygamma", special.polygamma
    ),
    "besselj": _bessel("besselj", 0.5, -0.5),
    "bessely": _bessel("bessely", 0.5, -0.5),
    "besseli": _bessel("besseli", 0.5, 0.5),
    "besseli_scaled": Operation(2, "scipy.special.ive", _scaled_bessel_partials),
    "besselk": _bessel("besselk", -0.5, -0.5),
    "besselk_scaled": Operation(2, "scipy.special.kve", _scaled_besselk_partials),
    "lambertw": Operation(
        2, None, lambda f, x, k: (call("exp", -f) / (1 + f), 0), "LambertW", special.lambertw
    ),
    # It takes any number of arguments, and all else about it is in its `CallOut`.
    "callout": Operation(0, None, lambda f, *args: f.callout.partials(args)),
    "voigt_wave": Operation(5, None, _voigt_partials, definition=special.voigt_wave),
}


@dataclass(frozen=True)
class Shorthand:
    """A function that users may write, and that the compiler sees only in its expanded form."""

    arity: int
    expand: Callable[..., Node]
    sympy: str | None = None


def _reciprocal_of(op: str, name: str) -> dict[str, Shorthand]:
    return {name: Shorthand(1, lambda x: 1 / call(op, x), name)}


def _of_reciprocal(op: str, name: str) -> dict[str, Shorthand]:
    return {name: Shorthand(1, lambda x: call(op, 1 / x), name)}


def _sinc(x: Node) -> Node:
    return ONE if x is ZERO else call("sin", x) / x


def _voigt(x: Node, sigma: Node, gamma: Node) -> Node:
    # Not abs(gamma), whose slope at 0 would hold a fit on the pure Gaussian.
    return call("voigt_wave", 0, 0, x, abs(sigma), call("select", gamma < 0, -gamma, gamma))


SHORTHANDS: dict[str, Shorthand] = {
    "pi": Shorthand(0, lambda: const(math.pi)),
    "indicator": Shorthand(1, lambda condition: call("select", condition, 1, 0)),
    "sign": Shorthand(1, sign, "sign"),
    "heaviside": Shorthand(2, _heaviside, "Heaviside"),
    "ceiling": Shorthand(1, lambda x: -call("floor", -x), "ceiling"),
    "frac": Shorthand(1, lambda x: call("mod", x, 1), "frac"),
    "log10": Shorthand(1, lambda x: call("log", x) / math.log(10), "log10"),
    "log2": Shorthand(1, lambda x: call("log", x) / math.log(2), "log2"),
    "exp2": Shorthand(1, lambda x: call("pow", 2, x), "exp2"),
    "cbrt": Shorthand(1, lambda x: sign(x) * call("pow", abs(x), 1 / 3), "Cbrt"),
    "hypot": Shorthand(2, lambda a, b: call("sqrt", a * a + b * b), "hypot"),
    "expit": Shorthand(1, lambda x: 1 / (1 + call("exp", -x)), "expit"),
    "logit": Shorthand(1, lambda p: call("log", p / (1 - p)), "logit"),
    "sinc": Shorthand(1, _sinc, "sinc"),
    "factorial": Shorthand(1, lambda x: call("gamma", x + 1), "factorial"),
    "trigamma": Shorthand(1, lambda x: call("polygamma", 1, x), "trigamma"),
    "voigt": Shorthand(3, _voigt, "voigt"),
    **_reciprocal_of("cos", "sec"),
    **_reciprocal_of("sin", "csc"),
    **_reciprocal_of("tan", "cot"),
    **_reciprocal_of("cosh", "sech"),
    **_reciprocal_of("sinh", "csch"),
    **_reciprocal_of("tanh", "coth"),
    **_of_reciprocal("acos", "asec"),
    **_of_reciprocal("asin", "acsc"),
    **_of_reciprocal("atan", "acot"),
    **_of_reciprocal("acosh", "asech"),
    **_of_reciprocal("asinh", "acsch"),
    **_of_reciprocal("atanh", "acoth"),
}
