"""What a mixture says of each row: the derivatives of its log-density, its moments, new draws."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.estimators.evaluation.simulation import draws
from symfit_core.estimators.evaluation.values import Evaluation
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.objective import Setting, posterior_of
from symfit_core.estimators.mixture.programs import ComponentTerm
from symfit_core.graph.node import ZERO, Node
from symfit_core.graph.operations import substitute
from symfit_core.problem import dataset as datasets
from symfit_core.problem.dataset import Rows
from symfit_core.problem.options import DEFAULTS
from symfit_core.problem.sampling import Sampling
from symfit_core.support.data import Array, name_of
from symfit_core.support.errors import ModelError


@lru_cache(maxsize=64)
def _derivatives(term: ComponentTerm, order: int) -> tuple[list[Node], list[tuple[int, int]]]:
    second = term.summand.hessian() if order > 1 else {}
    return substitute(
        term.clipped([*term.summand.score, *second.values()]), {ROUNDING: ZERO}
    ), list(second)


def scores(setting: Setting, rows: Rows, theta: Array) -> Array:
    """The derivatives of each row's log-density, an unknown to a row."""
    return derivatives(setting, rows, theta, 1)[1]


def derivatives(setting: Setting, rows: Rows, theta: Array, order: int) -> list[Array]:
    """Each row's log-density and its derivatives, with the weights taken as independent."""
    *shares, value = posterior_of(setting, rows, theta)
    if not order:
        return [value]
    size, every = len(theta), np.arange(rows.count) if rows.codes else slice(None)
    first, second = np.zeros((size, rows.count)), np.zeros((size * (order > 1), size, rows.count))
    for j, component in enumerate(setting.definition.components(setting.layout.k)):
        nodes, pairs = _derivatives(setting.term(j), order)
        *unknowns, weight = setting.unknowns(j, rows)
        stored = component.stored(nodes, setting.inputs(j, rows, theta), rows.count)
        stored = np.where(shares[j] > 0, stored, 0)
        slopes = list(
            zip([*unknowns, weight], [*stored[: len(unknowns)], 1 / theta[weight]], strict=True)
        )
        for i, slope in slopes:
            first[i, every] += shares[j] * slope
            for other, product in slopes if order > 1 else ():
                if i is not weight or other is not weight:
                    second[i, other, every] += shares[j] * slope * product
        for (a, b), entry in zip(pairs, stored[len(unknowns) :], strict=True):
            for u, v in {(a, b), (b, a)}:
                second[unknowns[u], unknowns[v], every] += shares[j] * entry
    return [value, first, *([second - first * first[:, None]] if order > 1 else [])]


def moments(setting: Setting, rows: Rows, theta: Array) -> list[tuple[Array, Array]]:
    """For each response, the mixture's mean and variance at each row."""
    weights, parts = theta[setting.layout.weights], []
    for j, component in enumerate(
        setting.definition.components(setting.layout.k) if not setting.is_closed else ()
    ):
        nodes = [node for pair in marginal_moments(setting.term(j)) for node in pair]
        parts.append(component.stored(nodes, setting.inputs(j, rows, theta), rows.count))
    for j in range(setting.layout.k * setting.is_closed):
        means, covariance = setting.normal(j, theta)
        parts.append(np.column_stack([means, covariance.diagonal()]).reshape(-1, 1))
    means, variances = np.array(parts)[:, 0::2], np.array(parts)[:, 1::2]
    mean = np.tensordot(weights, means, 1)
    variance = np.tensordot(weights, variances + (means - mean) ** 2, 1)
    return [
        (np.full(rows.count, m), np.full(rows.count, v))
        for m, v in zip(mean, variance, strict=True)
    ]


def marginal_moments(term: ComponentTerm) -> list[tuple[Node, Node]]:
    """A component's mean and variance of each response, whatever the other responses are."""
    laws = term.summand.laws
    if len(laws) == 1:
        return term.summand.moments
    return [(law.guesses[0][0], law.guesses[1][0]) for law in laws]


def _at(
    definition: MixtureDefinition, data: Any, values: Any, columns: Any
) -> tuple[Setting, Rows, Array]:
    """The number of components is that of the weights among the values."""
    dataset, k = datasets.read(definition, data, DEFAULTS, columns), definition.counts[0]
    if hasattr(values, "items"):
        values = {name_of(name): value for name, value in values.items()}
        named = sum(name.startswith(f"{WEIGHT}[") for name in values) or np.size(values.get(WEIGHT))
        k = named if named in definition.counts else k
    layout = MixtureLayout(definition, k, dataset.labels)
    theta = layout.point(values)
    infinite = np.full(layout.size, np.inf)
    setting = Setting(layout, Sampling(), -infinite, infinite)
    if setting.is_closed and not setting.is_positive(theta):
        raise ModelError(
            "In values, a spread is not positive, or a covariance not positive definite."
        )
    return setting, dataset.rows[0], theta


def evaluate(definition: MixtureDefinition, data: Any, values: Any, order: int) -> Evaluation:
    """See `Model.evaluate`."""
    setting, rows, theta = _at(definition, data, values, definition.columns)
    setting.is_closed &= not order
    complete = np.flatnonzero(~rows.lacking(rows.columns))
    (known := rows.take(complete)).check_finite()
    parts = []
    for found in derivatives(setting, known, theta, order):
        parts.append(np.full((rows.count, *found.shape[:-1]), np.nan))
        parts[-1][complete] = found.T
    return Evaluation(tuple(setting.layout.index), *parts)


def simulate(
    definition: MixtureDefinition, data: Any, values: Any, generator: np.random.Generator
) -> dict[str, Array]:
    """See `Model.simulate`."""
    setting, rows, theta = _at(definition, data, values, definition.statement_predictors)
    rows.check_finite()
    drawn = draw(setting, rows, theta, generator)
    names = [str(law.response.value) for law in definition.laws[0]]
    return dict(zip(names, drawn, strict=True))


def draw(setting: Setting, rows: Rows, theta: Array, generator: np.random.Generator) -> Array:
    """New values of each response."""
    definition, weights = setting.definition, theta[setting.layout.weights]
    labels = generator.choice(len(weights), rows.count, p=weights / weights.sum())
    drawn = np.empty((len(definition.laws[0]), rows.count))
    for j in np.unique(labels).tolist():
        own = rows.take(mine := np.flatnonzero(labels == j))
        if setting.is_closed:
            means, covariance = setting.normal(j, theta)
            noise = np.linalg.cholesky(covariance) @ generator.standard_normal(
                (len(means), own.count)
            )
            drawn[:, mine] = means[:, None] + noise
        else:
            component = definition.components(setting.layout.k)[j]
            drawn[:, mine] = list(
                draws(component, 0, setting.inputs(j, own, theta), own.count, generator).values()
            )
    return drawn
