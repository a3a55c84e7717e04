"""Random but plausible values for the parameters of differential equations.

No site says how large a rate constant is when the states that it multiplies are unknown too. But
the terms of a rate should each change their state within the times of the data, the terms of a sum
should be alike, and so should a mean and its response. In logarithms these are linear equations,
in any units. They contradict one another, so each draw weighs them differently.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient, gradients
from symfit_core.compiler.sites import TARGET
from symfit_core.compiler.states import State, readouts_in
from symfit_core.graph.node import CONDITIONS, ZERO, Node, symbol, terms_of, walk
from symfit_core.graph.operations import call, evaluate, solve, substitute
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import Objective
from symfit_core.support.data import Array

# Before the name of a state, which makes it a plain symbol that no parameter or column can be.
_STATE = "\0"
_RESPONSE = "\0response"
# The share of draws in which a parameter is positive. A state always is.
_POSITIVE_SHARE = 0.9
# A state is to be about this share of what a term of its rate adds within one of the data's times.
_CHANGE = 0.3
# The scatter in the logarithm of a size that is known well, roughly or hardly at all.
_CLOSE = 0.3
_ROUGH = 1.2
_LOOSE = 2.0
# The scatter in the logarithm of each equation's weight, from draw to draw.
_WEIGHT_SCATTER = 1.3
# The diagonal of the normal equations is raised by this share, so that they are never singular.
_RIDGE = 1e-14

# Each name's value, or its values in all draws.
_Values = dict[str, Array | float]


class _Equation(NamedTuple):
    """A state's rate of change, and its initial value."""

    rate: Node
    initial: Node


def draw_inputs(
    sample: Objective,
    responses: Sequence[Array],
    count: int,
    given: _Values,
    random: np.random.Generator,
) -> _Values:
    """`count` values for every free parameter that is not given, in a model with states."""
    tables = sample.dataset.rows
    known = dict(given)
    means = []
    observed = []
    for mean, rows, response in zip(sample.plan.structure.means, tables, responses, strict=True):
        if rows.count:
            places = random.integers(rows.count, size=count)
            known = {name: values[places] for name, values in rows.columns.items()} | known
            means.append(mean)
            observed.append(response[random.integers(rows.count, size=count)])
    equations, roots = _equations_in(means)
    means = [_with_plain_states(mean) for mean in means]
    nodes = walk([*roots, *means])

    unknown = [name for name in sample.plan.free if name not in given]
    for node in nodes:
        if node.op == "pow" and node.args[0].names:
            # The equations are linear only once an exponent is known, so it is drawn: 0.5 to 3.
            for name in sorted(node.args[1].names.intersection(unknown)):
                known.setdefault(name, 0.5 * 6 ** random.random(count))
    times = np.concatenate([_times(sample, k, rows) for k, rows in enumerate(tables)])

    names = [*(name for name in unknown if name not in known), *equations]
    signs = {}
    for name in names:
        positive = np.inf if name in equations else _POSITIVE_SHARE
        signs[name] = np.copysign(1, positive - random.random(count))
    seed = random.integers(2**62)
    found: dict[str, Array] = {}
    # A second round knows how large exp(-E/T) has turned out.
    rounds = 2 if any(node.op in ("exp", "pow") for node in nodes) else 1
    for _ in range(rounds):
        sizes = _Sizes(names, known, found, nodes, count, np.random.default_rng(seed))
        for name, equation in equations.items():
            sizes.evolve(symbol(name), equation, times)
        for mean, response in zip(means, observed, strict=True):
            sizes.observe(mean, response)
        found = sizes.solved(signs)
    return {**known, **found}


def _equations_in(means: Sequence[Node]) -> tuple[dict[str, _Equation], list[Node]]:
    """Each state's equation by its plain symbol's name, and their expressions and times."""
    written = {}
    for mean in means:
        for readout in readouts_in([mean]):
            system = readout.system
            parts = readout.given([*system.rates, *system.initial])
            for i, name in enumerate(system.states):
                written[name] = parts[i], parts[len(system.states) + i], readout.args[0]
    plain = {symbol(name): symbol(_STATE + name) for name in written}
    equations = {}
    roots = []
    for name, (rate, initial, elapsed) in written.items():
        equation = _Equation(substitute([rate], plain)[0], initial)
        equations[_STATE + name] = equation
        roots += [*equation, elapsed]
    return equations, roots


def _with_plain_states(mean: Node) -> Node:
    """A mean with a plain symbol in place of each state that it reads."""
    plain = {node: symbol(_STATE + state.name) for state, node in State.found_in([mean])}
    return substitute([mean], plain)[0]


