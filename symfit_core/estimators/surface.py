"""The objective about its optimum: how much worse the best fit is that meets some condition.

Profile intervals, profile tests and joint regions ask an estimator for nothing else.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from symfit_core.support.data import Array

if TYPE_CHECKING:
    from symfit_core.estimators.optimum import Optimum

# A constrained fit is repeated at most so often, to meet its condition.
MOST_ROUNDS = 30
# An estimate that ran off is multiplied by this factor, at most so many times.
_SHRINKAGE = 1e-3
_MOST_SHRINKINGS = 10
# An excess below this is the error of the fits.
NEGLIGIBLE_EXCESS = 1e-3
# The excess of the best fit under a condition, and its point.
Conditional = tuple[float, Array]


class Constraint(Protocol):
    """A function of an optimum's point, which a surface can hold at a value."""

    # Each of its symbols' places in the point with its constants.
    places: dict[str, int]

    def with_gradient(self, point: Array) -> tuple[float, Array]:
        """Its value, and its derivatives by all of the point."""

    def error_at(self, point: Array) -> float:
        """The standard error that its slopes at a point would give it; 0 if there is none."""

    def is_linear_in(self, unknowns: Collection[int]) -> bool:
        """Whether it is linear in some of the unknowns together."""


class Surface(ABC):
    """Conditional fits. Their excess over the optimum's cost is on the scale of t squared.

    It is infinite where the condition cannot be met. A subclass must give `pinned` and
    `constrained`. The other members tell a profile where it pays to look further.
    """

    # Whether each fit is one run of the solver, and so quick.
    is_plain = False
    # The least scale on which the profile of an estimate that ran off is taken to rise. The
    # parameters of distributions are often logarithms or log-odds, for which 1 is a natural step.
    least_runaway_scale = 1.0

    def __init__(self, optimum: Optimum) -> None:
        self.optimum = optimum
        # The limits of each entry of the point.
        self.lower, self.upper = (limit.copy() for limit in optimum.limits)
        # For each critical value, points at the far ends of the region that is accepted.
        self.far_points: dict[float, list[Array]] = {}

    @abstractmethod
    def pinned(self, pins: Mapping[int, float], start: Array) -> Conditional:
        """The best fit with some entries of the point at given values."""

    @abstractmethod
    def constrained(
        self, quantity: Constraint, value: float, scale: float, start: Array
    ) -> Conditional:
        """The best fit with a quantity at a value, which lies about `scale` from its estimate."""

    @property
    def forking(self) -> Sequence[int]:
        """The unknowns along which a profile may have several valleys, if it is quick to look."""
        return ()

    @property
    def is_loose(self) -> bool:
        """Whether a `forking` unknown is so uncertain that a straight profile may still fork."""
        return False

    @property
    def needs_detours(self) -> bool:
        """Whether linear unknowns may run off and return, with no projection to follow them."""
        return False

    @property
    def squared(self) -> Sequence[int]:
        """The unknowns that are squared, as in a sum of variances, and so have no sign."""
        return ()

    def may_be_arbitrary(self, i: int) -> bool:
        """Whether an unknown may be free to move although its standard error is about 0."""
        return False

    def decades_moved(self, point: Array) -> float:
        """By how many powers of 10 any slope of the model has changed at a point."""
        return 0.0

    def drawn_in(self, i: int) -> Array:
        """A fit as good as the best, with an unknown that has run off brought back towards 0.

        From as far out as a fit may stop, the end of its profile would be lost in rounding.
        """
        point = self.optimum.point
        for _ in range(_MOST_SHRINKINGS):
            value = _SHRINKAGE * float(point[i])
            if not self.lower[i] < value < self.upper[i]:
                return point
            excess, nearer = self.pinned({i: value}, point)
            if not abs(excess) < NEGLIGIBLE_EXCESS:
                return point
            point = nearer
        # It has not run off, but makes no difference anywhere.
        return self.optimum.point
