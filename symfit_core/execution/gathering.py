"""The user's data and per-row options as one mapping of columns, which can then be cut up."""

from __future__ import annotations

from collections.abc import Mapping

from symfit_core.problem.definition import Definition
from symfit_core.problem.options import BY_ROW, Options, for_response
from symfit_core.support import data as tables
from symfit_core.support.data import Data, Foreign
from symfit_core.support.errors import DataError, ModelError


def gathered(
    definition: Definition, data: Data, options: Options
) -> tuple[dict[str, Foreign], Options]:
    """All the columns that a fit reads, unconverted, and options that refer to them by name.

    An option with a value for each row becomes a column, such as `dataset.SIGMA`. So any part of
    the columns can be fitted under the same options.
    """
    if definition.has_design:
        raise ModelError(
            "A model made by sf.lm fits one table in memory. Write its terms out for sf.Model."
        )
    if isinstance(data, list | tuple):
        raise DataError("The data must be one table, or one mapping of arrays, for all statements.")
    names = [name for columns in definition.columns for name in columns]
    if options.bins is not None:
        # A histogram has no column of responses.
        names = [name for name in names if name in definition.predictors]
    columns = tables.columns(data, dict.fromkeys([*names, *definition.predictors]))

    def as_column(value: object, key: str) -> object:
        if isinstance(value, Mapping):
            return {name: as_column(entry, f"{key} {name}") for name, entry in value.items()}
        values = tables.named_or_given(data, value)
        if not (getattr(values, "ndim", 0) or isinstance(values, list | tuple)):
            return values
        columns[key] = values
        return key

    changes: dict[str, Foreign] = {}
    for option in BY_ROW:
        value = getattr(options, option)
        if len(definition.statements) == 1:
            value = for_response(value, option, definition.responses, 0)
        changes[option] = as_column(value, f"\0{option}")
    if options.truncation is not None:
        limits = enumerate(options.truncation)
        changes["truncation"] = tuple(as_column(end, f"\0limit {i}") for i, end in limits)
    return columns, options._replace(**changes)
