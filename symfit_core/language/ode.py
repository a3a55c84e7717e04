"""Models given as rates of change."""

from __future__ import annotations

import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from symfit_core.compiler.states import State, readouts_in
from symfit_core.compiler.structure import jumping
from symfit_core.compiler.systems import ELAPSED, System, switched
from symfit_core.graph.node import ZERO, Node, make, rewrite, symbol, symbols_in, walk
from symfit_core.graph.operations import call, substitute
from symfit_core.graph.printing import text
from symfit_core.language.formula import Parser
from symfit_core.language.functions import STATE_AT
from symfit_core.language.statement import Expression, Findings, Statement, is_symbolic
from symfit_core.solvers.trajectories import MOST_STATES
from symfit_core.support.data import ByName, Name, Symbolic, name_of, reads_as_number
from symfit_core.support.errors import ModelError, listing, suggestion

if TYPE_CHECKING:
    from symfit_core.language.reading import Single, Stated

_Part = TypeVar("_Part")


@dataclass(frozen=True, init=False)
class ODE:
    """A statement about the solution of differential equations.

    Args:
        rates: For each state its rate of change, as in `{"A": "-k*A"}`; or a list of equations,
            each `"dA/dt = -k*A"` or `Eq(A(t).diff(t), -k*A(t))`.
        initial: For each state its value at the initial time.
        time: The column that holds the times. They may be in any order, and repeat.
        observe: A statement, or a list of them, whose right-hand sides use the states: `A` at the
            row's own time, or `A(t - 1)` at another.
        initial_time: 0 by default. It may be a column, or a parameter such as a lag: before a lag
            has passed, the states keep their initial values.

    Rates and initial values may hold parameters and columns, such as a dose. Rows that differ in
    those columns, or in the level of a parameter, belong to different experiments.
    """

    rates: tuple[tuple[str, Expression], ...]
    initial: tuple[tuple[str, Expression], ...]
    time: str
    observe: tuple[Stated, ...]
    initial_time: Expression

    def __init__(
        self,
        rates: ByName[Expression] | Sequence[str | Symbolic] | Symbolic,
        initial: ByName[Expression],
        time: Name,
        observe: Stated | Sequence[Stated],
        initial_time: Expression | None = None,
    ) -> None:
        time = name_of(time).strip("`")
        if isinstance(rates, Mapping):
            pairs = list(rates.items())
        else:
            pairs = [_sides(one) for one in (rates if isinstance(rates, list | tuple) else [rates])]
        named = [(_state_name(key, time), rate) for key, rate in pairs]
        if not isinstance(initial, Mapping):
            raise ModelError("initial must map each state to its value, as in {'A': 'A0'}.")
        given = {_state_name(key, time): value for key, value in initial.items()}
        _check_states([name for name, _ in named], given, time)
        self.__dict__.update(
            rates=tuple(named),
            initial=tuple((name, given[name]) for name, _ in named),
            time=time,
            observe=tuple(observe) if isinstance(observe, list | tuple) else (observe,),
            initial_time=_initial_time(initial, time, initial_time),
        )
        for part in (*given.values(), *(rate for _, rate in named), self.initial_time):
            if not isinstance(part, str | numbers.Real) and not is_symbolic(part):
                raise ModelError(
                    "A rate or an initial value is a formula, a sympy expression or a number, not "
                    f"a {type(part).__name__}. Put a value for each experiment in a column."
                )

    def marked(self, part: _Part) -> _Part | str:
        """A formula or a sympy object, with each `A(t)` as a call of STATE_AT."""
        states = [name for name, _ in self.rates]
        if isinstance(part, str):
            calls = rf"(?<![\w.`])({'|'.join(map(re.escape, states))})\("
            return re.sub(calls, lambda found: f"`{STATE_AT}`({found[1]}, ", part)
        if not is_symbolic(part):
            return part
        from symfit_core.language.from_sympy import with_marked_states

        return with_marked_states(part, states)


@dataclass(frozen=True)
class Observed:
    """One of the statements of an `ODE`."""

    ode: ODE
    statement: Single


def _sides(equation: object) -> tuple[Name, Expression]:
    """The derivative on the left of an equation, and the rate on its right."""
    if isinstance(equation, str) and "=" in equation:
        left, _, right = equation.partition("=")
        if re.fullmatch(r"\s*(d.+/\s*d.+|.+'(\(.*\))?)\s*", left):
            return left, right
    elif is_symbolic(equation) and equation.is_Equality:
        from symfit_core.language.from_sympy import solved_for_rate

        return solved_for_rate(equation)
    raise ModelError(
        f"{equation!r} is not an equation for a rate. Write 'dA/dt = -k*A' or "
        "Eq(A(t).diff(t), -k*A(t)), or pass a mapping such as {'A': '-k*A'}."
    )


