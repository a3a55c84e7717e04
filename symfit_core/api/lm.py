"""`sf.lm`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from symfit_core.api.model import Model
from symfit_core.api.results.fit import Fit
from symfit_core.estimators.linear.aliasing import aliased_in
from symfit_core.estimators.linear.coding import COLUMN, Coder, check_width, frame_for
from symfit_core.estimators.linear.design import Design
from symfit_core.estimators.linear.transforms import TRUTHS, Evaluator
from symfit_core.graph.node import ONE, mul, symbol
from symfit_core.language import wilkinson
from symfit_core.language.statement import MOST_PARAMETERS
from symfit_core.language.wilkinson import MOST_TERMS, Formula
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.options import Options, check_option_names
from symfit_core.support import data as tables
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing, warn

# A factor with more columns than this becomes one per-level parameter, and costs linear time.
_MOST_DUMMIES = 8


def lm(formula: str, data: Any, **options: Any) -> Fit:
    """Fit a linear model in R's notation, such as `"y ~ x*sex + log(dose) + I(x^2)"`.

    Text, categorical and boolean columns are factors, with the first level as the reference;
    `factor(x)` or `C(x)` makes one of a numeric column. The coefficients have formulaic's names
    ("Intercept", "sex[T.M]"). One whose column is a combination of earlier ones is left out, with a
    warning. The options are those of `Model.fit`. Factors and bases need the `lm` extra.
    """
    if not isinstance(formula, str):
        raise ModelError(f"sf.lm takes one formula string, not a {type(formula).__name__}.")
    check_option_names(options, "lm")
    columns = tuple(tables.column_keys(data, axes=False))
    parsed = wilkinson.parse(formula, columns)
    if not parsed.variables:
        _check_dot(formula, data)
    if set(parsed.left) <= set(parsed.variables):
        raise ModelError(
            f"The response {parsed.response.name} is also among the terms of {formula[:200]!r}. "
            "Leave it out there; if an earlier measurement is meant, give that its own column."
        )
    names = list(dict.fromkeys([*parsed.left, *parsed.variables]))
    data, given = tables.in_memory(data, names, options)
    raw = tables.columns(data, names)
    tables.check_alignment(raw | {name: given.get(name) for name in ("sigma", "weights", "counts")})
    raw = {name: tables.unwrapped(values) for name, values in raw.items()}
    most = MOST_PARAMETERS if given.get("penalty") is None else MOST_TERMS
    is_plain = all(factor.is_column for factor in (parsed.response, *parsed.factors))
    if is_plain and not any(map(_may_be_factor, raw.values())):
        check_width(len(parsed.terms), most)
        design = _numeric_design(formula, columns)
        table = {COLUMN + name: values for name, values in raw.items()}
    else:
        design, table = _coded_design(formula, parsed, raw, given.get("missing") == "drop", most)
    return _fitted(design, tables.Overlay(table, data), Options(**given).copied())


def refit(design: Design, data: Any, **options: Any) -> Fit:
    """A design's formula on other complete rows, from which its transforms learn anew.

    The text of a loaded design may be in formulaic's notation, so `lm` must not read that again.
    """
    formula, coder = design.texts[0], design.coder
    if coder is None:
        design = design.without([])
    elif coder.evaluator is Evaluator:
        return lm(formula, data, **options)
    else:
        coder = coder.untrained()
        frame = coder.frame(tables.columns(data, [*design.left, *design.variables]))
        coder.originals = _originals(frame, coder.factors)
        coder.learn(frame, MOST_TERMS, {})
        design = _design_of(formula, coder)
    return _fitted(design, data, Options(**options).copied())


def _check_dot(formula: str, data: Any) -> None:
    """Refuse a dot that stands for nothing, where it may have been meant for the table's axes."""
    if axes := wilkinson.parse(formula, tuple(tables.column_keys(data))).variables:
        raise ModelError(
            f"In {formula[:200]!r} the dot stands for no column, since it leaves out indexes and "
            f"coordinates. Name them: {listing(axes)}."
        )


def _fitted(design: Design, data: Any, options: Options) -> Fit:
    """The fit without aliased terms. They are looked for only once a fit has shown some."""
    notes: list[str] = []
    try:
        fit = Model._of(design.estimator)._fitted(data, options, notes.append)
    except (DataError, ConvergenceError):
        # There may be fewer rows than coefficients, but more than those that are not aliased.
        # And the solver cannot settle on a column that is all rounding.
        if not (aliased := _aliased(design, data, options)):
            raise
    else:
        aliased = _aliased(design, data, options) if notes and fit.unidentifiable else []
    if aliased:
        reduced = design.without(aliased)
        notes = list(reduced.remarks)
        if options.start is not None:
            start = {
                n: v for n, v in dict(options.start).items() if tables.name_of(n) not in aliased
            }
            options = options._replace(start=start or None)
        fit = Model._of(reduced.estimator)._fitted(data, options, notes.append)
        if _are_needed(aliased, fit, design, data, options):
            notes = []
            fit = Model._of(design.estimator)._fitted(data, options, notes.append)
    for note in notes:
        warn(note)
    return fit


