"""A fit's options and rows as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np

from symfit_core.api.saving.encoding import Record
from symfit_core.api.saving.schema import INT64_LIMIT, require
from symfit_core.language.statement import parameter_names
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import AR1, BY_ROW, DEFAULTS, Options
from symfit_core.problem.penalties import ElasticNet
from symfit_core.problem.sampling import Sampling
from symfit_core.support.data import Foreign, name_of
from symfit_core.support.data.units import NO_UNITS, Unit, Units

# The machine that loads a fit chooses these for itself.
_LOCAL = "threads", "progress"


def options_record(options: Options) -> Record:
    """The options that are not defaults. Values by row are saved as columns, and leave `[]`."""
    record: Record = {}
    for name, value in options._asdict().items():
        if name in (*_LOCAL, "units") or value is getattr(DEFAULTS, name):
            continue
        if name in BY_ROW:
            record[name] = _without_rows(value)
        elif name == "truncation":
            record[name] = [_without_rows(end) for end in value]
        elif name == "penalty":
            record[name] = _penalty_record(value)
        elif name == "correlation":
            record[name] = "AR1"
        else:
            record[name] = _plain(value)
    return record


def _penalty_record(penalty: ElasticNet) -> Record:
    record = {field.name: getattr(penalty, field.name) for field in fields(penalty)}
    record["strength"] = _plain(penalty.strength)
    record["by"] = _without_rows(penalty.by)
    if not (penalty.on is None or isinstance(penalty.on, str)):
        record["on"] = parameter_names(penalty.on)
    return record


def _plain(value: object) -> object:
    """A user's value as texts, numbers, float arrays, and lists and dicts of those."""
    if type(value) is int and abs(value) >= INT64_LIMIT:
        return float(value)
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "items") and not _is_numbered(value):
        return {name_of(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    array = np.asarray(value)
    if array.ndim:
        return np.array(array, float)
    # An array without axes has `__index__`, whatever it holds.
    is_whole = hasattr(value, "__index__") and array.dtype.kind != "f"
    return int(array) if is_whole else float(array)


def _is_numbered(series: Foreign) -> bool:
    """Whether it is a pandas series whose index only numbers its values, and names none."""
    return hasattr(series, "iloc") and series.index.dtype.kind in "iu"


def _without_rows(value: object) -> object:
    """An option that may have a value for each row, with `[]` in place of such values."""
    if isinstance(value, Mapping):
        return {name_of(key): _without_rows(item) for key, item in value.items()}
    if getattr(type(value), "is_Symbol", False) is True:
        return str(value)
    axes = value.ndim if hasattr(value, "ndim") else np.asarray(value).ndim
    return [] if axes else _plain(value)


def units_record(units: Units) -> Record:
    """The library and the text of each unit, under a key that a fit without units lacks."""
    found = {name: [unit.library, unit.text] for name, unit in units.items()}
    return {"units": found} if found else {}


def options_from(record: Record, units: Record) -> Options:
    """The reverse of `options_record` and `units_record`."""
    changes = {
        "correlation": AR1() if "correlation" in record else None,
        "penalty": record.get("penalty") and ElasticNet(**record["penalty"]),
        "truncation": record.get("truncation") and tuple(record["truncation"]),
        "units": Units({name: Unit(*unit) for name, unit in units.items()}) or NO_UNITS,
    }
    local = {name: getattr(DEFAULTS, name) for name in _LOCAL}
    return Options(**{**record, **changes, **local})


def rows_record(
    definition: Definition, dataset: Dataset, sampling: Sequence[Sampling], with_data: bool
) -> Record:
    """Without the data, two rows stand for them: each predictor's least and greatest value."""
    tables = []
    for predictors, rows in zip(definition.statement_predictors, dataset.rows, strict=True):
        columns = rows.columns
        codes = rows.codes
        if not with_data:
            columns = {
                name: np.array([values.min(), values.max()]) if name in predictors else np.ones(2)
                for name, values in columns.items()
            }
            codes = dict.fromkeys(codes, np.zeros(2, np.intp))
        table: Record = {
            "columns": columns,
            "codes": codes,
            "scale": rows.scale,
            "dropped": rows.dropped,
        }
        if with_data:
            table |= {"covariance": rows.covariance, "numbers": rows.numbers}
        tables.append(table)
    observed = [[sorted(one.censoring), one.floor, one.ceiling] for one in sampling]
    return {"complete": with_data, "levels": dataset.labels, "sampling": observed, "tables": tables}


def rows_from(record: Record) -> Dataset:
    """The reverse of `rows_record`."""
    dataset = Dataset([], record["levels"])
    for table in record["tables"]:
        columns = {name: np.array(values, float) for name, values in table["columns"].items()}
        # Kernels trust these lengths.
        lengths = {len(values) for values in (*columns.values(), *table["codes"].values())}
        require(len(lengths) == 1, "a table's columns", "differ in length")
        rows = Rows(columns, lengths.pop(), table["codes"], table["scale"])
        rows.covariance = table.get("covariance")
        rows.numbers = table.get("numbers")
        rows.dropped = table["dropped"]
        dataset.rows.append(rows)
    dataset.sampling = tuple(
        Sampling(frozenset(kinds), *ends) for kinds, *ends in record["sampling"]
    )
    return dataset
