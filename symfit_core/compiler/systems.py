"""The states of differential equations as graph nodes, whose derivatives are such nodes again.

A `state` node's arguments are the time since the start, then the system's inputs. Its value holds
the system, the state's number, and a direction: the inputs by which it has been differentiated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient, gradients, tangents
from symfit_core.compiler.stabilize import stabilize, with_all_digits, with_limits
from symfit_core.graph.node import (
    INFINITY,
    ONE,
    ZERO,
    Node,
    make,
    rewrite,
    select,
    symbol,
    walk,
)
from symfit_core.graph.operations import call, rebuild, substitute
from symfit_core.graph.program import Program
from symfit_core.support.errors import ModelError

Direction = tuple[int, ...]
# The time since the start; and any time between the two switches of the rates that enclose it.
ELAPSED, INSIDE = symbol("\0elapsed"), symbol("\0inside")
_COMPARISONS = ("lt", "le", "eq")
_POINTS = 8


class System(NamedTuple):
    """Rates in the states, the inputs and ELAPSED, and initial values in the inputs."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]
    # The name of the time, and the initial time if it is a number.
    time: str
    origin: float
    is_rough: bool = False

    def node(self, state: int, args: Sequence[Node], direction: Direction = ()) -> Node:
        """A state, or one of its derivatives by the inputs."""
        return make("state", *args, value=(self, state, tuple(sorted(direction))))

    def partials(self, f: Node) -> list[Node]:
        """The derivatives of one of its nodes by each argument."""
        _, state, direction = f.value
        known = dict(zip(map(symbol, self.inputs), f.args[1:], strict=True))
        known[ELAPSED] = known[INSIDE] = f.args[0]
        for part in _parts(direction):
            for i, component in enumerate(_components(self, part)):
                known[component] = self.node(i, f.args, part)
        rate = substitute([_rates(self, direction)[state]], known)[0]
        return [rate, *(self.node(state, f.args, (*direction, j)) for j in range(len(self.inputs)))]

    def evaluate(self, node: Node, args: Sequence[Any]) -> Any:
        """One of its nodes at arrays of arguments."""
        from symfit_core.backends.cpu.jit import kernel_for

        names, arrays = (ELAPSED.value, *self.inputs), np.broadcast_arrays(*args)
        plain = make("state", *map(symbol, names), value=node.value)
        columns = {n: np.array(a, float).ravel() for n, a in zip(names, arrays, strict=True)}
        stored = kernel_for(Program((), names, stored=(plain,))).by_name(columns, arrays[0].size)[1]
        return stored[0].reshape(arrays[0].shape)[()]

    def given(self, nodes: Sequence[Node], args: Sequence[Node]) -> list[Node]:
        """Expressions in its own names, in those of a node's arguments."""
        names = ELAPSED, *map(symbol, self.inputs)
        return substitute(nodes, dict(zip(names, args, strict=True)))


def states_in(roots: Sequence[Node]) -> list[Node]:
    """One state node for each system and set of arguments in some expressions."""
    found = {(n.value[0], n.args): n for n in walk(roots) if n.op == "state"}
    # Those at the row's own time, which is the simplest, come first.
    return sorted(found.values(), key=lambda node: len(walk(node.args[:1])))


def roughened(program: Program) -> Program:
    """The same program, with its states integrated roughly."""

    def rule(node: Node, args: list[Node]) -> Node:
        value = (
            (node.value[0]._replace(is_rough=True), *node.value[1:])
            if node.op == "state"
            else node.value
        )
        return make(node.op, *args, value=value)

    summed, stored = (tuple(rewrite(part, rule)) for part in (program.summed, program.stored))
    return replace(program, summed=summed, stored=stored)


def _parts(direction: Direction) -> list[Direction]:
    """The directions that one depends on, itself included."""
    found: list[Direction] = [()]
    for j in direction:
        found += [(*part, j) for part in found]
    return list(dict.fromkeys(found))


def _components(system: System, direction: Direction) -> list[Node]:
    return [symbol(f"{name}\0{direction}" if direction else name) for name in system.states]


def _along(system: System, nodes: Sequence[Node], direction: Direction) -> list[Node]:
    """Total derivatives, from those along all of the direction but its last input."""
    seeds = {system.inputs[direction[-1]]: {0: ONE}}
    for part in _parts(direction[:-1]):
        longer = _components(system, (*part, direction[-1]))
        for old, new in zip(_components(system, part), longer, strict=True):
            seeds[old.value] = {0: new}
    return [found.get(0, ZERO) for found in tangents(nodes, seeds)]


def _derivatives(system: System, nodes: Sequence[Node], directions: list[Direction]) -> list[Node]:
    found: dict[Direction, list[Node]] = {(): list(nodes)}
    for direction in directions[1:]:
        found[direction] = _along(system, found[direction[:-1]], direction)
    return [node for direction in directions for node in found[direction]]


@lru_cache(maxsize=1024)
def _rates(system: System, direction: Direction) -> list[Node]:
    if direction:
        return _along(system, _rates(system, direction[:-1]), direction)
    positive = {
        symbol(name)
        for name, is_so in zip(system.states, stay_positive(system), strict=True)
        if is_so
    }

    def guarded(node: Node, args: list[Node]) -> Node:
        # A state that has run out may be just below 0, where a broken power has no value.
        whole = node.op == "pow" and args[1].op == "const" and args[1].value.is_integer()
        if node.op in ("pow", "sqrt") and not whole and not positive.isdisjoint(walk(args[:1])):
            args[0] = substitute(args[:1], {y: select(y < 0, 0, y) for y in positive})[0]
        return rebuild(node, args)

    rates = rewrite([with_limits(rate) for rate in switched(system)[0]], guarded)
    return [with_all_digits(rate) for rate in rates]


