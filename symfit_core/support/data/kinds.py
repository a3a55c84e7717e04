"""The types of what users hand in and of the arrays made from it.

Other libraries are not imported for the sake of their types: their objects are told apart by
their attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from scipy.sparse import sparray

Value = TypeVar("Value")

Array: TypeAlias = NDArray[np.float64]
# Row numbers, or each row's place among the levels of a column.
Codes: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# A matrix that is sparse where a model has levels.
Matrix: TypeAlias = "Array | sparray"


class Data(Protocol):
    """A user's table: a mapping of columns, a structured array, a data frame or an xarray object.

    Indexing is all that they share. A list of tables, one for each statement, matches too.
    """

    def __getitem__(self, key: Any, /) -> Any:
        """A column."""


class Symbolic(Hashable, Protocol):
    """A sympy symbol, expression or equation."""

    @property
    def free_symbols(self) -> object:
        """The symbols in it."""


# The name of a column or a parameter.
Name: TypeAlias = str | Symbolic
# A mapping whose keys are names. Were they typed as `Name`, a `dict[str, float]` would not match.
ByName: TypeAlias = Mapping[Any, Value]
# A real number of any type, or a quantity of astropy or pint.
Number: TypeAlias = SupportsFloat
# A value for each row: numbers, labels or dates, with None for a gap.
Column: TypeAlias = ArrayLike | Sequence[object]
# An option such as `sigma`: one number for all rows, the name of a column, or the column itself.
PerRow: TypeAlias = Number | Name | Column
# What `numpy.random.default_rng` takes. None gives fresh draws.
Seed: TypeAlias = "int | np.integer | np.random.SeedSequence | np.random.Generator | None"

# An object of a library that has no static types here, such as a frame, a quantity or a Dask
# array, in code that goes on to use that library's own attributes.
Foreign: TypeAlias = Any

# Whether a type has an attribute. A miss costs `hasattr` itself a fortieth of a small fit.
type_has: Callable[[type, str], bool] = lru_cache(maxsize=4096)(hasattr)
