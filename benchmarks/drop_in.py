"""sf.curve_fit beside scipy's, called alike with the same numpy function."""

from functools import partial

import numpy as np
import scipy.optimize

import symfit_core as sf
from benchmarks.common import duration, geometric_mean, race, show, show_machine
from benchmarks.speed import CASES, problem


def main():
    show_machine()
    lines = [["rows", "our time", "x scipy", "worst"]]
    for rows in (100, 10_000, 1_000_000):
        times = []
        for case in CASES.values():
            x, y, start = problem(case, rows)
            arguments = partial(case.function, np), x, y, list(start.values())
            calls = {f: partial(f, *arguments) for f in (sf.curve_fit, scipy.optimize.curve_fit)}
            np.testing.assert_allclose(*(call()[0] for call in calls.values()), rtol=1e-4)
            times.append(list(race(calls).values()))
        ours, ratios = np.array(times)[:, 0], [theirs / own for own, theirs in times]
        spread = f"{duration(ours.min())} to {duration(ours.max())}"
        lines.append([f"{rows:,}", spread, f"{geometric_mean(ratios):.1f}", f"{min(ratios):.1f}"])
    show("Seven models, repeated calls", lines)


if __name__ == "__main__":
    main()
