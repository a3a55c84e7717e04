"""Data and options with physical units become plain numbers in the units of a fit.

A fit's units are those in which its columns came. Its options remember them for new data.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.graph.node import Node, symbol
from symfit_core.problem.dimensions import Condition, Dimensions
from symfit_core.problem.options import BY_ROW, Options, for_response
from symfit_core.support import data as tables
from symfit_core.support.caching import cached_property
from symfit_core.support.data import ByName, Data, Foreign
from symfit_core.support.data.units import (
    Unit,
    Units,
    converted,
    holds_units,
    magnitude,
    product,
    unit_of,
    units_in_use,
)
from symfit_core.support.errors import DataError, ModelError, listing

if TYPE_CHECKING:
    from symfit_core.problem.definition import Definition

# The key of the weights' unit. No column's name begins like this.
_WEIGHTS = "\0weights of "
# astropy's units for numbers of events. pint's are plain numbers.
_COUNTING = "ct", "ph"
# A factor this close to 1 is 1, but for the rounding of the conversions behind it.
_ROUNDING = 1e-12


def without_units(
    definition: Definition,
    data: Data,
    options: Options,
    known: Units | None = None,
    statements: Sequence[int] | None = None,
) -> tuple[Data, Options]:
    """The data and the options as plain numbers, in the `known` units or else in their own.

    `statements` are those that the options are for; by default all.
    """
    if not units_in_use():
        return data, options
    _, table = tables.layers(data)
    if not (holds_units(table) or options.holds_units()):
        return data, options
    is_list = isinstance(data, list | tuple)
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if is_list and len(sources) != len(definition.statements):
        return data, options  # The reader refuses them.
    conversion = _Conversion(definition, sources, options, known)
    options = conversion.plain_options(statements or range(len(definition.statements)))
    sources = conversion.plain_tables()
    return sources if is_list else sources[0], options


class _Conversion:
    """Takes the units off one call's tables and options.

    For new data the fit's `units` are known, and otherwise they are chosen from the columns.
    `plain` has, for each table, the columns that had units, as numbers in those of the fit.
    """

    def __init__(
        self, definition: Definition, sources: list[Data], options: Options, known: Units | None
    ) -> None:
        self.definition = definition
        self.sources = sources
        self.options = options
        self.is_new = known is not None
        self.units = Units(known or {})
        # The columns that a statement converts for itself.
        self.rescaled: set[str] = set()
        self.names = [*definition.predictors, *definition.response_columns]
        if not definition.has_design:
            self.names += [name for names in definition.columns for name in names]
        found = [
            tables.columns(source, [name for name in self.names if name in keys])
            for source, keys in zip(sources, map(tables.column_keys, sources), strict=True)
        ]
        if known is None:
            self._choose_units(found)
        self.plain = [
            {
                name: converted(values, self.units.get(name), f"Column {name!r}")
                for name, values in columns.items()
                if holds_units(values)
            }
            for columns in found
        ]

    def _choose_units(self, found: list[dict[str, Foreign]]) -> None:
        """Give each column the unit in which it first comes, and each response that of its side."""
        definition = self.definition
        if self.options.bins is not None:
            found = [dict.fromkeys(definition.response_columns, self.options.bins), *found]
        for columns in found:
            for name, values in columns.items():
                if (unit := unit_of(values)) is not None:
                    self.units.setdefault(name, unit)
        self.plain_names = {name for columns in found for name in columns} - self.units.keys()
        if definition.has_design or not self.units:
            return
        self._reconcile()
        for name, statement in zip(definition.responses, definition.statements, strict=True):
            is_measured = not statement.response.names.isdisjoint(self.units)
            if is_measured and (unit := self._unit_of(statement.response)) is not None:
                self.units[name] = unit

    @cached_property
    def _dimensions(self) -> Dimensions:
        return Dimensions(self.definition.statements, set(self.units), self.plain_names)

    def _product(self, powers: ByName[Fraction]) -> Unit | None:
        """The product of some columns' units, each to a power."""
        merged: dict[Unit, Fraction] = {}
        for name, power in powers.items():
            merged[self.units[name]] = merged.get(self.units[name], 0) + power
        merged = {unit: power for unit, power in merged.items() if power}
        return product(merged, next(iter(self.units.values())))

    def _unit_of(self, node: Node) -> Unit | None:
        """The unit of an expression, if dimensional analysis settles it."""
        if self.definition.has_design or self.is_new or not self.units:
            return None
        powers = self._dimensions.of(node)
        return None if powers is None else self._product(powers)

    def _reconcile(self) -> None:
        """Give one unit to columns that the statements add or compare. A response keeps its own."""
        responses = [n for one in self.definition.statements for n in sorted(one.response.names)]
        order = [*responses, *self.names]
        conditions = []
        for condition in self._dimensions.conditions:
            if self._is_settled(condition):
                self.rescaled.update(condition.powers)
            else:
                conditions.append(condition.powers)
        # A quotient of two units says that they are to be the same.
        pairs = [
            sorted(c, key=order.index) for c in conditions if len(c) == 2 and not sum(c.values())
        ]
        for _ in pairs:  # A change may reach the next pair.
            for first, second in pairs:
                if _converts(self.units[second], self.units[first]):
                    _check_scales({name: self.units[name] for name in (first, second)})
                    self.units[second] = self.units[first]
        for powers in conditions:
            self._check_factor(powers)

    def _size(self, powers: Mapping[str, Fraction]) -> float | None:
        """The plain number that a product of columns' units equals; None if it has a dimension."""
        unit = self._product(powers)
        return None if unit is None else unit.size()

    def _check_factor(self, powers: Mapping[str, Fraction]) -> None:
        """Refuse a product of units that a statement takes for 1, if it is another number."""
        size = self._size(powers)
        # A lone percentage is used as the number that it shows.
        matters = len(powers) > 1 or self.units[next(iter(powers))].is_angle
        if size and matters and not math.isclose(size, 1, rel_tol=_ROUNDING):
            shown = listing(f"{name!r} is in {self.units[name]}" for name in powers)
            raise DataError(
                f"As the model combines its columns, their units leave a factor of {size:.6g}: "
                f"{shown}. Convert them to units that agree, with angles in radians, or give "
                "them as plain numbers."
            )

    def _is_settled(self, condition: Condition) -> bool:
        """Whether a statement does the conversion itself, which must then not be done twice."""
        size = self._size(condition.powers)
        return bool(size and not math.isclose(size, 1) and condition.is_converted(size))

    def plain_tables(self) -> list[Data]:
        """The tables, with the plain columns in place of the user's."""
        return list(map(_replaced, self.sources, self.plain))

    def plain_options(self, statements: Sequence[int]) -> Options:
        """The options as plain numbers. The columns that they name are added to `plain`."""
        options = self.options
        changes: dict[str, Any] = {}
        for option in BY_ROW:
            changes[option] = self._by_response(getattr(options, option), option, statements)
        if np.iterable(options.truncation):
            changes["truncation"] = tuple(
                self._by_response(end, "truncation", statements) for end in options.window
            )
        unit = self.units.get(self.definition.responses[0])
        changes["bins"] = converted(options.bins, unit, "bins")
        changes["loss_scale"] = converted(
            options.loss_scale, unit, "loss_scale", is_difference=True
        )
        changes |= {name: self._by_parameter(name) for name in ("start", "fixed", "bounds")}
        return options._replace(**changes, units=self.units or options.units)

    def _by_response(self, given: object, option: str, statements: Sequence[int]) -> object:
        """An option for rows as plain numbers: for several responses, a mapping of them."""
        responses = self.definition.responses
        found = {}
        for k in statements:
            value = for_response(given, option, responses, k)
            if tables.is_name(value):
                self._convert_named(str(value), option, k)
            found[responses[k]] = self._for_rows(value, option, k)
        if not holds_units(given):
            return given
        return found if len(found) > 1 else next(iter(found.values()))

    def _convert_named(self, name: str, option: str, k: int) -> None:
        """Add to `plain` the column that an option names for statement k."""
        place = k if len(self.sources) > 1 else 0
        column = tables.named_or_given(self.sources[place], name)
        if holds_units(column):
            numbers = self._for_rows(column, option, k)
            earlier = self.plain[place].setdefault(name, numbers)
            if earlier is not numbers and not np.array_equal(earlier, numbers, equal_nan=True):
                raise DataError(
                    f"{option} names the column {name!r}, which is also used in another unit. "
                    "Give its values instead of its name."
                )

    def _for_rows(self, value: object, option: str, k: int) -> Foreign:
        """The sigma, weights, counts, event or a limit of statement k, as plain numbers."""
        if (given := unit_of(value)) is None:
            return value
        response = self.definition.responses[k]
        unit = self.units.get(response)
        if option == "sigma":
            return plain_sigma(value, unit)
        if option == "weights":
            if not self.is_new:
                usual = _power_of_differences(unit, -2, given)
                self.units[_WEIGHTS + response] = (
                    usual if usual and _converts(given, usual) else given
                )
            unit = self.units.get(_WEIGHTS + response) or _power_of_differences(unit, -2, given)
        elif option in ("counts", "event"):
            unit = given if given.text in _COUNTING else Unit(given.library, "")
        return converted(value, unit, option)

    def _by_parameter(self, option: str) -> object:
        """The option "start", "fixed" or "bounds", as numbers in the parameters' units."""
        given = getattr(self.options, option)
        if not (isinstance(given, Mapping) and holds_units(given)):
            return given
        return {
            name: self._for_parameter(tables.name_of(name), value) for name, value in given.items()
        }

    def _for_parameter(self, name: str, value: object) -> object:
        if not holds_units(value):
            return value
        node = symbol(name.partition("[")[0])
        unit = self._unit_of(node)
        # A parameter may be on either side of the statement's own conversion.
        if unit is None or not self.rescaled.isdisjoint(self._dimensions.of(node) or ()):
            raise ModelError(
                f"{name} is given as {value}, but the units of the columns do not settle its own. "
                "Give it as a plain number, in the units of the columns."
            )
        if isinstance(value, list | tuple):
            ends = [_parameter_value(name, end, unit) for end in value]
            return ends if isinstance(value, list) else tuple(ends)
        return _parameter_value(name, value, unit)


