"""A sum over rows, described in the tables that the compiled passes read.

A *part* is one statement of a model with its kernels. A *segment* is a run of a part's rows over
which no parameter changes. A *uniform* is a value that a kernel reads once for all rows, and its
*source* is the number of an unknown, or `constant_source` of the number of a constant.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from symfit_core.solvers import state
from symfit_core.solvers.answers import Arrow
from symfit_core.solvers.codes import RESIDUALS, SUMS
from symfit_core.solvers.native import address
from symfit_core.solvers.passes import PASS_LAYOUT
from symfit_core.solvers.residual_check import CHECK_LAYOUT
from symfit_core.solvers.state import END, SEGMENT_FIELDS, TAIL_SLOTS, Problem
from symfit_core.support.data import Array, Codes

# Rows stored at a time, for a factorisation or for tiles: a block stays in the first-level cache.
# Its rows must not be a power of 2 apart, or they would compete for the same lines.
STRIDE = 272
# The work of looking up a state in its trajectory, and of integrating one trajectory.
_STATE_WORK = 60
_TRAJECTORY_WORK = 50_000

Numbers = TypeVar("Numbers", int, Codes)


def constant_source(number: Numbers) -> Numbers:
    """The source of a uniform that is the constant with this number."""
    return -1 - number


class Kernel(Protocol):
    """Machine code that goes over a range of rows. A back end makes it and keeps it alive."""

    address: int
    # Cautious measures of the time for a row, and before the first row.
    row_work: int
    call_work: int
    # Whether it takes an integral for each row.
    integrates: bool
    # How many uniforms it reads, and how many outputs it stores for each row.
    uniform_count: int
    stored_count: int

    def stride(self, rows: int) -> int:
        """The room, in doubles, that one stored output of so many rows needs."""


class Part(NamedTuple):
    """The sizes of one statement's term."""

    # Its uniforms are first those that are unknowns, then the constants.
    free: int
    constants: int
    columns: int
    # How many of the columns, from the first, the model is a function of.
    predictors: int
    # How many rows of [J r] each row of data makes.
    layers: int
    # Whether it is too wide to sum in one kernel, so that its kernel for SUMS stores rows.
    is_wide: bool


