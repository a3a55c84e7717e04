"""The errors for columns that have gaps, differ in length or have changed."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from symfit_core.support.data.kinds import Array, Codes
from symfit_core.support.errors import DataError, listing


def changed_data() -> DataError:
    """The error for large columns that were overwritten after a fit."""
    return DataError(
        "The data have changed since this fit, which refers to large columns instead of "
        "copying them. Fit again, or pass copies of arrays that you will overwrite."
    )


def unequal_lengths(sizes: Mapping[str, int]) -> DataError:
    """The error for columns that do not line up."""
    described = listing(f"{name.lstrip(chr(0))!r} has {size}" for name, size in sizes.items())
    return DataError(f"The columns must have the same number of rows, but {described}.")


def check_finite(columns: Mapping[str, Array], rows: Codes | None = None) -> None:
    """Raise for the first value that is NaN or infinite. `rows` gives the user's row numbers."""
    for name, values in columns.items():
        if len(values) and not math.isfinite(float(values.min()) + float(values.max())):
            bad = np.flatnonzero(~np.isfinite(values))
            if len(bad):
                raise missing_value(name, values[bad[0]], bad if rows is None else rows[bad])


def missing_value(name: str, value: float, bad_rows: Codes) -> DataError:
    """The error for a column with gaps or infinities."""
    others = f", and not finite in {len(bad_rows) - 1} more" if len(bad_rows) > 1 else ""
    if math.isnan(value):
        what = "missing (NaN)"
        cure = 'Pass missing="drop" to leave such rows out.'
    else:
        what = str(value)
        cure = "Correct the value or remove the row."
    return DataError(f"Column {name!r} is {what} in row {bad_rows[0]} (from 0){others}. {cure}")
