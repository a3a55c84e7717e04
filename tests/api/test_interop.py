"""`sf.curve_fit` against scipy's, and `sf.Regressor` within scikit-learn."""

import contextlib
import gc
import inspect
import math
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.optimize
import sympy as sp
from scipy import special, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import symfit_core as sf
from symfit_core.backends.cpu.jit import kernel_for

BY_SCIPY = scipy.optimize.curve_fit
TIGHT = dict(ftol=1e-15, xtol=1e-15)
X = np.linspace(0.1, 6, 60)
NOISE = np.random.default_rng(0).normal(0, 0.02, 60)
GRID = np.meshgrid(np.linspace(-2, 2, 10), np.linspace(-1, 2, 6))
SHIFT = 0.0


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c + SHIFT


def peaks(x, *values):
    total = np.zeros_like(x)
    for height, centre in zip(values[::2], values[1::2], strict=True):
        total += height * np.exp(-(((x - centre) / 0.5) ** 2))
    return total


def spot(grid, a, u, v):
    return (a * np.exp(-((grid[0] - u) ** 2) - (grid[1] - v) ** 2)).ravel()


class Instrument:
    gain = 2.0

    def response(self, x, a, k):
        return self.gain * a * np.tanh(k * x)


Y = decay(X, 3, 0.8, 1) + NOISE
FUNCTIONS = {
    "decay": (decay, X, [3, 0.8, 1]),
    "sum in place": (peaks, X, [2, 2, 1, 4]),
    "image": (spot, GRID, [2, 0.3, 0.5]),
    "two predictors": (lambda x, a, b: a * x[0] / (b + x[1]), (X, X[::-1]), [2, 1]),
    "columns": (lambda x, a, b: a * x[:, 0] ** b + x[:, 1], np.column_stack([X, X]), [2, 0.5]),
    "series": (lambda x, a, k: x * a * np.exp(-x / k), pd.Series(X, index=X[::-1]), [2, 1.5]),
    "frame": (
        lambda x, a, b: a * x["u"] + np.sqrt(x.v + b),
        pd.DataFrame({"u": X, "v": X}),
        [2, 1],
    ),
    "method": (Instrument().response, X, [1, 0.5]),
    "partial": (partial(decay, c=1), X, [3, 0.8]),
    "any function of x": (lambda x, a, b: a * np.cumsum(x) / x.sum() + b * np.sort(-x), X, [2, 1]),
    "where": (lambda x, a, b: np.where(x < 3, a * x, 3 * a + b * (x - 3)), X, [1, -0.5]),
    "piecewise": (
        lambda x, c, a: np.piecewise(x, [x < c], [lambda x: a * (x - c), 0]),
        X,
        [2.93, 1],
    ),
    "clip": (lambda x, a, b: np.clip(a * x, 0, b) + abs(a - 3), X, [1, 4.05]),
    "polyval": (lambda x, *p: np.polyval(p, x), X, [0.1, -1, 2]),
    "array of parameters": (
        lambda x, *p: sum(np.exp(np.array(p)) * x[0] ** 0) * x + p[0],
        X,
        [0.1, 0.5],
    ),
    "special": (
        lambda x, a, w: a * special.erf(x / w) + special.expit(a * x) * special.j0(w * x),
        X,
        [1, 2],
    ),
    "voigt": (lambda x, s, g: special.voigt_profile(x - 3, s, g), X, [0.3, 0.2]),
    "several curves": (
        lambda x, a, b, k: np.concatenate(
            [a * np.exp(-k * x[:25]), b * np.cos(k * x[25:59]), x[59:]]
        ),
        X,
        [2, 1, 0.7],
    ),
    "wrapped": (
        lambda x, a, k: np.asarray(np.clip(a * x, a_min=None, a_max=9).real.reshape(-1) + k),
        X,
        [1, 2],
    ),
    "sinc": (lambda x, a, w: a * np.sinc(w * x) + np.log10(a) * np.square(x / 6), X, [2, 0.4]),
}


@pytest.fixture
def without_scipy(monkeypatch):
    monkeypatch.setattr(scipy.optimize, "curve_fit", None)


def assert_agree(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=2e-6)
    np.testing.assert_allclose(found[1], expected[1], 1e-3, 1e-5 * abs(expected[1]).max())


