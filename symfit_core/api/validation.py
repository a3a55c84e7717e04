"""`sf.cross_validate`: the prediction error of any candidates on the same folds."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from symfit_core.api.candidates import Candidate
from symfit_core.api.lm import fit_design
from symfit_core.api.one_line import fit
from symfit_core.api.results.fit import Fit
from symfit_core.api.smooth import Smooth, candidate_of
from symfit_core.estimators.folds import folds_of, mean_and_error
from symfit_core.estimators.linear.design import is_design
from symfit_core.language.statement import parameter_names
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.options import DEFAULTS, Options, PerResponse
from symfit_core.problem.physical import without_units
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes, Data, Foreign, Mask, Name, PerRow, Seed
from symfit_core.support.data.units import NO_UNITS, converted, unit_of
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

_LONGEST_TITLE = 50
# Two ways of computing one response differ by no more than this share, which is rounding.
_SAME_RESPONSE = 1e-12


def cross_validate(
    candidates: object,
    data: Data,
    folds: int = 10,
    *,
    by: PerRow | None = None,
    seed: Seed = 0,
    response: Name | None = None,
    predictors: Name | Iterable[Name] | None = None,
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
    listed = _listed(candidates)
    if not listed or missing not in ("raise", "drop"):
        raise ModelError('cross_validate needs a candidate, and missing="raise" or "drop".')
    # The candidates that are not scikit-learn's, by their places in the list.
    ours = {
        i: _candidate(one, data, missing)
        for i, one in enumerate(listed)
        if not hasattr(one, "get_params")
    }
    own = list(ours.values())
    has_regressors = len(own) < len(listed)
    if predictors is None:
        inputs = tuple(dict.fromkeys(name for one in own for name in one.definition.predictors))
    else:
        inputs = parameter_names(predictors)
    if has_regressors:
        _check_inputs(inputs, own, response)
    for doubt in dict.fromkeys(doubt for one in own for doubt in one.doubts):
        warn(doubt)

    needed = [*inputs, *(name for one in own for name in one.columns)]
    if response is not None:
        needed.append(tables.name_of(response))
    data, given = tables.in_memory(data, needed, {"by": by})
    sample = _Sample(tables.columns(data, dict.fromkeys(needed)), own, response, missing)
    if not has_regressors:
        sample.drop_rows_ignored_by(own)
    fold = folds_of(sample.rows, folds, seed, data, given["by"])
    features = sample.features(inputs) if has_regressors else np.empty(0)

    titles = [ours[i].title if i in ours else _title_of(one) for i, one in enumerate(listed)]
    if isinstance(candidates, Mapping):
        titles = list(map(str, candidates))
    errors = np.full((folds, len(listed)), math.nan)
    for i in counted(range(len(listed)), "candidates", True):
        if i in ours:
            predict = partial(sample.by_candidate, ours[i])
        else:
            predict = partial(sample.by_regressor, listed[i], features)
        try:
            errors[:, i] = [sample.error(predict, fold == f) for f in range(folds)]
        except (ConvergenceError, DataError, ModelError) as error:
            warn(f"{titles[i]} has no score, since it failed in a fold: {error}")
    return _ranked(titles, errors, np.bincount(fold))


def _listed(candidates: object) -> list[object]:
    if isinstance(candidates, Mapping):
        return list(candidates.values())
    return list(candidates) if isinstance(candidates, list | tuple) else [candidates]


def _title_of(regressor: object) -> str:
    return " ".join(repr(regressor).split())[:_LONGEST_TITLE]


def _candidate(given: Any, data: Data, missing: str) -> Candidate:
    """Read one of the user's candidates. A statement or a model is first fitted to all rows."""
    if isinstance(given, Smooth):
        return candidate_of(given)
    if isinstance(given, Fit):
        return _candidate_of_fit(given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        found = fit(given, data, missing=missing)
        candidate = _candidate_of_fit(found)
    # Its options have no units to hold the columns to, and its user has not yet been warned.
    doubts = []
    if candidate.definition.equations:
        doubts = doubts_about_experiments(candidate.definition, found._optimum.dataset)
    return replace(candidate, units=NO_UNITS, doubts=doubts)


def _candidate_of_fit(found: Fit) -> Candidate:
    definition = found.model._definition
    given = found._options
    title = "; ".join(definition.texts)[:_LONGEST_TITLE]
    if len(definition.responses) > 1 or not given.has_exact_rows():
        raise ModelError(
            f"{title} must have one response, seen exactly, in rows that each count once."
        )
    if given.penalty:
        title = f"{type(given.penalty).__name__}: {title}"
    fit_again = partial(fit_design, definition) if is_design(definition) else found.model.fit

    def predict(rows: Data, options: Options, new: Data) -> Array:
        keywords = options._asdict()
        del keywords["units"]
        return fit_again(rows, **keywords).predict(new).value

    options = given._replace(sigma=_of_response(given.sigma), weights=_of_response(given.weights))
    return Candidate(title, definition, options, predict, given.units)


def _of_response(option: PerResponse | None) -> PerRow | None:
    """An option that may be given by response, for the only response."""
    return next(iter(option.values())) if isinstance(option, Mapping) else option


def _check_inputs(inputs: Collection[str], own: list[Candidate], response: Name | None) -> None:
    """Refuse to leave regressors without predictors or a response, or to give them the answer."""
    if not inputs or (not own and response is None):
        raise ModelError(
            "A scikit-learn regressor needs response= and predictors=, or a model beside it."
        )
    responses = [one.definition.response_columns for one in own]
    if tables.is_name(response):
        responses.append([tables.name_of(response)])
    for names in responses:
        if set(names) <= set(inputs):
            raise ModelError(
                f"The response's column {listing(names)} is also among the regressors' "
                "predictors, so they would be given the answer. Leave it out of predictors=."
            )


class _Sample:
    """The columns that all candidates share, and the `rows` in which none of them has a gap.

    A fold is a mask over those rows.
    """

    def __init__(
        self, raw: dict[str, Foreign], own: list[Candidate], response: Name | None, missing: str
    ) -> None:
        tables.check_alignment(raw)
        raw = _in_units_of(own, raw)
        self.observed = _observed(own, raw, response)
        designs = [one.definition for one in own if one.definition.has_design]
        factors = {name for design in designs for name in design.level_orders(0, {})}
        self.plain, self.rows = _complete(raw, len(self.observed), missing, factors)
        # Our own candidates get the types that matter to them. A categorical's order sets the
        # reference level, and in a saved formula a sum of booleans may be their "or".
        self.typed = dict(self.plain)
        for name, values in raw.items():
            if str(getattr(values, "dtype", "")) == "bool":
                self.typed[name] = self.plain[name] == 1
            elif tables.is_categorical(values) or tables.holds_units(values):
                self.typed[name] = values

    def drop_rows_ignored_by(self, candidates: list[Candidate]) -> None:
        """Leave out the rows to which every one of the candidates gives a weight of 0."""
        ignored = [one.ignored(self.plain, len(self.observed)) for one in candidates]
        self.rows = self.rows[~np.all(ignored, axis=0)[self.rows]]

    def features(self, names: Sequence[str]) -> Array:
        """A matrix of the complete rows for scikit-learn, with a column for each level."""
        columns = [self.plain[name][self.rows] for name in names]
        coded = [c[:, None] == np.unique(c) if c.dtype == object else c for c in columns]
        return np.column_stack(coded).astype(float)

    def by_candidate(self, candidate: Candidate, fold: Mask) -> Array:
        """A candidate's predictions for a fold, from the other rows."""
        return candidate.held_out(self.typed, len(self.observed), self.rows[~fold], self.rows[fold])

    def by_regressor(self, regressor: object, features: Array, fold: Mask) -> Array:
        """A scikit-learn regressor's predictions for a fold, from the other rows."""
        from sklearn.base import clone

        fitted = clone(regressor).fit(features[~fold], self.observed[self.rows[~fold]])
        return fitted.predict(features[fold])

    def error(self, predict: Callable[[Mask], Array], fold: Mask) -> float:
        """The mean squared error of some predictions for a fold."""
        error = float(np.mean((np.ravel(predict(fold)) - self.observed[self.rows[fold]]) ** 2))
        if not math.isfinite(error):
            raise DataError("Its prediction is not finite in some row.")
        return error


def _in_units_of(own: list[Candidate], raw: dict[str, Foreign]) -> dict[str, Foreign]:
    """The columns in the units that the candidates' options are in."""
    found = dict(raw)
    for name, values in raw.items():
        units = {one.units[name] for one in own if name in one.units}
        if len(units) > 1:
            raise DataError(
                f"The candidates were fitted with {name!r} in {listing(sorted(map(str, units)))}. "
                "Fit them all to columns in the same units."
            )
        # A list of quantities becomes one, so that its rows can be taken.
        given = unit_of(values)
        if given is not None and (units or isinstance(values, list | tuple)):
            unit = next(iter(units), given)
            numbers = converted(values, unit, f"Column {name!r}")
            found[name] = unit.beside(given).quantity(tables.numeric(numbers, name))
    return found


def _observed(own: list[Candidate], data: Data, response: Name | None) -> Array:
    """The response in every row, which must be the same for all candidates."""
    found = {}
    for one in own:
        plain, _ = without_units(one.definition, data, DEFAULTS)
        found[one.definition.responses[0]] = one.definition.observed(plain)
    if response is not None:
        column = tables.named_or_given(data, response)
        found[tables.name_of(response)] = tables.numeric(column, str(response))
    first, *others = found.values()
    for other in others:
        if not np.allclose(first, other, rtol=_SAME_RESPONSE, atol=0, equal_nan=True):
            raise ModelError(
                f"The candidates predict {listing(found)}, whose errors cannot be compared. Give "
                "all one response."
            )
    return first


def _complete(
    raw: dict[str, Foreign], count: int, missing: str, factors: set[str]
) -> tuple[dict[str, np.ndarray], Codes]:
    """The columns as arrays of `count` rows, and the rows that lack nothing."""
    raw = {n: values if np.ndim(values) else np.full(count, values) for n, values in raw.items()}
    sizes = {name: len(values) for name, values in raw.items()}
    if len(set(sizes.values())) > 1:
        raise tables.unequal_lengths(sizes)
    table = {}
    gaps = np.zeros(count, bool)
    for name, values in raw.items():
        if tables.holds_labels(values):
            labels, codes = tables.labelled(values, name)
            table[name] = np.array([*labels, None], object)[codes]
            lacking = codes < 0
        elif name in factors:
            # sf.lm tells booleans and dates by their type.
            table[name] = np.asarray(values)
            lacking = tables.labelled(values, name)[1] < 0
        else:
            table[name] = tables.numeric(values, name)
            lacking = np.isnan(table[name])
        if lacking.any() and missing == "raise":
            raise tables.missing_value(name, math.nan, np.flatnonzero(lacking))
        gaps |= lacking
    return table, np.flatnonzero(~gaps)


def _ranked(titles: list[str], errors: Array, sizes: Codes) -> Table:
    """The table of results. `errors` has a row for each fold, and a column for each title."""
    mean, stderr = mean_and_error(errors, sizes)
    order = np.argsort(mean, kind="stable")
    excess, excess_stderr = mean_and_error(errors - errors[:, order[:1]], sizes)
    scores = {"mse": mean, "stderr": stderr, "excess": excess, "excess_stderr": excess_stderr}
    columns = {name: values[order].tolist() for name, values in scores.items()}
    footer = f"{len(sizes)}-fold cross-validation on {sizes.sum():,} rows"
    return Table({"model": [titles[i] for i in order], **columns}, footer)
