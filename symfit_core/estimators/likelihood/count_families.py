"""The named distributions of counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symfit_core.compiler.integrals import Y
from symfit_core.estimators.likelihood.law import HUGE_SHAPE, A, B, Edge, Law, Limit, Trend, named
from symfit_core.estimators.likelihood.logarithms import (
    cancelled,
    complement,
    log_odds,
    log_of,
    log_one_minus_exp,
    log_rising,
    softplus,
    softplus_excess,
)
from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, select, terms_of
from symfit_core.graph.operations import call

# A mixture takes a probability above this to have run off to 1.
_CERTAIN = 1 - 1e-12
# Past a log-odds or a log-mean of this size, the rarer outcome has a chance below 1 in 3 million.
_SATURATED = 15
# Where r is so many times the mean, no sample tells a negative binomial from a Poisson.
_AS_IF_POISSON = 1e5
# A first guess of a probability stays so far from 0 and 1.
_MARGIN = 1e-3
_NO_COUNTS = "a mean goes to 0, where all counts are 0"
_SEPARATION = "some fitted probabilities are 0 or 1 (separation)"
_SANDWICH = 'or pass covariance="sandwich". A term missing from the model has the same effect.'
_FOR_POISSON = f"For a mean m, write NegativeBinomial(r, r/(r + m)), {_SANDWICH}"
_FOR_BINOMIAL = f"For a probability p, write BetaBinomial(n, c*p, c*(1 - p)), {_SANDWICH}"


def _relative_entropy(count: Node, expected: Node) -> Node:
    return call("mul0", count, call("log", count / expected))


def _reaches_edges(coordinate: Node) -> bool:
    """Whether a coordinate can be infinite at finite parameters, as no link function prevents."""
    return any(term.op == "log" for _, term in terms_of(coordinate))


def _edges(coordinate: Node, *edges: Edge) -> tuple[Edge, ...]:
    """A family's edges; none if a link function keeps them out of reach."""
    return edges if _reaches_edges(coordinate) else ()


def _barrier(coordinate: Node, log_distance: Node) -> Node:
    """The barrier at an edge of the family; 0 if a link function keeps that edge out of reach.

    A row that lies on the edge whatever the parameters is left there.
    """
    if not _reaches_edges(coordinate):
        return ZERO
    return select(log_distance.equals(-math.inf), 0, log_distance)


def _counts(log_density: Node, coordinates: dict[str, Node], mean: Node, variance: Node) -> Law:
    """A law on the whole numbers from 0."""
    return Law(
        log_density,
        coordinates,
        support=(ZERO, INFINITY),
        closed=True,
        discrete=True,
        hints=(mean, ONE),
        mean=mean,
        variance=variance,
    )


def _expit(x: Node) -> Node:
    return 1 / (1 + call("exp", -x))


def _binomial(n: Node, p: Node) -> Law:
    # A is the log-odds.
    small = call("exp", select(A > 0, -A, A))
    mean = n * _expit(A)
    variance = n * small / (1 + small) ** 2
    log_density = call("mul0", select(A > 0, Y - n, Y), A) - n * softplus_excess(A)
    if n is not ONE:
        ways = call("loggamma", n + 1) - call("loggamma", Y + 1) - call("loggamma", n - Y + 1)
        log_density += ways
    return replace(
        _counts(log_density, named(log_odds(p)), mean, variance),
        support=(ZERO, n),
        information=[[variance]],
        canonical=True,
        deviance=2 * (_relative_entropy(Y, mean) + _relative_entropy(n - Y, n * _expit(-A))),
        trend=Trend(p, Y / call("max", n, 1)),
        guesses=[(p, lambda m: min(max(m.mean, _MARGIN), 1 - _MARGIN))],
        limits=[Limit(abs(A) > _SATURATED, _SEPARATION)],
        barrier=_barrier(log_odds(p), -softplus(A) - softplus(-A)),
        edges=_edges(
            log_odds(p),
            Edge(A.equals(-math.inf), n * call("log1p", -p)),
            Edge(A.equals(math.inf), n * call("log", p)),
        ),
        draw=lambda g, a, n: g.binomial(n.astype(np.int64), np.exp(-np.logaddexp(0, -a))),
        extra=[n],
        overdispersion_cure="" if n is ONE else _FOR_BINOMIAL,
        ceilings=[(p, _CERTAIN)],
    )


