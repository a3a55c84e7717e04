"""Which rows of different columns belong together: lazy columns, and those with row labels."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations

import numpy as np

from symfit_core.support.data.kinds import Data, Foreign, type_has
from symfit_core.support.data.tables import (
    Overlay,
    column_keys,
    columns,
    is_dask,
    is_name,
    is_xarray,
    layers,
)
from symfit_core.support.errors import DataError, listing

# The types of column that have no row labels, and are not lazy.
_BARE = {np.ndarray, list, float, int, str}
# The options of a fit whose text is no column's name.
_WORDS = "missing", "loss", "search", "derivatives", "censoring", "covariance"


def is_lazy(data: object) -> bool:
    """Whether a table, or a column of it, is one of Dask's."""
    if type(data) is dict:
        return not _are_arrays(data) and any(map(is_dask, data.values()))
    return is_dask(data)


def in_memory(
    data: Data, names: Iterable[str], options: Mapping[str, Foreign]
) -> tuple[Data, Mapping[str, Foreign]]:
    """A table and some options, with Dask's columns computed and xarray's grids flattened.

    Both must be done to all columns at once, or their rows would come apart. Such a table comes
    back with only the columns that `names` lists or an option names.
    """
    if "dask" not in sys.modules and "xarray" not in sys.modules:
        return data, options
    if type(data) is dict and _are_arrays(data) and _are_arrays(options):
        return data, options
    own, table = layers(data)
    # Options that hold values join the columns, under names that no column can have.
    given = {f"\0{key}": value for key, value in options.items() if _needs_loading(value)}
    parts = table.values() if isinstance(table, Mapping) and not is_xarray(table) else [table]
    if not (given or any(map(_needs_loading, parts))):
        return data, options
    wanted = [*(name for name in names if name not in own), *_columns_named_by(options)]
    # Without any of them, the first column still gives the number of rows.
    found = columns(table, wanted or list(column_keys(table))[:1])
    sigma = str(options["sigma"]) if is_name(options.get("sigma")) else "\0sigma"
    found = flattened(_computed(found | given), table, sigma)
    options = {key: found.pop(f"\0{key}", value) for key, value in options.items()}
    return (Overlay(own, found) if own else found), options


def _columns_named_by(options: Mapping[str, object]) -> list[str]:
    # A penalty names the column of its folds.
    values = (
        getattr(value, "by", None) if key == "penalty" else value
        for key, value in options.items()
        if key not in _WORDS
    )
    return [str(value) for value in values if is_name(value)]


def _are_arrays(found: Mapping[str, object]) -> bool:
    """A quick test for the usual case, in which there is nothing to pair or to compute."""
    return _BARE.issuperset(map(type, found.values()))


def _needs_loading(thing: object) -> bool:
    """Whether a table or a column is Dask's or xarray's, and so may be lazy or on a grid."""
    return type(thing) is not np.ndarray and (is_dask(thing) or is_xarray(thing))


def _computed(found: dict[str, Foreign]) -> dict[str, Foreign]:
    """The columns, with Dask's among them computed in one go."""
    lazy = {name: values for name, values in found.items() if is_dask(values)}
    if not lazy:
        return found
    import dask

    # The columns of frames are optimised together, so that they share their shuffles.
    if not all(hasattr(values, "divisions") for values in lazy.values()):
        check_shuffles(lazy)
    return found | dict(zip(lazy, dask.compute(*lazy.values()), strict=True))


def shuffles_in(values: Foreign) -> frozenset[str]:
    """The steps behind a Dask column that leave its rows in another order each time."""
    from dask.utils import key_split

    names = {key if isinstance(key, str) else key[0] for key in values.__dask_graph__()}
    return frozenset(name for name in names if key_split(name).endswith("barrier"))


def check_shuffles(lazy: Mapping[str, object]) -> None:
    """Refuse Dask columns that come from different shuffles, which nothing can pair again."""
    shuffled = [(name, steps) for name, values in lazy.items() if (steps := shuffles_in(values))]
    for (first, steps), (second, others) in combinations(shuffled, 2):
        if steps.isdisjoint(others):
            raise DataError(
                f"{_shown(first)} and {_shown(second)} are shuffled separately by Dask, as after a "
                "merge or set_index, so their rows would not match. Pass the data frame that "
                "holds both, or persist() it before you take them."
            )


