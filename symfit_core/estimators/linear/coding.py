"""A design's columns, made by formulaic."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symfit_core import data as tables
from symfit_core.errors import DataError, listing, require
from symfit_core.language import wilkinson

# A coefficient has the name of its column, so in the graph the column carries this mark.
COLUMN = "\0"
_SEPARATOR = "\x1f"


class Coder:
    """Makes a design's columns with formulaic, remembering its levels and centres.

    formulaic sees a factor of many levels as having two: the reference, and a stand-in for all the
    others. Each column that names the stand-in then gets one per-level parameter.
    """

    def __init__(self, factors: set[str], references: Mapping[str, str]) -> None:
        self.factors, self.references = factors, references
        self.spec: Any = None
        self.left_spec: Any = None
        self.response = ""
        # The columns from which it made the fit's own design.
        self.originals: dict[str, Any] = {}
        self.orders: dict[str, list[Any]] = {}

    def record(self, variables: Sequence[str], with_data: bool) -> dict[str, Any]:
        """All that makes it again, as plain data. Without the data, a column has two values."""
        import pandas as pd

        originals: dict[str, Any] = {}
        for name, values in self.originals.items():
            if name in self.factors:
                labels = [None if pd.isna(value) else value for value in values.tolist()]
                originals[name] = labels if with_data else [min(set(labels) - {None}, key=str)] * 2
            elif with_data or name in variables:
                originals[name] = (
                    values if with_data else np.array([np.nanmin(values), np.nanmax(values)])
                )
            else:
                originals[name] = np.ones(2)
        sides = [
            {
                "transforms": spec.transform_state,
                "categories": {
                    n: s["categories"]
                    for n, (_, s) in spec.encoder_state.items()
                    if "categories" in s
                },
            }
            for spec in (self.left_spec, self.spec)
        ]
        named = {"references": self.references, "orders": self.orders, "response": self.response}
        return {"factors": sorted(self.factors), "originals": originals, "sides": sides, **named}

    @classmethod
    def from_record(cls, formula: str, record: Mapping[str, Any], terms: list[str]) -> Coder:
        """The reverse of `record`. The terms are the columns that it must give."""
        import pandas as pd

        formulaic, coder = (
            require("formulaic", "lm"),
            cls(set(record["factors"]), record["references"]),
        )
        coder.orders, coder.response = record["orders"], record["response"]
        coder.originals = {
            name: np.array(values, object if name in coder.factors else float)
            for name, values in record["originals"].items()
        }
        parsed = wilkinson.parse(formula, columns := tuple(coder.originals))
        for factor in wilkinson.factors(parsed):
            wilkinson.variables(factor, columns)
        frame = frame_for(coder.originals, coder.factors).dropna()[:2].reset_index(drop=True)
        frame = frame.assign(**{n: pd.Categorical(frame[n], o) for n, o in coder.orders.items()})
        specs = []
        for side, state in zip((parsed.lhs, parsed.rhs), record["sides"], strict=True):
            kind = formulaic.parser.types.Factor.Kind.CATEGORICAL
            levels = {
                name: (kind, {"categories": found}) for name, found in state["categories"].items()
            }
            settings = {"transform_state": state["transforms"], "encoder_state": levels}
            spec = formulaic.ModelSpec(side, na_action="ignore", output="numpy", **settings)
            specs.append(materialized(spec, coder.reduced(frame)).model_spec)
        coder.left_spec, coder.spec = specs
        if list(coder.spec.column_names) != terms:
            raise ValueError(f"its formula now gives the terms {listing(coder.spec.column_names)}")
        return coder

    def key(self, column: str) -> tuple[str, ...]:
        """The factors of many levels that a column is split by."""
        return tuple(name for name in self.references if _stand_in(name) in column)

    def name(self, column: str, cell: str) -> str | None:
        """The name of a column's coefficient in one cell; None if the cell is a reference."""
        for name, label in zip(self.key(column), cell.split(_SEPARATOR), strict=True):
            if label == self.references[name]:
                return None
            column = column.replace(_stand_in(name), label)
        return column

    def reduced(self, frame: Any) -> Any:
        """The frame as formulaic is to see it."""
        import pandas as pd

        frame = frame.copy(deep=False)
        for name, reference in self.references.items():
            labels, codes = tables.labelled(frame[name], name)
            others = np.array([label != reference for label in labels], np.int8)[codes]
            frame[name] = pd.Categorical.from_codes(others, [reference, _stand_in(name)])
        return frame

    def table(self, raw: Mapping[str, Any], with_response: bool) -> dict[str, Any]:
        """The design's columns for new data."""
        frame = frame_for(raw, self.factors)
        table = self.columns(materialized(self.spec, self.reduced(frame)), frame)
        if with_response:
            table[self.response] = np.asarray(materialized(self.left_spec, frame))[:, 0]
        return table

    def columns(self, matrix: Any, frame: Any) -> dict[str, Any]:
        """A model matrix by column, with the cells that its per-level parameters need."""
        names = self.spec.column_names
        table = {
            COLUMN + name: values for name, values in zip(names, np.asarray(matrix).T, strict=True)
        }
        for key in {self.key(name) for name in names} - {()}:
            table[COLUMN + repr(key)] = frame[key[0]] if len(key) == 1 else _cells(frame, key)
        return table


def _stand_in(name: str) -> str:
    return f"<each {name}>"


def _cells(frame: Any, key: Sequence[str]) -> list[str]:
    coded = [tables.labelled(frame[name], name) for name in key]
    return list(
        map(
            _SEPARATOR.join,
            zip(*(np.array(labels, object)[codes] for labels, codes in coded), strict=True),
        )
    )


def frame_for(raw: Mapping[str, Any], factors: set[str]) -> Any:
    """The user's columns as a pandas frame, with the same types whatever held them."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for name, values in raw.items():
        if name not in factors:
            floats = tables.numeric(values, name)
            columns[name] = floats == 1 if str(getattr(values, "dtype", "")) == "bool" else floats
            continue
        # Levels that are numbers stay numbers, so that a term can compare or multiply them.
        labels, codes = tables.labelled(values, name)
        numbers = [_number(label) for label in labels]
        is_text = None in numbers or any(isinstance(item, str) for item in np.ravel(values)[:100])
        columns[name] = pd.Categorical.from_codes(codes, labels if is_text else numbers)
        if not is_text and not tables.is_categorical(values):
            columns[name] = pd.array(np.array([*numbers, None], object)[codes])
    sizes = {name: len(values) for name, values in columns.items() if np.ndim(raw[name])}
    if len(set(sizes.values())) > 1:
        raise tables.unequal_lengths(sizes)
    columns |= {
        name: columns[name].repeat(max(sizes.values(), default=1))
        for name in columns.keys() - sizes.keys()
    }
    return pd.DataFrame(columns, copy=False)


def _number(label: str) -> float | None:
    if label.removeprefix("-").isdecimal():
        return int(label)
    return float(label) if tables.reads_as_number(label) else None


def materialized(spec: Any, frame: Any, **settings: Any) -> Any:
    """The model matrix of a formula, or of the recipe that an earlier one left."""
    errors = require("formulaic", "lm").errors
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", errors.DataMismatchWarning)
            return spec.get_model_matrix(frame, context=wilkinson.context(), **settings)
    except (errors.FormulaicError, errors.DataMismatchWarning, ValueError) as error:
        raise DataError(f"The formula's terms cannot be formed from these data: {error}") from None
