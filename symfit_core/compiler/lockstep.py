"""A Levenberg-Marquardt step as a program whose rows are fits, so that each has a vector lane.

The shared solver's step costs more than a pass over a short curve. This one does only what an
ordinary, well-conditioned fit needs; any other fit is handed on to the shared solver.
"""

from __future__ import annotations

import operator
from functools import lru_cache, reduce

from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, select, symbol, total
from symfit_core.graph.program import Program
from symfit_core.solvers.batches import AGAIN, ARRIVED, STATE_SCALARS

# Past a variance inflation of the inverse of this, normal equations would spoil the errors.
_SMALLEST_PIVOT = 1e-6
# Fewer digits are lost in a response than would be allowed for here.
_ROUNDING = 2e-15


@lru_cache(maxsize=64)
def step_program(size: int, likelihood: bool, bounded: bool) -> Program:
    """Its columns and outputs are as `solvers.batches` describes. The uniform is a tolerance."""
    count = (size + 1) * (size + 2) // 2
    names = [str(i) for i in range(2 * size + count + STATE_SCALARS + 3 + count + 2 * size)]
    inputs = iter(map(symbol, names))

    def take(how_many: int) -> list[Node]:
        return [next(inputs) for _ in range(how_many)]

    theta, trial, kept, (cost, damping, last_gain) = (
        take(size),
        take(size),
        take(count),
        take(STATE_SCALARS),
    )
    (new_cost, response, check), new, lower, upper = take(3), take(count), take(size), take(size)
    new_cost, tolerance = new_cost + select(check.equals(check), 0, check), symbol("tolerance")
    level = response if likelihood else new_cost
    # This close, the fall in cost is lost in rounding, and the length of the next step judges.
    slack = select(damping.equals(0) & (last_gain < 1e-6 * level), 1e-6 * level, 0)
    better = (new_cost <= cost + slack) & (abs(new_cost) < INFINITY)
    undamped = better & damping.equals(0)
    theta, kept = (
        [select(better, a, b) for a, b in zip(*pair, strict=True)]
        for pair in ((trial, theta), (new, kept))
    )
    cost = select(better, new_cost, cost)
    damping = select(
        better, select(damping < 5e-3, 0, 0.05 * damping), select(damping > 0, 8 * damping, 0.05)
    )

    entries = iter(kept)
    rows = [[ZERO] * i + [next(entries) for _ in range(i, size + 1)] for i in range(size)]
    diagonal = [row[i] for i, row in enumerate(rows)]
    held = [
        ((theta[i] <= lower[i]) & (row[-1] <= 0)) | ((theta[i] >= upper[i]) & (row[-1] >= 0))
        if bounded
        else None
        for i, row in enumerate(rows)
    ]
    step, gain, variances, sound = _solved(rows, [damping * abs(entry) for entry in diagonal], held)
    trial = [select(sound, here + change, here) for here, change in zip(theta, step, strict=True)]
    if bounded:
        trial = [
            select(v < low, low, select(v > high, high, v))
            for v, low, high in zip(trial, lower, upper, strict=True)
        ]

    limit = tolerance * tolerance * level
    left = gain * select(undamped, gain / last_gain, 1)
    near = (gain <= limit) | (
        (gain <= 1e6 * limit) & (left <= limit) & (gain < 0.1 * last_gain) & (last_gain < INFINITY)
    )
    near = near if likelihood else near | (gain <= _ROUNDING**2 * response)
    # The last step goes untried, so it must be no leap, as it may be where the model is flat.
    short = reduce(
        operator.and_, [abs(b - a) <= 0.01 * abs(a) for a, b in zip(theta, trial, strict=True)]
    )
    near &= short if likelihood else short | (cost <= 1e-20 * response)
    verdict = select(sound, select(near & better & damping.equals(0), ARRIVED, 0), AGAIN)
    stored = *theta, *trial, *kept, cost, damping, gain, verdict, *variances, *diagonal
    return Program(("tolerance",), tuple(names), stored=stored)


def _solved(
    rows: list[list[Node]], damping: list[Node], held: list[Node | None]
) -> tuple[list[Node], Node, list[Node], Node]:
    """The step, its squared length, the variances (0 if held), and whether every pivot is sound."""
    size, inverses, sound = len(rows), [], [ZERO <= ZERO]
    rows, diagonal = [list(row) for row in rows], [row[i] for i, row in enumerate(rows)]
    unit = [[ZERO] * size for _ in range(size)]
    for i, (row, stays) in enumerate(zip(rows, held, strict=True)):
        pivot = row[i] + damping[i]
        regular = (pivot > _SMALLEST_PIVOT * abs(diagonal[i])) & (pivot > 1e-280) & (pivot < 1e280)
        sound.append(regular if stays is None else regular | stays)
        inverses.append(1 / pivot if stays is None else select(stays, 0, 1 / pivot))
        for j in range(i + 1, size):
            unit[i][j] = row[j] * inverses[i]
            for c in range(j, size + 1):
                rows[j][c] = rows[j][c] - unit[i][j] * row[c]
    step, inverse = [ZERO] * size, [[ZERO] * size for _ in range(size)]
    for i in reversed(range(size)):
        step[i] = rows[i][-1] * inverses[i] - total(
            unit[i][j] * step[j] for j in range(i + 1, size)
        )
        inverse[i][i] = ONE
        for c in range(i + 1, size):
            inverse[i][c] = -total(unit[i][j] * inverse[j][c] for j in range(i + 1, c + 1))
    gain = total(row[-1] * (row[-1] * weight) for row, weight in zip(rows, inverses, strict=True))
    variances = [
        total(entry * (entry * weight) for entry, weight in zip(row, inverses, strict=True))
        for row in inverse
    ]
    variances = [
        v if stays is None else select(stays, 0, v)
        for v, stays in zip(variances, held, strict=True)
    ]
    return step, gain, variances, reduce(operator.and_, sound)
