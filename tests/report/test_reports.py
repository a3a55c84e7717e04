"""What a notebook shows, and the pictures."""

import io
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import symfit_core as sf
from tests.samples import BOD, DEMAND, ENZYME, PUROMYCIN, decay

plt.switch_backend("agg")
DATA = decay()
CURVE = "y ~ a[g]*exp(-k*x) + c"
TWO = np.random.default_rng(0).normal(np.repeat([0, 4], 150))
HEIGHTS, EDGES = np.histogram(TWO, 15)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


class Markup(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.open = [], "", []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open += [tag] * (tag != "br")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def test_the_model_is_typeset():
    page = Markup(sf.fit("y ~ lambda + x1*sqrt(x)/(2 + x**2)", DATA)._repr_html_())
    assert {"math", "mfrac", "msqrt", "msup", "msub", "table"} <= set(page.tags) and not page.open
    assert "\N{GREEK SMALL LETTER LAMDA}" in page.text


def test_users_text_stays_text():
    name, level = "<script>$\\x$", "<img src=x>$^$"
    data = {name: DATA["x"], "g": np.where(DATA["g"] == "a", level, "b"), "y": DATA["y"]}
    fits = [
        sf.fit(f"y ~ a[g]*exp(-k*`{name}`)", data),
        sf.fit(sf.Mixture(f"`{name}` ~ Normal(m, s)", [1, 2]), data),
    ]
    pages = [fit.summary()._repr_html_() for fit in fits]
    pages.append(sf.compare(fits[0], fits[0], names=[name, level])._repr_html_())
    for page in map(Markup, pages):
        assert {"script", "img"}.isdisjoint(page.tags) and name in page.text and not page.open
    for figure in (
        fits[0].plot(),
        fits[1].plot(),
        fits[0].plot_profiles(),
        fits[0].plot_region(f"a[{level}]", "k"),
    ):
        figure.savefig(io.BytesIO())


def test_frames():
    fit = sf.fit(ENZYME, PUROMYCIN)
    assert fit.to_frame().loc["K"].tolist() == [fit.params["K"], fit.stderr["K"], fit.p_values["K"]]
    assert list(fit.predict(interval="confidence").to_frame()) == [
        "value",
        "stderr",
        "lower",
        "upper",
    ]


def test_the_picture_shows_the_data_the_fit_and_its_bands():
    fit = sf.fit(ENZYME, PUROMYCIN)
    main, below = fit.plot().axes
    lower, upper, line = main.lines
    expected = fit.predict({"conc": line.get_xdata()}, "prediction")
    for drawn, values in ((lower, expected.lower), (upper, expected.upper), (line, expected.value)):
        assert drawn.get_ydata() == pytest.approx(values)
    assert main.collections[-1].get_offsets().T.tolist() == [
        column.tolist() for column in PUROMYCIN.values()
    ]
    assert below.collections[0].get_offsets()[:, 1].tolist() == pytest.approx(fit.residuals)
    assert (below.get_xlabel(), main.get_ylabel()) == ("conc", "rate")
    ax = plt.subplots()[1]
    assert fit.plot(ax=ax) is ax.figure and len(ax.lines) == 3


def test_a_density_is_drawn_over_its_histogram():
    fit = sf.fit(sf.Mixture("y ~ Normal(m, s)", 2), {"y": TWO})
    (ax,) = fit.plot().axes
    x, density = ax.lines[-1].get_data()
    assert density == pytest.approx(fit.classify({"y": x}).density, rel=1e-3)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_censored_data_are_drawn_as_kaplan_and_meier_do():
    seen = DATA["w"] < 1.6
    x, survival = (
        sf.fit("life ~ Weibull(a, k)", DATA, event=seen).plot().axes[0].lines[0].get_data()
    )
    expected = stats.ecdf(stats.CensoredData.right_censored(DATA["life"], ~seen)).sf.evaluate(x)
    assert survival == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sf.fit(CURVE, DATA, sigma=0.1 * DATA["w"]),
        lambda: sf.fit(CURVE, DATA, correlation=sf.AR1()),
        lambda: sf.fit(CURVE, DATA, loss="huber", counts="trials"),
        lambda: sf.fit([CURVE, "z ~ b*exp(-k*x)"], DATA),
        lambda: sf.fit("y ~ m[g]", DATA),
        lambda: sf.fit("y ~ m", DATA),
        lambda: sf.lm("y ~ g*x + w", DATA),
        lambda: sf.lm("y ~ bs(x, df=4)", DATA),
        lambda: sf.fit("n ~ Poisson(exp(a + b*x + c*w))", DATA),
        lambda: sf.fit("hit ~ Binomial(trials, expit(a + b*x))", DATA),
        lambda: sf.fit("hit ~ Binomial(trials, p)", DATA, covariance="sandwich"),
        lambda: sf.fit("n ~ NegativeBinomial(r, p)", DATA),
        lambda: sf.fit("life ~ Gamma(k, s[g])", DATA),
        lambda: sf.fit("life ~ Weibull(exp(a + b*x), k)", DATA, event=DATA["w"] < 1.6),
        lambda: sf.fit(sf.Mixture("y ~ Normal(m, s)", 2), {}, bins=EDGES, counts=HEIGHTS),
        lambda: sf.fit(sf.Mixture(["y ~ 0", "y ~ Gamma(k, s)"]), {"y": np.maximum(TWO, 0)}),
        lambda: sf.fit(sf.Mixture("y ~ a*exp(-k*x) + 1", 2), DATA),
        lambda: sf.fit("(y, z, w) ~ MultivariateNormal(mu, Sigma)", DATA),
        lambda: sf.fit(sf.Mixture("(y, w) ~ MultivariateNormal(mu, Sigma)", 2), DATA),
    ],
)
def test_every_kind_of_fit_has_its_pictures(make):
    fit = make()
    figure = fit.plot()
    assert figure.axes[0].lines and figure.axes[0].get_ylabel()
    figure.savefig(io.BytesIO(), dpi=20)
    response = next(iter(fit.fitted)) if isinstance(fit.fitted, dict) else None
    assert len(fit.plot_diagnostics(response).axes) == 4
    assert "normality" in fit.diagnostics(response) and not Markup(fit._repr_html_()).open


def test_a_sandwich_has_only_its_ellipse_drawn():
    fit = sf.fit("rate ~ Normal(Vm*conc/(K + conc), s)", PUROMYCIN, covariance="sandwich")
    (ax,) = fit.plot_region("Vm", "K").axes
    assert not ax.patches
    assert ax.lines[0].get_xydata() == pytest.approx(fit.region("Vm", "K", 0.95, "wald").boundary)


def test_profiles_and_regions_are_drawn_where_they_are():
    fit = sf.fit(DEMAND, BOD)
    for ax, ends in zip(fit.plot_profiles().axes, fit.confint().values(), strict=True):
        assert np.interp(ends, *ax.lines[0].get_data()) == pytest.approx(
            stats.t.ppf(0.975, 4), rel=1e-5
        )
    assert fit.plot_region("A", "k", 0.8).axes[0].patches[0].get_xy() == pytest.approx(
        fit.region("A", "k", 0.8).boundary
    )
