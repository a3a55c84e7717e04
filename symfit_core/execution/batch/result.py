"""A finished batch, and what the user must be told about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.likelihood.dispersion import consequence, is_significant
from symfit_core.execution.batch.groups import keys_of
from symfit_core.execution.batch.outputs import Outputs, Status
from symfit_core.execution.batch.sources import Columns
from symfit_core.problem.options import Options


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The outputs of all curves, in the flat order of `shape`, and the way back to their data."""

    estimator: Estimator
    outputs: Outputs
    shape: tuple[int, ...]
    # For the groups of a table: each grouping column's value for each curve.
    groups: Columns
    # Gives the data and the options of a single fit to one curve.
    single: Callable[[int], tuple[Columns, Options]]

    def name_of(self, curve: int) -> str:
        """A curve as the user would refer to it: by its group, or by its place on each axis."""
        if self.groups:
            (key,) = keys_of({name: values[[curve]] for name, values in self.groups.items()})
            return repr(key)
        if len(self.shape) < 2:
            return str(curve)
        return str(tuple(map(int, np.unravel_index(curve, self.shape))))

    def failures(self) -> str | None:
        """A summary of the curves that have no fit, if there are any."""
        outputs = self.outputs
        if not outputs.status.any():
            return None
        kinds = []
        for status in Status:
            if status is not Status.OK and len(curves := np.flatnonzero(outputs.status == status)):
                first = self.name_of(int(curves[0]))
                kinds.append(f"{len(curves):,} {status.text!r} (first: curve {first})")
        text = (
            f"{np.count_nonzero(outputs.status):,} of {outputs.count:,} curves have no fit, and "
            f"NaN estimates: {', '.join(kinds)}. See .status."
        )
        if (outputs.status == Status.MISSING_VALUES).any():
            text += ' Pass missing="drop" to fit what there is of an incomplete curve.'
        if outputs.example is not None:
            curve, message = outputs.example
            text += f" Curve {self.name_of(curve)}: {message}"
        return text

    def overdispersion(self) -> str | None:
        """A summary of the overdispersed curves, if the worst is beyond chance among so many."""
        outputs = self.outputs
        if not outputs.cures:
            return None
        deviates = outputs.statistics["dispersion_deviate"]
        curves = np.flatnonzero(is_significant(deviates))
        if not len(curves) or not is_significant(deviates[curves].max(), outputs.count):
            return None
        ratios = outputs.statistics["dispersion"][curves]
        typical = float(np.median(ratios))
        worst = self.name_of(int(curves[ratios.argmax()]))
        return (
            f"{len(curves):,} of {outputs.count:,} curves are overdispersed (worst: curve "
            f"{worst}). Their median Pearson chi-square is {typical:.3g} times its degrees of "
            f"freedom, {consequence(typical)} {' '.join(sorted(outputs.cures))}"
        )
