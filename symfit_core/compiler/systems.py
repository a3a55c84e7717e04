"""Differential equations with their sensitivity equations, as the programs of the integrator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

from symfit_core.compiler.derivatives import gradient, gradients, tangents
from symfit_core.compiler.stabilize import stabilize, with_all_digits, with_limits
from symfit_core.graph.node import INFINITY, ONE, ZERO, Node, rewrite, select, symbol, walk
from symfit_core.graph.operations import call, rebuild, substitute
from symfit_core.graph.program import Program
from symfit_core.solvers.radau import POINTS
from symfit_core.support.errors import ModelError

# The places of the inputs by which the states are differentiated, in rising order.
Direction = tuple[int, ...]
# The time since the start.
ELAPSED = symbol("\0elapsed")
# Any time between the two switches of the rates that enclose ELAPSED.
INSIDE = symbol("\0inside")
_COMPARISONS = ("lt", "le", "eq")
# Switches closer than this share of the time differ only by rounding, and count as one.
_SIMULTANEOUS = 1e-13
# At a time of 0, this keeps a switch from being found a second time.
_LEAST_MARGIN = 1e-300
# A sensitivity times its inputs is a change of the state. Its error is judged as if that change
# were at least this share of the state.
_LEAST_SENSITIVITY = 0.01


class System(NamedTuple):
    """Rates in the states, the inputs and ELAPSED, and initial values in the inputs."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]
    # The name of the time's column.
    time: str
    # The initial time if it is a number, and otherwise 0.
    origin: float


def lower_directions(direction: Direction) -> list[Direction]:
    """The directions whose sensitivities appear in the equations of one, itself included."""
    found: list[Direction] = [()]
    for j in direction:
        found += [(*part, j) for part in found]
    return list(dict.fromkeys(found))


def components(system: System, direction: Direction) -> list[Node]:
    """The symbol of each state's derivative along a direction; along `()`, of the state."""
    return [symbol(f"{name}\0{direction}" if direction else name) for name in system.states]


def _along(system: System, nodes: Sequence[Node], direction: Direction) -> list[Node]:
    """Total derivatives along a direction, given `nodes`, those along all but its last input."""
    seeds = {system.inputs[direction[-1]]: {0: ONE}}
    for part in lower_directions(direction[:-1]):
        longer = components(system, (*part, direction[-1]))
        for old, new in zip(components(system, part), longer, strict=True):
            seeds[old.name] = {0: new}
    return [found.get(0, ZERO) for found in tangents(nodes, seeds)]


def _derivatives(system: System, nodes: Sequence[Node], directions: list[Direction]) -> list[Node]:
    """The nodes' total derivatives along each direction in turn. The first direction is `()`."""
    found: dict[Direction, list[Node]] = {(): list(nodes)}
    for direction in directions[1:]:
        found[direction] = _along(system, found[direction[:-1]], direction)
    return [node for direction in directions for node in found[direction]]


@lru_cache(maxsize=1024)
def rates_along(system: System, direction: Direction) -> list[Node]:
    """The rate of each of the `components` along a direction, in a numerically safe form."""
    if direction:
        return _along(system, rates_along(system, direction[:-1]), direction)
    pairs = zip(components(system, ()), stay_positive(system), strict=True)
    clipped = {y: select(y < 0, 0, y) for y, is_positive in pairs if is_positive}

    def guarded(node: Node, args: list[Node]) -> Node:
        # A state that has run out may be just below 0, where a fractional power has no value.
        is_whole = node.op == "pow" and args[1].op == "const" and args[1].number.is_integer()
        is_fractional = node.op in ("pow", "sqrt") and not is_whole
        if is_fractional and not clipped.keys().isdisjoint(walk(args[:1])):
            args[0] = substitute(args[:1], clipped)[0]
        return rebuild(node, args)

    rates = rewrite([with_limits(rate) for rate in switched(system).rates], guarded)
    return [with_all_digits(rate) for rate in rates]


@lru_cache(maxsize=64)
def stay_positive(system: System) -> list[bool]:
    """For each state, whether nothing is taken from it once it is 0."""

    def without(name: str, node: Node, args: list[Node]) -> Node:
        vanishes = node is symbol(name) or (node.op == "pow" and args[0] is ZERO)
        return ZERO if vanishes else rebuild(node, args)

    def may_be_negative(node: Node) -> bool:
        keeps_signs = node.op in ("add", "mul", "div", "pow", "sqrt", "select", "symbol")
        return not (keeps_signs or (node.op == "const" and node.number >= 0))

    def is_never_negative(node: Node) -> bool:
        return node.op in ("exp", "abs", *_COMPARISONS, "and", "or", "not")

    pairs = zip(system.states, system.rates, strict=True)
    gains = [rewrite([rate], partial(without, name))[0] for name, rate in pairs]
    return [not any(map(may_be_negative, walk([gain], skip=is_never_negative))) for gain in gains]


class Switched(NamedTuple):
    """Rates in which each switch in time is held as it is at INSIDE, and the times of those."""

    rates: list[Node]
    times: list[Node]