def test_the_signature_is_scipys():
    ours, theirs = (inspect.signature(f).parameters.values() for f in (sf.curve_fit, BY_SCIPY))
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_as_people_write_them(name, without_scipy):
    f, x, truth = FUNCTIONS[name]
    y, start = (
        f(np.asarray(x) if isinstance(x, list | tuple) else x, *truth) + NOISE,
        1.05 * np.array(truth),
    )
    assert_agree(sf.curve_fit(f, x, y, start), BY_SCIPY(f, x, y, start, **TIGHT))


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(sigma=0.1 + X / 10),
        dict(sigma=0.3),
        dict(sigma=0.01 * 0.5 ** abs(np.subtract.outer(X, X))),
        dict(bounds=(0, 10)),
        dict(bounds=([0, 0, 1.1], np.inf)),
        dict(bounds=scipy.optimize.Bounds([0, 0, 0], [2.5, 5, 5]), method="dogbox"),
    ],
    ids=str,
)
def test_options(options, absolute, without_scipy):
    found = sf.curve_fit(decay, X, Y, absolute_sigma=absolute, full_output=True, **options)
    tight = TIGHT | dict(gtol=1e-15)
    expected = BY_SCIPY(decay, X, Y, absolute_sigma=absolute, full_output=True, **options, **tight)
    assert_agree(found, expected)
    assert found[2].keys() == expected[2].keys() and found[4] in (1, 2, 3, 4)
    assert found[2]["fvec"] == pytest.approx(expected[2]["fvec"], abs=1e-4)
    if "fjac" in found[2]:
        assert found[2]["ipvt"].tolist() == expected[2]["ipvt"].tolist()
        ours, theirs = (abs(np.triu(one[2]["fjac"].T[:3])) for one in (found, expected))
        assert ours == pytest.approx(theirs, rel=1e-4)


def test_missing_values_are_omitted_on_request(without_scipy):
    x, y = np.where(X > 5.5, np.nan, X), np.where(X < 0.3, np.nan, Y)
    options = dict(sigma=0.1 + X, nan_policy="omit")
    assert_agree(sf.curve_fit(decay, x, y, **options), BY_SCIPY(decay, x, y, **options, **TIGHT))


def test_many_rows_and_threads(without_scipy):
    x = np.linspace(0, 6, 200_000)
    y = decay(x, 3, 0.8, 1) + np.random.default_rng(1).normal(0, 0.1, len(x))
    expected = BY_SCIPY(decay, x, y, **TIGHT)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(partial(sf.curve_fit, decay, x), [y] * 8):
            assert_agree(found, expected)
    reference = weakref.ref(y)
    del y, found
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("start", [0.9, 2.1, 3.3, 5.0])
def test_it_stays_in_the_basin_of_the_start(start, without_scipy):
    def wave(x, w):
        return np.sin(w * x)

    y = wave(X, 2) + NOISE
    assert sf.curve_fit(wave, X, y, start)[0] == pytest.approx(
        BY_SCIPY(wave, X, y, start, **TIGHT)[0], 1e-5
    )


def test_from_rough_starts_it_ends_where_scipy_does():
    def f(x, a, m, b, n, w, c):
        return a * np.exp(-(((x - m) / w) ** 2)) + b * np.exp(-(((x - n) / w) ** 2)) + c

    truth, random, same = np.array([3, 2, 2, 4, 0.7, 1]), np.random.default_rng(3), 0
    y = f(X, *truth) + 5 * NOISE
    for start in truth * np.exp(random.normal(0, 0.2, (40, 6))):
        same += np.allclose(sf.curve_fit(f, X, y, start)[0], BY_SCIPY(f, X, y, start)[0], 1e-3)
    assert same >= 39


def test_the_covariance_is_that_of_the_exact_jacobian(without_scipy):
    (a, k, c), found = sf.curve_fit(decay, X, Y)
    jacobian = np.column_stack([np.exp(-k * X), -a * X * np.exp(-k * X), X**0])
    variance = ((decay(X, a, k, c) - Y) ** 2).sum() / 57
    assert found == pytest.approx(variance * np.linalg.inv(jacobian.T @ jacobian), rel=1e-8)


def test_a_function_that_remembers_its_last_call():
    last = {}

    def cached(x, a, k):
        if last.get("k") != k:
            last.update(k=k, curve=np.exp(-k * x))
        return a * last["curve"]

    with pytest.warns(sf.FitWarning, match="by scipy"):
        assert_agree(sf.curve_fit(cached, X, Y), BY_SCIPY(cached, X, Y))


