"""`sf.cross_validate`: the prediction error of any candidates on the same folds."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from symfit_core.api.lm import refit
from symfit_core.api.model import fit
from symfit_core.api.results.fit import Fit
from symfit_core.api.smooth import Smooth, smooth
from symfit_core.estimators.folds import folds_of, mean_and_error
from symfit_core.estimators.linear.design import Design
from symfit_core.language.statement import parameter_names
from symfit_core.problem.definition import Definition
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.problem.physical import without_units
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes
from symfit_core.support.data.units import converted, unit_of
from symfit_core.support.errors import (
    ConvergenceError,
    DataError,
    FitWarning,
    ModelError,
    listing,
    warn,
)
from symfit_core.support.progress import counted
from symfit_core.support.table import Table


class _Candidate(NamedTuple):
    """`refit` takes a table and the options."""

    title: str
    definition: Definition
    refit: Callable[..., Any]
    options: dict[str, Any]
    doubts: Sequence[str] = ()


def cross_validate(
    candidates: Any,
    data: Any,
    folds: int = 10,
    *,
    by: Any = None,
    seed: Any = 0,
    response: Any = None,
    predictors: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Table:
    """Rank candidates by their mean squared error on rows that they were not fitted to.

    Args:
        candidates: A list, or a mapping by name, of statements, models, fits, smoothers and
            scikit-learn regressors. A fit or a smoother is made again with its own options, and
            whatever it chose by cross-validation is chosen again within each fold.
        data: One table.
        folds: How many parts the rows are split into.
        by: A column whose groups are to stay whole within a fold.
        seed: For the split.
        response: The column for regressors to predict; by default that of the other candidates.
        predictors: Their columns; by default all that the others use.
        missing: "drop" leaves out the rows that any candidate cannot use.

    Returns:
        The best first: each one's `mse` and `stderr`, and its `excess` over the best with the
        standard error of that, which is smaller since the folds are shared.
    """
    named = dict(candidates) if isinstance(candidates, Mapping) else None
    listed = (
        list(named.values())
        if named is not None
        else list(candidates)
        if isinstance(candidates, list | tuple)
        else [candidates]
    )
    if not listed or missing not in ("raise", "drop"):
        raise ModelError('cross_validate needs a candidate, and missing="raise" or "drop".')
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        own = {
            i: _candidate(one, data, missing)
            for i, one in enumerate(listed)
            if not hasattr(one, "get_params")
        }
    inputs = (
        parameter_names(predictors)
        if predictors is not None
        else tuple(dict.fromkeys(n for c in own.values() for n in c.definition.predictors))
    )
    if len(own) < len(listed) and not (inputs and (own or response is not None)):
        raise ModelError(
            "A scikit-learn regressor needs response= and predictors=, or a model beside it."
        )
    if len(own) < len(listed):
        _check_inputs(inputs, list(own.values()), response)
    for doubt in dict.fromkeys(doubt for one in own.values() for doubt in one.doubts):
        warn(doubt)
    needed = [*inputs, *(n for c in own.values() for n in _reads(c))] + [
        tables.name_of(response)
    ] * (response is not None)
    data, given = tables.in_memory(data, needed, {"by": by})
    by = given["by"]
    raw = tables.columns(data, list(dict.fromkeys(needed)))
    tables.check_alignment(raw)
    raw = _in_units_of([one for one in listed if isinstance(one, Fit | Smooth)], raw)
    observed = _observed(list(own.values()), raw, response)
    designs = [one.definition for one in own.values() if one.definition.has_design]
    factors = {name for design in designs for name in design.level_orders(0, {})}
    table, rows = _complete(raw, observed, missing, factors)
    # A categorical column keeps its order, which sets the reference level.
    typed = table | {
        name: values
        for name, values in raw.items()
        if tables.is_categorical(values) or tables.holds_units(values)
    }
    # In a saved formula, a sum of booleans may be their "or".
    typed |= {n: table[n] == 1 for n in raw if str(getattr(raw[n], "dtype", "")) == "bool"}
    fold = folds_of(rows, folds, seed, data, by)
    titles = [
        own[i].title if i in own else " ".join(repr(one).split())[:50]
        for i, one in enumerate(listed)
    ]
    titles, errors = list(map(str, named or titles)), np.full((folds, len(listed)), math.nan)
    features = _features(table, inputs, rows) if len(own) < len(listed) else np.empty(0)
    for i in counted(range(len(listed)), "candidates", True):
        try:
            for f in range(folds):
                train, test = rows[fold != f], rows[fold == f]
                if i in own:
                    predicted = _refitted(own[i], typed, len(observed), train, test)
                else:
                    from sklearn.base import clone

                    predicted = (
                        clone(listed[i])
                        .fit(features[fold != f], observed[train])
                        .predict(features[fold == f])
                    )
                errors[f, i] = np.mean((np.ravel(predicted) - observed[test]) ** 2)
                if not math.isfinite(errors[f, i]):
                    raise DataError("Its prediction is not finite in some row.")
        except (ConvergenceError, DataError, ModelError) as error:
            warn(f"{titles[i]} has no score, since it failed in a fold: {error}")
    return _ranked(titles, errors, np.bincount(fold))


def _candidate(one: Any, data: Any, missing: str) -> _Candidate:
    if isinstance(one, Smooth):
        options = one._settings | {"weights": one._options.weights}
        return _Candidate(
            one.title.rpartition(", ")[0] if None in one._settings.values() else one.title,
            one._definition,
            partial(smooth, one.formula),
            options,
        )
    found = one if isinstance(one, Fit) else fit(one, data, missing=missing)
    definition, title = found.model._definition, "; ".join(found.model._definition.texts)[:50]
    given = found._options
    if len(definition.responses) > 1 or any(
        getattr(given, n) is not None for n in ("event", "upper", "truncation", "bins", "counts")
    ):
        raise ModelError(
            f"{title} must have one response, seen exactly, in rows that each count once."
        )
    options = {
        n: v
        for n, v in zip(Options._fields, given, strict=True)
        if v is not getattr(DEFAULTS, n) and n != "units"
    }
    options |= {
        n: next(iter(v.values()))
        for n, v in options.items()
        if n in ("sigma", "weights") and isinstance(v, Mapping)
    }
    title = f"{type(given.penalty).__name__}: {title}" if given.penalty else title
    # Whoever made a fit has been warned already.
    is_new_ode = found is not one and definition.equations
    doubts = doubts_about_experiments(definition, found._optimum.dataset) if is_new_ode else []
    return _Candidate(
        title,
        definition,
        partial(refit, definition) if isinstance(definition, Design) else found.model.fit,
        options,
        doubts,
    )


def _check_inputs(inputs: Collection[str], candidates: list[_Candidate], response: Any) -> None:
    """Refuse to give regressors the response among their predictors."""
    responses = [one.definition.response_columns for one in candidates]
    responses += [[tables.name_of(response)]] if tables.is_name(response) else []
    for names in responses:
        if set(names) <= set(inputs):
            raise ModelError(
                f"The response's column {listing(names)} is also among the regressors' "
                "predictors, so they would be given the answer. Leave it out of predictors=."
            )


def _reads(candidate: _Candidate) -> list[str]:
    definition, options = candidate.definition, candidate.options
    named = [
        options.get("sigma"),
        options.get("weights"),
        getattr(options.get("penalty"), "by", None),
    ]
    return [
        *definition.predictors,
        *definition.response_columns,
        *(n for n in named if isinstance(n, str)),
    ]


def _in_units_of(fits: list[Fit | Smooth], raw: dict[str, Any]) -> dict[str, Any]:
    """The columns in the units of some fits, whose options are plain numbers in those."""
    found = dict(raw)
    for name, values in raw.items():
        units = {fit._options.units[name] for fit in fits if name in fit._options.units}
        if len(units) > 1:
            raise DataError(
                f"The candidates were fitted with {name!r} in {listing(sorted(map(str, units)))}. "
                "Fit them all to columns in the same units."
            )
        # A list of quantities becomes one, so that its rows can be taken.
        if (units or isinstance(values, list | tuple)) and (given := unit_of(values)) is not None:
            numbers = converted(values, unit := next(iter(units), given), f"Column {name!r}")
            found[name] = unit.beside(given).quantity(tables.numeric(numbers, name))
    return found


def _observed(candidates: list[_Candidate], data: Any, response: Any) -> Array:
    """The response in every row, which must be the same for all."""
    found = {
        one.responses[0]: one.observed(without_units(one, data, DEFAULTS)[0])
        for one in (candidate.definition for candidate in candidates)
    }
    if response is not None:
        found[tables.name_of(response)] = tables.numeric(
            tables.named_or_given(data, response), str(response)
        )
    first, *others = found.values()
    if not all(np.allclose(first, other, rtol=1e-12, atol=0, equal_nan=True) for other in others):
        raise ModelError(
            f"The candidates predict {listing(found)}, whose errors cannot be compared. Give "
            "all one response."
        )
    return first


def _complete(
    raw: dict[str, Any], observed: Array, missing: str, factors: set[str]
) -> tuple[dict[str, Any], Codes]:
    """Columns that can be indexed by row, and the rows that lack nothing."""
    table, gaps = {}, np.zeros(len(observed), bool)
    raw = {
        n: values if np.ndim(values) else np.full(len(observed), values)
        for n, values in raw.items()
    }
    if len({*(sizes := {name: len(values) for name, values in raw.items()}).values()}) > 1:
        raise tables.unequal_lengths(sizes)
    for name, values in raw.items():
        if tables.holds_labels(values):
            labels, codes = tables.labelled(values, name)
            table[name], lacking = np.array([*labels, None], object)[codes], codes < 0
        elif name in factors:
            # sf.lm tells booleans and dates by their type.
            table[name], lacking = np.asarray(values), tables.labelled(values, name)[1] < 0
        else:
            table[name] = tables.numeric(values, name)
            lacking = np.isnan(table[name])
        if lacking.any() and missing == "raise":
            raise tables.missing_value(name, math.nan, np.flatnonzero(lacking))
        gaps |= lacking
    return table, np.flatnonzero(~gaps)


def _features(table: dict[str, Any], names: tuple[str, ...], rows: Codes) -> Array:
    """A matrix for scikit-learn, with a column for each level of a label."""
    columns = [table[name][rows] for name in names]
    return np.column_stack(
        [c[:, None] == np.unique(c) if c.dtype == object else c for c in columns]
    ).astype(float)


def _taken(values: Any, rows: Codes) -> Any:
    return values.take(rows) if hasattr(values, "take") else values[rows]


def _refitted(
    candidate: _Candidate, table: dict[str, Any], count: int, train: Codes, test: Codes
) -> Array:
    def own(value: Any) -> Any:
        if np.ndim(value) and len(value) != count:
            raise ModelError(
                f"{candidate.title} has options for {len(value)} rows, but the data have "
                f"{count}. Name a column."
            )
        return np.asarray(value)[np.ix_(*[train] * np.ndim(value))] if np.ndim(value) else value

    options = {
        name: own(value) if name in ("sigma", "weights") else value
        for name, value in candidate.options.items()
    }
    if penalty := options.get("penalty"):
        options["penalty"] = replace(penalty, by=own(penalty.by))
    # A formula's dot must stand for the same columns as it did.
    names = dict.fromkeys(_reads(candidate))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        found = candidate.refit({name: _taken(table[name], train) for name in names}, **options)
    new = {name: _taken(table[name], test) for name in names}
    return found._at(new, False)[0] if isinstance(found, Smooth) else found.predict(new).value


def _ranked(titles: list[str], errors: Array, sizes: Any) -> Table:
    mean, error = mean_and_error(errors, sizes)
    order = np.argsort(mean, kind="stable")
    excess, its_error = mean_and_error(errors - errors[:, order[:1]], sizes)
    columns = {"mse": mean, "stderr": error, "excess": excess, "excess_stderr": its_error}
    table = {"model": [titles[i] for i in order]} | {
        n: c[order].tolist() for n, c in columns.items()
    }
    return Table(table, f"{len(sizes)}-fold cross-validation on {sizes.sum():,} rows")
