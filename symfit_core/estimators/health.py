"""What a user must be told about an optimum, in words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.notes import (
    Note,
    dropped_rows,
    left_basin,
    no_maximum,
    not_determined,
    on_bounds,
)
from symfit_core.problem.covariance import combinations
from symfit_core.problem.diagnosis import doubts_about_states
from symfit_core.search.origins import range_advice
from symfit_core.solvers.codes import DEPENDENT, EXHAUSTED, SINGULAR_INFLATION
from symfit_core.support.data import Codes
from symfit_core.support.errors import listing

if TYPE_CHECKING:
    from symfit_core.estimators.solver_optimum import SolverOptimum

# With more null directions, finding what the data do determine is slow, and tells little.
_MOST_DIRECTIONS = 8
# A note names so many of the combinations that they do determine.
_MOST_COMBINATIONS = 4


def is_unremarkable(optimum: SolverOptimum) -> bool:
    """Whether it is certain, without any work, that no note is urgent."""
    outcome = optimum.outcome
    objective = optimum.objective
    if not (outcome.is_sound and outcome.run.variance_inflation < SINGULAR_INFLATION):
        return False
    if objective.plan.switching or outcome.on_edge or optimum.cautions:
        return False
    if objective.plan.has_states and any(doubts_about_states(objective)):
        return False
    return optimum.abandoned_cost is None and optimum.residual_df > 0


def failure(optimum: SolverOptimum) -> str | None:
    """Why the optimum is no optimum, if it is none."""
    run = optimum.outcome.run
    if not optimum.outcome.converged:
        return _why_unconverged(optimum)
    is_flat = run.rank_deficiency and run.cost > 0 and not optimum.rank
    if is_flat and run.theta.tolist() == optimum.start:
        return (
            "The fit could not leave its start, at which the model does not change with any "
            "parameter. Choose another start, or leave out both start and search=False."
        )
    return None


def _why_unconverged(optimum: SolverOptimum) -> str:
    run = optimum.outcome.run
    advice = range_advice(optimum.layout.names, run.theta)
    if optimum.outcome.out_of_range:
        return f"The optimum lies past the range of floats.{advice}"
    how = "used up its" if run.status == EXHAUSTED else "could not go on after"
    left = 0.0
    if run.cost:
        left = run.decrement / math.sqrt(run.cost_scale / optimum.objective.row_count)
    return (
        f"The fit did not converge: it {how} {run.iterations} iterations, with the next step "
        f"still {left:.2g} standard errors long. The model may have too many parameters for "
        f"these data, or its optimum may lie where it is undefined.{advice} "
        "Try bounds, another start or a simpler model; the error's .fit holds the last iterate."
    )


def notes(optimum: SolverOptimum) -> Iterator[Note]:
    """The remarks on an optimum, the most serious first."""
    layout = optimum.objective.layout

    def named(unknowns: Codes) -> str:
        return listing(layout.names[i] for i in unknowns.tolist())

    if not optimum.outcome.converged:
        yield Note("The fit did not converge: these values are only its last iterate.")
    yield from (Note(text, urgent=True) for text in doubts_about_states(optimum.objective))
    yield from map(Note, optimum.definition.remarks)
    if optimum.abandoned_cost is not None:
        yield left_basin(optimum.describe_cost(optimum.abandoned_cost))
    if optimum.nonexistence and len(optimum.undetermined):
        yield no_maximum(named(optimum.undetermined), optimum.nonexistence)
    elif len(optimum.undetermined):
        known = _determined(optimum)
        details = f", only {listing(known, _MOST_COMBINATIONS)}." if known else "."
        if optimum.outcome.runaway is not None:
            details += " The fit improves for as long as they run off."
        yield not_determined(named(optimum.undetermined), details)
    yield from (Note(text, urgent=True) for text in optimum.cautions)
    if optimum.outcome.on_edge:
        yield Note(
            "The maximum lies on the edge of what the distribution allows: in some row a mean is "
            "0, or a probability 0 or 1. The errors are conditional on that, and so too small. "
            "Use a form that cannot reach the edge, such as exp(...) or expit(...).",
            urgent=True,
        )
    if not optimum.residual_df > 0 and not optimum.scale_is_known:
        yield Note(
            "No residual degrees of freedom are left, so the errors cannot be estimated. "
            "Add data, or give sigma.",
            urgent=True,
        )
    if len(optimum.at_bound):
        yield on_bounds(named(optimum.at_bound))
    if len(optimum.jumps):
        yield Note(
            f"Located by a scan: {named(optimum.jumps)}. The place of a jump is known only to lie "
            "between two rows, and has no standard error; the other errors are conditional on it."
        )
    yield from dropped_rows(optimum.dataset)


@np.errstate(all="ignore")
def _determined(optimum: SolverOptimum) -> list[str]:
    """The combinations of the undetermined parameters that the data do determine."""
    covariance = optimum.covariance
    layout = optimum.layout
    dependent = np.intersect1d(np.flatnonzero(covariance.held == DEPENDENT), optimum.undetermined)
    directions = {}
    for j in dependent[:_MOST_DIRECTIONS].tolist():
        direction = covariance.flat_direction(1.0 * (np.arange(layout.size) == j))
        direction[np.setdiff1d(np.arange(layout.size), optimum.undetermined)] = 0
        directions[j] = direction / covariance.norms * covariance.norms[j]
    if not directions and (runaway := optimum.outcome.runaway) is not None:
        j = int(np.flatnonzero(runaway)[-1])
        directions[j] = runaway / runaway[j]
    if not directions or (len(dependent) > _MOST_DIRECTIONS and not layout.blocked):
        return []
    return combinations(directions, optimum.outcome.run.theta, layout.names, layout.is_linear)
