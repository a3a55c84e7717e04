"""`Model.objective`: its value and derivatives against costs that are written out in mpmath."""

import pickle
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import symfit_core as sf

RANDOM = np.random.default_rng(3)
N = 18
X = np.linspace(0, 4, N)
Y = 3 * np.exp(-0.9 * X) + 1 + 0.1 * RANDOM.normal(size=N)
S = RANDOM.uniform(0.05, 0.2, N)
TIMES = RANDOM.integers(0, 4, N).astype(float)
G = np.array(["v", "u", "w"])[np.arange(N) % 3]
K = RANDOM.poisson(3 * X).astype(float)
EVENT = RANDOM.random(N) < 0.7
Z = np.append(RANDOM.normal(0, 1, 10), RANDOM.normal(6, 1, 8))
RISE = 6 * (np.exp(-0.5 * X) - np.exp(-2 * X)) + S
DATA = dict(x=X, y=Y, s=S, times=TIMES, g=G, n=K, event=EVENT, z=Z)
COVARIANCE = np.outer(S, S) * 0.6 ** abs(np.subtract.outer(range(N), range(N)))
WHITENING = scipy.linalg.inv(scipy.linalg.cholesky(COVARIANCE, lower=True))
EDGES, HEIGHTS = np.array([-2.0, -0.5, 0, 1, 3]), np.array([7.0, 0, 11, 4])
DECAY = "y ~ a*exp(-k*x) + c"
AT = dict(a=2.8, k=0.8, c=1.1)


def decay(p, i):
    return Y[i] - (p.get(f"a[{G[i]}]") or p["a"]) * mp.exp(-p["k"] * X[i]) - p["c"]


def over_rows(function):
    return lambda p: [function(p, i) for i in range(N)]


def deviance(density):
    return lambda p: -2 * mp.fsum(mp.log(density(p, i)) for i in range(N))


def huber_root(r):
    return r if abs(r) <= 1.345 else mp.sign(r) * mp.sqrt(1.345 * (2 * abs(r) - 1.345))


def whitened(p):
    plain = over_rows(decay)(p)
    return [mp.fdot(row, plain) for row in WHITENING.tolist()]


def poisson(n, mean):
    return mean**n * mp.exp(-mean) / mp.factorial(n)


def bin_share(p, low, high):
    return mp.ncdf(high, p["m"], p["w"]) - mp.ncdf(low, p["m"], p["w"])


def censored_weibull(p, i):
    hazard = (Y[i] / p["b"]) ** p["k"]
    return mp.exp(-hazard) * (p["k"] * hazard / Y[i] if EVENT[i] else 1)


def censored_gamma(p, i):
    if EVENT[i]:
        return Y[i] ** 2 * mp.exp(-Y[i] / p["b"]) / (2 * p["b"] ** 3)
    return mp.gammainc(3, Y[i] / p["b"], regularized=True)


def laplace_within(p, i):
    area = p["w"] * (2 - mp.exp(-p["m"] / p["w"]) - mp.exp((p["m"] - 5) / p["w"]))
    return mp.exp(-abs(Y[i] - p["m"]) / p["w"]) / area


def stepped(p, i):
    area = p["w"] * (1 + 2 * mp.exp(-p["m"] / p["w"]))
    return mp.exp(-Y[i] / p["w"]) * (3 if Y[i] > p["m"] else 1) / area


def binormal(p, j, i):
    u, v = Z[i] - p[f"m[z][{j}]"], Y[i] - p[f"m[y][{j}]"]
    a, b, c = (p[f"V[{pair}][{j}]"] for pair in ("z,z", "z,y", "y,y"))
    determinant = a * c - b * b
    form = (c * u * u - 2 * b * u * v + a * v * v) / determinant
    return mp.exp(-form / 2) / (2 * mp.pi * mp.sqrt(determinant))


