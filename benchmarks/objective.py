"""One call of `model.objective`, beside the same cost written by hand in numpy.

Usage: python -m benchmarks.objective [rows ...]
"""

import sys

import numba
import numpy as np
from scipy.special import gammaln
from threadpoolctl import threadpool_limits

import symfit_core as sf
from benchmarks.common import duration, geometric_mean, race, show, show_machine
from benchmarks.speed import CASES, problem
from symfit_core.solvers.cores import usable_cores

# A small call is timed in a loop over about so many rows, since the clock would take as long.
ROWS_TO_A_TIMING = 20_000


def least_squares(case, rows):
    """The objective, a theta, and numpy's value alone and with its gradient."""
    x, y, start = problem(case, rows)

    def value(theta):
        residuals = y - case.function(np, x, *theta)
        return residuals @ residuals

    def both(theta):
        residuals = y - case.function(np, x, *theta)
        slopes = case.slopes(x, *theta)
        return residuals @ residuals, np.array([-2 * (slope @ residuals) for slope in slopes])

    objective = sf.Model(case.formula, list(start)).objective(
        {"x": x, "y": y}, threads=usable_cores()
    )
    return objective, list(start.values()), value, both


def poisson(rows):
    x = np.linspace(0, 2, rows)
    y = np.random.default_rng(rows).poisson(np.exp(1 + 0.5 * x)).astype(float)
    constant = 2 * gammaln(y + 1).sum()

    def value(theta):
        link = theta[0] + theta[1] * x
        return constant + 2 * (np.exp(link).sum() - y @ link)

    def both(theta):
        link = theta[0] + theta[1] * x
        mean = np.exp(link)
        excess = mean - y
        return constant + 2 * (mean.sum() - y @ link), 2 * np.array([excess.sum(), excess @ x])

    objective = sf.Model("y ~ Poisson(exp(a + b*x))", "a b").objective(
        {"x": x, "y": y}, threads=usable_cores()
    )
    return objective, [1.1, 0.45], value, both


def mixture(rows):
    generator = np.random.default_rng(rows)
    y = generator.normal(4.0 * (generator.random(rows) < 0.6), 1)

    def parts(theta):
        first, second, scale, weight = theta
        u, v = (y - first) / scale, (y - second) / scale
        p, q = weight * np.exp(-0.5 * u * u), (1 - weight) * np.exp(-0.5 * v * v)
        density = p + q
        return rows * np.log(2 * np.pi * scale**2) - 2 * np.log(density).sum(), u, v, p, density

    def both(theta):
        cost, u, v, p, density = parts(theta)
        scale, weight = theta[2:]
        share = p / density
        pu, qv = share * u, (1 - share) * v
        by_weight = (share.sum() - rows * weight) / (weight * (1 - weight))
        score = pu.sum() / scale, qv.sum() / scale, (pu @ u + qv @ v - rows) / scale, by_weight
        return cost, -2 * np.array(score)

    model = sf.Model(sf.Mixture("y ~ Normal(m, s)", k=2, shared="s"), "m s")
    return (
        model.objective({"y": y}, threads=usable_cores()),
        [0.2, 3.9, 1.1, 0.45],
        lambda theta: parts(theta)[0],
        both,
    )


@numba.njit
def compiled_loop(function, theta, calls):
    gradient = np.empty_like(theta)
    for _ in range(calls):
        function(theta, gradient)


def measure(rows, objective, theta, value, both):
    """The seconds for a call of each contender."""
    theta, calls = np.array(theta, float), max(ROWS_TO_A_TIMING // rows, 1)
    np.testing.assert_allclose(objective(theta), value(theta), rtol=1e-10)
    np.testing.assert_allclose(objective.gradient(theta), both(theta)[1], rtol=1e-8)

    def looped(function):
        def run():
            for _ in range(calls):
                function(theta)

        return run

    contenders = {
        "value": looped(objective),
        "numpy value": looped(value),
        "both": looped(objective.value_and_gradient),
        "numpy both": looped(both),
        "jitted": lambda: compiled_loop(objective.jitted, theta, calls),
    }
    # BLAS's threads would only slow a dot product of this length. Ours are set by `threads`.
    with threadpool_limits(1, "blas"):
        return {name: seconds / calls for name, seconds in race(contenders, 0.15).items()}


def main(sizes):
    show_machine()
    for rows in sizes:
        problems = {name: least_squares(case, rows) for name, case in CASES.items()}
        problems |= {"Poisson regression": poisson(rows), "two Gaussians": mixture(rows)}
        lines, ratios = [["model", "value", "numpy", "with gradient", "numpy", "in @njit"]], []
        for name, parts in problems.items():
            times = measure(rows, *parts)
            ratios.append([times[f"numpy {kind}"] / times[kind] for kind in ("value", "both")])
            value, both, jitted = (duration(times[kind]) for kind in ("value", "both", "jitted"))
            alone, together = (f"{ratio:.1f}x" for ratio in ratios[-1])
            lines.append([name, value, alone, both, together, jitted])
        alone, together = (f"{geometric_mean(some):.1f}x" for some in zip(*ratios, strict=True))
        show(f"{rows:,} rows", [*lines, ["geometric mean", "", alone, "", together, ""]])


if __name__ == "__main__":
    main([int(float(size)) for size in sys.argv[1:]] or [100, 100_000])
