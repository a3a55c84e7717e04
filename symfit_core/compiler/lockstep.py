"""A Levenberg-Marquardt step within bounds, as a graph.

`step_program` runs it with a fit in each vector lane, since the shared solver's step costs more
than a pass over a short curve. The exporter prints its parts as the functions of a compiled `fit`.
It does only what an ordinary fit needs: both hand an ill-conditioned one on to another solver.

The normal equations come as `rows`: row i holds the curvature (JᵀJ, or half the Hessian) from its
diagonal entry i onwards, and last the slope Jᵀr, which points downhill. A `reduction` is the fall
in cost that the quadratic model predicts. The `level` is the scale of such changes in cost: the sum
of squares itself, or the number of rows for a likelihood.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, Operand, select, symbol, total
from symfit_core.graph.program import Program
from symfit_core.solvers.batches import AGAIN, ARRIVED
from symfit_core.solvers.criteria import FORESIGHT, UNSEEN_REDUCTION
from symfit_core.solvers.trust_region import LONGEST_UNTRIED_STEP, MOST_INFLATION

# The damping after an undamped step has failed, in units of the diagonal of the curvature.
FIRST_DAMPING = 0.05
# The factors by which a failed step raises the damping, and an accepted one lowers it.
DAMPING_RISE = 8
DAMPING_FALL = 0.05
# After a step with less damping than this is accepted, an undamped one is tried.
_LEAST_DAMPING = 5e-3
# A bound on the relative rounding error of a fitted value.
ROUNDING_ERROR = 2e-15
# A pivot, as a share of its diagonal entry, is the inverse of a variance inflation.
_SMALLEST_PIVOT = 1 / MOST_INFLATION
# Outside this range, a pivot's products may have underflowed or overflowed.
_PIVOT_RANGE = 1e-280, 1e280
# Convergence is foreseen from its rate only if the reduction has fallen to this share of the last.
_FAST_RATE = 0.1
# A fit whose cost is this share of the squared responses is exact, however long its last step.
_EXACT_FIT = 1e-20


def is_acceptable(cost: Node, new_cost: Node, level: Node, damping: Node, reduction: Node) -> Node:
    """Whether to move to a trial point, given the damping and reduction of the step to it."""
    unseen = UNSEEN_REDUCTION * level
    # Where the cost cannot judge a step, the length of the next one does.
    slack = select(damping.equals(0) & (reduction < unseen), unseen, 0)
    return (new_cost <= cost + slack) & (abs(new_cost) < INFINITY)


def next_damping(accepted: Node, damping: Node, first: Operand = FIRST_DAMPING) -> Node:
    """The damping of the next step. It is `first` if an undamped step has just failed."""
    lowered = select(damping < _LEAST_DAMPING, 0, DAMPING_FALL * damping)
    raised = select(damping > 0, DAMPING_RISE * damping, first)
    return select(accepted, lowered, raised)


def is_blocked(value: Node, slope: Node, lower: Node, upper: Node) -> Node:
    """Whether an unknown is at a bound, and the way downhill leads out of it."""
    return ((value <= lower) & (slope <= 0)) | ((value >= upper) & (slope >= 0))


def damped(pivot: Node, diagonal: Node, damping: Node) -> Node:
    """A pivot with Marquardt's damping, which is in units of its diagonal entry."""
    return pivot + damping * abs(diagonal)


def is_regular(pivot: Node, diagonal: Node, smallest: float) -> Node:
    """Whether a pivot is in range, and above the share `smallest` of its diagonal entry."""
    low, high = _PIVOT_RANGE
    return (pivot > smallest * abs(diagonal)) & (pivot > low) & (pivot < high)


def clipped(value: Node, lower: Node, upper: Node) -> Node:
    """The nearest value within the bounds."""
    return select(value < lower, lower, select(value > upper, upper, value))


def is_negligible(reduction: Node, last: Node, was_undamped: Node, limit: Node) -> Node:
    """Whether the reduction is within the limit, or will be after one more step at its rate."""
    left = reduction * select(was_undamped, reduction / last, 1)
    # FORESIGHT is a ratio of lengths, and a reduction is the square of one.
    foreseen = (reduction <= FORESIGHT**2 * limit) & (left <= limit)
    return (reduction <= limit) | (foreseen & (reduction < _FAST_RATE * last) & (last < INFINITY))


def is_small_change(old: Node, new: Node) -> Node:
    """Whether a value has changed no more than it may in the last step of a fit."""
    return abs(new - old) <= LONGEST_UNTRIED_STEP * abs(old)


