"""Starts for EM. Each is a set of responsibilities, from which the M-step makes the components."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from symfit_core.support.data import Array, Codes

_LLOYD_STEPS = 3
_MOST_SPLITS = 6


def standardised(values: Array, counts: Array) -> Array:
    """Each row of values about its mean, in units of its spread."""
    centred = values - (values @ counts / counts.sum())[:, None]
    centred /= np.maximum(abs(centred).max(axis=1, keepdims=True), 1e-300)
    return centred / np.sqrt(centred**2 @ counts / counts.sum() + 1e-300)[:, None]


class Starts:
    """Ways to divide a sample among k components.

    `points` place each row: its responses, or in a regression its residual and then its predictors.
    """

    def __init__(
        self,
        points: Array,
        responses: int,
        counts: Array,
        fewest: Array,
        random: np.random.Generator,
    ) -> None:
        self.points, self.responses, self.counts, self.random = points, responses, counts, random
        self.k, self.size = len(fewest), len(counts)
        # Fewer rows than this would start a component on its way to collapse.
        self.least = int(min(2 * fewest.max() + 2, max(self.size // self.k, 1)))
        self.is_regression = len(points) > responses

    def batch(self, alike: bool, frugal: bool) -> Iterator[Array]:
        """Some starts of every kind; if `frugal`, only the kinds that most often succeed."""
        responses = self.points[: self.responses]
        clusterings = [*self._clusterings(responses, 2 + (self.responses > 1) * (2 + self.k // 3))]
        clusterings = clusterings[: 3 if frugal else None]
        clusterings += [*self._clusterings(self.points, 2)] if self.is_regression else []
        for _ in range(2 - frugal - (frugal and self.responses > 2)):
            clusterings.append(self._bands(self.random.normal(size=self.responses) @ responses))
        clusterings += [] if frugal else [self._bands((responses**2).sum(axis=0))]
        for labels in clusterings:
            yield (labels == self.random.permutation(self.k)[:, None]).astype(float)
        for _ in range(1 - frugal if alike else 2):
            yield np.array([self._ball() for _ in range(self.k)])
        for j in range(0 if alike else self.k):
            shares = np.ones((self.k, self.size))
            shares[j] = self._ball()
            yield shares
        for _ in range(4 * self.is_regression):
            # Lines that cross are found by a few rows that happen to lie on one of them.
            yield (self.random.random((self.k, self.size)).argsort() < self.least).astype(float)

    def _clusterings(self, points: Array, tries: int) -> Codes:
        """Greedy k-means++ and a few of Lloyd's steps, all tries at once: the tightest first."""
        squares, each = (points**2).sum(axis=0), np.arange(tries)
        nearest, chosen = np.full((tries, self.size), math.inf), []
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
        centres = points.T[np.transpose(chosen)]
        for step in range(_LLOYD_STEPS + 1):
            closeness = (
                points.T @ centres.transpose(0, 2, 1) - 0.5 * (centres**2).sum(axis=2)[:, None]
            )
            labels = closeness.argmax(axis=2)
            if step < _LLOYD_STEPS:
                members = (labels[:, None] == np.arange(self.k)[:, None]) * self.counts
                centres = members @ points.T / np.maximum(members.sum(axis=2), 1e-300)[..., None]
        return labels[(closeness.max(axis=2) @ -self.counts).argsort()]

    def _bands(self, values: Array) -> Codes:
        """Labels from cuts at random quantiles."""
        order, labels = values.argsort(), np.empty(self.size, np.intp)
        reached = np.cumsum(self.counts[order])
        cuts = np.cumsum(self.random.dirichlet(np.full(self.k, 3.0)))[:-1] * reached[-1]
        labels[order] = cuts.searchsorted(reached - self.counts[order] / 2)
        return labels

    def _ball(self) -> Array:
        least = max(self.least, self.size // 30)
        size = int(least * (self.size / least) ** self.random.random())
        return self._around(int(self.random.integers(self.size)), size, self.responses)

    def _around(self, row: int, size: int, dimensions: int) -> Array:
        distances = ((self.points[:dimensions] - self.points[:dimensions, [row]]) ** 2).sum(axis=0)
        return 1.0 * (distances <= np.partition(distances, size - 1)[size - 1])

    def moves(
        self, posterior: Array, movable: list[int], alike: bool, bumps: bool, frugal: bool
    ) -> Iterator[Array]:
        """Starts near a fit: one component leaves its rows to the others, and goes elsewhere."""
        shares, log_density = posterior[:-1], posterior[-1]
        rest = np.maximum(1 - shares, 1e-12)
        if alike:
            weights = shares @ self.counts / self.counts.sum()
            loss = -np.log(rest / np.maximum(1 - weights, 1e-12)[:, None]) @ self.counts
            # The one that is least missed, and the one that most shares its rows with others.
            own = (shares * shares) @ self.counts / np.maximum(weights, 1e-300)
            ranks = [sorted(movable, key=key.__getitem__) for key in (loss, own)]
            movable = list(dict.fromkeys([ranks[1][0], *ranks[0][:2]]))[: 1 + (self.k > 3)]
        worst = log_density.argsort()
        for j in movable:
            others = shares / rest[j]
            places = [self._around(int(worst[0]), self.least, len(self.points))]
            places.append(
                1.0 * (log_density <= log_density[worst[max(self.least, self.size // 10) - 1]])
            )
            if bumps:
                places += self._bumps(np.exp(log_density - log_density.max()) * rest[j])
            for place in places:
                start = others * (1 - 0.999 * place)
                start[j] = place
                yield start
            for i, half in self._halves(others, j, frugal) if alike and self.k > 2 else ():
                start = others.copy()
                start[j], start[i] = others[i] * half, others[i] * (1 - half)
                yield start

    def _halves(self, shares: Array, leaving: int, frugal: bool) -> list[tuple[int, Array]]:
        """The components that most look like two, each cut across its longest axis."""
        found, lengths = [], []
        for i in (i for i in range(self.k) if i != leaving):
            weights = shares[i] * self.counts
            weights /= weights.sum()
            centred = (
                self.points[: self.responses] - (self.points[: self.responses] @ weights)[:, None]
            )
            along = np.linalg.eigh((centred * weights) @ centred.T)[1][:, -1] @ centred
            squares = along * along
            variance = squares @ weights + 1e-100
            skew, kurtosis = (
                (squares * along @ weights) ** 2 / variance**3,
                squares**2 @ weights / variance**2,
            )
            # Jarque and Bera's statistic, which is chi-square with 2 df for a normal component.
            statistic = (4 * skew + (kurtosis - 3) ** 2) / (24 * weights @ weights)
            found.append((statistic, i, 1.0 * (along > 0)))
            lengths.append(variance)
        # Between neighbours that hide its tails, a long component can pass for a normal one.
        longest = int(np.argmax(lengths))
        if lengths[longest] > 2 * np.median(lengths):
            found[longest] = (math.inf, *found[longest][1:])
        found.sort(key=lambda entry: -entry[0])
        return [(i, half) for score, i, half in found[:_MOST_SPLITS] if score > 6 or not frugal]

    def _bumps(self, density: Array) -> list[Array]:
        """The stretch of a response with most rows beyond a density's, if it stands out."""
        order = self.points[0].argsort()
        values, density = self.points[0][order], density[order]
        expected = np.append(0, np.cumsum(np.diff(values) * (density[1:] + density[:-1])))
        seen = np.cumsum(self.counts[order])
        expected *= seen[-1] / (expected[-1] or 1)
        best, found, width = math.log(self.size) + 3, [], 2 * self.least
        while width < self.size / 3:
            rows, due = seen[width:] - seen[:-width], expected[width:] - expected[:-width]
            ratio = np.where(due > 0, np.maximum(rows / np.maximum(due, 1e-300), 1), 1)
            # The log-likelihood ratio of Poisson counts, in units of the sample's own rows.
            evidence = width * (np.log(ratio) - 1 + 1 / ratio)
            if evidence[first := int(evidence.argmax())] > best:
                inside = (self.points[0] >= values[first]) & (
                    self.points[0] <= values[first + width]
                )
                best, found = evidence[first], [1.0 * inside]
            width *= 2
        return found
