"""Most of the way from the start is gone cheaply: on a sample, or with rough integration."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symfit_core.problem.dataset import Dataset
from symfit_core.problem.objective import Objective, thinned
from symfit_core.problem.options import Options
from symfit_core.solvers.codes import CONVERGED
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array

ROWS_FOR_HEAD_START = 6_000
_FEWEST_ROWS, _MOST_ROWS = 750, 30_000


def gains_by_head_start(objective: Objective) -> bool:
    """Whether a rough version of the objective is much cheaper."""
    return not objective.answers_itself and (objective.plan.has_states or _is_long(objective))


def _is_long(objective: Objective) -> bool:
    return objective.row_count >= ROWS_FOR_HEAD_START and not objective.dataset.labels


class HeadStart:
    """A solver for the rough version of an objective."""

    def __init__(self, objective: Objective, bounds: Bounds | None, **settings: bool) -> None:
        self.objective, self.sample = objective, objective.with_rows(objective.dataset.rows)
        if objective.plan.has_states:
            self.sample = objective.reshaped(rough=True)
        start = [0.0] * objective.layout.size
        self.rough = Run(
            self.sample,
            start,
            bounds,
            tolerance=1e-4 if _is_long(objective) else 1e-6,
            iterations=50,
            thorough=False,
            **settings,
        )
        self.norms = self.rough.column_norms

    def solve(self, run: Run, start: Sequence[float] | Array, options: Options) -> None:
        """Take a run on the whole objective from the start to its end."""
        rows = self.objective.row_count
        most = min(max(rows // 40, _FEWEST_ROWS), _MOST_ROWS)
        dataset, is_long = self.objective.dataset, _is_long(self.objective)
        self.sample.point_to(Dataset(thinned(dataset, most), {}) if is_long else dataset)
        rough = self.rough.restart(start).solve(options.threads)
        # Slow convergence means a weak signal, and then the sample may be fitting its noise.
        if rough.status == CONVERGED and (rough.contraction < 0.3 or not is_long):
            run.restart(self.rough.theta, project=False).solve(options.threads, options.progress)
            run.iterations += 0 if is_long else rough.iterations
            # A sample that stands for the whole gives each parameter the same weight a row.
            share = math.sqrt(self.sample.row_count / rows)
            pairs = zip(self.norms.tolist(), run.column_norms.tolist(), strict=True)
            if run.status == CONVERGED and all(a < 2 * b * share < 4 * a for a, b in pairs):
                return
        run.restart(start).solve(options.threads, options.progress)
