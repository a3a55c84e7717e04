"""The covariance of measured inputs, as people give it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.support.data import Array, ByName, Foreign, Mask, Number, holds_units, name_of
from symfit_core.support.errors import DataError, listing, suggestion

# A matrix, a vector of variances, a pandas table, or entries by name and by pair of names.
Uncertainty: TypeAlias = ArrayLike | ByName[Number]
# A matrix that was typed in with a few digits is symmetric to this share.
_ASYMMETRY = 1e-6
# Rounding may take a correlation past 1, or an eigenvalue of the correlations below 0, by this.
_ROUNDING = 1e-9


def covariance_of(given: Uncertainty | None, names: list[str], option: str) -> Array:
    """A checked matrix in the order of the names. The option "sigma" holds standard deviations."""
    size = len(names)
    if given is None:
        return np.zeros((size, size))
    is_sigma = option == "sigma"
    matrix = _numbers(given, names, option)
    if matrix.shape == (size,) or (matrix.ndim == 0 and (size == 1 or is_sigma)):
        matrix = np.diag(np.full(size, matrix))
    if matrix.shape != (size, size) or (is_sigma and not _is_diagonal(matrix)):
        wanted = "one for each" if is_sigma else f"a {size} x {size} covariance matrix"
        raise DataError(
            f"{option} has shape {matrix.shape}, but the inputs {listing(names)} need {wanted}."
        )
    _check(matrix, names, option)
    return matrix**2 if is_sigma else (matrix + matrix.T) / 2


def _is_diagonal(matrix: Array) -> bool:
    return bool(np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()))


def _numbers(given: Uncertainty, names: list[str], option: str) -> Array:
    if holds_units(given):
        raise DataError(f"{option} has units, but must be plain numbers in those of the values.")
    try:
        if isinstance(given, Mapping):
            return _from_entries(given, names, option)
        return np.array(_by_labels(given, names) if hasattr(type(given), "loc") else given, float)
    except DataError:
        raise
    except (TypeError, ValueError):
        raise DataError(f"{option} must hold only numbers, in rows of equal length.") from None


def _by_labels(table: Foreign, names: list[str]) -> Foreign:
    """A pandas series or frame in the order of the names, if those are its labels."""
    labels = {name_of(label): label for label in table.index}
    if labels.keys() != set(names):
        return table
    order = [labels[name] for name in names]
    has_named_columns = table.ndim > 1 and set(table.columns) == set(order)
    return table.loc[order, order] if has_named_columns else table.loc[order]


def _from_entries(given: ByName[Number], names: list[str], option: str) -> Array:
    matrix = np.zeros((len(names), len(names)))
    places = {name: i for i, name in enumerate(names)}
    entries = {
        tuple(map(name_of, key if isinstance(key, tuple) else (key, key))): value
        for key, value in given.items()
    }
    for (first, second), value in entries.items():
        if unknown := {first, second} - places.keys():
            name = min(unknown, key=str)
            raise DataError(
                f"{option} names {name!r}, which is not in values.{suggestion(name, names)}"
            )
        matrix[places[first], places[second]] = value
        matrix[places[second], places[first]] = entries.get((second, first), value)
    return matrix


def _check(matrix: Array, names: list[str], option: str) -> None:
    """Raise, naming the first entry at fault, unless a matrix could be a covariance."""

    def refuse(is_bad: Mask, reason: str) -> None:
        if not is_bad.any():
            return
        a, b = np.argwhere(is_bad)[0].tolist()
        place = names[a] if a == b else f"{names[a]} and {names[b]}"
        kind = "is not valid" if option == "sigma" else "is not a covariance matrix"
        raise DataError(f"{option} {kind}: its entry for {place} is {matrix[a, b]:g}, {reason}.")

    refuse(~np.isfinite(matrix), "but must be finite")
    refuse(np.diag(matrix.diagonal() < 0), "but cannot be negative")
    if _is_diagonal(matrix):
        return
    sizes = np.sqrt(matrix.diagonal())
    scales = np.outer(sizes, sizes)
    is_asymmetric = abs(matrix - matrix.T) > _ASYMMETRY * scales
    refuse(is_asymmetric, "but another on the other side of the diagonal")
    refuse(abs(matrix) > (1 + _ROUNDING) * scales, "which makes a correlation beyond 1")
    least = np.linalg.eigvalsh(matrix / np.where(scales > 0, scales, 1))[0]
    if least < -_ROUNDING:
        raise DataError(
            f"{option} is not a covariance matrix: it must be positive semi-definite, but its "
            f"correlations have the eigenvalue {least:.3g}. They contradict one another."
        )
