"""Python's view of the matrices that compiled code stores. `arrow` describes the storage."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symfit_core.solvers.state import COST, SCALE, TAIL_SLOTS
from symfit_core.support.data import Array, Codes, Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Arrow(NamedTuple):
    """The shape of a block-arrow matrix: equal blocks on the diagonal, then a dense border."""

    # The number of unknowns, how many of them lie in blocks, and how many are in each block.
    size: int
    blocked: int
    block: int
    # The places in a stored row: a block, the border and the right-hand side.
    width: int

    @classmethod
    def dense(cls, size: int) -> Arrow:
        """The shape of a matrix without blocks."""
        return cls(size, 0, 0, size + 1)

    def entries(self) -> tuple[Mask, Codes, Codes]:
        """Which places of the stored square matrix are in use, and their rows and columns."""
        row, place = np.indices((self.size, self.width - 1))
        in_block = place < self.block
        first = row - row % max(self.block, 1)
        column = np.where(in_block, first + place, place - self.block + self.blocked)
        used = (column >= row) & ((row < self.blocked) | ~in_block)
        return used, row[used], column[used]


@lru_cache(maxsize=8)
def _upper(size: int) -> Mask:
    """The upper triangle of a square matrix. `np.triu` would build it for every call."""
    return np.tri(size, dtype=bool).T


class Triangle:
    """A view of an upper triangle with one row and one column for each unknown and for r.

    It is the upper half of the Gram matrix of [J r], a triangular factor, or a factor's inverse.
    """

    __slots__ = ("_shape", "_stored")

    def __init__(self, cells: Array, shape: Arrow) -> None:
        self._shape = shape
        self._stored = cells[: (shape.size + 1) * shape.width].reshape(-1, shape.width)

    @property
    def right_side(self) -> Array:
        """A view of the column of r. In a Gram matrix it is J'r, or a likelihood's score."""
        return self._stored[:-1, -1]

    @property
    def corner(self) -> float:
        """The diagonal entry of r."""
        return self._stored.item(-1)

    @property
    def square(self) -> Array:
        """A view of the unknowns' part, for a shape without blocks. Its lower half is undefined."""
        return self._stored[:-1, :-1]

    def augmented(self) -> Array:
        """A copy of the whole triangle, with r, for a shape without blocks."""
        return np.where(_upper(len(self._stored)), self._stored, 0)

    def unpacked(self, rows: Mask | None = None) -> Array | csr_array:
        """A copy of the unknowns' part, sparse if it has blocks. Rows outside `rows` are 0."""
        size = self._shape.size
        if not self._shape.blocked:
            wanted = _upper(size) if rows is None else _upper(size) & rows[:, None]
            return np.where(wanted, self.square, 0)
        from scipy.sparse import csr_array

        used, row, column = self._shape.entries()
        values = self.square[used] if rows is None else np.where(rows[row], self.square[used], 0)
        return csr_array((values, (row, column)), shape=(size, size))

    def symmetric(self) -> Array:
        """The dense symmetric matrix of which the unknowns' part is the upper half."""
        used, row, column = self._shape.entries()
        matrix = np.zeros((self._shape.size, self._shape.size))
        matrix[row, column] = matrix[column, row] = self.square[used]
        return matrix

    def fill(self, augmented: Array) -> None:
        """Store the upper half of a dense matrix, whose last row and column are those of r."""
        if not self._shape.blocked:
            self._stored[:] = np.where(_upper(len(augmented)), augmented, 0)
            return
        used, row, column = self._shape.entries()
        self._stored[:] = 0
        self.square[used] = augmented[row, column]
        self._stored[:, -1] = augmented[:, -1]


class Answer:
    """What a pass over the rows gives: a triangle, the scale of the cost, and the cost."""

    __slots__ = ("_cells", "_shape")

    def __init__(self, cells: Array, shape: Arrow) -> None:
        self._cells = cells
        self._shape = shape

    @property
    def triangle(self) -> Triangle:
        """The Gram matrix of [J r] or its factor, according to the request."""
        return Triangle(self._cells, self._shape)

    @property
    def cost(self) -> float:
        """The sum of squares, or -2 log L."""
        return self._cells.item(COST - TAIL_SLOTS)

    @property
    def is_finite(self) -> bool:
        """Whether every number is finite."""
        return bool(np.isfinite(self._cells).all())

    def divided(self, divisor: float) -> Answer:
        """A copy with every number divided."""
        return Answer(self._cells / divisor, self._shape)

    def copy(self) -> Answer:
        """A copy that does not share the memory of a run."""
        return Answer(self._cells.copy(), self._shape)

    def fill(self, factor: Array, scale: float, cost: float) -> None:
        """Store a dense factor of [J r], the response's sum of squares, and the cost.

        For a likelihood, `scale` is the number of observations.
        """
        self.triangle.fill(factor)
        self._cells[SCALE - TAIL_SLOTS] = scale
        self._cells[COST - TAIL_SLOTS] = cost

    def add_row(self, row: Array, is_factor: bool) -> None:
        """Take in one more row of [J r], for a shape without blocks."""
        # A slope that is not finite must spoil the cost, as it does in a kernel.
        self._cells[COST - TAIL_SLOTS] += row[-1] ** 2 + 0 * row.sum()
        triangle = self.triangle
        if not is_factor:
            triangle.fill(triangle.augmented() + row[:, None] * row)
        elif self.is_finite:
            rows = np.vstack([triangle.augmented(), row])
            triangle.fill(np.asarray(np.linalg.qr(rows, "r")))

    @staticmethod
    def stacked(answers: list[Answer]) -> Array:
        """The answers as the rows of one table, as compiled code merges them."""
        return np.array([answer._cells for answer in answers])
