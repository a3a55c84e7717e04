"""Which unknown each parameter is, and the user's values and bounds in that order."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.language.statement import Names, parameter_names
from symfit_core.problem.constants import PHI_NAME
from symfit_core.problem.numbers import finite, number
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, ByName, Codes, level_key, name_of
from symfit_core.support.data.kinds import Value
from symfit_core.support.errors import ModelError, listing, suggestion
from symfit_core.support.values import names_under, with_levels_apart

if TYPE_CHECKING:
    from symfit_core.problem.plan import Plan

# Unknowns outside the blocks are dense: memory grows as their square, and time as their cube.
MOST_DENSE_UNKNOWNS = 3_000


class Layout:
    """The place of each parameter among the unknowns, which are the solver's vector `theta`.

    The parameters of the largest column of levels come first, as one block for each level. All
    others follow, and form the border of a block-arrow matrix.
    """

    constant_names: tuple[str, ...] = ()
    is_dense = False

    def __init__(self, plan: Plan, labels: Mapping[str, Sequence[str]]) -> None:
        self.labels = labels
        self.has_levels = bool(labels)
        # The fixed parameters that kernels read as constants.
        self.constant_names = plan.shape.fixed
        # Whether the rows are coupled, which leaves no blocks.
        self.is_dense = bool(plan.shape.dense or plan.shape.lag)
        self.blocked_families = _blocked_families(plan, labels)
        # The unknowns in one block, and the number of blocks.
        self.block = len(self.blocked_families)
        self.levels = len(labels[self.blocked_families[0]]) if self.block else 0
        # Each free parameter's unknowns: one, or one for each of its levels.
        self.places: dict[str, Codes] = {
            family: np.arange(self.levels) * self.block + i
            for i, family in enumerate(self.blocked_families)
        }
        # The number of unknowns, and how many of them lie in blocks.
        self.size = self.blocked = self.levels * self.block
        for family in plan.free:
            if family not in self.places:
                count = len(labels[family]) if family in labels else 1
                self.places[family] = np.arange(self.size, self.size + count)
                self.size += count
        # The entries in a row of [J r]: one block, the border and the residual.
        self.width = self.size - self.blocked + self.block + 1
        if self.size - self.blocked > MOST_DENSE_UNKNOWNS:
            raise ModelError(
                f"{self.size - self.blocked:,} parameters lie outside the largest column of "
                f"levels, past the limit of {MOST_DENSE_UNKNOWNS:,}. Only one column may have very "
                "many levels, and with AR(1) errors none."
            )

        # Every name that a result shows, in order, with its unknown: -1 - i for fixed value i.
        self.index: dict[str, int] = {}
        # Unknowns that a design leaves out. They stay at 0.
        self.absent: list[int] = []
        self._name_unknowns(plan)
        self.names = {place: name for name, place in self.index.items()}
        self.is_plain = not labels and not plan.shape.fixed

        flags = np.zeros(self.size + 1, np.int64)
        for family in plan.linear:
            flags[self.places[family]] = plan.amplitude_marks.get(family, 1)
        self.is_linear = flags[:-1] > 0
        self.nonlinear: list[int] = np.flatnonzero(~self.is_linear).tolist()
        self.linear_flags = array("q", flags.tolist())

    def _name_unknowns(self, plan: Plan) -> None:
        """Fill `index` and `absent`."""
        labels = self.labels
        for family in plan.definition.params:
            if family in plan.shape.fixed:
                self.index[family] = -1 - plan.shape.fixed.index(family)
            elif family not in labels:
                self.index[family] = int(self.places[family][0])
            else:
                for label, place in zip(labels[family], self.places[family].tolist(), strict=True):
                    if (name := plan.definition.level_name(family, label)) is None:
                        self.absent.append(place)
                    else:
                        self.index[name] = place

    def unknowns_of(self, families: Sequence[str]) -> Codes:
        """The unknowns of some parameters."""
        return np.concatenate([np.empty(0, np.intp), *(self.places[name] for name in families)])

    def order_from(self, other: Layout, families: Sequence[str]) -> Codes:
        """For each of these unknowns, its place in another layout. `families` lists them all."""
        order = np.empty(self.size, np.intp)
        order[self.unknowns_of(families)] = other.unknowns_of(families)
        return order

    def entries(self, given: ByName[Any], option: str) -> Iterator[tuple[str, list[int], Any]]:
        """(name, unknowns, value) for an option. A level's own entry overrides its family's."""
        named = [(self._spelt(name), value) for name, value in by_name(given, option).items()]
        for name, value in sorted(named, key=lambda item: self._is_single(item[0])):
            if name in self.index:
                place = self.index[name]
                yield name, [place] if place >= 0 else [], value
            elif option != "bounds" and np.iterable(value) and (levels := self._levels_of(name)):
                for level, entry in _paired(levels, value, f"{option}[{name!r}]"):
                    yield level, [self.index[level]], entry
            elif name in self.places:
                yield name, self.places[name].tolist(), value
            elif not (name == PHI_NAME and option in ("start", "values")):
                raise ModelError(
                    f"{option} names {name!r}, which is not a parameter."
                    f"{suggestion(name, self.index)} The parameters are {listing(self.index)}."
                )

    def _is_single(self, name: str) -> bool:
        """Whether a name stands for one value, and not for a family of them."""
        return name in self.index and name not in self.labels

    def _levels_of(self, family: str) -> list[str]:
        """The names of a parameter's levels, in the order in which a fit lists them."""
        return [name for name in names_under(family, self.index) if self.index[name] >= 0]

    def _spelt(self, name: str) -> str:
        """A parameter's name, with its level spelt as here, whatever its spaces or Unicode form."""
        if name in self.index or not self.has_levels:
            return name
        return self._by_key.get(_key_of(name), name)

    @cached_property
    def _by_key(self) -> dict[tuple[str, str], str]:
        return {_key_of(name): name for name in self.index if name.endswith("]")}

    def values(self, given: Any, option: str) -> list[float]:
        """A value for each unknown, NaN where none is given."""
        if type(given) is dict and self.is_plain and len(given) == self.size:
            # The usual call, spared the checks that only a failure needs.
            try:
                found = [given[name] + 0.0 for name in self.index]
                if isinstance(total := sum(found), float) and math.isfinite(total):
                    return found
            except (KeyError, TypeError, OverflowError):
                pass
        result = [math.nan] * self.size
        if given is None:
            return result
        for name, unknowns, value in self.entries(given, option):
            if value is not None or option != "start":
                checked = finite(value, f"{option}[{name!r}]")
                for i in unknowns:
                    result[i] = checked
        return result

    def point(self, values: Any) -> Array:
        """A value for every unknown, from a mapping or from a list in the order of the names."""
        if not hasattr(values, "items"):
            if np.shape(values) != (len(self.index),):
                raise ModelError(
                    "values must map names to numbers, "
                    f"or give one for each of {listing(self.index)}."
                )
            values = dict(zip(self.index, values, strict=True))
        elif self.has_levels:
            # A fit's values may cover levels that these data lack.
            spelt = {self._spelt(key): value for key, value in by_name(values, "values").items()}
            values = {
                name: value
                for name, value in spelt.items()
                if name in self.index or name in self.places or "[" not in name
            }
        theta = np.array(self.values(values, "values"))
        theta[self.absent] = 0
        if lacking := [name for name, i in self.index.items() if math.isnan(theta[i])]:
            raise ModelError(f"values has no entry for {listing(lacking)}.")
        return theta

    def bounds(
        self, given: ByName[object] | None, fixed: Mapping[str, object]
    ) -> tuple[Array, Array]:
        """The lower and upper bounds. A level's fixed value is a pair of equal ones."""
        lower = np.full(self.size, -math.inf)
        upper = np.full(self.size, math.inf)
        held = np.array(self.values(fixed, "fixed"))
        for name, unknowns, pair in self.entries({} if given is None else given, "bounds"):
            low, high = interval_of(f"bounds[{name!r}]", pair, name)
            lower[unknowns], upper[unknowns] = low, high
            if name in fixed:
                values = np.asarray(fixed[name], float)
                if values.min() < low or values.max() > high:
                    raise ModelError(f"{name} is fixed at {values}, outside its bounds {pair}.")
        is_held = ~np.isnan(held)
        lower[is_held] = upper[is_held] = held[is_held]
        lower[self.absent] = upper[self.absent] = 0
        return lower, upper


