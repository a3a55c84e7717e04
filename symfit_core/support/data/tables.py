"""The named columns of any table."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from symfit_core.support.data.kinds import Array, Data, Foreign, type_has
from symfit_core.support.data.vectors import FLOAT, MOST_COPIED_ROWS, numeric
from symfit_core.support.errors import DataError, listing, suggestion

# The types that have been seen to be data frames.
_FRAME_TYPES: set[type] = set()
# pandas takes a hundred times as long to give a column as numpy does. So past this many columns,
# a frame of doubles is read as one matrix, unless it has too many rows to be worth copying.
_MOST_SINGLE_COLUMNS = 8
_MOST_ROWS_OF_MATRIX = 5_000


def name_of(key: Foreign) -> str:
    """The name behind a string, a sympy symbol or an indexed base."""
    if type(key) is str:
        return key
    # A dummy symbol prints with an underscore before its name.
    return key.name if getattr(key, "is_Dummy", False) else str(key)


def is_name(option: object) -> bool:
    """Whether an option names a column, as a string or a symbol."""
    return isinstance(option, str) or getattr(type(option), "is_Symbol", False) is True


def is_dask(thing: Foreign) -> bool:
    """Whether a table or a column is one of Dask's, or wraps one."""
    return type_has(type(thing), "to_delayed") or (
        type_has(type(thing), "__dask_graph__") and thing.__dask_graph__() is not None
    )


def is_xarray(thing: object) -> bool:
    """Whether an object is one of xarray's: a DataArray or a Dataset."""
    return type_has(type(thing), "dims") and type_has(type(thing), "coords")


class _Axis(NamedTuple):
    """The key of a column that labels rows: a level of an index, or a coordinate."""

    owner: Foreign
    name: Hashable

    def column(self) -> Foreign:
        """The labels as a column, with the same index as the table or column that owns them."""
        if is_xarray(self.owner):
            return self.owner.coords[self.name]
        index = self.owner.index
        if is_dask(self.owner):
            return index.to_series()
        return index.get_level_values(self.name).to_series(index=index)


def _axis_names(owner: Foreign) -> Iterable[Hashable]:
    """The names of the index levels or coordinates of a table or a column. One may be None."""
    if not type_has(type(owner), "reset_index"):
        return ()
    if is_xarray(owner):
        return list(owner.coords)
    index = owner.index
    return index.names if type_has(type(index), "levels") else [index.name]


def column_keys(data: Foreign, axes: bool = True) -> dict[str, Hashable]:
    """For each column's name, the key under which the table holds it.

    With `axes`, a named index and coordinates count too, unless a column has the same name.
    """
    # The objects that may have axes: the table, or in a plain mapping each of its columns.
    owners: Iterable[object] = [data]
    if type(data) is dict:
        keys = list(data)
        owners = data.values()
    elif type(data) in _FRAME_TYPES:
        keys = _frame_columns(data)
    elif type_has(type(data), "colnames"):  # As astropy's tables have.
        keys = list(data.colnames)
    elif isinstance(data, Mapping):
        keys = list(data)
        if not is_xarray(data):
            owners = data.values()
    elif isinstance(data, np.ndarray | np.void) and data.dtype.names:
        keys = list(data.dtype.names)
    elif is_xarray(data):
        keys = [] if data.name is None else [data.name]
    else:
        keys = _frame_columns(data)
    # Each small fit comes here, and nearly all keys are strings, which need no call.
    found: dict[str, Hashable] = {key if type(key) is str else name_of(key): key for key in keys}
    for owner in owners if axes else ():
        if type(owner) is not np.ndarray:
            for name in _axis_names(owner):
                if name is not None:
                    found.setdefault(name_of(name), _Axis(owner, name))
    return found


def _column(data: Data, key: Hashable) -> Foreign:
    """The column under one of `column_keys`. A DataArray is its own only column."""
    if type(key) is _Axis:
        return key.column()
    return data if is_xarray(data) and not isinstance(data, Mapping) else data[key]


def _frame_columns(data: Foreign) -> list[Hashable]:
    """The keys of a data frame's columns. Raises a DataError for what is no frame."""
    # narwhals takes several times as long as a small fit, so it is asked once for each type.
    if type(data) not in _FRAME_TYPES and not (type_has(type(data), "columns") and is_dask(data)):
        import narwhals as nw

        if not nw.dependencies.is_into_dataframe(data):
            cure = " Call .collect() on it first." if type_has(type(data), "collect") else ""
            raise DataError(
                f"The data are a {type(data).__name__}, but must have named columns: a data frame, "
                f"a structured array, or a mapping such as {{'x': x, 'y': y}}.{cure}"
            )
        _FRAME_TYPES.add(type(data))
    names = data.column_names if type_has(type(data), "column_names") else data.columns
    return names if isinstance(names, list) else names.tolist()


def columns(data: Foreign, names: Collection[str]) -> dict[str, Foreign]:
    """Some columns, in whatever form the table holds them."""
    if type(data) is dict or type(data) in _FRAME_TYPES:
        try:
            if len(names) > _MOST_SINGLE_COLUMNS and _is_one_matrix(data):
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
    return {name: _column(data, keys[name]) for name in names}


def _is_one_matrix(data: Foreign) -> bool:
    """Whether a pandas frame holds only doubles, and few enough of them to copy."""
    if not type_has(type(data), "iloc") or len(data) > _MOST_ROWS_OF_MATRIX:
        return False
    return data.columns.is_unique and all(kind is FLOAT for kind in data.dtypes)


def plain_columns(data: Data, names: Collection[str]) -> tuple[dict[str, Array], int] | None:
    """The columns and their length, if all are plainly vectors of numbers, and of one length."""
    found = {}
    count = -1
    is_frame = type(data) is not dict
    if is_frame and not (type(data) in _FRAME_TYPES and type_has(type(data), "to_numpy")):
        return None
    table: Foreign = columns(data, names) if is_frame else data
    for name in names:
        values = table.get(name)
        if is_frame and type(values) is not np.ndarray:
            values = values.to_numpy()
        if type(values) is not np.ndarray or values.ndim != 1:
            return None
        if count < 0:
            count = len(values)
        elif count != len(values):
            return None
        if values.dtype is FLOAT and count <= MOST_COPIED_ROWS:
            found[name] = values.copy()
        elif is_frame and values.dtype.kind not in "fi":
            return None
        else:
            found[name] = numeric(values, name)
    return found, count


def named_or_given(data: Data | None, option: object) -> Foreign:
    """The column that an option names, as a string or a symbol; otherwise the option itself."""
    if is_name(option):
        return columns(data, [str(option)])[str(option)]
    return option


class Overlay(Mapping[str, Foreign]):
    """A table of some columns of our `own` in front of the user's `data`, which is not copied."""

    def __init__(self, own: Mapping[str, object], data: Data) -> None:
        self.own = own
        self.data = data
        self._keys = column_keys(data)

    @property
    def colnames(self) -> list[str]:
        """The names of all the columns, those of the user's axes included."""
        return list({**self._keys, **self.own})

    def __getitem__(self, name: str) -> Foreign:
        return self.own[name] if name in self.own else _column(self.data, self._keys[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.colnames)

    def __len__(self) -> int:
        return len(self.colnames)


def layers(data: Data) -> tuple[Mapping[str, object], Data]:
    """The columns that lie in front of a user's table, which are usually none, and that table."""
    return (data.own, data.data) if isinstance(data, Overlay) else ({}, data)
