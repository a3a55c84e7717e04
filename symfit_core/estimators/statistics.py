"""The formulas of a fit's statistics, for single, penalised, loaded and batched fits alike.

Each takes numbers, or arrays with an entry for each curve of a batch. Where a formula needs the
rows, they lie along the last axis.
"""

from __future__ import annotations

import math

import numpy as np

from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.support.data import Array, Mask

Numbers = float | Array
# Two fits have the same estimate if they differ by less than this share of its standard error,
_SAME_WITHIN_ERROR = 1e-3
# or, for a perfect fit, by less than this share of the estimate itself.
_SAME_WITHIN_SIZE = 1e-9


@np.errstate(all="ignore")
def residual_sigma(rss: Numbers, residual_df: Numbers) -> Array:
    """The standard deviation of a residual of weight 1. NaN without degrees of freedom."""
    return np.where(np.greater(residual_df, 0), np.sqrt(np.divide(rss, residual_df)), math.nan)


def total_sum_of_squares(responses: Array, weights: Numbers, about_mean: bool) -> Array:
    """The weighted sum of squares of the responses, about their weighted mean or about 0."""
    if np.ndim(weights) == 0:
        if about_mean:
            responses = responses - _row_sums(responses)[..., None] / responses.shape[-1]
        return weights * _row_products(responses, responses)
    if about_mean:
        weights = np.broadcast_to(weights, responses.shape)
        responses = responses - (_row_products(weights, responses) / _row_sums(weights))[..., None]
    return _row_products(weights * responses, responses)


@np.errstate(all="ignore")
def r_squared(rss: Numbers, total: Numbers) -> Array:
    """R², given the total sum of squares under the same weights. NaN if that is 0."""
    return np.where(np.greater(total, 0), 1 - np.divide(rss, total), math.nan)


@np.errstate(all="ignore")
def adjusted_r_squared(
    r2: Numbers, observations: Numbers, means: int, residual_df: Numbers
) -> Array:
    """R² adjusted for the parameters, given how many `means` the total was taken about."""
    adjusted = 1 - np.divide((1 - r2) * (observations - means), residual_df)
    return np.where(np.greater(residual_df, 0), adjusted, math.nan)


@np.errstate(all="ignore")
def normal_log_likelihood(rss: Numbers, observations: Numbers, sigma: Numbers | None) -> Array:
    """The log-likelihood of normal errors, apart from `log_root_weights`.

    With a known `sigma`, `rss` is chi-square. With None, the scale is at its maximum.
    """
    if sigma is None:
        variance = np.divide(rss, observations)
        return -observations * (np.log(2 * math.pi * variance) + 1) / 2
    return -observations * (math.log(2 * math.pi) / 2 + np.log(sigma)) - rss / 2


def log_root_weights(rows: Rows) -> Numbers:
    """What the rows' own weights or sigmas add to a normal log-likelihood."""
    roots = rows.root_weights()
    if np.ndim(roots) == 0:
        return 0.0
    logarithms = np.log(np.where(roots > 0, roots, 1))
    return _row_sums(logarithms * rows.columns.get(COUNTS, 1.0))


def aic(log_likelihood: Numbers, estimated: Numbers) -> Numbers:
    """Akaike's criterion, given how many quantities were estimated."""
    return 2 * estimated - 2 * log_likelihood


@np.errstate(all="ignore")
def aicc(log_likelihood: Numbers, estimated: Numbers, observations: Numbers) -> Array:
    """Akaike's criterion corrected for a small sample; infinite if the sample is too small."""
    spare = observations - estimated - 1
    correction = np.divide(2 * estimated * (estimated + 1), spare)
    return np.where(np.greater(spare, 0), aic(log_likelihood, estimated) + correction, math.inf)


def bic(log_likelihood: Numbers, estimated: Numbers, observations: Numbers) -> Numbers:
    """Schwarz's criterion, given how many quantities were estimated."""
    return np.log(observations) * estimated - 2 * log_likelihood


def differ(estimates: Array, others: Array, errors: Array) -> Mask:
    """Which estimates of two fits are further apart than two runs to one optimum would be."""
    allowed = _SAME_WITHIN_ERROR * errors + _SAME_WITHIN_SIZE * abs(estimates)
    return abs(estimates - others) > allowed


def _row_sums(values: Array) -> Array:
    # On many short curves, einsum is several times as fast as sum.
    return np.einsum("...j->...", values)


def _row_products(left: Array, right: Array) -> Array:
    return np.einsum("...j,...j->...", left, right)
