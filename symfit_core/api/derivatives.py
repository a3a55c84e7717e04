"""Analytic derivatives beside finite differences."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.api.model import Model
from symfit_core.compiler.differences import SCHEMES
from symfit_core.estimators.evaluation.values import evaluate
from symfit_core.support.errors import ModelError
from symfit_core.support.table import aligned

_SECONDS_OF_TIMING = 0.05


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


def compare_derivatives(model: Model, data: Any, values: Any) -> DerivativeComparison:
    """Time the Jacobian at `values` by each method, and measure the error of the differences.

    All three run as compiled vector kernels, so this shows finite differences at their fastest.
    Compilation is not timed.
    """
    if not isinstance(model, Model):
        raise ModelError("compare_derivatives takes a Model, as in sf.Model(statement, params).")
    seconds, errors, exact = {}, {}, None
    for method in SCHEMES:
        result = evaluate(model._definition, data, values, 1, method)
        assert result.jacobian is not None
        exact = result.jacobian if exact is None else exact
        sizes = abs(exact).max(axis=0, initial=0)
        with np.errstate(invalid="ignore"):
            worst = abs(result.jacobian - exact).max(axis=0, initial=0) / np.where(
                sizes > 0, sizes, 1
            )
        errors[method] = dict(zip(result.params, worst.tolist(), strict=True))
        times: list[float] = []
        while len(times) < 3 or sum(times) < _SECONDS_OF_TIMING:
            began = time.perf_counter()
            evaluate(model._definition, data, values, 1, method)
            times.append(time.perf_counter() - began)
        seconds[method] = min(times)
    return DerivativeComparison(seconds, errors)
