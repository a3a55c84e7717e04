"""A mixture on some rows: what EM climbs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.likelihood.guesses import occurring
from symfit_core.estimators.mixture.definition import check_size
from symfit_core.estimators.mixture.programs import programs_of
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.problem.dataset import COUNTS, Done, Rows
from symfit_core.problem.objective import sorted_by_cell
from symfit_core.solvers.driver import Run
from symfit_core.solvers.em_driver import AcceleratedEM, Gaussians, MixtureSum
from symfit_core.solvers.sums import Segments
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import ModelError


class EMRun(AcceleratedEM):
    """One run of EM, whose objective knows its model."""

    __slots__ = ()
    objective: MixtureObjective


class Posterior(NamedTuple):
    """What a mixture says of some rows."""

    # For each component, the probability that it produced each row.
    responsibilities: Array
    log_density: Array


class MixtureObjective:
    """-2 log L of a mixture in memory, as EM reads it. `rows` are sorted by their levels."""

    answers_itself = False
    has_linear = False
    offers_hessian = False

    def __init__(self, setting: Setting, rows: Rows) -> None:
        self.setting = setting
        k = setting.layout.k
        if not setting.is_closed:
            check_size(k, setting.layout.size)
        if rows.codes:
            rows, starts = sorted_by_cell(rows)
            sources = setting.sources(rows.take(starts))
        else:
            starts = np.zeros(1, np.intp)
            sources = setting.plain_sources
        self.rows = rows
        programs = programs_of(
            setting.definition, tuple(rows.columns), setting.sampling, setting.is_closed
        )
        kernels = programs.kernels * (k // len(programs.kernels))
        self._columns = [*rows.columns.values(), *map(rows.evaluated, programs.derived)]
        # The values of the fixed unknowns, and then the rounding width.
        self.constants = np.append(setting.lower, 0.0)
        gaussian = setting.gaussian if setting.is_closed else None
        self.row_sum = MixtureSum(
            kernels,
            Segments(0, rows.count, self._columns, starts, sources),
            gaussians=Gaussians(len(gaussian.means), gaussian.diagonal) if gaussian else None,
            relative=programs.relative,
            normalise=programs.normalise,
            constants=self.constants,
            powers=setting.powers,
            fewest=setting.fewest,
            # A run may go on to other rows, and those may have counts.
            spare_columns=int(COUNTS not in rows.columns),
        )

    @property
    def row_count(self) -> int:
        """The number of rows at hand."""
        return self.row_sum.rows

    def prepare(self, request: int) -> None:
        """Do nothing: the one kind of pass is compiled already."""

    def answer(self, run: Run) -> None:
        """Make a pass in Python. Only an objective that `answers_itself` is asked to."""
        raise NotImplementedError

    @property
    def rounding_width(self) -> float:
        """The width over which the corners of the components' log-densities are rounded off."""
        return float(self.constants[self.setting.layout.size])

    @rounding_width.setter
    def rounding_width(self, value: float) -> None:
        self.constants[self.setting.layout.size] = value

    @cached_property
    def counts(self) -> Array:
        """How many observations each row stands for."""
        counts = self.rows.columns.get(COUNTS)
        return np.ones(self.rows.count) if counts is None else counts

    @property
    def responses(self) -> Array:
        """The values of each response in `rows`."""
        laws = self.setting.definition.laws[0]
        return np.array([law.observed(self.rows.columns) for law in laws])

    def observations(self) -> float:
        """The number of observations: the sum of the counts."""
        return self.rows.observations()

    def mapped(self, function: Callable[[Rows], Done]) -> list[Done]:
        """Apply a function to each partition of the rows; in memory there is one."""
        return self.rows.mapped(function)

    def cost_and_score(self, theta: Array, threads: int | None) -> tuple[float, Array]:
        """-2 log L, and the gradient of log L along changes that keep the sum of the weights."""
        run = EMRun(self, theta, iterations=0).solve(threads)
        if not run.cost < np.inf:
            return np.inf, np.full(len(theta), np.nan)
        return run.cost, run.score

    def posterior(self, theta: Array, threads: int | None = None) -> Posterior:
        """The responsibilities and the log-density of `rows`."""
        stored = EMRun(self, theta).posterior(threads)
        if stored is None:
            raise ModelError("At these values a spread or a covariance matrix is not positive.")
        return Posterior(stored[:-1], stored[-1])


def posterior_of(
    setting: Setting, rows: Rows, theta: Array, threads: int | None = None
) -> Posterior:
    """The responsibilities and the log-density of any rows, in their own order."""
    objective = MixtureObjective(setting, replace(rows, numbers=None))
    responsibilities, log_density = posterior = objective.posterior(theta, threads)
    # Where no component can produce a row, the pass subtracts infinities.
    if len(lost := np.flatnonzero(np.isnan(log_density))):
        log_density[lost[setting.impossible(objective.rows.take(lost), theta)]] = -np.inf
    if objective.rows.numbers is None:
        return posterior
    order = np.argsort(objective.rows.numbers)
    return Posterior(responsibilities[:, order], log_density[order])


def distinct_rows(setting: Setting, rows: Rows) -> Rows:
    """The rows that occurred. Many counts without predictors take few values, and are tallied."""
    rows = occurring(rows)
    name, *others = (name for name in rows.columns if name != COUNTS)
    if others or rows.codes or not setting.definition.law.discrete:
        return rows
    values = rows.columns[name]
    if not 0 <= values.min() <= values.max() < rows.count:
        return rows
    whole = values.astype(np.intp)
    if not np.array_equal(whole, values):
        return rows
    tally = np.bincount(whole, rows.columns.get(COUNTS)).astype(float)
    seen = np.flatnonzero(tally)
    return Rows({name: seen.astype(float), COUNTS: tally[seen]}, len(seen))