def _state_name(key: object, time: str) -> str:
    """A, from A, A(t), A(0), dA/dt, A' or sympy's derivative."""
    if is_symbolic(key) and key.is_Derivative:
        if list(map(str, key.variables)) != [time]:
            raise ModelError(
                f"{key} is not a first derivative by {time}. For a higher order, make each lower "
                "derivative a state: {'x': 'v', 'v': '-k*x'}."
            )
        key = key.expr
    name = str(key).strip()
    if found := re.fullmatch(r"d\s*(.+?)\s*/\s*d\s*(.+)", name):
        if found[2] != time:
            raise ModelError(f"{name} is a derivative by {found[2]!r}, but the time is {time!r}.")
        name = found[1]
    if not name.startswith("`"):
        name = re.sub(r"'?(\(.*\))?$", "", name)
    if name.endswith("'"):
        raise ModelError(f"{key} is of a higher order. Make each lower derivative a state.")
    return name.strip("`")


def _check_states(states: list[str], initial: Mapping[str, Expression], time: str) -> None:
    if not 0 < len(states) <= MOST_STATES:
        raise ModelError(f"rates has {len(states):,} states, but must have 1 to {MOST_STATES}.")
    for name in states:
        if name == time or states.count(name) > 1:
            raise ModelError(f"{name!r} is used twice among the states and the time.")
    for name in initial.keys() - set(states):
        raise ModelError(
            f"initial names {name!r}, which has no rate.{suggestion(name, states)} "
            f"The states are {listing(states)}."
        )
    if lacking := [name for name in states if name not in initial]:
        raise ModelError(
            f"initial has no value for {listing(lacking)}. Give a number, such as 0, or the name "
            "of a parameter or a column."
        )


def _initial_time(initial: ByName[Expression], time: str, given: Expression | None) -> Expression:
    """The initial time, which may be given or may stand in keys such as A(1900)."""
    inside = (re.fullmatch(r"[^`(]+\((.+)\)", str(key).strip()) for key in initial)
    stated = [] if given is None else [given]
    stated += [found[1].strip() for found in inside if found and found[1].strip() != time]
    times = {float(str(one)) if reads_as_number(str(one)) else str(one): one for one in stated}
    if len(times) > 1:
        raise ModelError(
            f"The initial values must hold at one time, not at {listing(times.values())}."
        )
    return stated[0] if stated else 0


def with_states(
    ode: ODE,
    statement: Statement,
    parts: Sequence[Node],
    findings: Findings,
) -> Statement:
    """A statement with the states in place of their names.

    `parts` are the rates, the initial values and the initial time, as they have been read.
    """
    states = tuple(name for name, _ in ode.rates)
    time = symbol(ode.time)

    def at_own_time(node: Node, args: list[Node]) -> Node:
        if node.op == STATE_AT and args[1] is not time:
            raise ModelError(f"A rate cannot hold {args[0]}({args[1]}): delays are not supported.")
        return args[0] if node.op == STATE_AT else node.with_args(args)

    parts = rewrite(parts, at_own_time)
    *expanded, origin = substitute(parts, {})
    system = _system(states, ode.time, expanded[: len(states)], expanded[len(states) :], origin)
    if statement.mean.names.isdisjoint(states):
        raise ModelError(
            f"'{statement.text}' uses none of the states, {listing(states)}, on its right-hand "
            "side. Write the column on the left and the state on the right, as in "
            f"'y ~ {states[0]}'."
        )
    _check_switches(system)

    def state(name: str, when: Node) -> Node:
        if State.found_in([when]):
            raise ModelError(f"The time at which {name} is read cannot hold a state.")
        elapsed = substitute([when], {})[0] - origin
        return State(system, states.index(name)).at([elapsed, *map(symbol, system.inputs)])

    def solved(node: Node, args: list[Node]) -> Node:
        if node.op == STATE_AT:
            return state(node.args[0].name, args[1])
        is_state = node.op == "symbol" and node.name in states
        return state(node.name, time) if is_state else node.with_args(args)

    mean = rewrite([statement.mean], solved)[0]
    if statement.original is None:
        written = re.sub(rf"`{STATE_AT}`\((.+?), ", r"\1(", statement.text)
    else:
        written = f"{text(statement.response)} ~ {text(mean)}"
    return replace(
        statement,
        mean=mean,
        text=written,
        levels={**findings.levels, **statement.levels},
        premises=frozenset(p for p in findings.premises | statement.premises if p[0] not in states),
        original=None,
        equations=_as_text(system, parts),
    )


