"""`sf.fit`: a fit in one line, whose parameters are inferred from the columns of its data."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, overload

from symfit_core.api.model import Model, Statements
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.estimators.choice import estimator_for
from symfit_core.language.misreadings import check_inferred
from symfit_core.language.reading import Single, read, read_all, several
from symfit_core.language.statement import Names, parameter_assumptions, parameter_names
from symfit_core.problem.options import BY_PARAMETER
from symfit_core.problem.penalties import ElasticNet
from symfit_core.support.data import Data, column_keys, level_key, name_of
from symfit_core.support.errors import ModelError, listing

_REMEMBERED_MODELS = 128
# Shorter names often differ in case alone, as t and T do, and are then no misspellings.
_SHORTEST_MISSPELLING = 3


@overload
def fit(
    statement: Statements | Model,
    data: Data,
    *,
    params: Names | None = None,
    penalty: ElasticNet,
    **options: Any,
) -> PenalizedFit: ...


@overload
def fit(
    statement: Statements | Model, data: Data, *, params: Names | None = None, **options: Any
) -> Fit: ...


def fit(
    statement: Statements | Model, data: Data, *, params: Names | None = None, **options: Any
) -> Fit:
    """Fit a statement to data in one line. The options are those of `Model.fit`.

    The parameters are the names that are not columns, and any named in `start`, `bounds` or
    `fixed`, unless `params` lists them. Recent models are remembered, so a loop compiles once.
    """
    if isinstance(statement, Model) and params is None:
        return statement.fit(data, **options)
    statements = (statement,) if type(statement) is str else several(statement)
    if params is not None:
        model = _model(statements, parameter_names(params), False, parameter_assumptions(params))
        return model.fit(data, **options)
    columns: list[str] = []
    for table in data if isinstance(data, (list, tuple)) else [data]:
        columns += column_keys(table)
    named: list[str] = []
    for option in BY_PARAMETER:
        given = options.get(option)
        if given is not None and hasattr(given, "keys"):
            named += map(name_of, given.keys())
    return _inferred_model(statements, tuple(columns), tuple(named)).fit(data, **options)


@lru_cache(maxsize=_REMEMBERED_MODELS)
def _model(
    statements: tuple[Single, ...],
    params: tuple[str, ...],
    pi_is_a_column: bool,
    premises: frozenset[tuple[str, str]] = frozenset(),
) -> Model:
    found = read_all(statements, pi_is_a_column or "pi" in params, premises)
    return Model._of(estimator_for(found, params))


@lru_cache(maxsize=_REMEMBERED_MODELS)
def _inferred_model(
    statements: tuple[Single, ...], columns: tuple[str, ...], named: tuple[str, ...]
) -> Model:
    """The model whose parameters are the names that are no `columns`, or are `named` in options."""
    found = [read(one, "pi" in columns or "pi" in named) for one in statements]
    families = {level.family for one in found for level in one.levels.values()}
    names = dict.fromkeys(name for one in found for name in one.names)
    # A response that the data lack is a missing column, which the fit will report.
    lacking = {name for one in found for name in one.response.names if name not in columns}
    params = tuple(
        name
        for name in names
        if name not in lacking and (name not in columns or name in named or name in families)
    )
    _refuse_misspelt_columns(params, named, [column for column in columns if column not in names])
    if "t" in params and "t" not in named and any(one.equations for one in found):
        raise ModelError(
            "'t' would be a parameter of the ODE, since the data have no such column. Call the "
            "time by its column's name, or confirm the parameters with "
            f"params='{listing(params)}'."
        )
    check_inferred(found, params, named)
    return _model(statements, params, "pi" in columns)


def _refuse_misspelt_columns(
    params: Sequence[str], named: Collection[str], unused_columns: Sequence[str]
) -> None:
    """Raise for an inferred parameter that differs from a column only in spaces or in case."""
    by_key = {level_key(column): column for column in unused_columns}
    by_letters = {_letters(column): column for column in unused_columns}
    for name in params:
        near = by_key.get(level_key(name))
        if near is None and len(name) >= _SHORTEST_MISSPELLING:
            near = by_letters.get(_letters(name))
        if near is not None and name not in named:
            raise ModelError(
                f"{name!r} would be a parameter, but the data have a column "
                f"{near!r}. Use the column's name (in back-ticks if it has "
                f"spaces), or confirm the parameters with params='{listing(params)}'."
            )


def _letters(name: str) -> str:
    """A name in lower case, without its spaces and underscores."""
    return re.sub(r"[\s_]", "", name).casefold()
