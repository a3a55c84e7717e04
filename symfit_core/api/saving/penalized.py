"""A penalised fit as plain data, and the fit that answers from such data."""

from __future__ import annotations

from typing import Any

import numpy as np

from symfit_core.api.model import Model
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.api.saving.results import Saved, layout_record
from symfit_core.estimators.penalty.estimation import Path, problem_on
from symfit_core.estimators.penalty.problem import Problem
from symfit_core.estimators.set_up import set_up
from symfit_core.inference.curves import curve_of
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.values import Values, frozen

_VALUES = "strength", "df", "objective", "n", "n_dropped", "rss", "loglik", "r2"


def penalized_record(fit: PenalizedFit) -> dict[str, Any]:
    """Its values, and its path if it came from one."""
    path = fit.path if fit._options.penalty.is_chosen else None
    names = "strengths", "params", "df", "error", "stderr"
    return layout_record(fit._curve.result) | {
        "statistics": {name: getattr(fit, name) for name in _VALUES}
        | {"response_names": [fit._curve.name]},
        "penalized": fit.penalized,
        "notes": fit.notes,
        "path": path and {name: getattr(path, name) for name in names},
    }


class SavedPenalizedFit(PenalizedFit):
    """It gives the saved numbers, and sets up the problem only for what needs the rows."""

    _saved: Saved

    def __init__(self, model: Model, saved: Saved) -> None:
        record, path = saved.record, saved.record["path"]
        if path is not None:
            params = Values({name: frozen(values) for name, values in path["params"].items()})
            path = Path(path["strengths"], params, path["df"].copy, path["error"], path["stderr"])
        self.__dict__.update(
            {name: record["statistics"][name] for name in _VALUES},
            model=model,
            params=Values(record["params"]),
            penalized=tuple(record["penalized"]),
            notes=tuple(record["notes"]),
            _saved=saved,
            _options=saved.options,
            _curve=curve_of(saved, None),
            _path=path,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self._saved)

    @cached_property
    def _problem(self) -> Problem:  # type: ignore[override]
        saved = self._saved
        saved.tables()
        return problem_on(
            saved.estimator, *set_up(saved.definition, saved.dataset, saved.options), None
        )

    @cached_property
    def _theta(self) -> Array:  # type: ignore[override]
        return np.array(self._saved.theta)

    @cached_property
    def _cost(self) -> float:  # type: ignore[override]
        return self._problem.cost(self._theta)
