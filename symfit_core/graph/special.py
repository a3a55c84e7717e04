"""Special functions that scipy has no real-valued C entry for, in elementary operations."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

import numpy as np

from symfit_core.graph.node import ONE, ZERO, Node, const, horner, make, select, total

# From here on, ten terms of the asymptotic series give all the digits of erfcx's derivative.
_LARGE_ERFCX_ARGUMENT = 12
# -1/e, where the real branches of Lambert's W meet, and what the double lacks of it.
_BRANCH_POINT = -0.36787944117144233
_BRANCH_POINT_ERROR = 1.2428753672788363e-17
# Below this x, the series about the branch point is the better first guess.
_NEAR_BRANCH_POINT = -0.25
# Within this p of the branch point, that series has all digits, and an iteration would lose some.
_SERIES_IS_EXACT = 0.02
# Past this (x**2 + gamma**2)/sigma**2, the asymptotic series of a Voigt profile has all digits.
_VOIGT_WINGS = 128


@cache
def bernoulli(n: int) -> Fraction:
    """The Bernoulli number B_n."""
    if n == 0:
        return Fraction(1)
    return -sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction(0)) / (n + 1)


def stirling_coefficients(count: int) -> list[float]:
    """The coefficients of 1/x, 1/x**3 and so on in Stirling's series for loggamma(x)."""
    return [float(bernoulli(2 * k)) / (2 * k * (2 * k - 1)) for k in range(1, count + 1)]


def _double_factorial(n: int) -> int:
    return math.prod(range(n, 0, -2))


def erfcx_slope(f: Node, x: Node) -> Node:
    """The derivative of f = erfcx(x). Its two terms cancel for large x, where a series serves."""
    series = [(-1) ** k * _double_factorial(2 * k - 1) / 2**k for k in range(1, 11)]
    inverse = 1 / (x * x)
    return 2 * select(
        x > _LARGE_ERFCX_ARGUMENT,
        inverse * horner([c / math.sqrt(math.pi) for c in series], inverse),
        x * f - 1 / math.sqrt(math.pi),
    )


def polygamma(order: Node, x: Node) -> Node:
    """The polygamma function of order 1 or more, by recurrence and Euler-Maclaurin summation."""
    n = int(order.number)
    shift = 9 + n
    positive = select(x < 0, 1 - x, x)
    inverse = 1 / (positive + shift)
    series = [float(bernoulli(2 * k) * math.comb(2 * k + n - 1, 2 * k) / n) for k in range(9)]
    tail = inverse**n * (horner(series, inverse * inverse) + 0.5 * inverse)
    near = total((1 / (positive + k)) ** (n + 1) for k in reversed(range(shift)))
    value = (-1) ** (n + 1) * math.factorial(n) * (tail + near)

    # Reflection needs the n-th derivative of cot, which is a polynomial in cot.
    coefficients = np.array([0.0, 1.0])
    for _ in range(n):
        slope = coefficients[1:] * np.arange(1, len(coefficients))
        coefficients = np.convolve(slope, [-1.0, 0.0, -1.0])
    cot = 1 / make("tan", math.pi * (x - make("floor", x + 0.5)))
    reflected = (-1) ** n * value - math.pi ** (n + 1) * horner(coefficients.tolist(), cot)
    return select(x < 0, reflected, value)


def lambertw(x: Node, branch: Node) -> Node:
    """Lambert's W on the real branches 0 and -1, by Fritsch's iteration from a rough value."""
    # e*x + 1 with 1/e in two parts, since it cancels at the branch point.
    gap = math.e * ((x - _BRANCH_POINT) - _BRANCH_POINT_ERROR)
    gap = select(x.equals(_BRANCH_POINT), 0, gap)
    p = make("sqrt", 2 * gap) * (1 if branch is ZERO else -1)
    near_branch_point = horner(
        [-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505, 680863 / 43545600], p
    )
    if branch is ZERO:
        log = make("log1p", x)
        far = log * (1 - make("log1p", log) / (2 + log))
    else:
        log = make("log", -x)
        far = log - make("log", -log) * (1 - 1 / log)
    w = select(x < _NEAR_BRANCH_POINT, near_branch_point, far)
    for _ in range(2):
        z = make("log", x / w) - w
        q = 2 * (1 + w) * (1 + w + z * (2 / 3))
        w = w + w * (z / (1 + w) * (q - z) / (q - 2 * z))
    w = select(abs(p) < _SERIES_IS_EXACT, near_branch_point, w)
    if branch is ZERO:
        return select(x.equals(0) | x.equals(math.inf), x, w)
    return select(x.equals(0), -math.inf, w)


Complex = tuple[Node, Node]


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _inverse(z: Complex) -> Complex:
    scale = 1 / (z[0] * z[0] + z[1] * z[1])
    return z[0] * scale, -z[1] * scale


def _real_polynomial(coefficients: list[float], z: Complex) -> Complex:
    """A real polynomial at z, by division by the quadratic with that root: half Horner's work."""
    trace = 2 * z[0]
    norm = z[0] * z[0] + z[1] * z[1]
    high, low = ZERO, ZERO
    for coefficient in reversed(coefficients):
        high, low = trace * high + low, coefficient - norm * high
    return z[0] * high + low, z[1] * high


@cache
def _weideman_coefficients(terms: int = 40) -> tuple[float, list[float]]:
    length = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * (math.pi / (2 * terms))
    t = length * np.tan(angles / 2)
    samples = np.exp(-t * t) * (length * length + t * t) / (4 * terms)
    return length, [math.fsum(samples * np.cos(k * angles)) for k in range(1, terms + 1)]


def _faddeeva(z: Complex) -> Complex:
    """w(z) in the upper half plane, by Weideman's rational series (1994)."""
    length, coefficients = _weideman_coefficients()
    inverse = _inverse((length + z[1], -z[0]))
    series = _real_polynomial(coefficients, _times((length - z[1], z[0]), inverse))
    real, imaginary = _times(series, inverse)
    return _times((2 * real + 1 / math.sqrt(math.pi), 2 * imaginary), inverse)


def voigt_wave(order: Node, imaginary: Node, x: Node, sigma: Node, gamma: Node) -> Node:
    """A derivative in x of w((x + i*gamma)/(sigma*sqrt(2)))/(sigma*sqrt(2*pi)), real or imaginary.

    The real part at order 0 is the Voigt profile.
    """
    n = int(order.number)
    part = int(imaginary.number)
    scale = math.sqrt(0.5) / sigma
    z = (x * scale, gamma * scale)
    before = ZERO, const(-1 / math.sqrt(math.pi))
    current = _faddeeva(z)
    for k in range(n):
        product = _times(z, current)
        weight = max(k, 1)
        following = (-2 * (product[0] + weight * before[0]), -2 * (product[1] + weight * before[1]))
        before, current = current, following
    near = current[part] * (scale ** (n + 1) / math.sqrt(math.pi))

    # That recurrence cancels in the wings. The asymptotic series does not, and holds at sigma = 0.
    inverse = _inverse((x, gamma))
    ratio = (sigma * inverse[0], sigma * inverse[1])
    series = [
        (-1) ** n * _double_factorial(2 * k - 1) * math.perm(2 * k + n, n) / math.pi
        for k in range(14)
    ]
    far = _times((ZERO, ONE), _real_polynomial(series, _times(ratio, ratio)))
    for _ in range(n + 1):
        far = _times(far, inverse)
    return select(x * x + gamma * gamma > _VOIGT_WINGS * (sigma * sigma), far[part], near)
