"""Least squares with a full covariance matrix, which is no sum over rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.problem.covariance import irregular
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan
from symfit_core.solvers.driver import Run
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError

# Correlations may be asymmetric by this much, as a matrix in single precision is.
_MOST_ASYMMETRY = 1e-6


class WhitenedObjective(Objective):
    """The kernels divide by the standard deviations; the correlations are removed here."""

    answers_itself = True

    def __init__(self, plan: Plan, dataset: Dataset, constants: Sequence[float]) -> None:
        super().__init__(plan, dataset, constants)
        self.offers_hessian = False
        # For each statement, the lower Cholesky factor of its correlations, if it has any.
        self.roots = [
            None if rows.covariance is None else _correlation_root(rows.covariance)
            for rows in self.dataset.rows
        ]

    def log_determinant(self) -> float:
        """Half the logarithm of the determinant of the correlations."""
        return sum(float(np.log(np.diag(root)).sum()) for root in self.roots if root is not None)

    def whitened(self, k: int, values: Array) -> Array:
        """Values for a statement's rows, along the first axis, without their correlations."""
        from scipy.linalg.lapack import dtrtrs

        root = self.roots[k]
        return values if root is None else dtrtrs(root, values, lower=1)[0]

    def solved(self, k: int, values: Array) -> Array:
        """The inverse of the correlations of a statement's rows, times a value for each."""
        from scipy.linalg.lapack import dpotrs

        root = self.roots[k]
        return values if root is None else dpotrs(root, values, lower=1)[0]

    def answer(self, run: Run) -> None:
        """Form [J r] whole, whiten it, and give its triangular factor."""
        # numpy has a LAPACK of its own, whose threads would compete with those of scipy's.
        from scipy.linalg.lapack import dgeqrf

        size = self.layout.size
        blocks = []
        response_squares = 0.0
        for k, rows in enumerate(self.dataset.rows):
            (_, squares, *_), stored = self.sums_and_stored(k, SquaresTerm.rows, run.trial)
            response_squares += squares
            if self.dataset.labels or len(stored) <= size:
                # The term has a slope for each of its symbols, which go to their unknowns.
                *slopes, residuals = stored
                stored = np.zeros((size + 1, rows.count))
                stored[size] = residuals
                for unknowns, slope in zip(
                    self.unknowns_by_row(k, rows).values(), slopes, strict=True
                ):
                    stored[unknowns, np.arange(rows.count)] += slope
            blocks.append(self.whitened(k, stored.T))
        factor = dgeqrf(np.concatenate([*blocks, np.zeros((size + 1, size + 1))]))[0][: size + 1]
        length = math.hypot(*factor[:, size].tolist())
        run.give_factor(factor, response_squares, length * length)


def _correlation_root(covariance: Array) -> Array:
    """The lower Cholesky factor of the correlations in a user's covariance matrix."""
    from scipy.linalg.lapack import dpotrf

    # One product from each side shows any asymmetry, with no second matrix.
    deviations = np.sqrt(np.diag(covariance))
    probe = irregular(np.ones(len(deviations))) / deviations
    left, right = (np.einsum(sides, covariance, probe) for sides in ("ij,i", "ij,j"))
    if not np.all(abs(left - right) <= _MOST_ASYMMETRY * math.sqrt(len(probe)) * deviations):
        raise DataError("sigma is not a covariance matrix: it must be finite and symmetric.")
    root, failure = dpotrf(covariance.T, lower=1, clean=0)
    if failure:
        smallest = np.linalg.eigvalsh(covariance / deviations / deviations[:, None])[0]
        raise DataError(
            "sigma is not a covariance matrix: it must be positive definite, but its correlations "
            f"have the eigenvalue {smallest:.3g}. Add each row's own variance to the diagonal."
        )
    root /= deviations[:, None]
    return root