def mixed(component, k=2):
    """The deviance of a mixture whose last weight is what the others leave."""

    def density(p, i):
        weights = [p[f"weight[{j}]"] for j in range(k - 1)]
        return mp.fdot([*weights, 1 - sum(weights)], [component(p, j, i) for j in range(k)])

    return deviance(density)


def chain(p, i):
    return RISE[i] - p["a"] * p["k"] / (p["r"] - p["k"]) * (
        mp.exp(-p["k"] * X[i]) - mp.exp(-p["r"] * X[i])
    )


class Case(NamedTuple):
    statement: object
    params: str
    # The free parameters in their order, at values that are not the optimum.
    at: dict
    # The cost, or for least squares the list of residuals.
    truth: object
    options: dict = {}  # noqa: RUF012
    data: object = DATA
    # Relative to the largest entry.
    tolerance: float = 1e-11


LEVELS = {"a[u]": 2.7, "a[v]": 3.1, "a[w]": 2.9, "k": 0.8, "c": 1.1}
BY_LEVEL = "y ~ a[g]*exp(-k*x) + c"
WAVES = {f"{name}{j}": 0.3 + 0.2 * j for j in range(7) for name in "af"}
CASES = {
    "plain": Case(DECAY, "a k c", AT, over_rows(decay)),
    "one sigma": Case(DECAY, "a k c", AT, over_rows(lambda p, i: decay(p, i) * 4), {"sigma": 0.25}),
    "sigma": Case(DECAY, "a k c", AT, over_rows(lambda p, i: decay(p, i) / S[i]), {"sigma": "s"}),
    "weights and counts": Case(
        DECAY,
        "a k c",
        AT,
        over_rows(lambda p, i: decay(p, i) * mp.sqrt(S[i] * TIMES[i])),
        {"weights": S, "counts": "times"},
    ),
    "fixed": Case(
        DECAY,
        "a k c",
        dict(a=2.8, c=1.1),
        over_rows(lambda p, i: decay(p | {"k": 0.7}, i)),
        {"fixed": {"k": 0.7}},
    ),
    "levels": Case(BY_LEVEL, "a k c", LEVELS, over_rows(decay)),
    "a fixed level, and missing rows": Case(
        BY_LEVEL,
        "c a k",
        {"c": 1.1, "a[u]": 2.7, "a[w]": 2.9, "k": 0.8},
        lambda p: [decay(p | {"a[v]": 3}, i) for i in range(N) if i not in (2, 7)],
        {"fixed": {"a[v]": 3}, "missing": "drop"},
        DATA | {"y": np.where(np.isin(range(N), (2, 7)), np.nan, Y)},
    ),
    "one level twice in a row": Case(
        "y ~ a[g]*exp(-a[h]*x)",
        "a",
        {"a[u]": 2.7, "a[v]": 1.1, "a[w]": 0.9},
        over_rows(lambda p, i: Y[i] - p[f"a[{G[i]}]"] * mp.exp(-p[f"a[{G[i // 2]}]"] * X[i])),
        data=DATA | {"h": G[np.arange(N) // 2]},
    ),
    "two statements": Case(
        [BY_LEVEL, "z ~ k*x^c"],
        "a k c",
        LEVELS,
        lambda p: [2 * r for r in over_rows(decay)(p)]
        + [(Z[i] - p["k"] * mp.mpf(X[i]) ** p["c"]) / 4 for i in range(N)],
        {"sigma": {"y": 0.5, "z": 4}},
    ),
    "covariance": Case(DECAY, "a k c", AT, whitened, {"sigma": COVARIANCE}),
    "covariance and levels": Case(
        BY_LEVEL,
        "a k c",
        {name: value for name, value in LEVELS.items() if name != "a[v]"},
        lambda p: whitened(p | {"a[v]": 3}),
        {"sigma": COVARIANCE, "fixed": {"a[v]": 3}},
    ),
    "huber": Case(
        DECAY,
        "a k c",
        AT,
        over_rows(lambda p, i: huber_root(decay(p, i) * 8)),
        {"loss": "huber", "loss_scale": 0.125},
    ),
    "powers of data, with and without a 0": Case(
        "y ~ a*s^k + x^c",
        "a k c",
        AT,
        over_rows(
            lambda p, i: Y[i] - p["a"] * mp.mpf(S[i]) ** p["k"] - mp.mpf(X[i]) ** p["c"]
        ),
    ),
    "kink": Case(
        "y ~ c + a*abs(x - k)",
        "a k c",
        AT,
        over_rows(lambda p, i: Y[i] - p["c"] - p["a"] * abs(X[i] - p["k"])),
    ),
    "wide": Case(
        "y ~ " + " + ".join(f"a{j}*cos(f{j}*x)" for j in range(7)),
        " ".join(WAVES),
        WAVES,
        lambda p: [
            Y[i] - mp.fsum(p[f"a{j}"] * mp.cos(p[f"f{j}"] * X[i]) for j in range(7))
            for i in range(0, N, 9)
        ],
        data={"x": X[::9], "y": Y[::9]},
    ),
    "ode": Case(
        sf.ODE({"u": "-k*u", "v": "k*u - r*v"}, {"u": "a", "v": 0}, time="x", observe="y ~ v"),
        "a k r",
        dict(a=5.0, k=2.0, r=0.4),
        over_rows(chain),
        data={"x": X, "y": RISE},
        tolerance=1e-8,
    ),
    "poisson, with a mean of 0": Case(
        "n ~ Poisson(a*x^k)",
        "a k",
        dict(a=2.8, k=1.2),
        deviance(lambda p, i: poisson(K[i], p["a"] * mp.mpf(X[i]) ** p["k"])),
    ),
    "normal, with levels and counts": Case(
        "y ~ Normal(a[g]*exp(-k*x) + c, w)",
        "a k c w",
        LEVELS | {"w": 0.2},
        deviance(lambda p, i: mp.npdf(decay(p, i), 0, p["w"]) ** TIMES[i]),
        {"counts": TIMES},
    ),
    "censored": Case(
        "y ~ Weibull(b, k)", "b k", dict(b=2, k=1.5), deviance(censored_weibull), {"event": "event"}
    ),
    "censored, by quadrature": Case(
        "y ~ Gamma(3, b)", "b", dict(b=0.7), deviance(censored_gamma), {"event": EVENT}
    ),
    "intervals, truncated": Case(
        "y ~ Normal(m, w)",
        "m w",
        dict(m=1.5, w=0.9),
        deviance(lambda p, i: bin_share(p, Y[i], (Y + S)[i]) / bin_share(p, 0.5, mp.inf)),
        {"upper": Y + S, "truncation": (0.5, None)},
    ),
    "bins": Case(
        "z ~ Normal(m, w)",
        "m w",
        dict(m=0.2, w=1.3),
        lambda p: -2
        * mp.fsum(
            count * mp.log(bin_share(p, low, high) / bin_share(p, EDGES[0], EDGES[-1]))
            for count, low, high in zip(HEIGHTS, EDGES, EDGES[1:], strict=False)
        ),
        {"bins": EDGES, "counts": HEIGHTS},
        {},
    ),
    "laplace": Case(
        "y ~ Laplace(m, w)",
        "m w",
        dict(m=1.5, w=0.9),
        deviance(lambda p, i: mp.exp(-abs(Y[i] - p["m"]) / p["w"]) / (2 * p["w"])),
    ),
    "a density with a kink": Case(
        sf.Density("y", "exp(-abs(y - m)/w)", (0, 5)),
        "m w",
        dict(m=1.5, w=0.9),
        deviance(laplace_within),
    ),
    "a density with a step": Case(
        sf.Density("y", "exp(-y/w)*(1 + 2*(y > m))", (0, None)),
        "m w",
        dict(m=1.5, w=0.9),
        deviance(stepped),
    ),
    "a density that is 0 at one end, while the other moves": Case(
        sf.Density("y", "9 - y", ("m", 9)),
        "m",
        dict(m=0.3),
        deviance(lambda p, i: 2 * (9 - Y[i]) / (9 - p["m"]) ** 2),
        tolerance=1e-9,  # The quadrature's nodes stop 1e-10 short of the ends.
    ),
    "gaussian mixture": Case(
        sf.Mixture("z ~ Normal(m, w)", k=3, shared="w"),
        "m w",
        {"m[0]": -1, "m[1]": 1, "m[2]": 5, "w": 1.4, "weight[0]": 0.2, "weight[1]": 0.3},
        mixed(lambda p, j, i: mp.npdf(Z[i], p[f"m[{j}]"], p["w"]), 3),
    ),
    "zero inflation": Case(
        sf.Mixture(["n ~ 0", "n ~ Poisson(m)"]),
        "m",
        {"m": 5.5, "weight[0]": 0.2},
        mixed(lambda p, j, i: poisson(K[i], p["m"]) if j else int(K[i] == 0)),
    ),
    "a component that is fixed at its edge": Case(
        sf.Mixture("n ~ Poisson(m)", k=2),
        "m",
        {"m[1]": 5.5, "weight[0]": 0.2},
        mixed(lambda p, j, i: poisson(K[i], p["m[1]"]) if j else int(K[i] == 0)),
        {"fixed": {"m[0]": 0}},
    ),
    "censored mixture with levels": Case(
        sf.Mixture("y ~ Weibull(b[g], k)", k=2, shared="k"),
        "b k",
        {f"b[{g}][{j}]": 1 + j + 0.1 * i for i, g in enumerate("uvw") for j in (0, 1)}
        | {"k": 2.5, "weight[0]": 0.4},
        mixed(lambda p, j, i: censored_weibull(p | {"b": p[f"b[{G[i]}][{j}]"]}, i)),
        {"event": "event"},
    ),
    "multivariate mixture": Case(
        sf.Mixture("(z, y) ~ MultivariateNormal(m, V)", k=2),
        "m V",
        {
            f"{name}[{j}]": value + j
            for name, value in {
                "m[z]": 1, "m[y]": 1.5, "V[z,z]": 4, "V[z,y]": -0.5, "V[y,y]": 1
            }.items()
            for j in (0, 1)
        }
        | {"weight[0]": 0.4},
        mixed(binormal),
    ),
}  # fmt: skip


def objective_of(case):
    return sf.Model(case.statement, case.params).objective(case.data, **case.options)


def differences(function, point, step):
    """Central differences along each axis, in mpmath's precision."""
    shifts = step * np.eye(len(point), dtype=int).astype(object)
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in shifts])


