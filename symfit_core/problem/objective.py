"""A plan on a dataset: the sum over rows that the solver minimises."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from symfit_core.compiler.term import Term, TermProgram
from symfit_core.graph.program import Program
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.plan import Plan
from symfit_core.problem.traits import Trait
from symfit_core.solvers.answers import Arrow
from symfit_core.solvers.driver import Run
from symfit_core.solvers.radau import ROUGH_TOLERANCE, TOLERANCE
from symfit_core.solvers.sums import Segments, StatementSum
from symfit_core.support.data import Array, Codes

# Where an input of an ODE changes more often than once in so many rows, the rest go uncounted.
_FEWEST_ROWS_OF_EXPERIMENT = 8
# Its multiples are as far from periodic as any number's.
_GOLDEN_SECTION = 0.6180339887498949
_Costs = TypeVar("_Costs", float, Array)


class RowFit(NamedTuple):
    """How one response is fitted in each row."""

    # The residuals as they enter a sum of squares; for a distribution, Pearson's.
    scaled_residuals: Array
    fitted: Array
    # The response less the fitted value.
    residuals: Array


class Objective:
    """A plan's terms, bound to a dataset and to the values of their constants.

    It answers the solver's requests through `row_sum`, and gives any program's values by row.
    For the solver, rows are sorted by their levels, so that a kernel sees every parameter as
    uniform.
    """

    # Whether `answer` makes the passes over the rows, in place of the solver's compiled loop.
    answers_itself = False

    def __init__(self, plan: Plan, dataset: Dataset, constants: Sequence[float]) -> None:
        self.plan = plan
        self.prepare = plan.prepare
        self.layout = layout = plan.layout_for(dataset.labels)
        self.constants = array("d", constants)
        # Whether the solver may project some parameters out.
        self.has_linear = bool(plan.linear) and plan.shape.loss is None
        # Whether it may ask for second derivatives. Those of states cost more than they save.
        self.offers_hessian = plan.shape.derivatives == "analytic" and not (
            plan.is_likelihood or plan.has_states
        )
        inexactness = 0.0
        if plan.has_states:
            inexactness = ROUGH_TOLERANCE if plan.shape.rough else TOLERANCE
        self.row_sum = StatementSum(
            Arrow(layout.size, layout.blocked, layout.block, layout.width),
            plan.parts,
            self.constants,
            layout.linear_flags,
            plan.is_likelihood,
            inexactness,
        )
        self.point_to(dataset)

    @property
    def row_count(self) -> int:
        """The number of rows of all statements, wherever they are."""
        return self.row_sum.rows

    def point_to(self, dataset: Dataset) -> None:
        """Make this the sum over another dataset with the same columns and levels."""
        self.dataset = dataset
        if dataset.labels:
            self._sort_by_level()
        else:
            tables = [(rows.count, rows.columns.values()) for rows in dataset.rows]
            self.row_sum.set_rows(self.plan.sources, tables)
        if self.plan.has_states:
            self.row_sum.expect_trajectories(self._experiments())

    def swap_columns(self, dataset: Dataset) -> None:
        """`point_to` for a loop of fits of one statement without levels, in a third of the time."""
        self.dataset = dataset
        rows = dataset.rows[0]
        self.row_sum.replace_rows(rows.count, rows.columns.values())
        if self.plan.has_states:
            self.row_sum.expect_trajectories(self._experiments())

    def _experiments(self) -> int:
        """About how many trajectories a pass integrates."""
        most = self.row_sum.segment_count // len(self.dataset.rows)
        for readouts, rows in zip(self.plan.states, self.dataset.rows, strict=True):
            for name in (n for one in readouts for arg in one.args[1:] for n in arg.names):
                if (values := rows.columns.get(name)) is not None:
                    changes = int(np.count_nonzero(values[1:] != values[:-1]))
                    most = max(most, min(changes, rows.count // _FEWEST_ROWS_OF_EXPERIMENT))
        return most

    @property
    def ordered(self) -> list[Rows]:
        """The rows as the kernels read them."""
        return self._sorted if self.dataset.labels else self.dataset.rows

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.plan, self.dataset, list(self.constants))

    def _sort_by_level(self) -> None:
        """Sum over the rows in the order of their levels, with a segment for each combination."""
        ordered = []
        segments = []
        for k, rows in enumerate(self.dataset.rows):
            if not rows.count:
                continue
            rows, starts = sorted_by_cell(rows)
            ordered.append(rows)
            term = self.plan.terms[k]
            sources = np.empty((len(starts), len(term.uniforms)), np.int64)
            sources[:, len(term.free) :] = self.plan.constant_sources(k)
            for j, name in enumerate(term.free):
                places = self.layout.places[self.plan.family(k, name)]
                sources[:, j] = places[rows.codes[name][starts]] if name in rows.codes else places
            segments.append(Segments(k, rows.count, rows.columns.values(), starts, sources))
        self._sorted = ordered
        self.row_sum.set_segments(segments)

    def answer(self, run: Run) -> None:
        """Make the pass that a run requests. Only a subclass that `answers_itself` is asked."""
        raise NotImplementedError

    @property
    def traits(self) -> frozenset[Trait]:
        """How it differs from one smooth term that the kernels sum over rows in memory."""
        traits = self.plan.traits
        return traits | {Trait.PASSES_IN_PYTHON} if self.answers_itself else traits

    def whitened(self, k: int, values: Array) -> Array:
        """Values for a statement's rows, along the first axis, without any correlations."""
        return values

    def log_determinant(self) -> float:
        """Half the logarithm of the determinant of the rows' correlations."""
        return 0.0

    def with_rows(self, rows: list[Rows]) -> Objective:
        """The plain sum of the same terms over other rows, which are in memory."""
        return Objective(self.plan, self.dataset.with_rows(rows), self.constants)

    def without_rows(self) -> Objective:
        """The same terms with no rows, light enough to send to a worker that has some."""
        return self.with_rows([rows.take(np.empty(0, np.intp)) for rows in self.dataset.rows])

    def copied(self) -> Objective:
        """A copy whose constants can change without changing this one's."""
        return type(self)(self.plan, self.dataset, self.constants)

    def under(self, plan: Plan) -> Objective:
        """The sum over the same rows, under another plan of the same model."""
        return Objective(plan, self.dataset, self.constants)

    def reshaped(self, **changes: Any) -> Objective:
        """The sum over the same rows, with some fields of the plan's `Shape` changed."""
        return self.under(self.plan.definition.plan(self.plan.shape._replace(**changes)))

    def thinned(self, most: int) -> Objective:
        """The sum over about so many evenly spread rows of each statement."""
        return self.with_rows(thinned(self.dataset, most))

    def cost_scale(self, cost: _Costs) -> _Costs | float:
        """The scale of a change in some cost: a sum of squares itself, or a likelihood's n."""
        if self.plan.is_likelihood:
            return sum(rows.observations() for rows in self.dataset.rows)
        return cost

    def set_scales(self, scales: Sequence[float] | Array) -> None:
        """Divide each statement's residuals by a scale."""
        for place, scale in zip(self.plan.constant_places.inverse_scales, scales, strict=True):
            self.constants[place] = 1 / scale

    @property
    def scales(self) -> list[float]:
        """What each statement's residuals are divided by."""
        return [1 / self.constants[place] for place in self.plan.constant_places.inverse_scales]

    @property
    def phi(self) -> float:
        """The coefficient of AR(1) errors. Only a plan with a lag reads it."""
        return self.constants[self.plan.constant_places.phi]

    @phi.setter
    def phi(self, value: float) -> None:
        self.constants[self.plan.constant_places.phi] = value

    @property
    def rounding_width(self) -> float:
        """The width over which a likelihood's corners and edges are rounded off."""
        return self.constants[self.plan.constant_places.rounding_width]

    @rounding_width.setter
    def rounding_width(self, value: float) -> None:
        self.constants[self.plan.constant_places.rounding_width] = value

    def fixed_values(self) -> dict[str, float]:
        """The parameters that the kernels read as constants."""
        return dict(zip(self.plan.shape.fixed, self.constants, strict=False))

    def unknowns_by_row(self, k: int, rows: Rows) -> dict[str, Codes]:
        """For each free symbol of a statement its unknown: one for all rows, or one for each."""
        unknowns = {}
        for name, family in self.plan.families[k].items():
            places = self.layout.places[family]
            unknowns[name] = places[rows.codes[name]] if name in rows.codes else places
        return unknowns

    def row_fits(self, k: int, theta: Array, rows: Rows | None = None) -> list[RowFit]:
        """The fit of each response of a statement, at its own rows or at others."""
        stored = self.stored(k, _residuals, theta, rows)
        width = len(RowFit._fields)
        return [RowFit(*stored[first : first + width]) for first in range(0, len(stored), width)]

    def row_fit(self, k: int, theta: Array, rows: Rows | None = None) -> RowFit:
        """The fit of a statement's only response, or of its first."""
        stored = self.sums_and_stored(k, _residuals, theta, rows)[1]
        return RowFit(stored[0], stored[1], stored[2])

    def stored(self, k: int, program: TermProgram, theta: Array, rows: Rows | None = None) -> Array:
        """What one of a statement's programs stores: by output, then by row in the data's order."""
        return self.sums_and_stored(k, program, theta, rows)[1]

    def sums_and_stored(
        self, k: int, program: TermProgram, theta: Array, rows: Rows | None = None
    ) -> tuple[Array, Array]:
        """What one of a statement's programs sums over the rows, and what it stores for each."""
        rows = rows or self.dataset.rows[k]
        return self.plan.row_kernel(k, program).by_name(self.inputs(k, theta, rows), rows.count)

    def inputs(self, k: int, theta: Array, rows: Rows) -> dict[str, Array | float]:
        """The value of each symbol of a statement's term: one for all rows, or one for each."""
        values: dict[str, Array | float] = dict(rows.columns)
        for name, place in self.plan.constant_places.by_term[k].items():
            values[name] = self.constants[place]
        for name, unknowns in self.unknowns_by_row(k, rows).items():
            values[name] = theta[unknowns] if name in rows.codes else theta.item(unknowns.item(0))
        return values


