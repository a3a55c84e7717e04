"""A cheap first fit, on a sample or with rough integration, from which the real one starts."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symfit_core.problem.dataset import Dataset
from symfit_core.problem.objective import Objective, thinned
from symfit_core.problem.options import Options
from symfit_core.solvers.codes import CONVERGED, FAST_CONTRACTION
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array

# From here on, the passes that a sample saves outweigh the cost of drawing it.
ROWS_FOR_HEAD_START = 6_000
# The sample has one row in so many, within these limits.
_THINNING = 40
_FEWEST_ROWS = 750
_MOST_ROWS = 30_000
# The first fit need be no closer than its own errors: those of sampling, or of the integration.
_SAMPLE_TOLERANCE = 1e-4
_ROUGH_TOLERANCE = 1e-6
_MOST_ITERATIONS = 50
# A sample stands for the whole if each column's norm, for one row, is right within this factor.
_NORM_MISMATCH = 2


def gains_by_head_start(objective: Objective) -> bool:
    """Whether a rough version of the objective is much cheaper."""
    return not objective.answers_itself and (objective.plan.has_states or _is_long(objective))


def _is_long(objective: Objective) -> bool:
    return objective.row_count >= ROWS_FOR_HEAD_START and not objective.dataset.labels


class HeadStart:
    """A run on the rough version of an objective, `sample`. The options are those of `Run`."""

    def __init__(
        self,
        objective: Objective,
        bounds: Bounds | None,
        *,
        project: bool = False,
        minpack: bool = False,
    ) -> None:
        self._objective = objective
        if objective.plan.has_states:
            self.sample = objective.reshaped(rough=True)
        else:
            self.sample = objective.with_rows(objective.dataset.rows)
        self._rough = Run(
            self.sample,
            [0.0] * objective.layout.size,
            bounds,
            project=project,
            tolerance=_SAMPLE_TOLERANCE if _is_long(objective) else _ROUGH_TOLERANCE,
            iterations=_MOST_ITERATIONS,
            thorough=False,
            minpack=minpack,
        )

    def solve(self, run: Run, start: Sequence[float] | Array, options: Options) -> None:
        """Take a run on the whole objective from the start to its end."""
        dataset = self._objective.dataset
        is_long = _is_long(self._objective)
        if is_long:
            most = min(max(self._objective.row_count // _THINNING, _FEWEST_ROWS), _MOST_ROWS)
            dataset = Dataset(thinned(dataset, most), {})
        if len(dataset.rows) == 1 and not dataset.labels:
            self.sample.swap_columns(dataset)
        else:
            self.sample.point_to(dataset)
        rough = self._rough.restart(start).solve(options.threads)
        # Slow convergence means a weak signal, and then the sample may be fitting its noise.
        if rough.status == CONVERGED and (rough.contraction < FAST_CONTRACTION or not is_long):
            run.restart(rough.theta, project=False).solve(options.threads, options.progress)
            if not is_long:
                run.iterations += rough.iterations
            if run.status == CONVERGED and self._was_representative(run):
                return
        run.restart(start).solve(options.threads, options.progress)

    def _was_representative(self, run: Run) -> bool:
        """Whether a row of the sample says about as much of each unknown as one of the whole."""
        share = math.sqrt(self.sample.row_count / self._objective.row_count)
        pairs = zip(self._rough.column_norms.tolist(), run.column_norms.tolist(), strict=True)
        return all(
            rough / _NORM_MISMATCH < whole * share < rough * _NORM_MISMATCH
            for rough, whole in pairs
        )
