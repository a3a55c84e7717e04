"""New responses from a distribution at given parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from symfit_core.compiler.integrals import integral
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.law import Law
from symfit_core.graph.node import Node, symbol
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError

# A quantile is narrowed down to an interval of this probability, and interpolated within it.
_RESOLUTION = 1e-6
# Enough to double a step across the range of floats, and then to halve it back.
_MOST_STEPS = 2200
_LONGEST_STEP = 1e300


class _Evaluator(Protocol):
    def __call__(self, nodes: Sequence[Node], **columns: Array) -> Array:
        """The value of each expression in each row, given some further columns."""


def column_of(law: Law) -> str:
    """The name under which the draws of one of several responses are given."""
    return law.response.name if law.response.op == "symbol" else str(law.response)


def draws(
    definition: LikelihoodDefinition,
    k: int,
    inputs: Mapping[str, Array | float],
    count: int,
    generator: np.random.Generator,
) -> dict[str, Array]:
    """New values of the responses of statement k, given the value of each of its symbols."""
    drawn: dict[str, Array] = {}

    def at(nodes: Sequence[Node], **columns: Array) -> Array:
        return definition.stored(nodes, {**inputs, **drawn, **columns}, count)

    laws = definition.stable_laws[k]
    for law in laws:
        name = definition.responses[k] if len(laws) == 1 else column_of(law)
        drawn[name] = _draw(law, at, generator, count)
    return drawn


def _draw(law: Law, at: _Evaluator, generator: np.random.Generator, count: int) -> Array:
    """One draw a row: by the family's own generator, or else by inversion."""
    invalid = DataError("At these values an argument of the distribution is outside its range.")
    if law.draw is None:
        drawn = _quantiles(law, at, generator.random(count))
    else:
        try:
            arguments = at([*law.coordinates.values(), *law.extra])
            drawn = np.asarray(law.draw(generator, *arguments), float)
        except ValueError:
            raise invalid from None
    if np.isnan(drawn).any():
        raise invalid
    return drawn


@np.errstate(invalid="ignore")
def _quantiles(law: Law, at: _Evaluator, levels: Array) -> Array:
    """Invert the distribution function: step outwards until each level is enclosed, then halve."""
    unnormalised = integral(law.log_density, (symbol(LOW), symbol(HIGH)), law.hints, law.discrete)
    log_mass = law.filled([unnormalised - law.log_total])

    def mass(low: Array, high: Array) -> Array:
        return np.exp(at(log_mass, **{LOW: low, HIGH: high})[0])

    # Each quantile lies in (low, high], at whose ends the distribution function is below and above.
    low, high = at(law.filled(law.clipped(-math.inf, math.inf)))
    below, above = np.zeros(len(levels)), np.ones(len(levels))
    (centre,) = at(law.filled(law.hints[:1]))
    point = np.clip(centre, low, high)
    step = 1.0
    for _ in range(_MOST_STEPS):
        if law.discrete:
            point = np.floor(point)
            active = high - low > 1
        else:
            active = (above - below > _RESOLUTION) | np.isinf(high - low)
        if not active.any() or np.isnan(below + above).any():
            break
        # The mass is taken between the point and a finite end. A finished row gets no interval.
        from_low = np.isfinite(low) | np.isinf(high)
        first = np.where(from_low, low, point)
        last = np.where(from_low, point, high)
        part = mass(first, np.where(active, last, -np.inf))
        reached = np.where(from_low, below + part, above - part)
        passed = active & (reached > levels)
        short = active & ~passed
        low, below = np.where(short, point, low), np.where(short, reached, below)
        high, above = np.where(passed, point, high), np.where(passed, reached, above)
        if step < _LONGEST_STEP:
            step *= 2
        outwards = [low + step, high - step]
        point = np.select([np.isinf(high), np.isinf(low)], outwards, (low + high) / 2)
    if law.discrete:
        return np.where(np.isfinite(below), high, np.nan)
    return low + (high - low) * (levels - below) / (above - below)
