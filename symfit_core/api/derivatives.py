"""Analytic derivatives beside finite differences."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from symfit_core.api.model import Model
from symfit_core.compiler.differences import SCHEMES
from symfit_core.estimators.evaluation.values import evaluate
from symfit_core.support.data import ByName, Data, Number
from symfit_core.support.errors import ModelError
from symfit_core.support.table import aligned

# A time is the least of so many runs, or of as many more as fit in so many seconds.
_FEWEST_RUNS, _SECONDS_OF_TIMING = 3, 0.05


@dataclass(frozen=True)
class DerivativeComparison:
    """For "analytic", "forward" and "central": the time of one Jacobian, and its error.

    `errors[method][parameter]` is the largest difference from the analytic derivative in that
    column, over the column's largest entry.
    """

    seconds: dict[str, float]
    errors: dict[str, dict[str, float]]

    def __repr__(self) -> str:
        rows = [["derivatives", "time", "relative", "worst error", "in"]]
        for method, seconds in self.seconds.items():
            errors = self.errors[method]
            worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
            error = ["reference", ""] if method == "analytic" else [f"{errors[worst]:.1e}", worst]
            relative = seconds / self.seconds["analytic"]
            rows.append([method, f"{seconds * 1e3:.3f} ms", f"{relative:.2f}", *error])
        return "\n".join(aligned(rows))


def compare_derivatives(model: Model, data: Data, values: ByName[Number]) -> DerivativeComparison:
    """Time the Jacobian at `values` by each method, and measure the error of the differences.

    All three run as compiled vector kernels, so this shows finite differences at their fastest.
    Compilation is not timed.
    """
    if not isinstance(model, Model):
        raise ModelError("compare_derivatives takes a Model, as in sf.Model(statement, params).")
    seconds = {}
    errors = {}
    exact = None
    # The analytic scheme comes first.
    for method in SCHEMES:
        run = partial(evaluate, model._definition, data, values, 1, method)
        result = run()
        assert result.jacobian is not None
        if exact is None:
            exact = result.jacobian
        sizes = abs(exact).max(axis=0, initial=0)
        with np.errstate(invalid="ignore"):
            gaps = abs(result.jacobian - exact).max(axis=0, initial=0)
            relative = gaps / np.where(sizes > 0, sizes, 1)
        errors[method] = dict(zip(result.params, relative.tolist(), strict=True))
        seconds[method] = _least_time(run)
    return DerivativeComparison(seconds, errors)


def _least_time(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or sum(times) < _SECONDS_OF_TIMING:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)
