"""A value with its uncertainty, and the ways to its interval."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias, Unpack, overload

import numpy as np

from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.surface import Surface
from symfit_core.inference.bootstrap import Resampling, bootstrap
from symfit_core.inference.profile_ends import profile_interval
from symfit_core.inference.profiles import (
    FARTHEST_WITHOUT_ERROR,
    GUESSED_ERROR,
    Profile,
    surface_of,
    warn_of_better_optimum,
)
from symfit_core.inference.quantiles import Interval, checked_level, critical
from symfit_core.inference.quantities import Quantity, one_unknown, quantity_of
from symfit_core.language.statement import Expression
from symfit_core.problem.covariance import dense
from symfit_core.support.data import Array, ByName, Name, name_of
from symfit_core.support.errors import ModelError, listing
from symfit_core.support.progress import counted
from symfit_core.support.table import Table, with_error

METHODS = "profile", "wald", "bootstrap"
# An error below this share of its estimate is rounding, and its profile would be mere noise.
_EXACT = 1e-13
# A function of one parameter is taken to be monotone if it is so at so many values on each side.
_GRID = 500
# One expression, or several: as a list or a sympy matrix, or by name.
Expressions: TypeAlias = Expression | Sequence[Expression] | ByName[Expression]


@dataclass(frozen=True, repr=False)
class Estimate:
    """A `value` and its standard error, `stderr`."""

    name: str
    value: float
    stderr: float
    _interval: Callable[[float, str | None, Resampling], Interval] = field(compare=False)

    def confint(
        self, level: float = 0.95, method: str | None = None, **resampling: Unpack[Resampling]
    ) -> Interval:
        """A confidence interval, by the methods of `Fit.confint`.

        The default is the profile; after `invert`, where the band crosses the response; and after
        `propagate`, the value plus or minus so many errors, or the quantiles of its draws.
        """
        return self._interval(checked_level(level), method, resampling)

    def __repr__(self) -> str:
        return f"{self.name} = {with_error(self.value, self.stderr)}"


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(Sequence[Estimate]):
    """Several estimates, by position or by name, with their covariance matrix `cov`."""

    _each: tuple[Estimate, ...]
    cov: Array

    @property
    def value(self) -> Array:
        """The value of each estimate."""
        return np.array([one.value for one in self._each])

    @property
    def stderr(self) -> Array:
        """The standard error of each estimate."""
        return np.array([one.stderr for one in self._each])

    @overload
    def __getitem__(self, key: int | Name) -> Estimate: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Estimate]: ...
    def __getitem__(self, key: int | Name | slice) -> Estimate | Sequence[Estimate]:
        if isinstance(key, int | np.integer | slice):
            return self._each[key]
        return {one.name: one for one in self._each}[name_of(key)]

    def __iter__(self) -> Iterator[Estimate]:
        return iter(self._each)

    def __len__(self) -> int:
        return len(self._each)

    def __repr__(self) -> str:
        names = [one.name for one in self._each]
        columns = {"": names, "value": self.value.tolist(), "std. error": self.stderr.tolist()}
        return repr(Table(columns))


def listed(expressions: Expressions) -> tuple[list[tuple[str | None, Expression]], bool]:
    """Each expression after any name that the user gave it, and whether there may be several."""
    if isinstance(expressions, Mapping):
        return [(name_of(name), one) for name, one in expressions.items()], True
    if isinstance(expressions, Sequence) and not isinstance(expressions, str):
        return [(None, one) for one in expressions], True
    if getattr(expressions, "is_Matrix", False) and hasattr(expressions, "flat"):
        return [(None, one) for one in expressions.flat()], True
    return [(None, expressions)], False


def derive(optimum: Optimum, expressions: Expressions) -> Estimate | Estimates:
    """See `Fit.derive`."""
    named, is_list = listed(expressions)
    quantities = [quantity_of(optimum, expression) for _, expression in named]
    each = []
    for (name, _), quantity in zip(named, quantities, strict=True):
        value = quantity.at_estimates[0]
        if not math.isfinite(value):
            raise ModelError(f"{quantity.name} is {value} at the estimates.")
        label = quantity.name if name is None else name
        each.append(Estimate(label, value, quantity.stderr, partial(interval_of, quantity)))
    if not is_list:
        return each[0]
    gradients = [quantity.at_estimates[1] for quantity in quantities]
    spread = dense(np.reshape(gradients, (len(each), len(optimum.point))) @ optimum.root)
    errors = np.array([one.stderr for one in each])
    cov = spread @ spread.T
    cov[~np.isfinite(errors)] = cov[:, ~np.isfinite(errors)] = math.nan
    np.fill_diagonal(cov, errors**2)
    return Estimates(tuple(each), cov)


def interval_of(
    quantity: Quantity, level: float, method: str | None, resampling: Resampling
) -> Interval:
    """One quantity's interval, by default from its profile."""
    return intervals(quantity.optimum, [quantity], level, method or "profile", resampling)[0]


