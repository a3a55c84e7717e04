"""Mappings and arrays that cannot be changed."""

from __future__ import annotations

import re
from typing import Any, NoReturn

import numpy as np

from symfit_core.support.data import Array


class Values(dict[str, Any]):
    """A dict that cannot be changed, and that also takes sympy symbols as keys.

    The bare name of a per-level parameter gives its values as one array, a level to a row.
    """

    def __missing__(self, key: object) -> Any:
        if str(key) in self:
            return self[str(key)]
        # An interaction such as `g[T.b]:x` is not one of the levels of g.
        of_level = re.compile(re.escape(str(key)) + r"\[(?!.*\]:).*\]", re.DOTALL)
        if found := [value for name, value in self.items() if of_level.fullmatch(str(name))]:
            return frozen(np.array(found))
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


def frozen(array: Array) -> Array:
    """The array, made read-only."""
    array.flags.writeable = False
    return array
