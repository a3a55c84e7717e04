"""The named columns of any table."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from symfit_core.support.data.kinds import Array, type_has
from symfit_core.support.data.vectors import FLOAT, MOST_COPIED_ROWS, numeric
from symfit_core.support.errors import DataError, listing, suggestion

_FRAME_TYPES: set[type] = set()


def name_of(key: Any) -> str:
    """The name behind a string, a sympy symbol or an indexed base."""
    return key if type(key) is str else key.name if getattr(key, "is_Dummy", False) else str(key)


def is_name(option: Any) -> bool:
    """Whether an option names a column, as a string or a symbol."""
    return isinstance(option, str) or getattr(type(option), "is_Symbol", False) is True


def is_dask(thing: Any) -> bool:
    """Whether a table or a column is one of Dask's, or wraps one."""
    return type_has(type(thing), "to_delayed") or (
        type_has(type(thing), "__dask_graph__") and thing.__dask_graph__() is not None
    )


def is_xarray(thing: Any) -> bool:
    """Whether it is a DataArray or a Dataset."""
    return type_has(type(thing), "dims") and type_has(type(thing), "coords")


class _Axis(NamedTuple):
    """The key of a column that labels rows: a level of an index, or a coordinate."""

    owner: Any
    name: Any

    def column(self) -> Any:
        """Its values, under the same row labels as its owner's."""
        if is_xarray(self.owner):
            return self.owner.coords[self.name]
        index = self.owner.index
        if is_dask(self.owner):
            return index.to_series()
        return index.get_level_values(self.name).to_series(index=index)


def _axis_names(owner: Any) -> Iterable[Any]:
    """Those of a table's or a column's index, or of its coordinates. A name may be None."""
    if not type_has(type(owner), "reset_index"):
        return ()
    if is_xarray(owner):
        return list(owner.coords)
    index = owner.index
    names: Iterable[Any] = index.names if type_has(type(index), "levels") else [index.name]
    return names


def column_keys(data: Any, axes: bool = True) -> dict[str, Any]:
    """For each column's name, the key under which the table holds it.

    With `axes`, a named index and coordinates count too, unless a column has the same name.
    """
    owners: Iterable[Any] = [data]
    if type(data) is dict:
        keys, owners = list(data), data.values()
    elif type(data) in _FRAME_TYPES:
        keys = _frame_columns(data)
    elif isinstance(data, Overlay):
        behind = data.keys_of_data if axes else column_keys(data.data, axes)
        return {name: name for name in behind | data.own}
    elif isinstance(data, Mapping):
        keys, owners = list(data), owners if is_xarray(data) else data.values()
    elif isinstance(data, np.ndarray | np.void) and data.dtype.names:
        keys = list(data.dtype.names)
    elif is_xarray(data):
        keys = [] if data.name is None else [data.name]
    else:
        keys = _frame_columns(data)
    found = {name_of(key): key for key in keys}
    for owner in owners if axes else ():
        if type(owner) is not np.ndarray:
            for name in _axis_names(owner):
                if name is not None:
                    found.setdefault(name_of(name), _Axis(owner, name))
    return found


def _column(data: Any, key: Any) -> Any:
    if type(key) is _Axis:
        return key.column()
    return data if is_xarray(data) and not isinstance(data, Mapping) else data[key]


def _frame_columns(data: Any) -> list[Any]:
    if type_has(type(data), "colnames"):  # A table of astropy's.
        return list(data.colnames)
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
    return {name: _column(data, keys[name]) for name in names}


def _is_one_matrix(data: Any) -> bool:
    """Whether a pandas frame holds only doubles, and few enough of them to copy."""
    is_small = type_has(type(data), "iloc") and len(data) <= 5_000 and data.columns.is_unique
    return is_small and all(kind is FLOAT for kind in data.dtypes)


def plain_columns(data: Any, names: Collection[str]) -> tuple[dict[str, Array], int] | None:
    """The columns and their length, if all are plainly vectors of numbers, and of one length."""
    found, count = {}, -1
    is_frame = type(data) is not dict
    if is_frame and not (type(data) in _FRAME_TYPES and type_has(type(data), "to_numpy")):
        return None
    table: Any = columns(data, names) if is_frame else data
    for name in names:
        values = table.get(name)
        if is_frame and type(values) is not np.ndarray:
            values = values.to_numpy()
        if type(values) is not np.ndarray or values.ndim != 1 or -1 != count != len(values):
            return None
        count = len(values)
        if values.dtype is FLOAT and count <= MOST_COPIED_ROWS:
            found[name] = values.copy()
        elif is_frame and values.dtype.kind not in "fi":
            return None
        else:
            found[name] = numeric(values, name)
    return found, count


def named_or_given(data: Any, option: Any) -> Any:
    """The column that an option names, as a string or a symbol; otherwise the option itself."""
    if is_name(option):
        return columns(data, [str(option)])[str(option)]
    return option


class Overlay(Mapping[str, Any]):
    """Some columns in front of the user's table."""

    def __init__(self, own: dict[str, Any], data: Any) -> None:
        self.own, self.data, self.keys_of_data = own, data, column_keys(data)

    def __getitem__(self, name: str) -> Any:
        return self.own[name] if name in self.own else _column(self.data, self.keys_of_data[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys_of_data | self.own)

    def __len__(self) -> int:
        return len(self.keys_of_data | self.own)
