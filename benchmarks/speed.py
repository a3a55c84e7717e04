"""The whole public call, standard errors included, beside scipy, lmfit and optimistix.

Usage: python -m benchmarks.speed [--scipy-only] [rows ...]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import curve_fit

import symfit_core as sf
from benchmarks.common import duration, geometric_mean, race, show, show_machine


class Case(NamedTuple):
    formula: str
    truth: dict
    span: tuple
    # Both take the array library first, so that numpy and JAX run the same function.
    function: Callable
    slopes: Callable


def _peak_slopes(x, a, m, w, c):
    z = (x - m) / w
    e = np.exp(-0.5 * z * z)
    t = (a / w) * e * z
    return [e, t, t * z, np.ones_like(x)]


def _decay_slopes(x, a, k, c):
    e = np.exp(-k * x)
    return [e, -a * x * e, np.ones_like(x)]


def _two_decay_slopes(x, a, k, b, g):
    e, f = np.exp(-k * x), np.exp(-g * x)
    return [e, -a * x * e, f, -b * x * f]


def _power_slopes(x, a, b):
    p = x**b
    return [p, a * p * np.log(x)]


def _wave_slopes(x, a, w, p, c):
    angle = w * x + p
    t = a * np.cos(angle)
    return [np.sin(angle), t * x, t, np.ones_like(x)]


def _rational_slopes(x, a, b, c, d):
    inverse = 1 / (1 + x * (c + d * x))
    t = -(a + b * x) * inverse * inverse * x
    return [inverse, x * inverse, t, t * x]


def _hill_slopes(x, top, half, n):
    u = (x / half) ** n
    share = u / (1 + u)
    t = top * share * (1 - share)
    return [share, t * (-n / half), t * np.log(x / half)]


CASES = {
    "Gaussian peak": Case(
        "y ~ a*exp(-(x - m)**2/(2*w**2)) + c",
        {"a": 5, "m": 4.6, "w": 1.2, "c": 1},
        (0, 10),
        lambda xp, x, a, m, w, c: a * xp.exp(-((x - m) ** 2) / (2 * w**2)) + c,
        _peak_slopes,
    ),
    "decay": Case(
        "y ~ a*exp(-k*x) + c",
        {"a": 5, "k": 0.5, "c": 1},
        (0, 10),
        lambda xp, x, a, k, c: a * xp.exp(-k * x) + c,
        _decay_slopes,
    ),
    "two decays": Case(
        "y ~ a*exp(-k*x) + b*exp(-g*x)",
        {"a": 6, "k": 2, "b": 3, "g": 0.2},
        (0, 10),
        lambda xp, x, a, k, b, g: a * xp.exp(-k * x) + b * xp.exp(-g * x),
        _two_decay_slopes,
    ),
    "power law": Case(
        "y ~ a*x**b", {"a": 2, "b": 0.6}, (0.1, 10), lambda xp, x, a, b: a * x**b, _power_slopes
    ),
    "sinusoid": Case(
        "y ~ a*sin(w*x + p) + c",
        {"a": 2, "w": 1.1, "p": 0.7, "c": 1},
        (0, 10),
        lambda xp, x, a, w, p, c: a * xp.sin(w * x + p) + c,
        _wave_slopes,
    ),
    "rational": Case(
        "y ~ (a + b*x)/(1 + c*x + d*x**2)",
        {"a": 1, "b": 6, "c": 0.5, "d": 0.3},
        (0, 10),
        lambda xp, x, a, b, c, d: (a + b * x) / (1 + c * x + d * x**2),
        _rational_slopes,
    ),
    "Hill": Case(
        "y ~ top*x**n/(half**n + x**n)",
        {"top": 5, "half": 3, "n": 2.2},
        (0.1, 10),
        lambda xp, x, top, half, n: top * x**n / (half**n + x**n),
        _hill_slopes,
    ),
}


def problem(case, rows):
    """Noisy data, and a start 10% from the truth."""
    generator = np.random.default_rng(rows)
    x = np.linspace(*case.span, rows)
    y = case.function(np, x, *case.truth.values()) + generator.normal(0, 0.1, rows)
    return x, y, {name: v * (1.1, 0.9)[i % 2] for i, (name, v) in enumerate(case.truth.items())}


def with_scipy(case, x, y, start, **options):
    def call():
        function = lambda x, *p: case.function(np, x, *p)
        estimates, covariance = curve_fit(function, x, y, list(start.values()), **options)
        return estimates, np.sqrt(np.diag(covariance))

    return call


def with_lmfit(case, x, y, start):
    import lmfit

    parameters = lmfit.create_params(**start)

    def call():
        residual = lambda p: case.function(np, x, **p.valuesdict()) - y
        found = lmfit.minimize(residual, parameters).params.values()
        return [p.value for p in found], [p.stderr for p in found]

    return call


def with_optimistix(case, x, y, start):
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_enable_x64", True)

    def residual(p, data):
        return case.function(jnp, data[0], *p) - data[1]

    @jax.jit
    def solve(p, data):
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        p = optimistix.least_squares(residual, solver, p, data, throw=False).value
        r, jacobian = residual(p, data), jax.jacfwd(residual)(p, data)
        variances = jnp.diag(jnp.linalg.inv(jacobian.T @ jacobian))
        return p, jnp.sqrt(variances * (r @ r) / (len(r) - len(p)))

    inputs = jnp.array(list(start.values())), (jnp.array(x), jnp.array(y))
    return lambda: jax.block_until_ready(solve(*inputs))


def contenders(case, rows, all_peers):
    x, y, start = problem(case, rows)
    model, data = sf.Model(case.formula, list(start)), {"x": x, "y": y}

    def ours():
        fit = model.fit(data, start=start)
        return fit.params, fit.stderr

    # MINPACK takes the Jacobian by columns without a copy, which is curve_fit's fastest set-up.
    jacobian = {"jac": lambda x, *p: np.array(case.slopes(x, *p)), "col_deriv": True}
    calls = {
        "symfit_core": ours,
        "curve_fit": with_scipy(case, x, y, start),
        "with Jacobian": with_scipy(case, x, y, start, **jacobian),
    }
    if all_peers:
        calls |= {"lmfit": with_lmfit(case, x, y, start)}
        calls |= {"optimistix": with_optimistix(case, x, y, start)}
    estimates, errors = (list(values.values()) for values in ours())
    for name, call in list(calls.items())[1:]:
        found, found_errors = call()
        assert np.all(abs(np.subtract(found, estimates)) < 0.01 * np.array(errors)), name
        assert np.allclose(found_errors, errors, rtol=1e-3), name
    return calls


def main(arguments):
    show_machine()
    for rows in [int(a) for a in arguments if a.isdigit()] or [100, 10_000, 1_000_000]:
        lines, ratios, against_best = [], [], []
        for name, case in CASES.items():
            times = race(contenders(case, rows, "--scipy-only" not in arguments))
            ours, *peers = times.values()
            ratios.append(min(peers[:2]) / ours)
            against_best.append(min(peers) / ours)
            lines.append([name, *map(duration, times.values())])
            lines[-1] += [f"{ratios[-1]:.1f}", f"{against_best[-1]:.1f}"]
        means = [f"{geometric_mean(values):.1f}" for values in (ratios, against_best)]
        lines.append(["geometric mean", *[""] * len(times), *means])
        show(f"{rows:,} rows", [["", *times, "x curve_fit", "x fastest"], *lines])


if __name__ == "__main__":
    main(sys.argv[1:])