def _check_scales(units: Mapping[str, Unit]) -> None:
    """Refuse kelvin beside degrees Celsius: it may be a difference, or 273.15 may be added."""
    if len({unit.has_offset for unit in units.values()}) > 1:
        shown = listing(f"{name!r} is in {unit}" for name, unit in units.items())
        raise DataError(
            f"The model combines columns whose scales have different zeros: {shown}. "
            "Give them one unit, or give them as plain numbers."
        )


def _parameter_value(name: str, value: object, unit: Unit) -> object:
    """A start, a fixed value or one bound, as a number in the parameter's unit."""
    if (given := unit_of(value)) is None:
        return value
    if given != unit and not given.is_difference and (given.has_offset or unit.has_offset):
        raise ModelError(
            f"{name} is given in {given} and fitted in {unit}, but could be a point on "
            f"that scale or a difference. Give it in {unit}."
        )
    if given.library == unit.library == "astropy":
        # A sine takes radians for plain numbers, so the unit of w in sin(w*t) may have one.
        turning = product({unit: Fraction(1), Unit("astropy", "rad"): Fraction(1)}, given)
        unit = turning if turning and _converts(given, turning) else unit
    # What has passed the test above is in the very unit, or else is a difference.
    return converted(value, unit, f"The value of {name}", is_difference=True)


