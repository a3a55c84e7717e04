"""Elementary functions from arithmetic and bit operations, so that they run on whole vectors.

They are built as graph nodes, which shares their work: `sin` and `cos` of one angle reduce it
once, and `exp` and `expm1` use one polynomial. Each is right to a few units in the last place,
and at 0, infinity, NaN and subnormal numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from symfit_core.graph.node import INFINITY, NAN, ONE, Node, Operand, const, make, node_of, select
from symfit_core.graph.operations import alternating_sign

# Adding this rounds a number to a whole one, which then sits in the low bits.
_ROUNDER = 1.5 * 2**52
# Constants as sums of doubles. A multiple of the first part of log(2) is exact.
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SIGN_BIT = 1 << 63
_ERFCX_CENTRE = 3.75
# What the double 2/3 lacks.
_TWO_THIRDS_ERROR = 3.700743415417188e-17
# Outside these arguments, exp is 0 or infinite.
_LEAST_EXPONENT = -746
_GREATEST_EXPONENT = 710
# Past this, exp is near overflow; and so much is then taken off its argument first.
_NEAR_OVERFLOW = 700
_EXPONENT_SHIFT = 64
# Below this, the product of exp and an ordinary number might be subnormal, which is slow.
_NEGLIGIBLE_EXPONENT = -400
# Past this exponent, a power is 0 or infinite whatever its rounding error, which may be NaN.
_HOPELESS_EXPONENT = 800
# Past this, exp(-x) is lost beside exp(x).
_ONE_SIDED = 20
# Past this, 1 is lost beside x**2.
_ONE_IS_LOST = 1e9
# Past this, exp(-x**2) is 0.
_END_OF_GAUSSIAN = 28
# Three parts of pi are too few for a larger angle, which goes to the C library.
_LARGEST_REDUCED_ANGLE = 2.0**40


def mad(a: Operand, b: Operand, c: Operand) -> Node:
    """a*b + c, fused if the processor can."""
    return make("mad", node_of(a), node_of(b), node_of(c))


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    """a*b + c with a single rounding, on any processor."""
    return make("fma", node_of(a), node_of(b), node_of(c))


def _bits(op: str, a: Node, b: Node | int) -> Node:
    """An operation of LLVM's on the 64 bits of two values."""
    return make(f"bits_{op}", a, b if isinstance(b, Node) else make("bits", value=b % 2**64))


def _with_sign(size: Node, x: Node) -> Node:
    """`size`, negated where x has its sign bit set."""
    return _bits("xor", size, _bits("and", x, _SIGN_BIT))


def _economized(taylor: Sequence[float], low: float, high: float, terms: int) -> list[float]:
    """Fold a series' later terms into its first ones, at Chebyshev's points: nearly minimax."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    tail = sum(c * points**k for k, c in enumerate(taylor) if k >= terms)
    folded = np.linalg.solve(np.vander(points / high, terms, increasing=True), tail)
    return [float(taylor[k] + folded[k] / high**k) for k in range(terms)]


@cache
def _coefficients(name: str) -> list[float]:
    """The polynomial for a function's series past its leading terms, on the reduced range."""
    if name == "erfcx":
        return _erfcx_coefficients()
    quarter_turn = (math.pi / 4 + 1e-3) ** 2
    coefficient, low, high, terms = {
        "exp": (lambda k: 1 / math.factorial(k + 2), -0.3466, 0.3466, 10),
        "log": (lambda k: 2 / (2 * k + 3), 0, 0.02944, 7),
        "fine log": (lambda k: 2 / (2 * k + 5), 0, 0.02944, 8),
        "sin": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), 0, quarter_turn, 6),
        "cos": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2), 0, quarter_turn, 7),
        "atan": (lambda k: (-1) ** (k + 1) / (2 * k + 3), 0, 0.1716, 11),
        "erf": (lambda k: (-1) ** (k + 1) / (math.factorial(k + 1) * (2 * k + 3)), 0, 1, 12),
    }[name]
    return _economized([coefficient(k) for k in range(30)], low, high, terms)


def _erfcx_coefficients() -> list[float]:
    """(1 + 2x)*erfcx(x) in powers of (x - 3.75)/(x + 3.75), after Shepherd and Laframboise."""
    from scipy.special import erfcx

    # Many points average out the rounding in scipy's values.
    angles = np.pi * (np.arange(2000) + 0.5) / 2000
    x = _ERFCX_CENTRE / np.tan(angles / 2) ** 2
    values = (1 + 2 * x) * erfcx(x) - 1.2
    series = [math.fsum(values * np.cos(k * angles)) / (1000 if k else 2000) for k in range(24)]
    return np.polynomial.chebyshev.cheb2poly([series[0] + 1.2, *series[1:]]).tolist()


