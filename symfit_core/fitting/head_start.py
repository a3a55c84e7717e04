"""On many rows, most of the way from the start is gone on a sample."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symfit_core.data import Array
from symfit_core.fitting.dataset import Dataset
from symfit_core.fitting.objective import Objective, thinned
from symfit_core.fitting.options import Options
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.solvers.state import CONVERGED

ROWS_FOR_HEAD_START = 6_000
_FEWEST_ROWS, _MOST_ROWS = 750, 30_000


class HeadStart:
    """A rough solver for samples of an objective's rows."""

    def __init__(self, objective: Objective, bounds: Bounds | None, project: bool = False) -> None:
        self.objective, self.sample = objective, objective.with_rows(objective.dataset.rows)
        start = [0.0] * objective.layout.size
        self.rough = Run(
            self.sample,
            start,
            bounds,
            project=project,
            tolerance=1e-4,
            iterations=50,
            thorough=False,
        )
        self.norms = self.rough.vector("norms")

    def solve(self, run: Run, start: Sequence[float] | Array, options: Options) -> None:
        """Take a run on the whole objective from the start to its end."""
        rows = self.objective.problem.rows
        most = min(max(rows // 40, _FEWEST_ROWS), _MOST_ROWS)
        self.sample.point_to(Dataset(thinned(self.objective.dataset, most), {}))
        state = self.rough.restart(start).solve(options.threads).state
        # Slow convergence means a weak signal, and then the sample may be fitting its noise.
        if state.status == CONVERGED and state.contraction < 0.3:
            run.restart(self.rough.theta, project=False).solve(options.threads, options.progress)
            # A sample that stands for the whole gives each parameter the same weight a row.
            share = math.sqrt(self.sample.problem.rows / rows)
            pairs = zip(self.norms.tolist(), run.vector("norms").tolist(), strict=True)
            if run.state.status == CONVERGED and all(a < 2 * b * share < 4 * a for a, b in pairs):
                return
        run.restart(start).solve(options.threads, options.progress)
