"""Seeded folds for cross-validation, and the mean of errors over them."""

from __future__ import annotations

import numpy as np

from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes, Data, PerRow, Seed
from symfit_core.support.errors import DataError, ModelError


def folds_of(
    rows: Codes, count: int, seed: Seed, data: Data | None = None, by: PerRow | None = None
) -> Codes:
    """A fold from 0 to `count` - 1 for each of some rows of the data, in the narrowest integers.

    The groups of `by`, which is a column or its name, stay whole.
    """
    if not (hasattr(count, "__index__") and count >= 2):
        raise ModelError(f"folds={count!r} must be a whole number, 2 or more.")
    groups = None
    units = len(rows)
    if by is not None:
        codes = tables.labelled(tables.named_or_given(data, by), "by")[1]
        if len(codes) <= rows.max(initial=0):
            raise DataError(f"by has {len(codes)} values, but must have one for each row.")
        bad = np.flatnonzero(codes[rows] < 0)
        if len(bad):
            raise tables.missing_value("by", np.nan, rows[bad])
        distinct, groups = np.unique(codes[rows], return_inverse=True)
        units = len(distinct)
    if count > units:
        what = "rows" if by is None else "groups"
        raise DataError(
            f"There are {units} {what}, too few for {count} folds. Pass folds={units} or fewer."
        )
    folds = (np.arange(units) % count).astype(np.min_scalar_type(count))
    folds = folds[np.random.default_rng(seed).permutation(units)]
    return folds if groups is None else folds[groups]


@np.errstate(invalid="ignore")
def mean_and_error(errors: Array, sizes: Array | Codes) -> tuple[Array, Array]:
    """The mean of each column of `errors`, and its standard error.

    Each row is a fold, and is weighted by its number of observations in `sizes`.
    """
    mean = np.average(errors, axis=0, weights=sizes)
    variance = np.average((errors - mean) ** 2, axis=0, weights=sizes)
    return mean, np.sqrt(variance / (len(sizes) - 1))
