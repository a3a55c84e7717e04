"""`sf.Regressor`: a statement as a scikit-learn estimator."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, Self

import numpy as np

from symfit_core.api.model import Model, Statements
from symfit_core.api.one_line import fit
from symfit_core.compiler.sites import TARGET
from symfit_core.graph.node import Node, symbol
from symfit_core.graph.operations import evaluate, solve, substitute
from symfit_core.language.reading import read, several
from symfit_core.language.statement import Names, Statement, parameter_names
from symfit_core.problem.penalties import ElasticNet
from symfit_core.support import data as tables
from symfit_core.support.data import Array, ByName, Column, Foreign, Name, Number
from symfit_core.support.data.units import Unit, converted, unit_of
from symfit_core.support.errors import DataError, ModelError, listing, require, warn

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils import Tags, validation  # noqa: E402

# The arguments that are passed on to `sf.fit`.
_OPTIONS = "start", "fixed", "bounds", "loss", "penalty", "search", "seed", "threads"
# A transformed response must give y back to within this share of its largest value. One that is
# not one to one, such as the square of a negative y, misses by far more.
_ROUND_TRIP = 1e-6


class Regressor(RegressorMixin, BaseEstimator):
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
        statement: Statements | Model,
        params: Names | None = None,
        *,
        features: Name | Iterable[Name] | None = None,
        start: ByName[Number] | None = None,
        fixed: ByName[Number] | None = None,
        bounds: ByName[Sequence[Number | None]] | None = None,
        loss: str | None = None,
        penalty: ElasticNet | None = None,
        search: Literal["auto"] | bool = "auto",
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.statement = statement
        self.params = params
        self.features = features
        self.start = start
        self.fixed = fixed
        self.bounds = bounds
        self.loss = loss
        self.penalty = penalty
        self.search = search
        self.seed = seed
        self.threads = threads

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A statement is written for one kind of data, and fits arbitrary data badly.
        tags.regressor_tags.poor_score = True
        return tags

    def fit(self, X: Foreign, y: object, sample_weight: Column | None = None) -> Self:
        """Fit the statement. Sample weights are `weights`, or for a distribution `counts`."""
        statements = self._statements()
        names = list(dict.fromkeys(name for s in statements for name in s.names))
        names += [level.column for s in statements for level in s.levels.values()]
        # scikit-learn's checks take plain numbers. The fit gets the units back.
        unit = unit_of(X)
        self._unit_of_y = unit_of(y)
        X = converted(X, unit, "X")
        y = converted(y, self._unit_of_y, "y")
        validation.validate_data(self, X, y, skip_check_array=True)
        X = self._learn_features(X, names)
        sides = [side for statement in statements for side in _left_sides(statement)]
        self.responses_ = [min(side.names - set(self.features_) or side.names) for side in sides]
        observed = _response_columns(X, y, sides)
        options = {name: getattr(self, name) for name in _OPTIONS}
        if sample_weight is not None:
            weights = validation._check_sample_weight(sample_weight, X, ensure_non_negative=True)
            options["counts" if statements[0].is_distribution else "weights"] = weights
        data = self._table(X, unit, {*names, *(name for side in sides for name in side.names)})
        for name, column in zip(self.responses_, observed, strict=True):
            data[name] = _measured(column, self._unit_of_y)
        for side, name in zip(sides, self.responses_, strict=True):
            _check_invertible(side, name, data)
        self.fit_ = fit(self.statement, data, params=self.params, progress=False, **options)
        self.params_ = dict(self.fit_.params)
        return self

    def predict(self, X: Foreign) -> Array:
        """The fitted mean at each row."""
        validation.check_is_fitted(self)
        unit = unit_of(X)
        X = converted(X, unit, "X")
        is_frame = bool(self._columns) and hasattr(X, "columns")
        X = validation.validate_data(self, X, reset=False, skip_check_array=is_frame)
        definition = self.fit_.model._definition
        wanted = set(definition.predictors).union(*definition.columns)
        table = self._table(X, unit, wanted)
        found = []
        for name, (curve, mean) in zip(self.responses_, self.fit_._means(table), strict=True):
            inputs = {n: tables.numeric(table[n], n) for n in curve.response.names - {name}}
            found.append(_solved(curve.response, name, mean, inputs))
        return found[0] if len(found) == 1 else np.column_stack(found)

    def score(self, X: Foreign, y: object, sample_weight: Column | None = None) -> float:
        """R² of the predictions, with `y` in the unit that it had in the fit."""
        validation.check_is_fitted(self)
        return float(super().score(X, converted(y, self._unit_of_y, "y"), sample_weight))

    def _statements(self) -> Sequence[Statement]:
        if not isinstance(self.statement, Model):
            return [read(one, False) for one in several(self.statement)]
        if self.statement._definition.has_design:
            raise ModelError("A model made by sf.lm is tied to its data. Write its terms out.")
        return self.statement._definition.statements

    def _learn_features(self, X: Foreign, names: list[str]) -> Foreign:
        """Settle which of a statement's `names` the columns have. Gives a frame, or an array."""
        keys = tables.column_keys(X, axes=False) if hasattr(X, "columns") else {}
        self._columns = tuple(keys) if all(isinstance(key, str) for key in keys.values()) else ()
        # A named index is no feature to scikit-learn, but a statement may name it.
        every = tables.column_keys(X) if self._columns else {}
        self._axes = [name for name in every if name in names and name not in keys]
        if not self._columns:
            X = validation.check_array(X, dtype=np.float64, ensure_min_samples=2, estimator=self)
        self.features_ = self._features(names, len(self._columns) or X.shape[1])
        return X

    def _table(self, X: Foreign, unit: Unit | None, wanted: Collection[str]) -> dict[str, Column]:
        """The wanted columns of X under the statement's names. An array's get their unit back."""
        places = {name: i for i, name in enumerate(self.features_) if name in wanted}
        if isinstance(X, np.ndarray):
            return {name: _measured(X[:, i], unit) for name, i in places.items()}
        own = {name: X[self._columns[i]] for name, i in places.items()}
        return tables.columns(X, self._axes) | own

    def _features(self, names: list[str], count: int) -> tuple[str, ...]:
        """The statement's names for `count` columns. Where they are unclear, it raises."""
        own = self._columns
        if self.features is not None:
            given = parameter_names(self.features)
            if set(given) <= set(own):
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
        given_params = self.statement.params if isinstance(self.statement, Model) else self.params
        declared = parameter_names(given_params)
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


