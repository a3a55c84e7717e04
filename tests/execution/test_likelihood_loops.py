"""A second fit of a model takes a shortcut, which must change nothing."""

import pickle

import numpy as np
import pytest

import symfit_core as sf

X = np.linspace(0.1, 2, 60)
CASES = [
    ("Poisson(exp(a + b*x))", {"a": 1, "b": 0.5}, [-1e3, 2.5]),
    ("Bernoulli(expit(a + b*x))", {"a": -1, "b": 1}, [-1e3, 2, 0.5]),
    ("Normal(a + b*x, s)", {"a": 1, "b": 2, "s": 0.3}, []),
    ("LogNormal(m, s)", {"m": 1, "s": 0.3}, [-1e3, 0]),
    ("Weibull(s, k)", {"s": 3, "k": 1.7}, [-1e3]),
    ("Gamma(k, s)", {"k": 3, "s": 1.7}, [-1e3]),
    ("Beta(a, b)", {"a": 3, "b": 2}, [-1e3, 1.5]),
    ("Exponential(r)", {"r": 2}, [-1e3, -1e-3]),
    ("Geometric(p)", {"p": 0.3}, [-1e3, 0]),
    ("Gumbel(s, m)", {"s": 2, "m": 1}, []),
]


def model_and_data(law, truth):
    model = sf.Model(f"y ~ {law}", list(truth))
    return model, [{"x": X, "y": model.simulate({"x": X}, truth, seed=s)} for s in (1, 2)]


@pytest.mark.parametrize(("law", "truth", "_"), CASES)
def test_a_repeated_fit_is_the_same_and_outlives_the_next(law, truth, _):
    model, (data, other) = model_and_data(law, truth)
    first, second = model.fit(data), sf.fit(model, data)
    model.fit(other)
    for fit in second, pickle.loads(pickle.dumps(second)):
        assert (fit.params, fit.stderr, fit.loglik) == (first.params, first.stderr, first.loglik)
        assert str(fit) == str(first)


@pytest.mark.parametrize(("law", "truth", "impossible"), CASES)
@pytest.mark.parametrize("started", [False, True])
def test_a_repeated_fit_still_names_the_bad_row(law, truth, impossible, started):
    model, (data, _) = model_and_data(law, truth)
    model.fit(data)
    for value in (*impossible, np.nan, np.inf, -np.inf):
        y = np.where(np.arange(len(X)) == 17, value, data["y"])
        with pytest.raises(sf.DataError, match="17"):
            model.fit({"x": X, "y": y}, start=truth if started else None)


def test_a_repeated_fit_still_notices_separation():
    model, (data, _) = model_and_data(*CASES[1][:2])
    model.fit(data)
    with pytest.warns(sf.FitWarning, match="does not exist"):
        model.fit({"x": X, "y": X > 1})


@pytest.mark.parametrize("width", [0.5, -0.5])
def test_a_repeated_fit_of_a_density(width):
    model = sf.Model(sf.Density("y", "r*exp(-(y - m)**2/(2*w**2)) + 1", (0, 9)), "r m w")
    y, start = (
        model.simulate(300, {"r": 9, "m": 4, "w": 0.4}, seed=0),
        {"r": 5, "m": 4.1, "w": width},
    )
    first, second = (model.fit({"y": y}, start=start) for _ in range(2))
    assert (second.params, second.stderr) == (first.params, first.stderr)
    with pytest.raises(sf.DataError, match="row 300"):
        model.fit({"y": np.append(y, 9.5)}, start=start)
