"""Fits of one objective to many versions of its columns, in the compiled loop."""

from __future__ import annotations

from collections.abc import Mapping
from ctypes import addressof

import numpy as np

from symfit_core.data import Array
from symfit_core.fitting.objective import Objective
from symfit_core.solvers.batches import RECORD_FIELDS, STATUS, WANTED, Batch, solve_batch
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.solvers.native import address
from symfit_core.solvers.state import CONVERGED, RUNNING, SUMS, Problem


def refit_all(
    objective: Objective,
    versions: list[Mapping[str, Array]],
    start: Array,
    bounds: Bounds | None,
    tolerance: float,
) -> tuple[Array, Array]:
    """The estimates, a fit to a row, and whether each converged.

    `versions` has, for each statement, the columns that differ: a fit to a row again.
    """
    bases, steps, kept = [], [], []
    for rows, own in zip(objective.ordered, versions, strict=True):
        for name, column in rows.columns.items():
            if name in own:
                column = own[name] if rows.numbers is None else own[name][:, rows.numbers]
                kept.append(column := np.ascontiguousarray(column, float))
            bases.append(address(column))
            steps.append(column.strides[0] if name in own else 0)
    tables, size = np.array([bases, steps, bases]), len(start)
    records = np.zeros((len(kept[0]), 2 * size + RECORD_FIELDS))
    records[:, :size], endings = start, records[:, 2 * size :]
    problem = Problem.from_buffer_copy(objective.problem)
    problem.addresses = address(tables[2])
    run = Run(objective, start, bounds, iterations=200, tolerance=tolerance)
    batch = Batch(
        run.advance.address,
        run.sweep.address,
        len(records),
        len(bases),
        address(tables[0]),
        address(tables[1]),
        address(records),
    )
    wanted = {SUMS}
    while wanted:
        for request in wanted:
            objective.prepare(request)
        solve_batch.call(addressof(problem), addressof(run.restart(start).state), addressof(batch))
        wanted = set(endings[endings[:, STATUS] == RUNNING, WANTED].astype(int).tolist())
    return records[:, :size], endings[:, STATUS] == CONVERGED
