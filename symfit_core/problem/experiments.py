"""Telling from the rows when an ODE's experiments may be one experiment with a changing input."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from symfit_core.compiler.states import Readout
from symfit_core.graph.operations import evaluate
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.definition import Definition
from symfit_core.support.data import Array, Codes

# Fewer rows than this show no pattern, and are no time series.
_FEWEST_ROWS = 5
# Data that begin so many times their own span after 0 are likely to be in calendar time.
_LATE_START = 5
# Experiments whose times are interleaved at random take turns at a known rate. So many standard
# deviations fewer turns than that are no accident.
_DEVIATIONS = 3
# A few late or early rows do not make a stage of an experiment.
_LEAST_SHARE = 0.15
# Interleaved experiments hardly ever have this many times in a row at every turn.
_SHORTEST_SPELL = 3


def doubts_about_experiments(definition: Definition, dataset: Dataset) -> list[str]:
    """What in the data suggests that differential equations were meant otherwise."""
    doubts: list[str] = []
    parts = zip(definition.statements, definition.states, dataset.rows, strict=True)
    for statement, states, rows in parts:
        if states:
            doubts += _doubts(statement, states[0], rows)
    return list(dict.fromkeys(doubts))


def _doubts(statement: Statement, state: Readout, rows: Rows) -> Iterator[str]:
    """The warnings about one statement's initial time, and about the inputs of its equations."""
    time = state.system.time
    elapsed = state.args[0]
    times = rows.columns.get(time)
    if times is None or rows.count < _FEWEST_ROWS:
        return
    first, last = float(times.min()), float(times.max())
    if elapsed.op == "symbol" and first > _LATE_START * (last - first) > 0:
        yield (
            f"The data run from {time} = {first:g} to {last:g}, but the initial values hold at 0. "
            f"If they are to hold at the first row, pass initial_time={first:g}."
        )
    inputs = _varying_inputs(statement, state, rows)
    if inputs and elapsed.args and elapsed.names <= rows.columns.keys():
        # Experiments that each have their own initial time may well follow one another.
        times = evaluate([elapsed], rows.columns)[0]
        inputs = {name: values for name, values in inputs.items() if name not in elapsed.names}
    if not inputs:
        return
    # In the usual design, every experiment has a row at the first time.
    experiments = _joined(list(inputs.values()), rows.count)
    if len(np.unique(experiments[times == times.min()])) > experiments.max():
        return
    for name, values in inputs.items():
        others = _joined([inputs[other] for other in inputs if other != name], rows.count)
        if name in rows.columns and min(values.max() + 1, len(np.unique(times))) > rows.count / 2:
            yield (
                f"{name} differs from row to row, so each row is taken as an experiment of its "
                f"own, with {name} constant from the start. If {name} changes during one "
                f"experiment, write it as a function of {time}."
            )
        elif _are_stages(values, times) or any(
            _are_stages_within(groups, values, times) for groups in (others, _series(times))
        ):
            yield (
                f"The values of {name} follow one another in time, but each is taken as a "
                f"separate experiment, which starts from the initial values with {name} constant. "
                f"If {name} changes during one experiment, write it as a function of {time}, "
                f"such as 10*({time} < 20)."
            )


def _varying_inputs(statement: Statement, state: Readout, rows: Rows) -> dict[str, Codes]:
    """The columns that tell experiments apart, each with its distinct values numbered from 0."""
    found: dict[str, Array | Codes] = {}
    for name in sorted({name for arg in state.args[1:] for name in arg.names}):
        if name in rows.columns:
            found[name] = rows.columns[name]
        elif name in rows.codes:
            found.setdefault(statement.levels[name].column, rows.codes[name])
    return {
        name: np.unique(values, return_inverse=True)[1]
        for name, values in found.items()
        if values.min() < values.max()
    }


def _joined(columns: Sequence[Codes], count: int) -> Codes:
    """A code from 0 for each row's combination of values in some columns of `count` rows."""
    joined = columns[0] if columns else np.zeros(count, np.intp)
    for codes in columns[1:]:
        joined = np.unique(joined * (codes.max() + 1) + codes, return_inverse=True)[1]
    return joined


def _series(times: Array) -> Codes:
    """The number of each row's time series, if the rows come series by series; or else all 0."""
    series: Codes = np.cumsum(np.diff(times, prepend=times[0]) < 0, dtype=np.intp)
    return series if np.bincount(series).min() >= _FEWEST_ROWS else np.zeros_like(series)


def _are_stages_within(groups: Codes, values: Codes, times: Array) -> bool:
    """Whether the values are stages in each group that has several, and some group does."""
    if not groups.any():
        return False
    order = np.argsort(groups, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    mixed = [part for part in parts if np.ptp(values[part])]
    return bool(mixed) and all(_are_stages(values[part], times[part]) for part in mixed)


def _are_stages(values: Codes, times: Array) -> bool:
    """Whether the values follow one another in time, and do not run side by side."""
    codes = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(codes)
    begins = np.full(len(sizes), np.inf)
    ends = np.full(len(sizes), -np.inf)
    np.minimum.at(begins, codes, times)
    np.maximum.at(ends, codes, times)
    order = np.lexsort((ends, begins))
    begins = begins[order]
    ends = np.maximum.accumulate(ends[order])
    # At a cut, all earlier values have ended. The row at a change may be recorded under both.
    cuts = (ends[:-1] <= begins[1:]) & (begins[:-1] < begins[1:])
    shares = np.cumsum(sizes[order])[:-1] / len(codes)
    is_balanced = np.minimum(shares, 1 - shares) >= _LEAST_SHARE
    return bool(cuts.all() or (cuts & is_balanced).any() or _are_recurring_stages(codes, times))


def _are_recurring_stages(codes: Codes, times: Array) -> bool:
    """Whether the values come in long spells, as when an input is switched on and off again."""
    order = np.lexsort((codes, times))
    codes = codes[order]
    is_later = np.diff(times[order]) > 0
    if np.any(~is_later & (np.diff(codes) != 0)):
        return False
    codes = codes[np.append(True, is_later)]
    turns = np.flatnonzero(np.diff(codes))
    # The chance that two rows at random differ, and so the fewest turns that chance would give.
    chance = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    fewest = len(codes) * chance - _DEVIATIONS * math.sqrt(len(codes)) * chance
    spells = np.diff(turns)
    are_long = len(codes) / (len(turns) + 1) >= _SHORTEST_SPELL and all(spells >= _SHORTEST_SPELL)
    return bool(are_long or (len(turns) < fewest and all(spells > 1)))
