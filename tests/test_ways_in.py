"""Every way in gives the same answer to a drawn problem, or refuses it for a documented reason.

A problem is a model, options, a container and a size, all drawn from one seed. To try more of them:

    SYMFIT_PROBLEMS=1000:3000 pytest tests/test_ways_in.py

A new option, container or fast path belongs in `tests/problems.py`, or among the ways here.
"""

import os
import pickle
import runpy
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import symfit_core as sf
from symfit_core.backends.source.step import MOST_UNROLLED_UNKNOWNS
from tests.problems import Problem

SEEDS = range(*map(int, os.environ.get("SYMFIT_PROBLEMS", "0:40").split(":")))
BY_PARAMETER = {"start", "fixed", "bounds", "penalty"}
STATISTICS = "n", "df_resid", "rss", "sigma", "r2", "loglik", "aic"


def answer(problem, fit, curve=None):
    """What can be compared of a fit, or of one curve of many."""
    pick = (lambda value: value) if curve is None else (lambda value: value[curve])
    found = {"params": {name: pick(value) for name, value in fit.params.items()}}
    if not isinstance(fit, sf.PenalizedFit):
        found["stderr"] = {name: pick(value) for name, value in fit.stderr.items()}
        found |= {name: pick(getattr(fit, name)) for name in STATISTICS}
    whole = fit if curve is None else fit[curve]
    found["predicted"] = whole.predict(problem.new_rows()).value / problem.unit
    if "stderr" in found and problem.rows < 2_000 and len(problem.free) < 5:
        found["intervals"] = whole.confint()
    return found


def repeated(problem, folder):
    model = problem.model()
    model.fit(problem.other_columns(), **problem.options)
    return answer(problem, model.fit(problem.held(), **problem.options))


def by_names(problem, folder):
    return answer(problem, sf.fit(problem.statement, problem.held(), **problem.options))


def among_many(problem, folder):
    count = problem.curves
    data = problem.columns | {"y": np.tile(problem.other_columns()["y"], (count, 1))}
    data["y"][-1] = problem.columns["y"]
    fits = problem.model().fit_many(data, **problem.named_options)
    assert fits.ok[-1], fits.status[-1]
    return answer(problem, fits, -1)


def by_group(problem, folder):
    tables = [problem.other_columns() | {"well": "A"}, problem.columns | {"well": "B"}]
    table = pd.concat(map(pd.DataFrame, tables)).sort_index(kind="stable")
    return answer(problem, problem.model().fit_many(table, by="well", **problem.named_options), -1)


def among_many_on_dask(problem, folder):
    curves = np.array([problem.other_columns()["y"], problem.columns["y"]])
    data = problem.columns | {"y": da.from_array(curves, chunks=(1, -1))}
    return answer(problem, problem.model().fit_many(data, **problem.named_options), -1)


def on_dask(problem, folder):
    frame = dd.from_pandas(pd.DataFrame(problem.columns), npartitions=3)
    return answer(problem, problem.model().fit(frame, **problem.named_options))


def saved(problem, folder):
    problem.model().fit(problem.held(), **problem.options).save(folder / "fit.json", data=True)
    return answer(problem, sf.load(folder / "fit.json"))


def pickled(problem, folder):
    fit = problem.model().fit(problem.held(), **problem.options)
    return answer(problem, pickle.loads(pickle.dumps(fit)))


def as_linear_model(problem, folder):
    if problem.family or "k" in problem.truth or problem.options.keys() & BY_PARAMETER:
        return None
    amplitude, _, shape = problem.formula.partition(" + c")[0].partition("*")
    if amplitude != "a":
        return None
    formula = " + ".join([f"y ~ I({shape})", *problem.covariates])
    fit = sf.lm(formula, problem.held(), **problem.options)
    names = dict(zip(fit.params, ["c", "a", *problem.names[2:]], strict=True))
    found = answer(problem, fit)
    for key in found.keys() & {"params", "stderr", "intervals"}:
        found[key] = {names[name]: value for name, value in found[key].items()}
    return found


def as_regressor(problem, folder):
    options, frame = dict(problem.named_options), pd.DataFrame(problem.columns)
    weights = options.pop("weights" if problem.family is None else "counts", None)
    if not options.keys() <= sf.Regressor("").get_params().keys():
        return None
    regressor = sf.Regressor(problem.statement, problem.names, **options)
    regressor.fit(frame.drop(columns="y"), frame["y"], weights and frame[weights])
    return answer(problem, regressor.fit_)


