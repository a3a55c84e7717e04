"""Pictures show every feature of a fit, and long tables every shared parameter."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import symfit_core as sf
from symfit_core.support.table import shortlist

plt.switch_backend("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def noisy(values, deviation=0.01):
    return values + np.random.default_rng(0).normal(0, deviation, len(values))


def solid(fit, **options):
    ax = fit.plot(**options).axes[0]
    return ax, [line.get_data() for line in ax.lines if line.get_linestyle() == "-"]


@pytest.mark.parametrize(
    ("formula", "values", "x"),
    [
        ("b - h*exp(-((x - c)/w)**2)", dict(b=1, h=0.6, c=61.37, w=0.02), np.linspace(0, 90, 6000)),
        ("h*tanh((x - c)/w)", dict(h=2, c=7.013, w=0.01), np.linspace(0, 50, 5000)),
        ("h*sin(w*x)", dict(h=1, w=2 * np.pi * 2.99), np.linspace(0, 100, 3001)),
        ("h/(1 + ((x - c)/w)**2)", dict(h=5, c=3e3, w=9), np.geomspace(1, 1e6, 6000)),
        # The top of this one lies between two rows.
        ("h*exp(-((x - c)/w)**2)", dict(h=50, c=500.5, w=0.9), np.arange(1000.0)),
    ],
)
def test_the_line_is_within_a_pixel_of_the_curve(formula, values, x):
    y = noisy(eval(formula, vars(np) | values | {"x": x}))
    fit = sf.fit(f"y ~ {formula}", {"x": x, "y": y}, start=values, search=False)
    ax, (line,) = solid(fit)
    dense = np.interp(np.arange(0, len(x) - 1, 0.05), np.arange(len(x)), x)
    right = eval(formula, vars(np) | fit.params | {"x": dense})
    assert abs(np.interp(dense, *line) - right).max() < 3e-3 * np.ptp(right)
    assert ax.get_ylim()[0] < right.min() and right.max() < ax.get_ylim()[1]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() >= right.max()


def test_a_peak_of_a_few_rows_among_many():
    x = np.linspace(0, 100, 200_001)
    y = noisy(np.exp(-(((x - 41.2345) / 0.001) ** 2)))
    start = {"h": 1, "c": 41.2345, "w": 0.001}
    fit = sf.fit("y ~ h*exp(-((x - c)/w)^2)", {"x": x, "y": y}, start=start, search=False)
    ax, (line,) = solid(fit)
    assert line[1].max() == pytest.approx(fit.params["h"], rel=2e-3)
    assert ax.collections[-1].get_offsets()[:, 1].max() == y.max()


def test_each_level_reaches_its_peak():
    x, g = np.tile(np.linspace(0, 100, 2000), 2), np.repeat([0, 1], 2000)
    y = noisy((1 + g) * np.exp(-(((x - 20.1 - 30 * g) / 0.08) ** 2)))
    data, start = {"x": x, "g": g, "y": y}, {"w": 0.08, "c[0]": 20.1, "c[1]": 50.1}
    fit = sf.fit("y ~ h[g]*exp(-((x - c[g])/w)^2)", data, start=start, search=False)
    tops = [line[1].max() for line in solid(fit)[1]]
    assert tops == pytest.approx([fit.params["h[0]"], fit.params["h[1]"]], rel=2e-3)


def test_a_smoother_reaches_its_peak():
    x = np.linspace(0, 100, 3000)
    smooth = sf.smooth("y ~ x", {"x": x, "y": noisy(1 / (1 + ((x - 33.17) / 0.1) ** 2))}, "spline")
    assert solid(smooth)[1][0][1].max() > 0.998 * smooth.fitted.max()


def test_a_pole_leaves_the_data_in_view():
    x = np.linspace(0, 10, 30)
    y = noisy(2 / (x - 4.3))
    ax, _ = solid(sf.fit("y ~ a/(x - c)", {"x": x, "y": y}, start={"a": 2, "c": 4.3}))
    assert np.ptp(y) < np.ptp(ax.get_ylim()) < 3 * np.ptp(y)


def test_a_narrow_component_is_drawn_to_its_top_over_narrow_bins():
    random = np.random.default_rng(0)
    y = np.r_[random.normal(0, 10, 1500), random.normal(3, 0.01, 500)]
    fit = sf.fit(sf.Mixture("y ~ Normal(m, s)", k=2), {"y": y}, progress=False)
    ax, (line,) = solid(fit)
    top = 0.25 * stats.norm.pdf(0, 0, y[1500:].std())
    assert line[1].max() == pytest.approx(top, rel=0.03)
    assert line[1].max() < ax.get_ylim()[1]
    assert ax.patches[0].get_data().values.max() > 0.7 * top


def test_a_long_summary_keeps_shared_parameters_and_every_family():
    t, g = np.tile(np.linspace(0, 4, 8), 90), np.repeat(np.arange(90), 8)
    data = {"t": t, "g": g, "y": noisy((1 + g / 90) * np.exp(-0.8 * t) + g / 50 + 0.1 * t)}
    summary = sf.fit("y ~ a[g]*exp(-rate*t) + c[g] + drift*t", data).summary()
    names = [line.split()[0] for line in summary.splitlines() if line]
    assert {"rate", "drift", "a[0]", "c[0]"} <= set(names) and "122 more" in summary
    assert all(f">{name}<" in summary._repr_html_() for name in ("rate", "drift", "c[0]"))


def test_what_a_shortened_table_keeps():
    levels, plain = [f"a[{i}]" for i in range(500)], [f"b{i}" for i in range(70)]
    assert shortlist(levels[:55] + plain[:5]) == levels[:55] + plain[:5]
    assert shortlist(levels + plain) == levels[:3] + plain
    assert "a[400]" in shortlist(levels, remarkable={"a[400]"})
    assert shortlist([*(f"gene{i}" for i in range(900)), "width"])[-2:] == ["gene198", "width"]
