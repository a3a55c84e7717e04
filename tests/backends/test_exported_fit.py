"""The compiled `fit` of an exported module. Each takes seconds to compile, so tests share them."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import Bounds, OptimizeWarning, curve_fit

import symfit_core as sf
from tests.shared import cases, digits, nist_data

pytestmark = pytest.mark.filterwarnings("error::scipy.optimize.OptimizeWarning")

RISE = sf.Model("y ~ b1*(1 - exp(-b2*x))", "b1 b2")
X = np.linspace(0.5, 10, 601)
DATA = {"x": X, "y": 5 * -np.expm1(-0.4 * X) + np.random.default_rng(0).normal(0, 0.1, len(X))}
START = {"b1": 4, "b2": 0.7}


@cache
def module_of(model):
    module = {}
    exec(model.source(), module)
    return module


@cache
def interpreted(model):
    """The module without numba, which for a few rows is far quicker than compiling it."""
    module = {}
    exec(model.source().replace("from numba import njit", "njit = lambda **_: lambda f: f"), module)
    return {name: np.errstate(all="ignore")(module[name]) for name in ("fit", "names", "hessian")}


def rise(data=DATA, start=START, **options):
    return module_of(RISE)["fit"](data, start, **options)


def assert_same(result, fit, tolerance=1e-6):
    assert result.success
    assert result.params == pytest.approx(fit.params, rel=tolerance, abs=0)
    assert result.stderr == pytest.approx(fit.stderr, rel=tolerance, abs=0, nan_ok=True)


@pytest.mark.parametrize("sigma", [None, 0.2, 0.1 + X / 50])
def test_every_field_against_curve_fit(sigma):
    def mean(x, b1, b2):
        return b1 * (1 - np.exp(-b2 * x))

    settings = {"sigma": sigma, "absolute_sigma": sigma is not None, "ftol": 1e-14}
    x, cov, info, *_ = curve_fit(mean, X, DATA["y"], [4, 0.7], full_output=True, **settings)
    result = rise(sigma=sigma)
    assert result.success
    assert 2 < result.nfev < 15
    assert_allclose(result.x, x, rtol=1e-7)
    assert_allclose(result.cov, cov, rtol=1e-5)
    assert_allclose(result.fun, info["fvec"], atol=1e-6)
    assert result.rss == 2 * result.cost == pytest.approx(info["fvec"] @ info["fvec"])
    assert list(result.params.values()) == list(result.x)
    assert_allclose(list(result.stderr.values()), np.sqrt(result.cov.diagonal()))


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize(
    "problem", cases("nist/problems.json", "name", lambda c: c["name"] in ("Misra1a", "BoxBOD"))
)
def test_nist(problem, start):
    result = rise(nist_data(problem), problem[start])
    assert digits(result.params, problem["certified"]) >= 7
    assert digits(result.stderr, problem["certified_sd"]) >= 7


@pytest.mark.parametrize("x_unit", [1e-12, 1e12])
@pytest.mark.parametrize("y_unit", [1e-140, 1e-12, 1e12, 1e140])
def test_any_units(x_unit, y_unit):
    units = np.array([y_unit, 1 / x_unit])
    result = rise({"x": X * x_unit, "y": DATA["y"] * y_unit}, units * [4, 0.7])
    assert_allclose(result.x / units, rise().x, rtol=1e-7)
    assert_allclose(result.cov / units / units[:, None], rise().cov, rtol=1e-6)


def test_an_exact_fit_and_a_start_at_which_a_parameter_has_no_effect():
    result = rise({"x": X, "y": 5 * -np.expm1(-0.4 * X)}, [0, 1])
    assert_allclose(result.x, [5, 0.4], rtol=1e-13)
    assert result.nfev < 30


@pytest.mark.parametrize(
    "bounds",
    [{"b1": (None, 4.5)}, (0, 4.5), ([None, 0], [4.5, 9]), Bounds([0, 0], [4.5, np.inf])],
)
def test_each_form_of_bounds(bounds):
    assert_same(rise(bounds=bounds), RISE.fit(DATA, start=START, bounds={"b1": (0, 4.5)}))


def test_equal_bounds_hold_a_parameter():
    assert_same(rise(bounds={"b1": (4, 4)}), RISE.fit(DATA, fixed={"b1": 4}))


def test_all_kinds_of_columns_share_one_compilation():
    table = {"x": np.arange(1, 9), "y": np.array([33, 55, 70, 80, 86, 91, 94, 96])}
    expected = rise({name: column.astype(float) for name, column in table.items()})
    frame = pd.DataFrame(table)
    strided = {name: column.astype(">f4").repeat(2)[::2] for name, column in table.items()}
    for data in table, frame, frame.convert_dtypes(), frame.to_records(), strided:
        assert rise(data, pd.Series(START), sigma=None).params == expected.params
    assert rise(frame, sigma="x").params == rise(table, sigma=table["x"]).params
    assert len(module_of(RISE)["_descend"].signatures) == 1
    assert X.flags.writeable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": {"x": X}}, "no column 'y'"),
        ({"data": {"x": X, "y": X[1:]}}, "'x' has 601 rows, and 'y' has 600"),
        ({"data": {"x": X, "y": [1.0]}}, "'y' has 1"),
        ({"data": {"x": [], "y": []}}, "no rows"),
        ({"data": {"x": X, "y": np.where(X > 9.999, np.nan, X)}}, "'y' is nan in row 600"),
        ({"data": {"x": np.append(np.inf, X[1:]), "y": X}}, "'x' is inf in row 0"),
        ({"data": {"x": X, "y": np.ma.masked_less(X, 1)}}, "'y' is nan in row 0"),
        ({"data": {"x": ["one"], "y": [1]}}, "'x' must hold only numbers"),
        ({"data": {"x": X.astype(str), "y": X}}, "'x' must hold only numbers"),
        ({"data": {"x": np.array([1, "NaT"], "m8[s]"), "y": [1, 2]}}, "only numbers"),
        ({"data": {"x": pd.to_datetime([1, None], utc=True), "y": [1, 2]}}, "only numbers"),
        ({"data": {"x": [1.0, np.timedelta64(1, "ns")], "y": [1, 2]}}, "only numbers"),
        ({"data": {"x": X, "y": X + 1j}}, "'y' must hold only numbers"),
        ({"data": {"x": [1, None], "y": [1, 2]}}, "'x' is nan in row 1"),
        ({"data": {"x": np.ones((3, 4)), "y": np.ones((4, 3))}}, r"shape \(3, 4\)"),
        ({"max_nfev": 0}, "max_nfev is 0"),
        ({"start": {"b1": [1, 2], "b2": 1}}, "one value for each"),
        ({"start": [1]}, "one value for each"),
        ({"start": {"b1": 1}}, "no value for the parameter 'b2'"),
        ({"start": [np.nan, 1]}, "b1 starts at nan"),
        ({"start": [1, -1e3]}, "not finite at the start, in row 14"),
        ({"bounds": {"b1": (5, 6)}}, "b1 starts at 4"),
        ({"bounds": {"b1": (6, 5)}}, "leave it no value"),
        ({"bounds": {"b3": (0, 1)}}, "names 'b3'"),
        ({"bounds": ([0, 0, 0], 9)}, "one for each"),
        ({"bounds": {"b1": 3}}, "bounds holds 3"),
        ({"sigma": [1, 2]}, "sigma has 2 values"),
        ({"sigma": 0}, "positive and finite"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        rise(**change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_nfev": 2}, "did not converge"),
        ({"data": {"x": X, "y": X**1.1}, "bounds": (0, np.inf)}, "not converge|not determine"),
        ({"data": {"x": np.ones(len(X)), "y": DATA["y"]}}, "do not determine b1, b2"),
        ({"data": {"x": [1], "y": [2]}}, "do not determine b1, b2"),
        ({"data": {"x": X, "y": 1e-200 * DATA["y"]}, "start": [4e-200, 1]}, "Use other units"),
        ({"data": {"x": X, "y": 1e200 * DATA["y"]}, "start": [4e200, 1]}, "Use other units"),
    ],
)
def test_a_failure_is_told(change, message):
    with pytest.warns(OptimizeWarning, match=message):
        result = rise(**change)
    assert not result.success
    assert not np.isfinite(list(result.stderr.values())).any()


@pytest.mark.parametrize("upper", [np.inf, 10])
@pytest.mark.parametrize(
    ("statement", "start"),
    [
        ("y ~ a*(1 - exp(-k*x))", {"a": 0, "k": 0}),
        ("y ~ Normal(a*(1 - exp(-k*x)), 1)", {"a": 0, "k": 0}),
        ("y ~ Normal(a + k**2*x, 1)", {"a": 1, "k": 0}),
    ],
)
def test_a_saddle_on_a_bound_is_no_success(statement, start, upper):
    fit = interpreted(sf.Model(statement, "a k"))["fit"]
    data = {"x": X[::60], "y": DATA["y"][::60]}
    with pytest.warns(OptimizeWarning, match="determine"):
        result = fit(data, start, bounds=(0, upper), max_nfev=np.inf)
    assert not result.success


def test_no_rows_to_spare_give_a_warning():
    with pytest.warns(OptimizeWarning, match="No rows are left"):
        assert rise({"x": [1, 3], "y": [2, 4]}).success


def test_a_wrong_amplitude_does_not_strand_the_fit_beyond_a_pole():
    x = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
    data = {"x": x, "y": 190 * x / (0.06 + x) + 15 * np.cos(np.arange(12))}
    model = sf.Model("y ~ v*x/(k + x)", "v k")
    assert_same(interpreted(model)["fit"](data, [1, 1], max_nfev=60), model.fit(data))


def test_a_width_keeps_the_sign_of_its_start():
    x = np.linspace(-3, 3, 15)
    data = {"x": x, "y": 2 / (1 + (x / 0.3) ** 2) + 0.01 * np.cos(9 * x)}
    fit = interpreted(sf.Model("y ~ a/(1 + (x/w)**2)", "a w"))["fit"]
    near = fit(data, [2, 0.3])
    for width in 1, 2, 3, 5:
        far = fit(data, [2, width])
        assert_allclose([far.x, *far.cov], [near.x, *near.cov], rtol=1e-6)


def test_assumptions_hold():
    x, n = sp.Symbol("x", positive=True), sp.Symbol("n", integer=True)
    fit = interpreted(sf.Model(sp.Eq(sp.Symbol("y"), sp.Symbol("a") * abs(x) + n), "a n"))["fit"]
    data = {"x": [1, 2, 3], "y": [2, 3, 5]}
    with pytest.raises(ValueError, match="takes n for an integer"):
        fit(data, [1, 1])
    with pytest.warns(UserWarning, match="'x' holds -1"):
        fit(data | {"x": [-1, 2, 3]}, [1, 1], bounds={"n": (1, 1)})
    fit = interpreted(sf.Model("y ~ Piecewise((a, x & (z > 0)), (0, True))", "a"))["fit"]
    with pytest.raises(ValueError, match="'x' holds 2.*true or false"):
        fit(data | {"z": [1, 1, 1]}, [1])


BY_LEVEL = sf.Model("y ~ a[g]", "a")


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "a ", "\ufeffb"],
        ["nan", "b", "", "None"],
        [10, 9.0, "a", 0.5],
        ["e\u0301", "\u00e9", "x", "x"],
        np.array([0.1, 0.2, 3, 0.1], np.float32),
        np.array([b"a", b"b", b"a", b"b"]),
        np.array([True, False, True, True]),
        pd.Series(pd.to_datetime(["2020-01-02", "2020-01-01"] * 2)),
        pd.Categorical(["lo", "hi"] * 2, ["lo", "mid", "hi"]),
        pd.cut([1, 2, 11, 12], [0, 5, 10, 15]),
    ],
)
def test_labels_are_read_as_by_the_package(labels):
    data = {"y": [1.0, 2.0, 4.0, 8.0], "g": labels}
    expected = BY_LEVEL.fit(data, sigma=1).params
    found = interpreted(BY_LEVEL)["fit"](data, {"a": 0}, sigma=1).params
    assert list(found) == list(expected)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, "1"], "Spell them alike"),
        (["\uff21", "A"], "Spell them alike"),
        (["2020-01-01", "2020-01-01 01:00+01:00"], "Spell them alike"),
        (pd.to_timedelta([1, 2], "s"), "Convert it to text"),
        (["a", None], "missing"),
        (["a", np.nan], "missing"),
        (np.array(["2020", "NaT"], "M8[Y]"), "missing"),
        (np.ma.array([1, 2], mask=[0, 1]), "missing"),
    ],
)
def test_doubtful_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        interpreted(BY_LEVEL)["names"]({"y": [1, 2], "g": labels})


def test_a_logistic_regression_leaves_saturation_and_names_what_runs_off():
    x = np.arange(100.0, 112.0)
    data = {"x": x, "z": np.cos(x), "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]}
    model = sf.Model("y ~ Bernoulli(expit(a + b*x + c*z))", "a b c")
    fit = interpreted(model)["fit"]
    assert_same(fit(data, [1, 2, 1]), model.fit(data))
    with pytest.warns(OptimizeWarning, match="do not determine c where"):
        assert fit(data | {"z": x > 109}, [0, 0, 0]).stderr["c"] == np.inf


def test_factors_that_overflow_where_a_density_vanishes_do_not_spoil_its_area():
    model = sf.Model(sf.Density("y", "y**(-k - 1)*exp(-y**-k)*(2 + tanh(y))", (0, None)), "k")
    for k in 3.1, 5.0:
        expected = model.evaluate({"y": [1.5]}, {"k": k}, order=2).hessian
        assert_allclose(interpreted(model)["hessian"]([k], {"y": [1.5]}), expected, rtol=1e-8)


def test_a_minimum_on_a_corner_against_a_scan():
    fit = interpreted(sf.Model("y ~ a + b*Max(x - c, 0)", "a b c"))["fit"]
    x = np.arange(11.0)
    # The dip at 5 draws the break onto that row from both sides.
    y = np.maximum(x - 5, 0) - (x == 5) + 0.01 * np.cos(3 * x)
    breaks = np.linspace(4, 6, 201)
    sums = [np.linalg.lstsq(np.c_[x**0, np.maximum(x - c, 0)], y)[1][0] for c in breaks]
    result = fit({"x": x, "y": y}, [0.5, 0.5, 3.5])
    assert result.success
    assert result.params["c"] == pytest.approx(breaks[np.argmin(sums)], rel=1e-8)
    assert result.rss == pytest.approx(min(sums), rel=1e-8)


LEVELS = sf.Model(["y ~ a[g]*sin(w*x) + b[g] - b[h]", "z ~ b[g]*x**w"], "w a b")


@pytest.mark.parametrize("levels", [3, 300])
def test_levels_and_several_responses(levels):
    random = np.random.default_rng(levels)
    g, h = random.permuted(np.tile(np.arange(levels), (2, 12)), axis=1)
    x = random.uniform(0.5, 2, len(g))
    b = random.uniform(1, 2, levels)
    data = {"x": x, "g": g, "h": h, "y": 3 * np.sin(1.3 * x) + b[g] - b[h], "z": b[g] * x**1.3}
    data |= {name: random.normal(data[name], 0.1) for name in "yz"}
    options = {"start": {"w": 1, "a": 1, "b": 1}, "sigma": 0.1, "bounds": {"a[1]": (0, 2.5)}}
    result = module_of(LEVELS)["fit"](data, **options)
    fit = LEVELS.fit(data, **options)
    assert_same(result, fit)
    assert result.nfev < 20
    assert_allclose(-0.1 * result.fun, np.append(*fit.residuals.values()), atol=1e-7)


def test_distributions_against_the_package():
    random = np.random.default_rng(1)
    x = random.uniform(0, 2, 400)
    data = {
        "x": x,
        "g": np.resize(["one", "two"], len(x)),
        "u": random.normal(1e6 + x, 0.5),
        "v": random.poisson(np.exp(x)),
        "w": 1 + random.pareto(3, len(x)),
        "z": random.beta(1.5, 1, len(x)),
    }
    statements = ["u ~ Normal(m + x, s)", "v ~ Poisson(exp(b[g]*x))", "w ~ Pareto(xm, alpha)"]
    statements.append(sf.Density("z", "e*(1 + c*z**2)", (0, 1)))
    start = {"m": 0, "s": 1, "b": 3, "xm": 0.1, "alpha": 1, "c": 0.1, "e": 2}
    model = sf.Model(statements, list(start))
    exported = partial(module_of(model)["fit"], start=start, bounds={"e": (2, 2)})
    result = exported(data)
    fit = model.fit(data, bounds={"e": (2, 2)})
    assert_same(result, fit)
    assert result.params["xm"] == data["w"].min()
    assert result.loglik == -result.cost == pytest.approx(fit.loglik)
    assert_allclose(-result.fun[:400], stats.norm.logpdf(data["u"], result.x[0] + x, result.x[1]))

    for column, wrong in ("v", 0.5), ("z", 2.0):
        with pytest.raises(ValueError, match=f"in row 0.*'{column}': {wrong}"):
            exported(data | {column: np.append(wrong, data[column][1:])})
    with pytest.warns(OptimizeWarning, match="maximum"):
        assert not exported(data | {"v": 0 * x}).success
    # The overall factor of a density has no effect, but for rounding.
    for factor in random.uniform(0.5, 5, 5):
        with pytest.warns(OptimizeWarning, match="determine|maximum"):
            assert not exported(data, start=result.params | {"e": factor}, bounds=None).success


def test_a_corner_is_found_at_the_median():
    y = np.random.default_rng(2).laplace(5, 2, 101)
    result = module_of(sf.Model("y ~ Laplace(m, s)", "m s"))["fit"]({"y": y}, [0, 1])
    spread = np.mean(abs(y - np.median(y)))
    assert_allclose(result.x, [np.median(y), spread], rtol=1e-7)
    assert_allclose(result.cov, np.eye(2) * spread**2 / len(y), rtol=1e-7, atol=1e-12)
    assert result.rss == pytest.approx(np.sum((y - np.median(y)) ** 2))


def test_a_start_may_hold_an_array_of_levels():
    model = sf.Model("y ~ a[g]*x", "a")
    data = pd.DataFrame({"g": list("uuvv"), "x": [1, 2, 1, 2], "y": [1, 2.1, 3, 5.9]})
    values = model.fit(data).params["a"]
    turned = data.assign(g=pd.Categorical(data.g, ["v", "u"]))
    module = interpreted(model)
    assert_allclose(module["fit"](turned, {"a": values}).x, values[::-1])
    assert_allclose(module["fit"](data, {"a": [1, 3]}).x, values)
    with pytest.raises(ValueError, match="one value of a for each"):
        module["fit"](data, {"a": [1, 2, 3]})
