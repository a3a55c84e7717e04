"""NIST's nonlinear problems: analytic derivatives against differences, and fits with no start.

Usage: python -m benchmarks.nist [figure.png]
"""

import sys
import timeit
import warnings

import lmfit
import numpy as np
from matplotlib.figure import Figure

import symfit_core as sf
from benchmarks.common import duration, geometric_mean, show
from tests.shared import digits, load, nist_data

SCHEMES = {"analytic": "#0072b2", "central": "#009e73", "forward": "#d55e00"}


def seconds(function):
    function()
    return min(timeit.repeat(function, number=1, repeat=7))


def measure(problem, start, scheme):
    model, data = sf.Model(problem["model"], list(problem["certified"])), nist_data(problem)

    def call():
        try:
            return model.fit(data, start=problem[start], derivatives=scheme)
        except sf.ConvergenceError as error:
            return error.fit

    fit = call()
    correct = [
        digits(fit.params, problem["certified"]),
        digits(fit.stderr, problem["certified_sd"]),
    ]
    # NIST certifies 11 digits.
    return seconds(call), fit.iterations, *np.clip(correct, 0, 11)


def with_lmfit(problem):
    data, (left, right) = nist_data(problem), problem["model"].split("~")
    code = compile(f"{right.strip()} - {left}", problem["name"], "eval")
    names = {"atan": np.arctan, **vars(np), **data}
    parameters = lmfit.create_params(**problem["start1"])
    residual = lambda p: eval(code, names, p.valuesdict())
    return lambda: lmfit.minimize(residual, parameters, nan_policy="propagate")


def draw(results, path):
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = {
        2: "correct digits, worst estimate",
        3: "correct digits, worst standard error",
        1: "iterations",
        0: "time of the call (\N{MICRO SIGN}s)",
    }
    for axes, (column, label) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        for scheme, table in results.items():
            values = np.sort(table[:, column]) * (1e6 if column == 0 else 1)
            axes.step(
                range(1, len(values) + 1), values, where="mid", color=SCHEMES[scheme], label=scheme
            )
        axes.set(title=label, xlabel="runs, sorted", yscale="log" if column < 2 else "linear")
        axes.title.set_fontsize(10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def main(path="docs/derivatives.png"):
    warnings.simplefilter("ignore")
    problems = [p for p in load("nist/problems.json") if p["kind"] == "nonlinear"]
    runs = [(problem, start) for problem in problems for start in ("start1", "start2")]
    results = {scheme: np.array([measure(*run, scheme) for run in runs]) for scheme in SCHEMES}
    lines = [["derivatives", "time", "iterations", "median digits", "fewest", "runs with 8"]]
    for scheme, table in results.items():
        times, iterations, correct, _ = table.T
        lines.append([scheme, duration(geometric_mean(times)), f"{iterations.mean():.1f}"])
        lines[-1] += [f"{np.median(correct):.1f}", f"{correct.min():.1f}", np.sum(correct >= 8)]
    show(f"{len(runs)} fits from NIST's starts", lines)
    draw(results, path)

    ours, theirs, reached = [], [], 0
    for problem in problems:
        model, data = sf.Model(problem["model"], list(problem["certified"])), nist_data(problem)
        reached += model.fit(data).rss <= problem["certified_rss"] * (1 + 1e-6) + 1e-20
        ours.append(seconds(lambda: model.fit(data).stderr))  # noqa: B023
        theirs.append(seconds(with_lmfit(problem)))
    lines = [["", "at the certified optimum", "median time"]]
    lines.append(["symfit_core, no start", f"{reached}/{len(problems)}", duration(np.median(ours))])
    lines.append(["lmfit, NIST's first start", "", duration(np.median(theirs))])
    show("Without a start", lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
