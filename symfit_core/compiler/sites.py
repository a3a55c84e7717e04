"""Where each nonlinear parameter meets the data: what its size can be read from.

A model does something interesting only where the argument of a function is near 1, or where the
terms of a sum are alike. Each such site is an equation for one parameter, in any units.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from symfit_core.graph.node import (
    ZERO,
    Node,
    const,
    factors_of,
    symbol,
    terms_of,
    total,
    walk,
    whole_number,
)
from symfit_core.graph.operations import call, solve

TARGET = "\0target"

_WAVES = {"sin", "cos", "tan", "besselj", "bessely"}
_SATURATING = {"exp", "expm1", "tanh", "sinh", "cosh", "erf", "erfc", "erfcx", "atan", "floor"}
_SHAPES = {"log", "log1p", "asin", "acos", "asinh", "acosh", "atanh", "besseli", "besselk"}
_SHAPES |= {"gamma", "loggamma", "digamma", "polygamma"}


class Role(Enum):
    """What a term should equal."""

    RATE = "changes by about 1 across the data"
    FREQUENCY = "makes the turns that the data show"
    EXPONENT = "is about 1"
    SHIFT = "puts a function's argument near 0 at some row"
    PHASE = "is any angle"
    LOCATION = "cancels the rest of its sum at some row"
    BREAK = "switches a branch at some row"
    BALANCE = "is like the rest of its sum, which must not cross 0"
    WIDTH = "is like the distance from a centre"
    SIZE = "is like the response"
    SHARE = "is like the rest of a density, at its own feature"


_COMPARING = (Role.LOCATION, Role.BREAK, Role.BALANCE, Role.WIDTH)


@dataclass(frozen=True)
class Site:
    """`term` holds the parameter, and `value` is the parameter when the term equals TARGET."""

    role: Role
    term: Node
    rest: Node
    value: Node
    whole: Node


def find_sites(
    means: Sequence[Node],
    nonlinear: Sequence[str],
    unknown: Collection[str],
    columns: Collection[str],
    sized: bool,
) -> dict[str, list[tuple[int, Site]]]:
    """For each parameter, in an order in which they can be drawn, its (statement, site) pairs.

    `unknown` holds every parameter whose value is not given, the linear ones included.
    `sized` says whether the expressions estimate the responses.
    """
    places = [
        (k, place) for k, mean in enumerate(means) for place in _places(mean, frozenset(columns))
    ]
    if not sized:
        places = [
            (k, (Role.SHARE, Role.SHARE, p[2]) if p[0] is Role.SIZE else p) for k, p in places
        ]
    holding = {name: [(k, p) for k, p in places if name in p[2].names] for name in nonlinear}
    found: dict[str, list[tuple[int, Site]]] = {}
    unknown = set(unknown)
    options = {name: _sites(name, holding[name], unknown, columns) for name in nonlinear}
    while options:
        name = min(options, key=lambda name: _urgency(options[name], columns))
        found[name] = options.pop(name) or _nearest_ratios(name, means, unknown, columns)
        unknown.discard(name)
        for other in options:
            if any(name in place[2].names for _, place in holding[other]):
                options[other] = _sites(other, holding[other], unknown, columns)
    return found


# The role of a term that varies with the data, that of one that does not, and the whole sum.
_Place = tuple[Role, Role, Node]


def _places(mean: Node, columns: frozenset[str]) -> Iterator[_Place]:
    nodes = walk([mean])
    one_signed, arguments = set(), set()
    for node in nodes:
        op, args = node.op, node.args
        if op in _WAVES or op in _SATURATING:
            arguments.add(args[-1])
            waves = op in _WAVES
            yield (
                Role.FREQUENCY if waves else Role.RATE,
                Role.PHASE if waves else Role.SHIFT,
                args[-1],
            )
        elif op == "mod":
            arguments.add(args[0])
            one_signed.add(args[1])
            yield Role.RATE, Role.SHIFT, args[0] / args[1]
        elif op in _SHAPES or op == "lambertw":
            argument = args[0 if op == "lambertw" else -1]
            one_signed.add(argument)
            yield Role.RATE, Role.EXPONENT, argument
        elif op == "pow" and whole_number(args[1]) is None:
            one_signed.add(args[0])
            if args[1].names.isdisjoint(columns):
                yield Role.EXPONENT, Role.EXPONENT, node
            else:
                arguments.add(args[1])
                base = call("log", args[0])
                yield Role.RATE, Role.SHIFT, total(s * t * base for s, t in terms_of(args[1]))
        elif op in ("div", "sqrt") or (op == "pow" and args[1].value < 0):
            one_signed.add(args[op == "div"])
        elif op in ("lt", "le", "eq", "min", "max", "abs"):
            arguments.update(args)
            yield Role.BREAK, Role.BREAK, args[0] if op == "abs" else args[0] - args[1]
        elif op == "voigt_wave":
            for width in args[3:]:
                plain = width.args[-1] if width.op in ("abs", "select") else width
                yield Role.WIDTH, Role.WIDTH, plain + args[2]
        elif op == "atan2":
            yield Role.BALANCE, Role.BALANCE, args[0] + args[1]
    used_whole = {
        arg for node in nodes if node.op not in ("add", "sub", "neg") for arg in node.args
    }
    for node in nodes:
        if node in used_whole and node not in arguments and len(terms_of(node)) > 1:
            role = Role.BALANCE if node in one_signed else Role.LOCATION
            yield role, role, node
    pending = [mean]
    while pending:
        node = pending.pop()
        if node.op == "select":
            pending += node.args[1:]
        else:
            yield Role.SIZE, Role.SIZE, node


def _sites(
    name: str, places: list[tuple[int, _Place]], unknown: set[str], columns: Collection[str]
) -> list[tuple[int, Site]]:
    sites = [(k, site) for k, place in places for site in _sites_at(name, place, unknown, columns)]
    # A site that sees the data speaks for all that enclose it.
    telling = [s.whole for _, s in sites if not s.whole.names.isdisjoint(columns)]

    def is_enclosing(site: Site) -> bool:
        inside = set(walk([site.term], skip=lambda node: name not in node.names))
        return site.role is not Role.SIZE and any(
            w in inside and w is not site.whole for w in telling
        )

    return [(k, site) for k, site in sites if not is_enclosing(site)]


def _nearest_ratios(
    name: str, means: Sequence[Node], unknown: set[str], columns: Collection[str]
) -> list[tuple[int, Site]]:
    """For want of a site, take the smallest products of the parameter and the data to be near 1."""
    places = [
        (k, (Role.RATE, Role.RATE, node))
        for k, mean in enumerate(means)
        for node in walk([mean])
        if node.op in ("mul", "div") and name in node.names and not node.names.isdisjoint(columns)
    ]
    return _sites(name, places, unknown, columns)


def _sites_at(
    name: str, place: _Place, unknown: set[str], columns: Collection[str]
) -> Iterator[Site]:
    varying, steady, whole = place
    terms = _spread_terms(whole.args[1] if varying is Role.EXPONENT else whole)
    others = unknown - {name}
    rest = total(term for term in terms if term.names.isdisjoint(unknown))
    mine = [term for term in terms if name in term.names]
    for term in mine if len(mine) == 1 or varying in (Role.RATE, Role.FREQUENCY) else ():
        if varying is Role.SIZE:
            term = _without_unknown_terms(term, others)
        value = solve(term, symbol(TARGET), name) if term.names.isdisjoint(others) else None
        role = steady if term.names.isdisjoint(columns) else varying
        if value is not None and (rest is not ZERO or role not in _COMPARING):
            yield Site(role, term, rest, value, whole)


def _spread_terms(node: Node) -> list[Node]:
    """The terms of a sum, also through a numeric factor: (u - v)/sqrt(2)."""
    factors = factors_of(node)
    varying = [pair for pair in factors if pair[0].names]
    if len(varying) != 1 or varying[0][1] != 1:
        return [node]
    number = math.prod(
        factor.value**n for factor, n in factors if factor.op == "const" and factor.value
    )
    return [sign * number * term for sign, term in terms_of(varying[0][0])]


def _without_unknown_terms(root: Node, unknown: set[str]) -> Node:
    """Drop from inner sums the terms that cannot be worked out yet: 1/(a + b*x) becomes 1/a."""
    known: dict[Node, Node] = {}
    for node in walk([root], skip=lambda node: node.names.isdisjoint(unknown)):
        args = [known.get(arg, arg) for arg in node.args]
        open_ended = [not arg.names.isdisjoint(unknown) for arg in args]
        if node.op in ("add", "sub") and sum(open_ended) == 1:
            args[open_ended.index(True)] = const(0)
        if node.op in ("min", "max") and sum(open_ended) == 1:
            known[node] = args[open_ended.index(False)]
        else:
            known[node] = call(node.op, *args) if args else node
    return known.get(root, root)


def _urgency(sites: list[tuple[int, Site]], columns: Collection[str]) -> int:
    """Draw first what the data speak for directly, and last what needs the rest to be known."""

    def rank(site: Site) -> int:
        if site.role in (Role.SIZE, Role.SHARE):
            return 4
        if (site.term.names | site.rest.names).isdisjoint(columns):
            return 1 if site.role is Role.EXPONENT and site.whole.op == "pow" else 5
        return (
            0
            if site.role in (Role.LOCATION, Role.BREAK)
            else 2
            if site.role is not Role.BALANCE
            else 3
        )

    return min((rank(site) for _, site in sites), default=6)
