"""Eight doubles as one value in compiled code: numba would not vectorise loops this short.

An octet also serves as four complex numbers, with the real parts first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

from symfit_core.solvers.native import Doubles, compiled, typed_intrinsic

_VECTOR = ir.VectorType(ir.DoubleType(), 8)


class _OctetType(types.Type):
    def __init__(self) -> None:
        super().__init__("Octet")


@register_model(_OctetType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_OCTET = _OctetType()
Octet = Annotated[Any, _OCTET]


def _place(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, _VECTOR.as_pointer()), [index])


def _shuffled(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), 8), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


@typed_intrinsic
def load(typing_context: Any, pointer: Any, index: Any) -> Any:
    """The octet with this index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(builder, *values), align=8)

    return _OCTET(pointer, types.int64), generate


@typed_intrinsic
def store(typing_context: Any, pointer: Any, index: Any, octet: Any) -> Any:
    """Write the octet with this index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _place(builder, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, _OCTET), generate


@typed_intrinsic
def spread(typing_context: Any, number: Any) -> Any:
    """A number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * 8)

    return _OCTET(types.float64), generate


@typed_intrinsic
def total(typing_context: Any, octet: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        for gap in (4, 2, 1):
            vector = builder.fadd(vector, _shuffled(builder, vector, [i ^ gap for i in range(8)]))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_OCTET), generate


@typed_intrinsic
def fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a*b + c."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v8f64")
        return builder.call(function, values)

    return _OCTET(_OCTET, _OCTET, _OCTET), generate


def _arithmetic(instruction: str) -> Any:
    def operation(typing_context: Any, a: Any, b: Any) -> Any:
        return _OCTET(_OCTET, _OCTET), lambda c, builder, s, v: getattr(builder, instruction)(*v)

    return typed_intrinsic(operation)


def _shuffle(*lanes: int) -> Any:
    def operation(typing_context: Any, a: Any) -> Any:
        return _OCTET(_OCTET), lambda c, builder, s, v: _shuffled(builder, v[0], lanes)

    return typed_intrinsic(operation)


plus, minus, times, over = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
swapped = _shuffle(4, 5, 6, 7, 0, 1, 2, 3)
reals, imaginaries = _shuffle(0, 1, 2, 3, 0, 1, 2, 3), _shuffle(4, 5, 6, 7, 4, 5, 6, 7)


@compiled
def transformed(matrix: Doubles, vector: Doubles) -> Octet:
    """An 8 x 8 matrix, stored by columns, times a vector."""
    even, odd = spread(0.0), spread(0.0)
    for j in range(4):
        even = fused(load(matrix, 2 * j), spread(vector[2 * j]), even)
        odd = fused(load(matrix, 2 * j + 1), spread(vector[2 * j + 1]), odd)
    return plus(even, odd)
