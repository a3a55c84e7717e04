"""Finding the curves of a block that no fit could make anything of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.estimator import BatchEstimator
from symfit_core.execution.batch.outputs import Status
from symfit_core.problem.dataset import COUNTS, SIGMA, WEIGHTS
from symfit_core.support.data import Array, Codes, Mask


def without_gaps(block: Block, drop: bool) -> Iterator[tuple[Codes, Block]]:
    """Blocks without NaN, one for each length that is left, with their curves' places in this one.

    Incomplete curves lose their missing points if `drop` is set, and otherwise are in no block.
    """
    gapped = [column for column in block.columns.values() if np.isnan(column.sum())]
    if not gapped:
        yield block.curves, block
        return
    present = np.ones((block.count, block.length), bool)
    for column in gapped:
        present &= ~np.isnan(column)
    lengths = present.sum(axis=1)
    for length in np.unique(lengths[lengths >= (1 if drop else block.length)]).tolist():
        chosen = np.flatnonzero(lengths == length)
        some = block.some(chosen)
        if length < block.length:
            kept = present[chosen]
            columns = {
                name: np.broadcast_to(column, kept.shape)[kept].reshape(-1, length)
                for name, column in some.columns.items()
            }
            some = replace(some, columns=columns)
        yield chosen, some


def faults(block: Block, estimator: BatchEstimator) -> NDArray[np.int8]:
    """The `Status` of each curve that is flat, too short or invalid, and OK for the others."""
    status = np.zeros(block.count, np.int8)
    if block.length and estimator.is_curved:
        for name in block.definition.statements[0].response.names:
            values = block.columns[name]
            # Comparing the ends first spares nearly every curve a pass over its points.
            level = np.flatnonzero(values[:, 0] == values[:, -1])
            status[level[np.ptp(values[level], axis=1) == 0]] = Status.FLAT
    needed = len(block.plan.free) + (0 if estimator.scale_is_known else 1)
    status[block.observations() < max(needed, 1)] = Status.TOO_FEW_ROWS
    for name, values in block.columns.items():
        if (invalid := _invalid_points(name, values)) is not None:
            status[np.broadcast_to(invalid.any(axis=-1), block.count)] = Status.INVALID_DATA
    return status


def _invalid_points(name: str, values: Array) -> Mask | None:
    """Which values a column cannot have; None if its sum and its minimum show that none is so."""
    is_weighting = name in (SIGMA, WEIGHTS, COUNTS)
    if np.isfinite(values.sum()) and (not is_weighting or values.min(initial=1) > 0):
        return None
    if not is_weighting:
        return np.isinf(values)
    return np.isinf(values) | (values <= 0 if name == SIGMA else values < 0)
