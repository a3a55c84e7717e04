"""Quantities of astropy and pint give the fit that plain numbers in one set of units give."""

import pickle
import subprocess
import sys

import astropy.units as u
import dask.array as da
import numpy as np
import pint
import pytest
import scipy.optimize
import xarray as xr
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time
from numpy.testing import assert_allclose

import symfit_core as sf

REGISTRY = pint.UnitRegistry()
DECAY = "v ~ b + h*exp(-t/tau)"
RANDOM = np.random.default_rng(4)
T, S = np.linspace(0.5, 8, 30), RANDOM.uniform(0.01, 0.03, 30)
V = 0.4 + 2 * np.exp(-T / 1.7) + RANDOM.normal(0, S)
PLAIN = {"t": T, "v": V}

pytestmark = pytest.mark.filterwarnings("error::pint.UnitStrippedWarning")


@pytest.fixture(params=["astropy", "pint"])
def q(request):
    """What makes a quantity from numbers and a unit's name."""
    if request.param == "astropy":
        return u.Quantity
    return lambda numbers, unit: REGISTRY.Quantity(numbers, unit.replace("deg_C", "degC"))


def measured(q):
    return {"t": q(T, "s"), "v": q(V, "V")}


def assert_same(fit, plain):
    assert fit.params == pytest.approx(plain.params, rel=1e-6)
    assert fit.stderr == pytest.approx(plain.stderr, rel=1e-6, nan_ok=True)


def test_noise_is_converted(q):
    covariance = np.outer(S, S) * (0.7 * np.eye(30) + 0.3)
    data = measured(q) | {"s": q(1e3 * S, "mV")}
    for given, plain in [
        ({"sigma": "s"}, {"sigma": S}),
        ({"sigma": {"v": data["s"]}}, {"sigma": S}),
        ({"sigma": list(data["s"])}, {"sigma": S}),
        ({"sigma": S}, {"sigma": S}),
        ({"sigma": q(20, "mV")}, {"sigma": 0.02}),
        ({"sigma": q(1e6 * covariance, "mV**2")}, {"sigma": covariance}),
        ({"weights": data["s"] ** -2}, {"weights": S**-2}),
        ({"loss": "huber", "loss_scale": q(9, "mV")}, {"loss": "huber", "loss_scale": 0.009}),
    ]:
        fit, expected = sf.fit(DECAY, data, **given), sf.fit(DECAY, PLAIN, **plain)
        assert_same(fit, expected)
        assert_allclose(fit.rss, expected.rss, rtol=1e-6)
    assert_same(sf.lm("v ~ t", data, sigma="s"), sf.lm("v ~ t", PLAIN, sigma=S))
    assert_same(sf.lm("v ~ t", data, sigma=data["s"]), sf.lm("v ~ t", PLAIN, sigma=S))


def test_sigma_is_on_the_scale_of_the_left_side(q):
    for left, sigma in (("v/t", q(20, "mV/s")), ("log(v)", q(2, "%"))):
        statement = f"{left} ~ p + r*t"
        assert_same(
            sf.fit(statement, measured(q), sigma=sigma), sf.fit(statement, PLAIN, sigma=0.02)
        )
        with pytest.raises(sf.DataError, match="sigma is in (mV|millivolt), which cannot"):
            sf.fit(statement, measured(q), sigma=q(20, "mV"))


@pytest.mark.parametrize("unit", ["K", "deg_C"])
@pytest.mark.parametrize("other", ["K", "deg_C"])
def test_a_temperatures_error_is_a_difference(q, unit, other):
    fit = sf.fit(DECAY, {"t": T, "v": q(V, unit)}, sigma=q(S, other))
    assert_same(fit, plain := sf.fit(DECAY, PLAIN, sigma=S))
    shift = 273.15 * ((other == "K") - (unit == "K"))
    assert_allclose(fit.invert(q(1 + shift, other)).value, plain.invert(1).value)


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_parameters_get_their_units_from_the_columns(q):
    given = {"fixed": {"b": q(400, "mV")}, "bounds": {"tau": (None, q(1500, "ms"))}}
    plain = {"fixed": {"b": 0.4}, "bounds": {"tau": (None, 1.5)}}
    for statement in (
        DECAY,
        "v ~ b + h/(1 + (t/tau)^n)",
        "v ~ Normal(b + h*exp(-t/tau), d)",
        sf.ODE({"A": "-A/tau"}, {"A": "h"}, "t", "v ~ b + A"),
    ):
        assert_same(sf.fit(statement, measured(q), **given), sf.fit(statement, PLAIN, **plain))
    fit = sf.fit("v ~ p + r*sqrt(t)", measured(q), fixed={"r": q(-1, "mV/ms**(1/2)")})
    assert_allclose(fit.params["r"], -(1e-3**0.5))
    with pytest.raises(sf.DataError, match="tau is in .*cannot be converted"):
        sf.fit(DECAY, measured(q), start={"tau": q(1, "V")})
    with pytest.raises(sf.ModelError, match="do not settle"):
        sf.fit("v ~ h*t^n", measured(q), start={"h": q(1, "V")})


