"""A cost and its gradient as a value that users' own numba functions can call.

All such values have one numba type, which holds a small table of addresses. So a function that
takes one as an argument is compiled once for all objectives, and may be cached on disk.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from numba import TypingError, types
from numba.extending import (
    NativeValue,
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload_attribute,
    overload_method,
    register_jitable,
    register_model,
    typeof_impl,
    unbox,
)

from symfit_core.solvers.native import invoke
from symfit_core.solvers.numba_internals import (
    constant_of,
    lower_constant,
    method_call,
    struct_holding,
)
from symfit_core.solvers.totals import CFunction
from symfit_core.support.data import Array, Codes, Foreign
from symfit_core.support.errors import ModelError

# The table holds the length of theta, then a `CFunction` for the value and one for the gradient.
_SIZE = 0
_FOR_VALUE = 1
_FOR_GRADIENT = _FOR_VALUE + len(CFunction._fields)

_WRONG_TYPE = "must be a one-dimensional array of float64"
_WRONG_THETA = "theta must have one entry for each of the objective's names."
_WRONG_GRADIENT = "gradient must have one entry for each of the objective's names."
_READ_ONLY = "gradient is read-only, so it cannot be filled."


class Differentiable(Protocol):
    """A function of a vector, with its gradient."""

    @property
    def size(self) -> int:
        """The length of the vector."""

    def value(self, theta: Array) -> float:
        """The function's value."""

    def value_and_gradient(self, theta: Array) -> Array:
        """The value, followed by the gradient."""

    def c_function(self, order: int) -> CFunction:
        """What computes the value (order 0), or both (order 1), for as long as this lives."""


class _Table(np.ndarray):
    """Addresses within the `owner`, which lives as long as compiled code refers to the table."""

    owner: Differentiable


class Jitted:
    """`jitted(theta, gradient)` returns an objective's value and fills `gradient`.

    It can be called from Python, and from functions that numba compiles. Both arguments are
    one-dimensional float64 arrays. Without `gradient`, or with None, no derivatives are computed.
    """

    def __init__(self, function: Differentiable) -> None:
        entries = [function.size, *function.c_function(0), *function.c_function(1)]
        self._table = np.array(entries, np.int64).view(_Table)
        self._table.owner = self._function = function
        self._table.flags.writeable = False

    def __reduce__(self) -> tuple[type[Jitted], tuple[Differentiable]]:
        return Jitted, (self._function,)

    @property
    def jitted(self) -> Jitted:
        """This same object, so that numba can read `.jitted` of an objective and of this alike."""
        return self

    def __call__(self, theta: Array, gradient: Array | None = None) -> float:
        """The value at theta. This is the route from Python; `_call` is that of compiled code."""
        self._check(theta, "theta", _WRONG_THETA)
        if gradient is None:
            return self._function.value(theta)
        self._check(gradient, "gradient", _WRONG_GRADIENT)
        if not gradient.flags.writeable:
            raise ModelError(_READ_ONLY)
        found = self._function.value_and_gradient(theta)
        gradient[:] = found[1:]
        return found.item(0)

    def _check(self, given: object, name: str, wrong_length: str) -> None:
        if not (isinstance(given, np.ndarray) and given.dtype == np.float64 and given.ndim == 1):
            raise ModelError(f"{name} {_WRONG_TYPE}, but is {given!r}.")
        if np.ma.is_masked(given):
            raise ModelError(f"{name} has masked entries: {given}. Give a plain array.")
        if len(given) != self._function.size:
            raise ModelError(wrong_length)


class HasJitted(Protocol):
    """What numba takes for a `Jitted`."""

    @property
    def jitted(self) -> Jitted:
        """The function that compiled code calls."""


class _JittedType(types.Type):
    def __init__(self) -> None:
        super().__init__("symfit_core.Jitted")


_JITTED = _JittedType()
# numba copies a contiguous constant into the code, which a cache would keep with its addresses.
# It refers to an array of any other layout by its address, and then refuses to cache the code.
_TABLE = types.Array(types.int64, 1, "A", readonly=True)
# The tables that compiled code holds as constants. numba never unloads code, so neither do we.
_CONSTANTS: dict[int, _Table] = {}
Kind = TypeVar("Kind", bound=type[HasJitted])


def known_to_numba(kind: Kind) -> Kind:
    """Let numba treat the instances of a class as their `jitted`."""
    typeof_impl.register(kind, _type_of)
    return kind


