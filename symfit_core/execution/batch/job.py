"""A call of `fit_many`: its data as a source of curves, and its options for any of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.set_up import set_up
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.outputs import INVALID, MISSING
from symfit_core.execution.batch.sources import Groups, Source, Stack
from symfit_core.language.statement import parameter_names
from symfit_core.problem.dataset import COUNTS, SIGMA, WEIGHTS, read
from symfit_core.problem.definition import Definition
from symfit_core.problem.numbers import number
from symfit_core.problem.options import BY_ROW, Options
from symfit_core.support import data as tables
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Codes, name_of
from symfit_core.support.errors import DataError, ModelError


def gathered(definition: Definition, data: Any, options: Options) -> tuple[dict[str, Any], Options]:
    """The columns that a fit reads, and options that name theirs: `"\\0sigma"` and so on."""
    if definition.has_design:
        raise ModelError(
            "A model made by sf.lm fits one table in memory. Write its terms out for sf.Model."
        )
    if isinstance(data, list | tuple):
        raise DataError("The data must be one table, or one mapping of arrays, for all statements.")
    names = dict.fromkeys(
        [*(n for columns in definition.columns for n in columns), *definition.predictors]
    )
    if options.bins is not None:
        names = {name: None for name in names if name in definition.predictors}
    columns = tables.columns(data, names)

    def named(value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return {response: named(one, f"{key} {response}") for response, one in value.items()}
        value = tables.named_or_given(data, value)
        if value is None or not (getattr(value, "ndim", 0) or isinstance(value, list | tuple)):
            return value
        columns[key] = value
        return key

    changes = {name: named(getattr(options, name), f"\0{name}") for name in BY_ROW}
    if options.truncation is not None:
        changes["truncation"] = tuple(
            named(end, f"\0limit {i}") for i, end in enumerate(options.truncation)
        )
    return columns, options._replace(**changes)


def source_of(
    definition: Definition, data: Any, columns: dict[str, Any], by: Any, options: Options
) -> Source:
    """The curves among the columns."""
    levels = {
        level.column for statement in definition.statements for level in statement.levels.values()
    }
    labelled = [name for name in levels if not any(name in names for names in definition.columns)]
    if by is not None:
        keys = [by] if isinstance(by, str) else parameter_names(by)
        return Groups(columns, labelled, tables.columns(data, keys), options.missing == "drop")
    if not (isinstance(data, Mapping | np.ndarray) or tables.is_xarray(data)):
        raise DataError(
            "A data frame holds its curves one below another: name the column that tells "
            "them apart, with by=."
        )
    return Stack(columns, labelled, responses_among(definition, columns))


def responses_among(definition: Definition, columns: Mapping[str, Any]) -> list[str]:
    """The columns that every curve has of its own. For a histogram, those are its counts."""
    names = [n for s in definition.statements for n in s.response.names if n in columns]
    return names or [COUNTS]


class Job:
    """`start`, `fixed`, `lower` and `upper` map a name to a number, or to one for each curve."""

    def __init__(self, definition: Definition, source: Source, options: Options) -> None:
        self.definition, self.source, self.options = definition, source, options
        self.count = math.prod(source.shape)
        self.start, self.fixed = (
            self._by_name(getattr(options, key), key) for key in ("start", "fixed")
        )
        self.lower: dict[str, Any] = {}
        self.upper: dict[str, Any] = {}
        for name, pair in self._entries(options.bounds, "bounds").items():
            if pair is not None and (not hasattr(pair, "__len__") or len(pair) != 2):
                raise ModelError(f"bounds[{name!r}] must be (low, high), with None for no limit.")
            for side, end in zip(
                (self.lower, self.upper), (None, None) if pair is None else pair, strict=True
            ):
                if end is not None:
                    side[name] = source.each(end, f"A bound of {name}")
        self.faults, self.is_compiled = self._faults(), self._is_compiled()
        if self.is_compiled and self.count:
            self._check()

    @cached_property
    def _sample(self) -> dict[str, Any]:
        return self.source.sample(self.definition.statement_predictors[0])

    def _faults(self) -> Any:
        """The status of each curve with unusable options. Wrong for all, they are an error."""
        faults: Any = 0
        for name in dict.fromkeys([*self.lower, *self.upper, *self.fixed]):
            low, high = self.lower.get(name, -math.inf), self.upper.get(name, math.inf)
            value = self.fixed.get(name, 0)
            low, high, value = (
                v if np.ndim(v) else number(v, f"An option of {name}") for v in (low, high, value)
            )
            crossed = np.greater(low, high) | (low == math.inf) | (high == -math.inf)
            outside = (np.less(value, low) | np.greater(value, high) | np.isinf(value)) & (
                name in self.fixed
            )
            if np.all(crossed) and self.count:
                raise ModelError(f"The bounds of {name} are crossed. Give them as (low, high).")
            if np.all(outside) and self.count:
                raise ModelError(f"{name} is fixed outside its bounds.")
            lacking = np.isnan(low) | np.isnan(high) | np.isnan(value)
            faults = np.select([lacking, crossed | outside], [MISSING, INVALID], faults)
        return np.broadcast_to(faults, self.count)

    def _entries(self, given: Any, option: str) -> dict[str, Any]:
        if given is not None and not hasattr(given, "items"):
            raise ModelError(f"{option} is a {type(given).__name__}, but must map names to values.")
        return {} if given is None else {name_of(name): value for name, value in given.items()}

    def _by_name(self, given: Any, option: str) -> dict[str, Any]:
        found = {
            name: value for name, value in self._entries(given, option).items() if value is not None
        }
        return {
            name: self.source.each(value, f"{option}[{name!r}]") for name, value in found.items()
        }

    def _is_compiled(self) -> bool:
        """Whether a fit is a plain sum over one statement's rows, which needs no Python."""
        definition, options = self.definition, self.options
        special = (
            options.correlation,
            options.event,
            options.upper,
            options.truncation,
            options.bins,
        )
        mapped = any(isinstance(getattr(options, name), Mapping) for name in BY_ROW)
        if not definition.plain_columns or mapped or any(option is not None for option in special):
            return False
        if not definition.is_likelihood:
            return not (options.loss and options.counts is not None) and not self._plan.has_jumps
        if not isinstance(definition, LikelihoodDefinition) or options.covariance != "observed":
            return False
        moving = definition.support_names.intersection(definition.params)
        return not (
            moving or definition.has_kink or self._plan.switching or self._plan.terms[0].is_wide
        )

    @property
    def _plan(self) -> Any:
        return Block(
            self.definition, 0, dict.fromkeys(self._names, np.zeros(0)), {}, self.fixed, {}, {}
        ).plan

    @property
    def _names(self) -> list[str]:
        extra = [key for key in (SIGMA, WEIGHTS, COUNTS) if key in self.source.columns]
        return [*self.definition.columns[0], *extra]

    def _check(self) -> None:
        """Refuse options that are wrong for every curve, as a single fit would."""
        options, size = self.options, len(self.definition.params) + 1
        table = dict.fromkeys(self._names, np.ones(size))
        dataset = read(self.definition, table, options._replace(counts=None))
        plain: dict[str, Any] = {
            key: {n: 0.0 if np.ndim(v) else v for n, v in getattr(self, key).items()}
            for key in ("start", "fixed")
        }
        bounds = dict.fromkeys(self._entries(options.bounds, "bounds"))
        set_up(self.definition, dataset, options._replace(bounds=bounds, **plain))

    def block(self, curves: Codes) -> Block:
        """Some curves of one length."""
        columns, options = self.source.take(curves), self.options
        length = next(iter(columns.values())).shape[-1]
        columns = {name: columns[name] for name in self._names}
        for key, value in ((WEIGHTS, options.weights), (COUNTS, options.counts)):
            if value is not None and key not in columns:
                columns[key] = np.full(length, float(value))
        chosen = [
            {
                name: value[curves] if np.ndim(value) else float(value)
                for name, value in values.items()
            }
            for values in (self.start, self.fixed, self.lower, self.upper)
        ]
        scale = (
            options.sigma
            if options.sigma is not None and SIGMA not in columns
            else options.loss_scale
        )
        start, fixed, lower, upper = chosen
        return Block(
            self.definition,
            len(curves),
            columns,
            start,
            fixed,
            lower,
            upper,
            float(scale or 1),
            None,
            options.derivatives,
            self._sample,
        )

    def single(self, curve: int) -> tuple[dict[str, Any], Options]:
        """The data and the options of a single fit to one curve."""

        def own(values: dict[str, Any]) -> dict[str, Any]:
            return {
                name: value[curve] if np.ndim(value) else value for name, value in values.items()
            }

        start = {
            name: value
            for name, value in own(self.start).items()
            if not (np.ndim(self.start[name]) and math.isnan(value))
        }
        lower, upper = own(self.lower), own(self.upper)
        bounds = {
            name: (lower.get(name), upper.get(name))
            for name in self._entries(self.options.bounds, "bounds")
        }
        return self.source.table(curve), self.options._replace(
            start=start or None,
            fixed=own(self.fixed) or None,
            bounds=bounds or None,
            progress=False,
        )
