"""`sf.lm`: a linear model in R's notation, fitted without its aliased terms."""

from __future__ import annotations

from typing import Any, overload

from symfit_core.api.model import Model
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.estimators.linear.aliasing import aliased_in
from symfit_core.estimators.linear.building import design_for, relearnt
from symfit_core.estimators.linear.design import Design
from symfit_core.language import wilkinson
from symfit_core.language.statement import MOST_PARAMETERS
from symfit_core.language.wilkinson import MOST_TERMS
from symfit_core.problem.options import Options, check_option_names
from symfit_core.problem.penalties import ElasticNet
from symfit_core.support import data as tables
from symfit_core.support.data import Data
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing, warn


@overload
def lm(formula: str, data: Data, *, penalty: ElasticNet, **options: Any) -> PenalizedFit: ...


@overload
def lm(formula: str, data: Data, **options: Any) -> Fit: ...


def lm(formula: str, data: Data, **options: Any) -> Fit:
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
    by_row = {name: given[name] for name in ("sigma", "weights", "counts") if name in given}
    tables.check_alignment(raw | by_row)
    raw = {name: tables.unwrapped(values) for name, values in raw.items()}
    most = MOST_PARAMETERS if given.get("penalty") is None else MOST_TERMS
    design, table = design_for(formula, columns, raw, given.get("missing") == "drop", most)
    return _fitted(design, tables.Overlay(table, data), Options(**given).copied())


def fit_design(design: Design, data: Data, **options: Any) -> Fit:
    """A design's formula fitted to other complete rows, from which its transforms learn anew."""
    # A loaded design may be in formulaic's notation, which `lm` must not read again.
    if design.coder is not None and design.coder.is_r:
        return lm(design.texts[0], data, **options)
    return _fitted(relearnt(design, data), data, Options(**options).copied())


def _check_dot(formula: str, data: Data) -> None:
    """Refuse a dot that stands for nothing, where it may have been meant for the table's axes."""
    if axes := wilkinson.parse(formula, tuple(tables.column_keys(data))).variables:
        raise ModelError(
            f"In {formula[:200]!r} the dot stands for no column, since it leaves out indexes and "
            f"coordinates. Name them: {listing(axes)}."
        )


def _fitted(design: Design, data: Data, options: Options) -> Fit:
    """The fit without aliased terms. They are looked for only once a fit has shown some."""
    notes: list[str] = []
    try:
        fit = Model._of(design.estimator)._fitted(data, options, notes.append)
    except (DataError, ConvergenceError):
        # There may be fewer rows than coefficients, but more than those that are not aliased.
        # And the solver cannot settle on a column that is all rounding.
        aliased = _aliased(design, data, options)
        if not aliased:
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


def _aliased(design: Design, data: Data, options: Options) -> list[str]:
    """The coefficients to leave out. A penalty settles them, and so may a bound."""
    if options.penalty is not None and not options.penalty.is_idle:
        return []
    try:
        aliased = aliased_in(design, data, options)
        bounded = map(tables.name_of, dict(options.bounds or {}))
    except (ValueError, TypeError):
        return []  # The fit itself reports what is wrong with the data or the options.
    return aliased if set(aliased).isdisjoint(bounded) else []


def _are_needed(aliased: list[str], fit: Fit, whole: Design, data: Data, options: Options) -> bool:
    """Whether a bound keeps some earlier coefficient from taking up an aliased one's effect."""
    held = {name: fit.params[name] for name in fit.at_bound}
    fixed = dict(options.fixed or {}) | held
    return bool(held) and aliased_in(whole, data, options._replace(fixed=fixed)) != aliased
