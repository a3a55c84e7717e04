"""Profile intervals against lmfit, the bootstrap against a curve_fit loop, and the coverage."""

import tracemalloc
import warnings
from collections import Counter

import lmfit
import numpy as np
from scipy.optimize import curve_fit

import symfit_core as sf
from benchmarks.common import duration, race, show, show_machine

DRAWS = 2_000
MODELS = {
    "a*exp(-(x - m)**2/(2*s**2)) + c": (
        lambda x, a, m, s, c: a * np.exp(-((x - m) ** 2) / (2 * s**2)) + c,
        dict(a=3, m=4, s=1.2, c=1),
    ),
    "c + (a - c)/(1 + (x/m)**h)": (
        lambda x, c, a, m, h: c + (a - c) / (1 + (x / m) ** h),
        dict(c=1, a=5, m=3, h=2.5),
    ),
}


def speed(text, rows):
    function, truth = MODELS[text]
    x, random = np.linspace(0.1, 10, rows), np.random.default_rng(0)
    y = function(x, **truth) + random.normal(0, 0.15, rows)
    fit = sf.fit(f"y ~ {text}", {"x": x, "y": y})
    # lmfit's Minimizer is quicker than its Model, and is asked for one level only.
    minimizer = lmfit.Minimizer(
        lambda p: function(x, **p.valuesdict()) - y, lmfit.create_params(**truth)
    )
    result = minimizer.minimize()

    def profiles():
        return lmfit.conf_interval(minimizer, result, sigmas=[0.95])

    def loop(count=DRAWS // 10):
        start = list(fit.params.values())
        for _ in range(count):
            curve_fit(
                function, x, fit.fitted + fit.residuals[random.integers(rows, size=rows)], start
            )

    for name, ends in profiles().items():
        assert np.allclose(
            fit.confint()[name], [ends[0][1], ends[-1][1]], rtol=0, atol=0.01 * fit.stderr[name]
        )
    times = race(
        {
            "profile": fit.confint,
            "lmfit": profiles,
            "bootstrap": lambda: fit.bootstrap(DRAWS).confint(),
            "loop": loop,
        }
    )
    times["loop"] *= 10
    cells = [
        cell
        for ours, peer in (("profile", "lmfit"), ("bootstrap", "loop"))
        for cell in (duration(times[ours]), f"{times[peer] / times[ours]:.0f}")
    ]
    return [f"{text}, {rows:,} rows", *cells]


def curvature(rows=10**6):
    text = next(iter(MODELS))
    function, truth = MODELS[text]
    x = np.linspace(0, 10, rows)
    fit = sf.fit(
        f"y ~ {text}", {"x": x, "y": np.random.default_rng(0).normal(function(x, **truth))}
    )
    seconds = race({"": fit.curvature})[""]
    tracemalloc.start()
    fit.curvature()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"\nCurvature at {rows:,} rows: {duration(seconds)}, {peak / 1e6:.1f} MB at the peak")


def coverage(statement, truth, x, at, quantity, repeats=2_000, **noise):
    """How often each kind of 95% interval holds the truth."""
    model, hits = sf.Model(statement, list(truth)), Counter()
    exact = model.fit({"x": x, "y": model.simulate({"x": x}, truth, 0, **noise)}, fixed=truth)
    mean, derived = exact.predict({"x": [at]}).value[0], exact.derive(quantity).value
    for seed in range(repeats):
        *y, new = model.simulate({"x": np.append(x, at)}, truth, seed, **noise)
        fit = model.fit({"x": x, "y": y}, start=truth)
        found = {}
        for method in ("profile", "wald", "bootstrap"):
            extra = {"draws": 999, "seed": seed} if method == "bootstrap" else {}
            for name, ends in fit.confint(method=method, **extra).items():
                found[method, name] = ends, truth[name]
        found["derived", quantity] = fit.derive(quantity).confint(), derived
        for kind, value in (("confidence", mean), ("prediction", new)):
            band = fit.predict({"x": [at]}, kind)
            found[f"{kind} band", ""] = (band.lower[0], band.upper[0]), value
        found["inverse", ""] = fit.invert(mean).confint(), at
        hits.update({key: int(low <= value <= high) for key, ((low, high), value) in found.items()})
    shares = {}
    for (kind, _), count in hits.items():
        shares.setdefault(kind, []).append(100 * count / repeats)
    return {
        kind: f"{min(v):.1f}" + f" to {max(v):.1f}" * (len(v) > 1) for kind, v in shares.items()
    }


def main():
    show_machine()
    warnings.simplefilter("ignore", sf.FitWarning)
    head = ["", "profiles", "x lmfit", f"{DRAWS:,} refits", "x curve_fit"]
    show(
        "Speed",
        [head, *(speed(text, rows) for rows in (30, 100, 1_000, 10_000) for text in MODELS)],
    )
    curvature()
    yields = (
        {"top": 80, "low": 30, "k": 0.025},
        np.repeat(np.arange(0.0, 181, 30), 4),
        35.7,
        "log(2)/k",
    )
    cases = {
        "Mitscherlich, 28 rows": coverage("y ~ top + (low - top)*exp(-k*x)", *yields, sigma=3),
        "Gamma regression, 120 rows": coverage(
            "y ~ Gamma(k, exp(a + b*x)/k)",
            {"k": 8, "a": 1, "b": 0.5},
            np.linspace(0, 4, 120),
            2.5,
            "exp(a + b)",
        ),
    }
    kinds = next(iter(cases.values()))
    show(
        "Coverage, in percent",
        [["", *cases], *([kind, *(c[kind] for c in cases.values())] for kind in kinds)],
    )


if __name__ == "__main__":
    main()