def _polynomial(name: str, x: Node) -> Node:
    """Horner's rule in x squared on the even and odd terms, which halves the latency."""
    coefficients = _coefficients(name)
    square = x * x
    halves = []
    for half in (coefficients[0::2], coefficients[1::2]):
        result = const(half[-1])
        for coefficient in reversed(half[:-1]):
            result = mad(result, square, coefficient)
        halves.append(result)
    return mad(halves[1], x, halves[0])


def _exp_parts(x: Node, correction: Node | None = None) -> tuple[Node, Node, Node]:
    """p, s and t with exp(x) = (1 + p)*s*t. Two powers of 2 reach subnormals and infinity."""
    x = select(x < _LEAST_EXPONENT, _LEAST_EXPONENT, x)
    x = select(x > _GREATEST_EXPONENT, _GREATEST_EXPONENT, x)
    rounded = mad(x, 1 / math.log(2), _ROUNDER + 2046)
    k = rounded - (_ROUNDER + 2046)
    r = mad(k, -_LOG_2[1], mad(k, -_LOG_2[0], x))
    if correction is not None:
        r = r + correction
    half = _bits("lshr", rounded, 1)
    scales = _bits("shl", half, 52), _bits("shl", _bits("sub", rounded, half), 52)
    return mad(r * r, _polynomial("exp", r), r), *scales


def exp(x: Node, correction: Node | None = None) -> Node:
    """exp(x + correction)."""
    p, s, t = _exp_parts(x, correction)
    return mad(p, s, s) * t


def exp_of_negative(x: Node) -> Node:
    """exp(x) for x <= 0, at two thirds of the work. It is 0 where a product might be subnormal."""
    rounded = mad(x, 1 / math.log(2), _ROUNDER + 1023)
    k = rounded - (_ROUNDER + 1023)
    r = mad(k, -_LOG_2[1], mad(k, -_LOG_2[0], x))
    scale = _bits("shl", rounded, 52)
    return select(
        x < _NEGLIGIBLE_EXPONENT, 0, mad(mad(r * r, _polynomial("exp", r), r), scale, scale)
    )


def expm1(x: Node) -> Node:
    """exp(x) - 1."""
    p, s, t = _exp_parts(x)
    return select(x > _NEAR_OVERFLOW, exp(x), mad(p, s * t, s * t - 1))


