"""Least squares against scipy and closed forms: options, sizes, threads and repeated calls."""

import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import symfit_core as sf

DECAY = sf.Model("y ~ a*exp(-k*x) + c", "a k c")
START = {"a": 4, "k": 0.4, "c": 0.5}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def decay_jacobian(x, a, k, c):
    return np.column_stack([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones_like(x)])


def sample(n, seed=0):
    x = np.linspace(0, 10, n)
    return {"x": x, "y": decay(x, 5, 0.5, 1) + np.random.default_rng(seed).normal(0, 0.1, n)}


def assert_like_scipy(fit, data, **options):
    tight = {"jac": decay_jacobian, "xtol": 1e-15, "ftol": 1e-15}
    estimates, cov = optimize.curve_fit(
        decay, data["x"], data["y"], [5, 0.5, 1], **tight, **options
    )
    np.testing.assert_allclose(list(fit.params.values()), estimates, rtol=1e-7)
    np.testing.assert_allclose(list(fit.stderr.values()), np.sqrt(np.diag(cov)), rtol=1e-6)
    np.testing.assert_allclose(fit.cov, cov, rtol=1e-6)


@pytest.mark.parametrize("n", [5, 100, 7_001, 150_003])
@pytest.mark.parametrize("start", [START, {"k": 1}, None])
def test_every_size(n, start):
    data = sample(n)
    fit = DECAY.fit(data, start=start)
    assert_like_scipy(fit, data)
    np.testing.assert_allclose(fit.fitted, decay(data["x"], **fit.params), rtol=1e-13)
    np.testing.assert_allclose(fit.fitted + fit.residuals, data["y"], rtol=1e-13)
    assert fit.rss == pytest.approx(fit.residuals @ fit.residuals, rel=1e-11)
    assert fit.r2 == pytest.approx(1 - fit.rss / n / data["y"].var(), rel=1e-11)


def test_sigma_is_absolute_and_weights_are_relative():
    data = sample(40)
    data["s"] = 0.05 + 0.03 * data["x"]
    known = DECAY.fit(data, start=START, sigma="s")
    assert_like_scipy(known, data, sigma=data["s"], absolute_sigma=True)
    assert known.loglik == pytest.approx(stats.norm.logpdf(known.residuals, 0, data["s"]).sum())
    assert known.aic == pytest.approx(6 - 2 * known.loglik)
    assert_like_scipy(DECAY.fit(data, weights=1e9 / data["s"] ** 2), data, sigma=data["s"])
    constant = DECAY.fit(data, sigma=0.3)
    assert_like_scipy(constant, data, sigma=np.full(40, 0.3), absolute_sigma=True)
    assert constant.loglik == pytest.approx(stats.norm.logpdf(constant.residuals, 0, 0.3).sum())


def test_a_full_covariance():
    data = sample(30)
    cov = 0.01 * np.exp(-abs(data["x"] - data["x"][:, None])) + np.diag(0.001 * (1 + data["x"]))
    fit = DECAY.fit(data, sigma=cov)
    assert_like_scipy(fit, data, sigma=cov, absolute_sigma=True)
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(fit.residuals, cov=cov))


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"sigma": 0.1}])
def test_counts_are_repeated_rows(options):
    data, counts = sample(30), np.random.default_rng(1).integers(0, 4, 30)
    fit = DECAY.fit(data, counts=counts, **options)
    repeated = DECAY.fit({name: np.repeat(v, counts) for name, v in data.items()}, **options)
    for name in ("params", "stderr", "rss", "df_resid", "r2", "bic", "sigma"):
        assert getattr(fit, name) == pytest.approx(getattr(repeated, name), rel=1e-7, nan_ok=True)


def test_rows_of_weight_zero_do_not_count():
    data = sample(30)
    fit = DECAY.fit(data, weights=data["x"] < 7)
    kept = DECAY.fit({name: values[data["x"] < 7] for name, values in data.items()})
    for name in ("params", "stderr", "df_resid", "aic"):
        assert getattr(fit, name) == pytest.approx(getattr(kept, name), rel=1e-8)


