"""How compiled code is declared and called.

State lives in C structures that both Python and numba can read, and arrays are bare pointers.
That keeps the first compilation to seconds and a call from Python to a fraction of a microsecond.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from types import FunctionType
from typing import (
    Annotated,
    Any,
    Concatenate,
    ParamSpec,
    TypeVar,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from symfit_core.solvers.compiling import compiling, hear_signals
from symfit_core.solvers.numba_internals import (
    BaseContext,
    CachedFunction,
    PointerRecord,
    Signature,
    compile_callees,
    jitted_helper,
    pipeline_with,
)
from symfit_core.solvers.threads import raise_if_cancelled
from symfit_core.support.caching import cached_property

# Pointers have no static type: compiled code indexes them, and Python sees each as an address.
Doubles = Annotated[Any, types.CPointer(types.float64)]
Integers = Annotated[Any, types.CPointer(types.int64)]
# Every field of a structure, and every element behind a pointer, has so many bytes.
WORD = 8

Function = TypeVar("Function", bound=Callable[..., object])
Structure = TypeVar("Structure", bound=ctypes.Structure)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# In the annotations of an `emitted` function: an argument that keeps whatever type it has.
Given = TypeVar("Given")
# What writes the LLVM IR of an intrinsic, as numba calls it.
_Generator = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]

_NUMBA_TYPES: dict[object, types.Type] = {
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    type(None): types.void,
}
_first_byte = ctypes.c_char.from_buffer


def _numba_type(hint: object) -> types.Type:
    if get_origin(hint) is tuple:
        return types.Tuple([_numba_type(item) for item in get_args(hint)])
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    return _NUMBA_TYPES[hint]


def _signature(function: Callable[..., object]) -> Signature:
    *arguments, result = map(_numba_type, get_type_hints(function, include_extras=True).values())
    return result(*arguments)


def struct(cls: type[Structure]) -> type[Structure]:
    """Make a class's annotated attributes the fields of a C structure, for Python and numba."""
    hints = get_type_hints(cls, include_extras=True)
    cls._fields_ = [
        (name, ctypes.c_double if hints[name] is float else ctypes.c_int64)
        for name in cls.__annotations__
    ]
    fields = {name: _numba_type(hint) for name, hint in hints.items()}
    _NUMBA_TYPES[cls] = PointerRecord(fields, WORD)
    return cls


