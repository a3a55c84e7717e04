"""Data as people hold them, and input that is wrong."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sympy as sp

import symfit_core as sf

X = np.arange(12.0)
Y = np.array([100, 72, 55, 41, 33, 25, 22, 17, 16, 13, 13, 11.0])
G = list("abba") * 3
FORMULA = "y ~ a*exp(-k*x) + c"


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


COLUMNS = {
    "list": list,
    "tuple of ints": lambda v: tuple(map(int, v)),
    "decimals": lambda v: [Decimal(int(item)) for item in v],
    **{str(t): lambda v, t=t: v.astype(t) for t in ("u1", "i1", "i8", "f2", "f4", "g", ">f8", "O")},
    "column vector": lambda v: v[:, None],
    "strided": lambda v: np.repeat(v, 2)[::2],
    "reversed view": lambda v: v[::-1].copy()[::-1],
    "read-only": read_only,
    "masked": np.ma.array,
    "series": lambda v: pd.Series(v, index=np.arange(12)[::-1]),
    "nullable": lambda v: pd.Series(v, dtype="Int64"),
    "categorical numbers": lambda v: pd.Series(v, dtype="category"),
    "arrow-backed": lambda v: pd.Series(v, dtype="float64[pyarrow]"),
    "polars": pl.Series,
    "chunked": lambda v: pa.chunked_array([v[:5], v[5:]]),
}
TABLES = {
    "dict": dict,
    "symbols": lambda d: {sp.Symbol(name): values for name, values in d.items()},
    "pandas": lambda d: pd.DataFrame(d, index=np.random.default_rng(0).permutation(12)),
    "pandas nullable": lambda d: pd.DataFrame(d).convert_dtypes(),
    "pandas categorical": lambda d: pd.DataFrame(d).astype({"g": pd.CategoricalDtype(list("azb"))}),
    "records": lambda d: pd.DataFrame(d).to_records(),
    "polars": pl.DataFrame,
    "polars categorical": lambda d: pl.DataFrame(d).cast({"g": pl.Categorical}),
    "pyarrow": pa.table,
    "pyarrow dictionary": lambda d: pa.table({**d, "g": pa.array(d["g"]).dictionary_encode()}),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_any_column_gives_the_clean_result(form):
    data = {"x": COLUMNS[form](X), "y": COLUMNS[form](Y)}
    assert sf.fit(FORMULA, data).params == sf.fit(FORMULA, {"x": X, "y": Y}).params


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize(("fit", "formula"), [(sf.fit, "y ~ a[g]*exp(-k*x)"), (sf.lm, "y ~ x*g")])
def test_any_table_gives_the_clean_result_and_drops_the_same_rows(form, fit, formula):
    weights, kept = 1 + X, ~np.isin(X, [3, 6])
    clean = fit(
        formula, {"x": X[kept], "y": Y[kept], "g": np.array(G)[kept]}, weights=weights[kept]
    )
    gappy = {
        "x": X,
        "y": [None if x == 3 else y for x, y in zip(X, Y, strict=True)],
        "g": [*G[:6], None, *G[7:]],
    }
    found = fit(formula, TABLES[form](gappy), weights=weights, missing="drop")
    assert (found.params, found.stderr) == (clean.params, clean.stderr)
    assert (found.n_dropped, found.notes) == (2, ("Dropped 2 rows with missing values.",))
    with pytest.raises(sf.DataError, match=r"Column '(y' .* row 3|g' .* row 6)"):
        fit(formula, TABLES[form](gappy))


def test_masked_values_are_missing():
    data = {"x": X, "y": np.ma.array(Y, mask=X == 2)}
    assert (
        sf.fit(FORMULA, data, missing="drop").params
        == sf.fit(FORMULA, {"x": X[X != 2], "y": Y[X != 2]}).params
    )
    with pytest.raises(sf.DataError, match=r"'y' is missing .* row 2"):
        sf.fit(FORMULA, data)


def test_booleans_and_constants():
    fit = sf.fit("y ~ a*T + b*on", {"on": X > 5, "T": 2, "y": Y})
    assert fit.params == pytest.approx({"a": Y[:6].mean() / 2, "b": Y[6:].mean() - Y[:6].mean()})


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([10, 9.0], ["9", "10"]),
        (np.array([True, False]), ["False", "True"]),
        (["b c", "a]"], ["a]", "b c"]),
        (pd.Categorical(["low", "high"], ["low", "high"]), ["low", "high"]),
        (np.array(["2020-01-02", "2020-01-01"], "M8[ns]"), ["2020-01-01", "2020-01-02"]),
    ],
)
def test_levels_may_have_any_labels(labels, names):
    fit = sf.fit("y ~ m[g]", {"g": labels, "y": [1, 2]}, sigma=1)
    assert list(fit.params) == [f"m[{name}]" for name in names]


def with_value(values, row, value):
    return np.where(np.arange(len(values)) == row, value, values)


@pytest.mark.parametrize("start", [None, {"a": 90, "k": 0.4, "c": 9}])
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": Y[:-1]}, {}, "'x' has 12, 'y' has 11"),
        ({"y": with_value(Y, 4, np.nan)}, {}, "'y' is missing .* row 4"),
        ({"x": with_value(X, 7, np.inf)}, {}, "'x' is inf in row 7"),
        (
            {"x": with_value(X, 7, np.inf), "y": with_value(Y, 1, np.nan)},
            {"missing": "drop"},
            "row 7",
        ),
        ({"x": X[:2], "y": Y[:2]}, {}, "2 rows but 3 parameters"),
        ({"x": X[:0], "y": Y[:0]}, {}, "no rows"),
        ({"x": X.astype(str)}, {}, "'x' holds text.*to_numeric"),
        ({"x": [*X[:-1], "n/a"]}, {}, "'n/a' in row 11"),
        ({"x": pd.date_range("2020", periods=12)}, {}, "'x' holds dates.*total_seconds"),
        ({"x": pd.date_range("2020", periods=12, tz="UTC")}, {}, "'x' holds dates"),
        ({"x": pd.to_timedelta(X, "s")}, {}, "'x' holds dates"),
        ({"y": Y + 1j}, {}, "complex"),
        ({"x": X.reshape(3, 4)}, {}, r"shape \(3, 4\)"),
        ({}, {"sigma": with_value(Y, 5, 0)}, "sigma is 0 in row 5"),
        ({}, {"sigma": -1}, "sigma is -1"),
        ({}, {"weights": with_value(Y, 5, -2)}, "weights is -2 in row 5"),
        ({}, {"weights": with_value(Y, 5, np.nan)}, "'weights' is missing .* row 5"),
        ({}, {"weights": Y[:5]}, "'weights' has 5"),
        ({}, {"weights": "w"}, "no column 'w'"),
        ({}, {"sigma": np.eye(5)}, "12 x 12|'sigma' has 5"),
        ({}, {"sigma": np.ones((12, 12)) * 2 - np.eye(12)}, "positive definite"),
        ({}, {"sigma": np.tri(12)}, "symmetric"),
        ({"y": pd.Series(Y)}, {"weights": pd.Series(Y)[::-1]}, "different orders"),
    ],
)
def test_bad_data_are_named_and_left_unchanged(change, options, message, start):
    data = {"x": X, "y": Y, **change}
    before = {name: repr(values) for name, values in data.items()}
    sf.fit(FORMULA, {"x": X, "y": Y}, start=start)
    with pytest.raises(sf.DataError, match=message):
        sf.fit(FORMULA, data, start=start, **options)
    assert {name: repr(values) for name, values in data.items()} == before


def test_a_gap_that_the_model_would_hide():
    with pytest.raises(sf.DataError, match=r"'x' is missing .* row 3"):
        sf.fit("y ~ a + b*(x > 5)", {"x": with_value(X, 3, np.nan), "y": Y})


def test_a_missing_column_suggests_the_near_one():
    with pytest.raises(sf.DataError, match="no column 'dose'. Did you mean 'Dose'"):
        sf.Model("y ~ a*dose", "a").fit({"Dose": X, "y": Y})
    with pytest.raises(sf.DataError, match="no column 'signal'. Did you mean 'signals'"):
        sf.fit("signal ~ a*x", {"x": X, "signals": Y})


@pytest.mark.parametrize(
    "data", [np.ones((12, 2)), (X, Y), None, "file.csv", pl.LazyFrame({"x": X})]
)
def test_data_need_named_columns(data):
    with pytest.raises(sf.DataError, match="named columns"):
        sf.fit(FORMULA, data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {"kk": 1}}, "start names 'kk'.*Did you mean 'k'"),
        ({"start": [1, 2, 3]}, "must map names to values"),
        ({"start": {"a": 1, "k": np.nan, "c": 1}}, r"start\['k'\] is nan"),
        ({"start": {"a": 1, "k": "1", "c": 1}}, "must be a number"),
        ({"fixed": {"z": 1}}, "fixed names 'z'"),
        ({"fixed": {"k": 5}, "bounds": {"k": (0, 1)}}, "outside its bounds"),
        ({"bounds": {"k": (2, 1)}}, "bounds of k are crossed"),
        ({"bounds": {"k": 0}}, r"must be \(low, high\)"),
        ({"sigma": 1, "weights": Y}, "not both"),
        ({"sigma": {"z": 1}}, "the responses are 'y'"),
        ({"loss": "l1"}, "'huber'"),
        ({"derivatives": "numeric"}, "'forward'"),
        ({"missing": "omit"}, "'drop'"),
        ({"threads": 0}, "threads=0"),
        ({"correlation": sf.AR1(), "loss": "huber"}, "cannot be combined"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sf.ModelError, match=message):
        sf.fit(FORMULA, {"x": X, "y": Y}, **options)


@pytest.mark.parametrize(
    ("formula", "start", "message"),
    [
        ("y ~ a*log(c - x)", {"a": 1, "c": 4.5}, r"at the start: in row 5 .* log\(c - x\) is nan"),
        ("y ~ a/(x - c)", {"a": 1, "c": 3}, r"row 3 .* a/\(x - c\) is inf"),
        ("y ~ a*exp(k*sqrt(x - 2))", None, r"row 0 .* sqrt\(x - 2\) is nan.*No parameter"),
        ("log(y - 12) ~ a*x", None, r"row 11 .* log\(y - 12\) is nan"),
        ("y ~ Piecewise((a, x < 5))", None, "row 5 .*No branch covers"),
    ],
)
def test_a_model_that_is_not_finite(formula, start, message):
    with pytest.raises(sf.DataError, match=message):
        sf.fit(formula, {"x": X, "y": Y}, start=start)


def test_long_identifiers_and_tuples_with_gaps():
    for labels in (pd.array([2**60, 2**60 + 1, None] * 4, "Int64"), ("a", "b", np.nan) * 4):
        fit = sf.fit("y ~ m[g]", {"g": labels, "y": Y}, missing="drop")
        assert list(fit.params.values()) == pytest.approx([Y[0::3].mean(), Y[1::3].mean()])


def test_a_series_may_give_values():
    fit = sf.fit(FORMULA, {"x": X, "y": Y}, start=pd.Series({"k": 0.4}), fixed=pd.Series({"c": 10}))
    assert fit.model.evaluate({"x": X}, pd.Series(fit.params)).value == pytest.approx(fit.fitted)