@pytest.mark.parametrize("name", CASES)
def test_value_and_derivatives(name):
    case = CASES[name]
    objective = objective_of(case)
    assert objective.names == tuple(case.at)
    theta = np.array(list(case.at.values()), float)

    def truth(point):
        return np.array(case.truth(dict(zip(case.at, point, strict=True))))

    def cost(point):
        found = truth(point)
        return found @ found if found.ndim else found[()]

    def check(found, expected):
        expected = np.array(expected, float)
        assert np.shape(found) == expected.shape
        assert_allclose(found, expected, 0, case.tolerance * abs(expected).max())

    with mp.workdps(50):
        point, step = np.array([mp.mpf(value) for value in theta]), mp.mpf("1e-15")
        slopes = lambda point: differences(cost, point, step)
        check(objective(theta), cost(point))
        check(objective.gradient(theta), slopes(point))
        check(objective.hessian(theta), differences(slopes, point, step))
        gradient = np.empty(len(theta))
        check(objective.jitted(theta, gradient), cost(point))
        check(gradient, slopes(point))
        if truth(point).ndim:
            check(objective.residuals(theta), truth(point))
            check(objective.jacobian(theta), differences(truth, point, step).T)
        else:
            with pytest.raises(sf.ModelError, match="Only least squares has residuals"):
                objective.jacobian(theta)
    assert pickle.loads(pickle.dumps(objective))(theta) == objective(theta)


