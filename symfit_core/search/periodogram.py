"""The frequencies that a signal shows, however unevenly it was sampled."""

from __future__ import annotations

import numpy as np

from symfit_core.support.data import Array

_PEAKS = 8
_PADDING = 4
_LONGEST_TRANSFORM = 2**20


def likely_turns(positions: Array, signal: Array) -> tuple[Array, float, float]:
    """The strongest frequencies first, the highest that is not an alias, and the span.

    Frequencies are counted in turns across the span of the positions.
    """
    finite = np.isfinite(positions + signal)
    positions, signal = positions[finite], signal[finite]
    distinct = np.unique(positions)
    if len(distinct) < 3:
        return np.empty(0), 1.0, float(np.ptp(distinct)) if len(distinct) else 1.0
    span = float(distinct[-1] - distinct[0])
    most = min(span / (2 * float(np.median(np.diff(distinct)))), 20.0 * len(distinct))
    length = min(1 << int(4 * _PADDING * most).bit_length(), _LONGEST_TRANSFORM)
    unit = (positions - distinct[0]) / span
    centred = unit - unit.mean()
    signal = signal - signal.mean()
    signal = signal - centred * (centred @ signal / (centred @ centred))
    grid = np.bincount(np.rint(unit * (length // _PADDING)).astype(np.intp), signal, length)
    power = abs(np.fft.rfft(grid))[: int(most * _PADDING) + 2]
    tops = np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])) + 1
    return tops[np.argsort(-power[tops], kind="stable")[:_PEAKS]] / _PADDING, most, span