def _type_of(value: HasJitted, context: object) -> _JittedType:
    # The kernels are compiled here, where that may raise, and not while the value is unboxed.
    _ = value.jitted
    return _JITTED


known_to_numba(Jitted)
make_attribute_wrapper(_JittedType, "table", "_table")


@register_model(_JittedType)
class _JittedModel(models.StructModel):
    def __init__(self, manager: Foreign, kind: _JittedType) -> None:
        super().__init__(manager, kind, [("table", _TABLE)])


@lower_constant(_JittedType)
def _as_constant(context: Foreign, builder: Foreign, kind: Foreign, value: HasJitted) -> Foreign:
    """A global, or a variable of an enclosing function."""
    table = value.jitted._table
    _CONSTANTS[id(table)] = table
    return struct_holding(context, builder, _JITTED, constant_of(context, builder, _TABLE, table))


@unbox(_JittedType)
def _as_argument(kind: Foreign, value: Foreign, c: Foreign) -> Foreign:
    """An argument. numba counts the references to its table, as to any array."""
    jitted = c.pyapi.object_getattr_string(value, "jitted")
    table = c.pyapi.object_getattr_string(jitted, "_table")
    native = c.unbox(_TABLE, table)
    c.pyapi.decref(table)
    c.pyapi.decref(jitted)
    return NativeValue(struct_holding(c.context, c.builder, _JITTED, native.value), native.is_error)


@overload_attribute(_JittedType, "jitted", strict=False)  # type: ignore[call-arg, unused-ignore]
def _itself(jitted: Foreign) -> Callable[[Jitted], Jitted]:
    return lambda jitted: jitted


def _is_vector(kind: types.Type) -> bool:
    return isinstance(kind, types.Array) and kind.dtype == types.float64 and kind.ndim == 1


@overload_method(_JittedType, "__call__", strict=False)  # type: ignore[call-arg, unused-ignore]
def _call(jitted: Foreign, theta: Foreign, gradient: Foreign = None) -> Callable[..., float]:
    """The implementation for arguments of some numba types, which are checked as it is compiled."""
    if not _is_vector(theta):
        raise TypingError(f"theta {_WRONG_TYPE}, but has the type {theta}.")
    if gradient is None or isinstance(gradient, types.NoneType | types.Omitted):
        return _value
    if not _is_vector(gradient):
        raise TypingError(f"gradient {_WRONG_TYPE}, but has the type {gradient}.")
    if not gradient.mutable:
        raise TypingError(_READ_ONLY)
    return _value_and_gradient


@lower_builtin(_JittedType, _JittedType, types.Any, types.Any)
def _lower_call(context: Foreign, builder: Foreign, signature: Foreign, args: Foreign) -> Foreign:
    """numba takes the types of a call from `__call__`, but looks for its code under the type."""
    return method_call(context, builder, (_JittedType, "__call__"), signature, args)


@register_jitable
def _answer(table: Codes, place: int, theta: Array) -> Array:
    """Call the `CFunction` at a place in the table. It sees only memory that is allocated here."""
    if len(theta) != table[_SIZE]:
        # Within `prange`, numba may lose an exception, and this line is then the only sign of it.
        print(_WRONG_THETA)
        raise ModelError(_WRONG_THETA)
    function, subject, doubles = table[place], table[place + 1], table[place + 2]
    memory = np.zeros(doubles + len(theta))
    for i in range(len(theta)):
        memory[doubles + i] = theta[i]
    memory[0] = math.nan
    address = np.int64(memory.ctypes.data)
    invoke(function, subject, address + memory.itemsize * doubles, address)
    if math.isnan(memory[0]):
        # Only a function that calls back into Python can fail, and it has printed the cause.
        raise RuntimeError("The objective was interrupted.")
    return memory


def _value(jitted: Jitted, theta: Array, gradient: None = None) -> float:
    value: float = _answer(jitted._table, _FOR_VALUE, theta)[0]
    return value


def _value_and_gradient(jitted: Jitted, theta: Array, gradient: Array) -> float:
    if len(gradient) != jitted._table[_SIZE]:
        print(_WRONG_GRADIENT)
        raise ModelError(_WRONG_GRADIENT)
    answer = _answer(jitted._table, _FOR_GRADIENT, theta)
    for i in range(len(gradient)):
        gradient[i] = answer[1 + i]
    value: float = answer[0]
    return value