class Parts:
    """The kernels of each statement, which are added for one request at a time."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.widest = max(max(part.free + part.constants, part.columns) for part in parts)
        self.layers = max(part.layers for part in parts)
        # The most that any kernel so far may spend on a row, and before its first row.
        self.row_work = 0
        self.call_work = 0
        self._records = np.zeros((len(parts), state.PART_FIELDS), np.int64)
        self._pairs: list[Codes] = []
        self.address = address(self._records)
        for record, part in zip(self._records, parts, strict=True):
            record[state.FREE] = part.free
            record[state.UNIFORMS] = part.free + part.constants
            record[state.COLUMNS] = part.columns
            record[state.PREDICTORS] = part.predictors
            record[state.LAYERS] = part.layers
            record[state.WIDE] = part.is_wide

    def has_kernels(self, request: int = SUMS) -> bool:
        """Whether every part can answer the request."""
        return self._records.item(request) != 0

    def set_pairs(self, pairs: Sequence[Sequence[tuple[int, int]]]) -> None:
        """Say, for each part, which two of its unknowns each output of SECOND belongs to."""
        for record, own in zip(self._records, pairs, strict=True):
            table = np.array([len(own), *chain.from_iterable(own)], np.int64)
            self._pairs.append(table)
            record[state.PAIRS] = address(table)

    def set_kernels(self, request: int, kernels: Sequence[Kernel]) -> None:
        """Give each part its kernel for a request. The caller keeps the kernels alive."""
        # Other threads look at the first part only, so that is filled in last.
        for record, kernel in zip(self._records[::-1], kernels[::-1], strict=True):
            # The work space of a pass has room for no more.
            assert request == RESIDUALS or kernel.stored_count <= self.layers * (self.widest + 1)
            self.row_work = max(self.row_work, kernel.row_work)
            self.call_work = max(self.call_work, kernel.call_work)
            record[state.INTEGRATES] |= kernel.integrates
            record[request] = kernel.address


class Sources:
    """For each part of a model without levels, the source of each uniform."""

    def __init__(self, by_part: Sequence[Sequence[int]]) -> None:
        self.table = array("q", chain.from_iterable(by_part))
        self.starts = [0, *accumulate(map(len, by_part))]


class Segments(NamedTuple):
    """The rows of one part, cut where a parameter changes."""

    part: int
    rows: int
    columns: Collection[Array]
    # The first row of each segment, and a row for each segment with the sources of its uniforms.
    starts: Codes
    sources: Codes


class RowSum(ABC):
    """What a solver needs to know of a sum over rows. The caller keeps the columns alive.

    `struct` is for the modules of this folder alone.
    """

    struct: Problem
    shape: Arrow
    rows: int
    # How many doubles a pass needs on each thread.
    scratch_size: int

    @abstractmethod
    def kernel_work(self) -> int:
        """The most that the kernels which are compiled so far may spend on a pass."""

    def set_segments(self, parts: Iterable[Segments]) -> None:
        """Make this the sum over some segments."""
        segments = array("q")
        sources = array("q")
        addresses = array("q")
        rows = 0
        for part in parts:
            count, uniforms = part.sources.shape
            fields = np.empty((SEGMENT_FIELDS, count), np.int64)
            fields[END, :-1] = rows + part.starts[1:]
            fields[END, -1] = rows + part.rows
            fields[state.PART] = part.part
            fields[state.START] = part.starts
            fields[state.SOURCES] = len(sources) + uniforms * np.arange(count)
            fields[state.ADDRESSES] = len(addresses)
            segments.frombytes(fields.T.tobytes())
            sources.frombytes(np.asarray(part.sources, np.int64).tobytes())
            addresses.extend(map(address, part.columns))
            rows += part.rows
        self._link(rows, segments, sources, addresses)

    def _link(
        self, rows: int, segments: array[int], sources: array[int], addresses: array[int]
    ) -> None:
        """Point the structure at some tables, and keep them alive."""
        self._segments = segments
        self._sources = sources
        self._addresses = addresses
        struct = self.struct
        self.rows = struct.rows = rows
        struct.segment_count = len(segments) // SEGMENT_FIELDS
        struct.segments = segments.buffer_info()[0]
        struct.sources = sources.buffer_info()[0]
        struct.addresses = addresses.buffer_info()[0]

    @property
    def segment_count(self) -> int:
        """The number of segments of all parts."""
        return self.struct.segment_count

    def stand_for(self, rows: int) -> None:
        """Count as so many rows, of which those at hand are a sample. Passes are made elsewhere."""
        self.rows = self.struct.rows = rows


class StatementSum(RowSum):
    """The sum over the rows of a model's statements, which the trust-region method minimises.

    `linear_flags` has an entry for each unknown and one more: 0 unless the model is linear in the
    unknown, else 1 or a mark of `residual_check`. `inexactness` is the relative error of the
    model's values, where that is more than rounding. `constants` is read, not copied.
    """

    def __init__(
        self,
        shape: Arrow,
        parts: Parts,
        constants: array[float],
        linear_flags: array[int],
        is_likelihood: bool,
        inexactness: float = 0.0,
    ) -> None:
        self.shape = shape
        self.inexactness = inexactness
        self._parts = parts
        self._constants = constants
        self._linear_flags = linear_flags
        sizes, self.scratch_size = _sizes(shape, parts.widest, parts.layers)
        self.struct = struct = Problem.from_buffer_copy(sizes)
        struct.likelihood = is_likelihood
        struct.parts = parts.address
        struct.constants = constants.buffer_info()[0]
        struct.linear = linear_flags.buffer_info()[0]
        struct.inexactness = inexactness

    def kernel_work(self) -> int:
        """The most that the kernels which are compiled so far may spend on a pass."""
        parts = self._parts
        return self.rows * parts.row_work + self.struct.segment_count * parts.call_work

    def set_rows(self, sources: Sources, parts: Iterable[tuple[int, Iterable[Array]]]) -> None:
        """Make this the sum over each part's count of rows and its columns, without levels."""
        segments = array("q")
        addresses = array("q")
        rows = 0
        for part, (count, columns) in enumerate(parts):
            rows += count
            record = [0] * SEGMENT_FIELDS
            record[END] = rows
            record[state.PART] = part
            record[state.SOURCES] = sources.starts[part]
            record[state.ADDRESSES] = len(addresses)
            segments.fromlist(record)
            addresses.extend(map(address, columns))
        self._link(rows, segments, sources.table, addresses)

    def replace_rows(self, count: int, columns: Iterable[Array]) -> None:
        """`set_rows` again for a sum of one part, in a third of the time."""
        self.rows = self.struct.rows = self._segments[END] = count
        addresses = self._addresses
        for i, column in enumerate(columns):
            addresses[i] = address(column)

    def expect_trajectories(self, count: int) -> None:
        """Count the work of integrating so many trajectories in each pass over the present rows."""
        self.struct.extra_work = _STATE_WORK * self.rows + _TRAJECTORY_WORK * count


@lru_cache(maxsize=64)
def _sizes(shape: Arrow, widest: int, layers: int) -> tuple[bytes, int]:
    """The bytes of a `Problem` that has only its sizes, and the doubles of its work space."""
    struct = Problem(*shape)
    struct.cells = (shape.size + 1) * shape.width + TAIL_SLOTS
    struct.widest = widest
    struct.layers = layers
    struct.stride = STRIDE
    _, for_pass = PASS_LAYOUT.places(struct)
    _, for_check = CHECK_LAYOUT.places(struct)
    return bytes(struct), max(for_pass, for_check)
