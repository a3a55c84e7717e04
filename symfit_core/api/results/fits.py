"""The results of `fit_many`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from symfit_core.api.results.fit import Fit
from symfit_core.estimators import statistics
from symfit_core.execution.batch.groups import group_key, keys_of
from symfit_core.execution.batch.labelled import Relabel
from symfit_core.execution.batch.outputs import Status
from symfit_core.execution.batch.result import BatchResult
from symfit_core.execution.single import fit_once
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Foreign
from symfit_core.support.errors import DataError, listing
from symfit_core.support.table import Table, frame_of
from symfit_core.support.values import Values, frozen

if TYPE_CHECKING:
    from symfit_core.api.model import Model

# A fit that leaves less than this share of the variation has errors that are only rounding.
_PERFECT = 1e-12
# The printed quantiles are those of about so many curves, which is as good and quick.
_MOST_SUMMARISED = 100_000


def _statistic(name: str, meaning: str) -> property:
    return property(lambda self: self._shaped(self._outputs.statistics[name]), doc=meaning)


class Fits:
    """One model's fits to many curves, as arrays in the shape of the curves.

    `params` and `stderr` map names to arrays. A curve that failed has NaN everywhere, and its
    `status` says why. `fits[i]` is a curve's whole `Fit`; for a table, so is `fits.group(label)`.
    The arrays are numpy's, or xarray's if the data were.
    """

    def __init__(self, model: Model, result: BatchResult, relabel: Relabel | None = None) -> None:
        self.model = model
        self.shape = result.shape
        self.groups = Values(result.groups)
        self._result = result
        self._outputs = result.outputs
        self._relabel = relabel

    def _shaped(self, values: np.ndarray) -> Foreign:
        """A flat array with an entry for each curve, as users get it."""
        values = frozen(values).reshape(self.shape)
        return values if self._relabel is None else self._relabel(values)

    @cached_property
    def params(self) -> dict[str, Foreign]:
        """The estimates by name."""
        return Values({name: self._shaped(values) for name, values in self._outputs.params.items()})

    @cached_property
    def stderr(self) -> dict[str, Foreign]:
        """The standard errors by name."""
        return Values({name: self._shaped(values) for name, values in self._outputs.stderr.items()})

    @property
    def ok(self) -> Foreign:
        """Whether each curve was fitted."""
        return self._shaped(self._outputs.status == Status.OK)

    @cached_property
    def status(self) -> Foreign:
        """For each curve "ok", or why it has no fit.

        The reasons are "missing values", "too few rows", "flat", "invalid data", "undetermined"
        and "not converged".
        """
        texts = np.array([status.text for status in Status], object)
        return self._shaped(texts[self._outputs.status])

    n = _statistic("n", "The number of observations.")
    df_resid = _statistic("df_resid", "The residual degrees of freedom.")
    rss = _statistic("rss", "The weighted residual sum of squares.")
    sigma = _statistic("sigma", "The standard deviation of a residual of weight 1.")
    r2 = _statistic("r2", "The share of variance explained.")
    loglik = _statistic("loglik", "The log-likelihood.")
    iterations = _statistic("iterations", "How many steps each fit took.")

    @property
    def aic(self) -> Foreign:
        """Akaike's criterion."""
        kept = self._outputs.statistics
        return self._shaped(np.asarray(statistics.aic(kept["loglik"], kept["estimated"])))

    @property
    def bic(self) -> Foreign:
        """Schwarz's criterion."""
        kept = self._outputs.statistics
        values = statistics.bic(kept["loglik"], kept["estimated"], kept["n"])
        return self._shaped(np.asarray(values))

    def __len__(self) -> int:
        return self._outputs.count

    def __iter__(self) -> Iterator[Fit]:
        return map(self._fit_of, range(len(self)))

    def __getitem__(self, index: SupportsIndex | tuple[SupportsIndex, ...] | str) -> Fit:
        """A curve's fit: by a number in flat order, by one for each axis, or by its group."""
        if isinstance(index, str):
            return self.group(index)
        if isinstance(index, tuple) and len(index) == len(self.shape):
            places = [range(size)[i] for size, i in zip(self.shape, index, strict=True)]
            return self._fit_of(int(np.ravel_multi_index(places, self.shape)))
        if not isinstance(index, SupportsIndex):
            raise IndexError(
                f"One curve among {self.shape} has one number, or one for each axis. For "
                "several, index .params."
            )
        return self._fit_of(range(len(self))[index])

    def group(self, label: object) -> Fit:
        """The fit of a table's group, by its value: a tuple, if `by` had several columns."""
        if (curve := self._curves_by_group.get(group_key(label))) is None:
            raise KeyError(
                f"There is no group {label!r}. The groups are "
                f"{listing(map(repr, keys_of(self.groups))) or 'none'}."
            )
        return self._fit_of(curve)

    @cached_property
    def _curves_by_group(self) -> dict[Hashable, int]:
        return {group_key(key): curve for curve, key in enumerate(keys_of(self.groups))}

    def _fit_of(self, curve: int) -> Fit:
        """Fit a curve again from its estimates, and make sure that it ends there."""
        result = self._result
        if (status := Status(self._outputs.status[curve])) is not Status.OK:
            raise DataError(
                f"Curve {result.name_of(curve)} has no fit: its status is {status.text!r}."
            )
        known = {
            name: float(values[curve])
            for name, values in self._outputs.params.items()
            if not math.isnan(values[curve])
        }
        data, options = result.single(curve)
        options = options._replace(start=known, search=False)
        fit = Fit(self.model, fit_once(result.estimator, data, options))
        table = [(value, fit.params[name], fit.stderr[name]) for name, value in known.items()]
        if statistics.differ(*np.transpose(table)).any() and not 0 <= 1 - fit.r2 < _PERFECT:
            raise DataError(
                "The data have changed since fit_many, which refers to them instead of "
                "copying them."
            )
        return fit

    def to_frame(self) -> Foreign:
        """A pandas data frame with a row for each curve, indexed by its group or its place."""
        outputs = self._outputs
        columns = {}
        for name in outputs.params:
            columns[name] = outputs.params[name]
            columns[f"{name}_stderr"] = outputs.stderr[name]
        others = {name: outputs.statistics[name] for name in ("n", "rss", "sigma", "r2", "loglik")}
        others["status"] = np.ravel(self.status)
        for name, values in others.items():
            # A parameter keeps its own name, and a statistic of that name gives way.
            columns[f"fit_{name}" if name in columns else name] = values
        frame = frame_of(columns)
        if self.groups:
            return frame.set_index(list(self.groups.values())).rename_axis(list(self.groups))
        if self.shape:
            return frame.set_index([axis.ravel() for axis in np.indices(self.shape)])
        return frame

    def __repr__(self) -> str:
        parts = [f"{len(self):,} fits of {'; '.join(self._result.estimator.definition.texts)}"]
        if self._outputs.params and (self._outputs.status == Status.OK).any():
            parts.append(repr(self._quantiles()))
        if failures := self._result.failures():
            parts.append(failures)
        return "\n\n".join(parts)

    def _quantiles(self) -> Table:
        """How each parameter's estimates spread over the curves, and its typical error."""
        outputs = self._outputs
        curves = np.flatnonzero(outputs.status == Status.OK)[:: 1 + len(self) // _MOST_SUMMARISED]

        def column(table: dict[str, Array], level: float) -> list[float]:
            return [_quantile(table[name][curves], level) for name in outputs.params]

        return Table(
            {
                "": list(outputs.params),
                "5%": column(outputs.params, 0.05),
                "median": column(outputs.params, 0.5),
                "95%": column(outputs.params, 0.95),
                "median error": column(outputs.stderr, 0.5),
            }
        )


def _quantile(values: Array, level: float) -> float:
    """A quantile of the values that are not NaN. Unlike numpy's, it is silent if there are none."""
    known = values[~np.isnan(values)]
    return float(np.quantile(known, level)) if len(known) else math.nan
