"""The bare name of a per-level parameter or a factor, in results and in options."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf

DATA = {"g": list("aabb"), "y": [1, 2, 3, 4]}
MODEL = sf.Model("y ~ a[g]", params="a")
RANDOM = np.random.default_rng(0)
TABLE = {"g": list("abc") * 20, "x": RANDOM.normal(size=60), "y": RANDOM.normal(size=60)}


@pytest.mark.parametrize("kind", [lambda a: a, list, np.array, lambda a: a * 1])
def test_an_array_of_levels_can_be_given_back(kind, tmp_path):
    fit = MODEL.fit(DATA)
    values = {"a": kind(fit.params["a"])}
    assert MODEL.objective(DATA)(values) == pytest.approx(1)
    assert_allclose(MODEL.objective(DATA, start=values).start, [1.5, 3.5])
    assert_allclose(MODEL.fit(DATA, start=values).params["a"], [1.5, 3.5])
    assert_allclose(MODEL.evaluate(DATA, values).value, fit.fitted)
    assert_allclose(MODEL.simulate(DATA, values, sigma=1e-12), fit.fitted)
    assert_allclose(MODEL.evaluate(DATA, {"a[b]": 9} | values).value, [1.5, 1.5, 9, 9])
    held = sf.fit("y ~ a[g] + c", DATA | {"y": [2, 3, 4, 5]}, fixed=values, bounds={"a": (0, 9)})
    held.save(tmp_path / "fit.json")
    assert_allclose(list(sf.load(tmp_path / "fit.json").params.values()), [1.5, 3.5, 1])


def test_a_fits_own_array_goes_by_name(tmp_path):
    own = MODEL.fit(DATA).params["a"]
    for a in (own, copy.deepcopy(own), pickle.loads(pickle.dumps(own))):
        reordered = {"g": pd.Categorical(["a", "b"], ["b", "a"])}
        assert_allclose(MODEL.evaluate(reordered, {"a": a}).value, [1.5, 3.5])
    assert_allclose(MODEL.evaluate({"g": ["b"]}, {"a": own}).value, [3.5])
    with pytest.raises(sf.ModelError, match=r"no entry for a\[c\]"):
        MODEL.evaluate({"g": ["b", "c"]}, {"a": own})
    more = {"g": list("00aabb"), "y": np.arange(6)}
    MODEL.fit(more, fixed={"a": own}).save(tmp_path / "fit.json")
    assert_allclose(sf.load(tmp_path / "fit.json").params["a"], [0.5, 1.5, 3.5])
    assert repr(own) == repr(np.array(own)) and isinstance(own.sum(), float)


@pytest.mark.parametrize("value", [[1], [1, 2, 3], [[1, 2]], pd.Series({"b": 1, "a": 2})])
@pytest.mark.parametrize("option", ["start", "fixed"])
def test_what_is_ambiguous_names_the_spelling(option, value):
    with pytest.raises(sf.ModelError, match=r"name each level, as in \{'a\[a\]'"):
        MODEL.fit(DATA, **{option: {"a": value}})


def test_fixed_levels_keep_to_their_bounds():
    with pytest.raises(sf.ModelError, match="outside its bounds"):
        MODEL.fit(DATA, fixed={"a": [1, 5]}, bounds={"a": (0, 2)})


def test_get_agrees_with_indexing():
    params = MODEL.fit(DATA).params
    assert_allclose(params.get("a"), params["a"])
    assert params.get("b", 7) == 7 and "a" not in params


def test_the_arrays_of_a_mixture_of_vectors():
    data = {"u": TABLE["x"] + 9 * (np.arange(60) % 2), "v": TABLE["y"]}
    fit = sf.fit(sf.Mixture("(u, v) ~ MultivariateNormal(mu, Sigma)", k=2), data)
    values = {name: fit.params[name] for name in ("mu", "Sigma", "weight")}
    assert_allclose(values["mu"], np.ravel([one["mu"] for one in fit.components], "F"))
    triangles = [one["Sigma"][np.triu_indices(2)] for one in fit.components]
    assert_allclose(values["Sigma"], np.ravel(triangles, "F"))
    assert fit.model.evaluate(data, values).value.sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize("term", ["g:x", "x:g"])
def test_a_factor_stands_for_its_contrasts_alone(term):
    formula = f"y ~ {term.replace(':', '*')}"
    fit = sf.lm(formula, TABLE)
    for name in ("g", term):
        expected = [name.replace("g", f"g[T.{level}]") for level in "bc"]
        assert list(fit.confint(params=name)) == expected
        assert list(sf.lm(formula, TABLE, penalty=sf.Ridge(0.1, on=name)).penalized) == expected
        assert_allclose(fit.params[name], [fit.params[one] for one in expected])
        for values in (fit.params[name], [0.5, 2]):
            assert_allclose(sf.lm(formula, TABLE, fixed={name: values}).params[name], values)


def test_labels_may_hold_brackets_and_colons():
    labels = ["dose [mg]: 5", "(0, 1]", "12:30"]
    assert len(MODEL.fit({"g": labels * 2, "y": np.arange(6)}).params["a"]) == 3


def test_an_older_file_whose_on_took_in_interactions():
    loaded = sf.load(Path(__file__).parent / "penalised_interaction.json")
    fresh = sf.lm("y ~ g*x", TABLE, penalty=sf.Ridge(0.1, on="g g:x"))
    assert loaded.penalized == fresh.penalized
    assert_allclose(list(loaded.params.values()), list(fresh.params.values()), 1e-6)
    assert_allclose(loaded.path.params["g[T.b]:x"], fresh.path.params["g[T.b]:x"], 1e-5)


@pytest.mark.parametrize("copied", [copy.copy, lambda array: array.copy()])
def test_a_copy_keeps_its_levels(copied):
    values = copied(MODEL.fit(DATA).params["a"])
    turned = pd.DataFrame(DATA | {"g": pd.Categorical(DATA["g"], ["b", "a"])})
    assert MODEL.objective(turned)({"a": values}) == pytest.approx(1)
