"""The margins that likelihoods and mixtures share."""

from __future__ import annotations

from symfit_core.problem.options import Options
from symfit_core.search.local import Outcome
from symfit_core.search.tolerances import CLEARLY_BETTER, SOMEWHAT_BETTER

# A floor under a divisor, or under the argument of a logarithm, that may be 0.
TINY = 1e-300


def gain_to_leave_start(options: Options) -> float:
    """By how much another maximum must lower -2 log L to replace the one that the start led to."""
    return SOMEWHAT_BETTER if options.search is True else CLEARLY_BETTER


def better_of(first: Outcome, rival: Outcome) -> Outcome:
    """The rival if it has converged to a higher likelihood, and otherwise the first."""
    return rival if rival.converged and rival.run.cost < first.run.cost - SOMEWHAT_BETTER else first
