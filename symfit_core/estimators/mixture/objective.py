"""A mixture on some rows: what EM climbs."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.programs import ComponentTerm, programs_of, term_of
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, Done, Rows
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.objective import sorted_by_cell
from symfit_core.problem.partitioned import unpacked
from symfit_core.problem.sampling import Sampling
from symfit_core.solvers.answers import Answer
from symfit_core.solvers.driver import Run
from symfit_core.solvers.em_driver import AcceleratedEM, Gaussians, MixtureSum
from symfit_core.solvers.sums import Segments, constant_source
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ModelError


class EMRun(AcceleratedEM):
    """One run of EM, whose objective knows its model."""

    __slots__ = ()
    objective: MixtureObjective


@dataclass
class Setting:
    """All of a mixture's problem but its rows."""

    layout: MixtureLayout
    sampling: Sampling
    lower: Array
    upper: Array
    # The unknowns whose upper bound is not the user's, but stands for infinity.
    ceiling: NDArray[np.bool_] | bool = False

    @property
    def definition(self) -> MixtureDefinition:
        """The model."""
        return self.layout.definition

    @cached_property
    def is_closed(self) -> bool:
        """Whether the components are Gaussians that nothing keeps from their closed M-step."""
        limited = np.isfinite(self.lower) | np.isfinite(self.upper)
        plain = self.sampling == Sampling() and not limited[: -self.layout.k].any()
        return plain and self.definition.gaussian is not None

    @cached_property
    def has_kink(self) -> bool:
        """Whether some component's log-likelihood has a corner."""
        return not self.is_closed and any(c.has_kink for c in self.definition.distinct_components)

    @cached_property
    def fewest(self) -> Array:
        """For each component, the free parameters that are its alone, its weight among them."""
        unknowns = self.layout.unknowns_by_component
        alone = (np.bincount(np.concatenate(unknowns)) == 1) & (self.lower < self.upper)
        return np.array([max(alone[own].sum(), 1.0) for own in unknowns], float)

    @cached_property
    def powers(self) -> Array:
        """For each unknown, the power of it along which EM steps."""
        powers, grid = np.ones(self.layout.size), self.layout.grid
        if (gaussian := self.definition.gaussian) is not None:
            found = [(name, 2.0) for name in gaussian.roots]
        else:
            found = [
                (one.statements[0].family(node.value), power)
                for one in self.definition.distinct_components
                for node, power in one.laws[0][0].powers
                if node.op == "symbol" and node.value in one.slots
            ]
        for name, power in found:
            powers[grid[name]] = power
        return powers

    @cached_property
    def slots(self) -> list[list[str]]:
        """For each component, the symbols that its kernels read."""
        if self.is_closed and (gaussian := self.definition.gaussian):
            return [[*gaussian.means, *gaussian.spreads]] * self.layout.k
        return [one.slots for one in self.definition.components(self.layout.k)]

    def unknowns(self, j: int, rows: Rows) -> list[Any]:
        """For each slot of a component, then its weight: one unknown, or one for each row."""
        family, grid = self.definition.statement.family, self.layout.grid
        return [grid[family(name)][rows.codes.get(name, 0), j] for name in (*self.slots[j], WEIGHT)]

    def inputs(self, j: int, rows: Rows, theta: Array) -> dict[str, Any]:
        """The value of each symbol of a component."""
        unknowns = zip(self.slots[j], self.unknowns(j, rows), strict=False)
        return rows.columns | {name: theta[i] for name, i in unknowns}

    def normal(self, j: int, theta: Array) -> tuple[Array, Array]:
        """The mean and the covariance of a Gaussian component."""
        gaussian = self.definition.gaussian
        assert gaussian is not None
        slots, size = np.array(self.unknowns(j, Rows({}, 1))[:-1]), len(gaussian.means)
        values, (a, b) = theta[slots] ** self.powers[slots], np.transpose(gaussian.pairs)
        covariance = np.zeros((size, size))
        covariance[a, b] = covariance[b, a] = values[size:]
        return values[:size], covariance

    def is_positive(self, theta: Array) -> bool:
        """Whether every Gaussian component has a positive definite covariance."""
        try:
            np.linalg.cholesky([self.normal(j, theta)[1] for j in range(self.layout.k)])
        except np.linalg.LinAlgError:
            return False
        return bool((theta[self.powers == 2] > 0).all())

    def term(self, j: int) -> ComponentTerm:
        """A component's log-likelihood."""
        return term_of(self.definition, self.definition.components(self.layout.k)[j], self.sampling)

    def possible(self, rows: Rows, theta: Array) -> NDArray[np.bool_]:
        """Which rows each component can produce, going by its support."""
        result = np.ones((self.layout.k, rows.count), bool)
        for j in range(0 if self.is_closed else self.layout.k):
            if (impossible := self.term(j).impossible) is not None:
                result[j] = ~evaluate([impossible], self.inputs(j, rows, theta))[0]
        return result

    @cached_property
    def plain_sources(self) -> Codes:
        """`sources` for rows without levels."""
        return self.sources(Rows({}, 1))

    def sources(self, firsts: Rows) -> Codes:
        """For each of the segments that begin with these rows, where its uniforms come from.

        A fixed unknown is a constant, so that its derivatives, which may be infinite, are ignored.
        """
        rounding = [] if self.is_closed else [self.layout.size]
        each = [i for j in range(self.layout.k) for i in (*self.unknowns(j, firsts), *rounding)]
        sources = np.column_stack(np.broadcast_arrays(*each)) if firsts.codes else np.array([each])
        fixed = np.append(self.lower == self.upper, True)
        fixed[self.layout.weights] = False
        return np.where(fixed[sources], constant_source(sources), sources)


