"""The covariance of measured inputs, as people give it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from symfit_core.support.data import Array, holds_units, name_of
from symfit_core.support.errors import DataError, listing, suggestion


def covariance_of(given: Any, names: list[str], option: str) -> Array:
    """A checked matrix in the order of the names. The option "sigma" holds standard deviations."""
    size = len(names)
    if given is None:
        return np.zeros((size, size))
    if holds_units(given):
        raise DataError(f"{option} has units, but must be plain numbers in those of the values.")
    if hasattr(type(given), "loc") and set(map(name_of, given.index)) == set(names):
        # A pandas table is read by its labels.
        order = [{name_of(label): label for label in given.index}[name] for name in names]
        given = (
            given.loc[order]
            if given.ndim == 1 or set(given.columns) != set(order)
            else given.loc[order, order]
        )
    try:
        matrix = (
            _from_entries(given, names, option)
            if isinstance(given, Mapping)
            else np.array(given, float)
        )
    except (TypeError, ValueError) as error:
        raise (
            error
            if isinstance(error, DataError)
            else DataError(f"{option} must hold only numbers, in rows of equal length.")
        ) from None
    if matrix.shape == (size,) or (matrix.ndim == 0 and (size == 1 or option == "sigma")):
        matrix = np.diag(np.full(size, matrix))
    if matrix.shape != (size, size) or (
        option == "sigma" and np.count_nonzero(matrix) > np.count_nonzero(matrix.diagonal())
    ):
        wanted = "one for each" if option == "sigma" else f"a {size} x {size} covariance matrix"
        raise DataError(
            f"{option} has shape {matrix.shape}, but the inputs {listing(names)} need {wanted}."
        )
    _check(matrix, names, option)
    return matrix**2 if option == "sigma" else (matrix + matrix.T) / 2


def _from_entries(given: Mapping[Any, Any], names: list[str], option: str) -> Array:
    matrix, places = np.zeros((len(names), len(names))), {name: i for i, name in enumerate(names)}
    entries = {
        tuple(map(name_of, key if isinstance(key, tuple) else (key, key))): v
        for key, v in given.items()
    }
    for (first, second), value in entries.items():
        for name in {first, second} - places.keys():
            raise DataError(
                f"{option} names {name!r}, which is not in values.{suggestion(name, names)}"
            )
        matrix[places[first], places[second]] = value
        matrix[places[second], places[first]] = entries.get((second, first), value)
    return matrix


def _check(matrix: Array, names: list[str], option: str) -> None:
    def refuse(bad: Any, reason: str) -> None:
        for a, b in np.argwhere(bad)[:1].tolist() if bad.any() else ():
            place = names[a] if a == b else f"{names[a]} and {names[b]}"
            kind = "is not valid" if option == "sigma" else "is not a covariance matrix"
            raise DataError(
                f"{option} {kind}: its entry for {place} is {matrix[a, b]:g}, {reason}."
            )

    refuse(~np.isfinite(matrix), "but must be finite")
    refuse(np.diag(matrix.diagonal() < 0), "but cannot be negative")
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        return
    sizes = np.sqrt(matrix.diagonal())
    scales = np.outer(sizes, sizes)
    refuse(abs(matrix - matrix.T) > 1e-6 * scales, "but another on the other side of the diagonal")
    refuse(abs(matrix) > (1 + 1e-9) * scales, "which makes a correlation beyond 1")
    if (least := np.linalg.eigvalsh(matrix / np.where(scales > 0, scales, 1))[0]) < -1e-9:
        raise DataError(
            f"{option} is not a covariance matrix: it must be positive semi-definite, but its "
            f"correlations have the eigenvalue {least:.3g}. They contradict one another."
        )
