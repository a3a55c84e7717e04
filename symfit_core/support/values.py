"""Mappings and arrays that cannot be changed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from symfit_core.support.data import Array

# A result for a model's one response; or for several, a `Values` that maps each to its own. The
# model decides which, so no static type can, and a union would reject both ways of using it.
OneOrEach: TypeAlias = Any
# A level in brackets. It does not reach over the colon between two factors of an interaction.
_LEVEL = r"(?:\[(?:(?!\]:\S).)*\])?"


def names_under(family: str, names: Iterable[str]) -> list[str]:
    """The names that are `family` but for their levels: `a[1]` for `a`, `g[T.b]:x` for `g:x`.

    An interaction is a term of its own, and does not come under any one of its factors.
    """
    factors = family.split(":")
    pattern = re.compile(":".join(re.escape(factor) + _LEVEL for factor in factors), re.DOTALL)
    return [name for name in names if pattern.fullmatch(name)]


class LevelArray(np.ndarray):
    """A parameter's values at its levels, which knows their `names`, such as `a[treated]`.

    So it can be given back for data with other levels. What is computed from it has no names.
    """

    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: Array, names: Iterable[str]) -> LevelArray:
        """A view of some values, with a name for each."""
        array = values.view(cls)
        array.names = tuple(names)
        return array

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        return np.asarray(array) if array.ndim else array[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> tuple[object, ...]:
        return LevelArray.of, (np.asarray(self), self.names)

    def copy(self, order: Literal["K", "A", "C", "F"] | None = "C") -> LevelArray:
        """A copy that can be changed, with the same names."""
        return LevelArray.of(np.array(self), self.names)

    def __copy__(self) -> LevelArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> LevelArray:
        return self.copy()


def with_levels_apart(given: Mapping[Any, Any]) -> dict[Any, Any]:
    """The entries, with one for each level in place of a `LevelArray`. A level's own one wins."""
    entries: dict[Any, Any] = {}
    for key, value in given.items():
        if isinstance(value, LevelArray) and names_under(str(key), value.names):
            entries = dict(zip(value.names, value.tolist(), strict=True)) | entries
        else:
            entries[key] = value
    return entries


class Values(dict[str, Any]):
    """A dict that cannot be changed, and that also takes sympy symbols as keys.

    The bare name of a per-level parameter gives its values as one array, a level to a row.
    `in` and iteration know only the full names.
    """

    def __missing__(self, key: object) -> Any:
        if str(key) in self:
            return self[str(key)]
        levels = names_under(str(key), map(str, self))
        if not levels:
            raise KeyError(key)
        values = frozen(np.array([self[name] for name in levels]))
        return LevelArray.of(values, levels) if values.ndim == 1 else values

    def get(self, key: object, default: object = None, /) -> Any:
        """`self[key]`, or the default if there is no such value."""
        try:
            return self[key]  # type: ignore[index]
        except KeyError:
            return default

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("The values of a Fit cannot be changed. Make a copy with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (dict(self),), self.__dict__


class Component(Values):
    """The values of one component of a mixture. The name of a vector or a matrix gives it whole."""

    arrays: dict[str, Array]

    def __missing__(self, key: object) -> Any:
        return self.arrays[str(key)] if str(key) in self.arrays else super().__missing__(key)


def one_or_each(by_response: Mapping[str, object]) -> OneOrEach:
    """The value of the only response, or else all of them by name."""
    return Values(by_response) if len(by_response) > 1 else next(iter(by_response.values()))


def frozen(array: Array) -> Array:
    """The array, made read-only."""
    array.flags.writeable = False
    return array
