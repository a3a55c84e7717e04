"""When two costs count as different, for single fits and batches of every estimator.

A share is of a cost's scale: the sum of squares itself, or a likelihood's number of observations.
"""

from __future__ import annotations

import math

from symfit_core.solvers.driver import Run

# An optimum is clearly better than that of the user's start if it lowers -2 log L by this much, or
# a sum of squares by so many variances of a residual. The data could not tell a smaller gain.
CLEARLY_BETTER = 0.5
# A smaller fall in -2 log L is what two runs to one maximum may differ by.
SOMEWHAT_BETTER = 1e-6
# Costs within this share are tied, and so the earlier or the sounder fit is kept.
TIE = 1e-7
# Costs within this share belong to one optimum, or to equivalent ones.
SAME_OPTIMUM = 1e-6
# A round of a search that gains less than this share is not worth another.
LEAST_GAIN = 1e-3
# A width or a rate whose error is above this share of it may describe only noise.
VAGUE_ERROR = 0.5
# `Run.rounding` is for one operation. A model's errors may add up to so many times that.
_ROUNDING_MARGIN = 8


def residual_noise(run: Run) -> float:
    """How far rounding errors may move a run's vector of residuals."""
    return _ROUNDING_MARGIN * run.rounding


def cost_noise(run: Run) -> float:
    """How much rounding errors may change a run's cost."""
    noise = residual_noise(run)
    return noise * (noise + math.sqrt(run.cost_scale))
