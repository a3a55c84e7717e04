"""Levels: spellings that mean nothing, those that may, declared orders, and dates."""

import datetime as dt
import unicodedata
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symfit_core as sf
from symfit_core.support import data as tables

MEANS = "v ~ m[g]"


def rows(groups):
    return {"g": groups, "v": np.random.default_rng(3).normal(size=len(groups))}


@pytest.mark.parametrize(
    "usual, other",
    [
        ("wild type", " wild type\t"),
        ("wild type", "wild\u00a0type\u00a0"),
        ("caf\u00e9", "cafe\u0301"),
        ("5 \u00b5M", "5 \u03bcM"),
        ("A1", "\ufeff\uff21\uff11"),
    ],
)
@pytest.mark.parametrize("hold", [list, np.array, pd.Categorical, pl.Series, pa.array])
def test_spaces_and_unicode_form_mean_nothing(usual, other, hold):
    clean, typed = rows([usual] * 6 + ["z"] * 4), rows(hold([usual] * 5 + [other] + ["z"] * 4))
    fit, expected = sf.fit(MEANS, typed), [clean["v"][:6].mean(), clean["v"][6:].mean()]
    assert_allclose(sorted(fit.params.values()), sorted(expected))
    assert_allclose(sf.fit(MEANS, clean).predict({"g": [other, "z "]}).value, expected)
    assert_allclose(sf.lm("v ~ g", typed).predict({"g": [usual, other]}).value, expected[0])
    assert sf.fit(MEANS, clean, fixed={f"m[{other}]": 7}).params[f"m[{usual}]"] == 7
    fits = sf.Model("v ~ m", "m").fit_many(typed, by="g")
    assert len(fits) == 2 and fits.group(other).n == fits.group(usual).n == 6


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.text(), st.sampled_from(["NFC", "NFD"]), st.text(" \t\n\u00a0\u3000", max_size=2))
def test_any_text_is_found_again(text, form, space):
    respelt = space + unicodedata.normalize(form, text.strip()) + space
    labels, codes = tables.labelled([text, respelt], "g")
    assert codes.tolist() == [0, 0] and tables.places_among([respelt], labels) == [0]


def test_raised_digits_keep_their_meaning():
    assert len(sf.fit(MEANS, rows(["10\u00b2", "102"] * 3)).params) == 2


def test_spellings_unite_across_tables_and_partitions():
    frame = pd.DataFrame(rows(["\u00b5"] * 6 + ["\u03bc "] * 6))
    assert_allclose(*sf.fit(MEANS, dd.from_pandas(frame, 2)).params.values(), frame.v.mean())
    assert len(sf.fit([MEANS, MEANS], [frame[:6], frame[6:]]).params) == 1


@pytest.mark.parametrize("name", ["means", "lm"])
def test_an_earlier_fit_that_told_spaces_apart_opens_whole(name):
    """Its rows were g = ["a", "a ", " b"] * 2 and v = [1, 4, 9, 3, 6, 7]."""
    fit = sf.load(Path(__file__).parents[1] / "spaced_levels" / f"{name}.json")
    assert_allclose(fit.predict({"g": ["a", "a ", " b", "b"]}).value, [2, 5, 8, 8])
    assert_allclose(fit.residuals, [-1, -1, 1, 1, 1, -1])
    assert len(fit.confint()) == 3


def test_a_rare_twin_is_named_and_kept_apart():
    data = rows(["Placebo"] * 9 + ["placebo"] + ["drug"] * 10)
    for call in (
        lambda: sf.fit(MEANS, data).params,
        lambda: sf.fit(MEANS, dd.from_pandas(pd.DataFrame(data), 2)).params,
        lambda: sf.fit("v ~ Normal(m[g], 1)", data).params,
        lambda: sf.fit(MEANS, data, penalty=sf.Ridge(0.1, on="m")).params,
        lambda: sf.Model(MEANS, "m").fit_many(data | {"v": [data["v"]] * 2}).params,
        lambda: sf.lm("v ~ g", data).params,
    ):
        with pytest.warns(sf.FitWarning, match="'placebo' in 1 row, and 'Placebo' in 9") as said:
            assert len(call()) == 3
        assert len(said) == 1
    with pytest.warns(sf.FitWarning) as said:
        sf.Model("v ~ m", "m").fit_many(data, by="g")
    assert "'placebo' in 1 row" in str(said[0].message)


