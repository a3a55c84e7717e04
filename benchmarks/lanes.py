"""A pass with one curve in each vector lane, against one that is vectorised along the curve."""

from array import array
from ctypes import addressof
from itertools import combinations_with_replacement

import numpy as np

from benchmarks.batch import PEAK, peak
from benchmarks.common import race, show, show_machine
from symfit_core.backends.cpu.jit import _SIGNATURE, kernel_for
from symfit_core.compiler.derivatives import gradient
from symfit_core.execution.batch.block import Block
from symfit_core.graph.node import renamed, symbol, total
from symfit_core.graph.program import Program
from symfit_core.solvers.batch_driver import Records
from symfit_core.solvers.batches import store_each
from symfit_core.solvers.native import address

CURVES = 1_008


def contest(points):
    x, definition = np.linspace(0, 31, points), PEAK._definition
    theta = np.random.default_rng(0).uniform([50, 12, 2, 5], [150, 20, 4, 15], (CURVES, 4))
    y = peak(x, *theta.T[..., None]) + 1

    engine = Block(definition, CURVES, {"x": x, "y": y}).engine()
    records, scratch = Records.starting(theta), array("d", bytes(800))
    batch, _kept = engine._batch(np.arange(CURVES), records, None)
    along = definition.kernel(engine.objective.plan.terms[0].sums())
    arguments = addressof(engine._problem), addressof(batch), along.address, 0, 0, 0

    mean = definition.stable_means[0]
    row = [*gradient(mean, PEAK.params), symbol("y") - mean]
    rows = [[renamed(node, {"x": f"x{i}", "y": f"y{i}"}) for node in row] for i in range(points)]
    pairs = combinations_with_replacement(range(len(row)), 2)
    sums = tuple(total(one[i] * one[j] for one in rows) for i, j in pairs)
    columns = dict(zip(PEAK.params, theta.T.copy(), strict=True))
    columns |= {f"y{i}": column for i, column in enumerate(y.T.copy())}
    across = kernel_for(Program(tuple(f"x{i}" for i in range(points)), tuple(columns), stored=sums))
    found, pointers = np.empty((len(sums), CURVES)), np.array([*map(address, columns.values())])
    call = _SIGNATURE(across.address)

    times = race(
        {
            "along": lambda: store_each.call(*arguments, scratch.buffer_info()[0]),
            "across": lambda: call(
                address(x), address(pointers), 0, CURVES, 0, address(found), CURVES
            ),
        }
    )
    assert np.allclose(found[-1], points)
    return points, *(f"{t / CURVES * 1e9:.0f}" for t in times.values())


if __name__ == "__main__":
    show_machine()
    show("Nanoseconds a curve", [("points", "along", "a curve a lane"), *map(contest, (8, 32, 64))])
