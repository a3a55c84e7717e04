"""New responses from a distribution at given parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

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


def draws(
    definition: LikelihoodDefinition,
    k: int,
    inputs: dict[str, Any],
    count: int,
    generator: np.random.Generator,
) -> dict[str, Array]:
    """New values of a distribution's responses, given the value of each of its symbols."""
    drawn: dict[str, Array] = {}

    def at(nodes: Sequence[Node], **columns: Array) -> Array:
        return definition.stored(nodes, inputs | drawn | columns, count)

    for law in (laws := definition.stable_laws[k]):
        name = definition.responses[k] if len(laws) == 1 else str(law.response.value)
        drawn[name] = _draw(law, at, generator, count)
    return drawn


def _draw(law: Law, at: Callable[..., Array], generator: np.random.Generator, count: int) -> Array:
    invalid = DataError("At these values an argument of the distribution is outside its range.")
    if law.draw is None:
        drawn = _quantiles(law, at, generator.random(count))
    else:
        try:
            drawn = np.asarray(
                law.draw(generator, *at([*law.coordinates.values(), *law.extra])), float
            )
        except ValueError:
            raise invalid from None
    if np.isnan(drawn).any():
        raise invalid
    return drawn


def _quantiles(law: Law, at: Callable[..., Array], levels: Array) -> Array:
    """Invert the distribution function: step outwards until each level is enclosed, then halve."""
    log_mass = law.filled(
        [
            integral(law.log_density, (symbol(LOW), symbol(HIGH)), law.hints, law.discrete)
            - law.log_total
        ]
    )

    def mass(low: Array, high: Array) -> Array:
        return np.exp(at(log_mass, **{LOW: low, HIGH: high})[0])

    low, high = (np.array(limit) for limit in at(law.filled(law.clipped(-math.inf, math.inf))))
    point, reach = np.clip(at(law.filled(law.hints[:1]))[0], low, high), np.ones(len(levels))
    below, above = np.zeros(len(levels)), np.ones(len(levels))
    for _ in range(2200):
        point = np.floor(point) if law.discrete else point
        active = (
            (high - low > 1)
            if law.discrete
            else (above - below > _RESOLUTION) | np.isinf(high - low)
        )
        if not active.any() or np.isnan(below + above).any():
            break
        from_low = np.isfinite(low) | np.isinf(high)
        part = mass(
            np.where(from_low, low, point),
            np.where(active, np.where(from_low, point, high), -np.inf),
        )
        reached = np.where(from_low, below + part, above - part)
        right, left = active & ~(reached > levels), active & (reached > levels)
        low, below = np.where(right, point, low), np.where(right, reached, below)
        high, above = np.where(left, point, high), np.where(left, reached, above)
        reach *= 2 if reach[0] < 1e300 else 1
        with np.errstate(invalid="ignore"):
            point = np.where(
                np.isinf(high), low + reach, np.where(np.isinf(low), high - reach, (low + high) / 2)
            )
    with np.errstate(invalid="ignore"):
        return (
            high + 0 * below
            if law.discrete
            else low + (high - low) * (levels - below) / (above - below)
        )