def _residuals(term: Term) -> Program:
    return term.residuals()


def thinned(dataset: Dataset, most: int) -> list[Rows]:
    """At most so many evenly spread rows of each statement."""
    return [r.take(spread(r.count, most)) if r.count > most else r for r in dataset.rows]


@lru_cache(maxsize=8)
def spread(count: int, most: int) -> Codes:
    """The numbers of `most` rows out of `count`, one from each of as many equal stretches.

    Their offsets in the stretches are irregular, so that periodic data are not sampled in phase.
    """
    steps = np.arange(most)
    return ((steps + steps * steps * _GOLDEN_SECTION % 1) * (count / most)).astype(np.intp)


def sorted_by_cell(rows: Rows) -> tuple[Rows, Codes]:
    """The rows with equal levels together, and where each such run begins."""
    cells = _cells(rows)
    starts = _run_starts(cells)
    ranked = np.sort(cells[starts])
    if (ranked[1:] == ranked[:-1]).any():
        # Narrow keys get numpy's radix sort.
        order = cells.astype(np.min_scalar_type(ranked[-1])).argsort(kind="stable")
        return rows.take(order), _run_starts(cells[order])
    return rows, starts


def _cells(rows: Rows) -> Codes:
    """For each row, a number that only rows with all the same levels share."""
    # Parameters that are indexed by one column share its array of codes.
    distinct = list({id(codes): codes for codes in rows.codes.values()}.values())
    if not distinct:
        return np.zeros(rows.count, np.intp)
    cells = distinct[0]
    for i, codes in enumerate(distinct[1:]):
        if i:
            # Ranks keep the product of many columns' levels from overflowing.
            cells = np.unique(cells, return_inverse=True)[1]
        cells = cells * (codes.max() + 1) + codes
    return cells


def _run_starts(cells: Codes) -> Codes:
    return np.concatenate([[True], cells[1:] != cells[:-1]]).nonzero()[0]