def _poisson(rate: Node) -> Law:
    # A is the logarithm of the mean.
    mean = call("exp", A)
    log_power = select(A.equals(-math.inf) & Y.equals(0), 0, Y * A)
    return replace(
        _counts(log_power - mean - call("loggamma", Y + 1), named(log_of(rate)), mean, mean),
        information=[[mean]],
        canonical=True,
        deviance=2 * (_relative_entropy(Y, mean) - (Y - mean)),
        trend=Trend(rate),
        guesses=[(rate, lambda m: m.mean or 0.1)],
        limits=[Limit(A < -_SATURATED, _NO_COUNTS)],
        barrier=_barrier(log_of(rate), A),
        edges=_edges(log_of(rate), Edge(A.equals(-math.inf), -rate)),
        draw=lambda g, a: g.poisson(np.exp(a)),
        overdispersion_cure=_FOR_POISSON,
    )


def _negative_binomial(r: Node, p: Node) -> Law:
    # In r and the logarithm of the mean, which are orthogonal and have a limit as r grows.
    mean = call("exp", B)
    spread = call("log1p", mean / A)
    expected = cancelled(r * complement(p) / p)
    log_density = log_rising(A, Y) + call("mul0", Y, B) - (A + Y) * spread - call("loggamma", Y + 1)
    to_poisson = "the distribution tends to a Poisson, for want of overdispersion"
    return replace(
        _counts(log_density, named(r, log_of(expected)), mean, mean + mean * mean / A),
        information=[[0.5 * (mean / (A * (A + mean))) ** 2], [0, mean * A / (A + mean)]],
        information_is_exact=False,
        deviance=2 * (_relative_entropy(Y, mean) - (Y + A) * (call("log1p", Y / A) - spread)),
        trend=Trend(expected),
        guesses=[
            (r, lambda m: (m.mean**2 + 0.01) / max(m.deviation**2 - m.mean, 0.1 * m.mean + 0.01)),
            (expected, lambda m: m.mean or 0.1),
        ],
        limits=[
            Limit(_AS_IF_POISSON * mean < A, to_poisson, r),
            Limit(B < -_SATURATED, _NO_COUNTS),
        ],
        barrier=_barrier(log_of(expected), B),
        edges=_edges(log_of(expected), Edge(B.equals(-math.inf), -r * call("log1p", expected / r))),
        draw=lambda g, a, b: g.negative_binomial(a, a / (a + np.exp(b))),
        powers=[(r, -1)],
        ceilings=[(r, HUGE_SHAPE)],
    )


def _geometric(p: Node) -> Law:
    # A is the log-odds.
    mean = 1 + call("exp", -A)
    above = -Y * softplus(A)
    log_density = -softplus(-A) - call("mul0", Y - 1, softplus(A))
    return replace(
        _counts(log_density, named(log_odds(p)), mean, mean * call("exp", -A)),
        support=(ONE, INFINITY),
        tails=(log_one_minus_exp(above), above),
        information=[[_expit(-A)]],
        deviance=2 * (_relative_entropy(Y - 1, call("exp", -A)) - _relative_entropy(Y, mean)),
        trend=Trend(1 / p),
        guesses=[(p, lambda m: min(1 / m.mean, 1 - _MARGIN))],
        limits=[Limit(A > _SATURATED, "a probability goes to 1, where all counts are 1")],
        barrier=_barrier(log_odds(p), -softplus(A)),
        edges=_edges(log_odds(p), Edge(A.equals(math.inf), call("log", p))),
        draw=lambda g, a: g.geometric(np.exp(-np.logaddexp(0, -a))),
        powers=[(p, -1)],
        ceilings=[(p, _CERTAIN)],
    )


COUNT_FAMILIES: dict[str, Callable[..., Law]] = {
    "Bernoulli": lambda p: _binomial(ONE, p),
    "Binomial": _binomial,
    "Poisson": _poisson,
    "NegativeBinomial": _negative_binomial,
    "Geometric": _geometric,
}
