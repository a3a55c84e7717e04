"""Where each nonlinear parameter meets the data: what its size can be read from.

A model does something interesting only where the argument of a function is near 1, or where the
terms of a sum are alike. Each such site is an equation for one parameter, in any units.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from symfit_core.graph.node import (
    SUMS,
    ZERO,
    Node,
    factors_of,
    symbol,
    terms_of,
    total,
    walk,
    whole_number,
)
from symfit_core.graph.operations import call, solve

# The symbol for the value that a site's term is to take.
TARGET = "\0target"

_WAVES = {"sin", "cos", "tan", "besselj", "bessely"}
_SATURATING = {"exp", "expm1", "tanh", "sinh", "cosh", "erf", "erfc", "erfcx", "atan", "floor"}
_SHAPES = {"log", "log1p", "asin", "acos", "asinh", "acosh", "atanh", "besseli", "besselk"}
_SHAPES |= {"gamma", "loggamma", "digamma", "polygamma"}
_BREAKS = {"lt", "le", "eq", "min", "max", "abs"}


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
    """A term whose size says something of one parameter in it."""

    role: Role
    term: Node
    # The terms beside it that hold no unknown.
    rest: Node
    # The parameter, when the term equals TARGET.
    value: Node
    # The sum or the argument that the term is a part of.
    whole: Node


class _Place(NamedTuple):
    """A sum or an argument whose terms may be sites."""

    # The role of a term that varies with the data, and that of one that does not.
    varying: Role
    steady: Role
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
            (
                k,
                _Place(Role.SHARE, Role.SHARE, place.whole)
                if place.varying is Role.SIZE
                else place,
            )
            for k, place in places
        ]
    holding = {name: [(k, p) for k, p in places if name in p.whole.names] for name in nonlinear}
    found: dict[str, list[tuple[int, Site]]] = {}
    unknown = set(unknown)
    options = {name: _sites(name, holding[name], unknown, columns) for name in nonlinear}
    while options:
        name = min(options, key=lambda name: _urgency(options[name], columns))
        found[name] = options.pop(name) or _nearest_ratios(name, means, unknown, columns)
        unknown.discard(name)
        for other in options:
            if any(name in place.whole.names for _, place in holding[other]):
                options[other] = _sites(other, holding[other], unknown, columns)
    return found


def _places(mean: Node, columns: frozenset[str]) -> Iterator[_Place]:
    """The arguments of functions, then the other sums, then each branch of the mean itself."""
    nodes = walk([mean])
    for node in nodes:
        yield from _function_places(node, columns)
    arguments = {arg for node in nodes for arg in _placed_arguments(node, columns)}
    one_signed = {arg for node in nodes for arg in _one_signed_arguments(node)}
    used_whole = {arg for node in nodes if node.op not in SUMS for arg in node.args}
    for node in nodes:
        if node in used_whole and node not in arguments and len(terms_of(node)) > 1:
            role = Role.BALANCE if node in one_signed else Role.LOCATION
            yield _Place(role, role, node)
    pending = [mean]
    while pending:
        node = pending.pop()
        if node.op == "select":
            pending += node.args[1:]
        else:
            yield _Place(Role.SIZE, Role.SIZE, node)


def _function_places(node: Node, columns: frozenset[str]) -> Iterator[_Place]:
    """What one operation says about the size of its arguments."""
    op, args = node.op, node.args
    if op in _WAVES:
        yield _Place(Role.FREQUENCY, Role.PHASE, args[-1])
    elif op in _SATURATING:
        yield _Place(Role.RATE, Role.SHIFT, args[0])
    elif op == "mod":
        yield _Place(Role.RATE, Role.SHIFT, args[0] / args[1])
    elif op in _SHAPES or op == "lambertw":
        yield _Place(Role.RATE, Role.EXPONENT, args[0] if op == "lambertw" else args[-1])
    elif _is_general_power(node) and args[1].names.isdisjoint(columns):
        yield _Place(Role.EXPONENT, Role.EXPONENT, node)
    elif _is_general_power(node):
        logarithm = call("log", args[0])
        exponent = total(sign * term * logarithm for sign, term in terms_of(args[1]))
        yield _Place(Role.RATE, Role.SHIFT, exponent)
    elif op in _BREAKS:
        yield _Place(Role.BREAK, Role.BREAK, args[0] if op == "abs" else args[0] - args[1])
    elif op == "voigt_wave":
        for width in args[3:]:
            plain = width.args[-1] if width.op in ("abs", "select") else width
            yield _Place(Role.WIDTH, Role.WIDTH, plain + args[2])
    elif op == "atan2":
        yield _Place(Role.BALANCE, Role.BALANCE, args[0] + args[1])


def _is_general_power(node: Node) -> bool:
    return node.op == "pow" and whole_number(node.args[1]) is None


def _placed_arguments(node: Node, columns: frozenset[str]) -> Sequence[Node]:
    """The arguments whose terms have their roles from the operation, and not as parts of a sum."""
    if node.op in _WAVES or node.op in _SATURATING:
        return node.args[-1:]
    if _is_general_power(node) and not node.args[1].names.isdisjoint(columns):
        return node.args[1:]
    if node.op == "mod":
        return node.args[:1]
    return node.args if node.op in _BREAKS else ()


def _one_signed_arguments(node: Node) -> Sequence[Node]:
    """The arguments that must not cross 0."""
    if node.op in _SHAPES or node.op in ("div", "mod"):
        return node.args[-1:]
    has_pole = node.op == "pow" and (whole_number(node.args[1]) or 0) < 0
    if has_pole or _is_general_power(node) or node.op in ("sqrt", "lambertw"):
        return node.args[:1]
    return ()


def _sites(
    name: str, places: list[tuple[int, _Place]], unknown: set[str], columns: Collection[str]
) -> list[tuple[int, Site]]:
    """The sites of one parameter at some places, while the `unknown` names have no values."""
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
        (k, _Place(Role.RATE, Role.RATE, node))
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
    if len(mine) > 1 and varying not in (Role.RATE, Role.FREQUENCY):
        return
    for term in mine:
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
        factor.number**n for factor, n in factors if factor.op == "const" and factor.number
    )
    return [sign * number * term for sign, term in terms_of(varying[0][0])]


def _without_unknown_terms(root: Node, unknown: set[str]) -> Node:
    """Drop from inner sums the terms that cannot be worked out yet: 1/(a + b*x) becomes 1/a."""
    known: dict[Node, Node] = {}
    for node in walk([root], skip=lambda node: node.names.isdisjoint(unknown)):
        args = [known.get(arg, arg) for arg in node.args]
        open_ended = [not arg.names.isdisjoint(unknown) for arg in args]
        if node.op in ("add", "sub") and sum(open_ended) == 1:
            args[open_ended.index(True)] = ZERO
        if node.op in ("min", "max") and sum(open_ended) == 1:
            known[node] = args[open_ended.index(False)]
        else:
            known[node] = call(node.op, *args) if args else node
    return known.get(root, root)


def _urgency(sites: list[tuple[int, Site]], columns: Collection[str]) -> int:
    """A parameter's turn: first what the data speak for directly, last what needs all the rest."""

    def rank(site: Site) -> int:
        if site.role in (Role.SIZE, Role.SHARE):
            return 4
        if (site.term.names | site.rest.names).isdisjoint(columns):
            return 1 if site.role is Role.EXPONENT and site.whole.op == "pow" else 5
        if site.role in (Role.LOCATION, Role.BREAK):
            return 0
        return 3 if site.role is Role.BALANCE else 2

    return min((rank(site) for _, site in sites), default=6)
