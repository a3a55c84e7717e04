"""Rows in Dask partitions, and the sample that stands for them on the client."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from symfit_core.estimators.estimator import Estimator
from symfit_core.execution.batch.job import gathered
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import Dataset, Done, Labels, Rows, recode
from symfit_core.problem.objective import spread
from symfit_core.problem.options import Options
from symfit_core.problem.partitioned import unpacked
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.solvers.threads import Delegated, Team
from symfit_core.support import data as tables
from symfit_core.support.data.pairing import check_shuffles, flattened, shuffles_in
from symfit_core.support.errors import DataError

SAMPLE_ROWS = 200_000
_ROWS_OF_A_LEVEL = 20


class Reader(NamedTuple):
    """How a worker turns a partition into rows. `columns` and `labels` are those of the whole."""

    estimator: Estimator
    options: Options
    columns: tuple[str, ...] = ()
    labels: Labels = {}  # noqa: RUF012

    def read(self, table: Any) -> Dataset:
        """A table as it is."""
        return self.estimator.observe(table, self.options)

    def rows(self, table: Any) -> Rows:
        """A partition's rows, with the columns and the levels of all."""
        definition = self.estimator.definition
        dataset = self.read(table)
        rows = dataset.rows[0]
        recode(definition.statements[0], rows, dataset.labels, self.labels)
        if LOW in self.columns and LOW not in rows.columns:
            values = evaluate([definition.stable_responses[0]], rows.columns)[0]
            rows.columns |= {LOW: values, HIGH: values}
        rows.columns, rows.numbers = {name: rows.columns[name] for name in self.columns}, None
        return rows


def _apply(parcel: bytes, function: Callable[[Rows], Done], table: Any) -> Done | None:
    rows = unpacked(parcel).rows(table)
    return function(rows) if rows.count else None


@dataclass
class SampleRows(Rows):
    """A sample that knows the totals of all rows, and how to reach them."""

    is_sample = True
    partitions: list[Any] = field(default_factory=list)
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
        with Team() as team:
            task = dask.delayed(Delegated(team, partial(_apply, self.reader, function)), "sums")
            found = dask.compute(*(task(table) for table in self.partitions))
        return [part for part in found if part is not None]


class _Survey(NamedTuple):
    sample: dict[str, Any]
    rows: int
    observations: float
    dropped: int


def _surveyed(parcel: bytes, share: int, number: int, table: Any) -> _Survey:
    """Check a partition, and take its share of the sample with every extreme and kind of row."""
    reader = unpacked(parcel)
    try:
        dataset = reader.read(table)
        rows = dataset.rows[0]
        rows.check_finite()
        reader.estimator.check_responses(dataset)
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None
    chosen = [spread(rows.count, min(share, rows.count))] if rows.count else [np.empty(0, np.intp)]
    kinds = list(rows.codes.values())
    if LOW in rows.columns:
        low, high = rows.columns[LOW], rows.columns[HIGH]
        kinds.append((low == high) + 2 * np.isinf(low) + 4 * np.isinf(high))
    for kind in kinds if rows.count else ():
        order = np.argsort(kind, kind="stable")
        chosen.append(
            order[np.arange(rows.count) - kind[order].searchsorted(kind[order]) < _ROWS_OF_A_LEVEL]
        )
    chosen += [np.array([c.argmin(), c.argmax()]) for c in rows.columns.values() if rows.count]
    places = np.unique(np.concatenate(chosen))
    places = places if rows.numbers is None else rows.numbers[places]
    sample = {
        name: c.iloc[places]
        if hasattr(c, "iloc")
        else np.asanyarray(c).reshape(-1)[places]
        if np.ndim(c)
        else np.full(len(places), c)
        for name, c in table.items()
    }
    return _Survey(sample, rows.count, rows.observations() if rows.count else 0, rows.dropped)


