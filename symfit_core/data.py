"""Columns as people hold them, turned into float64 arrays and level codes."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symfit_core.errors import DataError, listing, suggestion

Array = NDArray[np.float64]
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]

# Columns up to this length are copied, so that a fit cannot change with the user's arrays.
MOST_COPIED_ROWS = 100_000
_FLOAT = np.dtype(np.float64)
_FRAME_TYPES: set[type] = set()


def name_of(key: Any) -> str:
    """The name behind a string, a sympy symbol or an indexed base."""
    return key if type(key) is str else key.name if getattr(key, "is_Dummy", False) else str(key)


def column_keys(data: Any) -> dict[str, Any]:
    """For each column's name, the key under which the table holds it."""
    if isinstance(data, Mapping):
        keys = list(data)
    elif isinstance(data, np.ndarray | np.void) and data.dtype.names:
        keys = list(data.dtype.names)
    else:
        keys = _frame_columns(data)
    return {name_of(key): key for key in keys}


def is_lazy(data: Any) -> bool:
    """Whether a table, or a column of it, is one of Dask's."""
    if type(data) is dict:
        return any(type(column) is not np.ndarray and _is_dask(column) for column in data.values())
    return _is_dask(data)


def _is_dask(thing: Any) -> bool:
    return hasattr(type(thing), "to_delayed") or (
        hasattr(type(thing), "__dask_graph__") and thing.__dask_graph__() is not None
    )


def _frame_columns(data: Any) -> list[Any]:
    # narwhals takes several times as long as a small fit, so it is asked once for each type.
    if type(data) not in _FRAME_TYPES and not (hasattr(type(data), "columns") and _is_dask(data)):
        import narwhals as nw

        if not nw.dependencies.is_into_dataframe(data):
            cure = " Call .collect() on it first." if hasattr(type(data), "collect") else ""
            raise DataError(
                f"The data are a {type(data).__name__}, but must have named columns: a data frame, "
                f"a structured array, or a mapping such as {{'x': x, 'y': y}}.{cure}"
            )
        _FRAME_TYPES.add(type(data))
    names = data.column_names if hasattr(type(data), "column_names") else data.columns
    return names if isinstance(names, list) else names.tolist()


def columns(data: Any, names: Collection[str]) -> dict[str, Any]:
    """Some columns, in whatever form the table holds them."""
    if type(data) is dict or type(data) in _FRAME_TYPES:
        try:
            if len(names) > 8 and _is_one_matrix(data):
                # pandas takes a hundred times as long to give a column as numpy does.
                whole = dict(zip(data.columns.tolist(), data.to_numpy().T, strict=True))
                return {name: whole[name] for name in names}
            return {name: data[name] for name in names}
        except Exception:  # Each library has an error of its own; the right one is raised below.
            pass
    keys = column_keys(data)
    for name in names:
        if name not in keys:
            raise DataError(
                f"The data have no column {name!r}.{suggestion(name, keys)} Their columns are "
                f"{listing((repr(key) for key in keys if key[:1] != chr(0)), 20)}."
            )
    return {name: data[keys[name]] for name in names}


def _is_one_matrix(data: Any) -> bool:
    """Whether a pandas frame holds only doubles, and few enough of them to copy."""
    is_small = hasattr(type(data), "iloc") and len(data) <= 5_000 and data.columns.is_unique
    return is_small and all(kind is _FLOAT for kind in data.dtypes)


def plain_columns(data: Any, names: Collection[str]) -> tuple[dict[str, Array], int] | None:
    """The columns and their length, if all are plainly vectors of numbers, and of one length."""
    found, count = {}, -1
    is_frame = type(data) is not dict
    if is_frame and not (type(data) in _FRAME_TYPES and hasattr(type(data), "to_numpy")):
        return None
    table: Any = columns(data, names) if is_frame else data
    for name in names:
        values = table.get(name)
        if is_frame and (values := values.to_numpy()).dtype.kind not in "fi":
            return None
        if type(values) is not np.ndarray or values.ndim != 1 or -1 != count != len(values):
            return None
        count = len(values)
        is_usual = values.dtype is _FLOAT and count <= MOST_COPIED_ROWS
        found[name] = values.copy() if is_usual else numeric(values, name)
    return found, count


