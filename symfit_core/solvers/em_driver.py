"""Python's side of accelerated EM: a mixture's sum over rows, and a run on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from symfit_core.solvers import em, expectation, state
from symfit_core.solvers.answers import Arrow
from symfit_core.solvers.codes import RUNNING
from symfit_core.solvers.driver import Objective, Run
from symfit_core.solvers.native import address
from symfit_core.solvers.state import MIXTURE_LAYOUT, TAIL_SLOTS, MixtureProblem, MixtureSolver
from symfit_core.solvers.sums import STRIDE, Kernel, RowSum, Segments
from symfit_core.support.data import Array


class ComponentKernels(NamedTuple):
    """The kernels of one component of a mixture."""

    # What depends on the parameters alone. It follows them among the other kernels' uniforms.
    hoist: Kernel
    # For each row, the logarithm of weight times density.
    density: Kernel
    # The sum of the responsibilities, then the M-step's sums.
    moments: Kernel
    # How many of the uniforms, from the first, are the component's parameters.
    slots: int
    # The layers of [J r] that `moments` stores, if it is too wide to sum them.
    stored_layers: int = 0


class Gaussians(NamedTuple):
    """The form of components that are Gaussians with an M-step in closed form.

    Their slots are the means, then the variances or the upper triangle of the covariance.
    """

    dimensions: int
    diagonal: bool


class MixtureSum(RowSum):
    """The -2 log L of a mixture, whose last unknowns are its weights.

    rows: its sources are, for each component, those of the slots and the weight, and then, unless
        the components are `gaussians`, that of one constant.
    relative, normalise: the kernels of the E-step, which all components share.
    powers: for each unknown, the power of it along which to step; best of all, one that is a mean.
    fewest: for each component, the rows that it needs.
    spare_columns: how many more columns the rows may have on which a run is resumed.
    """

    struct: MixtureProblem

    def __init__(
        self,
        components: Sequence[ComponentKernels],
        rows: Segments,
        *,
        gaussians: Gaussians | None,
        relative: Kernel,
        normalise: Kernel,
        constants: Array,
        powers: Array,
        fewest: Array,
        spare_columns: int,
    ) -> None:
        size = len(powers)
        count = len(components)
        self.shape = Arrow.dense(size)
        self._records = _records(components, 1 if gaussians else 2)
        self._arrays = constants, powers, fewest
        slots = max(one.slots for one in components)
        if gaussians:
            sums = slots + 1
            cells = count * sums
        else:
            sums = (slots + 1) * (slots + 2) // 2 + 1
            cells = (size + 1) ** 2
        # A measure of the work of a row, which also decides how threads share the rows.
        self.row_work = count * (4 + sums // 8)
        self.struct = struct = MixtureProblem(
            *self.shape,
            cells=cells + count + TAIL_SLOTS,
            widest=self.row_work,
            stride=STRIDE,
            likelihood=True,
            # The compiled loop looks here to see that the one kind of pass is compiled.
            parts=address(self._records),
            constants=address(constants),
            count=count,
            components=address(self._records),
            dimensions=gaussians.dimensions if gaussians else 0,
            diagonal=gaussians.diagonal if gaussians else False,
            columns=len(rows.columns),
            most_columns=len(rows.columns) + spare_columns,
            uniforms=max(one.density.uniform_count for one in components),
            sums=sums,
            stored=max(one.moments.stored_count for one in components),
            relative=relative.address,
            normalise=normalise.address,
            powers=address(powers),
            fewest=address(fewest),
        )
        self.set_segments([rows])
        _, self.scratch_size = expectation.PASS_LAYOUT.places(struct)
        self._kernel_work = sum(
            rows.rows * (one.density.row_work + one.moments.row_work)
            + len(rows.starts) * one.hoist.call_work
            for one in components
        )

    def kernel_work(self) -> int:
        """The most that the kernels may spend on a pass."""
        return self._kernel_work


def _records(components: Sequence[ComponentKernels], extra_inputs: int) -> NDArray[np.int64]:
    """The table of the components, each of which reads so many inputs after its slots."""
    records = []
    first = 0
    for one in components:
        record = [0] * state.COMPONENT_FIELDS
        record[state.HOIST] = one.hoist.address
        record[state.DENSITY] = one.density.address
        record[state.MOMENTS] = one.moments.address
        record[state.SLOTS] = one.slots
        record[state.INPUTS] = one.slots + extra_inputs
        record[state.FIRST] = first
        record[state.STORED_LAYERS] = one.stored_layers
        records.append(record)
        first += one.slots + extra_inputs
    return np.array(records, np.int64)


class MixtureObjective(Objective, Protocol):
    """An objective that EM can minimise."""

    @property
    def row_sum(self) -> MixtureSum:
        """Its components and rows."""


class AcceleratedEM(Run):
    """One run of accelerated EM. Its cost is -2 log L, and `cost_scale` counts the observations."""

    __slots__ = ()
    objective: MixtureObjective
    _state: MixtureSolver
    _state_type = MixtureSolver
    _layout = MIXTURE_LAYOUT
    _advance = em.advance
    _sweep = expectation.sweep

    @property
    def score(self) -> Array:
        """The gradient of log L at `theta`, along changes that keep the sum of the weights."""
        return self._vector("score") * self.cost_scale

    @property
    def component_rows(self) -> Array:
        """The sum of each component's responsibilities in the last pass."""
        count = self.objective.row_sum.struct.count
        return self._array("answer")[-TAIL_SLOTS - count : -TAIL_SLOTS]

    def solve_from(self, responsibilities: Array) -> Self:
        """Iterate on this thread, with given responsibilities imposed on the first steps.

        They have a row for each component, and are multiplied by the counts of the data's rows.
        """
        imposed = np.ascontiguousarray(responsibilities, float)
        self._state.assigned = address(imposed)
        try:
            return self.solve(threads=1)
        finally:
            self._state.assigned = 0

    def posterior(self, threads: int | None = None) -> Array | None:
        """At the start, a row with each component's responsibilities, then the log-density.

        None if a spread or a covariance matrix is not positive there.
        """
        row_sum = self.objective.row_sum
        kept = np.empty((row_sum.struct.count + 1, row_sum.rows))
        if row_sum.rows:
            self._state.posterior = address(kept)
            try:
                self.probe(threads=threads)
            finally:
                self._state.posterior = 0
        return kept if self.status == RUNNING else None

    def resume(self, objective: MixtureObjective, iterations: int, tolerance: float) -> Self:
        """Make ready to go on, on the same rows or others, with the curvature learnt so far."""
        assert objective.row_sum.scratch_size == self.objective.row_sum.scratch_size
        if objective is not self.objective:
            self.iterations = 0
        self._state.stage = em.RESUMED
        self._state.most_iterations = self.iterations + iterations
        self._state.tolerance = tolerance
        self.objective = objective
        self._begin()
        return self
