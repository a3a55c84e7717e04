"""Time and memory as the number of levels grows: two parameters a level and a shared one."""

import tracemalloc

import numpy as np

import symfit_core as sf
from benchmarks.common import duration, race, show

FORMULA = "y ~ a[g]*exp(-k[g]*x) + c"


def measure(levels):
    generator = np.random.default_rng(0)
    g = generator.permutation(np.repeat(np.arange(levels), 20))
    x, (a, k) = (
        generator.uniform(0, 5, len(g)),
        generator.uniform((2, 0.4), (4, 1.2), (levels, 2)).T,
    )
    data = {"g": g, "x": x, "y": a[g] * np.exp(-k[g] * x) + generator.normal(1, 0.05, len(g))}
    calls = {
        "with a start": lambda: sf.fit(FORMULA, data, start={"a": 3, "k": 1, "c": 0.5}).stderr,
        "with none": lambda: sf.fit(FORMULA, data).stderr,
        "sf.lm": lambda: sf.lm("y ~ C(g)*x", data).stderr,
    }
    times = race(calls, rounds=1)
    tracemalloc.start()
    calls["with none"]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"{levels:,}", *map(duration, times.values()), f"{peak / 2**20:.1f} MB"]


if __name__ == "__main__":
    header = ["levels", "with a start", "with none", "sf.lm, C(g)*x", "peak memory"]
    show(f"{FORMULA}, 20 rows a level", [header, *map(measure, (20, 200, 2000, 20_000))])
