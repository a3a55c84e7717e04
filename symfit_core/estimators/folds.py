"""Seeded folds for cross-validation, and the mean of errors over them."""

from __future__ import annotations

from typing import Any

import numpy as np

from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError, ModelError


def folds_of(rows: Codes, count: Any, seed: Any, data: Any = None, by: Any = None) -> Any:
    """A fold for each of some rows of the data. The groups of `by` stay whole."""
    if not (hasattr(count, "__index__") and count >= 2):
        raise ModelError(f"folds={count!r} must be a whole number, 2 or more.")
    groups, units, what = None, len(rows), "rows"
    if by is not None:
        codes = tables.labelled(tables.named_or_given(data, by), "by")[1]
        if len(codes) <= rows.max(initial=0):
            raise DataError(f"by has {len(codes)} values, but must have one for each row.")
        if len(bad := np.flatnonzero(codes[rows] < 0)):
            raise tables.missing_value("by", np.nan, rows[bad])
        distinct, groups = np.unique(codes[rows], return_inverse=True)
        units, what = len(distinct), "groups"
    if count > units:
        raise DataError(
            f"There are {units} {what}, too few for {count} folds. Pass folds={units} or fewer."
        )
    folds = (np.arange(units) % count).astype(np.min_scalar_type(count))
    folds = folds[np.random.default_rng(seed).permutation(units)]
    return folds if groups is None else folds[groups]


@np.errstate(invalid="ignore")
def mean_and_error(errors: Array, sizes: Any) -> tuple[Array, Array]:
    """Over folds, which are the rows of `errors`, each weighed by its size."""
    mean = np.average(errors, axis=0, weights=sizes)
    return mean, np.sqrt(np.average((errors - mean) ** 2, axis=0, weights=sizes) / (len(sizes) - 1))
