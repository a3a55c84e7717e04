"""Fits on a Dask cluster of processes equal those in memory."""

import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import symfit_core as sf

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")
LIMIT = 600 * 2**20
DECAY = sf.Model("y ~ a*exp(-k*x) + c", params="a k c")


@pytest.fixture(scope="module")
def client():
    settings = dict(threads_per_worker=1, memory_limit=LIMIT, dashboard_address=None)
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", silence_logs=50, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    x, g = random.uniform(0, 5, rows), np.sort(random.integers(0, 3, rows))
    mean = 3 * np.exp(-0.7 * x) + 1
    t = 2 * random.weibull(1.5, rows)
    return {
        "x": x,
        "g": g,
        "y": mean + random.normal(0, 0.3, rows),
        "n": random.poisson(mean),
        "e": 0.2 + x / 10,
        "t": np.minimum(t, 3),
        "seen": t < 3,
        "z": random.normal(2 + 4 * (x > 3), 1),
    }


TABLE = table(300_000)


def assert_equal_fits(lazy, plain):
    assert lazy.params == pytest.approx(plain.params, rel=1e-9)
    assert lazy.stderr == pytest.approx(plain.stderr, rel=1e-7)
    assert str(plain).splitlines()[1] in str(lazy)
    for name in ("n", "r2", "loglik", *["rss"] * (not hasattr(plain, "components"))):
        assert getattr(lazy, name) == pytest.approx(getattr(plain, name), rel=1e-9, nan_ok=True)


CASES = {
    "least squares": (DECAY, {}),
    "sigma": (DECAY, dict(sigma="e", fixed={"c": 1})),
    "huber": (DECAY, dict(loss="huber", loss_scale=0.3)),
    "levels": (sf.Model("y ~ a[g]*exp(-k*x) + c", params="a k c"), {}),
    "poisson": (sf.Model("n ~ Poisson(a*exp(-k*x) + c)", params="a k c"), {}),
    "sandwich": (sf.Model("n ~ Poisson(exp(a + b*x))", params="a b"), dict(covariance="sandwich")),
    "censored": (sf.Model("t ~ Weibull(s, k)", params="s k"), dict(event="seen")),
    "mixture": (sf.Model(sf.Mixture("z ~ Normal(m, s)", k=2), params="m s"), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_frame_gives_the_fit_in_memory(client, case):
    model, options = CASES[case]
    frame = dd.from_pandas(pd.DataFrame(TABLE), npartitions=3).persist()
    assert_equal_fits(model.fit(frame, **options), model.fit(TABLE, **options))


def test_arrays_with_gaps_and_uneven_chunks(client):
    y = np.where(np.arange(300_000) % 7, TABLE["y"], np.nan)
    y[:100_000] = np.nan
    data = {"x": da.from_array(TABLE["x"], 100_000), "y": da.from_array(y, 170_000)}
    with pytest.raises(sf.DataError, match="partition"):
        DECAY.fit(data)
    fit, plain = (DECAY.fit(d, missing="drop") for d in (data, {"x": TABLE["x"], "y": y}))
    assert_equal_fits(fit, plain)
    assert fit.confint()["k"] == pytest.approx(plain.confint()["k"], rel=1e-7)
    assert fit.predict({"x": [1]}).value == pytest.approx(plain.predict({"x": [1]}).value)
    assert "171,428" in fit.summary() or "171,429" in fit.summary()
    with pytest.raises((sf.DataError, sf.ModelError), match="Dask"):
        _ = fit.residuals


def test_more_rows_than_the_workers_hold_and_a_worker_that_dies(client, tmp_path):
    rows, parts = 2_000_000, 40
    assert 16 * rows * parts > 2 * LIMIT
    piece = {name: table(rows)[name] for name in "xy"}
    np.save(tmp_path / "piece.npy", [piece["x"], piece["y"]])

    def load(column, block_id):
        values = np.load(tmp_path / "piece.npy", mmap_mode="r")[column] + 0.0
        if (column, *block_id) == (1, parts // 2):
            with open(tmp_path / "reads", "a") as reads:
                reads.write(".")
            if (tmp_path / "reads").read_text() == "..":
                os._exit(1)
        return values

    shape = dict(chunks=((rows,) * parts,), meta=np.empty(0))
    fit = DECAY.fit({n: da.map_blocks(load, i, **shape) for i, n in enumerate("xy")})
    assert len((tmp_path / "reads").read_text()) > 2
    assert_equal_fits(fit, DECAY.fit(piece, counts=np.full(rows, parts)))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (dict(correlation=sf.AR1()), "AR1"),
        (dict(sigma=np.eye(10)), "full covariance"),
        (dict(loss="huber"), "estimated scale"),
    ],
)
def test_what_is_no_sum_is_refused_by_name(options, name):
    data = {key: da.from_array(TABLE[key][:10], 5) for key in "xy"}
    with pytest.raises(sf.ModelError, match=name):
        DECAY.fit(data, **options)


def test_a_stack_is_fitted_chunk_by_chunk(client):
    x, random = np.linspace(0, 5, 20), np.random.default_rng(0)
    rates = random.uniform(0.5, 1.5, (6, 8))
    y = 3 * np.exp(-rates[..., None] * x) + random.normal(1, 0.05, (6, 8, 20))
    y[4, 5] = np.nan
    lazy = da.from_array(y, (4, 3, 7))
    labelled = xr.Dataset({"y": (("row", "column", "x"), lazy)}, coords={"x": x})
    with pytest.warns(sf.FitWarning, match=r"curve \(4, 5\)"):
        plain, *others = (
            DECAY.fit_many(data, start={"k": rates})
            for data in ({"x": x, "y": y}, {"x": x, "y": lazy}, labelled)
        )
    for fits in others:
        np.testing.assert_array_equal(fits.params["k"], plain.params["k"])
        np.testing.assert_array_equal(fits.status, plain.status)
        assert fits[1, 7].params["k"] == pytest.approx(plain.params["k"][1, 7])


def test_crossed_bounds_of_a_whole_chunk_fail_only_its_curves():
    x = np.linspace(0, 5, 20)
    y = 3 * np.exp(-x) + np.random.default_rng(0).normal(1, 0.05, (4, 20))
    data = {"x": x, "y": da.from_array(y, (2, -1))}
    with pytest.warns(sf.FitWarning, match="2 of 4"):
        fits = DECAY.fit_many(data, bounds={"k": (np.array([9, 9, 0, 0]), 5)})
    assert list(fits.status) == ["invalid data", "invalid data", "ok", "ok"]
    with pytest.raises(sf.ModelError, match="crossed"):
        DECAY.fit_many(data, bounds={"k": (9, 5)})


@pytest.mark.parametrize("case", CASES)
def test_models_and_fits_pickle(case):
    model, options = CASES[case]
    data = table(500)
    fit = model.fit(data, **options)
    assert pickle.loads(pickle.dumps(model)).fit(data, **options).params == fit.params
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


def test_separate_columns_are_paired_by_position():
    frame = pd.DataFrame(table(3_000))
    plain, shifted = DECAY.fit(frame), frame.y.set_axis(frame.index + 5_000)
    assert_equal_fits(
        DECAY.fit({"x": dd.from_pandas(frame.x, 3), "y": dd.from_pandas(shifted, 3)}), plain
    )
    x, y = da.from_array(frame.x.to_numpy(), 1_000), da.from_array(frame.y.to_numpy(), 750)
    assert_equal_fits(DECAY.fit({"x": x[x > -1], "y": y[y > -10]}), plain)