@pytest.mark.parametrize(
    "name",
    [
        *("a fixed level, and missing rows", "two statements", "covariance and levels"),
        *("weights and counts", "ode", "normal, with levels and counts", "bins", "zero inflation"),
    ],
)
def test_a_fit_is_at_its_minimum(name):
    case = CASES[name]
    fit = sf.Model(case.statement, case.params).fit(case.data, **case.options)
    objective = objective_of(case)
    assert [one for one in fit.params if one in objective.names] == list(objective.names)
    is_likelihood = "~ Normal" in str(case.statement) or name == "zero inflation"
    assert_allclose(objective(fit.params), -2 * fit.loglik if is_likelihood else fit.rss, 1e-9)
    step = np.linalg.solve(objective.hessian(fit.params), objective.gradient(fit.params))
    assert (abs(step) < 1e-4 * np.array([fit.stderr[one] for one in objective.names])).all()


def test_a_mixture_has_the_errors_of_its_fit():
    model = sf.Model(sf.Mixture("z ~ Normal(m, w)", k=2), "m w")
    fit, objective = model.fit(DATA), model.objective(DATA)
    errors = np.sqrt(np.linalg.inv(objective.hessian(fit.params) / 2).diagonal())
    assert_allclose(errors, [fit.stderr[name] for name in objective.names], 1e-5)