def named_or_given(data: Any, option: Any) -> Any:
    """The column that an option names, as a string or a symbol; otherwise the option itself."""
    if isinstance(option, str) or getattr(type(option), "is_Symbol", False) is True:
        return columns(data, [str(option)])[str(option)]
    return option


class Overlay(Mapping[str, Any]):
    """Some columns in front of the user's table."""

    def __init__(self, own: dict[str, Any], data: Any) -> None:
        self.own, self.data, self.keys_of_data = own, data, column_keys(data)

    def __getitem__(self, name: str) -> Any:
        return self.own[name] if name in self.own else self.data[self.keys_of_data[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys_of_data | self.own)

    def __len__(self) -> int:
        return len(self.keys_of_data | self.own)


def numeric(values: Any, name: str) -> Array:
    """A contiguous float64 vector with NaN for what is missing. Large ones are not copied."""
    if type(values) is not np.ndarray or values.dtype is not _FLOAT or values.ndim != 1:
        values = _as_floats(values, name)
    array: Array = values
    if len(array) <= MOST_COPIED_ROWS:
        return array.copy()
    return np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])


def unwrapped(values: Any) -> Any:
    """The array inside a pandas column, which numpy would take ten times as long to get."""
    return (
        values.values
        if hasattr(type(values), "iloc")
        and isinstance(values.dtype if values.ndim == 1 else None, np.dtype)
        else values
    )


