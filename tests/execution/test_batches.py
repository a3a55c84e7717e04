"""fit_many gives each curve what fit gives it alone, however the curves are held."""

import _thread
import pickle
import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy.optimize import curve_fit

import symfit_core as sf

BELL = "a*exp(-(x - m)**2/(2*s**2)) + b"
PEAK = sf.Model(f"y ~ {BELL}", params="a m s b")
COUNTED = sf.Model(f"y ~ Poisson({BELL})", params="a m s b")
START = dict(a=100, m=16, s=3, b=10)
COUNT, X = 24, np.arange(32.0)
RANDOM = np.random.default_rng(0)
A, M, S = RANDOM.uniform([50, 12, 2], [150, 20, 4], (COUNT, 3)).T


def bell(x, a, m, s, b):
    return a * np.exp(-((x - m) ** 2) / (2 * s**2)) + b


MEAN = bell(X, A[:, None], M[:, None], S[:, None], 10)
Y = MEAN + RANDOM.normal(0, 3, MEAN.shape)
DATA = {"x": X, "y": Y}
STATISTICS = "n", "df_resid", "rss", "sigma", "r2", "loglik", "aic", "bic"


def own(value, i, rank):
    if isinstance(value, dict):
        return {name: own(one, i, rank) for name, one in value.items()}
    return value[i] if isinstance(value, np.ndarray) and value.ndim > rank else value


def assert_is(fits, i, fit):
    for name, value in fit.params.items():
        error = np.nan_to_num(fit.stderr[name])
        assert fits.params[name][i] == pytest.approx(value, abs=1e-4 * error + 1e-12)
        assert fits.stderr[name][i] == pytest.approx(fit.stderr[name], rel=1e-4, nan_ok=True)
    for name in STATISTICS:
        assert getattr(fits, name)[i] == pytest.approx(getattr(fit, name), rel=1e-5, nan_ok=True)


def assert_same(first, second):
    for name in first.params:
        np.testing.assert_array_equal(np.ravel(first.params[name]), np.ravel(second.params[name]))
        np.testing.assert_array_equal(np.ravel(first.stderr[name]), np.ravel(second.stderr[name]))


def model(text, params):
    return sf.Model(text, params=params)


DECAYS = A[:, None] * np.exp(-X / S[:, None]) + 30 * np.exp(-X / 30) + (Y - MEAN) / 10
POSITIVE = RANDOM.gamma(3, 2, (COUNT, 50))
CASES = {
    "start": (PEAK, DATA, dict(start=START)),
    "own starts": (PEAK, DATA, dict(start=dict(a=1.1 * A, m=M, s=0.9 * S, b=9))),
    "negative start": (PEAK, DATA, dict(start=START | {"s": -3})),
    "poor start": (PEAK, DATA, dict(start=dict(a=1, m=2, s=0.5, b=0))),
    "part of a start": (PEAK, DATA, dict(start=dict(m=16))),
    "no start": (PEAK, DATA, {}),
    "other units": (PEAK, {"x": 1e-9 * X + 1e-6, "y": 1e12 * Y}, {}),
    "own predictors": (PEAK, {"x": X + 100 * M[:, None], "y": Y}, {}),
    "bounds": (PEAK, DATA, dict(bounds=dict(s=(2.5, 3.5), b=(10, None)))),
    "fixed": (PEAK, DATA, dict(fixed=dict(s=S))),
    "all fixed": (PEAK, DATA, dict(fixed=dict(a=A, m=M, s=S, b=10))),
    "sigma": (PEAK, DATA, dict(start=START, sigma=3.0)),
    "sigma by point": (PEAK, DATA, dict(start=START, sigma=np.sqrt(MEAN))),
    "weights": (PEAK, DATA, dict(start=START, weights=1 + X)),
    "counts": (PEAK, DATA, dict(start=START, counts=1 + X % 3)),
    "huber": (PEAK, DATA, dict(loss="huber")),
    "cauchy": (PEAK, DATA, dict(start=START, loss="cauchy", loss_scale=3)),
    "linear": (model("y ~ a + b*x + c*x**2", "a b c"), DATA, {}),
    "two decays": (model("y ~ a*exp(-k*x) + b*exp(-q*x)", "a k b q"), {"x": X, "y": DECAYS}, {}),
    "wave": (
        model("y ~ a*sin(w*x + p)", "a w p"),
        {"x": X, "y": A[:, None] * np.sin(X * S[:, None] / 4 + 1) + Y - MEAN},
        {},
    ),
    "poisson": (COUNTED, {"x": X, "y": RANDOM.poisson(MEAN).astype(np.uint16)}, dict(start=START)),
    "poisson, no start": (COUNTED, {"x": X, "y": RANDOM.poisson(MEAN)}, {}),
    "gamma": (model("y ~ Gamma(k, t)", "k t"), {"y": POSITIVE}, {}),
    "censored": (model("y ~ Weibull(k, t)", "k t"), {"y": POSITIVE}, dict(event=POSITIVE < 9)),
    "histograms": (
        model("y ~ Normal(m, s)", "m s"),
        {},
        dict(bins=np.arange(33.0), counts=np.round(MEAN - 10)),
    ),
    "levels": (model("y ~ a[g] + b*x", "a b"), DATA | {"g": list("ab" * 16)}, {}),
}


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("case", CASES)
def test_each_curve_gets_its_own_fit(case):
    subject, data, options = CASES[case]
    fits = subject.fit_many(data, **options)
    assert fits.ok.all()
    for i in range(COUNT):
        alone = {k: own(v, i, 0 if isinstance(v, dict) else 1) for k, v in options.items()}
        assert_is(fits, i, subject.fit(own(data, i, 1), **alone))


