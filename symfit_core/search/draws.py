"""Random but plausible values for the nonlinear parameters, read from their sites and the data."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from symfit_core.compiler.sites import TARGET, Role, Site
from symfit_core.graph.node import renamed
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective, spread
from symfit_core.search.magnitudes import draw_inputs
from symfit_core.search.periodogram import likely_turns
from symfit_core.support.data import Array, Codes

_MOST_PERIODOGRAM_ROWS = 2**17


class Sampler:
    """Draws for one sample of the data, whose rows are sorted by the first predictor."""

    def __init__(
        self, sample: Objective, whole: Objective, bounds: Any, generator: np.random.Generator
    ) -> None:
        self.sample, self.whole, self.random = sample, whole, generator
        self.structure = sample.plan.structure
        self.limits = {
            name: (bounds[0][places].min(), bounds[1][places].max())
            for name, places in (sample.layout.places.items() if bounds is not None else ())
        }
        self.responses = [
            response_of(sample, k, rows) for k, rows in enumerate(sample.dataset.rows)
        ]
        # Without a free amplitude to take its sign, a frequency needs its own.
        ends = [self.limits.get(name, (0, 1)) for name in sample.plan.linear]
        self.has_amplitude = float(any(low < high for low, high in ends))
        self.attend_to(None)

    def attend_to(self, theta: Array | None) -> None:
        """Favour the rows, and the frequencies, that the fit at theta leaves unexplained."""
        self.theta = None if self.sample.plan.is_likelihood else theta
        self._spectra: dict[Any, tuple[Array, float, float]] = {}
        self._interest: dict[int, Array] = {}

    def draw(self, count: int, names: Collection[str], others: Mapping[str, Any]) -> dict[str, Any]:
        """`count` values for each of `names`, given the other nonlinear parameters."""
        values: dict[str, Any] = {**self.sample.fixed_values(), **others}
        anchors: dict[Any, Codes] = {}
        with np.errstate(all="ignore"):
            inputs = {}
            if not self.structure.inputs.isdisjoint(names):
                inputs = draw_inputs(self.sample, self.responses, count, values, self.random)
            for name, sites in self.structure.sites.items():
                if name not in names:
                    continue
                drawn = self._signs(count, 0.75) * self._sizes(count, 1e-2, 1e2)
                if not sites:
                    drawn = inputs[name] if inputs else drawn * self._units(count)
                # The parameters of one feature look at the same rows.
                feature = min(
                    (g for g in self.structure.groups if name in g), key=len, default=name
                )
                usable = [(k, site) for k, site in sites if self.sample.dataset.rows[k].count]
                for n, (k, site) in enumerate(usable):
                    if (feature, k) not in anchors:
                        anchors[feature, k] = self._anchors(k, count)
                    found = self._at_site(name, site, k, anchors[feature, k], values)
                    chosen = np.isfinite(found)
                    if n:
                        chosen &= self.random.random(count) * (n + 1) < 1
                    drawn = np.where(chosen, found, drawn)
                values[name] = self._confined(drawn, *self.limits[name]) if self.limits else drawn
        return values

    def _sizes(self, count: int, low: float, high: float) -> Array:
        return low * (high / low) ** self.random.random(count)

    def _signs(self, count: int, positive: float = 0.5) -> Array:
        return np.copysign(1.0, positive - self.random.random(count))

    def _units(self, count: int) -> Array:
        """For a parameter that the structure says nothing about: 1, or the size of some column."""
        columns = [values for rows in self.sample.dataset.rows for values in rows.columns.values()]
        sizes = np.array([abs(values).max(initial=0) or 1 for values in columns])
        return self.random.choice(np.concatenate([np.ones(len(sizes)), sizes, 1 / sizes]), count)

    def _anchors(self, k: int, count: int) -> Codes:
        if k not in self._interest and not self.structure.sized:
            # The features of a density are where its rows are.
            rows = self.sample.dataset.rows[k]
            self._interest[k] = rows.columns.get(COUNTS, np.ones(rows.count)).cumsum()
        if k not in self._interest:
            if self.theta is None:
                unexplained = (
                    self.responses[k] - np.sort(self.responses[k])[len(self.responses[k]) // 2]
                )
            else:
                unexplained = self.sample.stored(k, "residuals", self.theta)[2]
            squares = unexplained**2 * (len(unexplained) / (unexplained @ unexplained))
            self._interest[k] = np.fmax(1 + squares, 1).cumsum()
        interest = self._interest[k]
        # One draw from each stretch covers the rows more evenly than independent draws.
        levels = (self.random.permutation(count) + self.random.random(count)) / count
        return interest[:-1].searchsorted(levels * interest[-1])

    def _at_site(self, name: str, site: Site, k: int, here: Codes, values: dict[str, Any]) -> Any:
        rows, count, role = self.sample.dataset.rows[k], len(here), site.role
        # A second row: any at all, or one at any scale of distance from the first.
        last, choice = rows.count - 1, self.random.random(count)
        reach = (self._signs(count) * self._sizes(count, 1, max(last / 2, 1))).astype(np.intp)
        nearby = abs(last - abs(last - abs(here + reach))) if last else here
        there = np.where(choice < 0.5, nearby, ((2 * choice - 1) * rows.count).astype(np.intp))

        def at(places: Any, node: Any, more: Any = ()) -> Any:
            columns = {c: v[places] for c, v in rows.columns.items() if c in node.names}
            return evaluate([node], {**values, **columns, **dict(more)})[0]

        choice, place = self.random.random(count), there
        if role is Role.RATE:
            near, far = at(np.array([here, there]), site.term, {name: 1.0})
            target = self._signs(count) * self._sizes(count, 0.1, 10)
            target *= np.where(choice < 0.7, far / (far - near), 1)
        elif role is Role.FREQUENCY:
            target = at(there, site.term, {name: 1.0}) * self._frequencies(
                name, site, k, values, count
            )
        elif role is Role.EXPONENT:
            target = self._signs(count) * self._sizes(count, 0.2, 6) * np.where(choice < 0.1, 5, 1)
        elif role in (Role.SHIFT, Role.PHASE):
            noise = self.random.uniform(-math.pi, math.pi, count)
            target, place = noise - at(here, site.rest), here
        elif role is Role.SIZE:
            baseline = np.where(choice < 0.3, self.responses[k][here], at(there, site.rest))
            target = self.responses[k][there] - baseline
        elif role is Role.SHARE:
            rest, place = abs(at(here, site.rest)), here
            target = np.where(rest > 0, rest, 1) * self._sizes(count, 0.05, 20)
        elif role is Role.WIDTH:
            target = abs(at(there, site.rest)) * self._sizes(count, 0.2, 2)
        else:
            ends = np.zeros(count, np.intp), np.full(count, last)
            places = np.array([here, np.minimum(here + 1, last), there, *ends])
            target, crossing = self._against(
                role, np.broadcast_to(at(places, site.rest), places.shape)
            )
            place = np.where(crossing, here, there)
        found = at(place, site.value, {TARGET: target})
        # Most people write their rates, widths and powers so that they are positive.
        positive = {
            Role.RATE: 0.5,
            Role.EXPONENT: 0.5,
            Role.FREQUENCY: self.has_amplitude,
            Role.WIDTH: 1,
        }.get(role, 0)
        return (
            np.where(self.random.random(count) < positive, abs(found), found) if positive else found
        )

    def _against(self, role: Role, rest: Array) -> tuple[Array, Any]:
        """A term that cancels the rest of its sum in the data or beyond them, or is like it."""
        here, beside, there, first, last = rest
        count, choice = len(here), self.random.random(len(here))
        crossing = choice < {Role.BREAK: 1.0, Role.LOCATION: 0.75, Role.BALANCE: 0.05}[role]
        inside = here + self.random.random(count) * (beside - here)
        edge, other = np.where(self._signs(count) > 0, (first, last), (last, first))
        outside = edge + (edge - other) * self._sizes(count, 0.003, 10)
        outside = np.where(edge == other, edge * self._sizes(count, 0.03, 1), outside)
        alike = there * self._sizes(count, 0.03, 30)
        apart = np.where(self.random.random(count) < 0.4, -outside, alike)
        return np.where(crossing, -inside, apart), crossing

    def _frequencies(
        self, name: str, site: Site, k: int, values: dict[str, Any], count: int
    ) -> Array:
        """Multiples of the term, as it is with the parameter at 1."""
        key = k, renamed(site.term, {name: TARGET})
        if key not in self._spectra:
            rows = self.whole.dataset.rows[k]
            if rows.count > _MOST_PERIODOGRAM_ROWS:
                rows = rows.take(spread(rows.count, _MOST_PERIODOGRAM_ROWS))
            single = {n: np.ravel(v)[0] for n, v in values.items()}
            angles = evaluate([site.term], {**single, **rows.columns, name: 1.0})[0]
            signal = response_of(self.whole, k, rows)
            if self.theta is not None:
                signal = self.whole.stored(k, "residuals", self.theta, rows)[2]
            self._spectra[key] = likely_turns(angles, signal)
        peaks, most, span = self._spectra[key]
        turns = self._sizes(count, 0.2, max(most, 1))
        if len(peaks):
            ranks = (len(peaks) * self.random.random(count) ** 2.5).astype(np.intp)
            near_peak = np.minimum(abs(peaks[ranks] + self.random.normal(0, 0.08, count)), most)
            turns = np.where(self.random.random(count) < 0.6, near_peak, turns)
        return 2 * math.pi * self._signs(count) * turns / span

    def _confined(self, drawn: Array, low: float, high: float) -> Array:
        """Bring strays within the bounds. Two finite bounds are themselves a range to try."""
        count = len(drawn)
        stray = (drawn <= low) | (drawn >= high)
        if math.isfinite(high - low):
            within = self.random.uniform(low, high, count)
            if low > 0:
                within[::2] = self._sizes(count, low, high)[::2]
            stray |= self.random.random(count) < 0.2
            mirrored = np.where((low < -drawn) & (-drawn < high), -drawn, within)
            return np.where(
                stray, np.where(self.random.random(count) < 0.5, mirrored, within), drawn
            )
        edge = low if math.isfinite(low) else high
        return np.where(stray, 2 * edge - drawn, drawn)


def response_of(objective: Objective, k: int, rows: Rows) -> Array:
    """A statement's left-hand side on some rows."""
    response: Array = evaluate([objective.plan.terms[k].response], rows.columns)[0]
    return response
