"""Where the ends of a support that are being estimated lie among the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.guesses import values_at
from symfit_core.estimators.likelihood.law import LOWER, UPPER, Law
from symfit_core.estimators.likelihood.supports import at_response
from symfit_core.graph.node import Node, symbol
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.objective import Objective
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask

# A distance to an end, in units of the responses' spread, that counts as none.
TOUCHING = 1e-6
# A rise in a log-density that rounding cannot explain.
_LEAST_RISE = 1e-7
# Towards a pole each decade adds as much as the last, and towards a finite value a tenth of it.
_POLE_RATIO = 0.3
_STEP = "\0step"


class Lever(NamedTuple):
    """The unknown in each row that only shifts an end, and the change that adds 1 to a distance."""

    unknowns: Codes
    unit: float


class End:
    """One end of a statement's support at some values. Its distances are in units of `spread`."""

    def __init__(self, objective: Objective, k: int, side: int, theta: Array) -> None:
        self.k = k
        self.side = side
        self.outwards = -1 if side == LOWER else 1
        self.size = len(theta)
        self.term = plan_of(objective).terms[k]
        self.law = self.term.laws[0]
        self.rows = objective.dataset.rows[k]
        self.values = values_at(objective, k, self.rows, theta)
        self.place = _places(self.law)[side]
        other = _places(self.law)[1 - side]
        unknowns = objective.unknowns_by_row(k, self.rows)
        # The symbols that move only this end come first.
        names = sorted(self.place.names & unknowns.keys(), key=lambda n: (n in other.names, n))
        # For each symbol that moves it, the unknown of each row.
        self.unknowns = {name: np.broadcast_to(unknowns[name], self.rows.count) for name in names}

    def _at(self, node: Node) -> Array:
        return np.broadcast_to(evaluate([node], self.values)[0], self.rows.count)

    @cached_property
    def _depths(self) -> Array:
        """How far inside the end each response lies, in the units of the response."""
        return self._at(self.outwards * (self.place - self.law.response))

    @cached_property
    def spread(self) -> float:
        """The interquartile range of the responses, less any trend that the end follows."""
        response = self._at(self.law.response)
        choices = [response, self._depths] if np.isfinite(self._depths).all() else [response]
        ranges = [np.ptp(np.quantile(values, [0.25, 0.75])) or np.ptp(values) for values in choices]
        return float(min(ranges) or abs(response).max() or 1)

    @cached_property
    def distances(self) -> Array:
        """How far inside it each response lies; infinite for a row that never occurred."""
        occurred = self.rows.columns.get(COUNTS, 1) > 0
        return np.where(occurred, self._depths / self.spread, math.inf)

    @cached_property
    def _is_exact(self) -> Mask | bool:
        columns = self.rows.columns
        return columns[LOW] == columns[HIGH] if LOW in columns else True

    def on_response(self, reach: float = TOUCHING) -> Mask:
        """The rows in which it touches an exact response."""
        return np.asarray(self._is_exact & (self.distances < reach))

    def on_pole(self) -> Mask:
        """The rows in which it touches an exact response, and the density is infinite there."""
        rows = self.on_response()
        if not rows.any():
            return rows
        values = self.values | {_STEP: self.outwards * self.spread * TOUCHING}
        last, earlier = evaluate(_rises(self.law, self.side), values)
        return np.asarray(rows & (last > _LEAST_RISE) & (last > _POLE_RATIO * earlier))

    @np.errstate(invalid="ignore")
    def on_limit(self) -> Mask:
        """The rows in which it touches a limit of their interval, or of their truncation."""
        columns = self.rows.columns
        limits = [self._at(limit) for limit in self.term.sampling.window]
        if LOW in columns:
            limits += [np.where(self._is_exact, math.inf, columns[key]) for key in (LOW, HIGH)]
        gaps = abs(np.array(limits) - self._at(self.place))
        return np.asarray((gaps < TOUCHING * self.spread).any(axis=0))

    def on_corner(self) -> Mask:
        """The rows in which it touches anything, so that the likelihood is not smooth."""
        return self.on_limit() | self.on_response()

    def normals(self, rows: Mask) -> Array:
        """The end's distinct gradients by the unknowns, in some rows."""
        found = np.zeros((np.count_nonzero(rows), self.size))
        if not len(found):
            return found
        slopes = gradient(self.place, list(self.unknowns))
        for unknowns, slope in zip(self.unknowns.values(), slopes, strict=True):
            found[np.arange(len(found)), unknowns[rows]] += self._at(slope)[rows]
        return np.unique(found, axis=0)

    @np.errstate(invalid="ignore")
    def is_hidden(self) -> bool:
        """Whether it lies beyond the limits of truncation in every row."""
        limit = self.term.sampling.window[self.side]
        return bool(np.all(self.outwards * (self._at(self.place) - self._at(limit)) > 0))

    def lever(self) -> Lever | None:
        """The first of its symbols that only shifts it, if there is one."""
        slopes = gradient(self.place, list(self.unknowns))
        for unknowns, slope in zip(self.unknowns.values(), slopes, strict=True):
            if slope.op == "const" and slope.number:
                return Lever(unknowns, self.outwards * self.spread / slope.number)
        return None


@lru_cache(maxsize=64)
def _rises(law: Law, side: int) -> list[Node]:
    """How much the log-density gains in the two decades after and before a step from an end."""
    near, middle, far = (
        at_response(law.log_density, law.ends[side] - share * symbol(_STEP))
        for share in (0.01, 1, 100)
    )
    return law.filled([near - middle, middle - far])


@lru_cache(maxsize=64)
def _places(law: Law) -> list[Node]:
    """A law's ends in the user's symbols."""
    return law.filled(law.ends)


def ends_at(objective: Objective, theta: Array) -> Iterator[End]:
    """The ends that some unknown moves."""
    for k, term in enumerate(plan_of(objective).terms):
        if term.laws[0].moving_ends:
            ends = (End(objective, k, side, theta) for side in (LOWER, UPPER))
            yield from (end for end in ends if end.unknowns)
