"""What is asked of a model or a fit. Each call has a new fit, so that nothing is remembered."""

import io
from pathlib import Path

import lmfit
import matplotlib
import numpy as np
import statsmodels.api as sm
import sympy as sp
import uncertainties
from scipy.optimize import brentq, curve_fit
from uncertainties import umath

import symfit_core as sf
from benchmarks.corners.fits import GROWTH, NAMES, START, growth, sample, table
from benchmarks.corners.registry import FOLDER, feature

matplotlib.use("agg")
MODEL = sf.Model(GROWTH, NAMES)


def asked(n, ours, by_lmfit=None, by_scipy=None):
    data, peers = sample(n), {}
    if by_lmfit:
        model = lmfit.Model(growth)
        peers["lmfit"] = lambda: by_lmfit(model.fit(data["y"], x=data["x"], **START), data)
    if by_scipy:
        start = list(START.values())
        peers["scipy"] = lambda: by_scipy(*curve_fit(growth, data["x"], data["y"], start), data)
    return {"": lambda: ours(MODEL.fit(data, start=START), data)}, peers


@feature("fit and band")
def _(n):
    return asked(
        n,
        lambda fit, d: (band := fit.predict(d, "confidence")).upper - band.value,
        lambda fit, d: fit.eval_uncertainty(x=d["x"], sigma=0.95),
    )


@feature("fit and profiles")
def _(n):
    return asked(
        n,
        lambda fit, _: fit.confint()["k"][1],
        lambda fit, _: fit.conf_interval(sigmas=[0.95])["k"][2][1],
    )


@feature("fit and bootstrap", (50, 1_000, 10_000), 0.2)
def _(n):
    def loop(p, _, d):
        fitted, random = growth(d["x"], *p), np.random.default_rng(0)
        draws = (fitted + random.choice(d["y"] - fitted, n) for _ in range(500))
        return np.std([curve_fit(growth, d["x"], y, p)[0][2] for y in draws])

    return asked(n, lambda fit, _: fit.bootstrap(500).stderr["k"], by_scipy=loop)


@feature("fit and derive")
def _(n):
    def delta(p, cov, _):
        _, b, k = uncertainties.correlated_values(p, cov)
        return (umath.log(b) / k).std_dev

    return asked(n, lambda fit, _: fit.derive("log(b)/k").stderr, by_scipy=delta)


@feature("fit and invert")
def _(n):
    def delta(p, cov, _):
        root = lambda *q: brentq(lambda x: growth(x, *q) - 5, 0, 10)
        return uncertainties.wrap(root)(*uncertainties.correlated_values(p, cov)).std_dev

    return asked(n, lambda fit, _: fit.invert(5).stderr, by_scipy=delta)


@feature("fit and summary", tolerance=None)
def _(n):
    return asked(n, lambda fit, _: str(fit), lambda fit, _: fit.fit_report())


@feature("fit and picture", tolerance=None)
def _(n):
    def drawn(figure):
        figure.savefig(io.BytesIO(), format="raw", dpi=80)
        matplotlib.pyplot.close(figure)

    return asked(n, lambda fit, _: drawn(fit.plot()), lambda fit, _: drawn(fit.plot()))


@feature("fit, save and load")
def _(n):
    path = Path(FOLDER.name, "fit.json")

    def by_lmfit(fit, _):
        lmfit.model.save_modelresult(fit, path)
        return lmfit.model.load_modelresult(path, {"growth": growth}).params["k"].value

    return asked(n, lambda fit, _: fit.save(path, data=True) or sf.load(path).params["k"], by_lmfit)


@feature("fits and compare")
def _(n):
    frame = table(n)
    formulas, designs = ["y ~ c + a*x0", "y ~ c + a*x0 + b*x1"], [["x0"], ["x0", "x1"]]

    def peer():
        small, large = (sm.OLS(frame.y, sm.add_constant(frame[names])).fit() for names in designs)
        return large.compare_f_test(small)[0]

    return {"": lambda: sf.compare([sf.fit(one, frame) for one in formulas]).statistic}, {
        "statsmodels": peer
    }


@feature("fit and influence")
def _(n):
    frame = table(n)
    ours = lambda: sf.fit("y ~ c + a*x0 + b*x1", frame).cooks_distance
    fit = lambda: sm.OLS(frame.y, sm.add_constant(frame[["x0", "x1"]])).fit()
    return {"": ours}, {"statsmodels": lambda: fit().get_influence().cooks_distance[0]}


@feature("evaluate")
def _(n):
    data, symbols = sample(n), sp.symbols("x a b k")
    mean = sp.sympify(GROWTH.partition("~")[2])
    slopes = sp.lambdify(symbols, [mean, *(mean.diff(one) for one in symbols[1:])], cse=True)
    peers = {"lambdify": lambda: np.column_stack(slopes(data["x"], **START)[1:])}
    return {"": lambda: MODEL.evaluate(data, START, 1).jacobian}, peers


@feature("simulate")
def _(n):
    data = sample(n)
    peers = {"numpy": lambda: np.random.default_rng(0).normal(growth(data["x"], **START), 0.2)}
    return {"": lambda: MODEL.simulate(data, START, seed=0, sigma=0.2)}, peers


@feature("propagate", (3, 30, 300))
def _(n):
    values, cov = {f"v{i}": 1 + i / n for i in range(n)}, 1e-4 * (np.eye(n) + 0.3)
    formula = f"sqrt({' + '.join(f'{name}^2' for name in values)})"

    def peer():
        return umath.sqrt(
            sum(v**2 for v in uncertainties.correlated_values(list(values.values()), cov))
        ).std_dev

    return {"": lambda: sf.propagate(formula, values, cov).stderr}, {"uncertainties": peer}
