"""Differential equations against curve_fit over scipy's integrators, at equal accuracy.

Each peer gets the fastest of its tolerances that gives 6 digits of the estimates. The last column
compiles the rates for odeint with numba. Every call has a new start, so none can reuse a solution.
"""

import itertools
import math
import time
import warnings

import numba
import numpy as np
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import curve_fit

import symfit_core as sf
from benchmarks.common import duration, race, show, show_machine


def oral(y, t, ka, ke, volume):
    return (-ka * y[0], ka * y[0] / volume - ke * y[1])


def prey(y, t, a, b, c, d):
    return (a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1])


def epidemic(y, t, beta, sigma, gamma):
    infected = beta * y[0] * y[2]
    return (-infected, infected - sigma * y[1], sigma * y[1] - gamma * y[2])


def robertson(y, t, k1, k2, k3):
    first, second, third = k1 * y[0], k2 * y[1] ** 2, k3 * y[1] * y[2]
    return (third - first, first - second - third, second)


def enzyme(y, t, on, cat):
    bound = on * y[0] * (0.1 - y[1]) - 500 * y[1]
    return (-bound, bound - cat * y[1])


# The rates twice, the initial values, the observed states, the true values and the times.
CASES = {
    "oral dose": (
        oral,
        {"A": "-ka*A", "C": "ka*A/V - ke*C"},
        [4, 0],
        "C",
        dict(ka=1.5, ke=0.08, V=0.5),
        np.geomspace(0.25, 24, 11),
    ),
    "Lotka-Volterra": (
        prey,
        {"x": "a*x - b*x*z", "z": "d*x*z - c*z"},
        [10, 5],
        "xz",
        dict(a=1.1, b=0.4, c=0.4, d=0.1),
        np.linspace(0.5, 30, 60),
    ),
    "SEIR": (
        epidemic,
        {"S": "-beta*S*I", "E": "beta*S*I - sigma*E", "I": "sigma*E - gamma*I"},
        [1, 0, 1e-4],
        "I",
        dict(beta=0.6, sigma=0.25, gamma=0.15),
        np.arange(1, 161.0),
    ),
    "Robertson (stiff)": (
        robertson,
        {"A": "k3*B*C - k1*A", "B": "k1*A - k2*B^2 - k3*B*C", "C": "k2*B^2"},
        [1, 0, 0],
        "ABC",
        dict(k1=0.04, k2=3e7, k3=1e4),
        np.geomspace(1e-4, 1e4, 30),
    ),
    "enzyme (stiff)": (
        enzyme,
        {"S": "500*B - on*S*(0.1 - B)", "B": "on*S*(0.1 - B) - 500*B - cat*B"},
        [5, 0],
        "S",
        dict(on=400, cat=2),
        np.linspace(1, 60, 30),
    ),
}


def contenders(function, rates, initial, observed, truth, times):
    places = [list(rates).index(name) for name in observed]
    ode = sf.ODE(
        rates, dict(zip(rates, initial, strict=True)), "t", [f"{n} ~ {n}" for n in observed]
    )
    model, random = sf.Model(ode, list(truth)), np.random.default_rng(0)
    states = odeint(function, initial, np.append(0, times), tuple(truth.values()), atol=1e-12)[1:].T
    sizes = abs(states).max(axis=1)
    sigma = 0.02 * sizes[places]
    y = states[places] + sigma[:, None] * random.normal(size=(len(places), len(times)))
    data = {"t": times, **dict(zip(observed, y, strict=True))}
    known = dict(zip(observed, sigma.tolist(), strict=True)) if len(places) > 1 else None
    first = np.array(list(truth.values())) * (1 + 0.05 * (-1) ** np.arange(len(truth)))
    calls = itertools.count()

    def ours():
        start = dict(zip(truth, (first * (1 + 1e-3 * math.sin(next(calls)))).tolist(), strict=True))
        fit = model.fit(data, start=start, sigma=known)
        return list(fit.params.values()), fit.stderr

    def over(solver, tolerance, step):
        def mean(_, *values):
            return solver(values, tolerance, tolerance * sizes / 100)[places].ravel()

        options = dict(sigma=np.repeat(sigma, len(times)), epsfcn=step, ftol=1e-12)
        return lambda: curve_fit(mean, times, y.ravel(), first, **options)

    def by_odeint(rates):
        return lambda values, rtol, atol: (
            odeint(rates, initial, np.append(0, times), values, rtol=rtol, atol=atol, mxstep=10**5)[
                1:
            ].T
        )

    def by_solve_ivp(method):
        return lambda values, rtol, atol: (
            solve_ivp(
                lambda t, y: function(y, t, *values),
                (0, times[-1]),
                initial,
                method,
                times,
                rtol=rtol,
                atol=atol,
            ).y
        )

    began = time.perf_counter()
    exact = np.array(ours()[0])
    compilation = time.perf_counter() - began

    def fastest(*solvers):
        found = []
        for solver, tolerance in itertools.product(solvers, 10.0 ** np.arange(-6, -13.5, -1)):
            if any(solver is other and tolerance < met / 20 for _, other, met, _ in found):
                continue
            for step in (None, 1e-12):
                call, began = over(solver, tolerance, step), time.perf_counter()
                if abs(call()[0] / exact - 1).max() < 1e-6:
                    found.append((time.perf_counter() - began, solver, tolerance, call))
        return min(found, key=lambda entry: entry[0])[-1]

    methods = ["LSODA"] if function in (robertson, enzyme) else ["LSODA", "DOP853"]
    return compilation, {
        "ours": ours,
        "odeint": fastest(by_odeint(function)),
        "solve_ivp": fastest(*map(by_solve_ivp, methods)),
        "odeint + numba": fastest(by_odeint(numba.njit(function))),
    }


def main():
    show_machine()
    warnings.simplefilter("ignore")
    rows = [["model", "first call", "symfit_core", "odeint", "solve_ivp", "odeint + numba"]]
    for name, case in CASES.items():
        compilation, calls = contenders(*case)
        ours, *peers = race(calls).values()
        rows.append(
            [name, duration(compilation), duration(ours), *(f"{p / ours:.0f}x" for p in peers)]
        )
    show("A fit from a start, with errors", rows)


if __name__ == "__main__":
    main()
