"""All of a mixture's problem but its rows: k, the bounds, and how the responses were observed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symfit_core.estimators.mixture.component import ComponentLikelihood, likelihood_of
from symfit_core.estimators.mixture.definition import (
    WEIGHT,
    ComponentDefinition,
    Gaussian,
    MixtureDefinition,
)
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.options import Options
from symfit_core.problem.sampling import Sampling
from symfit_core.solvers.sums import constant_source
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask
from symfit_core.support.errors import ModelError

# What stands for the rows of a component without levels.
_ONE_ROW = Rows({}, 1)
# A chunk of rows has about so many derivatives, within these least and greatest numbers of rows.
_CHUNK_CELLS, _CHUNK_ROWS = 2_000_000, (256, 16_384)


@dataclass
class Setting:
    """A mixture of k components under some options. A fixed unknown has equal bounds."""

    layout: MixtureLayout
    sampling: Sampling
    lower: Array
    upper: Array
    # The unknowns whose upper bound is not the user's, but stands for infinity.
    ceiling: Mask | bool = False
    # False makes Gaussians take the general kernels too.
    may_be_closed: bool = True

    @property
    def definition(self) -> MixtureDefinition:
        """The model."""
        return self.layout.definition

    @property
    def gaussian(self) -> Gaussian:
        """The form of the components, which must be plain Gaussians."""
        assert self.definition.gaussian is not None
        return self.definition.gaussian

    @property
    def components(self) -> list[ComponentDefinition]:
        """All k components."""
        return self.definition.components(self.layout.k)

    @cached_property
    def is_bounded(self) -> Mask:
        """Which unknowns have a finite bound."""
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    @cached_property
    def is_closed(self) -> bool:
        """Whether the components are Gaussians that nothing keeps from their closed M-step."""
        if self.definition.gaussian is None or not self.may_be_closed:
            return False
        return self.sampling == Sampling() and not self.is_bounded[self.layout.arguments].any()

    @cached_property
    def has_kink(self) -> bool:
        """Whether some component's log-likelihood has a corner."""
        return not self.is_closed and any(c.has_kink for c in self.definition.distinct_components)

    @cached_property
    def fewest(self) -> Array:
        """The rows that each component needs: one for each free unknown that is its alone."""
        unknowns = self.layout.unknowns_by_component
        alone = (np.bincount(np.concatenate(unknowns)) == 1) & (self.lower < self.upper)
        return np.array([max(alone[own].sum(), 1.0) for own in unknowns], float)

    @cached_property
    def powers(self) -> Array:
        """For each unknown, the power of it along which EM steps."""
        if (gaussian := self.definition.gaussian) is not None:
            found = [(name, 2.0) for name in gaussian.roots]
        else:
            components = self.definition.distinct_components
            found = [pair for one in components for pair in one.parameters_among(one.law.powers)]
        powers = np.ones(self.layout.size)
        for name, power in found:
            powers[self.layout.grid[name]] = power
        return powers

    @cached_property
    def slots(self) -> list[list[str]]:
        """For each component, the symbols that its kernels read."""
        if self.is_closed:
            return [[*self.gaussian.means, *self.gaussian.spreads]] * self.layout.k
        return [one.slots for one in self.components]

    def unknowns(self, j: int, rows: Rows = _ONE_ROW) -> list[Codes]:
        """For each slot of a component, then its weight: one unknown, or one for each row."""
        family = self.definition.statement.family
        grid = self.layout.grid
        return [grid[family(name)][rows.codes.get(name, 0), j] for name in (*self.slots[j], WEIGHT)]

    def inputs(self, j: int, rows: Rows, theta: Array) -> dict[str, Array | float]:
        """The value of each symbol of a component."""
        unknowns = zip(self.slots[j], self.unknowns(j, rows), strict=False)
        return {**rows.columns, **{name: theta[i] for name, i in unknowns}}

    def normal(self, j: int, theta: Array) -> tuple[Array, Array]:
        """The mean and the covariance of a Gaussian component."""
        size = len(self.gaussian.means)
        unknowns = np.array(self.unknowns(j)[:-1])
        values = theta[unknowns] ** self.powers[unknowns]
        a, b = np.transpose(self.gaussian.pairs)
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

    def likelihood(self, j: int) -> ComponentLikelihood:
        """The log-likelihood of component j."""
        return likelihood_of(self.definition, self.components[j], self.sampling)

    def possible(self, rows: Rows, theta: Array) -> Mask:
        """For each component, the rows that it can produce, going by its support."""
        result = np.ones((self.layout.k, rows.count), bool)
        if self.is_closed:
            return result
        for j in range(self.layout.k):
            if (impossible := self.likelihood(j).impossible) is not None:
                result[j] = ~evaluate([impossible], self.inputs(j, rows, theta))[0]
        return result

    def chunks(self, rows: Rows) -> Iterator[Rows]:
        """The rows in parts whose derivatives by all unknowns take little memory."""
        least, most = _CHUNK_ROWS
        return rows.chunks(min(max(_CHUNK_CELLS // self.layout.size, least), most))

    def impossible(self, rows: Rows, theta: Array) -> Mask:
        """The rows that no component can produce."""
        return np.asarray(~self.possible(rows, theta).any(axis=0))

    @cached_property
    def plain_sources(self) -> Codes:
        """`sources` for rows without levels."""
        return self.sources(_ONE_ROW)

    def sources(self, firsts: Rows) -> Codes:
        """For each of the segments that begin with these rows, where its uniforms come from.

        A fixed unknown is a constant, so that its derivatives, which may be infinite, are ignored.
        """
        # The general kernels also read the rounding width, which follows the unknowns.
        rounding = [] if self.is_closed else [np.array(self.layout.size)]
        each = [i for j in range(self.layout.k) for i in (*self.unknowns(j, firsts), *rounding)]
        sources = np.column_stack(np.broadcast_arrays(*each)) if firsts.codes else np.array([each])
        fixed = np.append(self.lower == self.upper, True)
        fixed[self.layout.weights] = False
        return np.where(fixed[sources], constant_source(sources), sources)


def sampling_of(dataset: Dataset) -> Sampling:
    """How the responses of a mixture's one statement were observed."""
    return dataset.sampling[0] if dataset.sampling else Sampling()


def set_up(layout: MixtureLayout, dataset: Dataset, options: Options) -> tuple[Setting, Array]:
    """The setting that the options describe, and the start with NaN for its gaps."""
    lower, upper = layout.limits(options.bounds, options.fixed)
    ceiling = np.zeros(layout.size, bool)
    if layout.definition.gaussian is None:
        for component in layout.definition.distinct_components:
            _check_ends(layout, component, lower < upper)
            for name, value in component.parameters_among(component.law.ceilings):
                places = layout.places[name]
                places = places[(lower[places] < value) & (upper[places] > value)]
                upper[places] = value
                ceiling[places] = True
    start = np.array(layout.values(options.start, "start"))
    setting = Setting(layout, sampling_of(dataset), lower, upper, ceiling)
    return setting, np.where(lower == upper, lower, start)


def _check_ends(layout: MixtureLayout, component: ComponentDefinition, is_free: Mask) -> None:
    """Refuse a free parameter that moves an end of a component's support."""
    for end in component.law.support:
        for name in map(component.family, end.names.intersection(component.slots)):
            if is_free[layout.grid[name]].any():
                raise ModelError(
                    f"{name} moves an end of the support of '{component.texts[0]}', where a "
                    "mixture's likelihood jumps. Fix it, or write a number in its place."
                )
