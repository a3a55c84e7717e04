"""Least-squares fits in a loop, where the start needs no search."""

from __future__ import annotations

import math
from functools import partial

from symfit_core.estimators.estimator import Quick
from symfit_core.estimators.shortcut import Shortcut
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.options import Options
from symfit_core.problem.traits import BASIC_OPTIONS, FastPath, Trait
from symfit_core.search.equivalents import may_have_strayed
from symfit_core.search.policy import merits_search


class LeastSquaresShortcut(Shortcut):
    """The shortcut for a linear model, or a nonlinear one with a start for every parameter."""

    fast_path = FastPath(
        options=(*BASIC_OPTIONS, "sigma", "weights", "derivatives"),
        traits=(Trait.WIDE, Trait.STATES, Trait.SWITCHES),
    )

    def attempt(self, dataset: Dataset, options: Options) -> Quick | None:
        """The fit, if it turns out to be an ordinary one."""
        rows = dataset.rows[0]
        start = self.layout.values(options.start, "start")
        freedom = rows.count - len(start)
        if not self.applies or freedom <= 0 or (math.isnan(sum(start)) and not self.is_linear):
            return None
        self.objective.swap_columns(dataset)
        if not self._solve(self.zeros if self.is_linear else start, options):
            return None
        if not self.is_linear:
            # No estimate is at a bound, so without a finding there is nothing to weigh.
            findings = options.search and self.run.looks_poor()
            if findings and merits_search(findings, 0, self.plan):
                return None
            if may_have_strayed(self.plan, start, self.theta.tolist(), self.layout.index):
                return None
        deviation = 1.0 if rows.scale else math.sqrt(self.run.cost / freedom)
        whole = partial(self._optimum, dataset, options, self.run.snapshot(), start)
        return self._answer(deviation, whole)
