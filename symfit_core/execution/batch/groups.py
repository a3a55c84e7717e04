"""Curves as the groups of a long table."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from symfit_core.execution.batch.sources import (
    Columns,
    Source,
    as_arrays,
    as_floats,
    columns_of_levels,
    in_blocks,
    sample_places,
)
from symfit_core.problem.definition import Definition
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Codes, Foreign, Mask
from symfit_core.support.data.pairing import flattened


class Groups(Source):
    """The rows of a table that agree in the `by` columns, in the order of those columns' levels.

    With `drop`, a row without a group is left out, and otherwise it is an error.
    """

    def __init__(
        self,
        definition: Definition,
        columns: Mapping[str, Foreign],
        by: Mapping[str, Foreign],
        drop: bool,
    ) -> None:
        table = flattened({**columns, **by})
        tables.check_alignment(table)
        labelled = columns_of_levels(definition)
        arrays = as_arrays({name: table[name] for name in columns}, labelled)
        keys = {name: _sort_keys(table[name], name, drop) for name in by}
        sizes = {name: array.size for name, array in arrays.items() if array.ndim}
        sizes |= {name: len(codes) for name, (codes, _) in keys.items()}
        if len(set(sizes.values())) > 1:
            raise tables.unequal_lengths(sizes)
        rows = max(sizes.values())
        for name in set(labelled) - by.keys():
            # Labels that are unusable are an error, and not the failure of some curve.
            tables.factor(table[name], name)
        vectors = {
            name: array.reshape(-1) if array.ndim else np.broadcast_to(array, rows)
            for name, array in arrays.items()
        }
        super().__init__(vectors, labelled)

        # In `order`, each curve's rows begin at its entry of `starts`.
        self.order, self.starts, self.lengths = _runs(list(keys.values()))
        self.shape = self.starts.shape
        firsts = self._table_rows(self.starts)
        self.groups = {name: _group_labels(table[name], firsts) for name in by}

    def _table_rows(self, places: Codes) -> Codes:
        """The table's own rows at some places in the order of the groups."""
        return places if self.order is None else self.order[places]

    def blocks(self) -> Iterator[Codes]:
        """The curves of each length, the shortest first."""
        by_length = np.argsort(self.lengths, kind="stable")
        lengths, firsts = np.unique(self.lengths[by_length], return_index=True)
        for length, curves in zip(lengths.tolist(), np.split(by_length, firsts)[1:], strict=True):
            yield from in_blocks(curves, length)

    def sample(self, names: Sequence[str]) -> dict[str, Array]:
        """Some columns at a few rows, spread over all groups."""
        rows = self._table_rows(sample_places(int(self.lengths.sum())))
        return {name: as_floats(self.columns[name][rows]) for name in names}

    def _raw(self, name: str, curves: Codes) -> np.ndarray:
        places = self.starts[curves, None] + np.arange(self.lengths[curves[0]])
        return self.columns[name][self._table_rows(places)]

    def _aligned(self, values: Foreign) -> object:
        """A mapping or a pandas column is read by its groups."""
        if not hasattr(values, "keys"):
            return values
        by_group = {group_key(group): value for group, value in values.items()}
        return [by_group[group_key(group)] for group in keys_of(self.groups)]


def group_key(group: object) -> Hashable:
    """What all spellings of a group share. With several columns, a group is a tuple."""
    return tuple(map(group_key, group)) if isinstance(group, tuple) else tables.level_key(group)


def keys_of(groups: Columns) -> list[object]:
    """Each curve's group: a value, or a tuple of them for several columns."""
    # `tolist` would turn some dates into integers.
    columns = [
        list(values) if values.dtype.kind == "M" else values.tolist() for values in groups.values()
    ]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _sort_keys(values: object, name: str, drop: bool) -> tuple[np.ndarray, Mask]:
    """Integers that sort as a column's levels do, and which rows have a level."""
    codes = tables.unwrapped(values)
    if type(codes) is np.ndarray and codes.ndim == 1 and codes.dtype.kind in "iu":
        present = np.ones(len(codes), bool)
    else:
        _, codes = tables.factor(values, name)
        present = codes >= 0
    if not (drop or present.all()):
        raise tables.missing_value(name, math.nan, np.flatnonzero(~present))
    if len(codes) and int(codes.max()) - int(codes.min()) < 2**16:
        # Narrow keys get numpy's radix sort.
        codes = (codes - codes.min()).astype(np.uint16)
    return codes, present


def _runs(keys: Sequence[tuple[np.ndarray, Mask]]) -> tuple[Codes | None, Codes, Codes]:
    """The order of the rows by their `_sort_keys`, and the start and length of each group in it.

    Rows that lack a level are left out. The order is None if the table is in it already.
    """
    columns = [codes for codes, _ in keys]
    present = np.logical_and.reduce([present for _, present in keys])
    order = None
    if len(columns) > 1 or not present.all() or (columns[0][1:] < columns[0][:-1]).any():
        order = np.lexsort(columns[::-1])
        if not present.all():
            order = order[present[order]]
        columns = [codes[order] for codes in columns]
    is_first = np.ones(len(columns[0]), bool)
    is_first[1:] = np.logical_or.reduce([codes[1:] != codes[:-1] for codes in columns])
    starts = np.flatnonzero(is_first)
    return order, starts, np.diff(starts, append=len(is_first))


def _group_labels(values: object, rows: Codes) -> np.ndarray:
    """A grouping column in some rows. Text is spelt as its level is."""
    labels = np.asarray(tables.unwrapped(values)).reshape(-1)[rows]
    if labels.dtype.kind in "OU":
        labels[:] = [tables.label_of(one) if isinstance(one, str) else one for one in labels]
    return labels
