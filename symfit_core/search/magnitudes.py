"""Random but plausible values for the parameters of differential equations.

No site says how large a rate constant is when the states that it multiplies are unknown too. But
the terms of a rate should each change their state within the times of the data, the terms of a sum
should be alike, and so should a mean and its response. In logarithms these are linear equations,
in any units. They contradict one another, so each draw weighs them differently.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from symfit_core.compiler.derivatives import gradient, gradients
from symfit_core.compiler.sites import TARGET
from symfit_core.compiler.states import State, readouts_in
from symfit_core.graph.node import CONDITIONS, ZERO, Node, symbol, terms_of, walk
from symfit_core.graph.operations import call, evaluate, solve, substitute
from symfit_core.problem.dataset import Rows
from symfit_core.problem.objective import Objective
from symfit_core.support.data import Array


def draw_inputs(
    sample: Objective,
    responses: Sequence[Array],
    count: int,
    given: Mapping[str, Any],
    random: np.random.Generator,
) -> dict[str, Array]:
    """Values for every free parameter that is not given, in a model with states."""
    tables = sample.dataset.rows
    unknown = [name for name in sample.plan.free if name not in given]
    known, observations = dict(given), []
    rates: dict[str, tuple[Node, Node, Node]] = {}
    for mean, rows, response in zip(sample.plan.structure.means, tables, responses, strict=True):
        if not rows.count:
            continue
        places = random.integers(rows.count, size=count)
        known = {name: values[places] for name, values in rows.columns.items()} | known
        for readout in readouts_in([mean]):
            system = readout.system
            parts = readout.given([*system.rates, *system.initial])
            for i, name in enumerate(system.states):
                rates["\0" + name] = parts[i], parts[len(system.states) + i], readout.args[0]
        observations.append((mean, response[random.integers(rows.count, size=count)]))

    states = {symbol(name[1:]): symbol(name) for name in rates}
    rates = {name: (substitute([rate], states)[0], *rest) for name, (rate, *rest) in rates.items()}  # type: ignore[misc]
    observations = [(_with_plain_states(mean), response) for mean, response in observations]
    nodes = walk([*(n for parts in rates.values() for n in parts), *(m for m, _ in observations)])
    for node in nodes:
        for name in sorted(node.args[1].names) if node.op == "pow" and node.args[0].names else ():
            if name in unknown:
                known.setdefault(name, 0.5 * 6 ** random.random(count))
    times = np.concatenate([_times(sample, k, rows) for k, rows in enumerate(tables)])

    names = [*(name for name in unknown if name not in known), *rates]
    signs = {n: np.copysign(1, (n in rates) + 0.9 - random.random(count)) for n in names}
    seed, found = random.integers(2**62), dict[str, Array]()
    # A second round knows how large exp(-E/T) has turned out.
    for _ in range(1 + any(node.op in ("exp", "pow") for node in nodes)):
        sizes = _Sizes(names, known, found, nodes, count, np.random.default_rng(seed))
        for name, (rate, initial, _) in rates.items():
            state = sizes.of(symbol(name))
            sizes.equate(sizes.of(initial), state, 0.3)
            for _, term in terms_of(rate):
                span = sizes.random.choice(times, count) if len(times) else 1.0
                sizes.equate(sizes.of(term) + sizes.number(span), state - sizes.number(0.3), 1.2)
        for mean, response in observations:
            sizes.observe(mean, response)
        found = sizes.solved(signs)
    return known | found


def _with_plain_states(mean: Node) -> Node:
    plain = {node: symbol("\0" + state.name) for state, node in State.found_in([mean])}
    return substitute([mean], plain)[0]


def _times(sample: Objective, k: int, rows: Rows) -> Array:
    """The times since the start at which there are data."""
    for system, (elapsed, *_) in readouts_in([sample.plan.structure.means[k]]):
        times = rows.columns[system.time]
        if elapsed.names <= rows.columns.keys():
            times = evaluate([elapsed], rows.columns)[0]
        elif rows.count:
            times = times - times.min()
        return times[times > 0]
    return np.empty(0)


class _Sizes:
    """Equations in the logarithms of some sizes. A form has a row of coefficients for each draw.

    Its last column is its constant, and is NaN where the size is 0 or cannot be told.
    """

    def __init__(
        self,
        names: list[str],
        known: Mapping[str, Any],
        earlier: Mapping[str, Array],
        nodes: Collection[Node],
        count: int,
        random: np.random.Generator,
    ) -> None:
        self.names, self.known, self.earlier = names, known, earlier
        self.count, self.random = count, random
        self.forms: dict[Node, Array] = {}
        self.equations: list[Array] = []
        # A parameter such as lk in exp(lk) is itself a logarithm.
        self.logarithms = {
            name
            for exponent in filter(None, map(_exponent, nodes))
            for _, term in terms_of(exponent)
            for name in term.names.intersection(names)
            if len(term.names) == 1 and name[0] != "\0" and not gradient(term, [name])[0].names
        }

    def number(self, value: Any) -> Array:
        form = np.zeros((self.count, len(self.names) + 1))
        form[:, -1] = np.where(np.equal(value, 0), math.nan, np.log(np.abs(value)))
        return form

    def equate(self, a: Array, b: Array, spread: float, weight: float = 1.0) -> None:
        gap = a - b
        gap[:, -1] += self.random.normal(0, spread, self.count)
        gap *= weight * np.exp(self.random.normal(0, 1.3, (self.count, 1)))
        self.equations.append(np.where(np.isfinite(gap).all(axis=1, keepdims=True), gap, 0))

    def observe(self, mean: Node, response: Array) -> None:
        for node in walk([mean]):
            if node.op == "log" and any(name[0] == "\0" for name in node.names):
                plain = substitute([mean], {node: symbol(TARGET)})[0]
                inverse = (
                    solve(plain, symbol("\0response"), TARGET) if len(plain.names) == 1 else None
                )
                value = (
                    response
                    if inverse is None
                    else evaluate([inverse], {"\0response": response})[0]
                )
                mean, response = node.args[0], np.exp(value)
                break
        for _, term in terms_of(mean):
            self.equate(self.of(term), self.number(response), 0.3, 5)

    def of(self, node: Node) -> Array:
        if node not in self.forms:
            for inner in walk([node], skip=lambda n: n in self.forms):
                self.forms[inner] = self._form(inner)
        return self.forms[node]

    def _unknown(self, name: str, coefficient: float = 1.0) -> Array:
        form = self.number(1.0)
        form[:, self.names.index(name)] = coefficient
        return form

    def _form(self, node: Node) -> Array:
        op, args = node.op, [self.forms[arg] for arg in node.args]
        if op == "select":
            return self._any_of(args[1:])
        if op == "symbol" and node.value in self.names:
            return self.number(0.0) if node.value in self.logarithms else self._unknown(node.value)
        if not args or (op not in ("mul", "div") and node.names <= self.known.keys()):
            is_known = node.names <= self.known.keys() and op not in CONDITIONS
            return self.number(evaluate([node], self.known)[0] if is_known else 0.0)
        if op in ("mul", "mul0", "div"):
            return args[0] - args[1] if op == "div" else args[0] + args[1]
        if op in ("neg", "abs", "sqrt"):
            return args[0] / 2 if op == "sqrt" else args[0]
        if op == "sub" and node.args[0].op == node.args[1].op == "log":
            self.equate(self.forms[node.args[0].args[0]], self.forms[node.args[1].args[0]], 2)
        if op in ("add", "sub", "min", "max", "lt", "le"):
            # A difference is often small only because its terms are alike; a rate's are not.
            self.equate(args[0], args[1], 1.2, 0.1 if op in ("add", "sub") else 1)
            return self._any_of(args)
        if (exponent := _exponent(node)) is not None:
            return self._exponential(exponent)
        if op == "pow" and node.args[1].names <= self.known.keys():
            return args[0] * np.reshape(evaluate(node.args[1:], self.known)[0], (-1, 1))
        if op == "log":
            # The logarithm of a ratio, as in Gompertz growth, is a few; any other is not to matter.
            self.equate(args[0], self.number(1.0), 2, 0.01)
        elif op not in CONDITIONS:
            self.equate(args[-1], self.number(3.0 if op in ("sin", "cos") else 1.0), 1.2, 3)
        return self.number(1.0)

    def _any_of(self, forms: list[Array]) -> Array:
        lacking = np.isnan(forms[0][:, -1:])
        second = (self.random.random((self.count, 1)) < 0.5) & ~np.isnan(forms[1][:, -1:])
        return np.where(lacking | second, forms[1], forms[0])

    def _exponential(self, exponent: Node) -> Array:
        form, values = self.number(1.0), {**self.earlier, **self.known}
        for sign, term in terms_of(exponent):
            if len(term.names) == 1 and term.names <= self.logarithms:
                (name,) = term.names
                form += self._unknown(name, sign * gradient(term, [name])[0].value)
                continue
            self.equate(self.of(term), self.number(1.0), 1.2, 10)
            if term.names <= values.keys():
                form[:, -1] += sign * evaluate([term], values)[0]
        return form

    def solved(self, signs: Mapping[str, Array]) -> dict[str, Array]:
        """The values that best meet the equations. What they leave open is about 1."""
        for name in self.names:
            self.equate(self._unknown(name), self.number(1.0), 1.5, 1e-4)
        rows = np.stack(self.equations, axis=1)
        normal = rows.transpose(0, 2, 1) @ rows
        normal[:, :-1, :-1] += 1e-14 * normal[:, :-1, :-1] * np.eye(len(self.names))
        found = np.linalg.solve(normal[:, :-1, :-1], -normal[:, :-1, -1:])[..., 0].T
        return {
            name: size if name in self.logarithms else signs[name] * np.exp(size)
            for name, size in zip(self.names, found, strict=True)
        }


def _exponent(node: Node) -> Node | None:
    """u, if the node is exp(u) or a number to some power."""
    if node.op == "pow" and not node.args[0].names:
        return sum((s * t * call("log", node.args[0]) for s, t in terms_of(node.args[1])), ZERO)
    return node.args[0] if node.op == "exp" else None


def exchanged_rates(
    sample: Objective, theta: Array, names: Collection[str]
) -> list[tuple[str, float]]:
    """For each state that empties more slowly than one that it feeds: one of the named parameters,
    and the value at which it would empty like the other."""
    values: dict[str, Any] = sample.fixed_values()
    values |= {name: theta[places[0]] for name, places in sample.layout.places.items()}
    found = {}
    for mean, rows in zip(sample.plan.structure.means, sample.dataset.rows, strict=True):
        values |= {name: column[0] for name, column in rows.columns.items() if rows.count}
        for readout in readouts_in([mean]):
            system = readout.system
            slopes = gradients(system.rates, system.states)
            for i, j in itertools.permutations(range(len(slopes)), 2):
                if slopes[j][i] is ZERO or slopes[i][j] is not ZERO:
                    continue
                first, second = readout.given([slopes[i][i], slopes[j][j]])
                both = first.names | second.names
                if not (both <= values.keys() and both & set(sample.plan.free) <= set(names)):
                    continue
                for name in sorted(first.names.intersection(names) - second.names)[:1]:
                    value = solve(first, second, name)
                    if (
                        value is not None
                        and 0 > evaluate([first], values)[0] > evaluate([second], values)[0]
                    ):
                        found[name] = float(evaluate([value], values)[0])
    return list(found.items())
