"""The states of differential equations as call-outs, whose derivatives are call-outs again."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from symfit_core.compiler.linearity import couplings
from symfit_core.compiler.systems import (
    ELAPSED,
    INSIDE,
    Direction,
    System,
    components,
    lower_directions,
    programs,
    rates_along,
    stay_positive,
    switched,
)
from symfit_core.graph.callout import SCALAR_WORK, CallOut, Compiler, Link, Saved, Units
from symfit_core.graph.node import CONDITIONS, Node, symbol, walk
from symfit_core.graph.operations import substitute
from symfit_core.graph.printing import PRODUCT, Piece
from symfit_core.solvers import radau, trajectories
from symfit_core.solvers.native import address


@dataclass(frozen=True)
class State(CallOut):
    """A system's state number `index`, differentiated by the inputs in `direction`.

    The arguments are the time since the start, then the system's inputs.
    """

    system: System
    index: int
    direction: Direction = ()
    is_rough: bool = False

    @property
    def name(self) -> str:
        """The user's name for the state."""
        return self.system.states[self.index]

    @property
    def routine(self) -> tuple[System, bool]:
        """One integration gives all the states and their sensitivities."""
        return self.system, self.is_rough

    def partials(self, args: Sequence[Node]) -> list[Node]:
        """By the time, its rate; by each input, a sensitivity of the next order."""
        known = dict(zip(map(symbol, self.system.inputs), args[1:], strict=True))
        known[ELAPSED] = known[INSIDE] = args[0]
        for direction in lower_directions(self.direction):
            for index, component in enumerate(components(self.system, direction)):
                known[component] = replace(self, index=index, direction=direction).at(args)
        rate = substitute([rates_along(self.system, self.direction)[self.index]], known)[0]
        higher = [tuple(sorted((*self.direction, j))) for j in range(len(self.system.inputs))]
        return [rate, *(replace(self, direction=direction).at(args) for direction in higher)]

    def link(self, siblings: Sequence[Self], compiler: Compiler) -> Link:
        """The look-up in a trajectory that holds just the sensitivities that are needed."""
        directions = frozenset(one.direction for one in siblings)
        compiled = _compiled_system(self.system, directions, self.is_rough, compiler)
        size = len(self.system.states)
        places = [compiled.directions.index(one.direction) * size + one.index for one in siblings]
        wanted = np.array([len(places), *places], np.int64)
        memory = trajectories.stores()
        equations = ctypes.addressof(compiled.equations)
        return Link(
            trajectories.look_up.address,
            constants=(equations, address(memory), len(memory), address(wanted)),
            places=range(len(siblings)),
            referents=(compiled, wanted),
        )

    def work(self, siblings: int, varies: Sequence[bool]) -> int:
        """While the inputs stay the same, a state is only looked up in its trajectory."""
        return super().work(siblings, varies) if any(varies[1:]) else SCALAR_WORK * siblings

    def roughened(self) -> Self:
        """This state, integrated to a loose tolerance."""
        return replace(self, is_rough=True)

    def coupled(self, count: int) -> Iterator[tuple[int, int]]:
        """A linear system is linear in what only feeds it: doses, sources and initial values."""
        states, inputs = self.system.states, self.system.inputs
        inner = couplings(self.expressions(), [*states, *inputs])
        is_linear = all(inner[state].isdisjoint(states) for state in states)
        places = {name: place for place, name in enumerate(inputs, 1)}
        yield from ((0, place) for place in range(count))
        for name in inputs:
            only_feeds = is_linear and inner[name].isdisjoint(states)
            for other in inner[name] if only_feeds else inputs:
                yield places[name], places[other]

    def expressions(self) -> list[Node]:
        """The rates and the initial values."""
        return [*self.system.rates, *self.system.initial]

    def units(self, args: Sequence[Node]) -> Units:
        """A rate has its state's unit over that of the time, and an initial value its state's."""
        readout = Readout(self.system, tuple(args))
        states = components(self.system, ())
        per_time = [state / args[0] for state in states]
        pairs = zip(readout.given(self.expressions()), [*per_time, *states], strict=True)
        return Units(states[self.index], [pair for pair in pairs if pair[0].op != "const"])

    def shown(self, args: Sequence[Node]) -> list[int]:
        """The time, unless it is the row's own."""
        return [] if args[0].op == "symbol" or self.system.origin or self.direction else [0]

    def text(
        self, args: Sequence[Node], words: Sequence[str], spell: Callable[[str], str]
    ) -> Piece:
        """`A` or `A(t - 1)`; for a sensitivity, `dA/dk`."""
        if not self.direction:
            return super().text(args, words, spell)
        by_inputs = "".join(f"/d{words[1 + j]}" for j in self.direction)
        return "d" * len(self.direction) + spell(self.name) + by_inputs, PRODUCT

    def saved(self) -> SavedState:
        """The state with its whole system."""
        return SavedState(state=self.index, **self.system._asdict())


