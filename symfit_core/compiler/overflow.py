"""Keeping exponentials in range where the model itself is of ordinary size.

Each node is followed as `mantissa * exp(scale)`. Where large factors would meet, as in
`exp(u)/(1 + exp(u))`, `log(1 + exp(u))` or `exp(u)*erfc(v)`, the scales are combined first.
"""

from __future__ import annotations

from typing import NamedTuple

from symfit_core.graph.node import ONE, ZERO, Node, rewrite, select, whole_number
from symfit_core.graph.operations import call, rebuild


class _Scaled(NamedTuple):
    mantissa: Node
    scale: Node = ZERO
    # A sum of exponentials is safe above a fraction bar, and a hazard below it.
    summed: bool = False
    hazard: bool = False
    # A power is left alone unless it meets a hazard.
    passive: bool = False

    @property
    def value(self) -> Node:
        return self.mantissa * call("exp", self.scale)


def prevent_overflow(root: Node) -> Node:
    """The same function, without the intermediate infinities."""
    forms: dict[Node, _Scaled] = {}

    def rule(node: Node, args: list[Node]) -> Node:
        plain = rebuild(node, args)
        parts = [forms.get(old) or _Scaled(new) for old, new in zip(node.args, args, strict=True)]
        if node.op not in ("mul", "div", "neg"):
            parts = [
                _Scaled(new) if part.passive else part
                for part, new in zip(parts, args, strict=True)
            ]
        if node.op in ("log", "log1p") and parts[0].scale is not ZERO:
            return _logarithm(node.op, parts[0])
        if node.op == "lambertw" and args[1] is ZERO and parts[0].scale is not ZERO:
            return _lambert(plain, parts[0])
        form, needed = _form(node.op, args, parts)
        if form is None:
            return plain
        forms[node] = form
        return form.value if needed else plain

    return rewrite([root], rule)[0]


def _form(op: str, args: list[Node], parts: list[_Scaled]) -> tuple[_Scaled | None, bool]:
    """The scaled form of an operation, and whether computing it directly could overflow."""
    if op in ("exp", "expm1", "sinh", "cosh", "erfc"):
        return _of_function(op, args[0]), False
    if op == "gamma":
        large = args[0] > 30
        mantissa, scale = (
            select(large, 1, call(op, *args)),
            select(large, call("loggamma", *args), 0),
        )
        return _Scaled(mantissa, scale, hazard=True) if args[0].names else None, False
    if op == "besseli":
        return _Scaled(
            call("besseli_scaled", *args), select(args[1] < 0, -args[1], args[1]), hazard=True
        ), False
    if all(part.scale is ZERO for part in parts[: 1 if op == "pow" else None]):
        if op != "pow" or whole_number(args[1]) is not None:
            return None, False
        positive = args[0] > 0
        scale = select(positive, args[1] * call("log", args[0]), 0)
        return _Scaled(select(positive, 1, call(op, *args)), scale, passive=True), False
    a, b = parts[0], parts[-1]
    if op == "neg":
        return a._replace(mantissa=-a.mantissa), False
    if op in ("add", "sub"):
        first = a.scale > b.scale
        ratio = call("exp", select(first, b.scale - a.scale, a.scale - b.scale))
        mantissa = call(
            op, a.mantissa * select(first, 1, ratio), b.mantissa * select(first, ratio, 1)
        )
        return _Scaled(mantissa, select(first, a.scale, b.scale), summed=True), False
    if op in ("mul", "div"):
        passive = (a.passive or b.passive) and not (a.hazard or b.hazard)
        if passive and (a.summed or b.summed):
            return _form(
                op, args, [_Scaled(x) if p.passive else p for p, x in zip(parts, args, strict=True)]
            )
        hazard = a.hazard or b.hazard or (op == "div" and b.summed)
        scale = a.scale + b.scale if op == "mul" else _difference(a.scale, b.scale)
        form = _Scaled(
            call(op, a.mantissa, b.mantissa), scale, a.summed or b.summed, hazard, passive
        )
        meet = a.scale is not ZERO and b.scale is not ZERO and not passive
        return form, meet and (hazard or not form.summed)
    if op in ("pow", "sqrt") and a.scale is not ZERO:
        exponent = args[1] if op == "pow" else 0.5 * ONE
        whole = whole_number(exponent)
        hazard = a.hazard or (a.summed and (whole or 0) <= 0)
        form = _Scaled(call(op, a.mantissa, *args[1:]), a.scale * exponent, a.summed, hazard)
        return form, whole is None
    return None, False


def _of_function(op: str, u: Node) -> _Scaled:
    if op == "exp":
        return _Scaled(ONE, u)
    positive = u > 0
    if op == "erfc":
        mantissa = select(positive, call("erfcx", u), call("erfc", u))
        return _Scaled(mantissa, select(positive, -(u * u), 0), hazard=True)
    size, sign = select(positive, u, -u), select(positive, 1, -1)
    if op == "expm1":
        return _Scaled(-sign * call("expm1", -size), select(positive, u, 0), summed=True)
    below_one = call("expm1", -2 * size)
    return _Scaled(-0.5 * sign * below_one if op == "sinh" else 1 + 0.5 * below_one, size, True)


def _difference(a: Node, b: Node) -> Node:
    """a - b, exactly 0 where b is a choice of a itself."""
    if b.op == "select" and a in b.args[1:]:
        return select(b.args[0], *(ZERO if arm is a else a - arm for arm in b.args[1:]))
    return ZERO if a is b else a - b


def _lambert(plain: Node, a: _Scaled) -> Node:
    """W(m*exp(s)), which for large s solves w + log(w) = s + log(m) by Newton's method."""
    logarithm = a.scale + call("log", a.mantissa)
    w = logarithm - call("log", logarithm)
    for _ in range(2):
        w = w + (logarithm - w - call("log", w)) * (w / (1 + w))
    return select(logarithm > 300, w, plain)


def _logarithm(op: str, a: _Scaled) -> Node:
    if op == "log":
        return call("log", a.mantissa) + a.scale
    if a.mantissa is ONE:
        positive = a.scale > 0
        small = call("exp", select(positive, -a.scale, a.scale))
        return select(positive, a.scale, 0) + call("log1p", small)
    # Past this the plain product is near overflow, and the added 1 rarely matters.
    large = a.scale > 300
    shifted = a.scale + call("log", a.mantissa + call("exp", -a.scale))
    return select(large, shifted, call("log1p", a.value))
