"""Among optima that give the same curve, the one nearest the start, or else the conventional one.

The structure only suggests moves: a sign, a turn of a phase, an exchange of like terms. A move is
kept if the cost, with the linear parameters solved again, stays the same.

Without a start, nonlinear parameters and the amplitudes of waves are positive, phases lie within
half a turn of 0, and the term that acts first comes first: the fastest decay, the leftmost peak.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from symfit_core.compiler.sites import TARGET, Role
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan
from symfit_core.search.tolerances import TIE, residual_noise
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Mask

# A phase within so many radians of its start, under a quarter turn, is nearer than any equivalent.
_NEAR_PHASE = 1.5
# Signs are changed in pairs with the first so many parameters of so many features.
_MOST_PARTNERS = 4
_MOST_FEATURES = 2
# An exchange must shorten a distance by more than rounding could, or it might go back and forth.
_SHORTER = 1 - 1e-12


def may_have_strayed(
    plan: Plan, start: Sequence[float], theta: Sequence[float], index: dict[str, int]
) -> bool:
    """A quick test, for a model without levels, of whether any move could lead nearer the start."""
    structure = plan.structure
    for name in plan.nonlinear:
        if not start[index[name]] * theta[index[name]] > 0:
            return True
    for name, slope in structure.phases.items():
        if slope.op != "const":
            return True
        if abs(slope.number * (start[index[name]] - theta[index[name]])) > _NEAR_PHASE:
            return True
    for members in structure.like_terms:
        for names in zip(*members, strict=True):
            # In the order of their estimates, like parameters must have rising starts.
            pairs = sorted([(theta[index[name]], start[index[name]]) for name in names])
            if not all(a[1] < b[1] for a, b in itertools.pairwise(pairs)):
                return True
    return False


def sign_changes(plan: Plan, name: str) -> list[tuple[str, ...]]:
    """The sets of parameters whose signs might change together with that of one."""
    structure = plan.structure
    choices: list[tuple[str, ...]] = [(name,)]
    if structure.roles(name) & {Role.RATE, Role.FREQUENCY}:
        features = [group for group in structure.groups if name in group and len(group) > 1]
        for feature in features[:_MOST_FEATURES]:
            choices += [(name, other) for other in feature[:_MOST_PARTNERS] if other != name]
        choices += [feature for feature in features if len(feature) > 2]
    return list(dict.fromkeys(choices))


def leading(plan: Plan, members: Sequence[tuple[str, ...]]) -> tuple[int, int]:
    """Which parameter of like terms orders them, and the sign that puts the first one lowest."""
    order = list(plan.structure.sites)
    lead = min(range(len(members[0])), key=lambda i: order.index(members[0][i]))
    return lead, -1 if members[0][lead] in plan.structure.rates else 1


def has_wrong_sign(values: Array, starts: Array) -> Mask:
    """Which values differ in sign from their starts, or are negative where the start is NaN."""
    return np.where(starts < 0, values > 0, values < 0)


def wrapped(phases: Array, centres: Array, periods: Array) -> Array:
    """The phases, moved by whole periods to within half a period of the centres."""
    return phases - periods * np.round((phases - centres) / periods)


class Equivalents:
    """Moves an optimum `theta` among its equivalents. `start` is NaN where the user gave none."""

    def __init__(
        self, objective: Objective, theta: Array, start: Array, bounds: Bounds | None
    ) -> None:
        self.objective = objective
        self.start = start
        self.bounds = bounds
        self.plan = objective.plan
        self.places = objective.layout.places
        self.structure = self.plan.structure
        self.theta = theta.copy()
        self.moved = False
        self._reference: Run | None = None

    def preferred(self) -> Array | None:
        """The preferred optimum, to be polished; None if it is the given one."""
        self._choose_signs()
        self._order_terms()
        self._choose_signs()
        for name, slope in self.structure.phases.items():
            self._turn_phase(name, slope)
        return self.theta if self.moved else None

    def _projected(self, theta: Array) -> Run:
        """A run that has only solved for the linear unknowns at a point."""
        run = Run(self.objective, theta, self.bounds, project=True, iterations=0, tolerance=0)
        return run.solve()

    @property
    def reference(self) -> Run:
        """The present point, with its linear parameters solved on this sample of the data."""
        if self._reference is None:
            self._reference = self._projected(self.theta)
        return self._reference

    def _equivalent(self, candidate: Array) -> Array | None:
        """The candidate with its best linear unknowns, if it is in bounds and of the same cost."""
        if self.bounds is not None:
            nonlinear = self.objective.layout.nonlinear
            if np.any(np.clip(candidate, *self.bounds)[nonlinear] != candidate[nonlinear]):
                return None
        run = self.reference
        other = self._projected(candidate)
        # The lengths of the two vectors of residuals may differ by a tie and the noise of both.
        length = math.sqrt(run.cost_scale)
        noise = 2 * residual_noise(run)
        is_same = abs(other.cost - run.cost) <= (TIE * length + noise) * (2 * length + noise)
        return other.theta if is_same else None

    def _move_to(self, candidate: Array) -> bool:
        """Move to a candidate if it is equivalent, and say whether it is."""
        if (found := self._equivalent(candidate)) is None:
            return False
        self.theta = found
        self.moved = True
        self._reference = None
        return True

    def _choose_signs(self) -> None:
        """Give each nonlinear parameter the sign of its start, or else make it positive."""
        for name in self.plan.nonlinear:
            wrong = has_wrong_sign(self.theta, self.start)[self.places[name]]
            if name in self.structure.phases or not wrong.any():
                continue
            for names in sign_changes(self.plan, name):
                candidate = self.theta.copy()
                for changed in names:
                    places = self.places[changed]
                    # A parameter with the same levels changes only at those that are wrong.
                    candidate[places[wrong] if len(places) == len(wrong) else places] *= -1
                if self._move_to(candidate):
                    break

    def _order_terms(self) -> None:
        """Put like terms in the order of their starts, or else in the conventional one."""
        for members in self.structure.like_terms:
            if len({len(self.places[name]) for member in members for name in member}) > 1:
                continue
            # Indexed by term, parameter of the term, and level.
            places = np.array([[self.places[name] for name in member] for member in members])
            values = self.theta[places]
            wanted = self.start[places]
            lead, sign = leading(self.plan, members)
            ranks = np.argsort(sign * values[:, lead], axis=0, kind="stable")[:, None]
            ordered = np.take_along_axis(values, ranks, axis=0)
            if not np.isnan(wanted).all():
                norms = np.take_along_axis(self.reference.column_norms[places], ranks, axis=0)
                ordered = _nearest(ordered, norms, wanted)
            if not np.array_equal(ordered, values):
                candidate = self.theta.copy()
                candidate[places] = ordered
                self._move_to(candidate)

    def _turn_phase(self, name: str, slope: Node) -> None:
        """Bring a phase within half a turn of its start, or of its origin, minding amplitudes."""
        places = self.places[name]
        period = self._period(name, slope)
        if not np.all(np.isfinite(period)):
            return
        start = self.start[places]
        centre = np.where(np.isnan(start), self._origin(name, period), start)
        if self.bounds is not None:
            low, high = (limit[places] for limit in self.bounds)
            reach = np.minimum(period, high - low) / 2
            centre = np.clip(centre, low + reach, high - reach)

        def turned(turns: Array | float) -> Array:
            candidate = self.theta.copy()
            candidate[places] = wrapped(self.theta[places] + turns * period, centre, period)
            return candidate

        candidate = turned(0.0)
        if not np.array_equal(candidate, self.theta):
            self._move_to(candidate)
        if not self._wrong_amplitudes(self.theta).any():
            return
        # Half a turn changes the sign of the amplitude.
        if (flipped := self._equivalent(turned(0.5))) is not None:
            mended = self._wrong_amplitudes(self.reference.theta) - self._wrong_amplitudes(flipped)
            # Each level of the phase counts its own amplitudes, and those that all levels share.
            gains = sum(
                mended[others] if len(others) == len(places) else mended[others].sum()
                for others in self.places.values()
            )
            if np.any(gains > 0):
                self._move_to(turned(np.where(gains > 0, 0.5, 0.0)))

    def _wrong_amplitudes(self, theta: Array) -> Array:
        """1 for each linear unknown that has the wrong sign, and 0 for every other unknown."""
        return (has_wrong_sign(theta, self.start) & self.objective.layout.is_linear).astype(float)

    def _period(self, name: str, slope: Node) -> Array:
        """The change in a phase that makes a whole turn; NaN if it rests on other levels."""
        levels = len(self.places[name])
        values = {
            other: self.theta[places] if len(places) in (1, levels) else math.nan
            for other, places in self.places.items()
        }
        (radians,) = evaluate([slope], values | self.objective.fixed_values())
        with np.errstate(divide="ignore"):
            return abs(np.divide(2 * math.pi, radians))

    def _origin(self, name: str, period: Array) -> Array | float:
        """0 for a phase; for a time of onset, the middle of the data's first period."""
        for k, site in self.structure.sites[name]:
            columns = self.objective.dataset.rows[k].columns
            is_plain = site.rest.names <= columns.keys() and len(site.value.names) == 1
            if site.role is Role.LOCATION and is_plain:
                crossings = evaluate([site.value], {TARGET: -evaluate([site.rest], columns)[0]})[0]
                return float(crossings.min()) + period / 2
        return 0.0


def _nearest(values: Array, norms: Array, wanted: Array) -> Array:
    """Exchange terms in pairs for as long as that brings them nearer their starts.

    The arrays are indexed by term, parameter and level. A parameter's distance is weighted by the
    `norms` of its columns of the Jacobian, so that units do not matter.
    """

    def distance(term: int, start: int, weights: Array) -> Array:
        return np.nansum(weights * (values[term] - wanted[start]) ** 2, axis=0)

    for _ in range(len(values) ** 2):
        changed = False
        for i, j in itertools.combinations(range(len(values)), 2):
            weights = norms[i] * norms[j]
            kept = distance(i, i, weights) + distance(j, j, weights)
            crossed = distance(j, i, weights) + distance(i, j, weights)
            swap = crossed < kept * _SHORTER
            if swap.any():
                changed = True
                for array in (values, norms):
                    array[[i, j]] = np.where(swap, array[[j, i]], array[[i, j]])
        if not changed:
            break
    return values
