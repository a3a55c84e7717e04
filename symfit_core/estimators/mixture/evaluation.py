"""What a mixture says of each row: the derivatives of its log-density, its moments, new draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np

from symfit_core.estimators.evaluation.simulation import column_of, draws
from symfit_core.estimators.evaluation.values import Evaluation, Values
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.mixture.component import ComponentLikelihood
from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.objective import posterior_of
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.graph.node import ZERO, Node
from symfit_core.graph.operations import substitute
from symfit_core.problem import read_rows
from symfit_core.problem.dataset import Rows
from symfit_core.problem.options import DEFAULTS
from symfit_core.problem.sampling import Sampling
from symfit_core.support.data import Array, Data, name_of
from symfit_core.support.errors import ModelError


@lru_cache(maxsize=64)
def _derivatives(
    likelihood: ComponentLikelihood, order: int
) -> tuple[list[Node], list[tuple[int, int]]]:
    """A component's score and then any second derivatives, and the pairs that those belong to."""
    first, second = likelihood.term.exact_derivatives(order)
    nodes = likelihood.clipped([*first, *second.values()])
    return substitute(nodes, {ROUNDING: ZERO}), list(second)


def scores(setting: Setting, rows: Rows, theta: Array) -> Array:
    """The gradient of each row's log-density, as an array of unknowns by rows."""
    return derivatives(setting, rows, theta, 1)[1]


def derivatives(setting: Setting, rows: Rows, theta: Array, order: int) -> list[Array]:
    """Each row's log-density and its derivatives up to an order, with the rows on the last axis.

    The weights are taken as independent. The derivatives of the density, relative to itself, are
    the means of the components' own under the responsibilities.
    """
    shares, log_density = posterior_of(setting, rows, theta)
    if not order:
        return [log_density]
    size = len(theta)
    every = np.arange(rows.count) if rows.codes else slice(None)
    first = np.zeros((size, rows.count))
    second = np.zeros((size if order > 1 else 0, size, rows.count))
    for j, (component, share) in enumerate(zip(setting.components, shares, strict=True)):
        nodes, pairs = _derivatives(setting.likelihood(j), order)
        *unknowns, weight = setting.unknowns(j, rows)
        stored = component.stored(nodes, setting.inputs(j, rows, theta), rows.count)
        stored = np.where(share > 0, stored, 0)
        slopes = [*zip(unknowns, stored, strict=False), (weight, 1 / theta[weight])]
        for i, slope in slopes:
            first[i, every] += share * slope
        if order < 2:
            continue
        # The density is linear in the weight, which is the last of the slopes.
        for (i, slope), (other, other_slope) in list(product(slopes, slopes))[:-1]:
            second[i, other, every] += share * slope * other_slope
        for (a, b), entry in zip(pairs, stored[len(unknowns) :], strict=True):
            for u, v in {(a, b), (b, a)}:
                second[unknowns[u], unknowns[v], every] += share * entry
    if order < 2:
        return [log_density, first]
    return [log_density, first, second - first * first[:, None]]


def moments(setting: Setting, rows: Rows, theta: Array) -> list[tuple[Array, Array]]:
    """For each response, the mixture's mean and variance at each row."""
    weights = theta[setting.layout.weights]
    parts = np.array([_component_moments(setting, j, rows, theta) for j in range(len(weights))])
    means, variances = parts[:, 0::2], parts[:, 1::2]
    with np.errstate(invalid="ignore"):
        mean = np.tensordot(weights, means, 1)
        variance = np.tensordot(weights, variances + (means - mean) ** 2, 1)
    return [
        (np.full(rows.count, m), np.full(rows.count, v))
        for m, v in zip(mean, variance, strict=True)
    ]


def _component_moments(setting: Setting, j: int, rows: Rows, theta: Array) -> Array:
    """The mean and the variance of each response in turn: at each row, or once for all rows."""
    if setting.is_closed:
        means, covariance = setting.normal(j, theta)
        return np.column_stack([means, covariance.diagonal()]).reshape(-1, 1)
    nodes = [node for pair in setting.likelihood(j).marginal_moments for node in pair]
    return setting.components[j].stored(nodes, setting.inputs(j, rows, theta), rows.count)


def _read(
    definition: MixtureDefinition, data: Data, values: Values, columns: Sequence[Sequence[str]]
) -> tuple[Setting, Rows, Array]:
    """Read some columns and a point. Its weights tell which of the model's k is meant."""
    dataset = read_rows.read(definition, data, DEFAULTS, columns)
    k = definition.counts[0]
    if values is not None and hasattr(values, "items"):
        values = {name_of(name): value for name, value in values.items()}
        named = sum(name.startswith(f"{WEIGHT}[") for name in values)
        count = named or np.asarray(values.get(WEIGHT)).size
        k = count if count in definition.counts else k
    layout = MixtureLayout(definition, k, dataset.labels)
    theta = layout.point(values)
    infinite = np.full(layout.size, np.inf)
    setting = Setting(layout, Sampling(), -infinite, infinite)
    if setting.is_closed and not setting.is_positive(theta):
        raise ModelError(
            "In values, a spread is not positive, or a covariance not positive definite."
        )
    return setting, dataset.rows[0], theta


def evaluate(definition: MixtureDefinition, data: Data, values: Values, order: int) -> Evaluation:
    """Each row's log-density with its derivatives up to an order; NaN in an incomplete row."""
    setting, rows, theta = _read(definition, data, values, definition.columns)
    setting = replace(setting, may_be_closed=not order)
    complete = np.flatnonzero(~rows.lacking(rows.columns))
    known = rows.take(complete)
    known.check_finite()
    parts = []
    for found in derivatives(setting, known, theta, order):
        parts.append(np.full((rows.count, *found.shape[:-1]), np.nan))
        parts[-1][complete] = found.T
    return Evaluation(tuple(setting.layout.index), *parts)


def simulate(
    definition: MixtureDefinition, data: Data, values: Values, generator: np.random.Generator
) -> dict[str, Array]:
    """A new value of each response for each row of the data."""
    setting, rows, theta = _read(definition, data, values, definition.statement_predictors)
    rows.check_finite()
    drawn = draw(setting, rows, theta, generator)
    return dict(zip(map(column_of, definition.laws[0]), drawn, strict=True))


def draw(setting: Setting, rows: Rows, theta: Array, generator: np.random.Generator) -> Array:
    """New values of the responses, as an array of responses by rows."""
    weights = theta[setting.layout.weights]
    labels = generator.choice(len(weights), rows.count, p=weights / weights.sum())
    drawn = np.empty((len(setting.definition.laws[0]), rows.count))
    for j in np.unique(labels).tolist():
        chosen = np.flatnonzero(labels == j)
        if setting.is_closed:
            means, covariance = setting.normal(j, theta)
            noise = generator.standard_normal((len(means), len(chosen)))
            drawn[:, chosen] = means[:, None] + np.linalg.cholesky(covariance) @ noise
        else:
            inputs = setting.inputs(j, rows.take(chosen), theta)
            by_name = draws(setting.components[j], 0, inputs, len(chosen), generator)
            drawn[:, chosen] = list(by_name.values())
    return drawn
