"""The covariance of a mixture's estimates, from the observed information of its own likelihood.

The information of the last M-step would treat each row's component as known, and can be several
times too large.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.likelihood.information import hessian_along
from symfit_core.estimators.mixture.evaluation import scores
from symfit_core.estimators.mixture.louis import gaussian_information
from symfit_core.estimators.mixture.objective import MixtureObjective
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.problem.covariance import irregular, root_of
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.support.data import Array, Mask

# So many rows, or ten for each unknown, show which unknowns are determined.
_SAMPLE_ROWS = 2_000
# An estimate within this share of itself from a bound is on it.
_ON_BOUND = 1e-9
# At a maximum, no score is as large as this share of its own standard deviation.
_STILL_RISING = 0.03
# A singular value of scaled scores that is only rounding, and the least share of an unknown in it.
_FLAT, _INVOLVED = 1e-11, 1e-4


class Identification(NamedTuple):
    """Which unknowns have no ordinary error, and the directions in which the others can move."""

    at_bound: Mask
    # The likelihood still rises towards an edge of the family, or towards infinity.
    running: Mask
    undetermined: Mask
    # Each column is about a standard error long, except for Gaussians, which need no such scale.
    directions: Array | None
    # A change in the unknowns that leaves the fit as it is.
    flat: Array | None = None


def free_directions(setting: Setting, held: Mask) -> Array:
    """A basis of the changes that leave the held unknowns, and the sum of the weights, alone."""
    basis = np.eye(len(held))
    loose = np.flatnonzero(~held)
    weights = loose[loose >= setting.layout.weights.start]
    # The last loose weight gives up what any other gains.
    basis[weights[-1:], weights[:-1]] = -1
    return basis[:, np.setdiff1d(loose, weights[-1:])]


def identification_of(
    objective: MixtureObjective, theta: Array, threads: int | None
) -> Identification:
    """Judge the unknowns by the scores of a sample, or of all rows if something is amiss."""
    setting = objective.setting
    is_free = setting.lower != setting.upper
    at_lower = is_free & (theta - setting.lower <= _ON_BOUND * abs(theta))
    at_upper = is_free & (setting.upper - theta <= _ON_BOUND * abs(theta))
    at_ceiling = at_upper & setting.ceiling
    at_bound = (at_lower | at_upper) & ~at_ceiling
    if setting.is_closed:
        nothing = np.zeros(len(theta), bool)
        return Identification(at_bound, nothing, nothing, None)
    _, score = objective.cost_and_score(theta, threads)

    def judged_by(parts: Iterable[Rows]) -> Identification:
        factor = _factor_of_scores(objective, theta, parts)
        running = (
            is_free & ~at_bound & (abs(score) > _STILL_RISING * np.linalg.norm(factor, axis=0))
        )
        running[setting.layout.weights] = False
        # At a kink the score need not be 0.
        running = at_ceiling if setting.has_kink else running | at_ceiling
        basis = free_directions(setting, ~is_free | at_bound | running)
        return Identification(at_bound, running, *_split_directions(factor, basis))

    rows = objective.rows
    stride = 1 + rows.count // max(_SAMPLE_ROWS, 10 * len(theta))
    if stride > 1:
        found = judged_by([rows.take(np.arange(0, rows.count, stride))])
        if found.flat is None and not found.running.any():
            return found
    return judged_by(setting.chunks(rows))


def _factor_of_scores(objective: MixtureObjective, theta: Array, parts: Iterable[Rows]) -> Array:
    """The triangular factor of the sum of squared scores in some rows, scaled up to all rows."""
    factor = np.zeros((len(theta), len(theta)))
    seen = 0.0
    for part in parts:
        roots = np.sqrt(part.columns.get(COUNTS, 1.0))
        stacked = np.vstack([factor, (scores(objective.setting, part, theta) * roots).T])
        factor = np.asarray(np.linalg.qr(np.nan_to_num(stacked, posinf=0, neginf=0), "r"))
        seen += part.observations()
    return factor * np.sqrt(objective.observations() / seen)


def _split_directions(factor: Array, basis: Array) -> tuple[Mask, Array, Array | None]:
    """`undetermined`, `directions` and `flat` of a `Identification`, within the span of a basis."""
    lengths = np.linalg.norm(factor @ basis, axis=0)
    lengths[lengths == 0] = 1
    _, values, turns = np.linalg.svd(factor @ basis / lengths)
    is_flat = values < _FLAT
    undetermined = abs(basis) @ (abs(turns[is_flat]) > _INVOLVED).any(axis=0) > 0
    scaled = basis / lengths
    directions = scaled @ turns[~is_flat].T / values[~is_flat]
    flat = scaled @ (irregular(is_flat) @ turns) * undetermined if is_flat.any() else None
    return undetermined, directions, flat


def covariance_root(
    objective: MixtureObjective,
    theta: Array,
    found: Identification,
    sandwich: bool,
    threads: int | None,
) -> Array | None:
    """A matrix whose product with its transpose is the covariance; None if there is none."""
    setting = objective.setting
    directions = found.directions
    # In those directions: the information, and the sum of the squared scores if it is needed.
    if directions is None:
        parts = objective.mapped(partial(gaussian_information, setting, theta, sandwich))
        information, outer = reduce(np.add, parts)
        directions = free_directions(setting, found.at_bound | (setting.lower == setting.upper))
        directions /= np.sqrt(abs(information.diagonal() @ directions**2))
        information, outer = (directions.T @ matrix @ directions for matrix in (information, outer))
    else:
        if setting.has_kink or sandwich:
            parts = objective.mapped(partial(_squared_scores, setting, theta, directions))
            outer = reduce(np.add, parts)
        if setting.has_kink:
            # At a kink there is no second derivative, and the scores' own spread must serve.
            information = outer
        else:
            information = hessian_along(
                lambda point: objective.cost_and_score(point, threads)[1], theta, directions
            )
    if not np.isfinite(information).all():
        return None
    try:
        root = np.linalg.inv(np.linalg.cholesky(information)).T
    except np.linalg.LinAlgError:
        return None
    if sandwich:
        root = root @ root_of(root.T @ outer @ root)
    return directions @ root


def _squared_scores(setting: Setting, theta: Array, directions: Array, table: Rows) -> Array:
    """The sum over some rows of the outer products of their scores, in some directions."""
    outer = np.zeros((directions.shape[1],) * 2)
    for rows in setting.chunks(table):
        slopes = directions.T @ np.nan_to_num(scores(setting, rows, theta), posinf=0, neginf=0)
        outer += (slopes * rows.columns.get(COUNTS, 1.0)) @ slopes.T
    return outer
