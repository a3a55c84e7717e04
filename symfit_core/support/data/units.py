"""The physical units of astropy and pint. Neither is imported unless the user has done so."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from operator import mul

import numpy as np

from symfit_core.support.data.kinds import Foreign, Mask, type_has
from symfit_core.support.errors import DataError

LIBRARIES = "astropy", "pint"
# astropy has no units for differences of temperature but those of the absolute scales.
_ABSOLUTE = {"deg_C": "K", "deg_F": "deg_R"}
_SHIFTED = re.compile("|".join(_ABSOLUTE))
# What the libraries raise for a unit that they cannot read, combine or convert.
_FAILURES = ValueError, TypeError, AttributeError, ArithmeticError
# The types that cannot have a unit.
_PLAIN = {type(None), np.ndarray, np.float64, float, int, bool, str}
# A longer list is a column, whose entries are alike.
_ENTRIES_SEEN = 16


def units_in_use() -> bool:
    """Whether a library of units has been imported, without which nothing has a unit."""
    return "astropy.units" in sys.modules or "pint" in sys.modules


@dataclass(frozen=True)
class Unit:
    """A unit as text, which can be saved. `own` is the library's object, where it is at hand."""

    library: str
    text: str
    own: Foreign = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.text or "dimensionless"

    def __reduce__(self) -> tuple[object, ...]:
        # pint's objects are tied to a registry, which another process lacks.
        return Unit, (self.library, self.text, self.own if self.library == "astropy" else None)

    @classmethod
    def of(cls, own: Foreign) -> Unit:
        """Wrap a unit object of astropy's or pint's."""
        if hasattr(own, "to_string"):
            return cls("astropy", own.to_string(), own)
        return cls("pint", f"{own:D}", own)

    def quantity(self, numbers: object) -> Foreign:
        """The library's quantity of some numbers in this unit."""
        if self.library == "pint":
            return (1 * self.own**0).__class__(numbers, self.own)
        return sys.modules["astropy.units"].Quantity(numbers, self.own, subok=True, copy=None)

    def beside(self, other: Unit) -> Unit:
        """This unit, with an `own` object from the same library and registry as the other's."""
        if self.library != other.library:
            raise TypeError(f"one is {self.library}'s and the other {other.library}'s")
        if self.library == "pint":
            return Unit.of(type(other.own)(self.text))
        if self.own is not None:
            return self
        astropy = sys.modules["astropy.units"]
        with astropy.imperial.enable():
            return Unit.of(astropy.Unit(self.text))

    @property
    def of_differences(self) -> Unit:
        """The unit of a difference of two values: kelvin for degrees Celsius."""
        if self.library == "astropy" and _SHIFTED.search(self.text):
            text = _SHIFTED.sub(lambda match: _ABSOLUTE[match[0]], self.text)
            return Unit(self.library, text).beside(self)
        if type_has(type(self.own), "function_unit"):  # A magnitude, or another logarithm.
            return Unit.of(self.own.function_unit)
        if self.library == "pint" and self.text.startswith("decibel"):
            # pint would subtract the ratios that decibels stand for.
            return Unit("pint", "decibel").beside(self)
        try:
            return unit_of(self.quantity(1.0) - self.quantity(0.0)) or self
        except _FAILURES:
            return self

    @property
    def has_offset(self) -> bool:
        """Whether its zero is a convention, as that of degrees Celsius or of a magnitude is."""
        # A product, such as degrees Celsius per second, can hold only differences.
        is_product = self.library == "astropy" and list(getattr(self.own, "powers", [1])) != [1]
        return not is_product and self.of_differences != self

    @property
    def is_difference(self) -> bool:
        """Whether it measures only differences, as pint's delta_degC does."""
        return self.text.startswith("delta_")

    @property
    def is_angle(self) -> bool:
        """Whether it measures angles."""
        if self.library == "astropy":
            return bool(self.own.physical_type == "angle")
        return f"{self.quantity(1.0).to_root_units().units:D}" == "radian"

    def size(self) -> float | None:
        """The plain number that it equals, with angles in radians; None if it has a dimension."""
        try:
            if self.library == "pint":
                return float(self.quantity(1.0).m_as(""))
            angles = sys.modules["astropy.units"].dimensionless_angles()
            return float(self.own.to("", equivalencies=angles))
        except _FAILURES:
            return None


def product(powers: Mapping[Unit, Fraction], like: Unit) -> Unit | None:
    """The product of some units to some powers; None if their library has no such unit.

    `like` gives the library and the registry. Within a product, a temperature is a difference.
    """
    if list(powers.values()) == [1]:
        return next(iter(powers))
    try:
        factors = [
            unit.beside(like).of_differences.own ** float(power) for unit, power in powers.items()
        ]
        return Unit.of(reduce(mul, factors, Unit(like.library, "").beside(like).own))
    except _FAILURES:
        return None


def unit_of(value: object) -> Unit | None:
    """The unit of a quantity, of a table's column, or of a list of quantities."""
    own = _own_unit(value)
    return None if own is None else Unit.of(own)


