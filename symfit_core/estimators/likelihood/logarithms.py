"""Logarithms of a distribution's arguments, taken so that a link function cancels exactly."""

from __future__ import annotations

import math
from collections import Counter

from symfit_core.graph.node import (
    ONE,
    Node,
    factors_of,
    horner,
    select,
    terms_of,
    total,
    whole_number,
)
from symfit_core.graph.operations import call
from symfit_core.graph.special import stirling_coefficients

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# From here on, so many terms of Stirling's series are accurate to the last bit.
_STIRLING_FROM, _STIRLING_TERMS = 10, 8


def cancelled(node: Node) -> Node:
    """A product without the factors that stand both above and below the bar."""
    powers: Counter[Node] = Counter()
    for factor, n in factors_of(node):
        powers[factor] += n
    above = [factor**n for factor, n in powers.items() if n > 0]
    below = [factor**-n for factor, n in powers.items() if n < 0]
    return math.prod(above, start=ONE) / math.prod(below, start=ONE)


def log_of(node: Node) -> Node:
    """log(node), with exponentials and powers taken out of the product."""
    outside = []
    above = below = ONE
    for factor, n in factors_of(node):
        if factor.op == "exp":
            outside.append(n * factor.args[0])
        elif factor.op == "pow" and whole_number(factor.args[1]) is None:
            outside.append(call("mul0", n * factor.args[1], log_of(factor.args[0])))
        elif n > 0:
            above *= factor**n
        else:
            below *= factor**-n
    rest = -call("log", below) if above is ONE else call("log", above / below)
    return total(outside) + rest


def complement(p: Node) -> Node:
    """1 - p, without the subtraction where the form of p allows."""
    if p.op == "sub" and p.args[0] is ONE:
        return p.args[1]
    if (parts := _shares(p)) is not None:
        return parts[1] / p.args[1]
    if (z := _probit(p)) is not None:
        return 0.5 * call("erfc", z)
    return 1 - p


def log_odds(p: Node) -> Node:
    """log(p/(1 - p)): u itself for expit(u)."""
    above, below = _shares(p) or (p, complement(p))
    if (z := _probit(p)) is not None:
        above, below = call("erfc", -z), call("erfc", z)
    return log_of(above) - log_of(below)


def _shares(p: Node) -> tuple[Node, Node] | None:
    """a and b, if p is a/(a + b)."""
    if p.op == "div" and p.args[1].op == "add" and p.args[0] in p.args[1].args:
        first, second = p.args[1].args
        return (first, second) if first is p.args[0] else (second, first)
    return None


def _probit(p: Node) -> Node | None:
    """z, if p is (1 + erf(z))/2 or erfc(-z)/2."""
    # p as a weighted sum of other nodes, among which ONE carries the constant.
    weights: dict[Node, float] = {}
    pending = [(1.0, p)]
    while pending:
        weight, node = pending.pop()
        factors = factors_of(node)
        varying = [pair for pair in factors if pair[0].op != "const"]
        weight *= math.prod(f.number**n for f, n in factors if f.op == "const" and f.number)
        if len(varying) > 1 or (varying and varying[0][1] != 1):
            return None
        core = varying[0][0] if varying else ONE
        if core.op in ("add", "sub"):
            pending += [(weight * sign, term) for sign, term in terms_of(core)]
        else:
            weights[core] = weights.get(core, 0) + weight
    for core in weights:
        if core.op == "erf" and weights in ({ONE: 0.5, core: 0.5}, {ONE: 0.5, core: -0.5}):
            return core.args[0] if weights[core] > 0 else -core.args[0]
        if core.op == "erfc" and weights == {core: 0.5}:
            return -core.args[0]
    return None


def softplus(x: Node) -> Node:
    """log(1 + exp(x))."""
    return select(x > 0, x, 0) + softplus_excess(x)


def softplus_excess(x: Node) -> Node:
    """log(1 + exp(-|x|)), with the right derivatives at 0 too."""
    return call("log1p", call("exp", select(x > 0, -x, x)))


def log_one_minus_exp(x: Node) -> Node:
    """log(1 - exp(x)) for negative x."""
    return select(x < -1, call("log1p", -call("exp", x)), call("log", -call("expm1", x)))


def stirling_error(x: Node) -> Node:
    """loggamma(x) less Stirling's formula. With it, large gamma functions cancel on paper."""
    # A small x is moved up to z by the gamma function's recurrence.
    small = x < _STIRLING_FROM
    z = select(small, x + _STIRLING_FROM, x)
    series = stirling_coefficients(_STIRLING_TERMS)
    rising = math.prod((x + k for k in range(2, _STIRLING_FROM)), start=x + 1)
    powers = (z - 0.5) * call("log", z) - (x + 0.5) * call("log", x)
    shift = powers - call("log", rising) - _STIRLING_FROM
    return horner(series, 1 / (z * z)) / z + select(small, shift, 0)


def log_rising(x: Node, step: Node | float) -> Node:
    """loggamma(x + step) - loggamma(x) - step*log(x), which tends to 0 as x grows."""
    growth = (x + step - 0.5) * call("log1p", step / x) - step
    return growth + (stirling_error(x + step) - stirling_error(x))
