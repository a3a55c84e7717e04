"""The named distributions of counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symfit_core.compiler.integrals import Y
from symfit_core.estimators.likelihood.law import HUGE_SHAPE, A, B, Law, named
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

_CERTAIN = 1 - 1e-12
_NO_COUNTS = "a mean goes to 0, where all counts are 0"
_SEPARATION = "some fitted probabilities are 0 or 1 (separation)"
_SANDWICH = 'or pass covariance="sandwich". A term missing from the model has the same effect.'
_FOR_POISSON = f"For a mean m, write NegativeBinomial(r, r/(r + m)), {_SANDWICH}"
_FOR_BINOMIAL = f"For a probability p, write BetaBinomial(n, c*p, c*(1 - p)), {_SANDWICH}"


def _relative_entropy(count: Node, expected: Node) -> Node:
    return call("mul0", count, call("log", count / expected))


def _barrier(coordinate: Node, log_distance: Node) -> Node:
    """A link function keeps the edge out of reach. A row that is always on it is left there."""
    if not any(term.op == "log" for _, term in terms_of(coordinate)):
        return ZERO
    return select(log_distance.equals(-math.inf), 0, log_distance)


def _counts(
    log_density: Node, coordinates: dict[str, Node], mean: Node, variance: Node, **parts: Any
) -> Law:
    settings = {"support": (ZERO, INFINITY), "hints": (mean, ONE), **parts}
    return Law(
        log_density,
        coordinates,
        closed=True,
        discrete=True,
        mean=mean,
        variance=variance,
        **settings,
    )


def _logistic_share(x: Node) -> Node:
    return 1 / (1 + call("exp", -x))


def _binomial(n: Node, p: Node) -> Law:
    small = call("exp", select(A > 0, -A, A))
    variance, mean = n * small / (1 + small) ** 2, n * _logistic_share(A)
    ways = call("loggamma", n + 1) - call("loggamma", Y + 1) - call("loggamma", n - Y + 1)
    return _counts(
        call("mul0", select(A > 0, Y - n, Y), A)
        - n * softplus_excess(A)
        + (ZERO if n is ONE else ways),
        named(log_odds(p)),
        mean,
        variance,
        support=(ZERO, n),
        information=[[variance]],
        canonical=True,
        deviance=2
        * (_relative_entropy(Y, mean) + _relative_entropy(n - Y, n * _logistic_share(-A))),
        trend=(p, Y / call("max", n, 1)),
        guesses=[(p, lambda m: min(max(m.mean, 1e-3), 1 - 1e-3))],
        limits=[(abs(A) > 15, _SEPARATION, None)],
        barrier=_barrier(log_odds(p), -softplus(A) - softplus(-A)),
        draw=lambda g, a, n: g.binomial(n.astype(np.int64), np.exp(-np.logaddexp(0, -a))),
        extra=[n],
        overdispersion_cure="" if n is ONE else _FOR_BINOMIAL,
        ceilings=[(p, _CERTAIN)],
    )


def _poisson(rate: Node) -> Law:
    mean = call("exp", A)
    return _counts(
        select(A.equals(-math.inf) & Y.equals(0), 0, Y * A) - mean - call("loggamma", Y + 1),
        named(log_of(rate)),
        mean,
        mean,
        information=[[mean]],
        canonical=True,
        deviance=2 * (_relative_entropy(Y, mean) - (Y - mean)),
        trend=(rate, Y),
        guesses=[(rate, lambda m: m.mean or 0.1)],
        limits=[(A < -15, _NO_COUNTS, None)],
        barrier=_barrier(log_of(rate), A),
        draw=lambda g, a: g.poisson(np.exp(a)),
        overdispersion_cure=_FOR_POISSON,
    )


def _negative_binomial(r: Node, p: Node) -> Law:
    # In r and the logarithm of the mean, which are orthogonal and have a limit as r grows.
    mean = call("exp", B)
    spread = call("log1p", mean / A)
    expected = cancelled(r * complement(p) / p)
    return _counts(
        log_rising(A, Y) + call("mul0", Y, B) - (A + Y) * spread - call("loggamma", Y + 1),
        named(r, log_of(expected)),
        mean,
        mean + mean * mean / A,
        information=[[0.5 * (mean / (A * (A + mean))) ** 2], [0, mean * A / (A + mean)]],
        information_is_exact=False,
        deviance=2 * (_relative_entropy(Y, mean) - (Y + A) * (call("log1p", Y / A) - spread)),
        trend=(expected, Y),
        guesses=[
            (r, lambda m: (m.mean**2 + 0.01) / max(m.deviation**2 - m.mean, 0.1 * m.mean + 0.01)),
            (expected, lambda m: m.mean or 0.1),
        ],
        limits=[
            (1e5 * mean < A, "the distribution tends to a Poisson, for want of overdispersion", r),
            (B < -15, _NO_COUNTS, None),
        ],
        barrier=_barrier(log_of(expected), B),
        draw=lambda g, a, b: g.negative_binomial(a, a / (a + np.exp(b))),
        powers=[(r, -1)],
        ceilings=[(r, HUGE_SHAPE)],
    )


def _geometric(p: Node) -> Law:
    above, mean = -Y * softplus(A), 1 + call("exp", -A)
    return _counts(
        -softplus(-A) - call("mul0", Y - 1, softplus(A)),
        named(log_odds(p)),
        mean,
        mean * call("exp", -A),
        support=(ONE, INFINITY),
        tails=(log_one_minus_exp(above), above),
        information=[[_logistic_share(-A)]],
        deviance=2 * (_relative_entropy(Y - 1, call("exp", -A)) - _relative_entropy(Y, mean)),
        trend=(1 / p, Y),
        guesses=[(p, lambda m: min(1 / m.mean, 1 - 1e-3))],
        limits=[(A > 15, "a probability goes to 1, where all counts are 1", None)],
        barrier=_barrier(log_odds(p), -softplus(A)),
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