def test_nothing_goes_stale_and_a_changing_value_compiles_twice(monkeypatch, without_scipy):
    background, power, instrument = np.zeros(60), [1], Instrument()

    def closure(x, a, k, c):
        return a * np.exp(-k * x ** power[0]) + c + background * a

    for step in range(6):
        monkeypatch.setattr(sys.modules[__name__], "SHIFT", step / 7)
        background += X / 100
        power[0], instrument.gain = 1 + step / 20, 1 + step
        compiled = kernel_for.cache_info().misses
        for f, start in ((decay, [3, 1, 1]), (closure, [3, 1, 1]), (instrument.response, [1, 1])):
            y = f(X, *start) + NOISE
            assert_agree(sf.curve_fit(f, X, y, start), BY_SCIPY(f, X, y, start, **TIGHT))
        assert step < 2 or kernel_for.cache_info().misses == compiled


@pytest.mark.parametrize("count", [60, 30_000])
def test_an_earlier_fit_vouches_for_no_later_one(count):
    x, size = np.linspace(0.1, 6, count), [0.0]
    y = decay(x, 3, 0.8, 1) + np.resize(NOISE, count)

    def aliased(x, a, k, c):
        total = first = a * np.exp(-k * x)
        total += c
        return total + size[0] * first

    for size[0] in (1e-300, 2e-300):
        assert_agree(sf.curve_fit(aliased, x, y), BY_SCIPY(aliased, x, y, **TIGHT))
    size[0] = 0.5
    with pytest.warns(sf.FitWarning, match="values differ"):
        assert_agree(sf.curve_fit(aliased, x, y), BY_SCIPY(aliased, x, y))


@pytest.mark.parametrize("centre", [8.5, 9, 10, 12])
@pytest.mark.filterwarnings("ignore")
def test_no_fit_ends_above_its_start(centre):
    def peak(x, a, m, s):
        return a * np.exp(-((x - m) ** 2) / 2 / s**2)

    x, start = X / 1.2, dict(a=1.8, m=centre, s=0.4)
    y, model = peak(x, 2, 3, 0.4) + NOISE, sf.Model("y ~ a*exp(-(x - m)^2/2/s^2)", "a m s")
    options = dict(start=start, bounds=dict.fromkeys(start, (0, 20)), search=False)
    found = [sf.curve_fit(peak, x, y, list(start.values()), bounds=(0, 20))[0]]
    with contextlib.suppress(sf.ConvergenceError):
        found.append(model.fit({"x": x, "y": y}, **options).params.values())
    many = model.fit_many({"x": x, "y": np.array([y, y])}, **options)
    found += [[values[0] for values in many.params.values()]] * int(many.ok[0])
    assert all(((peak(x, *point) - y) ** 2).sum() <= (y @ y) * (1 + 1e-9) for point in found)


def overwriting(x, a, k):
    t = x.copy()
    first = a * t
    t **= 2
    return first + k * t + k**2


@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
@pytest.mark.parametrize(
    "f, reason",
    [
        (lambda x, a, k: a * x + k if a > 0 else x, "branches"),
        (lambda x, a, k: math.exp(a) * x + k, "math module"),
        (lambda x, a, k: a * np.interp(x * k, X, Y), "numpy.interp"),
        (lambda x, a, k: a * stats.norm.cdf(x, k), "raises|applies|plain number|branches"),
        (lambda x, a, k: np.array([a * t + k for t in x]), "piece by piece"),
        (lambda x, a, k: np.abs(a * x + 1j * k), "complex"),
        (lambda x, a, k: (a * x + k).max() + a * x, "max"),
        (lambda x, a, k: a * x + k + isinstance(a, float), "values differ"),
        (overwriting, "values differ"),
    ],
)
def test_what_cannot_be_traced_goes_to_scipy_with_one_note(f, reason):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", scipy.optimize.OptimizeWarning)
        found = [sf.curve_fit(f, X, Y[::-1]) for _ in range(3)]
    assert [note.category for note in notes] == [sf.FitWarning] and notes[0].filename == __file__
    assert any(words in str(notes[0].message) for words in reason.split("|"))
    np.testing.assert_equal(found[-1], BY_SCIPY(f, X, Y[::-1]))


@pytest.mark.parametrize(
    "changes",
    [
        dict(ydata=np.where(X > 5, np.nan, Y)),
        dict(xdata=np.where(X > 5, np.inf, X)),
        dict(ydata=Y[:-1]),
        dict(xdata=X[:2], ydata=Y[:2]),
        dict(p0=[1, 1]),
        dict(p0=[5, 1, 1], bounds=(0, 2)),
        dict(bounds=(1, 1)),
        dict(bounds=(0, 9), method="lm"),
        dict(sigma=-np.eye(60)),
        dict(maxfev=3),
        dict(nonsense=1),
        dict(f=lambda x, a: a * undefined),  # noqa: F821
    ],
    ids=lambda changes: " ".join(changes),
)
def test_exceptions_are_scipys(changes):
    arguments = dict(f=decay, xdata=X, ydata=Y) | changes
    with pytest.raises(Exception) as expected:
        BY_SCIPY(**arguments)
    with pytest.raises(expected.type) as found:
        sf.curve_fit(**arguments)
    assert str(found.value) == str(expected.value)


