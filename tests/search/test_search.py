"""Fits without a start or from a bad one, equivalent optima, and honest results."""

import math

import numpy as np
import pytest

import symfit_core as sf
from benchmarks.textbook import MODELS, best_rss, simulate

X = np.linspace(0, 10, 120)
NOISE = np.random.default_rng(0).normal(0, 0.02, len(X))


def data_from(formula, truth, x=X, noise=NOISE):
    model = sf.Model(f"y ~ {formula}", list(truth))
    return model, {"x": x, "y": model.evaluate({"x": x}, truth).value + noise}


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("name", MODELS)
def test_textbook_models_in_any_units(name):
    for seed in range(3):
        model, data, truth = simulate(MODELS[name], np.random.default_rng(seed))
        assert best_rss(model, data) <= best_rss(model, data, start=truth, search=False) * (
            1 + 1e-6
        )


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("a*exp(-(x - m)**2/(2*w**2))", {"a": -2, "m": 4, "w": 0.7}),
        ("a/w*exp(-((x - m)/w)**2)", {"a": 2, "m": 4, "w": 0.7}),
        ("a*sin(w*x + p)", {"a": 2, "w": 3, "p": -2.5}),
        ("a*cos(w*x + p)", {"a": 2, "w": 3, "p": 2.9}),
        ("a*cos(2*pi*(x - t)/P)", {"a": 2, "t": 2.5, "P": 3}),
        ("a*exp(-j*x) + b*exp(-k*x)", {"a": 1, "j": 3, "b": 2, "k": 0.3}),
        ("a*exp(-x/s) + b*exp(-x/t)", {"a": 1, "s": 0.3, "b": 2, "t": 3}),
        ("f*p/(p - q)*(exp(-q*x) - exp(-p*x))", {"f": 3, "p": 2, "q": 0.3}),
        ("d + (a - d)/(1 + (x/c)**b)", {"d": 1, "a": 3, "c": 4, "b": 3}),
        ("a/(1 + ((x - m)/s)**2) + b/(1 + ((x - n)/t)**2)", dict(a=1, m=3, s=1, b=2, n=7, t=0.5)),
    ],
)
def test_the_conventional_optimum_for_any_seed(formula, truth):
    model, data = data_from(formula, truth)
    for seed in range(8):
        assert model.fit(data, seed=seed).params == pytest.approx(truth, rel=0.1)


@pytest.mark.filterwarnings("ignore:The fit left the basin")
@pytest.mark.parametrize(
    ("formula", "truth", "start"),
    [
        ("a*exp(-((x - m)/w)**2)", {"a": 2, "m": 4, "w": -0.3}, {"a": 1, "m": 50, "w": -1}),
        ("a*sin(w*x + p)", {"a": 2, "w": 3, "p": 13}, {"a": 1, "w": 9, "p": 12}),
        ("a*exp(-j*x) + b*exp(-k*x)", {"a": 2, "j": 0.3, "b": 1, "k": 3}, {"j": 200, "k": 900}),
        (
            "a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/t)**2)",
            {"a": 1, "m": 7, "s": 0.5, "b": 2, "n": 3, "t": 0.4},
            {"a": 1, "m": 90, "s": 0.5, "b": 1, "n": -70, "t": 0.5},
        ),
    ],
)
def test_the_optimum_nearest_the_start(formula, truth, start):
    model, data = data_from(formula, truth)
    assert model.fit(data, start=start).params == pytest.approx(truth, rel=0.1)


def test_a_start_is_a_hint():
    model, data = data_from("a*sin(w*x + p) + b*x", {"a": 1, "w": 7, "p": 1, "b": 3})
    start = {"a": 1, "w": 3, "p": 0, "b": 3}
    assert abs(model.fit(data, start=start, search=False).params["w"] - 3) < 1
    with pytest.warns(sf.FitWarning, match="left the basin") as caught:
        assert model.fit(data, start=start).params["w"] == pytest.approx(7, rel=1e-3)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("start", [None, {"a": 1, "m": 2, "w": 0.01, "c": 0}])
@pytest.mark.filterwarnings("ignore:The fit left the basin")
def test_a_narrow_peak_in_many_rows(start):
    generator, truth = np.random.default_rng(0), {"a": 1, "m": 7.3, "w": 0.004, "c": 2}
    x = generator.uniform(0, 10, 200_000)
    model, data = data_from(
        "a*exp(-((x - m)/w)**2) + c", truth, x, generator.normal(0, 0.1, len(x))
    )
    assert model.fit(data, start=start).params == pytest.approx(truth, rel=0.1)


def test_a_faint_fast_wave_in_many_rows():
    x, truth = np.arange(100_000.0), {"a": 0.2, "w": 1.2345, "p": 1}
    model, data = data_from(
        "a*sin(w*x + p)", truth, x, np.random.default_rng(0).normal(size=len(x))
    )
    assert model.fit(data).params["w"] == pytest.approx(1.2345, abs=1e-5)


