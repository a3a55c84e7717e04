"""The estimators."""

import dask.array as da
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from iminuit import Minuit, cost
from scipy import special, stats
from scipy.integrate import odeint
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import curve_fit, differential_evolution, least_squares, minimize
from sklearn import linear_model
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg

import symfit_core as sf
from benchmarks.corners.registry import feature, scipy_options, ways_in

GROWTH, NAMES = "y ~ a*exp(-b*exp(-k*x))", "a b k"
START = dict(a=11, b=3.4, k=0.55)


def growth(x, a, b, k):
    return a * np.exp(-b * np.exp(-k * x))


def edge(x, a, m, w, c):
    return a * special.erf((x - m) / w) + c


def sample(count, function=growth, truth=(10, 4, 0.6), curves=()):
    random = np.random.default_rng(count)
    x = np.linspace(0, 10, count)
    y = function(x, *truth) + random.normal(0, 0.2, (*curves, count))
    return {"x": x, "y": y, "s": 0.15 + x / 100}


def squares(formula, names, function, data, **options):
    same = scipy_options(names.split(), data, options)
    peers = {"scipy": lambda: curve_fit(function, data["x"], data["y"], **same)[0]}
    return ways_in(formula, names, data, function, **options), peers


def minuit(objective, limits=None, **start):
    solver = Minuit(objective, **start)
    solver.errordef, solver.strategy = getattr(objective, "errordef", 0.5), 0
    for name, pair in (limits or {}).items():
        solver.limits[name] = pair
    return list(solver.migrad().hesse().values)


@feature("least squares")
def _(n):
    return squares(GROWTH, NAMES, growth, sample(n), start=START)


@feature("sigma and bounds")
def _(n):
    bounds = dict.fromkeys(START, (0, 20))
    return squares(GROWTH, NAMES, growth, sample(n), start=START, sigma="s", bounds=bounds)


@feature("special function")
def _(n):
    start, data = dict(a=2.5, m=4.4, w=1.2, c=1), sample(n, edge, (3, 4, 1.5, 1))
    return squares("y ~ a*erf((x - m)/w) + c", "a m w c", edge, data, start=start)


@feature("full covariance", (30, 150, 1_500))
def _(n):
    sigma = 0.04 * 0.4 ** abs(np.subtract.outer(np.arange(n), np.arange(n)))
    return squares(GROWTH, NAMES, growth, sample(n), start=START, sigma=sigma)


