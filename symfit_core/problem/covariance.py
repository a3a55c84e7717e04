"""The covariance of the estimates, and what the data leave undetermined, from the final factor."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from symfit_core.solvers.codes import DEPENDENT, LOOSE
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask, Matrix

# An unknown whose error is this many times what it would be alone is lost in rounding.
MOST_INFLATION = 1e13
# The rounding error of a flat direction's component, for each unit of its unknown's inflation.
_DIRECTION_ROUNDING = 4e-15
# An unknown follows a linear one if its component of their flat direction exceeds this multiple of
# its inflation, or the greater share; and never below the lesser share.
_FOLLOWS_BY_INFLATION = 1e-11
_FOLLOWS_SURELY = 1e-3
_FOLLOWS_BARELY = 1e-7
# It follows a nonlinear one if it moves by this share of the greater of its size and its error. Or
# if it moves by its error, unless that is within this share of the largest move, and so is noise.
_NOTABLE_MOVE = 1e-2
_MOVE_ROUNDING = 1e-9
# The multiples of the golden ratio are spread as evenly as any.
_GOLDEN = 0.618034
# A combination is a plain sum if each coefficient is this close to ±1. It is a product if each
# exponent is this close to a fraction with a small denominator, and within this factor of 1.
_UNIT_TOLERANCE = 1e-6
_FRACTION_TOLERANCE = 1e-4
_LARGEST_DENOMINATOR = 4
_LARGEST_EXPONENT = 10


class Covariance:
    """The covariance at the end of a run, for residuals of variance 1, given the held unknowns.

    With levels, the factors are sparse, and nothing grows faster than they do. An unknown's
    *scaled* value is its value times its entry of `norms`, the length of its Jacobian's column.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.held = run.held
        self.norms = np.where(run.column_norms > 0, run.column_norms, 1.0)

    @cached_property
    def _factor(self) -> Matrix:
        return self._run.factor.unpacked()

    @cached_property
    def _inverse(self) -> Matrix:
        return self._run.inverse_factor.unpacked(self.held == LOOSE)

    @cached_property
    def _basis(self) -> Matrix:
        """Orthonormal columns that span the factor's columns of the loose unknowns."""
        return self._factor @ self._inverse

    @cached_property
    def _inflations(self) -> Array:
        """Each unknown's error, over what it would be with the others known; 0 if it is held."""
        return np.nan_to_num(self._run.unit_errors * self.norms)

    def root(self) -> Matrix:
        """A matrix whose product with its transpose is the covariance. Held unknowns have zeros."""
        with np.errstate(over="ignore"):
            scaled = self._inverse / self.norms[:, None]
        return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()

    def factor(self) -> Matrix:
        """The triangular factor of the information, in the unknowns' own units."""
        return self._factor * self.norms

    def times(self, vector: Array) -> Array:
        """The covariance times a vector."""
        product: Array = self._inverse @ (self._inverse.T @ (vector / self.norms))
        return product / self.norms

    def _regressed(self, target: Array) -> Array:
        """The scaled unknowns that best reproduce a change in the fitted values."""
        result: Array = self._inverse @ (self._basis.T @ target)
        return result

    def full_step(self) -> Array:
        """The Gauss-Newton step from the final point."""
        with np.errstate(over="ignore"):
            return self._regressed(self._run.factor.right_side) / self.norms

    def flat_direction(self, weights: Array) -> Array:
        """A change in the unknowns that leaves the fit as it is, given that of the dependent ones.

        Both are scaled, and components within rounding of 0 are 0.
        """
        direction = weights - self._regressed(self._factor @ weights)
        noise = _DIRECTION_ROUNDING * self._inflations * abs(weights).max()
        return np.where(abs(direction) > noise, direction, 0)

    def undetermined(self, linear: Mask) -> Codes:
        """The unknowns that can change without changing the fit, given which ones are linear."""
        run, inflations = self._run, self._inflations
        dependent = self.held == DEPENDENT
        found = dependent | (inflations > MOST_INFLATION)
        weights = irregular(dependent)

        # A linear parameter can go any distance, and takes along all that it moves at all.
        unlimited = linear | (run.theta == 0)
        least = np.clip(_FOLLOWS_BY_INFLATION * inflations, _FOLLOWS_BARELY, _FOLLOWS_SURELY)
        found |= abs(self.flat_direction(weights * unlimited)) > least

        # Any other changes by about its own size. What counts is how far the rest move meanwhile.
        moved = abs(self.flat_direction(weights * abs(run.theta) * self.norms))
        errors = math.sqrt(run.cost_scale / run.objective.row_sum.rows) * inflations
        found |= moved > _NOTABLE_MOVE * np.maximum(abs(run.theta) * self.norms, errors)
        found |= moved > errors + _MOVE_ROUNDING * moved.max()
        return np.flatnonzero(found)


