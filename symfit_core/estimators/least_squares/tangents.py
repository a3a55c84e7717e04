"""The rows of a least-squares fit's derivatives, a chunk at a time, and its tangent space."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.compiler.squares import SquaresTerm
from symfit_core.compiler.term import TermProgram
from symfit_core.estimators.delta import gradient_rows
from symfit_core.problem.covariance import dense
from symfit_core.problem.dataset import Rows
from symfit_core.solvers.codes import LOOSE
from symfit_core.support.data import Array, Codes, Matrix

if TYPE_CHECKING:
    from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum

# A chunk of about so many numbers stays within the cache.
_CHUNK_CELLS = 60_000


def stored_chunks(
    optimum: LeastSquaresOptimum, program: TermProgram, tables: list[Rows], width: int
) -> Iterator[tuple[int, Array, list[Codes]]]:
    """For each chunk of rows: its statement, a program's outputs, and each free symbol's unknown.

    `width` is about the number of outputs. Rows with a full covariance matrix are one chunk.
    """
    objective = optimum.objective
    for k, table in enumerate(tables):
        size = max(_CHUNK_CELLS // width, 8 * width) if table.covariance is None else table.count
        for rows in table.chunks(size):
            by_symbol = objective.unknowns_by_row(k, rows)
            unknowns = [i if name in rows.codes else i[0] for name, i in by_symbol.items()]
            yield k, objective.stored(k, program, optimum.theta, rows), unknowns


def tangent_rows(optimum: LeastSquaresOptimum) -> Iterator[tuple[int, Matrix]]:
    """Chunks of an orthonormal basis of the Jacobian's span, each with its statement."""
    objective = optimum.objective
    tables = optimum.rows_in_memory()
    root = optimum.covariance.root()[:, optimum.covariance.held == LOOSE]
    for k, stored, unknowns in stored_chunks(
        optimum, SquaresTerm.rows, tables, objective.plan.parts.widest
    ):
        # The slope by a parameter at its bound may be infinite.
        slopes = np.nan_to_num(stored[:-1], posinf=0, neginf=0)
        rows = gradient_rows(slopes, unknowns, stored.shape[1], len(optimum.theta)) @ root
        yield k, rows if tables[k].covariance is None else objective.whitened(k, dense(rows))


def hat_diagonal(optimum: LeastSquaresOptimum) -> list[Array]:
    """For each statement, the diagonal of the projection on the tangent space."""
    parts: list[list[Array]] = [[] for _ in optimum.dataset.rows]
    for k, rows in tangent_rows(optimum):
        parts[k].append((rows * rows).sum(axis=1))
    return [np.concatenate(one) for one in parts]
