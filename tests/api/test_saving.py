"""Saved fits come back the same, and bad files are refused."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy as sp

import symfit_core as sf
from symfit_core.api.saving import encoding

pytestmark = pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def table(count=48):
    random = np.random.default_rng(5)
    x, side = random.uniform(0.2, 6, count), np.arange(count) % 2
    y = (4 + side) * np.exp(-0.5 * x) + 1 + random.normal(0, 0.1, count)
    columns = dict(x=x, y=y, z=2 * np.exp(-0.5 * x) + random.normal(0, 0.2, count), dose=1.0 + side)
    columns |= dict(s=random.uniform(0.05, 0.2, count), n=random.poisson(np.exp(1 + 0.2 * x)))
    columns |= dict(u=random.normal(8 * side, 1), v=random.normal(3 * side, 1), seen=y < 4)
    columns |= dict(
        g=np.array(["a$", "b"])[side], h=np.arange(count) % 12, gap=np.where(x > 5, np.nan, y)
    )
    return pd.DataFrame(columns)


DECAY = "y ~ c + a*exp(-k*x)"
X, Y, A, K = sp.symbols("x y a k")
ODE = sf.ODE({"A": "R*(x < 1) - k*A"}, {"A": "a*dose"}, "x", "y ~ c + A")
KINDS = {
    "curve": lambda d: sf.fit(DECAY, d),
    "sympy": lambda d: sf.fit(
        sp.Eq(sp.log(Y), A * sp.exp(-K * X / 3)), d, fixed={K: sp.Rational(1, 2)}
    ),
    "sigma": lambda d: sf.fit(DECAY, d, sigma="s", bounds={"c": (1.3, None)}),
    "weights": lambda d: sf.fit(DECAY, d, weights=1 / d.s**2, counts=d.n),
    "covariance": lambda d: sf.fit(DECAY, d, sigma=0.01 * (np.eye(len(d)) + 0.3)),
    "robust": lambda d: sf.fit(DECAY, d, loss="tukey"),
    "ar1": lambda d: sf.fit("gap ~ c + a[g]*exp(-k*x)", d, correlation=sf.AR1(), missing="drop"),
    "levels": lambda d: sf.fit("y ~ c[g] + a[h]*exp(-k*x)", d, fixed={"c[b]": 1}),
    "several": lambda d: sf.fit([DECAY, "z ~ b*exp(-k*x)"], d),
    "undetermined": lambda d: sf.fit("y ~ c + a*b*exp(-k*x)", d),
    "jump": lambda d: sf.fit("y ~ a + b*(x > c)", d),
    "poisson": lambda d: sf.fit("n ~ Poisson(exp(a + b*x))", d, covariance="sandwich"),
    "censored": lambda d: sf.fit(
        "y ~ Weibull(exp(a + b*x), k)", d, event="seen", truncation=(0.5, None)
    ),
    "bins": lambda d: sf.fit("w ~ Normal(m, s)", {}, bins=[0, 1, 2, 3, 4], counts=[3, 9, 12, 4]),
    "density": lambda d: sf.fit(sf.Density("x", "1 + b*x^2*exp(-x)", (0, 6)), d),
    "rayleigh": lambda d: sf.fit("y ~ Rayleigh(b)", d),
    "multivariate": lambda d: sf.fit("(u, v) ~ MultivariateNormal(mu, Sigma)", d),
    "mixture": lambda d: sf.fit(sf.Mixture("u ~ Normal(m, sd)", k=range(1, 4)), d),
    "gaussians": lambda d: sf.fit(
        sf.Mixture("(u, v) ~ MultivariateNormal(mu, S)", 2, covariance="diagonal"), d
    ),
    "regressions": lambda d: sf.fit(sf.Mixture("y ~ c + a*exp(-x/2)", k=2, shared="c"), d),
    "ode": lambda d: sf.fit(ODE, d, start=dict(R=0.1, k=0.5, a=3, c=1)),
    "lm": lambda d: sf.lm("y ~ x*z", d),
    "factors": lambda d: sf.lm(
        "log(gap) ~ poly(x, 2) + scale(z):g + C(h) + seen", d, missing="drop"
    ),
    "splines": lambda d: sf.lm(
        "y ~ bs(x, df=4) + C(dose, contr.sum) + cr(z, df=3, constraints='center')", d
    ),
    "lasso": lambda d: sf.lm("y ~ x + z + u + g", d, penalty=sf.Lasso(by=d.h, folds=3)),
    "ridge": lambda d: sf.fit("n ~ Poisson(exp(a[g] + b*x))", d, penalty=sf.Ridge(0.1)),
}


def answers(fit):
    """All that a fit can say without its rows."""
    found = {name: getattr(fit, name) for name in ("params", "n", "rss", "r2", "loglik", "notes")}
    if isinstance(fit, sf.PenalizedFit):
        return found | {"mean": fit.predict(table()[:4]).value, "df": fit.df, "summary": str(fit)}
    found |= {name: getattr(fit, name) for name in ("stderr", "cov", "aic", "sigma", "at_bound")}
    found |= {"wald": fit.confint(method="wald"), "summary": str(fit), "lost": fit.unidentifiable}
    noise = {"weights": 2} if fit._options.weights is not None else {}
    noise |= {"sigma": 0.1} if np.ndim(fit._options.sigma) or fit._options.sigma == [] else {}
    bands = fit.predict(table()[:4], "prediction", **noise)
    for name, band in bands.items() if isinstance(bands, dict) else [("", bands)]:
        found[f"band {name}"] = [band.value, band.stderr, band.lower, band.upper]
    first = next(iter(fit.params))
    return found | {"derived": fit.derive(f"`{first}`^2").stderr}


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_comes_back_identical(kind, data, tmp_path):
    fit = KINDS[kind](table())
    fit.save(tmp_path / "first.json", data=data)
    loaded = sf.load(tmp_path / "first.json")
    np.testing.assert_equal(answers(loaded), answers(fit))
    np.testing.assert_equal(answers(pickle.loads(pickle.dumps(loaded))), answers(fit))
    loaded.save(tmp_path / "second.json", data=data)
    assert (tmp_path / "second.json").read_text() == (tmp_path / "first.json").read_text()
    assert loaded.model.params == fit.model.params and loaded._repr_html_() == fit._repr_html_()
    if not data:
        with pytest.raises(sf.DataError, match="data=True"):
            _ = loaded.residuals
        text = (tmp_path / "first.json").read_text()
        assert not any(
            repr(value) in text for value in table().drop(columns="g").iloc[3] if value % 1
        )
        return
    np.testing.assert_equal(loaded.residuals, fit.residuals)
    assert loaded.plot().axes
    if not isinstance(fit, sf.PenalizedFit):
        name = list(fit.params)[1 % len(fit.params)]
        assert loaded.confint(params=name)[name] == pytest.approx(
            fit.confint(params=name)[name], 1e-4, nan_ok=True
        )


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.json", **options)
    return sf.load(folder / "fit.json")


def test_further_questions(tmp_path):
    fit = KINDS["curve"](table())
    bare, whole = (reloaded(fit, tmp_path, data=data) for data in (False, True))
    for question in [
        lambda f: f.invert(2, new=True).confint(),
        lambda f: f.test("slope(2) < 0").p_value,
        lambda f: f.region("a", "k", method="wald").boundary.ravel(),
        lambda f: f.model.fit(table(30)).params,
    ]:
        assert question(bare) == pytest.approx(question(fit), rel=1e-9)
    for question in [
        lambda f: f.derive("a*k").confint(),
        lambda f: f.invert(2).confint(method="profile"),
        lambda f: f.test("k > 0.4", "profile").p_value,
        lambda f: f.bootstrap(50).stderr,
        lambda f: f.curvature().intrinsic,
        lambda f: f.cooks_distance,
        lambda f: f.region("a", "k").boundary.ravel(),
        lambda f: sf.compare(f, sf.fit("y ~ a*exp(-k*x)", table())).p_value,
    ]:
        assert question(whole) == pytest.approx(question(fit), rel=1e-5)
        with pytest.raises(sf.DataError, match="saved without"):
            question(bare)
    line = KINDS["lm"](table())
    assert reloaded(line, tmp_path).confint() == line.confint()
    mixed = KINDS["mixture"](table())
    again = reloaded(mixed, tmp_path)
    assert again.components == mixed.components and again.weights.tolist() == mixed.weights.tolist()
    assert (again.classify(table()).responsibilities == mixed.responsibilities).all()
    lasso = KINDS["lasso"](table())
    again = reloaded(lasso, tmp_path)
    np.testing.assert_equal([again.path.params, again.path.df], [lasso.path.params, lasso.path.df])
    assert again.path.one_se == lasso.path.one_se and again.plot_cv().axes


def test_many_levels_stay_small(tmp_path):
    random, levels = np.random.default_rng(0), np.arange(20_000) // 4
    data = {"g": levels, "x": random.random(20_000), "y": random.random(20_000)}
    fit = sf.fit("y ~ a[g] + b*x", data)
    assert reloaded(fit, tmp_path).stderr == fit.stderr
    assert (tmp_path / "fit.json").stat().st_size < 200 * 5_000


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.json")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_files_of_every_version_open_whole(path):
    loaded, fit = sf.load(path), KINDS[path.stem](table())
    assert loaded.params == json.loads(path.read_text())["fit"]["result"]["params"]
    found, expected = answers(loaded), answers(fit)
    for name in ("params", "stderr", "cov", "band ", "mean", "rss", "n"):
        if name in expected:
            values = (
                expected[name] if isinstance(expected[name], dict) else np.array(expected[name])
            )
            assert found[name] == pytest.approx(values, rel=1e-3, abs=1e-6, nan_ok=True)
    if json.loads(path.read_text())["fit"]["rows"]["complete"]:
        assert loaded.loglik == pytest.approx(fit.loglik, nan_ok=True) and len(loaded.residuals)


def test_each_version_has_its_files():
    assert {path.name for path in SAVED.iterdir()} == {f"v{n + 1}" for n in range(encoding.VERSION)}


def test_another_process_needs_no_sympy(tmp_path):
    fit = KINDS["sympy"](table())
    fit.save(tmp_path / "fit.json")
    code = "import sys, symfit_core as sf; fit = sf.load(sys.argv[1]); "
    code += "print(fit.predict({'x': [1]}).value[0], 'sympy' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, tmp_path / "fit.json"], text=True)
    assert out.split() == [str(fit.predict({"x": [1]}).value[0]), "False"]


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda text: text[: len(text) // 2], "not complete JSON"),
        (lambda text: "", "not complete JSON"),
        (lambda text: "[" * 100_000, "not complete JSON"),
        (lambda text: '{"a": 1}', "not a fit"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"k": 0.', '"k": 1.'), "checksum"),
    ],
)
def test_a_bad_file_is_named(spoil, message, tmp_path):
    KINDS["curve"](table()).save(path := tmp_path / "fit.json")
    path.write_text(spoil(path.read_text()))
    with pytest.raises(sf.DataError, match=f"fit.json.*{message}"):
        sf.load(path)


@pytest.mark.parametrize("kind", ["curve", "factors"])
def test_text_in_a_file_is_never_run(kind, tmp_path):
    KINDS[kind](table()).save(path := tmp_path / "fit.json")
    content, code = encoding.read(path), f"open({str(tmp_path / 'ran')!r}, 'w')"
    if kind == "curve":
        content["model"]["nodes"][-1][0] = code
    else:
        content["model"]["linear"]["formula"] += f" + I({code})"
    encoding.write(path, content)
    with pytest.raises(sf.DataError, match="damaged"):
        sf.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    KINDS["curve"](table()).save(path := tmp_path / "fit.json")
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*fit.json"):
        KINDS["lm"](table()).save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_an_option_in_an_array_without_axes_keeps_its_fraction(tmp_path):
    data = {"x": [1.0, 2, 3, 4], "y": [2.1, 3.9, 6.2, 7.9]}
    sf.fit("y ~ a + b*x", data, fixed={"a": np.array(0.5)}).save(tmp_path / "fit.json")
    assert sf.load(tmp_path / "fit.json")._options.fixed == {"a": 0.5}