def _times(sample: Objective, k: int, rows: Rows) -> Array:
    """The times since the start at which statement k has data; none if it has no states."""
    for system, (elapsed, *_) in readouts_in([sample.plan.structure.means[k]]):
        times = rows.columns[system.time]
        if elapsed.names <= rows.columns.keys():
            times = evaluate([elapsed], rows.columns)[0]
        elif rows.count:
            times = times - times.min()
        return times[times > 0]
    return np.empty(0)


class _Sizes:
    """Weighted linear equations in the logarithms of the sizes of `names`, for `count` draws.

    A form is the logarithm of a size, with a row for each draw: a coefficient for each name, and
    then a constant, which is NaN where the size is 0 or cannot be told. `earlier` has the values
    that a previous round found. The bare numbers below are the weights of the equations.
    """

    def __init__(
        self,
        names: list[str],
        known: _Values,
        earlier: Mapping[str, Array],
        nodes: Collection[Node],
        count: int,
        random: np.random.Generator,
    ) -> None:
        self.names = names
        self.known = known
        self.earlier = earlier
        self.count = count
        self.random = random
        self.forms: dict[Node, Array] = {}
        self.equations: list[Array] = []
        # A parameter such as lk in exp(lk) is itself a logarithm.
        self.logarithms = {
            name
            for exponent in filter(None, map(_exponent, nodes))
            for _, term in terms_of(exponent)
            for name in term.names.intersection(names)
            if len(term.names) == 1
            and not name.startswith(_STATE)
            and not gradient(term, [name])[0].names
        }

    def number(self, value: Array | float) -> Array:
        """The form of a known value."""
        form = np.zeros((self.count, len(self.names) + 1))
        form[:, -1] = np.where(np.equal(value, 0), math.nan, np.log(np.abs(value)))
        return form

    def equate(self, a: Array, b: Array, scatter: float, weight: float = 1.0) -> None:
        """Add the equation that two forms are equal, but for a normal scatter."""
        gap = a - b
        gap[:, -1] += self.random.normal(0, scatter, self.count)
        gap *= weight * np.exp(self.random.normal(0, _WEIGHT_SCATTER, (self.count, 1)))
        self.equations.append(np.where(np.isfinite(gap).all(axis=1, keepdims=True), gap, 0))

    def evolve(self, state: Node, equation: _Equation, times: Array) -> None:
        """Add that a state is like its initial value, and that each term of its rate matters."""
        size = self.of(state)
        self.equate(self.of(equation.initial), size, _CLOSE)
        for _, term in terms_of(equation.rate):
            span = self.random.choice(times, self.count) if len(times) else 1.0
            self.equate(self.of(term) + self.number(span), size - self.number(_CHANGE), _ROUGH)

    def observe(self, mean: Node, response: Array) -> None:
        """Add that each term of a mean is like the response, once any logarithm is undone."""
        for node in walk([mean]):
            if node.op == "log" and any(name.startswith(_STATE) for name in node.names):
                outer = substitute([mean], {node: symbol(TARGET)})[0]
                inverse = solve(outer, symbol(_RESPONSE), TARGET) if len(outer.names) == 1 else None
                if inverse is not None:
                    response = evaluate([inverse], {_RESPONSE: response})[0]
                mean = node.args[0]
                response = np.exp(response)
                break
        for _, term in terms_of(mean):
            self.equate(self.of(term), self.number(response), _CLOSE, weight=5)

    def of(self, node: Node) -> Array:
        """The form of an expression. The first call adds the equations that its parts imply."""
        if node not in self.forms:
            for inner in walk([node], skip=lambda n: n in self.forms):
                self.forms[inner] = self._form(inner)
        return self.forms[node]

    def _unknown(self, name: str, coefficient: float = 1.0) -> Array:
        form = self.number(1.0)
        form[:, self.names.index(name)] = coefficient
        return form

    def _form(self, node: Node) -> Array:
        """The form of a node whose arguments have theirs."""
        op = node.op
        args = [self.forms[arg] for arg in node.args]
        is_known = node.names <= self.known.keys()
        if op == "select":
            return self._either(args[1], args[2])
        if op == "symbol" and node.name in self.names:
            return self.number(0.0) if node.name in self.logarithms else self._unknown(node.name)
        if not args or (is_known and op not in ("mul", "div")):
            has_size = is_known and op not in CONDITIONS
            return self.number(evaluate([node], self.known)[0] if has_size else 0.0)
        if op in ("mul", "mul0"):
            return args[0] + args[1]
        if op == "div":
            return args[0] - args[1]
        if op in ("neg", "abs"):
            return args[0]
        if op == "sqrt":
            return args[0] / 2
        if op in ("add", "sub", "min", "max", "lt", "le"):
            return self._compared(node, args[0], args[1])
        return self._function(node, args)

    def _compared(self, node: Node, left: Array, right: Array) -> Array:
        """The form of a sum or a comparison, whose two sides are to be alike."""
        first, second = node.args
        if node.op == "sub" and first.op == second.op == "log":
            self.equate(self.forms[first.args[0]], self.forms[second.args[0]], _LOOSE)
        # A difference is often small only because its terms are alike; a rate's are not.
        self.equate(left, right, _ROUGH, weight=0.1 if node.op in ("add", "sub") else 1)
        return self._either(left, right)

    def _function(self, node: Node, args: list[Array]) -> Array:
        """The form of a power, or of any other function, whose argument is to be about 1."""
        if (exponent := _exponent(node)) is not None:
            return self._exponential(exponent)
        if node.op == "pow" and node.args[1].names <= self.known.keys():
            return args[0] * np.reshape(evaluate(node.args[1:], self.known)[0], (-1, 1))
        if node.op == "log":
            # The logarithm of a ratio, as in Gompertz growth, is a few; any other is not to matter.
            self.equate(args[0], self.number(1.0), _LOOSE, weight=0.01)
        elif node.op not in CONDITIONS:
            typical = 3.0 if node.op in ("sin", "cos") else 1.0
            self.equate(args[-1], self.number(typical), _ROUGH, weight=3)
        return self.number(1.0)

    def _either(self, first: Array, second: Array) -> Array:
        """In each draw one of two forms, at random among those that have a size."""
        takes_second = (self.random.random((self.count, 1)) < 0.5) & ~np.isnan(second[:, -1:])
        return np.where(np.isnan(first[:, -1:]) | takes_second, second, first)

    def _exponential(self, exponent: Node) -> Array:
        """The form of exp(exponent), whose terms are to be about 1 unless they are logarithms."""
        form = self.number(1.0)
        values = {**self.earlier, **self.known}
        for sign, term in terms_of(exponent):
            if len(term.names) == 1 and term.names <= self.logarithms:
                (name,) = term.names
                form += self._unknown(name, sign * gradient(term, [name])[0].number)
                continue
            self.equate(self.of(term), self.number(1.0), _ROUGH, weight=10)
            if term.names <= values.keys():
                form[:, -1] += sign * evaluate([term], values)[0]
        return form

    def solved(self, signs: Mapping[str, Array]) -> dict[str, Array]:
        """The values that best meet the equations. What they leave open is about 1."""
        for name in self.names:
            self.equate(self._unknown(name), self.number(1.0), scatter=1.5, weight=1e-4)
        rows = np.stack(self.equations, axis=1)
        normal = rows.transpose(0, 2, 1) @ rows
        normal[:, :-1, :-1] += _RIDGE * normal[:, :-1, :-1] * np.eye(len(self.names))
        found = np.linalg.solve(normal[:, :-1, :-1], -normal[:, :-1, -1:])[..., 0].T
        return {
            name: size if name in self.logarithms else signs[name] * np.exp(size)
            for name, size in zip(self.names, found, strict=True)
        }