def _own_unit(value: Foreign) -> Foreign:
    """The library's object for a value's unit, or None."""
    kind = type(value)
    if kind is np.ndarray or kind is float or value is None:
        return None
    if isinstance(value, (list, tuple)):
        return _own_unit(value[0]) if value else None
    if type_has(kind, "magnitude"):
        return getattr(value, "units", None)
    if isinstance(value, np.ndarray):
        return getattr(value, "unit", None)
    if type_has(kind, "coords"):
        return _own_unit(value.data) if type_has(kind, "data") else None
    if type_has(kind, "dtype"):  # A pandas column has one through pint-pandas.
        return getattr(getattr(value, "dtype", None), "units", None)
    return None


def holds_units(thing: Foreign) -> bool:
    """Whether a table, an option or any part of one has a unit."""
    if type(thing) in _PLAIN:
        return False
    parts: Iterable[object]
    if type(thing) is dict:
        parts = thing.values()
    elif isinstance(thing, (list, tuple)):
        parts = thing[:_ENTRIES_SEEN]
    elif type_has(type(thing), "select_dtypes"):
        return "pint_pandas" in sys.modules and any(hasattr(kind, "units") for kind in thing.dtypes)
    elif type_has(type(thing), "data_vars"):
        parts = (thing[name] for name in thing.variables)
    elif isinstance(thing, Mapping):
        parts = thing.values()
    elif type_has(type(thing), "itercols"):
        parts = thing.itercols()
    else:
        return _own_unit(thing) is not None
    # Each small fit comes here, and any() takes twice as long.
    for part in parts:  # noqa: SIM110
        if type(part) not in _PLAIN and holds_units(part):
            return True
    return False


def magnitude(value: object) -> Foreign:
    """The numbers of a quantity in its own unit, in the same kind of container."""
    if isinstance(value, (list, tuple)) and holds_units(value) and np.ndim(value[0]):
        # These are several columns, each with a unit of its own.
        return type(value)(map(magnitude, value))
    unit = unit_of(value)
    return value if unit is None else converted(value, unit, "A value")


def converted(value: Foreign, unit: Unit | None, what: str, is_difference: bool = False) -> Foreign:
    """The numbers of a quantity in a unit. Plain numbers are taken to be in it already.

    `what` names the value in the error, which is raised if the two units are not of one kind.
    """
    if isinstance(value, (list, tuple)) and holds_units(value):
        numbers = [converted(entry, unit, what, is_difference) for entry in value]
        return tuple(numbers) if isinstance(value, tuple) else numbers
    if (given := unit_of(value)) is None:
        return value
    if type_has(type(value), "coords"):
        return value.copy(deep=False, data=converted(value.data, unit, what, is_difference))
    if type_has(type(value), "iloc"):
        numbers = converted(value.array.quantity, unit, what, is_difference)
        return type(value)(numbers, value.index, name=value.name)
    numbers, gaps = _numbers_of(value)
    if given != unit and (unit is not None or str(given) != "dimensionless"):
        numbers = _rescaled(numbers, given, unit, what, is_difference)
    return numbers if gaps is None else np.where(gaps, np.nan, numbers)


def _numbers_of(value: Foreign) -> tuple[Foreign, Mask | None]:
    """The bare numbers of a quantity, and which of astropy's are masked."""
    if type_has(type(value), "magnitude"):
        return value.magnitude, None
    return np.asarray(getattr(value, "unmasked", value))[()], getattr(value, "mask", None)


def _rescaled(
    numbers: Foreign, given: Unit, unit: Unit | None, what: str, is_difference: bool
) -> Foreign:
    """Bare numbers in the `given` unit as numbers in another. See `converted`."""
    if unit is None:
        raise DataError(
            f"{what} is in {given}, but what it is compared with has no unit that is known. "
            "Give the fit's columns their units, or give this as plain numbers."
        )
    if hasattr(numbers, "astype"):
        # Narrow types would round the result.
        numbers = numbers.astype(np.float64)
    try:
        source = given
        target = unit.beside(given)
        if is_difference:
            source, target = source.of_differences, target.of_differences
        if given.library == "pint" and source == target:
            return numbers
        if given.library == "pint":
            return source.quantity(numbers).m_as(target.own)
        astropy = sys.modules["astropy.units"]
        rules = astropy.temperature()
        if not target.text:
            rules = rules + astropy.dimensionless_angles()
        return source.quantity(numbers).to_value(target.own, rules)
    except _FAILURES as error:
        raise DataError(
            f"{what} is in {given}, which cannot be converted to {unit} ({error}). "
            f"Give it in a unit of that kind, or as plain numbers in {unit}."
        ) from None


class Units(dict[str, Unit]):
    """The units of a fit's columns and responses, by name."""

    def plain(self, name: str, value: object) -> Foreign:
        """A value of a column or a response, or a pair of them, as numbers in the fit's unit."""
        return converted(value, self.get(name), repr(name))


NO_UNITS = Units()