def test_two_predictors():
    x, z = (grid.ravel() for grid in np.meshgrid(np.arange(30.0), np.arange(40.0)))
    y = 9 * np.exp(-((x - 21) ** 2 + (z - 8) ** 2) / 8) + np.random.default_rng(0).normal(
        1, 0.1, len(x)
    )
    fit = sf.fit("y ~ a*exp(-((x - u)**2 + (z - v)**2)/(2*s**2)) + c", {"x": x, "z": z, "y": y})
    assert fit.params == pytest.approx({"a": 9, "u": 21, "v": 8, "s": 2, "c": 1}, rel=0.02)


@pytest.mark.filterwarnings("ignore:The fit left the basin")
@pytest.mark.parametrize("n", [40, 30_000])
@pytest.mark.parametrize("options", [{}, {"start": {"c": 1}}, {"start": {"c": 9}, "search": False}])
def test_a_jump_is_found_by_a_scan(n, options):
    generator = np.random.default_rng(n)
    x = np.sort(generator.uniform(0, 10, n))
    y = 1 + 2 * (x > 6.3) + generator.normal(0, 0.5, n)
    fit = sf.fit("y ~ a + b*(x > c)", {"x": x, "y": y}, **options)
    left, sums = np.arange(1, n), np.cumsum(y)[:-1]
    split = np.argmax(sums**2 / left + (y.sum() - sums) ** 2 / (n - left)) + 1
    assert fit.params["c"] == pytest.approx((x[split - 1] + x[split]) / 2, rel=1e-12)
    assert math.isnan(fit.stderr["c"])
    assert fit.stderr["a"] == pytest.approx(fit.sigma / math.sqrt(split))
    assert (fit.unidentifiable, fit.df_resid) == ((), n - 3)


@pytest.mark.parametrize("start", [None, {"a": 1, "m": 4.4, "c": 0}])
def test_an_optimum_on_a_kink(start):
    x = np.arange(11.0)
    y = abs(x - 5) - 0.5 * (x == 5) + 0.01 * x
    fit = sf.fit("y ~ a*Abs(x - m) + c", {"x": x, "y": y}, start=start)
    assert fit.params["m"] == pytest.approx(5, abs=1e-7)
    assert fit.rss == pytest.approx(sf.fit("y ~ a*Abs(x - 5) + c", {"x": x, "y": y}).rss, rel=1e-7)


@pytest.mark.parametrize(
    ("formula", "reduced", "lost", "combination"),
    [
        ("a*b*exp(-k*x) + c", "a*exp(-k*x) + c", "a b", r"a\*b = 2\.0"),
        ("a*exp(-p*x/q) + c", "a*exp(-k*x) + c", "p q", r"p/q = 0\.5"),
        ("a*exp(-(p + q)*x) + c", "a*exp(-k*x) + c", "p q", r"p \+ q = 0\.5"),
        ("a*exp(b - k*x) + c", "a*exp(-k*x) + c", "a b", "only a"),
        ("a*exp(-k*x) + c + d*(x > 99)", "a*exp(-k*x) + c", "d", "determine d"),
    ],
)
def test_redundant_parameters(formula, reduced, lost, combination):
    data = data_from("a*exp(-k*x) + c", {"a": 2.03, "k": 0.53, "c": 1})[1]
    with pytest.warns(sf.FitWarning, match=combination):
        fit = sf.fit(f"y ~ {formula}", data)
    smaller = sf.fit(f"y ~ {reduced}", data)
    assert fit.unidentifiable == tuple(lost.split())
    assert all(fit.stderr[name] == math.inf for name in lost.split())
    assert (fit.rss, fit.stderr["c"]) == pytest.approx((smaller.rss, smaller.stderr["c"]))
    assert fit.df_resid == smaller.df_resid


@pytest.mark.filterwarnings("ignore:The fit left the basin")
@pytest.mark.parametrize("start", [None, {"a": 1, "k": 1, "c": 0}])
def test_a_rate_too_fast_for_the_data(start):
    y = np.array([5, 0.9, 1.1, 1.0, 1.05, 0.98, 1.02])
    with pytest.warns(sf.FitWarning, match="do not determine k"):
        fit = sf.fit("y ~ a*exp(-k*x) + c", {"x": np.arange(7.0), "y": y}, start=start)
    assert fit.unidentifiable == ("k",)
    assert fit.params["c"] == pytest.approx(y[1:].mean())


def test_a_flat_response_leaves_the_shape_undetermined():
    with pytest.warns(sf.FitWarning, match="do not determine"):
        fit = sf.fit("y ~ a*exp(-((x - m)/w)**2) + c", {"x": X, "y": np.full(len(X), 3.0)})
    assert {"m", "w"} <= set(fit.unidentifiable)


def test_an_unchanged_start_is_no_success():
    model, data = data_from("a*(1 - exp(-k*x))", {"a": 2, "k": 0.5})
    with pytest.raises(sf.ConvergenceError, match="could not leave its start") as caught:
        model.fit(data, start={"a": 0, "k": 0}, search=False)
    assert caught.value.fit.params == {"a": 0, "k": 0}


