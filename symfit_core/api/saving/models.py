"""A model as plain data: a table of operations, and statements that point into it.

Nothing here is text to be run. Only a linear model's formula goes to formulaic, after the same
check that `sf.lm` makes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symfit_core.api.saving.schema import require
from symfit_core.estimators.choice import estimator_for
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.linear.coding import Coder
from symfit_core.estimators.linear.design import Design
from symfit_core.graph.callout import Saved
from symfit_core.graph.node import CONDITIONS, Family, Node, const, make, symbol, walk
from symfit_core.graph.operations import OPERATIONS, SHORTHANDS
from symfit_core.language.functions import apply
from symfit_core.language.mixture import MixtureStatement
from symfit_core.language.statement import MOST_DEPTH, MOST_NODES, Level, Statement
from symfit_core.problem.definition import Definition

_ARITY = {name: one.arity for name, one in (OPERATIONS | SHORTHANDS).items() if name != "callout"}
_ARITY |= {"density": 3}
# A long sum or a long list of cases is a deep graph, but is not nested as it is written.
_CHAINED = {"add", "sub", "mul", "div", "neg", "and", "or", "max", "min", "select"}
# One level of a statement may become several nodes, and one node may be used many times.
_MOST_NESTED, _MOST_WRITTEN_OUT = 4 * MOST_DEPTH, 50 * MOST_NODES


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
                op, value = node.op, node.value
                if op == "callout":
                    saved = node.callout.saved()
                    op, value = saved.tag, self._fields(saved)
                self.nodes.append([op, [self.places[arg] for arg in node.args], value])
                self.places[node] = len(self.nodes) - 1
        return self.places[root]

    def _fields(self, saved: Saved) -> dict[str, object]:
        record = dict(vars(saved))
        for name in _node_fields(saved.tag):
            record[name] = [self.place(node) for node in record[name]]
        return record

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


def _node_fields(tag: str) -> list[str]:
    """The fields of a saved call-out that hold nodes; none for any other operation."""
    fields = Saved.by_tag[tag].fields() if tag in Saved.by_tag else {}
    return [name for name, kind in fields.items() if kind == tuple[Node, ...]]


def estimator_from(record: Mapping[str, Any]) -> Estimator:
    """The reverse of `model_record`."""
    _check_size(record["nodes"])
    nodes: list[Node] = []
    for op, places, value in record["nodes"]:
        nodes.append(_node(op, [nodes[i] for i in places], value, nodes))
    if (linear := record.get("linear")) is None:
        return estimator_for(
            [_statement(one, nodes) for one in record["statements"]], record["params"]
        )
    formula, coding = linear["formula"], linear["coding"]
    terms = {name: nodes[i] for name, i in linear["terms"].items()}
    coder = coding and Coder.from_record(formula, coding, list(terms))
    columns = linear["variables"], linear["left"]
    response, aliased = nodes[linear["response"]], linear.get("aliased", ())
    design = Design(formula, response, terms, *columns, coder, aliased)
    require(record["params"] == list(design.params), "params", "are not the terms")
    return design.estimator


def _check_size(records: list[Any]) -> None:
    """Refuse a graph past the limits of a statement. Shared nodes can hide an immense one."""
    sizes: list[int] = []
    depths: list[int] = []
    for op, places, value in records:
        parts = [*places, *(i for name in _node_fields(op) for i in value[name])]
        require(max(parts, default=-1) < len(sizes), "a node", "comes before its arguments")
        sizes.append(1 + sum(sizes[i] for i in parts))
        depths.append((op not in _CHAINED) + max((depths[i] for i in parts), default=0))
        require(sizes[-1] <= _MOST_WRITTEN_OUT, "the model", "is too large")
        require(depths[-1] <= _MOST_NESTED, "the model", "is nested too deeply")


def _check_arguments(op: str, args: list[Node]) -> None:
    """A kernel has one type for conditions and another for numbers."""
    conditions = len(args) if op in ("and", "or", "not", "indicator") else op == "select"
    for i, arg in enumerate(args):
        require((arg.op in CONDITIONS) == (i < conditions), op, f"cannot take {arg.op}")


def _node(op: str, args: list[Node], value: Any, nodes: list[Node]) -> Node:
    _check_arguments(op, args)
    if op in ("const", "symbol"):
        require(not args, op, "has arguments")
        return const(value) if op == "const" else symbol(value)
    if op == "distribution":
        require(len(args) == len(value[1]), value[0], f"has {len(args)} arguments")
        return make(op, *args, value=Family(str(value[0]), tuple(map(str, value[1]))))
    if form := Saved.by_tag.get(op):
        fields = value | {name: [nodes[i] for i in value[name]] for name in _node_fields(op)}
        return form.from_fields(fields).restored(args)
    if op != "tuple" and len(args) != _ARITY[op]:
        raise ValueError(f"{op} has {len(args)} arguments")
    return apply(op, args) if op in ("polygamma", "lambertw") else make(op, *args)


def _statement(record: Mapping[str, Any], nodes: list[Node]) -> Statement:
    levels = {level.name: level for level in (Level(*pair) for pair in record["levels"])}
    sides = nodes[record["response"]], nodes[record["right"]]
    _check_arguments("a statement", list(sides))
    require(levels.keys() <= sides[1].names, "a statement", "lacks one of its levels")
    parts = *sides, levels, record["text"], None, record["entries"], tuple(record["equations"])
    premises = frozenset(map(tuple, record.get("premises", ())))
    if (mixture := record.get("mixture")) is None:
        return Statement(*parts, premises=premises)
    components = tuple(_statement(one, nodes) for one in mixture["components"])
    shared, implied, counts = (tuple(mixture[name]) for name in ("shared", "implied", "k"))
    return MixtureStatement(*parts, components, shared, implied, counts, premises=premises)
