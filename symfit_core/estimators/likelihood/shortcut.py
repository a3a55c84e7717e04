"""Likelihood fits in a loop, where the start or the first guess needs no search."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from symfit_core.estimators.estimator import Quick
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.dispersion import may_be_overdispersed
from symfit_core.estimators.likelihood.existence import ended_fast, is_vague
from symfit_core.estimators.likelihood.flatness import may_be_flat
from symfit_core.estimators.likelihood.guesses import guess
from symfit_core.estimators.likelihood.trends import is_curved
from symfit_core.estimators.shortcut import MakeOptimum, Shortcut
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.options import Options
from symfit_core.problem.traits import BASIC_OPTIONS, FastPath, Trait
from symfit_core.search.equivalents import may_have_strayed
from symfit_core.search.local import Task
from symfit_core.support.data import Array


class LikelihoodShortcut(Shortcut):
    """Newton's method from the start or the first guess, if it ends at an ordinary maximum.

    The kernels refuse a response outside the support, so that needs no check here.
    """

    fast_path = FastPath(BASIC_OPTIONS, traits=(Trait.LIKELIHOOD, Trait.STATES, Trait.SWITCHES))

    def __init__(self, task: Task, optimum_at: MakeOptimum) -> None:
        super().__init__(task, optimum_at)
        plan = plan_of(task.objective)
        definition = plan.definition
        self.is_familiar = definition.is_familiar
        self.factor = self.run.factor
        # With a canonical link the solver itself finds every flat direction.
        self.is_canonical = definition.is_canonical(self.plan.shape)
        self.squared = [self.layout.index[name] for name in plan.squared]
        self.applies &= not (self.is_familiar and is_curved(task))

    def attempt(self, dataset: Dataset, options: Options) -> Quick | None:
        """The fit, if it turns out to be an ordinary one."""
        given = self.layout.values(options.start, "start")
        if not self.applies or dataset.rows[0].count <= len(given):
            return None
        self.objective.swap_columns(dataset)
        start: list[float] | Array = given
        if math.isnan(sum(given)):
            if not self.is_familiar:
                return None
            start = guess(Task(self.objective, self.bounds, options), np.array(given))
        if not (self._solve(start, options) and ended_fast(self.run)):
            return None
        if may_be_overdispersed(self.factor):
            return None
        if not self.is_canonical and may_be_flat(self.run, self.errors):
            return None
        if self.is_familiar and self.squared and self.theta[self.squared].min() < 0:
            return None
        if not self.is_familiar and (
            is_vague(self.objective, self.run)
            or may_have_strayed(self.plan, given, self.theta.tolist(), self.layout.index)
        ):
            return None
        whole = partial(self._optimum, dataset, options, self.run.snapshot(), given)
        return self._answer(1.0, whole)