def _exponent(node: Node) -> Node | None:
    """u, if the node is exp(u) or a number to some power."""
    if node.op == "pow" and not node.args[0].names:
        logarithm = call("log", node.args[0])
        return sum((sign * term * logarithm for sign, term in terms_of(node.args[1])), ZERO)
    return node.args[0] if node.op == "exp" else None


def exchanged_rates(
    sample: Objective, theta: Array, names: Collection[str]
) -> list[tuple[str, float]]:
    """The changes that would let a state empty as fast as a faster one that it feeds.

    Each is one of the named parameters, and its new value.
    """
    values = sample.fixed_values()
    values |= {name: theta[places[0]] for name, places in sample.layout.places.items()}
    free = set(sample.plan.free)
    found = {}
    for mean, rows in zip(sample.plan.structure.means, sample.dataset.rows, strict=True):
        values |= {name: column[0] for name, column in rows.columns.items() if rows.count}
        for feeding, fed in _chained_decays(mean):
            both = feeding.names | fed.names
            own = feeding.names.intersection(names) - fed.names
            if not (own and both <= values.keys() and both & free <= set(names)):
                continue
            name = min(own)
            value = solve(feeding, fed, name)
            feeding_rate, fed_rate = evaluate([feeding, fed], values)
            if value is not None and fed_rate < feeding_rate < 0:
                found[name] = float(evaluate([value], values)[0])
    return list(found.items())


def _chained_decays(mean: Node) -> Iterator[list[Node]]:
    """For each state that feeds another one way: the slope of each one's rate in itself."""
    for readout in readouts_in([mean]):
        slopes = gradients(readout.system.rates, readout.system.states)
        for i, j in itertools.permutations(range(len(slopes)), 2):
            if slopes[j][i] is not ZERO and slopes[i][j] is ZERO:
                yield readout.given([slopes[i][i], slopes[j][j]])
