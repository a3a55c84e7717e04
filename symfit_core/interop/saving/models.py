"""A model as plain data: a table of operations, and statements that point into it.

Nothing here is text to be run. Only a linear model's formula goes to formulaic, after the same
check that `sf.lm` makes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symfit_core.compiler.systems import System
from symfit_core.estimators.fitting.definition import Definition
from symfit_core.estimators.linear.coding import Coder
from symfit_core.estimators.linear.design import Design
from symfit_core.graph.node import Node, const, make, symbol, walk
from symfit_core.graph.operations import OPERATIONS, SHORTHANDS
from symfit_core.language.distributions import Written
from symfit_core.language.functions import apply
from symfit_core.language.mixture import MixtureStatement
from symfit_core.language.statement import Level, Statement
from symfit_core.model import define
from symfit_core.solvers.trajectories import MOST_STATES

_ARITY = {name: one.arity for name, one in (OPERATIONS | SHORTHANDS).items() if name != "integral"}
_ARITY |= {"density": 3}


def model_record(definition: Definition, with_data: bool) -> dict[str, Any]:
    """All that makes the definition again."""
    writer = _Writer()
    record: dict[str, Any] = {"params": definition.params}
    if isinstance(definition, Design):
        record["linear"] = {
            "formula": definition.texts[0],
            "response": writer.place(definition.statements[0].response),
            "terms": {name: writer.place(node) for name, node in definition.terms.items()},
            "variables": definition.variables,
            "left": definition.left,
            "aliased": definition.aliased,
            "coding": definition.coder and definition.coder.record(definition.variables, with_data),
        }
    else:
        record["statements"] = [writer.statement(one) for one in definition.statements]
    return record | {"nodes": writer.nodes}


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.places: dict[Any, int] = {}

    def place(self, root: Node) -> int:
        for node in walk([root], skip=self.places.__contains__):
            if node not in self.places:
                value = self._state(node) if node.op == "state" else node.value
                self.nodes.append([node.op, [self.places[arg] for arg in node.args], value])
                self.places[node] = len(self.nodes) - 1
        return self.places[root]

    def _state(self, node: Node) -> dict[str, Any]:
        system, state, _ = node.value
        parts = {
            name: list(map(self.place, getattr(system, name))) for name in ("rates", "initial")
        }
        names = {"states": system.states, "inputs": system.inputs, "time": system.time}
        return {"state": state, "origin": system.origin, **names, **parts}

    def statement(self, one: Statement) -> dict[str, Any]:
        record = {
            "text": one.text,
            "response": self.place(one.response),
            "right": self.place(one.mean),
        }
        record |= {
            "levels": list(one.levels.values()),
            "entries": one.entries,
            "equations": one.equations,
            "premises": sorted(one.premises),
        }
        if isinstance(one, MixtureStatement):
            components = [self.statement(component) for component in one.components]
            record["mixture"] = {
                "components": components,
                "k": one.counts,
                "shared": one.shared,
                "implied": one.implied,
            }
        return record


def definition_from(record: Mapping[str, Any]) -> Definition:
    """The reverse of `model_record`."""
    nodes: list[Node] = []
    for op, places, value in record["nodes"]:
        nodes.append(_node(op, [nodes[i] for i in places], value, nodes))
    if (linear := record.get("linear")) is None:
        return define([_statement(one, nodes) for one in record["statements"]], record["params"])
    formula, coding = linear["formula"], linear["coding"]
    terms = {name: nodes[i] for name, i in linear["terms"].items()}
    coder = coding and Coder.from_record(formula, coding, list(terms))
    columns = linear["variables"], linear["left"]
    response, aliased = nodes[linear["response"]], linear.get("aliased", ())
    return Design(formula, response, terms, *columns, coder, aliased)


def _node(op: str, args: list[Node], value: Any, nodes: list[Node]) -> Node:
    if op in ("const", "symbol"):
        return const(value) if op == "const" else symbol(str(value))
    if op == "distribution":
        return make(op, *args, value=Written(str(value[0]), tuple(map(str, value[1]))))
    if op == "state":
        states, inputs = (tuple(map(str, value[name])) for name in ("states", "inputs"))
        rates, initial = (tuple(nodes[i] for i in value[name]) for name in ("rates", "initial"))
        if not (
            len(states) == len(rates) == len(initial) <= MOST_STATES
            and len(args) == len(inputs) + 1
        ):
            raise ValueError("its differential equations do not match their states")
        system = System(states, inputs, rates, initial, str(value["time"]), float(value["origin"]))
        return system.node(range(len(states)).index(value["state"]), args)
    if op != "tuple" and len(args) != _ARITY[op]:
        raise ValueError(f"{op} has {len(args)} arguments")
    return apply(op, args) if op in ("polygamma", "lambertw") else make(op, *args)


def _statement(record: Mapping[str, Any], nodes: list[Node]) -> Statement:
    levels = {level.name: level for level in (Level(*pair) for pair in record["levels"])}
    sides = nodes[record["response"]], nodes[record["right"]]
    parts = *sides, levels, record["text"], None, record["entries"], tuple(record["equations"])
    premises = frozenset(map(tuple, record.get("premises", ())))
    if (mixture := record.get("mixture")) is None:
        return Statement(*parts, premises=premises)
    components = tuple(_statement(one, nodes) for one in mixture["components"])
    shared, implied, counts = (tuple(mixture[name]) for name in ("shared", "implied", "k"))
    return MixtureStatement(*parts, components, shared, implied, counts, premises=premises)