def intervals(
    optimum: Optimum,
    quantities: Sequence[Quantity],
    level: float,
    method: str,
    resampling: Resampling,
    quiet: bool = False,
) -> list[Interval]:
    """The intervals of some quantities. With `quiet`, a better optimum is not reported."""
    if method not in METHODS:
        raise ModelError(f"method={method!r} is not one of {listing(map(repr, METHODS))}.")
    if method == "bootstrap":
        checked_level(level)
        draws = bootstrap(optimum, **resampling)
        return [draws.interval(quantity, level) for quantity in quantities]
    if resampling:
        raise ModelError(f'{listing(resampling)} applies only to method="bootstrap".')
    reach = critical(level, optimum.interval_df)
    surface = None
    if method == "profile" and reach > 0 and not all(map(_has_straight_profile, quantities)):
        surface = surface_of(optimum)
    found = []
    profiles = []
    for quantity in counted(quantities, "profiles", optimum.options.progress):
        if optimum.variance_function is not None:
            reach = critical(level, quantity.degrees)
        if surface is None or _is_exact(quantity, surface) or _has_straight_profile(quantity):
            half = reach * quantity.interval_error
            value = quantity.value
            found.append((value - half, value + half))
        else:
            profile, ends = _profiled(surface, quantity, reach)
            profiles.append(profile)
            found.append(ends)
    if not quiet:
        warn_of_better_optimum(profiles)
    return found


def _has_straight_profile(quantity: Quantity) -> bool:
    return quantity.optimum.is_quadratic and quantity.is_linear


def _is_exact(quantity: Quantity, surface: Surface) -> bool:
    """Whether its error is only rounding, and is not so small for want of a slope."""
    if not quantity.interval_error <= _EXACT * abs(quantity.value):
        return False
    if quantity.unknown is not None:
        return not surface.may_be_arbitrary(quantity.unknown)
    return bool(quantity.at_estimates[1].any()) or not quantity.moves


def _profiled(surface: Surface, quantity: Quantity, critical: float) -> tuple[Profile, Interval]:
    """The profile that was followed, and the two ends."""
    if quantity.unknown is None and quantity.is_explicit and len(quantity.unknowns) == 1:
        # A monotone function of one parameter has the image of that one's interval.
        own = one_unknown(surface.optimum, quantity.unknowns[0], quantity.name)
        profile = Profile(surface, own)
        if image := _monotone_image(quantity, profile, profile_interval(profile, critical)):
            return profile, image
    profile = Profile(surface, quantity)
    return profile, profile_interval(profile, critical)


@np.errstate(all="ignore")
def _monotone_image(quantity: Quantity, profile: Profile, ends: Interval) -> Interval | None:
    """A quantity's range between the ends of its one parameter; None unless it is monotone."""
    outward = np.geomspace(GUESSED_ERROR, FARTHEST_WITHOUT_ERROR, _GRID)
    outward *= profile.error + abs(profile.value)
    sides = [
        np.linspace(profile.value, end, _GRID)
        if math.isfinite(end)
        else np.append(profile.value + np.sign(end) * outward, end)
        for end in ends
    ]
    grid = np.unique(np.clip(np.hstack(sides), *ends))
    points = np.repeat(profile.surface.optimum.point[:, None], len(grid), axis=1)
    points[profile.unknown] = grid
    values = quantity.values(points)
    if not ((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()):
        return None
    low, high = sorted(values[[0, -1]].tolist())
    return low, high