@dataclass(frozen=True)
class SavedState(Saved):
    """The number of a state, and the fields of its `System`."""

    tag = "state"

    state: int
    origin: float
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    time: str
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]

    def restored(self, args: Sequence[Node]) -> Node:
        """The state at these arguments, checked for all that the integrator takes on trust."""
        size = len(self.states)
        sizes_agree = len(self.rates) == len(self.initial) == size <= trajectories.MOST_STATES
        if not (sizes_agree and self.state < size and len(args) == len(self.inputs) + 1):
            raise ValueError("its differential equations do not match their states")
        own = {*self.states, *self.inputs, ELAPSED.name, INSIDE.name}
        for nodes, allowed in ((self.rates, own), (self.initial, {*self.inputs})):
            if any(not node.names <= allowed or node.op in CONDITIONS for node in nodes):
                raise ValueError("a rate has another's symbols")
        system = System(self.states, self.inputs, self.rates, self.initial, self.time, self.origin)
        return State(system, self.state).at(args)


class Readout(NamedTuple):
    """A system, and the arguments at which an expression reads its states."""

    system: System
    args: tuple[Node, ...]

    def state(self, index: int) -> Node:
        """The node of one of the states."""
        return State(self.system, index).at(self.args)

    def given(self, nodes: Sequence[Node]) -> list[Node]:
        """Expressions in the system's own names, with the arguments in their place."""
        names = ELAPSED, *map(symbol, self.system.inputs)
        return substitute(nodes, dict(zip(names, self.args, strict=True)))


def readouts_in(roots: Sequence[Node]) -> list[Readout]:
    """Each place where some expressions read a system. Those at the row's own time come first."""
    found = dict.fromkeys(Readout(state.system, node.args) for state, node in State.found_in(roots))
    return sorted(found, key=lambda readout: len(walk(readout.args[:1])))


class _CompiledSystem:
    """The kernels of a system with some sensitivities, as the integrator takes them."""

    _numbers = itertools.count(1)

    def __init__(
        self, system: System, wanted: frozenset[Direction], is_rough: bool, compiler: Compiler
    ) -> None:
        found = programs(system, wanted, trajectories.MOST_COMPONENTS)
        self.directions = found.directions
        self._initial = compiler(found.initial)
        self._rates = compiler(found.rates)
        self._jacobian = compiler(found.jacobian)
        self._switch = compiler(found.switch) if found.switch else None
        # A spare entry gives an empty table an address too.
        self._entries = np.array([*found.entries, 0], np.int64)
        self._positive = np.array([*stay_positive(system), 0], np.int64)
        self.equations = radau.Equations(
            number=next(self._numbers),
            states=len(system.states),
            size=len(system.states) * len(self.directions),
            inputs=len(system.inputs),
            tolerance=radau.ROUGH_TOLERANCE if is_rough else radau.TOLERANCE,
            most_steps=radau.MOST_ROUGH_STEPS if is_rough else radau.MOST_STEPS,
            initial=self._initial.address,
            rates=self._rates.address,
            jacobian=self._jacobian.address,
            switch=self._switch.address if self._switch else 0,
            forced=any(ELAPSED.name in rate.names for rate in switched(system).rates),
            entry_count=len(found.entries),
            entries=address(self._entries),
            positive=address(self._positive),
            tableau=address(radau.tableau()),
        )


_compiled_system = lru_cache(maxsize=64)(_CompiledSystem)
