"""The frequencies that a signal shows, however unevenly it was sampled."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symfit_core.support.data import Array

_PEAKS = 8
# The transform has so many frequencies for each turn across the span.
_PADDING = 4
# The signal is put on a grid with at least so many cells for each turn of the highest frequency.
_CELLS_A_TURN = 4
_LONGEST_TRANSFORM = 2**20
# Positions in tight clusters would otherwise allow any frequency.
_MOST_TURNS_A_POSITION = 20.0


class Spectrum(NamedTuple):
    """Frequencies are counted in turns across the `span` of the positions."""

    # The strongest frequencies, in order of their power.
    peaks: Array
    # The highest frequency that is not an alias.
    highest: float
    span: float


def spectrum_of(positions: Array, signal: Array) -> Spectrum:
    """The peaks in the periodogram of a signal, once its linear trend has been taken out."""
    finite = np.isfinite(positions + signal)
    positions = positions[finite]
    signal = signal[finite]
    distinct = np.unique(positions)
    span = float(np.ptp(distinct)) if len(distinct) else 1.0
    if len(distinct) < 3:
        return Spectrum(np.empty(0), 1.0, span)
    nyquist = span / (2 * float(np.median(np.diff(distinct))))
    highest = min(nyquist, _MOST_TURNS_A_POSITION * len(distinct))
    length = min(1 << int(_CELLS_A_TURN * _PADDING * highest).bit_length(), _LONGEST_TRANSFORM)
    unit = (positions - distinct[0]) / span
    centred = unit - unit.mean()
    signal = signal - signal.mean()
    signal = signal - centred * (centred @ signal / (centred @ centred))
    grid = np.bincount(np.rint(unit * (length // _PADDING)).astype(np.intp), signal, length)
    power = abs(np.fft.rfft(grid))[: int(highest * _PADDING) + 2]
    tops = np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])) + 1
    strongest = tops[np.argsort(-power[tops], kind="stable")[:_PEAKS]]
    return Spectrum(strongest / _PADDING, highest, span)