def test_estimates_and_errors_are_curve_fits():
    fits = PEAK.fit_many(DATA)
    for i in range(COUNT):
        found, cov = curve_fit(bell, X, Y[i], [A[i], M[i], S[i], 10], xtol=1e-13, ftol=1e-13)
        assert [v[i] for v in fits.params.values()] == pytest.approx(found, rel=1e-6)
        assert [v[i] for v in fits.stderr.values()] == pytest.approx(cov.diagonal() ** 0.5, 1e-5)


def test_a_stack_gives_maps_in_any_layout(tmp_path):
    plain, stack = PEAK.fit_many(DATA), Y.reshape(4, 6, 32)
    np.save(tmp_path / "stack.npy", stack)
    for y in (stack, np.asfortranarray(stack), np.load(tmp_path / "stack.npy", mmap_mode="r")):
        fits = PEAK.fit_many({"x": X, "y": y})
        assert fits.params["m"].shape == fits.status.shape == (4, 6)
        assert_same(fits, plain)
    assert_is(plain, 8, fits[1, 2])
    assert fits.to_frame().loc[(1, 2), "m"] == plain.params["m"][8]


def test_xarray_is_matched_by_name():
    y = xr.DataArray(Y.T, dims=("x", "well"), coords={"x": X, "well": np.arange(COUNT) + 5})
    fits = PEAK.fit_many(xr.Dataset({"y": y}))
    assert_same(fits, PEAK.fit_many(DATA))
    assert fits.params["m"].sel(well=5) == pytest.approx(M[0], abs=0.3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_a_ragged_table_in_any_order(frame):
    rows = np.random.default_rng(1).permutation(Y.size)[: Y.size * 4 // 5]
    wells, x, y = np.char.add("w", (rows // 32).astype(str)), X[rows % 32], Y.ravel()[rows]
    fits = PEAK.fit_many(frame({"well": wells, "x": x, "y": y}), by="well")
    assert len(fits) == COUNT
    for i, well in enumerate(fits.groups["well"]):
        assert_is(fits, i, PEAK.fit({"x": x[wells == well], "y": y[wells == well]}))
    assert fits.group("w3").params["m"] == pytest.approx(fits.to_frame().loc["w3", "m"])


@pytest.mark.parametrize("start", [START, None])
def test_bad_curves_leave_the_others_alone(start):
    y = Y.copy()
    y[0], y[1], y[2, 3:], y[3, 2] = np.nan, 7, np.nan, np.inf
    with pytest.warns(sf.FitWarning, match="4 of 24 curves") as caught:
        fits = PEAK.fit_many({"x": X, "y": y}, start=start, missing="drop")
    assert len(caught) == 1
    assert list(fits.status[:5]) == ["missing values", "flat", "too few rows", "invalid data", "ok"]
    clean = PEAK.fit_many(DATA, start=start)
    for name in PEAK.params:
        assert np.isnan([fits.params[name][:4], fits.stderr[name][:4]]).all()
        np.testing.assert_array_equal(fits.params[name][4:], clean.params[name][4:])
    with pytest.raises(sf.DataError, match="'flat'"):
        fits[1]


def test_gaps_are_dropped_only_if_asked():
    y = np.ma.array(Y, mask=np.eye(*Y.shape, dtype=bool))
    with pytest.warns(sf.FitWarning, match='missing="drop"'):
        assert not PEAK.fit_many({"x": X, "y": y}).ok.any()
    fits = PEAK.fit_many({"x": X, "y": y}, missing="drop")
    assert_is(fits, 5, PEAK.fit({"x": np.delete(X, 5), "y": np.delete(Y[5], 5)}))


def test_a_negative_count_is_invalid():
    y = np.round(MEAN)
    y[1, 0], y[2, 5] = -1, 0.5
    with pytest.warns(sf.FitWarning, match="2 of 24"):
        fits = COUNTED.fit_many({"x": X, "y": y}, start=START)
    assert list(fits.status[:4]) == ["ok", "invalid data", "invalid data", "ok"]


def test_threads_change_no_bit():
    data = {"x": X, "y": MEAN + np.random.default_rng(2).normal(0, 3, (500, *MEAN.shape))}
    assert_same(PEAK.fit_many(data, threads=1), PEAK.fit_many(data, threads=2))


def test_ctrl_c_stops_a_long_batch():
    PEAK.fit_many(DATA)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        PEAK.fit_many({"x": X, "y": np.broadcast_to(Y, (200_000, *Y.shape))}, progress=False)
    time.sleep(0.1)
    assert PEAK.fit_many(DATA).ok.all()


@pytest.mark.parametrize("held", ["stack", "groups", "xarray", "dask"])
@pytest.mark.parametrize(
    ("model", "options"),
    [(PEAK, {}), (PEAK, {"loss": "huber"}), (COUNTED, {}), (PEAK, {"correlation": sf.AR1()})],
    ids=["least squares", "robust", "likelihood", "one by one"],
)
def test_results_pickle(model, options, held):
    y = np.round(abs(Y[:4]))
    data = {"x": X, "y": y}
    if held == "groups":
        data = {"x": np.tile(X, 4), "y": y.ravel(), "curve": np.repeat(np.arange(4), len(X))}
    elif held == "xarray":
        data = xr.Dataset({"y": (("curve", "x"), y)}, {"x": X})
    elif held == "dask":
        data["y"] = pytest.importorskip("dask.array").from_array(y, (2, len(X)))
    fits = model.fit_many(data, "curve" if held == "groups" else None, start=START, **options)
    again = pickle.loads(pickle.dumps(fits))
    assert again.ok.all()
    assert again.to_frame().equals(fits.to_frame())
    assert again[3].params == fits[3].params


def test_one_curve_without_an_axis_makes_one_row():
    frame = PEAK.fit_many({"x": X, "y": Y[0]}).to_frame()
    assert frame["m"].tolist() == pytest.approx([PEAK.fit({"x": X, "y": Y[0]}).params["m"]])


def test_no_curves_give_no_fits():
    assert PEAK.fit_many({"x": X, "y": Y[:0]}).params["a"].shape == (0,)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": X, "y": Y.T}, {}, "along the last axis"),
        (DATA, dict(start={"a": A[:5]}), "one for each of the curves"),
        (DATA, dict(start={"z": 1}), "'z'"),
        (DATA, dict(bounds={"s": (3, 2)}), "crossed"),
        (DATA, dict(bounds={"s": (S + 1, S)}), "crossed"),
        (DATA, dict(bounds={"s": (1, 5)}, fixed={"s": S + 9}), "outside its bounds"),
        (DATA, dict(bounds={"s": 3}), r"must be \(low, high\)"),
        (DATA, dict(bounds={"z": None}), "'z'"),
        (DATA, dict(fixed={"s": np.nan}), "must be a number"),
        (DATA, dict(by=[]), "names no column"),
        (DATA, dict(fixed=[1]), "must map names"),
        ({"x": X, "y": np.ones((32, 32))}, dict(sigma=X + 1), "each curve or for each point"),
        (pd.DataFrame({"x": X, "y": Y[0]}), {}, "by="),
        ({"x": X, "y": [[1, 2], [3]]}, {}, "differ in length"),
    ],
)
def test_what_is_wrong_for_all_curves_is_an_error(data, options, message):
    with pytest.raises((sf.DataError, sf.ModelError), match=message):
        PEAK.fit_many(data, **options)


def two_peaks(count):
    random, x = np.random.default_rng(0), np.linspace(0, 100, 120)
    a, m, s, b, n, w = random.uniform([2, 10, 1, 2, 50, 1], [10, 50, 5, 10, 90, 5], (count, 6)).T[
        ..., None
    ]
    return x, bell(x, a, m, s, 0) + bell(x, b, n, w, 0) + random.normal(0, 0.4, (count, 120))


@pytest.mark.parametrize(
    "subject",
    [
        model(f"y ~ {BELL}*exp(-(x - n)**2/(2*w**2))", "a m s b n w"),
        model("y ~ a/(1 + ((x - m)/s)**2) + b", "a m s b"),
    ],
)
@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_no_curve_keeps_a_clearly_poorer_optimum_than_its_own_fit(subject):
    x, y = two_peaks(200)
    fits = subject.fit_many({"x": x, "y": y})
    others = 0
    for i, one in enumerate(y):
        fit = subject.fit({"x": x, "y": one})
        assert fits.loglik[i] > fit.loglik - 1 if fits.ok[i] else fit.unidentifiable
        others += fits.rss[i] != pytest.approx(fit.rss, rel=1e-6)
    assert others <= 4


def test_a_gap_in_one_group_changes_no_other():
    table = {"g": np.repeat(np.arange(COUNT), 32), "x": np.tile(X, COUNT), "y": Y.ravel().copy()}
    clean, table["y"][5] = PEAK.fit_many(table, by="g").params["m"], np.nan
    with pytest.warns(sf.FitWarning):
        np.testing.assert_array_equal(PEAK.fit_many(table, by="g").params["m"][1:], clean[1:])


@pytest.mark.parametrize("options", [{}, dict(correlation=sf.AR1())])
def test_a_bad_option_of_one_curve_is_its_own_failure(options):
    fixed = np.ma.array([10, -999, -1, 10, 10, 10], mask=[0, 1, 0, 0, 0, 0])
    bounds = {"b": (0, None), "s": ([1, 1, 1, np.nan, 9, 1], 8)}
    with pytest.warns(sf.FitWarning, match="4 of 6"):
        fits = PEAK.fit_many({"x": X, "y": Y[:6]}, fixed={"b": fixed}, bounds=bounds, **options)
    assert list(fits.status) == ["ok", *["missing values", "invalid data"] * 2, "ok"]


def test_a_labelled_option_follows_a_frames_rows():
    y, fixed = pd.DataFrame(Y[:3], index=list("ABC")), pd.Series({"C": 11.0, "A": 9.0, "B": 10.0})
    assert PEAK.fit_many({"x": X, "y": y}, fixed={"b": fixed}).params["b"].tolist() == [9, 10, 11]
