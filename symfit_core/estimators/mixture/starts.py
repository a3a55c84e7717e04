"""Starts for EM. Each is a set of responsibilities, from which the M-step makes the components."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from symfit_core.estimators.likelihood.margins import TINY
from symfit_core.estimators.mixture.objective import Posterior
from symfit_core.support.data import Array, Codes

# EM does the rest, so k-means need not converge.
_LLOYD_STEPS = 3
# How many components are tried as the two halves of one.
_MOST_SPLITS = 6
# The 95% point of Jarque and Bera's statistic, a chi-square with 2 df for a normal component.
_NOT_NORMAL = 6
# A floor under the responsibility that the other components have, by which theirs are divided.
_LEAST_REST = 1e-12
# A moved component takes this share of its new rows, so that the others keep a trace of them.
_TAKEN = 0.999
# A floor under a variance, whose cube is still a float.
_LEAST_VARIANCE = 1e-100
# The log-likelihood that a bump must gain beyond what the choice of its place explains.
_BUMP_MARGIN = 3


def standardised(values: Array, counts: Array) -> Array:
    """Each variable, one to a row of `values`, about its mean and in units of its deviation."""
    centred = values - (values @ counts / counts.sum())[:, None]
    centred /= np.maximum(abs(centred).max(axis=1, keepdims=True), TINY)
    return centred / np.sqrt(centred**2 @ counts / counts.sum() + TINY)[:, None]


class Starts:
    """Ways to divide a sample among k components.

    `points` place each row: its responses, or in a regression its residual and then its predictors.
    `fewest` are the rows that each component needs.
    """

    def __init__(
        self,
        points: Array,
        responses: int,
        counts: Array,
        fewest: Array,
        random: np.random.Generator,
    ) -> None:
        self.points = points
        self.responses = responses
        self.counts = counts
        self.random = random
        self.k = len(fewest)
        self.size = len(counts)
        # Fewer rows than this would start a component on its way to collapse.
        self.least = int(min(2 * fewest.max() + 2, max(self.size // self.k, 1)))
        self.is_regression = len(points) > responses

    def batch(self, alike: bool, frugal: bool) -> Iterator[Array]:
        """Some starts of every kind; if `frugal`, only the kinds that most often succeed.

        `alike` says that the components are interchangeable.
        """
        for labels in self._partitions(frugal):
            yield (labels == self.random.permutation(self.k)[:, None]).astype(float)
        if alike and not frugal:
            yield self._balls()
        if not alike:
            yield self._balls()
            yield self._balls()
            # Each component in turn is a small one, beside others that share all rows.
            for j in range(self.k):
                shares = np.ones((self.k, self.size))
                shares[j] = self._ball()
                yield shares
        if self.is_regression:
            # Lines that cross are found by a few rows that happen to lie on one of them.
            for _ in range(4):
                yield (self.random.random((self.k, self.size)).argsort() < self.least).astype(float)

    def _partitions(self, frugal: bool) -> list[Codes]:
        """Labels for the rows: from k-means, from slices in random directions, and from shells."""
        responses = self.points[: self.responses]
        tries = 2 if self.responses == 1 else 4 + self.k // 3
        found = list(self._clusterings(responses, tries))
        slicings = 2
        if frugal:
            found = found[:3]
            slicings = 1 if self.responses <= 2 else 0
        if self.is_regression:
            found.extend(self._clusterings(self.points, 2))
        for _ in range(slicings):
            found.append(self._bands(self.random.normal(size=self.responses) @ responses))
        if not frugal:
            found.append(self._bands((responses**2).sum(axis=0)))
        return found

    def _clusterings(self, points: Array, tries: int) -> Codes:
        """The labels from several tries of k-means at once, the tightest first."""
        centres = self._seeds(points, tries)
        for step in range(_LLOYD_STEPS + 1):
            # Minus half the squared distance, but for a term that all centres share.
            half_squares = 0.5 * (centres**2).sum(axis=2)[:, None]
            closeness = points.T @ centres.transpose(0, 2, 1) - half_squares
            labels = closeness.argmax(axis=2)
            if step < _LLOYD_STEPS:
                members = (labels[:, None] == np.arange(self.k)[:, None]) * self.counts
                centres = members @ points.T / np.maximum(members.sum(axis=2), TINY)[..., None]
        return labels[(closeness.max(axis=2) @ -self.counts).argsort()]

    def _seeds(self, points: Array, tries: int) -> Array:
        """For each try, k centres by greedy k-means++, each the best of a few draws."""
        squares = (points**2).sum(axis=0)
        each = np.arange(tries)
        nearest = np.full((tries, self.size), math.inf)
        chosen = []
        for j in range(self.k):
            reached = np.cumsum(self.counts * (nearest if j else np.ones((tries, 1))), axis=1)
            levels = self.random.random((tries, 2 + int(math.log(self.k)) if j else 1))
            drawn = np.array(
                [row.searchsorted(u * row[-1]) for row, u in zip(reached, levels, strict=True)]
            )
            distances = squares[drawn][..., None] - 2 * points.T[drawn] @ points + squares
            distances = np.clip(distances, 0, nearest[:, None], out=distances)
            best = (distances @ self.counts).argmin(axis=1)
            nearest = distances[each, best]
            chosen.append(drawn[each, best])
        return points.T[np.transpose(chosen)]

    def _bands(self, values: Array) -> Codes:
        """Labels from cuts at random quantiles."""
        order = values.argsort()
        labels = np.empty(self.size, np.intp)
        reached = np.cumsum(self.counts[order])
        cuts = np.cumsum(self.random.dirichlet(np.full(self.k, 3.0)))[:-1] * reached[-1]
        labels[order] = cuts.searchsorted(reached - self.counts[order] / 2)
        return labels

    def _balls(self) -> Array:
        return np.array([self._ball() for _ in range(self.k)])

    def _ball(self) -> Array:
        """1 for the rows nearest to a random one, in a number that is uniform in its logarithm."""
        least = max(self.least, self.size // 30)
        size = int(least * (self.size / least) ** self.random.random())
        return self._around(int(self.random.integers(self.size)), size, self.responses)

    def _around(self, row: int, size: int, dimensions: int) -> Array:
        """1 for the `size` rows that are nearest to one, in the first few variables."""
        distances = ((self.points[:dimensions] - self.points[:dimensions, [row]]) ** 2).sum(axis=0)
        return 1.0 * (distances <= np.partition(distances, size - 1)[size - 1])

    def moves(
        self, posterior: Posterior, movable: list[int], alike: bool, bumps: bool, frugal: bool
    ) -> Iterator[Array]:
        """Starts near a fit: one component leaves its rows to the others, and goes elsewhere.

        It goes to the rows that are worst explained, to any of the `bumps` of one continuous
        response, or to one half of another component.
        """
        shares, log_density = posterior
        rest = np.maximum(1 - shares, _LEAST_REST)
        worst = log_density.argsort()
        poor = log_density[worst[max(self.least, self.size // 10) - 1]]
        for j in self._dispensable(shares, rest, movable) if alike else movable:
            others = shares / rest[j]
            places = [
                self._around(int(worst[0]), self.least, len(self.points)),
                1.0 * (log_density <= poor),
            ]
            if bumps:
                places += self._bumps(np.exp(log_density - log_density.max()) * rest[j])
            for place in places:
                start = others * (1 - _TAKEN * place)
                start[j] = place
                yield start
            if alike and self.k > 2:
                for i, half in self._halves(others, j, frugal):
                    start = others.copy()
                    start[j] = others[i] * half
                    start[i] = others[i] * (1 - half)
                    yield start

    def _dispensable(self, shares: Array, rest: Array, movable: list[int]) -> list[int]:
        """The component that most shares its rows, and among many also one that is least missed."""
        weights = shares @ self.counts / self.counts.sum()
        loss = -np.log(rest / np.maximum(1 - weights, _LEAST_REST)[:, None]) @ self.counts
        ownership = (shares * shares) @ self.counts / np.maximum(weights, TINY)
        most_shared = min(movable, key=ownership.__getitem__)
        least_missed = [j for j in sorted(movable, key=loss.__getitem__) if j != most_shared]
        return [most_shared, *least_missed[:1]] if self.k > 3 else [most_shared]

    def _halves(self, shares: Array, leaving: int, frugal: bool) -> list[tuple[int, Array]]:
        """The components that most look like two, each with the rows on one side of its middle."""
        responses = self.points[: self.responses]
        found = []
        lengths = []
        for i in (i for i in range(self.k) if i != leaving):
            weights = shares[i] * self.counts
            weights /= weights.sum()
            centred = responses - (responses @ weights)[:, None]
            # The rows' places along the component's longest axis.
            along = np.linalg.eigh((centred * weights) @ centred.T)[1][:, -1] @ centred
            squares = along * along
            variance = squares @ weights + _LEAST_VARIANCE
            squared_skew = (squares * along @ weights) ** 2 / variance**3
            kurtosis = squares**2 @ weights / variance**2
            jarque_bera = (4 * squared_skew + (kurtosis - 3) ** 2) / (24 * weights @ weights)
            found.append((jarque_bera, i, 1.0 * (along > 0)))
            lengths.append(variance)
        # Between neighbours that hide its tails, a long component can pass for a normal one.
        longest = int(np.argmax(lengths))
        if lengths[longest] > 2 * np.median(lengths):
            found[longest] = (math.inf, *found[longest][1:])
        found.sort(key=lambda entry: -entry[0])
        likeliest = found[:_MOST_SPLITS]
        return [(i, half) for score, i, half in likeliest if score > _NOT_NORMAL or not frugal]

    def _bumps(self, density: Array) -> list[Array]:
        """1 for the stretch of the response whose rows most exceed a density, if one stands out."""
        order = self.points[0].argsort()
        values, density = self.points[0][order], density[order]
        expected = np.append(0, np.cumsum(np.diff(values) * (density[1:] + density[:-1])))
        seen = np.cumsum(self.counts[order])
        expected *= seen[-1] / (expected[-1] or 1)
        best = math.log(self.size) + _BUMP_MARGIN
        found = []
        width = 2 * self.least
        while width < self.size / 3:
            rows = seen[width:] - seen[:-width]
            due = expected[width:] - expected[:-width]
            ratio = np.where(due > 0, np.maximum(rows / np.maximum(due, TINY), 1), 1)
            # The log-likelihood ratio of Poisson counts, in units of the sample's own rows.
            evidence = width * (np.log(ratio) - 1 + 1 / ratio)
            first = int(evidence.argmax())
            if evidence[first] > best:
                best = evidence[first]
                low, high = values[first], values[first + width]
                found = [1.0 * ((self.points[0] >= low) & (self.points[0] <= high))]
            width *= 2
        return found