def test_weights_cannot_add_up_to_more_than_one():
    model = sf.Model(sf.Mixture("z ~ Normal(m, 1)", k=3), "m")
    objective = model.objective(DATA)
    for weights in [0.6, 0.5], [-0.1, 0.5]:
        assert objective([0, 1, 6, *weights]) == np.inf
    for edge in [0.5, 0.5], [0, 0.5]:
        near = np.clip(edge, 1e-11, 0.5 - 1e-11)
        for method in objective, objective.gradient, objective.hessian:
            assert_allclose(method([2, 3, 4, *edge]), method([2, 3, 4, *near]), 1e-6, 1e-5)
    assert_allclose(objective([0, 90, 90, 0, 0.5]), ((Z - 90) ** 2 + np.log(2 * np.pi)).sum())
    with pytest.raises(sf.ModelError, match=r"gives weight\[2\] the value 0.5"):
        objective({"m": [0, 1, 6], "weight": [0.5, 0.25, 0.5]})

    held = model.objective(DATA, fixed={"weight[2]": 0.5}, bounds={"weight[1]": (0.1, 0.2)})
    assert held.names[3:] == ("weight[0]",)
    assert_allclose([held.bounds.lb[3], held.bounds.ub[3]], [0.3, 0.4])
    assert_allclose(held([0, 1, 6, 0.3]), objective([0, 1, 6, 0.3, 0.2]))
    assert held([0, 1, 6, 0.25]) == np.inf
    given = model.objective(DATA, fixed={"weight": [0.3, 0.2, 0.5]})
    assert_allclose(given([0, 1, 6]), held([0, 1, 6, 0.3]))


