"""Mod, floor and their kin agree with numpy, to the bit, for all signs and magnitudes."""

import numpy as np
import pytest

import symfit_core as sf

EDGES = [0, 0.1, 0.3, 0.7, 1, 2.5, 6, 1e-310, 1e-20, 2.0**52, 2.0**53 + 2, 1.7e9 + 0.1, 1e22, 1e308]


def pairs():
    random = np.random.default_rng(0)
    edges = np.array([*EDGES, *(-np.array(EDGES))])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges[edges != 0]))
    periods = random.choice([-1, 1], 3000) * 10 ** random.uniform(-30, 30, 3000)
    multiples = np.round(random.normal(size=3000) * 10 ** random.uniform(0, 19, 3000))
    return {"u": np.r_[a, multiples * periods], "v": np.r_[b, periods]}


@pytest.mark.parametrize(
    ("formula", "peer"),
    [
        ("Mod(u, v)", np.mod),
        ("Mod(u, 0.1)", lambda u, v: u % 0.1),
        ("frac(u)", lambda u, v: u % 1),
        ("Mod(1.0, 0.1) + 0*u*v", lambda u, v: 1.0 % 0.1 + 0 * u),
        ("floor(u/v)", lambda u, v: np.floor(u / v)),
        ("ceiling(u/0.1)", lambda u, v: np.ceil(u / 0.1)),
        ("u - v*floor(u/v)", lambda u, v: u - v * np.floor(u / v)),
        ("u/0.1 - floor(u/0.1)", lambda u, v: u / 0.1 - np.floor(u / 0.1)),
        ("ceiling(u/v)*v - u", lambda u, v: np.ceil(u / v) * v - u),
        ("sign(u)*floor(Abs(u))", lambda u, v: np.trunc(u)),
    ],
)
def test_against_numpy(formula, peer):
    data = pairs()
    with np.errstate(all="ignore"):
        expected = peer(*data.values())
    model = sf.Model(f"y ~ a*({formula}) + u*v*(a > 2)", "a")
    np.testing.assert_array_equal(model.evaluate(data, {"a": 1}).value, expected)


def test_the_slope_by_the_period_goes_with_the_remainder():
    x, model, module = np.arange(-30, 31) / 10, sf.Model("y ~ Mod(x - c, p)", "c p"), {}
    exec(model.source(), module)
    for period in (0.1, -0.1, 0.7):
        quotient, remainder = np.divmod(x, period)
        found = model.evaluate({"x": x}, {"c": 0, "p": period}, order=1)
        slopes = np.c_[-np.ones(len(x)), -quotient]
        np.testing.assert_array_equal(found.value, remainder)
        np.testing.assert_array_equal(found.jacobian, slopes)
        data = {"x": x, "y": 0 * x}
        np.testing.assert_array_equal(module["residual"]([0, period], data), -remainder)
        np.testing.assert_array_equal(module["jacobian"]([0, period], data), slopes)


def test_a_root_of_a_remainder_can_be_fitted():
    x = np.arange(60) / 20
    fit = sf.fit("y ~ a*sqrt(Mod(x, 0.1))", {"x": x, "y": 3 * np.sqrt(x % 0.1)})
    assert fit.params["a"] == pytest.approx(3, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "peer", "x"),
    [
        ("floor(log10(x))", lambda x: np.floor(np.log10(x)), 10.0 ** np.arange(-15, 22)),
        ("ceiling(log2(x))", lambda x: np.ceil(np.log2(x)), 2.0 ** np.arange(-70, 70)),
        ("floor(cbrt(x))", lambda x: np.floor(np.cbrt(x)), np.arange(-40.0, 40) ** 3),
        ("floor(10**x)", lambda x: np.floor(10**x), np.arange(14.0)),
        ("(log10(x) >= 3)", lambda x: np.log10(x) >= 3, 10.0 ** np.arange(6)),
        ("Mod(log10(x), 1)", lambda x: np.log10(x) % 1, 10.0 ** np.arange(15)),
        ("Mod(12345, 10**x)", lambda x: 12345 % 10**x, np.arange(6.0)),
    ],
)
def test_exact_powers_fall_on_the_right_side(formula, peer, x):
    fit = sf.fit(f"y ~ a + {formula}", {"x": x, "y": peer(x) + 1.0})
    np.testing.assert_allclose(fit.fitted, peer(x) + 1.0, atol=1e-12)
