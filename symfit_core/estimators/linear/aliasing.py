"""Aliased coefficients: those whose columns are combinations of earlier ones."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from symfit_core.estimators.linear.design import Design
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.problem.covariance import MOST_INFLATION
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.options import Options
from symfit_core.problem.read_rows import read
from symfit_core.solvers.codes import DEPENDENT
from symfit_core.support.data import Array, Codes, Data

# With columns of length 1, a smaller share in a combination is rounding. It is R's tolerance.
_LEAST_SHARE = 1e-7
# With more coefficients than rows, a larger factor than this is not worth its memory.
_MOST_ENTRIES = 10**7


def aliased_in(design: Design, data: Data, options: Options) -> list[str]:
    """The coefficients that R would leave out; none if the rest would still fit every row."""
    optimum, observations = _plain_fit(design, data, options)
    if optimum is None:
        return []
    every = list(optimum.objective.layout.index)
    aliased: list[str] = []
    while optimum is not None and (lost := _lost_in_rounding(optimum)):
        aliased += lost
        optimum, _ = _plain_fit(design.without(aliased), data, options)
    if optimum is None or optimum.rank >= observations:
        return []
    found = {*aliased, *_dependent(optimum)}
    return [name for name in every if name in found]


def _plain_fit(design: Design, data: Data, options: Options) -> tuple[SolverOptimum | None, float]:
    """A fit by least squares, unless it would be too large; and the number of observations."""
    dataset = read(design, data, options._replace(correlation=None))
    rows = dataset.rows[0]
    observations = rows.observations()
    # Repeating the rows changes no dependence, and lets the fit go ahead however few they are.
    most = len(design.params) * max(rows.count, 1)
    rows.columns[COUNTS] = most * rows.columns.get(COUNTS, np.ones(rows.count))
    rows.covariance = None
    plain = Options(fixed=options.fixed, threads=options.threads, progress=False)
    task, start = set_up(design, dataset, plain)
    layout = task.objective.layout
    if len(layout.index) > observations and layout.size * layout.width > _MOST_ENTRIES:
        return None, observations
    return design.estimator.solve(task, start), observations


def _lost_in_rounding(optimum: SolverOptimum) -> list[str]:
    """Coefficients whose columns differ from combinations of earlier ones only by rounding.

    Beside a time in Unix seconds, the same in hours since noon is such a column. Its pivot is not
    small, since it holds the far larger rounding of the other, but its column of the inverse
    factor is huge. So may be any later one that reads it, which is left for another fit to judge.
    """
    from scipy.sparse import csc_array

    covariance = optimum.covariance
    inverse = csc_array(csc_array(covariance.root()).multiply(covariance.norms[:, None]))
    inverse.eliminate_zeros()
    huge = np.flatnonzero(abs(inverse).max(axis=0).toarray() > MOST_INFLATION)
    if not len(huge):
        return []
    # A huge column that reads no other huge one has only its diagonal entry among them.
    first = huge[np.diff(inverse[huge][:, huge].indptr) == 1]
    return [optimum.objective.layout.names[j] for j in first.tolist()]


def _dependent(optimum: SolverOptimum) -> list[str]:
    """The coefficients that R would leave out in place of those that the solver has held."""
    layout = optimum.objective.layout
    covariance = optimum.covariance
    names = [name for name, place in layout.index.items() if place >= 0]
    order = [layout.index[name] for name in names]
    unknowns = np.arange(layout.size)
    dependent = np.flatnonzero(covariance.held == DEPENDENT)
    directions = (covariance.flat_direction(1.0 * (unknowns == j))[order] for j in dependent)
    return [names[i] for i in _last_entries(directions)]


def _last_entries(directions: Iterable[Array]) -> list[int]:
    """The places at which some combination of the directions has its last entry that is not 0.

    This is Gaussian elimination from the last place backwards. The pivots are kept sparse, since
    a factor of many levels can have many of them.
    """
    pivots: dict[int, tuple[Codes, Array]] = {}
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