def _paired(levels: list[str], values: Any, what: str) -> Iterator[tuple[str, object]]:
    """Each level's name with its entry of an array. `what` is how errors cite the array."""
    # What has labels of its own, as a pandas Series does, must not be read by position.
    entries = np.asarray(None if hasattr(values, "keys") else values, object)
    if entries.shape != (len(levels),):
        raise ModelError(
            f"{what} is {values!r}, but must be one number, or an array with one for each of "
            f"{listing(levels)}. Or name each level, as in {{{levels[0]!r}: ...}}."
        )
    return zip(levels, entries.tolist(), strict=True)


def _key_of(name: str) -> tuple[str, str]:
    family, _, level = name.partition("[")
    return family, level_key(level.removesuffix("]"))


def names_meant(given: Names, known: Collection[str]) -> list[str]:
    """The `known` names that a user means: `a` stands for all of `a[...]`. Others pass as given."""
    if isinstance(given, str) and given in known:
        return [given]
    meant = []
    for name in parameter_names(given):
        levels = [] if name in known else names_under(name, known)
        meant += levels or [name]
    return meant


def by_name(given: ByName[Value] | None, option: str) -> dict[str, Value]:
    """The entries of `start`, `fixed` or `bounds`, keyed by plain names. See `LevelArray`."""
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise ModelError(
            f"{option} is a {type(given).__name__}, but must map names to values, "
            f"as in {option}={{'name': ...}}."
        )
    return {name_of(key): value for key, value in with_levels_apart(given).items()}


