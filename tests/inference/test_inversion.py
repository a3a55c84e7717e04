"""Questions that differ only in their numbers, roots far from the data, and what has no P."""

import math
import warnings

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.backends.cpu import jit

X = np.linspace(1, 9, 17)
NOISE = np.random.default_rng(4).normal(0, 0.05, len(X))
RISING = {"x": X, "y": 6 * X / (2.5 + X) + NOISE}


@pytest.fixture
def compiled(monkeypatch):
    """The kernels that are made while a test runs."""
    made, original = [], jit.Kernel.__init__

    def counted(self, *args, **kwargs):
        made.append(self)
        original(self, *args, **kwargs)

    monkeypatch.setattr(jit.Kernel, "__init__", counted)
    return made


STATEMENTS = {
    "curve": "y ~ plateau*x/(half + x)",
    "distribution": "y ~ Gamma(k, plateau*x/(half + x)/k)",
    "equation": sf.ODE({"u": "(plateau - u)/half"}, {"u": 0}, "x", "y ~ u"),
    "density": sf.Density("y", "exp(-((y - plateau*x/(half + x))/w)**4)", (0, 12)),
}


@pytest.mark.parametrize("kind", STATEMENTS)
def test_new_numbers_compile_nothing(kind, compiled):
    start = {"plateau": 6, "half": 2.5} | ({"w": 0.1} if kind == "density" else {})
    fit = sf.fit(STATEMENTS[kind], RISING, start=start, search=False)

    def ask(u):
        fit.invert(u, "x").confint()
        fit.invert(u, "x", new=True).confint(method="wald")
        fit.invert(f"{u / 6}*plateau").confint(0.9)
        fit.derive(f"curve({u}) - {u}*slope({u + 1})").confint(method="wald")
        fit.test(f"curve({u}) > {u}")
        fit.predict({"x": [u]}, interval="prediction", level=u / 5)
        sf.propagate(f"plateau*{u}", fit)

    ask(3.1)
    assert compiled
    compiled.clear()
    for u in (2.0, 3.77):
        ask(u)
    assert not compiled


def test_a_response_with_an_error_of_its_own():
    fit = sf.fit(STATEMENTS["curve"], RISING)
    root = fit.invert("0.75*plateau")
    assert root.value == pytest.approx(3 * fit.params["half"])
    assert root.stderr == pytest.approx(3 * fit.stderr["half"])


@pytest.mark.parametrize(
    ("x", "is_far"), [(5, False), (14, False), (-2, False), (20, True), (-9, True)]
)
def test_a_root_far_outside_the_data_warns(x, is_far):
    fit = sf.fit("y ~ a + b*x", {"x": X, "y": 2 + X + NOISE})
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert fit.invert(2 + x).value == pytest.approx(x, abs=0.2)
    assert ["far outside the data" in str(one.message) for one in said] == [True] * is_far


def test_a_dilution_series_is_judged_by_ratios():
    dose = np.geomspace(1, 1000, len(X))
    fit = sf.fit("y ~ a + b*log(dose)", {"dose": dose, "y": np.log(dose) + NOISE})
    assert fit.invert(-1).value == pytest.approx(math.exp(-1), rel=0.1)
    with pytest.warns(sf.FitWarning, match="dose goes from 1 to 1000"):
        fit.invert(-9)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("statement", ["y ~ c + a*b*x", "y ~ Normal(c + (a + b)*x, s)"])
def test_an_undetermined_parameter_has_no_p_value(statement, tmp_path):
    fit = sf.fit(statement, RISING)
    fit.save(tmp_path / "fit.json")
    for one in (fit, sf.load(tmp_path / "fit.json")):
        assert np.isnan([one.p_values["a"], one.to_frame().p_value["b"]]).all()
        assert one.p_values["c"] < 1e-6
    assert math.isnan(fit.test("a = 5", method="profile").p_value)


@pytest.mark.parametrize(
    ("statement", "options"),
    [
        ("y ~ a*x + b*sqrt(x)", {}),
        ("y ~ a + b*x", {"weights": X}),
        ("y ~ a*x + b/x", {"sigma": 0.3}),
        ("y ~ a + b*x", {"sigma": X / 9, "counts": np.arange(17) % 3 + 1}),
        ("y ~ plateau*x/(half + x)", {}),
        ("y ~ Gamma(k, exp(a + b*x)/k)", {}),
    ],
)
def test_a_vanishing_penalty_changes_no_statistic(statement, options):
    plain = sf.fit(statement, RISING, **options)
    penalised = sf.fit(statement, RISING, penalty=sf.Ridge(1e-13), **options)
    for name in ["r2", "loglik", "n", "df_resid", "fitted"] + ["rss"] * ("Gamma" not in statement):
        expected = pytest.approx(getattr(plain, name), rel=1e-6, nan_ok=True)
        assert getattr(penalised, name) == expected, name
