"""One pass over all partitions, for the sample that stands for them on the client."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed

from symfit_core.estimators.estimator import Estimator
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Dataset, Done, Labels, Rows
from symfit_core.problem.objective import spread
from symfit_core.problem.options import Options
from symfit_core.problem.partitioned import unpacked
from symfit_core.problem.read_rows import recode
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.solvers.threads import Delegated, TaskGroup
from symfit_core.support.data import Codes, Foreign
from symfit_core.support.errors import DataError

SAMPLE_ROWS = 200_000
# Each partition adds up to so many rows of each level, and of each sort of censoring.
_ROWS_OF_A_KIND = 20


@dataclass(frozen=True)
class _Reader:
    """How a worker turns a partition into rows. It travels pickled, so that workers can keep it."""

    estimator: Estimator
    options: Options
    # The columns and the levels of all partitions together, once the survey has found them.
    columns: tuple[str, ...] = ()
    labels: Labels = field(default_factory=dict)

    def read(self, table: Mapping[str, Foreign]) -> Dataset:
        """A table with only the columns and the levels that it has itself."""
        return self.estimator.observe(table, self.options)

    def rows(self, table: Mapping[str, Foreign]) -> Rows:
        """A partition's rows, with the columns and the levels of all."""
        definition = self.estimator.definition
        dataset = self.read(table)
        rows = dataset.rows[0]
        recode(definition.statements[0], rows, dataset.labels, self.labels)
        if LOW in self.columns and LOW not in rows.columns:
            # Other partitions are censored, so these exact responses become intervals too.
            values = evaluate([definition.stable_responses[0]], rows.columns)[0]
            rows.columns |= {LOW: values, HIGH: values}
        rows.columns = {name: rows.columns[name] for name in self.columns}
        rows.numbers = None
        return rows


@dataclass
class SampleRows(Rows):
    """A sample that knows the totals of all rows, and how to reach them."""

    is_sample = True
    partitions: list[Delayed] = field(default_factory=list)
    # A pickled `_Reader`.
    reader: bytes = b""
    all_rows: int = 0
    all_observations: float = 0.0

    def count_of_all(self) -> int:
        """The number of rows in all partitions."""
        return self.all_rows

    def observations(self) -> float:
        """The number of observations in all partitions."""
        return self.all_observations

    def mapped(self, function: Callable[[Rows], Done]) -> list[Done]:
        """A function of each partition that has rows, in their order, computed where they lie."""
        with TaskGroup() as team:
            task = dask.delayed(Delegated(team, partial(_apply, self.reader, function)), "sums")
            found = dask.compute(*(task(table) for table in self.partitions))
        return [part for part in found if part is not None]


def _apply(
    reader: bytes, function: Callable[[Rows], Done], table: Mapping[str, Foreign]
) -> Done | None:
    rows = unpacked(reader).rows(table)
    return function(rows) if rows.count else None


def survey(estimator: Estimator, partitions: list[Delayed], options: Options) -> Dataset:
    """Check all partitions, and give a dataset whose rows are `SampleRows` of them."""
    reader = _Reader(estimator, options._replace(start=None, fixed=None, bounds=None))
    share = math.ceil(SAMPLE_ROWS / len(partitions))
    with TaskGroup() as team:
        of_one = Delegated(team, partial(_survey_partition, pickle.dumps(reader), share))
        task = dask.delayed(of_one, "survey")
        parts = dask.compute(*(task(i, table) for i, table in enumerate(partitions)))
    table = {name: _joined([part.sample[name] for part in parts]) for name in parts[0].sample}
    dataset = reader.read(table)
    rows = dataset.rows[0]
    rows.dropped = sum(part.dropped for part in parts)
    sample = SampleRows(
        **{entry.name: getattr(rows, entry.name) for entry in fields(Rows)},
        partitions=partitions,
        reader=pickle.dumps(replace(reader, columns=tuple(rows.columns), labels=dataset.labels)),
        all_rows=sum(part.rows for part in parts),
        all_observations=sum(part.observations for part in parts),
    )
    return dataset.with_rows([sample])


class _Part(NamedTuple):
    """One partition's share of the sample, as the user's own columns, and its totals."""

    sample: dict[str, Foreign]
    rows: int
    observations: float
    dropped: int


def _survey_partition(
    pickled: bytes, share: int, number: int, table: Mapping[str, Foreign]
) -> _Part:
    reader: _Reader = unpacked(pickled)
    try:
        dataset = reader.read(table)
        rows = dataset.rows[0]
        rows.check_finite()
        reader.estimator.check_responses(dataset)
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None
    places = _sampled_places(rows, share)
    if rows.numbers is not None:
        places = rows.numbers[places]
    sample = {name: _taken(column, places) for name, column in table.items()}
    return _Part(sample, rows.count, rows.observations() if rows.count else 0, rows.dropped)


def _sampled_places(rows: Rows, share: int) -> Codes:
    """About `share` evenly spread rows, with some of every kind and each column's extremes."""
    if not rows.count:
        return np.empty(0, np.intp)
    chosen = [spread(rows.count, min(share, rows.count))]
    kinds = list(rows.codes.values())
    if LOW in rows.columns:
        low = rows.columns[LOW]
        high = rows.columns[HIGH]
        kinds.append((low == high) + 2 * np.isinf(low) + 4 * np.isinf(high))
    for kind in kinds:
        order = np.argsort(kind, kind="stable")
        ranked = kind[order]
        rank_within_kind = np.arange(rows.count) - ranked.searchsorted(ranked)
        chosen.append(order[rank_within_kind < _ROWS_OF_A_KIND])
    chosen += [np.array([column.argmin(), column.argmax()]) for column in rows.columns.values()]
    return np.unique(np.concatenate(chosen))


def _taken(column: Foreign, places: Codes) -> Foreign:
    """Some rows of a column. A pandas column stays one, and so keeps the order of its levels."""
    if hasattr(column, "iloc"):
        return column.iloc[places]
    if np.ndim(column):
        return np.asanyarray(column).reshape(-1)[places]
    return np.full(len(places), column)


def _joined(parts: list[Foreign]) -> Foreign:
    """The parts of a column, one after another."""
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(parts).reset_index(drop=True)
    return np.ma.concatenate(parts) if np.ma.isMaskedArray(parts[0]) else np.concatenate(parts)