def test_limits_are_converted(q):
    law, counts, edges = "t ~ Weibull(scale, shape)", [3, 9, 7, 2], np.arange(5.0)
    for given, plain in [
        ({"upper": q(1e3 * T + 500, "ms")}, {"upper": T + 0.5}),
        ({"truncation": (q(400, "ms"), q(0.2, "min"))}, {"truncation": (0.4, 12)}),
        ({"truncation": q([400, 12e3], "ms")}, {"truncation": (0.4, 12)}),
        ({"truncation": (q(500 * T, "ms"), None)}, {"truncation": (T / 2, None)}),
    ]:
        assert_same(sf.fit(law, measured(q), **given), sf.fit(law, PLAIN, **plain))
    binned = sf.fit(law, {}, bins=q(edges, "s"), counts=counts, fixed={"scale": q(2e3, "ms")})
    assert_same(binned, sf.fit(law, {}, bins=edges, counts=counts, fixed={"scale": 2}))


def test_columns_that_are_combined_get_one_unit(q):
    data = measured(q) | {"t0": q(100 * S, "ms"), "b": q(1e3 * S, "mV")}
    statement, plain = "v ~ b + h*exp(-(t - t0)/tau)", PLAIN | {"t0": S / 10, "b": S}
    assert_same(fit := sf.fit(statement, data), sf.fit(statement, plain))
    assert_allclose(fit.predict(data).value, fit.fitted)
    other = {"t": q(1e3 * T, "ms"), "v": q(1e3 * V[::-1], "mV")}
    both = [
        sf.fit(["v ~ p + r*t", "v ~ p - r*t"], d)
        for d in ([measured(q), other], [PLAIN, {"t": T, "v": V[::-1]}])
    ]
    assert_same(*both)


def test_a_factor_that_units_would_hide_is_refused(q):
    with pytest.raises(sf.DataError, match="factor of 0.0174533: 'angle' is in deg"):
        sf.fit("v ~ h*cos(angle - phase)^2", {"v": V, "angle": q(20 * T, "deg")})
    with pytest.raises(sf.DataError, match="factor of"):
        sf.fit("v ~ p + i*r", {"v": q(V, "V"), "i": q(T, "mA"), "r": q(S, "ohm")})
    for statement in ("v ~ h*cos(t - phase)", "v ~ p + r*log(t - 0.1)", "v ~ 100*exp(-k*t)"):
        data = {"v": q(V, "%"), "t": q(T, "rad")}
        assert sf.fit(statement, data, start={}).params == sf.fit(statement, PLAIN).params


