"""The covariance of the estimates, and what the data leave undetermined, from the final factor."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from symfit_core.solvers.codes import DEPENDENT, LOOSE
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes

# An unknown whose error is this many times what it would be alone is lost in rounding.
MOST_INFLATION = 1e13


class Covariance:
    """For residuals of variance 1, and given the unknowns that are held.

    With levels, the factors are sparse, and nothing grows faster than they do.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.row_sum = run, run.objective.row_sum
        self.held = run.held
        self.norms = np.where(run.column_norms > 0, run.column_norms, 1.0)

    @cached_property
    def _factor(self) -> Any:
        return self.run.factor.unpacked()

    @cached_property
    def _inverse(self) -> Any:
        return self.run.inverse_factor.unpacked(self.held == LOOSE)

    @cached_property
    def _basis(self) -> Any:
        return self._factor @ self._inverse

    def root(self) -> Any:
        """A matrix whose product with its transpose is the covariance. Held unknowns have zeros."""
        with np.errstate(over="ignore"):
            scaled = self._inverse / self.norms[:, None]
        return scaled.tocsr() if self.row_sum.shape.blocked else scaled

    def factor(self) -> Any:
        """The triangular factor of the information, in the unknowns' own units."""
        return self._factor * self.norms

    def times(self, vector: Array) -> Array:
        """The matrix times a vector."""
        product: Array = self._inverse @ (self._inverse.T @ (vector / self.norms))
        return product / self.norms

    def _regressed(self, target: Array) -> Array:
        """The scaled unknowns that best reproduce a change in the fitted values."""
        result: Array = self._inverse @ (self._basis.T @ target)
        return result

    def full_step(self) -> Array:
        """The Gauss-Newton step from the final point."""
        with np.errstate(over="ignore"):
            return self._regressed(self.run.factor.right_side) / self.norms

    def flat_direction(self, weights: Array) -> Array:
        """A change in the unknowns that leaves the fit as it is, given that of the dependent ones.

        Both are in scaled units, and components within rounding of 0 are 0.
        """
        direction = weights - self._regressed(self._factor @ weights)
        noise = 4e-15 * np.nan_to_num(self.run.unit_errors * self.norms) * abs(weights).max()
        return np.where(abs(direction) > noise, direction, 0)

    def undetermined(self, linear: Any) -> Codes:
        """The unknowns that can change without changing the fit."""
        theta, errors = self.run.theta, self.run.unit_errors
        dependent, inflations = self.held == DEPENDENT, np.nan_to_num(errors * self.norms)
        found = dependent | (inflations > MOST_INFLATION)
        weights = irregular(dependent)
        unlimited = linear | (theta == 0)
        # A linear parameter can go any distance, and takes along all that it moves at all.
        found |= abs(self.flat_direction(weights * unlimited)) > np.clip(
            1e-11 * inflations, 1e-7, 1e-3
        )
        # Any other changes by about its own size. What counts is how far the rest move meanwhile.
        moved = abs(self.flat_direction(weights * abs(theta) * self.norms))
        deviation = math.sqrt(self.run.cost_scale / self.row_sum.rows)
        return np.flatnonzero(
            found
            | (moved > 1e-2 * np.maximum(abs(theta) * self.norms, deviation * inflations))
            | (moved > deviation * inflations + 1e-9 * moved.max())
        )


def dense(matrix: Any) -> Array:
    """A matrix that may be sparse, as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def root_of(matrix: Array) -> Array:
    """A root of a positive semi-definite matrix whose entries are of like size."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def irregular(chosen: Any) -> Array:
    """Weights for some directions, so irregular that no two cancel."""
    return chosen * (1 + np.arange(len(chosen)) ** 2 * 0.618034 % 1)


def combinations(
    directions: dict[int, Array], theta: Array, names: dict[int, str], linear: Any
) -> list[str]:
    """What stays the same along flat directions, each given for a unit change in one unknown."""
    found = []
    involved = np.flatnonzero(np.any([direction != 0 for direction in directions.values()], axis=0))
    for i in (i for i in involved.tolist() if i not in directions):
        slopes = {j: -direction[i] for j, direction in directions.items() if direction[i]}
        with np.errstate(all="ignore"):
            powers = {j: slope * theta[j] / theta[i] for j, slope in slopes.items()}
        simple = {j: _simple_fraction(power) for j, power in powers.items()}
        all_linear = all(linear[j] for j in (i, *slopes))
        plain_sum = all_linear or all(abs(abs(s) - 1) < 1e-6 for s in slopes.values())
        is_product = all(simple.values()) and not all_linear
        if is_product:
            text = names[i] + "".join(
                _factor_text(names[j], power) for j, power in simple.items() if power
            )
            value = theta[i] * np.prod(
                [np.float64(theta[j]) ** float(p or 0) for j, p in simple.items()]
            )
        else:
            text = names[i] + "".join(_term_text(names[j], slope) for j, slope in slopes.items())
            value = theta[i] + sum(slope * theta[j] for j, slope in slopes.items())
        # Where the estimates are equal, a sum and a product have the same flat direction.
        text += "" if plain_sum != is_product else " (near these estimates)"
        found.append(f"{text} = {value:.6g}")
    return found


def _simple_fraction(value: float) -> Fraction | None:
    if not 0.1 < abs(value) < 10:
        return None
    fraction = Fraction(value).limit_denominator(4)
    return fraction if abs(fraction - value) < 1e-4 else None


def _factor_text(name: str, power: Fraction) -> str:
    size = abs(power)
    exponent = "" if size == 1 else f"**{size}" if size.denominator == 1 else f"**({size})"
    return f"{'*' if power > 0 else '/'}{name}{exponent}"


def _term_text(name: str, slope: float) -> str:
    size = f"{abs(slope):.6g}"
    return f" {'+' if slope > 0 else '-'} {name if size == '1' else f'{size}*{name}'}"
