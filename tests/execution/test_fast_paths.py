"""A fast path takes only what it declares. Anything else goes the general way, or is refused."""

import pickle

import dask.array as da
import numpy as np
import pytest

import symfit_core as sf
from symfit_core.execution.batch import estimation
from symfit_core.execution.batch.block import Block
from symfit_core.execution.batch.least_squares import BatchLeastSquares
from symfit_core.execution.cluster import estimation as cluster
from symfit_core.problem.traits import FastPath, Trait

X = np.linspace(0, 4, 20)
Y = 30 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(5, 0.3, (6, len(X)))
DATA = {"x": X, "y": Y.round()}
START = dict(a=30, k=0.7, c=5)
MEAN = "a*exp(-k*x) + c"
# No batch, lockstep or cluster declares it.
UNKNOWN = frozenset({Trait.PASSES_IN_PYTHON})


@pytest.fixture
def single_fits(monkeypatch):
    """The options of each single fit that a batch makes."""
    calls = []
    fit_once = estimation.fit_once

    def counted(estimator, data, options):
        calls.append(options)
        return fit_once(estimator, data, options)

    monkeypatch.setattr(estimation, "fit_once", counted)
    return calls


def model(mean=MEAN):
    return sf.Model(f"y ~ {mean}", params="a k c")


def lazy():
    return {"x": da.from_array(X, 10), "y": da.from_array(Y[0], 10)}


@pytest.mark.parametrize(
    ("mean", "options"),
    [
        (MEAN, {}),
        (MEAN, dict(sigma={"y": 0.3 + X / 10})),
        (MEAN, dict(loss="huber")),
        (f"Poisson({MEAN})", {}),
        # A Dask worker gets defaults that are equal to ours, but other objects.
        (f"Poisson({MEAN})", pickle.loads(pickle.dumps(dict(covariance="observed")))),
    ],
)
def test_what_is_declared_needs_no_single_fit(single_fits, mean, options):
    fits = model(mean).fit_many(DATA, start=START, **options)
    assert not single_fits
    alone = model(mean).fit({"x": X, "y": DATA["y"][2]}, start=START, **options)
    assert fits.params["k"][2] == pytest.approx(alone.params["k"], rel=1e-6)
    assert fits.stderr["k"][2] == pytest.approx(alone.stderr["k"], rel=1e-5)


def test_an_option_that_no_batch_estimator_declares_reaches_single_fits(monkeypatch, single_fits):
    compiled = model().fit_many(DATA, start=START, weights=1 + X)
    monkeypatch.setattr(BatchLeastSquares, "fast_path", FastPath(options=(), traits=()))
    general = model().fit_many(DATA, start=START, weights=1 + X)
    assert [options.weights is not None for options in single_fits] == [True] * len(Y)
    assert general.params["k"] == pytest.approx(compiled.params["k"], rel=1e-6)


@pytest.mark.parametrize("mean", [MEAN, f"Poisson({MEAN})"])
def test_a_trait_that_no_batch_estimator_declares_gets_single_fits(single_fits, mean):
    subject = model(mean)
    compiled = subject.fit_many(DATA, start=START)
    traits = subject._estimator.traits(()) | UNKNOWN
    subject._estimator.traits = lambda fixed: traits
    general = subject.fit_many(DATA, start=START)
    assert len(single_fits) == len(Y)
    assert general.loglik == pytest.approx(compiled.loglik, rel=1e-9)


def test_a_trait_that_the_lockstep_does_not_declare_gets_the_trust_region():
    block = Block(model()._definition, len(Y), DATA)
    starts = np.tile([*START.values()], (len(Y), 1))
    together = block.engine().solve(block.curves, starts)
    assert block.engine().lockstep_kernel() is not None
    block.plan.traits = UNKNOWN
    assert block.engine().lockstep_kernel() is None
    assert block.engine().solve(block.curves, starts).theta == pytest.approx(together.theta)


def test_a_cluster_refuses_by_name_an_option_that_it_does_not_declare(monkeypatch):
    monkeypatch.setattr(cluster, "_ON_PARTITIONS", FastPath(options=(), traits=()))
    with pytest.raises(sf.ModelError, match="option weights cannot be used on Dask"):
        model().fit(lazy(), weights=1 + X)


def test_a_cluster_refuses_by_name_a_trait_that_it_does_not_declare():
    subject = model()
    subject._estimator.traits = lambda fixed: UNKNOWN
    with pytest.raises(sf.ModelError, match="passes in python cannot be used on Dask"):
        subject.fit(lazy())


def test_a_cluster_takes_a_jump_only_if_its_place_is_fixed():
    step = model("a + k*(x > c)")
    with pytest.raises(sf.ModelError, match="place of a jump"):
        step.fit(lazy())
    assert step.fit(lazy(), fixed={"c": 1}).params["a"] == pytest.approx(Y[0, X <= 1].mean())
