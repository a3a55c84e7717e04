"""xarray's arrays, whose axes are matched by name, as plain ones; and the way back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options
from symfit_core.support.data import is_xarray
from symfit_core.support.errors import DataError, ModelError, listing


def unlabelled(
    definition: Definition, columns: dict[str, Any], options: Options, dim: str | None
) -> tuple[dict[str, Any], Options, Callable[[Any], Any] | None]:
    """Arrays that broadcast by position, and what gives a result the curves' coordinates."""
    arrays = {name: values for name, values in columns.items() if is_xarray(values)}
    if not arrays:
        if dim is not None:
            raise ModelError(
                "dim names a dimension of xarray data. In plain arrays, a curve lies along "
                "the last axis."
            )
        return columns, options, None
    import xarray as xr

    responses = [name for s in definition.statements for name in s.response.names if name in arrays]
    dims = list(dict.fromkeys(d for name in (*responses, *arrays) for d in arrays[name].dims))
    if dim is None:
        # A predictor that has one dimension, as a coordinate does, says where the curves lie.
        along = {
            arrays[n].dims[0] for n in definition.predictors if n in arrays and arrays[n].ndim == 1
        }
        if len(along) > 1:
            raise ModelError(
                f"The predictors lie along {listing(sorted(along))}. Name the curves' "
                "dimension with dim=, or stack them into one."
            )
        dim = along.pop() if along else arrays[(*responses, *arrays)[0]].dims[-1]
    if dim not in dims:
        raise ModelError(f"dim={dim!r} is not one of the dimensions, {listing(map(repr, dims))}.")
    leading = [d for d in dims if d != dim]

    def plain(value: Any, order: list[str] = leading) -> Any:
        if not is_xarray(value):
            return value
        try:
            xr.align(value, *arrays.values(), join="exact", copy=False)
            return value.variable.set_dims([*order]).data
        except ValueError as error:
            raise DataError(f"The labelled arrays do not line up: {error}") from None

    options = options.with_each_value(lambda value, _: plain(value))
    coords = {
        n: c for array in arrays.values() for n, c in array.coords.items() if dim not in c.dims
    }
    found = columns | {name: plain(array, [*leading, dim]) for name, array in arrays.items()}
    return found, options, partial(xr.DataArray, coords=coords, dims=leading)