@pytest.mark.parametrize(
    "statement, good, bad",
    [
        ("y ~ log(a*x + b)", [1, 1], [[-1, 1], [1, 0]]),
        ("y ~ exp(a*x) + (x > b)", [1, 1], [[900, 1], [1, np.nan], [1, np.inf]]),
        ("y ~ Normal(a, b)", [1, 1], [[1, -1], [1, 0]]),
        ("y ~ LogNormal(a, b)", [1, 1], [[1, -1]]),
        ("y ~ Gamma(a, b)", [1, 1], [[-1, 1], [1, -1], [-1, -1]]),
        ("y ~ Weibull(a, b)", [1, 1], [[-1, 1], [1, -1]]),
        ("y ~ StudentT(a) + b", [1, 1], [[-3, 1]]),
        ("y ~ Exponential(a + b*x)", [1, 1], [[-1, 0]]),
        ("y ~ Pareto(a, b)", [0.5, 1], [[2, 1], [-1, 1], [0.5, -1]]),
        ("y ~ Uniform(a, b)", [0, 5], [[2, 5], [0, 3], [5, 0]]),
        ("s ~ Beta(a, b)", [1, 1], [[-0.5, 1], [-0.5, -0.7]]),
        ("n ~ Poisson(a + b*x)", [1, 1], [[-0.1, 1], [0, 0]]),
        ("n ~ Binomial(30, a + b*x)", [0.1, 0.1], [[-0.01, 0.1], [0.5, 0.2]]),
        ("n ~ NegativeBinomial(a, b)", [1, 0.5], [[-1, 0.5], [1, 1.5], [-1, 1.5], [-30, 1.5]]),
        ("event ~ Bernoulli(a + b*x)", [0.1, 0.1], [[-0.01, 0.1], [0.5, 0.2]]),
        (sf.Density("y", "1 + a*y + b*y^2", (0, 5)), [1, 1], [[-1, 0]]),
        (sf.Mixture(["y ~ Normal(1, a)", "y ~ Exponential(b)"]), [1, 1, 0.5], [[-1, 1, 0.5]]),
        (sf.ODE({"v": "a*v^2"}, {"v": "b"}, time="x", observe="y ~ v"), [-1, 1], [[1, 1]]),
    ],
    ids=str,
)
def test_infinite_where_the_model_is_not_defined(statement, good, bad):
    objective = sf.Model(statement, "a b").objective(DATA)
    assert np.isfinite(objective(good))
    for theta in bad:
        assert objective(theta) == np.inf, theta
        assert np.isnan(objective.gradient(theta)).all()
    assert not objective.hessian(bad[0]).any()


@pytest.mark.parametrize("family", ["Normal(a, b)", "Logistic(a, b)", "Weibull(a, b)"])
def test_a_negative_scale_is_no_better_when_all_rows_are_censored(family):
    objective = sf.Model(f"y ~ {family}", "a b").objective(DATA, upper=Y + np.inf)
    assert np.isfinite(objective([1, 1]))
    assert objective([1, -1]) == np.inf


@pytest.mark.parametrize("sigma", [None, COVARIANCE], ids=["plain", "covariance"])
def test_residuals_where_the_model_is_not_defined(sigma):
    objective = sf.Model("y ~ sqrt(a - x)", "a").objective(DATA, sigma=sigma, bounds={"a": (0, 9)})
    assert_array_equal(objective.residuals([2]) == np.inf, X > 2)
    assert (objective.residuals([10]) == np.inf).all()
    assert objective([2]) == objective([10]) == np.inf
    assert np.isnan([*objective.gradient([2]), *objective.jacobian([10])[:, 0]]).all()


@pytest.mark.parametrize("loss", ["huber", "tukey", "cauchy", "soft_l1"])
def test_a_robust_fit_is_at_the_minimum_for_its_scale(loss):
    model, data = sf.Model(DECAY, "a k c"), DATA | {"y": Y + 3 * (np.arange(N) == 5)}
    fit = model.fit(data, loss=loss)
    objective = model.objective(data, loss=loss, loss_scale=fit.sigma)
    step = np.linalg.solve(objective.hessian(fit.params), objective.gradient(fit.params))
    assert_allclose(step, 0, atol=1e-7)
    residuals, jacobian = objective.residuals(AT), objective.jacobian(AT)
    assert_allclose(residuals @ residuals, objective(AT))
    assert_allclose(2 * residuals @ jacobian, objective.gradient(AT))
    exact = model.objective({"x": X, "y": np.ones(N)}, loss=loss, sigma=1.0)
    assert_allclose(exact.jacobian([0, 1, 1])[:, 2], -1)