def test_a_fixed_parameter_is_a_constant():
    data = sample(30)
    fit, smaller = DECAY.fit(data, fixed={"k": 0.5}), sf.fit("y ~ a*exp(-0.5*x) + c", data)
    assert fit.params == pytest.approx({**smaller.params, "k": 0.5})
    assert fit.stderr == pytest.approx({**smaller.stderr, "k": 0})
    assert (fit.df_resid, fit.cov[1].tolist()) == (28, [0, 0, 0])
    everything = DECAY.fit(data, fixed={"a": 5, "k": 0.5, "c": 1})
    assert everything.rss == pytest.approx(np.sum((data["y"] - decay(data["x"], 5, 0.5, 1)) ** 2))
    # The derivative by a fixed exponent would be NaN for negative x.
    square = sf.fit("y ~ a*x**p", {"x": [-2, 1, 3], "y": [8, 2, 18]}, fixed={"p": 2})
    assert square.params["a"] == pytest.approx(2, rel=1e-14)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, 10**6))
@example(4020)
@example(211857)  # Exchanging all the wrong bounds at once goes round in a circle here.
def test_bounded_linear_problems_against_scipy(seed):
    generator = np.random.default_rng(seed)
    design = generator.normal(size=(12, 5)) + 3 * generator.normal(size=(12, 1))
    y, low = generator.normal(size=12), generator.normal(0, 0.3, 5) - 0.2
    high = low + generator.exponential(0.5, 5)
    model = sf.Model("y ~ a*p + b*q + c*r + d*s + e*t", "a b c d e")
    bounds = dict(zip("abcde", zip(low, high, strict=True), strict=True))
    fit = model.fit({"y": y, **dict(zip("pqrst", design.T, strict=True))}, bounds=bounds)
    expected = optimize.lsq_linear(design, y, (low, high), method="bvls", tol=1e-14, max_iter=100)
    assert expected.status > 0
    np.testing.assert_allclose(list(fit.params.values()), expected.x, atol=1e-10)
    assert fit.at_bound == tuple(np.array(list("abcde"))[expected.active_mask != 0])
    assert fit.df_resid == 7 + len(fit.at_bound)


@pytest.mark.parametrize("start", [START, None])
@pytest.mark.parametrize(
    ("name", "limits"), [("k", (0.6, 2)), ("k", (None, 0.45)), ("a", (0, 4.5))]
)
def test_a_parameter_at_its_bound_is_as_if_fixed(name, limits, start):
    data = sample(40)
    fit = DECAY.fit(data, start=start, bounds={name: limits})
    held = DECAY.fit(data, fixed={name: fit.params[name]})
    assert fit.params[name] in limits
    assert fit.at_bound == (name,)
    assert fit.params == pytest.approx(held.params, rel=1e-8)
    assert fit.stderr == pytest.approx({**held.stderr, name: np.nan}, nan_ok=True)
    assert "conditional" in fit.notes[0]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(-60, 60), st.integers(-60, 60), st.booleans())
def test_units_do_not_matter(x_power, y_power, with_start):
    data, x_unit, y_unit = sample(25), 10.0**x_power, 10.0**y_power
    units = {"a": y_unit, "k": 1 / x_unit, "c": y_unit}
    start = {name: value * units[name] for name, value in START.items()} if with_start else None
    fit = DECAY.fit({"x": data["x"] * x_unit, "y": data["y"] * y_unit}, start=start)
    plain = DECAY.fit(data)
    for ours, theirs in ((fit.params, plain.params), (fit.stderr, plain.stderr)):
        assert {name: ours[name] / unit for name, unit in units.items()} == pytest.approx(theirs)


@pytest.mark.parametrize("rate", [0.2, -0.2])
def test_a_column_whose_square_is_out_of_range(rate):
    data = sample(20)
    data["y"] = np.exp(-rate * data["x"]) * (1 + 0.01 * np.cos(7 * data["x"]))
    centred = sf.fit("y ~ a*exp(-k*x)", data)
    fit = sf.fit("y ~ a*exp(-k*x)", {"x": data["x"] + 2000, "y": data["y"]})
    assert fit.params["k"] == pytest.approx(centred.params["k"], rel=1e-8)
    assert fit.stderr["k"] == pytest.approx(centred.stderr["k"], rel=1e-6)


def test_a_large_fixed_baseline_costs_only_its_rounding():
    data = sample(30)
    fit = DECAY.fit({"x": data["x"], "y": data["y"] + 1e8}, fixed={"c": 1e8 + 1}, start=START)
    assert fit.params["k"] == pytest.approx(DECAY.fit(data, fixed={"c": 1}).params["k"], rel=1e-7)


def test_large_residuals_converge_by_newtons_method():
    # Brown and Dennis's function, on which Gauss-Newton steps alone crawl (More et al., 1981).
    t = np.arange(1, 21) / 5
    formula = "y ~ (a + t*b - exp(t))**2 + (c + d*sin(t) - cos(t))**2"
    fit = sf.fit(
        formula, {"t": t, "y": 0 * t}, start={"a": 25, "b": 5, "c": -5, "d": -1}, search=False
    )
    assert fit.rss == pytest.approx(85822.2016, rel=1e-8)
    assert fit.iterations < 40


