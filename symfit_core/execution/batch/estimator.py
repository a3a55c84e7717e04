"""What the compiled loops need to know of a way of estimating."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from symfit_core.estimators.statistics import Numbers
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.outputs import CurveEstimates
from symfit_core.problem.objective import Objective
from symfit_core.problem.options import Options
from symfit_core.problem.traits import FastPath, Trait
from symfit_core.solvers.batch_driver import Records
from symfit_core.support.data import Array, Mask


class BlockFit(NamedTuple):
    """The fits of a block. Only the `accepted` ones are what a single fit would give."""

    accepted: Mask
    estimates: CurveEstimates


class BatchEstimator(ABC):
    """Fits whole blocks, for the options and the traits that its `fast_path` declares.

    A job chooses one, and gives it an objective with the plan of its curves, on stand-in rows.
    """

    fast_path: FastPath

    def __init__(self, objective: Objective, options: Options) -> None:
        self.plan = objective.plan
        self.options = options

    @classmethod
    def takes_options(cls, options: Options) -> bool:
        """Whether it is the estimator that these options ask for, and handles all of them."""
        return cls.fast_path.takes_options(options)

    @classmethod
    def takes_traits(cls, traits: frozenset[Trait]) -> bool:
        """Whether it is the estimator for a model with these traits, and handles all of them."""
        return cls.fast_path.takes_traits(traits)

    @property
    @abstractmethod
    def scale_is_known(self) -> bool:
        """Whether the errors need no scale from the residuals, and so no spare observation."""

    @property
    @abstractmethod
    def is_curved(self) -> bool:
        """Whether the mean has a shape, of which a constant response would say nothing."""

    @abstractmethod
    def fit(self, block: Block, borrowed: Array | None) -> BlockFit:
        """Fit a block. `borrowed` are another curve's unknowns, to stand in for a missing start."""


def by_parameter(
    block: Block, records: Records, deviation: Numbers
) -> tuple[dict[str, Numbers], dict[str, Numbers]]:
    """The estimates and their standard errors by name. `deviation` multiplies the unit errors."""
    params = dict(block.given.fixed)
    stderr: dict[str, Numbers] = dict.fromkeys(params, 0.0)
    for i, name in enumerate(block.plan.free):
        params[name] = records.theta[:, i]
        stderr[name] = records.errors[:, i] * deviation
    return params, stderr
