"""The choice of `search.equivalents` among optima of one curve, for many curves at once."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symfit_core.compiler.sites import Role
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.search import BatchSearch
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate
from symfit_core.search.equivalents import has_wrong_sign, leading, sign_changes, wrapped
from symfit_core.search.tolerances import LEAST_GAIN, SAME_OPTIMUM
from symfit_core.solvers.batch_driver import Records
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Mask

# The costs of a near-perfect fit are lost in rounding, at these shares of the responses' sum of
# squares: after one step on the normal equations, and after a whole fit.
_NOISE_OF_A_STEP = 1e-9
_NOISE_OF_A_FIT = 1e-26


def settle(block: Block, records: Records, accepted: Mask) -> Mask:
    """Move the accepted fits to their preferred optima. Gives those for which that is certain."""
    if not block.plan.nonlinear or not accepted.any():
        return accepted
    settler = _Settler(block, records, accepted.copy())
    settler.choose_signs()
    settler.order_terms()
    settler.choose_signs()
    for name, slope in block.plan.structure.phases.items():
        settler.turn_phase(name, slope)
    return settler.accepted


class _Settler:
    """Changes `records` in place, and takes out of `accepted` what only a single fit can settle."""

    def __init__(self, block: Block, records: Records, accepted: Mask) -> None:
        self.block = block
        self.plan = block.plan
        self.records = records
        self.accepted = accepted
        self.starts = block.starts()

    @cached_property
    def _search(self) -> BatchSearch:
        return BatchSearch(self.block)

    def choose_signs(self) -> None:
        """Give each nonlinear parameter the sign of its start, or else make it positive."""
        theta = self.records.theta
        for name in self.plan.nonlinear:
            i = self.plan.free.index(name)
            curves = np.flatnonzero(self.accepted & has_wrong_sign(theta[:, i], self.starts[:, i]))
            if not len(curves) or name in self.plan.structure.phases:
                continue
            for names in sign_changes(self.plan, name):
                points = theta[curves]
                points[:, self.block.places(names)] *= -1
                curves = curves[~self._adopt(curves, points)]

    def order_terms(self) -> None:
        """Put like terms in their conventional order. With a start, they must be in its order."""
        for members in self.plan.structure.like_terms:
            places = np.array([self.block.places(member) for member in members])
            # Both are indexed by curve, term, and parameter of the term.
            values = self.records.theta[:, places]
            starts = self.starts[:, places]
            has_start = ~np.isnan(starts).all(axis=(1, 2))
            ranked_starts = np.take_along_axis(starts, values.argsort(axis=1), axis=1)
            crossed = (np.diff(ranked_starts, axis=1) < 0).any(axis=(1, 2))
            lacks_a_term = np.any(np.all(np.isnan(starts), axis=2), axis=1)
            self.accepted &= ~(has_start & (crossed | lacks_a_term))

            lead, sign = leading(self.plan, members)
            order = np.argsort(sign * values[:, :, lead], axis=1)
            ordered = np.take_along_axis(values, order[..., None], axis=1)
            is_disordered = (ordered != values).any(axis=(1, 2))
            curves = np.flatnonzero(self.accepted & ~has_start & is_disordered)
            points = self.records.theta[curves]
            points[:, places] = ordered[curves]
            self._adopt(curves, points)

    def turn_phase(self, name: str, slope: Node) -> None:
        """Bring a phase within half a turn of its start, or of 0, minding the amplitudes."""
        i = self.plan.free.index(name)
        theta = self.records.theta
        if Role.LOCATION in self.plan.structure.roles(name):
            # A time of onset has its origin among the data.
            self.accepted &= ~np.isnan(self.starts[:, i])

        points = self._turned(i, slope, 0.0)
        curves = np.flatnonzero(self.accepted & (points[:, i] != theta[:, i]))
        self._adopt(curves, points[curves])

        # Half a turn changes the sign of the amplitude.
        wrong = self._wrong_amplitudes(self.block.curves, theta)
        curves = np.flatnonzero(self.accepted & (wrong > 0))
        points = self._turned(i, slope, 0.5)
        self._adopt(
            curves,
            points[curves],
            is_gain=lambda found: self._wrong_amplitudes(curves, found) < wrong[curves],
        )

    @np.errstate(all="ignore")
    def _turned(self, i: int, slope: Node, turns: float) -> Array:
        """All estimates, with the phase that is unknown i moved on by `turns` and then wrapped."""
        points = self.records.theta.copy()
        values = dict(zip(self.plan.free, points.T, strict=True)) | self.block.given.fixed
        period = abs(2 * math.pi / evaluate([slope], values)[0])
        centre = np.nan_to_num(self.starts[:, i])
        points[:, i] = wrapped(points[:, i] + turns * period, centre, period)
        return points

    def _wrong_amplitudes(self, curves: Codes, points: Array) -> Codes:
        """How many linear unknowns of each point have the wrong sign."""
        linear = self.block.places(self.plan.linear)
        return has_wrong_sign(points[:, linear], self.starts[curves][:, linear]).sum(axis=1)

    def _adopt(
        self, curves: Codes, points: Array, is_gain: Callable[[Array], Mask] | None = None
    ) -> Mask:
        """Move some curves to their points where the cost is the same there, and say which moved.

        The linear unknowns are solved for again. `is_gain` may then judge the points further.
        """
        if not len(curves):
            return np.zeros(0, bool)
        search = self._search
        engine = search.engine
        cost = self.records.cost[curves]
        if self.plan.is_likelihood:
            projected = points
            costs = engine.solve(curves, points, one_step=engine.has_lockstep).cost
            cost_scale = np.full(len(curves), self.block.length)
            size = np.zeros(len(curves))
        else:
            projected, costs = search.projected(self.block, curves, points)
            cost_scale = cost
            some = self.block.some(curves)
            size = some.total_sum_of_squares(about_mean=False) / some.scale**2
        is_within_bounds = (projected == points)[:, search.nonlinear].all(axis=1)
        moved = is_within_bounds & (
            costs <= cost + LEAST_GAIN * cost_scale + _NOISE_OF_A_STEP * size
        )
        if is_gain is not None:
            moved &= is_gain(projected)

        close = curves[moved]
        found = engine.solve(close, projected[moved], damps=False)
        highest = cost + SAME_OPTIMUM * cost_scale + _NOISE_OF_A_FIT * size
        same = found.sound & (found.cost <= highest[moved])
        found.iterations += self.records.iterations[close]
        self.records[close[same]] = found[same]
        moved[moved] = same
        return moved
