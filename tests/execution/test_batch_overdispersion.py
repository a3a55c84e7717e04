"""`fit_many` sums up the curves whose counts are grossly overdispersed."""

import warnings

import numpy as np
import pytest

import symfit_core as sf

X = np.linspace(0, 2, 60)
MEANS = np.exp(2 + 0.5 * X)
MODEL = sf.Model("y ~ Poisson(exp(a + b*x))", params="a b")


def counts(curves, spread):
    """Poisson curves, except that those in `spread` are negative binomial."""
    generator = np.random.default_rng(0)
    y = generator.poisson(MEANS, (curves, len(X)))
    y[spread] = generator.negative_binomial(1, 1 / (1 + MEANS), (len(spread), len(X)))
    return y


def warnings_of(call, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*args, **options)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("way", ["no start", "start", "one by one", "dask"])
def test_one_warning_counts_the_curves_and_gives_their_dispersion(way):
    y = counts(8, [1, 4, 6])
    means = [MODEL.fit({"x": X, "y": curve}, covariance="sandwich").fitted for curve in y]
    ratios = ((y - means) ** 2 / means).sum(axis=1) / (len(X) - 2)
    options = {"start": {"start": {"a": 2, "b": 0}}, "one by one": {"truncation": (0, 1000)}}
    if way == "dask":
        y = pytest.importorskip("dask.array").from_array(y, (3, -1))
    (text,) = warnings_of(MODEL.fit_many, {"x": X, "y": y}, **options.get(way, {}))
    assert f"3 of 8 curves are overdispersed (worst: curve {ratios.argmax()})" in text
    assert f"is {np.median(ratios[[1, 4, 6]]):.3g} times" in text
    assert "NegativeBinomial" in text


def test_one_curve_among_many_is_found():
    (text,) = warnings_of(MODEL.fit_many, {"x": X, "y": counts(2000, [1234])})
    assert "1 of 2,000 curves are overdispersed (worst: curve 1234)" in text


def test_chance_among_many_short_curves_gives_no_warning():
    y = np.random.default_rng(1).poisson(20, (200_000, 4))
    fit_many = sf.Model("y ~ Poisson(m)", params="m").fit_many
    assert warnings_of(fit_many, {"y": y}, start={"m": 20}) == []


def test_sandwich_errors_need_no_warning():
    data = {"x": X, "y": counts(3, [1])}
    assert warnings_of(MODEL.fit_many, data, covariance="sandwich") == []
