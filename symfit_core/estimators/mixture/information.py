"""The covariance of a mixture's estimates, from the observed information of its own likelihood.

The information of the last M-step would treat each row's component as known, and can be several
times too large.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symfit_core.estimators.likelihood.information import hessian_along
from symfit_core.estimators.mixture.evaluation import scores
from symfit_core.estimators.mixture.objective import MixtureObjective, Setting, posterior_of
from symfit_core.graph.operations import evaluate
from symfit_core.problem.covariance import irregular, root_of
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.support.data import Array, Mask

_CHUNK_CELLS = 2_000_000
_SAMPLE_ROWS = 2_000


class Standing(NamedTuple):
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
    basis, loose = np.eye(len(held)), np.flatnonzero(~held)
    weights = loose[loose >= setting.layout.weights.start]
    basis[weights[-1:], weights[:-1]] = -1
    return basis[:, np.setdiff1d(loose, weights[-1:])]


def _chunks(setting: Setting, rows: Rows) -> Iterator[Rows]:
    return rows.chunks(max(min(_CHUNK_CELLS // setting.layout.size, 16_384), 256))


def standing(objective: MixtureObjective, theta: Array, threads: int | None) -> Standing:
    """Judge by the rows' scores: those of a sample, unless they show something amiss."""
    setting, nothing = objective.setting, np.zeros(len(theta), bool)
    fixed = setting.lower == setting.upper
    near = 1e-9 * abs(theta)
    at_bound = ~fixed & ((theta - setting.lower <= near) | (setting.upper - theta <= near))
    at_ceiling = at_bound & setting.ceiling & (setting.upper - theta <= near)
    at_bound &= ~at_ceiling
    if setting.is_closed:
        return Standing(at_bound, nothing, nothing, None)
    score, rows = objective.cost_and_score(theta, threads)[1], objective.rows
    sample = rows.take(
        np.arange(0, rows.count, 1 + rows.count // max(_SAMPLE_ROWS, 10 * len(theta)))
    )
    for parts in ([sample], _chunks(setting, rows))[sample.count == rows.count :]:
        factor: Any = np.zeros((len(theta), len(theta)))
        seen = 0.0
        for part in parts:
            roots = np.sqrt(part.columns.get(COUNTS, 1.0))
            stacked = np.vstack([factor, (scores(setting, part, theta) * roots).T])
            factor, seen = (
                np.linalg.qr(np.nan_to_num(stacked, posinf=0, neginf=0), "r"),
                seen + part.observations(),
            )
        factor *= np.sqrt(objective.observations() / seen)
        running = ~(fixed | at_bound) & (abs(score) > 0.03 * np.linalg.norm(factor, axis=0))
        running[setting.layout.weights] = False
        running &= not setting.has_kink
        running |= at_ceiling
        basis = free_directions(setting, fixed | at_bound | running)
        lengths = np.linalg.norm(factor @ basis, axis=0)
        lengths[lengths == 0] = 1
        _, values, turns = np.linalg.svd(factor @ basis / lengths)
        flat = values < 1e-11
        if not (flat.any() or running.any()):
            break
    undetermined = abs(basis) @ (abs(turns[flat]) > 1e-4).any(axis=0) > 0
    return Standing(
        at_bound,
        running,
        undetermined,
        basis / lengths @ turns[~flat].T / values[~flat],
        basis / lengths @ (irregular(flat) @ turns) * undetermined if flat.any() else None,
    )


def covariance_root(
    objective: MixtureObjective, theta: Array, found: Standing, sandwich: bool, threads: int | None
) -> Array | None:
    """A matrix whose product with its transpose is the covariance; None if there is none."""
    setting, directions = objective.setting, found.directions
    if directions is None:
        information, outer = sum(
            objective.mapped(partial(_gaussian_information, setting, theta, sandwich)), np.zeros(1)
        )
        directions = free_directions(setting, found.at_bound | (setting.lower == setting.upper))
        directions /= np.sqrt(abs(information.diagonal() @ directions**2))
        information, outer = (directions.T @ matrix @ directions for matrix in (information, outer))
    else:
        # At a kink there is no second derivative, and the scores' own spread must serve.
        sharp = setting.has_kink
        outer = np.zeros((directions.shape[1],) * 2)
        if sharp or sandwich:
            outer = sum(
                objective.mapped(partial(_squared_scores, setting, theta, directions)), outer
            )
        information = (
            outer
            if sharp
            else hessian_along(lambda t: objective.cost_and_score(t, threads)[1], theta, directions)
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
    outer = np.zeros((directions.shape[1],) * 2)
    for rows in _chunks(setting, table):
        slopes = directions.T @ np.nan_to_num(scores(setting, rows, theta), posinf=0, neginf=0)
        outer += (slopes * rows.columns.get(COUNTS, 1.0)) @ slopes.T
    return outer


def _gaussian_information(setting: Setting, theta: Array, outer: bool, table: Rows) -> Array:
    """That of the complete data, less the variance of its score given each row (Louis, 1982).

    The second matrix is the sum of the scores' squares, if that is asked for.
    """
    size, gaussian = len(theta), setting.definition.gaussian
    assert gaussian is not None
    normals = [_Normal(setting, j, theta) for j in range(setting.layout.k)]
    information, squares = np.zeros((2, size, size))
    for rows in _chunks(setting, table):
        shares = posterior_of(setting, rows, theta, 1)[:-1]
        values = np.array(evaluate(gaussian.responses, rows.columns))
        counts = rows.columns.get(COUNTS, np.ones(rows.count))
        # Nothing is missing in a row whose component is certain.
        doubtful = np.flatnonzero((shares.max(axis=0) < 1 - 1e-11) | outer)
        mean, roots = np.zeros((size, len(doubtful))), np.sqrt(counts[doubtful])
        for normal, share in zip(normals, shares, strict=True):
            pulls = normal.pulls(values)
            normal.add_moments(pulls, share * counts)
            # Without the smallest shares, the products have no subnormal numbers to slow them.
            root = np.sqrt(np.where(share > 1e-30, share, 0)[doubtful])
            slopes = normal.scores(pulls[:, doubtful]) * (root * roots)
            information[np.ix_(normal.unknowns, normal.unknowns)] -= slopes @ slopes.T
            mean[normal.unknowns] += slopes * root
        squares += mean @ mean.T
    for normal in normals:
        information[np.ix_(normal.unknowns, normal.unknowns)] += normal.information()
    return np.array([information + squares, squares])


class _Normal:
    """The derivatives of the logarithm of one weighted Gaussian, by its distinct unknowns."""

    def __init__(self, setting: Setting, j: int, theta: Array) -> None:
        gaussian = setting.definition.gaussian
        assert gaussian is not None
        slots, size = np.array(setting.unknowns(j, Rows({}, 1))), len(gaussian.means)
        values, powers = theta[slots], setting.powers[slots]
        self.a, self.b = np.array(gaussian.pairs).T
        covariance = setting.normal(j, theta)[1]
        scales = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
        self.precision = np.linalg.inv(covariance / scales) / scales
        self.mean, self.weight = values[:size, None], values[-1]
        # How each slot moves with each unknown. An entry off the diagonal stands in two places.
        self.unknowns = np.array(list(dict.fromkeys(slots.tolist())))
        self.slopes = np.where(powers == 2, 2 * values, 1)
        self.slopes[size:-1] *= np.where(self.a == self.b, 0.5, 1)
        self.merge = (
            1.0 * (self.unknowns[:, None] == slots) if len(self.unknowns) < len(slots) else None
        )
        self.rows, self.first, self.second = 0.0, np.zeros(size), np.zeros((size, size))

    def _by_unknown(self, by_slot: Array) -> Array:
        by_slot *= self.slopes[:, None]
        return by_slot if self.merge is None else self.merge @ by_slot

    def pulls(self, values: Array) -> Array:
        return self.precision @ (values - self.mean)

    def add_moments(self, pulls: Array, weights: Array) -> None:
        self.rows += weights.sum()
        self.first += pulls @ weights
        self.second += (pulls * weights) @ pulls.T

    def scores(self, pulls: Array) -> Array:
        spreads = pulls[self.a] * pulls[self.b] - self.precision[self.a, self.b, None]
        return self._by_unknown(
            np.vstack([pulls, spreads, np.full(pulls.shape[1], 1 / self.weight)])
        )

    def information(self) -> Array:
        a, b, p, size = self.a, self.b, self.precision, len(self.first)
        q, ix = self.second - self.rows / 2 * p, np.ix_
        result = np.zeros((len(self.slopes),) * 2)
        result[:size, :size], result[-1, -1] = self.rows * p, self.rows / self.weight**2
        result[:size, size:-1] = p[:, a] * self.first[b] + p[:, b] * self.first[a]
        result[size:-1, :size] = result[:size, size:-1].T
        result[size:-1, size:-1] = sum(
            p[ix(u, x)] * q[ix(v, y)] for u, v in ((a, b), (b, a)) for x, y in ((a, b), (b, a))
        )
        return self._by_unknown(self._by_unknown(result).T)
