"""The results of `fit_many`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.execution.batch.outputs import OK, STATUSES, Outputs
from symfit_core.execution.batch.sources import group_key, keys_of
from symfit_core.problem.options import Options
from symfit_core.support.caching import cached_property
from symfit_core.support.errors import DataError, listing
from symfit_core.support.table import Table, frame_of
from symfit_core.support.values import Values, frozen

if TYPE_CHECKING:
    from symfit_core.api.model import Model
    from symfit_core.api.results.fit import Fit


def _statistic(name: str, meaning: str) -> Any:
    return property(lambda self: self._shaped(self._outputs.statistics[name]), doc=meaning)


class Fits:
    """One model's fits to many curves, as arrays in the shape of the curves.

    `params` and `stderr` map names to arrays. A curve that failed has NaN everywhere, and its
    `status` says why. `fits[i]` is a curve's whole `Fit`; for a table, so is `fits.group(label)`.
    """

    def __init__(
        self,
        model: Model,
        outputs: Outputs,
        shape: tuple[int, ...],
        groups: Mapping[str, Any],
        curve: Callable[[int], tuple[Any, Options]],
        wrap: Callable[[Any], Any] | None = None,
    ) -> None:
        self.model, self.shape, self.groups = model, shape, Values(groups)
        self._outputs, self._curve, self._wrap = outputs, curve, wrap

    def _shaped(self, values: Any) -> Any:
        values = frozen(values).reshape(self.shape)
        return values if self._wrap is None else self._wrap(values)

    @cached_property
    def params(self) -> dict[str, Any]:
        """The estimates by name."""
        return Values({name: self._shaped(values) for name, values in self._outputs.params.items()})

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """The standard errors by name."""
        return Values({name: self._shaped(values) for name, values in self._outputs.stderr.items()})

    @property
    def ok(self) -> Any:
        """Whether each curve was fitted."""
        return self._shaped(self._outputs.status == OK)

    @cached_property
    def status(self) -> Any:
        """For each curve "ok", or why not: "missing values", "too few rows", "flat",
        "invalid data", "undetermined" or "not converged"."""
        return self._shaped(np.array(STATUSES, object)[self._outputs.status])

    n = _statistic("n", "The number of observations.")
    df_resid = _statistic("df_resid", "The residual degrees of freedom.")
    rss = _statistic("rss", "The weighted residual sum of squares.")
    sigma = _statistic("sigma", "The standard deviation of a residual of weight 1.")
    r2 = _statistic("r2", "The share of variance explained.")
    loglik = _statistic("loglik", "The log-likelihood.")
    iterations = _statistic("iterations", "How many steps each fit took.")

    @property
    def aic(self) -> Any:
        """Akaike's criterion."""
        found = self._outputs.statistics
        return self._shaped(2 * found["estimated"] - 2 * found["loglik"])

    @property
    def bic(self) -> Any:
        """Schwarz's criterion."""
        found = self._outputs.statistics
        return self._shaped(np.log(found["n"]) * found["estimated"] - 2 * found["loglik"])

    def __len__(self) -> int:
        return self._outputs.count

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Fit:
        """By a number in flat order, or by one for each axis."""
        if isinstance(index, str):
            return self.group(index)
        if isinstance(index, tuple) and len(index) == len(self.shape):
            index = np.ravel_multi_index(
                [range(n)[i] for n, i in zip(self.shape, index, strict=True)], self.shape
            )
        if not hasattr(index, "__index__"):
            raise IndexError(
                f"One curve among {self.shape} has one number, or one for each axis. For "
                "several, index .params."
            )
        curve, outputs = range(len(self))[index], self._outputs
        if outputs.status[curve] != OK:
            raise DataError(
                f"Curve {self._name(curve)} has no fit: its status is "
                f"{STATUSES[outputs.status[curve]]!r}."
            )
        data, options = self._curve(curve)
        known = {
            name: float(values[curve])
            for name, values in outputs.params.items()
            if not math.isnan(values[curve])
        }
        fit = self.model._fitted(
            data, options._replace(start=known, search=False), lambda text: None
        )
        # The estimates may differ by rounding, and then by little beside their errors.
        moved = [
            abs(fit.params[n] - value) > 1e-3 * fit.stderr[n] + 1e-9 * abs(value)
            for n, value in known.items()
        ]
        if any(moved) and not 0 <= 1 - fit.r2 < 1e-12:
            raise DataError(
                "The data have changed since fit_many, which refers to them instead of "
                "copying them."
            )
        return fit

    def group(self, label: Any) -> Fit:
        """The fit of a table's group, by its value: a tuple, if `by` had several columns."""
        if (place := self._places.get(group_key(label))) is None:
            raise KeyError(
                f"There is no group {label!r}. The groups are "
                f"{listing(map(repr, keys_of(self.groups))) or 'none'}."
            )
        return self[place]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {group_key(key): i for i, key in enumerate(keys_of(self.groups))}

    def _name(self, curve: int) -> str:
        if self.groups:
            return repr(keys_of({name: values[[curve]] for name, values in self.groups.items()})[0])
        return str(
            curve if len(self.shape) < 2 else tuple(map(int, np.unravel_index(curve, self.shape)))
        )

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each curve, indexed by its group or its place."""
        outputs = self._outputs
        columns = {
            key: table[name]
            for name in outputs.params
            for key, table in ((name, outputs.params), (f"{name}_stderr", outputs.stderr))
        }
        others = {
            name: outputs.statistics[name] for name in ("n", "rss", "sigma", "r2", "loglik")
        } | {"status": np.ravel(self.status)}
        # A parameter keeps its own name, and a statistic of that name gives way.
        columns |= {
            f"fit_{name}" if name in columns else name: values for name, values in others.items()
        }
        places = self.groups or dict(enumerate(np.indices(self.shape).reshape(len(self.shape), -1)))
        frame = frame_of(columns)
        names: list[Any] = list(self.groups)
        frame = frame.set_index(list(places.values())) if places else frame
        return frame.rename_axis(names) if names else frame

    def _failures(self) -> str:
        """A sentence on the curves that failed; nothing if none did."""
        status, examples = self._outputs.status, self._outputs.examples
        counts = (
            {code: int(np.count_nonzero(status == code)) for code in range(1, len(STATUSES))}
            if status.any()
            else {}
        )
        kinds = [
            f"{n:,} {STATUSES[code]!r} (first: curve {self._name(int(np.argmax(status == code)))})"
            for code, n in counts.items()
            if n
        ]
        if not kinds:
            return ""
        advice = ' Pass missing="drop" to fit what there is of an incomplete curve.' * bool(
            counts[1]
        )
        example = "".join(
            f" Curve {self._name(curve)}: {message}"
            for curve, message in list(examples.values())[:1]
        )
        return (
            f"{sum(counts.values()):,} of {len(self):,} curves have no fit, and NaN estimates: "
            f"{', '.join(kinds)}. See .status.{advice}{example}"
        )

    def __repr__(self) -> str:
        outputs, ok = self._outputs, self._outputs.status == OK
        lines = [f"{len(self):,} fits of {'; '.join(self.model._definition.texts)}"]
        if ok.any() and outputs.params:
            # Quantiles of a sample are as good, and quick.
            some = np.flatnonzero(ok)[:: 1 + len(self) // 100_000]
            known = {
                name: [v[~np.isnan(v)] for v in (values[some], outputs.stderr[name][some])]
                for name, values in outputs.params.items()
            }
            columns = {
                head: [
                    float(np.quantile(pair[side], level)) if len(pair[side]) else math.nan
                    for pair in known.values()
                ]
                for head, side, level in (
                    ("5%", 0, 0.05),
                    ("median", 0, 0.5),
                    ("95%", 0, 0.95),
                    ("median error", 1, 0.5),
                )
            }
            lines += ["", repr(Table({"": list(known)} | columns))]
        return "\n".join([*lines, *[f"\n{self._failures()}"] * (not ok.all())])
