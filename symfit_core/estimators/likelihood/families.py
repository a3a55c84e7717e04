"""The named distributions. Each is a function from its arguments to a `Law`.

The arguments are those of sympy.stats, in its order. `language/distributions.py` names them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from symfit_core.compiler.integrals import Y
from symfit_core.estimators.likelihood.count_families import COUNT_FAMILIES
from symfit_core.estimators.likelihood.law import (
    HUGE_SHAPE,
    A,
    B,
    C,
    Law,
    Limit,
    LocationScale,
    Moments,
    Trend,
    named,
)
from symfit_core.estimators.likelihood.logarithms import (
    HALF_LOG_TWO_PI,
    cancelled,
    log_of,
    log_one_minus_exp,
    log_rising,
    softplus,
    softplus_excess,
    stirling_error,
)
from symfit_core.graph.node import INFINITY, NAN, ONE, ZERO, Node, select, symbol
from symfit_core.graph.operations import call, substitute
from symfit_core.problem.constants import ROUNDING_WIDTH

# While a fit closes in on a kink or an edge: how far Laplace's |z| is rounded off, and the weight
# of a law's barrier.
ROUNDING = symbol(ROUNDING_WIDTH)
_POSITIVE = ZERO, INFINITY
# The Fisher information of a standard Gumbel: between location and scale, and of the scale.
_GUMBEL_CROSS = np.euler_gamma - 1
_GUMBEL_SCALE = _GUMBEL_CROSS**2 + math.pi**2 / 6
_NO_SPREAD = "the spread goes to 0, since the model fits some rows exactly"
# Past these shapes the exact information cancels, and its asymptotic series takes over.
_STUDENT_SERIES, _GAMMA_SERIES = 300, 1e4
# Past so many degrees of freedom, no sample tells Student's distribution from a Normal.
_AS_IF_NORMAL = 1e5
# Shapes at which the relative spread, 1/sqrt(shape) or for Weibull's 1/shape, is below 1e-10.
_GAMMA_SPIKE, _WEIBULL_SPIKE = 1e20, 1e11
# A cumulative hazard H so small that the row's event was all but impossible; and such a log H.
_NO_HAZARD, _NO_LOG_HAZARD = 1e-7, -20
# Below this log H, 1 - exp(-H) is H to the last bit.
_LINEAR_LOG_HAZARD = -40


def _exp(x: Node) -> Node:
    return call("exp", x)


def _log(x: Node) -> Node:
    return call("log", x)


def _trigamma(x: Node) -> Node:
    return call("polygamma", 1, x)


# In a location-scale family, A is the location and B the logarithm of the scale.
_SCALE = _exp(B)
_Z = (Y - A) * (1 / _SCALE)


def _located(family: LocationScale, shape: Node, constant: Node | float) -> Law:
    """A law of Z = (Y - location)/scale, whose log-density is `shape` + `constant` in Z.

    `shape` must be 0 at the mode Z = 0, so that it gives the deviance.
    """
    location, scale = family.location, family.scale
    return Law(
        shape - B + constant,
        named(location, log_of(scale)),
        location_scale=family,
        hints=(A, 4 * _SCALE),
        mean=A,
        deviance=-2 * shape,
        trend=Trend(location),
        guesses=[(location, lambda m: m.median), (scale, lambda m: m.quartile)],
        scale=scale,
    )


def _symmetric(log_below: Callable[[Node], Node]) -> tuple[Node, Node]:
    """Both log-tails of a symmetric law, from the lower one as a function of Z."""
    return log_below(_Z), log_below(-_Z)


def _log_normal_tail(z: Node) -> Node:
    u = -math.sqrt(0.5) * z
    return select(
        u > 0, _log(0.5 * call("erfcx", u)) - u * u, call("log1p", -0.5 * call("erfc", -u))
    )


def _normal(mean: Node, std: Node) -> Law:
    return replace(
        _located(LocationScale(mean, std, _normal), -0.5 * (_Z * _Z), -HALF_LOG_TWO_PI),
        tails=_symmetric(_log_normal_tail),
        information=[[1 / _SCALE**2], [0, 2]],
        variance=_SCALE**2,
        deviance=(Y - A) ** 2,
        guesses=[(mean, lambda m: m.mean), (std, lambda m: m.deviation)],
        draw=lambda g, a, b: g.normal(a, np.exp(b)),
        powers=[(std, 2)],
    )


def _log_normal(mean: Node, std: Node) -> Law:
    normal = _normal(mean, std)
    assert normal.tails and normal.deviance
    density, deviance, *tails = substitute(
        [normal.log_density, normal.deviance, *normal.tails], {Y: _log(Y)}
    )
    average = _exp(A + 0.5 * _SCALE**2)
    return replace(
        normal,
        log_density=density - _log(Y),
        location_scale=None,
        support=_POSITIVE,
        tails=(tails[0], tails[1]),
        hints=(_exp(A), _exp(A) * _SCALE),
        mean=average,
        variance=call("expm1", _SCALE**2) * average**2,
        deviance=deviance,
        trend=Trend(mean, _log(Y)),
        draw=lambda g, a, b: g.lognormal(a, np.exp(b)),
    )


def _student_t(nu: Node, location: Node = ZERO, scale: Node = ONE) -> Law:
    law = _located(
        LocationScale(location, scale, partial(_student_t, nu)),
        -0.5 * (C + 1) * call("log1p", _Z * _Z / C),
        log_rising(C / 2, 0.5) - HALF_LOG_TWO_PI,
    )
    # The information on the degrees of freedom.
    trigammas = _trigamma(C / 2) - _trigamma((C + 1) / 2)
    exact = 0.25 * trigammas - (C + 5) / (2 * C * (C + 1) * (C + 3))
    series = (3.5 + (-13 + (39.5 - 119 / C) / C) / C) / C**4
    to_normal = "the degrees of freedom grow without limit, towards a Normal"
    return replace(
        law,
        coordinates=named(location, log_of(scale), nu),
        information=[
            [(C + 1) / ((C + 3) * _SCALE**2)],
            [0, 2 * C / (C + 3)],
            [0, -2 / ((C + 1) * (C + 3)), select(C > _STUDENT_SERIES, series, exact)],
        ],
        variance=select(C > 2, _SCALE**2 * C / (C - 2), NAN),
        guesses=[*law.guesses, (nu, lambda m: 4.0)],
        limits=[Limit(C > _AS_IF_NORMAL, to_normal, nu)],
        draw=lambda g, a, b, c: a + np.exp(b) * g.standard_t(c),
        powers=[(nu, -1)],
        ceilings=[(nu, HUGE_SHAPE)],
    )


def _cauchy(x0: Node, gamma: Node) -> Law:
    return replace(
        _located(LocationScale(x0, gamma, _cauchy), -call("log1p", _Z * _Z), -math.log(math.pi)),
        tails=_symmetric(lambda z: _log(call("atan2", 1, -z) / math.pi)),
        information=[[0.5 / _SCALE**2], [0, 0.5]],
        variance=NAN,
        draw=lambda g, a, b: a + np.exp(b) * g.standard_cauchy(len(a)),
    )


def _laplace(mu: Node, b: Node) -> Law:
    size = select(ROUNDING > 0, call("sqrt", _Z * _Z + ROUNDING * ROUNDING), abs(_Z))
    return replace(
        _located(LocationScale(mu, b, _laplace), -size, -math.log(2)),
        tails=_symmetric(lambda z: select(z < 0, z - math.log(2), call("log1p", -0.5 * _exp(-z)))),
        # While the corner is round, its own curvature makes scoring as quick as Newton's method.
        information=[[select(ROUNDING > 0, ROUNDING**2 / size**3, 1) / _SCALE**2], [0, 1]],
        variance=2 * _SCALE**2,
        draw=lambda g, a, b: g.laplace(a, np.exp(b)),
    )


def _logistic(mu: Node, s: Node) -> Law:
    shape = select(_Z > 0, -_Z, _Z) - 2 * softplus_excess(_Z) + math.log(4)
    return replace(
        _located(LocationScale(mu, s, _logistic), shape, -math.log(4)),
        tails=_symmetric(lambda z: -softplus(-z)),
        information=[[1 / (3 * _SCALE**2)], [0, (math.pi**2 + 3) / 9]],
        variance=math.pi**2 / 3 * _SCALE**2,
        draw=lambda g, a, b: g.logistic(a, np.exp(b)),
    )


def _hazard_tails(log_hazard: Node) -> tuple[Node, Node]:
    """log(1 - exp(-H)) and -H, for a cumulative hazard H that may underflow."""
    hazard = _exp(log_hazard)
    below = select(log_hazard < _LINEAR_LOG_HAZARD, log_hazard, log_one_minus_exp(-hazard))
    return below, -hazard


def _gumbel(beta: Node, mu: Node) -> Law:
    family = LocationScale(mu, beta, lambda mu, beta: _gumbel(beta, mu), is_symmetric=False)
    return replace(
        _located(family, 1 - _Z - _exp(-_Z), -1),
        tails=_hazard_tails(-_Z)[::-1],
        information=[[1 / _SCALE**2], [_GUMBEL_CROSS / _SCALE, _GUMBEL_SCALE]],
        mean=A + np.euler_gamma * _SCALE,
        variance=math.pi**2 / 6 * _SCALE**2,
        guesses=[(mu, lambda m: m.mean - 0.45 * m.deviation), (beta, lambda m: m.deviation)],
        draw=lambda g, a, b: g.gumbel(a, np.exp(b)),
    )


def _exponential(rate: Node) -> Law:
    # The coordinate is the logarithm only if that undoes an exponential: otherwise it would cancel.
    linked = log_of(rate).op != "log"
    log_rate = A if linked else _log(A)
    plain = _exp(A) if linked else A
    events = plain * Y
    return Law(
        log_rate - events,
        named(log_of(rate) if linked else rate),
        support=_POSITIVE,
        closed=True,
        tails=(log_one_minus_exp(-events), select(plain > 0, -events, NAN)),
        hints=(ZERO, 1 / plain),
        information=[[1 if linked else 1 / (A * A)]],
        mean=1 / plain,
        variance=1 / (plain * plain),
        deviance=2 * (events - 1 - _log(events)),
        trend=Trend(1 / rate),
        guesses=[(rate, lambda m: 1 / (m.mean or 1))],
        limits=[Limit(events < _NO_HAZARD, "a rate goes to 0, where every row is censored")],
        barrier=ZERO if linked else log_rate,
        draw=lambda g, a: g.exponential(np.exp(-a) if linked else 1 / a),
        powers=[(rate, -1)],
    )


def _gamma(k: Node, theta: Node) -> Law:
    # In the shape and the logarithm of the mean, which are orthogonal.
    log_ratio = _log(Y) - B
    excess = call("expm1", log_ratio) - log_ratio
    mean = cancelled(k * theta)
    of_shape = select(A > _GAMMA_SERIES, (0.5 + 1 / (6 * A)) / A**2, _trigamma(A) - 1 / A)
    return Law(
        0.5 * _log(A) - stirling_error(A) - A * excess - _log(Y) - HALF_LOG_TWO_PI,
        named(k, log_of(mean)),
        support=_POSITIVE,
        hints=(_exp(B), 4 * _exp(B) / call("sqrt", A)),
        information=[[of_shape], [0, A]],
        mean=_exp(B),
        variance=_exp(2 * B) / A,
        deviance=2 * excess,
        trend=Trend(mean),
        guesses=[(k, lambda m: (m.mean / m.deviation) ** 2), (mean, lambda m: m.mean)],
        limits=[Limit(A > _GAMMA_SPIKE, _NO_SPREAD, k)],
        draw=lambda g, a, b: g.gamma(a, np.exp(b) / a),
    )


def _weibull(scale: Node, shape: Node) -> Law:
    log_hazard = B * (_log(Y) - A)
    first, second = (call("gamma", 1 + power / B) for power in (1, 2))
    all_censored = "a scale grows without limit, where every row is censored"
    return Law(
        _log(B) + log_hazard - _exp(log_hazard) - _log(Y),
        named(log_of(scale), shape),
        support=_POSITIVE,
        tails=_hazard_tails(log_hazard),
        hints=(_exp(A), _exp(A) / B),
        information=[[B * B], [_GUMBEL_CROSS, _GUMBEL_SCALE / (B * B)]],
        mean=_exp(A) * first,
        variance=_exp(2 * A) * (second - first * first),
        deviance=2 * (call("expm1", log_hazard) - log_hazard),
        trend=Trend(scale),
        guesses=[(shape, lambda m: m.mean / m.deviation), (scale, lambda m: m.mean)],
        limits=[
            Limit(B > _WEIBULL_SPIKE, _NO_SPREAD, shape),
            Limit(log_hazard < _NO_LOG_HAZARD, all_censored),
        ],
        draw=lambda g, a, b: np.exp(a) * g.weibull(b),
    )


def _beta(alpha: Node, beta: Node) -> Law:
    both = A + B
    share = A / both

    def size(m: Moments) -> float:
        """The sum of the shapes, by the method of moments."""
        return max(m.mean * (1 - m.mean) / m.deviation**2 - 1, 0.1)

    body = A * (_log(Y) - _log(share)) + B * (call("log1p", -Y) - _log(B / both))
    errors = stirling_error(both) - stirling_error(A) - stirling_error(B)
    variance = share * B / (both * (both + 1))
    return Law(
        body + 0.5 * _log(share * B) + errors - _log(Y) - call("log1p", -Y) - HALF_LOG_TWO_PI,
        named(alpha, beta),
        support=(ZERO, ONE),
        hints=(share, 4 * call("sqrt", variance)),
        information=[
            [_trigamma(A) - _trigamma(both)],
            [-_trigamma(both), _trigamma(B) - _trigamma(both)],
        ],
        mean=share,
        variance=variance,
        guesses=[(alpha, lambda m: m.mean * size(m)), (beta, lambda m: (1 - m.mean) * size(m))],
        limits=[Limit(both > _GAMMA_SPIKE, _NO_SPREAD, alpha + beta)],
        draw=lambda g, a, b: g.beta(a, b),
    )


def _pareto(xm: Node, alpha: Node) -> Law:
    above = -B * call("max", _log(Y / A), 0)
    return Law(
        _log(B) - B * (_log(Y) - _log(A)) - _log(Y),
        named(xm, alpha),
        support=(xm, INFINITY),
        moving_ends=(A, INFINITY),
        closed=True,
        tails=(log_one_minus_exp(above), above),
        hints=(A, A / B),
        information=[[(B / A) ** 2], [0, 1 / (B * B)]],
        mean=select(B > 1, A * B / (B - 1), NAN),
        variance=select(B > 2, A * A * B / ((B - 1) ** 2 * (B - 2)), NAN),
        guesses=[(xm, lambda m: 0.99 * m.least), (alpha, lambda m: 1.0)],
        draw=lambda g, a, b: a * (1 + g.pareto(b)),
    )


def _point_mass(value: Node) -> Law:
    return Law(
        ZERO,
        support=(value, value),
        closed=True,
        tails=(select(value <= Y, 0, -math.inf), select(value > Y, 0, -math.inf)),
        mean=value,
        variance=ZERO,
        draw=lambda g, place: place,
        extra=[value],
    )


FAMILIES: dict[str, Callable[..., Law]] = {
    "Normal": _normal,
    "LogNormal": _log_normal,
    "StudentT": _student_t,
    "Cauchy": _cauchy,
    "Laplace": _laplace,
    "Logistic": _logistic,
    "Gumbel": _gumbel,
    "Exponential": _exponential,
    "Gamma": _gamma,
    "Weibull": _weibull,
    "Beta": _beta,
    "Pareto": _pareto,
    **COUNT_FAMILIES,
    # Only a mixture has one, where a component is written as a number.
    "PointMass": _point_mass,
}