def test_the_search_is_repeatable():
    model, data = data_from("a*sin(w*x + p)", {"a": 2, "w": 3, "p": 1})
    assert model.fit(data).params == model.fit(data).params


def by_level(function, levels, seed, rows=30):
    x, g = np.tile(np.linspace(0, 10, rows), levels), np.repeat(np.arange(levels), rows)
    return {
        "x": x,
        "g": g,
        "y": function(x, g) + np.random.default_rng(seed).normal(0, 0.1, len(x)),
    }


def test_a_shared_amplitude_with_a_frequency_for_each_level():
    for seed in range(10):
        fit = sf.fit("y ~ a*sin(w[g]*x)", by_level(lambda x, g: np.sin((1 + g) * x), 2, seed))
        assert [abs(value) for value in fit.params.values()] == pytest.approx([1, 1, 2], rel=0.1)


@pytest.mark.parametrize("levels", [5, 60])
def test_an_onset_for_each_level(levels):
    generator = np.random.default_rng(5)
    rates, onsets = generator.uniform(0.3, 1, levels), generator.uniform(1, 6, levels)

    def jumping(x, g):
        return 5 * (x > onsets[g]) * np.exp(-rates[g] * (x - onsets[g]))

    def bending(x, g):
        return 5 * rates[g] * np.exp(-0.6 * np.maximum(x - onsets[g], 0))

    for function, formula, bounds in (
        (jumping, "y ~ a*(x > l[g])*exp(-k[g]*(x - l[g]))", None),
        (bending, "y ~ a[g]*exp(-k*Max(x - l[g], 0))", {"a": (1, 5), "l": (1, 6)}),
    ):
        data = by_level(function, levels, 5, rows=25)
        at_the_truth = np.sum((data["y"] - function(data["x"], data["g"])) ** 2)
        assert sf.fit(formula, data, bounds=bounds).rss < at_the_truth


def test_a_parameter_that_would_overflow_is_an_error():
    x = np.arange(10.0)
    with pytest.raises(sf.ConvergenceError, match="subtract an origin"):
        sf.fit("y ~ a*exp(-k*x) + c", {"x": x + 2000, "y": np.round(4 * np.exp(-0.5 * x) + 1, 1)})


@pytest.mark.parametrize(
    ("formula", "data", "bounds", "lost"),
    [
        ("a*exp(-k*x) + c", {"x": X, "y": 1 + 2 * X}, None, "a k c"),
        ("(a + b)*x", {"x": X, "y": X + NOISE}, {"a": (0, None), "b": (0, None)}, "a b"),
        (
            "b + (t - b)/(1 + (x/e)**h)",
            {
                "x": np.repeat(np.logspace(-2, 3, 6), 2),
                "y": [106, 92, 101, 98, 97, 98, -5, 0, -3, 10, 1, -1],
            },
            None,
            "e h",
        ),
        (
            "a + b/(1 + exp(-(x - m)/s))",
            {"x": np.linspace(0, 10, 20), "y": np.repeat([0, 3], 10) + np.tile([0.1, -0.1], 10)},
            None,
            "m s",
        ),
    ],
)
def test_exactly_the_undetermined_are_named(formula, data, bounds, lost):
    with pytest.warns(sf.FitWarning, match="do not determine"):
        assert sf.fit(f"y ~ {formula}", data, bounds=bounds).unidentifiable == tuple(lost.split())


def test_a_bound_at_the_edge_of_the_domain():
    x, y = np.arange(10.0), np.array([5.9, 5.36, 5.14, 4.65, 4.29, 3.9, 3.18, 2.66, 1.76, -0.14])
    fit = sf.fit("y ~ a*sqrt(c - x)", {"x": x, "y": y}, bounds={"c": (9, None)})
    assert fit.at_bound == ("c",)
    assert fit.params == pytest.approx({"a": y @ np.sqrt(9 - x) / (9 - x).sum(), "c": 9})


def test_a_bounded_phase_wraps_round():
    data, start = {"x": X, "y": 2 * np.sin(X - 0.1) + NOISE}, {"a": 2, "w": 1, "p": 0.1}
    with pytest.warns(sf.FitWarning, match="left the basin"):
        fit = sf.fit("y ~ a*sin(w*x + p)", data, bounds={"p": (0, 2 * np.pi)}, start=start)
    assert fit.params["p"] == pytest.approx(2 * np.pi - 0.1, abs=0.02)


def test_an_undetermined_estimate_stays_within_its_bounds():
    x = np.linspace(0, 4, 100)
    y = 3 * np.exp(-0.9 * x) + 1 + np.random.default_rng(0).normal(0, 0.1, 100)
    options = {"start": dict(a=0, k=0, c=0), "bounds": {"a": (0, None), "k": (0, None)}}
    with pytest.warns(sf.FitWarning, match="do not determine"):
        fit = sf.fit("y ~ a*exp(-k*x) + c", {"x": x, "y": y}, search=False, **options)
    assert fit.params["a"] >= 0
