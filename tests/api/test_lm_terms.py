"""How the signs inside a term bind, how levels are named, and aliased terms beside options."""

import numpy as np
import pytest

import symfit_core as sf

ROW = np.arange(40)
X, K, WET, HOT = np.sin(ROW), ROW % 7 + 1, ROW % 2 == 0, ROW % 5 < 2
SECONDS = 1.7e9 + np.random.default_rng(0).uniform(0, 86400, 40)
DATA = {"x": X, "twice": 2 * X, "k": K, "wet": WET, "hot": HOT, "y": 1 + 3 * X + np.cos(ROW**2)}
DATA |= {"seconds": SECONDS, "hours": (SECONDS - 1.7e9) / 3600, "m": ROW % 3}


@pytest.mark.parametrize(
    ("term", "name", "column"),
    [
        ("3*k %% 2", "3 * (k %% 2)", 3 * (K % 2)),
        ("(3*k) %% 2", "(3 * k) %% 2", 3 * K % 2),
        ("(3)*k %/% 2", "3 * (k %/% 2)", 3 * (K // 2)),
        ("x*k %% 5 %/% 2*3", "x * (k %% 5 %/% 2) * 3", X * (K % 5 // 2) * 3),
        ("x/(2*k) %% 15", "x / ((2 * k) %% 15)", X / (2 * K % 15)),
        ("3*k % 2", "3 * k % 2", 3 * K % 2),
        ("~wet * hot", "~wet * hot", ~WET * HOT),
        ("~(x > 0) * k", "~(x > 0) * k", ~(X > 0) * K),
        ("!wet * hot", "!wet * hot", ~(WET * HOT)),
    ],
)
def test_a_sign_binds_as_in_its_own_language(term, name, column):
    fit = sf.lm(f"y ~ I({term})", DATA)
    assert fit.params[f"I({name})"] == pytest.approx(np.polyfit(1.0 * column, DATA["y"], 1)[0])


@pytest.mark.parametrize(
    ("term", "reference"),
    [("factor(m, levels=c('2', '0', '1'))", ROW % 3 == 2), ("factor(wet, c(TRUE, FALSE))", WET)],
)
def test_levels_are_matched_by_their_labels(term, reference, tmp_path):
    fit = sf.lm(f"y ~ {term}", DATA)
    assert fit.params["Intercept"] == pytest.approx(DATA["y"][reference].mean())
    row = {name: values[reference][:1] for name, values in DATA.items()}
    fit.save(tmp_path / "fit.json")
    for one in (fit, sf.load(tmp_path / "fit.json")):
        assert one.predict(row).value == pytest.approx([fit.params["Intercept"]])


@pytest.mark.parametrize(("kept", "aliased"), [("seconds", "hours"), ("x", "twice")])
def test_a_start_does_not_keep_an_aliased_term(kept, aliased):
    with pytest.warns(sf.FitWarning, match=f"aliased: {aliased}"):
        fit = sf.lm(f"y ~ {kept} + {aliased}", DATA, start={aliased: 1})
    assert fit.rss == pytest.approx(np.polyfit(DATA[aliased], DATA["y"], 1, full=True)[1][0])


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
def test_a_term_stays_if_a_bound_keeps_others_from_taking_up_its_effect():
    fit = sf.lm("y ~ x + twice", DATA, bounds={"x": (0, 0.5)})
    assert fit.rss == pytest.approx(np.polyfit(X, DATA["y"], 1, full=True)[1][0])
    for bounds in ({"x": (0, 50)}, {"k": (5, 6)}):
        assert "twice" not in sf.lm("y ~ x + twice + k", DATA, bounds=bounds).params


def test_the_refusal_of_a_bar_between_booleans_gives_a_cure_that_works():
    with pytest.raises(sf.ModelError, match=r"\(\(u == 1\) \| \(v == 1\)\)"):
        sf.fit("y ~ a + (wet | hot)", DATA)
    fit = sf.fit("y ~ a + ((wet == 1) | (hot == 1))", DATA)
    assert fit.params["a"] == pytest.approx(np.mean(DATA["y"] - (WET | HOT)))
