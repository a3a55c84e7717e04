"""How long a user waits: for a new model, for a whole script, and for the very first run."""

import compileall
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import symfit_core as sf
from benchmarks.common import duration, show
from benchmarks.speed import CASES, Case, problem, with_optimistix

DATA = "import numpy as np; x = np.linspace(0, 10, 100); y = 5*np.exp(-x/2) + 1 + np.cos(99*x)/9\n"
FIT = "print(sf.fit(statement, {'x': x, 'y': y}))"
SCRIPTS = {
    "symfit_core, formula": f"import symfit_core as sf; statement = 'y ~ a*exp(-k*x) + c'; {FIT}",
    "symfit_core, sympy": "import symfit_core as sf, sympy as sp\n"
    "X, Y, a, k, c = sp.symbols('x y a k c')\n"
    f"statement = sp.Eq(Y, a*sp.exp(-k*X) + c); {FIT}",
    "lmfit": "import lmfit\nmodel = lmfit.Model(lambda x, a, k, c: a*np.exp(-k*x) + c)\n"
    "print(model.fit(y, x=x, a=4, k=0.4, c=0.5).fit_report())",
}


def peaks(count, baseline):
    truth = {
        f"{p}{i}": v for i in range(count) for p, v in zip("amw", (2, 1 + 2 * i, 0.4), strict=True)
    }
    terms = [f"a{i}*exp(-((x - m{i})/w{i})**2)" for i in range(count)] + ["c"] * baseline

    def function(xp, x, *p):
        shapes = (
            p[i] * xp.exp(-(((x - p[i + 1]) / p[i + 2]) ** 2)) for i in range(0, 3 * count, 3)
        )
        return sum(shapes) + sum(p[3 * count :])

    return Case(
        f"y ~ {' + '.join(terms)}",
        truth | ({"c": 1} if baseline else {}),
        (0, 2 * count),
        function,
        None,
    )


def once(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def script(text, **environment):
    command = [sys.executable, "-c", DATA + text]
    # An installed package has its bytecode, as the peers do.
    compileall.compile_dir(sf.__path__[0], quiet=1)
    return once(
        lambda: subprocess.run(
            command, env=os.environ | environment, check=True, capture_output=True
        )
    )


def main():
    # Both libraries have fitted something else already, so that only the new model is timed.
    other = Case(
        "y ~ a*tanh(b*x)", {"a": 2, "b": 1}, (0, 3), lambda xp, x, a, b: a * xp.tanh(b * x), None
    )
    x, y, start = problem(other, 50)
    sf.fit(other.formula, {"x": x, "y": y})
    with_optimistix(other, x, y, start)()
    lines = [["model", "parameters", "symfit_core", "optimistix", "ratio", "with no start"]]
    for name, case in (CASES | {"3 peaks": peaks(3, True), "20 peaks": peaks(20, False)}).items():
        x, y, _ = problem(case, 1000)
        start = {name: value + 0.03 for name, value in case.truth.items()}
        ours = once(lambda: sf.fit(case.formula, {"x": x, "y": y}, start=start).stderr)  # noqa: B023
        theirs = once(with_optimistix(case, x, y, start))
        # Another name for the column makes it a new model again.
        searching = once(lambda: sf.fit("z" + case.formula[1:], {"x": x, "z": y}).stderr)  # noqa: B023
        lines.append(
            [
                name,
                len(start),
                duration(ours),
                duration(theirs),
                f"{theirs / ours:.1f}",
                duration(searching),
            ]
        )
    show("The first fit of a new model, 1,000 rows", lines)

    times = np.min([[script(text) for text in SCRIPTS.values()] for _ in range(5)], axis=0)
    lines = [[name, duration(seconds)] for name, seconds in zip(SCRIPTS, times, strict=True)]
    with tempfile.TemporaryDirectory() as empty:
        first = script(SCRIPTS["symfit_core, formula"], NUMBA_CACHE_DIR=empty)
    show("A whole script", [*lines, ["symfit_core, the very first run", duration(first)]])


if __name__ == "__main__":
    main()
