"""What is past a limit is refused before it is built, and so in little memory."""

import tracemalloc

import numpy as np
import pytest

import symfit_core as sf

ROW = np.arange(4_000)
DATA = {"x": np.sin(ROW), "y": np.cos(ROW), "t": 1.0 * ROW, "g": ROW % 70, "h": ROW // 70}
DATA |= {f"b{i}": np.sin(ROW * (i + 1)) > 0 for i in range(24)}
MANY = [f"b{i}" for i in range(24)]


def assert_refused_early(call):
    sf.lm("y ~ poly(x, 2) + b0", DATA)
    tracemalloc.start()
    try:
        with pytest.raises(sf.ModelError, match=r"limit|at most"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 50000)",
        "I(2*bs(x, df=20000))",
        "cr(x, 1e6)",
        "poly(x, 700) + bs(t, degree=700)",
        "poly(x, 90):poly(t, 90)",
        "C(g, contr.sum)*C(h, contr.sum)",
        "C(x, contr.helmert)",
        "factor(2*x)",
        "factor(x) + factor(t)",
        f"({' + '.join(MANY)})^24",
        ":".join(MANY),
    ],
)
def test_designs(terms):
    assert_refused_early(lambda: sf.lm(f"y ~ {terms}", DATA))


def test_a_high_order_of_few_terms():
    assert list(sf.lm("y ~ (x + t)^999999999", DATA).params) == ["Intercept", "x", "t", "x:t"]


def test_sensitivities():
    rates = {f"A{i}": f"k{i}*(A{max(i - 1, 0)} - 2*A{i})" for i in range(150)}
    chain = sf.ODE(rates, dict.fromkeys(rates, 1), "t", "y ~ A149")
    assert_refused_early(lambda: sf.fit(chain, DATA))


def test_mixtures_are_refused_before_any_k_is_fitted():
    mixture = sf.Mixture("y ~ Normal(m[g], s)", k=range(1, 200))
    assert_refused_early(lambda: sf.fit(mixture, DATA))


def test_long_sums():
    assert_refused_early(lambda: sf.fit("y ~ " + "+".join(f"c{i}" for i in range(9000)), DATA))
