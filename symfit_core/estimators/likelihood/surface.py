"""Conditional maxima of a likelihood."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from symfit_core.compiler.linearity import couplings
from symfit_core.estimators.calibration import squared_t_of_ratio
from symfit_core.estimators.likelihood.definition import plan_of
from symfit_core.estimators.likelihood.law import Law
from symfit_core.estimators.likelihood.maximum import climb
from symfit_core.estimators.solver_surface import SolverSurface
from symfit_core.search.local import Task
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array

if TYPE_CHECKING:
    from symfit_core.estimators.likelihood.optimum import LikelihoodOptimum


class LikelihoodSurface(SolverSurface):
    """The rise in -2 log L; for normal errors of an estimated scale, the F statistic of that."""

    optimum: LikelihoodOptimum

    def __init__(self, optimum: LikelihoodOptimum) -> None:
        # The climb to a corner or an edge changes the objective's rounding width.
        objective = optimum.objective.copied() if optimum.is_sharp else optimum.objective
        super().__init__(optimum, objective, is_plain=not optimum.is_sharp)

    def _descend(self, task: Task, theta: Array, pins: Mapping[int, float]) -> Array:
        return climb(task, theta).run.theta

    def _excess(self, cost: float) -> float:
        ratio = cost - self._least_cost if cost < math.inf else math.inf
        calibration = self.optimum.calibration
        if calibration is None:
            return ratio
        return squared_t_of_ratio(ratio, self.optimum.observations, calibration.degrees)

    @cached_property
    def is_loose(self) -> bool:
        """Whether an unknown in which an argument is curved has a large relative error.

        No unknown of a likelihood counts as linear, but an intercept near 0 suggests no fork.
        """
        if not self._loose_unknowns:
            return False
        optimum = self.optimum
        definition = optimum.definition
        curved = {
            statement.family(name)
            for statement, laws in zip(definition.statements, definition.laws, strict=True)
            for law in laws
            for name in _curved_symbols(law)
        }
        names = sorted(curved.intersection(optimum.objective.plan.free))
        return not self._loose_unknowns.isdisjoint(self._unknowns_of(names))

    @property
    def needs_detours(self) -> bool:
        """A likelihood's linear unknowns cannot be projected out, so a loose fit needs them."""
        return self.is_loose

    @property
    def squared(self) -> Sequence[int]:
        """The unknowns that are squared, as in a sum of variances, and so have no sign."""
        return self._unknowns_of(plan_of(self.optimum.objective).squared)

    def _unknowns_of(self, names: list[str]) -> list[int]:
        return self.optimum.layout.unknowns_of(names).tolist() if names else []


@lru_cache(maxsize=64)
def _curved_symbols(law: Law) -> list[str]:
    """The symbols in which some argument of a law is not linear, even with all others held."""
    nodes = list(law.coordinates.values()) or [law.log_density]
    names = sorted(frozenset[str]().union(*(node.names for node in nodes)))
    return [name for name, others in couplings(nodes, names).items() if name in others]
