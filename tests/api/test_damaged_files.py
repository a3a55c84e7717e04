"""A file with a valid checksum and absurd contents is refused when it is loaded."""

import copy
import json
import math
import random

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.api.saving import encoding
from tests.api.test_saving import KINDS, SAVED, answers, table

pytestmark = pytest.mark.filterwarnings("ignore::symfit_core.FitWarning", "ignore::RuntimeWarning")
ABSENT, NAN = object(), {"$": "nan"}
NESTED = json.loads("[" * 200 + "]" * 200)
ABSURD = [ABSENT, None, "zz", -1, 0, 10**9, 10**30, 1.5, NAN, {"$": "inf"}, [], {}, True, NESTED]


def written(body, path):
    whole = {"format": encoding.FORMAT, "version": 1, "sha256": encoding._digest(body), "fit": body}
    path.write_text(json.dumps(whole))
    return path


def body_of(kind):
    return json.loads((SAVED / "v1" / f"{kind}.json").read_text())["fit"]


def changed(body, place, value):
    body = owner = copy.deepcopy(body)
    for key in place[:-1]:
        owner = owner[key]
    if value is ABSENT:
        del owner[place[-1]]
    else:
        owner[place[-1]] = value
    return body


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (key,)
        if key != "values":
            yield from ((key, *place) for place in places_in(value[key]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_field_is_refused_or_does_no_harm(kind, tmp_path):
    body, draw = body_of(kind), random.Random(kind)
    places, refused = list(places_in(body)), 0
    for _ in range(60):
        place, value = draw.choice(places), draw.choice(ABSURD)
        try:
            fit = sf.load(written(changed(body, place, value), tmp_path / "fit.json"))
        except sf.DataError as error:
            assert "fit.json' is damaged" in str(error)
            refused += 1
        else:
            assert all(map(math.isfinite, answers(fit)["params"].values())), (place, value)
    assert refused > 40


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda d: sf.lm("y ~ x + twice", d.assign(twice=2 * d.x)),
        lambda d: sf.fit(sf.Mixture("u ~ Normal(m, sd)", k=[1, 6]), d[:12]),
        lambda d: sf.fit("y ~ a + b*x", d[:2]),
        lambda d: sf.fit("y ~ Normal(a + b*x, sd)", d[:3]),
        lambda d: sf.fit("y ~ a + b*x", d.assign(y=2 * d.x)),
        lambda d: sf.fit("y ~ a + b*x", d.assign(x=1e-170 * d.x)),
        lambda d: sf.fit("y ~ a + b*x", d.assign(x=1e170 * d.x)),
        lambda d: sf.fit("y ~ a + b*x", d, weights=d.n, counts=0.5, bounds={"a": (2, 2)}),
        lambda d: sf.fit("y ~ a[h] + b*x", d, loss="huber", loss_scale=1, start={"b": None}),
        lambda d: sf.fit("seen ~ Bernoulli(expit(a + b*y))", d),
    ],
)
def test_an_odd_fit_is_not_taken_for_damage(make, data, tmp_path):
    (fit := make(table())).save(tmp_path / "fit.json", data=data)
    loaded = sf.load(tmp_path / "fit.json")
    np.testing.assert_equal([loaded.params, loaded.stderr], [fit.params, fit.stderr])


def array(values, kind="float64"):
    return {"$": kind, "shape": list(np.shape(values)), "values": np.ravel(values).tolist()}


