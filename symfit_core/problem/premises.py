"""Holding a fit to what its statements take for granted: sympy's assumptions, and conditions.

sympy has simplified an expression by its symbols' assumptions before we see it, so outside them it
may no longer be the expression that was written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.language.statement import CONDITION, INTEGER, NONNEGATIVE, NONPOSITIVE
from symfit_core.problem.options import Options
from symfit_core.support.data import (
    Data,
    Foreign,
    column_keys,
    columns,
    is_lazy,
    is_xarray,
    name_of,
)
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    from symfit_core.problem.definition import Definition

# Which values break each premise, for a float or an array of numpy's or Dask's. NaN breaks none.
_BREAKS: dict[str, Callable[[Foreign], Foreign]] = {
    NONNEGATIVE: lambda values: values < 0,
    NONPOSITIVE: lambda values: values > 0,
    INTEGER: lambda values: np.floor(values) < values,
    CONDITION: lambda values: (values != 0) & (values != 1) & (values == values),
}
_ASSUMED = {
    NONNEGATIVE: "cannot be negative",
    NONPOSITIVE: "cannot be positive",
    INTEGER: "is an integer",
}


def upheld(
    definition: Definition, data: Data, options: Options, tell: Callable[[str], None]
) -> Options:
    """The options, with the bounds that the parameters' assumptions imply.

    Raises a ModelError for a start, a fixed value or a bound that contradicts an assumption.
    `tell` gets a warning for each column that does. Values may be arrays, as in `fit_many`.
    """
    for name, premise in definition.premises:
        if name in definition.params:
            _check_parameter(name, premise, options)
        else:
            for column in _columns_called(name, data):
                _check_column(name, premise, column, tell)
    given = options.bounds
    if given is None:
        return options._replace(bounds=dict(definition.assumed_bounds) or None)
    if not hasattr(given, "items"):
        return options
    # The bounds of one level override those of its family, so each entry is narrowed.
    bounds: dict[str, object] = {name_of(key): pair for key, pair in given.items()}
    for name, assumed in definition.assumed_bounds.items():
        bounds.setdefault(name, None)
        for entry, pair in list(_entries(bounds, name)):
            bounds[entry] = _intersection(entry, pair, assumed)
    return options._replace(bounds=bounds)


def _entries(option: object, name: str) -> Iterator[tuple[str, object]]:
    """What an option says of a parameter, or of one of its levels or components."""
    if not hasattr(option, "items"):
        return
    for key, value in option.items():
        entry = name_of(key)
        if entry == name or entry.startswith(name + "["):
            yield entry, value


def _breach(values: object, premise: str) -> float | None:
    """The first number that breaks a premise. What is no number is left for other checks."""
    if type(values) is float:
        return values if _BREAKS[premise](values) else None
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        return None
    broken = _BREAKS[premise](numbers)
    return float(numbers[broken][0]) if broken.any() else None


def _check_parameter(name: str, premise: str, options: Options) -> None:
    if premise == CONDITION:
        raise ModelError(
            f"The parameter {name!r} is used as a condition. Compare it with something, as in "
            f"(x > {name}). For a condition that always holds, write True."
        )
    if premise == INTEGER and not any(_entries(options.fixed, name)):
        raise ModelError(
            f"The symbol {name} is an integer by its sympy assumptions, but a fit varies its "
            f"parameters continuously. Drop integer=True, or fit once for each fixed={{{name!r}: "
            "...}."
        )
    for option, given in (("start", options.start), ("fixed", options.fixed)):
        for entry, values in _entries(given, name):
            if (value := _breach(values, premise)) is not None:
                raise ModelError(
                    f"{option}[{entry!r}] is {value:g}, but by its sympy assumptions {name} "
                    f"{_ASSUMED[premise]}. Change the value, or drop the assumption."
                )


def _intersection(name: str, pair: Foreign, assumed: tuple[float, float]) -> object:
    """The user's bounds within the assumed ones. Malformed ones are left for other checks."""
    if pair is None:
        return assumed
    try:
        low, high = pair
        low = -math.inf if low is None else low
        high = math.inf if high is None else high
        is_outside = np.any(np.less(high, assumed[0])) or np.any(np.greater(low, assumed[1]))
    except (TypeError, ValueError):
        return pair
    if is_outside:
        raise ModelError(
            f"The bounds of {name} are {pair}, but its sympy assumptions keep it within "
            f"{assumed}. Change the bounds, or drop the assumption."
        )
    return np.maximum(low, assumed[0]), np.minimum(high, assumed[1])


def _columns_called(name: str, data: Data) -> Iterator[object]:
    """A column from each table that holds it."""
    for table in data if isinstance(data, list | tuple) else [data]:
        if name in column_keys(table):
            yield columns(table, [name])[name]


def _lazy_breach(column: Foreign, premise: str) -> float | None:
    """`_breach` for a column of Dask's. Only what would be an error is worth a pass over it."""
    if premise != CONDITION or column.dtype.kind not in "fiu":
        return None
    values = column.data if is_xarray(column) else column
    broken = _BREAKS[premise](values)
    return float(values[broken].max().compute()) if broken.any().compute() else None


def _check_column(name: str, premise: str, column: object, tell: Callable[[str], None]) -> None:
    value = _lazy_breach(column, premise) if is_lazy(column) else _breach(column, premise)
    if value is None:
        return
    if premise == CONDITION:
        raise ModelError(
            f"{name!r} is joined by '&', '|' or '~' as if it were true or false, but the column "
            f"holds {value:g}. Write a comparison, as in ({name} > 0). For groups, there are no "
            "random effects: give each group its own parameter, as in b[group]."
        )
    tell(
        f"Column {name!r} holds {value:g}, but by its sympy assumptions {name} "
        f"{_ASSUMED[premise]}. sympy may have simplified the model in a way that is wrong for "
        "such rows. Drop the assumption."
    )