def _partitions(columns: dict[str, Any], of_one_frame: bool) -> list[Any]:
    """Delayed tables, each a mapping of the columns."""
    series = {
        name: c
        for name, c in columns.items()
        if hasattr(c, "npartitions") and not isinstance(c, da.Array)
    }
    others = {name: c for name, c in columns.items() if name not in series and np.ndim(c)}
    constants = {
        name: c for name, c in columns.items() if name not in series and name not in others
    }
    if series:
        import dask.dataframe as dd

        if others:
            raise DataError(
                f"{next(iter(others)).lstrip(chr(0))!r} must be a column of the Dask data "
                "frame, so that its rows lie with the others'."
            )
        if not (of_one_frame or _share_a_shuffle(list(series.values()))):
            # Dask would pair their rows by label, and a fit pairs them by position.
            if len({c.npartitions for c in series.values()}) > 1:
                raise DataError(
                    "The Dask columns differ in their partitions. Put them in one frame."
                )
            delayed = {name: c.to_delayed() for name, c in series.items()}
            check_shuffles({name: parts[0] for name, parts in delayed.items()})
            pieces = zip(*delayed.values(), strict=True)
            return [
                dask.delayed(dict)(dict(zip(series, one, strict=True)), **constants)
                for one in pieces
            ]
        # One frame, so that each partition is read once for all its columns.
        frame = dd.concat(
            [c.rename(str(i)) for i, c in enumerate(series.values())],
            axis=1,
            ignore_unknown_divisions=True,
        )
        return [
            dask.delayed(partial(_as_table, list(series), constants))(part)
            for part in frame.to_delayed()
        ]
    if any(np.ndim(c) > 1 and math.prod(np.shape(c)) != max(np.shape(c)) for c in others.values()):
        raise DataError(
            "On dask arrays, each column must have one value a row, and sigma cannot be a "
            "full covariance. For many curves, use fit_many."
        )
    check_shuffles({name: c for name, c in others.items() if isinstance(c, da.Array)})
    arrays = {n: c if isinstance(c, da.Array) else np.asanyarray(c) for n, c in others.items()}
    arrays = {
        n: c.map_blocks(np.asanyarray).compute_chunk_sizes() if math.isnan(c.size) else c
        for n, c in arrays.items()
    }
    lead = next(c for c in arrays.values() if isinstance(c, da.Array)).reshape(-1)
    if len(set((sizes := {name: c.size for name, c in arrays.items()}).values())) > 1:
        raise tables.unequal_lengths(sizes)
    arrays = {name: da.asanyarray(c).reshape(-1).rechunk(lead.chunks) for name, c in arrays.items()}
    blocks = zip(*(c.to_delayed().ravel() for c in arrays.values()), strict=True)
    return [
        dask.delayed(dict)(dict(zip(arrays, block, strict=True)), **constants) for block in blocks
    ]


def _share_a_shuffle(series: list[Any]) -> bool:
    """Whether columns come from one shuffled frame. Taken apart, each would be shuffled anew."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(*(c.expr for c in series)) and shuffles_in(series[0]))


def _as_table(names: list[str], constants: dict[str, Any], frame: Any) -> dict[str, Any]:
    return {name: frame[str(i)] for i, name in enumerate(names)} | constants


def survey(estimator: Estimator, data: Any, options: Options) -> tuple[Dataset, Options]:
    """One pass over all rows gives a sample of them, and the options for that."""
    apart = isinstance(data, Mapping) or any(map(tables.is_lazy, (*options, *options.window)))
    columns, options = gathered(estimator.definition, data, options)
    tables.check_alignment({n: c for n, c in columns.items() if not hasattr(c, "npartitions")})
    partitions = _partitions(
        {name: c.data if tables.is_xarray(c) else c for name, c in flattened(columns).items()},
        not apart,
    )
    reader = Reader(estimator, options._replace(start=None, fixed=None, bounds=None))
    of_one = partial(_surveyed, pickle.dumps(reader), -(-SAMPLE_ROWS // len(partitions)))
    with Team() as team:
        task = dask.delayed(Delegated(team, of_one), "survey")
        surveys = dask.compute(*(task(i, table) for i, table in enumerate(partitions)))
    dataset = reader.read(
        {name: _joined([one.sample[name] for one in surveys]) for name in columns}
    )
    rows = dataset.rows[0]
    sample = SampleRows(*(getattr(rows, entry.name) for entry in fields(Rows)))
    sample.partitions, sample.reader = (
        partitions,
        pickle.dumps(reader._replace(columns=tuple(rows.columns), labels=dataset.labels)),
    )
    sample.all_rows, sample.all_observations, sample.dropped = (
        sum(one[i] for one in surveys) for i in (1, 2, 3)
    )
    return dataset.with_rows([sample]), options


def _joined(parts: list[Any]) -> Any:
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(parts).reset_index(drop=True)
    return (np.ma.concatenate if np.ma.isMaskedArray(parts[0]) else np.concatenate)(parts)
