"""Mappings and arrays that cannot be changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np

from symfit_core.support.data import Array

# A result for a model's one response; or for several, a `Values` that maps each to its own. The
# model decides which, so no static type can, and a union would reject both ways of using it.
OneOrEach: TypeAlias = Any


def names_under(family: str, names: Iterable[str]) -> list[str]:
    """The names that begin with a level of a per-level parameter or a factor: `a[1]` for `a`."""
    return [name for name in names if name.startswith(f"{family}[")]


class Values(dict[str, Any]):
    """A dict that cannot be changed, and that also takes sympy symbols as keys.

    The bare name of a per-level parameter gives its values as one array, a level to a row.
    """

    def __missing__(self, key: object) -> Any:
        if str(key) in self:
            return self[str(key)]
        # An interaction such as `g[T.b]:x` is not one of the levels of g.
        family = str(key)
        levels = [
            name
            for name in names_under(family, map(str, self))
            if name.endswith("]") and "]:" not in name.removeprefix(family)
        ]
        if levels:
            return frozen(np.array([self[name] for name in levels]))
        raise KeyError(key)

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
