"""The penalties that users name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np

from symfit_core.problem.numbers import number
from symfit_core.support.data import Array, Name, PerRow
from symfit_core.support.errors import ModelError


@dataclass(frozen=True)
class ElasticNet:
    """Adds strength·(l1_ratio·Σ|u| + (1 - l1_ratio)/2·Σu²) to rss/(2n), or to -loglik/n.

    Args:
        strength: A number; or "cv" or a list of numbers, to choose by cross-validation.
        l1_ratio: From 0, a ridge, to 1, a lasso.
        on: The parameters to penalise. By default all but intercepts, scales and shapes.
        standardize: Whether u is the parameter times the spread of its column, or the parameter.
        rule: "min" takes the strength with the least error, and "1se" the greatest within one
            standard error of that.
        folds: How many parts the rows are split into, at random by the fit's `seed`.
        by: A column whose groups are to stay whole within a fold.
    """

    strength: float | Literal["cv"] | Sequence[float] | Array = "cv"
    l1_ratio: float = 0.5
    on: Name | Sequence[Name] | None = None
    standardize: bool = True
    _: KW_ONLY
    rule: Literal["min", "1se"] = "min"
    folds: int = 10
    by: PerRow | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.strength, str) and self.strength == "cv"):
            for value in np.ravel(np.array(self.strength, object)).tolist() or [None]:
                if not 0 <= number(value, 'strength, unless "cv",') < math.inf:
                    raise ModelError(f'strength={value!r} must be 0 or more, or "cv".')
        if not 0 <= number(self.l1_ratio, "l1_ratio") <= 1:
            raise ModelError(f"l1_ratio={self.l1_ratio!r} must lie between 0 and 1.")
        if self.rule not in ("min", "1se"):
            raise ModelError(f"rule={self.rule!r} is not one of 'min', '1se'.")

    @property
    def strengths(self) -> Array:
        """The strengths that were given, from the greatest down; none for "cv"."""
        given = [] if isinstance(self.strength, str) else self.strength
        return np.unique(np.array(given, float))[::-1]

    @property
    def is_idle(self) -> bool:
        """Whether its one strength is 0, which leaves the ordinary fit."""
        return not (self.is_chosen or self.strengths[0])

    @property
    def is_chosen(self) -> bool:
        """Whether cross-validation chooses the strength."""
        return isinstance(self.strength, str) or np.ndim(self.strength) > 0


@dataclass(frozen=True)
class Ridge(ElasticNet):
    """An `ElasticNet` of squares alone, which shrinks every parameter a little."""

    l1_ratio: float = field(default=0.0, init=False)


@dataclass(frozen=True)
class Lasso(ElasticNet):
    """An `ElasticNet` of absolute values alone, which sets some parameters to exactly 0."""

    l1_ratio: float = field(default=1.0, init=False)
