"""The free parameters of a problem as a vector theta, in the order in which a fit lists them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from symfit_core.problem.layout import Layout
from symfit_core.problem.objective import Objective
from symfit_core.solvers.driver import Bounds
from symfit_core.support.data import Array, ByName, Number
from symfit_core.support.errors import ModelError, listing

# A value that is given for a parameter outside theta may have been rounded to so many digits.
_AGREEMENT = 1e-6


class FreeParameters:
    """The unknowns whose bounds differ. The others are held at their bounds.

    `bounds` and `start` are in the order of the layout's unknowns, and `start` is NaN where it has
    no value. `constants` are the fixed parameters that are no unknowns.
    """

    def __init__(
        self,
        layout: Layout,
        bounds: Bounds,
        start: Sequence[float] | Array,
        constants: Mapping[str, float],
    ) -> None:
        self.layout = layout
        self.constants = constants
        self.bounds = lower, upper = bounds
        is_free = (lower < upper).tolist()
        free = {name: i for name, i in layout.index.items() if i >= 0 and is_free[i]}
        self.names = tuple(free)
        # For each entry of theta its unknown, and for each unknown its place in theta, or -1.
        self.unknowns = np.array(list(free.values()), np.intp)
        self.places = np.full(layout.size, -1)
        self.places[self.unknowns] = range(len(free))
        self.start = np.array(start, float)[self.unknowns]
        self.lower = lower[self.unknowns]
        self.upper = upper[self.unknowns]
        self._fixed = {
            name: constants[name] if i < 0 else lower.item(i)
            for name, i in layout.index.items()
            if name not in free
        }

    @classmethod
    def of(
        cls, objective: Objective, bounds: Bounds, start: ByName[Number] | None
    ) -> FreeParameters:
        """The free parameters of an objective, given the user's `start` option."""
        layout = objective.layout
        return cls(layout, bounds, layout.values(start, "start"), objective.fixed_values())

    def point(self, theta: Array) -> Array:
        """A value for every unknown."""
        point = self.bounds[0].copy()
        point[self.unknowns] = theta
        return point

    def others(self, theta: Array) -> Mapping[str, float]:
        """The value of each parameter that is not in theta."""
        return self._fixed

    def vector(self, values: ByName[Number]) -> Array:
        """theta from values by name. Any value of another parameter must be the one that it has."""
        theta = np.array(self.layout.values(values, "theta"))[self.unknowns]
        if lacking := [self.names[i] for i in np.flatnonzero(np.isnan(theta))]:
            raise ModelError(f"theta has no value for {listing(lacking)}.")
        others = self.others(theta)
        for name, _, value in self.layout.entries(values, "theta"):
            if name in others and not math.isclose(value, others[name], rel_tol=_AGREEMENT):
                raise ModelError(
                    f"theta gives {name} the value {float(value):.9g}, but it is not free, and has "
                    f"the value {others[name]:.9g}. Leave it out, or make another objective."
                )
        return theta