@pytest.mark.parametrize(
    "kind, place, value, cause",
    [
        ("curve", "result params k", NAN, "params.'k'. is nan"),
        ("curve", "result params k", ABSENT, "params are not those of the model"),
        ("curve", "result stderr k", 9.0, "stderr do not follow"),
        ("curve", "result stderr k", NAN, "stderr do not follow"),
        ("curve", "result stderr k", {"$": "inf"}, "stderr do not follow"),
        ("curve", "result statistics noise_scales", [NAN], "noise_scales"),
        ("curve", "result root", array(np.eye(2)), "root has shape"),
        ("curve", "result root", {"$": "float64", "shape": [0, 10**12], "values": []}, "shape"),
        ("curve", "result statistics rank", 10**9, "rank"),
        ("curve", "result statistics observations", -3, "positive"),
        ("curve", "result at_bound", ["x"], "at_bound"),
        ("curve", "options fixed", {"q": 1}, "'q', which is not a parameter"),
        ("curve", "units", {"x": ["pint", "m ** 9 ** 9 ** 9"]}, "must be a unit"),
        ("levels", "result root starts", array([0] * 15, "int64"), "root is no matrix"),
        ("levels", "result root shape", [14, 10**12], "root has shape"),
        ("levels", "rows levels c", ["b", "b"], "twice"),
        ("mixture", "result k", 10**9, "k is 1000000000"),
        ("mixture", "result params weight[0]", 3.0, "shares of 1"),
        ("ar1", "result params ar1.phi", 2.0, "no correlation"),
        ("lasso", "result path df", array([1.0]), "path"),
        ("factors", "model linear formula", "log(gap) ~ poly(x, 1000000)", "limit|degree"),
    ],
)
def test_the_cause_is_named(kind, place, value, cause, tmp_path):
    with pytest.raises(sf.DataError, match=cause):
        sf.load(written(changed(body_of(kind), place.split(), value), tmp_path / "fit.json"))


@pytest.mark.parametrize("op, arity, cause", [("add", 2, "too large"), ("sin", 1, "too deeply")])
def test_a_small_file_cannot_hold_an_immense_model(op, arity, cause, tmp_path):
    body = body_of("curve")
    nodes, statement = body["model"]["nodes"], body["model"]["statements"][0]
    for _ in range(900):
        nodes.append([op, [statement["right"]] * arity, None])
        statement["right"] = len(nodes) - 1
    with pytest.raises(sf.DataError, match=cause):
        sf.load(written(body, tmp_path / "fit.json"))


@pytest.mark.parametrize("level", [-1, 12, 2**40])
def test_a_row_cannot_point_outside_the_levels(level, tmp_path):
    KINDS["levels"](table()).save(path := tmp_path / "fit.json", data=True)
    place = "rows", "tables", 0, "codes", "a[h]", "values", 5
    with pytest.raises(sf.DataError, match="a level that a lacks"):
        sf.load(written(changed(json.loads(path.read_text())["fit"], place, level), path))


def with_rows(make, path):
    make(table()).save(path, data=True)
    return json.loads(path.read_text())["fit"]


@pytest.mark.parametrize("value", [40.0, 1e300])
@pytest.mark.parametrize("kind", ["curve", "levels", "ar1", "lasso", "mixture", "factors"])
def test_rows_that_did_not_lead_to_the_estimates_are_refused_at_once(kind, value, tmp_path):
    body = with_rows(KINDS[kind], path := tmp_path / "fit.json")
    name = next(iter(body["rows"]["tables"][0]["columns"]))
    place = "rows", "tables", 0, "columns", name, "values", 3
    with pytest.raises(sf.DataError, match="is damaged"):
        sf.load(written(changed(body, place, value), path))


def test_a_design_must_follow_from_its_originals_and_categories(tmp_path):
    body = with_rows(lambda d: sf.lm("y ~ log(x + 1) + g", d), path := tmp_path / "fit.json")
    coding = "model", "linear", "coding"
    for place, value, cause in [
        (("originals", "x", "values", 7), 99.0, "originals do not give"),
        (("originals", "g", 7), "unheard of", "did not see"),
        (("orders", "g", 0), "unheard of", "categories of g"),
    ]:
        with pytest.raises(sf.DataError, match=cause):
            sf.load(written(changed(body, (*coding, *place), value), path))


@pytest.mark.parametrize("on, cause", [(["q"], "'q', which is not"), ("a", "on does not name")])
def test_a_penalty_must_be_on_what_was_penalised(on, cause, tmp_path):
    make = lambda d: sf.fit("y ~ a + b*x", d, penalty=sf.Ridge(0.1, on="b"))
    body = with_rows(make, path := tmp_path / "fit.json")
    with pytest.raises(sf.DataError, match=cause):
        sf.load(written(changed(body, ("options", "penalty", "on"), on), path))