def through_curve_fit(problem, folder):
    if not problem.is_plain_least_squares:
        return None
    limits = [problem.options.get("bounds", {}).get(name, (None, None)) for name in problem.free]
    lower = [-np.inf if low is None else low for low, _ in limits]
    upper = [np.inf if high is None else high for _, high in limits]
    estimates, covariance = sf.curve_fit(
        lambda rows, *values: problem.mean(values),
        np.arange(problem.rows),
        problem.columns["y"],
        problem.near_truth(),
        sigma=problem.deviations(),
        absolute_sigma="sigma" in problem.options,
        bounds=(lower, upper),
    )
    found = {"params": dict(zip(problem.free, estimates, strict=True))}
    if "bounds" not in problem.options:
        found["stderr"] = dict(zip(problem.free, np.sqrt(covariance.diagonal()), strict=True))
    return found


def exported(problem, folder):
    # numba takes seconds to compile each module, and the longer the wider it is.
    options = problem.options
    taken = {"start", "search", "threads", "fixed", "bounds", "sigma", "weights"}
    if not options.keys() <= taken or len(problem.names) > MOST_UNROLLED_UNKNOWNS + 3:
        return None
    problem.model().export(folder / "model.py")
    fixed = options.get("fixed", {})
    start = {"s": 50} | dict(zip(problem.free, problem.near_truth(), strict=True)) | fixed
    bounds = options.get("bounds", {}) | {name: (value, value) for name, value in fixed.items()}
    fit = runpy.run_path(str(folder / "model.py"))["fit"]
    result = fit(problem.columns, start, sigma=problem.deviations(), bounds=bounds)
    assert result.success, result.message
    if "weights" in options:
        return {"params": result.params, "rss": result.rss}
    return {"params": result.params, "stderr": result.stderr, "rss": result.rss}


def through_the_objective(problem, folder):
    """Newton's method on the objective, from a tenth of an error beside the estimates."""
    model = problem.model()
    objective = model.objective(problem.held(), **problem.options)
    fit = model.fit(problem.columns, **problem.options)
    loose = np.array([name not in fit.at_bound for name in objective.names])
    errors = np.array([fit.stderr[name] for name in objective.names])[loose]
    theta = objective.vector(fit.params)
    theta[loose] -= 0.1 * errors
    for _ in range(5):
        hessian = objective.hessian(theta)[loose][:, loose] * np.outer(errors, errors)
        theta[loose] -= errors * np.linalg.solve(hessian, errors * objective.gradient(theta)[loose])
    found = {"params": dict(zip(objective.names, theta, strict=True))}
    if problem.family:
        found["loglik"] = -objective(theta) / 2
    elif "loss" not in problem.options:
        found["rss"] = objective(theta)
    return found


WAYS = (
    repeated,
    by_names,
    among_many,
    by_group,
    among_many_on_dask,
    on_dask,
    saved,
    pickled,
    as_linear_model,
    as_regressor,
    through_curve_fit,
    exported,
    through_the_objective,
)


def may_refuse(way, problem):
    """Whether the manual says that this way does not take the problem."""
    options = problem.options.keys()
    if way in (among_many, by_group, among_many_on_dask):
        return "penalty" in options
    unscaled = "loss" in options and options.isdisjoint({"sigma", "loss_scale"})
    if way is on_dask:
        return unscaled or not options.isdisjoint({"penalty", "correlation"})
    if way is through_the_objective:
        return unscaled or not options.isdisjoint({"penalty", "correlation", "derivatives"})
    return False


def assert_same(found, expected, scale):
    """Estimates may differ by a small share of their errors."""
    for name, value in found["params"].items():
        assert abs(value - expected["params"][name]) <= 2e-3 * scale[name], name
    for name, value in found.get("stderr", {}).items():
        assert_allclose(value, expected["stderr"][name], rtol=2e-3, err_msg=name)
    for name, ends in found.get("intervals", {}).items():
        assert_allclose(ends, expected["intervals"][name], 0, 1e-2 * scale[name], err_msg=name)
    for name in found.keys() & {"predicted", *STATISTICS}:
        slack = 1e-3 if name in ("loglik", "aic") else 0
        assert_allclose(found[name], expected[name], rtol=1e-4, atol=slack, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_all_ways_agree(seed, tmp_path):
    problem = Problem(seed)
    print(problem)
    with warnings.catch_warnings():
        # A drawn problem may well deserve a remark, but never a fallback to scipy.
        warnings.simplefilter("ignore", sf.FitWarning)
        warnings.filterwarnings("error", ".*fitted by scipy")
        expected = answer(problem, problem.model().fit(problem.columns, **problem.options))
        errors = expected.get("stderr", {})
        scale = {
            name: np.nanmax([errors.get(name, 0), 1e-5 * abs(value), 1e-300])
            for name, value in expected["params"].items()
        }
        if (independent := problem.optimum_by_scipy()) is not None:
            assert_same({"params": independent}, expected, scale)
        for way in WAYS:
            print(way.__name__)
            try:
                found = way(problem, tmp_path)
            except (sf.ModelError, sf.DataError):
                if not may_refuse(way, problem):
                    raise
            else:
                assert_same(found or expected, expected, scale)