def test_sixty_parameters():
    generator, x = np.random.default_rng(0), np.linspace(0, 40, 3001)
    truth = {
        f"{p}{i}": v
        for i in range(20)
        for p, v in zip("amw", (1 + i % 3, 1 + 2 * i, 0.4), strict=True)
    }
    model = sf.Model(
        "y ~ " + " + ".join(f"a{i}*exp(-((x - m{i})/w{i})**2)" for i in range(20)), list(truth)
    )
    data = {"x": x, "y": model.evaluate({"x": x}, truth).value + generator.normal(0, 0.05, len(x))}
    fit = model.fit(data, start={name: value + 0.1 for name, value in truth.items()})
    jacobian = model.evaluate(data, fit.params, order=1).jacobian
    assert abs(np.linalg.lstsq(jacobian, fit.residuals)[0]).max() < 1e-10
    np.testing.assert_allclose(
        fit.cov, fit.sigma**2 * np.linalg.inv(jacobian.T @ jacobian), atol=1e-12
    )
    assert all(
        abs(fit.params[name] - value) < 5 * fit.stderr[name] for name, value in truth.items()
    )


def test_an_ill_conditioned_fit_of_many_rows():
    t = np.linspace(0, 300, 200_000)
    y = 20 + 0.01 * t + np.random.default_rng(0).normal(size=len(t))
    t = (t + 1.7e9) - 1.7e9
    fit, centred = (sf.fit("y ~ a + b*t", {"t": t + shift, "y": y}) for shift in (1.7e9, 0))
    assert fit.params["b"] == pytest.approx(centred.params["b"], rel=1e-11)
    assert fit.stderr["b"] == pytest.approx(centred.stderr["b"], rel=1e-7)


def test_the_thread_count_changes_no_bit():
    data = sample(300_001)
    one, *others = (DECAY.fit(data, start=START, threads=count) for count in (1, 2, 5))
    assert all(
        (fit.params, fit.stderr, fit.rss) == (one.params, one.stderr, one.rss) for fit in others
    )


def _fit_seeded(seed):
    return dict(DECAY.fit(sample(200_000 if seed % 4 == 0 else 50, seed), start=START).params)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_from_several_threads_and_after_a_fork():
    expected = [_fit_seeded(seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(_fit_seeded, range(24))) == expected
    with multiprocessing.get_context("fork").Pool(1) as processes:
        assert processes.apply_async(_fit_seeded, [0]).get(60) == expected[0]


@pytest.mark.parametrize("n", [50, 8000])
@pytest.mark.parametrize(
    "options",
    [{}, {"sigma": 0.1}, {"weights": "x"}, {"fixed": {"k": 0.5}}, {"bounds": {"k": (0, 9)}}],
)
def test_a_repeated_call_gives_the_same_fit(options, n):
    model, data = sf.Model("y ~ a*exp(-k*x) + c", "a k c"), sample(n)
    data["x"] += 0.1
    first, again = (model.fit(data, start=START, **options) for _ in range(2))
    model.fit(sample(n, seed=5), start=START, **options)
    assert (again.params, again.stderr, str(again)) == (first.params, first.stderr, str(first))
    np.testing.assert_array_equal(again.cov, first.cov)


def test_large_columns_are_not_copied():
    data = sample(2_000_000)
    DECAY.fit(sample(200_000))
    tracemalloc.start()
    fit = DECAY.fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.stderr["k"] < 1e-3
    assert peak < data["x"].nbytes / 4


def test_a_fit_does_not_change_with_the_arrays():
    small, large = sample(50), sample(200_000)
    expected = small["y"].copy()
    fits = DECAY.fit(small), DECAY.fit(large)
    small["y"][:] = 0
    large["y"][123] += 1e-6
    np.testing.assert_allclose(fits[0].fitted + fits[0].residuals, expected)
    with pytest.raises(sf.DataError, match="changed"):
        _ = fits[1].residuals


def test_a_fit_is_immutable_and_pickles():
    fit = DECAY.fit(sample(50), start=START)
    with pytest.raises(AttributeError):
        fit.rss = 0
    with pytest.raises(TypeError):
        fit.params["a"] = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.cov[0, 0] = 0
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    assert copy.model.fit(sample(50), start=START).params == fit.params
