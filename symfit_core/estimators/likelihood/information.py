"""The covariance of maximum-likelihood estimates: observed, expected or sandwich."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.likelihood.definition import LikelihoodPlan, plan_of
from symfit_core.estimators.likelihood.law import EXACT
from symfit_core.problem.covariance import Covariance, dense, root_of
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.traits import Trait
from symfit_core.search.local import Task
from symfit_core.solvers.codes import LOOSE
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array, Codes, Matrix
from symfit_core.support.errors import ModelError

# The step, in standard errors, of the differences of the score.
_STEP = 2e-3
# In a curved valley a central difference is off by about the square of its relative asymmetry.
# Past the first asymmetry, the step shrinks so as to give the second.
_MOST_ASYMMETRY, _WANTED_ASYMMETRY = 3e-3, 1e-3
# As shares of the curvature that the rows lead one to expect: that given to a flat direction, and
# a negative one that the differences' own error cannot explain.
_LEAST_CURVATURE, _WRONG_SIGN = 1e-16, -1e-3


class Uncertainty(NamedTuple):
    """The standard errors of the unknowns, and a function that makes a root of their covariance."""

    errors: Array
    root: Callable[[], Matrix]

    @classmethod
    def of(cls, run: Run) -> Uncertainty:
        """Read it from the factor with which a run ended."""
        return cls(run.unit_errors.copy(), Covariance(run).root)


def uncertainty_of(task: Task, run: Run, lost: Codes, kind: str, is_sharp: bool) -> Uncertainty:
    """The "observed", "expected" or "sandwich" covariance at the end of a run.

    It is conditional on the unknowns that are held, and on the `lost` ones, which are running off.
    `is_sharp` says that the maximum is a corner or an edge, which has no observed information.
    """
    plan = plan_of(task.objective)
    theta = run.theta
    if kind == "observed" and _has_exact_hessian(plan, run) and not (len(lost) or is_sharp):
        return Uncertainty.of(run)
    if kind == "expected" and plan.is_censored:
        raise ModelError(
            "Censored or binned data have no expected information without a model of the "
            'censoring. Use covariance="observed" or "sandwich".'
        )
    held = run.held != LOOSE
    held[lost] = True
    conditional = task.holding(theta, held)
    if kind == "expected" or is_sharp:
        base = _factored(conditional, theta, "scoring" if plan.is_censored else "expected")
        is_final = True
    else:
        base = conditional.run(theta, iterations=0, tolerance=0)
        is_final = len(lost) > 0 or _stands_for_observed(plan, base)
    if is_final and kind != "sandwich":
        return Uncertainty.of(base)
    if len(theta) > MOST_DENSE_UNKNOWNS:
        raise ModelError(
            f"The {kind} covariance of these {len(theta):,} parameters needs a dense matrix, past "
            f'the limit of {MOST_DENSE_UNKNOWNS:,}. Use covariance="expected".'
        )

    # In the directions of the root, the matrix is near the identity however ill-conditioned it is.
    root = _loose_directions(base)
    if is_final:
        inner = np.eye(root.shape[1])
    else:
        inner = _inverse(hessian_along(partial(_score_at, task), theta, root))
    if kind == "sandwich":
        meat = Covariance(_factored(conditional, theta, "outer")).factor() @ root
        inner = inner @ (meat.T @ meat) @ inner
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(np.einsum("ij,ij->i", root @ inner, root))
    return Uncertainty(errors, lambda: root @ root_of(inner))


def observed_information(task: Task, here: Run) -> Array:
    """Minus the Hessian of the log-likelihood where a run has ended, as a dense matrix."""
    if Trait.WIDE not in task.objective.plan.traits:
        return task.probe(here.theta).triangle.symmetric()
    factor = dense(Covariance(here).factor())
    directions = _loose_directions(here)
    inner = hessian_along(partial(_score_at, task), here.theta, directions)
    outer = factor.T @ factor @ directions
    return outer @ inner @ outer.T


def _loose_directions(run: Run) -> Array:
    """The columns of a root of a run's covariance that belong to the unknowns which may move."""
    return dense(Covariance(run).root())[:, run.held == LOOSE]


def _factored(task: Task, theta: Array, information: str) -> Run:
    """A run that factors the rows of another information at theta; see `Sampling.information`."""
    objective = task.objective
    sampling = tuple(one._replace(information=information) for one in objective.plan.shape.sampling)
    other = replace(task, objective=objective.reshaped(sampling=sampling))
    return other.run(theta, iterations=0, tolerance=0, orthogonal=True)


def _has_exact_hessian(plan: LikelihoodPlan, run: Run) -> bool:
    """Whether a run ended with a factor of the observed information."""
    # The kernels hold no Hessian if they are wide, and miss what a corner adds to an integral's.
    is_wide = any(term.is_wide for term in plan.terms)
    return not (run.from_rows or is_wide or (plan.switching and plan.is_censored))


def _stands_for_observed(plan: LikelihoodPlan, run: Run) -> bool:
    """Whether a run's factor is as near to the observed information as differences would come."""
    if _has_exact_hessian(plan, run) or plan.definition.is_canonical(plan.shape):
        return True
    # A corner of a density rests on a response, where only the scores' spread is informative.
    if not (plan.switching and run.from_rows):
        return False
    has_exact_responses = any(EXACT in one.censoring for one in plan.shape.sampling)
    rows_are_scores = all(law.information is None for term in plan.terms for law in term.laws)
    return not plan.is_censored or (has_exact_responses and rows_are_scores)


def _score_at(task: Task, point: Array) -> Array:
    """The gradient of the log-likelihood."""
    return task.probe(point).triangle.right_side.copy()


def _inverse(hessian: Array) -> Array:
    """The inverse of a Hessian in the directions in which the rows' information is the identity.

    A flat direction gets a vast variance, by which `flatness` notices it. Where the differences
    have left the support, or the curvature has the wrong sign, the rows' own information stands.
    """
    if not np.isfinite(hessian).all():
        return np.eye(len(hessian))
    values, vectors = np.linalg.eigh(hessian)
    values = np.where(values < _WRONG_SIGN, 1, np.maximum(values, _LEAST_CURVATURE))
    return np.asarray(vectors / values @ vectors.T)


def hessian_along(score: Callable[[Array], Array], theta: Array, directions: Array) -> Array:
    """Minus the Hessian in some directions, by central differences of the exact score."""
    centre = score(theta) @ directions

    def difference(direction: Array, step: float) -> tuple[Array, float]:
        """A row of the Hessian, and how much its two one-sided estimates differ."""
        below, above = (score(theta + side * step * direction) @ directions for side in (-1, 1))
        return (below - above) / (2 * step), float(abs(below + above - 2 * centre).max() / step)

    hessian = np.empty((len(centre), len(centre)))
    for row, direction in zip(hessian, directions.T, strict=True):
        row[:], asymmetry = difference(direction, _STEP)
        if asymmetry > _MOST_ASYMMETRY:
            closer, remaining = difference(direction, _STEP * _WANTED_ASYMMETRY / asymmetry)
            if remaining < asymmetry:
                row[:] = closer
    return (hessian + hessian.T) / 2