class MixtureObjective:
    """Its `rows` are sorted by their levels."""

    answers_itself, has_linear, curved = False, False, False

    def __init__(self, setting: Setting, rows: Rows) -> None:
        self.setting, size, k = setting, setting.layout.size, setting.layout.k
        if size > MOST_DENSE_UNKNOWNS and not setting.is_closed:
            raise ModelError(
                f"The mixture has {size:,} parameters, past the limit of {MOST_DENSE_UNKNOWNS:,}."
            )
        rows, starts = sorted_by_cell(rows) if rows.codes else (rows, np.zeros(1, np.intp))
        self.rows = rows
        programs = programs_of(
            setting.definition, tuple(rows.columns), setting.sampling, setting.is_closed
        )
        kernels = programs.kernels * (k // len(programs.kernels))
        self._columns = [*rows.columns.values(), *evaluate(list(programs.derived), rows.columns)]
        # The values of the fixed unknowns, and then the rounding width.
        self.constants = np.append(setting.lower, 0.0)
        sources = setting.sources(rows.take(starts)) if rows.codes else setting.plain_sources
        gaussian = setting.definition.gaussian if setting.is_closed else None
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
        """There is one kind of pass, and it is compiled already."""

    def answer(self, run: Run) -> None:
        """The kernels do the passes."""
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
        return (
            self.rows.columns[COUNTS] if COUNTS in self.rows.columns else np.ones(self.rows.count)
        )

    def observations(self) -> float:
        """Their number."""
        return self.rows.observations()

    def mapped(self, function: Callable[[Rows], Done]) -> list[Done]:
        """A function of each part of the rows."""
        return self.rows.mapped(function)

    def cost_and_score(self, theta: Array, threads: int | None) -> tuple[float, Array]:
        """-2 log L, and the gradient of log L along changes that keep the sum of the weights."""
        run = EMRun(self, theta, iterations=0).solve(threads)
        if not run.cost < np.inf:
            return np.inf, np.full(len(theta), np.nan)
        return run.cost, run.score

    def posterior(self, theta: Array, threads: int | None = None) -> Array:
        """Each component's responsibility for each of `rows`, and last the rows' log-density."""
        if self.answers_itself:
            return MixtureObjective(self.setting, self.rows).posterior(theta, threads)
        kept = EMRun(self, theta).posterior(threads)
        if kept is None:
            raise ModelError("At these values a spread or a covariance matrix is not positive.")
        return kept


def posterior_of(setting: Setting, rows: Rows, theta: Array, threads: int | None = None) -> Array:
    """`MixtureObjective.posterior`, in the rows' own order."""
    objective = MixtureObjective(setting, replace(rows, numbers=None))
    kept = objective.posterior(theta, threads)
    # Where no component can produce a row, the pass subtracts infinities.
    if len(lost := np.flatnonzero(np.isnan(kept[-1]))):
        kept[-1, lost[~setting.possible(objective.rows.take(lost), theta).any(axis=0)]] = -np.inf
    return kept if objective.rows.numbers is None else kept[:, np.argsort(objective.rows.numbers)]


def distinct_rows(setting: Setting, rows: Rows) -> Rows:
    """The rows that occurred. Many counts without predictors take few values, and are tallied."""
    counts = rows.columns.get(COUNTS)
    if counts is not None and not counts.all():
        rows = rows.take(np.flatnonzero(counts))
    name, *others = (name for name in rows.columns if name != COUNTS)
    values, discrete = rows.columns[name], setting.definition.laws[0][0].discrete
    if not discrete or others or rows.codes or not 0 <= values.min() <= values.max() < rows.count:
        return rows
    whole = values.astype(np.intp)
    if not np.array_equal(whole, values):
        return rows
    tally = np.bincount(whole, rows.columns.get(COUNTS)).astype(float)
    seen = np.flatnonzero(tally)
    return Rows({name: seen.astype(float), COUNTS: tally[seen]}, len(seen))


class PartitionedMixture(MixtureObjective):
    """A mixture on rows in partitions elsewhere, for which a sample stands."""

    answers_itself = True

    def __init__(self, setting: Setting, sample: Rows) -> None:
        super().__init__(setting, sample)
        self.sample = sample
        self.parcel = pickle.dumps(setting)

    def observations(self) -> float:
        """The number of observations in all partitions."""
        return self.sample.observations()

    def mapped(self, function: Callable[[Rows], Done]) -> list[Done]:
        """A function of each partition."""
        return self.sample.mapped(function)

    def answer(self, run: Run) -> None:
        """Join each partition's sums, in the order of the partitions."""
        one_pass = partial(_sums, self.parcel, self.rounding_width, run.trial.copy())
        run.join(self.mapped(one_pass))


def _sums(parcel: bytes, rounding_width: float, trial: Array, rows: Rows) -> Answer:
    setting: Setting = unpacked(parcel)
    objective = MixtureObjective(setting, distinct_rows(setting, rows))
    objective.rounding_width = rounding_width
    return EMRun(objective, trial).probe(threads=1).copy()


def objective_of(setting: Setting, rows: Rows) -> MixtureObjective:
    """The objective on all of a fit's rows, wherever they are."""
    if rows.is_sample:
        return PartitionedMixture(setting, rows)
    return MixtureObjective(setting, distinct_rows(setting, rows))
