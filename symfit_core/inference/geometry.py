"""The surface that a least-squares model traces among the responses: its tangents and curvature.

The measures are those of Bates and Watts (1980), Box (1971) and Hougaard (1985).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.estimators.delta import gradient_rows
from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.delta import joint_critical
from symfit_core.problem.covariance import dense
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import thinned
from symfit_core.problem.whitening import WhitenedObjective
from symfit_core.solvers.codes import LOOSE
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import DataError, ModelError
from symfit_core.support.table import Table
from symfit_core.support.values import Values

MOST_CURVED_UNKNOWNS = 100
# Bates and Watts's guide: past this share of the critical value, the linear approximation is poor.
ACCEPTABLE = 0.3
_CHUNK_CELLS = 60_000


@dataclass(frozen=True, repr=False, eq=False)
class TangentSpace:
    """The span of the Jacobian, among weighted responses: `basis` is orthonormal, n x q.

    Weighted means times the root of each row's weight and count, with any correlation removed.
    """

    basis: Array

    @property
    def leverage(self) -> Array:
        """The diagonal of the projection."""
        return np.einsum("ij,ij->i", self.basis, self.basis)

    def project(self, values: Any) -> Array:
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


def least_squares(optimum: Optimum, what: str, instead: str) -> LeastSquaresOptimum:
    """The optimum, if it is one of least squares."""
    if not isinstance(optimum, LeastSquaresOptimum) or optimum.definition.is_likelihood:
        raise ModelError(
            f"{what} belongs to least squares, and has no meaning for a distribution. {instead}"
        )
    return optimum


def _stored(
    optimum: LeastSquaresOptimum, program: str, tables: list[Rows], width: int
) -> Iterator[tuple[int, Array, list[Any]]]:
    """For some rows of a statement at a time: a program's outputs, and the unknown of each slot."""
    objective = optimum.objective
    for k, table in enumerate(tables):
        root = objective.roots[k] if isinstance(objective, WhitenedObjective) else None
        for rows in table.chunks(
            table.count if root is not None else max(_CHUNK_CELLS // width, 8 * width)
        ):
            unknowns = objective.unknowns_by_row(k, rows)
            yield (
                k,
                objective.stored(k, program, optimum.theta, rows),
                [i if n in rows.codes else i[0] for n, i in unknowns.items()],
            )


def _decorrelated(optimum: LeastSquaresOptimum, k: int, matrix: Any) -> Any:
    objective = optimum.objective
    if not isinstance(objective, WhitenedObjective) or objective.roots[k] is None:
        return matrix
    from scipy.linalg import solve_triangular

    return solve_triangular(objective.roots[k], dense(matrix), lower=True)


def _tangents(optimum: LeastSquaresOptimum) -> Iterator[tuple[int, Any]]:
    """Rows of an orthonormal basis, which is sparse if the levels are."""
    root, size = optimum.covariance.root(), len(optimum.theta)
    root = root[:, optimum.covariance.held == LOOSE]
    for k, stored, unknowns in _stored(
        optimum, "rows", optimum.tables(), optimum.objective.plan.parts.widest
    ):
        # The slope by a parameter at its bound may be infinite.
        slopes = np.nan_to_num(stored[:-1], posinf=0, neginf=0)
        yield (
            k,
            _decorrelated(
                optimum, k, gradient_rows(slopes, unknowns, stored.shape[1], size) @ root
            ),
        )


def tangent_space(optimum: Optimum) -> TangentSpace:
    """See `Fit.tangent_space`."""
    optimum = least_squares(optimum, "The tangent space", "Its leverage is defined, however.")
    return TangentSpace(np.vstack([dense(rows) for _, rows in _tangents(optimum)]))


def curvature(optimum: Optimum, level: float = 0.95, most_rows: int | None = None) -> Curvature:
    """See `Fit.curvature`. With `most_rows` it is quick: a sample stands for the rows, and the
    maxima are NaN."""
    optimum = least_squares(optimum, "Curvature", "Compare its profile and Wald intervals.")
    loose = np.flatnonzero(optimum.covariance.held == LOOSE)
    size, deviation = len(loose), math.sqrt(optimum.multiplier)
    if size > MOST_CURVED_UNKNOWNS and optimum.objective.plan.nonlinear:
        raise ModelError(
            f"Curvature is limited to {MOST_CURVED_UNKNOWNS} parameters, and the fit has {size:,}."
        )
    if len(optimum.undetermined) or not size:
        raise ModelError(
            "The data do not determine every free parameter, so the fit has no curvature."
        )
    limit = 1 / math.sqrt(joint_critical(level, size, optimum.degrees))
    bias, skewness, sizes = (
        np.zeros(len(optimum.theta)),
        np.zeros(len(optimum.theta)),
        [(0.0, 0.0)] * 2,
    )
    if optimum.objective.plan.nonlinear:
        inverse, faces = _faces(optimum, loose, most_rows)
        along, across = faces[:size], faces[size:]
        bias[loose] = -0.5 * deviation**2 * inverse @ np.trace(along, axis1=1, axis2=2)
        unit = inverse / np.linalg.norm(inverse, axis=1)[:, None]
        skewness[loose] = -3 * deviation * np.einsum("aib,ib,ia->i", unit @ along, unit, unit)
        sizes = [
            _sizes(part * deviation * math.sqrt(size), most_rows is None)
            for part in (across, along)
        ]
    each = [
        Values({name: float(values[i]) for name, i in optimum.layout.index.items() if i in loose})
        for values in (bias, skewness)
    ]
    return Curvature(sizes[0][0], sizes[1][0], sizes[0][1], sizes[1][1], limit, *each)


def _faces(
    optimum: LeastSquaresOptimum, loose: Codes, most_rows: int | None
) -> tuple[Array, Array]:
    """R's inverse, and the second derivatives where J is orthonormal: first q faces along J.

    Rows are folded into the triangular factor of [J V], V being the distinct second derivatives,
    so that no array has both the rows and two parameters as its axes.
    """
    size, whole = len(loose), optimum.tables()
    terms = [term for term in optimum.objective.plan.terms if isinstance(term, SquaresTerm)]
    tables = (
        whole
        if most_rows is None or optimum.objective.answers_itself
        else thinned(optimum.dataset, most_rows)
    )
    # The unknowns that are held all go to a spare place.
    place = np.full(len(optimum.theta), size)
    place[loose] = np.arange(size)
    pairs: dict[int, int] = {}
    factor: Any = np.zeros((0, size))
    width = max(len(s.free) + len(s.bends) for s in terms)
    for k, stored, unknowns in _stored(optimum, "second_rows", tables, width):
        slopes, bends, count = stored[: len(unknowns)], stored[len(unknowns) :], stored.shape[1]
        columns = [np.where(place[i] < size, place[i], -1) for i in unknowns]
        for (a, b), bend in zip(terms[k].bends, bends, strict=True):
            first, second = (
                np.minimum(place[unknowns[a]], place[unknowns[b]]),
                np.maximum(place[unknowns[a]], place[unknowns[b]]),
            )
            bend *= 1 + ((first == second) & (a != b))
            keys, codes = np.unique(
                np.where(second < size, first * size + second, -1), return_inverse=True
            )
            found = [
                size + pairs.setdefault(key, len(pairs)) if key >= 0 else -1
                for key in keys.tolist()
            ]
            columns.append(np.array(found)[codes])
        spare = size + len(pairs)
        block = gradient_rows(
            [*slopes, *bends], [np.where(c < 0, spare, c)[()] for c in columns], count, spare + 1
        )
        block = _decorrelated(optimum, k, dense(block)[:, :-1]) * math.sqrt(
            whole[k].count / tables[k].count
        )
        factor = np.linalg.qr(
            np.vstack([np.pad(factor, ((0, 0), (0, spare - factor.shape[1]))), block]), "r"
        )
    if not np.isfinite(factor).all():
        raise ModelError("The model's second derivatives are not finite at the estimates.")
    inverse, faces = np.linalg.inv(factor[:size, :size]), np.zeros((len(factor), size, size))
    first, second = np.divmod(np.array(list(pairs), np.intp), size)
    faces[:, first, second] = faces[:, second, first] = factor[:, size:]
    return inverse, inverse.T @ faces @ inverse


def _sizes(faces: Array, with_greatest: bool) -> tuple[float, float]:
    """The root mean square and the greatest length of the acceleration, over unit directions."""
    size = faces.shape[1]
    mean = (2 * (faces**2).sum() + (np.trace(faces, axis1=1, axis2=2) ** 2).sum()) / (
        size * (size + 2)
    )
    if not mean > 0:
        return 0.0, 0.0
    if not with_greatest:
        return math.sqrt(mean), math.nan
    # The iteration of Bates and Watts, from the faces' main axes and from random directions.
    axes = np.linalg.eigh(np.einsum("fab,fbc->ac", faces, faces, optimize=True))[1].T[-8:]
    directions = np.vstack([axes, np.random.default_rng(0).normal(size=(8, size))])
    for _ in range(500):
        directions /= np.linalg.norm(directions, axis=1)[:, None]
        turned = directions @ faces
        accelerations = (turned * directions).sum(axis=2)
        slopes = (accelerations[..., None] * turned).sum(axis=0)
        slopes /= np.linalg.norm(slopes, axis=1)[:, None] + 1e-300
        lengths = np.linalg.norm(accelerations, axis=0)
        if abs(slopes - directions)[lengths > 0.9 * lengths.max()].max() < 1e-6:
            break
        directions = 3 * slopes + directions
    return math.sqrt(mean), float(lengths.max())
