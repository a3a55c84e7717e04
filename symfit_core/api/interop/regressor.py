"""`sf.Regressor`: a statement as a scikit-learn estimator."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symfit_core.api.model import Model, fit
from symfit_core.compiler.sites import TARGET
from symfit_core.graph.node import Node, symbol
from symfit_core.graph.operations import evaluate, solve, substitute
from symfit_core.language.reading import read, several
from symfit_core.language.statement import Statement, parameter_names
from symfit_core.support import data as tables
from symfit_core.support.data import Array
from symfit_core.support.data.units import Unit, converted, unit_of
from symfit_core.support.errors import DataError, ModelError, listing, require, warn

_base = require("sklearn.base", "sklearn")
_validation = require("sklearn.utils.validation", "sklearn")


class Regressor(_base.RegressorMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """A statement, or a `Model`, for pipelines and grid searches. Needs the `sklearn` extra.

    A data frame's columns go by their names. Those of an array are `x0`, `x1`, ..., or just `x` if
    there is one; or as `features` lists them; or, if the parameters are declared, the model's
    predictors in their order, with a warning if there are several. `y` is the response, with a
    column for each if there are several. The other arguments are those of `sf.fit`.

    After `fit`, `fit_` is the `Fit`, and `params_` its estimates. Predictions are on the scale of
    `y`, even for a statement such as `log(y) ~ ...`.
    """

    def __init__(
        self,
        statement: Any,
        params: Any = None,
        *,
        features: Any = None,
        start: Any = None,
        fixed: Any = None,
        bounds: Any = None,
        loss: str | None = None,
        penalty: Any = None,
        search: Any = "auto",
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.statement, self.params, self.features = statement, params, features
        self.start, self.fixed, self.bounds = start, fixed, bounds
        self.loss, self.penalty = loss, penalty
        self.search, self.seed, self.threads = search, seed, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # A statement is written for one kind of data, and fits arbitrary data badly.
        tags.regressor_tags.poor_score = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Regressor:
        """Fit the statement. Sample weights are `weights`, or for a distribution `counts`."""
        statements = self._statements()
        names = list(dict.fromkeys(name for s in statements for name in s.names))
        names += [level.column for s in statements for level in s.levels.values()]
        # scikit-learn's checks take plain numbers. The fit gets the units back.
        unit, self._unit_of_y = unit_of(X), unit_of(y)
        X, y = converted(X, unit, "X"), converted(y, self._unit_of_y, "y")
        _validation.validate_data(self, X, y, skip_check_array=True)
        keys = tables.column_keys(X, axes=False) if hasattr(X, "columns") else {}
        self._columns = tuple(keys) if all(isinstance(key, str) for key in keys.values()) else ()
        # A named index is no feature to scikit-learn, but a statement may name it.
        every = tables.column_keys(X) if self._columns else {}
        self._axes = [name for name in every if name in names and name not in keys]
        if not self._columns:
            X = _validation.check_array(X, dtype=np.float64, ensure_min_samples=2, estimator=self)
        self.features_ = self._features(names, len(self._columns) or X.shape[1])
        sides = [
            n
            for s in statements
            for n in (s.response.args if s.response.op == "tuple" else [s.response])
        ]
        self.responses_ = [min(side.names - set(self.features_) or side.names) for side in sides]
        y = _validation.check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        y = _validation.column_or_1d(y, warn=True) if y.ndim > len(sides) == 1 else y
        _validation.check_consistent_length(X, y)
        if len(columns := y.reshape(len(y), -1).T) != len(sides):
            raise DataError(
                f"y has shape {y.shape}, but needs a column for each of {listing(sides)}."
            )
        options = {name: getattr(self, name) for name in _OPTIONS}
        if sample_weight is not None:
            weights = _validation._check_sample_weight(sample_weight, X, ensure_non_negative=True)
            options["counts" if statements[0].is_distribution else "weights"] = weights
        data = self._table(X, unit, {*names, *(name for side in sides for name in side.names)})
        data |= {
            name: _measured(column, self._unit_of_y)
            for name, column in zip(self.responses_, columns, strict=True)
        }
        for side, name in zip(sides, self.responses_, strict=True):
            if side.op != "symbol":
                inputs = {n: tables.numeric(data[n], n) for n in side.names & data.keys()}
                again = _solved(side, name, evaluate(substitute([side], {}), inputs)[0], inputs)
                if np.any(abs(again - inputs[name]) > 1e-6 * abs(inputs[name]).max()):
                    raise _unsolvable(side)
        self.fit_ = fit(self.statement, data, params=self.params, progress=False, **options)
        self.params_ = dict(self.fit_.params)
        return self

    def predict(self, X: Any) -> Array:
        """The fitted mean at each row."""
        _validation.check_is_fitted(self)
        X = converted(X, unit := unit_of(X), "X")
        is_frame = bool(self._columns) and hasattr(X, "columns")
        X = _validation.validate_data(self, X, reset=False, skip_check_array=is_frame)
        definition = self.fit_.model._definition
        table = self._table(
            X, unit, {*definition.predictors, *(n for c in definition.columns for n in c)}
        )
        found = []
        for name, (curve, mean) in zip(self.responses_, self.fit_._means(table), strict=True):
            inputs = {n: tables.numeric(table[n], n) for n in curve.response.names - {name}}
            found.append(_solved(curve.response, name, mean, inputs))
        return found[0] if len(found) == 1 else np.column_stack(found)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, with `y` in the unit that it had in the fit."""
        _validation.check_is_fitted(self)
        return float(super().score(X, converted(y, self._unit_of_y, "y"), sample_weight))

    def _statements(self) -> Sequence[Statement]:
        if not isinstance(self.statement, Model):
            return [read(one, False) for one in several(self.statement)]
        if self.statement._definition.has_design:
            raise ModelError("A model made by sf.lm is tied to its data. Write its terms out.")
        return self.statement._definition.statements

    def _table(self, X: Any, unit: Unit | None, wanted: set[str]) -> dict[str, Any]:
        places = {name: i for i, name in enumerate(self.features_) if name in wanted}
        if isinstance(X, np.ndarray):
            return {name: _measured(X[:, i], unit) for name, i in places.items()}
        own = {name: X[self._columns[i]] for name, i in places.items()}
        return tables.columns(X, self._axes) | own

    def _features(self, names: list[str], count: int) -> tuple[str, ...]:
        """The statement's names for the columns. A wrong guess would go unnoticed."""
        own = self._columns
        if self.features is not None:
            if set(given := parameter_names(self.features)) <= set(own):
                return own
            if len(given) != count or set(given) & set(own):
                raise DataError(
                    f"features must be a new name for each of the {count} feature(s) of X, "
                    f"not {listing(given)}."
                )
            return given
        if self._axes or not set(own).isdisjoint(names):
            return own
        numbered = tuple(f"x{i}" for i in range(count))
        is_model = isinstance(self.statement, Model)
        declared = self.statement.params if is_model else parameter_names(self.params)
        free = tuple(dict.fromkeys(name for name in names if name not in declared))
        if count == 1 and "x" in free:
            return ("x",)
        used = {name for name in free if re.fullmatch(r"x\d+", name)}
        if used and used <= set(numbered) and not (declared and used != set(free)):
            return numbered
        if declared and len(free) == count and (count == 1 or not used):
            if count > 1:
                warn(
                    f"The columns of X are taken to be {listing(free)}, in that order. Say so "
                    "with features=."
                )
            return free
        raise DataError(
            f"X has {count} feature(s), called {listing(own or numbered, 6)}, but "
            f"the statement has {listing(sorted(used) or free)}. Use those names in a data frame, "
            "or give them with features=."
        )


def _measured(values: Array, unit: Unit | None) -> Any:
    return values if unit is None else unit.quantity(values)


def _solved(response: Node, name: str, values: Array, inputs: Mapping[str, Array]) -> Array:
    """The values of y at which a transformed response has these."""
    if (inverse := solve(substitute([response], {})[0], symbol(TARGET), name)) is None:
        raise _unsolvable(response)
    return evaluate([inverse], {**inputs, TARGET: values})[0]


def _unsolvable(response: Node) -> ModelError:
    return ModelError(f"The response {response} cannot be solved for y. Transform y beforehand.")


_OPTIONS = "start", "fixed", "bounds", "loss", "penalty", "search", "seed", "threads"