def plain_sigma(sigma: object, unit: Unit | None) -> Foreign:
    """Standard deviations, or a covariance, as numbers for a response in some unit."""
    given = unit_of(sigma)
    if given is not None and len(getattr(sigma, "shape", ())) == 2:
        # A stack of curves has a matrix of deviations, so the unit must tell.
        squared = _power_of_differences(unit, 2, given)
        if _converts(given, squared):
            return converted(sigma, squared, "sigma")
    return converted(sigma, unit, "sigma", is_difference=True)


def plain_curve(x: object, y: object, sigma: object) -> tuple[Foreign, Foreign, Foreign]:
    """The data of `curve_fit` as numbers in their own units, and sigma in that of y."""
    return magnitude(x), magnitude(y), plain_sigma(sigma, unit_of(y))


def _power_of_differences(unit: Unit | None, power: int, like: Unit) -> Unit | None:
    """A power of the unit of differences, if it is from the same library as `like`."""
    if unit is None or unit.library != like.library:
        return None
    return product({unit: Fraction(power)}, like)


def _converts(given: Unit, unit: Unit | None) -> bool:
    """Whether the `given` unit can be converted to another."""
    try:
        converted(given.quantity(1.0), unit, "")
    except DataError:
        return False
    return unit is not None


def _replaced(source: Data, plain: dict[str, Foreign]) -> Data:
    """A table with some of its columns replaced."""
    if not plain:
        return source
    own, table = tables.layers(source)
    if own:
        return tables.Overlay({**own, **plain}, table)
    return tables.columns(source, tables.column_keys(source)) | plain