def dense(matrix: Matrix) -> Array:
    """A matrix that may be sparse, as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def root_of(matrix: Array) -> Array:
    """R such that R @ R.T is a positive semi-definite matrix, whose entries are of like size."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def irregular(chosen: Mask | Array) -> Array:
    """`chosen` times weights between 1 and 2, so irregular that no two directions cancel."""
    weights: Array = 1 + np.arange(len(chosen)) ** 2 * _GOLDEN % 1
    return weights * chosen


def combinations(
    directions: dict[int, Array], theta: Array, names: dict[int, str], linear: Mask
) -> list[str]:
    """The combinations that the data do determine, each as a text such as "a*b = 2.5".

    `directions` has the flat direction for a unit change in each dependent unknown.
    """
    involved = np.flatnonzero(np.any([direction != 0 for direction in directions.values()], axis=0))
    found = []
    for i in involved.tolist():
        if i not in directions:
            slopes = {j: -direction[i] for j, direction in directions.items() if direction[i]}
            found.append(_combination(i, slopes, theta, names, linear))
    return found


def _combination(
    i: int, slopes: dict[int, float], theta: Array, names: dict[int, str], linear: Mask
) -> str:
    """The sum or product that stays the same if unknown i falls by `slopes` as the others rise."""
    with np.errstate(all="ignore"):
        powers = {j: _simple_fraction(slope * theta[j] / theta[i]) for j, slope in slopes.items()}
    simple = {j: power for j, power in powers.items() if power}
    all_linear = all(linear[j] for j in (i, *slopes))
    is_plain_sum = all_linear or all(abs(abs(s) - 1) < _UNIT_TOLERANCE for s in slopes.values())
    is_product = len(simple) == len(slopes) and not all_linear
    if is_product:
        text = "".join(_factor_text(names[j], power) for j, power in simple.items())
        value = theta[i] * np.prod([theta[j] ** float(power) for j, power in simple.items()])
    else:
        text = "".join(_term_text(names[j], slope) for j, slope in slopes.items())
        value = theta[i] + sum(slope * theta[j] for j, slope in slopes.items())
    # Where the estimates are equal, a sum and a product have the same flat direction.
    if is_plain_sum == is_product:
        text += " (near these estimates)"
    return f"{names[i]}{text} = {value:.6g}"


def _simple_fraction(value: float) -> Fraction | None:
    if not 1 / _LARGEST_EXPONENT < abs(value) < _LARGEST_EXPONENT:
        return None
    fraction = Fraction(value).limit_denominator(_LARGEST_DENOMINATOR)
    return fraction if abs(fraction - value) < _FRACTION_TOLERANCE else None


def _factor_text(name: str, power: Fraction) -> str:
    size = abs(power)
    text = f"*{name}" if power > 0 else f"/{name}"
    if size == 1:
        return text
    return f"{text}**{size}" if size.denominator == 1 else f"{text}**({size})"


def _term_text(name: str, slope: float) -> str:
    sign = "+" if slope > 0 else "-"
    size = f"{abs(slope):.6g}"
    return f" {sign} {name}" if size == "1" else f" {sign} {size}*{name}"
