"""Usage: python -m benchmarks.corners [words in the names of the features to run]

Each row has the first call, then at three sizes the repeated call and how many times faster it is
than the fastest peer, then the peak memory at the largest size. A mark follows a row that is slower
than its peer (<), that grows faster than its size (^), or whose answer is not the peer's (?).
"""

import logging
import math
import sys
import time
import tracemalloc
import warnings

import numpy as np

import symfit_core as sf
from benchmarks.common import duration, show_machine
from benchmarks.corners import fits, questions
from benchmarks.corners.registry import FEATURES

assert fits and questions
_LINE = "{:30} {:>8}" + " {:>8} {:>5}" * 3 + " {:>8} {:3} {:16} {}"


def once(call):
    began = time.perf_counter()
    answer = call()
    return time.perf_counter() - began, answer


def repeated(calls, seconds=0.06):
    """Each one's best median over two rounds, and its answer."""
    best, answers = dict.fromkeys(calls, math.inf), {}
    for turn in range(2):
        for name, call in calls.items():
            if turn and best[name] > 0.5:
                continue
            # BLAS threads spin for a while after a call, which would slow whoever comes next.
            time.sleep(0.1 * (turn > 0))
            times, spent = [], 0.0
            while spent < seconds or (len(times) < 2 and spent < 0.5):
                elapsed, answers[name] = once(call)
                times.append(elapsed)
                spent += elapsed
            best[name] = min(best[name], sorted(times)[(len(times) - 1) // 2])
    return best, answers


def peak(call):
    tracemalloc.start()
    call()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{most / 2**20:.1f} MB"


def rows_of(name, build, sizes, tolerance):
    rows, marks, times = {}, {}, {}
    for size in sizes:
        ways, peers = build(size)
        for way, call in ways.items():
            first = once(call)[0]
            rows.setdefault(way, [f"{name}: {way}" if way else name, duration(first)])
        shared = {(way,): call.shared for way, call in ways.items() if hasattr(call, "shared")}
        best, answers = repeated(ways | peers | shared)
        peer = min(peers, key=best.get)
        for way in ways:
            ratio = (best[peer] + best.get((way,), 0)) / best[way]
            rows[way] += [duration(best[way]), f"{ratio:.1f}x" if ratio < 20 else f"{ratio:.0f}x"]
            differs = bool(tolerance) and not np.allclose(
                answers[way], answers[peer], tolerance, 1e-9
            )
            grows = size == sizes[-1] and best[way] > 2 * size / sizes[-2] * times[way]
            marks[way] = marks.get(way, "") + "<" * (ratio < 1) + "^" * grows + "?" * differs
        times = best
    sized = "/".join(f"{size:g}" for size in sizes)
    return [[*rows[way], peak(call), marks[way], sized, peer] for way, call in ways.items()]


def main(words):
    show_machine()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sf.fit("y ~ a*x**b", {"x": [1, 2, 3, 4], "y": [1, 3, 4, 7]})
    print(
        _LINE.format(
            "", "first", "small", "", "usual", "", "large", "", "peak", "", "sizes", "peer"
        )
    )
    for name, feature in FEATURES.items():
        if not words or any(word in name for word in words):
            for row in rows_of(name, *feature):
                print(_LINE.format(*row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