def address(array: NDArray[np.generic]) -> int:
    """Where a contiguous array's data begin."""
    try:
        # Several times as fast as `array.ctypes.data`, but only for an array that can be written.
        return ctypes.addressof(_first_byte(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):
        return array.ctypes.data


def _before_compiling(function: FunctionType) -> None:
    # Each helper is compiled for its annotated types, not again for every literal it is given.
    compile_callees(function, _signature)
    hear_signals()
    raise_if_cancelled()


_PIPELINE = pipeline_with(_before_compiling)


def compiled(function: Function) -> Function:
    """Make a function a helper for other compiled code, with the types of its annotations."""
    return jitted_helper(function, _PIPELINE, set())


def vectorized(function: Function) -> Function:
    """Make a helper whose sums may be reordered, so that its loops use vector instructions."""
    return jitted_helper(function, _PIPELINE, fastmath={"reassoc", "contract"})


# The parts that take seconds to compile, by their modules. The rest are not worth a message.
_SLOW_PARTS = {
    "trust_region": "the solver",
    "em": "the solver for mixtures",
    "trajectories": "the integrator of differential equations",
    "batches": "the solver for many fits at once",
    "elastic": "the solver for penalised fits",
}


@cache
def _announce(part: str, is_kept: bool) -> None:
    fate = "it is kept for later runs" if is_kept else "to keep it, set a writable NUMBA_CACHE_DIR"
    print(f"symfit_core: compiling {part}; {fate}.", file=sys.stderr)


class Entry:
    """A compiled function with a C signature, built or loaded from the cache at its first use."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._compiled: CachedFunction | None = None

    def _on_miss(self, is_kept: bool) -> None:
        if part := _SLOW_PARTS.get(self._function.__module__.rpartition(".")[2]):
            _announce(part, is_kept)

    @cached_property
    def address(self) -> int:
        """The function pointer, for `invoke`."""
        with compiling():
            if self._compiled is None:
                signature = _signature(self._function)
                self._compiled = CachedFunction(self._function, signature, _PIPELINE, self._on_miss)
            return self._compiled.load_or_compile()

    @cached_property
    def call(self) -> Callable[..., int]:
        """The function for Python, which passes structures and arrays by address."""
        arity = self._function.__code__.co_argcount
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)
        return prototype(self.address)


def emitted(
    emit: Callable[Concatenate[ir.IRBuilder, Arguments], Result], returning: type | None = None
) -> Callable[Arguments, Result]:
    """Make a function for compiled code from one that writes its LLVM IR.

    The annotations are the types that callers see; within `emit`, each argument is an LLVM value.
    One that is annotated with a type variable keeps its type. `returning` overrides the result's
    annotation. A pointer or an address that is returned is converted to the result's type.
    """
    _, *hints, result = get_type_hints(emit, include_extras=True).values()

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        value = cast(Callable[..., ir.Value], emit)(builder, *values)
        if value is None:
            return context.get_dummy_value()
        return _converted(builder, value, context.get_value_type(signature.return_type))

    @wraps(emit)
    def typer(typing_context: object, *given: types.Type) -> tuple[Signature, _Generator]:
        kept = {
            hint: types.unliteral(kind)
            for hint, kind in zip(hints, given, strict=True)
            if isinstance(hint, TypeVar)
        }
        *arguments, returned = (
            kept[hint] if hint in kept else _numba_type(hint)
            for hint in (*hints, returning or result)
        )
        return returned(*arguments), generate

    return cast(Callable[Arguments, Result], intrinsic(typer))


def _converted(builder: ir.IRBuilder, value: ir.Value, kind: ir.Type) -> ir.Value:
    if value.type == kind:
        return value
    if not value.type.is_pointer:
        return builder.inttoptr(value, kind)
    return builder.bitcast(value, kind) if kind.is_pointer else builder.ptrtoint(value, kind)


def _type_invoke(
    typing_context: object, target: types.Type, *args: types.Type
) -> tuple[Signature, _Generator]:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        function, packed = values
        operands = [builder.extract_value(packed, i) for i in range(len(args))]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(function, kind.as_pointer()), operands)
        return context.get_dummy_value()

    arguments = types.StarArgTuple.from_types([types.unliteral(arg) for arg in args])
    return types.void(types.int64, arguments), generate


# invoke(address, *arguments) calls a C function with integers, pointers and structures.
invoke: Callable[..., None] = intrinsic(_type_invoke)


@emitted
def offset(builder: ir.IRBuilder, pointer: Given, count: int) -> Given:
    """The pointer, moved on by so many elements."""
    return builder.gep(pointer, [count])


@emitted
def as_doubles(builder: ir.IRBuilder, source: Given) -> Doubles:
    """An address or a pointer, as a pointer to doubles."""
    return source


@emitted
def as_integers(builder: ir.IRBuilder, source: Given) -> Integers:
    """An address or a pointer, as a pointer to integers."""
    return source


@emitted
def as_address(builder: ir.IRBuilder, source: Given) -> int:
    """A pointer as an address."""
    return builder.ptrtoint(source, ir.IntType(64))


def viewer(cls: type[Structure]) -> Callable[[object], Structure]:
    """A compiled function that views as `cls` a pointer, an address or a longer structure."""

    def view(builder: ir.IRBuilder, source: Given) -> ir.Value:
        return source

    return emitted(view, returning=cls)


@emitted
def fetch_and_increment(builder: ir.IRBuilder, counter: Integers) -> int:
    """Add 1 to a counter that threads share, and give its former value."""
    return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")


@emitted
def exchange(builder: ir.IRBuilder, lock: Integers, value: int) -> int:
    """Set a flag that threads share, and give its former value."""
    return builder.atomic_rmw("xchg", lock, value, "acq_rel")