def _log_parts(x: Node) -> tuple[Node, Node, Node]:
    """k, f and 1/(2 + f), where |x| = 2**k * (1 + f) and 1 + f is within a factor sqrt(2) of 1."""
    size = _size(x)
    tiny = size < 2.0**-1022
    shifted = _bits("add", select(tiny, size * 2.0**54, size), (1023 << 52) - _SQRT_HALF_BITS)
    biased = _bits("or", _bits("lshr", shifted, 52), const(2.0**52))
    k = biased - select(tiny, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    f = _bits("add", _bits("and", shifted, 2**52 - 1), _SQRT_HALF_BITS) - 1
    return k, f, 1 / (2 + f)


def _log_limits(x: Node, ordinary: Node) -> Node:
    return select(x.equals(0), -INFINITY, select(abs(x) < INFINITY, ordinary, abs(x)))


def log_of_size(x: Node, correction: Node | None = None) -> Node:
    """log|x| + correction."""
    k, f, inverse = _log_parts(x)
    s = f * inverse
    rest = k * _LOG_2[1] if correction is None else mad(k, _LOG_2[1], correction)
    rest = mad(s, mad(s * s, _polynomial("log", s * s), -f), rest)
    return _log_limits(x, mad(k, _LOG_2[0], f + rest))


def log(x: Node, correction: Node | None = None) -> Node:
    """log(x) + correction."""
    return select(x < 0, NAN, log_of_size(x, correction))


def _one_plus(x: Node) -> tuple[Node, Node]:
    """1 + x, and the relative error of its rounding."""
    rounded = 1 + x
    return rounded, (x - (rounded - 1)) * (1 / rounded)


def log1p(x: Node) -> Node:
    """log(1 + x), with the rounding error of the sum put back."""
    return log(*_one_plus(x))


def _fine_log(x: Node) -> tuple[Node, Node]:
    """log|x| as a sum of two doubles, since a power magnifies the error of its logarithm."""
    k, f, inverse = _log_parts(x)
    s = f * inverse
    s_error = fma(-s, f, mad(-2, s, f)) * inverse
    square = s * s
    cube = square * s
    cube_error = mad(fma(s, s, -square), s, fma(square, s, -cube))
    third = (2 / 3) * cube
    third_error = mad(cube_error, 2 / 3, mad(cube, _TWO_THIRDS_ERROR, fma(2 / 3, cube, -third)))
    rest = mad(cube * square, _polynomial("fine log", square), third_error)
    low = mad(k, _LOG_2[1], mad(mad(2, square, 2), s_error, rest))
    high = k * _LOG_2[0]
    for term in (2 * s, third):
        summed = high + term
        low = low + (term - (summed - high))
        high = summed
    summed = high + low
    return _log_limits(x, summed), low - (summed - high)


def whole_power(x: Node, n: int) -> Node:
    """x**n by squaring."""
    if n < 0:
        return 1 / whole_power(x, -n)
    if n < 2:
        return x if n else ONE
    half = whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def power(x: Node, y: Node) -> Node:
    """x**y."""
    high, low = _fine_log(x)
    product = y * high
    error = select(abs(product) < _HOPELESS_EXPONENT, mad(y, low, fma(y, high, -product)), 0)
    size = select(abs(x).equals(1), 1, exp(product, error))
    signed = _signed_power(x, y, size)
    return select(x.equals(-math.inf) & ~signed.equals(signed), size, signed)


def quick_power(x: Node, y: Node) -> Node:
    """x**y for a y that is off by a rounding error, at two thirds of the work."""
    return _signed_power(x, y, exp(y * log_of_size(x)))


def pow1p(x: Node, y: Node) -> Node:
    """(1 + x)**y, with the rounding error of the sum put back."""
    base, error = _one_plus(x)
    return _signed_power(base, y, exp(y * log_of_size(base, error)))


def next_lower_power(op: str, above: Node, operand: Node, exponent: Node) -> Node:
    """The power in a derivative, by a division in place of a second exponential."""
    base = operand if op == "pow" else 1 + operand
    at_zero = select(exponent > 0, 0, select(exponent < 0, INFINITY, 1))
    # 1 + u is never subnormal, so the reciprocal that its logarithm needs can serve again.
    return select(base.equals(0), at_zero, above / base if op == "pow" else above * (1 / base))


def _signed_power(x: Node, y: Node, size: Node) -> Node:
    return select(y.equals(0), 1, size * select(x < 0, alternating_sign(y), 1))


def mod(a: Node, b: Node) -> Node:
    """The exact remainder of a/b, with the sign of b, as numpy.mod gives it."""
    quotient = make("floor", abs(a) / abs(b))
    rest = fma(-quotient, abs(b), abs(a))
    rest = select(rest < 0, rest + abs(b), rest)
    # A huge quotient may be off by more than 1, and goes to the C library.
    huge = (quotient >= 2.0**52) | abs(b).equals(INFINITY)
    rest = make("unless", huge, rest, abs(a), abs(b), value="frem")
    opposite = make("sign_bit", _bits("xor", a, b)) & (rest > 0)
    return _with_sign(select(opposite, abs(b) - rest, rest), b)


def _turns(x: Node) -> tuple[Node, Node, Node]:
    """The nearest number of quarter turns, in the low bits; the sine and cosine of the rest."""
    rounded = mad(x, 2 / math.pi, _ROUNDER)
    r = x
    for part in _HALF_PI:
        r = fma(rounded - _ROUNDER, -part, r)
    square = r * r
    sine = mad(r * square, _polynomial("sin", square), r)
    return rounded, sine, mad(square, _polynomial("cos", square), 1)


def _wave(name: str, x: Node) -> Node:
    """`sin` or `cos`. The last two bits of the quarter turns pick the polynomial and the sign."""
    turns, sine, cosine = _turns(x)
    odd = make("sign_bit", _bits("shl", turns, 63))
    if name == "sin":
        value = _with_sign(select(odd, cosine, sine), _bits("shl", turns, 62))
    else:
        value = _with_sign(select(odd, sine, cosine), _bits("shl", _bits("add", turns, 1), 62))
    return make("unless", abs(x) > _LARGEST_REDUCED_ANGLE, value, x, value=name)


def atan(x: Node) -> Node:
    """The arc tangent, from an argument brought within tan(pi/8) of 0."""
    size = abs(x)
    large = size > 1 + math.sqrt(2)
    middle = size > math.sqrt(2) - 1
    above = select(large, -1, select(middle, size - 1, size))
    below = select(large, size, select(middle, size + 1, 1))
    t = above / below
    quarters = select(large, 1, select(middle, 0.5, 0))
    small = mad(t * (t * t), _polynomial("atan", t * t), quarters * _HALF_PI[1]) + t
    return _with_sign(mad(quarters, _HALF_PI[0], small), x)


def atan2(y: Node, x: Node) -> Node:
    """The angle of the point (x, y)."""
    ratio = select(abs(y).equals(abs(x)), select(y.equals(0), 0, 1), abs(y / x))
    return _with_sign(select(make("sign_bit", x), math.pi - atan(ratio), atan(ratio)), y)


def _complement(x: Node) -> Node:
    return make("sqrt", (1 - x) * (1 + x))


def _half_exp(size: Node) -> Node:
    """exp(size)/2, which is finite a little past the overflow of exp."""
    large = size > _NEAR_OVERFLOW
    return exp(select(large, size - _EXPONENT_SHIFT, size)) * select(
        large, 0.5 * math.exp(_EXPONENT_SHIFT), 0.5
    )


def sinh(x: Node) -> Node:
    """The hyperbolic sine."""
    size = abs(x)
    t = expm1(select(size > _NEAR_OVERFLOW, size - _EXPONENT_SHIFT, size))
    return _with_sign(select(size > _ONE_SIDED, _half_exp(size), 0.5 * (t + t / (t + 1))), x)


def cosh(x: Node) -> Node:
    """The hyperbolic cosine."""
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Node) -> Node:
    """The hyperbolic tangent."""
    t = expm1(-2 * abs(x))
    return _with_sign(abs(t / (t + 2)), x)


