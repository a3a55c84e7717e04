"""A plan on a dataset: the sum over rows that the solver minimises."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.plan import INVERSE_SCALE, PHI, Plan
from symfit_core.solvers.collocation import ROUGH_TOLERANCE, TOLERANCE
from symfit_core.solvers.driver import Run
from symfit_core.solvers.native import address
from symfit_core.solvers.passes import scratch_size
from symfit_core.solvers.state import (
    ADDRESSES,
    END,
    PART,
    SEGMENT_FIELDS,
    SOURCES,
    START,
    Problem,
)
from symfit_core.support.data import Array, Codes

# Rows stored at a time, for a factorisation or for tiles: a block stays in the first-level cache.
# Its rows must not be a power of 2 apart, or they would compete for the same lines.
_STRIDE = 272
_STATE_WORK, _TRAJECTORY_WORK = 60, 50_000


class Objective:
    """Rows are sorted by their levels, so that a kernel sees every parameter as uniform."""

    answers_itself = False

    def __init__(self, plan: Plan, dataset: Dataset, constants: Sequence[float]) -> None:
        self.plan, self.prepare = plan, plan.prepare
        self.layout = layout = plan.layout_for(dataset.labels)
        self.constants = array("d", constants)
        self.has_linear = bool(plan.linear) and plan.shape.loss is None
        self.linear_flags = layout.linear_flags.buffer_info()[0]
        # The second derivatives of states cost more than the steps that they would save.
        self.curved = plan.shape.derivatives == "analytic" and not (
            plan.is_likelihood or plan.has_states
        )
        self.scratch_size = scratch_size(plan.widest, plan.layers, _STRIDE, layout.width)
        cells = (layout.size + 1) * layout.width + 2
        shape = layout.size, layout.blocked, layout.block, layout.width, cells, plan.widest, _STRIDE
        self.problem = Problem(
            *shape, plan.is_likelihood, plan.parts_address, self.constants.buffer_info()[0]
        )
        self.problem.inexactness = plan.has_states * (
            ROUGH_TOLERANCE if plan.shape.rough else TOLERANCE
        )
        self.point_to(dataset)

    def point_to(self, dataset: Dataset) -> None:
        """Make this the sum over another dataset with the same columns and levels."""
        self.dataset, problem = dataset, self.problem
        if dataset.labels:
            self._tables = segments, sources, addresses, _ = self._segments_by_level()
        else:
            segments, sources, addresses, rows = array("q"), self.plan.sources, array("q"), 0
            for k, table in enumerate(dataset.rows):
                rows += table.count
                segments.fromlist([rows, k, 0, self.plan.source_starts[k], len(addresses)])
                addresses.extend(map(address, table.columns.values()))
            self._tables = segments, sources, addresses, []
        problem.rows = segments[END - SEGMENT_FIELDS] if segments else 0
        problem.segment_count, problem.segments = (
            len(segments) // SEGMENT_FIELDS,
            segments.buffer_info()[0],
        )
        problem.sources, problem.addresses = sources.buffer_info()[0], addresses.buffer_info()[0]
        if self.plan.has_states:
            problem.extra_work = _STATE_WORK * problem.rows + _TRAJECTORY_WORK * self._experiments()

    def repoint(self, dataset: Dataset) -> None:
        """`point_to` for a loop of fits of one statement without levels, in a third of the time."""
        segments, _, addresses, _ = self._tables
        self.dataset, rows = dataset, dataset.rows[0]
        self.problem.rows = segments[END] = rows.count
        for i, column in enumerate(rows.columns.values()):
            addresses[i] = address(column)

    def _experiments(self) -> int:
        """About how many trajectories a pass integrates."""
        most = self.problem.segment_count // len(self.dataset.rows)
        for readouts, rows in zip(self.plan.states, self.dataset.rows, strict=True):
            for name in (n for one in readouts for arg in one.args[1:] for n in arg.names):
                if (values := rows.columns.get(name)) is not None:
                    changes = int(np.count_nonzero(values[1:] != values[:-1]))
                    most = max(most, min(changes, rows.count // 8))
        return most

    @property
    def ordered(self) -> list[Rows]:
        """The rows as the kernels read them."""
        return self._tables[3] if self.dataset.labels else self.dataset.rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plan, self.dataset, list(self.constants))

    def _segments_by_level(self) -> tuple[array[int], array[int], array[int], list[Rows]]:
        segments, sources, addresses, done = array("q"), array("q"), array("q"), 0
        ordered = []
        for k, rows in enumerate(self.dataset.rows):
            if not rows.count:
                continue
            rows, starts = sorted_by_cell(rows)
            ordered.append(rows)
            term = self.plan.terms[k]
            slots = np.empty((len(starts), len(term.free + term.constants)), np.int64)
            slots[:, len(term.free) :] = self.plan.constant_sources(k)
            for j, name in enumerate(term.free):
                places = self.layout.places[self.plan.family(k, name)]
                slots[:, j] = places[rows.codes[name][starts]] if name in rows.codes else places
            fields = np.empty((SEGMENT_FIELDS, len(starts)), np.int64)
            fields[END, :-1], fields[END, -1] = done + starts[1:], done + rows.count
            fields[PART], fields[START], fields[ADDRESSES] = k, starts, len(addresses)
            fields[SOURCES] = np.arange(len(sources), len(sources) + slots.size, slots.shape[1])
            segments.frombytes(fields.T.tobytes())
            sources.frombytes(slots.tobytes())
            addresses.extend(map(address, rows.columns.values()))
            done += rows.count
        return segments, sources, addresses, ordered

    def kernel_work(self) -> int:
        """The most that the kernels which are compiled so far may spend on a pass."""
        plan, problem = self.plan, self.problem
        return problem.rows * plan.row_work + problem.segment_count * plan.call_work

    def answer(self, run: Run) -> None:
        """The kernels do the passes."""
        raise NotImplementedError

    def with_rows(self, rows: list[Rows]) -> Objective:
        """The same sum over other rows."""
        other = Objective.__new__(Objective)
        other.__dict__.update(self.__dict__)
        other.constants, other.problem = self.constants[:], Problem.from_buffer_copy(self.problem)
        other.problem.constants = other.constants.buffer_info()[0]
        other.point_to(Dataset(rows, self.dataset.labels))
        return other

    def without_rows(self) -> Objective:
        """What computes for any rows that it is given, and is light enough to send to them."""
        return self.with_rows([rows.take(np.empty(0, np.intp)) for rows in self.dataset.rows])

    def copied(self) -> Objective:
        """The same sum, with constants of its own."""
        other = self.with_rows(self.dataset.rows)
        other.__class__ = type(self)
        return other

    def reshaped(self, **changes: Any) -> Objective:
        """The same data under another shape of fit."""
        plan = self.plan.definition.plan(self.plan.shape._replace(**changes))
        return Objective(plan, self.dataset, self.constants)

    def thinned(self, most: int) -> Objective:
        """The sum over about so many evenly spread rows of each statement."""
        return self.with_rows(thinned(self.dataset, most))

    def level(self, cost: Any) -> Any:
        """What a change in a cost of this size is to be measured against."""
        if self.plan.is_likelihood:
            return sum(rows.observations() for rows in self.dataset.rows)
        return cost

    def set_scales(self, scales: Sequence[float] | Array) -> None:
        """Divide each statement's residuals by a scale."""
        for k, scale in enumerate(scales, len(self.plan.shape.fixed)):
            self.constants[k] = 1 / scale

    @property
    def scales(self) -> list[float]:
        """What each statement's residuals are divided by."""
        return [1 / value for value in self.constants[len(self.plan.shape.fixed) : -1]]

    def fixed_values(self) -> dict[str, float]:
        """The parameters that the kernels read as constants."""
        return dict(zip(self.plan.shape.fixed, self.constants, strict=False))

    def unknowns_by_row(self, k: int, rows: Rows) -> dict[str, Codes]:
        """For each free symbol of a statement its unknown: one for all rows, or one for each."""
        places = {n: self.layout.places[self.plan.family(k, n)] for n in self.plan.terms[k].free}
        return {n: p[rows.codes[n]] if n in rows.codes else p for n, p in places.items()}

    def stored(self, k: int, program: str, theta: Array, rows: Rows | None = None) -> Array:
        """What one of a statement's programs gives for each row, in the order of the data."""
        return self.by_row(k, program, theta, rows)[1]

    def by_row(
        self, k: int, program: str, theta: Array, rows: Rows | None = None
    ) -> tuple[Array, Array]:
        """The same, after the program's sums."""
        rows = rows or self.dataset.rows[k]
        kernel = self.plan.by_row(k, program)
        values: dict[str, Any] = {**rows.columns, **self.fixed_values(), PHI: self.constants[-1]}
        values[INVERSE_SCALE] = self.constants[len(self.plan.shape.fixed) + k]
        for name, unknowns in self.unknowns_by_row(k, rows).items():
            values[name] = theta[unknowns if name in rows.codes else unknowns[0]]
        return kernel.by_name(values, rows.count)