@feature("no start")
def _(n):
    data = sample(n)
    x, y = (data[name][:: max(n // 200, 1), None] for name in "xy")

    def peer():
        options = dict(vectorized=True, updating="deferred", polish=False, tol=0.3, rng=0)
        found = differential_evolution(
            lambda p: ((growth(x, *p) - y) ** 2).sum(0), [(0, 20)] * 3, **options
        )
        return curve_fit(growth, data["x"], data["y"], found.x)[0]

    return ways_in(GROWTH, NAMES, data, growth), {"scipy, given ranges": peer}


@feature("robust loss", tolerance=0.05)
def _(n):
    data = sample(n)
    data["y"][::17] += 3

    def peer():
        residuals = lambda p: growth(data["x"], *p) - data["y"]
        return least_squares(residuals, list(START.values()), loss="huber", f_scale=0.27).x

    return ways_in(GROWTH, NAMES, data, start=START, loss="huber"), {"scipy, given the scale": peer}


@feature("AR(1) errors", tolerance=0.05)
def _(n):
    data = sample(n, lambda x, a, b: a + b * x, (3, 2))
    matrix = sm.add_constant(data["x"])
    peers = {"statsmodels": lambda: sm.GLSAR(data["y"], matrix, 1).iterative_fit(20, 1e-8).params}
    return ways_in("y ~ a + b*x", "a b", data, correlation=sf.AR1()), peers


@feature("levels")
def _(n):
    data = sample(n) | {"g": np.arange(n) % 5}
    function = lambda x, b, k, *a: growth(x, np.array(a)[data["g"]], b, k)
    peers = {
        "scipy": lambda: curve_fit(function, data["x"], data["y"], [3.4, 0.55, *[11] * 5])[0][:2]
    }
    return ways_in(GROWTH.replace("a*", "a[g]*"), NAMES, data, start=START), peers


@feature("several responses")
def _(n):
    data = sample(n) | {"z": sample(n, lambda x, c, k: c * np.exp(-k * x), (5, 0.6))["y"]}
    both = lambda x, a, b, k, c: np.append(growth(x, a, b, k), c * np.exp(-k * x))
    y, statements = np.append(data["y"], data["z"]), (GROWTH, "z ~ c*exp(-k*x)")
    ways = ways_in(statements, "a b k c", data, start=START | {"c": 4}, sigma=0.2)
    return ways, {"scipy": lambda: curve_fit(both, data["x"], y, [*START.values(), 4])[0]}


def table(n, columns=4):
    random = np.random.default_rng(n)
    frame = pd.DataFrame(
        random.normal(size=(n, columns)), columns=[f"x{i}" for i in range(columns)]
    )
    frame["y"] = 2 + frame.x0 - 0.5 * frame.x1 + random.normal(size=n)
    return frame


@feature("lm")
def _(n):
    frame = table(n).assign(g=np.array(list("abcd"))[np.arange(n) % 4])
    formula = "y ~ x0*g + np.log(x1**2) + x2"
    ways = {"": lambda: sorted(sf.lm(formula, frame).stderr.values())}
    return ways, {"statsmodels": lambda: sorted(smf.ols(formula, frame).fit().bse)}


@feature("negative binomial", (200, 5_000, 50_000))
def _(n):
    x = np.linspace(0, 3, n)
    y = np.random.default_rng(n).negative_binomial(3, 3 / (3 + np.exp(1 + 0.5 * x)))
    ways = ways_in("y ~ NegativeBinomial(r, r/(r + exp(a + b*x)))", "a b r", {"x": x, "y": y})

    def peer():
        found = sm.NegativeBinomial(y, sm.add_constant(x)).fit(disp=0, method="newton").params
        return [*found[:2], 1 / found[2]]

    return ways, {"statsmodels": peer}


@feature("censoring")
def _(n):
    t = 3 * np.random.default_rng(n).weibull(1.6, n)
    data = {"t": np.minimum(t, 4), "seen": t < 4}
    logs, seen = np.log(data["t"]), data["seen"]

    def minus_log_l(w, k):
        z = k * (logs - np.log(w))
        return np.exp(z).sum() - z @ seen - seen.sum() * np.log(k)

    peers = {
        "iminuit": lambda: minuit(minus_log_l, dict.fromkeys("wk", (1e-3, None)), w=2.5, k=1.3)
    }
    return ways_in("t ~ Weibull(w, k)", "w k", data, event="seen"), peers


@feature("truncation", (100, 5_000, 50_000), 0.01)
def _(n):
    y = stats.truncnorm(-1, np.inf, 2, 1).rvs(n, random_state=n)

    def minus_log_l(m, s):
        return ((y - m) ** 2).sum() / (2 * s * s) + n * (np.log(s) + special.log_ndtr((m - 1) / s))

    peers = {"iminuit": lambda: minuit(minus_log_l, {"s": (1e-3, None)}, m=y.mean(), s=y.std())}
    return ways_in("y ~ Normal(m, s)", "m s", {"y": y}, truncation=(1, None)), peers


@feature("histogram", (20, 200, 2_000))
def _(n):
    counts, edges = np.histogram(np.random.default_rng(n).logistic(3, 1, 50 * n), n, (-5, 11))

    def below(x, m, s):
        share = special.expit((x - m) / s)
        return share / (share[-1] - share[0])

    peers = {"iminuit": lambda: minuit(cost.BinnedNLL(counts, edges, below), m=2.5, s=1.3)}
    return ways_in("v ~ Logistic(m, s)", "m s", {"n": counts}, bins=edges, counts="n"), peers


@feature("own density", (200, 5_000, 50_000))
def _(n):
    y, (nodes, weights) = (
        np.random.default_rng(n).beta(2, 3, n),
        np.polynomial.legendre.leggauss(40),
    )
    shape = lambda y, a, b: y * np.exp(-a * y - b * y * y)

    def minus_log_l(a, b):
        return n * np.log(weights @ shape((nodes + 1) / 2, a, b)) - np.log(shape(y, a, b)).sum()

    ways = ways_in(
        sf.Density("y", "y*exp(-a*y - b*y^2)", (0, 1)), "a b", {"y": y}, start=dict(a=1, b=3)
    )
    return ways, {
        "iminuit": lambda: (lambda m: list(m.migrad().hesse().values))(
            _tight(minus_log_l, a=1, b=3)
        )
    }


def _tight(objective, **start):
    solver = Minuit(objective, **start)
    solver.errordef, solver.tol = 0.5, 1e-3
    return solver


@feature("Gaussian mixture", (200, 5_000, 50_000), 0.01)
def _(n):
    random = np.random.default_rng(n)
    y = random.normal(random.choice([2, 6, 11], n), 1.2)
    model, peer = (
        sf.Model(sf.Mixture("y ~ Normal(m, s)", k=3), "m s"),
        GaussianMixture(3, tol=1e-6, random_state=0),
    )
    ways = {"": lambda: [one["m"] for one in model.fit({"y": y}).components]}
    return ways, {"scikit-learn, one start": lambda: np.sort(peer.fit(y[:, None]).means_.ravel())}


@feature("Gamma mixture", (200, 5_000, 50_000), 1e-4)
def _(n):
    random = np.random.default_rng(n)
    y = random.gamma(random.choice([2, 12], n), 1)
    model, logs = sf.Model(sf.Mixture("y ~ Gamma(k, w)", k=2), "k w"), np.log(y)

    def minus_log_l(p):
        (k, w), share = np.exp(p[:4]).reshape(2, 2, 1), special.log_expit([[p[4]], [-p[4]]])
        return -np.logaddexp(
            *(share + (k - 1) * logs - y / w - k * np.log(w) - special.gammaln(k))
        ).mean()

    peers = {"scipy, one start": lambda: -n * minimize(minus_log_l, [1, 2, 0, 0, 0]).fun}
    return {"": lambda: model.fit({"y": y}).loglik}, peers


@feature("ODE", (20, 500, 5_000))
def _(n):
    def solved(t, top, half, first):
        return odeint(lambda s, _: -top * s / (half + s), first, t, rtol=1e-9)[:, 0]

    data, start = sample(n, solved, (2, 3, 12)), dict(top=2.3, half=3.5, first=11)
    ways = ways_in(
        sf.ODE({"S": "-top*S/(half + S)"}, {"S": "first"}, "x", "y ~ S"),
        "top half first",
        data,
        start=start,
    )
    return ways, {"scipy": lambda: curve_fit(solved, data["x"], data["y"], list(start.values()))[0]}


def many(count, **options):
    data, model = sample(24, curves=[count]), sf.Model(GROWTH, NAMES)
    robust = dict(loss="huber", f_scale=0.27, method="trf") if "loss" in options else {}
    long = pd.DataFrame(
        {"x": np.tile(data["x"], count), "y": data["y"].ravel(), "g": np.arange(24 * count) // 24}
    )
    ways = {
        "arrays": lambda: model.fit_many(data, **options).params["a"],
        "pandas": lambda: model.fit_many(long, by="g", **options).params["a"],
    }
    start = list(START.values())
    return ways, {
        "scipy loop": lambda: [
            curve_fit(growth, data["x"], y, start, **robust)[0][0] for y in data["y"]
        ]
    }


feature("fit_many", (10, 300, 3_000))(lambda n: many(n, start=START))
feature("fit_many, no start", (10, 300, 3_000))(many)
feature("fit_many, robust", (10, 100, 1_000), 0.03)(lambda n: many(n, start=START, loss="huber"))


@feature("Dask", (10_000, 300_000, 3_000_000))
def _(n):
    data, model = (
        {name: da.from_array(v, n // 4) for name, v in sample(n).items()},
        sf.Model(GROWTH, NAMES),
    )
    ways = {"": lambda: list(model.fit(data, start=START).params.values())}
    peer = lambda: curve_fit(
        growth, data["x"].compute(), data["y"].compute(), list(START.values())
    )[0]
    return ways, {"scipy, collected": peer}


def penalised(frame, penalty, peer):
    features = frame.drop(columns="y")
    ways = {"": lambda: sf.lm("y ~ .", frame, penalty=penalty).params["x0"]}
    return ways, {"scikit-learn": lambda: peer.fit(features, frame.y).coef_[0]}


feature("lasso")(
    lambda n: penalised(table(n, 12), sf.Lasso(0.05, standardize=False), linear_model.Lasso(0.05))
)
feature("ridge")(
    lambda n: penalised(
        table(n, 12), sf.Ridge(0.05, standardize=False), linear_model.Ridge(0.05 * n)
    )
)
feature("lasso by CV", tolerance=0.2)(
    lambda n: penalised(table(n, 12), sf.Lasso(), linear_model.LassoCV(cv=10))
)
feature("ridge by CV", tolerance=0.2)(
    lambda n: penalised(
        table(n, 12), sf.Ridge(), linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 100))
    )
)
feature("wide ridge by CV", (30, 200, 2_000), None)(
    lambda p: penalised(
        table(100, p), sf.Ridge(), linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 100))
    )
)


@feature("logistic lasso by CV", (100, 2_000, 20_000), None)
def _(n):
    frame = table(n).assign(y=lambda f: 1 * (f.y > 2))
    formula = "y ~ Bernoulli(expit(c + b0*x0 + b1*x1 + b2*x2 + b3*x3))"
    peer = linear_model.LogisticRegressionCV(Cs=100, cv=10, l1_ratios=[1], solver="liblinear")
    peers = {"scikit-learn": lambda: peer.fit(frame.drop(columns="y"), frame.y)}
    return {"": lambda: sf.fit(formula, frame, penalty=sf.Lasso())}, peers


def smoother(n, peers, formula="y ~ x", **options):
    data = sample(n) | {"z": np.random.default_rng(0).random(n)}
    ways = {"": lambda: sf.smooth(formula, data, **options).fitted}
    return ways, {name: lambda peer=peer: peer(data) for name, peer in peers.items()}


@feature("LOESS", (50, 1_000, 10_000))
def _(n):
    peers = {
        "statsmodels": lambda d: sm.nonparametric.lowess(
            d["y"], d["x"], 0.3, 0, return_sorted=False
        )
    }
    return smoother(n, peers, method="loess", span=0.3, degree=1)


@feature("spline", (50, 1_000, 10_000), None)
def _(n):
    return smoother(
        n, {"scipy": lambda d: make_smoothing_spline(d["x"], d["y"])(d["x"])}, method="spline"
    )


@feature("kernel, two predictors", (50, 300, 3_000), None)
def _(n):
    peers = {
        "statsmodels": lambda d: KernelReg(d["y"], [d["x"], d["z"]], "cc", bw=[0.9, 0.09]).fit()[0]
    }
    return smoother(n, peers, "y ~ x + z", method="kernel", bandwidth=0.3)


@feature("neighbours, two predictors", (50, 2_000, 20_000), None)
def _(n):
    def peer(d):
        points = np.column_stack([d[name] / d[name].std() for name in "xz"])
        return KNeighborsRegressor(10).fit(points, d["y"]).predict(points)

    return smoother(n, {"scikit-learn": peer}, "y ~ x + z", method="knn", k=10)


@feature("cross_validate", tolerance=0.3)
def _(n):
    frame, folds = table(n), KFold(10, shuffle=True, random_state=0)
    ways = {"": lambda: sf.cross_validate("y ~ c + a*x0 + b*x1", frame)["mse"][0]}
    arguments = linear_model.LinearRegression(), frame[["x0", "x1"]].to_numpy(), frame.y.to_numpy()
    return ways, {
        "scikit-learn": lambda: (
            -cross_val_score(*arguments, cv=folds, scoring="neg_mean_squared_error").mean()
        )
    }