@pytest.mark.parametrize(
    "counts",
    [{"BB": 40, "Bb": 9, "bb": 1}, {"RrYy": 30, "rryy": 2}, {"mM": 12, "MM": 4}, {"R": 9, "r": 3}],
)
def test_case_that_is_meant_gets_no_warning(counts):
    assert len(sf.fit(MEANS, rows(np.repeat(list(counts), list(counts.values())))).params) == len(
        counts
    )


def test_an_ordered_arrow_dictionary_keeps_its_order():
    order = ["low", "medium", "high"]
    frame = pd.DataFrame(rows(pd.Categorical(order[::-1] * 4, order, ordered=True)))
    table = pa.Table.from_pandas(frame)
    for data in (
        table,
        pa.concat_tables([table[:5], table[5:]]),
        {"g": table["g"].chunk(0), "v": frame.v},
        table.to_pandas(types_mapper=pd.ArrowDtype),
    ):
        assert list(sf.fit(MEANS, data).params) == [f"m[{level}]" for level in order]
        assert list(sf.lm("v ~ g", data).params) == ["Intercept", "g[T.medium]", "g[T.high]"]
    plain = {"g": pa.array(order * 4).dictionary_encode(), "v": frame.v}
    assert list(sf.fit(MEANS, plain).params) == [f"m[{level}]" for level in sorted(order)]


def as_dates(days):
    stamps = pd.to_datetime(days)
    yield from (np.array(days, f"M8[{unit}]") for unit in ("D", "s", "ns"))
    yield from (list(stamps), list(stamps.date), list(stamps.to_pydatetime()), days)
    yield from (pd.Series(stamps), pd.Categorical(stamps), stamps.to_period("D"))
    yield from (pl.Series(list(stamps.date)), pa.array(stamps), pa.array(list(stamps.date)))
    yield pd.Series(stamps.tz_localize("UTC"))


def as_moments(days):
    stamps = pd.Series(pd.to_datetime(days) + pd.Timedelta("90.5s")).dt.tz_localize("Asia/Kolkata")
    yield from (stamps, stamps.dt.tz_convert("America/St_Johns"), pl.from_pandas(stamps))


def as_durations(days):
    hours = [12 * int(day[-2:]) for day in days]
    yield from (np.array(hours, "m8[h]"), [dt.timedelta(hours=h) for h in hours])
    yield from (pd.Series(pd.to_timedelta(hours, "h")), list(pd.to_timedelta(hours, "h")))


@pytest.mark.parametrize("forms", [as_dates, as_moments, as_durations])
def test_a_date_is_found_again_in_any_type(forms, tmp_path):
    days = ["2031-03-02", "2031-03-01", "2031-03-11"]
    expected = rows(days * 3)["v"].reshape(3, 3).mean(axis=0)
    for fitted in forms(days * 3):
        sf.fit(MEANS, rows(fitted)).save(tmp_path / "fit.json")
        fit, design = sf.load(tmp_path / "fit.json"), sf.lm("v ~ C(g)", rows(fitted))
        fits = sf.Model("v ~ m", "m").fit_many(rows(fitted), by="g")
        for new in forms(days):
            assert_allclose(fit.predict({"g": new}).value, expected)
            assert_allclose(design.predict({"g": new}).value, expected)
        assert_allclose(fits.group(next(iter(next(forms(days))))).params["m"], expected[0])
