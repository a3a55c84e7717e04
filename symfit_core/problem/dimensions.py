"""Dimensional analysis: the unit of each parameter, as powers of the units of the columns.

A sum, a comparison or a function such as exp says that two units are equal. In the exponents
that is a linear equation, and elimination solves all of them for the parameters.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from symfit_core.graph.node import Node, walk
from symfit_core.language.statement import Statement

# A unit, as the power of each column's unit and of each unknown one. A key that is a float is a
# constant factor, with which a statement may convert a column for itself.
Powers = dict[Hashable, Fraction]

_ALIKE = {"add", "sub", "max", "min", "hypot", "mod", "neg", "abs", "floor", "ceiling"}
_COMPARING = {"lt", "le", "eq", "atan2"}
_ROOTS = {"sqrt": Fraction(1, 2), "cbrt": Fraction(1, 3)}
_LOGARITHMS = {"log", "log10", "log2"}
_OF_ANY_UNIT = {"sign", "heaviside"}
# The power of the response's unit that an argument of a distribution has.
_ROLES = dict.fromkeys(("mean", "location", "standard deviation", "scale", "minimum"), 1)
_ROLES |= {"rate": -1}
# People write pi/180 as 1/57.3.
_ROUNDED = 1e-3
# Every subset of a condition's constants is tried, so each doubles the work.
_MOST_FACTORS = 6
# An exponent such as 0.333 is read as a fraction with at most this denominator.
_LARGEST_DENOMINATOR = 1000
# A unit to a higher power than this is surely meant as a plain number.
_LARGEST_POWER = 1e6


class Condition(NamedTuple):
    """A product of columns' units that a statement takes for a plain number, and its constants."""

    powers: dict[str, Fraction]
    log_factors: list[float]

    def is_converted(self, size: float) -> bool:
        """Whether some constants make up the product's own size, as in `cos(2*degrees*pi/180)`."""
        sums = [0.0]
        for log in self.log_factors[:_MOST_FACTORS]:
            sums += [total + log for total in sums]
        return any(abs(total - math.log(size)) < _ROUNDED for total in sums[1:])


def _units_in(powers: Powers) -> Powers:
    """The powers without the constant factors."""
    return {key: power for key, power in powers.items() if not isinstance(key, float)}


def _times(first: Powers, second: Powers, power: Fraction | int = 1) -> Powers:
    """first * second**power."""
    total = {key: first.get(key, 0) + power * second.get(key, 0) for key in first | second}
    return {key: Fraction(value) for key, value in total.items() if value}


class Dimensions:
    """What some statements imply, given the columns that have units and those that are plain.

    `conditions` are the products of columns' units that must equal 1 for the statements to hold.
    """

    def __init__(
        self, statements: Sequence[Statement], measured: Collection[str], plain: Collection[str]
    ) -> None:
        self.measured = measured
        self.plain = plain
        self.conditions: list[Condition] = []
        self._solved: dict[Hashable, Powers] = {}
        self._units: dict[Node, Powers] = {}
        # People add plain numbers to quantities, and take their logarithms. Those count last.
        self._usually_plain: list[Powers] = []
        for whole in statements:
            for statement in whole.parts:
                response = self._unit(statement.response)
                mean = statement.pooled(statement.mean)
                if mean.op != "const":
                    self._equate(self._unit(mean), response)
        for powers in self._usually_plain:
            self._equate(powers, {})

    def of(self, node: Node) -> Mapping[str, Fraction] | None:
        """The unit of a parameter or a response; None if the statements leave it open."""
        powers = _units_in(self._reduced(self._unit(node)))
        known = {key: power for key, power in powers.items() if key in self.measured}
        return {str(key): power for key, power in known.items()} if known == powers else None

    def _reduced(self, powers: Powers) -> Powers:
        """The unit with every solved unknown substituted."""
        powers = dict(powers)
        while solved := [key for key in powers if key in self._solved]:
            power = powers.pop(solved[0])
            powers = _times(powers, self._solved[solved[0]], power)
        return powers

    def _equate(self, first: Powers, second: Powers) -> None:
        """Solve for one unknown unit, or else note a condition on the columns."""
        ratio = self._reduced(_times(first, second, -1))
        units = _units_in(ratio)
        unknown = next((key for key in units if key not in self.measured), None)
        if unknown is not None:
            power = ratio.pop(unknown)
            self._solved[unknown] = _times({}, ratio, -1 / power)
        elif units:
            logs = [power * math.log(key) for key, power in ratio.items() if isinstance(key, float)]
            powers = {str(key): power for key, power in units.items()}
            self.conditions.append(Condition(powers, logs))

    def _alike(self, nodes: Sequence[Node]) -> Powers:
        """Give some nodes one unit, and return it. A constant takes that of the others."""
        first, *others = [self._units[node] for node in nodes if node.op != "const"] or [{}]
        for other in others:
            self._equate(other, first)
        if any(node.op == "const" and node.number for node in nodes):
            self._usually_plain.append(first)
        return first

    def _unit(self, root: Node) -> Powers:
        for node in walk([root], skip=self._units.__contains__):
            if node not in self._units:
                self._units[node] = self._rule(node, [self._units[arg] for arg in node.args])
        return self._units[root]

    def _rule(self, node: Node, args: list[Powers]) -> Powers:
        """A node's unit, given those of its arguments."""
        op = node.op
        open_unit: Powers = {node: Fraction(1)}
        if op == "symbol":
            return {} if node.name in self.plain else {node.name: Fraction(1)}
        if op in ("const", "pi"):
            size = math.pi if op == "pi" else abs(node.number)
            return {size: Fraction(1)} if 0 < size < math.inf else {}
        if op in ("mul", "mul0", "div"):
            return _times(args[0], args[1], -1 if op == "div" else 1)
        if op in _ROOTS:
            return _times({}, args[0], _ROOTS[op])
        if op in _ALIKE:
            return self._alike(node.args)
        if op == "select":
            return self._alike(node.args[1:])
        if op == "pow":
            return self._power(node, *args)
        if op == "callout":
            return self._callout(node)
        if op == "distribution":
            for role, unit in zip(node.family.roles, args, strict=True):
                if role in _ROLES and _units_in(unit):
                    self._equate(unit, _times({}, open_unit, _ROLES[role]))
        if op in ("distribution", "density", "tuple", "voigt"):
            return open_unit
        self._constrain_arguments(node, args)
        return {}

    def _constrain_arguments(self, node: Node, args: list[Powers]) -> None:
        """What a function whose value is a plain number asks of its arguments."""
        if node.op in _COMPARING:
            self._alike(node.args)
        elif node.op in _LOGARITHMS:
            self._usually_plain += args
        elif node.op not in _OF_ANY_UNIT:
            for unit in args:
                self._equate(unit, {})

    def _power(self, node: Node, base: Powers, exponent: Powers) -> Powers:
        if node.args[1].op == "const" and abs(node.args[1].number) < _LARGEST_POWER:
            power = Fraction(node.args[1].number).limit_denominator(_LARGEST_DENOMINATOR)
            return _times({}, base, power)
        self._equate(exponent, {})
        if len(_units_in(base)) > 1:
            self._usually_plain.append(base)
        return {node: Fraction(1)} if _units_in(base) else {}

    def _callout(self, node: Node) -> Powers:
        units = node.callout.units(node.args)
        if units is None:
            return {node: Fraction(1)}
        for first, second in units.equal:
            self._equate(self._unit(first), self._unit(second))
        return self._unit(units.like)
