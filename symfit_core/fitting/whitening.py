"""Least squares with a full covariance matrix, which is no sum over rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from symfit_core.data import Array
from symfit_core.errors import DataError
from symfit_core.fitting.objective import Objective
from symfit_core.solvers.driver import Run
from symfit_core.solvers.state import FACTOR


class WhitenedObjective(Objective):
    """The kernels divide by the standard deviations; the correlations are removed here."""

    answers_itself = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.curved = False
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
        return values if root is None else dtrtrs(root.T, values, trans=1)[0]

    def answer(self, run: Run) -> None:
        """Form [J r] whole, whiten it, and give its triangular factor."""
        size, blocks, response = self.layout.size, [], 0.0
        for k, rows in enumerate(self.dataset.rows):
            sums, (*slopes, residuals) = self.by_row(k, "rows", run.vector("trial"))
            response += sums[1]
            block = np.zeros((rows.count, size + 1))
            block[:, size] = residuals
            for unknowns, slope in zip(self.unknowns_by_row(k, rows).values(), slopes, strict=True):
                block[np.arange(rows.count), unknowns] += slope
            blocks.append(self.whitened(k, block))
        whitened = np.concatenate([*blocks, np.zeros((size + 1, size + 1))])
        answer, run.state.request = run.matrix("answer"), FACTOR
        with np.errstate(all="ignore"):
            answer[-1] = whitened[:, size] @ whitened[:, size]
        answer[-2] = response
        answer[:-2] = (
            np.ravel(np.linalg.qr(whitened, "r")) if np.isfinite(whitened).all() else np.nan
        )


def _correlation_root(covariance: Array) -> Array:
    deviations = np.sqrt(np.diag(covariance))
    correlation = covariance / deviations / deviations[:, None]
    if not np.all(abs(correlation - correlation.T) <= 1e-6):
        raise DataError("sigma is not a covariance matrix: it must be finite and symmetric.")
    try:
        return np.asarray(np.linalg.cholesky((correlation + correlation.T) / 2), np.float64)
    except np.linalg.LinAlgError:
        smallest = np.linalg.eigvalsh(correlation)[0]
        raise DataError(
            "sigma is not a covariance matrix: it must be positive definite, but its correlations "
            f"have the eigenvalue {smallest:.3g}. Add each row's own variance to the diagonal."
        ) from None