def flattened(
    found: dict[str, Foreign], table: Foreign = None, sigma: str | None = None
) -> dict[str, Foreign]:
    """The columns, with xarray's arrays on a grid made long: a row for each point of it.

    `table` is where they came from. The one that `sigma` names may be a covariance instead.
    """
    arrays = {name: values for name, values in found.items() if is_xarray(values)}
    check_alignment(arrays)
    if sigma in arrays and _is_covariance(sigma, arrays):
        del arrays[sigma]
    dims = {dim for values in arrays.values() for dim in values.dims}
    # xarray's name for a dimension that was given none says nothing against pairing by position.
    if len(dims - {"dim_0"}) < 2 and all(values.ndim < 2 for values in arrays.values()):
        return found
    grid = _grid_of(arrays, table)
    return found | {
        name: values.variable.squeeze().set_dims(grid).data.reshape(-1)
        for name, values in arrays.items()
    }


def _is_covariance(sigma: str, arrays: Mapping[str, Foreign]) -> bool:
    """Whether the array `sigma` is a square matrix with a dimension that no column has."""
    dims = {dim for name, values in arrays.items() if name != sigma for dim in values.dims}
    matrix = arrays[sigma]
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    return is_square and not dims.issuperset(matrix.dims)


def _grid_of(arrays: Mapping[str, Foreign], table: Foreign) -> dict[Hashable, int]:
    """The size of each dimension along which the rows lie, in order."""
    spans = {
        name: {dim: size for dim, size in values.sizes.items() if size != 1}
        for name, values in arrays.items()
    }
    widest = max(spans, key=lambda name: len(spans[name]))
    apart = [name for name in spans if not spans[name].keys() <= spans[widest].keys()]
    if not apart:
        return spans[widest]
    whole = {dim: size for span in spans.values() for dim, size in span.items()}
    if is_xarray(table) and all(name in table.coords for name in spans):
        # Coordinates span a grid by themselves. In new data it has the order of the response.
        orders = (one.dims for one in getattr(table, "data_vars", {"": table}).values())
        order = next((dims for dims in orders if whole.keys() <= {*dims}), table.dims)
        return {dim: whole[dim] for dim in order if dim in whole}
    first, second = (
        f"{_shown(name)} lies along {listing(map(repr, spans[name]))}"
        for name in (widest, apart[0])
    )
    raise DataError(
        f"{first}, but {second}. If their rows belong together, give the dimensions one name "
        "with .rename(...), or use .to_numpy(). For every combination, use xarray.broadcast(...)."
    )


def check_alignment(sources: Mapping[str, object]) -> None:
    """Refuse columns whose row labels contradict their positions: their pairing is unclear."""
    if _are_arrays(sources):
        return
    indexes: list[tuple[str, Hashable, Foreign]] = []
    for name, values in sources.items():
        for dim, index in _row_labels(values):
            if not any(dim == seen and index.equals(other) for _, seen, other in indexes):
                indexes.append((name, dim, index))
    for (first, dim, index), (second, other_dim, other) in combinations(indexes, 2):
        if dim is not None and dim == other_dim:
            raise DataError(
                f"{_shown(second)} and {_shown(first)} have different coordinates along {dim!r}. "
                "Pair them by label with xarray.align(...), or by position with .to_numpy()."
            )
        if (dim is None or other_dim is None) and _are_reordered(index, other):
            raise DataError(
                f"{_shown(second)} and {_shown(first)} have the same row labels in different "
                "orders. Pair them by label with .reindex(...), or by position with .to_numpy()."
            )


def _row_labels(values: Foreign) -> list[tuple[Hashable, Foreign]]:
    """Each index of a column, with the name of its dimension if it is xarray's."""
    if type(values) is np.ndarray:
        return []
    if is_xarray(values):
        return [(dim, values.indexes[dim]) for dim in values.dims if dim in values.indexes]
    return [(None, values.index)] if type_has(type(values), "iloc") else []


def _are_reordered(index: Foreign, other: Foreign) -> bool:
    """Whether two pandas indexes hold the same labels in different orders."""
    same_shape = len(index) == len(other) and index.nlevels == other.nlevels
    return bool(same_shape and not index.equals(other) and other.isin(index).all())


def _shown(name: str) -> str:
    return repr(name.lstrip("\0"))
