"""How much a fit of ten million rows adds to the peak memory of the process (Linux)."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

import symfit_core as sf
from benchmarks.common import show


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(rows=10_000_000):
    x = np.linspace(0, 10, rows)
    y = 5 * np.exp(-x / 2) + np.random.default_rng(0).normal(1, 0.1, rows)
    data, start = {"x": x, "y": y, "s": 0.1 + x / 100}, {"a": 4, "k": 0.4, "c": 0.5}
    frame, seen = pd.DataFrame(data), x < 8
    sf.fit("y ~ a*x**b", {"x": x[1:200_000], "y": y[1:200_000]})
    calls = {
        "with a start": lambda: sf.fit("y ~ a*exp(-k*x) + c", data, start=start).stderr,
        "with no start": lambda: sf.fit("y ~ a*exp(-k*x) + c", data).stderr,
        "with sigma, from pandas": lambda: sf.fit("y ~ a*exp(-k*x) + c", frame, sigma="s").stderr,
        "with its printed summary": lambda: str(sf.fit("y ~ a*exp(-k*x) + c", data, sigma="s")),
        "a likelihood": lambda: sf.fit("y ~ Normal(a*exp(-k*x) + c, w)", data).stderr,
        "a density, by quadrature": lambda: (
            sf.fit(sf.Density("y", "1/(1 + (y/w)**4)**n", (0, 9)), data).stderr
        ),
        "censored": lambda: sf.fit("y ~ Weibull(w, n)", data, event=seen).stderr,
    }
    lines = []
    for name, call in calls.items():
        Path("/proc/self/clear_refs").write_text("5")
        before = megabytes("VmRSS")
        call()
        lines.append([name, f"{megabytes('VmHWM') - before:.0f} MB"])
    show(f"Added memory, {rows:,} rows (one column is {x.nbytes / 2**20:.0f} MB)", lines)


if __name__ == "__main__":
    main()
