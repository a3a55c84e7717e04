"""Questions to an ordinary fit take few further fits, and leave nothing behind."""

import gc
import weakref

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.inference.profiles import Profile
from symfit_core.inference.resampling import Resampler

X = np.repeat([0.05, 0.1, 0.2, 0.5, 1, 2], 2)
DATA = {"x": X, "y": 9 * X / (0.2 + X) + np.random.default_rng(0).normal(0, 0.4, 12)}
STATEMENTS = ["y ~ top*x/(half + x)", "y ~ Normal(top*x/(half + x), s)"]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_straight_profile_is_searched_no_further(statement, monkeypatch):
    fit, stops, stop = sf.fit(statement, DATA), [], Profile.stop_at
    monkeypatch.setattr(Profile, "stop_at", lambda *given: stops.append(1) or stop(*given))
    fit.confint(params="top half")
    fit.derive("top/half").confint()
    assert 6 <= len(stops) <= 6 * 4


@pytest.mark.parametrize("statement", [*STATEMENTS, "y ~ Normal(top*x/(half + x), s*x^p)"])
def test_a_dropped_fit_is_freed_at_once(statement):
    gc.disable()
    try:
        fit = sf.fit(statement, DATA)
        fit.predict(interval="prediction")
        fit.bootstrap(20)
        fit.invert(5).confint()
        fit.diagnostics()
        str(fit)
        solution = weakref.ref(fit._optimum)
        del fit
        assert solution() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_loaded_fit_keeps_the_compiled_bootstrap(statement, tmp_path):
    fit = sf.fit(statement, DATA, bounds={"half": (0, 5)})
    fit.save(tmp_path / "fit.json", data=True)
    loaded = sf.load(tmp_path / "fit.json")
    assert Resampler(loaded._optimum.restored, "parametric").is_compiled
    assert loaded.bootstrap(50).stderr == pytest.approx(fit.bootstrap(50).stderr, rel=1e-6)
