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
from numpy.typing import NDArray

from symfit_core.compiler.sites import TARGET, Role
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate
from symfit_core.problem.objective import Objective
from symfit_core.problem.plan import Plan
from symfit_core.solvers.driver import Bounds, Run
from symfit_core.support.data import Array, Mask


def may_have_strayed(
    plan: Plan, start: Sequence[float], theta: Sequence[float], index: dict[str, int]
) -> bool:
    """A quick test, for a model without levels, of whether any move could lead nearer the start."""
    structure = plan.structure
    for name in plan.nonlinear:
        if not start[index[name]] * theta[index[name]] > 0:
            return True
    for name, slope in structure.phases.items():
        if (
            slope.op != "const"
            or abs(slope.value * (start[index[name]] - theta[index[name]])) > 1.5
        ):
            return True
    for members in structure.like_terms:
        for names in zip(*members, strict=True):
            pairs = sorted([(theta[index[name]], start[index[name]]) for name in names])
            if not all(a[1] < b[1] for a, b in itertools.pairwise(pairs)):
                return True
    return False


def sign_changes(plan: Plan, name: str) -> list[tuple[str, ...]]:
    """The sets of parameters whose signs might change together with that of one."""
    structure = plan.structure
    choices: list[tuple[str, ...]] = [(name,)]
    if structure.roles(name) & {Role.RATE, Role.FREQUENCY}:
        partners = [g for g in structure.groups if name in g and len(g) > 1]
        choices += [(name, other) for g in partners[:2] for other in g[:4] if other != name]
        choices += [group for group in partners if len(group) > 2]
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
    """`start` has NaN where the user gave no value."""

    def __init__(
        self, objective: Objective, theta: Array, start: Array, bounds: Bounds | None
    ) -> None:
        self.objective, self.start, self.bounds = objective, start, bounds
        self.plan, self.places = objective.plan, objective.layout.places
        self.structure = self.plan.structure
        self.theta, self.moved = theta.copy(), False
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
        return Run(
            self.objective, theta, self.bounds, project=True, iterations=0, tolerance=0
        ).solve()

    @property
    def reference(self) -> Run:
        """The present point, with its linear parameters solved on this sample of the data."""
        if self._reference is None:
            self._reference = self._projected(self.theta)
        return self._reference

    def _equivalent(self, candidate: Array) -> Array | None:
        if self.bounds is not None:
            nonlinear = self.objective.layout.nonlinear
            if np.any(np.clip(candidate, *self.bounds)[nonlinear] != candidate[nonlinear]):
                return None
        run, other = self.reference, self._projected(candidate)
        size, noise = math.sqrt(run.cost_scale), 16 * run.rounding
        same = abs(other.cost - run.cost) <= (1e-7 * size + noise) * (2 * size + noise)
        return other.theta if same else None

    def _adopt(self, candidate: Array | None) -> bool:
        if candidate is not None:
            self.theta, self.moved, self._reference = candidate, True, None
        return candidate is not None

    def _wrong_sign(self, theta: Array) -> NDArray[np.bool_]:
        return np.where(self.start < 0, theta > 0, theta < 0)

    def _choose_signs(self) -> None:
        for name in self.plan.nonlinear:
            wrong = self._wrong_sign(self.theta)[self.places[name]]
            if name in self.structure.phases or not wrong.any():
                continue
            for names in sign_changes(self.plan, name):
                candidate = self.theta.copy()
                for places in (self.places[n] for n in names):
                    candidate[places] *= np.where(
                        wrong if len(places) == len(wrong) else True, -1, 1
                    )
                if self._adopt(self._equivalent(candidate)):
                    break

    def _order_terms(self) -> None:
        for members in self.structure.like_terms:
            if len({len(self.places[name]) for member in members for name in member}) > 1:
                continue
            # Indexed by term, parameter of the term, and level.
            places = np.array([[self.places[name] for name in member] for member in members])
            values, wanted = self.theta[places], self.start[places]
            lead, sign = leading(self.plan, members)
            ranks = np.argsort(sign * values[:, lead], axis=0, kind="stable")[:, None]
            ordered = np.take_along_axis(values, ranks, axis=0)
            if not np.isnan(wanted).all():
                norms = np.take_along_axis(self.reference.column_norms[places], ranks, axis=0)
                ordered = _nearest(ordered, norms, wanted)
            if not np.array_equal(ordered, values):
                candidate = self.theta.copy()
                candidate[places] = ordered
                self._adopt(self._equivalent(candidate))

    def _turn_phase(self, name: str, slope: Node) -> None:
        places, linear = self.places[name], self.objective.layout.is_linear
        alike = {n: len(p) in (1, len(places)) for n, p in self.places.items()}
        values = {n: self.theta[p] if alike[n] else math.nan for n, p in self.places.items()}
        with np.errstate(divide="ignore"):
            period = abs(
                np.divide(2 * math.pi, evaluate([slope], values | self.objective.fixed_values())[0])
            )
        if not np.all(np.isfinite(period)):
            return
        centre = np.where(
            np.isnan(self.start[places]), self._origin(name, period), self.start[places]
        )

        if self.bounds is not None:
            low, high = (limit[places] for limit in self.bounds)
            reach = np.minimum(period, high - low) / 2
            centre = np.clip(centre, low + reach, high - reach)

        def turned(shift: Array | float) -> Array:
            candidate, moved = self.theta.copy(), self.theta[places] + shift * period
            candidate[places] = moved - period * np.round((moved - centre) / period)
            return candidate

        if not np.array_equal(wrapped := turned(0.0), self.theta):
            self._adopt(self._equivalent(wrapped))
        if not np.any(self._wrong_sign(self.theta) & linear):
            return
        # Half a turn changes the sign of the amplitude.
        if (flipped := self._equivalent(turned(0.5))) is not None:
            gain = linear * (1 * self._wrong_sign(self.reference.theta) - self._wrong_sign(flipped))
            gains = sum(
                gain[p] if len(p) == len(places) else gain[p].sum() for p in self.places.values()
            )
            if np.any(gains > 0):
                self._adopt(self._equivalent(turned(np.where(gains > 0, 0.5, 0.0))))

    def _origin(self, name: str, period: Array) -> Array | float:
        """0 for a phase; for a time of onset, the middle of the data's first period."""
        for k, site in self.structure.sites[name]:
            columns = self.objective.dataset.rows[k].columns
            if (
                site.role is Role.LOCATION
                and site.rest.names <= columns.keys()
                and len(site.value.names) == 1
            ):
                crossings = evaluate([site.value], {TARGET: -evaluate([site.rest], columns)[0]})[0]
                return float(crossings.min()) + period / 2
        return 0.0


def _nearest(values: Array, norms: Array, wanted: Array) -> Array:
    """Exchange terms in pairs for as long as that brings them nearer their starts.

    A parameter's distance counts by its effect on the curve, so that units do not matter.
    """
    for _ in range(len(values) ** 2):
        changed = False
        for i, j in itertools.combinations(range(len(values)), 2):
            weights = norms[i] * norms[j]
            kept, crossed = (
                np.nansum(weights * ((values[a] - wanted[i]) ** 2), axis=0)
                + np.nansum(weights * ((values[b] - wanted[j]) ** 2), axis=0)
                for a, b in ((i, j), (j, i))
            )
            if (swap := crossed < kept * (1 - 1e-12)).any():
                changed = True
                for array in (values, norms):
                    array[[i, j]] = np.where(swap, array[[j, i]], array[[i, j]])
        if not changed:
            break
    return values
