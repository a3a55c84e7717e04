"""How compiled code is declared, cached and called.

State lives in C structures that both Python and numba can read, and arrays are bare pointers.
That keeps the first compilation to seconds and a call from Python to a fraction of a microsecond.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.extending import intrinsic, is_jitted, models, register_model
from numpy.typing import NDArray

from symfit_core.solvers.cache import SolverCache
from symfit_core.solvers.compiling import compiling, hear_signals, jit_enabled
from symfit_core.solvers.threads import heed
from symfit_core.support.caching import cached_property

Doubles = Annotated[Any, types.CPointer(types.float64)]
Integers = Annotated[Any, types.CPointer(types.int64)]
Function = TypeVar("Function", bound=Callable[..., Any])
Structure = TypeVar("Structure", bound=ctypes.Structure)

_NUMBA_TYPES: dict[Any, Any] = {
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    type(None): types.void,
}
_first_byte = ctypes.c_char.from_buffer


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is tuple:
        return types.Tuple([_numba_type(item) for item in get_args(hint)])
    if get_args(hint):
        return get_args(hint)[1]
    return _NUMBA_TYPES[hint]


class _Record(types.Record):
    """A numba record that may hold pointers, for which numpy has no field type."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype((np.void, self.size))


register_model(_Record)(models.RecordModel)


def struct(cls: type[Structure]) -> type[Structure]:
    """Lay out a C structure from its annotations. Python sees each pointer as an address."""
    hints = get_type_hints(cls, include_extras=True)
    kinds = {float: ctypes.c_double}
    cls._fields_ = [(name, kinds.get(hints[name], ctypes.c_int64)) for name in cls.__annotations__]
    members: list[Any] = [
        (name, {"type": _numba_type(hint), "offset": 8 * i})
        for i, (name, hint) in enumerate(hints.items())
    ]
    _NUMBA_TYPES[cls] = _Record(members, 8 * len(members), aligned=True)
    return cls


def address(array: NDArray[Any]) -> int:
    """Where a contiguous array's data begin."""
    try:
        # Several times as fast as `array.ctypes.data`, but only for an array that can be written.
        return ctypes.addressof(_first_byte(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):
        return array.ctypes.data


def _signature(function: Callable[..., Any]) -> Any:
    *arguments, result = map(_numba_type, get_type_hints(function, include_extras=True).values())
    return result(*arguments)


class _Pipeline(Compiler):
    """numba's own pipeline, which runs only when the cache has nothing."""

    def compile_extra(self, function: Any) -> Any:
        # Each helper is compiled for its annotated types, not again for every literal it is given.
        for callee in map(function.__globals__.get, function.__code__.co_names):
            if is_jitted(callee) and not callee.signatures:
                callee.compile(_signature(callee.py_func))
                callee.disable_compile()
        hear_signals()
        heed()
        return super().compile_extra(function)


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS = {
    **_OPTIONS,
    "pipeline_class": _Pipeline,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}


@jit_enabled()
def compiled(function: Function) -> Function:
    """A helper for other compiled code."""
    return cast(Function, numba.njit(**_HELPER_OPTIONS)(function))


@jit_enabled()
def vectorized(function: Function) -> Function:
    """A helper whose sums may be reordered, so that its loops use vector instructions."""
    flags = {"reassoc", "contract"}
    return cast(Function, numba.njit(fastmath=flags, **_HELPER_OPTIONS)(function))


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


class _AnnouncedFunction(CFunc):
    _cache: Any

    def _compile_uncached(self) -> Any:
        if part := _SLOW_PARTS.get(self.__wrapped__.__module__.rpartition(".")[2]):
            _announce(part, isinstance(self._cache, SolverCache))
        return super()._compile_uncached()  # type: ignore[misc]


class Entry:
    """A compiled function with a C signature, built or loaded from the cache at its first use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Any = None

    def _compile(self) -> Any:
        signature = _signature(self._function)
        entry: Any = _AnnouncedFunction(
            self._function, (signature.args, signature.return_type), {}, dict(_OPTIONS), _Pipeline
        )
        # Where nothing can be written there is no cache, and every process compiles for itself.
        with suppress(RuntimeError):
            entry._cache = SolverCache(self._function)
        entry.compile()
        return entry

    @cached_property
    def address(self) -> int:
        """The function pointer, for `invoke`."""
        with compiling():
            self._compiled = self._compiled or self._compile()
        return int(self._compiled.address)

    @cached_property
    def call(self) -> Callable[..., Any]:
        """The function for Python, which passes structures and arrays by address."""
        arity = self._function.__code__.co_argcount
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)
        return prototype(self.address)


def typed_intrinsic(typer: Callable[..., Any]) -> Any:
    """A function for compiled code, from one that gives its signature and writes its LLVM IR."""
    return intrinsic(typer)


@typed_intrinsic
def invoke(typing_context: Any, target: Any, *args: Any) -> Any:
    """Call a C function by its address, with integers, pointers and structures."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [builder.extract_value(values[1], i) for i in range(len(args))]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), operands)
        return context.get_dummy_value()

    return types.void(
        types.int64, types.StarArgTuple.from_types([types.unliteral(a) for a in args])
    ), generate


@typed_intrinsic
def offset(typing_context: Any, pointer: Any, count: Any) -> Any:
    """The pointer, moved on by so many elements."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.int64), generate


def _cast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if source == types.int64:
            return builder.inttoptr(values[0], context.get_value_type(target))
        convert = builder.ptrtoint if target == types.int64 else builder.bitcast
        return convert(values[0], context.get_value_type(target))

    return target(source), generate


@typed_intrinsic
def as_doubles(typing_context: Any, source: Any) -> Any:
    """An address or a pointer, as a pointer to doubles."""
    return _cast(source, _numba_type(Doubles))


@typed_intrinsic
def as_integers(typing_context: Any, source: Any) -> Any:
    """An address or a pointer, as a pointer to integers."""
    return _cast(source, _numba_type(Integers))


@typed_intrinsic
def as_address(typing_context: Any, source: Any) -> Any:
    """A pointer as an address."""
    return _cast(source, types.int64)


def viewer(cls: type[ctypes.Structure]) -> Any:
    """A compiled function that views an extended structure as the one that it begins with."""

    def view(typing_context: Any, source: Any) -> Any:
        return _cast(source, _numba_type(cls))

    return typed_intrinsic(view)


@typed_intrinsic
def take_ticket(typing_context: Any, counter: Any) -> Any:
    """Add 1 to a counter that threads share, and give its former value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", values[0], ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


@typed_intrinsic
def exchange(typing_context: Any, lock: Any, value: Any) -> Any:
    """Set a flag that threads share, and give its former value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("xchg", values[0], values[1], "acq_rel")

    return types.int64(lock, types.int64), generate
