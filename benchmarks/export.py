"""An exported module's `fit` beside curve_fit, standard errors included, and its compilation.

Usage: python -m benchmarks.export [rows ...]
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import symfit_core as sf
from benchmarks import speed
from benchmarks.common import duration, geometric_mean, race, show, show_machine
from benchmarks.speed import Case, problem, with_scipy


def _logistic_slopes(x, top, k, m):
    share = 1 / (1 + np.exp(-k * (x - m)))
    t = top * share * (1 - share)
    return [share, t * (x - m), -k * t]


def _peaks(xp, x, *p):
    return p[-1] + sum(
        a / (1 + ((x - m) / w) ** 2) for a, m, w in zip(*[iter(p)] * 3, strict=False)
    )


def _peaks_slopes(x, *p):
    slopes = []
    for a, m, w in zip(*[iter(p)] * 3, strict=False):
        z = (x - m) / w
        shape = 1 / (1 + z * z)
        t = (2 * a / w) * shape * shape * z
        slopes += [shape, t, t * z]
    return [*slopes, np.ones_like(x)]


# Beside the models of `speed`: the cheapest that there are, and one with more unknowns.
CASES = speed.CASES | {
    "line": Case(
        "y ~ a + b*x",
        {"a": 1, "b": 0.5},
        (0, 10),
        lambda xp, x, a, b: a + b * x,
        lambda x, a, b: [np.ones_like(x), x],
    ),
    "Michaelis-Menten": Case(
        "y ~ v*x/(k + x)",
        {"v": 5, "k": 2},
        (0, 10),
        lambda xp, x, v, k: v * x / (k + x),
        lambda x, v, k: [x / (k + x), -v * x / (k + x) ** 2],
    ),
    "logistic": Case(
        "y ~ top/(1 + exp(-k*(x - m)))",
        {"top": 5, "k": 1.2, "m": 4},
        (0, 10),
        lambda xp, x, top, k, m: top / (1 + xp.exp(-k * (x - m))),
        _logistic_slopes,
    ),
    "three Lorentzians": Case(
        "y ~ c + " + " + ".join(f"a{i}/(1 + ((x - m{i})/w{i})**2)" for i in range(3)),
        dict(a0=4, m0=1.5, w0=0.6, a1=3, m1=4.5, w1=0.8, a2=5, m2=8, w2=1, c=1),
        (0, 10),
        _peaks,
        _peaks_slopes,
    ),
}


def first_fit(path, case):
    """The module's `fit`, and the time to load the module and fit once."""
    x, y, start = problem(case, 100)
    began = time.perf_counter()
    fit = runpy.run_path(str(path))["fit"]
    fit({"x": x, "y": y}, start)
    return fit, time.perf_counter() - began


def contenders(fit, case, rows):
    x, y, start = problem(case, rows)
    data = {"x": x, "y": y}
    jacobian = {"jac": lambda x, *p: np.array(case.slopes(x, *p)), "col_deriv": True}
    calls = {
        "exported": lambda: fit(data, start),
        "curve_fit": with_scipy(case, x, y, start),
        "with Jacobian": with_scipy(case, x, y, start, **jacobian),
    }
    ours = calls["exported"]()
    errors = np.array(list(ours.stderr.values()))
    for name, call in list(calls.items())[1:]:
        found, found_errors = call()
        assert np.all(abs(found - ours.x) < 0.01 * errors), name
        assert np.allclose(found_errors, errors, rtol=1e-3), name
    return calls


def main(arguments):
    show_machine()
    fits = {}
    lines = [["", "compiling", "from the cache"]]
    with tempfile.TemporaryDirectory() as folder:
        for k, (name, case) in enumerate(CASES.items()):
            path = Path(folder, f"model{k}.py")
            sf.Model(case.formula, list(case.truth)).export(path)
            _, compiling = first_fit(path, case)
            fits[name], cached = first_fit(path, case)
            lines.append([name, duration(compiling), duration(cached)])
    show("Loading the module, and its first fit", lines)

    for rows in map(int, arguments or [100, 10_000, 1_000_000]):
        lines = []
        ratios = []
        for name, case in CASES.items():
            times = race(contenders(fits[name], case, rows))
            ours, *peers = times.values()
            ratios.append(min(peers) / ours)
            lines.append([name, *map(duration, times.values()), f"{ratios[-1]:.1f}"])
        lines.append(["geometric mean", *[""] * len(times), f"{geometric_mean(ratios):.1f}"])
        show(f"{rows:,} rows", [["", *times, "x curve_fit"], *lines])


if __name__ == "__main__":
    main(sys.argv[1:])
