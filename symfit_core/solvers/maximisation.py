"""A mixture's M-step, and its score, from the sums of a pass."""

from __future__ import annotations

from symfit_core.solvers.gaussians import maximise as maximise_gaussians
from symfit_core.solvers.native import compiled, offset
from symfit_core.solvers.state import (
    MixtureProblem,
    MixtureSolver,
    as_problem,
    as_solver,
)
from symfit_core.solvers.steps import bounded_step, factorize


@compiled
def _score_components(p: MixtureProblem, s: MixtureSolver) -> bool:
    """One step of the shared kind, with the responsibilities as weights.

    In the mean of an exponential family such a step lands on the weighted average, which is the
    M-step's closed form. So `em` takes it along the power of each unknown that is such a mean.
    """
    problem, solver, ridge = as_problem(p), as_solver(s), 1e-15
    while not factorize(problem, solver, s.probe, s.probe_norms, 0.0):
        # The step need not be exact, so a ridge will do where a single fit would turn to QR.
        ridge *= 100.0
        if ridge > 1e-6:
            return False
        for i in range(p.size):
            s.answer[i * p.width + i] *= 1.0 + ridge
    bounded_step(problem, solver, s.probe, s.probe_norms, s.trial, 0.0, False)
    for i in range(p.size):
        s.next_update[i] = s.step[i] / s.probe_norms[i] if s.probe_norms[i] > 0.0 else 0.0
        s.next_score[i] = s.answer[(i + 1) * p.width - 1]
    return True


@compiled
def _weigh(p: MixtureProblem, s: MixtureSolver) -> None:
    """Weights in proportion to the rows, as far as their bounds allow."""
    first, rows = p.size - p.count, offset(s.answer, p.cells - 2 - p.count)
    observations = s.answer[p.cells - 2]
    factor, low, high = 1.0 / observations, 1e-150, 1e150
    for _ in range(70):
        total = 0.0
        for j in range(p.count):
            weight = min(max(rows[j] * factor, s.lower[first + j]), s.upper[first + j])
            s.next_update[first + j] = weight - s.trial[first + j]
            s.next_score[first + j] = rows[j] / s.trial[first + j] - 1.0 / factor
            total += weight
        if abs(total - 1.0) < 1e-14:
            break
        low, high = (factor, high) if total < 1.0 else (low, factor)
        factor = (low * high) ** 0.5


@compiled
def maximise(p: MixtureProblem, s: MixtureSolver) -> bool:
    """Set the next score and update. False if the sums give none."""
    if p.dimensions:
        maximise_gaussians(p, s)
    elif not _score_components(p, s):
        return False
    _weigh(p, s)
    check = 0.0
    for i in range(p.size):
        s.next_score[i] /= s.answer[p.cells - 2]
        check += s.next_score[i] * s.next_update[i]
    return check - check == 0.0
