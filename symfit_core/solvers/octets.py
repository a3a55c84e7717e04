"""Eight doubles as one value in compiled code: numba would not vectorise loops this short.

An octet also serves as four complex numbers, with the real parts first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from symfit_core.solvers.native import WORD, Doubles, compiled, emitted

_LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)
_INDEX = ir.IntType(32)


class _OctetType(types.Type):
    def __init__(self) -> None:
        super().__init__("Octet")


@register_model(_OctetType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: object, kind: _OctetType) -> None:
        super().__init__(manager, kind, _VECTOR)


# It exists in compiled code alone, and so has no static type.
Octet = Annotated[Any, _OctetType()]


def _place(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(pointer, _VECTOR.as_pointer()), [index])


def _shuffled(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    mask = ir.Constant(ir.VectorType(_INDEX, _LANES), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


@emitted
def load(builder: ir.IRBuilder, pointer: Doubles, index: int) -> Octet:
    """Read the octet with this index."""
    return builder.load(_place(builder, pointer, index), align=WORD)


@emitted
def store(builder: ir.IRBuilder, pointer: Doubles, index: int, octet: Octet) -> None:
    """Write the octet with this index."""
    builder.store(octet, _place(builder, pointer, index), align=WORD)


@emitted
def spread(builder: ir.IRBuilder, number: float) -> Octet:
    """A number in every lane."""
    first = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return _shuffled(builder, first, [0] * _LANES)


@emitted
def total(builder: ir.IRBuilder, octet: Octet) -> float:
    """The sum of the lanes."""
    for gap in (4, 2, 1):
        octet = builder.fadd(octet, _shuffled(builder, octet, [i ^ gap for i in range(_LANES)]))
    return builder.extract_element(octet, _INDEX(0))


@emitted
def fused(builder: ir.IRBuilder, a: Octet, b: Octet, c: Octet) -> Octet:
    """a*b + c in each lane."""
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    function = builder.module.declare_intrinsic("llvm.fmuladd.v8f64", fnty=kind)
    return builder.call(function, [a, b, c])


@emitted
def plus(builder: ir.IRBuilder, a: Octet, b: Octet) -> Octet:
    """a + b in each lane."""
    return builder.fadd(a, b)


@emitted
def minus(builder: ir.IRBuilder, a: Octet, b: Octet) -> Octet:
    """a - b in each lane."""
    return builder.fsub(a, b)


@emitted
def times(builder: ir.IRBuilder, a: Octet, b: Octet) -> Octet:
    """a*b in each lane."""
    return builder.fmul(a, b)


@emitted
def over(builder: ir.IRBuilder, a: Octet, b: Octet) -> Octet:
    """a/b in each lane."""
    return builder.fdiv(a, b)


@emitted
def swapped(builder: ir.IRBuilder, a: Octet) -> Octet:
    """The imaginary parts, then the real parts."""
    return _shuffled(builder, a, (4, 5, 6, 7, 0, 1, 2, 3))


@emitted
def reals(builder: ir.IRBuilder, a: Octet) -> Octet:
    """The real parts, in both halves."""
    return _shuffled(builder, a, (0, 1, 2, 3, 0, 1, 2, 3))


@emitted
def imaginaries(builder: ir.IRBuilder, a: Octet) -> Octet:
    """The imaginary parts, in both halves."""
    return _shuffled(builder, a, (4, 5, 6, 7, 4, 5, 6, 7))


@compiled
def transformed(matrix: Doubles, vector: Doubles) -> Octet:
    """An 8 x 8 matrix, stored by columns, times a vector."""
    even = odd = spread(0.0)
    for j in range(_LANES // 2):
        even = fused(load(matrix, 2 * j), spread(vector[2 * j]), even)
        odd = fused(load(matrix, 2 * j + 1), spread(vector[2 * j + 1]), odd)
    return plus(even, odd)
