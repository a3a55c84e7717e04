"""The covariance of maximum-likelihood estimates: observed, expected or sandwich."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.law import EXACT
from symfit_core.problem.covariance import Covariance, dense, root_of
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.search.local import Task
from symfit_core.solvers.codes import LOOSE
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ModelError

# The step, in standard errors, of the differences of the score.
_STEP = 2e-3
# The curvature given to a flat direction, as a share of what the rows lead one to expect.
_LEAST_CURVATURE = 1e-16


def covariance_of(
    task: Task, run: Run, lost: Codes, kind: str, sharp: bool
) -> tuple[Array, Callable[[], Any]]:
    """The errors, and what makes a root of the matrix, given the held and `lost` unknowns."""
    plan, theta = plan_of(task.objective), run.theta
    definition = plan.definition
    censored = any(sampling.censoring for sampling in plan.shape.sampling)
    # The kernels hold no Hessian if they are wide, and miss what a corner adds to an integral's.
    inexact = any(term.is_wide for term in plan.terms) or (censored and plan.switching)
    if kind == "observed" and not (run.from_rows or inexact or len(lost) or sharp):
        return run.unit_errors.copy(), Covariance(run).root

    held = run.held != LOOSE
    held[lost] = True
    lower, upper = task.limits
    bounds = np.where(held, theta, lower), np.where(held, theta, upper)

    def factored(information: str | None) -> Run:
        sampling = tuple(
            s._replace(information=information or s.information) for s in plan.shape.sampling
        )
        other = replace(task, objective=task.objective.reshaped(sampling=sampling), bounds=bounds)
        return other.run(theta, iterations=0, tolerance=0, orthogonal=information is not None)

    if kind == "expected" and censored:
        raise ModelError(
            "Censored or binned data have no expected information without a model of the "
            'censoring. Use covariance="observed" or "sandwich".'
        )
    expected = kind == "expected" or sharp
    base = factored(("scoring" if censored else "expected") if expected else None)
    exact = (
        expected
        or len(lost) > 0
        or definition.is_canonical(plan.shape)
        or not (base.from_rows or inexact)
        # A corner of a density rests on a response, where only the scores' spread is informative.
        or bool(plan.switching and base.from_rows and (not censored or _has_scored_responses(task)))
    )
    if exact and kind != "sandwich":
        return base.unit_errors.copy(), Covariance(base).root
    if len(theta) > MOST_DENSE_UNKNOWNS:
        raise ModelError(
            f"The {kind} covariance of these {len(theta):,} parameters needs a dense matrix, past "
            f'the limit of {MOST_DENSE_UNKNOWNS:,}. Use covariance="expected".'
        )

    # In the directions of the root, the matrix is near the identity however ill-conditioned it is.
    root = dense(Covariance(base).root())[:, base.held == LOOSE]

    score = partial(score_at, task)
    inner = np.eye(root.shape[1]) if exact else _inverse(hessian_along(score, theta, root))
    if kind == "sandwich":
        meat = Covariance(factored("outer")).factor() @ root
        inner = inner @ (meat.T @ meat) @ inner
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(np.einsum("ij,ij->i", root @ inner, root))
    return errors, lambda: root @ root_of(inner)


def _has_scored_responses(task: Task) -> bool:
    """Whether some responses are exact, and the solver's rows are their scores."""
    plan = plan_of(task.objective)
    return any(EXACT in one.censoring for one in plan.shape.sampling) and all(
        law.information is None for term in plan.terms for law in term.laws
    )


def score_at(task: Task, point: Array) -> Array:
    """The gradient of the log-likelihood."""
    answer = Run(task.objective, point).probe(threads=task.options.threads)
    return answer.triangle.right_side.copy()


def _inverse(hessian: Array) -> Array:
    """The inverse of a Hessian in the directions in which the rows' information is the identity.

    A flat direction gets a vast variance, by which `flatness` notices it. Where the differences
    have left the support, or the curvature has the wrong sign, the rows' own information stands.
    """
    if not np.isfinite(hessian).all():
        return np.eye(len(hessian))
    values, vectors = np.linalg.eigh(hessian)
    values = np.where(values < -1e-3, 1, np.maximum(values, _LEAST_CURVATURE))
    return np.asarray(vectors / values @ vectors.T)


def hessian_along(score: Callable[[Array], Array], theta: Array, directions: Array) -> Array:
    """Minus the Hessian in some directions, by central differences of the exact score."""
    centre = score(theta) @ directions

    def difference(direction: Array, step: float) -> tuple[Array, float]:
        below, above = (score(theta + side * step * direction) @ directions for side in (-1, 1))
        return (below - above) / (2 * step), float(abs(below + above - 2 * centre).max() / step)

    hessian = np.empty((len(centre), len(centre)))
    for row, direction in zip(hessian, directions.T, strict=True):
        row[:], bend = difference(direction, _STEP)
        # In a curved valley the error is about the square of the bend, and the step must shrink.
        if bend > 3e-3:
            closer, less = difference(direction, _STEP * 1e-3 / bend)
            row[:] = closer if less < bend else row
    return (hessian + hessian.T) / 2
