"""The arrays that `fit_many` fills, with an entry for each curve."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.statistics import Numbers
from symfit_core.support.data import Array, Codes


class Status(IntEnum):
    """How a curve's fit ended. Users see its `text`."""

    OK = 0
    MISSING_VALUES = 1
    TOO_FEW_ROWS = 2
    FLAT = 3
    INVALID_DATA = 4
    UNDETERMINED = 5
    NOT_CONVERGED = 6

    @property
    def text(self) -> str:
        """The name in plain words, such as "too few rows"."""
        return self.name.lower().replace("_", " ")


class CurveStatistics(NamedTuple):
    """What is kept of a fit beside its estimates. The names are those of `Fit`."""

    n: Numbers
    df_resid: Numbers
    rss: Numbers
    sigma: Numbers
    r2: Numbers
    loglik: Numbers
    iterations: Numbers
    # How many quantities the information criteria count.
    estimated: Numbers
    # The ratio and the deviate of an `Overdispersion`; both 0 if there was no cause to look.
    dispersion: Numbers = 0.0
    dispersion_deviate: Numbers = 0.0


class CurveEstimates(NamedTuple):
    """The results of some fits. Each value is an array with an entry a fit, or a number for all."""

    params: Mapping[str, Numbers]
    stderr: Mapping[str, Numbers]
    statistics: CurveStatistics
    # What the user can do if these counts turn out to be overdispersed.
    cures: Sequence[str] = ()


class Outputs:
    """The results of `count` curves. Until `close`, those of a curve without a fit are arbitrary.

    `names` are the parameters that are known beforehand. Others are added as fits bring them.
    """

    def __init__(self, count: int, names: Sequence[str] = ()) -> None:
        self.count = count
        self.status = np.full(count, Status.NOT_CONVERGED, np.int8)
        self.params: dict[str, Array] = {name: np.empty(count) for name in names}
        self.stderr: dict[str, Array] = {name: np.empty(count) for name in names}
        self.statistics: dict[str, Array] = {
            name: np.empty(count) for name in CurveStatistics._fields
        }
        self.cures: set[str] = set()
        # The first curve whose single fit failed, and the message that it gave.
        self.example: tuple[int, str] | None = None

    def put(
        self,
        curves: Codes | slice | int,
        found: CurveEstimates,
        chosen: Codes | slice = slice(None),
    ) -> None:
        """Enter the `chosen` ones among some fits as those of `curves`."""
        tables = self.params, self.stderr, self.statistics
        entries = found.params, found.stderr, found.statistics._asdict()
        for table, by_name in zip(tables, entries, strict=True):
            for name, values in by_name.items():
                if name not in table:
                    table[name] = np.full(self.count, math.nan)
                table[name][curves] = values[chosen] if isinstance(values, np.ndarray) else values
        self.status[curves] = Status.OK
        self.cures.update(found.cures)

    def fail(self, curve: int, status: Status, message: str) -> None:
        """Enter the failure of a single fit."""
        self.status[curve] = status
        self.example = self.example or (curve, message)

    def merge(self, curves: Codes, part: Outputs) -> None:
        """Enter the closed outputs of a part of the batch as those of `curves`."""
        statistics = CurveStatistics(**part.statistics)
        self.put(curves, CurveEstimates(part.params, part.stderr, statistics, list(part.cures)))
        self.status[curves] = part.status
        if self.example is None and part.example is not None:
            curve, message = part.example
            self.example = int(curves[curve]), message

    def close(self) -> None:
        """Give NaN to every curve that has no fit."""
        failed = np.flatnonzero(self.status)
        for table in (self.params, self.stderr, self.statistics):
            for values in table.values():
                values[failed] = math.nan