@lru_cache(maxsize=64)
def switched(system: System) -> Switched:
    """Find the switches in time. No step crosses one, so none is missed, however brief it is."""
    times: list[Node] = []

    def add_root(gap: Node) -> bool:
        """Note the time at which the gap is 0, if it is linear in the time and holds no state."""
        slope = gradient(gap, [ELAPSED.name])[0]
        if not gap.names.isdisjoint(system.states) or ELAPSED.name in slope.names:
            return False
        if slope is not ZERO:
            times.append(-substitute([gap], {ELAPSED: ZERO})[0] / slope)
        return True

    def rule(node: Node, args: list[Node]) -> Node:
        new = rebuild(node, args)
        if ELAPSED.name not in new.names:
            return new
        if new.op == "mod":
            quotient = args[0] / args[1]
            return args[0] - args[1] * rule(call("floor", quotient), [quotient])
        if new.op == "floor":
            held = substitute([new], {ELAPSED: INSIDE})[0]
            return held if add_root(args[0] - held) and add_root(args[0] - held - 1) else new
        if new.op in _COMPARISONS and add_root(args[0] - args[1]):
            return substitute([new], {ELAPSED: INSIDE})[0]
        # A kink is continuous, so it needs a stop but no holding.
        if new.op in ("min", "max"):
            add_root(args[0] - args[1])
        elif new.op == "abs":
            add_root(args[0])
        return new

    rates = rewrite(system.rates, rule)
    return Switched(rates, [time for time in dict.fromkeys(times) if time is not ZERO])


class Programs(NamedTuple):
    """What the integrator needs for a system and some of its sensitivities."""

    directions: list[Direction]
    initial: Program
    rates: Program
    jacobian: Program
    switch: Program | None
    # The places of the Jacobian's outputs in its matrix.
    entries: list[int]


def programs(system: System, wanted: frozenset[Direction], most: int) -> Programs:
    """The programs for some directions and those below them, in at most `most` equations."""
    needed = {part for one in wanted for part in lower_directions(one)}
    directions = sorted(needed, key=lambda direction: (len(direction), direction))
    size = len(directions) * len(system.states)
    if size > most:
        raise ModelError(
            f"The {len(system.states)} states and their derivatives make {size:,} equations, past "
            f"the limit of {most:,}. Fix some parameters, or use fewer states."
        )
    uniforms = *system.inputs, INSIDE.name
    unknowns = [one.name for direction in directions for one in components(system, direction)]

    def program(stored: Sequence[Node]) -> Program:
        # Rounded as written, a flux leaves one state exactly as it enters another.
        columns = ELAPSED.name, *unknowns
        return Program(uniforms, columns, stored=tuple(stored), exact=True, padding=POINTS)

    initial = _derivatives(system, [stabilize(node) for node in system.initial], directions)
    slopes = [entry for row in gradients(rates_along(system, ()), system.states) for entry in row]
    entries = [i for i, entry in enumerate(slopes) if entry is not ZERO]
    return Programs(
        directions,
        initial=program([*initial, *(_least_size(system, one) for one in directions)]),
        rates=program([rate for one in directions for rate in rates_along(system, one)]),
        jacobian=program([slopes[i] for i in entries]),
        switch=program(_at_switch(system, directions)) if switched(system).times else None,
        entries=entries,
    )


def _least_size(system: System, direction: Direction) -> Node:
    """The size, as a multiple of its state's, below which a sensitivity needs no more digits."""
    inputs = math.prod((abs(symbol(system.inputs[j])) for j in direction), start=ONE)
    return call("select", inputs > 0, _LEAST_SENSITIVITY / inputs, 0)


def _at_switch(system: System, directions: list[Direction]) -> list[Node]:
    """The next switch, a time before that, and the components as they leave the present one."""
    times = switched(system).times
    margin = _SIMULTANEOUS * (ELAPSED + abs(system.origin)) + _LEAST_MARGIN
    after = ELAPSED + margin
    later = [select(time > after, time, INFINITY) for time in substitute(times, {INSIDE: after})]
    following = reduce(partial(call, "min"), later)
    inside = call("min", 0.5 * (after + following), 2 * after + 1)

    moved = {system.inputs[j] for direction in directions for j in direction}
    delay = ZERO
    for time in times:
        if time.names & moved:
            delay = select(abs(time - ELAPSED) <= margin, time - ELAPSED, delay)
    delayed = _after_delay(system, delay, inside)
    sensitivities = _derivatives(system, delayed, directions)[len(system.states) :]
    return [following, inside, *components(system, ()), *sensitivities]


def _after_delay(system: System, delay: Node, inside: Node) -> list[Node]:
    """The states, to the second order, if a switch comes later and the old rates act for longer.

    The effect is carried back to the switch along the new rates, which hold at the time `inside`.
    """
    old = rates_along(system, ())
    new = substitute(old, {INSIDE: inside})

    def change(rates: list[Node], along: list[Node]) -> list[Node]:
        seeds = {name: {0: rate} for name, rate in zip(system.states, along, strict=True)}
        return [one.get(0, ZERO) for one in tangents(rates, seeds | {ELAPSED.name: {0: ONE}})]

    second = zip(change(old, old), change(new, old), change(new, new), strict=True)
    return [
        y + delay * (before - after + delay * (0.5 * (a + c) - b))
        for y, before, after, (a, b, c) in zip(
            components(system, ()), old, new, second, strict=True
        )
    ]