def test_scipys_own_tests_pass():
    report = subprocess.run(
        [sys.executable, "-m", "benchmarks.scipy_tests"], capture_output=True, text=True
    )
    assert report.returncode == 0, report.stdout


@parametrize_with_checks([sf.Regressor("y ~ a + b*x0")])
@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_regressor_in_a_pipeline_and_a_grid():
    pipeline = make_pipeline(StandardScaler(), sf.Regressor("y ~ a*x + b"))
    statements = ["y ~ a*x + b", "y ~ c + a*exp(-k*x)", "y ~ a + b*x0 + c*x0^2"]
    grid = GridSearchCV(pipeline, {"regressor__statement": statements}, error_score="raise")
    assert grid.fit(X[:, None], Y).best_params_ == {"regressor__statement": statements[1]}
    assert grid.predict(X[:, None]) == pytest.approx(decay(X, *BY_SCIPY(decay, X, Y)[0]), rel=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_regressor_reads_frames_by_name(frame):
    data = {"other": -X, "t": X, "g": ["a", "b"] * 30}
    estimator = sf.Regressor("signal ~ c + a[g]*exp(-k*t)", bounds={"k": (0, None)})
    expected = sf.fit(estimator.statement, data | {"signal": Y}, weights=X)
    assert clone(estimator).fit(frame(data), Y, X).params_ == pytest.approx(expected.params)
    assert (
        cross_val_score(estimator, frame(data), Y, cv=3, scoring="neg_mean_absolute_error").min()
        > -0.1
    )


def test_regressor_takes_every_kind_of_statement():
    both, counts = np.column_stack([X, np.cos(X)]), np.random.default_rng(0).poisson(20 * Y)
    u, y, a, k = sp.symbols("u y a k")
    logged = sf.Regressor(sp.Eq(sp.log(y), a - k * u), features="u v").fit(both, Y)
    assert logged.predict(both) == pytest.approx(np.exp(np.polyval(np.polyfit(X, np.log(Y), 1), X)))
    with pytest.warns(sf.FitWarning, match="taken to be u, v"):
        declared = clone(sf.Regressor(sf.Model("y ~ a*u + b*v", "a b"))).fit(both, Y)
    assert list(declared.params_.values()) == pytest.approx(np.linalg.lstsq(both, Y)[0])
    poisson = sf.Regressor("n ~ Poisson(exp(a + b*x0))").fit(both, counts)
    assert poisson.predict(both).sum() == pytest.approx(counts.sum())
    two = sf.Regressor(["p ~ a*x0", "q ~ b*x1"]).fit(both, both * [2, 3] + NOISE[:, None])
    assert two.predict(both) == pytest.approx(both * [2, 3], abs=0.02)
    lasso = sf.Regressor("y ~ a + b*x0 + c*x1", penalty=sf.Lasso(10)).fit(both, Y)
    assert lasso.predict(both) == pytest.approx(np.full(60, Y.mean()))


def test_regressor_with_features_and_responses_that_could_mislead():
    frame = pd.DataFrame({"u": np.cos(X) + 2, "t": X, "g": ["a", "b"] * 30})
    statement = "y ~ a[g]*exp(-k*t) + b*u"
    expected = sf.Regressor(statement).fit(frame, Y).params_
    assert sf.Regressor(statement, features="t u g").fit(frame, Y).params_ == expected
    renamed = frame.add_prefix("scaled ")
    assert sf.Regressor(statement, features="u t g").fit(renamed, Y).params_ == expected
    ratio = sf.Regressor("y/u ~ a + b*t").fit(frame, frame.u * (1 + 2 * X) + NOISE)
    assert ratio.predict(frame) == pytest.approx(frame.u * (1 + 2 * X), rel=0.01)
    with pytest.raises(sf.DataError, match="'t' is missing"):
        ratio.predict(frame.assign(t=np.nan))
    with pytest.raises(sf.ModelError, match="cannot be solved"):
        sf.Regressor("y^2 ~ a + b*t").fit(frame, -Y)


@pytest.mark.parametrize("statement", ["y ~ a*conc + b", "y ~ a*x1 + b*x2"])
def test_regressor_never_takes_a_column_for_a_parameter(statement):
    with pytest.raises(sf.DataError, match="called x0, x1.*features="):
        sf.Regressor(statement).fit(np.column_stack([X, Y]), Y)
