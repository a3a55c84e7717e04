"""Which unknown each parameter of each component is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.estimators.evaluation.values import Values
from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.graph.node import ZERO, Node
from symfit_core.problem.layout import Layout, by_name
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, ByName, Codes
from symfit_core.support.errors import ModelError

# How far from 1 rounding may leave a sum of bounds, and a sum of weights that were typed in.
_BOUNDS_SLACK, _TYPED_SLACK = 1e-9, 1e-6


class MixtureLayout(Layout):
    """The weights come last. `grid` has, for each parameter, its unknown by level and component.

    An option may name one unknown, or a group of them: `mu`, or `a[treated]`. A group's value is
    one number for all, or an array whose first axis is the components.
    """

    def __init__(
        self, definition: MixtureDefinition, k: int, labels: Mapping[str, Sequence[str]]
    ) -> None:
        self.definition = definition
        self.k = k
        self.is_plain = True
        self.absent = []
        self.has_levels = bool(labels)
        self.index: dict[str, int] = {}
        self.grid: dict[str, Codes] = {}
        # By the name that a component knows, the unknowns of all components.
        self.by_component: dict[str, Codes] = {}
        for family in (*definition.params, WEIGHT):
            names = [f"{family}[{one}]" for one in labels[family]] if family in labels else [family]
            for name in names:
                self._add(name, is_shared=family not in (*definition.own, WEIGHT))
            self.grid[family] = np.array([self.by_component[name] for name in names])
        self.size = len(self.index)
        self.names = dict(enumerate(self.index))
        # The unknowns of the components' distributions, and then the weights.
        self.arguments = slice(0, self.size - k)
        self.weights = slice(self.size - k, self.size)
        by_family = {family: grid.T for family, grid in self.grid.items()}
        self.groups = by_family | self.by_component | self._arrays()
        self.places = {name: group[group >= 0] for name, group in self.groups.items()}
        self.labels = dict.fromkeys(self.groups, ())

    def _add(self, name: str, is_shared: bool) -> None:
        """Give a name the next unknown, or the next k if each component has its own."""
        first = len(self.index)
        if is_shared:
            self.by_component[name] = np.full(self.k, first)
            self.index[name] = first
        else:
            self.by_component[name] = first + np.arange(self.k)
            self.index |= {f"{name}[{j}]": first + j for j in range(self.k)}

    def _arrays(self) -> dict[str, Codes]:
        """The unknowns of each named vector or matrix by component; -1 for an entry that is 0."""

        def unknowns_of(node: Node) -> Codes:
            if node.op == "tuple":
                return np.stack([unknowns_of(entry) for entry in node.args], axis=1)
            return np.full(self.k, -1) if node is ZERO else self.by_component[node.name]

        arrays = {}
        for statement in self.definition.statement.components:
            for name, names in statement.entries.items():
                (node,) = (arg for arg in statement.mean.args if arg.names == set(names))
                arrays[name] = unknowns_of(node)
                if names[0] in self.definition.own and names != [name]:
                    arrays |= {f"{name}[{j}]": arrays[name][j] for j in range(self.k)}
        return arrays

    def entries(
        self, given: ByName[ArrayLike], option: str
    ) -> Iterator[tuple[str, list[int], object]]:
        """(name, unknowns, value) for an option, with its arrays taken apart."""
        if option != "bounds":
            named = by_name(given, option).items()
            given = dict(pair for key, value in named for pair in self._apart(key, value, option))
        return super().entries(given, option)

    def _apart(self, name: str, value: ArrayLike, option: str) -> list[tuple[str, ArrayLike]]:
        """An array for a group as the name and the number of each unknown; all else as it is."""
        if name not in self.groups or not np.ndim(value):
            return [(name, value)]
        group = self.groups[name]
        if np.ndim(value) == 1:
            # A spherical covariance is a number for each component, and also a matrix.
            group = self.by_component.get(name, group)
        if np.shape(value) not in (group.shape, group.shape[1:]):
            raise ModelError(
                f"{option}[{name!r}] has shape {np.shape(value)}, but must be a number "
                f"or have shape {group.shape}, with one entry for each component."
            )
        present = group >= 0
        names = [self.names[i] for i in group[present].tolist()]
        return list(zip(names, np.broadcast_to(value, group.shape)[present].tolist(), strict=True))

    def limits(
        self, bounds: ByName[object] | None, fixed: ByName[ArrayLike] | None
    ) -> tuple[Array, Array]:
        """The lower and upper bounds, which are equal for a fixed unknown.

        One unknown answers to several names, so a value is checked against its own bounds.
        """
        values = np.array(self.values(fixed, "fixed"))
        lower, upper = self.bounds(bounds, {})
        if len(outside := np.flatnonzero((values < lower) | (values > upper))):
            i = int(outside[0])
            raise ModelError(f"{self.names[i]} is fixed at {values[i]}, outside its bounds.")
        return np.fmax(lower, values), np.fmin(upper, values)

    def families_of(self, j: int) -> list[str]:
        """The parameters that a component has."""
        if self.definition.has_copies:
            return list(self.definition.params)
        return list(self.definition.distinct_components[j].params)

    @cached_property
    def unknowns_by_component(self) -> list[Codes]:
        """Each component's unknowns, its weight last."""
        return [
            np.concatenate([self.grid[family][:, j] for family in (*self.families_of(j), WEIGHT)])
            for j in range(self.k)
        ]

    def balanced(self, theta: Array, lower: Array, upper: Array) -> Array:
        """The point with weights that add up to 1 within their bounds. Missing ones are equal."""
        low, high = np.maximum(lower[self.weights], 0), np.minimum(upper[self.weights], 1)
        if not (low.sum() - _BOUNDS_SLACK <= 1 <= high.sum() + _BOUNDS_SLACK and (high > 0).all()):
            raise ModelError(
                "The weights must be positive and add up to 1, but their fixed values and bounds "
                f"allow only totals from {low.sum():g} to {high.sum():g}, "
                f"with one weight at most {high.min():g}."
            )
        weights = theta[self.weights]
        weights = np.where(weights > 0, weights, 1 / self.k)
        weights = np.clip(weights / weights.sum(), low, high)
        missing = 1 - weights.sum()
        room = high - weights if missing > 0 else weights - low
        shares = room / room.sum() if room.sum() > 0 else 0
        return np.append(theta[self.arguments], weights + missing * shares)

    def in_order(self, theta: Array, lower: Array, upper: Array) -> Array:
        """The point with interchangeable components sorted by their own parameters."""
        if not self.definition.has_copies:
            return theta
        unknowns = np.concatenate([self.grid[name] for name in (*self.definition.own, WEIGHT)]).T
        alike: dict[bytes, list[int]] = {}
        for j, own in enumerate(unknowns):
            alike.setdefault(lower[own].tobytes() + upper[own].tobytes(), []).append(j)
        result = theta.copy()
        for members in alike.values():
            ranked = sorted(members, key=lambda j: theta[unknowns[j]].tolist())
            result[unknowns[members]] = theta[unknowns[ranked]]
        return result

    def point(self, values: Values) -> Array:
        """A value for every unknown, from the user's. The weights must add up to 1."""
        theta = super().point(values)
        weights = theta[self.weights]
        if weights.min() < 0 or abs(weights.sum() - 1) > _TYPED_SLACK:
            raise ModelError(f"The weights are {weights.tolist()}, but must be shares of 1.")
        return theta
