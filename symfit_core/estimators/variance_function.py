"""What an estimated variance function costs each quantity in a small sample.

Under a constant scale, all quantities have the same degrees of freedom. Under a variance function,
one that rests on a few rows is only as certain as the scale of those rows. So each quantity is
treated as if it came from a sample of its own, with a constant scale. That is Satterthwaite's
method, and is exact for a group with its own mean and scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.delta import gradient_rows
from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.covariance import dense
from symfit_core.support.data import Array, Mask, Matrix

# The work grows as the rows times the cube of the unknowns, and a saved file as that cube.
MOST_UNKNOWNS = 40
_MOST_WORK = 2e8
# With fewer unknowns than this, the work is in evaluating the rows, and no longer falls.
_LEAST_COUNTED_UNKNOWNS = 20
# A direction with less information than this, relative to the best, is undetermined.
_RANK = 1e-7
# The share of a row's variance that its fit may be taken to have used up.
_MOST_LEVERAGE = 0.9


class Samples(NamedTuple):
    """For each of some quantities, the sample with a constant scale that it is like.

    `inflation` takes its variance from that of maximum likelihood to that of its intervals.
    `correlation` is with the scale of that sample.
    """

    observations: Array
    degrees: Array
    inflation: Array
    correlation: Array


class VarianceFunction(NamedTuple):
    """A fitted variance function, in coordinates whose expected information is the identity.

    A gradient times `whitener` is in those. For a unit vector d, `scale @ d @ d` is the gradient of
    √2 log(scale), averaged over the rows by their shares in the variance along d. That times `bias`
    is the share by which maximum likelihood underestimates the variance of those rows, and
    `inflation @ d @ d` takes the variance along d to that of intervals.
    """

    whitener: Array
    scale: Array
    bias: Array
    inflation: Array

    @np.errstate(all="ignore")
    def samples(self, gradients: Matrix, observations: float, degrees: float) -> Samples:
        """The samples of quantities with a gradient in each row. None exceeds the whole sample."""
        directions = np.asarray(gradients @ self.whitener)
        directions = directions / abs(directions).max(axis=1, keepdims=True)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        scale = np.transpose([((directions @ one) * directions).sum(axis=1) for one in self.scale])
        error = np.linalg.norm(scale, axis=1)
        own = np.fmin(error**-2.0, observations)
        left = np.fmin(np.maximum(own * (1 - scale @ self.bias), 1), degrees)
        inflation = ((directions @ self.inflation) * directions).sum(axis=1)
        return Samples(
            own,
            left,
            np.where(inflation > 0, inflation, observations / degrees),
            np.nan_to_num((directions * scale).sum(axis=1) / error),
        )


def normal_slopes(optimum: Optimum, point: Array) -> Iterator[tuple[Array, Matrix, Matrix]]:
    """For each chunk of rows: their counts, and two Jacobians by the point.

    The first is that of the means, divided by the scales. The second is that of log(scale).
    """
    for curve in optimum.curves.values():
        normal = curve.parts[0].normal
        assert normal is not None
        names = list(curve.places)
        nodes = [*gradient(normal.location, names), *gradient(normal.log_scale, names)]
        for rows in optimum.verified_rows()[curve.k].chunks():
            found = curve.at([normal.log_scale, *nodes], rows, point)
            of_means, of_scales = np.split(found[1:], 2)
            unknowns = list(curve.unknowns(rows).values())
            times = rows.multiplicities()
            yield (
                np.ones(rows.count) if times is None else times,
                gradient_rows(of_means * np.exp(-found[0]), unknowns, rows.count, len(point)),
                gradient_rows(of_scales, unknowns, rows.count, len(point)),
            )


@np.errstate(all="ignore")
def variance_function_of(
    optimum: Optimum, point: Array, is_free: Mask
) -> tuple[VarianceFunction, Array] | None:
    """The variance function at a point, and the matrix that widens a root of the covariance.

    None if the fit is too large, or its rows are not at hand.
    """
    size = len(point)
    rows = sum(table.count for table in optimum.dataset.rows)
    if size > MOST_UNKNOWNS or rows * max(size, _LEAST_COUNTED_UNKNOWNS) ** 3 > _MOST_WORK:
        return None
    counts, means, scales = (
        np.concatenate([dense(part) for part in parts])
        for parts in zip(*normal_slopes(optimum, point), strict=True)
    )
    slopes = np.where(is_free, [means, np.sqrt(2) * scales], 0)
    if not (np.isclose(counts.sum(), optimum.observations) and np.isfinite(slopes).all()):
        return None
    stacked = (np.sqrt(counts)[:, None] * slopes).reshape(-1, size)
    units = abs(stacked).max(axis=0)
    units[units == 0] = np.inf
    _, values, vectors = np.linalg.svd(stacked / units, full_matrices=False)
    kept = values > _RANK * values[0]
    whitener = (vectors[kept] / values[kept, None] / units).T
    mean, scale = slopes @ whitener

    def summed(weights: Array, *factors: Array) -> Array:
        """The sum over the rows of the outer product of a factor with itself."""
        return np.asarray(sum(factor.T * (counts * weights) @ factor for factor in factors))

    # The fit of the mean uses up the leverage of each row, which the scale sees only smoothed.
    bias = (counts * (mean * mean).sum(axis=1)) @ scale
    inflation = summed(1 / (1 - np.minimum(scale @ bias, _MOST_LEVERAGE)), mean, scale)
    # Weights that are estimated add to the variance of a mean, as Kackar and Harville found.
    pulls = np.array([summed(column, mean) for column in scale.T])
    inflation += 2 * (summed((scale * scale).sum(axis=1), mean) - (pulls @ pulls).sum(axis=0))
    shares = pulls + np.array([summed(column, scale) for column in scale.T])

    values, vectors = np.linalg.eigh(inflation)
    stretch = vectors * (np.sqrt(values) - 1) @ vectors.T
    widener = np.eye(size) + whitener @ stretch @ (stacked @ whitener).T @ stacked
    return VarianceFunction(whitener, shares, bias, inflation), widener
