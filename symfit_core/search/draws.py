"""Random but plausible values for the nonlinear parameters, read from their sites and the data.

A site is an equation for one parameter: its term is to equal a target, which is drawn by the site's
role. The bare numbers here are the ranges and the odds of those draws.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import numpy as np

from symfit_core.compiler.sites import TARGET, Role, Site
from symfit_core.graph.node import Node, renamed
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.objective import Objective, spread
from symfit_core.search.magnitudes import draw_inputs
from symfit_core.search.periodogram import Spectrum, spectrum_of
from symfit_core.solvers.driver import Bounds
from symfit_core.support.data import Array, Codes, Mask

_MOST_PERIODOGRAM_ROWS = 2**17
# The share of draws in which a term cancels the rest of its sum somewhere within the data.
_CROSSING_SHARES = {Role.BREAK: 1.0, Role.LOCATION: 0.75, Role.BALANCE: 0.05}
# The share of draws that are made positive, as most people write their rates, widths and powers.
_POSITIVE_SHARES = {Role.RATE: 0.5, Role.EXPONENT: 0.5, Role.WIDTH: 1.0}
# Between two finite bounds, this share of draws ignores the sites.
_WITHIN_BOUNDS_SHARE = 0.2
# This share of frequencies lies at a peak of the periodogram, give or take so many turns.
_PEAK_SHARE = 0.6
_PEAK_SCATTER = 0.08

# Each parameter's value, or its values in all draws.
Draws = dict[str, Array | float]


class Sampler:
    """Draws for one sample of the data, whose rows are sorted by the first predictor.

    `whole` is the objective that it is a sample of, from which periodograms are taken.
    """

    def __init__(
        self,
        sample: Objective,
        whole: Objective,
        bounds: Bounds | None,
        generator: np.random.Generator,
    ) -> None:
        self.sample = sample
        self.whole = whole
        self.random = generator
        self.structure = sample.plan.structure
        # Each parameter's widest bounds over its levels.
        self.limits: dict[str, tuple[float, float]] = {}
        if bounds is not None:
            lower, upper = bounds
            for name, places in sample.layout.places.items():
                self.limits[name] = lower[places].min(), upper[places].max()
        self.responses = [
            response_of(sample, k, rows) for k, rows in enumerate(sample.dataset.rows)
        ]
        self._positive_shares = dict(_POSITIVE_SHARES)
        held = {name for name, (low, high) in self.limits.items() if not low < high}
        if not held.issuperset(sample.plan.linear):
            # A free amplitude can take the sign of a frequency.
            self._positive_shares[Role.FREQUENCY] = 1.0
        self.attend_to(None)

    def attend_to(self, theta: Array | None) -> None:
        """Favour the rows, and the frequencies, that the fit at theta leaves unexplained."""
        self.theta = None if self.sample.plan.is_likelihood else theta
        self._spectra: dict[tuple[int, Node], Spectrum] = {}
        self._cumulative_interest: dict[int, Array] = {}

    @np.errstate(all="ignore")
    def draw(self, count: int, names: Collection[str], others: Mapping[str, float]) -> Draws:
        """`count` values for each of `names`, given the other nonlinear parameters."""
        values: Draws = {**self.sample.fixed_values(), **others}
        anchors: dict[tuple[tuple[str, ...], int], Codes] = {}
        inputs: Draws = {}
        if not self.structure.inputs.isdisjoint(names):
            inputs = draw_inputs(self.sample, self.responses, count, values, self.random)
        for name, sites in self.structure.sites.items():
            if name not in names:
                continue
            # These stay wherever no site gives a finite value.
            drawn = self._signs(count, positive=0.75) * self._log_uniform(count, 1e-2, 1e2)
            if not sites:
                drawn = np.asarray(inputs[name]) if inputs else drawn * self._units(count)
            # The parameters of one feature look at the same rows.
            groups = [group for group in self.structure.groups if name in group]
            feature = min(groups, key=len, default=(name,))
            usable = [(k, site) for k, site in sites if self.sample.dataset.rows[k].count]
            for seen, (k, site) in enumerate(usable):
                if (feature, k) not in anchors:
                    anchors[feature, k] = self._anchors(k, count)
                found = self._at_site(name, site, k, anchors[feature, k], values)
                chosen = np.isfinite(found)
                if seen:
                    # As in reservoir sampling, every site ends up with an equal share.
                    chosen &= self.random.random(count) * (seen + 1) < 1
                drawn = np.where(chosen, found, drawn)
            values[name] = self._confined(drawn, *self.limits[name]) if self.limits else drawn
        return values

    def _log_uniform(self, count: int, low: float, high: float) -> Array:
        return low * (high / low) ** self.random.random(count)

    def _signs(self, count: int, positive: float = 0.5) -> Array:
        return np.copysign(1.0, positive - self.random.random(count))

    def _chosen(self, count: int, share: float) -> Mask:
        return self.random.random(count) < share

    def _units(self, count: int) -> Array:
        """For a parameter without a site: 1, the size of some column, or the inverse of that."""
        columns = [values for rows in self.sample.dataset.rows for values in rows.columns.values()]
        sizes = np.array([abs(values).max(initial=0) or 1 for values in columns])
        return self.random.choice(np.concatenate([np.ones(len(sizes)), sizes, 1 / sizes]), count)

    def _anchors(self, k: int, count: int) -> Codes:
        """`count` rows of statement k at which to put a feature, drawn by their interest."""
        if k not in self._cumulative_interest:
            self._cumulative_interest[k] = self._interest(k).cumsum()
        reached = self._cumulative_interest[k]
        # One draw from each stretch covers the rows more evenly than independent draws.
        shares = (self.random.permutation(count) + self.random.random(count)) / count
        return reached[:-1].searchsorted(shares * reached[-1])

    def _interest(self, k: int) -> Array:
        """A weight for each row of statement k: the larger, the likelier is a feature there."""
        if not self.structure.sized:
            # The features of a density are where its rows are.
            rows = self.sample.dataset.rows[k]
            return rows.columns.get(COUNTS, np.ones(rows.count))
        if self.theta is None:
            response = self.responses[k]
            unexplained = response - np.sort(response)[len(response) // 2]
        else:
            unexplained = self.sample.row_fit(k, self.theta).residuals
        squares = unexplained**2 * (len(unexplained) / (unexplained @ unexplained))
        return np.fmax(1 + squares, 1)

    def _second_rows(self, here: Codes, rows: int) -> Codes:
        """A second row for each: any at all, or one at any scale of distance from the first."""
        count = len(here)
        last = rows - 1
        choice = self.random.random(count)
        reach = self._signs(count) * self._log_uniform(count, 1, max(last / 2, 1))
        # A row beyond either end is reflected back.
        nearby = abs(last - abs(last - abs(here + reach.astype(np.intp)))) if last else here
        return np.where(choice < 0.5, nearby, ((2 * choice - 1) * rows).astype(np.intp))

    def _at_site(self, name: str, site: Site, k: int, here: Codes, values: Draws) -> Array:
        """A parameter's values at one of its sites in statement k, for features at some rows."""
        rows = self.sample.dataset.rows[k]
        count = len(here)
        role = site.role
        there = self._second_rows(here, rows.count)
        choice = self.random.random(count)

        def at(places: Codes, node: Node, more: Draws | None = None) -> Array:
            columns = {key: rows.columns[key][places] for key in node.names & rows.columns.keys()}
            return evaluate([node], {**values, **columns, **(more or {})})[0]

        # The term is to equal `target` in the rows `place`.
        place = there
        if role is Role.RATE:
            near, far = at(np.array([here, there]), site.term, {name: 1.0})
            target = self._signs(count) * self._log_uniform(count, 0.1, 10)
            # Mostly that is the term's change between the two rows, and otherwise its size.
            target *= np.where(choice < 0.7, far / (far - near), 1)
        elif role is Role.FREQUENCY:
            target = at(there, site.term, {name: 1.0})
            target = target * self._frequencies(name, site, k, values, count)
        elif role is Role.EXPONENT:
            target = self._signs(count) * self._log_uniform(count, 0.2, 6)
            target *= np.where(choice < 0.1, 5, 1)
        elif role in (Role.SHIFT, Role.PHASE):
            target = self.random.uniform(-math.pi, math.pi, count) - at(here, site.rest)
            place = here
        elif role is Role.SIZE:
            baseline = np.where(choice < 0.3, self.responses[k][here], at(there, site.rest))
            target = self.responses[k][there] - baseline
        elif role is Role.SHARE:
            rest = abs(at(here, site.rest))
            target = np.where(rest > 0, rest, 1) * self._log_uniform(count, 0.05, 20)
            place = here
        elif role is Role.WIDTH:
            target = abs(at(there, site.rest)) * self._log_uniform(count, 0.2, 2)
        else:
            last = np.full(count, rows.count - 1)
            places = np.array([here, np.minimum(here + 1, last), there, np.zeros_like(last), last])
            rest = np.broadcast_to(at(places, site.rest), places.shape)
            target, crosses = self._against(role, rest)
            place = np.where(crosses, here, there)
        found = at(place, site.value, {TARGET: target})
        if role in self._positive_shares:
            return np.where(self._chosen(count, self._positive_shares[role]), abs(found), found)
        return found

    def _against(self, role: Role, rest: Array) -> tuple[Array, Mask]:
        """Targets for a term of a sum, and which of them cancel the rest of it within the data.

        The others cancel it beyond the data, or are like it in size. `rest` has its values at the
        feature's row, the next row, a second row, the first row and the last.
        """
        here, beside, there, first, last = rest
        count = len(here)
        crosses = self._chosen(count, _CROSSING_SHARES[role])
        inside = here + self.random.random(count) * (beside - here)
        edge, other = np.where(self._signs(count) > 0, (first, last), (last, first))
        outside = edge + (edge - other) * self._log_uniform(count, 0.003, 10)
        outside = np.where(edge == other, edge * self._log_uniform(count, 0.03, 1), outside)
        alike = there * self._log_uniform(count, 0.03, 30)
        apart = np.where(self._chosen(count, 0.4), -outside, alike)
        return np.where(crosses, -inside, apart), crosses

    def _frequencies(self, name: str, site: Site, k: int, values: Draws, count: int) -> Array:
        """Angular frequencies, per unit of the site's term as it is with the parameter at 1."""
        key = k, renamed(site.term, {name: TARGET})
        if key not in self._spectra:
            self._spectra[key] = self._spectrum(name, site, k, values)
        peaks, highest, span = self._spectra[key]
        turns = self._log_uniform(count, 0.2, max(highest, 1))
        if len(peaks):
            # The power favours the strongest peaks.
            ranks = (len(peaks) * self.random.random(count) ** 2.5).astype(np.intp)
            near_peak = abs(peaks[ranks] + self.random.normal(0, _PEAK_SCATTER, count))
            turns = np.where(self._chosen(count, _PEAK_SHARE), near_peak.clip(max=highest), turns)
        return 2 * math.pi * self._signs(count) * turns / span

    def _spectrum(self, name: str, site: Site, k: int, values: Draws) -> Spectrum:
        """The periodogram of what is unexplained in statement k, along the site's term."""
        rows = self.whole.dataset.rows[k]
        if rows.count > _MOST_PERIODOGRAM_ROWS:
            rows = rows.take(spread(rows.count, _MOST_PERIODOGRAM_ROWS))
        first_draw = {key: np.ravel(drawn)[0] for key, drawn in values.items()}
        angles = evaluate([site.term], {**first_draw, **rows.columns, name: 1.0})[0]
        if self.theta is None:
            return spectrum_of(angles, response_of(self.whole, k, rows))
        residuals = self.whole.row_fit(k, self.theta, rows).residuals
        return spectrum_of(angles, residuals)

    def _confined(self, drawn: Array, low: float, high: float) -> Array:
        """Bring strays within the bounds. Two finite bounds are themselves a range to try."""
        count = len(drawn)
        stray = (drawn <= low) | (drawn >= high)
        if not math.isfinite(high - low):
            edge = low if math.isfinite(low) else high
            return np.where(stray, 2 * edge - drawn, drawn)
        within = self.random.uniform(low, high, count)
        if low > 0:
            within[::2] = self._log_uniform(count, low, high)[::2]
        stray |= self._chosen(count, _WITHIN_BOUNDS_SHARE)
        mirrored = np.where((low < -drawn) & (-drawn < high), -drawn, within)
        return np.where(stray, np.where(self._chosen(count, 0.5), mirrored, within), drawn)


def response_of(objective: Objective, k: int, rows: Rows) -> Array:
    """The left-hand side of statement k on some rows."""
    response: Array = evaluate([objective.plan.terms[k].response], rows.columns)[0]
    return response
