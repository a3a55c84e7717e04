"""Which unknown each parameter of each component is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.graph.node import ZERO
from symfit_core.problem.layout import Layout
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, name_of
from symfit_core.support.errors import ModelError


class MixtureLayout(Layout):
    """The weights come last. `grid` has, for each parameter, its unknown by level and component.

    An option may name one unknown, or a group of them: `mu`, or `a[treated]`. A group's value is
    one number for all, or an array whose first axis is the components.
    """

    def __init__(
        self, definition: MixtureDefinition, k: int, labels: Mapping[str, Sequence[str]]
    ) -> None:
        self.definition, self.k, self.is_plain, self.absent = definition, k, True, []
        self.has_levels = bool(labels)
        self.index: dict[str, int] = {}
        self.grid: dict[str, Codes] = {}
        # By the name that a component knows, the unknowns of all components.
        self.by_component: dict[str, Codes] = {}
        for family in (*definition.params, WEIGHT):
            names = (
                [f"{family}[{label}]" for label in labels[family]] if family in labels else [family]
            )
            own = family in definition.own or family == WEIGHT
            for name in names:
                self.by_component[name] = len(self.index) + np.arange(k) * own
                for full in [f"{name}[{j}]" for j in range(k)] if own else [name]:
                    self.index[full] = len(self.index)
            self.grid[family] = np.array([self.by_component[name] for name in names])
        self.size = len(self.index)
        self.names = dict(enumerate(self.index))
        self.weights = slice(self.size - k, self.size)
        self.groups = (
            {f: grid.T for f, grid in self.grid.items()} | self.by_component | self._arrays()
        )
        self.places = {name: group[group >= 0] for name, group in self.groups.items()}
        self.labels = dict.fromkeys(self.groups, ())

    def _arrays(self) -> dict[str, Codes]:
        """The unknowns of each named vector or matrix by component; -1 for an entry that is 0."""
        arrays = {}
        for statement in self.definition.statement.components:
            for name, names in statement.entries.items():
                (node,) = (arg for arg in statement.mean.args if arg.names == set(names))
                rows = [row.args for row in node.args] if node.args[0].args else [node.args]
                absent = np.full(self.k, -1)
                unknowns = np.array(
                    [[absent if e is ZERO else self.by_component[e.value] for e in r] for r in rows]
                ).transpose(2, 0, 1)
                arrays[name] = unknowns if node.args[0].args else unknowns[:, 0]
                if names[0] in self.definition.own and names != [name]:
                    arrays |= {f"{name}[{j}]": arrays[name][j] for j in range(self.k)}
        return arrays

    def entries(self, given: Any, option: str) -> Iterator[tuple[str, list[int], Any]]:
        """(name, unknowns, value) for an option, with arrays taken apart."""
        if option != "bounds" and hasattr(given, "items"):
            given = dict(
                pair for key, value in given.items() for pair in self._apart(key, value, option)
            )
        return super().entries(given, option)

    def _apart(self, key: Any, value: Any, option: str) -> list[tuple[Any, Any]]:
        if name_of(key) not in self.groups or not np.ndim(value):
            return [(key, value)]
        # A spherical covariance is a number for each component, and also a matrix.
        group = (self.by_component if np.ndim(value) == 1 else {}).get(
            name_of(key), self.groups[name_of(key)]
        )
        if np.shape(value) not in (group.shape, group.shape[1:]):
            raise ModelError(
                f"{option}[{name_of(key)!r}] has shape {np.shape(value)}, but must be a number "
                f"or have shape {group.shape}, with one entry for each component."
            )
        values = np.broadcast_to(value, group.shape)[group >= 0].tolist()
        return list(
            zip(map(self.names.__getitem__, group[group >= 0].tolist()), values, strict=True)
        )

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
        if not (low.sum() - 1e-9 <= 1 <= high.sum() + 1e-9 and (high > 0).all()):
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
        return np.append(theta[: -self.k], weights + missing * shares)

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

    def point(self, values: Any) -> Array:
        """A complete point from the user's values."""
        theta = super().point(values)
        weights = theta[self.weights]
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
            raise ModelError(f"The weights are {weights.tolist()}, but must be shares of 1.")
        return theta
