"""What an estimated variance function costs each quantity in a small sample.

Under a constant scale, all quantities have the same degrees of freedom. Under a variance function,
one that rests on a few rows is only as certain as the scale of those rows. So each quantity is
treated as if it came from a sample of its own, with a constant scale. That is Satterthwaite's
method, and is exact for a group with its own mean and scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.delta import gradient_rows
from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.covariance import dense
from symfit_core.support.data import Array

# The work grows as the rows times the cube of the unknowns, and a saved file as that cube.
MOST_UNKNOWNS, _MOST_WORK = 40, 2e8
# A direction with less information than this, relative to the best, is undetermined.
_RANK = 1e-7
# The share of a row's variance that its fit may be taken to have used up.
_MOST_LEVERAGE = 0.9


class Samples(NamedTuple):
    """For each of some quantities, the sample with a constant scale that it is like.

    `inflation` takes its variance from that of maximum likelihood to that of its intervals.
    `correlation` is with the scale of that sample.
    """

    observations: Any
    degrees: Any
    inflation: Any
    correlation: Any


class VarianceFunction(NamedTuple):
    """All is in coordinates in which the expected information is the identity.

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
    def samples(self, gradients: Any, observations: float, degrees: float) -> Samples:
        """Those of quantities with a gradient in each row. None is larger than the whole."""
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


def normal_slopes(optimum: Optimum, point: Array) -> Iterator[tuple[Array, Any, Any]]:
    """For some rows at a time: their counts, and the gradients of their means over their scales,
    and of the logarithms of their scales."""

    for curve in optimum.curves.values():
        normal, names = curve.parts[0].normal, list(curve.places)
        assert normal is not None
        nodes = [*gradient(normal.location, names), *gradient(normal.log_scale, names)]
        for rows in optimum.summable()[curve.k].chunks():
            found = curve.at([normal.log_scale, *nodes], rows, point)
            unknowns, times = list(curve.unknowns(rows).values()), rows.multiplicities()
            parts = found[1 : len(names) + 1] * np.exp(-found[0]), found[len(names) + 1 :]
            means, scales = (gradient_rows(one, unknowns, rows.count, len(point)) for one in parts)
            yield np.ones(rows.count) if times is None else times, means, scales


@np.errstate(all="ignore")
def variance_function_of(
    optimum: Optimum, point: Array, is_free: Any
) -> tuple[VarianceFunction, Array] | None:
    """That of some unknowns at a point, and the matrix that widens a root of their covariance.

    None if the fit is too large, or its rows are not at hand.
    """
    size, rows = len(point), sum(table.count for table in optimum.dataset.rows)
    if size > MOST_UNKNOWNS or rows * max(size, 20) ** 3 > _MOST_WORK:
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
