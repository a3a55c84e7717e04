"""From a user's table to the rows of a fit or of a prediction, checked and aligned."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.problem.dataset import (
    COUNTS,
    EVENT,
    GAP,
    NO_LEVEL,
    PREVIOUS,
    SIGMA,
    UPPER,
    WEIGHTS,
    Dataset,
    Labels,
    Rows,
)
from symfit_core.problem.options import BY_PARAMETER, Options, OptionSet, for_response
from symfit_core.problem.physical import without_units
from symfit_core.problem.sampling import CEILING, FLOOR
from symfit_core.support import data as tables
from symfit_core.support.data import Codes, Data
from symfit_core.support.data.units import NO_UNITS, Units
from symfit_core.support.errors import DataError, ModelError, listing

if TYPE_CHECKING:
    from symfit_core.language.statement import Statement
    from symfit_core.problem.definition import Definition

# So many entries of a list are looked at to tell whether it is ragged.
_ENTRIES_COMPARED = 9

# The options that are the same for all rows.
_FOR_ALL_ROWS = OptionSet(*BY_PARAMETER, "correlation", "loss", "missing", "search", "penalty")


def read(
    definition: Definition,
    data: Data,
    options: Options,
    names: Sequence[Sequence[str]] | None = None,
) -> Dataset:
    """Take from the data what the statements need, or for each statement the named columns."""
    if definition.plain_columns and options.is_plain():
        plain = _plain_rows(data, names[0] if names else definition.plain_columns, options)
        if plain is not None:
            return Dataset([plain], {})
    sources = _table_of_each(data, len(definition.statements))
    if len(sources) > 1 and not definition.families and options.is_plain():
        pairs = zip(sources, names or definition.columns, strict=True)
        each = [rows for source, own in pairs if (rows := _plain_rows(source, own, options))]
        if len(each) == len(sources):
            return Dataset(each, {})
    dataset = Dataset([], {})
    labels = []
    for k, source in enumerate(sources):
        rows, found = _read_rows(definition, k, source, options, (names or definition.columns)[k])
        _settle_missing_levels(rows, found, is_fitted=names is None)
        dataset.rows.append(rows)
        labels.append(found)
    if definition.families:
        _unite_levels(definition, dataset, labels)
    if options.correlation is not None:
        for rows in dataset.rows:
            _add_previous_rows(rows)
    return dataset


def _table_of_each(data: Data, count: int) -> list[Data]:
    """The table of each of `count` statements, from one table for all or from a list of them."""
    if isinstance(data, list | tuple):
        is_listed = bool(data) and _is_table(data[0])
        if len(data) != count and (is_listed or isinstance(data, list)):
            raise DataError(
                f"The data are a list of {len(data)}, for {count} statement(s). "
                "Pass one table of named columns (pandas.DataFrame makes one from records), "
                "or one for each statement."
            )
        if is_listed:
            return list(data)
    return [data] * count


def _plain_rows(data: Data, names: Sequence[str], options: Options) -> Rows | None:
    """The usual case, without the steps that would find nothing to do. None for any other."""
    key, given = (SIGMA, options.sigma) if options.weights is None else (WEIGHTS, options.weights)
    found = tables.plain_columns(data, [*names, given] if type(given) is str else names)
    if found is None or not names:
        return None
    columns, count = found
    if given is None:
        return Rows(columns, count, {})
    if key is SIGMA and isinstance(given, float):
        return Rows(columns, count, {}, float(given)) if 0 < given < math.inf else None
    if type(given) is str:
        columns[key] = columns[given] if given in names else columns.pop(given)
    elif type(given) is np.ndarray and given.shape == (count,):
        columns[key] = tables.numeric(given, key)
    else:
        return None
    is_valid = count and columns[key].min() > 0 and columns[key].max() < math.inf
    return Rows(columns, count, {}, 1.0 if key is SIGMA else None) if is_valid else None


def _is_table(item: object) -> bool:
    return not isinstance(item, float | int | str | list | tuple)


def _read_rows(
    definition: Definition,
    k: int,
    source: Data,
    options: Options,
    names: Sequence[str],
    known: Labels | None = None,
) -> tuple[Rows, dict[str, list[str]]]:
    """A statement's rows, and each column's levels: spelt as the `known` ones of that column."""
    source, given = tables.in_memory(
        source, _users_columns(definition, k, names), _by_row(definition, k, options)
    )
    source = definition.prepare(source)
    raw = tables.columns(source, names)
    rows = Rows({name: tables.numeric(values, name) for name, values in raw.items()}, 0)
    labels: dict[str, list[str]] = {}
    if levels := definition.statements[k].levels:
        grouping = tables.columns(source, [level.column for level in levels.values()])
        for name, values in grouping.items():
            labels[name], rows.codes[name] = tables.labelled(
                values, name, known[name] if known else ()
            )
        raw |= grouping
    if given:
        raw |= _read_weighting(source, given, rows)
        raw |= _read_observation(source, given, rows)
    if len(raw) > len(names) or isinstance(source, Mapping):
        tables.check_alignment(raw)
    _match_lengths(rows, raw, source)
    if options.missing == "drop":
        rows = _drop_incomplete(rows)
    if len(raw) > len(names):
        check_weighting(rows)
    return rows, labels


def _settle_missing_levels(rows: Rows, labels: Labels, is_fitted: bool) -> None:
    """Refuse a missing level in a fit. A new row borrows one, and is marked as lacking it."""
    for name, codes in rows.codes.items():
        if (gaps := codes < 0).any():
            if is_fitted or not labels[name]:
                raise tables.missing_value(name, math.nan, np.flatnonzero(gaps))
            rows.columns[NO_LEVEL + name] = np.where(gaps, math.nan, 0.0)
            rows.codes[name] = np.where(gaps, max(codes.max(), 0), codes)


def _users_columns(definition: Definition, k: int, names: Sequence[str]) -> Sequence[str]:
    """The columns of the user's table that lie behind some of a statement's."""
    if not definition.has_design:
        return [*names, *(level.column for level in definition.statements[k].levels.values())]
    if set(names) <= set(definition.statement_predictors[k]):
        return definition.predictors
    return [*definition.predictors, *definition.response_columns]


def _by_row(definition: Definition, k: int, options: Options) -> dict[str, Any]:
    """What a statement is given of the options that may have a value for each row."""
    if _FOR_ALL_ROWS.covers(options):
        return {}
    given = options.sigma, options.weights, options.counts, options.event, options.upper
    keys = SIGMA, WEIGHTS, COUNTS, EVENT, UPPER, FLOOR, CEILING
    return {
        key[1:]: for_response(value, key[1:], definition.responses, k)
        for key, value in zip(keys, (*given, *options.window), strict=True)
        if value is not None
    }


def _read_weighting(source: Data, given: Mapping[str, Any], rows: Rows) -> dict[str, Any]:
    """Put any sigma, weights and counts into the rows. Those that are columns come back raw."""
    raw: dict[str, Any] = {}
    for key in (SIGMA, WEIGHTS, COUNTS):
        option = key[1:]
        if (values := given.get(option)) is None:
            continue
        if key is WEIGHTS and (raw or rows.scale is not None):
            raise ModelError(
                "Give sigma (known standard deviations) or weights (relative ones), not both."
            )
        values = tables.named_or_given(source, values)
        if _is_ragged(values):
            raise DataError(
                f"{option} is ragged: give one value a row, or for sigma a square matrix."
            )
        if key is SIGMA and np.ndim(values) == 2 and min(np.shape(values)) > 1:
            rows.covariance = np.array(values, dtype=np.float64)
            with np.errstate(invalid="ignore"):
                values = np.sqrt(np.diag(rows.covariance))
        if key is SIGMA:
            rows.scale = float(tables.numeric(values, option)[0]) if np.ndim(values) == 0 else 1.0
            if not 0 < rows.scale < math.inf:
                raise DataError(f"sigma is {rows.scale}, but must be a positive number.")
        if key is not SIGMA or np.ndim(values):
            rows.columns[key] = tables.numeric(values, option)
            raw[option] = values
    return raw


def _read_observation(source: Data, given: Mapping[str, Any], rows: Rows) -> dict[str, Any]:
    """Put any events and limits that are columns into the rows. They come back raw."""
    raw = {}
    for key in (EVENT, UPPER, FLOOR, CEILING):
        if (values := given.get(key[1:])) is None:
            continue
        values = tables.named_or_given(source, values)
        if np.ndim(values):
            rows.columns[key] = tables.numeric(values, key)
            raw[key[1:]] = values
    return raw


def _is_ragged(values: object) -> bool:
    if not isinstance(values, list | tuple):
        return False
    return len({np.shape(entry) for entry in values[:_ENTRIES_COMPARED]}) > 1


def _match_lengths(rows: Rows, raw: Mapping[str, ArrayLike], source: Data) -> None:
    """Set the row count. A single number stands for a constant column."""
    lengths = {len(values) for values in (*rows.columns.values(), *rows.codes.values())}
    if not lengths:
        first = tables.columns(source, list(tables.column_keys(source))[:1])
        lengths = {np.size(values) for values in first.values()} or {1}
    rows.count = max(lengths)
    if len(lengths) > 1:
        sizes = {name: np.size(values) for name, values in raw.items() if np.ndim(values)}
        if len(set(sizes.values())) > 1:
            raise tables.unequal_lengths(sizes)
        rows.count = max(sizes.values())
        for arrays in (rows.columns, rows.codes):
            arrays.update({n: np.repeat(v, rows.count) for n, v in arrays.items() if len(v) == 1})
    if rows.covariance is not None and rows.covariance.shape != (rows.count, rows.count):
        raise DataError(
            f"sigma has shape {rows.covariance.shape}, "
            f"but the covariance of {rows.count} rows is {rows.count} x {rows.count}."
        )


def _drop_incomplete(rows: Rows) -> Rows:
    gaps = rows.lacking(rows.columns)
    for codes in rows.codes.values():
        gaps |= codes < 0
    if not gaps.any():
        return rows
    kept = np.flatnonzero(~gaps)
    result = rows.take(kept)
    result.dropped = rows.count - len(kept)
    if rows.covariance is not None:
        result.covariance = rows.covariance[np.ix_(kept, kept)]
    return result


def check_weighting(rows: Rows) -> None:
    """Raise for a sigma, a weight or a count that no row can have."""
    for key in (SIGMA, WEIGHTS, COUNTS):
        if key not in rows.columns or not rows.count:
            continue
        values = rows.columns[key]
        if key is SIGMA and rows.covariance is not None and not values.min() > 0:
            raise DataError("sigma is not a covariance matrix: its diagonal must be positive.")
        tables.check_finite({key[1:]: values}, rows.numbers)
        if values.min() < 0 or (key is SIGMA and values.min() == 0):
            row = int(values.argmin())
            need = "be positive" if key is SIGMA else "not be negative"
            raise DataError(
                f"{key[1:]} is {values[row]:g} in row "
                f"{row if rows.numbers is None else rows.numbers[row]} (from 0), but must {need}. "
                "Correct the value or remove the row."
            )


def _unite_levels(
    definition: Definition, dataset: Dataset, labels: list[dict[str, list[str]]]
) -> None:
    """Recode from the levels of columns to those of parameters, keeping the ones that occur."""
    uses = list(zip(definition.statements, dataset.rows, labels, strict=True))
    united: dict[str, list[str]] = {family: [] for family in definition.families}
    for statement, rows, known in uses:
        by_column = rows.codes
        rows.codes = {}
        for name, (family, column) in statement.levels.items():
            codes = by_column[column]
            mine = united[family]
            places = tables.places_among(known[column], mine)
            for i in np.flatnonzero(np.bincount(codes)).tolist():
                if places[i] < 0:
                    places[i] = len(mine)
                    mine.append(known[column][i])
            same = places == list(range(len(places)))
            rows.codes[name] = codes if same else np.array(places, np.intp)[codes]
    dataset.labels = united


def recode(statement: Statement, rows: Rows, seen: Labels, known: Labels) -> None:
    """Number the levels of new rows as those of a fit are. Both lists of labels are by family."""
    for name, (family, column) in statement.levels.items():
        places = tables.places_among(seen[family], known[family])
        recoded = np.array(places, np.intp)[rows.codes[name]]
        if len(unseen := np.flatnonzero(recoded < 0)):
            label = seen[family][rows.codes[name][unseen[0]]]
            raise DataError(
                f"Column {column.lstrip(chr(0))!r} has the level {label!r}, which the fit "
                f"did not see. Its levels are {listing(map(repr, known[family]))}."
            )
        rows.codes[name] = recoded


def read_new(
    definition: Definition,
    k: int,
    data: Data,
    options: Options,
    known: Labels,
    units: Units = NO_UNITS,
) -> Rows:
    """The predictors of one statement in new data, with the levels and in the units of a fit."""
    statement = definition.statements[k]
    data, options = without_units(definition, data, options, units, [k])
    if definition.plain_columns:
        return read(definition, data, options, definition.statement_predictors).rows[0]
    spellings = {level.column: known[level.family] for level in statement.levels.values()}
    names = definition.statement_predictors[k]
    rows, labels = _read_rows(definition, k, data, options, names, spellings)
    for column, found in labels.items():
        if not found:  # No row has a level to lend.
            found.append(spellings[column][0])
    _settle_missing_levels(rows, labels, is_fitted=False)
    by_column = rows.codes
    rows.codes = {}
    for name, level in statement.levels.items():
        rows.codes[name] = by_column[level.column]
        recode(
            replace(statement, levels={name: level}),
            rows,
            {level.family: labels[level.column]},
            known,
        )
    return rows


def mistyped_levels(definition: Definition, dataset: Dataset) -> list[str]:
    """The remarks on rare levels that are spelt almost as common ones."""
    # A design codes its own factors.
    if not definition.families or definition.has_design:
        return []
    uses: dict[tuple[str, str], list[Codes]] = {}
    for statement, rows in zip(definition.statements, dataset.rows, strict=True):
        for name, level in statement.levels.items():
            uses.setdefault(level, []).append(rows.codes[name])
    notes = (
        note
        for (family, column), codes in uses.items()
        for note in tables.twin_notes(column, dataset.labels[family], codes)
    )
    return list(dict.fromkeys(notes))


def _add_previous_rows(rows: Rows) -> None:
    """Give each row its predecessor's values, and its distance from it: 0 for the first."""
    rows.check_finite()
    if WEIGHTS in rows.columns and rows.count and rows.columns[WEIGHTS].min() == 0:
        raise DataError(
            "With AR(1) errors no weight may be 0. "
            'Set the response to NaN in such rows, and pass missing="drop".'
        )
    before = np.maximum(np.arange(rows.count) - 1, 0)
    numbers = np.arange(rows.count) if rows.numbers is None else rows.numbers
    previous = rows.take(before)
    rows.columns |= {PREVIOUS + name: values for name, values in previous.columns.items()}
    rows.codes |= {PREVIOUS + name: values for name, values in previous.codes.items()}
    rows.columns[GAP] = (numbers - numbers[before]).astype(np.float64)
