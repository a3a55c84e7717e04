"""The choice of `search.equivalents` among optima of one curve, for many curves at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symfit_core.compiler.sites import Role
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.search import BatchSearch
from symfit_core.graph.operations import evaluate
from symfit_core.search.equivalents import leading, sign_changes
from symfit_core.solvers.batch_driver import Records
from symfit_core.support.data import Array, Codes, Mask


def settle(block: Block, records: Records, accepted: Mask) -> Mask:
    """Move the accepted fits to their preferred optima. Gives those for which that is certain."""
    if not block.plan.nonlinear or not accepted.any():
        return accepted
    settler = _Settler(block, records, accepted.copy())
    for step in (settler.signs, settler.terms, settler.signs, settler.phases):
        step()
    return settler.accepted


class _Settler:
    def __init__(self, block: Block, records: Records, accepted: Mask) -> None:
        self.block, self.plan, self.records, self.accepted = block, block.plan, records, accepted
        self.starts, self.place = (
            block.starts(),
            {name: i for i, name in enumerate(block.plan.free)},
        )
        self._search: BatchSearch | None = None

    def _adopt(self, curves: Codes, points: Array, keep: Any = None) -> Mask:
        """Take the points at which the cost is the same, with the linear unknowns solved again."""
        if not len(curves):
            return np.zeros(0, bool)
        search = self._search = self._search or BatchSearch(self.block, False, 0)
        cost, given = self.records.cost[curves], points
        if self.plan.is_likelihood:
            costs, level = (
                search.engine.solve(curves, points, one_step=search.engine.has_lockstep).cost,
                self.block.length,
            )
        else:
            (points, costs), level = search.projected(self.block, curves, points), cost
        close = (costs <= cost + 1e-3 * level + 1e-9 * self._size(curves)) & (points == given)[
            :, search.nonlinear
        ].all(axis=1)
        close &= True if keep is None else keep(points)
        found = search.engine.solve(curves[close], points[close], damps=False)
        same = found.sound & (
            found.cost
            <= cost[close]
            + 1e-6 * np.broadcast_to(level, cost.shape)[close]
            + 1e-26 * self._size(curves[close])
        )
        found.iterations += self.records.iterations[curves[close]]
        self.records[curves[close][same]] = found[same]
        close[close] = same
        return close

    def _size(self, curves: Codes) -> Any:
        """The weighted responses' sum of squares, beside which a cost may be lost in rounding."""
        if self.plan.is_likelihood:
            return 0.0
        some = self.block.some(curves)
        return some.variation(False) / some.scale**2

    def _wrong(self, curves: Any = slice(None), theta: Array | None = None) -> Mask:
        theta = self.records.theta[curves] if theta is None else theta
        return np.where(self.starts[curves] < 0, theta > 0, theta < 0)

    def signs(self) -> None:
        """Give each nonlinear parameter the sign of its start, or else make it positive."""
        for name in self.plan.nonlinear:
            i = self.place[name]
            curves = np.flatnonzero(self.accepted & self._wrong((slice(None), i)))
            for names in (
                sign_changes(self.plan, name)
                if len(curves) and name not in self.plan.structure.phases
                else ()
            ):
                points = self.records.theta[curves]
                points[:, [self.place[n] for n in names]] *= -1
                curves = curves[~self._adopt(curves, points)]

    def terms(self) -> None:
        """Put like terms in their conventional order. With a start, they must be in its order."""
        for members in self.plan.structure.like_terms:
            places = np.array([[self.place[name] for name in member] for member in members])
            values, wanted = self.records.theta[:, places], self.starts[:, places]
            hinted: Any = ~np.isnan(wanted).all(axis=(1, 2))
            followed = np.take_along_axis(wanted, values.argsort(axis=1), axis=1)
            crossed = (np.diff(followed, axis=1) < 0).any(axis=(1, 2))
            partly = np.any(np.all(np.isnan(wanted), axis=2), axis=1)
            self.accepted &= ~(hinted & (crossed | partly))
            lead, sign = leading(self.plan, members)
            ordered = np.take_along_axis(
                values, np.argsort(sign * values[:, :, lead], axis=1)[..., None], axis=1
            )
            curves = np.flatnonzero(self.accepted & ~hinted & (ordered != values).any(axis=(1, 2)))
            points = self.records.theta[curves]
            points[:, places] = ordered[curves]
            self._adopt(curves, points)

    def phases(self) -> None:
        """Bring each phase within half a turn of its start, or of 0, minding the amplitudes."""
        linear = np.array([name in self.plan.linear for name in self.plan.free])
        for name, slope in self.plan.structure.phases.items():
            i, theta = self.place[name], self.records.theta
            if Role.LOCATION in self.plan.structure.roles(name):
                # A time of onset has its origin among the data.
                self.accepted &= ~np.isnan(self.starts[:, i])
            for shift in (0.0, 0.5):
                values = dict(zip(self.plan.free, theta.T, strict=True)) | self.block.fixed
                with np.errstate(all="ignore"):
                    period = abs(2 * math.pi / evaluate([slope], values)[0])
                    moved = theta[:, i] + shift * period
                    moved -= period * np.round((moved - np.nan_to_num(self.starts[:, i])) / period)
                wrong = (self._wrong() & linear).sum(axis=1)
                curves = np.flatnonzero(
                    self.accepted & (wrong > 0 if shift else moved != theta[:, i])
                )
                points = theta[curves]
                points[:, i] = moved[curves]

                def fewer(found: Array, curves: Codes = curves, before: Any = wrong[curves]) -> Any:
                    return (self._wrong(curves, found) & linear).sum(axis=1) < before

                self._adopt(curves, points, fewer if shift else None)