def _as_vector(values: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(unwrapped(values))
    except ValueError:
        raise DataError(f"Column {name!r} is ragged: each row must hold one value.") from None
    if array.ndim > 1 and array.size != max(array.shape):
        raise DataError(
            f"Column {name!r} has shape {array.shape}, but must have one value a row. "
            "Flatten every column with .ravel(), and give no two columns the same name."
        )
    return array.reshape(-1)


def _as_floats(values: Any, name: str) -> Array:
    name = name.lstrip("\0")
    array = _as_vector(values, name)
    if array.dtype.kind in "biuf":
        floats = array.astype(np.float64, copy=False)
    elif array.dtype.kind == "O":
        floats = np.array([_as_float(item, name, row) for row, item in enumerate(array.tolist())])
    else:
        words = (row for row, item in enumerate(array) if not reads_as_number(item))
        row = next(words, 0) if array.dtype.kind in "US" else 0
        raise _not_a_number(array[row] if len(array) else array.dtype.type(), name, row)
    hidden = _hidden_gaps(values)
    return floats if hidden is None else np.where(hidden, np.nan, floats)


def _hidden_gaps(values: Any) -> NDArray[np.bool_] | None:
    """The missing rows of a masked array or an arrow dictionary, which numpy fills with values."""
    if np.ma.isMaskedArray(values):
        return np.ma.getmaskarray(values).reshape(-1)
    return (
        np.asarray(values.is_null())
        if is_categorical(values) and hasattr(values, "is_null")
        else None
    )


def reads_as_number(text: Any) -> bool:
    """Whether a piece of text spells a number."""
    try:
        float(text)
    except ValueError:
        return False
    return True


def _is_missing(item: Any) -> bool:
    """None, and whatever is not plainly equal to itself: NaN, NaT, pandas' NA, a masked value."""
    same = operator.eq(item, item)
    return (
        item is None
        or same is False
        or same is np.False_
        or (same is item and not isinstance(item, bool | np.bool_))
    )


def _as_float(item: Any, name: str, row: int) -> float:
    if isinstance(item, numbers.Number | np.bool_) and not isinstance(
        item, complex | np.timedelta64
    ):
        return float(item) if abs(item) < 2**1023 or item != item else math.inf  # type: ignore
    if _is_missing(item):
        return math.nan
    raise _not_a_number(item, name, row)


def _not_a_number(item: Any, name: str, row: int) -> DataError:
    kind = type(item).__name__.lower()
    if isinstance(item, str | bytes):
        what = "text"
        cure = (
            "Convert it to numbers (pandas.to_numeric, or decimal=',' and na_values= when you read "
            f"the file). If it holds group labels, index a parameter by it: a[{name}]."
        )
    elif "date" in kind or "time" in kind:
        what = "dates or times"
        cure = "Convert it to numbers in a unit that you choose: (t - t.min()).dt.total_seconds()."
    elif "complex" in kind:
        what, cure = "complex numbers", "Fit the real and the imaginary part as two responses."
    else:
        what, cure = f"a {type(item).__name__}", "Each row must hold one real number."
    shown = repr(str(item)) if isinstance(item, str) else str(item)
    return DataError(f"Column {name!r} holds {what} ({shown[:60]} in row {row}). {cure}")


def labelled(values: Any, name: str) -> tuple[list[str], Codes]:
    """The levels of a column in order, and each row's place among them; -1 where it is missing."""
    array = _as_vector(
        np.array(values, object) if isinstance(values, list | tuple) else values, name
    )
    if (
        array.dtype.kind == "f"
        and np.isnan(array).any()
        and np.nanmax(abs(array), initial=0) >= 2**53
    ):
        # Whole numbers with gaps come to numpy as floats, which would merge long identifiers.
        array = np.array(
            values.to_pylist() if hasattr(values, "to_pylist") else list(values), object
        )
    if array.dtype.kind == "O":
        items = array.tolist()
        try:
            places = {item: i for i, item in enumerate(dict.fromkeys(items))}
        except TypeError:
            raise DataError(f"Column {name!r} must hold one plain label in each row.") from None
        distinct = list(places)
        codes = np.fromiter(map(places.__getitem__, items), np.intp, len(items))
    else:
        unique, codes = np.unique(array, return_inverse=True)
        distinct = list(unique)
    present = [i for i, item in enumerate(distinct) if not _is_missing(item)]
    declared = {item: i for i, item in enumerate(_declared_order(values))}
    present.sort(key=lambda i: (declared.get(distinct[i], 0), _sort_key(distinct[i])))
    labels = [label_of(distinct[i]) for i in present]
    if len(set(labels)) < len(labels):
        twin = next(label for label in labels if labels.count(label) > 1)
        raise DataError(
            f"Column {name!r} holds the level {twin} both as a number and as text. "
            "Give it one type, as with .astype(str)."
        )
    recode = np.full(len(distinct), -1, np.intp)
    recode[present] = np.arange(len(present))
    codes = recode[codes]
    if (hidden := _hidden_gaps(values)) is not None:
        codes[hidden] = -1
    return labels, codes


def is_categorical(values: Any) -> bool:
    """Whether a table declares a column to be a set of levels."""
    kind = values.dtype if hasattr(values, "dtype") else getattr(values, "type", "")
    return not isinstance(kind, np.dtype) and str(kind).lower().startswith(
        ("categor", "enum", "dict")
    )


def holds_labels(values: Any) -> bool:
    """Whether a column is categorical, or holds text."""
    if is_categorical(values):
        return True
    array = np.asarray(unwrapped(values)).reshape(-1)
    if array.dtype.kind == "O":
        return any(isinstance(item, str) for item in array)
    return array.dtype.kind in "UST"


def _declared_order(values: Any) -> list[Any]:
    """The categories of a pandas categorical or a polars enum."""
    categories: Any = getattr(getattr(values, "dtype", None), "categories", None)
    return categories.to_list() if hasattr(categories, "to_list") else []


def _sort_key(item: Any) -> tuple[int, Any]:
    number = isinstance(item, numbers.Real) and not isinstance(item, np.timedelta64)
    return (0, item) if number else (1, label_of(item))


def label_of(item: Any) -> str:
    """A level's name, which does not depend on the type that the table happened to give it."""
    if isinstance(item, float | np.floating) and -1e15 < item < 1e15 and item == int(item):
        return str(int(item))
    if isinstance(item, np.datetime64):
        return str(np.datetime_as_string(item, unit="auto"))
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def check_alignment(sources: Mapping[str, Any]) -> None:
    """Refuse pandas columns whose row labels differ in order: their pairing is unclear."""
    indexes = [(name, v.index) for name, v in sources.items() if hasattr(type(v), "iloc")]
    for name, index in indexes[1:]:
        first = indexes[0][1]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise DataError(
                f"{name!r} and {indexes[0][0]!r} have the same row labels in different orders. "
                "Pair them by label with .reindex(...), or by position with .to_numpy()."
            )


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
    what, cure = (
        ("missing (NaN)", 'Pass missing="drop" to leave such rows out.')
        if math.isnan(value)
        else (str(value), "Correct the value or remove the row.")
    )
    return DataError(f"Column {name!r} is {what} in row {bad_rows[0]} (from 0){others}. {cure}")
