"""xarray's arrays, whose axes are matched by name, as plain ones; and the way back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.support.data import Foreign, is_xarray
from symfit_core.support.errors import DataError, ModelError, listing

# Gives an array with an entry for each curve the curves' dimensions and coordinates.
Relabel = Callable[[np.ndarray], Foreign]


def unlabelled(
    definition: Definition, columns: dict[str, Foreign], options: Options, dim: str | None
) -> tuple[dict[str, Foreign], Options, Relabel | None]:
    """Columns and options that broadcast by position, with `dim` last, and the way back."""
    arrays = {name: values for name, values in columns.items() if is_xarray(values)}
    if not arrays:
        if dim is not None:
            raise ModelError(
                "dim names a dimension of xarray data. In plain arrays, a curve lies along "
                "the last axis."
            )
        return columns, options, None
    import xarray as xr

    # The order of the dimensions is that of the responses.
    responses = [name for statement in definition.statements for name in statement.response.names]
    ordered = [arrays[name] for name in (*responses, *arrays) if name in arrays]
    dims = list(dict.fromkeys(name for array in ordered for name in array.dims))
    if dim is None:
        dim = _dimension_of(definition.predictors, arrays) or ordered[0].dims[-1]
    if dim not in dims:
        raise ModelError(f"dim={dim!r} is not one of the dimensions, {listing(map(repr, dims))}.")
    leading = [name for name in dims if name != dim]

    def plain(value: Foreign, order: list[str]) -> Foreign:
        if not is_xarray(value):
            return value
        try:
            xr.align(value, *arrays.values(), join="exact", copy=False)
            return value.variable.set_dims(order).data
        except ValueError as error:
            raise DataError(f"The labelled arrays do not line up: {error}") from None

    coords = {
        name: coordinate
        for array in arrays.values()
        for name, coordinate in array.coords.items()
        if dim not in coordinate.dims
    }
    options = options.with_each_value(lambda value, _: plain(value, leading))
    columns = {name: plain(values, [*leading, dim]) for name, values in columns.items()}
    return columns, options, partial(xr.DataArray, coords=coords, dims=leading)


def _dimension_of(predictors: Sequence[str], arrays: Mapping[str, Foreign]) -> str | None:
    """The dimension of the predictors that have only one, as a coordinate does."""
    vectors = [arrays[name] for name in predictors if name in arrays and arrays[name].ndim == 1]
    along = {vector.dims[0] for vector in vectors}
    if len(along) > 1:
        raise ModelError(
            f"The predictors lie along {listing(sorted(along))}. Name the curves' "
            "dimension with dim=, or stack them into one."
        )
    return along.pop() if along else None
