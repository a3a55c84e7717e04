"""The design that a formula in R's notation makes of a table's columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache, reduce

import numpy as np

from symfit_core.estimators.linear.coding import COLUMN, Coder, check_width
from symfit_core.estimators.linear.design import Design
from symfit_core.estimators.linear.frames import Coded, frame_for
from symfit_core.estimators.linear.transforms import TRUTHS
from symfit_core.graph.node import ONE, mul, symbol
from symfit_core.language import wilkinson
from symfit_core.language.wilkinson import MOST_TERMS, Formula
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.support import data as tables
from symfit_core.support.data import Column, Data, Foreign, Mask
from symfit_core.support.errors import DataError, ModelError, listing

# A factor with more columns than this becomes one per-level parameter, and costs linear time.
_MOST_DUMMIES = 8


def design_for(
    formula: str, available: tuple[str, ...], raw: Mapping[str, Column], drop: bool, most: int
) -> tuple[Design, dict[str, Column]]:
    """A formula's design, and the columns that its statement reads.

    Args:
        formula: In R's notation.
        available: The names of all the table's columns, for which a dot may stand.
        raw: The columns that the formula uses.
        drop: Whether a missing level may be left as a gap, and is no error.
        most: The limit on the number of the design's columns.
    """
    parsed = wilkinson.parse(formula, available)
    is_plain = all(factor.is_column for factor in (parsed.response, *parsed.factors))
    if not is_plain or any(map(_may_be_factor, raw.values())):
        return _coded_design(formula, parsed, raw, drop, most)
    check_width(len(parsed.terms), most)
    return _numeric_design(formula, available), {COLUMN + n: values for n, values in raw.items()}


def relearnt(design: Design, data: Data) -> Design:
    """A design with all its terms, and with centres and knots from other complete rows.

    The formula is not read again, and the factors keep their levels.
    """
    if design.coder is None:
        return design.without([])
    coder = design.coder.untrained()
    frame = coder.frame(tables.columns(data, [*design.left, *design.variables]))
    coder.originals = _originals(frame, coder.factors)
    coder.learn(frame, MOST_TERMS, {})
    return _design_of(design.texts[0], coder)


@lru_cache(maxsize=128)
def _numeric_design(formula: str, available: tuple[str, ...]) -> Design:
    """Products of numeric columns need no model matrix: the kernel reads the columns in place."""
    parsed = wilkinson.parse(formula, available)
    names = [":".join(factor.name for factor in term) or "Intercept" for term in parsed.terms]
    wilkinson.check_distinct(names)
    products = [
        reduce(mul, [symbol(COLUMN + factor.columns[factor.name]) for factor in term], ONE)
        for term in parsed.terms
    ]
    terms = dict(zip(names, products, strict=True))
    return Design(formula, symbol(COLUMN + parsed.left[0]), terms, parsed.variables, parsed.left)


def _coded_design(
    formula: str, parsed: Formula, raw: Mapping[str, Column], drop: bool, most: int
) -> tuple[Design, dict[str, Column]]:
    """A design with factors or computed terms, whose columns formulaic makes."""
    coded = _factors_among(raw, parsed)
    frame = frame_for(raw, coded, {})
    originals = _originals(frame, coded)
    gaps = {
        name: coded[name][1] < 0 if name in coded else np.isnan(originals[name]) for name in raw
    }
    complete = _complete_rows(gaps, drop)
    if not complete.all():
        frame = frame[complete].reset_index(drop=True)
    orders = {name: _used_levels(frame, name) for name in coded if frame[name].dtype == "category"}
    references = {
        name: tables.labelled(frame[name], name)[0][0]
        for name in sorted(coded)
        if len(coded[name][0]) > _MOST_DUMMIES + 1
        and _has_many_plain_levels(parsed, name, frame[name])
    }
    _check_large_factors(parsed, frame, references)
    truths = [
        factor.name
        for factor in parsed.factors
        if factor.is_condition
        or (factor.is_column and _holds_booleans(raw[factor.columns[factor.name]]))
    ]
    coder = Coder(parsed, set(coded), references, orders, truths, originals)
    table = coder.learn(frame, most, {})
    table[coder.response] = coder.observed(frame)
    if not complete.all():
        table = {name: _with_gaps(values, complete) for name, values in table.items()}
    return _design_of(formula, coder), table


def _factors_among(raw: Mapping[str, Column], parsed: Formula) -> dict[str, Coded]:
    """The labels and codes of the columns that are factors, by their type or by the formula."""
    declared = {factor.declared_column for factor in parsed.factors}
    numeric = parsed.left if parsed.response.is_column else ()
    coded = {
        name: tables.factor(values, name)
        for name, values in raw.items()
        if name in declared or (name not in numeric and _may_be_factor(values))
    }
    for name, (labels, _) in coded.items():
        if name not in declared and not tables.is_categorical(raw[name]):
            _check_text(name, labels)
    return coded


def _complete_rows(gaps: Mapping[str, Mask], drop: bool) -> Mask:
    """The rows in which no column has a gap. Others are an error, unless they may be dropped."""
    for name, missing in gaps.items():
        if not drop and missing.any():
            raise tables.missing_value(name, np.nan, np.flatnonzero(missing))
    complete = ~reduce(np.logical_or, gaps.values())
    if not complete.any():
        raise DataError(
            f"There are no complete rows for {listing(gaps)}, so nothing can be fitted."
        )
    return complete


def _design_of(formula: str, coder: Coder) -> Design:
    terms = {n: ONE if n == "Intercept" else symbol(COLUMN + n) for n in coder.names}
    parsed = coder.formula
    return Design(formula, symbol(coder.response), terms, parsed.variables, parsed.left, coder)


def _originals(frame: Foreign, factors: Collection[str]) -> dict[str, np.ndarray]:
    """Copies of a frame's columns: the factors as objects, and the others as floats."""
    return {name: np.array(frame[name], object if name in factors else float) for name in frame}


