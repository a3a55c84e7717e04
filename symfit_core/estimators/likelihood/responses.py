"""The responses of distributions: their moments and distribution functions, and new draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from symfit_core.compiler.integrals import Y, integral
from symfit_core.estimators.calibration import normal_errors
from symfit_core.estimators.curves import AT, Part, Response, places_in
from symfit_core.estimators.evaluation.simulation import draws
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.families import FAMILIES, ROUNDING
from symfit_core.estimators.likelihood.law import Law
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import ONE, ZERO, select, symbol
from symfit_core.graph.operations import call, substitute
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import COUNTS
from symfit_core.support.data import Array


def distributed_responses(definition: LikelihoodDefinition, optimum: Optimum) -> list[Response]:
    """A response for each statement, or for each margin of a multivariate one."""
    laws = [
        (k, law)
        for k, statement in enumerate(definition.statements)
        for law in marginals(statement) or definition.stable_laws[k]
    ]
    return [
        Response(
            name=name,
            k=k,
            response=law.response,
            parts=[part_of(law)],
            places=places_in(optimum, k),
            has_distribution=True,
            trials=trials_of([law]),
        )
        for name, (k, law) in zip(optimum.response_names, laws, strict=False)
    ]


def redrawn(
    definition: LikelihoodDefinition,
    optimum: Optimum,
    k: int,
    count: int,
    generator: np.random.Generator,
) -> list[Array]:
    """For each response of statement k, `count` new sets of values at the fitted rows."""
    curve = next(curve for curve in optimum.curves.values() if curve.k == k)
    rows = optimum.dataset.rows[k]
    repeated = rows.take(np.tile(np.arange(rows.count), count))
    drawn = draws(definition, k, curve.inputs(repeated), repeated.count, generator)
    return [values.reshape(count, -1) for values in drawn.values()]


def method_of(name: str, optimum: Optimum, information: str) -> str:
    """A likelihood's method in words: how its responses were observed, and its kind of errors."""
    features = {
        "counts": any(COUNTS in rows.columns for rows in optimum.dataset.rows),
        "censoring or bins": any(one.censoring for one in optimum.sampling),
        "truncation": any(one.is_truncated for one in optimum.sampling),
        "sandwich errors": information == "sandwich",
        f"errors from the {information} information": information != "sandwich",
    }
    return f"{name}, with " + ", ".join(words for words, applies in features.items() if applies)


def trials_of(laws: Sequence[Law]) -> str | None:
    """The column that holds the number of trials of any binomial among some laws."""
    ends = (law.support[1] for law in laws if law.discrete)
    return next((end.name for end in ends if end.op == "symbol"), None)


@lru_cache(maxsize=64)
def marginals(statement: Statement) -> list[Law]:
    """The law of each response of a multivariate normal; nothing for any other statement."""
    if statement.response.op != "tuple":
        return []
    means, covariance = substitute([statement.mean], {})[0].args
    laws = []
    for i, response in enumerate(statement.response.args):
        deviation = call("sqrt", covariance.args[i].args[i])
        laws.append(replace(FAMILIES["Normal"](means.args[i], deviation), response=response))
    return laws


@lru_cache(maxsize=256)
def part_of(law: Law) -> Part:
    """A law's mean, variance and distribution function, as a part of weight 1."""
    at = call("floor", symbol(AT)) if law.discrete else symbol(AT)
    if law.tails is None:
        log_mass = integral(law.log_density, law.clipped(-math.inf, at), law.hints, law.discrete)
        log_below = log_mass - law.log_total
    else:
        log_below = substitute(law.tails[:1], {Y: at})[0]
    below = call("min", call("exp", law.filled([log_below])[0]), 1)
    low, high = law.support
    is_before_support = at < low if law.discrete else at <= low
    below = select(at >= high, 1, select(is_before_support, 0, below))
    ((mean, variance),) = LikelihoodTerm(laws=[law], free=()).moments
    mean, variance, below = substitute([mean, variance, below], {ROUNDING: ZERO})
    return Part(ONE, mean, variance, below, law.support, law.discrete, normal_errors(law))
