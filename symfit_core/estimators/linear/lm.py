"""`sf.lm`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from symfit_core import data as tables
from symfit_core.data import Array
from symfit_core.errors import DataError, ModelError
from symfit_core.estimators.linear.coding import COLUMN, Coder, frame_for, materialized
from symfit_core.estimators.linear.design import Design
from symfit_core.graph.node import ONE, Node, mul, symbol
from symfit_core.language import wilkinson
from symfit_core.language.statement import MOST_PARAMETERS
from symfit_core.model import Model
from symfit_core.results.fit import Fit

# A factor with more columns than this becomes one per-level parameter, and costs linear time.
_MOST_DUMMIES = 8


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
        table = {COLUMN + name: values for name, values in raw.items()}
    else:
        design, table = _coded_design(formula, parsed, reads, raw, options.get("missing") == "drop")
    if len(design.params) > MOST_PARAMETERS and options.get("penalty") is None:
        raise ModelError(
            f"The formula has {len(design.params):,} terms, past the limit of {MOST_PARAMETERS:,} "
            "without a penalty. Pass one, such as penalty=sf.Lasso()."
        )
    return Model._of(design).fit(tables.Overlay(table, data), **options)


@lru_cache(maxsize=128)
def _numeric_design(formula: str, columns: tuple[str, ...]) -> Design:
    """Products of numeric columns need no model matrix: the kernel reads the columns in place."""
    parsed = wilkinson.parse(formula, columns)

    def product(term: Any) -> Node:
        return reduce(mul, [symbol(COLUMN + f.expr) for f in term.factors if f.expr != "1"], ONE)

    terms = {"Intercept" if str(term) == "1" else str(term): product(term) for term in parsed.rhs}
    variables = dict.fromkeys(f.expr for term in parsed.rhs for f in term.factors if f.expr != "1")
    return Design(
        formula,
        product(parsed.lhs[0]),
        terms,
        list(variables),
        [f.expr for f in parsed.lhs[0].factors],
    )


def _coded_design(
    formula: str, parsed: Any, reads: Mapping[Any, list[str]], raw: Mapping[str, Any], drop: bool
) -> tuple[Design, dict[str, Any]]:
    declared = {
        name for factor, names in reads.items() if factor.expr.startswith("C(") for name in names
    }
    responses = {name for factor in parsed.lhs[0].factors for name in reads.get(factor, [])}
    factors = declared | {
        n
        for n, values in raw.items()
        if n not in responses and _is_factor(values, n, n in declared)
    }
    frame = frame_for(raw, factors)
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
    coder = Coder(factors, references)
    coder.originals = originals
    coder.orders = {
        n: frame[n].cat.categories.tolist() for n in factors if hasattr(frame[n], "cat")
    }
    left, right = materialized(parsed, coder.reduced(frame), na_action="ignore", output="numpy")
    if left.shape[1] != 1:
        raise ModelError(f"The response of {formula!r} must be one numeric column.")
    coder.spec, response = right.model_spec, COLUMN * 2 + str(parsed.lhs[0])
    coder.left_spec, coder.response = left.model_spec, response
    terms = {n: ONE if n == "Intercept" else symbol(COLUMN + n) for n in coder.spec.column_names}
    table = coder.columns(right, frame) | {response: np.asarray(left)[:, 0]}
    if not complete.all():
        table = {name: _with_gaps(values, complete) for name, values in table.items()}
    used = dict.fromkeys(n for term in parsed.rhs for f in term.factors for n in reads.get(f, []))
    return Design(formula, symbol(response), terms, list(used), sorted(responses), coder), table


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