def test_a_linear_model_with_factors():
    levels = np.array(list("abcdefghijkl"))[np.arange(60) % 12]
    frame = pd.DataFrame({"x": RANDOM.random(60), "g": levels, "y": RANDOM.random(60)})
    frame["h"] = np.where(np.arange(60) < 25, "p", "q")
    fit = sf.lm("y ~ x*h + g", frame)
    objective = fit.model.objective(frame)
    assert objective.names == tuple(fit.params)
    assert_allclose(objective.residuals(fit.params), fit.residuals, atol=1e-12)
    design = pd.get_dummies(frame["g"], drop_first=True).to_numpy(float)
    columns = [i for i, name in enumerate(objective.names) if name.startswith("g[")]
    assert_array_equal(objective.jacobian(fit.params)[:, columns], -design)
    assert_allclose(2 * fit.sigma**2 * np.linalg.inv(objective.hessian(fit.params)), fit.cov, 1e-8)


def test_units_are_those_of_the_fit():
    units = pytest.importorskip("astropy.units")
    model = sf.Model(DECAY, "a k c")
    objective = model.objective(
        {"x": X * units.s, "y": Y * units.V},
        sigma=S * 1000 * units.mV,
        fixed={"k": 48 / units.min},
    )
    assert_allclose(objective([2.8, 1.1]), model.objective(DATA, sigma=S)(AT))
    with pytest.raises(sf.ModelError, match="theta has units"):
        objective([2800, 1100] * units.mV)


def test_bounds_and_start():
    a, k, c, x, y = sympy.symbols("a k c x y")
    k = sympy.Symbol("k", positive=True)
    model = sf.Model(sympy.Eq(y, a * sympy.exp(-k * x) + c), [a, k, c])
    objective = model.objective(DATA, bounds={a: (1, 3)}, start={k: 2})
    assert_array_equal(objective.start, [np.nan, 2, np.nan])
    assert_array_equal(objective.bounds.lb, [1, 0, -np.inf])
    assert_array_equal(objective.bounds.ub, [3, np.inf, np.inf])
    assert objective({a: 3, k: 0, c: 1}) == pytest.approx(((Y - 4) ** 2).sum())
    assert objective([3.001, 1, 1]) == objective([2, -0.001, 1]) == np.inf
    assert model.objective(DATA, bounds={c: (1, 1)}).names == ("a", "k")
    assert model.objective(DATA, fixed=AT)([]) == pytest.approx(objective(AT))


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"correlation": sf.AR1()}, sf.ModelError, "also estimates phi"),
        ({"penalty": sf.Ridge(1.0)}, sf.ModelError, "takes no penalty"),
        ({"loss": "huber"}, sf.ModelError, "needs a known scale"),
        ({"derivatives": "central"}, sf.ModelError, "derivatives are exact"),
        ({"event": "event"}, sf.ModelError, "needs a distribution"),
        ({"start": {"q": 1}}, sf.ModelError, "not a parameter"),
        ({"sigmas": 1}, TypeError, "no option 'sigmas'"),
        ({"sigma": -S}, sf.DataError, "must be positive"),
    ],
)
def test_options_that_have_no_meaning(options, error, message):
    with pytest.raises(error, match=message):
        sf.Model(DECAY, "a k c").objective(DATA, **options)


@pytest.mark.parametrize(
    "statement, data, message",
    [
        ("y ~ m*x", DATA | {"x": np.where(X > 3, np.nan, X)}, "missing"),
        ("y ~ m*x", {"x": [], "y": []}, "no rows"),
        ("y ~ Poisson(m)", DATA, "allows only"),
        (sf.Mixture("y ~ Poisson(m)", k=2), DATA, "allow only"),
        (sf.Mixture("y ~ Poisson(m)", k=2), {"y": []}, "no rows"),
        (sf.Mixture("n ~ Poisson(m)", k=range(1, 4)), DATA, "one number of components"),
    ],
)
def test_problems_that_have_no_objective(statement, data, message):
    with pytest.raises(ValueError, match=message):
        sf.Model(statement, "m").objective(data)


