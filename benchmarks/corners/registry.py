"""The list of features, and the ways in to a fit."""

import importlib.util
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import sympy as sp
from sklearn.linear_model import LinearRegression
from sklearn.utils.validation import validate_data

import symfit_core as sf

FEATURES = {}
ROWS = 50, 5_000, 50_000
FOLDER = tempfile.TemporaryDirectory()
_OF_REGRESSOR = {"start", "fixed", "bounds", "loss", "penalty"}


def feature(name, sizes=ROWS, tolerance=2e-3):
    """Register a function from a size to our calls and the peers'. None means unlike answers."""
    return lambda build: FEATURES.setdefault(name, (build, sizes, tolerance)) and build


@cache
def _models(formula, params, symbolic):
    model, path = sf.Model(formula, params), Path(FOLDER.name, f"m{abs(hash(formula))}.py")
    if symbolic is None:
        return model, None, None
    left, right = (
        sp.sympify(side, {n: sp.Symbol(n) for n in params}) for side in formula.split("~")
    )
    model.export(path)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return model, sf.Model(sp.Eq(left, right), params), module


def ways_in(formula, params, data, function=None, **options):
    """The same fit, errors included, through each interface that can make it.

    A plain mean function comes with its numpy `function`. A call's `shared` is the work that a
    peer has too on that way in: reading a frame, or scikit-learn's checks.
    """
    params = tuple(params.split())
    model, symbolic, module = _models(formula, params, function and True)
    frames = {"pandas": pd.DataFrame(data), "polars": pl.DataFrame(data)}

    def answer(fit):
        _ = options.get("penalty") or fit.stderr
        return [fit.params[name] for name in params if name in fit.params]

    calls = {
        "Model": lambda: answer(model.fit(data, **options)),
        "sf.fit": lambda: answer(sf.fit(formula, data, **options)),
        **{name: lambda f=frame: answer(model.fit(f, **options)) for name, frame in frames.items()},
    }
    for name, frame in frames.items():
        used = [column for column in model._definition.columns[0] if column in data]
        calls[name].shared = lambda f=frame, used=used: [f[column].to_numpy() for column in used]
    if (
        options.keys() <= _OF_REGRESSOR
        and model.predictors
        and "y" in data
        and isinstance(formula, str)
    ):
        regressor, table = sf.Regressor(formula, **options), frames["pandas"].drop(columns="y")
        calls["Regressor"] = lambda: answer(regressor.fit(table, data["y"]).fit_)
        numeric = table.select_dtypes("number")
        calls["Regressor"].shared = lambda: validate_data(LinearRegression(), numeric, data["y"])
    if function is None:
        return calls
    calls["sympy"] = lambda: answer(symbolic.fit(data, **options))
    if "start" in options:
        same = scipy_options(params, data, options)
        calls["curve_fit"] = lambda: sf.curve_fit(function, data["x"], data["y"], **same)[0]
        if np.ndim(same.get("sigma")) < 2:
            settings = {name: same[name] for name in ("sigma", "bounds") if name in same}
            calls["exported"] = lambda: module.fit(data, options["start"], **settings).x
    return calls


def scipy_options(params, data, options):
    """Our options as curve_fit takes them."""
    same = {"p0": [options["start"][name] for name in params]}
    if (sigma := options.get("sigma")) is not None:
        same |= {"sigma": data[sigma] if isinstance(sigma, str) else sigma, "absolute_sigma": True}
    if "bounds" in options:
        same["bounds"] = tuple(np.transpose([options["bounds"][name] for name in params]))
    return same
