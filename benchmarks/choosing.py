"""Penalised paths against scikit-learn, and smoothers against statsmodels and scipy."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.interpolate import make_smoothing_spline
from sklearn.linear_model import ElasticNetCV, LogisticRegressionCV, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

import symfit_core as sf
from benchmarks.common import duration, race, show, show_machine
from symfit_core.estimators.folds import folds_of

FOLDS = 5


def row(title, ours, peer, difference):
    times = race({"ours": ours, "peer": peer}, rounds=2)
    ratio = f"{times['peer'] / times['ours']:.3g}"
    return title, duration(times["ours"]), duration(times["peer"]), ratio, f"{difference:.0e}"


def regression(rows, columns):
    random = np.random.default_rng(0)
    x = np.asfortranarray(random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1)))
    y = x[:, :10] @ random.normal(size=10) + 2 * random.normal(size=rows)
    fold = folds_of(np.arange(rows), FOLDS, 0)
    splits = [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in range(FOLDS)]
    return x, y, pd.DataFrame(x, columns=[f"x{i}" for i in range(columns)]).assign(y=y), splits


def path(rows, columns, l1_ratio):
    """The peer has our strengths and folds, two threads, and its own loose tolerance."""
    x, y, frame, splits = regression(rows, columns)
    penalty = sf.ElasticNet("cv", l1_ratio, standardize=False, folds=FOLDS)
    began, fit = time.perf_counter(), sf.lm("y ~ .", frame, penalty=penalty)
    first, strengths = time.perf_counter() - began, fit.path.strengths
    if l1_ratio:
        peer = ElasticNetCV(l1_ratio=l1_ratio, alphas=strengths, cv=splits, n_jobs=2)
    else:
        peer = RidgeCV(strengths * rows)
    difference = abs(peer.fit(x, y).coef_ - list(fit.params.values())[1:]).max()
    title = f"{rows:,} x {columns:,}, l1_ratio {l1_ratio} (first call {duration(first)})"
    return row(
        title, lambda: sf.lm("y ~ .", frame, penalty=penalty), lambda: peer.fit(x, y), difference
    )


def logistic(rows, columns):
    x, y, frame, splits = regression(rows, columns)
    frame["y"], terms = y > 0, " + ".join(f"b{i}*x{i}" for i in range(columns))
    text, penalty = f"y ~ Bernoulli(expit(a + {terms}))", sf.Ridge(standardize=False, folds=FOLDS)
    fit = sf.fit(text, frame, penalty=penalty)
    inverses = 1 / (rows * fit.path.strengths)
    peer = LogisticRegressionCV(
        Cs=inverses, cv=splits, solver="newton-cholesky", scoring="neg_log_loss"
    )
    difference = abs(peer.fit(x, y > 0).coef_[0] - list(fit.params.values())[1:]).max()
    title = f"{rows:,} x {columns}, logistic ridge"
    return row(
        title, lambda: sf.fit(text, frame, penalty=penalty), lambda: peer.fit(x, y > 0), difference
    )


def smoothers(rows):
    random = np.random.default_rng(0)
    x = np.sort(random.uniform(0, 10, rows))
    y = np.sin(x) + random.normal(0, 0.3, rows)
    even = np.linspace(0, 10, rows)
    contests = {
        "LOESS, span 2/3, 3 robust passes": (
            x,
            dict(span=2 / 3, degree=1, robust=3),
            lambda: lowess(y, x, 2 / 3, 3, is_sorted=True)[:, 1],
        ),
        "LOESS, span 0.1": (
            x,
            dict(span=0.1, degree=1),
            lambda: lowess(y, x, 0.1, 0, is_sorted=True)[:, 1],
        ),
        "kernel": (
            x,
            dict(method="kernel", bandwidth=0.3),
            lambda: KernelReg(y, x, "c", bw=[0.3]).fit()[0],
        ),
        "neighbours": (
            x,
            dict(method="knn", k=30),
            lambda: KNeighborsRegressor(30).fit(x[:, None], y).predict(x[:, None]),
        ),
        "spline, chosen": (
            even,
            dict(method="spline"),
            lambda: make_smoothing_spline(even, y)(even),
        ),
    }
    for title, (at, options, peer) in contests.items():

        def ours(at=at, options=options):
            return sf.smooth("y ~ x", {"x": at, "y": y}, **options).fitted

        yield row(f"{rows:,} rows, {title}", ours, peer, abs(ours() - peer()).max())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    show_machine()
    head = "", "ours", "peer", "ratio", "largest difference"
    shapes = [(100, 10), (100_000, 50), (200, 2_000)]
    paths = [path(*shape, l1_ratio) for l1_ratio in (1, 0.5, 0) for shape in shapes]
    show("Cross-validated paths", [head, *paths, logistic(200, 10), logistic(20_000, 10)])
    show("Smoothers", [head, *smoothers(100), *smoothers(10_000)])
