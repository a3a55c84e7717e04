"""The arrays that `fit_many` fills, with an entry for each curve."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symfit_core.execution.batch.statistics import DISPERSION, STATISTICS
from symfit_core.support.data import Array

STATUSES = (
    "ok",
    "missing values",
    "too few rows",
    "flat",
    "invalid data",
    "undetermined",
    "not converged",
)
OK, MISSING, SHORT, FLAT, INVALID, UNDETERMINED, FAILED = range(len(STATUSES))


@dataclass
class Outputs:
    """Values are set for the curves that are fitted. `examples` has a message for each status."""

    count: int
    status: Any
    params: dict[str, Array]
    stderr: dict[str, Array]
    statistics: dict[str, Array]
    examples: dict[int, tuple[int, str]] = field(default_factory=dict)

    @classmethod
    def empty(cls, count: int, names: Sequence[str]) -> Outputs:
        """Those of curves that are yet to be fitted."""
        kept = names, names, STATISTICS + DISPERSION
        tables = ({name: np.empty(count) for name in keys} for keys in kept)
        return cls(count, np.full(count, FAILED, np.int8), *tables)  # type: ignore[arg-type]

    def put(
        self, curves: Any, found: Sequence[Mapping[str, Any]], chosen: Any = slice(None)
    ) -> None:
        """Enter the estimates, errors and statistics of the chosen ones among some fits."""
        for table, values in zip((self.params, self.stderr, self.statistics), found, strict=True):
            for name, value in values.items():
                if name not in table:
                    table[name] = np.full(self.count, math.nan)
                table[name][curves] = value[chosen] if np.ndim(value) else value
        self.status[curves] = OK

    def close(self) -> None:
        """Give NaN to every curve that has no fit."""
        failed = np.flatnonzero(self.status)
        for table in (self.params, self.stderr, self.statistics):
            for values in table.values():
                values[failed] = math.nan

    def fail(self, curve: int, status: int, message: str) -> None:
        """Enter a failure."""
        self.status[curve] = status
        self.examples.setdefault(status, (curve, message))