def ends_of(option: str, pair: Iterable[object] | None) -> tuple[object, object]:
    """The two ends of a pair of bounds as they were given, with an infinity in place of None."""
    try:
        low, high = (None, None) if pair is None else pair
    except (TypeError, ValueError):
        raise ModelError(
            f"{option} is {pair!r}, but must be (low, high), with None for no limit."
        ) from None
    return -math.inf if low is None else low, math.inf if high is None else high


def interval_of(option: str, pair: Iterable[object] | None, name: str) -> tuple[float, float]:
    """The checked (low, high) of the parameter `name`. `option` is how errors cite the pair."""
    ends = ends_of(option, pair)
    low = number(ends[0], f"The lower bound of {name}")
    high = number(ends[1], f"The upper bound of {name}")
    if low > high or low == math.inf or high == -math.inf:
        raise ModelError(
            f"The bounds of {name} are crossed: the lower is {low:g} and the upper {high:g}. "
            "Give them as (low, high)."
        )
    return low, high


def _blocked_families(plan: Plan, labels: Mapping[str, Sequence[str]]) -> list[str]:
    """The largest set of per-level parameters of which each row sees one and the same level."""
    if not labels or plan.shape.lag or plan.shape.dense:
        return []
    columns = defaultdict(set)
    for statement in plan.definition.statements:
        for family, column in statement.levels.values():
            columns[family].add(column)
    sets = defaultdict(list)
    for family in plan.free:
        if len(columns[family]) == 1:
            sets[*columns[family], tuple(labels[family])].append(family)
    return max(sets.values(), key=lambda names: len(names) * len(labels[names[0]]), default=[])