def _system(
    states: tuple[str, ...], time: str, rates: list[Node], initial: list[Node], origin: Node
) -> System:
    """The system, in the time since its origin, from parts whose shorthands are expanded."""
    for node in (*initial, origin):
        for name in node.names & {*states, time}:
            raise ModelError(f"An initial value or time cannot hold {name!r}, as {node} does.")
    if any(node.op in ("distribution", "tuple") for node in walk([*rates, *initial])):
        raise ModelError("A distribution belongs in observe, not in a rate or an initial value.")
    rates = substitute(rates, {symbol(time): ELAPSED + origin})
    inputs = [n for n in symbols_in([*rates, *initial]) if n not in states and n != ELAPSED.name]
    start = origin.number if origin.op == "const" else 0.0
    return System(states, tuple(inputs), tuple(rates), tuple(initial), time, start)


def _as_text(system: System, parts: Sequence[Node]) -> tuple[str, ...]:
    """A line for each rate, and then for each initial value. `written_equations` reads them."""
    *values, origin = map(text, parts)
    lefts = [f"d{name}/d{system.time}" for name in system.states]
    lefts += [f"{name}({origin})" for name in system.states]
    return tuple(f"{left} = {right}" for left, right in zip(lefts, values, strict=True))


def with_lags(statement: Statement, params: Collection[str]) -> Statement:
    """Where a parameter says when the states start, they keep their initial values until then."""
    states = {node for _, node in State.found_in([statement.mean])}

    def rule(node: Node, args: list[Node]) -> Node:
        is_lagged = node in states and any(statement.family(n) in params for n in args[0].names)
        if is_lagged and not (args[0].op == "max" and args[0].args[1] is ZERO):
            args[0] = call("max", args[0], 0)
        return node.with_args(args)

    return statement.rewritten(lambda mean: rewrite([mean], rule)[0])


def written_equations(statement: Statement) -> list[Node] | None:
    """The rates and then the initial values, as equations to typeset; None if they are too long.

    They are read back from their text, since the system has them in the time since the start.
    """
    equations = []
    try:
        (system,) = {readout.system for readout in readouts_in([statement.mean])}
        size = len(system.states)
        for name, line in zip(system.states, statement.equations[:size], strict=True):
            slope = make("derivative", symbol(name), symbol(system.time))
            equations.append(slope.equals(_read(line.removeprefix(f"d{name}/d{system.time} = "))))
        for name, line in zip(system.states, statement.equations[size:], strict=True):
            origin, _, value = line.removeprefix(name).partition(" = ")
            equations.append(make(STATE_AT, symbol(name), _read(origin)).equals(_read(value)))
    except ValueError:
        # The middle of a long text has been left out.
        return None
    return equations


def _read(formula: str) -> Node:
    parser = Parser(formula, ())
    node = parser.expression()
    parser.finish()
    return node


def with_calls(root: Node, statement: Statement) -> Node:
    """An expression of a statement with each state as `A(t)`, in the time of its equations."""
    equations = written_equations(statement.parts[0]) if statement.equations else None
    if equations is None:
        return root
    (origin,) = substitute([equations[-1].args[0].args[1]], {})
    states = {node: state for state, node in State.found_in([root])}

    def rule(node: Node, args: list[Node]) -> Node:
        if node not in states:
            return node.with_args(args)
        elapsed = args[0]
        # The states stand still until a lag has passed, which needs no showing.
        since = elapsed.args[0] if elapsed.op == "max" and origin.names else elapsed
        is_difference = since.op == "sub" and since.args[1] is origin
        when = since.args[0] if is_difference else elapsed + origin
        return make(STATE_AT, symbol(states[node].name), when)

    return rewrite([root], rule)[0]


def _check_switches(system: System) -> None:
    """A jump that is not at a known time could be missed, and its derivatives would be wrong."""
    moving = [*system.states, ELAPSED.name]
    for name, rate in zip(system.states, switched(system).rates, strict=True):
        for node in jumping(rate, moving, rate.names):
            shown = substitute([node], {ELAPSED: symbol(system.time) - system.origin})[0]
            raise ModelError(
                f"The rate of {name} jumps with {shown}. A rate may jump only where {system.time} "
                f"or Mod({system.time}, period) is compared with a number, a column or a "
                "parameter. Write any other switch smoothly, with expit, or with Min and Max."
            )
