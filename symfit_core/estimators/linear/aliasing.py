"""Aliased coefficients: those whose columns are combinations of earlier ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from symfit_core.data import Array
from symfit_core.estimators.fitting import least_squares
from symfit_core.estimators.fitting.dataset import COUNTS, read
from symfit_core.estimators.fitting.options import Options
from symfit_core.estimators.linear.design import Design
from symfit_core.solvers.state import DEPENDENT

# With columns of length 1, a smaller share in a combination is rounding. It is R's tolerance.
_LEAST_SHARE = 1e-7
# With more coefficients than rows, a larger factor than this is not worth its memory.
_MOST_ENTRIES = 10**7


def aliased_in(design: Design, data: Any, options: Options) -> list[str]:
    """The coefficients that R would leave out. None are, if the rest would fit every row."""
    dataset = read(design, data, options._replace(correlation=None))
    rows = dataset.rows[0]
    observations = rows.observations()
    # Repeating the rows changes no dependence, and lets the fit go ahead however few they are.
    most = len(design.params) * max(rows.count, 1)
    rows.columns[COUNTS] = most * rows.columns.get(COUNTS, np.ones(rows.count))
    rows.covariance = None
    plain = Options(fixed=options.fixed, threads=options.threads, progress=False)
    task, start = least_squares.set_up(design, dataset, plain)
    layout = task.objective.layout
    if len(layout.index) > observations and layout.size * layout.width > _MOST_ENTRIES:
        return []
    solution = least_squares.solve(task, start)
    if solution.rank >= observations:
        return []
    names = [name for name, place in layout.index.items() if place >= 0]
    order = [layout.index[name] for name in names]
    covariance, unknowns = solution.covariance, np.arange(layout.size)
    dependent = np.flatnonzero(covariance.held == DEPENDENT)
    directions = (covariance.flat_direction(1.0 * (unknowns == j))[order] for j in dependent)
    return [names[i] for i in _last_entries(directions)]


def _last_entries(directions: Iterable[Array]) -> list[int]:
    """The places at which some combination of the directions has its last entry that is not 0.

    This is Gaussian elimination from the last place backwards. The pivots are kept sparse, since
    a factor of many levels can have many of them.
    """
    pivots: dict[int, tuple[Any, Array]] = {}
    for direction in directions:
        while direction.any():
            places = np.flatnonzero(abs(direction) > _LEAST_SHARE * abs(direction).max())
            last = int(places[-1])
            if last not in pivots:
                pivots[last] = places, direction[places] / direction[last]
                break
            others, shares = pivots[last]
            direction[others] -= direction[last] * shares
            direction[last:] = 0
    return sorted(pivots)
