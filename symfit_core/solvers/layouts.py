"""Memory that is declared once, for both Python and compiled code.

A structure says how much room the array behind each of its pointers needs:

    @laid_out
    class Space(Structure):
        point: Doubles = room(lambda size: size)
        matrix: Doubles = room(lambda size, width: size * width)

The arrays follow one another in that order. The arguments of each function are integer fields of
another structure, which holds the dimensions. A `Layout` derives all the rest: in Python the total
size and the place of each array, and in compiled code the pointers.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Generic, TypeVar

from llvmlite import ir

from symfit_core.solvers.native import WORD, Doubles, Given, Structure, emitted, struct

Laid = TypeVar("Laid", bound=ctypes.Structure, covariant=True)
_INTEGER = ir.IntType(64)


class _Room:
    def __init__(self, length: Callable[..., int]) -> None:
        self._length = length
        code = length.__code__
        self.dimensions = code.co_varnames[: code.co_argcount]

    def length(self, dimensions: Mapping[str, object]) -> int:
        return self._length(*(dimensions[name] for name in self.dimensions))


def room(length: Callable[..., int]) -> Doubles:
    """Declare a pointer's array, with its length as a function of dimensions, using + and *."""
    return _Room(length)


# For each structure, its arrays by name; those that it inherits come first.
_ROOMS: dict[type, dict[str, _Room]] = {}


def laid_out(cls: type[Structure]) -> type[Structure]:
    """`struct`, for a structure with pointers that are declared by `room`."""
    own = {name: vars(cls)[name] for name in cls.__annotations__ if name in vars(cls)}
    _ROOMS[cls] = _ROOMS.get(cls.__bases__[0], {}) | own
    return struct(cls)


def words_in(cls: type[ctypes.Structure]) -> int:
    """The length of a structure itself, without its arrays."""
    return ctypes.sizeof(cls) // WORD


class Layout(Generic[Laid]):
    """The arrays of a structure, whose dimensions are fields of a structure of type `shape`.

    Lengths and places count words of 8 bytes, from where the first array begins.
    """

    def __init__(self, cls: type[Laid], shape: type[ctypes.Structure]) -> None:
        self._cls = cls
        self._shape = shape
        self._rooms = _ROOMS[cls]
        self._names = sorted({name for one in self._rooms.values() for name in one.dimensions})
        self._read = attrgetter(*self._names) if self._names else lambda shape: ()
        self._recent_places = lru_cache(maxsize=64)(self._places)

    def length(self, **dimensions: int) -> int:
        """The total length for dimensions given by name. A `room` may call this."""
        return self._length(dimensions)

    def _length(self, dimensions: Mapping[str, object]) -> int:
        return sum(one.length(dimensions) for one in self._rooms.values())

    def places(self, shape: ctypes.Structure) -> tuple[Mapping[str, slice], int]:
        """Where each array lies, and the total length."""
        return self._recent_places(self._read(shape))

    def _places(self, values: int | tuple[int, ...]) -> tuple[Mapping[str, slice], int]:
        # `attrgetter` gives a single value without a tuple.
        each = values if isinstance(values, tuple) else (values,)
        dimensions = dict(zip(self._names, each, strict=True))
        places = {}
        end = 0
        for name, one in self._rooms.items():
            start = end
            end = start + one.length(dimensions)
            places[name] = slice(start, end)
        return places, end

    def measurer(self) -> Callable[[ctypes.Structure], int]:
        """A compiled function of the shape, which gives the total length."""

        def measure(builder: ir.IRBuilder, shape: Given) -> int:
            return _as_value(self._length(self._loaded(builder, shape)))

        return emitted(measure)

    def assigner(self) -> Callable[[ctypes.Structure, Doubles, ctypes.Structure], Doubles]:
        """A compiled function that points a structure into some memory, and gives where that ends.

        Its arguments are the structure, the memory and the shape.
        """

        def assign(
            builder: ir.IRBuilder, target: Structure, memory: Doubles, shape: Given
        ) -> Doubles:
            return self._assign(builder, target, memory, shape)

        return emitted(assign)

    def viewer(self) -> Callable[[Doubles, ctypes.Structure], Laid]:
        """A compiled function of some memory and the shape, which gives a structure pointing there.

        The structure is on the caller's stack, so it must not be returned. Within a loop, each
        turn overwrites it.
        """

        def view(builder: ir.IRBuilder, memory: Doubles, shape: Given) -> ir.Value:
            with builder.goto_entry_block():
                target = builder.alloca(ir.ArrayType(_INTEGER, words_in(self._cls)))
            self._assign(builder, target, memory, shape)
            return target

        return emitted(view, returning=self._cls)

    def _loaded(self, builder: ir.IRBuilder, shape: ir.Value) -> dict[str, _Count]:
        return {
            name: _Count(builder, builder.load(_field(builder, shape, self._shape, name, _INTEGER)))
            for name in self._names
        }

    def _assign(
        self, builder: ir.IRBuilder, target: ir.Value, memory: ir.Value, shape: ir.Value
    ) -> ir.Value:
        dimensions = self._loaded(builder, shape)
        for name, one in self._rooms.items():
            builder.store(memory, _field(builder, target, self._cls, name, memory.type))
            memory = builder.gep(memory, [_as_value(one.length(dimensions))])
        return memory


def _field(
    builder: ir.IRBuilder, structure: ir.Value, cls: type, name: str, kind: ir.Type
) -> ir.Value:
    """A pointer to one field of a structure."""
    words = builder.bitcast(structure, kind.as_pointer())
    return builder.gep(words, [_INTEGER(getattr(cls, name).offset // WORD)])


class _Count:
    """An integer in compiled code. Arithmetic on it writes LLVM IR."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self._builder = builder
        self.value = value

    def __add__(self, other: _Count | int) -> _Count:
        return _Count(self._builder, self._builder.add(self.value, _as_value(other)))

    def __mul__(self, other: _Count | int) -> _Count:
        return _Count(self._builder, self._builder.mul(self.value, _as_value(other)))

    __radd__ = __add__
    __rmul__ = __mul__


def _as_value(count: _Count | int) -> ir.Value:
    return _INTEGER(count) if isinstance(count, int) else count.value
