"""One column as a vector of float64."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence

import numpy as np

from symfit_core.support.data.kinds import Array, Foreign, Mask, type_has
from symfit_core.support.data.units import magnitude, units_in_use
from symfit_core.support.errors import DataError

# Columns up to this length are copied, so that a fit cannot change with the user's arrays.
MOST_COPIED_ROWS = 100_000
FLOAT = np.dtype(np.float64)
# Python's integers and fractions have no limit, and `float` raises for one far past this.
_FLOAT_LIMIT = 2**1023


def numeric(values: object, name: str) -> Array:
    """A contiguous float64 vector with NaN for what is missing. Large ones are not copied."""
    if type(values) is not np.ndarray or values.dtype is not FLOAT or values.ndim != 1:
        values = _as_floats(values, name)
    if len(values) <= MOST_COPIED_ROWS:
        return values.copy()
    return np.require(values, requirements=["C_CONTIGUOUS", "ALIGNED"])


def unwrapped(values: Foreign) -> Foreign:
    """The numbers of a quantity, or the array in a pandas column, which numpy is slow to get."""
    if units_in_use():
        values = magnitude(values)
    if type_has(type(values), "iloc") and values.ndim == 1 and isinstance(values.dtype, np.dtype):
        return values.values
    return values


def as_vector(values: object, name: str) -> np.ndarray:
    """A column as a flat array of its own type."""
    try:
        array = np.asarray(unwrapped(values))
    except TypeError:
        raise DataError(f"Column {name!r} has units in some rows only. Give it one.") from None
    except ValueError:
        raise DataError(f"Column {name!r} is ragged: each row must hold one value.") from None
    if array.ndim > 1 and array.size != max(array.shape):
        raise DataError(
            f"Column {name!r} has shape {array.shape}, but must have one value a row. "
            "Flatten every column with .ravel(), and give no two columns the same name."
        )
    return array.reshape(-1)


def _as_floats(values: object, name: str) -> Array:
    name = name.lstrip("\0")
    array = as_vector(values, name)
    if array.dtype.kind in "biuf":
        floats = array.astype(np.float64, copy=False)
    elif array.dtype.kind == "O":
        items = array.tolist()
        try:
            floats = np.array([_as_float(item) for item in items])
        except TypeError:
            raise _not_numbers(items, name) from None
    else:
        raise _not_numbers(array if len(array) else [array.dtype.type()], name)
    hidden = hidden_gaps(values)
    return floats if hidden is None else np.where(hidden, np.nan, floats)


def hidden_gaps(values: Foreign) -> Mask | None:
    """The missing rows of a masked array or an arrow dictionary, which numpy fills with values."""
    if np.ma.isMaskedArray(values):
        return np.ma.getmaskarray(values).reshape(-1)
    if is_categorical(values) and hasattr(values, "is_null"):
        return np.asarray(values.is_null())
    return None


def is_categorical(values: object) -> bool:
    """Whether a table declares a column to be a set of levels."""
    kind = values.dtype if hasattr(values, "dtype") else getattr(values, "type", "")
    if isinstance(kind, np.dtype):
        return False
    return str(kind).lower().startswith(("categor", "enum", "dict"))


def reads_as_number(text: str | bytes) -> bool:
    """Whether a piece of text spells a number."""
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_missing(item: object) -> bool:
    """Whether an item is None, or not plainly equal to itself, as NaN, NaT and pandas' NA are."""
    same = operator.eq(item, item)
    return (
        item is None
        or same is False
        or same is np.False_
        # NA and a masked value give themselves when compared.
        or (same is item and not isinstance(item, bool | np.bool_))
    )


def _as_float(item: Foreign) -> float:
    """One item as a float, or NaN if it is missing. Raises a TypeError if it is no real number."""
    is_number = isinstance(item, numbers.Number | np.bool_)
    if is_number and not isinstance(item, complex | np.timedelta64):
        return float(item) if abs(item) < _FLOAT_LIMIT or item != item else math.inf
    if is_missing(item):
        return math.nan
    raise TypeError


def _worst_row(items: Sequence[object] | np.ndarray) -> int:
    """The row to show. One stray word makes a file's whole column text, and is the cell to mend."""
    first = None
    for row, item in enumerate(items):
        try:
            _as_float(item)
        except TypeError:
            if not (isinstance(item, str | bytes) and reads_as_number(item)):
                return row
            first = row if first is None else first
    return first or 0


def _not_numbers(items: Sequence[object] | np.ndarray, name: str) -> DataError:
    """The error for a column that is not all numbers, with the cure for what it holds."""
    row = _worst_row(items)
    item = items[row]
    kind = type(item).__name__.lower()
    if isinstance(item, str | bytes):
        what = "text"
        cure = (
            "Convert it to numbers (pandas.to_numeric, or decimal=',' and na_values= when you read "
            f"the file). If it holds group labels, index a parameter by it: a[{name}]."
        )
    elif hasattr(item, "mjd"):
        what = "astropy's times"
        cure = "Take numbers from them, as with .mjd or (t - t[0]).sec."
    elif "date" in kind or "time" in kind:
        what = "dates or times"
        cure = "Convert it to numbers in a unit that you choose: (t - t.min()).dt.total_seconds()."
    elif "complex" in kind:
        what = "complex numbers"
        cure = "Fit the real and the imaginary part as two responses."
    else:
        what = f"a {type(item).__name__}"
        cure = "Each row must hold one real number."
    shown = repr(str(item)) if isinstance(item, str) else str(item)
    return DataError(f"Column {name!r} holds {what} ({shown[:60]} in row {row}). {cure}")
