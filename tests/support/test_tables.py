"""Tables as people hold them: wide, indexed, lazy or on a grid, with gaps and stray text."""

import copy

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import symfit_core as sf

LINE = "v ~ p + q*t"


def line(count=40, seed=1):
    random = np.random.default_rng(seed)
    t, s = random.uniform(0, 9, count), random.uniform(0.1, 1, count)
    columns = {"t": t, "v": 2 + 3 * t + random.normal(0, s), "s": s}
    return pd.DataFrame(columns | {"g": np.arange(count) % 8})


def assert_line(fit, frame, weighted=False):
    expected = np.polyfit(frame.t, frame.v, 1, w=1 / frame.s if weighted else None)[::-1]
    assert_allclose(list(fit.params.values())[:2], expected, rtol=1e-7)


@pytest.mark.parametrize("width", [7, 8, 9, 20])
@pytest.mark.parametrize("count", [60, 5_001])
def test_a_frame_of_many_floats(width, count):
    values = np.random.default_rng(width).normal(size=(count, width + 1))
    frame = pd.DataFrame(values, columns=[f"u{i}" for i in range(width + 1)])
    statement = "u0 ~ " + " + ".join(f"c{i}*u{i}" for i in range(1, width + 1))
    expected = np.linalg.lstsq(values[:, 1:], values[:, 0])[0]
    for _ in range(2):
        fit = sf.fit(statement, frame)
        assert_allclose(list(fit.params.values()), expected)
    assert_allclose(fit.predict(frame).value, values[:, 1:] @ expected)


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
@pytest.mark.parametrize("word", ["n.d.", "<0.1", "4,5"])
def test_the_stray_cell_is_named(hold, word):
    data = {"t": [1, 2, 3, 4, 5], "v": hold(["1.5", "2", " 3e0", word, "5"])}
    for call in (sf.fit, lambda s, d: sf.Model(s, "p q").fit_many(d | {"g": [0] * 5}, "g")):
        with pytest.raises(sf.DataError, match=f"'v' holds text .'{word}' in row 3"):
            call(LINE, data)


def test_a_fit_does_not_follow_the_callers_options(tmp_path):
    frame = line()
    for options in [
        {"start": {"p": 1.0, "q": np.array(2.0)}},
        {"fixed": {"p": 2.0}, "bounds": {"q": [0.0, 9.0]}},
        {"sigma": {"v": frame.s.tolist()}},
        {"weights": frame.s.to_numpy(copy=True)},
        {"penalty": sf.Ridge([0.1, 0.01], on=["q"], folds=3)},
    ]:
        fit, twin = (sf.fit(LINE, frame, **given) for given in (options, copy.deepcopy(options)))
        spoil(options)
        assert sf.cross_validate(fit, frame)["mse"] == sf.cross_validate(twin, frame)["mse"]
        fit.save(tmp_path / "fit.json")
        twin.save(tmp_path / "twin.json")
        assert (tmp_path / "fit.json").read_text() == (tmp_path / "twin.json").read_text()
    fixed = {"p": np.arange(8.0)}
    fits = sf.Model(LINE, "p q").fit_many(frame, "g", fixed=fixed)
    spoil(fixed)
    assert fits[3].params["p"] == 3


def spoil(thing):
    if isinstance(thing, np.ndarray):
        thing[...] = 77
    elif isinstance(thing, dict | list):
        for part in thing.values() if isinstance(thing, dict) else thing:
            spoil(part)
        thing.clear()
    elif isinstance(thing, sf.ElasticNet):
        spoil([thing.strength, thing.on])


@pytest.mark.parametrize("index", [["t"], ["g", "t"], ["s", "v"]])
def test_a_named_index_is_a_column(index):
    frame = line()
    indexed = frame.set_index(index)
    for data in (indexed, {name: indexed[name] for name in indexed}):
        assert_line(fit := sf.fit(LINE, data), frame)
        assert_line(sf.fit(LINE, data, sigma="s"), frame, weighted=True)
        assert_line(sf.lm("v ~ t", data), frame)
        assert_allclose(fit.predict(data).value, fit.fitted)
    model = sf.Model(LINE, "p q")
    assert_array_equal(*(model.fit_many(d, "g").params["q"] for d in (indexed, frame)))
    assert sf.fit("v ~ p[g] + q*t", indexed).params == sf.fit("v ~ p[g] + q*t", frame).params


