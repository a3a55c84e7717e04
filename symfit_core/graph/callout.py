"""Nodes whose values come from a compiled routine, such as an integrator, not from a formula."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray

from symfit_core.graph.node import Node, Operand, make, rewrite, symbol, walk
from symfit_core.graph.printing import ATOM, Piece
from symfit_core.graph.program import Program

if TYPE_CHECKING:
    import sympy

    # Turns an expression into sympy, given what stands for each of its symbols.
    ToSympy = Callable[[Node, Mapping[str, sympy.Expr]], sympy.Expr]

# Work is a cautious measure of the time for one row, in which eight vector operations count as 1.
# This is the work of a call to a scalar function, such as one of scipy's.
SCALAR_WORK = 1_000
# An integral takes microseconds as a rule, but hundreds of times as long at unlucky values.
INTEGRAL_WORK = 250_000


class Compiled(Protocol):
    """A program's machine code, which lives as long as this object."""

    address: int

    def by_name(
        self, inputs: Mapping[str, NDArray[np.float64]], rows: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Run over contiguous columns: the sums, and the stored outputs, one to a row."""


Compiler = Callable[[Program], Compiled]


class Link(NamedTuple):
    """How a kernel calls a routine, whose C signature is

        void routine(int64 constants..., int64 rows, int64 stride, double *args, double *out)

    Argument j of row i is at `args[j*stride + i]`, and the results go into `out` in the same
    layout. Only the first `min(rows, stride)` rows are data.
    """

    address: int
    constants: tuple[int, ...]
    # The row of `out` that holds each of the values that were asked for.
    places: Sequence[int]
    # How many doubles of work space the routine needs in `out`, after the last of those rows.
    work_space: int = 0
    # The objects that the constants point into. The kernel keeps them alive.
    referents: tuple[object, ...] = ()


class Units(NamedTuple):
    """What a call-out implies about physical units."""

    # An expression with the unit of its value.
    like: Node
    # Pairs of expressions that must have the same unit.
    equal: Sequence[tuple[Node, Node]]


@dataclass(frozen=True)
class Saved(ABC):
    """A call-out in a saved file, where it goes by the `tag` that its subclass declares.

    The fields are written and checked by their annotations: `int` (0 or more), `float`, `str`,
    `tuple[str, ...]` (distinct names) or `tuple[Node, ...]`.
    """

    tag: ClassVar[str]
    by_tag: ClassVar[dict[str, type[Saved]]] = {}

    def __init_subclass__(cls) -> None:
        Saved.by_tag[cls.tag] = cls

    @classmethod
    def from_fields(cls, values: Mapping[str, object]) -> Self:
        """The form with each value converted to its field's type. Other keys are ignored."""
        return cls(**{name: kind(values[name]) for name, kind in cls.fields().items()})

    @classmethod
    @cache
    def fields(cls) -> dict[str, Callable[[object], object]]:
        """The annotation of each field."""
        hints = get_type_hints(cls)
        return {field.name: hints[field.name] for field in fields(cls)}

    @abstractmethod
    def restored(self, args: Sequence[Node]) -> Node:
        """The node at these arguments. Raises a ValueError if the fields do not fit together."""


class CallOut(ABC):
    """A function of a node's arguments that a routine computes. It is the node's `callout`.

    A subclass is a frozen dataclass, since equal nodes are one object. It must give its name,
    routine, partials and link. The other methods have cautious defaults.
    """

    # Set by the CPU back end as it is imported: the graph lies below it and cannot compile.
    compiler: ClassVar[Compiler]

    @property
    @abstractmethod
    def name(self) -> str:
        """The name under which it is printed."""

    @property
    @abstractmethod
    def routine(self) -> Hashable:
        """What is run for it. One call serves all nodes with the same routine and arguments."""

    @abstractmethod
    def partials(self, args: Sequence[Node]) -> Sequence[Operand]:
        """Its derivative by each argument. These may be call-outs again."""

    @abstractmethod
    def link(self, siblings: Sequence[Self], compiler: Compiler) -> Link:
        """The call that computes the `siblings`, which share its routine and include itself."""

    def work(self, siblings: int, varies: Sequence[bool]) -> int:
        """The time for one row of that call, given which arguments vary from row to row."""
        return INTEGRAL_WORK

    def roughened(self) -> Self:
        """A cheaper and less accurate form, for the search and the first steps of a fit."""
        return self

    def coupled(self, count: int) -> Iterable[tuple[int, int]]:
        """The pairs among `count` arguments by which its second derivative may not be 0."""
        return itertools.combinations_with_replacement(range(count), 2)

    def expressions(self) -> Sequence[Node]:
        """The parts of the user's model that it holds, apart from its arguments."""
        return ()

    def units(self, args: Sequence[Node]) -> Units | None:
        """What it implies about physical units; None if nothing."""
        return None

    def shown(self, args: Sequence[Node]) -> Sequence[int]:
        """The places of the arguments that are printed in brackets after its name."""
        return range(len(args))

    def text(
        self, args: Sequence[Node], words: Sequence[str], spell: Callable[[str], str]
    ) -> Piece:
        """Its node as a formula, given the `words` for each argument and how to spell a name."""
        listed = ", ".join(words[i] for i in self.shown(args))
        return spell(self.name) + (f"({listed})" if listed else ""), ATOM

    def to_sympy(self, args: Sequence[sympy.Expr], convert: ToSympy) -> sympy.Expr:
        """Its node as sympy: by default, an undefined function of all the arguments."""
        import sympy

        return sympy.Function(self.name)(*args)

    def saved(self) -> Saved:
        """Its form in a saved file. Only what can stand in a user's statement needs one."""
        raise NotImplementedError(f"{self.name} has no saved form.")

    def evaluate(self, args: Sequence[ArrayLike]) -> NDArray[np.float64]:
        """Its value outside a kernel, at arguments that broadcast together."""
        arrays = np.broadcast_arrays(*args)
        columns = {f"\0{j}": np.array(array, float).ravel() for j, array in enumerate(arrays)}
        program = Program((), tuple(columns), stored=(self.at(map(symbol, columns)),))
        _, (values,) = CallOut.compiler(program).by_name(columns, arrays[0].size)
        return values.reshape(arrays[0].shape)[()]

    def at(self, args: Iterable[Node]) -> Node:
        """Its node at these arguments."""
        return make("callout", *args, value=self)

    @classmethod
    def found_in(cls, roots: Iterable[Node]) -> list[tuple[Self, Node]]:
        """Each call-out of this class in some expressions, with its node."""
        nodes = [node for node in walk(roots) if node.op == "callout"]
        return [(node.callout, node) for node in nodes if isinstance(node.callout, cls)]


def calls_among(nodes: Iterable[Node]) -> list[list[Node]]:
    """The call-outs among some nodes, in groups that one call of a routine computes."""
    calls: dict[Hashable, list[Node]] = {}
    for node in nodes:
        if node.op == "callout":
            calls.setdefault((node.callout.routine, node.args), []).append(node)
    return list(calls.values())


def roughened(program: Program) -> Program:
    """A program with each call-out in its rough form."""

    def rule(node: Node, args: list[Node]) -> Node:
        return node.callout.roughened().at(args) if node.op == "callout" else node.with_args(args)

    summed = tuple(rewrite(program.summed, rule))
    return replace(program, summed=summed, stored=tuple(rewrite(program.stored, rule)))