def _aliased(design: Design, data: Any, options: Options) -> list[str]:
    """The coefficients to leave out. A penalty settles them, and so may a bound."""
    if options.penalty is None or not (options.penalty.is_chosen or options.penalty.strength):
        # The fit itself reports what is wrong with the data or the options.
        with suppress(ValueError, TypeError):
            aliased = aliased_in(design, data, options)
            bounded = map(tables.name_of, dict(options.bounds or {}))
            return aliased if set(aliased).isdisjoint(bounded) else []
    return []


def _are_needed(aliased: list[str], fit: Fit, whole: Design, data: Any, options: Options) -> bool:
    """Whether a bound keeps some earlier coefficient from taking up an aliased one's effect."""
    held = {name: fit.params[name] for name in fit.at_bound}
    fixed = dict(options.fixed or {}) | held
    return bool(held) and aliased_in(whole, data, options._replace(fixed=fixed)) != aliased


@lru_cache(maxsize=128)
def _numeric_design(formula: str, columns: tuple[str, ...]) -> Design:
    """Products of numeric columns need no model matrix: the kernel reads the columns in place."""
    parsed = wilkinson.parse(formula, columns)
    names = [":".join(factor.name for factor in term) or "Intercept" for term in parsed.terms]
    wilkinson.check_distinct(names)
    products = [
        reduce(mul, [symbol(COLUMN + factor.columns[factor.name]) for factor in term], ONE)
        for term in parsed.terms
    ]
    terms = dict(zip(names, products, strict=True))
    return Design(formula, symbol(COLUMN + parsed.left[0]), terms, parsed.variables, parsed.left)


def _coded_design(
    formula: str, parsed: Formula, raw: Mapping[str, Any], drop: bool, most: int
) -> tuple[Design, dict[str, Any]]:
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
    frame = frame_for(raw, coded, {})
    originals = _originals(frame, coded)
    gaps = {
        name: coded[name][1] < 0 if name in coded else np.isnan(originals[name]) for name in raw
    }
    complete = ~reduce(np.logical_or, gaps.values())
    if not complete.all():
        if not drop:
            name = next(name for name in raw if gaps[name].any())
            raise tables.missing_value(name, np.nan, np.flatnonzero(gaps[name]))
        frame = frame[complete].reset_index(drop=True)
    if not len(frame):
        raise DataError(f"There are no complete rows for {listing(raw)}, so nothing can be fitted.")
    orders = {name: _used_levels(frame, name) for name in coded if frame[name].dtype == "category"}
    references = {
        name: tables.labelled(frame[name], name)[0][0]
        for name in sorted(coded)
        if len(coded[name][0]) > _MOST_DUMMIES + 1
        and _has_many_plain_levels(parsed, name, frame[name])
    }
    _check_large_factors(parsed, frame, references)
    coder = Coder(parsed, set(coded), references)
    coder.originals = originals
    coder.truths = [
        factor.name
        for factor in parsed.factors
        if factor.is_condition
        or (factor.is_column and _holds_booleans(raw[factor.columns[factor.name]]))
    ]
    coder.orders = orders
    table = coder.learn(frame, most, {}) | {coder.response: coder.observed(frame)}
    if not complete.all():
        table = {name: _with_gaps(values, complete) for name, values in table.items()}
    return _design_of(formula, coder), table


def _design_of(formula: str, coder: Coder) -> Design:
    terms = {n: ONE if n == "Intercept" else symbol(COLUMN + n) for n in coder.names}
    parsed = coder.formula
    return Design(formula, symbol(coder.response), terms, parsed.variables, parsed.left, coder)


def _originals(frame: Any, factors: Collection[str]) -> dict[str, Any]:
    return {name: np.array(frame[name], object if name in factors else float) for name in frame}


def _used_levels(frame: Any, name: str) -> list[Any]:
    """Drop a categorical column's unused levels, and give the rest. A boolean keeps both."""
    column = frame[name].array
    levels: list[Any] = column.categories.tolist()
    if levels != TRUTHS and not np.bincount(column.codes, minlength=len(levels)).all():
        frame[name] = column = column.remove_unused_categories()
        levels = column.categories.tolist()
    return levels


def _may_be_factor(values: Any) -> bool:
    """Whether a column is categorical, or holds text or booleans."""
    if type(values) is np.ndarray and values.dtype.kind in "fiu":
        return False
    return tables.holds_labels(values) or _holds_booleans(values)


def _holds_booleans(values: Any) -> bool:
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


def _has_many_plain_levels(parsed: Formula, name: str, column: Any) -> bool:
    """Whether a column is used only as a factor with the default contrast, and is a large one."""
    uses = [factor for factor in parsed.factors if name in factor.columns.values()]
    is_also_numeric = not hasattr(column, "cat") and any(factor.is_column for factor in uses)
    is_plain = all(factor.has_default_contrast for factor in uses) and not is_also_numeric
    return bool(uses) and is_plain and column.nunique() > _MOST_DUMMIES + 1


def _check_large_factors(parsed: Formula, frame: Any, large: Collection[str]) -> None:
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


def _with_gaps(values: Any, complete: Any) -> Array:
    """The values at their original rows, so that weights still line up with them."""
    values = np.asarray(values)
    result = np.full(len(complete), np.nan, float if values.dtype.kind == "f" else object)
    result[complete] = values
    return result