def thinned(dataset: Dataset, most: int) -> list[Rows]:
    """At most so many evenly spread rows of each statement."""
    return [r.take(spread(r.count, most)) if r.count > most else r for r in dataset.rows]


@lru_cache(maxsize=8)
def spread(count: int, most: int) -> Codes:
    """So many of `count` rows, one from each stretch, at offsets that match no period."""
    steps = np.arange(most)
    return ((steps + steps * steps * 0.6180339887498949 % 1) * (count / most)).astype(np.intp)


def sorted_by_cell(rows: Rows) -> tuple[Rows, Codes]:
    """The rows with equal levels together, and where each such run begins."""
    cells, *others = list({id(codes): codes for codes in rows.codes.values()}.values()) or [
        np.zeros(rows.count, np.intp)
    ]
    for i, codes in enumerate(others):
        cells = (np.unique(cells, return_inverse=True)[1] if i else cells) * (
            codes.max() + 1
        ) + codes
    starts = _run_starts(cells)
    ranked = np.sort(cells[starts])
    if (ranked[1:] == ranked[:-1]).any():
        # Narrow keys get numpy's radix sort.
        order = cells.astype(np.min_scalar_type(ranked[-1])).argsort(kind="stable")
        rows, starts = rows.take(order), _run_starts(cells[order])
    return rows, starts


def _run_starts(cells: Codes) -> Codes:
    return np.concatenate([[True], cells[1:] != cells[:-1]]).nonzero()[0]
