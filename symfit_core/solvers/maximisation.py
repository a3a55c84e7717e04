"""A mixture's M-step, and its score, from the sums of a pass."""

from __future__ import annotations

import math

from symfit_core.solvers.arrow import right_side
from symfit_core.solvers.gaussians import maximise_gaussians
from symfit_core.solvers.native import compiled
from symfit_core.solvers.state import (
    SCALE,
    MixtureProblem,
    MixtureSolver,
    as_problem,
    as_solver,
    component_rows,
    tail,
)
from symfit_core.solvers.steps import bounded_step, factorize

# The step need not be exact, so a ridge will do where a single fit would turn to QR. It grows by
# this factor from a rounding error of the diagonal, up to the largest share of it.
_NO_RIDGE = 1e-15
_RIDGE_GROWTH = 100.0
_LARGEST_RIDGE = 1e-6
# The weights' Lagrange multiplier is found by bisecting its logarithm over this range. So many
# halvings reach the last digit, and then the weights add up to 1 within the tolerance.
_LEAST_MULTIPLIER = 1e-150
_MOST_MULTIPLIER = 1e150
_BISECTIONS = 70
_TOTAL_TOLERANCE = 1e-14


@compiled
def _score_components(p: MixtureProblem, s: MixtureSolver) -> bool:
    """One step of Fisher scoring, with the responsibilities as weights. False if there is none.

    In the mean of an exponential family such a step lands on the weighted average, which is the
    M-step's closed form. So `em` takes it along the power of each unknown that is such a mean.
    """
    problem = as_problem(p)
    solver = as_solver(s)
    ridge = _NO_RIDGE
    while not factorize(problem, solver, 0.0):
        ridge *= _RIDGE_GROWTH
        if ridge > _LARGEST_RIDGE:
            return False
        for i in range(p.size):
            s.answer[i * p.width + i] *= 1.0 + ridge
    bounded_step(problem, solver, 0.0, from_trial=True, only_linear=False)
    for i in range(p.size):
        s.trial_update[i] = s.step[i] / s.trial_norms[i] if s.trial_norms[i] > 0.0 else 0.0
        s.trial_score[i] = right_side(problem, s.answer, i)
    return True


@compiled
def _weigh(p: MixtureProblem, s: MixtureSolver, observations: float) -> None:
    """Set the weights in proportion to the components' rows, as far as their bounds allow."""
    rows = component_rows(p, s.answer)
    multiplier = 1.0 / observations
    low, high = _LEAST_MULTIPLIER, _MOST_MULTIPLIER
    for _ in range(_BISECTIONS):
        total = 0.0
        for j in range(p.count):
            i = p.size - p.count + j
            weight = min(max(rows[j] * multiplier, s.lower[i]), s.upper[i])
            s.trial_update[i] = weight - s.trial[i]
            s.trial_score[i] = rows[j] / s.trial[i] - 1.0 / multiplier
            total += weight
        if abs(total - 1.0) < _TOTAL_TOLERANCE:
            break
        if total < 1.0:
            low = multiplier
        else:
            high = multiplier
        multiplier = (low * high) ** 0.5


@compiled
def maximise(p: MixtureProblem, s: MixtureSolver) -> bool:
    """Set `trial_score` and `trial_update`. False if the sums give no finite ones."""
    if p.dimensions:
        maximise_gaussians(p, s)
    elif not _score_components(p, s):
        return False
    observations = tail(as_problem(p), s.answer)[SCALE]
    _weigh(p, s, observations)
    product = 0.0
    for i in range(p.size):
        s.trial_score[i] /= observations
        product += s.trial_score[i] * s.trial_update[i]
    return abs(product) < math.inf