def test_a_mixture_of_too_many_responses_is_refused():
    data = dict.fromkeys("abcdefghijk", Y)
    mixture = sf.Mixture(f"({', '.join(data)}) ~ MultivariateNormal(m, V)", k=2)
    with pytest.raises(sf.ModelError, match="11 responses, past the limit of 10 for an objective"):
        sf.Model(mixture, "m V").objective(data)


def test_a_matrix_too_large_to_hold_is_refused():
    rows = np.arange(20_000)
    objective = sf.Model("y ~ m[g]", "m").objective({"y": rows, "g": rows})
    assert_array_equal(objective.gradient(np.zeros(len(rows))), -2 * rows)
    for matrix in objective.hessian, objective.jacobian:
        with pytest.raises(sf.ModelError, match="20,000 x 20,000"):
            matrix(rows)


PLAIN = sf.Model(DECAY, "a k c").objective(DATA)


def test_theta_as_people_hold_it():
    theta = np.array([3.0, 1.0, 2.0])
    frozen = theta.copy()
    frozen.flags.writeable = False
    by_name = dict(c=2, a=3, k=1)
    for same in (
        *([3, 1, 2], (3, 1.0, 2), theta.astype(int), theta.astype("f4"), theta.astype(">f8")),
        *(theta.repeat(2)[::2], theta[::-1].copy()[::-1], frozen, pd.Series(theta)),
        *(by_name, pd.Series(by_name)),
    ):
        assert PLAIN(same) == PLAIN(theta)
        assert_array_equal(PLAIN.gradient(same), PLAIN.gradient(*theta))
        assert_array_equal(PLAIN.vector(same), theta)


@pytest.mark.parametrize(
    "theta",
    [
        *(np.ones(2), np.ones(4), np.ones((1, 3)), np.ones((3, 3)), np.ones(0), 1.0, None, "123"),
        *(np.ones(3, complex), ["1", "2", "3"], [1, None, 2], [1, [2, 3], 4], np.ones(3, bool)),
        *(np.ma.masked_equal([1.0, 2, 3], 2), dict(a=1, k=1), AT | {"d": 1}, AT | {"a": "1"}),
    ],
    ids=repr,
)
def test_a_wrong_theta_is_an_error(theta):
    for method in PLAIN, PLAIN.gradient, PLAIN.hessian, PLAIN.residuals, PLAIN.jacobian:
        with pytest.raises(sf.ModelError, match="theta"):
            method(theta)


def test_a_value_for_a_fixed_parameter_is_not_ignored():
    objective = sf.Model(DECAY, "a k c").objective(DATA, fixed={"k": 0.8})
    assert objective(AT) == objective([2.8, 1.1])
    with pytest.raises(sf.ModelError, match="gives k the value 0.9, but it is not free"):
        objective(AT | {"k": 0.9})


def test_results_are_never_overwritten():
    for method in PLAIN.gradient, PLAIN.hessian, PLAIN.residuals, PLAIN.jacobian:
        first = method(AT)
        kept = first.copy()
        method([1, 2, 3])[:] = 0
        assert_array_equal(first, kept)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 700), st.integers(1, 9), st.integers(0, 2**32))
def test_any_number_of_rows_and_levels(rows, levels, seed):
    random = np.random.default_rng(seed)
    x, y, g = random.random(rows), random.random(rows), random.integers(levels, size=rows)
    objective = sf.Model("y ~ b*x + a[g]", "b a").objective(dict(x=x, y=y, g=g))
    design = np.column_stack([x, g[:, None] == np.unique(g)])
    theta = random.normal(size=design.shape[1])
    residuals = y - design @ theta
    assert_allclose(objective(theta), residuals @ residuals, 1e-12)
    assert_allclose(objective.residuals(theta), residuals, atol=1e-14)
    assert_array_equal(objective.jacobian(theta), -design)
    assert_allclose(objective.gradient(theta), -2 * residuals @ design, atol=1e-10)
    assert_allclose(objective.hessian(theta), 2 * design.T @ design, 1e-12)
