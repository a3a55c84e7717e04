"""Timing and printing, shared by the benchmarks."""

import math
import platform
import time

from symfit_core.backends.cpu.jit import host_lanes
from symfit_core.solvers.cores import usable_cores
from symfit_core.support.table import aligned


def race(contenders, seconds=0.3, rounds=3):
    """The best median time of each function, taken in turns so that all share the conditions."""
    best = dict.fromkeys(contenders, math.inf)
    for function in contenders.values():
        function()
    for _ in range(rounds):
        for name, function in contenders.items():
            # BLAS threads spin for a while after a call, which would slow whoever comes next.
            time.sleep(0.15)
            times = []
            while sum(times) < seconds / rounds:
                began = time.perf_counter()
                function()
                times.append(time.perf_counter() - began)
            best[name] = min(best[name], sorted(times)[len(times) // 2])
    return best


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def geometric_mean(values):
    return math.exp(sum(map(math.log, values)) / len(values))


def show(title, rows):
    print(
        f"\n{title}", *aligned([[str(cell) for cell in row] for row in rows]), sep="\n", flush=True
    )


def show_machine():
    print(f"{platform.machine()}, {usable_cores()} cores, {host_lanes()} doubles to a vector")
