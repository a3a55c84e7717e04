"""A scan for a mode that is a corner, as a triangle's is: any response may be a local maximum."""

from __future__ import annotations

import math

import numpy as np

from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.guesses import guess, inner_knots
from symfit_core.estimators.likelihood.margins import better_of
from symfit_core.estimators.likelihood.thresholds import maximum_from
from symfit_core.search.local import Outcome, Task
from symfit_core.search.tolerances import SOMEWHAT_BETTER
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array

# With more rows the local maxima lie close together, beside the standard error.
_MOST_ROWS = 5_000
# So many responses are tried at a time, and then those around the best.
_TRIES = 64
# How many of the tried responses on either side of the best bound the next round.
_NEIGHBOURS = 4


def with_best_modes(task: Task, outcome: Outcome) -> Outcome:
    """The outcome, or a better maximum in which a corner of a density lies on another response."""
    objective = task.objective
    for k, term in enumerate(plan_of(objective).terms):
        rows = objective.dataset.rows[k]
        law = term.laws[0]
        if rows.count > _MOST_ROWS or not law.moving_ends:
            continue
        for knot in inner_knots(law):
            if knot.op != "symbol" or knot.name not in objective.plan.switching:
                continue
            responses = law.observed(rows.columns)
            unknowns = np.broadcast_to(objective.unknowns_by_row(k, rows)[knot.name], rows.count)
            for unknown in np.unique(unknowns).tolist():
                outcome = _scanned(task, outcome, unknown, responses[unknowns == unknown])
    return outcome


def _scanned(task: Task, outcome: Outcome, unknown: int, responses: Array) -> Outcome:
    """Profile one unknown over the responses, and climb from the best if it beats the outcome."""
    held = np.arange(len(outcome.run.theta)) == unknown
    # The first guess leaves room beyond all responses, which the estimates may not.
    roomy = guess(task, np.where(np.less(*task.limits), math.nan, outcome.run.theta))
    roomy = np.where(np.isnan(roomy), outcome.run.theta, roomy)

    def profiled(place: float) -> Run:
        start = np.where(held, place, roomy)
        return task.holding(start, held).run(start, iterations=30)

    places = np.unique(np.clip(responses, *(limit[unknown] for limit in task.limits)))
    while True:
        stride = math.ceil(len(places) / _TRIES)
        tried = np.unique([*range(0, len(places), stride), len(places) - 1])
        runs = [profiled(place) for place in places[tried]]
        best = int(np.argmin(np.nan_to_num([run.cost for run in runs], nan=math.inf)))
        if stride == 1:
            break
        reach = _NEIGHBOURS * stride
        places = places[max(tried[best] - reach, 0) : tried[best] + reach + 1]
    if not runs[best].cost < outcome.run.cost - SOMEWHAT_BETTER:
        return outcome
    return better_of(outcome, maximum_from(task, runs[best].theta))
