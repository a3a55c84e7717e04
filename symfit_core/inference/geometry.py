"""The surface that a least-squares model traces among the responses: its tangents and curvature.

The measures are those of Bates and Watts (1980), Box (1971) and Hougaard (1985).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.estimators.delta import gradient_rows
from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
from symfit_core.estimators.least_squares.tangents import stored_chunks, tangent_rows
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.quantiles import joint_critical
from symfit_core.problem.covariance import dense
from symfit_core.problem.objective import thinned
from symfit_core.solvers.codes import LOOSE
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError, ModelError
from symfit_core.support.table import Table
from symfit_core.support.values import Values

# The array of second derivatives may grow as the fourth power of the unknowns.
_MOST_CURVED_UNKNOWNS = 100
# Bates and Watts's guide: past this share of the critical value, the linear approximation is poor.
ACCEPTABLE = 0.3
# The greatest curvature is sought from so many main axes, and as many random directions.
_STARTS = 8
_MOST_STEPS = 500
# The search ends once the directions within this share of the best move by less than the tolerance.
_CONTENDING = 0.9
_TOLERANCE = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class TangentSpace:
    """The span of the Jacobian, among weighted responses: `basis` is orthonormal, n x q.

    "Weighted" means multiplied by the root of each row's weight and count, and freed of any
    correlation.
    """

    basis: Array

    @property
    def leverage(self) -> Array:
        """The diagonal of the projection."""
        return np.einsum("ij,ij->i", self.basis, self.basis)

    def project(self, values: ArrayLike) -> Array:
        """The part of n weighted values, or of each of several columns, that lies in the space."""
        if np.shape(values)[:1] != self.basis.shape[:1]:
            raise DataError(
                f"The values have shape {np.shape(values)}, but the fit has {len(self.basis)} rows."
            )
        return self.basis @ (self.basis.T @ np.asarray(values, float))

    def __repr__(self) -> str:
        return "TangentSpace({1} dimensions among {0:,} rows)".format(*self.basis.shape)


@dataclass(frozen=True, repr=False)
class Curvature:
    """How far a model is from linear at the estimates, relative to the size of the noise.

    `intrinsic` is the bend of the surface itself, and `parameter_effects` the unevenness of the
    parameters' grid on it, which other parameters could remove. Both are root mean squares over all
    directions. They should be well below `critical`, 1/sqrt(F). `bias` and `skewness` are those of
    each estimate, to the first order.
    """

    intrinsic: float
    parameter_effects: float
    max_intrinsic: float
    max_parameter_effects: float
    critical: float
    bias: dict[str, float]
    skewness: dict[str, float]

    def __repr__(self) -> str:
        sizes = {
            "curvature": ["intrinsic", "parameter effects"],
            "RMS": [self.intrinsic, self.parameter_effects],
            "maximum": [self.max_intrinsic, self.max_parameter_effects],
            "critical": [self.critical] * 2,
        }
        each = {
            "": list(self.bias),
            "bias": list(self.bias.values()),
            "skewness": list(self.skewness.values()),
        }
        return f"{Table(sizes)!r}\n\n{Table(each)!r}"


def tangent_space(optimum: Optimum) -> TangentSpace:
    """See `Fit.tangent_space`."""
    optimum = optimum.as_least_squares("The tangent space", "Its leverage is defined, however.")
    return TangentSpace(np.vstack([dense(rows) for _, rows in tangent_rows(optimum)]))


def curvature(optimum: Optimum, level: float = 0.95, most_rows: int | None = None) -> Curvature:
    """See `Fit.curvature`.

    With `most_rows` it is quick: a sample stands for the rows, and the maxima are NaN.
    """
    optimum = optimum.as_least_squares("Curvature", "Compare its profile and Wald intervals.")
    free = np.flatnonzero(optimum.covariance.held == LOOSE)
    size = len(free)
    is_nonlinear = bool(optimum.objective.plan.nonlinear)
    if size > _MOST_CURVED_UNKNOWNS and is_nonlinear:
        raise ModelError(
            f"Curvature is limited to {_MOST_CURVED_UNKNOWNS} parameters, and the fit has {size:,}."
        )
    if len(optimum.undetermined) or not size:
        raise ModelError(
            "The data do not determine every free parameter, so the fit has no curvature."
        )
    limit = 1 / math.sqrt(joint_critical(level, size, optimum.interval_df))
    bias, skewness = np.zeros((2, len(optimum.theta)))
    intrinsic = effects = 0.0, 0.0
    if is_nonlinear:
        deviation = math.sqrt(optimum.residual_variance)
        inverse, faces = _faces(optimum, free, most_rows)
        tangential = faces[:size]
        bias[free] = -0.5 * deviation**2 * inverse @ np.trace(tangential, axis1=1, axis2=2)
        unit = inverse / np.linalg.norm(inverse, axis=1)[:, None]
        skewness[free] = -3 * deviation * np.einsum("aib,ib,ia->i", unit @ tangential, unit, unit)
        # The measures are relative to the standard radius.
        radius = deviation * math.sqrt(size)
        intrinsic = _rms_and_maximum(faces[size:] * radius, most_rows is None)
        effects = _rms_and_maximum(tangential * radius, most_rows is None)
    places = {name: i for name, i in optimum.layout.index.items() if i in free}
    return Curvature(
        intrinsic=intrinsic[0],
        parameter_effects=effects[0],
        max_intrinsic=intrinsic[1],
        max_parameter_effects=effects[1],
        critical=limit,
        bias=Values({name: float(bias[i]) for name, i in places.items()}),
        skewness=Values({name: float(skewness[i]) for name, i in places.items()}),
    )


def _faces(optimum: LeastSquaresOptimum, free: Codes, most_rows: int | None) -> tuple[Array, Array]:
    """The inverse of J's triangular factor, and the faces of the acceleration array.

    The faces are the second derivatives in coordinates in which J is orthonormal. The first of
    them, one for each free unknown, lie in the tangent space.
    """
    size = len(free)
    factor, pairs = _factor_with_second_derivatives(optimum, free, most_rows)
    if not np.isfinite(factor).all():
        raise ModelError("The model's second derivatives are not finite at the estimates.")
    inverse = np.linalg.inv(factor[:size, :size]).astype(float)
    faces = np.zeros((len(factor), size, size))
    first, second = np.divmod(np.array(pairs, np.intp), size)
    faces[:, first, second] = faces[:, second, first] = factor[:, size:]
    return inverse, inverse.T @ faces @ inverse


def _factor_with_second_derivatives(
    optimum: LeastSquaresOptimum, free: Codes, most_rows: int | None
) -> tuple[Array, list[int]]:
    """The triangular factor of [J V], V being the distinct second derivatives that are not 0.

    With it come the two unknowns of each column of V, as first*size + second. Rows are folded in
    a chunk at a time, so that no array has both the rows and two parameters as its axes.
    """
    objective = optimum.objective
    size = len(free)
    tables = whole = optimum.rows_in_memory()
    if most_rows is not None and not objective.answers_itself:
        tables = thinned(optimum.dataset, most_rows)
    # Each unknown's column of J; -1 if it is held.
    column_of = np.full(len(optimum.theta), -1)
    column_of[free] = np.arange(size)
    column_of_pair: dict[int, int] = {}
    factor: Array = np.zeros((0, size))
    terms = objective.plan.terms
    width = max(len(term.free) + len(term.mean_hessian) for term in terms)
    for k, stored, unknowns in stored_chunks(optimum, SquaresTerm.second_rows, tables, width):
        columns = [column_of[i] for i in unknowns]
        for (a, b), bend in zip(terms[k].mean_hessian, stored[len(unknowns) :], strict=True):
            first = np.minimum(columns[a], columns[b])
            second = np.maximum(columns[a], columns[b])
            # Where two symbols are one unknown, their mixed derivative counts twice.
            bend *= 1 + ((first == second) & (a != b))
            keys = np.where(first < 0, -1, first * size + second)
            columns.append(_numbered(keys, column_of_pair, size))
        # What belongs to a held unknown goes to a spare last column, which is dropped.
        spare = size + len(column_of_pair)
        columns = [np.where(column < 0, spare, column)[()] for column in columns]
        block = dense(gradient_rows(stored, columns, stored.shape[1], spare + 1))[:, :-1]
        block = objective.whitened(k, block) * math.sqrt(whole[k].count / tables[k].count)
        widened = np.hstack([factor, np.zeros((len(factor), spare - factor.shape[1]))])
        factor = np.asarray(np.linalg.qr(np.vstack([widened, block]), "r"))
    return factor, list(column_of_pair)


def _numbered(keys: Codes, numbers: dict[int, int], first: int) -> Codes:
    """The number of each key. New keys join `numbers`, counting on from `first`; -1 stays -1."""

    def number(key: int) -> int:
        return numbers.setdefault(key, first + len(numbers)) if key >= 0 else -1

    # Without levels there is one key, and numpy would take far longer to sort it.
    if keys.size == 1:
        return np.full(keys.shape, number(keys.item()))
    distinct, codes = np.unique(keys, return_inverse=True)
    return np.array([number(key) for key in distinct.tolist()])[codes]


def _rms_and_maximum(faces: Array, with_maximum: bool) -> tuple[float, float]:
    """The root mean square and the greatest length of the acceleration, over unit directions."""
    size = faces.shape[1]
    traces = np.trace(faces, axis1=1, axis2=2)
    mean_square = (2 * (faces**2).sum() + (traces**2).sum()) / (size * (size + 2))
    if not mean_square > 0:
        return 0.0, 0.0
    return math.sqrt(mean_square), _maximum(faces) if with_maximum else math.nan


def _maximum(faces: Array) -> float:
    """The iteration of Bates and Watts, from the faces' main axes and from random directions."""
    axes = np.linalg.eigh(np.einsum("fab,fbc->ac", faces, faces, optimize=True))[1].T[-_STARTS:]
    directions = np.vstack([axes, np.random.default_rng(0).normal(size=(_STARTS, faces.shape[1]))])
    for _ in range(_MOST_STEPS):
        directions /= np.linalg.norm(directions, axis=1)[:, None]
        turned = directions @ faces
        accelerations = (turned * directions).sum(axis=2)
        slopes = (accelerations[..., None] * turned).sum(axis=0)
        slopes /= np.linalg.norm(slopes, axis=1)[:, None] + np.finfo(float).tiny
        lengths = np.linalg.norm(accelerations, axis=0)
        if abs(slopes - directions)[lengths > _CONTENDING * lengths.max()].max() < _TOLERANCE:
            break
        directions = 3 * slopes + directions
    return float(lengths.max())
