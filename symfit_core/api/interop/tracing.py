"""A numpy function as an expression, by calling it with stand-ins for its parameters.

Only the parameters are stand-ins. The function computes whatever else it likes, and each array that
meets a parameter becomes a column. A trace is a plain list, cheap enough to take at every call.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from symfit_core.graph.node import CONDITIONS, ZERO, Node, make
from symfit_core.language.functions import apply, as_number, is_function
from symfit_core.language.statement import MOST_NODES

PARAMETER, NUMBER, COLUMN = "parameter", "number", "column"
# One of those three kinds of input, or a function's name followed by the places of its operands.
Step = str | tuple[str, *tuple[int, ...]]
# Making a stand-in without its constructor saves a call in every traced operation.
_new = object.__new__
_NUMBERS = {float, int, np.float64, bool}


class UntraceableError(Exception):
    """The function does something to a parameter that an expression cannot."""


class Tape:
    """The steps of one call of a function, with the numbers and the columns that they read."""

    __slots__ = ("columns", "is_open", "numbers", "places", "steps")

    def __init__(self, parameters: int) -> None:
        self.is_open = True
        self.steps: list[Step] = [PARAMETER] * parameters
        self.numbers: list[float] = []
        self.columns: list[np.ndarray] = []
        # Each array's place, and the array, so that its id is not used again.
        self.places: dict[int, tuple[int, object]] = {}

    def record(self, name: str, *operands: object) -> Any:
        """Add a step, and give the stand-in for its result; on a closed tape, a plain value."""
        if not self.is_open:
            # The function has kept a stand-in, as a cache of its last call does. It equals nothing.
            return name == "not_equal" if name in _TRUTHS else math.nan
        step: tuple[str, *tuple[int, ...]] = (name,)
        for one in operands:
            step += (one.place if type(one) is Traced else self._input(one),)
        result = _new(Traced)
        result.tape = self
        result.place = len(self.steps)
        if result.place > MOST_NODES:
            raise UntraceableError(f"it takes more than {MOST_NODES:,} operations")
        self.steps.append(step)
        return result

    def _input(self, value: Any) -> int:
        """Add a number or an array as a step, unless it is there, and give its place."""
        if type(value) not in _NUMBERS:
            if known := self.places.get(id(value)):
                return known[0]
            array = np.asarray(value)
            if array.dtype.kind not in "fiub" or (array is not value and np.ma.is_masked(value)):
                raise UntraceableError(
                    f"a parameter meets a {type(value).__name__} of {array.dtype}"
                )
            if array.ndim:
                self.places[id(value)] = len(self.steps), value
                self.columns.append(array)
                self.steps.append(COLUMN)
                return len(self.steps) - 1
        self.numbers.append(float(value))
        self.steps.append(NUMBER)
        return len(self.steps) - 1


def _operator(name: str) -> tuple[Callable[..., Traced], Callable[..., Traced]]:
    """The methods for a binary operator, and for the same with its operands swapped."""
    return (lambda a, b: a.tape.record(name, a, b)), (lambda a, b: a.tape.record(name, b, a))


class Traced:
    """The stand-in for a value that depends on the parameters: a place on a tape."""

    __slots__ = ("place", "tape")
    __pandas_priority__ = 10_000

    def __init__(self, tape: Tape, place: int) -> None:
        self.tape = tape
        self.place = place

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __pow__, __rpow__ = _operator("power")
    __mod__, __rmod__ = _operator("remainder")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")
    __eq__, __ne__ = _operator("equal")[0], _operator("not_equal")[0]  # type: ignore[assignment]

    def __neg__(self) -> Traced:
        return self.tape.record("negative", self)

    def __pos__(self) -> Traced:
        return self

    def __abs__(self) -> Traced:
        return self.tape.record("absolute", self)

    def __invert__(self) -> Traced:
        return self.tape.record("invert", self)

    def __bool__(self) -> NoReturn:
        raise UntraceableError("it branches on a parameter; numpy.where or numpy.maximum would do")

    def __float__(self) -> NoReturn:
        raise UntraceableError(
            "it makes a plain number of a parameter, as the math module and assignment to an "
            "array do"
        )

    def __repr__(self) -> str:
        return "<symfit_core's stand-in for a value>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __getattr__(self, name: str) -> Callable[..., object]:
        # numpy calls a function of an array of objects as a method of each.
        if isinstance(getattr(np, name, None), np.ufunc):
            return lambda *others: self.tape.record(name, self, *others)
        if name in _FUNCTIONS:
            return partial(_FUNCTIONS[name], self)
        raise AttributeError(f"a value that holds a parameter has no .{name}")

    @property
    def real(self) -> Traced:
        """The value itself, which is always real."""
        return self

    def reshape(self, shape: object) -> Traced:
        """The value as a vector. No other shape can be traced."""
        return self.ravel() if shape in (-1, (-1,)) else _refuse("reshape")

    def ravel(self) -> Traced:
        """The value as a vector: every column so far is flattened over the grid that they span."""
        self.tape.columns = [column.ravel() for column in np.broadcast_arrays(*self.tape.columns)]
        self.tape.places = {}
        return self

    flatten = ravel

    def astype(self, kind: DTypeLike) -> Traced:
        """The value as floats, which makes a condition 0 or 1."""
        return self * 1 if np.dtype(kind) == float else _refuse("astype")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **named: object
    ) -> Traced:
        if method != "__call__":
            _refuse(f"{ufunc.__name__}.{method}")
        # `total += term` names the total as its output, and takes what is returned.
        if named and named.keys() != {"out"}:
            _refuse(f"{ufunc.__name__} with options")
        return self.tape.record(ufunc.__name__, *inputs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        named: Mapping[str, object],
    ) -> object:
        if function is np.where:
            return self.tape.record("where", *args)
        if function.__name__ not in _FUNCTIONS:
            _refuse(f"numpy.{function.__name__}")
        return _FUNCTIONS[function.__name__](*args, **named)


def _refuse(name: str) -> NoReturn:
    raise UntraceableError(f"it applies {name} to a parameter")


def _piecewise(x: Any, conditions: Any, pieces: Sequence[Any]) -> Any:
    """`numpy.piecewise`: a later condition wins, and a piece without one is the default."""
    conditions = conditions if isinstance(conditions, list | tuple) else [conditions]
    values = [piece(x) if callable(piece) else piece for piece in pieces]
    result = values[-1] if len(values) > len(conditions) else 0.0
    for condition, value in zip(conditions, values, strict=False):
        result = np.where(condition, value, result)
    return result


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _columns_read(steps: Sequence[Step]) -> list[frozenset[int]]:
    """For each step, the numbers of the columns that it depends on."""
    reads: list[frozenset[int]] = []
    numbers = itertools.count()
    for step in steps:
        if isinstance(step, str):
            reads.append(frozenset([next(numbers)] if step == COLUMN else []))
        else:
            reads.append(frozenset().union(*(reads[place] for place in step[1:])))
    return reads


def _joined(pieces: Sequence[Any]) -> Any:
    """Vectors end to end, as in a fit of several curves: each column is laid under all of them."""
    tape = next(piece.tape for piece in pieces if type(piece) is Traced)
    pieces = [tape.record("positive", piece) for piece in pieces]
    reads = _columns_read(tape.steps)
    shapes = [
        np.broadcast_shapes((1,), *(tape.columns[i].shape for i in reads[p.place])) for p in pieces
    ]
    if any(len(shape) > 1 for shape in shapes):
        _refuse("concatenate, on matrices,")

    def laid_out(i: int, column: np.ndarray) -> np.ndarray:
        """Under a piece that does not read the column, any of its values will do."""
        parts = [column if i in reads[piece.place] else column.flat[0] for piece in pieces]
        return np.concatenate(list(map(np.broadcast_to, parts, shapes)))

    tape.columns = [laid_out(i, column) for i, column in enumerate(tape.columns)]
    tape.places = {}
    number = np.repeat(np.arange(len(pieces), dtype=float), [shape[0] for shape in shapes])
    result = pieces[0]
    for k, piece in enumerate(pieces[1:], 1):
        result = np.where(tape.record("equal", number, k), piece, result)
    return result


def _polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    result = 0.0
    for coefficient in coefficients:
        result = result * x + coefficient
    return result


# numpy's functions that are no ufuncs, in terms of those that are.
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "piecewise": _piecewise,
    "clip": _clip,
    "polyval": _polynomial,
    "select": lambda tests, values, default=0.0: _piecewise(
        0, tests[::-1], [*values[::-1], default]
    ),
    "sinc": lambda x: x.tape.record("sinc", math.pi * x),
    "ravel": lambda x: x.ravel(),
    "copy": lambda x: x,
    "real": lambda x: x,
    "zeros_like": lambda x: 0 * x,
    "ones_like": lambda x: 0 * x + 1,
    "concatenate": _joined,
    "hstack": _joined,
    "append": lambda *pieces: _joined(pieces),
}
# The ufuncs that the graph or the formula language calls by other names.
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_TRUTHS = {"less": "Lt", "less_equal": "Le", "greater": "Gt", "greater_equal": "Ge"}
_TRUTHS |= {"equal": "Eq", "not_equal": "Ne", "invert": "Not", "logical_not": "Not"}
_TRUTHS |= {f"{kind}_{op}": op.title() for kind in ("bitwise", "logical") for op in ("and", "or")}
_RENAMED = _TRUTHS | {"absolute": "abs", "fabs": "abs", "float_power": "pow", "remainder": "mod"}
_RENAMED |= {
    "fmax": "max",
    "fmin": "min",
    "psi": "digamma",
    **{f"{letter}v": f"bessel{letter}" for letter in "jyik"},
}
# The ufuncs that it lacks, in terms of its own operations.
_DEFINED: dict[str, Callable[..., Node]] = {
    "negative": lambda x: make("neg", x),
    "positive": lambda x: x,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "exp10": lambda x: (ZERO + 10) ** x,
    "ndtr": lambda x: 0.5 * make("erfc", -x / math.sqrt(2)),
    "logaddexp": lambda a, b: make("log", make("exp", a) + make("exp", b)),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
    **{
        f"{letter}{n}": lambda x, letter=letter, n=n: make(f"bessel{letter}", ZERO + n, x)
        for letter in "jyik"
        for n in (0, 1)
    },
}


def trace(function: Callable[..., object], x: object, count: int) -> tuple[Tape, int]:
    """The tape of `function(x, *parameters)`, and the place of its result."""
    tape = Tape(count)
    try:
        result = function(x, *[Traced(tape, i) for i in range(count)])
    finally:
        tape.is_open = False
    if type(result) is np.ndarray and not result.ndim:
        result = result.item()
    if type(result) is not Traced:
        raise UntraceableError(
            f"it returns a {type(result).__name__}, which was built piece by piece"
        )
    return tape, result.place


def expression_of(
    steps: Sequence[Step],
    parameters: Sequence[Node],
    numbers: Sequence[Node],
    columns: Sequence[Node],
) -> list[Node]:
    """The node of each step, given the nodes that stand for the inputs."""
    nodes: list[Node] = []
    inputs = {PARAMETER: iter(parameters), NUMBER: iter(numbers), COLUMN: iter(columns)}
    for step in steps:
        if isinstance(step, str):
            nodes.append(next(inputs[step]))
            continue
        name = step[0]
        args = [nodes[place] for place in step[1:]]
        if name == "add" and all(arg.op in CONDITIONS for arg in args):
            # In numpy, a sum of booleans is their "or".
            nodes.append(args[0] | args[1])
        elif name in _ARITHMETIC:
            nodes.append(make(_ARITHMETIC[name], *map(as_number, args)))
        elif name in _DEFINED:
            nodes.append(_DEFINED[name](*map(as_number, args)))
        elif is_function(_RENAMED.get(name, name)):
            nodes.append(apply(_RENAMED.get(name, name), args))
        else:
            _refuse(name)
    return nodes
