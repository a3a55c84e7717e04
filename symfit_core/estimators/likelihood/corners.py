"""The errors at a maximum on a corner, given that it stays there.

An unknown that the corner determines has no standard error, just as on a bound. Where the corner
determines only a sum, as of a shift and a scale, its terms keep theirs, unless nothing else tells
them apart either.
"""

from __future__ import annotations

import numpy as np

from symfit_core.estimators.likelihood.information import observed_information
from symfit_core.problem.covariance import Covariance, dense
from symfit_core.search.local import Task
from symfit_core.solvers.codes import LOOSE, NOT_FINITE
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Mask

# How much more curvature stands across a corner than along it.
_STIFFNESS = 1e9
# A pivot of columns of length 1 that only rounding keeps from 0.
_DEPENDENT = 1e-10
# The corner determines an unknown if this share of its axis lies in the span of the normals.
_WHOLLY = 1 - 1e-9


def along_corner(task: Task, held: Run, normals: Array, limits: Bounds) -> Run:
    """From a run in which all the corner's unknowns are held, one in which they may slide."""
    theta = held.theta
    involved = normals.any(axis=0)
    sizes = np.where(involved, np.linalg.norm(normals, axis=0), 1)
    projector = np.linalg.pinv(normals / sizes) @ (normals / sizes)
    pinned = projector.diagonal() > _WHOLLY
    sliding = involved & ~pinned
    if not sliding.any():
        return held
    bounds = np.where(pinned, theta, limits[0]), limits[1]
    loose = held.held == LOOSE
    information = observed_information(task, task.finished_at(held, bounds))
    redundant = _singular_factor(task, theta, normals, sliding)
    if redundant is None:
        loose |= sliding
        stiffness = _STIFFNESS * (abs(information.diagonal()) / sizes**2)[sliding].min()
        information += stiffness * projector * np.outer(sizes, sizes)
    information = np.where(np.outer(loose, loose), information, np.eye(len(theta)))
    try:
        factor = np.linalg.cholesky(information).T.astype(float)
    except np.linalg.LinAlgError:
        return held
    if redundant is not None:
        factor[np.ix_(sliding, sliding)] = redundant
    final = held.with_factor(factor, bounds)
    # This factor is the observed information's own, which needs no second look.
    final.from_rows = False
    return final


def _singular_factor(task: Task, theta: Array, normals: Array, sliding: Mask) -> Array | None:
    """A factor for the sliding unknowns, if some change in them moves neither end nor any row."""
    here = task.run(theta, bounds=None, iterations=0, tolerance=0, orthogonal=True)
    if here.status == NOT_FINITE or not here.rank_deficiency:
        return None
    rows = dense(Covariance(here).factor())[:, sliding]
    across = normals[:, sliding]
    across = across * (np.linalg.norm(rows) / np.linalg.norm(across) or 1)
    stacked = np.vstack([across, rows])
    pivots = _triangle(stacked).diagonal()
    if np.all(abs(pivots) > _DEPENDENT * np.linalg.norm(stacked, axis=0)):
        return None
    return _triangle(np.vstack([np.sqrt(_STIFFNESS) * across, rows]))


def _triangle(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r"))
