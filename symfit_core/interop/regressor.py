"""`sf.Regressor`: a statement as a scikit-learn estimator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from symfit_core import data as tables
from symfit_core.data import Array
from symfit_core.errors import DataError, ModelError, listing, require
from symfit_core.graph.node import symbol
from symfit_core.graph.operations import evaluate, solve
from symfit_core.language.reading import read, several
from symfit_core.language.statement import parameter_names
from symfit_core.model import Model, fit

_base = require("sklearn.base", "sklearn")
_validation = require("sklearn.utils.validation", "sklearn")


class Regressor(_base.RegressorMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """A statement, or a `Model`, for pipelines and grid searches. Needs the `sklearn` extra.

    A data frame's columns go by their names. Those of an array are `x0`, `x1`, ..., or just `x` if
    there is one; or as `features` lists them; or, if the parameters are declared, the model's
    predictors in their order. `y` is the response, with a column for each if there are several.
    The other arguments are those of `sf.fit`.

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
        responses = [
            node.value if node.op == "symbol" else min(node.names)
            for s in statements
            for node in (s.response.args if s.response.op == "tuple" else [s.response])
        ]
        _validation.validate_data(self, X, y, skip_check_array=True)
        is_named = self.features is None and not set(names).isdisjoint(
            getattr(self, "feature_names_in_", ())
        )
        if is_named:
            self.features_ = None
        else:
            X = _validation.check_array(X, dtype=np.float64, ensure_min_samples=2, estimator=self)
            self.features_ = self._features(names, X.shape[1])
        y = _validation.check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        y = (
            y[:, None]
            if y.ndim == 1
            else _validation.column_or_1d(y, warn=True)[:, None]
            if len(responses) == 1
            else y
        )
        _validation.check_consistent_length(X, y)
        if y.shape[1:] != (len(responses),):
            raise DataError(
                f"y has shape {y.shape}, but needs a column for each of {listing(responses)}."
            )
        options = {name: getattr(self, name) for name in _OPTIONS}
        if sample_weight is not None:
            weights = _validation._check_sample_weight(sample_weight, X, ensure_non_negative=True)
            options["counts" if statements[0].is_distribution else "weights"] = weights
        data = tables.Overlay(dict(zip(responses, y.T, strict=True)), self._table(X))
        self.fit_ = fit(
            self.statement,
            dict(data) if not is_named else data,
            params=self.params,
            progress=False,
            **options,
        )
        self.params_ = dict(self.fit_.params)
        return self

    def predict(self, X: Any) -> Array:
        """The fitted mean at each row."""
        _validation.check_is_fitted(self)
        if self.features_ is None:
            _validation.validate_data(self, X, reset=False, skip_check_array=True)
            if not hasattr(X, "columns"):
                X = dict(zip(self.feature_names_in_, np.transpose(X), strict=True))
        else:
            X = _validation.validate_data(self, X, reset=False, dtype=np.float64)
        table, found = self._table(X), []
        for curve, mean in self.fit_._means(table):
            name, *others = curve.response.names
            if others or (inverse := solve(curve.response, symbol("\0mean"), name)) is None:
                raise ModelError(
                    f"The response {curve.name} cannot be solved for y. Transform y first."
                )
            found.append(evaluate([inverse], {"\0mean": mean})[0])
        return found[0] if len(found) == 1 else np.column_stack(found)

    def _statements(self) -> Sequence[Any]:
        if isinstance(self.statement, Model):
            return self.statement._definition.statements
        return [read(one, False) for one in several(self.statement)]

    def _table(self, X: Any) -> Any:
        return X if self.features_ is None else dict(zip(self.features_, X.T, strict=True))

    def _features(self, names: list[str], count: int) -> tuple[str, ...]:
        """The names of an array's columns. A guess could turn one into a parameter unnoticed."""
        if self.features is not None:
            if len(given := parameter_names(self.features)) != count:
                raise DataError(f"features has {len(given)} names, but X has {count} feature(s).")
            return given
        numbered = tuple(f"x{i}" for i in range(count))
        declared = (
            self.statement.params
            if isinstance(self.statement, Model)
            else parameter_names(self.params)
        )
        free = tuple(dict.fromkeys(name for name in names if name not in declared))
        if count == 1 and "x" in free:
            return ("x",)
        used = {name for name in free if declared or re.fullmatch(r"x\d+", name)}
        if used and used <= set(numbered):
            return numbered
        if declared and len(free) == count:
            return free
        raise DataError(
            f"X has {count} feature(s) without the statement's names, so they are called "
            f"{listing(numbered, 4)}, but the statement has {listing(sorted(used) or free)}. "
            "Pass a data frame, or name the columns with features=."
        )


_OPTIONS = "start", "fixed", "bounds", "loss", "penalty", "search", "seed", "threads"