class Factorisation:
    """The damped normal equations as Uᵀ D U, with a unit upper triangle U.

    `held` has a condition for each unknown under which it stays where it is; it is empty if none
    can be held. `is_sound` is the condition that the pivots of all the others are regular.
    """

    def __init__(
        self,
        rows: Sequence[Sequence[Node]],
        damping: Node,
        held: Sequence[Node],
        smallest_pivot: float,
    ) -> None:
        self._size = size = len(rows)
        self._held = held
        self._unit = [[ZERO] * size for _ in range(size)]
        self._inverse_pivots: list[Node] = []
        sound = []
        work = [list(row) for row in rows]
        for i, row in enumerate(work):
            pivot = damped(row[i], rows[i][i], damping)
            regular = is_regular(pivot, rows[i][i], smallest_pivot)
            sound.append((regular | held[i]) if held else regular)
            self._inverse_pivots.append(self._unless_held(i, 1 / pivot))
            for j in range(i + 1, size):
                self._unit[i][j] = row[j] * self._inverse_pivots[i]
                for c in range(j, size + 1):
                    work[j][c] = work[j][c] - self._unit[i][j] * row[c]
        self.is_sound = _all(sound)
        self._slopes = [row[-1] for row in work]

    def _unless_held(self, i: int, value: Node) -> Node:
        return select(self._held[i], 0, value) if self._held else value

    def _weighted_product(self, left: Sequence[Node], right: Sequence[Node]) -> Node:
        """leftᵀ D⁻¹ right."""
        triples = zip(left, right, self._inverse_pivots, strict=True)
        return total(a * (b * weight) for a, b, weight in triples)

    def step(self) -> list[Node]:
        """The change in each unknown, by back substitution."""
        step = [ZERO] * self._size
        for i in reversed(range(self._size)):
            later = total(self._unit[i][j] * step[j] for j in range(i + 1, self._size))
            step[i] = self._slopes[i] * self._inverse_pivots[i] - later
        return step

    def reduction(self) -> Node:
        """The step times the slope, which without damping is the predicted reduction."""
        return self._weighted_product(self._slopes, self._slopes)

    def covariances(self, pairs: Iterable[tuple[int, int]]) -> list[Node]:
        """Some entries of the inverse of the curvature. A held unknown has a variance of 0."""
        inverse = [[ZERO] * self._size for _ in range(self._size)]
        for i in reversed(range(self._size)):
            inverse[i][i] = ONE
            for c in range(i + 1, self._size):
                inverse[i][c] = -total(
                    self._unit[i][j] * inverse[j][c] for j in range(i + 1, c + 1)
                )
        return [
            self._unless_held(i, self._weighted_product(inverse[i], inverse[j])) for i, j in pairs
        ]


@lru_cache(maxsize=64)
def step_program(size: int, likelihood: bool, bounded: bool) -> Program:
    """One step of each fit, a fit to a row, with `size` unknowns.

    Its columns and outputs are as `solvers.batches` describes. Its uniform is the tolerance: the
    length of a negligible step, as a share of that of the residuals.
    """
    names: list[str] = []

    def columns(count: int) -> list[Node]:
        first = len(names)
        names.extend(map(str, range(first, first + count)))
        return [symbol(name) for name in names[first:]]

    cells = (size + 1) * (size + 2) // 2
    theta = columns(size)
    trial = columns(size)
    sums = columns(cells)
    cost, damping, last_reduction = columns(3)
    new_cost, response, check = columns(3)
    new_sums = columns(cells)
    lower = columns(size)
    upper = columns(size)
    tolerance = symbol("tolerance")

    # A missing value in the data makes the check NaN, and so the cost.
    new_cost += select(check.equals(check), 0, check)
    level = response if likelihood else new_cost
    accepted = is_acceptable(cost, new_cost, level, damping, last_reduction)
    was_undamped = accepted & damping.equals(0)
    theta = _either(accepted, trial, theta)
    sums = _either(accepted, new_sums, sums)
    cost = select(accepted, new_cost, cost)
    damping = next_damping(accepted, damping)

    entries = iter(sums)
    rows = [[*[ZERO] * i, *itertools.islice(entries, size + 1 - i)] for i in range(size)]
    slopes = [row[-1] for row in rows]
    held = list(map(is_blocked, theta, slopes, lower, upper)) if bounded else []
    factors = Factorisation(rows, damping, held, _SMALLEST_PIVOT)
    trial = _either(factors.is_sound, list(map(operator.add, theta, factors.step())), theta)
    if bounded:
        trial = list(map(clipped, trial, lower, upper))

    reduction = factors.reduction()
    is_near = is_negligible(reduction, last_reduction, was_undamped, tolerance * tolerance * level)
    # The last step goes untried, and where the model is flat it might be a leap.
    is_short = _all(list(map(is_small_change, theta, trial)))
    if not likelihood:
        is_near |= reduction <= ROUNDING_ERROR**2 * response
        is_short |= cost <= _EXACT_FIT * response
    has_arrived = is_near & is_short & accepted & damping.equals(0)
    verdict = select(factors.is_sound, select(has_arrived, ARRIVED, 0), AGAIN)

    variances = factors.covariances((i, i) for i in range(size))
    diagonal = [row[i] for i, row in enumerate(rows)]
    stored = *theta, *trial, *sums, cost, damping, reduction, verdict, *variances, *diagonal
    return Program(("tolerance",), tuple(names), stored=stored)


def _either(condition: Node, if_true: Sequence[Node], if_false: Sequence[Node]) -> list[Node]:
    return [select(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]


def _all(conditions: Sequence[Node]) -> Node:
    return reduce(operator.and_, conditions) if conditions else ZERO <= ZERO
