"""Linear models in R's notation: the terms become an ordinary statement."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from symfit_core import data as tables
from symfit_core.data import Array
from symfit_core.errors import DataError, ModelError, require
from symfit_core.fitting.dataset import Labels, Rows
from symfit_core.fitting.definition import Definition
from symfit_core.fitting.layout import MOST_DENSE_UNKNOWNS
from symfit_core.graph.node import ONE, Node, mul, symbol, total
from symfit_core.language import wilkinson
from symfit_core.language.statement import MOST_PARAMETERS, Level, Statement
from symfit_core.model import Model
from symfit_core.results.fit import Fit

# A factor with more columns than this becomes one per-level parameter, and costs linear time.
_MOST_DUMMIES = 8
# A coefficient has the name of its column, so in the graph the column carries this mark.
_COLUMN = "\0"
_SEPARATOR = "\x1f"


def lm(formula: str, data: Any, **options: Any) -> Fit:
    """Fit a linear model in Wilkinson notation, such as `"y ~ x*sex + log(dose)"`.

    Text and categorical columns are factors, with the first level as the reference; `C(x)` makes
    one of a numeric column. The coefficients have formulaic's names ("Intercept", "sex[T.M]"), and
    the options are those of `Model.fit`. Needs the `lm` extra.
    """
    if not isinstance(formula, str):
        raise ModelError(f"sf.lm takes one formula string, not a {type(formula).__name__}.")
    columns = tuple(tables.column_keys(data))
    parsed = wilkinson.parse(formula, columns)
    reads = {factor: wilkinson.variables(factor, columns) for factor in wilkinson.factors(parsed)}
    raw = tables.columns(data, list(dict.fromkeys(n for names in reads.values() for n in names)))
    tables.check_alignment(
        raw | {name: options.get(name) for name in ("sigma", "weights", "counts")}
    )
    raw = {name: tables.unwrapped(values) for name, values in raw.items()}
    terms = (*parsed.lhs, *parsed.rhs)
    plain = all(f.eval_method.value == "lookup" or f.expr == "1" for t in terms for f in t.factors)
    if plain and not any(tables.holds_labels(values) for values in raw.values()):
        design = _numeric_design(formula, columns)
        table = {_COLUMN + name: values for name, values in raw.items()}
    else:
        design, table = _coded_design(formula, parsed, reads, raw, options.get("missing") == "drop")
    if len(design.params) > MOST_PARAMETERS and options.get("penalty") is None:
        raise ModelError(
            f"The formula has {len(design.params):,} terms, past the limit of {MOST_PARAMETERS:,} "
            "without a penalty. Pass one, such as penalty=sf.Lasso()."
        )
    return Model._of(design).fit(tables.Overlay(table, data), **options)


class _Design(Definition):
    """A sum of coefficients times columns, and the recipe for those columns."""

    has_design, most_parameters = True, MOST_DENSE_UNKNOWNS

    def __init__(
        self,
        formula: str,
        response: Node,
        terms: Mapping[str, Node],
        variables: Sequence[str],
        left: Sequence[str],
        coder: _Coder | None = None,
    ) -> None:
        if not terms:
            raise ModelError(f"The formula {formula!r} has no terms.")
        keys = {name: coder.key(name) for name in terms} if coder else {}
        levels = {name: Level(name, _COLUMN + repr(key)) for name, key in keys.items() if key}
        mean = total(
            symbol(levels[n].name if n in levels else n) * column for n, column in terms.items()
        )
        statement = Statement(
            response, mean, {level.name: level for level in levels.values()}, formula
        )
        super().__init__([statement], list(terms))
        self.responses = [formula.partition("~")[0].strip()]
        self.plain_columns, self._terms = (), terms
        self.variables, self.left, self.coder = tuple(variables), left, coder

    @property
    def predictors(self) -> tuple[str, ...]:
        return self.variables

    @property
    def response_columns(self) -> Sequence[str]:
        return self.left

    def observed(self, data: Any) -> Array:
        if self.coder is None:
            return super().observed(data)
        frame = _frame(tables.columns(data, self.left), self.coder.factors)
        return np.asarray(_materialized(self.coder.left_spec, frame))[:, 0]

    def slopes(self, names: list[str]) -> dict[str, Node]:
        return {name: self._terms[self.statements[0].family(name)] for name in names}

    def source(self) -> str:
        raise ModelError(
            "A model made by sf.lm cannot be exported. Write its terms out for sf.Model."
        )

    def originals(self, k: int, rows: Rows, labels: Labels) -> dict[str, Any]:
        if self.coder is None:
            return {name: rows.columns[_COLUMN + name] for name in self.variables}
        kept = slice(None) if rows.numbers is None else rows.numbers
        return {name: self.coder.originals[name][kept] for name in self.variables}

    def level_orders(self, k: int, labels: Labels) -> Labels:
        return self.coder.orders if self.coder else {}

    def level_name(self, family: str, label: str) -> str | None:
        assert self.coder is not None
        return self.coder.name(family, label)

    def prepare(self, data: Any) -> Any:
        if isinstance(data, tables.Overlay):
            return data
        raw, keys = tables.columns(data, self.variables), tables.column_keys(data)
        # The response is there for a fit, and may be absent for an evaluation.
        raw |= tables.columns(data, self.left) if keys.keys() >= set(self.left) else {}
        if self.coder is not None:
            return tables.Overlay(self.coder.table(raw, raw.keys() >= set(self.left)), data)
        return tables.Overlay({_COLUMN + name: values for name, values in raw.items()}, data)


@lru_cache(maxsize=128)
def _numeric_design(formula: str, columns: tuple[str, ...]) -> _Design:
    """Products of numeric columns need no model matrix: the kernel reads the columns in place."""
    parsed = wilkinson.parse(formula, columns)

    def product(term: Any) -> Node:
        return reduce(mul, [symbol(_COLUMN + f.expr) for f in term.factors if f.expr != "1"], ONE)

    terms = {"Intercept" if str(term) == "1" else str(term): product(term) for term in parsed.rhs}
    variables = dict.fromkeys(f.expr for term in parsed.rhs for f in term.factors if f.expr != "1")
    return _Design(
        formula,
        product(parsed.lhs[0]),
        terms,
        list(variables),
        [f.expr for f in parsed.lhs[0].factors],
    )


class _Coder:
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
        frame = _frame(raw, self.factors)
        table = self.columns(_materialized(self.spec, self.reduced(frame)), frame)
        if with_response:
            table[self.response] = np.asarray(_materialized(self.left_spec, frame))[:, 0]
        return table

    def columns(self, matrix: Any, frame: Any) -> dict[str, Any]:
        """A model matrix by column, with the cells that its per-level parameters need."""
        names = self.spec.column_names
        table = {
            _COLUMN + name: values for name, values in zip(names, np.asarray(matrix).T, strict=True)
        }
        for key in {self.key(name) for name in names} - {()}:
            table[_COLUMN + repr(key)] = frame[key[0]] if len(key) == 1 else _cells(frame, key)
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


def _frame(raw: Mapping[str, Any], factors: set[str]) -> Any:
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
        is_text = None in numbers or any(isinstance(item, str) for item in np.asarray(values)[:100])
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


def _materialized(spec: Any, frame: Any, **settings: Any) -> Any:
    errors = require("formulaic", "lm").errors
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", errors.DataMismatchWarning)
            return spec.get_model_matrix(frame, context=wilkinson.context(), **settings)
    except (errors.FormulaicError, errors.DataMismatchWarning, ValueError) as error:
        raise DataError(f"The formula's terms cannot be formed from these data: {error}") from None


def _coded_design(
    formula: str, parsed: Any, reads: Mapping[Any, list[str]], raw: Mapping[str, Any], drop: bool
) -> tuple[_Design, dict[str, Any]]:
    declared = {
        name for factor, names in reads.items() if factor.expr.startswith("C(") for name in names
    }
    responses = {name for factor in parsed.lhs[0].factors for name in reads.get(factor, [])}
    factors = declared | {
        n
        for n, values in raw.items()
        if n not in responses and _is_factor(values, n, n in declared)
    }
    frame = _frame(raw, factors)
    originals = {
        name: np.array(frame[name], object if name in factors else float) for name in frame
    }
    complete = frame.notna().all(axis=1).to_numpy()
    if not complete.all():
        if not drop:
            name = next(name for name in frame if frame[name].isna().any())
            raise tables.missing_value(name, np.nan, np.flatnonzero(frame[name].isna()))
        frame = frame[complete].reset_index(drop=True)
    for name in factors:
        if hasattr(frame[name], "cat"):
            frame[name] = frame[name].cat.remove_unused_categories()
    references = {}
    for name in sorted(factors):
        uses = {factor.expr for factor, names in reads.items() if name in names}
        if (
            uses <= {name, f"C({name})", f"C(`{name}`)"}
            and (name not in uses or hasattr(frame[name], "cat"))
            and frame[name].nunique() > _MOST_DUMMIES + 1
        ):
            references[name] = tables.labelled(frame[name], name)[0][0]
    coder = _Coder(factors, references)
    coder.originals = originals
    coder.orders = {
        n: frame[n].cat.categories.tolist() for n in factors if hasattr(frame[n], "cat")
    }
    left, right = _materialized(parsed, coder.reduced(frame), na_action="ignore", output="numpy")
    if left.shape[1] != 1:
        raise ModelError(f"The response of {formula!r} must be one numeric column.")
    coder.spec, response = right.model_spec, _COLUMN * 2 + str(parsed.lhs[0])
    coder.left_spec, coder.response = left.model_spec, response
    terms = {n: ONE if n == "Intercept" else symbol(_COLUMN + n) for n in coder.spec.column_names}
    table = coder.columns(right, frame) | {response: np.asarray(left)[:, 0]}
    if not complete.all():
        table = {name: _with_gaps(values, complete) for name, values in table.items()}
    used = dict.fromkeys(n for term in parsed.rhs for f in term.factors for n in reads.get(f, []))
    return _Design(formula, symbol(response), terms, list(used), sorted(responses), coder), table


def _is_factor(values: Any, name: str, declared: bool) -> bool:
    """Text is a factor, unless it looks like numbers that a stray entry turned into text."""
    if declared or not tables.holds_labels(values):
        return declared
    if tables.is_categorical(values):
        return True
    labels = tables.labelled(values, name)[0]
    numeric = sum(tables.reads_as_number(label.replace(",", ".")) for label in labels)
    if 2 * numeric > len(labels):
        raise DataError(
            f"Column {name!r} holds numbers as text ({labels[0]!r}, {labels[-1]!r}). Convert it "
            f"with pandas.to_numeric, or write C({name}) if they are the labels of groups."
        )
    return True


def _with_gaps(values: Any, complete: Any) -> Array:
    """The values at their original rows, so that weights still line up with them."""
    values = np.asarray(values)
    result = np.full(len(complete), np.nan, float if values.dtype.kind == "f" else object)
    result[complete] = values
    return result
