"""A value with its uncertainty, and the ways to its interval."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.surface import Surface
from symfit_core.inference.bootstrap import bootstrap
from symfit_core.inference.profiles import (
    FARTHEST_WITHOUT_ERROR,
    Profile,
    surface_of,
    warn_of_better_optimum,
)
from symfit_core.inference.quantiles import checked_level, critical
from symfit_core.inference.quantities import Quantity, one_unknown, quantity_of
from symfit_core.problem.covariance import dense
from symfit_core.support.data import Array, name_of
from symfit_core.support.errors import ModelError, listing
from symfit_core.support.progress import counted
from symfit_core.support.table import Table, with_error

Interval = tuple[float, float]
METHODS = "profile", "wald", "bootstrap"


@dataclass(frozen=True, repr=False)
class Estimate:
    """A `value` and its standard error, `stderr`."""

    name: str
    value: float
    stderr: float
    _interval: Callable[..., Interval] = field(compare=False)

    def confint(
        self, level: float = 0.95, method: str | None = None, **resampling: Any
    ) -> Interval:
        """A confidence interval, by the methods of `Fit.confint`.

        The default is the profile; after `invert`, where the band crosses the response; and after
        `propagate`, the value plus or minus so many errors, or the quantiles of its draws.
        """
        return self._interval(checked_level(level), method, resampling)

    def __repr__(self) -> str:
        return f"{self.name} = {with_error(self.value, self.stderr)}"


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(Sequence[Any]):
    """Several estimates, by position or by name, with their covariance matrix `cov`."""

    _each: tuple[Estimate, ...]
    cov: Array

    @property
    def value(self) -> Array:
        """Each one's value."""
        return np.array([one.value for one in self._each])

    @property
    def stderr(self) -> Array:
        """Each one's standard error."""
        return np.array([one.stderr for one in self._each])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer | slice):
            return self._each[key]
        return {one.name: one for one in self._each}[name_of(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._each)

    def __len__(self) -> int:
        return len(self._each)

    def __repr__(self) -> str:
        names = [one.name for one in self._each]
        return repr(
            Table({"": names, "value": self.value.tolist(), "std. error": self.stderr.tolist()})
        )


def listed(expressions: Any) -> dict[str | int, Any] | None:
    """Several expressions by their names or places; None for a single one."""
    if isinstance(expressions, Mapping):
        return {name_of(name): expression for name, expression in expressions.items()}
    several = isinstance(expressions, list | tuple) or getattr(expressions, "is_Matrix", False)
    return dict(enumerate(expressions)) if several else None


def derive(optimum: Optimum, expressions: Any) -> Estimate | Estimates:
    """See `Fit.derive`."""
    named = listed(expressions)
    quantities = [
        quantity_of(optimum, one) for one in ([expressions] if named is None else named.values())
    ]
    each = []
    for key, quantity in zip(named or [0], quantities, strict=False):
        if not math.isfinite(value := quantity.at_estimates[0]):
            raise ModelError(f"{quantity.name} is {value} at the estimates.")
        name = key if isinstance(key, str) else quantity.name
        each.append(Estimate(name, value, quantity.stderr, partial(interval_of, quantity)))
    if named is None:
        return each[0]
    spread = dense(
        np.reshape([one.at_estimates[1] for one in quantities], (len(each), len(optimum.point)))
        @ optimum.root
    )
    cov, errors = spread @ spread.T, np.array([one.stderr for one in each])
    cov[~np.isfinite(errors)] = cov[:, ~np.isfinite(errors)] = math.nan
    np.fill_diagonal(cov, errors**2)
    return Estimates(tuple(each), cov)


def interval_of(
    quantity: Quantity, level: float, method: str | None, resampling: Mapping[str, Any]
) -> Interval:
    """One quantity's interval."""
    return intervals(quantity.optimum, [quantity], level, method or "profile", resampling)[0]


def intervals(
    optimum: Optimum,
    quantities: Sequence[Quantity],
    level: float,
    method: str,
    resampling: Mapping[str, Any],
    quiet: bool = False,
) -> list[Interval]:
    """The intervals of some quantities."""
    if method not in METHODS:
        raise ModelError(f"method={method!r} is not one of {listing(map(repr, METHODS))}.")
    if method == "bootstrap":
        checked_level(level)
        draws = bootstrap(optimum, **resampling)
        return [draws.interval(quantity, level) for quantity in quantities]
    if resampling:
        raise ModelError(f'{listing(resampling)} applies only to method="bootstrap".')
    reach = critical(level, optimum.degrees)
    is_wald = optimum.is_quadratic and all(quantity.is_linear for quantity in quantities)
    surface = surface_of(optimum) if method == "profile" and reach > 0 and not is_wald else None
    found, profiles = [], []
    for quantity in counted(quantities, "profiles", optimum.options.progress):
        i, error = quantity.unknown, quantity.interval_error
        if optimum.variance_function is not None:
            reach = critical(level, quantity.degrees)
        value = quantity.at_estimates[0] if i is None else float(optimum.point[i])
        # A fit that is exact to rounding has a profile of mere noise.
        exact = error <= 1e-13 * abs(value) and (
            i is not None or quantity.at_estimates[1].any() or not quantity.moves
        )
        # But a parameter of a term that has vanished is arbitrary, however exact the fit.
        if exact and surface and not optimum.definition.is_likelihood and i in surface.forking:
            exact = False
        if surface is None or exact or (optimum.is_quadratic and quantity.is_linear):
            found.append((value - reach * error, value + reach * error))
        else:
            profile, ends = _profile_interval(surface, quantity, reach)
            profiles.append(profile)
            found.append(ends)
    warn_of_better_optimum([] if quiet else profiles)
    return found


def _profile_interval(surface: Surface, quantity: Quantity, critical: float) -> tuple[Profile, Any]:
    """The profile that was followed, and the two ends."""
    optimum = surface.optimum
    own = {i for i in quantity.places.values() if i >= 0}
    if quantity.unknown is None and quantity.is_explicit and len(own) == 1:
        # A monotone function of one parameter has the image of that one's interval.
        (i,) = own
        profile = Profile(surface, one_unknown(optimum, i, quantity.name))
        ends = np.array([profile.end(-1, critical), profile.end(1, critical)])
        step = np.geomspace(1e-3, FARTHEST_WITHOUT_ERROR, 500) * (
            profile.error + abs(profile.value)
        )
        sides = [
            np.linspace(profile.value, end, 500)
            if math.isfinite(end)
            else np.append(profile.value + np.sign(end) * step, end)
            for end in ends
        ]
        grid = np.unique(np.clip(np.hstack(sides), *ends))
        points = np.repeat(optimum.point[:, None], len(grid), axis=1)
        points[i] = grid
        with np.errstate(all="ignore"):
            values = quantity.values(points)
        if (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all():
            return profile, tuple(sorted(values[[0, -1]].tolist()))
    profile = Profile(surface, quantity)
    return profile, (profile.end(-1, critical), profile.end(1, critical))
