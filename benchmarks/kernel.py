"""One fused pass on one core, beside the same sums in C with glibc's vector maths. Needs gcc."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import symfit_core as sf
from benchmarks.common import race, show
from benchmarks.speed import CASES, problem
from symfit_core.backends.cpu.jit import Kernel
from symfit_core.problem.constants import INVERSE_SCALE
from symfit_core.problem.plan import Shape

ROWS = 30_000
# For each model, C that sets the row j of [J r].
BODIES = {
    "Gaussian peak": "double z = (x[i] - p[1])/p[2], e = exp(-0.5*z*z), t = p[0]/p[2]*e*z,"
    " j[] = {e, t, t*z, 1, y[i] - p[0]*e - p[3]};",
    "two decays": "double e = exp(-p[1]*x[i]), f = exp(-p[3]*x[i]),"
    " j[] = {e, -p[0]*x[i]*e, f, -p[2]*x[i]*f, y[i] - p[0]*e - p[2]*f};",
    "power law": "double l = log(x[i]), e = exp(p[1]*l), j[] = {e, p[0]*e*l, y[i] - p[0]*e};",
    "rational": "double v = 1/(1 + x[i]*(p[2] + p[3]*x[i])), f = (p[0] + p[1]*x[i])*v,"
    " t = -f*v*x[i], j[] = {v, x[i]*v, t, t*x[i], y[i] - f};",
}


def compiled_c(body, size, library):
    pairs = list(zip(*np.triu_indices(size), strict=True))
    source = f"""#include <math.h>
    void sums(const double *restrict p, const double *restrict x, const double *restrict y,
              long n, double *restrict out) {{
        {"".join(f"double s{a}{b} = 0;" for a, b in pairs)}
        for (long i = 0; i < n; i++) {{
            {body} {"".join(f"s{a}{b} += j[{a}]*j[{b}];" for a, b in pairs)}
        }}
        {"".join(f"out[{k}] = s{a}{b};" for k, (a, b) in enumerate(pairs))}
    }}"""
    flags = ["-O3", "-ffast-math", "-march=native", "-fPIC", "-c", "-x", "c", "-"]
    subprocess.run(["gcc", *flags, "-o", f"{library}.o"], input=source, text=True, check=True)
    subprocess.run(["gcc", "-shared", f"{library}.o", "-o", library, "-lm"], check=True)
    return ctypes.CDLL(library).sums


def measure(name, folder):
    x, y, start = problem(CASES[name], ROWS)
    plan = sf.Model(CASES[name].formula, list(start))._definition.plan(Shape((("x", "y"),)))
    kernel, inputs = Kernel(plan.terms[0].sums()), {**start, "x": x, "y": y, INVERSE_SCALE: 1}
    function = compiled_c(BODIES[name], len(start) + 1, str(Path(folder) / f"{name}.so"))
    expected, point = kernel.by_name(inputs, ROWS)[0][3:], np.array(list(start.values()))
    found = np.zeros_like(expected)
    calls = {
        "ours": lambda: kernel.by_name(inputs, ROWS),
        "C": lambda: function(point.ctypes, x.ctypes, y.ctypes, ctypes.c_long(ROWS), found.ctypes),
    }
    times = race(calls)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    return [name, *(f"{seconds / ROWS * 1e9:.2f}" for seconds in times.values())]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lines = [measure(name, folder) for name in BODIES]
    show("Cost, J'r and J'J: nanoseconds a row", [["model", "symfit_core", "C"], *lines])