def test_an_index_for_dask_and_scikit_learn():
    frame = line()
    assert_line(sf.fit(LINE, dd.from_pandas(frame.set_index("t"), 3)), frame)
    features = frame.set_index("t")[["s"]]
    regressor = sf.Regressor(LINE).fit(features, frame.v)
    assert_line(regressor.fit_, frame)
    assert_allclose(regressor.predict(features), regressor.fit_.fitted)


@pytest.mark.parametrize("header", [" t", "t\u00a0", "\ufefft"])
def test_a_stray_space_in_a_header_makes_no_parameter(header):
    with pytest.raises(sf.ModelError, match="'t' would be a parameter"):
        sf.fit(LINE, line().rename(columns={"t": header}))


def test_a_column_comes_before_an_index_of_its_name():
    frame = line()
    assert_line(sf.fit(LINE, frame.rename_axis("t")), frame)


def shuffled(frame, how):
    lazy = dd.from_pandas(frame, 3)
    if how == "merge":
        return lazy.merge(dd.from_pandas(pd.DataFrame({"g": range(8), "one": 1.0}), 3), on="g")
    return lazy.shuffle("g") if how == "shuffle" else lazy.set_index("g")


@pytest.mark.parametrize("how", ["merge", "shuffle", "set_index"])
def test_shuffled_columns_stay_paired(how):
    lazy = shuffled(frame := line(300), how)
    apart = {"t": lazy.t, "v": lazy.v * 1}
    assert_line(sf.fit(LINE, apart), frame)
    assert_line(sf.fit(LINE, lazy, sigma=lazy.s), frame, weighted=True)
    assert_line(sf.fit(LINE, [apart], weights=lazy.s**-2), frame, weighted=True)
    assert_line(sf.fit(LINE, [lazy], sigma="s"), frame, weighted=True)
    assert_line(sf.lm("v ~ t", lazy, sigma=lazy.s, missing="drop"), frame, weighted=True)
    model, values = sf.Model("w ~ p*t - v", "p"), {"p": 3}
    assert_allclose(*(np.sort(model.evaluate(d, values).value) for d in (lazy, frame)))
    assert_allclose(*(sf.smooth("v ~ t", d, span=0.5).rss for d in (lazy, frame)))


def test_arrays_that_are_shuffled_apart_are_refused():
    lazy = shuffled(frame := line(300), "merge")
    for data in ({"t": lazy.t.values, "v": lazy.v.values}, [{"t": lazy.t, "v": lazy.v.values}]):
        with pytest.raises(sf.DataError, match="shuffled separately"):
            sf.fit(LINE, data)
    both, (kept,) = lazy[["t", "v"]].values, dask.persist(lazy)
    assert_line(sf.fit(LINE, {"t": both[:, 0], "v": both[:, 1]}), frame)
    assert_line(sf.fit(LINE, {"t": kept.t.values, "v": kept.v.values}), frame)


@pytest.mark.parametrize("lazy", [False, True])
def test_coordinates_are_columns(lazy):
    frame = line(8).merge(pd.DataFrame({"run": ["a", "b", "c"]}), how="cross")
    frame["v"] += np.random.default_rng(2).normal(size=24)
    grid = frame.set_index(["t", "run"])[["v", "s"]].to_xarray()
    grid["s"] = grid.s.T
    grid = grid.chunk(t=3) if lazy else grid
    for data in (grid, grid.v, {"v": grid.v}):
        assert_line(sf.fit(LINE, data), frame)
    for sigma in ("s", grid.s, grid.s.sel(run="a", drop=True)):
        assert_line(sf.fit(LINE, grid, sigma=sigma), frame, weighted=True)
    assert_line(sf.fit(LINE, grid.v.sel(run="b")), frame[frame.run == "b"])
    assert_line(sf.lm("v ~ t", grid, missing="drop", sigma="s"), frame, weighted=True)
    model = sf.Model(LINE, "p q")
    assert_allclose(*(model.fit_many(d, "run").params["q"] for d in (grid.compute(), frame)))
    levels = [sf.fit("v ~ p[run] + q*t", data).params for data in (grid, frame)]
    assert levels[0] == pytest.approx(levels[1])