@lru_cache(maxsize=64)
def stay_positive(system: System) -> list[bool]:
    """For each state, whether nothing is taken from it once it is 0."""
    pairs = zip(system.states, system.rates, strict=True)

    def without(name: str, node: Node, args: list[Node]) -> Node:
        vanishes = node is symbol(name) or (node.op == "pow" and args[0] is ZERO)
        return ZERO if vanishes else rebuild(node, args)

    gains = [rewrite([rate], partial(without, name))[0] for name, rate in pairs]

    def may_be_negative(node: Node) -> bool:
        plain = node.op in ("add", "mul", "div", "pow", "sqrt", "select", "symbol")
        return not (plain or (node.op == "const" and node.value >= 0))

    def is_settled(node: Node) -> bool:
        return node.op in ("exp", "abs", *_COMPARISONS, "and", "or", "not")

    return [not any(map(may_be_negative, walk([gain], skip=is_settled))) for gain in gains]


@lru_cache(maxsize=64)
def switched(system: System) -> tuple[list[Node], list[Node]]:
    """The rates with each switch in time held as it is at INSIDE, and the times of the switches.

    No step crosses one of these, so none is missed, however briefly it is on.
    """
    knots: list[Node] = []

    def add_root(gap: Node) -> bool:
        slope = gradient(gap, [ELAPSED.value])[0]
        if not (gap.names.isdisjoint(system.states) and ELAPSED.value not in slope.names):
            return False
        knots.append(-substitute([gap], {ELAPSED: ZERO})[0] / slope if slope is not ZERO else ZERO)
        return True

    def rule(node: Node, args: list[Node]) -> Node:
        new = rebuild(node, args)
        if ELAPSED.value not in new.names:
            return new
        if new.op == "mod":
            quotient = args[0] / args[1]
            return args[0] - args[1] * rule(call("floor", quotient), [quotient])
        held = (
            substitute([new], {ELAPSED: INSIDE})[0] if new.op in ("floor", *_COMPARISONS) else new
        )
        if new.op == "floor":
            is_found = add_root(args[0] - held) and add_root(args[0] - held - 1)
        elif new.op in (*_COMPARISONS, "min", "max", "abs"):
            is_found = add_root(args[0] - args[1] if args[1:] else args[0])
        else:
            return new
        return held if is_found else new

    return rewrite(system.rates, rule), [knot for knot in dict.fromkeys(knots) if knot is not ZERO]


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
    """The programs for some directions, and for those that they depend on."""
    directions = sorted({part for one in wanted for part in _parts(one)}, key=lambda d: (len(d), d))
    if (size := len(directions) * len(system.states)) > most:
        raise ModelError(
            f"The {len(system.states)} states and their derivatives make {size:,} equations, past "
            f"the limit of {most:,}. Fix some parameters, or use fewer states."
        )
    components = [one for direction in directions for one in _components(system, direction)]

    def program(stored: Sequence[Node]) -> Program:
        # Rounded as written, a flux leaves one state exactly as it enters another.
        columns = tuple(node.value for node in (ELAPSED, *components))
        return Program((*system.inputs, INSIDE.value), columns, (), tuple(stored), True, _POINTS)

    sizes = [math.prod((abs(symbol(system.inputs[j])) for j in d), start=ONE) for d in directions]
    initial = _derivatives(system, [stabilize(node) for node in system.initial], directions)
    slopes = [entry for row in gradients(_rates(system, ()), system.states) for entry in row]
    entries = [i for i, entry in enumerate(slopes) if entry is not ZERO]
    return Programs(
        directions,
        program([*initial, *(call("select", size > 0, 0.01 / size, 0) for size in sizes)]),
        program([rate for direction in directions for rate in _rates(system, direction)]),
        program([slopes[i] for i in entries]),
        program(_at_switch(system, directions)) if switched(system)[1] else None,
        entries,
    )


def _at_switch(system: System, directions: list[Direction]) -> list[Node]:
    """The next switch, a time before that, and the components as they leave the present one."""
    knots, states = switched(system)[1], _components(system, ())
    margin = 1e-13 * (ELAPSED + abs(system.origin)) + 1e-300
    after = ELAPSED + margin
    later = [select(knot > after, knot, INFINITY) for knot in substitute(knots, {INSIDE: after})]
    following = reduce(lambda a, b: call("min", a, b), later)
    inside = call("min", 0.5 * (after + following), 2 * after + 1)
    moved = {system.inputs[j] for direction in directions for j in direction}
    delay = ZERO
    for knot in (knot for knot in knots if knot.names & moved):
        delay = select(abs(knot - ELAPSED) <= margin, knot - ELAPSED, delay)

    # If an input delays the switch, the old rates act for longer. This is that effect on the
    # states, carried back along the new rates, to the second order.
    old = _rates(system, ())
    new = substitute(old, {INSIDE: inside})

    def change(rates: list[Node], along: list[Node]) -> list[Node]:
        seeds = {name: {0: rate} for name, rate in zip(system.states, along, strict=True)}
        return [one.get(0, ZERO) for one in tangents(rates, seeds | {ELAPSED.value: {0: ONE}})]

    bends = zip(change(old, old), change(new, old), change(new, new), strict=True)
    jumped = [
        y + delay * (before - after + delay * (0.5 * (a + c) - b))
        for y, before, after, (a, b, c) in zip(states, old, new, bends, strict=True)
    ]
    return [following, inside, *states, *_derivatives(system, jumped, directions)[len(states) :]]