def _left_sides(statement: Statement) -> Sequence[Node]:
    response = statement.response
    return response.args if response.op == "tuple" else [response]


def _response_columns(X: object, y: object, sides: Sequence[Node]) -> Array:
    """y after scikit-learn's checks, with a row for each left-hand side."""
    values = validation.check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if len(sides) == 1 and values.ndim > 1:
        values = validation.column_or_1d(values, warn=True)
    validation.check_consistent_length(X, values)
    columns = values.reshape(len(values), -1).T
    if len(columns) != len(sides):
        raise DataError(
            f"y has shape {values.shape}, but needs a column for each of {listing(sides)}."
        )
    return columns


def _check_invertible(side: Node, name: str, data: Mapping[str, Column]) -> None:
    """Refuse a transformed response from which the column `name` cannot be had back."""
    if side.op == "symbol":
        return
    inputs = {n: tables.numeric(data[n], n) for n in side.names & data.keys()}
    again = _solved(side, name, evaluate(substitute([side], {}), inputs)[0], inputs)
    if np.any(abs(again - inputs[name]) > _ROUND_TRIP * abs(inputs[name]).max()):
        raise _unsolvable(side)


def _measured(values: Array, unit: Unit | None) -> Column:
    return values if unit is None else unit.quantity(values)


def _solved(response: Node, name: str, values: Array, inputs: Mapping[str, Array]) -> Array:
    """The column `name` at which a transformed response has these values."""
    inverse = solve(substitute([response], {})[0], symbol(TARGET), name)
    if inverse is None:
        raise _unsolvable(response)
    return evaluate([inverse], {**inputs, TARGET: values})[0]


def _unsolvable(response: Node) -> ModelError:
    return ModelError(f"The response {response} cannot be solved for y. Transform y beforehand.")
