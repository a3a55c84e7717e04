"""Keeping exponentials in range where the model itself is of ordinary size.

Each node is followed as `mantissa * exp(scale)`. Where large factors would meet, as in
`exp(u)/(1 + exp(u))`, `log(1 + exp(u))` or `exp(u)*erfc(v)`, the scales are combined first.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

from symfit_core.compiler.exponents import LARGE_GAMMA, without_cancellation
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    SUMS,
    ZERO,
    Node,
    horner,
    is_rational,
    rewrite,
    select,
    total,
    whole_number,
    whole_sums,
)
from symfit_core.graph.operations import alternating_sign, call, rebuild

# A factor is multiplied into a sum of special functions, term by term, up to this length.
_MOST_TERMS = 8
# Past this argument plus order**2, so many terms of Hankel's series give all digits.
_HANKEL_START = 50
_HANKEL_TERMS = 16
# Past this exponent, a product of two exponentials is near overflow.
_LARGE_EXPONENT = 300


class _Scaled(NamedTuple):
    """mantissa * exp(scale), with what decides whether it should be computed in that form."""

    mantissa: Node
    scale: Node = ZERO
    # A sum of exponentials is safe above a fraction bar, and a hazard below it.
    summed: bool = False
    # A hazard, also any special function, is multiplied in this form by whatever has a scale.
    hazard: bool = False
    # A power is left alone unless it meets a hazard, or is steep.
    passive: bool = False
    # The scale of a special function is what a model's other exponents are made to cancel.
    special: bool = False
    # A sum with special functions keeps its terms, since each cancels in its own way.
    terms: tuple[_Scaled, ...] = ()
    # A power whose exponent can take any size is joined with any exponential that it meets.
    steep: bool = False

    @property
    def exponent(self) -> Node:
        """The scale, as it is best computed. A sum's scale is made of its terms' exponents."""
        return without_cancellation(self.scale) if self.special and not self.terms else self.scale

    @property
    def value(self) -> Node:
        """The product itself."""
        if self.terms:
            return total(term._with_limit("mul0") for term in self.terms)
        return self._with_limit("mul") if self.special else self.mantissa * call("exp", self.scale)

    def _with_limit(self, times: str) -> Node:
        """At t = 0, erfc(x/sqrt(t)) is 0 with all its derivatives, though its parts have none."""
        value = call(times, self.mantissa, call("exp", self.exponent))
        return call("select", self.exponent.equals(-INFINITY), 0, value)


def prevent_overflow(root: Node) -> Node:
    """The expression rewritten so that no part is infinite where the whole is not."""
    forms: dict[Node, _Scaled] = {}
    # The logarithms of special functions, and the sums that hold some.
    logarithmic: set[Node] = set()
    used_whole = whole_sums(root)

    def rule(node: Node, args: list[Node]) -> Node:
        plain = rebuild(node, args)
        parts = [forms.get(old) or _Scaled(new) for old, new in zip(node.args, args, strict=True)]
        if not _follows_powers(node, parts):
            parts = [
                _Scaled(new) if part.passive else part
                for part, new in zip(parts, args, strict=True)
            ]
        if node.op == "loggamma" or (node.op == "log" and parts[0].special):
            logarithmic.add(node)
        if node.op in SUMS and not logarithmic.isdisjoint(node.args):
            logarithmic.add(node)
            return without_cancellation(plain) if node in used_whole else plain
        if node.op in ("log", "log1p", "log1p_size") and parts[0].scale is not ZERO:
            return _logarithm(node.op, parts[0])
        if node.op == "lambertw" and args[1] is ZERO and parts[0].scale is not ZERO:
            return _lambert(plain, parts[0])
        form, needed = _form(node.op, args, parts)
        if form is None:
            return plain
        forms[node] = form
        return form.value if needed else plain

    return rewrite([root], rule)[0]


def _follows_powers(node: Node, parts: list[_Scaled]) -> bool:
    """Whether the scales of passive powers are still of use after this operation."""
    if node.op in ("add", "sub"):
        return all(part.passive and part.steep for part in parts)
    if node.op in ("pow", "sqrt", "log") and not is_rational(node):
        # The terms of (x**n + y**n)**(1/n) leave the range long before the whole does.
        return parts[0].summed
    return node.op in ("mul", "div", "neg", "select")


def _form(op: str, args: list[Node], parts: list[_Scaled]) -> tuple[_Scaled | None, bool]:
    """The scaled form of an operation, and whether computing it directly could overflow."""
    if op in ("exp", "expm1", "sinh", "cosh"):
        return _of_exponential(op, args[0]), False
    if op in ("erfc", "gamma", "besseli", "besselk"):
        return (_of_special(op, args) if args[-1].names else None), False
    if op == "pow1p" or (op == "pow" and parts[0].scale is ZERO):
        return (_of_power(op, *args) if whole_number(args[1]) is None else None), False
    if all(part.scale is ZERO for part in parts):
        return None, False
    a, b = parts[0], parts[-1]
    if op == "neg":
        return _negated(a), False
    if op in ("add", "sub"):
        form = _sum(a, b if op == "add" else _negated(b))
        return form._replace(passive=a.passive, steep=a.passive), False
    if op == "select":
        return _choice(args[0], parts[1], b), False
    if op in ("mul", "div"):
        if (a.passive or b.passive) and (a.summed or b.summed) and not (a.hazard or b.hazard):
            a, b = (_Scaled(x) if p.passive else p for p, x in zip(parts, args, strict=True))
        form = _product(op, a, b)
        meet = a.scale is not ZERO and b.scale is not ZERO and not form.passive
        return form, meet and (form.hazard or not form.summed)
    if op in ("pow", "sqrt") and a.scale is not ZERO:
        exponent = args[1] if op == "pow" else 0.5 * ONE
        whole = whole_number(exponent)
        hazard = a.hazard or (a.summed and (whole or 0) <= 0)
        mantissa = call(op, a.mantissa, *args[1:])
        form = _Scaled(mantissa, a.scale * exponent, a.summed, hazard, special=a.special)
        return form, whole is None
    return None, False


def _of_power(op: str, operand: Node, exponent: Node) -> _Scaled:
    """A power as its sign times exp(exponent * log|base|)."""
    if op == "pow":
        base = operand
        logarithm = call("log", abs(operand))
    else:
        base = 1 + operand
        logarithm = call("log1p_size", operand)
    # At a base of 0, only the first and second powers have a first or a second derivative.
    constant, linear, square = (call("select", exponent.equals(k), 1, 0) for k in range(3))
    at_zero = call("select", exponent < 0, INFINITY, constant) + base * (linear + base * square)
    sign = call("select", base < 0, alternating_sign(exponent), 1)
    # Any higher power of 0 outweighs the other scales.
    vanishing = call("select", exponent > 2, -INFINITY, 0)
    return _Scaled(
        call("select", base.equals(0), at_zero, sign),
        call("select", base.equals(0), vanishing, exponent * logarithm),
        passive=True,
        steep=bool(exponent.names),
    )


def _negated(a: _Scaled) -> _Scaled:
    return a._replace(mantissa=-a.mantissa, terms=tuple(map(_negated, a.terms)))


def _choice(condition: Node, a: _Scaled, b: _Scaled) -> _Scaled:
    return _Scaled(
        select(condition, a.mantissa, b.mantissa),
        select(condition, a.scale, b.scale),
        summed=a.summed or b.summed,
        hazard=a.hazard or b.hazard,
        passive=all(arm.passive or arm.scale is ZERO for arm in (a, b)),
        special=a.special or b.special,
        steep=a.steep or b.steep,
    )


def _sum(a: _Scaled, b: _Scaled) -> _Scaled:
    """a + b, with both terms in units of the larger."""
    special = a.special or b.special
    s, t = a.exponent, b.exponent
    first = s > t
    if special:
        # The limits of two error functions cancel to a term that is 0, and must not set the units.
        first = (first & ~a.mantissa.equals(0)) | b.mantissa.equals(0)
    ratio = call("exp", select(first, t - s, s - t))
    if ZERO not in (s, t):
        # Two infinite scales have no difference, and either term will do.
        ratio = select(abs(select(first, t, s)).equals(INFINITY), 0, ratio)
    times = "mul0" if special else "mul"
    mantissa = call(times, a.mantissa, select(first, 1, ratio))
    mantissa += call(times, b.mantissa, select(first, ratio, 1))
    whole = _Scaled(mantissa, select(first, s, t), summed=True, hazard=special, special=special)
    if not special:
        return whole
    terms = (a.terms or (a,)) + (b.terms or (b,))
    return whole._replace(terms=terms if len(terms) <= _MOST_TERMS else (whole,))


def _product(op: str, a: _Scaled, b: _Scaled) -> _Scaled:
    if a.terms and not b.terms:
        return reduce(_sum, (_product(op, term, b) for term in a.terms))
    if b.terms and not a.terms and op == "mul":
        return reduce(_sum, (_product(op, a, term) for term in b.terms))
    is_joined = a.hazard or b.hazard or _joins(a, b) or _joins(b, a)
    return _Scaled(
        call(op, a.mantissa, b.mantissa),
        a.scale + b.scale if op == "mul" else _difference(a.scale, b.scale),
        summed=a.summed or b.summed,
        hazard=a.hazard or b.hazard or (op == "div" and b.summed),
        passive=(a.passive or b.passive) and not is_joined,
        special=a.special or b.special,
        steep=a.steep or b.steep,
    )


def _joins(power: _Scaled, other: _Scaled) -> bool:
    """Whether the two are x**n and exp(-n*x), of which one overflows as the other vanishes."""
    return power.steep and not (other.passive or other.summed or other.scale is ZERO)


def _of_special(op: str, args: list[Node]) -> _Scaled:
    """erfc, gamma or a modified Bessel function, with its exponential factor taken out."""
    u = args[-1]
    if op == "erfc":
        mantissa = select(u > 0, call("erfcx", u), call("erfc", u))
        scale = select(u > 0, -(u * u), 0)
    elif op == "gamma":
        mantissa = select(u > LARGE_GAMMA, 1, call(op, u))
        scale = select(u > LARGE_GAMMA, call("loggamma", u), 0)
    else:
        mantissa = _scaled_bessel(op, *args)
        scale = select(u < 0, -u, u) if op == "besseli" else -u
    return _Scaled(mantissa, scale, hazard=True, special=True)


def _scaled_bessel(op: str, order: Node, u: Node) -> Node:
    """Hankel's series serves large u: scipy's range ends at 1e9, and its recurrences cancel."""
    size = select(u < 0, -u, u) if op == "besseli" else u
    coefficients = [ONE]
    for k in range(1, _HANKEL_TERMS):
        coefficients.append(coefficients[-1] * (4 * order * order - (2 * k - 1) ** 2) / (8 * k))
    if op == "besseli":
        side = select(u < 0, alternating_sign(order), 1)
        far = side * horner(coefficients, -1 / size) / call("sqrt", 2 * math.pi * size)
    else:
        far = horner(coefficients, 1 / size) * call("sqrt", 0.5 * math.pi / size)
    return select(size > _HANKEL_START + order * order, far, call(f"{op}_scaled", order, u))


def _of_exponential(op: str, u: Node) -> _Scaled:
    """exp, expm1, sinh or cosh, with a mantissa of at most 1."""
    if op == "exp":
        return _Scaled(ONE, u)
    positive = u > 0
    size = select(positive, u, -u)
    sign = select(positive, 1, -1)
    if op == "expm1":
        return _Scaled(-sign * call("expm1", -size), select(positive, u, 0), summed=True)
    below_one = call("expm1", -2 * size)
    mantissa = -0.5 * sign * below_one if op == "sinh" else 1 + 0.5 * below_one
    return _Scaled(mantissa, size, summed=True)


def _difference(a: Node, b: Node) -> Node:
    """a - b, exactly 0 where b is a choice of a itself."""
    if b.op == "select" and a in b.args[1:]:
        return select(b.args[0], *(ZERO if arm is a else a - arm for arm in b.args[1:]))
    return ZERO if a is b else a - b


def _lambert(plain: Node, a: _Scaled) -> Node:
    """W(m*exp(s)), which for large s solves w + log(w) = s + log(m) by Newton's method."""
    logarithm = a.exponent + call("log", a.mantissa)
    w = logarithm - call("log", logarithm)
    for _ in range(2):
        w = w + (logarithm - w - call("log", w)) * (w / (1 + w))
    return select(logarithm > _LARGE_EXPONENT, w, plain)


def _logarithm(op: str, a: _Scaled) -> Node:
    """log, log1p or log1p_size of a value that may itself overflow."""
    if op == "log":
        return call("log", a.mantissa) + a.exponent
    a = _Scaled(a.mantissa, a.exponent)
    if a.mantissa is ONE:
        positive = a.scale > 0
        small = call("exp", select(positive, -a.scale, a.scale))
        return select(positive, a.scale, 0) + call("log1p", small)
    # Beside so large an exponential, the added 1 rarely matters.
    large = a.scale > _LARGE_EXPONENT
    base = a.mantissa + call("exp", -a.scale)
    shifted = a.scale + call("log", base if op == "log1p" else abs(base))
    return select(large, shifted, call(op, a.value))
