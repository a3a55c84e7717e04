"""A model as plain data: a table of operations, and statements that point into it.

Nothing here is text to be run. Only a linear model's formula goes to formulaic, after the same
check that `sf.lm` makes.
"""

from __future__ import annotations

from typing import Any

from symfit_core.api.saving.encoding import Record
from symfit_core.api.saving.schema import require
from symfit_core.estimators.choice import estimator_for, is_mixture
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.linear.coding import Coder
from symfit_core.estimators.linear.design import Design, is_design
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
_MOST_NESTED = 4 * MOST_DEPTH
_MOST_WRITTEN_OUT = 50 * MOST_NODES


def model_record(definition: Definition, with_data: bool) -> Record:
    """All that makes the definition again."""
    writer = _Writer()
    record: Record = {"params": definition.params}
    if is_design(definition):
        record["linear"] = {
            "formula": definition.texts[0],
            "response": writer.place(definition.statements[0].response),
            "terms": {name: writer.place(node) for name, node in definition.terms.items()},
            "variables": definition.variables,
            "left": definition.left,
            "aliased": definition.aliased,
            "coding": definition.coder and definition.coder.record(definition.variables, with_data),
        }
    elif is_mixture(definition):
        record["statements"] = [writer.mixture(definition.statement)]
    else:
        record["statements"] = [writer.statement(one) for one in definition.statements]
    return record | {"nodes": writer.nodes}


class _Writer:
    """The table of operations, to which each node is added once, after its arguments."""

    def __init__(self) -> None:
        self.nodes: list[list[object]] = []
        self.places: dict[Node, int] = {}

    def place(self, root: Node) -> int:
        """A node's row in the table."""
        for node in walk([root], skip=self.places.__contains__):
            if node not in self.places:
                op = node.op
                value: object = node.value
                if op == "callout":
                    saved = node.callout.saved()
                    op = saved.tag
                    value = self._fields(saved)
                self.nodes.append([op, [self.places[arg] for arg in node.args], value])
                self.places[node] = len(self.nodes) - 1
        return self.places[root]

    def _fields(self, saved: Saved) -> dict[str, object]:
        record = dict(vars(saved))
        for name in _node_fields(saved.tag):
            record[name] = [self.place(node) for node in record[name]]
        return record

    def statement(self, one: Statement) -> Record:
        return {
            "text": one.text,
            "response": self.place(one.response),
            "right": self.place(one.mean),
            "levels": list(one.levels.values()),
            "entries": one.entries,
            "equations": one.equations,
            "premises": sorted(one.premises),
        }

    def mixture(self, one: MixtureStatement) -> Record:
        record = self.statement(one)
        record["mixture"] = {
            "components": [self.statement(component) for component in one.components],
            "k": one.counts,
            "shared": one.shared,
            "implied": one.implied,
        }
        return record


def _node_fields(tag: str) -> list[str]:
    """The fields of a saved call-out that hold nodes; none for any other operation."""
    fields = Saved.by_tag[tag].fields() if tag in Saved.by_tag else {}
    return [name for name, kind in fields.items() if kind == tuple[Node, ...]]


def estimator_from(record: Record) -> Estimator:
    """The reverse of `model_record`."""
    _check_size(record["nodes"])
    nodes: list[Node] = []
    for op, places, value in record["nodes"]:
        nodes.append(_node(op, [nodes[i] for i in places], value, nodes))
    if "linear" not in record:
        statements = [_statement(one, nodes) for one in record["statements"]]
        return estimator_for(statements, record["params"])
    design = _design(record["linear"], nodes)
    require(record["params"] == list(design.params), "params", "are not the terms")
    return design.estimator


def _design(record: Record, nodes: list[Node]) -> Design:
    formula = record["formula"]
    terms = {name: nodes[i] for name, i in record["terms"].items()}
    coder = None
    if record["coding"] is not None:
        coder = Coder.from_record(formula, record["coding"], list(terms))
    response = nodes[record["response"]]
    aliased = record.get("aliased", ())
    return Design(formula, response, terms, record["variables"], record["left"], coder, aliased)


def _check_size(records: list[Any]) -> None:
    """Refuse a graph past the limits of a statement. Shared nodes can hide an immense one."""
    sizes: list[int] = []
    depths: list[int] = []
    for op, places, value in records:
        parts = [*places, *(i for name in _node_fields(op) for i in value[name])]
        require(max(parts, default=-1) < len(sizes), "a node", "comes before its arguments")
        sizes.append(1 + sum(sizes[i] for i in parts))
        deepest = max((depths[i] for i in parts), default=0)
        depths.append(deepest if op in _CHAINED else deepest + 1)
        require(sizes[-1] <= _MOST_WRITTEN_OUT, "the model", "is too large")
        require(depths[-1] <= _MOST_NESTED, "the model", "is nested too deeply")


def _check_arguments(op: str, args: list[Node]) -> None:
    """A kernel has one type for conditions and another for numbers."""
    conditions = len(args) if op in ("and", "or", "not", "indicator") else int(op == "select")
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


def _statement(record: Record, nodes: list[Node]) -> Statement:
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