@pytest.mark.parametrize("statement", [DECAY, "v ~ t + I(t**2)"])
def test_new_data_are_converted_after_saving_too(q, statement, tmp_path):
    call = sf.fit if statement == DECAY else sf.lm
    fit, plain = call(statement, measured(q), sigma=q(S, "V")), call(statement, PLAIN, sigma=S)
    fit.save(tmp_path / "fit.json")
    for one in (fit, sf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        band = one.predict({"t": q([1500], "ms")}, "prediction", sigma=q(50, "mV"))
        assert_allclose(band.upper, plain.predict({"t": [1.5]}, "prediction", sigma=0.05).upper)
        assert_allclose(one.predict({"t": [1.5]}).value, band.value)
        root = one.invert(q(900, "mV"), within=(q(0, "ms"), q(4000, "ms")))
        assert_allclose(root.value, plain.invert(0.9, within=(0, 4)).value)
        with pytest.raises(sf.DataError, match="'t' is in (kg|kilogram), which cannot"):
            one.predict({"t": q([1], "kg")})
    with pytest.raises(sf.DataError, match="has no unit"):
        plain.predict({"t": q([1], "ms")})


def test_every_other_way_in(q):
    data, new, sigma = measured(q), {"t": q([1500], "ms")}, q(1e3 * S, "mV")
    plain, model = sf.fit(DECAY, PLAIN, sigma=S), sf.Model(DECAY, "b h tau")
    expected = plain.predict({"t": [1.5]}).value
    stack = data | {"v": q(np.array([V, V]), "V")}
    for fits in (
        model.fit_many(stack, sigma=sigma),
        model.fit_many(stack, sigma=q(1e3 * np.array([S, S]), "mV")),
        model.fit_many(data | {"g": np.zeros(30), "s": sigma}, by="g", sigma="s"),
    ):
        assert_allclose(fits.stderr["tau"], plain.stderr["tau"], rtol=1e-6)
        assert_allclose(fits[0].predict(new).value, expected, rtol=1e-6)
    curve = lambda t, b, h, tau: b + h * np.exp(-t / tau)
    found = sf.curve_fit(curve, data["t"], data["v"], sigma=sigma, absolute_sigma=True)
    assert_allclose(found[1], scipy.optimize.curve_fit(curve, T, V, None, S, True)[1], rtol=1e-4)
    for make in (
        lambda d: sf.smooth("v ~ t", d),
        lambda d: sf.fit(DECAY, d, penalty=sf.Ridge(1e-4)),
    ):
        assert_allclose(make(data).predict(new).value, make(PLAIN).predict({"t": [1.5]}).value)
    regressor = sf.Regressor("v ~ p + r*x").fit(q(T[:, None], "s"), data["v"])
    assert_allclose(regressor.predict(q([[1500]], "ms")), np.polyval(np.polyfit(T, V, 1), 1.5))
    scores = sf.cross_validate(model.fit(data, sigma=sigma), data), sf.cross_validate(plain, PLAIN)
    assert_allclose(scores[0]["mse"], scores[1]["mse"], rtol=1e-6)
    mixture = sf.fit(sf.Mixture("t ~ Normal(m, 1)", 2), data)
    assert_allclose(*(mixture.classify(d).responsibilities for d in (new, {"t": [1.5]})))
    drawn = [model.simulate(d, plain.params, 0, s) for d, s in ((data, sigma), (PLAIN, S))]
    assert_allclose(*drawn)


def test_containers_of_quantities():
    plain, pinted = sf.fit(DECAY, PLAIN, sigma=S), REGISTRY.Quantity
    columns = {"t": T * u.s, "v": V * u.V, "s": 1e3 * S * u.mV}
    lazy = {"t": pinted(da.from_array(T, 9), "s"), "v": pinted(V, "V"), "s": pinted(1e3 * S, "mV")}
    grid = xr.Dataset({name: ("row", values) for name, values in lazy.items()})
    for data in (Table(columns), QTable(columns), lazy, grid.compute()):
        assert_same(sf.fit(DECAY, data, sigma="s"), plain)
    masked = Table(columns | {"s": MaskedColumn(1e3 * S, unit="mV", mask=T > 7)})
    for data in (masked, QTable(masked)):
        fit = sf.fit(DECAY, data, sigma="s", missing="drop")
        assert_same(fit, sf.fit(DECAY, PLAIN, sigma=np.where(T > 7, np.nan, S), missing="drop"))
    with pytest.raises(sf.DataError, match="one is astropy's and the other pint's"):
        sf.fit(DECAY, columns, sigma=lazy["s"])


def test_magnitudes_and_units_that_astropy_does_not_enable(tmp_path):
    fit = sf.fit(DECAY, {"t": T * u.imperial.inch, "v": V * u.ABmag}, sigma=1e3 * S * u.mmag)
    assert_same(fit, plain := sf.fit(DECAY, PLAIN, sigma=S))
    fit.save(tmp_path / "fit.json")
    found = sf.load(tmp_path / "fit.json").predict({"t": [5.08] * u.cm})
    assert_allclose(found.value, plain.predict({"t": [2]}).value)


def test_neither_library_is_imported_unasked(tmp_path):
    sf.fit(DECAY, measured(u.Quantity)).save(tmp_path / "fit.json")
    code = "import sys, symfit_core as sf; sf.load(sys.argv[1]).predict({'t': [1]}); "
    code += "print({'astropy', 'pint'} & set(sys.modules))"
    out = subprocess.check_output([sys.executable, "-c", code, tmp_path / "fit.json"], text=True)
    assert out.strip() == "set()"


@pytest.mark.parametrize(
    "statement, t, v",
    [
        ("v ~ p + h*cos(t*pi/180)", "deg", "V"),
        ("v ~ p + h*cos(2*t*pi/180)", "deg", "V"),
        ("v ~ p + h*sin(t/57.3)^2", "deg", "V"),
        ("v ~ p + t/1000", "mm", "m"),
        ("v ~ p - 60*t", "min", "s"),
    ],
)
def test_a_statement_that_converts_a_column_is_left_to_do_so(q, statement, t, v):
    fit = sf.fit(statement, {"t": q(T, t), "v": q(V, v)})
    assert_same(fit, sf.fit(statement, PLAIN))
    assert_allclose(fit.predict({"t": q(T, t)}).value, fit.fitted)


def test_a_parameter_beside_such_a_conversion_has_no_known_unit(q):
    data = {"t": q(T, "deg"), "v": q(V, "V")}
    with pytest.raises(sf.ModelError, match="do not settle"):
        sf.fit("v ~ h*cos(t*pi/180 - phase)", data, fixed={"phase": q(0.5, "rad")})


def test_an_angular_frequency_is_a_rate(q):
    fit = sf.fit("v ~ p + h*sin(w*t)", measured(q), fixed={"w": q(30, "deg/min")})
    assert fit.params["w"] == pytest.approx(np.pi / 360)


def test_differences_of_decibels_and_of_temperatures():
    q = REGISTRY.Quantity
    for unit in ("dBm", "dB"):
        fit = sf.fit(DECAY, {"t": T, "v": q(V, unit)}, sigma=q(S, "dB"))
        assert_same(fit, sf.fit(DECAY, PLAIN, sigma=S))
    fit = sf.fit(DECAY, {"t": T, "v": q(V, "degC")}, fixed={"h": q(3.6, "delta_degF")})
    assert fit.params["h"] == pytest.approx(2)


def test_a_slope_per_degree_is_one_per_kelvin(q):
    for slope in (q(300, "mV/K"), q(0.3, "V/deg_C")):
        fit = sf.fit("v ~ p + r*t", {"t": q(T, "deg_C"), "v": q(V, "V")}, fixed={"r": slope})
        assert fit.params["r"] == pytest.approx(0.3)
    data = {"t": q(T, "s"), "v": q(V, "deg_C")}
    fit = sf.fit("v ~ p + r*t", data, fixed={"r": q(30, "K/min")})
    assert fit.params["r"] == pytest.approx(0.5)


def test_kelvin_is_not_added_to_degrees_celsius(q):
    with pytest.raises(sf.DataError, match="different zeros: 'v' is in (K|kelvin)"):
        sf.fit("v ~ p + t + 273.15", {"t": q(T, "deg_C"), "v": q(V, "K")})


def test_a_regressor_takes_a_table_of_quantities():
    regressor = sf.Regressor("v ~ p + r*t").fit(QTable({"t": T * u.s}), V * u.V)
    found = regressor.predict(QTable({"t": [1500] * u.ms}))
    assert_allclose(found, np.polyval(np.polyfit(T, V, 1), 1.5))


def test_astropys_times_are_refused_with_their_own_cure():
    with pytest.raises(sf.DataError, match=r"'t' holds astropy's times .* \.mjd"):
        sf.fit(DECAY, {"t": Time(58_000 + T, format="mjd"), "v": V})


def test_a_regressor_gives_its_fit_the_units(q):
    x, plain = q(T[:, None], "s"), sf.fit(DECAY, PLAIN, fixed={"b": 0.4, "tau": 1.7})
    fixed = {"b": q(400, "mV"), "tau": q(1700, "ms")}
    regressor = sf.Regressor(DECAY, features="t", fixed=fixed).fit(x, q(V, "V"))
    assert_same(regressor.fit_, plain)
    for one in (regressor, pickle.loads(pickle.dumps(regressor.set_params(fixed=None)))):
        assert one.score(q(1e3 * T[:, None], "ms"), q(1e3 * V, "mV")) == pytest.approx(plain.r2)
