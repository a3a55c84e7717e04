"""The delta method: from the gradients of quantities to their standard errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.support.data import Array, Codes, Matrix

if TYPE_CHECKING:
    from symfit_core.estimators.optimum import Optimum

# A quantity moves along a flat direction unless its slopes there cancel to this share of their sum.
_CANCELLED = 1e-6
_UNDERFLOW = 1e-300


def gradient_rows(
    slopes: Iterable[Array], unknowns: Sequence[int | Codes], count: int, size: int
) -> Matrix:
    """A count x size Jacobian from the slope by each symbol, and the unknown that each symbol is.

    A symbol may be another unknown in each row, which makes the matrix sparse. One with a negative
    place is a constant, and is left out.
    """
    pairs = [(slope, i) for slope, i in zip(slopes, unknowns, strict=True) if _is_free(i)]
    if not any(np.ndim(i) for _, i in pairs):
        matrix = np.zeros((size, count))
        for slope, i in pairs:
            matrix[i] += slope
        return matrix.T
    from scipy.sparse import csr_array

    entries = np.concatenate([np.broadcast_to(slope, count) for slope, _ in pairs])
    columns = np.concatenate([np.broadcast_to(i, count) for _, i in pairs])
    rows = np.tile(np.arange(count), len(pairs))
    return csr_array((entries, (rows, columns)), (count, size))


def _is_free(unknown: int | Codes) -> bool:
    return bool((unknown >= 0).all() if isinstance(unknown, np.ndarray) else unknown >= 0)


@np.errstate(all="ignore")
def errors_along(optimum: Optimum, gradients: Matrix, root: Matrix | None = None) -> Array:
    """The standard errors of some quantities, given a gradient by the point in each row.

    `root` is a root of the covariance, by default the optimum's own. A quantity that the data
    determine has a finite error even if its parameters have none. One that rests only on parameters
    at their bounds, or on the place of a jump, has NaN.
    """
    spread = gradients @ (optimum.root if root is None else root)
    errors: Array = np.sqrt((spread * spread).sum(axis=1))
    point_errors = optimum.point_errors
    if np.isfinite(point_errors).all():
        return errors
    sizes = abs(gradients)
    errors[(errors == 0) & (sizes @ np.isnan(point_errors) > 0)] = math.nan
    is_lost = np.zeros(len(point_errors))
    is_lost[optimum.divergent] = 1
    is_undetermined = sizes @ is_lost > 0
    if optimum.null_direction is not None:
        flat = np.pad(optimum.null_direction, (0, len(point_errors) - len(optimum.null_direction)))
        uncancelled = sizes @ (abs(flat) * np.isinf(point_errors))
        is_undetermined |= abs(gradients @ flat) > _CANCELLED * uncancelled + _UNDERFLOW
        is_undetermined &= sizes @ np.isinf(point_errors) > 0
    errors[is_undetermined] = math.inf
    return errors
