"""A fit's options and rows as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from symfit_core.api.saving.schema import require
from symfit_core.language.statement import parameter_names
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import AR1, BY_ROW, DEFAULTS, Options
from symfit_core.problem.penalties import ElasticNet
from symfit_core.problem.sampling import Sampling
from symfit_core.support.data import name_of
from symfit_core.support.data.units import NO_UNITS, Unit, Units

# The machine that loads a fit chooses these for itself.
_LOCAL = "threads", "progress"


def options_record(options: Options) -> dict[str, Any]:
    """Those that are not defaults. Values for each row are among the rows, and here leave `[]`."""
    record = {}
    for name, value in options._asdict().items():
        if name in (*_LOCAL, "units") or value is getattr(DEFAULTS, name):
            continue
        if name in BY_ROW:
            record[name] = _without_rows(value)
        elif name == "truncation":
            record[name] = [_without_rows(end) for end in value]
        elif name == "penalty":
            record[name] = {field.name: getattr(value, field.name) for field in fields(value)}
            on = (
                value.on
                if value.on is None or isinstance(value.on, str)
                else parameter_names(value.on)
            )
            record[name] |= {
                "strength": _plain(value.strength),
                "on": on,
                "by": _without_rows(value.by),
            }
        else:
            record[name] = "AR1" if name == "correlation" else _plain(value)
    return record


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return float(value) if type(value) is int and abs(value) >= 2**63 else value
    if hasattr(value, "items") and not (hasattr(value, "iloc") and value.index.dtype.kind in "iu"):
        return {name_of(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return (
        np.array(value, float)
        if np.ndim(value)
        else int(value)
        if hasattr(value, "__index__")
        else float(value)
    )


def _without_rows(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name_of(key): _without_rows(item) for key, item in value.items()}
    if getattr(type(value), "is_Symbol", False) is True:
        return str(value)
    return [] if np.ndim(value) else _plain(value)


def units_record(units: Units) -> dict[str, Any]:
    """The library and the text of each unit, under a key that a fit without units lacks."""
    found = {name: [unit.library, unit.text] for name, unit in units.items()}
    return {"units": found} if found else {}


def options_from(record: Mapping[str, Any], units: Mapping[str, Any]) -> Options:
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
) -> dict[str, Any]:
    """Without the data, two rows stand for them: each predictor's least and greatest value."""
    tables = []
    for predictors, rows in zip(definition.statement_predictors, dataset.rows, strict=True):
        columns, codes = rows.columns, rows.codes
        if not with_data:
            columns = {
                name: np.array([values.min(), values.max()]) if name in predictors else np.ones(2)
                for name, values in columns.items()
            }
            codes = dict.fromkeys(codes, np.zeros(2, np.intp))
        table = {"columns": columns, "codes": codes, "scale": rows.scale, "dropped": rows.dropped}
        tables.append(
            table | ({"covariance": rows.covariance, "numbers": rows.numbers} if with_data else {})
        )
    observed = [[sorted(one.censoring), one.floor, one.ceiling] for one in sampling]
    return {"complete": with_data, "levels": dataset.labels, "sampling": observed, "tables": tables}


def rows_from(record: Mapping[str, Any]) -> Dataset:
    """The reverse of `rows_record`."""
    dataset = Dataset([], record["levels"])
    for table in record["tables"]:
        columns = {name: np.array(values, float) for name, values in table["columns"].items()}
        # Kernels trust these lengths.
        lengths = {len(values) for values in (*columns.values(), *table["codes"].values())}
        require(len(lengths) == 1, "a table's columns", "differ in length")
        count = lengths.pop()
        optional = table.get("covariance"), table.get("numbers")
        dataset.rows.append(
            Rows(columns, count, table["codes"], table["scale"], *optional, table["dropped"])
        )
    dataset.sampling = tuple(
        Sampling(frozenset(kinds), *ends) for kinds, *ends in record["sampling"]
    )
    return dataset
