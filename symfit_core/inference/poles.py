"""The poles of a derived quantity, found from its values alone.

A fit cannot follow a quantity far towards a pole, since the parameters run out of digits:
log(d - 1) gets no further than -37. Rounding decides where the fits begin to fail, which is no end.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symfit_core.support.data import Array

# The shares of the way at which the rise is first followed, and those of each closer look.
_COARSE = np.append(0, np.geomspace(1e-9, 1, 128))
_FINE = np.linspace(0, 1, 65)
_REFINEMENTS = 8
# Shares of the way to a pole that are left. A logarithm gains as much in the second half of them as
# in the first, and a root, which has a finite limit, far less.
_APPROACH = np.geomspace(1e-2, 1e-6, 13)
# A fall by this share of the value is rounding.
_ROUNDING = 1e-12


@np.errstate(all="ignore")
def approach_to_pole(function: Callable[[Array], Array]) -> float | None:
    """A place in (0, 1) just before a function has risen without limit, if it does so."""
    grid = _COARSE
    for refinement in range(_REFINEMENTS):
        values = function(grid)
        slack = _ROUNDING * abs(values[0])
        rising = np.isfinite(values[1:]) & (values[1:] >= values[:-1] - slack)
        if rising.all():
            if not refinement:
                return None
            break
        last = int(rising.argmin())
        low = grid[max(last - 1, 0)]
        grid = low + (grid[last + 1] - low) * _FINE
    places = grid[0] * (1 - _APPROACH)
    gains = np.diff(function(places))
    first, second = gains.reshape(2, -1).sum(axis=1)
    # Beside a removable singularity, rounding too may make a gain, but not a steady one.
    is_steady = (gains > 0).all() and (gains[1:] > 0.5 * gains[:-1]).all()
    return float(places[-1]) if is_steady and second > 0.5 * first else None
