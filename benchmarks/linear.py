"""A linear model of 10 terms, errors included, beside statsmodels' OLS."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import symfit_core as sf
from benchmarks.common import duration, race, show


def contenders(rows):
    generator, names = np.random.default_rng(0), [f"x{i}" for i in range(1, 10)]
    design = np.asfortranarray(sm.add_constant(generator.normal(1, 1, (rows, 9))))
    y = design @ np.arange(10.0) + generator.normal(size=rows)
    data = {"y": y, **dict(zip(names, design.T[1:], strict=True))}
    frame, formula = pd.DataFrame(data), "y ~ b0 + " + " + ".join(f"b{n[1]}*{n}" for n in names)
    calls = {
        "sf.fit": lambda: list(sf.fit(formula, data).stderr.values()),
        "sf.lm, pandas": lambda: list(sf.lm("y ~ " + " + ".join(names), frame).stderr.values()),
        "OLS, pinv": lambda: sm.OLS(y, design, hasconst=True).fit().bse,
        "OLS, QR": lambda: sm.OLS(y, design, hasconst=True).fit(method="qr").bse,
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["OLS, QR"](), rtol=1e-9)
    return calls


def main():
    lines = []
    for rows in (100, 10_000, 1_000_000):
        times = race(contenders(rows))
        fit, lm, *peers = times.values()
        lines.append(
            [
                f"{rows:,}",
                *map(duration, times.values()),
                *(f"{min(peers) / t:.1f}" for t in (fit, lm)),
            ]
        )
    show("A linear model of 10 terms", [["rows", *times, "ratio, fit", "ratio, lm"], *lines])


if __name__ == "__main__":
    main()