@pytest.mark.parametrize("lazy", [False, True])
def test_coordinates_that_disagree_are_refused(lazy):
    frame = line()
    table = frame.rename_axis("row").to_xarray()
    table = table.chunk(row=15) if lazy else table
    for v in (table.v[::-1], table.v.assign_coords(row=table.row + 1), frame.v[::-1]):
        with pytest.raises(sf.DataError, match="'v' and 't' have"):
            sf.fit(LINE, {"t": table.t, "v": v})
    with pytest.raises(sf.DataError, match="'sigma' and .* different coordinates"):
        sf.fit(LINE, table, sigma=table.s[::-1])
    assert_line(sf.fit(LINE, {"t": xr.DataArray(frame.t.to_numpy()), "v": table.v}), frame)


STEP = "p + q*where(t > 4, 1, 0)"


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize(
    "statement, options",
    [
        (f"v ~ {STEP}", {}),
        ("v ~ p[g] + q*max(t, 4)", {}),
        (f"v ~ Normal({STEP}, d)", {}),
        ("v ~ p + q*(t > 4)", {"penalty": sf.Ridge(0.1)}),
        (sf.ODE({"A": "-q*A*(t > 4)"}, {"A": "p"}, "s", "v ~ A"), {}),
    ],
)
def test_a_comparison_does_not_hide_a_gap(statement, options):
    frame = line()
    fit = sf.fit(statement, frame, **options)
    frame.loc[1, "t"] = np.nan
    gaps = frame.t.isna().to_numpy()
    assert_array_equal(np.isnan(fit.predict(frame).value), gaps)
    found = fit.model.evaluate(frame, fit.params, order=1)
    assert_array_equal(np.isnan(found.value), gaps)
    assert_array_equal(np.isnan(found.jacobian).any(axis=1), gaps)
    with pytest.raises(sf.DataError, match="'t' is missing .* row 1"):
        sf.fit(statement, frame, **options)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_a_missing_level_is_a_gap_too():
    frame = line(120).assign(h=lambda d: np.arange(len(d)) % 12)
    new = {"t": [1, 2, np.nan], "v": [5] * 3, "g": [None, 3, 3], "h": [None, 3, 3]}
    for fit in (
        sf.fit("v ~ p[g] + q*t", frame),
        sf.lm("v ~ C(g) + t", frame),
        sf.lm("v ~ C(h) + t", frame),
        sf.fit("v ~ p[g] + q*t", frame, penalty=sf.Ridge(0.1)),
        sf.fit(sf.Mixture("v ~ Normal(p[g] + q*(t > 4), d)", 2, shared="p d"), frame),
    ):
        assert np.isnan(fit.predict(new).value).tolist() == [True, False, True]
        assert np.isnan(fit.model.evaluate(new, fit.params, 2).value).tolist() == [
            True,
            False,
            True,
        ]
        assert np.isnan(fit.predict({"t": [1], "g": [None], "h": [None]}).value).all()


def test_gaps_in_designs_smooths_and_draws():
    frame, new = line(), {"t": [np.nan, 5.0], "s": [0.5, 0.5]}
    for fit in (
        sf.lm("v ~ I(t > 4) + s", frame),
        sf.lm("v ~ I(t > 4) + s", frame, penalty=sf.Lasso(0.1)),
        sf.smooth("v ~ max(t, 1)", frame),
        sf.fit(sf.Mixture(f"v ~ Normal({STEP}, d)", 2, shared="q d"), line(90)),
    ):
        assert np.isnan(fit.predict(new).value).tolist() == [True, False]
    drawn = sf.Model(f"v ~ {STEP}", "p q").simulate(new, {"p": 1, "q": 1}, sigma=1)
    assert np.isnan(drawn).tolist() == [True, False]


@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_curves_of_no_points_are_refused(shape):
    with pytest.raises(sf.DataError, match="no points"):
        sf.Model(LINE, "p q").fit_many({"t": [], "v": np.empty(shape)})
