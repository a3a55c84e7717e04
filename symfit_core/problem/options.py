"""The options of a fit, and their checks."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from types import NoneType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from symfit_core.compiler.differences import SCHEMES
from symfit_core.compiler.losses import LOSSES
from symfit_core.problem.numbers import number
from symfit_core.problem.penalties import ElasticNet
from symfit_core.support.caching import cached_property
from symfit_core.support.data import (
    MOST_COPIED_ROWS,
    ByName,
    Column,
    Number,
    PerRow,
    is_lazy,
    is_name,
    name_of,
)
from symfit_core.support.data.units import NO_UNITS, Units, holds_units
from symfit_core.support.errors import ModelError, listing
from symfit_core.support.values import with_levels_apart


@dataclass(frozen=True)
class AR1:
    """Errors that follow a first-order autoregression in row order: `correlation=sf.AR1()`.

    The coefficient is estimated by exact maximum likelihood and reported as "ar1.phi". Sort the
    rows by time first; they are taken to be equally spaced, and a dropped row counts as a gap.
    """


# A lower and an upper limit, each None if there is none.
Limits: TypeAlias = tuple[Number | None, Number | None]
# An option with a value for each row, which may map each of several responses to its own.
PerResponse: TypeAlias = PerRow | ByName[PerRow]


class _Fields(NamedTuple):
    """The values that users give take many forms, so each is typed and checked where it is read."""

    start: ByName[Any] | None = None
    fixed: ByName[Any] | None = None
    bounds: ByName[Any] | None = None
    sigma: PerResponse | None = None
    weights: PerResponse | None = None
    counts: PerResponse | None = None
    correlation: AR1 | None = None
    loss: str | None = None
    loss_scale: float | None = None
    missing: Literal["raise", "drop"] = "raise"
    search: Literal["auto"] | bool = "auto"
    derivatives: str = "analytic"
    seed: int = 0
    threads: int | None = None
    progress: bool = True
    event: PerResponse | None = None
    censoring: str = "right"
    upper: PerResponse | None = None
    truncation: Sequence[PerResponse | None] | None = None
    bins: Column | None = None
    covariance: str = "observed"
    penalty: ElasticNet | None = None
    # Users do not give these: they are the units in which the columns came.
    units: Units = NO_UNITS


class Options(_Fields):
    """The options of `Model.fit`, which documents them. A fit keeps them as they were given."""

    @cached_property
    def in_use(self) -> int:
        """A mask of the options that are not at their defaults, which every `OptionSet` shares."""
        return _mask_in_use(self)

    def copied(self) -> Options:
        """A copy that no later change to the caller's dicts, lists and arrays can reach."""
        return own_copy(list(self))[0]

    def for_refits(self) -> Options:
        """A copy for one of many local fits: with no start, search, progress bar or threads."""
        return self._replace(start=None, search=False, progress=False, threads=1)

    def holds_units(self) -> bool:
        """Whether any option is a quantity, or holds one."""
        return any(holds_units(value) for value in _values_among(self) if value is not None)

    def has_exact_rows(self) -> bool:
        """Whether each row is one value that was seen exactly, and counts once."""
        return _OF_EXACT_ROWS.covers(self)

    def is_plain(self) -> bool:
        """Whether each row is one exact and independent value, with at most a sigma or a weight."""
        has_both = self.weights is not None and self.sigma is not None
        return not (has_both or self.in_use & _OF_PLAIN_ROWS.others)

    @property
    def window(self) -> tuple[PerResponse | None, ...]:
        """The two limits of truncation, each None if there is none."""
        return (None, None) if self.truncation is None else tuple(self.truncation)

    def with_each_value(self, change: Callable[[Any, str], Any]) -> Options:
        """A copy with `change(value, its description)` for each start, fixed value and bound."""

        def changed(option: str, name: object, value: Any) -> Any:
            if option == "bounds" and hasattr(value, "__len__"):
                return tuple(change(end, f"A bound of {name}") for end in value)
            return change(value, f"{option}[{name!r}]")

        changes: dict[str, Any] = {}
        for option in BY_PARAMETER:
            given = getattr(self, option)
            if hasattr(given, "items"):
                changes[option] = {name: changed(option, name, one) for name, one in given.items()}
        return self._replace(**changes)

    def check(self) -> None:
        """Raise for a value, or a combination, that has no meaning for any estimator."""
        self._check_observation()
        for name, allowed in _CHOICES.items():
            value = getattr(self, name)
            if value not in allowed:
                raise ModelError(f"{name}={value!r} is not one of {listing(map(repr, allowed))}.")
        self._check_errors()
        for name, least in (("threads", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is not None and not (hasattr(value, "__index__") and value >= least):
                raise ModelError(f"{name}={value!r} must be a whole number, {least} or more.")
        if not (self.penalty is None or isinstance(self.penalty, ElasticNet)):
            raise ModelError(
                f"penalty={self.penalty!r} must be sf.Ridge(...), sf.Lasso(...) or "
                "sf.ElasticNet(...)."
            )

    def _check_observation(self) -> None:
        """Check the options that say how the responses of a distribution were observed."""
        if sum(option is not None for option in (self.event, self.upper, self.bins)) > 1:
            raise ModelError("Give only one of event, upper and bins.")
        limits = self.truncation
        is_pair = isinstance(limits, tuple | list) and len(limits) == 2
        if not (limits is None or is_pair or getattr(limits, "shape", ()) == (2,)):
            raise ModelError(f"truncation is {self.truncation!r}, but must be (low, high).")
        for name in ("event", "upper"):
            if isinstance(getattr(self, name), int | float):
                raise ModelError(f"{name} must be a column's name, or have one value a row.")

    def _check_errors(self) -> None:
        """Check the options that describe the errors of least squares."""
        if self.correlation is not None:
            if not isinstance(self.correlation, AR1):
                raise ModelError(f"correlation={self.correlation!r} must be sf.AR1() or None.")
            for name in ("sigma", "counts", "loss"):
                if getattr(self, name) is not None:
                    cure = " Pass weights=1/sigma**2 instead." if name == "sigma" else ""
                    raise ModelError(f"AR(1) errors cannot be combined with {name}.{cure}")
        if self.loss_scale is not None:
            if self.loss is None or self.sigma is not None:
                raise ModelError(
                    "loss_scale needs a loss, and no sigma, which is the scale itself."
                )
            if not 0 < number(self.loss_scale, "loss_scale") < math.inf:
                raise ModelError(f"loss_scale={self.loss_scale!r} must be a positive number.")


_CHOICES: dict[str, Sequence[object]] = {
    "loss": (None, *LOSSES),
    "missing": ("raise", "drop"),
    "search": ("auto", True, False),
    "derivatives": SCHEMES,
    "censoring": ("right", "left"),
    "covariance": ("observed", "expected", "sandwich"),
}
# The options that map parameters to values, and those that have a value for each row.
BY_PARAMETER = "start", "fixed", "bounds"
BY_ROW = "sigma", "weights", "counts", "event", "upper"
DEFAULTS = Options()
# Every option but these may hold a user's array, dict or quantity.
_SETTINGS = *_CHOICES, "correlation", "seed", "threads", "progress", "units"
_OF_VALUES = [place for place, name in enumerate(Options._fields) if name not in _SETTINGS]
_values_among = operator.itemgetter(*_OF_VALUES)
_OF_PARAMETERS = tuple(map(Options._fields.index, BY_PARAMETER))
_OF_OTHER_VALUES = [place for place in _OF_VALUES if place not in _OF_PARAMETERS]
_UNCHANGING = {NoneType, bool, int, float, str, np.float64}


def _bit(name: str) -> int:
    """An option's bit in a mask. Each has a whole byte, since C can then build the mask."""
    return 1 << 8 * Options._fields.index(name)


# The place and the bit of each option whose default is a text.
_TEXTS = [
    (place, _bit(name))
    for place, name in enumerate(Options._fields)
    if isinstance(DEFAULTS[place], str)
]
_MASK_OF_TEXTS = sum(bit for _, bit in _TEXTS)


def _mask_in_use(values: Sequence[object]) -> int:
    """The mask of the options that are not at their defaults, given the values of all fields."""
    mask = int.from_bytes(bytes(map(operator.is_not, values, DEFAULTS)), "little")
    if mask & _MASK_OF_TEXTS:
        # A text from a file equals its default, but is another object.
        for place, bit in _TEXTS:
            if mask & bit and isinstance(text := values[place], str) and text == DEFAULTS[place]:
                mask -= bit
    return mask


class OptionSet:
    """The options that an estimator or a fast path takes. A new option is in no set until added."""

    def __init__(self, *names: str) -> None:
        self.names = names
        # The mask of the options outside the set.
        self.others = sum(map(_bit, Options._fields)) - sum(map(_bit, {*names, "units"}))

    def covers(self, options: Options) -> bool:
        """Whether every option outside the set is at its default."""
        return not options.in_use & self.others

    def others_in_use(self, options: Options) -> list[str]:
        """The names of the options outside the set that are not at their defaults."""
        found = options.in_use & self.others
        return [name for name in Options._fields if found & _bit(name)] if found else []


# The options under which rows are read as bare columns, and those under which they are still exact.
_OF_PLAIN_ROWS = OptionSet(
    *BY_PARAMETER, "sigma", "weights", "loss", "loss_scale", "penalty", "censoring", "covariance",
    "search", "derivatives", "seed", "threads", "progress",
)  # fmt: skip
_OF_EXACT_ROWS = OptionSet(*_OF_PLAIN_ROWS.names, "correlation", "missing")
# The options that hold nothing to copy, beyond numbers by name.
_BARE = OptionSet(*BY_PARAMETER, *_SETTINGS)


def check_option_names(names: Iterable[str], function: str) -> None:
    """Refuse keywords that are not options of a fit, as Python would for a written signature."""
    if unknown := set(names) - (set(Options._fields) - {"units"}):
        raise TypeError(f"{function} has no option {listing(map(repr, sorted(unknown)))}.")


def own_copy(given: list[Any]) -> tuple[Options, bool]:
    """Options with copies of a list of all fields, and whether they are certain to have no units.

    Most calls have nothing to copy but a few bare numbers by name. The general copy and the search
    for units would add a tenth to the time of such a small fit.
    """
    in_use = _mask_in_use(given)
    has_bare_numbers = _has_bare_numbers(given)
    for place in _OF_PARAMETERS:
        if (value := given[place]) is None:
            continue
        if has_bare_numbers:
            given[place] = value.copy()
        else:
            given[place] = _copied(
                with_levels_apart(value) if isinstance(value, Mapping) else value
            )
    has_others = bool(in_use & _BARE.others)
    for place in _OF_OTHER_VALUES if has_others else ():
        if (value := given[place]) is not None:
            given[place] = _copied(value)
    is_bare = has_bare_numbers and not has_others
    options = tuple.__new__(Options, given)
    options.in_use = in_use
    return options, is_bare


def _has_bare_numbers(given: list[Any]) -> bool:
    """Whether the start, the fixed values and the bounds are dicts of numbers without units."""
    for place in _OF_PARAMETERS:
        if (values := given[place]) is not None:
            if type(values) is not dict:
                return False
            for value in values.values():
                if type(value) not in _UNCHANGING and not (
                    type(value) is tuple and _UNCHANGING.issuperset(map(type, value))
                ):
                    return False
    return True


def for_response(value: Any, option: str, responses: Sequence[str], k: int) -> Any:
    """The value of an option for statement k, if it maps each response to its own."""
    if not isinstance(value, Mapping):
        return value
    given = {name_of(key): entry for key, entry in value.items()}
    plain = [response.partition(" #")[0] for response in responses]
    if unknown := given.keys() - {*responses, *plain}:
        raise ModelError(
            f"{option} names {listing(map(repr, sorted(unknown)))}, "
            f"but the responses are {listing(map(repr, responses))}."
        )
    return given.get(responses[k], given.get(plain[k]))


def _copied(value: Any) -> Any:
    """A copy of whatever the caller could change later, unless it is long or lazy."""
    kind = type(value)
    if kind in _UNCHANGING:
        return value
    if kind is dict:
        own = value.copy()
        for name, entry in value.items():
            if type(entry) not in _UNCHANGING:
                own[name] = _copied(entry)
        return own
    if kind is list or kind is tuple:
        return kind([entry if type(entry) in _UNCHANGING else _copied(entry) for entry in value])
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= MOST_COPIED_ROWS else value
    if isinstance(value, Mapping):
        return {name: _copied(entry) for name, entry in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{f.name: _copied(getattr(value, f.name)) for f in fields(value) if f.init}
        )
    if (
        is_lazy(value)
        or is_name(value)
        or math.prod(getattr(value, "shape", ())) > MOST_COPIED_ROWS
    ):
        return value
    try:
        return copy.deepcopy(value)
    except TypeError:  # It is no value that an option takes, and is refused where it is read.
        return value
