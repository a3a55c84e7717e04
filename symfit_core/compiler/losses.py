"""Robust losses, as functions of a residual in units of its scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from symfit_core.graph.node import Node, select
from symfit_core.graph.operations import call


class Loss(NamedTuple):
    """A loss at a residual r."""

    # What takes the place of r**2.
    cost: Node
    # The cost's derivative over 2r: the weight of iteratively reweighted least squares.
    weight: Node
    # Half the cost's second derivative.
    curve: Node


def _huber(r: Node, k: float = 1.345) -> Loss:
    inside = abs(r) <= k
    cost = select(inside, r * r, k * (2 * abs(r) - k))
    return Loss(cost, select(inside, 1, k / abs(r)), select(inside, 1, 0))


def _tukey(r: Node, k: float = 4.685) -> Loss:
    u = call("min", (r / k) ** 2, 1)
    return Loss(k * k * u * (1 - u + u * u / 3), (1 - u) ** 2, (1 - u) * (1 - 5 * u))


def _cauchy(r: Node, k: float = 2.385) -> Loss:
    u = (r / k) ** 2
    weight = 1 / (1 + u)
    return Loss(k * k * call("log1p", u), weight, (1 - u) * weight * weight)


def _soft_l1(r: Node, k: float = 1.287) -> Loss:
    root = call("sqrt", 1 + (r / k) ** 2)
    return Loss(2 * r * r / (1 + root), 1 / root, 1 / root**3)


# Each constant keeps 95% of the efficiency of least squares when the errors are normal.
LOSSES: dict[str, Callable[[Node], Loss]] = {
    "huber": _huber,
    "tukey": _tukey,
    "cauchy": _cauchy,
    "soft_l1": _soft_l1,
}