def _used_levels(frame: Foreign, name: str) -> list[object]:
    """Drop a categorical column's unused levels, and give the rest. A boolean keeps both."""
    column = frame[name].array
    levels = column.categories.tolist()
    if levels == TRUTHS or np.bincount(column.codes, minlength=len(levels)).all():
        return levels
    frame[name] = column.remove_unused_categories()
    return frame[name].array.categories.tolist()


def _may_be_factor(values: Column) -> bool:
    """Whether a column is categorical, or holds text or booleans."""
    if type(values) is np.ndarray and values.dtype.kind in "fiu":
        return False
    return tables.holds_labels(values) or _holds_booleans(values)


def _holds_booleans(values: Column) -> bool:
    if tables.is_categorical(values):
        return False
    array = np.asarray(values).reshape(-1)
    if array.dtype.kind != "O":
        return array.dtype.kind == "b"
    return any(isinstance(item, bool | np.bool_) for item in array)


def _check_text(name: str, labels: list[str]) -> None:
    """Text is a factor, unless it looks like numbers that a stray entry turned into text."""
    numeric = sum(tables.reads_as_number(label.replace(",", ".")) for label in labels)
    if 2 * numeric > len(labels):
        raise DataError(
            f"Column {name!r} holds numbers as text ({labels[0]!r}, {labels[-1]!r}). Convert it "
            f"with pandas.to_numeric, or write C({name}) if they are the labels of groups."
        )


def _has_many_plain_levels(parsed: Formula, name: str, column: Foreign) -> bool:
    """Whether a column is used only as a factor with the default contrast, and is a large one."""
    uses = [factor for factor in parsed.factors if name in factor.columns.values()]
    is_also_numeric = not hasattr(column, "cat") and any(factor.is_column for factor in uses)
    is_plain = all(factor.has_default_contrast for factor in uses) and not is_also_numeric
    return bool(uses) and is_plain and column.nunique() > _MOST_DUMMIES + 1


def _check_large_factors(parsed: Formula, frame: Foreign, large: Collection[str]) -> None:
    """Refuse several factors of very many levels, before their cells are labelled."""
    if len(large) < 2:
        return
    alone = {name for term in parsed.terms if len(term) == 1 for name in term[0].columns.values()}
    counts = {name: frame[name].nunique() for name in large if name in alone}
    if sum(sorted(count - 1 for count in counts.values())[:-1]) > MOST_DENSE_UNKNOWNS:
        levels = listing(f"{name} has {count:,}" for name, count in counts.items())
        raise ModelError(
            f"The factors have too many levels: {levels}. Outside the largest, the limit is "
            f"{MOST_DENSE_UNKNOWNS:,} in all. A column of measurements should not be a factor."
        )


def _with_gaps(values: Column, complete: Mask) -> np.ndarray:
    """The values at their original rows, so that weights still line up with them."""
    values = np.asarray(values)
    result = np.full(len(complete), np.nan, float if values.dtype.kind == "f" else object)
    result[complete] = values
    return result
