"""The root of an equation, as a function of the parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import Node
from symfit_core.inference.quantities import Quantity
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array

# The symbol that the equation is solved for.
X = "\0x"
# The scale by which a gap is held at 0 is at most so many times its error at the estimates.
_MOST_GAP_ERRORS = 3
_MOST_NEWTON_STEPS = 60
_MOST_HALVINGS = 30
# As shares of the root: a step too short to halve, one that ends the iteration, and one that may
# be left if a root has been found at all.
_ROUNDING = 1e-13
_TOLERANCE = 1e-12
_FOUND = 1e-7


class Root(Quantity):
    """The value of X at which `gap` is 0. At the estimates, that is `root`."""

    is_explicit = False

    def __init__(
        self, optimum: Optimum, gap: Node, name: str, places: Mapping[str, int], root: float
    ) -> None:
        super().__init__(optimum, gap, name, places)
        self.root = root
        self.slope_by_x, *self.slopes_by_parameters = gradient(gap, [X, *self.places])

    @property
    def is_linear(self) -> bool:
        """A root is never taken to be linear in the parameters."""
        return False

    def condition(self, value: float, scale: float, point: Array) -> tuple[Quantity, float, float]:
        """The gap there is 0. That is smooth in the parameters even where the root runs off."""
        gap = _Gap(self, value)
        # Far out, the slopes of a curve that saturates promise much more than it can change by.
        return gap, 0.0, min(gap.error_at(point) or math.inf, _MOST_GAP_ERRORS * self._gap_error)

    @cached_property
    def _gap_error(self) -> float:
        return _Gap(self, self.root).error_at(self.optimum.point) or 1.0

    @np.errstate(all="ignore")
    def values(self, points: Array) -> Array:
        """The root at a point, or at one in each column, by Newton's method with halving.

        Where there is no root it has run off, and is infinite on the side that is downhill.
        """
        nodes = [self.node, self.slope_by_x]
        x = np.full(points.shape[1:], self.root)
        gap, slope = self.evaluate(nodes, points, **{X: x})
        lost = -gap / slope * math.inf
        for _ in range(_MOST_NEWTON_STEPS):
            gap, slope = self.evaluate(nodes, points, **{X: x})
            step = gap / slope
            for _ in range(_MOST_HALVINGS):
                (new_gap,) = self.evaluate([self.node], points, **{X: x - step})
                is_worse = ~(abs(new_gap) <= abs(gap))
                if not np.any(is_worse & (abs(step) > _ROUNDING * abs(x))):
                    break
                step = np.where(is_worse, step / 2, step)
            x = x - step
            if not np.any(abs(gap / slope) > _TOLERANCE * (abs(x) + abs(self.root))):
                break
        return np.where(abs(gap / slope) <= _FOUND * (abs(x) + abs(self.root)), x, lost)[()]

    @np.errstate(all="ignore")
    def with_gradient(self, point: Array) -> tuple[float, Array]:
        """The root, and its derivatives by the implicit function theorem."""
        x = self.values(point)
        nodes = [self.slope_by_x, *self.slopes_by_parameters]
        by_x, *slopes = self.evaluate(nodes, point, **{X: x})
        return float(x), self._by_point(slopes) / -by_x


class _Gap(Quantity):
    """The expression of a root, at a given value of X."""

    def __init__(self, root: Root, x: float) -> None:
        super().__init__(root.optimum, root.node, root.name, root.places)
        self._x = np.asarray(x, float)[()]
        self._slopes = root.slopes_by_parameters

    def evaluate(self, nodes: Sequence[Node], points: Array, **others: Array) -> list[Array]:
        return super().evaluate(nodes, points, **{X: self._x})