def _area(excess: Node, size: Node) -> Node:
    """log1p(excess), or log(2*size) where the square inside `excess` might overflow."""
    large = size > _ONE_IS_LOST
    return log1p(select(large, size - 1, excess)) + select(large, math.log(2), 0)


def asinh(x: Node) -> Node:
    """The inverse hyperbolic sine."""
    return _with_sign(_area(abs(x) + x * x / (1 + make("sqrt", mad(x, x, 1))), abs(x)), x)


def acosh(x: Node) -> Node:
    """The inverse hyperbolic cosine."""
    return select(x < 1, NAN, _area((x - 1) + make("sqrt", (x - 1) * (x + 1)), x))


def _size(x: Node) -> Node:
    """|x|, as one node for x, -x and a choice between them, so that functions share work."""
    if x.op == "abs":
        return x
    if x.op == "select" and x.args[1] is -x.args[2]:
        x = x.args[2]
    return abs(x.args[0] if x.op == "neg" else x)


def _erfcx_of_size(x: Node) -> Node:
    size = _size(x)
    place = select(size < INFINITY, (size - _ERFCX_CENTRE) / (size + _ERFCX_CENTRE), 1)
    return 0.5 * _polynomial("erfcx", place) / (0.5 + size)


def _exp_of_square(x: Node, sign: int) -> Node:
    size = select(_size(x) > _END_OF_GAUSSIAN, _END_OF_GAUSSIAN, _size(x))
    return exp(sign * (size * size), sign * fma(size, size, -(size * size)))


def erfcx(x: Node) -> Node:
    """exp(x**2)*erfc(x)."""
    return select(x < 0, 2 * _exp_of_square(x, 1) - _erfcx_of_size(x), _erfcx_of_size(x))


def erfc(x: Node) -> Node:
    """1 - erf(x)."""
    tail = _exp_of_square(x, -1) * _erfcx_of_size(x)
    return select(x < 0, 2 - tail, tail)


def erf(x: Node) -> Node:
    """The error function."""
    near = 2 / math.sqrt(math.pi) * mad(x * (x * x), _polynomial("erf", x * x), x)
    far = 1 - _exp_of_square(x, -1) * _erfcx_of_size(x)
    return _with_sign(select(abs(x) < 1, abs(near), far), x)


# The operations that have a vector form. The others call scipy lane by lane.
FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log1p_size": lambda x: log_of_size(*_one_plus(x)),
    "pow": power,
    "pow1p": pow1p,
    "mod": mod,
    "sin": lambda x: _wave("sin", x),
    "cos": lambda x: _wave("cos", x),
    "tan": lambda x: _wave("sin", x) / _wave("cos", x),
    "asin": lambda x: atan(x / _complement(x)),
    "acos": lambda x: atan2(_complement(x), x),
    "atan": atan,
    "atan2": atan2,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asinh": asinh,
    "acosh": acosh,
    "atanh": lambda x: _with_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x),
    "erf": erf,
    "erfc": erfc,
    "erfcx": erfcx,
    "max": lambda a, b: select(a < b, b, select(b.equals(b), a, b)),
    "min": lambda a, b: select(a > b, b, select(b.equals(b), a, b)),
}
