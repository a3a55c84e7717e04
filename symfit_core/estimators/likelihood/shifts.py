"""The law of a random variable that has been shifted and scaled, as in `m + s*Gamma(k, 1)`."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symfit_core.compiler.integrals import Y
from symfit_core.estimators.likelihood.law import Frame, Law, Shift, is_infinite
from symfit_core.estimators.likelihood.logarithms import log_of
from symfit_core.estimators.likelihood.supports import at_response
from symfit_core.graph.node import ONE, ZERO, Node, const, symbol
from symfit_core.graph.operations import call
from symfit_core.support.data import Array

# The two coordinates that a shifted law adds to those of its base.
_SHIFT, _LOG_SCALE = symbol("\0shift"), symbol("\0log scale")
_SCALE = call("exp", _LOG_SCALE)


def shifted(law: Law, location: Node, scale: Node, sign: int) -> Law:
    """The law of location + sign*scale*X, where X has the given one. The sign is 1 or -1."""
    own = law.location_scale
    if own is not None and (sign > 0 or own.is_symmetric):
        return own.with_arguments(location + sign * scale * own.location, scale * own.scale)
    factor = sign * _SCALE

    def in_response(node: Node) -> Node:
        return at_response(node, (Y - _SHIFT) / factor)

    def in_coordinates(place: Node) -> Node:
        return _SHIFT + factor * place

    def draw(generator: np.random.Generator, *values: Array) -> Array:
        assert law.draw is not None
        count = len(law.coordinates)
        shift, log_scale, *extra = values[count:]
        drawn = np.asarray(law.draw(generator, *values[:count], *extra))
        return shift + sign * math.e**log_scale * drawn

    support = _mapped(law.support, lambda end: location + sign * scale * end, sign)
    has_end = not all(map(is_infinite, support))
    tails = None
    if law.tails is not None:
        below, above = map(in_response, law.tails)
        tails = (below, above) if sign > 0 else (above, below)
    centre, spread, *knots = law.hints
    return Law(
        in_response(law.log_density) - _LOG_SCALE,
        coordinates={**law.coordinates, _SHIFT.name: location, _LOG_SCALE.name: log_of(scale)},
        support=support,
        moving_ends=_mapped(law.ends, in_coordinates, sign) if has_end else None,
        frame=_shifted_frame(law, sign),
        shift=Shift(law, location, scale, sign),
        closed=law.closed,
        tails=tails,
        hints=(in_coordinates(centre), abs(factor) * spread, *map(in_coordinates, knots)),
        log_total=law.log_total,
        mean=law.mean and in_coordinates(law.mean),
        variance=law.variance and factor * factor * law.variance,
        draw=law.draw and draw,
        extra=law.extra,
    )


def _mapped(ends: tuple[Node, Node], line: Callable[[Node], Node], sign: int) -> tuple[Node, Node]:
    """The image of an interval under a straight line whose slope has the given sign."""
    low, high = (const(sign * end.number) if is_infinite(end) else line(end) for end in ends)
    return (low, high) if sign > 0 else (high, low)


def _shifted_frame(law: Law, sign: int) -> Frame:
    """The base law's own variable, mirrored for a negative sign, as the shifted law's frame."""
    inner = law.frame or Frame(ZERO, ONE, law.log_density, law.ends, law.hints)
    low, high = inner.ends
    centre, spread, *knots = inner.hints
    return Frame(
        origin=_SHIFT + sign * _SCALE * inner.origin,
        length=_SCALE * inner.length,
        log_density=at_response(inner.log_density, sign * Y),
        ends=(low, high) if sign > 0 else (-high, -low),
        hints=[sign * centre, spread, *(sign * knot for knot in knots)],
    )
