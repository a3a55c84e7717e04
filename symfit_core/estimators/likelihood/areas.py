"""Closed forms for the area under a density in Y: sums of constants, exponentials and Gaussians.

Each function gives None for what it does not recognise, and quadrature then takes over.
"""

from __future__ import annotations

import math

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.integrals import Y
from symfit_core.estimators.likelihood.law import is_infinite
from symfit_core.estimators.likelihood.supports import at_response
from symfit_core.graph.node import ONE, Node, factors_of, select, terms_of, total, walk
from symfit_core.graph.operations import call

Factors = list[tuple[Node, int]]


def area_under(density: Node, low: Node, high: Node) -> Node | None:
    """The integral of a density over Y from `low` to `high`, which may be infinite."""
    areas = []
    for sign, term in terms_of(density):
        varying, steady = _split(term)
        area = _area_of_product(varying, low, high)
        if area is None:
            return None
        areas.append(sign * math.prod((factor**n for factor, n in steady), start=area))
    return total(areas)


def _split(product: Node) -> tuple[Factors, Factors]:
    """The factors that hold Y and those that do not, each with its power."""
    factors = factors_of(product)
    varying = [(factor, n) for factor, n in factors if Y.name in factor.names]
    steady = [(factor, n) for factor, n in factors if Y.name not in factor.names]
    return varying, steady


def _area_of_product(varying: Factors, low: Node, high: Node) -> Node | None:
    if not varying:
        return high - low
    factor, power = varying[0]
    if len(varying) > 1 or power != 1:
        return None
    if factor.op in ("add", "sub"):
        return area_under(factor, low, high)
    if factor.op != "exp":
        return None
    exponent = factor.args[0]
    slope = _constant_slope(exponent)
    if slope is None:
        return _gaussian_area(exponent, low, high)
    return _exponential_area(exponent, slope, low, high)


def _constant_slope(node: Node) -> Node | None:
    """The derivative by Y of an expression that is linear in it."""
    slope = gradient(node, [Y.name])[0]
    has_steps = any(
        inner.op in ("select", "floor", "mod") and Y.name in inner.names for inner in walk([node])
    )
    return None if Y.name in slope.names or has_steps else slope


def _exponential_area(exponent: Node, slope: Node, low: Node, high: Node) -> Node | None:
    """The area under exp(exponent), where the exponent is linear in Y. NaN if it diverges."""
    if is_infinite(low) and is_infinite(high):
        return None
    if not (is_infinite(low) or is_infinite(high)):
        growth = call("exp", slope * (high - low)) - 1
        return call("exp", at_response(exponent, low)) * (growth / slope)
    end = high if is_infinite(low) else low
    decay = slope if is_infinite(low) else -slope
    return select(decay > 0, call("exp", at_response(exponent, end)) / decay, math.nan)


def _gaussian_area(exponent: Node, low: Node, high: Node) -> Node | None:
    """The area under exp(-c*u**2), with u linear in Y and c positive whatever the parameters."""
    varying, steady = _split(exponent)
    number = math.prod(f.number**n for f, n in steady if f.op == "const" and f.number)
    symbolic = [(factor, n) for factor, n in steady if factor.names]
    if len(varying) != 1 or number >= 0 or any(n % 2 for _, n in symbolic):
        return None
    u, power = varying[0]
    slope = _constant_slope(u) if power == 2 else None
    if slope is None:
        return None
    root = math.sqrt(-number) * abs(math.prod((f ** (n // 2) for f, n in symbolic), start=ONE))
    sign = select(slope < 0, -1, 1) if slope.names else math.copysign(1, slope.number)
    # The limits in the variable sqrt(c)*u, turned so that it rises with Y.
    a, b = (end if is_infinite(end) else root * sign * at_response(u, end) for end in (low, high))
    # The difference is taken in the tail in which it does not cancel.
    right = call("erfc", a) - call("erfc", b)
    left = call("erfc", -b) - call("erfc", -a)
    return call("select", a > 0, right, left) * (0.5 * math.sqrt(math.pi)) / (root * abs(slope))
